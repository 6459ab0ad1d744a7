"""A learned periodic embedding, which lets a network follow fine detail along each input.

Each input x gives a few waves cos(frequency x + phase), which are mixed into fewer features that
go to the first layer beside x itself. The parts have shape (members, inputs, ...).
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, product

FEATURES_PER_INPUT = 4
# In radians for each standard deviation. Training raises those that the data call for.
FREQUENCY_SD = 2.0
MIXING_SD = 0.5


def initial_embedding(n_inputs: int, n_frequencies: int, rng: np.random.Generator) -> list[Floats]:
    """One member's frequencies, phases and mixing weights."""
    waves = n_inputs, n_frequencies, 1
    mixing = rng.normal(0, MIXING_SD, (n_inputs, FEATURES_PER_INPUT, n_frequencies))
    phases = rng.uniform(-np.pi, np.pi, waves)
    return [rng.normal(0, FREQUENCY_SD, waves), phases, mixing / np.sqrt(n_frequencies)]


def embedded_width(n_inputs: int) -> int:
    return n_inputs * (1 + FEATURES_PER_INPUT)


def embed(parts: Sequence[Tensor], inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The first layer's input (members, features, rows), and the angles and waves behind it."""
    frequencies, phases, mixing = parts
    angles = torch.addcmul(phases, frequencies, inputs[:, :, None])
    waves = angles.cos()
    return torch.cat([inputs, product(mixing, waves).flatten(1, 2)], dim=1), angles, waves


def embedding_backward(
    parts: Sequence[Tensor],
    inputs: Tensor,
    angles: Tensor,
    waves: Tensor,
    upstream: Tensor,
    gradients: Sequence[Tensor],
) -> None:
    """Fill ``gradients``, from the loss's gradient in the first layer's input."""
    n_inputs = inputs.shape[1]
    upstream = upstream[:, n_inputs:].unflatten(1, (n_inputs, -1)).contiguous()
    product(upstream, waves.mT, out=gradients[2])
    upstream = (parts[2].mT @ upstream.neg_()).mul_(angles.sin())
    torch.sum(upstream, dim=3, keepdim=True, out=gradients[1])
    torch.sum(upstream.mul_(inputs[:, :, None]), dim=3, keepdim=True, out=gradients[0])
