"""Warnings about a table, which the outermost estimator gives once for all those inside it."""

import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from uqmethods.core.arrays import Floats
from uqmethods.core.design import numeric_view
from uqmethods.core.outliers import INPUT_GAP, LEAST_GAP, gross_rows
from uqmethods.core.words import listed, rows_named

_is_inner = ContextVar("is_inner", default=False)


class DataWarning(UserWarning):
    """The rows, or the new inputs, are such that the answer may be wrong."""


@contextmanager
def inner() -> Iterator[None]:
    """For models that see a part of the rows, and would name the wrong row or column."""
    token = _is_inner.set(True)
    try:
        yield
    finally:
        _is_inner.reset(token)


def warn(message: str) -> None:
    if not _is_inner.get():
        # Point at the user's line, however deep in the package this is.
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = takewhile(
            lambda frame: frame.f_globals.get("__name__", "").startswith("uqmethods."), frames
        )
        warnings.warn(message, DataWarning, stacklevel=1 + len(list(ours)))


def warn_of_gross_values(X: Any, y: Floats) -> None:
    if _is_inner.get():
        return
    values, is_number = numeric_view(X)
    index = X.index if isinstance(X, pd.DataFrame) else pd.RangeIndex(len(y))
    labels = list(getattr(X, "columns", range(values.shape[1])))
    inputs = [(f"Column {labels[i]!r}", values[:, i], INPUT_GAP) for i in np.flatnonzero(is_number)]
    for name, column, gap in [("y", y, LEAST_GAP), *inputs]:
        if len(rows := gross_rows(column, gap)):
            warn(
                f"{name} is far from all its other values in {rows_named(index[rows])} "
                f"({listed([f'{value:g}' for value in column[rows]])}). If that is an error, it "
                "will spoil this model. Correct it, or use Surrogate, which withstands it."
            )


def warn_of_changed_constants(columns: Sequence[int], labels: Sequence[Any] | None) -> None:
    if len(columns):
        names = [repr(i if labels is None else labels[i]) for i in columns]
        warn(
            f"Column {listed(names)} had one value in training, and has another now. The model "
            "cannot know what that changes."
        )
