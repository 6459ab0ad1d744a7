"""Whether to trust a model, and what to do next, in plain sentences."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from uqmethods.conformal.ranks import min_calibration_size
from uqmethods.core.words import listed, rows_named
from uqmethods.io.cells import Doubt
from uqmethods.metrics import coverage_interval
from uqmethods.report.assessment import ORDER, Assessment, coverage_along, is_covered, is_discrete

# A model must leave less than this share of the target's variance unexplained.
MOST_UNEXPLAINED = 0.45
# The accepted chance that one kind of check finds fault with a sound model.
FALSE_ALARM = 0.02
# A share of the rows that is worth a warning, and one of the variation that is worth a mention.
MANY, LEANS = 0.1, 0.05
# Errors drift if their rank correlation with the rows' order is this strong, and is no chance.
DRIFT = 0.2
# An optimiser's last third of runs scatters by less than this share of its first third.
CONVERGING = 0.35


class Verdict(NamedTuple):
    """``headline`` is one of three answers, and ``concerns`` gives the reasons for it."""

    headline: str
    accuracy: str
    coverage: str
    concerns: list[str]


Trust = Enum("Trust", ["NOT_YET", "IN_PART", "YES"])


class Concern(NamedTuple):
    """``cases`` completes "Trust it only ..."."""

    trust: Trust
    reason: str
    action: str
    cases: str = ""


def judge(model: Assessment, n_rows_in_file: int) -> tuple[Trust, Verdict, str]:
    """The answer, its sentences, and the one thing to do."""
    found = [*_of_accuracy(model), *_of_coverage(model), *_of_rows(model, n_rows_in_file)]
    found.sort(key=lambda concern: concern.trust.value)
    confirm = "If you choose a design with it, confirm that design by one run."
    trust, _, action, _ = found[0] if found else Concern(Trust.YES, "", confirm)
    cases = [concern.cases for concern in found if concern.cases]
    headline = {
        Trust.NOT_YET: "Do not trust it yet.",
        Trust.IN_PART: f"Trust it only {', and '.join(cases[:2])}"
        + ", and see the further limits below" * bool(cases[2:])
        + ".",
        Trust.YES: "Trust it, for runs like those in the file.",
    }[trust]
    reasons = [concern.reason for concern in found]
    return trust, Verdict(headline, _accuracy(model), _coverage(model), reasons), action


def leaning(model: Assessment) -> str:
    if not (names := [*model.indices.index[model.indices["total"] > LEANS]]):
        return "It leans on no single input."
    return (
        f"It leans on {_named(names, 6)}. Is {'each' if names[1:] else 'that'} known before a "
        "run? If not, this accuracy is not real: name the true inputs with --features."
    )


def number(value: float, digits: int = 3) -> str:
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 100 <= abs(rounded) < 1e9 and not rounded % 1 else f"{rounded:g}"


def _errors(model: Assessment, answers: pd.DataFrame) -> list[str]:
    """The median error, and the one that nine in ten stay under."""
    sizes = model.errors(answers).abs().quantile([0.5, 0.9])
    if model.has_ratios:
        return [
            f"a factor of {number(ratio, 2)}" if ratio > 1.5 else f"{number(100 * (ratio - 1), 2)}%"
            for ratio in np.exp(sizes)
        ]
    unit = model.runs.X.attrs.get("units", {}).get(model.y.name, "")
    return [f"{number(size, 2)} {'points' if unit == '%' else unit}".strip() for size in sizes]


def _named(names: list[str], most: int) -> str:
    return listed([f'"{name}"' if "," in name else name for name in names], most=most)


def _accuracy(model: Assessment) -> str:
    groups, (median, most) = model.runs.groups, _errors(model, model.held_out)
    rows = "runs that it has not seen" if groups is None else f"a new {groups.name}"
    sentence = f"On {rows}, its median error is {median}, and nine in ten errors are under {most}."
    if model.runs.censored is not None:
        sentence += (
            f" The {model.runs.censored.sum():,} run-outs were fitted, but cannot be scored."
        )
    if model.new_groups is not None:
        errors = listed(_errors(model, model.new_groups))
        sentence += (
            f" For a new combination of {_named(model.group_columns, 4)}, they are {errors}."
        )
    return sentence


def _coverage_range(answers: pd.DataFrame) -> tuple[float, float]:
    groups = None if answers["group"].is_unique else answers["group"]
    return coverage_interval(answers["y"], answers["lower"], answers["upper"], groups=groups)


def _coverage(model: Assessment) -> str:
    held, (low, high) = is_covered(model.tested), _coverage_range(model.tested)
    is_grouped = model.runs.groups is not None or bool(model.group_columns)
    kind = ", each in a group that the model had not seen" * is_grouped
    return (
        f"In a separate test, its {model.level} intervals held for {held.sum():,} of {len(held):,} "
        f"runs ({held.mean():.0%}){kind}. That puts the true rate between {low:.0%} and {high:.0%}."
    )


def _of_accuracy(model: Assessment) -> Iterator[Concern]:
    answers, name = model.held_out, model.y.name
    if (unexplained := model.unexplained(answers)) > MOST_UNEXPLAINED:
        explained = f"only {1 - unexplained:.0%}" if unexplained < 0.95 else "almost none"
        yield Concern(
            Trust.NOT_YET,
            f"It explains {explained} of the variation in {name}, so it is not much better than a "
            "constant.",
            f"Look for an input that is missing, or for the cause of the scatter in {name}.",
        )
    if (new := model.new_groups) is not None:
        n_groups, needed = new["group"].nunique(), min_calibration_size(alpha=model.alpha / 2)
        if n_groups < needed or model.unexplained(new) > MOST_UNEXPLAINED:
            yield Concern(
                Trust.IN_PART,
                f"The runs fall into {n_groups:,} groups that share some inputs, too few to "
                f"{'vouch for' if n_groups < needed else 'predict'} a new one.",
                "To predict a new group, run more groups.",
                "within the groups of runs in the file",
            )
    trend = model.errors(answers).groupby(answers["group"], sort=False).mean()
    rho, chance = stats.spearmanr(trend, np.arange(len(trend))) if trend.nunique() > 2 else (0, 1)
    # In a file that is sorted by its target, the errors follow the order for that reason.
    is_sorted = answers["y"].is_monotonic_increasing or answers["y"].is_monotonic_decreasing
    if abs(rho) > DRIFT and chance < FALSE_ALARM / 5 and not is_sorted:
        yield Concern(
            Trust.NOT_YET,
            "Its errors drift from the first rows to the last, so the next runs may miss their "
            "intervals.",
            "Find what changed between the runs, and add it as an input.",
        )
    numeric, third = model.encoded[:, : len(model.state.encoding.numeric)], len(model.y) // 3
    first, last = (stats.iqr(part, axis=0) for part in (numeric[:third], numeric[-third:]))
    if numeric.size and np.mean(last < CONVERGING * first) > 0.6:
        yield Concern(
            Trust.IN_PART,
            "The rows close in on one point, as an optimiser's runs do. Away from that path, the "
            "errors can be far larger than the intervals.",
            "Add runs that are spread over the whole range of the inputs.",
            "near the path of these runs",
        )


def _of_coverage(model: Assessment) -> Iterator[Concern]:
    alpha, has_groups = model.alpha, model.runs.groups is not None
    n = model.held_out["group"].nunique() if has_groups else len(model.held_out)
    # With fewer rows, not even a test without a single miss would prove the rate.
    needed = min_calibration_size(alpha=alpha, confidence=0.95)
    needed = min_calibration_size(alpha=alpha / 2) if has_groups else needed
    if n < needed:
        kind = "groups" if has_groups else "runs"
        reason = f"There are {n} {kind}, and {model.level} intervals need {needed} to be checked."
        yield Concern(Trust.NOT_YET, reason, f"Add at least {needed - n} more {kind}.")
    elif _coverage_range(model.tested)[1] < 1 - alpha:
        reason = (
            f"Its intervals held for only {is_covered(model.tested).mean():.0%} of the runs tested."
        )
        yield Concern(Trust.NOT_YET, reason, "Add runs where it missed, as the plots below show.")
    along = coverage_along(model.X, model.held_out)
    for name, bins in along.items():
        is_category = name != ORDER and is_discrete(model.X[name])
        # Rows of one group count as one, and the many bins of numbers share one false alarm.
        sizes = np.ceil(bins["n"] * n / len(model.held_out))
        chances = stats.binom.cdf(np.ceil(bins["coverage"] * sizes - 1e-9), sizes, 1 - alpha)
        is_sure = chances < FALSE_ALARM / len(bins) / (1 if is_category else len(along))
        poor = bins[is_sure & (bins["coverage"] < 1 - 2 * alpha)]
        scarce = bins[is_category & (bins["n"] < min_calibration_size(alpha=alpha))]
        if len(poor):
            held = np.average(poor["coverage"], weights=poor["n"])
            values, finding = _values(poor), f"its intervals held for only {held:.0%} of the runs"
        elif 0 < scarce["n"].sum() < len(model.held_out) / 2:
            values, finding = _values(scarce), "the runs are too few to check its intervals"
        else:
            continue
        if name == ORDER:
            action = "Find what sets those runs apart, and add it as an input."
            where, cases = f"In rows {values}", f"for runs unlike rows {values}"
        else:
            action = f"Add runs where {name} is {values}."
            where, cases = f"Where {name} is {values}", f"where {name} is not {values}"
        yield Concern(Trust.IN_PART, f"{where}, {finding}.", action, cases)


def _values(bins: pd.DataFrame) -> str:
    ends = bins[["low", "high"]].map(lambda e: e or "blank" if isinstance(e, str) else number(e, 4))
    return listed([" to ".join(dict.fromkeys(pair)) for pair in ends.to_numpy()], "or", most=3)


def _of_rows(model: Assessment, n_rows_in_file: int) -> Iterator[Concern]:
    y, state = model.y, model.state
    counts = model.held_out["y"].value_counts()
    if counts.iloc[0] > max(2, MANY * counts.sum()) and (counts == 1).mean() > 0.8:
        value = f"{counts.index[0]:.12g}"
        yield Concern(
            Trust.IN_PART,
            f"{y.name} is exactly {value} in {(y == counts.index[0]).sum():,} rows, as it would be "
            "in runs that failed or were stopped.",
            f'If they failed, add --drop "{y.name}={value}". If they were stopped before the true '
            f'value was reached, add --censored "{y.name}={value}".',
            f"if {value} is a real result",
        )
    if (n_lost := n_rows_in_file - len(y) + len(state.set_aside)) > MANY * n_rows_in_file:
        yield Concern(
            Trust.IN_PART,
            f"{n_lost:,} of the file's {n_rows_in_file:,} rows were left out. The model cannot "
            "foresee a failed run, and may be wrong where those rows lay.",
            "Check that your designs are not like the rows that were left out.",
            "for runs like those that were kept",
        )
    is_coded = (model.X.isna() & model.runs.X.notna()).any(axis=1)
    for rows, finding in (
        (
            y.index[state.set_aside],
            f"{y.name} looks like a code for a failed run, and was left out",
        ),
        (y.index[is_coded], "an input looks like a code for a missing value, and was taken as one"),
        (
            y.index[state.outliers],
            f"{y.name} is far from what the other runs suggest, and was kept",
        ),
    ):
        if len(rows):
            where = rows_named(rows, most=4)
            yield Concern(Trust.YES, f"In {where}, {finding}.", f"Check {where} for an error.")
    for note in (note for note in model.runs.notes if isinstance(note, Doubt)):
        yield Concern(Trust.YES, note, "Check that the file holds only the rows that you mean.")
    for end in state.target.bounds[state.target.is_inferred]:
        reason = f"Many runs end at {y.name} = {end:g}, so no answer goes beyond it."
        action = "If a run can go beyond it, add --bounds -inf inf."
        if end == y.max():
            action = f'If those runs were stopped early, add --censored "{y.name}={end:.12g}".'
        yield Concern(Trust.YES, reason, action)
