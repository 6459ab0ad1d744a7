"""From a table with text, booleans and blanks to numbers between 0 and 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, like, to_array
from uqmethods.core.encoding import restored
from uqmethods.core.state import State, same_shape
from uqmethods.core.words import BLANKS, MOST_NUMBERS_AS_NAMES

# Each name becomes an input, and more would fill the memory.
MOST_NAMES = 1000
# Text is a label if more than this share of the rows have a name that no other row has.
MOST_UNIQUE = 0.9


def as_frame(X: Any) -> pd.DataFrame:
    if isinstance(X, pd.DataFrame):
        frame = X
    elif sparse.issparse(X):
        raise TypeError("Sparse inputs are not supported. Convert them with X.toarray().")
    elif isinstance(X, Mapping):
        frame = pd.DataFrame({name: np.atleast_1d(cells) for name, cells in X.items()})
    elif isinstance(X, pd.Series):
        raise ValueError(
            "X must be a table of rows and columns, and is a Series. Use X.to_frame() for one "
            "input, or X.to_frame().T for one row."
        )
    elif hasattr(X, "columns"):
        frame = pd.DataFrame({name: np.asarray(X[name]) for name in X.columns})
    else:
        cells = np.asarray(to_array(X), dtype=object if isinstance(X, list | tuple) else None)
        if cells.ndim != 2:
            raise ValueError(
                f"X must be a table of rows and columns; got shape {cells.shape}. Reshape your "
                "data with X.reshape(-1, 1) for one input, or X.reshape(1, -1) for one row."
            )
        frame = pd.DataFrame(cells, copy=False)
    if frame.empty:
        empty = "sample" if not len(frame) else "feature"
        raise ValueError(
            f"X has 0 {empty}(s) (shape={frame.shape}) while a minimum of 1 is required."
        )
    if frame.columns.has_duplicates:
        raise ValueError(
            f"X has two columns named {frame.columns[frame.columns.duplicated()][0]!r}."
        )
    return frame


@dataclass(frozen=True, eq=False)
class Columns(State):
    """The user's columns. ``names`` lists the values of each column of text, commonest first.

    Text that differs on nearly every row, such as a run's name, is a label. It lists none.
    """

    labels: list[Any]
    is_text: Flags
    names: list[list[str]]
    # Each column's dtype.kind, so that booleans and dates can be given back as such.
    kinds: str = ""

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        columns = [frame.iloc[:, i] for i in range(frame.shape[1])]
        is_text = np.array([_is_text(column) for column in columns])
        names = [_categories(c) if text else [] for c, text in zip(columns, is_text, strict=True)]
        has_names = all(isinstance(label, str) for label in frame.columns)
        labels = list(frame.columns if has_names else range(len(columns)))
        return cls(labels, is_text, names, "".join(c.dtype.kind for c in columns))

    def is_consistent(self) -> bool:
        return len(self.labels) == len(self.is_text) == len(self.names)

    @property
    def has_names(self) -> bool:
        return isinstance(self.labels[0], str)

    def read(self, X: Any) -> Floats:
        """A number for each cell: NaN for a blank, and for text its place in ``names`` or -1."""
        is_plain = isinstance(X, np.ndarray) and X.dtype.kind == "f" and X.ndim == 2 and X.size
        table: Any = X if is_plain else self._in_order(as_frame(X))
        if table.shape[1] != len(self.labels):
            raise ValueError(
                f"X has {table.shape[1]} features, but Surrogate is expecting {len(self.labels)} "
                "features as input."
            )
        values = np.asarray(table)
        if self.is_text.any() or values.dtype.kind not in "fiub":
            frame = pd.DataFrame(table)
            values = np.column_stack([self._column(frame, i) for i in range(len(self.labels))])
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            raise ValueError(f"X contains infinity, in column {self.labels[column]!r}, row {row}.")
        return values.astype(float, copy=False)

    def frame(self, values: Floats) -> pd.DataFrame:
        """The inverse of ``read``. A label is left blank."""
        frame = pd.DataFrame(values)
        for i, kind in enumerate(self.kinds):
            if kind in "mM":
                frame[i] = (pd.to_datetime if kind == "M" else pd.to_timedelta)(frame[i], unit="s")
            elif kind == "b" and frame[i].notna().all():
                frame[i] = frame[i].astype(bool)
        for i in np.flatnonzero(self.is_text).tolist():
            frame[i] = np.array(self.names[i] or [""], dtype=object)[values[:, i].astype(int)]
        return frame.set_axis(self.labels, axis=1)

    def _in_order(self, frame: pd.DataFrame) -> pd.DataFrame:
        given = frame.columns.tolist()
        if not self.has_names or given in (self.labels, list(range(len(given)))):
            return frame
        if missing := [label for label in self.labels if label not in given]:
            raise ValueError(f"X lacks the columns {missing}, which the fit had. It has {given}.")
        return frame[self.labels]

    def _column(self, frame: pd.DataFrame, i: int) -> Floats:
        column = frame.iloc[:, i]
        if self.is_text[i]:
            return pd.Index(self.names[i]).get_indexer(names_of(column)).astype(float)
        numbers, is_unread = _numbers(column)
        if is_unread.any():
            raise ValueError(
                f"Column {self.labels[i]!r} holds numbers, but row {column.index[is_unread][0]} "
                f"has the string {column[is_unread].iloc[0]!r}. Correct it, or leave it blank."
            )
        return numbers


def _numbers(column: pd.Series) -> tuple[Floats, Flags]:
    """The cells as numbers, and which of them are neither a number nor blank."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in column {column.name!r}.")
    if column.dtype.kind in "mM":
        start = pd.Timedelta(0) if column.dtype.kind == "m" else pd.Timestamp(0, tz=column.dt.tz)
        column = (column - start).dt.total_seconds()
    if column.dtype.kind in "fiub":
        return column.to_numpy(float, na_value=np.nan), np.full(len(column), False)
    numbers = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float, na_value=np.nan)
    is_unread = np.isnan(numbers)
    is_unread[is_unread] = names_of(column[is_unread]) != ""
    return numbers, is_unread


