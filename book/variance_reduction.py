# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Variance reduction with ensembles

Train the same network twice, from different random weights, and you get two different surrogates.
You could keep the one that seems better, but it is nearly always wiser to average them. Why does
averaging help, by how much, and when does another member stop helping?
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from uqmethods import metrics
from uqmethods.book import COLOURS, figure, record, slider, start, table
from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    demo_distribution,
    load_airfoil,
    make_demo,
    split_sections,
)

start(device, seed)
rng = np.random.default_rng(seed)

# %%
from uqmethods import MeanEnsemble

X, y = make_demo(40, random_state=rng)
grid = np.linspace(0.05, 0.95, 100)[:, None]
model = MeanEnsemble(10, random_state=seed, device=device).fit(X, y)
members, average = model.predict_members(grid), model.predict(grid)

# %% tags=["hide-input"]
colour = COLOURS["ensemble"]
truth = demo_distribution(grid).mean()
member_rmse = np.sqrt(np.mean((members.T - truth) ** 2))
assert metrics.rmse(truth, average) < member_rmse

fig, ax = plt.subplots()
ax.plot(grid, members, color=colour, lw=0.5, alpha=0.6)[0].set_label("members")
ax.plot(grid, average, color=colour, lw=2.5, label="their mean")
ax.plot(grid, truth, "--", color="black", lw=1, label="true mean")
ax.plot(X, y, ".", color="black", label="training data")
ax.set(xlabel="x", ylabel="y")
fig.legend(loc="outside lower center", ncols=4)
figure(
    fig,
    "variance-members",
    f"""The mean of an ensemble is closer to the truth than its typical member.
    {model.n_estimators} networks were fitted to {len(y):,} rows of the toy problem. The
    members' root mean squared error against the true mean is {member_rmse:.4f}, and that
    of their mean is {metrics.rmse(truth, average):.4f}.""",
)

# %% [markdown]
r"""
An **ensemble** is a set of models, its **members**, whose predictions we combine. In this chapter
each member is an ordinary network trained by squared error, and we combine them by taking their
mean. {numref}`fig-variance-members` shows both the benefit and its limit. Where one member strays
above the others and another below, their errors cancel in the mean. But where the noisy data happen
to lie to one side of the truth, all members follow them, and so does their mean.

```{admonition} In brief
**Assumes** only that the members are averaged, and that we judge them by squared error.

**Guarantees** that the squared error of the mean is no larger than the members' average squared
error, at every point. It gives no interval.

**Costs** $M$ fits, for a variance that falls as $1/M$ towards a floor.

**In the package** it is `MeanEnsemble`.
```

## Two sources of randomness

A fitted network is the outcome of two lotteries. The first is the data: had we run the experiment
again, we would have drawn other inputs and other noise. The second is the **seed** of the random
number generator, which decides the starting weights, the order of the rows, and which rows are held
out for early stopping. In practice we draw the data once, but we can draw as many seeds as we like.

On the toy problem, {eq}`eq-demo`, we can repeat both lotteries. We draw {glue:text}`n_sets:.0f`
data sets of {glue:text}`set_size:,.0f` rows, and train {glue:text}`n_members:.0f` small networks on
each. For comparison, we also train many such ensembles on just one of the data sets.
"""

# %%
n_sets, set_size, n_members = 40, 40, 20
X_all, y_all = make_demo(n_sets * set_size, random_state=rng)
data_sets = np.arange(len(y_all)).reshape(n_sets, set_size)
small = MeanEnsemble(
    1,
    hidden_layer_sizes=(32, 32),
    epochs=600,
    weight_decay=0.01,
    learning_rate=0.02,
    random_state=seed,
    device=device,
)


def predictions(subsets):
    """Fit a network to each subset. The shape is (ensembles, members, inputs)."""
    # Copies of a row form a group, so that early stopping keeps them together.
    fits = small.fit_subsets(X_all, y_all, subsets, groups=np.arange(len(y_all)))
    return np.reshape(
        [fit.predict(grid) for fit in fits], (-1, n_members, len(grid))
    )


plain = predictions(np.repeat(data_sets, n_members, axis=0))
same_data = predictions([data_sets[0]] * (15 * n_members))

