# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Monte-Carlo dropout

You have trained a neural network as a surrogate, and now you need an error bar for it. Can the one
network supply its own? Monte-Carlo (MC) dropout switches off a random handful of the network's
units each time it predicts, so that the same network gives many slightly different answers. This
chapter explains why the spread of those answers can be read as uncertainty, what must be added to
it to make a prediction interval, and how far you should trust the result.
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter
from scipy import optimize, special, stats

from uqmethods import metrics, plots
from uqmethods.book import (
    COLOURS,
    airfoil_summary,
    figure,
    plot_airfoil,
    record,
    slider,
    start,
    table,
)
from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    demo_distribution,
    load_airfoil,
    split_sections,
)

start(device, seed)
rng = np.random.default_rng(seed)
GOLD, DARK_GOLD = COLOURS["dropout"], "#8A6410"

# %%
from uqmethods import MCDropout
from uqmethods.datasets import make_demo

X, y = make_demo(300, random_state=rng)
X_test, y_test = make_demo(2000, random_state=rng)
model = MCDropout(random_state=seed, device=device).fit(X, y)
lower, upper = model.predict_interval(X_test, alpha=0.1)

# %% tags=["hide-input"]
grid = np.linspace(0, 1, 200)[:, None]
shown, n_curves = slice(400), 20
epistemic, aleatoric = model.predict_variance(X_test)
assert epistemic.mean() < aleatoric.mean()
record(n_weights=sum(part.size for part in model.weights_), passes=model.n_passes)

fig, ax = plt.subplots()
plots.plot_band(
    X_test[shown],
    lower[shown],
    upper[shown],
    y=y_test[shown],
    color=GOLD,
    label="90% interval",
    ax=ax,
)
curves = model.predict_passes(grid)[:, :n_curves]
ax.plot(grid, curves, color=DARK_GOLD, lw=0.4)[0].set_label("single passes")
ax.set(xlabel="x", ylabel="y")
fig.legend(loc="outside lower center", ncols=4)
figure(
    fig,
    "dropout-band",
    f"""The band of MC dropout is the spread of its passes plus a constant noise.
    Each of the {n_curves} thin curves is one pass: the same network, with different
    units switched off. The network was fitted to {len(y):,} rows of the toy problem
    at a dropout rate of {model.dropout_rate_:g}. Its 90% interval for y covers
    {metrics.coverage(y_test, lower, upper):.1%} of {len(y_test):,} test points, of
    which {len(y_test[shown]):,} are shown.""",
)

# %% [markdown]
r"""
{numref}`fig-dropout-band` shows the result on the book's toy problem, {eq}`eq-demo`. The thin
curves all come from one network, and their disagreement is the method's estimate of **epistemic**
uncertainty: what we do not know about the mean of $y$. The band is much wider than that bundle,
because it must also hold the **aleatoric** uncertainty, the noise with which the observations
scatter around their mean. We will meet [these two parts](#sec-two-uncertainties) in turn.

```{admonition} In brief
**Assumes** that the noise is normal with the same variance at every input, and that switching units
off at random is a fair imitation of our uncertainty about the network's weights.

**Guarantees** nothing. The dropout rate and the noise variance are chosen on validation data, so
the coverage is usually reasonable on average, but no theorem stands behind it.

**Costs** a few training runs for each dropout rate that you want to try. Only one network is kept,
but each prediction runs it many times.

**In the package** it is `MCDropout`.
```

## The idea: one network, many curves

A neural network is built from layers of **hidden units**. Each unit forms a weighted sum of the
outputs of the layer before it, adds a bias, and bends the result with a fixed nonlinear function,
the activation. The last layer is a plain weighted sum, and gives the prediction. Training adjusts
the weights and biases to reduce the squared error. From now on "weights" will mean both.

**Dropout** {footcite:p}`srivastava2014` was invented to stop such networks from overfitting. Every
time a training row goes through the network, we toss a biased coin for each hidden unit, and
multiply the output of unit $u$ by

$$
z_u = \begin{cases} 0 & \text{with probability } p, \\ \dfrac{1}{1-p} & \text{otherwise.} \end{cases}
$$ (eq-dropout-mask)

So a unit is silenced with probability $p$, the **dropout rate**, and the survivors are amplified
just enough that $z_u$ has a mean of 1. One full set of tosses, $z$, is called a **mask**. Since no
unit can count on its neighbours being there, training has to find weights that fit the data under
almost any mask.

In ordinary use, dropout is turned off once training ends. MC dropout leaves it on. We draw a mask,
run the input through what remains of the network, and call the result one **pass**. Then we draw
another mask and do it again. {numref}`fig-dropout-mechanism` shows this for a network that is small
enough to draw.
"""

# %% tags=["hide-input"]
small = MCDropout(
    0.2,
    hidden_layer_sizes=(10, 10),
    noise_variance=0,
    random_state=seed,
    device=device,
).fit(X, y)
# Draw the masks that come nearest to dropping the expected share of each layer.
dropped = (np.array(small.masks_) == 0).mean(axis=(2, 3))
typical = np.argsort(abs(dropped - small.dropout_rate_).sum(axis=0))[:3]
curves = small.predict_passes(grid)[:, typical]
assert np.ptp(curves, axis=1).max() > 0.003

fig, axes = plt.subplots(2, 3, figsize=(7.2, 4.4), sharey="row")
for t, (top, bottom) in enumerate(axes.T):
    kept = [np.array([True]), *(m[typical[t], :, 0] > 0 for m in small.masks_)]
    kept.append(kept[0])
    heights = [np.arange(len(on)) - (len(on) - 1) / 2 for on in kept]
    for i, (on, height) in enumerate(zip(kept, heights, strict=True)):
        if i:
            for a in heights[i - 1][kept[i - 1]]:
                for b in height[on]:
                    top.plot([i - 1, i], [a, b], color="0.7", lw=0.4, zorder=1)
        top.plot(np.full(on.sum(), i), height[on], "o", color=DARK_GOLD, ms=6)
        top.plot(np.full((~on).sum(), i), height[~on], "x", color="black", ms=6)
    top.text(-0.2, 0, "x", ha="right", va="center")
    top.text(3.2, 0, "f", ha="left", va="center")
    top.set(title=f"Mask {t + 1}", xlim=(-0.5, 3.5))
    top.axis("off")
    bottom.plot(X, y, ".", color="0.75", ms=2, label="training data")
    bottom.plot(grid, small.predict(grid), "k--", lw=1, label="mean of all passes")
    bottom.plot(grid, curves[:, t], color=DARK_GOLD, lw=2, label="this mask's pass")
    bottom.set_xlabel("x")
axes[1, 0].set_ylabel("y")
fig.legend(*bottom.get_legend_handles_labels(), loc="outside lower center", ncols=3)
figure(
    fig,
    "dropout-mechanism",
    f"""Each dropout mask turns the same trained network into a different curve.
    Top: a network with {len(small.masks_)} hidden layers of
    {small.hidden_layer_sizes[0]} units, under three typical masks at a rate of
    {small.dropout_rate_:g}. A cross is a unit that has been switched off. Bottom:
    the prediction of the units that remain. The weights are the same in all three
    columns.""",
    pd.DataFrame(curves, columns=["mask 1", "mask 2", "mask 3"]).assign(
        x=grid[:, 0]
    ),
)

