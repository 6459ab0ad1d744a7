"""A user's GPyTorch kernel: its values, the vector in which it is learned, and its saved form."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.core.state import State

# The kernels that can be saved, with the attributes that their constructors take.
SAVED = {
    "AdditiveKernel": (),
    "ProductKernel": (),
    "ScaleKernel": (),
    "CosineKernel": (),
    "LinearKernel": (),
    "MaternKernel": ("nu",),
    "PeriodicKernel": (),
    "PolynomialKernel": ("power",),
    "RBFKernel": (),
    "RQKernel": (),
    "SpectralMixtureKernel": ("num_mixtures",),
}


@cache
def gpytorch() -> Any:
    """It loads slowly, and warns of its own use of torch.jit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.script")
        return import_module("gpytorch")


@dataclass(frozen=True, eq=False)
class CustomKernel(State):
    """The ``module`` over its mean variance at the start, so that it is nearly a correlation."""

    module: Any
    unit: float

    @classmethod
    def of(cls, kernel: Any, X: Floats) -> Self:
        if not isinstance(kernel, torch.nn.Module) or not isinstance(
            kernel, gpytorch().kernels.Kernel
        ):
            raise ValueError(f"kernel must be a name or a GPyTorch kernel; got {kernel!r}.")
        found = cls(deepcopy(kernel).cpu().double().eval(), 1.0)
        try:
            variances = found.diagonal(to_tensor(X))
            shape = found(to_tensor(X[:2]), to_tensor(X[:1])).shape
        except (RuntimeError, IndexError) as error:
            raise ValueError(f"kernel does not suit {X.shape[1]} input(s): {error}") from error
        if shape != (2, 1):
            raise ValueError("kernel must give one covariance for each pair of rows, and no batch.")
        return replace(found, unit=float(variances.mean()))

    @cached_property
    def _by_device(self) -> dict[torch.device, Any]:
        return {}

    def _on(self, device: torch.device) -> Any:
        if device not in self._by_device:
            with torch.inference_mode(False):
                self._by_device[device] = deepcopy(self.module).requires_grad_(False).to(device)
        return self._by_device[device]

    def __call__(self, first: Tensor, second: Tensor) -> Tensor:
        return _dense(self._on(first.device), first, second) / self.unit

    def diagonal(self, points: Tensor) -> Tensor:
        return self._on(points.device)(points, diag=True).to_dense() / self.unit

    @cached_property
    def vector(self) -> Floats:
        """A positive parameter counts by its logarithm, so that its unit does not matter."""
        parts = [
            (limit.transform(raw) - limit.lower_bound).log() if _is_positive(limit) else raw
            for raw, limit in _learned(self.module)
        ]
        return np.concatenate([np.zeros(0), *(to_array(part).ravel() for part in parts)])

    def _raw(self, vector: Tensor) -> list[Tensor]:
        learned = [*_learned(self.module)]
        parts = vector.split([raw.numel() for raw, _ in learned])
        return [
            (
                limit.inverse_transform(limit.lower_bound + part.exp())
                if _is_positive(limit)
                else part
            ).view(raw.shape)
            for part, (raw, limit) in zip(parts, learned, strict=True)
        ]

    def at(self, vector: Floats) -> Self:
        module = deepcopy(self.module)
        for (raw, _), value in zip(_learned(module), self._raw(to_tensor(vector)), strict=True):
            raw.data = value.clone()
        return replace(self, module=module)

    def gradient(self, first: Tensor, second: Tensor, weights: Tensor) -> Tensor:
        """Of the weighted sum of the kernel's values, in the ``vector``."""
        with torch.inference_mode(False), torch.enable_grad():
            module, vector = (
                deepcopy(self.module).to(first.device),
                torch.tensor(self.vector, requires_grad=True),
            )
            total = (
                _dense(module, first.clone(), second.clone()) * weights.clone()
            ).sum() / self.unit
            of_raw = torch.autograd.grad(
                total, [raw for raw, _ in _learned(module)], materialize_grads=True
            )
            (gradient,) = torch.autograd.grad(self._raw(vector), vector, [g.cpu() for g in of_raw])
        return gradient.to(first.device)

    def rescaled(self, factor: float) -> tuple[Any, float]:
        """The module times this factor, and 1. If it has no scale, itself and the factor."""
        module = deepcopy(self.module)
        for owner, name in (scales := scales_of(module)):
            setattr(owner, name, getattr(owner, name).detach() * factor)
        return module, 1.0 if scales else factor

    def __getstate__(self) -> dict[str, Any]:
        return {"module": described(self.module), "unit": self.unit}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, module=built(state["module"]))


