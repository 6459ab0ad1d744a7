# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# When exchangeability fails

You have calibrated a 90% interval, and now you want to use it on a new airfoil, or at higher angles
than most of those that you ran. Does it still cover 90%? And does it do so at stall, and for the
one calibration set that you happen to have? The basic guarantee of conformal prediction answers
none of these questions. This chapter shows why, and derives a repair for each that works with any
model.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy import stats

from uqmethods import DataWarning, conformal_rank, metrics, plots
from uqmethods.book import COLOURS, figure, record, start, table

start(device, seed)
rng = np.random.default_rng(seed)


def assert_reaches(trials, level):
    assert np.mean(trials) > level - 4 * stats.sem(trials)


# %% [markdown]
r"""
## What the guarantee assumes, and what it says

Let us recall how [split conformal prediction](#sec-split) works. We fit a model $\hat f$, and then
measure its errors on $n$ calibration rows that it has never seen. Each row gets a **nonconformity
score** $S_i$, which says how badly the model missed it. In this chapter the score is the absolute
error $|y_i - \hat f(x_i)|$, though every argument holds for other scores too. We sort the scores
and take the $k$-th smallest as a threshold, where $k = \lceil (1 - \alpha)(n + 1) \rceil$ and
$\alpha$ is the miscoverage rate that we accept. The interval for a new point holds every $y$ whose
score would not exceed that threshold.

The reason that this works is a symmetry. The calibration rows and the new point are
**exchangeable** if their joint distribution is the same in whatever order we list them, as it is
for independent draws from one population. The new score is then equally likely to take any of the
$n + 1$ places in the sorted list, and $k$ of those places are at or below the threshold.

That argument can let an engineer down in two ways. The first is that **the assumption is false**.
Rows may come in groups, and the new point may belong to a new group; or the new inputs may be drawn
from another distribution than the old ones. The second is that **the conclusion is too weak**. The
90% is an average over inputs and over calibration sets, so it may be much less in one region, or
for one unlucky calibration set. We shall take these four problems in turn.

```{admonition} In brief
- **Assumptions.** Each repair keeps a symmetry of its own: whole groups are exchangeable, or the
  change in the inputs' distribution is known, or the rows are independent draws.
- **Guarantee.** Coverage of at least $1 - \alpha$ on a new group, under a shift of the inputs,
  within each category, or for nearly every calibration set.
- **Cost.** Almost no computation, since only the split and the ranking of the scores change. You
  pay with more calibration data, or with wider intervals.
- **Estimator.** All four are options of `SplitConformal`. `CrossConformal` accepts groups.
```

Whether a Latin hypercube, a grid or an adaptive design gives exchangeable rows is the subject of
[the previous chapter](sampling.ipynb). Here our example is the lift coefficient in
[the airfoil table](airfoil_table.ipynb).

(sec-groups)=
## Groups: hierarchical data

The table was made in two stages. First an airfoil shape, or *section*, was chosen, and then that
section was run at many angles of attack and at several Reynolds numbers. Data that are sampled in
stages like this are called **hierarchical**, or grouped. They are everywhere in engineering: many
readings from each specimen, many time steps from each simulation, many parts from each batch.

Rows of one group resemble each other. If the model has seen a section at 9° and at 11°, it will
predict that section well at 10°. But we built the model to predict sections that it has never seen
at any angle, which is a harder task. {numref}`fig-groups-two-splits` shows what this means for the
choice of calibration rows.
"""

# %% tags=["hide-input"]
section, step = np.divmod(np.arange(6 * 12), 12)
at_random = (
    np.random.default_rng(seed).permuted(step.reshape(6, 12) < 4, axis=1).ravel()
)
fig, axes = plt.subplots(1, 2, figsize=(7.2, 2.8), sharey=True)
for ax, held, title in [
    (axes[0], at_random, "Split by row"),
    (axes[1], np.isin(section, [1, 3]), "Split by section"),
]:
    for rows, style, label in [
        (~held & (section < 5), {"marker": "o", "color": "0.7"}, "training"),
        (
            held & (section < 5),
            {"marker": "s", "color": COLOURS["split"]},
            "calibration",
        ),
        (section == 5, {"marker": "x", "color": "black"}, "to be predicted"),
    ]:
        ax.plot(2 * step[rows], section[rows], ls="", label=label, **style)
    ax.set(title=title, xlabel="Angle of attack (deg)", ylim=(5.5, -0.5))
axes[0].set_yticks(
    range(6), [*(f"Section {name}" for name in "ABCDE"), "New section"]
)
fig.legend(
    *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3
)
figure(
    fig,
    "groups-two-splits",
    """Only a split by section makes the calibration rows as unfamiliar as a new section. In this
    sketch each marker is a row of the table. On the left, the calibration rows have training rows
    in the same section. On the right they have none, just like the rows to be
    predicted.""",
)

