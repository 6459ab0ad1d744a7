"""The Bayesian Gaussian process, against dense formulas, quadrature and known distributions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.gaussian_process.kernels import RBF, Matern

from book.study import tables
from uqmethods.gp.likelihood import ScaleFreeLikelihood
from uqmethods.surrogate import warps
from uqmethods.surrogate.groups import Groups
from uqmethods.surrogate.inference import hamiltonian
from uqmethods.surrogate.kernel import JITTER, Kernel
from uqmethods.surrogate.optimise import minimise
from uqmethods.surrogate.paths import Deviations
from uqmethods.surrogate.prior import FREEDOM, Prior, noise_factor_penalty
from uqmethods.surrogate.process import Process
from uqmethods.surrogate.stacking import Stack

PRIOR = Prior(np.arange(2), n_numeric=2, has_groups=True)


def kernel_near(rng, **changes):
    start = PRIOR.start(**{"rough": -1, "noise": -4, "group": -2, "additive": 0} | changes)
    found = PRIOR.kernel(torch.tensor(start + 0.3 * rng.normal(size=(1, len(start)))))
    return Kernel(**{name: np.asarray(part) for name, part in vars(found).items()})


def by_hand(kernel, V, groups):
    """The covariance and the noise, from scikit-learn's kernels."""
    profiles = kernel.profiles[:, 0]
    sds = np.exp(profiles[:, :1]) / (1 + np.exp(-profiles[:, 1:2] - profiles[:, 2:] @ V.T))
    waves = [np.cos(frequency * (x + 0.75)) for x in V.T for frequency in kernel.frequencies]
    basis = np.c_[np.ones(len(V)), V, np.transpose(waves)] * kernel.basis_sds
    K = RBF(kernel.lengths[0, 0])(V) + basis @ basis.T
    K += np.outer(sds[1], sds[1]) * Matern(kernel.lengths[1, 0], nu=1.5)(V)
    return K + kernel.group_variance * (groups[:, None] == groups), sds[2] ** 2


def process_of(rng, n=25, **changes):
    V, groups = rng.uniform(-0.5, 0.5, (n, 2)), np.arange(n) % 5
    z = np.sin(4 * V[:, 0]) + V[:, 1]
    return Process(kernel_near(rng, **changes), V, z, groups, rng.lognormal(size=n))


def test_the_prediction_is_that_of_the_dense_formula(rng):
    process, new, groups = process_of(rng), rng.uniform(-0.6, 0.6, (3, 2)), np.array([2, 4, -1])
    K, noise = by_hand(process.kernel, np.r_[process.inputs, new], np.r_[process.groups, groups])
    inverse = np.linalg.inv(K[:25, :25] + np.diag(noise[:25] * process.noise_factors))
    centred = process.targets - process.targets.mean()
    variance = np.diag(K[25:, 25:] - K[25:, :25] @ inverse @ K[:25, 25:]) + 1.4 * noise[25:]
    mean, sd = process.predict(torch.tensor(new), torch.tensor(groups))
    assert_allclose(mean, process.targets.mean() + K[25:, :25] @ inverse @ centred, rtol=1e-6)
    assert_allclose(sd**2, variance * (centred @ inverse @ centred) / 25, rtol=1e-6)


def test_the_scale_free_likelihood_is_an_integral_over_the_signal_variance(rng):
    present = np.arange(8) != 3

    def both(K, noise, y):
        A = (K + np.diag(noise))[np.ix_(present, present)]
        density = lambda t: stats.multivariate_normal(cov=np.exp(t) * A).pdf(y[present])  # noqa: E731
        ours = ScaleFreeLikelihood.apply(
            *(torch.tensor(a)[None] for a in (K, noise, y, 1.0 * present))
        )
        return float(ours) - np.log(integrate.quad(density, -12, 12, points=[0])[0])

    x = rng.uniform(size=(8, 1))
    first, second = (both(RBF(own)(x), rng.uniform(size=8), rng.normal(size=8)) for own in (0.1, 2))
    assert first == pytest.approx(second, abs=1e-5)


def test_the_declared_gradients_are_those_of_finite_differences(rng):
    process, present = process_of(rng, 9), torch.tensor(1.0 * (rng.random((2, 9)) < 0.8))

    def likelihood(vectors, V, z):
        kernel = PRIOR.kernel(vectors)
        points = kernel.points(V[None], torch.tensor(process.groups)[None])
        K = kernel.covariance(points, points)
        return ScaleFreeLikelihood.apply(K, points.total_noise(), z.expand(2, -1), present)

    vectors = PRIOR.start(noise=-3) + 0.3 * rng.normal(size=(2, len(PRIOR.start())))
    arguments = (
        torch.tensor(a, requires_grad=True) for a in (vectors, process.inputs, process.targets)
    )
    assert torch.autograd.gradcheck(likelihood, tuple(arguments), atol=1e-5)


def test_the_noise_factors_prior_makes_students_distribution():
    def density(error):
        def joint(t):
            penalty = float(noise_factor_penalty(torch.tensor(t)))
            return stats.norm.pdf(error, scale=np.exp(t / 2)) * np.exp(-penalty)

        return integrate.quad(joint, -6, 15)[0] / stats.t.pdf(error, FREEDOM)

    assert density(0.3) == pytest.approx(density(9.0), rel=1e-4)


