"""What the split and cross schemes share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length, get_tags, indexable
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.conformal.bands import Bands, check_model, parts_of
from uqmethods.conformal.calibration import Calibration
from uqmethods.conformal.layout import Layout
from uqmethods.conformal.scores import SCORES
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, Indices, Table, Values, as_given, to_array
from uqmethods.core.checks import check_choice, check_groups, check_target
from uqmethods.core.design import Design, numeric_view
from uqmethods.core.devices import check_device
from uqmethods.core.estimator import Regressor, Rows
from uqmethods.core.predictions import Gives, Interval
from uqmethods.core.seeds import Seed
from uqmethods.core.state import State, from_state
from uqmethods.core.warnings import inner, warn_of_gross_values
from uqmethods.neural.ensemble import DeepEnsemble, MeanEnsemble
from uqmethods.neural.quantile import QuantileNetwork

DEFAULT_MODELS = {"absolute": MeanEnsemble, "quantile": QuantileNetwork, "normalized": DeepEnsemble}
# With fewer settings to calibrate on, a 90% interval for a new one would be infinite.
LEAST_SETTINGS = 9


@dataclass(frozen=True, eq=False)
class Calibrated(State):
    """Models, and the scores of the rows that they did not see."""

    bands: Bands
    calibration: Calibration
    layout: Layout | None = field(default=None, kw_only=True)
    # Only in files of earlier releases: a second fit, which answers at the settings that were run.
    repeats: "Calibrated | None" = field(default=None, kw_only=True)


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
        return Gives.INTERVALS | Gives.CALIBRATED | Gives.GUARANTEE

    def predict(self, X: Table | Values) -> Values:
        """The model's prediction, averaged over any folds. A pair gives its midpoint."""
        check_is_fitted(self)
        state = self.state_
        point = (state.repeats or state).bands.point(X).mean(dim=0)
        if state.layout is not None:
            state.layout.check(X, for_intervals=False)
        return as_given(point, X)

    def _intervals(
        self, X: Any, bounds_of: Callable[[Any], Interval[Tensor]], uses_repeats: bool = True
    ) -> Interval[Any]:
        """``bounds_of`` takes a fitted state."""
        state = self.state_
        is_known = None if state.layout is None else state.layout.check(X, for_intervals=True)
        if is_known is None or not uses_repeats or not is_known.any():
            lower, upper = bounds_of(state)
        else:
            lower, upper = known = bounds_of(state.repeats)
            if not is_known.all():
                flags = torch.as_tensor(is_known, device=lower.device)
                pairs = zip(known, bounds_of(state), strict=True)
                lower, upper = (torch.where(flags, *pair) for pair in pairs)
        return Interval(as_given(lower, X), as_given(upper, X))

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
    ) -> Rows:
        """X is the model's to check."""
        target = check_target(y)
        check_consistent_length(X, target)
        (X,) = indexable(to_array(X))
        for part in parts_of(self._model()):
            data = adapter.check_row_data(part, data, len(target))
        return Rows(X, target, None if groups is None else check_groups(groups, len(target)), data)

    def _fit(
        self, rows: Rows, fit: Callable[[Indices], Calibrated], n_calibrating: Callable[[int], int]
    ) -> Self:
        """``fit`` takes the groups to keep whole, of which it calibrates on ``n_calibrating``."""
        values, _ = numeric_view(rows.X)
        design, groups = Design.of(values, finds_groups=rows.groups is None), rows.groups
        are_whole = True
        if groups is None:
            groups = design.settings(values)
            are_whole = n_calibrating(int(groups.max()) + 1) >= LEAST_SETTINGS
            groups = groups if are_whole else np.arange(len(groups))
        with inner():
            state = replace(fit(groups), layout=Layout.of(rows.X, design, are_whole))
        warn_of_gross_values(rows.X, rows.y)
        return self._adopt(state, parts_of(state.bands.models[0])[0])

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
