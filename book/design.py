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
# Designing with a surrogate

We build a surrogate in order to make decisions with it. How likely is this design to exceed its
limit? Which design is best, and what may we promise of it? Where should the next runs go? This
chapter turns a model's uncertainty into answers to those questions. One warning runs through all of
it: a designer chooses inputs, and **a chosen input carries no guarantee**.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import textwrap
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

# %% [markdown]
r"""
```{admonition} In brief
- **Judging a design.** `Surrogate` gives [the chance of exceeding a limit](#sec-design-chance),
  also when [the inputs scatter](#sec-design-scatter). `MultiOutput` covers
  [several outputs at once](#sec-design-outputs).
- **Choosing a design.** An optimiser [favours the model's errors](#sec-design-curse). You can
  [optimise a bound](#sec-design-bound) instead, but must still run the winner.
- **Choosing runs.** `DeepEnsemble` and `ExactGP` show [where to run next](#sec-active-learning),
  also [in batches](#sec-design-batch). [A cheap model](#sec-design-fidelity) can save runs.
- **Assumptions and guarantee.** Conformal guarantees hold for inputs that are drawn like the
  calibration rows. Everything said of one chosen design rests on the model being right there.
```

## A simulator whose truth we know

To check a recipe we need to know the right answer, so beside the airfoils we shall use a problem
that has a formula. A machine stands on a flexible mount and shakes it. The two design inputs are
the *frequency ratio* $r$, which is the machine's speed over the mount's natural frequency, and the
*damping ratio* $\zeta$. One mode of vibration responds with the complex amplitude

$$
H(r, \zeta) = \frac{1}{1 - r^2 + 2 \mathrm{i} \zeta r},
$$ (eq-design-mode)

whose size peaks at the resonance near $r = 1$. Our mount also has a weaker second mode at a higher
frequency. The output is the size of the two responses together, which we call the *amplification*.
We shall pretend that it is expensive, and get it in two ways: from a `simulator`, which returns the
same number every time, and from a test `rig`, where each specimen differs by a random factor.
"""

# %%
dice = np.random.default_rng(seed)
LOW, HIGH = np.array([0.5, 0.1]), np.array([1.5, 0.3])
RIG_SCATTER = 0.1


def mode(r, zeta):
    return 1 / (1 - r**2 + 2j * zeta * r)


def simulator(X):
    r, zeta = X.T
    return np.abs(mode(r, zeta) + 0.3 * mode(r / 3, zeta))


def rig(X):
    return simulator(X) * dice.lognormal(0, RIG_SCATTER, len(X))


def random_designs(n):
    return dice.uniform(LOW, HIGH, (n, 2))


# %% [markdown]
r"""
(sec-design-chance)=
## The chance of exceeding a limit

A requirement usually names a limit: the amplification must stay below some value $y_\text{lim}$. An
interval starts from a probability and returns a value. Now we want the reverse, to start from a
value and get the probability of exceeding it. As a function of the limit, that probability is
called the **survival function**, which SciPy and this package shorten to `sf`.

### Counting candidates

The idea is to replay the model's past errors at the new design. Suppose that the model gives a
prediction $\hat f(x)$ and a scale $\hat\sigma(x)$, the size of error that it expects. Each of $n$
held-out rows has a nonconformity score, whose sign we keep:

$$
S_i = \frac{y_i - \hat f(x_i)}{\hat\sigma(x_i)}.
$$ (eq-design-score)

If the model were to make that same error at the new input $x$, the outcome would be

$$
\tilde y_i = \hat f(x) + \hat\sigma(x)\, S_i.
$$ (eq-design-candidate)

These $n$ *candidates* cut the line into $n + 1$ gaps, as in {numref}`fig-design-gaps`. If the new
point is exchangeable with the held-out rows, its score is equally likely to take any rank among
theirs. The real outcome is therefore equally likely to fall into any one of the gaps.
"""

# %% tags=["hide-input"]
sketch, sketch_limit = (
    2.67 * np.exp(0.1 * stats.norm.ppf(np.arange(1, 10) / 10)),
    2.86,
)
ends, n_above = np.r_[2.2, sketch, 3.2], np.sum(sketch > sketch_limit)
fig, ax = plt.subplots(figsize=(7.2, 1.9))
colour = COLOURS["normalized"]
ax.axvspan(ends[-n_above - 2], ends[-1], color=colour, alpha=0.2, lw=0)
ax.vlines(sketch, 0, 0.7, color=colour, label="candidates")
ax.plot([sketch_limit] * 2, [0, 0.4], color="black", lw=3, label="limit")
for middle in (ends[1:] + ends[:-1]) / 2:
    ax.text(
        middle, 0.55, f"$\\frac{{1}}{{{len(sketch) + 1}}}$", ha="center", size=12
    )
ax.set(xlim=ends[[0, -1]], ylim=(0, 0.8), yticks=[], xlabel="Amplification")
ax.spines["left"].set_visible(False)
fig.legend(loc="outside upper center", ncols=2)
figure(
    fig,
    "design-gaps",
    f"""The chance of exceeding a limit is found by counting gaps. In this sketch, {len(sketch)}
    candidates make {len(sketch) + 1} equally likely gaps. The {n_above + 1} shaded ones lie wholly
    or partly above the limit, so we report a chance of {n_above + 1} in {len(sketch) + 1}.""",
)

