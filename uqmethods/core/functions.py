"""Whole functions that are drawn from a fitted model. Every decision is computed from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from scipy import special
from torch import Tensor

from uqmethods.core.arrays import Floats, row_blocks, to_array
from uqmethods.core.devices import threads_for

# A band for a whole curve is set by this many functions.
CURVES = 1000


class Paths(Protocol):
    """A model's functions, as formulas in its checked inputs."""

    def values(self, inputs: Tensor) -> Tensor:
        """Each function at each row, in the target's units: (rows, functions)."""

    def errors(self, inputs: Tensor) -> Tensor:
        """The same as normal scores (eq-normal-score), and in a last column the noise's sd.

        A function's score and the noise add up to a standard normal number, that of a new y.
        """

    def margins(self, inputs: Tensor, limit: float, side: int) -> Tensor:
        """The normal score of the chance of a y above the limit or, for side -1, below it."""


@dataclass(frozen=True)
class Functions:
    """The paths at any number of rows, a block at a time. ``read`` checks the user's table."""

    paths: Paths
    read: Callable[[Any], Tensor]
    n_samples: int
    device: torch.device

    def values(self, X: Any) -> Floats:
        return self._in_blocks(self.paths.values, self.read(X), self.n_samples)

    def errors(self, X: Any) -> tuple[Floats, Floats]:
        """Of shapes (rows, functions) and (rows, 1)."""
        found = self._in_blocks(self.paths.errors, self.read(X), self.n_samples + 1)
        return found[:, :-1], found[:, -1:]

    def margins(self, X: Any, limit: float, side: int) -> Floats:
        return self._in_blocks(
            lambda block: self.paths.margins(block, limit, side)[:, None], self.read(X), 1
        )

    def joint_rates(self, inputs: Tensor, below: float, above: float) -> tuple[float, float]:
        """The rates for each row that give these for all the rows together (eq-joint-band)."""
        rng, extremes = np.random.default_rng(0), np.full((2, self.n_samples), np.inf)
        for block in row_blocks(len(inputs), self.n_samples):
            found = self._in_blocks(self.paths.errors, inputs[block], self.n_samples + 1)
            scores = found[:, :-1] + found[:, -1:] * rng.normal(size=(len(found), self.n_samples))
            extremes = np.minimum(extremes, [scores.min(axis=0), -scores.max(axis=0)])
        sides = zip(special.ndtr(extremes), (below, above), strict=True)
        factors = np.min([tail / rate for tail, rate in sides if rate], axis=0)
        # The exact factor lies between Bonferroni's and 1, and the draws only estimate it.
        factor = float(np.quantile(factors, below + above).clip(1 / len(inputs), 1))
        return factor * below, factor * above

    def _in_blocks(self, function: Callable[[Tensor], Tensor], X: Tensor, width: int) -> Floats:
        result = np.empty((len(X), width))
        with torch.no_grad(), threads_for(0):
            for block in row_blocks(len(X), max(width, 512)):
                result[block] = to_array(function(X[block].to(self.device)))
        return result
