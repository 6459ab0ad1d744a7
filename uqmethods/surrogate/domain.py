"""Where the rows can speak: where a query is no stranger to them than a held-out row was."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.state import State

# A limit is this quantile of the held-out rows' strangeness, times this slack.
QUANTILE, SLACK = 0.995, 1.2


@dataclass(frozen=True, eq=False)
class Domain(State):
    """Two measures of a query's strangeness, each with its limit (eq-domain).

    The distance to the nearest row finds holes. The leverage in a fit on the numeric inputs, plain
    (U), warped (V) and squared, finds a query that is off a constraint which all the rows obey.
    """

    U: Floats
    V: Floats
    limits: Floats

    @classmethod
    def of(cls, U: Floats, V: Floats, folds: Indices) -> Self:
        held_out = [
            cls(U[~new], V[~new], np.ones(2)).strangeness(to_tensor(U[new]), to_tensor(V[new]))
            for new in folds == np.unique(folds)[:, None]
            if not new.all()
        ]
        found = to_array(torch.cat(held_out, dim=1)) if held_out else np.zeros((2, 1))
        distance, leverage = np.quantile(found, QUANTILE, axis=1, method="higher")
        # The middle of a grid's cell is further from the rows than they are from each other.
        gaps = [np.median(np.diff(np.unique(column)) if np.ptp(column) else 0) for column in V.T]
        radius = np.hypot(distance, np.linalg.norm(gaps) / 2)
        return cls(U, V, SLACK * np.array([radius, max(leverage, 1)]) + 1e-6)

    def is_consistent(self) -> bool:
        return self.V.ndim == 2 and self.U.shape == self.V.shape and self.limits.shape == (2,)

    @cached_property
    def _whitening(self) -> Floats:
        terms = to_array(_terms(to_tensor(self.U), to_tensor(self.V)))
        # The ridge lets a query leave a constraint by about a hundredth of a range.
        moments = terms.T @ terms / len(terms) + 1e-5 * np.eye(terms.shape[1])
        return np.linalg.inv(np.linalg.cholesky(moments)).T

    def strangeness(self, U: Tensor, V: Tensor) -> Tensor:
        """Both measures over their limits, (2, rows). A query is inside if neither is above 1."""
        points, U, V = to_tensor(self.V, V.device), U[:, : len(self.U.T)], V[:, : len(self.U.T)]
        blocks = row_blocks(len(V), len(points))
        nearest = torch.cat([torch.cdist(V[b].detach(), points).argmin(dim=1) for b in blocks])
        offsets = V - points[nearest], _terms(U, V) @ to_tensor(self._whitening, V.device)
        return torch.stack([offset.norm(dim=1) for offset in offsets]) / like(
            self.limits[:, None], V
        )


def _terms(U: Tensor, V: Tensor) -> Tensor:
    return torch.cat([V.new_ones(len(V), 1), U, V, V.square()], dim=1)
