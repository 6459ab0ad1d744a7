"""What every parser of a table gives, and what it raises."""

import re
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

MAX_BYTES = 100_000_000
# The header must lie within this many rows. They also show the separator and the decimal mark.
HEAD_ROWS = 500
# A spreadsheet's errors, such as #N/A and #DIV/0!, begin like a comment.
COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?]|N/[AV])|%|!|//)[#%!/]*")

# Cells by the number that a spreadsheet would show for their row.
Rows: TypeAlias = dict[int, list[Any]]


class TableError(ValueError):
    """A file cannot be read without a guess. The message is one line."""


class Doubt(str):
    """A note on the reading that a report repeats among its concerns."""


class Sheet(NamedTuple):
    """A column of ``cells`` holds floats, or else floats and text with "" for a blank."""

    names: list[str]
    units: list[str]
    cells: pd.DataFrame
    notes: list[str]
    separator: str | None = None
    # The decimal marks of the numbers that are floats already.
    marks: frozenset[str] = frozenset()


def check_size(n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise TableError(
            f"The table takes {n_bytes / 1e6:,.0f} MB unpacked, and the limit is "
            f"{MAX_BYTES / 1e6:.0f} MB. Save fewer rows or columns."
        )
