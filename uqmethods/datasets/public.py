"""Public data, downloaded on first use. The book's reference page credits their makers."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from uqmethods.core.arrays import Indices
from uqmethods.core.checks import check_choice, check_count
from uqmethods.datasets._download import fetch

# Each set's file and columns, of which the last is the target.
UCI = {
    "concrete": (
        "concrete.txt",
        "cement slag fly_ash water superplasticizer coarse_aggregate fine_aggregate age strength",
    ),
    "energy": (
        "energy.txt",
        "compactness surface_area wall_area roof_area height orientation glazing_area "
        "glazing_distribution heating_load",
    ),
    "yacht": (
        "yacht.txt",
        "centre_of_buoyancy prismatic_coefficient length_to_displacement beam_to_draught "
        "length_to_beam froude_number resistance",
    ),
    "wine": (
        "wine_red.txt",
        "fixed_acidity volatile_acidity citric_acid sugar chlorides free_so2 total_so2 density ph "
        "sulphates alcohol quality",
    ),
    "power": ("power.txt", "temperature exhaust_vacuum pressure humidity power"),
    "protein": ("protein.txt", "f1 f2 f3 f4 f5 f6 f7 f8 f9 rmsd"),
}
NACA_824_SECTIONS = "0006 0009 1408 1410 1412 2412 2415 2418 2421 2424 4412 4415 4418 4421 4424"
NACA_824_FIRST_PAGE = 131
# The Reynolds number and roughness of the first four data sets on each page.
NACA_824_RUNS = [(3e6, 0), (6e6, 0), (9e6, 0), (6e6, 1)]


class Dataset(NamedTuple):
    """Inputs, target, and labels for rows that belong together (``None`` if none do)."""

    X: pd.DataFrame
    y: pd.Series
    groups: pd.Series | None


def load_uci(name: str) -> Dataset:
    """``"concrete"``, ``"energy"``, ``"yacht"``, ``"wine"``, ``"power"`` or ``"protein"``.

    Rows keep their order and their duplicates, as :func:`standard_splits` needs.
    """
    file, columns = UCI[check_choice(name, "name", UCI)]
    table = pd.DataFrame(np.loadtxt(fetch(file)), columns=columns.split())
    return Dataset(table.iloc[:, :-1], table.iloc[:, -1], None)


def standard_splits(n_rows: int, n_splits: int = 20) -> list[tuple[Indices, Indices]]:
    """The training and test rows of Hernández-Lobato and Adams' 90/10 splits of a UCI set.

    The papers use 20 splits, and 5 for protein.
    """
    rng = np.random.RandomState(1)
    n_training = round(0.9 * check_count(n_rows, "n_rows"))
    orders = [rng.permutation(n_rows) for _ in range(check_count(n_splits, "n_splits"))]
    return [(order[:n_training], order[n_training:]) for order in orders]


def load_self_noise() -> Dataset:
    """NASA's airfoil self-noise: sound pressure level (dB), grouped by frequency sweep.

    The inputs are frequency (Hz), angle (degrees), chord (m), speed (m/s) and displacement
    thickness (m).
    """
    columns = ["frequency", "angle", "chord", "speed", "displacement_thickness", "sound_level"]
    table = pd.DataFrame(np.loadtxt(fetch("airfoil_self_noise.dat"), skiprows=1), columns=columns)
    sweeps = table.groupby(columns[1:-1], sort=False).ngroup().rename("sweep")
    return Dataset(table[columns[:-1]], table["sound_level"], sweeps)


def load_naca_824() -> Dataset:
    """Wind-tunnel lift through stall of 15 four-digit sections, grouped by section.

    The inputs are as in :func:`load_airfoil`, with ``reynolds`` itself and ``rough`` (0 or 1).
    """
    rows = []
    for page, digits in enumerate(NACA_824_SECTIONS.split(), NACA_824_FIRST_PAGE):
        shape = int(digits[0]) / 100, int(digits[1]) / 10, int(digits[2:]) / 100
        text = fetch(f"tr824_{page}.txt").read_text(encoding="ascii")
        # Later data sets on a page are flaps, moments and drag.
        for run, block in zip(NACA_824_RUNS, re.split(r"Data set *\n", text)[1:], strict=False):
            rows += [
                (f"NACA {digits}", *shape, *run, *point) for point in sorted(_numbers(block, 2))
            ]
    inputs = ["camber", "camber_position", "thickness", "reynolds", "rough", "angle"]
    table = pd.DataFrame(rows, columns=["section", *inputs, "cl"])
    return Dataset(table[inputs], table["cl"], table["section"])


def load_ladson() -> Dataset:
    """Wind-tunnel lift of the NACA 0012 against angle (degrees), grouped by run.

    The Reynolds number is 6 million, and each run trips transition with another grit.
    """
    text = fetch("naca0012_ladson.dat").read_text(encoding="ascii")
    runs = re.findall(r'zone, t="(.*?)"([^z]*)', text)
    rows = [(run, angle, cl) for run, block in runs for angle, cl, _ in _numbers(block, 3)]
    table = pd.DataFrame(rows, columns=["run", "angle", "cl"])
    return Dataset(table[["angle"]], table["cl"], table["run"])


def _numbers(text: str, per_line: int) -> list[tuple[float, ...]]:
    """The lines that hold just this many numbers."""
    lines = re.findall(
        rf"^(?:[ \t]*-?\d*\.\d+(?:E[-+]\d+)?){{{per_line}}}[ \t]*$", text, re.MULTILINE
    )
    return [tuple(map(float, line.split())) for line in lines]
