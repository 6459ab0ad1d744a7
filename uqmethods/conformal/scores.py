"""The three nonconformity scores, which are one score of a band.

A model gives each row a band: two edges and a scale. A score is how far y lies outside an
edge, in units of the scale; its inverse moves the edge out by that much.

==============  ==============  ================  ===================  ======================
score           edges           scale             the book's score     and its interval
==============  ==============  ================  ===================  ======================
``absolute``    the prediction  1                 eq-absolute-score    eq-split-interval
``quantile``    two quantiles   1                 eq-cqr-score         eq-cqr-interval
``normalized``  the prediction  sd, plus a floor  eq-normalized-score  eq-normalized-interval
==============  ==============  ================  ===================  ======================
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, like, to_array
from uqmethods.core.predictions import Interval

SCORES = ("absolute", "quantile", "normalized")


class Band(NamedTuple):
    lower: Tensor
    upper: Tensor
    scale: Tensor

    def side_scores(self, y: Floats) -> tuple[Floats, Floats]:
        """How far y is below the lower edge, and above the upper one."""
        lower, upper, scale = map(to_array, self)
        return _excess(-y, -lower, scale), _excess(y, upper, scale)

    def widen(self, below: float | Floats, above: float | Floats) -> Interval[Tensor]:
        """The inverse: the ends of the set of y whose side scores are at most these."""
        return Interval(self.lower - self._reach(below), self.upper + self._reach(above))

    def _reach(self, score: float | Floats) -> Tensor:
        # Infinity is added, not multiplied, or it would turn the other side's gradient into NaN.
        finite = np.where(np.isinf(score), 0, score)
        return self.scale * like(finite, self.scale) + like(score - finite, self.scale)


def _excess(y: Floats, edge: Floats, scale: Floats) -> Floats:
    score = (y - edge) / scale
    # Rounding must not leave y outside its own bound: a discrete target ties with it often.
    rounded_up = score + 4 * np.finfo(float).eps * np.abs(score)
    return np.where(edge + scale * score < y, rounded_up, score)


def uncross(lower: Tensor, upper: Tensor) -> Interval[Tensor]:
    """Ends that cross mean an empty set, so a single point between them is safe."""
    crossed = lower > upper
    middle = (torch.where(crossed, lower, 0) + torch.where(crossed, upper, 0)) / 2
    return Interval(torch.where(crossed, middle, lower), torch.where(crossed, middle, upper))
