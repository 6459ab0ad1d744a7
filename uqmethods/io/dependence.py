"""Whether a target depends on one more column, once the others are allowed for.

A rough Gaussian process on the others leaves residuals. If that column matters they have a trend
along it, or are alike in rows that are neighbours in it.
"""

import numpy as np
import pandas as pd
from scipy import special

# The chance that a test finds what is not there: a steady trend, and each other pattern.
TREND_LEVEL, LEVEL = 0.01, 0.001
# A longer table is judged by this many stretches of this many rows.
N_STRETCHES, STRETCH_ROWS = 6, 40
# A rough model leaves neighbouring residuals a little alike, whatever the column.
LEAST_LIKENESS = 0.3
LEAST_ROWS = 8


def depends(y: np.ndarray, column: pd.Series, inputs: pd.DataFrame) -> bool:
    """``column`` and the ``inputs`` hold numbers with NaN, or else names."""
    order = np.argsort(column.to_numpy(), kind="stable")
    if len(order) > N_STRETCHES * STRETCH_ROWS:
        starts = np.linspace(0, len(order) - STRETCH_ROWS, N_STRETCHES).astype(int)
        order = order[(starts[:, None] + np.arange(STRETCH_ROWS)).ravel()]
    y, column, inputs = _scaled(y[order]), column.iloc[order], inputs.iloc[order]
    if len(y) < LEAST_ROWS or not y.any() or column.nunique(dropna=False) < 2:
        return False
    # Another result of the run can stand in for a true input, so we also allow only for the
    # columns that were plainly set: those with few levels, or in even steps.
    were_set = [name for name, values in inputs.items() if _was_set(values)]
    if column.dtype != object and _are_nested(inputs[were_set]):
        return False  # It only numbers the settings of a sweep or a grid.
    choices = [inputs] if len(were_set) == inputs.shape[1] else [inputs, inputs[were_set]]
    return any(_shows_in(_whitening(_encoded(known), y), y, column) for known in choices)


def _was_set(values: pd.Series) -> bool:
    if values.dtype == object or values.nunique() <= len(values) / 2:
        return True
    steps = np.diff(np.unique(values))
    return bool(np.isclose(steps, np.median(steps)).mean() > 0.8)


def _are_nested(settings: pd.DataFrame) -> bool:
    """Whether the rows step through these columns as nested loops do, with no setting twice."""
    levels = [
        pd.factorize(column, sort=column.dtype != object)[0] for _, column in settings.items()
    ]
    steps = sorted(map(np.diff, levels), key=np.count_nonzero)
    is_held = np.full(len(settings) - 1, True)
    for step in steps:
        if (step[is_held] > 0).any() and (step[is_held] < 0).any():
            return False
        is_held &= step == 0
    return not is_held.any()


def _scaled(values: np.ndarray) -> np.ndarray:
    """Standard scores, of the logarithms if they span decades. Wild values are pulled in."""
    if np.isnan(values).all():
        return np.zeros(len(values))
    low, high = np.nanquantile(values, [0.05, 0.95])
    if high > low:
        values = values.clip(
            low / 10 if high > 10 * low > 0 else 2 * low - high, 3 * high - 2 * low
        )
    values = np.log(values) if high > 10 * low > 0 else values
    return np.nan_to_num(values - np.nanmean(values)) / (np.nanstd(values) or 1)


def _encoded(inputs: pd.DataFrame) -> np.ndarray:
    parts = [
        pd.get_dummies(values) if values.dtype == object else _scaled(values.to_numpy())
        for _, values in inputs.items()
    ]
    return np.column_stack([np.zeros(len(inputs)), *parts]).astype(float)


def _whitening(U: np.ndarray, y: np.ndarray) -> np.ndarray:
    """W, such that W y is white noise under the likeliest of a few Gaussian processes."""
    products, noises = U @ U.T, np.logspace(-4, 3, 22)[:, None]
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    fits = []
    for sharpness in (0.1, 1, 10):
        kernel = 1 + 0.1 * products + np.exp(-sharpness * squares / (squares.mean() or 1))
        spectrum, vectors = np.linalg.eigh(kernel)
        variances = spectrum.clip(0) + noises
        signal = ((vectors.T @ y) ** 2 / variances).mean(axis=1)
        losses = np.log(signal) + np.log(variances).mean(axis=1)
        fits.append((losses.min(), vectors.T / np.sqrt(variances[losses.argmin()])[:, None]))
    return min(fits, key=lambda fit: fit[0])[1]


def _shows_in(W: np.ndarray, y: np.ndarray, column: pd.Series) -> bool:
    white, n = W @ y, len(y)
    if column.dtype == object:
        bases = [pd.get_dummies(column[column.duplicated(keep=False)]).reindex(column.index)]
    else:
        ranks = 2 * column.rank(pct=True, na_option="bottom").to_numpy() - 1
        bases = [np.polynomial.legendre.legvander(ranks, degree)[:, 1:] for degree in (1, 4)]
        residuals = pd.Series(W.T @ white / np.sqrt((W**2).sum(axis=0))).rank()
        if residuals.autocorr() > max(LEAST_LIKENESS, -special.ndtri(LEVEL) / np.sqrt(n)):
            return True
    for basis in bases:
        terms = W @ np.nan_to_num(np.asarray(basis, dtype=float))
        explained, k = terms @ np.linalg.lstsq(terms, white)[0], terms.shape[1]
        share = min(1, explained @ explained / (white @ white))
        level = TREND_LEVEL if k == 1 else LEVEL
        if 0 < k < n - 1 and special.betaincc(k / 2, (n - 1 - k) / 2, share) < level:
            return True
    return False