# %% [markdown]
r"""
Each thinned network in {numref}`fig-dropout-mechanism` follows the general shape of the data,
because it was trained to, but each makes its own errors. The proposal is to treat these curves as
a sample of the functions that might have produced the data, and their spread as an error bar.

You should be suspicious of this. We put the randomness in ourselves, so why should it say anything
about what the data have left unknown? {footcite:t}`gal2016` gave an answer, and it takes three
steps. We first say what a principled error bar for a network would be, and find that it cannot be
computed. We then describe a general way to approximate it. Finally we show that training with
dropout is one such approximation.

(sec-dropout-bayesian)=
## What we would like: a Bayesian neural network

Write $f_w(x)$ for the output of a network with weights $w$, and $\mathcal{D}$ for the $n$ training
rows $(x_i, y_i)$. Ordinary training returns one $w$, although many others would fit the data about
as well. A **Bayesian neural network** keeps all of them, each with a probability. We use the letter
$\pi$ for its probability densities, since $p$ is taken.

It needs two ingredients. The **prior** $\pi(w)$ says which weights we find plausible before seeing
any data. We take them to be independent and normal, with mean zero and standard deviation
$\sigma_w$. The **likelihood** $\pi(\mathcal{D} \mid w)$ says how probable the data would be if the
weights were $w$. We suppose that each $y_i$ is $f_w(x_i)$ plus independent normal noise of variance
$\sigma^2$. Taking logarithms of these normal densities gives

$$
\log \pi(w) = -\frac{\|w\|^2}{2\sigma_w^2} + \text{const},
$$ (eq-dropout-prior)

$$
\log \pi(\mathcal{D} \mid w) = -\sum_{i=1}^n \frac{(y_i - f_w(x_i))^2}{2\sigma^2} + \text{const},
$$ (eq-dropout-likelihood)

where "const" collects terms that do not depend on the weights. The prior favours small weights, and
the likelihood favours a small squared error. Bayes' rule combines them into the **posterior**, the
distribution of the weights once the data are known:

$$
\begin{aligned}
\pi(w \mid \mathcal{D}) &= \frac{\pi(\mathcal{D} \mid w)\,\pi(w)}{\pi(\mathcal{D})}, \\
\pi(\mathcal{D}) &= \int \pi(\mathcal{D} \mid w)\,\pi(w)\,dw.
\end{aligned}
$$ (eq-dropout-bayes)

A set of weights is probable if it was plausible to begin with and also explains the data. The
denominator, called the **evidence** or marginal likelihood, is the number that makes the posterior
integrate to 1. To predict, we would draw many $w$ from the posterior and look at the curves $f_w$.
They agree where the data have pinned the function down, and fan out elsewhere.

We can do all this exactly for a network with a single hidden unit and two weights,
$f_w(x) = w_2 \tanh(w_1 x)$, by evaluating {eq}`eq-dropout-bayes` on a fine grid of $(w_1, w_2)$.
"""

# %% tags=["hide-input"]
x_few = np.array([-0.9, -0.5, 0.2, 0.6, 1.0])
y_few = np.array([-1.0, -0.4, 0.4, 0.5, 1.1])
axis = np.linspace(-4.5, 4.5, 301)
w1, w2 = np.meshgrid(axis, axis)
outputs = w2[..., None] * np.tanh(w1[..., None] * x_few)
log_likelihood = stats.norm.logpdf(y_few, outputs, 0.25).sum(axis=-1)


def log_normal(mean_1, mean_2, sd_1, sd_2):
    """The log probability of each cell of the grid, for independent weights."""
    square = ((w1 - mean_1) / sd_1) ** 2 + ((w2 - mean_2) / sd_2) ** 2
    return special.log_softmax(-square / 2)


log_prior = log_normal(0, 0, 1, 1)
log_evidence = special.logsumexp(log_likelihood + log_prior)
log_posterior = log_likelihood + log_prior - log_evidence
posterior = np.exp(log_posterior)
wide = np.linspace(-3, 3, 100)


def draw_curves(log_probability, n=25):
    cells = rng.choice(w1.size, n, p=np.exp(log_probability).ravel())
    return w2.flat[cells] * np.tanh(w1.flat[cells] * wide[:, None])


def draw_posterior(ax):
    levels = np.linspace(0.02, 1, 9) * posterior.max()
    ax.contourf(w1, w2, posterior, levels, cmap="Greys", vmin=-0.3 * levels[-1])
    ax.set(xlabel="Weight $w_1$", ylabel="Weight $w_2$")


before, after = draw_curves(log_prior), draw_curves(log_posterior)
spread = draw_curves(log_posterior, 2000).std(axis=1)
assert spread[-1] > 2 * spread[np.abs(wide) <= 1].mean()
assert np.isclose(posterior[(w1 > 0) & (w2 > 0)].sum(), 0.5, atol=0.01)

fig, (left, middle, right) = plt.subplots(1, 3, figsize=(8, 2.9))
for ax, curves, name in [(left, before, "prior"), (right, after, "posterior")]:
    ax.plot(wide, curves, color=DARK_GOLD, lw=0.5)
    ax.set(title=f"Curves from the {name}", xlabel="x", ylabel="y", ylim=(-3, 3))
right.plot(x_few, y_few, "ko", ms=4)
draw_posterior(middle)
middle.set(title="Posterior of the weights", xlim=(-3.5, 3.5), ylim=(-3.5, 3.5))
figure(
    fig,
    "dropout-posterior",
    f"""A Bayesian neural network keeps every set of weights that explains the
    data. This network has only two weights, so its posterior can be computed on a
    grid. Left: {before.shape[1]} curves drawn from the prior. Middle: the posterior
    density after {len(y_few)} noisy observations; darker is more probable. Right:
    curves drawn from that posterior agree near the observations (dots) and fan out
    beyond them.""",
)

