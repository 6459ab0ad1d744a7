import inspect

import gpytorch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from uqmethods import BBMMGP, ConvergenceError, ExactGP
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil
from uqmethods.gp.conjugate import System
from uqmethods.gp.covariance import Covariance
from uqmethods.gp.likelihood import cholesky_evidence
from uqmethods.gp.preconditioner import Pattern
from uqmethods.gp.search import Search

FIXED = {"kernel": "matern52", "length_scale": 1, "signal_variance": 1, "noise_variance": 0.01}


@pytest.mark.parametrize(
    ("kernel", "n", "d", "noise"),
    [
        ("rbf", 1000, 2, 1e-3),
        ("rbf", 600, 5, 1e-4),
        ("rbf", 400, 1, 1e-8),
        ("matern52", 600, 2, 1e-6),
        ("matern32", 40, 3, 0.1),
        ("matern12", 300, 2, 0),
    ],
)
def test_within_one_percent_of_the_exact_gp(kernel, n, d, noise, rng):
    X = rng.uniform(size=(n, d))
    y = np.sin(4 * X).sum(axis=1) + np.sqrt(noise) * rng.normal(size=n)
    X_new = np.vstack([X[:5], rng.uniform(-0.2, 1.2, (60, d)), np.full((1, d), 50)])
    settings = {"length_scale": 0.4, "signal_variance": 1, "noise_variance": noise}
    model, exact = BBMMGP(kernel, **settings).fit(X, y), ExactGP(kernel, **settings).fit(X, y)
    (mean, sd), (true_mean, true_sd) = (m.predict(X_new, return_std=True) for m in (model, exact))
    latent, true_latent = (np.sqrt(m.predict_variance(X_new).epistemic) for m in (model, exact))
    assert (np.abs(mean - true_mean) < 0.01 * np.maximum(true_sd, 1e-3)).all()
    assert_allclose(sd, true_sd, rtol=0.01)
    assert_allclose(latent, true_latent, rtol=0.01)
    assert (latent > true_latent * (1 - 1e-3)).all()
    assert model.preconditioner_rank_ <= n // 4
    assert model.n_iter_ > 1
    assert model.residual_ <= model.tolerance


def test_a_rough_kernel_without_noise_needs_few_iterations():
    rows = load_airfoil().sample(1000, random_state=0)
    X, y = stats.zscore(rows[AIRFOIL_INPUTS]), rows["cl"]
    assert (
        BBMMGP("matern32", length_scale=10, signal_variance=1, noise_variance=0).fit(X, y).n_iter_
        < 100
    )


def test_a_row_does_not_depend_on_the_others_in_the_call(data):
    X, y = data
    model = BBMMGP(**FIXED).fit(X, y)
    crowd = np.vstack([X[:1], X + 30])
    assert_allclose(
        model.predict_variance(crowd).epistemic[0],
        model.predict_variance(X[:1]).epistemic,
        rtol=0.006,
    )


@pytest.mark.parametrize("kernel", ["rbf", "matern12"])
def test_many_variances_start_from_a_cache_and_keep_their_bounds(kernel, rng, monkeypatch):
    X, y = rng.uniform(size=(900, 2)), rng.normal(size=500)
    fixed = {"length_scale": 0.7, "signal_variance": 1, "noise_variance": 0.01}
    model, exact = (process(kernel, **fixed).fit(X[:500], y) for process in (BBMMGP, ExactGP))
    first = model.predict_variance(X[500:]).epistemic
    ratios = first / exact.predict_variance(X[500:]).epistemic
    assert ratios.min() > 1 - 1e-6 and ratios.max() < 1.005
    if kernel == "rbf":
        monkeypatch.delattr(System, "multiply")
    assert_allclose(model.predict_variance(X[500:]).epistemic, first, rtol=1e-12)


def test_the_reported_residual_is_the_true_one(data):
    model = BBMMGP(**FIXED).fit(*data)
    y, posterior = model.state_.y_scaling.apply(data[1]), model.state_.best
    matrix = posterior.covariance(torch.device("cpu")).matrix().numpy()
    residual = y - matrix @ posterior.solution.weights
    assert model.residual_ == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(y), rel=1e-3)


def test_no_matrix_near_full_size_is_factorised(data, monkeypatch):
    sizes = []
    for name in ("cholesky", "cholesky_ex", "qr", "svd", "inv", "solve"):

        def spy(matrix, *args, factorise=getattr(torch.linalg, name), **kwargs):  # noqa: B008
            sizes.append(min(matrix.shape[-2:]))
            return factorise(matrix, *args, **kwargs)

        monkeypatch.setattr(torch.linalg, name, spy)
    monkeypatch.setattr("uqmethods.gp.likelihood._is_for_scipy", lambda _: False)
    BBMMGP().fit(*data).predict_interval(data[0])
    assert 0 < max(sizes) <= 60


def test_many_probes_give_the_exact_likelihood_and_gradient(data, rng):
    X, y = map(torch.tensor, data)
    covariance = Covariance(
        "matern32", X, torch.tensor(rng.uniform(0, 0.1, 120)), np.ones(3), 1.5, 0.05
    )
    system = System(covariance, Pattern.of(covariance, 4), 1000, np.inf)
    estimate = system.evidence(y, torch.tensor(rng.choice([-1.0, 1.0], (120, 1000))))
    exact, search = cholesky_evidence(covariance, y), Search(3, True, True, 1e-8)
    assert estimate.value == pytest.approx(exact.value, abs=0.6)
    assert_allclose(
        *(
            search.evaluate(covariance, y, evidence_of=lambda *_, e=e: e).gradient
            for e in (estimate, exact)
        ),
        atol=0.6,
    )


def test_it_learns_what_the_exact_gp_learns(data):
    learned = BBMMGP("matern52").fit(*data)
    names = ("kernel", "length_scale", "signal_variance", "noise_variance")
    judged = ExactGP(**{name: getattr(learned, f"{name}_") for name in names}).fit(*data)
    assert (
        judged.log_marginal_likelihood_
        > ExactGP("matern52").fit(*data).log_marginal_likelihood_ - 1
    )


def test_products_in_blocks_change_nothing(data):
    stored, blocked = (BBMMGP(**FIXED, memory=memory).fit(*data) for memory in (None, 0))
    assert_allclose(
        blocked.predict(data[0], return_std=True),
        stored.predict(data[0], return_std=True),
        atol=1e-3,
    )


def test_failure_to_converge_is_an_error(data):
    with pytest.raises(ConvergenceError, match="max_iter=3"):
        BBMMGP(**FIXED, max_iter=3).fit(*data)
    with pytest.raises(ConvergenceError):
        BBMMGP(**FIXED).fit(*data).set_params(max_iter=2).predict_interval(data[0])


def test_gpytorchs_settings_neither_change_nor_matter(data):
    def settings():
        classes = inspect.getmembers(gpytorch.settings, inspect.isclass)
        return [(getattr(c, "_state", None), getattr(c, "_global_value", None)) for _, c in classes]

    before = settings()
    plain = BBMMGP(**FIXED).fit(*data).predict_interval(data[0])
    assert settings() == before
    with gpytorch.settings.cg_tolerance(10), gpytorch.settings.max_cg_iterations(2):
        assert_array_equal(BBMMGP(**FIXED).fit(*data).predict_interval(data[0]), plain)


@pytest.mark.parametrize(
    "name", ["preconditioner_rank", "n_probes", "tolerance", "max_iter", "memory"]
)
def test_bad_settings_are_named(name, data):
    with pytest.raises(ValueError, match=name):
        BBMMGP(**{name: -1}).fit(*data)
