# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Gaussian processes

You have a few dozen runs of a smooth simulation. What do they say about the inputs between them? A
Gaussian process (GP) considers all the functions that could have produced the runs, and reports
their mean and their spread.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import time

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.patches import Ellipse
from matplotlib.ticker import PercentFormatter
from scipy import stats

from uqmethods import metrics, plots
from uqmethods.book import (
    COLOURS,
    airfoil_summary,
    figure,
    plot_airfoil,
    record,
    slider,
    start,
)
from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    load_airfoil,
    make_demo,
    split_sections,
)

start(device, seed)
rng = np.random.default_rng(seed)
BLUE = COLOURS["gp"]

# %%
from uqmethods import ExactGP


def response(X):
    return np.sin(10 * X[:, 0]) + X[:, 0]


settings = np.array([0, 0.09, 0.18, 0.27, 0.36, 0.45, 0.76, 0.84, 0.92, 1])
X, noise_sd = np.repeat(settings, 2)[:, None], 0.15
y = response(X) + noise_sd * rng.normal(size=len(X))

model = ExactGP("rbf", device=device).fit(X, y)
grid = np.linspace(-0.1, 1.3, 281)[:, None]
lower, upper = model.predict_interval(grid, alpha=0.1)

# %% tags=["hide-input"]
epistemic_sd = np.sqrt(model.predict_variance(grid).epistemic)
among, between, beyond = np.interp([0.2, 0.6, 1.3], grid[:, 0], epistemic_sd)
assert 1.5 * among < between < beyond
record(n_runs=len(y), n_settings=len(settings), true_noise=noise_sd)

fig, ax = plt.subplots(figsize=(7.2, 3.5))
mean = model.predict(grid)
plots.plot_band(grid, lower, upper, color=BLUE, label="90% for a new run y", ax=ax)
plots.plot_band(
    grid, *stats.norm.interval(0.9, mean, epistemic_sd), color=BLUE, ax=ax
)
ax.collections[0].set_alpha(0.18)
ax.collections[1].set(alpha=0.4, label="90% for the function f")
ax.plot(grid, mean, color=BLUE, label="prediction")
ax.plot(grid, response(grid), "--", color="black", lw=1, label="true function")
ax.plot(X, y, "o", color="black", ms=3.5, label="runs")
ax.set(xlabel="x", ylabel="y")
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "gp-band",
    f"""A Gaussian process is surest near its data. Its bands are narrow among the
    {len(y)} runs, swell in the gap between them, and open wide beyond the last one.
    The runs are a smooth function plus noise of constant standard deviation
    {noise_sd}. The inner band is for the function, and the outer band, which
    includes the noise, is for a new run.""",
)

# %% [markdown]
r"""
In {numref}`fig-gp-band` we ran a noisy experiment at {glue:text}`n_settings:.0f` settings, twice
at each. We told the model neither how large the noise is nor how quickly the response varies, and
it learned both from the runs. Notice that it also knows where it has not looked. Its band grows in
the gap and beyond the last run, which is just where a careful engineer would hesitate. The
band is not a promise to contain this one function everywhere, and we shall see exactly what its 90%
means.

You may already know this method as **kriging**, its name in geostatistics and in much of
engineering design. It is a **Bayesian** method. We first write down a **prior**, a probability
distribution that says which functions are plausible before any run is made. The rules of
probability then turn it into a **posterior**, which says which functions are still plausible after
the runs. For most models that step has to be approximated. For a GP it is exact, and it takes only
the solution of one linear system.

```{admonition} In brief
**Assumes** a function that is equally smooth everywhere, and independent normal noise whose
variance is the same at every input.

**Guarantees** its stated coverage on average over the functions that its prior would draw, provided
that the kernel and its hyperparameters are right. It promises nothing for one particular function.

**Costs** $O(n^3)$ time and $O(n^2)$ memory for $n$ rows, which is comfortable up to a few thousand.

**In the package** it is `ExactGP`.
```

## The idea in two dimensions

Forget whole functions for a moment, and think of just two numbers: the response $f_1$ at an input
where we are about to make a run, and the response $f_2$ at an input where we are not. We know
neither yet, so we describe each by a normal distribution, in units that give it mean zero and unit
variance. If the two inputs are close and the response is smooth, then $f_1$ and $f_2$ must be
nearly equal. We express that belief by giving them a correlation $\rho$ near 1. If the inputs are
far apart, we give them a correlation near 0.

Now we make the run, without noise for the present, and find that $f_1 = y$. What should we believe
about $f_2$? {numref}`fig-gp-conditioning` gives the answer as a picture.
"""

# %% tags=["hide-input"]
seen, values = 1.5, np.linspace(-3.5, 3.5, 351)
correlations = {"A close neighbour": 0.95, "A distant one": 0.3}
fig, axes = plt.subplots(2, 2, sharey=True, sharex="col", figsize=(6.4, 5.4))
for (left, right), (name, rho) in zip(axes, correlations.items(), strict=True):
    for radius in np.sqrt(stats.chi2.ppf([0.5, 0.9, 0.99], 2)):
        lengths = 2 * radius * np.sqrt([1 + rho, 1 - rho])
        left.add_patch(
            Ellipse((0, 0), *lengths, angle=45, color="0.3", alpha=0.17, lw=0)
        )
    left.axvline(seen, color=BLUE)
    left.plot(seen, rho * seen, "o", color=BLUE)
    left.text(seen + 0.15, -3.2, "the slice", color=BLUE)
    left.set(xlim=(-3.5, 3.5), ylim=(-3.5, 3.5), ylabel="Unobserved value $f_2$")
    left.set_title(f"{name}: ρ = {rho}")
    # The bell is the slice itself, rescaled. The formula of the text must match it.
    joint = stats.multivariate_normal(cov=[[1, rho], [rho, 1]])
    bell = joint.pdf(np.c_[np.full_like(values, seen), values]) / stats.norm.pdf(
        seen
    )
    assert np.allclose(
        bell, stats.norm.pdf(values, rho * seen, np.sqrt(1 - rho**2))
    )
    right.plot(stats.norm.pdf(values), values, "--", color="0.3", label="before")
    right.plot(bell, values, color=BLUE, label="after")
    right.fill_betweenx(values, bell, color=BLUE, alpha=0.2, lw=0)
    right.set_title(f"Standard deviation: from 1 to {np.sqrt(1 - rho**2):.2f}")
    right.legend(loc="lower right")
left.set_xlabel("Observed value $f_1$")
right.set(xlabel="Probability density of $f_2$", xlim=(0, None))
figure(
    fig,
    "gp-conditioning",
    f"""Observing one value narrows the distribution of another, and the more so the
    more they are correlated. Left: the ellipses hold 50%, 90% and 99% of the joint
    normal distribution of two values of a function. Observing that the first is
    {seen} leaves only the vertical slice. Right: the distribution of the second
    value before that observation, and after it.""",
)

# %% [markdown]
r"""
Before the run, the pair $(f_1, f_2)$ could lie anywhere in the grey ellipses. The run rules out
everything but the vertical line $f_1 = y$. If we read off the density along that slice, and rescale
it to have area 1, we get a new bell curve for $f_2$. This operation is called **conditioning**. In
the top row the ellipse is thin, so the slice through it is short, and the new bell is narrow and
has moved almost all the way to $y$. In the bottom row the ellipse is nearly round, and the bell
hardly changes.

To find the new bell exactly, we split $f_2$ into a part that follows $f_1$ and a remainder $e$:

$$
f_2 = \rho f_1 + e.
$$

We chose the multiplier $\rho$ because it leaves a remainder that is uncorrelated with $f_1$:

$$
\operatorname{Cov}(e, f_1) = \operatorname{Cov}(f_2, f_1) - \rho \operatorname{Var}(f_1) = 0.
$$

Jointly normal variables that are uncorrelated are also independent, so observing $f_1$ tells us
nothing about $e$. The remainder keeps its mean of zero, and it keeps its variance. That variance is
$1 - \rho^2$, because the two independent parts must add up to the variance of $f_2$, which is 1,
and the first part supplies $\rho^2$. Meanwhile the first part has become the known number $\rho y$.
Therefore

$$
f_2 \mid f_1 = y \sim \mathcal{N}\left(\rho y,\ 1 - \rho^2\right).
$$ (eq-gp-two)

The bar is read as "given". The equation says that the prediction is the observed output times a
weight that measures similarity, and that the variance falls by an amount that depends on the
similarity alone. A close neighbour is almost pinned down, and a distant one learns nothing. This is
the whole method in miniature. To make it useful we need a rule that gives a correlation to every
pair of inputs, and a version of {eq}`eq-gp-two` for many observations.

## Kernels: a prior over functions

Instead of two inputs, take a few hundred along a line. The values of $f$ there form a long vector,
and we can give that vector a joint normal distribution just as we did the pair. One random draw of
the vector, plotted against the inputs, looks like a function. A **Gaussian process** is this idea
with no fixed grid: it says that the values of $f$ at *any* finite set of inputs are jointly normal
{footcite:p}`rasmussen2006`.

A normal distribution is fixed by its means and its covariances. We take the prior mean to be zero.
In practice this means that we subtract the average of the observed outputs before we start, and add
it back to every prediction. The covariance of $f(x)$ and $f(x')$ is given by a function
$\kappa(x, x')$, called the **kernel** or covariance function. The best known is the **radial basis
function** (RBF) kernel, also called the squared exponential or Gaussian kernel:

$$
\begin{aligned} \kappa(x, x') &= \sigma_f^2 \exp\left(-\tfrac12 r^2\right), \\ r^2 &= \sum_{u=1}^{d} \frac{(x_u - x'_u)^2}{\ell_u^2}. \end{aligned}
$$ (eq-rbf)

Here $r$ is the distance between the two inputs, with each of their $d$ components measured in its
own unit $\ell_u$. The kernel says that the correlation is 1 at zero distance, and fades smoothly as
the inputs move apart. Its constants are called **hyperparameters**, because they describe the
family of functions and not any one member of it. The **signal variance** $\sigma_f^2$ sets the
vertical scale: $f$ typically strays about $\sigma_f$ from its mean. The **length scale** $\ell_u$
sets the horizontal scale: it is how far input $u$ must move before $f$ changes appreciably.

The best way to understand a prior is to draw from it. We evaluate the kernel between all pairs of
grid points to get a covariance matrix, and find its Cholesky factor $\mathbf{L}$, the lower
triangular matrix for which $\mathbf{L}\mathbf{L}^\mathsf{T}$ is that matrix. Multiplying a random
vector by a matrix $\mathbf{B}$ turns its covariance matrix $\mathbf{C}$ into
$\mathbf{B}\mathbf{C}\mathbf{B}^\mathsf{T}$, a rule that we shall use again. If $\mathbf{z}$ holds
independent standard normal numbers, its covariance is the identity. Then $\mathbf{L}\mathbf{z}$ has
covariance $\mathbf{L}\mathbf{L}^\mathsf{T}$, so it is a draw from the prior. The code adds a tiny
*jitter* to the diagonal, because close grid points make the matrix singular to within rounding
error.
"""

