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
# Conformalized quantile regression

An interval should be narrow where prediction is easy and wide where it is hard. Split conformal
prediction gives a guarantee, but it gives every input the same width. How can we let the width
vary, and keep the guarantee? Conformalized quantile regression (CQR) {footcite:p}`romano2019` lets
a model learn both ends of the interval, and then corrects them on rows that the model has not seen.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy import stats
from scipy.optimize import brentq

from uqmethods import conformal_rank, conformal_threshold, metrics, plots
from uqmethods.book import (
    COLOURS,
    airfoil_summary,
    figure,
    plot_airfoil,
    record,
    start,
    table,
)
from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    demo_distribution,
    load_airfoil,
    make_demo,
    split_sections,
)

start(device, seed)
rng = np.random.default_rng(seed)

# %% [markdown]
r"""
Here it is on the toy problem {eq}`eq-demo`, whose noise is heteroscedastic: its standard deviation
grows from left to right. A network learns the 5% and 95% quantiles of $y$ from the training rows.
We switch off the package's safeguards against overfitting, so that we can see what calibration
does unaided.
"""

# %%
from uqmethods import QuantileNetwork, SplitConformal

X, y = make_demo(1000, random_state=rng)
train, calibration, test = np.split(np.arange(len(y)), [len(y) // 4, len(y) // 2])

network = QuantileNetwork(
    quantiles=(0.05, 0.95),
    n_estimators=1,
    weight_decay=0,
    early_stopping=False,
    random_state=seed,
    device=device,
).fit(X[train], y[train])
model = SplitConformal(network, conformity_score="quantile")
model.calibrate(X[calibration], y[calibration])
lower, upper = model.predict_interval(X[test], alpha=0.1)

# %% tags=["hide-input"]
grid = np.linspace(0.001, 0.999, 500)[:, None]
x, truth = grid[:, 0], demo_distribution(grid)
left_end, right_end = x < 0.2, x > 0.8
raw, band = network.predict_interval(grid), model.predict_interval(grid)
correction = conformal_threshold(model.scores_, alpha=0.1)
raw_covered = metrics.coverage(y[test], *network.predict_interval(X[test]))
covered = metrics.coverage(y[test], lower, upper)
band_width = band.upper - band.lower
assert band_width[right_end].mean() > 1.5 * band_width[left_end].mean()
assert np.allclose(band.upper - raw.upper, correction, atol=1e-3)
record(
    n_train=len(train),
    n_calibration=len(calibration),
    n_test=len(test),
    demo_raw=raw_covered,
    demo_covered=covered,
    correction=correction,
)

fig, ax = plt.subplots(figsize=(7.2, 4.6))
missed = (y[test] < lower) | (y[test] > upper)
ax.plot(x, np.transpose(raw), color=COLOURS["ensemble"], lw=1)[0].set_label(
    f"raw 5% and 95% quantiles: cover {raw_covered:.1%}"
)
for raw_end, end in zip(raw, band, strict=True):
    strip = ax.fill_between(x, raw_end, end, color=COLOURS["cqr"], alpha=0.7, lw=0)
strip.set_label("conformal correction")
ax.fill_between(x, *band, color=COLOURS["cqr"], alpha=0.2, lw=0).set_label(
    f"90% conformal band: covers {covered:.1%}"
)
ax.plot(x, np.transpose(truth.interval(0.9)), "k--", lw=0.9)[0].set_label(
    "true 5% and 95% quantiles"
)
for rows, look in [
    (test[~missed], {"marker": ".", "ms": 3, "color": "0.4", "label": "covered"}),
    (test[missed], {"marker": "x", "ms": 4, "color": "black", "label": "missed"}),
]:
    ax.plot(X[rows], y[rows], ls="", mew=0.9, **look)
ax.set(xlabel="x", ylabel="y", xlim=(-0.01, 1.01))
ax.legend(loc="lower left")
figure(
    fig,
    "cqr-demo",
    f"""CQR learns a band that follows the noise, and calibration corrects its size. A network
    fits the 5% and 95% quantiles of y to {len(train):,} points of the toy problem, and
    {len(calibration):,} calibration points move both curves {"out" if correction > 0 else "in"}
    by {abs(correction):.4f}. Of the {len(test):,} test points shown, the raw quantiles cover
    {raw_covered:.1%} and the 90% conformal band covers {covered:.1%}.""",
)

# %% [markdown]
r"""
{numref}`fig-cqr-demo` shows how the work is divided. The solid curves are the **raw quantiles**,
just as the network learned them. They have the right general shape, opening from left to right as
the true quantiles do, but they also bend to the accidents of {glue:text}`n_train:,.0f` training
points. They are meant to hold 90% of new points, and here they hold {glue:text}`demo_raw:.1%`.
Calibration moves both curves by one and the same distance, the dark strip, after which the band
holds {glue:text}`demo_covered:.1%`. The network supplies the shape, and calibration supplies the
guarantee. We will take these two steps in turn.

```{admonition} In brief
**Assumes** that the calibration rows and the new point are exchangeable. Nothing is assumed about
the distribution of the noise, or about how well the quantiles were learned.

**Guarantees** marginal coverage of at least $1 - \alpha$. Coverage at a particular input is only as
good as the fitted quantiles. K-fold CQR has the weaker guarantee of CV+.

**Costs** one fit, with enough rows to learn the tails, and one sort. K-fold CQR costs $K$ fits.

**In the package**, `QuantileNetwork` learns the quantiles. `SplitConformal` or `CrossConformal`
calibrates them, with `conformity_score="quantile"`.
```

(sec-cqr-quantiles)=
## Quantile regression

Imagine that we could observe $y$ many times at one input $x$. The **conditional quantile** of level
$\tau$ is the value $q_\tau(x)$ below which a share $\tau$ of those observations would fall:

$$
\mathbb{P}\left(y \le q_\tau(x) \mid x\right) = \tau.
$$ (eq-cqr-quantile)

The median is the quantile of level 0.5. If we knew the quantiles of levels 0.05 and 0.95, the
interval between them would miss 5% of the observations on each side, at every $x$. It would be wide
where the noise is large, and lopsided where the noise is skewed. That is the interval we want.

But we usually have only one observation at each input, so there is nothing to sort and count.
Ordinary regression faces the same difficulty with the mean, and overcomes it with a loss function:
the mean is the number that minimises the expected squared error, so a model that is trained on
squared error learns the mean. **Quantile regression** {footcite:p}`koenker1978` does the same with
a loss whose minimiser is a quantile.

### The pinball loss

To push a prediction $q$ towards the top of the data, we should make it more expensive to be too low
than to be too high. So we charge $\tau$ for each unit by which $q$ falls short of the observation
$y$, and $1 - \tau$ for each unit by which it overshoots. This is the **pinball loss**, also called
the quantile loss or the check function:

$$
\ell_\tau(y, q) = \max\left\{\tau\,(y - q),\ (1 - \tau)(q - y)\right\}.
$$ (eq-pinball)

One of the two terms is always negative or zero, so the maximum simply picks the charge that
applies. At $\tau = 0.5$ the loss is half the absolute error. At $\tau = 0.95$, falling short costs
19 times as much as overshooting by the same distance.
"""

# %% tags=["hide-input"]
sample = np.array([0.6, 1.4, 1.9, 2.3, 2.8, 3.4, 4.1, 5.2, 6.9, 8.8])
level, trial = 0.75, np.linspace(0, 10, 501)
shortfall = sample[:, None] - trial
total = np.maximum(level * shortfall, (level - 1) * shortfall).sum(axis=0)
best = trial[total.argmin()]
assert np.isclose(best, np.quantile(sample, level, method="inverted_cdf"))
# The text works through this example by hand.
assert (len(sample), level) == (10, 0.75) and np.isclose(best, sample[7])

fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3))
over = np.array([-1.0, 0, 1])
for tau, colour, line in [(0.5, "0.5", "--"), (level, COLOURS["cqr"], "-")]:
    loss = np.maximum(-tau * over, (1 - tau) * over)
    left.plot(over, loss, line, color=colour, label=f"τ = {tau}")
