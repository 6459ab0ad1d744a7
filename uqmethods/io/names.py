"""Matching the names that a user types, or a model keeps, to those of a header."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from uqmethods.io.cells import TableError

UNIT_AT_END = re.compile(r" ?(\[[^][]*\]|\([^()]*\))$")
MOST_SHOWN = 30


def text_of(cell: Any) -> str:
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16
    return " ".join(str(int(cell) if is_whole else cell).split())


def key_of(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", text_of(cell)).casefold().split())


def unit_in(name: str) -> str:
    return found[1][1:-1] if (found := UNIT_AT_END.search(name)) else ""


class Names:
    """A name matches whatever its case and spacing, and with or without a unit in brackets."""

    def __init__(self, cells: Sequence[Any]) -> None:
        self.names = [*map(text_of, cells)]
        self._by_key, self._by_stem = defaultdict(list), defaultdict(list)
        for place, key in enumerate(map(key_of, cells)):
            self._by_key[key].append(place)
            self._by_stem[UNIT_AT_END.sub("", key)].append(place)

    def places(self, name: str) -> list[int]:
        key = key_of(name)
        key = key if key in self._by_key else key.lstrip("#% ")  # A header's mark was a comment's.
        stem = UNIT_AT_END.sub("", key)
        found = self._by_key.get(key) or self._by_stem.get(key) or self._by_key.get(stem, [])
        # Cl and CL can be different quantities.
        return [i for i in found if self.names[i] == name.strip()] or found

    def find_all(self, names: Sequence[str]) -> list[int]:
        """A number that is no name stands for the column in that place, from 1."""
        found, problems = [], []
        for name in names:
            places = self.places(name)
            if not places and name.isdecimal() and 0 < int(name) <= len(self.names):
                places = [int(name) - 1]
            if len(places) > 1:
                problems.append(
                    f"Columns {places[0] + 1} and {places[1] + 1} are both named {name!r}. Give "
                    "the number of the one that you mean."
                )
            elif not places and len(problems) < MOST_SHOWN:
                problems.append(f"There is no column {name!r}.{self._hint(name, names)}")
            found += places
        if problems:
            shown = ", ".join(map(repr, self.names[:MOST_SHOWN]))
            more = ", and more" * (len(self.names) > MOST_SHOWN)
            raise TableError(f"{' '.join(problems)} The columns are {shown}{more}.")
        return found

    def _hint(self, name: str, asked: Sequence[str]) -> str:
        if others := self._by_stem.get(UNIT_AT_END.sub("", key_of(name))):
            return f" {self.names[others[0]]!r} has another unit: convert its values."
        free = self._by_key.keys() - {*map(key_of, asked)}
        close = get_close_matches(key_of(name), free, n=1, cutoff=0.5)
        return f" Did you mean {self.names[self._by_key[close[0]][0]]!r}?" if close else ""
