"""The look of the book's figures."""

from typing import Any

import matplotlib.pyplot as plt

from uqmethods.core.checks import check_count
from uqmethods.core.devices import check_device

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
    "surrogate": "#EE7733",
    "neutral": "#777777",
}


# The colour and marker of each method of the study. Peers are black.
STYLES = {
    "Surrogate": (COLOURS["surrogate"], "*"),
    "Exact GP": (COLOURS["gp"], "o"),
    "BBMM GP": (COLOURS["bbmm"], "o"),
    "MC dropout": (COLOURS["dropout"], "o"),
    "Deep ensemble": (COLOURS["ensemble"], "o"),
    "Split conformal": (COLOURS["split"], "s"),
    "CV+": (COLOURS["plus"], "D"),
    "CV-minmax": (COLOURS["minmax"], "D"),
    "CQR": (COLOURS["cqr"], "s"),
    "Asymmetric CQR": (COLOURS["cqr"], "^"),
    "K-fold CQR": (COLOURS["cqr"], "D"),
    "Conformal ensemble": (COLOURS["neutral"], "s"),
    "Normalized split": (COLOURS["normalized"], "s"),
    "Normalized CV+": (COLOURS["normalized"], "D"),
    "Normalized CV+, GP": (COLOURS["gp"], "D"),
    "scikit-learn GP": ("black", "x"),
    "CatBoost CV+": ("black", "+"),
    "Quantile forest": ("black", "1"),
    "NGBoost": ("black", "2"),
    "MAPIE CQR": ("black", "3"),
    "SMT kriging": ("black", "^"),
}


def style(method: str) -> dict[str, Any]:
    """Keywords for drawing one of the study's methods."""
    colour, marker = STYLES[method]
    return {
        "color": colour,
        "marker": marker,
        "ms": 8 if marker == "*" else 6 if colour == "black" else 4.5,
        "label": method,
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
