# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
r"""
# Black-box matrix-matrix inference (BBMM)

A Gaussian process worked well on your first thousand simulations. Now the table has tens of
thousands of rows, and the fit runs out of memory. Must you throw rows away, or settle for a cruder
model?

You need do neither. Black-box matrix-matrix inference (BBMM) {footcite:p}`gardner2018` keeps the
model and changes the linear algebra. It treats the kernel matrix as a *black box*, of which it asks
only one thing: to multiply a few vectors. It stacks those vectors side by side, so that nearly all
the work is in *matrix-matrix* products. You use it just as you would the exact Gaussian process
(GP).
"""

# %% tags=["parameters"]
device = "cpu"
seed = 0

# %% tags=["hide-input"]
import time
from itertools import islice

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from uqmethods import plots
from uqmethods.book import (
    COLOURS,
    airfoil_summary,
    figure,
    record,
    slider,
    start,
    table,
)
from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    load_airfoil,
    make_demo,
    split_sections,
)

start(device, seed)
rng = np.random.default_rng(seed)

# %%
from uqmethods import BBMMGP, ExactGP

X, y = make_demo(1000, random_state=rng)
grid = np.linspace(-0.2, 1.2, 141)[:, None]
model = BBMMGP("matern32", device=device).fit(X, y)
mean, sd = model.predict(grid, return_std=True)


# %% tags=["hide-input"]
def twin(fitted, kind):
    """An unfitted estimator with the hyperparameters of a fitted one."""
    names = ("kernel", "length_scale", "signal_variance", "noise_variance")
    return kind(
        **{name: getattr(fitted, f"{name}_") for name in names}, device=device
    )


exact = twin(model, ExactGP).fit(X, y)
exact_mean, exact_sd = exact.predict(grid, return_std=True)
assert np.abs(sd / exact_sd - 1).max() < 0.01
assert np.abs((mean - exact_mean) / exact_sd).max() < 0.01
fig, ax = plt.subplots()
ax.plot(X, y, ".", color="0.6", ms=2)
plots.plot_band(
    grid, *model.predict_interval(grid), color=COLOURS["bbmm"], label="BBMM", ax=ax
)
ax.collections[-1].set_alpha(0.6)
ends = np.transpose(exact.predict_interval(grid))
ax.plot(grid, ends, "--", color=COLOURS["gp"], lw=1)[0].set_label("Cholesky")
ax.set(xlabel="x", ylabel="y")
ax.legend(loc="lower left")
figure(
    fig,
    "bbmm-band",
    f"""BBMM gives the same band as a Cholesky factorisation. Both are 90% prediction intervals
    from {len(y):,} points of the toy problem, at equal hyperparameters. BBMM found the mean with
    {model.n_iter_} products by the kernel matrix.""",
)

# %% [markdown]
r"""
In {numref}`fig-bbmm-band` the dashed lines of the exact GP lie on the edges of BBMM's band. There
is no new statistics in this chapter, then. Its subject is how a handful of matrix products can do
the work of a factorisation, and how to tell when they have done enough.

```{admonition} In brief
**Assumes** what the [exact GP](#sec-gp) assumes: a function drawn from the kernel's prior, and
normal noise of one variance.

**Guarantees** the exact GP's mean and standard deviation at equal hyperparameters, to a tolerance
that is checked. The marginal likelihood is a random estimate, so the learned hyperparameters differ
a little.

**Costs** $O(T n^2)$ operations for each linear system, with $n$ rows and $T$ iterations, and memory
that need grow only as $n$. Each predicted variance is one more system.

**In the package** it is `BBMMGP`. On a CPU, prefer `ExactGP` for as long as its matrices fit in
memory and you can wait for its search for hyperparameters.
```

## Why Cholesky stops

Everything that a GP computes involves the $n \times n$ covariance matrix of the training targets,
$\mathbf{A} = \mathbf{K} + \sigma^2\mathbf{I}$, where $\mathbf{K}$ is the kernel matrix and
$\sigma^2$ the noise variance. With $\mathbf{y}$ for the centred targets, we need three things from
it.

1. **Solves.** The posterior {eq}`eq-gp-posterior` needs $\mathbf{a} = \mathbf{A}^{-1}\mathbf{y}$
   for the mean, and one more solve for each variance.
2. **A log-determinant.** The marginal likelihood {eq}`eq-gp-likelihood`, by which we choose the
   hyperparameters, contains $\log|\mathbf{A}|$.
3. **A trace.** Its gradient {eq}`eq-gp-gradient` contains
   $\operatorname{tr}(\mathbf{A}^{-1}\partial\mathbf{A})$, where $\partial\mathbf{A}$ is the
   derivative of $\mathbf{A}$ with respect to one hyperparameter.

The exact GP gets all three from the Cholesky factorisation
$\mathbf{A} = \mathbf{L}\mathbf{L}^\mathsf{T}$. That takes about $n^3/3$ arithmetic operations, and
it has to be repeated at every step of the search for hyperparameters. The factor also has to be
stored, at eight bytes for each of $n^2$ entries.
"""

# %% tags=["hide-input"]
sizes = 10.0 ** np.arange(3, 7)
table(
    pd.DataFrame(
        {
            "Memory (GB)": 8 * sizes**2 / 1e9,
            "Cholesky operations": sizes**3 / 3,
            "Operations in a product": 2 * sizes**2,
        },
        index=pd.Index([f"{n:,.0f}" for n in sizes], name="Rows"),
    ),
    "bbmm-growth",
    """Ten times the rows need a hundred times the memory, and a thousand times the work to
    factorise. Counts for one kernel matrix in double precision, for its Cholesky factorisation, and
    for its product with one vector.""",
    {
        "Memory (GB)": ",g",
        "Cholesky operations": ".0e",
        "Operations in a product": ".0e",
    },
)

# %% [markdown]
r"""
{numref}`tab-bbmm-growth` shows that a workstation gives out somewhere between the second line and
the third. Its last column shows a way forward. A product $\mathbf{A}\mathbf{v}$ takes only $2n^2$
operations, and it needs no stored matrix: we can compute a block of rows from the kernel's formula,
multiply it by $\mathbf{v}$, and discard it. Our task is therefore to get the solves, the
log-determinant and the trace from products alone. We take them in that order.

(sec-bbmm)=
## Solving by conjugate gradients

### A linear system is the bottom of a bowl

We want to solve $\mathbf{A}\mathbf{v} = \mathbf{b}$ for some right-hand side $\mathbf{b}$. Consider
the quadratic function

$$
\phi(\mathbf{v}) = \tfrac12 \mathbf{v}^\mathsf{T}\mathbf{A}\mathbf{v} - \mathbf{b}^\mathsf{T}\mathbf{v}, \qquad \nabla\phi = \mathbf{A}\mathbf{v} - \mathbf{b}.
$$ (eq-bbmm-bowl)

Because $\mathbf{A}$ is symmetric and positive definite, $\phi$ is a bowl with a single lowest
point. The gradient vanishes there, which is to say that $\mathbf{A}\mathbf{v} = \mathbf{b}$. So we
can solve the system by walking downhill. At any trial point $\mathbf{v}$, the steepest way down is
the **residual** $\mathbf{r} = \mathbf{b} - \mathbf{A}\mathbf{v}$, and it costs one product to find.

The obvious plan is **steepest descent**: follow the residual until the ground starts to rise, find
the new residual, and repeat. {numref}`fig-bbmm-paths` tries it on a GP with just two training
points, so that we can draw the bowl.
"""

# %% tags=["hide-input"]
pair, rhs = np.array([[1.1, 0.9], [0.9, 1.1]]), np.array([1.0, 0.15])
bottom = np.linalg.solve(pair, rhs)


def walk(conjugate):
    path, r, p = [np.zeros(2)], rhs, rhs
    while np.linalg.norm(path[-1] - bottom) > 0.01 * np.linalg.norm(bottom):
        path.append(path[-1] + (p @ r) / (p @ pair @ p) * p)
        r, last = rhs - pair @ path[-1], r
        p = r + conjugate * (r @ r) / (last @ last) * p
    return np.array(path)


walks = {"Steepest descent": walk(False), "Conjugate gradients": walk(True)}
zigzag, direct = (len(path) - 1 for path in walks.values())
assert direct == 2 and zigzag > 10
assert np.allclose(walks["Conjugate gradients"][-1], bottom)
mesh = np.stack(np.meshgrid(np.linspace(-0.5, 3.3), np.linspace(-2.7, 0.7)), -1)
height = np.einsum("...i,ij,...j", mesh - bottom, pair, mesh - bottom)
levels = bottom @ rhs * np.array([0.02, 0.1, 0.3, 0.6, 1, 2, 4])
fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3.5))
for ax, (name, path) in zip(axes, walks.items(), strict=True):
    ax.contour(*mesh.transpose(2, 0, 1), height, levels, colors="0.8")
    ax.plot(*path.T, "o-", ms=3, color=COLOURS["gp"], label=name)
    ax.plot(*bottom, "*", ms=11, color="black", label="solution")
    ax.annotate("start", (0, 0), (-12, -14), textcoords="offset points")
    ax.set(title=f"{name}: {len(path) - 1} steps", xlabel="$v_1$", aspect="equal")
axes[0].set_ylabel("$v_2$")
figure(
    fig,
    "bbmm-paths",
    f"""Conjugate gradients reach the bottom in {direct} steps, while steepest descent zigzags.
    The ellipses are contours of the quadratic whose lowest point, the star, solves Av = b for two
    strongly correlated training points. Each path stops within 1% of the solution.""",
    pd.concat(
        {name: pd.DataFrame(p, columns=["v1", "v2"]) for name, p in walks.items()},
        names=["method", "step"],
    ).reset_index(),
)

