"""What the held-out rows teach: the blend's weights, its scale, and the scores."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

import numpy as np
import torch

from uqmethods.conformal.distribution import SignedScores
from uqmethods.core.arrays import Flags, Floats, Indices, to_tensor
from uqmethods.surrogate import blend
from uqmethods.surrogate.blend import Evidence
from uqmethods.surrogate.folds import Trial
from uqmethods.surrogate.members import Opinions
from uqmethods.surrogate.state import Tier

# A handful of units can look smooth by luck. The allowance for that is whole up to the first
# number of units, and gone at the second.
HANDFUL, ENOUGH_UNITS = 6, 12
# It widens the scores by this many times the share of the units' spread that was not predicted.
# A held-out level is already further from the rest than a new one will be, and needs less.
LUCK, LUCK_OF_LEVELS = 10.0, 3.0
# Likewise, this share of the mean square error is enough of a floor under a new level's variance.
FLOOR_OF_LEVELS = 0.5


@dataclass(frozen=True)
class HeldOut:
    """``opinions`` are those of every fold of every trial in turn."""

    trials: list[Trial]
    opinions: list[Opinions]
    z: Floats
    is_suspect: Flags
    settings: Indices

    def only(self, is_kept: Flags) -> Self:
        return replace(self, opinions=[own.only(is_kept) for own in self.opinions])

    @cached_property
    def _scoring_copy(self) -> Indices:
        """For each row, the copy of the blend that scores it and must not learn from it, or -1."""
        main, copies = self.trials[0], np.full(len(self.z), -1)
        for i, fold in enumerate(main.folds):
            copies[fold.held_out] = i
        if len(main.folds) == 1:
            copies[main.units % 2 == 0] = -1  # Half of a split's rows fit the blend.
        return copies

    @cached_property
    def _evidence(self) -> list[Evidence]:
        copies, opinions, found = np.arange(len(self.trials[0].folds)), iter(self.opinions), []
        for trial in self.trials:
            rows, by_fold = trial.rows, zip(*islice(opinions, len(trial.folds)), strict=True)
            may_learn = (self._scoring_copy[rows] != copies[:, None]) & ~self.is_suspect[rows]
            # Related rows say more than one row, and less than as many independent ones.
            related = np.maximum(_sizes(trial.units[rows]), _sizes(self.settings[rows]))
            counts = np.maximum(may_learn / np.sqrt(related), np.finfo(float).eps)
            joined = Opinions(*(torch.cat(part, dim=1) for part in by_fold))
            found.append(Evidence(joined, to_tensor(self.z[rows]), to_tensor(counts)))
        return found

    def weights(self) -> Floats:
        return blend.fit_weights(self._evidence)

    def tiers(self, weights: Floats) -> tuple[list[Tier], list[float]]:
        """Each trial's tier, and its mean error."""
        tiers, mean_errors = [], []
        for trial, evidence in zip(self.trials, self._evidence, strict=True):
            rows, is_main = trial.rows, trial is self.trials[0]
            units, copies = trial.units[rows], self._scoring_copy[rows]
            factors = blend.fit_factors(weights, evidence)
            if trial.has_few_units and _sizes(units).max() > 1:
                # A few families cannot show that the models know where they err least.
                floor = FLOOR_OF_LEVELS if trial.is_of_levels else 1
                factors[:, -1] += floor * blend.mean_square_error(weights, evidence)
            errors, scales = blend.errors_and_scales(weights, factors, evidence, copies.clip(min=0))
            ordinary = errors[~self.is_suspect[rows]]
            scores = errors / scales * self._allowance_for_luck(trial, ordinary)
            if is_main:
                signed = SignedScores(*(part[copies >= 0] for part in (scores, units, copies)))
            else:
                signed = SignedScores(scores, units, np.zeros_like(copies))
            tiers.append(Tier(trial.families, factors, signed))
            mean_errors.append(float(np.abs(ordinary).mean()))
        return tiers, mean_errors

    def _allowance_for_luck(self, trial: Trial, errors: Floats) -> float:
        """A factor on the scores. At most, the models get no credit for telling units apart."""
        units, luck = trial.units, LUCK_OF_LEVELS if trial.is_of_levels else LUCK
        doubt = np.clip((ENOUGH_UNITS - units.max() - 1) / (ENOUGH_UNITS - HANDFUL), 0, 1)
        means = np.bincount(units, self.z) / np.bincount(units)
        if not doubt or not errors.any() or not np.ptp(means):
            return 1.0
        share = np.sqrt(np.mean(errors**2)) / means.std(ddof=1)
        return float(max(1, min(1 + doubt * luck * share, 1 / share)))


def _sizes(labels: Indices) -> Indices:
    return np.bincount(labels)[labels]
