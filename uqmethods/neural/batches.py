"""What each member is trained on, step by step: its rows and its dropout masks."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import BLOCK_SIZE, Indices, row_blocks
from uqmethods.neural.embedding import embedded_width
from uqmethods.neural.losses import Loss

# Adam's first steps, before it knows the size of the gradients, would be too long at full rate.
WARM_UP_SHARE = 0.05
# Random numbers from which each member's dropout masks are cut: many times the size of one mask.
MASK_POOL = 2**16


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
    n_frequencies: int = 0

    @property
    def layer_sizes(self) -> tuple[int, ...]:
        n_inputs, *later = self.sizes
        return embedded_width(n_inputs) if self.n_frequencies else n_inputs, *later

    @property
    def n_weights(self) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in pairwise(self.layer_sizes))

    def work(self, n_members: int) -> int:
        """The multiplications in one step."""
        return 3 * n_members * self.batch_size * self.n_weights

    def rate(self, step: int) -> float:
        """A linear rise, then a cosine fall to zero."""
        progress = (step + 0.5) / self.n_steps
        rise = min(1.0, progress / WARM_UP_SHARE)
        return self.learning_rate * rise * (1 + math.cos(math.pi * progress)) / 2


class MemberData:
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
        size, n_columns = schedule.batch_size, self.table.shape[1]
        steps_per_gather = max(8, BLOCK_SIZE // (4 * len(self.training) * size * n_columns))
        for block in self._positions(schedule):
            for positions in block.split(size * steps_per_gather):
                values = self._gather(self.training.gather(1, positions % self.n_training))
                values = values.unflatten(2, (-1, size)).movedim(2, 0).contiguous()
                yield from zip(values[:, :, :-1], values[:, :, -1:], strict=True)

    def _positions(self, schedule: Schedule) -> Iterator[Tensor]:
        """Shuffled epochs, in few large blocks, since a copy to a GPU waits for it.

        Each member's rows arrive shuffled by its own seed, so one order of positions serves all.
        """
        rng, order = np.random.default_rng(0), np.empty(0, dtype=np.intp)
        for steps in row_blocks(schedule.n_steps, schedule.batch_size):
            needed = schedule.batch_size * len(range(schedule.n_steps)[steps])
            n_epochs = math.ceil((needed - len(order)) / self.epoch_rows)
            epochs = rng.permuted(np.tile(np.arange(self.epoch_rows), (n_epochs, 1)), axis=1)
            # A member with fewer rows repeats some in each epoch; the offset varies which.
            order = np.append(order, epochs + rng.integers(self.epoch_rows, size=(n_epochs, 1)))
            yield self._tensor(order[:needed])
            order = order[needed:]

    def validation_loss(
        self, predict: Callable[[Tensor], Tensor], loss: Loss, batch_size: int
    ) -> Tensor:
        terms = []
        for rows in self.validation.split(4 * batch_size, dim=1):
            values = self._gather(rows)
            terms.append(loss.terms(predict(values[:, :-1]), values[:, -1:]))
        is_real = torch.arange(self.validation.shape[1], device=self.table.device)
        is_real = is_real < self.n_validation
        sums = torch.where(is_real, torch.cat(terms, dim=-1), 0).sum(dim=-1)
        return loss.criterion(sums, is_real.sum(dim=1))


def dropout_masks(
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