# %% [markdown]
r"""
Correlated points make the bowl a long, narrow valley. The steepest direction points mostly across
the valley and hardly along it, so the path on the left keeps returning to directions that it has
already searched. Each step spoils part of what the one before achieved.

The method of **conjugate gradients** (CG), on the right, takes the same first step. It then bends
the second direction so that the first never needs another visit, and lands on the solution. Let us
work out how.

### Directions that do not undo each other

Start at $\mathbf{v}_0 = \mathbf{0}$, where the residual is $\mathbf{r}_0 = \mathbf{b}$. Step $t$
moves a multiple $a_t$ of some direction $\mathbf{p}_t$. (The number $a_t$ has nothing to do with
the vector $\mathbf{a}$.) The residual changes to match:

$$
\begin{aligned}
\mathbf{v}_t &= \mathbf{v}_{t-1} + a_t\,\mathbf{p}_t, \\
\mathbf{r}_t &= \mathbf{r}_{t-1} - a_t\,\mathbf{A}\mathbf{p}_t.
\end{aligned}
$$ (eq-bbmm-update)

**How far should we go?** At the lowest point of the line, the ground is level along
$\mathbf{p}_t$, so $\mathbf{p}_t^\mathsf{T}\mathbf{r}_t = 0$. Multiply the second line of
{eq}`eq-bbmm-update` by $\mathbf{p}_t^\mathsf{T}$ and solve for $a_t$:

$$
a_t = \frac{\mathbf{p}_t^\mathsf{T}\mathbf{r}_{t-1}}{\mathbf{p}_t^\mathsf{T}\mathbf{A}\mathbf{p}_t}.
$$

**Which directions spoil nothing?** Suppose that the ground is already level along an earlier
direction $\mathbf{p}_s$. By {eq}`eq-bbmm-update`, step $t$ changes
$\mathbf{p}_s^\mathsf{T}\mathbf{r}$ by $-a_t\mathbf{p}_s^\mathsf{T}\mathbf{A}\mathbf{p}_t$. So the
ground stays level if

$$
\mathbf{p}_s^\mathsf{T}\mathbf{A}\mathbf{p}_t = 0 \qquad \text{for all } s < t.
$$ (eq-bbmm-conjugate)

Such directions are called **conjugate**. They would be at right angles if we stretched the valley
into a round bowl. With conjugate directions, $\mathbf{r}_t$ is orthogonal to all of
$\mathbf{p}_1, \dots, \mathbf{p}_t$, so $\mathbf{v}_t$ is the lowest point in the whole space that
they span, and not merely on the last line.

**How do we find them?** Take $\mathbf{p}_1 = \mathbf{r}_0$, and make each later direction from the
newest residual, plus a multiple $g_t$ of the last direction:

$$
\mathbf{p}_{t+1} = \mathbf{r}_t + g_t\,\mathbf{p}_t.
$$ (eq-bbmm-direction)

One number $g_t$ seems too few to meet $t$ conditions, but all except one are met already. To see
this, suppose that the first $t$ directions are conjugate. By {eq}`eq-bbmm-direction` each earlier
residual is a combination of them, and $\mathbf{r}_t$ is orthogonal to them all. Hence *the
residuals are orthogonal to one another*. Now {eq}`eq-bbmm-update` says that
$\mathbf{A}\mathbf{p}_s$ is a difference of two residuals, so

$$
\mathbf{r}_t^\mathsf{T}\mathbf{A}\mathbf{p}_s = \mathbf{r}_t^\mathsf{T}(\mathbf{r}_{s-1} - \mathbf{r}_s)/a_s.
$$

For $s < t$ this is zero. Both terms of {eq}`eq-bbmm-direction` are then conjugate to
$\mathbf{p}_s$, and so is $\mathbf{p}_{t+1}$, whatever $g_t$ may be. For $s = t$ the product is
$-\|\mathbf{r}_t\|^2/a_t$, and the one remaining condition,
$\mathbf{p}_{t+1}^\mathsf{T}\mathbf{A}\mathbf{p}_t = 0$, reads

$$
g_t\,\mathbf{p}_t^\mathsf{T}\mathbf{A}\mathbf{p}_t = \|\mathbf{r}_t\|^2 / a_t.
$$

Finally, the numerator of $a_t$ equals $\|\mathbf{r}_{t-1}\|^2$, because $\mathbf{p}_t$ is
$\mathbf{r}_{t-1}$ plus something orthogonal to it. The two coefficients become

$$
a_t = \frac{\|\mathbf{r}_{t-1}\|^2}{\mathbf{p}_t^\mathsf{T}\mathbf{A}\mathbf{p}_t}, \qquad g_t = \frac{\|\mathbf{r}_t\|^2}{\|\mathbf{r}_{t-1}\|^2}.
$$ (eq-bbmm-coefficients)

That is the whole algorithm. Repeat {eq}`eq-bbmm-update` and {eq}`eq-bbmm-direction` with these
coefficients until the **relative residual** $\|\mathbf{r}_t\|/\|\mathbf{b}\|$ is below a tolerance,
such as $10^{-6}$. Each iteration needs one product, $\mathbf{A}\mathbf{p}_t$, and remembers three
vectors.

In the code, $a_t$ is `step` and $g_t$ is `turn`. We keep both, because they will later give us the
log-determinant. If `b` has several columns, each gets its own coefficients, and they all share one
matrix-matrix product.
"""


# %%
def conjugate_gradients(multiply, b):
    """Yield each iteration's solution, residual and two coefficients."""
    v, r, p = np.zeros_like(b), b, b
    while True:
        product, size = multiply(p), np.sum(r**2, axis=0)
        step = size / np.sum(p * product, axis=0)
        v, r = v + step * p, r - step * product
        turn = np.sum(r**2, axis=0) / size
        p = r + turn * p
        yield v, r, step, turn


def solve(multiply, b, tolerance=1e-6, max_steps=1000):
    """Iterate until every column's residual is small, or the steps run out."""
    steps, turns, small = [], [], tolerance * np.linalg.norm(b, axis=0)
    for v, r, step, turn in conjugate_gradients(multiply, b):
        steps.append(step)
        turns.append(turn)
        if np.all(np.linalg.norm(r, axis=0) < small) or len(steps) == max_steps:
            return v, np.array(steps), np.array(turns)


# %% [markdown]
r"""
### The Krylov space

Where does CG look for its answer? The first direction is $\mathbf{b}$, and each iteration
multiplies by $\mathbf{A}$ once more. After $T$ iterations, the directions therefore span

$$
\mathcal{K}_T = \operatorname{span}\{\mathbf{b}, \mathbf{A}\mathbf{b}, \dots, \mathbf{A}^{T-1}\mathbf{b}\}.
$$ (eq-bbmm-krylov)

This is the **Krylov space**. It holds everything that can be built from $\mathbf{b}$ by repeated
products, and CG finds the lowest point of the bowl within it. By $T = n$ the space can grow no
further, so in exact arithmetic CG has then finished. But $n$ products cost more than a Cholesky
factorisation, so the method is useful only if it gets close much sooner.

There is reason to hope so. Multiplying by $\mathbf{A}$ magnifies the eigenvectors with large
eigenvalues, so the Krylov space picks those up first. For a kernel matrix they are the broad,
smooth shapes, of which the posterior mean is mostly made. {numref}`fig-bbmm-iterations` solves
$\mathbf{A}\mathbf{v} = \mathbf{y}$ for the toy problem, stops early, and uses $\mathbf{v}_T$ in
place of $\mathbf{a}$ to predict.
"""


# %% tags=["hide-input"]
def matern(distance):
    scaled = np.sqrt(3) * distance
    return (1 + scaled) * np.exp(-scaled)


def toy_kernel(left, right):
    distance = np.abs(left - right.T) / model.length_scale_
    return model.signal_variance_ * matern(distance)


inside = np.linspace(0, 1, 101)[:, None]
toy_A = toy_kernel(X, X) + model.noise_variance_ * np.eye(len(y))
iterates = islice(conjugate_gradients(toy_A.dot, y - y.mean()), 40)
means = [y.mean() + toy_kernel(inside, X) @ v for v, *_ in iterates]
limit = exact.predict(inside)
gaps = np.abs(means - limit).max(axis=1) / y.std()
assert gaps[0] > 0.2 and gaps[-1] < 0.01 and (np.diff(gaps) > 0).any()
record(toy_rows=len(y), toy_steps=np.flatnonzero(gaps > 0.01)[-1] + 2)


def draw(fig, T):
    ax, gap_ax = fig.subplots(1, 2, width_ratios=[3, 2])
    ax.plot(X, y, ".", color="0.8", ms=2)
    ax.plot(inside, means[T - 1], color=COLOURS["gp"], lw=2, label="CG")
    ax.plot(inside, limit, "--", color="black", lw=1, label="exact")
    ax.set(xlabel="x", ylabel="y", ylim=(-0.35, 0.35))
    ax.set_title(f"Posterior mean after {T} iteration{'s' * (T > 1)}")
    count = np.arange(1, len(gaps) + 1)
    gap_ax.semilogy(count, gaps, color="0.5", label="largest gap")
    gap_ax.plot(T, gaps[T - 1], "o", color=COLOURS["gp"], label="now")
    gap_ax.set(xlabel="Iterations T", title="Largest gap")
    gap_ax.set_ylabel("In standard deviations of y")
    fig.legend(handles=ax.lines[1:], loc="outside lower center", ncols=2)


slider(
    draw,
    [1, 2, 3, 4, 6, 7, 8, 10, 14, 20, 30],
    "bbmm-iterations",
    f"""Conjugate gradients approach the exact posterior mean in far fewer iterations than there are
    rows. Left: the mean for {len(y):,} rows of the toy problem, when the solver stops early and has
    no preconditioner. Right: its largest distance from the exact mean, with a dot at the iteration
    shown.""",
    label="the number of iterations",
    shown=5,
)

