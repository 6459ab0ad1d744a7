"""Cross-conformal prediction: CV+, CV-minmax and the mean-centred variant."""

from functools import partial
from numbers import Number
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import _num_samples, check_is_fitted
from torch import Tensor

from uqmethods.conformal.bands import Bands
from uqmethods.conformal.calibration import Calibration, plus_bound
from uqmethods.conformal.ranks import RankedScores
from uqmethods.conformal.requests import Request
from uqmethods.conformal.scores import Band, uncross
from uqmethods.conformal.wrapper import Calibrated, ConformalWrapper
from uqmethods.core.arrays import Indices, Table, Values, row_blocks
from uqmethods.core.checks import check_choice, check_count, check_fraction
from uqmethods.core.estimator import Rows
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
        Changing the method needs no refit. With groups, coverage is checked only by simulation.

    Attributes
    ----------
    estimators_
        The fitted models, one for each fold.
    folds_
        The fold of each row. ``estimators_[folds_[i]]`` never saw row i.
    scores_
        Each row's nonconformity score under that model.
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
        so the intervals are for a point in a new group. Replicates, and further arrays with one
        value for each row, are treated as in :meth:`SplitConformal.fit`.
        """
        check_choice(self.method, "method", METHODS)
        rows, splits = self._check_data(X, y, groups, row_data), None
        if hasattr(self.cv, "split") and not isinstance(self.cv, str):
            splits = list(self.cv.split(rows.X, rows.y, groups))
        elif not isinstance(self.cv, Number | str | None):
            splits = list(self.cv)
        fit = partial(self._fit_folds, splits, make_generator(self.random_state), rows)
        return self._fit(rows, fit, lambda n: n)

    def _fit_folds(
        self, splits: Any, rng: np.random.Generator, rows: Rows, group_ids: Indices
    ) -> Calibrated:
        grouped = rows.groups is not None
        if splits is not None:
            folds = folds_of(splits, group_ids, grouped)
        else:
            n_folds = check_count(self.cv, "cv", minimum=2)
            if not grouped and n_folds <= len(group_ids):
                n_folds = min(n_folds, group_ids.max() + 1)  # The user counted rows, not settings.
            folds = shuffled_folds(n_folds, group_ids, grouped, rng)
        held_out = [folds == fold for fold in range(folds.max() + 1)]
        bands = self._fit_bands(rows, [np.flatnonzero(~is_held) for is_held in held_out], rng)
        scores = np.empty(len(folds))
        for fold, held in enumerate(map(np.flatnonzero, held_out)):
            # eq-cv-score: each row is scored by the model that has not seen it.
            sides = bands.only(fold).side_scores(_safe_indexing(rows.X, held), rows.y[held])
            scores[held] = np.maximum(*sides)
        return Calibrated(bands, Calibration(scores, group_ids, grouped, folds))

    def predict_interval(
        self, X: Table | Values, *, alpha: float = 0.1, whole_groups: bool = False
    ) -> Interval[Values]:
        """Intervals for new observations, at the nominal miscoverage rate ``alpha``.

        With ``whole_groups``, a miss is a new group with any row outside its interval.
        With too few rows for the level, the bounds are infinite, with a warning.
        """
        check_is_fitted(self)
        check_choice(self.method, "method", METHODS)
        if isinstance(alpha, tuple | list):
            raise ValueError(
                "alpha must be one number: only SplitConformal bounds each side alone."
            )
        request = Request(check_fraction(alpha), self.state_.calibration.grouped, whole_groups)

        def bounds_of(state: Calibrated) -> Interval[Tensor]:
            ranked, bands = state.calibration.ranked(whole_groups=whole_groups), state.bands
            threshold, pieces = request.threshold(ranked), _in_blocks(X, len(bands.models))
            bounds = [self._bounds(bands, bands(p), ranked, alpha, threshold) for p in pieces]
            return uncross(*map(torch.cat, zip(*bounds, strict=True)))

        return self._intervals(X, bounds_of)

    def _bounds(
        self, bands: Bands, band: Band, ranked: RankedScores, alpha: float, threshold: float
    ) -> tuple[Tensor, Tensor]:
        if self.method == "plus" and threshold < np.inf:  # eq-cv-plus
            # The j-th smallest lower candidate is minus the k-th smallest of their negatives.
            mirrored = [target_map.mirrored() for target_map in bands.maps]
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
