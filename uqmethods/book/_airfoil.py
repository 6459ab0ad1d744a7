"""The figure and the table with which every chapter reports on new airfoil sections."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from uqmethods.book.output import table
from uqmethods.core.predictions import Interval
from uqmethods.metrics import coverage, coverage_by, interval_score, mean_width, worst_coverage
from uqmethods.plots import plot_band

ANGLE_LABEL = "Angle of attack (deg)"
ANGLE_EDGES = [-6.5, -1.5, 3.5, 8.5, 12.5, 16.5, 20.5, 24.5]


def plot_airfoil(new: pd.DataFrame, bands: Mapping[str, tuple[Interval, str]]) -> Figure:
    """One polar with the first method's band, and each method's coverage and width by angle.

    ``bands`` maps a label to a 90% interval for ``new.cl`` and a colour. The polar is that of the
    thinnest section at the middle Reynolds number, which stalls hard.
    """
    fig, (polar_ax, coverage_ax, width_ax) = plt.subplots(1, 3, figsize=(8, 3.2))
    whole = new[new.groupby("polar")["cl"].transform("size") >= 28]
    example = whole[whole["reynolds"] == 2e6].nsmallest(1, "thickness").iloc[0]
    rows = (new["polar"] == example["polar"]).to_numpy()
    first, ((lower, upper), colour) = next(iter(bands.items()))
    plot_band(
        new["angle"][rows], lower[rows], upper[rows], y=new["cl"][rows], color=colour, ax=polar_ax
    )
    polar_ax.set(title=f"{example['section']}, Re = 2 million", ylabel="Lift coefficient")
    polar_ax.legend(loc="upper left", handletextpad=0, borderaxespad=0)
    polar_ax.collections[0].set_label(first)  # For the plotted numbers, and not the legend.
    for (label, (bounds, colour)), marker in zip(bands.items(), "os^vD", strict=False):
        bins = coverage_by(new["cl"], *bounds, new["angle"], bins=ANGLE_EDGES)
        angles = [edges.mid for edges in bins.index]
        for ax, measure in [(coverage_ax, "coverage"), (width_ax, "width")]:
            ax.plot(angles, bins[measure], marker=marker, ms=4, color=colour, label=label)
    coverage_ax.axhline(0.9, color="0.4", ls=":", lw=1)
    coverage_ax.set(title="All new sections", ylabel="Coverage", ylim=(0.6, 1.01))
    coverage_ax.set_ylim(bottom=min(0.6, coverage_ax.dataLim.ymin - 0.03))
    coverage_ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    width_ax.set(
        title="All new sections", ylabel="Mean width", ylim=(0, 1.1 * width_ax.dataLim.ymax)
    )
    for ax in fig.axes:
        ax.set_xlabel(ANGLE_LABEL)
    fig.legend(
        handles=coverage_ax.get_legend_handles_labels()[0], loc="outside lower center", ncols=4
    )
    return fig


def airfoil_summary(
    new: pd.DataFrame, bands: Mapping[str, tuple[Interval, str]], slug: str, caption: str
) -> pd.DataFrame:
    """Show and return each method's coverage, worst band of angles, width and interval score."""
    y = new["cl"]
    rows = {
        label: {
            "coverage": coverage(y, *bounds, groups=new["section"]),
            "worst angles": worst_coverage(y, *bounds, new["angle"], bins=ANGLE_EDGES),
            "width": mean_width(*bounds),
            "interval score": interval_score(y, *bounds),
        }
        for label, (bounds, _) in bands.items()
    }
    summary = pd.DataFrame(rows).T.rename_axis("method")
    note = " “Worst angles” is the least coverage among seven bands of angle of attack."
    table(summary, slug, caption + note, {"coverage": ".1%", "worst angles": ".1%"})
    return summary
