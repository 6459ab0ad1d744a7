"""What is refused before any fit. Nothing here needs PyTorch, so a refusal comes at once."""

import os
from collections.abc import Sequence
from pathlib import Path

from uqmethods.io.cells import TableError
from uqmethods.io.runs import Runs

FILES = ("report.html", "model.uq", "predictions.csv")
# A further fit, and each fold of a comparison, must leave enough to train and calibrate on.
LEAST_ROWS, LEAST_GROUPS = 15, 5
MOST_INPUTS = 500


def check_runs(runs: Runs) -> None:
    """Refuse a table on which a report would mean nothing, or take hours."""
    X, y, groups, notes = runs
    assert y is not None
    if len(y) < LEAST_ROWS:
        lost = "".join(f" {note}" for note in notes if note.startswith("Left out"))
        raise TableError(
            f"There are {len(y)} rows, and a report needs at least {LEAST_ROWS}.{lost}"
        )
    if groups is not None and groups.nunique() < LEAST_GROUPS:
        raise TableError(
            f"Column {groups.name!r} has {groups.nunique()} group(s), and a report needs at least "
            f"{LEAST_GROUPS}. Leave out --group, to make it an input."
        )
    if y.nunique() == 1:
        raise TableError(f"Column {y.name!r} is constant, so there is nothing to predict.")
    if X.shape[1] > MOST_INPUTS:
        raise TableError(
            f"There are {X.shape[1]:,} inputs, and the limit is {MOST_INPUTS}. Choose among them "
            "with --features."
        )


def check_writable(
    paths: Sequence[Path], sources: Sequence[Path], overwrite: bool, option: str = "--overwrite"
) -> None:
    for path in paths:
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK) or path.is_dir():
            raise PermissionError(f"{path} cannot be written. Name another place.")
        if path.exists() and any(path.samefile(source) for source in sources if source.exists()):
            raise FileExistsError(f"That would replace its own input, {path}. Name another place.")
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists. Name another place, or add {option}.")
