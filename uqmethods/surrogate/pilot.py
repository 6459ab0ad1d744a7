"""One Gaussian process, fitted first, which settles what the folds' models then share.

It learns the target's scale, finds rows that no smooth function comes near, and tells which
families of rows are harder to predict when they are new.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from uqmethods.core.arrays import Floats, Indices, to_array, to_tensor
from uqmethods.core.suspects import LEAST_ROWS, MOST_SHARE
from uqmethods.core.warps import powered
from uqmethods.gp.exact import CholeskySolution
from uqmethods.gp.posterior import Process
from uqmethods.gp.warped import WarpedSearch, first_guess

FIRST_KERNEL, OTHER_KERNELS = "matern52", ("rbf", "matern32", "matern12")
# The starts and the kernels are tried on this many rows, and only the best goes on to all.
SAMPLE_ROWS = 250
# That last search starts near its end, and each of its steps is dear.
LAST_STEPS = 20
# The power, reach and noise to start from: a smooth simulation, a power law, and a noisy table.
STARTS = ((1.0, 2.0, 1e-5), (0.0, 2.0, 1e-5), (1.0, 0.4, 0.05))
# A row is isolated if it errs by this many times as much as any that remains.
ISOLATION = 5.0
# Standard deviations beyond which a row is worth a second look.
DOUBT = 3.5
# The reach and the noise of a process that follows the trend, and no single row.
RIGID = (1.5, 0.01)
MOST_ISOLATED = 10
N_FOLDS = 10


@dataclass(frozen=True)
class Pilot:
    search: WarpedSearch
    rows: Indices
    kernel: str
    start: Floats
    vector: Floats
    # Minus the log posterior density on the first sample, by which pilots can be compared.
    misfit: float

    @classmethod
    def of(cls, search: WarpedSearch, rows: Indices, chooses_kernel: bool = False) -> Self:
        """``rows`` are in random order, and the search's y is in the target's unit."""
        sample, usual = rows[:SAMPLE_ROWS], search.usual_bends
        guesses = [first_guess(usual, *start) for start in STARTS]
        starts = np.array(guesses + ([first_guess(0 * usual, *STARTS[0])] if usual.any() else []))
        vectors, values = search.maximise(FIRST_KERNEL, [sample] * len(starts), starts)
        start, found = starts[values.argmin()], {FIRST_KERNEL: vectors[values.argmin()]}
        if not chooses_kernel:
            return cls(search, rows, FIRST_KERNEL, start, found[FIRST_KERNEL], values.min())
        for kernel in OTHER_KERNELS:
            found[kernel] = search.maximise(kernel, [sample], found[FIRST_KERNEL][None])[0][0]
        kernel = min(found, key=lambda k: search.maximise(k, [rows], found[k][None], 0)[1][0])
        (vector,), _ = search.maximise(kernel, [rows], found[kernel][None], LAST_STEPS)
        return cls(search, rows, kernel, start, vector, values.min())

    @property
    def power(self) -> float:
        return float(self.vector[-1])

    @cached_property
    def _z(self) -> Floats:
        return to_array(powered(to_tensor(self.search.y), to_tensor(np.array(self.power))))

    @cached_property
    def _process(self) -> Process:
        search = replace(self.search, y=self._z)
        return search.condition(self.kernel, [self.rows], self.vector[None]).processes[0]

    @cached_property
    def _solved(self) -> tuple[Floats, Floats]:
        """inverse(A) and inverse(A) y, from which every held-out error follows with no refit."""
        solution = self._process.best.solution
        assert isinstance(solution, CholeskySolution)
        factor = to_tensor(solution.factor, self.search.device)
        return to_array(torch.cholesky_inverse(factor)), solution.weights

    def error(self, labels: Indices) -> float:
        """The mean error when rows with one label are held out together, as a share of y's."""
        inverse, weights = self._solved
        folds = np.unique(labels[self.rows], return_inverse=True)[1] % N_FOLDS
        errors = [
            np.linalg.solve(inverse[np.ix_(held, held)], weights[held])
            for held in (np.flatnonzero(folds == fold) for fold in range(folds.max() + 1))
        ]
        targets = self._process.y_scaling.apply(self._z[self.rows])
        spread = np.abs(targets - targets.mean()).mean()
        return float(np.abs(np.concatenate(errors)).mean() / spread) if spread else 0.0

    def surprise(self, rows: Indices) -> float:
        """These rows' errors when each is held out alone, over those when all are."""
        (inverse, weights), held = self._solved, np.flatnonzero(np.isin(self.rows, rows))
        together = np.linalg.solve(inverse[np.ix_(held, held)], weights[held])
        alone = weights[held] / inverse[held, held]
        return float(np.median(np.abs(alone) / (np.abs(together) + np.finfo(float).tiny)))

    def doubtful_rows(self) -> Indices:
        """Those that err widely, here or under hyperparameters that could not bend to them."""
        rigid = first_guess(self.search.usual_bends, self.power, *RIGID)
        found = self._worst_rows, replace(self, vector=rigid)._worst_rows
        return np.union1d(*(rows[:-1][sizes[:-1] > DOUBT] for rows, sizes in found))

    def isolated_rows(self) -> Indices:
        """The worst rows, if the rest fit far better once those are gone."""
        rows, sizes = self._worst_rows
        drops = np.flatnonzero(sizes[:-1] > ISOLATION * sizes[1:])
        return rows[: drops[-1] + 1 if len(drops) else 0]

    @cached_property
    def _worst_rows(self) -> tuple[Indices, Floats]:
        """Take out the worst row again and again. Gives the rows, and their errors at the time."""
        if len(self.rows) < LEAST_ROWS or not self._solved[1].any():
            return self.rows[:0], np.empty(0)
        inverse, weights = self._solved
        variances, weights = inverse.diagonal().copy(), weights.copy()
        removed: list[Floats] = []
        order: list[int] = []
        sizes = []
        for _ in range(1 + min(max(1, int(MOST_SHARE * len(self.rows))), MOST_ISOLATED)):
            # Each row's error when it alone is left out, in standard deviations.
            errors = np.abs(weights) / np.sqrt(variances.clip(min=np.finfo(float).tiny))
            errors[order] = -1
            order.append(worst := int(errors.argmax()))
            sizes.append(errors[worst])
            column = inverse[worst] - sum(earlier * earlier[worst] for earlier in removed)
            pivot = max(column[worst], np.finfo(float).eps)
            weights -= column * weights[worst] / pivot
            removed.append(column / np.sqrt(pivot))
            variances -= removed[-1] ** 2
            variances[order] = np.inf
        return self.rows[order], np.array(sizes)
