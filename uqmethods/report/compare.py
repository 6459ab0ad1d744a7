"""Fit every method on every split."""

import time
import warnings
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing, check_array, check_consistent_length, indexable
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from uqmethods.conformal.ranks import min_calibration_size
from uqmethods.core import adapter
from uqmethods.core.arrays import Floats, Indices, to_array
from uqmethods.core.checks import check_count, check_fraction, check_vector
from uqmethods.core.devices import check_device
from uqmethods.core.estimator import Rows
from uqmethods.core.folds import groups_or_rows, shuffled_folds
from uqmethods.core.seeds import Seed, draw_seed, make_generator
from uqmethods.report.candidates import default_estimators
from uqmethods.report.comparison import AVERAGED, Comparison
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

    Parameters
    ----------
    estimators
        Models by name, each with ``predict_interval`` or ``predict(X, return_std=True)``.
        ``None`` picks those that suit the number of rows. They are cloned, and never changed.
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
    if estimators is None:
        check_array(X, input_name="X")
    elif not isinstance(estimators, Mapping) or not estimators:
        raise TypeError("estimators must be a non-empty dict of models by name, or None.")
    (X,) = indexable(X)
    units = groups_or_rows(X, y, groups)
    rng = make_generator(random_state)
    splits = _splits(cv, X, y, groups, units, rng)
    if estimators is None:
        fewest_units = min(len(np.unique(units[training])) for training, _ in splits)
        estimators = default_estimators(max(len(rows) for rows, _ in splits), fewest_units)

    # A seed belongs to a split, so that adding a method changes nothing for the others.
    seeds = [draw_seed(rng) for _ in splits]
    data = X, y, None if groups is None else units
    labels = [{"method": name, "split": i} for i in range(len(splits)) for name in estimators]
    trials = Parallel(n_jobs, return_as="generator")(
        delayed(_trial)(model, *data, *split, alpha, seed, device)
        for split, seed in zip(splits, seeds, strict=True)
        for model in estimators.values()
    )
    results, predictions = [], []
    progress = tqdm(trials, total=len(labels), disable=not verbose, unit="fit")
    for label, (row, predicted) in zip(labels, progress, strict=True):
        results.append(label | row)
        if predicted is not None:
            predictions.append(predicted.assign(**label))
    return Comparison(
        pd.DataFrame(results, columns=["method", "split", "status", *AVERAGED, "message"]),
        pd.concat(predictions or [pd.DataFrame()], ignore_index=True).reindex(
            columns=PREDICTION_COLUMNS
        ),
        dict(estimators),
        alpha,
    )


def _splits(
    cv: Any, X: Any, y: Floats, groups: ArrayLike | None, units: Indices, rng: np.random.Generator
) -> list[tuple[Indices, Indices]]:
    if isinstance(cv, Number | str | None):
        n_folds = check_count(cv, "cv", minimum=2)
        folds = shuffled_folds(n_folds, units, groups is not None, rng)
        cv = [(folds != fold, folds == fold) for fold in range(n_folds)]
    elif hasattr(cv, "split"):
        cv = cv.split(X, y, groups)
    rows = np.arange(len(y))
    splits = [(rows[training], rows[test]) for training, test in cv]
    if not splits or not all(len(training) and len(test) for training, test in splits):
        raise ValueError("cv must give at least one split, each with training and test rows.")
    if any(np.isin(units[test], units[training]).any() for training, test in splits):
        shared = "row" if groups is None else "group"
        raise ValueError(f"cv puts a {shared} in both the training and the test part of a split.")
    return splits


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
        with warnings.catch_warnings():
            # compare has said this once already.
            warnings.filterwarnings("ignore", ".*exact copies of another row")
            model = adapter.fit_model(model, Rows(_safe_indexing(X, training), y[training], known))
        fitted = time.perf_counter()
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