# %% [markdown]
r"""
Each candidate above the limit has one gap to its right, which lies wholly above the limit. One more
gap contains the limit itself, and to be safe we count all of it. Our estimate of the chance is thus

$$
\hat p(x) = \frac{1 + \#\{i : \tilde y_i > y_\text{lim}\}}{n + 1}.
$$ (eq-design-chance)

It is the share of past errors that would break the limit here, with one added for the error that we
have yet to see. Doing this for every limit gives a whole **conformal predictive distribution**
{footcite:p}`vovk2019`. [`Surrogate`](#sec-surrogate) builds one from held-out folds, with more
weight on the errors near the query, and returns it from `predict_dist`. Let us fit it to several independent test campaigns, and
ask each about one design.
"""

# %%
from uqmethods import Surrogate

nominal, limit, n_tests = np.array([[0.85, 0.18]]), 3.0, 150


def true_chance(X, limit):
    return stats.norm.sf(np.log(limit / simulator(X)) / RIG_SCATTER)


campaigns = []
for _ in range(5):
    X = random_designs(n_tests)
    campaigns.append(Surrogate(random_state=dice, device=device).fit(X, rig(X)))

chances = [model.predict_dist(nominal).sf(limit)[0] for model in campaigns]
print("Estimated chances:", np.round(chances, 3))
print("True chance:      ", true_chance(nominal, limit).round(3))

# %% [markdown]
r"""
### The smallest chance that the runs can resolve

Look again at {eq}`eq-design-chance`. Once the limit is above every candidate, the count is zero,
and the estimate stays at $1/(n + 1)$ however far we move the limit. This is no flaw of the formula.
The chance that a new error is the largest of $n + 1$ really is $1/(n + 1)$, and the data cannot say
how far beyond the others it will go. To resolve a chance $p$ from the errors alone, we need
$1/(n + 1) \le p$, or

$$
n \ge \frac{1}{p} - 1.
$$ (eq-design-resolution)

A chance of one in a thousand takes about a thousand runs. Any smaller figure from fewer runs comes
from an assumption about the tail of the distribution. `Surrogate` reports this floor as the
distribution's `resolution`. Beyond it, it assumes a tail like that of Student's distribution, and
it tells you so.
"""

# %%
distribution = campaigns[0].predict_dist(nominal)
print(f"Resolution: 1 in {1 / distribution.resolution[0]:.0f}")
with warnings.catch_warnings(record=True, action="always") as caught:
    print(
        f"Chance of exceeding twice the limit: {distribution.sf(2 * limit)[0]:.0e}"
    )
print(textwrap.fill(str(caught[0].message), 80))

# %% tags=["hide-input"]
resolution = distribution.resolution[0]
assert np.isclose(resolution, 1 / (n_tests + 1), rtol=0.02)
repeats = rig(nominal.repeat(10_000 * (n_tests + 1), axis=0)).reshape(
    -1, n_tests + 1
)
is_record = repeats.argmax(axis=1) == n_tests
assert (
    stats.binomtest(is_record.sum(), len(repeats), 1 / (n_tests + 1)).pvalue > 1e-4
)

limits = np.linspace(2.4, 4.2, 181)
truth = true_chance(nominal, limits)
with warnings.catch_warnings(action="ignore", category=UserWarning):
    curves = np.array([m.predict_dist(nominal).sf(limits) for m in campaigns])
misfit = np.abs(np.log(curves / truth))
body, tail = (
    np.median(misfit[:, own])
    for own in ((truth > 0.05) & (truth < 0.5), truth < resolution)
)
assert body < np.log(2.5) and tail > 2 * body
assert (curves[:, -1] > truth[-1]).all()
record(
    n_tests=n_tests,
    resolves=n_tests + 1,
    n_repeats=len(repeats),
    records=is_record.sum(),
    records_expected=len(repeats) * resolution,
    records_scatter=np.sqrt(len(repeats) * resolution * (1 - resolution)),
    body_factor=np.exp(body),
    tail_factor=np.exp(tail),
)
fig, ax = plt.subplots()
ax.axhspan(1e-5, resolution, color="0.9", lw=0)
ax.text(limits[3], resolution / 2.2, "too small to resolve", color="0.3")
lines = ax.plot(limits, curves.T, color=COLOURS["normalized"], lw=1)
lines[0].set_label("Surrogate, for each campaign")
ax.plot(limits, truth, color="black", ls="--", label="truth")
ax.set(yscale="log", ylim=(1e-5, 1), xlim=limits[[0, -1]])
ax.set(xlabel="Limit on the amplification", ylabel="Chance of exceeding the limit")
ax.legend(loc="lower left")
figure(
    fig,
    "design-exceedance",
    f"""Large chances are estimated far better than small ones. The chance that one design of the
    mount exceeds a limit on the test rig, from each of {len(campaigns)} campaigns of {n_tests}
    tests. In the grey region, below 1 in {1 / resolution:.0f}, the estimates rest on an assumed
    tail.""",
)

