import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from uqmethods import MeanEnsemble, QuantileNetwork, metrics
from uqmethods.core.encoding import InputScaling
from uqmethods.datasets import demo_distribution, make_demo
from uqmethods.neural import network


def test_members_differ_and_give_the_mean_and_spread(data):
    X, y = data
    model = MeanEnsemble(3, epochs=5, random_state=0).fit(X, y)
    members = model.predict_members(X)
    assert members.shape == (120, 3)
    assert np.abs(np.diff(members)).mean(axis=0).min() > 1e-3
    assert_allclose(model.predict(X, return_std=True), [members.mean(axis=1), members.std(axis=1)])
    assert not hasattr(model, "predict_interval")


def test_one_member_is_a_plain_network(data):
    _, spread = MeanEnsemble(1, epochs=2).fit(*data).predict(data[0], return_std=True)
    assert_array_equal(spread, 0)


@pytest.mark.parametrize(("n", "most_excess"), [(50, 1.8), (1000, 1.1), (50_000, 1.02)])
def test_default_quantiles_approach_the_true_ones(n, most_excess):
    X, y = make_demo(20_000, random_state=1)
    model = QuantileNetwork(n_estimators=1 if n > 1000 else 5, random_state=0)
    bounds = model.fit(*make_demo(n, random_state=0)).predict_interval(X)
    best = metrics.interval_score(y, *demo_distribution(X).interval(0.9))
    assert metrics.interval_score(y, *bounds) < most_excess * best


def test_defaults_follow_a_quick_oscillation(rng):
    x = rng.uniform(size=(2400, 1))
    truth = np.sin(30 * x[:, 0])
    model = MeanEnsemble(random_state=0).fit(x[:400], truth[:400] + 0.1 * rng.normal(size=400))
    assert metrics.rmse(truth[400:], model.predict(x[400:])) < 0.1


def test_the_point_prediction_is_the_median_not_the_midpoint(rng):
    X, y = rng.uniform(size=(2000, 1)), rng.exponential(size=2000)
    model = QuantileNetwork(epochs=10, random_state=0).fit(X, y)
    assert model.predict(X).mean() == pytest.approx(np.log(2), abs=0.08)


def test_quantiles_never_cross_even_far_from_the_data(data):
    model = QuantileNetwork((0.9, 0.45, 0.55, 0.1), epochs=2, random_state=0).fit(*data)
    assert (np.diff(model.predict_quantiles(data[0] * 50)) >= 0).all()


def test_untrained_levels_are_refused(data):
    model = QuantileNetwork((0.1, 0.9), epochs=1).fit(*data)
    assert_array_equal(
        model.predict_interval(data[0], alpha=0.2), model.predict_quantiles(data[0]).T
    )
    with pytest.raises(ValueError, match=r"trained for the levels \[0.1, 0.5, 0.9\]"):
        model.predict_interval(data[0])


def test_a_copy_from_a_subset_equals_a_fit_on_those_rows(data):
    X, y = data
    model = QuantileNetwork(epochs=10, random_state=0)
    first, second = model.fit_subsets(X, y, [np.arange(60), np.arange(60, 120)])
    assert not hasattr(model, "weights_")
    assert_allclose(first.predict(X), model.fit(X[:60], y[:60]).predict(X), atol=1e-4)
    assert not np.allclose(first.predict(X), second.predict(X), atol=1e-2)


def test_blocks_of_rows_change_nothing(data, monkeypatch):
    model = QuantileNetwork(epochs=1).fit(*data)
    whole = model.predict_interval(data[0])
    monkeypatch.setitem(network.ACTIVATIONS, "cpu", 1)
    assert_allclose(model.predict_interval(data[0]), whole, atol=1e-12)


def test_a_model_marked_for_cuda_predicts_without_one(data, monkeypatch):
    model = MeanEnsemble(epochs=1).fit(*data)
    expected = model.predict(data[0])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert_array_equal(model.set_params(device="cuda").predict(data[0]), expected)


def test_skewed_inputs_are_evened_out_and_keep_their_order(rng):
    X = np.column_stack([rng.lognormal(size=500), -rng.lognormal(size=500), rng.normal(size=500)])
    scaling = InputScaling.of(X)
    assert np.abs(stats.skew(scaling.apply(X))).max() < 0.4
    assert_allclose(scaling.apply(X)[:, 2], stats.zscore(X[:, 2]))
    assert (np.diff(scaling.apply(np.linspace([-50] * 3, [50] * 3)), axis=0) > 0).all()


@pytest.mark.parametrize(
    "setting",
    [
        {"n_estimators": 0},
        {"hidden_layer_sizes": (8, 0)},
        {"epochs": 0},
        {"batch_size": 2.5},
        {"learning_rate": -1},
        {"weight_decay": np.nan},
        {"quantiles": (5, 95)},
        {"quantiles": ()},
    ],
)
def test_bad_settings_are_named(setting, data):
    with pytest.raises(ValueError, match=next(iter(setting))):
        QuantileNetwork(**setting).fit(*data)
