"""A second device, emulated on the CPU. It finds faults of placement, and counts waits.

A tensor is "on the GPU" if its storage bears a mark, so that its views are too. The arithmetic is
the CPU's. This says nothing of CUDA's kernels, rounding or speed, and sees no backward pass.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
PLACES = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}
# These wait for the GPU: they return a number, size their result by its data, or check for failure.
WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "equal", "allclose"}
WAITS |= {"nonzero", "unique", "coalesce", "new_tensor", "cholesky_inverse"}
WAITS |= {f"linalg_{name}" for name in ("cholesky", "eigh", "inv", "solve", "svd")}
# These take tensors on different devices. Arithmetic also takes a single number on the CPU.
CROSSING = {"copy_", "expand_as", "view_as", "reshape_as", "backward", "grad", "__set__"}
CROSSING |= {"_has_compatible_shallow_copy_type"}
JOINING = {"cat", "stack", "column_stack", "clamp", "searchsorted"}
PRODUCTS = {"bmm", "matmul", "__matmul__"}


def tensors_in(value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for part in value:
            yield from tensors_in(part)


def marked_part(tensor):
    return tensor if tensor.is_sparse else tensor.untyped_storage()


def is_on_gpu(tensor):
    return hasattr(marked_part(tensor), "on_gpu")


def mark(result):
    for tensor in tensors_in(result):
        marked_part(tensor).on_gpu = True
    return result


def is_device(value):
    return isinstance(value, str | torch.device)


class Emulator(TorchFunctionMode):
    """``calls`` counts the operations on the GPU, and ``waits`` those that stall it, by name."""

    def __init__(self):
        super().__init__()
        self.calls, self.waits = Counter(), Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            if not is_on_gpu(args[0]):
                return func(*args)
            return PLACES[func.__self__] if func.__self__ in PLACES else mark(func(*args))
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self._moved(args[0], name == "cuda")
        if name == "to":
            return self._converted(*args, **kwargs)
        if kwargs.get("device") is not None:
            made = func(*args, **kwargs | {"device": CPU})
            is_wanted = torch.device(kwargs["device"]).type == "cuda"
            if name in ("tensor", "as_tensor"):
                return self._moved(made, is_wanted)
            return mark(made) if is_wanted else made
        tensors = [*tensors_in([args, [*kwargs.values()]])]
        if not any(map(is_on_gpu, tensors)):
            return func(*args, **kwargs)
        self._check(name, args, [tensor for tensor in tensors if not is_on_gpu(tensor)])
        self.calls[name] += 1
        result = func(*args, **kwargs)
        if name == "grad":
            pairs = zip(
                (g if g is None else g.clone() for g in result), tensors_in(args[1]), strict=True
            )
            return tuple(mark(g) if is_on_gpu(x) else g for g, x in pairs)
        return result if name in ("copy_", "__set__") else mark(result)

    def _check(self, name, args, on_cpu):
        if name in ("numpy", "__array__"):
            raise TypeError("Emulated: can't convert a cuda tensor to numpy.")
        if name in PRODUCTS and min(args[0].ndim, args[1].ndim) > 2 and args[0].shape[-1] == 1:
            raise RuntimeError("Emulated: PyTorch 2.13 needs a C compiler for this outer product.")
        waits = name in WAITS
        if name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            parts = [part for part in index if not isinstance(part, slice | int | None | type(...))]
            # A mask is counted, an index from the host is copied, and a single number is read.
            waits = any(
                not (isinstance(p, Tensor) and is_on_gpu(p) and p.ndim and p.dtype != torch.bool)
                for p in parts
            )
            allowed = [*tensors_in(parts or args[1:])]
            on_cpu = [tensor for tensor in on_cpu if not any(tensor is a for a in allowed)]
        is_in_place = name.endswith("_") and not name.endswith("__")
        faults = (t.ndim or name in JOINING or (is_in_place and t is args[0]) for t in on_cpu)
        if name not in CROSSING and any(faults):
            raise RuntimeError(f"Emulated: {name} found tensors on two devices, cuda:0 and cpu.")
        self.waits[name] += waits

    def _converted(self, tensor, *args, **kwargs):
        is_wanted = is_on_gpu(tensor)
        for given in (*args, kwargs.get("device")):
            if isinstance(given, Tensor):
                is_wanted = is_on_gpu(given)
            elif is_device(given):
                is_wanted = torch.device(given).type == "cuda"
        kwargs = {key: CPU if is_device(value) else value for key, value in kwargs.items()}
        result = tensor.to(*(CPU if is_device(given) else given for given in args), **kwargs)
        return self._moved(mark(result) if is_on_gpu(tensor) else result, is_wanted)

    def _moved(self, tensor, to_gpu):
        if is_on_gpu(tensor) == to_gpu:
            return tensor
        self.waits["copy"] += 1
        return mark(tensor.clone()) if to_gpu else tensor.clone()


@contextmanager
def emulated() -> Iterator[Emulator]:
    """Within this, the package finds one GPU with 8 GB free."""
    with ExitStack() as stack:
        stack.enter_context(patch("uqmethods.core.devices._n_usable_gpus", lambda: 1))
        stack.enter_context(patch("torch.cuda.mem_get_info", lambda _: (8e9, 8e9)))
        emulator = stack.enter_context(Emulator())
        for name in ("memory_reserved", "memory_allocated", "reset_peak_memory_stats"):
            stack.enter_context(patch(f"torch.cuda.{name}", lambda *_: 0))
        stack.enter_context(patch("torch.cuda.max_memory_allocated", emulator.calls.total))
        yield emulator


def load_ipython_extension(shell):
    """For a chapter, in which even small work then goes to the emulated device."""
    shell.emulation = ExitStack()
    shell.emulation.enter_context(patch("uqmethods.core.devices.LEAST_GPU_WORK", 0))
    shell.emulation.enter_context(emulated())
