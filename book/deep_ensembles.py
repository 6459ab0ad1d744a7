# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Deep ensembles

A surrogate is seldom equally reliable everywhere. In one region the data scatter widely, in another
they are precise, and in a third there are none. Can a neural network tell us how large its error is
likely to be at each input, and why? A **deep ensemble** {footcite:p}`lakshminarayanan2017` answers
with two simple ideas: let a network predict the noise as well as the mean, and train several such
networks to see where they disagree.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from uqmethods import metrics, plots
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

# %%
from uqmethods import DeepEnsemble

X, y = make_demo(500, random_state=rng)
X_test, y_test = make_demo(5000, random_state=rng)
model = DeepEnsemble(random_state=seed, device=device).fit(X, y)
lower, upper = model.predict_interval(X_test, alpha=0.1)

# %% tags=["hide-input"]
colour = COLOURS["ensemble"]
width = upper - lower
widening = width[X_test[:, 0] > 0.9].mean() / width[X_test[:, 0] < 0.1].mean()
assert widening > 2.5
record(widening=widening, n_members=model.n_estimators, n_rows=len(y))

fig, ax = plt.subplots()
shown = slice(500)
plots.plot_band(
    X_test[shown],
    lower[shown],
    upper[shown],
    prediction=model.predict(X_test[shown]),
    y=y_test[shown],
    color=colour,
    label="90% interval",
    ax=ax,
)
ax.set(xlabel="x", ylabel="y")
ax.legend()
figure(
    fig,
    "ensemble-band",
    f"""A deep ensemble learns how the noise grows. Its {model.n_estimators} networks
    were fitted to {len(y):,} rows of the toy problem. The 90% prediction interval
    covers {metrics.coverage(y_test, lower, upper):.1%} of {len(y_test):,} test
    points, of which {len(y_test[shown]):,} are shown.""",
)

# %% [markdown]
r"""
The noise of the toy problem, {eq}`eq-demo`, is **heteroscedastic**: its standard deviation depends
on the input. The Gaussian process and MC dropout, as we have used them, assume one noise level for
all inputs, so their intervals are too wide on the left and too narrow on the right. The interval in
{numref}`fig-ensemble-band` is {glue:text}`widening:.1f` times as wide at the right end as at the
left, although nobody told the networks that the noise grows.

```{admonition} In brief
**Assumes** that $y$ is roughly normal at each input, and that independently trained networks
disagree where they are wrong.

**Guarantees** no coverage. Check the intervals on held-out data, or calibrate them by conformal
prediction.

**Costs** the training of $M$ networks, typically five. They can train in parallel, in a time that
grows at most linearly with the number of rows.

**In the package** it is `DeepEnsemble`.
```

We take the two ideas in turn. The first needs only one network, and deals with
[aleatoric uncertainty](#sec-two-uncertainties), the scatter that would remain however many data we
had. The second deals with epistemic uncertainty, which comes from having too few data to pin the
function down.

(sec-ensemble-network)=
## A network that predicts its own noise

An ordinary regression network has one output, which estimates the mean of $y$.
{footcite:t}`nix1994` gave it a second output, for the size of the noise. We call this a
**mean-and-variance network**. Several of them will later be the **members** of an ensemble, so we
number them by $m$ already, and write the two outputs as a mean $\hat f_m(x)$ and a standard
deviation $\hat\sigma_m(x)$. Together they describe a normal distribution for $y$ at every input, as
{numref}`fig-ensemble-network` shows. The first output slides the bell up and down, and the second
makes it narrow or wide.
"""

# %% tags=["hide-input"]
grid = np.linspace(0, 1, 201)[:, None]
mean, sd = (each[:, 0] for each in model.predict_members(grid))
places = [20, 90, 170]
assert np.all(np.diff(sd[places]) > 0)

fig, ax = plt.subplots(figsize=(7.2, 3.2))
ax.plot(X, y, ".", color="0.7", ms=2.5)[0].set_label("training data")
ax.plot(grid, mean, color="black", lw=1.2, label="predicted mean")
for i in places:
    heights = mean[i] + sd[i] * np.linspace(-3.2, 3.2, 101)
    bell = 0.14 * sd[places[0]] * stats.norm.pdf(heights, mean[i], sd[i]) / 0.4
    patch = ax.fill_betweenx(
        heights, grid[i, 0], grid[i, 0] + bell, color=colour, alpha=0.6, zorder=3
    )
patch.set_label("predicted density of y")
ax.set(xlabel="x", ylabel="y")
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "ensemble-network",
    f"""One network predicts a whole normal distribution at each input. The predicted
    density of y is drawn sideways at {len(places)} inputs: it is narrow and tall where
    the data are precise, and wide and low where they scatter. The network was fitted
    to {len(y):,} rows of the toy problem.""",
)

# %% [markdown]
r"""
A standard deviation must be positive, whereas the last layer of a network can return any real
number $a$. We therefore pass the second output through the **softplus** function, $\log(1 + e^a)$,
which is close to zero for very negative $a$ and close to $a$ for large $a$. A tiny constant is
added, so that the result can never reach zero.

### The loss

How can we train the second output? Our table has a column for $y$, but none for the noise. The
answer is to judge the two outputs together, by asking how probable the observed $y$ is under the
bell that the network predicted. That is the height of the normal density at the observation, which
is called the **likelihood**. Leaving out the argument $x$, it is

$$
p(y \mid x) = \frac{1}{\sqrt{2\pi}\,\hat\sigma_m} \exp\left(-\frac{(y - \hat f_m)^2}{2\,\hat\sigma_m^2}\right).
$$

The left panel of {numref}`fig-ensemble-nll` shows why this is a fair judge. The area under a bell
is always one, so a bell cannot be both wide and tall. If it is too narrow, it has fallen almost to
zero by the time it reaches the observation. If it is too wide, it is low everywhere. The best width
lies in between.
"""

# %% tags=["hide-input"]
residual = 1.0
trials = {"too narrow": 0.4, "best": 1.0, "too wide": 3.0}
trial_colours = [COLOURS["gp"], colour, COLOURS["mean"]]
ys, widths = np.linspace(-4, 4, 401), np.linspace(0.33, 3.5, 318)


