"""Fit every method on every split."""

import time
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, check_consistent_length, indexable
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from uqmethods.conformal.ranks import min_calibration_size
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, Indices, to_array
from uqmethods.core.checks import check_fraction, check_groups, check_vector
from uqmethods.core.design import numeric_view
from uqmethods.core.devices import check_device
from uqmethods.core.estimator import Rows
from uqmethods.core.progress import silence
from uqmethods.core.seeds import Seed, draw_seed, make_generator
from uqmethods.core.warnings import inner, warn_of_gross_values
from uqmethods.report.candidates import default_estimators
from uqmethods.report.comparison import AVERAGED, Comparison
from uqmethods.report.splits import family_splits, usual_splits
from uqmethods.report.trial import forecast, measure

PREDICTION_COLUMNS = ["method", "split", "row", "y", "prediction", "lower", "upper", "std"]


def compare(
    X: Any,
    y: ArrayLike,
    estimators: Mapping[str, Any] | None = None,
    *,
    groups: ArrayLike | None = None,
    alpha: float = 0.1,
    cv: Any = 5,
    n_jobs: int | None = None,
    random_state: Seed = 0,
    device: str = "cpu",
    verbose: bool = True,
) -> Comparison:
    """Measure several methods on the same splits of your data, and rank them by interval score.

    A method that raises an error is reported as failed, and the others go on.

    Rows with the same inputs stay in one fold. If the rows also come in families, as sweeps and
    grids do, and you give neither ``groups`` nor splits of your own, whole families are held out
    in further fits. The coverage that is reported is then the lower one.

    Parameters
    ----------
    estimators
        Models by name, each with ``predict_interval`` or ``predict(X, return_std=True)``.
        ``None`` picks those that suit the table. They are cloned, and never changed.
    groups
        A split keeps each group whole, and models that take ``groups`` get them.
    cv
        The number of shuffled folds, a scikit-learn splitter, or (training, test) pairs of rows.
    n_jobs
        Fits at a time. They run through joblib, so its Dask backend spreads them over a cluster.
    random_state
        Seeds the folds, and every ``random_state`` in the models that is ``None``.
    device
        ``"cuda"`` is passed to every model that has a ``device`` parameter.
    verbose
        Show a progress bar.
    """
    check_fraction(alpha)
    check_device(device)
    X, y = to_array(X), check_vector(y, "y")
    check_consistent_length(X, y)
    if estimators is not None and (not isinstance(estimators, Mapping) or not estimators):
        raise TypeError("estimators must be a non-empty dict of models by name, or None.")
    (X,) = indexable(X)
    warn_of_gross_values(X, y)
    values, is_number = numeric_view(X)
    rng = make_generator(random_state)
    splits = usual_splits(cv, X, y, groups, values, rng)
    codes = None if groups is None else check_groups(groups, len(y))
    if estimators is None:
        fewest_units = min(
            len(np.unique(rows if codes is None else codes[rows])) for rows, _ in splits
        )
        estimators = default_estimators(max(len(rows) for rows, _ in splits), fewest_units)
        if not is_number.all():  # The others take no text and no blanks.
            estimators = {"Surrogate": estimators["Surrogate"]}

    # A seed belongs to a split, so that adding a method changes nothing for the others.
    plan = [("", split, draw_seed(rng)) for split in splits]
    if groups is None and isinstance(cv, Number):
        plan += [(*named, draw_seed(rng)) for named in family_splits(X, values, is_number, rng)]
    labels = [
        {"method": name, "split": i, "new": new}
        for i, (new, _, _) in enumerate(plan)
        for name in estimators
    ]
    trials = Parallel(n_jobs, return_as="generator")(
        delayed(_trial)(model, X, y, codes, *split, alpha, seed, device)
        for _, split, seed in plan
        for model in estimators.values()
    )
    rows, predictions = [], []
    progress = tqdm(trials, total=len(labels), disable=not verbose, unit="fit")
    for label, (row, predicted) in zip(labels, progress, strict=True):
        rows.append(label | row)
        if predicted is not None and not label["new"]:
            predictions.append(predicted.assign(**label))
    results = pd.DataFrame(rows, columns=["method", "split", "new", "status", *AVERAGED, "message"])
    is_usual = results["new"] == ""
    return Comparison(
        results[is_usual].drop(columns="new"),
        pd.concat(predictions or [pd.DataFrame()], ignore_index=True).reindex(
            columns=PREDICTION_COLUMNS
        ),
        dict(estimators),
        alpha,
        results[~is_usual].reset_index(drop=True),
    )


def _trial(
    model: Any,
    X: Any,
    y: Floats,
    groups: Indices | None,
    training: Indices,
    test: Indices,
    alpha: float,
    seed: int,
    device: str,
) -> tuple[dict[str, Any], pd.DataFrame | None]:
    known, new = (None, None) if groups is None else (groups[training], groups[test])
    try:
        adapter.check_gives_intervals(model)
        model = adapter.configured(model, np.random.default_rng(seed), device)
        started = time.perf_counter()
        with inner(), silence():
            model = adapter.fit_model(model, Rows(_safe_indexing(X, training), y[training], known))
        fitted = time.perf_counter()
        with inner():
            predicted = forecast(model, _safe_indexing(X, test), alpha)
        times = {"fit_time": fitted - started, "predict_time": time.perf_counter() - fitted}
        row = measure(y[test], predicted, alpha, new) | times | {"message": ""}
    except Exception as error:
        return {"status": "failed", "message": f"{type(error).__name__}: {error}"}, None
    if row["status"] == "infinite":
        row["message"] = (
            f"Too few calibration {'rows' if groups is None else 'groups'}: alpha={alpha:g} needs "
            f"at least {min_calibration_size(alpha=alpha)}"
        ) + (
            " in every category."
            if getattr(adapter.final_model(model), "categories", None)
            else "."
        )
    return row, predicted.assign(row=test, y=y[test])
