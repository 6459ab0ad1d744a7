"""Arrays and tensors. Models compute on tensors, and answer in the form of the question."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from typing_extensions import TypeVar

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Flags: TypeAlias = NDArray[np.bool_]


class Frame(Protocol):
    """A data frame of any library."""

    @property
    def columns(self) -> Any: ...


class Sparse(Protocol):
    def tocsr(self) -> Any: ...


Table: TypeAlias = NDArray[Any] | Sequence[Any] | Frame | Sparse
# In ``predict(X: Table | Values) -> Values``, a tensor gives tensors and all else gives arrays.
Values = TypeVar("Values", Floats, Tensor, default=Floats)

# Numbers in one temporary array. Predictions go through the rows in blocks of this size.
BLOCK_SIZE = 2**20


def row_blocks(n_rows: int, numbers_per_row: int, size: int | None = None) -> list[slice]:
    rows = max(1, (size or BLOCK_SIZE) // numbers_per_row)
    return [slice(start, start + rows) for start in range(0, n_rows, rows)]


def like(constant: Any, reference: Values) -> Values:
    """A constant, in a form that combines with ``reference``."""
    if isinstance(reference, Tensor):
        return torch.from_numpy(np.array(constant, dtype=float)).to(reference)
    return constant


def to_tensor(values: NDArray[Any] | Tensor, device: torch.device | None = None) -> Tensor:
    if not isinstance(values, Tensor):
        # PyTorch shares an array's memory, but not if it is read-only or runs backwards.
        is_backwards = min(values.strides, default=0) < 0
        values = torch.from_numpy(values.copy() if is_backwards else np.require(values, None, "W"))
    return values if device is None else values.to(device)


def to_array(values: Any) -> Any:
    """A tensor as an array, wherever it lies. Anything else stays as it is."""
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else values


def product(first: Tensor, second: Tensor, out: Tensor | None = None) -> Tensor:
    """Of batches of matrices. PyTorch 2.13 needs a C compiler for an outer product on CUDA."""
    return (torch.mul if first.shape[-1] == 1 else torch.matmul)(first, second, out=out)


def as_given(result: Tensor, X: Table | Values) -> Values:
    """The result as a tensor on the device of X if X is one, and otherwise as an array."""
    return cast(Any, result.to(X.device) if isinstance(X, Tensor) else to_array(result))