def one_row_nll(sd):
    return np.log(sd) + residual**2 / (2 * sd**2)


assert np.isclose(widths[one_row_nll(widths).argmin()], residual, atol=0.01)
fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3.1))
left.axvline(residual, color="0.4", ls=":", lw=1)
left.text(residual + 0.15, 0.9, "observed y", color="0.3")
right.plot(widths, one_row_nll(widths), color="black", lw=1.2)
for (name, trial), shade in zip(trials.items(), trial_colours, strict=True):
    left.plot(ys, stats.norm.pdf(ys, 0, trial), color=shade, label=name)
    left.plot(residual, stats.norm.pdf(residual, 0, trial), "o", color=shade)
    right.plot(trial, one_row_nll(trial), "o", color=shade)
left.set(xlabel="y minus the predicted mean", ylabel="Predicted density")
right.set(
    xlabel="Predicted standard deviation",
    ylabel="Negative log-likelihood",
    xlim=(0, None),
    ylim=(0, None),
)
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "ensemble-nll",
    f"""The likelihood is greatest when the predicted standard deviation equals the
    size of the error. Left: {len(trials)} normal densities with the same mean, and an
    observation at a distance of {residual:g} from that mean. The dots mark its
    likelihood under each. Right: the loss of this observation for every standard
    deviation, with the same cases marked.""",
)

# %% [markdown]
r"""
If the rows are independent, the likelihood of the whole table is the product of the rows'
likelihoods. Taking the logarithm turns that product into a sum, and changing the sign turns it into
something to minimise. Each row then contributes its **negative log-likelihood** (NLL). Without the
constant $\tfrac12\log 2\pi$, which has no effect on training, this is

$$
\mathrm{NLL} = \log \hat\sigma_m + \frac{(y - \hat f_m)^2}{2\,\hat\sigma_m^2}.
$$ (eq-nll)

The second term is the familiar squared error, but measured in units of the predicted standard
deviation. The network could make it vanish by predicting a huge $\hat\sigma_m$, and the first term
is the price of doing so. Their sum is the curve in the right panel of {numref}`fig-ensemble-nll`.
Notice how lopsided it is: overconfidence is punished much more heavily than caution.

### What the loss teaches

To see where training leads, differentiate {eq}`eq-nll` with respect to each output. These are the
two gradients that backpropagation carries into the weights:

$$
\begin{aligned}
\frac{\partial\,\mathrm{NLL}}{\partial \hat f_m} &= \frac{\hat f_m - y}{\hat\sigma_m^2}, \\
\frac{\partial\,\mathrm{NLL}}{\partial \hat\sigma_m} &= \frac{1}{\hat\sigma_m}\left(1 - \frac{(y - \hat f_m)^2}{\hat\sigma_m^2}\right).
\end{aligned}
$$ (eq-nll-slopes)

Gradient descent moves against them. So each row pulls the mean towards its own $y$. It pushes the
standard deviation up if it lies more than $\hat\sigma_m$ from the mean, and down if it lies closer.

Now imagine many rows at the same input, with the true mean $f$ and the true noise $\sigma$.
Training comes to rest when their pulls cancel, that is, when both gradients are zero on average.
The average of $y$ is $f$, so the first gradient averages to $(\hat f_m - f)/\hat\sigma_m^2$. The
second averages to zero when $\hat\sigma_m^2$ equals the average of $(y - \hat f_m)^2$, and by
{eq}`eq-noise-ignorance` that average is $\sigma^2 + (f - \hat f_m)^2$. The two conditions are
therefore

$$
\hat f_m = f, \qquad \hat\sigma_m^2 = \sigma^2 + (f - \hat f_m)^2.
$$ (eq-ensemble-optimum)

When both hold, the last term vanishes, and the network has found the true mean and the true noise
without ever being shown either. This argument did not even need the noise to be normal. Real data
seldom repeat an input, but a network is a smooth function, so neighbouring rows play the part of
the repeats.

Keep the last term of {eq}`eq-ensemble-optimum` in mind, though. If the mean is wrong, its error is
added to the predicted variance. The network cannot tell noise from its own failure to fit.

(sec-ensemble-beta)=
## Why the loss neglects hard rows

That confusion can feed on itself. Look again at the first gradient in {eq}`eq-nll-slopes`: a row's
pull on the mean is its error *divided by the predicted variance*. This is weighted least squares,
and it is the right thing to do if the variance really is noise, since a noisy row says little about
the mean.

But suppose that the function has an easy part and a hard part, with the same small noise in both.
Early in training the mean fits the easy part and misses the hard one. By {eq}`eq-ensemble-optimum`,
$\hat\sigma_m$ shrinks in the easy part and grows in the hard part. Once it is ten times larger
there, a hard row has only a hundredth of the weight of an easy row. One network has to serve all
the rows, and it now spends its effort on polishing the easy part. The mean stays wrong in the hard
part, so $\hat\sigma_m$ stays large, and the mean stays wrong.

{footcite:t}`seitzer2022` described this trap, and proposed a remedy called **β-NLL**. They multiply
each row's loss by its own predicted variance, raised to a power $\beta$ between 0 and 1:

$$
\mathrm{NLL}_\beta = \operatorname{stop}\left(\hat\sigma_m^{2\beta}\right) \cdot \mathrm{NLL}.
$$ (eq-ensemble-beta)

Here "stop" is a **stop-gradient**, written `detach` in PyTorch: we use the factor's current value,
but treat it as a constant when we differentiate. Both gradients in {eq}`eq-nll-slopes` are then
simply multiplied by it, and the pull on the mean becomes

$$
\frac{\partial\,\mathrm{NLL}_\beta}{\partial \hat f_m} = \frac{\hat f_m - y}{\hat\sigma_m^{2 - 2\beta}}.
$$ (eq-ensemble-beta-gradient)

With $\beta = 0$ this is the plain NLL. With $\beta = 1$ the denominator disappears, and the mean is
trained as it would be by squared error. The factor is positive and is the same for all rows at one
input, so gradients that cancelled there still cancel, and {eq}`eq-ensemble-optimum` still holds.
What changes is how the network divides its effort among different inputs.

To see the effect, we fit single networks to a wave that gets faster from left to right. The noise
is small, and the same everywhere.
"""

