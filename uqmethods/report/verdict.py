"""How good a model is, and what should stop a reader from trusting it, in plain sentences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uqmethods.conformal.ranks import min_calibration_size
from uqmethods.core.words import columns_named, listed, rows_named
from uqmethods.io.cells import Doubt
from uqmethods.report.assessment import Assessment
from uqmethods.report.insight import Insight
from uqmethods.report.leaks import EVEN, dependent_inputs, evenness, revealing_inputs

# The model's error over a constant's, and over a line's, beyond which it has lost to that rival.
USELESS, BEHIND_LINE = 0.9, 1.25
# Shares of the rows that are worth a warning.
MANY_LOST, MANY_ALIKE = 0.1, 0.1
# On this many times the error, rows of a new group deserve a warning of their own.
HARDER = 1.5
# An optimiser's last third of runs scatters by less than this share of its first third.
CONVERGING, LEAST_PATH = 0.35, 20


class Verdict(NamedTuple):
    """``concerns`` is empty if nothing was found against the model."""

    headline: str
    accuracy: str
    coverage: str
    concerns: list[str]


def verdict_of(insight: Insight, n_rows_in_file: int) -> Verdict:
    own = insight.assessment
    concerns = [
        *_weaknesses(own),
        *_leaks(insight),
        *_doubts_of_rows(own, n_rows_in_file),
        *_doubts_of_design(own),
        *(note for note in own.runs.notes if isinstance(note, Doubt)),
    ]
    error = _typical_error(own, own.rmse["model"])
    if own.rmse["model"] > USELESS * own.rmse["constant"]:
        headline = f"These inputs do not predict {own.y.name}."
    else:
        headline = f"The model of {own.y.name} typically errs by {error}."
    return Verdict(headline, _accuracy(own), _coverage(own), concerns)


def number(value: float, digits: int = 3) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:.{digits}g}"


def _typical_error(own: Assessment, error: float) -> str:
    if own.is_logarithmic:
        factor = np.exp(error)
        return f"a factor of {number(factor, 2)}" if factor > 1.5 else f"{number(100 * error, 2)}%"
    return f"{number(error, 2)} {own.X.attrs.get('units', {}).get(own.y.name, '')}".strip().replace(
        " %", " percentage points"
    )


def _accuracy(own: Assessment) -> str:
    scale = " (the target spans decades, so errors are ratios)" * own.is_logarithmic
    line = "a straight line" + " through the logarithms" * own.is_logarithmic
    ours, of_line, of_constant = (_typical_error(own, error) for error in own.rmse)
    return (
        f"On {len(own.held_out):,} rows, each predicted without being seen, its root-mean-square "
        f"error is {ours}{scale}. On the same rows, {line} errs by {of_line}, and a constant by "
        f"{of_constant}."
    )


def _coverage(own: Assessment) -> str:
    check, n = own.check, len(own.check.answers)
    low, high = check.coverage_range
    new = f", which were new in {columns_named(check.new_in)}" if check.new_in else ""
    return (
        f"Its {own.level} intervals held for {check.n_covered:,} of {n:,} rows "
        f"({check.n_covered / n:.0%}) that were kept out of a second fit{new}. A test of that size "
        f"puts the true rate between {low:.0%} and {high:.0%}."
    )


def _weaknesses(own: Assessment) -> Iterator[str]:
    rmse, nominal = own.rmse, 1 - own.alpha
    if rmse["model"] > USELESS * rmse["constant"]:
        yield (
            "The model is hardly better than a constant, so its intervals only show the spread of "
            "the target. An input may be missing, or the runs may be too few."
        )
    elif rmse["model"] > BEHIND_LINE * rmse["line"] and rmse["model"] > 1e-3 * rmse["constant"]:
        yield "A straight line is clearly more accurate here. Consider using it instead."
    if own.check.coverage_range[1] < nominal:
        yield f"The intervals held less often than {own.level}, by more than chance explains."
    n_units, needed = (
        own.state.schemes[0].calibration.n_units,
        min_calibration_size(alpha=own.alpha / 2),
    )
    if n_units < needed:
        units = "distinct rows" if own.runs.groups is None else "groups"
        yield (
            f"There are {n_units} {units}, and {own.level} intervals need {needed} to be "
            "calibrated. Their ends rest on an assumed shape of the errors."
        )


def _leaks(insight: Insight) -> Iterator[str]:
    own = insight.assessment
    advice = (
        "If such a column is a result of the run, you will not know it for a new design, and the "
        "accuracy above is an illusion. Name the true inputs with --features."
    )
    dependent = dependent_inputs(insight.X, insight.importance)
    revealing = revealing_inputs(insight.X, own.y[own.is_sound])
    if dependent:  # Beside a result, an evenly spread column is more likely the true input.
        revealing = [name for name in revealing if evenness(insight.X[name]) < EVEN]
    findings = []
    if revealing:
        each = "each of " * (len(revealing) > 1)
        findings.append(f"{each}{columns_named(revealing)} alone gives it almost exactly")
    if dependent := [name for name in dependent if name not in revealing]:
        findings.append(f"{columns_named(dependent)} can be computed from the other inputs")
    if findings:
        yield f"An input may give the target away: {', and '.join(findings)}. {advice}"


def _doubts_of_rows(own: Assessment, n_rows_in_file: int) -> Iterator[str]:
    if not own.is_sound.all():
        yield (
            f"The target looks like a code for a failed run in "
            f"{rows_named(own.y.index[~own.is_sound])}. The model and the figures above leave "
            "such rows out."
        )
    if len(outliers := own.state.outliers):
        yield (
            f"The target is far from what the other rows suggest in "
            f"{rows_named(own.y.index[outliers])}. That may be real, so the model and the figures "
            "above keep such rows. Check them."
        )
    if own.is_wild.any():
        columns, rows = own.X.columns[own.is_wild.any(axis=0)], own.X.index[own.is_wild.any(axis=1)]
        yield (
            f"A value of {columns_named(list(columns))} looks wrong in {rows_named(rows)}, and was "
            "taken as a blank."
        )
    if (n_lost := n_rows_in_file - len(own.y)) > MANY_LOST * n_rows_in_file:
        yield (
            f"{n_lost:,} of the file's {n_rows_in_file:,} rows were left out. The model cannot "
            "foresee a failed run, and may be wrong where those rows lay."
        )
    counts = own.y[own.is_sound].value_counts()
    if counts.iloc[0] > max(2, MANY_ALIKE * len(own.y)) and (counts == 1).sum() > 0.8 * len(counts):
        value = f"{counts.index[0]:.12g}"
        yield (
            f"The target is exactly {value} in {counts.iloc[0]:,} rows. If those runs failed or "
            f'were stopped, leave them out with --drop "{own.y.name}={value}".'
        )


def _doubts_of_design(own: Assessment) -> Iterator[str]:
    state = own.state
    if own.group_columns:
        answers, n_groups = (
            state.held_out_in(-1, own.alpha),
            state.schemes[-1].calibration.n_units,
        )
        errors = own.scaled(answers["prediction"]) - own.scaled(own.y.iloc[answers.index])
        if (rmse := float(np.sqrt(np.mean(errors**2)))) > HARDER * own.rmse["model"]:
            few = " So few cannot calibrate them." * (
                n_groups < min_calibration_size(alpha=own.alpha / 2)
            )
            yield (
                f"That accuracy is for rows like the known ones. At new values of "
                f"{listed([*map(repr, own.group_columns)])}, the error was "
                f"{_typical_error(own, rmse)}, and the intervals there are wider. {n_groups:,} "
                f"such cases could be tested.{few}"
            )
    numeric, third = own.encoded[:, : len(state.encoding.numeric)], len(own.y) // 3
    if len(own.y) >= LEAST_PATH and numeric.size:
        first, last = (
            np.subtract(*np.quantile(part, [0.75, 0.25], axis=0))
            for part in (numeric[:third], numeric[-third:])
        )
        if np.mean(last < CONVERGING * first) > 0.6:
            yield (
                "The rows close in on one point, as an optimiser's runs do. They test the model "
                "only near that path. Elsewhere its errors can be far larger than its intervals."
            )
