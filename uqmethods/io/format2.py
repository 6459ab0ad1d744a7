"""Surrogates of format 2, which were fitted by another method. This is all that predicts them.

It is frozen, and is imported only for such a file. The fields are those in users' files, and the
answers must stay what they were. Other estimators are the same in formats 2 and 3.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.conformal.calibration import plus_bound
from uqmethods.conformal.ranks import Candidates, RankedScores
from uqmethods.core.arrays import Flags, Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.design import BLANK, Design, Grouping, without_blanks
from uqmethods.core.encoding import Scaling
from uqmethods.core.predictions import Interval, Predictor
from uqmethods.core.state import State, same_shape, stack
from uqmethods.core.warnings import warn
from uqmethods.core.words import listed
from uqmethods.gp.exact import Cholesky
from uqmethods.gp.kernels import KERNELS
from uqmethods.gp.posterior import Process, Processes
from uqmethods.neural.ensemble import NormalNetworks
from uqmethods.surrogate.distribution import ConformalDistribution
from uqmethods.surrogate.estimator import Surrogate
from uqmethods.surrogate.state import Answering

BLOCK_ROWS, TINY, ROUNDING = 8192, 1e-12, 16 * np.finfo(float).eps


def warn_of_inferred_bounds(model: Any) -> None:
    if not isinstance(model, Surrogate) or not isinstance(
        state := vars(model).get("state_"), Fitted
    ):
        return
    given = (None, None) if model.bounds is None else model.bounds
    ends = zip(state.target.bounds, given, ("below", "above"), strict=True)
    if found := [
        f"{side} {end:g}" for end, stated, side in ends if stated is None and np.isfinite(end)
    ]:
        warn(
            f"This Surrogate of {state.target_name!r} is from an earlier release, which took it "
            f"that no value lies {listed(found, 'or')} because none was seen. It gives such a "
            "value a chance of exactly zero. If one is possible, fit the model again."
        )


def _off_zero(parameter: Tensor) -> Tensor:
    return torch.where(parameter.abs() < 1e-6, parameter + 2e-6, parameter)


def _warped(u: Tensor, strength: Tensor) -> Tensor:
    strength = _off_zero(strength)
    k, inside = strength.expm1(), u.clamp(0, 1)
    return ((k * inside).log1p() + k * (u - inside) / (1 + k * inside)) / strength


@dataclass(frozen=True, eq=False)
class TargetScale(State):
    """z is a standardised power of y in its ``unit``, and straight beyond ``reach`` units."""

    unit: float
    power: float
    reach: float
    scaling: Scaling
    bounds: Floats

    @property
    def is_inferred(self) -> Flags:
        return np.full(2, False)  # Loading has warned of that.

    def _powered(self, y: Tensor) -> Tensor:
        power = _off_zero(like(self.power, y))
        return y.sign() * (power * y.abs().log1p()).expm1() / power

    @cached_property
    def _tangent(self) -> tuple[float, float]:
        end = self._powered(to_tensor(np.array(self.reach, dtype=float)))
        return float(end), float(np.exp((self.power - 1) * np.log1p(self.reach)))

    def forward(self, y: Tensor) -> Tensor:
        y = y / self.unit
        inside = y.clamp(-self.reach, self.reach)
        z = self._powered(inside) + self._tangent[1] * (y - inside)
        return (z - float(self.scaling.centre)) / float(self.scaling.unit)

    def back(self, z: Tensor) -> Tensor:
        z, (end, slope) = self.scaling.invert(z), self._tangent
        inside, power = z.clamp(-end, end), _off_zero(like(self.power, z))
        y = inside.sign() * ((power * inside.abs()).log1p() / power).expm1()
        return (self.unit * (y + (z - inside) / slope)).clamp(*self.bounds.tolist())


@dataclass(frozen=True, eq=False)
class WarpedProcesses(State):
    bends: Floats
    processes: list[Process]

    def is_consistent(self) -> bool:
        return self.bends.shape == (len(self.processes), len(self.processes[0].best.lengths))

    @cached_property
    def _batch(self) -> Processes:
        return Processes(self.processes, Cholesky())

    def point_and_sd(self, U: Tensor) -> tuple[Tensor, Tensor]:
        return self._batch.point_and_sd(_warped(U, like(self.bends[:, None], U)))


@dataclass(frozen=True, eq=False)
class LocalProcess(State):
    """Kriging on 32 neighbours. ``vector`` has log lengths, warps, the log noise and a power."""

    kernel: str
    vector: Floats
    points: Floats
    y: Floats

    def is_consistent(self) -> bool:
        has_inputs = len(self.vector) == 2 * self.points.shape[1] + 2
        return has_inputs and same_shape(self.points[:, 0], self.y) and self.kernel in KERNELS

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.points)

    def point_and_sd(self, X: Tensor) -> tuple[Tensor, Tensor]:
        log_lengths, strengths = like(self.vector[:-2], X).chunk(2)
        new, k = _warped(X, strengths) / log_lengths.exp(), min(32, len(self.y))
        nearest = self._tree.query(to_array(new), k)[1].reshape(-1, k)
        blocks = row_blocks(len(new), k * k, 2**18)
        mean, sd = torch.cat([self._krige(new[rows], nearest[rows]) for rows in blocks], dim=1)
        return mean, sd

    def _krige(self, new: Tensor, nearest: Indices) -> Tensor:
        kernel, noise = KERNELS[self.kernel], 1e-10 + float(np.exp(self.vector[-2]))
        points, y = (to_tensor(values[nearest], new.device) for values in (self.points, self.y))
        r = (points - new[:, None]).norm(dim=2)
        edge, fading_from = r[:, -1:] + TINY, r[:, -min(8, r.shape[1]), None]
        presence = ((edge - r) / (edge - fading_from)).clamp(TINY, 1)

        def correlations(mode: str) -> Tensor:
            centred = points - points[:, :1]
            A = kernel.correlation(torch.cdist(centred, centred, compute_mode=mode))
            A.diagonal(dim1=1, dim2=2).copy_(1 + noise / presence)
            return A

        factor, failed = torch.linalg.cholesky_ex(correlations("use_mm_for_euclid_dist"))
        if failed.any():
            # Products are quick, but set two copies of a row apart, and a rough kernel feels that.
            factor = torch.linalg.cholesky(correlations("donot_use_mm_for_euclid_dist"))
        sides = torch.stack([kernel.correlation(r), y - y[:, :1], torch.ones_like(y)], dim=2)
        white = torch.linalg.solve_triangular(factor, sides, upper=False)
        cross, targets, ones = white.unbind(dim=2)
        # eq-gp-posterior, about the most likely constant mean.
        level = (ones * targets).sum(dim=1) / ones.square().sum(dim=1)
        targets = targets - level[:, None] * ones
        signal = targets.square().sum(dim=1) / presence.sum(dim=1) + TINY**2
        unexplained = (1 - cross.square().sum(dim=1)).clamp(min=0)
        mean = y[:, 0] + level + (cross * targets).sum(dim=1)
        return torch.stack([mean, (signal * (unexplained + noise)).sqrt()])


@dataclass(frozen=True, eq=False)
class Members(State):
    """Each member has a copy for each fold, or one that serves them all."""

    n_folds: int
    usual_bends: Floats
    processes: list[WarpedProcesses]
    local: list[LocalProcess]
    networks: list[NormalNetworks]

    @cached_property
    def _stacked_networks(self) -> Predictor:
        return stack(self.networks)

    def predict(self, U: Tensor) -> Tensor:
        """Means and standard deviations: (2, members, folds, rows)."""
        pairs = [own.point_and_sd(U) for own in self.processes]
        pairs += [own.point_and_sd(U) for own in self.local]
        if self.networks:
            pairs.append(self._stacked_networks.point_and_sd(_warped(U, like(self.usual_bends, U))))
        by_member = [torch.stack([part.expand(self.n_folds, -1) for part in own]) for own in pairs]
        return torch.stack(by_member, dim=1)


@dataclass(frozen=True, eq=False)
class Effects(State):
    """One more input for each group: 1 on it, falling smoothly to 0 well before the next."""

    inputs: Indices
    centres: Floats
    radius: float

    def is_consistent(self) -> bool:
        return self.centres.shape[1] == len(self.inputs)

    def append_to(self, U: Tensor) -> Tensor:
        offsets = (U[:, None, self.inputs.tolist()] - like(self.centres, U)) / self.radius
        return torch.cat([U, (1 - offsets.square().sum(dim=2)).clamp(min=0).square()], dim=1)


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


class Side:
    """The upper half of the distribution. The lower half is that of the negated scores."""

    def __init__(self, scores: Floats, units: Indices, folds: Indices) -> None:
        n_units = len(np.unique(units))
        self.freedom = min(max(3, n_units - 1), 8)
        if n_units < 19:
            # Counting so few groups would put the bound at the very worst of all their rows.
            units = np.arange(len(units))
            scores, units, folds = (
                np.r_[scores, -scores],
                np.r_[units, -1 - units],
                np.tile(folds, 2),
            )
        self.ranked = RankedScores(scores, units, folds)
        self.resolution = 1 / (self.ranked.n_groups + 1)
        self.tail_start = -special.stdtrit(self.freedom, self.resolution)
        self.tail_width = float(np.sqrt(np.mean(scores**2))) or np.finfo(float).eps

    def bound(self, centre: Tensor, scale: Tensor, chance: Floats | float) -> Tensor:
        """What is exceeded with this chance, which is positive. The tensors are (folds, rows)."""
        bound = plus_bound(self.ranked, centre, scale, np.maximum(chance, self.resolution))
        if np.all(chance >= self.resolution):
            return bound
        beyond = np.maximum(-special.stdtrit(self.freedom, chance) - self.tail_start, 0)
        return bound + scale.mean(dim=0) * like(self.tail_width * beyond, scale)

    def chance(self, centre: Floats, scale: Floats, z: Floats) -> Floats:
        """The inverse: the chance of exceeding z."""
        candidates = Candidates(centre, scale)
        counted = 1 - self.resolution * self.ranked.weight_up_to(candidates, z)
        beyond = (z - self.ranked.largest(candidates)) / (self.tail_width * scale.mean(axis=0))
        return np.where(beyond > 0, special.stdtr(self.freedom, -self.tail_start - beyond), counted)


@dataclass(frozen=True, eq=False)
class SignedScores(State):
    """Each held-out row's error in scales, with its unit and the fold whose model made it."""

    scores: Floats
    units: Indices
    folds: Indices

    def is_consistent(self) -> bool:
        return same_shape(self.scores, self.units, self.folds)

    @cached_property
    def upper(self) -> Side:
        return Side(self.scores, self.units, self.folds)

    @cached_property
    def lower(self) -> Side:
        return Side(-self.scores, self.units, self.folds)

    @cached_property
    def n_units(self) -> int:
        return len(np.unique(self.units))