# %% [markdown]
r"""
A random split of the rows sets the model an easy examination, and so the calibration scores come
out too small. The first half of the repair is therefore to **split by whole groups**.

### The threshold for groups

The second half concerns the ranking. Even after a split by section, the individual rows are not
exchangeable, because two rows of one section are more alike than two rows of different sections.
What we can exchange is the sections themselves. So each section should get one vote, however many
rows it has.

Suppose that there are $G$ calibration groups, and that group $g$ has $N_g$ rows. For a trial
threshold $t$, write $F_g(t)$ for the share of that group which the threshold would cover:

$$
F_g(t) = \frac{\#\{i \in g : S_i \le t\}}{N_g}.
$$ (eq-groups-share)

We would like the average of these shares to be $1 - \alpha$, in an average that includes the new
group. We do not know the new group's scores, so we assume the worst, that they are all infinite and
none is covered. The new group then adds nothing to the sum, but it still counts in the divisor. Our
threshold $\hat t$ is the smallest $t$ for which

$$
\frac{1}{G + 1} \sum_{g=1}^{G} F_g(t) \ge 1 - \alpha.
$$ (eq-groups-threshold)

In words, we give each row the weight $1 / ((G + 1) N_g)$ of {eq}`eq-group-weights`, and walk up the
sorted scores until the weights add up to $1 - \alpha$. If every group has a single row, the sum
merely counts scores, and we recover the usual rank $k$.

````{prf:theorem} Coverage on a new group
:label: thm-groups

Suppose that the $G$ calibration groups and a new group are exchangeable, and that the model was
fitted to none of them. Then a row picked at random from the new group has a score of at most
$\hat t$ with probability at least $1 - \alpha$ {footcite:p}`lee2023`.
````

````{prf:proof}
Call the new group $G + 1$. The chance that a random one of its rows is covered is the expected
share $\mathbb{E}[F_{G+1}(\hat t)]$, so that is what we must bound.

Imagine first that we could see the new group's scores. Let $t^*$ be the smallest threshold that
covers enough of all $G + 1$ groups, so that

$$
\frac{1}{G + 1} \sum_{g=1}^{G+1} F_g(t^*) \ge 1 - \alpha.
$$

This imagined threshold treats all the groups alike: shuffling them does not change it. Since the
groups are exchangeable, every term $F_g(t^*)$ has the same expectation. The average of the terms is
at least $1 - \alpha$, so that common expectation is too. In particular,
$\mathbb{E}[F_{G+1}(t^*)] \ge 1 - \alpha$.

Now return to the real threshold. The sum in {eq}`eq-groups-threshold` lacks the new group's term,
which is never negative. It therefore needs at least as large a threshold to reach $1 - \alpha$, and
so $\hat t \ge t^*$. A larger threshold covers at least as many rows, which gives
$\mathbb{E}[F_{G+1}(\hat t)] \ge 1 - \alpha$.
````

Let us see how much this matters. We take every row of a few sections, and split them either by row
or by section; passing `groups` to `fit` is all that the second needs. We then test on all the other
sections of the table, and repeat the whole experiment with other sections.
"""

# %%
from uqmethods import MeanEnsemble, SplitConformal
from uqmethods.datasets import AIRFOIL_INPUTS, load_airfoil, split_sections

airfoil = load_airfoil()
network = MeanEnsemble(1, random_state=seed, device=device)
found = {"by row": [], "by section": []}
for _ in range(12):
    known, new = split_sections(airfoil, 30, random_state=rng)
    for name, groups in [("by row", None), ("by section", known["section"])]:
        model = SplitConformal(network, calibration_size=0.4, random_state=rng)
        model.fit(known[AIRFOIL_INPUTS], known["cl"], groups=groups)
        # With no groups, the package warns of the very mistake that we are making.
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            bounds = model.predict_interval(new[AIRFOIL_INPUTS])
        found[name].append(
            metrics.coverage(new["cl"], *bounds, groups=new["section"])
        )

# %% tags=["hide-input"]
assert np.mean(found["by row"]) < 0.9 - 4 * stats.sem(found["by row"])
assert np.mean(found["by section"]) > 0.9
n_groups = known["section"].iloc[model.calibration_rows_].nunique()
record(
    by_row=np.mean(found["by row"]),
    by_section=np.mean(found["by section"]),
    n_groups=n_groups,
    needed_share=0.9 * (n_groups + 1) / n_groups,
)
fig, ax = plt.subplots(figsize=(7.2, 1.9))
for name, colour in [("by section", "split"), ("by row", "neutral")]:
    labels = [f"Split {name}"] * len(found[name])
    ax.plot(found[name], labels, "o", color=COLOURS[colour], alpha=0.7)
ax.axvline(0.9, color="0.4", ls=":", lw=1)
ax.set(xlabel="Coverage on new sections", ylim=(-0.6, 1.6))
ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure(
    fig,
    "groups-coverage",
    f"""A split by row undercovers on new airfoils. Each dot is one of {len(labels)} trials, in
    which a network is fitted and calibrated on the rows of {known["section"].nunique()} sections.
    It shows the coverage of nominal 90% intervals (dotted line) for the lift of the other
    {new["section"].nunique()} sections.""",
)

# %% [markdown]
r"""
In {numref}`fig-groups-coverage` the split by row covers only {glue:text}`by_row:.0%` on average.
Notice that a test set made of further random rows would not have revealed this, since it would have
been just as easy as the calibration set.

The split by section covers {glue:text}`by_section:.0%`, which is more than we asked for. To see
why, multiply {eq}`eq-groups-threshold` by $(G + 1)/G$: the average share over the calibration
groups must reach $(1 - \alpha)(G + 1)/G$. With only {glue:text}`n_groups:.0f` sections to calibrate
on, a 90% interval must cover {glue:text}`needed_share:.1%` of their rows. With fewer than nine, it
would have to cover more than all of them, and is infinite. The lesson for planning a campaign is
that **the sample size is the number of groups**. More sections help where more angles do not.

Here is the threshold from scratch. For the rest of the chapter we keep one fitted model, and only
calibrate it again, which `calibrate` does without any training.
"""

# %%
known, new = split_sections(airfoil, 100, n_rows=2000, random_state=seed)
fitted = MeanEnsemble(3, random_state=seed, device=device)
fitted.fit(known[AIRFOIL_INPUTS], known["cl"], groups=known["section"])


def scores_of(rows):
    return np.abs(rows["cl"].to_numpy() - fitted.predict(rows[AIRFOIL_INPUTS]))


def group_threshold(scores, groups, alpha):
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / ((len(sizes) + 1) * sizes[group])
    order = np.argsort(scores)
    enough = np.cumsum(weights[order]) >= 1 - alpha - 1e-12  # Allow for rounding.
    return scores[order][enough.argmax()] if enough.any() else np.inf


held, test = split_sections(new, 40, random_state=seed)
model = SplitConformal(fitted)
model.calibrate(held[AIRFOIL_INPUTS], held["cl"], groups=held["section"])
packaged = metrics.mean_width(*model.predict_interval(test[AIRFOIL_INPUTS])) / 2
ours = group_threshold(scores_of(held), held["section"], alpha=0.1)
print(f"Threshold from scratch: {ours:.6f}. From the package: {packaged:.6f}.")
assert np.isclose(ours, packaged)

