"""L-BFGS-B, for objectives that get their gradient by autograd."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array, to_tensor

# L-BFGS-B remembers this many steps. More than its default costs nothing here, and saves steps.
REMEMBERED_STEPS = 30


def with_gradient(objective: Callable[[Tensor], Tensor], points: Floats) -> tuple[Floats, Floats]:
    """The value and the gradient at each point. Where either is not finite, the value is inf."""
    with torch.inference_mode(False), torch.enable_grad():
        trial = to_tensor(np.array(points)).requires_grad_()
        found = objective(trial)
        values, gradients = map(to_array, (found, *torch.autograd.grad(found.sum(), trial)))
    is_finite = np.isfinite(values) & np.isfinite(gradients).all(axis=-1)
    return np.where(is_finite, values, np.inf), np.where(is_finite[..., None], gradients, 0)


def minimise(
    objective: Callable[[Tensor], Tensor],
    start: Floats,
    least_gain: float,
    max_steps: int,
) -> tuple[float, Floats]:
    """The least value, and its point. It ends when five steps have gained under ``least_gain``."""
    values: list[float] = []

    def evaluate(point: Floats) -> tuple[float, Floats]:
        value, gradient = with_gradient(objective, point)
        return min(float(value), 1e10), gradient  # The line search cannot step back from inf.

    def stop_when_settled(intermediate_result: OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        if len(values) > 5 and values[-6] - values[-1] < least_gain:
            raise StopIteration

    options = {"maxiter": max_steps, "maxcor": REMEMBERED_STEPS}
    end = minimize(
        evaluate, start, (), "L-BFGS-B", True, callback=stop_when_settled, options=options
    )
    return end.fun, end.x
