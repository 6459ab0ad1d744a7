"""Several targets through one model."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, get_tags
from sklearn.utils.validation import check_is_fitted

from uqmethods._base import Floats, Interval, Seed, check_device, make_generator, through_pipeline
from uqmethods._tensors import Values, namespace
from uqmethods._validation import check_fraction, check_groups, check_target
from uqmethods.conformal._models import configured, copy_input_names, fit_with_groups, gives_std
from uqmethods.conformal.cross import CrossConformal


class MultiOutput(RegressorMixin, BaseEstimator):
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

    def __init__(
        self, estimator: Any = None, *, random_state: Seed = None, device: str = "cpu"
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit each copy to its column of y. Those that take ``groups`` get them."""
        check_device(self.device)
        columns = _columns(y)
        check_consistent_length(X, columns.T)
        codes = None if groups is None else check_groups(groups, columns.shape[1])
        model = CrossConformal(None, "normalized") if self.estimator is None else self.estimator
        rng = make_generator(self.random_state)
        self.estimators_ = [
            fit_with_groups(configured(model, rng, self.device), X, column, codes)
            for column in columns
        ]
        self.output_names_ = list(getattr(y, "columns", range(len(columns))))
        copy_input_names(self.estimators_[0], self)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Values:
        """Each output's prediction and, on request, its standard deviation."""
        check_is_fitted(self)
        if return_std:
            if not gives_std(self.estimators_[0]):
                raise TypeError("This model gives no standard deviation. Use predict_interval.")
            pairs = [model.predict(X, return_std=True) for model in self.estimators_]
            return tuple(map(_side_by_side, zip(*pairs, strict=True)))
        return _side_by_side([model.predict(X) for model in self.estimators_])

    def predict_interval(
        self, X: Any, *, alpha: Any = 0.1, joint: bool = False, **options: Any
    ) -> Interval:
        """Intervals that each miss at the rate ``alpha``. Further options go to every copy.

        With ``joint``, each of p outputs takes ``alpha / p``, so that all are covered at once
        with probability at least ``1 - alpha``, however their errors are related.
        """
        check_is_fitted(self)
        if "shift" in options:
            raise ValueError("Each output has its own calibration rows: pass shift to estimators_.")
        if joint:
            p, is_pair = len(self.estimators_), isinstance(alpha, tuple | list)
            check_fraction(sum(alpha) if is_pair else alpha)
            alpha = [rate / p for rate in alpha] if is_pair else alpha / p
            if options.get("confidence") is not None:
                doubt = 1 - check_fraction(options["confidence"], "confidence")
                options["confidence"] = 1 - doubt / p
        steps = (through_pipeline(model, X) for model in self.estimators_)
        bounds = [model.predict_interval(seen, alpha=alpha, **options) for model, seen in steps]
        return Interval(*map(_side_by_side, zip(*bounds, strict=True)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.single_output = True, False
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags


def _columns(y: Any) -> Floats:
    if y is None:
        check_target(y)
    values = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
    if values.ndim != 2:
        raise ValueError(f"y must have one column for each output; got shape {values.shape}.")
    return np.ascontiguousarray(values.T)


def _side_by_side(columns: Any) -> Values:
    return namespace(columns[0]).column_stack(list(columns))
