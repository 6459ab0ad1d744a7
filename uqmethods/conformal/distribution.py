"""The conformal predictive distribution: CV+ at every level at once, with signed scores.

Each held-out row gives a candidate for the new y: its fold's centre, plus its fold's scale times
the row's score. The new y is as likely to fall in any of the G + 1 gaps between G candidates.
That leaves a chance of 1 / (G + 1) beyond each outermost one, which the scores cannot resolve.
There, and there alone, the distribution rests on an assumption: a tail like Student's.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from uqmethods.conformal.calibration import plus_bound
from uqmethods.conformal.ranks import Candidates, RankedScores, min_calibration_size
from uqmethods.core.arrays import Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.predictions import Interval
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import State, same_shape

# However many rows there are, the errors of a surrogate have heavier tails than a normal's.
LEAST_FREEDOM, MOST_FREEDOM = 3, 8
# Fewer units cannot resolve one side of a 90% interval, and so lend their scores to both sides.
UNITS_FOR_A_SIDE = min_calibration_size(alpha=0.05)
# A bound must count as reached after its way to the units of y and back.
ROUNDING = 16 * np.finfo(float).eps


class Side:
    """The upper half of the distribution. The lower half is that of the negated scores."""

    def __init__(self, scores: Floats, units: Indices, folds: Indices) -> None:
        n_units = len(np.unique(units))
        self.freedom = min(max(LEAST_FREEDOM, n_units - 1), MOST_FREEDOM)
        if n_units < UNITS_FOR_A_SIDE:
            # Counting so few groups would put the bound at the very worst of all their rows.
            units = np.arange(len(units))
            scores, units, folds = (
                np.r_[scores, -scores],
                np.r_[units, -1 - units],
                np.tile(folds, 2),
            )
        self.ranked = RankedScores(scores, units, folds)
        self.resolution = 1 / (self.ranked.n_groups + 1)
        self.tail_start = -special.stdtrit(self.freedom, self.resolution)
        self.tail_width = float(np.sqrt(np.mean(scores**2))) or np.finfo(float).eps

    def bound(self, centre: Tensor, scale: Tensor, chance: Floats | float) -> Tensor:
        """What is exceeded with this chance, which is positive. The tensors are (folds, rows)."""
        bound = plus_bound(self.ranked, centre, scale, np.maximum(chance, self.resolution))
        if np.all(chance >= self.resolution):
            return bound
        beyond = np.maximum(-special.stdtrit(self.freedom, chance) - self.tail_start, 0)
        return bound + scale.mean(dim=0) * like(self.tail_width * beyond, scale)

    def chance(self, centre: Floats, scale: Floats, z: Floats) -> Floats:
        """The inverse: the chance of exceeding z."""
        candidates = Candidates(centre, scale)
        counted = 1 - self.resolution * self.ranked.weight_up_to(candidates, z)
        beyond = (z - self.ranked.largest(candidates)) / (self.tail_width * scale.mean(axis=0))
        return np.where(beyond > 0, special.stdtr(self.freedom, -self.tail_start - beyond), counted)


@dataclass(frozen=True, eq=False)
class SignedScores(State):
    """Each held-out row's error in scales, with its unit and the fold whose model made it."""

    scores: Floats
    units: Indices
    folds: Indices

    def is_consistent(self) -> bool:
        return same_shape(self.scores, self.units, self.folds)

    @cached_property
    def upper(self) -> Side:
        return Side(self.scores, self.units, self.folds)

    @cached_property
    def lower(self) -> Side:
        return Side(-self.scores, self.units, self.folds)

    @cached_property
    def n_units(self) -> int:
        return len(np.unique(self.units))


class Part(NamedTuple):
    """The new rows that one set of scores speaks for. The tensors are (folds, those rows)."""

    rows: Indices
    centre: Tensor
    scale: Tensor
    scores: SignedScores


class Scale(Protocol):
    """A rising map from y to the scale of the scores, and the range in which y lies."""

    @property
    def bounds(self) -> Floats: ...

    def forward(self, y: Tensor) -> Tensor: ...

    def back(self, z: Tensor) -> Tensor: ...


