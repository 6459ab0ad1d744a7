"""The Gaussian process as an estimator. A subclass supplies the solver."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, Table, to_array, to_tensor
from uqmethods.core.checks import (
    check_choice,
    check_count,
    check_positive,
    check_training_data,
    check_vectors,
)
from uqmethods.core.devices import check_device, free_bytes
from uqmethods.core.encoding import Scaling
from uqmethods.core.estimator import NormalModel
from uqmethods.core.progress import check_duration, progress
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state
from uqmethods.core.warnings import warn_of_gross_values
from uqmethods.gp.covariance import Covariance
from uqmethods.gp.kernels import KERNELS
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

    kernel: str
    ard: bool
    length_scale: ArrayLike | None
    signal_variance: float | None
    noise_variance: float | None
    random_state: Seed
    verbose: bool

    state_: Process
    kernel_: str = from_state("best.kernel")
    variance_scale_: float = from_state("variance_scale")
    n_rows_: int = from_state("best.row_noise.size")

    @property
    def kernels_(self) -> list[str]:
        return [posterior.kernel for posterior in self.state_.posteriors]

    @property
    def length_scale_(self) -> Floats:
        return self.state_.best.lengths * self.state_.x_scaling.unit

    @property
    def signal_variance_(self) -> float:
        return self.state_.best.signal * float(self.state_.y_scaling.unit) ** 2

    @property
    def noise_variance_(self) -> float:
        return self.state_.best.noise * float(self.state_.y_scaling.unit) ** 2

    @property
    def log_marginal_likelihood_(self) -> float:
        standardised = self.state_.best.solution.log_likelihood
        return standardised - self.n_rows_ * math.log(self.state_.y_scaling.unit)

    def _solver(self) -> Solver:
        raise NotImplementedError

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
        self.check_duration(len(y))
        rng = make_generator(self.random_state)
        checked.state_ = self._process(X, y, row_noise, rng)
        if 3 <= len(y) < ROWS_PER_LENGTH * self._n_lengths(X):
            scale = checked._held_out_variance_scale(X, y, row_noise, rng)
            checked.state_ = replace(checked.state_, variance_scale=scale)
        return self._adopt(checked.state_, checked)

    def check_duration(self, n_rows: int, n_fits: int = 1) -> None:
        device, solver = check_device(self.device), self._solver()
        solver.check_size(n_rows, device)
        given = self.length_scale, self.signal_variance, self.noise_variance
        if device.type == "cpu" and any(value is None for value in given):
            fits = "A fit" if n_fits == 1 else f"{n_fits} fits"
            check_duration(
                n_fits * solver.search_seconds(n_rows),
                f"{fits} of {type(self).__name__} to {n_rows:,} rows",
                "Use Surrogate, or device='cuda', or fix the hyperparameters at those of a sample.",
            )

    def _n_lengths(self, X: Floats) -> int:
        """How many length scales are to be learned."""
        if self.length_scale is not None:
            return 0
        return X.shape[1] if self.ard else 1

    def _process(
        self, X: Floats, y: Floats, row_noise: Floats, rng: np.random.Generator
    ) -> Process:
        device, solver = check_device(self.device), self._solver()
        n_first = solver.check_size(len(y), device)
        y_scaling = Scaling.of(y)
        x_scaling, covariance = self._fixed_covariance(X, row_noise, y_scaling, device)
        targets = torch.tensor(y_scaling.apply(y), device=device)
        search = Search(
            n_lengths=self._n_lengths(X),
            free_signal=self.signal_variance is None,
            free_noise=self.noise_variance is None,
            least_noise_ratio=solver.least_noise_ratio,
            other_kernels=OTHER_KERNELS if self.kernel == "auto" else (),
        )
        found = [covariance]
        if search:
            sample = np.sort(rng.permutation(len(y))[:n_first])
            sample = sample[informative_rows(X[sample], y[sample])]
            with progress(self.verbose, "step") as report_step:
                starts = search.explore(covariance, targets, sample, report_step)
                found = [solver.refine(search, starts, targets, rng, report_step)]
                if self.kernel == "auto" and self._is_rash(found[0], X):
                    rougher = [start for start in starts if start.kernel == FIRST_KERNEL]
                    found.append(solver.refine(search, rougher, targets, rng, report_step))
        posteriors = [Posterior.of(own, solver.solve(own, targets, rng)) for own in found]
        return Process(x_scaling, y_scaling, posteriors, variance_scale=1.0)

    def _is_rash(self, best: Covariance, X: Floats) -> bool:
        """Whether the best kernel should not be trusted alone."""
        if best.kernel != "rbf" or best.noise > NO_NOISE:
            return False
        is_on_a_grid = any(1 < len(np.unique(column)) <= FEW_LEVELS for column in X.T)
        return is_on_a_grid or len(X) < ROWS_PER_LENGTH * self._n_lengths(X)

    def _held_out_variance_scale(
        self, X: Floats, y: Floats, row_noise: Floats, rng: np.random.Generator
    ) -> float:
        """The squared error of fits that repeat the search, over the variance that we claim."""
        searching = clone(self).set_params(kernel=self.kernel_)
        claiming = clone(searching).set_params(
            length_scale=self.length_scale_,
            signal_variance=self.signal_variance_,
            noise_variance=self.noise_variance_,
        )
        folds, error, claimed = rng.permutation(len(y)) % N_FOLDS, 0.0, 0.0
        for held in (folds == fold for fold in np.unique(folds)):
            for model in (searching, claiming):
                own_rng = make_generator(model.random_state)
                model.state_ = model._process(X[~held], y[~held], row_noise[~held], own_rng)
            new = to_tensor(X[held], check_device(self.device))
            error += np.sum((y[held] - to_array(searching._predictor().point(new))) ** 2)
            claimed += float(claiming._predictor().moments(new).sd.square().sum())
        # A variance that is estimated from n errors gives Student's distribution, which is wider.
        return float(max(1.0, error / claimed) * len(y) / (len(y) - 2))

    def _fixed_covariance(
        self, X: Floats, row_noise: Floats, y_scaling: Scaling, device: torch.device
    ) -> tuple[Scaling, Covariance]:
        """The user's hyperparameters in standard units, with ones for those that are free."""
        kernel = check_choice(self.kernel, "kernel", ("auto", *KERNELS))
        x_scaling, unit_squared = Scaling.of(X), float(y_scaling.unit) ** 2
        lengths, signal, noise = np.ones(X.shape[1]), 1.0, 1.0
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
            x_scaling = replace(x_scaling, spread=spread)
            lengths = np.array(given) / spread
        if self.signal_variance is not None:
            signal = check_positive(self.signal_variance, "signal_variance") / unit_squared
        if self.noise_variance is not None:
            noise = (
                check_positive(self.noise_variance, "noise_variance", allow_zero=True)
                / unit_squared
            )
        return x_scaling, Covariance(
            FIRST_KERNEL if kernel == "auto" else kernel,
            torch.tensor(x_scaling.apply(X), device=device),
            torch.tensor(row_noise / unit_squared, device=device),
            lengths,
            signal,
            noise,
        )

    def sample(self, X: Table | Tensor, n_samples: int = 1, *, random_state: Seed = None) -> Floats:
        """Joint draws of the mean function f, without noise, of shape (rows, n_samples)."""
        inputs = self.inputs(X).detach()
        state, rng = self.state_, make_generator(random_state)
        # Five m x m matrices for the eigenvectors, and twelve n x m ones for an iterative solve.
        m, n = len(inputs), self.n_rows_
        if 8 * (5 * m * m + 12 * m * n) > free_bytes(inputs.device):
            raise MemoryError(f"Joint draws at {m:,} rows do not fit in memory. Use fewer rows.")
        normals = rng.normal(size=(m, check_count(n_samples, "n_samples")))
        standard = state.x_scaling.apply(inputs)
        draws = []
        for posterior in state.posteriors:
            mean, covariance = posterior.joint(standard, self._solver())
            # The posterior covariance is often singular, which Cholesky would refuse.
            values, vectors = torch.linalg.eigh(covariance)
            root = (vectors * values.clamp(min=0).sqrt()) @ vectors.T
            draws.append((to_array(mean[:, None]), to_array(root @ inputs.new_tensor(normals))))
        means, deviations = map(np.array, zip(*draws, strict=True))
        # Each draw comes from one posterior of the mixture, and is widened about the whole's mean.
        centre, chosen = means.mean(axis=0), rng.integers(len(means), size=(1, 1, n_samples))
        offsets = np.take_along_axis(means - centre + deviations, chosen, axis=0)[0]
        return state.y_scaling.invert(centre + math.sqrt(state.variance_scale) * offsets)
