"""The runs that could be made, as far as those that were made can tell."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import null_space
from scipy.spatial import KDTree
from scipy.stats import qmc

from uqmethods.core.arrays import Flags, Floats, to_array, to_tensor
from uqmethods.core.warnings import inner, warn
from uqmethods.decisions.inputs import Drawable, runs_of
from uqmethods.surrogate.domain import Domain
from uqmethods.surrogate.estimator import Surrogate
from uqmethods.surrogate.members import MOST_ROWS, N_FOLDS

# The inputs are tied together if less than this share of their box is in the domain.
LEAST_IN_DOMAIN = 0.7
# Rows that are nearer than this in every coordinate are the same run.
SAME = 1e-5


def domain_of(model: Drawable, runs: pd.DataFrame) -> Callable[[pd.DataFrame], Flags]:
    """A Gaussian process has no ``in_domain`` of its own, and gets that of ``Surrogate``."""
    if isinstance(model, Surrogate):
        return model.in_domain
    low, span = runs.min().to_numpy(), np.ptp(runs.to_numpy(), axis=0)

    def scaled(table: pd.DataFrame) -> Floats:
        return (table.to_numpy(float) - low) / np.where(span > 0, span, 1)

    U = scaled(runs.sample(min(len(runs), MOST_ROWS), random_state=0))
    domain = Domain.of(U, U - 0.5, np.arange(len(U)) % N_FOLDS)

    def in_domain(table: pd.DataFrame) -> Flags:
        U = to_tensor(scaled(table))
        return to_array(domain.strangeness(U, U - 0.5).amax(dim=0) <= 1)

    return in_domain


def warn_if_far(share: float) -> None:
    if share > 0.5:
        warn(
            f"{share:.0%} of these inputs are unlike any run, so the answer and its bounds are "
            "guesses. Check their units, or make runs there."
        )


class Axis:
    """One input, and a coordinate from 0 to 1 along it.

    Text and inputs of two values keep to their levels. For a number, the coordinate is halfway
    between its rank and its place in the range, or in the logarithm of that if it suits the values
    better. So neither a gap nor a decade is passed over.
    """

    def __init__(self, column: pd.Series) -> None:
        self.levels = np.sort(column.dropna().unique().astype(column.to_numpy().dtype))
        self.is_number = column.dtype.kind == "f" and len(self.levels) > 2
        self.is_whole = (
            column.dtype.kind == "f" and not (self.levels % 1).any() and column.abs().max() < 1e9
        )
        self.places = (np.arange(len(self.levels)) + 0.5) / max(len(self.levels), 1)
        if self.is_number:
            scales = [self.levels, np.log(self.levels)] if self.levels[0] > 0 else [self.levels]
            shares, ranks = (
                [(s - s[0]) / np.ptp(s) for s in scales],
                np.linspace(0, 1, len(self.levels)),
            )
            self.places = (min(shares, key=lambda s: np.abs(s - ranks).sum()) + ranks) / 2

    def values(self, u: Floats) -> Any:
        if not len(self.levels):
            return np.full(len(u), np.nan)
        if not self.is_number:
            return self.levels[(u.clip(0, 0.999999) * len(self.levels)).astype(int)]
        return self.settable(np.interp(u, self.places, self.levels))

    def settable(self, values: Floats) -> Floats:
        return values.round() if self.is_whole else values

    def coordinates(self, values: Any) -> Floats:
        """A blank is at -1. A value that is beyond the range, or is a new name, stays distinct."""
        if not self.is_number:
            names = pd.Index(self.levels).append(pd.Index(values)).unique()
            return (names.get_indexer(values) + 0.5) / max(len(self.levels), 1)
        values = np.asarray(values, float)
        beyond = (values - values.clip(*self.levels[[0, -1]])) / np.ptp(self.levels)
        return np.nan_to_num(np.interp(values, self.levels, self.places) + beyond, nan=-1)


class Space:
    def __init__(self, model: Drawable) -> None:
        self.model, self.runs = model, runs_of(model)
        self.axes = {name: Axis(column) for name, column in self.runs.items()}
        self.points = self.coordinates(self.runs)
        # Half the distance between as many runs on a grid.
        self.spacing = len(self.points[:MOST_ROWS]) ** (-1 / len(self.axes)) / 2

    def table(self, u: Floats) -> pd.DataFrame:
        return pd.DataFrame(
            {name: a.values(u[:, i]) for i, (name, a) in enumerate(self.axes.items())}
        )

    def coordinates(self, table: pd.DataFrame) -> Floats:
        return np.column_stack([a.coordinates(table[name]) for name, a in self.axes.items()])

    @cached_property
    def is_tied(self) -> bool:
        """Whether the inputs cannot be set freely, as when they add up to one."""
        box = self.table(qmc.Sobol(len(self.axes), seed=0).random(256))
        is_conditional = self.runs.dropna(axis=1, how="all").dropna().empty
        with inner():
            return is_conditional or domain_of(self.model, self.runs)(box).mean() < LEAST_IN_DOMAIN

    def spread(self, n_rows: int, rng: np.random.Generator) -> pd.DataFrame:
        """Rows throughout the box. For tied inputs, blends of a run's numbers with a neighbour's,
        which keep every linear constraint and nearly keep a curved one."""
        if not self.is_tied:
            return self.table(qmc.Sobol(len(self.axes), seed=rng).random(n_rows))
        first, shares = rng.integers(len(self.runs), size=n_rows), rng.uniform(size=n_rows)
        near = KDTree(self.points).query(self.points[first], min(len(self.runs), 10))[1]
        second = near[np.arange(n_rows), rng.integers(1, near.shape[1], n_rows)]
        table = self.runs.iloc[first].reset_index(drop=True)
        for name, axis in self.axes.items():
            if axis.is_number:
                step = np.nan_to_num(self.runs[name].to_numpy()[second] - table[name].to_numpy())
                table[name] = axis.settable(table[name].to_numpy() + shares * step)
        # Rounding can break a linear constraint, and a blend can cross a hole.
        numbers = self.runs[:MOST_ROWS].select_dtypes("float").dropna(axis=1)
        low, span = numbers.min(), (numbers.max() - numbers.min()).replace(0, 1)
        seen, new = (
            np.c_[np.ones(len(t)), (t[numbers.columns] - low) / span] for t in (numbers, table)
        )
        is_kept = (np.abs(new @ null_space(seen, 1e-9)) < 1e-6).all(axis=1)
        with inner():
            return table[is_kept & domain_of(self.model, self.runs)(table)]

    @cached_property
    def _done(self) -> KDTree:
        """Only a table with replicates shows that a repeat can teach something."""
        has_replicates = len(np.unique(self.points, axis=0)) < len(self.points)
        return KDTree(self.points[: 0 if has_replicates else None])

    def is_new(self, table: pd.DataFrame) -> Flags:
        points = self.coordinates(table)
        return np.isinf(self._done.query(points, p=np.inf, distance_upper_bound=SAME)[0])


class Choice:
    """Rows of a pool that are taken one at a time, none of them the same as a run or another.

    A model that allows for noise values a near repeat, which a simulator would waste. So a row
    counts for less once it is nearer than ``spacing`` to one that was taken.
    """

    def __init__(self, space: Space, pool: pd.DataFrame) -> None:
        self.points, self.is_new = space.coordinates(pool), space.is_new(pool)
        self.distances, self.rows = np.full(len(pool), np.inf), list[int]()

    @property
    def is_free(self) -> Flags:
        return self.is_new & (self.distances > SAME)

    def wants(self, n_rows: int) -> bool:
        return len(self.rows) < n_rows and bool(self.is_free.any())

    def take(self, worth: Floats, spacing: float) -> int:
        worth = worth * self.distances.clip(max=spacing)
        self.rows.append(row := int(np.where(self.is_free, worth, -1).argmax()))
        self.distances = self.distances.clip(max=np.abs(self.points - self.points[row]).max(axis=1))
        return row