# %% [markdown]
r"""
{numref}`fig-design-exceedance` compares the whole survival function with the truth. Where the true
chance is between 5% and 50%, the estimates are typically within a factor of
{glue:text}`body_factor:.1f` of it. In the grey region they are typically out by a factor of
{glue:text}`tail_factor:.0f`. Far out they err on the safe side, because the assumed tail is heavier
than the rig's. But a rare way of failing that none of the tests met would make them err on the
other.

The floor itself is easy to check. In {glue:text}`n_repeats:,.0f` simulated series on the rig, a
further test exceeded all {glue:text}`n_tests:.0f` before it on {glue:text}`records:.0f` occasions.
A chance of one in {glue:text}`resolves:.0f` predicts {glue:text}`records_expected:.0f`, with a
standard deviation of {glue:text}`records_scatter:.0f`.

Why do the curves differ even above the floor? Each campaign's model has its own error at this one
design, which shifts its curve sideways. The argument from gaps holds for a *random* design, and so
it promises only that the chances are right on average over designs. That promise we can test. For
many random designs, we find the limit that is said to be exceeded with a given chance, which is the
inverse survival function `isf`, and count how often the rig does exceed it.
"""

# %%
stated, observed = np.array([0.3, 0.1, 0.02]), []
for model in campaigns:
    X = random_designs(2000)
    observed.append(
        (rig(X) > model.predict_dist(X).isf(stated[:, None])).mean(axis=1)
    )

# %% tags=["hide-input"]
scatter = np.sqrt(
    stated * (1 - stated) * (1 / n_tests + 1 / len(X)) / len(campaigns)
)
assert (np.abs(np.mean(observed, axis=0) - stated) < 4 * scatter).all()
observed = pd.DataFrame(observed, columns=[f"{chance:.0%}" for chance in stated])
table(
    observed.mean().to_frame("exceeded").rename_axis("stated chance"),
    "design-chances",
    f"""Over random designs, limits are exceeded about as often as stated. Means and standard errors
    over {len(campaigns)} campaigns of {n_tests} tests, each checked on {len(X):,} new designs.""",
    {"exceeded": ".1%"},
    errors=observed.sem().to_frame("exceeded"),
)

# %% [markdown]
r"""
The frequencies in {numref}`tab-design-chances` agree with the stated chances, to within the scatter
that campaigns of this size must have. For one particular design, treat the chance as a good
estimate and not as a guarantee.

(sec-design-scatter)=
## Scatter in the inputs

No part is built exactly as drawn. The stiffness and the damping vary from one unit to the next, so
the input $x$ is itself random, with a density $p(x)$ that we know from the manufacturing
tolerances. Carrying that scatter through to the output is called **uncertainty propagation**. The
usual practice is to push many random inputs through the surrogate's prediction, but that treats the
prediction as exact. We want to allow for its error as well.

For a unit that was built with the inputs $x$, we already have the chance $\hat p(x)$ of exceeding
the limit. By the rule of total probability, the chance for a random unit is the average of that
over the units:

$$
\hat P = \int \hat p(x)\, p(x)\, \mathrm{d}x \approx \frac{1}{m} \sum_{j=1}^{m} \hat p(x_j).
$$ (eq-design-total)

The sum is a **Monte Carlo** estimate of the integral, from $m$ inputs $x_j$ that we draw from
$p(x)$. We can compute it by averaging `sf` over the units. Or we can imitate what happens in the
factory: draw a unit, then draw one outcome from the predictive distribution at that unit with
`rvs`, and count the outcomes above the limit. Each of those exceeds it with the chance
$\hat p(x_j)$, so the two ways agree on average. The second also gives a sample of outcomes, from
which we can read a histogram or a quantile. Its Monte Carlo standard error is
$\sqrt{\hat P (1 - \hat P) / m}$, which we can make as small as we like, since it costs no runs.
"""


# %%
def built(m):
    return nominal + dice.normal(0, [0.04, 0.015], (m, 2))


units, estimates = built(5000), []
for model in campaigns:
    assert model.in_domain(units).mean() > 0.99
    outcomes = model.predict_dist(units).rvs(random_state=dice)
    estimates.append(
        {
            "inputs alone": np.mean(model.predict(units) > limit),
            "outcome alone": model.predict_dist(nominal).sf(limit)[0],
            "both": np.mean(outcomes > limit),
        }
    )

# %% tags=["hide-input"]
with warnings.catch_warnings(action="ignore", category=UserWarning):
    averaged = model.predict_dist(units).sf(limit).mean()
assert abs(averaged - estimates[-1]["both"]) < 2 / np.sqrt(len(units)) + resolution
estimates = pd.DataFrame(estimates)
sources = pd.DataFrame(
    {
        "truth": [
            np.mean(simulator(units) > limit),
            true_chance(nominal, limit)[0],
            true_chance(units, limit).mean(),
        ],
        "Surrogate": estimates.mean(),
    },
    estimates.columns,
)
assert (sources.idxmax() == "both").all()
assert 0.5 < sources["Surrogate"]["both"] / sources["truth"]["both"] < 2
record(
    both_true=sources["truth"]["both"],
    both=sources["Surrogate"]["both"],
    inputs_alone=sources["Surrogate"]["inputs alone"],
)
table(
    sources.rename_axis("scatter included"),
    "design-scatter",
    f"""Leaving out either source of scatter understates the chance of failure here. The chance that
    the amplification exceeds {limit:g}, from {len(units):,} random units. “Inputs alone” treats the
    prediction as exact, and “outcome alone” builds every unit as drawn. Means and standard errors
    over {len(campaigns)} campaigns of {n_tests} tests.""",
    dict.fromkeys(sources, ".1%"),
    errors=estimates.sem().to_frame("Surrogate"),
)