# %% [markdown]
r"""
For CV+, the package keeps each group within one fold and uses the same weights. We know of no proof
for that combination, so its coverage rests on simulation alone.

### Covering a whole curve

A *polar* is the curve of one section's lift against angle, at one Reynolds number.
{prf:ref}`thm-groups` is about one random point of a new group. Often we want more: a band that
holds the **whole** polar, so that we may read any point off it, including the point of greatest
lift. A band that misses one point in ten cannot do that, since a polar has many points and so many
chances to escape.

The way forward is to ask when a whole curve lies inside a band. It does so exactly when its worst
point does. So we give each group a single score, the largest among its rows:

$$
S^{\max}_g = \max_{i \in g} S_i.
$$ (eq-whole-group)

We now have one number for each group, and since the groups are exchangeable, so are these numbers.
That is the setting of ordinary split conformal prediction, with $G$ scores in place of $n$. By
{prf:ref}`thm-split`, the new group's largest score is at most the $k$-th smallest of them with
probability at least $1 - \alpha$, where now $k = \lceil (1 - \alpha)(G + 1) \rceil$. Whenever that
happens, all of the new group's rows are covered at once. The result is called a **simultaneous**
band, as opposed to a *pointwise* one, and `whole_groups=True` asks for it.

```{dropdown} The same idea works for CV+
In [CV+](#sec-cv-plus), let each group $g$ propose bounds from its own $S^{\max}_g$ and from the
model that was fitted without its fold. Suppose that some row of a new group lies above the
interval. It then lies above at least $k$ of the proposed upper bounds. For each of those $k$
groups, the row's score under that group's model exceeds $S^{\max}_g$. The new group's largest score
under that model is at least as large as this row's, so it exceeds $S^{\max}_g$ too. The same
follows if the row lies below the interval.

A miss anywhere in the new group therefore implies that its score beats $k$ of the others, each
under their own model. That is the very event whose probability {prf:ref}`thm-cv-plus` bounds. The
theorem thus holds with $G$ in place of $n$, provided that every fold has equally many groups.
```

To test both kinds of band, we calibrate on some polars at one Reynolds number, and count how many
of the remaining polars lie wholly inside.
"""


# %%
def inside(rows, bounds):
    y = rows["cl"].to_numpy()
    return (bounds.lower <= y) & (y <= bounds.upper)


polars = new[new["reynolds"] == 2e6]
whole = {False: [], True: []}
for _ in range(100):
    held, test = split_sections(polars, 39, random_state=rng)
    model = SplitConformal(fitted)
    model.calibrate(held[AIRFOIL_INPUTS], held["cl"], groups=held["section"])
    for flag, trials in whole.items():
        bounds = model.predict_interval(test[AIRFOIL_INPUTS], whole_groups=flag)
        covered = pd.Series(inside(test, bounds), test["section"])
        trials.append(covered.groupby("section").all().mean())

# %% tags=["hide-input"]
n_polars = held["section"].nunique()
expected = conformal_rank(n_polars) / (n_polars + 1)
assert abs(np.mean(whole[True]) - expected) < 4 * stats.sem(whole[True])
assert np.mean(whole[False]) < 0.7
complete = test[test.groupby("section")["cl"].transform("size") >= 28]
polar = complete[
    complete["section"] == complete.nsmallest(1, "thickness")["section"].iloc[0]
]
point, curve = (
    model.predict_interval(polar[AIRFOIL_INPUTS], whole_groups=flag)
    for flag in whole
)
wider = metrics.mean_width(*curve) / metrics.mean_width(*point)
assert wider > 1
record(
    pointwise=np.mean(whole[False]),
    whole=np.mean(whole[True]),
    whole_expected=expected,
    whole_trials=len(whole[True]),
    wider=wider,
)
fig, ax = plt.subplots()
for band, colour, label in [
    (curve, "neutral", "simultaneous band"),
    (point, "split", "pointwise band"),
]:
    plots.plot_band(
        polar["angle"], *band, color=COLOURS[colour], label=label, ax=ax
    )
ax.plot(polar["angle"], polar["cl"], ".", color="black", label="XFOIL")
ax.set(xlabel="Angle of attack (deg)", ylabel="Lift coefficient")
ax.legend(loc="lower right")
figure(
    fig,
    "groups-whole-polar",
    f"""A band for a whole polar must allow for its worst point. Both are 90% bands for the lift of
    a thin test section, {polar["section"].iloc[0]}, at a Reynolds number of
    {polar["reynolds"].iloc[0]:,.0f}, calibrated on {n_polars} polars. About one polar in ten leaves
    even the wider band{"" if inside(polar, curve).all() else ", as this one does"}.""",
)

