import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

from book.study import tables
from uqmethods import BBMMGP, ExactGP, metrics
from uqmethods.gp.covariance import Covariance
from uqmethods.gp.kernels import KERNELS
from uqmethods.gp.likelihood import cholesky_evidence
from uqmethods.gp.search import Search

ORDERS = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


def peer_kernel(name, lengths):
    return RBF(lengths) if name == "rbf" else Matern(lengths, nu=ORDERS[name])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("lengths", [1.3, [0.7, 2, 30]])
@pytest.mark.parametrize("known_noise", [False, True])
def test_equals_scikit_learn_at_fixed_hyperparameters(kernel, lengths, known_noise, data, rng):
    X, y = data[0], 5 * data[1] + 40
    row_noise = rng.uniform(0, 3, 120) if known_noise else np.zeros(120)
    model = ExactGP(kernel, length_scale=lengths, signal_variance=20, noise_variance=0.5)
    model.fit(X, y, row_noise_variance=row_noise if known_noise else None)
    peer = GaussianProcessRegressor(
        20 * peer_kernel(kernel, lengths), alpha=0.5 + row_noise, optimizer=None
    )
    X_new = np.vstack([X[:5], 2 * rng.normal(size=(30, 3))])
    mean, sd = peer.fit(X, y - y.mean()).predict(X_new, return_std=True)
    assert_allclose(model.predict(X_new), mean + y.mean(), rtol=0, atol=1e-8)
    assert_allclose(np.sqrt(model.predict_variance(X_new).epistemic), sd, rtol=0, atol=1e-8)
    assert_allclose(model.predict_variance(X_new).noise, 0.5 + row_noise.mean())
    assert model.log_marginal_likelihood_ == pytest.approx(
        peer.log_marginal_likelihood_value_, abs=1e-8
    )
    assert_allclose(model.length_scale_, lengths)
    assert_allclose([model.signal_variance_, model.noise_variance_], [20, 0.5])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("ard", [True, False])
def test_reaches_scikit_learns_likelihood(kernel, ard, data):
    X, y = ((values - values.mean(axis=0)) / values.std(axis=0) for values in data)
    full = ConstantKernel() * peer_kernel(kernel, np.ones(3) if ard else 1.0) + WhiteKernel(0.1)
    peer = GaussianProcessRegressor(full).fit(X, y)
    assert (
        ExactGP(kernel, ard=ard).fit(X, y).log_marginal_likelihood_
        > peer.log_marginal_likelihood_value_ - 1e-3
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    "free", [(3, True, True), (1, True, False), (0, False, True), (3, False, False)]
)
@pytest.mark.parametrize("row_noise", [0, 0.1])
def test_the_gradient_equals_finite_differences(kernel, free, row_noise, data, rng):
    X, y = map(torch.tensor, data)
    fixed = Covariance(
        kernel, X, torch.tensor(rng.uniform(0, row_noise, 120)), np.ones(3), 1.5, 0.2
    )
    search, vector = Search(*free, 1e-11), rng.normal(0, 0.3, sum(free))
    found = search.evaluate(search.unpack(vector, fixed), y)
    vector = search.pack(found.covariance)  # It has moved to the best scale, where it could.
    assert found.value == pytest.approx(cholesky_evidence(found.covariance, y).value)
    expected = approx_fprime(
        vector, lambda v: cholesky_evidence(search.unpack(v, fixed), y).value, 1e-6
    )
    assert_allclose(found.gradient, expected, rtol=1e-3, atol=1e-4)


def test_reported_hyperparameters_reproduce_the_model(data):
    X, y = data[0] * [1e3, 1, 1e-3], data[1] * 50
    learned = ExactGP().fit(X, y)
    names = ("kernel", "length_scale", "signal_variance", "noise_variance")
    fixed = ExactGP(**{name: getattr(learned, f"{name}_") for name in names}).fit(X, y)
    assert_allclose(
        fixed.predict(X, return_std=True), learned.predict(X, return_std=True), atol=1e-6
    )
    assert np.sqrt(learned.noise_variance_) == pytest.approx(15, rel=0.2)