# %% [markdown]
r"""
In truth {glue:text}`both_true:.0%` of the units exceed the limit ({numref}`tab-design-scatter`).
The usual practice finds {glue:text}`inputs_alone:.0%`, and our recipe finds {glue:text}`both:.0%`.
We should not expect an exact match, for two reasons. The predictive distribution holds the model's
error as well as the rig's scatter, and a wider distribution puts more weight beyond a limit in its
tail. And these units crowd around one design, on the steep flank of the resonance, so they are not
exchangeable with the tests. Whatever error the model makes there, it makes for all of them; the
table's first line, which uses the prediction alone, shows how much that can matter. Always check
with `in_domain` that the units at least lie among the tests.

### What independent draws cannot tell you

`rvs` draws each row independently of all the others. That is right for the
[aleatoric uncertainty](#sec-two-uncertainties), since each specimen has its own luck. It is wrong
for the epistemic uncertainty, the model's own error. If the model is too low at one unit, it is
almost surely too low at the very similar unit beside it.

When does this matter? Let $I_j$ be 1 if unit $j$ fails and 0 if not, and let $\bar I$ be their
mean, the share of the fleet that fails. The expectation of a sum is the sum of the expectations,
whatever the dependence, so the **expected** share is still $\hat P$. The variance is another
matter. Each $I_j$ has the variance $v = \hat P (1 - \hat P)$. If two of them have the correlation
$\rho$, their sum has $m$ variances $v$ and $m(m - 1)$ covariances $\rho v$. Dividing by $m^2$ gives

$$
\operatorname{Var}(\bar I) = \rho\, v + \frac{(1 - \rho)\, v}{m}.
$$ (eq-design-fleet)

The second term vanishes in a large fleet, but the first does not: an error that all units share
never averages out. Independent draws set $\rho$ to zero, and so they claim that we know the failing
share almost exactly.

So you may use `rvs` for any question about **one** random unit: its chance of failing, its mean or
its quantiles. You may not use it for a question that **joins** rows, such as an error bar on the
failing share, the worst point along a sweep, or the difference between two similar designs. Those
need draws of the whole function at once, which a Gaussian process provides through `sample`. To see
the difference at its clearest we turn to the simulator, where all uncertainty is epistemic, and fit
each of several models to only a few runs.
"""

# %%
from uqmethods import ExactGP


def kriging(X, y):
    return ExactGP("matern52", random_state=seed, device=device).fit(X, y)


first_runs = [random_designs(20) for _ in range(16)]
processes = [kriging(X, simulator(X)) for X in first_runs]

fleet, n_draws = built(300), 500
ranges = {"independent draws": [], "joint draws": []}
for process in processes:
    independent = process.predict_dist(fleet).rvs((n_draws, len(fleet)), dice)
    joint = process.sample(fleet, n_draws, random_state=dice).T
    for found, draws in zip(ranges.values(), [independent, joint], strict=True):
        failing_share = np.mean(draws > limit, axis=1)  # One for each draw.
        found.append(np.quantile(failing_share, [0.05, 0.95]))

# %% tags=["hide-input"]
true_share = np.mean(simulator(fleet) > limit)
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3), sharey=True)
hits, widths = [], []
for ax, (name, found), colour in zip(
    axes, ranges.items(), ["neutral", "gp"], strict=True
):
    least, most = np.transpose(found)
    hits.append(np.sum((least <= true_share) & (true_share <= most)))
    widths.append(np.mean(most - least))
    ax.errorbar(
        np.arange(1, len(found) + 1),
        50 * (least + most),
        50 * (most - least),
        ls="",
        capsize=2,
        color=COLOURS[colour],
        label=name,
    )
    ax.axhline(100 * true_share, color="black", ls="--", lw=1)
    ax.set(title=name.capitalize(), xlabel="Set of simulator runs")
    ax.xaxis.set_major_locator(plt.MaxNLocator(integer=True))
axes[0].set_ylabel("Share of the fleet that fails (%)")
assert hits[0] < 0.7 * len(processes) and hits[0] <= hits[1]
assert widths[1] > 2 * widths[0]
record(hits_independent=hits[0], hits_joint=hits[1], n_processes=len(processes))
figure(
    fig,
    "design-joint-draws",
    f"""Independent draws are far too sure of the share that fails. Each bar is a 90% interval for
    the share of {len(fleet)} units above the limit, from a Gaussian process fitted to its own
    {len(first_runs[0])} simulator runs. The dashed line is the true share.""",
)

# %% [markdown]
r"""
In {numref}`fig-design-joint-draws`, the intervals from independent draws hold the truth in
{glue:text}`hits_independent:.0f` cases of {glue:text}`n_processes:.0f`, and those from joint draws
in {glue:text}`hits_joint:.0f`. The joint intervals are much wider, and that tells us
something that we need to know: so few runs do not settle the question. Even they can fall well
short of 90%, however. They carry no conformal guarantee, and rest on the Gaussian process's
assumption that the function is equally smooth everywhere, which a resonance is not. Before you rely
on such a figure, make some runs near the design itself.

(sec-design-outputs)=
## Several outputs: the Bonferroni correction

A design must usually meet several requirements at once. An airfoil has a lift, a drag and a
pitching moment, and we would like all three to lie inside their intervals. If each interval misses
10% of the time, how often does at least one of them miss? That depends on how the misses overlap.
If they always come together, the answer is 10%. If they never do, it is 30%.

The second case is the worst possible, because adding up the separate chances counts every bad
outcome at least once. This fact is called the **union bound**. It suggests that we share out the
miscoverage rate $\alpha$ like a budget, and give each of $p$ outputs an interval that misses with
probability at most $\alpha / p$. Then

$$
\mathbb{P}(\text{any output is missed}) \le \sum_{m=1}^{p} \frac{\alpha}{p} = \alpha.
$$ (eq-union-bound)

So all $p$ intervals hold together with probability at least $1 - \alpha$, however the outputs'
errors are related. This is the **Bonferroni correction**. For three outputs and 90%, each interval
is made at 96.7%.

`MultiOutput` fits a separate copy of a model to each column of the target, and `joint=True` applies
the correction. We model the logarithm of the drag, since the drag spans decades. The exponential is
increasing, so a bound on the logarithm gives a bound on the drag.
"""

