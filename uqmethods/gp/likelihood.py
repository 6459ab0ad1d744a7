"""The marginal likelihood of a Gaussian process. The labels are the book's equations."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from scipy.linalg import blas, lapack
from torch import Tensor

from uqmethods.gp.covariance import Covariance


class Evidence(NamedTuple):
    """The log marginal likelihood, and what its gradient tr(W dA) / 2 needs (eq-gp-gradient).

    W = a a' - inverse(A), with a = inverse(A) y.
    """

    value: float
    solution: Tensor
    weights: Callable[[slice], Tensor]
    weight_diagonal: Tensor
    # Multiplies columns by inverse(A), at least roughly.
    solve: Callable[[Tensor], Tensor]


def log_likelihood(data_fit: Any, log_determinant: Any, n: Any) -> Any:
    """eq-gp-likelihood, from the fit y' inverse(A) y and the complexity log |A|."""
    return -(data_fit + log_determinant + n * math.log(2 * math.pi)) / 2


def _is_for_scipy(matrix: Tensor) -> bool:
    """On one thread its LAPACK takes a third less time than PyTorch's, and works in place."""
    return matrix.ndim == 2 and matrix.is_cpu and torch.get_num_threads() == 1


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


def _solve(factor: Tensor, y: Tensor) -> Tensor:
    """a = inverse(A) y, where A = L L'."""
    half = torch.linalg.solve_triangular(factor, y[..., None], upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True)[..., 0]  # L' \ (L \ y)


def factorise(covariance: Covariance, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """The factor of A, inverse(A) y and the likelihood: Rasmussen and Williams' algorithm 2.1."""
    factor = _cholesky(covariance.lower_triangle())
    a, log_determinant = _solve(factor, y), 2 * float(factor.diagonal().log().sum())
    return factor, a, log_likelihood(float(a @ y), log_determinant, len(y))


def cholesky_evidence(covariance: Covariance, y: Tensor) -> Evidence:
    factor, a, value = factorise(covariance, y)
    inverse = _inverse(factor)

    def weights(rows: slice) -> Tensor:
        return inverse[rows, : rows.stop].addr(a[rows], a[: rows.stop], beta=-1)

    def solve(columns: Tensor) -> Tensor:
        if not _is_for_scipy(inverse):
            return inverse @ columns
        return torch.from_numpy(blas.dsymm(1, inverse.numpy().T, columns.numpy()))

    return Evidence(value, a, weights, a.square() - inverse.diagonal(), solve)


class ScaleFreeLikelihood(torch.autograd.Function):
    """The same likelihood for a batch of A = s (K + diag(noise)), with s integrated out.

    That is eq-surrogate-scale-free. Only the rows that are ``present``, a mask of ones and zeros,
    count. A matrix that cannot be factorised gives minus infinity.
    """

    @staticmethod
    def forward(ctx: Any, K: Tensor, noise: Tensor, y: Tensor, present: Tensor) -> Tensor:
        A, n = K.clone(), present.sum(dim=1)
        # A row with endless noise says nothing of the others.
        A.diagonal(dim1=1, dim2=2).add_(noise + 1e30 * (1 - present))
        factor, failed = torch.linalg.cholesky_ex(A)
        diagonal = factor.diagonal(dim1=1, dim2=2).masked_fill_(failed[:, None] > 0, 1)
        a = _solve(factor, y)
        signal = ((a * y).sum(dim=1) / n).clamp(min=1e-100)  # A constant target has none.
        log_determinant = 2 * (present * diagonal.log()).sum(dim=1) + n * signal.log()
        scaled = a / signal[:, None].sqrt()
        weights = _inverse(factor).baddbmm_(scaled[:, :, None], scaled[:, None], beta=-1)
        ctx.save_for_backward(weights, a / signal[:, None])
        return log_likelihood(n, log_determinant, n).masked_fill_(failed > 0, -torch.inf)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weights, a = ctx.saved_tensors
        of_K = weights * (upstream[:, None, None] / 2)
        return of_K, of_K.diagonal(dim1=1, dim2=2), -upstream[:, None] * a, None
