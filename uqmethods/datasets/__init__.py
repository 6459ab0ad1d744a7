"""The book's data."""

from uqmethods.datasets.airfoil import AIRFOIL_INPUTS, load_airfoil, split_sections
from uqmethods.datasets.synthetic import demo_distribution, make_demo

__all__ = ["AIRFOIL_INPUTS", "demo_distribution", "load_airfoil", "make_demo", "split_sections"]