# %%
x_wave = np.linspace(0, 1, 500)[:, None]
f_wave = np.sin(8 * np.pi * x_wave[:, 0] ** 2)
y_wave = f_wave + rng.normal(0, 0.03, len(f_wave))

repeats = [np.arange(len(y_wave))] * 9  # The same rows, each time with a new seed.
wave_fits = {}
for beta in (0, 0.5, 1):
    single = DeepEnsemble(1, beta=beta, random_state=seed, device=device)
    wave_fits[beta] = single.fit_subsets(x_wave, y_wave, repeats)

# %% tags=["hide-input"]
fig, axes = plt.subplots(1, 3, sharey=True, figsize=(7.6, 3))
wave_error, wave_sd = {}, {}
for ax, (beta, fits) in zip(axes, wave_fits.items(), strict=True):
    errors = [metrics.rmse(f_wave, fit.predict(x_wave)) for fit in fits]
    middle = np.argsort(errors)[len(errors) // 2]
    predicted = fits[middle].predict_dist(x_wave)
    wave_error[beta], wave_sd[beta] = errors[middle], predicted.std()
    ax.plot(x_wave, f_wave, "--", color="black", lw=1, label="true mean")
    ax.plot(x_wave, predicted.mean(), color=colour, label="predicted mean")
    ax.fill_between(
        x_wave[:, 0],
        *predicted.interval(0.9),
        color=colour,
        alpha=0.2,
        lw=0,
        label="90% interval",
    )
    ax.set(title=f"β = {beta:g}" + " (plain NLL)" * (beta == 0), xlabel="x")
axes[0].set_ylabel("y")
plt.setp(axes, xticks=[0, 0.5, 1])
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
wave_noise = np.std(y_wave - f_wave)
assert max(wave_error[0.5], wave_error[1]) < 0.75 * wave_error[0]
assert wave_sd[0][x_wave[:, 0] > 0.8].mean() > 5 * wave_noise
record(
    plain_error=wave_error[0], half_error=wave_error[0.5], full_error=wave_error[1]
)
figure(
    fig,
    "ensemble-beta",
    f"""Plain NLL explains the hard part of a function as noise, and β-NLL fits more of
    it. Each panel shows the network of median error among {len(repeats)}, all given
    the same {len(y_wave):,} rows and the same number of training steps. The true noise
    has a standard deviation of {wave_noise:.2f} everywhere.""",
)

# %% [markdown]
r"""
In the left panel of {numref}`fig-ensemble-beta`, the network follows the slow waves and then gives
up, covering the fast ones with a wide interval. That interval is a fair account of the network's
errors, but the errors were avoidable. The root mean squared error (RMSE) against the true function
is {glue:text}`plain_error:.2f` with the plain NLL, {glue:text}`half_error:.2f` with $\beta = 0.5$,
and {glue:text}`full_error:.2f` with $\beta = 1$.

Why not always take $\beta = 1$? This example has constant noise, so equal weights lose nothing.
When the noise does vary, precise rows deserve more weight than noisy ones, and $\beta = 1$ denies
it to them. Seitzer and his colleagues recommend $\beta = 0.5$ as a compromise, and that is the
default of `DeepEnsemble`.

(sec-ensemble-members)=
## Why the members differ

One network has learned the noise from its residuals. Where there are no data, however, there are no
residuals, and nothing has trained either output. The network will still return a mean and a
standard deviation there, and may be very sure of a wrong answer. We need a separate way to measure
epistemic uncertainty.

The second idea of the method is to train the network again. A network has thousands of weights, and
a great many settings of them fit the same data about equally well. The loss is not convex, so the
setting that gradient descent finds depends on where it starts. Each member starts from its own
random weights, and meets the rows in its own random order. Near the data, the loss forces all
members towards the same function. Away from the data it asks nothing of them, and each continues in
whatever way its weights happen to dictate.
"""

# %% tags=["hide-input"]
wide = np.linspace(-1, 2, 601)[:, None]
inside = (wide[:, 0] >= 0) & (wide[:, 0] <= 1)
member_means, member_sds = (each.T for each in model.predict_members(wide))
spread = member_means.std(axis=0)
growth = spread[[0, -1]].mean() / spread[inside].mean()
assert growth > 3
record(growth=growth)

fig, ax = plt.subplots(figsize=(7.2, 3.2))
ax.axvspan(0, 1, color="0.94", zorder=0)
ax.plot(X, y, ".", color="0.7", ms=2)
ax.plot(wide, member_means.T, color=colour, lw=1)[0].set_label("members' means")
true_mean = 0.1 * np.sin(2 * np.pi * wide)
ax.plot(wide, true_mean, "--", color="black", lw=1, label="true mean")
ax.set(xlabel="x", ylabel="y")
fig.legend(loc="outside lower center", ncols=2)
figure(
    fig,
    "ensemble-members",
    f"""Members agree within the data (shaded), and part ways outside. The standard
    deviation of their means is {growth:.0f} times as large at the two ends of the plot
    as within the data, on average. {len(member_means)} networks, fitted to
    {len(y):,} rows of the toy problem.""",
)

# %% [markdown]
r"""
{numref}`fig-ensemble-members` shows the means of the {glue:text}`n_members:.0f` members with which
we began. Within the data they lie close together, and outside they fan out. Each curve is a
plausible explanation of the same data, so their disagreement is an estimate of what the data leave
open. It is only an estimate: the members can all be wrong in the same direction, a point to which
we shall return.

(sec-ensemble)=
## The mixture and its two variances

We now have $M$ normal distributions at each input, and want one prediction. Having no reason to
prefer any member, we give each the probability $1/M$. To draw a value of $y$, we would first pick a
member at random, and then draw from that member's bell. The distribution of such draws is called a
**mixture**, and its density is the average of the members' densities.

{numref}`fig-ensemble-mixture` shows that a mixture can be wide for two quite different reasons.
Every member may predict a wide bell, or the members may predict narrow bells in different places.
We would like a formula for the variance that keeps the two reasons apart.
"""

# %% tags=["hide-input"]
offsets = np.array([-1.5, -0.6, 0.1, 0.5, 1.5])
offsets /= offsets.std()
ys = np.linspace(-3.5, 3.5, 701)
fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3.1))
cases = {"Members agree": 0.05, "Members disagree": 0.9}
for ax, (name, share) in zip(axes, cases.items(), strict=True):
    centres, scale = np.sqrt(share) * offsets, np.sqrt(1 - share)
    bells = stats.norm.pdf(ys[:, None], centres, scale) / len(centres)
    assert abs(np.trapezoid(ys**2 * bells.sum(axis=1), ys) - 1) < 0.01
    ax.plot(ys, bells, color=colour, lw=0.7)[0].set_label("members ÷ M")
    ax.plot(ys, bells.sum(axis=1), color=colour, lw=2.2, label="mixture")
    ax.plot(
        ys, stats.norm.pdf(ys), "--", color="black", lw=1, label="matching normal"
    )
    ax.set(
        title=f"{name}\naleatoric {1 - share:.2f}, epistemic {share:.2f}",
        xlabel="y",
    )