left.set(
    title="One observation",
    xlabel="Prediction minus observation, q − y",
    ylabel="Pinball loss",
    xticks=[-1, 0, 1],
    xticklabels=["−1\ntoo low", "0", "1\ntoo high"],
)
left.legend(loc="upper center")
right.plot(trial, total, color=COLOURS["cqr"], label=f"τ = {level}")
right.plot(sample, 0 * sample, "o", color="0.3", ms=4, label="observations")
right.plot([best, best], [0, total.min()], "k:", lw=1.2, label="minimum")
right.set(
    title=f"{len(sample)} observations",
    xlabel="Prediction q",
    ylabel="Total pinball loss",
)
right.legend(loc="upper right")
figure(
    fig,
    "cqr-pinball",
    f"""The pinball loss is a tilted absolute value, and its minimum lies at a quantile. Left: at
    the level τ = {level}, a prediction that is too low costs {level / (1 - level):.0f} times as
    much as one that is equally far too high. Right: the loss summed over {len(sample)}
    observations is least at their {level:.0%} quantile.""",
)

# %% [markdown]
r"""
The left panel of {numref}`fig-cqr-pinball` shows the tilted V that gives the loss its name, like
the path of a ball that bounces off a wall. The right panel shows why it works. We have ten
observations, take $\tau = 0.75$, and slide one prediction $q$ upwards through them. For each unit
that $q$ rises, every observation above it saves us 0.75, and every observation below it costs us
0.25. With seven observations below and three above, the total changes by
$7(0.25) - 3(0.75) = -0.5$, so it pays to go on. With eight below and two above, it changes by
$8(0.25) - 2(0.75) = +0.5$, so we have gone too far. The best prediction is the eighth observation,
which is just where the share of the data below $q$ passes 75%.

Notice that we only counted observations, and never asked how far away they were. The largest of
them could be a thousand times larger, and the minimum would not move.

### Why the minimum is a quantile

Now we do the same for a whole distribution. Fix an input $x$, and let $y$ have the density $p(y)$
there. The expected loss has one part from the observations above $q$, and one from those below:

$$
\begin{aligned}
&\mathbb{E}\left[\ell_\tau(y, q) \mid x\right] \\
&\quad = \tau \int_q^\infty (y - q)\,p(y)\,dy \\
&\qquad + (1 - \tau) \int_{-\infty}^q (q - y)\,p(y)\,dy.
\end{aligned}
$$ (eq-cqr-expected-loss)

To find the minimum we differentiate with respect to $q$, which appears both in the limits and in
the integrands. Moving a limit contributes nothing, because each integrand is zero at $y = q$.
Inside the integrals, the derivative of $y - q$ is $-1$ and that of $q - y$ is $+1$. What remains
are integrals of the density alone, and those are probabilities:

$$
\begin{aligned}
&\frac{\partial}{\partial q}\,\mathbb{E}\left[\ell_\tau(y, q) \mid x\right] \\
&\quad = -\tau\,\mathbb{P}(y > q \mid x) \\
&\qquad + (1 - \tau)\,\mathbb{P}(y \le q \mid x) \\
&\quad = \mathbb{P}(y \le q \mid x) - \tau.
\end{aligned}
$$ (eq-pinball-slope)

The last line uses the fact that the two probabilities add up to one. It says that the derivative is
the share of observations below $q$, minus the share that we want there. While $q$ is too low, the
derivative is negative and the loss falls as $q$ rises. Once $q$ is too high, the derivative is
positive. So the minimum lies where the derivative is zero, and by {eq}`eq-cqr-quantile` that is at
$q = q_\tau(x)$. We did not have to assume a shape for the density, normal or otherwise.

### Fitting two curves

This holds at every input, so the function that minimises the expected loss is the whole quantile
curve. To estimate it, we replace the expectation by an average over the training rows, and the
function by a model. For a **miscoverage rate** $\alpha$, the share of misses that we accept, we
need a lower curve $\hat q_\text{lo}$ at the level $\alpha/2$ and an upper curve $\hat q_\text{hi}$
at the level $1 - \alpha/2$. One network with two outputs can learn both, by minimising the average
over the training rows of

$$
\begin{aligned}
&\ell_{\alpha/2}\left(y_i,\ \hat q_\text{lo}(x_i)\right) \\
&\quad + \ell_{1 - \alpha/2}\left(y_i,\ \hat q_\text{hi}(x_i)\right).
\end{aligned}
$$ (eq-cqr-training-loss)

Each output has its own pinball loss, and nothing forces the lower one to stay below the upper one.
Where data are scarce they can swap places, which is called **quantile crossing**. The simple remedy
is to sort the two outputs at each input.

A more serious problem is overfitting. Training stops improving when about 5% of the *training* rows
lie beyond each curve, and a flexible model achieves that with less width by bending around the
particular rows that it was given. New points fall in other places, so more than 5% of them lie
outside. The tails are also where the data are thinnest: only one training row in twenty lies above
the upper curve to hold it up. Raw quantiles therefore tend to cover too little, by an amount that
the training rows cannot tell us.

(sec-cqr)=
## The conformal correction

Held-out rows can tell us. If too many of them fall outside the raw band, we move its two edges
apart until enough of them are inside. CQR does exactly that, and it does so by
[the recipe of conformal prediction](#sec-recipe): choose a nonconformity score, score the
held-out rows, take a rank, and invert. {numref}`fig-cqr-mechanism` shows the whole procedure on a
handful of points.
"""

# %% tags=["hide-input"]
few = 19
span = np.linspace(0.55, 0.95, 100)
x_few = rng.uniform(span[0], span[-1], few)
y_few = demo_distribution(x_few).rvs(random_state=rng)
low, high = demo_distribution(x_few).interval(0.5)
few_scores = np.maximum(low - y_few, y_few - high)
few_rank = conformal_rank(few, alpha=0.1)
step = np.sort(few_scores)[few_rank - 1]
inside = (low - step - 1e-12 <= y_few) & (y_few <= high + step + 1e-12)
assert step > 0 and inside.sum() == few_rank

fig, (first, second, third) = plt.subplots(1, 3, figsize=(8, 3.3))
third.sharey(first)
edges = np.array(demo_distribution(span).interval(0.5))
nearer = np.where(low - y_few > y_few - high, low, high)
places = stats.rankdata(few_scores)
for rows, colour, label in [
    (few_scores > 0, "black", "outside the raw band: positive score"),
    (few_scores <= 0, COLOURS["gp"], "inside it: negative score"),
]:
    first.vlines(x_few[rows], nearer[rows], y_few[rows], color=colour, lw=1.2)
    first.plot(x_few[rows], y_few[rows], "o", ms=3.5, color=colour, label=label)
    second.vlines(places[rows], 0, few_scores[rows], color=colour, lw=1.2)
    second.plot(places[rows], few_scores[rows], "o", ms=3.5, color=colour)
    third.plot(x_few[rows], y_few[rows], "o", ms=3.5, color=colour)
for ax in (first, third):
    ax.fill_between(span, *edges, color=COLOURS["cqr"], alpha=0.2, lw=0)
    ax.plot(span, edges.T, color=COLOURS["ensemble"], lw=1)
    ax.set(xlabel="x", ylabel="y")
for edge, move in zip(edges, (-step, step), strict=True):
    third.fill_between(
        span, edge, edge + move, color=COLOURS["cqr"], alpha=0.6, lw=0
    )
second.axhline(0, color=COLOURS["ensemble"], lw=1)
second.axhspan(0, step, color=COLOURS["cqr"], alpha=0.6, lw=0, zorder=0)
second.annotate(
    f"correction $E_{{({few_rank})}}$",
    (1, step),
    (0, -13),
    textcoords="offset points",
)
second.set(xlabel="Rank", ylabel="Nonconformity score", xticks=[1, 10, few_rank])
first.set_title("1. Score each point")
second.set_title("2. Take a rank")
third.set_title("3. Move both edges")
fig.legend(loc="outside lower center", ncols=2)
figure(
    fig,
    "cqr-mechanism",
    f"""CQR moves both edges of a band just far enough to take in the required number of
    calibration points. The raw band is too narrow on purpose. Left: each of {few} points is scored
    by its signed distance from the nearer edge. Middle: the same distances in order; for 90%
    coverage the correction is the one of rank {few_rank}. Right: moved out by that much, the band
    holds {inside.sum()} of the points, one of them on its edge.""",
)

