"""Which rows each copy of the models is denied, so that they are as new to it as a query is."""

from typing import NamedTuple

import numpy as np

from uqmethods.core.arrays import Flags, Indices
from uqmethods.core.design import Design, Families
from uqmethods.surrogate.pilot import Pilot

N_FOLDS = 10
# Where each row counts, there are more folds: up to this many, with this many rows in them all.
MOST_FOLDS, ROWS_IN_ALL_FOLDS = 30, 1200
# From this many rows, and independent units, one split loses next to nothing against folds.
SPLIT_ROWS, SPLIT_UNITS = 20_000, 5_000
HELD_OUT_SHARE, MOST_HELD_OUT = 0.15, 20_000
# Where there are several folds, more rows than this in each only cost time and memory.
MOST_TRAINING_IN_FOLD, MOST_HELD_OUT_IN_FOLD = 100_000, 4_000
# New families get their own calibration if the pilot errs this many times as much on them.
LEAST_HARDNESS = 1.25
# Few families are dealt into few folds. Of many, only enough are held out to calibrate on.
FEW_FAMILIES, FOLDS_OF_FEW = 30, 5
ENOUGH_FAMILIES, ENOUGH_ROWS = 60, 200


class Fold(NamedTuple):
    training: Indices
    held_out: Indices


class Trial(NamedTuple):
    """Folds that hold out whole ``units``. They calibrate queries that are new in ``families``."""

    families: list[Families]
    units: Indices
    folds: list[Fold]
    # Whether the units are inner levels of one input. Without one, the rest of a coarse grid
    # could not show that input's length scale, so these folds borrow their hyperparameters.
    is_of_levels: bool = False

    @property
    def rows(self) -> Indices:
        return np.concatenate([fold.held_out for fold in self.folds])

    @property
    def has_few_units(self) -> bool:
        return bool(self.units.max() + 1 < FEW_FAMILIES)

    def without(self, is_untrained: Flags, is_unscored: Flags) -> "Trial":
        folds = [Fold(t[~is_untrained[t]], h[~is_unscored[h]]) for t, h in self.folds]
        return self._replace(folds=[f for f in folds if len(f.training) > 1 and len(f.held_out)])


def main_trial(units: Indices, rng: np.random.Generator) -> Trial:
    n_units = units.max() + 1
    if len(units) <= SPLIT_ROWS or n_units <= SPLIT_UNITS:
        n_folds = min(max(N_FOLDS, ROWS_IN_ALL_FOLDS // len(units)), MOST_FOLDS)
        return Trial([], units, _folds(units, n_folds, rng))
    share = min(HELD_OUT_SHARE, MOST_HELD_OUT / len(units))
    is_held = rng.permutation(n_units)[units] < share * n_units
    return Trial([], units, [Fold(np.flatnonzero(~is_held), np.flatnonzero(is_held))])


def _folds(units: Indices, n_folds: int, rng: np.random.Generator) -> list[Fold]:
    return _dealt(rng.permutation(units.max() + 1)[units] % n_folds, rng)


def _dealt(places: Indices, rng: np.random.Generator) -> list[Fold]:
    """``places`` is each row's fold, or -1 for a row that is never held out."""
    order = rng.permutation(len(places))
    held = (places[order] == fold for fold in range(places.max() + 1))
    return [
        Fold(order[~own][:MOST_TRAINING_IN_FOLD].copy(), order[own][:MOST_HELD_OUT_IN_FOLD])
        for own in held
    ]


class _Kind(NamedTuple):
    """One way of sorting the rows into families, and how much harder a new one is to predict."""

    hardness: float
    families: Families
    labels: Indices
    # Each row's place in rising order, if the families are a few levels of one input.
    levels: Indices | None


def family_trials(
    design: Design,
    codes: Indices,
    is_text: Flags,
    settings: Indices,
    pilot: Pilot,
    rng: np.random.Generator,
) -> list[Trial]:
    """One trial for each degree of novelty that matters, from the mildest to the hardest."""
    usual, kinds = pilot.error(settings), []
    for families in (own for own in design.families if len(own) > 2):
        labels, (first, *others) = families.labels(codes), families.columns
        hardness, is_few = pilot.error(labels) / usual if usual else 0, len(families) < FEW_FAMILIES
        # The pilot may know a few sweeps by heart, and see too few rows of each among very many.
        is_hidden = bool(others) and (is_few or len(pilot.rows) < 2 * len(families))
        if hardness > LEAST_HARDNESS or is_hidden:
            levels = codes[:, first] if is_few and not others and not is_text[first] else None
            kinds.append(_Kind(max(hardness, LEAST_HARDNESS), families, labels, levels))
    # A few levels give wide intervals, which no other kind of family should have to share.
    teams = _alike([kind for kind in kinds if kind.levels is None])
    teams += _alike([kind for kind in kinds if kind.levels is not None])
    trials = [
        _family_trial(team[0].labels, team[0].levels, rng)._replace(
            families=[k.families for k in team]
        )
        for team in sorted(teams, key=lambda team: team[0].hardness)
    ]
    if design.replicates is not None and len(design.replicates) > 1:
        (first, *others), n_settings = np.flatnonzero(design.n_levels > 1), len(design.replicates)
        if not others and not is_text[first] and 2 < n_settings < FEW_FAMILIES:
            trial = _family_trial(settings, codes[:, first], rng)
        else:
            trial = Trial([], settings, _enough(_folds(settings, N_FOLDS, rng), settings))
        trials.insert(0, trial._replace(families=[design.replicates]))
    return trials


def _alike(kinds: list[_Kind]) -> list[list[_Kind]]:
    """At most two teams. The first kind of each is its hardest, and calibrates for all."""
    kinds = sorted(kinds, key=lambda kind: -kind.hardness)
    if not kinds:
        return []
    hardest, mildest = kinds[0].hardness, kinds[-1].hardness
    cut = min(np.sqrt(hardest * mildest), hardest / LEAST_HARDNESS)
    teams = [k for k in kinds if k.hardness >= cut], [k for k in kinds if k.hardness < cut]
    return [team for team in teams if team]


def _family_trial(labels: Indices, levels: Indices | None, rng: np.random.Generator) -> Trial:
    if labels.max() + 1 >= FEW_FAMILIES:
        return Trial([], labels, _enough(_folds(labels, N_FOLDS, rng), labels))
    if levels is None:
        return Trial([], labels, _folds(labels, FOLDS_OF_FEW, rng))
    # A new level lies between two others. To hold out an end would test an extrapolation.
    places = np.where((levels > 0) & (levels < levels.max()), (levels - 1) % FOLDS_OF_FEW, -1)
    return Trial([], labels, _dealt(places, rng), is_of_levels=True)


def _enough(folds: list[Fold], labels: Indices) -> list[Fold]:
    n_rows = np.cumsum([len(fold.held_out) for fold in folds])
    n_families = np.cumsum([len(np.unique(labels[fold.held_out])) for fold in folds])
    return folds[: 1 + np.sum((n_rows < ENOUGH_ROWS) | (n_families < ENOUGH_FAMILIES))]
