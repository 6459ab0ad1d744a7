import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge, LinearRegression, QuantileRegressor
from sklearn.model_selection import GridSearchCV

from uqmethods import ExactGP, SplitConformal, metrics
from uqmethods.metrics import interval_scorer


class Formula:
    """A fitted model that is no scikit-learn estimator."""

    def __init__(self, mean, sd=None):
        self.mean, self.sd = mean, sd

    def predict(self, X, return_std=False):
        x = np.asarray(X)[:, 0]
        return (self.mean(x), self.sd(x)) if return_std else self.mean(x)


ZERO = Formula(np.zeros_like)


def test_the_absolute_score_by_definition(data):
    X, y = data
    model = SplitConformal(LinearRegression(), random_state=0).fit(X, y)
    rows = model.calibration_rows_
    line = LinearRegression().fit(np.delete(X, rows, axis=0), np.delete(y, rows))
    half_width = np.sort(np.abs(y - line.predict(X))[rows])[23 - 1]
    assert len(rows) == 24
    assert_allclose(model.predict_interval(X), line.predict(X) + np.c_[[-half_width, half_width]])


def test_the_normalized_score_by_definition(data):
    X, y = data
    model = SplitConformal(BayesianRidge(), "normalized", 49, random_state=0).fit(X, y)
    mean, sd = model.estimator_.predict(X, return_std=True)
    factor = np.sort((np.abs(y - mean) / sd)[model.calibration_rows_])[40 - 1]
    assert_allclose(
        model.predict_interval(X, alpha=0.2), [mean - factor * sd, mean + factor * sd], atol=1e-6
    )


def test_both_forms_of_cqr_by_definition(data):
    X, y = data
    triple = tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.05, 0.95, 0.5))
    model = SplitConformal(triple, "quantile", 59, random_state=0).fit(X, y)
    rows = model.calibration_rows_
    low, high = np.sort([part.predict(X) for part in model.estimator_[:2]], axis=0)
    both = np.sort(np.maximum(low - y, y - high)[rows])[54 - 1]
    assert_allclose(model.predict_interval(X), [low - both, high + both])
    below, above = np.sort((low - y)[rows])[59 - 1], np.sort((y - high)[rows])[56 - 1]
    assert_allclose(model.predict_interval(X, alpha=(0.02, 0.08)), [low - below, high + above])
    assert_array_equal(model.predict(X), model.estimator_[2].predict(X))
    with pytest.raises(ValueError, match="sum of the two"):
        model.predict_interval(X, alpha=(0.5, 0.5))


def test_too_few_rows_give_the_whole_line():
    model = SplitConformal(ZERO).calibrate(np.zeros((8, 1)), np.arange(8))
    with pytest.warns(UserWarning, match="at least 9 calibration rows"):
        assert_array_equal(model.predict_interval([[0]]), [[-np.inf], [np.inf]])


def test_too_few_groups_give_the_whole_line(data):
    model = SplitConformal(ZERO).calibrate(*data, groups=np.arange(120) % 8)
    with pytest.warns(UserWarning, match="at least 9 calibration groups"):
        assert np.isinf(model.predict_interval([[0]])).all()


def test_crossing_quantiles_are_repaired_alike_everywhere(rng):
    X, y = rng.uniform(-1, 1, (99, 1)), rng.normal(size=99)
    model = SplitConformal((Formula(np.positive), Formula(np.negative)), "quantile").calibrate(X, y)
    assert_allclose(model.scores_, np.abs(y) - np.abs(X[:, 0]))
    assert metrics.coverage(y, *model.predict_interval(X)) == 90 / 99
    assert_array_equal(model.predict(X), 0)


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning")
def test_a_band_that_shrinks_past_nothing_becomes_a_point():
    pair = Formula(np.negative), Formula(np.positive)
    model = SplitConformal(pair, "quantile").calibrate(np.full((19, 1), 0.5), np.arange(19) * 1e-12)
    assert_allclose(model.predict_interval([[0.1], [2]]), [[0, -1.5], [0, 1.5]], atol=1e-9)


@pytest.mark.parametrize("spread", [0, -0.01])
@pytest.mark.parametrize("unit", [1, 1e-10])
def test_a_useless_spread_falls_back_to_constant_width(spread, unit, data):
    X, y = data[0], data[1] * unit
    flat = Formula(np.zeros_like, lambda x: np.full_like(x, spread))
    bounds = SplitConformal(flat, "normalized").calibrate(X, y).predict_interval(X)
    assert_allclose(bounds, SplitConformal(ZERO).calibrate(X, y).predict_interval(X))


