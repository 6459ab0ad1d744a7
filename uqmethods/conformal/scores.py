"""The three conformity scores, which are one score of a band.

A model gives each row a band: two edges and a scale. A score is how far y lies outside an
edge, in units of the scale; its inverse moves the edge out by that much.

==============  =================  ===================
score           edges              scale
==============  =================  ===================
``absolute``    the prediction     1
``quantile``    two quantiles      1
``normalized``  the prediction     sd, plus a floor
==============  =================  ===================
"""

from typing import Any, NamedTuple

import numpy as np

from uqmethods._base import Floats, Interval, Scaling, through_pipeline
from uqmethods._validation import check_vector

SCORES = ("absolute", "quantile", "normalized")
# As a share of the target's sd: enough to keep a score finite, too little to blur a real sd.
SD_FLOOR = 1e-6


class Band(NamedTuple):
    lower: Floats
    upper: Floats
    scale: Floats

    def side_scores(self, y: Floats) -> tuple[Floats, Floats]:
        """How far y is below the lower edge, and above the upper one."""
        return _excess(-y, -self.lower, self.scale), _excess(y, self.upper, self.scale)

    def scores(self, y: Floats) -> Floats:
        return np.maximum(*self.side_scores(y))

    def widen(self, below: float, above: float) -> Interval:
        """The inverse: the ends of the set of y whose side scores are at most these."""
        return Interval(self.lower - self.scale * below, self.upper + self.scale * above)


def _excess(y: Floats, edge: Floats, scale: Floats) -> Floats:
    score = (y - edge) / scale
    # Rounding must not leave y outside its own bound: a discrete target ties with it often.
    rounded_up = score + 4 * np.finfo(float).eps * np.abs(score)
    return np.where(edge + scale * score < y, rounded_up, score)


def uncross(lower: Floats, upper: Floats) -> Interval:
    """Ends that cross mean an empty set, so a single point between them is safe."""
    crossed = lower > upper
    lower, upper = lower.copy(), upper.copy()
    lower[crossed] = upper[crossed] = (lower[crossed] + upper[crossed]) / 2
    return Interval(lower, upper)


def sd_floor(y: Floats) -> float:
    return SD_FLOOR * float(Scaling.of(y).unit)


def predict_band(model: Any, X: Any, score: str, floor: float) -> Band:
    """The one route from a model to a band, in calibration and in prediction alike."""
    if score == "normalized":
        mean, sd = model.predict(X, return_std=True)
        centre = _checked(mean)
        return Band(centre, centre, np.maximum(_checked(sd), 0) + floor)
    if score == "absolute":
        first = second = _checked(model.predict(X))
    elif isinstance(model, tuple):
        first, second = (_checked(part.predict(X)) for part in model[:2])
    else:
        model, X = through_pipeline(model, X)
        quantiles = model.predict_quantiles(X)
        first, second = _checked(quantiles[:, 0]), _checked(quantiles[:, -1])
    return Band(np.minimum(first, second), np.maximum(first, second), np.ones_like(first))


def predict_point(model: Any, X: Any) -> Floats:
    """A model's own prediction. For a tuple, its third model's, else the midpoint."""
    if not isinstance(model, tuple):
        return _checked(model.predict(X))
    return np.mean([_checked(part.predict(X)) for part in model[2:] or model], axis=0)


def _checked(prediction: Any) -> Floats:
    return check_vector(prediction, "The wrapped model's prediction")
