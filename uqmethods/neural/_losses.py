"""The loss of each kind of network, with its slope."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor


class Loss(Protocol):
    """All that a method gives the trainer. Targets have shape (members, 1, rows)."""

    @property
    def n_outputs(self) -> int: ...

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The loss of each row, of shape (members, rows). Early stopping watches it."""

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The derivative of each row's training loss in the outputs."""


class SquaredError:
    n_outputs = 1

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs - y).square()[:, 0] / 2

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs - y


class Pinball:
    """One output for each quantile level."""

    def __init__(self, levels: Sequence[float], device: torch.device) -> None:
        self.n_outputs = len(levels)
        self.levels = torch.tensor(levels, dtype=torch.float32, device=device)[:, None]

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        return ((outputs - y) * self.slope(outputs, y)).sum(dim=1)

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs > y).to(outputs.dtype).sub_(self.levels)


class GaussianNLL:
    """Outputs are a mean and an unconstrained sd. ``beta`` weights rows by variance ** beta."""

    n_outputs = 2
    MIN_SD = 1e-4

    def __init__(self, beta: float) -> None:
        self.beta = beta

    @classmethod
    def sd(cls, raw: Tensor) -> Tensor:
        return torch.nn.functional.softplus(raw) + cls.MIN_SD

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        sd = self.sd(outputs[:, 1])
        return sd.log() + ((outputs[:, 0] - y[:, 0]) / sd).square() / 2

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        mean, raw = outputs.split(1, dim=1)
        sd = self.sd(raw)
        z = (mean - y).div_(sd)
        slope = torch.cat([z, (1 - z * z).mul_(raw.sigmoid())], dim=1)
        return slope if self.beta == 0.5 else slope.mul_(sd.pow_(2 * self.beta - 1))