# %% tags=["hide-input"]
record(n_sets=n_sets, set_size=set_size, n_members=n_members)
panels = {
    "Same data, new seeds": same_data - truth,
    "New data and new seeds": plain[: len(same_data)] - truth,
}
left_over = [
    errors.mean(axis=1).var(axis=0).mean() / errors.var(axis=(0, 1)).mean()
    for errors in panels.values()
]
assert left_over[0] < 3 / n_members < left_over[1]
reach = max(np.quantile(np.abs(errors[:, 0]), 0.998) for errors in panels.values())


def draw(fig, M):
    axes = fig.subplots(1, 2, sharey=True)
    for ax, (name, errors) in zip(axes, panels.items(), strict=True):
        means = errors[:, :M].mean(axis=1)
        singles = ax.plot(grid, errors[:, 0].T, color="0.82", lw=0.8)
        ensembles = ax.plot(grid, means.T, color=colour, lw=0.8)
        ax.axhline(0, color="black", ls="--", lw=1)
        scatter = np.sqrt(means.var(axis=0, ddof=1).mean())
        ax.set(
            title=f"{name}\nM = {M}: standard deviation {scatter:.4f}",
            xlabel="x",
            ylim=(-reach, reach),
        )
    axes[0].set_ylabel("Prediction minus true mean")
    fig.legend(
        [singles[0], ensembles[0]],
        ["single networks", "means of M networks"],
        loc="outside lower center",
        ncols=2,
    )


counts = [M for M in (1, 2, 3, 4, 5, 7, 10, 14) if n_members > M] + [n_members]
slider(
    draw,
    counts,
    "variance-slider",
    f"""Averaging removes the randomness of the seed, but not that of the data. Each dark
    curve is the error of one ensemble of M networks, fitted to {set_size:,} rows of the
    toy problem. Left: {len(same_data)} ensembles share one data set. Right: each of
    {len(same_data)} ensembles has its own. The titles give the standard deviation among
    the dark curves.""",
    label="the number of members, M",
    shown=len(counts) - 1,
    size=(7.2, 3.5),
)

