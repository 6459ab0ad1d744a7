# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   uqmethods:
#     reads: [book/study/*.py, book/study/*.csv, book/study/results/*.csv]
# ---

# %% [markdown]
r"""
(sec-surrogate)=
# Surrogate: one model for your table

Each method so far has done one thing well. A Gaussian process learns much from few runs, networks
follow what is not smooth, and held-out errors make a model's intervals honest. Can one model do all
three, on a table of 20 rows or of 20,000, with nothing to tune? The package's `Surrogate` is our
answer. It is made of three ideas: a Gaussian process that admits that it does not know its own
hyperparameters, a stack of that process with a deep ensemble, and a calibration that depends on
where you ask.

Our example is a simulated fatigue test. A specimen is cycled at some stress and some frequency
until it breaks. Its life falls as a high power of the stress, and scatters by a factor and not by a
fixed number of cycles. It also rises and falls gently with the logarithm of the frequency, which
runs from 0.1 to 1,000 Hz.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import sys
import textwrap
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from uqmethods import ExactGP, metrics
from uqmethods.book import COLOURS, figure, record, say, start, style, table

start(device, seed)
rng = np.random.default_rng(seed)
OURS = style("Surrogate")["color"]
# The stored results lie beside the chapters, in the repository and in the bundle of notebooks.
sys.path += [".", ".."]
from book.study import store

# %%
from uqmethods import Surrogate


def log_life(X):
    stress, frequency = X.T
    return 12 - 5 * np.log(stress / 300) + 0.8 * np.sin(1.5 * np.log10(frequency))


def specimens(n):
    X = np.column_stack([rng.uniform(150, 450, n), 10 ** rng.uniform(-1, 3, n)])
    return X, np.exp(log_life(X) + rng.normal(0, 0.15, n))


X, y = specimens(80)
X_test, y_test = specimens(2000)
surrogate = Surrogate(random_state=seed, device=device).fit(X, y)
lower, upper = surrogate.predict_interval(X_test, alpha=0.1)

# %% tags=["hide-input"]
plain = ExactGP("matern52", device=device).fit(X, y)
line = np.column_stack([np.linspace(150, 450, 100), np.full(100, 10.0)])
truth = stats.lognorm(0.15, scale=np.exp(log_life(line)))
fig, axes = plt.subplots(1, 2, sharey=True)
shown = {
    "One Gaussian process": (plain, COLOURS["gp"]),
    "Surrogate": (surrogate, OURS),
}
for ax, (name, (model, colour)) in zip(axes, shown.items(), strict=True):
    below, above = model.predict_interval(line)
    ax.fill_between(
        line[:, 0],
        below.clip(1),
        above,
        color=colour,
        alpha=0.4,
        lw=0,
        label="90% interval",
    )
    ends = ax.plot(line[:, 0], np.transpose(truth.interval(0.9)), "k--", lw=0.8)
    ends[0].set_label("true 90% range")
    ax.set(title=name, xlabel="Stress (MPa)", yscale="log", ylim=(1e4, 3e7))
axes[0].set_ylabel("Life (cycles)")
axes[1].legend(loc="upper right")
negative = np.mean(plain.predict_interval(X_test).lower < 0)
assert negative > 0.1 and (lower > 0).all()
record(negative=negative)
figure(
    fig,
    "composing-before-after",
    f"""One Gaussian process cannot bound a short life, where Surrogate follows the true range. 90%
    intervals for the life at 10 Hz, from {len(y)} simulated tests. A band that leaves the bottom of
    its panel has a lower end near or below zero.""",
)

# %% [markdown]
r"""
On the left of {numref}`fig-composing-before-after`, a Gaussian process has been given the table as
it stands. It assumes noise of one size, and the longest lives set that size, so the short lives,
which are the ones that matter, drown in it. For {glue:text}`negative:.0%` of new specimens its
lower bound is a negative number of cycles. `Surrogate`, on the right, was given the same table and
no hints. In this chapter we derive each of its parts, and write a small version of it.

```{admonition} In brief
**Assumes** that new rows, or new groups of rows, are exchangeable with the old ones, and that the
target is regular enough to be learned on some scale.

**Guarantees** nothing by proof. Its coverage is [checked by simulation](#surrogate-proof).

**Costs** a few hundred factorisations of the kernel matrix. Beyond 200 rows it also trains five
networks, and its time then grows only slowly with the rows.

**In the package** it is `Surrogate`.
```

## A fitted length scale is overconfident

The Gaussian process of the earlier chapter chose its hyperparameters by the largest marginal
likelihood, and then predicted as if they were known. With hundreds of rows that is harmless, because
only a narrow range of values fits the data. With a handful, a wide range fits almost equally well.

To see that range, we need the likelihood as a function of few enough variables to draw. Write the
covariance of the $n$ targets $\mathbf{z}$ as $s\mathbf{A}$, where $s$ is the signal variance, and
$\mathbf{A}$ holds the kernel's correlations and the noise as a share of $s$. The other
hyperparameters, which we collect as logarithms in a vector $\theta$, all lie in $\mathbf{A}$. With
$Q = \mathbf{z}^\top \mathbf{A}^{-1} \mathbf{z}$, the normal density is proportional to
$s^{-n/2} \lvert\mathbf{A}\rvert^{-1/2} e^{-Q/2s}$. We know nothing of the target's units, so we give
every decade of $s$ the same prior weight, $ds/s$, and integrate. The substitution $t = Q/2s$ takes
$Q$ out of the integral:

$$
p(\mathbf{z} \mid \theta) \propto \lvert\mathbf{A}\rvert^{-1/2} \int_0^\infty s^{-n/2} e^{-Q/2s}\,\frac{ds}{s}
\propto \lvert\mathbf{A}\rvert^{-1/2}\, Q^{-n/2}.
$$ (eq-surrogate-scale-free)

What remained of the integral, $\int t^{n/2 - 1} e^{-t} dt$, is a number that depends only on $n$. So
one hyperparameter is gone at no cost, and where a prediction needs it, we use its most likely value
$s = Q/n$. Multiplying {eq}`eq-surrogate-scale-free` by a prior $p(\theta)$ gives the **posterior**
of the rest, up to a constant. The honest prediction averages over it:

$$
p(z_* \mid \mathbf{z}) = \int p(z_* \mid \mathbf{z}, \theta)\, p(\theta \mid \mathbf{z})\, d\theta.
$$ (eq-surrogate-average)

Each plausible $\theta$ makes its own prediction of the new value $z_*$, and gets a vote in
proportion to how well it explains the runs. When $\theta$ is a single length scale, we can do the
integral on a grid. Let us test both ways of predicting on many random functions, each drawn from a
process whose length scale is itself drawn from the prior, and each seen in six runs.
"""

# %%
log_lengths = np.linspace(-4.5, 1.5, 61)
prior = stats.norm(-1.5, 0.8)


def correlations(x, log_length):
    distances = (x[:, None] - x) / np.exp(log_length)
    return np.exp(-(distances**2) / 2) + 1e-6 * np.eye(len(x))


def on_the_grid(x, z):
    """The posterior, and each length's prediction at the last x from the others."""
    K, n = correlations(x, log_lengths[:, None, None]), len(z)
    inverse, cross = np.linalg.inv(K[:, :n, :n]), K[:, n, :n]
    Q = z @ inverse @ z
    log_density = np.linalg.slogdet(inverse)[1] / 2 - n / 2 * np.log(Q)
    weights = np.einsum("li,lij->lj", cross, inverse)
    variance = Q / n * (K[:, n, n] - (weights * cross).sum(axis=1))
    posterior = special.softmax(log_density + prior.logpdf(log_lengths))
    return posterior, weights @ z, np.sqrt(variance)


