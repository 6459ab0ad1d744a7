"""The models of a blend: warped Gaussian processes, and networks. Each has a copy for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, like
from uqmethods.core.predictions import Predictor
from uqmethods.core.state import State, stack
from uqmethods.core.warps import bent
from uqmethods.gp.local import LocalProcess
from uqmethods.gp.warped import WarpedProcesses
from uqmethods.neural.ensemble import NormalNetworks


class Opinions(NamedTuple):
    """Each member's mean and standard deviation. The member is the first axis."""

    means: Tensor
    sds: Tensor

    def only(self, is_kept: Flags) -> "Opinions":
        return Opinions(self.means[is_kept.tolist()], self.sds[is_kept.tolist()])


@dataclass(frozen=True, eq=False)
class Members(State):
    """Each entry of ``processes`` has a copy for each fold, or one that serves them all."""

    n_folds: int
    usual_bends: Floats
    processes: list[WarpedProcesses]
    local: list[LocalProcess]
    networks: list[NormalNetworks]

    @property
    def names(self) -> list[str]:
        kernels = [own.processes[0].best.kernel for own in self.processes]
        names = [f"a Gaussian process with the {kernel} kernel" for kernel in kernels]
        return names + ["local kriging"] * len(self.local) + ["networks"] * bool(self.networks)

    @cached_property
    def _stacked_networks(self) -> Predictor:
        return stack(self.networks)

    def _each(self, U: Tensor) -> list[tuple[Predictor | WarpedProcesses, Tensor]]:
        each: list[tuple[Predictor | WarpedProcesses, Tensor]] = [(p, U) for p in self.processes]
        each += [(own, U) for own in self.local]
        if self.networks:
            each.append((self._stacked_networks, bent(U, like(self.usual_bends, U))))
        return each

    def _by_fold(self, results: Sequence[Tensor]) -> Tensor:
        return torch.stack([result.expand(self.n_folds, -1) for result in results])

    def means(self, U: Tensor) -> Tensor:
        """Of shape (members, folds, rows)."""
        return self._by_fold([member.point(inputs) for member, inputs in self._each(U)])

    def opinions(self, U: Tensor) -> Opinions:
        pairs = [member.point_and_sd(inputs) for member, inputs in self._each(U)]
        return Opinions(*map(self._by_fold, zip(*pairs, strict=True)))

    def only(self, is_kept: Sequence[bool]) -> "Members":
        processes = list(compress(self.processes, is_kept))
        local = list(compress(self.local, is_kept[len(self.processes) :]))
        networks = self.networks if is_kept[-1] else []
        return replace(self, processes=processes, local=local, networks=networks)
