"""The distribution of a new y: the centre, plus the scale times a calibrated score, mapped back."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, row_blocks, to_array
from uqmethods.core.predictions import Interval
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.warnings import warn
from uqmethods.gp.covariance import BLOCK_NUMBERS
from uqmethods.surrogate.calibration import Calibration, Levels
from uqmethods.surrogate.warps import Target


class Part(NamedTuple):
    """The queries that one calibration speaks for. Held-out rows name their groups."""

    rows: Indices
    centres: Tensor
    scales: Tensor
    places: Tensor
    calibration: Calibration
    group_ids: Indices | None = None


class ConformalDistribution:
    """The distribution of a new y at each row. Its methods broadcast as those of SciPy do.

    Attributes
    ----------
    resolution
        For each row, the least chance that the held-out errors can show: one in n + 1, for n
        calibration rows or groups. Smaller ones come from an assumed tail, with a warning.
    """

    def __init__(self, parts: Sequence[Part], target: Target) -> None:
        self._parts, self._target = parts, target
        self.resolution = np.empty(sum(len(part.rows) for part in parts))
        for part in parts:
            self.resolution[part.rows] = 1 / (part.calibration.n_groups + 1)

    def bounds(self, below: float, above: float) -> Interval[Tensor]:
        """What y falls under with the first chance, and passes with the second."""
        chances = np.array([[below], [1 - above]])
        return Interval(*self._for_each_row(self._quantiles_of, chances))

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
        return self._checked_chances(x, 1)

    def cdf(self, x: ArrayLike) -> Floats:
        """The chance that y is at most x."""
        return self._checked_chances(x, -1)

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
                "No guarantee: too few rows or groups were held out to resolve a chance below "
                f"1 in {1 / least:.0f} on one side. This result assumes the shape of the tail.",
                stacklevel=3,
            )

    def _checked_chances(self, x: ArrayLike, side: int) -> Floats:
        chances, (low, high) = self.chances_beyond(x, side), self._target.bounds
        x = np.asarray(to_array(x), dtype=float)
        is_inside = (x >= low) & (x < high) & np.isfinite(x)
        self.warn_if_unresolved(np.where(is_inside, np.minimum(chances, 1 - chances) + 1e-300, 0))
        return chances

    def chances_beyond(self, x: ArrayLike, side: int) -> Floats:
        """``sf`` for side 1 and ``cdf`` for -1, with no warning of the resolution."""
        x = np.asarray(to_array(x), dtype=float)
        if np.isnan(x).any():
            raise ValueError("x contains NaN.")
        (low, high), is_finite = self._target.bounds, np.isfinite(x)
        is_beyond = [x <= low, x >= high]
        for end, inferred, beyond in zip(
            (low, high), self._target.is_inferred, is_beyond, strict=True
        ):
            if inferred and (beyond & is_finite & (x != low)).any():
                warn(
                    f"The chance beyond {end:g} is taken as zero, since the targets pile up there. "
                    "If a value can pass it, fit with bounds=(-inf, inf)."
                )
        is_inside = (x >= low) & (x < high) & is_finite
        chances = self._chances(np.where(is_inside, x, 0), side)
        return np.where(is_inside, chances, (x >= high) != (side > 0))

    def _quantiles(self, q: Floats) -> Floats:
        return to_array(self._for_each_row(self._quantiles_of, q))

    def _quantiles_of(self, levels: Levels, centres: Tensor, scales: Tensor, q: Tensor) -> Tensor:
        is_low, is_end = q < 0.5, (q == 0) | (q == 1)
        tail = torch.where(is_end, 0.5, q.minimum(1 - q))
        scores = torch.where(is_low, levels.quantiles(tail), -levels.mirrored().quantiles(tail))
        ends = like(self._target.bounds, q)[(~is_low).long()]
        return torch.where(is_end, ends, self._target.back(centres + scales * scores, centres))

    def _chances(self, x: Floats, side: int) -> Floats:
        def chances(levels: Levels, centres: Tensor, scales: Tensor, x: Tensor) -> Tensor:
            scores = (self._target.forward_about(x, centres) - centres) / scales
            this_side, other = (levels.mirrored().chances(-scores), levels.chances(scores))[::side]
            return torch.where(this_side < 0.5, this_side, (1 - other).clamp(min=0.5))

        return to_array(self._for_each_row(chances, x))

    def _for_each_row(self, function: Callable[..., Tensor], values: Floats) -> Tensor:
        """Broadcast the values against the rows, and give each row its own, a block at a time."""
        values, _ = np.broadcast_arrays(values, self.resolution)
        by_row = like(values.reshape(-1, len(self.resolution)).T, self._parts[0].centres)
        results = torch.empty_like(by_row)
        for rows, centres, scales, places, calibration, group_ids in self._parts:
            size = 4 * BLOCK_NUMBERS[by_row.device.type]
            for block in row_blocks(len(rows), len(calibration.scores) + by_row.shape[1], size):
                block_ids = None if group_ids is None else group_ids[block]
                levels = calibration.levels(places[block], scales[block], block_ids)
                positions = rows[block].tolist()
                results[positions] = function(
                    levels, centres[block, None], scales[block, None], by_row[positions]
                )
        return results.T.reshape(values.shape)


def _check_chances(q: ArrayLike) -> Floats:
    chances = np.asarray(to_array(q), dtype=float)
    if not ((chances >= 0) & (chances <= 1)).all():
        raise ValueError(f"A chance must lie between 0 and 1; got {q!r}.")
    return chances
