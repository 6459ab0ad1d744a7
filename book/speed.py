# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   uqmethods:
#     reads: [benchmarks/results/*.csv]
# ---

# %% [markdown]
r"""
# Speed and scale

Are ensembles and cross-validation cheap enough to use by default? This page shows timings that
`make bench` stored in `benchmarks/results`. Building the book does not repeat them.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

from uqmethods.book import COLOURS, figure, record, start, table

start(device, seed)
folder = next(
    path
    for path in map(Path, ["benchmarks/results", "../benchmarks/results"])
    if path.exists()
)
cpu = pd.read_csv(folder / "cpu.csv")


def section(results, name, side="ours"):
    rows = results[(results["section"] == name) & (results["side"] == side)]
    return rows.set_index("name").rename_axis("work")


def provenance(results):
    hardware, versions, commits = (
        "; ".join(results[column].astype(str).unique())
        for column in ("hardware", "versions", "commit")
    )
    return f"{hardware}. {versions}. Commit {commits}."


def peer_table(results, slug):
    ours, peer = section(results, "peers"), section(results, "peers", "peer")
    columns = {
        "peer": ours["peer"],
        "ours (s)": ours["seconds"],
        "peer (s)": peer["seconds"],
        "ratio": peer["seconds"] / ours["seconds"],
        "ours (MB)": ours["added_mb"],
        "peer (MB)": peer["added_mb"],
    }
    formats = (
        dict.fromkeys(["ours (s)", "peer (s)"], ",.3f")
        | dict.fromkeys(["ours (MB)", "peer (MB)"], ",.0f")
        | {"ratio": ".2f"}
    )
    caption = f"Time and added memory beside the peers, on {slug.partition('peers-')[2] or 'the CPU'}. {provenance(ours)}"
    table(pd.DataFrame(columns), slug, caption, formats)


def large_table(results, slug):
    large = section(results, "large")[["seconds", "peak_mb"]].rename(
        columns={"peak_mb": "peak (MB)"}
    )
    caption = "The largest problems, with default settings. The peak is the whole process's, libraries included."
    table(large, slug, caption, {"seconds": ",.1f", "peak (MB)": ",.0f"})


# %% [markdown]
r"""
## Beside the peers

Each bar of {numref}`fig-speed-ratios` is one task that we and another library both did, in the same run and on the
same machine. {numref}`tab-speed-peers` has the times themselves.
"""

# %% tags=["hide-input"]
ours, peer = section(cpu, "peers"), section(cpu, "peers", "peer")
ratios = (peer["seconds"] / ours["seconds"]).sort_values()
fig, ax = plt.subplots(figsize=(7.2, 5.6))
labels = [f"{work} ({ours['peer'][work]})" for work in ratios.index]
bars = ax.barh(labels, ratios - 1, left=1, color=COLOURS["plus"], height=0.6)
ax.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3)
ax.set(
    xscale="log",
    xlabel="The peer's time over ours",
    xlim=(min(1, ratios.min() / 2), 2 * ratios.max()),
)
ax.xaxis.set_major_formatter("{x:g}")
figure(
    fig,
    "speed-ratios",
    f"""The package is {ratios.min():.1f} to {ratios.max():.0f} times as fast as its peers. A bar
    to the left is a task in which it is slower. For the refits the peer is our own trainer, in a loop. One thread on each side;
    {ours["hardware"].iloc[0]}.""",
)
peer_table(cpu, "speed-peers")

# %% [markdown]
r"""
Each side runs in a fresh process with one thread. A time is the median of at least three runs, except that
the longest comparisons, BBMM, the refits and the optimisations, run once. On a shared machine a ratio can move by
a factor of two between runs; with `JOBS=1` the measurements at least do not compete with each
other. Both sides of a comparison ran on one machine, but the machines of different rows differ in speed by up to a
factor of two. `make bench` takes about half an hour, and downloads concrete and power.