# %%
from uqmethods import DeepEnsemble, MultiOutput, SplitConformal
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

airfoil = load_airfoil()
airfoil["log_cd"] = np.log(airfoil["cd"])
airfoil["lift_to_drag"] = airfoil["cl"] / airfoil["cd"]


def surrogate(known, outputs):
    one = SplitConformal(DeepEnsemble(3), "normalized", calibration_size=0.4)
    model = MultiOutput(one, random_state=rng, device=device)
    return model.fit(known[AIRFOIL_INPUTS], known[outputs], groups=known["section"])


known, new = split_sections(airfoil, 150, n_rows=1000, random_state=rng)
outputs = ["cl", "log_cd", "cm"]
model = surrogate(known, outputs)
shares = {}
for name, joint in [("per output", False), ("joint", True)]:
    lower, upper = model.predict_interval(new[AIRFOIL_INPUTS], joint=joint)
    inside = (lower <= new[outputs]) & (new[outputs] <= upper)
    shares[name] = inside.assign(all=inside.all(axis=1)).mean()

# %% tags=["hide-input"]
shares = pd.DataFrame(shares).T.rename(columns={"log_cd": "cd", "all": "all three"})
assert shares["all three"]["per output"] < 0.9
assert shares["all three"]["joint"] > 0.89
n_groups = known["section"].iloc[model.estimators_[0].calibration_rows_].nunique()
record(
    separately=shares["all three"]["per output"],
    jointly=shares["all three"]["joint"],
    n_groups=n_groups,
    needed_share=(1 - 0.1 / len(outputs)) * (n_groups + 1) / n_groups,
)
table(
    shares.rename_axis("intervals"),
    "joint-coverage",
    f"""Only the corrected intervals cover all three coefficients at the nominal level. Coverage of
    lift (cl), drag (cd) and moment (cm) at a nominal 90% on {new["section"].nunique()} new
    sections, from {len(known):,} rows of {known["section"].nunique()} others. The joint intervals
    use the Bonferroni correction.""",
    dict.fromkeys(shares, ".1%"),
)

# %% [markdown]
r"""
In {numref}`tab-joint-coverage`, separate 90% intervals hold all three coefficients
{glue:text}`separately:.0%` of the time, and the joint ones {glue:text}`jointly:.0%`. The joint
intervals tend to cover more than we asked, for two reasons. The union bound is exact only if no two
outputs are ever missed together. And we calibrated on only {glue:text}`n_groups:.0f` sections, so
[the threshold for groups](#sec-groups) makes each interval cover {glue:text}`needed_share:.1%` of
their rows. Since every further output widens all the intervals, include only those on which the
decision depends.

(sec-design-curse)=
## The optimiser's curse

So far somebody has handed us a design. Now let an optimiser choose one, by searching for the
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
because they were not selected and it was. Real surrogates often suffer less than this example,
since neighbouring designs share their errors, which leaves fewer independent chances to be lucky.

(sec-design-bound)=
## Optimising a bound

The curse is strongest where the errors are largest. A natural defence is to optimise a lower bound
on the merit in place of its prediction, so that a design is penalised for being uncertain.

Suppose that we want the airfoil section with the best ratio of lift $c_l$ to drag $c_d$, at a
condition close to stall. The ratio can disappoint only if the lift is too low or the drag too high,
so we need just one side of each interval. Take a lower bound $L_l(x)$ on the lift, and an upper
bound $U_d(x)$ on the logarithm of the drag, each with a miscoverage rate of 5%. By the union bound,
both hold at a random input with probability at least 90%. When they do, the numerator is at least
$L_l$ and the denominator at most $\exp U_d$. So, provided that $L_l \ge 0$,

$$
\frac{c_l}{c_d} \ge \frac{L_l(x)}{\exp U_d(x)}.
$$ (eq-ratio-bound)

The right side, the least lift over the most drag, is our *cautious* measure of merit. The *naive*
one is the ratio of the two predictions.
"""


# %%
def naive(model, X):
    lift, log_drag = model.predict(X).T[:2]
    return lift / log_drag.exp()


