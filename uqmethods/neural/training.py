"""The one trainer. Ensemble members, folds and repeated splits all train as one batch."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from uqmethods.core.arrays import Floats, product
from uqmethods.core.devices import free_bytes, threads_for
from uqmethods.core.progress import progress
from uqmethods.neural.batches import Member, MemberData, Schedule, dropout_masks
from uqmethods.neural.embedding import embed, embedding_backward, initial_embedding
from uqmethods.neural.losses import Loss
from uqmethods.neural.network import Tape, Weights, backward, forward, initial_weights

Part = TypeVar("Part", Tensor, NDArray[np.float32])

# Looks at the validation rows in one training: enough to find the best moment, at little cost.
N_VALIDATIONS = 40
# Bytes that the members in one batch may use on a CPU: beyond the cache, more is slower.
CPU_BATCH_BYTES = 2**24
# The rest of a GPU's free memory is left for temporaries, and for other users.
GPU_BATCH_SHARE = 1 / 8


def train(
    rows: NDArray[np.float32],
    members: Sequence[Member],
    loss: Loss,
    schedule: Schedule,
    device: torch.device,
    verbose: bool,
) -> Weights:
    """Train all members, as many at a time as suit the device. The last column is the target."""
    size = _members_per_batch(schedule, device)
    batches = np.array_split(np.arange(len(members)), math.ceil(len(members) / size))
    table = torch.as_tensor(rows, device=device)
    epoch_rows = max(len(member.training_rows) for member in members)
    total = len(batches) * schedule.n_steps
    work = schedule.work(len(batches[0]))
    with progress(verbose, "step", total) as report_step, torch.inference_mode(), threads_for(work):
        trained, worst_error = [], 0.0
        for batch in batches:
            data = MemberData(table, [members[i] for i in batch], epoch_rows)
            batch_weights, error = _train_batch(data, loss, schedule, report_step)
            trained.append(batch_weights)
            worst_error = max(worst_error, error)
    weights = [np.concatenate(parts) for parts in zip(*trained, strict=True)]
    if not all(np.isfinite(part).all() for part in weights):
        raise FloatingPointError("Training diverged. Lower learning_rate.")
    # No constant between the targets errs by more than their range.
    if worst_error > 2 * max(float(np.ptp(rows[:, -1])), 1):
        warnings.warn(
            "A network ran away: it misses one of its own training rows by more than twice the "
            "range of y. Lower learning_rate.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return weights


def _members_per_batch(schedule: Schedule, device: torch.device) -> int:
    n_waves = schedule.sizes[0] * schedule.n_frequencies
    n_activations = schedule.batch_size * (sum(schedule.layer_sizes) + n_waves)
    member_bytes = 4 * (5 * schedule.n_weights + 4 * n_activations)
    budget = CPU_BATCH_BYTES if device.type == "cpu" else int(GPU_BATCH_SHARE * free_bytes(device))
    return max(1, budget // member_bytes)


def _train_batch(
    data: MemberData,
    loss: Loss,
    schedule: Schedule,
    report_step: Callable[[], object],
) -> tuple[Weights, float]:
    """The weights to keep, and their largest error on the last step's rows."""
    members, device = data.members, data.table.device
    drawn = [_initial(schedule, member.rng) for member in members]
    optimiser = _AdamW([np.stack(parts) for parts in zip(*drawn, strict=True)], device)
    weights = optimiser.weights
    # Adam moves a weight even where its gradient is zero, so a stopped member is a copy.
    best_weights = [part.clone() for part in weights]
    best_loss = torch.full((len(members),), torch.inf, device=device)
    validate_every = math.ceil(schedule.n_steps / N_VALIDATIONS)

    validates = schedule.early_stopping and data.has_validation
    steps = zip(data.minibatches(schedule), dropout_masks(members, schedule, device), strict=False)
    for step, ((inputs, targets), masks) in enumerate(steps):
        _fill_gradients(weights, inputs, targets, masks, loss, optimiser.gradients)
        optimiser.step(schedule.rate(step), schedule.weight_decay)
        if validates and (schedule.n_steps - 1 - step) % validate_every == 0:
            current = data.validation_loss(partial(_predict, weights), loss, schedule.batch_size)
            improved = current < best_loss
            best_loss = torch.where(improved, current, best_loss)
            for best, part in zip(best_weights, weights, strict=True):
                torch.where(_per_member(improved, part), part, best, out=best)
        report_step()

    # A member that was never validated, or never had a finite loss, keeps its last weights.
    stopped = best_loss.isfinite()
    pairs = zip(best_weights, weights, strict=True)
    kept = [torch.where(_per_member(stopped, last), best, last) for best, last in pairs]
    errors = _predict(kept, inputs)[:, 0] - targets[:, 0]
    return [part.cpu().numpy() for part in kept], float(errors.abs().max())


def _per_member(flags: Tensor, part: Tensor) -> Tensor:
    return flags.view(-1, *[1] * (part.ndim - 1))


def _initial(schedule: Schedule, rng: np.random.Generator) -> list[Floats]:
    """A member's layers, followed by its embedding if it has one."""
    layers = initial_weights(schedule.layer_sizes, rng)
    if not schedule.n_frequencies:
        return layers
    return layers + initial_embedding(schedule.sizes[0], schedule.n_frequencies, rng)


def layers_and_embedding(parts: list[Part]) -> tuple[list[Part], list[Part]]:
    """Only the embedding's parts have an axis for the input."""
    return [p for p in parts if p.ndim == 3], [p for p in parts if p.ndim == 4]


def _predict(weights: list[Tensor], inputs: Tensor) -> Tensor:
    layers, embedding = layers_and_embedding(weights)
    return forward(layers, embed(embedding, inputs)[0] if embedding else inputs)


def _fill_gradients(
    weights: list[Tensor],
    inputs: Tensor,
    targets: Tensor,
    masks: list[Tensor],
    loss: Loss,
    gradients: list[Tensor],
) -> None:
    layers, embedding = layers_and_embedding(weights)
    features, *behind = embed(embedding, inputs) if embedding else [inputs]
    tape: Tape = []
    upstream = loss.gradient(forward(layers, features, masks, tape), targets)
    upstream = backward(layers, masks, tape, upstream, gradients)
    if embedding:
        (angles, waves), of_embedding = behind, gradients[len(layers) :]
        embedding_backward(
            embedding, inputs, angles, waves, product(layers[0].mT, upstream), of_embedding
        )


class _AdamW:
    """AdamW on one flat buffer, of which the weights are views: a step is a single kernel."""

    def __init__(self, weights: list[Floats], device: torch.device) -> None:
        flat = np.concatenate([part.ravel() for part in weights])
        self.values = torch.tensor(flat, dtype=torch.float32, device=device)
        self.gradient, self.mean, self.square = (torch.zeros_like(self.values) for _ in range(3))
        self.count = torch.zeros((), dtype=torch.float32, device=device)
        self.weights = self._views(self.values, weights)
        self.gradients = self._views(self.gradient, weights)

    @staticmethod
    def _views(flat: Tensor, like: list[Floats]) -> list[Tensor]:
        pieces = flat.split([part.size for part in like])
        return [piece.view(part.shape) for piece, part in zip(pieces, like, strict=True)]

    def step(self, rate: float, weight_decay: float) -> None:
        self.count += 1
        # The kernel behind torch.optim.AdamW(fused=True), whose wrapper costs more than a step.
        torch._fused_adamw_(
            [self.values],
            [self.gradient],
            [self.mean],
            [self.square],
            [],
            [self.count],
            lr=rate,
            beta1=0.9,
            beta2=0.99,
            weight_decay=weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
