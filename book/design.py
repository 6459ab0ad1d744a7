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
# Where to run next

A classical design of experiments fixes all the runs in advance, and
[spreads them over the inputs](sampling.ipynb). But once we have a first model, it can tell us where a
run would be worth most. That depends on what we want: a model that is good everywhere, the place where
a limit is met, or the best design. This chapter derives a rule for each, and then asks what we may
promise of a design that was chosen in this way.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from scipy import optimize, spatial, stats

from uqmethods import DataWarning, metrics
from uqmethods.book import COLOURS, figure, record, start, table

start(device, seed)
rng = np.random.default_rng(seed)
ORANGE = COLOURS["surrogate"]

# %% [markdown]
r"""
We keep [the vibration mount](#sec-mount), whose amplification has a sharp resonance. Its inputs are
the frequency ratio and the damping ratio. After a first few runs, we ask for five more, for each of the
three purposes. A number as the goal is a limit. We maximise the amplification, to find the worst case; a search
for the best design would only flip the sign.
"""

# %%
from uqmethods import Surrogate, suggest

dice = np.random.default_rng(seed + 1)
LOW, HIGH, limit = np.array([0.5, 0.1]), np.array([1.5, 0.3]), 2.5


def mode(r, zeta):
    return 1 / (1 - r**2 + 2j * zeta * r)


def simulator(X):
    r, zeta = X.T
    return np.abs(mode(r, zeta) + 0.3 * mode(r / 3, zeta))


def random_designs(n):
    return dice.uniform(LOW, HIGH, (n, 2))


def first_design(n):
    """Two corners tell `suggest` how far the inputs range."""
    return np.r_[[LOW, HIGH], random_designs(n - 2)]


X = first_design(20)
model = Surrogate(device=device).fit(X, simulator(X))
goals = {"explore": "explore", "limit": limit, "maximise": "maximise"}
proposed = {name: suggest(model, 5, goal) for name, goal in goals.items()}

# %% tags=["hide-input"]
mesh = np.stack(np.meshgrid(*np.linspace(LOW, HIGH, 50).T), axis=-1)
surface = simulator(mesh.reshape(-1, 2)).reshape(50, 50).T
titles = ["To explore", f"To find the limit {limit:g}", "To find the worst case"]
fig, axes = plt.subplots(1, 3, figsize=(7.2, 3), sharey=True)
for ax, runs, title in zip(axes, proposed.values(), titles, strict=True):
    shading = ax.contourf(
        *mesh.T, surface, np.arange(0, 5.6, 0.5), cmap="Greys", alpha=0.5
    )
    ax.plot(*X.T, ".", color="black", clip_on=False, label="runs so far")
    ax.plot(
        *runs.T, "o", color=ORANGE, mec="black", clip_on=False, label="next runs"
    )
    ax.set(title=title, xlabel="Frequency ratio")
axes[1].contour(
    *mesh.T, surface, [limit], colors="black", linestyles="--", linewidths=1
)
axes[0].set_ylabel("Damping ratio")
fig.colorbar(shading, label="True amplification")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
assert simulator(proposed["maximise"]).mean() > simulator(X).mean()
figure(
    fig,
    "design-goals",
    f"""The best next runs depend on the question. Three batches that one model proposes after
    {len(X)} runs of a vibration mount. It has seen the black dots, and not the shading. The dashed
    line is where the amplification is truly {limit:g}.""",
)

# %% [markdown]
r"""
{numref}`fig-design-goals` shows three different answers from one model. Exploring goes to the regions with no runs.
The search for the worst case gathers at the peak, but can spend a run far away, where the model cannot yet rule
out another. Fitting, choosing, running and
fitting again is called **active learning**, or adaptive sampling, and the rule that rates the inputs is
the *acquisition function*.

```{admonition} In brief
- **Choosing runs.** `suggest` gives a batch [to explore](#sec-active-learning),
  [to settle a limit](#sec-design-limit) or [to optimise](#sec-design-improvement), for `Surrogate`,
  `ExactGP` or `BBMMGP`. [A cheap model](#sec-design-fidelity) can save runs too.
- **Choosing a design.** An optimiser [favours the model's errors](#sec-design-curse). You can
  [optimise a bound](#sec-design-bound) instead, but must still run the winner.
- **Assumptions and guarantee.** The rules trust the model's uncertainty, so they need a first design
  that is spread out. Conformal guarantees hold for inputs that are drawn like the calibration rows, and
  **a chosen input carries none**.
```

(sec-active-learning)=
## Runs that lower the error everywhere

Which uncertainty should we try to lower? The aleatoric part is noise, and will be there however many
runs we make. Only the [epistemic part](#sec-two-uncertainties) can be reduced, so we look at that, and
not at the width of the interval.

(sec-design-batch)=
### A batch that does not crowd together

With a cluster or a night on the test rig, we want to choose several runs at once, before we know
the result of any. The obvious rule is to take the candidates with the largest epistemic variances.
But the variance is a smooth function, so the neighbours of the most uncertain point are the next
most uncertain. The batch crowds into a few spots, where one run would have taught us nearly as much
as all of them.

What we need is the uncertainty that will *remain* once the runs already in the batch have been
made. For a Gaussian process we can compute it before making them. Let $\Sigma(x, x')$ be the
covariance of the function's values at two inputs, given the runs so far. Suppose that we add a run
at $z$, with noise of variance $\sigma^2$. Its result $y_z$ has the variance

$$
v_z = \Sigma(z, z) + \sigma^2,
$$

and its covariance with $f(x)$ is $\Sigma(x, z)$. As in [the Gaussian process itself](#sec-gp), we
learn from it by linear regression, with the coefficient $\Sigma(x, z) / v_z$. The part of $f(x)$
that this explains is the coefficient times $y_z$. The explained parts at $x$ and $x'$ thus have a
covariance of the two coefficients times $v_z$, and what remains is

$$
\Sigma'(x, x') = \Sigma(x, x') - \frac{\Sigma(x, z)\, \Sigma(z, x')}{v_z}.
$$ (eq-design-update)

Setting $x' = x$ shows that the variance falls most at the inputs that are strongly correlated with
$z$, which are its neighbours. And notice what is absent: **the result $y_z$ does not appear**. It
will move the mean, but for fixed hyperparameters it has no say in the variance.

This tells us what a run is worth. Add up the fall in variance over many inputs $x_j$ that stand for the
region of interest, each with a weight $w_j$:

$$
W(z) = \frac{1}{v_z} \sum_j w_j\, \Sigma(x_j, z)^2.
$$ (eq-run-worth)

To explore, we take equal weights. A run is then worth most if it is correlated with much that is still
uncertain. That is better than seeking the largest variance, which is usually in a corner, where most of
a run's neighbourhood lies outside the region. We pick the candidate that is worth most, apply
{eq}`eq-design-update` as if it had been run, and pick again until the batch is full. We estimate $\Sigma$
from [drawn functions](#sec-paths).
"""

