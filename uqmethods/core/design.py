"""How the rows of a table were laid out: replicates, and groups such as sweeps or grid levels.

All of these give a held-out row near twins in training, which the user's next point may lack.
"""

import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from uqmethods.core.arrays import Flags, Floats, Indices, to_array
from uqmethods.core.clusters import Clusters
from uqmethods.core.state import State

# With no more distinct values than this share of the rows, repeats are by design.
MOST_DISTINCT = 0.75
# Values that differ by less than this share are one level: they may have passed through float32.
ROUNDING = 1e-6
# A measured setting scatters about its level. Wider gaps than this share of the range part the
# levels, which together must cover little of the range.
LEVEL_GAP, MOST_COVERED = 0.005, 0.15
# Beside a long tail, nearly all rows would seem to lie on one such level.
MOST_ON_A_LEVEL = 0.7
# The share of rows that may lie alone or in pairs.
MOST_STRAY = 0.05
# A planned column has few levels: at most this many times the root of the number of rows.
GROUPS_FOR_ONE_ROW = 2
# With more levelled columns than this, a table is no sweep of one of them.
MOST_SWEPT = 12
# Any large odd number. Its powers mix a row's levels into one key.
MIXER = 6364136223846793005
# Stands for a blank, so that blanks are equal to each other.
BLANK = -0.7390851332151607


@dataclass(frozen=True, eq=False)
class Grouping(State):
    """Rows that agree in these columns are a group. ``keys`` are the groups that were seen."""

    columns: Indices
    keys: Indices
    n_lone_rows: int

    def __len__(self) -> int:
        return len(self.keys)

    def labels(self, codes: Indices) -> Indices:
        """The number of each row's group, or -1 for a new one."""
        keys = _keys(codes[:, self.columns])
        places = self.keys.searchsorted(keys).clip(max=len(self) - 1)
        return np.where(self.keys[places] == keys, places, -1)