# %% [markdown]
r"""
The early curves are poor, and an iteration can even make the curve worse, since what CG lowers at
every step is $\phi$, and not the error of a prediction. Yet from iteration
{glue:text}`toy_steps:.0f` on, the gap is below a hundredth of the standard deviation of $y$,
although the system has {glue:text}`toy_rows:,.0f` unknowns.

### The condition number sets the pace

How many iterations will another problem need? Write the error as
$\mathbf{e}_T = \mathbf{v}_T - \mathbf{A}^{-1}\mathbf{b}$, and measure it by
$\|\mathbf{e}\|_\mathbf{A}^2 = \mathbf{e}^\mathsf{T}\mathbf{A}\mathbf{e}$, which is twice our height
above the bottom of the bowl. A point of the Krylov space is $\psi(\mathbf{A})\,\mathbf{b}$, for
some polynomial $\psi$ of degree below $T$. Since we started at zero,
$\mathbf{b} = -\mathbf{A}\mathbf{e}_0$. The point's error is therefore
$\mathbf{e}_0 - \psi(\mathbf{A})\,\mathbf{A}\mathbf{e}_0$, or

$$
\mathbf{e}_T = \pi(\mathbf{A})\,\mathbf{e}_0, \qquad \pi(0) = 1,
$$ (eq-bbmm-polynomial)

where $\pi(\lambda) = 1 - \lambda\,\psi(\lambda)$ has degree at most $T$. Along an eigenvector with
eigenvalue $\lambda$, the initial error has been multiplied by $\pi(\lambda)$. Since CG finds the
lowest point, it does at least as well as any such polynomial that we care to name. We want one that
is small at every eigenvalue, though it must equal one at zero. That is easy if the eigenvalues are
bunched together, and hard if they are spread out.

The spread is measured by the **condition number** $c = \lambda_{\max}/\lambda_{\min}$. The valley
of {numref}`fig-bbmm-paths` is $\sqrt{c}$ times as long as it is wide. The polynomial that stays
smallest between the two extreme eigenvalues is a Chebyshev polynomial, and its known height gives
the classical bound

$$
\|\mathbf{e}_T\|_\mathbf{A} \le 2 \left(\frac{\sqrt{c} - 1}{\sqrt{c} + 1}\right)^T \|\mathbf{e}_0\|_\mathbf{A}.
$$ (eq-cg-rate)

For large $c$ the fraction is about $e^{-2/\sqrt{c}}$, so each further digit of accuracy takes at
most about $\sqrt{c}$ iterations. Steepest descent needs about $c$.

This is bad news for surrogate models. The largest eigenvalue of $\mathbf{A}$ can approach
$n\sigma_f^2$, where $\sigma_f^2$ is the signal variance, and the smallest is usually close to
$\sigma^2$. So $c$ can approach $n\sigma_f^2/\sigma^2$. Many rows with little noise, which is just
what a simulator gives us, make the hardest case.

### Preconditioning makes the bowl rounder

The remedy is to change coordinates. Suppose that we have a matrix $\mathbf{P}$ that resembles
$\mathbf{A}$ but is cheap to work with, called a **preconditioner**. Let
$\mathbf{W} = \mathbf{P}^{-1/2}$, the symmetric matrix with the eigenvectors of $\mathbf{P}$ and the
inverse square roots of its eigenvalues. Then

$$
\mathbf{B} = \mathbf{W}\mathbf{A}\mathbf{W}, \qquad \mathbf{A}^{-1}\mathbf{b} = \mathbf{W}\,\mathbf{B}^{-1}\,\mathbf{W}\mathbf{b}.
$$ (eq-bbmm-preconditioned)

In words, we multiply the right-hand side by $\mathbf{W}$, run CG with $\mathbf{B}$, and multiply
the result by $\mathbf{W}$ again. The answer is the same for any $\mathbf{P}$, and only the speed
changes. If $\mathbf{P}$ is close to $\mathbf{A}$, then $\mathbf{B}$ is close to the identity, and
its bowl is nearly round.

A good $\mathbf{P}$ comes from the GP itself. Choose $J$ of the training inputs, the **pivots** $Z$.
If we knew the function at the pivots, {eq}`eq-gp-posterior` would tell us how much of the prior
covariance at all the inputs $X$ they explain. Keep that part, and add the noise:

$$
\mathbf{P} = \mathbf{K}_{XZ}\,\mathbf{K}_{ZZ}^{-1}\,\mathbf{K}_{ZX} + \sigma^2\mathbf{I}.
$$ (eq-nystrom)

Here $\mathbf{K}_{XZ}$ holds the pivots' columns of $\mathbf{K}$, and $\mathbf{K}_{ZZ}$ is the
kernel among the pivots. The first term is known as the **Nyström approximation**. We build it one
pivot at a time, as $\mathbf{F}\mathbf{F}^\mathsf{T}$ with a thin $n \times J$ matrix $\mathbf{F}$.
The covariance that is still unexplained is $\mathbf{K} - \mathbf{F}\mathbf{F}^\mathsf{T}$, which at
first is all of $\mathbf{K}$. The next pivot is the row with the largest unexplained variance, on
the diagonal of that matrix. Its unexplained column, divided by the square root of that variance,
becomes the next column of $\mathbf{F}$. So we need only the diagonal of $\mathbf{K}$ and one column
for each pivot. This is a **pivoted Cholesky factorisation** that stops after $J$ columns, or sooner
if no variance is left to explain.

Such a $\mathbf{P}$ is cheap because only $J$ of its eigenvalues differ from $\sigma^2$. Let the
columns of $\mathbf{U}$ be the $J$ left singular vectors of $\mathbf{F}$, with singular values
$d_j$. Along those columns $\mathbf{P}$ has the eigenvalues $d_j^2 + \sigma^2$, and in every other
direction $\sigma^2$. So we divide everything by $\sigma$, and then correct those $J$ directions:

$$
\mathbf{W} = \frac{\mathbf{I} + \mathbf{U}\mathbf{D}\mathbf{U}^\mathsf{T}}{\sigma}, \qquad D_{jj} = \frac{\sigma}{\sqrt{d_j^2 + \sigma^2}} - 1,
$$ (eq-bbmm-root)

with $\mathbf{D}$ diagonal. Applying $\mathbf{W}$ to a vector takes $O(nJ)$ operations, far fewer
than a product with $\mathbf{A}$. The same eigenvalues give the log-determinant, which we shall need
soon:

$$
\log|\mathbf{P}| = n\log\sigma^2 + \sum_{j=1}^J \log(1 + d_j^2/\sigma^2).
$$

Many texts rearrange CG so that it needs only $\mathbf{P}^{-1} = \mathbf{W}^2$, and write that by
Woodbury's identity:

$$
\mathbf{P}^{-1} = \frac{\mathbf{I} - \mathbf{F}\,(\mathbf{F}^\mathsf{T}\mathbf{F} + \sigma^2\mathbf{I})^{-1}\,\mathbf{F}^\mathsf{T}}{\sigma^2}.
$$ (eq-woodbury)

The only inverse on the right is $J \times J$. Both forms take the same steps, and we use
$\mathbf{W}$ because it leaves our CG code unchanged.
"""


# %%
def precondition(K, noise, rank):
    """Return functions that multiply by W and by B, and the log-determinant of P."""
    F, unexplained = np.zeros((len(K), rank)), np.diag(K).copy()
    for j in range(rank):
        pivot = unexplained.argmax()
        if unexplained[pivot] < 1e-10 * K[pivot, pivot]:
            break
        F[:, j] = (K[:, pivot] - F @ F[pivot]) / np.sqrt(unexplained[pivot])
        unexplained -= F[:, j] ** 2
    U, d, _ = np.linalg.svd(F, full_matrices=False)
    UD = U * (np.sqrt(noise / (d**2 + noise)) - 1)

    def W(v):
        return (v + UD @ (U.T @ v)) / np.sqrt(noise)

    def B(v):
        u = W(v)
        return W(K @ u + noise * u)

    return W, B, len(K) * np.log(noise) + np.log1p(d**2 / noise).sum()


# %% [markdown]
r"""
Let us try it on a problem that is hard in the way that a simulator's data are: two inputs, a smooth
radial basis function (RBF) kernel, and very little noise.
"""

# %%
from scipy.spatial.distance import cdist


def rbf(left, right, length):
    return np.exp(-cdist(left, right, "sqeuclidean") / (2 * length**2))


n, length, noise = 600, 0.1, 1e-4
inputs = rng.uniform(size=(n, 2))
targets = np.sin(5 * inputs).sum(axis=1) + np.sqrt(noise) * rng.normal(size=n)
K, b = rbf(inputs, inputs, length), targets - targets.mean()
A = K + noise * np.eye(n)

W, B, _ = precondition(K, noise, rank=150)
solution, steps, _ = solve(B, W(b), tolerance=1e-8)
gap = np.abs(K @ W(solution) - K @ np.linalg.solve(A, b)).max()
print(f"After {len(steps)} iterations the means are within {gap:.0e} of exact.")
assert gap < 1e-4

# %% tags=["hide-input"]
shades = {0: "0.6", 15: "0.15", 150: COLOURS["gp"], 250: COLOURS["bbmm"]}
names = {rank: f"{rank} pivots" if rank else "none" for rank in shades}
spectra, residuals = {}, {}
for rank in shades:
    W, B, _ = precondition(K, noise, rank)
    spectra[rank] = np.linalg.eigvalsh(B(np.eye(n)))[::-1]
    iterates = islice(conjugate_gradients(B, W(b)), n if rank < 250 else 40)
    path = np.column_stack([W(v) for v, *_ in iterates])
    errors = np.linalg.norm(b[:, None] - A @ path, axis=0) / np.linalg.norm(b)
    residuals[rank] = errors[: 1 + np.argmax(np.r_[errors < 1e-9, True])]
condition = {rank: values[0] / values[-1] for rank, values in spectra.items()}
assert condition[0] > condition[15] > condition[150] > condition[250]
assert condition[15] > condition[0] / 10 and condition[150] < condition[0] / 100
fig, ax = plt.subplots(figsize=(7.2, 3))
for rank, values in spectra.items():
    ax.semilogy(np.arange(1, n + 1), values, color=shades[rank], label=names[rank])
ax.set(xlabel="Eigenvalues, from the largest down", ylabel="Eigenvalue of B")
fig.legend(title="Preconditioner", loc="outside right center")
figure(
    fig,
    "bbmm-spectrum",
    f"""A preconditioner presses the eigenvalues together. Eigenvalues of the preconditioned matrix
    B, for {n} rows in two inputs and an RBF kernel with length scale {length} and noise variance
    {noise}. The condition number falls from {condition[0]:,.0f} with no pivots to
    {condition[250]:.1f} with {max(shades)}.""",
)

packaged = BBMMGP(
    "rbf",
    length_scale=length,
    signal_variance=1,
    noise_variance=noise,
    preconditioner_rank=150,
    device=device,
).fit(inputs, targets)
needed = np.argmax(residuals[150] < 1e-6) + 1
assert min(residuals[0].min(), residuals[15].min()) > 1e-6 > residuals[150][-1]
assert packaged.n_iter_ < needed
record(
    packaged=packaged.n_iter_,
    plain=residuals[0][-1],
    steps=needed,
    few_pivots=list(shades)[1],
    pivots=packaged.preconditioner_rank_,
)

# %% [markdown]
r"""
{numref}`fig-bbmm-spectrum` shows what the pivots do. With no pivots, $\mathbf{B}$ is just
$\mathbf{A}/\sigma^2$, and its eigenvalues are spread over several powers of ten. A mere
{glue:text}`few_pivots:.0f` pivots change little, because far more eigenvalues than that stand above
the noise. As a rule, we need about one pivot for each eigenvalue of $\mathbf{K}$ that is well above
$\sigma^2$. Lower noise, a shorter length scale or a rougher kernel all call for more.
"""

# %% tags=["hide-input"]
fig, ax = plt.subplots(figsize=(7.2, 3))
for rank, errors in residuals.items():
    count = np.arange(1, len(errors) + 1)
    ax.semilogy(count, errors, color=shades[rank], lw=1.2, label=names[rank])
ax.set(xlabel="Iterations T", ylabel="Relative residual", ylim=(1e-9, 30))
fig.legend(title="Preconditioner", loc="outside right center")
figure(
    fig,
    "bbmm-convergence",
    f"""Without a strong preconditioner, even as many iterations as rows do not solve the system.
    The length of the residual b − Av over that of b, for conjugate gradients in double precision on
    an RBF matrix of {n} rows, with length scale {length} and noise variance {noise}.""",
)

