"""The search for the hyperparameters with the greatest marginal likelihood.

Each step is Newton's, with the average information (dA a)' inverse(A) (dA a) / 2 in place of the
curvature (Gilmour, Thompson and Cullis). That costs little beside the gradient, and a search takes
a third as many steps as with the gradient alone.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.gp.covariance import JITTER, Covariance
from uqmethods.gp.likelihood import Evidence, cholesky_evidence

# For standardised data. They keep the arithmetic finite, and are not meant to bind.
SIGNAL_BOUNDS, MAX_NOISE_RATIO = (1e-6, 1e8), 1e6
# Starting length scales, as shares of the typical distance between two rows.
LADDER, N_STARTS = (1, 0.3, 0.1, 0.03, 0.01), 3
# A start leaves this share of the variance to noise, so that it can go either way.
STARTING_NOISE = 0.1
# The early searches need only find the right hill, to within this much log likelihood.
ROUGH_GAIN = 0.1
# No logarithm moves further than this in one step.
LONGEST_STEP, MAX_STEPS, REMEMBERED_STEPS = 2.0, 200, 4
# A user's start may be on a narrow peak, such as that of a period, which a long step would leave.
FIRST_CUSTOM_STEP = 0.05
DAMPINGS = np.geomspace(1e-6, 1.01, 30)[:, None]
# The gradient of a length scale vanishes once it is long beside the shortest, and beside the data.
LONGEST_RATIO, LONGEST_LENGTH = 100, 10
# A large table is first searched in a sample, and in one set of close rows for so many rows.
ROWS_FOR_NEIGHBOURHOOD, MAX_NEIGHBOURHOODS = 400, 32


class Point(NamedTuple):
    """The log likelihood, with its gradient and information in the free logarithms."""

    value: float
    covariance: Covariance
    gradient: Floats
    information: Floats


@dataclass(frozen=True)
class Search:
    """The noise is learned as a ratio to the signal, so that a bound keeps A well conditioned."""

    n_shape: int
    free_signal: bool
    free_noise: bool
    least_noise_ratio: float
    report_step: Callable[[], object] = lambda: None

    def guesses(self, covariance: Covariance) -> list[Covariance]:
        """From smooth to rough. A user's own kernel brings its start."""
        signal = 1.0 if self.free_signal else covariance.signal
        noise = STARTING_NOISE if self.free_noise else covariance.noise
        covariance, d = replace(covariance, signal=signal, noise=noise), len(covariance.lengths)
        if not self.n_shape or not isinstance(covariance.kernel, str):
            return [covariance]
        typical = math.sqrt(2 * d)  # The distance between two rows of d standardised inputs.
        return [replace(covariance, lengths=np.full(d, share * typical)) for share in LADDER]

    def explore(
        self,
        guesses: list[Covariance],
        y: Tensor,
        other_kernels: Sequence[str],
        sample: Tensor,
    ) -> tuple[list[Covariance], Covariance]:
        """A rough summit for each kernel, at a cost that is linear in n, and the best guess.

        One start alone can end at "all noise" or at "no noise". A sample of the rows can be too
        sparse to show a fine pattern, so sets of close rows count too.
        """
        blocks = _blocks(guesses[0], sample)
        starts = guesses[:N_STARTS]
        if blocks[1:]:
            starts[2:] = sorted(guesses[2:], key=lambda c: -self.evaluate(c, y, blocks).value)[:1]
        summits = [self.climb(start, y, blocks) for start in starts]
        winner = int(np.argmax([summit.value for summit in summits]))
        best, guess = self.reined(summits[winner].covariance), starts[winner]
        if blocks[1:]:  # Which rows are close depends on the length scales.
            best = self.climb(best, y, blocks := _blocks(best, sample)).covariance
        # Another kernel keeps the inputs' relative importance. Its other values can lie far off.
        lengths = self.reined(best).lengths
        start = replace(guess, lengths=lengths * min(1, guess.lengths.min() / lengths.min()))
        others = [self.climb(replace(start, kernel=name), y, blocks) for name in other_kernels]
        return [best, *(summit.covariance for summit in others)], guess

    def reined(self, covariance: Covariance) -> Covariance:
        """An input that a sample found useless must stay where a gradient can bring it back."""
        longest = max(LONGEST_RATIO * covariance.lengths.min(), LONGEST_LENGTH)
        lengths = np.minimum(covariance.lengths, longest)
        return replace(covariance, lengths=lengths) if self.n_shape else covariance

    def climb(
        self,
        start: Covariance,
        y: Tensor,
        blocks: Sequence[Tensor | None] = (None,),
        least_gain: float = ROUGH_GAIN,
        evidence_of: Callable[[Covariance, Tensor], Evidence] = cholesky_evidence,
    ) -> Point:
        """Newton's method in a trust region, which shrinks when a step gains too little."""
        vector, (low, high) = self.pack(start), self._bounds(start)
        best = self.evaluate(self.unpack(vector.clip(low, high), start), y, blocks, evidence_of)
        radius = LONGEST_STEP if isinstance(start.kernel, str) else FIRST_CUSTOM_STEP
        history = deque[tuple[Floats, Floats]](maxlen=REMEMBERED_STEPS)
        for _ in range(MAX_STEPS if len(vector) and math.isfinite(best.value) else 0):
            vector, gradient = self.pack(best.covariance).clip(low, high), best.gradient
            is_free = np.where(gradient > 0, vector < high - 1e-9, vector > low + 1e-9)
            curvature = _corrected(best.information, history) * np.outer(is_free, is_free)
            step = _step_within(radius, gradient * is_free, curvature)
            if not (promised := step @ (gradient - curvature @ step / 2)) > least_gain / 2:
                break
            moved = self.unpack((vector + step).clip(low, high), best.covariance)
            trial = self.evaluate(moved, y, blocks, evidence_of)
            if trial.value - best.value > 0.75 * promised:
                radius = min(2 * radius, LONGEST_STEP)
            elif not trial.value - best.value > 0.25 * promised:
                radius = np.abs(step).max() / 3
            if trial.value > best.value:
                history.append((self.pack(trial.covariance) - vector, gradient - trial.gradient))
                best = trial
        return best

    @torch.inference_mode()
    def evaluate(
        self,
        covariance: Covariance,
        y: Tensor,
        blocks: Sequence[Tensor | None] = (None,),
        evidence_of: Callable[[Covariance, Tensor], Evidence] = cholesky_evidence,
    ) -> Point:
        """``blocks`` are sets of rows to treat as independent of each other. None is all rows."""
        self.report_step()
        parts = [(covariance, y) if b is None else (covariance.rows(b), y[b]) for b in blocks]
        try:
            terms = [
                self._terms(part, targets, evidence_of(part, targets)) for part, targets in parts
            ]
        except torch.linalg.LinAlgError:
            return Point(-math.inf, covariance, *np.zeros((2, 1)))
        value, fit, n, gradient, of_fit, information = (
            reduce(add, t) for t in zip(*terms, strict=True)
        )
        # A factor on all of A has a best value in closed form, so we go there at once.
        is_scalable = self.free_signal and (self.free_noise or not covariance.noise)
        if is_scalable and covariance.has_one_noise:
            signal = float(np.clip(covariance.signal * fit / n, *SIGNAL_BOUNDS))
            factor = signal / covariance.signal
            value += (fit - fit / factor - n * math.log(factor)) / 2
            gradient, information = gradient + of_fit * (1 / factor - 1), information / factor
            covariance = replace(covariance, signal=signal, noise=covariance.noise * factor)
        return Point(value, covariance, gradient, information)

    def _terms(self, covariance: Covariance, y: Tensor, evidence: Evidence) -> tuple:
        """The gradient tr(W dA) / 2 (eq-gp-gradient), its part a' dA a / 2, and the information."""
        a, diagonal, n = to_array(evidence.solution), to_array(evidence.weight_diagonal), len(y)
        targets, gradient, columns = to_array(y), np.zeros(0), np.zeros((n, 0))
        if self.n_shape:
            found = covariance.shape_derivatives(evidence.weights, evidence.solution)
            gradient, columns = map(to_array, found)
            if self.n_shape < len(gradient):  # One length scale serves all inputs.
                gradient, columns = gradient.sum(keepdims=True), columns.sum(axis=1, keepdims=True)
        # Scaling all of A gives tr(W A) = y'a - n. Take out the part that does not scale.
        fixed = to_array(covariance.row_noise) + (0 if self.free_noise else covariance.noise)
        fixed *= fixed + self.free_noise * covariance.noise > JITTER * covariance.signal
        fit, is_free = a @ targets, [self.free_signal, self.free_noise]
        of_scales = np.array([fit - n - diagonal @ fixed, covariance.noise * diagonal.sum()]) / 2
        gradient = np.concatenate([gradient, of_scales[is_free]])
        columns = np.hstack(
            [columns, np.array([targets - a * fixed, covariance.noise * a])[is_free].T]
        )
        information = columns.T @ to_array(evidence.solve(to_tensor(columns, y.device))) / 2
        return evidence.value, fit, n, gradient, a @ columns / 2, information

    def pack(self, covariance: Covariance) -> Floats:
        scales = [covariance.signal] * self.free_signal
        scales += [covariance.noise / covariance.signal] * self.free_noise
        return np.concatenate([covariance.shape[: self.n_shape], np.log(scales)])

    def unpack(self, vector: Floats, fixed: Covariance) -> Covariance:
        signal = math.exp(vector[self.n_shape]) if self.free_signal else fixed.signal
        noise = math.exp(vector[-1]) * signal if self.free_noise else fixed.noise
        shaped = fixed.with_shape(vector[: self.n_shape]) if self.n_shape else fixed
        return replace(shaped, signal=signal, noise=noise)

    def _bounds(self, covariance: Covariance) -> Floats:
        scales = [SIGNAL_BOUNDS] * self.free_signal
        scales += [(self.least_noise_ratio, MAX_NOISE_RATIO)] * self.free_noise
        return np.reshape([*[covariance.shape_bounds] * self.n_shape, *np.log(scales)], (-1, 2)).T


