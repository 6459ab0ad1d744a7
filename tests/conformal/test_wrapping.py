"""Both schemes, around other people's models and inside scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from uqmethods import (
    CrossConformal,
    MeanEnsemble,
    QuantileNetwork,
    SplitConformal,
    metrics,
)
from uqmethods.neural import estimator

pytestmark = pytest.mark.parametrize("scheme", [SplitConformal, CrossConformal])


def test_x_passes_through_untouched(scheme, data):
    X, y = data
    y = y.round()  # Tied targets send X through the search for copies too.
    frame = pd.DataFrame({"x": X[:, 1], "flap": np.where(X[:, 0] > 0, "up", "down")})
    frame.index = frame.index[::-1]
    encoder = make_column_transformer((OneHotEncoder(), ["flap"]), remainder="passthrough")
    holes = np.where(X > 3, np.nan, X)
    for inner, inputs in [
        (make_pipeline(encoder, Ridge()), frame),
        (make_pipeline(DictVectorizer(), Ridge()), frame.to_dict("records")),
        (HistGradientBoostingRegressor(max_iter=20, min_samples_leaf=5), holes),
        (Ridge(), sparse.coo_array(X)),
    ]:
        model = scheme(inner, random_state=0).fit(inputs, pd.Series(y, frame.index))
        assert metrics.coverage(y, *model.predict_interval(inputs)) > 0.8
        assert model.score(inputs, y) > 0.6


@pytest.mark.parametrize(
    ("last", "score"), [(BayesianRidge(), "normalized"), (QuantileNetwork(epochs=5), "quantile")]
)
def test_a_pipeline_serves_the_other_scores(scheme, last, score, data):
    X, y = data
    model = scheme(make_pipeline(StandardScaler(), last), score, random_state=0).fit(X + 100, y)
    assert metrics.interval_score(y, *model.predict_interval(X + 100)) < 4 * y.std()


def test_the_seed_reaches_the_wrapped_model_but_does_not_change_it(scheme, data):
    inner = make_pipeline(RandomForestRegressor(3))
    first, second = (scheme(inner, random_state=1).fit(*data).predict(data[0]) for _ in range(2))
    assert_array_equal(first, second)
    assert inner[0].random_state is None


def test_changing_the_score_needs_a_refit_to_take_effect(scheme, data):
    model = scheme(BayesianRidge(), random_state=0).fit(*data)
    before = model.predict_interval(data[0])
    assert_array_equal(
        model.set_params(conformity_score="normalized").predict_interval(data[0]), before
    )


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_groups_govern_early_stopping(scheme, in_pipeline, data, monkeypatch):
    X, _ = data
    groups, leaks, train = np.arange(120) // 4, [], estimator.train

    def spying_train(table, members, *others):
        # The target is the group's number, so it identifies the group.
        leaks.extend(
            np.isin(table[m.validation_rows, -1], table[m.training_rows, -1]) for m in members
        )
        return train(table, members, *others)

    monkeypatch.setattr(estimator, "train", spying_train)
    network = MeanEnsemble(2, epochs=1)
    scheme(make_pipeline(StandardScaler(), network) if in_pipeline else network).fit(
        X, groups, groups
    )
    assert all(len(leak) > 0 and not leak.any() for leak in leaks)
    assert leaks


def test_groups_spare_a_model_that_cannot_route_them(scheme, data):
    assert (
        scheme(AdaBoostRegressor(n_estimators=5)).fit(*data, np.arange(120) // 2).score(*data) > 0.5
    )


def test_groups_reach_an_inner_search(scheme, data):
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1e4]}, cv=GroupKFold(2))
    assert scheme(search).fit(*data, groups=np.arange(120) // 2).score(*data) > 0.7


def test_groups_arrive_by_metadata_routing(scheme, data):
    X, y = data
    groups, model = np.arange(120) // 2, scheme(Ridge(), random_state=0)
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            make_pipeline("passthrough", model),
            X,
            y,
            cv=GroupKFold(4),
            params={"groups": groups},
            return_estimator=True,
            return_indices=True,
        )
    rows = results["indices"]["train"][0]
    direct = model.fit(X[rows], y[rows], groups[rows])
    assert_array_equal(results["estimator"][0][-1].predict_interval(X), direct.predict_interval(X))


@pytest.mark.parametrize(
    ("inner", "score", "cause"),
    [
        (Ridge(), "quantile", "lower, upper"),
        (Ridge(), "normalized", "return_std"),
        (make_pipeline(Ridge()), "normalized", "return_std"),
        ((Ridge(), Ridge()), "absolute", "tuple"),
        (Ridge(), "squared", "conformity_score"),
        ("ridge", "absolute", "predict method"),
    ],
)
def test_a_model_that_does_not_suit_the_score(scheme, inner, score, cause, data):
    with pytest.raises((TypeError, ValueError), match=cause):
        scheme(inner, score).fit(*data)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [([1, 2], "one label"), ([None, *range(119)], "missing"), ([7] * 120, r"1 group\(s\)")],
)
def test_bad_groups_are_named(scheme, groups, cause, data):
    with pytest.raises(ValueError, match=cause):
        scheme(Ridge()).fit(*data, groups=groups)


def test_verbose_shows_progress_and_the_default_is_silent(scheme, data, capsys):
    scheme(MeanEnsemble(1, epochs=1)).fit(*data)
    assert capsys.readouterr() == ("", "")
    for inner in (MeanEnsemble(1, epochs=1), Ridge()):
        scheme(inner, verbose=True).fit(*data)
        assert "100%" in capsys.readouterr().err
