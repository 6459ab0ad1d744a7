"""The chance of failure, when the inputs scatter and the model is not exact."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special
from scipy.cluster import vq
from scipy.stats import qmc

from uqmethods.core.arrays import Floats, row_blocks
from uqmethods.core.checks import check_fraction
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.warnings import inner
from uqmethods.decisions.inputs import Drawable, Given, Inputs, runs_of
from uqmethods.decisions.space import domain_of, warn_if_far

N_FUNCTIONS = 400
# Each round draws so many points around so many centres. It climbs by following the best tenth.
N_POINTS, N_CENTRES, MOST_CLIMBS, N_REFINEMENTS = 1024, 8, 5, 3
# The climbs cannot find a chance below about this, so none is ever ruled out.
LEAST_CHANCE = 1e-15
# A quantile in the tail of n errors is uncertain by this share of its size, over sqrt(n).
QUANTILE_ERROR = 1.5


class _Estimate(NamedTuple):
    value: float
    lower: float
    upper: float


class Probability(_Estimate):
    """The named tuple ``(value, lower, upper)``.

    Attributes
    ----------
    outside_domain
        The share of ``value`` that comes from inputs unlike the runs, where the model can only
        guess. If it is large, make runs there.
    """

    outside_domain: float

    def __new__(cls, value: float, lower: float, upper: float, outside_domain: float = 0) -> Self:
        self = super().__new__(cls, value, lower, upper)
        self.outside_domain = outside_domain
        return self

    def __repr__(self) -> str:
        numbers = ", ".join(f"{name}={number:.3g}" for name, number in self._asdict().items())
        return f"Probability({numbers}, outside_domain={self.outside_domain:.2f})"


def probability(
    model: Drawable,
    inputs: Given,
    *,
    above: float | None = None,
    below: float | None = None,
    alpha: float = 0.1,
    random_state: Seed = 0,
) -> Probability:
    """The chance that a new y is beyond a limit, for one unit whose inputs are drawn at random.

    ``value`` counts the scatter of the inputs, the noise and the model's own error. The bounds say
    where the true chance lies, and include the error of the sampling. Rare events are found by
    importance sampling, down to 1e-15. A chance below one over the number of runs rests on the
    model's assumed tail, unless it is the inputs' scatter that makes it small.

    Parameters
    ----------
    model
        A fitted ``Surrogate``, ``ExactGP`` or ``BBMMGP``.
    inputs
        For each input, by name or in a list: a SciPy distribution, a constant, or a list of
        equally likely values. They are independent. Or a data frame of your own draws, whose rows
        stay whole, for inputs that are correlated.
    above, below
        The limit. Give one of them.
    alpha
        The bounds miss at this rate, half of it on each side.
    """
    limit, side = (above, 1) if below is None else (below, -1)
    if (above is None) == (below is None) or not np.isfinite(limit or 0):
        raise ValueError("Give one finite limit, as above= or as below=.")
    alpha, rng, runs = check_fraction(alpha), make_generator(random_state), runs_of(model)
    units, functions = Inputs(runs, inputs), model.functions(N_FUNCTIONS, rng)

    def margins_of(table: pd.DataFrame) -> Floats:
        return functions.margins(table, float(limit or 0), side)

    if isinstance(inputs, pd.DataFrame) or not units.varied:
        table = pd.DataFrame(units.entries, getattr(inputs, "index", 0) if units.varied else [0])
        margins, weights = margins_of(table), np.full(len(table), 1 / len(table))
    else:
        table, margins, weights = _importance_sample(units, margins_of, rng)
    parts = weights * special.ndtr(margins[:, 0])
    noise_factors = np.exp(rng.normal(size=N_FUNCTIONS) * QUANTILE_ERROR / np.sqrt(len(runs)))
    chances, squares = np.zeros((2, N_FUNCTIONS))
    with inner():
        for block in row_blocks(len(table), N_FUNCTIONS):
            errors, noise = functions.errors(table.iloc[block])
            # eq-chance-given-function
            failing = special.ndtr((margins[block] + errors) / (noise * noise_factors + 1e-300))
            chances, squares = (
                chances + weights[block] @ failing,
                squares + weights[block] ** 2 @ failing**2,
            )
        is_outside = ~domain_of(model, runs)(table)
    warn_if_far(weights @ is_outside / weights.sum())
    sampling_errors = np.sqrt((squares - chances**2 / len(table)).clip(min=0)) / (chances + 1e-300)
    chances *= np.exp(sampling_errors * rng.normal(size=N_FUNCTIONS))
    lower, upper = np.quantile(chances, [alpha / 2, 1 - alpha / 2]).clip(max=1).tolist()
    # A few functions can carry nearly all the risk, and then the mean is beyond the quantile.
    value = float(np.clip(parts.sum(), LEAST_CHANCE, 1))
    share = float(parts[is_outside].sum() / (parts.sum() or 1))
    return Probability(value, min(lower, value) * (lower > LEAST_CHANCE), max(upper, value), share)


def _importance_sample(
    units: Inputs, margins_of: Callable[[pd.DataFrame], Floats], rng: np.random.Generator
) -> tuple[pd.DataFrame, Floats, Floats]:
    """Rows, their margins and their weights (eq-importance-sampling).

    The inputs are drawn as standard normal numbers about centres, which move towards failure. All
    the rounds are pooled, and the first is the true distribution, so no weight is large.
    """
    d, n_climbs = len(units.varied), MOST_CLIMBS
    points, margins, centres = np.empty((0, d)), np.empty((0, 1)), np.zeros((N_CENTRES, d))
    for step in range(MOST_CLIMBS + N_REFINEMENTS + 1):
        new = special.ndtri(qmc.Sobol(d, seed=rng).random(N_POINTS).clip(min=1e-15))
        new += centres[-N_CENTRES:].repeat(N_POINTS // N_CENTRES, axis=0)
        found = margins_of(units.table(special.ndtr(new)))
        points, margins = np.r_[points, new], np.r_[margins, found]
        log_ratios = special.logsumexp(points @ centres.T - (centres**2).sum(axis=1) / 2, axis=1)
        weights = np.exp(-log_ratios) * len(centres) / len(points)
        level = np.quantile(found, 0.9, method="lower")
        n_climbs = min(n_climbs, step) if level >= 0 else n_climbs
        if step == n_climbs + N_REFINEMENTS:
            break
        wanted = weights * (margins >= level if step < n_climbs else special.ndtr(margins))[:, 0]
        chosen = rng.choice(points, 256, p=(wanted + 1e-300) / (wanted + 1e-300).sum())
        moved = vq.kmeans(chosen, N_CENTRES, iter=1, seed=rng)[0]
        centres = np.r_[centres, np.resize(moved, (N_CENTRES, d))]
    return units.table(special.ndtr(points)), margins, weights
