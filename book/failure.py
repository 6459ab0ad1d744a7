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
# How likely is it to fail?

A requirement names a limit, and no two units are built alike. What share of them will break the
limit? We cannot afford to simulate a million units, so we ask a surrogate. But a surrogate is not
exact, and near a limit a small error can change the answer many times over. This chapter finds the
chance of failure together with an error bar that allows for that.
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
from scipy import stats
from scipy.spatial.distance import cdist

from uqmethods import plots
from uqmethods.book import COLOURS, figure, record, start, table

start(device, seed)
rng = np.random.default_rng(seed)
ORANGE = COLOURS["surrogate"]

# %% [markdown]
r"""
(sec-mount)=
## A simulator whose truth we know

To check an answer we need to know the right one, so we shall use a problem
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
Our design has $r = 0.85$ and $\zeta = 0.18$, but the units as built scatter about those values, and
none should pass an amplification of 3.5. We run the simulator a dozen times around the design, fit a
[`Surrogate`](#sec-surrogate), and describe the scatter with SciPy's distributions.
"""

# %%
from uqmethods import Surrogate, probability

scatter, rare_limit = [stats.norm(0.85, 0.04), stats.norm(0.18, 0.015)], 3.5


def built(m):
    return np.column_stack([law.rvs(m, random_state=dice) for law in scatter])


spread = stats.qmc.LatinHypercube(2, seed=dice).random(12)
X = stats.qmc.scale(spread, [0.7, 0.12], [1.05, 0.24])
model = Surrogate(device=device).fit(X, simulator(X))
failure = probability(model, scatter, above=rare_limit)
print(failure)

# %% tags=["hide-input"]
true_failure = np.mean(simulator(built(4_000_000)) > rare_limit)
assert failure.lower < failure.upper / 1.1
record(true_failure=true_failure, n_first=len(X))
mesh = np.stack(np.meshgrid(*np.linspace([0.7, 0.12], [1.05, 0.24], 60).T), axis=-1)
points = mesh.reshape(-1, 2)
fig, ax = plt.subplots(figsize=(7.2, 3.8))
ax.plot(*built(3000).T, ".", color="0.75", ms=2, label="units as built", zorder=0)
for drawn in model.sample(points, 16).T:
    ax.contour(
        *mesh.T,
        drawn.reshape(60, 60).T,
        [rare_limit],
        colors=ORANGE,
        linewidths=0.8,
    )
truth = simulator(points).reshape(60, 60).T
ax.contour(*mesh.T, truth, [rare_limit], colors="black", linestyles="--")
ax.plot([], [], color=ORANGE, lw=0.8, label="limit, as the model imagines it")
ax.plot([], [], "--", color="black", label="true limit")
ax.plot(*X.T, "o", color="black", ms=4, clip_on=False, label="runs")
ax.text(0.96, 0.124, "fails", backgroundcolor="white")
ax.set(xlim=(0.7, 1.05), ylim=(0.12, 0.24))
ax.set(xlabel="Frequency ratio", ylabel="Damping ratio")
fig.legend(loc="outside lower center", ncols=4, columnspacing=1)
figure(
    fig,
    "failure-limit",
    f"""The chance of failure is uncertain because the place of the limit is. Each thin line is
    where the amplification reaches {rare_limit:g}, in one of the functions that Surrogate finds
    plausible after {len(X)} runs of a vibration mount. Each cuts off a different share of the
    units.""",
)

# %% [markdown]
r"""
The true chance, which we know from the formula, is {glue:text}`true_failure:.4f`. The first number
above is the model's estimate of it from {glue:text}`n_first:.0f` runs, and the next two are 90%
bounds. The last is the share of the estimate that comes from inputs unlike any run.
{numref}`fig-failure-limit` shows where the bounds come from. The model draws many functions
that agree with the runs, counts the units that fail under each, and reports how those counts vary.
We shall build this up in steps: first one design, then scattered designs, then whole functions.

```{admonition} In brief
- **Use.** `probability` gives [the chance of passing a limit](#sec-design-scatter), and `sobol` says
  [which inputs cause the scatter](#sec-sobol). Both have bounds, and take `Surrogate`, `ExactGP` or
  `BBMMGP`. `predict_interval` gives [a band for a whole curve](#sec-joint-band) and
  [a design allowable](#sec-allowable), and `fit` takes [run-outs](#sec-run-outs).
- **Assumptions.** You know the distribution of the inputs, and the runs reach the region where
  units fail.
- **Guarantee.** None. The bounds are the model's own, and we check them by repeated trials.
- **Cost.** Some thousands of predictions, and no further runs.
```

(sec-design-chance)=
## The chance that one design exceeds a limit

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
colour = ORANGE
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
weight on the errors near the query, and returns it from `predict_dist`. Let us fit it to several independent campaigns on the test rig, and
ask each about our design, with a limit that is often passed.
"""

