"""Ensembles of networks. The labels are the book's equations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, Table, Values, as_given, like
from uqmethods.core.checks import check_count, check_positive
from uqmethods.core.estimator import NormalModel, SpreadModel
from uqmethods.core.predictions import Moments
from uqmethods.core.seeds import Seed
from uqmethods.core.state import from_state
from uqmethods.neural.batches import Member, Schedule
from uqmethods.neural.estimator import NetworkRegressor, Trained
from uqmethods.neural.losses import GaussianNLL, SquaredError, deviance
from uqmethods.neural.network import Networks

# The factors to try on the learned noise, 3.5% apart. It is seldom too large, and often too small.
NOISE_SCALES: Floats = np.geomspace(0.5, 8, 81)


@dataclass(frozen=True, eq=False)
class MeanNetworks(Networks):
    def point(self, X: Tensor) -> Tensor:
        return self.y_scaling.invert(self.summary(X, lambda outputs: outputs[:, 0].mean(dim=0)))

    def point_and_sd(self, X: Tensor) -> tuple[Tensor, Tensor]:
        # The members' mean, and their spread about it (eq-conformal-ensemble).
        mean, spread = self.summary(X, lambda f: torch.cat([f.mean(0), f.std(0, correction=0)]))
        return self.y_scaling.invert(mean), self.y_scaling.stretch(spread)


@dataclass(frozen=True, eq=False)
class NormalNetworks(Networks):
    noise_scale: float

    def members(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's mean and standard deviation."""
        return outputs[:, 0], like(self.noise_scale, outputs) * GaussianNLL.sd(outputs[:, 1])

    def moments(self, X: Tensor) -> Moments:
        mean, epistemic, noise = self.summary(X, lambda out: mixture_moments(*self.members(out)))
        return Moments(self.y_scaling.invert(mean), epistemic, noise, like(self.y_scaling.unit, X))


def mixture_moments(means: Tensor, sds: Tensor) -> Tensor:
    """The mean, and the two parts of the variance, of an equal mixture (eq-mixture)."""
    mean = means.mean(dim=0)
    epistemic = (means - mean).square().mean(dim=0)
    noise = sds.square().mean(dim=0)
    return torch.stack([mean, epistemic, noise])


class MeanEnsemble(SpreadModel, NetworkRegressor):
    """Networks fitted by squared error, and averaged. One member is a plain network.

    The members' spread leaves out the noise, so this model has no intervals of its own. Wrap it
    in :class:`~uqmethods.SplitConformal` or :class:`~uqmethods.CrossConformal`.

    Parameters
    ----------
    n_estimators
        The number of members. They train as one batch.
    hidden_layer_sizes
        The width of each hidden layer. The activation is SiLU.
    epochs
        Passes over the rows. ``None`` takes 2,000 steps up to about 1,000 rows, rising to 12,000
        steps, and at least five passes.
    batch_size
        Rows in a step. ``None`` takes 32 to 256, by the number of rows.
    learning_rate
        The peak of AdamW's rate, which then falls to zero along a cosine.
    weight_decay
        AdamW's decay. ``None`` takes ``0.01 + 20 / rows``.
    early_stopping
        Each member holds out its own tenth of the rows (up to a fifth of a small table, and at
        most 2,000 rows), and keeps the weights that did best on them.
    random_state
        Seeds the first weights, the held-out rows and the order of the rows.
    device
        ``"cpu"`` or ``"cuda"``. A model fitted on CUDA predicts on the CPU where there is no GPU.
    verbose
        Show a progress bar.
    """

    state_: MeanNetworks

    def _loss(self, device: torch.device) -> SquaredError:
        return SquaredError()

    def _state(self, trained: Trained) -> MeanNetworks:
        return MeanNetworks(**vars(trained.networks))

    def predict_members(self, X: Table | Values) -> Values:
        """Each member's prediction, of shape (rows, members)."""
        inputs = self.inputs(X)
        members = self.state_.summary(inputs, lambda outputs: outputs[:, 0])
        return as_given(self.state_.y_scaling.invert(members.T), X)


