"""The covariance matrix A of the training targets, computed a block of rows at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, row_blocks, to_tensor
from uqmethods.gp.custom import CustomKernel
from uqmethods.gp.kernels import KERNELS, distance

# The least noise variance, as a share of the signal's, at which a Cholesky factor is safe.
JITTER = 1e-11
# Numbers in a block's largest temporary: within a CPU's cache, or enough to keep a GPU busy.
BLOCK_NUMBERS = {"cpu": 2**16, "cuda": 2**26}
# Up to this many rows, the distances that built A are kept for its derivatives.
MOST_KEPT_ROWS = 2000


def correlation(kernel: str | CustomKernel, first: Tensor, second: Tensor) -> Tensor:
    """From each of (..., n, d) points to each of (..., m, d), in units of the signal variance."""
    if isinstance(kernel, str):
        return KERNELS[kernel].correlation(distance(first, second))
    return kernel(first, second)


def variance(kernel: str | CustomKernel, points: Tensor) -> Tensor:
    """Likewise from each point to itself."""
    return torch.ones_like(points[..., 0]) if isinstance(kernel, str) else kernel.diagonal(points)


@dataclass(frozen=True)
class Covariance:
    """A = signal * correlation + diag(noise + row_noise), for standardised data.

    The ``shape`` of the correlation is the vector that the search moves: the log length scales.
    """

    kernel: str | CustomKernel
    X: Tensor
    row_noise: Tensor
    lengths: Floats
    signal: float
    noise: float

    # They keep the arithmetic finite, and are not meant to bind.
    shape_bounds: ClassVar[tuple[float, float]] = math.log(1e-3), math.log(1e5)

    def __len__(self) -> int:
        return self.X.shape[0]

    def rows(self, rows: Tensor | slice) -> Self:
        return replace(self, X=self.X[rows], row_noise=self.row_noise[rows])

    def to(self, device: torch.device) -> Self:
        return replace(self, X=self.X.to(device), row_noise=self.row_noise.to(device))

    @property
    def shape(self) -> Floats:
        return np.log(self.lengths)

    def with_shape(self, shape: Floats) -> Self:
        return replace(self, lengths=np.exp(shape) * np.ones_like(self.lengths))

    @property
    def has_one_noise(self) -> bool:
        return not self.row_noise.any()

    @cached_property
    def points(self) -> Tensor:
        """The training inputs, in length scales."""
        return self.scaled(self.X)

    @cached_property
    def diagonal(self) -> Tensor:
        return (self.row_noise + self.noise).clamp(min=JITTER * self.signal)

    def scaled(self, X: Tensor) -> Tensor:
        return X / to_tensor(self.lengths, X.device)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """The covariance of f between two sets of points."""
        result = first.new_empty(len(first), len(second))
        for rows in work_blocks(first, len(second)):
            torch.mul(correlation(self.kernel, first[rows], second), self.signal, out=result[rows])
        return result

    def matrix(self) -> Tensor:
        matrix = self.between(self.points, self.points)
        matrix.diagonal().add_(self.diagonal)
        return matrix

    def _distances(self) -> Iterable[tuple[slice, Tensor]]:
        """Blocks of rows, with their distances to all the rows up to their last."""
        points, blocks = self.points, work_blocks(self.points, len(self))
        return ((rows, distance(points[rows], points[: rows.stop])) for rows in blocks)

    @cached_property
    def _kept_distances(self) -> list[tuple[slice, Tensor]]:
        return list(self._distances()) if len(self) <= MOST_KEPT_ROWS else []

    def lower_triangle(self) -> Tensor:
        """A, right on and below its diagonal: all that a Cholesky factorisation reads."""
        matrix, kernel = self.X.new_zeros(len(self), len(self)), KERNELS[str(self.kernel)]
        for rows, r in self._kept_distances or self._distances():
            torch.mul(kernel.correlation(r), self.signal, out=matrix[rows, : rows.stop])
        matrix.diagonal().add_(self.diagonal)
        return matrix

    def shape_derivatives(
        self, weights: Callable[[slice], Tensor], a: Tensor
    ) -> tuple[Tensor, Tensor]:
        """tr(W dA) / 2 (eq-gp-gradient), and the columns dA a, for each entry of the shape.

        W is symmetric, so one triangle will do: ``weights(rows)`` is ``W[rows, :rows.stop]``.
        dA is the kernel's derivative times the squared difference in one input. Expanding that
        square turns the sums into matrix products, with no n x n x d array.
        """
        points, d, kernel = self.points, self.X.shape[1], KERNELS[str(self.kernel)]
        squares = points.square()
        powers = torch.cat([squares, points, points.new_ones(len(a), 1)], dim=1)
        sums, with_a = powers.new_zeros(2, *powers.shape), a[:, None] * powers
        for rows, r in self._kept_distances or self._distances():
            block = kernel.derivative(r).tril_(rows.start - 1)
            sums[1, rows].addmm_(block, with_a[: rows.stop])
            sums[1, : rows.stop].addmm_(block.T, with_a[rows])
            sums[0, rows].addmm_(block.mul_(weights(rows)), powers[: rows.stop])
        of_squares, of_points, of_ones = sums.split([d, d, 1], dim=2)
        totals = of_squares.addcmul(points, of_points, value=-2).addcmul_(squares, of_ones)
        by_row, products = totals.mul_(self.signal)
        return by_row.sum(dim=0), products


class CustomCovariance(Covariance):
    """With a GPyTorch kernel, whose own parameters are the shape. Its inputs are not scaled."""

    kernel: CustomKernel
    shape_bounds = -math.inf, math.inf

    @property
    def shape(self) -> Floats:
        return self.kernel.vector

    def with_shape(self, shape: Floats) -> Self:
        return replace(self, kernel=self.kernel.at(shape))

    def lower_triangle(self) -> Tensor:
        return self.matrix().tril_()

    def shape_derivatives(
        self, weights: Callable[[slice], Tensor], a: Tensor
    ) -> tuple[Tensor, Tensor]:
        X, gradient = self.X, self.X.new_zeros(len(self.shape))
        for rows in row_blocks(len(X), len(X) * X.shape[1], 2**21):
            block = weights(rows).tril(rows.start)
            block.diagonal(rows.start).div_(2)
            gradient += self.kernel.gradient(X[rows], X[: rows.stop], block)
        # The products only set the steps' lengths, so forward differences will do.
        step, blocks = 1e-6, work_blocks(X, len(X))
        kernels = [self.kernel, *map(self.kernel.at, self.shape + step * np.eye(len(gradient)))]
        products = torch.column_stack(
            [torch.cat([k(X[b], X) @ a for b in blocks]) for k in kernels]
        )
        return self.signal * gradient, self.signal * (products[:, 1:] - products[:, :1]) / step


def covariance_of(kernel: str | CustomKernel, *others: Any) -> Covariance:
    return (Covariance if isinstance(kernel, str) else CustomCovariance)(kernel, *others)


def work_blocks(points: Tensor, n_columns: int) -> list[slice]:
    """Blocks of the points, each to be paired with ``n_columns`` others."""
    # On a GPU, a distance passes through the differences in every input.
    per_row = n_columns * (points.shape[1] if points.is_cuda else 1)
    return row_blocks(len(points), per_row, BLOCK_NUMBERS[points.device.type])