class Part(NamedTuple):
    """The new rows that one set of scores speaks for. The tensors are (folds, those rows)."""

    rows: Indices
    centre: Tensor
    scale: Tensor
    scores: SignedScores


class FoldDistribution(ConformalDistribution):
    """CV+ at every level at once, with signed scores, and beyond them a tail like Student's."""

    def __init__(self, parts: Sequence[Part], target: Any) -> None:
        self._by_tier, self._target, self._scale = parts, target, target
        n_rows = sum(len(part.rows) for part in parts)
        self.resolution = np.empty(n_rows)
        self._part_of, self._place = np.empty((2, n_rows), dtype=np.intp)
        for i, part in enumerate(parts):
            self.resolution[part.rows] = 1 / (part.scores.n_units + 1)
            self._part_of[part.rows], self._place[part.rows] = i, np.arange(len(part.rows))

    def bounds(self, below: float, above: float) -> Interval[Tensor]:
        return Interval(self._bound(below, -1), self._bound(above, 1))

    def _bound(self, chance: float, side: int) -> Tensor:
        """What y passes with this chance, above if ``side`` is 1 and below if it is -1."""
        if chance == 0:
            end = self._scale.bounds[int(side > 0)]
            return self._by_tier[0].centre.new_full(self.resolution.shape, end)
        z = torch.cat([_bound(part, chance, side) for part in self._by_tier])
        if len(self._by_tier) > 1:
            z = z[np.argsort(np.concatenate([part.rows for part in self._by_tier])).tolist()]
        return self._scale.back(z)

    def _quantiles(self, q: Floats) -> Floats:
        def quantile(part: Part, q: Floats) -> Floats:
            z = np.where(q < 0.5, -np.inf, np.inf)
            for side, own, chance in ((-1, q < 0.5, q), (1, q >= 0.5, 1 - q)):
                if len(rows := np.flatnonzero(own & (chance > 0))):
                    z[rows] = to_array(_bound(_columns(part, rows), chance[rows], side))
            return z

        return to_array(self._scale.back(to_tensor(self._by_part(quantile, q))))

    def _chances(self, x: Floats, side: int) -> Floats:
        def chance(part: Part, z: Floats) -> Floats:
            centre, scale = to_array(part.centre), to_array(part.scale)
            above = part.scores.upper.chance(centre, scale, z)
            below = part.scores.lower.chance(-centre, scale, -z)
            own, other = (above, below)[::side]
            return np.where(own < 0.5, own, np.maximum(1 - other, 0.5))

        z = to_array(self._scale.forward(to_tensor(np.array(x + ROUNDING * np.abs(x)))))
        return self._by_part(chance, z + ROUNDING * (1 + np.abs(z)))

    def _by_part(self, function: Callable[[Part, Floats], Floats], values: Floats) -> Floats:
        """Broadcast the values against the rows, and give each to its own row's part."""
        values, rows = np.broadcast_arrays(values, np.arange(len(self.resolution)))
        flat, rows, results = values.ravel(), rows.ravel(), np.empty(values.size)
        for i, part in enumerate(self._by_tier):
            own = np.flatnonzero(self._part_of[rows] == i)
            for block in row_blocks(len(own), len(part.centre)):
                places = self._place[rows[own[block]]]
                results[own[block]] = function(_columns(part, places), flat[own[block]])
        return results.reshape(values.shape)


