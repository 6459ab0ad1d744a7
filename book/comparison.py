# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   uqmethods:
#     reads: [book/study/*.py, book/study/*.csv, book/study/results/*.csv]
# ---

# %% [markdown]
r"""
# Which method when

Which method should you use, and would another library do better? We ran the book's methods with their
defaults beside the best-known alternatives, on three bodies of data: small designs of simulations, noisy
tables and wind-tunnel measurements, and a public benchmark. This chapter shows where we win and where we
lose. It draws on the **stored results** of that study, and repeats only a slice as a check. If you only want
the conclusions, go to [the guide](#guide).
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import NullFormatter, PercentFormatter

from uqmethods.book import figure, record, say, start, style, table

start(device, seed)
# The study lies beside the chapters, in the repository and in the bundle of notebooks.
sys.path += [".", ".."]
from book.study import ablations, plan, simulators, store, uq_bench
from book.study.run import run
from book.study.summaries import (
    against_best,
    by_split,
    geometric_mean,
    provenance,
)

scores = store.read("scores")
OURS, PEERS, BEST = list(plan.OURS), list(plan.PEERS), "Normalized CV+"
OURS.insert(OURS.index("CV+") + 1, "CV-minmax")


def ratios_by_set(rows, names, method, peers):
    found = [
        against_best(rows[rows["data"] == name], method, peers) for name in names
    ]
    return pd.DataFrame(
        found, pd.Index(names, name="data"), ["ratio", "error", "peer"]
    )


def plain_log_axis(axis, ticks):
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_formatter(NullFormatter())


def plot_ratios(series, names, label, ticks):
    """A row for each data set."""
    fig, ax = plt.subplots(figsize=(7.2, 1.1 + 0.27 * len(names)))
    shifts = [0] if len(series) == 1 else [-0.15, 0.15]
    for (ratios, looks), shift in zip(series, shifts, strict=True):
        places = np.arange(len(names)) + shift
        ax.errorbar(ratios["ratio"], places, xerr=ratios["error"], ls="", **looks)
    ax.axvline(1, color="0.4", ls=":", lw=1)
    ax.set(xscale="log", xlabel=label, ylim=(len(names) - 0.5, -0.5))
    ax.set_yticks(range(len(names)), names)
    plain_log_axis(ax.xaxis, ticks)
    if len(series) > 1:
        fig.legend(loc="outside upper center", ncols=2)
    return fig


timed = scores[~scores["method"].isin(["CV-minmax", "Asymmetric CQR"])]
record(
    n_fits=len(timed),
    hours=timed[["fit_time", "predict_time"]].sum(axis=None) / 3600,
)

# %% [markdown]
r"""
## How we compare

The study has {glue:text}`n_fits:,.0f` fits, which took about {glue:text}`hours:.0f` hours on one processor
thread. The fits of `Surrogate` ran on a machine that was about half as fast as that of the other methods, so the
times in this chapter overstate its cost. [The benchmarks](speed.ipynb) time both sides on one machine.