class ConformalDistribution:
    """The distribution of a new y at each row. Its methods broadcast as those of SciPy do.

    Attributes
    ----------
    resolution
        For each row, the least chance that the held-out errors can show: one in n + 1, for n
        calibration rows or families. Smaller ones come from an assumed tail, with a warning.
    """

    def __init__(self, parts: Sequence[Part], target: Scale) -> None:
        self._parts, self._target = parts, target
        n_rows = sum(len(part.rows) for part in parts)
        self.resolution = np.empty(n_rows)
        self._part_of, self._place = np.empty((2, n_rows), dtype=np.intp)
        for i, part in enumerate(parts):
            self.resolution[part.rows] = 1 / (part.scores.n_units + 1)
            self._part_of[part.rows], self._place[part.rows] = i, np.arange(len(part.rows))

    def bound(self, chance: float, side: int) -> Tensor:
        """What y passes with this chance, above if ``side`` is 1 and below if it is -1."""
        if chance == 0:
            end = self._target.bounds[int(side > 0)]
            return self._parts[0].centre.new_full(self.resolution.shape, end)
        z = torch.cat([_bound(part, chance, side) for part in self._parts])
        if len(self._parts) > 1:
            z = z[np.argsort(np.concatenate([part.rows for part in self._parts])).tolist()]
        return self._target.back(z)

    def interval(self, confidence: float) -> Interval[Floats]:
        """The central interval that holds this share of the distribution."""
        return Interval(self.ppf((1 - confidence) / 2), self.isf((1 - confidence) / 2))

    def median(self) -> Floats:
        """The value that y is as likely to exceed as not."""
        return self.ppf(0.5)

    def ppf(self, q: ArrayLike) -> Floats:
        """The value that y stays at or below with chance q."""
        q = _check_chances(q)
        self.warn_if_unresolved(np.minimum(q, 1 - q))
        return self._quantiles(q)

    def isf(self, q: ArrayLike) -> Floats:
        """The value that y exceeds with chance q."""
        return self.ppf(1 - _check_chances(q))

    def sf(self, x: ArrayLike) -> Floats:
        """The chance that y exceeds x."""
        return self._chances(x, 1)

    def cdf(self, x: ArrayLike) -> Floats:
        """The chance that y is at most x."""
        return self._chances(x, -1)

    def rvs(self, size: int | Sequence[int] | None = None, random_state: Seed = None) -> Floats:
        """Random draws, independent from row to row, with the rows along the last axis.

        ``size`` is the shape of the result. If it leaves out the rows' axis, that is added.
        """
        (n_rows,), shape = self.resolution.shape, np.atleast_1d(size or ()).astype(int).tolist()
        if not shape or n_rows not in (1, shape[-1]):
            shape.append(n_rows)
        return self._quantiles(make_generator(random_state).uniform(np.finfo(float).eps, 1, shape))

    def warn_if_unresolved(self, chances: Floats | float) -> None:
        is_unresolved = (chances > 0) & (chances < self.resolution * (1 - 1e-9))
        if is_unresolved.any():
            least = np.broadcast_to(self.resolution, is_unresolved.shape)[is_unresolved].max()
            warnings.warn(
                "No guarantee: too few rows or families were held out to resolve a chance below "
                f"1 in {1 / least:.0f} on one side. This result assumes the shape of the tail.",
                stacklevel=3,
            )

    def _quantiles(self, q: Floats) -> Floats:
        def quantile(part: Part, q: Floats) -> Floats:
            z = np.where(q < 0.5, -np.inf, np.inf)
            for side, own, chance in ((-1, q < 0.5, q), (1, q >= 0.5, 1 - q)):
                if len(rows := np.flatnonzero(own & (chance > 0))):
                    z[rows] = to_array(_bound(_columns(part, rows), chance[rows], side))
            return z

        return to_array(self._target.back(to_tensor(self._for_each_row(quantile, q))))

    def _chances(self, x: ArrayLike, side: int) -> Floats:
        def chance(part: Part, z: Floats) -> Floats:
            centre, scale = to_array(part.centre), to_array(part.scale)
            above = part.scores.upper.chance(centre, scale, z)
            below = part.scores.lower.chance(-centre, scale, -z)
            own, other = (above, below)[::side]
            return np.where(own < 0.5, own, np.maximum(1 - other, 0.5))

        x = np.asarray(to_array(x), dtype=float)
        if np.isnan(x).any():
            raise ValueError("x contains NaN.")
        low, high = self._target.bounds
        is_inside = (x >= low) & (x < high) & np.isfinite(x)
        inside = np.where(is_inside, x, 0)
        z = to_array(self._target.forward(to_tensor(np.array(inside + ROUNDING * np.abs(inside)))))
        chances = self._for_each_row(chance, z + ROUNDING * (1 + np.abs(z)))
        chances = np.where(is_inside, chances, (x >= high) != (side > 0))
        self.warn_if_unresolved(np.where(is_inside, np.minimum(chances, 1 - chances) + 1e-300, 0))
        return chances

    def _for_each_row(self, function: Callable[[Part, Floats], Floats], values: Floats) -> Floats:
        """Broadcast the values against the rows, and give each to its own row's part."""
        values, rows = np.broadcast_arrays(values, np.arange(len(self.resolution)))
        flat, rows, results = values.ravel(), rows.ravel(), np.empty(values.size)
        for i, part in enumerate(self._parts):
            own = np.flatnonzero(self._part_of[rows] == i)
            for block in row_blocks(len(own), len(part.centre)):
                places = self._place[rows[own[block]]]
                results[own[block]] = function(_columns(part, places), flat[own[block]])
        return results.reshape(values.shape)


def _bound(part: Part, chance: Floats | float, side: int) -> Tensor:
    half = part.scores.upper if side > 0 else part.scores.lower
    return side * half.bound(side * part.centre, part.scale, chance)


def _columns(part: Part, places: Indices) -> Part:
    centre, scale = (to_tensor(to_array(values)[:, places]) for values in (part.centre, part.scale))
    return Part(part.rows[places], centre, scale, part.scores)


def _check_chances(q: ArrayLike) -> Floats:
    chances = np.asarray(to_array(q), dtype=float)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError(f"A chance must lie between 0 and 1; got {q!r}.")
    return chances
