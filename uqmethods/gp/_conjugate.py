"""Preconditioned conjugate gradients, held to the true residual of every column."""

import math
import warnings
from collections.abc import Callable

import torch
from linear_operator.utils import linear_cg
from linear_operator.utils.lanczos import lanczos_tridiag_to_diag
from linear_operator.utils.warnings import NumericalWarning
from torch import Tensor

from uqmethods._base import row_blocks
from uqmethods.gp._covariance import JITTER, Covariance
from uqmethods.gp._search import Evidence, log_likelihood

MAX_LANCZOS_STEPS = 100
# The relative residual of the probes' solves: far below their sampling error.
PROBE_TOLERANCE = 1e-4


class ConvergenceError(RuntimeError):
    """Conjugate gradients did not reach their tolerance."""


def choose_pivots(covariance: Covariance, rank: int) -> Tensor:
    """Pivoted Cholesky: each pivot is the row that the earlier ones explain least."""
    points = covariance.points
    unexplained = points.new_full((len(points),), covariance.signal)
    factor, pivots = points.new_empty(rank, len(points)), []
    for step in range(rank):
        pivot = int(unexplained.argmax())
        if unexplained[pivot] < 10 * JITTER * covariance.signal:
            break
        row = covariance.between(points[pivot, None], points)[0]
        factor[step] = (row - factor[:step, pivot] @ factor[:step]) / unexplained[pivot].sqrt()
        unexplained -= factor[step].square()
        pivots.append(pivot)
    return torch.tensor(pivots, device=points.device)


class Preconditioner:
    """P = L L' + D, where L L' is the kernel's Nystrom approximation from the pivots.

    Since P never exceeds A, r' inverse(P) r bounds the error that a residual r leaves.
    """

    def __init__(self, covariance: Covariance, pivots: Tensor) -> None:
        self.root_noise = covariance.diagonal.sqrt()[:, None]
        cross = covariance.between(covariance.points[pivots], covariance.points)
        inner = cross[:, pivots]
        inner.diagonal().add_(JITTER * covariance.signal)
        factor = torch.linalg.solve_triangular(torch.linalg.cholesky(inner), cross, upper=False)
        # With L / sqrt(D) = Q R, everything follows from a small matrix. Woodbury's usual form
        # squares the condition number, and fails at low noise.
        self.basis, small = torch.linalg.qr(factor.T.div_(self.root_noise))
        rotation, singular, _ = torch.linalg.svd(small)
        self.basis = self.basis @ rotation
        self.values = 1 + singular.square()[:, None]
        self.log_determinant = float(self.values.log().sum() + covariance.diagonal.log().sum())

    def _power(self, vectors: Tensor, exponent: float) -> Tensor:
        return vectors.addmm(self.basis, (self.values**exponent - 1) * (self.basis.T @ vectors))

    def solve(self, vectors: Tensor) -> Tensor:
        return self._power(vectors / self.root_noise, -1).div_(self.root_noise)

    def colour(self, white: Tensor) -> Tensor:
        """Turn vectors of covariance I into vectors of covariance P."""
        return self._power(white, 0.5).mul_(self.root_noise)


def _on_columns(apply: Callable[[Tensor], Tensor], vectors: Tensor, chosen: Tensor) -> Tensor:
    if chosen.all():
        return apply(vectors)
    result = torch.zeros_like(vectors)
    if chosen.any():
        result[:, chosen] = apply(vectors[:, chosen])
    return result


