"""What a model can give, and the forms in which it gives it."""

from enum import Flag, auto
from typing import Generic, NamedTuple

from scipy import special
from torch import Tensor

from uqmethods.core.arrays import Values


class Gives(Flag):
    """What a model predicts besides a point."""

    POINT = 0
    # A standard deviation that says where errors are larger, but need not say how large.
    SPREAD = auto()
    # That standard deviation is one of a normal distribution for a new observation.
    NORMAL = auto()
    QUANTILES = auto()
    INTERVALS = auto()
    # The intervals are calibrated on held-out rows, ...
    CALIBRATED = auto()
    # ... by a method with a proof.
    GUARANTEE = auto()


class Interval(NamedTuple, Generic[Values]):
    """Closed prediction intervals for new observations, one for each row."""

    lower: Values
    upper: Values


class Variance(NamedTuple, Generic[Values]):
    """The two parts of the variance of a new observation, one value for each row."""

    epistemic: Values
    noise: Values


class Moments(NamedTuple):
    """A normal prediction. The variances are in units of ``unit`` squared, so none underflows."""

    mean: Tensor
    epistemic: Tensor
    noise: Tensor
    unit: Tensor

    @property
    def sd(self) -> Tensor:
        return self.unit * (self.epistemic + self.noise).sqrt()


class Predictor:
    """A fitted model as functions from inputs, of shape (rows, columns), to tensors (rows,).

    One that stands for several copies of a model gives (copies, rows), and also takes other
    inputs for each copy, as (copies, rows, columns).
    """

    def point(self, X: Tensor) -> Tensor:
        return self.moments(X).mean

    def point_and_sd(self, X: Tensor) -> tuple[Tensor, Tensor]:
        moments = self.moments(X)
        return moments.mean, moments.sd

    def moments(self, X: Tensor) -> Moments:
        raise NotImplementedError

    def outer_quantiles(self, X: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


def normal_interval(mean: Values, sd: Values, alpha: float) -> Interval[Values]:
    """The central interval that holds ``1 - alpha`` of a normal distribution."""
    z = -float(special.ndtri(alpha / 2))
    return Interval(mean - z * sd, mean + z * sd)
