"""From a column's cells to numbers, however a person or a program has spelled them."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqmethods.core.words import BLANKS
from uqmethods.io.cells import TableError

# A number under each decimal mark. The other mark, a space or an apostrophe may group thousands.
SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}'’ ][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:e[+-]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
# Most numbers are like this, and have one reading.
PLAIN = re.compile(r"-?[0-9]+(?:([.,])(?![0-9]{3}$)[0-9]+(?:[eE][+-]?[0-9][0-9]?)?)?")
# The mark that a file with this separator has, if no number says. Elsewhere it is the point.
USUAL_MARK = {";": ","}
# Fortran writes its exponent with a D, and a word processor its minus as a longer dash.
LETTERS = str.maketrans("dDE−–", "eee--")
# Accounts write a negative number in brackets, or with its sign last.
NEGATED = re.compile(r"\(([0-9][0-9., ]*)\)|([0-9][0-9., ]*)-")
# The T6 of 7075 T6 is no unit.
WITH_UNIT = re.compile(
    r"([+-]?)([$€£]?) ?(.*?[0-9]) ?(%|[$€£]|°[CF]?|(?<= )(?![A-Z]\d)[^\W\d]\S*)?"
)
# What a program writes where it has no number.
ERROR = re.compile(r"#[A-ZÄÖÜ/0]+[!?]|#N/[AV]|[+-]?(inf|infinity|nan)|\*{3,}", re.IGNORECASE)
TRUTHS = {"true": 1.0, "false": 0.0}


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and (cell.lower() in BLANKS or bool(ERROR.fullmatch(cell)))


def is_number(cell: Any) -> bool:
    point, comma, _ = read_cell(cell)
    return not (math.isnan(point) and math.isnan(comma))


def mark_shown(cell: Any) -> str:
    """The decimal mark, if the cell is a number under only one of them."""
    no_point, no_comma = map(math.isnan, read_cell(cell)[:2])
    return "" if no_point == no_comma else ".,"[no_point]


@lru_cache(maxsize=2**14)  # The first rows are looked at many times.
def read_cell(cell: str | float) -> tuple[float, float, str]:
    """Its value with a decimal point and with a decimal comma, or else NaN, and its unit."""
    if not isinstance(cell, str):
        return cell, cell, ""
    if plain := PLAIN.fullmatch(cell):
        value = float(cell.replace(",", "."))
        return np.nan if plain[1] == "," else value, np.nan if plain[1] == "." else value, ""
    text, unit = unicodedata.normalize("NFKC", cell), ""
    if negated := NEGATED.fullmatch(text):
        text = "-" + (negated[1] or negated[2])
    if parts := WITH_UNIT.fullmatch(text):
        text, unit = parts[1] + parts[3], parts[2] or parts[4] or ""
    text = text.translate(LETTERS)
    point, comma = (
        float(re.sub(rf"[^0-9e+\-{mark}]", "", text).replace(",", "."))
        if spelling.fullmatch(text)
        else np.nan
        for mark, spelling in SPELLINGS.items()
    )
    return (np.nan, np.nan, "") if math.isinf(point) or math.isinf(comma) else (point, comma, unit)


class Numbers(NamedTuple):
    """``values`` is NaN where a cell is blank or text. ``is_text`` tells those two apart."""

    values: NDArray[np.float64]
    is_text: NDArray[np.bool_]
    unit: str = ""


class Column:
    """A column of text, whose decimal mark the rest of the table may have to settle."""

    def __init__(self, name: str, cells: pd.Series) -> None:
        self.name, self.cells = name, cells
        self.codes, self.distinct = pd.factorize(cells.to_numpy())
        point, comma, units = zip(*map(read_cell, self.distinct), strict=True)
        self.point, self.comma, self.units = np.array(point), np.array(comma), np.array(units)
        only = {".": np.isnan(self.comma), ",": np.isnan(self.point)}
        is_read = ~(only["."] & only[","])
        # For each mark, a cell that is a number only if that mark is the decimal one.
        self.witnesses = {
            mark: self.distinct[has & is_read][0]
            for mark, has in only.items()
            if any(has & is_read)
        }

    def mark(self, of_table: set[str], separator: str | None) -> str:
        """``of_table`` holds the marks that any column has shown."""
        doubtful = self.distinct[np.abs(self.point - self.comma) > 0]
        if len(shown := self.witnesses.keys() or of_table) == 1 or not len(doubtful):
            return min(shown, default=".")
        usual = USUAL_MARK.get(separator or "", ".")
        has_hundreds = any(re.fullmatch(r"-?[0-9]{3}", str(cell)) for cell in self.distinct)
        if usual in doubtful[0]:
            is_usual = separator in (",", " ") or not has_hundreds
        else:
            is_usual = separator == "," and has_hundreds
        if is_usual and not self.witnesses:
            return usual
        both = "".join(f" {cell!r}," for cell in self.witnesses.values())
        raise TableError(
            f"In column {self.name!r},{both and f' which has both{both}'} the mark in "
            f"{doubtful[0]!r} in row {(self.cells == doubtful[0]).idxmax()} may separate decimals "
            "or thousands. Say which mark is the decimal one with --decimal."
        )

    def numbers(self, mark: str) -> Numbers:
        # A cell that has only one reading keeps it, whatever the mark.
        first, second = (self.point, self.comma) if mark == "." else (self.comma, self.point)
        values = np.where(np.isnan(first), second, first)
        units, has_unit = set(self.units[~np.isnan(values)].tolist()), self.units != ""
        if units == {"", "%"} and 10 * _size(values[~has_unit]) < _size(values[has_unit]):
            values[has_unit], units = values[has_unit] / 100, set()  # As in 0.5 beside 50%.
        if len(units - {""}) > 1 or (len(units) > 1 and any(map(str.isalpha, units))):
            values[has_unit], units = np.nan, set()
        is_text = np.isnan(values)
        is_text[is_text] = [not is_missing(cell) for cell in self.distinct[is_text]]
        words = [cell.lower() for cell in self.distinct[is_text]]
        if words and np.isnan(values).all() and set(words) <= TRUTHS.keys():
            values[is_text], is_text[:] = [TRUTHS[word] for word in words], False
        return Numbers(values[self.codes], is_text[self.codes], max(units, default=""))


def _size(values: NDArray[np.float64]) -> float:
    return float(np.nanmedian(np.abs(values)))
