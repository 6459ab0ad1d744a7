"""Rising maps that put an input, or a target, on a scale where it is easier to model."""

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats

# Both formulas divide by their parameter. Nearer zero than this, they are their limits anyway.
NEAR_ZERO = 1e-6
# The bends to try on an input: up to ten decades, from either end.
BENDS = np.r_[-23:0:0.5, 0.5:23.5:0.5]
# A bend must raise the logarithms of the gaps by this much for each, and this much in all.
LEAST_GAIN_EACH, LEAST_GAIN = 0.2, 3.0
# Quantiles that are enough to stand for a long column.
MOST_VALUES = 500


def bent(u: Tensor, bend: Tensor) -> Tensor:
    """log(1 + k u) / log(1 + k), with 1 + k = exp(bend). It maps [0, 1] onto itself.

    The slope at 0 is exp(bend) times that at 1, so a positive bend spreads out the low end as a
    logarithm does, and a negative one the high end. Outside [0, 1] it follows its tangents.
    """
    bend = _off_zero(bend)
    k, inside = bend.expm1(), u.clamp(0, 1)
    return ((k * inside).log1p() + k * (u - inside) / (1 + k * inside)) / bend


def evening_bend(u: Floats) -> float:
    """The bend that spreads the distinct values most evenly, or zero if they are fairly even."""
    values = np.unique(u)
    values = values[np.linspace(0, len(values) - 1, min(len(values), MOST_VALUES)).astype(int)]
    # The gaps between the values add up to one, so their product is largest if all are equal.
    k, gaps = np.expm1(BENDS)[:, None], np.diff(values)
    bent_gaps = np.log1p(k * gaps / (1 + k * values[:-1])) / BENDS[:, None]
    gains = np.log(bent_gaps / gaps).sum(axis=1)
    is_worth_it = gains.max() > max(LEAST_GAIN, LEAST_GAIN_EACH * len(values))
    return float(BENDS[gains.argmax()]) if is_worth_it else 0.0


def powered(y: Tensor, power: Tensor) -> Tensor:
    """sign(y) ((1 + |y|)^power - 1) / power: a logarithm at power 0, and no change at power 1.

    Far from zero this is Box and Cox's transform. Unlike theirs, it takes zeros and both signs.
    """
    power = _off_zero(power)
    return y.sign() * (power * y.abs().log1p()).expm1() / power


def unpowered(z: Tensor, power: Tensor) -> Tensor:
    power = _off_zero(power)
    return z.sign() * ((power * z.abs()).log1p() / power).expm1()


def log_slope_of_power(y: Tensor, power: Tensor) -> Tensor:
    return (power - 1) * y.abs().log1p()


def _off_zero(parameter: Tensor) -> Tensor:
    return torch.where(parameter.abs() < NEAR_ZERO, parameter + 2 * NEAR_ZERO, parameter)