@pytest.mark.parametrize("frequency", [0, 3, 100, 400])
def test_neither_all_noise_nor_no_noise(frequency, rng):
    x = rng.uniform(size=(600, 1))
    model = ExactGP().fit(x, np.sin(frequency * x[:, 0]) + 0.2 * rng.normal(size=600))
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.2, rel=0.2)


def test_the_kernel_follows_the_roughness(rng):
    x = np.linspace(0, 1, 200)[:, None]
    assert ExactGP().fit(x, np.sin(9 * x[:, 0])).kernel_ == "rbf"
    assert ExactGP().fit(x, rng.normal(size=200).cumsum()).kernel_ == "matern12"


@pytest.mark.parametrize(
    "model", [ExactGP(), ExactGP("matern12", noise_variance=0), BBMMGP()], ids=repr
)
def test_noise_free_rows_with_near_duplicates(model, rng):
    X = rng.uniform(size=(900, 2))
    X[:10] = X[10:20] + 1e-9
    y = np.sin(3 * X[:, 0]) * X[:, 1]
    model.fit(X[:800], y[:800])
    epistemic = model.predict_variance(X[np.r_[:20, 800:900]]).epistemic
    assert np.isfinite(epistemic).all() and (epistemic >= 0).all()
    assert metrics.rmse(y[800:], model.predict(X[800:])) < 2e-3


def test_copies_of_rows_do_not_erase_the_noise(data):
    X, y = data
    repeated = ExactGP().fit(np.repeat(X, 5, axis=0), np.repeat(y, 5))
    assert repeated.n_rows_ == 120
    assert_array_equal(repeated.predict_interval(X), ExactGP().fit(X, y).predict_interval(X))


def test_a_single_copy_does_not_erase_the_noise(data):
    X, y = (values[np.r_[:70, 0]] for values in data)
    assert ExactGP().fit(X, y).noise_variance_ == ExactGP().fit(X[:70], y[:70]).noise_variance_


def test_rounded_replicates_all_count(rng):
    x = np.repeat(np.arange(5.0), 40)
    y = np.round(x + 0.4 * rng.normal(size=200))
    assert ExactGP().fit(x[:, None], y).noise_variance_ == pytest.approx(np.var(y - x), rel=0.1)


def test_groups_cannot_be_mistaken_for_noise(data):
    with pytest.raises(TypeError, match="positional"):
        ExactGP().fit(*data, np.arange(120))


def test_a_given_length_applies_to_a_constant_input(data):
    X = np.column_stack([data[0][:, 0], np.ones(120)])
    model = ExactGP("rbf", length_scale=1, signal_variance=2, noise_variance=0.1).fit(X, data[1])
    assert model.predict_variance([[0, 500]]).epistemic == pytest.approx(2)


def test_a_handful_of_rows_is_not_overconfident(rng):
    X = rng.uniform(size=(20, 209, 3))
    y = np.sin(3 * X).sum(axis=2) + 0.1 * rng.normal(size=(20, 209))
    models = [ExactGP("rbf").fit(X[i, :9], y[i, :9]) for i in range(20)]
    assert (
        np.mean(
            [
                metrics.coverage(y[i, 9:], *m.predict_interval(X[i, 9:]))
                for i, m in enumerate(models)
            ]
        )
        > 0.78
    )


def test_replicates_with_their_own_noise_all_count(rng):
    x = np.repeat(np.linspace(0, 1, 10), 20)
    model = ExactGP().fit(x[:, None], x + 0.1 * rng.normal(size=200))
    assert model.n_rows_ == 200
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.1, rel=0.15)


def test_many_useless_inputs_do_not_make_it_overconfident(rng):
    X = rng.uniform(size=(2080, 25))
    y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=2080)
    model = ExactGP().fit(X[:80], y[:80])
    assert model.variance_scale_ > 1
    assert 0.82 < metrics.coverage(y[80:], *model.predict_interval(X[80:])) < 0.98