def _dense(module: Any, first: Tensor, second: Tensor) -> Tensor:
    """Given the same points twice, GPyTorch would factorise a sum. One more point prevents that."""
    return module(first, torch.cat([second, second[..., :1, :]], dim=-2)).to_dense()[..., :-1]


def _learned(module: Any) -> Iterator[tuple[Tensor, Any]]:
    for _, raw, constraint in module.named_parameters_and_constraints():
        if raw.requires_grad:
            yield raw, constraint


def _is_positive(constraint: Any) -> bool:
    return isinstance(constraint, gpytorch().constraints.GreaterThan) and constraint.enforced


def scales_of(kernel: Any) -> list[tuple[Any, str]]:
    """The parameters that together multiply the whole kernel, if it has such."""
    for name in ("outputscale", "mixture_weights", "variance"):
        if hasattr(kernel, f"raw_{name}"):
            return [(kernel, name)]
    each = [scales_of(part) for part in getattr(kernel, "kernels", ())]
    if isinstance(kernel, gpytorch().kernels.ProductKernel):
        return next(filter(None, each), [])
    is_sum = isinstance(kernel, gpytorch().kernels.AdditiveKernel)
    return [scale for scales in each for scale in scales] if is_sum and all(each) else []


def described(kernel: Any) -> Any:
    """As plain data if it is made of the kernels above. Anything else stays as it is."""
    if not isinstance(kernel, torch.nn.Module) or unsaved_parts(kernel):
        return kernel

    def tree(part: Any) -> dict[str, Any]:
        name, inner = type(part).__name__, getattr(part, "base_kernel", None)
        options = {key: getattr(part, key) for key in (*SAVED[name], "ard_num_dims")}
        options["active_dims"] = None if part.active_dims is None else part.active_dims.tolist()
        parts = [*getattr(part, "kernels", [] if inner is None else [inner])]
        values = {key: [to_array(raw), raw.requires_grad] for key, raw in part._parameters.items()}
        limits = {
            key.removesuffix("_constraint"): [
                type(c).__name__,
                *map(to_array, (c.lower_bound, c.upper_bound)),
            ]
            for key, c in part._constraints.items()
        }
        return {
            "name": name,
            "options": options,
            "parts": [*map(tree, parts)],
            "values": values,
            "limits": limits,
        }

    return tree(kernel)


def unsaved_parts(kernel: torch.nn.Module) -> list[str]:
    """The names of the parts that cannot be described: other kernels, priors and transforms."""
    library, found = gpytorch(), []
    known = [getattr(library.kernels, name) for name in SAVED] + [
        torch.nn.ModuleList,
        torch.nn.Softplus,
    ]
    for part in kernel.modules():
        if isinstance(part, library.constraints.Interval):
            usual = part._transform is torch.sigmoid or isinstance(
                part._transform, torch.nn.Softplus
            )
            found += [f"{type(part).__name__} with another transform"] * (not usual)
        elif type(part) not in known:
            found.append(type(part).__name__)
    return found


def built(tree: Any) -> Any:
    """The inverse of ``described``."""
    if not isinstance(tree, dict):
        return tree
    library, name = gpytorch(), tree["name"]
    options = {key: tree["options"][key] for key in (*SAVED[name], "ard_num_dims", "active_dims")}
    options = {key: value for key, value in options.items() if value is not None}
    parts = [*map(built, tree["parts"])]
    kernel = getattr(library.kernels, name)(*parts, **({} if parts else options))
    for key, (kind, *ends) in tree["limits"].items():
        low, high = map(torch.tensor, ends)
        arguments = {
            "Positive": (),
            "GreaterThan": (low,),
            "LessThan": (high,),
            "Interval": (low, high),
        }[kind]
        kernel.register_constraint(key, getattr(library.constraints, kind)(*arguments))
    for key, (values, is_learned) in tree["values"].items():
        kernel._parameters[key] = torch.nn.Parameter(torch.tensor(values), is_learned)
    return kernel
