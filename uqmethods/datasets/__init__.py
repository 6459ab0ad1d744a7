"""The book's data, and loaders for public data."""

from uqmethods.datasets.airfoil import AIRFOIL_INPUTS, load_airfoil, split_sections
from uqmethods.datasets.public import (
    Dataset,
    load_ladson,
    load_naca_824,
    load_self_noise,
    load_uci,
    standard_splits,
)
from uqmethods.datasets.synthetic import demo_distribution, make_demo

__all__ = [
    "AIRFOIL_INPUTS",
    "Dataset",
    "demo_distribution",
    "load_airfoil",
    "load_ladson",
    "load_naca_824",
    "load_self_noise",
    "load_uci",
    "make_demo",
    "split_sections",
    "standard_splits",
]
