"""Fitting the members, and asking each about rows that it was denied."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.spatial import KDTree
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, to_array, to_tensor
from uqmethods.core.estimator import Rows
from uqmethods.core.predictions import Predictor
from uqmethods.core.seeds import draw_seed
from uqmethods.neural.ensemble import DeepEnsemble, NormalNetworks
from uqmethods.surrogate.inference import MAX_STEPS, Mode, Posterior
from uqmethods.surrogate.kernel import Kernel
from uqmethods.surrogate.process import Process
from uqmethods.surrogate.warps import warp_inputs, warp_target

# The one switch: up to this many rows the hyperparameters are sampled, and there is one member.
FEW_ROWS = 200
# Rows are dealt into folds. A chain, or a network, is denied a few folds together.
N_FOLDS, N_CHAINS, N_NETWORKS = 15, 8, 5
# The most rows that a process conditions on at once, and that are held out to calibrate on.
MOST_ROWS, MOST_HELD_OUT = 1500, 10_000
N_NEIGHBOURS = 32
NETWORK: dict[str, Any] = {"n_frequencies": 12}


class Folds(NamedTuple):
    """Each row's group and fold, and the rows that are held out in their turn."""

    group_ids: Indices
    folds: Indices
    held_out: Indices

    @classmethod
    def of(cls, group_ids: Indices, rng: np.random.Generator) -> "Folds":
        """The rows are in random order. Of very many groups, the first few folds are enough."""
        n_groups = group_ids.max() + 1
        folds = (rng.permutation(n_groups) % N_FOLDS)[group_ids]
        held_out = np.flatnonzero(folds < N_FOLDS * MOST_HELD_OUT / n_groups)[:MOST_HELD_OUT]
        return cls(group_ids, folds, held_out)

    def of_known(self, groups: Indices) -> "Folds":
        """Hold out only the rows whose group stays known, through a row in another fold."""
        is_spread = pd.Series(self.folds).groupby(groups).transform("nunique").to_numpy() > 1
        return self._replace(held_out=self.held_out[is_spread[self.held_out]])

    def each(self, n_parts: int = N_FOLDS) -> Iterator[tuple[Indices, Indices]]:
        """For each part of the folds, the rows outside it, and its places among the held-out."""
        parts = self.folds * n_parts // (self.folds.max() + 1)
        for part in np.unique(parts[self.held_out]):
            yield np.flatnonzero(parts != part), np.flatnonzero(parts[self.held_out] == part)


class Members(NamedTuple):
    """Each scheme has its networks, and its ``held_out`` means and sds: (members, 2, rows)."""

    strengths: Floats
    V: Floats
    z: Floats
    processes: list[Process]
    networks: list[list[NormalNetworks]]
    held_out: list[Floats]
    # How many times as large new errors are expected to be as the held-out ones.
    optimism: float = 1.0


def predict_members(
    processes: list[Process], networks: Predictor | None, V: Tensor, groups: Tensor
) -> Tensor:
    """Means and standard deviations, (members, 2, rows). ``networks`` has a copy for each fold."""
    found = [process.predict(V, groups) for process in processes]
    if networks is not None:
        means, sds = networks.point_and_sd(V)
        found.append(torch.stack([means.mean(dim=0), sds.square().mean(dim=0).sqrt()]))
    return torch.stack(found)


def fit_members(
    posterior: Posterior, schemes: list[Folds], device: torch.device, rng: np.random.Generator
) -> Members:
    """The rows are in random order, so that the first ones are a sample.

    Only the networks can gain from a GPU: the processes are fitted in small blocks.
    """
    mode = posterior.first_mode(np.arange(len(posterior.u))[:FEW_ROWS])
    if len(posterior.u) <= FEW_ROWS:
        return _sampled(posterior, mode, schemes, rng)
    return _stacked(posterior, mode, schemes, device, rng)


def _sampled(
    posterior: Posterior, mode: Mode, schemes: list[Folds], rng: np.random.Generator
) -> Members:
    # The last scheme is the coarsest. A row is predicted by the draws of a chain that never saw it.
    V, z = warped(posterior, mode)
    n_parts = min(N_CHAINS, schemes[-1].folds.max() + 1)
    parts = schemes[-1].folds % n_parts
    denied = np.arange(N_CHAINS) % n_parts
    vectors = posterior.draws(mode, V, z, parts != denied[:, None], rng)
    process = process_of(posterior, mode, np.concatenate(vectors), V, z)
    denied, held_out = np.tile(denied, len(vectors)), []
    for scheme in schemes:
        held_out.append(np.empty((1, 2, len(scheme.held_out))))
        for seen, new in scheme.each():
            rows = scheme.held_out[new]
            for part in np.unique(parts[rows]):
                unaware = process.draws(np.flatnonzero(denied == part))
                is_own = parts[rows] == part
                found = _predict(unaware.rows(seen), process, rows[is_own], posterior)
                held_out[-1][0][:, new[is_own]] = found
    return Members(mode.strengths, V, z, [process], [[] for _ in schemes], held_out)