# %%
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
factors = np.abs(np.log(curves / truth))
body, tail = (
    np.median(factors[:, part])
    for part in ((truth > 0.05) & (truth < 0.5), truth < resolution)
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
lines = ax.plot(limits, curves.T, color=ORANGE, lw=1)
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
by_chance = np.sqrt(
    stated * (1 - stated) * (1 / n_tests + 1 / len(X)) / len(campaigns)
)
assert (np.abs(np.mean(observed, axis=0) - stated) < 4 * by_chance).all()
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
the input $x$ is itself random, with a density $\pi(x)$ that we know from the manufacturing
tolerances. Carrying that scatter through to the output is called **uncertainty propagation**. The
usual practice is to push many random inputs through the surrogate's prediction, but that treats the
prediction as exact. We want to allow for its error as well.

For a unit that was built with the inputs $x$, we already have the chance $\hat p(x)$ of exceeding
the limit. From here on that means the value of `sf`, which interpolates between the candidates and follows
the assumed tail beyond them, so that a unit far from the limit has a chance of nearly zero. By the rule of total probability, the chance for a random unit is the average of that
over the units:

$$
\hat P = \int \hat p(x)\, \pi(x)\, \mathrm{d}x \approx \frac{1}{m} \sum_{j=1}^{m} \hat p(x_j).
$$ (eq-design-total)

The sum is a **Monte Carlo** estimate of the integral, from $m$ inputs $x_j$ that we draw from
$\pi(x)$. This $\hat P$ is the `value` that `probability` returns. If every input is a constant, it is
simply $\hat p(x)$.
"""

# %%
units, estimates = built(5000), []
for model in campaigns:
    estimates.append(
        {
            "inputs alone": np.mean(model.predict(units) > limit),
            "outcome alone": probability(model, nominal[0], above=limit).value,
            "both": probability(model, scatter, above=limit).value,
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
The usual practice finds {glue:text}`inputs_alone:.0%`, and {eq}`eq-design-total` gives {glue:text}`both:.0%`.
We should not expect an exact match, for two reasons. The predictive distribution holds the model's
error as well as the rig's scatter, and a wider distribution puts more weight beyond a limit in its
tail. And these units crowd around one design, on the steep flank of the resonance, so they are not
exchangeable with the tests. Whatever error the model makes there, it makes for all of them; the
table's first line, which uses the prediction alone, shows how much that can matter. That is why $\hat P$
needs an error bar.

## An error bar needs whole functions

It is tempting to get one by simulation: draw an outcome for each unit with the distribution's method `rvs`, count the
failures, and repeat. But `rvs` draws each row independently of all the others. That is right for the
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

So we need draws of the whole function at once, in which neighbouring units share their error.
`sample` provides them. To see the difference at its clearest we turn to the simulator, where all
uncertainty is epistemic, and fit each of several Gaussian processes to only a few runs.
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
short of 90%, however. They rest on the Gaussian process's assumption that the function is equally
smooth everywhere, which a resonance is not.

(sec-paths)=
### Drawing a function as a formula

[Earlier](gaussian_processes.ipynb) we drew functions by factorising the covariance matrix of $m$
points. That costs $O(m^3)$, and gives values at those points alone. Here we want a formula, which we
can evaluate at a million units, or at points that we have yet to choose.

Start with one wave, $a \cos(\omega^\mathsf{T} x) + b \sin(\omega^\mathsf{T} x)$, whose weights $a$
and $b$ are independent standard normal numbers. The covariance of its values at $x$ and $x'$ is
$\cos \omega^\mathsf{T} x \cos \omega^\mathsf{T} x' + \sin \omega^\mathsf{T} x \sin \omega^\mathsf{T} x'$,
which is $\cos \omega^\mathsf{T} (x - x')$. Now add $J$ waves with random frequencies $\omega_j$:

$$
g(x) = \frac{\sigma_f}{\sqrt{J}} \sum_{j=1}^{J} \left(a_j \cos \omega_j^\mathsf{T} x + b_j \sin \omega_j^\mathsf{T} x\right).
$$ (eq-random-waves)

The covariance of $g$ is $\sigma_f^2$ times the average of those cosines, which for large $J$ is the
Fourier transform of the frequencies' distribution. So $g$ is a draw from the prior if we take the
frequencies from the kernel's *spectrum* {footcite:p}`rahimi2007`. With inputs measured in length
scales, that is the standard normal distribution for the RBF kernel. For Matérn 5/2 it is the multivariate
Student's distribution: a standard normal vector, all of it divided by one draw of $\sqrt{\chi^2_5 / 5}$.

This $g$ knows nothing of the runs. We imagine running it at the same inputs, with noise
$\boldsymbol{\varepsilon}$, and correct it by kriging the amounts by which it misses the real outputs
{footcite:p}`wilson2020`:

$$
f(x) = g(x) + \mathbf{k}(x)^\mathsf{T} \mathbf{A}^{-1} \left(\mathbf{y} - \mathbf{g} - \boldsymbol{\varepsilon}\right).
$$ (eq-pathwise)

As in [the Gaussian process](#sec-gp), $\mathbf{y}$ holds the centred outputs, $\mathbf{A}$ is their
covariance matrix, and $\mathbf{k}(x)$ holds their covariances with $f(x)$. The vector $\mathbf{g}$
holds $g$ at the runs. The term in $\mathbf{y}$ is the posterior mean. What is left is the error that
kriging would make on $g$, and the covariance of that error is just what we call the posterior
covariance. So $f$ is a draw from the posterior.

Precise runs leave only the high frequencies in doubt, and those are rare in the spectrum. So we draw the
frequencies from a distribution with heavier tails, and multiply each wave's variance by the ratio of the
two densities, which leaves the expected covariance as it was.
"""


# %%
def draw_functions(process, X, y, n_functions, n_waves=2000):
    length, signal = process.length_scale_, process.signal_variance_
    noise = process.noise_variance_ + 1e-10 * signal
    spectrum, wider = (
        stats.multivariate_t([0] * len(length), df=df) for df in (5, 1)
    )
    frequencies = wider.rvs(n_waves, dice)
    variances = (
        signal / n_waves * spectrum.pdf(frequencies) / wider.pdf(frequencies)
    )
    a, b = np.sqrt(variances)[:, None] * dice.normal(size=(2, n_waves, n_functions))

    def prior(X):
        angles = (X / length) @ frequencies.T
        return np.cos(angles) @ a + np.sin(angles) @ b

    def kernel(first, second):
        s = np.sqrt(5) * cdist(first / length, second / length)
        return signal * (1 + s + s**2 / 3) * np.exp(-s)

    imagined = prior(X) + dice.normal(0, np.sqrt(noise), (len(X), n_functions))
    A = kernel(X, X) + noise * np.eye(len(X))
    weights = np.linalg.solve(A, (y - y.mean())[:, None] - imagined)
    return lambda X_new: y.mean() + prior(X_new) + kernel(X_new, X) @ weights


X = random_designs(40)
process = kriging(X, simulator(X))
functions = draw_functions(process, X, simulator(X), 400)
ratios = functions(fleet).std(axis=1) / process.predict(fleet, return_std=True)[1]
print(f"Spread of our draws over the exact one: {np.median(ratios):.2f}")
assert 0.7 < np.median(ratios) < 1.4

# %% [markdown]
r"""
### Functions that agree with the calibration

`Surrogate`'s distribution at one input is calibrated, and need not be normal. Its Gaussian process
says how the errors at different inputs move together. We can have both. Let $F_x$ be the cumulative
distribution function of the outcome at $x$, and $\Phi$ that of the standard normal. Then
$\Phi^{-1}(F_x(y))$ is standard normal whatever the shape of $F_x$, and is called the **normal score**
of $y$. We let the process split that score into a shared part and a private one:

$$
\Phi^{-1}(F_x(y)) = e(x) + \nu(x)\, \eta.
$$ (eq-normal-score)

If the process gives a new outcome the mean $\mu(x)$ and the standard deviation $\hat\sigma(x)$, of which the
noise has $\sigma$, then $e = (f - \mu)/\hat\sigma$ for a drawn function $f$, and $\nu = \sigma/\hat\sigma$. And $\eta$ is a standard normal number of the unit's
own. The two variances add up to one, so each outcome has exactly the calibrated distribution. (This
construction is known as a Gaussian *copula*.)

A unit fails if its score is above that of the limit. Since $F_x(y_\text{lim}) = 1 - \hat p(x)$, that score is
$-w(x)$, with $w(x) = \Phi^{-1}(\hat p(x))$. For a given function only $\eta$ is still random, so the share of
units that fail under that function is

$$
P_e = \int \Phi\left(\frac{w(x) + e(x)}{\nu(x)}\right) \pi(x)\, \mathrm{d}x.
$$ (eq-chance-given-function)

With no noise the integrand is 0 or 1, and we are counting units beyond one of the lines of
{numref}`fig-failure-limit`. The mean of $P_e$ over the functions is $\hat P$, and its 5% and 95%
quantiles are our bounds. The noise is itself estimated from $n$ runs, so `probability` also multiplies
each function's $\nu$ by a lognormal factor, whose logarithm has the standard deviation $1.5/\sqrt{n}$. That is about the relative
standard error of a sample's 1% to 15% quantiles, measured from its centre.

## Rare events: importance sampling

A Monte Carlo estimate of a small chance $P$ from $m$ units has a relative standard error of about
$1/\sqrt{mP}$. To find a chance of $10^{-5}$ to within 3% would take a hundred million units, nearly
all of them far from failing. **Importance sampling** draws the units from another density $q(x)$,
which favours failure, and makes up for that with a weight. For any integrand $h$,

$$
\int h(x)\, \pi(x)\, \mathrm{d}x = \int h(x) \frac{\pi(x)}{q(x)}\, q(x)\, \mathrm{d}x \approx \frac{1}{m} \sum_{j=1}^{m} h(x_j) \frac{\pi(x_j)}{q(x_j)}.
$$ (eq-importance-sampling)

A good $q$ is easiest to find if we first replace each input by its own normal score $u$, so that $\pi$
is standard normal. We then take for $q$ the same normal distribution, moved to a centre $c$. Dividing
the two densities gives the weight $\exp(|c|^2/2 - c^\mathsf{T} u)$. To find the centre we climb: draw
some units, and move $c$ to the weighted mean of the tenth that come nearest to failing, or of all
that fail once there are more. This is the *cross-entropy method*.
"""


# %%
def draw_units(centre, m):
    u = centre + dice.normal(size=(m, len(scatter)))
    X = [law.ppf(stats.norm.cdf(z)) for law, z in zip(scatter, u.T, strict=True)]
    return u, np.column_stack(X), np.exp(centre @ centre / 2 - u @ centre)


centre = np.zeros(len(scatter))
for _ in range(4):
    u, units, weights = draw_units(centre, 1000)
    predicted = process.predict(units)
    is_near = predicted >= min(np.quantile(predicted, 0.9), rare_limit)
    centre = np.average(u[is_near], weights=weights[is_near], axis=0)

_, units, weights = draw_units(centre, 5000)
shares = weights @ (functions(units) > rare_limit) / len(units)  # One a function.
ours = np.r_[shares.mean(), np.quantile(shares, [0.05, 0.95])]
package = np.array(probability(process, scatter, above=rare_limit))
print("Value and bounds, from scratch:", ours.round(5))
print("From the package:              ", package.round(5))
assert abs(np.log(ours[0] / package[0])) < np.log(1.5)
assert abs(np.log(ours[2] / package[2])) < np.log(2)

# %% [markdown]
r"""
The values agree. The package's bounds tend to be wider, because it adds the error of the sampling to each
function's count, so that they stay honest when the model is nearly exact. It also moves eight centres at
once, since a design may fail in several separate ways.

## Do the bounds hold?

We try five **limit-state functions**, as reliability engineers call a margin that is negative when
the unit fails. They describe an oscillator, a system with four separate ways of failing, a cantilever,
a short column, and a wavy surface. For each we fit `Surrogate` to several
[Latin hypercubes](sampling.ipynb), which reach four standard deviations each way in every input.
"""


# %% tags=["hide-input"]
def oscillator(mass, first, second, reach, force, duration):
    omega = np.sqrt((first + second) / mass)
    return 3 * reach - abs(
        2 * force / (mass * omega**2) * np.sin(omega * duration / 2)
    )


def four_branches(a, b):
    bowl, across = 3 + 0.1 * (a - b) ** 2, 7 / np.sqrt(2)
    return np.minimum(bowl - abs(a + b) / np.sqrt(2), across - abs(a - b))


def cantilever(across, down, strength, width, depth):
    stress = 600 * (down / depth + across / width) / (width * depth)
    return strength / stress - 1


def column(force, moment, strength):
    return 1 - moment / (1344 * strength) - (force / (215 * strength)) ** 2


def wavy(a, b, c):
    return 4.2 + 0.6 * np.sin(2 * a) - b - 0.15 * c**2 + 0.1 * a * c


# Each has the means and standard deviations of its normal inputs, and a number of runs.
LIMIT_STATES = {
    oscillator: ([1, 1, 0.1, 0.5, 0.9, 1], [0.05, 0.1, 0.01, 0.05, 0.18, 0.2], 70),
    four_branches: ([0, 0], [1, 1], 100),
    cantilever: ([500, 1000, 4e4, 2.45, 3.88], [100, 100, 2e3, 0.02, 0.02], 40),
    column: ([500, 2000, 5.6], [100, 400, 0.45], 40),
    wavy: ([0, 0, 0], [1, 1, 1], 60),
}


def exact_chance(margin):
    """By importance sampling of the formula itself, from a wider normal."""
    means, sds, _ = LIMIT_STATES[margin]
    u = stats.norm.ppf(stats.qmc.Sobol(len(means), seed=0).random(2**20), scale=1.5)
    weights = (stats.norm.pdf(u) / stats.norm.pdf(u, scale=1.5)).prod(axis=1)
    return np.mean(weights * (margin(*(means + sds * u).T) < 0))


def trial(margin, spread):
    means, sds, n = LIMIT_STATES[margin]
    X = means + sds * spread.ppf(
        stats.qmc.LatinHypercube(len(sds), seed=dice).random(n)
    )
    fitted = Surrogate(random_state=dice, device=device).fit(X, margin(*X.T))
    laws = [*map(stats.norm, means, sds)]
    return probability(fitted, laws, below=0, random_state=dice)


n_trials, rows = 4, {}
for margin, (means, _, n) in LIMIT_STATES.items():
    exact = exact_chance(margin)
    found = np.array([trial(margin, stats.uniform(-4, 8)) for _ in range(n_trials)])
    value, lower, upper = found.T / exact
    rows[margin.__name__.replace("_", " ")] = {
        "inputs": len(means),
        "runs": n,
        "true chance": exact,
        "lower": np.median(lower),
        "value": np.median(value),
        "upper": np.median(upper),
        "held": np.sum((lower <= 1) & (upper >= 1)),
    }
checked = pd.DataFrame(rows).T
assert checked["held"].sum() >= 0.75 * n_trials * len(checked)
assert checked["value"].between(1 / 1.5, 1.5).all()
record(n_held=checked["held"].sum(), n_checked=n_trials * len(checked))
table(
    checked.rename_axis("limit state"),
    "failure-limit-states",
    f"""A few dozen runs find small chances of failure closely. The estimate and its 90% bounds as
    multiples of the true chance, as medians over {n_trials} designs each. “Held” counts the designs
    whose bounds held the truth.""",
    dict.fromkeys(checked, ".2f")
    | dict.fromkeys(["inputs", "runs", "held"], ".0f")
    | {"true chance": ".1e"},
)

blind = [trial(four_branches, stats.norm()) for _ in range(n_trials)]
record(blind_outside=np.mean([found.outside_domain for found in blind]))
blind = np.array(blind) / exact_chance(four_branches)
record(blind_worst=blind[:, 0].min(), n_blind=n_trials)
record(blind_held=np.sum((blind[:, 1] <= 1) & (blind[:, 2] >= 1)))

# %% [markdown]
r"""
In {numref}`tab-failure-limit-states` the bounds held in {glue:text}`n_held:.0f` trials of
{glue:text}`n_checked:.0f`. How can so few runs find such small chances, when
{eq}`eq-design-resolution` asked for thousands? Here the chance is small because of the *inputs'*
distribution, which we supplied. The model has only to place the limit. Most units lie hundreds of its
typical errors away from that, where even a heavy assumed tail leaves next to nothing.

**It fails if the runs never go where the units fail.** We repeated the four branches with runs that
were drawn like the units themselves, so that hardly any came near the limit. The bounds then held in
{glue:text}`blind_held:.0f` trials of {glue:text}`n_blind:.0f`, and the lowest estimate was
{glue:text}`blind_worst:.2f` times the truth. No model can know of a way of failing that leaves no trace
in its runs. One sign of trouble is `outside_domain`, which averaged {glue:text}`blind_outside:.0%` in those
trials. If it is more than a little, widen the design, or
[choose runs near the limit](#sec-design-limit).

(sec-sobol)=
## Which inputs cause the scatter?

If too many units fail, we want to know which tolerance to tighten. Let $V$ be the variance of $f(x)$
over the units. If we could fix input $i$, some variance would remain, and the law of total variance
says that on average we would have removed the variance of $\mathbb{E}[f \mid x_i]$. As a share of $V$,
that is the **first-order Sobol index** $F_i$. If instead we fixed every input *but* $i$, what remains
is the **total index** $T_i$. It also counts the variance that input $i$ causes together with others,
so an input can be ignored only if $T_i$ is small.

Both seem to need one Monte Carlo loop inside another, but a trick avoids that. Draw two independent
units $x$ and $x'$, and make a hybrid $x^{(i)}$, which is $x$ with input $i$ taken from $x'$. The hybrid
shares only input $i$ with $x'$. Given that input the two outputs are independent and have the same
mean, so their covariance is the variance of that mean, which is $V F_i$. And the hybrid shares all the
other inputs with $x$. Given those, the two outputs are independent draws of what remains, so the mean
square of their difference is twice the remaining variance. With $f$ measured from its mean,

$$
F_i = \frac{\mathbb{E}\left[f(x') \left(f(x^{(i)}) - f(x)\right)\right]}{V}, \qquad T_i = \frac{\mathbb{E}\left[\left(f(x^{(i)}) - f(x)\right)^2\right]}{2V}.
$$ (eq-sobol-estimates)

Subtracting $f(x)$ in the first changes nothing on average, since it is independent of $f(x')$, but it
lowers the noise {footcite:p}`saltelli2010`. Doing this for each drawn function gives bounds, as before.
We check it on Ishigami's function, whose indices are known exactly.
"""

# %%
from uqmethods import sobol


def ishigami(X):
    a, b, c = X.T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


X = dice.uniform(-np.pi, np.pi, (60, 3))
model = Surrogate(device=device).fit(X, ishigami(X))
indices = sobol(model, [stats.uniform(-np.pi, 2 * np.pi)] * 3)

x, x_other = dice.uniform(-np.pi, np.pi, (2, 10_000, 3))
f, f_other = model.predict(x), model.predict(x_other)
hybrids = [np.where(np.arange(3) == i, x_other, x) for i in range(3)]
changes = np.array([model.predict(hybrid) - f for hybrid in hybrids])
first = np.mean((f_other - f.mean()) * changes, axis=1) / f.var()
total = np.mean(changes**2, axis=1) / (2 * f.var())
gap = np.abs(indices[["first", "total"]] - np.c_[first, total]).max(axis=None)
print(f"Largest difference between our indices and the package's: {gap:.3f}")
assert gap < 0.07

# %% tags=["hide-input"]
exact = {"first": [0.3139, 0.4424, 0], "total": [0.5576, 0.4424, 0.2437]}
fig, axes = plt.subplots(1, 2, sharey=True, sharex=True, figsize=(7.2, 2.3))
for ax, kind, title in zip(axes, exact, ["First-order", "Total"], strict=True):
    ends = indices[f"{kind}_lower"], indices[f"{kind}_upper"]
    ax.hlines([*"abc"], *ends, color=ORANGE, lw=8, alpha=0.4, label="90% bounds")
    ax.plot(indices[kind], [*"abc"], "o", color=ORANGE, label="estimate")
    ax.plot(exact[kind], [*"abc"], "|", color="black", ms=16, label="exact")
    ax.set(xlabel=f"{title} index", ylim=(2.5, -0.5))
    assert np.allclose(indices[kind], exact[kind], atol=0.15)
axes[0].set_ylabel("Input")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    fig,
    "failure-sobol",
    f"""An input can matter without acting alone. Sobol's indices of Ishigami's function, from
    Surrogate fitted to {len(X)} runs. Input c has no first-order effect, but it multiplies the
    effect of a, so its total index is large.""",
)

