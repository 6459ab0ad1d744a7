"""The covariance matrix A of the training targets, computed a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, row_blocks
from uqmethods.gp.kernels import KERNELS, distance

# The least noise variance, as a share of the signal's, at which a Cholesky factor is safe.
JITTER = 1e-11
# Numbers in a block's largest temporary: within a CPU's cache, or enough to keep a GPU busy.
BLOCK_NUMBERS = {"cpu": 2**16, "cuda": 2**26}


@dataclass(frozen=True)
class Covariance:
    """A = signal * correlation + diag(noise + row_noise), for standardised data."""

    kernel: str
    X: Tensor
    row_noise: Tensor
    lengths: Floats
    signal: float
    noise: float

    def __len__(self) -> int:
        return len(self.X)

    def rows(self, rows: Tensor | slice) -> Self:
        return replace(self, X=self.X[rows], row_noise=self.row_noise[rows])

    @cached_property
    def points(self) -> Tensor:
        """The training inputs, in length scales."""
        return self.scaled(self.X)

    @cached_property
    def diagonal(self) -> Tensor:
        return (self.row_noise + self.noise).clamp(min=JITTER * self.signal)

    def scaled(self, X: Tensor) -> Tensor:
        return X / X.new_tensor(self.lengths)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        """The covariance of f between two sets of points."""
        result = first.new_empty(len(first), len(second))
        for rows in work_blocks(first, len(second)):
            block = KERNELS[self.kernel].correlation(distance(first[rows], second))
            torch.mul(block, self.signal, out=result[rows])
        return result

    def matrix(self) -> Tensor:
        matrix = self.between(self.points, self.points)
        matrix.diagonal().add_(self.diagonal)
        return matrix

    def lower_triangle(self) -> Tensor:
        """A, right on and below its diagonal: all that a Cholesky factorisation reads."""
        points, matrix = self.points, self.X.new_zeros(len(self), len(self))
        for rows in work_blocks(points, len(self)):
            block = KERNELS[self.kernel].correlation(distance(points[rows], points[: rows.stop]))
            torch.mul(block, self.signal, out=matrix[rows, : rows.stop])
        matrix.diagonal().add_(self.diagonal)
        return matrix

    def length_gradient(self, weights: Callable[[slice], Tensor]) -> Tensor:
        """tr(W dA) / 2 for the logarithm of each length scale (eq-gp-gradient).

        W is symmetric, so one triangle will do: ``weights(rows)`` is ``W[rows, :rows.stop]``.
        dA is the steepness times the squared difference in one input. Expanding that square
        turns the sum into matrix products, with no n x n x d array.
        """
        points = self.points
        total = points.new_zeros(points.shape[1])
        for rows in work_blocks(points, len(self)):
            own, others = points[rows], points[: rows.stop]
            block = KERNELS[self.kernel].steepness(distance(own, others)).mul_(weights(rows))
            block[:, rows.start :].tril_(-1)
            total += block.sum(dim=1) @ own.square() + block.sum(dim=0) @ others.square()
            total -= 2 * (own * (block @ others)).sum(dim=0)
        return self.signal * total

    def length_products(self, a: Tensor) -> Tensor:
        """dA a for the logarithm of each length scale, as the columns of a matrix."""
        points, d = self.points, self.points.shape[1]
        moments = a[:, None] * torch.column_stack([points.square(), points, torch.ones_like(a)])
        sums = torch.cat(
            [
                KERNELS[self.kernel].steepness(distance(points[rows], points)) @ moments
                for rows in work_blocks(points, len(self))
            ]
        )
        of_squares, of_points, of_ones = sums.split([d, d, 1], dim=1)
        return self.signal * (of_squares - 2 * points * of_points + points.square() * of_ones)


def work_blocks(points: Tensor, n_columns: int) -> list[slice]:
    """Blocks of the points, each to be paired with ``n_columns`` others."""
    # On a GPU, a distance passes through the differences in every input.
    per_row = n_columns * (points.shape[1] if points.is_cuda else 1)
    return row_blocks(len(points), per_row, BLOCK_NUMBERS[points.device.type])
