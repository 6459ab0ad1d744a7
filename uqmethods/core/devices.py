"""Where a model fits and predicts, and how much memory is free there."""

import psutil
import torch

CPU = torch.device("cpu")


def check_device(device: str | torch.device) -> torch.device:
    """Return the device to fit on, or refuse: there is no fallback to the CPU."""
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


def prediction_device(device: str | torch.device) -> torch.device:
    """A model that was fitted on a GPU must still predict on a machine without one."""
    resolved = torch.device(device)
    return resolved if _is_usable(resolved) else CPU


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