# %%
from scipy.spatial.distance import cdist


def rbf(a, b, length, signal):
    return signal * np.exp(-cdist(a / length, b / length, "sqeuclidean") / 2)


def draw(covariance, n_draws):
    factor = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
    return factor @ rng.normal(size=(len(covariance), n_draws))


line = np.linspace(0, 1, 201)[:, None]
draws = {length: draw(rbf(line, line, length, 1), 3) for length in (0.05, 0.2, 0.8)}


# %% tags=["hide-input"]
def plot_draws(ax, functions):
    shades = [BLUE, "0.25", COLOURS["bbmm"]]
    for function, shade in zip(functions.T, shades, strict=False):
        ax.plot(line, function, color=shade, lw=1.1)


travel = [np.abs(np.diff(functions, axis=0)).sum() for functions in draws.values()]
assert travel[0] > max(travel[1:])
fig, axes = plt.subplots(
    2, 3, sharey="row", figsize=(7.2, 4.2), height_ratios=[2, 3]
)
for (top, bottom), (length, functions) in zip(axes.T, draws.items(), strict=True):
    top.plot(line, rbf(line, line[:1], length, 1), color=BLUE)
    top.set(title=f"Length scale {length}", xlabel="Distance between inputs")
    plot_draws(bottom, functions)
    bottom.set(xlabel="x", xticks=[0, 0.5, 1])
    top.set_xticks([0, 0.5, 1])
axes[0, 0].set_ylabel("Correlation")
axes[1, 0].set_ylabel("f, drawn from the prior")
figure(
    fig,
    "gp-length-scales",
    f"""The length scale sets how quickly the prior's functions vary. Top: the
    correlation that the RBF kernel gives to two values of f, against the distance
    between their inputs. Bottom: {functions.shape[1]} functions drawn from each
    prior, with signal variance 1. No data are involved yet.""",
)

# %% [markdown]
r"""
On the left of {numref}`fig-gp-length-scales` the correlation dies out quickly, so the functions
turn many times, and a run would tell us about its immediate surroundings only. On the right even
the two ends of the range are correlated, the functions are gentle arcs, and a few runs would
determine one of them.

All of these functions are extremely smooth: a draw from the RBF kernel has derivatives of every
order. Many physical responses are not like that, and the **Matérn** kernels offer a choice of
rougher priors. They use the same scaled distance $r$.

| Kernel | Correlation, $\kappa / \sigma_f^2$ | Derivatives of $f$ |
|---|---|---|
| RBF | $e^{-r^2/2}$ | all |
| Matérn 5/2 | $(1 + \sqrt5 r + \tfrac53 r^2)\, e^{-\sqrt5 r}$ | two |
| Matérn 3/2 | $(1 + \sqrt3 r)\, e^{-\sqrt3 r}$ | one |
| Matérn 1/2 | $e^{-r}$ | none |
"""

# %% tags=["hide-input"]
length = 0.2
r = cdist(line, line) / length
kernels = {
    "RBF": np.exp(-(r**2) / 2),
    "Matérn 3/2": (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r),
    "Matérn 1/2": np.exp(-r),
}
fig, axes = plt.subplots(1, 3, sharey=True, figsize=(7.2, 2.6))
roughness = []
for ax, (name, covariance) in zip(axes, kernels.items(), strict=True):
    functions = draw(covariance, 2)
    roughness.append(np.diff(functions, 2, axis=0).std())
    plot_draws(ax, functions)
    ax.set(title=name, xlabel="x", xticks=[0, 0.5, 1])
assert roughness == sorted(roughness)
axes[0].set_ylabel("f, drawn from the prior")
figure(
    fig,
    "gp-draws",
    f"""The kind of kernel sets how rough the prior's functions are. Each panel has
    {functions.shape[1]} functions drawn from a prior with length scale {length} and
    signal variance 1. They vary over similar distances, but differ in their fine
    detail.""",
)

# %% [markdown]
r"""
{numref}`fig-gp-draws` shows three of them at the same length scale. The choice matters for
uncertainty, because a rough function can do more between two runs than a smooth one can, and so a
rough kernel gives wider bands there.

Not every measure of similarity can serve as a kernel. The variance of any weighted sum of function
values must not be negative, which means that every matrix built from the kernel must be positive
semidefinite. The kernels above have this property, and so do sums and products of kernels.

(sec-gp)=
## Conditioning on many observations

We now repeat the two-dimensional argument with $n$ runs, and with $m$ new inputs at which we want
predictions. The steps are the same, with matrices in place of numbers.

**Step 1: write down the joint distribution.** Collect the centred outputs of the runs in the vector
$\mathbf{y}$, and the unknown values of $f$ at the new inputs in $\mathbf{f}_*$. The kernel gives us
three matrices: $\mathbf{K}$ among the training inputs ($n \times n$), $\mathbf{K}_*$ between the
training inputs and the new ones ($n \times m$), and $\mathbf{K}_{**}$ among the new ones
($m \times m$).

Each output is the value of $f$ plus normal noise of variance $\sigma^2$. The noise of one run is
independent of everything else, so it adds $\sigma^2$ to the variance of that output and changes no
covariance. The covariance matrix of $\mathbf{y}$ is thus $\mathbf{K}$ with $\sigma^2$ added to its
diagonal, where the kriging literature calls it the *nugget*. We name this matrix $\mathbf{A}$:

$$
\begin{aligned} \begin{bmatrix} \mathbf{y} \\ \mathbf{f}_* \end{bmatrix} &\sim \mathcal{N}\left(\mathbf{0},\ \begin{bmatrix} \mathbf{A} & \mathbf{K}_* \\ \mathbf{K}_*^\mathsf{T} & \mathbf{K}_{**} \end{bmatrix}\right), \\ \mathbf{A} &= \mathbf{K} + \sigma^2 \mathbf{I}. \end{aligned}
$$ (eq-gp-joint)

This is the ellipse of {numref}`fig-gp-conditioning`, now in $n + m$ dimensions. The block
$\mathbf{K}_*$ plays the part of $\rho$: it ties what we want to what we see.

**Step 2: split off the part that follows the data.** As before, we write the unknown values as a
linear function of the observed ones, plus a remainder. The multiplier is now an $n \times m$ matrix
$\mathbf{W}$:

$$
\mathbf{f}_* = \mathbf{W}^\mathsf{T} \mathbf{y} + \mathbf{e}.
$$

**Step 3: make the remainder independent of the data.** The remainder is
$\mathbf{f}_* - \mathbf{W}^\mathsf{T} \mathbf{y}$. Its covariance with $\mathbf{y}$ is the
$n \times m$ matrix of covariances between each $y_i$ and each $e_j$. Covariance is linear in each
of its arguments, so we can read this matrix from the blocks of {eq}`eq-gp-joint`:

$$
\begin{aligned} \operatorname{Cov}(\mathbf{y}, \mathbf{e}) &= \operatorname{Cov}(\mathbf{y}, \mathbf{f}_*) - \operatorname{Cov}(\mathbf{y}, \mathbf{y})\,\mathbf{W} \\ &= \mathbf{K}_* - \mathbf{A}\mathbf{W}. \end{aligned}
$$

This vanishes if we choose $\mathbf{W} = \mathbf{A}^{-1}\mathbf{K}_*$. Since $\mathbf{e}$ and
$\mathbf{y}$ are jointly normal, they are then independent, and observing $\mathbf{y}$ leaves the
distribution of $\mathbf{e}$ as it was.

**Step 4: find the distribution of the remainder.** Its mean is zero, because $\mathbf{f}_*$ and
$\mathbf{y}$ both have mean zero. The covariances of the two independent parts must add up to that
of $\mathbf{f}_*$, which is $\mathbf{K}_{**}$. The part $\mathbf{W}^\mathsf{T}\mathbf{y}$ has
covariance $\mathbf{W}^\mathsf{T}\mathbf{A}\mathbf{W}$, and the remainder has what is left:

$$
\begin{aligned} \operatorname{Cov}(\mathbf{e}, \mathbf{e}) &= \mathbf{K}_{**} - \mathbf{W}^\mathsf{T}\mathbf{A}\mathbf{W} \\ &= \mathbf{K}_{**} - \mathbf{K}_*^\mathsf{T} \mathbf{A}^{-1} \mathbf{K}_*. \end{aligned}
$$

**Step 5: put the parts together.** Once we have seen $\mathbf{y}$, the first part is a known
vector, and only the remainder is still random. So the **posterior** distribution is

$$
\mathbf{f}_* \mid \mathbf{y} \sim \mathcal{N}\left(\mathbf{K}_*^\mathsf{T} \mathbf{A}^{-1} \mathbf{y},\ \ \mathbf{K}_{**} - \mathbf{K}_*^\mathsf{T} \mathbf{A}^{-1} \mathbf{K}_*\right).
$$ (eq-gp-posterior)

The posterior mean is a linear combination of the observed outputs. The posterior covariance is the
prior covariance, less the part that the runs explain. As a check, take one run without noise and
one new input, with unit variances. Then $\mathbf{A}$ and $\mathbf{K}_{**}$ are 1, $\mathbf{K}_*$ is
$\rho$, and we are back at {eq}`eq-gp-two`.

The posterior is again a joint normal distribution, so we can draw functions from it just as we did
from the prior. {numref}`fig-gp-updating` does so as runs arrive.
"""

