"""The methods that are worth trying on a table of a given size."""

from typing import Any

from uqmethods.conformal.cross import CrossConformal
from uqmethods.conformal.split import SplitConformal
from uqmethods.gp.exact import ExactGP
from uqmethods.neural.ensemble import DeepEnsemble
from uqmethods.surrogate.estimator import Surrogate

# Beyond these numbers of rows, a method's fits take minutes and gain little.
MOST_ROWS = {"Normalized CV+, GP": 300, "Exact GP": 1500, "Normalized CV+": 20_000}
N_FOLDS = 10


def default_estimators(n_rows: int, n_groups: int | None = None) -> dict[str, Any]:
    """What :func:`~uqmethods.compare` tries on this many training rows, in this many groups."""
    cv = max(2, min(N_FOLDS, n_groups or n_rows))
    candidates = {
        "Surrogate": Surrogate(),
        "Normalized CV+": CrossConformal(None, "normalized", cv),
        "Normalized CV+, GP": CrossConformal(ExactGP(), "normalized", cv),
        "Normalized split": SplitConformal(None, "normalized"),
        "CQR": SplitConformal(None, "quantile"),
        "Split conformal": SplitConformal(),
        "Deep ensemble": DeepEnsemble(),
        "Exact GP": ExactGP(),
    }
    return {name: m for name, m in candidates.items() if n_rows <= MOST_ROWS.get(name, n_rows)}