# %% [markdown]
r"""
The right panel of {numref}`fig-dropout-posterior` is the kind of error bar that we want. The middle
panel shows why it is hard to get. Even with two weights the posterior is far from normal. It is
curved, because a smaller $w_1$ can be made up for by a larger $w_2$. It also has two separate
peaks, because reversing the sign of both weights leaves the function unchanged.

In linear regression, and in a Gaussian process, the posterior is normal and linear algebra gives it
exactly. Here the weights sit inside nonlinear functions, and the integral in {eq}`eq-dropout-bayes`
has no closed form. Nor can we use a grid. The network of {numref}`fig-dropout-band` has
{glue:text}`n_weights:,.0f` weights, and every one of them would multiply the size of the grid by
the number of values that we try for it. This is what is meant by saying that the posterior is
**intractable**.

## Variational inference: replace the integral by an optimisation

We cannot integrate over thousands of weights, but we are very good at optimising over them.
**Variational inference** exploits this. We pick a family of simple distributions $q(w)$, from which
it is easy to draw, and adjust the parameters of $q$ until it is as close to the posterior as the
family allows. From then on we use $q$ in place of the posterior.

Closeness is measured by the **Kullback-Leibler (KL) divergence**. For two densities $q$ and $\pi$
it is

$$
\operatorname{KL}(q \,\|\, \pi) = \mathbb{E}_q\left[\log q(w) - \log \pi(w)\right],
$$ (eq-dropout-kl)

where $\mathbb{E}_q$ is the average over weights drawn from $q$. The divergence is large if $q$
often produces weights that $\pi$ finds improbable, and it is zero if the two are the same. It is
never negative: since $\log a \le a - 1$ for any positive $a$, we have
$\mathbb{E}_q[\log(\pi/q)] \le \mathbb{E}_q[\pi/q] - 1 \le 0$. The last step holds because averaging
over $q$ cancels the $q$ in the denominator, and leaves an integral of $\pi$, which is at most 1. We
will call the divergence a distance, although swapping $q$ and $\pi$ changes its value.

It seems that we have gained nothing, for how can we measure the distance to a posterior that we
cannot compute? The way out is to substitute Bayes' rule. The logarithm of {eq}`eq-dropout-bayes`
turns the log posterior into log likelihood, plus log prior, minus log evidence. So

$$
\begin{aligned}
&\operatorname{KL}(q \,\|\, \text{posterior}) \\
&\quad = \mathbb{E}_q[\log q(w) - \log \pi(w \mid \mathcal{D})] \\
&\quad = \mathbb{E}_q[\log q(w) - \log \pi(w)] \\
&\qquad - \mathbb{E}_q[\log \pi(\mathcal{D} \mid w)] + \log \pi(\mathcal{D}).
\end{aligned}
$$

The evidence needs no average, since it does not depend on $w$. Of the other two terms, the first is
the KL divergence from $q$ to the *prior*, and the second is an average log likelihood. Neither
involves the posterior. With their signs reversed, they make up the **evidence lower bound**, or
ELBO:

$$
\begin{aligned}
\operatorname{ELBO}(q) &= \mathbb{E}_q[\log \pi(\mathcal{D} \mid w)] \\
&\quad - \operatorname{KL}(q \,\|\, \text{prior}).
\end{aligned}
$$ (eq-elbo)

The first term rewards a $q$ whose networks fit the data, and the second charges it for moving away
from the prior. With this name, the calculation above reads

$$
\operatorname{ELBO}(q) + \operatorname{KL}(q \,\|\, \text{posterior}) = \log \pi(\mathcal{D}).
$$ (eq-dropout-evidence)

This is the key to the method. We do not know the right-hand side, but we know that it is the same
for every $q$. Whatever we add to the ELBO, which we can compute, must therefore come off the
distance to the posterior, which we cannot. **Maximising the ELBO brings $q$ as close to the
posterior as its family allows.** And since the divergence is never negative, the ELBO always lies
below the log evidence, which explains its name.

For the network with two weights we can compute every term, and watch this happen. Let the family be
independent normal distributions for $w_1$ and $w_2$, so that $q$ has four parameters: two means and
two standard deviations.
"""


# %% tags=["hide-input"]
def elbo_and_gap(parameters):
    log_q = log_normal(*parameters)
    q = np.exp(log_q)
    elbo = np.sum(q * log_likelihood) - np.sum(q * (log_q - log_prior))
    return elbo, np.sum(q * (log_q - log_posterior))


guess = np.array([1.7, 1.7, 0.4, 0.4])
best = optimize.minimize(
    lambda parameters: -elbo_and_gap(parameters)[0],
    guess,
    bounds=[(0, 3)] * 2 + [(0.05, 2)] * 2,
).x
path = guess + np.linspace(0, 1, 21)[:, None] * (best - guess)
elbos, gaps = np.array([elbo_and_gap(parameters) for parameters in path]).T
peak = posterior * (w1 > 0) / posterior[w1 > 0].sum()
peak_sds = [np.sqrt(np.sum(peak * w**2) - np.sum(peak * w) ** 2) for w in (w1, w2)]
assert np.allclose(elbos + gaps, log_evidence) and (np.diff(elbos) > 0).all()
assert gaps[-1] > np.log(2) and (best[2:] < 0.7 * np.array(peak_sds)).all()

fig, (left, right) = plt.subplots(1, 2)
draw_posterior(left)
turn = np.linspace(0, 2 * np.pi, 100)
for (m1, m2, s1, s2), style, name in [
    (guess, "--", "first guess at q"),
    (best, "-", "q with the highest ELBO"),
]:
    ellipse = m1 + 2 * s1 * np.cos(turn), m2 + 2 * s2 * np.sin(turn)
    left.plot(*ellipse, style, color=GOLD, lw=2, label=name)
left.set(xlim=(0, 3.2), ylim=(0, 3.8), title="One peak of the posterior")
left.legend(loc="upper right", borderaxespad=0)
along = np.linspace(0, 1, len(path))
right.fill_between(along, elbos, log_evidence, color="0.9")
right.plot(along, elbos, color=DARK_GOLD, label="ELBO")
right.axhline(log_evidence, color="black", ls=":", label="log evidence")
right.text(0.03, log_evidence - 0.2 * gaps[0], "KL divergence\nto the posterior")
right.set_xticks([0, 1], ["first guess", "best q"])
right.set(ylabel="Log probability", title="Moving from one q to the other")
right.legend(loc="lower right")
figure(
    fig,
    "dropout-elbo",
    """Raising the ELBO moves a simple distribution q towards the posterior. Left:
    the posterior of a network with two weights (grey), and two normal
    approximations, drawn at two standard deviations. Right: the gap between the
    ELBO and the log evidence is the KL divergence from q to the posterior. It
    shrinks, but does not close, because no q in the family has the right shape.""",
)

