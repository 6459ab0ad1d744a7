"""A fitted Gaussian process, and its predictions. The labels are the book's equations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import BLOCK_SIZE, Floats, like, row_blocks, to_array, to_tensor
from uqmethods.core.encoding import Scaling
from uqmethods.core.predictions import Moments, Predictor
from uqmethods.core.state import State, same_shape, stack
from uqmethods.gp.covariance import (
    JITTER,
    Covariance,
    correlation,
    covariance_of,
    variance,
    work_blocks,
)
from uqmethods.gp.custom import CustomKernel
from uqmethods.gp.kernels import KERNELS
from uqmethods.gp.search import Search

# From covariances k, of shape (posteriors, n, m), and the prior variances, to u and v with
# u'v = k' inverse(A) k.
Explainer: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
# Predicting fewer rows at a time would let memory traffic outweigh the arithmetic.
LEAST_ROWS = 256


@dataclass(frozen=True, eq=False)
class Solution(State):
    """What a solver keeps: the weights inverse(A) y, and whatever its variances will need."""

    weights: Floats
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class Posterior(State):
    """One kernel with its hyperparameters, conditioned on the standardised rows."""

    kernel: str | CustomKernel
    inputs: Floats
    row_noise: Floats
    lengths: Floats
    signal: float
    noise: float
    solution: Solution

    @classmethod
    def of(cls, c: Covariance, solution: Solution) -> "Posterior":
        inputs, row_noise = to_array(c.X), to_array(c.row_noise)
        return cls(c.kernel, inputs, row_noise, c.lengths, c.signal, c.noise, solution)

    def is_consistent(self) -> bool:
        has_a_weight_for_each_row = same_shape(self.row_noise, self.solution.weights)
        shape = len(self.row_noise), len(self.lengths)
        is_known = not isinstance(self.kernel, str) or self.kernel in KERNELS
        return has_a_weight_for_each_row and self.inputs.shape == shape and is_known

    def covariance(self, device: torch.device) -> Covariance:
        inputs, row_noise = to_tensor(self.inputs, device), to_tensor(self.row_noise, device)
        return covariance_of(self.kernel, inputs, row_noise, self.lengths, self.signal, self.noise)

    @property
    def new_noise(self) -> float:
        """The noise variance of a new observation: the mean of the rows' own."""
        return float(np.maximum(self.row_noise + self.noise, JITTER * self.signal).mean())


@dataclass(frozen=True, eq=False)
class Process(State):
    """An equal mixture of posteriors, of which the first has the best likelihood."""

    x_scaling: Scaling
    y_scaling: Scaling
    posteriors: list[Posterior]
    variance_scale: float

    @property
    def best(self) -> Posterior:
        return self.posteriors[0]


class Solver(Protocol):
    """The linear algebra of a Gaussian process: all that ExactGP and BBMMGP differ in."""

    # The least noise variance, as a share of the signal's, at which it still solves reliably.
    least_noise_ratio: float
    # Posteriors with at most this many rows predict side by side.
    most_rows_in_batch: int

    def check_size(self, n_rows: int, device: torch.device) -> int:
        """Refuse what cannot be done, and return how many rows a block of the first search has."""

    def refine(
        self,
        search: Search,
        starts: list[Covariance],
        y: Tensor,
        rng: np.random.Generator,
    ) -> Covariance:
        """Maximise the likelihood of all rows, from the best of the starts."""

    def solve(self, covariance: Covariance, y: Tensor, rng: np.random.Generator) -> Solution: ...

    def inverse_times(self, posterior: Posterior, columns: Tensor) -> Tensor: ...

    def explainer(self, posteriors: Sequence[Posterior]) -> Callable[[Tensor], Explainer]:
        """Prepare for variances. The result is called with the new inputs, once for each X."""


