"""Gaussian processes that also learn a bend of each input, and a power of the target.

Those of many subsets of the rows are searched as one batch. The inputs span [0, 1].
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, to_array, to_tensor
from uqmethods.core.encoding import Scaling
from uqmethods.core.optimise import minimise_each
from uqmethods.core.state import State
from uqmethods.core.warps import bent, log_slope_of_power, powered
from uqmethods.gp.covariance import Covariance
from uqmethods.gp.exact import Cholesky, CholeskySolution
from uqmethods.gp.kernels import KERNELS
from uqmethods.gp.likelihood import factorise
from uqmethods.gp.posterior import Posterior, Process, Processes, padded
from uqmethods.gp.search import Report

# Priors keep a few rows from overfitting these many numbers. The logarithms of the length scales
# are normal about their own mean, and that mean about the spread of the rows.
LENGTH_SD, MEAN_LENGTH_SD = 1.5, 2.0
# Most inputs need no bend, so its prior has a peak this wide at none, on top of a broad normal.
BEND_KNEE, BEND_SD = 0.7, 2.0
# The power is normal about 1, which is no transform.
POWER_SD = 0.7
# Below zero the inverse has a pole, near which upper bounds would explode.
NEGATIVE_POWER_SD = 0.01
# The noise variance as a share of the signal's: its floor, and a weak prior on its logarithm.
LEAST_NOISE, USUAL_NOISE, NOISE_SD = 1e-10, 1e-6, 6.0
# A search ends when a step gains less log likelihood than this for each row.
LEAST_GAIN = 2e-4
MAX_STEPS = 100
# Kernel entries in one batch. Within a CPU's cache, more problems at a time cost little more.
BATCH_NUMBERS = {"cpu": 2**17, "cuda": 2**26}


class Settings(NamedTuple):
    """Hyperparameters, as views of vectors that lie along the last axis."""

    log_lengths: Tensor
    bends: Tensor
    log_noise: Tensor
    power: Tensor

    @classmethod
    def of(cls, vectors: Tensor) -> Self:
        d = vectors.shape[-1] // 2 - 1
        return cls(*vectors.split([d, d, 1, 1], dim=-1))

    @property
    def noise(self) -> Tensor:
        return LEAST_NOISE + self.log_noise.exp()

    def penalty(self, usual_bends: Tensor) -> Tensor:
        """Minus the log prior. A bend may lie anywhere between none and the usual one for free."""
        mean = self.log_lengths.mean(dim=-1, keepdim=True)
        normal = [
            (self.log_lengths - mean) / LENGTH_SD,
            (mean - math.log(_typical_distance(self.bends.shape[-1]))) / MEAN_LENGTH_SD,
            (self.log_noise - math.log(USUAL_NOISE)) / NOISE_SD,
            (self.power - 1) / POWER_SD,
            self.power.clamp(max=0) / NEGATIVE_POWER_SD,
        ]
        free = self.bends.clamp(usual_bends.clamp(max=0), usual_bends.clamp(min=0))
        bends = (1 + ((self.bends - free) / BEND_KNEE).square()).sqrt() - 1
        normal.append((self.bends - free) / BEND_SD)
        return torch.cat(normal, dim=-1).square().sum(dim=-1) / 2 + bends.sum(dim=-1)


def _typical_distance(n_inputs: int) -> float:
    """Between two random points of the unit cube."""
    return math.sqrt(n_inputs / 6)


def first_guess(bends: Floats, power: float, reach: float, noise: float) -> Floats:
    """A vector from which to search. ``reach`` is the length scale, in typical distances."""
    log_lengths = np.full(len(bends), math.log(reach * _typical_distance(len(bends))))
    return np.r_[log_lengths, bends, math.log(noise), power]


@dataclass(frozen=True, eq=False)
class WarpedProcesses(State):
    """Fitted processes, each behind its own bends. They predict as a batch: (copies, rows)."""

    bends: Floats
    processes: list[Process]

    def is_consistent(self) -> bool:
        return self.bends.shape == (len(self.processes), len(self.processes[0].best.lengths))

    @cached_property
    def _batch(self) -> Processes:
        return Processes(self.processes, Cholesky())

    def point(self, U: Tensor) -> Tensor:
        return self._batch.point(bent(U, like(self.bends[:, None], U)))

    def point_and_sd(self, U: Tensor) -> tuple[Tensor, Tensor]:
        return self._batch.point_and_sd(bent(U, like(self.bends[:, None], U)))


@dataclass(frozen=True)
class WarpedSearch:
    """The rows, of which each search takes a subset. With ``learns_power``, y is transformed.

    Inputs that have one number in ``ties`` share their hyperparameters, as the flags of one
    column's names do. ``usual_bends`` has an entry for each such number.
    """

    U: Floats
    y: Floats
    ties: Indices
    usual_bends: Floats
    device: torch.device
    report_step: Report
    learns_power: bool = False

    def untied(self, vectors: Floats) -> Floats:
        """Vectors with a length scale and a bend for every input."""
        d = len(self.usual_bends)
        return vectors[..., np.r_[self.ties, d + self.ties, 2 * d, 2 * d + 1]]

    def maximise(
        self, kernel: str, subsets: Sequence[Indices], starts: Floats, max_steps: int = MAX_STEPS
    ) -> tuple[Floats, Floats]:
        """For each subset, the most probable vector, and minus its log posterior density.

        One start for several subsets seeks one vector for them all, as if they were independent.
        """
        U, y, is_real = (
            to_tensor(padded([values[rows] for rows in subsets]), self.device)
            for values in (self.U, self.y, np.ones_like(self.y))
        )
        usual_bends, n_rows = like(self.usual_bends, U), y.shape[1]
        ties = to_tensor(self.ties, self.device)
        batch_size = max(1, BATCH_NUMBERS[self.device.type] // n_rows**2)

        def objective(vectors: Tensor, problems: Indices) -> Tensor:
            settings, own = Settings.of(vectors), slice(None) if is_shared else problems.tolist()
            lengths, bends = (
                settings.log_lengths[:, None, ties].exp(),
                settings.bends[:, None, ties],
            )
            points = bent(U[own], bends) / lengths
            z, log_slopes = y[own], y.new_zeros(())
            if self.learns_power:
                # The density of y is that of z times the transform's slope.
                log_slopes = (is_real[own] * log_slope_of_power(z, settings.power)).sum(dim=1)
                z = powered(z, settings.power)
            parts = points, z, settings.noise.expand(len(z), 1), is_real[own]
            batches = zip(*(part.split(batch_size) for part in parts), strict=True)
            misfits = torch.cat([_misfit(kernel, *batch) for batch in batches]) - log_slopes
            return settings.penalty(usual_bends) + (misfits.sum() if is_shared else misfits)

        is_shared = len(starts) < len(subsets)
        rows_each = y.numel() if is_shared else n_rows
        tolerance, curvature = LEAST_GAIN * rows_each, math.sqrt(rows_each)
        return minimise_each(
            objective, starts, self.device, tolerance, max_steps, curvature, self.report_step
        )

    def condition(
        self, kernel: str, subsets: Sequence[Indices], vectors: Floats
    ) -> WarpedProcesses:
        """The posterior of each subset under its vector. It takes y as it is."""
        settings = Settings.of(to_tensor(self.untied(vectors), self.device))
        processes = []
        for i, rows in enumerate(subsets):
            inputs = bent(to_tensor(self.U[rows], self.device), settings.bends[i])
            lengths, noise = to_array(settings.log_lengths[i].exp()), float(settings.noise[i])
            covariance = Covariance(
                kernel, inputs, inputs.new_zeros(len(rows)), lengths, 1.0, noise
            )
            processes.append(_process(covariance, self.y[rows]))
        return WarpedProcesses(to_array(settings.bends).copy(), processes)


def _process(covariance: Covariance, y: Floats) -> Process:
    """The prior's mean and variance are the most likely ones, and become the scaling of y."""
    scaling = Scaling.of(y)
    standard = to_tensor(scaling.apply(y), covariance.X.device)
    factor, weights, likelihood = factorise(covariance, standard)
    of_ones = torch.cholesky_solve(torch.ones_like(standard)[:, None], factor)[:, 0]
    mean = float(weights.sum() / of_ones.sum())
    weights = weights - mean * of_ones
    sd = math.sqrt(max(float(weights @ (standard - mean)), 0) / len(y)) or 1.0
    solution = CholeskySolution(to_array(weights / sd), likelihood, to_array(factor))
    d = len(covariance.lengths)
    y_scaling = Scaling(scaling.centre + mean * scaling.unit, sd * scaling.unit)
    posterior = Posterior.of(covariance, solution)
    return Process(Scaling(np.zeros(d), np.ones(d)), y_scaling, [posterior], variance_scale=1.0)