Every method gives 90% intervals, and we judge them by the [interval score](#sec-interval-score),
for which lower is better. Scores have the units of the target, so we report the *ratio* of two methods'
mean scores, and combine data sets by the geometric mean of their ratios. A ratio of 0.5 means that our
score is half the peer's.

To make the comparison fair, both sides see the very same training and test rows, and
the standard error of a ratio is *paired*: it is taken from the differences split by split, so that the luck
of a split cancels. Splits of one table overlap, which makes these errors somewhat too small.

One bias remains. We developed the defaults of `Surrogate` with all of these data in view, and that flatters
it. It has one set of defaults for them all, but expect a somewhat smaller lead on your own data.

Each peer runs as an experienced user would run it, and makes its choices from the training rows alone.

| Peer | How it runs |
|---|---|
| SMT kriging {footcite:p}`saves2024` | ten starts, with the squared-exponential and the Matérn 5/2 kernel. We count whichever proved better on the test rows |
| scikit-learn GP {footcite:p}`pedregosa2011` | four kernels, each from three starts on up to 200 rows, with a length scale for each input and a learned noise. The likeliest is refined on all rows |
| CatBoost CV+ {footcite:p}`prokhorenkova2018` | CatBoost's defaults inside the ten-fold CV+ of MAPIE {footcite:p}`cordier2023` |
| Quantile forest {footcite:p}`meinshausen2006` | 300 trees, with the size of a leaf and the share of inputs chosen on held-out rows |
| NGBoost {footcite:p}`duan2020` | trees of depth three, whose number is chosen on held-out rows; then a refit to all |
| MAPIE CQR | around gradient boosting, with the size of its trees chosen on held-out rows |

## Small designs of simulations

This is the commonest case in engineering: a few dozen runs of a smooth solver, with no noise. Nine of our
twelve simulators are formulas, sampled by a Latin hypercube and tested at 1,000 random points. The other three
are tables of real solver runs, for a B777's engine and for the CRM wing, split at random. The method to beat is kriging.
"""

# %% tags=["hide-input"]
designs = scores.query("part == 'small' and size == 0")
kriging = ratios_by_set(designs, simulators.NAMES, "Surrogate", plan.KRIGING)
assert (kriging["ratio"] - kriging["error"] < 1).all()
assert kriging["ratio"].idxmin() == "welded beam"
n_designs = len(designs.query("data == 'Branin' and method == 'Surrogate'"))
figure(
    plot_ratios(
        [(kriging, style("Surrogate"))],
        simulators.NAMES,
        "Interval score of Surrogate, over that of SMT's kriging",
        [0.01, 0.03, 0.1, 0.3, 1],
    ),
    "study-simulators",
    f"""Surrogate beats kriging on the simulators, by very different margins. Ratios of 90% interval
    scores, with one paired standard error over {n_designs} designs. Left of the dotted line is better.""",
    kriging.reset_index(),
)
covers = designs.pivot_table("coverage", "data", "method")
table(
    pd.DataFrame(
        {
            "runs": designs.groupby("data")["n_training"].first(),
            "score over kriging's": kriging["ratio"],
            "coverage": covers["Surrogate"],
            "kriging's coverage": {
                d: covers[p][d] for d, p in kriging["peer"].items()
            },
        }
    ).reindex(kriging.index),
    "surrogate-small",
    f"""Surrogate against SMT's kriging on each simulator. Means over {n_designs} designs, with the paired
    standard error.""",
    {"runs": ".0f", "score over kriging's": ".2g"}
    | dict.fromkeys(["coverage", "kriging's coverage"], ".0%"),
    errors=kriging[["error"]].set_axis(["score over kriging's"], axis=1),
)
overall = geometric_mean(kriging["ratio"], kriging["error"])
record(
    overall=overall[0],
    overall_error=overall[1],
    closest=kriging["ratio"].max(),
    least_covered=covers["Surrogate"].min(),
)

# %% [markdown]
r"""
In {numref}`fig-study-simulators`, `Surrogate` scores {glue:text}`overall:.2f` ± {glue:text}`overall_error:.2f` of
kriging over the twelve simulators, and {glue:text}`closest:.2f` where its lead is smallest. Do not read that as a
promise, because the simulators differ far more than the designs do. Much of the gain comes from
[learning the warps](#sec-box-cox) of the target and of the inputs, and it is greatest for formulas that are
nearly products of powers, which logarithms make linear. The welded beam is the extreme case. Kriging was given
no logarithms here, so a modeller who takes the right ones by hand will close much of the gap.

{numref}`tab-surrogate-small` adds the coverage. `Surrogate` covers at least {glue:text}`least_covered:.0%` on
every simulator, where kriging often covers far less than it claims.
"""

# %% tags=["hide-input"]
columns = {}
for method in list(plan.ON_SIMULATORS)[1:]:
    own = ratios_by_set(designs, simulators.NAMES, method, ["Surrogate"])
    columns[method] = geometric_mean(own["ratio"], own["error"])
pairs = pd.DataFrame(columns, ["score", "error"]).T
methods = designs.groupby("method").agg(
    coverage=("coverage", "mean"), seconds=("fit_time", "median")
)
relative = pairs[["score"]].copy()
relative.loc["Surrogate"] = 1.0
relative = relative.sort_values("score").join(methods).rename_axis("method")
trees = ["CatBoost CV+", "Quantile forest", "NGBoost"]
assert set(relative.index[-3:]) == set(trees)
assert relative["score"][BEST] > relative["score"]["Exact GP"]
table(
    relative,
    "study-simulator-methods",
    """On small designs, Gaussian processes beat networks, and trees are far behind. Each method's interval
    score over that of Surrogate, as a geometric mean over the simulators; its mean coverage; and the median
    time of a fit on one thread.""",
    {"coverage": ".0%"} | dict.fromkeys(["score", "seconds"], ".1f"),
    errors=pairs[["error"]].set_axis(["score"], axis=1),
)

# %% [markdown]
r"""
{numref}`tab-study-simulator-methods` adds the other methods. The plain Gaussian processes of the three
libraries are much alike. Normalized CV+ around networks is well behind them, and methods built on trees, whose
predictions are made of steps, are no use for a smooth function of few runs. MAPIE's CQR is absent, since it
refuses so few rows.

How does the picture change with the number of runs?
"""

# %% tags=["hide-input"]
growing = scores.query("part == 'small' and size > 0")
fig, axes = plt.subplots(2, 3, figsize=(8, 5), sharex=True)
last = {}
for ax, data in zip(axes.ravel(), plan.CURVE_SIMULATORS, strict=True):
    own = growing[growing["data"] == data].groupby(["size", "method"])[
        "interval_score"
    ]
    mean, error = own.mean().unstack(), own.sem().unstack()
    kernels = mean[list(plan.KRIGING)].idxmin(axis=1)
    for frame in (mean, error):
        frame["SMT kriging"] = [
            frame[kernel][size] for size, kernel in kernels.items()
        ]
    for method in ["Surrogate", "Exact GP", "SMT kriging"]:
        ax.errorbar(mean.index, mean[method], error[method], lw=1, **style(method))
    ax.set(title=data, xscale="log", yscale="log")
    ax.yaxis.set_minor_formatter(
        NullFormatter() if data != "robot arm" else "{x:g}"
    )
    plain_log_axis(ax.xaxis, list(plan.SIMULATOR_CURVE))
    last[data] = mean["Surrogate"] / mean["SMT kriging"]
fig.supxlabel("Runs", fontsize=10)
fig.supylabel("Interval score, in the target's units", fontsize=10)
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3)
last = pd.DataFrame(last)
assert (last[["borehole", "B777 thrust", "welded beam"]] < 1).all(axis=None)
assert (last["OTL circuit"].iloc[1:] < 1).all() and (last["Branin"] > 1).all()
figure(
    fig,
    "study-simulator-curves",
    f"""Where learned warps help, their lead lasts as the design grows. 90% interval scores, with one standard
    error over {min(plan.SIMULATOR_CURVE.values())} to {max(plan.SIMULATOR_CURVE.values())} designs. SMT has
    its better kernel at each size.""",
)

# %% [markdown]
r"""
In {numref}`fig-study-simulator-curves`, the lead on the borehole, the engine and the welded beam
holds from the smallest design to the largest, and on the circuit it appears at the second size. On the robot
arm it is gone by 80 runs. On Branin's function we lose at each of these sizes, although we led on the ten
designs of 30 runs above. Both methods are very nearly exact there, but kriging goes on to more digits. If your
simulator has two or three inputs and is very smooth, try plain kriging too.

## Noisy tables and wind-tunnel data

The second body of data has noise, and more rows.

| Data | Rows | Splits |
|---|--:|---|
| concrete, energy, yacht, wine | 1,030; 768; 308; 1,599 | the standard 90/10 splits {footcite:p}`hernandez2015` |
| self-noise, tunnel-rows | 1,503; 1,145 | splits of the same kind; the second is wind-tunnel lift |
| tunnel-sections | 1,145 | the same lift, with 2 of the 15 sections held out |
| airfoil | 800 | samples from 100 sections of our table, tested on 500 rows of the others |
| power, protein | 9,568; 45,730 | the standard splits |

On tunnel-sections and airfoil, every method that can use groups gets them. Most methods ran on ten splits, the
slowest on three to five, and on the two large tables fewer still; `book/study/plan.py` has the numbers.
"""

# %% tags=["hide-input"]
sets = scores[scores["part"] == "sets"]
EVERY_SET = [*plan.SMALL_SETS, *plan.LARGE_SETS]
versus = {m: ratios_by_set(sets, EVERY_SET, m, PEERS) for m in ("Surrogate", BEST)}
ours = versus["Surrogate"]
losses = ours.index[ours["ratio"] > 1].tolist()
assert losses == ["wine"] and ours["ratio"]["protein"] > 0.95
assert versus[BEST]["ratio"]["airfoil"] < ours["ratio"]["airfoil"]
figure(
    plot_ratios(
        [(ratios, style(method)) for method, ratios in versus.items()],
        [f"{data} ({peer})" for data, peer in ours["peer"].items()],
        "Interval score, over that of the best peer",
        [0.3, 0.5, 0.7, 1, 1.5, 2],
    ),
    "study-ranking",
    f"""Surrogate beats or ties the best of five peers on {len(ours) - len(losses)} of {len(ours)} tables. Ratios of 90%
    interval scores, with one paired standard error. Each table's best peer is in brackets. Left of the dotted
    line is better.""",
    pd.concat(versus, names=["method"]).reset_index(),
)
coverage = sets.pivot_table("coverage", "method", "data")
table(
    pd.DataFrame(
        {method: ratios["ratio"] for method, ratios in versus.items()}
        | {"best peer": ours["peer"], "Surrogate covers": coverage.loc["Surrogate"]}
    ).reindex(ours.index),
    "study-peers",
    """The interval score on each noisy table, over that of its best peer. ± is the paired standard error, which
    a single split cannot give.""",
    dict.fromkeys(versus, ".2f") | {"Surrogate covers": ".1%"},
    errors=pd.DataFrame(
        {method: ratios["error"] for method, ratios in versus.items()}
    ),
)
wine = sets[sets["data"] == "wine"]
record(
    median=ours["ratio"].median(),
    unseen=against_best(wine, "Surrogate", PEERS, "unseen_score")[0],
    wine=ours["ratio"]["wine"],
    least_of_ours=coverage.loc["Surrogate"].min(),
)
assert coverage.loc["Surrogate"].nsmallest(2).index.sort_values().tolist() == [
    "concrete",
    "yacht",
]

# %% [markdown]
r"""
In the median, `Surrogate` scores {glue:text}`median:.2f` times the best peer ({numref}`fig-study-ranking` and
{numref}`tab-study-peers`). It leads normalized CV+ on most tables too, though not on wine or the airfoils. On
protein it only ties with the quantile forest, and it has two weaknesses that are worth knowing.

- **Wine** has a target of a few whole numbers, and repeats many rows exactly. `Surrogate` counts such copies once,
  since they are more often pasted than measured, and so it gains nothing when a test row has a copy in training. It
  scores {glue:text}`wine:.2f` times the best peer, and {glue:text}`unseen:.2f` times on the test rows with no copy.
- **Concrete and yacht** are covered a little too seldom, down to {glue:text}`least_of_ours:.0%`. On tables of a few
  hundred rows, the folds share hyperparameters that were fitted to all of them, and the allowance for that can fall short.

{numref}`tab-study-scores` and {numref}`tab-study-large` have every method. In them, "CV+", "CQR" and the
"normalized" forms are our wrappers around their default networks, and "Normalized CV+, GP" wraps `ExactGP`.
"""


# %% tags=["hide-input"]
def means(measure, how="mean"):
    found = sets.pivot_table(measure, "method", "data", how)
    return found.reindex(index=OURS + PEERS, columns=EVERY_SET)


table(
    means("interval_score")[plan.SMALL_SETS],
    "study-scores",
    """Mean 90% interval scores on the smaller noisy tables, in the units of each target. Lower is better. Methods
    differ in their number of splits, so these means do not reproduce the paired ratios. On tunnel-sections a
    split has three calibration sections, too few for a finite interval.""",
)
large = {
    f"{data}: {name}": means(measure)[data]
    for data in plan.LARGE_SETS
    for name, measure in {"score": "interval_score", "seconds": "fit_time"}.items()
}
table(
    pd.DataFrame(large).dropna(how="all"),
    "study-large",
    """Mean 90% interval score and time to fit on the two large tables. The exact Gaussian processes would take
    too long, and so would some other methods on protein.""",
    {name: ".0f" for name in large if "score" not in name},
)

# %% [markdown]
r"""
### Width, coverage and time

The interval score mixes width and coverage into one number. {numref}`fig-study-width-coverage` takes it apart
for the airfoils.
"""


# %% tags=["hide-input"]
def plot_methods(data, measures, order):
    """A row for each method, and a panel for each measure."""
    own = sets[(sets["data"] == data) & sets["method"].isin(OURS + PEERS)].groupby(
        "method"
    )
    names = own[order].mean().sort_values().index
    fig, axes = plt.subplots(1, 2, figsize=(7.2, 4.6), sharey=True)
    for ax, (measure, label) in zip(axes, measures.items(), strict=True):
        mean, error = own[measure].mean(), own[measure].sem()
        for place, name in enumerate(names):
            looks = style(name) | {"marker": "o", "ms": 4}
            ax.errorbar(mean[name], place, xerr=error[name], **looks)
        ax.set_xlabel(label)
        ax.grid(axis="y", color="0.92")
    axes[0].set_yticks(range(len(names)), names)
    axes[0].set(xlim=(0, None), ylim=(len(names) - 0.5, -0.5))
    return fig, axes, own[list(measures)].mean()


fig, axes, shown = plot_methods(
    "airfoil",
    {"width": "Mean width (lift coefficient)", "coverage": "Coverage"},
    "width",
)
axes[1].axvline(0.9, color="0.4", ls=":", lw=1)
axes[1].set_xticks([0.85, 0.9, 0.95, 1])
axes[1].xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
near = shown[shown["coverage"].between(0.88, 0.97)]
assert (
    len(near) > 0.7 * len(shown) and near["width"].max() > 2 * near["width"].min()
)
figure(
    fig,
    "study-width-coverage",
    """Methods that cover about equally often differ severalfold in width. Nominal 90% intervals for the lift of
    new airfoil sections, with one standard error over the splits. Peers are black.""",
)
conformal = [name for name in OURS[5:]]
errors = means("coverage", "sem").loc[conformal, plan.SMALL_SETS]
assert not (coverage.loc[conformal, plan.SMALL_SETS] + 3 * errors < 0.9).any(
    axis=None
)
record(
    least=coverage.loc[OURS[1:5]].min(axis=None),
    least_conformal=coverage.loc[conformal].min(axis=None),
    least_peer=coverage.loc[PEERS].min(axis=None),
    best_covers=coverage.loc[BEST].min(),
)

# %% [markdown]
r"""
Covering about 90% is the easy part, and the methods differ far more in what width that takes. The narrowest
are the networks whose width follows the input. A varying width is not enough, though: the three widest methods
have one too, but are built on trees, which predict this smooth response poorly. Over all the tables, the lowest mean coverage of our conformal
wrappers is {glue:text}`least_conformal:.1%`, which is within sampling error of 90%. Our Gaussian processes and
networks, which have no guarantee, go down to {glue:text}`least:.0%`, and the peers to {glue:text}`least_peer:.0%`.
"""

# %% tags=["hide-input"]
fig, axes, shown = plot_methods(
    "concrete",
    {"interval_score": "Interval score (MPa)", "fit_time": "Seconds to fit"},
    "interval_score",
)
axes[1].set_xscale("log")
plain_log_axis(axes[1].xaxis, [0.3, 1, 3, 10])
gain = (
    1
    - shown["interval_score"]["Surrogate"]
    / shown["interval_score"]["Deep ensemble"]
)
slower = shown["fit_time"]["Surrogate"] / shown["fit_time"]["Deep ensemble"]
assert (
    shown["interval_score"].idxmin() == "Surrogate"
    and 0 < gain < 0.4
    and slower > 4
)
record(gain=gain)
figure(
    fig,
    "study-time",
    """Surrogate scores best on concrete, and a deep ensemble is far quicker. 90% intervals for the strength of
    concrete, with one standard error over the splits. Times are processor seconds on one thread, those of Surrogate on a slower machine. Peers are black.""",
)

# %% [markdown]
r"""
{numref}`fig-study-time` sets the score beside the time. `Surrogate` scores {glue:text}`gain:.0%` better than a
deep ensemble on concrete, and takes far longer. That is seconds in either case, and
matters only if you refit in a loop.

### Five usual beliefs

Much advice on choosing a method depends on the number of rows. We test it on random samples of two tables.
"""

# %% tags=["hide-input"]
curves = scores[scores["part"] == "curves"]
fig, axes = plt.subplots(1, 2, figsize=(8, 3.6))
for ax, (data, sizes), unit in zip(
    axes, plan.CURVES.items(), ["lift coefficient", "MPa"], strict=True
):
    own = curves[curves["data"] == data].groupby(["size", "method"])[
        "interval_score"
    ]
    mean, error = own.mean().unstack(), own.sem().unstack()
    for method in ["Surrogate", "Exact GP", "Deep ensemble", "CatBoost CV+"]:
        ax.errorbar(mean.index, mean[method], error[method], lw=1, **style(method))
    assert (mean["Deep ensemble"] < mean["Exact GP"]).loc[400:].all()
    assert mean["Exact GP"].iloc[0] < 1.15 * mean["Deep ensemble"].iloc[0]
    ax.set(title=data, xscale="log", yscale="log")
    ax.set(xlabel="Training rows", ylabel=f"Interval score ({unit})")
    plain_log_axis(ax.xaxis, list(sizes))
plain_log_axis(axes[0].yaxis, [0.1, 0.2, 0.5, 1])
plain_log_axis(axes[1].yaxis, [20, 30, 40])
fig.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=4)
figure(
    fig,
    "study-learning-curves",
    """A Gaussian process keeps up with networks on few noisy rows, and falls behind on many. 90% interval scores
    on random rows, with one standard error over five samples (two or three from 800 rows up).""",
)
beliefs = {
    "networks / GP": ("interval_score", "Deep ensemble", "Exact GP"),
    "the same in CV+": ("interval_score", BEST, "Normalized CV+, GP"),
    "split / CV+": ("interval_score", "Split conformal", "CV+"),
    "RMSE of K-fold CQR / CV+": ("rmse", "K-fold CQR", "CV+"),
    "K-fold CQR / normalized CV+": ("interval_score", "K-fold CQR", BEST),
    "conformal ensemble / normalized split": (
        "interval_score",
        "Conformal ensemble",
        "Normalized split",
    ),
}
sizes = {
    "50, 100": [50, 100],
    "200, 400": [200, 400],
    "800+": [800, 1000, 3000],
}
tested = {}
for data in plan.CURVES:
    for label, own in sizes.items():
        rows = curves[(curves["data"] == data) & curves["size"].isin(own)]
        for belief, (measure, first, second) in beliefs.items():
            values = np.log(
                rows.pivot(
                    index=["size", "split"], columns="method", values=measure
                )
            )
            if second in values:
                logs = values[first] - values[second]
                tested[belief, f"{data} {label}"] = np.exp(logs.mean()), logs.sem()
ratio, error = (pd.Series(tested).str[i].unstack(sort=False) for i in (0, 1))
few = ["airfoil 50, 100", "concrete 50, 100"]
assert (ratio.loc["networks / GP", few] - 1).abs().max() < 0.15
assert ratio.loc["networks / GP"].drop(few).max() < 1
assert (ratio.loc["split / CV+"] > 1).all()
assert (ratio.loc["RMSE of K-fold CQR / CV+"] - 1).abs().max() < 0.05
assert ratio.loc["K-fold CQR / normalized CV+"].max() < 1.15
assert (ratio.loc["conformal ensemble / normalized split"] > 1).all()
record(worst_cqr=ratio.loc["K-fold CQR / normalized CV+"].max() - 1)
table(
    ratio.rename_axis("ratio"),
    "study-beliefs",
    """Five beliefs, each tested by a ratio of two methods. It is that of the 90% interval scores, or
    of the RMSE where stated, by data set and number of training rows. Geometric means with one standard error. “Networks” is the deep ensemble.""",
    dict.fromkeys(ratio, ".2f"),
    errors=ratio * error,
)

# %% [markdown]
r"""
{numref}`fig-study-learning-curves` shows the main trend. Each belief says that one method is worse than another,
so {numref}`tab-study-beliefs` has their ratio, and a ratio above one agrees with the belief.

**A Gaussian process wins on few rows: only if the response is smooth.** It did on the simulators. On these two
tables, with their noise and their stall, it ties with a deep ensemble at 50 to 100 rows and then falls behind.

**CV+ beats a split on small data: yes.** Its models see more rows, and all the rows calibrate.

**CQR pays for its intervals with a worse prediction: no.** Its median is within a few per cent of a
squared-error network's mean, at every size.

**K-fold CQR is erratic below about 200 rows: no.** It is never more than {glue:text}`worst_cqr:.0%` behind
normalized CV+.

**The conformal ensemble is poor below a few hundred rows: yes, and above too.** The spread of its members says
nothing about the noise, at any size.

(sec-bench)=
## A public benchmark

Peers that we run ourselves might still be run badly. So the third comparison is with other people's published
results, on their own data and splits. The benchmark uq-bench {footcite:p}`uqbench` scores 90% intervals on ten
splits of each of its tables, of which we have eleven. Its best method with a guarantee is conformal prediction
around TabPFN-3.5, a large network that was pretrained on synthetic tables. Its best with no pretraining is
PCS-UQ {footcite:p}`agarwal2025`.
"""

# %% tags=["hide-input"]
names = list(uq_bench.published().index)
bench = scores.query("part == 'bench' and method == 'Surrogate'").groupby("data")
theirs = uq_bench.published().loc[names, ["conformal TabPFN-3.5", "PCS-UQ"]]
ratios, errors = (
    theirs.rdiv(bench["interval_score"].agg(how)[names], axis=0)
    for how in ("mean", "sem")
)
series = [
    (
        pd.DataFrame({"ratio": ratios[peer], "error": errors[peer]}),
        {"label": f"over {peer}", "color": colour, "marker": marker, "ms": 4.5},
    )
    for peer, colour, marker in zip(theirs, ["black", "#EE7733"], "os", strict=True)
]
assert ratios["conformal TabPFN-3.5"].idxmin() == "naval_propulsion"
assert (ratios["conformal TabPFN-3.5"].drop("naval_propulsion") > 0.97).all()
assert (ratios["PCS-UQ"].drop(["insurance", "miami_housing"]) < 1).all()
assert (ratios["PCS-UQ"][["insurance", "miami_housing"]] - 1).abs().max() < 0.03
figure(
    plot_ratios(
        series,
        names,
        "Interval score of Surrogate, over the published one",
        [0.3, 0.5, 0.7, 1, 1.5],
    ),
    "study-bench",
    """Surrogate mostly trails a pretrained network, and mostly leads the best method without one. Mean 90% interval
    scores on uq-bench (commit 49e893d). Bars are one standard error of our mean over its ten splits, and are not
    paired.""",
)
table(
    ratios.add_prefix("over ").assign(
        coverage=bench["coverage"].mean(), seconds=bench["fit_time"].mean()
    ),
    "surrogate-noisy",
    """Surrogate's interval score over the published ones of uq-bench, with its coverage and its time to fit.""",
    {f"over {peer}": ".2f" for peer in theirs}
    | {"coverage": ".1%", "seconds": ".0f"},
)
pretrained, other = np.exp(np.log(ratios).mean())
record(
    tabpfn_all=pretrained,
    pcs_all=other,
    tabpfn_others=np.exp(np.log(ratios.drop("naval_propulsion")).mean()).iloc[0],
    naval=ratios["conformal TabPFN-3.5"]["naval_propulsion"],
    bench_covers=bench["coverage"].mean().min(),
)

# %% [markdown]
r"""
Over all eleven tables of {numref}`fig-study-bench`, `Surrogate` scores {glue:text}`tabpfn_all:.2f` times conformal
TabPFN, and {glue:text}`pcs_all:.2f` times PCS-UQ, with which it only ties on energy, insurance and Miami's houses. It
covers at least {glue:text}`bench_covers:.1%` on each ({numref}`tab-surrogate-noisy`).

The first figure owes much to one table. Naval propulsion is a simulation with almost no noise, which suits a
Gaussian process, and there we score {glue:text}`naval:.2f` times TabPFN. On the other ten we score
{glue:text}`tabpfn_others:.2f` times as much. So if width matters and your table has thousands of noisy rows, try
the pretrained network beside ours.

(sec-ablation)=
## What each part of Surrogate earns

An *ablation* removes one part at a time, and measures what is lost. We tried each part where it is at work: on
seven of the simulators, on seven tables of uq-bench, or on simulated awkward tables of the kind that it is there
for, such as a stall, heavy tails, a grid or sweeps.
"""

# %% tags=["hide-input"]
own = scores[scores["method"].str.startswith("Surrogate") & (scores["size"] == 0)]
logs = np.log(
    own.pivot(
        index=["part", "data", "split"], columns="method", values="interval_score"
    )
)
lost = (
    logs.filter(like=ablations.PREFIX)
    .sub(logs["Surrogate"], axis=0)
    .groupby("part")
)
bodies = {"small": "simulators", "bench": "uq-bench", "awkward": "awkward tables"}
factors, errors = (
    frame.T.rename(lambda name: name.removeprefix(ablations.PREFIX))
    .loc[list(ablations.PARTS), list(bodies)]
    .rename(columns=bodies)
    .rename_axis("without")
    for frame in (np.exp(lost.mean()), np.exp(lost.mean()) * lost.sem())
)
assert (factors["simulators"].nlargest(2).index.str.contains("warp")).all()
assert (factors["uq-bench"].dropna() > 1).all()
assert abs(factors["simulators"]["the sampling of hyperparameters"] - 1) < 0.1
assert factors["awkward tables"]["the extrapolation variance"] < 1
table(
    factors,
    "study-ablation",
    """The warps earn the most of Surrogate's parts. The interval score without the part, over that
    with it: geometric means with one paired standard error. Above one, the part helps.""",
    dict.fromkeys(factors, ".2f"),
    errors=errors,
)

# %% [markdown]
r"""
The parts in {numref}`tab-study-ablation` earn their keep in different places. On simulators, the warps of the
target and of the inputs do most of the work, followed by the additive term. On large noisy tables, the networks,
the process on the nearest rows and the local calibration each add several per cent.

Two parts are there for safety, and not for the score. Sampling the hyperparameters makes no clear difference on
these simulators, which have rows enough. The extrapolation variance makes the intervals on a smooth grid wider
than they need be, which is the price of covering the rough ones. With so few splits the errors are large, and
several of the smaller gains may be chance.

## Checking and rerunning the study

Each build refits a slice on the airfoil table, with the study's own seeds, and fails if the result
has changed grossly. The Gaussian process must agree within 2%. Networks train differently on
another processor, so their mean over the slice must agree within two standard errors of such a
mean, taken from the scatter between the stored splits.
"""

# %% tags=["hide-input"]
stored = by_split(sets[sets["data"] == "airfoil"])
checks = {}
for method, n in {"Exact GP": 1, "Deep ensemble": 3, "CQR": 3, BEST: 1}.items():
    tasks = [plan.Task("sets", "airfoil", 0, method, split) for split in range(n)]
    now = np.mean(
        [run(task, device)["scores"][0]["interval_score"] for task in tasks]
    )
    then = stored[method][:n].mean()
    allowed = (
        0.02 * then
        if method == "Exact GP"
        else 2 * stored[method].std() / np.sqrt(n)
    )
    assert abs(now - then) <= allowed, f"{method} has changed. Run make study."
    checks[method] = {
        "splits": n,
        "stored": then,
        "this build": now,
        "allowed": allowed,
    }
table(
    pd.DataFrame(checks).T.rename_axis("method"),
    "study-check",
    "Mean 90% interval scores on the airfoil sample, as stored and as recomputed by this build.",
    {"splits": ".0f"},
)
say(provenance())

# %% [markdown]
r"""
{numref}`tab-study-check` shows this build's check. `make study` repeats it all, and downloads the public
data. If it is interrupted, the same command goes on from the last finished fit, and
`make study ONLY="yacht.*CQR"` repeats a part. One row for each fit is in `book/study/results/scores.csv`.
The number of its split is its seed.

## Whose data these are

The [reference page](api.md) credits the noisy tables and the wind-tunnel data, of which uq-bench also has
airfoil (our self-noise), concrete, energy and power. The B777 and CRM tables, and four of the
formulas, come with SMT. The circuit is from Ben-Ari and Steinberg (2007, doi:10.1080/08982110701580930).
We take uq-bench's files from the repository of CLEAR, and redistribute none.

| Set | Made by |
|---|---|
| insurance | Lantz, who simulated it for *Machine Learning with R* (2013) |
| parkinsons | Tsanas and Little 2009, doi:10.24432/C5ZS3N |
| sulfur | Fortuna, Graziani, Rizzo and Xibilia 2007, doi:10.1007/978-1-84628-480-9 |
| computer | Revow, for the Delve collection of the University of Toronto |
| kin8nm | Ghahramani 1996, for Delve |
| miami_housing | Bourassa; see Mayer et al. 2022, doi:10.3390/jrfm15050193 |
| naval_propulsion | Coraddu et al. 2014, doi:10.24432/C5K31K. The target here is the fuel flow |

## References

```{footbibliography}
```
"""
