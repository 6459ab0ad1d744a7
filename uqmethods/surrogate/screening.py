"""Telling gross errors from real extremes, and fitting a pilot that has seen no error."""

from dataclasses import replace

import numpy as np

from uqmethods.core.arrays import Flags, Floats, Indices
from uqmethods.core.suspects import is_code
from uqmethods.gp.warped import WarpedSearch
from uqmethods.surrogate.pilot import Pilot
from uqmethods.surrogate.target import unit_of

# Suspects are real if, knowing the others, the pilot misses each by less than this share of what
# it would without them. Errors fall at random, and say nothing of each other.
LEAST_SURPRISE = 0.7
MOST_TRIED = 100
# They are also real if chance would crowd them at one end of an input less often than this.
COINCIDENCE = 0.02
# Beside a target that mostly has one value, every other value would look isolated.
MOST_ALIKE = 0.5


def in_units(y: Floats, is_left_out: Flags) -> Floats:
    """The target as a search takes it."""
    return np.where(is_left_out, 0, y) / unit_of(y[~is_left_out])


def _chance_of_crowding(U: Floats, rows: Indices) -> float:
    """A bound on the chance that random rows lie as near to an end of some input as these do."""
    shares = np.r_[(U[rows].min(axis=0) <= U).mean(axis=0), (U[rows].max(axis=0) >= U).mean(axis=0)]
    return float(len(shares) * shares.min() ** len(rows))


def screen(
    search: WarpedSearch, y: Floats, rows: Indices, is_far: Flags, is_small: bool
) -> tuple[Pilot, Flags]:
    """The pilot, and the suspects. ``is_far`` marks gross values, and ``rows`` has none of them."""

    def pilot_of(rows: Indices, is_left_out: Flags, is_last: bool) -> Pilot:
        own = replace(search, y=in_units(y, is_left_out))
        return Pilot.of(own, rows[~is_left_out[rows]], chooses_kernel=is_last and not is_small)

    def among(chosen: Indices) -> Flags:
        return np.isin(np.arange(len(y)), chosen)

    judge = pilot = pilot_of(rows, is_far, is_last=True)
    # One error can bend the hyperparameters of a few rows until it hides behind them.
    if is_small and len(doubtful := pilot.doubtful_rows()):
        without = pilot_of(rows[~np.isin(rows, doubtful)], is_far, is_last=False)
        judge = replace(without, rows=rows)
    is_suspect, is_coded = is_far | among(judge.isolated_rows()), is_far & is_code(y)
    tried = np.flatnonzero(is_suspect & ~is_coded)[:MOST_TRIED]

    def are_real() -> bool:
        if np.unique(y, return_counts=True)[1].max() > MOST_ALIKE * len(y):
            return True
        if len(np.unique(y[tried])) < 2:  # One and the same wrong value is a code, wherever it is.
            return False
        if _chance_of_crowding(search.U, tried) < COINCIDENCE:
            return True
        everything = np.r_[tried, rows[~np.isin(rows, tried)]]
        return pilot_of(everything, is_coded, is_last=False).surprise(tried) < LEAST_SURPRISE

    if are_real():
        rows, is_suspect = np.r_[rows, tried[is_far[tried]]], is_coded
    if (is_suspect == is_far).all():
        return pilot, is_suspect
    return pilot_of(rows, is_suspect, is_last=True), is_suspect
