"""Choosing hyperparameters by marginal likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, to_array
from uqmethods.core.optimise import descend
from uqmethods.gp.covariance import JITTER, Covariance
from uqmethods.gp.likelihood import Evidence, cholesky_evidence, factorise

# For standardised data. They keep the arithmetic finite, and are not meant to bind.
LENGTH_BOUNDS = (1e-3, 1e5)
SIGNAL_BOUNDS = (1e-6, 1e8)
MAX_NOISE_RATIO = 1e6
# Starting length scales, as shares of the typical distance between two rows.
LADDER = (1, 0.3, 0.1, 0.03, 0.01)
# The search starts from the smoothest few. The rougher ones are only compared with its results.
N_STARTS = 3
# A start leaves this share of the variance to noise, so that it can go either way.
STARTING_NOISE = 0.1
# The early searches need only find the right hill: the solver then climbs to its top.
ROUGH_TOLERANCE = 1e-5
# A large table's search ends at this slope, for each standard error of the hyperparameters, or
# when a step gains about this little log likelihood.
LEAST_SLOPE, LEAST_GAIN = 0.05, 1e-3
# A flat direction is given this curvature, so that a first step along it is not huge.
LEAST_CURVATURE = 0.3
# The gradient of a length scale vanishes once it is long beside the shortest, and beside the data.
LONGEST_RATIO, LONGEST_LENGTH = 100, 10
# Sets of close rows, small enough to factorise quickly, and no more than are needed to judge by.
NEIGHBOURHOOD_ROWS, MAX_NEIGHBOURHOODS = 300, 32
# With many such sets, they are drawn anew until the shortest length shrinks by less than this.
MANY_NEIGHBOURHOODS, MAX_REGROUPINGS, SETTLED = 5, 4, 0.8

Report: TypeAlias = Callable[[], object]
Climb: TypeAlias = Callable[..., tuple[float, Covariance]]


def _neighbourhoods(covariance: Covariance) -> list[Tensor]:
    """Sets of rows that lie close together: the leaves of a k-d tree."""
    order = KDTree(covariance.points.cpu().numpy(), leafsize=NEIGHBOURHOOD_ROWS).indices
    n_leaves = 2 ** math.ceil(math.log2(len(order) / NEIGHBOURHOOD_ROWS))
    leaves = torch.tensor(order, device=covariance.X.device).tensor_split(n_leaves)
    return list(leaves[:: max(1, n_leaves // MAX_NEIGHBOURHOODS)])


@dataclass(frozen=True)
class Search:
    """The hyperparameters that are free, as one vector of logarithms.

    The noise enters as a ratio to the signal, so that a box keeps A well enough conditioned.
    """

    n_lengths: int
    free_signal: bool
    free_noise: bool
    least_noise_ratio: float
    other_kernels: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.n_lengths or self.free_signal or self.free_noise or self.other_kernels)

    def explore(
        self, covariance: Covariance, y: Tensor, rows: Indices, report_step: Report
    ) -> list[Covariance]:
        """Candidates from which to search all rows, found at a cost that is linear in n."""
        climb = partial(
            self.maximise,
            evidence_of=cholesky_evidence,
            report_step=report_step,
            ftol=ROUGH_TOLERANCE,
        )
        sample = torch.tensor(rows, device=y.device)
        found = [
            replace(c, X=covariance.X, row_noise=covariance.row_noise)
            for c in self._search_sample(covariance.rows(sample), partial(climb, y=y[sample]))
        ]
        # A sample can be too sparse to show a fine pattern, so it never has the last word.
        if len(y) <= 2 * NEIGHBOURHOOD_ROWS:
            return found + self._guesses(covariance)
        return found + self._search_neighbourhoods(found, y, partial(climb, y=y))

    def _search_sample(self, sample: Covariance, climb: Climb) -> list[Covariance]:
        """The best for each kernel. One start alone can end at "all noise" or at "no noise"."""
        guesses = self._guesses(sample)[:N_STARTS]
        likelihoods, summits = zip(*map(climb, guesses), strict=True)
        winner = int(np.argmax(likelihoods))
        best, guess = summits[winner], guesses[winner]
        # Another kernel keeps the inputs' relative importance. Its other values can lie far off.
        lengths = self.reined(best).lengths
        guess = replace(guess, lengths=lengths * min(1, guess.lengths.min() / lengths.min()))
        return [best, *(climb(replace(guess, kernel=name))[1] for name in self.other_kernels)]

    def _search_neighbourhoods(
        self, found: list[Covariance], y: Tensor, climb: Climb
    ) -> list[Covariance]:
        """Improve on what the sample gave, treating sets of close rows as independent."""
        blocks = _neighbourhoods(self.reined(found[0]))

        def local_likelihood(c: Covariance) -> float:
            return sum(factorise(c.rows(block), y[block])[2] for block in blocks)

        first = max([found[0], *self._guesses(found[0])], key=local_likelihood)
        local = [climb(self.reined(c), blocks=blocks)[1] for c in (first, *found[1:])]
        # Which rows are close depends on the length scales, so the two are settled in turns.
        best = max(local, key=local_likelihood)
        for _ in range(MAX_REGROUPINGS if len(blocks) >= MANY_NEIGHBOURHOODS else 0):
            previous, best = best, climb(best, blocks=_neighbourhoods(best))[1]
            local.append(best)
            if best.lengths.min() > SETTLED * previous.lengths.min():
                break
        return local

    def reined(self, covariance: Covariance) -> Covariance:
        """An input that a sample found useless must stay where a gradient can bring it back."""
        longest = max(LONGEST_RATIO * covariance.lengths.min(), LONGEST_LENGTH)
        lengths = np.minimum(covariance.lengths, longest)
        return replace(covariance, lengths=lengths) if self.n_lengths else covariance

    def _guesses(self, covariance: Covariance) -> list[Covariance]:
        """Guesses from smooth to rough."""
        if self.free_signal:
            covariance = replace(covariance, signal=1.0)
        if self.free_noise:
            covariance = replace(covariance, noise=STARTING_NOISE)
        if not self.n_lengths:
            return [covariance]
        d = len(covariance.lengths)
        typical = math.sqrt(2 * d)  # The distance between two rows of d standardised inputs.
        return [replace(covariance, lengths=np.full(d, share * typical)) for share in LADDER]

    def maximise(
        self,
        start: Covariance,
        y: Tensor,
        evidence_of: Callable[[Covariance, Tensor], Evidence],
        report_step: Report,
        blocks: Sequence[Tensor | slice] = (slice(None),),
        **options: Any,
    ) -> tuple[float, Covariance]:
        """The best point that L-BFGS-B meets from ``start``, with its log likelihood.

        ``blocks`` are sets of rows to treat as independent of each other.
        """
        best = -math.inf, start

        def objective(vector: Floats) -> tuple[float, Floats]:
            nonlocal best
            covariance = self._unpack(vector, start)
            value, gradient, n_rows = 0.0, np.zeros_like(vector), 0
            for block in blocks:
                part = covariance.rows(block)
                evidence = evidence_of(part, y[block])
                value, n_rows = value + evidence.value, n_rows + len(part)
                gradient += self._gradient(part, evidence)
            if value > best[0]:
                best = value, covariance
            report_step()
            # Per row, the first step has a sensible length whatever the size of the table.
            return -value / n_rows, -gradient / n_rows

        if not (self.n_lengths or self.free_signal or self.free_noise):
            return evidence_of(start, y).value, start
        first, bounds = self._pack(start)
        descend(objective, first, bounds, **options)
        return best

    def maximise_large(self, start: Covariance, y: Tensor, report_step: Report) -> Covariance:
        """Where each step is dear, climb in coordinates in which the hill is nearly round."""
        if not (self.n_lengths or self.free_signal or self.free_noise):
            return start
        first, bounds = self._pack(start)
        values, axes = np.linalg.eigh(self._curvature(self._unpack(first, start), y))
        root = axes / np.sqrt(values.clip(min=0) + LEAST_CURVATURE)
        best = -math.inf, start

        def objective(coordinates: Floats) -> tuple[float, Floats]:
            nonlocal best
            vector = first + root @ coordinates
            inside = vector.clip(*bounds.T)
            covariance = self._unpack(inside, start)
            evidence = cholesky_evidence(covariance, y)
            best = max(best, (evidence.value, covariance), key=lambda pair: pair[0])
            report_step()
            return -evidence.value, -(
                self._gradient(covariance, evidence) * (vector == inside)
            ) @ root

        tolerance = LEAST_GAIN / len(y)
        end = descend(objective, 0 * first, gtol=LEAST_SLOPE, ftol=tolerance)
        last = first + root @ end.x
        if (last == last.clip(*bounds.T)).all() and np.abs(end.jac).max() < 4 * LEAST_SLOPE:
            return best[1]
        # These coordinates know no bounds, and stall where they meet one.
        return self.maximise(best[1], y, cholesky_evidence, report_step, ftol=tolerance / 10)[1]

    def _curvature(self, covariance: Covariance, y: Tensor) -> Floats:
        """Nearly minus the likelihood's second derivatives: (dA a)' inverse(A) (dA a) / 2."""
        factor, a, _ = factorise(covariance, y)
        products = []
        if self.n_lengths:
            each = covariance.length_products(a)
            products.append(each if self.n_lengths > 1 else each.sum(dim=1))
        if self.free_signal:
            products.append(
                y - a * (covariance.row_noise + (0 if self.free_noise else covariance.noise))
            )
        if self.free_noise:
            products.append(covariance.noise * a)
        white = torch.linalg.solve_triangular(factor, torch.column_stack(products), upper=False)
        return to_array(white.T @ white / 2)

    def _pack(self, covariance: Covariance) -> tuple[Floats, Floats]:
        """The vector of what is free, moved inside its bounds, and those bounds."""
        free = [(length, *LENGTH_BOUNDS) for length in covariance.lengths[: self.n_lengths]]
        if self.free_signal:
            free.append((covariance.signal, *SIGNAL_BOUNDS))
        if self.free_noise:
            ratio = covariance.noise / covariance.signal
            free.append((ratio, self.least_noise_ratio, MAX_NOISE_RATIO))
        values, low, high = np.transpose(free)
        return np.log(np.clip(values, low, high)), np.log(np.column_stack([low, high]))

    def _unpack(self, vector: Floats, fixed: Covariance) -> Covariance:
        values = np.exp(vector)
        lengths = np.resize(values[: self.n_lengths], len(fixed.lengths))
        signal = values[self.n_lengths] if self.free_signal else fixed.signal
        noise = values[-1] * signal if self.free_noise else fixed.noise
        lengths = lengths if self.n_lengths else fixed.lengths
        return replace(fixed, lengths=lengths, signal=float(signal), noise=float(noise))

    def _gradient(self, covariance: Covariance, evidence: Evidence) -> Floats:
        """tr(W dA) / 2 for each logarithm that is free (eq-gp-gradient)."""
        gradient: list[float] = []
        if self.n_lengths:
            each = covariance.length_gradient(evidence.weights)
            gradient += each.tolist() if self.n_lengths > 1 else [float(each.sum())]
        if self.free_signal:
            # Scaling all of A gives tr(W A) = y'a - n. Take out the part that does not scale.
            fixed = covariance.row_noise + (0 if self.free_noise else covariance.noise)
            fixed = fixed.where(covariance.diagonal > JITTER * covariance.signal, 0)
            whole = evidence.data_fit - len(covariance)
            gradient.append((whole - float(evidence.weight_diagonal @ fixed)) / 2)
        if self.free_noise:
            gradient.append(covariance.noise * float(evidence.weight_diagonal.sum()) / 2)
        return np.array(gradient)
