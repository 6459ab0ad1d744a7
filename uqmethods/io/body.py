"""The lines of words among a table's rows: comments, rules, repeated headers and headings."""

from typing import Any

import numpy as np
import pandas as pd

from uqmethods.core.words import rows_named
from uqmethods.io.cells import Rows, Sheet, TableError
from uqmethods.io.header import Header, is_rule
from uqmethods.io.names import key_of, text_of
from uqmethods.io.numbers import is_missing, is_number


def tidied(sheet: Sheet, header: Header, asides: Rows, comments: set[int]) -> Sheet:
    """``asides`` are lines that the parser has kept out of the cells."""
    cells = sheet.cells
    unsure = cells[cells.select_dtypes(float).isna().all(axis=1)].select_dtypes(object)
    wordy = {i: row for i, *row in unsure.itertuples(name=None) if not any(map(is_number, row))}
    wordy = {i: row for i, row in wordy.items() if any(row) and len(wordy) < len(cells)}
    lines = {i: _keys(row) for i, row in sorted((wordy | asides).items())}
    above, names = [*map(_keys, header.above.values())], _keys(header.names)
    repeats = {i for i, keys in lines.items() if keys in above or is_rule(keys)}
    for i in lines.keys() - repeats:
        if is_other_header(lines[i], names, i in comments):
            raise TableError(
                f"Rows {header.row} and {i} are both headers, and differ. Keep one table in a file."
            )
    words = {i: row for i, row in (wordy | asides).items() if i not in repeats | comments}
    runs = cells.index.difference([*lines])
    headings = _headings(words, runs, [i for i in repeats if lines[i] == names])
    skipped = sorted({*repeats, *asides} - headings.keys())
    notes = sheet.notes.copy()
    if skipped:
        notes.append(f"Skipped {rows_named(skipped)}, as comments, titles or a repeated header.")
    cells = cells.drop([*skipped, *headings], errors="ignore")
    if cells.empty:
        raise TableError(f"There are no rows below the header in row {header.row}.")
    given = [*sheet.names, *[""] * cells.shape[1]][: cells.shape[1]]
    if headings:
        notes.append(f"The headings in {rows_named(headings)} were read as a column, 'block'.")
        labels = pd.Series(headings).groupby(runs.searchsorted([*headings])).agg(" ".join)
        blocks = labels.reindex(runs.searchsorted(cells.index), method="ffill").fillna("first")
        cells, given = cells.assign(block=blocks.to_numpy()), [*given, "block"]
        cells = cells.astype({"block": object})
    return sheet._replace(names=given, cells=cells, notes=notes)


def _headings(words: Rows, runs: pd.Index, repeated_headers: list[int]) -> dict[int, str]:
    """Lines above blocks of runs: from the first block on, or else above a repeated header."""
    places = dict(zip(words, runs.searchsorted([*words]).tolist(), strict=True))
    starts = {place for place in places.values() if place < len(runs)}
    if 0 not in starts or not 1 < len(starts) < len(runs) / 2:
        starts &= set(np.asarray(runs.searchsorted(repeated_headers)).tolist())
    found = sorted(i for i in words if places[i] in starts)
    return {i: text_of(" ".join(map(text_of, words[i]))) for i in found}


def _keys(row: list[Any]) -> list[str]:
    return " ".join(map(key_of, row)).split()


def is_other_header(row: list[Any], names: list[str], is_comment: bool) -> bool:
    """Words that are mostly the header's. A comment must have no others."""
    keys, names = _keys(row), _keys(names)
    shared = len(set(keys) & set(names))
    are_words = not any(is_number(key) or is_missing(key) or "=" in key for key in keys)
    is_alike = shared == len(keys) if is_comment else 2 * shared >= len(keys)
    return are_words and is_alike and 2 * shared >= len(names) and len(keys) > 1