def test_the_sampler_finds_a_skewed_distribution(rng):
    """The logarithm of a gamma variable, beside a narrow normal one."""

    def energy(x):
        a, b = x.T
        return np.exp(a) - 3 * a + 50 * b**2, np.c_[np.exp(a) - 3, 100 * b]

    a, b = hamiltonian(energy, np.zeros((3000, 2)), np.diag([0.6, 0.1]), 40, rng)[-1].T
    assert stats.kstest(np.exp(a), stats.gamma(3).cdf).pvalue > 0.001
    assert stats.kstest(b, stats.norm(0, 0.1).cdf).pvalue > 0.001


def test_the_optimiser_steps_back_from_where_the_objective_fails():
    value, (x,) = minimise(lambda x: (x - x.log()).sum(), np.array([30.0]), 1e-12, 100)
    assert (value, x) == pytest.approx((1, 1), abs=1e-4)


def test_a_prediction_from_neighbours_is_near_the_whole_and_does_not_jump(rng):
    whole = process_of(rng, 400, group=-30, length=-1)
    local = replace(whole, n_neighbours=32)

    def along(process, line):
        V = torch.tensor(np.c_[line, 0.1 + 0 * line])
        return process.predict(V, torch.full((len(line),), -1))[0].numpy()

    line = np.linspace(-0.4, 0.4, 2001)
    assert_allclose(along(local, line), along(whole, line), atol=0.03)
    # A jump would stay as large on a finer line.
    steps = np.abs(np.diff(along(local, line)))
    finer = np.linspace(*line[steps.argmax() :][:2], 2001)
    assert np.abs(np.diff(along(local, finer))).max() < steps.max() / 20


@pytest.mark.parametrize("noise", [-4, -25])
def test_whole_functions_have_the_posteriors_correlations(noise, rng):
    process = process_of(rng, noise=noise, rough=noise / 2, group=-40)
    new = rng.uniform(-0.5, 0.5, (6, 2))
    K, noise = by_hand(process.kernel, np.r_[process.inputs, new], np.arange(31))
    inverse = np.linalg.inv(
        (K + np.diag(JITTER * K.diagonal()))[:25, :25] + np.diag(noise[:25] * process.noise_factors)
    )
    centred = process.targets - process.targets.mean()
    covariance = (
        (K[25:, 25:] - K[25:, :25] @ inverse @ K[:25, 25:]) * (centred @ inverse @ centred) / 25
    )
    V, groups, sds = torch.tensor(new), torch.full((6,), -1), np.sqrt(covariance.diagonal())
    draws = np.hstack([Deviations(process, 500, rng, V.device)(V, groups)[0] for _ in range(12)])
    assert_allclose(draws.mean(axis=1), 0, atol=0.06)
    assert_allclose(np.cov(draws), covariance / np.outer(sds, sds), atol=0.2)


@pytest.mark.parametrize("strength", [0.0, 0.7, 9.0, -4.0])
def test_the_targets_warp_rises_comes_back_and_has_no_floor(strength, rng):
    target = warps.Target(3.0, 20.0, strength, np.array([-np.inf, np.inf]), np.full(2, False))
    y, centre = torch.tensor(np.sort(rng.normal(10, 30, 200))), torch.tensor(0.4).double()
    z = target.forward_about(y, centre)
    assert (z.diff() > 0).all()
    assert_allclose(target.back(z, centre), y, rtol=1e-6)
    u = torch.linspace(0, 1, 9).double().requires_grad_()
    warps.warp_target(u, torch.tensor(strength).double()).sum().backward()
    assert_allclose(
        warps.log_slope(u.detach(), torch.tensor(strength).double()), u.grad.log(), atol=1e-6
    )


def test_the_logarithmic_strength_is_the_logarithm(rng):
    x = rng.uniform(2, 900, 30)
    u = (x - x.min()) / np.ptp(x)
    even, logarithmic = warps.usual_strengths(u, x.min(), np.ptp(x))
    z = warps.warp_target(torch.tensor(u), torch.tensor(logarithmic, dtype=torch.float64))
    assert even == 0
    assert_allclose(z, np.log(x / x.min()) / np.log(x.max() / x.min()), atol=1e-12)


def test_stacking_finds_the_weights_of_least_variance(rng):
    errors = rng.normal(size=(2, 20_000)) * [[1], [2]]
    members = np.stack([errors, np.ones_like(errors)], axis=1)
    weights = Stack.of(members, np.zeros(20_000), np.arange(20_000)).combine(torch.tensor(members))[
        2
    ]
    assert_allclose(weights.mean(dim=1), [0.8, 0.2], atol=0.03)


def test_sweeps_and_replicates_are_groups_and_a_grid_is_not(rng):
    assert Groups.found_in(tables.sweeps(rng)[0], rng).inputs.tolist() == [0, 1]
    X = tables.replicates(rng)[0]
    labels = Groups.found_in(X, rng).labels(X.astype(np.float32))
    assert_array_equal(labels[:, None] == labels, X[:, :1] == X[:, 0])
    assert Groups.found_in(tables.grid(rng, "ramp")[0], rng) is None
    assert Groups.found_in(rng.integers(5, size=(200, 6)).astype(float), rng) is None