def chances_below_the_truth():
    x = rng.uniform(size=7)
    z = np.linalg.cholesky(
        correlations(x, prior.rvs(random_state=rng))
    ) @ rng.normal(size=7)
    posterior, means, sds = on_the_grid(x, z[:6])
    # With s integrated out, each length predicts Student's distribution.
    chances = special.stdtr(6, (z[6] - means) / sds)
    return chances[posterior.argmax()], posterior @ chances


chances = np.array([chances_below_the_truth() for _ in range(4000)])
of_the_mode, of_the_average = np.mean(np.abs(chances - 0.5) < 0.45, axis=0)

# %% tags=["hide-input"]
assert abs(of_the_average - 0.9) < 0.02 and of_the_mode < of_the_average - 0.015
record(
    of_the_mode=of_the_mode, of_the_average=of_the_average, n_functions=len(chances)
)
runs = np.array([0.05, 0.2, 0.3, 0.45, 0.85, 0.95])
values = np.sin(5 * runs) + 0.3 * np.sin(17 * runs)
posterior = on_the_grid(np.r_[runs, 0.5], values)[0]
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3))
axes[0].semilogx(np.exp(log_lengths), posterior / posterior.max(), color=OURS)
axes[0].axvline(
    np.exp(log_lengths[posterior.argmax()]), color=COLOURS["gp"], ls="--"
)
axes[0].set(
    xlabel="Length scale", ylabel="Posterior, over its peak", xlim=(0.02, 1)
)
places, heights = np.linspace(0, 1, 81), np.linspace(-4, 4, 801)
bands = []
for place in places:
    _, means, sds = on_the_grid(np.r_[runs, place], values)
    below = special.stdtr(6, (heights[:, None] - means) / sds)
    both = below[:, posterior.argmax()], below @ posterior
    bands.append([np.interp([0.05, 0.95], own, heights) for own in both])
of_peak, of_all = np.transpose(bands, (1, 2, 0))
axes[1].fill_between(places, *of_all, color=OURS, alpha=0.4, lw=0, label="averaged")
axes[1].plot(places, of_peak.T, color=COLOURS["gp"], ls="--", lw=1)[0].set_label(
    "at the peak"
)
axes[1].plot(runs, values, "k.")
axes[1].set(xlabel="x", ylabel="z")
axes[1].legend(loc="lower left")
figure(
    fig,
    "surrogate-posterior",
    """Six runs leave the length scale in doubt, and the best one alone hides that doubt. On the left is the
    posterior of the length scale. On the right are the 90% bands from its peak and from the average over it.""",
)

# %% [markdown]
r"""
{numref}`fig-surrogate-posterior` shows one such problem. The posterior has a long shoulder towards
short lengths, under which the function could do much more in the gap between the runs, and the
averaged band allows for that. Over {glue:text}`n_functions:,.0f` functions, the 90% interval from
the peak alone covers {glue:text}`of_the_mode:.1%`, and that from the average covers
{glue:text}`of_the_average:.1%`. The second figure is no accident. When the truth is drawn from the
prior, the posterior is the exact conditional distribution, so its intervals are exactly right. The
first is the price of ignoring the doubt in a single hyperparameter, and `Surrogate` has five for
each input.

## Hamiltonian Monte Carlo

No grid can cover so many dimensions. Instead we draw values $\theta_1, \dots, \theta_M$ from the
posterior, and replace the integral in {eq}`eq-surrogate-average` by a mean over them. A random walk
would take thousands of steps to cross the posterior. **Hamiltonian Monte Carlo**
{footcite:p}`duane1987,neal1996` takes long strides, by using the gradient that we already have for
the search.

Think of $\theta$ as the position of a frictionless puck on a landscape of height
$E(\theta) = -\log p(\theta \mid \mathbf{z})$. Give it a momentum $\mathbf{m}$ that is drawn from
the standard normal distribution. The joint density of position and momentum is then proportional to
$e^{-H}$, where $H = E(\theta) + \lVert\mathbf{m}\rVert^2/2$ is the puck's total energy. As the puck
slides, $H$ stays constant, so it reaches distant points that are exactly as probable as its start.
We follow the motion by the **leapfrog** method, which with a time step $\epsilon$ repeats

$$
\mathbf{m} \leftarrow \mathbf{m} - \tfrac{\epsilon}{2} \nabla E(\theta), \qquad
\theta \leftarrow \theta + \epsilon\,\mathbf{m}, \qquad
\mathbf{m} \leftarrow \mathbf{m} - \tfrac{\epsilon}{2} \nabla E(\theta).
$$ (eq-surrogate-leapfrog)

That is half a kick from the slope, a glide, and the other half of the kick. The steps conserve $H$
only approximately, so after a few of them we move to the end point with the probability

$$
\min\left(1,\; e^{H_\text{start} - H_\text{end}}\right),
$$ (eq-surrogate-accept)

and otherwise stay where we were. Why does that make the draws exact? Each line of
{eq}`eq-surrogate-leapfrog` shifts one variable by an amount that depends only on the other, so it
preserves volumes. And with the momentum reversed, the same steps lead from the end back to the
start. The flow of probability from start to end is therefore $e^{-H_\text{start}}$ times
{eq}`eq-surrogate-accept`, which is $\min(e^{-H_\text{start}}, e^{-H_\text{end}})$. The flow back
is the same expression. Equal flows leave the distribution unchanged, so a puck that is drawn from
the posterior stays so, and one that starts elsewhere drifts towards it. We then draw a new momentum
and repeat. The sequence of positions is called a **chain**.

One practical matter remains. The posterior may be a hundred times narrower in one direction than in
another, and no single $\epsilon$ suits both. So we first find the peak, and there the matrix of
second derivatives of $E$. If $\mathbf{R}$ is the symmetric square root of its inverse, then in the
coordinates $\mathbf{R}^{-1}\theta$ the bowl is nearly round. Moving in those coordinates puts a
factor $\mathbf{R}$ on each gradient and on each glide.
"""


# %%
def hamiltonian(energy, theta, R, n_iterations, step=0.5, n_leaps=4):
    """`energy` gives E and its gradient. Returns the chain's positions."""
    (height, gradient), chain = energy(theta), []
    for _ in range(n_iterations):
        momentum = rng.normal(size=len(theta))
        start, there, slope = height + momentum @ momentum / 2, theta, gradient
        for _ in range(n_leaps):
            momentum = momentum - step / 2 * R @ slope
            there = there + step * R @ momentum
            new_height, slope = energy(there)
            momentum = momentum - step / 2 * R @ slope
        if np.log(rng.uniform()) < start - new_height - momentum @ momentum / 2:
            theta, height, gradient = there, new_height, slope
        chain.append(theta)
    return np.array(chain)


