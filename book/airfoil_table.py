# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# The airfoil table

Every method in this book is tried on the same aerodynamic data, which ship with the package. We
computed them with XFOIL 6.99 {footcite:p}`drela1989`, a panel method coupled to a boundary layer. A
**polar** is one section at one Reynolds number, swept through the angles of attack.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import matplotlib.pyplot as plt

from uqmethods.book import COLOURS, figure, record, start

start(device, seed)

# %%
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

airfoil = load_airfoil()
known, new = split_sections(airfoil, 100, n_rows=2000, random_state=seed)
X, y, groups = known[AIRFOIL_INPUTS], known["cl"], known["section"]

# %% tags=["hide-input"]
from matplotlib.colors import Normalize

fig, axes = plt.subplots(1, 3, figsize=(8, 3.2))
shade = plt.cm.ScalarMappable(Normalize(8, 24), "viridis")
shown = airfoil[airfoil["reynolds"] == 2e6]
for _, polar in shown.groupby("polar"):
    with_gaps = polar.set_index("angle").reindex(range(-6, 25))
    for ax, column in zip(axes, ["cl", "cd", "cm"], strict=True):
        ax.plot(
            with_gaps[column],
            lw=0.4,
            color=shade.to_rgba(100 * polar["thickness"].iloc[0]),
        )
for ax, name in zip(axes, ["Lift", "Drag", "Moment"], strict=True):
    ax.set(xlabel="Angle of attack (deg)", ylabel=f"{name} coefficient")
axes[1].set_yscale("log")
fig.colorbar(shade, ax=axes, label="Thickness (% of chord)", aspect=30)
figure(
    fig,
    "airfoil-polars",
    """Thick sections stall gently and thin ones abruptly. XFOIL polars of 300 NACA four-digit
    sections at a Reynolds number of 2 million. A line breaks where XFOIL did not converge.""",
    shown[["section", "thickness", "angle", "cl", "cd", "cm"]],
)

# %% [markdown]
r"""
## Columns

| Column | Meaning | Values |
|---|---|---|
| `section` | name, such as `NACA 2412` | 300 sections |
| `polar` | number of the section and Reynolds number | 0 to 899 |
| `camber` | greatest camber, as a fraction of the chord | 0 to 0.06 |
| `camber_position` | where it lies, as a fraction of the chord | 0.2 to 0.6; 0 if symmetric |
| `thickness` | greatest thickness, as a fraction of the chord | 0.08 to 0.24 |
| `reynolds`, `log10_reynolds` | Reynolds number on the chord | 0.5, 2 and 6 million |
| `angle` | angle of attack, in degrees | −6 to 24, in steps of 1 |
| `cl`, `cd`, `cm` | coefficients of lift, drag, and moment about the quarter chord (nose up) | |

`AIRFOIL_INPUTS` names the three shape columns, `log10_reynolds` and `angle`.

## How it was computed

The sections are a random draw, without replacement, from the 527 with those digits. XFOIL ran in
viscous mode at Mach 0, with 160 panel nodes, free transition at $N_\text{crit} = 9$ and at most 100
iterations for a point. Each polar is two sweeps, from 0 up and from −1 down, in which a point
starts from the one before it. A sweep that took over 20 seconds was ended, since XFOIL can loop for
ever. `make airfoil-table` repeats the computation.

## Points that did not converge
"""

# %% tags=["hide-input"]
missing = 1 - airfoil.groupby("angle").size() / 900
by_thickness = 1 - airfoil.groupby("thickness").size() / (
    31 * airfoil.groupby("thickness")["polar"].nunique()
)
assert missing.idxmax() > 20 and by_thickness.idxmax() < 0.1
record(
    rows=len(airfoil),
    missing=900 * 31 - len(airfoil),
    shortest=airfoil.groupby("polar").size().min(),
)

fig, (left, right) = plt.subplots(1, 2, sharey=True, figsize=(7.2, 2.6))
left.bar(missing.index, 100 * missing, color=COLOURS["neutral"])
left.set(xlabel="Angle of attack (deg)", ylabel="Points missing (%)")
right.bar(100 * by_thickness.index, 100 * by_thickness, color=COLOURS["neutral"])
right.set(xlabel="Thickness (% of chord)", xticks=range(8, 25, 4))
figure(
    fig,
    "airfoil-missing",
    "XFOIL fails most often past stall and on thin sections. The share of 27,900 attempted points that are absent from the table.",
)

# %% [markdown]
r"""
The table has {glue:text}`rows:,.0f` rows. The other {glue:text}`missing:,.0f` points did not
converge, or lay in a sweep that was ended, and are absent; the shortest polar keeps
{glue:text}`shortest:.0f` of its 31. Nothing was filled in or smoothed. The gaps are not random
({numref}`fig-airfoil-missing`), so a coverage that is measured on this table is a coverage **among
points at which XFOIL converges**. Past stall XFOIL is only qualitative. Our intervals are for its
output, not for [a wind tunnel's](stall.ipynb).

## What a split tests

Rows of one polar are not independent: given its lift at 9 and 11 degrees, the lift at 10 is easy.

- A split by **row** tests new points on known polars.
- A split by **section** tests new shapes, which is a designer's question.

The method chapters all ask the second. They fit to the 2,000 rows of `known`, drawn from 100
sections, and test on the 200 sections in `new`; only the BBMM chapter takes fewer rows. A method
that holds rows out gets the sections as `groups`; [without them](exchangeability.ipynb) it covers
too little. To try the methods on a table of your own, see [Your own data](own_data.ipynb).

## References

```{footbibliography}
```
"""
