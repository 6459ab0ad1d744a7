"""Several targets through one model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_array, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.conformal.cross import CrossConformal
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, Table, Values, to_array
from uqmethods.core.checks import check_fraction, check_groups, check_target
from uqmethods.core.devices import check_device
from uqmethods.core.estimator import Regressor, Rows
from uqmethods.core.predictions import Gives, Interval
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import State, from_state


@dataclass(frozen=True, eq=False)
class Outputs(State):
    models: list[Any]
    names: list[Any]


class MultiOutput(Regressor):
    """One independent copy of a model for each column of y. Results have shape (rows, outputs).

    Parameters
    ----------
    estimator
        The model to copy. ``None`` is ``CrossConformal(conformity_score="normalized")``.
    random_state, device
        As for :class:`~uqmethods.SplitConformal`.

    Attributes
    ----------
    estimators_
        The fitted copies, in the order of the columns.
    output_names_
        The columns' names if y was a data frame, and otherwise their positions.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    state_: Outputs
    estimators_: list[Any] = from_state("models")
    output_names_: list[Any] = from_state("names")

    def __init__(
        self, estimator: Any = None, *, random_state: Seed = None, device: str = "cpu"
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.device = device

    def _model(self) -> Any:
        return CrossConformal(None, "normalized") if self.estimator is None else self.estimator

    @property
    def gives(self) -> Gives:
        return adapter.gives(self._model())

    def fit(
        self, X: Table | Tensor, y: ArrayLike, groups: ArrayLike | None = None, **row_data: Any
    ) -> Self:
        """Fit each copy to its column of y. Those that take ``groups`` get them.

        Further arrays, such as ``row_noise_variance``, go to every copy: whole if they have one
        value for each row, and column by column if they have the shape of y.
        """
        check_device(self.device)
        X, columns = to_array(X), _columns(y)
        check_consistent_length(X, columns.T)
        codes = None if groups is None else check_groups(groups, columns.shape[1])
        data = adapter.check_row_data(self._model(), row_data, columns.shape[1])
        rng, models = make_generator(self.random_state), []
        for i, column in enumerate(columns):
            of_output = {
                name: v[:, i] if v.shape == columns.T.shape else v for name, v in data.items()
            }
            model = adapter.configured(self._model(), rng, self.device)
            models.append(adapter.fit_model(model, Rows(X, column, codes, of_output)))
        return self.join(models, list(getattr(y, "columns", range(len(columns)))))

    def join(self, models: Sequence[Any], names: Sequence[Any]) -> Self:
        """Take models that are fitted already, to the same inputs but perhaps to other rows."""
        return self._adopt(Outputs(list(models), list(names)), models[0])

    @overload
    def predict(self, X: Table | Values, return_std: Literal[False] = False) -> Values: ...
    @overload
    def predict(self, X: Table | Values, return_std: Literal[True]) -> tuple[Values, Values]: ...

    def predict(
        self, X: Table | Values, return_std: bool = False
    ) -> Values | tuple[Values, Values]:
        """Each output's prediction and, on request, its standard deviation."""
        check_is_fitted(self)
        if not return_std:
            return _side_by_side([model.predict(X) for model in self.estimators_])
        pairs = [adapter.predict_with_sd(model, X) for model in self.estimators_]
        points, sds = zip(*pairs, strict=True)
        return _side_by_side(points), _side_by_side(sds)

    def predict_interval(
        self, X: Table | Values, *, alpha: Any = 0.1, joint: bool = False, **options: Any
    ) -> Interval[Values]:
        """Intervals that each miss at the rate ``alpha``. Further options go to every copy.

        With ``joint``, each of p outputs takes ``alpha / p``, so that all are covered at once
        with probability at least ``1 - alpha``, however their errors are related.
        """
        check_is_fitted(self)
        if "shift" in options:
            raise ValueError("Each output has its own calibration rows: pass shift to estimators_.")
        if joint:  # eq-union-bound
            p, is_pair = len(self.estimators_), isinstance(alpha, tuple | list)
            check_fraction(sum(alpha) if is_pair else alpha)
            alpha = [rate / p for rate in alpha] if is_pair else alpha / p
            if options.get("confidence") is not None:
                doubt = 1 - check_fraction(options["confidence"], "confidence")
                options["confidence"] = 1 - doubt / p
        bounds = [adapter.predict_interval(m, X, alpha, **options) for m in self.estimators_]
        lowers, uppers = zip(*bounds, strict=True)
        return Interval(_side_by_side(lowers), _side_by_side(uppers))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _columns(y: Any) -> Floats:
    if y is None:
        check_target(y)
    values = check_array(to_array(y), dtype=np.float64, ensure_2d=False, input_name="y")
    if values.ndim != 2:
        raise ValueError(f"y must have one column for each output; got shape {values.shape}.")
    return np.ascontiguousarray(values.T)


def _side_by_side(columns: Sequence[Any]) -> Any:
    is_tensor = isinstance(columns[0], Tensor)
    return torch.column_stack(list(columns)) if is_tensor else np.column_stack(columns)
