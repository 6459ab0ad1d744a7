import os
from contextlib import nullcontext

# Lets scikit-learn run its array-API check. SciPy reads this when it is first imported.
os.environ["SCIPY_ARRAY_API"] = "1"

import matplotlib
import numpy as np
import pytest
import torch

from tests.emulation import emulated

matplotlib.use("Agg")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that cannot run")
    parser.addoption("--emulate-gpu", action="store_true", help="run GPU tests on the CPU")


@pytest.fixture(autouse=True)
def gpu(request, monkeypatch):
    """A test that is marked gpu gets a real or an emulated one, and even small work goes to it."""
    option, is_marked = request.config.getoption, request.node.get_closest_marker("gpu")
    if is_marked:
        if not option("--emulate-gpu") and not torch.cuda.is_available():
            (pytest.fail if option("--require-gpu") else pytest.skip)("no usable CUDA device")
        monkeypatch.setattr("uqmethods.core.devices.LEAST_GPU_WORK", 0)
    with emulated() if is_marked and option("--emulate-gpu") else nullcontext():
        yield


@pytest.fixture
def quick_surrogate(monkeypatch):
    """For tests of behaviour and not of accuracy: short searches, and barely trained networks."""
    quick = {"n_frequencies": 2, "hidden_layer_sizes": (8,), "epochs": 5}
    monkeypatch.setattr("uqmethods.surrogate.members.NETWORK", quick)
    monkeypatch.setattr("uqmethods.surrogate.members.N_CHAINS", 2)
    monkeypatch.setattr("uqmethods.surrogate.inference.N_ITERATIONS", 3)
    monkeypatch.setattr("uqmethods.surrogate.inference.MAX_STEPS", 24)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data(rng):
    """A small, noisy problem in three inputs, one of them skewed."""
    X = rng.normal(size=(120, 3))
    X[:, 2] = np.exp(X[:, 2])
    return X, np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=120)
