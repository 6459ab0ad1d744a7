"""What the neural estimators share: their settings, and the way from rows to members."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone

from uqmethods.core.arrays import Floats, Indices, Table, to_array, to_tensor
from uqmethods.core.checks import check_count, check_positive, check_training_data
from uqmethods.core.devices import CPU, check_device, device_for
from uqmethods.core.encoding import InputScaling, Scaling
from uqmethods.core.estimator import Model, Rows
from uqmethods.core.folds import groups_or_settings
from uqmethods.core.predictions import Predictor
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state, stack
from uqmethods.core.warnings import warn_of_gross_values
from uqmethods.neural import defaults
from uqmethods.neural.batches import Member, Schedule
from uqmethods.neural.losses import Loss
from uqmethods.neural.network import Networks, Weights, evaluate
from uqmethods.neural.training import layers_and_embedding, train


class Trained(NamedTuple):
    """One copy's networks as the trainer leaves them, and the table that holds their rows."""

    networks: Networks
    members: list[Member]
    table: NDArray[np.float32]

    def validation(
        self, i: int, weights: Weights, masks: Sequence[Floats] = ()
    ) -> Iterator[tuple[Floats, Floats]]:
        """These weights' outputs, and the targets, for member i's validation rows if it has any."""
        if len(values := self.table[self.members[i].validation_rows]):
            inputs = to_tensor(values[:, :-1])
            outputs = evaluate(weights, inputs, masks=masks, embedding=self.networks.embedding)
            yield to_array(outputs), values[:, -1].astype(float)


class _Encoded(NamedTuple):
    """One copy's rows in its own scaling, with the target last."""

    x_scaling: InputScaling
    y_scaling: Scaling
    values: NDArray[np.float32]
    group_ids: Indices

    @classmethod
    def of(cls, X: Floats, y: Floats, group_ids: Indices) -> Self:
        x_scaling, y_scaling = InputScaling.of(X), Scaling.of(y)
        values = np.empty((len(y), X.shape[1] + 1), dtype=np.float32)
        values[:, :-1], values[:, -1] = x_scaling.apply(X), y_scaling.apply(y)
        return cls(x_scaling, y_scaling, values, group_ids)


