"""What the split and cross schemes share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from uqmethods.conformal.bands import Bands, check_model, parts_of
from uqmethods.conformal.calibration import Calibration
from uqmethods.conformal.scores import SCORES
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, Indices, Table, Values, as_given, to_array
from uqmethods.core.checks import check_choice, check_target
from uqmethods.core.devices import check_device
from uqmethods.core.estimator import Regressor, Rows
from uqmethods.core.folds import groups_or_rows
from uqmethods.core.predictions import Gives
from uqmethods.core.seeds import Seed
from uqmethods.core.state import State, from_state
from uqmethods.neural.ensemble import DeepEnsemble, MeanEnsemble
from uqmethods.neural.quantile import QuantileNetwork

DEFAULT_MODELS = {"absolute": MeanEnsemble, "quantile": QuantileNetwork, "normalized": DeepEnsemble}


@dataclass(frozen=True, eq=False)
class Calibrated(State):
    bands: Bands
    calibration: Calibration


class ConformalWrapper(Regressor):
    # Groups that were routed here and then ignored would void the guarantee, so ask for them.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    _default_members = 5

    estimator: Any
    conformity_score: str
    random_state: Seed
    verbose: bool

    state_: Calibrated
    scores_: Floats = from_state("calibration.scores")

    @property
    def gives(self) -> Gives:
        return Gives.INTERVALS | Gives.GUARANTEE

    def predict(self, X: Table | Values) -> Values:
        """The model's prediction, averaged over any folds. A pair gives its midpoint."""
        check_is_fitted(self)
        return as_given(self.state_.bands.point(X).mean(dim=0), X)

    def _model(self) -> Any:
        """The model to wrap, checked against the score."""
        score = check_choice(self.conformity_score, "conformity_score", SCORES)
        if self.estimator is None:
            return DEFAULT_MODELS[score](n_estimators=self._default_members)
        model = tuple(self.estimator) if isinstance(self.estimator, list) else self.estimator
        check_model(model, score)
        return model

    def _check_data(
        self, X: Any, y: ArrayLike, groups: ArrayLike | None, data: Mapping[str, Any]
    ) -> tuple[Rows, Indices]:
        """The rows, and the unit of each that a split keeps whole. X is the model's to check."""
        target = check_target(y)
        check_consistent_length(X, target)
        (X,) = indexable(to_array(X))
        for part in parts_of(self._model()):
            data = adapter.check_row_data(part, data, len(target))
        units = groups_or_rows(X, target, groups)
        return Rows(X, target, None if groups is None else units, data), units

    def _fit_bands(self, rows: Rows, subsets: Sequence[Indices], rng: np.random.Generator) -> Bands:
        check_device(self.device)
        model = self._model()
        parts = [adapter.configured(part, rng, self.device) for part in parts_of(model)]
        fitted = [adapter.fit_copies(part, rows, subsets, self.verbose) for part in parts]
        models = list(zip(*fitted, strict=True)) if isinstance(model, tuple) else fitted[0]
        return Bands.of(models, self.conformity_score, [rows.y[subset] for subset in subsets])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
