"""What solvers write: Tecplot, Fluent and OpenFOAM files, and columns aligned by spaces."""

import re
from collections import Counter
from typing import TypeAlias

from uqmethods.io.cells import HEAD_ROWS, Rows, TableError
from uqmethods.io.numbers import is_number

# The names that a file declares, and the title of each block by the position of its line.
Declared: TypeAlias = tuple[list[str], dict[int, str]]

NUMBERS = re.compile(r"\s*[-+.\d][-+.\deEdD,;\s]*(#.*)?")
QUOTED = re.compile(r'"([^"]*)"')
VECTOR = re.compile(r"\(([-+.\deE]+( [-+.\deE]+)+)\)")
# Fortran's fixed fields leave no space before a minus sign.
TOUCHING = re.compile(r"(\.\d+(?:[eE][+-]\d+)?)(?=-\d*\.)")


def tecplot(lines: list[str]) -> Declared | None:
    head = "\n".join(lines[:HEAD_ROWS])
    declared = re.search(r"(?ims)^\s*VARIABLES\s*=(.*?)^\s*(ZONE\b|[-+.\d#])", head)
    if not declared:
        return None
    if re.search(r"(?i)(DATAPACKING|\bF)\s*=\s*(BLOCK|FE)|ZONETYPE\s*=\s*FE", head):
        raise TableError(
            "This Tecplot file lists a mesh, or one variable after another. Export its values as "
            "an ordered zone in POINT form."
        )
    zones = [i for i, line in enumerate(lines) if line.lstrip()[:4].upper() == "ZONE"]
    titles = {i: re.search(r'(?i)\bT\s*=\s*"([^"]+)"', " ".join(lines[i : i + 2])) for i in zones}
    names = QUOTED.findall(declared[1]) or re.findall(r"[^\s,]+", declared[1])
    return names, {i: t[1] if t else f"zone {n}" for n, (i, t) in enumerate(titles.items(), 1)}


def fluent(lines: list[str]) -> Declared | None:
    lists = re.findall(r'(?m)^\((?:labels )?(".*")\)', "\n".join(lines[:HEAD_ROWS]))
    if not lists:
        return None
    curves = {i: QUOTED.findall(line) for i, line in enumerate(lines) if line.startswith("((")}
    return QUOTED.findall(lists[-1]), {i: " ".join(title) for i, title in curves.items()}


def as_plain_table(lines: list[str], names: list[str], titles: dict[int, str]) -> list[str]:
    """With tabs and a header, and each row on its line. Several blocks get a column."""
    table, title, has_blocks = [""] * len(lines), "", len(set(titles.values())) > 1
    for i, line in enumerate(lines):
        title = titles.get(i, title)
        if NUMBERS.fullmatch(line):
            if len(cells := parted(line).replace(",", " ").split()) != len(names):
                raise TableError(
                    f"Row {i + 1} has {len(cells)} values, and the file declares {len(names)} "
                    "variables. Export it with one point on each line."
                )
            table[i] = "\t".join(cells + [title] * has_blocks)
    first = next((i for i, line in enumerate(table) if line), 1)
    table[first - 1] = "\t".join(names + ["block"] * has_blocks)
    return table


def needs_parting(lines: list[str]) -> bool:
    return any(parted(line) != line for line in lines)


def parted(line: str) -> str:
    """A row of numbers, with its vectors and its touching fields parted, and no last remark."""
    if not re.match(r"\s*[-+.\d]", line):
        return line
    line = TOUCHING.sub(r"\1 ", line.partition(" #")[0])
    return re.sub(r"[()]", " ", line) if VECTOR.search(line) else line


def aligned_names(lines: list[str], head: Rows, comments: set[int]) -> Rows:
    """Lines of words as names, each of which may have several words.

    If names and values differ in number, only those that line up from the left are kept.
    """
    plain = [i for i in head if i not in comments]
    if not plain:
        return {}
    width = Counter(len(head[i]) for i in plain[len(plain) // 2 :]).most_common(1)[0][0]
    last = next(i for i in reversed(plain) if len(head[i]) == width)
    values = [*re.finditer(r"\S+", lines[last - 1].expandtabs())]
    found = {}
    for i, words in head.items():
        line, below = lines[i - 1].expandtabs(), lines[min(i, len(lines) - 1)].expandtabs()
        rule = [*re.finditer(r"[-=]{2,}", below)] if re.fullmatch(r"[-=\s]+", below) else []
        if any(map(is_number, words)) or re.fullmatch(r"[-=\s]+", line):
            continue
        fields = rule if rule[1:] else [*re.finditer(r"\S+(?: \S+)*", line)]
        names = [""] * len(fields)
        for word in re.finditer(r"\S+", line):
            gaps = [max(f.start() - word.start(), word.end() - f.end()) for f in fields]
            names[gaps.index(min(gaps))] += " " + word[0]
        options = [names] if rule[1:] else [words, names, *_other_splits(line)]
        fitting = [split for split in options if len(set(split)) == len(split) == width]
        is_over = [
            f.start() == v.start() or f.end() == v.end()
            for f, v in zip(fields, values, strict=False)
        ]
        n_sure = [*is_over, False].index(False)
        if fitting or (n_sure > 1 and len(words) != width - 1):
            names = fitting[0] if fitting else names[:n_sure] + [""] * (width - n_sure)
            found[i] = [name.strip() for name in names]
    return found


def _other_splits(line: str) -> list[list[str]]:
    with_units = re.findall(r"\S+(?: [\[(][^\])]*[\])])?", line)
    # OpenFOAM writes forces(pressure viscous) for two vectors, or (total_x total_y total_z).
    first, *vectors = [
        f"{name} {part}".strip()
        for name, parts in re.findall(r"([^\s()]+)(?:\(([^()]*)\))?", line) or [("", "")]
        for part in parts.split() or [""]
    ]
    components = [f"{vector} {axis}" for vector in vectors for axis in "xyz"]
    return [with_units, line.split(","), [first, *components]]
