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

Your solver or your test rig has written a table of runs. You want a model of one of its columns, an
honest account of how far to trust that model, and next week its predictions for new designs. The
package installs a command for this, and you need to write no Python:

```sh
uqmethods report runs.csv --target cl --target cd --new candidates.csv --out folder
uqmethods predict folder/model.uq more.csv --out predictions.csv --alpha 0.05 --exceeds cl=1.2
```

The first line fits a [`Surrogate`](surrogate.ipynb) to each target, and writes three files.
`report.html` is a page that needs no other file and no network, and that a colleague can read
without this book. `model.uq` is the fitted model, and `predictions.csv` holds its answers for the
candidates. The second line uses the saved model on another file. It gives 95% intervals, and for each
row the chance that `cl` exceeds 1.2. [The command's reference](command.md) lists all the options,
and the forms of file that can be read.

This chapter takes the same steps in Python, and explains how to read each result. You can download
it and put the name of your own file, and of the column to predict, in the first cell. As it stands,
it uses 500 rows of [the airfoil table](airfoil_table.ipynb), saved as a European spreadsheet would
save them.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0
data = None  # The path of a CSV file, another text table or a workbook.
target = "cl"  # The name of a column, or its number from 1.
group = None  # A column that labels related rows, if there is one.
features = None  # If the reader asks a question, its answer goes in one of these.
keep = None
drop = None
censored = None
sheet = None
decimal = None
alpha = 0.1
new = None
new_sheet = None
output = None  # A folder for the three files. None keeps nothing.
compare = True  # Also rank the other methods, which takes far longer than the rest.
jobs = 1

# %% tags=["hide-input"]
import tempfile
import textwrap
from itertools import count
from pathlib import Path

import matplotlib.pyplot as plt

import uqmethods
from uqmethods.book import COLOURS, figure, plot_diagnostics, say, start, table
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

start(device, seed)
scratch = tempfile.TemporaryDirectory()
if data is None:
    known, others = split_sections(
        load_airfoil(), 100, n_rows=500, random_state=seed
    )
    data, new = Path(scratch.name, "runs.csv"), Path(scratch.name, "candidates.csv")
    group = "section"
    runs = known[["section", *AIRFOIL_INPUTS, "cl"]]
    runs.insert(0, "run", range(1, len(runs) + 1))
    lines = runs.to_csv(sep=";", decimal=",", index=False)
    data.write_text("XFOIL runs\n" + lines, encoding="utf-8-sig")
    others[AIRFOIL_INPUTS].sample(200, random_state=seed).to_csv(new, index=False)

# %% [markdown]
r"""
## Reading the file

A real file has more in it than runs: a title, a column that numbers the rows, perhaps a row of
sums. `read_runs` sets such things aside, and says in its `notes` what it did. The `group` is a column
that labels related rows, here the rows of one airfoil section. Naming it asks for intervals that hold
for a *new* section, which is [a harder task](#sec-groups) than a new angle of a known one.
"""

# %%
reading = dict(
    group=group,
    features=features,
    keep=keep,
    drop=drop,
    censored=censored,
    sheet=sheet,
    decimal=decimal,
)
runs = uqmethods.read_runs(data, target, **reading)
print(*runs.notes, sep="\n")

# %% [markdown]
r"""
The run number was left out, but not because of its name. A column that counts 1, 2, 3 may number the
runs, or it may count the plies of a laminate, and no name settles which. So the reader tests whether
the target depends on that column once the other inputs are allowed for. Here it does not, and nothing
is lost. If it does, either answer could be badly wrong. Leaving out a count of plies throws away an
input. Keeping a serial number that was given out in order of the result lets the model read the
answer from it, and claim an accuracy that no new design will see. The reader then stops with a
`TableError`, and prints the list of `features` for each answer, for you to paste into the first cell.
Dates, labels and columns with no name are treated in the same way.

## The verdict

`make_report` reads the file in the same way, fits the model, and tests it. We also ask it to compare
the model with the book's other methods.
"""

# %%
report = uqmethods.make_report(
    data,
    target,
    **reading,
    new=new,
    new_sheet=new_sheet,
    alpha=alpha,
    compare=compare and not censored,
    n_jobs=jobs,
    random_state=seed,
    device=device,
    verbose=False,
)
(findings,) = report.findings.values()
headline, accuracy, coverage, concerns = findings.verdict
advice = [findings.action, accuracy, coverage, findings.question]
for paragraph in [headline, *concerns, *advice]:
    print(textwrap.fill(paragraph, 88))

# %% [markdown]
r"""
The verdict opens with one of three answers. *Do not trust it yet* means that the model is not much
better than a constant, that its intervals failed their test or had too few runs to be tested, or that
its errors drift from the first rows to the last. *Trust it only* names the cases for which the
evidence holds, for instance every category but a scarce one. Otherwise the answer is *trust it*, for
runs like those in the file. The reasons follow, and then one thing to do.

The answer rests on two different tests. The *accuracy* comes from the cross-validation that
`Surrogate` does anyway, in which every row is predicted by models that were fitted without it. It is
given as the median error, and as the error that nine in ten stay under, because a mean would be ruled
by a few rows. For a positive target that spans more than a factor of ten, both are ratios.

Those same errors were used to calibrate the intervals, so they cannot also test them: they would be
covered about 90% of the time by construction. The *coverage* therefore comes from further fits, each
of which is denied a quarter of the rows, or of the groups, from start to finish. On a small table that
is a weak test, and the verdict says how weak by giving a 95% confidence interval for the true rate.

The last sentence is a question, because no test can answer it. If the inputs hold another *result* of
the run, such as the drag when you predict the lift, the model will lean on it and look excellent, and
you will not have that number for a new design. So whenever the file has several outputs, list the true
inputs in `features`. Then look at the ranges in {numref}`tab-own-data-columns`, where a wrong unit or a
misread column shows first.
"""

# %% tags=["hide-input"]
level = f"{100 * (1 - alpha):g}%"
table(
    findings.columns,
    "own-data-columns",
    "The columns in use, with their ranges and their numbers of distinct and of blank cells.",
    dict.fromkeys(["min", "median", "max", "distinct", "blank"], ".6g"),
)

# %% [markdown]
r"""
## Where the intervals hold

A right average can hide a region that is covered badly. The first panel of
{numref}`fig-own-data-diagnostics` shows whether the misses gather at one end of the target's range.
The others sort the held-out rows into bins of each input, and of their order in the file. A bin has
few rows, so its coverage scatters, and among many bins one may fall below the dotted line by chance.
The verdict names a bin or a category only if its shortfall is too large for that.
"""

# %% tags=["hide-input"]
figure(
    plot_diagnostics(runs.X, findings.held_out, alpha, COLOURS["normalized"]),
    "own-data-diagnostics",
    f"""Held-out predictions of Surrogate, and its coverage along each input. {level} intervals for
    {runs.y.name}, with the inputs in order from the worst covered. Bars are twice the scatter that
    chance gives independent rows.""",
)

# %% [markdown]
r"""
## Which inputs matter

An input's importance is its [total Sobol index](#sec-sobol): the share of the prediction's variance, in
the target's own units, that would remain if all the other inputs were fixed. Each input is drawn from its
own values in the file. An input that acts together with another shares in the credit, so the indices can
sum to more than one.
"""

# %%
print(findings.importance.round(2).to_string())

# %% [markdown]
r"""
## What to run next

The report asks [`suggest`](#sec-active-learning) for the five new runs that would do most to lower the
model's error, within the ranges of the file. It proposes none if the inputs do not vary independently,
since some of them may then be results that you cannot set.
"""

# %%
print(findings.next_runs.round(3).to_string(index=False))

# %% [markdown]
r"""
## Would another method do better?

In the comparison, each method is fitted five times, to four fifths of the rows, and tested on the
rest. The [interval score](#sec-interval-score) is the mean width plus a penalty for misses, in the units of
the target, and lower is better. {numref}`fig-own-data-ranking` shows the scores with their standard
errors. Much of that scatter is shared, since a hard fold is hard for every method. So to tell whether
two methods really differ, use the *paired* error in {numref}`tab-own-data-ranking`: a method that is
behind the best by less than twice that error may be just as good.
"""

# %% tags=["hide-input"]
if comparison := findings.comparison:
    table(
        findings.ranking,
        "own-data-ranking",
        f"""The methods in order of their {level} interval score for {runs.y.name}, as means over five
        folds. ± is the standard error of the distance behind the best.""",
        {"coverage": ".1%"},
    )
    for message, rows in comparison.summary.query("message != ''").groupby(
        "message"
    ):
        say(f"{', '.join(rows.index)}: {message}")
    fig, ax = plt.subplots(figsize=(7.2, 2.8))
    comparison.plot(ax)
    figure(
        fig,
        "own-data-ranking",
        f"""The methods ranked by interval score. {level} intervals for {runs.y.name} on {len(runs.y):,}
        held-out rows, with one standard error over five folds.""",
    )
    say("The comparison favours {}. {}".format(*comparison.recommend()))

# %% [markdown]
r"""
The report always keeps `Surrogate`, which alone knows its domain and gives chances. If another method
wins clearly, `comparison.estimators` holds it by name, ready to be fitted.

## Predictions

`write` makes the three files. It never replaces earlier ones unless you pass `overwrite=True`, so we
give each run of this notebook a folder of its own. Later, `predict_file` does what `uqmethods predict` does: it matches the
columns of a file to the model's inputs by name, and carries every other column through.
"""

# %%
folders = (Path(output or scratch.name, f"report-{i}") for i in count(1))
folder = next(folder for folder in folders if not folder.exists())
report.write(folder)

model = uqmethods.load(folder / "model.uq")
predictions, notes = uqmethods.predict_file(
    model,
    new or data,
    alpha=alpha,
    sheet=new_sheet if new else sheet,
    decimal=decimal,
)
print(*notes, sep="\n")

# %% tags=["hide-input"]
assert not new or predictions.equals(report.predictions.table)
answers = predictions.iloc[:5, -4:]
table(
    answers,
    "own-data-predictions",
    f"The first predictions with their {level} bounds, by row of the file that was read.",
    dict.fromkeys(answers.columns[:3], "#.4g"),
)
if output:
    say(f"The three files are in {folder}.")

# %% [markdown]
r"""
The last column of {numref}`tab-own-data-predictions` marks rows that are *outside the domain*: further
from the runs than those are from each other. The model still answers there, with a wider interval,
but nothing in the data can say how wrong that answer is.
"""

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
