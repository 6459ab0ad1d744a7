import json
import os
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.base import clone
from sklearn.compose import (
    TransformedTargetRegressor,
    make_column_selector,
    make_column_transformer,
)
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
    StackingRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVR

import uqmethods as uq
from tests.saved import keep_surrogates
from tests.saved.keep import answers, problem
from uqmethods import metrics
from uqmethods.core.encoding import Scaling
from uqmethods.core.estimator import Regressor
from uqmethods.io import contents, saving

KEPT = Path(__file__).parent / "saved"
NETWORK = {"hidden_layer_sizes": (4,), "epochs": 5, "random_state": 0}
DEEP = uq.DeepEnsemble(2, **NETWORK)
OURS = {
    "ExactGP": uq.ExactGP("matern52", ard=False),
    "BBMMGP": uq.BBMMGP("rbf", ard=False),
    "MCDropout": uq.MCDropout(0.1, n_passes=5, **NETWORK),
    "DeepEnsemble": DEEP,
    "MeanEnsemble": uq.MeanEnsemble(2, **NETWORK),
    "QuantileNetwork": uq.QuantileNetwork(n_estimators=1, **NETWORK),
    "SplitConformal": uq.SplitConformal(
        DEEP, "normalized", 0.7, categories=uq.Categories("a", [0]), random_state=0
    ),
    "CrossConformal": uq.CrossConformal(DEEP, "normalized", KFold(2)),
    "Surrogate": uq.Surrogate(),
    "MultiOutput": uq.MultiOutput(uq.SplitConformal(DEEP), random_state=0),
}
FOREIGN = [
    make_pipeline(make_column_transformer((StandardScaler(), ["a", "c"])), SVR()),
    make_pipeline(SplineTransformer(), Ridge()),
    make_pipeline(StandardScaler(), DEEP),
    GridSearchCV(DEEP, {"beta": [0, 1]}, scoring=metrics.interval_scorer(), cv=2),
    GridSearchCV(Ridge(), {"alpha": range(1, 3)}),
    GridSearchCV(Ridge(), {"alpha": [1, 2]}, scoring="neg_mean_squared_error"),
    StackingRegressor([("ridge", Ridge())]),
    RandomForestRegressor(3),
    GradientBoostingRegressor(n_estimators=3),
    HistGradientBoostingRegressor(max_iter=3, loss="quantile", quantile=0.2),
    GaussianProcessRegressor(1.0 * Matern() + WhiteKernel(), optimizer=None),
    KNeighborsRegressor(),
    MLPRegressor(hidden_layer_sizes=3, tol=10),
    TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
]


pytestmark = pytest.mark.usefixtures("quick_surrogate")


def fitted(model):
    X, y = problem()
    return clone(model).fit(X, np.c_[y, -y] if isinstance(model, uq.MultiOutput) else y)


def outputs(model, X):
    has_bounds = hasattr(model, "predict_interval")
    return np.array([model.predict(X), *(model.predict_interval(X) if has_bounds else ())])


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member].decode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle 1.uq"


@pytest.mark.parametrize(
    "model", [*OURS.values(), *map(uq.SplitConformal, FOREIGN)], ids=lambda m: repr(m)[:60]
)
def test_predictions_are_identical_afterwards(model, path):
    model, X = fitted(model), problem()[0] + 0.1
    uq.save(model, path)
    assert_array_equal(outputs(uq.load(path), X), outputs(model, X))
    assert os.listdir(path.parent) == [path.name]
    with zipfile.ZipFile(path) as archive:
        assert b"uqmethods." not in archive.read("schema.json")


def test_loading_does_not_wander_through_a_module():
    module = ModuleType("library")
    module.someone_elses = DEEP
    assert not list(contents.our_parts(SimpleNamespace(namespace=module)))


def test_every_estimator_has_a_kept_file():
    assert set(OURS) == {name for name in uq.__all__ if hasattr(getattr(uq, name), "fit")}


@pytest.mark.parametrize("name", [name for name in OURS if name != "Surrogate"])
def test_a_file_of_format_1_still_opens(name):
    """These files are never written again. If this fails, add a migration."""
    expected = json.loads((KEPT / "format-1" / "expected.json").read_text())
    model = uq.load(KEPT / "format-1" / f"{name}.uq")
    X = pd.DataFrame(expected["X"], columns=list("abc"))
    assert_allclose(outputs(model, X), expected[name], rtol=1e-6)
    assert outputs(fitted(model), X).shape == np.shape(expected[name])


KEPT_ANSWERS = {
    f"{record.parent.name}/{name}": kept
    for record in KEPT.glob("*/answers.json")
    for name, kept in json.loads(record.read_text()).items()
}


