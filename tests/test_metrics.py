import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_pinball_loss, root_mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from uqmethods import SplitConformal, metrics


def test_known_values():
    assert metrics.pinball_loss([1], [0], quantile=0.9) == pytest.approx(0.9)
    assert metrics.pinball_loss([1], [2], quantile=0.9) == pytest.approx(0.1)
    assert metrics.interval_score([2], [0], [1], alpha=0.1) == pytest.approx(21)
    assert metrics.coverage([0, 1, 2, -1], [0] * 4, [1] * 4) == 0.5
    assert metrics.mean_width([0, 1], [1, 4]) == 2
    assert metrics.gaussian_nll([3], [1], [2]) == pytest.approx(
        0.5 + np.log(2 * np.sqrt(2 * np.pi))
    )


def test_agreement_with_scikit_learn_for_any_shape(rng):
    y, centre = rng.normal(size=(2, 50))
    assert metrics.rmse(y[:, None], centre) == pytest.approx(root_mean_squared_error(y, centre))
    lower, upper = centre - 1, centre + 1
    pinballs = mean_pinball_loss(y, lower, alpha=0.1) + mean_pinball_loss(y, upper, alpha=0.9)
    assert metrics.interval_score(y[:, None], lower, upper, alpha=0.2) == pytest.approx(
        10 * pinballs
    )
    assert metrics.coverage(y[:, None], lower, upper) == np.mean(np.abs(y - centre) <= 1)


def test_crps_equals_its_integral():
    law = stats.norm(1, 2)
    below = integrate.quad(lambda t: law.cdf(t) ** 2, -np.inf, 2.5)[0]
    above = integrate.quad(lambda t: law.sf(t) ** 2, 2.5, np.inf)[0]
    assert metrics.gaussian_crps([2.5], [1], [2]) == pytest.approx(below + above)


@pytest.mark.parametrize("hits", [0, 17, 20])
def test_the_confidence_interval_is_clopper_pearson(hits):
    y = np.r_[np.zeros(hits), np.full(20 - hits, 5)]
    expected = stats.binomtest(hits, 20).proportion_ci(0.9)
    assert_allclose(metrics.coverage_interval(y, [-1] * 20, [1] * 20, confidence=0.9), expected)


def test_the_confidence_interval_allows_for_groups(rng):
    groups, bound = np.repeat(np.arange(40), 20), np.full(800, 1.645)
    hits = {"rows": 0, "groups": 0}
    for _ in range(200):
        y = 0.8 * rng.normal(size=40)[groups] + 0.6 * rng.normal(size=800)
        for name, labels in [("rows", None), ("groups", groups)]:
            low, high = metrics.coverage_interval(y, -bound, bound, groups=labels)
            hits[name] += low <= 0.9 <= high
    assert hits["groups"] >= 180
    assert hits["rows"] < 150


def test_groups_count_equally():
    assert metrics.coverage([0, 0, 0, 9], [-1] * 4, [1] * 4, groups=list("aaab")) == 0.5


def test_coverage_by_label_and_by_bin():
    arrays = [0, 9, -9, -9], [-1] * 4, [1, 1, 3, 3]
    table = metrics.coverage_by(*arrays, ["a", "a", "b", "b"])
    assert table.loc["a"].to_dict() == {
        "n": 2,
        "coverage": 0.5,
        "below": 0,
        "above": 0.5,
        "width": 2,
    }
    for bins in (2, [1, 2, 40]):
        assert_allclose(metrics.coverage_by(*arrays, [1, 2, 3, 40], bins=bins), table)
    assert metrics.worst_coverage(*arrays, [1, 2, 3, 40], bins=2) == 0
    assert metrics.worst_coverage(*arrays, [7] * 4, bins=2) == 0.25
    with pytest.raises(ValueError, match="bins must span"):
        metrics.coverage_by(*arrays, [1, 2, 3, 40], bins=[1, 2, 3])


def test_error_width_correlation(rng):
    y, centre = rng.normal(size=(2, 50))
    error = np.abs(y - centre)
    assert metrics.error_width_correlation(
        y, centre, centre - error, centre + error
    ) == pytest.approx(1)
    assert metrics.error_width_correlation(y, centre, centre - 0.1, centre + 0.1) == 0


def test_infinite_intervals():
    arrays = [0, 1], [-np.inf] * 2, [np.inf] * 2
    assert metrics.coverage(*arrays) == 1
    assert metrics.interval_score(*arrays) == np.inf


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.coverage([np.nan], [0], [1]), "y contains NaN"),
        (lambda: metrics.coverage([1, 2], [0], [1]), "equal lengths"),
        (lambda: metrics.coverage([1], [1], [0]), "lower exceeds upper"),
        (lambda: metrics.worst_coverage([1, 1], [0, 0], [2, 2], [0.1, 0.2]), "Pass bins"),
        (lambda: metrics.rmse([], []), "0 sample"),
        (lambda: metrics.rmse(["a"], [1]), "y must hold one number"),
        (lambda: metrics.rmse(np.eye(2), np.eye(2)), "shape"),
        (lambda: metrics.gaussian_nll([1], [1], [0]), "std must be positive"),
        (lambda: metrics.interval_score([1], [0], [1], alpha=90), "alpha"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_the_scorer_drives_a_search_over_a_pipeline(data):
    X, y = data
    scorer = pickle.loads(pickle.dumps(metrics.interval_scorer(alpha=0.2)))
    pipeline = make_pipeline(StandardScaler(), SplitConformal(Ridge(), random_state=0))
    grid = {"splitconformal__estimator__alpha": [1e4, 0.1]}
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=3).fit(X, y)
    assert search.best_index_ == 1
    best = search.best_estimator_
    bounds = best[-1].predict_interval(best[0].transform(X), alpha=0.2)
    assert search.score(X, y) == -metrics.interval_score(y, *bounds, alpha=0.2)