# %% [markdown]
r"""
In {numref}`fig-dropout-elbo`, maximising the ELBO has put $q$ in the right place without any use of
the evidence. The right panel is {eq}`eq-dropout-evidence` as a picture: as the ELBO climbs, its gap
to the log evidence shrinks, but never closes. What remains measures what $q$ has missed. The best
$q$ covers only one of the two peaks, and is narrower than even that one. Variational inference
finds the best member of the family that we offered it, and gives no warning if that member is still
a poor likeness. Keep this in mind, for the family that we choose next is a good deal stranger than
a normal distribution.

(sec-dropout)=
## Training with dropout maximises the ELBO

Multiplying the output of a unit by $z_u$ has the same effect as multiplying all the weights that
leave the unit by $z_u$. So we can think of dropout as acting on the weights. The network stores one
fixed set of weights $\theta$, and a mask turns them into random weights $w = \theta \odot z$, where
$\odot$ multiplies each weight by the mask entry of the unit that it leaves.

Random weights have a distribution, and we take this one as our $q$. Its adjustable parameters are
$\theta$, and to draw from it we simply draw a mask. Let us work out the two terms of the ELBO for
this family, holding $p$ and $\sigma$ fixed.

**The fit to the data.** An average over $q$ is an average over masks, so
{eq}`eq-dropout-likelihood` gives

$$
\begin{aligned}
&\mathbb{E}_q[\log \pi(\mathcal{D} \mid w)] = \text{const} \\
&\quad - \frac{1}{2\sigma^2} \sum_{i=1}^n \mathbb{E}_z\left[(y_i - f_{\theta \odot z}(x_i))^2\right].
\end{aligned}
$$ (eq-dropout-fit)

There are far too many masks to average over them all, but we do not need to. Each row's term is an
average of its own, so the rows need not share a mask. If we draw one mask $z_i$ for each row, the
squared error under that mask is an unbiased estimate of the row's term, and so is its gradient.
Stochastic gradient descent, which takes many small steps down noisy estimates of the gradient,
needs no more than that, as long as we draw new masks at every step.

**The distance from the prior.** By {eq}`eq-dropout-kl` and {eq}`eq-dropout-prior`,

$$
\operatorname{KL}(q \,\|\, \text{prior}) = \mathbb{E}_q[\log q(w)] + \frac{\mathbb{E}_q\|w\|^2}{2\sigma_w^2} + \text{const}.
$$

The first part is awkward. Our $q$ consists of isolated points, one for each mask, so its density is
infinite at those points and so is the divergence. The remedy is to blur each point into a very
narrow normal bump of fixed width. The average of $\log q$ then depends on the width of the bumps
and on the probabilities of the masks. As long as the bumps do not overlap, it does not depend on
where they are. It is therefore a constant as far as $\theta$ is concerned, and we can drop it.

For the second part we need the mean square of a mask entry. By {eq}`eq-dropout-mask`, $z_u^2$ is
$1/(1-p)^2$ with probability $1-p$ and zero otherwise, so its mean is $1/(1-p)$. Each weight's mean
square is its $\theta^2$ times this factor, and

$$
\operatorname{KL}(q \,\|\, \text{prior}) \approx \frac{\|\theta\|^2}{2(1-p)\,\sigma_w^2} + \text{const}.
$$ (eq-dropout-penalty)

Staying close to the prior just means keeping the weights small. (The biases and the weights that
leave the inputs are never masked, so strictly they lack the factor $1-p$. Treating them like the
rest amounts to giving them a slightly narrower prior.)

**Both together.** The ELBO is {eq}`eq-dropout-fit` minus {eq}`eq-dropout-penalty`. We drop the
constants and multiply by $-2\sigma^2/n$, which turns the maximum into a minimum without moving it.
What remains to be minimised is

$$
\begin{aligned}
&\frac{1}{n} \sum_{i=1}^n \left(y_i - f_{\theta \odot z_i}(x_i)\right)^2 + \lambda \|\theta\|^2, \\
&\text{where } \lambda = \frac{\sigma^2}{(1-p)\,n\,\sigma_w^2}.
\end{aligned}
$$ (eq-dropout-loss)

You may recognise this. It is the mean squared error under dropout, plus the penalty on large
weights that is known as ridge or $L_2$ regularisation in regression, and as **weight decay** in
deep learning. People were minimising this loss well before anyone connected it with Bayes' rule.
The derivation says that in doing so they were maximising an ELBO, and hence that **a pass through
the trained network is a draw from an approximate posterior**.

Notice that the weight decay is essential to the argument, since it is the prior. It also behaves as
a prior should: $\lambda$ falls as $1/n$, so the more data we have, the less it matters. Notice too
what the argument leaves out. It says nothing about how large the remaining gap in
{eq}`eq-dropout-evidence` is.

### The link with Gaussian processes

You will often read that MC dropout approximates a Gaussian process. The link runs through the
prior. Take a network with one hidden layer of $H$ units, whose outputs are $h_u(x)$:

$$
f_w(x) = \sum_{u=1}^H w_u\,h_u(x).
$$ (eq-dropout-one-layer)

Hold the hidden units fixed for a moment, and give the output weights $w_u$ independent normal
priors of variance $\sigma_f^2/H$. The constant $\sigma_f$ sets the size of the output, and dividing
by $H$ keeps that size the same as we add units. The values of $f_w$ at any set of inputs are then
linear combinations of the same normal variables, so they are jointly normal. That is the definition
of [a Gaussian process](#sec-gp). To find its kernel, multiply the sums for two inputs and average.
Products of two different weights have mean zero, which leaves

$$
\operatorname{Cov}\left(f_w(x), f_w(x')\right) = \frac{\sigma_f^2}{H} \sum_{u=1}^H h_u(x)\,h_u(x').
$$ (eq-dropout-kernel)

Two inputs are strongly correlated if they excite the same units. Now let each unit's own weights be
drawn from the prior too. The right-hand side is then an average over $H$ random units, and as $H$
grows it settles down to one fixed kernel. An infinitely wide Bayesian network *is* a Gaussian
process {footcite:p}`neal1996`, and a finite one approximates it, with $H$ samples in place of the
kernel's exact average.

With several hidden layers, the output of one such process becomes the input of the next, a model
called a **deep Gaussian process** {footcite:p}`damianou2013`. So MC dropout is two approximations
away from a deep Gaussian process: finite layers stand in for infinite ones, and masks stand in for
the posterior. Do not expect it to inherit the behaviour of an exact Gaussian process, whose band
widens reliably away from the data.

## From passes to a prediction interval

To predict at a new input $x$, we draw $T$ masks and make one pass with each, which gives
$\hat f_1(x), \dots, \hat f_T(x)$. Their mean and variance are

$$
\begin{aligned}
\hat f(x) &= \frac{1}{T}\sum_{t=1}^T \hat f_t(x), \\
s^2(x) &= \frac{1}{T}\sum_{t=1}^T \left(\hat f_t(x) - \hat f(x)\right)^2.
\end{aligned}
$$ (eq-dropout-passes)

These estimate the mean and variance of $f_w(x)$ under $q$, and the standard deviation $s(x)$ is
what we call the **spread** of the passes. Estimating an average by random sampling is called the
Monte-Carlo method, and this is where MC dropout gets its name.

It is tempting to stop here and use $s(x)$ as the error bar. This is a common mistake. The passes
describe our uncertainty about the *curve*, but an interval has to hold a new *observation*, and our
likelihood says that an observation is $y = f_w(x) + \sigma\varepsilon$, with $\varepsilon$ standard
normal. Even if we knew the weights exactly, so that all passes agreed, $y$ would still scatter
around the curve. The new noise is independent of the weights, so the two variances add:

$$
\hat\sigma^2(x) = \underbrace{s^2(x)}_{\text{epistemic}} + \underbrace{\sigma^2}_{\text{aleatoric}}.
$$ (eq-dropout-moments)

The predictive variance is the disagreement among the passes plus the variance of the noise. (Papers
often write the second term as $\tau^{-1}$, and call $\tau$ the model precision.) We approximate the
distribution of $y$ by the normal distribution with this mean and variance, so the interval with
miscoverage rate $\alpha$ is

$$
C(x) = \hat f(x) \pm \Phi^{-1}(1 - \alpha/2)\,\hat\sigma(x),
$$ (eq-dropout-interval)

where $\Phi^{-1}$ gives the quantiles of the standard normal distribution. For a 90% interval, we go
1.645 standard deviations to either side of the mean.

Two numbers are still open. The derivation held $p$ and $\sigma^2$ fixed, so minimising
{eq}`eq-dropout-loss` does not choose them. We set aside some rows as **validation data**, train on
the others, and take the pair under which the validation rows are most probable. That is, we
minimise their **negative log likelihood** (NLL), which apart from a constant is the mean of

$$
\frac{(y_i - \hat f(x_i))^2}{2\hat\sigma^2(x_i)} + \log \hat\sigma(x_i).
$$ (eq-dropout-nll)

The first term punishes an error bar that is too narrow for the error, and the second punishes one
that is needlessly wide.

## From scratch

We now have the whole method, and it fits in three short cells of PyTorch. The first draws masks by
{eq}`eq-dropout-mask` and runs the network under them. The activation is the SiLU function,
$a/(1 + e^{-a})$, a smooth ramp that gives smooth predictions.
"""