# %% [markdown]
r"""
**Choose a score.** We fit the two curves on the training rows and then leave them fixed. The
**nonconformity score** of a calibration row $(x_i, y_i)$ is how far it lies outside the raw band:

$$
E_i = \max\left\{\hat q_\text{lo}(x_i) - y_i,\ y_i - \hat q_\text{hi}(x_i)\right\}.
$$ (eq-cqr-score)

For a point below the band, the first term is positive and is its distance from the lower edge. For
a point above the band, the second term is positive. For a point inside, both terms are negative,
and the score is minus the distance to the nearer edge. In all three cases, $E_i$ is the distance by
which we would have to move the edges outwards for the band just to touch the point.

**Take a rank.** We score all $n$ calibration rows and sort the scores. As in {eq}`eq-rank`, we take
the rank $k = \lceil (1 - \alpha)(n + 1) \rceil$, and call the $k$-th smallest score $E_{(k)}$ the
**correction**. If $k$ exceeds $n$, there are too few rows for this level, and the correction is
infinite.

**Invert.** At a new input $x$, the interval consists of every $y$ whose score would be at most
$E_{(k)}$. The larger of two numbers is at most $E_{(k)}$ exactly when both of them are, so we need

$$
\begin{aligned}
\hat q_\text{lo}(x) - y &\le E_{(k)}, \\
y - \hat q_\text{hi}(x) &\le E_{(k)}.
\end{aligned}
$$

Solved for $y$, the first inequality is a lower bound and the second is an upper bound:

$$
C(x) = \left[\hat q_\text{lo}(x) - E_{(k)},\ \hat q_\text{hi}(x) + E_{(k)}\right].
$$ (eq-cqr-interval)

This is the raw band with the same margin added on each side. Its width still varies with $x$, but
all of that variation comes from the fitted quantiles.

The guarantee needs no new proof. The curves were fitted without the calibration rows, so the $n$
calibration scores and the score of a new point are exchangeable. If there are no ties, the new
score is equally likely to take any of the $n + 1$ places in their order. The point is covered
exactly when its score takes one of the first $k$ places, so

$$
\mathbb{P}\left(y \in C(x)\right) = \frac{k}{n + 1} \ge 1 - \alpha.
$$ (eq-cqr-coverage)

Ties can only raise this probability. It is {prf:ref}`thm-split` with a different score, and nowhere
did we use that the curves are good estimates of the quantiles. Poor curves give a poorly shaped
band, but its coverage, averaged over inputs and calibration sets, is still right.

Unlike an absolute error, this score can be negative, and so can the correction. If the raw band is
too wide and already has at least $k$ calibration points strictly inside it, then $E_{(k)} < 0$ and
CQR *narrows* it. Where the raw band is thin, its two edges may then pass each other, and no $y$
satisfies both inequalities. The package returns the single point midway between them, which is safe
because enlarging a set cannot lower its coverage.

## From scratch

First we write the quantile regression in plain PyTorch. The loss is {eq}`eq-pinball`, applied to
both outputs at once. Its kink is no obstacle to gradient descent: the derivative with respect to
$q$ is $-\tau$ for a row above the curve, and $1 - \tau$ for a row below it. We standardise the
inputs and the target, as for any network, and return a function that gives the two sorted curves in
the original units.
"""

# %%
import torch
from torch import nn


def pinball(y, q, tau):
    return torch.maximum(tau * (y - q), (1 - tau) * (q - y)).mean()


def fit_quantiles(X, y, alpha):
    def scaled(values, like):
        standard = (values - like.mean(axis=0)) / like.std(axis=0)
        return torch.tensor(standard, device=device).float()

    inputs, targets = scaled(X, X), scaled(y, y)[:, None]
    levels = torch.tensor([alpha / 2, 1 - alpha / 2], device=device)
    net = nn.Sequential(
        nn.Linear(X.shape[1], 32),
        nn.SiLU(),
        nn.Linear(32, 32),
        nn.SiLU(),
        nn.Linear(32, 2),
    ).to(device)
    optimiser = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(500):
        optimiser.zero_grad()
        pinball(targets, net(inputs), levels).backward()
        optimiser.step()

    def quantiles(X_new):
        outputs = net(scaled(X_new, X)).detach().double().cpu().numpy()
        return y.mean() + y.std() * np.sort(outputs, axis=1)

    return quantiles


# %% [markdown]
r"""
The calibration is shorter still. It accepts any function that returns two curves.
"""


# %%
def kth_smallest(values, alpha):
    k = conformal_rank(len(values), alpha=alpha)  # ceil((1 - alpha) (n + 1))
    return np.sort(values, axis=0)[k - 1] if k <= len(values) else np.inf


def uncross(lower, upper):
    return np.where(lower > upper, (lower + upper) / 2, [lower, upper])


def cqr(quantiles, X_cal, y_cal, X_new, alpha):
    low, high = quantiles(X_cal).T
    correction = kth_smallest(np.maximum(low - y_cal, y_cal - high), alpha)
    low, high = quantiles(X_new).T
    return uncross(low - correction, high + correction)


# %% [markdown]
r"""
We compare the two steps with the package separately. Given the same curves, the calibration must
agree to rounding error. The two networks differ in size and start from different random weights, so
of them we can ask only that they do about equally well on the test rows.
"""

# %%
held_out = X[calibration], y[calibration]
same_curves = cqr(network.predict_quantiles, *held_out, X[test], alpha=0.1)
difference = np.abs(same_curves - np.array([lower, upper])).max()
print(f"Same curves: the bounds differ by at most {difference:.1e}.")
assert difference < 1e-12

torch.manual_seed(seed)
quantiles = fit_quantiles(X[train], y[train], alpha=0.1)
interval_scores = []
for name, bounds in [
    ("From scratch", cqr(quantiles, *held_out, X[test], alpha=0.1)),
    ("Package", (lower, upper)),
]:
    interval_scores.append(metrics.interval_score(y[test], *bounds))
    print(
        f"{name:>12}: coverage {metrics.coverage(y[test], *bounds):.1%},",
        f"width {metrics.mean_width(*bounds):.4f},",
        f"interval score {interval_scores[-1]:.4f}",
    )
assert max(interval_scores) < 1.4 * min(interval_scores)

# %% [markdown]
r"""
With its default settings, `QuantileNetwork` does more than our loop to resist overfitting. It
averages several networks, uses weight decay and early stopping, and finally **stretches** the
curves away from the median by a factor that it chooses on validation rows, which it takes from the
training set. The conformal correction then has little left to do. It also fits the median as a
third output, and that is what `predict` returns, because the midpoint of the band is neither the
mean nor the median when the errors are skewed.

## Checking the guarantee by repeated trials

One split proves little, since its measured coverage is random, for two reasons. First, the
calibration rows are a random sample, so the share of all possible points that the band covers
varies, and follows the Beta distribution {eq}`eq-beta-law`. Second, the $m$ test points are a
random sample too, so for a given band the number of them that are covered is binomial. A binomial
count whose probability is drawn from a Beta distribution has the **beta-binomial distribution**:

$$
\text{covered} \sim \operatorname{BetaBinomial}(m,\ k,\ n + 1 - k).
$$ (eq-beta-binomial)

This is a sharp prediction, for it involves neither the data nor the model. It requires only that
all orders of the calibration and test scores are equally likely, so it also holds when we reshuffle
one fixed data set. We will test it by repeating the whole demo {glue:text}`n_splits:,.0f` times.
Each time we split the rows afresh, train a new network, calibrate it, and measure the coverage both
before and after the correction. To make this affordable the networks are smaller than the demo's,
and `fit_subsets` trains them all as one batch, each on its own training rows alone.
"""

# %%
n_splits = 10_000
splits = np.array([rng.permutation(len(y)) for _ in range(n_splits)])
small = QuantileNetwork(
    n_estimators=1,
    hidden_layer_sizes=(16, 16),
    epochs=60,
    learning_rate=0.06,
    early_stopping=False,
    random_state=seed,
    device=device,
)
networks = small.fit_subsets(X, y, splits[:, train])

