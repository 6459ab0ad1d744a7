"""What the study fits, and on what."""

from typing import NamedTuple

import uqmethods as uq
from book.study import ablations, originals, peers, simulators, tables, uq_bench
from book.study.data import N_SPLITS

# Nothing here is tuned. A split's number seeds whatever is left unseeded.
OURS = {
    "Surrogate": uq.Surrogate(),
    "Exact GP": uq.ExactGP(),
    "BBMM GP": uq.BBMMGP(),
    "MC dropout": uq.MCDropout(),
    "Deep ensemble": uq.DeepEnsemble(),
    "Split conformal": uq.SplitConformal(),
    "CV+": uq.CrossConformal(),
    "CQR": uq.SplitConformal(conformity_score="quantile"),
    "K-fold CQR": uq.CrossConformal(conformity_score="quantile"),
    "Conformal ensemble": uq.SplitConformal(uq.MeanEnsemble(), "normalized"),
    "Normalized split": uq.SplitConformal(conformity_score="normalized"),
    "Normalized CV+": uq.CrossConformal(conformity_score="normalized"),
    "Normalized CV+, GP": uq.CrossConformal(uq.ExactGP(), "normalized"),
}
PEERS = {
    "scikit-learn GP": peers.ScikitGP(),
    "CatBoost CV+": peers.CatBoostCVPlus(),
    "Quantile forest": peers.QuantileForest(),
    "NGBoost": peers.NGBoost(),
    "MAPIE CQR": peers.MapieCQR(),
}
KRIGING = {
    "SMT, squared exponential": peers.Kriging("squar_exp"),
    "SMT, Matérn 5/2": peers.Kriging("matern52"),
}
MODELS = OURS | PEERS | KRIGING
MODELS |= {ablations.PREFIX + part: uq.Surrogate() for part in ablations.PARTS}
MODELS["Exact GP, as published"] = uq.ExactGP("rbf")
MODELS["CQR, half calibrates"] = uq.SplitConformal(None, "quantile", 0.5)

# Each dictionary below gives a method its number of splits. Slow methods get fewer.
# MAPIE's CQR is absent from the small designs, since it refuses fewer than 20 calibration rows.
PROCESSES = ["Surrogate", "Exact GP", "scikit-learn GP", *KRIGING]
ON_SIMULATORS = dict.fromkeys(PROCESSES, 10) | dict.fromkeys(
    ["Normalized CV+", "CatBoost CV+", "Quantile forest", "NGBoost"], 5
)
# Designs at each number of runs, for half of the simulators.
SIMULATOR_CURVE = {20: 4, 40: 4, 80: 3, 160: 2, 300: 2}
CURVE_SIMULATORS = ["borehole", "Branin", "B777 thrust", "OTL circuit", "robot arm", "welded beam"]

PAPER_SETS = ["concrete", "energy", "yacht", "wine"]
SMALL_SETS = [*PAPER_SETS, "self-noise", "tunnel-rows", "tunnel-sections", "airfoil"]
USUAL_SPLITS = 10
OTHER_SPLITS = {
    "BBMM GP": 3,
    "Normalized CV+, GP": 0,
    ("Normalized CV+, GP", "yacht"): 10,
    "scikit-learn GP": 5,
    ("scikit-learn GP", "wine"): 3,
    # These are also held against the papers, whose figures are means over all 20.
    **{(m, d): N_SPLITS for m in ("Exact GP", "MC dropout", "Deep ensemble") for d in PAPER_SETS},
}
ONE_FIT = ["Split conformal", "CQR", "Conformal ensemble", "Normalized split"]
TREES = [name for name in PEERS if name != "scikit-learn GP"]
# The methods that are absent take too long on a CPU.
LARGE_SETS = {
    "power": {"Deep ensemble": 5, "MC dropout": 5, "BBMM GP": 1}
    | dict.fromkeys(["Surrogate", *ONE_FIT, *TREES, "CV+", "K-fold CQR", "Normalized CV+"], 3),
    "protein": dict.fromkeys(["Surrogate", "Deep ensemble", "MC dropout", *TREES], 2)
    | dict.fromkeys([*ONE_FIT, "Normalized CV+"], 1),
}
# Repetitions at each number of training rows.
CURVES = {
    "airfoil": {50: 5, 100: 5, 200: 5, 400: 5, 1000: 3, 3000: 2},
    "concrete": {50: 5, 100: 5, 200: 5, 400: 5, 800: 3},
}
MOST_ROWS = {"Normalized CV+, GP": 400, "scikit-learn GP": 1000}
OFF_CURVES = ["BBMM GP", "MC dropout", "Quantile forest", "NGBoost", "MAPIE CQR"]

