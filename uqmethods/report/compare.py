"""Fit every method on every split."""

import time
from collections.abc import Mapping
from numbers import Integral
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
from uqmethods.core.folds import LEAST_SETTINGS
from uqmethods.core.progress import silence
from uqmethods.core.seeds import Seed, draw_seed, make_generator
from uqmethods.core.warnings import inner, warn_of_gross_values
from uqmethods.report.candidates import default_estimators
from uqmethods.report.comparison import AVERAGED, Comparison
from uqmethods.report.evaluation import forecast, measure
from uqmethods.report.splits import found_groups, make_splits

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

    Rows with the same inputs stay in one fold. If the rows come in groups that show in the inputs,
    as sweeps do, and ``cv`` is a number, each fold holds whole groups. The results are then for a
    new group, and ``note`` says so.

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
    whole, note = groups, ""
    if groups is None and isinstance(cv, Integral):
        # Its own generator leaves the folds of a table with no groups as they would be.
        found = found_groups(X, values * is_number, np.random.default_rng(0))
        if found[0] is not None and found[0].max() + 1 >= max(int(cv), LEAST_SETTINGS):
            whole, note = found
    splits = make_splits(cv, X, y, whole, values, rng)
    codes = None if groups is None else check_groups(groups, len(y))
    if estimators is None:
        fewest_groups = min(
            len(np.unique(rows if codes is None else codes[rows])) for rows, _ in splits
        )
        estimators = default_estimators(max(len(rows) for rows, _ in splits), fewest_groups)
        if not is_number.all():  # The others take no text and no blanks.
            estimators = {"Surrogate": estimators["Surrogate"]}

    # A seed belongs to a split, so that adding a method changes nothing for the others.
    seeds = [draw_seed(rng) for _ in splits]
    labels = [{"method": name, "split": i} for i in range(len(splits)) for name in estimators]
    fits = Parallel(n_jobs, return_as="generator")(
        delayed(_fit_and_test)(model, X, y, codes, *split, alpha, seed, device)
        for split, seed in zip(splits, seeds, strict=True)
        for model in estimators.values()
    )
    rows, predictions = [], [pd.DataFrame()]
    progress = tqdm(fits, total=len(labels), disable=not verbose, unit="fit")
    for label, (row, predicted) in zip(labels, progress, strict=True):
        rows.append(label | row)
        predictions += [] if predicted is None else [predicted.assign(**label)]
    results = pd.DataFrame(rows, columns=["method", "split", "status", *AVERAGED, "message"])
    answers = pd.concat(predictions, ignore_index=True).reindex(columns=PREDICTION_COLUMNS)
    return Comparison(results, answers, dict(estimators), alpha, note)


def _fit_and_test(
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
