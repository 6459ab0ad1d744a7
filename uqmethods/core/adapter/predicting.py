"""Predictions from fitted models, through whatever meta-estimators they are in."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.core.adapter.abilities import (
    check_gives_intervals,
    final_model,
    gives,
    is_from_scikit_learn,
    is_our_model,
    layers,
    name_of,
)
from uqmethods.core.adapter.target import TargetMap
from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.core.checks import check_fraction, check_vector
from uqmethods.core.predictions import Gives, Interval, normal_interval

PREDICTION = "The wrapped model's prediction"


class Copies:
    """Fitted copies of one model, which give tensors of shape (copies, rows).

    Copies of one of our own models predict as one batch. ``point`` is in the units of y. The
    other predictions are on the final model's scale, which ``maps`` relates to that of y.
    """

    def __init__(self, models: Sequence[Any], typical_target: float) -> None:
        self.models = models
        self.maps = [TargetMap(model, typical_target) for model in models]
        self.finals = [final_model(model) for model in models]
        self.batch = type(self.finals[0]).batch(self.finals) if _are_alike(self.finals) else None

    def point(self, X: Any) -> Tensor:
        self._check_differentiable(X)
        if self.batch is not None and not any(self.maps):
            return _beside(self.batch.point(self._batch_inputs(X)), X)
        return _stacked([model.predict(_readable(model, X)) for model in self.models], X)

    def point_and_sd(self, X: Any) -> tuple[Tensor, Tensor]:
        self._check_differentiable(X)
        if self.batch is not None:
            centre, sd = self.batch.point_and_sd(self._batch_inputs(X))
        else:
            pairs = [_point_and_sd(model, X) for model in self.models]
            centre, sd = (_stacked(parts, X) for parts in zip(*pairs, strict=True))
        return self._rising(_beside(centre, X)), _beside(sd, X)

    def outer_quantiles(self, X: Any) -> tuple[Tensor, Tensor]:
        self._check_differentiable(X)
        if self.batch is not None:
            first, last = self.batch.outer_quantiles(self._batch_inputs(X))
        else:
            each = [final_model(m).predict_quantiles(_seen_by_final(m, X)) for m in self.models]
            first, last = (_stacked([levels[:, i] for levels in each], X) for i in (0, -1))
        return self._rising(_beside(first, X)), self._rising(_beside(last, X))

    def _batch_inputs(self, X: Any) -> Tensor:
        if self.models[0] is self.finals[0]:
            return self.finals[0].inputs(X)
        pairs = zip(self.finals, self.models, strict=True)
        return torch.stack([final.inputs(_seen_by_final(model, X)) for final, model in pairs])

    def _rising(self, z: Tensor) -> Tensor:
        return z * z.new_tensor([[m.z_sign] for m in self.maps]) if any(self.maps) else z

    def _check_differentiable(self, X: Any) -> None:
        if getattr(X, "requires_grad", False):
            for part in layers(self.models[0]):
                if is_from_scikit_learn(part) and not hasattr(part, "best_estimator_"):
                    raise TypeError(
                        f"X requires a gradient, but {type(part).__name__} is not differentiable. "
                        "Wrap one of this package's models directly, or pass an array."
                    )


def predict_with_sd(model: Any, X: Any) -> tuple[Any, Any]:
    if Gives.SPREAD not in gives(model) or _transforms_target(model):
        raise TypeError(f"{name_of(model)} gives no standard deviation. Use predict_interval.")
    return _point_and_sd(model, X)


def predict_normal(model: Any, X: Any) -> tuple[Floats, Floats] | None:
    """The mean and the standard deviation, if the model claims a normal distribution for y."""
    if Gives.NORMAL not in gives(model) or _transforms_target(model):
        return None
    mean, sd = (check_vector(part, "The prediction") for part in _point_and_sd(model, X))
    return mean, sd


def predict_interval(model: Any, X: Any, alpha: Any, **options: Any) -> Interval[Any]:
    """The final model's own intervals, or else those of its normal distribution, in y's units."""
    check_gives_intervals(model)
    if Gives.INTERVALS in gives(model):
        seen = _seen_by_final(model, X)
        lower, upper = final_model(model).predict_interval(seen, alpha=alpha, **options)
    else:
        lower, upper = normal_interval(*_point_and_sd(model, X), check_fraction(alpha), **options)
    if not _transforms_target(model):
        return Interval(lower, upper)
    target = TargetMap(model, float(np.nanmedian(model.predict(X))))
    ends = [target.back(target.z_sign * to_array(z)) for z in (lower, upper)]
    return Interval(np.minimum(*ends), np.maximum(*ends))


def _transforms_target(model: Any) -> bool:
    return any(hasattr(meta, "transformer_") for meta in [*layers(model)][:-1])


def _are_alike(finals: Sequence[Any]) -> bool:
    """Whether these can predict as one batch. A search or an encoder can make folds differ."""
    if not all(map(is_our_model, finals)):
        return False
    check_is_fitted(finals[0])
    first, *others = [
        (type(model), model.n_features_in_, repr(model.get_params() | {"random_state": None}))
        for model in finals
    ]
    return all(other == first for other in others)


def _seen_by_final(model: Any, X: Any) -> Any:
    X = _readable(model, X)
    for meta in layers(model):
        if isinstance(meta, Pipeline) and len(meta) > 1:
            X = meta[:-1].transform(X)
    return X


def _readable(model: Any, X: Any) -> Any:
    """scikit-learn cannot read a tensor that lies on a GPU."""
    is_for_arrays = is_from_scikit_learn(model) and not getattr(X, "requires_grad", False)
    return to_array(X) if is_for_arrays else X


def _point_and_sd(model: Any, X: Any) -> tuple[Any, Any]:
    pair = final_model(model).predict(_seen_by_final(model, X), return_std=True)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{name_of(model)} ignores return_std=True: it gives no spread.")
    return pair[0], pair[1]


def _stacked(predictions: Sequence[Any], X: Any) -> Tensor:
    def checked(prediction: Any) -> Tensor:
        vector = check_vector(prediction, PREDICTION)
        keeps_gradient = isinstance(X, Tensor) and isinstance(prediction, Tensor)
        return prediction.double().reshape(-1) if keeps_gradient else to_tensor(vector)

    return _beside(torch.stack([checked(prediction) for prediction in predictions]), X)


def _beside(result: Tensor, X: Any) -> Tensor:
    """The result on the device of X, which for anything but a tensor is the CPU."""
    return result.to(X.device) if isinstance(X, Tensor) else result.detach().cpu()
