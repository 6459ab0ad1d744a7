"""What every estimator promises."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from uqmethods import (
    BBMMGP,
    CrossConformal,
    DataWarning,
    DeepEnsemble,
    ExactGP,
    MCDropout,
    MeanEnsemble,
    QuantileNetwork,
    SplitConformal,
    Surrogate,
    metrics,
)

SMALL = {"n_estimators": 2, "hidden_layer_sizes": (16,), "epochs": 15, "learning_rate": 0.03}
ESTIMATORS = {
    "exact": ExactGP("rbf", ard=False),
    "bbmm": BBMMGP("rbf", ard=False),
    "dropout": MCDropout(
        (0.01, 0.1), n_passes=10, hidden_layer_sizes=(16,), epochs=15, learning_rate=0.03
    ),
    "deep": DeepEnsemble(**SMALL),
    "mean": MeanEnsemble(**SMALL),
    "quantile": QuantileNetwork(**SMALL),
    "split": SplitConformal(MeanEnsemble(**SMALL)),
    "split-cqr": SplitConformal(QuantileNetwork(**SMALL), "quantile"),
    "split-normalized": SplitConformal(MeanEnsemble(**SMALL), "normalized"),
    "cross": CrossConformal(MeanEnsemble(**SMALL), cv=3),
    "cross-cqr": CrossConformal(QuantileNetwork(**SMALL), "quantile", cv=3),
    "cross-normalized": CrossConformal(MeanEnsemble(**SMALL), "normalized", cv=3),
    "surrogate": Surrogate(),
}
DEFAULTS = [
    Surrogate(),
    ExactGP(),
    BBMMGP(),
    MCDropout(),
    DeepEnsemble(),
    QuantileNetwork(),
    *(
        scheme(conformity_score=score)
        for scheme in (SplitConformal, CrossConformal)
        for score in ("absolute", "quantile", "normalized")
    ),
]


@pytest.fixture(params=ESTIMATORS)
def model(request, quick_surrogate):
    return clone(ESTIMATORS[request.param]).set_params(random_state=0)


def outputs(model, X):
    """The prediction, and its bounds or its spread, in the units of y."""
    if hasattr(model, "predict_interval"):
        return np.array([model.predict(X), *model.predict_interval(X)])
    mean, spread = model.predict(X, return_std=True)
    return np.array([mean, mean - spread, mean + spread])


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning", "ignore:No guarantee")
@parametrize_with_checks([*ESTIMATORS.values(), SplitConformal(Ridge()), CrossConformal(Ridge())])
def test_scikit_learn_checks(estimator, check, quick_surrogate):
    check(estimator)


@pytest.mark.parametrize("default", DEFAULTS, ids=repr)
def test_defaults_cover_a_noisy_sine(default, rng):
    x = rng.uniform(0, 2 * np.pi, 5500)
    X, y = x[:, None], np.sin(x) + 0.3 * rng.normal(size=5500)
    bounds = (
        clone(default).set_params(random_state=0).fit(X[:500], y[:500]).predict_interval(X[500:])
    )
    # With 100 calibration rows, coverage has a standard deviation of 0.03.
    assert 0.82 < metrics.coverage(y[500:], *bounds) < 0.97
    assert metrics.mean_width(*bounds) < 1.5 * 2 * 1.645 * 0.3


def test_a_column_of_targets_and_one_test_row(model, data):
    X, y = data
    expected = outputs(clone(model).fit(X, y), X)
    with pytest.warns(DataConversionWarning):
        model.fit(X, y[:, None])
    assert_array_equal(outputs(model, X), expected)
    assert outputs(model, X[:1]).shape == (3, 1)
    tolerance = 1e-3 if isinstance(model, BBMMGP) else 1e-10
    assert_allclose(outputs(model, X[:1]), expected[:, :1], atol=tolerance)


def assert_alike(found, expected, model):
    if isinstance(model, Surrogate):
        # Rounding can tip a chain's acceptance, which then acts as another seed. The noise is 0.3.
        assert np.abs(found - expected).mean() < 0.05
    else:
        assert_allclose(found, expected, atol=2e-3)


@pytest.mark.parametrize(("shift", "scale"), [(1e8, 1), (0, 1e-10)])
def test_results_follow_the_units_of_y(model, data, shift, scale):
    X, y = data
    if shift and isinstance(model, Surrogate):
        y = y + shift / 100  # The prior of its warp depends on where zero lies.
    moved = outputs(clone(model).fit(X, y * scale + shift), X)
    assert_alike((moved - shift) / scale, outputs(model.fit(X, y), X), model)


def test_results_ignore_the_units_of_x(model, data):
    X, y = data
    moved = X * [1e-9, 1, 1e6] + [0, 1e7, 0]
    assert_alike(outputs(clone(model).fit(moved, y), moved), outputs(model.fit(X, y), X), model)


@pytest.mark.parametrize("constant", [0.0, 0.1, -3e7])
def test_a_constant_target(model, data, constant):
    X, y = data
    result = outputs(model.fit(X, np.full_like(y, constant)), X)
    assert_allclose(result, constant, rtol=1e-9, atol=1e-9)


def test_a_constant_column_has_no_say(model, data):
    X, y = data
    padded = np.column_stack([X, np.full(len(X), 0.1)])
    result = outputs(model.fit(padded, y), padded)
    assert metrics.rmse(y, result[0]) < 0.6 * y.std()
    assert_allclose(outputs(model, padded + np.array([0, 0, 0, 1e-12])), result)
    with pytest.warns(DataWarning, match="Column 3 had one value"):
        model.predict(padded + np.array([0, 0, 0, 0.1]))


def spoiled(values, bad):
    values = values.astype(object if isinstance(bad, str) else float)
    values[3] = bad
    return values


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda X, y: (spoiled(X, np.nan), y), "NaN"),
        (lambda X, y: (spoiled(X, np.inf), y), "infinity"),
        (lambda X, y: (spoiled(X, "high"), y), "string"),
        (lambda X, y: (X, spoiled(y, np.nan)), "y contains NaN"),
        (lambda X, y: (X, spoiled(y, np.inf)), "y contains infinity"),
        (lambda X, y: (X, spoiled(y, "high")), "string"),
        (lambda X, y: (X[:0], y[:0]), "0 sample"),
        (lambda X, y: (X, y[1:]), "inconsistent numbers of samples"),
        (lambda X, y: (X, np.column_stack([y, y])), "1d array"),
    ],
)
def test_bad_data_is_named_and_the_earlier_fit_survives(model, data, spoil, cause):
    X, y = data
    before = outputs(model.fit(X, y), X)
    if cause == "NaN" and isinstance(model, Surrogate):
        return  # It takes blanks.
    with pytest.raises(ValueError, match=cause):
        model.fit(*spoil(X, y))
    assert_array_equal(outputs(model, X), before)


def test_bad_predictions_are_refused(model, data):
    X, y = data
    with pytest.raises(NotFittedError):
        outputs(model, X)
    model.fit(X, y)
    unreadable = (np.inf, "infinity") if isinstance(model, Surrogate) else (np.nan, "NaN")
    for bad, cause in [
        (spoiled(X, unreadable[0]), unreadable[1]),
        (X[:0], "0 sample"),
        (X[:, :2], "2 features"),
    ]:
        with pytest.raises(ValueError, match=cause):
            getattr(model, "predict_interval", model.predict)(bad)
    if hasattr(model, "predict_interval"):
        for alpha in (0, 1, -0.1, 90, np.nan, "0.1", None):
            with pytest.raises(ValueError, match="alpha"):
                model.predict_interval(X, alpha=alpha)


# Surrogate matches them by name.
@pytest.mark.parametrize("model", sorted(ESTIMATORS.keys() - {"surrogate"}), indirect=True)
def test_reordered_columns_are_refused(model, data):
    frame = pd.DataFrame(data[0], columns=["a", "b", "c"])
    model.fit(frame, data[1])
    assert list(model.feature_names_in_) == ["a", "b", "c"]
    with pytest.raises(ValueError, match="same order"):
        getattr(model, "predict_interval", model.predict)(frame[["c", "b", "a"]])


def test_a_refit_equals_a_fresh_fit_and_survives_pickling(model, data):
    X, y = data
    fresh = outputs(clone(model).fit(X, y), X)
    model.fit(pd.DataFrame(X[:70, :2], columns=["a", "b"]), -y[:70]).fit(X, y)
    assert_array_equal(outputs(model, X), fresh)
    assert_array_equal(outputs(model, X), fresh)
    assert_array_equal(outputs(pickle.loads(pickle.dumps(model)), X), fresh)


def test_estimators_share_no_state(model, data):
    X, y = data
    other = type(model)(**model.get_params(deep=False))
    before = outputs(model.fit(X, y), X)
    other.fit(X, -y)
    assert_array_equal(outputs(model, X), before)


def test_in_a_pipeline(model, data):
    X, y = data
    pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    assert pipeline.score(X, y) > 0.7


def global_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    generators = pickle.dumps(numpy_state), torch.get_rng_state().tolist()
    return generators, list(warnings.filters), torch.get_num_threads(), torch.is_grad_enabled()


def test_global_state_is_untouched_even_without_a_seed(model, data):
    before = global_state()
    outputs(model.set_params(random_state=None).fit(*data), data[0])
    assert global_state() == before


def test_importing_and_first_use_touch_no_global_state():
    script = """
