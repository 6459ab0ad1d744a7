"""XFOIL polars of NACA four-digit sections, shipped with the package."""

from importlib.resources import files

import numpy as np
import pandas as pd

from uqmethods.core.checks import check_count
from uqmethods.core.seeds import Seed, make_generator

AIRFOIL_INPUTS = ["camber", "camber_position", "thickness", "log10_reynolds", "angle"]


def load_airfoil() -> pd.DataFrame:
    """Lift, drag and moment of 300 sections at three Reynolds numbers, from -6 to 24 degrees.

    The inputs are ``AIRFOIL_INPUTS``, with lengths as fractions of the chord and the angle in
    degrees. The outputs are ``cl``, ``cd`` and ``cm``. Rows that share a ``polar`` or a
    ``section`` are not independent: pass one of those columns as ``groups``. Points where XFOIL
    did not converge are absent.
    """
    with files(__package__).joinpath("airfoil.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    table.insert(table.columns.get_loc("angle"), "log10_reynolds", np.log10(table["reynolds"]))
    return table


def split_sections(
    table: pd.DataFrame, n_sections: int, *, n_rows: int | None = None, random_state: Seed = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split into ``n_sections`` random sections, and all the other sections.

    ``n_rows`` thins the first part to that many random rows.
    """
    sections = table["section"].unique()
    if check_count(n_sections, "n_sections") >= len(sections):
        raise ValueError(f"n_sections must be below the table's {len(sections)}; got {n_sections}.")
    rng = make_generator(random_state)
    chosen = table["section"].isin(rng.choice(sections, n_sections, replace=False))
    known = table[chosen]
    if n_rows is not None:
        known = known.sample(check_count(n_rows, "n_rows"), random_state=rng).sort_index()
    return known, table[~chosen]
