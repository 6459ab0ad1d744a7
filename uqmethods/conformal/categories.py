"""Categories that depend on one input."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import _num_samples

from uqmethods.core.arrays import Indices, to_array
from uqmethods.core.checks import check_groups, check_vector


@dataclass(frozen=True)
class Categories:
    """Labels rows by one column of X. Unlike a function of your own, it can be saved.

    Parameters
    ----------
    column
        A position, or a name if X is a data frame.
    edges
        Rising values that cut the column into bands: ``[8, 16]`` gives below 8, from 8 to below
        16, and from 16 up. With ``None``, each distinct value is a category.
    """

    column: int | str
    edges: ArrayLike | None = None

    def __call__(self, X: Any) -> np.ndarray:
        table = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X)
        try:
            values = (
                table[self.column] if isinstance(self.column, str) else table.iloc[:, self.column]
            )
        except (KeyError, IndexError):
            raise ValueError(f"X has no column {self.column!r} to take categories from.") from None
        if self.edges is None:
            return np.asarray(values)
        edges = check_vector(self.edges, "edges")
        if (np.diff(edges) <= 0).any():
            raise ValueError(f"edges must rise; got {edges.tolist()}.")
        ends = [-np.inf, *edges.tolist(), np.inf]
        names = np.array([f"[{low:.12g}, {high:.12g})" for low, high in pairwise(ends)])
        return names[np.digitize(check_vector(values, f"Column {self.column!r}"), edges)]


def categorise(categories: Any, X: Any) -> tuple[Indices, list[Any]]:
    """The number of each row's category, and the categories' labels."""
    if not callable(categories):
        raise TypeError("categories must be a function of X, such as Categories('angle', [8, 16]).")
    labels = np.asarray(categories(to_array(X)), dtype=object)
    codes = check_groups(labels, _num_samples(X), "categories")
    return codes, pd.unique(labels.ravel()).tolist()
