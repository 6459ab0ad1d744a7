"""The loss of each kind of network, with its slope. See ``_training.Loss`` for the shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor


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
