"""What can be known of the CUDA code without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gpytorch.kernels import RBFKernel
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import uqmethods as uq
from tests.emulation import emulated
from uqmethods import ExactGP, MeanEnsemble, metrics
from uqmethods.core.devices import free_bytes
from uqmethods.gp.covariance import work_blocks
from uqmethods.gp.kernels import broadcast_distance, distance


@pytest.mark.parametrize("model", [MeanEnsemble(epochs=1), ExactGP("rbf", ard=False)], ids=repr)
def test_a_card_with_too_old_a_driver_is_no_gpu(model, data, monkeypatch):
    expected = model.fit(*data).predict(data[0])
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert_array_equal(model.set_params(device="cuda").predict(data[0]), expected)
    with pytest.raises(RuntimeError, match="driver"):
        model.fit(*data)


def test_the_gpu_target_fails_if_its_tests_cannot_run():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--require-gpu", __file__]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=hidden, capture_output=True, text=True)
    assert result.returncode == 1 and "no usable CUDA device" in result.stdout


def test_pytorchs_cache_counts_as_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 80_000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 70_000)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 20_000)
    assert free_bytes(torch.device("cuda")) == 51_000


@pytest.mark.parametrize("n_inputs", [1, 9, 100])
def test_a_block_on_a_gpu_stays_under_a_gigabyte(n_inputs):
    class Points(SimpleNamespace):
        def __len__(self):
            return 30_000

    points = Points(shape=(30_000, n_inputs), is_cuda=True, device=torch.device("cuda"))
    rows = work_blocks(points, 30_000)[0].stop
    assert 1e8 < 8 * rows * 30_000 * n_inputs < 1e9


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_gpus_distance_keeps_every_digit_and_has_a_gradient_at_zero(device, rng):
    points = torch.tensor(1e4 + rng.normal(size=(2, 30, 4)))
    near = (points + 1e-9 * torch.arange(30)[:, None]).to(device).requires_grad_()
    found = broadcast_distance(points.to(device), near)
    assert_allclose(found.detach().cpu(), distance(points, near.detach().cpu()), rtol=1e-12)
    assert torch.autograd.grad(found.sum(), near)[0].isfinite().all()


@pytest.mark.gpu
def test_a_tensor_on_the_gpu_is_taken_wherever_an_array_is(data):
    X, y = (torch.tensor(values, device="cuda") for values in data)
    rows = torch.arange(60, device="cuda")
    (model,) = uq.DeepEnsemble(2, epochs=2, device="cuda").fit_subsets(X, y, [rows], groups=y > 0)
    assert model.score(X, y, y.abs()) == pytest.approx(model.score(*data, np.abs(data[1])))
    bounds, halves = model.predict_interval(X), X[:, 0] > 0
    assert metrics.coverage_by(y, *bounds, halves)["n"].sum() == 120
    assert metrics.worst_coverage(y, *bounds, X[:, 0], bins=X.new_tensor([-9, 0, 9])) <= 1
    assert metrics.coverage_interval(y, *bounds, groups=rows.repeat(2))[1] <= 1
    uq.Surrogate(device="cuda").fit(X[:20], y[:20].clamp(max=1), rows[:20] // 2, y[:20] > 1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "model",
    [MeanEnsemble(2, epochs=1, batch_size=1), uq.DeepEnsemble(2, epochs=1, n_frequencies=1)],
    ids=repr,
)
def test_a_network_with_one_input_output_or_row_trains_there(model, data):
    X, y = data[0][:20, :1], data[1][:20]
    expected = model.set_params(random_state=0).fit(X, y).predict(X)
    assert_allclose(model.set_params(device="cuda").fit(X, y).predict(X), expected, atol=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("n_inputs", [1, 3])
@pytest.mark.parametrize(
    ("model", "n_rows"),
    [
        (uq.Surrogate(), 30),
        (uq.Surrogate(), 240),
        (ExactGP(), 40),
        (ExactGP(RBFKernel()), 40),
        (uq.BBMMGP("matern32"), 120),
    ],
    ids=lambda value: str(value)[:9],
)
def test_decisions_are_those_of_the_cpu(model, n_rows, n_inputs, rng, quick_surrogate):
    X, inputs = rng.uniform(size=(n_rows, n_inputs)), [stats.uniform()] * n_inputs
    model.set_params(device="cuda").fit(X, np.sin(3 * X).sum(axis=1) + rng.normal(0, 0.1, n_rows))

    def answers():
        band = model.predict_interval(X[:2], alpha=0.4, joint=True)
        chance = uq.probability(model, inputs, above=0.7 * n_inputs)
        return np.r_[
            np.ravel(band), chance.value, model.sample(X, 400, random_state=0).mean(axis=1)
        ]

    found = answers()
    model.set_params(device="cpu")
    assert_allclose(found, answers(), atol=0.05)


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: np.ones(3) * x[:2].sum().item() + np.asarray(x[1:].detach()),
        lambda x: torch.ones(5)[x.long()],
        lambda x: torch.stack([x.sum(), torch.tensor(1.0)]),
        lambda x: torch.bmm(x.view(1, 3, 1), x.view(1, 1, 3)),
    ],
)
def test_the_emulation_refuses_what_cuda_would(fault):
    with emulated(), pytest.raises((RuntimeError, TypeError), match="Emulated"):
        fault(torch.ones(3, device="cuda"))


def test_the_emulation_catches_a_fault_that_is_planted_in_the_package(data, monkeypatch):
    monkeypatch.setattr("uqmethods.core.devices.LEAST_GPU_WORK", 0)
    with emulated():
        model = ExactGP("rbf", device="cuda").fit(*data)
        assert model.predict(torch.tensor(data[0], device="cuda")).is_cuda
        monkeypatch.setattr("uqmethods.gp.posterior.like", lambda value, _: torch.tensor(value))
        with pytest.raises(RuntimeError, match="two devices"):
            model.predict(data[0])


def test_small_work_stays_on_the_cpu_and_loops_do_not_wait(data, rng):
    with emulated() as device:
        for model in (ExactGP(), uq.BBMMGP(), uq.DeepEnsemble(epochs=2)):
            model.set_params(device="cuda").fit(*data).predict_interval(data[0])
    assert not device.calls
    X = rng.uniform(size=(900, 3))
    given = {"length_scale": 0.3, "signal_variance": 1, "noise_variance": 1e-4}
    for model in (uq.BBMMGP("matern32", **given), uq.DeepEnsemble(50, epochs=8)):
        with emulated() as device:
            model.set_params(device="cuda").fit(X, X.sum(axis=1))
        assert 0 < device.waits.total() < min(device.calls.total() / 50, 100)
