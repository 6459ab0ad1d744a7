"""Which columns are inputs. Where a table has two readings we ask, and spell out both options.

A column goes by its place. ``tables`` has, for each target, the rows that have a value for it.
"""

import re
from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from uqmethods.core.words import listed, rows_named
from uqmethods.io import roles
from uqmethods.io.cells import TableError
from uqmethods.io.dependence import depends
from uqmethods.io.table import FileTable


def question(table: FileTable, doubt: str, answers: Mapping[str, tuple[str, Any]]) -> TableError:
    """``answers`` has, for each case, a keyword of ``read_runs`` and its value.

    The message gives the command's options. A traceback also shows them as Python.
    """
    numbers = {field.name: str(i) for i, field in enumerate(table.fields, 1)}

    def typed(name: str) -> str:
        """A name that a shell or the option would misread goes by its number."""
        is_safe = len(table.names.places(name)) == 1 and not re.search(r'[,"$`\\!=]', name)
        return name if is_safe else numbers[name]

    sentences, in_python = [doubt], []
    for case, (keyword, value) in answers.items():
        if isinstance(value, Mapping):
            value = {typed(name): cells for name, cells in value.items()}
            given = [f"{name}={cell}" for name, cells in value.items() for cell in cells]
        elif isinstance(value, str):
            given = [value := typed(value)]
        else:
            given = [",".join(value := [*map(typed, value)])]
        flags = " ".join(f'--{keyword} "{text}"' for text in given)
        sentences.append(f"{case}, add {flags}.")
        in_python.append(f"In Python: {case[0].lower()}{case[1:]}, pass {keyword}={value!r}")
    error = TableError(" ".join(sentences))
    error.add_note("\n".join(in_python))
    return error


def choose_inputs(
    table: FileTable,
    tables: dict[int, FileTable],
    others: list[int],
    groups: list[int],
    choosers: set[int],
) -> tuple[list[int], list[str]]:
    """And notes on the rest. One that may be no input is left out only if no target needs it."""
    # Rows that have no target, such as a footer, say nothing about a column.
    fields = max(tables.values(), key=lambda t: len(t.rows), default=table).fields
    reasons = {i: roles.why_no_input(fields[i]) for i in others}
    reasons |= {i: "chose the rows" for i in others if i in choosers}
    inputs = [i for i in others if not reasons[i]]
    doubtful = [i for i in others if reasons[i] and i not in choosers]
    swept = [
        i
        for i in doubtful
        if pd.Series(fields[i].values).nunique() > 2 and not fields[i].is_text.any()
    ]
    if len(swept) == 1 and all(len(pd.unique(fields[i].cells)) == 1 for i in inputs):
        inputs, doubtful = sorted(inputs + swept), []  # Nothing else varies.
    # pandas and R number their rows in a first column that has no name.
    if 0 in doubtful and not fields[0].is_named and not (fields[0].values % 1 > 0).any():
        doubtful.remove(0)
    needed: dict[int, str] = {}
    for target, part in tables.items() if doubtful else ():
        y, columns = (
            part.fields[target],
            {i: roles.as_evidence(part.fields[i]) for i in inputs + groups + doubtful},
        )
        known = pd.DataFrame({i: columns[i] for i in inputs + groups}, range(len(part.rows)))
        needed |= {i: y.name for i in doubtful if depends(y.values, columns[i], known)}
    if needed:
        doubts = (
            f"Column {fields[i].name!r} {reasons[i]}, but {y!r} depends on it."
            for i, y in needed.items()
        )
        cases = {
            "If it is known before a run, and is an input": sorted([*inputs, *needed]),
            "If not": inputs,
        }
        answers = {
            case: ("features", [fields[i].name for i in chosen])
            for case, chosen in cases.items()
            if chosen
        }
        raise question(table, " ".join(doubts), answers)
    notes = [
        f"Did not use column {fields[i].name!r} as an input: it {reasons[i]}."
        for i in others
        if i not in inputs
    ]
    if not inputs:
        raise TableError(
            f"There is no column of inputs. {' '.join(notes)} Name them with --features."
        )
    return inputs, notes


def flags_of_failed_runs(
    tables: dict[int, FileTable], others: list[int], features: list[int], decided: set[int]
) -> set[int]:
    """Those among the ``others``. The user must have ``decided`` which of their rows to use."""
    found = set()
    for (target, table), i in product(tables.items(), others):
        y, flag = table.fields[target], table.fields[i]
        if not (states := roles.stuck_states(flag, y.values)):
            continue
        is_stuck = flag.texts.isin(states).to_numpy()
        rest = [table.fields[j] for j in features or others if j != i]
        if all(field.only(is_stuck).texts.nunique() == 1 for field in rest):
            continue  # Replicates of one setting may well agree.
        if i not in decided:
            is_top = y.values[is_stuck].min() >= np.median(y.values)
            names = [field.name for field in rest if features or not roles.why_no_input(field)]
            raise question(
                table,
                f"Column {flag.name!r} may mark failed runs: it is {listed(states, 'or')} in "
                f"{rows_named(table.rows[is_stuck], most=4)}, and {y.name!r} is stuck at "
                f"{y.values[is_stuck][0]:g} there.",
                {
                    "To leave those rows out": ("drop", {flag.name: states}),
                    **(
                        {"If they are run-outs": ("censored", {flag.name: states})}
                        if is_top
                        else {}
                    ),
                    "To use them without it": ("keep", {flag.name: [*flag.texts.unique()]}),
                    "If it is an input": ("features", [*names, flag.name]),
                },
            )
        found.add(i)
    return found
