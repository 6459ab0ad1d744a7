import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uqmethods import conformal_rank, conformal_threshold, min_calibration_size
from uqmethods.conformal.ranks import Candidates, RankedScores


def by_definition(values, groups, alpha):
    """The least value whose cumulative weight reaches 1 - alpha, in exact fractions."""
    sizes = np.bincount(groups)
    total = Fraction(0)
    for i in np.argsort(values):
        total += Fraction(1, int(sizes[groups[i]]) * (int(np.count_nonzero(sizes)) + 1))
        if total >= 1 - alpha:
            return values[i]
    return math.inf


@pytest.mark.parametrize(
    ("n", "alpha", "expected"),
    [(19, 0.1, 18), (99, 0.45, 55), (149, 0.18, 123), (9, 1 - 0.9, 9), (8, 0.1, math.inf)],
)
def test_thresholds_that_plain_floats_miss(n, alpha, expected, rng):
    assert conformal_threshold(rng.permutation(n) + 1, alpha=alpha) == expected


def test_ranks_and_least_sizes_equal_exact_arithmetic():
    for percent in range(1, 100):
        alpha = Fraction(percent, 100)
        for n in [*range(1, 130), 999, 10**6 - 1]:
            assert conformal_rank(n, alpha=percent / 100) == math.ceil((1 - alpha) * (n + 1))
        assert min_calibration_size(alpha=percent / 100) == math.ceil(1 / alpha - 1)


def test_group_weights_equal_exact_arithmetic(rng):
    for _ in range(200):
        sizes = rng.integers(1, 8, rng.integers(3, 25)) if rng.random() < 0.5 else [7] * 19
        groups = np.repeat(np.arange(len(sizes)), sizes)
        scores, percent = rng.normal(size=len(groups)), 5 * int(rng.integers(1, 19))
        expected = by_definition(scores, groups, Fraction(percent, 100))
        assert conformal_threshold(scores, alpha=percent / 100, groups=groups) == expected


@pytest.mark.parametrize("kind", ["smooth", "ties", "offset", "heavy"])
@pytest.mark.parametrize("grouped", [False, True])
def test_the_plus_bound_is_exactly_the_sorted_candidate(kind, grouped, rng):
    for _ in range(25):
        n, n_folds = rng.integers(12, 70), rng.integers(2, 9)
        groups = (
            np.sort(np.r_[np.arange(12), rng.integers(0, 12, n - 12)]) if grouped else np.arange(n)
        )
        folds = groups % n_folds
        scores, edge = rng.normal(size=n), rng.normal(size=(n_folds, 8))
        scale = rng.lognormal(size=edge.shape)
        if kind == "ties":
            scores, edge, scale = scores.round(1), edge.round(1), np.ones_like(scale)
        elif kind == "offset":
            edge = 1e15 + edge
        elif kind == "heavy":
            scores, scale = scores**15, scale**9
        percent = int(rng.integers(5, 90))
        candidates = edge[folds] + scale[folds] * scores[:, None]
        expected = [by_definition(c, groups, Fraction(percent, 100)) for c in candidates.T]
        result = RankedScores(scores, groups, folds).plus_bound(
            Candidates(edge, scale), percent / 100
        )
        assert_array_equal(result, expected)
