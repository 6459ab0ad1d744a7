"""Preconditioned conjugate gradients, held to the true residual of every column."""

import math
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from uqmethods.gp.covariance import Covariance, work_blocks
from uqmethods.gp.custom import gpytorch
from uqmethods.gp.likelihood import Evidence, log_likelihood
from uqmethods.gp.preconditioner import Pattern, Preconditioner, pivots_of

# The quadrature converges twice as fast as the solve, so later steps would not change it.
MAX_LANCZOS_STEPS = 100
# The relative residual of the probes' solves: far below their sampling error.
PROBE_TOLERANCE = 1e-3
# A run of CG aims this far below what is needed, since its own residuals drift from the true ones,
# and always shrinks them a hundredfold, since each new run forgets the directions of the last.
SAFETY_FACTOR, LOOSEST_TOLERANCE = 0.3, 1e-2


def _algebra() -> Any:
    return gpytorch().linear_operator.utils


class ConvergenceError(RuntimeError):
    """Conjugate gradients did not reach their tolerance."""


class System:
    """Solves with A, which it touches only through products."""

    def __init__(
        self, covariance: Covariance, pattern: Pattern, max_iter: int, memory: float
    ) -> None:
        self.covariance, self.pattern = covariance, pattern
        self.max_iter, self.memory, self.n_products = max_iter, memory, 0

    @cached_property
    def preconditioner(self) -> Preconditioner:
        return Preconditioner(self.covariance, self.pattern)

    @cached_property
    def matrix(self) -> Tensor | None:
        return self.covariance.matrix() if 8 * len(self.covariance) ** 2 <= self.memory else None

    def subspace(self, rank: int) -> tuple[Tensor, Tensor]:
        """A basis R for the kernel's leading columns with R' A R = I, and A R.

        R R' k is then the best solution within their span, and needs no product with A.
        """
        points = self.covariance.points
        columns = self.covariance.between(points, points[pivots_of(self.covariance, rank)])
        basis = torch.linalg.qr(columns).Q
        products = self.multiply(basis)
        small = torch.linalg.cholesky(basis.T @ products).T
        basis, products = (
            torch.linalg.solve_triangular(small, part, upper=True, left=False)
            for part in (basis, products)
        )
        return basis, products

    def multiply(self, vectors: Tensor) -> Tensor:
        self.n_products += 1
        if self.matrix is not None:
            # A is symmetric, and with few columns this layout is up to three times as fast.
            return (vectors.T.contiguous() @ self.matrix.T).T
        points = self.covariance.points
        product = self.covariance.diagonal[:, None] * vectors
        for rows in work_blocks(points, len(points)):
            product[rows] += self.covariance.between(points[rows], points) @ vectors
        return product

    def _iterate(self, rhs: Tensor, tolerance: float, max_iter: int, n_tridiag: int = 0) -> Tensor:
        """GPyTorch's batched CG on B = W A W', in which a converged column costs nothing more.

        Left alone, it would keep every column going for ten steps, or for all the Lanczos steps.
        """
        root, root_transposed = self.preconditioner.root, self.preconditioner.root_transposed

        def retire_converged(residuals: Tensor) -> Tensor:
            # GPyTorch scales each column to norm one. A zero here ends that column's search.
            return residuals * (residuals.norm(dim=0) > tolerance)

        def multiply(directions: Tensor) -> Tensor:
            active, product = directions.any(dim=0), torch.zeros_like(directions)
            if active.any():
                product[:, active] = root(self.multiply(root_transposed(directions[:, active])))
            return product

        with warnings.catch_warnings():
            # GPyTorch warns by the mean of its running residuals. We check the true ones.
            warnings.simplefilter("ignore", _algebra().warnings.NumericalWarning)
            return _algebra().linear_cg(
                multiply,
                rhs,
                n_tridiag=n_tridiag,
                tolerance=tolerance,
                eps=1e-100,
                stop_updating_after=0,
                max_iter=max_iter,
                max_tridiag_iter=min(MAX_LANCZOS_STEPS, max_iter),
                preconditioner=retire_converged,
            )

    def solve(
        self,
        rhs: Tensor,
        excess: Callable[[Tensor, Tensor], Tensor],
        start: tuple[Tensor, Tensor] | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return solutions and true residuals, once ``excess`` is at most one in every column.

        ``excess(solutions, residuals)`` is the factor by which each residual must still shrink.
        ``start`` holds first solutions with their residuals, and is updated in place.
        """
        solutions, residuals = start or (torch.zeros_like(rhs), rhs.clone())
        last = self.n_products + self.max_iter
        while not (done := (factors := excess(solutions, residuals)) <= 1).all():
            if self.n_products >= last or not factors.isfinite().all():
                raise ConvergenceError(
                    f"Conjugate gradients did not converge in max_iter={self.max_iter} iterations: "
                    f"a residual is {float(factors.max()):.3g} times too large. Raise max_iter, "
                    "preconditioner_rank or noise_variance, or use ExactGP."
                )
            tolerance = min(LOOSEST_TOLERANCE, SAFETY_FACTOR / float(factors.max()))
            white = self.preconditioner.root(residuals[:, ~done])
            white = self._iterate(white, tolerance, last - self.n_products)
            solutions[:, ~done] += self.preconditioner.root_transposed(white)
            residuals[:, ~done] = rhs[:, ~done] - self.multiply(solutions[:, ~done])
        return solutions, residuals

    def evidence(self, y: Tensor, probes: Tensor) -> Evidence:
        """Gardner et al.: one run on y and the probes gives the likelihood and its gradient."""
        n, n_probes = probes.shape
        rhs = torch.column_stack([probes, self.preconditioner.root(y[:, None])])
        solutions, tridiagonals = self._iterate(rhs, PROBE_TOLERANCE, self.max_iter, n_probes)
        solutions = self.preconditioner.root_transposed(solutions)
        a = solutions[:, -1]
        # The part of the log-determinant that P leaves out (eq-hutchinson), by eq-lanczos.
        nodes, vectors = _algebra().lanczos.lanczos_tridiag_to_diag(tridiagonals)
        rest = n * float((vectors[:, 0].square() * nodes.log()).sum(dim=1).mean())
        data_fit = float(a @ y)
        value = log_likelihood(data_fit, self.preconditioner.log_determinant + rest, n)
        # The mean of W' inverse(B) z (W' z)' over the probes z estimates inverse(A).
        solved = solutions[:, :-1] / math.sqrt(2 * n_probes)
        whitened = self.preconditioner.root_transposed(probes) / math.sqrt(2 * n_probes)
        left = torch.column_stack([a, solved, whitened])
        right = torch.column_stack([a, -whitened, -solved])
        return Evidence(
            value,
            a,
            lambda rows: left[rows] @ right[: rows.stop].T,
            (left * right).sum(dim=1),
            lambda columns: self.preconditioner.root_transposed(self.preconditioner.root(columns)),
        )
