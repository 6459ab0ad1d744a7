"""Whole functions from a fitted Gaussian process: drawn from the prior, and then corrected."""

import math

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import row_blocks, to_tensor
from uqmethods.gp.posterior import Posterior, Process, Processes, Solver
from uqmethods.gp.waves import Interpolants, Waves

N_WAVES = 1024


class PosteriorPaths:
    """eq-pathwise, for standardised inputs and targets."""

    def __init__(
        self,
        posterior: Posterior,
        solver: Solver,
        n_samples: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.covariance = c = posterior.covariance(device)
        self.prior = (
            Waves(c.kernel, c.X, (N_WAVES, n_samples), rng)
            if isinstance(c.kernel, str)
            else Interpolants(c.kernel, c.X, (N_WAVES, n_samples), rng)
        )
        noise = c.diagonal.sqrt()[:, None] * c.X.new_tensor(rng.normal(size=(len(c), n_samples)))
        imagined = math.sqrt(c.signal) * self.prior(c.points) + noise
        of_mean = to_tensor(posterior.solution.weights, device)[:, None]
        self.weights = of_mean - solver.inverse_times(posterior, imagined)

    def __call__(self, X: Tensor) -> Tensor:
        c, points = self.covariance, self.covariance.scaled(X)
        blocks = row_blocks(len(X), len(c))
        correction = torch.cat([c.between(points[b], c.points) @ self.weights for b in blocks])
        return math.sqrt(c.signal) * self.prior(points) + correction


class ProcessPaths:
    """Each function is from one posterior of the mixture, widened about the mean of the whole."""

    def __init__(
        self,
        state: Process,
        solver: Solver,
        n_samples: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> None:
        self.state, self.predictor = state, Processes(state, solver)
        self.each = [PosteriorPaths(p, solver, n_samples, rng, device) for p in state.posteriors]
        self.chosen = to_tensor(rng.integers(len(self.each), size=n_samples), device)

    def _offsets(self, inputs: Tensor, mean: Tensor) -> Tensor:
        standard = self.state.x_scaling.apply(inputs)
        draws = sum(paths(standard) * (self.chosen == i) for i, paths in enumerate(self.each))
        offsets = draws - self.state.y_scaling.apply(mean)[:, None]
        return math.sqrt(self.state.variance_scale) * offsets

    def values(self, inputs: Tensor) -> Tensor:
        mean = self.predictor.point(inputs)
        return mean[:, None] + float(self.state.y_scaling.spread) * self._offsets(inputs, mean)

    def errors(self, inputs: Tensor) -> Tensor:
        mean, epistemic, noise, _ = self.predictor.moments(inputs)
        parts = torch.column_stack([self._offsets(inputs, mean), noise.sqrt()])
        return parts / (epistemic + noise).sqrt()[:, None]

    def margins(self, inputs: Tensor, limit: float, side: int) -> Tensor:
        mean, sd = self.predictor.point_and_sd(inputs)
        return side * (mean - limit) / sd
