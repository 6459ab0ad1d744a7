"""The distribution of a new score: that of the held-out ones, with more weight on those near by."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, row_blocks, to_tensor
from uqmethods.core.state import State, same_shape
from uqmethods.surrogate.prior import FREEDOM

# So many nearest rows get such a share of the weight. All the rows share the rest.
NEIGHBOURHOODS = {12: 0.2, 128: 0.5}
# The least and the largest radius of a neighbourhood, in standard deviations. So replicates are
# equally near, and a scarce category is not outvoted by rows of another.
RADII = np.array([0.05, 4])
# The prior is Student's distribution, and counts for this many held-out rows or groups.
PRIOR_SCORES, PRIOR_ROWS = special.stdtrit(10, np.linspace(0.005, 0.995, 100)), 30


@dataclass(frozen=True, eq=False)
class Calibration(State):
    """Each held-out row, in rising order of its score: where it lies, and what was predicted.

    Rows of one group were held out together. With ``only_widens``, no quantile lies nearer to
    the centre than the standard normal's.
    """

    inputs: Floats
    centres: Floats
    scales: Floats
    scores: Floats
    group_ids: Indices = field(metadata={"saved_as": "units"})
    folds: Indices
    only_widens: bool
    # The centre and the scale that give each row its place, if not those above: (rows, 2).
    located: Floats | None = None

    def is_consistent(self) -> bool:
        columns = self.centres, self.scales, self.scores, self.group_ids, self.folds
        is_located = self.located is None or self.located.shape == (len(self.scores), 2)
        return is_located and same_shape(self.inputs[:, 0], *columns)

    @cached_property
    def n_groups(self) -> int:
        return len(np.unique(self.group_ids))

    @cached_property
    def _largest_error(self) -> float:
        return float(np.abs(self.scores * self.scales).max())

    @cached_property
    def _spreads(self) -> Floats:
        """The inputs together count for as much as the centre, and as the scale."""
        whole = np.full(self.inputs.shape[1], np.sqrt(self.inputs.var(axis=0).sum()))
        return np.r_[whole, self.centres.std(), np.log(self.scales).std()].clip(min=1e-6)

    def places(self, V: Tensor, centres: Tensor, scales: Tensor) -> Tensor:
        """The coordinates in which rows are near each other."""
        return torch.column_stack([V, centres, scales.log()]) / like(self._spreads, V)

    @cached_property
    def own_places(self) -> Floats:
        located = (self.centres, self.scales) if self.located is None else self.located.T
        return self.places(*map(to_tensor, (self.inputs, *located))).numpy()

    @cached_property
    def _knots(self) -> tuple[Floats, Floats, Indices]:
        """The scores merged with the prior's, the weights that are fixed, and the rows' places."""
        of_prior = np.full(len(PRIOR_SCORES), PRIOR_ROWS / len(PRIOR_SCORES))
        share = 1 - sum(NEIGHBOURHOODS.values())
        by_row = share / np.bincount(self.group_ids)[self.group_ids]  # eq-group-weights
        scores, weights = np.r_[self.scores, PRIOR_SCORES], np.r_[by_row, of_prior]
        order = np.argsort(scores, kind="stable")
        return scores[order], weights[order], np.argsort(order)[: len(self.scores)]

    def levels(self, places: Tensor, scales: Tensor, group_ids: Indices | None = None) -> "Levels":
        """The distribution at each place (eq-surrogate-weights), without these groups' rows."""
        scores, fixed, positions = (to_tensor(knots, places.device) for knots in self._knots)
        known = to_tensor(self.own_places, places.device)
        # A query's own squared length is the same for all rows, and so drops out.
        squares = torch.addmm(known.square().sum(dim=1), places, known.T, alpha=-2)
        if group_ids is not None:
            squares = squares + 1e30 * like(group_ids[:, None] == self.group_ids, squares)
        nearest = squares.topk(min(max(NEIGHBOURHOODS), len(known) - 1) + 1, largest=False).values
        least, most = (nearest[:, :1] + radius**2 for radius in RADII)
        local = torch.zeros_like(squares)
        for size, share in NEIGHBOURHOODS.items():
            edge = nearest[:, min(size, len(known) - 2), None].clamp(least, most)
            closeness = (edge - squares).relu()
            local.addcmul_(closeness, share * self.n_groups / closeness.sum(dim=1, keepdim=True))
        weights = fixed.repeat(len(places), 1).index_add_(1, positions, local)
        # With equal weights this is r / (n + 1) for the r-th score (eq-predictive-distribution).
        levels = (weights.cumsum(dim=1) - weights / 2 + 0.5) / (self.n_groups + PRIOR_ROWS + 1)
        # A huge score from a tiny scale must not multiply a large one into an error never seen.
        limits = (self._largest_error / scales[:, None]).clamp(min=PRIOR_SCORES[-1])
        # Nor can the scores narrow the share of a scale that is beyond all their own.
        unmet = 1 - (0 if self.only_widens else self.scales.max()) / scales[:, None]
        return Levels(scores, levels, limits, unmet)

    def normal_sds(self, places: Tensor, scales: Tensor) -> Tensor:
        """Of the normal distribution whose 90% interval is as wide, at each place."""
        widths = []
        for block in row_blocks(len(places), len(self.scores), 2**18):
            levels = self.levels(places[block], scales[block])
            tail = torch.full_like(levels.limits, 0.05)
            widths.append(-levels.quantiles(tail) - levels.mirrored().quantiles(tail))
        return scales * torch.cat(widths)[:, 0] / (2 * special.ndtri(0.95))


@dataclass(frozen=True)
class Levels:
    """The chance of a score below each of ``scores``, with a row for each query.

    It is linear between them. No score counts as larger than the query's limit, and beyond the
    outermost the chance falls off as that of Student's distribution does. A positive floor is the
    standard deviation of a normal distribution, than which this one is nowhere narrower.
    """

    scores: Tensor
    levels: Tensor
    limits: Tensor
    floors: Tensor

    def mirrored(self) -> Self:
        """That of minus the score, whose lower tail is this one's upper tail."""
        return replace(self, scores=-self.scores.flip(0), levels=1 - self.levels.flip(1))

    def quantiles(self, chances: Tensor) -> Tensor:
        """For chances (queries, any number) of at most a half."""
        inside = chances.maximum(self.levels[:, :1]).contiguous()
        found = _interpolate(inside, self.levels, self.scores.expand_as(self.levels))
        found = found.clamp(-self.limits, self.limits) * (inside / chances) ** (1 / FREEDOM)
        normal = self.floors * torch.special.ndtri(chances)
        return found.minimum(normal).where(self.floors > 0, found)

    def chances(self, scores: Tensor) -> Tensor:
        """The inverse, where the result is at most a half."""
        inside = scores.clamp(self.scores[0], self.scores[-1]).contiguous()
        found = _interpolate(inside, self.scores.expand_as(self.levels).contiguous(), self.levels)
        least = self.scores[0].maximum(-self.limits)
        found = torch.where(scores < least, self.levels[:, :1] * (least / scores) ** FREEDOM, found)
        normal = torch.special.ndtr(scores / self.floors)
        return found.maximum(normal).where(self.floors > 0, found)


def _interpolate(x: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    right = torch.searchsorted(xs.detach(), x.detach(), right=True).clamp(1, xs.shape[1] - 1)
    x0, x1, y0, y1 = (ends.gather(1, at) for ends in (xs, ys) for at in (right - 1, right))
    return y0 + (y1 - y0) * (x - x0) / (x1 - x0).clamp(min=1e-300)
