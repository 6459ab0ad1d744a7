"""A model's answers for the rows of a file, beside all that the file held."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from uqmethods.conformal.multioutput import MultiOutput
from uqmethods.core import adapter
from uqmethods.core.checks import check_fraction
from uqmethods.core.words import columns_named, listed, rows_named
from uqmethods.io.cells import TableError
from uqmethods.io.names import Names, key_of, unit_in
from uqmethods.io.roles import as_input, with_dittos
from uqmethods.io.table import Field, FileTable, errors_naming, read_table, unique_names
from uqmethods.surrogate.estimator import Surrogate

OUTSIDE = "outside domain"
BLOCK_ROWS = 100_000
UNRESOLVED = (
    "Some bounds or chances are further out than the held-out runs could show, and rest on an "
    "assumed shape of the errors. Read a very small chance only as 'small'."
)
# Spellings of one unit.
UNITS = dict.fromkeys(["°", "degree", "degrees"], "deg") | {"°C": "C", "°F": "F"}


class Predictions(NamedTuple):
    """The file's columns and the answers, indexed by row in the file, and notes on both."""

    table: pd.DataFrame
    notes: list[str]


class Inputs(NamedTuple):
    """What a model needs from a file. A column that was constant may be left out of it."""

    names: list[str]
    known_names: Mapping[str, list[str]]
    constants: Mapping[str, float]
    units: Mapping[str, str]

    @classmethod
    def of(cls, model: Any) -> "Inputs":
        if not hasattr(model, "feature_names_in_"):
            raise ValueError(
                "This model was fitted to an array, so its columns have no names to match. Fit it "
                "to a data frame, or call it from Python."
            )
        names = list(model.feature_names_in_)
        if not isinstance(model, Surrogate):
            return cls(names, {}, {}, {})
        columns = model.state_.columns
        texts = {names[i]: columns.names[i] for i in np.flatnonzero(columns.is_text)}
        constants = {names[i]: value for i, value in model.state_.constants.items()}
        return cls(names, texts, constants, dict(zip(names, model.state_.units, strict=False)))