# %% [markdown]
r"""
{numref}`fig-bbmm-convergence` shows the effect on CG, and it carries a warning. We said that CG
finishes in $n$ steps in exact arithmetic. In floating point, rounding errors gradually destroy the
conjugacy of the directions, and without a preconditioner the relative residual after $n$ steps is
still {glue:text}`plain:.1g`. So never trust a count of iterations: check the residual. With
{glue:text}`pivots:.0f` pivots it falls below $10^{-6}$ in {glue:text}`steps:.0f` iterations.

`BBMMGP` goes one step further. What the pivots leave unexplained is mostly the correlation between
close neighbours, so its preconditioner also ties each row to a few of its nearest neighbours. With
the same number of pivots, it needs {glue:text}`packaged:.0f` products here.

## The log-determinant

We can now predict at given hyperparameters. To learn them, we need $\log|\mathbf{A}|$, and at first
sight products are no help. A determinant depends on all $n$ eigenvalues, and we cannot afford to
find them.

The way out is to notice that we do not need them one by one. The log-determinant is $n$ times the
*average* of their logarithms, and an average can be estimated from a good summary. We shall see
that a run of CG from a random vector leaves just such a summary in its coefficients. The argument
has six steps, and we leave the preconditioner aside until the last.

### Step 1: a log-determinant is a trace

Let $\mathbf{A}$ have the eigenvalues $\lambda_i$, with orthonormal eigenvectors $\mathbf{w}_i$. To
apply a function to a symmetric matrix means to keep its eigenvectors and apply the function to its
eigenvalues, as we did for the square root. In particular,

$$
\log\mathbf{A} = \sum_{i=1}^n \log(\lambda_i)\,\mathbf{w}_i\mathbf{w}_i^\mathsf{T}.
$$ (eq-bbmm-logarithm)

This is not the logarithm of each entry. Now a determinant is the product of the eigenvalues, and a
trace is their sum, so

$$
\log|\mathbf{A}| = \sum_{i=1}^n \log\lambda_i = \operatorname{tr}(\log\mathbf{A}).
$$ (eq-bbmm-trace)

We cannot form $\log\mathbf{A}$ either. But we have gained something, because a trace can be
estimated without seeing the matrix.

### Step 2: a trace is an average over random vectors

Draw a vector $\mathbf{z}$, called a **probe**, whose entries are $+1$ or $-1$ by independent tosses
of a fair coin. For any matrix $\mathbf{M}$, since every $z_i^2$ is one,

$$
\mathbf{z}^\mathsf{T}\mathbf{M}\mathbf{z} = \sum_i M_{ii} + \sum_{i \ne j} M_{ij}\,z_i z_j.
$$

The first sum is the trace. In the second, each $z_i z_j$ is as likely to be $+1$ as $-1$, so it
averages to zero. If $\mathbf{M}$ is symmetric, each pair $i < j$ contributes $2M_{ij}z_i z_j$, and
different pairs are uncorrelated, so their variances $4M_{ij}^2$ add. Thus

$$
\begin{aligned}
\mathbb{E}[\mathbf{z}^\mathsf{T}\mathbf{M}\mathbf{z}] &= \operatorname{tr}\mathbf{M}, \\
\operatorname{Var}(\mathbf{z}^\mathsf{T}\mathbf{M}\mathbf{z}) &= 2\sum_{i \ne j} M_{ij}^2.
\end{aligned}
$$ (eq-bbmm-probe)

The average of $\mathbf{z}^\mathsf{T}\mathbf{M}\mathbf{z}$ over $N$ probes is **Hutchinson's trace
estimator** {footcite:p}`hutchinson1990`. It is unbiased, its standard deviation falls as
$1/\sqrt{N}$, and all its scatter comes from the entries off the diagonal. Our problem has shrunk to
finding the single number $\mathbf{z}^\mathsf{T}\log(\mathbf{A})\,\mathbf{z}$ for each probe.

### Step 3: that number is a weighted average over the eigenvalues

A probe has the length $\sqrt{n}$, so $\mathbf{q}_1 = \mathbf{z}/\sqrt{n}$ is a unit vector.
Multiply {eq}`eq-bbmm-logarithm` by the probe on both sides:

$$
\mathbf{z}^\mathsf{T}\log(\mathbf{A})\,\mathbf{z} = n \sum_{i=1}^n (\mathbf{w}_i^\mathsf{T}\mathbf{q}_1)^2 \log\lambda_i.
$$ (eq-bbmm-spectral)

The weights $(\mathbf{w}_i^\mathsf{T}\mathbf{q}_1)^2$ are the squared coordinates of a unit vector,
so they add up to one. Picture a unit of mass, shared out among $n$ points $\lambda_i$ on a line. We
want the mean of $\log\lambda$ under that distribution.

We know neither the points nor their weights. But by the same algebra, the mean of $\lambda^m$ is
$\mathbf{q}_1^\mathsf{T}\mathbf{A}^m\mathbf{q}_1$, so products do tell us the distribution's
*moments*. This suggests a plan: find a distribution on only $T$ points that has the same first few
moments, and average the logarithm over that one instead. A rule that replaces a long sum or an
integral by a few weighted points is called a **quadrature**, and its points are called **nodes**.

### Step 4: a small matrix has the same moments

Take the Krylov space {eq}`eq-bbmm-krylov` that starts from $\mathbf{b} = \mathbf{z}$. Give it an
orthonormal basis $\mathbf{q}_1, \dots, \mathbf{q}_T$ that begins with our unit probe, and put those
vectors in the columns of $\mathbf{Q}$. The $T \times T$ matrix

$$
\mathbf{H} = \mathbf{Q}^\mathsf{T}\mathbf{A}\mathbf{Q}
$$ (eq-bbmm-projection)

is $\mathbf{A}$ as seen from inside that space. In the space's own coordinates, $\mathbf{q}_1$ is
$\mathbf{i} = (1, 0, \dots, 0)^\mathsf{T}$, so that $\mathbf{q}_1 = \mathbf{Q}\mathbf{i}$.

The matrix $\mathbf{Q}\mathbf{Q}^\mathsf{T}$ projects onto the space, and leaves alone any vector
that is already in it. One such vector is $\mathbf{A}\mathbf{q}_1$, so

$$
\mathbf{A}\mathbf{q}_1 = \mathbf{Q}\mathbf{Q}^\mathsf{T}\mathbf{A}\mathbf{Q}\,\mathbf{i} = \mathbf{Q}\mathbf{H}\,\mathbf{i}.
$$

We can multiply by $\mathbf{A}$ again and repeat the argument, for as long as the result stays in
the space. This gives $\mathbf{A}^m\mathbf{q}_1 = \mathbf{Q}\mathbf{H}^m\mathbf{i}$ for every $m$ up
to $T - 1$. Now put one such vector on each side of $\mathbf{A}$, with the powers $l$ and $m$:

$$
(\mathbf{A}^l\mathbf{q}_1)^\mathsf{T}\mathbf{A}\,(\mathbf{A}^m\mathbf{q}_1) = \mathbf{i}^\mathsf{T}\mathbf{H}^l\,\mathbf{Q}^\mathsf{T}\mathbf{A}\mathbf{Q}\,\mathbf{H}^m\mathbf{i}.
$$

The middle of the right side is $\mathbf{H}$ once more, so both sides contain the power
$l + m + 1$, which can be as high as $2T - 1$. And $\mathbf{i}$ on both sides of a matrix picks out
its top left entry. We have shown that

$$
\mathbf{q}_1^\mathsf{T}\mathbf{A}^m\mathbf{q}_1 = [\mathbf{H}^m]_{11}, \qquad m \le 2T - 1.
$$ (eq-bbmm-moments)

The small matrix reproduces the first $2T - 1$ moments of the large one exactly. It therefore gives
the exact mean of every polynomial up to that degree. The logarithm is not a polynomial, but between
the smallest and the largest eigenvalue a polynomial can follow it closely, so we use the small
matrix for it too. Let $\mathbf{H}$ have the eigenvalues $\nu_j$, and let $\omega_j$ be the square
of the first entry of the $j$-th unit eigenvector. Expanding $\log\mathbf{H}$ as in
{eq}`eq-bbmm-logarithm` gives

$$
\mathbf{z}^\mathsf{T} \log(\mathbf{A})\,\mathbf{z} \approx n \left[\log \mathbf{H}\right]_{11} = n \sum_{j=1}^T \omega_j \log\nu_j.
$$ (eq-lanczos)

This is **Lanczos quadrature**. Compare it with {eq}`eq-bbmm-spectral`: the $n$ unknown eigenvalues
and weights have been replaced by $T$ nodes $\nu_j$ and weights $\omega_j$, which come from a matrix
so small that its eigenvectors cost next to nothing.

### Step 5: conjugate gradients have already computed the small matrix

It remains to find $\mathbf{H}$. Run CG on $\mathbf{A}\mathbf{v} = \mathbf{z}$. Its residuals lie in
the Krylov space, they are orthogonal to one another, and the first is $\mathbf{z}$. Scaled to unit
length, they are just the basis that we need:

$$
\mathbf{q}_t = (-1)^{t-1}\,\frac{\mathbf{r}_{t-1}}{\|\mathbf{r}_{t-1}\|}.
$$

The alternating sign is a convention that makes the entries of $\mathbf{H}$ positive. Those entries
are $\mathbf{q}_s^\mathsf{T}\mathbf{A}\mathbf{q}_t$, so we need $\mathbf{A}$ between two residuals.
We know what $\mathbf{A}$ gives between two *directions*: zero if they differ, and otherwise a value
that {eq}`eq-bbmm-coefficients` supplies. So we use {eq}`eq-bbmm-direction` to write each residual
in terms of directions. Our two tools are

$$
\begin{aligned}
\mathbf{r}_{t-1} &= \mathbf{p}_t - g_{t-1}\,\mathbf{p}_{t-1}, \\
\mathbf{p}_t^\mathsf{T}\mathbf{A}\mathbf{p}_t &= \|\mathbf{r}_{t-1}\|^2 / a_t.
\end{aligned}
$$

There are three cases. *A residual with itself* has two directions, whose cross terms vanish:

$$
\mathbf{r}_{t-1}^\mathsf{T}\mathbf{A}\mathbf{r}_{t-1} = \frac{\|\mathbf{r}_{t-1}\|^2}{a_t} + g_{t-1}^2\,\frac{\|\mathbf{r}_{t-2}\|^2}{a_{t-1}}.
$$

*Two successive residuals* share only the direction $\mathbf{p}_t$, which has the coefficient $1$ in
the earlier and $-g_t$ in the later:

$$
\mathbf{r}_t^\mathsf{T}\mathbf{A}\mathbf{r}_{t-1} = -g_t\,\frac{\|\mathbf{r}_{t-1}\|^2}{a_t}.
$$

*Residuals that are further apart* share no direction, and give zero. So $\mathbf{H}$ is
**tridiagonal**: it has entries only on its diagonal and next to it. To get them, divide each result
by the lengths of its two residuals, and recall that $g_t$ is the ratio of two successive squared
lengths. The alternating sign removes the minus, and we are left with

$$
\begin{aligned}
H_{tt} &= \frac{1}{a_t} + \frac{g_{t-1}}{a_{t-1}}, \\
H_{t,t+1} = H_{t+1,t} &= \frac{\sqrt{g_t}}{a_t}.
\end{aligned}
$$ (eq-bbmm-tridiagonal)

The first entry is just $H_{11} = 1/a_1$, since $\mathbf{r}_0 = \mathbf{p}_1$. Notice that
$\mathbf{Q}$ has dropped out. The two numbers that CG computes at each iteration fill in
$\mathbf{H}$, with no further product and no stored vector. Here are {eq}`eq-bbmm-tridiagonal` and
{eq}`eq-lanczos` in code, tried on a matrix that is small enough for us to know the answer.
"""

# %%
from scipy.linalg import eigh_tridiagonal


def quadrature(step, turn):
    """The nodes and weights from the coefficients of one run of CG."""
    diagonal = 1 / step
    diagonal[1:] += turn[:-1] / step[:-1]
    nodes, vectors = eigh_tridiagonal(diagonal, np.sqrt(turn[:-1]) / step[:-1])
    return nodes, vectors[0] ** 2


def mean_logarithms(steps, turns):
    """The quadrature's mean of the logarithm, for each probe's column."""
    rules = map(quadrature, steps.T, turns.T)
    return np.array([weights @ np.log(nodes) for nodes, weights in rules])


small = K[:100, :100] + 0.1 * np.eye(100)
z = rng.choice([-1.0, 1.0], (len(small), 1))
eigenvalues, eigenvectors = np.linalg.eigh(small)
masses = (eigenvectors.T @ z[:, 0]) ** 2 / len(z)
wanted = len(z) * masses @ np.log(eigenvalues)

_, steps, turns = solve(small.dot, z, tolerance=0, max_steps=16)
found = {
    T: len(z) * mean_logarithms(steps[:T], turns[:T])[0] for T in (1, 2, 4, 8, 16)
}
for T, value in found.items():
    print(f"T = {T:2d}: {value:8.3f}")
print(f"exact:  {wanted:8.3f}")
assert abs(found[16] - wanted) < 0.05

