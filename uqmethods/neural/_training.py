"""The one trainer. Ensemble members, folds and repeated splits all train as one batch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from uqmethods._base import BLOCK_SIZE, Floats, Indices
from uqmethods.neural._network import Tape, Weights, backward, forward, initial_weights

N_VALIDATIONS = 40
WARM_UP_SHARE = 0.05
MASK_POOL = 2**16
# Bytes that the members in one batch may use on a CPU: beyond the cache, more is slower.
CPU_BATCH_BYTES = 2**24


class Loss(Protocol):
    """All that a method gives the trainer. Targets have shape (members, 1, rows)."""

    @property
    def n_outputs(self) -> int: ...

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The loss of each row, of shape (members, rows). Early stopping watches it."""

    def slope(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The derivative of each row's training loss in the outputs."""


@dataclass(frozen=True)
class Member:
    """One network's share of the data. No other row has any effect on it."""

    training_rows: Indices
    validation_rows: Indices
    rng: np.random.Generator
    dropout: float = 0.0


@dataclass(frozen=True)
class Schedule:
    sizes: tuple[int, ...]
    n_steps: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    early_stopping: bool = True

    def rate(self, step: int) -> float:
        """A linear rise, then a cosine fall to zero."""
        progress = (step + 0.5) / self.n_steps
        rise = min(1.0, progress / WARM_UP_SHARE)
        return self.learning_rate * rise * (1 + math.cos(math.pi * progress)) / 2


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
        trained = []
        for batch in batches:
            data = _MemberData(table, [members[i] for i in batch], epoch_rows)
            trained.append(_train_batch(data, loss, schedule, progress.update))
    weights = [np.concatenate(parts) for parts in zip(*trained, strict=True)]
    if not all(np.isfinite(part).all() for part in weights):
        raise FloatingPointError("Training diverged. Lower learning_rate.")
    return weights


def _members_per_batch(schedule: Schedule, device: torch.device) -> int:
    n_weights = sum((n_in + 1) * n_out for n_in, n_out in pairwise(schedule.sizes))
    n_activations = schedule.batch_size * sum(schedule.sizes)
    member_bytes = 4 * (5 * n_weights + 4 * n_activations)
    budget = CPU_BATCH_BYTES if device.type == "cpu" else torch.cuda.mem_get_info(device)[0] // 8
    return max(1, budget // member_bytes)


def _train_batch(
    data: "_MemberData",
    loss: Loss,
    schedule: Schedule,
    report_step: Callable[[], object],
) -> Weights:
    members, device = data.members, data.table.device
    drawn = [initial_weights(schedule.sizes, member.rng) for member in members]
    optimiser = _AdamW([np.stack(parts) for parts in zip(*drawn, strict=True)], device)
    weights = optimiser.weights
    # Adam moves a weight even where its gradient is zero, so a stopped member is a copy.
    best_weights = [part.clone() for part in weights]
    best_loss = torch.full((len(members),), torch.inf, device=device)
    validate_every = math.ceil(schedule.n_steps / N_VALIDATIONS)

    validates = schedule.early_stopping and data.has_validation
    steps = zip(data.minibatches(schedule), _dropout_masks(members, schedule, device), strict=False)
    for step, ((inputs, targets), masks) in enumerate(steps):
        tape: Tape = []
        slope = loss.slope(forward(weights, inputs, masks, tape), targets)
        backward(weights, masks, tape, slope, optimiser.gradients)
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
    return [
        torch.where(stopped, best, last).cpu().numpy()
        for best, last in zip(best_weights, weights, strict=True)
    ]


def _dropout_masks(
    members: Sequence[Member], schedule: Schedule, device: torch.device
) -> Iterator[list[Tensor]]:
    """Each step's masks are random windows on a pool: new draws would cost more than the step."""
    if not any(member.dropout for member in members):
        yield from repeat([])
    shapes = [(width, schedule.batch_size) for width in schedule.sizes[1:-1]]
    length = MASK_POOL + max(map(math.prod, shapes), default=0)
    draws = [(m.rng.random(length) >= m.dropout) / (1 - m.dropout) for m in members]
    pool = torch.tensor(np.array(draws), dtype=torch.float32, device=device)
    for starts in np.random.default_rng(0).integers(
        MASK_POOL, size=(schedule.n_steps, len(shapes))
    ):
        yield [
            pool.narrow(1, start, math.prod(shape)).view(-1, *shape)
            for start, shape in zip(starts.tolist(), shapes, strict=True)
        ]


class _MemberData:
    """Gathers each member's rows from the one table, on the table's device."""

    def __init__(self, table: Tensor, members: Sequence[Member], epoch_rows: int) -> None:
        self.table = table
        self.members = members
        self.epoch_rows = epoch_rows
        self.training, self.n_training = self._padded([m.training_rows for m in members])
        self.validation, self.n_validation = self._padded([m.validation_rows for m in members])
        self.has_validation = self.validation.shape[1] > 0

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self.table.device)

    def _padded(self, row_lists: list[Indices]) -> tuple[Tensor, Tensor]:
        lengths = np.array([len(rows) for rows in row_lists])
        padded = np.stack([np.resize(rows, lengths.max()) for rows in row_lists])
        return self._tensor(padded), self._tensor(lengths)[:, None]

    def _gather(self, rows: Tensor) -> Tensor:
        return self.table.index_select(0, rows.flatten()).view(*rows.shape, -1).mT

    def minibatches(self, schedule: Schedule) -> Iterator[tuple[Tensor, Tensor]]:
        n_members, longest = len(self.training), self.epoch_rows
        size = schedule.batch_size
        # Each member's rows arrive shuffled by its own seed, so one order of positions serves all.
        rng = np.random.default_rng(0)
        order = np.empty(0, dtype=np.intp)
        steps_per_gather = max(8, BLOCK_SIZE // (4 * n_members * size * self.table.shape[1]))
        for done in range(0, schedule.n_steps, steps_per_gather):
            needed = size * min(steps_per_gather, schedule.n_steps - done)
            while len(order) < needed:
                # A member with fewer rows repeats some in each epoch; the offset varies which.
                order = np.append(order, rng.permutation(longest) + rng.integers(longest))
            positions, order = self._tensor(order[:needed]), order[needed:]
            values = self._gather(self.training.gather(1, positions % self.n_training))
            values = values.unflatten(2, (-1, size)).movedim(2, 0).contiguous()
            yield from zip(values[:, :, :-1], values[:, :, -1:], strict=True)

    def validation_loss(self, weights: list[Tensor], loss: Loss, batch_size: int) -> Tensor:
        losses = []
        for rows in self.validation.split(4 * batch_size, dim=1):
            values = self._gather(rows)
            losses.append(loss.value(forward(weights, values[:, :-1]), values[:, -1:]))
        is_real = torch.arange(self.validation.shape[1], device=self.table.device)
        is_real = is_real < self.n_validation
        return torch.where(is_real, torch.cat(losses, dim=1), 0).sum(dim=1) / is_real.sum(dim=1)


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