# %% [markdown]
r"""
Over {glue:text}`whole_trials:.0f` trials, the pointwise band holds a whole polar only
{glue:text}`pointwise:.0%` of the time. The simultaneous band does so {glue:text}`whole:.1%` of the
time, where theory says {glue:text}`whole_expected:.1%`. {numref}`fig-groups-whole-polar` shows the
price: it is {glue:text}`wider:.1f` times as wide. Remember also that it covers the angles that were
sampled, and says nothing of the angles between them.

(sec-shift)=
## Covariate shift

Suppose now that the design work moves towards high angles of attack. The physics has not changed: a
given section at a given angle has the same lift as before. Only the questions that we ask have
changed. This situation, in which the distribution of the inputs $x$ changes while that of $y$ given
$x$ does not, is called **covariate shift**; *covariate* is the statistician's word for an input.

It harms us because the model's errors are larger at high angles, where the flow stalls. The new
points will often be hard ones, while most calibration rows were easy. The remedy is the one that a
pollster uses when a sample has too few young people: let each of them count for more. We describe
the shift by the **likelihood ratio**, or density ratio,

$$
w(x) = \frac{p_\text{new}(x)}{p_\text{cal}(x)},
$$ (eq-shift-ratio)

which says how many times more common the input $x$ is among the new points than among the
calibration rows.

### Which point is the new one?

Here is another way to tell the basic conformal argument. Put the $n$ calibration points and the new
point into a bag, with their inputs and targets but without their labels, and ask which is the new
one. Under exchangeability, each has the chance $1/(n + 1)$. Under a shift, a point at a high angle
is a better suspect than one at a low angle. Let us work out how much better.

Let $p(x, y)$ be the density of a calibration point. As the distribution of $y$ given $x$ is
unchanged, the density of a new point is $w(x)\,p(x, y)$. If the points are independent, and the one
numbered $i$ is the new one, the density of seeing this bag is the product

$$
w(x_i) \prod_{j=1}^{n+1} p(x_j, y_j).
$$

The long product is the same whichever point we suspect, and only the factor $w(x_i)$ differs. By
Bayes' rule the product cancels, and we are left with

$$
\mathbb{P}(i \text{ is new} \mid \text{bag}) = \frac{w(x_i)}{\sum_{j=1}^{n+1} w(x_j)}.
$$ (eq-shift-chance)

So, given the bag, the new score is one of the $n + 1$ scores in it, drawn with a probability in
proportion to its weight. Any threshold that is fixed by the bag, and has a share $1 - \alpha$ of
the total weight at or below it, therefore covers the new score with probability $1 - \alpha$ or
more. As that holds for every bag, it holds on average too.

One difficulty remains, which is that we do not know the new point's score. We deal with it as we
did for groups, by placing it at infinity, which can only raise the threshold. We do know its input
$x$, and hence its weight. Writing $W = \sum_{i=1}^n w(x_i)$ for the calibration rows' total, the
threshold $t(x)$ is the smallest $t$ for which

$$
\sum_{i:\, S_i \le t} w(x_i) \ge (1 - \alpha)\,\big(W + w(x)\big).
$$ (eq-shift-threshold)

This is **weighted conformal prediction** {footcite:p}`tibshirani2019`. We walk up the sorted scores
as before, but add up weights where we used to count rows. A constant factor in $w$ cancels from the
two sides, so we need the ratio only up to a constant.

Take a case that is small enough to do by hand. Four sorted scores have the weights 1, 1, 2 and 4,
the new point has the weight 2, and we want 60% coverage. The total is 10, so we must collect a
weight of 6. The running sums are 1, 2, 4 and 8, and we stop at the fourth score. Without weights we
would have stopped at the third. Had we wanted 90%, we would have needed a weight of 9, which the
calibration rows do not have. In general, if the new point holds more than a share $\alpha$ of the
total weight, the interval is infinite. This is how the method tells us that it has seen too few
rows like this one.

### Weighting the airfoils

We want to study the shift apart from the effect of groups. So we set aside a fixed *population* of
rows from the new sections, and draw calibration rows from it with replacement, which makes them
independent. We can then compute an interval's coverage exactly, as a sum over the population. The
new inputs favour high angles, with $w(x) = \exp(\text{angle} / 5^\circ)$.
"""

# %%
population = new.sample(3000, random_state=rng)
X_all = population[AIRFOIL_INPUTS]


def calibrated(n, **options):
    rows = population.sample(n, replace=True, random_state=rng)
    model = SplitConformal(fitted, **options)
    # A group for each row, since a row that is drawn twice is no replicate.
    return model.calibrate(
        rows[AIRFOIL_INPUTS], rows["cl"], groups=np.arange(n)
    ), rows


def ratio(rows):
    return np.exp(rows["angle"].to_numpy() / 5)


def shifted_threshold(scores, weights, new_weight, alpha):
    order = np.argsort(scores)
    enough = np.cumsum(weights[order]) >= (1 - alpha) * (weights.sum() + new_weight)
    return scores[order][enough.argmax()] if enough.any() else np.inf


model, rows = calibrated(500)
scores, weights = scores_of(rows), ratio(rows)
ours = np.array([shifted_threshold(scores, weights, w, 0.1) for w in ratio(X_all)])
lower, upper = model.predict_interval(X_all, shift=(weights, ratio(X_all)))
gap = np.abs(ours - (upper - lower) / 2).max()
print(f"Largest difference from the package's thresholds: {gap:.0e}")
assert gap < 1e-9

# %% tags=["hide-input"]
fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3))
order, asked = np.argsort(scores), pd.DataFrame({"angle": [20]})
thresholds = []
for density, own, new_weight, name, colour in [
    (None, np.ones(len(rows)), 1, "calibration inputs", "neutral"),
    (ratio(X_all), weights, ratio(asked)[0], "new inputs", "split"),
]:
    style = {"color": COLOURS[colour]}
    edges = np.arange(-6.5, 25)
    left.hist(
        X_all["angle"],
        edges,
        weights=density,
        density=True,
        alpha=0.6,
        label=name,
        **style,
    )
    running = np.cumsum(own[order]) / (own.sum() + new_weight)
    label = "equal weights" if density is None else "weights w(x)"
    right.step(scores[order], running, where="post", label=label, **style)
    thresholds.append(shifted_threshold(scores, own, new_weight, 0.1))
    right.plot([thresholds[-1]] * 2, [0, 0.9], "--", lw=1, **style)
assert thresholds[1] > thresholds[0]
record(plain_threshold=thresholds[0], weighted_threshold=thresholds[1])
left.set(xlabel="Angle of attack (deg)", ylabel="Density")
left.legend(loc="upper left")
right.axhline(0.9, color="0.4", ls=":", lw=1)
right.set(
    xlabel="Nonconformity score",
    ylabel="Share of the total weight",
    xlim=(0, 2.8 * thresholds[1]),
    ylim=(0, 1),
)
right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
right.legend(loc="lower right")
figure(
    fig,
    "shift-weights",
    f"""Weighting the rows at high angles moves the threshold up. Left: the angles of the
    calibration inputs and of the new inputs. Right: the weight collected on the way up {len(rows)}
    sorted calibration scores, for a new point at {asked["angle"][0]}°. The threshold (dashed) is
    where the curve reaches 90%.""",
)