AWKWARD_SEEDS = 15
# A part is switched off where it is at work: on the development simulators, on some tables of
# uq-bench, or on the awkward tables that it is there for.
ABLATION_SPLITS = {"small": 3, "bench": 1, "awkward": 5}
ON_LARGE_TABLES = ["local calibration", "the networks", "the process on the nearest rows"]
AWKWARD_OF_PART = {
    "the target's warp": ["a target over decades"],
    "amplitudes that vary": ["a stall"],
    "heavy-tailed noise": ["heavy tails"],
    "the extrapolation variance": ["a 4 × 4 × 4 grid"],
    "local calibration": ["a stall"],
    "the search for groups": ["15 settings, each run 10 times", "15 sweeps"],
}
OFF_SIMULATORS = [
    *ON_LARGE_TABLES,
    "heavy-tailed noise",
    "the extrapolation variance",
    "the search for groups",
]


class Task(NamedTuple):
    """One fit. ``size`` is the number of training rows on a learning curve, and otherwise 0."""

    part: str
    data: str
    size: int
    method: str
    split: int

    @property
    def name(self):
        return " ".join(map(str, self))


def simulator_cells():
    cells = [("small", d, 0, m, n) for d in simulators.NAMES for m, n in ON_SIMULATORS.items()]
    return cells + [
        ("small", d, size, m, n)
        for d in CURVE_SIMULATORS
        for size, n in SIMULATOR_CURVE.items()
        for m in PROCESSES
    ]


def table_cells():
    def splits(method, data):
        return OTHER_SPLITS.get((method, data), OTHER_SPLITS.get(method, USUAL_SPLITS))

    cells = [("sets", d, 0, m, splits(m, d)) for d in SMALL_SETS for m in OURS | PEERS]
    cells += [("sets", d, 0, m, n) for d, counts in LARGE_SETS.items() for m, n in counts.items()]
    cells += [("bench", d, 0, "Surrogate", uq_bench.N_SEEDS) for d in uq_bench.published().index]
    cells += [("awkward", d, 0, "Surrogate", AWKWARD_SEEDS) for d in tables.AWKWARD]
    return cells + [
        ("curves", d, size, m, n)
        for d, sizes in CURVES.items()
        for size, n in sizes.items()
        for m in OURS | PEERS
        if m not in OFF_CURVES and size <= MOST_ROWS.get(m, size)
    ]


def paper_cells():
    """One task of a paper's own protocol fits all its splits."""
    cells = [("romano", "concrete", 0, "CQR, half calibrates", N_SPLITS)]
    cells += [("papers", d, 0, "Exact GP, as published", N_SPLITS) for d in PAPER_SETS]
    for method in originals.PROTOCOLS:
        if method.startswith(("CQR", "Split conformal")):
            cells.append(("romano", "concrete", 0, method, 1))
        else:
            cells += [("papers", d, 0, method, 1) for d in PAPER_SETS]
    return cells


def ablation_cells():
    cells = []
    for name in ablations.PARTS:
        bodies = {"awkward": AWKWARD_OF_PART.get(name, [])}
        if name not in OFF_SIMULATORS:
            bodies["small"] = simulators.DEVELOPMENT
        if name in ON_LARGE_TABLES:
            bodies["bench"] = uq_bench.DEVELOPMENT
        method = ablations.PREFIX + name
        cells += [(b, d, 0, method, ABLATION_SPLITS[b]) for b in bodies for d in bodies[b]]
    return cells


def tasks():
    """Every fit, with the first split of everything ahead of any second split."""
    cells = simulator_cells() + table_cells() + paper_cells() + ablation_cells()
    found = [Task(*cell, split) for *cell, n in cells for split in range(n)]
    return sorted(found, key=lambda task: task.split)
