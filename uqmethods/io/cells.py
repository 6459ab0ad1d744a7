"""From a file to grids of cells. A row's place in its grid is its place in a spreadsheet."""

import csv
import io
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile, is_zipfile

from bs4 import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

MAX_BYTES = 100_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# In a tie the first wins. A comma comes last, since other files may hold decimal commas.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
SAMPLE_LINES = 200


class TableError(ValueError):
    """A file cannot be read without a guess. The message is one line."""


class Grid(NamedTuple):
    rows: list[list[Any]]
    sheet: str | None = None
    separator: str | None = None


def read_grids(path: Path) -> list[Grid]:
    """One grid for a text file, and one for each sheet of a workbook that is not empty."""
    try:
        _check_size(path.stat().st_size)
        if path.suffix.lower() not in WORKBOOKS:
            return [_read_text(path)]
        if is_zipfile(path):
            with ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(path) as book:
            sheets = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
            grids = [Grid(sheet.to_python(skip_empty_area=False), sheet.name) for sheet in sheets]
        return [grid for grid in grids if grid.rows]
    except OSError as error:
        raise TableError(f"The file cannot be opened: {error.strerror or error}.") from error
    except (CalamineError, BadZipFile) as error:
        raise TableError(f"The file is damaged, or is no table: {error}.") from error


def _check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise TableError(
            f"The table takes {n_bytes / 1e6:,.0f} MB unpacked, and the limit is "
            f"{MAX_BYTES / 1e6:.0f} MB. Save fewer rows or columns."
        )


def _read_text(path: Path) -> Grid:
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.contains_replacement_characters:
        raise TableError("The file is not text. Save it as CSV (UTF-8) or as .xlsx.")
    sample = [line for line in text[:1_000_000].splitlines()[:SAMPLE_LINES] if line.strip()]
    separator = max(SEPARATORS, key=lambda separator: _lines_that_agree(sample, separator))
    rows: list[list[str]] = []
    try:
        for row in csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True
        ):
            if "\n" in (whole := "".join(row)) or "\r" in whole:
                _check_quotes(row, separator)
            rows.append(row)
    except csv.Error:
        raise TableError(
            f'Row {len(rows) + 1} has a quotation mark (") that swallows the rows below.'
        ) from None
    return Grid(rows, separator=separator)


def _check_quotes(row: list[str], separator: str) -> None:
    """A quoted cell may span lines, but not lines that look like rows."""
    later_lines = (line for cell in row for line in cell.splitlines()[1:])
    if any(line.count(separator) >= max(1, len(row) - 1) for line in later_lines):
        raise csv.Error


def _lines_that_agree(lines: list[str], separator: str) -> int:
    """How many lines have the commonest number of cells, if that is more than one."""
    widths = [
        len(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True)))
        for line in lines
    ]
    # In the later lines, a title has no say.
    usual = max(later := widths[len(widths) // 2 :], key=later.count, default=0)
    return widths.count(usual) if usual > 1 else 0