before, after, widths = np.empty((3, n_splits))
for i, (fitted, order) in enumerate(zip(networks, splits, strict=True)):
    own, fresh = order[calibration], order[test]
    conformal = SplitConformal(fitted, "quantile").calibrate(X[own], y[own])
    bounds = conformal.predict_interval(X[fresh])
    before[i] = metrics.coverage(y[fresh], *fitted.predict_interval(X[fresh]))
    after[i] = metrics.coverage(y[fresh], *bounds)
    widths[i] = metrics.mean_width(*bounds)

# %% [markdown]
r"""
The mean and the standard deviation of the conformal coverage must match {eq}`eq-beta-binomial`, to
within four standard errors.
"""

# %%
n, m = len(calibration), len(test)
k = conformal_rank(n, alpha=0.1)
exact = stats.betabinom(m, k, n + 1 - k)
exact_mean, exact_sd = exact.mean() / m, exact.std() / m
print(f"Theory:   mean {exact_mean:.4f}, standard deviation {exact_sd:.4f}")
print(f"Measured: mean {after.mean():.4f}, standard deviation {after.std():.4f}")

error_of_mean = exact_sd / np.sqrt(n_splits)
error_of_sd = error_of_mean * np.sqrt(2 + exact.stats("k")) / 2
assert abs(after.mean() - exact_mean) < 4 * error_of_mean
assert abs(after.std() - exact_sd) < 4 * error_of_sd

# %% tags=["hide-input"]
assert before.mean() < 0.9 - 4 * before.std() / np.sqrt(n_splits)
record(
    n_splits=n_splits,
    coverage_mean=after.mean(),
    coverage_sd=after.std(),
    under=np.mean(after < 0.9),
    raw_mean=before.mean(),
    raw_under=np.mean(before < 0.9),
)
fig, ax = plt.subplots(figsize=(7.2, 3.6))
counts = np.arange(round(m * min(before.min(), after.min())), m + 1)
# Every bar spans equally many counts, or the bars would alternate in height.
bar = max(1, m // 250)
bars = (np.arange(counts[0], m + bar + 1, bar) - 0.5) / m
for coverages, colour, label in [
    (before, COLOURS["neutral"], "raw quantiles"),
    (after, COLOURS["cqr"], "after calibration"),
]:
    ax.stairs(
        np.histogram(coverages, bars, density=True)[0],
        bars,
        fill=True,
        color=colour,
        alpha=0.55,
        label=f"{label}: mean {coverages.mean():.1%}",
    )
ax.plot(counts / m, exact.pmf(counts) * m, "k", label="exact distribution")
ax.axvline(0.9, color="black", ls=":", lw=1, label="target")
ax.set(xlabel="Coverage of the test points", ylabel="Density")
ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
ax.legend(loc="upper left")
figure(
    fig,
    "cqr-coverage-histogram",
    f"""Raw quantiles cover too little, and calibration moves their coverage onto its exact
    distribution. 90% intervals for y over {n_splits:,} random splits of {len(y):,} toy points into
    {len(train):,} training, {n:,} calibration and {m:,} test points, with a new network for each
    split. The curve is BetaBinomial({m}, {k}, {n + 1 - k}), of mean {exact_mean:.2%} and standard
    deviation {exact_sd:.2%}; the calibrated intervals give {after.mean():.2%} and
    {after.std():.2%}.""",
)

# %% [markdown]
r"""
In {numref}`fig-cqr-coverage-histogram` the raw quantiles cover {glue:text}`raw_mean:.1%` on
average, and fall short of 90% in {glue:text}`raw_under:.0%` of the splits. These small, briefly
trained networks overfit less than a large one would, but still enough to matter. Another
architecture or another amount of data would put the grey histogram somewhere else. After
calibration the mean is {glue:text}`coverage_mean:.2%`, and the histogram follows a curve that we
could have drawn before seeing any data.

Calibration has removed the bias, but not the scatter: {glue:text}`under:.0%` of the calibrated
splits still cover less than 90%. That is no fault, because the guarantee is about the mean. If you
need 90% for the one calibration set that you have, ask for a [tolerance interval](#sec-tolerance).

### Is the band any good?

Any model whose scores do not tie, however bad, would give the same pink histogram. It tests the
calibration and says nothing about the model. To judge the model we must look at the width of the
band, and at its [conditional coverage](#sec-coverage), which we can compute exactly because we know
the toy problem's distribution. As a rival we take the best band of constant width, and give it
every advantage: it is centred on the true mean, and sized to cover exactly 90%.
"""


# %% tags=["hide-input"]
def coverage_at_x(lower, upper):
    return truth.cdf(upper) - truth.cdf(lower)


true_width = metrics.mean_width(*truth.interval(0.9))
constant_width = brentq(
    lambda w: stats.norm.cdf(w / 2 / truth.std()).mean() - 0.95, 0, 1
)
assert abs(widths.mean() / true_width - 1) < 0.15
assert widths.mean() < constant_width
record(
    width=widths.mean(),
    true_width=true_width,
    excess=widths.mean() / true_width - 1,
    constant_excess=constant_width / true_width - 1,
)

fig, ax = plt.subplots(figsize=(7.2, 2.6))
ax.hist(widths, 70, density=True, color=COLOURS["cqr"], alpha=0.6, label="CQR")
ax.axvline(true_width, color="black", ls="--", label="true quantiles")
ax.axvline(constant_width, color=COLOURS["split"], label="best constant band")
ax.set(xlabel="Mean width on the test points", ylabel="Density")
ax.legend()
figure(
    fig,
    "cqr-widths",
    f"""A band learned from {len(train):,} points is on average narrower than the best constant
    one. Mean widths of 90% CQR intervals for y, over {n_splits:,} splits of the toy problem, each
    with its own network. Nine in ten lie between {np.quantile(widths, 0.05):.3f} and
    {np.quantile(widths, 0.95):.3f}.""",
)

# %% [markdown]
r"""
The CQR bands of {numref}`fig-cqr-widths` are {glue:text}`width:.4f` wide on average. The true
quantiles are {glue:text}`true_width:.4f` apart, so having to learn them has changed the width by
{glue:text}`excess:+.0%`. The constant band is {glue:text}`constant_excess:.0%` wider than the true
quantiles, although it was given the true mean. So CQR saves only a modest amount of width on
average. The larger gain lies in where the width is spent.
"""

# %% tags=["hide-input"]
local = np.array(
    [
        coverage_at_x(*cqr(fitted.predict_quantiles, X[own], y[own], grid, 0.1))
        for fitted, own in zip(networks[:200], splits[:, calibration], strict=False)
    ]
)
rival = 2 * stats.norm.cdf(constant_width / 2 / truth.std()) - 1
assert np.abs(local.mean(axis=0) - 0.9).mean() < 0.7 * np.abs(rival - 0.9).mean()
assert local[:, right_end].mean() > rival[right_end].mean()
record(local_cqr=local[:, right_end].mean(), local_rival=rival[right_end].mean())

fig, ax = plt.subplots(figsize=(7.2, 3))
plots.plot_band(
    x,
    *np.quantile(local, [0.1, 0.9], axis=0),
    color=COLOURS["cqr"],
    label="CQR: middle 80% of the splits",
    ax=ax,
)
ax.plot(x, local.mean(axis=0), color=COLOURS["cqr"], label="CQR: mean")
ax.plot(x, rival, color=COLOURS["split"], label="best constant band")
ax.axhline(0.9, color="0.4", ls=":", lw=1)
ax.set(xlabel="x", ylabel="Coverage at x", ylim=(None, 1.01))
ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "cqr-local-coverage",
    f"""CQR spreads its misses over the inputs more evenly than a constant band. The exact coverage
    at each x of 90% intervals on the toy problem, whose noise grows with x. CQR was trained on
    {len(train):,} points and calibrated on {n:,}, for each of {len(local):,} splits.""",
)

# %% [markdown]
r"""
In {numref}`fig-cqr-local-coverage` the constant band reaches its average by covering nearly
everything on the quiet left and only {glue:text}`local_rival:.0%` on the noisy right, beyond
$x = 0.8$. There CQR covers {glue:text}`local_cqr:.0%`. The shaded range is a reminder that this is
learned and not guaranteed: any one fit has places where it covers well under 90%. Even the mean
over the splits sags at the two ends, where the curves have rows on one side only.

### The effect of calibration size

How many rows should be set aside for calibration? We keep the demo's network, score a pool of new
points once, and repeatedly draw calibration and test sets from the pool. A test point is covered
when its score is at most the correction, so the scores are all that we need.
"""