# %% [markdown]
r"""
In {numref}`fig-failure-sobol`, input $b$ acts alone, so its two indices are equal. Input $c$ would be
thrown away by anyone who looked only at the average response to each input. The indices belong to the
distribution that you give as much as to the function, and they assume that the inputs are independent.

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
\mathbb{P}(\text{any output is missed}) \le \sum_{j=1}^{p} \frac{\alpha}{p} = \alpha.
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

known, new = split_sections(airfoil, 150, n_rows=1000, random_state=rng)
outputs = ["cl", "log_cd", "cm"]
one = SplitConformal(DeepEnsemble(3), "normalized", calibration_size=0.4)
model = MultiOutput(one, random_state=rng, device=device)
model.fit(known[AIRFOIL_INPUTS], known[outputs], groups=known["section"])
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

(sec-joint-band)=
### A band for a whole curve

A curve is a great many outputs, and a band that holds 90% of its points will usually miss it
somewhere. Bonferroni's correction would cure that, but it wastes width, because neighbouring points
are missed together. The drawn functions know how much. For each we compute the normal scores
{eq}`eq-normal-score` along the curve, with a fresh $\eta$ at every point, and note the largest in size. If $t$ is the $1 - \alpha$ quantile
of those, then a share $1 - \alpha$ of the curves stay within $\pm t$ everywhere. So we give each point
the miscoverage rate

$$
\alpha' = 2\, \Phi(-t).
$$ (eq-joint-band)

This lies between $\alpha$, for points that move as one, and Bonferroni's $\alpha / m$ for $m$ points.
`predict_interval(X, joint=True)` does it for the rows of `X`. We try it on the mount's response as the
machine runs up through its speeds.
"""

