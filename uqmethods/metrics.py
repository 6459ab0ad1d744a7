"""Measures of predictions and intervals. All take arrays of shape (n,) or (n, 1)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from uqmethods.core.adapter import predict_interval
from uqmethods.core.arrays import Floats, to_array
from uqmethods.core.checks import check_fraction, check_groups, check_vector, check_vectors

__all__ = [
    "coverage",
    "coverage_by",
    "coverage_interval",
    "error_width_correlation",
    "gaussian_crps",
    "gaussian_nll",
    "interval_score",
    "interval_scorer",
    "mean_width",
    "pinball_loss",
    "rmse",
    "worst_coverage",
]


def rmse(y: ArrayLike, prediction: ArrayLike) -> float:
    """Root mean squared error."""
    y, prediction = check_vectors(y=y, prediction=prediction)
    return float(np.sqrt(np.mean((y - prediction) ** 2)))


def coverage(
    y: ArrayLike, lower: ArrayLike, upper: ArrayLike, *, groups: ArrayLike | None = None
) -> float:
    """The share of y in its closed interval. With ``groups``, each group counts equally."""
    return float(_covered(y, lower, upper, groups).mean())


def coverage_interval(
    y: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    confidence: float = 0.95,
    groups: ArrayLike | None = None,
) -> tuple[float, float]:
    """A confidence interval for the coverage of one fitted model, from its test rows.

    It is Clopper and Pearson's, and exact for independent rows. With ``groups`` it is
    approximate: it counts as many independent rows as would scatter like the groups' coverages.
    """
    tail = (1 - check_fraction(confidence, "confidence")) / 2
    covered = _covered(y, lower, upper, groups)
    share, size = covered.mean(), float(len(covered))
    if groups is not None and covered.var() > 0:
        as_if_independent = share * (1 - share) * (size - 1) / covered.var()
        few_groups = (stats.norm.ppf(tail) / stats.t.ppf(tail, size - 1)) ** 2
        size = max(size, min(as_if_independent * few_groups, np.size(to_array(y))))
    hits, misses = share * size, (1 - share) * size
    low = stats.beta.ppf(tail, hits, misses + 1) if hits else 0
    high = stats.beta.isf(tail, hits + 1, misses) if misses else 1
    return float(low), float(high)


def mean_width(lower: ArrayLike, upper: ArrayLike) -> float:
    """The mean of ``upper - lower``."""
    lower, upper = check_vectors(lower=lower, upper=upper)
    return float(np.mean(upper - lower))


def interval_score(
    y: ArrayLike, lower: ArrayLike, upper: ArrayLike, *, alpha: float = 0.1
) -> float:
    """Mean width, plus ``2 / alpha`` times the mean distance of a miss. Lower is better."""
    y, lower, upper = check_vectors(y=y, lower=lower, upper=upper)
    miss = np.abs(y - np.clip(y, lower, upper))
    return float(np.mean(upper - lower + 2 / check_fraction(alpha) * miss))


def pinball_loss(y: ArrayLike, prediction: ArrayLike, *, quantile: float) -> float:
    """The mean loss that the true quantile of this level minimises."""
    y, prediction = check_vectors(y=y, prediction=prediction)
    level, error = check_fraction(quantile, "quantile"), y - prediction
    return float(np.mean(np.maximum(level * error, (level - 1) * error)))


def gaussian_nll(y: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Mean negative log-density of y under normal predictions, in the units of y."""
    y, mean, std = check_vectors(y=y, mean=mean, std=std)
    return float(-np.mean(stats.norm.logpdf(y, mean, std)))


def gaussian_crps(y: ArrayLike, mean: ArrayLike, std: ArrayLike) -> float:
    """Mean continuous ranked probability score of normal predictions, in the units of y."""
    y, mean, std = check_vectors(y=y, mean=mean, std=std)
    z = (y - mean) / std
    standard = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)
    return float(np.mean(std * standard))


def coverage_by(
    y: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    by: ArrayLike,
    *,
    bins: int | ArrayLike | None = None,
) -> pd.DataFrame:
    """Rows, coverage, misses on each side and mean width, for each value or bin of ``by``.

    ``bins`` is a number of equally filled bins, or their edges. Without it, ``by`` holds labels.
    """
    y, lower, upper = check_vectors(y=y, lower=lower, upper=upper)
    check_groups(by, len(y), "by")
    labels, bins = np.ravel(to_array(by)), to_array(bins)
    if bins is None and labels.dtype.kind == "f" and len(np.unique(labels)) > len(y) / 2:
        raise ValueError("by looks continuous: most of its values are distinct. Pass bins.")
    if bins is not None:
        values = check_vector(by, "by")
        if np.ndim(bins) > 0:
            labels = pd.cut(values, bins, include_lowest=True)
            if pd.isna(labels).any():
                raise ValueError(f"bins must span by, from {values.min():g} to {values.max():g}.")
        elif np.ptp(values) > 0:
            labels = pd.qcut(values, bins, duplicates="drop")
    rows = pd.DataFrame(
        {
            "coverage": (lower <= y) & (y <= upper),
            "below": y < lower,
            "above": y > upper,
            "width": upper - lower,
        }
    ).groupby(labels, observed=True)
    return pd.concat([rows.size().rename("n"), rows.mean()], axis=1)


def worst_coverage(
    y: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    by: ArrayLike,
    *,
    bins: int | ArrayLike | None = None,
) -> float:
    """The least coverage in :func:`coverage_by`. Small bins make it low by chance alone."""
    return float(coverage_by(y, lower, upper, by, bins=bins)["coverage"].min())


def error_width_correlation(
    y: ArrayLike, prediction: ArrayLike, lower: ArrayLike, upper: ArrayLike
) -> float:
    """Pearson's correlation of absolute error with width; zero if either is constant."""
    y, prediction, lower, upper = check_vectors(
        y=y, prediction=prediction, lower=lower, upper=upper
    )
    error, width = np.abs(y - prediction), upper - lower
    # A constant width varies by the rounding of its ends, which is no signal.
    rounding = 8 * np.finfo(float).eps * np.abs([lower, upper]).max()
    if np.isinf(width).any() or np.ptp(width) <= rounding or np.ptp(error) == 0:
        return 0.0
    return float(np.corrcoef(error, width)[0, 1])


def interval_scorer(*, alpha: float = 0.1) -> Callable[[Any, Any, ArrayLike], float]:
    """A ``scoring`` argument for scikit-learn's searches: minus the interval score."""
    return IntervalScorer(check_fraction(alpha))


@dataclass(frozen=True)
class IntervalScorer:
    """A class and no closure, so that a search that holds it can be saved."""

    alpha: float

    def __call__(self, estimator: Any, X: Any, y: ArrayLike) -> float:
        return -interval_score(y, *predict_interval(estimator, X, self.alpha), alpha=self.alpha)


def _covered(y: ArrayLike, lower: ArrayLike, upper: ArrayLike, groups: ArrayLike | None) -> Floats:
    """The coverage of each row, or of each group."""
    y, lower, upper = check_vectors(y=y, lower=lower, upper=upper)
    covered = ((lower <= y) & (y <= upper)).astype(float)
    if groups is None:
        return covered
    codes = check_groups(groups, len(y))
    return np.bincount(codes, covered) / np.bincount(codes)