# %% tags=["hide-input"]
arrivals, length = np.array([[0.3], [0.85], [0.1], [0.5], [0.68], [0.98]]), 0.15
fig, axes = plt.subplots(1, 3, sharey=True, figsize=(7.2, 2.8))
before = np.ones(len(line))
for ax, count in zip(axes, (1, 3, 6), strict=True):
    runs = arrivals[:count]
    cross = rbf(runs, line, length, 1)
    W = np.linalg.solve(rbf(runs, runs, length, 1), cross)
    centre = W.T @ response(runs)
    covariance = rbf(line, line, length, 1) - cross.T @ W
    spread = np.sqrt(np.diag(covariance).clip(min=0))
    assert np.all(spread <= before + 1e-6)
    assert np.allclose(np.interp(runs, line[:, 0], spread), 0, atol=1e-4)
    before = spread
    plots.plot_band(
        line, centre - 1.645 * spread, centre + 1.645 * spread, color=BLUE, ax=ax
    )
    ax.plot(line, centre[:, None] + draw(covariance, 4), color=BLUE, lw=0.7)
    ax.plot(runs, response(runs), "o", color="black", ms=4)
    ax.set(title=f"After {count} run" + "s" * (count > 1), xlabel="x")
    ax.set_xticks([0, 0.5, 1])
axes[0].set_ylabel("f, drawn from the posterior")
figure(
    fig,
    "gp-updating",
    f"""Each run pins the plausible functions down in its neighbourhood. The curves
    are drawn from the posterior after more and more noise-free runs (dots), and the
    band holds 90% of such curves at each x. The kernel is the RBF, with length
    scale {length}.""",
)

# %% [markdown]
r"""
With no noise, every function drawn from the posterior passes exactly through the runs, and the band
closes to a point at each of them. About two length scales from any run, the functions are almost as
free as they were under the prior. With noise they need only pass near the runs, which is why the
inner band of {numref}`fig-gp-band` never quite closes.

### From the posterior to an interval

Usually we want one new input $x$ at a time. Then $\mathbf{K}_*$ is a single column $\mathbf{k}$,
which holds the kernel between $x$ and each training input, and $\mathbf{K}_{**}$ is the number
$\sigma_f^2$. A new run at $x$ would add its own noise to $f(x)$, so its predicted variance is

$$
\hat\sigma^2(x) = \underbrace{\sigma_f^2 - \mathbf{k}^\mathsf{T} \mathbf{A}^{-1} \mathbf{k}}_{\text{epistemic}} + \underbrace{\sigma^2}_{\text{aleatoric}}.
$$ (eq-gp-variance)

These are the model's estimates of [the two kinds of uncertainty](#sec-two-uncertainties). The
epistemic part is doubt about the function, and more runs near $x$ would reduce it. The aleatoric
part is the noise, which would remain. For a miscoverage rate $\alpha$, the prediction interval is
the posterior mean plus or minus $\hat\sigma(x)$ times the $1 - \alpha/2$ quantile of the standard
normal distribution, which is 1.645 for a 90% interval. That gives the outer band of
{numref}`fig-gp-band`, and the epistemic part alone gives the inner one.

Notice that $\mathbf{y}$ does not appear in {eq}`eq-gp-variance`. Once the hyperparameters are set,
the width depends only on *where* the runs are. This is useful in the design of experiments, since
we can tell how much a run will reduce the uncertainty before we pay for it. It is also the method's
main weakness, as we shall see on the airfoils.

### The prediction is a weighted sum of the outputs

For one new input, the matrix $\mathbf{W}$ is a vector $\mathbf{w}$ with one weight for each run,
and the posterior mean is

$$
\hat f(x) = \sum_{i=1}^{n} w_i\, y_i, \qquad \mathbf{w} = \mathbf{A}^{-1}\mathbf{k}.
$$ (eq-gp-weights)

The $y_i$ are the centred outputs, so remember to add their original average back to this sum. Read
the formula for $\mathbf{w}$ from right to left. The vector $\mathbf{k}$ says how similar each run
is to the new input. The matrix $\mathbf{A}^{-1}$ then corrects for how similar the runs are *to
each other*, so that a cluster of runs that all say the same thing is not counted many times over.
Here are the weights for two predictions of the model with which we began.
"""

# %%
learned = model.length_scale_[0], model.signal_variance_, model.noise_variance_
length, signal, noise = learned
X_new = np.array([[0.2], [0.58]])

A = rbf(X, X, length, signal) + noise * np.eye(len(X))
weights = np.linalg.solve(A, rbf(X, X_new, length, signal))
weighted_sums = y.mean() + weights.T @ (y - y.mean())

print("Weighted sums:", weighted_sums.round(6))
print("ExactGP:      ", model.predict(X_new).round(6))
assert np.allclose(weighted_sums, model.predict(X_new))

# %% tags=["hide-input"]
by_setting = pd.DataFrame(weights).groupby(X[:, 0]).sum().to_numpy()
assert np.sort(np.abs(by_setting[:, 0]))[-3] < 0.3 < by_setting[:, 0].max()
assert by_setting[:, 1].min() < -0.1
fig, axes = plt.subplots(2, 2, sharex=True, sharey="row", figsize=(7.2, 4.6))
for place, (top, bottom) in enumerate(axes.T):
    x_new, own = X_new[place, 0], by_setting[:, place]
    assert own.argmax() in np.abs(settings - x_new).argsort()[:2] and own.min() < 0
    top.plot(line, model.predict(line), color=BLUE, lw=1)
    top.plot(X, y, "o", color="black", ms=3)
    top.plot(x_new, weighted_sums[place], "*", color=BLUE, ms=14, mec="white")
    top.set_title(f"Predicting at x = {x_new}")
    bars = bottom.bar(settings, own, 0.035, color=BLUE, label="weight")
    similarity = rbf(line, X_new[[place]], length, 1)
    (curve,) = bottom.plot(line, similarity, "--", color="0.4", lw=1)
    bottom.axhline(0, color="black", lw=0.6)
    bottom.set_xlabel("x")
    for ax in (top, bottom):
        ax.axvline(x_new, color="0.6", ls=":", lw=1, zorder=0)
axes[0, 0].set_ylabel("y")
axes[1, 0].set_ylabel("Weight, or correlation")
fig.legend(
    [bars, curve],
    ["weight of the runs at a setting", "correlation with the new input"],
    loc="outside lower center",
    ncols=2,
)
figure(
    fig,
    "gp-weights",
    f"""A Gaussian process predicts with a weighted sum of the observed outputs, in
    which nearby runs count most. Top: the {len(y)} runs, and a prediction
    (star) among them or in the gap. Bottom: the total weight that this prediction
    gives to the runs at each setting. The weights are not simply the correlations,
    and some are negative.""",
)