# %%
speeds, bands = np.linspace(LOW[0], HIGH[0], 100), []
rules = {
    "pointwise": {},
    "joint": {"joint": True},
    "Bonferroni": {"alpha": 0.1 / len(speeds)},
}
for _ in range(8):
    X = random_designs(50)
    model = Surrogate(random_state=dice, device=device).fit(X, simulator(X))
    for damping in random_designs(6)[:, 1]:
        curve = np.column_stack([speeds, np.full(len(speeds), damping)])
        for name, options in rules.items():
            # Rates so small rest on the assumed tail, and the model warns of that.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                lower, upper = model.predict_interval(curve, **options)
            inside = (lower <= simulator(curve)) & (simulator(curve) <= upper)
            bands.append(
                (name, inside.mean(), inside.all(), np.mean(upper - lower))
            )

# %% tags=["hide-input"]
bands = pd.DataFrame(bands, columns=["band", "points held", "curves held", "width"])
n_curves, bands = len(bands) // len(rules), bands.groupby("band", sort=False).mean()
assert bands["width"].is_monotonic_increasing
assert bands["curves held"]["joint"] > max(0.75, bands["curves held"]["pointwise"])
record(curves_plain=bands["curves held"]["pointwise"])
record(curves_joint=bands["curves held"]["joint"])
record(joint_width=bands["width"]["joint"] / bands["width"]["Bonferroni"])
table(
    bands,
    "failure-curves",
    f"""A joint band holds whole curves, with less width than Bonferroni's. Nominal 90% bands for
    {n_curves} curves of {len(speeds)} points, from models of {len(X)} runs each.""",
    {"points held": ".1%", "curves held": ".0%", "width": ".3f"},
)

