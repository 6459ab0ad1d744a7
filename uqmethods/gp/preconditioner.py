"""An approximation P of the covariance A that is cheap to invert.

A few pivot rows explain the kernel's broad, smooth part. What they leave is local, and is
explained by each row's nearest neighbours. Pivots alone need thousands of iterations when the
kernel is rough and the noise is low, which is the usual case for a simulation.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import BLOCK_SIZE, row_blocks
from uqmethods.gp.covariance import BLOCK_NUMBERS, JITTER, Covariance, correlation, variance
from uqmethods.gp.kernels import distance
from uqmethods.gp.likelihood import log_likelihood

# Each row costs the cube of this to set up, and more neighbours save few iterations.
N_NEIGHBOURS = 20
# Pivots that are enough to rank starts, though not to judge the likelihood.
SCREENING_RANK = 100
# A look at whether a loop may end stalls a GPU, which would rather take a few steps too many.
STEPS_BETWEEN_CHECKS = {"cpu": 1, "cuda": 16}


class Pattern(NamedTuple):
    """The pivots, and for each row its neighbours followed by itself. A gap holds -1."""

    pivots: Tensor
    neighbours: Tensor

    @classmethod
    def of(cls, covariance: Covariance, rank: int) -> Self:
        return cls(
            pivots_of(covariance, rank), _neighbours(covariance.points, min(N_NEIGHBOURS, rank))
        )


def pivots_of(covariance: Covariance, rank: int) -> Tensor:
    """Pivoted Cholesky: each pivot is the row that the earlier ones explain least."""
    points = covariance.points
    unexplained = covariance.signal * variance(covariance.kernel, points)
    factor, pivots, sizes = points.new_empty(rank, len(points)), [], []
    least = 10 * JITTER * covariance.signal
    for step in range(rank):
        size, pivot = unexplained.max(dim=0, keepdim=True)
        if step % STEPS_BETWEEN_CHECKS[points.device.type] == 0 and size < least:
            break
        row = covariance.between(points[pivot], points) - factor[:step, pivot].T @ factor[:step]
        factor[step] = row[0] / size.clamp(min=least).sqrt()
        unexplained -= factor[step].square()
        pivots.append(pivot)
        sizes.append(size)
    return torch.cat(pivots)[torch.cat(sizes) >= least]


def _block_size(points: Tensor) -> int:
    return max(BLOCK_SIZE, BLOCK_NUMBERS[points.device.type])


def _neighbours(points: Tensor, count: int) -> Tensor:
    """Each row's nearest among those before it, in an order that owes nothing to the table's."""
    order = torch.tensor(np.random.default_rng(0).permutation(len(points)), device=points.device)
    points, places = points[order], torch.arange(len(points), device=points.device)
    neighbours = order.new_empty(len(points), count + 1)
    for rows in row_blocks(
        len(points), len(points) * (points.shape[1] if points.is_cuda else 1), _block_size(points)
    ):
        earlier = slice(max(rows.stop, count))
        distances = distance(points[rows], points[earlier])
        distances.masked_fill_(places[earlier] >= places[rows, None], torch.inf)
        nearest, found = distances.topk(count, largest=False)
        found = torch.where(nearest.isinf(), -1, order[found])
        neighbours[order[rows]] = torch.column_stack([found, order[rows]])
    return neighbours


class Preconditioner:
    """P = L L' + inverse(G' G), applied through a root W with W P W' = I.

    L L' is the Nystrom approximation from the pivots (eq-nystrom). Row i of the sparse G takes
    from row i's remainder what its neighbours' predict, and standardises the rest (Vecchia).
    """

    def __init__(self, covariance: Covariance, pattern: Pattern) -> None:
        cross = covariance.between(covariance.points[pattern.pivots], covariance.points)
        inner = cross[:, pattern.pivots]
        inner.diagonal().add_(JITTER * covariance.signal)
        low_rank = torch.linalg.solve_triangular(torch.linalg.cholesky(inner), cross, upper=False)
        low_rank = low_rank.T.contiguous()

        n, width = pattern.neighbours.shape
        blocks = row_blocks(n, width * max(width, len(inner)), _block_size(cross))
        entries = torch.cat(
            [_sparse_rows(covariance, low_rank, pattern.neighbours[b]) for b in blocks]
        )
        rows, slots = torch.nonzero(pattern.neighbours >= 0, as_tuple=True)
        indices = torch.stack([rows, pattern.neighbours[rows, slots]])
        # PyTorch 2.11 warns unless the checks are switched off in this way.
        with torch.sparse.check_sparse_tensor_invariants(False):
            sparse = torch.sparse_coo_tensor(
                indices, entries[rows, slots], (n, n), device=rows.device
            )
        self.sparse, self.sparse_transposed = sparse.coalesce(), sparse.t().coalesce()

        # eq-woodbury itself squares the condition number, and fails at low noise. QR does not.
        basis, small = torch.linalg.qr(self.sparse @ low_rank)
        rotation, singular, _ = torch.linalg.svd(small)
        values = 1 + singular.square()[:, None]
        self.basis, self.shrinkage = basis @ rotation, values.rsqrt() - 1
        self.log_determinant = float(values.log().sum() - 2 * entries[:, -1].log().sum())

    def _shrink(self, vectors: Tensor) -> Tensor:
        return vectors.addmm(self.basis, self.shrinkage * (self.basis.T @ vectors))

    def root(self, vectors: Tensor) -> Tensor:
        return self._shrink(self.sparse @ vectors)

    def root_transposed(self, vectors: Tensor) -> Tensor:
        return self.sparse_transposed @ self._shrink(vectors)


def rough_likelihood(covariance: Covariance, y: Tensor, rank: int) -> float:
    """With P in place of A. That is enough to rank starts, and is linear in n."""
    preconditioner = Preconditioner(covariance, Pattern.of(covariance, min(rank, SCREENING_RANK)))
    fit = float(preconditioner.root(y[:, None]).square().sum())
    return log_likelihood(fit, preconditioner.log_determinant, len(y))


def _sparse_rows(covariance: Covariance, low_rank: Tensor, neighbours: Tensor) -> Tensor:
    """The entries of G for some rows: the last row of each small remainder's inverse factor."""
    points, explained, is_real = (
        covariance.points[neighbours],
        low_rank[neighbours],
        neighbours >= 0,
    )
    remainder = covariance.signal * correlation(covariance.kernel, points, points)
    remainder = remainder.baddbmm_(explained, explained.mT, alpha=-1)
    remainder *= is_real[:, :, None] & is_real[:, None]
    remainder.diagonal(dim1=1, dim2=2).add_(covariance.diagonal[neighbours])
    last = remainder.new_zeros(*neighbours.shape, 1)
    last[:, -1] = 1
    factor = torch.linalg.cholesky(remainder)
    return torch.linalg.solve_triangular(factor.mT, last, upper=True)[:, :, 0]