axes[0].set_ylabel("Density")
fig.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    fig,
    "ensemble-mixture",
    f"""The same variance can come from noise or from disagreement. Two invented
    ensembles of M = {len(offsets)} members, each at one input. The thin curves add up to
    the mixture, whose variance is 1 in both panels; the titles give its two parts. The
    dashed curve is the normal density with the mixture's mean and variance.""",
)

# %% [markdown]
r"""
To average anything over the mixture, we first average it over one member's bell, which we write as
$\mathbb{E}_m$, and then average the results over the members. For $y$ itself,
$\mathbb{E}_m[y] = \hat f_m$. The mean of the mixture, $\hat f$, is therefore just the average of
the members' means.

The variance is the average of $(y - \hat f)^2$. Split the distance from $y$ to $\hat f$ into two
legs, by way of the member's own mean, and square it:

$$
\begin{aligned}
(y - \hat f)^2 &= (y - \hat f_m)^2 + (\hat f_m - \hat f)^2 \\
&\quad + 2\,(y - \hat f_m)(\hat f_m - \hat f).
\end{aligned}
$$

Now apply $\mathbb{E}_m$ to each term. The first gives the member's variance, $\hat\sigma_m^2$. The
second does not contain $y$, and stays as it is. The third vanishes, because $y - \hat f_m$ has mean
zero under this member's bell. That leaves

$$
\mathbb{E}_m\left[(y - \hat f)^2\right] = \hat\sigma_m^2 + (\hat f_m - \hat f)^2.
$$

Averaging over the members completes the calculation. The ensemble's mean and variance are

$$
\begin{aligned}
\hat f(x) &= \frac{1}{M}\sum_m \hat f_m(x), \\
\hat\sigma^2(x) &= \underbrace{\frac{1}{M}\sum_m \hat\sigma_m^2(x)}_{\text{aleatoric}} \\
&\quad + \underbrace{\frac{1}{M}\sum_m \left(\hat f_m(x) - \hat f(x)\right)^2}_{\text{epistemic}}.
\end{aligned}
$$ (eq-mixture)

In words, the total variance is *the mean of the variances plus the variance of the means*. This is
a case of the **law of total variance**. The first part is the noise that the members believe in,
and serves as our estimate of the aleatoric variance. The second is their disagreement, and serves
as our estimate of the epistemic variance.

For an interval, we replace the mixture by the single normal distribution that has the same mean and
variance, the dashed curve in {numref}`fig-ensemble-mixture`. The 90% interval is then
$\hat f \pm 1.645\,\hat\sigma$. Little is lost when the members agree. When they disagree, the bumps
of the mixture are mostly an accident of having so few members, and we do well to smooth them over.

### The two parts on the toy problem

The method `predict_variance` returns the two parts of {eq}`eq-mixture`. They are worth keeping
apart because they call for different remedies: [more runs](#sec-active-learning) in the right place
reduce epistemic uncertainty, whereas true noise yields only to a better measurement.
"""

# %%
epistemic, aleatoric = model.predict_variance(wide)

# %% tags=["hide-input"]
noise_share = aleatoric[inside].mean() / (aleatoric + epistemic)[inside].mean()
true_sd = demo_distribution(wide[inside]).std()
noise_error = np.mean(np.abs(np.sqrt(aleatoric[inside]) / true_sd - 1))
assert noise_share > 0.9 and noise_error < 0.3
assert np.sqrt(epistemic[[0, -1]]).mean() > 3 * np.sqrt(epistemic[inside]).mean()
record(noise_error=noise_error)

fig, ax = plt.subplots(figsize=(7.2, 3.2))
ax.axvspan(0, 1, color="0.94", zorder=0)
ax.semilogy(wide, np.sqrt(aleatoric), color=colour, label="aleatoric estimate")
ax.semilogy(wide, np.sqrt(epistemic), ":", color=colour, label="epistemic estimate")
ax.semilogy(wide[inside], true_sd, "--", color="black", lw=1, label="true noise")
ax.set(xlabel="x", ylabel="Standard deviation")
fig.legend(loc="outside lower center", ncols=3)
figure(
    fig,
    "ensemble-parts",
    f"""Within the data (shaded) the predicted variance is nearly all aleatoric, and
    outside the epistemic part grows. The aleatoric part makes up {noise_share:.0%} of
    the mean variance within the data. At the two ends of the plot the epistemic
    standard deviation averages {growth:.0f} times its mean within the data.
    {len(member_means)} networks, fitted to {len(y):,} rows of the toy problem.""",
)