# %%
from uqmethods import ExactGP


def kriging(X, y):
    return ExactGP("matern52", random_state=seed, device=device).fit(X, y)


def spread_batch(process, candidates, size):
    """The positions of the batch among the candidates."""
    covariance = np.cov(process.sample(candidates, 1000, random_state=dice))
    noise, batch = process.predict_variance(candidates).noise, []
    for _ in range(size):
        v = covariance.diagonal() + noise
        batch.append(z := np.argmax((covariance**2).sum(axis=0) / v))
        covariance = covariance - np.outer(covariance[z], covariance[z]) / v[z]
    return batch


def variance_left(process, X):
    """By the exact formulas, for which any invented results will do."""
    pretending = ExactGP(
        process.kernel_,
        length_scale=process.length_scale_,
        signal_variance=process.signal_variance_,
        noise_variance=process.noise_variance_,
        device=device,
    ).fit(X, dice.normal(size=len(X)))
    return pretending.predict_variance(candidates).epistemic.mean()


first_runs = [random_designs(20) for _ in range(10)]
processes = [kriging(X, simulator(X)) for X in first_runs]
candidates, size = random_designs(300), 10
process, X = processes[0], first_runs[0]

ours = candidates[spread_batch(process, candidates, size)]
package = suggest(process, size, candidates=candidates)
left = [
    variance_left(process, np.r_[X, batch]) / variance_left(process, X)
    for batch in (ours, package)
]
print(f"Share of the variance left by our batch: {left[0]:.1%}")
print(f"By the package's:                        {left[1]:.1%}")
assert left[1] < 1.6 * left[0]

# %% [markdown]
r"""
The two are about equally good. Now for the real test. From several of our
Gaussian processes we choose a batch in three ways, run it on the simulator, fit again, and measure
the error against the truth.
"""

# %%
X_check = random_designs(1000)


def true_error(prediction):
    return metrics.rmse(simulator(X_check), prediction)


batches, ratios = [], []
for process, X in zip(processes, first_runs, strict=True):
    variance = process.predict_variance(candidates).epistemic
    picks = {
        "largest variances": np.argsort(-variance)[:size],
        "at random": dice.choice(len(candidates), size, replace=False),
        "updated variances": spread_batch(process, candidates, size),
    }
    before, after = true_error(process.predict(X_check)), {}
    for rule, batch in picks.items():
        runs = np.r_[X, candidates[batch]]
        after[rule] = true_error(kriging(runs, simulator(runs)).predict(X_check))
    batches.append(picks)
    ratios.append(pd.Series(after) / before)


# %% tags=["hide-input"]
def spacing(batch):
    points = (candidates[batch] - LOW) / (HIGH - LOW)
    return spatial.KDTree(points).query(points, 2)[0][:, 1].mean()


spacings = pd.DataFrame(batches).map(spacing)
assert spacings["updated variances"][0] > spacings["largest variances"][0]
unsure = (
    processes[0].predict_variance(mesh.reshape(-1, 2)).epistemic.reshape(50, 50)
)
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3.4), sharey=True)
for ax, rule in zip(axes, ["largest variances", "updated variances"], strict=True):
    shading = ax.contourf(*mesh.T, np.sqrt(unsure).T, 8, cmap="Blues")
    ax.plot(*first_runs[0].T, ".", color="black", label="earlier runs")
    ax.plot(
        *candidates[batches[0][rule]].T,
        "o",
        mfc="white",
        mec="black",
        clip_on=False,
        label="the batch",
    )
    ax.set(title=rule.capitalize(), xlabel="Frequency ratio")
axes[0].set_ylabel("Damping ratio")
fig.colorbar(shading, label="Epistemic standard deviation")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure(
    fig,
    "design-batch",
    f"""Updating the variance after each pick spreads a batch out. Two batches of {size} runs,
    chosen from the same {len(candidates)} candidates. The shading is the uncertainty of a Gaussian
    process fitted to {len(first_runs[0])} earlier runs of the mount's simulator.""",
)

# %% [markdown]
r"""
{numref}`fig-design-batch` shows the first case. The largest variances lie close together, whereas
the updated rule visits one uncertain region and then moves on to the next.
{numref}`tab-design-batches` sums up all the cases.
"""

# %% tags=["hide-input"]
summary = pd.DataFrame(
    {"spacing": spacings.mean(), "error left": stats.gmean(pd.DataFrame(ratios))}
)
crowded, at_random, spread = (summary.loc[rule] for rule in picks)
assert spread["spacing"] > 1.5 * crowded["spacing"]
assert spread["error left"] < crowded["error left"]
record(
    left_crowded=crowded["error left"],
    left_random=at_random["error left"],
    left_spread=spread["error left"],
)
table(
    summary.rename_axis("batch chosen by"),
    "design-batches",
    f"""A spread batch removes more error than a crowded one. “Spacing” is the mean distance from a
    run to the nearest other in its batch of {size}, with each input scaled to a range of 1. “Error
    left” is the true RMSE after the batch over that before it, as a geometric mean over
    {len(ratios)} sets of {len(first_runs[0])} earlier runs.""",
    {"spacing": ".2f", "error left": ".0%"},
)

