"""The one route from a wrapped model to a band, in calibration and in prediction alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.conformal.scores import SCORES, Band
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, like, to_array, to_tensor
from uqmethods.core.encoding import Scaling
from uqmethods.core.predictions import Gives
from uqmethods.core.state import State
from uqmethods.core.warnings import inner

# As a share of the target's sd: enough to keep a score finite, too little to blur a real sd.
SD_FLOOR = 1e-6


def parts_of(model: Any) -> tuple[Any, ...]:
    """A model for the quantile score may be a tuple: (lower, upper), or (lower, upper, point)."""
    return model if isinstance(model, tuple) else (model,)


def check_model(model: Any, score: str) -> None:
    """Refuse a model that cannot give this score, before any time goes into fitting it."""
    for part in parts_of(model):
        if not adapter.can_predict(part):
            raise TypeError(f"estimator must have a predict method; got {part!r}.")
    if score == "quantile":
        is_pair = isinstance(model, tuple) and len(model) in (2, 3)
        if not is_pair and Gives.QUANTILES not in adapter.gives(model):
            raise TypeError(
                "conformity_score='quantile' needs a QuantileNetwork, or a (lower, upper) or "
                f"(lower, upper, point) tuple of regressors; got {adapter.name_of(model)}."
            )
    elif isinstance(model, tuple):
        raise TypeError(f"A tuple of models needs conformity_score='quantile'; got {score!r}.")
    elif score == "normalized" and Gives.SPREAD not in adapter.gives(model):
        raise TypeError(
            "conformity_score='normalized' needs a model with predict(X, return_std=True), "
            f"which {adapter.name_of(model)} lacks."
        )


@dataclass(frozen=True, eq=False)
class Bands(State):
    """Fitted copies of a model, and the score that they serve. Results are (copies, rows)."""

    models: list[Any]
    score: str
    floors: Floats
    typical_target: float = 0.0

    @classmethod
    def of(cls, models: list[Any], score: str, targets: Sequence[Floats]) -> Self:
        """``targets`` are those that each model was fitted to."""
        bands = cls(models, score, np.zeros(len(models)), float(np.median(targets[0])))
        if bands.maps:
            targets = [to_z.forward(y) for to_z, y in zip(bands.maps, targets, strict=True)]
        return replace(bands, floors=SD_FLOOR * np.array([Scaling.of(y).unit for y in targets]))

    def is_consistent(self) -> bool:
        return self.floors.shape == (len(self.models),) and self.score in SCORES

    def only(self, copy: int) -> Self:
        return replace(self, models=[self.models[copy]], floors=self.floors[[copy]])

    @cached_property
    def _parts(self) -> list[adapter.Copies]:
        by_part = zip(*map(parts_of, self.models), strict=True)
        return [adapter.Copies(copies, self.typical_target) for copies in by_part]

    @cached_property
    def maps(self) -> Sequence[adapter.TargetMap]:
        """Each copy's map from y to the scale of its band. Empty if bands are in units of y."""
        is_from_points = self.score == "absolute" or len(self._parts) > 1
        return () if is_from_points or not any(self._parts[0].maps) else self._parts[0].maps

    @inner()
    def point(self, X: Any) -> Tensor:
        """A model's own prediction. For a tuple, its third model's, else the midpoint."""
        parts = self._parts[2:] or self._parts
        return torch.stack([part.point(X) for part in parts]).mean(dim=0)

    @inner()
    def __call__(self, X: Any) -> Band:
        model = self._parts[0]
        if self.score == "normalized":
            centre, sd = model.point_and_sd(X)
            return Band(centre, centre, sd.clamp(min=0) + like(self.floors[:, None], sd))
        if self.score == "absolute":
            first = second = model.point(X)
        elif len(self._parts) > 1:
            first, second = (part.point(X) for part in self._parts[:2])
        else:
            first, second = model.outer_quantiles(X)
        return Band(first.minimum(second), first.maximum(second), torch.ones_like(first))

    def side_scores(self, X: Any, y: Floats) -> list[Floats]:
        """The first copy's scores for rows that it has not seen: below, and above."""
        z = self.maps[0].forward(y) if self.maps else y
        if np.isnan(z).any():
            raise ValueError(f"The target's transform is undefined at y = {y[np.isnan(z)][0]:g}.")
        return [scores[0] for scores in self(X).side_scores(z)]

    def back(self, bounds: Tensor) -> Tensor:
        """Each copy's bounds in the units of y."""
        if not self.maps:
            return bounds
        each = [
            target_map.back(z) for target_map, z in zip(self.maps, to_array(bounds), strict=True)
        ]
        return to_tensor(np.array(each), bounds.device)
