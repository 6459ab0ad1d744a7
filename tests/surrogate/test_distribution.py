"""The calibrated distribution, against its definition."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from book.study import tables
from uqmethods import Surrogate, metrics
from uqmethods.core.predictions import Gives
from uqmethods.surrogate import calibration
from uqmethods.surrogate.distribution import ConformalDistribution, Part
from uqmethods.surrogate.warps import Target

lenient = pytest.mark.filterwarnings("ignore:No guarantee")
SAME = Target(0.0, 1.0, 0.0, np.array([-np.inf, np.inf]), np.full(2, False))


def calibrated_on(scores, x, only_widens=False):
    order, rows = np.argsort(scores), np.arange(len(scores))
    columns = x[order, None], 0.0 * rows, 1.0 + 0 * rows, scores[order], rows, rows % 4
    return calibration.Calibration(*columns, only_widens)


def law_at(own, x, scale=1.0):
    V, centres, scales = torch.tensor(x)[:, None], torch.tensor(0 * x), torch.tensor(0 * x + scale)
    part = Part(np.arange(len(x)), centres, scales, own.places(V, centres, scales), own)
    return ConformalDistribution([part], SAME)


def made(rng, n=59, **options):
    own = calibrated_on(rng.exponential(size=n) - 1, rng.uniform(size=n), **options)
    return law_at(own, rng.uniform(size=6)), own


@pytest.mark.parametrize("rank", [1, 3, 15, 40, 57])
def test_with_equal_weights_and_no_prior_the_quantiles_are_the_conformal_ones(
    rank, rng, monkeypatch
):
    monkeypatch.setattr(calibration, "NEIGHBOURHOODS", {1: 0.0})
    monkeypatch.setattr(calibration, "PRIOR_SCORES", np.zeros(1))
    monkeypatch.setattr(calibration, "PRIOR_ROWS", 0)
    law, own = made(rng)
    assert_allclose(law.ppf(rank / 60), own.scores[rank - 1], atol=1e-6)


def test_the_chances_are_the_weighted_counts_of_the_book(rng):
    x, query = rng.uniform(size=300), 0.3
    own = calibrated_on(rng.normal(size=300), x)
    squares, weights = ((own.inputs[:, 0] - query) / x.std()) ** 2, np.full(300, 0.3)
    for size, share in {12: 0.2, 128: 0.5}.items():
        closeness = (
            np.sort(squares)[size].clip(*squares.min() + np.array([0.05, 4]) ** 2) - squares
        ).clip(min=0)
        weights += 300 * share * closeness / closeness.sum()
    of_prior = 0.3 * (own.scores[:, None] > calibration.PRIOR_SCORES).sum(axis=1)
    expected = (weights.cumsum() - weights / 2 + of_prior + 0.5) / 331
    assert_allclose(law_at(own, np.array([query])).cdf(own.scores[9:-9]), expected[9:-9], atol=1e-6)


def test_the_shape_follows_the_input(rng):
    """Errors are skewed upwards on the right, and downwards on the left."""
    x = rng.uniform(-1, 1, 4000)
    law = law_at(
        calibrated_on(np.sign(x) * (rng.exponential(size=4000) - 1), x), rng.uniform(0.3, 1, 50)
    )
    lower, upper = map(np.mean, law.interval(0.6))
    assert (lower, upper) == pytest.approx(stats.expon(-1).interval(0.6), abs=0.12)


@lenient
def test_a_huge_score_does_not_multiply_a_large_scale(rng):
    own = calibrated_on(np.r_[rng.normal(size=30), 500, 600], rng.uniform(size=32))
    own = replace(own, scales=np.where(own.scores > 99, 0.01, 1))
    assert law_at(own, rng.uniform(size=50)).isf(0.015).max() == pytest.approx(6)


@lenient
@pytest.mark.parametrize("only_widens", [False, True])
@pytest.mark.parametrize("n", [4, 12, 59])
def test_the_functions_rise_and_invert_each_other_into_the_tails(n, only_widens, rng):
    law, _ = made(rng, n, only_widens=only_widens)
    levels = np.r_[1e-6, np.linspace(0.002, 0.998, 200), 1 - 1e-6][:, None]
    values = law.ppf(levels)
    assert np.isfinite(values).all() and (np.diff(values, axis=0) >= 0).all()
    assert_allclose(law.cdf(values), np.tile(levels, 6), atol=1e-6)
    assert_allclose(law.cdf(values) + law.sf(values), 1)
    assert_allclose(law.sf(values[-1]), 1e-6, rtol=1e-4)
    assert_array_equal(law.ppf([[0], [1]]), np.tile([[-np.inf], [np.inf]], 6))
    assert_array_equal(law.sf([[-np.inf], [np.inf]]), np.tile([[1], [0]], 6))
    assert (law.ppf(0.05) <= stats.norm.ppf(0.05) + 1e-6).all() or not only_widens


@lenient
def test_draws_follow_the_distribution(rng):
    law, _ = made(rng)
    draws = law.rvs(4000, random_state=0)
    assert draws.shape == (4000, 6) and law.rvs().shape == (6,) and law.rvs((3, 6)).shape == (3, 6)
    assert_array_equal(draws, law.rvs(4000, random_state=0))
    limits = law.ppf([[0.1], [0.4], [0.9]])
    assert_allclose((draws[:, None] <= limits).mean(axis=0), law.cdf(limits), atol=0.03)
    assert abs(stats.spearmanr(draws[:, 0], draws[:, 1]).statistic) < 0.05


def test_it_says_what_it_cannot_resolve(rng):
    law, own = made(rng)
    assert_allclose(law.resolution, 1 / 60)
    law.ppf([[1 / 60], [59 / 60]])
    for question in (lambda: law.ppf(0.001), lambda: law.sf(2 * own.scores[-1])):
        with pytest.warns(UserWarning, match="below 1 in 60"):
            question()
    for bad in (-0.1, 90, np.nan):
        with pytest.raises(ValueError, match="between 0 and 1"):
            law.ppf(bad)


@lenient
def test_all_answers_of_a_surrogate_agree(rng, quick_surrogate):
    X, y, X_new, _, X_known, _ = tables.sweeps(rng)
    model, X = Surrogate().fit(X, np.exp(3 * y)), rng.permutation(np.r_[X_new[:20], X_known[:20]])
    law = model.predict_dist(X)
    assert len(set(law.resolution)) == 2
    for alpha in (0.5, 0.1, 0.001):
        lower, upper = model.predict_interval(X, alpha=alpha)
        assert_allclose([lower, upper], law.interval(1 - alpha))
        assert (law.sf(upper + 1e-6) <= alpha / 2 + 1e-9).all()
        assert (law.cdf(lower - 1e-6) <= alpha / 2 + 1e-9).all()
    lower, upper = model.predict_interval(X, alpha=(0.05, 0))
    assert_allclose(lower, law.ppf(0.05))
    assert np.isposinf(upper).all()
    assert_allclose(model.predict_interval(X[7:8]), np.array(model.predict_interval(X))[:, 7:8])


def test_a_large_table_holds_out_only_as_many_rows_as_it_needs(rng, quick_surrogate, monkeypatch):
    monkeypatch.setattr("uqmethods.surrogate.members.MOST_HELD_OUT", 600)
    monkeypatch.setattr("uqmethods.surrogate.members.MOST_ROWS", 300)
    X, y, X_new, y_new = tables.clean(rng, 4000)
    model = Surrogate().fit(X, y)
    assert len(model.held_out_predictions()) == 600 and len(model.state_.schemes[0].networks) == 1
    bounds = model.predict_interval(X_new)
    assert 0.84 < metrics.coverage(y_new, *bounds) < 0.96
    assert metrics.mean_width(*bounds) < 1.15 * 2 * 1.645 * 0.1


def test_it_declares_no_guarantee():
    assert Gives.CALIBRATED in Surrogate().gives and Gives.GUARANTEE not in Surrogate().gives
