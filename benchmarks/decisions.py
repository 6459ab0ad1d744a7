"""Bayesian optimisation beside BoTorch's defaults, and the cost of the other decisions."""

import warnings
from functools import partial

import numpy as np
import torch
from scipy import stats
from scipy.stats import qmc

import uqmethods as uq
from benchmarks.case import Case, Work, versus
from benchmarks.scale import draw

N_SEEDS, N_FIRST, N_BATCHES, BATCH = 10, 12, 6, 4
PROBLEMS = {
    "Branin": ("Branin", {}),
    "the six-hump camel": ("SixHumpCamel", {}),
    "Hartmann 3": ("Hartmann", {"dim": 3}),
    "Hartmann 6": ("Hartmann", {"dim": 6}),
}


def with_botorch(X: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    from botorch import acquisition, fit_gpytorch_mll, models, optim
    from gpytorch.mlls import ExactMarginalLogLikelihood

    torch.manual_seed(seed)
    inputs, merits = torch.tensor(X), -torch.tensor(y)[:, None]
    model = models.SingleTaskGP(inputs, merits)
    fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
    rule = acquisition.qLogExpectedImprovement(model, merits.max())
    cube = inputs.new_tensor([[0], [1]]).expand(2, X.shape[1])
    return optim.optimize_acqf(rule, cube, BATCH, num_restarts=10, raw_samples=512)[0].numpy()


def optimising(name: str, ours: bool, device: str) -> Work:
    """Both sides start from the same runs, which reach both ends of every range."""
    from botorch import test_functions

    problem = getattr(test_functions, PROBLEMS[name][0])(**PROBLEMS[name][1])
    low, high = problem.bounds

    def simulate(X: np.ndarray) -> np.ndarray:
        return problem(low + (high - low) * torch.tensor(X)).numpy()

    def regret(seed: int) -> float:
        X = qmc.LatinHypercube(problem.dim, seed=seed).random(N_FIRST)
        X = (X - X.min(axis=0)) / np.ptp(X, axis=0)
        for step in range(N_BATCHES):
            if ours:
                fitted = uq.Surrogate(device=device).fit(X, simulate(X))
                X = np.r_[X, uq.suggest(fitted, BATCH, "minimise", random_state=step)]
            else:
                with warnings.catch_warnings(action="ignore"):
                    X = np.r_[X, with_botorch(X, simulate(X), step)]
        return simulate(X).min() - problem.optimal_value

    return Work(lambda: [*map(regret, range(N_SEEDS))], np.median)


def deciding(name: str, device: str) -> Work:
    model, inputs = uq.Surrogate(device=device).fit(*draw(100)), [stats.uniform()] * 5
    calls = {
        "probability": partial(uq.probability, model, inputs, above=2.9),
        "sobol": partial(uq.sobol, model, inputs),
        "suggest, to explore": partial(uq.suggest, model, 4),
        "a joint band of 100 rows": partial(model.predict_interval, draw(100, 1)[0], joint=True),
    }
    return Work(calls[name], repeats=3)


def sampling(model: type, device: str) -> Work:
    return Work(partial(model(device=device).fit(*draw(100)).sample, draw(10**6, 1)[0], 100))


CASES = [
    *(
        # Ten seeds fix a regret only to a factor of two, so it is shown and not required.
        versus(
            f"Minimising {name}", partial(optimising, name), "BoTorch", "median regret", np.inf, 2
        )
        for name in PROBLEMS
    ),
    *(
        Case("calls", f"Surrogate: {name}", partial(deciding, name))
        for name in ("probability", "sobol", "suggest, to explore", "a joint band of 100 rows")
    ),
    *(
        Case("large", f"{m.__name__} draws 100 functions at 1,000,000 rows", partial(sampling, m))
        for m in (uq.Surrogate, uq.ExactGP)
    ),
]
