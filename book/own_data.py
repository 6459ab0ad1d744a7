# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   uqmethods:
#     slow: true
# ---

# %% [markdown]
r"""
# Your own data

You have a table of runs. Which method suits it, and how far can you trust the result? In a clone of
the repository, one command runs this chapter on your file:

```sh
make report DATA=runs.csv TARGET=cl GROUP=section NEW=candidates.csv
```

It writes three files to `reports/runs-cl`: `report.html`, a page that needs no other file and no
network; `model.uq`, the fitted model; and `predictions.csv`. A thousand rows take a few minutes on
two cores.

| Setting | Meaning |
|---|---|
| `DATA`, `TARGET` | the file, and the column to predict |
| `GROUP` | the column that labels related rows, such as the sweeps of one airfoil. Without it, only families that show in the inputs are found, and intervals for others are [too narrow](exchangeability.ipynb) |
| `FEATURES` | the input columns, as in `FEATURES="angle,Mach number"`; by default, all the others |
| `ALPHA` | the rate of misses, 0.1 by default |
| `NEW` | a file of inputs to predict; without it, `predictions.csv` holds each row's held-out prediction |
| `SHEET`, `NEW_SHEET` | the sheet of each workbook, if several have these columns |
| `OUT`, `OVERWRITE=1` | another folder, and permission to replace a report that is there |

You can also download this notebook and edit its first cell. As it stands, it reports on 500 rows of
[the airfoil table](airfoil_table.ipynb), saved as a European spreadsheet would save them.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0
data = None  # The path of a CSV, TSV or Excel file.
target = "cl"
group = "section"
features = None
sheet = None
alpha = 0.1
new = None
new_sheet = None
output = None  # A folder that does not exist yet. None keeps nothing.
jobs = 1

# %% tags=["hide-input"]
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import uqmethods
from uqmethods import metrics
from uqmethods.book import (
    COLOURS,
    check_runs,
    figure,
    plot_diagnostics,
    say,
    start,
    table,
    write_csv,
)
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

start(device, seed)
scratch = tempfile.TemporaryDirectory()
if data is None:
    known, others = split_sections(
        load_airfoil(), 100, n_rows=500, random_state=seed
    )
    data, new = Path(scratch.name, "runs.csv"), Path(scratch.name, "candidates.csv")
    lines = known[["section", *AIRFOIL_INPUTS, "cl"]].to_csv(
        sep=";", decimal=",", index=False
    )
    data.write_text("XFOIL runs\n" + lines, encoding="utf-8-sig")
    others[AIRFOIL_INPUTS].sample(200, random_state=seed).to_csv(new, index=False)

# %% [markdown] tags=["report"]
r"""
## What was read
"""

# %%
runs = uqmethods.read_runs(
    data, target, group=group, features=features, sheet=sheet
)
X, y, groups = runs.X, runs.y, runs.groups
check_runs(runs)
candidates = new and uqmethods.read_runs(new, features=list(X), sheet=new_sheet)

# %% tags=["hide-input", "report"]
folder = Path(output or Path(scratch.name, "report"))
folder.mkdir(parents=True)
level = f"{100 * (1 - alpha):g}%"
say(
    f"{Path(data).name} has {len(y):,} rows,",
    "with no groups. If they come in families, name the column that labels those."
    if groups is None
    else f"in {groups.nunique():,} groups by {groups.name}.",
    *runs.notes,
)
columns = pd.concat([X, y], axis=1).agg(["min", "median", "max", "nunique"]).T
columns.insert(0, "role", ["input"] * X.shape[1] + ["target"])
table(
    columns.rename(columns={"nunique": "distinct values"}).rename_axis("column"),
    "own-data-columns",
    "The columns in use. Check the ranges, and that no input is a run number or another output.",
    dict.fromkeys(["min", "median", "max", "distinct values"], ".6g"),
)

# %% [markdown]
r"""
The reader takes CSV, TSV and Excel files of up to 100 MB unpacked, and text in UTF-8, UTF-16 or
Windows-1252. It understands semicolons, decimal commas, a title above the header and empty rows,
and matches names whatever their case and spacing. It lists all that it leaves out, and never
guesses: an empty cell, a column of text, or a `1,250` that could be either of two numbers stops it
with one line that names the place. A report needs 15 rows, and 5 groups if there are groups.
"""

# %% [markdown] tags=["report"]
r"""
## The methods compared

