"""Rising maps that put an input, or the target, on a scale where it is easier to model."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, like, to_array, to_tensor
from uqmethods.core.state import State

# A warp stays logarithmic until this factor beyond the data, and then follows its tangent. So no
# input has a pole near by, the target has no floor, and no prediction overflows.
INPUT_REACH, TARGET_REACH = 2, 100


def warp(u: Tensor, strength: Tensor, reach: float) -> Tensor:
    """log(1 + k u) / log(1 + k), with 1 + k = exp(strength) (eq-input-warp).

    It maps [0, 1] onto itself. A positive strength spreads out the low end, a negative one the
    high end.
    """
    strength = _off_zero(strength)
    stretched = strength.expm1() * u
    inside = stretched.clamp(*(end.expm1() for end in _curved_part(strength, reach)))
    return (inside.log1p() + (stretched - inside) / (1 + inside)) / strength


def unwarp(v: Floats, strengths: Floats) -> Floats:
    """The inverse, between 0 and 1."""
    strengths = to_array(_off_zero(to_tensor(strengths)))
    return (np.expm1(strengths * v) / np.expm1(strengths)).clip(0, 1)


def warp_inputs(U: Tensor, strengths: Tensor) -> Tensor:
    """V, which is centred on zero. Flags follow the numeric inputs, and have no warp."""
    strengths = torch.nn.functional.pad(strengths, (0, U.shape[-1] - len(strengths)))
    return warp(U, strengths, INPUT_REACH) - 0.5


def warp_target(u: Tensor, strength: Tensor) -> Tensor:
    return warp(u, strength, TARGET_REACH)


def log_slope(u: Tensor, strength: Tensor) -> Tensor:
    """Of the warp, for u between 0 and 1."""
    strength = _off_zero(strength)
    return (strength.expm1() / strength).log() - (strength.expm1() * u).log1p()


def _curved_part(strength: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    return strength.clamp(max=0) - math.log(reach), strength.clamp(min=0) + math.log(reach)


def _off_zero(strength: Tensor) -> Tensor:
    """The formulas divide by the strength. So near zero, they are their limits anyway."""
    return torch.where(strength.abs() < 1e-9, strength + 2e-9, strength)


def usual_strengths(u: Floats, low: float, span: float) -> tuple[float, float]:
    """The strength that spreads a column's values evenly, and that of its plain logarithm."""
    values = np.unique(u)
    median = np.clip(np.median(values), 1e-6, 1 - 1e-6)
    centring = 2 * math.log((1 - median) / median)
    # Evenly drawn values give a centring strength with a standard error of 4 / sqrt(n).
    even = math.copysign(max(0, abs(centring) - 2 * 4 / math.sqrt(len(values))), centring)
    if low <= 0 <= low + span:
        return even, even
    return even, float(np.clip(math.log(abs(low + span)) - math.log(abs(low)), -25, 25))


def usual_target_strengths(u: Floats, low: float, span: float) -> tuple[float, float]:
    """How the targets are spread follows from the inputs, and is no reason to warp them."""
    return 0, usual_strengths(u, low, span)[1]


@dataclass(frozen=True, eq=False)
class Target(State):
    """z is the warp of y's place in its range. No answer leaves the ``bounds``."""

    low: float
    span: float
    strength: float
    bounds: Floats
    is_inferred: Flags

    def forward(self, y: Tensor) -> Tensor:
        return warp_target((y - self.low) / (self.span or 1), like(self.strength, y))

    def back(self, z: Tensor, centre: Tensor) -> Tensor:
        """y, for a prediction with this centre.

        Past both the centre and all the targets, the inverse follows its tangent: a logarithm
        would multiply an uncertainty that no row has shown to grow so fast (eq-surrogate-back).
        """
        strength, low, high = self._curve(centre)
        inside = (strength * z).clamp(low, high)
        u = (inside.expm1() + inside.exp() * (strength * z - inside)) / strength.expm1()
        y = self.low + self.span * u if self.span else torch.full_like(u, self.low)
        return y.clamp(*self.bounds.tolist())

    def forward_about(self, y: Tensor, centre: Tensor) -> Tensor:
        """The inverse of ``back``."""
        if not self.span:
            return torch.where(y < self.low, -torch.inf, torch.inf).to(y)
        strength, low, high = self._curve(centre)
        stretched = strength.expm1() * (y - self.low) / self.span
        inside = stretched.clamp(low.expm1(), high.expm1())
        return (inside.log1p() + (stretched - inside) / (1 + inside)) / strength

    def _curve(self, centre: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        strength = _off_zero(like(self.strength, centre))
        low, high = _curved_part(strength, TARGET_REACH)
        return strength, low, (strength * centre).clamp(strength.clamp(min=0), high)
