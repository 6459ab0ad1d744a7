"""Split conformal prediction."""

import math
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.conformal.bands import Bands
from uqmethods.conformal.calibration import Calibration
from uqmethods.conformal.categories import categorise
from uqmethods.conformal.ranks import ROUNDING
from uqmethods.conformal.requests import Request, check_shift
from uqmethods.conformal.scores import uncross
from uqmethods.conformal.wrapper import Calibrated, ConformalWrapper
from uqmethods.core.arrays import Indices, Table, Values, to_array
from uqmethods.core.checks import check_count, check_fraction
from uqmethods.core.estimator import Rows
from uqmethods.core.predictions import Interval
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state


@dataclass(frozen=True, eq=False)
class CalibratedSplit(Calibrated):
    calibration_rows: Indices
    categories: Any
    # False if the user brought a fitted model to `calibrate`.
    was_fitted_here: bool


class SplitConformal(ConformalWrapper):
    """Fit a model on some rows, and size its intervals by its errors on the others.

    A new point that is exchangeable with the calibration rows is covered with probability at
    least ``1 - alpha``, whatever the model and the noise.

    Parameters
    ----------
    estimator
        The model to wrap; ``None`` picks a network that suits the score. It receives X as given.
    conformity_score
        ``"absolute"`` takes any regressor or pipeline, and gives one width everywhere.
        ``"quantile"`` (CQR) takes a :class:`~uqmethods.QuantileNetwork`, or a tuple of
        regressors: ``(lower, upper)`` or ``(lower, upper, point)``.
        ``"normalized"`` takes any model with ``predict(X, return_std=True)``. Its scale is that
        standard deviation, plus a floor of a millionth of the targets' own.
        If such a model or a quantile network is inside a ``TransformedTargetRegressor``, its
        intervals are calibrated on the transformed scale and mapped back.
    calibration_size
        The share (a float) or number (an integer) of rows to calibrate on; of groups, if given.
    categories
        A function from X to one label for each row, such as :class:`~uqmethods.Categories`. Each
        category is calibrated on its own rows, so the guarantee holds within each (Mondrian).
    random_state
        Seeds the split, and every ``random_state`` in the model that is ``None``.
    device
        ``"cuda"`` is passed to every part of the model that has a ``device`` parameter.
    verbose
        Show a progress bar.

    Attributes
    ----------
    estimator_
        The fitted model.
    calibration_rows_
        Positions of the calibration rows in the data last given.
    scores_
        Their nonconformity scores.
    """

    state_: CalibratedSplit
    calibration_rows_: Indices = from_state("calibration_rows")

    def __init__(
        self,
        estimator: Any = None,
        conformity_score: str = "absolute",
        calibration_size: float = 0.2,
        *,
        categories: Callable[[Any], ArrayLike] | None = None,
        random_state: Seed = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.conformity_score = conformity_score
        self.calibration_size = calibration_size
        self.categories = categories
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @property
    def estimator_(self) -> Any:
        return self.state_.bands.models[0]

    def fit(
        self, X: Table | Tensor, y: ArrayLike, groups: ArrayLike | None = None, **row_data: Any
    ) -> Self:
        """Split at random, fit and calibrate.

        With ``groups``, each group stays on one side and counts equally in calibration, so the
        guarantee is for a point in a new group. Without them, the same holds for rows that have
        the same inputs, if at least 9 such settings can be held out. With fewer, the rows are
        split one by one: the guarantee is then for the settings that were run, and a new one warns.

        Further arrays with one value for each row, such as ``row_noise_variance`` or
        ``sample_weight``, are split too. They go to the ``fit`` of the model, or of a pipeline's
        last step, and have no say in calibration.
        """
        rows = self._check_data(X, y, groups, row_data)
        if self.categories is not None:
            categorise(self.categories, rows.X)  # A fault here should not wait for the training.
        rng = make_generator(self.random_state)

        def fit(group_ids: Indices) -> CalibratedSplit:
            n_groups = int(group_ids.max()) + 1
            if (n_calibration := self._n_calibration(n_groups)) >= n_groups:
                raise ValueError(
                    f"calibration_size={self.calibration_size} leaves nothing to train on, of "
                    f"{n_groups} {'sample(s)' if groups is None else 'group(s)'}."
                )
            is_held_out = rng.permutation(n_groups)[group_ids] < n_calibration
            bands = self._fit_bands(rows, [np.flatnonzero(~is_held_out)], rng)
            return self._calibrate(bands, np.flatnonzero(is_held_out), True, rows, group_ids)

        # A size that takes every setting was meant to count rows.
        return self._fit(rows, fit, lambda n: self._n_calibration(n) * (self._n_calibration(n) < n))

    def calibrate(self, X: Table | Tensor, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Calibrate on rows that the model has never seen, with no refit.

        The model is the one that ``fit`` made, if it was called. Otherwise it is a copy of
        ``estimator``, which must be fitted already.
        """
        rows = self._check_data(X, y, groups, {})
        was_fitted_here = hasattr(self, "state_") and self.state_.was_fitted_here
        if was_fitted_here:
            bands = replace((self.state_.repeats or self.state_).bands, score=self.conformity_score)
        elif self.estimator is None:
            raise ValueError("calibrate needs a fitted model: pass one as estimator, or call fit.")
        else:
            model = self._model()
            # The copy is safe from a later refit. A model that holds a live resource has none.
            with suppress(TypeError):
                model = deepcopy(model)
            bands = Bands.of([model], self.conformity_score, [rows.y])
        calibrate = partial(self._calibrate, bands, np.arange(len(rows.y)), was_fitted_here, rows)
        return self._fit(rows, calibrate, lambda n: n)

    def _calibrate(
        self,
        bands: Bands,
        held_out: Indices,
        was_fitted_here: bool,
        rows: Rows,
        group_ids: Indices,
    ) -> CalibratedSplit:
        X = rows.X if len(held_out) == len(group_ids) else _safe_indexing(rows.X, held_out)
        below, above = bands.side_scores(X, rows.y[held_out])
        codes, labels = (None, []) if self.categories is None else categorise(self.categories, X)
        calibration = Calibration(
            scores=np.maximum(below, above),
            group_ids=group_ids[held_out],
            grouped=rows.groups is not None,
            side_scores=[below, above],
            categories=codes,
            labels=labels,
        )
        return CalibratedSplit(bands, calibration, held_out, self.categories, was_fitted_here)

    def predict_interval(
        self,
        X: Table | Values,
        *,
        alpha: float | tuple[float, float] = 0.1,
        confidence: float | None = None,
        whole_groups: bool = False,
        shift: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Interval[Values]:
        """Intervals that miss a new observation with probability at most ``alpha``.

        With too few calibration rows for the level, the bounds are infinite, with a warning.

        Parameters
        ----------
        alpha
            A pair ``(below, above)`` calibrates each side alone, at its own rate of misses.
            A zero leaves that side open: ``(0.1, 0)`` is a lower bound.
        confidence
            Gives a tolerance interval, which covers ``1 - alpha`` for this share of calibration
            sets, and not merely on average over them.
        whole_groups
            A miss is a new group with any row outside its interval.
        shift
            For inputs that are drawn unlike the calibration rows: the ratio of their density to
            those rows', up to a constant, at ``calibration_rows_`` and then at the rows of X.
        """
        check_is_fitted(self)
        calibration = self.state_.calibration
        # Groups of one row each say that the rows are independent.
        has_shared_group = (
            np.bincount(calibration.group_ids).max() > 1 if calibration.grouped else False
        )
        grouped = calibration.grouped and (whole_groups or has_shared_group)
        request = Request(alpha, grouped, whole_groups, confidence, shift is not None)

        def bounds_of(state: CalibratedSplit) -> Interval[Tensor]:
            band = state.bands(X)
            n_new = band.lower.shape[1]
            weights = None if shift is None else check_shift(shift, len(self.scores_), n_new)
            below, above = np.empty((2, n_new))
            for label, rows in self._rows_by_category(X):
                shift_here = None if weights is None else (weights[0], weights[1][rows])
                below[rows], above[rows] = state.calibration.thresholds(request, label, shift_here)
            lower, upper = uncross(*band.widen(below, above))
            return Interval(state.bands.back(lower)[0], state.bands.back(upper)[0])

        return self._intervals(X, bounds_of, uses_repeats=shift is None)

    def _rows_by_category(self, X: Any) -> list[tuple[Any, Any]]:
        if self.state_.categories is None:
            return [(None, slice(None))]
        if isinstance(X, Tensor) and hasattr(self, "feature_names_in_"):
            X = pd.DataFrame(to_array(X), columns=self.feature_names_in_)
        codes, labels = categorise(self.state_.categories, X)
        return [(label, codes == code) for code, label in enumerate(labels)]

    def _n_calibration(self, n_groups: int) -> int:
        if isinstance(self.calibration_size, Integral):
            return check_count(self.calibration_size, "calibration_size")
        share = check_fraction(self.calibration_size, "calibration_size")
        return math.ceil(share * n_groups * (1 - ROUNDING))
