"""Small designs: closed-form simulators, and tables of solver runs that ship with smt."""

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


def otl_circuit(base_1, base_2, feedback, collector_1, collector_2, gain):
    """The midpoint voltage of an output-transformerless push-pull circuit."""
    base_voltage, load = 12 * base_2 / (base_1 + base_2), gain * (collector_2 + 9)
    drive = (base_voltage + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector_1
    return drive / (load + feedback)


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
DEVELOPMENT = [*FUNCTIONS, *TABLES]

# The four engineering problems of the smt package that are not above, and one circuit.
SMT_PROBLEMS = {
    "cantilever beam": ("CantileverBeam", 9),
    "robot arm": ("RobotArm", 8),
    "torsion vibration": ("TorsionVibration", 15),
    "welded beam": ("WeldedBeam", 3),
}
CIRCUIT_RANGES = [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]
RUNS_FOR_EACH_INPUT = 10
NAMES = [*DEVELOPMENT, *SMT_PROBLEMS, "OTL circuit"]


def formula(name):
    """The function of a table of inputs, its usual number of runs, and the inputs' two ends."""
    if name in SMT_PROBLEMS:
        from smt import problems

        kind, n_inputs = SMT_PROBLEMS[name]
        problem = getattr(problems, kind)(ndim=n_inputs)
        return lambda X: problem(X)[:, 0].real, RUNS_FOR_EACH_INPUT * n_inputs, *problem.xlimits.T
    circuit = otl_circuit, RUNS_FOR_EACH_INPUT * len(CIRCUIT_RANGES[0]), *CIRCUIT_RANGES
    function, *settings = circuit if name == "OTL circuit" else FUNCTIONS[name]
    return lambda X: function(*X.T), *settings


def design(name, rng, n_runs=None):
    """Training and test rows: a Latin hypercube and 1,000 random points, or a table's split."""
    if name not in TABLES:
        function, usual, low, high = formula(name)
        X = qmc.scale(qmc.LatinHypercube(len(low), seed=rng).random(n_runs or usual), low, high)
        X_new = rng.uniform(low, high, (1000, len(low)))
        return X, function(X), X_new, function(X_new)
    from smt.examples.b777_engine.b777_engine import get_b777_engine
    from smt.examples.rans_crm_wing.rans_crm_wing import get_rans_crm_wing

    X, outputs, *_ = get_b777_engine() if name.startswith("B777") else get_rans_crm_wing()
    column, usual = TABLES[name]
    known, new = np.split(rng.permutation(len(X)), [n_runs or usual])
    return X[known], outputs[known, column], X[new], outputs[new, column]