# %% [markdown]
r"""
{numref}`fig-shift-weights` shows the mechanism. The rows with large scores tend to be those at high
angles, and they now carry most of the weight. The running sum therefore climbs more slowly, and
reaches 90% at a score of {glue:text}`weighted_threshold:.3f` in place of
{glue:text}`plain_threshold:.3f`.

### When the ratio is unknown

In practice nobody hands us $w$. But we can often get a sample of the new inputs, and that costs
nothing, since we need not run them. Pool them with the calibration inputs, and train a classifier
to tell which kind each one is. With equally many of each kind, Bayes' rule says that the true odds
are

$$
\frac{\mathbb{P}(\text{new} \mid x)}{\mathbb{P}(\text{cal} \mid x)} =
\frac{p_\text{new}(x)}{p_\text{cal}(x)} = w(x).
$$ (eq-shift-odds)

The classifier's odds are thus an estimate of the likelihood ratio. Unequal samples only multiply
them by a constant, which does not matter. The guarantee is now approximate, and only as good as the
estimate. Our case is a favourable one: logistic regression takes the logarithm of the odds to be
linear in the inputs, which is exactly true of our $w$.
"""

# %%
from sklearn.linear_model import LogisticRegression

shifted = {"no weights": [], "true weights": [], "estimated weights": []}
for _ in range(100):
    model, rows = calibrated(500)
    wanted = population.sample(
        len(rows), replace=True, weights=ratio(X_all), random_state=rng
    )
    angles = pd.concat([rows, wanted])[["angle"]]
    classifier = LogisticRegression().fit(angles, np.repeat([0, 1], len(rows)))
    odds = [
        np.exp(classifier.decision_function(r[["angle"]])) for r in (rows, X_all)
    ]
    shifts = [None, (ratio(rows), ratio(X_all)), odds]
    for trials, shift in zip(shifted.values(), shifts, strict=True):
        bounds = model.predict_interval(X_all, shift=shift)
        trials.append(np.average(inside(population, bounds), weights=ratio(X_all)))

# %% tags=["hide-input"]
assert np.mean(shifted["no weights"]) < 0.85
assert_reaches(shifted["true weights"], 0.9)
assert_reaches(shifted["estimated weights"], 0.89)
rank = conformal_rank(len(rows))
usual_scatter = stats.beta.std(rank, len(rows) + 1 - rank)
assert np.std(shifted["true weights"]) > usual_scatter
record(
    unweighted=np.mean(shifted["no weights"]),
    weighted=np.mean(shifted["true weights"]),
    estimated=np.mean(shifted["estimated weights"]),
    shift_rows=len(rows),
    effective=ratio(rows).sum() ** 2 / np.sum(ratio(rows) ** 2),
    shift_scatter=100 * np.std(shifted["true weights"]),
    usual_scatter=100 * usual_scatter,
)
fig, ax = plt.subplots(figsize=(7.2, 2.2))
for name, colour in zip(shifted, ["neutral", "split", "split"], strict=True):
    labels = [name.capitalize()] * len(shifted[name])
    ax.plot(shifted[name], labels, "|", ms=14, color=COLOURS[colour], alpha=0.5)
ax.axvline(0.9, color="0.4", ls=":", lw=1)
ax.set(xlabel="Coverage of the new inputs", ylim=(2.6, -0.6))
ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure(
    fig,
    "shift-coverage",
    f"""Weights restore the coverage after a move to high angles. Each stroke is the coverage of
    nominal 90% intervals (dotted line) for the lift, from one of {len(labels)} calibration sets of
    {len(rows)} rows.""",
)

# %% [markdown]
r"""
Without weights, the mean coverage in {numref}`fig-shift-coverage` falls to
{glue:text}`unweighted:.0%`. With the true weights it is {glue:text}`weighted:.1%`, and with the
estimated ones {glue:text}`estimated:.1%`.

There is a price, because a few rows now carry most of the weight. A weighted mean of independent
values has a variance in proportion to $\sum w_i^2 / (\sum w_i)^2$, where a plain mean has $1/n$.
The reciprocal of that ratio is therefore called the **effective sample size**, and it is worth
computing before you trust a weighted interval. Here {glue:text}`shift_rows:.0f` rows are worth
about {glue:text}`effective:.0f`. Accordingly, the coverage varies between calibration sets with a
standard deviation of {glue:text}`shift_scatter:.1f` percentage points, where without a shift it
would be {glue:text}`usual_scatter:.1f`.

(sec-categories)=
## Categories: Mondrian conformal prediction

Weights need us to know where the work will move. If we do not, we might ask instead that the
interval be right everywhere. The basic guarantee is only [marginal](#sec-coverage), an average over
all inputs, and an interval can meet it by covering too much at low angles and too little at stall.
Coverage at every single input is out of reach: for continuous inputs, no method can guarantee it
with intervals of a useful width unless it assumes something about the data
{footcite:p}`barber2021limits`. But there is a practical middle way. We divide the inputs into a few
**categories**, and ask for coverage within each.

The method is simply to calibrate each category on its own rows. Let $A$ be the category into which
the new input falls, and let $n_A$ of the calibration rows fall there too. We sort only their
scores, and take the one of rank

$$
k_A = \lceil (1 - \alpha)(n_A + 1) \rceil.
$$ (eq-categories-rank)

Why is that valid? Suppose that we are told which points fell into $A$, and that the new point is
among them. This information treats those $n_A + 1$ points alike, so they are still exchangeable
with one another. {prf:ref}`thm-split` then applies to them alone, with $n_A$ in place of $n$. It
does so whichever rows fell into $A$, and therefore

$$
\mathbb{P}\big(y \in C(x) \mid x \in A\big) \ge 1 - \alpha.
$$ (eq-categories-coverage)

In words, the interval $C(x)$ keeps its promise within every category, and not only on average over
them. It follows that a shift which merely makes some categories more common than others does no
harm, whatever its size. Only the calibration is divided: one model, trained on all regions, serves
every category.

This is **Mondrian conformal prediction** {footcite:p}`vovk2022`, named after the painter whose
canvases are divided into rectangles. You will also see it called *group-conditional* conformal
prediction, though its groups are our categories and not the groups of hierarchical data. In
classification, where the categories are the classes, it is called *class-conditional*.

Two rules apply here. The category must be a function of $x$, since we do not know $y$ when we
predict: "above 16°" will do, but "stalled" will not. And the categories must be fixed before you
look at the calibration errors, for boundaries that were drawn around those errors no longer treat
old and new points alike. We choose three bands of angle from what we know of the physics.
"""

