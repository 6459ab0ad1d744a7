"""The data and splits of uq-bench, a public benchmark of 90% intervals by Anzalone and Heiss."""

from pathlib import Path

import numpy as np
import pandas as pd

from uqmethods.datasets._download import fetch

FOLDER = Path(__file__).parent
FIRST_SEED, N_SEEDS = 777, 10
DEVELOPMENT = [
    "airfoil",
    "concrete",
    "energy_efficiency",
    "insurance",
    "parkinsons",
    "powerplant",
    "sulfur",
]


def published():
    """Mean interval scores over the ten seeds, from the benchmark's results at commit 49e893d."""
    return pd.read_csv(FOLDER / "uq_bench.csv", index_col="data")


def split(name, number):
    """The benchmark's own split: the first 80% of a seeded permutation train."""
    sources = pd.read_csv(FOLDER / "sources.csv", index_col="file")
    inputs, targets = (
        fetch(file, tuple(sources.loc[file, ["url", "sha256"]]))
        for file in (f"bench_{name}_X.csv", f"bench_{name}_y.csv")
    )
    X, y = pd.read_csv(inputs).to_numpy(float), np.loadtxt(targets)
    order = np.random.default_rng(FIRST_SEED + number).permutation(len(y))
    known, new = np.split(order, [int(0.8 * len(y))])
    return X[known], y[known], X[new], y[new]
