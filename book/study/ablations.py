"""Surrogate with one part switched off. These are patches, since no user should want them."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np

from uqmethods.surrogate import members, prior


def withholding(member):
    """Fit a large table as usual, and then give one member no weight in the stack."""
    stacked = members._stacked

    def fit(*arguments):
        found = stacked(*arguments)
        for held_out in found.held_out:
            held_out[member, 0] += 1e3
        return found

    return {"members._stacked": fit}


def at_the_mode(posterior, mode, V, z, is_seen, rng):
    return np.tile(mode.vector, (1, len(is_seen), 1))


# For each part, what stands in for the names within uqmethods.surrogate.
PARTS = {
    "the target's warp": {
        "inference.warp_target": lambda u, strength: u + 0 * strength,
        "inference.log_slope": lambda u, strength: 0 * u,
        "fitting.usual_target_strengths": lambda *_: (0, 0),
    },
    "the inputs' warps": {
        f"{name}.warp_inputs": lambda U, strengths: U - 0.5
        for name in ("inference", "members", "state")
    },
    "the sampling of hyperparameters": {"inference.Posterior.draws": at_the_mode},
    "the additive term": {"prior.BY_COLUMN": prior.BY_COLUMN | {"additive": (-40, 1, 1)}},
    "amplitudes that vary": {"prior.SLOPE": 0.03},
    "heavy-tailed noise": {"prior.FREEDOM": 200, "process.FREEDOM": 200},
    "the extrapolation variance": {"stacking.EXTRAPOLATION": 0},
    "local calibration": {"calibration.NEIGHBOURHOODS": {1: 0.0}},
    "the networks": withholding(2),
    "the process on the nearest rows": withholding(1),
    "the search for groups": {"groups.LEAST_TIE": np.inf},
}
PREFIX = "Surrogate without "


@contextmanager
def without(method):
    """Switch off the part that the method's name says that it lacks, if it names one."""
    with ExitStack() as stack:
        for name, stand_in in PARTS.get(method.removeprefix(PREFIX), {}).items():
            stack.enter_context(patch(f"uqmethods.surrogate.{name}", stand_in))
        yield