# %%
from uqmethods import Categories

edges = [8, 16]
band = np.digitize(X_all["angle"], edges)
by_band = {"one threshold": [], "by category": []}
for _ in range(100):
    options = [None, Categories("angle", edges)]
    for trials, categories in zip(by_band.values(), options, strict=True):
        model, rows = calibrated(300, categories=categories)
        bounds = model.predict_interval(X_all)
        trials.append(metrics.coverage_by(population["cl"], *bounds, band))

# One more calibration set, with no repeated rows, to do from scratch.
rows = population.sample(len(rows), random_state=seed)
scores, own_band = scores_of(rows), np.digitize(rows["angle"], edges)
ours = []
for category in range(len(edges) + 1):
    own = np.sort(scores[own_band == category])
    ours.append(own[conformal_rank(len(own), alpha=0.1) - 1])
bounds = model.calibrate(rows[AIRFOIL_INPUTS], rows["cl"]).predict_interval(X_all)
packaged = (
    metrics.coverage_by(population["cl"], *bounds, band)["width"].to_numpy() / 2
)
print("Thresholds from scratch:", np.round(ours, 5))
print("From the package:       ", np.round(packaged, 5))
assert np.allclose(ours, packaged)

# %% tags=["hide-input"]
pooled = np.sort(scores)[conformal_rank(len(scores)) - 1]
assert ours[-1] > pooled > min(ours)
fig, ax = plt.subplots()
ax.plot(rows["angle"], scores, ".", color="0.6", ms=4, label="calibration scores")
ax.axhline(pooled, color="black", ls="--", lw=1, label="one threshold")
ax.stairs(
    ours,
    np.r_[X_all["angle"].min(), edges, X_all["angle"].max() + 1] - 0.5,
    baseline=None,
    color=COLOURS["split"],
    lw=2,
    label="threshold by category",
)
ax.set(xlabel="Angle of attack (deg)", ylabel="Nonconformity score", yscale="log")
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "categories-thresholds",
    f"""The band of highest angles needs a higher threshold than the table as a whole. The dots are
    the absolute errors in the lift of {len(rows)} calibration rows, on a logarithmic scale. About a
    tenth of all the dots lie above the dashed line, and about a tenth of each band's dots lie above
    its own step.""",
)

# %% [markdown]
r"""
{numref}`fig-categories-thresholds` shows one calibration set. The single threshold is a compromise,
and more than their share of the scores above it lie at high angles. The thresholds by category
follow the size of the errors. {numref}`tab-mondrian` shows what this does to the coverage, on
average over many calibration sets.
"""

# %% tags=["hide-input"]
for category in range(len(edges) + 1):
    assert_reaches([t["coverage"][category] for t in by_band["by category"]], 0.9)
means = {name: sum(trials) / len(trials) for name, trials in by_band.items()}
single, divided = means.values()
assert single["coverage"][2] < 0.86
assert divided["width"][2] > single["width"][2]
assert divided["width"].min() < single["width"][0]
record(stall_single=single["coverage"][2], stall_divided=divided["coverage"][2])
summary = pd.DataFrame(
    {
        f"{measure}, {name}": mean[measure]
        for measure in ("coverage", "width")
        for name, mean in means.items()
    }
)
summary.index = pd.Index(
    [
        f"below {edges[0]}°",
        f"{edges[0]}° to {edges[1] - 1}°",
        f"{edges[1]}° and up",
    ],
    name="angle",
)
table(
    summary,
    "mondrian",
    f"""Calibration by category moves width to where it is needed. Coverage and width of nominal 90%
    intervals for the lift, as means over {len(trials)} calibration sets of {len(rows)} rows.""",
    dict.fromkeys(summary.columns[:2], ".1%"),
)

