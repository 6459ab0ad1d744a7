"""Growth with the rows, the largest sizes, latency, and the trainer's arithmetic rate."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge

import uqmethods as uq
from benchmarks.case import Case, Work
from uqmethods import metrics

# Each estimator with its defaults, and its usual number of rows.
ESTIMATORS = {
    "ExactGP": (uq.ExactGP(), 300),
    "BBMMGP": (uq.BBMMGP(), 300),
    "MCDropout": (uq.MCDropout(), 1000),
    "DeepEnsemble": (uq.DeepEnsemble(), 1000),
    "MeanEnsemble": (uq.MeanEnsemble(), 1000),
    "QuantileNetwork": (uq.QuantileNetwork(), 1000),
    "SplitConformal": (uq.SplitConformal(), 1000),
    "CrossConformal": (uq.CrossConformal(), 1000),
    "Surrogate": (uq.Surrogate(), 1000),
}
CQR = uq.SplitConformal(conformity_score="quantile")


def draw(n_rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A smooth function of five inputs, with noise of sd 0.1."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 5))
    return X, np.sin(3 * X[:, 0] * X[:, 1]) + X[:, 2] ** 2 + X[:, 3] * X[:, 4] + 0.1 * rng.normal(
        size=n_rows
    )


def fit(model: BaseEstimator, n_rows: int, device: str) -> Work:
    (X, y), (X_test, y_test) = draw(n_rows), draw(1000, seed=1)
    model = clone(model).set_params(random_state=0, device=device)
    return Work(lambda: model.fit(X, y), lambda m: metrics.rmse(y_test, m.predict(X_test)))


def one_row(model: BaseEstimator, n_rows: int, device: str) -> Work:
    fitted, row = fit(model, n_rows, device).run(), draw(1, seed=1)[0]
    return Work(lambda: fitted.predict_interval(row), repeats=101)


def cv_plus_intervals(n_rows: int, device: str) -> Work:
    model, X_test = (
        uq.CrossConformal(Ridge(), random_state=0).fit(*draw(n_rows)),
        draw(n_rows, 1)[0],
    )
    return Work(lambda: model.predict_interval(X_test), repeats=3)


def training_rate(n_members: int, batch_size: int, device: str) -> Work:
    """Seconds for 1e9 operations, counting two for each weight forwards and four backwards."""
    X, y = draw(8192)
    model = uq.DeepEnsemble(
        n_members, epochs=4, batch_size=batch_size, early_stopping=False, device=device
    )
    n_weights = sum(map(math.prod, pairwise((5, 64, 64, 64, 2))))
    return Work(
        lambda: model.fit(X, y), repeats=3, scale=1e9 / (6 * n_weights * n_members * 4 * 8192)
    )


def product_rate(device: str) -> Work:
    matrix = torch.ones(2048, 2048, device=device)
    return Work(lambda: matrix @ matrix, repeats=5, scale=1e9 / (2 * 2048**3))


CASES = [
    Case("large", "DeepEnsemble fits 1,000,000 rows", partial(fit, uq.DeepEnsemble(), 1_000_000)),
    Case("large", "CQR fits 1,000,000 rows", partial(fit, CQR, 1_000_000)),
    Case("large", "Surrogate fits 1,000,000 rows", partial(fit, uq.Surrogate(), 1_000_000)),
    Case("large", "CV+ predicts 100,000 rows from 100,000", partial(cv_plus_intervals, 100_000)),
    *(
        Case("growth", f"{name}: {factor * n_rows}", partial(fit, model, factor * n_rows))
        for name, (model, n_rows) in ESTIMATORS.items()
        for factor in (1, 10)
    ),
    *(
        Case("latency", name, partial(one_row, model, n_rows))
        for name, (model, n_rows) in (ESTIMATORS | {"CQR": (CQR, 1000)}).items()
        if hasattr(model, "predict_interval")
    ),
    Case("rate", "product of two 2,048 × 2,048 matrices", product_rate),
    *(
        Case(
            "rate", f"{members} members, batches of {batch}", partial(training_rate, members, batch)
        )
        for members, batch in [(5, 32), (50, 32), (5, 256)]
    ),
]
