"""Kernels: the correlation of f at two inputs that lie r length scales apart.

Each also gives its derivative in -r² / 2, that is -k'(r) / r, which the gradient of
the likelihood needs.
"""

import math
from typing import Protocol

import torch
from torch import Tensor

# Beyond this a correlation adds nothing, and its products turn subnormal, which is very slow.
LARGEST_EXPONENT = 100.0


class Kernel(Protocol):
    def correlation(self, r: Tensor) -> Tensor: ...

    def derivative(self, r: Tensor) -> Tensor: ...


class RBF:
    """k = exp(-r² / 2), for a function with every derivative (eq-rbf)."""

    def correlation(self, r: Tensor) -> Tensor:
        return _decay(r.square().div_(2))

    def derivative(self, r: Tensor) -> Tensor:
        return self.correlation(r)


class Matern52:
    """k = (1 + s + s² / 3) exp(-s) with s = √5 r, for a function with two derivatives."""

    def correlation(self, r: Tensor) -> Tensor:
        s = math.sqrt(5) * r
        return (1 + s).addcmul_(s, s, value=1 / 3).mul_(_decay(s))

    def derivative(self, r: Tensor) -> Tensor:
        s = math.sqrt(5) * r
        return (1 + s).mul_(5 / 3).mul_(_decay(s))


class Matern32:
    """k = (1 + s) exp(-s) with s = √3 r, for a function with one derivative."""

    def correlation(self, r: Tensor) -> Tensor:
        s = math.sqrt(3) * r
        return (1 + s).mul_(_decay(s))

    def derivative(self, r: Tensor) -> Tensor:
        return 3 * _decay(math.sqrt(3) * r)


class Matern12:
    """k = exp(-r), for a function that is continuous and no more."""

    def correlation(self, r: Tensor) -> Tensor:
        return _decay(r)

    def derivative(self, r: Tensor) -> Tensor:
        return torch.where(r > 0, _decay(r) / r, 0)


KERNELS: dict[str, Kernel] = {
    "rbf": RBF(),
    "matern12": Matern12(),
    "matern32": Matern32(),
    "matern52": Matern52(),
}


def _decay(s: Tensor) -> Tensor:
    """exp(-s), as a power of two, which some processors find three times as quickly."""
    return s.clamp(max=LARGEST_EXPONENT).mul_(-math.log2(math.e)).exp2_()


def distance(first: Tensor, second: Tensor) -> Tensor:
    """From each of (..., n, d) points to each of (..., m, d), by their differences.

    The quicker expansion into products loses the digits that tell close neighbours apart.
    """
    if first.is_cuda:
        return broadcast_distance(first, second)
    return torch.cdist(first, second, compute_mode="donot_use_mm_for_euclid_dist")


def broadcast_distance(first: Tensor, second: Tensor) -> Tensor:
    """The form for a GPU, where ``cdist`` starts a whole block of threads for every pair."""
    return torch.linalg.vector_norm(first[..., :, None, :] - second[..., None, :, :], dim=-1)
