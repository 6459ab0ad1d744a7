"""What a fit found and what it did, in sentences."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from uqmethods.conformal.ranks import min_calibration_size
from uqmethods.core.arrays import Floats, Indices, to_array, to_tensor
from uqmethods.core.warnings import warn
from uqmethods.core.words import columns_named, listed, rows_named
from uqmethods.surrogate.columns import Columns, Encoding
from uqmethods.surrogate.groups import Groups
from uqmethods.surrogate.members import Members
from uqmethods.surrogate.state import Scheme


class Notes:
    def __init__(self, columns: Columns, index: pd.Index) -> None:
        self.columns, self.index = columns, index
        self.all: list[str] = []

    def rows(self, rows: Indices) -> str:
        return rows_named(self.index[rows])

    def _named(self, columns: Sequence[int] | Indices) -> str:
        return columns_named([self.columns.labels[i] for i in columns])

    def _warn(self, sentence: str) -> None:
        self.all.append(sentence)
        warn(sentence)

    def coded_input(self, column: int, rows: Indices, values: Floats) -> None:
        self._warn(
            f"In {self.rows(rows)}, {self._named([column])} is {_values(values[rows])}, which "
            "looks like a code for a missing value. It was taken as a blank."
        )

    def coded_targets(self, y: Floats, rows: Indices) -> None:
        self._warn(
            f"Check {self.rows(rows)}: the target is {_values(y[rows])}, which looks like a code "
            "for a failed run. Each such row was left out."
        )

    def outliers(self, y: Floats, rows: Indices) -> None:
        if len(rows):
            self.all.append(
                f"Check {self.rows(rows)}: the target ({_values(y[rows])}) is far from what the "
                "other rows suggest. It may be real, so each such row was kept."
            )

    def pile(self, end: float, count: int, side: int) -> None:
        self.all.append(
            f"The target is exactly {end:g} in {count:,} rows and never {('below', 'above')[side]} "
            "it, so no answer will be. If a value can be, fit with bounds=(-inf, inf)."
            + " If those tests were stopped before they failed, mark them as censored."
            * side
        )

    def run_outs(self, rows: Indices) -> None:
        self.all.append(
            f"The target is censored in {self.rows(rows)}. Each counts as somewhere above its "
            "value. Where nearly all are, a prediction is an extrapolation."
        )

    def inputs(self, values: Floats, encoding: Encoding) -> None:
        is_text, counts = self.columns.is_text, np.array([*map(len, self.columns.names)])
        is_used = np.isin(np.arange(len(is_text)), encoding.sources)
        is_label = is_text & (counts == 0)
        sentences = {
            "Each name in {} is a category of its own.": is_text & is_used,
            "The text in {} differs on most rows, like a label, and was ignored.": is_label,
            "Nothing varies in {}, so any other value is outside the domain.": ~is_used & ~is_label,
            "Blanks in {} were filled with the median, and flagged to the models.": (
                np.isnan(values).any(axis=0) & is_used
            ),
        }
        for sentence, applies in sentences.items():
            if applies.any():
                self.all.append(sentence.format(self._named(np.flatnonzero(applies))))

    def warps(self, strengths: Floats, encoding: Encoding, is_constant: bool) -> None:
        is_strong = np.abs(strengths) > 2  # The slopes at the two ends differ sevenfold.
        if is_strong[:-1].any():
            columns = self._named(encoding.numeric[is_strong[:-1]])
            self.all.append(f"The values of {columns} were spread out as by a logarithm.")
        if is_constant:
            self.all.append("The target is constant, so every answer is that value.")
        elif is_strong[-1]:
            self.all.append(
                "The target was modelled on a nearly logarithmic scale, and mapped back."
            )

    def calibration(
        self,
        members: Members,
        schemes: list[Scheme],
        groups: Groups | None,
        encoding: Encoding,
        are_given: bool,
    ) -> None:
        first, z = schemes[0].calibration, members.z
        errors = [np.abs(s.calibration.scores * s.calibration.scales).mean() for s in schemes]
        sentence = (
            "The prediction comes from a Gaussian process, averaged over its hyperparameters."
        )
        if schemes[0].networks:
            weights = to_array(schemes[0].stack.combine(to_tensor(members.held_out[0]))[2])
            sentence = (
                "The prediction comes from a Gaussian process ({:.0%}), one on the nearest rows "
                "({:.0%}) and networks ({:.0%})."
            ).format(*weights.mean(axis=1))
        if np.ptp(z):
            share = errors[0] / np.abs(z - z.mean()).mean()
            sentence += f" On held-out rows, its mean error was {100 * share:.3g}% of a constant's."
            sentence += " So the inputs explain little or nothing." * bool(share > 0.9)
        kind, n_folds = "groups" if are_given else "rows", len(np.unique(first.folds))
        self.all += [
            sentence,
            f"The intervals were calibrated on {first.n_groups:,} {kind}, held out in {n_folds} "
            + ("folds." if n_folds > 1 else "fold.")
            + " They are for a point in a new group." * are_given
            + _resolution(first.n_groups, kind),
        ]
        if groups is not None:
            self.all.append(
                f"The rows fall into {len(groups.keys):,} groups by "
                f"{self._named(encoding.numeric[groups.inputs])}. Errors on a new group were "
                f"{errors[1] / max(errors[0], 1e-12):,.1f} times as large as on a known one, and a "
                "new one gets intervals of its own."
                + _resolution(schemes[1].calibration.n_groups, "groups")
            )


def _values(values: Floats) -> str:
    return listed([f"{value:g}" for value in pd.unique(values)])


def _resolution(n_groups: int, kind: str) -> str:
    if n_groups >= (needed := min_calibration_size(alpha=0.05)):
        return f" They resolve a chance down to 1 in {n_groups + 1:,}."
    return (
        f" A conformal 90% interval needs {needed} {kind} to be held out, and only {n_groups} "
        "could be. Its ends rest mostly on the model's own assumptions."
    )
