"""Words in a table, and lists of rows and names as a sentence has them."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

BLANKS = ["", "nan", "na", "n/a", "#n/a", "null", "-"]
# With more distinct numbers than this, a column that also holds text is damaged, not categorical.
MOST_NUMBERS_AS_NAMES = 12
MOST_LISTED = 10


def listed(items: Collection[Any], last: str = "and", most: int = MOST_LISTED) -> str:
    shown = [*map(str, islice(items, most))]
    if len(items) > most:
        shown[-1] = f"{len(items) - most + 1:,} more"
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if shown[1:] else "".join(shown)


def rows_named(labels: Collection[Any], most: int = MOST_LISTED) -> str:
    return ("rows " if len(labels) > 1 else "row ") + listed(labels, most=most)


def columns_named(names: Sequence[Any]) -> str:
    return ("columns " if len(names) > 1 else "column ") + listed([*map(repr, names)])