def names_of(column: pd.Series) -> pd.Series:
    """The cells as text, in which every blank is empty and a whole number has no decimals."""

    def name(cell: Any) -> str:
        if not np.isscalar(cell) and not hasattr(cell, "isoformat"):
            raise TypeError(f"Each argument must be a string or a number; X holds {cell!r}.")
        text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
        return "" if text.lower() in BLANKS else text

    return (
        column.astype(object).map(name, na_action="ignore").astype(object).where(column.notna(), "")
    )


def _categories(column: pd.Series) -> list[str]:
    counts = names_of(column).value_counts()
    if (counts == 1).sum() > MOST_UNIQUE * len(column):
        return []
    if len(counts) > MOST_NAMES:
        raise ValueError(
            f"Column {column.name!r} has {len(counts):,} different names, and the limit is "
            f"{MOST_NAMES:,}. Take it out of X. If it marks related rows, pass it as groups."
        )
    return counts.index.tolist()


def _is_text(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    has_repeats = column.dtype.kind == "O" and column.nunique() <= len(column) / 2
    if has_repeats and names_of(column).str.fullmatch(r"0\d+").any():
        return True  # A code such as 0012. With no repeats it would be ignored, as a label is.
    numbers, is_unread = _numbers(column)
    is_damaged = pd.Series(numbers).nunique() > max(MOST_NUMBERS_AS_NAMES, is_unread.sum())
    return bool(is_unread.any() and not is_damaged)


@dataclass(frozen=True, eq=False)
class Encoding(State):
    """The inputs of the models: numbers in their own range, and flags for names and for blanks."""

    # The columns that vary, each with its stand-in for a blank and its range.
    numeric: Indices
    fill: Floats
    low: Floats
    span: Floats
    # Flag i is raised where column flag_columns[i] has flag_values[i]. NaN stands for a blank.
    flag_columns: Indices
    flag_values: Floats

    @classmethod
    def of(cls, values: Floats, columns: Columns) -> Self:
        numeric = []
        flags: list[tuple[int, float]] = []
        for i, column in enumerate(values.T):
            is_blank = np.isnan(column)
            if columns.is_text[i]:
                if len(columns.names[i]) > 1:
                    flags += [(i, float(place)) for place in range(len(columns.names[i]))]
            elif not is_blank.all():
                if np.nanmin(column) < np.nanmax(column):
                    numeric.append(i)
                if is_blank.any():
                    flags.append((i, np.nan))
        known = [column[~np.isnan(column)] for column in values.T[numeric]]
        fill, low, span = (
            np.array([f(c) for c in known], float) for f in (np.median, np.min, np.ptp)
        )
        flag_columns, flag_values = np.array(flags, float).reshape(-1, 2).T
        return cls(
            np.array(numeric, np.intp), fill, low, span, flag_columns.astype(np.intp), flag_values
        )

    def is_consistent(self) -> bool:
        has_ranges = same_shape(self.numeric, self.fill, self.low, self.span)
        return has_ranges and same_shape(self.flag_columns, self.flag_values)

    @cached_property
    def sources(self) -> Indices:
        """The user's column behind each input."""
        return np.r_[self.numeric, self.flag_columns]

    @cached_property
    def had_no_blank(self) -> Indices:
        return np.setdiff1d(self.numeric, self.flag_columns[np.isnan(self.flag_values)])

    @property
    def ties(self) -> Indices:
        """The same number for all the flags of one column, and for each other input its own."""
        flags = np.unique(self.flag_columns, return_inverse=True)[1]
        ties = np.r_[np.arange(len(self.numeric)), len(self.numeric) + flags]
        return ties if len(ties) else np.zeros(1, dtype=np.intp)

    def apply(self, values: Tensor) -> Tensor:
        if not len(self.sources):
            return values.new_zeros(len(values), 1)
        numbers = values[:, self.numeric.tolist()]
        numbers = torch.where(numbers.isnan(), like(self.fill, values), numbers)
        numbers = (numbers - like(self.low, values)) / like(self.span, values)
        if not len(self.flag_columns):
            return numbers
        cells, wanted = values[:, self.flag_columns.tolist()], like(self.flag_values, values)
        return torch.cat([numbers, (cells == wanted) | (cells.isnan() & wanted.isnan())], dim=1)

    def invert(self, U: Floats, constants: Floats) -> Floats:
        """``constants`` has a value for each column, and serves those that are no input."""
        values, n_numeric = np.tile(constants, (len(U), 1)), len(self.numeric)
        values[:, self.numeric] = self.low + self.span * U[:, :n_numeric]
        rows, flags = np.nonzero(U[:, n_numeric : len(self.sources)])
        values[rows, self.flag_columns[flags]] = self.flag_values[flags]
        return restored(values)