# %% [markdown]
r"""
{numref}`fig-variance-slider` plots errors, so a perfect prediction would lie on the dashed line.
Move the slider down to one member, and then up again. On the left, only the seeds differ, and the
ensembles draw ever closer together as they grow. Notice that they close in on a wavy curve and not
on zero: that curve is the error which this particular data set teaches to every network. On the
right, each ensemble closes in on the wavy curve of its own data set. The bundle narrows at first,
and then stays about as wide as it is.

The rest of the chapter puts numbers on this picture.

(sec-variance-bias)=
## Bias and variance

Fix an input $x$, and leave it out of the notation. A new observation there is $y$, with the true
mean $f$ and the noise variance $\sigma^2$. For one fitted model $\hat f$, we saw in
{eq}`eq-noise-ignorance` that the expected squared error has an aleatoric part, $\sigma^2$, and an
epistemic part, $(f - \hat f)^2$.

Now let $\hat f$ be random too, through its data and its seed. Write $\bar f = \mathbb{E}[\hat f]$
for its mean over both lotteries. This is the prediction that we would get by repeating the whole
project many times and averaging. Split the model's error into two legs, by way of $\bar f$, and
square it:

$$
\begin{aligned}
(f - \hat f)^2 &= (f - \bar f)^2 + (\bar f - \hat f)^2 \\
&\quad + 2\,(f - \bar f)(\bar f - \hat f).
\end{aligned}
$$

Take the expectation of each term. The first is not random, and stays as it is. The second becomes
the variance of $\hat f$. In the third, $f - \bar f$ is a constant, and $\bar f - \hat f$ has mean
zero by the definition of $\bar f$, so the term vanishes. Adding the noise back gives the
**bias-variance decomposition** {footcite:p}`geman1992`:

$$
\begin{aligned}
\mathbb{E}\left[(y - \hat f)^2\right] &= \underbrace{\sigma^2}_{\text{noise}} + \underbrace{(f - \bar f)^2}_{\text{bias}^2} \\
&\quad + \underbrace{\mathbb{E}\left[(\hat f - \bar f)^2\right]}_{\text{variance}}.
\end{aligned}
$$ (eq-bias-variance)

The **bias** is the systematic error of the procedure, which it would make even on average. A
straight line fitted to a sine wave has a large one. The **variance** is how much the prediction
changes from one repetition to the next, like the width of the bundle on the right of
{numref}`fig-variance-slider`. Flexible models such as networks tend to have little bias and much
variance.

Which of the three terms can averaging change? The noise belongs to the new observation, and no
model affects it. Members that are trained in the same way all have the same expectation $\bar f$,
so their mean has that expectation too, and the bias stays as it was. Averaging can touch only the
variance.

(sec-variance-floor)=
## The correlation floor

If the $M$ members $\hat f_m$ were independent, the variance of their mean would be that of one
member divided by $M$, as for repeated measurements. But they are not independent, because they
learn from the same data. Let each member have the variance $v$, and let each pair have the
correlation $\rho$, so that their covariance is $\rho v$. The input is still fixed, and both numbers
refer to repetitions of the whole project: $\rho$ is high if a data set that pushes one member up at
this input tends to push the others up too.

The variance of a sum is the sum of the covariances of all pairs of its terms. Picture these as an
$M \times M$ table. Its diagonal pairs each member with itself, and holds $M$ entries equal to $v$.
The other $M(M - 1)$ entries are equal to $\rho v$. Dividing the sum by $M$, to get the mean,
divides its variance by $M^2$:

$$
\begin{aligned}
&\operatorname{Var}\left(\frac{1}{M}\sum_m \hat f_m\right) \\
&\quad = \frac{M v + M(M-1)\,\rho v}{M^2} \\
&\quad = \rho v + \frac{(1 - \rho)\,v}{M}.
\end{aligned}
$$ (eq-correlation-floor)

The second term shrinks as we add members, but the first does not contain $M$ at all. It is a floor,
below which no ensemble can go.

These two terms are our two lotteries. To see why, write a member's deviation from $\bar f$ as
$a + b_m$. Here $a$ is the deviation that this data set produces on average over all seeds, which
all members share, and $b_m$ is whatever the member's own seed adds. For any given data set, the
$b_m$ have mean zero and are independent of each other. So when we expand the covariance of two
different members, every product that contains a $b$ averages to zero:

$$
\mathbb{E}\left[(a + b_1)(a + b_2)\right] = \mathbb{E}\left[a^2\right] = \rho v.
$$

The floor $\rho v$ is thus the variance that comes from the draw of the data. The remainder,
$(1 - \rho)\,v$, comes from the seed, and only that is divided by $M$.

### A check against theory

Our experiment can put {eq}`eq-correlation-floor` to a fair test. We estimate $v$ and $\rho v$ from
only {glue:text}`n_first:.0f` of the networks on each data set. For $\bar f$ we take the mean of all
the networks on all the data sets. Then $v$ is the mean square of a network's deviation from
$\bar f$, and $\rho v$ is the mean product of the deviations of two networks that share a data set.
We average both over a grid of inputs. From those two numbers we predict the variance of ensembles
of every size, and then measure it with the other {glue:text}`n_others:.0f` networks.
"""

# %%
deviations = plain - plain.mean(axis=(0, 1))
n_first = 4
first, others = deviations[:, :n_first], deviations[:, n_first:]
# One estimate from each data set, averaged over the inputs.
v = np.mean(first**2, axis=(1, 2))
products = [first[:, i] * first[:, j] for i in range(n_first) for j in range(i)]
covariance = np.mean(products, axis=(0, 2))

n_others = n_members - n_first
sizes = [M for M in range(1, n_others + 1) if n_others % M == 0]
observed, margins = [], []
for M in sizes:
    means = others.reshape(n_sets, -1, M, len(grid)).mean(axis=2)
    variance = np.mean(means**2, axis=(1, 2))
    predicted = covariance + (v - covariance) / M
    print(
        f"M = {M:2}: predicted {predicted.mean():.2e}, observed {variance.mean():.2e}"
    )
    gap = variance - predicted
    assert abs(gap.mean()) < 4 * stats.sem(gap)
    observed.append(variance.mean())
    margins.append(2 * stats.sem(gap))

# %% tags=["hide-input"]
rho = covariance.mean() / v.mean()
by_four = observed[0] - np.interp(4, sizes, observed)
assert by_four > 0.6 * (observed[0] - observed[-1])
record(rho=rho, removable=1 - rho, n_first=n_first, n_others=n_others)

