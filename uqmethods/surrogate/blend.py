"""From the members' opinions to one centre and one scale, both fitted to held-out errors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, to_array, to_tensor
from uqmethods.core.devices import CPU
from uqmethods.core.optimise import minimise_each
from uqmethods.surrogate.members import Opinions

# Priors, in logarithms, that hold the weights and the scale's terms near equal when rows are few.
WEIGHT_SD, TERM_SD = 2.0, 2.0
# The likelihood of the errors is Student's, so that a few large ones do not set the scale.
FREEDOM = 5.0
# The target has a standard deviation of one. Smaller errors than this are rounding.
LEAST_ERROR = 1e-12
TOLERANCE, MAX_STEPS = 1e-3, 60
# The places of two of the variance terms.
DISCORD, CONSTANT = -2, -1


class Evidence(NamedTuple):
    """Held-out rows. ``counts`` (copies, rows) is how much each copy may learn from each."""

    opinions: Opinions
    z: Tensor
    counts: Tensor


def centre_of(weights: Tensor, means: Tensor) -> Tensor:
    """``weights`` (folds, members) and ``means`` (members, folds, rows) give (folds, rows)."""
    return (weights.T[:, :, None] * means).sum(dim=0)


def variance_terms(weights: Tensor, opinions: Opinions) -> Tensor:
    """What may explain a squared error: each member's variance, their discord, and a constant."""
    means, sds = opinions
    discord = centre_of(weights, (means - centre_of(weights, means)).square())[None]
    return torch.cat([sds.square().expand(-1, len(weights), -1), discord, torch.ones_like(discord)])


def scale_of(factors: Tensor, weights: Tensor, opinions: Opinions) -> Tensor:
    return centre_of(factors, variance_terms(weights, opinions)).sqrt()


def errors_and_scales(
    weights: Floats, factors: Floats, evidence: Evidence, copies: Indices
) -> tuple[Floats, Floats]:
    """Of each held-out row, under the copy that is named for it."""
    opinions, own = Opinions(*(part[:, None] for part in evidence.opinions)), to_tensor(weights)
    errors = to_array(evidence.z - centre_of(own, opinions.means))
    scales, rows = to_array(scale_of(to_tensor(factors), own, opinions)), np.arange(len(copies))
    return errors[copies, rows], scales[copies, rows]


def mean_square_error(weights: Floats, evidence: Evidence) -> Floats:
    """Of each copy, over the rows that it may learn from."""
    (means, _), z, counts = evidence
    squares = (centre_of(to_tensor(weights), means[:, None]) - z).square()
    return to_array((counts * squares).sum(dim=1) / counts.sum(dim=1))


def fit_weights(evidence: Sequence[Evidence]) -> Floats:
    """Each copy's weights (copies, members), for Laplace errors of one size in each set of rows."""
    n_copies, n_members = len(evidence[0].counts), len(evidence[0].opinions.means)

    def objective(logits: Tensor, copies: Indices) -> Tensor:
        value = (logits / WEIGHT_SD).square().sum(dim=1) / 2
        for opinions, z, all_counts in evidence:
            counts = all_counts[copies.tolist()]
            errors = logits.softmax(dim=1) @ (opinions.means - z)
            total = (counts * errors.abs()).sum(dim=1) + LEAST_ERROR
            value = value + counts.sum(dim=1) * total.log()
        return value

    logits, _ = minimise_each(objective, np.zeros((n_copies, n_members)), CPU, TOLERANCE, MAX_STEPS)
    return to_array(to_tensor(logits).softmax(dim=1))


def fit_factors(weights: Floats, evidence: Evidence) -> Floats:
    """Each copy's factors (copies, terms) on the variance terms."""
    (means, sds), z, counts = evidence
    own_weights = to_tensor(weights)
    squares = (centre_of(own_weights, means[:, None]) - z).square()
    terms = variance_terms(own_weights, Opinions(means[:, None], sds[:, None]))

    def typical(values: Tensor) -> Tensor:
        mean_size = (counts * values.sqrt()).sum(dim=-1) / counts.sum(dim=-1)
        return mean_size.square() + LEAST_ERROR**2

    # At the start, each term explains an equal share of the typical error.
    equal = (typical(squares) / typical(terms) / len(terms)).T

    def objective(logs: Tensor, copies: Indices) -> Tensor:
        own = copies.tolist()
        variances = centre_of(equal[own] * logs.exp(), terms[:, own])
        misfit = variances.log() + (FREEDOM + 1) * (squares[own] / FREEDOM / variances).log1p()
        return ((counts[own] * misfit).sum(dim=1) + (logs / TERM_SD).square().sum(dim=1)) / 2

    logs, _ = minimise_each(objective, np.zeros(equal.shape), CPU, TOLERANCE, MAX_STEPS)
    return to_array(equal) * np.exp(logs)