# %% [markdown]
r"""
{numref}`fig-ensemble-parts` plots the square root of each part on a logarithmic scale. Within the
data, the aleatoric estimate follows the true noise, with a mean error of
{glue:text}`noise_error:.0%`. The epistemic estimate is far smaller, because
{glue:text}`n_rows:,.0f` rows are plenty for one smooth curve. Beyond the data it climbs, by a
factor of {glue:text}`growth:.0f` in this run. Read that as a warning and not as a measurement,
since another seed can change the factor tenfold. The aleatoric curve out there has no data behind
it either: if it rises above the epistemic one, that is an accident of extrapolation, and says
nothing about the noise.

(sec-ensemble-bayes)=
## The ensemble as a Bayesian approximation

The chapter on [MC dropout](#sec-dropout-bayesian) introduced **Bayesian neural networks**. Instead of
one best set of weights $w$, such a network keeps a whole **posterior** distribution of them,
$p(w \mid \text{data})$, which favours the weights that explain the data well. It predicts by
averaging the predictions of all possible weights, each counted by its posterior probability. That
integral runs over thousands of dimensions, and cannot be computed. But if we had $M$ random draws
$w_m$ from the posterior, we could replace it by an average:

$$
\begin{aligned}
&p(y \mid x, \text{data}) \\
&\quad = \int p(y \mid x, w)\, p(w \mid \text{data})\, dw \\
&\quad \approx \frac{1}{M}\sum_m p(y \mid x, w_m).
\end{aligned}
$$ (eq-ensemble-bayes)

The last line is exactly our mixture. A deep ensemble is thus what a Bayesian would compute, if the
trained members were draws from the posterior.

They are not quite that. Picture the posterior as a landscape with many separate peaks, or
**modes**, one for each good way of fitting the data. Lowering the NLL raises the likelihood, and
with it the posterior if the prior is broad. Training thus climbs to a peak near its starting point,
so the ensemble places one point on each of a few peaks, and ignores their widths and their relative
heights. MC dropout makes the opposite simplification: it trains one set of weights, and explores
only perturbations of that one solution. {footcite:t}`wilson2020` argue that visiting several peaks
matters more, since networks on different peaks differ much more in their predictions than networks
on the same one. On that view a deep ensemble is a crude but effective approximation of
{eq}`eq-ensemble-bayes`. The view explains the method, but it brings no guarantee, and adding
members does not make the approximation exact.

(sec-ensemble-rescaling)=
## Correcting the noise on validation data

A network fits its training data more closely than it will fit new data, so the noise that it learns
is too small. The longer it trains, the worse this becomes. The first defence is **early stopping**:
each member sets aside some rows as **validation data**, never trains on them, and keeps the weights
that predicted them best. Each member sets aside different rows, so that the ensemble as a whole
still learns from all of them.

`DeepEnsemble` corrects for what remains after training: it multiplies every predicted standard
deviation $\hat\sigma_m$ by one factor, chosen on validation data. To find such a factor $c$, take
each validation row $i$, and divide its error by the standard deviation that its member predicted:

$$
z_i = \frac{y_i - \hat f_m(x_i)}{\hat\sigma_m(x_i)}.
$$

Write $\overline{z^2}$ for the mean square of these **standardised residuals**, pooled over all the
members. If we replace $\hat\sigma_m$ by $c\,\hat\sigma_m$ in {eq}`eq-nll` and average over the
validation rows, the terms that depend on $c$ are $\log c + \overline{z^2}/(2c^2)$. Setting their
derivative to zero gives

$$
\frac{1}{c} - \frac{\overline{z^2}}{c^3} = 0, \qquad c = \sqrt{\overline{z^2}}.
$$ (eq-ensemble-rescaling)

So if the errors on unseen rows are typically twice as large as the network claims, we double its
standard deviations. The package refines this slightly. Part of one member's error is its departure
from the other members, which {eq}`eq-mixture` already counts as epistemic, and the package avoids
counting that part twice. It reports the factor as `noise_scale_`. For our toy ensemble the factor
is {glue:text}`noise_scale:.2f`, so here early stopping has left little to correct.

## From scratch

We now have every piece, and can write the whole method in plain PyTorch. First come the two outputs
and the loss, {eq}`eq-nll` weighted as in {eq}`eq-ensemble-beta`.
"""

# %%
from copy import deepcopy

import torch
from torch import nn


def mean_and_sd(network, x):
    mean, raw = network(x).unbind(dim=1)
    return mean, nn.functional.softplus(raw) + 1e-4


def beta_nll(network, x, y, beta):
    mean, sd = mean_and_sd(network, x)
    nll = sd.log() + (y - mean) ** 2 / (2 * sd**2)
    return (sd.detach() ** (2 * beta) * nll).mean()


# %% [markdown]
r"""
Next we train one member. Our tables are small, so every step can use all the training rows. Every
few steps we look at the validation rows, and remember the best weights so far. For that comparison
we use the plain NLL, because the weighting by $\beta$ is only a device for steering the gradients.
"""


# %%
def train_member(x, y, held_out):
    network = nn.Sequential(  # Each call draws new random weights.
        nn.Linear(x.shape[1], 32),
        nn.SiLU(),
        nn.Linear(32, 32),
        nn.SiLU(),
        nn.Linear(32, 2),
    ).to(device)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
    training, validation = (x[~held_out], y[~held_out]), (x[held_out], y[held_out])
    best_loss = np.inf
    for step in range(1, 251):
        optimiser.zero_grad()
        beta_nll(network, *training, beta=0.5).backward()
        optimiser.step()
        if step % 10 == 0:
            loss = beta_nll(network, *validation, beta=0).item()
            if loss < best_loss:
                best_loss, best = loss, deepcopy(network)
    return best.requires_grad_(False)


# %% [markdown]
r"""
Finally we build the ensemble. Networks train best on numbers of order one, so we standardise the
inputs and the target, and convert back at the end. Each member holds out its own tenth of the rows.
We rescale the standard deviations by {eq}`eq-ensemble-rescaling`, and join the members by
{eq}`eq-mixture`.
"""


# %%
def mixture(means, sds):
    """The mean and the variance, from arrays with one row for each member."""
    return means.mean(axis=0), np.mean(sds**2, axis=0) + means.var(axis=0)


def deep_ensemble(X, y, X_new, n_members=5):
    """Train the members, and return the predicted distribution of y at X_new."""
    x, x_new = (
        torch.tensor((A - X.mean(0)) / X.std(0), device=device).float()
        for A in (X, X_new)
    )
    target = torch.tensor((y - y.mean()) / y.std(), device=device).float()
    tenth = torch.randperm(len(y)).to(device) % 10
    predictions, z = [], []
    for m in range(n_members):
        held_out = tenth == m % 10
        network = train_member(x, target, held_out)
        mean, sd = mean_and_sd(network, x[held_out])
        z.append((target[held_out] - mean) / sd)
        predictions.append(torch.stack(mean_and_sd(network, x_new)))
    factor = torch.cat(z).square().mean().sqrt().item()
    means, sds = torch.stack(predictions, dim=1).cpu().numpy()
    mean, variance = mixture(means, factor * sds)
    return stats.norm(y.mean() + y.std() * mean, y.std() * np.sqrt(variance))


