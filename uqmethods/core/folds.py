"""Which rows belong together, and how they are dealt into folds."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.checks import check_groups

# Measured tables hold some repeats by chance. Beyond this share they distort held-out errors.
MAX_SHARE_OF_COPIES = 0.25


def groups_or_rows(X: Any, y: Floats, groups: ArrayLike | None) -> Indices:
    """Number the units that a split must keep whole: the groups if given, else the rows."""
    if groups is not None:
        return check_groups(groups, len(y))
    share = _share_of_copies(X, y)
    if share > MAX_SHARE_OF_COPIES:
        warnings.warn(
            f"{share:.0%} of the rows are exact copies of another row. A held-out row with a "
            "copy in training looks too easy, so intervals for new points will be too narrow. "
            "Remove the copies, or pass groups with one label for each set of copies.",
            stacklevel=3,
        )
    return np.arange(len(y))


def _share_of_copies(X: Any, y: Floats) -> float:
    """The share of rows that repeat an earlier one, or a bound on it where that is small."""
    bound = 1 - len(np.unique(y)) / len(y)
    if bound <= MAX_SHARE_OF_COPIES:
        return bound
    if sparse.issparse(X):
        X = X @ np.random.default_rng(0).normal(size=X.shape[1])
    rows = [repr(row) for row in X] if isinstance(X, list | tuple) else X
    table = pd.DataFrame(np.asarray(rows).reshape(len(y), -1)).assign(target=y)
    keys = pd.util.hash_pandas_object(table, index=False, categorize=False)
    return float(keys.duplicated().mean())


def shuffled_folds(
    n_folds: int, units: Indices, grouped: bool, rng: np.random.Generator
) -> Indices:
    n_units = units.max() + 1
    if n_folds > n_units:
        unit = "group(s)" if grouped else "sample(s)"
        raise ValueError(f"cv={n_folds} folds cannot be made from {n_units} {unit}. Lower cv.")
    return (rng.permutation(n_units) % n_folds)[units]


def folds_of(splits: Iterable[tuple[Indices, Indices]], units: Indices) -> Indices:
    """Read each row's fold from a splitter, and refuse splits that CV+ is not defined for."""
    n_rows = len(units)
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
    if np.unique([units, folds], axis=1).shape[1] > units.max() + 1:
        raise ValueError(
            "cv splits one of the groups over several folds. Use GroupKFold or an integer."
        )
    return folds
