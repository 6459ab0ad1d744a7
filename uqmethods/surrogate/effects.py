"""An effect of its own for each family of rows, such as the offset of one tunnel entry.

Without it, a model must explain such offsets by the inputs that the family shares, and then swings
wildly between two families that lie close together.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like
from uqmethods.core.design import Design
from uqmethods.core.state import State

# Fewer families, or levels of an input, cannot tell an effect from a trend. More would
# be too many inputs.
LEAST_FAMILIES, MOST_FAMILIES = 5, 60
MOST_CANDIDATES = 2
# In a single column, a value far commoner than the others, such as zero, marks no family.
MOST_IMBALANCE = 10
# A family's input must stay near 1 wherever its measured settings scatter.
REACH_IN_SCATTERS = 4.0


@dataclass(frozen=True, eq=False)
class Effects(State):
    """One more input for each family: 1 on it, falling smoothly to 0 well before the next."""

    inputs: Indices
    centres: Floats
    radius: float

    def is_consistent(self) -> bool:
        return self.centres.shape[1] == len(self.inputs)

    @property
    def are_of_specimens(self) -> bool:
        """Whether several inputs change together from one family to the next, unlike a grid's."""
        n_levels = max(len(np.unique(column)) for column in self.centres.T.round(9))
        return len(self.inputs) > 1 and n_levels > len(self.centres) / 2

    def append_to(self, U: Tensor) -> Tensor:
        offsets = (U[:, None, self.inputs.tolist()] - like(self.centres, U)) / self.radius
        return torch.cat([U, (1 - offsets.square().sum(dim=2)).clamp(min=0).square()], dim=1)


def candidate_effects(U: Floats, numeric: Indices, design: Design, codes: Indices) -> list[Effects]:
    """``numeric`` holds the user's column behind each of the first inputs."""
    kinds = [
        families
        for families in design.planned_families
        if LEAST_FAMILIES <= len(families) <= MOST_FAMILIES
        and design.n_levels[families.columns].max() >= LEAST_FAMILIES
        and np.isin(families.columns, numeric).all()  # Names have their own inputs already.
    ]
    found = []
    for families in kinds:
        inputs = numeric.searchsorted(families.columns)
        by_family = pd.DataFrame(U[:, inputs]).groupby(families.labels(codes))
        centres, sizes = by_family.mean().to_numpy(), by_family.size()
        scatter = np.sqrt(by_family.var(ddof=0).sum(axis=1).mean())
        radius = float(max(pdist(centres).min() / 2, REACH_IN_SCATTERS * scatter))
        is_balanced = sizes.max() <= MOST_IMBALANCE * sizes.median()
        if radius > 0 and (is_balanced or len(inputs) > 1):
            found.append(Effects(inputs, centres.copy(), radius))
    # Sections are described by more columns than a sweep is, and are spaced less evenly.
    found.sort(key=lambda own: (-len(own.inputs), own.radius * len(own.centres)))
    return found[:MOST_CANDIDATES]