# %% tags=["hide-input"]
from scipy.interpolate import CubicSpline

landscape = CubicSpline(log_lengths, -np.log(posterior))
chain = hamiltonian(
    lambda t: (landscape(t[0]), landscape(t, 1)),
    np.array([-2.0]),
    0.25 * np.eye(1),
    3000,
)
exact_mean = posterior @ log_lengths
exact_sd = np.sqrt(posterior @ (log_lengths - exact_mean) ** 2)
assert (
    abs(chain.mean() - exact_mean) < 0.2 * exact_sd
    and abs(chain.std() / exact_sd - 1) < 0.2
)
say(
    f"On the posterior above, {len(chain):,} draws of the log length scale have a mean of {chain.mean():.2f}",
    f"and a standard deviation of {chain.std():.2f}. The grid gives {exact_mean:.2f} and {exact_sd:.2f}.",
)

# %% [markdown]
r"""
Each draw $j$ then predicts a mean $\mu_j$ and a variance $\sigma_j^2$ at a new input. The variance of their
mixture is the mean of the $\sigma_j^2$, plus the variance of the $\mu_j$, as for a deep ensemble. But the
$\sigma_j^2$ can differ by decades, and their mean is then ruled by the one wildest draw, although that draw
hardly moves the ends of a 90% interval. We take their geometric mean instead:

$$
\mu = \frac{1}{M}\sum_j \mu_j, \qquad
\sigma^2 = \Big(\prod_j \sigma_j^2\Big)^{1/M} + \frac{1}{M}\sum_j (\mu_j - \mu)^2.
$$ (eq-surrogate-pool)

The second term is what a single fit leaves out: plausible hyperparameters disagree about the
function.

## A kernel that need not be chosen

Once we average over hyperparameters, we can afford more of them. In place of choosing a kernel, we
add several together and let the posterior weigh them. A sum of independent random functions has the
sum of their covariances, so each term below stands for one ingredient of the target. For inputs $v$
and $v'$ that have been scaled to a range of one,

$$
\begin{aligned}
k(v, v') = {} & k_\text{RBF}(v, v') \\
& + a(v)\,a(v')\,k_{3/2}(v, v') \\
& + w_\text{lin}\,(1 + v^\top v') \\
& + \textstyle\sum_d w_d\, k_d(v_d, v'_d) \\
& + w_\text{group}\,\mathbb{1}[\text{same group}].
\end{aligned}
$$ (eq-surrogate-kernel)

The first term is a smooth function of all the inputs, and its weight is the signal variance that we
integrated out. The third is a plane. The others each deserve a few words.

**Roughness where it is needed.** The second term is a Matérn function, which can follow a kink or a
stall. A stall occupies only part of the inputs' range, and the rest should not pay for it, so the
term has an amplitude that can fade in along any direction:

$$
a(v) = \frac{h}{1 + \exp(-b_0 - \mathbf{b}^\top v)}.
$$ (eq-surrogate-profile)

The standard deviation of the noise has the same form, with its own coefficients. A column of text
becomes one input for each name, which is 1 on that name's rows and otherwise 0. So one name can have
its own noise, and a few wind-tunnel tests can sit beside many exact computations.

**One input at a time.** Many responses are nearly a sum of one curve for each input, and such curves
can be learned from far fewer runs than a general surface. The fourth term gives each input $d$ a
curve of its own. It is a series of eight cosines with independent normal coefficients, whose
variances fall with the frequency $\omega$ as those of an RBF function with length scale $\ell$ do:

$$
k_d(v_d, v'_d) = \sum_\omega \ell\, e^{-\omega^2 \ell^2/2} \cos(\omega v_d) \cos(\omega v'_d).
$$ (eq-surrogate-additive)

In this equation the input is measured from a little below its range, so that the cosines' zero
slope at the origin does not constrain the curve.

**Random effects.** Suppose that each wing section is mounted in a tunnel once, and swept through
its angles. A small error in the mounting shifts the whole sweep. Such a shift, which is shared
within a group of rows and independent between groups, is called a **random effect**. Two rows of
one group both contain it, so their covariance gains its variance $w_\text{group}$, and two rows of
different groups gain nothing. That is the last term of {eq}`eq-surrogate-kernel`.

What it does for a prediction is easiest to see on its own. If a group has $m$ rows with noise
variance $w_\text{noise}$, their mean measures the effect with the variance $w_\text{noise}/m$.
Precisions of independent evidence add, so the effect's variance falls to
$(1/w_\text{group} + m/w_\text{noise})^{-1}$. For a known sweep that is tiny. For a new one, $m = 0$,
and the whole of $w_\text{group}$ remains.
"""


# %% tags=["hide-input"]
def sweeps(n):
    angle, shape = (
        np.tile(np.linspace(0, 10, 8), n),
        np.repeat(rng.uniform(size=(n, 2)), 8, axis=0),
    )
    lift = 0.1 * angle + 0.2 * shape[:, 0] + np.repeat(rng.normal(0, 0.08, n), 8)
    return np.c_[angle, shape], lift + rng.normal(0, 0.01, 8 * n)


X_swept, lift = sweeps(20)
of_sweeps = Surrogate(random_state=seed, device=device).fit(X_swept, lift)
angles = np.linspace(0, 10, 50)
fig, axes = plt.subplots(1, 2, figsize=(7.2, 3), sharey=True)
widths = []
cases = {"A section that was tested": X_swept[0, 1:], "A new section": [0.5, 0.5]}
for ax, (title, shape) in zip(axes, cases.items(), strict=True):
    below, above = of_sweeps.predict_interval(
        np.c_[angles, np.tile(shape, (50, 1))]
    )
    ax.plot(
        *np.reshape([X_swept[:, 0], lift], (2, -1, 8)).transpose(0, 2, 1),
        color="0.8",
        lw=0.6,
    )
    ax.fill_between(angles, below, above, color=OURS, alpha=0.6, lw=0, zorder=3)
    ax.set(title=title, xlabel="Angle of attack (degrees)")
    widths.append(np.mean(above - below))
axes[0].plot(X_swept[:8, 0], lift[:8], "k.", ms=4, zorder=4)
axes[0].set_ylabel("Lift coefficient")
assert widths[1] > 3 * widths[0]
record(new_over_known=widths[1] / widths[0])
figure(
    fig,
    "surrogate-sweeps",
    """A random effect keeps a known sweep tight and a new one wide. 90% intervals from one fit to 20
    simulated sweeps, in grey, each of which has an offset of its own.""",
)