fig, ax = plt.subplots(figsize=(7.2, 3.2))
curve = np.linspace(1, n_others, 200)
ax.plot(
    curve,
    1e4 * v.mean() * (rho + (1 - rho) / curve),
    color="black",
    lw=1,
    label="predicted",
)
ax.errorbar(
    sizes,
    1e4 * np.array(observed),
    1e4 * np.array(margins),
    fmt="o",
    color=colour,
    label="observed",
)
ax.axhline(
    1e4 * covariance.mean(), color="0.4", ls=":", lw=1, label="the floor, ρv"
)
ax.set(
    xlabel="Number of members, M",
    ylabel="Variance of the mean (×10⁻⁴)",
    ylim=(0, None),
    xticks=sizes,
)
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "variance-floor",
    f"""The first few members bring most of the gain. The dots are the variance of an
    ensemble's prediction over {n_sets} toy data sets of {set_size:,} rows, averaged over
    x. The curve is predicted from {n_first} other networks on each data set. Bars are two
    standard errors of the gap between the two.""",
)

# %% [markdown]
r"""
In {numref}`fig-variance-floor` the measured variances follow the predicted curve, which drops
steeply and then flattens towards the dotted floor. The curve and the floor are themselves estimates
from a few networks, so the dots can lie a little to either side of them. Our estimate of $\rho$ is
{glue:text}`rho:.2f`, which says that even infinitely many members would remove only about
{glue:text}`removable:.0%` of one network's variance.

The value of $\rho$ depends on the problem, but the shape of the curve does not. Of the variance
that can be removed at all, $M$ members leave the fraction $1/M$. Two members remove half of it,
five remove four fifths, and doubling the cost to ten removes only another tenth. That is why five
is the usual choice.

(sec-variance-bagging)=
## Bagging

If correlation sets the floor, can we make the members less alike? **Bagging**, short for bootstrap
aggregating {footcite:p}`breiman1996`, tries to do so by giving each member different data. From our
$n$ rows we draw $n$ at random *with replacement*, so that some rows appear several times and about
37% do not appear at all. Each member trains on its own such **bootstrap resample**.

The members now have less in common, which lowers $\rho$. But each has seen fewer distinct rows,
which raises $v$. The resample is drawn by the member's seed, so {eq}`eq-correlation-floor` still
applies. To see which effect wins, we repeat the experiment with bagging. We also take the chance to
test {eq}`eq-bias-variance`, by computing its three terms separately and comparing their sum with
the squared error on fresh observations.
"""

# %%
copies = np.repeat(data_sets, n_members, axis=0)
bagged = predictions([rng.choice(rows, set_size) for rows in copies])

noise_sd, results = demo_distribution(grid).std(), {}
for name, fits in [("same rows", plain), ("bagging", bagged)]:
    for M in (1, 5, n_members):
        means = fits.reshape(-1, M, len(grid)).mean(axis=1)
        parts = {
            "noise": np.mean(noise_sd**2),
            "bias²": np.mean((means.mean(axis=0) - truth) ** 2),
            "variance": means.var(axis=0).mean(),
        }
        fresh = rng.normal(truth, noise_sd, (100, *means.shape))
        errors = np.mean((fresh - means) ** 2, axis=(1, 2))
        assert abs(errors.mean() - sum(parts.values())) < 4 * stats.sem(errors)
        results[f"{name}, M = {M}"] = parts | {"measured error": errors.mean()}

# %% tags=["hide-input"]
parts = 1e4 * pd.DataFrame(results).T.rename_axis("members")
# Each holds two numbers: without bagging, and with it.
alone, five, full = parts["variance"].to_numpy().reshape(2, 3).T
floor = (n_members * full - alone) / (n_members - 1)
correlation = floor / alone
assert np.all((alone > five) & (five > full))
assert np.ptp(parts["bias²"].to_numpy().reshape(2, 3), axis=1).max() < 1e-6
assert alone[1] > alone[0] and correlation[1] < correlation[0]
assert abs(np.log(floor[1] / floor[0])) < np.log(alone[1] / alone[0])
assert five[1] > 0.95 * five[0]
record(
    v_ratio=alone[1] / alone[0],
    rho_plain=correlation[0],
    rho_bagged=correlation[1],
    floor_ratio=floor[1] / floor[0],
)
table(
    parts,
    "variance-parts",
    f"""Squared error is noise plus squared bias plus variance, and averaging lowers only
    the last. Bagged members are worse alone, and gain more from averaging. All numbers
    are in units of 0.0001, from {n_sets} toy data sets of {set_size:,} rows.""",
    dict.fromkeys(parts, ".2f"),
)