# %% [markdown]
r"""
On the left of {numref}`fig-gp-weights`, the prediction is close to a local average of the nearest
runs. Runs a little further off get little weight, although their correlation with the new input
is still appreciable, because the nearer runs have already said most of what they could say. In
kriging this is called *screening*.

On the right, the prediction lies in the gap, and some weights are clearly negative. A positive
weight on the run at the edge of the gap, with a negative weight on the run behind it, forms a
finite difference. The GP is estimating the derivative at the edge and following it into the gap.
This is how it can predict a peak higher than any run, or a trough lower, which an average with
positive weights could never do. Exercise 3 works through the smallest case.

## The kernel trick: a GP is linear regression

So far the method may seem to have little in common with the regression that you know, since it has
no basis functions and no coefficients. In fact it has both, hidden inside the kernel. To find them,
we start from an ordinary linear model with $J$ features, such as powers of $x$, collected in a
vector $\boldsymbol\phi(x)$:

$$
f(x) = \boldsymbol\phi(x)^\mathsf{T} \boldsymbol\beta, \qquad \boldsymbol\beta \sim \mathcal{N}(\mathbf{0}, \mathbf{I}).
$$

Giving the coefficients $\boldsymbol\beta$ a prior makes this **Bayesian linear regression**. Let
$\boldsymbol\Phi$ be the usual $n \times J$ design matrix, with one row of features for each run. By
Bayes' rule, the posterior density of the coefficients is proportional to the density of the data
given the coefficients, times the prior density. Both are normal, and a normal vector $\mathbf{v}$
of length $n$, with mean $\boldsymbol\mu$ and covariance $\mathbf{C}$, has the density

$$
p(\mathbf{v}) = \frac{e^{-\frac12 (\mathbf{v} - \boldsymbol\mu)^\mathsf{T} \mathbf{C}^{-1} (\mathbf{v} - \boldsymbol\mu)}}{\sqrt{(2\pi)^n\, |\mathbf{C}|}},
$$

where $|\mathbf{C}|$ is the determinant. Given the coefficients, the data have mean
$\boldsymbol\Phi\boldsymbol\beta$ and covariance $\sigma^2\mathbf{I}$. So minus twice the logarithm
of the product of the two densities is, up to a constant,

$$
\frac{\|\mathbf{y} - \boldsymbol\Phi\boldsymbol\beta\|^2}{\sigma^2} + \|\boldsymbol\beta\|^2.
$$

You may recognise the objective of ridge regression. It is quadratic in $\boldsymbol\beta$, so the
posterior is normal. Its mean is the minimiser, which we find by setting the gradient to zero:

$$
\hat{\boldsymbol\beta} = \mathbf{M}^{-1}\boldsymbol\Phi^\mathsf{T}\mathbf{y}, \qquad \mathbf{M} = \boldsymbol\Phi^\mathsf{T}\boldsymbol\Phi + \sigma^2\mathbf{I}.
$$ (eq-gp-ridge)

These are the normal equations of least squares, with $\sigma^2$ added to the diagonal. Comparing
with the exponent of the normal density, we see that the posterior covariance is the inverse of the
matrix in the quadratic term. That matrix is $\mathbf{M}/\sigma^2$, so the covariance is
$\sigma^2\mathbf{M}^{-1}$.

Now *define* a kernel as the inner product of the features:

$$
\kappa(x, x') = \boldsymbol\phi(x)^\mathsf{T}\boldsymbol\phi(x').
$$ (eq-gp-features)

This is the covariance of $f(x)$ and $f(x')$ under the prior on the coefficients. With it,
$\mathbf{K}$ is $\boldsymbol\Phi\boldsymbol\Phi^\mathsf{T}$, and $\mathbf{k}$ is
$\boldsymbol\Phi\boldsymbol\phi$, where $\boldsymbol\phi$ holds the features of the new input. The
link between the two methods is one identity, which you can see by multiplying out each side:

$$
\mathbf{M}\boldsymbol\Phi^\mathsf{T} = \boldsymbol\Phi^\mathsf{T}\boldsymbol\Phi\boldsymbol\Phi^\mathsf{T} + \sigma^2\boldsymbol\Phi^\mathsf{T} = \boldsymbol\Phi^\mathsf{T}\mathbf{A}.
$$

Multiplying by $\mathbf{M}^{-1}$ on the left and by $\mathbf{A}^{-1}$ on the right shows that we may
replace $\mathbf{M}^{-1}\boldsymbol\Phi^\mathsf{T}$ by $\boldsymbol\Phi^\mathsf{T}\mathbf{A}^{-1}$.
The prediction of the linear model is therefore

$$
\boldsymbol\phi^\mathsf{T}\hat{\boldsymbol\beta} = \boldsymbol\phi^\mathsf{T}\boldsymbol\Phi^\mathsf{T}\mathbf{A}^{-1}\mathbf{y} = \mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{y}.
$$

For its variance, we write $\sigma^2\mathbf{I}$ as
$\mathbf{M} - \boldsymbol\Phi^\mathsf{T}\boldsymbol\Phi$ and make the same replacement:

$$
\begin{aligned} \boldsymbol\phi^\mathsf{T} (\sigma^2\mathbf{M}^{-1}) \boldsymbol\phi &= \boldsymbol\phi^\mathsf{T} (\mathbf{I} - \mathbf{M}^{-1}\boldsymbol\Phi^\mathsf{T}\boldsymbol\Phi) \boldsymbol\phi \\ &= \kappa(x, x) - \mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k}. \end{aligned}
$$

These are exactly the mean and the variance in {eq}`eq-gp-posterior`. The features have disappeared
from both, and only their inner products remain. So if we can evaluate the kernel directly, we never
need to compute the features, and we may have as many as we like, even infinitely many. The system
to solve is always $n \times n$. This is the **kernel trick**.

What are the features of the RBF kernel? In one dimension they are bell-shaped bumps,
$b\,e^{-(x - c)^2/\ell^2}$, with centres $c$ a small distance $h$ apart along the whole axis. When
we multiply the values of one bump at $x$ and $x'$, the exponents add. With $\bar x$ for the
midpoint of the two inputs, their sum can be rearranged by

$$
(x - c)^2 + (x' - c)^2 = \tfrac12 (x - x')^2 + 2(c - \bar x)^2.
$$

The first term does not involve $c$, and gives the factor $e^{-r^2/2}$ of {eq}`eq-rbf`. The second
gives a Gaussian in $c$, whose sum over closely spaced centres is its integral divided by $h$, or
$\sqrt{\pi/2}\,\ell/h$, wherever $\bar x$ lies. So the inner product is the RBF kernel, if we choose
the height $b$ to make $b^2$ times this sum equal to $\sigma_f^2$. Let us try it, with a regression
that never mentions a kernel.
"""

# %%
centres, spacing = np.linspace(-2, 3, 300, retstep=True)
height = np.sqrt(signal * spacing / (length * np.sqrt(np.pi / 2)))


def features(X):
    return height * np.exp(-(((X - centres) / length) ** 2))


Phi, Phi_new = features(X), features(grid)
M = Phi.T @ Phi + noise * np.eye(len(centres))
linear_mean = y.mean() + Phi_new @ np.linalg.solve(M, Phi.T @ (y - y.mean()))
linear_variance = noise * np.diag(Phi_new @ np.linalg.solve(M, Phi_new.T))

# With few rows ExactGP widens its variances by a factor, which we take out.
gp_variance = model.predict_variance(grid).epistemic / model.variance_scale_
mean_gap = np.abs(linear_mean - model.predict(grid)).max()
variance_gap = np.abs(linear_variance - gp_variance).max()
print(f"Regression on {len(centres)} bumps, largest difference from ExactGP:")
print(f"{mean_gap:.0e} in the mean, {variance_gap:.0e} in the variance")
assert max(mean_gap, variance_gap) < 1e-8

# %% [markdown]
r"""
The two agree to rounding error. This also explains why a GP stays uncertain far from its data,
however many runs it has. There are bumps out there too, and no run has said anything about their
coefficients.

## Learning the hyperparameters

Everything so far took the length scales, the signal variance and the noise variance as known. We
cannot choose them by the error on the training runs, because a very short length scale with no
noise passes through every run and predicts nothing in between. The Bayesian answer is to ask a
different question: under which prior would the data that we saw have been most probable?

We already have that probability. The first block of {eq}`eq-gp-joint` says that $\mathbf{y}$ is
normal with mean zero and covariance $\mathbf{A}$. Its density, read as a function of the
hyperparameters, is called the **marginal likelihood**, or the evidence. It is "marginal" because it
averages over all the functions that the prior could draw, and does not pick the best of them.
Choosing the hyperparameters that maximise it is known as *empirical Bayes*. Taking the logarithm of
the normal density of the last section gives

$$
\begin{aligned} \log p(\mathbf{y}) = {} & \underbrace{-\tfrac12 \mathbf{y}^\mathsf{T} \mathbf{A}^{-1} \mathbf{y}}_{\text{data fit}} - \underbrace{\tfrac12 \log |\mathbf{A}|}_{\text{complexity}} \\ & - \tfrac{n}{2} \log 2\pi. \end{aligned}
$$ (eq-gp-likelihood)

The last term is a constant, and the other two pull in opposite directions.

To see how, return to the ellipses of {numref}`fig-gp-conditioning`, and imagine that we have
observed both values, so that the data are one point in the plane. The **data fit** term asks how
far out that point lies, as measured by the ellipses. The **complexity** penalty is the logarithm of
the ellipses' area, up to a constant; in that figure $|\mathbf{A}|$ is $1 - \rho^2$. A short length
scale gives a round ellipse, which can accommodate almost any data. But its total probability is 1,
so it must spread that probability thinly, and it gives little to the data that we actually saw. A
long length scale gives a thin ellipse, which stakes everything on the two values being nearly
equal. It wins handsomely if they are, and loses heavily if they are not.

The marginal likelihood therefore favours the simplest prior that still explains the data, and it
needs no validation set to do so. {numref}`fig-gp-likelihood-terms` shows the two terms for our
runs, and their sum without the constant. Higher is better for all three curves. As the length scale
grows, the penalty eases, until the prior becomes too stiff for the runs and the data fit collapses.
"""


# %% tags=["hide-input"]
def likelihood_terms(length):
    A = rbf(X, X, length, signal) + noise * np.eye(len(X))
    fit = -(y - y.mean()) @ np.linalg.solve(A, y - y.mean()) / 2
    return fit, -np.linalg.slogdet(A).logabsdet / 2


lengths = length * np.geomspace(1 / 9, 4.4, 200)
terms = np.array([likelihood_terms(value) for value in lengths])
constant = len(y) * np.log(2 * np.pi) / 2
total = terms.sum(axis=1)
assert abs(np.log(lengths[total.argmax()] / length)) < 0.03
assert np.all(np.diff(terms[:, 1]) > -1e-9) and terms[-1, 0] < terms[0, 0] - 10
ticks = [t for t in (0.02, 0.05, 0.1, 0.2, 0.4) if lengths[0] < t < lengths[-1]]
record(learned_length=length, learned_noise=np.sqrt(noise))

fig, ax = plt.subplots(figsize=(7.2, 3.3))
ax.plot(lengths, terms[:, 0], "--", color="0.3", label="data fit")
ax.plot(lengths, terms[:, 1], ":", color="0.3", label="minus complexity")
ax.plot(lengths, total, color=BLUE, lw=2, label="their sum")
ax.axvline(length, color="black", lw=0.8)
ax.set(xscale="log", xlabel="Length scale", ylabel="Term of the log likelihood")
ax.set_ylim(terms[0, 0] - 25, terms[:, 1].max() + 3)
ax.set_xticks(ticks, ticks)
ax.minorticks_off()
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "gp-likelihood-terms",
    f"""The marginal likelihood takes the longest length scale that still fits. A
    longer length scale lowers the complexity penalty, but beyond some point
    the fit to the {len(y)} runs collapses. The sum peaks at the learned length
    scale, {length:.2f} (vertical line). Both variances are held at their learned
    values.""",
)

# %% [markdown]
r"""
The peak is at a length scale of {glue:text}`learned_length:.2f`. {numref}`fig-gp-slider` shows what
the posterior looks like on either side of it. At the shortest length scales the prediction visits
each pair of runs, falls back towards the average between them, and claims to know almost nothing
there. At the longest it is too stiff to follow the runs, and yet its band is narrow. The two errors
are not equally dangerous: the first makes the model too modest, and the second makes it confidently
wrong.
"""