# %% [markdown]
r"""
In {numref}`fig-surrogate-sweeps` the new section's band is {glue:text}`new_over_known:.0f` times as
wide as the known one's. Nobody named the groups. `Surrogate` looks for columns whose values tie
together, so that shuffling each column would give many more combinations than the table has. That
finds sweeps and replicates, and it passes over a full grid. Settings that were measured, and so never
repeat exactly, are found as tight clusters. If your groups do not show in the
inputs, as the days of a test would not, pass them as `groups`. Every interval is then for a new
group.

**Noise with heavy tails.** One value with a slipped decimal point can wreck a fit that assumes
normal noise. It is tempting to drop such rows, but no rule can tell them from a real resonance, and
a dropped resonance is a risk that the model will deny. So every row stays, and gets its own factor
$\tau_i$ on the noise variance. With the prior density $\tau^{-\nu/2} e^{-\nu/2\tau}$ for
$\log\tau$, an error $e$, in standard deviations of the ordinary noise, has the density

$$
\int_0^\infty \tau^{-1/2} e^{-e^2/2\tau}\; \tau^{-\nu/2} e^{-\nu/2\tau}\,\frac{d\tau}{\tau}
\propto \left(\nu + e^2\right)^{-(\nu + 1)/2}.
$$ (eq-surrogate-t)

This is the integral of {eq}`eq-surrogate-scale-free` again, with $\nu + e^2$ for $Q$ and $\nu + 1$
for $n$, and the result is Student's distribution. We take $\nu = 4$. The integrand peaks at
$\tau = (\nu + e^2)/(\nu + 1)$, so an ordinary row keeps a factor near one, and a row that is a
hundred standard deviations off is heard only faintly. `Surrogate` finds these factors along with the
peak of the posterior, and holds them there.

(sec-box-cox)=
## Warps

A kernel treats a step from 0.1 to 1 Hz like a step from 900.1 to 901 Hz, although the first is a
whole decade. And if the noise is a fixed *share* of the target, it has a fixed size only on a
logarithmic scale. Both call for a family of transforms that reaches from none to a logarithm, as the
powers of {footcite:t}`box1964` do. Scale a column to $u$ between 0 and 1, and let

$$
v = \frac{\log\left(1 + (e^\lambda - 1)\, u\right)}{\lambda}.
$$ (eq-input-warp)

This **warp** keeps 0 and 1 in place, and its slope at 0 is $e^\lambda$ times its slope at 1. As the
strength $\lambda$ falls to zero it does nothing. When $e^\lambda$ is the ratio of the largest value
to the least, the bracket is the value over the least, and we have the plain logarithm. Any other
strength is a logarithm with a shifted origin, so the warp needs no particular sign of the data.

An input's strength is one more hyperparameter. The target's needs care, because a warp that squeezes
the values together raises their density without explaining anything. We must compare densities of
the *same* quantity, the unwarped $u$. A small interval has the same probability on either scale,
$p(u)\,du = p(z)\,dz$, where $z$ is the warped target. So each row multiplies the density by the
warp's slope there:

$$
\log p(\mathbf{u} \mid \theta) = \log p(\mathbf{z} \mid \theta)
+ \sum_i \log \frac{e^\lambda - 1}{\lambda \left(1 + (e^\lambda - 1)\, u_i\right)}.
$$ (eq-surrogate-jacobian)

The sum, which is called the *Jacobian* term, charges the warp for its squeezing. It has one trap. At
the least target $u_i = 0$, and that row's slope grows without limit as $\lambda$ does. So we let the
outermost targets take the slope of their neighbours.

We now have enough to write the process for our fatigue tests. To keep it short, its kernel has only
the smooth term, the plane and normal noise, and PyTorch supplies the gradient. We find the peak of
the posterior for a few strengths of the target and of the frequency.
"""

# %%
import torch

low, span, y_low, y_span = X.min(axis=0), np.ptp(X, axis=0), y.min(), np.ptp(y)
u = (y - y_low) / y_span


def warp(u, strength):
    return np.log((1 + np.expm1(strength) * u).clip(min=0.5)) / strength


def inputs(X, strength):
    stress, frequency = ((X - low) / span).T
    return torch.tensor(np.column_stack([stress, warp(frequency, strength)]) - 0.5)


def kernel(theta, V, W):
    """theta holds the logarithms of two lengths, the plane's weight and the noise."""
    squares = ((V[:, None] - W) / theta[:2].exp()).square().sum(dim=2)
    return (-squares / 2).exp() + theta[2].exp() * (1 + V @ W.T)


def covariance(theta, V):
    return kernel(theta, V, V) + (theta[3].exp() + 1e-8) * torch.eye(len(V))


def energy_of(V, z):
    means, sds = torch.tensor([[-0.5, -0.5, 0, -10], [2, 2, 2.5, 6]])

    def energy(theta):
        theta = torch.tensor(theta, requires_grad=True)
        A = covariance(theta, V)
        Q = z @ torch.linalg.solve(A, z)
        E = (
            A.logdet() + len(z) * Q.log() + ((theta - means) / sds).square().sum()
        ) / 2
        return E.item(), torch.autograd.grad(E, theta)[0].numpy()

    return energy


def peak(of_target, of_frequency):
    z = torch.tensor(warp(u, of_target) - 0.5)
    energy = energy_of(inputs(X, of_frequency), z)
    found = optimize.minimize(
        energy, [-1, -1, 0, -4], jac=True, bounds=4 * [(-15, 8)]
    )
    inner = u.clip(*np.sort(u)[[1, -2]])
    slopes = np.expm1(of_target) / of_target / (1 + np.expm1(of_target) * inner)
    return np.log(slopes).sum() - found.fun, found.x


logarithm = np.log(y.max() / y.min())
of_targets = logarithm * np.array([0.001, 0.25, 0.5, 0.75, 1, 1.25, 1.5])
of_frequencies = np.log(X[:, 1].max() / X[:, 1].min()) * np.array([0.001, 0.5, 1])
heights = np.array([[peak(t, f)[0] for f in of_frequencies] for t in of_targets])
i, j = np.unravel_index(heights.argmax(), heights.shape)
of_target, of_frequency = of_targets[i], of_frequencies[j]

# %% tags=["hide-input"]
assert abs(of_target / logarithm - 1) < 0.3 and j == 2
record(gain=heights.max() - heights[0, 0])
fig, ax = plt.subplots(figsize=(7.2, 3))
looks = zip(
    ["no warp", "half way", "logarithm"],
    "s^o",
    [COLOURS["neutral"], COLOURS["gp"], OURS],
    strict=True,
)
for own, (name, marker, colour) in zip(heights.T, looks, strict=True):
    ax.plot(
        of_targets, own - heights.max(), marker=marker, color=colour, label=name
    )
ax.axvline(logarithm, color="0.4", ls=":", lw=1)
ax.set(
    xlabel="Strength λ of the target's warp", ylabel="Log posterior, less the best"
)
ax.legend(title="Frequency", loc="upper left")
figure(
    fig,
    "composing-likelihood",
    f"""The marginal likelihood finds the logarithm of both the life and the frequency. The log posterior
    density for the same {len(y)} lives under each pair of warps. The dotted line is the life's plain logarithm.""",
)

