"""What a wrapper remembers of its rows, in order to tell when a query is unlike them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import stats

from uqmethods.core.arrays import Flags, Indices
from uqmethods.core.design import Design, Grouping, numeric_view
from uqmethods.core.state import State
from uqmethods.core.warnings import warn, warn_of_changed_constants
from uqmethods.core.words import listed

# New groups are worth a warning once chance would bring so many less often than this: the first
# number if most of the rows asked about are new, and otherwise the second.
SURPRISE, GREAT_SURPRISE = 0.02, 1e-5


@dataclass(frozen=True, eq=False)
class Layout(State):
    labels: list[Any]
    design: Design

    @classmethod
    def of(cls, X: Any, design: Design, are_settings_whole: bool) -> Self:
        """It keeps each way of grouping the rows that the calibration did not respect."""
        split = [design.replicates] if design.replicates and not are_settings_whole else []
        names, n_columns = list(getattr(X, "columns", ())), len(design.levels)
        has_names = len(names) == n_columns and all(isinstance(name, str) for name in names)
        design = replace(design, groupings=design.planned_groupings + split, replicates=None)
        return cls(names if has_names else list(range(n_columns)), design)

    def is_consistent(self) -> bool:
        return len(self.labels) == len(self.design.levels)

    def check(self, X: Any, for_intervals: bool) -> Flags | None:
        """Warn of what is new in X. If there is a second fit, return which settings it knows."""
        design = self.design
        has_work = for_intervals and (design.groupings or design.replicates is not None)
        if not has_work and not design.constant_columns:
            return None
        names = list(getattr(X, "columns", ()))
        is_reordered = names != self.labels and set(self.labels) <= set(names)
        values, _ = numeric_view(X[self.labels] if is_reordered else X)
        if values.shape[1] != len(self.labels) or not len(values):
            return None  # The model will say what is wrong.
        warn_of_changed_constants(design.changed_constants(values), self.labels)
        if not has_work:
            return None
        codes = design.codes(values)
        self._warn_of_new_groups(codes)
        return None if design.replicates is None else design.replicates.labels(codes) >= 0

    def _is_beyond_chance(self, grouping: Grouping, n_new: int, n_asked: int) -> bool:
        if len(grouping.columns) > 1 and not grouping.n_lone_rows:
            return True  # These are planned sweeps.
        # A fresh row is in a new group about as often as a training row is alone in its own.
        lone, others = grouping.n_lone_rows + 1, self.design.n_rows - grouping.n_lone_rows
        chance = stats.betabinom.sf(n_new - 1, n_asked, lone, others)
        return bool(chance < (SURPRISE if n_new > n_asked / 2 else GREAT_SURPRISE))

    def _warn_of_new_groups(self, codes: Indices) -> None:
        for grouping in self.design.groupings:
            n_new = int(np.sum(grouping.labels(codes) < 0))
            if n_new and self._is_beyond_chance(grouping, n_new, len(codes)):
                columns = listed([repr(self.labels[i]) for i in grouping.columns])
                warn(
                    f"The rows that were fitted fall into {len(grouping):,} groups by column "
                    f"{columns}, and {n_new:,} of the rows asked about are in a new one. Their "
                    "intervals may be far too narrow. Label the groups with fit(X, y, "
                    "groups=...), or use Surrogate."
                )
                return