@dataclass(frozen=True, eq=False)
class Design(State):
    """``levels`` holds, for each column, the low and high ends of its levels, if it has any."""

    n_rows: int
    levels: list[Floats]
    groupings: list[Grouping] = field(metadata={"saved_as": "families"})
    # The settings of all inputs, if the rows are mostly replicates of them.
    replicates: Grouping | None
    # Only in a Surrogate of format 2. In their columns, they stand in for the levels.
    clusters: Clusters | None = None

    @classmethod
    def of(cls, values: Floats, finds_groups: bool = True) -> Self:
        n_rows = len(values)
        design = cls(n_rows, [_levels(column) for column in values.T], [], None)
        if not finds_groups or not design.n_levels.any():
            return design
        codes, is_complete = design.codes(values), bool(design.n_levels.all())
        settings = _grouping(codes, list(range(codes.shape[1]))) if is_complete else None
        if settings is not None and len(settings) > MOST_DISTINCT * n_rows:
            settings = None
        found = _distinct_groupings(
            codes, np.flatnonzero(design.n_levels > 1).tolist(), is_complete
        )
        most = min(n_rows // 2, n_rows if settings is None else len(settings) - 1)
        groupings = [grouping for grouping in found if len(grouping) <= most]
        return replace(design, groupings=groupings, replicates=settings)

    @cached_property
    def n_levels(self) -> Indices:
        """For each column; zero if it is continuous."""
        counts = np.array([len(ends) // 2 for ends in self.levels], dtype=np.intp)
        if self.clusters is not None:
            counts[self.clusters.columns] = len(self.clusters.centres)
        return counts

    @property
    def planned_groupings(self) -> list[Grouping]:
        """Those that are not merely rows whose values were rounded to the same number."""
        most = GROUPS_FOR_ONE_ROW * np.sqrt(self.n_rows)
        return [
            grouping
            for grouping in self.groupings
            if len(grouping.columns) > 1 or len(grouping) <= most
        ]

    @cached_property
    def constant_columns(self) -> list[int]:
        return np.flatnonzero(self.n_levels == 1).tolist()

    def changed_constants(self, values: Floats) -> list[int]:
        """The columns that had one value, and here have another."""
        return [
            i
            for i in self.constant_columns
            if (self.levels[i].searchsorted(without_blanks(values[:, i])) != 1).any()
        ]

    def codes(self, values: Floats) -> Indices:
        """The number of each cell's level, or -1 where it is on none."""
        codes = np.full(values.shape, -1, dtype=np.intp)
        for i, ends in enumerate(self.levels):
            if len(ends):
                places = ends.searchsorted(values[:, i])
                codes[:, i] = np.where(places % 2, places // 2, -1)
        if self.clusters is not None:
            codes[:, self.clusters.columns] = self.clusters.labels(values)[:, None]
        return codes

    def settings(self, values: Floats) -> Indices:
        """Number the rows in order of appearance. Those with the same inputs share a number."""
        continuous = np.flatnonzero(self.n_levels == 0).tolist()
        if continuous and np.diff(np.sort(values[:, continuous[0]])).all():
            return np.arange(len(values))
        codes = self.codes(values)
        for i in continuous:
            codes[:, i] = pd.factorize(values[:, i])[0]
        return pd.factorize(_keys(codes))[0]


def _levels(column: Floats) -> Floats:
    """The ends of a column's levels, in rising order. Empty if it is continuous."""
    values, counts = np.unique(column, return_counts=True)
    span, gaps = values[-1] - values[0], np.diff(values)
    first, last = _runs(gaps > LEVEL_GAP * span)
    widths, sizes = values[last] - values[first], np.add.reduceat(counts, first)
    is_scattered = np.median(last - first) > 0 and sizes[sizes < 3].sum() <= MOST_STRAY * len(
        column
    )
    is_long_tail = sizes.max() > MOST_ON_A_LEVEL * len(column)
    if is_scattered and not is_long_tail and widths.sum() <= MOST_COVERED * span:
        margin = min(np.median(widths), LEVEL_GAP * span / 2)
        return np.column_stack([values[first] - margin, values[last] + margin]).ravel()
    # Levels over many decades lie closer together than any share of their range.
    margins = rounding_of(values, span)
    first, last = _runs(gaps > margins[:-1] + margins[1:])
    if len(first) > max(1, MOST_DISTINCT * len(column)):
        return np.empty(0)
    low = np.nextafter((values - margins)[first], -np.inf)
    return np.column_stack([low, (values + margins)[last]]).ravel()


def _runs(is_break: Flags) -> tuple[Indices, Indices]:
    """The first and the last value of each run, from the breaks between the values."""
    breaks = np.flatnonzero(is_break)
    return np.r_[0, breaks + 1], np.r_[breaks, len(is_break)]


def rounding_of(values: Floats, span: float = 0.0) -> Floats:
    """By how much these values of a column may differ and still be the same."""
    if not span:
        return ROUNDING * np.where(values == 0, ROUNDING, np.abs(values))
    return ROUNDING * np.abs(values).clip(ROUNDING * span, span)


def _distinct_groupings(codes: Indices, varied: list[int], is_complete: bool) -> list[Grouping]:
    """One column's levels, or those of all columns but the one that is swept."""
    candidates = [[i] for i in varied]
    if is_complete and 2 < len(varied) <= MOST_SWEPT:
        candidates += [[i for i in varied if i != swept] for swept in varied]
    elif not is_complete and len(varied) > 1:
        candidates.append(varied)
    # Columns that sort the rows alike, such as the parameters of a section, act as one.
    alike: dict[int, set[int]] = {}
    for columns in candidates:
        labels = pd.factorize(_keys(codes[:, columns]))[0]
        alike.setdefault(hash(labels.tobytes()), set()).update(columns)
    return [_grouping(codes, sorted(columns)) for columns in alike.values()]


def _grouping(codes: Indices, columns: list[int]) -> Grouping:
    keys, counts = np.unique(_keys(codes[:, columns]), return_counts=True)
    return Grouping(np.array(columns, dtype=np.intp), keys, int(np.sum(counts == 1)))


def _keys(codes: Indices) -> Indices:
    return codes @ np.full(codes.shape[1], MIXER, dtype=np.intp).cumprod()


def numeric_view(X: Any) -> tuple[Floats, Flags]:
    """Any model's inputs as numbers that are equal where the cells are, and which were numbers."""
    X = to_array(X)
    if sparse.issparse(X):
        return X @ np.sin(np.arange(1, X.shape[1] + 1))[:, None], np.array([False])
    try:
        values = np.asarray(X, dtype=float).reshape(len(np.asarray(X)), -1)
        is_number = np.full(values.shape[1], True)
    except (TypeError, ValueError):
        cells = np.asarray(X, dtype=object)
        columns, flags = zip(*map(_numeric_column, cells.reshape(len(cells), -1).T), strict=True)
        values, is_number = np.column_stack(columns), np.array(flags)
    return without_blanks(values), is_number & np.isfinite(values).all(axis=0)


def without_blanks(values: Floats) -> Floats:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, BLANK)


def _numeric_column(cells: np.ndarray) -> tuple[Floats, bool]:
    try:
        return cells.astype(float), True
    except (TypeError, ValueError):
        return np.array([zlib.crc32(repr(cell).encode()) for cell in cells], dtype=float), False
