"""The same work, done by this package and by a peer."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import torch
from mapie.regression import CrossConformalRegressor, SplitConformalRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from uqregressors.bayesian.deep_ens import DeepEnsembleRegressor
from uqregressors.conformal.k_fold_cqr import KFoldCQR

import uqmethods as uq
from benchmarks.case import Case, Work, versus
from benchmarks.scale import draw
from uqmethods import metrics
from uqmethods.datasets import load_uci, standard_splits

# The peer holds no rows out and has no weight decay, so neither do we.
SHARED = {"epochs": 100, "batch_size": 32, "learning_rate": 0.01}
OURS = SHARED | {
    "hidden_layer_sizes": (64, 64),
    "early_stopping": False,
    "weight_decay": 0,
    "random_state": 0,
}
THEIRS = SHARED | {"hidden_sizes": [64, 64], "random_seed": 0}


def split_of(name: str, number: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Training and test rows, standardised here so that no side pays for it or gains by it."""
    X, y = (np.array(part) for part in load_uci(name)[:2])
    training, test = standard_splits(len(y))[number]
    X, y = ((part - part[training].mean(axis=0)) / part[training].std(axis=0) for part in (X, y))
    return X[training], y[training], X[test], y[test]


def on_three_splits(make: Callable[[], Any], score: Callable[..., float]) -> Work:
    """Each repeat takes another split of concrete, since 103 test rows decide little."""
    splits, fitted = [split_of("concrete", number) for number in range(3)], []

    def judge(_: object) -> float:
        return float(
            np.mean([score(m, *split[2:]) for m, split in zip(fitted, splits, strict=True)])
        )

    return Work(lambda: fitted.append(make().fit(*splits[len(fitted)][:2])), judge, repeats=3)


def ensemble(n_members: int, ours: bool, device: str) -> Work:
    if ours:
        return on_three_splits(
            lambda: uq.DeepEnsemble(n_members, **OURS, device=device),
            lambda model, X, y: metrics.rmse(y, model.predict(X)),
        )
    return on_three_splits(
        lambda: DeepEnsembleRegressor(n_estimators=n_members, **THEIRS, device=device),
        lambda model, X, y: metrics.rmse(y, model.predict(X)[0]),
    )


def k_fold_cqr(ours: bool, device: str) -> Work:
    if ours:
        network = uq.QuantileNetwork(n_estimators=1, **OURS, device=device)
        return on_three_splits(
            lambda: uq.CrossConformal(network, "quantile", random_state=0),
            lambda model, X, y: metrics.interval_score(y, *model.predict_interval(X)),
        )
    return on_three_splits(
        lambda: KFoldCQR(n_estimators=10, **THEIRS, device=device),
        lambda model, X, y: metrics.interval_score(y, *model.predict(X)[1:]),
    )


def exact_gp(ours: bool, device: str) -> Work:
    X, y, _, _ = split_of("concrete")
    if ours:
        model = uq.ExactGP("rbf", device=device)
        return Work(lambda: model.fit(X, y), lambda m: -m.log_marginal_likelihood_, repeats=3)
    peer = GaussianProcessRegressor(ConstantKernel() * RBF(np.ones(8)) + WhiteKernel(0.1))
    return Work(lambda: peer.fit(X, y), lambda m: -m.log_marginal_likelihood_value_, repeats=3)