def cautious(model, X):
    lift, log_drag = model.estimators_[:2]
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
To judge the two rules, we let each of them choose among the held-out sections, for which XFOIL has
given us the truth. Each rule makes one choice at every Reynolds number and every angle in a wide
range, and we repeat all this with several surrogates. For each choice we note what the rule
*promised*, which is its own measure of merit, and what the section *delivered*.
"""

# %%
choices, anywhere = [], []
for _ in range(8):
    known, new = split_sections(airfoil, 150, n_rows=1000, random_state=rng)
    fitted = surrogate(known, outputs[:2])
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

(sec-active-learning)=
## Choosing the next runs: active learning

Deciding where to run a simulator or a test is the subject of the **design of experiments**. A
classical design fixes all the runs in advance, and [spreads them over the inputs](sampling.ipynb).
But once we have a first model, it can tell us where it is unsure. **Active learning**, or adaptive
sampling, repeats a loop: fit the model, choose the inputs at which a run would teach it most, run
them, and fit again. The rule that rates the inputs is called the *acquisition function*.

Which uncertainty should that rule use? The aleatoric part is noise, and will be there however many
runs we make. Only the [epistemic part](#sec-two-uncertainties) can be reduced, so we should look at
that, and not at the width of the interval. For a deep ensemble, it is the variance among the
members' predictions.

We try this on the airfoils, where a "run" reveals one row of a large pool. One rule adds random
rows. The other draws each row with a probability in proportion to its epistemic variance. We draw,
and do not simply take the largest variances, for a reason that
[the section on batches](#sec-design-batch) explains. `fit_subsets` trains the models of all the
repetitions together.
"""

# %%
n_pool, n_step, n_repeats = 4000, 100, 6
rows = airfoil.sample(n_pool + 3000, random_state=rng)
X, y = rows[AIRFOIL_INPUTS].to_numpy(), rows["cl"].to_numpy()
pool, X_test, y_test = np.arange(n_pool), X[n_pool:], y[n_pool:]

# In each repetition, both rules start from the same rows.
rules = ["random", "by uncertainty"] * n_repeats
starts = [rng.choice(pool, n_step, replace=False) for _ in range(n_repeats)]
taken = list(np.repeat(starts, 2, axis=0))
learner = DeepEnsemble(3, random_state=rng, device=device)


def next_rows(model, used, rule):
    free = np.setdiff1d(pool, used)
    weight = np.ones(len(free))
    if rule == "by uncertainty":
        weight = model.predict_variance(X[free]).epistemic
    return rng.choice(free, n_step, replace=False, p=weight / weight.sum())


sizes, errors = [], []
for _ in range(4):
    models = learner.fit_subsets(X, y, taken)
    sizes.append(len(taken[0]))
    errors.append([metrics.rmse(y_test, m.predict(X_test)) for m in models])
    latest = list(map(next_rows, models, taken, rules))
    taken = list(map(np.append, taken, latest))

# %% tags=["hide-input"]
errors = np.reshape(errors, (len(sizes), n_repeats, 2))
falls = errors[0] - errors[-1]
assert (falls.mean(axis=0) > 2 * stats.sem(falls)).all()  # For each rule alone.
gain = 1 - errors[-1, :, 1] / errors[-1, :, 0]
high = [
    np.mean([X[new_rows, -1] >= 16 for new_rows in latest[i::2]]) for i in (0, 1)
]
assert high[1] > high[0]
record(
    last_size=sizes[-1],
    gain=gain.mean(),
    gain_error=stats.sem(gain),
    high_random=high[0],
    high_active=high[1],
)
fig, ax = plt.subplots(figsize=(7.2, 3))
for i, (colour, marker) in enumerate([("neutral", "s"), ("ensemble", "o")]):
    curves = errors[:, :, i]
    ax.errorbar(
        sizes,
        curves.mean(1),
        stats.sem(curves, 1),
        color=COLOURS[colour],
        marker=marker,
        capsize=3,
        label=rules[i],
    )
ax.set(xlabel="Training rows", ylabel="RMSE of the lift", xticks=sizes)
ax.legend()
figure(
    fig,
    "active-learning",
    f"""The error is lower with {sizes[-1]} rows than with {sizes[0]}, whether they are added at
    random or by uncertainty. A deep ensemble's root mean squared error (RMSE) on {len(y_test):,}
    random rows of the airfoil table, with one standard error over {n_repeats} repetitions.""",
)

# %% [markdown]
r"""
{numref}`fig-active-learning` shows the two learning curves. At {glue:text}`last_size:.0f` rows, the
share of the error that choosing by uncertainty saves is {glue:text}`gain:.0%`, with a standard
error of {glue:text}`gain_error:.0%`. Random sampling is a respectable rival, and you should always
compare against it. The active rule leans towards the stall without being told of it:
{glue:text}`high_active:.0%` of the next rows that it would draw are at 16° or more, against
{glue:text}`high_random:.0%` of random ones.

### Chosen rows cannot calibrate

It is tempting to hold back some of these runs for calibration. The model has not seen them, so are
they not fair? They are not, because being unseen is only half of what conformal prediction needs.
The rows must also be exchangeable with the points that we shall predict, and these were picked for
being hard. To see the effect, we calibrate the last models on unseen rows of three kinds: rows
drawn by uncertainty; the rows with the most predicted lift near cruise, as an optimiser might
request; and fresh random rows.
"""

# %%
found = {"by uncertainty": [], "by an optimiser": [], "at random": []}
fresh = n_pool + np.arange(n_repeats * n_step).reshape(n_repeats, n_step)
X_test, y_test = X_test[fresh.size :], y_test[fresh.size :]
for model, used, at_random in zip(models[1::2], taken[1::2], fresh, strict=True):
    free = np.setdiff1d(pool, used)
    cruise = free[np.abs(X[free, -1] - 4) <= 2]
    requests = [
        next_rows(model, used, "by uncertainty"),
        cruise[np.argsort(-model.predict(X[cruise]))[:n_step]],
        at_random,
    ]
    for trials, held in zip(found.values(), requests, strict=True):
        conformal = SplitConformal(model).calibrate(X[held], y[held])
        # The package notices that the optimiser's rows lack most angles, and warns.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            bounds = conformal.predict_interval(X_test)
        trials.append(
            (metrics.coverage(y_test, *bounds), metrics.mean_width(*bounds))
        )