# %% [markdown]
r"""
The spread batch leaves {glue:text}`left_spread:.0%` of the error, the crowded one
{glue:text}`left_crowded:.0%`, and a random one {glue:text}`left_random:.0%`. With this model, expect little or no
gain over random runs. The variance of this Gaussian process depends only on where the runs lie, so
the rule fills the holes in the design, and does not know that the resonance is harder to fit than
the rest. `Surrogate` can learn that a function is rougher in some places, and we shall see it do better.
For a model with no covariance to update, such as a deep ensemble, draw the runs at random in proportion to
`predict_variance(X).epistemic`, which avoids most of the crowding.

(sec-design-limit)=
## Runs that settle a limit

For [a chance of failure](failure.ipynb) we need to know only on which side of the limit each input lies,
and a large error far from the limit does no harm. So what is at stake at $x_j$ is not its variance, but
the chance $q_j$ that it lies on the other side than predicted. With a normal prediction of mean $\mu_j$,
that is $q_j = \Phi(-|\mu_j - y_\text{lim}| / \sqrt{\Sigma(x_j, x_j)})$. By {eq}`eq-design-update`, a run at $z$
removes the share $\Sigma(x_j, z)^2 / (v_z \Sigma(x_j, x_j))$ of the variance at $x_j$. If we suppose that
it removes the same share of the stake, its worth is {eq}`eq-run-worth` again, with the weights

$$
w_j = \frac{q_j}{\Sigma(x_j, x_j)}.
$$ (eq-limit-weights)

We compute the weights once, and keep them while we fill the batch. If only part of the limit matters, because few units are built near the rest, pass
rows from that part as `candidates`.

(sec-design-improvement)=
## Runs that find the best design

To find a maximum, we could run where the prediction is highest. But that climbs the first hill that we
meet, and never looks for another. We could run where the model is least sure, but most such places are
plainly poor. **Bayesian optimisation** weighs the two by asking what a run is likely to gain. If the best
value so far is $f^*$, a run at $x$ improves on it by $f(x) - f^*$, or else by nothing. The mean of that
gain is the **expected improvement**. If $f(x)$ is normal with mean $\mu$ and standard deviation $\varsigma = \sqrt{\Sigma(x, x)}$,
write it as $\mu + \varsigma u$. The gain is positive for $u > -t$, where $t = (\mu - f^*)/\varsigma$. Integrating
$\varsigma (t + u)$ against the standard normal density $\phi$ from there gives

$$
\operatorname{EI}(x) = \mathbb{E}\left[\max(f(x) - f^*, 0)\right] = (\mu - f^*)\, \Phi(t) + \varsigma\, \phi(t).
$$ (eq-expected-improvement)

The first term rewards a good prediction, and the second rewards doubt. We can also take the expectation
simply by averaging over drawn functions, which has two advantages. Each function has its own $f^*$, its
best value at the runs, so a run that was lucky in its noise does not set the bar. And batches are easy:
after each pick we raise each function's $f^*$ to its value there, if that is higher. A near repeat then
gains nothing, and the next pick goes where the *other* functions have their peaks.
"""


# %%
def improving_batch(process, X, candidates, size):
    draws = process.sample(np.r_[X, candidates], 4000, random_state=dice)
    best, draws = draws[: len(X)].max(axis=0), draws[len(X) :]
    batch, improvements = [], []
    for _ in range(size):
        improvements.append(np.maximum(draws - best, 0).mean(axis=1))
        batch.append(improvements[-1].argmax())
        best = np.maximum(best, draws[batch[-1]])
    return batch, improvements


speeds, line = (
    np.array([[0.5, 0.7, 0.9, 1.2, 1.5]]).T,
    np.linspace(0.5, 1.5, 201)[:, None],
)
heights = simulator(np.c_[speeds, np.full(5, 0.15)])
given = {"length_scale": 0.2, "signal_variance": 1, "noise_variance": 0}
along = ExactGP("matern52", **given, device=device).fit(speeds, heights)
batch, improvements = improving_batch(along, speeds, line, 2)

mean, sd = along.predict(line, return_std=True)
t = (mean - heights.max()) / sd
formula = sd * (t * stats.norm.cdf(t) + stats.norm.pdf(t))
package = suggest(along, 1, "maximise")[0, 0]
print(f"First run by our draws: {line[batch[0], 0]:.3f}")
print(f"By the formula:         {line[formula.argmax(), 0]:.3f}")
print(f"By the package:         {package:.3f}")
assert np.abs(improvements[0] - formula).max() < 0.15 * formula.max()
assert np.interp(package, line[:, 0], formula) > 0.8 * formula.max()

# %% tags=["hide-input"]
fig, (top, bottom) = plt.subplots(
    2, sharex=True, figsize=(7.2, 4), height_ratios=[3, 2]
)
band = stats.norm.interval(0.9, mean, sd)
top.fill_between(
    line[:, 0], *band, color=COLOURS["gp"], alpha=0.25, lw=0, label="90% band"
)
top.plot(speeds, heights, "o", color="black", ms=4, label="runs")
top.axhline(heights.max(), color="0.4", ls=":", lw=1, label="best so far")
top.set_ylabel("Amplification")
top.legend(loc="upper right")
labels = ["for the first run", "for a second, beside the first"]
for pick, gains, label, style in zip(
    batch, improvements, labels, ["-", "--"], strict=True
):
    bottom.plot(line, gains, style, color=COLOURS["gp"], label=label)
    bottom.plot(line[pick], gains[pick], "o", color=ORANGE, mec="black")
bottom.set(xlabel="Frequency ratio", ylabel="Expected\nimprovement")
bottom.legend(loc="upper right")
assert improvements[1][batch[0]] == 0
figure(
    fig,
    "design-improvement",
    f"""Expected improvement is large where the band reaches above the best run. Top: a Gaussian
    process on {len(heights)} runs of the mount, at one damping. Bottom: what a run is expected to
    gain, with the two picks of a batch marked.""",
)

# %% [markdown]
r"""
In {numref}`fig-design-improvement` the first pick lies beside the best run, on the side where the band
reaches higher. Once it is in the batch, the improvement there falls to zero, and the second pick hedges
against the peak being elsewhere. `suggest` does the same with a thousand candidates, and then adds more,
ever closer around its picks.

## Does choosing pay?

Random runs are a respectable rival, and you should always compare against them. We start each rule from
the same first design, give it three batches, and judge every rule on all three purposes.
"""

