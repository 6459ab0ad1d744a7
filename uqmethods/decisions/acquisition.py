"""Where to run next. A batch is chosen one run at a time, each in view of those before it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from uqmethods.core.arrays import Floats, row_blocks, to_array
from uqmethods.core.checks import check_choice, check_count
from uqmethods.core.functions import Functions
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.warnings import inner, warn
from uqmethods.decisions.inputs import Drawable
from uqmethods.decisions.space import Choice, Space

N_FUNCTIONS, N_CANDIDATES, MOST_RUNS = 128, 1024, 100
# An optimum is refined by so many candidates around each run, at each of these shares of a range.
N_CLOSE, STEPS = 32, (0.3, 0.15, 0.08, 0.04, 0.01)
SIGNS = {"minimise": -1, "maximise": 1, "minimize": -1, "maximize": 1}


def suggest(
    model: Drawable,
    n_runs: int = 1,
    goal: str | float = "explore",
    *,
    candidates: Any = None,
    random_state: Seed = 0,
) -> Any:
    """A batch of distinct new runs, the most useful first, as rows like those of X.

    They keep to the range of each input, to the names of a text, and to whole numbers where all
    the runs had them. If the inputs are tied together, as shares that add up to one are, or fill
    under 70% of their box, the new runs lie between old ones. An inequality between inputs can go
    unnoticed, and needs ``candidates``. A run is repeated only if the table has replicates.

    Parameters
    ----------
    model
        A fitted ``Surrogate``, ``ExactGP`` or ``BBMMGP``.
    n_runs
        At most 100. If fewer new runs exist, all are returned, with a warning.
    goal
        ``"explore"`` lowers the error everywhere. ``"minimise"`` and ``"maximise"`` seek the best
        target, by expected improvement. A number is a limit, and the runs settle where it is met.
    candidates
        A table of the runs that are possible, of which some rows are returned. Use it for
        constraints of your own, or to go beyond the ranges. It is also the region to learn about.
        Of a long table, exploring weighs a random 2,048 rows, and a limit 16,384.
    """
    if check_count(n_runs, "n_runs") > MOST_RUNS:
        raise ValueError(f"n_runs must be at most {MOST_RUNS}; got {n_runs}.")
    if isinstance(goal, bool) or not (isinstance(goal, Real) and np.isfinite(goal)):
        check_choice(goal, "goal, if it is no limit,", ("explore", *SIGNS))
    space, rng = Space(model), make_generator(random_state)
    functions = model.functions(N_FUNCTIONS + 8 * n_runs, rng)
    if candidates is None:
        pool = space.spread(N_CANDIDATES * (1 if isinstance(goal, str) else 4), rng)
    else:
        candidates = pd.DataFrame(candidates) if isinstance(candidates, Mapping) else candidates
        functions.read(candidates)  # The model says what is wrong with them.
        pool, labels = pd.DataFrame(to_array(candidates)).reset_index(drop=True), space.runs.columns
        pool = pool[labels] if {*labels} <= {*pool.columns} else pool.set_axis(labels, axis=1)
        if blanks := [*labels[pool.isna().any() & space.runs.notna().all()]]:
            raise ValueError(f"The candidates have blanks in {blanks}, where the runs had none.")
    with inner():
        if isinstance(goal, str) and goal in SIGNS:
            steps = STEPS if candidates is None and not space.is_tied else ()
            batch = _improving(functions, SIGNS[goal], space, pool, n_runs, steps, rng)
        else:
            batch = _informative(functions, goal, space, pool, n_runs, rng)
    if len(batch) < n_runs:
        warn(f"Only {len(batch)} new run(s) were found. For others, pass candidates.")
    if isinstance(candidates, pd.DataFrame):
        return candidates.iloc[batch.index]
    batch = batch.reset_index(drop=True)
    if not hasattr(model, "feature_names_in_"):
        return batch.to_numpy()
    whole = [
        name for name, axis in space.axes.items() if axis.is_whole and batch[name].notna().all()
    ]
    return batch.astype(dict.fromkeys(whole if candidates is None else [], int))


def _improving(
    functions: Functions,
    sign: int,
    space: Space,
    pool: pd.DataFrame,
    n_runs: int,
    steps: tuple[float, ...],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """At each step, the pool grows by rows closer around the batch that it last gave."""
    leaders = np.argsort(-sign * space.model.predict(space.runs))[:100]
    if pool.empty:
        return pool
    best = (sign * functions.values(space.runs.iloc[leaders])).max(axis=0)
    blocks = row_blocks(len(pool), functions.n_samples)
    if blocks[1:]:  # A long table is cut to the rows that could gain most on their own.
        gains = [(sign * functions.values(pool.iloc[b]) - best).max(axis=1) for b in blocks]
        pool = pool.iloc[np.lexsort([-np.concatenate(gains), ~space.is_new(pool)])[blocks[0]]]
    values = sign * functions.values(pool)

    def batch() -> pd.DataFrame:
        choice, reached = Choice(space, pool), best
        while choice.wants(n_runs):
            if (gains := _gains(values, reached) * choice.is_free).any():
                reached = np.maximum(reached, values[choice.take(gains, space.spacing / 10)])
            else:  # No function improves any further, so we spread out among the most hopeful.
                choice.take(stats.rankdata(values.max(axis=1)), space.spacing)
        return pool.iloc[choice.rows]

    for step in steps:
        centres = np.r_[space.coordinates(batch()), space.points[leaders[:1]]]
        centres = centres.repeat(N_CLOSE, axis=0)
        close = space.table(rng.normal(centres, step * rng.uniform(size=(len(centres), 1))))
        pool = pd.concat([pool, close], ignore_index=True)
        values = np.r_[values, sign * functions.values(close)]
    return batch()


def _gains(values: Floats, best: Floats) -> Floats:
    return (values - best).clip(min=0).mean(axis=1)  # eq-expected-improvement


def _informative(
    functions: Functions,
    goal: Any,
    space: Space,
    pool: pd.DataFrame,
    n_runs: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Each run removes the most variance from what is at stake over the pool (eq-run-worth)."""
    pool = pool[space.is_new(pool)].sample(frac=1, random_state=rng)[: 16 * N_CANDIDATES]
    if pool.empty:
        return pool
    if goal == "explore":
        pool = pool.iloc[: 2 * N_CANDIDATES]
        stakes = functions.values(pool).var(axis=1)
    else:
        # The stake is the chance that a row is on the other side of the limit than predicted.
        logs = special.log_ndtr(
            -np.abs(functions.margins(pool, float(goal), 1)[:, 0]).clip(max=1e6)
        )
        nearest = np.argsort(-logs)[: max(len(pool) // 8, 4 * n_runs)]
        pool, stakes = pool.iloc[nearest], np.exp(logs[nearest] - logs.max())
    errors, noise = functions.errors(pool)
    errors = (errors - errors.mean(axis=1, keepdims=True)) / np.sqrt(functions.n_samples)
    covariance, noise = errors @ errors.T, noise[:, 0] ** 2 + 1e-12
    weights, choice = stakes / (covariance.diagonal() + 1e-12), Choice(space, pool)
    while choice.wants(n_runs):
        variances = covariance.diagonal() + noise
        z = choice.take(weights @ covariance**2 / variances, space.spacing)
        covariance = covariance - np.outer(covariance[z], covariance[z] / variances[z])
    return pool.iloc[choice.rows]