# %% tags=["hide-input"]
choices = length * 2 ** (np.arange(-6, 5) / 2)
variances = {"signal_variance": signal, "noise_variance": noise}
fixed = {
    value: ExactGP("rbf", length_scale=value, device=device, **variances).fit(X, y)
    for value in choices
}
longest = fixed[choices[-1]]
assert max(fixed, key=lambda value: fixed[value].log_marginal_likelihood_) == length
widths = [metrics.mean_width(*m.predict_interval(line)) for m in fixed.values()]
assert np.all(np.diff(widths) < 0)
assert metrics.coverage(y, *longest.predict_interval(X)) < 0.75
floor = total[0] - constant - 20


def draw_length(fig, value):
    left, right = fig.subplots(1, 2, width_ratios=[3, 2])
    own, likelihood = fixed[value], fixed[value].log_marginal_likelihood_
    bounds, centre = own.predict_interval(grid), own.predict(grid)
    plots.plot_band(grid, *bounds, prediction=centre, color=BLUE, ax=left)
    left.plot(X, y, "o", color="black", ms=3)
    reach = 2.6 * np.sqrt(signal + noise)
    left.set(xlabel="x", ylabel="y", ylim=(y.mean() - reach, y.mean() + reach))
    left.set_title(f"Length scale {value:.3f}")
    right.plot(lengths, total - constant, color="0.3")
    marker = "o" if likelihood > floor else "v"
    right.plot(
        value, max(likelihood, floor), marker, color=BLUE, ms=8, clip_on=False
    )
    right.set(xscale="log", xlabel="Length scale", ylabel="Log marginal likelihood")
    right.set(title=f"log p(y) = {likelihood:.1f}")
    right.set_ylim(floor, total.max() - constant + 3)
    right.set_xticks(ticks, ticks)
    right.minorticks_off()


slider(
    draw_length,
    list(choices),
    "gp-slider",
    f"""A length scale that is too short gives needlessly wide bands, and one that is
    too long gives narrow bands that miss the runs. Left: the posterior mean and the
    90% band for y from {len(y)} runs, at the length scale in the title. Right: the
    log marginal likelihood, with that length scale marked; a triangle means that it
    is off the scale.""",
    label="the length scale",
    shown=2,
)

# %% [markdown]
r"""
### The gradient of the marginal likelihood

With one length scale for each input there are too many hyperparameters to scan, so we climb the
marginal likelihood by its gradient. Let $\theta$ be any one hyperparameter, and write $\mathbf{D}$
for the matrix of derivatives $\partial\mathbf{A}/\partial\theta$. We need to differentiate an
inverse and a determinant.

For the inverse, we differentiate both sides of $\mathbf{A}\mathbf{A}^{-1} = \mathbf{I}$ by the
product rule, and then solve for the derivative that we want:

$$
\begin{aligned} \mathbf{D}\mathbf{A}^{-1} + \mathbf{A}\frac{\partial \mathbf{A}^{-1}}{\partial\theta} &= \mathbf{0}, \\ \frac{\partial \mathbf{A}^{-1}}{\partial\theta} &= -\mathbf{A}^{-1}\mathbf{D}\mathbf{A}^{-1}. \end{aligned}
$$

For the determinant, a small step $\delta$ in $\theta$ adds $\delta\mathbf{D}$ to $\mathbf{A}$. That
is the same as multiplying it on the right by $\mathbf{I} + \delta\mathbf{A}^{-1}\mathbf{D}$, which
multiplies $|\mathbf{A}|$ by the determinant of that matrix. To first order in $\delta$ only the
product of its diagonal entries matters, and that is 1 plus $\delta$ times the trace of
$\mathbf{A}^{-1}\mathbf{D}$, the sum of its diagonal. Taking logarithms,

$$
\frac{\partial \log|\mathbf{A}|}{\partial\theta} = \operatorname{tr}\left(\mathbf{A}^{-1}\mathbf{D}\right).
$$

Now put $\mathbf{a} = \mathbf{A}^{-1}\mathbf{y}$. By the first rule, the derivative of the data fit
term in {eq}`eq-gp-likelihood` is $\tfrac12\mathbf{a}^\mathsf{T}\mathbf{D}\mathbf{a}$. This is half
the sum of $a_i a_j D_{ij}$ over all $i$ and $j$, which can also be written as half the trace of
$\mathbf{a}\mathbf{a}^\mathsf{T}\mathbf{D}$. Subtracting the derivative of the complexity, we get

$$
\frac{\partial \log p(\mathbf{y})}{\partial \theta} = \tfrac12 \operatorname{tr}\left[\left(\mathbf{a}\mathbf{a}^\mathsf{T} - \mathbf{A}^{-1}\right) \frac{\partial \mathbf{A}}{\partial \theta}\right].
$$ (eq-gp-gradient)

The matrix in round brackets equals
$\mathbf{A}^{-1}(\mathbf{y}\mathbf{y}^\mathsf{T} - \mathbf{A})\mathbf{A}^{-1}$. It compares the
products $y_i y_j$ that we observed with the covariances $A_{ij}$ that the prior expected, and the
gradient moves each hyperparameter so as to reduce the mismatch. The matrix is the same for every
hyperparameter, so we compute it only once in each step.

All the hyperparameters must be positive, so we optimise their logarithms, which may take any value.
The derivative with respect to $\log\theta$ is $\theta$ times that with respect to $\theta$. For the
RBF kernel {eq}`eq-rbf`, with $x_{iu}$ for input $u$ of run $i$, this gives

$$
\begin{aligned} \frac{\partial A_{ij}}{\partial \log \ell_u} &= K_{ij}\, \frac{(x_{iu} - x_{ju})^2}{\ell_u^2}, \\ \frac{\partial \mathbf{A}}{\partial \log \sigma_f^2} &= \mathbf{K}, \\ \frac{\partial \mathbf{A}}{\partial \log \sigma^2} &= \sigma^2\mathbf{I}. \end{aligned}
$$ (eq-gp-derivatives)

In words, a longer length scale raises the covariance of runs that differ in that input, and each
variance simply scales its own part of $\mathbf{A}$.

## From scratch

We now have all that we need to write a GP that learns its own hyperparameters, for any number of
inputs. The numerical work is done by the Cholesky factorisation
$\mathbf{A} = \mathbf{L}\mathbf{L}^\mathsf{T}$. With it, solving a system in $\mathbf{A}$ takes two
triangular solves, and $\log|\mathbf{A}|$ is twice the sum of the logarithms of the diagonal of
$\mathbf{L}$.

The first function evaluates {eq}`eq-gp-likelihood` and its gradient {eq}`eq-gp-gradient`, and
changes their signs because the optimiser minimises. The trace of a product of two symmetric
matrices is the sum of their elementwise product, which saves a matrix multiplication.
"""

# %%
from scipy.linalg import cho_solve
from scipy.optimize import minimize


def loss_and_gradient(log_theta, X, y):
    *length, signal, noise = np.exp(log_theta)
    K, identity = rbf(X, X, length, signal), np.eye(len(y))
    L = np.linalg.cholesky(K + noise * identity)
    A_inverse = cho_solve((L, True), identity)
    a = A_inverse @ y

    fit, complexity = -y @ a / 2, np.log(np.diag(L)).sum()
    log_likelihood = fit - complexity - len(y) * np.log(2 * np.pi) / 2

    derivatives = [K * np.subtract.outer(u, u) ** 2 for u in (X / length).T]
    derivatives += [K, noise * identity]
    mismatch = np.outer(a, a) - A_inverse
    gradient = np.array([np.sum(mismatch * D) / 2 for D in derivatives])
    return -log_likelihood, -gradient


# %% [markdown]
r"""
The second function does the training. The marginal likelihood can have several peaks, since the
same data may be explained as a slow trend with much noise, or as a rapid variation with little. We
therefore start a quasi-Newton optimiser from a long, a medium and a short length scale, and keep
the best result. The starts are multiples of each input's standard deviation. The signal variance
starts at the variance of the outputs, and the noise variance at a fraction of it. Generous bounds
keep the optimiser away from values at which $\mathbf{A}$ cannot be factorised.
"""


# %%
def train(X, y):
    results = []
    for share in (1, 0.3, 0.1):
        guess = np.log([*share * X.std(axis=0), y.var(), y.var() / 10])
        bounds = np.c_[guess - 10, guess + 7]
        results.append(
            minimize(loss_and_gradient, guess, (X, y), jac=True, bounds=bounds)
        )
    best = min(results, key=lambda result: result.fun)
    *length, signal, noise = np.exp(best.x)
    return (np.array(length), signal, noise), -best.fun


# %% [markdown]
r"""
The third function predicts, by the weights {eq}`eq-gp-weights` and the variance
{eq}`eq-gp-variance`. Like the others, it expects outputs that have been centred.
"""


# %%
def predict(X, y, X_new, length, signal, noise):
    L = np.linalg.cholesky(rbf(X, X, length, signal) + noise * np.eye(len(y)))
    k = rbf(X, X_new, length, signal)
    w = cho_solve((L, True), k)
    return w.T @ y, np.sqrt(signal - np.sum(k * w, axis=0) + noise)


# %% [markdown]
r"""
Let us train it on the runs of {numref}`fig-gp-band`, and compare it with `ExactGP`, which made its
own search from its own starting values.
"""

# %%
theta, log_likelihood = train(X, y - y.mean())
mean, sd = predict(X, y - y.mean(), grid, *theta)

ours = [*np.hstack(theta), log_likelihood]
theirs = [*learned, model.log_marginal_likelihood_]
names = ["length scale", "signal variance", "noise variance", "log likelihood"]
print(pd.DataFrame({"from scratch": ours, "ExactGP": theirs}, names).round(4))
assert np.allclose(ours, theirs, rtol=0.01, atol=1e-4)

package_mean, package_sd = model.predict(grid, return_std=True)
mean_gap = np.abs(y.mean() + mean - package_mean).max()
sd_gap = np.abs(sd - package_sd / np.sqrt(model.variance_scale_)).max()
print(f"\nLargest difference in the mean: {mean_gap:.0e}")
print(f"Largest difference in the standard deviation: {sd_gap:.0e}")
assert max(mean_gap, sd_gap) < 0.01