# %% [markdown]
r"""
Read {numref}`tab-variance-parts` first along a row: the three terms add up to the measured error,
apart from the sampling error of the measurement. Then read down the first three rows: as $M$ grows,
the noise and the bias stand still, and only the variance falls.

The last three rows show the bargain that bagging strikes. We can now use all the networks to
estimate the correlation, which is more precise than before. It falls from
{glue:text}`rho_plain:.2f` to {glue:text}`rho_bagged:.2f`, as we hoped. But the variance of a single
member is {glue:text}`v_ratio:.1f` times what it was. What counts in the end is their product, the
floor $\rho v$, and that is {glue:text}`floor_ratio:.2f` times what it was. Since a bagged ensemble
also starts further above its floor, with five members it gains nothing here. Networks already get
much variety from their seeds. Bagging is more valuable for a model such as a regression tree, which
is very sensitive to its data, but would otherwise give the same fit every time.

(sec-variance-ambiguity)=
## The ambiguity identity

So far we have averaged over data sets that you will never have. {footcite:t}`krogh1995` gave a
result that holds for your own ensemble, at every single point, with no expectation at all.

Take a small case first. Two members predict 1 and 5, and the observation is 2. Their squared errors
are 1 and 9, which average to 5. Their mean predicts 3, with a squared error of only 1. The gain is
4, and that is also the members' squared distance from their own mean. This is no coincidence.

From here on, let $\hat f$ be the members' mean. Split one member's error into two legs, by way of
$\hat f$, and square it as before:

$$
\begin{aligned}
(\hat f_m - y)^2 &= (\hat f_m - \hat f)^2 + (\hat f - y)^2 \\
&\quad + 2\,(\hat f_m - \hat f)(\hat f - y).
\end{aligned}
$$

This time we average over the members. The factor $\hat f - y$ is the same for all of them, and the
deviations $\hat f_m - \hat f$ from their own mean add up to zero, so the last term vanishes.
Solving for the ensemble's squared error gives

$$
\begin{aligned}
(\hat f - y)^2 &= \frac{1}{M}\sum_m (\hat f_m - y)^2 \\
&\quad - \underbrace{\frac{1}{M}\sum_m (\hat f_m - \hat f)^2}_{\text{ambiguity}}.
\end{aligned}
$$ (eq-ambiguity)

The ensemble's squared error is the members' average squared error, less their **ambiguity**. The
ambiguity is the variance of the members' predictions, and we call its square root, their standard
deviation, the **spread**. The ambiguity is the same quantity that a deep ensemble reports as its
epistemic variance in {eq}`eq-mixture`.

Two things follow. The ambiguity is never negative, so the ensemble's squared error can never exceed
the average of its members' squared errors, which is the guarantee that we promised. For short, we
say that it is never worse than its *average member*. And the ambiguity does not contain $y$, so we
can compute what averaging has gained at any input without running the solver there.

## From scratch

The method is only a loop around ordinary training. We standardise the data, train several networks
by squared error, each from new random weights, and average their predictions.
"""

# %%
import torch
from torch import nn


def train_and_predict(X, y, X_new):
    """Train one network, and return its predictions at X_new."""
    x, x_new = (
        torch.tensor((A - X.mean(0)) / X.std(0), device=device).float()
        for A in (X, X_new)
    )
    target = torch.tensor((y - y.mean()) / y.std(), device=device).float()
    network = nn.Sequential(  # Each call draws new random weights.
        nn.Linear(x.shape[1], 32),
        nn.SiLU(),
        nn.Linear(32, 32),
        nn.SiLU(),
        nn.Linear(32, 1),
    ).to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(200):
        optimiser.zero_grad()
        torch.mean((network(x)[:, 0] - target) ** 2).backward()
        optimiser.step()
    return y.mean() + y.std() * network(x_new)[:, 0].detach().double().cpu().numpy()


torch.manual_seed(seed)
ours = np.array([train_and_predict(X, y, grid) for _ in range(model.n_estimators)])

for name, each in [("ours", ours), ("package", members.T)]:
    of_members = np.mean((each - truth) ** 2)
    ambiguity = each.var(axis=0).mean()
    of_mean = np.mean((each.mean(axis=0) - truth) ** 2)
    print(f"{name:>7}: {of_members:.2e} - {ambiguity:.2e} = {of_mean:.2e}")
    assert np.isclose(of_members - ambiguity, of_mean)

