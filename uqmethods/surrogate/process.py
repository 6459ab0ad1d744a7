"""A Gaussian process with draws of its hyperparameters, conditioned on all rows or the nearest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.state import State, same_shape
from uqmethods.gp.covariance import BLOCK_NUMBERS
from uqmethods.surrogate.kernel import Kernel, Points
from uqmethods.surrogate.prior import NORMAL_FACTOR


class Solved(NamedTuple):
    """Rows with A = L L'. ``white`` is inverse(L) times the targets less their ``mean``."""

    points: Points
    noise: Tensor
    factor: Tensor
    white: Tensor
    mean: Tensor
    signal: Tensor

    def to(self, device: torch.device) -> "Solved":
        points, *others = self
        return Solved(Points(*(p.to(device) for p in points)), *(o.to(device) for o in others))


@dataclass(frozen=True, eq=False)
class Process(State):
    """With ``n_neighbours``, each prediction is conditioned on so many rows, and not on all."""

    kernel: Kernel
    inputs: Floats
    targets: Floats
    groups: Indices
    noise_factors: Floats
    n_neighbours: int = 0
    # Where some targets are censored, each draw has them filled in its own way: (draws, rows).
    fillings: Floats | None = None

    def is_consistent(self) -> bool:
        has_rows = same_shape(self.inputs[:, 0], self.targets, self.groups, self.noise_factors)
        shape = self.kernel.n_draws, len(self.targets)
        has_rows = has_rows and (self.fillings is None or self.fillings.shape == shape)
        return has_rows and self.inputs.shape[1] == self.kernel.lengths.shape[2]

    def rows(self, chosen: Flags | Indices) -> Self:
        names = "inputs", "targets", "groups", "noise_factors"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def draws(self, chosen: Indices) -> Self:
        fillings = None if self.fillings is None else self.fillings[chosen]
        return replace(self, kernel=self.kernel.draws(chosen), fillings=fillings)

    def predict(self, V: Tensor, groups: Tensor) -> Tensor:
        """The mean and the standard deviation of a new z, pooled over the draws: (2, rows)."""
        per_row = self.n_neighbours**2 or self.kernel.n_draws * len(self.targets)
        blocks = row_blocks(len(V), per_row, 2 * BLOCK_NUMBERS[V.device.type])
        predict = self._from_neighbours if self.n_neighbours else self._from_all
        means, variances = torch.cat([predict(V[b], groups[b]) for b in blocks], dim=2)
        # The mean of the variances would be ruled by the worst draw (eq-surrogate-pool).
        variance = variances.log().mean(dim=0).exp() + (means - means.mean(dim=0)).square().mean(0)
        return torch.stack([means.mean(dim=0), variance.sqrt()])

    def _from_all(self, V: Tensor, groups: Tensor) -> Tensor:
        return self._moments(self.solved.to(V.device), self.kernel.points(V[None], groups[None]))

    def _from_neighbours(self, V: Tensor, groups: Tensor) -> Tensor:
        metric, k = self.kernel.lengths[-1, 0], min(self.n_neighbours, len(self.targets))
        nearest = self._tree.query(to_array(V) / metric, k)[1].reshape(-1, k)
        offsets = (to_tensor(self.inputs[nearest], V.device) - V[:, None]) / like(metric, V)
        squares = offsets.square().sum(dim=2)
        # The furthest rows fade out, so that the prediction does not jump when one is replaced.
        presence = (1 - (squares / (squares[:, -1:] + 1e-18)) ** 4).clamp(min=1e-12)
        new = self.kernel.points(V[:, None], groups[:, None])
        return self._moments(self._solve(nearest, presence), new).mT

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.inputs / self.kernel.lengths[-1, 0], balanced_tree=False)

    @cached_property
    def solved(self) -> Solved:
        with torch.inference_mode(False):  # What is kept must serve later gradients too.
            rows = np.arange(len(self.targets))[None]
            return self._solve(rows, to_tensor(np.ones(rows.shape)))

    def _solve(self, rows: Indices, presence: Tensor) -> Solved:
        V, z, groups, factors = (
            to_tensor(values[rows], presence.device)
            for values in (self.inputs, self.targets, self.groups, self.noise_factors)
        )
        z = z if self.fillings is None else to_tensor(self.fillings, presence.device)
        points, n = self.kernel.points(V, groups), presence.sum(dim=1, keepdim=True)
        noise, A = (
            points.total_noise(factors) / presence,
            V.new_zeros(*points.noise.shape, len(z.T)),
        )
        # Only the lower triangle is read, and a few of its rows at a time stay in the cache.
        for block in row_blocks(len(z.T), len(z.T), BLOCK_NUMBERS[V.device.type]):
            left = slice(block.stop)
            A[:, block, left] = self.kernel.covariance(points.rows(block), points.rows(left))
        A.diagonal(dim1=1, dim2=2).add_(noise)
        factor, mean = torch.linalg.cholesky(A), (presence * z).sum(dim=1, keepdim=True) / n
        white = torch.linalg.solve_triangular(factor, (z - mean)[..., None], upper=False)
        signal = white.square().sum(dim=1) / n + 1e-30  # Equal targets have none.
        return Solved(points, noise, factor, white, mean, signal)

    def _moments(self, solved: Solved, new: Points) -> Tensor:
        """eq-gp-posterior, with the noise of a new row."""
        cross = self.kernel.covariance(solved.points, new)
        cross = torch.linalg.solve_triangular(solved.factor, cross, upper=False)
        unexplained = (new.variance - cross.square().sum(dim=1)).clamp(min=0)
        mean = solved.mean + (solved.white.mT @ cross)[:, 0]
        noise = new.total_noise(NORMAL_FACTOR)
        return torch.stack([mean, solved.signal * (unexplained + noise)])