# %%
import torch
from torch import nn

torch.manual_seed(seed)
DEPTH, WIDTH = 3, 64


def draw_masks(count, rate):
    """Draw `count` masks, with an entry for each unit of each hidden layer."""
    return (torch.rand(DEPTH, count, WIDTH, device=device) >= rate) / (1 - rate)


def forward(layers, x, masks):
    for layer, mask in zip(layers[:-1], masks, strict=True):
        x = nn.functional.silu(layer(x)) * mask
    return layers[-1](x)[..., 0]


# %% [markdown]
r"""
The second cell minimises {eq}`eq-dropout-loss`. Each step takes a random batch of rows, gives every
row a new mask of its own, and moves the weights downhill with Adam, a standard variant of
stochastic gradient descent. The inputs and targets will be standardised to a variance of 1, and in
those units we choose a broad prior, with $\sigma_w$ given by `prior_sd`. The formula for $\lambda$
also needs the noise variance, which we do not know yet, but a rough guess, `noise_guess`, is enough
for this purpose.
"""


# %%
def train(x, y, rate, noise_guess=0.1, prior_sd=3.0, steps=1000, batch=64):
    sizes = [x.shape[1], *[WIDTH] * DEPTH, 1]
    layers = nn.ModuleList(map(nn.Linear, sizes[:-1], sizes[1:])).to(device)
    decay = noise_guess / ((1 - rate) * len(y) * prior_sd**2)
    optimiser = torch.optim.Adam(layers.parameters(), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / steps)
        rows = torch.randint(len(y), (batch,), device=device)
        error = y[rows] - forward(layers, x[rows], draw_masks(batch, rate))
        penalty = sum(theta.square().sum() for theta in layers.parameters())
        loss = error.square().mean() + decay * penalty
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return layers.requires_grad_(False)


# %% [markdown]
r"""
The third cell puts the pieces together. It trains on three quarters of the rows, draws the masks
for prediction, and tries a range of noise levels on the remaining quarter. In prediction a mask is
shared by all the inputs, so that each pass is one whole curve. To choose the dropout rate, we fit
once for each candidate and keep the fit with the lowest NLL.
"""


# %%
class ScratchDropout:
    def __init__(self, X, y, rate, n_passes=100):
        held = np.arange(len(y)) % 4 == 0
        X_fit, y_fit = X[~held], y[~held]
        self.x_mean, self.x_sd = X_fit.mean(axis=0), X_fit.std(axis=0)
        self.y_mean, self.y_sd = y_fit.mean(), y_fit.std()
        targets = torch.tensor(
            (y_fit - self.y_mean) / self.y_sd, device=device
        ).float()
        self.layers = train(self.standardise(X_fit), targets, rate)
        self.masks = draw_masks(n_passes, rate)

        passes = self.passes(X[held], self.masks)
        noises = self.y_sd * np.geomspace(0.001, 1, 200)
        sd = np.sqrt(passes.var(axis=0) + noises[:, None] ** 2)
        error = y[held] - passes.mean(axis=0)
        nll = np.mean(error**2 / (2 * sd**2) + np.log(sd), axis=1)
        self.rate, self.noise, self.nll = rate, noises[nll.argmin()], nll.min()

    def standardise(self, X):
        return torch.tensor((X - self.x_mean) / self.x_sd, device=device).float()

    def passes(self, X, masks):
        """One row for each mask, and one column for each input."""
        outputs = forward(self.layers, self.standardise(X), masks[:, :, None])
        return self.y_mean + self.y_sd * outputs.double().cpu().numpy()

    def predict(self, X):
        """The mean, the epistemic variance and the aleatoric variance."""
        passes = self.passes(X, self.masks)
        return passes.mean(axis=0), passes.var(axis=0), self.noise**2


fits = {rate: ScratchDropout(X, y, rate) for rate in (0.02, 0.1, 0.3)}
for fit in fits.values():
    print(f"rate {fit.rate:<4}  noise {fit.noise:.4f}  NLL {fit.nll:.3f}")
print("chosen rate:", min(fits.values(), key=lambda fit: fit.nll).rate)

# %% [markdown]
r"""
Does this agree with `MCDropout`? We cannot expect the same digits, because the two start from
different random weights and see different masks. The package also sets the noise by
cross-validation and then trains on all the rows, and it applies weight decay in the manner of the
AdamW optimiser, which resembles our penalty without being identical to it. So the fair comparison
is a statistical one. We draw several independent data sets, fit both versions to each at the same
rate, and compare their averages.
"""


# %%
def assess(mean, epistemic, aleatoric):
    """Judge a prediction of the test points."""
    bounds = stats.norm.interval(0.9, mean, np.sqrt(epistemic + aleatoric))
    return {
        "coverage": metrics.coverage(y_test, *bounds),
        "width": metrics.mean_width(*bounds),
        "spread of passes": np.sqrt(epistemic.mean()),
        "error against f": metrics.rmse(demo_distribution(X_test).mean(), mean),
    }


def parts(estimator):
    """The package's mean and its two variances at the test points."""
    mean, sd = estimator.predict(X_test, return_std=True)
    return mean, sd**2 - estimator.noise_variance_, estimator.noise_variance_


rate, ours, theirs = 0.1, [], []
for _ in range(6):
    data = make_demo(len(y), random_state=rng)
    ours.append(assess(*ScratchDropout(*data, rate).predict(X_test)))
    package = MCDropout(rate, random_state=rng, device=device).fit(*data)
    theirs.append(assess(*parts(package)))

ours, theirs = pd.DataFrame(ours), pd.DataFrame(theirs)
ratio = ours.mean() / theirs.mean()
print("From scratch, divided by the package:", ratio.round(2).to_string(), sep="\n")
assert (abs(np.log(ratio)) < np.log([1.08, 1.25, 1.3, 1.8])).all()

