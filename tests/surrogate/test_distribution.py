"""The conformal predictive distribution, against its definition."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from book.study import tables
from uqmethods import Surrogate, metrics
from uqmethods.conformal.distribution import ConformalDistribution, Part, SignedScores
from uqmethods.surrogate.target import TargetScale

lenient = pytest.mark.filterwarnings("ignore:No guarantee")


class Same:
    bounds = np.array([-np.inf, np.inf])
    forward = back = staticmethod(lambda values: values)


def made(rng, n=59, n_folds=4, n_rows=6):
    scores, folds = rng.exponential(size=n) - 1, np.arange(n) % n_folds
    centre, scale = rng.normal(size=(n_folds, n_rows)), rng.lognormal(size=(n_folds, n_rows))
    signed = SignedScores(scores, np.arange(n), folds)
    part = Part(np.arange(n_rows), torch.tensor(centre), torch.tensor(scale), signed)
    candidates = np.sort(centre[folds] + scale[folds] * scores[:, None], axis=0)
    return ConformalDistribution([part], Same()), candidates


@pytest.mark.parametrize("percent", [2, 5, 10, 25, 33, 49])
def test_quantiles_are_the_order_statistics_of_cv_plus(percent, rng):
    law, candidates = made(rng)
    k = math.ceil((1 - Fraction(percent, 100)) * 60)
    assert_allclose(law.isf(percent / 100), candidates[k - 1])
    assert_allclose(law.ppf(percent / 100), candidates[59 - k])


@lenient
def test_chances_count_the_candidates(rng):
    law, candidates = made(rng)
    between = (candidates[1:] + candidates[:-1]) / 2
    n_above = np.arange(58, 0, -1)[:, None]
    # Each tail's chance counts the new point too, as a conformal p-value does.
    assert_allclose(law.sf(between)[35:], np.tile((n_above[35:] + 1) / 60, 6))
    assert_allclose(law.cdf(between)[:25], np.tile((59 - n_above[:25] + 1) / 60, 6))
    assert_allclose(law.cdf(between) + law.sf(between), 1)


@lenient
@pytest.mark.parametrize("n", [4, 12, 59])
def test_the_functions_rise_and_invert_each_other_into_the_tails(n, rng):
    law, _ = made(rng, n)
    levels = np.r_[1e-6, np.linspace(0.002, 0.998, 200), 1 - 1e-6][:, None]
    values = law.ppf(levels)
    assert np.isfinite(values).all() and (np.diff(values, axis=0) >= 0).all()
    chances = law.cdf(values)
    assert (np.diff(chances, axis=0) >= -1e-12).all()
    assert (chances >= levels - 1e-9).all() and (chances <= levels + 2 / (n + 1)).all()
    assert_allclose(law.sf(values[-1]), 1e-6, rtol=1e-6)
    assert_array_equal(law.ppf([[0], [1]]), np.tile([[-np.inf], [np.inf]], 6))
    assert_array_equal(law.sf([[-np.inf], [np.inf]]), np.tile([[1], [0]], 6))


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
    law, candidates = made(rng)
    assert_allclose(law.resolution, 1 / 60)
    law.ppf([[1 / 60], [59 / 60]])
    for question in (lambda: law.ppf(0.001), lambda: law.sf(candidates[-1] + 1)):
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
        assert (law.sf(upper) <= alpha / 2 + 1e-9).all()
        assert (law.cdf(lower - 1e-6) <= alpha / 2 + 1e-9).all()
    lower, upper = model.predict_interval(X, alpha=(0.05, 0))
    assert_allclose(lower, law.ppf(0.05))
    assert np.isinf(upper).all() and not model.predict_interval(X, alpha=(0, 0.05)).lower.any()
    assert_allclose(model.predict_interval(X[7:8]), np.array(model.predict_interval(X))[:, 7:8])


@pytest.mark.parametrize("power", [0, 0.3, 1, 2.5])
@pytest.mark.parametrize("shift", [0, -3, -1e3])
def test_the_targets_scale_rises_and_comes_back(power, shift, rng):
    y = rng.lognormal(size=50) + shift
    scale = TargetScale.of(y, power, Same.bounds)
    probes = torch.tensor(np.sort(np.r_[y, 100 * y, -y]))
    assert (scale.forward(probes).diff() > 0).all()
    assert_allclose(scale.back(scale.forward(probes)), probes, rtol=1e-7)
    if not shift:
        assert np.corrcoef(scale.forward(torch.tensor(y)), stats.boxcox(y, power))[0, 1] > 0.9999


def test_a_large_table_takes_one_split_that_has_learned_nothing_from_its_scores(
    rng, quick_surrogate, monkeypatch
):
    monkeypatch.setattr("uqmethods.surrogate.folds.SPLIT_ROWS", 1000)
    monkeypatch.setattr("uqmethods.surrogate.folds.SPLIT_UNITS", 1000)
    monkeypatch.setattr("uqmethods.surrogate.fitting.ROWS_OF_SHARED_PROCESS", 200)
    X, y, X_new, y_new = tables.clean(rng, 4000)
    model = Surrogate().fit(X, y)
    assert "in one split" in model.notes_[-1]
    assert 0.84 < metrics.coverage(y_new, *model.predict_interval(X_new)) < 0.96
    scored = model.state_.tiers[0].scores.units
    y[scored] += 0.1 * rng.normal(size=len(scored))
    assert_allclose(Surrogate().fit(X, y).predict(X_new), model.predict(X_new), rtol=1e-6)