# %% tags=["hide-input"]
assert np.all(np.diff([*found.values(), wanted]) < 0)
edges = [eigenvalues[0] / 1.5, eigenvalues[-1] * 1.5]
fig, axes = plt.subplots(1, 3, sharey=True, figsize=(7.6, 3.1))
for ax, T in zip(axes, (2, 4, 8), strict=True):
    nodes, weights = quadrature(steps[:T, 0], turns[:T, 0])
    powers = np.arange(2 * T)[:, None]
    assert np.allclose(nodes**powers @ weights, eigenvalues**powers @ masses)
    for points, mass, colour, label in [
        (eigenvalues, masses, "0.55", f"all {len(z)} eigenvalues"),
        (nodes, weights, COLOURS["gp"], "the nodes of the quadrature"),
    ]:
        ax.step(
            np.r_[edges[0], points, edges[1]],
            np.r_[0, mass.cumsum(), 1],
            where="post",
            color=colour,
            label=label,
        )
    ax.set(xscale="log", xlabel="Eigenvalue")
    ax.set_title(f"{T} nodes: error {found[T] - wanted:.2f}")
    ax.set_xticks([0.1, 1, 10], ["0.1", "1", "10"])
axes[0].set_ylabel("Cumulative weight")
fig.legend(handles=axes[0].lines, loc="outside lower center", ncols=2)
figure(
    fig,
    "bbmm-quadrature",
    f"""A few weighted nodes stand in for all the eigenvalues. Each staircase rises at a point by
    that point's weight. Grey is the distribution that one probe puts on the eigenvalues of a kernel
    matrix of {len(z)} rows, and blue is its summary by conjugate gradients. The titles give the
    error in the probe's value of z′ log(A) z, which is {wanted:.1f}.""",
)

# %% [markdown]
r"""
{numref}`fig-bbmm-quadrature` shows what has happened. The blue staircase does not find the
individual eigenvalues. It places a few large steps so that it cuts through the grey one, and with
every new node its errors on the two sides cancel more nearly in the average.

The printed estimates come down to the answer from above, and that is no accident. With one node,
the rule takes the logarithm of the mean eigenvalue, which exceeds the mean of the logarithms
because the logarithm is concave. For $T$ nodes we quote a classical result on such rules, which are
known as **Gauss quadrature**: the true mean minus the estimate has the sign of the function's
derivative of order $2T$. And every even derivative of the logarithm is negative. So *stopping CG
too early makes the log-determinant too large*.

### Step 6: let the preconditioner do most of the work

The determinant of a product is the product of the determinants, so {eq}`eq-bbmm-preconditioned`
gives $|\mathbf{A}| = |\mathbf{P}|\,|\mathbf{B}|$. We know $\log|\mathbf{P}|$ exactly, and apply the
five steps above to $\mathbf{B}$ instead of $\mathbf{A}$:

$$
\log|\mathbf{A}| = \log|\mathbf{P}| + \mathbb{E}\left[\mathbf{z}^\mathsf{T} \log(\mathbf{B})\,\mathbf{z}\right].
$$ (eq-hutchinson)

Only the part that the preconditioner has missed is now left to chance. This helps twice. The
eigenvalues of $\mathbf{B}$ are bunched, so few nodes are needed. And $\mathbf{B}$ is near the
identity, so $\log\mathbf{B}$ is near zero, and the variance in {eq}`eq-bbmm-probe` is small.

To sum up: draw $N$ probes, and run CG with $\mathbf{B}$ on each. Fill each probe's $\mathbf{H}$ by
{eq}`eq-bbmm-tridiagonal`, and evaluate {eq}`eq-lanczos`. Average the $N$ results, and add
$\log|\mathbf{P}|$.

## The gradient of the likelihood

The last of our three needs turns out to be met already. With
$\mathbf{a} = \mathbf{A}^{-1}\mathbf{y}$, the gradient {eq}`eq-gp-gradient` with respect to a
hyperparameter $\theta$ has two terms:

$$
\frac{\partial \log p(\mathbf{y})}{\partial \theta} = \tfrac12\,\mathbf{a}^\mathsf{T}\,\partial\mathbf{A}\,\mathbf{a} - \tfrac12 \operatorname{tr}(\mathbf{A}^{-1}\partial\mathbf{A}).
$$ (eq-bbmm-gradient)

The first term needs only $\mathbf{a}$ and one product by $\partial\mathbf{A}$. The second is a
trace, so we use the probes again. Substitute
$\mathbf{A}^{-1} = \mathbf{W}\mathbf{B}^{-1}\mathbf{W}$, and move the first $\mathbf{W}$ to the end,
which does not change a trace. The mean in {eq}`eq-bbmm-probe` holds for any matrix, symmetric or
not. Since $\mathbf{B}$ and $\mathbf{W}$ are symmetric, we can group the factors into two vectors:

$$
\begin{aligned}
\operatorname{tr}(\mathbf{A}^{-1}\partial\mathbf{A}) &= \operatorname{tr}(\mathbf{B}^{-1}\mathbf{W}\,\partial\mathbf{A}\,\mathbf{W}) \\
&= \mathbb{E}\left[\mathbf{z}^\mathsf{T}\mathbf{B}^{-1}\mathbf{W}\,\partial\mathbf{A}\,\mathbf{W}\mathbf{z}\right] \\
&= \mathbb{E}\left[(\mathbf{W}\mathbf{B}^{-1}\mathbf{z})^\mathsf{T}\,\partial\mathbf{A}\,(\mathbf{W}\mathbf{z})\right].
\end{aligned}
$$ (eq-bbmm-gradient-trace)

The vector $\mathbf{B}^{-1}\mathbf{z}$ is the solution of the very run of CG whose coefficients gave
us the log-determinant. So a single run with $\mathbf{B}$, on the block of columns
$[\mathbf{W}\mathbf{y}, \mathbf{z}_1, \dots, \mathbf{z}_N]$, delivers everything:

| From the run | We get |
|---|---|
| the solution for $\mathbf{W}\mathbf{y}$, times $\mathbf{W}$ | $\mathbf{a}$, and so the mean and the fit to the data |
| the coefficients for the probes | the log-determinant |
| the solutions for the probes | the trace in the gradient |

This is BBMM. Each iteration multiplies the kernel matrix by one block of $N + 1$ columns, so every
entry that is fetched or computed gets used $N + 1$ times. A GPU is built for such products.

## Learning the hyperparameters from scratch

We now have all the parts. To keep the length scale $\ell$ and the two variances positive, we work
with their logarithms. For the RBF kernel, the three matrices $\partial\mathbf{A}$ are then simple.
For $\log\ell$, each entry of $\mathbf{K}$ is multiplied by its squared distance over $\ell^2$. For
$\log\sigma_f^2$ the derivative is $\mathbf{K}$ itself, and for $\log\sigma^2$ it is
$\sigma^2\mathbf{I}$. We store $\mathbf{K}$ for brevity, but use only its diagonal, a few columns,
and its products.
"""


# %%
def likelihood_and_gradient(theta, X, y, rank=50, n_probes=16):
    """Estimate the log marginal likelihood and its gradient by one run of CG."""
    n, (length, signal, noise) = len(y), np.exp(theta)
    squared = cdist(X, X, "sqeuclidean") / length**2
    K = signal * np.exp(-squared / 2)
    W, B, log_det_P = precondition(K, noise, rank)

    probes = rng.choice([-1.0, 1.0], (n, n_probes))
    solved, steps, turns = solve(B, np.column_stack([W(y), probes]), 1e-4)
    a, left, right = W(solved[:, 0]), W(solved[:, 1:]), W(probes)

    log_det = log_det_P + n * mean_logarithms(steps[:, 1:], turns[:, 1:]).mean()
    value = -(y @ a + log_det + n * np.log(2 * np.pi)) / 2
    gradient = [
        (a @ dA(a) - np.sum(left * dA(right)) / n_probes) / 2
        for dA in ((K * squared).dot, K.dot, lambda v: noise * v)
    ]
    return value, np.array(gradient)


# %% [markdown]
r"""
For a test, we draw data from a GP whose hyperparameters we know, and start the search far from
them. We draw new probes at every step, so the gradient is random. We therefore climb with Adam, the
optimiser that trains networks from noisy gradients. We shrink its steps as we go, so that it
settles.
"""

# %%
import torch

true_length, true_noise = 0.2, 0.01
# The package scales each input by its spread, so we make the two spreads equal.
sites = 0.5 + stats.zscore(rng.uniform(size=(400, 2))) / np.sqrt(12)
covariance = rbf(sites, sites, true_length) + true_noise * np.eye(len(sites))
values = np.linalg.cholesky(covariance) @ rng.normal(size=len(sites))
values -= values.mean()

theta, trail, n_steps = torch.tensor(np.log([0.5, 0.5, 0.5])), [], 80
optimiser = torch.optim.Adam([theta], betas=(0.8, 0.9), maximize=True)
for t in range(n_steps):
    trail.append(theta.exp().numpy())
    _, gradient = likelihood_and_gradient(theta.numpy(), sites, values)
    theta.grad = torch.tensor(gradient)
    optimiser.param_groups[0]["lr"] = 0.25 * (1 - t / n_steps)
    optimiser.step()
learned = {"From scratch": theta.exp().numpy()}

for kind in (BBMMGP, ExactGP):
    fit = kind("rbf", ard=False, device=device).fit(sites, values)
    learned[kind.__name__] = np.array(
        [fit.length_scale_[0], fit.signal_variance_, fit.noise_variance_]
    )


def fixed(kind, length, signal, noise):
    """One of the package's estimators, with its hyperparameters given."""
    settings = {"signal_variance": signal, "noise_variance": noise}
    return kind("rbf", length_scale=length, device=device, **settings)


def exact_likelihood(found):
    return fixed(ExactGP, *found).fit(sites, values).log_marginal_likelihood_


best = exact_likelihood(learned["ExactGP"])
print(f"{'':13} length signal  noise  exact log likelihood")
for name, found in learned.items():
    numbers = "{:6.3f} {:6.3f} {:6.4f}".format(*found)
    print(f"{name:13} {numbers} {exact_likelihood(found):8.2f}")
    assert exact_likelihood(found) > best - 1

# %% tags=["hide-input"]
assert np.isclose(*fit.length_scale_)
assert np.allclose(learned["From scratch"], learned["ExactGP"], rtol=0.35)
record(shortfall=abs(best - exact_likelihood(learned["From scratch"])))
labels = ["Length scale", "Signal variance", "Noise variance"]
fig, axes = plt.subplots(1, 3, figsize=(7.6, 2.9))
for ax, label, path, optimum in zip(
    axes, labels, np.transpose(trail), learned["ExactGP"], strict=True
):
    ax.plot(path, color=COLOURS["gp"], label="BBMM from scratch")
    ax.axhline(optimum, color="black", ls="--", lw=1, label="ExactGP's optimum")
    ax.set(title=label, xlabel="Step of Adam")
axes[2].set_yscale("log")
fig.legend(handles=axes[0].lines, loc="outside lower center", ncols=2)
figure(
    fig,
    "bbmm-learning",
    f"""Random estimates of the gradient lead to the hyperparameters that Cholesky finds. The search
    takes {n_steps} steps, with new probes at each, on {len(sites)} rows drawn from a GP with length
    scale {true_length}, signal variance 1 and noise variance {true_noise}.""",
)

