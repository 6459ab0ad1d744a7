"""Rank arithmetic. Every conformal bound is an order statistic that is picked here.

Each of the G groups has weight one, shared among its rows, and the new point's group has
weight one at infinity. A row without a group is its own group, which gives the usual rank
k = ceil((1 - alpha) (n + 1)) of eq-rank. With groups it is eq-group-weights.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from uqmethods.core.adapter import TargetMap
from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.checks import check_count, check_fraction, check_groups, check_vector

# In floats, (1 - 0.45) * 100 exceeds 55, and its ceiling would be one rank too high.
ROUNDING = 1e-11


def _needed_weight(n_groups: int, alpha: Any) -> Any:
    return (1 - alpha) * (n_groups + 1) * (1 - ROUNDING)


def conformal_rank(n: int, *, alpha: float = 0.1, confidence: float | None = None) -> int:
    """The rank k of the threshold among n scores. If k > n, the threshold is infinite.

    With ``confidence``, it is the least rank whose coverage reaches ``1 - alpha`` for that share
    of calibration sets, and not merely on average.
    """
    n, alpha = check_count(n, "n"), check_fraction(alpha)
    if confidence is None:
        return math.ceil(_needed_weight(n, alpha))
    # eq-tolerance-rank
    level = check_fraction(confidence, "confidence") * (1 - ROUNDING)
    return int(stats.binom.ppf(level, n, 1 - alpha)) + 1


def min_calibration_size(*, alpha: float = 0.1, confidence: float | None = None) -> int:
    """The fewest calibration rows, or groups, that give a finite interval."""
    share = _needed_weight(0, check_fraction(alpha))
    if confidence is None:
        return math.ceil(share / (1 - share))
    return math.ceil(math.log1p(-check_fraction(confidence, "confidence")) / math.log(share))


def conformal_threshold(
    scores: ArrayLike, *, alpha: float = 0.1, groups: ArrayLike | None = None
) -> float:
    """The least score that a new one stays at or below with probability ``1 - alpha``."""
    values = check_vector(scores, "scores")
    codes = np.arange(len(values)) if groups is None else check_groups(groups, len(values))
    return RankedScores(values, codes).threshold(check_fraction(alpha))


def largest_in_groups(scores: Floats, groups: Indices) -> Indices:
    """The row that holds each group's largest score."""
    order = np.argsort(-scores)
    return order[np.unique(groups[order], return_index=True)[1]]


def shifted_thresholds(scores: Floats, weights: Floats, new: Floats, alpha: float) -> Floats:
    """Each new row's threshold, with its own weight at infinity (eq-shift-threshold)."""
    order = np.argsort(scores)
    # Only ratios of weights matter, and their sum must not overflow.
    unit = max(weights.max(initial=0), new.max()) or 1.0
    cumulative, total = np.cumsum(weights[order] / unit), np.sum(weights / unit)
    ranks = np.searchsorted(cumulative, _needed_weight(0, alpha) * (total + new / unit))
    return np.append(scores[order], np.inf)[ranks] if total else np.full(len(new), np.inf)


class Candidates(NamedTuple):
    """CV+'s candidates for a bound: ``edge + scale * score`` in each fold (eq-cv-plus).

    ``edge`` and ``scale`` have shape (folds, test rows). If the folds' models work on scales of
    their own, ``maps`` bring the candidates back to that of y, where they can be ranked.
    """

    edge: Floats
    scale: Floats
    maps: Sequence[TargetMap] = ()

    def take(self, rows: Indices) -> "Candidates":
        return Candidates(self.edge[:, rows], self.scale[:, rows], self.maps)

    def at(self, scores: Floats | float) -> Floats:
        values = self.edge + self.scale * scores
        if not self.maps:
            return values
        return np.array(
            [target_map.back(z) for target_map, z in zip(self.maps, values, strict=True)]
        )

    def one(self, fold: int, row: int, score: float) -> float:
        value = self.edge[fold, row] + self.scale[fold, row] * score
        return self.maps[fold].back(np.array([value]))[0] if self.maps else value

    def scores_of(self, y: Floats) -> Floats:
        """The score in each fold whose candidate would be y."""
        z = np.array([target_map.forward(y) for target_map in self.maps]) if self.maps else y
        return (z - self.edge) / self.scale


