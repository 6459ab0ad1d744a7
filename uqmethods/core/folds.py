"""Which rows belong together, and how they are dealt into folds."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.checks import check_groups
from uqmethods.core.design import Design

# With fewer settings, a fit cannot spare any, and its rows are held out one by one.
LEAST_SETTINGS = 10


def groups_or_settings(X: Floats, groups: ArrayLike | None) -> Indices:
    """Number what a split keeps whole: the groups, or else rows with the same inputs."""
    if groups is not None:
        return check_groups(groups, len(X))
    settings = Design.of(X, finds_groups=False).settings(X)
    return settings if settings.max() >= LEAST_SETTINGS - 1 else np.arange(len(X))


def shuffled_folds(
    n_folds: int, group_ids: Indices, grouped: bool, rng: np.random.Generator
) -> Indices:
    n_groups = group_ids.max() + 1
    if n_folds > n_groups:
        kind = "group(s)" if grouped else "sample(s)"
        raise ValueError(f"cv={n_folds} folds cannot be made from {n_groups} {kind}. Lower cv.")
    return (rng.permutation(n_groups) % n_folds)[group_ids]


def folds_of(
    splits: Iterable[tuple[Indices, Indices]], group_ids: Indices, grouped: bool
) -> Indices:
    """Read each row's fold from a splitter, and refuse splits that CV+ is not defined for."""
    n_rows = len(group_ids)
    folds, times_tested = np.zeros(n_rows, dtype=np.intp), np.zeros(n_rows, dtype=np.intp)
    are_complements = True
    for fold, (training, test) in enumerate(splits):
        folds[test] = fold
        np.add.at(times_tested, test, 1)
        both = np.sort(np.concatenate([training, test]))
        are_complements &= 0 < len(test) < n_rows and np.array_equal(both, np.arange(n_rows))
    if not are_complements or (times_tested != 1).any():
        raise ValueError(
            "cv must partition the rows: each row in exactly one test set, and each model "
            "trained on all the other rows. KFold, GroupKFold and LeaveOneOut do."
        )
    # A splitter knows nothing of replicates, so each follows the first of its setting.
    whole = folds[np.unique(group_ids, return_index=True)[1]][group_ids]
    if grouped and (whole != folds).any():
        raise ValueError(
            "cv splits one of the groups over several folds. Use GroupKFold or an integer."
        )
    return np.unique(whole, return_inverse=True)[1] if np.ptp(whole) else folds