# %% [markdown]
r"""
The pointwise band holds {glue:text}`curves_plain:.0%` of the curves in {numref}`tab-failure-curves`.
The joint band holds {glue:text}`curves_joint:.0%`, at {glue:text}`joint_width:.0%` of Bonferroni's width.
Neither is guaranteed, not even Bonferroni's: the rates for single points are now too small for so few runs
to resolve, and rest on the assumed tail.

(sec-allowable)=
## A design allowable

A 90% lower bound is passed by 90% of specimens *on average over test campaigns*, so in about half of
all campaigns it is passed by fewer. Aircraft structures are sized with something stricter. A
**B-basis value** is one that at least 90% of specimens exceed, with 95% confidence. It is a
[tolerance bound](#sec-tolerance), and it follows from the same ranks. The true share of scores
below the $k$-th smallest of $n$ has the distribution $\operatorname{Beta}(k, n + 1 - k)$. We find the
largest $k$ for which that share is under 10% with 95% confidence, and ask the predictive distribution for its
quantile at $k / (n + 1)$. In the package, that is
`predict_interval(X, alpha=(0.1, 0), confidence=0.95).lower`, where the pair gives the rates of missing below
and above.

`Surrogate` holds out every row in its turn, so all the specimens count. With 29 of them even $k = 1$ will do,
since the chance that none is among the weakest tenth is $0.9^{29}$, just under 5%. The bound
assumes that their held-out scores behave as an independent sample. It is a statement about the
conditions that you tested, taken together, and holds at each one only if the scaled errors are alike at
all of them. If the specimens come from a few batches of material, pass the batch as `groups`: it is then
the batches that count. And it is not the procedure of any certification handbook.

(sec-run-outs)=
## Tests that were stopped: run-outs

A fatigue test is stopped at some number of cycles if the specimen has not broken. Such a *run-out*
tells us only that the life is above that number, and statisticians call it **censored**. To count it as
a failure understates the life. So does leaving it out, since that keeps only the weak specimens.

The honest course is to treat its life as unknown. Suppose that the other rows predict a normal
distribution for it, on [the warped scale](#sec-box-cox), with mean $\mu$ and standard deviation $\sigma$. Learning that
it is above $y_\text{stop}$ cuts off the lower part. Let $t = (y_\text{stop} - \mu)/\sigma$, and let
$\lambda = \phi(t) / \Phi(-t)$, where $\phi$ is the standard normal density. Since $\phi'(t) = -t\phi(t)$,
integrating by parts gives the mean and the variance of what is left:

$$
\mu' = \mu + \sigma \lambda, \qquad \sigma'^2 = \sigma^2 \left(1 - \lambda (\lambda - t)\right).
$$ (eq-truncated-normal)

An ordinary noisy observation of that life can move the mean and the variance in just this way. Precisions
add, so its noise variance $\tau^2$ must satisfy $1/\tau^2 = 1/\sigma'^2 - 1/\sigma^2$, and its value must be
$\tau^2 (\mu'/\sigma'^2 - \mu/\sigma^2)$. We stand such an observation in for each run-out. Each changes what
is predicted for the others, so we repeat, taking out a row's own stand-in before we predict it. This is *expectation propagation* {footcite:p}`minka2001`. `Surrogate`
then draws plausible lives for the run-outs, learns its hyperparameters again from the completed table,
and does both in turns. In the end each of [its draws of the hyperparameters](surrogate.ipynb) keeps lives of its own, so that their
disagreement widens the intervals.
"""


