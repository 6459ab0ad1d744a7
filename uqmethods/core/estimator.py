"""The base classes of our estimators."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, overload

from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, Table, Values, as_given, to_array, to_tensor
from uqmethods.core.checks import check_fraction, check_inputs
from uqmethods.core.devices import device_for
from uqmethods.core.predictions import Gives, Interval, Predictor, Variance, normal_interval
from uqmethods.core.warnings import warn_of_changed_constants

INPUT_NAMES = ("n_features_in_", "feature_names_in_")


class Rows(NamedTuple):
    """What one copy of a model is fitted to. ``data`` holds further arrays, one value a row."""

    X: Any
    y: Floats
    groups: Indices | None = None
    data: Mapping[str, Any] = {}


class Regressor(RegressorMixin, BaseEstimator):
    """An estimator that says what it gives, and keeps all that it learns in ``state_``."""

    state_: Any
    device: str

    @property
    def gives(self) -> Gives:
        return Gives.POINT

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination of the predictions, as in scikit-learn."""
        y, predicted, weights = map(to_array, (y, self.predict(X), sample_weight))  # type: ignore[attr-defined]
        return r2_score(y, predicted, sample_weight=weights)

    def _adopt(self, state: Any, named: Any) -> Self:
        """Take on a finished fit, and the input names that ``named`` has recorded.

        Nothing changes before this, so a fit that fails leaves the earlier one whole.
        """
        self.state_ = state
        for name in INPUT_NAMES:
            if hasattr(named, name):
                setattr(self, name, getattr(named, name))
            else:
                self.__dict__.pop(name, None)
        return self


class Model(Regressor):
    """A Gaussian process or a network: a differentiable function of numeric inputs."""

    # Whether `fit_copies` is quicker than fitting one copy after another.
    fits_in_batches: ClassVar[bool] = False

    def fit_copies(self, tables: Iterable[Rows]) -> list[Self]:
        """One fitted copy for each table."""
        raise NotImplementedError

    @classmethod
    def batch(cls, copies: Sequence[Self]) -> Predictor:
        """Copies that were fitted with the same parameters, as one predictor."""
        raise NotImplementedError

    def _predictor(self) -> Predictor:
        return self.state_

    def _work_for_each_row(self) -> float:
        """Roughly, the multiplications in one prediction."""
        raise NotImplementedError

    def inputs(self, X: Table | Tensor) -> Tensor:
        """X, checked against the fit, on the device that predicts."""
        checked = check_inputs(self, X)
        changed = self.state_.x_scaling.changed_constants(checked)
        warn_of_changed_constants(changed, getattr(self, "feature_names_in_", None))
        return to_tensor(checked, device_for(self.device, len(checked) * self._work_for_each_row()))


class SpreadModel(Model):
    @overload
    def predict(self, X: Table | Values, return_std: Literal[False] = False) -> Values: ...
    @overload
    def predict(self, X: Table | Values, return_std: Literal[True]) -> tuple[Values, Values]: ...

    def predict(
        self, X: Table | Values, return_std: bool = False
    ) -> Values | tuple[Values, Values]:
        """The mean and, on request, a standard deviation.

        It is that of a new y, noise included. A MeanEnsemble alone gives its members' spread.
        """
        inputs = self.inputs(X)
        if not return_std:
            return as_given(self._predictor().point(inputs), X)
        mean, sd = self._predictor().point_and_sd(inputs)
        return as_given(mean, X), as_given(sd, X)

    @property
    def gives(self) -> Gives:
        return Gives.SPREAD


class NormalModel(SpreadModel):
    """The interface of every model that predicts a normal distribution."""

    @property
    def gives(self) -> Gives:
        return Gives.SPREAD | Gives.NORMAL | Gives.INTERVALS

    def predict_interval(self, X: Table | Values, *, alpha: float = 0.1) -> Interval[Values]:
        """The central ``1 - alpha`` interval of the predicted normal distribution of a new y."""
        alpha = check_fraction(alpha)
        return normal_interval(*self.predict(X, return_std=True), alpha)

    def predict_dist(self, X: Table | Tensor) -> stats.distributions.rv_frozen:
        """The distribution of a new y at each row, as a frozen ``scipy.stats.norm``."""
        inputs = self.inputs(X)
        return stats.norm(*map(to_array, self._predictor().point_and_sd(inputs)))

    def predict_variance(self, X: Table | Values) -> Variance[Values]:
        """The variance of a new y, split into epistemic uncertainty about the mean, and noise."""
        inputs = self.inputs(X)
        _, epistemic, noise, unit = self._predictor().moments(inputs)
        return Variance(as_given(epistemic * unit**2, X), as_given(noise * unit**2, X))