def _stacked(
    posterior: Posterior,
    mode: Mode,
    schemes: list[Folds],
    device: torch.device,
    rng: np.random.Generator,
) -> Members:
    # With so many rows the posterior is sharp, and its mode serves every fold.
    n_rows, steps = len(posterior.u), MAX_STEPS // 2
    blocks = _close_rows(posterior, mode, min(n_rows, MOST_ROWS), FEW_ROWS + FEW_ROWS // 4, rng)
    mode = posterior.mode(mode, blocks, steps)
    blocks = _close_rows(posterior, mode, n_rows, 2 * N_NEIGHBOURS, rng)
    fine = posterior.mode(mode, blocks, steps, warps=False)
    V, z = warped(posterior, mode)
    whole = process_of(posterior, mode, mode.vector[None], V, z)
    local = replace(process_of(posterior, mode, fine.vector[None], V, z), n_neighbours=N_NEIGHBOURS)

    splits = [(scheme, seen, new) for scheme in schemes for seen, new in scheme.each(N_NETWORKS)]
    ensemble = DeepEnsemble(1, random_state=draw_seed(rng), device=str(device), **NETWORK)
    if V.shape[1] > 2 * NETWORK["n_frequencies"]:  # Most of so many inputs need no fine detail.
        ensemble.set_params(n_frequencies=0)
    copies = ensemble.fit_copies(
        Rows(V[seen], z[seen], plan.group_ids[seen]) for plan, seen, _ in splits
    )
    networks = [
        [copy.state_ for copy, (plan, _, _) in zip(copies, splits, strict=True) if plan is scheme]
        for scheme in schemes
    ]

    held_out = []
    for scheme, of_scheme in zip(schemes, networks, strict=True):
        found = np.empty((3, 2, len(scheme.held_out)))
        for seen, new in scheme.each():
            for i, process in enumerate([whole.rows(seen[:MOST_ROWS]), local.rows(seen)]):
                found[i][:, new] = _predict(process, whole, scheme.held_out[new], posterior)
        for network, (_, new) in zip(of_scheme, scheme.each(N_NETWORKS), strict=True):
            inputs = to_tensor(V[scheme.held_out[new]])
            found[2][:, new] = [*map(to_array, network.point_and_sd(inputs))]
        held_out.append(found)
    processes = [whole.rows(np.arange(n_rows)[:MOST_ROWS]), local]
    # The hyperparameters saw the held-out rows. Where they are many, their priors hold most still.
    optimism = 1 + min(len(mode.vector) / n_rows, 0.25)
    return Members(mode.strengths, V, z, processes, networks, held_out, optimism)


def warped(posterior: Posterior, mode: Mode) -> tuple[Floats, Floats]:
    U, u, strengths = map(to_tensor, (posterior.U, posterior.u, mode.strengths))
    return to_array(warp_inputs(U, strengths[:-1])), to_array(warp_target(u, strengths[-1]))


def process_of(posterior: Posterior, mode: Mode, vectors: Floats, V: Floats, z: Floats) -> Process:
    kernel = posterior.prior.kernel(to_tensor(vectors))
    kernel = Kernel(**{name: to_array(part) for name, part in vars(kernel).items()})
    return Process(kernel, V, z, posterior.groups, np.exp(mode.log_factors))


def _predict(process: Process, table: Process, rows: Indices, posterior: Posterior) -> Floats:
    posterior.report_step()
    V, groups = (to_tensor(values[rows]) for values in (table.inputs, table.groups))
    with torch.no_grad():
        return to_array(process.predict(V, groups))


def _close_rows(
    posterior: Posterior, mode: Mode, n_rows: int, size: int, rng: np.random.Generator
) -> list[Indices]:
    """Some leaves of a k-d tree of the first rows, with up to ``size`` rows in each."""
    lengths = to_array(posterior.prior.kernel(to_tensor(mode.vector[None])).lengths)[-1, 0]
    order = KDTree(warped(posterior, mode)[0][:n_rows] / lengths, leafsize=size // 2).indices
    leaves = np.array_split(order, 2 ** max(0, math.ceil(math.log2(n_rows / size))))
    return [
        leaves[i] for i in rng.permutation(len(leaves))[: math.ceil(MOST_ROWS / len(leaves[-1]))]
    ]
