"""Ensembles of networks."""

import torch
from numpy.typing import ArrayLike

from uqmethods._base import Floats
from uqmethods.neural._estimator import NetworkRegressor
from uqmethods.neural._losses import SquaredError


class MeanEnsemble(NetworkRegressor):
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

    def _loss(self, device: torch.device) -> SquaredError:
        return SquaredError()

    def predict(self, X: ArrayLike, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The members' mean and, on request, their standard deviation, which omits noise."""
        mean, spread = self._joined(
            torch.cat([outputs.mean(dim=0), outputs.std(dim=0, correction=0)])
            for outputs in self._outputs(X)
        )
        mean = self._y_scaling.invert(mean)
        return (mean, spread * self._y_scaling.unit) if return_std else mean

    def predict_members(self, X: ArrayLike) -> Floats:
        """Each member's prediction, of shape (rows, members)."""
        members = self._joined(outputs[:, 0] for outputs in self._outputs(X))
        return self._y_scaling.invert(members.T)
