"""The covariance of the surrogate's Gaussian process: a sum of terms (eq-surrogate-kernel).

It is in units of a signal variance that is integrated out. Every array has an axis for the draws
of the hyperparameters, which broadcasts against a batch of sets of rows.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, product, to_tensor
from uqmethods.core.state import State
from uqmethods.gp.kernels import KERNELS

# The least noise variance, as a share of the prior's, at which a Cholesky factor is safe.
JITTER = 1e-10


class Points(NamedTuple):
    """Rows as a kernel sees them. The last axes are (batch, rows), and then any features."""

    scaled: Tensor
    amplitudes: Tensor
    basis: Tensor
    groups: Tensor
    variance: Tensor
    noise: Tensor

    def rows(self, block: slice) -> "Points":
        by_term, others = self[:2], self[2:]
        return Points(
            *(part[:, :, block] for part in by_term), *(part[:, block] for part in others)
        )

    def total_noise(self, factors: Tensor | float = 1.0) -> Tensor:
        return factors * self.noise + JITTER * self.variance


@dataclass(frozen=True, eq=False)
class Kernel(State):
    """Stationary terms with local amplitudes, weighted basis functions, a group effect, and noise.

    The fields are tensors while they are being learned.
    """

    # Each stationary term has a name, and length scales: (terms, draws, inputs).
    names: list[str]
    lengths: Floats | Tensor
    # A log height, an offset and a slope for each input, for each term and lastly for the noise.
    profiles: Floats | Tensor
    # The basis is a constant, each input, and cosines of the first inputs: (draws, functions).
    frequencies: Floats | Tensor
    basis_sds: Floats | Tensor
    group_variance: Floats | Tensor

    def is_consistent(self) -> bool:
        n_terms, n_draws, n_inputs = self.lengths.shape
        return (
            self.profiles.shape == (n_terms + 1, n_draws, n_inputs + 2)
            and len(self.basis_sds) == len(self.group_variance) == n_draws
            and len(self.names) == n_terms
            and set(self.names) <= KERNELS.keys()
        )

    @property
    def n_draws(self) -> int:
        return len(self.basis_sds)

    def draws(self, chosen: Indices) -> Self:
        return replace(
            self,
            lengths=self.lengths[:, chosen],
            profiles=self.profiles[:, chosen],
            basis_sds=self.basis_sds[chosen],
            group_variance=self.group_variance[chosen],
        )

    def points(self, V: Tensor, groups: Tensor) -> Points:
        """For inputs (batch, rows, inputs), and the number of each row's group or else -1."""
        lengths, profiles, frequencies, basis_sds, group_variance = (
            to_tensor(getattr(self, name), V.device)
            for name in ("lengths", "profiles", "frequencies", "basis_sds", "group_variance")
        )
        height, offset, slopes = profiles[..., :1], profiles[..., 1:2], profiles[..., 2:, None]
        sds = height.exp() * (offset + product(V, slopes)[..., 0]).sigmoid()  # eq-surrogate-profile
        n_waved = (basis_sds.shape[1] - 1 - V.shape[2]) // len(frequencies)
        waves = ((V[..., :n_waved, None] + 0.75) * frequencies).cos().flatten(2)
        basis = torch.cat([torch.ones_like(V[..., :1]), V, waves], dim=2) * basis_sds[:, None]
        amplitudes, noise = sds[:-1], sds[-1].square()
        variance = amplitudes.square().sum(dim=0) + basis.square().sum(dim=2)
        variance = variance + group_variance[:, None]
        return Points(V / lengths[:, :, None], amplitudes, basis, groups, variance, noise)

    def covariance(self, first: Points, second: Points) -> Tensor:
        total = first.basis @ second.basis.mT
        for i, name in enumerate(self.names):
            ends = first.scaled[i], second.scaled[i], first.amplitudes[i], second.amplitudes[i]
            total += _Stationary.apply(name, *ends)
        if first.groups.max() < 0:
            return total
        is_shared = first.groups[:, :, None] == second.groups[:, None]
        variance = to_tensor(self.group_variance, total.device)[:, None, None]
        return total.addcmul_(variance, is_shared.to(total))


class _Stationary(torch.autograd.Function):
    """a(x) a(x') k(r). Its known gradient spares autograd a dozen passes over the matrix."""

    @staticmethod
    def forward(ctx: Any, name: str, first: Tensor, second: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # Products lose the last digits of a distance, which the jitter absorbs.
        r = torch.cdist(first, second, compute_mode="use_mm_for_euclid_dist")
        correlation, ctx.kernel = KERNELS[name].correlation(r), KERNELS[name]
        ctx.save_for_backward(first, second, a, b, r, correlation)
        return (correlation * a[:, :, None]).mul_(b[:, None])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor, Tensor, Tensor]:
        first, second, a, b, r, correlation = ctx.saved_tensors
        a, b, weighted = a[:, :, None], b[:, :, None], upstream * correlation
        pulls = ctx.kernel.derivative(r).mul_(upstream).mul_(a).mul_(b.mT)
        return (
            None,
            pulls @ second - pulls.sum(dim=2, keepdim=True) * first,
            pulls.mT @ first - pulls.sum(dim=1)[:, :, None] * second,
            (weighted @ b)[..., 0],
            (a.mT @ weighted)[:, 0],
        )
