"""From a file of runs to a report. All that can be refused is refused before the first fit."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from uqmethods.core.words import listed
from uqmethods.io.runs import Choice, read_each
from uqmethods.io.table import errors_naming, read_table
from uqmethods.report.limits import check_runs

if TYPE_CHECKING:
    from uqmethods.report.reports import Report


def make_report(
    path: str | os.PathLike[str],
    target: str | int | Sequence[str | int],
    *,
    group: str | int | None = None,
    features: Sequence[str | int] | None = None,
    sheet: str | None = None,
    keep: Choice | None = None,
    drop: Choice | None = None,
    decimal: str | None = None,
    censored: Choice | str | None = None,
    new: str | os.PathLike[str] | None = None,
    new_sheet: str | None = None,
    alpha: float = 0.1,
    bounds: tuple[float | None, float | None] | None = None,
    compare: bool = False,
    n_jobs: int | None = None,
    random_state: int = 0,
    device: str = "cpu",
    verbose: bool = True,
) -> "Report":
    """Fit a ``Surrogate`` to each target in a file, and judge it. This is ``uqmethods report``.

    It needs 15 rows, 5 groups if there are groups, and at most 500 inputs.

    Parameters
    ----------
    group, features, sheet, keep, drop, decimal, censored
        As for :func:`~uqmethods.read_runs`.
    new, new_sheet
        A file of inputs to predict, and its sheet.
    bounds
        The range that every target keeps to, as for :class:`~uqmethods.Surrogate`.
    compare, n_jobs
        Whether to rank the other methods too, and in how many fits at a time.
    verbose
        Name each step on the error stream, and show the progress of a comparison.
    """
    targets = [target] if isinstance(target, str | int) else [*target]

    def say(sentence: str) -> None:
        if verbose:
            print(sentence, file=sys.stderr, flush=True)

    if not targets or not 0 < alpha < 1:
        raise ValueError(
            f"Give a target, and an alpha between 0 and 1; got {target!r} and {alpha}."
        )
    if compare and censored:
        raise ValueError("The other methods cannot take run-outs, so they cannot be compared.")
    table, all_runs = read_each(
        path, targets, group, features, sheet, keep, drop, decimal, censored
    )
    with errors_naming(path):
        for runs in all_runs:
            check_runs(runs)
    if new is not None:
        X = all_runs[0].X
        with errors_naming(new):
            needed = [*X.columns[X.nunique() > 1]]
            read_table(Path(new), needed, new_sheet, decimal).find_all(needed)
    say(f"Read {len(table.rows):,} rows from {Path(path).name}.")

    # PyTorch takes seconds to load, which a mistyped name should not cost.
    from uqmethods.report import reports
    from uqmethods.report.predictions import predict_file

    settings = {
        "random_state": random_state,
        "device": device,
        "n_jobs": n_jobs,
        "verbose": verbose,
    }
    found = [
        reports.findings_of(runs, len(table.rows), alpha, bounds, compare, settings, say)
        for runs in all_runs
    ]
    findings = {str(each.assessment.y.name): each for each in found}
    model = reports.joined(findings)
    if new is None:
        predictions = reports.own_predictions(table, findings, alpha)
    else:
        predictions = predict_file(model, new, alpha=alpha, sheet=new_sheet, decimal=decimal)
        n_rows = len(predictions.table)
        predictions.notes.insert(0, f"It has the {n_rows:,} row(s) of {Path(new).name}.")
    title = f"A model of {listed(findings)}, from {Path(path).name}"
    sources = [Path(file) for file in (path, new) if file is not None]
    return reports.Report(title, model, findings, predictions, sources)
