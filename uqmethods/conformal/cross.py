"""Cross-conformal prediction: CV+, CV-minmax and the mean-centred variant."""

from numbers import Number
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted
from torch import Tensor

from uqmethods.conformal.bands import parts_of
from uqmethods.conformal.calibration import Calibration, plus_bound
from uqmethods.conformal.ranks import RankedScores
from uqmethods.conformal.requests import Request
from uqmethods.conformal.scores import Band, uncross
from uqmethods.conformal.wrapper import Calibrated, ConformalWrapper
from uqmethods.core.arrays import Indices, Table, Values, as_given, row_blocks
from uqmethods.core.checks import check_choice, check_count, check_fraction
from uqmethods.core.folds import folds_of, shuffled_folds
from uqmethods.core.predictions import Gives, Interval
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state

METHODS = ("plus", "minmax", "mean")


class CrossConformal(ConformalWrapper):
    """Fit one model without each fold, so that every row both trains and calibrates.

    Parameters
    ----------
    estimator, conformity_score, random_state, device, verbose
        As for :class:`~uqmethods.SplitConformal`. The default model has three networks, and those
        of all folds train as one batch.
    cv
        The number of shuffled folds, or a scikit-learn splitter whose test sets partition the rows.
    method
        ``"plus"`` is CV+. For independent rows and equal folds it is proven to cover at least
        ``1 - 2 alpha - sqrt(2 / n)``, and usually covers ``1 - alpha``. ``"minmax"`` contains
        CV+. ``"mean"`` widens the folds' mean band; it is smooth, but has no guarantee.
        Changing the method needs no refit.

    Attributes
    ----------
    estimators_
        The fitted models, one for each fold.
    folds_
        The fold of each row. ``estimators_[folds_[i]]`` never saw row i.
    scores_
        Each row's conformity score under that model.
    """

    # Pooling the folds averages too, so two more networks in each would gain under 1%.
    _default_members = 3

    estimators_: list[Any] = from_state("bands.models")
    folds_: Indices = from_state("calibration.folds")

    def __init__(
        self,
        estimator: Any = None,
        conformity_score: str = "absolute",
        cv: Any = 10,
        method: str = "plus",
        *,
        random_state: Seed = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.conformity_score = conformity_score
        self.cv = cv
        self.method = method
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @property
    def gives(self) -> Gives:
        return Gives.INTERVALS if self.method == "mean" else super().gives

    def fit(
        self, X: Table | Tensor, y: ArrayLike, groups: ArrayLike | None = None, **row_data: Any
    ) -> Self:
        """Fit the folds' models and score every row.

        With ``groups``, a fold holds whole groups and each group counts equally in calibration,
        so the intervals are for a point in a new group. Further arrays with one value for each
        row reach the model as in :meth:`SplitConformal.fit`.
        """
        check_choice(self.method, "method", METHODS)
        rows, units = self._check_data(X, y, groups, row_data)
        grouped = groups is not None
        rng = make_generator(self.random_state)
        if isinstance(self.cv, Number | str | None):
            folds = shuffled_folds(check_count(self.cv, "cv", minimum=2), units, grouped, rng)
        else:
            splits = self.cv.split(rows.X, rows.y, groups) if hasattr(self.cv, "split") else self.cv
            folds = folds_of(splits, units)

        held_out = [folds == fold for fold in range(folds.max() + 1)]
        bands = self._fit_bands(rows, [np.flatnonzero(~own) for own in held_out], rng)
        scores = np.empty(len(folds))
        for fold, own in enumerate(map(np.flatnonzero, held_out)):
            # eq-cv-score: each row is scored by the model that has not seen it.
            sides = bands.only(fold).side_scores(_safe_indexing(rows.X, own), rows.y[own])
            scores[own] = np.maximum(*sides)
        state = Calibrated(bands, Calibration(scores, units, grouped, folds))
        return self._adopt(state, parts_of(bands.models[0])[0])

    def predict_interval(
        self, X: Table | Values, *, alpha: float = 0.1, whole_groups: bool = False
    ) -> Interval[Values]:
        """Intervals for new observations, at the nominal rate of misses ``alpha``.

        With ``whole_groups``, a miss is a new group with any row outside its interval.
        With too few rows for the level, the bounds are infinite, with a warning.
        """
        check_is_fitted(self)
        check_choice(self.method, "method", METHODS)
        if isinstance(alpha, tuple | list):
            raise ValueError(
                "alpha must be one number: only SplitConformal bounds each side alone."
            )
        calibration = self.state_.calibration
        request = Request(check_fraction(alpha), calibration.grouped, whole_groups)
        ranked = calibration.ranked(whole_groups=whole_groups)
        threshold = request.threshold(ranked)
        pieces = _in_blocks(X, len(self.estimators_))
        bounds = [self._bounds(self.state_.bands(p), ranked, alpha, threshold) for p in pieces]
        lower, upper = uncross(*map(torch.cat, zip(*bounds, strict=True)))
        return Interval(as_given(lower, X), as_given(upper, X))

    def _bounds(
        self, band: Band, ranked: RankedScores, alpha: float, threshold: float
    ) -> tuple[Tensor, Tensor]:
        bands = self.state_.bands
        if self.method == "plus" and threshold < np.inf:  # eq-cv-plus
            # The j-th smallest lower candidate is minus the k-th smallest of their negatives.
            mirrored = [own.mirrored() for own in bands.maps]
            lower = -plus_bound(ranked, -band.lower, band.scale, alpha, mirrored)
            return lower, plus_bound(ranked, band.upper, band.scale, alpha, bands.maps)
        lower, upper = map(bands.back, band.widen(threshold, threshold))
        if self.method == "minmax":  # eq-cv-minmax
            return lower.amin(dim=0), upper.amax(dim=0)
        return lower.mean(dim=0), upper.mean(dim=0)  # eq-cv-mean


def _in_blocks(X: Any, n_folds: int) -> list[Any]:
    (X,) = indexable(X)
    blocks = row_blocks(_num_samples(X), n_folds)
    if len(blocks) <= 1:
        return [X]
    return [X[rows] if isinstance(X, Tensor) else _safe_indexing(X, rows) for rows in blocks]