| Work | What both sides do | Why the times differ |
|---|---|---|
| Deep ensembles | Fit members of 2 × 64 units to 927 rows of concrete, on three splits: 100 epochs, batches of 32, a learning rate of 0.01, no early stopping or weight decay. | The members are one set of stacked weights, and a step is about 30 tensor operations for all of them. |
| K-fold CQR | Fit ten quantile networks of that size, one for each fold. | The folds are members of one batch. |
| 10,000 refits | Fit the small networks of the [CQR chapter](cqr.ipynb). One at a time, 100 are timed and the time is scaled up. | The same. |
| ExactGP | Learn an RBF kernel with a length scale for each input, on concrete. The peer has one start; ours also pays for its search of small samples. | The gradient needs no $n \times n \times d$ array, the start comes from small sets of rows, and each step is Newton's, with a cheap estimate of the likelihood's curvature. |
| Small ExactGPs | Learn that kernel on ten tables of 20 to 100 rows and five inputs. | We always try three starts, and on so few rows repeat the search on five folds to check the variances. So one start of the peer is quicker. |
| Split conformal | Fit ridge regression to half of 1,000 rows, calibrate on the rest, and predict. | We also look for replicates, groups and gross values, which takes a millisecond or two. |
| Reading | Read a plain CSV file of six columns. | pandas parses it for both. We then look for rows of sums and for columns that are no inputs. |
| Minimising | From 12 runs, choose six batches of four, with ten seeds. Ours is `Surrogate` and `suggest`; the peer is `SingleTaskGP` and `qLogExpectedImprovement`, with ten restarts. | More than half of our time is the fit, which integrates over the hyperparameters and calibrates. |
| Surrogate | Fit with the defaults, calibration included. On concrete the peer is ten fits of CatBoost, as CV+ would need; on 80 runs of the borehole function it is one fit of SMT's kriging. | The folds' networks train as one batch, and so do the sampler's chains. The folds share one search. |
| CV+ intervals | Predict 10,000 intervals from 10,000 rows, around ridge regression. | Bisection replaces sorting every row's proposals. |
| BBMM | Learn that kernel on the 8,611 training rows of power, and predict 957 means and standard deviations. The peer takes 50 Adam steps at a rate of 0.1, in float32, with default settings. | A better start, and a stronger preconditioner. |

The networks and the CV+ intervals are the same work on both sides. The Gaussian processes and `Surrogate` are
the same *task*, which each side solves in its own way. For BBMM in particular the two optimisers differ and each ran
once, so its ratio does not measure the speed of the solvers.

A quick wrong answer is worth nothing, so `make bench` fails if our result trails the peer's by more
than a small, fixed margin ({numref}`tab-speed-quality`). The regrets of the optimisations, which are their best
values less the true minimum, vary too much between seeds for that, and are only shown.
"""

# %% tags=["hide-input"]
table(
    pd.DataFrame(
        {
            "measure": ours["measure"],
            "ours": ours["quality"],
            "peer": peer["quality"],
        }
    ).drop("CV+ intervals"),
    "speed-quality",
    f"""The quality of both sides' results; lower is better. Concrete and power are in standardised
    units. The two sides' CV+ bounds differ by at most {-peer["quality"]["CV+ intervals"]:.0e}.""",
    dict.fromkeys(["ours", "peer"], ".4g"),
)

# %% [markdown]
r"""
## Growth

Each estimator is fitted with its defaults, at a usual size and at ten times that ({numref}`tab-speed-growth`). The data are a
smooth function of five inputs, with noise.
"""

