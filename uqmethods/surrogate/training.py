"""Fitting the members, and asking each fold's copies about the rows that they were denied."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.core.estimator import Rows
from uqmethods.core.seeds import draw_seed
from uqmethods.core.warps import bent
from uqmethods.gp.local import LocalProcess, search_locally
from uqmethods.gp.warped import WarpedProcesses
from uqmethods.neural.ensemble import DeepEnsemble, NormalNetworks
from uqmethods.surrogate.folds import Trial
from uqmethods.surrogate.members import Members, Opinions
from uqmethods.surrogate.pilot import FIRST_KERNEL, LAST_STEPS, Pilot

# A few rows cannot tell these kernels apart, so the blend gets both.
SMOOTH_KERNELS = [FIRST_KERNEL, "rbf"]
NETWORK: dict[str, Any] = {"n_frequencies": 12}
# With more inputs, most are flags or have no effect, and their waves only cost time.
MOST_EMBEDDED = 24
# The main folds together have at least this many networks.
LEAST_NETWORKS = 3
# In a large table, a fold that must learn its own hyperparameters does so on this many rows.
SEARCH_ROWS = 150


class Training:
    """The first trial's copies are kept. Those of the others only give their opinions."""

    def __init__(self, pilot: Pilot, z: Floats, trials: Sequence[Trial]) -> None:
        self.pilot, self.search = pilot, replace(pilot.search, y=z, learns_power=False)
        self.trials, self.folds = trials, [fold for trial in trials for fold in trial.folds]
        self.n_kept, self.bends = len(trials[0].folds), self.search.usual_bends[self.search.ties]
        self.subsets = [
            pilot.rows[~np.isin(trial.units[pilot.rows], trial.units[fold.held_out])]
            for trial in trials
            for fold in trial.folds
        ]
        self.inputs = [self._tensor(self.search.U[fold.held_out]) for fold in self.folds]
        # For each member, each fold's means and standard deviations.
        self.held_out: list[list[Tensor]] = []

    def run(
        self, is_small: bool, has_networks: bool, rng: np.random.Generator
    ) -> tuple[Members, list[Opinions]]:
        if is_small:
            processes, local = [self._own_processes(kernel) for kernel in SMOOTH_KERNELS], []
        else:
            own = self._vectors_of_few_units()
            kernels = SMOOTH_KERNELS if self.pilot.kernel == "rbf" else [self.pilot.kernel]
            processes, local = [self._shared_process(k, own) for k in kernels], [self._local(own)]
        networks = self._networks(rng) if has_networks else []
        members = Members(self.n_kept, self.bends, processes, local, networks)
        by_fold = zip(*self.held_out, strict=True)
        return members, [Opinions(*torch.stack(answers, dim=1)) for answers in by_fold]

    def _tensor(self, values: Floats) -> Tensor:
        return to_tensor(values, self.search.device)

    def _record(self, answers: Iterable[tuple[Tensor, Tensor]]) -> None:
        self.held_out.append([torch.stack(pair).reshape(2, -1).cpu() for pair in answers])

    def _record_processes(self, kernel: str, vectors: Iterable[Floats]) -> None:
        # One at a time, since all their factors together could fill the memory.
        self._record(
            self.search.condition(kernel, [rows], vector[None]).point_and_sd(U)
            for rows, vector, U in zip(self.subsets, vectors, self.inputs, strict=True)
        )

    def _own_processes(self, kernel: str) -> WarpedProcesses:
        borrows = [trial.is_of_levels for trial in self.trials for _ in trial.folds]
        subsets = [
            self.subsets[0] if b else own for b, own in zip(borrows, self.subsets, strict=True)
        ]
        vectors, _ = self.search.maximise(
            kernel, subsets, np.tile(self.pilot.start, (len(subsets), 1))
        )
        self._record_processes(kernel, vectors)
        return self.search.condition(kernel, self.subsets[: self.n_kept], vectors[: self.n_kept])

    def _vectors_of_few_units(self) -> dict[int, Floats]:
        """Hyperparameters can fit a few families by heart, so those folds learn their own."""
        is_few = [t.has_few_units and not t.is_of_levels for t in self.trials for _ in t.folds]
        if not (folds := np.flatnonzero(is_few).tolist()):
            return {}
        samples = [self.subsets[fold][:SEARCH_ROWS] for fold in folds]
        starts = np.tile(self.pilot.start, (len(folds), 1))
        vectors, _ = self.search.maximise(self.pilot.kernel, samples, starts)
        return dict(zip(folds, vectors, strict=True))

    def _shared_process(self, kernel: str, own: dict[int, Floats]) -> WarpedProcesses:
        rows, vectors = [self.pilot.rows], self.pilot.vector[None]
        if kernel != self.pilot.kernel:
            vectors, _ = self.search.maximise(kernel, rows, vectors, LAST_STEPS)
        self._record_processes(kernel, (own.get(i, vectors[0]) for i in range(len(self.folds))))
        return self.search.condition(kernel, rows, vectors)

    def _local(self, own: dict[int, Floats]) -> LocalProcess:
        search, kernel = self.search, self.pilot.kernel
        rows = np.unique(np.concatenate([fold.training for fold in self.folds[: self.n_kept]]))
        vector = search_locally(self.search, kernel, rows, self.pilot.vector)
        self._record(
            LocalProcess.of(search, kernel, seen, own.get(i, vector)).point_and_sd(new)
            for i, ((seen, _), new) in enumerate(zip(self.folds, self.inputs, strict=True))
        )
        return LocalProcess.of(search, kernel, rows, vector)

    def _networks(self, rng: np.random.Generator) -> list[NormalNetworks]:
        V = to_array(bent(to_tensor(self.search.U), to_tensor(self.bends)))
        z, units = self.search.y, self.trials[0].units
        ensemble = DeepEnsemble(
            max(1, LEAST_NETWORKS // self.n_kept),
            random_state=draw_seed(rng),
            device=str(self.search.device),
            **NETWORK,
        )
        if V.shape[1] > MOST_EMBEDDED:
            ensemble.set_params(n_frequencies=0)
        copies = ensemble.fit_copies(Rows(V[rows], z[rows], units[rows]) for rows, _ in self.folds)
        self._record(
            copy.state_.point_and_sd(self._tensor(V[fold.held_out]))
            for copy, fold in zip(copies, self.folds, strict=True)
        )
        return [copy.state_ for copy in copies[: self.n_kept]]
