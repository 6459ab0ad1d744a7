"""Whole functions from a surrogate: their shape from its process, and their size as calibrated."""

import math

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import like, row_blocks, to_tensor
from uqmethods.gp.waves import Waves
from uqmethods.surrogate.kernel import JITTER, Points
from uqmethods.surrogate.prior import NORMAL_FACTOR
from uqmethods.surrogate.process import Process
from uqmethods.surrogate.state import Fitted

# The functions are shared out among this many draws of the hyperparameters, one from each chain.
# So are the waves.
N_DRAWS, N_WAVES = 8, 2048


class Deviations:
    """A process's functions less their mean (eq-pathwise), pooled as its predictions are."""

    def __init__(
        self, process: Process, n_samples: int, rng: np.random.Generator, device: torch.device
    ) -> None:
        process = process.draws(np.arange(process.kernel.n_draws)[-N_DRAWS:])
        self.kernel, self.solved = process.kernel, process.solved.to(device)
        points, n_draws, self.n_samples = self.solved.points, self.kernel.n_draws, n_samples
        for_each = math.ceil(n_samples / n_draws)

        def normal(size: int) -> Tensor:
            return to_tensor(rng.normal(size=(n_draws, size, for_each)), device)

        shape = n_draws, N_WAVES // 2 ** math.ceil(math.log2(n_draws)), for_each
        self.waves = [Waves(name, points.scaled, shape, rng) for name in self.kernel.names]
        self.of_basis = normal(points.basis.shape[2])
        # The last effect is that of any new group, whose number is -1.
        group_sds = to_tensor(self.kernel.group_variance, device).sqrt()[:, None, None]
        self.of_groups = group_sds * normal(process.groups.max() + 2)
        noise = self.solved.noise.sqrt()[..., None] * normal(len(process.targets))
        imagined = self._prior(points) + noise
        self.white = torch.linalg.solve_triangular(self.solved.factor, imagined, upper=False)

    def _prior(self, points: Points) -> Tensor:
        values = points.basis @ self.of_basis + self.of_groups[:, points.groups[0]]
        for waves, scaled, amplitudes in zip(self.waves, *points[:2], strict=True):
            values.addcmul_(amplitudes[..., None], waves(scaled))
        return values

    def __call__(self, V: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        """In their own standard deviations, (rows, functions). And the noise's share of a new
        observation's variance."""
        blocks = row_blocks(len(V), self.white[..., 0].numel(), 2**18)
        deviations, shares = zip(*(self._at(V[b], groups[b]) for b in blocks), strict=True)
        return torch.cat(deviations), torch.cat(shares)

    def _at(self, V: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
        solved, new = self.solved, self.kernel.points(V[None], groups[None])
        cross = self.kernel.covariance(solved.points, new)
        cross = torch.linalg.solve_triangular(solved.factor, cross, upper=False)
        left = (new.variance - cross.square().sum(dim=1)).maximum(JITTER * new.variance / 100)
        standard = (self._prior(new) - cross.mT @ self.white) / left.sqrt()[..., None]
        means = solved.mean + (solved.white.mT @ cross)[:, 0]
        means = means - means.mean(dim=0)
        within, noise = (
            (solved.signal * part).log().mean(dim=0).exp()
            for part in (left, new.total_noise(NORMAL_FACTOR))
        )
        epistemic = within + means.square().mean(dim=0)  # eq-surrogate-pool
        pooled = (within.sqrt()[:, None] * standard + means[..., None]) / epistemic.sqrt()[:, None]
        return pooled.permute(1, 2, 0).flatten(1)[:, : self.n_samples], noise / (noise + epistemic)


class SurrogatePaths:
    def __init__(
        self, state: Fitted, n_samples: int, rng: np.random.Generator, device: torch.device
    ) -> None:
        self.state, self.deviations = state, Deviations(state.processes[0], n_samples, rng, device)

    def values(self, inputs: Tensor) -> Tensor:
        errors, parts = self._errors(inputs)
        for rows, centres, scales, places, calibration, _ in parts:
            sds, centres = calibration.normal_sds(places, scales)[:, None], centres[:, None]
            rows = to_tensor(rows, inputs.device)
            errors[rows] = self.state.target.back(centres + sds * errors[rows], centres)
        return errors[:, :-1]

    def errors(self, inputs: Tensor) -> Tensor:
        return self._errors(inputs)[0]

    def _errors(self, inputs: Tensor) -> tuple[Tensor, list]:
        V, groups = self.state.inputs(inputs)
        deviations, shares = self.deviations(V, to_tensor(groups, V.device))
        parts = []
        for found in self.state.predictions(inputs):
            parts.append(self.state.part(inputs, found))
            rows = to_tensor(found.rows, V.device)
            noise = found.scheme.stack.noise_variances(found.members, shares[rows])
            shares[rows] = (noise / parts[-1].scales.square()).clamp(max=1)
        return torch.column_stack([deviations * (1 - shares).sqrt()[:, None], shares.sqrt()]), parts

    def margins(self, inputs: Tensor, limit: float, side: int) -> Tensor:
        chances = self.state.distribution(inputs).chances_beyond(limit, side)
        return torch.special.ndtri(like(chances, inputs))