# %% tags=["hide-input"]
trials = {"from scratch": ours, "MCDropout": theirs}
means = pd.DataFrame({name: own.mean() for name, own in trials.items()}).T
errors = pd.DataFrame({name: own.sem() for name, own in trials.items()}).T
assert (abs(means["coverage"] - 0.9) < 0.06).all()
table(
    means.rename_axis("version"),
    "dropout-scratch",
    f"""MC dropout from scratch behaves like the package's. Means and standard
    errors over {len(ours)} independent toy data sets of {len(y):,} rows, at a
    dropout rate of {rate:g}. Coverage and width are those of the 90% interval for
    y on {len(y_test):,} test points. The last two columns are root mean squares.""",
    dict.fromkeys(means, ".4f") | {"coverage": ".1%"},
    errors=errors,
)

# %% [markdown]
r"""
In {numref}`tab-dropout-scratch` both versions cover close to 90%, with intervals of similar width
and a similar spread of the passes. The last two columns deserve a second look. The spread is the
method's *estimate* of how far its curve is from the true mean $f$. On the toy problem we know $f$,
so we can also measure the *actual* error, which a real problem would hide from us. Nothing in the
method forces the two to agree, as we shall see when we change the rate.

## What the dropout rate does

We fit the package's estimator at a series of fixed rates, always to the same data. At each rate we
build two intervals: the proper one of {eq}`eq-dropout-interval`, and the mistaken one that leaves
out the noise.
"""

# %%
networks, by_rate = {}, {}
for p in (0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5):
    networks[p] = MCDropout(p, random_state=seed, device=device).fit(X, y)
    mean, epistemic, aleatoric = parts(networks[p])
    by_rate[p] = assess(mean, epistemic, aleatoric)
    by_rate[p]["passes alone"] = assess(mean, epistemic, 0)["coverage"]

# %% tags=["hide-input"]
by_rate = pd.DataFrame(by_rate).T
first, last = by_rate.iloc[0], by_rate.iloc[-1]
growth = last / first
assert growth["spread of passes"] > 3 and 0.7 < growth["width"] < 1.5
record(widening=growth["spread of passes"])


def draw_rate(fig, p):
    ax, network = fig.subplots(), networks[p]
    ax.plot(X, y, ".", color="0.6", ms=2.5, label="training data")
    bounds = network.predict_interval(grid, alpha=0.1)
    plots.plot_band(grid, *bounds, color=GOLD, label="90% interval", ax=ax)
    curves = network.predict_passes(grid)[:, :n_curves]
    ax.plot(grid, curves, color=DARK_GOLD, lw=0.5)[0].set_label("single passes")
    ax.set(xlabel="x", ylabel="y", ylim=(-0.22, 0.2))
    ax.set_title(
        f"Dropout rate {p:g}: spread of passes "
        f"{by_rate.loc[p, 'spread of passes']:.4f}, "
        f"noise {np.sqrt(network.noise_variance_):.4f}"
    )
    ax.legend(loc="upper right")


slider(
    draw_rate,
    list(networks),
    "dropout-rate-slider",
    f"""The dropout rate sets the spread of the passes, although the data stay the
    same. One network is trained at each rate from {min(networks):g} to
    {max(networks):g}, on the same {len(y):,} toy rows, and {n_curves} of its passes
    are drawn. The 90% interval for y changes far less, since it also holds the noise.
    The title gives both parts as standard deviations.""",
    label="the dropout rate",
    shown=4,
)

# %% [markdown]
r"""
At the lowest rate in {numref}`fig-dropout-rate-slider`, the passes lie almost on top of one
another. At the highest they fan out, with a spread that is {glue:text}`widening:.1f` times as
large. We have not learned or forgotten anything about $f$ in between, since the data never changed.
The spread reflects our own setting at least as much as it reflects the data.
"""

# %% tags=["hide-input"]
assert (abs(by_rate["coverage"] - 0.9) < 0.1).all()
assert first["passes alone"] < 0.5 < last["passes alone"] < last["coverage"] - 0.05
assert growth["spread of passes"] > 1.5 * growth["error against f"]
record(alone=first["passes alone"], alone_highest=last["passes alone"])

fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3.1))
for ax, column, style, colour, name in [
    (left, "coverage", "o-", DARK_GOLD, "passes and noise"),
    (left, "passes alone", "s--", "0.3", "passes alone"),
    (right, "spread of passes", "o-", DARK_GOLD, "spread of passes"),
    (right, "error against f", "s--", "0.3", "actual error against f"),
]:
    ax.semilogx(by_rate[column], style, ms=4, color=colour, label=name)
for ax, corner in [(left, "lower right"), (right, "upper left")]:
    ticks = by_rate.index[[0, 1, 3, -1]]
    ax.set_xticks(ticks, [f"{p:g}" for p in ticks])
    ax.minorticks_off()
    ax.set(xlabel="Dropout rate p", ylim=(0, None))
    ax.legend(loc=corner)
left.axhline(0.9, color="0.4", ls=":", lw=1)
left.set(ylabel="Coverage of y", ylim=(0, 1))
left.yaxis.set_major_formatter(PercentFormatter(1))
right.set_ylabel("Root mean square")
figure(
    fig,
    "dropout-rate",
    f"""Without the noise term, coverage is whatever the dropout rate makes it.
    Left: coverage of nominal 90% intervals on {len(y_test):,} test points. Right:
    the spread of the passes grows much faster than the actual error of their mean.
    One fit at each rate to the same {len(y):,} toy rows.""",
)

# %% [markdown]
r"""
The left panel of {numref}`fig-dropout-rate` shows what it costs to forget the noise. A "90%"
interval from the passes alone covers {glue:text}`alone:.0%` of the test points at the lowest rate,
and {glue:text}`alone_highest:.0%` at the highest. With the noise term, the coverage stays near its
target at every rate, because the noise is fitted to whatever validation error the passes leave
unexplained.

The right panel compares the spread with the actual error that it is meant to estimate. The spread
climbs much faster, so the two can agree only over a narrow range of rates. This is also why we
should not raise the rate until the passes alone are wide enough. The spread would then be standing
in for the noise, and would no longer tell us anything about the error in the curve.

## How many passes, and which masks

A prediction from $T$ random masks is itself random. The passes are independent and have standard
deviation $s$, so their mean has a standard error of $s/\sqrt{T}$. We can check this by repeated
trials. At one input, we repeat the whole prediction many times with new masks, and measure how much
it varies.
"""

# %%
network, point, repeats = fits[rate], np.array([[0.25]]), 400
s = network.passes(point, draw_masks(20_000, rate)).std()
by_passes = {}
for T in (4, 25, 100):
    passes = network.passes(point, draw_masks(repeats * T, rate))
    predictions = passes.reshape(repeats, T).mean(axis=1)
    by_passes[T] = {"measured": predictions.std(), "theory": s / np.sqrt(T)}

# %% tags=["hide-input"]
by_passes = pd.DataFrame(by_passes).T.rename_axis("passes T")
# A standard deviation from m values has a relative standard error of 1 / sqrt(2m).
assert np.allclose(*by_passes.T.to_numpy(), rtol=4 / np.sqrt(2 * repeats), atol=0)
record(monte_carlo=1 / np.sqrt(model.n_passes))
table(
    by_passes,
    "dropout-passes",
    f"""The Monte-Carlo error of a prediction falls as the square root of the number
    of passes. The standard deviation of the predicted mean at x = {point.item():g}
    over {repeats} independent sets of masks, beside the theoretical s/√T.""",
    dict.fromkeys(by_passes, ".5f"),
)

