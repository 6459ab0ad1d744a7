"""The parts of the report on a user's own table."""

import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from uqmethods.io.cells import TableError
from uqmethods.io.runs import Runs
from uqmethods.metrics import coverage_by
from uqmethods.plots import plot_predictions

# Each of five folds must leave enough to train and calibrate on.
MIN_ROWS, MIN_GROUPS = 15, 5
MOST_PANELS, N_BINS = 12, 5
POINTS_DRAWN = 2000


def check_runs(runs: Runs) -> None:
    """Refuse a table on which a comparison would mean nothing."""
    _, y, groups, _ = runs
    assert y is not None
    if len(y) < MIN_ROWS:
        raise TableError(f"There are {len(y)} rows, and a report needs at least {MIN_ROWS}.")
    if groups is not None and groups.nunique() < MIN_GROUPS:
        raise TableError(
            f"Column {groups.name!r} has {groups.nunique()} group(s), and a report needs at least "
            f"{MIN_GROUPS}."
        )
    if y.nunique() == 1:
        raise TableError(f"Column {y.name!r} is constant, so there is nothing to predict.")


def plot_diagnostics(X: pd.DataFrame, held_out: pd.DataFrame, alpha: float, colour: str) -> Figure:
    """Predicted against true values, then the coverage in bins of each input."""
    y, bounds = held_out["y"], (held_out["lower"], held_out["upper"])
    by_input = {}
    for name, values in X.iloc[held_out["row"]].items():
        bins = N_BINS if values.nunique() > N_BINS else None
        shares = coverage_by(y, *bounds, values, bins=bins)
        # The bins hold the sorted rows in turn. A bin's middle may be a value that no row has.
        in_bins = np.split(np.sort(values), np.cumsum(shares["n"].to_numpy())[:-1])
        by_input[name] = shares.assign(at=[part.mean() for part in in_bins])
    worst = sorted(by_input, key=lambda name: by_input[name]["coverage"].min())[: MOST_PANELS - 1]
    n_lines = math.ceil((len(worst) + 1) / 3)
    fig, axes = plt.subplots(n_lines, 3, figsize=(8, 2.5 * n_lines))
    first, *others = axes.ravel()
    drawn = held_out.iloc[:: math.ceil(len(y) / POINTS_DRAWN)]
    plot_predictions(
        *(drawn[c] for c in ("y", "prediction", "lower", "upper")), color=colour, ax=first
    )
    lowest = min(1 - 3 * alpha, *(by_input[name]["coverage"].min() - 0.03 for name in worst))
    for ax, name in zip(others, worst, strict=False):
        shares = by_input[name]
        chance = 2 * np.sqrt(alpha * (1 - alpha) / shares["n"])
        ax.errorbar(shares["at"], shares["coverage"], chance, fmt="o-", ms=4, color=colour)
        ax.axhline(1 - alpha, color="0.4", ls=":", lw=1)
        ax.set_xlabel(name, parse_math=False)
        ax.set(ylabel="Coverage", ylim=(max(0, lowest), 1.01))
        ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        ax.locator_params(axis="x", nbins=4)
        ax.locator_params(axis="y", steps=[1, 2, 5, 10])
    for ax in others[len(worst) :]:
        ax.remove()
    return fig


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write for a spreadsheet, which would run a name that begins like a formula."""
    names = [f"'{name}" if name.startswith(tuple("=+-@")) else name for name in frame.columns]
    frame.to_csv(path, header=names, encoding="utf-8-sig")
