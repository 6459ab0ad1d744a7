"""Surrogate beside the models that engineers fit now, and the calls that sit in a design loop."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import uqmethods as uq
from benchmarks.case import Case, Work, versus
from benchmarks.peers import split_of
from benchmarks.scale import draw
from book.study import peers, simulators
from uqmethods import metrics
from uqmethods.report.evaluation import forecast, measure


def on_concrete(ours: bool, device: str) -> Work:
    X, y, X_test, y_test = split_of("concrete")

    def ten_boosted() -> object:
        from catboost import CatBoostRegressor

        quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
        return [CatBoostRegressor(**quiet).fit(X, y) for _ in range(10)][-1]

    run = partial(uq.Surrogate(device=device).fit, X, y) if ours else ten_boosted
    return Work(run, lambda model: metrics.rmse(y_test, model.predict(X_test)), repeats=3)


def on_borehole(ours: bool, device: str) -> Work:
    X, y, X_test, y_test = simulators.design("borehole", np.random.default_rng(0))
    model = uq.Surrogate(device=device) if ours else peers.Kriging("squar_exp")
    return Work(
        partial(model.fit, X, y),
        lambda fitted: measure(y_test, forecast(fitted, X_test, 0.1), 0.1)["interval_score"],
        repeats=3,
    )


def one_row(form: str, device: str) -> Work:
    X, y, X_test, _ = split_of("concrete")
    model = uq.Surrogate(device=device).fit(pd.DataFrame(X).add_prefix("x"), y)
    row = pd.DataFrame(X_test[:1]).add_prefix("x") if form == "frame" else X_test[:1]

    def with_gradient() -> None:
        model.predict_interval(torch.tensor(row, requires_grad=True)).upper.sum().backward()

    run = with_gradient if form == "gradient" else partial(model.predict_interval, row)
    return Work(run, repeats=101)


def many_rows(model: object, device: str) -> Work:
    model.set_params(random_state=0, device=device).fit(*draw(1000))
    return Work(partial(model.predict_interval, draw(100_000, 1)[0]), repeats=3)


def deviations(process: type, device: str) -> Work:
    model = process("rbf", device=device).fit(*draw(3000))
    run = partial(model.predict, draw(2000, 1)[0], return_std=True)
    run()  # BBMMGP builds its cache here.
    return Work(run, repeats=3)


def cold_start(statement: str, device: str) -> Work:
    folder = tempfile.TemporaryDirectory()
    uq.save(uq.Surrogate(device=device).fit(*draw(100)), Path(folder.name, "model.uq"))
    command = [sys.executable, "-c", f"import uqmethods; {statement}"]
    return Work(lambda: subprocess.run(command, cwd=folder.name, check=True), repeats=3)


CASES = [
    versus("Surrogate on concrete", partial(on_concrete), "CatBoost × 10", "test RMSE", 0.02, 1),
    versus("Surrogate on borehole", partial(on_borehole), "SMT", "interval score", 0, 0.5),
    *(
        Case("calls", f"Surrogate: one interval {how}", partial(one_row, form))
        for form, how in [
            ("array", "from an array"),
            ("frame", "from a data frame"),
            ("gradient", "with its gradient"),
        ]
    ),
    Case("calls", "Surrogate: 100,000 intervals", partial(many_rows, uq.Surrogate())),
    Case(
        "calls",
        "Normalized CV+: 100,000 intervals",
        partial(many_rows, uq.CrossConformal(conformity_score="normalized")),
    ),
    Case("calls", "ExactGP: 2,000 standard deviations", partial(deviations, uq.ExactGP)),
    Case("calls", "BBMMGP: 2,000 standard deviations", partial(deviations, uq.BBMMGP)),
    Case("calls", "A new process imports the package", partial(cold_start, "pass")),
    Case(
        "calls",
        "A new process loads a Surrogate and predicts",
        partial(cold_start, "uqmethods.load('model.uq').predict([[0.5] * 5])"),
    ),
]