# %% [markdown]
r"""
### Does it agree with the package?

One part can be checked exactly. Given the package's own members, our `mixture` must reproduce the
package's prediction. We also test the algebra of {eq}`eq-mixture` by doing what the mixture
describes, at an input beyond the data: we pick members at random, and draw from their bells.
"""

# %%
means, sds = (each.T for each in model.predict_members(wide))
mean, variance = mixture(means, sds)
package = model.predict(wide, return_std=True)
gap = np.abs(np.array([mean, np.sqrt(variance)]) - package).max()
print(f"Largest difference from the package: {gap:.0e}")
assert gap < 1e-8

picked = rng.integers(len(means), size=100_000)
squares = (rng.normal(means[picked, -1], sds[picked, -1]) - mean[-1]) ** 2
print(
    f"Variance by the formula {variance[-1]:.3g}, by drawing {squares.mean():.3g}"
)
assert abs(squares.mean() - variance[-1]) < 4 * stats.sem(squares)

# %% [markdown]
r"""
Training cannot be compared digit by digit, since the two programs draw different random numbers.
The package also uses larger networks, minibatches and weight decay. What we can ask is whether they
predict equally well. We give both the same {glue:text}`n_sets:.0f` independent data sets of
{glue:text}`set_size:,.0f` rows, and score each fit on the test points.
"""

# %%
n_sets, set_size = 12, 200
X_all, y_all = make_demo(n_sets * set_size, random_state=rng)
data_sets = np.arange(len(y_all)).reshape(n_sets, set_size)
truth = demo_distribution(X_test)


def scores(predicted):
    return {
        "coverage": metrics.coverage(y_test, *predicted.interval(0.9)),
        "NLL": -predicted.logpdf(y_test).mean(),
        "error against f": metrics.rmse(truth.mean(), predicted.mean()),
    }


torch.manual_seed(seed)
ours = pd.DataFrame(
    scores(deep_ensemble(X_all[rows], y_all[rows], X_test)) for rows in data_sets
)
fits = DeepEnsemble(random_state=seed, device=device).fit_subsets(
    X_all, y_all, data_sets
)
theirs = pd.DataFrame(scores(fit.predict_dist(X_test)) for fit in fits)

difference = ours - theirs
for name, tolerance in {"coverage": 0.06, "NLL": 0.1}.items():
    print(
        f"{name}: ours {ours[name].mean():.3f}, package {theirs[name].mean():.3f}, "
        f"difference {difference[name].mean():.3f} ± {difference[name].sem():.3f}"
    )
    assert abs(difference[name].mean()) < tolerance

# %% [markdown]
r"""
The number after each ± is the standard error of the paired difference. The two programs are not the
same estimator, so a systematic difference is no surprise. For example, our simpler rescaling counts
the members' disagreement twice, which tends to widen our intervals. To judge whether the difference
in NLL matters, we need a scale for it.

## A check against theory

Theory supplies that scale. The NLL is a **proper scoring rule** {footcite:p}`gneiting2007`: on
average, no prediction scores better than the true distribution. We saw this for normal predictions
in {eq}`eq-ensemble-optimum`. On the toy problem we know the true distribution, so we know the best
possible score. For a second landmark, take the best that any model with one noise level could do,
by giving it the true mean and the best constant standard deviation.
"""

# %% tags=["hide-input"]
constant = stats.norm(truth.mean(), np.sqrt(truth.var().mean()))
repeated = {"from scratch": ours, "package": theirs}
summary = pd.DataFrame(
    {"true distribution": scores(truth)}
    | {name: each.mean() for name, each in repeated.items()}
    | {"best constant noise": scores(constant)}
).T.rename_axis("prediction")[["coverage", "NLL"]]
best_nll, *learned, constant_nll = summary["NLL"]
recovered = (constant_nll - np.array(learned)) / (constant_nll - best_nll)
assert np.all((recovered > 0.4) & (recovered < 1))
assert summary["coverage"].between(0.83, 0.95).all()
assert abs(np.log(model.noise_scale_)) < np.log(1.35)
record(
    n_sets=n_sets,
    set_size=set_size,
    noise_scale=model.noise_scale_,
    nll_range=constant_nll - best_nll,
    recovered_ours=recovered[0],
    recovered=recovered[1],
    on_average=theirs["coverage"].mean(),
    least=theirs["coverage"].min(),
    most=theirs["coverage"].max(),
)
table(
    summary,
    "ensemble-theory",
    f"""Both deep ensembles come closer to the true distribution than any constant noise
    level can. Coverage is that of the 90% interval, and a lower NLL is better; the NLL
    includes its constant. Means and standard errors over {n_sets} toy data sets of
    {set_size:,} rows, scored on {len(y_test):,} test points.""",
    {"coverage": ".1%", "NLL": ".3f"},
    errors=pd.DataFrame({name: each.sem() for name, each in repeated.items()}).T,
)

# %% [markdown]
r"""
In {numref}`tab-ensemble-theory` the two landmarks are {glue:text}`nll_range:.2f` apart, which is
all that can be gained by knowing how the noise varies. The package's ensemble gains
{glue:text}`recovered:.0%` of that, and our short version gains
{glue:text}`recovered_ours:.0%`, although both must learn the mean too. Neither beats the true
distribution, as theory demands.

Theory makes no such promise about coverage. The package's 90% intervals cover
{glue:text}`on_average:.1%` on average, and its individual fits cover between
{glue:text}`least:.0%` and {glue:text}`most:.0%`. You will have only one data set, and nothing in
the method tells you where in that range you have landed.

### Should each member see different data?

A classical way to make members differ is **bagging** {footcite:p}`breiman1996`. Each member trains
on its own **bootstrap resample**, which is a table of the original size, drawn from the original
rows with replacement. A given row is missed by all $n$ draws with probability $(1 - 1/n)^n$, which
is about $1/e$, so each member sees only about 63% of the distinct rows. We try bagging, and also
the plain NLL, on the same data sets.
"""