class Posteriors:
    """Posteriors with one kernel, side by side. Those with fewer rows are padded with zeros."""

    def __init__(self, posteriors: Sequence[Posterior], solver: Solver) -> None:
        self.kernel = posteriors[0].kernel
        self.lengths = np.array([p.lengths for p in posteriors])[:, None]
        self.signal = np.array([p.signal for p in posteriors])[:, None]
        self.points = padded([p.inputs / p.lengths for p in posteriors])
        self.weights = padded([p.solution.weights for p in posteriors])[:, None]
        # The signal variance for each real row, and zero for each row of padding.
        self.row_signal = padded([np.full(len(p.inputs), p.signal) for p in posteriors])[:, None]
        self.explainer = solver.explainer(posteriors)

    def with_rows(self, X: Tensor) -> Tensor:
        """K*, the covariance of f between the training rows and X: (posteriors, n, m)."""
        points, signal = to_tensor(self.points, X.device), to_tensor(self.row_signal, X.device)
        new = X / to_tensor(self.lengths, X.device)
        blocks = [
            signal * correlation(self.kernel, new[:, rows], points)
            for rows in work_blocks(new[0], self.weights.size)
        ]
        return torch.cat(blocks, dim=1).mT

    def predict(self, X: Tensor, with_variance: bool) -> Tensor:
        """The mean and, on request, the variance of f at X: (1 or 2, posteriors, m)."""
        weights, signal = to_tensor(self.weights, X.device), to_tensor(self.signal, X.device)
        explain = self.explainer(X) if with_variance else None
        per_row = min(self.weights.size, BLOCK_SIZE // LEAST_ROWS)
        blocks = []
        for rows in row_blocks(X.shape[1], per_row):
            cross = self.with_rows(X[:, rows])
            # eq-gp-posterior: the mean is K*' inverse(A) y, ...
            found = [(weights @ cross)[:, 0]]
            if explain is not None:
                # ... and the variance is the prior's, less the part K*' inverse(A) K* explained.
                prior = signal * variance(self.kernel, X[:, rows])
                u, v = explain(cross, prior)
                found.append((prior - (u * v).sum(dim=1)).clamp(min=0))
            blocks.append(torch.stack(found))
        return torch.cat(blocks, dim=-1)


def padded(arrays: Sequence[Floats]) -> Floats:
    """Arrays along a new first axis, each filled up with zeros to the largest shape."""
    if len(arrays) == 1:
        return arrays[0][None]
    result = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)))
    for slot, array in zip(result, arrays, strict=True):
        slot[tuple(map(slice, array.shape))] = array
    return result


class Processes(Predictor):
    """One fitted process, or the copies of one in a list, with all posteriors in few batches."""

    def __init__(self, fitted: Process | list[Process], solver: Solver) -> None:
        copies = fitted if isinstance(fitted, list) else [fitted]
        self.shape = (len(copies), -1) if isinstance(fitted, list) else (-1,)
        self.x_scaling = stack([process.x_scaling for process in copies])
        self.y_scaling = stack([process.y_scaling for process in copies])
        self.variance_scale = np.array([[process.variance_scale] for process in copies])
        self.noise = np.array([[np.mean([p.new_noise for p in c.posteriors])] for c in copies])

        alike: dict[Any, list[tuple[int, Posterior]]] = defaultdict(list)
        for owner, process in enumerate(copies):
            for p in process.posteriors:
                is_small = len(p.inputs) <= solver.most_rows_in_batch
                alike[p.kernel if is_small else id(p)].append((owner, p))
        self.batches = [
            ([owner for owner, _ in batch], Posteriors([p for _, p in batch], solver))
            for batch in alike.values()
        ]
        self.owners = [owner for owners, _ in self.batches for owner in owners]
        # This matrix averages each copy's posteriors.
        belongs = np.arange(len(copies))[:, None] == self.owners
        self.shares = belongs / belongs.sum(axis=1, keepdims=True)

    def _each(self, X: Tensor, with_variance: bool) -> Tensor:
        standard = self.x_scaling.apply(X)
        found = [batch.predict(standard[owners], with_variance) for owners, batch in self.batches]
        return torch.cat(found, dim=1)

    def point(self, X: Tensor) -> Tensor:
        (means,) = self._each(X, with_variance=False)
        return self.y_scaling.invert(like(self.shares, X) @ means).reshape(self.shape)

    def moments(self, X: Tensor) -> Moments:
        means, variances = self._each(X, with_variance=True)
        shares, scale = like(self.shares, X), like(self.variance_scale, X)
        mean = shares @ means
        # As in eq-mixture, the posteriors' disagreement adds to their own variances.
        epistemic = scale * (shares @ (variances + (means - mean[self.owners]).square()))
        noise = (scale * like(self.noise, X)).expand_as(mean)
        parts = self.y_scaling.invert(mean), epistemic, noise, like(self.y_scaling.unit, X)
        return Moments(*(part.reshape(self.shape) for part in parts))