def _bound(part: Part, chance: Floats | float, side: int) -> Tensor:
    half = part.scores.upper if side > 0 else part.scores.lower
    return side * half.bound(side * part.centre, part.scale, chance)


def _columns(part: Part, places: Indices) -> Part:
    centre, scale = (to_tensor(to_array(values)[:, places]) for values in (part.centre, part.scale))
    return Part(part.rows[places], centre, scale, part.scores)


@dataclass(frozen=True, eq=False)
class Record(State):
    """What was predicted for each held-out row, by the models of the fold that was denied it."""

    rows: Indices
    folds: Indices
    centres: Floats
    scales: Floats

    def is_consistent(self) -> bool:
        return same_shape(self.rows, self.folds, self.centres, self.scales)

    def parts(self, scores: SignedScores) -> list[Part]:
        """Where there are several folds, each is calibrated on the scores of the others."""
        parts = []
        for fold in np.unique(self.folds):
            own = np.flatnonzero(self.folds == fold)
            others = (scores.folds != fold) | (scores.folds == fold).all()
            lent = SignedScores(
                scores.scores[others], scores.units[others], 0 * scores.folds[others]
            )
            centre, scale = (to_tensor(part[None, own]) for part in (self.centres, self.scales))
            parts.append(Part(own, centre, scale, lent))
        return parts


