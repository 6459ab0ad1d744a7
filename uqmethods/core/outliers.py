"""Values that lie so far from the rest of their column that they are probably errors."""

import numpy as np

from uqmethods.core.arrays import Flags, Floats, Indices

# Fewer values do not show where the rest end.
LEAST_ROWS = 15
# More than this share at one end are a part of the data.
MOST_SHARE = 0.05
# The gap before an outlier, in ranges of the other values.
LEAST_GAP = 2.0
# A design may have real gaps, so an input needs a wider one.
INPUT_GAP = 10.0
# Positive values may spread over decades, so their gap must be wide in logarithms too: this share
# of the range that holds nine tenths of them.
LEAST_LOG_GAP = 0.6
# What programs write for a failed run: three or more nines, or a number near overflow.
CODES = np.array([999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999])
OVERFLOW = 1e30


def is_code(values: Floats) -> Flags:
    return np.isin(np.abs(values), CODES) | (np.abs(values) >= OVERFLOW)


def is_failure_code(values: Floats) -> Flags:
    """The codes that lie far from all the other values. Blanks are no part of those."""
    is_coded = is_code(values)
    rest = values[~is_coded & ~np.isnan(values)]
    if not is_coded.any() or len(rest) < 2 or not np.ptp(rest):
        return np.full(len(values), False)
    low, high = _ordinary_range(rest, LEAST_GAP)
    gaps = np.maximum(low - values, values - high)
    is_far = (gaps > LEAST_GAP * (high - low)) | ((values < 0) & (low >= 0))
    # Values that spread over many decades may really come near overflow.
    return is_coded & is_far & ((np.abs(values) < OVERFLOW) | (max(-low, high) < OVERFLOW**0.5))


def gross_rows(values: Floats, least_gap: float = LEAST_GAP) -> Indices:
    """The positions of the few values that a wide gap parts from all the others."""
    if len(values) < LEAST_ROWS:
        return np.empty(0, dtype=np.intp)
    is_coded = is_failure_code(values)
    low, high = _ordinary_range(values[~is_coded], least_gap)
    return np.flatnonzero(is_coded | (values < low) | (values > high))


def _ordinary_range(values: Floats, least_gap: float) -> tuple[float, float]:
    ordered = np.sort(values)
    n_outer = max(1, int(MOST_SHARE * len(ordered)))
    if ordered[n_outer] == ordered[-1 - n_outer]:
        return ordered[0], ordered[-1]
    low = -_last_ordinary(-ordered[::-1], n_outer, least_gap)
    return low, _last_ordinary(ordered, n_outer, least_gap)


def _last_ordinary(ordered: Floats, n_outer: int, least_gap: float) -> float:
    """Walk up through the largest values, and stop at the first wide gap."""
    first, outer = ordered[n_outer], ordered[-1 - n_outer :]
    is_wide = np.diff(outer) > least_gap * (outer[:-1] - first)
    inner = ordered[n_outer:-n_outer]
    if first >= 0 and len(positive := inner[inner > 0]):
        is_wide &= np.diff(np.log(outer)) > LEAST_LOG_GAP * np.log(positive[-1] / positive[0])
    return outer[is_wide.argmax()] if is_wide.any() else ordered[-1]
