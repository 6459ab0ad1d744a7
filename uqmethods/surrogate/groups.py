"""Rows that belong together, as the rows of one sweep or the replicates of one setting do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from uqmethods.core.arrays import Floats, Indices
from uqmethods.core.clusters import find_clusters
from uqmethods.core.state import State

# Columns tie together if shuffling each would make this many times as many combinations.
LEAST_TIE = 1.5
MOST_SWEPT = 3


@dataclass(frozen=True, eq=False)
class Groups(State):
    """Rows that agree in these inputs, within the radius, are a group. Each has a row of keys."""

    inputs: Indices
    keys: Floats
    # Even an exact value may have passed through float32.
    radius: float = 1e-6

    @classmethod
    def found_in(cls, U: Floats, rng: np.random.Generator) -> Self | None:
        """For numeric inputs that span [0, 1]."""
        return cls._tied(U, rng) or cls._clustered(U)

    @classmethod
    def _clustered(cls, U: Floats) -> Self | None:
        """Settings that were measured scatter about their group's."""
        measured = [
            i for i, column in enumerate(U.T) if len(pd.unique(column)) >= len(U) / LEAST_TIE
        ]
        if (found := find_clusters(U, measured)) is None or len(found.columns) < 2:
            return None
        keys = found.centres * found.spans
        return cls(found.columns, keys, 1e-6 + KDTree(keys).query(U[:, found.columns])[0].max())

    @classmethod
    def _tied(cls, U: Floats, rng: np.random.Generator) -> Self | None:
        """The inputs that tie together most. Those of a full grid do not tie at all."""
        codes = {i: pd.factorize(column)[0] for i, column in enumerate(U.T)}
        # A sum of random integers stands for a combination of levels.
        keys = {
            i: rng.integers(2**62, size=levels.max() + 1)[levels]
            for i, levels in codes.items()
            if 2 < levels.max() + 1 < len(U) / LEAST_TIE
        }
        best, most = None, LEAST_TIE
        for _ in range(min(1 + MOST_SWEPT, len(keys) - 1)):
            together = np.sum([*keys.values()], axis=0)
            sizes = pd.Series(together).value_counts()
            tie = len(pd.unique(np.sum([*map(rng.permutation, keys.values())], axis=0))) / len(
                sizes
            )
            if tie > most and sizes.iloc[0] <= len(U) / 3:  # A pile of zeros is no group.
                best, most = np.array([*keys]), tie
            del keys[min(keys, key=lambda swept: len(pd.unique(together - keys[swept])))]
        return None if best is None else cls(best, np.unique(U[:, best], axis=0))

    def is_consistent(self) -> bool:
        return self.keys.shape[1] == len(self.inputs)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.keys)

    def labels(self, U: Floats) -> Indices:
        """The number of each row's group, or -1."""
        distances, nearest = self._tree.query(U[:, self.inputs], distance_upper_bound=self.radius)
        return np.where(np.isfinite(distances), nearest, -1)
