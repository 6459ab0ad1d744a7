"""What the chapters need to run, in the book or as downloaded notebooks."""

from typing import Any

try:
    from uqmethods.book.output import LABELS, figure, record, say, slider, table
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"uqmethods.book needs {error.name}, which Jupyter brings. Run: pip install ipykernel"
    ) from error

from uqmethods.book._airfoil import airfoil_summary, plot_airfoil
from uqmethods.book._style import COLOURS, start, style

__all__ = [
    "COLOURS",
    "LABELS",
    "airfoil_summary",
    "figure",
    "plot_airfoil",
    "record",
    "say",
    "slider",
    "start",
    "style",
    "table",
]


def __getattr__(name: str) -> Any:
    """The chapter on your own data draws with the report's code, which the others need not load."""
    if name != "plot_diagnostics":
        raise AttributeError(f"module 'uqmethods.book' has no attribute {name!r}")
    from uqmethods.report.figures import plot_diagnostics

    return plot_diagnostics
