"""The posterior of the hyperparameters: its mode, and draws from it by Hamiltonian Monte Carlo."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, like, row_blocks, to_tensor
from uqmethods.gp.covariance import BLOCK_NUMBERS
from uqmethods.gp.likelihood import ScaleFreeLikelihood
from uqmethods.surrogate.optimise import minimise, with_gradient
from uqmethods.surrogate.prior import Prior, noise_factor_penalty, warp_penalty
from uqmethods.surrogate.warps import log_slope, warp_inputs, warp_target

# A search ends after this many steps, or once it gains this little log likelihood for each row.
MAX_STEPS, LEAST_GAIN = 100, 2e-3
# Fewer values cannot show what a warp does between them, so theirs stays a usual one.
LEAST_WARPED = 16
N_ITERATIONS, N_LEAPS, N_KEPT = 12, 4, 3


class Mode(NamedTuple):
    """The warps' ``strengths`` end with the target's. ``log_factors`` scale each row's noise."""

    value: float
    vector: Floats
    strengths: Floats
    log_factors: Floats


@dataclass(frozen=True)
class Posterior:
    """The inputs U and the target u span [0, 1]. ``peaks`` are those of the warps' prior."""

    prior: Prior
    U: Floats
    u: Floats
    groups: Indices
    peaks: Floats
    report_step: Callable[[], object]

    def first_mode(self, rows: Indices) -> Mode:
        """The best from three starts: a smooth simulation, a power law, and a noisy table."""
        _, even, logarithmic = self.peaks
        smooth = self.prior.start(length=0.7, noise=-9)
        noisy = self.prior.start(length=-0.7, noise=-3, rough=-2)
        starts = [(smooth, even), (smooth, logarithmic), (noisy, even)]
        modes = [Mode(math.inf, *start, np.zeros(len(self.u))) for start in starts]
        modes = [self.mode(start, [rows], MAX_STEPS // 4) for start in modes]
        return self.mode(min(modes, key=lambda mode: mode.value), [rows], MAX_STEPS)

    def mode(self, start: Mode, blocks: list[Indices], max_steps: int, warps: bool = True) -> Mode:
        """Taking the blocks of rows as independent. Without ``warps``, those stay as they are."""
        rows = np.array([np.resize(block, max(map(len, blocks))) for block in blocks])
        is_present = np.arange(rows.shape[1]) < np.array([[len(block)] for block in blocks])
        # At the least target a logarithm can be made as steep as one likes, and the likelihood as
        # large. So the outermost targets take the slope of their neighbours.
        distinct = np.unique(self.u[rows].round(10))
        inner = (
            self.u[rows].clip(*distinct[[1, -2]]) if len(distinct) > 2 else self.u[rows] * 0 + 0.5
        )
        U, u, inner, groups, present, peaks = (
            to_tensor(values)
            for values in (
                self.U[rows],
                self.u[rows],
                inner,
                self.groups[rows],
                1.0 * is_present,
                self.peaks,
            )
        )
        columns = np.c_[self.U[rows.ravel(), : self.prior.n_numeric], self.u[rows.ravel()]]
        n_values = np.array([len(np.unique(column)) for column in columns.T])
        is_free = to_tensor(warps & (n_values >= LEAST_WARPED))
        parts = start.vector, start.strengths, start.log_factors[rows].ravel()

        def objective(point: Tensor) -> Tensor:
            vector, strengths, log_factors = point.split([*map(len, parts)])
            strengths = strengths.where(is_free, strengths.detach())
            log_factors = log_factors.view_as(u)
            V, z = warp_inputs(U, strengths[:-1]), warp_target(u, strengths[-1])
            by_row = noise_factor_penalty(log_factors) - log_slope(inner, strengths[-1])
            likelihood = self._log_likelihood(vector[None], V, z, groups, log_factors, present)
            penalty = self.prior.penalty(vector[None])[0] + warp_penalty(strengths, peaks)
            return penalty + (present * by_row).sum() - likelihood.sum()  # eq-surrogate-jacobian

        value, point = minimise(objective, np.concatenate(parts), LEAST_GAIN * rows.size, max_steps)
        vector, strengths, found = np.split(point, np.cumsum([*map(len, parts[:2])]))
        log_factors = start.log_factors.copy()
        log_factors[rows[is_present]] = found[is_present.ravel()]
        return Mode(value, vector, strengths, log_factors)

    def draws(
        self, mode: Mode, V: Floats, z: Floats, is_seen: Flags, rng: np.random.Generator
    ) -> Floats:
        """Vectors (draws, chains, size). Each chain sees the rows in its own row of ``is_seen``."""
        table = [to_tensor(values)[None] for values in (V, z, self.groups, mode.log_factors)]

        def energy(vectors: Floats, is_seen: Flags) -> tuple[Floats, Floats]:
            def of_batch(batch: slice) -> tuple[Floats, Floats]:
                present = like(is_seen[batch], table[0])
                return with_gradient(
                    lambda v: self.prior.penalty(v) - self._log_likelihood(v, *table, present),  # type: ignore[call-arg]
                    vectors[batch],
                )

            batches = row_blocks(len(vectors), len(z) ** 2, 2 * BLOCK_NUMBERS["cpu"])
            values, gradients = map(np.concatenate, zip(*map(of_batch, batches), strict=True))
            return values, gradients

        size, step = len(mode.vector), 2e-3
        nudged = mode.vector + step * np.eye(size + 1, size)
        gradients = energy(nudged, np.full((size + 1, len(z)), True))[1]
        hessian = (gradients[:-1] - gradients[-1]) / step
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        # No direction is flatter than the priors, whatever the differences say.
        root = axes / np.sqrt(np.abs(curvatures).clip(min=0.1)) @ axes.T
        starts = np.tile(mode.vector, (len(is_seen), 1))
        return hamiltonian(lambda v: energy(v, is_seen), starts, root, N_ITERATIONS, rng)[-N_KEPT:]

    def _log_likelihood(
        self,
        vectors: Tensor,
        V: Tensor,
        z: Tensor,
        groups: Tensor,
        log_factors: Tensor,
        present: Tensor,
    ) -> Tensor:
        self.report_step()
        kernel = self.prior.kernel(vectors)
        points = kernel.points(V, groups)
        centred = z - (present * z).sum(dim=1, keepdim=True) / present.sum(dim=1, keepdim=True)
        noise = points.total_noise(log_factors.exp())
        return ScaleFreeLikelihood.apply(kernel.covariance(points, points), noise, centred, present)


def hamiltonian(
    energy: Callable[[Floats], tuple[Floats, Floats]],
    starts: Floats,
    root: Floats,
    n_iterations: int,
    rng: np.random.Generator,
) -> Floats:
    """Chains that sample exp(-energy), side by side: (iterations, chains, size).

    ``root`` is the symmetric root of a guess at the covariance, in which the chains move.
    """
    here, (values, gradients), step, visited = starts, energy(starts), 0.5, []
    for _ in range(n_iterations):
        momenta = rng.normal(size=here.shape)
        before, there, slopes = values + (momenta**2).sum(axis=1) / 2, here, gradients
        for _ in range(N_LEAPS):  # eq-surrogate-leapfrog
            momenta = momenta - step / 2 * slopes @ root
            there = there + step * momenta @ root
            new_values, slopes = energy(there)
            momenta = momenta - step / 2 * slopes @ root
        with np.errstate(all="ignore"):  # A chain that diverged is simply not accepted.
            loss = new_values + (momenta**2).sum(axis=1) / 2 - before
            chances = np.exp(-np.nan_to_num(loss, nan=np.inf).clip(min=0))  # eq-surrogate-accept
        moves = rng.random(len(here)) < chances
        here, gradients = np.where(moves[:, None], [there, slopes], [here, gradients])
        values = np.where(moves, new_values, values)
        step *= math.exp(1.2 * (chances.mean() - 0.6))  # Aim to accept six moves in ten.
        visited.append(here)
    return np.array(visited)
