"""GPyTorch kernels, against GPyTorch's own posterior and likelihood."""

import copy
import pickle

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels as k
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime

import uqmethods as uq

# x is a phase in degrees, and the second input a speed. The target is in its thousands.
KERNELS = {
    "periodic": lambda: cycle(),
    "product": lambda: k.ScaleKernel(cycle() * speed()),
    "sum": lambda: k.ScaleKernel(cycle()) + k.LinearKernel(active_dims=[1]),
    "spectral": lambda: spectral(),
    "bounded": lambda: cycle(period_length_constraint=gpytorch.constraints.Interval(300, 400)),
}


def cycle(**options):
    return k.PeriodicKernel(active_dims=[0], **options).initialize(period_length=340.0)


def speed():
    return k.MaternKernel(2.5, active_dims=[1]).initialize(lengthscale=30.0)


def spectral():
    means, scales = torch.tensor([[[1 / 340]], [[1 / 170]]]), torch.full((2, 1, 1), 2e-4)
    kernel = k.SpectralMixtureKernel(2, active_dims=[0])
    return kernel.initialize(mixture_means=means, mixture_scales=scales)


@pytest.fixture
def table(rng):
    X = rng.uniform([0, 10], [1000, 50], (130, 2))
    y = 5000 + 2000 * np.sin(np.radians(X[:, 0])) + 10 * X[:, 1] + rng.normal(0, 100, 130)
    return X[:100], y[:100], X[100:] + np.array([1000, 0])


def peer(model, X, y, X_new):
    """GPyTorch's posterior of f and its log likelihood, at the model's hyperparameters."""

    class Process(gpytorch.models.ExactGP):
        def forward(self, X):
            covariance = model.kernel_(X) * model.signal_variance_
            return gpytorch.distributions.MultivariateNormal(0 * X[:, 0] + y.mean(), covariance)

    noise = torch.full((len(y),), model.noise_variance_, dtype=torch.float64)
    likelihood = gpytorch.likelihoods.FixedNoiseGaussianLikelihood(noise)
    process = Process(inputs := torch.tensor(X), targets := torch.tensor(y), likelihood)
    with torch.no_grad():
        value = likelihood(process(inputs)).log_prob(targets)
        posterior = process.eval()(torch.tensor(X_new))
        return posterior.mean.numpy(), posterior.variance.numpy(), float(value)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("process", [uq.ExactGP, uq.BBMMGP])
@pytest.mark.filterwarnings("ignore:A not p.d.")  # GPyTorch factorises a linear term.
def test_it_is_gpytorchs_posterior_and_the_users_kernel_is_unchanged(process, name, table):
    (X, y, X_new), kernel = table, KERNELS[name]()
    before = copy.deepcopy(kernel.state_dict())
    model = process(kernel).fit(X, y)
    mean, variance, likelihood = peer(model, X, y, X_new)
    assert_allclose(model.predict(X_new), mean, rtol=1e-5)
    epistemic = model.predict_variance(X_new).epistemic / model.variance_scale_
    assert_allclose(epistemic, variance, rtol=1e-5 if process is uq.ExactGP else 0.01)
    if process is uq.ExactGP:
        assert model.log_marginal_likelihood_ == pytest.approx(likelihood)
    assert all(torch.equal(value, before[key]) for key, value in kernel.state_dict().items())
    truth = 5000 + 2000 * np.sin(np.radians(X_new[:, 0])) + 10 * X_new[:, 1]
    assert uq.metrics.rmse(truth, model.predict(X_new)) < 250


def test_it_climbs_to_a_summit_of_the_likelihood_in_the_users_units(table):
    X, y, _ = table
    model = uq.ExactGP(KERNELS["product"]()).fit(X, y)
    assert model.kernel_.base_kernel.kernels[0].period_length.item() == pytest.approx(360, abs=2)
    assert np.sqrt(model.noise_variance_) == pytest.approx(100, rel=0.25)
    for i, factor in np.ndindex(4, 2):
        nudged = model.kernel_.requires_grad_(False)
        [*nudged.parameters()][i].mul_((0.98, 1.02)[factor])
        other = uq.ExactGP(nudged, noise_variance=model.noise_variance_).fit(X, y)
        assert other.log_marginal_likelihood_ < model.log_marginal_likelihood_ + 1e-3


def test_the_rbf_kernel_gives_the_named_one(data):
    ours = uq.ExactGP("rbf").fit(*data)
    theirs = uq.ExactGP(k.RBFKernel(ard_num_dims=3)).fit(*data)
    assert theirs.log_marginal_likelihood_ == pytest.approx(ours.log_marginal_likelihood_, abs=0.01)


def test_a_frozen_parameter_stays(table):
    kernel = cycle()
    kernel.raw_period_length.requires_grad_(False)
    fitted = uq.ExactGP(kernel).fit(*table[:2]).kernel_
    assert fitted.period_length.item() == pytest.approx(340)
    assert fitted.lengthscale.item() != pytest.approx(kernel.lengthscale.item())


def test_a_table_that_is_searched_in_blocks(rng):
    X = rng.uniform(0, 1000, (500, 1))
    model = uq.ExactGP(cycle()).fit(X, np.sin(np.radians(X[:, 0])) + rng.normal(0, 0.1, 500))
    assert model.kernel_.period_length.item() == pytest.approx(360, abs=2)


@pytest.mark.parametrize("scheme", [uq.SplitConformal, uq.CrossConformal])
def test_in_a_wrapper_and_with_gradients(scheme, table):
    X, y, X_new = table
    model = scheme(uq.ExactGP(KERNELS["sum"]()), "normalized", random_state=0).fit(X, y)
    row = torch.tensor(X_new[:1], requires_grad=True)
    model.predict_interval(row).upper.sum().backward()
    expected = approx_fprime(X_new[0], lambda x: model.predict_interval([x]).upper[0], 1e-4)
    assert_allclose(row.grad[0], expected, rtol=1e-3)


@pytest.mark.parametrize("name", KERNELS)
def test_it_is_saved_without_code(name, table, tmp_path):
    X, y, X_new = table
    model = uq.ExactGP(KERNELS[name]()).fit(X, y)
    uq.save(model, tmp_path / "model.uq")
    for opened in (uq.load(tmp_path / "model.uq"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(opened.predict_interval(X_new), model.predict_interval(X_new))
        assert_array_equal(opened.fit(X, y).predict(X_new), model.predict(X_new))


def test_a_kernel_that_cannot_be_saved_is_named(table, tmp_path):
    class Homemade(k.RBFKernel):
        pass

    prior = gpytorch.priors.GammaPrior(2, 1)
    for name, kernel in {
        "Homemade": Homemade(),
        "GammaPrior": cycle(lengthscale_prior=prior),
    }.items():
        with pytest.raises(TypeError, match=name):
            uq.save(uq.ExactGP(k.ScaleKernel(kernel)).fit(*table[:2]), tmp_path / "model.uq")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kernel": k.RBFKernel(ard_num_dims=5)}, "does not suit 2 input"),
        ({"kernel": k.RBFKernel(batch_shape=torch.Size([2]))}, "no batch"),
        ({"kernel": k.RBFKernel(), "length_scale": 1}, "length_scale"),
        ({"kernel": np.exp}, "GPyTorch kernel"),
    ],
)
def test_a_kernel_that_does_not_suit_is_named(options, cause, table):
    with pytest.raises(ValueError, match=cause):
        uq.ExactGP(**options).fit(*table[:2])
