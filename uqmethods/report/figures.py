"""The figures of a report. Each draws on the axes that it is given."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter

from uqmethods.report.assessment import Assessment, coverage_along, is_covered, is_discrete, is_wide

COLOUR = "#0072b2"
POINTS_DRAWN, BARS_DRAWN, MOST_BARS = 2000, 300, 15
MOST_PANELS, MOST_TICKS = 12, 12
LONGEST_LABEL = 36


def literal(text: object) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics."""
    text = str(text) or "(blank)"
    short = text if len(text) <= LONGEST_LABEL else text[: LONGEST_LABEL - 1] + "…"
    return short.replace("$", r"\$")


def draw_held_out(ax: Axes, held_out: pd.DataFrame, label: str, colour: str = COLOUR) -> None:
    drawn = held_out.iloc[:: math.ceil(len(held_out) / POINTS_DRAWN)]
    y, prediction, lower, upper = (drawn[c] for c in ("y", "prediction", "lower", "upper"))
    is_missed = ~is_covered(drawn)
    if is_wide(y) and prediction.min() > 0:
        ax.set(xscale="log", yscale="log")
    ax.plot(y[~is_missed], prediction[~is_missed], ".", color=colour, ms=4, label="interval held")
    ax.plot(y[is_missed], prediction[is_missed], "x", color="black", ms=4, label="missed")
    ax.plot([y.min(), y.max()], [y.min(), y.max()], color="0.4", ls=":", lw=1)
    limits, some = ax.get_ylim(), slice(None, None, math.ceil(len(y) / BARS_DRAWN))
    ax.vlines(y.iloc[some], lower.iloc[some], upper.iloc[some], color=colour, alpha=0.3, lw=0.8)
    ax.set(ylim=limits, xlabel=f"True {literal(label)}", ylabel="Predicted")
    ax.legend(frameon=False, loc="upper left", fontsize="small", handletextpad=0)


def draw_importance(ax: Axes, indices: pd.DataFrame) -> None:
    shares, lower, upper = (indices[f"total{end}"][:MOST_BARS] for end in ("", "_lower", "_upper"))
    bars = ax.barh(range(len(shares)), shares, xerr=[shares - lower, upper - shares], color=COLOUR)
    ax.bar_label(bars, [f"{share:.0%}" if share >= 0.005 else "<1%" for share in shares], padding=3)
    ax.set_yticks(range(len(shares)), [*map(literal, shares.index)])
    ax.set(xlabel="Share of the variation", xticks=[], ylim=(len(shares) - 0.4, -0.6))
    ax.margins(x=0.15)
    ax.spines["bottom"].set_visible(False)


def draw_response(ax: Axes, model: Assessment, name: str) -> None:
    curve = model.response(name)
    at, prediction, lower, upper = (curve[c] for c in ("at", "prediction", "lower", "upper"))
    if is_discrete(at):
        at = _as_ticks(ax, at)
        ax.vlines(at, lower, upper, color=COLOUR, alpha=0.3, lw=10)
        ax.plot(at, prediction, "o", color=COLOUR)
    else:
        ax.fill_between(at, lower, upper, color=COLOUR, alpha=0.3, lw=0)
        ax.plot(at, prediction, color=COLOUR)
        is_outside, height = ~curve["inside"], ax.get_xaxis_transform()
        ax.fill_between(at, 0, 1, where=is_outside, color="0.88", lw=0, zorder=0, transform=height)
        ax.margins(x=0)
        _scale_x(ax, at)
    # One scale for all panels lets their slopes be compared.
    low, high = model.held_out["y"].agg(["min", "max"])
    if model.has_ratios:
        ax.set(yscale="log", ylim=(low / 2, high * 2))
    else:
        ax.set_ylim(1.1 * low - 0.1 * high, 1.1 * high - 0.1 * low)
    ax.set(xlabel=literal(model.label(name)), ylabel=literal(model.label(model.y.name)))


def _as_ticks(ax: Axes, values: pd.Series) -> np.ndarray:
    labels = [literal(f"{value:g}" if isinstance(value, float) else value) for value in values]
    at, is_crowded = np.arange(len(labels)), sum(map(len, labels)) > 24
    ax.set_xticks(at, labels, rotation=35 * is_crowded, ha="right" if is_crowded else "center")
    ax.set_xlim(-0.5, len(at) - 0.5)
    return at


def _scale_x(ax: Axes, values: pd.Series) -> None:
    if is_wide(values):
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(numticks=5))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.locator_params(axis="x", nbins=4)


def draw_coverage(
    ax: Axes, shares: pd.DataFrame, label: str, alpha: float, colour: str = COLOUR
) -> None:
    if is_discrete(shares["at"]):
        shares = shares.nsmallest(MOST_TICKS, "coverage")
        at, line = _as_ticks(ax, shares["at"]), "o"
    else:
        at, line = shares["at"].to_numpy(), "o-"
        _scale_x(ax, shares["at"])
    chance = 2 * np.sqrt(alpha * (1 - alpha) / shares["n"])
    ax.errorbar(at, shares["coverage"], chance, fmt=line, ms=4, color=colour)
    ax.axhline(1 - alpha, color="0.4", ls=":", lw=1)
    lowest = max(0, min(1 - 4 * alpha, shares["coverage"].min() - 0.05))
    ax.set(xlabel=literal(label), ylabel="Coverage", ylim=(lowest, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.locator_params(axis="y", steps=[1, 2, 5, 10])


def plot_diagnostics(X: pd.DataFrame, held_out: pd.DataFrame, alpha: float, colour: str) -> Figure:
    """Predicted against true values, then the coverage along each input and the rows."""
    worst = [*coverage_along(X, held_out).items()][: MOST_PANELS - 1]
    n_lines = math.ceil((len(worst) + 1) / 3)
    fig = Figure(figsize=(8, 2.5 * n_lines), layout="constrained")
    draw_held_out(fig.add_subplot(n_lines, 3, 1), held_out, "value", colour)
    for place, (name, shares) in enumerate(worst, 2):
        draw_coverage(fig.add_subplot(n_lines, 3, place), shares, name, alpha, colour)
    return fig