# %%
n_repeats, n_batches, outcomes, last_models = 5, 3, [], {}
truth = simulator(X_check)
peak = simulator(np.c_[np.linspace(0.9, 1.1, 2001), np.full(2001, LOW[1])]).max()
for _ in range(n_repeats):
    start_runs = first_design(12)
    first_model = Surrogate(device=device).fit(start_runs, simulator(start_runs))
    for rule in ["random", *goals]:
        X, model = start_runs, first_model
        for step in range(n_batches + 1):
            if step:
                batch = random_designs(6)
                if rule != "random":
                    batch = suggest(model, 6, goals[rule], random_state=dice)
                X = np.r_[X, batch]
                model = Surrogate(device=device).fit(X, simulator(X))
            predicted = model.predict(X_check)
            wrong_side = np.mean((predicted > limit) != (truth > limit))
            shortfall = peak - simulator(X).max()
            outcomes.append(
                (rule, len(X), true_error(predicted), wrong_side, shortfall)
            )
        last_models.setdefault(rule, []).append(model)

# %% tags=["hide-input"]
measures = ["RMSE", "Share on the wrong side", "Shortfall from the peak"]
outcomes = pd.DataFrame(outcomes, columns=["rule", "runs", *measures])
logs = np.log(outcomes[measures].clip(lower=0.5 / len(X_check)))
curves = np.exp(logs.groupby([outcomes["rule"], outcomes["runs"]]).mean())
final = curves.xs(len(X), level="runs")
gains = np.diag(final.loc["random"] / final.loc[[*goals]])
assert (gains > [0.9, 1.2, 5]).all()
record(gain_explore=gains[0], gain_limit=gains[1])
record(
    short_random=final.iloc[:, 2]["random"],
    short_chosen=final.iloc[:, 2]["maximise"],
)
fig, axes = plt.subplots(1, 3, figsize=(7.2, 3))
for ax, measure, meant in zip(axes, measures, goals, strict=True):
    for rule, marker in zip(["random", *goals], "xos^", strict=True):
        colour = {"random": "black", meant: ORANGE}.get(rule, "0.7")
        ax.semilogy(curves.loc[rule][measure], marker=marker, ms=4, color=colour)
        if ax is axes[0]:
            ax.plot([], [], marker, color="0.3", ms=4, label=rule)
    ax.set(title=measure, xlabel="Runs", xticks=outcomes["runs"].unique())
fig.legend(loc="outside lower center", ncols=4)
figure(
    fig,
    "active-learning",
    f"""Each rule for choosing runs serves its own purpose best. Surrogate on the mount, with batches
    chosen by four rules, as geometric means over {n_repeats} first designs. In each panel the rule that
    is meant for that measure is in colour, and random runs are black. RMSE is the root mean squared
    error. Values are floored at {0.5 / len(X_check):g}.""",
    curves.reset_index(),
)

# %% [markdown]
r"""
Against as many random runs ({numref}`fig-active-learning`), exploring divides the error by
{glue:text}`gain_explore:.1f`. Aiming at the limit divides the share of inputs that are put on its wrong
side by {glue:text}`gain_limit:.1f`. Expected improvement comes within {glue:text}`short_chosen:.1g` of the peak,
where random runs fall {glue:text}`short_random:.1g` short. But a rule that serves one purpose can be no better than chance for another. Runs
that crowd around the peak teach little about the rest.

**Where it fails.** Every rule believes the model. A peak so narrow that no first run touched it leaves no
doubt behind, and will be found only by luck. With many inputs and few runs, expected improvement can also
settle on a lesser peak. Spend a third or more of the budget on a first design that is spread out.

### Chosen rows cannot calibrate

It is tempting to hold back some of the chosen runs for calibration. The model has not seen them, so are
they not fair? They are not, because being unseen is only half of what conformal prediction needs. The rows
must also be exchangeable with the points that we shall predict. To see the effect, we calibrate the last
models of three rules on rows that each might ask for next: the explorer on those where it is least sure, the
optimiser on those with the highest predictions, and the random rule on random ones.
"""

# %%
from uqmethods import SplitConformal

requests = {
    "by uncertainty": ("explore", lambda m, X: m.sample(X, 50).var(axis=1)),
    "by an optimiser": ("maximise", lambda m, X: m.predict(X)),
    "at random": ("random", lambda m, X: dice.random(len(X))),
}
found, n_held = {name: [] for name in requests}, 100
for (rule, appeal), trials in zip(requests.values(), found.values(), strict=True):
    for model in last_models[rule]:
        pool = random_designs(10_000)
        held = pool[np.argsort(-appeal(model, pool))[:n_held]]
        # The package can notice that chosen rows are crowded, and warns.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            conformal = SplitConformal(model).calibrate(held, simulator(held))
            bounds = conformal.predict_interval(X_check)
        trials.append(
            (metrics.coverage(truth, *bounds), metrics.mean_width(*bounds))
        )

# %% tags=["hide-input"]
outcome = pd.DataFrame(
    {name: np.mean(t, axis=0) for name, t in found.items()}, ["coverage", "width"]
).T
covered = outcome["coverage"]
assert abs(covered["at random"] - 0.9) < 4 * 0.3 / np.sqrt(n_held * n_repeats)
assert covered["by an optimiser"] < 0.88 and covered["by uncertainty"] > 0.92
record(hard_rows=covered["by uncertainty"], easy_rows=covered["by an optimiser"])
table(
    outcome[["coverage"]].rename_axis("calibration rows chosen"),
    "adaptive-calibration",
    f"""Only random calibration rows give the nominal level. 90% split conformal intervals for
    {len(truth):,} random designs of the mount, calibrated on {n_held} rows, as means over
    {n_repeats} models of each rule.""",
    {"coverage": ".1%"},
)

