"""Where a model fits and predicts, on how many threads, and how much memory is free there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import psutil
import scipy.linalg  # noqa: F401 (Its threads can be limited only once it is loaded.)
import torch
from threadpoolctl import ThreadpoolController

CPU = torch.device("cpu")
# Threads wait for each other after every operation, and on a busy machine each wait can last
# milliseconds. They are worth that only for a step with this many multiplications.
LEAST_SHARED_WORK = 2e9
# Launching a step's kernels and waiting for them takes as long as a CPU needs for this many.
LEAST_GPU_WORK = 3e7


@contextmanager
def threads_for(work: float) -> Iterator[None]:
    """One thread, unless each step is large. The user's settings return afterwards."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1 if work < LEAST_SHARED_WORK else n_threads)
    try:
        # NumPy's and SciPy's idle threads would spin, and starve those of PyTorch.
        with _openblas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(n_threads)


@cache
def _openblas() -> ThreadpoolController:
    return ThreadpoolController().select(internal_api="openblas")


def check_device(device: str | torch.device) -> torch.device:
    """Return the device, or refuse: a fit that asks for a GPU must not quietly go without one."""
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if not _is_usable(resolved):
        raise RuntimeError(
            f"device={device!r} was asked for, but PyTorch {torch.__version__} can use "
            f"{_n_usable_gpus()} CUDA devices. Check the driver, or use device='cpu'."
        )
    return resolved


def device_for(device: str | torch.device, work: float) -> torch.device:
    """The CPU for steps that are too small to gain, and on a machine that has no such GPU."""
    resolved = torch.device(device)
    return resolved if work >= LEAST_GPU_WORK and _is_usable(resolved) else CPU


def free_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return psutil.virtual_memory().available
    # The driver counts PyTorch's cache of freed blocks as used, but PyTorch will reuse them.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def _is_usable(device: torch.device) -> bool:
    return device.type == "cpu" or (device.index or 0) < _n_usable_gpus()


def _n_usable_gpus() -> int:
    # The count alone includes a card whose driver is too old for this PyTorch.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0
