"""Run-outs: targets of which only a lower limit is known. They are filled in many times over."""

from dataclasses import replace

import numpy as np
import torch
from scipy import special

from uqmethods.core.arrays import Flags, Floats, Indices, to_array
from uqmethods.surrogate.inference import MAX_STEPS, Mode, Posterior
from uqmethods.surrogate.members import FEW_ROWS, process_of, warped
from uqmethods.surrogate.prior import NORMAL_FACTOR
from uqmethods.surrogate.process import Process

# Filling in and learning take turns. Each of the last turns gives so many fillings to keep.
N_TURNS, N_KEPT_TURNS, N_FILLINGS = 12, 4, 6
# A larger table is filled in from samples of this many rows, each on its own.
BLOCK_ROWS = 1000
# In log likelihood for each row that was not censored.
ALLOWANCE = 0.3


def fillings(
    posterior: Posterior, is_censored: Flags, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Plausible warped targets, (rows, fillings), and the strength of that warp.

    The first hyperparameters come from the other rows alone, and not from a plateau of limits.
    Run-outs cannot show that the noise changes among them, so here it is the same everywhere. The
    rows are in random order.
    """
    posterior = replace(posterior, prior=replace(posterior.prior, has_profiles=False))
    mode = _first_mode(posterior, np.flatnonzero(~is_censored)[:FEW_ROWS])
    (V, limits), strength = warped(posterior, mode), float(mode.strengths[-1])
    mode, z, kept = mode._replace(strengths=0 * mode.strengths), limits, []
    blocks = np.array_split(np.arange(len(z)), -(-len(z) // BLOCK_ROWS))
    for turn in range(N_TURNS):
        factors = np.where(is_censored, NORMAL_FACTOR, np.exp(mode.log_factors))
        process = replace(
            process_of(posterior, mode, mode.vector[None], V, z), noise_factors=factors
        )
        believed = np.flatnonzero(~is_censored | (turn > 0))[:FEW_ROWS]
        signal = float(process.rows(believed).solved.signal)
        filled = [_filled(process.rows(b), signal, limits[b], is_censored[b], rng) for b in blocks]
        kept.append(np.concatenate(filled))
        z = kept[-1][:, 0]
        complete = replace(posterior, U=V + 0.5, u=z)
        mode = complete.mode(mode, [np.arange(len(z))[:FEW_ROWS]], MAX_STEPS // 8, warps=False)
    return np.hstack(kept[-N_KEPT_TURNS:]), strength


def _first_mode(posterior: Posterior, rows: Indices) -> Mode:
    """Stopping cuts off the upper tail by which a logarithm shows, so that gets an allowance."""
    free = posterior.first_mode(rows)
    start = free._replace(strengths=np.r_[free.strengths[:-1], posterior.peaks[-1, -1]])
    logarithmic = posterior.mode(start, [rows], MAX_STEPS, warps=False)
    return logarithmic if logarithmic.value < free.value + ALLOWANCE * len(rows) else free


def _filled(
    process: Process, signal: float, limits: Floats, is_censored: Flags, rng: np.random.Generator
) -> Floats:
    precision = to_array(torch.cholesky_inverse(process.solved.factor[0])) / signal
    centre, filled = process.targets.mean(), np.tile(limits[:, None], N_FILLINGS)
    pull = precision[is_censored] @ np.where(is_censored, 0, centre - limits)
    mean, covariance = above_limits(
        precision[np.ix_(is_censored, is_censored)], pull, limits[is_censored] - centre
    )
    normals = rng.normal(size=(len(mean), N_FILLINGS))
    filled[is_censored] = centre + mean[:, None] + np.linalg.cholesky(covariance) @ normals
    return filled


def above_limits(precision: Floats, pull: Floats, limits: Floats) -> tuple[Floats, Floats]:
    """The mean and covariance of a normal vector, given that each entry is above its limit.

    ``pull`` is the precision times the mean. This is expectation propagation: each limit is stood
    in for by the normal observation that moves the entry's mean and variance as the limit does.
    """
    weights, pulls = np.zeros((2, len(limits)))
    for _ in range(40):
        covariance = np.linalg.inv(precision + np.diag(weights))
        mean, variances = covariance @ (pull + pulls), covariance.diagonal()
        # What all the other rows say of each entry.
        variances_without = 1 / (1 / variances - weights)
        mean_without, sds = variances_without * (mean / variances - pulls), variances_without**0.5
        # eq-truncated-normal. Beyond 30 standard deviations the variance would round to nothing.
        gaps = ((limits - mean_without) / sds).clip(max=30)
        hazards = np.sqrt(2 / np.pi) / special.erfcx(gaps / np.sqrt(2))
        new_variances = variances_without * (1 - hazards * (hazards - gaps))
        new_mean = limits + sds * (hazards - gaps)
        # All move at once, so each goes only half the way.
        weights = (weights + 1 / new_variances - 1 / variances_without) / 2
        pulls = (pulls + new_mean / new_variances - mean_without / variances_without) / 2
    return mean, (covariance + covariance.T) / 2