# %% [markdown]
r"""
Chosen rows can err in either direction ({numref}`tab-adaptive-calibration`). The hard rows make the
intervals needlessly wide, and cover {glue:text}`hard_rows:.0%`. The optimiser's rows lie close to its
earlier runs, and cover only {glue:text}`easy_rows:.0%`. The good news is in the last line. The
guarantee asks nothing of the *training* rows, so you may pick those as cleverly as you like. Keep
about a hundred runs of the budget for calibration, draw them at random from the inputs that you
will ask about, and keep them out of the loop. `Surrogate`'s own calibration uses whatever runs it has,
so after a search for an optimum it speaks only for the neighbourhood of that search.

(sec-design-curse)=
## The optimiser's curse

When the runs are spent, it is tempting to let an optimiser choose the final design, by searching for the
highest prediction. A prediction can be high for two reasons: the design is good, or the model's
error there happens to be favourable. The optimiser cannot tell these apart, and selects for both.
The winner therefore tends to disappoint, **even if the model is unbiased** over the designs as a
whole. This is the **optimiser's curse**, a close relative of regression to the mean.
"""

# %% tags=["hide-input"]
merit = dice.normal(size=(300, 100))
predicted = merit + dice.normal(0, 0.5, merit.shape)
winners = np.arange(len(merit)), predicted.argmax(axis=1)
flattered = np.mean(predicted[winners] > merit[winners])
assert flattered > 0.7
fig, ax = plt.subplots()
ax.plot(
    merit[:10].ravel(),
    predicted[:10].ravel(),
    ".",
    color="0.7",
    ms=3,
    label="candidates",
)
ax.plot(
    merit[winners],
    predicted[winners],
    ".",
    color=COLOURS["ensemble"],
    ms=4,
    label="winners",
)
ax.axline((0, 0), slope=1, color="black", ls="--", lw=1, label="prediction = truth")
ax.set(xlabel="True merit", ylabel="Predicted merit")
ax.legend(loc="upper left")
figure(
    fig,
    "design-curse",
    f"""An unbiased model flatters the designs that it selects. A sample of simulated candidates
    (grey) scatters evenly about the line. Each coloured dot had the highest prediction in one of
    {len(merit)} searches among {merit.shape[1]} candidates, and {flattered:.0%} of these winners
    lie above the line.""",
)

# %% [markdown]
r"""
{numref}`fig-design-curse` shows a case that we can solve. The true merits $f$ of the candidates are
standard normal, and each prediction is $\hat f = f + e$, with an independent normal error $e$ of
standard deviation $s$. What error should we expect, once we have seen the prediction? For jointly
normal variables, the answer is the linear regression of $e$ on $\hat f$. Its coefficient is their
covariance, $s^2$, over the variance of $\hat f$, which is $1 + s^2$:

$$
\mathbb{E}[e \mid \hat f] = \frac{s^2}{1 + s^2}\, \hat f.
$$ (eq-design-curse)

A fixed fraction of any apparent advantage is error. This holds for the winner too, since it was
picked by the predictions alone. The more candidates we search, the higher the winning prediction,
and so the larger its expected error. An interval suffers in the same way. The lower bound
$\hat f - 1.28\,s$ holds for 90% of all candidates, so let us see how often it holds for the winner.
"""

# %%
s, n_searches, curse = 0.5, 2000, {}
for n_candidates in (1, 10, 100, 1000):
    merit = dice.normal(size=(n_searches, n_candidates))
    predicted = merit + dice.normal(0, s, merit.shape)
    winners = np.arange(n_searches), predicted.argmax(axis=1)
    error = predicted[winners] - merit[winners]
    curse[n_candidates] = {
        "mean error": error.mean(),
        "in theory": s**2 / (1 + s**2) * predicted[winners].mean(),
        "bound holds": np.mean(error <= stats.norm.ppf(0.9) * s),
    }

# %% tags=["hide-input"]
curse = pd.DataFrame(curse).T
assert np.allclose(
    curse["mean error"], curse["in theory"], atol=4 * s / n_searches**0.5
)
assert curse["bound holds"].is_monotonic_decreasing
assert abs(curse["bound holds"][1] - 0.9) < 0.03
record(most_candidates=n_candidates, cursed=curse["bound holds"].iloc[-1])
table(
    curse.rename_axis("candidates"),
    "design-curse-search",
    f"""The wider the search, the less often a 90% lower bound holds for its winner. The winner's
    error, predicted minus true merit, over {n_searches:,} simulated searches. Merits have a
    standard deviation of 1, and errors one of {s:g}.""",
    {"mean error": "z.2f", "in theory": "z.2f", "bound holds": ".0%"},
)

# %% [markdown]
r"""
{numref}`tab-design-curse-search` confirms {eq}`eq-design-curse`. For the best of
{glue:text}`most_candidates:,.0f` candidates, a perfectly valid 90% bound holds only
{glue:text}`cursed:.0%` of the time. The winner is not exchangeable with the calibration rows,
because they were not selected and it was. There is one escape. A bound that is valid *given the prediction*
survives any choice among predictions, and here we could get one by taking {eq}`eq-design-curse` off each of
them. A Gaussian process's posterior does that by itself, but only if its prior is right.
Real surrogates often suffer less than this example,
since neighbouring designs share their errors, which leaves fewer independent chances to be lucky.

(sec-design-bound)=
## Optimising a bound

The curse is strongest where the errors are largest. A natural defence is to optimise a lower bound
on the merit in place of its prediction, so that a design is penalised for being uncertain.

Suppose that we want the airfoil section with the best ratio of lift $c_l$ to drag $c_d$, at a
condition close to stall. The ratio can disappoint only if the lift is too low or the drag too high,
so we need just one side of each interval. Take a lower bound $L_l(x)$ on the lift, and an upper
bound $U_d(x)$ on the logarithm of the drag, each with a miscoverage rate of 5%. By [the union bound](#sec-design-outputs),
both hold at a random input with probability at least 90%. When they do, the numerator is at least
$L_l$ and the denominator at most $\exp U_d$. So, provided that $L_l \ge 0$,

$$
\frac{c_l}{c_d} \ge \frac{L_l(x)}{\exp U_d(x)}.
$$ (eq-ratio-bound)

The right side, the least lift over the most drag, is our *cautious* measure of merit. (A pair as `alpha` gives the rates of missing
below and above.) The *naive*
one is the ratio of the two predictions. `MultiOutput` fits a calibrated deep ensemble to each of the two
outputs of [the airfoil table](airfoil_table.ipynb).
"""

# %%
from uqmethods import DeepEnsemble, MultiOutput
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