class NetworkRegressor(Model):
    """A subclass gives a loss, and turns the trained networks into its fitted state."""

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}
    fits_in_batches = True

    weights_: Weights = from_state("weights")

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        hidden_layer_sizes: Sequence[int] = (64, 64, 64),
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float = 0.01,
        weight_decay: float | None = None,
        early_stopping: bool = True,
        random_state: Seed = None,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.hidden_layer_sizes = hidden_layer_sizes
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.early_stopping = early_stopping
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def _loss(self, device: torch.device) -> Loss:
        raise NotImplementedError

    def _state(self, trained: Trained) -> Networks:
        raise NotImplementedError

    def fit(self, X: Table | torch.Tensor, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Train the members. Early stopping holds out whole ``groups``, or else whole settings."""
        checked = clone(self)
        values, y = check_training_data(checked, X, y)
        warn_of_gross_values(X, y)
        (state,) = self._train([_Encoded.of(values, y, groups_or_settings(values, groups))])
        return self._adopt(state, checked)

    def fit_subsets(
        self,
        X: Table | torch.Tensor,
        y: ArrayLike,
        subsets: Sequence[ArrayLike],
        groups: ArrayLike | None = None,
    ) -> list[Self]:
        """Return one fitted copy for each array of row positions, all trained as one batch.

        A copy is scaled, trained and stopped on its own rows alone.
        """
        rows = [np.asarray(to_array(subset)) for subset in subsets]
        if not rows or any(r.ndim != 1 or r.dtype.kind not in "iu" or not len(r) for r in rows):
            raise ValueError("subsets must be a list of non-empty arrays of row positions.")
        checked = clone(self)
        X, y = check_training_data(checked, X, y)
        group_ids = groups_or_settings(X, groups)
        states = self._train([_Encoded.of(X[r], y[r], group_ids[r]) for r in rows])
        return [copy(checked)._adopt(state, checked) for state in states]

    def fit_copies(self, tables: Iterable[Rows]) -> list[Self]:
        copies: list[Self] = []
        # An encoder can give the folds different numbers of inputs. Each number is a batch.
        batches: dict[int, list[tuple[Self, _Encoded]]] = defaultdict(list)
        for rows in tables:
            copies.append(clone(self))
            X, y = check_training_data(copies[-1], rows.X, rows.y)
            encoded = _Encoded.of(X, y, groups_or_settings(X, rows.groups))
            batches[X.shape[1]].append((copies[-1], encoded))
        for batch in batches.values():
            models, tables_of_batch = zip(*batch, strict=True)
            for model, state in zip(models, self._train(tables_of_batch), strict=True):
                model.state_ = state
        return copies

    @classmethod
    def batch(cls, copies: Sequence[Self]) -> Predictor:
        return stack([model.state_ for model in copies])

    def _work_for_each_row(self) -> float:
        return sum(weight.size for weight in self.state_.weights)

    def _train(self, copies: Sequence[_Encoded]) -> list[Networks]:
        device, loss = check_device(self.device), self._loss(CPU)
        # One table holds every copy's rows, and a member is a list of positions in it.
        table = (
            np.concatenate([encoded.values for encoded in copies])
            if copies[1:]
            else copies[0].values
        )
        starts = np.cumsum([0, *(len(encoded.values) for encoded in copies)])
        rngs = make_generator(self.random_state).spawn(len(copies))
        ensembles = [
            self._members(start + np.arange(len(encoded.values)), encoded.group_ids, rng)
            for encoded, start, rng in zip(copies, starts, rngs, strict=False)
        ]
        members = [member for ensemble in ensembles for member in ensemble]
        n_rows = max(len(member.training_rows) for member in members)
        schedule = self._schedule(n_rows, table.shape[1] - 1, loss.n_outputs)
        device = device_for(device, schedule.work(len(members)))
        weights = train(table, members, self._loss(device), schedule, device, self.verbose)
        states = []
        for encoded, ensemble, end in zip(
            copies, ensembles, np.cumsum([*map(len, ensembles)]), strict=True
        ):
            layers, embedding = layers_and_embedding(
                [w[end - len(ensemble) : end] for w in weights]
            )
            networks = Networks(encoded.x_scaling, encoded.y_scaling, layers, embedding=embedding)
            states.append(self._state(Trained(networks, ensemble, table)))
        return states

    def _members(self, rows: Indices, group_ids: Indices, rng: np.random.Generator) -> list[Member]:
        n_members = check_count(self.n_estimators, "n_estimators")
        return deal(rows, group_ids, rng, n_members, self.early_stopping)

    def _schedule(self, n_rows: int, n_inputs: int, n_outputs: int) -> Schedule:
        """Fill in the settings that were left to follow the number of rows."""
        hidden = np.atleast_1d(self.hidden_layer_sizes).tolist()
        sizes = (n_inputs, *(check_count(n, "hidden_layer_sizes") for n in hidden), n_outputs)
        batch_size = defaults.batch_size(n_rows)
        if self.batch_size is not None:
            batch_size = check_count(self.batch_size, "batch_size")
        batch_size = min(batch_size, n_rows)
        steps_per_epoch = math.ceil(n_rows / batch_size)
        n_steps = defaults.n_steps(n_rows, steps_per_epoch)
        if self.epochs is not None:
            n_steps = check_count(self.epochs, "epochs") * steps_per_epoch
        decay = defaults.weight_decay(n_rows) if self.weight_decay is None else self.weight_decay
        rate = check_positive(self.learning_rate, "learning_rate")
        decay = check_positive(decay, "weight_decay", allow_zero=True)
        return Schedule(sizes, n_steps, batch_size, rate, decay, self.early_stopping)


def deal(
    rows: Indices, group_ids: Indices, rng: np.random.Generator, n_members: int, hold_out: bool
) -> list[Member]:
    """Give each member its own validation rows, apart from the others' as far as they go."""
    _, group_ids = np.unique(group_ids, return_inverse=True)
    if group_ids.max() == 0:
        group_ids = np.arange(len(rows))
    n_groups = group_ids.max() + 1
    n_held = (
        math.ceil(defaults.validation_rows(len(rows)) * n_groups / len(rows)) if hold_out else 0
    )
    place = rng.permutation(n_groups)[group_ids]
    members = []
    for i, member_rng in enumerate(rng.spawn(n_members)):
        held = (place - i * n_held) % n_groups < n_held
        validation = member_rng.permutation(rows[held])[: defaults.MAX_VALIDATION_ROWS]
        members.append(Member(member_rng.permutation(rows[~held]), validation, member_rng))
    return members
