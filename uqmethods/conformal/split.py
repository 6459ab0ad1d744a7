"""Split conformal prediction."""

import math
from contextlib import suppress
from copy import deepcopy
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from uqmethods._base import Floats, Indices, Interval, Seed, make_generator
from uqmethods._validation import check_count, check_fraction
from uqmethods.conformal._wrapper import ConformalWrapper
from uqmethods.conformal.ranks import ROUNDING, RankedScores
from uqmethods.conformal.scores import predict_band, predict_point, sd_floor, uncross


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
        ``"normalized"`` takes any model with ``predict(X, return_std=True)``.
    calibration_size
        The share (a float) or number (an integer) of rows to calibrate on; of groups, if given.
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
        Their conformity scores.
    """

    def __init__(
        self,
        estimator: Any = None,
        conformity_score: str = "absolute",
        calibration_size: float = 0.2,
        *,
        random_state: Seed = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.conformity_score = conformity_score
        self.calibration_size = calibration_size
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Split at random, fit and calibrate.

        With ``groups``, each group stays on one side and counts equally in calibration, so the
        guarantee is for a point in a new group.
        """
        X, y, units = self._check_data(X, y, groups)
        grouped = groups is not None
        n_units = int(units.max()) + 1
        rng = make_generator(self.random_state)
        held_out = rng.permutation(n_units)[units] < self._n_calibration(n_units, grouped)
        training, calibration = np.flatnonzero(~held_out), np.flatnonzero(held_out)
        (model,) = self._fit_models(X, y, [training], units if grouped else None, rng)
        X_calibration = _safe_indexing(X, calibration)
        floor = sd_floor(y[training])
        self._calibrate(model, floor, X_calibration, y[calibration], units[calibration], grouped)
        self.calibration_rows_ = calibration
        self._fitted_here = True
        return self

    def calibrate(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Calibrate on rows that the model has never seen, with no refit.

        The model is the one that ``fit`` made, if it was called. Otherwise it is a copy of
        ``estimator``, which must be fitted already.
        """
        X, y, units = self._check_data(X, y, groups)
        model = self._model()
        if getattr(self, "_fitted_here", False):
            model, floor = self.estimator_, self._floor
        elif self.estimator is None:
            raise ValueError("calibrate needs a fitted model: pass one as estimator, or call fit.")
        else:
            floor = sd_floor(y)
            # The copy is safe from a later refit. A model that holds a live resource has none.
            with suppress(TypeError):
                model = deepcopy(model)
        self._calibrate(model, floor, X, y, units, groups is not None)
        self.calibration_rows_ = np.arange(len(y))
        return self

    def predict(self, X: Any) -> Floats:
        """The model's prediction. For a ``(lower, upper)`` pair it is their midpoint."""
        check_is_fitted(self)
        return predict_point(self.estimator_, X)

    def predict_interval(self, X: Any, *, alpha: float | tuple[float, float] = 0.1) -> Interval:
        """Intervals that miss a new observation with probability at most ``alpha``.

        A pair ``(below, above)`` calibrates each side alone, at its own rate of misses.
        With too few calibration rows for the level, the bounds are infinite, with a warning.
        """
        check_is_fitted(self)
        if isinstance(alpha, tuple | list) and len(alpha) == 2:
            check_fraction(sum(map(check_fraction, alpha)), "The sum of the two alphas")
            below = self._threshold(self._ranked_below, alpha[0])
            above = self._threshold(self._ranked_above, alpha[1])
        else:
            below = above = self._threshold(self._ranked, check_fraction(alpha))
        band = predict_band(self.estimator_, X, self._score, self._floor)
        return uncross(*band.widen(below, above))

    def _n_calibration(self, n_units: int, grouped: bool) -> int:
        if isinstance(self.calibration_size, Integral):
            size = check_count(self.calibration_size, "calibration_size")
        else:
            share = check_fraction(self.calibration_size, "calibration_size")
            size = math.ceil(share * n_units * (1 - ROUNDING))
        if size >= n_units:
            raise ValueError(
                f"calibration_size={self.calibration_size} leaves nothing to train on, of "
                f"{n_units} {'group(s)' if grouped else 'sample(s)'}."
            )
        return size

    def _calibrate(
        self, model: Any, floor: float, X: Any, y: Floats, units: Indices, grouped: bool
    ) -> None:
        below, above = predict_band(model, X, self.conformity_score, floor).side_scores(y)
        self.estimator_ = model
        self.scores_ = np.maximum(below, above)
        self._floor = floor
        self._ranked = RankedScores(self.scores_, units)
        self._ranked_below = RankedScores(below, units)
        self._ranked_above = RankedScores(above, units)
        self._remember(model, grouped=grouped)