# %% [markdown]
r"""
The two searches reach the same peak, and differ only in where their optimisers stopped. They
estimate the standard deviation of the noise as {glue:text}`learned_noise:.2f`, where the true value
is {glue:text}`true_noise:.2f`; from {glue:text}`n_runs:.0f` runs we can expect only a rough
estimate.

We asked `ExactGP` for the RBF kernel so that the comparison would be fair. If you name no kernel,
it tries all four in the table above, and takes the one with the best marginal likelihood. There is
one exception. On noise-free runs that are few, or that lie on a coarse grid, the RBF kernel can win
merely because no run lies where it could be proved wrong, and it is then far too sure of itself
between the runs. In that case `ExactGP` keeps both the RBF and the Matérn 5/2 kernel. It averages
their predictions and their variances, and adds their disagreement to the variance. The attribute
`kernels_` tells you which kernels a fitted model uses.

## Does a 90% interval cover 90%?

If $f$ really is drawn from the prior, then {eq}`eq-gp-posterior` involves no approximation. The
*standardised error* of a prediction, which is its error divided by $\hat\sigma(x)$, must then have
exactly the standard normal distribution, and a 90% interval must cover in 90% of trials.

We can test this. In each trial we draw a new function from a known prior, observe it with noise at
a few random inputs, and predict one more observation. We predict with the true hyperparameters,
then with a length scale that is too short and one that is too long, and finally with
hyperparameters that `train` learns from that trial's runs.
"""

# %%
n_trials, n_seen, true_length, variance, factor = 2000, 15, 0.2, 0.01, 4
trials = []
for _ in range(n_trials):
    inputs = rng.uniform(size=(n_seen + 1, 1))
    outputs = draw(rbf(inputs, inputs, true_length, 1), 1)[:, 0]
    outputs += np.sqrt(variance) * rng.normal(size=n_seen + 1)
    X_seen, y_seen = inputs[:-1], outputs[:-1]
    beliefs = {
        "short": (true_length / factor, 1, variance),
        "right": (true_length, 1, variance),
        "long": (true_length * factor, 1, variance),
        "learned": train(X_seen, y_seen)[0],
    }
    trials.append({})
    for name, belief in beliefs.items():
        centre, spread = predict(X_seen, y_seen, inputs[-1:], *belief)
        trials[-1][name] = (outputs[-1] - centre[0]) / spread[0]

standardised = pd.DataFrame(trials)
covered = (standardised.abs() <= stats.norm.ppf(0.95)).mean()

# %% tags=["hide-input"]
standard_error = np.sqrt(0.9 * 0.1 / n_trials)
assert abs(covered["right"] - 0.9) < 4 * standard_error
assert stats.kstest(standardised["right"], "norm").pvalue > 1e-4
assert covered["short"] > 0.92 and covered["long"] < 0.6
assert 0.75 < covered["learned"] < min(0.9, covered["right"])
record(**covered, n_trials=n_trials, n_seen=n_seen)
record(standard_error=100 * standard_error)

titles = {
    "short": f"{factor} times too short",
    "right": "True length scale",
    "long": f"{factor} times too long",
}
edges, values = np.linspace(-6, 6, 37), np.linspace(-6, 6, 201)
fig, axes = plt.subplots(1, 3, sharey=True, figsize=(7.2, 2.9))
for ax, (name, title) in zip(axes, titles.items(), strict=True):
    counts, _ = np.histogram(standardised[name], edges)
    density = counts / n_trials / np.diff(edges)
    ax.stairs(density, edges, fill=True, color=BLUE, alpha=0.6, label="trials")
    ax.plot(values, stats.norm.pdf(values), "k", lw=1, label="standard normal")
    for end in stats.norm.interval(0.9):
        ax.axvline(end, color="0.4", ls=":", lw=1)
    ax.set(
        title=f"{title}\ncovers {covered[name]:.1%}", xlabel="Standardised error"
    )
axes[0].set_ylabel("Probability density")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure(
    fig,
    "gp-calibration",
    f"""A Gaussian process has the errors that it predicts when its prior is right,
    and far larger ones when its prior is too smooth. Errors divided by the predicted
    standard deviation, for {n_trials:,} functions drawn from an RBF prior, each
    observed at {n_seen} inputs. The 90% interval covers the errors between the
    dotted lines. On the right, {(standardised["long"].abs() > edges[-1]).mean():.0%}
    of the errors lie beyond the axis.""",
)

# %% [markdown]
r"""
The middle panel of {numref}`fig-gp-calibration` agrees with the theory. With the true length scale
the intervals cover {glue:text}`right:.1%` of {glue:text}`n_trials:,.0f` trials, and the standard
error of that figure is {glue:text}`standard_error:.1f` percentage points. The outer panels confirm
what the slider suggested. A length scale that is too short wastes width and covers
{glue:text}`short:.1%`, while one that is too long by the same factor covers only
{glue:text}`long:.1%`.

With learned hyperparameters, the coverage is {glue:text}`learned:.1%`. It falls short although the
kind of kernel is right, because {eq}`eq-gp-posterior` treats estimates from only
{glue:text}`n_seen:.0f` runs as if they were certain. A fully Bayesian treatment would average over
the plausible hyperparameters too. `ExactGP` uses a cheaper remedy when it has few rows for each
length scale: it repeats its search in a cross-validation, and scales its variances up to match the
held-out errors. That factor is the `variance_scale_` that we divided out in the comparisons above.

Finally, keep in mind that the 90% is an average over functions. You have only one function, and the
errors at neighbouring inputs are strongly correlated, so a single fit can miss it along a whole
stretch.

## Many inputs

The kernel sees the inputs only through their distance, and distance loses its meaning when there
are many of them. A squared distance is a sum with one term for each input, and a sum of many
independent terms varies little compared with its mean. So all pairs of runs end up about equally
far apart, and no run has a close neighbour to learn from.

A separate length scale for each input offers a way out, provided that only a few inputs matter. If
the marginal likelihood makes $\ell_u$ very long, then input $u$ drops out of the distance in
{eq}`eq-rbf`. This is called **automatic relevance determination** (ARD), and `ExactGP` uses it by
default. To see it work, we take a response that depends on two inputs, and add more and more inputs
that do nothing.
"""

# %%
dimensions, n_train, n_test, rows = [2, 5, 10, 20], 100, 2000, []
for d in dimensions:
    inputs = rng.uniform(size=(n_train + n_test, d))
    outputs = np.sin(6 * inputs[:, 0]) * inputs[:, 1]
    outputs += 0.05 * rng.normal(size=len(inputs))
    rows.append({})
    for name, ard in [("one length scale", False), ("one for each input", True)]:
        fitted = ExactGP("rbf", ard=ard, device=device)
        fitted.fit(inputs[:n_train], outputs[:n_train])
        prediction = fitted.predict(inputs[n_train:])
        rows[-1][name] = metrics.rmse(outputs[n_train:], prediction)

# %% tags=["hide-input"]
by_dimension = pd.DataFrame(rows, index=dimensions)
shared, separate = by_dimension.iloc[-1]
assert separate < shared / 2 and shared > 3 * by_dimension.iloc[0, 0]
assert fitted.length_scale_[:2].max() < np.median(fitted.length_scale_[2:])
record(most_inputs=dimensions[-1], rmse_shared=shared, rmse_separate=separate)

fig, ax = plt.subplots(figsize=(7.2, 2.8))
for name, style, colour in zip(
    by_dimension, ["s--", "o-"], ["0.3", BLUE], strict=True
):
    ax.plot(by_dimension[name], style, color=colour, label=name)
ax.set(xlabel="Number of inputs, of which two matter", xticks=dimensions)
ax.set(ylabel="Test RMSE", ylim=(0, None))
fig.legend(loc="outside lower center", ncols=2)
figure(
    fig,
    "gp-dimension",
    f"""Useless inputs ruin a kernel with one length scale, but a length scale for
    each input can switch them off. The root mean squared error (RMSE) on {n_test:,}
    test points of RBF Gaussian processes fitted to {n_train} rows, with one data set
    for each number of inputs.""",
)

# %% [markdown]
r"""
With {glue:text}`most_inputs:.0f` inputs in {numref}`fig-gp-dimension`, the error is
{glue:text}`rmse_shared:.2f` with a shared length scale, and {glue:text}`rmse_separate:.2f` with
separate ones. The learned values, in `length_scale_`, are worth a look in their own right: a length
scale many times the range of its input says that the response is nearly a straight line along that
input. The line may be flat, as it is here, but it may also be steep, so vary the input and watch
the prediction before you discard it. And ARD is no cure if many inputs matter. If they do, and they
interact, then a GP needs many runs.

(sec-gp-periodic)=
## A kernel for an angle or a cycle

The kernel is the place to tell the model what you know. Suppose that the input $\theta$ is the
direction of the wind on a parked aircraft. We know that 359° is next to 0°, but a kernel that
measures $|\theta - \theta'|$ thinks that they are as far apart as can be. The remedy is to measure
distance differently. Put each direction on a circle of radius one, at the point
$(\cos\theta, \sin\theta)$. The straight line between two such points has the length
$2 \sin(|\theta - \theta'| / 2)$, and using it as the distance in the RBF kernel gives the
**periodic kernel**:

$$
\kappa(\theta, \theta') = \sigma_f^2 \exp\left(-\frac{2}{\ell^2} \sin^2 \frac{\pi (\theta - \theta')}{P}\right).
$$ (eq-gp-periodic)

Here we have written the full turn as a period $P$, so that the same kernel serves for any cycle. It
is a valid kernel, because it is the RBF kernel of other inputs. Two inputs that are a whole period
apart are perfectly correlated, so every function that the model considers repeats exactly.

`ExactGP` and `BBMMGP` accept any kernel from the GPyTorch library. It sees the inputs in your own
units, and its hyperparameters are learned from the values that you give them. We know the period,
so we fix it. Our runs leave out the last quarter of the circle.
"""