# %% tags=["hide-input"]
sizes, n_draws = (19, 79, 249), 5000
X_pool, y_pool = make_demo(max(sizes) + m, random_state=rng)
pool = SplitConformal(network, "quantile").calibrate(X_pool, y_pool).scores_

fig, axes = plt.subplots(1, 3, sharex=True, sharey=True, figsize=(7.2, 3.1))
scatter = []
for ax, size in zip(axes, sizes, strict=True):
    shuffled = rng.permuted(np.tile(pool, (n_draws, 1)), axis=1).T
    coverages = np.mean(shuffled[-m:] <= kth_smallest(shuffled[:size], 0.1), axis=0)
    scatter.append(coverages.std())
    assert abs(coverages.mean() - 0.9) < 4 * scatter[-1] / np.sqrt(n_draws)
    plots.plot_coverage_histogram(
        coverages, n_calibration=size, n_test=m, color=COLOURS["cqr"], ax=ax
    )
    ax.lines[0].set_label("exact distribution")
    ax.set(title=f"n = {size}", xlim=(0.65, 1), xlabel="Coverage")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.label_outer()
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
assert scatter == sorted(scatter, reverse=True)
record(
    size_least=sizes[0],
    size_most=sizes[-1],
    scatter_least=100 * scatter[0],
    scatter_most=100 * scatter[-1],
    scatter_floor=100 * np.sqrt(0.9 * 0.1 / m),
)
figure(
    fig,
    "cqr-calibration-size",
    f"""More calibration points narrow the scatter of coverage, and leave its mean at 90%. CQR
    intervals for y on the toy problem, with one network, n calibration points and {m:,} test
    points, over {n_draws:,} splits for each n. From left to right, the standard deviations are
    {", ".join(f"{sd:.1%}" for sd in scatter)}.""",
)

# %% [markdown]
r"""
As the calibration set of {numref}`fig-cqr-calibration-size` grows from {glue:text}`size_least:.0f`
to {glue:text}`size_most:.0f` rows, the standard deviation of the coverage falls from
{glue:text}`scatter_least:.1f` to {glue:text}`scatter_most:.1f` percentage points. Unlike
{numref}`fig-split-beta-law`, this figure shows the coverage that you would *measure*, and
{glue:text}`n_test:,.0f` test points alone account for a scatter of {glue:text}`scatter_floor:.1f`
points. A few hundred calibration rows are thus enough for a 90% interval, and further rows are
usually better spent on learning the quantiles.

(sec-cqr-asymmetric)=
## Asymmetric CQR

The guarantee {eq}`eq-cqr-coverage` limits the total share of misses, and does not say on which side
they fall. An engineer often cares: a wing that gives less lift than its lower bound is a hazard,
while one that gives more than its upper bound is merely a surprise. If the whole raw band sits too
high, a single correction widens it on both sides until 10% of the points are missed, and most
of those will lie below it.

**Asymmetric CQR** {footcite:p}`romano2019` gives each edge its own correction. We divide the
miscoverage rate into $\alpha_\text{lo}$ for misses below and $\alpha_\text{hi}$ for misses above,
and keep the two terms of {eq}`eq-cqr-score` as separate scores:

$$
\begin{aligned}
E^\text{lo}_i &= \hat q_\text{lo}(x_i) - y_i, \\
E^\text{hi}_i &= y_i - \hat q_\text{hi}(x_i).
\end{aligned}
$$ (eq-cqr-side-scores)

Each list is sorted separately, and has its own rank. We get $k_\text{lo}$ by putting
$\alpha_\text{lo}$ in place of $\alpha$ in {eq}`eq-rank`, and $k_\text{hi}$ by putting
$\alpha_\text{hi}$ there. The ends of the interval are

$$
\begin{aligned}
L(x) &= \hat q_\text{lo}(x) - E^\text{lo}_{(k_\text{lo})}, \\
U(x) &= \hat q_\text{hi}(x) + E^\text{hi}_{(k_\text{hi})}.
\end{aligned}
$$ (eq-cqr-asymmetric)

One correction can now be positive and the other negative, so the band can shift as well as widen. A
new point falls below $L(x)$ exactly when its lower score exceeds the lower correction, and by the
rank argument that has probability at most $\alpha_\text{lo}$. In the same way it falls above $U(x)$
with probability at most $\alpha_\text{hi}$. Every miss is of one kind or the other, so the interval
covers at least $1 - \alpha_\text{lo} - \alpha_\text{hi}$. This last step is the union bound, or
Bonferroni's inequality. In the package, you ask for this form by passing a pair as `alpha`.
"""


# %%
def asymmetric_cqr(quantiles, X_cal, y_cal, X_new, alpha):
    low, high = quantiles(X_cal).T
    below = kth_smallest(low - y_cal, alpha[0])
    above = kth_smallest(y_cal - high, alpha[1])
    low, high = quantiles(X_new).T
    return uncross(low - below, high + above)


ours = asymmetric_cqr(network.predict_quantiles, *held_out, X[test], (0.05, 0.05))
difference = np.abs(ours - model.predict_interval(X[test], alpha=(0.05, 0.05)))
print(f"The bounds differ from the package's by at most {difference.max():.1e}.")
assert difference.max() < 1e-12

# %% [markdown]
r"""
To see the difference, we give both forms a biased model, made by raising the true quantiles by
{glue:text}`bias:.2f`, and calibrate it on many independent sets of rows.
"""

# %% tags=["hide-input"]
bias, n_sets = 0.01, 300


def too_high(X):
    return np.transpose(demo_distribution(X).interval(0.9)) + bias


trials = []
for _ in range(n_sets):
    rows = make_demo(n, random_state=rng)
    for name, (low, high) in [
        ("symmetric", cqr(too_high, *rows, grid, 0.1)),
        ("asymmetric", asymmetric_cqr(too_high, *rows, grid, (0.05, 0.05))),
    ]:
        misses = truth.cdf(low).mean(), truth.sf(high).mean()
        trials.append((name, *misses, np.mean(high - low)))
columns = ["form", "missed below", "missed above", "width"]
by_form = pd.DataFrame(trials, columns=columns).groupby("form", sort=False)
sides = by_form.mean()
each_side = 1 - conformal_rank(n, alpha=0.05) / (n + 1)
departure = (sides - each_side).abs() / by_form.sem()
assert departure.loc["asymmetric", columns[1:3]].max() < 4
assert sides.loc["symmetric", "missed below"] > 0.08
assert sides["width"].idxmin() == "asymmetric"
record(
    bias=bias,
    each_side=each_side,
    lopsided=sides.loc["symmetric", "missed below"],
)
table(
    sides,
    "cqr-sides",
    f"""When the raw band sits too high, only asymmetric CQR divides the misses evenly. 90%
    intervals on the toy problem, from true quantiles that were raised by {bias}. Means over
    {n_sets:,} calibration sets of {n:,} points.""",
    {"missed below": ".1%", "missed above": ".1%"},
)