# %% [markdown]
r"""
In {numref}`fig-bbmm-learning` all three hyperparameters settle near the exact GP's optimum, though
the search never factorised $\mathbf{A}$. The fair test is the last column of the printout, the
exact log likelihood of each answer. Ours differs from the exact GP's by {glue:text}`shortfall:.2g`,
and a difference of less than one is too small for the data to tell apart.

`BBMMGP` organises its search differently, to need fewer steps. It finds a good start from small
subsets of the rows. It then draws its probes once and holds them fixed, which makes the estimate a
smooth function that Newton's method can climb.

## Variances need care

The posterior mean at a new input is $\mathbf{k}^\mathsf{T}\mathbf{a}$, where $\mathbf{k}$ holds the
kernel between that input and the training inputs. One solve serves every prediction. The variance
of the function there, the epistemic variance, is

$$
\operatorname{Var}(f \mid \mathbf{y}) = \sigma_f^2 - \mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k}.
$$

This is harder in two ways. Every new input has its own $\mathbf{k}$, and so needs its own solve.
And where the data are dense, the variance is a small difference between two nearly equal numbers,
so a small relative error in the second can swamp it.

### An error that we can bound

Let $\mathbf{v}$ be any approximate solution of $\mathbf{A}\mathbf{v} = \mathbf{k}$, with the
residual $\mathbf{r}$. Substitute $\mathbf{k} = \mathbf{A}\mathbf{v} + \mathbf{r}$ on both sides of
$\mathbf{A}^{-1}$:

$$
\mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k} = \mathbf{v}^\mathsf{T}\mathbf{A}\mathbf{v} + 2\,\mathbf{v}^\mathsf{T}\mathbf{r} + \mathbf{r}^\mathsf{T}\mathbf{A}^{-1}\mathbf{r}.
$$

Since $\mathbf{A}\mathbf{v} = \mathbf{k} - \mathbf{r}$, the first two terms combine:

$$
\mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k} = \mathbf{v}^\mathsf{T}(\mathbf{k} + \mathbf{r}) + \mathbf{r}^\mathsf{T}\mathbf{A}^{-1}\mathbf{r}.
$$ (eq-bbmm-variance)

We can compute the first term, and we drop the second. It is never negative, so we subtract too
little from $\sigma_f^2$, and *the variance is never too small*. Moreover, no eigenvalue of
$\mathbf{A}$ is below $\sigma^2$, so the dropped term is at most $\|\mathbf{r}\|^2/\sigma^2$. We
thus know how wrong each variance can be, and can iterate until that is a small share of it. This
completes our GP from scratch.
"""

# %%
length, signal, noise_variance = learned["From scratch"]
new_sites = rng.uniform(size=(200, 2))
K_sites = signal * rbf(sites, sites, length)
k = signal * rbf(sites, new_sites, length)

W, B, _ = precondition(K_sites, noise_variance, rank=50)
solved = W(solve(B, W(np.column_stack([values, k])))[0])
a, v = solved[:, 0], solved[:, 1:]
r = k - K_sites @ v - noise_variance * v
our_mean, our_variance = k.T @ a, signal - np.sum(v * (k + r), axis=0)
bound = np.max(np.sum(r**2, axis=0) / noise_variance / our_variance)

package = fixed(BBMMGP, length, signal, noise_variance).fit(sites, values)
mean_gap = np.abs(our_mean - package.predict(new_sites)).max()
ratio = package.predict_variance(new_sites).epistemic / our_variance
print(f"Our variances are too large by a share of at most {bound:.0e}.")
print(f"BBMMGP's means are within {mean_gap:.0e} of ours,")
print(f"and its variances within {np.abs(ratio - 1).max():.3%}.")
assert bound < 1e-3 and mean_gap < 1e-3 and np.abs(ratio - 1).max() < 0.01

# %% [markdown]
r"""
### Fast variances from a cache

A solve for every new input is too slow for an optimiser that asks for thousands of variances. The
remedy is to choose one subspace in advance, with an orthonormal basis $\mathbf{Q}$, and to look for
every solution in it. Put $\mathbf{v} = \mathbf{Q}\mathbf{u}$ and $\mathbf{b} = \mathbf{k}$ into the
bowl {eq}`eq-bbmm-bowl`. Its lowest point has
$\mathbf{H}\mathbf{u} = \mathbf{Q}^\mathsf{T}\mathbf{k}$, where
$\mathbf{H} = \mathbf{Q}^\mathsf{T}\mathbf{A}\mathbf{Q}$ as before. The residual there is orthogonal
to the subspace, so $\mathbf{v}^\mathsf{T}\mathbf{r} = 0$, and {eq}`eq-bbmm-variance` leaves

$$
\mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k} \approx \mathbf{k}^\mathsf{T}\mathbf{Q}\mathbf{H}^{-1}\mathbf{Q}^\mathsf{T}\mathbf{k} = \|\mathbf{R}^\mathsf{T}\mathbf{k}\|^2,
$$ (eq-bbmm-cache)

where $\mathbf{R} = \mathbf{Q}\mathbf{H}^{-1/2}$. The thin matrix $\mathbf{R}$ does not depend on
the new input, so we compute it once and keep it as a **cache**. Its number of columns, $T$, is its
**rank**. Each variance then costs $O(nT)$ operations and no product with $\mathbf{A}$.

The method of **Lanczos variance estimates** (LOVE) {footcite:p}`pleiss2018` takes a Krylov space
for this subspace. Here we do need the basis itself, so we build it directly. For the first column,
we take the average of $\mathbf{k}$ over some typical inputs, scaled to unit length. For each
further column, multiply the newest by $\mathbf{A}$, remove the components along all the columns so
far, and scale what is left to unit length. This is the **Lanczos process**. In floating point, do
the removal twice, or the columns can cease to be orthogonal.
"""


# %%
def lanczos_cache(multiply, first, rank):
    """R, such that R R' is the inverse of A within a Krylov space."""
    Q = first[:, None] / np.linalg.norm(first)
    for _ in range(rank - 1):
        q = multiply(Q[:, -1])
        for _ in range(2):  # The second pass removes the first's rounding errors.
            q = q - Q @ (Q.T @ q)
        Q = np.column_stack([Q, q / np.linalg.norm(q)])
    nodes, vectors = np.linalg.eigh(Q.T @ multiply(Q))
    return Q @ (vectors / np.sqrt(nodes))


A_sites = K_sites + noise_variance * np.eye(len(sites))
for rank in (20, 50, 100):
    R = lanczos_cache(A_sites.dot, k.mean(axis=1), rank)
    fast_variance = signal - np.sum((R.T @ k) ** 2, axis=0)
    worst = np.sqrt(fast_variance / our_variance).max()
    print(f"Rank {rank:3d}: standard deviations up to {worst:.3f} times exact.")

# %% tags=["hide-input"]
ranks, excess = [10, 20, 35, 50, 75, 100, 150, 200], {}
for name, kernel in {
    "smooth (RBF)": lambda x: rbf(sites, x, true_length),
    "rough (Matérn 3/2)": lambda x: matern(cdist(sites, x) / true_length),
}.items():
    matrix = kernel(sites) + true_noise * np.eye(len(sites))
    cross = kernel(new_sites)
    truth = 1 - np.sum(cross * np.linalg.solve(matrix, cross), axis=0)
    caches = (lanczos_cache(matrix.dot, cross.mean(axis=1), T) for T in ranks)
    variances = [1 - np.sum((R.T @ cross) ** 2, axis=0) for R in caches]
    excess[name] = np.sqrt(variances / truth)
smooth, rough = (np.median(ratios, axis=1) for ratios in excess.values())
assert min(ratios.min() for ratios in excess.values()) > 1 - 1e-6
assert smooth[0] > 3 and smooth[5] < 1.02 and rough[5] > 1.1
record(cache_rank=ranks[5], cache_rough=rough[5] - 1)
fig, ax = plt.subplots(figsize=(7.2, 3))
ax.loglog(ranks, smooth, "o-", ms=4, color=COLOURS["gp"], label="smooth (RBF)")
ax.loglog(ranks, rough, "s-", ms=4, color="0.45", label="rough (Matérn 3/2)")
ax.axhline(1, color="0.4", ls=":", lw=1)
ax.set(xlabel="Rank of the cache", ylabel="Standard deviation over exact")
ax.set_xticks(ranks, ranks)
ax.set_yticks([1, 2, 5, 10], [1, 2, 5, 10])
ax.minorticks_off()
ax.legend(title="Kernel")
figure(
    fig,
    "bbmm-cache",
    f"""A cache that is too small overstates the uncertainty, and a rough kernel needs a larger one.
    The standard deviation of f from a Lanczos cache over its exact value, as a median over
    {len(new_sites)} new inputs. There are {len(sites)} training rows, with length scale
    {true_length} and noise variance {true_noise}.""",
)

# %% [markdown]
r"""
{numref}`fig-bbmm-cache` shows the price. Whatever the cache leaves out is counted as uncertainty,
so a small cache gives bands that are several times too wide. A rank of {glue:text}`cache_rank:.0f`
is ample for the smooth kernel, but leaves the rough kernel's standard deviations
{glue:text}`cache_rough:.0%` too large, and nothing in the result would tell you so.

For this reason `BBMMGP` uses its cache only as a first guess. It builds one when you ask for many
variances at once, from the pivots' columns of $\mathbf{K}$, which takes one matrix-matrix product
where the Lanczos process takes many products in turn. It also keeps $\mathbf{A}\mathbf{R}$, so it
can find each new input's residual cheaply and check the bound that follows
{eq}`eq-bbmm-variance`. Inputs that pass are finished, and the others go on to CG. A smooth kernel
thus gets the speed of the cache, and a rough kernel gets the right answer more slowly.

## Checking the estimates by repeated trials

Our derivation makes three predictions about the log-determinant. Too few iterations should make it
too large. With enough iterations, its error should average to zero. And the scatter that remains
should be that of {eq}`eq-bbmm-probe`, with $\mathbf{M} = \log\mathbf{B}$. We return to the hard
matrix of {numref}`fig-bbmm-convergence`, and treat each of many probes as a separate trial.
"""

# %%
probes = rng.choice([-1.0, 1.0], (n, 100))
iterations, errors, predicted, bias = [2, 5, 10, 20, 50, 100], {}, {}, {}
for rank in (0, 150, 250):
    W, B, log_det_P = precondition(K, noise, rank)
    _, steps, turns = solve(B, probes, max_steps=max(iterations))
    estimates = [n * mean_logarithms(steps[:T], turns[:T]) for T in iterations]
    errors[rank] = log_det_P + np.array(estimates) - np.linalg.slogdet(A)[1]

    eigenvalues, eigenvectors = np.linalg.eigh(B(np.eye(n)))
    M = (eigenvectors * np.log(eigenvalues)) @ eigenvectors.T
    predicted[rank] = np.sqrt(2 * (np.sum(M**2) - np.sum(np.diag(M) ** 2)))
    bias[rank] = np.mean(estimates[-1] - np.sum(probes * (M @ probes), axis=0))

# %% tags=["hide-input"]
assert all(np.all(np.diff(error, axis=0) < 1e-6) for error in errors.values())
assert errors[0][-1].mean() > 5 * stats.sem(errors[0][-1])
fig, ax = plt.subplots(figsize=(7.2, 3))
for rank in (0, 150):
    style = {"color": shades[rank], "label": names[rank]}
    ax.plot(iterations, errors[rank].mean(axis=1), "o-", ms=4, **style)
    spread = np.quantile(errors[rank], [0.05, 0.95], axis=1)
    ax.fill_between(iterations, *spread, alpha=0.25, lw=0, **style)
