"""From a table to the inputs, the targets and the groups that were asked for."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from uqmethods.core.words import listed, rows_named
from uqmethods.io import roles
from uqmethods.io.cells import TableError
from uqmethods.io.names import key_of
from uqmethods.io.numbers import TRUTHS, is_number, read_cell
from uqmethods.io.questions import choose_inputs, flags_of_failed_runs, question
from uqmethods.io.summaries import summary_rows
from uqmethods.io.table import Field, FileTable, errors_naming, read_table

# As in >2000000, or 2e6+.
BOUND = re.compile(r"[<>≤≥]=?\s*[-+.\d].*|\d[\d.,eE+ ]*[+*]")
RUN_OUT = re.compile(r"[>≥]=?\s*(.+)|(.+?)\s*[+*]")

# For each column, one value or several.
Choice: TypeAlias = Mapping[str, Any]


class _Runs(NamedTuple):
    X: pd.DataFrame
    y: pd.Series | None
    groups: pd.Series | None
    notes: list[str]


class Runs(_Runs):
    """The named tuple ``(X, y, groups, notes)``. Rows are indexed by their number in the file.

    ``X.attrs["units"]`` holds the units that the file gave, by column, the target's included.

    Attributes
    ----------
    censored
        True for each run-out, for ``Surrogate.fit``. ``None`` unless they were asked for.
    """

    censored: pd.Series | None = None


def read_runs(
    path: str | os.PathLike[str],
    target: str | int | None = None,
    *,
    group: str | int | None = None,
    features: Sequence[str | int] | None = None,
    sheet: str | None = None,
    keep: Choice | None = None,
    drop: Choice | None = None,
    decimal: str | None = None,
    censored: Choice | str | None = None,
) -> Runs:
    """Read a text table or a workbook of at most 100 MB unpacked.

    All that is left out is listed in ``notes``. X may hold text and blanks. A file that has two
    possible readings raises :class:`~uqmethods.TableError`, which spells out the option that gives
    each: ``--drop`` there is ``drop`` here.

    Parameters
    ----------
    target, group
        The column to predict, and the one that labels rows which belong together. Names match
        whatever their case and spacing. A number stands for the column in that place, from 1.
    features
        The input columns, which are then used with no question. ``None`` takes all others. One that
        may be no input, such as a run number, a label or a date, is left out if the target does not
        depend on it, and otherwise raises the question.
    sheet
        The sheet of a workbook, if several have these columns or it is hidden.
    keep, drop
        Rows to use or to leave out, as in ``keep={"Converged": True}``. A list gives several.
    decimal
        ``"."`` or ``","``, if the numbers do not show which is the decimal mark.
    censored
        The run-outs, as in ``{"status": "runout"}``. A name alone is a column that is true for
        them, or else the target, if it has them written as ``>2000000``.
    """
    targets = [] if target is None else [target]
    return read_each(path, targets, group, features, sheet, keep, drop, decimal, censored)[1][0]


def read_each(
    path: str | os.PathLike[str],
    targets: Sequence[str | int],
    group: str | int | None,
    features: Sequence[str | int] | None,
    sheet: str | None,
    keep: Choice | None,
    drop: Choice | None,
    decimal: str | None,
    censored: Choice | str | None,
) -> tuple[FileTable, list[Runs]]:
    """The whole table, and the runs of each target. No target is an input of another."""
    features = [features] if isinstance(features, str | int) else features
    keep, drop, groups = keep or {}, drop or {}, [] if group is None else [group]
    if not isinstance(keep, Mapping) or not isinstance(drop, Mapping):
        raise TypeError("keep and drop choose rows, as in drop={'Converged': False}.")
    marks = {censored: []} if isinstance(censored, str | int) else censored or {}
    if marks and len(targets) != 1:
        raise ValueError("A run-out is censored in one target. Ask for that target alone.")
    asked = [*map(str, [*targets, *groups, *(features or ())])]
    with errors_naming(path):
        whole = read_table(Path(path), asked, sheet, decimal)
        places = whole.names.find_all([*asked, *map(str, [*keep, *drop, *marks])])
        places, decided = places[: len(asked)], set(places[len(asked) :])
        if twice := [i for i, count in Counter(places).items() if count > 1]:
            raise TableError(f"Column {whole.fields[twice[0]].name!r} is asked for in two roles.")
        outputs, grouping = places[: len(targets)], places[len(targets) :][: len(groups)]
        is_summary = summary_rows(whole.fields)
        whole = whole.only(~is_summary, "whose numbers are sums or other statistics of the rest")
        columns = [i for i in range(len(whole.fields)) if i not in outputs]
        table = _chosen_rows(roles.with_dittos(whole, columns, *grouping), keep, drop)
        if marks:
            table, run_outs = _with_run_outs(table, outputs[0], marks, decimal)
        tables = {i: _with_target(table, i, columns) for i in outputs}
        others, inputs = [i for i in columns if i not in places], places[len(outputs + grouping) :]
        choosers = {i for i in decided if table.fields[i].texts.nunique() == 1}
        choosers |= set(whole.names.find_all([*map(str, marks)]))
        choosers |= flags_of_failed_runs(tables, others, inputs, decided)
        if features is None:
            inputs, notes = choose_inputs(table, tables, others, grouping, choosers)
        else:
            unused = [table.fields[i].name for i in others]
            notes = [f"Columns not used: {listed(unused)}."] if unused else []
        each = [_runs(rows, i, grouping, inputs, notes) for i, rows in tables.items()]
        if marks:
            each[0].censored = run_outs[each[0].X.index]
        return whole, each or [_runs(table, None, grouping, inputs, notes)]


def _chosen_rows(table: FileTable, keep: Choice, drop: Choice) -> FileTable:
    for is_wanted, choices in ((True, keep), (False, drop)):
        for name, choice in choices.items():
            (field,) = table.find_all([str(name)])
            wanted = _as_list(choice)
            values = ("not " if is_wanted else "") + listed([*map(str, wanted)], "or")
            is_kept = _matches(field, wanted) == is_wanted
            table = table.only(is_kept, f"where {field.name!r} is {values}")
    return table


def _as_list(choice: Any) -> list[Any]:
    return [*choice] if isinstance(choice, list | tuple | set) else [choice]


def _matches(field: Field, wanted: list[Any]) -> np.ndarray:
    keys, has = field.texts.map(key_of), np.full(len(field.values), False)
    for value in map(key_of, wanted):
        number = TRUTHS.get(value, np.fmin(*read_cell(value)[:2]))
        found = (keys == value).to_numpy() | (field.values == number)
        if not found.any():
            present = listed([*map(repr, field.texts.unique())])
            raise TableError(f"Column {field.name!r} is never {value!r}. It has {present}.")
        has |= found
    return has


def _with_run_outs(
    table: FileTable, target: int, marks: Choice, decimal: str | None
) -> tuple[FileTable, pd.Series]:
    """The table with a number for each lower bound on the target, and which rows are censored."""
    field, fields = table.fields[target], list(table.fields)
    values, is_censored = field.values.copy(), np.full(len(table.rows), False)
    for text in field.texts[field.is_text].unique():
        if BOUND.fullmatch(text) and (written := RUN_OUT.fullmatch(text)):
            by_point, by_comma = read_cell(written[1] or written[2])[:2]
            readings = {".": [by_point], ",": [by_comma]}.get(decimal or "", [by_point, by_comma])
            if len(numbers := {n for n in readings if not np.isnan(n)}) != 1:
                raise TableError(f"The bound {text!r} is unclear. Check it, or add --decimal.")
            values[field.texts == text] = numbers.pop()
            is_censored |= (field.texts == text).to_numpy()
    for name, choice in marks.items():
        (mark,) = table.find_all([str(name)])
        if _as_list(choice) or mark is not field:
            is_censored |= _matches(mark, _as_list(choice) or [True])
    if not is_censored.any():
        raise TableError(
            f"Column {field.name!r} has no value such as '>2000000'. Say which rows are run-outs, "
            f'as in --censored "{field.name}={np.nanmax(values):.12g}".'
        )
    if (is_unknown := is_censored & np.isnan(values)).any():
        raise TableError(
            f"Column {field.name!r} has no number for the run-outs in "
            f"{rows_named(table.rows[is_unknown], most=4)}. Enter the value at which each stopped."
        )
    fields[target] = replace(field, values=values, is_text=field.is_text & np.isnan(values))
    return replace(table, fields=fields), pd.Series(is_censored, table.rows)


def _with_target(table: FileTable, target: int, columns: list[int]) -> FileTable:
    """The rows that have a number for the target, and something beside it."""
    field = table.fields[target]
    found = field.only(np.isnan(field.values)).texts.unique()
    if bounds := [*filter(BOUND.fullmatch, found)]:
        are_run_outs = all(map(RUN_OUT.fullmatch, bounds))
        raise question(
            table,
            f"Column {field.name!r} has only a bound, such as {bounds[0]!r}, in "
            f"{rows_named(table.rows[field.texts.isin(bounds)], most=4)}. Without those rows, the "
            "model would be biased near it.",
            ({"If they are run-outs": ("censored", field.name)} if are_run_outs else {})
            | {"To leave them out all the same": ("drop", {field.name: bounds})},
        )
    if odd := [*filter(is_number, found)]:
        raise TableError(
            f"The units in column {field.name!r} differ, as in {odd[0]!r}. Convert them."
        )
    if len(found):
        shown = listed([repr(cell[:20]) if cell else "a blank" for cell in found], "or", most=5)
        table = table.only(
            ~np.isnan(field.values), f"where {field.name!r} has no number, but {shown}"
        )
    has = [~np.isnan(table.fields[i].values) for i in columns if roles.is_numeric(table.fields[i])]
    if any(column.mean() > 0.5 for column in has):
        return table.only(np.any(has, axis=0), "where no input has a number")
    return table


def _runs(
    table: FileTable, target: int | None, grouping: list[int], inputs: list[int], notes: list[str]
) -> Runs:
    notes, rows, fields = table.notes + notes, table.rows, table.fields
    X = pd.DataFrame({fields[i].name: roles.as_input(fields[i], rows, notes) for i in inputs}, rows)
    X.attrs["units"] = {field.name: field.unit for field in fields if field.unit}
    y = None if target is None else pd.Series(fields[target].values, rows, name=fields[target].name)
    return Runs(X, y, _groups(table, fields[grouping[0]], notes) if grouping else None, notes)


def _groups(table: FileTable, field: Field, notes: list[str]) -> pd.Series:
    labels = roles.as_input(field, table.rows, notes, is_text=True).rename(field.name)
    if (is_missing := labels.str.lower().isin(["", "nan", "#n/a"])).any():
        raise question(
            table,
            f"Column {field.name!r} has no label in {rows_named(table.rows[is_missing])}.",
            {"To leave those rows out": ("drop", {field.name: [*labels[is_missing].unique()]})},
        )
    return labels