# %% [markdown]
r"""
Both rows of {numref}`tab-cqr-sides` keep the promise of 90% coverage. But someone who took the
symmetric form's lower end for a 95% lower bound would be wrong {glue:text}`lopsided:.1%` of the
time. The asymmetric form agrees on each side with the {glue:text}`each_side:.1%` that its rank
predicts. Here it is also narrower, because it can undo the bias.

The price is that each correction comes from further out in a tail, so it varies more and needs more
rows. A finite correction needs 9 rows at a rate of 10%, and 19 at a rate of 5%. If only one side
matters, spend the whole rate on it: `alpha=(0.1, 0)` gives a lower bound and leaves the upper end
infinite. In the package, only `SplitConformal` offers these forms.

(sec-kfold-cqr)=
## K-fold CQR

CQR needs many rows to learn the tails and many more to calibrate, and a table of expensive
simulations may not have enough for both. The remedy is that of CV+: let every row do both jobs,
though never for the same model. We divide all $n$ rows into $K$ folds, and fit $K$ pairs of curves,
each with one fold left out. Write $\hat q_{\text{lo},c}$ and $\hat q_{\text{hi},c}$ for the pair
that did not see fold $c$, and $c(i)$ for the fold of row $i$. We score row $i$ by
{eq}`eq-cqr-score` with the pair $c(i)$, so that every score $E_i$ comes from a model that has not
seen its row.

We now have $K$ raw bands at a new input $x$. Which of them should we correct? A score describes the
model that produced it, so we keep the two together. Each row proposes the ends that its own model
and its own score would give:

$$
\begin{aligned}
L_i &= \hat q_{\text{lo},\,c(i)}(x) - E_i, \\
U_i &= \hat q_{\text{hi},\,c(i)}(x) + E_i.
\end{aligned}
$$ (eq-cqr-proposals)

That makes $n$ candidates for each end. As in {eq}`eq-cv-plus`, we sort the two lists separately,
and take the $k$-th smallest upper candidate and the $k$-th largest lower one. The latter is the
$j$-th smallest, with $j = n + 1 - k$:

$$
C(x) = \left[L_{(j)},\ U_{(k)}\right].
$$ (eq-cv-cqr)

This is **K-fold CQR**, a case of the nested conformal methods of {footcite:t}`gupta2022`. If all
$K$ models agree at $x$, it is just {eq}`eq-cqr-interval` with $n$ scores. Where they disagree, the
candidates spread out and the interval tends to widen.

The guarantee is inherited from CV+. Suppose that a new $y$ lies above $U_{(k)}$. Then it lies above
at least $k$ of the $U_i$, and for each of those rows {eq}`eq-cqr-proposals` says that
$y - \hat q_{\text{hi},c(i)}(x) > E_i$. So the new point has a larger score than row $i$, under a
model that saw neither of them. The same holds for at least $k$ rows if $y$ lies below $L_{(j)}$.
This is the only property of the interval that the proof of {prf:ref}`thm-cv-plus` uses, so its
bound {eq}`eq-cv-bound` carries over: for independent rows and equal folds, the coverage is at least
$1 - 2\alpha - \sqrt{2/n}$. In practice it is usually near $1 - \alpha$.

In the code, `curves[c]` is the model that was fitted without fold `c`. We first train these with
our own loop, and then check the calibration on the package's models and folds.
"""

# %%
from uqmethods import CrossConformal


def k_fold_cqr(curves, folds, X, y, X_new, alpha):
    low, high = np.array([f(X) for f in curves])[folds, np.arange(len(y))].T
    scores = np.maximum(low - y, y - high)[:, None]
    at_new = np.array([f(X_new) for f in curves])[folds]  # (rows, new points, 2)
    lows, highs = at_new[..., 0] - scores, at_new[..., 1] + scores
    return uncross(-kth_smallest(-lows, alpha), kth_smallest(highs, alpha))


X_all, y_all = X[train], y[train]  # No other rows are needed for calibration.
folds = rng.permutation(len(y_all)) % 5
curves = [
    fit_quantiles(X_all[folds != c], y_all[folds != c], 0.1) for c in range(5)
]
ours = k_fold_cqr(curves, folds, X_all, y_all, X[test], alpha=0.1)
print(f"From scratch: coverage {metrics.coverage(y[test], *ours):.1%}.")
assert metrics.coverage(y[test], *ours) > 0.8

cross = CrossConformal(small, "quantile", cv=5, random_state=seed).fit(X_all, y_all)
curves = [fitted.predict_quantiles for fitted in cross.estimators_]
ours = k_fold_cqr(curves, cross.folds_, X_all, y_all, X[test], alpha=0.1)
difference = np.abs(ours - cross.predict_interval(X[test])).max()
print(f"Same curves: the bounds differ by at most {difference:.1e}.")
assert difference < 1e-12

# %% [markdown]
r"""
Do the extra fits pay? We compare the two schemes on {glue:text}`n_tables:.0f` small data sets of
{glue:text}`n_rows:.0f` rows each, and judge them by the [interval score](#sec-interval-score),
which charges for both width and misses, so that lower is better.
"""

# %% tags=["hide-input"]
n_tables, n_rows = 80, 100
results = []
for _ in range(n_tables):
    data, y_new = make_demo(n_rows, random_state=rng), truth.rvs(random_state=rng)
    schemes = {
        "split CQR": SplitConformal(small, "quantile", random_state=rng),
        "K-fold CQR": CrossConformal(small, "quantile", random_state=rng),
    }
    for name, scheme in schemes.items():
        bounds = scheme.fit(*data).predict_interval(grid)
        score = metrics.interval_score(y_new, *bounds)
        results.append((name, coverage_at_x(*bounds).mean(), score))
comparison = (
    pd.DataFrame(results, columns=["method", "coverage", "score"])
    .groupby("method", sort=False)
    .agg(
        **{
            "coverage": ("coverage", "mean"),
            "its standard deviation": ("coverage", "std"),
            "interval score": ("score", "mean"),
        }
    )
)
assert (comparison.iloc[:, 1:].idxmin() == "K-fold CQR").all()
assert (comparison["coverage"] - 0.9).abs().max() < 0.035
n_held = len(schemes["split CQR"].scores_)
record(
    n_tables=n_tables,
    n_rows=n_rows,
    n_held=n_held,
    proven=0.8 - np.sqrt(2 / n_rows),
)
table(
    comparison,
    "cqr-k-fold",
    f"""On {n_rows} rows, K-fold CQR has steadier coverage and a better interval score than split
    CQR. 90% intervals on {n_tables} data sets from the toy problem, with small networks. The split
    calibrates on {n_held} rows; K-fold CQR uses {schemes["K-fold CQR"].cv} folds.""",
    {"coverage": ".1%", "its standard deviation": ".1%"},
)

# %% [markdown]
r"""
Both schemes in {numref}`tab-cqr-k-fold` cover about 90% on average, although the bound promises
K-fold CQR only {glue:text}`proven:.0%` at this size. The extra fits buy a better interval score,
and a coverage that strays less from one data set to the next. The split takes its correction from
{glue:text}`n_held:.0f` scores, while K-fold CQR has {glue:text}`n_rows:.0f`, and each of its
networks also has more rows to learn from.

## New airfoil sections

The errors of a surrogate for lift are small in attached flow and large past the stall, so this is
the kind of problem for which CQR was made. We now use the package's default networks, with their
safeguards on. The rows of one airfoil section resemble one another, so we pass the sections as
[groups](#sec-groups), and test on sections that the models have never seen. With groups, the
coverage of K-fold CQR is supported by simulation and not by a proof.
"""

# %%
airfoils = load_airfoil()
known, new = split_sections(airfoils, 100, n_rows=2000, random_state=seed)
data = known[AIRFOIL_INPUTS], known["cl"], known["section"]
settings = {"random_state": seed, "device": device}

folded = CrossConformal(conformity_score="quantile", **settings).fit(*data)
split = SplitConformal(conformity_score="quantile", **settings).fit(*data)
constant = SplitConformal(**settings).fit(*data)

inputs = new[AIRFOIL_INPUTS]
bands = {
    "K-fold CQR": (folded.predict_interval(inputs), COLOURS["cqr"]),
    "split CQR": (split.predict_interval(inputs), COLOURS["neutral"]),
    "asymmetric CQR": (split.predict_interval(inputs, alpha=(0.05, 0.05)), "black"),
    "constant width": (constant.predict_interval(inputs), COLOURS["split"]),
}

# %% tags=["hide-input"]
setting = f"""90% intervals for the lift of {new["section"].nunique()} new sections, from
    {len(known):,} XFOIL points on {known["section"].nunique()} other sections."""
summary = airfoil_summary(
    new,
    bands,
    "cqr-airfoil",
    f"""On new airfoils, split and K-fold CQR have better interval scores than a band of constant
    width. {setting}""",
)
airfoil_scores = summary["interval score"]
assert airfoil_scores.iloc[:2].max() < airfoil_scores["constant width"]
assert summary["coverage"]["K-fold CQR"] > 0.85
assert summary["width"]["asymmetric CQR"] > summary["width"]["split CQR"]
n_sections = known["section"].iloc[split.calibration_rows_].nunique()
record(
    n_sections=n_sections,
    side_level=0.95 * (n_sections + 1) / n_sections,
    score_folded=airfoil_scores["K-fold CQR"],
    score_split=airfoil_scores["split CQR"],
    score_constant=airfoil_scores["constant width"],
)