# %% [markdown]
r"""
{numref}`fig-composing-likelihood` peaks at the logarithm of both, which is how we made the data. The
gain over the unwarped table is {glue:text}`gain:.0f` in the logarithm of the density, where 3 would
already be strong evidence. The package finds all the strengths by following the gradient, under a
prior that favours no warp and the plain logarithm, and then holds them fixed while it samples.

A warp only ever rises, so an interval for $z$ maps back to an interval for $y$ that covers exactly
as often. Solving {eq}`eq-input-warp` for $u$ gives

$$
u = \frac{e^{\lambda z} - 1}{e^\lambda - 1}.
$$ (eq-surrogate-back)

This curve has a floor, and it grows exponentially. Neither is safe far from the data. A floor would
give some values a chance of exactly zero, and the growth would turn a modest doubt in $z$ into an
absurd upper bound. So the package follows the curve's tangent at both ends: below, from a hundredth
of the least target's height above the floor, and above, from the largest target or the prediction
itself, whichever is greater. No limit is ever inferred from the sign of the targets. Only a pile of rows
on the least or the largest value, as when most are zero, is taken for one, and the notes then say so. If
your target has a limit, state it in `bounds`.

Now we can draw the hyperparameters. We deal the rows into folds and run one chain for each fold,
which sees only the *other* rows. Its draws then predict the fold's own rows as if they were new,
and we get held-out errors at no further cost. For a new input, every draw conditions on all the rows.
"""

# %%
V, z = inputs(X, of_frequency), torch.tensor(warp(u, of_target) - 0.5)
mode = peak(of_target, of_frequency)[1]
hessian = optimize.approx_fprime(mode, lambda t: energy_of(V, z)(t)[1], 1e-4)
curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
R = axes / np.sqrt(curvatures.clip(min=0.1)) @ axes.T


def predict(draws, rows, V_new):
    """The pooled mean and standard deviation of a new z, given these rows."""
    means, variances = [], []
    for theta in torch.tensor(draws):
        inverse, cross = (
            covariance(theta, V[rows]).inverse(),
            kernel(theta, V[rows], V_new),
        )
        whole = (
            1 + theta[2].exp() * (1 + V_new.square().sum(dim=1)) + theta[3].exp()
        )
        signal = z[rows] @ inverse @ z[rows] / len(cross)
        means.append(z[rows] @ inverse @ cross)
        variances.append(signal * (whole - (cross * (inverse @ cross)).sum(dim=0)))
    means, variances = np.array(means), np.array(variances)
    return means.mean(axis=0), np.sqrt(stats.gmean(variances) + means.var(axis=0))


fold = rng.permutation(len(y)) % 8
draws, (held_means, held_sds) = [], np.empty((2, len(y)))
for c in range(8):
    seen, held = fold != c, fold == c
    own = hamiltonian(energy_of(V[seen], z[seen]), mode, R, 12)[-3:]
    held_means[held], held_sds[held] = predict(own, seen, V[held])
    draws.extend(own)
draws = np.array(draws)

# %% [markdown]
r"""
(sec-blend)=
## Stacking

With hundreds of rows the posterior is sharp, and its peak serves as well as draws would. The
difficulty moves elsewhere: the kernel matrix grows costly, and the data begin to show detail that
no kernel of ours describes. So beyond 200 rows `Surrogate` fits three models. One is the process on
up to 1,500 rows. One is the same kind of process on only the 32 rows nearest to each query, which
can use a table of any size. The third is a deep ensemble.

We do not know beforehand which will suit a table, and we need not pick a winner. Take two models,
and let $e_i$ and $e'_i$ be their errors on row $i$ when its fold is held out. A prediction that
gives the first the weight $w$ has the error $w e_i + (1 - w) e'_i$. If the two errors are
uncorrelated, with variances $\sigma^2$ and $\sigma'^2$, its variance is
$w^2\sigma^2 + (1 - w)^2\sigma'^2$. The derivative in $w$ is zero at

$$
w = \frac{1/\sigma^2}{1/\sigma^2 + 1/\sigma'^2}.
$$ (eq-blend-weight)

Each model's weight is inversely proportional to its variance, so even the worse one earns a share.
Our members each report a variance $\sigma_j^2(x)$ at every input, which suggests weights that change
from place to place. But their errors are correlated, and their variances cannot be taken at face
value. So we give the rule some free parameters, and let the held-out rows set them:

$$
w_j \propto c_j\,\sigma_j^{-2\gamma}, \qquad
\mu = \sum_j w_j \mu_j, \qquad
\sigma^2 = d_0 + \sum_j w_j \left(d_1 \sigma_j^2 + d_2 (\mu_j - \mu)^2\right).
$$ (eq-surrogate-stack)

With $\gamma = 1$ and equal $c_j$ these are the weights of {eq}`eq-blend-weight`, and with
$\gamma = 0$ they are constants. The variance is that of a mixture, with a factor on each part and a
constant added. We choose the parameters that give the held-out rows the least
[interval score](#sec-interval-score) plus absolute error. Fitting a combination to held-out
predictions in this way is known as **stacking** {footcite:p}`wolpert1992`. Here it is for two
imaginary members, each of which is precise on a different half of the rows.
"""

# %%
sds = np.where(np.arange(2000) < 1000, [[0.1], [1]], [[1], [0.1]])
errors = sds * rng.normal(size=sds.shape)


def stacked(parameters):
    log_c, gamma, log_d = parameters
    weights = special.softmax([[log_c], [0]] - 2 * gamma * np.log(sds), axis=0)
    variance = np.exp(log_d) * (weights * sds**2).sum(axis=0)
    return (weights * errors).sum(axis=0), 1.645 * np.sqrt(variance)


def loss(parameters):
    error, half = stacked(parameters)
    return metrics.interval_score(error, -half, half) + np.abs(error).mean()


found = optimize.minimize(loss, [0, 0.5, 0], method="Nelder-Mead").x
print(f"Mean error of the plain average: {np.abs(errors.mean(axis=0)).mean():.3f}")
print(f"Mean error of the stack:         {np.abs(stacked(found)[0]).mean():.3f}")
assert np.abs(stacked(found)[0]).mean() < 0.1

# %% [markdown]
r"""
The stack follows whichever member is precise, as no constant weights could. Our fatigue table is too
small to need it, so there the process is the only member.

Held-out rows can only vouch for conditions that they have met. On a grid, each held-out row has
neighbours along every axis, and is far easier than a point between the levels. The Gaussian process
knows this, since its variance $\sigma_1^2$ is larger there than on any held-out row, but nothing has
checked that variance, and in our trials it was often too small. `Surrogate` therefore adds an
**extrapolation variance**,

$$
\sigma^2 \leftarrow \sigma^2 + 3 \max\left(0,\; \sigma_1^2 - \bar\sigma_1^2\right),
$$ (eq-surrogate-unchecked)

where $\bar\sigma_1$ is the fourth largest of the held-out values. It is zero for nearly every query
that is like the rows, and far from them it doubles the process's standard deviation. The factor is a
margin of safety that we chose by experiment, and is not derived.

(sec-predictive-distribution)=
## Calibration that knows where it is

Whatever the model believes, we have its held-out errors. Divide each by the standard deviation that
was predicted for it, and keep its sign, to get the score $S_i = (z_i - \mu_i)/\sigma_i$. Now recall
the rank argument of split conformal prediction. A new score is as likely to fall into any of the
$n + 1$ gaps between the $n$ sorted scores as into any other. So the chance that a new observation
lies below the prediction plus $\sigma$ times the $r$-th smallest score is

$$
\mathbb{P}\left(z \le \mu(x) + \sigma(x)\, S_{(r)}\right) \approx \frac{r}{n + 1}.
$$ (eq-predictive-distribution)

For one model and a separate calibration set this is exact, and with folds it is approximate. Since
it holds for every $r$ at once, it is a whole distribution function, the **conformal predictive
distribution** {footcite:p}`vovk2019`. We can test it directly. If it is right, the rank of a new
score among the held-out ones is equally likely to be any number from 0 to $n$. We draw many small
tables, with one new specimen for each, and hold out each row on its own.
"""


