"""The Gaussian process by Cholesky factorisation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.core.devices import free_bytes
from uqmethods.core.seeds import Seed
from uqmethods.gp.covariance import JITTER, Covariance
from uqmethods.gp.estimator import GaussianProcess
from uqmethods.gp.likelihood import factorise
from uqmethods.gp.posterior import Explainer, Posterior, Solution, padded
from uqmethods.gp.search import Search

# A, its factor, its inverse, and LAPACK's working copy.
MATRICES_IN_MEMORY = 4
# A table beyond the first number of rows is searched in blocks of the second, to begin with.
WHOLE_ROWS, BLOCK_ROWS = 320, 128
# The search ends when a step promises less log likelihood than this.
LEAST_GAIN = 2e-5


@dataclass(frozen=True, eq=False)
class CholeskySolution(Solution):
    factor: Floats

    def is_consistent(self) -> bool:
        return self.factor.shape == 2 * self.weights.shape


class Cholesky:
    """Solves with A = L L', where L is lower triangular."""

    least_noise_ratio = JITTER
    # A batch holds a second copy of each factor, and gains nothing where they are large.
    most_rows_in_batch = 500

    def check_size(self, n_rows: int, device: torch.device) -> int:
        needed, free = MATRICES_IN_MEMORY * 8 * n_rows**2, free_bytes(device)
        if needed > free:
            raise MemoryError(
                f"ExactGP needs about {needed / 1e9:,.1f} GB for {n_rows:,} rows, and "
                f"{free / 1e9:,.1f} GB are free. Use Surrogate, or BBMMGP, whose memory is "
                "linear in the rows."
            )
        return n_rows if n_rows <= WHOLE_ROWS else BLOCK_ROWS

    def refine(
        self, search: Search, starts: list[Covariance], y: Tensor, rng: np.random.Generator
    ) -> Covariance:
        start = max(starts, key=lambda start: factorise(start, y)[2]) if starts[1:] else starts[0]
        return search.climb(search.reined(start), y, least_gain=LEAST_GAIN).covariance

    def solve(self, covariance: Covariance, y: Tensor, rng: np.random.Generator) -> Solution:
        factor, weights, likelihood = factorise(covariance, y)
        return CholeskySolution(to_array(weights), likelihood, to_array(factor))

    def inverse_times(self, posterior: Posterior, columns: Tensor) -> Tensor:
        assert isinstance(posterior.solution, CholeskySolution)
        return torch.cholesky_solve(columns, to_tensor(posterior.solution.factor, columns.device))

    def explainer(self, posteriors: Sequence[Posterior]) -> Callable[[Tensor], Explainer]:
        solutions = [p.solution for p in posteriors if isinstance(p.solution, CholeskySolution)]
        # LAPACK reads a matrix by columns. Ones on the diagonal keep the padding out of the solve.
        transposed = padded([solution.factor.T for solution in solutions])
        for matrix, solution in zip(transposed, solutions, strict=True):
            padding = np.arange(len(solution.factor), len(matrix))
            if len(padding):
                matrix[padding, padding] = 1

        def prepare(X: Tensor) -> Explainer:
            factors = to_tensor(transposed, X.device).mT

            def explain(cross: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
                # k' inverse(A) k is the squared length of inverse(L) k.
                whitened = torch.linalg.solve_triangular(factors, cross, upper=False)
                return whitened, whitened

            return explain

        return prepare


class ExactGP(GaussianProcess):
    """Gaussian process regression, solved exactly in float64. Time grows as n cubed.

    The prior mean is the mean of y. Hyperparameters that are ``None`` are chosen by marginal
    likelihood. All are given, and reported, in the units of the data.

    The likelihood can have several peaks, so the search begins from several length scales. Above
    320 rows it does so on a sample and on small sets of close rows, and then climbs from the best
    on all rows. Only a table whose matrices do not fit in memory is refused.

    If the noise is learned, an input that is repeated with one and the same target counts once,
    since the likelihood would read the copies as proof that there is no noise. They stay if they
    are under 5% of the rows and some other repeated input has differing targets.

    With fewer than 20 rows for each learned length scale, the likelihood overfits. The search
    is then repeated on five folds, and variances are scaled up to match the held-out errors.

    Parameters
    ----------
    kernel
        ``"matern12"``, ``"matern32"``, ``"matern52"`` or ``"rbf"``, from rough to smooth.
        ``"auto"`` takes the one with the best likelihood. If that is the RBF, with no noise, on a
        grid or on few rows, the data cannot refute it: it is then mixed equally with Matérn 5/2.

        Or any GPyTorch kernel, which sees X in its own units. A copy is learned from its present
        values, within its constraints; its priors are not used. A parameter that does not require
        a gradient stays fixed. A kernel with no scale of its own gets a ``signal_variance``.
    ard
        Learn one length scale for each input. ``False`` learns one for all standardised inputs.
    length_scale
        Fixes the length scales: one number, or one for each input.
    signal_variance
        Fixes the prior variance of the mean function.
    noise_variance
        Fixes the variance of the noise. Zero interpolates, up to a floor of 1e-11 of the signal's.
    random_state
        Seeds the sample of rows on which the search begins.
    device
        ``"cpu"`` or ``"cuda"``. A model fitted on CUDA predicts on the CPU where there is no GPU.
    verbose
        Show a progress bar.

    Attributes
    ----------
    kernel_, length_scale_, signal_variance_, noise_variance_
        The hyperparameters of the kernel with the best likelihood. For a GPyTorch kernel,
        ``kernel_`` is the learned copy and holds the length scales. The covariance of f is that
        kernel times ``signal_variance_``, which is 1 if it has a scale of its own.
    kernels_
        The kernels in the mixture, of which ``kernel_`` is the first.
    log_marginal_likelihood_
        The log density of the targets, in their own units.
    variance_scale_
        The factor on the predicted variances: 1, unless rows are few.
    n_rows_
        The number of rows that were used.
    """

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        ard: bool = True,
        length_scale: ArrayLike | None = None,
        signal_variance: float | None = None,
        noise_variance: float | None = None,
        random_state: Seed = 0,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.ard = ard
        self.length_scale = length_scale
        self.signal_variance = signal_variance
        self.noise_variance = noise_variance
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _solver(self) -> Cholesky:
        return Cholesky()