class System:
    """Solves with A, which it touches only through products."""

    def __init__(
        self, covariance: Covariance, pivots: Tensor, max_iter: int, memory: float
    ) -> None:
        self.covariance, self.max_iter = covariance, max_iter
        self.preconditioner = Preconditioner(covariance, pivots.to(covariance.X.device))
        self.matrix = covariance.matrix() if 8 * len(covariance) ** 2 <= memory else None
        self.n_products = 0

    def multiply(self, vectors: Tensor) -> Tensor:
        self.n_products += 1
        if self.matrix is not None:
            return self.matrix @ vectors
        points = self.covariance.points
        product = self.covariance.diagonal[:, None] * vectors
        for rows in row_blocks(len(points), len(points) // 4):
            product[rows] += self.covariance.between(points[rows], points) @ vectors
        return product

    def _iterate(self, rhs: Tensor, tolerance: float, max_iter: int, n_tridiag: int = 0) -> Tensor:
        """GPyTorch's batched CG, in which a column that has converged costs nothing more.

        Left alone, it would keep every column going for ten steps, or for all the Lanczos steps.
        """

        def precondition(residuals: Tensor) -> Tensor:
            # GPyTorch scales each column to norm one. A zero here ends that column's search.
            return _on_columns(
                self.preconditioner.solve, residuals, residuals.norm(dim=0) > tolerance
            )

        def multiply(directions: Tensor) -> Tensor:
            return _on_columns(self.multiply, directions, directions.any(dim=0))

        with warnings.catch_warnings():
            # GPyTorch warns by the mean of its running residuals. We check the true ones.
            warnings.simplefilter("ignore", NumericalWarning)
            return linear_cg(
                multiply,
                rhs,
                n_tridiag=n_tridiag,
                tolerance=tolerance,
                eps=1e-100,
                stop_updating_after=0,
                max_iter=max_iter,
                max_tridiag_iter=min(MAX_LANCZOS_STEPS, max_iter),
                preconditioner=precondition,
            )

    def solve(
        self, rhs: Tensor, excess: Callable[[Tensor, Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return solutions and true residuals, once ``excess`` is at most one in every column.

        ``excess(solutions, residuals)`` is the factor by which each residual must still shrink.
        """
        solutions, residuals = torch.zeros_like(rhs), rhs.clone()
        last = self.n_products + self.max_iter
        while not (done := (factors := excess(solutions, residuals)) <= 1).all():
            if self.n_products >= last or not factors.isfinite().all():
                raise ConvergenceError(
                    f"Conjugate gradients did not converge in max_iter={self.max_iter} iterations: "
                    f"a residual is {float(factors.max()):.3g} times too large. Raise max_iter, "
                    "preconditioner_rank or noise_variance, or use ExactGP."
                )
            tolerance = min(1e-3, 0.3 / float(factors.max()))
            solutions[:, ~done] += self._iterate(
                residuals[:, ~done], tolerance, last - self.n_products
            )
            residuals[:, ~done] = rhs[:, ~done] - self.multiply(solutions[:, ~done])
        return solutions, residuals

    def evidence(self, y: Tensor, white: Tensor) -> Evidence:
        """Gardner et al.: one run on y and the probes gives the likelihood and its gradient."""
        n, n_probes = white.shape
        probes = self.preconditioner.colour(white)
        rhs = torch.column_stack([probes, y])
        solutions, tridiagonals = self._iterate(rhs, PROBE_TOLERANCE, self.max_iter, n_probes)
        a = solutions[:, -1]
        # Lanczos quadrature gives the part of the log-determinant that P leaves out.
        nodes, vectors = lanczos_tridiag_to_diag(tridiagonals)
        rest = n * float((vectors[:, 0].square() * nodes.log()).sum(dim=1).mean())
        data_fit = float(a @ y)
        value = log_likelihood(data_fit, self.preconditioner.log_determinant + rest, n)
        # The mean of inverse(A) z (inverse(P) z)' over the probes z estimates inverse(A).
        solved = solutions[:, :-1] / math.sqrt(2 * n_probes)
        whitened = self.preconditioner.solve(probes) / math.sqrt(2 * n_probes)
        left = torch.column_stack([a, solved, whitened])
        right = torch.column_stack([a, -whitened, -solved])
        return Evidence(
            value, data_fit, lambda rows: left[rows] @ right.T, (left * right).sum(dim=1)
        )
