"""The splits on which methods are compared."""

from numbers import Number
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.checks import check_count, check_groups
from uqmethods.core.folds import groups_or_settings, shuffled_folds
from uqmethods.core.words import columns_named
from uqmethods.surrogate.groups import Groups

Partition: TypeAlias = tuple[Indices, Indices]


def make_splits(
    cv: Any, X: Any, y: Floats, groups: ArrayLike | None, values: Floats, rng: np.random.Generator
) -> list[Partition]:
    """``values`` is X as numbers. Splits that the user made are taken as they are."""
    rows = np.arange(len(y))
    if isinstance(cv, Number | str | None):
        n_folds, group_ids = check_count(cv, "cv", minimum=2), groups_or_settings(values, groups)
        if groups is None and n_folds <= len(y):
            n_folds = min(n_folds, group_ids.max() + 1)
        folds = shuffled_folds(n_folds, group_ids, groups is not None, rng)
        cv = [(folds != fold, folds == fold) for fold in range(n_folds)]
    elif hasattr(cv, "split"):
        cv = cv.split(X, y, groups)
    splits = [(rows[training], rows[test]) for training, test in cv]
    if not splits or not all(len(training) and len(test) for training, test in splits):
        raise ValueError("cv must give at least one split, each with training and test rows.")
    group_ids = rows if groups is None else check_groups(groups, len(y))
    if any(np.isin(group_ids[test], group_ids[training]).any() for training, test in splits):
        shared = "row" if groups is None else "group"
        raise ValueError(f"cv puts a {shared} in both the training and the test part of a split.")
    return splits


def found_groups(X: Any, values: Floats, rng: np.random.Generator) -> tuple[Indices | None, str]:
    """The groups that ``Surrogate`` would find in these numeric columns, and a note on them."""
    U = (values - values.min(axis=0)) / np.maximum(np.ptp(values, axis=0), 1e-300)
    if (found := Groups.found_in(U, rng)) is None:
        return None, ""
    names = [getattr(X, "columns", range(U.shape[1]))[i] for i in found.inputs]
    return pd.factorize(found.labels(U))[0], f"Each test row is new in {columns_named(names)}."
