"""How a model sees its inputs and its target. Each fit learns this from its own rows alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, Values, like, to_array
from uqmethods.core.design import rounding_of
from uqmethods.core.state import State, same_shape

# An exponential input has a skewness of 2, and a half-normal one, which does no harm, has 1.
MAX_SKEWNESS = 1.0
# In standard deviations. The narrower the knee, the more of a tail is compressed.
KNEES = 2.0 ** np.arange(2, -6, -1)
# A sharper knee must remove this much more skewness. None helps a two-valued input.
LEAST_SKEWNESS_GAIN = 0.05


@dataclass(frozen=True, eq=False)
class Scaling(State):
    """Standardises columns, in float64. A constant column maps to zero, whatever comes later."""

    centre: Floats
    spread: Floats

    @classmethod
    def of(cls, values: Floats) -> Self:
        # Measured from the first row, a constant column has a spread of exactly zero.
        offsets = values - values[0]
        return cls(values[0] + offsets.mean(axis=0), offsets.std(axis=0))

    def is_consistent(self) -> bool:
        return same_shape(self.centre, self.spread)

    @cached_property
    def factor(self) -> Floats:
        return 1 / np.where(self.spread > 0, self.spread, np.inf)

    @cached_property
    def unit(self) -> Floats:
        """The spread or, for a constant, its rounding error: always positive."""
        rounding = np.finfo(float).eps * np.where(self.centre == 0, 1, np.abs(self.centre))
        return np.where(self.spread > 0, self.spread, rounding)

    @cached_property
    def _constant(self) -> Indices:
        return np.flatnonzero(self.spread == 0)

    def changed_constants(self, X: Floats | Tensor) -> list[int]:
        """The columns that were constant, and have another value in X."""
        if not len(self._constant):
            return []
        usual, given = self.centre[self._constant], to_array(X)[:, self._constant]
        return self._constant[(np.abs(given - usual) > rounding_of(usual)).any(axis=0)].tolist()

    def apply(self, values: Values) -> Values:
        return (values - like(self.centre, values)) * like(self.factor, values)

    def invert(self, values: Values) -> Values:
        return like(self.centre, values) + self.stretch(values)

    def stretch(self, sd: Values) -> Values:
        return like(self.unit, sd) * sd


@dataclass(frozen=True, eq=False)
class InputScaling(State):
    """Standardises the inputs, after pulling in the long tail of any that is skewed.

    An input that spans decades, such as a frequency, would otherwise crowd most rows into one
    corner. The inverse hyperbolic sine acts like a logarithm, but is smooth on the whole line.
    """

    first: Scaling
    is_skewed: Flags
    origin: Floats
    knee: Floats
    second: Scaling

    @classmethod
    def of(cls, X: Floats) -> Self:
        first = Scaling.of(X)
        standard = first.apply(X)
        skewness = _skewness(standard)
        is_skewed = np.abs(skewness) > MAX_SKEWNESS
        origin = np.where(skewness > 0, standard.min(axis=0), standard.max(axis=0))
        knee, centre, spread = np.ones_like(origin), np.zeros_like(origin), np.ones_like(origin)
        if is_skewed.any():
            tails = standard[:, is_skewed] - origin[is_skewed]
            knee[is_skewed] = _mildest_knees(tails)
            warped = Scaling.of(np.arcsinh(tails / knee[is_skewed]))
            centre[is_skewed], spread[is_skewed] = warped.centre, warped.spread
        return cls(first, is_skewed, origin, knee, Scaling(centre, spread))

    def is_consistent(self) -> bool:
        columns = self.first.centre, self.is_skewed, self.origin, self.knee, self.second.centre
        return same_shape(*columns)

    def changed_constants(self, X: Floats | Tensor) -> list[int]:
        return self.first.changed_constants(X)

    def apply(self, X: Values) -> Values:
        standard = self.first.apply(X)
        if not self.is_skewed.any():
            return standard
        tails = (standard - like(self.origin, X)) / like(self.knee, X)
        if isinstance(X, Tensor):
            warped = self.second.apply(tails.arcsinh())
            return torch.where(like(self.is_skewed, X) > 0, warped, standard)
        return np.where(self.is_skewed, self.second.apply(np.arcsinh(tails)), standard)


def _mildest_knees(tails: Floats) -> Floats:
    """For each column, the widest knee that leaves about as little skewness as any."""
    warps = (np.arcsinh(tails / knee) for knee in KNEES)
    remaining = np.abs([_skewness(Scaling.of(warp).apply(warp)) for warp in warps])
    return KNEES[np.argmax(remaining < remaining.min(axis=0) + LEAST_SKEWNESS_GAIN, axis=0)]


def _skewness(standard: Floats) -> Floats:
    return np.mean(standard * standard * standard, axis=0)


def restored(X: Floats) -> Floats:
    """Columns that were scaled and scaled back, rounded to the 13 digits that survive that."""
    sizes = np.nan_to_num(np.fmax.reduce(np.abs(X)))
    decimals = 12 - np.floor(np.log10(np.where(sizes > 0, sizes, 1))).astype(int)
    return np.column_stack([column.round(n) + 0.0 for column, n in zip(X.T, decimals, strict=True)])
