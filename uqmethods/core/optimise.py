"""Many small minimisations in step, so that each round of their objectives is one batch."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, to_array

# From the trial points of some of the problems, and their numbers, to a value for each.
Objective: TypeAlias = Callable[[Tensor, Indices], Tensor]

# The variables are logarithms or the like, for which a longer step is never to be trusted.
LONGEST_STEP = 0.7
# A step must gain this share of what the slope promised (Armijo's rule), or it shrinks.
LEAST_GAIN_SHARE, SHRINKAGE = 1e-4, 0.3


def minimise_each(
    objective: Objective,
    starts: Floats,
    device: torch.device,
    tolerance: float,
    max_steps: int,
    curvature: float = 1.0,
    report_step: Callable[[], object] = lambda: None,
) -> tuple[Floats, Floats]:
    """BFGS from each row of ``starts``. No problem's path depends on another's.

    A problem ends when its last step gained, and its next one promises, less than ``tolerance``.
    ``curvature`` is a first guess at the second derivatives. Returns the points and their values.
    """

    def evaluate(points: Floats, problems: Indices) -> tuple[Floats, Floats]:
        with torch.inference_mode(False), torch.enable_grad():
            trial = torch.tensor(points, device=device, requires_grad=True)
            values = objective(trial, problems)
            (gradients,) = torch.autograd.grad(values.sum(), trial)
        report_step()
        return to_array(values), to_array(gradients)

    points, active = starts.copy(), np.arange(len(starts))
    values, gradients = evaluate(points, active)
    inverse_hessians = np.tile(np.eye(starts.shape[1]) / curvature, (len(starts), 1, 1))
    shares, gains = np.ones(len(starts)), np.full(len(starts), np.inf)
    for _ in range(max_steps):
        steps = -np.einsum("bij,bj->bi", inverse_hessians[active], gradients[active])
        longest = np.abs(steps).max(axis=1).clip(min=LONGEST_STEP)
        steps *= (shares[active] * LONGEST_STEP / longest)[:, None]
        promised = -np.sum(steps * gradients[active], axis=1)
        goes_on = np.maximum(promised, gains[active]) > tolerance
        active, steps, promised = active[goes_on], steps[goes_on], promised[goes_on]
        if not len(active):
            break
        new_values, new_gradients = evaluate(points[active] + steps, active)
        gained = values[active] - new_values
        is_good = (gained > LEAST_GAIN_SHARE * promised) & np.isfinite(new_gradients).all(axis=1)
        gains[active] = np.where(is_good, gained, promised)
        shares[active] = np.where(is_good, 1, SHRINKAGE * shares[active])
        moved, steps, new_gradients = active[is_good], steps[is_good], new_gradients[is_good]
        changes = new_gradients - gradients[moved]
        inverse_hessians[moved] = _updated(inverse_hessians[moved], steps, changes)
        points[moved] += steps
        values[moved], gradients[moved] = new_values[is_good], new_gradients
    return points, values


def _updated(inverse_hessians: Floats, steps: Floats, changes: Floats) -> Floats:
    """The BFGS update. A step along which the slope did not rise says nothing, and is skipped."""
    rise = np.sum(steps * changes, axis=1, keepdims=True)
    scaled = steps / np.where(rise > 1e-12, rise, np.inf)
    mapped = np.einsum("bij,bj->bi", inverse_hessians, changes)
    half = scaled * (rise + np.sum(changes * mapped, axis=1, keepdims=True)) / 2 - mapped
    outer = scaled[:, :, None] * half[:, None]
    return inverse_hessians + outer + outer.transpose(0, 2, 1)