# %% [markdown]
r"""
At the highest angles, the single threshold covers {glue:text}`stall_single:.0%`, and the Mondrian
one {glue:text}`stall_divided:.0%`. Where the model is most accurate, the intervals have become
narrower.

Why not use many more categories? Each needs nine calibration rows of its own before a 90% interval
is even finite, and about a hundred before its threshold is steady, so they are best kept few. A
[normalized score](#sec-normalized) lets the width vary smoothly without dividing the rows, but it
guarantees nothing for any one region. You can combine the two, and have a smooth width with a
guarantee in each category.

(sec-tolerance)=
## Tolerance intervals: training-conditional coverage

The guarantee hides a second average, which is over calibration sets. Imagine that many engineers
each calibrate the same model on rows of their own. Some will happen to draw small errors, and their
intervals will cover less than 90% for as long as they are used. Others will draw large errors, and
cover more. The theorem says only that the mean over all these engineers is at least 90%. You are
one of them, and {eq}`eq-beta-law` shows that your chance of falling short is not far below one
half.

The coverage that you get from the data in hand is called the **training-conditional coverage**. An
interval whose training-conditional coverage is at least $1 - \alpha$, for a share $1 - \delta$ of
all calibration sets, is a **tolerance interval** {footcite:p}`vovk2012`. Keep its two levels apart.
The *content* $1 - \alpha$ is a share of future points, and the *confidence* $1 - \delta$ is a share
of calibration sets. In machine learning the same promise is called *probably approximately
correct*, or PAC.

### Finding the rank

We can gain confidence by going further up the sorted scores, to a rank $r$ above $k$. To find how
far, assume that the rows are independent draws from one population, and reason in three steps.

First, let $t$ be the true $1 - \alpha$ quantile of the score, the ideal threshold that we would use
if we had unlimited data. Our threshold is the $r$-th smallest calibration score, $S_{(r)}$. It
covers enough exactly when $S_{(r)} \ge t$.

Second, turn that into a count. The $r$-th smallest score is at least $t$ exactly when fewer than
$r$ of the scores lie below $t$.

Third, notice that we know the distribution of this count, even though we do not know $t$. By the
definition of a quantile, each score lies below $t$ with probability $1 - \alpha$, independently of
the others. The count is therefore binomial, like the number of heads in $n$ tosses of a biased
coin. (If scores can tie, the probability may be smaller, which only helps.) Adding up the chances
of the counts from 0 to $r - 1$, we take the smallest $r$ for which

$$
\sum_{m=0}^{r-1} \binom{n}{m} (1 - \alpha)^m\, \alpha^{\,n - m} \ge 1 - \delta.
$$ (eq-tolerance-rank)

The left side is the probability that the threshold of rank $r$ covers enough. Neither the model nor
the distribution of its errors appears in it, so one calculation serves for every problem.
"""


# %%
def tolerance_rank(n, alpha, delta):
    ranks = np.arange(1, n + 1)
    enough = stats.binom.cdf(ranks - 1, n, 1 - alpha) >= 1 - delta
    return ranks[enough.argmax()] if enough.any() else n + 1


print("rows  usual rank  tolerance rank  the package's")
for n in (29, 100, 1000):
    ours = tolerance_rank(n, alpha=0.1, delta=0.05)
    packaged = conformal_rank(n, alpha=0.1, confidence=0.95)
    print(f"{n:4} {conformal_rank(n, alpha=0.1):11} {ours:15} {packaged:14}")
    assert ours == packaged

# %% [markdown]
r"""
As a share of the rows, the extra margin shrinks as the calibration set grows. At the other extreme,
how few rows will do? The best that we can do is to take the largest score, $r = n$. That fails only
if all $n$ scores lie below $t$, which has probability $(1 - \alpha)^n$. So we need

$$
n \ge \frac{\log \delta}{\log (1 - \alpha)}.
$$ (eq-tolerance-size)

For a content of 90% with 95% confidence, that is 29 rows. Engineers may know it as Wilks' formula.

### One-sided bounds

Often only one side matters: the lift must be at least so much, or the stress at most so much. For a
lower bound, we use the signed score $S_i = \hat f(x_i) - y_i$, which is large when the model was
too hopeful. A new score is at most the threshold $S_{(r)}$ exactly when

$$
y \ge \hat f(x) - S_{(r)}.
$$ (eq-tolerance-lower)

None of our arguments used the form of the score, so the same ranks apply, with or without a
confidence. In the package, give `alpha` as a pair of miscoverage rates, below and above, with a
zero for the side that is left open. Let us try all four combinations on many calibration sets.
"""

# %%
requests = {
    "90%": {},
    "90%, with 95% confidence": {"confidence": 0.95},
    "90% lower bound": {"alpha": (0.1, 0)},
    "90% lower bound, with 95% confidence": {"alpha": (0.1, 0), "confidence": 0.95},
}
contents = {name: [] for name in requests}
for _ in range(300):
    model, rows = calibrated(100)
    for name, request in requests.items():
        bounds = model.predict_interval(X_all, **request)
        contents[name].append(inside(population, bounds).mean())

# %% tags=["hide-input"]
outcome, theories = {}, {}
for name, request in requests.items():
    rank = conformal_rank(len(rows), confidence=request.get("confidence"))
    theory = theories[name] = stats.beta(rank, len(rows) + 1 - rank)
    trials = np.array(contents[name])
    reached = trials >= 0.9
    outcome[name] = (
        rank,
        trials.mean(),
        theory.mean(),
        reached.mean(),
        theory.sf(0.9),
    )
    assert (
        abs(trials.mean() - theory.mean()) < 4 * theory.std() / len(trials) ** 0.5
    )
    assert stats.binomtest(reached.sum(), len(trials), theory.sf(0.9)).pvalue > 1e-4
usual, confident = list(requests)[:2]
assert outcome[usual][3] < 0.7 and outcome[confident][3] > 0.92
record(
    short_usual=1 - outcome[usual][3],
    short_confident=1 - outcome[confident][3],
    mean_confident=outcome[confident][1],
)
fig, ax = plt.subplots(figsize=(7.2, 3))
grid = np.linspace(0.78, 1, 221)
for name, colour, label in [
    (usual, "neutral", "usual interval"),
    (confident, "split", "tolerance interval"),
]:
    style = {"color": COLOURS[colour]}
    label += f", rank {outcome[name][0]}"
    ax.hist(
        contents[name], grid[::10], density=True, alpha=0.4, label=label, **style
    )
    ax.plot(grid, theories[name].pdf(grid), label=f"_theory, {label}", **style)
ax.axvline(0.9, color="0.4", ls=":", lw=1)
ax.set(xlabel="Coverage given the calibration set", ylabel="Density")
ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
ax.set_xticks([0.8, 0.85, 0.9, 0.95, 1])
ax.legend(loc="upper left")
figure(
    fig,
    "tolerance-coverage",
    f"""A tolerance interval lifts nearly every calibration set above the target. The histograms
    show the coverage of the lift that each of {len(trials)} calibration sets of {len(rows)} rows
    delivers, and the curves are the Beta distributions that theory predicts. The target is 90%
    (dotted line), and the tolerance interval asks for it with 95% confidence.""",
)

