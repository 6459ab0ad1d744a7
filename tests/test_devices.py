"""What can be known of the CUDA code without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from uqmethods import ExactGP, MeanEnsemble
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