# %%
def median_life(stress):
    return 8.1e6 * (stress[:, 0] / 200) ** -7


stress, stop = np.linspace(200, 420, 60)[:, None], 2e6
life = median_life(stress) * dice.lognormal(0, 0.5, len(stress))
recorded, ran_out = life.clip(max=stop), life > stop

as_failures = Surrogate(device=device).fit(stress, recorded)
as_run_outs = Surrogate(device=device).fit(stress, recorded, censored=ran_out)

# %% tags=["hide-input"]
lowest = [fitted.predict(stress[:1])[0] for fitted in (as_failures, as_run_outs)]
assert lowest[0] < 1.05 * stop and lowest[1] > 1.4 * stop
record(life_true=median_life(stress)[0] / 1e6, life_plain=lowest[0] / 1e6)
record(life_censored=lowest[1] / 1e6)
fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3.3))
for ax, fitted in zip(axes, [as_failures, as_run_outs], strict=True):
    band = fitted.predict_interval(stress)
    plots.plot_band(stress, *band, color=ORANGE, label="90% interval", ax=ax)
    ax.plot(
        stress, median_life(stress), "--", color="black", lw=1, label="true median"
    )
    ax.plot(stress[~ran_out], life[~ran_out], ".", color="black", label="broke")
    ax.plot(
        stress[ran_out], recorded[ran_out], "^", color="black", mfc="white", ms=4
    )
    ax.lines[-1].set_label("ran out")
    ax.set(yscale="log", ylim=(1e4, 5e7), xlabel="Stress (MPa)")