# %%
from gpytorch.kernels import PeriodicKernel


def side_force(degrees):
    angle = np.radians(degrees[:, 0])
    return np.sin(angle + 1) + 0.5 * np.sin(2 * angle)


periodic = PeriodicKernel()
periodic.period_length = 360.0
periodic.raw_period_length.requires_grad_(False)

directions = np.linspace(0, 270, 19)[:, None]
forces = side_force(directions) + 0.05 * rng.normal(size=len(directions))
winds = {
    "RBF kernel": ExactGP("rbf", device=device).fit(directions, forces),
    "Periodic kernel": ExactGP(periodic, device=device).fit(directions, forces),
}

# %% tags=["hide-input"]
circle = np.linspace(0, 360, 181)[:, None]
fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3))
gap_widths = []
for ax, (name, wind) in zip(axes, winds.items(), strict=True):
    band = wind.predict_interval(circle)
    gap_widths.append(np.max(band.upper - band.lower))
    plots.plot_band(circle, *band, color=BLUE, label="90% for a new run", ax=ax)
    ax.plot(circle, side_force(circle), "--", color="black", lw=1, label="truth")
    ax.plot(directions, forces, "o", color="black", ms=3.5, label="runs")
    ax.set(title=name, xlabel="Wind direction (°)", xticks=range(0, 361, 90))
assert gap_widths[1] < gap_widths[0] / 1.5
assert np.allclose(*wind.predict([[0], [360]]), atol=1e-4)
record(gap_rbf=gap_widths[0], gap_periodic=gap_widths[1])
axes[0].set_ylabel("Side force")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    fig,
    "gp-periodic",
    f"""A periodic kernel closes the circle. Both Gaussian processes were fitted to
    the same {len(forces)} noisy runs between 0° and 270°. The one on the right knows
    that 360° is 0° again, so for it the last quarter is a gap between runs and not
    an extrapolation.""",
)

# %% [markdown]
r"""
In {numref}`fig-gp-periodic` the RBF kernel's band opens to a width of {glue:text}`gap_rbf:.2f`,
while the periodic kernel's is never wider than {glue:text}`gap_periodic:.2f`, from the same runs.

Sums and products build richer priors from simple ones. A sum, such as
`ScaleKernel(periodic) + ScaleKernel(RBFKernel())`, says that the response is a cycle *plus* a slow
drift, each with a variance of its own. A product says that two inputs are alike only if both
factors think so. With a direction in the first column and a speed in the second,
`PeriodicKernel(active_dims=[0]) * RBFKernel(active_dims=[1])` is a cycle whose shape changes with
the speed. If the period is unknown, leave it free but start it close to the truth, because the
likelihood has a peak at every multiple of it. The learned kernel is in `kernel_`.

## What it costs

Factorising $\mathbf{A}$ takes $O(n^3)$ operations, and storing it takes $O(n^2)$ memory. Training
pays for a new factorisation at every step of the optimiser. Prediction is much cheaper, because we
keep the factor and the vector $\mathbf{a}$. A mean is then the inner product
$\mathbf{k}^\mathsf{T}\mathbf{a}$, which costs $O(n)$, and a variance needs one triangular solve,
which costs $O(n^2)$, because $\mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k}$ is the squared length
of $\mathbf{L}^{-1}\mathbf{k}$. These are the costs for one new input, so variances on a large grid
can take as long as a factorisation.
"""

# %% tags=["hide-input"]
sizes, n_repeats, timings = [200, 400, 800, 1600, 3200], 5, []
steps = ["one factorisation", f"{len(grid)} variances", f"{len(grid)} means"]
for n in sizes:
    inputs = rng.uniform(size=(n, 1))
    outputs = response(inputs) + noise_sd * rng.normal(size=n)
    timed = ExactGP("rbf", length_scale=length, device=device, **variances)
    calls = [
        (timed.fit, (inputs, outputs)),
        (timed.predict_variance, [grid]),
        (timed.predict, [grid]),
    ]
    for step, (call, arguments) in zip(steps, calls, strict=True):
        call(*arguments)  # The first call is not timed.
        for _ in range(n_repeats):
            began = time.perf_counter()
            call(*arguments)
            timings.append((step, n, time.perf_counter() - began))
timings = pd.DataFrame(timings, columns=["step", "rows", "seconds"])
timings = timings.groupby(["step", "rows"])["seconds"].agg(["min", "median", "max"])
slowest = timings["median"][steps[0]]
assert device != "cpu" or slowest.iloc[-1] > slowest.iloc[0]
assert device != "cpu" or slowest.iloc[-1] > max(
    timings["median"][s].iloc[-1] for s in steps[1:]
)
record(cost_from=sizes[-2], cost_to=sizes[-1])
record(cost_growth=slowest.iloc[-1] / slowest.iloc[-2])
record(cost_cubic=(sizes[-1] / sizes[-2]) ** 3)

fig, ax = plt.subplots(figsize=(7.2, 3.1))
looks = zip(steps, ["o-", "^--", "s:"], [BLUE, "0.25", "0.5"], strict=True)
for step, style, colour in looks:
    own = timings.loc[step]
    ax.loglog(own["median"], style, color=colour, ms=4, label=step)
    ax.fill_between(sizes, own["min"], own["max"], color=colour, alpha=0.2, lw=0)
ax.set(xlabel="Training rows", ylabel="Seconds")
ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
ax.minorticks_off()
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "gp-cost",
    f"""As the rows grow, the factorisation dominates the cost of an exact Gaussian
    process. The lines are medians of {n_repeats} timings ({device}), and the shading
    runs from the fastest to the slowest. The factorisation is a fit at fixed
    hyperparameters, and includes building the matrix. Training repeats it at every
    step.""",
    timings.reset_index(),
)

# %% [markdown]
r"""
In {numref}`fig-gp-cost`, going from {glue:text}`cost_from:,.0f` to {glue:text}`cost_to:,.0f` rows
multiplies the time of a factorisation by {glue:text}`cost_growth:.1f`. Pure cubic growth would
multiply it by {glue:text}`cost_cubic:.0f`. The curve is flatter on the left, where fixed overheads
and the work of filling the matrix still count. Once the cube has taken over, ten times the rows
cost a thousand times the time. [The next chapter](bbmm.ipynb) shows how to avoid the factorisation.

## New airfoil sections

Now for a function that was not drawn from anyone's prior. We fit a GP to the lift coefficients of
some of the sections in [the airfoil table](airfoil_table.ipynb), let it choose its kernel, and ask
for 90% intervals on sections that it has never seen. The inputs are three numbers for the shape of
the section, the logarithm of the Reynolds number, and the angle of attack.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=2000, random_state=seed)
surrogate = ExactGP(device=device).fit(known[AIRFOIL_INPUTS], known["cl"])
bounds = surrogate.predict_interval(new[AIRFOIL_INPUTS], alpha=0.1)
print("Kernels:", surrogate.kernels_)

# %% tags=["hide-input"]
bands = {"Gaussian process": (bounds, BLUE)}
source = f"{len(known):,} XFOIL points on {known['section'].nunique()} sections"
summary = airfoil_summary(
    new,
    bands,
    "gp-airfoil",
    f"""A Gaussian process covers the lift well on average, but not at every angle.
    90% intervals for {new["section"].nunique()} new sections, from {source}.""",
).iloc[0]
assert summary["coverage"] > 0.88
assert summary["worst angles"] < min(0.9, summary["coverage"] - 0.03)
attached, stalled = (new["angle"] <= 8).to_numpy(), (new["angle"] >= 20).to_numpy()
error = (new["cl"] - surrogate.predict(new[AIRFOIL_INPUTS])).to_numpy()
width = bounds.upper - bounds.lower
error_growth = np.sqrt(np.mean(error[stalled] ** 2) / np.mean(error[attached] ** 2))
width_growth = width[stalled].mean() / width[attached].mean()
assert error_growth > 2 and 0.8 < width_growth < 1.25
assert surrogate.kernel_.startswith("matern")
record(
    airfoil_coverage=summary["coverage"],
    airfoil_worst=summary["worst angles"],
    error_growth=error_growth,
    width_growth=width_growth,
)
figure(
    plot_airfoil(new, bands),
    "gp-airfoil",
    f"""A Gaussian process does not know that stall is harder than attached flow. 90%
    intervals for the lift of {new["section"].nunique()} new sections, from {source}.
    Left: one thin section. Middle: the coverage falls at high angles of attack.
    Right: the width hardly responds.""",
)

# %% [markdown]
r"""
The marginal likelihood prefers a Matérn kernel to the RBF, as we might expect of a response that
drops abruptly at stall. In {numref}`tab-gp-airfoil` the intervals cover
{glue:text}`airfoil_coverage:.1%` of the new points, which sounds safe. But
{numref}`fig-gp-airfoil` shows that this is an average of too much coverage in attached flow and too
little after stall, where it falls to {glue:text}`airfoil_worst:.1%`. From 20 degrees up, the root
mean squared error is {glue:text}`error_growth:.1f` times what it is up to 8 degrees, while the
intervals are {glue:text}`width_growth:.2f` times as wide.

## Where it fails

**The function is smoother in some places than in others.** This is what went wrong on the airfoils.
Our kernels are **stationary**: they depend on the difference between two inputs, and not on where
the inputs lie. One set of length scales has to serve both the straight part of the lift curve and
[the stall](stall.ipynb), and the marginal likelihood settles on a compromise. Nor can the variance
{eq}`eq-gp-variance` repair this locally, since it sees only where the runs are, and not how hard
they were to fit.