def _misfit(kernel: str, points: Tensor, z: Tensor, noise: Tensor, is_real: Tensor) -> Tensor:
    """Minus eq-gp-likelihood, at the best constant mean and signal variance, less a constant.

    The n x n work is outside autograd: its gradients are known, and are attached at the end.
    """
    n = is_real.sum(dim=1, keepdim=True)
    with torch.no_grad():
        # Products lose the last digits of a distance, which the floor on the noise absorbs.
        r = torch.cdist(points, points, compute_mode="use_mm_for_euclid_dist")
        r.diagonal(dim1=1, dim2=2).zero_()
        pairs = is_real[:, None] * is_real[:, :, None]
        A = KERNELS[kernel].correlation(r).mul_(pairs)
        # A row of padding is a row of the identity, and so has no effect.
        A.diagonal(dim1=1, dim2=2).copy_(1 + noise * is_real)
        factor, failed = torch.linalg.cholesky_ex(A)
        factor.diagonal(dim1=1, dim2=2).masked_fill_(failed[:, None] > 0, 1)
        inverse = torch.cholesky_inverse(factor).mT
        centred = is_real * (z - z[:, :1])
        a, of_ones = (torch.stack([centred, is_real], dim=1) @ inverse).unbind(dim=1)
        mean = a.sum(dim=1, keepdim=True) / of_ones.sum(dim=1, keepdim=True)
        a = a - mean * of_ones
        signal = (a * (centred - mean)).sum(dim=1, keepdim=True) / n
        signal = torch.where(signal == 0, 1, signal)  # A constant target has none.
        value = (n * signal.log())[:, 0] / 2 + factor.diagonal(dim1=1, dim2=2).log().sum(dim=1)
        value = torch.where((failed > 0) | value.isnan(), torch.inf, value)
        # eq-gp-gradient, with W = a a' - inverse(A), for the noise and for each point.
        W = inverse.baddbmm_(a[:, :, None], (a / signal)[:, None], beta=-1).mul_(pairs)
        noise_gradient = -W.diagonal(dim1=1, dim2=2).sum(dim=1, keepdim=True) / 2
        pulls = W.mul_(KERNELS[kernel].steepness(r))
        pulls.diagonal(dim1=1, dim2=2).zero_()
        point_gradient = pulls.sum(dim=2, keepdim=True) * points - pulls @ points
    linear = (point_gradient * points).sum(dim=(1, 2)) + (noise_gradient * noise)[:, 0]
    linear = linear + (a / signal * z).sum(dim=1)
    return value + (linear - linear.detach()).nan_to_num()