# %%
def rank_of_one_new_score(n=19):
    X, y = specimens(n + 1)
    A = covariance(torch.tensor(mode), inputs(X, of_frequency)).numpy()
    z, inverse = np.log(y) - 12, np.linalg.inv(A[:n, :n])
    # A row's error when it alone is left out is (inverse z)_i / inverse_ii.
    scores = inverse @ z[:n] / np.sqrt(inverse.diagonal())
    weights = inverse @ A[:n, n]
    new = (z[n] - weights @ z[:n]) / np.sqrt(A[n, n] - weights @ A[:n, n])
    return np.sum(scores < new)


ranks = np.array([rank_of_one_new_score() for _ in range(3000)])

# %% tags=["hide-input"]
inside = np.mean((ranks >= 1) & (ranks <= 18))
shares = np.bincount(ranks, minlength=20) / len(ranks)
assert 0.87 < inside < 0.95 and np.abs(shares - 0.05).max() < 0.025
record(inside=inside)
fig, ax = plt.subplots(figsize=(7.2, 2.6))
ax.bar(range(20), shares, color=OURS, alpha=0.6)
ax.axhline(0.05, color="black", ls="--", lw=1)
ax.set(
    xlabel="Held-out scores below the new one",
    ylabel="Share of trials",
    xticks=range(0, 20, 2),
)
figure(
    fig,
    "composing-ranks",
    f"""A new score is about equally likely to fall in any gap between the held-out ones. {len(ranks):,}
    tables of 19 tests each, with one new specimen for each table. The dashed line is 1/20.""",
)

# %% [markdown]
r"""
The bars of {numref}`fig-composing-ranks` are nearly level. The outer two are the misses of a 90%
interval, which here covers {glue:text}`inside:.1%`.

That is an average over all inputs, and it gives every query the same shape of distribution. Real
errors are not so obliging. Before a stall they may be symmetric, and near it they all fall on one
side. To let the shape follow the input, we count the scores of nearby rows more heavily
{footcite:p}`guan2021`. Let $D_i$ be the distance from the query to row $i$, measured in the
inputs, the prediction and the logarithm of its standard deviation, each in units of its own spread.
Let $D_{(m)}$ be the distance that just encloses the $m$ nearest rows. Row $i$ gets the weight

$$
W_i = 0.3 + 0.2\,n\,B_i(12) + 0.5\,n\,B_i(128), \qquad
B_i(m) \propto \max\left(0,\; D_{(m)}^2 - D_i^2\right),
$$ (eq-surrogate-weights)

where the $B_i(m)$ add up to one, so that the weights add up to $n$. A row's weight falls smoothly to
a small constant as the query moves away, which keeps the intervals continuous and differentiable.
The small neighbourhood gives each row a few per cent of the weight at its own inputs. A lone extreme
value therefore keeps a real chance there, yet does not reach the ends of a 90% interval elsewhere.
To be sure that a gross outlier is near a query at its own inputs, we place it by the centre and the scale that
the full model gives there.

A few dozen scores say little about a tail, so we add a prior: a hundred quantiles of Student's
distribution, which together weigh as much as 30 rows. The level of a score is then the weight below
it, plus half its own, plus one half, over the total weight plus one. With equal weights and no prior,
that is $r/(n + 1)$ again.
"""

# %%
PRIOR_SCORES = stats.t(10).ppf(np.linspace(0.005, 0.995, 100))


def local_quantiles(scores, places, place, levels):
    n, squares = len(scores), ((places - place) ** 2).sum(axis=1)
    weights = np.full(n, 0.3)
    for m, share in {12: 0.2, 128: 0.5}.items():
        closeness = (np.sort(squares)[min(m, n - 1)] - squares).clip(min=0)
        weights += share * n * closeness / closeness.sum()
    scores, weights = np.r_[scores, PRIOR_SCORES], np.r_[weights, np.full(100, 0.3)]
    order = scores.argsort()
    below = weights[order].cumsum() - weights[order] / 2
    return np.interp(levels, (below + 0.5) / (weights.sum() + 1), scores[order])


# %% tags=["hide-input"]
def leaning(n):
    x = rng.uniform(-1, 1, n)
    return x, np.where(
        x < 0.4, 0.7 * rng.normal(size=n), 0.5 - rng.exponential(1.5, n)
    )


(x, leaning_scores), (x_new, new_scores) = leaning(1500), leaning(4000)
along = np.linspace(-1, 1, 200)
ends = np.array(
    [local_quantiles(leaning_scores, x[:, None], at, [0.05, 0.95]) for at in along]
)
overall = np.quantile(leaning_scores, [0.05, 0.95])
local_score = metrics.interval_score(
    new_scores, *(np.interp(x_new, along, end) for end in ends.T)
)
local_gain = 1 - local_score / metrics.interval_score(
    new_scores, *np.repeat(overall[:, None], 4000, axis=1)
)
assert local_gain > 0.05
record(local_gain=local_gain)
fig, ax = plt.subplots(figsize=(7.2, 3))
ax.plot(x, leaning_scores, ".", color="0.6", ms=2)
ax.fill_between(along, *ends.T, color=OURS, alpha=0.4, lw=0, label="local weights")
ax.hlines(overall, -1, 1, color="black", ls="--", lw=1, label="equal weights")
ax.set(xlabel="x", ylabel="Held-out score", ylim=(-6.5, 3))
ax.legend(loc="lower left")
figure(
    fig,
    "surrogate-local",
    f"""Local weights let each end of the interval follow the scores near by. The 5% and 95% quantiles of
    {len(x):,} simulated scores, which are symmetric on the left and lean downwards on the right.""",
)

# %% [markdown]
r"""
In {numref}`fig-surrogate-local`, equal weights put the lower end too far out on the left and too far
in on the right. The local weights move it, at the price of some wobble, and improve the interval
score on fresh points by {glue:text}`local_gain:.0%`.

It remains to put the parts together. With few rows the scores can look small by luck, so up to 200
rows or groups we let the calibration widen the posterior's normal interval, and never narrow it.
"""


# %%
def quantiles(X_new, levels):
    """The lives below which a new one falls with these chances, for each row."""
    V_new = inputs(X_new, of_frequency)
    means, sds = predict(draws, slice(None), V_new)
    known = np.c_[V, held_means, np.log(held_sds)]
    spreads = np.r_[
        2 * [np.linalg.norm(known[:, :2].std(axis=0))], known[:, 2:].std(axis=0)
    ]
    scores, normal = (z.numpy() - held_means) / held_sds, stats.norm.ppf(levels)
    places = np.c_[V_new, means, np.log(sds)] / spreads
    found = np.array(
        [local_quantiles(scores, known / spreads, at, levels) for at in places]
    )
    found = np.where(
        normal < 0, np.minimum(found, normal), np.maximum(found, normal)
    )
    warped = 0.5 + means[:, None] + sds[:, None] * found
    return y_low + y_span * np.expm1(of_target * warped) / np.expm1(of_target)