import pickle, warnings
import numpy as np, gpytorch, pandas, pooch
import scipy.stats, sklearn.pipeline, torch, tqdm, matplotlib.pyplot
def state():
    generators = pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return generators, list(warnings.filters), torch.get_num_threads(), torch.get_default_dtype()
before = state()
import uqmethods, uqmethods.metrics, uqmethods.plots, uqmethods.datasets
X, y = uqmethods.datasets.make_demo(60)
uqmethods.SplitConformal(uqmethods.MeanEnsemble(epochs=1)).fit(X, y).predict_interval(X)
assert state() == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_finite_differences_give_the_slope(model, data):
    X, y = data
    model.fit(X, y)
    slope = approx_fprime(X[0], lambda x: model.predict(x[None])[0])
    steps = 1e-4 * np.eye(3)
    central = (model.predict(X[0] + steps) - model.predict(X[0] - steps)) / 2e-4
    assert_allclose(slope, central, atol=1e-4)
    assert slope[1] > 0.3


@pytest.mark.parametrize("name", ["exact", "bbmm", "dropout", "deep"])
def test_all_forms_of_a_normal_prediction_agree(name, data):
    X, y = data
    model = clone(ESTIMATORS[name]).fit(X, 30 * y)
    law = model.predict_dist(X)
    assert_allclose(model.predict(X, return_std=True), [law.mean(), law.std()])
    assert_allclose(model.predict(X), law.mean())
    assert_allclose(model.predict_interval(X, alpha=0.2), law.interval(0.8))
    assert_allclose(sum(model.predict_variance(X)), law.var())