airfoil = load_airfoil()
airfoil["log_cd"] = np.log(airfoil["cd"])
airfoil["lift_to_drag"] = airfoil["cl"] / airfoil["cd"]


def surrogate(known):
    one = SplitConformal(DeepEnsemble(3), "normalized", calibration_size=0.4)
    model = MultiOutput(one, random_state=rng, device=device)
    outputs = known[["cl", "log_cd"]]
    return model.fit(known[AIRFOIL_INPUTS], outputs, groups=known["section"])


known, new = split_sections(airfoil, 150, n_rows=1000, random_state=rng)
model = surrogate(known)


def naive(model, X):
    lift, log_drag = model.predict(X).T
    return lift / log_drag.exp()


def cautious(model, X):
    lift, log_drag = model.estimators_
    least_lift = lift.predict_interval(X, alpha=(0.05, 0)).lower
    most_drag = log_drag.predict_interval(X, alpha=(0, 0.05)).upper.exp()
    return least_lift / most_drag


# %% [markdown]
r"""
An optimiser works much faster if it has the gradient. If you give the package's models a torch
tensor, they return tensors that PyTorch can differentiate with respect to it, and that includes the
ends of an interval. One backward pass then gives the exact gradient, for any number of inputs. We
hand it to SciPy, and start from several random shapes, since there may be local optima.
"""

# %%
SHAPE = ["camber", "camber_position", "thickness"]
cambered = airfoil.loc[airfoil["camber"] > 0, SHAPE].to_numpy()
low, span = (
    torch.tensor(cambered.min(axis=0)),
    torch.tensor(np.ptp(cambered, axis=0)),
)
reynolds, angle = 5e5, 12.0
condition = torch.tensor([np.log10(reynolds), angle])


def inputs(u):
    """From shapes in the unit cube, which suits the optimiser, to rows of X."""
    return torch.hstack([low + span * u, condition.expand(len(u), 2)])


def loss_and_gradient(u, merit):
    u = torch.tensor(u, requires_grad=True)
    loss = -merit(model, inputs(u[None]))[0]
    loss.backward()
    return loss.item(), u.grad.numpy()


best = {}
for merit in (naive, cautious):
    searches = [
        optimize.minimize(
            loss_and_gradient, u, (merit,), jac=True, bounds=[(0, 1)] * 3
        )
        for u in rng.uniform(size=(8, 3))
    ]
    best[merit] = torch.tensor(min(searches, key=lambda search: search.fun).x)

u = np.full(3, 0.5)
gradient = loss_and_gradient(u, cautious)[1]
differences = optimize.approx_fprime(u, lambda u: loss_and_gradient(u, cautious)[0])
print("Gradient by a backward pass:", gradient.round(3))
print("By finite differences:      ", differences.round(3))
assert np.allclose(gradient, differences, rtol=1e-3, atol=1e-3)

# %% tags=["hide-input"]
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3.2), sharey=True)
grid = torch.cartesian_prod(*[torch.linspace(0, 1, 40, dtype=torch.float64)] * 2)
slices = {
    merit: inputs(torch.column_stack([grid[:, 0], u[1].expand(1600), grid[:, 1]]))
    for merit, u in best.items()
}
values = {merit: merit(model, X).view(40, 40) for merit, X in slices.items()}
levels = plt.MaxNLocator(12).tick_values(
    values[cautious].min(), values[naive].max()
)
peaks = {}
for ax, (merit, X), title in zip(
    axes, slices.items(), ["Prediction", "90% lower bound"], strict=True
):
    shading = ax.contourf(
        *(100 * X[:, i].view(40, 40) for i in (0, 2)),
        values[merit],
        levels,
        extend="min",
    )
    optimum = inputs(best[merit][None])
    peaks[merit] = merit(model, optimum).item()
    assert peaks[merit] > values[merit].max() - 0.5
    ax.plot(
        100 * optimum[0, 0],
        100 * optimum[0, 2],
        "*",
        ms=14,
        mfc="white",
        mec="black",
        clip_on=False,
        label="optimum",
    )
    ax.set(
        xlabel="Camber (% of chord)",
        title=f"{title}\ngreatest camber at {optimum[0, 1]:.0%} of chord",
    )
assert peaks[cautious] < peaks[naive]
record(naive_peak=peaks[naive], cautious_peak=peaks[cautious])
axes[0].set_ylabel("Thickness (% of chord)")
fig.colorbar(shading, label="Lift-to-drag ratio")
figure(
    fig,
    "design-optima",
    f"""A lower bound is a surface of its own, with its own optimum. The predicted lift-to-drag
    ratio and its bound at {angle:g}° and a Reynolds number of {reynolds:,.0f}, from {len(known):,}
    rows of {known["section"].nunique()} sections. Each panel is the slice through its own optimum
    (star), the best of {len(searches)} gradient searches.""",
)

# %% [markdown]
r"""
{numref}`fig-design-optima` shows the two surfaces. The prediction peaks at
{glue:text}`naive_peak:.0f` and the bound at {glue:text}`cautious_peak:.0f`. The bound lies further
below the prediction wherever the model is less sure, which is what can move the optimum. We used a
split here, whose bounds are as smooth as the networks. A bound from CV+ can be differentiated too,
except at small kinks where another fold takes over.

(sec-caution)=
## Is caution worth it?

Those optima lie between the sections of the table, so we cannot look up how good they really are.
To judge the two rules, we let each of them choose among the held-out sections, for which the flow solver XFOIL has
given us the truth. Each rule makes one choice at every Reynolds number and every angle in a wide
range, and we repeat all this with several surrogates. For each choice we note what the rule
*promised*, which is its own measure of merit, and what the section *delivered*.
"""