distance = metrics.rmse(average, ours.mean(axis=0))
noise = np.sqrt(np.mean(noise_sd**2))
print(f"The two means differ by {distance:.4f}; the noise is {noise:.4f}.")
assert distance < noise

# %% [markdown]
r"""
The first two lines of output are {eq}`eq-ambiguity`, with the true mean in place of $y$: the
members' squared error, less the ambiguity, is the squared error of their mean. The last line shows
that our ensemble and the package's differ by less than the noise in one observation. They are not
identical, because the package uses larger networks, and stops each one early on its own validation
rows, as we did for [deep ensembles](#sec-ensemble-rescaling). Its members thus differ in their
training rows too, whereas ours differ only in their starting weights.

## New airfoil sections

The identity needs no assumptions, so it must hold on real data too. We check it at every point of
the airfoil sections that the networks have not seen, using the spread that the package reports.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=2000, random_state=seed)
surrogate = MeanEnsemble(10, random_state=seed, device=device)
surrogate.fit(known[AIRFOIL_INPUTS], known["cl"], groups=known["section"])

lift, each = new["cl"].to_numpy(), surrogate.predict_members(new[AIRFOIL_INPUTS])
mean, spread = surrogate.predict(new[AIRFOIL_INPUTS], return_std=True)
member_error = np.mean((each - lift[:, None]) ** 2, axis=1)
gap = np.abs((mean - lift) ** 2 - (member_error - spread**2)).max()
print(f"Largest gap in the identity, over {len(lift):,} points: {gap:.0e}")
assert gap < 1e-8

# %% tags=["hide-input"]
squares = pd.DataFrame(
    {
        "error of a typical member": member_error,
        "error of the ensemble": (mean - lift) ** 2,
        "spread": spread**2,
    }
)
angle = new["angle"].to_numpy()
by_angle = np.sqrt(squares.groupby(angle).mean())
attached, stalled = (
    np.sqrt(squares[rows].mean()) for rows in (angle <= 8, angle >= 20)
)
seen = stalled["spread"] / stalled["error of the ensemble"]
covered = metrics.coverage(lift, mean - 1.645 * spread, mean + 1.645 * spread)
assert np.all(stalled > attached) and seen < 0.8 and covered < 0.87
record(
    gain=squares["spread"].mean() / member_error.mean(), covered=covered, seen=seen
)

fig, ax = plt.subplots(figsize=(7.2, 3.2))
for name, style, shade in zip(
    by_angle, ["--", "-", ":"], ["0.4", colour, colour], strict=True
):
    ax.plot(by_angle[name], style, color=shade, label=name)
ax.set(
    xlabel="Angle of attack (deg)",
    ylabel="Root mean square (lift coefficient)",
    ylim=(0, None),
)
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "variance-airfoil",
    f"""The spread misses much of the error at stall. Its square is only the difference
    between the squares of the other two curves. {surrogate.n_estimators} networks were
    fitted to {len(known):,} XFOIL points on {known["section"].nunique()} sections, and
    tested on {new["section"].nunique()} new sections.""",
)

# %% [markdown]
r"""
In {numref}`fig-variance-airfoil` the ensemble's error lies below that of the average member at
every angle, as it must. Over all the new sections, averaging removes {glue:text}`gain:.0%` of the
members' squared error. The dotted curve is the spread. It rises at stall, as the error does, so it
is a useful sign of where the surrogate is weak. But from 20 degrees up it is only
{glue:text}`seen:.0%` of the ensemble's error.

## Where it fails

It is tempting to use the spread as an error bar, but {eq}`eq-ambiguity` says that the spread
measures the error that averaging has *removed*, and not the error that remains. We can say exactly
what it sees. The identity holds for any number in place of $y$, so put $\bar f$ there, and take
expectations. The left side becomes the variance of the ensemble, {eq}`eq-correlation-floor`, and
the first term on the right becomes $v$. The expected ambiguity is their difference:

$$
\begin{aligned}
\mathbb{E}[\text{ambiguity}] &= v - \rho v - \frac{(1 - \rho)\,v}{M} \\
&= \left(1 - \frac{1}{M}\right)(1 - \rho)\,v.
\end{aligned}
$$ (eq-variance-spread)