@dataclass(frozen=True, eq=False)
class Tier(State):
    """The scale's factors and the scores for queries that are new in one of ``families``."""

    families: list[Grouping]
    factors: Floats
    scores: SignedScores
    ceiling: float
    record: Record | None = None


def _weighted(weights: Tensor, values: Tensor) -> Tensor:
    """``weights`` (folds, members) and ``values`` (members, folds, rows) give (folds, rows)."""
    return (weights.T[:, :, None] * values).sum(dim=0)


@dataclass(frozen=True, eq=False)
class Fitted(Answering):
    """The first tier serves every query that no later one claims. ``weights`` has a row a fold."""

    effects: Effects | None
    design: Design
    target: TargetScale
    members: Members
    weights: Floats
    tiers: list[Tier]
    domain: Domain
    suspects: Indices = field(default_factory=lambda: np.empty(0, dtype=np.intp))

    def is_consistent(self) -> bool:
        members = self.members
        shape = (
            members.n_folds,
            len(members.processes) + len(members.local) + bool(members.networks),
        )
        return self.weights.shape == shape and len(self.design.levels) == len(self.columns.labels)

    @cached_property
    def constants(self) -> dict[int, float]:
        found = {i: float(self.design.levels[i].mean()) for i in self.design.constant_columns}
        return {
            i: c for i, c in found.items() if not (self.columns.is_text[i] or np.isclose(c, BLANK))
        }

    def _members(self, values: Tensor) -> Tensor:
        U = self.encoding.apply(values)
        return self.members.predict(U if self.effects is None else self.effects.append_to(U))

    def point(self, values: Tensor) -> Tensor:
        weights, blocks = like(self.weights, values), values.split(BLOCK_ROWS)
        centres = [_weighted(weights, self._members(block)[0]).mean(dim=0) for block in blocks]
        return self.target.back(torch.cat(centres))

    def _excess(self, values: Tensor) -> Tensor:
        U, codes = self.encoding.apply(values), self.design.codes(without_blanks(to_array(values)))
        excess = self.domain.excess(_warped(U, like(self.members.usual_bends[: U.shape[1]], U)))
        has_no_between = self.columns.is_text | np.isin(self.design.n_levels, (1, 2))
        is_foreign = (codes[:, has_no_between] < 0).any(axis=1)
        is_foreign |= np.isnan(to_array(values)[:, self.encoding.had_no_blank]).any(axis=1)
        return excess + like(0.5 * is_foreign, excess)

    def in_domain(self, values: Tensor) -> Flags:
        return to_array(torch.cat([*map(self._excess, values.split(BLOCK_ROWS))])) == 0

    def _parts(self, values: Tensor, first_row: int) -> list[Part]:
        codes = self.design.codes(without_blanks(to_array(values)))
        (means, sds), weights = self._members(values), like(self.weights, values)
        centres, steps = _weighted(weights, means), self._excess(values) / 0.5
        disagreement = _weighted(weights, (means - centres).square())[None]
        terms = torch.cat([sds.square(), disagreement, torch.ones_like(disagreement)])
        tier_of = np.zeros(len(values), dtype=np.intp)
        for i, tier in enumerate(self.tiers):
            for families in tier.families:
                tier_of[families.labels(codes) < 0] = i
        parts = []
        for i in np.unique(tier_of):
            rows, tier = np.flatnonzero(tier_of == i).tolist(), self.tiers[i]
            centre = centres[:, rows]
            scale = _weighted(like(tier.factors, values), terms[..., rows]).sqrt()
            if i > 0:
                centre, scale = centre.mean(dim=0, keepdim=True), scale.mean(dim=0, keepdim=True)
            scale = scale.clamp(max=tier.ceiling).hypot((steps * steps / (steps + 0.1))[rows])
            parts.append(Part(first_row + np.array(rows), centre, scale, tier.scores))
        return parts

    def distribution(self, values: Tensor) -> ConformalDistribution:
        blocks = enumerate(values.split(BLOCK_ROWS))
        parts = [part for i, block in blocks for part in self._parts(block, i * BLOCK_ROWS)]
        return FoldDistribution(parts, self.target)

    def held_out(self, alpha: float) -> pd.DataFrame:
        if (record := self.tiers[0].record) is None:
            raise ValueError("This model was saved without its held-out rows. Fit it again.")
        distribution = FoldDistribution(record.parts(self.tiers[0].scores), self.target)
        columns = {"prediction": self.target.back(to_tensor(record.centres))}
        columns |= distribution.bounds(alpha / 2, alpha / 2)._asdict()
        arrays = {name: to_array(values) for name, values in columns.items()}
        return pd.DataFrame(arrays | {"fold": record.folds}, record.rows).sort_index()


CLASSES: dict[str, type] = {
    "Domain": Domain,
    "Effects": Effects,
    "LocalProcess": LocalProcess,
    "Members": Members,
    "Record": Record,
    "SignedScores": SignedScores,
    "SurrogateState": Fitted,
    "TargetScale": TargetScale,
    "Tier": Tier,
    "WarpedProcesses": WarpedProcesses,
}
