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

We ran every method of this book with its defaults, beside four from other libraries, on shared
splits of ten data sets, leaving the slowest off the two largest. This page draws on the **stored
results** of that study, which takes about three processor-hours: it downloads nothing, and repeats
only a slice, as a check. In a hurry, go to [the guide](#guide).
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import NullFormatter, PercentFormatter, ScalarFormatter

from uqmethods.book import figure, record, say, start, style, table

start(device, seed)
# The study lives beside the chapters, so this notebook needs a clone of the repository.
sys.path += [".", ".."]
from book.study import plan, store
from book.study.run import run
from book.study.summaries import paired_ratio, provenance

scores = store.read("scores")
sets = scores[scores["part"] == "sets"]
OURS, PEERS, BEST = list(plan.OURS), list(plan.PEERS), "Normalized CV+"
OURS.insert(OURS.index("CV+") + 1, "CV-minmax")
SMALL, EVERY_SET = plan.SMALL_SETS, [*plan.SMALL_SETS, *plan.LARGE_SETS]
# On the sections, every split method is infinite.
BY_ROW = [data for data in SMALL if data != "tunnel-sections"]


def means(measure, rows=sets):
    return rows.pivot_table(measure, "method", "data").reindex(OURS + PEERS)


def by_split(measure, rows):
    return rows.pivot(index="split", columns="method", values=measure)


def against_best_peer(data, method, measure="interval_score"):
    """The ratio to the peer that is hardest to beat, its error, and that peer."""
    own = by_split(measure, sets[sets["data"] == data])
    if method not in own or np.isinf(own[method]).any():
        return np.nan, np.nan, None
    return max(
        (*paired_ratio(own, method, peer), peer) for peer in PEERS if peer in own
    )


def plain_log_axis(axis, ticks):
    axis.set_ticks(ticks)
    axis.set_major_formatter(ScalarFormatter())
    axis.set_minor_formatter(NullFormatter())


ratios = pd.DataFrame(
    {data: {m: against_best_peer(data, m)[0] for m in OURS} for data in EVERY_SET}
)
ranked = ratios.drop("Normalized CV+, GP")[BY_ROW].median(axis=1).sort_values()
fig, ax = plt.subplots(figsize=(7.2, 4))
for place, method in enumerate(ranked.index):
    ax.plot(
        ratios.loc[method, BY_ROW],
        [place] * len(BY_ROW),
        ls="",
        alpha=0.6,
        **style(method),
    )
ax.plot(ranked, range(len(ranked)), "|", color="black", ms=14, mew=2)
ax.axvline(1, color="0.4", ls=":", lw=1)
ax.set_yticks(range(len(ranked)), ranked.index)
ax.set(
    xscale="log",
    xlabel="Interval score, over that of the best peer (lower is better)",
)
plain_log_axis(ax.xaxis, [0.2, 0.3, 0.5, 0.7, 1, 1.5])
ax.invert_yaxis()
assert BEST in ranked.index[:3]
figure(
    fig,
    "study-ranking",
    """Networks that learn their own scale give the best intervals. Each point is one of seven data
    sets of 300 to 1,600 rows (all but tunnel-sections): a method's mean 90% interval score for y,
    over that of the best of four peers on the same splits. Bars are medians.""",
    ratios.loc[ranked.index, BY_ROW]
    .assign(median=ranked)
    .reset_index(names="method"),
)

# %% [markdown]
r"""
## The protocol

| Data | Rows | Splits |
|---|--:|---|
| concrete, energy, yacht, wine | 1,030; 768; 308; 1,599 | the 20 standard 90/10 splits {footcite:p}`hernandez2015` |
| self-noise, tunnel-rows | 1,503; 1,145 | 20 splits of the same kind; the second is wind-tunnel lift |
| tunnel-sections | 1,145 | the same lift, with 2 of the 15 sections held out, 20 times |
| airfoil | 800 | 20 samples from 100 sections of our table, tested on 500 rows of the others |
| power, protein | 9,568; 45,730 | standard splits; see [below](#large-tables) |

The [reference page](api.md) credits the data. On tunnel-sections and airfoil, all methods that can
use groups get them. The peers are scikit-learn's Gaussian process, with scaled data, a length scale
for each input and a learned noise; MAPIE's five-fold CV+ around it, with the normalized score; and
MAPIE's CV+ and CQR around histogram gradient boosting, which is left at its defaults.

Slow methods got fewer splits: five for the BBMM GP and for MAPIE around the GP; on wine, five for
scikit-learn's GP and two for MAPIE around it. CV+ around our GP ran only on ten splits of yacht,
and on the learning curves. Every ratio is taken on the splits that both sides share. Splits
overlap, so standard errors are somewhat too small. Our defaults were developed on other random
splits of these same sets, which flatters them a little.

| Name here | Estimator |
|---|---|
| CV+, CV-minmax | `CrossConformal()`, with `method="minmax"` for the second |
| CQR, K-fold CQR | `SplitConformal`, `CrossConformal`, with `conformity_score="quantile"` |
| Normalized split, Normalized CV+ | the same with `"normalized"`, around a deep ensemble |
| Normalized CV+, GP | `CrossConformal(ExactGP(), "normalized")` |
| Conformal ensemble | `SplitConformal(MeanEnsemble(), "normalized")` |

## Interval score
"""

# %% tags=["hide-input"]
table(
    means("interval_score")[SMALL],
    "study-scores",
    """Mean 90% interval score, in the units of each target. Lower is better. Slow methods have
    fewer splits, so these means do not reproduce the paired ratios. On tunnel-sections a split has
    three calibration sections, too few for a finite interval.""",
)
versus = pd.DataFrame(
    [against_best_peer(data, BEST) for data in EVERY_SET],
    pd.Index(EVERY_SET, name="data"),
    ["ratio", "standard error", "best peer"],
)
table(
    versus,
    "study-peers",
    "The interval score of normalized CV+ over that of the best peer. Protein has one split.",
    dict.fromkeys(["ratio", "standard error"], ".2f"),
)
assert set(versus.index[versus["ratio"] < 0.85]) == {
    "energy",
    "yacht",
    "self-noise",
    "tunnel-rows",
    "airfoil",
}
assert (versus["ratio"][["concrete", "protein"]] < 1).all()
assert (versus["ratio"][["wine", "power"]] > 1).all()
tie = versus.loc["tunnel-sections"]
assert abs(tie["ratio"] - 1) < tie["standard error"]
record(
    median=versus["ratio"].median(),
    peer_covers=means("coverage")["tunnel-sections"]["scikit-learn GP"],
    unseen=against_best_peer("wine", BEST, "unseen_score")[0],
)

# %% [markdown]
r"""
In the median, normalized CV+ scores {glue:text}`median:.2f` times the best peer
({numref}`tab-study-peers`). It wins by a wide margin on five sets, and narrowly on concrete and on
the one split of protein. The other three teach something.

- **Wine** repeats many rows, and scikit-learn's GP gains by remembering them. On the test rows that
  have no copy in training, the ratio to the best peer is {glue:text}`unseen:.2f`.
- **Power** has a fine local pattern, which trees and a rough kernel follow and our small networks
  smooth over.
- **Tunnel-sections** is within error of a tie. With 13 sections to calibrate on, the
  [group weights](exchangeability.ipynb) make our intervals [cover nearly everything](stall.ipynb).
  scikit-learn's GP has narrower ones, but covers {glue:text}`peer_covers:.0%`.

## Width against coverage
"""

# %% tags=["hide-input"]
coverage, width = means("coverage"), means("width")
fig, axes = plt.subplots(2, 4, figsize=(8, 5.8), sharex=True)
for ax, data in zip(axes.ravel(), SMALL, strict=True):
    for method in OURS + PEERS:
        ax.plot(coverage[data][method], width[data][method], ls="", **style(method))
    ax.axvline(0.9, color="0.4", ls=":", lw=1)
    ax.set(title=data, xticks=[0.8, 0.9, 1], yscale="log")
    widths = width[data][np.isfinite(width[data])]
    ticks = [float(f"{w:.2g}") for w in np.geomspace(widths.min(), widths.max(), 4)]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.tick_params(labelsize=8)
fig.supylabel("Mean width, in the units of the target", fontsize=10)
for ax in axes[1]:
    ax.set_xlabel("Coverage")
fig.legend(handles=ax.lines[:-1], loc="outside upper center", ncols=4)
figure(
    fig,
    "study-width-coverage",
    """Most methods cover about 90%, and differ far more in width. Nominal 90% intervals for y, as
    means over up to 20 splits. The best place is low, and on or right of the dotted line. Widths
    are on a log scale; on tunnel-sections the split methods are infinite, and absent.""",
)
distributional = coverage.loc[OURS[:4]]
assert (
    distributional.min(axis=None) >= 0.85 and distributional.max(axis=None) <= 0.97
)
errors = sets.pivot_table("coverage", "method", "data", "sem")
conformal = coverage.loc[OURS[4:], SMALL]
assert not (conformal + 3 * errors.loc[OURS[4:], SMALL] < 0.9).any(axis=None)
record(
    least=distributional.min(axis=None),
    most=distributional.max(axis=None),
    least_conformal=conformal.min(axis=None),
)

# %% [markdown]
r"""
Our four distributional methods cover from {glue:text}`least:.0%` to {glue:text}`most:.0%`
({numref}`fig-study-width-coverage`). None of our conformal methods falls below 90% by more than
sampling error; the lowest mean is {glue:text}`least_conformal:.1%`. The K-fold forms tend to cover
more than they claim, since their folds disagree, and CV-minmax most of all.

## Accuracy against time
"""

# %% tags=["hide-input"]
# CV-minmax is the same fit as CV+, and would hide it.
seconds = means("fit_time")[BY_ROW].dropna().median(axis=1).drop("CV-minmax")
fig, axes = plt.subplots(1, 2, figsize=(8, 4.2), sharex=True)
for ax, measure, name in zip(
    axes, ["interval_score", "rmse"], ["Interval score", "RMSE"], strict=True
):
    values = means(measure)[BY_ROW]
    typical = (values / values.loc[BEST]).median(axis=1)
    for method in seconds.index:
        ax.plot(seconds[method], typical[method], ls="", **style(method))
    ax.set(
        xscale="log",
        xlabel="Seconds to fit",
        ylabel=f"{name}, over that of normalized CV+",
    )
    plain_log_axis(ax.xaxis, [1, 3, 10, 30])
fig.legend(handles=ax.lines, loc="outside upper center", ncols=4)
figure(
    fig,
    "study-time",
    """A deep ensemble gives most of the accuracy in a fraction of the time. Medians over seven data
    sets of 300 to 1,600 rows, at 90%. Times are processor seconds on one thread.""",
)
assert seconds["Deep ensemble"] < seconds[BEST] / 2
values = means("interval_score")[BY_ROW]
split_loss = (values.loc["Normalized split"] / values.loc[BEST]).median() - 1
assert (
    split_loss > 0 and seconds["Normalized split"] < 1.2 * seconds["Deep ensemble"]
)
record(
    deep_seconds=seconds["Deep ensemble"],
    best_seconds=seconds[BEST],
    split_loss=split_loss,
    best_covers=coverage.loc[BEST].min(),
)

# %% [markdown]
r"""
A deep ensemble fits in {glue:text}`deep_seconds:.1f` s, and normalized CV+ in
{glue:text}`best_seconds:.1f` s ({numref}`fig-study-time`). The extra seconds buy little accuracy,
but calibrate the intervals. A normalized split does that in the ensemble's own time, with a score
that is {glue:text}`split_loss:.0%` worse. Its guarantee is also the stronger one. Normalized CV+
covered at least {glue:text}`best_covers:.1%` on every set, but by {eq}`eq-cv-bound` is proven only
to between 70% and 80%.

(large-tables)=
### Large tables
"""

# %% tags=["hide-input"]
large = sets[sets["data"].isin(plan.LARGE_SETS)]
columns = {
    f"{data}: {name}": large[large["data"] == data]
    .groupby("method")[measure]
    .agg(how)
    for data in plan.LARGE_SETS
    for name, measure, how in [
        ("score", "interval_score", "mean"),
        ("seconds", "fit_time", "mean"),
        ("splits", "split", "size"),
    ]
}
table(
    pd.DataFrame(columns).reindex(OURS + PEERS).dropna(how="all"),
    "study-large",
    "Mean 90% interval score and time to fit on the two large sets, of 8,611 and 41,157 training rows.",
    {name: ".0f" for name in columns if "score" not in name},
)
wine = means("interval_score")["wine"]
assert wine["K-fold CQR"] < wine[BEST]
assert (
    means("interval_score").loc["K-fold CQR"] / means("interval_score").loc[BEST]
).max() < 1.15
power = means("interval_score")["power"]
assert power.idxmin() == "BBMM GP"

# %% [markdown]
r"""
The exact GPs, ours and scikit-learn's, are absent from {numref}`tab-study-large`: their time grows
as $n^3$, and ours takes most of a minute on 3,000 rows. The BBMM GP reaches power, where it is the
best method of all, but was not tried on protein. The other K-fold forms were left off protein to
save time; each would take about as long as normalized CV+.

## Learning curves
"""

# %% tags=["hide-input"]
curves = scores[scores["part"] == "curves"]
shown = [
    "Exact GP",
    "Deep ensemble",
    "Split conformal",
    "K-fold CQR",
    "Conformal ensemble",
    BEST,
    "Normalized CV+, GP",
    "scikit-learn GP",
    "MAPIE CV+, boosting",
]
fig, axes = plt.subplots(1, 2, figsize=(8, 4.2))
for ax, (data, sizes), unit in zip(
    axes, plan.CURVES.items(), ["lift coefficient", "MPa"], strict=True
):
    for method in shown:
        own = curves.query("data == @data and method == @method").groupby("size")[
            "interval_score"
        ]
        line = (
            "--" if method in ("Normalized CV+, GP", "MAPIE CV+, boosting") else "-"
        )
        ax.errorbar(
            own.mean().index, own.mean(), own.sem(), lw=1, ls=line, **style(method)
        )
    ax.set(
        title=data,
        xscale="log",
        yscale="log",
        xlabel="Training rows",
        ylabel=f"Interval score ({unit})",
    )
    plain_log_axis(ax.xaxis, list(sizes))
plain_log_axis(axes[0].yaxis, [0.1, 0.2, 0.5, 1, 2])
plain_log_axis(axes[1].yaxis, [20, 30, 40, 60])
fig.legend(
    *ax.get_legend_handles_labels(),
    loc="outside upper center",
    ncols=3,
)
figure(
    fig,
    "study-learning-curves",
    """Gaussian processes keep up on few rows, and networks pull ahead on many. 90% interval score
    for y on random rows, with one standard error over five samples (two or three from 800 rows
    up).""",
)

# %% [markdown]
r"""
## Five usual beliefs

Each belief says that one method is worse than another, so we test it by their ratio on the same
samples. A ratio above one agrees with the belief.
"""

# %% tags=["hide-input"]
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
assert (ratio.loc["networks / GP", few] - 1).abs().max() < 0.1
assert (
    ratio.loc["the same in CV+", few[0]] > 1 > ratio.loc["the same in CV+", few[1]]
)
assert (
    ratio.loc[["networks / GP", "the same in CV+"]].drop(columns=few).max(axis=None)
    < 1
)
assert (ratio.loc["split / CV+"] > 1).all()
assert (ratio.loc["RMSE of K-fold CQR / CV+"] - 1).abs().max() < 0.05
assert ratio.loc["K-fold CQR / normalized CV+"].max() < 1.1
assert (ratio.loc["conformal ensemble / normalized split"] > 1).all()
assert error["airfoil 50, 100"].idxmax() == "conformal ensemble / normalized split"
table(
    ratio.rename_axis("ratio"),
    "study-beliefs",
    """Ratios of the 90% interval score, or of the RMSE where stated, by data set and number of
    training rows. Geometric means with one standard error. “Networks” is the deep ensemble.""",
    dict.fromkeys(ratio, ".2f"),
    errors=ratio * error,
)

# %% [markdown]
r"""
**The GP wins on few rows: no, it ties.** With 50 or 100 rows, neither it nor a deep ensemble leads
by much ({numref}`tab-study-beliefs`), though inside CV+ the GP is ahead on the airfoils and behind
on concrete. From 200 rows the networks win. Stall is not smooth, and a truly smooth function may
favour the GP.

**CV+ beats a split on small data: yes.** On concrete its lead shrinks as rows are added, but not on
the airfoils.

**CQR pays in RMSE: no.** Its median is within a few per cent of a squared-error network's mean, at
every size.

**K-fold CQR is erratic below about 200 rows: no.** It stays within 10% of normalized CV+ at every
size. Our quantile network stretches its quantiles to fit held-out rows, which few rows would
otherwise leave too narrow.

**The conformal ensemble is poor below a few hundred rows: yes, and above too.** Its spread misses
the noise at any size. On few rows of the airfoils it is also the most erratic.

(guide)=
## A guide to choosing

**Start with [`Surrogate`](surrogate.ipynb)**, which combines several of these methods. If you want a
single one, take normalized CV+, `CrossConformal(conformity_score="normalized")`, and pass `groups`
if your rows come in families. Depart from that as follows.

| If | Use | Because |
|---|---|---|
| you have about 100 rows or fewer | also try `CrossConformal(ExactGP(), "normalized")` | either may win there |
| you have over 20,000 rows | `SplitConformal`, with `"quantile"` or `"normalized"` | one fit, and rows to spare |
| errors are skewed, or the target takes few values | `CrossConformal(conformity_score="quantile")` | it does better on wine, and is within 15% elsewhere |
| you need a one-sided bound, coverage within each region, or a tolerance interval | `SplitConformal`, [with its options](exchangeability.ipynb) | they are proven only for a split |
| you need a whole distribution, or many quick refits | `DeepEnsemble` | as good a score, but no guarantee |
| you have fewer than about 20 groups | `DeepEnsemble`, beside normalized CV+ | calibration then costs much width, and ten folds need ten groups |
| the function is smooth, or you need joint draws | `ExactGP`; `BBMMGP` above a few thousand rows | the only models here with a covariance between points |
| you already have a model | `SplitConformal(model).calibrate(...)` on fresh rows | no refit |

We found no case for MC dropout or the conformal ensemble, and CV-minmax only adds width. Ten data
sets do not settle yours: [`make report`](own_data.ipynb) compares `Surrogate` and up to seven of
these methods on it.

## Checking and rerunning the study

Each build refits a slice on the airfoil table, with the study's own seeds, and fails if the result
has changed grossly. The Gaussian process must agree within 2%. Networks train differently on
another processor, so their mean over the slice must agree within two standard errors of such a
mean, taken from the scatter between the stored splits.
"""

# %% tags=["hide-input"]
stored = by_split("interval_score", sets[sets["data"] == "airfoil"])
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
`make study` repeats it all, and downloads the public data. If it is interrupted, the same command
goes on from the last finished fit. `make study ONLY="yacht.*CQR"` repeats a part. One row for each
fit is in `book/study/results/scores.csv`; the number of its split is its seed. Outside `make`, the
peers need `pip install ".[study]"`.

## References

```{footbibliography}
```
"""