Only the seed's share of the variance appears here. The noise, the bias and the floor $\rho v$ are
common to all members, so no comparison among the members can reveal them. Yet those three make up
nearly all the error of a large ensemble. On the airfoils, a "90%" interval of 1.645 spreads on each
side of the mean covers only {glue:text}`covered:.0%` of the points, even though these data have no
noise for it to miss. The epistemic variance of a deep ensemble has the same blind spot, and its
intervals rely on the learned noise to make up for it.

For that reason `MeanEnsemble` has no intervals of its own. To know the error that remains, you must
measure it on held-out rows, as [split conformal prediction](#sec-split) does. The spread can still
say where the interval should be wider, which is the idea of the
[conformal ensemble](#sec-conformal-ensemble).

## When to use it

Average whenever your fit depends on a seed, and you can afford several fits. Five members are
usually enough. Beyond that, spend the effort on more rows, which can lower the floor itself.
Averaging over seeds does nothing for a model that gives the same fit every time, such as linear
least squares, and it cannot repair a model that is too stiff to follow the function.
[The guide](#guide) says how to choose a method for the intervals.

## Exercises

**1.** With $\rho = 0.5$, how much variance is left with 5 members, and with 50?

```{dropdown} Solution
By {eq}`eq-correlation-floor`, five members leave $0.5\,v + 0.5\,v/5 = 0.6\,v$, and fifty leave
$0.51\,v$. Ten times the work removes only 15% of what was left.
```

**2.** Three members predict 1, 2 and 6, and the observation is 2. Verify {eq}`eq-ambiguity`. Does
the ensemble beat its best member?

```{dropdown} Solution
The mean is 3, so its squared error is 1. The members' squared errors average
$(1 + 0 + 16)/3 = 17/3$, and the ambiguity is $(4 + 1 + 9)/3 = 14/3$. The difference is 1, as it
should be. The second member is exactly right, and beats the ensemble. The guarantee is only against
the *average* member, but without knowing $y$ we could not have picked the best one.
```

**3.** By {eq}`eq-ambiguity`, more disagreement seems to lower the error. Why not add independent
random numbers, of mean zero and variance $s^2$, to the members' outputs?

```{dropdown} Solution
On average they raise the ambiguity by $(1 - 1/M)\,s^2$, but they raise each member's own squared
error by the whole of $s^2$. The ensemble's squared error therefore grows by $s^2/M$. Disagreement
helps only if it costs the members less accuracy than it adds in ambiguity.
```

**4.** Without bagging, your members have $v = 1$ and $\rho = 0.5$. With it, they have $v = 2$ and
$\rho = 0.2$, and the same bias. How many members do you need before bagging pays?

```{dropdown} Solution
By {eq}`eq-correlation-floor`, the variances are $0.5 + 0.5/M$ without bagging and $0.4 + 1.6/M$
with it. They are equal when $0.1 = 1.1/M$, that is at $M = 11$, so bagging pays from 12 members on.
It has the lower floor, but takes more members to approach it.
```

**5.** All members of an ensemble were trained on results from a solver that overpredicts the lift
by 0.05 everywhere. Which term of {eq}`eq-bias-variance` holds this error, if we test against the
real lift? What does the spread show?

```{dropdown} Solution
The offset is the same for every data set and every seed, so it moves $\bar f$, and belongs to the
bias. It shifts every member and their mean alike, and so leaves the spread unchanged. Only a
comparison with measurements of the real lift can reveal it.
```

## History and further reading

{footcite:t}`geman1992` brought the bias-variance decomposition from statistics to the study of
neural networks. They called it a dilemma, because a model that is flexible enough to have little
bias tends to need a great many data to control its variance. Ensembles are one way to ease it.

{footcite:t}`breiman1996` introduced bagging, and showed that it helps *unstable* procedures, such
as trees and the selection of variables in linear regression, whose fit changes greatly with a small
change in the data. {footcite:t}`krogh1995` stated the ambiguity identity for weighted averages, of
which ours is the case with equal weights. They pointed out that the ambiguity can be estimated from
inputs alone, and used it to choose which input to label next, a form of
[active learning](#sec-active-learning). The deep ensembles of {footcite:t}`lakshminarayanan2017`
add a learned noise to each member, and so turn the average into a predictive distribution.

## References

```{footbibliography}
```
"""
