"""Tables in a workbook."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from uqmethods.io.body import tidied
from uqmethods.io.cells import COMMENT, HEAD_ROWS, Doubt, Rows, Sheet, TableError, check_size
from uqmethods.io.header import find_header, n_named

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# The library fills the whole rectangle around a sheet's cells, at 32 bytes for each.
ROOMY_CELLS, MOST_CELLS = 1_000_000, 10_000_000
# In a larger rectangle, whatever lies beyond this many empty rows or columns is a stray.
WIDEST_GAP = 50
CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>.*?</c>', re.DOTALL)
UNSAVED_FORMULA = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
HIDDEN_ROW = re.compile(rb'<row [^>]*hidden="(?:1|true)"')
UNSAVED = (
    "Some formulas have no stored value, and count as blank. Open the workbook in a spreadsheet "
    "program and save it, to store them."
)


def read_workbook(path: Path, asked: Sequence[str], sheet: str | None) -> Sheet:
    sheets, notes = _sheets(path, sheet)
    if not sheets:
        raise TableError("The file is empty, or its sheets are hidden. --sheet names a hidden one.")
    heads = {name: dict(islice(rows.items(), HEAD_ROWS)) for name, rows in sheets.items()}
    counts = {name: max(n_named(row, asked) for row in heads[name].values()) for name in heads}
    found = [name for name in heads if counts[name] == max(counts.values())]
    if asked and not counts[found[0]]:
        found = [max(found, key=lambda name: len(sheets[name]))]
    if len(found) > 1:
        raise TableError(f"Name the sheet with --sheet: it may be any of {_quoted(found)}.")
    rows, head = sheets.pop(found[0]), heads[found[0]]
    notes.insert(
        0, f"Read sheet {found[0]!r}" + f", and not {_quoted([*sheets])}" * bool(sheets) + "."
    )
    for i, (first, *others) in head.items():
        if COMMENT.match(str(first)) and not any(isinstance(cell, float) for cell in others):
            head[i] = [COMMENT.sub("", first, count=1).strip(), *others]
    header = find_header(head, {i for i in head if head[i] is not rows[i]}, asked, None)
    below = [i for i in rows if i > header.last_row]
    cells = pd.DataFrame([rows[i] for i in below], below, dtype=object).apply(_floats_if_all_are)
    return tidied(Sheet(header.names, header.units, cells, notes + header.notes), header, {}, set())


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))


def _floats_if_all_are(column: pd.Series) -> pd.Series:
    is_blank = column == ""
    is_numeric = pd.api.types.infer_dtype(column[~is_blank]) in ("floating", "empty")
    return column.mask(is_blank).astype(float) if is_numeric else column


def _sheets(path: Path, sheet: str | None) -> tuple[dict[str, Rows], list[str]]:
    """The sheet of this name, or else all visible ones that are not empty, and notes."""
    try:
        source, notes = _without_strays(path) if is_zipfile(path) else (path, [])
        with CalamineWorkbook.from_object(source) as book:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if sheet is not None:
                shown = [name for name in book.sheet_names if name.casefold() == sheet.casefold()]
                if not shown:
                    listed = _quoted(book.sheet_names)
                    raise TableError(f"There is no sheet {sheet!r}. The sheets are {listed}.")
            elif hidden := _quoted([name for name in book.sheet_names if name not in shown]):
                notes.append(f"Hidden sheets are read only if --sheet names them: {hidden}.")
            has_merges = path.suffix.lower() != ".ods"
            sheets = (book.get_sheet_by_name(n, load_merged_cells=has_merges) for n in shown)
            grids = {found.name: dict(_rows(found, has_merges)) for found in sheets}
    except (CalamineError, BadZipFile) as error:
        raise TableError(f"The file is damaged, or is no table: {error}.") from error
    return {name: rows for name, rows in grids.items() if rows}, notes


def _rows(sheet: CalamineSheet, has_merges: bool) -> Iterator[tuple[int, list[Any]]]:
    top, left = sheet.start or (0, 0)
    rows: list[Any] = sheet.to_python(preserve_errors=True)
    for (first, column), (last, _) in sheet.merged_cell_ranges if has_merges else ():
        # A label that is merged down a column belongs to each of its rows.
        if first >= top and 0 <= column - left < sheet.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    for number, row in enumerate(rows, top + 1):
        if row.count("") < len(row):
            cells = [cell if type(cell) is float else _plain(cell) for cell in row]
            if cells.count("") < len(cells):
                yield number, cells


def _plain(cell: Any) -> str | float:
    if isinstance(cell, CellError):
        return cell.value
    return float(cell) if type(cell) is int else str(cell).strip()


def _without_strays(path: Path) -> tuple[Path | io.BytesIO, list[str]]:
    with ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        members = {name: archive.read(name) for name in archive.namelist()}
    sheets = [name for name in members if name.startswith("xl/worksheets/") and ".xml" in name]
    notes = [UNSAVED] * any(UNSAVED_FORMULA.search(members[name]) for name in sheets)
    if any(HIDDEN_ROW.search(members[name]) for name in sheets):
        notes.append(Doubt("The workbook has hidden rows. They were read like the others."))
    strays: list[str] = []
    for name in sheets:
        members[name] = _trimmed(members[name], strays)
    if not strays:
        return path, notes
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    note = f"Left out {len(strays):,} cell(s) far from the table, such as {strays[0]}."
    return io.BytesIO(buffer.getvalue()), [*notes, note]


def _trimmed(xml: bytes, strays: list[str]) -> bytes:
    """The sheet without its stray cells, whose addresses are added to ``strays``."""
    if not (addresses := CELL.findall(xml)):
        return xml
    columns = np.unique([_column_number(letters) for letters in {a[0] for a in addresses}])
    rows = np.unique([int(digits) for digits in {a[1] for a in addresses}])
    if (np.ptp(rows) + 1) * (np.ptp(columns) + 1) <= max(ROOMY_CELLS, 4 * len(addresses)):
        return xml
    rows, columns = (
        max(np.split(used, np.flatnonzero(np.diff(used) > WIDEST_GAP) + 1), key=len)
        for used in (rows, columns)
    )
    if (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > MOST_CELLS:
        raise TableError(f"A sheet spans over {MOST_CELLS:,} cells. Save the table on its own.")

    def kept(cell: re.Match[bytes]) -> bytes:
        is_near = columns[0] <= _column_number(cell[1]) <= columns[-1]
        if is_near and rows[0] <= int(cell[2]) <= rows[-1]:
            return cell[0]
        strays.append((cell[1] + cell[2]).decode())
        return b""

    return CELL.sub(kept, xml)


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