# %% tags=["hide-input"]
outcome = pd.DataFrame(
    {name: np.mean(t, axis=0) for name, t in found.items()}, ["coverage", "width"]
).T
covered = outcome["coverage"]
assert abs(covered["at random"] - 0.9) < 4 * 0.3 / np.sqrt(fresh.size)
assert covered["by an optimiser"] < 0.88 and covered["by uncertainty"] > 0.92
assert outcome["width"]["by uncertainty"] > outcome["width"]["at random"]
record(hard_rows=covered["by uncertainty"], easy_rows=covered["by an optimiser"])
table(
    outcome.rename_axis("calibration rows chosen"),
    "adaptive-calibration",
    f"""Only random calibration rows give the nominal level. 90% split conformal intervals for the
    lift of {len(y_test):,} random rows, calibrated on {n_step} rows, as means over {n_repeats}
    repetitions.""",
    {"coverage": ".1%"},
)

# %% [markdown]
r"""
Chosen rows can err in either direction ({numref}`tab-adaptive-calibration`). The hard rows make the
intervals needlessly wide, and cover {glue:text}`hard_rows:.0%`. The optimiser's rows come from an
easy region, and cover only {glue:text}`easy_rows:.0%`. The good news is in the last line. The
guarantee asks nothing of the *training* rows, so you may pick those as cleverly as you like. Keep
about a hundred runs of the budget for calibration, draw them at random from the inputs that you
will ask about, and keep them out of the loop.

(sec-design-batch)=
## A batch of runs that do not crowd together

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
will move the mean, but for fixed hyperparameters it has no say in the variance. So we can pick the
most uncertain candidate, apply {eq}`eq-design-update` as if it had been run, and pick again until
the batch is full. We return to the mount, and estimate $\Sigma$ from joint draws.
"""


# %%
def spread_batch(process, candidates, size):
    """The positions of the batch, and the variance that it leaves at each candidate."""
    covariance = np.cov(process.sample(candidates, 2000, random_state=dice))
    noise = process.predict_variance(candidates).noise
    batch = []
    for _ in range(size):
        z = covariance.diagonal().argmax()
        with_z = covariance[z]
        covariance = covariance - np.outer(with_z, with_z) / (with_z[z] + noise[z])
        batch.append(z)
    return batch, covariance.diagonal()


candidates, size = random_designs(300), 10
process, X = processes[0], first_runs[0]
batch, remaining = spread_batch(process, candidates, size)

# The package should leave the same variance, whatever results we invent.
pretending = ExactGP(
    process.kernel_,
    length_scale=process.length_scale_,
    signal_variance=process.signal_variance_,
    noise_variance=process.noise_variance_,
    device=device,
).fit(np.r_[X, candidates[batch]], np.r_[simulator(X), dice.uniform(1, 3, size)])
exact = process.variance_scale_ * pretending.predict_variance(candidates).epistemic
print(f"Mean variance left, by our update: {remaining.mean():.5f}")
print(f"By the package, with invented results: {exact.mean():.5f}")
assert np.abs(remaining - exact).max() < 0.2 * exact.max()

# %% [markdown]
r"""
The two agree, up to the sampling error of the draws. Now for the real test. From several of our
Gaussian processes we choose a batch in three ways, run it on the simulator, fit again, and measure
the error against the truth.
"""

# %%
X_check = random_designs(1000)


def true_error(prediction):
    return metrics.rmse(simulator(X_check), prediction)


