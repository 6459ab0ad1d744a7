"""Many perceptrons of one shape, held as one set of stacked weights.

Every tensor has the member as its first axis and, if it has rows, the row as its last:
with that layout the products are quickest and each output of a head is contiguous.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqmethods.core.arrays import Floats, product, row_blocks, to_tensor
from uqmethods.core.encoding import InputScaling, Scaling
from uqmethods.core.predictions import Predictor
from uqmethods.core.state import State
from uqmethods.neural.embedding import embed, embedded_width

# Weight (members, outputs, inputs) and bias (members, outputs, 1) of each layer in turn.
Weights: TypeAlias = list[NDArray[np.float32]]
# Each layer's input, and its output before the activation.
Tape: TypeAlias = list[tuple[Tensor, Tensor]]
# Numbers in one layer's activations when predicting: on a CPU they then stay in its cache.
ACTIVATIONS = {"cpu": 2**17, "cuda": 2**25}


def initial_weights(sizes: Sequence[int], rng: np.random.Generator) -> list[NDArray[np.float64]]:
    """Draw one member's weights, for standardised inputs and targets."""
    weights = []
    for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
        if layer == 0:
            # Few inputs start with bends all over their range; many start almost linear.
            weight_sd, bias_sd = 2 / n_in, 1.0
        else:
            is_last = layer == len(sizes) - 2
            weight_sd, bias_sd = (0.1 if is_last else 1) / np.sqrt(n_in), 0.0
        weights += [rng.normal(0, weight_sd, (n_out, n_in)), rng.normal(0, bias_sd, (n_out, 1))]
    return weights


def forward(
    weights: Sequence[Tensor],
    inputs: Tensor,
    masks: Sequence[Tensor] = (),
    tape: Tape | None = None,
) -> Tensor:
    """Map inputs (members, features, rows) to outputs (members, outputs, rows).

    ``masks``, if any, multiply the hidden layers in turn.
    """
    n_layers = len(weights) // 2
    for layer in range(n_layers):
        outputs = torch.baddbmm(weights[2 * layer + 1], weights[2 * layer], inputs)
        if tape is not None:
            tape.append((inputs, outputs))
        if layer < n_layers - 1:
            inputs = torch.nn.functional.silu(outputs)
            if masks:
                inputs *= masks[layer]
    return outputs


def backward(
    weights: Sequence[Tensor],
    masks: Sequence[Tensor],
    tape: Tape,
    upstream: Tensor,
    gradients: Sequence[Tensor],
) -> Tensor:
    """Fill ``gradients`` by the chain rule, from the loss's gradient in the outputs.

    Returns the gradient in the first layer's outputs.
    For networks this small, autograd's bookkeeping would cost as much as the arithmetic.
    """
    for layer in reversed(range(len(tape))):
        product(upstream, tape[layer][0].mT, out=gradients[2 * layer])
        torch.sum(upstream, dim=2, keepdim=True, out=gradients[2 * layer + 1])
        if layer > 0:
            upstream = product(weights[2 * layer].mT, upstream)
            if masks:
                upstream *= masks[layer - 1]
            upstream = torch.ops.aten.silu_backward(upstream, tape[layer - 1][1])
    return upstream


def evaluate(
    weights: Weights,
    inputs: Tensor,
    summarise: Callable[[Tensor], Tensor] = lambda outputs: outputs,
    masks: Sequence[Floats] = (),
    embedding: Sequence[NDArray[np.float32]] = (),
) -> Tensor:
    """Summarise the outputs (members, outputs, ..., rows) for inputs (..., rows, features).

    The dots are the axis of stacked copies, if there is one. With masks, each pass of a copy's
    one network counts as a member. All is in float64, so that finite differences are gradients.
    """
    *copies, n_rows, n_features = inputs.shape
    inputs = inputs.reshape(-1, n_rows, n_features).double()
    n_copies, n_members = len(inputs), weights[0].shape[-3]
    layers = [to_tensor(w, inputs.device).flatten(0, -3).double() for w in weights]
    waves = [to_tensor(w, inputs.device).flatten(0, -4).double() for w in embedding]
    # Each as (copies, units, passes): the passes then lie side by side, like further rows.
    passes = [to_tensor(m, inputs.device).reshape(n_copies, *m.shape[-3:-1]).mT for m in masks]
    n_passes = passes[0].shape[-1] if passes else 1
    per_row = n_copies * n_members * n_passes * max(max(w.shape[1:]) for w in layers)
    # The fewest rows for which the products outweigh the reading of the weights.
    size = max(ACTIVATIONS[inputs.device.type], min(32 * per_row, 2**22))

    def summary_of(rows: slice) -> Tensor:
        block = inputs[:, rows].mT
        n = block.shape[-1]
        block = block[:, None, :, :, None].expand(-1, n_members, -1, -1, n_passes)
        block_masks = [mask.repeat(1, 1, n) for mask in passes]
        block = block.reshape(-1, n_features, n * n_passes)
        outputs = forward(layers, embed(waves, block)[0] if waves else block, block_masks)
        outputs = outputs.view(n_copies, n_members, -1, n, n_passes).permute(1, 4, 2, 0, 3)
        return summarise(outputs.reshape(n_members * n_passes, -1, *copies, n))

    first, *others = row_blocks(n_rows, per_row, size)
    result = summary_of(first)
    if others:
        # Many small results, kept between the large temporaries, would fragment the heap.
        result = torch.nn.functional.pad(result, (0, n_rows - first.stop))
        for rows in others:
            result[..., rows] = summary_of(rows)
    return result


@dataclass(frozen=True, eq=False)
class Networks(State, Predictor):
    """Trained members, and the scalings in which they were trained."""

    x_scaling: InputScaling
    y_scaling: Scaling
    weights: Weights
    embedding: Weights = field(default_factory=list, kw_only=True)

    def is_consistent(self) -> bool:
        n_members, n_inputs = len(self.weights[0]), len(self.x_scaling.knee)
        n_inputs = embedded_width(n_inputs) if self.embedding else n_inputs
        for weight, bias in zip(self.weights[::2], self.weights[1::2], strict=True):
            n_outputs = bias.shape[1]
            if (*weight.shape, len(bias)) != (n_members, n_outputs, n_inputs, n_members):
                return False
            n_inputs = n_outputs
        return True

    def summary(self, X: Tensor, summarise: Callable[[Tensor], Tensor]) -> Tensor:
        return evaluate(self.weights, self.x_scaling.apply(X), summarise, (), self.embedding)