def small_gp(n_starts: int, ours: bool, device: str) -> Work:
    """Ten tables of 20 to 100 rows. We always try three starts."""
    tables = [draw(n_rows, seed) for seed in range(2) for n_rows in range(20, 101, 20)]
    tables = [[(part - part.mean(axis=0)) / part.std(axis=0) for part in table] for table in tables]

    def likelihood(X: np.ndarray, y: np.ndarray) -> float:
        if ours:
            return uq.ExactGP("rbf", device=device).fit(X, y).log_marginal_likelihood_
        kernel = ConstantKernel() * RBF(np.ones(5)) + WhiteKernel(0.1)
        peer = GaussianProcessRegressor(kernel, n_restarts_optimizer=n_starts - 1, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            return peer.fit(X, y).log_marginal_likelihood_value_

    return Work(lambda: [likelihood(*table) for table in tables], lambda v: -np.mean(v), repeats=3)


def split_around_ridge(n_rows: int, ours: bool, device: str) -> Work:
    """The model costs next to nothing, so this times the wrappers themselves."""
    (X, y), (X_test, y_test) = draw(n_rows), draw(n_rows, seed=1)

    def with_ours() -> np.ndarray:
        model = uq.SplitConformal(Ridge(), calibration_size=0.5, random_state=0)
        return np.array(model.fit(X, y).predict_interval(X_test))

    def with_mapie() -> np.ndarray:
        half, model = n_rows // 2, SplitConformalRegressor(Ridge(), prefit=False)
        model.fit(X[:half], y[:half]).conformalize(X[half:], y[half:])
        return model.predict_interval(X_test)[1][:, :, 0].T

    run = with_ours if ours else with_mapie
    return Work(run, lambda bounds: metrics.interval_score(y_test, *bounds), repeats=21)


def reading(ours: bool, device: str) -> Work:
    folder, table = tempfile.TemporaryDirectory(), np.column_stack(draw(200_000))
    pd.DataFrame(table, columns=[*"abcdey"]).to_csv(Path(folder.name, "runs.csv"), index=False)

    def read() -> pd.Series:
        path = Path(folder.name, "runs.csv")
        return uq.read_runs(path, "y").y if ours else pd.read_csv(path)["y"]

    return Work(read, lambda y: np.abs(y - table[:, -1]).max(), repeats=3)


def cv_plus(ours: bool, device: str) -> Work:
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 10_000, 10))
    y, folds = X.sum(axis=1) + rng.normal(size=10_000), KFold(10, shuffle=True, random_state=0)
    model = uq.CrossConformal(Ridge(), cv=folds).fit(X, y)
    if ours:
        return Work(lambda: model.predict_interval(X_test), lambda _: 0, repeats=3)
    peer = CrossConformalRegressor(Ridge(), confidence_level=0.9, cv=folds).fit_conformalize(X, y)
    return Work(
        lambda: peer.predict_interval(X_test)[1][:, :, 0].T,
        # Negative, so that any difference between the bounds counts against us.
        lambda bounds: -np.abs(bounds - model.predict_interval(X_test)).max(),
        repeats=3,
    )


class StandardGP(gpytorch.models.ExactGP):
    def __init__(self, X: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__(X, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(
            gpytorch.kernels.RBFKernel(ard_num_dims=X.shape[1])
        )

    def forward(self, X: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(X), self.kernel(X))


def bbmm(name: str, ours: bool, device: str) -> Work:
    X, y, X_test, y_test = split_of(name)

    def with_gpytorch() -> tuple[np.ndarray, np.ndarray]:
        torch.manual_seed(0)
        inputs, targets, new = (
            torch.tensor(a, dtype=torch.float32, device=device) for a in (X, y, X_test)
        )
        model = StandardGP(inputs, targets).to(device)
        likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
        for _ in range(50):
            optimiser.zero_grad()
            (-likelihood(model(inputs), targets)).backward()
            optimiser.step()
        with torch.no_grad():
            law = model.eval().likelihood(model(new))
            return law.mean.cpu().numpy(), law.stddev.cpu().numpy()

    def with_ours() -> tuple[np.ndarray, np.ndarray]:
        return uq.BBMMGP("rbf", device=device).fit(X, y).predict(X_test, return_std=True)

    return Work(
        with_ours if ours else with_gpytorch, lambda law: metrics.gaussian_nll(y_test, *law)
    )


CASES = [
    versus("BBMMGP on power", partial(bbmm, "power"), "GPyTorch", "test NLL", 0, 5),
    versus("Deep ensemble of 5", partial(ensemble, 5), "UQRegressors", "test RMSE", 0.02, 10),
    versus("Deep ensemble of 20", partial(ensemble, 20), "UQRegressors", "test RMSE", 0.02, 20),
    versus("K-fold CQR", partial(k_fold_cqr), "UQRegressors", "interval score", 0.1, 12),
    versus(
        "ExactGP on concrete", partial(exact_gp), "scikit-learn", "minus log likelihood", 0.01, 8
    ),
    *(
        versus(
            f"Ten small ExactGPs, beside {starts}",
            partial(small_gp, n_starts),
            "scikit-learn",
            "minus log likelihood",
            0.01,
            target,
        )
        for n_starts, starts, target in [(1, "one start", 1), (3, "three starts", 2)]
    ),
    versus(
        "Split conformal, 1,000 rows",
        partial(split_around_ridge, 1000),
        "MAPIE",
        "interval score",
        0.05,
        1,
    ),
    versus("Reading 200,000 rows", partial(reading), "pandas", "largest error", 1e-12, 0.25),
    versus("CV+ intervals", partial(cv_plus), "MAPIE", "minus gap between bounds", 1e-9, 30),
    Case("large", "BBMMGP on protein, 41,157 rows", partial(bbmm, "protein", True), cuda_only=True),
]
