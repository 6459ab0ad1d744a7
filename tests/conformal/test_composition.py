"""Models in pipelines, target transforms and stacks, inside the wrappers and compare."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler

import uqmethods as uq
from uqmethods import metrics
from uqmethods.gp import posterior
from uqmethods.neural import estimator, network

SMALL = {"hidden_layer_sizes": (8,), "epochs": 10, "random_state": 0}
DEEP, QUANTILE = uq.DeepEnsemble(2, **SMALL), uq.QuantileNetwork(n_estimators=2, **SMALL)
FIXED = {"length_scale": 2, "signal_variance": 1, "noise_variance": 0.01}
both_schemes = pytest.mark.parametrize("scheme", [uq.SplitConformal, uq.CrossConformal])


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


@both_schemes
@pytest.mark.parametrize(
    ("inner", "score"),
    [(DEEP, "normalized"), (BayesianRidge(), "normalized"), (QUANTILE, "quantile")],
    ids=repr,
)
@pytest.mark.parametrize(
    "shells", [logged, lambda m: make_pipeline("passthrough", logged(make_pipeline(m)))]
)
def test_a_target_transform_equals_calibrating_on_its_scale(scheme, inner, score, shells, data):
    X, z = data
    by_hand = scheme(inner, score, random_state=0).fit(X, np.log(np.exp(z)))
    model = scheme(shells(inner), score, random_state=0).fit(X, np.exp(z))
    assert_allclose(model.scores_, by_hand.scores_, atol=1e-9)
    assert_allclose(model.predict_interval(X), np.exp(by_hand.predict_interval(X)), rtol=1e-9)


def test_cv_plus_ranks_candidates_from_transforms_that_differ_by_fold(data):
    X, y = data[0], np.exp(data[1])
    inner = TransformedTargetRegressor(BayesianRidge(), transformer=PowerTransformer("box-cox"))
    model = uq.CrossConformal(inner, "normalized", 4, random_state=0).fit(X[:99], y[:99])
    assert len({m.transformer_.lambdas_[0] for m in model.estimators_}) == 4
    candidates = []
    for fold, score in zip(model.folds_, model.scores_, strict=True):
        fitted = model.estimators_[fold]
        mean, sd = fitted.regressor_.predict(X[99:], return_std=True)
        ends = np.r_[mean - score * sd, mean + score * sd]
        candidates.append(fitted.transformer_.inverse_transform(ends[:, None]).reshape(2, -1))
    ranked = np.sort(candidates, axis=0)
    assert_allclose(model.predict_interval(X[99:]), [ranked[9, 0], ranked[89, 1]], rtol=1e-4)


@both_schemes
@pytest.mark.parametrize(
    ("func", "inverse"),
    [(np.sqrt, np.square), (np.reciprocal, np.reciprocal), (np.negative, np.negative)],
)
def test_transforms_that_fall_or_whose_inverse_turns_round(scheme, func, inverse, rng):
    X = rng.uniform(size=(3000, 1))
    y = np.abs(X[:, 0] + 0.3 * rng.normal(size=3000)) ** (2 if func is np.sqrt else -1)
    inner = TransformedTargetRegressor(BayesianRidge(), func=func, inverse_func=inverse)
    model = scheme(inner, "normalized", random_state=0).fit(X[:2000], y[:2000])
    lower, upper = model.predict_interval(X[2000:])
    assert 0.86 < metrics.coverage(y[2000:], lower, upper) < 0.94
    assert func is np.negative or (lower >= 0).all()


def test_compare_and_several_outputs_map_a_transformed_interval_back(data):
    X, z = data
    gp = uq.ExactGP("rbf", **FIXED)
    expected = np.exp(clone(gp).fit(X[:80], z[:80]).predict_interval(X[80:]))
    split = np.arange(80), np.arange(80, 120)
    found = uq.compare(X, np.exp(z), {"m": logged(gp)}, cv=[split], verbose=False).predictions
    assert_allclose(found[["lower", "upper"]].T, expected)
    assert found["std"].isna().all()
    both = uq.MultiOutput(logged(gp)).fit(X[:80], np.exp(np.c_[z, -z][:80]))
    assert_allclose(np.array(both.predict_interval(X[80:]))[:, :, 0], expected)
    with pytest.raises(TypeError, match="no standard deviation"):
        both.predict(X, return_std=True)


def test_compare_does_not_take_a_spread_for_a_distribution(data, monkeypatch):
    monkeypatch.setattr(estimator, "train", None)
    models = {
        "bare": uq.MeanEnsemble(),
        "piped": make_pipeline(StandardScaler(), uq.MeanEnsemble()),
    }
    summary = uq.compare(*data, models, verbose=False).summary
    assert (summary["status"] == "failed").all()
    assert summary["message"].str.contains("MeanEnsemble.* gives no intervals").all()


@both_schemes
@pytest.mark.parametrize(
    "inner",
    [
        StackingRegressor([("deep", DEEP)]),
        StackingRegressor([("deep", DEEP)], Ridge()),
        BaggingRegressor(DEEP),
        logged(uq.QuantileNetwork()),
    ],
    ids=lambda m: type(m).__name__,
)
def test_a_model_without_a_spread_is_refused_before_any_fit(scheme, inner, data, monkeypatch):
    monkeypatch.setattr(estimator, "train", None)
    with pytest.raises(TypeError, match=f"return_std.*{type(inner).__name__} lacks"):
        scheme(inner, "normalized").fit(*data)


@both_schemes
def test_a_stack_takes_groups_and_gives_its_final_models_spread(scheme, data):
    members = [("ridge", Ridge()), ("deep", uq.MeanEnsemble(1, epochs=1, hidden_layer_sizes=2))]
    for inner, score in [
        (StackingRegressor(members, cv=2), "absolute"),
        (StackingRegressor(members, BayesianRidge(), cv=2), "normalized"),
        (VotingRegressor([("stack", StackingRegressor(members, cv=2))]), "absolute"),
    ]:
        model = scheme(inner, score, random_state=0).fit(*data, np.arange(120) // 2)
        assert metrics.coverage(data[1], *model.predict_interval(data[0])) > 0.8


def test_a_model_that_swallows_return_std_is_named(data):
    class Deaf(Ridge):
        def predict(self, X, **options):
            return super().predict(X)

    with pytest.raises(TypeError, match="Deaf ignores return_std"):
        uq.SplitConformal(Deaf(), "normalized").fit(*data)


def counting(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or original(*a, **k))
    return calls


def test_a_network_in_shells_trains_as_one_batch_and_stays_an_ordinary_model(data, monkeypatch):
    X, y = pd.DataFrame(data[0], columns=list("abc")), np.exp(data[1])
    trainings = counting(monkeypatch, estimator, "train")
    inner = logged(make_pipeline(StandardScaler(), DEEP))
    model = uq.CrossConformal(inner, "normalized", 4, random_state=0).fit(X, y)
    assert [len(arguments[1]) for arguments in trainings] == [8]
    first, rows = model.estimators_[0], model.folds_ != 0
    alone = clone(first).fit(X[rows], y[rows])
    assert_allclose(first.predict(X), alone.predict(X), rtol=1e-3)
    assert list(model.feature_names_in_) == list("abc")


def test_an_encoder_may_give_the_folds_different_inputs(data):
    X = pd.DataFrame({"x": data[0][:, 1], "flap": ["rare", *["up", "down"] * 59, "up"]})
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["flap"]), remainder="passthrough"
    )
    model = uq.CrossConformal(make_pipeline(encoder, DEEP), cv=3).fit(X, data[1])
    assert {m[-1].n_features_in_ for m in model.estimators_} == {3, 4}
    assert_allclose(model.predict(X), np.mean([m.predict(X) for m in model.estimators_], axis=0))


@pytest.mark.parametrize(
    "inner",
    [
        DEEP,
        uq.MeanEnsemble(2, **SMALL),
        uq.MCDropout((0.01, 0.3), n_passes=7, **SMALL),
        make_pipeline(StandardScaler(), DEEP),
        uq.ExactGP("matern32", ard=False),
    ],
    ids=lambda m: type(m).__name__,
)
def test_the_folds_predict_as_one_batch_what_each_would_alone(inner, data, monkeypatch):
    X, y = data[0][:101], data[1][:101]
    model = uq.CrossConformal(inner, "normalized", 3, "minmax", random_state=0).fit(X, y)
    mean, sd = np.stack([m.predict(data[0], return_std=True) for m in model.estimators_], axis=1)
    reach = uq.conformal_threshold(model.scores_) * sd
    passes = counting(monkeypatch, network, "forward")
    kernels = counting(monkeypatch, posterior, "correlation")
    bounds = model.predict_interval(data[0])
    assert len(passes + kernels) == 1
    assert_allclose(bounds, [(mean - reach).min(axis=0), (mean + reach).max(axis=0)], atol=1e-3)


@both_schemes
@pytest.mark.parametrize(
    "shells",
    [
        lambda m: m,
        lambda m: make_pipeline("passthrough", m),
        lambda m: GridSearchCV(m, {"kernel": ["rbf"]}, cv=2),
    ],
)
def test_row_data_reaches_the_model_with_its_own_rows(scheme, shells, data, rng):
    X, y = data
    noise, gp = rng.uniform(0, 2, 120), uq.ExactGP("rbf", **FIXED)
    model = scheme(shells(gp), random_state=0)
    model.fit(X, y, np.arange(120) // 2, row_noise_variance=noise)
    if scheme is uq.SplitConformal:
        fitted, rows = model.estimator_, np.setdiff1d(np.arange(120), model.calibration_rows_)
    else:
        fitted, rows = model.estimators_[0], model.folds_ != 0
    alone = clone(gp).fit(X[rows], y[rows], row_noise_variance=noise[rows])
    assert_allclose(fitted.predict(X), alone.predict(X))


def test_each_output_takes_its_own_column_of_row_data(data, rng):
    X, y = data
    noise, gp = rng.uniform(0, 2, (120, 2)), uq.ExactGP("rbf", **FIXED)
    model = uq.MultiOutput(gp).fit(X, np.c_[y, -y], row_noise_variance=noise)
    alone = clone(gp).fit(X, -y, row_noise_variance=noise[:, 1])
    assert_array_equal(model.predict(X)[:, 1], alone.predict(X))


@both_schemes
@pytest.mark.parametrize(
    ("inner", "given", "cause"),
    [
        (DEEP, {"row_noise_variance": np.ones(120)}, "DeepEnsemble does not take"),
        (Ridge(), {"sample_weight": np.ones(7)}, "each of the 120 rows"),
        (logged(uq.ExactGP()), {"row_noise_variance": np.ones(120)}, "units of y squared"),
    ],
)
def test_row_data_that_cannot_be_used_is_named(scheme, inner, given, cause, data):
    with pytest.raises((TypeError, ValueError), match=cause):
        scheme(inner).fit(*data, **given)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "model",
    [DEEP, uq.ExactGP("rbf", **FIXED), uq.SplitConformal(Ridge()), uq.CrossConformal(DEEP, cv=2)],
    ids=lambda m: type(m).__name__,
)
def test_fit_takes_the_tensors_that_predict_takes(model, device, data):
    """Like one on a GPU, a tensor that requires a gradient refuses to become an array."""
    X, y = (torch.tensor(part, requires_grad=True, device=device) for part in data)
    model = clone(model).set_params(random_state=0)
    expected = clone(model).fit(*data).predict(data[0])
    assert_allclose(model.fit(X, y).predict(X.detach()).cpu(), expected, atol=1e-9)
    if isinstance(model, uq.SplitConformal):
        assert len(model.calibrate(X, y, torch.arange(120, device=device)).scores_) == 120
