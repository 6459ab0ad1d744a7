"""From cells to numbers, under the one decimal mark that the whole table agrees on."""

import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from uqmethods.io.cells import TableError

NUMBER = re.compile(r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[+-]?[0-9]+)?")
# A mark here may separate thousands.
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
GROUPED = re.compile(r"[+-]?[0-9]{1,3}(?:[.,'’\s][0-9]{3})+(?:[.,][0-9]+)?")
MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "–", "?"}
# Fortran writes its exponent with a D, and a word processor its minus as a longer dash.
SPELLING = str.maketrans("d−", "e-")
MARKS = {".": "point", ",": "comma"}


class Cell(NamedTuple):
    column: str
    row: int
    value: Any

    def __str__(self) -> str:
        return f"{str(self.value).strip()[:40]!r} (column {self.column!r}, row {self.row})"


def is_missing(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in MISSING


def is_number(value: Any) -> bool:
    return type(value) in (int, float) or bool(NUMBER.fullmatch(_spelling(value)))


def _spelling(value: Any) -> str:
    return str(value).strip().lower().translate(SPELLING)


def to_numbers(
    columns: dict[str, list[Any]], row_numbers: list[int], separator: str | None, advice: str
) -> tuple[dict[str, list[float]], str]:
    """The columns as numbers, and the decimal mark that their text used."""
    first: dict[tuple[str, bool], Cell] = {}

    def convert(name: str, values: list[Any]) -> Iterator[float]:
        for row, value in zip(row_numbers, values, strict=True):
            if type(value) in (int, float):
                yield value
                continue
            text = _spelling(value)
            if not NUMBER.fullmatch(text) or math.isinf(number := float(text.replace(",", "."))):
                raise _refusal(Cell(name, row, value), values, advice)
            if mark := "," if "," in text else "." if "." in text else "":
                kind = mark, AMBIGUOUS.fullmatch(text) is None
                if kind not in first:
                    first[kind] = Cell(name, row, value)
            yield number

    numbers = {name: list(convert(name, values)) for name, values in columns.items()}
    return numbers, _decimal_mark(first, separator)


def _decimal_mark(first: dict[tuple[str, bool], Cell], separator: str | None) -> str:
    """``first`` holds the first cell with each mark where it must be decimal, and where it may."""
    examples = {mark: cell for (mark, _), cell in sorted(first.items())}
    if len(examples) > 1:
        raise TableError(
            f"The table has both {examples['.']} and {examples[',']}. Use one decimal mark, and no "
            "separator of thousands."
        )
    for mark, cell in examples.items():
        if (mark, True) not in first and not (mark == "." and separator == ","):
            raise TableError(
                f"The {MARKS[mark]} in {cell} may mark decimals or thousands. Save the numbers "
                "with no separator of thousands, or with other than three decimals."
            )
    return next(iter(examples), ".")


def _refusal(cell: Cell, column: list[Any], advice: str) -> TableError:
    if is_missing(cell.value):
        count = sum(map(is_missing, column))
        return TableError(
            f"Column {cell.column!r} has no value in row {cell.row} ({count} "
            "missing in all). Fill in or delete those rows."
        )
    if GROUPED.fullmatch(str(cell.value).strip()):
        return TableError(f"{cell} has a separator of thousands. Save the numbers without it.")
    if any(map(is_number, column)):
        return TableError(f"{cell} is not a finite number. Correct it, or delete the row.")
    return TableError(
        f"Column {cell.column!r} holds text, such as {str(cell.value).strip()[:40]!r} in row "
        f"{cell.row}. {advice}"
    )