def predict_file(
    model: Any,
    path: str | os.PathLike[str],
    *,
    alpha: float = 0.1,
    exceeds: float | Mapping[str, float] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Predictions:
    """Predict every row of a file, whose columns are matched to the model's inputs by name.

    Parameters
    ----------
    model
        A fitted model, such as the ``model.uq`` of a report after :func:`~uqmethods.load`.
    exceeds
        A limit, or one for each target by name. The chance of exceeding it gets a column.
    sheet, decimal
        As for :func:`~uqmethods.read_runs`.
    """
    check_fraction(alpha)
    models = by_target(model)
    limits = _limits(exceeds, [*models])
    inputs = [Inputs.of(fitted) for fitted in models.values()]
    with errors_naming(path):
        table = read_table(Path(path), inputs[0].names, sheet, decimal)
        notes, answers = list(table.notes), {}
        frames = [inputs_from(table, needed, notes) for needed in inputs]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        for (name, fitted), X in zip(models.items(), frames, strict=True):
            answers[name] = _answers(fitted, X, alpha, limits.get(name), notes)
    for warning in (w for w in caught if issubclass(w.category, UserWarning)):
        notes.append(UNRESOLVED if "No guarantee" in str(warning.message) else str(warning.message))
    return Predictions(beside(table, answers, alpha, limits, notes), [*dict.fromkeys(notes)])


def by_target(model: Any) -> dict[str, Any]:
    if isinstance(model, MultiOutput):
        return dict(zip(map(str, model.output_names_), model.estimators_, strict=True))
    return {model.state_.target_name if isinstance(model, Surrogate) else "y": model}


def _limits(exceeds: float | Mapping[str, float] | None, targets: list[str]) -> dict[str, float]:
    if exceeds is None:
        return {}
    if not isinstance(exceeds, Mapping):
        if targets[1:]:
            raise ValueError(
                f"This model has the targets {listed(targets)}. Say whose limit it is, as in "
                f"--exceeds {targets[0]}={exceeds:g}."
            )
        return {targets[0]: exceeds}
    places = Names(targets).find_all([*exceeds])
    return {targets[i]: limit for i, limit in zip(places, exceeds.values(), strict=True)}


def inputs_from(table: FileTable, inputs: Inputs, notes: list[str]) -> pd.DataFrame:
    present = Names([field.name for field in table.fields])
    absent = [name for name in inputs.constants if not present.places(name)]
    names = [name for name in inputs.names if name not in absent]
    places = present.find_all(names)
    for name, field in zip(names, (table.fields[i] for i in places), strict=True):
        then, now = inputs.units.get(name) or unit_in(name), field.unit or unit_in(field.name)
        if then and now and UNITS.get(then, then) != UNITS.get(now, now):
            raise TableError(
                f"The model has {name!r} in {then}, and this file in {now}. Convert it."
            )
    table = with_dittos(replace(table, notes=[]), places)
    notes += table.notes
    if len(set(places)) < len(names):
        raise TableError("One column matches two of the model's inputs. Name them as in the fit.")
    columns = {
        name: as_input(table.fields[i], table.rows, notes, name in inputs.known_names)
        for name, i in zip(names, places, strict=True)
    }
    X = pd.DataFrame(columns, table.rows)
    for name, known in inputs.known_names.items():
        spelled = {key_of(text): text for text in known}
        X[name] = [text if text in known else spelled.get(key_of(text), text) for text in X[name]]
    is_run = X.replace("", np.nan).notna().any(axis=1)
    if absent:
        notes.append(f"The file lacks {columns_named(absent)}, so the fit's one value was used.")
    for name in absent:
        X[name] = np.where(is_run, inputs.constants[name], np.nan)
    return X[inputs.names]


def _answers(
    model: Any, X: pd.DataFrame, alpha: float, limit: float | None, notes: list[str]
) -> pd.DataFrame:
    if limit is not None and not hasattr(model, "predict_dist"):
        raise ValueError(
            f"A {adapter.name_of(model)} gives intervals, but no chances. Leave out --exceeds, or "
            "make the report again."
        )
    has_domain = isinstance(model, Surrogate)
    if not has_domain:
        notes.append("This kind of model does not know its domain, so no row is marked.")
    is_filled = X.replace("", np.nan).notna()
    is_usable = is_filled.any(axis=1) if has_domain else is_filled.all(axis=1)
    if not is_usable.all():
        notes.append(f"There is no answer for {rows_named(X.index[~is_usable])}: inputs are blank.")
    if not is_usable.any():
        raise ValueError(notes[-1])

    def answer(rows: pd.DataFrame) -> pd.DataFrame:
        lower, upper = adapter.predict_interval(model, rows, alpha)
        found = {"prediction": model.predict(rows), "lower": lower, "upper": upper}
        if limit is not None:
            found["chance"] = model.predict_dist(rows).sf(limit)
        if has_domain:
            found[OUTSIDE] = ~model.in_domain(rows)
        return pd.DataFrame(found, rows.index)

    X = X[is_usable]
    if has_domain and (novel := _novelties(model, X)):
        notes.append(f"Unlike any run that the model has seen: {'; '.join(novel)}.")
    return pd.concat([answer(X.iloc[i : i + BLOCK_ROWS]) for i in range(0, len(X), BLOCK_ROWS)])


def _novelties(model: Surrogate, X: pd.DataFrame) -> list[str]:
    """The plain reasons for a row to lie outside the domain. A gap between runs is another."""
    state, values = model.state_, model.state_.columns.read(X)
    is_new = (values < 0) & state.columns.is_text
    numeric, encoding = state.encoding.numeric, state.encoding
    places = (values[:, numeric] - encoding.low) / encoding.span
    is_new[:, numeric] = (places < 0) | (places > 1)
    is_new[:, encoding.had_no_blank] |= np.isnan(values[:, encoding.had_no_blank])
    if is_new.any():
        has_new = is_new.any(axis=1)
        is_new[has_new] &= ~model.in_domain(X[has_new])[:, None]
    return [
        f"{name!r} in {rows_named(X.index[is_novel], most=5)}"
        for name, is_novel in zip(X, is_new.T, strict=True)
        if is_novel.any()
    ]


def beside(
    table: FileTable,
    answers: Mapping[str, pd.DataFrame],
    alpha: float,
    limits: Mapping[str, float],
    notes: list[str],
) -> pd.DataFrame:
    """Every column of the file, and then the answers for each target."""
    level = f"{100 * (1 - alpha):g}%"
    results: dict[str, pd.Series] = {}
    for name, found in answers.items():
        labels = {"prediction": "predicted", "lower": f"lower {level}", "upper": f"upper {level}"}
        labels |= {"chance": f"chance above {limits[name]:.12g}"} if name in limits else {}
        results |= {f"{name} {label}": found[column] for column, label in labels.items()}
    marks = [found[OUTSIDE] for found in answers.values() if OUTSIDE in found]
    if marks:
        results[OUTSIDE] = pd.concat(marks, axis=1).any(axis=1).reindex(table.rows, fill_value=True)
        if len(outside := table.rows[results[OUTSIDE]]):
            notes.append(
                f"Outside the domain, where an interval is only a guess: {len(outside):,} of "
                f"{len(table.rows):,} rows ({rows_named(outside)})."
            )
    # The answers keep their names, even in a file that holds earlier ones.
    names = unique_names(["row", *results, *(field.name for field in table.fields)])
    given = {
        name: _respelled(field)
        for name, field in zip(names[1 + len(results) :], table.fields, strict=True)
    }
    return pd.concat([pd.DataFrame(given, table.rows), pd.DataFrame(results, table.rows)], axis=1)


def _respelled(field: Field) -> Any:
    """As in the file, but that numbers have a decimal point, whatever mark the file had."""
    is_kept = np.isnan(field.values) | field.texts.str.isalnum()
    return np.where(is_kept, field.texts, field.values)
