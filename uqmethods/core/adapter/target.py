"""The scale on which a model inside ``TransformedTargetRegressor`` works, and the way back."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor
from sklearn.utils.validation import check_is_fitted

from uqmethods.core.adapter.abilities import layers
from uqmethods.core.arrays import Floats

# The search for the ends of a transform's range: first in doublings, then on finer and finer
# grids, until the end is known to about 13 digits.
DOUBLINGS = 2.0 ** np.arange(-200, 200)
GRID_POINTS, REFINEMENTS = 257, 6


class TargetMap:
    """A rising map from y to the final model's scale z. It is false if that is y's own.

    A bound can lie where the transform has no inverse, as below zero for a square root. Such a
    bound maps to the end of the range. ``typical`` is a y from which to look for those ends.
    """

    def __init__(self, model: Any, typical: float) -> None:
        metas = [part for part in layers(model) if isinstance(part, TransformedTargetRegressor)]
        for meta in metas:
            check_is_fitted(meta)
        self.transformers = [meta.transformer_ for meta in metas]
        self.y_sign = self.z_sign = 1.0
        self.low, self.high = -np.inf, np.inf
        if self:
            step = 1e-6 * (abs(typical) or 1)
            before, z, after = self.forward(typical + np.array([-step, 0, step]))
            self.z_sign = -1.0 if after < before else 1.0
            self.low, self.high = (self._end(self.z_sign * z, way) for way in (-1, 1))

    def __bool__(self) -> bool:
        return bool(self.transformers)

    def forward(self, y: Floats) -> Floats:
        if not self:
            return y
        z = self.y_sign * y.reshape(-1, 1)
        with _unchecked():
            for transformer in self.transformers:
                z = np.reshape(transformer.transform(z), (-1, 1))
        return self.z_sign * z.ravel()

    def back(self, z: Floats) -> Floats:
        if not self:
            return z
        return np.where(np.isinf(z), z, self._inverse(np.clip(z, self.low, self.high)))

    def mirrored(self) -> Self:
        """The map from -y to -z."""
        mirror = copy(self)
        mirror.y_sign, mirror.z_sign = -self.y_sign, -self.z_sign
        mirror.low, mirror.high = -self.high, -self.low
        return mirror

    def _inverse(self, z: Floats) -> Floats:
        y = self.z_sign * z.reshape(-1, 1)
        with _unchecked():
            for transformer in reversed(self.transformers):
                y = np.reshape(transformer.inverse_transform(y), (-1, 1))
        return self.y_sign * y.ravel()

    def _end(self, start: float, way: int) -> float:
        """How far z can go this way before its inverse turns round or ceases to be a number."""
        z = np.r_[start, start + way * DOUBLINGS]
        for _ in range(REFINEMENTS + 1):
            with _unchecked():
                y = self._inverse(z)
                has_ended = ~np.isfinite(y[1:]) | (way * np.diff(y) < 0)
            if not has_ended.any():
                return float(z[-1])
            last = int(has_ended.argmax())
            end, z = z[last], np.linspace(z[max(last - 1, 0)], z[last + 1], GRID_POINTS)
        return float(end)


@contextmanager
def _unchecked() -> Iterator[None]:
    with np.errstate(all="ignore"), config_context(assume_finite=True):
        yield
