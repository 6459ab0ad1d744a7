"""The Gaussian process by black-box matrix-matrix (BBMM) inference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqmethods.core.arrays import Indices, to_array, to_tensor
from uqmethods.core.checks import check_count, check_fraction, check_positive
from uqmethods.core.devices import free_bytes
from uqmethods.core.seeds import Seed
from uqmethods.core.state import from_state
from uqmethods.gp.conjugate import System
from uqmethods.gp.covariance import JITTER, Covariance
from uqmethods.gp.estimator import GaussianProcess
from uqmethods.gp.likelihood import Evidence
from uqmethods.gp.posterior import Explainer, Posterior, Solution
from uqmethods.gp.preconditioner import Pattern, rough_likelihood
from uqmethods.gp.search import Search

# The first search factorises blocks of half the rows, up to this many.
BLOCK_ROWS = 250
# Pivots pay for themselves up to the first number. A large table repays more, up to the second.
USUAL_RANK, MOST_RANK = 200, 1000
# The likelihood is an estimate. The search ends when a step promises less than this for each row.
LEAST_GAIN = 5e-4
# Bytes that the kernel matrix may take on a CPU, unless the user says otherwise.
CPU_MEMORY = 1e9
# The most by which a latent variance may be too large, as a share. It is never too small.
VARIANCE_TOLERANCE = 0.005
# The same where X requires a gradient, which errs by about the square root of this.
GRADIENT_TOLERANCE = 1e-10
# From this many new rows, their solves start in a subspace of the kernel's leading columns. Its
# rank is this share of the training rows, at most `MOST_RANK`.
ROWS_FOR_SUBSPACE, SUBSPACE_SHARE = 200, 0.2


@dataclass(frozen=True, eq=False)
class IterativeSolution(Solution):
    pivots: Indices
    neighbours: Indices
    n_iter: int
    residual: float

    @cached_property
    def subspaces(self) -> dict[torch.device, tuple[Tensor, Tensor]]:
        """Built by the first large request for variances on a device, and never saved."""
        return {}


@dataclass
class ConjugateGradients:
    """Solves with A through products alone. The fields are the parameters of BBMMGP."""

    rank: int | None
    n_probes: int
    tolerance: float
    max_iter: int
    memory: float | None

    least_noise_ratio = 1e-8
    most_rows_in_batch = 0  # Each solve runs until its own residuals are small.

    def check_size(self, n_rows: int, device: torch.device) -> int:
        check_count(self.n_probes, "n_probes")
        check_count(self.max_iter, "max_iter")
        check_fraction(self.tolerance, "tolerance")
        if self.memory is not None:
            check_positive(self.memory, "memory", allow_zero=True)
        if self.rank is not None:
            check_count(self.rank, "preconditioner_rank")
        return max(1, min(n_rows // 2, BLOCK_ROWS))

    def _rank(self, n_rows: int) -> int:
        default = min(n_rows // 4, max(USUAL_RANK, n_rows // 20), MOST_RANK)
        return max(1, min(default if self.rank is None else self.rank, n_rows // 2))

    def _system(self, covariance: Covariance, pattern: Pattern) -> System:
        device = covariance.X.device
        default = CPU_MEMORY if device.type == "cpu" else free_bytes(device) / 2
        memory = default if self.memory is None else self.memory
        return System(covariance, pattern, self.max_iter, memory)

    def _probes(self, y: Tensor, rng: np.random.Generator) -> Tensor:
        return y.new_tensor(rng.choice([-1.0, 1.0], (len(y), self.n_probes)))

    def refine(
        self, search: Search, starts: list[Covariance], y: Tensor, rng: np.random.Generator
    ) -> Covariance:
        rank = self._rank(len(y))
        start = max(starts, key=lambda c: rough_likelihood(c, y, rank)) if starts[1:] else starts[0]
        # With probes and pattern held fixed, the estimate is a smooth function to maximise.
        probes, pattern = self._probes(y, rng), Pattern.of(start := search.reined(start), rank)

        def evidence_of(covariance: Covariance, y: Tensor) -> Evidence:
            return self._system(covariance, pattern).evidence(y, probes)

        return search.climb(start, y, (None,), LEAST_GAIN * len(y), evidence_of).covariance

    def solve(self, covariance: Covariance, y: Tensor, rng: np.random.Generator) -> Solution:
        pattern = Pattern.of(covariance, self._rank(len(y)))
        system = self._system(covariance, pattern)
        size = float(y.norm()) or 1.0
        weights, residuals = system.solve(
            y[:, None], lambda _, residuals: residuals.norm(dim=0) / (self.tolerance * size)
        )
        n_iter, residual = system.n_products, float(residuals.norm()) / size
        likelihood = system.evidence(y, self._probes(y, rng)).value
        pivots, neighbours = map(to_array, pattern)
        return IterativeSolution(
            to_array(weights[:, 0]), likelihood, pivots, neighbours, n_iter, residual
        )

    def system_of(self, posterior: Posterior, device: torch.device) -> System:
        solution = posterior.solution
        assert isinstance(solution, IterativeSolution)
        pattern = Pattern(*(to_tensor(p, device) for p in (solution.pivots, solution.neighbours)))
        return self._system(posterior.covariance(device), pattern)

    def inverse_times(self, posterior: Posterior, columns: Tensor) -> Tensor:
        allowed, system = (
            self.tolerance * columns.norm(dim=0),
            self.system_of(posterior, columns.device),
        )
        return system.solve(columns, lambda _, residuals: residuals.norm(dim=0) / allowed)[0]

    def explainer(self, posteriors: Sequence[Posterior]) -> Callable[[Tensor], Explainer]:
        (posterior,) = posteriors
        return lambda X: _IterativeVariances(self, posterior, X)


class _IterativeVariances:
    """Solves for the columns k of the new rows, each until its own variance is settled."""

    def __init__(self, solver: ConjugateGradients, posterior: Posterior, X: Tensor) -> None:
        solution, self.system = posterior.solution, solver.system_of(posterior, X.device)
        assert isinstance(solution, IterativeSolution)
        self.covariance = self.system.covariance
        self.tolerance = GRADIENT_TOLERANCE if X.requires_grad else VARIANCE_TOLERANCE
        self.subspace = None
        if X.shape[-2] >= ROWS_FOR_SUBSPACE:
            if X.device not in solution.subspaces:
                rank = min(math.ceil(SUBSPACE_SHARE * len(self.covariance)), MOST_RANK)
                solution.subspaces[X.device] = self.system.subspace(rank)
            self.subspace = solution.subspaces[X.device]

    def __call__(self, with_gradient: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        cross, start = with_gradient[0].detach(), None
        if self.subspace is not None:
            basis, products = self.subspace
            coordinates = basis.T @ cross
            start = basis @ coordinates, cross.addmm(products, coordinates, alpha=-1)
        excess = partial(self._excess, cross, prior[0].detach())
        solutions, residuals = self.system.solve(cross, excess, start)
        # The last term is zero, and gives the product its gradient, 2 v' dk.
        return solutions[None], cross + residuals + 2 * (with_gradient - cross)

    def _excess(self, cross: Tensor, prior: Tensor, solutions: Tensor, residuals: Tensor) -> Tensor:
        """eq-bbmm-variance: for any v with residual r, v'(k + r) falls short of k' inverse(A) k by
        exactly r' inverse(A) r, which is at most the sum of r squared over the noise."""
        variance = prior - (solutions * (cross + residuals)).sum(dim=0)
        error = (residuals.square() / self.covariance.diagonal[:, None]).sum(dim=0)
        least = VARIANCE_TOLERANCE * JITTER * self.covariance.signal
        return (error / (self.tolerance * variance).clamp(min=least)).sqrt()


