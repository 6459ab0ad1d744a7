"""Sobol's indices, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import uqmethods as uq

ISHIGAMI = pd.DataFrame({"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]})
ANGLES = [stats.uniform(-np.pi, 2 * np.pi)] * 3


def ishigami(model, n, rng):
    a, b, c = X = rng.uniform(-np.pi, np.pi, (3, n))
    return uq.sobol(model.fit(X.T, np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2), ANGLES)


@pytest.mark.parametrize(("model", "n"), [(uq.Surrogate(), 120), (uq.ExactGP(), 250)], ids=str)
def test_ishigamis_function(model, n, rng):
    found, rough = ishigami(model, n, rng), ishigami(model, 35, rng)
    assert_allclose(found[["first", "total"]], ISHIGAMI, atol=0.03)
    for kind, truth in ISHIGAMI.items():
        assert truth.between(found[f"{kind}_lower"] - 0.01, found[f"{kind}_upper"] + 0.01).all()
    widths = [(f["total_upper"] - f["total_lower"]).mean() for f in (found, rough)]
    assert widths[0] < widths[1] / 2


def test_they_are_of_the_target_and_not_of_its_logarithm(rng):
    X = pd.DataFrame(rng.uniform(size=(50, 3)), columns=["a", "b", "fixed"])
    model = uq.Surrogate().fit(X, np.exp(6 * X["a"] + 3 * X["b"]))
    found = uq.sobol(model, {"a": stats.uniform(), "b": stats.uniform(), "fixed": 0.5})
    k = np.array([6, 3])
    ratios = (np.expm1(2 * k) / (2 * k)) / (np.expm1(k) / k) ** 2  # Mean square over squared mean.
    assert [*found.index] == ["a", "b"]
    assert_allclose(found["first"], (ratios - 1) / (ratios.prod() - 1), atol=0.02)
    assert_allclose(found["total"], 1 - found["first"][::-1], atol=0.02)


def test_one_input_a_constant_target_and_no_input(rng):
    X = rng.uniform(size=(15, 1))
    model = uq.ExactGP().fit(X, X[:, 0] ** 2)
    assert_allclose(uq.sobol(model, [stats.uniform()]), 1, atol=0.02)
    assert not uq.sobol(uq.ExactGP().fit(X, np.full(15, 3.0)), [stats.uniform()]).any(axis=None)
    with pytest.raises(ValueError, match="constant"):
        uq.sobol(model, [0.5])
    with pytest.raises(ValueError, match="constant"):
        uq.sobol(model, [[0.5, 0.5]])
