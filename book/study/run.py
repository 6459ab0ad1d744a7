"""Carry out one task of the study."""

import time
import warnings

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import clone

from book.study import ablations, data, originals
from book.study.plan import MODELS
from uqmethods import metrics
from uqmethods.core.adapter import configured, fit_model
from uqmethods.core.estimator import Rows
from uqmethods.report.evaluation import forecast, measure

ALPHA = 0.1
# Degrees past the angle of greatest lift.
STALL_EDGES = [-60, -12, -8, -4, -1.5, 0, 1.5, 60]
# What a fit also yields with no refit: the name, the settings to change, and alpha.
VARIANTS = {
    "CV+": ("CV-minmax", {"method": "minmax"}, ALPHA),
    "CQR": ("Asymmetric CQR", {}, (ALPHA / 2, ALPHA / 2)),
}


def run(task, device="cpu"):
    """Rows for the table of scores and, on wind-tunnel data, for that of coverage near stall."""
    if task.method in originals.PROTOCOLS:
        return {"scores": originals.run(task), "stall": []}
    with ablations.without(task.method), warnings.catch_warnings():
        # Several tables are meant to be awkward, and the scores show what that costs.
        warnings.simplefilter("ignore", UserWarning)
        return fit_and_score(task, device)


def fit_and_score(task, device):
    X, y, groups, training, test = data.split_of(task)
    known, new = (None, None) if groups is None else (groups[training], groups[test])
    model = configured(clone(MODELS[task.method]), np.random.default_rng(task.split), device)
    # With one thread, processor time is the time that an idle machine would take.
    started = time.process_time()
    model = fit_model(model, Rows(X[training], y[training], known))
    fit_time = time.process_time() - started

    # Wine repeats so many rows that remembering them pays. This score leaves those out.
    is_new = KDTree(X[training]).query(X[test])[0] > 0
    tables = {"scores": [], "stall": []}
    variants = [
        (task.method, {}, ALPHA),
        *([VARIANTS[task.method]] if task.method in VARIANTS else []),
    ]
    for method, settings, alpha in variants:
        started = time.process_time()
        predicted = forecast(model.set_params(**settings), X[test], alpha)
        times = {"fit_time": fit_time, "predict_time": time.process_time() - started}
        labels = task._replace(method=method)._asdict()
        sizes = {"n_training": len(training), "n_test": len(test)}
        unseen = {
            "unseen_score": measure(y[test][is_new], predicted[is_new], ALPHA)["interval_score"],
            "in_domain": model.in_domain(X[test]).mean() if method == "Surrogate" else np.nan,
        }
        tables["scores"].append(
            labels | sizes | measure(y[test], predicted, ALPHA, new) | unseen | times
        )
        if task.data.startswith("tunnel"):
            tables["stall"] += [labels | row for row in near_stall(task.data, test, predicted)]
    return tables


def near_stall(name, test, predicted):
    X, y, sections = data.load(name)
    table = X.assign(cl=y, section=sections)
    past = data.degrees_past_stall(table, ["section", "reynolds", "rough"])
    bounds = predicted["lower"], predicted["upper"]
    bins = metrics.coverage_by(y.iloc[test], *bounds, past[test], bins=STALL_EDGES)
    bins = bins.drop(columns="coverage").assign(up_to=[edges.right for edges in bins.index])
    return bins.to_dict("records")
