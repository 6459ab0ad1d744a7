"""Rows that hold sums, means and the like of other rows. Their numbers give them away.

A row is a summary if each of its numbers equals a statistic of a block of rows, and chance cannot
explain that. What a label says is no evidence, so it may be in any language, or absent.
"""

from functools import cache

import numpy as np
import pandas as pd

from uqmethods.io.table import Field

# The accepted chance that a real run in a table is taken for a summary.
RISK = 1e-3
# A sum may lack this share of the rows, which were added after it.
STALE = 0.2
# A block of statistics is sought among this many rows at each end.
END_ROWS = 12


def summary_rows(fields: list[Field]) -> np.ndarray:
    values = np.array([field.values for field in fields if field.is_named] or [fields[0].values]).T
    is_summary, is_odd = np.full(len(values), False), _are_odd(fields)
    # A column of many values comes first, since it rules out nearly every row alone.
    levels = pd.DataFrame(values[:200]).nunique().to_numpy()
    varied = np.flatnonzero(np.fmin.reduce(values) < np.fmax.reduce(values))
    if not len(varied):
        return is_summary
    values = values[:, varied[np.argsort(-levels[varied])]]
    # A summary is often rounded further than the runs are.
    places = _last_places(values[:200])
    rounding = np.broadcast_to(0.6 * np.quantile(places, 0.3, axis=0, method="lower"), values.shape)
    if is_odd.any():
        rounding = rounding.copy()
        rounding[is_odd] = np.fmax(
            rounding[is_odd], 0.6 * _last_places(values[is_odd]).clip(max=100 * rounding[0])
        )
    # The fewer such rows there are, the less evidence each needs.
    risks = RISK / np.where(is_odd, is_odd.sum(), len(values))
    is_summary[_subtotals(values, rounding, risks)] = True
    for step in (1, -1):
        rows = np.flatnonzero(~is_summary)[::step]
        rest = values[rows] if is_summary.any() else values[::step]
        is_summary[rows[_closing(rest, rounding[rows[-END_ROWS:]], is_odd[rows[-1]])]] = True
    # Below the last statistic, odd rows hold further ones, such as a coefficient of variation.
    if len(found := np.flatnonzero(is_summary[-END_ROWS:])):
        below = slice(max(0, len(values) - END_ROWS) + found[0], None)
        is_summary[below] |= (is_odd | is_summary)[below].all()
    return is_summary


def _are_odd(fields: list[Field]) -> np.ndarray:
    """Rows that lack a number which most have, or have a rare label with no digit in it."""
    is_odd = np.full(len(fields[0].values), False)
    for field in fields:
        if field.is_blank.mean() < 0.2:
            is_odd |= field.is_blank
        if field.is_text.any():
            is_rare = field.texts.map(field.texts.value_counts()) <= max(1, len(is_odd) / 10)
            is_odd |= field.is_text & is_rare & ~field.texts.str.contains(r"\d")
    return np.asarray(is_odd)


def _subtotals(values: np.ndarray, rounding: np.ndarray, risks: np.ndarray) -> list[int]:
    """Rows that sum or average all since the last such row, and further statistics below them."""
    running = cache(lambda j: (np.nancumsum(values[:, j]), np.cumsum(~np.isnan(values[:, j]))))
    found: list[int] = []
    # Among many coarse rows, some equal the mean so far by chance.
    spans = np.fmax.reduce(values) - np.fmin.reduce(values)
    start, may_be_mean = 0, np.prod(np.fmin(1, rounding[0] / spans)) < risks
    while True:
        rows = np.arange(start + 2, len(values))
        for j in (j for j in range(values.shape[1]) if len(rows)):
            total, n = (a[rows - 1] - a[start - 1] * bool(start) for a in running(j))
            cells, slack = values[rows, j], rounding[rows, j] + 1e-9 * np.abs(total)
            is_no_sum = np.abs(cells - total) > slack * n**0.5
            is_no_mean = np.abs(cells * n - total) > slack * n
            rows = rows[~is_no_sum | (~is_no_mean & may_be_mean[rows])]
        rows = rows[np.isfinite(values[rows]).any(axis=1)]
        end = next(
            (i for i in rows if _chance(values[i], values[start:i], rounding[i]) < risks[i]), 0
        )
        if not end:
            return found
        block, start = values[start:end], end + 1
        while start < len(values) and _chance(values[start], block, rounding[start]) < RISK:
            start += 1
        found += range(end, start)


