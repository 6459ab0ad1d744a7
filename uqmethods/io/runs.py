"""From a grid to the columns that were asked for."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from uqmethods.io.cells import SAMPLE_LINES, SEPARATORS, Grid, TableError, read_grids
from uqmethods.io.numbers import is_number, to_numbers

SUMMARY = re.compile(r"((grand|sub) ?)?totals?|sum|mean|average|avg|median|std|stdev|min|max")
SUMMARY_ROWS = 5


class Runs(NamedTuple):
    """Inputs, target and groups, indexed by their row in the file, and notes on the reading."""

    X: pd.DataFrame
    y: pd.Series | None
    groups: pd.Series | None
    notes: list[str]


def read_runs(
    path: str | os.PathLike[str],
    target: str | None = None,
    *,
    group: str | None = None,
    features: Sequence[str] | None = None,
    sheet: str | None = None,
) -> Runs:
    """Read a CSV, TSV or Excel file of at most 100 MB unpacked.

    Semicolons, decimal commas, a title above the header and empty rows are understood, and names
    match whatever their case and spacing. All that is left out is listed in ``notes``. What is
    ambiguous, missing or not a number raises :class:`~uqmethods.TableError`.

    Parameters
    ----------
    target, group
        The column to predict, and the one that labels rows which belong together.
    features
        The input columns. ``None`` takes all the others.
    sheet
        The sheet of a workbook, if several have these columns.
    """
    features = [features] if isinstance(features, str) else features
    try:
        asked = [name for name in (target, group, *(features or ())) if name is not None]
        grid, notes = _choose_sheet(read_grids(Path(path)), sheet, asked)
        return _read(grid, target, group, features, asked, notes)
    except TableError as error:
        raise TableError(" ".join(f"{Path(path).name}: {error}".splitlines())) from None


def _read(
    grid: Grid,
    target: str | None,
    group: str | None,
    features: Sequence[str] | None,
    asked: list[str],
    notes: list[str],
) -> Runs:
    names, body = _header_and_body(grid, asked, notes)
    places = [_find(name, names) for name in asked]
    if twice := [place for place, count in Counter(places).items() if count > 1]:
        raise TableError(f"Column {names[twice[0]]!r} is asked for twice, or in two roles.")
    target, group = (name and names[_find(name, names)] for name in (target, group))
    others = [i for i in range(len(names)) if i not in places]
    others = [i for i in others if names[i] or any(_text(row[i]) for row in body.values())]
    if features is None:
        if unnamed := [i for i in others if not names[i]]:
            raise TableError(
                f"Column {unnamed[0] + 1} has values but no name. Name it, delete it, or list the "
                "features."
            )
        places += [_find(names[i], names) for i in others]
    elif others:
        notes.append(f"Columns not used: {', '.join(names[i] or f'no. {i + 1}' for i in others)}.")

    first, row = next(iter(body.items()))
    numeric = [i for i in places if names[i] != group]
    if (
        numeric
        and not any(is_number(row[i]) for i in numeric)
        and all(is_number(body[max(body)][i]) for i in numeric)
    ):
        raise TableError(f"Row {first} holds no numbers. If it gives units, delete it.")

    columns = {names[i]: [row[i] for row in body.values()] for i in places}
    index = pd.Index(list(body), name="row")
    groups = None if group is None else _labels(columns.pop(group), group, index)
    if not columns.keys() - {target}:
        raise TableError("There is no column of inputs.")
    advice = "Make it the group, leave it out of the features, or code it as numbers."
    numbers, mark = to_numbers(columns, list(body), grid.separator, advice)
    if mark == ",":
        notes.append("Numbers have decimal commas.")
    X = pd.DataFrame(numbers, index, dtype=float)
    y = None if target is None else X.pop(target)
    return Runs(X, y, groups, notes)


def _choose_sheet(grids: list[Grid], sheet: str | None, asked: list[str]) -> tuple[Grid, list[str]]:
    if not any(_text(cell) for grid in grids for row in grid.rows for cell in row):
        raise TableError("The file is empty.")
    if grids[0].separator:
        return grids[0], [f"Cells are separated by {SEPARATORS[grids[0].separator]}."]
    if sheet is not None:
        found = [grid for grid in grids if _key(grid.sheet) == _key(sheet)]
    else:
        found = [g for g in grids if any(_has(row, asked) for row in g.rows[:SAMPLE_LINES])]
        found = found or [max(grids, key=lambda grid: len(grid.rows))]
    if len(found) != 1:
        listed = ", ".join(repr(grid.sheet) for grid in found or grids)
        raise TableError(f"Name the sheet to read: it may be any of {listed}.")
    unread = ", ".join(repr(grid.sheet) for grid in grids if grid is not found[0])
    return found[0], [
        f"Read sheet {found[0].sheet!r}" + (f", and not {unread}." if unread else ".")
    ]


def _header_and_body(
    grid: Grid, asked: list[str], notes: list[str]
) -> tuple[list[str], dict[int, list[Any]]]:
    """The names, and the rows below them by number, all of one length."""
    rows = {i: row for i, row in enumerate(grid.rows, 1) if any(map(_text, row))}
    filled = {i: sum(map(bool, map(_text, rows[i]))) for i in list(rows)[:SAMPLE_LINES]}
    # A title fills fewer cells than a row of data. A header may leave an index unnamed.
    usual = Counter(list(filled.values())[len(filled) // 2 :]).most_common(1)[0][0]
    wide = [i for i in filled if filled[i] >= max(usual - 1, min(usual, 2))]
    naming = [i for i in filled if asked and _has(rows[i], asked)]
    top = max(naming, key=filled.__getitem__) if naming else wide[0]
    body = {i: row for i, row in rows.items() if i > top}
    if not body:
        raise TableError(f"There are no rows below the header in row {top}.")
    for i in (i for i in rows if i < top):
        if any(h < i for h in naming) and sum(map(is_number, rows[i])) > filled[i] / 2:
            raise TableError(
                f"Rows {naming[0]} and {top} are both headers. Keep one table in a file."
            )
        text = " ".join(map(_text, rows[i])).strip()[:80]
        notes.append(f"Skipped row {i}, above the header: {text!r}.")
    if n_empty := (max(body) if grid.separator else len(grid.rows)) - top - len(body):
        # The library cannot tell these apart.
        others = "" if grid.separator else ", or rows of errors or of formulas without values"
        notes.append(f"Skipped {n_empty} empty row(s){others}.")

    names = [" ".join(_text(cell).split()) for cell in rows[top]]
    for i, row in body.items():
        if any(map(_text, row[len(names) :])) or any(names[len(row) :]):
            raise TableError(f"Row {i} has {len(row)} cells, but the header has {len(names)}.")
        row += [""] * (len(names) - len(row))
    _check_for_summaries(body)
    return names, body


def _check_for_summaries(body: dict[int, list[Any]]) -> None:
    """A row near the end that begins with a word such as "total", which no other row uses."""
    for i in list(body)[-SUMMARY_ROWS:]:
        label = _key(next(filter(_text, body[i])))
        others = (row for other, row in body.items() if other != i)
        if SUMMARY.fullmatch(label.rstrip(":")) and not any(
            label in map(_key, row) for row in others
        ):
            raise TableError(f"Row {i} looks like a summary of the others ({label!r}). Delete it.")


def _find(name: str, names: list[str]) -> int:
    places = [i for i, own in enumerate(names) if own and _key(own) == _key(name)]
    # Cl and CL can be different quantities.
    places = [i for i in places if names[i] == name.strip()] or places
    if len(places) > 1:
        raise TableError(f"Columns {places[0] + 1} and {places[1] + 1} are both named {name!r}.")
    if not places:
        by_key = {_key(own): own for own in names if own}
        close = get_close_matches(_key(name), by_key, n=1, cutoff=0.5)
        hint = f" Did you mean {by_key[close[0]]!r}?" if close else ""
        listed = ", ".join(map(repr, list(by_key.values())[:30]))
        raise TableError(f"There is no column {name!r}.{hint} The columns are {listed}.")
    return places[0]


def _labels(values: list[Any], name: str, index: pd.Index) -> pd.Series:
    labels = pd.Series([" ".join(_text(v).split()) for v in values], index, dtype=object, name=name)
    if (missing := labels.str.lower().isin(["", "nan", "#n/a"])).any():
        raise TableError(f"Column {name!r} has no label in row {missing.idxmax()}.")
    # Two spellings of one group would put it on both sides of a split.
    distinct = labels.drop_duplicates()
    keys = distinct.map(_key)
    if len(clash := distinct[keys == next(iter(keys[keys.duplicated()]), None)]):
        raise TableError(
            f"Column {name!r} has {clash.iloc[0]!r} in row {clash.index[0]} and {clash.iloc[1]!r} "
            f"in row {clash.index[1]}. Spell them alike, or make them differ by more than case."
        )
    return labels


def _has(row: list[Any], names: list[str]) -> bool:
    return set(map(_key, names)) <= set(map(_key, row))


def _text(cell: Any) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _key(name: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", _text(name)).casefold().split())