class DeepEnsemble(NormalModel, NetworkRegressor):
    """Networks that each predict a mean and a noise, joined into one normal distribution.

    It has the mixture's mean and variance. The variance is the mean of the members' noise variances
    (aleatoric) plus the variance of their means (epistemic).

    A network fits its training data more closely than it will fit new data, so the noise that it
    learns is too small. With early stopping, every member's standard deviation is therefore
    multiplied by one factor, between 0.5 and 8, that gives the held-out rows the best likelihood.
    Because this corrects mild overconfidence, early stopping compares weights as if their standard
    deviations had been widened already: not at all with 40 held-out rows or fewer, and by up to
    twofold from 80 on.

    Parameters
    ----------
    beta
        Each row's negative log-likelihood is weighted by its predicted variance to this power
        (Seitzer et al.). 0 is the plain likelihood, which neglects the mean where it errs most.
    bootstrap
        Train each member on its own resample of the rows, or of the groups (bagging).
    n_frequencies
        Give each input this many learned waves, which help to follow fine detail along it.
        The other parameters are those of :class:`~uqmethods.MeanEnsemble`.

    Attributes
    ----------
    noise_scale_
        The factor on the members' standard deviations. It is 1 without early stopping.
    """

    state_: NormalNetworks
    noise_scale_: float = from_state("noise_scale")

    def __init__(
        self,
        n_estimators: int = 5,
        *,
        beta: float = 0.5,
        bootstrap: bool = False,
        n_frequencies: int = 0,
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
        self.beta = beta
        self.bootstrap = bootstrap
        self.n_frequencies = n_frequencies
        super().__init__(
            n_estimators,
            hidden_layer_sizes=hidden_layer_sizes,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            early_stopping=early_stopping,
            random_state=random_state,
            device=device,
            verbose=verbose,
        )

    def _loss(self, device: torch.device) -> GaussianNLL:
        if check_positive(self.beta, "beta", allow_zero=True) > 1:
            raise ValueError(f"beta must be between 0 and 1; got {self.beta!r}.")
        return GaussianNLL(self.beta)

    def _schedule(self, n_rows: int, n_inputs: int, n_outputs: int) -> Schedule:
        n_frequencies = check_count(self.n_frequencies, "n_frequencies", minimum=0)
        return replace(super()._schedule(n_rows, n_inputs, n_outputs), n_frequencies=n_frequencies)

    def _members(self, rows: Indices, group_ids: Indices, rng: np.random.Generator) -> list[Member]:
        members = super()._members(rows, group_ids, rng)
        if not self.bootstrap:
            return members
        # Resampling after the split keeps copies of a row out of its member's validation rows.
        return [_resampled(m, group_ids[np.searchsorted(rows, m.training_rows)]) for m in members]

    def _state(self, trained: Trained) -> NormalNetworks:
        nll = np.zeros(len(NOISE_SCALES))
        for i in range(len(trained.members)):
            for outputs, y in trained.validation(i, trained.networks.weights):
                sd = GaussianNLL.sd(torch.from_numpy(outputs[i, 1])).numpy()
                # A single member also errs by the members' spread, which is no noise.
                variance = (NOISE_SCALES[:, None] * sd) ** 2 + outputs[:, 0].var(axis=0)
                nll += deviance(y - outputs[i, 0], variance)
        noise_scale = float(NOISE_SCALES[nll.argmin()]) if nll.any() else 1.0
        return NormalNetworks(**vars(trained.networks), noise_scale=noise_scale)

    def predict_members(self, X: Table | Values) -> tuple[Values, Values]:
        """Each member's mean and standard deviation of the noise, both of shape (rows, members)."""
        inputs = self.inputs(X)
        state, scaling = self.state_, self.state_.y_scaling
        means, sds = state.summary(inputs, lambda outputs: torch.stack(state.members(outputs)))
        return as_given(scaling.invert(means.T), X), as_given(scaling.stretch(sds.T), X)


def _resampled(member: Member, group_ids: Indices) -> Member:
    _, codes = np.unique(group_ids, return_inverse=True)
    n_groups = codes.max() + 1
    counts = np.bincount(member.rng.integers(n_groups, size=n_groups), minlength=n_groups)
    rows = np.repeat(member.training_rows, counts[codes])
    return replace(member, training_rows=member.rng.permutation(rows))
