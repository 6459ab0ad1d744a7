"""From the scores of held-out rows to bounds. This works on arrays, and knows no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqmethods.conformal.ranks import Candidates, RankedScores, largest_in_groups
from uqmethods.conformal.requests import Request
from uqmethods.core.adapter import TargetMap
from uqmethods.core.arrays import Flags, Floats, Indices, like, to_array
from uqmethods.core.state import State, same_shape


@dataclass(frozen=True, eq=False)
class Calibration(State):
    """The score of each held-out row, with the group and the fold that the row belongs to.

    Unless ``grouped``, a group is one setting of the inputs. ``side_scores`` are how far each row
    lies below its band, and above it. ``categories``, if any, are positions in ``labels``.
    """

    scores: Floats
    group_ids: Indices = field(metadata={"saved_as": "units"})
    grouped: bool
    folds: Indices | None = None
    side_scores: list[Floats] = field(default_factory=list)
    categories: Indices | None = None
    labels: list[Any] = field(default_factory=list)

    def is_consistent(self) -> bool:
        return same_shape(
            self.scores, self.group_ids, self.folds, self.categories, *self.side_scores
        )

    @cached_property
    def _ranked(self) -> dict[tuple[Any, ...], RankedScores]:
        return {}

    def ranked(
        self, side: int | None = None, whole_groups: bool = False, category: int | None = None
    ) -> RankedScores:
        """The scores in order. A surrogate is called in loops, so each order is found once."""
        key = side, whole_groups, category
        if key not in self._ranked:
            scores, rows = self._scores(side), np.flatnonzero(self._in(category))
            if whole_groups:  # eq-whole-group
                rows = rows[largest_in_groups(scores[rows], self.group_ids[rows])]
            folds = None if self.folds is None else self.folds[rows]
            self._ranked[key] = RankedScores(scores[rows], self.group_ids[rows], folds)
        return self._ranked[key]

    def thresholds(
        self, request: Request, label: Any = None, shift: Sequence[Floats] | None = None
    ) -> list[Floats | float]:
        """By how many scales to widen a band, below and above, for new rows of one category.

        ``shift`` holds the weights of the calibration rows, and of the new ones.
        """
        category, where = None, ""
        if self.categories is not None:
            category = self.labels.index(label) if label in self.labels else -1
            where = f" in category {label}"
        sides = request.sides()
        found: list[Floats | float] = []
        for side, asked in zip([None] if len(sides) == 1 else [0, 1], sides, strict=True):
            if shift is None:
                # A confidence needs independent scores: one from each set of replicates.
                one_each = asked.whole_groups or asked.confidence is not None
                found.append(asked.threshold(self.ranked(side, one_each, category), where))
            else:
                rows = self._in(category)
                # As without a shift, the replicates of one setting count as one row together.
                sizes = np.bincount(self.group_ids)[self.group_ids]
                scores, weights = self._scores(side)[rows], (shift[0] / sizes)[rows]
                found.append(asked.thresholds_under_shift(scores, weights, shift[1]))
        return [found[0], found[-1]]

    def _scores(self, side: int | None) -> Floats:
        return self.scores if side is None else self.side_scores[side]

    def _in(self, category: int | None) -> Flags:
        if category is None or self.categories is None:
            return np.full(len(self.scores), True)
        return self.categories == category


def plus_bound(
    ranked: RankedScores,
    edge: Tensor,
    scale: Tensor,
    alpha: Floats | float,
    maps: Sequence[TargetMap] = (),
) -> Tensor:
    """CV+'s upper bound, from every fold's edge and scale (eq-cv-plus, eq-cv-normalized)."""
    candidates = Candidates(to_array(edge), to_array(scale), maps)
    bound = ranked.plus_bound(candidates, alpha)
    if not edge.requires_grad:
        return like(bound, edge)
    # The bound is one fold's candidate, and takes its gradient from that fold.
    fold = torch.as_tensor(ranked.fold_at(candidates, bound)[None], device=edge.device)
    edge, scale = edge.gather(0, fold)[0], scale.gather(0, fold)[0]
    score = ((like(bound, edge) - edge) / scale).detach()
    return edge + scale * score