def _closing(values: np.ndarray, rounding: np.ndarray, ends_oddly: bool) -> list[int]:
    """Those of the last rows that describe all the rows above the first of them."""
    for n in range(min(END_ROWS, len(values) - 3), 0, -1):
        block, first = values[:-n], values[-n]
        hints = (
            _matches(first[[j]], block[:, [j]], rounding[-n, j], ()) for j in range(len(first))
        )
        if all(hint.any() for hint in hints):
            chances = np.array([_chance(values[i], block, rounding[i]) for i in range(-n, 0)])
            is_match = np.isfinite(chances)
            if chances[0] < 0.05 and chances[is_match].prod() < RISK / (1 if ends_oddly else 10):
                return (np.flatnonzero(is_match) - n).tolist()
    return []


@np.errstate(all="ignore")
def _matches(
    cells: np.ndarray, block: np.ndarray, rounding: np.ndarray, quantiles: tuple[float, ...]
) -> np.ndarray:
    """For each statistic, from the sum, whether each cell is blank or equals it as printed."""
    add = np.nansum if np.isnan(block).any() else np.sum
    n, total = len(block) - np.count_nonzero(np.isnan(block), axis=0), add(block, axis=0)
    squares = add((block - total / n) ** 2, axis=0)
    low, high = np.fmin.reduce(block), np.fmax.reduce(block)
    spreads = [np.sqrt(squares / n), np.sqrt(squares / (n - 1)), squares / (n - 1)]
    ranked = pd.DataFrame(block).quantile([*quantiles]).to_numpy() if quantiles else []
    statistics = np.array([total, total / n, *spreads, n, low, high, *ranked])
    tolerances = rounding + 1e-9 * np.abs(statistics)
    is_far = np.abs(total) > 3 * np.fmax(-low, high)
    tolerances[0] = np.where(is_far, STALE * np.abs(total), tolerances[0] * np.sqrt(n))
    return np.isnan(cells) | (np.abs(cells - statistics) <= tolerances)


@np.errstate(all="ignore")
def _chance(cells: np.ndarray, block: np.ndarray, rounding: np.ndarray) -> float:
    """That a real run would match statistics of the block as well. Infinite if this one doesn't."""
    matches, is_filled = _matches(cells, block, rounding, (0.25, 0.5, 0.75)), ~np.isnan(cells)
    if not matches.any(axis=0).all():
        return np.inf
    low, high = np.fmin.reduce(block), np.fmax.reduce(block)
    # In a symmetric design the centre point is the mean, and in 0, 1, 2, 3 the last is the sum.
    is_central = np.abs(cells - (low + high) / 2) <= rounding
    if 2 * is_central.sum() >= is_filled.sum() or (is_filled.all() and len(block) < 5):
        return 1.0
    if (is_equal := np.abs(block - cells) <= rounding / 2)[:, is_filled].all(axis=1).any():
        return 1.0
    each = np.fmax(2 * rounding / (high - low), is_equal.mean(axis=0))
    each = np.where(np.abs(cells) > 3 * np.fmax(-low, high), RISK, each)
    n_tried = 1 if matches.all(axis=1).any() else len(matches)
    return float(np.fmin(1, n_tried * each[is_filled]).prod())


def _last_places(cells: np.ndarray) -> np.ndarray:
    """The last decimal place that each number needs. It is 1 for a blank."""
    places = np.zeros(cells.shape)
    for n in range(12, -1, -1):
        places[np.isnan(cells) | np.isclose(cells.round(n), cells, rtol=1e-13, atol=0)] = 10.0**-n
    return places
