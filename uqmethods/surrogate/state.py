"""A fitted surrogate, and the way from the user's inputs to a distribution."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from uqmethods.core.arrays import Flags, Floats, Indices, like, row_blocks, to_array, to_tensor
from uqmethods.core.design import rounding_of
from uqmethods.core.predictions import Predictor
from uqmethods.core.state import State, stack
from uqmethods.neural.ensemble import NormalNetworks
from uqmethods.surrogate.calibration import Calibration
from uqmethods.surrogate.columns import Columns, Encoding
from uqmethods.surrogate.distribution import ConformalDistribution, Part
from uqmethods.surrogate.domain import Domain
from uqmethods.surrogate.groups import Groups
from uqmethods.surrogate.members import predict_members
from uqmethods.surrogate.process import Process
from uqmethods.surrogate.stacking import Stack
from uqmethods.surrogate.warps import Target, unwarp, warp_inputs


@dataclass(frozen=True, eq=False)
class Answering(State):
    """What the estimator asks of a fit, of this format or an earlier one.

    The methods take the table as ``columns`` reads it.
    """

    columns: Columns
    encoding: Encoding
    notes: list[str]
    target_name: str = field(default="y", kw_only=True)
    # For each column, if the data frame came with attrs["units"], as from read_runs.
    units: list[str] = field(default_factory=list, kw_only=True)

    @property
    def constants(self) -> dict[int, float]:
        """The numeric columns that had one value, with that value."""
        raise NotImplementedError

    def changed_constants(self, values: Floats) -> dict[int, Flags]:
        """For each constant column that has another value here, the rows in which it does."""
        rows = {
            i: np.abs(values[:, i] - c) > rounding_of(np.array(c))
            for i, c in self.constants.items()
        }
        return {i: differs for i, differs in rows.items() if differs.any()}

    def point(self, values: Tensor) -> Tensor:
        raise NotImplementedError

    def distribution(self, values: Tensor) -> ConformalDistribution:
        raise NotImplementedError

    def in_domain(self, values: Tensor) -> Flags:
        raise NotImplementedError

    def held_out(self, alpha: float) -> pd.DataFrame:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Scheme(State):
    """What one way of holding rows out has taught.

    ``positions`` has, for each row of the user's table, its place in the calibration or else -1.
    """

    networks: list[NormalNetworks]
    stack: Stack
    calibration: Calibration
    positions: Indices

    @cached_property
    def ensemble(self) -> Predictor | None:
        return stack(self.networks) if self.networks else None


class Prediction(NamedTuple):
    """Of the queries that one scheme serves."""

    rows: Indices
    scheme: Scheme
    V: Tensor
    members: Tensor
    centres: Tensor
    scales: Tensor


@dataclass(frozen=True, eq=False)
class Fitted(Answering):
    """The last scheme serves a query in a new group, and the first any other.

    The members are the processes, of which the first sees all its rows, and a scheme's networks.
    """

    input_strengths: Floats
    groups: Groups | None
    target: Target
    processes: list[Process]
    schemes: list[Scheme]
    domain: Domain
    # Each column's one value, or NaN if it varied.
    constant_values: Floats
    # The positions of the rows whose target is a code and was set aside, and of the outliers.
    set_aside: Indices
    outliers: Indices

    def is_consistent(self) -> bool:
        has_weights = all(
            len(scheme.stack.parameters) == len(self.processes) + bool(scheme.networks) + 4
            for scheme in self.schemes
        )
        return has_weights and len(self.input_strengths) == len(self.encoding.numeric)

    @cached_property
    def constants(self) -> dict[int, float]:
        return {i: value for i, value in enumerate(self.constant_values) if not np.isnan(value)}

    def inputs(self, values: Tensor) -> tuple[Tensor, Indices]:
        """The rows as the members see them, and the number of each one's group or else -1."""
        U = self.encoding.apply(values)
        groups = np.full(len(U), -1) if self.groups is None else self.groups.labels(to_array(U))
        return warp_inputs(U, like(self.input_strengths, U)), groups

    def predictions(self, values: Tensor) -> Iterator[Prediction]:
        for block in _blocks(values):
            V, labels = self.inputs(values[block])
            schemes = np.where(labels < 0, len(self.schemes) - 1, 0)
            for i in np.unique(schemes):
                rows, scheme = np.flatnonzero(schemes == i), self.schemes[i]
                served, groups = V[rows.tolist()], to_tensor(labels[rows], V.device)
                members = predict_members(self.processes, scheme.ensemble, served, groups)
                centres, scales, _ = scheme.stack.combine(members)
                yield Prediction(block.start + rows, scheme, served, members, centres, scales)

    def _strangeness(self, values: Tensor, V: Tensor) -> Tensor:
        """At most 1 in the domain, and huge for a name, a blank or a constant that is new."""
        cells, columns = to_array(values), self.columns
        is_new = np.isnan(cells[:, self.encoding.had_no_blank]).any(axis=1)
        is_new |= (cells[:, columns.is_text & [*map(bool, columns.names)]] < 0).any(axis=1)
        is_new |= np.any([*self.changed_constants(cells).values()], axis=0)
        U = self.encoding.apply(values)
        return self.domain.strangeness(U, V).amax(dim=0) + like(1e30 * is_new, V)

    def _widened(self, values: Tensor, found: Prediction) -> Tensor:
        """Outside the domain the scale grows with the strangeness, up to the targets' spread."""
        grown = found.scales * self._strangeness(values[found.rows.tolist()], found.V).square()
        return found.scales.maximum(grown.clamp(max=self.processes[0].targets.std()))

    def point(self, values: Tensor) -> Tensor:
        centres = values.new_empty(len(values))
        for found in self.predictions(values):
            centres[found.rows.tolist()] = found.centres
        return self.target.back(centres, centres)

    def part(self, values: Tensor, found: Prediction) -> Part:
        scales, calibration = self._widened(values, found), found.scheme.calibration
        places = calibration.places(found.V, found.centres, scales)
        return Part(found.rows, found.centres, scales, places, calibration)

    def distribution(self, values: Tensor) -> ConformalDistribution:
        parts = [self.part(values, found) for found in self.predictions(values)]
        return ConformalDistribution(parts, self.target)

    def in_domain(self, values: Tensor) -> Flags:
        blocks = (values[block] for block in _blocks(values))
        return to_array(torch.cat([self._strangeness(v, self.inputs(v)[0]) for v in blocks])) <= 1

    def held_out(self, alpha: float) -> pd.DataFrame:
        """A row that is alone in its group has only the last scheme's answers."""
        found = pd.concat([self.held_out_in(i, alpha) for i in range(len(self.schemes))])
        return found[~found.index.duplicated()].sort_index()

    def held_out_in(self, scheme: int, alpha: float) -> pd.DataFrame:
        calibration, positions = self.schemes[scheme].calibration, self.schemes[scheme].positions
        centres, scales, places = map(
            to_tensor, (calibration.centres, calibration.scales, calibration.own_places)
        )
        part = Part(
            np.arange(len(centres)), centres, scales, places, calibration, calibration.group_ids
        )
        bounds = ConformalDistribution([part], self.target).bounds(alpha / 2, alpha / 2)
        columns = {"prediction": self.target.back(centres, centres)} | bounds._asdict()
        frame = pd.DataFrame(
            {name: to_array(v) for name, v in columns.items()} | {"fold": calibration.folds}
        )
        rows = np.flatnonzero(positions >= 0)
        return frame.iloc[positions[rows]].set_axis(rows)

    def training_inputs(self) -> pd.DataFrame:
        """The distinct rows that were fitted, recovered from the last process."""
        V, n_numeric = self.processes[-1].inputs, len(self.input_strengths)
        U = np.c_[unwarp(V[:, :n_numeric] + 0.5, self.input_strengths), V[:, n_numeric:] > 0]
        values = self.encoding.invert(U, np.where(self.columns.is_text, 0, self.constant_values))
        return self.columns.frame(values)


def _blocks(values: Tensor) -> list[slice]:
    """Each row holds about a hundred numbers on its way."""
    return row_blocks(len(values), 128)