# %%
variants = {"default": fits}
changes = {"plain NLL": {"beta": 0}, "bagging": {"bootstrap": True}}
for name, settings in changes.items():
    ensemble = DeepEnsemble(**settings, random_state=seed, device=device)
    variants[name] = ensemble.fit_subsets(X_all, y_all, data_sets)

# %% tags=["hide-input"]
by_variant = pd.DataFrame(
    {"variant": name}
    | scores(fit.predict_dist(X_test))
    | {"spread": np.sqrt(fit.predict_variance(X_test).epistemic.mean())}
    for name, copies in variants.items()
    for fit in copies
).groupby("variant", sort=False)
comparison = by_variant.mean()
assert comparison["coverage"].between(0.83, 0.95).all()
assert comparison["spread"].idxmax() == "bagging"
assert np.ptp(comparison["NLL"]) < 0.07
table(
    comparison,
    "ensemble-variants",
    f"""Bagging raises the members' spread, but on this easy problem no variant predicts
    much better. The error against f is the RMSE of the predicted mean, and the
    spread is the root of the mean epistemic variance. Means over {n_sets} toy data sets
    of {set_size:,} rows, at a nominal 90%. The NLLs have standard errors of up to
    {by_variant["NLL"].sem().max():.3f}.""",
    {"coverage": ".1%", "NLL": ".3f", "error against f": ".4f", "spread": ".4f"},
)

# %% [markdown]
r"""
{numref}`tab-ensemble-variants` shows that bagging does make the members disagree more, but that the
predictions are no better for it. {footcite:t}`lakshminarayanan2017` found that it did harm in their
experiments, and it is off by default. The [next chapter](variance_reduction.ipynb) works out what
it gains and what it costs. The plain NLL also does well here, because one slow sine wave has no
hard part to neglect.

## New airfoil sections

We now predict the lift of airfoil sections that the networks have never seen. The rows of one
section resemble each other closely, so a validation row from a section that is also in the training
data would be too easy. We therefore pass the section's name as `groups`. Each member then holds out
whole sections, and is stopped and rescaled for the task that it will really face.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=2000, random_state=seed)
surrogate = DeepEnsemble(random_state=seed, device=device)
surrogate.fit(known[AIRFOIL_INPUTS], known["cl"], groups=known["section"])
lift = surrogate.predict_dist(new[AIRFOIL_INPUTS])

# %% tags=["hide-input"]
bands = {"deep ensemble": (lift.interval(0.9), colour)}
n_new = new["section"].nunique()
result = airfoil_summary(
    new,
    bands,
    "ensemble-airfoil",
    f"""A deep ensemble's 90% intervals come close to their nominal coverage on {n_new}
    new sections.""",
).iloc[0]
at_stall = (
    lift.std()[new["angle"] >= 20].mean() / lift.std()[new["angle"] <= 8].mean()
)
disagreement, unresolved = surrogate.predict_variance(new[AIRFOIL_INPUTS])
airfoil_share = unresolved.mean() / (unresolved + disagreement).mean()
assert 0.85 < result["coverage"] < 0.95 and at_stall > 1.5 and airfoil_share > 0.5
record(
    airfoil_coverage=result["coverage"],
    airfoil_worst=result["worst angles"],
    at_stall=at_stall,
    airfoil_share=airfoil_share,
)
figure(
    plot_airfoil(new, bands),
    "ensemble-airfoil",
    f"""A deep ensemble widens at stall. 90% intervals for the lift of {n_new} new
    sections, from {len(known):,} XFOIL points on {known["section"].nunique()} sections.
    Left: one thin section. Middle and right: coverage and mean width in bands of angle
    of attack.""",
)

# %% [markdown]
r"""
{numref}`tab-ensemble-airfoil` gives a coverage of {glue:text}`airfoil_coverage:.1%` over all new
sections, and of {glue:text}`airfoil_worst:.1%` in the worst band of angles.
{numref}`fig-ensemble-airfoil` shows how the ensemble spends its width. The intervals are narrow
while the flow is attached and the lift is easy to predict. From 20 degrees up they are
{glue:text}`at_stall:.1f` times as wide as they are up to 8 degrees.

XFOIL returns the same number every time, so these data have no noise at all. Yet the ensemble calls
{glue:text}`airfoil_share:.0%` of its variance aleatoric. This is the last term of
{eq}`eq-ensemble-optimum` at work: the networks cannot resolve all the detail of
[the stall](stall.ipynb), and they report what they miss as noise. That is just what we want for an
interval. But it means that "aleatoric" is the model's opinion, and for a deterministic solver more
runs can reduce that part too.

## Where it fails

