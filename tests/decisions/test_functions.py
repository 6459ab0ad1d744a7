"""Whole functions, and the bands that follow from them."""

import tracemalloc

import numpy as np
import pytest
from gpytorch.kernels import MaternKernel, PeriodicKernel
from numpy.testing import assert_allclose
from scipy import stats

import uqmethods as uq
from book.study import tables
from uqmethods.conformal.requests import Request

MODELS = {
    "Surrogate": uq.Surrogate,
    "ExactGP": uq.ExactGP,
    "BBMMGP": lambda: uq.BBMMGP("matern32"),
    "GPyTorch": lambda: uq.ExactGP(MaternKernel(1.5)),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_seed_gives_the_same_functions_at_any_inputs(name, rng):
    X, y, X_new, _ = tables.clean(rng, 40)
    model = MODELS[name]().fit(X, y)
    draws = model.sample(np.tile(X_new, (5, 1)), 50, random_state=3)
    assert draws.shape == (2500, 50)
    assert_allclose(draws[-500:], draws[:500], rtol=1e-6, atol=1e-6)
    assert_allclose(model.sample(X_new[7:9], 50, random_state=3), draws[7:9], rtol=1e-6, atol=1e-6)
    assert not np.allclose(model.sample(X_new, 50, random_state=4), draws[:500])


@pytest.mark.parametrize("kernel", ["rbf", "matern12", MaternKernel(0.5), PeriodicKernel()])
def test_a_processs_draws_have_its_variance_even_far_away(kernel, rng):
    X = rng.uniform(0, 3, (30, 1))
    model = uq.ExactGP(kernel).fit(X, np.sin(6 * X[:, 0]) + 0.1 * rng.normal(size=30))
    X_new = np.r_[X[:3], [[0.2], [1.7], [3.3], [60.1]]]
    variances = model.sample(X_new, 4000, random_state=0).var(axis=1)
    assert_allclose(variances, model.predict_variance(X_new).epistemic, rtol=0.2)


@pytest.mark.parametrize("n", [40, 260])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_surrogates_draws_spread_as_its_intervals_less_the_noise(n, noise, rng):
    covered, ratios = [], []
    for _ in range(3):
        X, y, X_new, _ = tables.clean(rng, n, noise)
        model, truth = uq.Surrogate().fit(X, y), tables.response(X_new)
        lower, upper = np.quantile(model.sample(X_new, 400), [0.05, 0.95], axis=1)
        covered.append((lower < truth) & (truth < upper))
        ratios.append((upper - lower) / np.diff(model.predict_interval(X_new), axis=0))
    assert np.mean(covered) > 0.75
    assert np.median(ratios) < 0.7 if noise else 0.7 < np.median(ratios) < 1.1


def test_many_rows_take_little_memory_beside_the_answer(rng):
    model, X_new = uq.ExactGP().fit(*tables.clean(rng, 20)[:2]), tables.clean(rng, 60_000)[0]
    tracemalloc.start()
    draws = model.sample(X_new, 20, random_state=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert draws.shape == (60_000, 20) and peak < 2 * draws.nbytes


def test_a_joint_band_holds_a_processs_own_curves_as_often_as_asked(rng):
    X, grid = rng.uniform(size=(8, 1)), np.linspace(0, 1, 60)[:, None]
    given = {"length_scale": 0.15, "signal_variance": 1, "noise_variance": 1e-4}
    model = uq.ExactGP("rbf", **given).fit(X, np.sin(5 * X[:, 0]))
    K = np.exp(-((np.r_[X, grid] - np.r_[X, grid].T) ** 2) / (2 * 0.15**2)) + 1e-4 * np.eye(68)
    covariance = K[8:, 8:] - K[8:, :8] @ np.linalg.solve(K[:8, :8], K[:8, 8:])
    curves = rng.multivariate_normal(model.predict(grid), covariance, 5000)
    lower, upper = model.predict_interval(grid, joint=True)
    assert ((lower < curves) & (curves < upper)).all(axis=1).mean() == pytest.approx(0.9, abs=0.03)
    assert (upper < model.predict_interval(grid, alpha=0.1 / 60).upper).all()


@pytest.mark.filterwarnings("ignore:No guarantee")
def test_a_surrogates_joint_band_lies_between_the_plain_one_and_bonferronis(rng):
    X, y, X_new, _ = tables.clean(rng, 50, 0)
    model, path = uq.Surrogate().fit(X, y), np.linspace(X_new[0], X_new[1], 40)
    plain, joint, widest = (
        model.predict_interval(path, **options).upper
        for options in ({}, {"joint": True}, {"alpha": 0.1 / 40})
    )
    assert (plain < joint).all() and (joint < widest).all()
    one = [model.predict_interval(path[:1], joint=flag) for flag in (False, True)]
    assert_allclose(*one, rtol=0.02)
    assert np.isinf(model.predict_interval(path, alpha=(0.1, 0), joint=True).upper).all()


@pytest.mark.parametrize("n", [29, 60, 500])
def test_the_rate_for_a_confidence_is_that_of_the_conformal_rank(n):
    rate = Request(0.1, grouped=False, confidence=0.95).average_rate(n)
    assert int(rate * (n + 1)) == n + 1 - uq.conformal_rank(n, alpha=0.1, confidence=0.95)


def test_sixty_coupons_give_a_b_basis_value(rng):
    missed = []
    for _ in range(8):
        X, X_new = rng.uniform(size=(60, 1)), rng.uniform(size=(200, 1))
        model = uq.Surrogate().fit(X, rng.normal(500 - 80 * X[:, 0], 20))
        lower = model.predict_interval(X_new, alpha=(0.1, 0), confidence=0.95).lower
        missed.append(stats.norm.cdf(lower, 500 - 80 * X_new[:, 0], 20).mean())
    assert np.sum(np.array(missed) > 0.1) <= 1 and 0.01 < np.mean(missed) < 0.07
