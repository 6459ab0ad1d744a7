"""Finding a table's names and units among the titles and comments above its first row."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uqmethods.core.words import listed, rows_named
from uqmethods.io.cells import Rows, TableError
from uqmethods.io.names import Names, text_of
from uqmethods.io.numbers import is_missing, is_number, read_cell

RULE = re.compile(r"[-=_+:|*\s]*[-=_*]{3}[-=_+:|*\s]*")
NO_UNIT = {"", "-", "–", "/", "1", "none"}
MOST_QUOTED = 5


class Header(NamedTuple):
    """``row`` is 0 if there are no names. The runs begin below ``last_row``."""

    row: int
    last_row: int
    names: list[str]
    units: list[str]
    # All that stands above the runs, which a file of several tables repeats.
    above: Rows
    notes: list[str]


def is_rule(row: list[Any]) -> bool:
    return bool(RULE.fullmatch("".join(map(str, row))))


def numeric_places(rows: list[list[Any]]) -> list[int]:
    counts = Counter(j for row in rows for j, cell in enumerate(row) if is_number(cell))
    return sorted(j for j, count in counts.items() if count >= max(counts.values()) / 2)


def n_named(row: list[Any], asked: Sequence[str]) -> int:
    """How many of the names the row holds. A number means a place, so it proves nothing."""
    if all(is_number(cell) for cell in row if cell != "") and not _is_numbering(row):
        return 0
    names = [name for name in asked if not name.isdecimal() or int(name) > len(row)]
    return sum(map(bool, map(Names(row).places, names)))


def find_header(
    head: Rows, comments: set[int], asked: Sequence[str], separator: str | None
) -> Header:
    rows = {i: row for i, row in head.items() if not is_rule(row)}
    plain = [i for i in rows if i not in comments]
    if not plain:
        raise TableError("The file is empty, but for comments." if rows else "The file is empty.")
    later = [rows[i] for i in plain[len(plain) // 2 :]]
    width = Counter(map(len, later)).most_common(1)[0][0]
    top, first = _header_row(rows, comments, later, asked)
    _check_no_matrix(rows, [top, first], later, asked)
    row_names = [row[0] for row in rows.values() if sum(map(is_number, row[1:])) > 2]
    if n_named(row_names, asked) > n_named(rows.get(top, []), asked):
        raise TableError(
            "The names run down the first column. Transpose it, to a row for each run."
        )
    below = [i for i in rows if i > top] if top else [i for i in plain if i >= first]
    if not set(below) - comments:
        raise TableError(f"There are no rows below the header in row {top}.")
    names, units, last, notes = [*map(text_of, rows.get(top, []))], [], top or first - 1, []
    # OpenFOAM puts brackets around the components of a vector.
    names = [name.strip("()") if name.count("(") != name.count(")") else name for name in names]
    runs = [rows[i] for i in below[1:] if i not in comments]
    if len(names) == width - 1 and separator == " " and len(rows[below[0]]) == 1:
        names, last = [*rows[below[0]], *names], below[0]  # pandas names its index so.
    elif top and _are_units(rows[below[0]], runs, below[0] in comments):
        units, last = [text_of(cell).strip("[]()") for cell in rows[below[0]]], below[0]
        fits = separator != " " or len(units) == len(names)
        units = [unit * (fits and unit.lower() not in NO_UNIT) for unit in units]
        notes.append(f"Row {last} gives the units.")
    lacks_names = all(any(map(is_number, row[len(names) :])) for row in later)
    if (
        len(names) == width - 1
        and all(any(row[width - 1 :]) for row in later)
        and _are_labels(later)
    ):
        names = ["", *names]  # R writes no name, and no separator, above its rows' names.
    elif top and (lacks_names or (separator == " " and len(names) != width)):
        misfit = f"The header in row {top} has {len(names)} words, but the rows have {width} values"
        if n_named(names, asked):
            cells = listed([f"{j}: {text_of(cell)}" for j, cell in enumerate(later[0], 1)], most=30)
            raise TableError(
                f"{misfit} ({cells}). Give the columns by their numbers, as in --target 3."
            )
        top, names, units, notes = 0, [], [], []
    above = {i: row for i, row in head.items() if i <= last}
    skipped = [i for i in above if i < (top or last + 1)]
    quoted = [
        f"Skipped row {i}, above the {'header' if top else 'table'}: "
        f"{' '.join(map(text_of, head[i])).strip()[:80]!r}."
        for i in skipped[:MOST_QUOTED]
    ]
    if skipped[MOST_QUOTED:]:
        quoted.append(f"Skipped {rows_named(skipped[MOST_QUOTED:])} likewise.")
    if not top:
        notes.append("There is no header, so the columns go by their numbers.")
    return Header(top, last, names or [""] * width, units, above, quoted + notes)


def _header_row(
    rows: Rows, comments: set[int], later: list[list[Any]], asked: Sequence[str]
) -> tuple[int, int]:
    """Its number or 0, and that of the first row that looks like a run."""
    filled = {i: len(row) - row.count("") for i, row in rows.items()}
    numbers = {i: 0 if _is_numbering(row) else sum(map(is_number, row)) for i, row in rows.items()}
    # A title fills fewer cells than a run. A header may leave an index unnamed.
    usual = Counter(len(row) - row.count("") for row in later).most_common(1)[0][0]
    wide = [i for i in rows if filled[i] >= max(0.6 * usual, min(usual, 2))]
    half = max(1, len(numeric_places(later)) / 2)
    runs = [i for i in wide if i not in comments and numbers[i] >= half]
    # The runs have begun where several follow each other.
    starts = (a for a, c in zip(runs, runs[2:], strict=False) if c - a == 2)
    start = next(starts, runs[len(runs) // 2] if runs else max(rows))
    named = {i: n_named(rows[i], asked) for i in wide if i <= start}
    wordy = [i for i in wide if i < start and i not in runs]
    if any(named.values()):
        top = max(named, key=lambda i: (named[i], i not in comments, min(filled[i], usual), i))
    else:
        # Of two lines of words, the second is the units, unless the first is a comment.
        has_units = wordy[1:] and wordy[-2] == wordy[-1] - 1 and wordy[-2] not in comments
        top = wordy[-2 if has_units else -1] if wordy else 0
    return top, (runs or [*rows])[0]


def _check_no_matrix(
    rows: Rows, candidates: list[int], later: list[list[Any]], asked: Sequence[str]
) -> None:
    """A matrix has an axis along its top, beside a corner that is no number."""
    for i in filter(None, candidates):
        corner, *axis = rows[i]
        steps = np.diff([np.fmin(*read_cell(cell)[:2]) for cell in axis if cell != ""])
        is_axis = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
        is_named = _is_numbering(rows[i]) or n_named(axis, asked) or 0 < candidates[0] < i
        if is_axis and not is_named and not is_number(corner) and 0 in numeric_places(later):
            raise TableError(
                f"This is a matrix, with one input along row {i} and one down the first column. "
                "Save it with a row for each value, in three columns: two inputs and the result."
            )


def _is_numbering(row: list[Any]) -> bool:
    """pandas names the columns of a plain array 0, 1, 2 and so on."""
    names = [cell for cell in row if cell != ""]
    return len(names) > 1 and all(text_of(name) == str(i) for i, name in enumerate(names))


def _are_labels(rows: list[list[Any]]) -> bool:
    firsts = [text_of(row[0]) for row in rows]
    are_plain = all(cell.isdecimal() or not is_number(cell) for cell in firsts)
    return are_plain and len(set(firsts)) == len(firsts)


def _are_units(row: list[Any], runs: list[list[Any]], is_comment: bool) -> bool:
    """Words, and no number, where the runs have numbers."""
    cells = [text_of(row[j]) for j in numeric_places(runs[:20]) if j < len(row)]
    has_number = any(is_number(cell) and cell not in NO_UNIT for cell in cells)
    is_remark = is_comment and not all(re.fullmatch(r"[\[(].*[\])]|-", cell) for cell in cells)
    is_heading = row[0] != "" and not any(row[1:])
    has_word = any(not is_missing(cell) and cell != "1" for cell in cells)
    return has_word and not (has_number or is_heading or is_remark)
