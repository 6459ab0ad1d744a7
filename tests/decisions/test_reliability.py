"""The chance of failure, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqmethods as uq

NORMALS = {"a": stats.norm(), "b": stats.norm()}


def fitted(model, response, rng, n=40, reach=6):
    X = pd.DataFrame(rng.uniform(-reach, reach, (n, 2)), columns=["a", "b"])
    return model.fit(X, response(X["a"], X["b"]))


@pytest.mark.parametrize("model", [uq.Surrogate(), uq.ExactGP()], ids=str)
@pytest.mark.parametrize("index", [1.0, 3.7, 5.5])
def test_a_linear_limit_state_has_its_closed_form(model, index, rng):
    fitted(model, lambda a, b: (a + b) / 2**0.5, rng)
    for limit in ({"above": index}, {"below": -index}):
        value, lower, upper = found = uq.probability(model, NORMALS, **limit)
        assert lower <= stats.norm.sf(index) <= upper < 1.6 * lower
        assert value == pytest.approx(stats.norm.sf(index), rel=0.1) and found.outside_domain < 0.2


def test_separate_ways_of_failing_are_all_found(rng):
    model = fitted(uq.Surrogate(), lambda a, b: a**2 + b**2, rng)
    found = uq.probability(model, NORMALS, above=20)
    assert found.value == pytest.approx(stats.chi2.sf(20, 2), rel=0.1)


def test_many_inputs(rng):
    X = rng.uniform(-4, 4, (80, 15))
    found = uq.probability(uq.ExactGP("rbf").fit(X, X.sum(axis=1)), [stats.norm()] * 15, above=14)
    assert found.value == pytest.approx(stats.norm.sf(14 / 15**0.5), rel=0.25)


@pytest.mark.filterwarnings("ignore:No guarantee")
def test_noise_counts_and_constants_give_the_predictive_distributions_chance(rng):
    model = fitted(uq.Surrogate(), lambda a, b: a + rng.normal(size=len(a)), rng, n=100)
    at_one = uq.probability(model, {"a": 1, "b": 0}, above=2.5)
    assert at_one.value == pytest.approx(model.predict_dist([[1, 0]]).sf(2.5)[0])
    assert at_one.lower < stats.norm.sf(1.5) < at_one.upper
    _, lower, upper = uq.probability(model, NORMALS, above=4)
    assert lower < stats.norm.sf(4 / 2**0.5) < upper


def test_it_says_how_much_lies_outside_the_domain_and_is_never_zero(rng):
    model = fitted(uq.Surrogate(), lambda a, b: np.sin(a) + b, rng, reach=1)
    narrow = {"a": stats.norm(0, 0.5), "b": stats.norm(0, 0.5)}
    assert uq.probability(model, narrow, above=2.5).outside_domain > 0.9
    with pytest.warns(uq.DataWarning, match="Check their units"):
        uq.probability(model, {"a": stats.norm(500, 100), "b": 0}, above=2)
    found = uq.probability(model, narrow, above=1e9)
    assert 0 < found.value <= found.upper < 1e-10
    assert pickle.loads(pickle.dumps(found)).outside_domain == found.outside_domain


def test_text_lists_and_a_table_of_correlated_draws(rng):
    X = pd.DataFrame(
        {"load": rng.uniform(-4, 4, 50), "alloy": rng.choice(["x", "y"], 50), "g": 9.8}
    )
    model = uq.Surrogate().fit(X, X["load"] + 2 * (X["alloy"] == "y"))
    for alloy, truth in [("y", stats.norm.sf(1)), (["x", "y"], stats.norm.sf([1, 3]).mean())]:
        found = uq.probability(model, {"load": stats.norm(), "alloy": alloy}, above=3)
        assert found.value == pytest.approx(truth, rel=0.08)
    with pytest.raises(ValueError, match="'alloy' was never 'X'"):
        uq.probability(model, {"load": 0, "alloy": "X"}, above=3)
    load = rng.normal(size=4000)
    draws = pd.DataFrame({"load": load, "alloy": np.where(load > 0, "x", "y")})
    assert uq.probability(model, draws, above=2).value == pytest.approx(np.mean(load > 2), rel=0.1)


@pytest.mark.parametrize(
    ("inputs", "limit", "message"),
    [
        (NORMALS, {}, "one finite limit"),
        (NORMALS, {"above": 1, "below": 0}, "one finite limit"),
        (NORMALS, {"above": np.nan}, "one finite limit"),
        ({"a": 1}, {"above": 1}, "lacks 'b'"),
        (NORMALS | {"c": 1}, {"above": 1}, "no input 'c'"),
        ([stats.norm()], {"above": 1}, "2 entries"),
        ({"a": (0, 1), "b": 0}, {"above": 1}, "stats.uniform"),
        ({"a": stats.norm(0, -1), "b": 0}, {"above": 1}, "valid"),
        ({"a": stats.multivariate_normal([0, 0]), "b": 0}, {"above": 1}, "correlated"),
    ],
)
def test_a_bad_request_names_its_cause(inputs, limit, message, rng):
    with pytest.raises(ValueError, match=message):
        uq.probability(fitted(uq.ExactGP(), np.add, rng, n=10), inputs, **limit)


def test_a_model_that_draws_no_functions_is_refused():
    with pytest.raises(TypeError, match="Surrogate, ExactGP or BBMMGP"):
        uq.probability(uq.DeepEnsemble(), [0], above=1)
