"""The Gaussian process as an estimator. A subclass supplies the solver."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, Table, Values, to_tensor
from uqmethods.core.checks import (
    check_choice,
    check_count,
    check_fraction,
    check_positive,
    check_training_data,
    check_vectors,
)
from uqmethods.core.devices import CPU, check_device, device_for, threads_for
from uqmethods.core.encoding import Scaling, restored
from uqmethods.core.estimator import NormalModel
from uqmethods.core.functions import CURVES, Functions
from uqmethods.core.predictions import Interval
from uqmethods.core.progress import progress
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state
from uqmethods.core.warnings import warn_of_gross_values
from uqmethods.gp.covariance import Covariance, covariance_of
from uqmethods.gp.custom import CustomKernel, built, described, scales_of
from uqmethods.gp.kernels import KERNELS
from uqmethods.gp.likelihood import factorise
from uqmethods.gp.paths import ProcessPaths
from uqmethods.gp.posterior import Posterior, Process, Processes, Solver
from uqmethods.gp.search import Search

# The likelihood counts an exact copy as a repeat with no noise, which biases the noise by
# about the share of copies.
MAX_SHARE_OF_COPIES = 0.05
# With fewer rows than this for each length scale, the likelihood overfits them.
ROWS_PER_LENGTH, N_FOLDS = 20, 5
# The search starts with a kernel from the middle, whose length scales suit the others best.
FIRST_KERNEL, OTHER_KERNELS = "matern52", ("rbf", "matern32", "matern12")
# With no noise, the RBF kernel wins wherever the rows are too sparse to refute it, and is then far
# too sure between them. That is so with few rows, or with an input that has at most these levels.
FEW_LEVELS, NO_NOISE = 12, 1e-3
# GPyTorch's distances lose digits, so its kernels need this share of noise.
LEAST_CUSTOM_NOISE = 1e-8


def informative_rows(X: Floats, y: Floats) -> Indices:
    """All rows, or all but the exact copies where those would distort the learned noise.

    A repeated input whose targets differ is a true replicate, and always keeps all its rows.
    Without one, even a single copy makes the likelihood infinite at zero noise.
    """
    _, first, setting = np.unique(X, axis=0, return_index=True, return_inverse=True)
    is_replicate = np.isin(setting, setting[y != y[first][setting]])
    is_copy = ~is_replicate & (first[setting] != np.arange(len(y)))
    tolerated = MAX_SHARE_OF_COPIES if is_replicate.any() else 0
    return np.flatnonzero(~is_copy) if is_copy.mean() > tolerated else np.arange(len(y))


class GaussianProcess(NormalModel):
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"row_noise_variance": True}

    kernel: Any
    ard: bool
    length_scale: ArrayLike | None
    signal_variance: float | None
    noise_variance: float | None
    random_state: Seed
    verbose: bool

    state_: Process
    variance_scale_: float = from_state("variance_scale")
    n_rows_: int = from_state("best.row_noise.size")

    @property
    def kernel_(self) -> Any:
        return self._kernel_and_signal(self.state_.best)[0]

    @property
    def kernels_(self) -> list[Any]:
        return [self._kernel_and_signal(posterior)[0] for posterior in self.state_.posteriors]

    @property
    def length_scale_(self) -> Floats:
        if not isinstance(self.state_.best.kernel, str):
            raise AttributeError("The length scales of a GPyTorch kernel are in kernel_.")
        return self.state_.best.lengths * self.state_.x_scaling.unit

    @property
    def signal_variance_(self) -> float:
        return self._kernel_and_signal(self.state_.best)[1]

    def _kernel_and_signal(self, posterior: Posterior) -> tuple[Any, float]:
        kernel, signal = posterior.kernel, posterior.signal * float(self.state_.y_scaling.unit) ** 2
        return (
            (kernel, signal) if isinstance(kernel, str) else kernel.rescaled(signal / kernel.unit)
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"kernel": described(self.kernel)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"kernel": built(state.get("kernel", "auto"))})

    @property
    def noise_variance_(self) -> float:
        return self.state_.best.noise * float(self.state_.y_scaling.unit) ** 2

    @property
    def log_marginal_likelihood_(self) -> float:
        standardised = self.state_.best.solution.log_likelihood
        return standardised - self.n_rows_ * math.log(self.state_.y_scaling.unit)

    def _solver(self) -> Solver:
        raise NotImplementedError

    def _work_for_each_row(self) -> float:
        return self.n_rows_**2

    def _predictor(self) -> Processes:
        return Processes(self.state_, self._solver())

    @classmethod
    def batch(cls, copies: Sequence[Self]) -> Processes:
        return Processes([model.state_ for model in copies], copies[0]._solver())

    def fit(
        self, X: Table | Tensor, y: ArrayLike, *, row_noise_variance: ArrayLike | None = None
    ) -> Self:
        """Choose the hyperparameters that are not fixed, and condition on the rows.

        ``row_noise_variance`` is each row's known noise variance, in units of y squared. It adds
        to ``noise_variance``, and a new observation is taken to have its mean.
        """
        checked = clone(self)
        given, (X, y) = X, check_training_data(checked, X, y)
        warn_of_gross_values(given, y)
        row_noise = np.zeros_like(y)
        if row_noise_variance is not None:
            _, row_noise = check_vectors(y=y, row_noise_variance=row_noise_variance)
            check_positive(row_noise.min(), "row_noise_variance", allow_zero=True)
        if self.noise_variance is None:
            kept = informative_rows(X, y)
            X, y, row_noise = X[kept], y[kept], row_noise[kept]
        device = device_for(check_device(self.device), len(y) ** 3)
        rng = make_generator(self.random_state)
        block_rows = self._solver().check_size(len(y), device)
        x_scaling, y_scaling, covariance = self._fixed_covariance(X, y, row_noise)
        targets = to_tensor(y_scaling.apply(y))
        sample = np.sort(rng.permutation(len(y))[:block_rows])
        if len(sample) < len(y):
            sample = sample[informative_rows(X[sample], y[sample])]
        with progress(self.verbose, "step") as report_step, threads_for(len(y) ** 3):
            search = self._search(covariance, report_step)
            posteriors, scale = self._learn(
                search, covariance, targets, to_tensor(sample), device, rng
            )
        return self._adopt(Process(x_scaling, y_scaling, posteriors, scale), checked)

    def _search(self, covariance: Covariance, report_step: Callable[[], object]) -> Search:
        kernel, solver, free_signal = (
            covariance.kernel,
            self._solver(),
            self.signal_variance is None,
        )
        n_shape, least_noise = len(covariance.shape), solver.least_noise_ratio
        if isinstance(kernel, str):
            n_shape = 0 if self.length_scale is not None else n_shape if self.ard else 1
        else:
            scales = (getattr(owner, f"raw_{name}") for owner, name in scales_of(kernel.module))
            free_signal = free_signal and all(scale.requires_grad for scale in scales)
            least_noise = max(least_noise, LEAST_CUSTOM_NOISE)
        return Search(n_shape, free_signal, self.noise_variance is None, least_noise, report_step)

    def _learn(
        self,
        search: Search,
        fixed: Covariance,
        y: Tensor,
        sample: Tensor,
        device: torch.device,
        rng: np.random.Generator,
    ) -> tuple[list[Posterior], float]:
        """The posteriors, and the factor on their variances. Only all rows are worth a GPU."""
        solver, others = self._solver(), OTHER_KERNELS if self.kernel == "auto" else ()
        found, has_few_rows = [fixed.to(device)], len(y) < ROWS_PER_LENGTH * search.n_shape
        targets = y.to(device)
        if search.n_shape or search.free_signal or search.free_noise or others:
            starts, guess = search.explore(search.guesses(fixed), y, others, sample)
            starts = [start.to(device) for start in starts]
            best = solver.refine(search, starts, targets, rng)
            found = [best]
            if others and best.kernel == "rbf" and best.noise <= NO_NOISE:
                is_grid = any(1 < len(column.unique()) <= FEW_LEVELS for column in fixed.X.T)
                found += (
                    [solver.refine(search, starts[:1], targets, rng)]
                    if is_grid or has_few_rows
                    else []
                )
        posteriors = [Posterior.of(c, solver.solve(c, targets, rng)) for c in found]
        if not has_few_rows or len(y) < 3:
            return posteriors, 1.0
        # From halfway, a fold stays on this hill, and yet has to find its own top.
        best = best.to(CPU)
        guess = search.unpack((search.pack(search.reined(best)) + search.pack(guess)) / 2, best)
        return posteriors, _held_out_variance_scale(search, guess, best, y, rng)

    def _fixed_covariance(
        self, X: Floats, y: Floats, row_noise: Floats
    ) -> tuple[Scaling, Scaling, Covariance]:
        """The user's hyperparameters in standard units, with ones for those that are free."""
        x_scaling, y_scaling, lengths = Scaling.of(X), Scaling.of(y), np.ones(X.shape[1])
        kernel, unit_squared, signal, noise = self.kernel, float(y_scaling.unit) ** 2, 1.0, 1.0
        if self.signal_variance is not None:
            signal = check_positive(self.signal_variance, "signal_variance") / unit_squared
        if self.noise_variance is not None:
            noise = check_positive(self.noise_variance, "noise_variance", allow_zero=True)
            noise /= unit_squared
        if not isinstance(kernel, str):
            if self.length_scale is not None:
                raise ValueError("length_scale is for a named kernel. Set a GPyTorch kernel's own.")
            kernel, x_scaling = CustomKernel.of(kernel, X), Scaling(0 * lengths, lengths)
            signal = kernel.unit * (self.signal_variance or 1) / unit_squared
        elif check_choice(kernel, "kernel", ("auto", *KERNELS)) == "auto":
            kernel = FIRST_KERNEL
        if self.length_scale is not None:
            given = [
                check_positive(v, "length_scale") for v in np.ravel(self.length_scale).tolist()
            ]
            if len(given) not in (1, X.shape[1]):
                raise ValueError(
                    f"length_scale must hold 1 or {X.shape[1]} values; got {len(given)}."
                )
            # A length that is given also applies to an input that was constant.
            spread = np.where(x_scaling.spread > 0, x_scaling.spread, given)
            x_scaling, lengths = replace(x_scaling, spread=spread), np.array(given) / spread
        inputs, row_noises = map(to_tensor, (x_scaling.apply(X), row_noise / unit_squared))
        return (
            x_scaling,
            y_scaling,
            covariance_of(kernel, inputs, row_noises, lengths, signal, noise),
        )

    def predict_interval(
        self, X: Table | Values, *, alpha: float = 0.1, joint: bool = False
    ) -> Interval[Values]:
        """The central ``1 - alpha`` interval of a new y.

        With ``joint``, the band holds new values at all these rows at once, as along a curve.
        """
        if joint:
            half, inputs = check_fraction(alpha) / 2, self.inputs(X).detach()
            alpha = sum(self.functions(CURVES, 0).joint_rates(inputs, half, half))
        return super().predict_interval(X, alpha=alpha)

    def sample(self, X: Table | Tensor, n_samples: int = 1, *, random_state: Seed = None) -> Floats:
        """Draws of the whole function f, without noise, of shape (rows, n_samples).

        One seed and one ``n_samples`` give the same functions at any X, in time that is linear in
        its rows. They are sums of random waves, whose spread is right to within a few per cent.
        """
        return self.functions(n_samples, random_state).values(X)

    def functions(self, n_samples: int, random_state: Seed) -> Functions:
        check_is_fitted(self)
        n_samples, rng = check_count(n_samples, "n_samples"), make_generator(random_state)
        device = device_for(self.device, self.n_rows_**3)
        paths = ProcessPaths(self.state_, self._solver(), n_samples, rng, device)
        return Functions(paths, lambda X: self.inputs(X).detach(), n_samples, device)

    def training_inputs(self) -> pd.DataFrame:
        check_is_fitted(self)
        X = self.state_.x_scaling.invert(self.state_.best.inputs)
        return pd.DataFrame(restored(X), columns=getattr(self, "feature_names_in_", None))


def _held_out_variance_scale(
    search: Search, guess: Covariance, best: Covariance, y: Tensor, rng: np.random.Generator
) -> float:
    """The squared error of fits that repeat the search, over the variance that ``best`` claims."""
    folds, error, claimed = to_tensor(rng.permutation(len(y)) % N_FOLDS, y.device), 0.0, 0.0
    for held in (folds == fold for fold in folds.unique()):
        seen, centre = torch.nonzero(~held)[:, 0], y[~held].mean()
        refit = search.climb(guess.rows(seen), y[seen] - centre).covariance
        weights = factorise(refit, y[seen] - centre)[1]
        mean = centre + refit.between(refit.scaled(best.X[held]), refit.points) @ weights
        error += float((y[held] - mean).square().sum())
        # With the held-out rows last, their block of the factor is that of their covariance.
        factor = factorise(best.rows(held.argsort()), y)[0]
        claimed += float(factor[len(seen) :, len(seen) :].square().sum())
    # A variance that is estimated from n errors gives Student's distribution, which is wider.
    return max(1.0, error / claimed) * len(y) / (len(y) - 2)
