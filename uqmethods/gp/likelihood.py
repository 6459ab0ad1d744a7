"""The marginal likelihood of a Gaussian process. The labels are the book's equations."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from uqmethods.gp.covariance import Covariance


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


def factorise(covariance: Covariance, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """The factor of A, inverse(A) y and the likelihood: Rasmussen and Williams' algorithm 2.1."""
    factor = torch.linalg.cholesky(covariance.lower_triangle())  # A = L L'
    half = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
    a = torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, 0]  # L' \ (L \ y)
    log_determinant = 2 * float(factor.diagonal().log().sum())
    return factor, a, log_likelihood(float(a @ y), log_determinant, len(y))


def cholesky_evidence(covariance: Covariance, y: Tensor) -> Evidence:
    factor, a, value = factorise(covariance, y)
    # W is symmetric, and LAPACK returns it by columns.
    weights = torch.cholesky_inverse(factor).mT.addr_(a, a, beta=-1)
    return Evidence(
        value, float(a @ y), lambda rows: weights[rows, : rows.stop], weights.diagonal()
    )
