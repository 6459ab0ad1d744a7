"""From the members' predictions to one centre and one scale (eq-surrogate-stack)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like, to_tensor
from uqmethods.core.state import State
from uqmethods.surrogate.inference import LEAST_GAIN, MAX_STEPS
from uqmethods.surrogate.optimise import minimise

# A variance beyond those of the held-out rows has never been checked, and counts this much again.
EXTRAPOLATION = 3


@dataclass(frozen=True, eq=False)
class Stack(State):
    """A logit for each member, that of a power, and the logarithms of the variance's factors.

    Up to ``checked_sd``, the first member's standard deviation was met on held-out rows.
    """

    parameters: Floats
    checked_sd: float

    @classmethod
    def of(cls, members: Floats, z: Floats, group_ids: Indices) -> Self:
        """The best for these held-out predictions, (members, 2, rows). One member needs no fit."""
        parameters, shares = np.zeros(len(members) + 4), 1 / np.bincount(group_ids)[group_ids]
        # The constant variance starts from a small share of the typical squared error.
        start = np.r_[parameters[:-1], 2 * np.log(np.abs(members[0, 0] - z).mean() / 3 + 1e-15)]
        predicted, observed, weights = map(to_tensor, (members, z, shares))

        def objective(changes: Tensor) -> Tensor:
            centre, variance, _ = _combine(to_tensor(start) + changes, predicted)
            errors, half = (observed - centre).abs(), 1.645 * variance.sqrt()
            # The 90% interval score (eq-interval-score), and the error of the centre.
            loss = weights @ (2 * half + 20 * (errors - half).relu() + errors)
            return weights.sum() * loss.log() + changes.square().sum() / 2

        parameters[-1] = -np.inf
        if len(members) > 1:
            parameters = start + minimise(objective, 0 * start, LEAST_GAIN, MAX_STEPS)[1]
        # The fourth largest, since fewer rows check little.
        return cls(parameters, float(np.sort(members[0, 1])[-4:][0]))

    def combine(self, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The centre and the scale at each row, and each member's weight there."""
        centre, variance, weights = _combine(like(self.parameters, members), members)
        unchecked = (members[0, 1].square() - self.checked_sd**2).relu()
        return (
            centre,
            (variance + EXTRAPOLATION * unchecked).sqrt(),
            weights,
        )  # eq-surrogate-unchecked

    def noise_variances(self, members: Tensor, shares: Tensor) -> Tensor:
        """From the noise's shares of the first member's variance.

        Neither what is added for extrapolation nor the members' disagreement can be noise.
        """
        _, variance, weights = _combine(like(self.parameters, members), members)
        disagreement = (weights * (members[:, 0] - members[0, 0]).square()).sum(dim=0)
        return (shares * variance - disagreement).relu()


def _combine(parameters: Tensor, members: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    logits, (power, of_members, of_disagreement, constant) = parameters[:-4, None], parameters[-4:]
    means, sds = members.unbind(dim=1)
    weights = (logits - 2 * power.sigmoid() * sds.log()).softmax(dim=0)
    centre = (weights * means).sum(dim=0)
    variances = of_members.exp() * sds.square() + of_disagreement.exp() * (means - centre).square()
    return centre, (weights * variances).sum(dim=0) + constant.exp(), weights
