"""The steps of a surrogate's fit, in order."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch

from uqmethods.core.arrays import Flags, Floats, Indices, to_array, to_tensor
from uqmethods.core.outliers import is_failure_code
from uqmethods.core.state import stack as stacked
from uqmethods.gp.estimator import informative_rows
from uqmethods.surrogate.calibration import Calibration
from uqmethods.surrogate.censoring import fillings
from uqmethods.surrogate.columns import Columns, Encoding
from uqmethods.surrogate.domain import Domain
from uqmethods.surrogate.groups import Groups
from uqmethods.surrogate.inference import Posterior
from uqmethods.surrogate.members import (
    FEW_ROWS,
    MOST_ROWS,
    N_CHAINS,
    Folds,
    Members,
    fit_members,
    predict_members,
)
from uqmethods.surrogate.notes import Notes
from uqmethods.surrogate.prior import Prior
from uqmethods.surrogate.process import Process
from uqmethods.surrogate.stacking import Stack
from uqmethods.surrogate.state import Fitted, Scheme
from uqmethods.surrogate.warps import Target, usual_strengths, usual_target_strengths

# As the user gives them: None is an end that is left to the data.
Bounds: TypeAlias = tuple[float | None, float | None]

# An end is a pile if it has this many times the rows of any value between the ends.
PILE = 5
# A row is named if it errs by this many scales, and by over half the targets' own spread.
OUTLYING = 6


def fit(
    frame: pd.DataFrame,
    y: pd.Series,
    groups: Indices | None,
    is_censored: Flags,
    bounds: Bounds,
    device: torch.device,
    rng: np.random.Generator,
    report_step: Callable[[], object],
) -> Fitted:
    columns = Columns.of(frame)
    notes = Notes(columns, frame.index)
    targets = y.to_numpy()
    values, set_aside = _without_codes(columns.read(frame), targets, is_censored, notes)
    kept = np.setdiff1d(np.arange(len(y)), set_aside)
    ends, is_inferred = _bounds(targets, kept, is_censored, bounds, notes)
    encoding = Encoding.of(values[kept], columns)
    notes.inputs(values[kept], encoding)
    U, n_numeric = to_array(encoding.apply(to_tensor(values))), len(encoding.numeric)

    def posterior_of(rows: Indices, table: Floats, labels: Indices) -> tuple[Posterior, Target]:
        """``table`` has a column for each filling of the targets, and the first is fitted."""
        low, span = float(table[rows].min()), float(np.ptp(table[rows]))
        u = (table[rows, 0] - low) / (span or 1)
        ranges = zip(U[rows[:MOST_ROWS]].T, encoding.low, encoding.span, strict=False)
        usual = [*(usual_strengths(*c) for c in ranges), usual_target_strengths(u, low, span)]
        peaks = np.r_[[np.zeros(n_numeric + 1)], np.transpose(usual)]
        prior = Prior(encoding.ties, n_numeric, has_groups=labels.max() >= 0)
        posterior = Posterior(prior, U[rows], u, labels, peaks, report_step)
        return posterior, Target(low, span, 0, ends, is_inferred)

    filled = targets[:, None]
    if is_censored.any():
        notes.run_outs(np.flatnonzero(is_censored))
        rows = rng.permutation(kept)
        posterior, target = posterior_of(rows, filled, np.full(len(rows), -1))
        z, strength = fillings(posterior, is_censored[rows], rng)
        imputed = to_array(replace(target, strength=strength).back(to_tensor(z), to_tensor(z)))
        filled = filled.repeat(z.shape[1], axis=1)
        filled[rows[is_censored[rows]]] = imputed[is_censored[rows]]
        targets = filled[:, 0]

    # Exact copies count once, or they would prove that there is no noise.
    rows = rng.permutation(kept[informative_rows(U[kept], targets[kept])])
    rows = rows if len(rows) > 2 else kept
    found = Groups.found_in(U[rows, :n_numeric], rng) if groups is None else None
    labels = np.full(len(rows), -1) if found is None else found.labels(U[rows])
    group_ids = [np.arange(len(rows))] + [labels] * (found is not None)
    if groups is not None:
        group_ids = [labels := _numbered(groups[rows])]
    folds = [Folds.of(ids, rng) for ids in group_ids]
    if found is not None:
        folds[0] = folds[0].of_known(labels)

    posterior, target = posterior_of(rows, filled, labels)
    members = fit_members(posterior, folds, device, rng)
    target = replace(target, strength=float(members.strengths[-1]))

    # A copy of a row has the held-out answers of the first of its kind.
    kinds = pd.DataFrame(np.c_[U, targets]).groupby([*range(U.shape[1] + 1)], sort=False).ngroup()
    schemes = [_scheme(members, i, plan, rows, kinds.to_numpy()) for i, plan in enumerate(folds)]
    outliers = np.setdiff1d(_outliers(schemes[0], members.z), np.flatnonzero(is_censored))
    notes.outliers(targets, outliers)
    notes.warps(members.strengths, encoding, is_constant=not target.span)
    notes.calibration(members, schemes, found, encoding, are_given=groups is not None)

    first, *others = members.processes
    if is_censored.any():
        first = _with_fillings(first, to_array(target.forward(to_tensor(filled[rows[:MOST_ROWS]]))))
    is_constant = ~columns.is_text & ~np.isin(np.arange(values.shape[1]), encoding.numeric)
    units_of = frame.attrs.get("units")
    return Fitted(
        columns,
        encoding,
        notes.all,
        members.strengths[:-1],
        found,
        target,
        [first, *others],
        schemes,
        Domain.of(
            U[rows[:MOST_ROWS], :n_numeric],
            members.V[:MOST_ROWS, :n_numeric].copy(),
            folds[-1].folds[:MOST_ROWS],
        ),
        np.where(is_constant, np.fmax.reduce(values[kept]), np.nan),
        set_aside,
        outliers,
        target_name=str(y.name),
        units=[str(units_of.get(name, "")) for name in frame] if isinstance(units_of, dict) else [],
    )


def _with_fillings(process: Process, z: Floats) -> Process:
    """Each draw gets a filling of its own, so that their disagreement counts in the variance."""
    n_draws = max(process.kernel.n_draws, N_CHAINS)
    repeated = process.draws(np.arange(n_draws) % process.kernel.n_draws)
    return replace(repeated, fillings=z.T[np.linspace(0, len(z.T) - 1, n_draws).astype(int)])


def _numbered(groups: Indices) -> Indices:
    labels = pd.factorize(groups)[0]
    if len(labels) - np.bincount(labels).max() < 2:
        raise ValueError("groups must leave at least two different rows outside the largest group.")
    return labels


def _without_codes(
    values: Floats, y: Floats, is_censored: Flags, notes: Notes
) -> tuple[Floats, Indices]:
    """A code such as -999 is a blank among the inputs, and sets its row aside as a target."""
    is_coded = np.column_stack([is_failure_code(column) for column in values.T])
    is_coded &= ~notes.columns.is_text
    for column in np.flatnonzero(is_coded.any(axis=0)).tolist():
        notes.coded_input(column, np.flatnonzero(is_coded[:, column]), values[:, column])
    if len(set_aside := np.flatnonzero(is_failure_code(y) & ~is_censored)):
        notes.coded_targets(y, set_aside)
    return np.where(is_coded, np.nan, values), set_aside


def _bounds(
    y: Floats, kept: Indices, is_censored: Flags, given: Bounds, notes: Notes
) -> tuple[Floats, np.ndarray]:
    """The ends that were given, and any other on which the targets pile up. Which were inferred."""
    ends = np.array(
        [
            open_end if end is None else end
            for end, open_end in zip(given, (-np.inf, np.inf), strict=True)
        ]
    )
    if len(outside := kept[(y[kept] < ends[0]) | (y[kept] > ends[1])]):
        raise ValueError(
            f"y is outside bounds={given} in {notes.rows(outside)}, first at {y[outside[0]]:g}. "
            "Correct the values, or the bounds."
        )
    values, counts = np.unique(y[kept], return_counts=True)
    is_pile = counts[[0, -1]] >= PILE * (counts[1:-1].max() if len(counts) > 2 else np.inf)
    is_inferred = is_pile & [given[0] is None, given[1] is None and not is_censored.any()]
    for side in np.flatnonzero(is_inferred).tolist():
        notes.pile(values[-side], counts[-side], side)
    return np.where(is_inferred, values[[0, -1]], ends), is_inferred


def _scheme(members: Members, i: int, folds: Folds, rows: Indices, kinds: Indices) -> Scheme:
    held, z = folds.held_out, members.z[folds.held_out]
    stack = Stack.of(members.held_out[i], z, folds.group_ids[held])
    centres, scales, _ = map(to_array, stack.combine(to_tensor(members.held_out[i])))
    scores, located = members.optimism * (z - centres) / scales, np.c_[centres, scales]
    if i == 0:
        # So that a value which was observed never gets a tiny chance at its own inputs, a far row
        # has the worse of its two scores, and an outlier lies where the full model puts it.
        far = np.argsort(-np.abs(scores))[: 2 + len(scores) // 50]
        *place, seen = _when_seen(members, stack, held[far])
        is_outlier, was_above = np.abs(seen) > OUTLYING, scores[far] > 0
        located[far[is_outlier]] = np.transpose(place)[is_outlier]
        scores[far] = np.where(was_above, seen.clip(min=scores[far]), seen.clip(max=scores[far]))
    order = np.argsort(scores)
    rising = held[order]
    calibration = Calibration(
        members.V[rising],
        centres[order],
        scales[order],
        scores[order],
        folds.group_ids[rising],
        folds.folds[rising],
        # So few groups can look easy by luck, and the posterior knows better.
        only_widens=bool(folds.group_ids.max() < FEW_ROWS),
        located=located[order],
    )
    by_kind = np.full(len(kinds), -1)
    by_kind[kinds[rows[rising]]] = np.arange(len(held))
    positions = by_kind[kinds]
    positions[rows[rising]] = np.arange(len(held))
    return Scheme(members.networks[i], stack, calibration, positions)


def _when_seen(members: Members, stack: Stack, rows: Indices) -> Floats:
    """The centres, scales and scores of these rows, from the members that were fitted to them."""
    networks = stacked(members.networks[0]) if members.networks[0] else None
    V, groups = to_tensor(members.V[rows]), to_tensor(members.processes[-1].groups[rows])
    predicted = predict_members(members.processes, networks, V, groups)
    centres, scales, _ = map(to_array, stack.combine(predicted))
    return np.array([centres, scales, (members.z[rows] - centres) / scales])


def _outliers(scheme: Scheme, z: Floats) -> Indices:
    sizes, (first, third) = np.abs(scheme.calibration.scores), np.quantile(z, [0.25, 0.75])
    is_far = (sizes > OUTLYING) & (sizes * scheme.calibration.scales > (third - first) / 2)
    return np.flatnonzero((scheme.positions >= 0) & is_far[scheme.positions])
