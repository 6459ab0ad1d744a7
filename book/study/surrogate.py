"""Measure Surrogate, into results/surrogate.csv. The same command resumes an interrupted run."""

import argparse
import json
import re
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

import uqmethods as uq
from book.study import simulators, store, tables, uq_bench
from tools.provenance import describe_run
from uqmethods import metrics


def any_smooth(design, rng):
    return design(rng, rng.choice(list(tables.SMOOTH)))


AWKWARD = {
    "100 clean rows": tables.clean,
    "20 rows": partial(tables.clean, n=20),
    "8 rows": partial(tables.clean, n=8),
    "15 settings, each run 10 times": tables.replicates,
    "15 sweeps": tables.sweeps,
    "6 sweeps": partial(tables.sweeps, n_sections=6),
    "a 4 × 4 × 4 grid": partial(any_smooth, tables.grid),
    "a Latin hypercube of 30": partial(any_smooth, tables.hypercube),
    "a target over decades": tables.decades,
    "one value of -999": tables.failed_run,
    "a stall": tables.stall,
    "heavy tails": tables.heavy_tail,
    "skewed errors": tables.skewed,
}
METHODS = {
    "Surrogate": uq.Surrogate,
    "SMT, squared exponential": partial(simulators.Kriging, "squar_exp"),
    "SMT, Matérn 5/2": partial(simulators.Kriging, "matern52"),
}
AWKWARD_SEEDS, SIMULATOR_SEEDS = 30, 10
# The defaults were developed on lower seeds of the simulated tables.
FIRST_SEED = 100
KEYS = ["part", "data", "method", "seed"]


def tasks():
    cells = [("awkward", data, "Surrogate", AWKWARD_SEEDS) for data in AWKWARD]
    cells += [("small", data, m, SIMULATOR_SEEDS) for data in simulators.NAMES for m in METHODS]
    cells += [("noisy", data, "Surrogate", uq_bench.N_SEEDS) for data in uq_bench.published().index]
    return [(*cell, seed) for *cell, n_seeds in cells for seed in range(n_seeds)]


def run(part, data, method, seed):
    rng = np.random.default_rng(FIRST_SEED + seed)
    if part == "noisy":
        X, y, X_new, y_new = uq_bench.split(data, seed)
    else:
        X, y, X_new, y_new, *_ = (
            simulators.design(data, rng) if part == "small" else AWKWARD[data](rng)
        )
    started = time.perf_counter()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "No guarantee")
        model = METHODS[method]().fit(X, y)
        seconds, bounds = time.perf_counter() - started, [*model.predict_interval(X_new)]
    return {
        "interval_score": metrics.interval_score(y_new, *bounds),
        "coverage": metrics.coverage(y_new, *bounds),
        "in_domain": model.in_domain(X_new).mean() if method == "Surrogate" else np.nan,
        "seconds": seconds,
    }


def path_of(task):
    return store.PENDING / "surrogate" / (re.sub(r"\W+", "-", repr(task)) + ".json")


def keep(task, description):
    row = dict(zip(KEYS, task, strict=True)) | run(*task) | description
    store.write_whole(path_of(task), json.dumps(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", default="", help="a pattern for 'part data method seed'")
    arguments = parser.parse_args()
    chosen = [task for task in tasks() if re.search(arguments.only, " ".join(map(str, task)))]
    waiting = [task for task in chosen if not path_of(task).exists()]
    description = describe_run("cpu", ["torch", "smt"])
    store.PENDING.mkdir(exist_ok=True)
    with parallel_config("loky", inner_max_num_threads=1):
        pool = Parallel(arguments.jobs, return_as="generator_unordered", batch_size=1)
        list(tqdm(pool(delayed(keep)(task, description) for task in waiting), total=len(waiting)))
    path = store.RESULTS / "surrogate.csv"
    rows = store.read("surrogate").to_dict("records") if path.exists() else []
    rows += [json.loads(path_of(task).read_text(encoding="utf-8")) for task in chosen]
    table = pd.DataFrame(rows).drop_duplicates(KEYS, keep="last").sort_values(KEYS)
    store.write_whole(path, table.to_csv(index=False, float_format="%.6g"))
    for task in chosen:
        path_of(task).unlink()


if __name__ == "__main__":
    main()
