"""A file as a table: every column that it has, and the rows that are not comments or titles."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqmethods.core.words import rows_named
from uqmethods.io import workbooks
from uqmethods.io.cells import TableError, check_size
from uqmethods.io.names import Names, text_of
from uqmethods.io.numbers import SPELLINGS, Column
from uqmethods.io.text import read_text


@dataclass(frozen=True, eq=False)
class Field:
    """One column, with a unique name. ``values`` is NaN where a cell is blank or text."""

    name: str
    is_named: bool
    cells: np.ndarray
    values: NDArray[np.float64]
    is_text: NDArray[np.bool_]
    unit: str

    def only(self, rows: np.ndarray) -> Self:
        cells, values, is_text = self.cells[rows], self.values[rows], self.is_text[rows]
        return replace(self, cells=cells, values=values, is_text=is_text)

    @cached_property
    def is_blank(self) -> NDArray[np.bool_]:
        return np.isnan(self.values) & ~self.is_text

    @cached_property
    def texts(self) -> pd.Series:
        codes, distinct = pd.factorize(self.cells)
        return pd.Series(np.array([*map(text_of, distinct), ""], dtype=object)[codes], dtype=object)


@dataclass(frozen=True)
class FileTable:
    """``notes`` lists all that was skipped. ``names`` finds the ``fields`` by their header."""

    fields: list[Field]
    rows: pd.Index
    names: Names
    notes: list[str]

    def find_all(self, names: Sequence[str]) -> list[Field]:
        return [self.fields[place] for place in self.names.find_all(names)]

    def only(self, rows: NDArray[np.bool_], reason: str) -> Self:
        """These rows, with a note of the others."""
        if rows.all():
            return self
        note = f"Left out {rows_named(self.rows[~rows])}, {reason}."
        if not rows.any():
            unsaved = f" {workbooks.UNSAVED}" * (workbooks.UNSAVED in self.notes)
            raise TableError(f"No row remains. {note}{unsaved}")
        fields = [field.only(rows) for field in self.fields]
        return type(self)(fields, self.rows[rows], self.names, [*self.notes, note])


@contextmanager
def errors_naming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        raise TableError(f"{Path(path).name}: The file cannot be opened: {cause}.") from None
    except TableError as error:
        error.args = (" ".join(f"{Path(path).name}: {error}".splitlines()),)
        raise


def read_table(
    path: Path, asked: Sequence[str], sheet: str | None, decimal: str | None
) -> FileTable:
    """``asked`` are names that the header should have. They help to find it, and its sheet."""
    if decimal not in (None, *SPELLINGS):
        raise TableError(f"The decimal mark must be '.' or ','; got {decimal!r}.")
    check_size(size := path.stat().st_size)
    if path.suffix.lower() in workbooks.SUFFIXES and size:
        found = workbooks.read_workbook(path, asked, sheet)
    else:
        found = read_text(path, asked, decimal)
    given = [
        (name, unit, cells)
        for name, unit, (_, cells) in zip(
            found.names, [*found.units, *[""] * len(found.names)], found.cells.items(), strict=False
        )
        if name or (cells.notna() & (cells != "")).any()
    ]
    shown = [name or f"column {i}" for i, (name, _, _) in enumerate(given, 1)]
    names = unique_names(shown)
    columns = {
        name: Column(name, cells)
        for name, (_, _, cells) in zip(names, given, strict=True)
        if cells.dtype == object
    }
    shown_marks = {*found.marks, *(mark for c in columns.values() for mark in c.witnesses)}
    marks = {name: decimal or c.mark(shown_marks, found.separator) for name, c in columns.items()}
    notes = found.notes + ["Numbers have decimal commas."] * (
        "," in marks.values() or shown_marks == {","}
    )
    fields = []
    for name, (header, unit, cells) in zip(names, given, strict=True):
        if name in columns:
            values, is_text, suffix = columns[name].numbers(marks[name])
        else:
            values = cells.mask(np.isinf(cells)).to_numpy()
            is_text, suffix = np.full(len(cells), False), ""
        is_named = bool(header) or not set(found.names) - {"", "block"}
        fields.append(Field(name, is_named, cells.to_numpy(), values, is_text, unit or suffix))
    return FileTable(fields, found.cells.index.rename("row"), Names(shown), notes)


def unique_names(names: Sequence[str]) -> list[str]:
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        while seen[name]:
            seen[name] += 1
            name = f"{name} ({seen[name]})"
        seen[name] = 1
        unique.append(name)
    return unique
