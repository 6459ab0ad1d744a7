"""The loss of each kind of network, with its gradient. The labels are the book's equations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats


class Loss:
    """All that a method gives the trainer. Targets have shape (members, 1, rows)."""

    n_outputs: int

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The derivative of each row's training loss in the outputs."""
        raise NotImplementedError

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        """What to sum over the held-out rows, of shape (..., members, rows)."""
        raise NotImplementedError

    def criterion(self, sums: Tensor, n_rows: Tensor) -> Tensor:
        """The number that early stopping watches for each member, from those sums."""
        return sums / n_rows


class SquaredError(Loss):
    """(f - y)² / 2. With dropout and weight decay, this is eq-dropout-loss."""

    n_outputs = 1

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs - y).square()[:, 0] / 2

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs - y


class Pinball(Loss):
    """max(τ (y - q), (τ - 1) (y - q)), with one output q for each level τ (eq-pinball)."""

    def __init__(self, levels: Sequence[float], device: torch.device) -> None:
        self.n_outputs = len(levels)
        self.levels = torch.tensor(levels, dtype=torch.float32, device=device)[:, None]

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        return ((outputs - y) * self.gradient(outputs, y)).sum(dim=1)

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        # 1 - τ where the quantile lies above y, and -τ where it lies below (eq-pinball-slope).
        return (outputs > y).to(outputs.dtype).sub_(self.levels)


class GaussianNLL(Loss):
    """log σ + (y - f)² / 2σ² (eq-nll), with each row weighted by its variance to the power beta.

    The outputs are the mean f, and a number that softplus turns into the standard deviation σ.
    """

    n_outputs = 2
    # In units of the target's own. Without a floor, one row fitted exactly has infinite gain.
    MIN_SD = 1e-4
    # Early stopping forgives standard deviations that are too small by up to this factor, ...
    MOST_LEEWAY = 2
    # ... but only from this many held-out rows on: fewer cannot judge a factor and a snapshot.
    ROWS_FOR_LEEWAY = 40

    def __init__(self, beta: float) -> None:
        self.beta = beta

    @classmethod
    def sd(cls, raw: Tensor) -> Tensor:
        return torch.nn.functional.softplus(raw) + cls.MIN_SD

    def terms(self, outputs: Tensor, y: Tensor) -> Tensor:
        sd = self.sd(outputs[:, 1])
        return torch.stack([sd.log(), ((outputs[:, 0] - y[:, 0]) / sd).square()])

    def criterion(self, sums: Tensor, n_rows: Tensor) -> Tensor:
        """The NLL once all standard deviations are widened by the best factor that is allowed.

        The fit rescales them afterwards, so mild overconfidence is no reason to stop.
        """
        log_sd, z_squared = sums / n_rows
        leeway = (n_rows / self.ROWS_FOR_LEEWAY).clamp(1, self.MOST_LEEWAY)
        factor_squared = z_squared.clamp(min=1).minimum(leeway.square())
        return log_sd + (factor_squared.log() + z_squared / factor_squared) / 2

    def gradient(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, raw = outputs.split(1, dim=1)
        sd = self.sd(raw)
        z = (mean - y).div_(sd)
        # eq-nll-slopes times σ, which is the weight at beta = 0.5. The sigmoid is softplus's.
        gradient = torch.cat([z, (1 - z * z).mul_(raw.sigmoid())], dim=1)
        return gradient if self.beta == 0.5 else gradient.mul_(sd.pow_(2 * self.beta - 1))


def deviance(errors: Floats, variances: Floats) -> Floats:
    """Twice the normal NLL of the errors, less a constant, for each row of candidate variances."""
    variances = variances + 1e-100  # A fixed noise of zero must not divide by zero.
    return np.sum(np.log(variances) + errors**2 / variances, axis=-1)