# %% [markdown]
r"""
The measurements in {numref}`tab-dropout-passes` follow the theory. The package's default of
{glue:text}`passes:.0f` passes leaves an error of {glue:text}`monte_carlo:.0%` of the spread, which
hardly matters to an interval.

It matters a great deal to [an optimiser](#sec-design-bound), though. A finite difference subtracts the
predictions at two nearby inputs and divides by the small step between them. If each prediction
draws its own masks, their errors are independent, and the division magnifies them. The cure is to
draw the $T$ masks once and use them for every prediction, as both our class and `MCDropout` do. The
Monte-Carlo error is no smaller, but it is now a smooth function of $x$, so it nearly cancels in the
difference.
"""

# %% tags=["hide-input"]
near, T = np.linspace(0.15, 0.35, 160)[:, None], network.masks.shape[1]
jittery = np.array(
    [network.passes(x[None], draw_masks(T, rate)).mean() for x in near]
)
smooth = network.predict(near)[0]
assert np.abs(np.diff(jittery, 2)).mean() > 20 * np.abs(np.diff(smooth, 2)).mean()
assert np.diff(jittery - smooth).std() > np.diff(smooth).std()
fig, (left, right) = plt.subplots(1, 2, figsize=(7.2, 3))
for curve, colour, width, name in [
    (jittery, "0.55", 0.8, "new masks for each prediction"),
    (smooth, DARK_GOLD, 2, "the same masks throughout"),
]:
    style = {"color": colour, "lw": width, "label": name}
    left.plot(near, curve, **style)
    right.plot(near[1:], np.diff(curve) / np.diff(near[:, 0]), **style)
left.set(xlabel="x", ylabel="Predicted mean")
right.set(xlabel="x", ylabel="Derivative by finite differences")
fig.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=2)
figure(
    fig,
    "dropout-masks",
    f"""New masks make the prediction jitter, and its derivative useless. The mean
    of {T} passes at a dropout rate of {rate:g}, near the peak of the toy problem.
    With fixed masks, the same network gives a smooth curve and a usable
    derivative.""",
)

# %% [markdown]
r"""
In {numref}`fig-dropout-masks` the two predictions (left) are close, but with new masks the
derivative (right) often has the wrong sign. If you implement MC dropout by leaving a standard
dropout layer in training mode, you get the grey curves.

## New airfoil sections

Now for a real surrogate. We predict the lift of airfoil sections that the network has never seen,
using [the book's table](airfoil_table.ipynb). Rows from one section resemble each other, so we pass
the sections as `groups`. The validation data that choose the rate and the noise then consist of
whole sections, and are as hard to predict as the test will be.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=2000, random_state=seed)
surrogate = MCDropout(random_state=seed, device=device)
surrogate.fit(known[AIRFOIL_INPUTS], known["cl"], groups=known["section"])
bounds = surrogate.predict_interval(new[AIRFOIL_INPUTS], alpha=0.1)

# %% tags=["hide-input"]
bands = {"MC dropout": (bounds, GOLD)}
n_known, n_new = known["section"].nunique(), new["section"].nunique()
summary = airfoil_summary(
    new,
    bands,
    "dropout-airfoil",
    f"""MC dropout covers more than it needs to on new airfoil sections. Nominal 90%
    intervals for the lift of {n_new} sections, at the chosen dropout rate of
    {surrogate.dropout_rate_:g}.""",
)
low, high = (np.asarray(bound) for bound in bounds)
lift, angle = new["cl"].to_numpy(), new["angle"].to_numpy()
attached, stalled = (
    pd.Series(
        {
            "coverage": metrics.coverage(lift[rows], low[rows], high[rows]),
            "width": metrics.mean_width(low[rows], high[rows]),
            "error": metrics.rmse(lift[rows], (low + high)[rows] / 2),
        }
    )
    for rows in (angle <= 8, angle >= 20)
)
change = stalled / attached
assert summary.loc["MC dropout", "coverage"] > 0.9
assert attached["coverage"] > max(0.95, stalled["coverage"])
assert change["error"] > 2 and change["width"] < 1.5
record(
    attached=attached["coverage"],
    stalled=stalled["coverage"],
    error_change=change["error"],
    width_change=change["width"],
)
figure(
    plot_airfoil(new, bands),
    "dropout-airfoil",
    f"""One noise level, set by the rare large errors at stall, is too wide before
    it. MC dropout's 90% intervals for the lift of {n_new} new sections, after
    training on {len(known):,} XFOIL points from {n_known} others. Left: one thin
    section. Middle and right: coverage and width by angle of attack.""",
)

# %% [markdown]
r"""
The overall coverage in {numref}`tab-dropout-airfoil` is above its target, and
{numref}`fig-dropout-airfoil` shows why that is no cause for satisfaction. Lift is easy to predict
at small angles and hard at stall: from 20 degrees up, the errors are {glue:text}`error_change:.1f`
times as large as they are up to 8 degrees. Yet the ratio of the widths is
{glue:text}`width_change:.2f`, so the passes have hardly noticed the difference. One noise variance
has to serve both regions, and the few large errors at stall push it up. The interval covers
{glue:text}`attached:.1%` at the small angles, where a far narrower one would do, and
{glue:text}`stalled:.1%` at the large ones.

## Where it fails

**The noise is one number.** We have just seen this on the airfoils. The toy problem's noise is also
**heteroscedastic**, which means that its size depends on the input. That is why the misses in
{numref}`fig-dropout-band` gather on the right, while the band is wastefully wide on the left.

**The spread does not shrink as a posterior should.** This is the deeper fault, and the simplest
possible case shows it {footcite:p}`osband2016`. Suppose that there is no input, and we only want
the mean of $y$. Let the network be {eq}`eq-dropout-one-layer` with every $h_u$ equal to 1 and no
bias, so that a pass is $\sum_u \theta_u z_u$. Training makes the weights add up to about the sample
mean $\bar y$. The rest of the loss grows with $\sum_u \theta_u^2$ (see Exercise 4), which is
smallest when they share that total equally, with $\theta_u \approx \bar y / H$. The mask entries
are independent, and each has the variance $1/(1-p) - 1 = p/(1-p)$. The variance of the passes is
therefore

$$
s^2 = \frac{p}{1-p} \sum_{u=1}^H \theta_u^2 \approx \frac{p}{1-p}\,\frac{\bar y^2}{H}.
$$ (eq-dropout-spread)

Compare this with the right answer. The uncertainty of a mean of $n$ observations has a variance of
about $\sigma^2/n$, which falls to zero as the data accumulate. But {eq}`eq-dropout-spread` contains
neither $n$ nor $\sigma$. It depends on the rate, the width of the network and the size of the
output. At a fixed rate, the only way for $q$ to become narrow is for the weights to become small,
and then it could not fit the data. This is the gap in {eq}`eq-dropout-evidence` that the derivation
was silent about.

