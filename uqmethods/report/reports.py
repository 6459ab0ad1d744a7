"""A report: the findings on each target, the model, and its predictions."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from uqmethods.conformal.multioutput import MultiOutput
from uqmethods.core.warnings import inner
from uqmethods.core.words import listed
from uqmethods.io.runs import Runs
from uqmethods.io.saving import to_bytes
from uqmethods.io.table import FileTable
from uqmethods.io.writing import csv_bytes, write_whole
from uqmethods.report.assessment import Assessment
from uqmethods.report.compare import compare
from uqmethods.report.comparison import Comparison
from uqmethods.report.limits import FILES, check_writable
from uqmethods.report.page import render
from uqmethods.report.predictions import Predictions, beside
from uqmethods.report.verdict import Trust, Verdict, judge, leaning
from uqmethods.surrogate.estimator import Surrogate

RANKING = {
    "interval_score": "score",
    "gap": "behind the best",
    "gap_se": "±",
    "coverage": "coverage",
    "width": "width",
    "rmse": "RMSE",
}


@dataclass(frozen=True, eq=False)
class Findings:
    """All that a report says about one target.

    Attributes
    ----------
    verdict
        Sentences: a ``headline`` that says whether to trust the model, its ``accuracy`` and
        ``coverage``, and a list of ``concerns`` from the gravest down.
    action
        The one thing to do next.
    question
        Names the inputs on which the model leans, and asks whether each is known before a run.
    comparison
        What :func:`~uqmethods.compare` gave, if it was asked for.
    """

    assessment: Assessment
    trust: Trust
    verdict: Verdict
    action: str
    question: str
    comparison: Comparison | None

    @property
    def held_out(self) -> pd.DataFrame:
        """As from :meth:`Surrogate.held_out_predictions`, with the true ``y``."""
        return self.assessment.held_out

    @property
    def importance(self) -> pd.Series:
        """Each input's total index from :func:`~uqmethods.sobol`, with the file's own values."""
        return self.assessment.indices["total"].rename(None)

    @property
    def next_runs(self) -> pd.DataFrame:
        """Up to five new runs from :func:`~uqmethods.suggest`. None if the inputs are tied."""
        return self.assessment.next_runs

    @property
    def columns(self) -> pd.DataFrame:
        """The range of each column in use."""
        model, rows = self.assessment, {}
        for name, column in [*model.runs.X.items(), (model.y.name, model.y)]:
            row = {"role": "target" if column is model.y else "input"}
            column = column.replace("", None)
            if column.dtype.kind == "f":
                row |= column.agg(["min", "median", "max"]).to_dict()
            elif column.notna().any():
                row["role"] += f": {listed(column.value_counts().index, 'or', most=6)}"
            rows[model.label(name)] = row | {
                "distinct": column.nunique(),
                "blank": column.isna().sum(),
            }
        names = ["role", "min", "median", "max", "distinct", "blank"]
        return pd.DataFrame([*rows.values()], pd.Index([*rows], name="column"), names)

    @property
    def ranking(self) -> pd.DataFrame | None:
        """The main columns of the comparison's summary."""
        if self.comparison is None:
            return None
        return self.comparison.summary[[*RANKING]].rename(columns=RANKING)


@dataclass(frozen=True, eq=False)
class Report:
    """What :func:`~uqmethods.make_report` returns.

    Attributes
    ----------
    model
        A ``Surrogate``, or for several targets a ``MultiOutput`` of them.
    findings
        The :class:`~uqmethods.Findings` for each target, by name.
    predictions
        For the new file, or else each row's own from a fold that did not see it.
    """

    title: str
    model: Surrogate | MultiOutput
    findings: dict[str, Findings]
    predictions: Predictions
    sources: list[Path]

    def html(self) -> str:
        """The page, which needs no other file."""
        return render(self)

    def write(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write ``report.html``, ``model.uq`` and ``predictions.csv``: all, or none."""
        paths = [Path(folder, name) for name in FILES]
        contents = self.html().encode(), to_bytes(self.model), csv_bytes(self.predictions.table)
        check_writable(paths, self.sources, overwrite, "overwrite=True")
        Path(folder).mkdir(parents=True, exist_ok=True)
        write_whole(dict(zip(paths, contents, strict=True)))


def findings_of(
    runs: Runs,
    n_rows_in_file: int,
    alpha: float,
    bounds: Any,
    compares: bool,
    settings: dict[str, Any],
    say: Callable[[str], object],
) -> Findings:
    """``settings`` are keywords of ``compare``. Its seed and its device serve the fit too."""
    assert runs.y is not None
    seed, device = settings["random_state"], settings["device"]
    say(f"Fitting {runs.y.name} to {len(runs.y):,} rows of {runs.X.shape[1]} input(s).")
    model = Surrogate(bounds, random_state=seed, device=device)
    with inner():
        model.fit(runs.X, runs.y, runs.groups, runs.censored)
        assessment = Assessment(runs, runs.y, model, alpha, seed)
        say("Testing it, with further fits to fewer rows.")
        judgement, comparison = judge(assessment, n_rows_in_file), None
        if compares:
            say("Comparing it with the other methods, in five fits of each.")
            comparison = compare(runs.X, runs.y, groups=runs.groups, alpha=alpha, **settings)
    return Findings(assessment, *judgement, leaning(assessment), comparison)


def joined(findings: dict[str, Findings]) -> Surrogate | MultiOutput:
    first, *others = models = [found.assessment.model for found in findings.values()]
    return MultiOutput(clone(first)).join(models, [*findings]) if others else first


def own_predictions(table: FileTable, findings: dict[str, Findings], alpha: float) -> Predictions:
    answers = {}
    for name, found in findings.items():
        held_out = found.assessment.model.held_out_predictions(alpha=alpha)
        answers[name] = held_out.set_axis(found.assessment.y.index[held_out.index])
    notes = ["It has each row's interval, from models that did not see that row."]
    if any(len(rows) < len(table.rows) for rows in answers.values()):
        notes.append("It is blank for rows that were left out, or were never held out.")
    return Predictions(beside(table, answers, alpha, {}, notes), notes)