# %%
choices, anywhere = [], []
for _ in range(8):
    known, new = split_sections(airfoil, 150, n_rows=1000, random_state=rng)
    fitted = surrogate(known)
    offers = new[new["angle"].between(4, 20)].copy()
    X = torch.tensor(offers[AIRFOIL_INPUTS].to_numpy())
    offers["naive"], offers["cautious"] = naive(fitted, X), cautious(fitted, X)
    conditions = offers.groupby(["reynolds", "angle"])
    offers["best"] = conditions["lift_to_drag"].transform("max")
    anywhere.append((offers["lift_to_drag"] >= offers["cautious"]).mean())
    for rule in ("naive", "cautious"):
        chosen = offers.loc[conditions[rule].idxmax()]
        truth = chosen["lift_to_drag"]
        choices.append(
            {
                "rule": rule,
                "promised": (chosen[rule] / chosen["best"]).mean(),
                "delivered": (truth / chosen["best"]).mean(),
                "worst delivered": (truth / chosen["best"]).min(),
                "promise kept": (truth >= chosen[rule]).mean(),
            }
        )

# %% tags=["hide-input"]
by_rule = pd.DataFrame(choices).groupby("rule", sort=False)
mean = by_rule.mean()
change = mean.diff().iloc[1].abs()
assert mean["promise kept"]["cautious"] > mean["promise kept"]["naive"] + 0.1
assert change["delivered"] < min(0.06, change["promised"] / 2)
record(
    anywhere=np.mean(anywhere),
    kept=mean["promise kept"]["cautious"],
    naive_kept=mean["promise kept"]["naive"],
    naive_promised=mean["promised"]["naive"],
    naive_delivered=mean["delivered"]["naive"],
)
table(
    mean,
    "design-choices",
    f"""Caution changes the promise far more than the result. The chosen section's lift-to-drag
    ratio as a share of the best among {new["section"].nunique()} held-out sections, over
    {len(conditions)} conditions. “Worst” is the least over the conditions, and “promise kept” the
    share of them in which the truth reached the promise. Means and standard errors over
    {len(anywhere)} surrogates.""",
    dict.fromkeys(mean, ".1%"),
    errors=by_rule.sem(),
)

# %% [markdown]
r"""
The two rules pick sections of about equal merit ({numref}`tab-design-choices`). What differs is the
number that you take to the design review. The naive rule promises {glue:text}`naive_promised:.0%`
of the best ratio on offer and delivers {glue:text}`naive_delivered:.0%`, and it keeps its promise
{glue:text}`naive_kept:.0%` of the time. A prediction was never a promise: even with no curse, we
would expect to reach it only about half the time. The cautious rule promises less, and keeps its
promise {glue:text}`kept:.0%` of the time.

That last figure is an observation and **not a guarantee**. The bound {eq}`eq-ratio-bound` is proven
for a random input from the whole table. Over all our candidates, chosen or not, it held
{glue:text}`anywhere:.0%` of the time, so it had room to spare. But an optimiser that seeks the
highest bound also seeks the places where the bound is too high, and we saw in
{numref}`tab-design-curse-search` how far that can go. Always run the chosen design before you rely
on it.

A search over hyperparameters is an optimiser too, and favours the model that was luckiest on the rows by
which it judged. Those rows cannot then calibrate. So put the search **inside** the conformal wrapper, as in
`SplitConformal(GridSearchCV(model, grid, scoring=metrics.interval_scorer()))`. The wrapper sets the
calibration rows aside first, and the whole search is then merely a way of fitting a model, for which the
guarantee holds as for any other. `CrossConformal` repeats the search in every fold, as its theorem requires.

(sec-design-fidelity)=
## Help from a cheap model: multi-fidelity

Beside an expensive simulator there is often a cheap one: a coarser mesh, a linear theory, a formula
from a handbook. It is too inaccurate to use alone, but it may get the shape of the response right.
**Multi-fidelity** modelling lets the cheap model supply the shape, and spends the expensive runs on
correcting it.

Call the cheap model $g(x)$. Following {footcite:t}`kennedy2000`, we write the expensive one as a
multiple of it plus a **discrepancy** $\delta(x)$:

$$
f(x) = \beta\, g(x) + \delta(x).
$$ (eq-design-discrepancy)

This is no restriction, since $\delta$ is simply whatever is left over. Our hope is that it is
smaller and smoother than $f$. To fit it, we evaluate $g$ at the expensive runs, take as $\beta$ the slope of
a least-squares line, whose intercept we leave to $\delta$, and fit a Gaussian process $\hat\delta$ to the remainders $y_i - \beta g(x_i)$. We
predict with $\hat f = \beta g + \hat\delta$. The cheap term is known exactly, so it cancels from
the error:

$$
f(x) - \hat f(x) = \delta(x) - \hat\delta(x).
$$ (eq-design-fidelity-error)

Our error on the hard function is just our error on the discrepancy, and an interval for $\delta$,
moved up by $\beta g(x)$, is an interval for $f$. How large is the discrepancy? If $f$ and $g$ have
the correlation $\rho$ over the designs, least squares leaves a remainder whose standard deviation
is $\sqrt{1 - \rho^2}$ times that of $f$. A correlation of 0.99 leaves 14%, but one of 0.8 still
leaves 60%. The cheap model has to be well correlated with the expensive one, though it need not be
close to it.

There is a second recipe, which is even simpler: give the model $g(x)$ as an **extra input**, beside
$x$. It can then learn a curved relation between the two models, or one that changes across the
designs, at the price of having one more input to learn about.

For the mount, a natural cheap model keeps the first mode and forgets the second. To see how things
go wrong, we also try a *mistuned* one, which puts the resonance at too high a frequency.
"""

# %%
cheap_models = {
    "one mode": lambda X: np.abs(mode(X[:, 0], X[:, 1])),
    "mistuned": lambda X: np.abs(mode(X[:, 0] / 1.2, X[:, 1])),
}


def with_discrepancy(cheap, X, y, X_new):
    beta = np.polyfit(cheap(X), y, 1)[0]
    return beta * cheap(X_new) + kriging(X, y - beta * cheap(X)).predict(X_new)


def with_extra_input(cheap, X, y, X_new):
    return kriging(np.c_[X, cheap(X)], y).predict(np.c_[X_new, cheap(X_new)])


fidelity = {name: [] for name in cheap_models}
for process, X in zip(processes[:6], first_runs, strict=False):
    for name, cheap in cheap_models.items():
        predictions = {
            "cheap model alone": cheap(X_check),
            "expensive runs alone": process.predict(X_check),
            "discrepancy": with_discrepancy(cheap, X, simulator(X), X_check),
            "extra input": with_extra_input(cheap, X, simulator(X), X_check),
        }
        fidelity[name].append({k: true_error(p) for k, p in predictions.items()})

