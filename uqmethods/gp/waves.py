"""Functions from a Gaussian process's prior, as formulas that hold at any inputs."""

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from uqmethods.core.arrays import Floats, row_blocks, to_tensor
from uqmethods.gp.covariance import BLOCK_NUMBERS
from uqmethods.gp.custom import CustomKernel

N_ANCHORS = 1024


class Waves:
    """Sums of random waves, whose covariance is that of a named kernel (eq-random-waves).

    ``shape`` is (any batch, waves, functions). Points are measured in length scales.
    """

    def __init__(
        self, name: str, points: Tensor, shape: tuple[int, ...], rng: np.random.Generator
    ) -> None:
        sds, frequencies = _spectrum(name, points.shape[-1], shape[-2], rng)
        self.frequencies = to_tensor(frequencies.T, points.device)
        self.weights = to_tensor(sds[:, None] * rng.normal(size=(2, *shape)), points.device)

    def __call__(self, points: Tensor) -> Tensor:
        per_row, parts = self.weights[0, ..., 0].numel(), []
        for block in row_blocks(points.shape[-2], per_row, 4 * BLOCK_NUMBERS[points.device.type]):
            angles = points[..., block, :] @ self.frequencies
            parts.append(angles.cos() @ self.weights[0] + angles.sin_() @ self.weights[1])
        return torch.cat(parts, dim=-2)


def _spectrum(
    name: str, n_inputs: int, n_waves: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each wave's standard deviation, and its frequency in each input.

    Precise data leave only the rare high frequencies in doubt, so those are drawn far more often
    than the kernel's spectrum has them, and weighted down to match.
    """
    edges = np.linspace(0, 1, n_waves + 1) ** 5
    tails = rng.uniform(edges[:-1], edges[1:])
    if name == "rbf":  # Its spectrum is normal, and a Matérn kernel's is Student's.
        squares = stats.chi2.isf(tails, n_inputs)
    else:
        freedom = {"matern12": 1, "matern32": 3, "matern52": 5}[name]
        squares = freedom * (1 / stats.beta.ppf(tails, freedom / 2, n_inputs / 2) - 1)
    # Sobol's points give waves of like frequency unlike directions.
    directions = stats.norm.ppf(stats.qmc.Sobol(n_inputs, seed=rng).random(n_waves).clip(min=1e-9))
    radii = np.sqrt(squares / (directions**2).sum(axis=1))
    return np.sqrt(np.diff(edges)), radii[:, None] * directions


class Interpolants:
    """For a kernel of unknown spectrum: exact draws at anchor points, and kriging between them.

    The anchors are rows, and points in their box made half as large again. Short waves supply the
    variance that the anchors leave unexplained.
    """

    def __init__(
        self, kernel: CustomKernel, X: Tensor, shape: tuple[int, int], rng: np.random.Generator
    ) -> None:
        rows, low, span = X[: N_ANCHORS // 2], X.amin(dim=0), X.amax(dim=0) - X.amin(dim=0)
        places = X.new_tensor(rng.uniform(-0.25, 1.25, (N_ANCHORS - len(rows), X.shape[1])))
        self.kernel, self.anchors = kernel, torch.cat([rows, low + span * places])
        values, vectors = torch.linalg.eigh(kernel(self.anchors, self.anchors))
        is_kept = values > 1e-13 * values[-1]
        self.basis = vectors[:, is_kept] / values[is_kept].sqrt()
        self.weights = X.new_tensor(rng.normal(size=(self.basis.shape[1], shape[1])))
        self.spacing = span.where(span > 0, 1) * N_ANCHORS ** (-1 / X.shape[1])
        self.waves = Waves("matern32", X, shape, rng)

    def __call__(self, points: Tensor) -> Tensor:
        features = self.kernel(points, self.anchors) @ self.basis
        left = (self.kernel.diagonal(points) - features.square().sum(dim=1)).clamp(min=0)
        return features @ self.weights + left.sqrt()[:, None] * self.waves(points / self.spacing)