@pytest.mark.parametrize("name", KEPT_ANSWERS)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.filterwarnings("ignore:No guarantee", "ignore:This Surrogate .* earlier release")
def test_a_kept_file_gives_the_answers_of_its_release_and_can_be_saved_again(name, path):
    with zipfile.ZipFile(KEPT / f"{name}.uq") as archive:
        written_by = json.loads(archive.read("uqmethods.json"))["libraries"].get("sklearn", "0")
    if Version(sklearn.__version__).release[:2] < Version(written_by).release[:2]:
        pytest.skip("its scikit-learn parts are from a later release, which load refuses")
    model = uq.load(KEPT / f"{name}.uq", check_versions=False)
    uq.save(model, path)
    for opened in (model, uq.load(path)):
        found = answers(opened, problem()[0][:4] + 0.1)
        assert found.keys() >= KEPT_ANSWERS[name].keys()
        for question, answer in KEPT_ANSWERS[name].items():
            assert_allclose(found[question], answer, rtol=1e-6, err_msg=question)
    for part in contents.our_parts(model):
        assert not isinstance(part, Regressor) or not [n for n in vars(part) if n[0] == "_"]


OLD_SURROGATES = json.loads((keep_surrogates.FOLDER / "records.json").read_text())


@pytest.mark.parametrize("name", OLD_SURROGATES)
@pytest.mark.filterwarnings("ignore:No guarantee", "ignore::uqmethods.DataWarning")
def test_every_part_of_a_surrogate_of_format_2_answers_as_it_did(name, path):
    model, record = uq.load(keep_surrogates.FOLDER / f"{name}.uq"), OLD_SURROGATES[name]
    uq.save(model, path)
    for opened in (model, uq.load(path)):
        assert opened.notes_ == record["notes"]
        for question, found in keep_surrogates.answers(opened, record["X"]).items():
            assert_allclose(found, record["answers"][question], rtol=1e-6, err_msg=question)
    with pytest.raises(ValueError, match="Fit it again"):
        model.sample(pd.DataFrame(**record["X"]))


def test_an_inferred_bound_of_format_2_is_warned_of_and_a_stated_one_is_not():
    with pytest.warns(uq.DataWarning, match="below 0 or above 100.*exactly zero"):
        uq.load(keep_surrogates.FOLDER / "inferred-bounds.uq")
    assert uq.load(KEPT / "format-2/surrogate.uq").bounds == (-9, None)


def test_a_users_subclass_in_format_1_is_migrated_too(path):
    path.write_bytes((KEPT / "format-1/DeepEnsemble.uq").read_bytes())
    old, new = ("DeepEnsemble", "uqmethods"), ("Mine", Mine.__module__)

    def subclassed(text):
        schema = json.loads(text)
        assert (schema["__class__"], schema["__module__"]) == old
        return json.dumps(schema | dict(zip(["__class__", "__module__"], new, strict=True)))

    rewrite(path, "schema.json", subclassed)
    mine, X = uq.load(path, trusted=[f"{Mine.__module__}.Mine"]), problem()[0]
    assert isinstance(mine, Mine)
    assert_array_equal(mine.predict(X), uq.load(KEPT / "format-1/DeepEnsemble.uq").predict(X))


class Mine(uq.DeepEnsemble):
    pass


@pytest.mark.parametrize(
    ("name", "field"),
    [
        ("DeepEnsemble", "noise_scale"),
        ("DeepEnsemble", "state_"),
        ("ExactGP", "factor"),
        ("CrossConformal", "folds"),
        ("MultiOutput", "knee"),
    ],
)
def test_a_renamed_field_is_refused_on_loading(name, field, path):
    uq.save(fitted(OURS[name]), path)
    rewrite(path, "schema.json", lambda text: text.replace(f'"{field}"', f'"{field}_old"'))
    with pytest.raises(ValueError, match=f"damaged.*{field}"):
        uq.load(path)


def test_a_renamed_attribute_of_format_1_is_refused_on_loading(path):
    path.write_bytes((KEPT / "format-1/ExactGP.uq").read_bytes())
    rewrite(path, "schema.json", lambda text: text.replace('"_weights"', '"_alpha"'))
    with pytest.raises(ValueError, match=r"damaged.*_weights"):
        uq.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda state: {"noise_scale": "1.5"}, "noise_scale"),
        (lambda state: {"weights": state.weights[2:]}, "do not fit together"),
    ],
)
def test_a_field_of_the_wrong_type_or_shape_is_refused_on_loading(change, cause, path):
    model = fitted(DEEP)
    model.state_ = replace(model.state_, **change(model.state_))
    uq.save(model, path)
    with pytest.raises(ValueError, match=cause):
        uq.load(path)


def test_a_parameter_that_a_file_lacks_takes_its_default(path):
    model, X = fitted(DEEP), problem()[0]
    del model.bootstrap
    uq.save(model, path)
    assert uq.load(path).get_params() == DEEP.get_params()
    assert_array_equal(uq.load(path).predict(X), model.predict(X))


