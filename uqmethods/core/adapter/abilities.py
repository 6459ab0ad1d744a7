"""What a model is made of, and what it can predict."""

from collections.abc import Iterator
from inspect import Parameter, signature
from typing import Any

from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from uqmethods.core.estimator import Model, Regressor
from uqmethods.core.predictions import Gives


def inside(model: Any) -> Any:
    """The model that a meta-estimator holds, fitted if it is. None for any other estimator."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, TransformedTargetRegressor):
        return getattr(model, "regressor_", model.regressor)
    if isinstance(model, BaseSearchCV):
        return getattr(model, "best_estimator_", model.estimator)
    return model.estimator if isinstance(model, FrozenEstimator) else None


def layers(model: Any) -> Iterator[Any]:
    """The model's meta-estimators from the outside in, and then its final model."""
    while model is not None:
        yield model
        model = inside(model)


def final_model(model: Any) -> Any:
    return [*layers(model)][-1]


def name_of(model: Any) -> str:
    return " in ".join(type(layer).__name__ for layer in reversed([*layers(model)]))


def gives(model: Any) -> Gives:
    """What a model predicts. Ours say so, and another library's show it by their methods."""
    *metas, final = layers(model)
    found = final.gives if isinstance(final, Regressor) else _foreign_gives(final)
    if any(isinstance(meta, BaseSearchCV) for meta in metas):
        # The search has seen the calibration rows.
        return found & ~(Gives.CALIBRATED | Gives.GUARANTEE)
    return found


def check_gives_intervals(model: Any) -> None:
    if not gives(model) & (Gives.INTERVALS | Gives.NORMAL):
        raise TypeError(
            f"{name_of(model)} gives no intervals. Wrap it in SplitConformal or CrossConformal."
        )


def _foreign_gives(model: Any) -> Gives:
    found = Gives.QUANTILES if hasattr(model, "predict_quantiles") else Gives.POINT
    has_intervals = hasattr(model, "predict_interval")
    if _returns_std(model):
        is_normal = hasattr(model, "predict_dist") or not has_intervals
        found |= Gives.SPREAD | Gives.NORMAL if is_normal else Gives.SPREAD
    return found | Gives.INTERVALS if has_intervals else found


def _returns_std(model: Any) -> bool:
    if isinstance(model, StackingRegressor):
        return model.final_estimator is not None and Gives.SPREAD in gives(model.final_estimator)
    return hasattr(model, "predict") and takes(model, "predict", "return_std")


def takes(model: Any, method: str, keyword: str) -> bool:
    parameters = signature(getattr(model, method)).parameters
    takes_any = any(p.kind is Parameter.VAR_KEYWORD for p in parameters.values())
    # scikit-learn's ensembles take any keyword, but only in order to route it to their members.
    return keyword in parameters or (takes_any and not is_from_scikit_learn(model))


def can_predict(model: Any) -> bool:
    # A few models hide the method until they are fitted.
    return hasattr(model, "predict") or hasattr(type(model), "predict")


def is_from_scikit_learn(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.")


def is_our_model(model: Any) -> bool:
    """A user's subclass does not count, since a batch would pass over the methods it changed."""
    return isinstance(model, Model) and type(model).__module__.startswith("uqmethods.")