class BBMMGP(GaussianProcess):
    """The model of :class:`~uqmethods.ExactGP`, by preconditioned conjugate gradients.

    No n x n matrix is ever factorised. Every solve for a prediction is checked by its true
    residual, column by column: a standard deviation is never too small, and at most 0.3% too
    large. A solve that falls short raises :class:`~uqmethods.ConvergenceError`. A learned noise
    variance is at least 1e-8 of the signal's.

    The first request for 200 or more standard deviations builds a cache, of up to 2,000 numbers
    for each training row. Where the function is smooth beside its noise, it saves every iteration.
    It is only a first guess: a variance that it does not settle to 0.5% goes on to be solved for.

    The search for hyperparameters starts from Cholesky factors of small sets of rows: at most 250,
    and never more than half the table. It then holds its probes fixed, so that it climbs one smooth
    function, and ends when a step promises less than 0.0005 in log likelihood a row.

    Parameters
    ----------
    kernel, ard, length_scale, signal_variance, noise_variance, device, verbose
        As for :class:`~uqmethods.ExactGP`.
    preconditioner_rank
        The number of pivots, at most half the rows. ``None`` takes a quarter up to 200, and
        then a twentieth up to 1,000.
        The preconditioner also ties each row to up to 20 neighbours.
    n_probes
        Random vectors that estimate the log-determinant and its gradient.
    tolerance
        The relative residual of the solve that gives the mean.
    max_iter
        The most products with the kernel matrix in one solve.
    memory
        Bytes that the kernel matrix may take. A larger one is recomputed, block by block, for
        every product. ``None`` allows 1 GB on a CPU, and half the free memory on a GPU.
    random_state
        Seeds the probes, and the sample of rows on which the search begins.

    Attributes
    ----------
    kernel_, kernels_, length_scale_, signal_variance_, noise_variance_, variance_scale_, n_rows_
        As for :class:`~uqmethods.ExactGP`.
    log_marginal_likelihood_
        A stochastic estimate, whose accuracy is not checked.
    n_iter_, residual_
        Products with the kernel matrix, and the true relative residual, of the solve for the mean.
    preconditioner_rank_
        The number of pivots, which is lower than asked if fewer explain the kernel.
    """

    n_iter_: int = from_state("best.solution.n_iter")
    residual_: float = from_state("best.solution.residual")
    preconditioner_rank_: int = from_state("best.solution.pivots.size")

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        ard: bool = True,
        length_scale: ArrayLike | None = None,
        signal_variance: float | None = None,
        noise_variance: float | None = None,
        preconditioner_rank: int | None = None,
        n_probes: int = 16,
        tolerance: float = 1e-6,
        max_iter: int = 5000,
        memory: float | None = None,
        random_state: Seed = 0,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.ard = ard
        self.length_scale = length_scale
        self.signal_variance = signal_variance
        self.noise_variance = noise_variance
        self.preconditioner_rank = preconditioner_rank
        self.n_probes = n_probes
        self.tolerance = tolerance
        self.max_iter = max_iter
        self.memory = memory
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _solver(self) -> ConjugateGradients:
        return ConjugateGradients(
            self.preconditioner_rank, self.n_probes, self.tolerance, self.max_iter, self.memory
        )
