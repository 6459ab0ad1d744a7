"""What is believed of the hyperparameters before any target is seen.

A pair is the mean and the standard deviation of a normal prior on a logarithm. Variances are
relative to that of the smooth term, and lengths to the range of an input.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, like
from uqmethods.surrogate.kernel import Kernel

# These have a value for each column. The pair is for their mean, and the third number is the
# standard deviation of each about that mean. Lengths are in typical distances between two rows.
BY_COLUMN = {"length": (0, 2, 1.5), "rough length ratio": (0, 1.5, 1), "additive": (-4, 3, 1.5)}
SINGLE = {
    "rough": (-4, 3),
    "linear": (0, 2.5),
    "group": (-3, 1),
    "noise": (-13.8, 6),
    "additive length": (-1.4, 0.7),
}
# A profile's logit changes by about this much across all the numeric inputs together, and across
# each flag: measurements may be far noisier than computations.
SLOPE = 3.0
# A warp's prior has a peak of this width at each of its usual strengths.
PEAK_WIDTH = 0.2
# The degrees of freedom of the noise, and of every tail that the rows cannot show.
FREEDOM = 4
# A normal with this many times the squared scale of Student's noise is as informative.
NORMAL_FACTOR = (FREEDOM + 3) / (FREEDOM + 1)
# Each input's additive term is a series of this many cosines.
N_WAVES = 8


@dataclass(frozen=True)
class Prior:
    """``ties`` numbers the column behind each input, whose flags share their hyperparameters."""

    ties: Indices
    n_numeric: int
    has_groups: bool
    # Without them, the noise and the roughness are the same at all inputs.
    has_profiles: bool = True

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The parts of a vector of hyperparameters, in order."""
        slopes = dict.fromkeys(["rough slopes", "noise slopes"], 1 + len(self.ties))
        return dict.fromkeys(BY_COLUMN, self.ties.max() + 1) | slopes | dict.fromkeys(SINGLE, 1)

    def _parts(self, vectors: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.sizes, vectors.split([*self.sizes.values()], dim=1), strict=True))

    def start(self, **changes: float) -> Floats:
        """The prior's mean, with these changes."""
        means = {name: prior[0] for name, prior in (BY_COLUMN | SINGLE).items()} | changes
        return np.repeat([means.get(name, 0.0) for name in self.sizes], [*self.sizes.values()])

    def kernel(self, vectors: Tensor) -> Kernel:
        parts, ties = self._parts(vectors), self.ties.tolist()
        typical_distance = math.sqrt(len(parts["length"].T) / 6)
        logs = torch.stack([parts["length"], parts["length"] + parts["rough length ratio"]])
        rough, noise = (
            torch.cat([parts[name] / 2, parts[f"{name} slopes"] * self.has_profiles], dim=1)
            for name in ("rough", "noise")
        )
        level = torch.zeros_like(rough)
        level[:, 0] = math.log(2)  # With no slopes, the sigmoid is one half.
        # A cosine's variance is the spectral density of an RBF kernel (eq-surrogate-additive).
        frequencies = like(np.arange(1, N_WAVES + 1) * math.pi / 1.5, vectors)
        length = parts["additive length"]
        density = length - (frequencies * length.exp()).square() / 2
        waves = (parts["additive"][:, : self.n_numeric, None] + density[:, None]).flatten(1)
        variances = torch.cat([parts["linear"].expand(-1, 1 + len(ties)), waves], dim=1)
        return Kernel(
            ["rbf", "matern32"],
            typical_distance * logs.exp()[..., ties],
            torch.stack([level, rough, noise]),
            frequencies,
            (variances / 2).exp(),
            parts["group"][:, 0].exp() * self.has_groups,
        )

    def penalty(self, vectors: Tensor) -> Tensor:
        """Minus the log prior density of each vector, less a constant."""
        parts = self._parts(vectors)
        standard = {name: (parts[name] - mean) / sd for name, (mean, sd) in SINGLE.items()}
        # Separate specimens usually differ, but may not at all. So this prior is Cauchy's.
        of_group, normal = standard.pop("group").square().log1p()[:, 0], [*standard.values()]
        for name, (mean, sd, spread) in BY_COLUMN.items():
            common = parts[name].mean(dim=1, keepdim=True)
            normal += [(common - mean) / sd, (parts[name] - common) / spread]
        # Most slopes are near zero and a few are large, as in Student's distribution.
        sharing = np.where(
            np.arange(1 + len(self.ties)) <= self.n_numeric, self.n_numeric or 1, 0.5
        )
        slopes = torch.stack([parts["rough slopes"], parts["noise slopes"]], dim=1)
        squares = (slopes.square() * like(sharing / SLOPE**2, slopes)).flatten(1)
        of_slopes = 2 * (squares / 3).log1p().sum(dim=1)
        return torch.cat(normal, dim=1).square().sum(dim=1) / 2 + of_group + of_slopes


def warp_penalty(strengths: Tensor, peaks: Tensor) -> Tensor:
    """An equal mixture of heavy-tailed peaks, which has a row for each peak."""
    return -((strengths - peaks) / PEAK_WIDTH).square().add(1).pow(-1.5).sum(dim=0).log().sum()


def noise_factor_penalty(log_factors: Tensor) -> Tensor:
    """Normal noise whose variance has this inverse gamma factor is Student's (eq-surrogate-t)."""
    return FREEDOM / 2 * (log_factors + (-log_factors).expm1())