**The errors need not be normal.** Training matches the mean and the variance of the errors, and
pays no attention to their shape. To test the shape, we ask for intervals at many miscoverage rates
$\alpha$, and count how often each really misses.
"""

# %% tags=["hide-input"]
alphas = np.geomspace(1e-4, 0.5, 25)
misses = np.array(
    [1 - metrics.coverage(new["cl"], *lift.interval(1 - alpha)) for alpha in alphas]
)
rare = 1 - metrics.coverage(new["cl"], *lift.interval(0.999))
assert rare > 0.002
record(rare=1000 * rare)
fig, ax = plt.subplots(figsize=(7.2, 2.9))
ax.loglog(alphas, misses, "o-", ms=3, color=colour, label="deep ensemble")
ax.loglog(alphas, alphas, ":", color="0.4", label="as claimed")
ax.set(xlabel="Nominal miscoverage rate, α", ylabel="Observed miscoverage rate")
ax.legend(loc="lower right")
figure(
    fig,
    "ensemble-tails",
    f"""The normal distribution understates rare errors. Each dot is one level of a deep
    ensemble's intervals for the lift, tested at {len(new):,} points of {n_new} new
    sections. Dots above the dotted line miss more often than they claim.""",
)

# %% [markdown]
r"""
On the right of {numref}`fig-ensemble-tails`, where the everyday intervals lie, the observed rate is
close to the nominal one. Towards the left the curve peels away: the 99.9% interval misses
{glue:text}`rare:.0f` points in a thousand instead of one. The errors have **heavy tails**, as we
should expect when a slightly misplaced stall can produce a very large error.
[Conformal calibration](#sec-normalized) replaces the normal quantile by a measured one, but it
cannot measure what it has not seen. With $n$ calibration sections, the smallest miscoverage rate
that it can promise is $1/(n + 1)$. So at this level it needs 999 of them, which is more than our
table has.

**The members can be wrong together.** They share one architecture and one set of data, so they tend
to extrapolate alike. Look back at {numref}`fig-ensemble-members`, and compare the fan with the true
mean. Nothing in training ties the width of that fan to its distance from the truth. We can measure
the consequence with the ensembles that we have already fitted, by testing them beyond the data.
"""

# %%
X_beyond = rng.uniform(1.25, 1.5, (2000, 1))
y_beyond = demo_distribution(X_beyond).rvs(random_state=rng)
beyond = [
    metrics.coverage(y_beyond, *fit.predict_interval(X_beyond, alpha=0.1))
    for fit in fits
]

# %% tags=["hide-input"]
assert min(beyond) < 0.6 and np.ptp(beyond) > 0.3
record(
    beyond_most=max(beyond),
    beyond_least=min(beyond),
    beyond_from=X_beyond.min(),
    beyond_to=X_beyond.max(),
)

# %% [markdown]
r"""
For $x$ between {glue:text}`beyond_from:.2f` and {glue:text}`beyond_to:.2f`, the coverage of the
90% interval is a matter of luck: it is {glue:text}`beyond_most:.0%` for one of these ensembles, and
only {glue:text}`beyond_least:.0%` for another. Disagreement among the members is good evidence that
a prediction is unreliable, but their agreement is no proof that it is right.

## When to use it

Use a deep ensemble when the noise, or the difficulty of the function, varies with the input, or
when you have too many rows for a Gaussian process. It needs little tuning, and its mean and
standard deviation are smooth functions of the input, which suits a gradient-based optimiser. With
few rows and a smooth function, try a Gaussian process first, because learning a second function for
the noise takes data.

If you must state a coverage, keep the ensemble and calibrate it by
[normalized conformal prediction](#sec-normalized). The ensemble then decides where the interval is
wide, and held-out data decide how wide. [The guide](#guide) compares the methods across data sets.

## Exercises

**1.** At one input, two members predict the means 0 and 2, with the standard deviations 3 and 4.
Find the ensemble's mean, the two parts of its variance, and its 90% interval.

```{dropdown} Solution
The mean is 1. By {eq}`eq-mixture`, the aleatoric part is $(9 + 16)/2 = 12.5$. Both means lie at a
distance of 1 from their average, so the epistemic part is 1. The variance is 13.5, the standard
deviation is 3.67, and the interval is $1 \pm 6.04$. Note that we average the variances, and never
the standard deviations.
```

**2.** Suppose that $\hat\sigma_m$ is one constant for all inputs. Show that minimising the NLL is
then ordinary least squares, and find the best constant.

```{dropdown} Solution
The average of {eq}`eq-nll` over the rows is $\log\hat\sigma_m + \mathrm{MSE}/(2\hat\sigma_m^2)$,
where MSE is the mean squared error. Whatever the constant, the best mean is the one with the least
MSE. The derivative with respect to the constant is
$1/\hat\sigma_m - \mathrm{MSE}/\hat\sigma_m^3$, which is zero when $\hat\sigma_m$ is the RMSE.
Training by squared error is thus maximum likelihood for normal noise of constant size.
```

**3.** What happens to {eq}`eq-nll` if a network is flexible enough to pass exactly through one
training row? Which two lines of defence does our code have?

```{dropdown} Solution
The second term is zero at that row, and $\log\hat\sigma_m$ falls without bound as
$\hat\sigma_m \to 0$. The loss has no minimum, and rewards the network for memorising the row. The
small constant added to the softplus bounds that reward. Early stopping rejects such weights,
because a tiny standard deviation scores very badly on nearby validation rows.
```

**4.** One row has an error of 0.01 and another an error of 1, and at each the predicted standard
deviation has become equal to the error. Which row pulls harder on the mean, and by how much, for
$\beta = 0$, $0.5$ and $1$?

```{dropdown} Solution
Put $\hat\sigma_m = r$, the size of the error, in {eq}`eq-ensemble-beta-gradient`. The size of the
gradient is then $r^{2\beta - 1}$. With $\beta = 0$ it is $1/r$, so the row that is already well
fitted pulls 100 times as hard as the other. With $\beta = 0.5$ the two pull equally. With
$\beta = 1$ the badly fitted row pulls 100 times as hard, as it does under squared error.
```

**5.** A colleague leaves `detach` out of `beta_nll`, with $\beta = 0.5$. Where the mean squared
error is $r^2$, what standard deviation does the network now learn? Try a very small $r$.

```{dropdown} Solution
The weight is now differentiated too. The mean loss is
$\hat\sigma_m \log\hat\sigma_m + r^2/(2\hat\sigma_m)$, and its derivative is zero when
$\log\hat\sigma_m + 1 = r^2/(2\hat\sigma_m^2)$. In general $\hat\sigma_m = r$ does not solve this.
As $r \to 0$ the solution tends to $1/e \approx 0.37$, in standardised units, so the network reports
a large noise however well it fits. The stop-gradient is what keeps {eq}`eq-ensemble-optimum` true.
```

## History and further reading

{footcite:t}`nix1994` trained a network to predict both the mean and the variance of its target by
maximum likelihood. Averaging networks is at least as old, and the
[next chapter](variance_reduction.ipynb) tells that story. {footcite:t}`lakshminarayanan2017` joined
the two, and showed that random starting weights alone give enough variety for useful estimates of
uncertainty. Their recipe also has an optional step of adversarial training, which we do not use.
The weighting by $\beta$ is a later improvement by {footcite:t}`seitzer2022`, whose paper has many
more examples like {numref}`fig-ensemble-beta`. Neither it nor the rescaling on validation data is
part of the original recipe.

Deep ensembles were proposed as a simple alternative to the Bayesian neural networks of
{footcite:t}`mackay1992` and {footcite:t}`neal1996`. For the case that they are better seen as an
approximation to them, read {footcite:t}`wilson2020`. Networks are not the only way to learn
heteroscedastic noise: {footcite:t}`kersting2007` do it with a second Gaussian process.

## References

```{footbibliography}
```
"""