def test_using_a_model_adds_nothing_to_its_file(path):
    model = fitted(OURS["CrossConformal"])
    uq.save(model, path)
    before = zipfile.ZipFile(path).read("schema.json").count(b"__class__")
    model.predict_interval(problem()[0])
    uq.save(model, path)
    assert zipfile.ZipFile(path).read("schema.json").count(b"__class__") == before


def test_text_columns_are_saved_with_their_selector_and_their_boosting(path):
    X, y = problem()
    X["flap"] = pd.Categorical(np.where(X["a"] > 0, "up", "down"))
    encoder = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
        (StandardScaler(), make_column_selector(dtype_include=np.number)),
    )
    for inner in (make_pipeline(encoder, Ridge()), HistGradientBoostingRegressor(max_iter=3)):
        model = uq.SplitConformal(inner).fit(X, y)
        uq.save(model, path)
        assert_array_equal(outputs(uq.load(path), X), outputs(model, X))


def test_a_partial_function_hides_nothing(path):
    with pytest.raises(TypeError, match="getcwd"):
        uq.save(FunctionTransformer(partial(os.getcwd)), path)


def test_a_file_outlives_the_renaming_of_a_class_and_its_module(path, monkeypatch):
    model, X = fitted(DEEP), problem()[0]
    uq.save(model, path)
    monkeypatch.setitem(contents.CLASSES, "Scaling", Standardiser)
    opened = uq.load(path)
    assert type(opened.state_.y_scaling) is Standardiser
    assert_array_equal(opened.predict(X), model.predict(X))


class Standardiser(Scaling):
    pass


@pytest.mark.parametrize("seed", [np.random.default_rng(0), np.random.RandomState(0)], ids=type)
def test_a_generator_as_the_seed_is_kept(seed, path):
    uq.save(fitted(clone(DEEP).set_params(random_state=seed)), path)
    assert np.isfinite(fitted(uq.load(path)).predict(problem()[0])).all()


@pytest.mark.parametrize("name", ["ExactGP", "BBMMGP", "DeepEnsemble"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_file_from_a_gpu_predicts_without_one(name, device, path, monkeypatch):
    model, X = fitted(clone(OURS[name]).set_params(device=device)), problem()[0]
    expected = model.predict(X)
    uq.save(model.set_params(device="cuda"), path)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    assert_allclose(uq.load(path).predict(X), expected, atol=1e-8)


class Home(Ridge):
    pass


def test_an_unknown_type_is_refused_by_name_and_the_old_file_stays(path):
    path.write_text("old")
    with pytest.raises(TypeError, match=r"test_saving\.Home"):
        uq.save(fitted(uq.SplitConformal(Home())), path)
    with pytest.raises(TypeError, match="lambda"):
        uq.save(fitted(make_pipeline(FunctionTransformer(lambda X: X), Ridge())), path)
    assert path.read_text() == "old"
    names = [f"{Home.__module__}.Home"]
    uq.save(Home(alpha=3), path, trusted=names)
    with pytest.raises(TypeError, match="Home"):
        uq.load(path)
    assert uq.load(path, trusted=names).alpha == 3


def test_a_file_cannot_choose_what_is_built(path):
    uq.save(Ridge(), path)
    swap = {"sklearn.linear_model._ridge": "subprocess", '"Ridge"': '"Popen"'}
    for old, new in swap.items():
        rewrite(path, "schema.json", lambda text, old=old, new=new: text.replace(old, new))
    with pytest.raises(TypeError, match=r"subprocess\.Popen"):
        uq.load(path)


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        uq.save(DEEP, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_truncated_damaged_and_foreign_files(path):
    uq.save(fitted(DEEP), path)
    whole = path.read_bytes()
    damaged = whole[:100] + bytes(20) + whole[120:]
    for content in [b"", whole[: len(whole) // 2], whole[:-5], damaged, saving._zip({"a": b""})]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not a file of uqmethods"):
            uq.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    uq.save(DEEP, path)
    rewrite(path, "uqmethods.json", lambda _: '{"format": 4}')
    with pytest.raises(ValueError, match=r"format 4.*Upgrade"):
        uq.load(path)


def test_a_wrapped_librarys_version_is_checked(path):
    uq.save(fitted(uq.SplitConformal(Ridge())), path)
    rewrite(path, "uqmethods.json", lambda text: text.replace(sklearn.__version__, "0.24.2"))
    with pytest.raises(ValueError, match=r"sklearn 0\.24\.2"):
        uq.load(path)
    assert isinstance(uq.load(path, check_versions=False).estimator_, Ridge)


@pytest.mark.parametrize("name", OURS)
def test_our_own_files_depend_on_no_other_library(name, path):
    uq.save(fitted(OURS[name]), path)
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("uqmethods.json"))["libraries"] == {}
