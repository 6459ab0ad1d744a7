"""What a caller asks of an interval, and the threshold on the scores that delivers it."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import optimize, special

from uqmethods.conformal.ranks import (
    RankedScores,
    conformal_rank,
    min_calibration_size,
    shifted_thresholds,
)
from uqmethods.core.arrays import Floats
from uqmethods.core.checks import check_fraction, check_positive, check_vector


@dataclass(frozen=True)
class Request:
    alpha: Any
    grouped: bool
    whole_groups: bool = False
    confidence: float | None = None
    shifted: bool = False

    def __post_init__(self) -> None:
        """Refuse the combinations for which we know of no guarantee."""
        if self.whole_groups and not self.grouped:
            raise ValueError("whole_groups needs a model that was calibrated with groups.")
        if self.confidence is not None:
            check_fraction(self.confidence, "confidence")
            if self.grouped and not self.whole_groups:
                raise ValueError(
                    "confidence needs independent scores, and the rows of a group are not. "
                    "Add whole_groups=True, which takes one score from each group."
                )
        if self.shifted and (self.grouped or self.confidence is not None):
            raise ValueError("shift cannot be combined with groups or with confidence.")

    def sides(self) -> list[Self]:
        """One request for both sides together, or one for below and one for above."""
        if not (isinstance(self.alpha, tuple | list) and len(self.alpha) == 2):
            check_fraction(self.alpha)
            return [self]
        rates = [check_positive(rate, "Each alpha", allow_zero=True) for rate in self.alpha]
        check_fraction(sum(rates), "The sum of the two alphas")
        confidence = self.confidence
        if confidence is not None and all(rates):
            confidence = (1 + confidence) / 2  # Either side may be the one that falls short.
        return [replace(self, alpha=rate, confidence=confidence) for rate in rates]

    def average_rate(self, n_scores: int) -> float:
        """The rate to ask for on average, so that the true one is at most alpha with confidence.

        The true rate beyond the r-th of n scores has the distribution Beta(r, n + 1 - r).
        """
        if self.confidence is None or not self.alpha:
            return self.alpha
        n, wanted = n_scores + 1, self.confidence
        rank = optimize.brentq(
            lambda r: special.betainc(r, n - r, self.alpha) - wanted, 1e-9, n - 1e-9
        )
        return rank / n

    def threshold(self, ranked: RankedScores, where: str = "") -> float:
        n = ranked.n_groups
        if self.alpha == 0:
            return math.inf
        if self.confidence is None:
            threshold = ranked.threshold(self.alpha)
        else:
            rank = conformal_rank(max(n, 1), alpha=self.alpha, confidence=self.confidence)
            threshold = float(ranked.scores[rank - 1]) if rank <= n else math.inf
        if math.isinf(threshold):
            level = f"alpha={self.alpha:g}"
            level += "" if self.confidence is None else f" with confidence={self.confidence:g}"
            rows = "rows with different inputs" if len(ranked.scores) > n else "rows"
            warnings.warn(
                f"The interval is infinite{where}: {level} needs at least "
                f"{min_calibration_size(alpha=self.alpha, confidence=self.confidence)} "
                f"calibration {'groups' if self.grouped else rows}, and there are {n}.",
                stacklevel=5,
            )
        return threshold

    def thresholds_under_shift(self, scores: Floats, weights: Floats, new: Floats) -> Floats:
        if self.alpha == 0:
            return np.full(len(new), math.inf)
        thresholds = shifted_thresholds(scores, weights, new, self.alpha)
        if n_infinite := np.isinf(thresholds).sum():
            warnings.warn(
                f"The interval is infinite at {n_infinite} of {len(new)} rows: their own weight is "
                f"over alpha={self.alpha:g} of the total. Calibrate on more rows like them.",
                stacklevel=5,
            )
        return thresholds


def check_shift(shift: Any, n_calibration: int, n_new: int) -> list[Floats]:
    if not isinstance(shift, tuple | list) or len(shift) != 2:
        raise ValueError("shift must be a pair: weights of the calibration rows, and of X's rows.")
    checked = []
    for given, n, name in zip(shift, (n_calibration, n_new), ("calibration", "new"), strict=True):
        weights = check_vector(given, f"shift's {name} weights")
        if len(weights) != n or (weights < 0).any():
            raise ValueError(
                f"shift needs one non-negative weight for each of the {n} {name} rows."
            )
        checked.append(weights)
    return checked
