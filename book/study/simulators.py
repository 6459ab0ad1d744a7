"""Small designs: four closed-form simulators, and two tables that ship with the smt package."""

import numpy as np
from scipy.stats import qmc


def borehole(well, reach, upper_flow, upper_head, lower_flow, lower_head, length, conductivity):
    spread = np.log(reach / well)
    resistance = 2 * length * upper_flow / (spread * well**2 * conductivity)
    drive = 2 * np.pi * upper_flow * (upper_head - lower_head)
    return drive / (spread * (1 + resistance + upper_flow / lower_flow))


def wing_weight(area, fuel, aspect, sweep, pressure, taper, thickness, load, gross, paint):
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loads = fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49
    return 0.036 * area**0.758 * shape * loads + area * paint


def piston(mass, area, first_volume, spring, pressure, ambient, filling):
    force = pressure * area + 19.62 * mass - spring * first_volume / area
    gas = pressure * first_volume * ambient / filling
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def branin(a, b):
    valley = b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


# Each function with its number of runs, and the lower and upper ends of its inputs.
FUNCTIONS = {
    "borehole": (
        borehole,
        80,
        [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
    ),
    "wing weight": (
        wing_weight,
        50,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "piston": (
        piston,
        70,
        [30, 0.005, 0.002, 1000, 90_000, 290, 340],
        [60, 0.02, 0.01, 5000, 110_000, 296, 360],
    ),
    "Branin": (branin, 30, [-5, 0], [10, 15]),
}
# Each table with its column of outputs, and the rows to train on.
TABLES = {"B777 thrust": (0, 80), "B777 fuel consumption": (1, 80), "CRM wing drag": (0, 26)}
NAMES = [*FUNCTIONS, *TABLES]


def design(name, rng):
    """Training and test rows: a Latin hypercube and 1,000 random points, or a table's split."""
    if name in FUNCTIONS:
        function, n, low, high = FUNCTIONS[name]
        X = qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n), low, high)
        X_new = rng.uniform(low, high, (1000, len(low)))
        return X, function(*X.T), X_new, function(*X_new.T)
    from smt.examples.b777_engine.b777_engine import get_b777_engine
    from smt.examples.rans_crm_wing.rans_crm_wing import get_rans_crm_wing

    X, outputs, *_ = get_b777_engine() if name.startswith("B777") else get_rans_crm_wing()
    column, n = TABLES[name]
    known, new = np.split(rng.permutation(len(X)), [n])
    return X[known], outputs[known, column], X[new], outputs[new, column]


class Kriging:
    """SMT's KRG with its defaults, and the normal intervals of its variance."""

    def __init__(self, kernel):
        self.kernel = kernel

    def fit(self, X, y):
        from smt.surrogate_models import KRG

        self.model = KRG(corr=self.kernel, print_global=False)
        self.model.set_training_values(X, y)
        self.model.train()
        return self

    def predict_interval(self, X):
        mean, variance = self.model.predict_values(X), self.model.predict_variances(X)
        return (mean + z * np.sqrt(variance) for z in (-1.6448536, 1.6448536))
