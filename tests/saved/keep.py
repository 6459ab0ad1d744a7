"""Add to a folder the models that it lacks, as the installed release saves them.

Usage: python tests/saved/keep.py tests/saved/format-N. A file that exists is never rewritten.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import BayesianRidge, QuantileRegressor, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import uqmethods as uq
from uqmethods import metrics

NETWORK = {"hidden_layer_sizes": (4,), "epochs": 5, "random_state": 0}
DEEP, MEAN = uq.DeepEnsemble(2, **NETWORK), uq.MeanEnsemble(2, **NETWORK)
QUANTILE = uq.QuantileNetwork((0.05, 0.2, 0.95), n_estimators=2, **NETWORK)
DROPOUT = uq.MCDropout((0.02, 0.3), n_passes=5, **NETWORK)
GROUPS = np.arange(60) // 2


def problem():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(60, 3)), columns=list("abc"))
    X["c"] = np.exp(2 * X["c"])
    return X, np.sin(X["a"]) + X["b"] + 0.3 * rng.normal(size=60)


def models():
    X, y = problem()

    def split(model, score="absolute", **options):
        return uq.SplitConformal(model, score, 0.5, random_state=0, **options)

    def cross(model, score="absolute", method="plus"):
        return uq.CrossConformal(model, score, 3, method, random_state=0)

    pair = tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.05, 0.95))
    warped = TransformedTargetRegressor(MEAN, func=np.arcsinh, inverse_func=np.sinh)
    scored = GridSearchCV(DEEP, {"beta": [0, 1]}, scoring=metrics.interval_scorer(), cv=2)
    plain = {
        "gp-chosen-kernel": uq.ExactGP(),
        "gp-fixed": uq.ExactGP("matern12", length_scale=2, signal_variance=1, noise_variance=0),
        "bbmm-chosen-kernel": uq.BBMMGP(memory=0),
        "dropout-chosen-rate": DROPOUT,
        "deep-bagged": clone(DEEP).set_params(bootstrap=True),
        "quantile-levels": QUANTILE,
        "split-cqr": split(QUANTILE, "quantile"),
        "split-tuple": split((MEAN, QUANTILE, DEEP), "quantile"),
        "split-gp": split(uq.ExactGP("rbf"), "normalized"),
        "split-pipeline": split(make_pipeline(StandardScaler(), DEEP), "normalized"),
        "split-search": split(scored, "normalized"),
        "split-warped": split(warped),
        "split-nested": split(cross(MEAN)),
        "cross-spread": cross(MEAN, "normalized", "minmax"),
        "cross-dropout": cross(DROPOUT, "normalized", "mean"),
        "cross-cqr": cross(QUANTILE, "quantile"),
        "cross-gp": cross(uq.ExactGP(), "normalized"),
        "cross-bbmm": cross(uq.BBMMGP("rbf", ard=False), "normalized"),
        "cross-foreign": cross(BayesianRidge(), "normalized"),
        "cross-pair": cross(pair, "quantile"),
        "cross-warped": cross(warped),
        "pipeline": make_pipeline(StandardScaler(), cross(DEEP)),
        "voting": VotingRegressor([("deep", DEEP), ("gp", uq.ExactGP("rbf"))]),
    }
    for name, model in plain.items():
        yield name, clone(model).fit(X, y)
    yield "gp-row-noise", uq.ExactGP("rbf").fit(X, y, row_noise_variance=0.1 * X["a"] ** 2)
    yield "deep-no-skew", clone(DEEP).fit(X.assign(c=np.log(X["c"])), y)
    yield "split-groups", split(DEEP, "normalized").fit(X, y, GROUPS)
    yield "cross-groups", cross(DEEP, "normalized").fit(X, y, GROUPS)
    yield "split-prefit", split(Ridge().fit(X[:30], y[:30])).calibrate(X[30:], y[30:])
    yield "split-recalibrated", split(DEEP).fit(X[:30], y[:30]).calibrate(X[30:], y[30:])
    yield "split-changed-score", split(DEEP).fit(X, y).set_params(conformity_score="normalized")
    outputs = pd.DataFrame({"lift": y, "drag": y**2})
    yield "multi-cross", uq.MultiOutput(cross(DEEP, "normalized")).fit(X, outputs, GROUPS)
    yield "multi-gp", uq.MultiOutput(uq.ExactGP("rbf")).fit(X, outputs)
    yield from later_models(X, y, cross)
    yield "unfitted", cross(DEEP, "normalized")


def later_models(X, y, cross):
    """Those that format 1 could not hold. Small networks keep the files small."""
    from uqmethods.surrogate import members

    members.NETWORK.update(hidden_layer_sizes=(4,), epochs=100, n_frequencies=2)
    sections = X.assign(a=X["a"].to_numpy()[GROUPS // 3], b=X["b"].to_numpy()[GROUPS // 3])
    offsets = 5 * y.to_numpy()[GROUPS // 3 + 20]
    yield "surrogate", uq.Surrogate((-9, None)).fit(X.mask(X > 2), y)
    yield "surrogate-sweeps", uq.Surrogate().fit(sections, offsets + np.log(X["c"]))
    with_units = X.copy()
    with_units.attrs["units"] = {"a": "mm"}
    each = [uq.Surrogate().fit(with_units, y.rename(name)) for name in ("cl", "cd")]
    yield "report", uq.MultiOutput(uq.Surrogate()).join(each, ["cl", "cd"])
    yield "surrogate-pile-groups", uq.Surrogate().fit(X, y.clip(lower=0), GROUPS)
    yield "surrogate-censored", uq.Surrogate().fit(X, y.clip(upper=1), censored=y > 1)
    members.FEW_ROWS = 40
    yield "surrogate-local", uq.Surrogate().fit(X, np.exp(y))
    yield "cross-replicates", cross(DEEP).fit(X.iloc[GROUPS], y)
    yield "gp-gpytorch", uq.ExactGP(gpytorch_kernel()).fit(X, y)
    yield "deep-embedded", clone(DEEP).set_params(n_frequencies=2).fit(X, y)


def gpytorch_kernel():
    from gpytorch import kernels

    return kernels.ScaleKernel(kernels.PeriodicKernel(active_dims=[0])) + kernels.LinearKernel()


def answers(model, X):
    """All that a model predicts, and its documented attributes, by name."""
    found = {}
    if hasattr(model, "n_features_in_"):
        for name in dir(model):
            if name.startswith("predict") and name != "predict_dist" and hasattr(model, name):
                found[name] = getattr(model, name)(X)
        if isinstance(model, uq.Surrogate):
            found["in_domain"] = 1.0 * model.in_domain(X)
        if isinstance(model, uq.SplitConformal):
            found["each side"] = model.predict_interval(X, alpha=(0.1, 0.2))
    names = "length_scale signal_variance noise_variance log_marginal_likelihood variance_scale "
    names += "n_rows n_iter residual preconditioner_rank dropout_rate noise_scale levels stretch "
    for name in (names + "calibration_rows scores folds").split():
        if hasattr(model, f"{name}_"):
            found[f"{name}_"] = getattr(model, f"{name}_")
    return {name: np.asarray(value).tolist() for name, value in found.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    record = folder / "answers.json"
    kept = json.loads(record.read_text()) if record.exists() else {}
    for name, model in models():
        if name not in kept:
            uq.save(model, folder / f"{name}.uq")
            kept[name] = answers(model, problem()[0][:4] + 0.1)
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in kept.items())
    record.write_text("{\n" + ",\n".join(lines) + "\n}\n")
