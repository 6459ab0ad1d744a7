import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special

from uqmethods import CrossConformal, DeepEnsemble, MCDropout, metrics
from uqmethods.datasets import demo_distribution, make_demo
from uqmethods.neural.batches import Member, Schedule, dropout_masks
from uqmethods.neural.ensemble import mixture_moments
from uqmethods.neural.losses import GaussianNLL
from uqmethods.neural.network import backward, forward


def test_the_mixture_at_known_values():
    mean, epistemic, noise = mixture_moments(torch.tensor([0.0, 2.0]), torch.tensor([3.0, 4.0]))
    assert (mean, epistemic + noise) == (1, 13.5)


@pytest.mark.parametrize("beta", [0, 0.5, 1])
def test_the_slope_is_that_of_the_weighted_likelihood(beta, rng):
    outputs, y = torch.tensor(rng.normal(size=(3, 2, 7)), requires_grad=True), torch.ones(3, 1, 7)
    loss, sd = GaussianNLL(beta), GaussianNLL.sd(outputs[:, 1])
    nll = -torch.distributions.Normal(outputs[:, 0], sd).log_prob(y[:, 0])
    (nll * sd.detach() ** (2 * beta)).sum().backward()
    assert_allclose(loss.gradient(outputs.detach(), y), outputs.grad)


@pytest.mark.parametrize(("n_rows", "widest"), [(20, 1), (60, 1.5), (200, 2)])
def test_early_stopping_watches_the_likelihood_at_the_best_allowed_width(n_rows, widest, rng):
    outputs = torch.tensor(rng.normal(size=(3, 2, n_rows)))
    sd, loss = GaussianNLL.sd(outputs[:, 1]), GaussianNLL(0.5)
    y = outputs[:, 0] + sd * torch.tensor(rng.normal(size=(3, n_rows)) * [[0.5], [1.3], [4]])
    factors = torch.linspace(1, widest, 1001)[:, None, None]
    nll = -torch.distributions.Normal(outputs[:, 0], factors * sd).log_prob(y).mean(dim=2)
    watched = loss.criterion(loss.terms(outputs, y[:, None]).sum(dim=-1), torch.tensor(n_rows))
    assert_allclose(watched + np.log(2 * np.pi) / 2, nll.min(dim=0).values, atol=1e-5)


def test_an_ensemble_is_the_mixture_of_its_members(data):
    X, y = data
    model = DeepEnsemble(4, epochs=10, random_state=0).fit(X, 7 * y)
    means, sds = model.predict_members(X)
    assert_allclose(model.predict(X), means.mean(axis=1))
    assert_allclose(model.predict_variance(X), [means.var(axis=1), (sds**2).mean(axis=1)])
    assert np.abs(np.diff(means)).mean(axis=0).min() > 1e-3


def test_an_ensemble_finds_uneven_noise_and_doubts_what_is_far():
    model = DeepEnsemble(random_state=0).fit(*make_demo(1000, random_state=0))
    inside = np.array([[0.1], [0.5], [0.9]])
    assert_allclose(
        np.sqrt(model.predict_variance(inside).noise), demo_distribution(inside).std(), rtol=0.25
    )
    assert (
        model.predict_variance([[2.0]]).epistemic
        > 20 * model.predict_variance(inside).epistemic.max()
    )


def test_bagging_resamples_whole_groups_and_spares_the_validation_rows(rng):
    rows = np.arange(100, 500)
    for member in DeepEnsemble(bootstrap=True)._members(rows, rows // 4, rng):
        counts = np.bincount(member.training_rows - 100, minlength=400)
        assert (np.ptp(counts.reshape(100, 4), axis=1) == 0).all()
        assert not counts[member.validation_rows - 100].any()
        assert 0.5 < np.count_nonzero(counts) / 360 < 0.75


def test_the_default_normalized_intervals_follow_noise_that_the_members_agree_about():
    # A spread of means would not grow with the noise, and one width would have a ratio of one.
    X, y = make_demo(600, random_state=0)
    model = CrossConformal(conformity_score="normalized", cv=3, random_state=0).fit(X, y)
    points = np.array([[0.15], [0.5], [0.85]])
    lower, upper = model.predict_interval(points)
    assert_allclose(upper - lower, 2 * 1.645 * demo_distribution(points).std(), rtol=0.25)


def test_backward_with_masks_equals_autograd(rng):
    shapes = [(2, 5, 3), (2, 5, 1), (2, 1, 5), (2, 1, 1)]
    weights = [torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in shapes]
    masks, tape = [torch.tensor(2.0 * rng.integers(2, size=(2, 5, 8)))], []
    outputs = forward(weights, torch.tensor(rng.normal(size=(2, 3, 8))), masks, tape)
    outputs.sum().backward()
    gradients = [torch.empty_like(part) for part in weights]
    with torch.no_grad():
        backward(weights, masks, tape, torch.ones_like(outputs), gradients)
    for gradient, part in zip(gradients, weights, strict=True):
        assert_allclose(gradient, part.grad)


def test_training_drops_every_unit_at_its_members_rate(rng):
    members = [Member(np.arange(9), np.arange(0), rng, rate) for rate in (0.02, 0.3)]
    steps = dropout_masks(members, Schedule((1, 16, 1), 1000, 32, 0.01, 0), torch.device("cpu"))
    masks = torch.cat([layers[0] for layers in steps], dim=2).double()
    assert_allclose((masks == 0).double().mean(dim=2), np.tile([[0.02], [0.3]], 16), rtol=0.25)
    assert_allclose(masks.mean(dim=2), 1, atol=0.03)


def test_dropout_variance_has_its_closed_form_for_one_hidden_layer():
    X, y = make_demo(200, random_state=0)
    model = MCDropout(
        0.2,
        n_passes=20_000,
        noise_variance=1e-4,
        hidden_layer_sizes=(16,),
        epochs=20,
        random_state=0,
    )
    model.fit(X, y)
    first, bias, last, _ = (part[0] for part in model.weights_)
    z = first @ ((X[:5] - X.mean()) / X.std()).T + bias
    expected = 0.2 / 0.8 * last**2 @ (z * special.expit(z)) ** 2 * y.var()
    epistemic, noise = model.predict_variance(X[:5])
    assert_allclose(epistemic, expected[0], rtol=0.05)
    assert_allclose(noise, 1e-4)
    assert_allclose(model.predict_passes(X[:5]).var(axis=1), epistemic)


def test_dropout_chooses_its_rate_and_noise_from_the_data(rng):
    X = rng.uniform(size=(1200, 1))
    y = np.sin(6 * X[:, 0]) + 0.05 * rng.normal(size=1200)
    model = MCDropout((0.6, 0.002), hidden_layer_sizes=(32, 32), epochs=60, random_state=0).fit(
        X[:600], y[:600]
    )
    assert model.dropout_rate_ == 0.002
    assert 0.85 < metrics.coverage(y[600:], *model.predict_interval(X[600:])) < 0.97


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (DeepEnsemble, {"beta": 2}),
        (MCDropout, {"dropout_rate": 1}),
        (MCDropout, {"dropout_rate": ()}),
        (MCDropout, {"n_passes": 0}),
        (MCDropout, {"noise_variance": -1}),
    ],
)
def test_bad_settings_are_named(kind, setting, data):
    with pytest.raises(ValueError, match=next(iter(setting))):
        kind(**setting).fit(*data)