axes[0].set(title="Counted as failures", ylabel="Life (cycles)")
axes[1].set(title="Counted as censored")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
figure(
    fig,
    "failure-run-outs",
    f"""Run-outs that count as failures flatten the fatigue curve. Surrogate on {len(life)} simulated
    tests, of which {ran_out.sum()} were stopped at {stop:,.0f} cycles.""",
)

# %% [markdown]
r"""
At the lowest stress in {numref}`fig-failure-run-outs`, the true median life is
{glue:text}`life_true:.1f` million cycles. The first model predicts {glue:text}`life_plain:.1f` million,
and the second {glue:text}`life_censored:.1f` million. That is an extrapolation, for no specimen there was
seen to break, and although one table can err either way, on average it errs low. It cannot find an endurance limit beyond the stop.

## Exercises

**1.** A requirement allows a chance of failure of one in 10,000. You have 200 runs, and `sf`
returns $10^{-6}$. What have you shown?

```{dropdown} Solution
The runs show only that the limit lies beyond all the candidates. A new outcome passes all of those with a
chance of 1 in 201, on average over designs and campaigns. The rest of the figure comes from the assumed
tail. By {eq}`eq-design-resolution` you would need 9,999 runs to resolve the requirement from the errors
alone, and three times as many to show it with 95% confidence. With fewer, you need a reason from the physics to believe in a particular tail.
```

**2.** A model gives each of 100 nearly identical units a 1% chance of exceeding the limit. What is
the chance that at least one does, according to `rvs`? What is it if all the uncertainty is
epistemic?

```{dropdown} Solution
Independent draws give $1 - 0.99^{100}$, which is 63%. If the uncertainty is one error of the model
that all the units share, they fail together or not at all, and the chance is 1%. The expected
number of failures is one in both cases, as the discussion of {eq}`eq-design-fleet` says it must be.
```

**3.** A unit fails if one standard normal input is above 4, which has a chance of $3.2 \times 10^{-5}$.
What is the weight of a unit at $u = 4$ if we sample about the centre $c = 4$? Roughly how many units give
an error of 10%, with and without that shift?

```{dropdown} Solution
The weight is $\exp(8 - 16)$, or $3.4 \times 10^{-4}$. Without the shift we need $100 / P$, about three
million units. With it, the mean square of a term of {eq}`eq-importance-sampling` is $e^{16}\, \Phi(-8)$,
which is 5.5 times $P^2$. One term thus has a variance of $4.5 P^2$, and about 450 units are enough.
```

**4.** Let $f = x_1 x_2$, with independent standard normal inputs. What are its Sobol indices? What are
they if both inputs have a mean of 3?

```{dropdown} Solution
$\mathbb{E}[f \mid x_1]$ is zero, so both first-order indices are 0, and both total indices are 1. With
means of 3, $f$ is $9 + 3 z_1 + 3 z_2 + z_1 z_2$ in standard normal $z$, and its variance is 19. The
first-order indices are $9/19$, and the total ones $10/19$.
```

## History and further reading

Conformal predictive distributions are developed by {footcite:t}`vovk2019`. Sampling in proportion to a
surrogate's chance of failure, as `probability` does in its last rounds, is the idea of
{footcite:t}`dubourg2013`, who go on to correct the estimate with runs of the true model. The indices are
due to {footcite:t}`sobol2001`, and {footcite:t}`saltelli2010` compare ways of estimating them.

## References

```{footbibliography}
```
"""
