"""Random numbers that never come from a global generator."""

from typing import TypeAlias

import numpy as np

Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None


def make_generator(random_state: Seed) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(draw_seed(random_state))
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator | np.random.RandomState) -> int:
    """A seed below 2**31, which every library accepts."""
    return int.from_bytes(rng.bytes(4), "little") // 2
