"""Choosing hyperparameters by marginal likelihood."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods._base import Floats, Indices
from uqmethods.gp._covariance import JITTER, Covariance

LENGTH_BOUNDS = (1e-3, 1e5)
SIGNAL_BOUNDS = (1e-6, 1e8)
MAX_NOISE_RATIO = 1e6
# Starting length scales, as shares of the typical distance between two rows.
LADDER = (1, 0.3, 0.1, 0.03, 0.01)
NEIGHBOURHOOD_ROWS, MAX_NEIGHBOURHOODS, MAX_REGROUPINGS = 300, 32, 4

Climb: TypeAlias = Callable[..., tuple[float, Covariance]]


class Evidence(NamedTuple):
    """The log marginal likelihood, and what its gradient tr(W dA) / 2 needs.

    W = a a' - inverse(A), with a = inverse(A) y.
    """

    value: float
    data_fit: float
    weights: Callable[[slice], Tensor]
    weight_diagonal: Tensor


def log_likelihood(data_fit: float, log_determinant: float, n: int) -> float:
    return -(data_fit + log_determinant + n * math.log(2 * math.pi)) / 2


def factorise(covariance: Covariance, y: Tensor) -> tuple[Tensor, Tensor, float]:
    """The factor of A, inverse(A) y and the likelihood: Rasmussen and Williams' algorithm 2.1."""
    factor = torch.linalg.cholesky(covariance.lower_triangle())
    half = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
    a = torch.linalg.solve_triangular(factor.mT, half, upper=True)[:, 0]
    log_determinant = 2 * float(factor.diagonal().log().sum())
    return factor, a, log_likelihood(float(a @ y), log_determinant, len(y))


def cholesky_evidence(covariance: Covariance, y: Tensor) -> Evidence:
    factor, a, value = factorise(covariance, y)
    # W is symmetric, and LAPACK returns it by columns.
    weights = torch.cholesky_inverse(factor).mT.addr_(a, a, beta=-1)
    return Evidence(
        value, float(a @ y), lambda rows: weights[rows, : rows.stop], weights.diagonal()
    )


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
        self, covariance: Covariance, y: Tensor, rows: Indices, report_step: Callable[[], object]
    ) -> list[Covariance]:
        """Candidates from which to search all rows, found at a cost that is linear in n."""
        climb = partial(
            self.maximise, evidence_of=cholesky_evidence, report_step=report_step, ftol=1e-5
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
        guesses = self._guesses(sample)[:3]
        (_, best), guess = max(((climb(g), g) for g in guesses), key=lambda pair: pair[0][0])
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
        for _ in range(MAX_REGROUPINGS if len(blocks) > 4 else 0):
            previous, best = best, climb(best, blocks=_neighbourhoods(best))[1]
            local.append(best)
            if best.lengths.min() > 0.8 * previous.lengths.min():
                break
        return local

    def reined(self, covariance: Covariance) -> Covariance:
        """An input that a sample found useless must stay where its slope can bring it back."""
        lengths = np.minimum(covariance.lengths, max(100 * covariance.lengths.min(), 10))
        return replace(covariance, lengths=lengths) if self.n_lengths else covariance

    def _guesses(self, covariance: Covariance) -> list[Covariance]:
        """Guesses from smooth to rough, each of which leaves a tenth of the variance to noise."""
        if self.free_signal:
            covariance = replace(covariance, signal=1.0)
        if self.free_noise:
            covariance = replace(covariance, noise=0.1)
        if not self.n_lengths:
            return [covariance]
        d = len(covariance.lengths)
        return [
            replace(covariance, lengths=np.full(d, share * math.sqrt(2 * d))) for share in LADDER
        ]

    def maximise(
        self,
        start: Covariance,
        y: Tensor,
        evidence_of: Callable[[Covariance, Tensor], Evidence],
        report_step: Callable[[], object],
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

        bounds = [LENGTH_BOUNDS] * self.n_lengths + [SIGNAL_BOUNDS] * self.free_signal
        bounds += [(self.least_noise_ratio, MAX_NOISE_RATIO)] * self.free_noise
        values = [*start.lengths[: self.n_lengths], *[start.signal] * self.free_signal]
        values += [start.noise / start.signal] * self.free_noise
        if not values:
            return evidence_of(start, y).value, start
        options["maxcor"] = 30  # A longer memory costs nothing here, and saves steps.
        first = np.log(np.clip(values, *np.transpose(bounds)))
        minimize(
            objective, first, jac=True, method="L-BFGS-B", bounds=np.log(bounds), options=options
        )
        return best

    def _unpack(self, vector: Floats, fixed: Covariance) -> Covariance:
        values = np.exp(vector)
        lengths = np.resize(values[: self.n_lengths], len(fixed.lengths))
        signal = values[self.n_lengths] if self.free_signal else fixed.signal
        noise = values[-1] * signal if self.free_noise else fixed.noise
        lengths = lengths if self.n_lengths else fixed.lengths
        return replace(fixed, lengths=lengths, signal=float(signal), noise=float(noise))

    def _gradient(self, covariance: Covariance, evidence: Evidence) -> Floats:
        slopes: list[float] = []
        if self.n_lengths:
            each = covariance.length_slopes(evidence.weights)
            slopes += each.tolist() if self.n_lengths > 1 else [float(each.sum())]
        if self.free_signal:
            # Scaling all of A gives tr(W A) = y'a - n. Take out the part that does not scale.
            fixed = covariance.row_noise + (0 if self.free_noise else covariance.noise)
            fixed = fixed.where(covariance.diagonal > JITTER * covariance.signal, 0)
            whole = evidence.data_fit - len(covariance)
            slopes.append((whole - float(evidence.weight_diagonal @ fixed)) / 2)
        if self.free_noise:
            slopes.append(covariance.noise * float(evidence.weight_diagonal.sum()) / 2)
        return np.array(slopes)
