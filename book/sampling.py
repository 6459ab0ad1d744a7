# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Are my runs exchangeable?

Conformal prediction promises its coverage if your runs and your new point are exchangeable, as they
are when all are drawn at random from one population. But hardly anyone with a costly simulator
draws runs at random. You plan them, by the methods of **design of experiments**, as a Latin
hypercube or a grid, or you inherit them from an optimiser. Does a 90% interval still cover 90%?

Sometimes it covers more, and sometimes far less. This chapter measures which, explains both by one
picture, and shows how a few extra runs restore the proof for any design.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import textwrap
import warnings
from math import ceil

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy.spatial.distance import cdist
from scipy.stats import qmc

from uqmethods import DataWarning, metrics, plots
from uqmethods.book import COLOURS, figure, record, start, table

start(device, seed)
rng = np.random.default_rng(seed)

# %% [markdown]
r"""
```{admonition} In brief
**Random** runs carry the guarantee.

**Latin hypercubes and Sobol sequences** do not, but in our trials they err on the safe side.

**Grids** can err either way, and badly if some inputs matter much more than others.

**Replicates** give intervals that are too narrow, unless all copies of a run are held out together.

**An optimiser's path** gives intervals that say little about the rest of the design space.

**For any design,** calibrating `SplitConformal` on fresh random runs restores the guarantee.
```

## Six ways to place the runs

A **design** is the list of input settings at which the simulator is run. We scale every input to
lie between 0 and 1, and compare six designs with the same budget of {glue:text}`runs:.0f` runs.

- A **random** design draws every run independently and uniformly from the box.
- A **Latin hypercube** cuts the range of each input into as many slices as there are runs, and puts
  exactly one run in each slice {footcite:p}`mckay1979`.
- A **Sobol sequence** fills the box evenly in several inputs at once {footcite:p}`sobol1967`. We
  scramble it, so that each trial gets a different one. This design and the last are called
  **space-filling**.
- A **grid**, or full factorial design, takes every combination of a few **levels** of each input.
- A **replicated** design runs each setting more than once, as a test engineer does to measure
  scatter. Ours runs half as many random settings, twice each.
- An **adaptive** design chooses each run in the light of earlier results. Ours is the path of a
  simple optimiser, which samples ever more closely around the highest output so far.
"""

# %%
RUNS = 64