# %% [markdown]
r"""
In {numref}`fig-tolerance-coverage`, the usual interval meets the target on average, but
{glue:text}`short_usual:.0%` of the calibration sets fall short of it. With the tolerance interval,
only {glue:text}`short_confident:.1%` do. The higher rank has moved the whole distribution to the
right, so the price is a mean coverage of {glue:text}`mean_confident:.0%`, with the extra width that
this takes. {numref}`tab-tolerance` adds the one-sided bounds, and sets each result beside its
theoretical value. The confidence achieved is somewhat over 95% in theory, because a rank must be a
whole number.
"""

# %% tags=["hide-input"]
columns = [
    "rank",
    "mean coverage",
    "mean in theory",
    "reaches 90%",
    "share in theory",
]
table(
    pd.DataFrame.from_dict(outcome, "index", columns=columns).rename_axis(
        "request"
    ),
    "tolerance",
    f"""Confidence is bought with a higher rank. Bounds for the lift from {len(trials)} calibration
    sets of {len(rows)} rows: their mean coverage, and the share of the sets whose coverage reaches
    90%. Each is followed by its value under the Beta distribution.""",
    dict.fromkeys(columns[1:], ".1%"),
)

# %% [markdown]
r"""
Structural engineers will recognise these one-sided ranks. A *B-basis* value is a strength that 90%
of specimens exceed, with 95% confidence, and an *A-basis* value is the same for 99%. There is an
important difference, however. A basis value is for one material under one condition, whereas our
coverage is an average over the inputs. Our bounds are therefore **not** design allowables at a
given condition.

## Which repair to use

Start from the sentence that you want to be able to say about your interval, and find it here. The
first request is made when you fit or calibrate, `categories` when you create the estimator, and the
others in `predict_interval`.

| To cover | Ask for | It assumes |
|---|---|---|
| a point of a new group | `groups=` | exchangeable groups |
| all of a new group | `whole_groups=True` | exchangeable groups |
| shifted inputs | `shift=` | exact weights |
| each region | `categories=` | regions fixed in advance |
| 90%, with confidence | `confidence=0.95` | independent rows |
| one side only | `alpha=(0.1, 0)` | exchangeable rows |

The last four are options of `SplitConformal`, and not of `CrossConformal`. Not all of them combine,
and the package refuses a combination for which we know of no guarantee. Thus `shift` does not go
with `groups` or with `confidence`. With `groups`, a `confidence` also needs `whole_groups=True`,
since the binomial count needs independent scores; the $n$ in {eq}`eq-tolerance-rank` is then the
number of groups.

Two failures have no repair here. One is **extrapolation**: where there are no calibration rows,
there is no evidence for any weight to act on. The other is a change in $y$ given $x$, often called
**concept shift**, as when you change the solver's turbulence model or go from the computer to the
wind tunnel. In both cases you need new calibration runs of the new kind. A point that an optimiser
has chosen is not exchangeable either, and [Where to run next](#sec-caution) measures what
that costs.

## Exercises

**1.** You have 5,000 calibration rows, but they come from only eight specimens. What is the highest
coverage for a new specimen that a finite interval can guarantee?

```{dropdown} Solution
Each share $F_g(t)$ is at most 1, so the left side of {eq}`eq-groups-threshold` is at most
$G/(G + 1) = 8/9$, or 88.9%. A 90% interval is infinite, however many rows each specimen has. One
more specimen would make it finite.
```

**2.** How many rows does a lower bound on 99% of outcomes need, with 95% confidence? How many does
it need if 99% on average over calibration sets is enough?

```{dropdown} Solution
By {eq}`eq-tolerance-size`, $n \ge \log 0.05 / \log 0.99 = 298.1$, so we need 299 rows.
`min_calibration_size(alpha=0.01, confidence=0.95)` gives the same. Without the confidence we need
only $k \le n$, that is, $0.99\,(n + 1) \le n$, which gives 99 rows.
```

**3.** Which weights in {eq}`eq-shift-threshold` give the Mondrian threshold of one category?

```{dropdown} Solution
Take $w = 1$ inside the category and $w = 0$ outside it, which describes new inputs that all fall in
that category. The left side then counts the category's scores up to $t$, and the right side is
$(1 - \alpha)(n_A + 1)$. The smallest count that suffices is the rank {eq}`eq-categories-rank`.
```

**4.** Your runs stop at 16°, and you need intervals at 20°. Can weights help?

```{dropdown} Solution
No. The calibration density is zero at 20°, so the ratio {eq}`eq-shift-ratio` is infinite there, and
no $t$ satisfies {eq}`eq-shift-threshold`. Beware that a classifier may return a finite estimate of
$w$, which hides the fault. Run some cases at 20°.
```

**5.** A polar has 30 points. If a pointwise 90% band missed each of them independently, how often
would it hold the whole polar? Why did we measure a much larger share?

```{dropdown} Solution
It would do so with probability $0.9^{30}$, which is about 4%. Real misses are far from independent:
a model that misplaces the stall of one section misses several neighbouring angles together. The
misses gather in some polars and leave others untouched. The score {eq}`eq-whole-group` takes this
dependence into account without our having to model it.
```

## History and further reading

Tolerance limits from sorted samples are much older than conformal prediction, and go back to the
work of Wilks in the 1940s. {footcite:t}`vovk2012` gives the result for split conformal prediction,
and sorts out the several senses in which coverage can be conditional. {footcite:t}`bian2023` ask
the same question of other conformal methods. They show that CV+ has a guarantee of this kind when
its folds are large, and that the jackknife+ has none without further assumptions.

Mondrian conformal prediction is developed in the book by {footcite:t}`vovk2022`, and
{footcite:t}`barber2021limits` explore how far one can go towards coverage at every input. Weighted
conformal prediction is due to {footcite:t}`tibshirani2019`, and the treatment of hierarchical data
to {footcite:t}`lee2023`. The tutorial by {footcite:t}`angelopoulos2023` covers categories and
covariate shift, and goes on to distributions that drift over time.

## References

```{footbibliography}
```
"""