# %% tags=["hide-input"]
part, levels = np.array([[300, 10.0]]), np.linspace(0.01, 0.99, 99)
true = stats.lognorm(0.15, scale=np.exp(log_life(part))[0])
ours = quantiles(part, levels)[0]
with warnings.catch_warnings(action="ignore", category=UserWarning):
    packaged = surrogate.predict_dist(part).ppf(levels)
assert np.abs(np.log(ours / packaged))[10:-10].max() < 0.25
assert np.abs(np.log(ours / true.ppf(levels)))[10:-10].max() < 0.3
record(resolution=len(y) + 1)
fig, ax = plt.subplots(figsize=(7.2, 3))
ax.plot(ours / 1000, levels, color=COLOURS["gp"], label="from scratch")
ax.plot(packaged / 1000, levels, color=OURS, label="Surrogate")
ax.plot(true.ppf(levels) / 1000, levels, "k--", lw=1, label="true")
ax.set(xlabel="Life (thousands of cycles)", ylabel="Chance of failing by then")
ax.legend(loc="upper left")
figure(
    fig,
    "composing-distribution",
    f"""The calibrated distribution lies near the true one. The life of a part at 300 MPa and 10 Hz, from
    {len(y)} tests.""",
)


def of_the_process(draws):
    means, sds = predict(draws, slice(None), inputs(X_test, of_frequency))
    warped = 0.5 + means + sds * stats.norm.ppf([[0.05], [0.95]])
    return y_low + y_span * np.expm1(of_target * warped) / np.expm1(of_target)


stages = {
    "no warps": plain.predict_interval(X_test),
    "warped, at the peak": of_the_process(mode[None]),
    "averaged over the draws": of_the_process(draws),
    "and calibrated": quantiles(X_test, [0.05, 0.95]).T,
    "Surrogate": (lower, upper),
    "the true range": stats.lognorm(0.15, scale=np.exp(log_life(X_test))).interval(
        0.9
    ),
}
summary = pd.DataFrame(
    {
        name: {
            "coverage": metrics.coverage(y_test, *bounds),
            "score": metrics.interval_score(
                np.ones(len(y_test)), *(bounds / y_test)
            ),
        }
        for name, bounds in stages.items()
    }
).T.rename_axis("model")
ratio = summary["score"]["and calibrated"] / summary["score"]["Surrogate"]
assert 0.7 < ratio < 1.4 and summary["score"].iloc[0] > 3 * summary["score"].iloc[1]
record(ratio=ratio)
table(
    summary,
    "composing-steps",
    f"""On the fatigue tests, the warps earn the most. 90% intervals from {len(y)} tests, on {len(y_test):,}
    fresh specimens. The interval score of each specimen is divided by its life, and lower is better.""",
    {"coverage": ".1%", "score": ".2f"},
)

# %% [markdown]
r"""
Our version and the package give much the same distribution in {numref}`fig-composing-distribution`,
and in {numref}`tab-composing-steps` ours scores {glue:text}`ratio:.2f` times what `Surrogate` does.
They are not identical, since the package has the whole kernel, learns a warp for the stress too, and
makes other random draws. On this table, once the warps are right, the noise is normal and 80 rows
pin down four hyperparameters, so the later steps have little to repair. They earn their place on
fewer rows and on worse-behaved ones. [The ablation](#sec-ablation) measures each part over many tables.

The data can show no chance below 1 in {glue:text}`resolution:.0f`. Beyond the outermost score, the
package lets the chance fall as the fourth power of the score, like the tail of
{eq}`eq-surrogate-t`, and warns that this is an assumption. It adds three safeguards that we left
out. The radius of a neighbourhood is kept between 0.05 and 4 spreads, so that replicates count
alike and a scarce category is not outvoted. A huge score from a row with a tiny $\sigma$ may not
multiply a large $\sigma$ into a larger error than any that was seen. And where the table has
groups, it holds out both single rows and whole groups, and a query from a new group is calibrated on
the latter.

(sec-domain)=
## The domain

All of this holds for specimens like those that we tested. Asked about a stress of 600 MPa, the model
answers as readily, and it should at least be able to tell us that it is guessing.

The held-out rows again give the yardstick. Let $T(v)$ measure how strange an input is to the
training rows, and let $T_i$ be its value for row $i$ when that row's fold is held out. An input is
in the **domain** if

$$
T(v) \le 1.2 \max_i T_i.
$$ (eq-domain)

Since $T$ is a nonconformity score of the input alone, the rank argument says that a new input which
is drawn like the old ones fails the test less than once in $n + 1$ times. `Surrogate` applies two
such tests. One is the distance to the nearest row, which notices a hole in the midst of the data.
The other is the leverage that the input would have in a least-squares fit on the inputs and their
squares, which is huge for a point off a constraint that all rows obey, such as shares that add up to
one. Outside the domain, the interval widens with the square of the excess, until it is as wide as
the targets' own spread. That width is a convention and not an estimate, since no data can say how
wrong an extrapolation is.

## An untidy table

Real tables have names, blanks and failed runs. Here specimens of two alloys are tested at several
temperatures. A few temperatures were not written down, and the rig logged one aborted test as -999.
"""


# %%
def campaign(n):
    X = pd.DataFrame(
        {
            "alloy": rng.choice(["2024", "7075-T6"], n),
            "stress": rng.uniform(150, 450, n),
            "temperature": rng.uniform(20, 120, n),
        }
    )
    strength = np.where(X["alloy"] == "2024", 900, 1100) - X["temperature"]
    return X, 300 * (strength / X["stress"]) ** 5 * rng.lognormal(0, 0.3, n)


tests, life = campaign(150)
tests.loc[[3, 40, 77], "temperature"] = np.nan
life[12] = -999

with warnings.catch_warnings(action="ignore"):  # The notes repeat the warning.
    model = Surrogate(random_state=seed, device=device).fit(tests, life)
for note in model.notes_:
    print(textwrap.fill(note, 88, initial_indent="- ", subsequent_indent="  "))

# %% [markdown]
r"""
Read the model's `notes_` after every fit. They say what was found and what was done about it, and
they name any row that you should check. A code such as -999, far from all the other values, is the
only value that is ever set aside. Exact copies of a row count once, and a column of text that differs
on most rows, such as a run's name, is ignored.

A designer seldom wants a central interval for a life. The useful number is a lower bound, or the
chance that a part fails before its inspection, and one fit answers all three questions.
"""

# %%
part = pd.DataFrame({"alloy": ["7075-T6"], "stress": [300], "temperature": [60]})

central = model.predict_interval(part, alpha=0.1)
safe_life = model.predict_interval(part, alpha=(0.01, 0)).lower
early = model.predict_dist(part).cdf(110_000)
say(
    f"Nine in ten such parts last from {central.lower[0]:,.0f} to {central.upper[0]:,.0f} cycles.",
    f"All but 1% outlast {safe_life[0]:,.0f}, and {early[0]:.0%} fail within 110,000.",
)