A deep network has more freedom than this, so let us measure it. We hold the rate fixed and train on
more and more rows.
"""

# %% tags=["hide-input"]
missed = (y_test < lower) | (y_test > upper)
assert np.mean(X_test[missed, 0] > 0.5) > 0.8
by_size = {}
for n in (100, 1000, 10_000):
    fixed = MCDropout(rate, noise_variance=0, random_state=seed, device=device)
    fixed.fit(*make_demo(n, random_state=rng))
    by_size[n] = assess(*parts(fixed))
by_size = pd.DataFrame(by_size).T[["spread of passes", "error against f"]]
shrinkage = by_size.iloc[0] / by_size.iloc[-1]
assert shrinkage["spread of passes"] < 2 < shrinkage["error against f"]
record(
    more_rows=by_size.index[-1] / by_size.index[0],
    spread_falls=shrinkage["spread of passes"],
    error_falls=shrinkage["error against f"],
)
table(
    by_size.rename_axis("rows"),
    "dropout-size",
    f"""With more rows the actual error falls, but the spread of the passes falls
    far more slowly. Root mean squares on the toy problem, from one fit of each size
    at a dropout rate of {rate:g}.""",
    dict.fromkeys(by_size, ".4f"),
)

# %% [markdown]
r"""
With {glue:text}`more_rows:,.0f` times as many rows, the actual error in {numref}`tab-dropout-size`
falls by a factor of {glue:text}`error_falls:.1f`, but the spread falls by a factor of only
{glue:text}`spread_falls:.1f`. This is why the rate has to be chosen afresh for each data set, and
why a customary value is not good enough. It also makes the spread a poor guide in
[active learning](#sec-active-learning), where we ask a model at which inputs more data would help.

## When to use it

MC dropout is a reasonable choice when the network is so large that you can store only one, when it
has already been trained with dropout, or when you must compare with published work that uses it. In
each case, add the noise term, tune it on validation data, and fix the masks.

For the small networks of most surrogate models, look first at [a deep ensemble](#sec-ensemble),
which has no rate to choose and learns a noise that varies with the input. If you need a guarantee
of coverage, use $\hat\sigma(x)$ as the scale in [normalized conformal prediction](#sec-normalized).
[The guide](#guide) compares the methods across many data sets.

## Exercises

**1.** Four passes at one input give 1.0, 1.2, 0.8 and 1.0, and the noise has a standard deviation
of 0.3. Find the 90% prediction interval.

```{dropdown} Solution
By {eq}`eq-dropout-passes`, the mean is 1.0 and the variance of the passes is
$(0.2^2 + 0.2^2)/4 = 0.02$. Adding the noise variance of 0.09 gives $\hat\sigma^2 = 0.11$, so
$\hat\sigma = 0.332$. The interval is $1.0 \pm 1.645 \times 0.332$, which runs from 0.45 to 1.55.
Note that we add the variances, and not the standard deviations.
```

**2.** Suppose that {eq}`eq-dropout-moments` is exactly right, and that the standard deviation of
the noise is three times that of the passes. A colleague builds a 90% interval from the passes
alone. How often does it cover $y$?

```{dropdown} Solution
The true standard deviation is $\sqrt{s^2 + 9s^2} = \sqrt{10}\,s$. The interval reaches $1.645\,s$
to either side, which is only $1.645/\sqrt{10} = 0.52$ true standard deviations. It covers
$2\Phi(0.52) - 1$, or 40%.
```

**3.** You train on 500 rows with $p = 0.2$, $\sigma = 0.2$ and $\sigma_w = 1$. What weight decay
does the ELBO call for? Later you have 50,000 rows, and keep the same $\lambda$. What prior are you
now assuming?

```{dropdown} Solution
By {eq}`eq-dropout-loss`, $\lambda = 0.04/(0.8 \times 500) = 10^{-4}$. Keeping $\lambda$ keeps the
product $n\sigma_w^2$, so a hundred times as many rows imply $\sigma_w = 0.1$. Without meaning to,
you have made the prior ten times narrower. To keep the old prior, use $\lambda = 10^{-6}$.
```

**4.** Apply dropout to the network with one hidden layer, {eq}`eq-dropout-one-layer`. Find the
variance of its passes. Then average the squared error of one row over the masks, and explain why
training tends to suppress the very spread that we use as an error bar.

```{dropdown} Solution
A pass is $\sum_u \theta_u z_u h_u(x)$. The mask entries are independent, with mean 1 and variance
$p/(1-p)$. So the passes have the mean $f_\theta(x)$, which is the output with no dropout, and the
variance $s^2(x) = \frac{p}{1-p} \sum_u \theta_u^2 h_u(x)^2$.

A mean square is a squared mean plus a variance, so the average squared error of row $i$ is
$(y_i - f_\theta(x_i))^2 + s^2(x_i)$. The spread at the training inputs is thus a penalty in the
loss. The network lowers it by sharing the work among many units, which is how dropout regularises.
```

**5.** A posterior over two weights is normal, with zero means, unit variances and correlation
$\rho$. You approximate it by a $q$ with two independent normal weights, each of mean zero and
variance $v$. Which $v$ minimises the KL divergence? Up to a constant, the log posterior is
$-(w_1^2 - 2\rho w_1 w_2 + w_2^2)/(2 - 2\rho^2)$.

```{dropdown} Solution
Under $q$, each $w^2$ has the mean $v$ and the product $w_1 w_2$ has the mean zero. The average log
posterior is therefore $-v/(1-\rho^2)$ plus a constant. The log density of $q$ is
$-\log v - (w_1^2 + w_2^2)/(2v)$ plus a constant, and its second term averages to $-1$. By
{eq}`eq-dropout-kl`, we must minimise $v/(1-\rho^2) - \log v$. Its derivative is zero at
$v = 1 - \rho^2$.

For $\rho = 0.9$, this is a variance of 0.19 where the truth is 1. The divergence punishes $q$ for
going where the posterior is small, and much less for leaving parts of it out. That is why the best
$q$ in {numref}`fig-dropout-elbo` is too narrow.
```

## History and further reading

Bayesian neural networks are much older than dropout. {footcite:t}`mackay1992` approximated the
posterior by a normal distribution around its peak, the Laplace approximation, which
{footcite:t}`daxberger2021` bring up to date for deep networks. {footcite:t}`neal1996` sampled the
posterior by Markov chain Monte Carlo, and showed that wide networks tend to Gaussian processes.

{footcite:t}`srivastava2014` describe dropout as a regulariser, and {footcite:t}`gal2016` gave it
the variational reading of this chapter. Gal and Ghahramani do not rescale the surviving units, and
their $p$ is the probability of *keeping* a unit, so their formula for the weight decay looks
different from ours. We compare the package with their results in
[the chapter on the papers](papers.ipynb).

The Bayesian reading has been disputed from the start. {footcite:t}`osband2016` pointed out that the
spread at a fixed rate does not concentrate as data accumulate. {footcite:t}`wilson2020` argue that
what matters most is to average over several peaks of the posterior, as the deep ensembles of the
next chapter do.

## References

```{footbibliography}
```
"""
