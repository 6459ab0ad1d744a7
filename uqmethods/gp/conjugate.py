"""Preconditioned conjugate gradients, held to the true residual of every column."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import eigh_tridiagonal
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array
from uqmethods.gp.covariance import Covariance, work_blocks
from uqmethods.gp.likelihood import Evidence, log_likelihood
from uqmethods.gp.preconditioner import STEPS_BETWEEN_CHECKS, Pattern, Preconditioner, pivots_of

# The quadrature converges twice as fast as the solve, so later steps would not change it.
MAX_LANCZOS_STEPS = 100
# The relative residual of the probes' solves: far below their sampling error.
PROBE_TOLERANCE = 1e-3
# A run of CG aims this far below what is needed, since its own residuals drift from the true ones,
# and always shrinks them a hundredfold, since each new run forgets the directions of the last.
SAFETY_FACTOR, LOOSEST_TOLERANCE = 0.3, 1e-2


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

    def _iterate(self, rhs: Tensor, tolerance: float, max_iter: int) -> tuple[Tensor, Tensor]:
        """CG on B = W A W' (eq-bbmm-coefficients). A column that has converged soon costs nothing.

        Also returns each step's length and the share of its direction that the next one keeps:
        (2, steps, columns). Both are zero once a column has converged.
        """
        root, root_transposed = self.preconditioner.root, self.preconditioner.root_transposed
        solutions, residuals, directions = torch.zeros_like(rhs), rhs.clone(), rhs.clone()
        squares, history = rhs.square().sum(dim=0), []
        goals = tolerance**2 * squares
        for step in range(max_iter):
            is_active = squares > goals
            if step % STEPS_BETWEEN_CHECKS[rhs.device.type] == 0:
                if not len(active := is_active.nonzero()[:, 0]):
                    break
                products = torch.zeros_like(rhs)
            products[:, active] = root(self.multiply(root_transposed(directions[:, active])))
            lengths = (squares / (directions * products).sum(dim=0)).where(is_active, 0)
            solutions.addcmul_(lengths, directions)
            residuals.addcmul_(lengths, products, value=-1)
            earlier, squares = squares, residuals.square().sum(dim=0)
            shares = (squares / earlier).where(is_active, 0)
            directions = residuals.addcmul(shares, directions)
            history.append(torch.stack([lengths, shares]))
        return solutions, torch.stack(history, dim=1)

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
        while len(left := (~((factors := excess(solutions, residuals)) <= 1)).nonzero()[:, 0]):
            if self.n_products >= last or not math.isfinite(worst := float(factors.max())):
                raise ConvergenceError(
                    f"Conjugate gradients did not converge in max_iter={self.max_iter} iterations: "
                    f"a residual is {float(factors.max()):.3g} times too large. Raise max_iter, "
                    "preconditioner_rank or noise_variance, or use ExactGP."
                )
            white = self.preconditioner.root(residuals[:, left])
            tolerance = min(LOOSEST_TOLERANCE, SAFETY_FACTOR / worst)
            white, _ = self._iterate(white, tolerance, last - self.n_products)
            solutions[:, left] += self.preconditioner.root_transposed(white)
            residuals[:, left] = rhs[:, left] - self.multiply(solutions[:, left])
        return solutions, residuals

    def evidence(self, y: Tensor, probes: Tensor) -> Evidence:
        """Gardner et al.: one run on y and the probes gives the likelihood and its gradient."""
        n, n_probes = probes.shape
        rhs = torch.column_stack([probes, self.preconditioner.root(y[:, None])])
        solutions, history = self._iterate(rhs, PROBE_TOLERANCE, self.max_iter)
        solutions = self.preconditioner.root_transposed(solutions)
        a = solutions[:, -1]
        # The part of the log-determinant that P leaves out (eq-hutchinson), by eq-lanczos.
        rest = n * np.mean([*map(_log_quadrature, to_array(history).T[:n_probes])])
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


def _log_quadrature(history: Floats) -> float:
    """z' log(B) z for a unit probe z, from the tridiagonal matrix that its CG steps define."""
    lengths, shares = history[history[:, 0] > 0][:MAX_LANCZOS_STEPS].T
    diagonal = 1 / lengths + np.r_[0, shares[:-1] / lengths[:-1]]
    nodes, vectors = eigh_tridiagonal(diagonal, np.sqrt(shares[:-1]) / lengths[:-1])
    return vectors[0] ** 2 @ np.log(nodes)
