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

Averaging several networks nearly always beats using one. Why, by how much, and when does another
member stop helping?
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
from uqmethods.book import COLOURS, figure, record, start, table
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
truth = demo_distribution(grid).mean()
fig, ax = plt.subplots()
ax.plot(grid, members, color=COLOURS["ensemble"], lw=0.5, alpha=0.6)[0].set_label(
    "members"
)
ax.plot(grid, average, color=COLOURS["ensemble"], lw=2.5, label="their mean")
ax.plot(grid, truth, "--", color="black", lw=1, label="true mean")
ax.plot(X, y, ".", color="black")
ax.set(xlabel="x", ylabel="y")
ax.legend()
figure(
    fig,
    "variance-members",
    f"""The mean of an ensemble is closer to f than its typical member. Ten networks on 40 toy
    points: the members' root mean squared error against f is
    {np.sqrt(np.mean((members.T - truth) ** 2)):.4f}, and that of their mean
    {metrics.rmse(truth, average):.4f}.""",
)

# %% [markdown]
r"""
```{admonition} In brief
**Assumes** only that members are averaged, and judged by squared error.

**Guarantees** that the mean is no worse than the average member.

**Costs** $M$ fits, for a variance that falls as $1/M$ towards a floor.
```

## Bias and variance

Fix an input $x$. A fitted model $\hat f$ is random, through its training rows and its seed. Write
$\bar f = \mathbb{E}[\hat f]$ for its mean over both. In the ignorance term of
{eq}`eq-noise-ignorance`, put $f - \hat f = (f - \bar f) + (\bar f - \hat f)$ and square. The second
bracket has mean zero, so the cross term vanishes:

$$
\mathbb{E}\left[(y - \hat f)^2\right] = \underbrace{\sigma^2}_{\text{noise}} + \underbrace{(f - \bar f)^2}_{\text{bias}^2} + \underbrace{\mathbb{E}\left[(\hat f - \bar f)^2\right]}_{\text{variance}}.
$$ (eq-bias-variance)

The mean of $M$ members that are trained in the same way has the same $\bar f$ as one of them.
Averaging can therefore touch only the variance.

## The correlation floor

Let each member have the variance $v$, and each pair the correlation $\rho$. The variance of their
mean is a sum of $M$ variances and $M(M-1)$ covariances, over $M^2$:

$$
\operatorname{Var}\left(\frac{1}{M}\sum_m \hat f_m\right) = \frac{M v + M(M-1)\rho v}{M^2} = \rho v + \frac{(1 - \rho)\,v}{M}.
$$ (eq-correlation-floor)

Once the training rows are given, members differ only by their independent seeds. So their
covariance $\rho v$ is the variance that comes from the draw of those rows, and no number of members
removes it. The second term comes from the seed.

To test this, we train 20 small networks on each of 40 data sets. We estimate $v$ and $\rho$ from
four of the networks, and predict the variance of means of the other 16.
"""

# %%
X_all, y_all = make_demo(40 * 40, random_state=rng)
data_sets = np.arange(40 * 40).reshape(40, 40)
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
    """Of shape (data sets, members, inputs)."""
    # Copies of a row form a group, so that early stopping keeps them together.
    fits = small.fit_subsets(X_all, y_all, subsets, groups=np.arange(len(y_all)))
    return np.reshape([fit.predict(grid) for fit in fits], (40, 20, -1))


plain = predictions(np.repeat(data_sets, 20, axis=0))
deviations = plain - plain.mean(axis=(0, 1))
first, others = deviations[:, :4], deviations[:, 4:]
# One estimate from each data set, averaged over the inputs.
v = np.mean(first**2, axis=(1, 2))
covariance = np.mean(
    [first[:, a] * first[:, b] for a in range(4) for b in range(a)], axis=(0, 2)
)

sizes, observed, margins = [1, 2, 4, 8, 16], [], []
for M in sizes:
    variance = np.mean(
        others.reshape(40, -1, M, len(grid)).mean(axis=2) ** 2, axis=(1, 2)
    )
    gap = variance - (covariance + (v - covariance) / M)
    assert abs(gap.mean()) < 4 * stats.sem(gap)
    observed.append(variance.mean())
    margins.append(2 * stats.sem(gap))

# %% tags=["hide-input"]
rho = covariance.mean() / v.mean()
record(rho=rho)
fig, ax = plt.subplots(figsize=(7.2, 3))
curve = np.linspace(1, 16, 200)
ax.plot(
    curve,
    1e4 * v.mean() * (rho + (1 - rho) / curve),
    color="black",
    lw=1,
    label="predicted from four other members",
)
ax.errorbar(
    sizes,
    1e4 * np.array(observed),
    1e4 * np.array(margins),
    fmt="o",
    color=COLOURS["ensemble"],
    label="observed",
)
ax.axhline(
    1e4 * covariance.mean(), color="0.4", ls=":", lw=1, label="the floor, ρv"
)
ax.set(
    xlabel="Members M",
    ylabel="Variance of the mean (×10⁻⁴)",
    ylim=(0, None),
    xticks=sizes,
)
ax.legend(loc="lower right")
figure(
    fig,
    "variance-floor",
    "The first few members bring most of the gain. Variance of an ensemble's estimate of f, over 40 toy data sets of 40 rows, averaged over x. Bars are two standard errors of the gap to the prediction.",
)

# %% [markdown]
r"""
Here $\rho$ is {glue:text}`rho:.2f`. Whatever its value, five members remove four fifths of all that
can be removed, which is why five is the default. ([CV+](cv_plus.ipynb) pools ten ensembles, so it
takes three members in each.)

Bagging lowers $\rho$ by giving each member its own resample, at the price of a higher $v$. We
repeat the experiment with it, and check {eq}`eq-bias-variance` against the error on fresh
observations.
"""