**The noise is larger in some places than in others.** Such noise is called **heteroscedastic**, and
our model has only the single number $\sigma^2$ to describe it. The book's toy problem
{eq}`eq-demo` has noise that grows from left to right. Let us fit a GP to it, with
no shortage of rows.
"""

# %%
X_toy, y_toy = make_demo(500, random_state=rng)
X_test, y_test = make_demo(10_000, random_state=rng)
bounds = ExactGP(device=device).fit(X_toy, y_toy).predict_interval(X_test)

# %% tags=["hide-input"]
edges, n_shown = np.linspace(0, 1, 11), min(400, len(y_test))
bins = metrics.coverage_by(y_test, *bounds, X_test, bins=edges)["coverage"]
overall = metrics.coverage(y_test, *bounds)
assert bins.iloc[0] > 0.99 and bins.iloc[-1] < 0.82 and abs(overall - 0.9) < 0.04
record(toy_overall=overall, toy_first=bins.iloc[0], toy_last=bins.iloc[-1])

fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 2.9))
plots.plot_band(
    X_test[:n_shown],
    bounds.lower[:n_shown],
    bounds.upper[:n_shown],
    y=y_test[:n_shown],
    color=BLUE,
    ax=left,
)
left.set(xlabel="x", ylabel="y")
right.plot((edges[:-1] + edges[1:]) / 2, bins, "o-", color=BLUE)
right.axhline(0.9, color="0.4", ls=":", lw=1)
right.set(xlabel="x", ylabel="Coverage")
right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure(
    fig,
    "gp-uneven-noise",
    f"""With heteroscedastic noise, one noise level is too much on the left and too
    little on the right. Left: the 90% band for y of a Gaussian process fitted to
    {len(y_toy):,} rows of the toy problem, with {n_shown} test points, of which the
    misses are crosses. Right: its coverage of {len(y_test):,} test points, in
    {len(bins)} bins of x.""",
)

# %% [markdown]
r"""
The band in {numref}`fig-gp-uneven-noise` has the width that suits the average noise. It covers
{glue:text}`toy_overall:.0%` of the test points overall, but {glue:text}`toy_first:.0%` in the
leftmost bin and only {glue:text}`toy_last:.0%` in the rightmost. More runs would not help, because
the fault lies in the model.

If you know the noise variance of each run, you can put those variances on the diagonal of
$\mathbf{A}$, by passing them to `fit` as `row_noise_variance`. That improves the mean and the band
for $f$. The band for $y$ still adds one average noise, so add the local noise variance to
`predict_variance(X).epistemic` yourself. If the noise has to be learned, use
[a deep ensemble](#sec-ensemble) or [conformalized quantile regression](#sec-cqr), whose
widths can follow it.

**You ask for a prediction far outside the data.** There the posterior returns to the prior, as
exercise 1 shows, so the prediction drifts back to the average of the outputs. The band does widen,
which is a useful warning. But its width reflects only how much the function varied among the runs,
and a response that keeps rising will leave it.

## When to use it

Try a GP first when runs are expensive, so that you have at most a few thousand, and when the
response is smooth, with little noise or noise of constant size. It has almost nothing to tune by
hand, and it makes good use of every run. Because its epistemic variance grows away from the data,
it is also the usual model for [choosing the next run](#sec-active-learning).

Its intervals are only as good as its prior, so check them on held-out runs. If you need a coverage
guarantee that does not rest on the prior, keep the GP for the shape of the band, and let
[conformal prediction set its size](#sec-normalized-cv-plus), with
`CrossConformal(ExactGP(), "normalized")`. [The guide](#guide) compares these choices on many data
sets.

## Exercises

**1.** What are the predicted mean and variance of a new observation far from all the runs? What
does that imply for a response with a steady trend?

```{dropdown} Solution
Many length scales from every run, all the entries of $\mathbf{k}$ tend to zero. The weights in
{eq}`eq-gp-weights` then vanish, and the prediction is the prior mean, which is the average of the
outputs that we subtracted. The variance {eq}`eq-gp-variance` tends to $\sigma_f^2 + \sigma^2$. So a
GP with one of these kernels does not continue a trend for more than a few length scales. If physics
tells you the trend, subtract it first and fit the GP to what remains.
```

**2.** You make $n$ noisy runs, all at the same input, and the prior mean is zero. Find the weight
of each run, and the posterior variance of $f$ at that input. What happens as $n$ grows?

```{dropdown} Solution
Let $\mathbf{1}$ be a vector of $n$ ones. Every entry of the kernel is $\sigma_f^2$, so
$\mathbf{k} = \sigma_f^2\mathbf{1}$ and
$\mathbf{A} = \sigma_f^2 \mathbf{1}\mathbf{1}^\mathsf{T} + \sigma^2 \mathbf{I}$. Multiplying
$\mathbf{1}$ by $\mathbf{A}$ scales it by $n\sigma_f^2 + \sigma^2$, so multiplying it by
$\mathbf{A}^{-1}$ divides it by that number. Each run therefore has the same weight $w$. That weight
and the posterior variance are

$$
w = \frac{\sigma_f^2}{n\sigma_f^2 + \sigma^2}, \qquad \sigma_f^2 - n w \sigma_f^2 = \frac{\sigma_f^2 \sigma^2}{n\sigma_f^2 + \sigma^2}.
$$

For large $n$ the weight approaches $1/n$ and the variance approaches $\sigma^2/n$. The prior is
forgotten, and we are left with the ordinary average and its squared standard error.
```

**3.** You have noise-free runs at $x = 1$ and $x = 2$, and want to predict at $x = 3$. The signal
variance is 1, and inputs one unit apart have correlation $\rho$. Find the two weights for the
Matérn 1/2 kernel and for the RBF kernel. What does each predict at a very long length scale?

```{dropdown} Solution
Let $c$ be the correlation of inputs that are two units apart. The system
$\mathbf{A}\mathbf{w} = \mathbf{k}$ reads $w_1 + \rho w_2 = c$ and $\rho w_1 + w_2 = \rho$, whose
solution is

$$
w_1 = \frac{c - \rho^2}{1 - \rho^2}, \qquad w_2 = \frac{\rho\,(1 - c)}{1 - \rho^2}.
$$

For the Matérn 1/2 kernel, doubling the distance squares the correlation, so $c = \rho^2$. Then
$w_1 = 0$ and $w_2 = \rho$: the nearer run screens the other completely. For the RBF kernel,
$c = \rho^4$, which gives $w_1 = -\rho^2$ and $w_2 = \rho(1 + \rho^2)$.

With a very long length scale, $\rho$ tends to 1. The rough kernel then predicts $y_2$, and simply
holds the last value. The smooth one predicts $2y_2 - y_1$, which continues the straight line
through the two runs.
```

**4.** Kriging was first derived without a normal distribution. Assume only the zero means and the
covariances of {eq}`eq-gp-joint`, and consider every prediction of $f(x)$ that has the form
$\mathbf{w}^\mathsf{T}\mathbf{y}$. Which weights give the least mean squared error, and what is that
error?

```{dropdown} Solution
Expanding the square, and taking the expectation of each term, gives

$$
\begin{aligned} & \mathbb{E}\left[(f(x) - \mathbf{w}^\mathsf{T}\mathbf{y})^2\right] \\ & \quad = \sigma_f^2 - 2\mathbf{w}^\mathsf{T}\mathbf{k} + \mathbf{w}^\mathsf{T}\mathbf{A}\mathbf{w}. \end{aligned}
$$

The gradient with respect to $\mathbf{w}$ is $2\mathbf{A}\mathbf{w} - 2\mathbf{k}$, which vanishes
at $\mathbf{w} = \mathbf{A}^{-1}\mathbf{k}$. This is a minimum, since $\mathbf{A}$ is positive
definite, and substituting it leaves $\sigma_f^2 - \mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k}$.
These are the GP's weights and its epistemic variance. So the posterior mean is the best linear
predictor even without normality. We need normality to turn the variance into an interval.
```

**5.** Change the code from scratch so that it uses the Matérn 3/2 kernel. Which of the derivatives
in {eq}`eq-gp-derivatives` changes, and to what?

```{dropdown} Solution
Only the derivative for the length scales changes. Differentiating the kernel in the table with
respect to $r$ gives $-3\sigma_f^2\, r\, e^{-\sqrt3 r}$. From the definition of $r$ in {eq}`eq-rbf`,
the derivative of $r$ with respect to $\log\ell_u$ is $-(x_u - x'_u)^2/(r\ell_u^2)$. The chain rule
multiplies the two:

$$
\frac{\partial \kappa}{\partial \log\ell_u} = 3\sigma_f^2\, e^{-\sqrt3 r}\, \frac{(x_u - x'_u)^2}{\ell_u^2}.
$$

So replace `rbf` by the new kernel throughout, and in the derivatives for the length scales replace
`K` by `3 * signal * np.exp(-np.sqrt(3) * r)`, where `r = cdist(X / length, X / length)`. You can
check your result against `ExactGP("matern32")`.
```

## History and further reading

The method comes from mining. {footcite:t}`krige1951` used statistics to estimate the grade of gold
ore from nearby samples, and {footcite:t}`matheron1963` developed the theory of such estimates,
under a name that honours Krige. That literature distinguishes *simple* kriging, in which the prior
mean is taken as known, from *ordinary* and *universal* kriging, which estimate a constant or a
trend along with the weights. This chapter's method is simple kriging about the average of the
outputs.

{footcite:t}`sacks1989` brought the method to deterministic computer simulations, where the
randomness stands for what we do not know about the code's output. {footcite:t}`jones1998` used the
posterior variance to choose the next run of an optimisation, and {footcite:t}`kennedy2000` combined
cheap and expensive simulations in one model. In machine learning, interest grew when
{footcite:t}`neal1996` showed that a Bayesian neural network with one hidden layer becomes a
Gaussian process as that layer grows infinitely wide.

The standard text is {footcite:t}`rasmussen2006`. Its chapter 2 covers both of our derivations,
chapter 4 is a catalogue of kernels, and chapter 5 treats the marginal likelihood. For the limits
that we met, see {footcite:t}`kersting2007`, who model heteroscedastic noise with a second GP, and
{footcite:t}`titsias2009`, who summarises a large data set by a small number of inducing points.

## References

```{footbibliography}
```
"""