ax.axhline(0, color="0.4", ls=":", lw=1)
ax.set(xscale="log", xlabel="Iterations T", ylabel="Error in the log-determinant")
ax.set_xticks(iterations, iterations)
ax.minorticks_off()
ax.legend(handles=ax.lines[:2], title="Preconditioner")
figure(
    fig,
    "bbmm-log-determinant",
    f"""Too few iterations bias the log-determinant upwards, and a preconditioner removes the bias
    sooner. The mean and the 5% to 95% range of {probes.shape[1]} estimates, each from one probe,
    for an RBF matrix of {n} rows with noise variance {noise}. The true value is
    {np.linalg.slogdet(A)[1]:,.0f}.""",
)

final = pd.DataFrame({names[rank]: error[-1] for rank, error in errors.items()})
scatter = pd.DataFrame(
    {
        "Bias": np.abs(list(bias.values())),
        "Mean error": final.mean(),
        "Observed scatter": final.std(),
        "Predicted scatter": list(predicted.values()),
    }
).rename_axis("Preconditioner")
assert (final.mean().abs() < 4.5 * final.sem()).iloc[1:].all()
assert np.allclose(final.std(), list(predicted.values()), rtol=0.35)
assert final.std().is_monotonic_decreasing
assert bias[0] > 10 and max(abs(bias[150]), abs(bias[250])) < 0.01
table(
    scatter,
    "bbmm-scatter",
    f"""The scatter of the log-determinant is what Hutchinson's formula predicts. Errors of
    {len(final)} single-probe estimates after at most {max(iterations)} iterations. The bias is the mean
    error of the quadrature alone. The scatter is a standard deviation, and ± is a standard error.""",
    dict.fromkeys(scatter, ".2f"),
    errors=final.sem().to_frame("Mean error"),
)

# %% [markdown]
r"""
{numref}`fig-bbmm-log-determinant` bears out the first prediction: every probe's estimate falls as
the iterations go on. {numref}`tab-bbmm-scatter` bears out the other two. Its first column compares
each probe's quadrature with that probe's exact $\mathbf{z}^\mathsf{T}\mathbf{M}\mathbf{z}$. Plain
CG has not yet converged, but with a preconditioner no bias is left, so the mean error that remains
is the luck of these particular probes. The observed scatter matches the formula, and shrinks as the
preconditioner improves.

Keep the two kinds of error apart. More probes reduce the scatter, but do nothing for the bias. More
iterations remove the bias, but leave the scatter. A better preconditioner reduces both.

## The same model in GPyTorch

BBMM was introduced with the library GPyTorch, whose kernels `BBMMGP` takes. You may want to use
the library directly, for a likelihood or a model that this package lacks. There, you describe the
prior as a class. Its base class is also named `ExactGP`, since the model is exact whichever solver
is used.
"""

# %%
import warnings

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # Raised on import.
    import gpytorch


class TorchGP(gpytorch.models.ExactGP):
    def __init__(self, X, y, length, signal, noise):
        floor = gpytorch.constraints.GreaterThan(1e-8)
        likelihood = gpytorch.likelihoods.GaussianLikelihood(noise_constraint=floor)
        super().__init__(torch.tensor(X), torch.tensor(y), likelihood)
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())
        self.double()
        self.kernel.base_kernel.lengthscale = length
        self.kernel.outputscale, self.likelihood.noise = signal, noise

    def forward(self, x):
        prior_mean = x.new_zeros(len(x))
        return gpytorch.distributions.MultivariateNormal(prior_mean, self.kernel(x))


# %% [markdown]
r"""
We have already departed from two defaults. The model is in double precision, which an
ill-conditioned matrix needs. And we have lowered the floor on the noise variance, which is
otherwise $10^{-4}$ in whatever units $y$ has.

The solver is controlled by settings, each of which you can now recognise. The defaults, which the
comments give for GPyTorch 1.15, favour speed. They are too loose for data with little noise.
"""

# %%
from contextlib import ExitStack, contextmanager


@contextmanager
def careful_settings():
    settings = gpytorch.settings
    with ExitStack() as stack:
        for setting in [
            settings.max_cholesky_size(0),  # Default: Cholesky up to 800 rows.
            settings.min_preconditioning_size(0),  # Default: none below 2,000.
            settings.max_preconditioner_size(50),  # Pivots. Default: 15.
            settings.cg_tolerance(1e-3),  # In training. Default: 1.
            settings.eval_cg_tolerance(1e-4),  # In prediction. Default: 0.01.
            settings.max_lanczos_quadrature_iterations(30),  # Nodes. Default: 20.
            settings.num_trace_samples(16),  # Probes. Default: 10.
            settings.fast_pred_var(False),  # True switches on LOVE.
        ]:
            stack.enter_context(setting)
        yield


torch.manual_seed(seed)  # The probes come from PyTorch's global generator.
gp = TorchGP(sites, values, 0.5, 0.5, 0.5).train()
objective = gpytorch.mlls.ExactMarginalLogLikelihood(gp.likelihood, gp)
optimiser = torch.optim.Adam(gp.parameters(), betas=(0.8, 0.9), maximize=True)
with careful_settings():
    for t in range(n_steps):
        optimiser.zero_grad()
        objective(gp(*gp.train_inputs), gp.train_targets).backward()
        optimiser.param_groups[0]["lr"] = 0.25 * (1 - t / n_steps)
        optimiser.step()

parts = (
    gp.kernel.base_kernel.lengthscale,
    gp.kernel.outputscale,
    gp.likelihood.noise,
)
found = [part.item() for part in parts]
print("Length {:.3f}, signal {:.3f}, noise {:.4f}.".format(*found))
print(f"Exact log likelihood {exact_likelihood(found):.2f}; ExactGP's {best:.2f}.")
assert exact_likelihood(found) > best - 1

# %% [markdown]
r"""
The loop is the one that we wrote, with `backward` in the place of {eq}`eq-bbmm-gradient`, and it
reaches the same optimum. Our first setting only forces so small a problem to use CG. The others
decide whether CG's answer is right, and they matter most for the variances. To see how much, we fix
the hyperparameters on a table that is just large enough for GPyTorch to choose CG by itself.
"""

# %%
points, hyperparameters = rng.uniform(size=(1000, 2)), (0.3, 1.0, 1e-3)
outputs = np.sin(5 * points).sum(axis=1)


def gpytorch_variance():
    gp = TorchGP(points, outputs, *hyperparameters).eval()
    with torch.no_grad():
        return gp(torch.tensor(new_sites)).variance.numpy()


variances = {"GPyTorch, default settings": gpytorch_variance()}
with careful_settings():
    variances["GPyTorch, careful settings"] = gpytorch_variance()

# %% tags=["hide-input"]
variances["BBMMGP"], reference = (
    fixed(kind, *hyperparameters)
    .fit(points, outputs)
    .predict_variance(new_sites)
    .epistemic
    for kind in (BBMMGP, ExactGP)
)
ratios = np.sqrt(pd.DataFrame(variances).div(reference, axis=0))
ratios = ratios.agg(["min", "median", "max"]).T
assert ratios["median"].iloc[0] > 2 and np.allclose(ratios.iloc[1:], 1, atol=0.01)
record(default_excess=ratios["median"].iloc[0])
table(
    ratios.rename_axis("solver"),
    "bbmm-variances",
    f"""GPyTorch's default settings can make the standard deviation several times too large. The
    standard deviation of f over its exact value, at {len(new_sites)} new inputs. There are
    {len(points):,} rows in two inputs, with an RBF kernel and noise variance {hyperparameters[2]};
    GPyTorch {gpytorch.__version__}.""",
    dict.fromkeys(ratios, ".3f"),
)

# %% [markdown]
r"""
In {numref}`tab-bbmm-variances` the default standard deviations are typically
{glue:text}`default_excess:.1f` times too large, and no warning is given. CG has stopped at a
residual that is small beside $\mathbf{k}$, but not small beside the variance. The careful settings
cure it here, but they are no guarantee. GPyTorch stops on the *mean* residual of all the columns,
so one column can still be poor, and its CG stalls if the tolerance is set much below $10^{-5}$. On
your own problem, tighten the settings until the answers stop changing, and compare with Cholesky on
a subset of the rows.

## New airfoil sections

So far we have mostly compared the solvers at equal hyperparameters. In practice each learns its
own, so let us see whether the difference matters for the lift of airfoil sections that neither has
seen.
"""

# %%
known, new = split_sections(load_airfoil(), 100, n_rows=1000, random_state=seed)
new = new.sample(600, random_state=seed)
fitted, intervals = {}, {}
for name, kind in [("BBMM", BBMMGP), ("Cholesky", ExactGP)]:
    fitted[name] = kind("matern32", device=device)
    fitted[name].fit(known[AIRFOIL_INPUTS], known["cl"])
    intervals[name] = fitted[name].predict_interval(new[AIRFOIL_INPUTS])

# %% tags=["hide-input"]
summary = airfoil_summary(
    new,
    {
        "BBMM": (intervals["BBMM"], COLOURS["bbmm"]),
        "Cholesky": (intervals["Cholesky"], COLOURS["gp"]),
    },
    "bbmm-airfoil",
    f"""The two solvers give nearly the same intervals on new airfoil sections. Each learns its own
    hyperparameters from {len(known):,} rows of {known["section"].nunique()} sections, and gives 90%
    intervals for the lift at {len(new)} points of other sections.""",
)
scores = summary["interval score"]
difference = abs(scores["BBMM"] / scores["Cholesky"] - 1)
assert difference < 0.1 and (summary["worst angles"] < 0.9).all()
record(
    score_difference=difference,
    airfoil_coverage=summary["coverage"]["BBMM"],
    airfoil_worst=summary["worst angles"]["BBMM"],
)

# %% [markdown]
r"""
It hardly does. In {numref}`tab-bbmm-airfoil` the two [interval scores](#sec-interval-score) differ
by {glue:text}`score_difference:.1%`. The solvers also share a weakness. BBMM covers
{glue:text}`airfoil_coverage:.0%` of the points overall, but only {glue:text}`airfoil_worst:.0%` in
its worst band of angles. One noise variance cannot describe heteroscedastic errors, and no solver
can change that.

## What it costs

Let us count operations first, since a count is the same on every machine. A Cholesky factorisation
takes $n^3/3$. A run of CG takes $2n^2$ for each iteration and each column, and there are $N + 1$
columns. So BBMM does less arithmetic when

$$
2\,T(N + 1)\,n^2 < n^3/3, \qquad \text{that is, } n > 6\,T(N + 1).
$$ (eq-bbmm-break-even)

With the package's default number of probes, {glue:text}`n_probes:.0f`, that means about
{glue:text}`rows_per_iteration:.0f` rows for each iteration. Variances are another matter. Once we
have the Cholesky factor, a variance takes one triangular solve of $n^2$ operations. Unless its
cache suffices, CG takes $2Tn^2$, which is $2T$ times as many at any size. We now measure $T$, and
the times, on more and more rows of the airfoil table.
"""

