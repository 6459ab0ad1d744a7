"""Sobol's indices: the shares of the target's variance that each input causes."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.stats import qmc

from uqmethods.core.arrays import Floats
from uqmethods.core.checks import check_fraction
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.decisions.inputs import Drawable, Given, Inputs, runs_of
from uqmethods.decisions.space import domain_of, warn_if_far

N_FUNCTIONS = 128
# The model is asked about roughly this many rows. Parts of them show the error of the sampling.
N_ROWS, N_PARTS = 12_000, 8


def sobol(
    model: Drawable, inputs: Given, *, alpha: float = 0.1, random_state: Seed = 0
) -> pd.DataFrame:
    """A frame with a row for each input that varies: ``first`` and ``total``, each with its bounds.

    The first-order index is the share of the variance that the input causes alone, and the total
    index includes its interactions. They are those of the prediction, in the target's own units
    and without noise. The bounds, such as ``first_lower``, include the errors of the model and of
    the sampling, and miss at the rate ``alpha``.

    ``model`` and ``inputs`` are as for :func:`~uqmethods.probability`, but the columns of a data
    frame are drawn independently, as the indices assume.
    """
    alpha, rng = check_fraction(alpha), make_generator(random_state)
    units = Inputs(runs := runs_of(model), inputs)
    if not (d := len(units.varied)):
        raise ValueError("Every input is a constant. Give at least one a distribution.")
    n = max(2 ** int(np.log2(N_ROWS / (d + 2))), 8 * N_PARTS)
    A, B = np.hsplit(qmc.Sobol(2 * d, seed=rng).random(n), 2)
    table = units.table(np.vstack([A, B, *(np.where(np.arange(d) == i, B, A) for i in range(d))]))
    warn_if_far(1 - domain_of(model, runs)(table[:n]).mean())
    values = np.c_[model.predict(table), model.functions(N_FUNCTIONS, rng).values(table)]
    values = (values - values[:1]).reshape(d + 2, n, -1).transpose(0, 2, 1)
    indices = _indices(values)
    of_parts = _indices(values[:, 0].reshape(d + 2, N_PARTS, -1))
    sampling_errors = stats.sem(of_parts, axis=2)[..., None] * rng.normal(size=N_FUNCTIONS)
    estimates = indices[..., 0]
    lower, upper = np.quantile(
        indices[..., 1:] + sampling_errors, [alpha / 2, 1 - alpha / 2], axis=2
    )
    # An estimate of a share can stray beyond 0 or 1, which the share cannot.
    found = np.stack(
        [estimates, np.minimum(lower, estimates), np.maximum(upper, estimates)], axis=1
    )
    names = [kind + end for kind in ("first", "total") for end in ("", "_lower", "_upper")]
    return pd.DataFrame(found.clip(0, 1).reshape(6, d).T, [*units.varied], names)


def _indices(values: Floats) -> Floats:
    """From (2 + inputs, functions, rows) to (2, inputs, functions), by eq-sobol-estimates."""
    (_, n_functions, n), values = values.shape, values.copy()
    with np.errstate(invalid="ignore"):  # A constant has no variance to share out.
        found = stats.sobol_indices(
            func={"f_A": values[0], "f_B": values[1], "f_AB": values[2:]}, n=n
        )
    return np.reshape([found.first_order, found.total_order], (2, n_functions, -1)).swapaxes(1, 2)
