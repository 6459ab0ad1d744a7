"""Fitted state: all that a fit learns, as named arrays in a frozen dataclass.

An estimator holds its parameters, the names of its inputs and one ``state_``. The fields of the
states are therefore the format of saved files.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np

Part = TypeVar("Part")


@dataclass(frozen=True, eq=False)
class State:
    def is_consistent(self) -> bool:
        """Whether the arrays' shapes fit together. Loading a file asks this of every state."""
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Only the declared fields are kept, and nothing that was cached."""
        return {f.metadata.get("saved_as", f.name): getattr(self, f.name) for f in fields(self)}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        """A field that was renamed keeps its first name in files."""
        names = {f.metadata.get("saved_as"): f.name for f in fields(self)}
        vars(self).update({names.get(name, name): value for name, value in saved.items()})


def stack(copies: Sequence[Part]) -> Part:
    """The states of several copies of a model, as one that predicts for them all.

    Every array gains two leading axes: the copy, and an axis of length one for the rows.
    """
    first: Any = copies[0]
    if isinstance(first, State):
        names = [field.name for field in fields(first)]
        stacked: Any = type(first)(**{n: stack([getattr(c, n) for c in copies]) for n in names})
    elif isinstance(first, list):
        stacked = [stack(parts) for parts in zip(*copies, strict=True)]
    else:
        stacked = np.array(copies)[:, None]
    return stacked


def from_state(path: str) -> Any:
    """A documented attribute, such as ``weights_``, that is read from the estimator's state."""
    return property(attrgetter(f"state_.{path}"))


def same_shape(*arrays: Any) -> bool:
    """Whether those that are not None all have one shape."""
    return len({np.shape(array) for array in arrays if array is not None}) == 1
