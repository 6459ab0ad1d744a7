"""A Gaussian process with draws of its hyperparameters, conditioned on all rows or the nearest."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import stats
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.state import State, same_shape
from uqmethods.gp.covariance import BLOCK_NUMBERS
from uqmethods.surrogate.kernel import Kernel, Points
from uqmethods.surrogate.prior import FREEDOM

# The random waves that stand for each stationary term in a draw of a whole function.
N_RANDOM_WAVES = 512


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

    def is_consistent(self) -> bool:
        has_rows = same_shape(self.inputs[:, 0], self.targets, self.groups, self.noise_factors)
        return has_rows and self.inputs.shape[1] == self.kernel.lengths.shape[2]

    def rows(self, chosen: Flags | Indices) -> Self:
        names = "inputs", "targets", "groups", "noise_factors"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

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
        return self._moments(self._solved.to(V.device), self.kernel.points(V[None], groups[None]))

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
    def _solved(self) -> Solved:
        with torch.inference_mode(False):  # What is kept must serve later gradients too.
            rows = np.arange(len(self.targets))[None]
            return self._solve(rows, to_tensor(np.ones(rows.shape)))

    def _solve(self, rows: Indices, presence: Tensor) -> Solved:
        V, z, groups, factors = (
            to_tensor(values[rows], presence.device)
            for values in (self.inputs, self.targets, self.groups, self.noise_factors)
        )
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
        # A normal with this many times the squared scale of Student's noise is as informative.
        noise = new.total_noise((FREEDOM + 3) / (FREEDOM + 1))
        return torch.stack([mean, solved.signal * (unexplained + noise)])

    def sample(self, V: Tensor, groups: Tensor, n_samples: int, rng: np.random.Generator) -> Tensor:
        """Whole functions without noise, (rows, n_samples). The same seed gives the same ones.

        Each is a function from the prior, corrected at the training rows (eq-surrogate-pathwise).
        """
        solved, kernel = self._solved.to(V.device), self.kernel
        shape = kernel.n_draws, math.ceil(n_samples / kernel.n_draws)

        def normal(size: int) -> Tensor:
            return like(rng.normal(size=(shape[0], size, shape[1])), V)

        spectra = [like(_spectrum(name, V.shape[1], rng), V) for name in kernel.names]
        of_waves = [normal(2 * N_RANDOM_WAVES) for _ in spectra]
        of_basis = normal(solved.points.basis.shape[2])
        # A new group's effect is no part of the function. Its number, -1, finds a zero.
        of_groups = (
            normal(self.groups.max() + 2) * like(kernel.group_variance, V).sqrt()[:, None, None]
        )
        of_groups[:, -1] = 0

        def prior(points: Points) -> Tensor:
            values = points.basis @ of_basis + of_groups[:, points.groups[0]]
            for i, (spectrum, weights) in enumerate(zip(spectra, of_waves, strict=True)):
                angles, sds = points.scaled[i] @ spectrum[:, 1:].T, spectrum[:, 0].repeat(2)
                waves = torch.cat([angles.cos(), angles.sin()], dim=2) @ (sds[:, None] * weights)
                values = values + points.amplitudes[i][..., None] * waves
            return values

        sd = solved.signal.sqrt()[..., None]
        observed = prior(solved.points) + solved.noise.sqrt()[..., None] * normal(len(self.targets))
        white = solved.white - sd * torch.linalg.solve_triangular(
            solved.factor, observed, upper=False
        )
        correction = torch.linalg.solve_triangular(solved.factor.mT, white, upper=True)
        found = []
        for block in row_blocks(len(V), kernel.n_draws * (N_RANDOM_WAVES + len(self.targets))):
            new = kernel.points(V[None, block], groups[None, block])
            draws = sd * prior(new) + kernel.covariance(solved.points, new).mT @ correction
            found.append((solved.mean[..., None] + draws).permute(1, 2, 0).flatten(1))
        return torch.cat(found)[:, :n_samples]


def _spectrum(name: str, n_inputs: int, rng: np.random.Generator) -> Floats:
    """For each random wave of a kernel, its standard deviation and then its frequencies.

    Precise data leave only the rare high frequencies in doubt, so those are drawn far more often
    than the kernel's spectrum has them, and weighted down to match.
    """
    edges = np.linspace(0, 1, N_RANDOM_WAVES + 1) ** 5
    tails = rng.uniform(edges[:-1], edges[1:])
    if name == "rbf":  # Its spectrum is normal, and a Matérn kernel's is Student's.
        squares = stats.chi2.isf(tails, n_inputs)
    else:
        freedom = {"matern12": 1, "matern32": 3, "matern52": 5}[name]
        squares = freedom * (1 / stats.beta.ppf(tails, freedom / 2, n_inputs / 2) - 1)
    directions = rng.normal(size=(N_RANDOM_WAVES, n_inputs))
    radii = np.sqrt(squares / (directions**2).sum(axis=1))
    return np.c_[np.sqrt(np.diff(edges)), radii[:, None] * directions]
