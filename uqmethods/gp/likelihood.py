"""The marginal likelihood of a Gaussian process. The labels are the book's equations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from scipy.linalg import lapack
from torch import Tensor

from uqmethods.gp.covariance import Covariance

# From this size, SciPy's LAPACK is quicker than PyTorch's on one thread, and it works in place.
SCIPY_ROWS = 500


class Evidence(NamedTuple):
    """The log marginal likelihood, and what its gradient tr(W dA) / 2 needs (eq-gp-gradient).

    W = a a' - inverse(A), with a = inverse(A) y.
    """

    value: float
    data_fit: float
    weights: Callable[[slice], Tensor]
    weight_diagonal: Tensor


def log_likelihood(data_fit: float, log_determinant: float, n: int) -> float:
    """eq-gp-likelihood, from the fit y' inverse(A) y and the complexity log |A|."""
    return -(data_fit + log_determinant + n * math.log(2 * math.pi)) / 2


def _is_for_scipy(matrix: Tensor) -> bool:
    return len(matrix) >= SCIPY_ROWS and matrix.is_cpu and torch.get_num_threads() == 1


def _cholesky(lower: Tensor) -> Tensor:
    if not _is_for_scipy(lower):
        return torch.linalg.cholesky(lower)
    # LAPACK reads by columns, so our lower triangle is its upper one.
    upper, failed = lapack.dpotrf(lower.numpy().T, overwrite_a=True)
    if failed:
        raise torch.linalg.LinAlgError("The covariance matrix is not positive definite.")
    return torch.from_numpy(upper.T)


def _inverse(factor: Tensor) -> Tensor:
    """inverse(A), right on and below its diagonal. It may overwrite the factor."""
    if not _is_for_scipy(factor):
        return torch.cholesky_inverse(factor).mT
    return torch.from_numpy(lapack.dpotri(factor.numpy().T, overwrite_c=True)[0].T)


def factorise(covariance: Covariance, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """The factor of A, inverse(A) y and the likelihood: Rasmussen and Williams' algorithm 2.1."""
    factor = _cholesky(covariance.lower_triangle())  # A = L L'
    half = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
    a = torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, 0]  # L' \ (L \ y)
    log_determinant = 2 * float(factor.diagonal().log().sum())
    return factor, a, log_likelihood(float(a @ y), log_determinant, len(y))


def cholesky_evidence(covariance: Covariance, y: Tensor) -> Evidence:
    factor, a, value = factorise(covariance, y)
    weights = _inverse(factor).addr_(a, a, beta=-1)
    return Evidence(
        value, float(a @ y), lambda rows: weights[rows, : rows.stop], weights.diagonal()
    )
