"""Where the rows can speak: no further from them than they lie from each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, to_array
from uqmethods.core.state import State, same_shape

# The rows that are kept to stand for a large table.
MOST_POINTS = 1500
# A radius is this quantile of the held-out distances, and then some.
QUANTILE, SLACK, SLACK_FOR_ONE_UNIT = 0.995, 1.2, 3.0
# Many other inputs can hide an envelope in two. Pairs are watched on their own if, shuffled
# against each other, this share of the rows would fall outside.
LEAST_HOLLOW, MOST_PAIRS = 0.1, 3
PAIR_ROWS, MOST_PAIRED_INPUTS = 300, 30
# The share of fresh rows that may pass the ends of the inputs' ranges, all inputs together.
MOST_BEYOND = 0.01
# How quickly values thin out is judged from this many at each end.
TAIL_VALUES = 5
# In ranges. Levels that were chosen by design get the least.
LEAST_MARGIN, MOST_MARGIN = 0.05, 1.0
MOST_DESIGNED_LEVELS = 5
# Beyond the domain, a step of this many ranges adds about the target's own spread to the scale.
HORIZON = 0.5


@dataclass(frozen=True, eq=False)
class Domain(State):
    """Inside means within the box, and within each view's radius of one of the ``points``."""

    low: Floats
    high: Floats
    points: Floats
    views: list[Indices]
    radii: Floats
    # Suspect rows. What is nearer to one of them than to any of the points is outside too.
    doubts: Floats

    @classmethod
    def of(
        cls, V: Floats, levels: Indices, held_out: Sequence[Indices], rng: np.random.Generator
    ) -> Self:
        """``held_out`` labels the rows once for each way in which a query may be new.

        ``levels`` numbers the levels of the first columns, with -1 throughout a continuous one.
        """
        margins = np.full((V.shape[1], 2), LEAST_MARGIN)
        for i, codes in enumerate(levels.T):
            rows = slice(None) if codes[0] < 0 else np.unique(codes, return_index=True)[1]
            margins[i] = _margins(V[rows, i], V.shape[1])
        low, high = V.min(axis=0) - margins[:, 0], V.max(axis=0) + margins[:, 1]
        sample = rng.permutation(len(V))[:MOST_POINTS]
        points, labels = V[sample], [own[sample] for own in held_out]
        views = [np.arange(V.shape[1]), *_hollow_pairs(points, labels, rng)]
        radii = np.array([_radius(points[:, view], labels) for view in views])
        return cls(low, high, points, views, radii, doubts=V[:0].copy())

    def is_consistent(self) -> bool:
        return same_shape(self.low, self.high, self.points[0]) and len(self.views) == len(
            self.radii
        )

    @cached_property
    def _trees(self) -> list[KDTree]:
        return [KDTree(self.points[:, view]) for view in self.views]

    def excess(self, V: Tensor) -> Tensor:
        """How far each row lies outside, in ranges of the inputs. It is zero inside."""
        values = to_array(V)
        excess = V.new_zeros(len(V))
        if ((values < self.low) | (values > self.high)).any():
            excess = (V - V.clamp(like(self.low, V), like(self.high, V))).abs().amax(dim=1)
        for view, tree, radius in zip(self.views, self._trees, self.radii, strict=True):
            # A rough search is quick, and clears most rows.
            rows = np.flatnonzero(tree.query(values[:, view], eps=3)[0] > radius)
            if len(rows):
                nearest = like(tree.data[tree.query(values[rows][:, view])[1]], V)
                distances = (V[rows.tolist()][:, view.tolist()] - nearest).norm(dim=1)
                places = torch.as_tensor(rows, device=V.device)
                excess = excess.scatter_reduce(0, places, distances - radius, "amax")
        if len(self.doubts):
            to_point = (V - like(self.points[self._trees[0].query(values)[1]], V)).norm(dim=1)
            to_doubt = (V[:, None] - like(self.doubts, V)).norm(dim=2).amin(dim=1)
            excess = excess.maximum(to_point - to_doubt)
        return excess


def ignorance(excess: Tensor) -> Tensor:
    """A standard deviation to add, in those of the target. It sets in smoothly at the edge."""
    steps = excess / HORIZON
    return steps * steps / (steps + LEAST_MARGIN / HORIZON)


def _margins(column: Floats, n_inputs: int) -> Floats:
    """How far a fresh value may lie below the least, and above the largest, if tails decay."""
    values = np.unique(column)
    gaps = np.diff(values)
    if len(values) <= MOST_DESIGNED_LEVELS or np.ptp(gaps) < 0.01 * gaps.mean():
        return np.full(2, LEAST_MARGIN)
    ends = values[: TAIL_VALUES + 1], values[: -TAIL_VALUES - 2 : -1]
    decay = np.array([np.abs(end[:-1] - end[-1]).mean() for end in ends])
    # Each end is passed once in n + 1 times, and by this many decay lengths rarely enough.
    lengths = max(1, np.log(2 * n_inputs / len(values) / MOST_BEYOND))
    return np.clip(decay * lengths, LEAST_MARGIN, MOST_MARGIN)


def _radius(points: Floats, held_out: Sequence[Indices]) -> float:
    distances = cdist(points, points)
    radius = LEAST_MARGIN
    for labels in held_out:
        nearest = np.where(labels[:, None] == labels, np.inf, distances).min(axis=1)
        if np.isfinite(nearest).all():
            slack = SLACK + SLACK_FOR_ONE_UNIT / len(np.unique(labels))
            radius = max(radius, slack * np.quantile(nearest, QUANTILE, method="higher"))
    return float(radius)


def _hollow_pairs(
    points: Floats, held_out: Sequence[Indices], rng: np.random.Generator
) -> list[Indices]:
    if points.shape[1] < 3:
        return []
    points, held_out = points[:PAIR_ROWS], [labels[:PAIR_ROWS] for labels in held_out]
    varied = [i for i, column in enumerate(points.T) if len(np.unique(column)) > 2]
    shuffled, hollows = rng.permuted(points, axis=0), []
    for pair in map(np.array, combinations(varied[:MOST_PAIRED_INPUTS], 2)):
        own = points[:, pair]
        distinct = np.unique(own @ [1, np.pi], return_inverse=True)[1]
        gaps = KDTree(own).query(shuffled[:, pair])[0]
        if np.mean(gaps > LEAST_MARGIN) > LEAST_HOLLOW:
            hollows.append((np.mean(gaps > _radius(own, [distinct, *held_out])), pair))
    hollows.sort(key=lambda found: -found[0])
    return [pair for share, pair in hollows[:MOST_PAIRS] if share > LEAST_HOLLOW]
