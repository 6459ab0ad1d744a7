"""The scale on which the target is modelled, and the range that it keeps to."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
from torch import Tensor

from uqmethods.core.arrays import Floats, like, to_array, to_tensor
from uqmethods.core.encoding import Scaling
from uqmethods.core.state import State
from uqmethods.core.warps import log_slope_of_power, powered, unpowered

# As the user gives them: None is an end that is left to the data.
Bounds: TypeAlias = tuple[float | None, float | None]

# For a target of one sign, the transform is a pure power down to this share of its least size.
LEAST_SHARE = 0.01
# Otherwise it is straight near zero, up to about this quantile of the sizes.
STRAIGHT_QUANTILE = 0.25
LEAST_POWER, MOST_POWER = 0.0, 3.0
# Beyond this many times the largest size it follows its tangent, so that no bound overflows.
REACH = 3.0
# A share or a percentage that reaches one of these more than once has met its ceiling.
CEILINGS = (1.0, 100.0)


@dataclass(frozen=True, eq=False)
class TargetScale(State):
    """z is the standardised power of y in its ``unit``, up to a size of ``reach`` units."""

    unit: float
    power: float
    reach: float
    scaling: Scaling
    bounds: Floats

    @classmethod
    def of(cls, y: Floats, power: float, bounds: Floats) -> Self:
        unit, power = unit_of(y), float(np.clip(power, LEAST_POWER, MOST_POWER))
        reach = REACH * max(float(np.abs(y).max()) / unit, 1)
        plain = cls(unit, power, reach, Scaling(np.array(0.0), np.array(1.0)), bounds)
        return replace(plain, scaling=Scaling.of(to_array(plain.forward(to_tensor(y)))))

    @cached_property
    def _tangent(self) -> tuple[float, float]:
        """The value and the slope of the power at ``reach``."""
        reach, power = to_tensor(np.array([self.reach, self.power]))
        return float(powered(reach, power)), float(log_slope_of_power(reach, power).exp())

    def forward(self, y: Tensor) -> Tensor:
        y = y / self.unit
        inside = y.clamp(-self.reach, self.reach)
        z = powered(inside, like(self.power, y)) + self._tangent[1] * (y - inside)
        return (z - float(self.scaling.centre)) / float(self.scaling.unit)

    def back(self, z: Tensor) -> Tensor:
        z, (end, slope) = self.scaling.invert(z), self._tangent
        inside = z.clamp(-end, end)
        y = self.unit * (unpowered(inside, like(self.power, z)) + (z - inside) / slope)
        return y.clamp(*self.bounds.tolist())


def unit_of(y: Floats) -> float:
    sizes = np.abs(y[y != 0])
    if y.min() > 0 or y.max() < 0:
        return LEAST_SHARE * float(sizes.min())
    return float(np.quantile(sizes, STRAIGHT_QUANTILE)) if len(sizes) else 1.0


def check_bounds(bounds: Any) -> Bounds:
    if bounds is None:
        return None, None
    is_pair = isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2
    if is_pair and all(end is None or isinstance(end, Real) for end in bounds):
        low, high = (None if end is None else float(end) for end in bounds)
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise ValueError(f"bounds must be (lower, upper), in rising order, or None; got {bounds!r}.")


def bounds_of(y: Floats, given: Bounds) -> Floats:
    """The bounds that were given, and for each that was not, what the values make plain."""
    low = 0.0 if y.min() >= 0 else -np.inf
    high = 0.0 if y.max() <= 0 and y.min() < 0 else np.inf
    if 0 <= y.min() < y.max() and y.max() in CEILINGS and np.sum(y == y.max()) > 1:
        high = y.max()
    return np.array([low if given[0] is None else given[0], high if given[1] is None else given[1]])