Each method is fitted five times, to four fifths of the rows, and tested on the rest. The **interval
score** is the mean width plus a penalty for misses, in the units of the target. Lower is better.
"""

# %%
settings = {"random_state": seed, "device": device}
comparison = uqmethods.compare(
    X, y, groups=groups, alpha=alpha, n_jobs=jobs, verbose=False, **settings
)
method, reason = comparison.recommend()

# %% tags=["hide-input", "report"]
summary = comparison.summary
shown = {
    "interval_score": "score",
    "gap": "behind the best",
    "gap_se": "±",
    "coverage": "coverage",
    "width": "width",
    "rmse": "RMSE",
}
table(
    summary[list(shown)].rename(columns=shown),
    "own-data-ranking",
    f"""The methods in order of their {level} interval score for {y.name}, as means over five
    folds. ± is the standard error of the distance behind the best.""",
    {"coverage": ".1%"},
)
for message, rows in summary[summary["message"] != ""].groupby("message"):
    say(f"{', '.join(rows.index)}: {message}")
fig, ax = plt.subplots(figsize=(7.2, 2.8))
comparison.plot(ax)
figure(
    fig,
    "own-data-ranking",
    f"""The methods ranked by interval score. {level} intervals for {y.name} on {len(y):,} held-out
    rows, with one standard error over five folds.""",
)

# %% [markdown] tags=["report"]
r"""
## Recommendation
"""

# %% tags=["hide-input", "report"]
say(
    f"Use {method}.",
    reason,
    f"Coverage is an average over new {'rows' if groups is None else 'groups'} that are drawn like",
    "these. It does not hold outside their range, or at a point that an optimiser chose.",
)

# %% [markdown] tags=["report"]
r"""
## Diagnostics

A right average can hide a region that is covered badly. Look for a point that lies further below
the dotted line than its bar reaches, and distrust the intervals there.
"""

# %% tags=["hide-input", "report"]
held_out = comparison.predictions.query("method == @method").sort_values("row")
low, high = metrics.coverage_interval(
    held_out["y"], held_out["lower"], held_out["upper"], groups=groups
)
figure(
    plot_diagnostics(X, held_out, alpha, COLOURS["normalized"]),
    "own-data-diagnostics",
    f"""Held-out predictions of the recommended method, and its coverage along each input. {method},
    {level} intervals for {y.name}, inputs from the worst covered. Bars are twice the scatter that
    chance gives independent rows. Overall coverage lies between about {low:.0%} and {high:.0%}.""",
)

# %% [markdown] tags=["report"]
r"""
## The model and its predictions

The recommended method is fitted again, to all rows, and saved as `model.uq`. In Python,
`uqmethods.load("model.uq").predict_interval(X_new, alpha=...)` gives its intervals, where `X_new`
is a data frame of the inputs above, in that order.
"""

# %%
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

model = clone(comparison.estimators[method]).set_params(**settings)
model.fit(
    X, y, **({"groups": groups} if has_fit_parameter(model, "groups") else {})
)
uqmethods.save(model, folder / "model.uq")

loaded = uqmethods.load(folder / "model.uq")
assert np.array_equal(loaded.predict(X[:100]), model.predict(X[:100]))

# %% tags=["hide-input", "report"]
if hasattr(model, "notes_"):
    say(*model.notes_)
names = [
    f"{y.name} {part}" for part in ("predicted", f"lower {level}", f"upper {level}")
]
if candidates:
    inputs = candidates.X.set_axis(X.columns, axis=1)
    values = loaded.predict(inputs), *loaded.predict_interval(inputs, alpha=alpha)
    last = (
        ((inputs < X.min()) | (inputs > X.max())).any(axis=1).rename("out of range")
    )
    say(
        f"predictions.csv has the {len(inputs):,} rows of {Path(new).name}.",
        f"{last.sum():,} of them are marked as having an input outside the range of the data.",
        *candidates.notes,
    )
else:
    inputs, last = X, y
    values = held_out[["prediction", "lower", "upper"]].to_numpy().T
    say(
        "predictions.csv has each row's interval from a fit that did not see that row."
    )
results = pd.DataFrame(np.transpose(values), inputs.index, names)
write_csv(pd.concat([inputs, results, last], axis=1), folder / "predictions.csv")
table(
    results.head(),
    "own-data-predictions",
    f"The first predictions with their {level} bounds, by row of the file that was read.",
    dict.fromkeys(names, "#.4g"),
)
scratch.cleanup()

# %% [markdown]
r"""
## Keeping a model

`uqmethods.save` writes one file, whole or not at all. Unlike a pickle, the file holds only data:
`uqmethods.load` builds the types that it knows, and refuses any other by name. It also checks that
every part of the model is there, so a damaged file fails when it is opened and not when it is used.

- A file of this package's estimators opens in every later release, and on a CPU if it was saved on
  a GPU. A Gaussian process keeps its training inputs in the file.
- A wrapped scikit-learn model is only as portable as scikit-learn. The file records its version,
  and loading under another minor version is an error unless you pass `check_versions=False`.
- To keep any other type, pass its full name as `trusted=[...]` to both functions.
- A tree model that someone has tampered with runs no code when it loads, but can crash Python when
  it predicts.

## More machines

`compare` runs its fits through joblib, so the same call spreads over a Dask cluster whose workers
have this package, with the same results on like processors:

```python
import joblib
from distributed import Client

with Client(scheduler_address), joblib.parallel_config("dask"):
    comparison = uqmethods.compare(X, y, groups=groups, n_jobs=-1)
```
"""