# %% tags=["hide-input"]
airfoil, asked = load_airfoil(), new[AIRFOIL_INPUTS][:20]
sizes, n_repeats, timings, counts = [300, 600, 1200, 2400], 3, [], {}
tasks = ["Fit", f"{len(asked)} variances"]
for size in sizes:
    rows = airfoil.sample(size, random_state=seed)
    for name, kind in n_repeats * [("Cholesky", ExactGP), ("BBMM", BBMMGP)]:
        solver, started = twin(fitted["Cholesky"], kind), time.perf_counter()
        solver.fit(rows[AIRFOIL_INPUTS], rows["cl"])
        halfway = time.perf_counter()
        solver.predict_variance(asked)
        timings.append(
            (name, size, halfway - started, time.perf_counter() - halfway)
        )
    counts[size] = solver.n_iter_
timings = pd.DataFrame(timings, columns=["solver", "rows", *tasks])
timings = timings.groupby(["solver", "rows"]).agg(["min", "median", "max"])
medians = timings.xs("median", axis=1, level=1)
slower = medians.loc["BBMM"] / medians.loc["Cholesky"]

counts, columns = pd.Series(counts), solver.n_probes + 1
work = pd.DataFrame(
    {
        "Iterations T": counts,
        "Fit: operations": 6 * counts * columns / counts.index,
        "Fit: time": slower[tasks[0]],
        "Variances: time": slower[tasks[1]],
    }
)
assert work["Fit: operations"].is_monotonic_decreasing
fastest = timings.xs("min", axis=1, level=1)
assert device != "cpu" or (fastest.loc["BBMM"] > fastest.loc["Cholesky"]).all(
    axis=None
)
record(
    n_probes=solver.n_probes,
    rows_per_iteration=6 * columns,
    break_even=round(6 * columns * counts.iloc[-1], -2),
)
table(
    work.rename(index="{:,}".format).rename_axis("Rows"),
    "bbmm-operations",
    f"""The iterations grow more slowly than the rows, so BBMM's count of operations gains on
    Cholesky's. T is the number of products in the solve for the mean, on random rows of the airfoil
    table. The other columns are ratios of BBMM to Cholesky: operations for {columns} columns of T
    iterations, and medians of {n_repeats} timings.""",
    dict(zip(work, ["d", ".1f", ".1f", ".0f"], strict=True)),
)

fig, axes = plt.subplots(1, 2, sharey=True, figsize=(7.2, 3.1))
for ax, task in zip(axes, tasks, strict=True):
    for name, colour, style in [("BBMM", "bbmm", "o-"), ("Cholesky", "gp", "s--")]:
        low, middle, high = timings.loc[name, task].to_numpy().T
        look = {"color": COLOURS[colour], "label": name}
        ax.loglog(sizes, middle, style, ms=4, **look)
        ax.fill_between(sizes, low, high, alpha=0.25, lw=0, **look)
    ax.set(title=task, xlabel="Training rows")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.minorticks_off()
axes[0].set_ylabel("Seconds")
fig.legend(handles=axes[0].lines, loc="outside lower center", ncols=2)
verdict = "faster" if (slower > 1).all(axis=None) else "not always faster"
figure(
    fig,
    "bbmm-cost",
    f"""Up to {sizes[-1]:,} rows, Cholesky is {verdict} than BBMM on the device that built this page
    ({device}). Lines are medians of {n_repeats} timings, and shading runs from the fastest to the
    slowest. The hyperparameters are fixed, and the rows are drawn from the airfoil table.""",
)

# %% [markdown]
r"""
{numref}`tab-bbmm-operations` shows that the iterations grow more slowly than the rows, so BBMM
gains ground. If they grew no further, {eq}`eq-bbmm-break-even` would put the break-even point near
{glue:text}`break_even:,.0f` rows. But the count is only a rough guide. It leaves out the work of
building the preconditioner, and a processor does a factorisation's arithmetic more efficiently than
that of a thin product, which spends its time waiting for memory. On a CPU, Cholesky wins at every
size in {numref}`fig-bbmm-cost`, both for the fit and for the variances.

What, then, does BBMM gain? Above all it gains memory. `ExactGP` holds several $n \times n$
matrices while it learns. `BBMMGP` stops storing the kernel matrix once that would exceed its
`memory` parameter, and recomputes it in blocks, so it can go on where `ExactGP` cannot start. It
also ends its search for hyperparameters after fewer steps. A whole fit, search included, can
therefore be the quicker one on a large table, as in {numref}`tab-speed-growth`.

## Where it fails

**CG may not converge.** A rough kernel with almost no noise can need more iterations than you
allow. `BBMMGP` checks the true residual of every solve for a prediction, and raises an error rather
than return a wrong band. We can provoke it by allowing far too few.
"""

# %%
from uqmethods import ConvergenceError

try:
    fixed(BBMMGP, 0.1, 1.0, noise).set_params(max_iter=3).fit(inputs, targets)
except ConvergenceError as error:
    print(error)
else:
    raise AssertionError("So few iterations should not have been enough.")

# %% [markdown]
r"""
**The likelihood is an estimate.** Its log-determinant has a scatter like that in
{numref}`tab-bbmm-scatter`, reduced by averaging over the probes, and its accuracy is not checked.
Do not choose between two kernels on a small difference in `log_marginal_likelihood_`. Refit with
another `random_state` to see the scatter, and raise `n_probes` if it matters.

**The cost is still quadratic.** Every product visits every pair of rows, so ten times the rows take
a hundred times the arithmetic, or more. The next chapters turn to networks, whose cost grows only
in proportion to $n$.

**The model is still a GP.** BBMM reproduces the exact GP's mistakes as faithfully as its successes.
If the kernel is wrong or the noise is heteroscedastic, the intervals will be wrong in the same way.

## When to use it

On a CPU, start with `ExactGP`. It has no tolerance to think about and no randomness in its
likelihood, and at given hyperparameters it was the faster in all our timings. Move to `BBMMGP` when
one of two things runs out: the memory for the exact GP's matrices, or your patience with its search
for hyperparameters.

If it is only the search that is too slow, and you need many variances, you can combine the two.
Learn the hyperparameters with `BBMMGP`, and pass its `kernel_`, `length_scale_`, `signal_variance_`
and `noise_variance_` to `ExactGP`, which then needs just one factorisation.

A GPU speeds up both solvers, so run this chapter with `device = "cuda"`, and read
{numref}`fig-bbmm-cost` for your own hardware. To choose between a GP and the other methods, see
[the guide](#guide).

## Exercises

**1.** Do the whole method by hand. Let $\mathbf{A}$ be diagonal with the entries 1 and 3, and take
the probe $\mathbf{z} = (1, 1)^\mathsf{T}$. Run two iterations of CG, fill in $\mathbf{H}$, and
estimate $\log|\mathbf{A}|$ after each iteration.

```{dropdown} Solution
From $\mathbf{p}_1 = \mathbf{r}_0 = (1, 1)^\mathsf{T}$ we get $a_1 = 2/4$, then
$\mathbf{r}_1 = (1/2, -1/2)^\mathsf{T}$ and $g_1 = 1/4$. The next direction is
$\mathbf{p}_2 = (3/4, -1/4)^\mathsf{T}$, which gives $a_2 = 2/3$ and $\mathbf{r}_2 = \mathbf{0}$.

By {eq}`eq-bbmm-tridiagonal`, $H_{11} = 2$, $H_{22} = 3/2 + 1/2 = 2$ and $H_{12} = 1$. After one
iteration there is a single node at 2, and the estimate is $2\log 2 = \log 4$, which is too large,
as expected. After two, the nodes are 1 and 3, each with the weight $1/2$, and the estimate is
$\log 3$. That is exact. The probe adds no error here, because $\log\mathbf{A}$ is diagonal.
```

**2.** Suppose that the preconditioner is perfect, $\mathbf{P} = \mathbf{A}$. How many iterations
does CG need? Does the log-determinant still scatter? Does the gradient?

```{dropdown} Solution
Now $\mathbf{B} = \mathbf{I}$, so $c = 1$ in {eq}`eq-cg-rate`, and one iteration is enough. Since
$\log\mathbf{B}$ is zero, {eq}`eq-hutchinson` has no scatter. The gradient still has some. In
{eq}`eq-bbmm-gradient-trace` the probes meet the matrix
$\mathbf{W}\,\partial\mathbf{A}\,\mathbf{W}$, which in general has entries off its diagonal.
```

**3.** The linear kernel on $d$ inputs gives a matrix $\mathbf{K}$ of rank at most $d$. Show that in
exact arithmetic CG needs at most $d + 1$ iterations, however large $n$ and the condition number
are.

```{dropdown} Solution
At most $d$ eigenvalues of $\mathbf{A}$ differ from $\sigma^2$, so it has at most $d + 1$ distinct
eigenvalues. Multiply together one factor $1 - \lambda/\lambda_i$ for each of them. The result is a
polynomial in $\lambda$ that equals one at zero and vanishes at every eigenvalue, so it makes the
error {eq}`eq-bbmm-polynomial` zero. CG does at least as well. This is why {eq}`eq-cg-rate`, which
sees only the extreme eigenvalues, is often pessimistic.
```

**4.** You tighten your simulator's convergence, and the standard deviation of its noise falls
tenfold. By what factor does {eq}`eq-cg-rate` let the iterations of plain CG grow?

```{dropdown} Solution
The noise variance falls a hundredfold, and so does the smallest eigenvalue if it is close to
$\sigma^2$. The largest hardly moves, so $c$ grows a hundredfold. The iterations go as $\sqrt{c}$,
and may grow tenfold. Better data make a harder linear system, and call for more pivots.
```

**5.** At some input, the prior variance is 1 and the posterior variance is $10^{-4}$. A solver
finds $\mathbf{k}^\mathsf{T}\mathbf{A}^{-1}\mathbf{k}$ 1% too small. How wrong is the standard
deviation? If $\sigma^2 = 10^{-4}$, how small a residual guarantees the variance to 1%?

```{dropdown} Solution
The variance becomes $1 - 0.99 \cdot 0.9999 \approx 0.0101$, so the standard deviation is ten times
too large. For an error of 1%, the term that we drop from {eq}`eq-bbmm-variance` must be at most
$10^{-6}$. That is certain if $\|\mathbf{r}\|^2/\sigma^2 \le 10^{-6}$, which means
$\|\mathbf{r}\| \le 10^{-5}$.
```

## History and further reading

The parts of BBMM are much older than the whole. {footcite:t}`lanczos1950` introduced his process as
a way to find eigenvalues, and {footcite:t}`hestenes1952` published conjugate gradients two years
later. {footcite:t}`hutchinson1990` proposed probes of random signs for a trace that arises in
smoothing splines. {footcite:t}`ubaru2017` analysed the combination of such probes with the Lanczos
process, under the name *stochastic Lanczos quadrature*, and theirs is the paper to read for bounds
on its error. Gauss quadrature, with its $T$ nodes that are exact up to degree $2T - 1$, is the same
idea as the Gauss points of a finite element.

{footcite:t}`gardner2018` joined these parts into one batched run of CG with a pivoted Cholesky
preconditioner, and built GPyTorch on it. {footcite:t}`pleiss2018` describe LOVE. With a kernel that
is interpolated from a grid, they make the cost of a variance independent of $n$.

BBMM keeps the model and approximates the arithmetic. The other road to large tables is to
approximate the model, by summarising the data at a few *inducing points*, much like our pivots.
{footcite:t}`titsias2009` chooses them by variational inference. That is cheaper still, but too few
inducing points change the answer, whereas too few pivots only slow the solves and add scatter to
the likelihood.

## References

```{footbibliography}
```
"""
