"""The look of the book's figures."""

import matplotlib.pyplot as plt

from uqmethods._base import check_device
from uqmethods._validation import check_count

# A method keeps its colour throughout. From Paul Tol's colour-blind-safe "muted" palette.
COLOURS = {
    "split": "#332288",
    "plus": "#44AA99",
    "minmax": "#117733",
    "mean": "#999933",
    "cqr": "#CC6677",
    "normalized": "#AA4499",
    "gp": "#0077BB",
    "bbmm": "#88CCEE",
    "dropout": "#DDAA33",
    "ensemble": "#882255",
    "neutral": "#777777",
}


def start(device: str, seed: int) -> None:
    """Check a chapter's parameters, and switch on the book's style."""
    check_device(device)
    check_count(seed, "seed", minimum=0)
    plt.rcParams.update(
        {
            "figure.figsize": (7.2, 3.3),
            "figure.constrained_layout.use": True,
            "figure.facecolor": "white",
            "font.size": 10,
            "axes.titlesize": 10,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
            "legend.fontsize": 9,
            "lines.linewidth": 1.5,
        }
    )
    print(f"Run on {device} with seed {seed}.")
