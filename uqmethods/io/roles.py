"""What a column holds, and whether it may be no input. Its name is no evidence."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from uqmethods.core.words import MOST_NUMBERS_AS_NAMES, listed, rows_named
from uqmethods.io.cells import HEAD_ROWS, TableError
from uqmethods.io.names import key_of
from uqmethods.io.numbers import is_number
from uqmethods.io.table import Field, FileTable

# As in NACA 0012.
CODE = re.compile(r"0\d{3,}")
DATE = re.compile(
    r"(\d{1,4}([-/.])(\d\d?|[^\W\d]{3})\2\d{1,4}|\d\d?:\d\d:\d\d)([ T:.,+\-\dZ]|[AP]M)*"
)
# With less text than this share, it is damage to a column of numbers.
LEAST_TEXT = 0.05
MOST_STATES = 6


def is_numeric(field: Field) -> bool:
    if field.cells.dtype != object:
        return True
    if field.is_blank.all():
        return False
    n_levels = pd.Series(field.values).nunique()
    if any(CODE.fullmatch(str(cell)) for cell in field.cells[:HEAD_ROWS]):
        return n_levels > len(field.cells) / 2
    n_words = len(set(field.cells[field.is_text]))
    is_rare = field.is_text.sum() <= max(1, LEAST_TEXT * len(field.cells))
    return not n_words or (n_levels > n_words and (is_rare or n_levels > MOST_NUMBERS_AS_NAMES))


def readings_as_days(field: Field) -> list[pd.Series]:
    """None unless the column holds dates, and two if its days and months could be swapped."""
    words = field.cells[field.is_text]
    if not len(words) or is_numeric(field) or not all(map(DATE.fullmatch, words[:20])):
        return []
    texts, found = field.texts.mask(field.is_blank), []
    for order in ({"format": "ISO8601"}, {"dayfirst": True}, {"dayfirst": False}):
        dates = pd.to_datetime(texts, **{"format": "mixed"} | order, errors="coerce", utc=True)
        if dates.count() == texts.count():
            found.append((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1))
            if "format" in order:
                break
    if len(found) < 2 or found[0].equals(found[1]):
        return found[:1]
    # pandas swaps a day and a month that it cannot read in the order asked, which shows the truth.
    leading = texts.str.extract(r"(\d+)\D(\d*)").apply(pd.to_numeric)
    return [days for days, i in zip(found, (1, 0), strict=True) if not (leading[i] > 12).any()]


def as_input(
    field: Field, rows: pd.Index, notes: list[str], is_text: bool | None = None
) -> pd.Series:
    """Numbers, with NaN for a blank, or names. ``is_text`` overrules what the cells suggest."""
    if not is_text and (readings := readings_as_days(field)):
        if readings[1:]:
            raise TableError(
                f"In column {field.name!r}, {field.texts[field.is_text].iloc[0]!r} may have its "
                "day or its month first. Write such dates as in 2024-01-31."
            )
        notes.append(f"The dates in {field.name!r} were read as days since 1970.")
        return readings[0].set_axis(rows)
    if not is_numeric(field) if is_text is None else is_text:
        return _one_spelling(field, notes).set_axis(rows)
    if field.is_text.any():
        texts = listed([repr(cell[:20]) for cell in pd.unique(field.cells[field.is_text])])
        notes.append(
            f"Column {field.name!r} holds numbers, so {texts} in "
            f"{rows_named(rows[field.is_text])} was taken as a blank: check it."
        )
    return pd.Series(field.values, rows)


def _one_spelling(field: Field, notes: list[str]) -> pd.Series:
    """Names that differ only by case take the commonest spelling. A lone letter keeps its case."""
    usual: dict[str, str] = {}
    spellings = {
        name: usual.setdefault(key_of(name), name) if len(name) > 1 else name
        for name in field.texts.value_counts().index
    }
    if merged := [f"{name!r} as {other!r}" for name, other in spellings.items() if name != other]:
        notes.append(f"In column {field.name!r}, read {listed(merged)}.")
    return field.texts.map(spellings).astype(object)


def why_no_input(field: Field) -> str:
    """Why it may be none, to follow its name in a sentence. Empty for a plain input."""
    if field.is_blank.all() and field.texts.nunique() == 1:
        return "is empty"
    if field.cells.dtype == object and field.texts.nunique() == 1 and not is_number(field.texts[0]):
        return "never varies"
    if readings_as_days(field):
        return "holds dates or times"
    if not is_numeric(field):
        texts = field.texts[~field.is_blank]
        if (~texts.duplicated(keep=False)).mean() > 0.5:
            if all(" " in text and is_number(text) for text in texts[:20]):
                raise TableError(f"The units in column {field.name!r} differ. Convert them.")
            return "has other text on most rows, like a label"
        if (field.texts == "").mean() > 0.5:
            return "has text on few rows, like remarks"
    elif _counts(field.values):
        return "counts up like a run number"
    return "" if field.is_named else "has no name"


def as_evidence(field: Field) -> pd.Series:
    """Numbers or names, for a test of dependence."""
    readings = readings_as_days(field)
    return (
        readings[0] if readings else pd.Series(field.values) if is_numeric(field) else field.texts
    )


def _counts(values: np.ndarray) -> bool:
    """Whole numbers that hardly repeat, and of which most follow closely on another."""
    if (values[:20] % 1 > 0).any() or np.isnan(values).mean() > 0.5:
        return False
    ordered = np.sort(values[~np.isnan(values)])
    steps = np.diff(ordered)
    is_whole = len(steps) > 1 and ordered[0] >= 0 and not (ordered % 1).any()
    return bool(is_whole and (steps == 0).mean() < 0.05 and np.median(steps) <= 2)


def stuck_states(field: Field, y: np.ndarray) -> list[str]:
    """The values of a flag beside which the target is stuck on a number that it otherwise lacks."""
    if not 1 < len(pd.unique(field.cells[: HEAD_ROWS * 20])) <= MOST_STATES:
        return []
    by_state = pd.Series(y).groupby(field.texts).agg(["size", "min", "max"])
    stuck = by_state[(by_state["min"] == by_state["max"]) & (by_state["size"] > 1)]
    others = y[~field.texts.isin(stuck.index)]
    is_elsewhere = np.isin(others, stuck["min"]).sum() > 0.1 * stuck["size"].sum()
    return [] if is_elsewhere or len(np.unique(others)) < MOST_STATES else [*stuck.index]


def with_dittos(table: FileTable, places: Collection[int], group: int | None = None) -> FileTable:
    """A value that is written once for a block of rows, as merged cells are saved, fills it."""
    fields, notes = list(table.fields), list(table.notes)
    sparse = [field for field in fields if field.is_blank.mean() >= 0.5 and is_numeric(field)]
    # Inputs that apply in turn, each to its own kind of design, are not all in the first row.
    take_turns = any(field.is_blank[0] and not field.is_blank.all() for field in sparse)
    for i in (i for i in places if fields[i].is_blank.any()):
        starts = np.flatnonzero(fields[i].texts != "")
        sizes = np.diff(np.r_[starts, len(table.rows)])
        if len(starts) < 2 or starts[0] or sizes.min() < 2:
            continue
        # Occasional remarks look the same, but lie unevenly and to the right.
        if i == group or (
            (i == 0 or not np.ptp(sizes)) and not (take_turns and fields[i] in sparse)
        ):
            fields[i] = fields[i].only(np.repeat(starts, sizes))
            notes.append(f"Each value of {fields[i].name!r} was repeated over the blanks below it.")
    return replace(table, fields=fields, notes=notes)