@pytest.mark.parametrize("process", [ExactGP, BBMMGP])
def test_draws_have_the_posteriors_moments(process, data):
    X, y = data
    model = process("rbf", length_scale=1, signal_variance=2, noise_variance=0.1).fit(X, y)
    peer = GaussianProcessRegressor(2 * RBF(1.0), alpha=0.1, optimizer=None).fit(X, y - y.mean())
    X_new = X[0] + np.linspace(0, 1.5, 4)[:, None]
    mean, covariance = peer.predict(X_new, return_cov=True)
    draws = np.hstack([model.sample(X_new, 4000, random_state=seed) for seed in range(10)])
    assert_allclose(draws.mean(axis=1), mean + y.mean(), atol=0.03)
    assert_allclose(np.cov(draws), covariance, atol=0.04 * covariance.max())


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("free", [{}, {"ard": False}, {"signal_variance": 2}])
def test_the_search_of_large_tables_reaches_the_same_summit(noise, free, rng, monkeypatch):
    X, y, *_ = tables.clean(rng, 150, noise)
    expected = ExactGP("matern52", **free).fit(X, y).log_marginal_likelihood_
    monkeypatch.setattr("uqmethods.gp.exact.WHOLE_ROWS", 0)
    monkeypatch.setattr("uqmethods.gp.exact.BLOCK_ROWS", 40)
    assert ExactGP("matern52", **free).fit(X, y).log_marginal_likelihood_ > expected - 0.1


def test_on_a_grid_it_is_an_equal_mixture_of_two_kernels(rng):
    X, y, X_new, _ = tables.grid(rng, "power law")
    model = ExactGP().fit(X, y)
    assert model.kernels_ == ["rbf", "matern52"]
    alone = np.array([ExactGP(k).fit(X, y).predict(X_new, return_std=True) for k in model.kernels_])
    mean, sd = model.predict(X_new, return_std=True)
    assert_allclose(mean, alone[:, 0].mean(axis=0), atol=0.02)
    assert_allclose(sd**2, (alone[:, 1] ** 2).mean(axis=0) + alone[:, 0].var(axis=0), rtol=0.3)
    draws = np.hstack([model.sample(X_new[:5], 300, random_state=seed) for seed in range(100)])
    assert_allclose(draws.var(axis=1), model.predict_variance(X_new[:5]).epistemic, rtol=0.08)


def test_a_problem_too_large_is_refused_with_a_pointer(rng):
    with pytest.raises(MemoryError, match="BBMMGP"):
        ExactGP().fit(rng.normal(size=(400_000, 1)), rng.normal(size=400_000))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_memory_is_bounded_for_many_test_rows():
    script = """
import resource, numpy as np, uqmethods as uq
X = np.random.default_rng(0).uniform(size=(100_000, 2))
fixed = dict(kernel="rbf", length_scale=1, signal_variance=1, noise_variance=0.1)
models = [uq.ExactGP(**fixed), uq.BBMMGP(**fixed)]
models += [uq.DeepEnsemble(epochs=1), uq.MCDropout(epochs=1, n_passes=8)]
for model in models:
    model.fit(X[:100], X[:100, 0])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for model in models:
    model.predict_interval(X)
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400_000  # kB
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "setting",
    [
        {"kernel": "cubic"},
        {"length_scale": [1, 2]},
        {"length_scale": 0},
        {"signal_variance": 0},
        {"noise_variance": -1},
    ],
)
def test_bad_settings_are_named(setting, data):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ExactGP(**setting).fit(*data)


@pytest.mark.parametrize("noise", [np.ones(3), -np.ones(120), np.full(120, np.nan)])
def test_bad_row_noise_is_named(noise, data):
    with pytest.raises(ValueError, match="row_noise_variance"):
        ExactGP().fit(*data, row_noise_variance=noise)