# %% [markdown]
r"""
In {numref}`tab-cqr-airfoil` the interval score is {glue:text}`score_constant:.3f` for a band of
constant width, {glue:text}`score_split:.3f` for split CQR and {glue:text}`score_folded:.3f` for
K-fold CQR. With this many rows, the extra fits need not improve on a single split. The asymmetric
form is wider than the symmetric one, because it is short of data. What counts for calibration is
the number of sections, and with only {glue:text}`n_sections:.0f` of them, a rate of 5% on one side
has to use about the {glue:text}`side_level:.2%` quantile of their scores. That is 95% times
$(G + 1)/G$ for $G$ sections, the same allowance for the new point that the rank $k$ makes with
$n + 1$. Each end is therefore set by almost the worst row. [The airfoil near stall](stall.ipynb)
tries this form with more calibration data.
"""

# %% tags=["hide-input"]
del bands["asymmetric CQR"]
deep, attached = (new["angle"] >= 20).to_numpy(), (new["angle"] <= 8).to_numpy()
for name in ("K-fold CQR", "split CQR"):
    (low, high), _ = bands[name]
    assert np.mean((high - low)[deep]) > 1.5 * np.mean((high - low)[attached])
hit = (new["cl"] - constant.predict(inputs)).abs() <= summary["width"].iloc[-1] / 2
assert hit[deep].mean() < 0.9 < hit[attached].mean()
figure(
    plot_airfoil(new, bands),
    "cqr-airfoil",
    f"""CQR spends its width past stall, where the errors are. {setting} Left: K-fold CQR on one
    thin section. Middle and right: coverage and mean width by angle of attack.""",
)

# %% [markdown]
r"""
{numref}`fig-cqr-airfoil` shows where the gain comes from. The constant band is wider than it needs
to be at small angles, and its coverage drops past the stall. The CQR bands start narrow and open as
the flow separates, although nobody told the networks where that happens. But look at the lower edge
in the left panel. Deep in the stall of a thin section it can fall far below any real lift, and that
needs an explanation.

## Where it fails

### A quantile can stray where rows are scarce

We look for the lowest bound that K-fold CQR gives at 20 degrees or more, and take it apart. There
are four suspects: the data, the networks, the stretch that `QuantileNetwork` applies to them, and
the rule {eq}`eq-cv-cqr` that combines the folds. As a control, we also fit a quantile network to
the same rows, but count those of thin sections at high angles {glue:text}`corner_weight:.0f` times
each. That gives the network no new information, only more reason to fit that corner.
"""

# %% tags=["hide-input"]
(low, _), _ = bands["K-fold CQR"]
worst = new[deep].iloc[low[deep].argmin()]
on_polar = ((new["polar"] == worst["polar"]) & (new["angle"] >= 4)).to_numpy()
polar = new[on_polar]
at = np.flatnonzero(polar["angle"] == worst["angle"])[0]
stretched, medians = np.array(
    [
        fitted.predict_quantiles(polar[AIRFOIL_INPUTS], [0.05, 0.5]).T
        for fitted in folded.estimators_
    ]
).swapaxes(0, 1)
stretches = np.array([[fitted.stretch_] for fitted in folded.estimators_])
plain = medians + (stretched - medians) / stretches

corner, corner_weight = known.query("angle >= 18 and thickness <= 0.12"), 10
weighted = pd.concat([known] + [corner] * (corner_weight - 1))
control = QuantileNetwork(
    n_estimators=folded.estimators_[0].n_estimators, **settings
)
control.fit(weighted[AIRFOIL_INPUTS], weighted["cl"], weighted["section"])
control_low = control.predict_quantiles(polar[AIRFOIL_INPUTS])[:, 0]

bound, least_lift = low[deep].min(), airfoils.query("angle >= 20")["cl"].min()
n_plateau = len(known.query("angle >= 20 and cl < 1"))
assert bound < 0 < least_lift and n_plateau < 0.02 * len(known)
assert plain[:, at].max() < least_lift and medians[:, at].mean() < worst["cl"]
assert bound < stretched[:, at].mean() < plain[:, at].mean()
assert abs(bound - stretched[:, at].min()) < 0.15
assert stretched[:, at].mean() + 0.3 < control_low[at] < worst["cl"]
record(
    stray_bound=bound,
    stray_truth=worst["cl"],
    stray_median=medians[:, at].mean(),
    stray_plain=plain[:, at].mean(),
    stray_stretched=stretched[:, at].mean(),
    stray_lowest=stretched[:, at].min(),
    stray_control=control_low[at],
    stray_share=np.mean(low[deep] < 0),
    least_lift=least_lift,
    n_plateau=n_plateau,
    n_known=len(known),
    corner_weight=corner_weight,
    n_folds=len(plain),
)

fig, ax = plt.subplots(figsize=(7.2, 3.6))
angle = polar["angle"].to_numpy()
ax.plot(angle, polar["cl"], "ko", ms=3.5, label="XFOIL", zorder=3)
ax.plot(angle, plain.T, color="0.6", lw=0.7)[0].set_label(
    "each fold's 5% quantile, before the stretch"
)
ax.plot(
    angle, low[on_polar], color=COLOURS["cqr"], lw=2, label="K-fold lower bound"
)
ax.plot(
    angle,
    control_low,
    "--",
    color=COLOURS["gp"],
    label="5% quantile, with the corner weighted up",
)
ax.set(xlabel="Angle of attack (deg)", ylabel="Lift coefficient")
ax.xaxis.get_major_locator().set_params(integer=True)
ax.legend(loc="lower left")
figure(
    fig,
    "cqr-stray-quantile",
    f"""With few rows in deep stall, every fold's lower quantile goes on falling where the lift
    does not. {worst["section"]} at a Reynolds number of {worst["reynolds"]:,.0f}, the new section
    on which 90% K-fold CQR from {len(known):,} rows has its lowest bound past stall. The
    dashed curve is from the same rows, with those of thin sections at high angles counted
    {corner_weight} times.""",
)

# %% [markdown]
r"""
The bound is {glue:text}`stray_bound:.2f`, where XFOIL gives {glue:text}`stray_truth:.2f`. The data
are not to blame, since no row of the whole table has a lift below {glue:text}`least_lift:.2f` at
such angles. Nor is it one bad fold: in {numref}`fig-cqr-stray-quantile` all
{glue:text}`n_folds:.0f` of them go the same way.

The trouble starts in the quantile regression. After the stall the lift falls steeply and then
levels off. The networks have learned the fall, but only {glue:text}`n_plateau:.0f` of the
{glue:text}`n_known:,.0f` known rows lie on the level part, at 20 degrees or more with a lift below
one. Those rows are a tiny share of the training loss, so the networks simply continue the fall, and
even their medians average only {glue:text}`stray_median:.2f` here. The lower quantile is held still
more weakly. By {eq}`eq-pinball`, a 5% quantile that lies too low costs just 0.05 per unit, a tenth
of what the median pays for the same error. It averages {glue:text}`stray_plain:.2f` over the folds.

Two later steps then magnify the error. The stretch multiplies the distance from the median, which
is already large, and takes the average to {glue:text}`stray_stretched:.2f`. And the rule
{eq}`eq-cv-cqr` reads the bound about a tenth of the way up the sorted candidates $L_i$, of which
each fold supplies about a tenth. When the folds disagree by much more than the size of the scores,
the bound therefore follows the most pessimistic fold, whose quantile is
{glue:text}`stray_lowest:.2f`.

Calibration cannot repair this, because a bound that is far too low still covers its point. The
coverage does not suffer, but the bound is useless. It is also rare: {glue:text}`stray_share:.1%` of
the new rows at these angles have a negative lower bound.

The control supports this diagnosis, and suggests a partial remedy. With more weight on the corner,
the stretched quantile rises from {glue:text}`stray_stretched:.2f` to
{glue:text}`stray_control:.2f`, which is still too low but much nearer the truth. So give a
difficult region a larger share of the *training* rows, choosing it by the inputs and never by $y$,
and leave the calibration rows as they were drawn. And if physics gives you a limit that $y$ can
never pass, cut the interval off there. You lose no coverage by removing values that cannot occur.

### The correction is the same everywhere

The correction is one number, added at every input. That serves well while the raw band is nearly
right, but a large correction distorts its shape. We can provoke this by asking the demo's model,
which was trained for a 90% interval, for a 50% interval.
"""