batches, ratios = [], []
for process, X in zip(processes[:10], first_runs, strict=False):
    variance = process.predict_variance(candidates).epistemic
    picks = {
        "largest variances": np.argsort(-variance)[:size],
        "at random": dice.choice(len(candidates), size, replace=False),
        "updated variances": spread_batch(process, candidates, size)[0],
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
mesh = np.stack(np.meshgrid(*np.linspace(LOW, HIGH, 50).T), axis=-1)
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
{glue:text}`left_crowded:.0%`, and a random one {glue:text}`left_random:.0%`. Do not expect a large
gain over random runs. The variance of this Gaussian process depends only on where the runs lie, so
the rule fills the holes in the design, and does not know that the resonance is harder to fit than
the rest. For a model with no covariance to update, drawing at random in proportion to the variance,
as we did for the airfoils, is a simple way to avoid most of the crowding.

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
smaller and smoother than $f$. To fit it, we evaluate $g$ at the expensive runs, find $\beta$ by
least squares, and fit a Gaussian process $\hat\delta$ to the remainders $y_i - \beta g(x_i)$. We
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
line = np.column_stack(
    [np.linspace(LOW[0], HIGH[0], 200), np.full(200, nominal[0, 1])]
)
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

## Tuning without spoiling the guarantee

The optimiser's curse has one more form. A search over hyperparameters is an optimiser too, and it
favours the model that was luckiest on the rows by which it judged. If those rows then serve for
calibration, their scores are too small, and so is the interval.

The cure is to put the search **inside** the conformal wrapper. The wrapper sets the calibration
rows aside first, and hands the search only the training rows and their groups. The whole search is
then merely a way of fitting a model, and the guarantee holds for any such way. With
`interval_scorer`, the search compares models by their [interval score](#sec-interval-score).
"""

# %%
from sklearn.model_selection import GridSearchCV, GroupKFold


def tune(y):
    search = GridSearchCV(
        DeepEnsemble(3),
        {"hidden_layer_sizes": [(8,), (64, 64, 64)]},
        scoring=metrics.interval_scorer(alpha=0.1),
        cv=GroupKFold(3),
    )
    model = SplitConformal(search, "normalized", random_state=seed, device=device)
    return model.fit(known[AIRFOIL_INPUTS], y, groups=known["section"])


tuned = tune(known["cl"])
print(tuned.estimator_.best_params_)

# %% [markdown]
r"""
We can check both halves of that argument. If the search never sees the calibration rows, then
scrambling their targets should not change its scores at all. And since the guarantee is an average
over calibration sets, we calibrate the tuned model on many sets of new sections, and test each time
on the sections that remain.
"""

# %%
held, scrambled = tuned.calibration_rows_, known["cl"].to_numpy(copy=True)
scrambled[held] = rng.permutation(scrambled[held])
scores = [
    m.estimator_.cv_results_["mean_test_score"] for m in (tuned, tune(scrambled))
]
print("The search's scores:   ", scores[0].round(5))
print("With scrambled targets:", scores[1].round(5))
assert np.allclose(*scores)

n_sections = known["section"].iloc[held].nunique()
rows, covered = (
    new.groupby("section").sample(20, replace=True, random_state=rng),
    [],
)
for _ in range(60):
    held, test = split_sections(rows, n_sections, random_state=rng)
    tuned.calibrate(held[AIRFOIL_INPUTS], held["cl"], groups=held["section"])
    bounds = tuned.predict_interval(test[AIRFOIL_INPUTS])
    covered.append(metrics.coverage(test["cl"], *bounds, groups=test["section"]))

# %% tags=["hide-input"]
assert np.mean(covered) >= 0.9
record(
    tuned=np.mean(covered),
    tuned_error=stats.sem(covered),
    tuned_trials=len(covered),
    tuned_sections=n_sections,
)

# %% [markdown]
r"""
The scores are unchanged. Over {glue:text}`tuned_trials:.0f` calibration sets of
{glue:text}`tuned_sections:.0f` sections, the tuned model covers {glue:text}`tuned:.1%` on average,
with a standard error of {glue:text}`tuned_error:.1%`. That is at least the 90% which the theorem
promises. If you put a search inside `CrossConformal`, it is repeated in every fold, as the theorem
of CV+ requires.

## Exercises

**1.** A requirement allows a chance of failure of one in 10,000. You have 200 runs, and `sf`
returns $10^{-6}$. What have you shown?

```{dropdown} Solution
The runs can show only that the limit lies beyond all the candidates, which has a chance of at most
1 in 201 for a random design. The rest of the figure comes from the assumed tail. By
{eq}`eq-design-resolution` you would need 9,999 runs to resolve the requirement from the errors
alone. With fewer, you need a reason from the physics to believe in a particular tail.
```

**2.** A model gives each of 100 nearly identical units a 1% chance of exceeding the limit. What is
the chance that at least one does, according to `rvs`? What is it if all the uncertainty is
epistemic?

```{dropdown} Solution
Independent draws give $1 - 0.99^{100}$, which is 63%. If the uncertainty is one error of the model
that all the units share, they fail together or not at all, and the chance is 1%. The expected
number of failures is one in both cases, as the discussion of {eq}`eq-design-fleet` says it must be.
```

**3.** Why does `cautious` use one-sided bounds, and not `predict_interval(X, joint=True)`?

```{dropdown} Solution
Joint two-sided intervals spend the 10% on six ends, namely both sides of three outputs. Only two of
those ends can break {eq}`eq-ratio-bound`. Giving each of them 5% yields a higher bound with the
same guarantee.
```

**4.** Suppose that the nonconformity score is the absolute error. How does the optimum of a lower
bound on the lift differ from the optimum of its prediction?

```{dropdown} Solution
It does not differ. The bound is the prediction less a constant, so both peak at the same design.
Caution can change a choice only if the width of the interval depends on the input.
```

**5.** A simulator has no noise. Candidates A and B have an epistemic variance of 1 and a
correlation of 0.95. Candidate C has a variance of 0.5, and is uncorrelated with both. Which batch
of two does each rule choose, and what total variance does it leave?

```{dropdown} Solution
The largest variances are those of A and B, and running both leaves the 0.5 of C. The updated rule
takes A (or B) first. By {eq}`eq-design-update`, the variance of the other falls to $1 - 0.95^2$,
which is 0.0975. So it takes C next, and leaves a total of only 0.0975.
```

## History and further reading

{footcite:t}`sacks1989` made the Gaussian process the standard tool for the design and analysis of
computer experiments, and used its variance to choose runs. {footcite:t}`krogh1995` used the
disagreement within an ensemble of networks for active learning.

Our active learning aimed at a model that is good everywhere. If you want only the optimum, the runs
should go where the design might be better than the best so far. That is **Bayesian optimisation**,
for which the classic paper in engineering is that of {footcite:t}`jones1998`. It is *optimistic*
about uncertain designs, because it is choosing what to try, whereas our bound was pessimistic,
because we were choosing what to promise.

{footcite:t}`kennedy2000` treat the cheap model as a Gaussian process too, allow several levels of
fidelity, and estimate the multiplier, which they call $\rho$, together with the other
hyperparameters. Their model is often called *co-kriging*. Conformal predictive distributions are
developed by {footcite:t}`vovk2019`.

## References

```{footbibliography}
```
"""
