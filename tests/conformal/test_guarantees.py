"""Categories, shift, tolerance, one side and whole groups: by definition, and by trials."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge

from uqmethods import (
    Categories,
    CrossConformal,
    SplitConformal,
    conformal_rank,
    min_calibration_size,
)


class Zero:
    def predict(self, X):
        return np.zeros(len(X))


def calibrated(y, x=None, groups=None, **settings):
    X = np.arange(len(y))[:, None] if x is None else np.reshape(x, (-1, 1))
    return SplitConformal(Zero(), **settings).calibrate(X, y, groups)


def assert_at_least(trials, level, slack):
    """Reaches the level, within sampling error, and exceeds it by no more than it may."""
    error = 4 * stats.sem(trials)
    assert level - error <= np.mean(trials) <= level + slack + error


@pytest.mark.parametrize(
    ("n", "alpha", "rank"),
    [
        (28, 0.1, 29),
        (29, 0.1, 29),
        (100, 0.1, 96),
        (250, 0.1, 234),
        (1000, 0.1, 916),
        (1000, 0.01, 996),
    ],
)
def test_known_tolerance_ranks(n, alpha, rank):
    assert conformal_rank(n, alpha=alpha, confidence=0.95) == rank


def test_the_tolerance_rank_is_the_least_that_the_beta_law_allows(rng):
    assert [min_calibration_size(alpha=a, confidence=0.95) for a in (0.1, 0.01)] == [29, 299]
    for _ in range(100):
        n, alpha, confidence = rng.integers(1, 300), rng.uniform(0.01, 0.6), rng.uniform(0.3, 0.999)
        ranks = np.arange(1, n + 1)
        enough = ranks[stats.beta.sf(1 - alpha, ranks, n + 1 - ranks) >= confidence]
        rank = conformal_rank(n, alpha=alpha, confidence=confidence)
        assert rank == min(enough, default=n + 1)
        assert (rank <= n) == (n >= min_calibration_size(alpha=alpha, confidence=confidence))


@pytest.mark.parametrize("alpha", [0.1, (0.1, 0), (0, 0.1), (0.04, 0.06)])
def test_tolerance_intervals_hold_their_content(alpha, rng):
    law, enough = stats.gumbel_r(), []
    for y in law.rvs((400, 200), random_state=rng):
        bounds = calibrated(y).predict_interval([[0]], alpha=alpha, confidence=0.8)
        enough.append(np.diff(law.cdf(np.ravel(bounds)))[0] >= 0.9)
    assert_at_least(enough, 0.8, slack=0.2 if np.size(alpha) == 2 and all(alpha) else 0.06)


def test_a_one_sided_bound_is_an_order_statistic_and_open_without_a_warning():
    model = calibrated(np.arange(1.0, 20))
    assert_array_equal(np.ravel(model.predict_interval([[0]], alpha=(0.1, 0))), [2, np.inf])
    assert_array_equal(np.ravel(model.predict_interval([[0]], alpha=(0, 0.1))), [-np.inf, 18])
    with pytest.warns(UserWarning, match="confidence=0.95 needs at least 29"):
        assert np.isinf(model.predict_interval([[0]], confidence=0.95)).all()


def test_each_category_is_calibrated_alone(rng):
    x, y = rng.uniform(0, 3, 200), rng.normal(size=200)
    model = calibrated(y, x, categories=Categories(0, [1, 2, 3]))
    alone = [calibrated(y[np.floor(x) == i]).predict_interval([[0]]).upper[0] for i in (2, 0, 1)]
    assert_array_equal(model.predict_interval([[2], [0.5], [1]]).upper, alone)
    with pytest.warns(UserWarning, match=r"in category \[3, inf\).*there are 0"):
        assert model.predict_interval([[0], [7]]).upper.tolist() == [alone[1], np.inf]


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning")
def test_a_rare_noisy_category_is_covered(rng):
    trials = []
    for _ in range(300):
        x = rng.permutation(np.repeat([0, 1], [180, 19]))
        model = calibrated(rng.normal(size=199) * (1 + 9 * x), x, categories=lambda X: X[:, 0])
        trials.append(2 * stats.norm.cdf(model.predict_interval(np.ones((1, 1))).upper[0] / 10) - 1)
    assert_at_least(trials, 0.9, slack=0)


def test_categories_by_name_and_their_faults(data):
    X = pd.DataFrame(data[0], columns=list("abc")).assign(c=np.arange(120) % 2)
    model = SplitConformal(Ridge(), calibration_size=0.5, categories=Categories("c")).fit(
        X, data[1]
    )
    lower, upper = model.predict_interval(X)
    assert len(np.unique((upper - lower).round(9))) == 2
    for categories, cause in [
        (Categories("d"), "no column 'd'"),
        (Categories("a", [1, 0]), "must rise"),
        (np.arange(120), "function of X"),
        (lambda X: [0], "one label for each"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            SplitConformal(Ridge(), categories=categories).fit(X, data[1])


@pytest.mark.filterwarnings("ignore:The interval is infinite")
def test_shifted_thresholds_equal_the_definition_in_exact_arithmetic(rng):
    for _ in range(100):
        y, weights, new = rng.uniform(size=25), rng.integers(0, 5, 25), rng.integers(0, 20, 6)
        expected = [
            min(
                (t for t in y if weights[y <= t].sum() >= Fraction(4, 5) * int(weights.sum() + w)),
                default=np.inf,
            )
            for w in new
        ]
        bounds = calibrated(y).predict_interval(
            new[:, None], alpha=0.2, shift=(weights * 1e305, new * 1e305)
        )
        assert_array_equal(bounds.upper, expected)


def test_weights_restore_coverage_under_a_shift(rng):
    plain, weighted = [], []
    for _ in range(200):
        x, new = rng.uniform(size=300), rng.beta(3, 1, 50)
        model = calibrated(rng.normal(size=300) * x**2, x)
        for trials, shift in [(plain, None), (weighted, (x**2, new**2))]:
            upper = model.predict_interval(new[:, None], shift=shift).upper
            trials.append(np.mean(2 * stats.norm.cdf(upper / new**2) - 1))
    assert np.mean(plain) < 0.82
    assert_at_least(weighted, 0.9, slack=0.01)
    with pytest.warns(UserWarning, match="infinite at 1 of 2 rows"):
        model.predict_interval([[0], [1]], shift=(x, [1, 100]))


def test_a_whole_new_group_is_covered(rng):
    trials = []
    for _ in range(300):
        groups = np.repeat(np.arange(19), 6)
        model = calibrated(rng.normal(size=114), groups=groups)
        upper = model.predict_interval([[0]], whole_groups=True).upper[0]
        trials.append((2 * stats.norm.cdf(upper) - 1) ** 6)
    assert_at_least(trials, 0.9, slack=0)


def test_cv_plus_for_whole_groups_equals_its_definition(data):
    X, y = data
    groups = np.arange(120) % 24
    model = CrossConformal(Ridge(), cv=4, random_state=0).fit(X, y, groups)
    centres = np.array([model.estimators_[model.folds_[g]].predict(X) for g in range(24)])
    worst = np.array([[model.scores_[groups == g].max()] for g in range(24)])
    expected = np.sort(centres - worst, axis=0)[4], np.sort(centres + worst, axis=0)[19]
    assert_allclose(model.predict_interval(X, alpha=0.2, whole_groups=True), expected)


@pytest.mark.parametrize(
    ("grouped", "options", "cause"),
    [
        (False, {"whole_groups": True}, "calibrated with groups"),
        (True, {"confidence": 0.9}, "whole_groups=True"),
        (False, {"confidence": 95}, "confidence must"),
        (False, {"alpha": (0, 0)}, "sum of the two"),
        (True, {"shift": (np.ones(40), [1])}, "cannot be combined"),
        (False, {"shift": (np.ones(40), [1]), "confidence": 0.9}, "cannot be combined"),
        (False, {"shift": (np.ones(39), [1])}, "each of the 40 calibration"),
        (False, {"shift": (np.ones(40), [-1])}, "non-negative"),
        (False, {"shift": np.ones(40)}, "a pair"),
    ],
)
def test_what_has_no_guarantee_is_refused(grouped, options, cause):
    model = calibrated(np.arange(40.0), groups=np.arange(40) // 2 if grouped else None)
    with pytest.raises(ValueError, match=cause):
        model.predict_interval([[0]], **options)


def test_cv_plus_covers_points_and_whole_curves_of_new_groups(rng):
    trials = {False: [], True: []}
    for _ in range(60):
        groups = np.repeat(np.arange(80), 5)
        X = np.column_stack([rng.normal(size=80)[groups], rng.normal(size=400)])
        y = X.sum(axis=1) + rng.normal(size=80)[groups] + 0.5 * rng.normal(size=400)
        model = CrossConformal(Ridge(), cv=4, random_state=rng).fit(X[:200], y[:200], groups[:200])
        for whole, found in trials.items():
            lower, upper = model.predict_interval(X[200:], whole_groups=whole)
            inside = ((lower <= y[200:]) & (y[200:] <= upper)).reshape(40, 5)
            found.append(inside.all(axis=1).mean() if whole else inside.mean())
    for found in trials.values():
        assert_at_least(found, 0.9, slack=0.03)