# %%
bagged = predictions(
    [rng.choice(rows, 40) for rows in np.repeat(data_sets, 20, axis=0)]
)
law, rows = demo_distribution(grid), {}
for name, fits in [("same rows", plain), ("bagging", bagged)]:
    for M in (1, 5, 20):
        means = fits.reshape(-1, M, len(grid)).mean(axis=1)
        parts = {
            "noise": law.var().mean(),
            "bias²": np.mean((means.mean(axis=0) - truth) ** 2),
            "variance": means.var(axis=0).mean(),
        }
        fresh = rng.normal(truth, law.std(), (100, *means.shape))
        errors = np.mean((fresh - means) ** 2, axis=(1, 2))
        assert abs(errors.mean() - sum(parts.values())) < 4 * stats.sem(errors)
        rows[f"{name}, M = {M}"] = parts | {"measured error": errors.mean()}

# %% tags=["hide-input"]
parts = 1e4 * pd.DataFrame(rows).T.rename_axis("members")
variance = parts["variance"].to_numpy()
assert (
    variance[3] > variance[0]
    and variance[5] / variance[3] < variance[2] / variance[0]
    and variance[4] > 0.95 * variance[1]
)
table(
    parts,
    "variance-parts",
    """Squared error is noise plus squared bias plus variance, and averaging lowers only the last.
    Bagged members are worse alone, and gain more from averaging. In units of 0.0001; 40 toy data
    sets of 40 rows.""",
    dict.fromkeys(parts, ".2f"),
)

# %% [markdown]
r"""
What counts is the floor, the product $\rho v$. In {numref}`tab-variance-parts` bagging barely
changes it, and with five members it gains nothing.

## The ambiguity identity

The results above are averages over data sets. One identity holds for your own ensemble, at every
single point {footcite:p}`krogh1995`. With $\hat f$ now the members' mean, expand
$\hat f_m - y = (\hat f_m - \hat f) + (\hat f - y)$, square, and average over $m$. The first bracket
averages to zero, so

$$
(\hat f - y)^2 = \frac{1}{M}\sum_m (\hat f_m - y)^2 - \underbrace{\frac{1}{M}\sum_m (\hat f_m - \hat f)^2}_{\text{ambiguity}}.
$$ (eq-ambiguity)

The ambiguity is the square of the members' **spread**, their sd. The ensemble beats its average
member by exactly the ambiguity, which needs no test data to compute.

## New airfoil sections

We check the identity on sections that the networks have not seen, with the spread that the package
reports.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=2000, random_state=seed)
surrogate = MeanEnsemble(10, random_state=seed, device=device).fit(
    known[AIRFOIL_INPUTS], known["cl"], known["section"]
)
lift, each = new["cl"].to_numpy(), surrogate.predict_members(new[AIRFOIL_INPUTS])
mean, spread = surrogate.predict(new[AIRFOIL_INPUTS], return_std=True)
member_error = np.mean((each - lift[:, None]) ** 2, axis=1)
assert np.allclose((mean - lift) ** 2, member_error - spread**2)

# %% tags=["hide-input"]
squares = pd.DataFrame(
    {
        "average member": member_error,
        "ensemble": (mean - lift) ** 2,
        "spread": spread**2,
    }
)
by_angle = np.sqrt(squares.groupby(new["angle"].to_numpy()).mean())
covered = metrics.coverage(lift, mean - 1.645 * spread, mean + 1.645 * spread)
assert squares["spread"].mean() < squares["ensemble"].mean() and covered < 0.87
record(gain=squares["spread"].mean() / member_error.mean(), covered=covered)
fig, ax = plt.subplots(figsize=(7.2, 3))
for name, style, colour in zip(
    by_angle,
    ["--", "-", ":"],
    ["0.4", COLOURS["ensemble"], COLOURS["ensemble"]],
    strict=True,
):
    ax.plot(
        by_angle[name],
        style,
        color=colour,
        label=name if name == "spread" else f"error of the {name}",
    )
ax.set(
    xlabel="Angle of attack (deg)",
    ylabel="Root mean square, in lift coefficient",
    ylim=(0, None),
)
ax.legend()
figure(
    fig,
    "variance-airfoil",
    "The spread misses much of the error at stall. Its square is only the difference between the squares of the other two curves. Ten networks from 2,000 XFOIL points on 100 sections, tested on 200 new sections.",
)

# %% [markdown]
r"""
## Where it fails

Averaging removes {glue:text}`gain:.0%` of the members' squared error in
{numref}`fig-variance-airfoil`. What it removes is the squared spread, whose mean is $v$ less the
variance in {eq}`eq-correlation-floor`, or $(1 - 1/M)(1 - \rho)\,v$. The noise, the bias and the
floor $\rho v$ are common to all members, so the spread cannot show them. A "90%" interval of 1.645
spreads covers {glue:text}`covered:.0%` of these points. For that reason `MeanEnsemble` has no
intervals of its own. To know the error that remains, measure it on held-out rows, as
[conformal prediction](split_conformal.ipynb) does.

## When to use it

Average whenever the fit depends on a seed. Five members are usually enough; beyond that, spend the
effort on more rows.

## Exercises

**1.** With $\rho = 0.5$, how much variance is left with 5 members, and with 50?

```{dropdown} Solution
By {eq}`eq-correlation-floor`, $0.6\,v$ and $0.51\,v$.
```

**2.** By {eq}`eq-ambiguity`, more disagreement lowers the error. Why not add random numbers to each
member's output?

```{dropdown} Solution
They raise the members' own squared error by at least as much, on average, as they raise the
ambiguity. Disagreement helps only if it comes without a loss of accuracy.
```

## References

```{footbibliography}
```
"""