@pytest.mark.parametrize("model", sorted(ESTIMATORS.keys() - {"surrogate"}), indirect=True)
@pytest.mark.parametrize("wrong", [-999, 9999, 40.0])
def test_a_gross_value_is_named_once(model, data, wrong):
    X, y = pd.DataFrame(data[0], index=range(2, 122)), data[1]
    y[50] = wrong
    with pytest.warns(DataWarning, match="in row 52 ") as caught:
        model.fit(X, y)
    assert len(caught) == 1


def test_no_tensor_is_made_without_its_device(model, data):
    X, y = data
    expected = outputs(clone(model).fit(X, y), X)
    with torch.device("meta"):
        assert_array_equal(outputs(model.fit(X, y), X), expected)


def test_a_missing_device_is_an_error(model, data):
    with pytest.raises(RuntimeError, match="CUDA"):
        model.set_params(device=f"cuda:{torch.cuda.device_count()}").fit(*data)
    with pytest.raises(ValueError, match="device must be"):
        model.set_params(device="gpu").fit(*data)


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(model, data):
    X, y = data
    expected = outputs(clone(model).fit(X, y), X)
    torch.cuda.reset_peak_memory_stats()
    idle = torch.cuda.max_memory_allocated()
    result = outputs(model.set_params(device="cuda").fit(X, y), X)
    assert torch.cuda.max_memory_allocated() > idle
    assert np.abs(result - expected).mean() < 0.05 * y.std()


@pytest.mark.gpu
def test_a_model_from_cuda_predicts_without_it(model, data, tmp_path, monkeypatch):
    X, y = data
    model.set_params(device="cuda").fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, model.predict(X))))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        "import pickle, sys, numpy; model, X, expected = pickle.load(open(sys.argv[1], 'rb'));"
        "assert numpy.allclose(model.predict(X), expected, atol=1e-4)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "model"], check=True)