# %% tags=["hide-input"]
fresh, fresh_life = campaign(2000)
fresh_coverage = metrics.coverage(fresh_life, *model.predict_interval(fresh))
record(fresh_coverage=fresh_coverage)
assert 0.8 < fresh_coverage < 0.98 and model.in_domain(fresh).mean() > 0.95
assert any("row 12" in note for note in model.notes_)

stress = np.linspace(110, 620, 200)
line = pd.DataFrame({"alloy": "7075-T6", "stress": stress, "temperature": 70.0})
(below, above), inside = model.predict_interval(line), model.in_domain(line)
assert below[inside].min() > 0 and not inside[-1]
shown = (tests["alloy"] == "7075-T6") & (life > 0)
fig, ax = plt.subplots(figsize=(7.2, 3.6))
ax.fill_between(
    stress, below.clip(1), above, color=OURS, alpha=0.3, lw=0, label="90% interval"
)
ax.plot(stress, model.predict(line), color=OURS, label="prediction")
ax.plot(tests["stress"][shown], life[shown], ".", color="0.25", ms=4, label="tests")
ax.fill_between(
    stress,
    1e2,
    1e9,
    where=~inside,
    color="0.88",
    lw=0,
    zorder=0,
    label="outside the domain",
)
ax.set(yscale="log", ylim=(1e2, 1e9), xlim=stress[[0, -1]])
ax.set(xlabel="Stress (MPa)", ylabel="Life (cycles)")
ax.legend(loc="lower left", ncols=2)
figure(
    fig,
    "surrogate-fatigue",
    """Surrogate keeps a constant relative width where it has data, and widens beyond them. Simulated
    fatigue lives of one alloy, tested at 20 to 120 °C and predicted at 70 °C.""",
    pd.DataFrame(
        {"stress": stress, "lower": below, "upper": above, "in domain": inside}
    ),
)

# %% [markdown]
r"""
{numref}`fig-surrogate-fatigue` follows one alloy along the stress. The band has about the same
relative width over all the decades of life, and on fresh specimens it covers
{glue:text}`fresh_coverage:.0%`. The line is `predict`, which is the mean on the warped scale, mapped
back. With no warp that is the mean of $y$. On a logarithmic scale it is the geometric mean, which
lies near the median.

Some questions concern a whole curve, or a whole fleet of units, and not one point. For those,
`model.sample(X, n_samples)` [draws whole functions](#sec-paths), whose spread is that of the calibrated
intervals less the noise.

(surrogate-proof)=
## Where it fails

`Surrogate` has no proof of coverage. The theorems of conformal prediction need every choice to be
made without the rows that are scored, and they need equal weights. We break both conditions.

- The warps, the noise factors and the start of each chain come from a search on all the rows, and a
  short chain does not wholly forget its start. Beyond 200 rows all the hyperparameters, and the
  stack's parameters, are shared by the folds. The held-out errors are therefore a little too small.
  In a least-squares fit of $p$ parameters, new errors exceed the fitted ones by a share of about
  $p/n$, so there we widen the scores by that share, up to a quarter.
- The local weights and the prior trade the exact rank for a better shape.
- A new input is predicted from all the rows, and not by the models that made the scores.

So we check the coverage by simulation, in {numref}`tab-surrogate-awkward`, which shows stored
results of [the study](comparison.ipynb).
"""

# %% tags=["hide-input"]
results = store.read("scores").query("method == 'Surrogate'")
awkward = results[results["part"] == "awkward"].groupby("data")
shares = awkward["coverage"].agg(coverage="mean", worst="min")
shares["in domain"] = awkward["in_domain"].mean()
table(
    shares.rename_axis("table"),
    "surrogate-awkward",
    f"""Coverage of 90% intervals on simulated tables. The mean, with its standard error, and the worst of
    {awkward.size().min()} tables of each kind, with 500 fresh rows each. For replicates, sweeps and grids, the fresh rows
    are at new settings. The last column is the share of them in the domain.""",
    dict.fromkeys(shares, ".0%"),
    errors=awkward["coverage"].sem().to_frame(),
)
record(least=shares["coverage"].min(), worst=shares["worst"].min())
assert shares["coverage"].min() > 0.8

# %% [markdown]
r"""
No kind of table is covered less often than {glue:text}`least:.0%` on average, but the worst single
table is covered only {glue:text}`worst:.0%` of the time. With few rows or few groups, the errors at
different inputs rise and fall together, so a table that happens to look easy is misjudged everywhere
at once.

Two designs call for more caution, because no held-out row resembles the query. **An optimiser's
path** tests the model only near that path. **A coarse grid** cannot show a feature that lies between
its levels. In both cases, calibrate on [a few fresh random runs](#sec-fresh-runs).

## When to use it

Use `Surrogate` first, unless you need a proof of coverage, which split conformal prediction gives,
or you refit thousands of times, where its second or more for each fit adds up.
[The guide](choosing.md) has the other exceptions.

## Exercises

**1.** Someone chooses the target's strength $\lambda$ by the first term of
{eq}`eq-surrogate-jacobian` alone. Which $\lambda$ will they prefer for these lives, and why?

```{dropdown} Solution
One that squeezes most of the targets together, whether or not it makes them easier to predict. Most
lives are short, so a strength near or below zero leaves them crowded at one end of the range, where
their errors are tiny and their density is high. The Jacobian term takes back exactly that gain.
```

**2.** A sweep has 10 rows. The noise has a standard deviation of 0.01, and the sweeps' offsets one of
0.08. If all else is known, what is the standard deviation of a new measurement on this sweep, and on
a new one?

```{dropdown} Solution
The offset's variance falls to $(1/0.08^2 + 10/0.01^2)^{-1}$, which is very nearly $0.01^2/10$. Adding
the noise gives $0.01\sqrt{1.1} = 0.0105$. On a new sweep it is $\sqrt{0.08^2 + 0.01^2} = 0.081$.
```

**3.** For $E(\theta) = \theta^2/2$, start at $\theta = 0$ with the momentum 1, and take one leapfrog
step of size $\epsilon = 1$. With what probability is the move accepted?

```{dropdown} Solution
The slope at 0 is zero, so the glide reaches $\theta = 1$, and the second half kick leaves a momentum
of $1/2$. The energy has risen from $1/2$ to $1/2 + 1/8$, so the probability is $e^{-1/8} = 0.88$.
```

**4.** You must state a life that all but one part in a thousand will reach. How many tests does the
conformal predictive distribution need for that, with no assumption about the tail?

```{dropdown} Solution
The smallest score is undercut with a chance of $1/(n + 1)$, so $n$ must be at least 999. With fewer,
any answer rests on an assumed shape.
```

## History and further reading

Hamiltonian Monte Carlo comes from physics, where {footcite:t}`duane1987` called it hybrid Monte
Carlo, and {footcite:t}`neal1996` brought it to Bayesian regression. Sums of kernels, and the
marginal likelihood by which they are weighed, are treated by {footcite:t}`rasmussen2006`.
{footcite:t}`guan2021` shows how local weights can be given a guarantee, by adjusting the level at
which their quantile is read.

## References

```{footbibliography}
```
"""