# %% tags=["hide-input"]
half = model.predict_interval(grid, alpha=0.5)
local = coverage_at_x(*half)
assert local[left_end].mean() < 0.45 < 0.5 < local[right_end].mean()
assert abs(local.mean() - 0.5) < 4 * np.sqrt(0.25 / (n + 2))
record(wrong_left=local[left_end].mean(), wrong_right=local[right_end].mean())

fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3.1))
plots.plot_band(grid, *half, color=COLOURS["cqr"], label="CQR at 50%", ax=left)
left.plot(x, np.transpose(truth.interval(0.5)), "k--", lw=0.8)[0].set_label(
    "true quartiles"
)
left.set(xlabel="x", ylabel="y")
left.legend(loc="lower left")
right.plot(x, local, color=COLOURS["cqr"])
right.axhline(0.5, color="0.4", ls=":", lw=1)
right.set(xlabel="x", ylabel="Coverage at x", ylim=(-0.02, 1))
right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure(
    fig,
    "cqr-wrong-level",
    f"""Far below the level that it was trained for, CQR covers too little where its band is
    narrow. A network's 5% and 95% quantiles for the toy problem, calibrated to a 50% interval for
    y on {n:,} points. Averaged over x, the band covers {local.mean():.0%}.""",
)

# %% [markdown]
r"""
The correction is now negative, and it takes the same amount off a narrow band as off a wide one. In
{numref}`fig-cqr-wrong-level` little of the band survives on the left, where it covers
{glue:text}`wrong_left:.0%` of the points below $x = 0.2$. Beyond $x = 0.8$ it covers
{glue:text}`wrong_right:.0%`. The marginal guarantee holds, but the even coverage for which we chose
CQR is gone. So train for the level that you will use, which here would be
`QuantileNetwork(quantiles=(0.25, 0.75))`. A band that is multiplied by a factor keeps its
proportions at every level, and that is the idea of
[normalized conformal prediction](#sec-normalized).

Finally, CQR shares the limit of every conformal method. If the new inputs are not
[exchangeable](sampling.ipynb) with the calibration rows, the guarantee is lost. Do not count on the
band to warn you: quantile curves describe the scatter of the data, and nothing in the pinball loss
makes them move apart where there are no data.

## When to use it

Use CQR when the size of the errors varies with the input, you know the level in advance, and you
have a few hundred rows or more. It is most attractive when the errors are also skewed, since it
learns the two ends separately, whereas a band of the form "prediction plus or minus a width" is
always symmetric. Choose K-fold CQR when rows are scarce and you can afford $K$ fits, and asymmetric
CQR when the two kinds of miss have different consequences. With only a few dozen rows, there is
hardly an observation beyond a 5% quantile to learn it from, and a model of the mean and the
standard deviation asks less of the data. [The guide](#guide) compares the methods across data sets.

The model need not be a network. Any two quantile regressors will serve, such as scikit-learn's
gradient boosting with `loss="quantile"`. Pass them as the tuple `(lower, upper)`, or as
`(lower, upper, median)` if you also want a point prediction.

## Exercises

**1.** Four calibration rows have the raw bands $[1.0, 1.4]$, $[0.2, 0.8]$, $[0.5, 0.7]$ and
$[0, 1]$, and the observations 1.1, 0.9, 0.3 and 0.6. A new input has the raw band $[0.9, 1.0]$.
Find its CQR interval for $\alpha = 0.2$, and for $\alpha = 0.6$.

```{dropdown} Solution
By {eq}`eq-cqr-score` the scores are $-0.1$, $0.1$, $0.2$ and $-0.4$. For $\alpha = 0.2$ the rank is
$k = \lceil 0.8 \cdot 5 \rceil = 4$, so the correction is the largest score, 0.2, and the interval
is $[0.7, 1.2]$. For $\alpha = 0.6$ the rank is 2, and the correction is $-0.1$. The lower end rises
to 1.0 and the upper end falls to 0.9, so the set is empty. The package would return the point 0.95.
```

**2.** Suppose that the raw band has a constant width: its edges are $\hat f(x) - b$ and
$\hat f(x) + b$, for a point prediction $\hat f$ and some $b \ge 0$. What does CQR return?

```{dropdown} Solution
The two terms of the score are $\hat f(x_i) - y_i - b$ and $y_i - \hat f(x_i) - b$, so
$E_i = R_i - b$, where $R_i$ is the absolute error {eq}`eq-absolute-score`. Subtracting a constant
does not change the order, so $E_{(k)} = R_{(k)} - b$. In {eq}`eq-cqr-interval` the $b$ cancels,
which leaves $\hat f(x) \pm R_{(k)}$. This is split conformal prediction, whatever $b$ was. CQR
gains only from the way in which the raw band varies with $x$.
```

**3.** Show that the interval score {eq}`eq-interval-score` of an interval $[L, U]$ is $2/\alpha$
times the sum of two pinball losses.

```{dropdown} Solution
By checking the cases $y \ge q$ and $y < q$ in {eq}`eq-pinball`, we can write the loss of the lower
end as $\tfrac{\alpha}{2}(y - L) + \max(L - y, 0)$, and that of the upper end as
$\tfrac{\alpha}{2}(U - y) + \max(y - U, 0)$. In the sum, the first terms give
$\tfrac{\alpha}{2}(U - L)$. At most one of the two maxima is positive, and it is the distance of the
miss. Multiplying by $2/\alpha$ gives the interval score. So the training loss
{eq}`eq-cqr-training-loss` is, up to a factor, the very score by which we judge the intervals.
```

**4.** You want an interval for lift that is undershot at most 1% of the time, and exceeded at most
9% of the time. Which quantiles should you fit, and how many independent calibration rows do you
need for both ends to be finite?

```{dropdown} Solution
Fit the levels 0.01 and 0.91, so that both corrections can be small, and use asymmetric CQR with
`alpha=(0.01, 0.09)`. The lower end is the more demanding. Its rank must not exceed $n$, which
requires $0.99\,(n + 1) \le n$, or $n \ge 99$. With exactly 99 rows the single worst score sets the
bound, so you would want several times as many.
```

**5.** A colleague tests CQR at $\alpha = 0.1$ on 10,000 splits, with 250 calibration and 500 test
points. The mean coverage comes out just below 0.9. Is the code wrong? What if it is 0.896?

```{dropdown} Solution
Here $k = 226$, so by {eq}`eq-beta-binomial` the coverage has a mean of $226/251 = 0.9004$ and a
standard deviation of 0.023. The mean of 10,000 splits has a standard error of 0.00023, and falls
below 0.9 in about one run in 25, so the first result is no cause for alarm. But 0.896 is about 19
standard errors too low. It is very close to $225/251$, which suggests that the rank is too small by
one, as it would be if $n$ had been used in place of $n + 1$.
```

## History and further reading

{footcite:t}`koenker1978` introduced quantile regression for linear models, where minimising the
pinball loss is a linear programme. The idea has since been carried over to most kinds of model. The
quantile regression forests of {footcite:t}`meinshausen2006` take another route, and read any
quantile from the weighted training observations that share leaves with the new input.

{footcite:t}`romano2019` joined quantile regression to split conformal prediction. Their paper has
both the symmetric and the asymmetric form, with networks and with forests.
{footcite:t}`gupta2022` showed that CQR and other conformal methods all choose one member from a
nested family of sets, and used this view to extend the CV+ of {footcite:t}`barber2021` to such
scores. That CQR guarantees only marginal coverage is not an oversight:
{footcite:t}`barber2021limits` examine how little can be promised about conditional coverage without
assumptions on the distribution. For a short tutorial that sets CQR beside other scores, see
{footcite:t}`angelopoulos2023`.

## References

```{footbibliography}
```
"""
