"""The one trainer. Ensemble members, folds and repeated splits all train as one batch."""

import math
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor
from tqdm import tqdm

from uqmethods.core.arrays import Floats
from uqmethods.core.devices import free_bytes
from uqmethods.neural.batches import Member, MemberData, Schedule, dropout_masks
from uqmethods.neural.losses import Loss
from uqmethods.neural.network import Tape, Weights, backward, forward, initial_weights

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
    with tqdm(total=total, disable=not verbose, unit="step") as progress, torch.inference_mode():
        trained, worst_error = [], 0.0
        for batch in batches:
            data = MemberData(table, [members[i] for i in batch], epoch_rows)
            batch_weights, error = _train_batch(data, loss, schedule, progress.update)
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
    n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(schedule.sizes))
    n_activations = schedule.batch_size * sum(schedule.sizes)
    member_bytes = 4 * (5 * n_weights + 4 * n_activations)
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
    drawn = [initial_weights(schedule.sizes, member.rng) for member in members]
    optimiser = _AdamW([np.stack(parts) for parts in zip(*drawn, strict=True)], device)
    weights = optimiser.weights
    # Adam moves a weight even where its gradient is zero, so a stopped member is a copy.
    best_weights = [part.clone() for part in weights]
    best_loss = torch.full((len(members),), torch.inf, device=device)
    validate_every = math.ceil(schedule.n_steps / N_VALIDATIONS)

    validates = schedule.early_stopping and data.has_validation
    steps = zip(data.minibatches(schedule), dropout_masks(members, schedule, device), strict=False)
    for step, ((inputs, targets), masks) in enumerate(steps):
        tape: Tape = []
        gradient = loss.gradient(forward(weights, inputs, masks, tape), targets)
        backward(weights, masks, tape, gradient, optimiser.gradients)
        optimiser.step(schedule.rate(step), schedule.weight_decay)
        if validates and (schedule.n_steps - 1 - step) % validate_every == 0:
            current = data.validation_loss(weights, loss, schedule.batch_size)
            improved = current < best_loss
            best_loss = torch.where(improved, current, best_loss)
            for best, part in zip(best_weights, weights, strict=True):
                torch.where(improved[:, None, None], part, best, out=best)
        report_step()

    # A member that was never validated, or never had a finite loss, keeps its last weights.
    stopped = best_loss.isfinite()[:, None, None]
    kept = [torch.where(stopped, *pair) for pair in zip(best_weights, weights, strict=True)]
    errors = forward(kept, inputs)[:, 0] - targets[:, 0]
    return [part.cpu().numpy() for part in kept], float(errors.abs().max())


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