# %% tags=["hide-input"]
growth = section(cpu, "growth")
names = growth.index.str.extract(r"(?P<estimator>.*): (?P<rows>\d+)")
growth = (
    growth.reset_index()
    .join(names.astype({"rows": int}))
    .groupby("estimator", sort=False)
)
small, large = growth.first(), growth.last()
columns = {
    "rows": small["rows"],
    "time (s)": small["seconds"],
    "at 10× (s)": large["seconds"],
    "memory (MB)": small["added_mb"],
    "at 10× (MB)": large["added_mb"],
}
table(
    pd.DataFrame(columns),
    "speed-growth",
    "Time and added memory of one fit, at two sizes.",
    dict(zip(columns, [",", ".1f", ".1f", ".0f", ".0f"], strict=True)),
)
large_table(cpu, "speed-large")
assert section(cpu, "large")["peak_mb"].max() < 2000
assert (large["seconds"] / small["seconds"]).drop(["ExactGP", "BBMMGP"]).max() < 12
assert large["seconds"]["BBMMGP"] < large["seconds"]["ExactGP"]

# %% [markdown]
r"""
A network's time grows about as its rows do, or more slowly: larger tables get larger batches, and
very large ones fewer passes. `CrossConformal` trains 30 networks, `MCDropout` several for each of
its four rates, and the other network models five. `BBMMGP` ends its search for hyperparameters much
sooner than `ExactGP`, which is why it can fit faster although
[each of its steps is slower](bbmm.ipynb). At 20,000 rows the kernel matrix alone would take 3.2 GB,
so `BBMMGP` recomputes it in blocks; that keeps every case of {numref}`tab-speed-large` under 2 GB.

## Inside a loop
"""

# %% tags=["hide-input"]
table(
    (1000 * section(cpu, "latency")[["seconds"]])
    .set_axis(["milliseconds"], axis=1)
    .rename_axis("estimator"),
    "speed-latency",
    "One call of predict_interval on one row of a NumPy array: the median of 101. Each model has its defaults and its usual size.",
    {"milliseconds": ".2f"},
)

# %% [markdown]
r"""
Most of the time in {numref}`tab-speed-latency` is the cost of a call, so pass many rows at once where you can. `BBMMGP` rebuilds its
kernel matrix and preconditioner for every call that needs a variance, and does not suit such loops.
{numref}`tab-speed-calls` has the other calls that a design loop or a script makes.
"""

# %% tags=["hide-input"]
table(
    (1000 * section(cpu, "calls")[["seconds"]]).set_axis(["milliseconds"], axis=1),
    "speed-calls",
    """Further calls, with default settings. Single intervals are from a fit to concrete, the 100,000
    from a fit to 1,000 rows, and the standard deviations from an RBF process on 3,000 rows, after a
    first call has built BBMMGP's cache.""",
    {"milliseconds": ",.1f"},
)

# %% [markdown]
r"""
Loading a model imports PyTorch and scikit-learn, which takes nearly all of a new process's time.

## How hard the trainer works the processor

We count six operations for each weight and row, and compare the rate of a whole `DeepEnsemble.fit`
with that of one large matrix product in float32.
"""

# %% tags=["hide-input"]
rates = 1 / section(cpu, "rate")["seconds"]
record(share=rates.iloc[1:].max() / rates.iloc[0])
table(
    pd.DataFrame({"GFLOP/s": rates, "share": rates / rates.iloc[0]}),
    "speed-rate",
    "The arithmetic rate of training networks of 3 × 64 units, on one thread.",
    {"GFLOP/s": ".1f", "share": ".0%"},
)

# %% [markdown]
r"""
The trainer reaches at most {glue:text}`share:.0%` of that rate ({numref}`tab-speed-rate`). Its matrices are small, and the
activations and Adam's update take time but are not counted.

(speed-gpu)=
## On a GPU

`make gpu-check` times the 10,000 refits, and `BBMMGP` on up to 100,000 rows, after it has run the GPU's tests. It goes
on to the chapters, and each call resumes the last. `make bench DEVICE=cuda` runs all the cases above. Their
results appear here once they are stored.
"""

# %% tags=["hide-input"]
if (folder / "cuda.csv").exists():
    cuda = pd.read_csv(folder / "cuda.csv")
    peer_table(cuda, "speed-peers-cuda")
    large_table(cuda, "speed-large-cuda")
else:
    print("Nothing has been measured on a GPU.")
