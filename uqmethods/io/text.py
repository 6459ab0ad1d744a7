"""Tables in plain text. We find the header and the odd lines, and pandas parses the rest."""

import csv
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

from uqmethods.core.words import listed, rows_named
from uqmethods.io import dialects
from uqmethods.io.body import is_other_header, tidied
from uqmethods.io.cells import COMMENT, HEAD_ROWS, MAX_BYTES, Rows, Sheet, TableError
from uqmethods.io.header import find_header, numeric_places
from uqmethods.io.numbers import USUAL_MARK, is_number, mark_shown

# In a tie the first wins. A comma comes late, since other files may hold decimal commas.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
# A long file of plain numbers is judged by so many rows.
QUICK_ROWS = 40
# From version 3.1, pandas parses every digit without being asked.
EXACT: Any = {"float_precision": "round_trip"} if pd.__version__ < "3.1" else {}


def read_text(path: Path, asked: Sequence[str], decimal: str | None) -> Sheet:
    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.contains_replacement_characters:
        raise TableError("The file is not text. Save it as CSV (UTF-8) or as .xlsx.")
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    head = text[:1_000_000].split("\n", HEAD_ROWS)[:-1]
    if len(head) == HEAD_ROWS and all(map(dialects.NUMBERS.fullmatch, head[QUICK_ROWS // 2 : 100])):
        sheet = _from_lines(head[:QUICK_ROWS], asked, decimal)
        with suppress(ValueError):
            return _with_plain_rest(sheet, path, decoded.original_encoding, head, decimal)
    return _from_lines(text.split("\n"), asked, decimal)


def _with_plain_rest(
    sheet: Sheet, path: Path, encoding: str | None, head: list[str], decimal: str | None
) -> Sheet:
    """A program's numbers need no look at each line. Anything else raises a ValueError."""
    (mark,), known = {decimal} if decimal else sheet.marks or {"."}, sheet.cells
    has_codes = re.search(rf"(?<![\d{mark}+-])0\d", "\n".join(head[QUICK_ROWS:]))
    if has_codes or known.index[-1] != QUICK_ROWS or (known.dtypes != "float64").any():
        raise ValueError
    options = {"skiprows": QUICK_ROWS, "header": None, "dtype": float, "encoding": encoding}
    rest = _read_csv(path, sheet.separator or ",", mark, **options)
    rest = rest.set_axis(known.columns, axis=1).set_axis(rest.index + QUICK_ROWS + 1)
    if rest[known.columns[-1]].hasnans and (rest := rest.dropna(how="all")).iloc[:, -1].hasnans:
        raise ValueError
    return sheet._replace(cells=pd.concat([known, rest]))


def _from_lines(lines: list[str], asked: Sequence[str], decimal: str | None) -> Sheet:
    names, titles = dialects.tecplot(lines) or dialects.fluent(lines) or ([], {})
    if names:
        lines = dialects.as_plain_table(lines, names, titles)
    separator = _separator(lines[:HEAD_ROWS])
    if separator == " " and dialects.needs_parting(lines[:HEAD_ROWS]):
        lines = [*map(dialects.parted, lines)]
    if any('"' in line for line in lines):
        lines = _records(lines, separator)
    comments = _comments(lines, separator)
    for i in comments:
        lines[i - 1] = COMMENT.sub(lambda marks: " " * len(marks[0]), lines[i - 1], count=1)
    head = {i: _split(line, separator) for i, line in enumerate(lines[:HEAD_ROWS], 1)}
    head = {i: row for i, row in head.items() if any(row)}
    if separator == " ":
        head |= dialects.aligned_names(lines, head, comments)
    else:  # A header may have spaces where the rows do not.
        width = len(head[max(head)]) if head else 0
        spaced = {i: row[0].split() for i, row in head.items() if len(row) == 1}
        head |= {i: words for i, words in spaced.items() if 1 < len(words) == width}
    header = find_header(head, comments, asked, separator)
    sample = {i: row for i, row in head.items() if i > header.last_row and i not in comments}

    notes = [f"Cells are separated by {SEPARATORS[separator]}."] * (len(header.names) > 1)
    notes += header.notes
    asides = {i: _split(lines[i - 1], separator) for i in comments if i > header.last_row}
    lines = [""] * header.last_row + lines[header.last_row :]
    widths = _take_odd_lines(lines, separator, sample, header.names, asides, notes)
    marks = frozenset(mark_shown(cell) for row in sample.values() for cell in row) - {""}
    cells = _parsed(lines, widths, separator, sample, {decimal} if decimal else set(marks))
    return tidied(
        Sheet(header.names, header.units, cells, notes, separator, marks), header, asides, comments
    )


def _split(line: str, separator: str) -> list[str]:
    line = line.expandtabs().strip() if separator == " " else line
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _separator(lines: list[str]) -> str:
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not COMMENT.match(line)] or lines

    def agreement(separator: str) -> tuple[float, int]:
        """The share of the later lines, and the number of all, with the commonest width."""
        widths = [len(_split(line, separator)) for line in lines]
        later = widths[len(widths) // 2 :]  # There a title has no say.
        usual = max((width for width in set(later) if width > 1), key=later.count, default=0)
        return later.count(usual) / max(1, len(later)), widths.count(usual)

    found = {separator: agreement(separator) for separator in SEPARATORS}
    by_spaces, last = found.pop(" "), _split(lines[-1], "\t") if lines else []
    has_one_each = all(is_number(cell) or not dialects.NUMBERS.fullmatch(cell) for cell in last)
    is_aligned = any("\t\t" in line.strip() for line in lines[len(lines) // 2 :])
    if found["\t"][0] == 1 and has_one_each and not is_aligned and "(" not in lines[-1]:
        return "\t"
    best = max(found, key=found.__getitem__)
    # A header agrees with spaces, and not with decimal commas or with tabs that only align.
    is_better = by_spaces > found[best] and by_spaces[0] == 1 and best in ",\t"
    has_vectors = by_spaces[0] == 1 and bool(dialects.VECTOR.search(lines[-1]))
    return " " if is_better or has_vectors or by_spaces[0] > 2 * found[best][0] else best


def _records(lines: list[str], separator: str) -> list[str]:
    """One line for each row. A quoted cell may span lines, but not lines that look like rows."""
    records: list[str] = []
    remaining = iter(lines)
    opening = re.compile(rf'(?:^|\{separator}) *"[^"]*$')
    for line in remaining:
        while line.count('"') % 2 and opening.search(line.replace('""', "")):
            if COMMENT.match(line):
                line = line.replace('"', "")
            elif (more := next(remaining, None)) is None or (
                more.partition('"')[0].count(separator) >= max(1, len(_split(line, separator)) - 1)
            ):
                raise TableError(
                    f'Row {len(records) + 1} has a quotation mark (") that swallows the rows below.'
                )
            else:
                line += " " + more
        records.append(line)
    return records


def _comments(lines: list[str], separator: str) -> set[int]:
    """Their numbers. Among labels such as M5, #4 is one more, and so are marks on every row."""
    later = [line for line in lines[:HEAD_ROWS] if re.search(r"\d", line)]
    later = later[len(later) // 2 :]
    firsts = [_split(line, separator)[0] for line in later if not COMMENT.match(line)]
    if len(later) > 2 and not firsts:
        return set()
    found = {i for i, mark in enumerate(map(COMMENT.match, lines), 1) if mark}
    if any(map(is_number, firsts)):
        return found
    return {i for i in found if not re.fullmatch(r"#\d+", _split(lines[i - 1], separator)[0])}


def _take_odd_lines(
    lines: list[str], separator: str, sample: Rows, names: list[str], asides: Rows, notes: list[str]
) -> np.ndarray:
    """Move lines of words to ``asides``, and blank those that lack cells. Gives every width."""
    for i in asides:
        lines[i - 1] = ""
    count = (lambda line: len(line.split())) if separator == " " else None
    widths = np.array(
        [
            len(_split(line, separator))
            if '"' in line
            else (count(line) if count else line.count(separator) + bool(line))
            for line in lines
        ]
    )
    numeric, width = numeric_places([*sample.values()]), len(names)
    # A row may lack its last cells if those are remarks. Any other cell could be the lost one.
    least = width if separator == " " else max(numeric, default=0) + 1
    short, long = {}, []
    for i in np.flatnonzero((widths > 0) & ((widths < least) | (widths > width))).tolist():
        row = _split(lines[i], separator)
        n_numbers = sum(map(is_number, row))
        if len(row) >= least and not any(row[width:]):
            continue
        is_remark = 0 in numeric and separator == " " and not is_number(row[0])
        if is_remark or 2 * n_numbers < len(row) * len(numeric) / width:
            asides[i + 1], lines[i], widths[i] = row, "", 0
        elif len(row) < least:
            short[i + 1], lines[i] = repr(lines[i].strip()[:40]), ""
        elif any(map(is_number, row[width:])) or not all(is_number(row[j]) for j in numeric):
            long.append(i + 1)
    if long and not any(is_other_header(row, names, False) for row in asides.values()):
        raise TableError(
            f"There are more cells than the header's {width} in {rows_named(long)}. A cell there "
            "may hold the separator: if so, put it in quotation marks, or save a workbook."
        )
    if short:
        notes.append(f"Cells are missing from {rows_named(short)}: {listed(short.values())}.")
    return widths


def _parsed(
    lines: list[str], widths: np.ndarray, separator: str, sample: Rows, marks: set[str]
) -> pd.DataFrame:
    """Columns that begin as plain numbers are parsed. The others are left as text."""
    rows, width = np.flatnonzero(widths), max(1, widths.max())
    if len(rows) * width > MAX_BYTES:
        raise TableError(f"Row {widths.argmax() + 1} has {width:,} cells, far more than the rest.")
    mark = min(marks) if len(marks) == 1 else USUAL_MARK.get(separator, ".")
    decimals = rf"(\{mark}\d*)?([eE][+-]?\d+)?" * (len(marks) == 1 and mark != separator)
    is_plain = re.compile(rf"([+-]?(0|[1-9]\d{{0,14}}){decimals})?").fullmatch
    odd = {j for row in sample.values() for j, cell in enumerate(row) if not is_plain(cell)}
    source = io.BytesIO("\n".join([*lines, ""]).encode())
    options = {"names": range(width), "dtype": dict.fromkeys(odd, object), "low_memory": False}
    cells = _read_csv(source, separator, mark, keep_default_na=False, na_values=[""], **options)
    cells = cells.set_axis(cells.index + 1).reindex(rows + 1)
    is_cut = np.array([not lines[i] for i in rows], dtype=bool)
    cells = cells[cells.notna().any(axis=1) | is_cut]
    return pd.DataFrame(
        {
            j: column.astype(float) if column.dtype.kind in "fiu" else _as_text(column)
            for j, column in cells.items()
        }
    )


def _read_csv(source: Any, separator: str, mark: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(
        source,
        sep=r"\s+" if separator == " " else separator,
        decimal=mark if mark != separator else ".",
        compression=None,
        skip_blank_lines=False,
        skipinitialspace=True,
        **options | EXACT,
    )


def _as_text(column: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(column)
    texts = np.array([*(str(cell).strip() for cell in distinct), ""], dtype=object)
    return pd.Series(texts[codes], column.index, dtype=object)