def test_a_tie_with_the_threshold_is_covered_despite_rounding(rng):
    X = np.arange(9.0)[:, None]
    for prediction, sd, y in rng.normal(size=(200, 3)):
        flat = Formula(lambda x, p=prediction: x * 0 + p, lambda x, s=sd: x * 0 + abs(s))
        lower, upper = (
            SplitConformal(flat, "normalized").calibrate(X, [y] * 9).predict_interval([[0]])
        )
        assert lower[0] <= y <= upper[0]


def test_coverage_follows_the_beta_law(rng):
    X = np.zeros((29, 1))
    uppers = [
        SplitConformal(ZERO).calibrate(X, rng.uniform(size=29)).predict_interval(X).upper[0]
        for _ in range(400)
    ]
    assert stats.kstest(uppers, stats.beta(27, 3).cdf).pvalue > 0.001


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning")
def test_a_new_group_is_covered_when_large_groups_are_easy(rng):
    contents = []
    for _ in range(150):
        is_large = rng.random(30) < 0.5
        groups = np.repeat(np.arange(30), np.where(is_large, 20, 1))
        y = rng.normal(size=len(groups)) * np.where(is_large[groups], 0.1, 1)
        upper = SplitConformal(ZERO).calibrate(y[:, None], y, groups).predict_interval([[0]]).upper
        contents.append(np.mean(2 * stats.norm.cdf(upper / [0.1, 1]) - 1))
    assert 0.9 - 3 * stats.sem(contents) < np.mean(contents) < 0.96


def test_the_split_shuffles_and_keeps_groups_whole(data):
    groups = np.repeat([f"wing {i}" for i in range(40)], 3)
    rows = SplitConformal(DummyRegressor(), random_state=0).fit(*data, groups).calibration_rows_
    assert len(rows) == 24
    assert not set(groups[rows]) & set(np.delete(groups, rows))
    assert np.ptp(rows) > 60


def test_calibrate_neither_refits_nor_follows_a_later_refit(data):
    X, y = data
    line = LinearRegression().fit(X[:50], y[:50])
    model = SplitConformal(line).calibrate(X[50:], y[50:])
    before = line.predict(X)
    line.fit(X, -y)
    assert_array_equal(model.predict(X), before)


def test_calibrate_takes_a_model_that_cannot_be_copied(data):
    locked = Formula(np.zeros_like)
    locked.lock = threading.Lock()
    assert SplitConformal(locked).calibrate(*data).estimator_ is locked


def test_calibrate_after_fit_keeps_the_fitted_model(data):
    X, y = data
    model = SplitConformal(LinearRegression(), random_state=0).fit(X[:60], y[:60])
    before = model.predict(X)
    assert_allclose(model.calibrate(X[60:], y[60:]).scores_, np.abs(y - before)[60:])


def test_calibrate_needs_a_fitted_model(data):
    with pytest.raises(ValueError, match="fitted model"):
        SplitConformal().calibrate(*data)
    with pytest.raises(NotFittedError):
        SplitConformal(LinearRegression()).calibrate(*data)


def test_a_model_that_predicts_nan_is_named(data):
    with pytest.raises(ValueError, match="wrapped model's prediction contains NaN"):
        SplitConformal(Formula(lambda x: x * np.nan)).calibrate(*data)


@pytest.mark.parametrize("size", [0, 0.0, 1.0, 120, -3, "half"])
def test_bad_calibration_sizes(size, data):
    with pytest.raises(ValueError, match="calibration_size"):
        SplitConformal(DummyRegressor(), calibration_size=size).fit(*data)


def test_a_search_inside_gives_its_sd_and_never_sees_the_calibration_rows(data):
    X, y = data
    search = GridSearchCV(ExactGP("rbf", ard=False), {"noise_variance": [0.01, 0.1]}, cv=2)
    model = SplitConformal(
        search.set_params(scoring=interval_scorer()), "normalized", random_state=0
    )
    first, rows = model.fit(X, y).estimator_, model.calibration_rows_
    mean, sd = first.best_estimator_.predict(X[rows], return_std=True)
    np.testing.assert_allclose(model.scores_, np.abs(y[rows] - mean) / sd, rtol=1e-4)
    y[rows] += 100
    second = model.fit(X, y).estimator_
    assert (first.cv_results_["mean_test_score"] == second.cv_results_["mean_test_score"]).all()