def _corrected(information: Floats, history: Iterable[tuple[Floats, Floats]]) -> Floats:
    """BFGS updates by the last steps, since on a long ridge the information is far too large."""
    for step, change in history:
        expected = information @ step
        if (claimed := step @ expected) > 0:
            # Powell's damping keeps the matrix positive.
            share = 0.8 * claimed / max(claimed - step @ change, 0.8 * claimed)
            change = share * change + (1 - share) * expected
            information = information + np.outer(change, change / (step @ change))
            information -= np.outer(expected, expected / claimed)
    return information


def _step_within(radius: float, gradient: Floats, curvature: Floats) -> Floats:
    """The least damped Newton step that moves no logarithm further than the radius."""
    values, axes = np.linalg.eigh(curvature)
    dampings = DAMPINGS * (np.linalg.norm(gradient) / radius + 1e-300)
    steps = (gradient @ axes) / (values.clip(min=0) + dampings) @ axes.T
    return steps[np.argmax(np.abs(steps).max(axis=1) <= radius)]


def _blocks(covariance: Covariance, sample: Tensor) -> list[Tensor | None]:
    """The sample and, unless that is all the rows, some leaves of a k-d tree."""
    if len(sample) == len(covariance):
        return [None]
    leaves = neighbourhoods(covariance, len(sample))
    n_wanted = min(math.ceil(len(covariance) / ROWS_FOR_NEIGHBOURHOOD), MAX_NEIGHBOURHOODS)
    return [sample, *leaves[:: max(1, len(leaves) // n_wanted)]]


def neighbourhoods(covariance: Covariance, most_rows: int) -> list[Tensor]:
    """Sets of rows that lie close together: the leaves of a k-d tree."""
    order = KDTree(to_array(covariance.points), leafsize=most_rows).indices
    n_leaves = 2 ** math.ceil(math.log2(len(order) / most_rows))
    return [*to_tensor(order, covariance.X.device).tensor_split(n_leaves)]