# %% tags=["hide-input"]
line = np.column_stack([np.linspace(LOW[0], HIGH[0], 200), np.full(200, 0.18)])
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3.2), sharey=True)
sizes, correlations = [], []
for ax, (name, cheap) in zip(axes, cheap_models.items(), strict=True):
    beta = np.polyfit(cheap(X_check), simulator(X_check), 1)[0]
    discrepancy = simulator(line) - beta * cheap(line)
    sizes.append(discrepancy.std() / simulator(line).std())
    correlations.append(np.corrcoef(cheap(X_check), simulator(X_check))[0, 1])
    ax.plot(line[:, 0], simulator(line), color="black", label="expensive model")
    ax.plot(
        line[:, 0], cheap(line), "--", color=COLOURS["neutral"], label="cheap model"
    )
    ax.plot(line[:, 0], discrepancy, color=COLOURS["gp"], label="discrepancy")
    ax.set(title=f"Cheap model: {name}", xlabel="Frequency ratio")
assert sizes[0] < 0.35 and sizes[1] > 0.7
record(good_correlation=correlations[0], bad_correlation=correlations[1])
axes[0].set_ylabel("Amplification")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    fig,
    "design-discrepancy",
    f"""A cheap model leaves a small discrepancy only if its peak is in the right place. The mount's
    response at a damping ratio of {line[0, 1]:g}. The discrepancy is the expensive model less the
    best multiple of the cheap one, and is what the expensive runs must teach us.""",
)

# %% [markdown]
r"""
On the left of {numref}`fig-design-discrepancy`, the correlation over all designs is
{glue:text}`good_correlation:.2f`, and the discrepancy is a gentle curve that a few runs can pin
down. On the right, the cheap model looks just as plausible, but the correlation is
{glue:text}`bad_correlation:.2f`, and the discrepancy is about as hard to learn as the function
itself. {numref}`tab-design-fidelity` shows what follows for the errors.
"""

# %% tags=["hide-input"]
summary = pd.DataFrame(
    {
        name: pd.DataFrame(trials).agg(stats.gmean)
        for name, trials in fidelity.items()
    }
)
gains = (
    summary.loc["expensive runs alone"]
    / summary.loc[["discrepancy", "extra input"]]
)
assert (gains["one mode"] > 3).all() and (gains["mistuned"] < 1.5).all()
assert summary["one mode"].iloc[2:].max() < summary["one mode"].iloc[0] / 3
record(
    gain_discrepancy=gains["one mode"]["discrepancy"],
    gain_input=gains["one mode"]["extra input"],
)
table(
    summary.rename_axis("prediction from"),
    "design-fidelity",
    f"""A good cheap model cuts the error many times over, and a mistuned one does not. The true
    RMSE of the amplification with each cheap model, as a geometric mean over
    {len(fidelity["one mode"])} sets of {len(X)} expensive runs.""",
    dict.fromkeys(summary, ".3f"),
)

# %% [markdown]
r"""
With the good cheap model, modelling the discrepancy divides the error of the expensive runs by
{glue:text}`gain_discrepancy:.0f`, and the extra input divides it by {glue:text}`gain_input:.0f`.
Both are far better than either source alone. With the mistuned model the gain is gone,
and it can even do harm. So plot the expensive results against the cheap ones first, and compare the
held-out errors with and without the cheap model.

The extra input works with any estimator, including `Surrogate`, since it is just one more column.
It does not disturb a conformal guarantee either, because a fixed function of $x$ leaves
exchangeable rows exchangeable. Both recipes need $g$ at every new input. If it is too slow for
that, fit a surrogate to many cheap runs and use that as $g$.

## Exercises

**1.** Why does `cautious` use one-sided bounds, and not `predict_interval(X, joint=True)`?

```{dropdown} Solution
Joint two-sided intervals spend the 10% on four ends, namely both sides of two outputs. Only two of
those ends can break {eq}`eq-ratio-bound`. Giving each of them 5% yields a higher bound with the
same guarantee.
```

**2.** Suppose that the nonconformity score is the absolute error. How does the optimum of a lower
bound on the lift differ from the optimum of its prediction?

```{dropdown} Solution
It does not differ. The bound is the prediction less a constant, so both peak at the same design.
Caution can change a choice only if the width of the interval depends on the input.
```

**3.** A simulator has no noise. We care about three inputs. A and B have an epistemic variance of 1 and a
correlation of 0.95. C has a variance of 0.5, and is uncorrelated with both. Which batch
of two does each rule choose, and what total variance does it leave?

```{dropdown} Solution
The largest variances are those of A and B, and running both leaves the 0.5 of C. By {eq}`eq-run-worth`,
A is worth $1 + 0.95^2$ and C only 0.5, so the updated rule takes A (or B) first. By {eq}`eq-design-update`, the variance of the other falls to $1 - 0.95^2$,
which is 0.0975. So it takes C next, and leaves a total of only 0.0975.
```

**4.** The best value so far is 10. One candidate has a mean of 10 and a standard deviation of 0.1, and
another a mean of 9 and a standard deviation of 1. Which has the greater expected improvement?

```{dropdown} Solution
For the first, $t = 0$, and {eq}`eq-expected-improvement` gives $0.1\, \phi(0) = 0.040$. For the second,
$t = -1$, which gives $-0.159 + 0.242 = 0.083$. The second is the better run, although it will probably be
the worse design.
```

## History and further reading

{footcite:t}`sacks1989` made the Gaussian process the standard tool for the design and analysis of
computer experiments, and used its variance to choose runs. {footcite:t}`krogh1995` used the
disagreement within an ensemble of networks for active learning.

The classic paper on expected improvement in engineering is that of {footcite:t}`jones1998`. The rule is *optimistic*
about uncertain designs, because it is choosing what to try, whereas our bound was pessimistic,
because we were choosing what to promise.

{footcite:t}`kennedy2000` treat the cheap model as a Gaussian process too, allow several levels of
fidelity, and estimate the multiplier, which they call $\rho$, together with the other
hyperparameters. Their model is often called *co-kriging*.

## References

```{footbibliography}
```
"""