def optimiser_path(d, simulate):
    X = rng.random((8, d))
    y = simulate(X)
    for step in np.geomspace(0.2, 0.01, RUNS // 8 - 1):
        batch = X[y.argmax()] + step * rng.normal(size=(8, d))
        batch = 1 - np.abs(1 - np.abs(batch))  # Reflect at the walls of the box.
        X, y = np.vstack([X, batch]), np.append(y, simulate(batch))
    return X, y


def grid(d):
    levels = np.linspace(0, 1, round(RUNS ** (1 / d)))
    return np.stack(np.meshgrid(*[levels] * d), axis=-1).reshape(-1, d)


PLANS = {
    "random": lambda d: rng.random((RUNS, d)),
    "Latin hypercube": lambda d: qmc.LatinHypercube(d, seed=rng).random(RUNS),
    "Sobol": lambda d: qmc.Sobol(d, seed=rng).random(RUNS),
    "grid": grid,
    "replicated": lambda d: rng.random((RUNS // 2, d)).repeat(2, axis=0),
}
DESIGNS = [*PLANS, "adaptive"]


def run_design(design, d, simulate):
    if design == "adaptive":
        return optimiser_path(d, simulate)
    X = PLANS[design](d)
    return X, simulate(X)


# %% [markdown]
r"""
We need simulators that are cheap enough to run thousands of studies, so we use three smooth
formulas. The first is Branin's function of two inputs, a standard test for optimisers, turned
upside down. The second is a hill in three inputs, all equally important. The third is the amplitude
of a damped oscillator near **resonance**. It depends strongly on the forcing frequency, and only
weakly on the damping and the force, which vary over narrow ranges. That is common in engineering,
where a few inputs usually do most of the work.
"""


# %%
def branin(X):
    a, b = 15 * X[:, 0] - 5, 15 * X[:, 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return -(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)


def hill(X):
    height = np.exp(-4 * np.sum((X - 0.4) ** 2, axis=1))
    return height - 0.2 * np.sin(3 * X.sum(axis=1))


def resonance(X):
    frequency, damping, force = ([0.2, 0.2, 0.95] + [1.6, 0.05, 0.1] * X).T
    return force / np.hypot(1 - frequency**2, 2 * damping * frequency)


# Each formula comes with a length scale for each input, which the model will use.
PROBLEMS = {
    "Branin": (branin, np.array([0.4, 0.8])),
    "hill": (hill, np.array([0.6, 0.6, 0.6])),
    "resonance": (resonance, np.array([0.25, 3, 3])),
}


def simulator(problem, noise):
    """The formula, scaled to mean 0 and variance 1 over the box, plus normal noise."""
    formula, lengths = PROBLEMS[problem]
    sample = formula(rng.random((10_000, len(lengths))))
    mean, std = sample.mean(), sample.std()
    return lambda X: (formula(X) - mean) / std + noise * rng.normal(size=len(X))


# %% tags=["hide-input"]
record(runs=RUNS)
fig, axes = plt.subplots(2, 3, sharex=True, sharey=True, figsize=(7.2, 5))
for ax, design in zip(axes.flat, DESIGNS, strict=True):
    X, _ = run_design(design, 2, branin)
    settings, copies = np.unique(X, axis=0, return_counts=True)
    ax.plot(*settings.T, "o", ms=3, color=COLOURS["split"], label="runs")
    if copies.max() > 1:
        ring = {"ms": 7, "mfc": "none", "mew": 0.8, "color": COLOURS["split"]}
        ax.plot(*settings[copies > 1].T, "o", label="run twice", **ring)
    ax.set(title=design.capitalize(), aspect="equal", xticks=[0, 1], yticks=[0, 1])
plt.setp(axes[1], xlabel="First input")
plt.setp(axes[:, 0], ylabel="Second input")
figure(
    fig,
    "sampling-designs",
    f"""A planned design spaces its runs quite differently from a random one. Six designs of {RUNS}
    runs in two inputs. A ring marks a setting that was run twice. The adaptive design is an
    optimiser's search for a maximum of the inverted Branin function.""",
)

# %% [markdown]
r"""
In {numref}`fig-sampling-designs`, the random design has clumps and holes. The Latin hypercube is
even along each input taken alone, though it can still clump in the plane. The Sobol sequence and
the grid are even in the plane too. That is why these designs are popular: a run that lands beside
another teaches the model little. The last two designs go the other way, and put runs on top of one
another.

Only the first is exchangeable with a random new point. You can see why by imagining that point
added to each panel, and trying to pick it out. On the grid it is the one that is off the grid. In
the replicated design it is the one with no twin. Even in the Latin hypercube, where each run taken
alone is uniformly distributed, the new point gives itself away by sharing a slice with one of the
runs. So {prf:ref}`thm-split` applies to none of the other five, and we must find out by experiment
what happens.

## The experiment

The model is the mean of a Gaussian process (kriging) with a Matérn kernel. Its length scales are
fixed in advance, and are long for the inputs that matter little, as fitted ones would be. A fit is
then one linear solve, which lets us repeat the whole study many times.
"""


# %%
def kriging(problem, noise):
    lengths = PROBLEMS[problem][1]

    def kernel(A, B):
        r = np.sqrt(5) * cdist(A / lengths, B / lengths)
        return (1 + r + r**2 / 3) * np.exp(-r)

    def fit(X, y):
        nugget = (1e-8 + noise**2 / 4) * np.eye(len(X))
        weights = np.linalg.solve(kernel(X, X) + nugget, y)
        return lambda X_new: kernel(X_new, X) @ weights

    return fit


# %% [markdown]
r"""
Around it we put 90% intervals by [split conformal prediction](#sec-split), which holds out
{glue:text}`held_out:.0f` of the runs, and by [CV+](#sec-cv-plus) with {glue:text}`folds:.0f` folds.
We write both from scratch, because the package already guards against some of the mistakes that we
want to see. Ignore the argument `copies` for now: when it is 1, these are the plain methods.
"""

# %%
HELD_OUT, FOLDS = 19, 8


def rank(n, copies):
    return ceil(9 * (n + copies) / 10)  # For 90% intervals.


def split(fit, X, y, held, X_new, copies=1):
    predict = fit(X[~held], y[~held])
    scores = np.sort(np.abs(y[held] - predict(X[held])))
    centre, half = predict(X_new), scores[rank(len(scores), copies) - 1]
    return centre - half, centre + half


def cv_plus(fit, X, y, folds, X_new, copies=1):
    lows, highs = [], []
    for fold in np.unique(folds):
        held = folds == fold
        predict = fit(X[~held], y[~held])
        scores = np.abs(y[held] - predict(X[held]))[:, None]
        centre = predict(X_new)
        lows.append(centre - scores)
        highs.append(centre + scores)
    k = rank(len(y), copies)
    lows, highs = (
        np.sort(np.vstack(lows), axis=0),
        np.sort(np.vstack(highs), axis=0),
    )
    return lows[-k], highs[k - 1]


# %% [markdown]
r"""
One trial runs a design, deals its runs at random into the split and the folds, and counts how many
new points the intervals cover. The new points are drawn uniformly from the box, which stands for a
user who may ask about any setting in it. We do this without noise, as for a deterministic solver,
and then with noise whose standard deviation is {glue:text}`noise:.0%` of the output's.
"""

# %%
TRIALS, NEW_POINTS, NOISE = 150, 100, 0.2


def share_inside(y, bounds):
    return np.mean((bounds[0] <= y) & (y <= bounds[1]))


def repeat(trial, designs, noises=(0, NOISE)):
    """Call trial(fit, simulate, X, y, X_new, y_new) on many fresh studies."""
    rows = []
    for problem, (_, lengths) in PROBLEMS.items():
        for noise in noises:
            fit, simulate = kriging(problem, noise), simulator(problem, noise)
            for design in designs * TRIALS:
                X, y = run_design(design, len(lengths), simulate)
                X_new = rng.random((NEW_POINTS, len(lengths)))
                found = trial(fit, simulate, X, y, X_new, simulate(X_new))
                rows.append(
                    {"noise": noise, "design": design, "problem": problem} | found
                )
    return pd.DataFrame(rows).groupby(["noise", "design", "problem"])


def plain(fit, simulate, X, y, X_new, y_new):
    place = rng.permutation(len(y))
    return {
        "split": share_inside(y_new, split(fit, X, y, place < HELD_OUT, X_new)),
        "CV+": share_inside(y_new, cv_plus(fit, X, y, place % FOLDS, X_new)),
    }


results = repeat(plain, DESIGNS)

# %% tags=["hide-input"]
covers, errors = results.mean().sort_index(), results.sem().sort_index()
exact, noisy = covers.loc[0], covers.loc[NOISE]
MARKS = {
    "Branin": {"marker": "o", "color": COLOURS["split"]},
    "hill": {"marker": "s", "color": COLOURS["plus"]},
    "resonance": {"marker": "^", "color": COLOURS["cqr"]},
}
PERCENT = {"xmax": 1, "decimals": 0}


def plot_by_design(panels):
    """Each panel is a title, and values by design and problem."""
    fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3.5))
    places = np.arange(len(DESIGNS))
    for ax, (title, values) in zip(axes, panels.items(), strict=True):
        for shift, (problem, mark) in zip(
            [-0.2, 0, 0.2], MARKS.items(), strict=True
        ):
            own = values.xs(problem, level="problem")[DESIGNS]
            ax.plot(own, places + shift, ls="", ms=5, label=problem, **mark)
        for place in places[::2]:
            ax.axhspan(place - 0.5, place + 0.5, color="0.95", lw=0, zorder=0)
        ax.set(title=title, ylim=(len(DESIGNS) - 0.5, -0.5))
    axes[0].set_yticks(places, [design.capitalize() for design in DESIGNS])
    handles = axes[0].get_legend_handles_labels()
    fig.legend(*handles, loc="outside lower center", ncols=3)
    return fig


def mark_coverage(ax):
    ax.axvline(0.9, color="0.4", ls=":", lw=1)
    ax.set(xlabel="Coverage at random new points", xlim=(-0.02, 1.03))
    ax.xaxis.set_major_formatter(PercentFormatter(**PERCENT))


def show_coverage(means, slug, finding):
    fig = plot_by_design({"Split conformal": means["split"], "CV+": means["CV+"]})
    for ax in fig.axes:
        mark_coverage(ax)
    caption = f"""{finding} Mean coverage of nominal 90% intervals (dotted line) on three simulators,
    over {TRIALS} studies of {RUNS} runs each."""
    figure(fig, slug, caption, means.reset_index())


in_theory = rank(HELD_OUT, 1) / (HELD_OUT + 1)
off = (covers["split"] - in_theory) / errors["split"]
assert (off.xs("random", level="design").abs() < 4.5).all()
assert (exact.loc["random", "CV+"] > 0.9).all()
by_design = exact.groupby("design").mean()
assert (by_design.loc["Sobol"] > by_design.loc["random"] + 0.02).all()
assert (by_design.loc["Sobol"] > by_design.loc["Latin hypercube"]).all()
assert by_design.loc["Latin hypercube"].mean() > by_design.loc["random"].mean()
for design in ("Latin hypercube", "Sobol"):
    assert ((covers + 4 * errors).xs(design, level="design") > 0.9).all(axis=None)
assert (exact.loc[["replicated", "adaptive"]] < 0.85).all(axis=None)
assert (exact.loc["replicated", "CV+"] < exact.loc["replicated", "split"]).all()
assert (exact.loc["grid"].loc[["Branin", "hill"]] > 0.94).all(axis=None)
assert (exact.loc["grid", "resonance"] < 0.2).all()
record(
    held_out=HELD_OUT,
    folds=FOLDS,
    noise=NOISE,
    largest_error=errors.max(axis=None),
    random=by_design.loc["random", "split"],
    random_plus=by_design.loc["random", "CV+"],
    latin=by_design.loc["Latin hypercube", "split"],
    sobol=by_design.loc["Sobol", "split"],
    replicated=by_design.loc["replicated", "split"],
    replicated_plus=by_design.loc["replicated", "CV+"],
    adaptive=by_design.loc["adaptive", "split"],
    grid_hill=exact.loc[("grid", "hill"), "split"],
    grid_resonance=exact.loc[("grid", "resonance"), "split"],
)
show_coverage(
    exact,
    "sampling-coverage",
    """Without noise, space-filling designs cover more than they claim, replicated and adaptive ones
    far less, and a grid can do either.""",
)

# %% [markdown]
r"""
Read {numref}`fig-sampling-coverage` from the top. No point in it has a standard error above
{glue:text}`largest_error:.1%`, and we quote averages over the three simulators. On the random
design, split conformal prediction covers {glue:text}`random:.1%`, as the theorem says it should,
and CV+ is somewhat cautious at {glue:text}`random_plus:.0%`. The space-filling designs raise the
split's coverage, to {glue:text}`latin:.0%` for the Latin hypercube and {glue:text}`sobol:.0%` for
the Sobol sequence. Their intervals are wider than they need be, which is the harmless way to be
wrong.

The other three are dangerous. With replicates, the split covers {glue:text}`replicated:.0%` and CV+
only {glue:text}`replicated_plus:.0%`. On the optimiser's path, the split covers
{glue:text}`adaptive:.0%`. The grid is the strangest: it covers {glue:text}`grid_hill:.0%` on the
hill and {glue:text}`grid_resonance:.0%` on the resonance. In none of these cases would the held-out
errors have warned you, since the intervals were sized to fit them.
"""

# %% tags=["hide-input"]
distance = {
    noise: (covers.loc[noise] - 0.9).abs().groupby("design").mean().mean(axis=1)
    for noise in (0, NOISE)
}
assert (distance[NOISE] < distance[0]).drop("random").all()
assert (noisy.loc["adaptive"] < 0.9).all(axis=None)
assert (noisy.loc["grid", "resonance"] < 0.8).all()
record(
    noisy_replicated=noisy.loc["replicated", "split"].mean(),
    noisy_adaptive=noisy.loc["adaptive", "split"].mean(),
    noisy_grid=noisy.loc[("grid", "resonance"), "split"],
)
show_coverage(
    noisy,
    "sampling-coverage-noisy",
    f"""Noise brings planned designs closer to their nominal coverage, but does not rescue a coarse
    grid or an optimiser's path. The noise has {NOISE:.0%} of the output's standard deviation.""",
)

# %% [markdown]
r"""
Noise softens all of this ({numref}`fig-sampling-coverage-noisy`). An error has
[two parts](#sec-two-uncertainties): the noise, which is the aleatoric uncertainty, and the model's
own error, which is the epistemic one. Our noise is the same wherever a run is placed, so only the
second part can be misjudged. The split now covers {glue:text}`noisy_replicated:.0%` with
replicates, but still only {glue:text}`noisy_adaptive:.0%` on the optimiser's path and
{glue:text}`noisy_grid:.0%` on the resonance's grid. The design matters most for a deterministic
solver, where the model's error is the only error there is.

(sec-sampling-distance)=
## The mechanism: how far is the nearest run?

A model of a smooth function is accurate near its training runs, and less so the farther it has to
reach. Calibration measures the error at held-out runs, and we use the result at new points. That is
fair only if the two are equally far from the training runs. So let us measure, for each, the
distance to the nearest training run. We count distance in the model's length scales, so that a step
in an input that hardly matters is a short step.
"""


# %%
def nearest(design, problem):
    formula, lengths = PROBLEMS[problem]
    X = run_design(design, len(lengths), formula)[0] / lengths
    X_new = rng.random((HELD_OUT, len(lengths))) / lengths
    held = rng.permutation(len(X)) < HELD_OUT
    return [cdist(points, X[~held]).min(axis=1) for points in (X[held], X_new)]


distances = {
    (design, problem): np.hstack([nearest(design, problem) for _ in range(TRIALS)])
    for design in DESIGNS
    for problem in PROBLEMS
}

# %% tags=["hide-input"]
ratios = pd.Series(
    {case: held.mean() / new.mean() for case, (held, new) in distances.items()}
).rename_axis(["design", "problem"])
on_hill = ratios.xs("hill", level="problem")
assert abs(on_hill["random"] - 1) < 0.06
assert 1 < on_hill["Latin hypercube"] < on_hill["Sobol"] < on_hill["grid"]
assert (on_hill[["replicated", "adaptive"]] < 0.6).all()
twinned = np.mean(distances["replicated", "hill"][0] == 0)
assert twinned > 0.5
record(twinned=twinned)

fig, axes = plt.subplots(2, 3, sharex=True, sharey="row", figsize=(7.2, 4.6))
edges = np.linspace(0, 1, 21)
for ax, design in zip(axes.flat, DESIGNS, strict=True):
    held, new = (
        np.histogram(np.minimum(own, 1), edges)[0] / len(own)
        for own in distances[design, "hill"]
    )
    ax.stairs(new, edges, fill=True, color="0.78", label="new points")
    ax.stairs(held, edges, color=COLOURS["split"], lw=1.5, label="held-out runs")
    ax.set_title(design.capitalize())
    ax.yaxis.set_major_formatter(PercentFormatter(**PERCENT))
plt.setp(axes[:, 0], ylabel="Share of points")
axes[1, 1].set_xlabel("Distance to the nearest training run, in length scales")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure(
    fig,
    "sampling-distances",
    f"""Only in a random design is a held-out run as far from the training runs as a new point is.
    Distances on the hill, with {RUNS - HELD_OUT} runs to train and {HELD_OUT} held out, pooled over
    {TRIALS} designs. The last bin includes all greater distances.""",
)

# %% [markdown]
r"""
For the random design, the two distributions in {numref}`fig-sampling-distances` coincide. That is
what exchangeability looks like.

A space-filling design keeps its runs apart. When we hold one out, it sits in the middle of a hole
that was made for it, whereas a new point may land anywhere, often close to a training run. The
held-out runs therefore face a harder test than the new points will, and the intervals come out too
wide. The effect is slight for the Latin hypercube, clear for the Sobol sequence, and strongest for
this grid.

In the replicated design, {glue:text}`twinned:.0%` of the held-out runs have their twin in training,
at a distance of zero. Without noise the model reproduces them exactly, and their scores say nothing
about a new setting. CV+ suffers more than the split because each of its models trains on more of
the runs, and so on more of the twins. On the optimiser's path, most held-out runs lie in the crowd
around the best point, while new points fall in the empty space elsewhere. In both designs the test
is too easy, and the intervals are too narrow.

We can sum up each case by one ratio: the mean distance for a held-out run, over the mean distance
for a new point.
"""

# %% tags=["hide-input"]
cases = pd.DataFrame({"ratio": ratios, "coverage": exact["split"]})
assert (cases["coverage"][cases["ratio"] < 0.8] < 0.85).all()
assert (cases["coverage"][cases["ratio"] > 1.2] > 0.92).all()
assert ratios["grid", "resonance"] < 0.6
fig, ax = plt.subplots(figsize=(7.2, 3.6))
looks = zip(
    DESIGNS,
    "osDP^v",
    ["neutral", "bbmm", "gp", "minmax", "dropout", "ensemble"],
    strict=True,
)
for design, marker, colour in looks:
    own = cases.loc[design]
    ax.plot(
        own["ratio"], own["coverage"], marker, color=COLOURS[colour], label=design
    )
ax.axhline(0.9, color="0.4", ls=":", lw=1)
ax.axvline(1, color="0.4", ls=":", lw=1)
ax.annotate(
    "the resonance's grid",
    cases.loc["grid", "resonance"].to_numpy(),
    xytext=(8, 0),
    textcoords="offset points",
    va="center",
)
ax.set(
    xlabel="Mean distance for a held-out run, over that for a new point",
    ylabel="Coverage",
    xlim=(0, None),
)
ax.yaxis.set_major_formatter(PercentFormatter(**PERCENT))
ax.legend(loc="lower right")
figure(
    fig,
    "sampling-ratio",
    f"""Intervals cover too little when held-out runs are nearer to the training runs than new points
    are, and too much when they are farther. Nominal 90% split conformal intervals without noise, for
    {len(DESIGNS)} designs on each of {len(PROBLEMS)} simulators.""",
    cases.reset_index(),
)

# %% [markdown]
r"""
In {numref}`fig-sampling-ratio` the ratio tells us on which side of 90% a design will fall, though
not how far. You can compute it for your own design without a single further run, given rough length
scales. Take a ratio well below 1 as a warning. A ratio near 1 is no proof of safety, since distance
is not the only thing that makes a point hard to predict.

### Why a grid can fail so badly

The resonance's grid has a small ratio, although its runs look evenly spread. Only the frequency
matters much, and along that input the {glue:text}`runs:.0f` runs take just
{glue:text}`levels:.0f` values. Each is run {glue:text}`per_level:.0f` times, with changes in the
other inputs that make little difference. In effect, this grid is a replicated design.
"""

# %% tags=["hide-input"]
simulate = simulator("resonance", 0)
X_grid, y_grid = run_design("grid", 3, simulate)
held = rng.permutation(len(y_grid)) < HELD_OUT
sweep = np.c_[np.linspace(0, 1, 300), np.full((300, 2), 0.5)]
lower, upper = split(kriging("resonance", 0), X_grid, y_grid, held, sweep)
truth, levels = simulate(sweep), len(np.unique(X_grid[:, 0]))
assert (truth - upper).max() > 5 * np.mean(upper - lower)
record(levels=levels, per_level=len(y_grid) / levels)

fig, ax = plt.subplots()
frequency = 0.2 + 1.6 * sweep[:, 0]
ax.plot(frequency, truth, "--", color="black", lw=1, label="simulator")
plots.plot_band(frequency, lower, upper, color=COLOURS["split"], ax=ax)
middle = (lower + upper) / 2
ax.plot(frequency, middle, color=COLOURS["split"], label="model and its 90% band")
ax.plot(
    0.2 + 1.6 * X_grid[:, 0], y_grid, "o", ms=3, color=COLOURS["cqr"], label="runs"
)
ax.set(xlabel="Forcing frequency over natural frequency", ylabel="Scaled amplitude")
ax.legend(loc="upper right")
figure(
    fig,
    "sampling-grid-resonance",
    f"""A grid can miss a resonance while its held-out errors stay tiny. The {len(y_grid)} runs have
    only {levels} frequencies. The split conformal band, drawn at the middle values of damping and
    force, is {np.mean(upper - lower):.2g} wide and so can hardly be seen.""",
)

# %% [markdown]
r"""
{numref}`fig-sampling-grid-resonance` shows the result. A held-out run is easy to predict from the
others at its frequency, so the band is hairline thin. No run ever tests the model between those
frequencies, where the peak is. A Latin hypercube of the same size would have tried a different
frequency in every run. The same trap awaits any table that was made by sweeping one input while the
others stay fixed, as the airfoil table was: a held-out row has neighbours on its own sweep, and a
new sweep has none.

## Remedies

### Hold replicates out together

If the new point will be at a new setting, then a held-out run must be at a new setting too. So deal
out whole settings, and not single runs, to the split or the folds. Our settings were drawn at
random, so they are exchangeable with a new one, and [the method for groups](#sec-groups) applies.

The rank changes as well. By {eq}`eq-group-weights`, the new setting weighs as much as any other,
and so counts for $m$ runs if each setting has $m$ copies. With $n$ calibration runs the rank
becomes $\lceil (1 - \alpha)(n + m) \rceil$, which is what the argument `copies` does.
"""


# %%
def by_setting(fit, simulate, X, y, X_new, y_new):
    place = rng.permutation(len(y) // 2).repeat(2)  # Twins share a place.
    held, folds = place < HELD_OUT // 2, place % FOLDS
    return {
        "split": share_inside(y_new, split(fit, X, y, held, X_new, copies=2)),
        "CV+": share_inside(y_new, cv_plus(fit, X, y, folds, X_new, copies=2)),
    }


grouped = repeat(by_setting, ["replicated"])

# %% tags=["hide-input"]
assert (grouped.mean() + 4 * grouped.sem() > 0.9).all(axis=None)
before = covers.xs("replicated", level="design").groupby("noise").mean()
after = grouped.mean().groupby("noise").mean()
mended = pd.DataFrame(
    [
        [means.loc[noise, method] for means in (before, after)]
        for noise in (0, NOISE)
        for method in ("split", "CV+")
    ],
    index=[
        f"{m}, {n}" for n in ("no noise", "with noise") for m in ("split", "CV+")
    ],
    columns=["held out by run", "held out by setting"],
).rename_axis("case")
table(
    mended,
    "sampling-replicates",
    f"""Holding out whole settings restores the coverage of a replicated design. Nominal 90%
    intervals from {RUNS // 2} settings that were each run twice, as means over {TRIALS} studies on
    each of {len(PROBLEMS)} simulators.""",
    dict.fromkeys(mended, ".1%"),
)

# %% [markdown]
r"""
Every case in {numref}`tab-sampling-replicates` is back at about 90% or more. For the split that is
proven, and for CV+ it is what we observe.

In the package you ask for this with `fit(X, y, groups=setting)`. If the copies have exactly the
same inputs, `SplitConformal` and `CrossConformal` keep them together without being told. Here we
pass no groups, and still get the intervals of our grouped code.
"""

# %%
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from uqmethods import CrossConformal

kernel = Matern(PROBLEMS["resonance"][1], "fixed", nu=2.5)
gp = GaussianProcessRegressor(kernel, alpha=1e-8)
simulate, X_new = simulator("resonance", 0), rng.random((1000, 3))

X, y = run_design("replicated", 3, simulate)
model = CrossConformal(gp, cv=FOLDS, random_state=seed, device=device).fit(X, y)
ours = cv_plus(kriging("resonance", 0), X, y, model.folds_, X_new, copies=2)
difference = np.abs(np.subtract(ours, model.predict_interval(X_new))).max()
print(f"Largest difference from the package: {difference:.1e}")
assert difference < 1e-5

# %% [markdown]
r"""
(sec-fresh-runs)=
### Calibrate on a few fresh random runs

Look again at what {prf:ref}`thm-split` asks. The *calibration* rows must be exchangeable with the
new point. About the *training* rows it asks nothing at all. So you may train on any design that you
like, and then calibrate on a small extra sample, drawn at random in the way that your new points
will be. The proof then holds in full. We try it with {glue:text}`held_out:.0f` extra runs.
"""


# %%
def fresh_runs(fit, simulate, X, y, X_new, y_new):
    X_extra = rng.random((HELD_OUT, X.shape[1]))
    X_all, y_all = np.vstack([X, X_extra]), np.append(y, simulate(X_extra))
    is_extra = np.arange(len(y_all)) >= len(y)
    lower, upper = split(fit, X_all, y_all, is_extra, X_new)
    return {
        "coverage": share_inside(y_new, (lower, upper)),
        "width": np.mean(upper - lower),
    }


repaired = repeat(fresh_runs, DESIGNS)

# %% tags=["hide-input"]
coverage, width = repaired.mean()["coverage"], repaired.median()["width"].loc[0]
assert (abs(coverage - in_theory) < 4.5 * repaired.sem()["coverage"]).all()
relative = width.div(width["random"], level="problem")
typical = np.exp(np.log(relative).groupby("design").mean())
assert typical["Sobol"] < 1 < typical["replicated"] < typical["adaptive"]
assert relative["grid", "resonance"] > 5
record(
    least=coverage.min(),
    most=coverage.max(),
    sobol_width=typical["Sobol"],
    adaptive_width=typical["adaptive"],
    grid_width=relative["grid", "resonance"],
)
fig = plot_by_design({"Coverage": coverage.loc[0], "Width": relative})
left, right = fig.axes
mark_coverage(left)
right.axvline(1, color="0.4", ls=":", lw=1)
right.set(xscale="log", xlabel="Median width (random = 1)")
right.xaxis.set_major_formatter("{x:g}")
figure(
    fig,
    "sampling-fresh-runs",
    f"""With fresh random runs for calibration, every design covers 90%, and a poor design pays in
    width. Split conformal intervals from {RUNS} planned runs to train and {HELD_OUT} random runs to
    calibrate, over {TRIALS} studies without noise.""",
    pd.DataFrame({"coverage": coverage.loc[0], "width": relative}).reset_index(),
)

# %% [markdown]
r"""
For every design and simulator, with noise and without, the mean coverage now lies between
{glue:text}`least:.1%` and {glue:text}`most:.1%`, which is 90% to within the scatter of the trials.
{numref}`fig-sampling-fresh-runs` shows the cases without noise. The differences between the designs
have moved to the width, where you can see them. Training on a Sobol sequence typically gives
{glue:text}`sobol_width:.2f` of the random design's width, so good planning is rewarded. The
optimiser's path gives {glue:text}`adaptive_width:.1f` times that width, and the resonance's grid
{glue:text}`grid_width:.0f` times. Fresh runs do not make those models better, but they make the
intervals admit how poor the models are.

In the package, this is the method `calibrate`. Here it is on the grid that failed.
"""

# %%
from uqmethods import SplitConformal

X, y = run_design("grid", 3, simulate)
X_extra = rng.random((HELD_OUT, 3))
model = SplitConformal(gp.fit(X, y), device=device)
model.calibrate(X_extra, simulate(X_extra))

y_new = simulate(X_new)
print(f"Coverage: {metrics.coverage(y_new, *model.predict_interval(X_new)):.1%}")

# %% [markdown]
r"""
That is a single study, and with so few calibration runs it can land well away from 90%.
{numref}`tab-calibration-size` shows how the scatter falls as you add more. Keep the extra runs for
calibration alone. If you add them to the training set afterwards, or use them to choose between
models, the intervals lose their proof.

### If you can make no more runs

On a grid, the honest test is to hold out a whole level of an input, so that the model must bridge a
gap. But there are seldom enough levels for a proof. `SplitConformal` and `CrossConformal` do not
attempt it by themselves. They notice the pattern, and raise a `DataWarning` when you ask about a
new level.
"""

# %%
model = CrossConformal(gp, cv=FOLDS, random_state=seed, device=device).fit(X, y)
with warnings.catch_warnings(record=True, action="always") as caught:
    model.predict_interval(X_new)
print(textwrap.fill(str(caught[0].message), 80))
assert caught[0].category is DataWarning

# %% [markdown]
r"""
`Surrogate` [takes another way](#sec-surrogate). Its Gaussian process knows that a point between the
levels is further from the runs than any held-out run was, and it widens the interval there by its own
variance, with a margin added.
"""

# %%
from uqmethods import Surrogate

surrogate = Surrogate(random_state=seed, device=device).fit(X, y)
bounds = surrogate.predict_interval(X_new)

# %% tags=["hide-input"]
rescued = metrics.coverage(y_new, *bounds)
assert rescued > 0.7 and metrics.mean_width(*bounds) > y_new.std()
record(rescued=rescued, rescued_width=metrics.mean_width(*bounds) / y_new.std())

# %% [markdown]
r"""
On the resonance's grid it covers {glue:text}`rescued:.0%`, with intervals that are
{glue:text}`rescued_width:.1f` standard deviations of the output wide. Such intervals tell you
little, which is better than false precision, but they have no guarantee. They rest on the kernel's
idea of what can happen between the levels, and a peak narrow enough to leave no trace at any level
would still be missed.

**No method in this book repairs an optimiser's path without fresh runs.** The path has no families
to hold out. [Weights for a shift in the inputs](#sec-shift) do not help either, since they need
independent runs, and some runs wherever the new points will fall. Use the path for training, and
calibrate on random runs from the region that you care about. The guarantee is then for a random
point of that region, and still not for [the point that an optimiser picks](#sec-caution) in it.

## What to do

If you are still planning, train on a space-filling design, and set part of the budget aside for
independent random runs. If the budget is too small for that, use CV+ on the space-filling design
alone, and report its coverage as likely but not proven. Our evidence for it comes from smooth
functions of two and three inputs, and one kind of model.

Whatever you do, say which new points you mean. Ours were uniform over the box. If yours will gather
near one operating condition, draw the calibration runs there, or see the next chapter,
[When exchangeability fails](exchangeability.ipynb).

## Exercises

**1.** A design has 32 settings, each run twice. What is the chance that a held-out run has its twin
in training, if you hold out 19 runs at random? And in CV+ with eight folds?

```{dropdown} Solution
The twin is equally likely to be any of the other 63 runs. In the split, 45 of those are in
training, which gives $45/63 = 71\%$. In CV+, 56 are, which gives $56/63 = 89\%$. Without noise,
nearly nine scores in ten are then zero, so the threshold is among the smallest of the real errors,
or is zero itself.
```

**2.** You interpolate $f(x) = x^2$ linearly between runs that are a distance $h$ apart. Compare the
error at an inner run, when it alone is held out, with the largest error at a new point when none
is.

```{dropdown} Solution
Between runs at $a$ and $b$, the straight line lies above the parabola by $(x - a)(b - x)$. A
held-out run is $h$ from each neighbour, so its error is $h^2$. With all runs in place, the worst
new point is $h/2$ from each, and its error is $h^2/4$. The held-out error is four times the worst
real one, which is why a fine grid overcovers.
```

**3.** To make the most of 19 extra calibration runs, you place them as a Latin hypercube of their
own. Does the proof still hold? Try one input, with a score that is equal to $x$.

```{dropdown} Solution
It does not. The threshold is the 18th smallest score, which lies in the 18th of 19 slices, so the
mean coverage is $17.5/19 = 92.1\%$. Exchangeable runs would give exactly 90%. The difference is on
the safe side here, but it shows that the theorem does not apply. If you need the proof, draw the
runs independently.
```

**4.** You treat the four frequencies of a grid as groups. Could any split of them give a finite 90%
interval with a guarantee?

```{dropdown} Solution
No. With $G$ calibration groups, the new group has the weight $1/(G + 1)$ at infinity, and that must
not exceed 10%. You would need nine frequencies for calibration alone. They would also have to be
drawn like the new frequency, which evenly spaced levels are not.
```

## History and further reading

{footcite:t}`mckay1979` introduced the Latin hypercube, and {footcite:t}`sobol1967` his sequences,
both as ways to estimate an average more precisely than random sampling does.
{footcite:t}`sacks1989` set out how to design and analyse experiments on a deterministic computer
code, with kriging as the model, and {footcite:t}`jones1998` used such a model to choose each next
run of an optimisation. Conformal prediction for grouped data, including repeated measurements, is
treated by {footcite:t}`lee2023`.

## References

```{footbibliography}
```
"""