class RankedScores:
    """Scores sorted once, overall and within each fold, with their cumulative weights."""

    def __init__(self, scores: Floats, groups: Indices, folds: Indices | None = None) -> None:
        _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        weights = 1 / sizes[codes]
        order = np.argsort(scores)
        self.n_groups = len(sizes)
        self.scores = scores[order]
        self.cumulative = np.cumsum(weights[order])
        if folds is not None:
            by_fold = [order[folds[order] == fold] for fold in range(folds.max() + 1)]
            # The folds lie end to end, each between its own -inf and +inf.
            self.fold_scores = np.concatenate(
                [np.r_[-np.inf, scores[rows], np.inf] for rows in by_fold]
            )
            self.fold_cumulative = np.concatenate(
                [np.r_[0, weights[rows], 0].cumsum() for rows in by_fold]
            )
            self.fold_starts = np.cumsum([0, *(len(rows) + 2 for rows in by_fold)])

    def threshold(self, alpha: float) -> float:
        rank = np.searchsorted(self.cumulative, _needed_weight(self.n_groups, alpha))
        return float(self.scores[rank]) if rank < len(self.scores) else math.inf

    def plus_bound(self, candidates: Candidates, alpha: Floats | float) -> Floats:
        """The k-th smallest candidate for each test row.

        Within a fold the candidates keep the order of the scores, so those below a trial value
        can be counted without forming them. Bisection, with both ends moved onto candidates,
        finds the exact one.
        """
        needed = np.broadcast_to(_needed_weight(self.n_groups, alpha), candidates.edge.shape[1])
        # The bound lies between the folds' own bounds at the pooled threshold.
        pooled = candidates.at(np.append(self.scores, np.inf)[self.cumulative.searchsorted(needed)])
        low, high = pooled.min(axis=0), pooled.max(axis=0)
        while len(rows := np.flatnonzero(low < high)):
            middle = low[rows] / 2 + high[rows] / 2
            trial = np.where(middle < high[rows], middle, low[rows])
            last, below, above = self._neighbours(candidates.take(rows), trial)
            enough = self.fold_cumulative[last].sum(axis=0) >= needed[rows]
            high[rows] = np.where(enough, below.max(axis=0), high[rows])
            low[rows] = np.where(enough, low[rows], above.min(axis=0))
        return high

    def weight_up_to(self, candidates: Candidates, values: Floats) -> Floats:
        """The inverse of `plus_bound`: the weight of each row's candidates at or below a value."""
        return self.fold_cumulative[self._neighbours(candidates, values)[0]].sum(axis=0)

    def largest(self, candidates: Candidates) -> Floats:
        return candidates.at(self.fold_scores[self.fold_starts[1:, None] - 2]).max(axis=0)

    def fold_at(self, candidates: Candidates, bound: Floats) -> Indices:
        """The fold whose candidate is the bound, for each test row."""
        return self._neighbours(candidates, bound)[1].argmax(axis=0)

    def _neighbours(self, candidates: Candidates, trial: Floats) -> tuple[Indices, Floats, Floats]:
        """In each fold: the last candidate at or below ``trial``, by place and value; the next."""
        scores, starts = self.fold_scores, self.fold_starts
        last = np.empty(candidates.edge.shape, dtype=np.intp)
        for fold, score in enumerate(candidates.scores_of(trial)):
            of_fold = scores[starts[fold] + 1 : starts[fold + 1] - 1]
            last[fold] = of_fold.searchsorted(score, "right")
        last += starts[:-1, None]
        below, above = candidates.at(scores[last]), candidates.at(scores[last + 1])
        # Solving for the score rounds, and can miss near a tie. There, search the candidates.
        for fold, row in zip(*np.nonzero((below > trial) | (above <= trial)), strict=True):
            candidate = partial(candidates.one, fold, row)
            first, end = starts[fold : fold + 2]
            place = bisect_right(scores, trial[row], first, end, key=candidate) - 1
            last[fold, row] = place
            below[fold, row], above[fold, row] = map(candidate, scores[place : place + 2])
        return last, below, above
