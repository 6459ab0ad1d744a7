"""What a file of the current format holds, and the check that it does.

An estimator is its parameters, the names of its inputs and its ``state_``. A state is its declared
fields. A parameter or a field that a file lacks takes its default, so adding one breaks no file.
"""

from collections.abc import Iterator
from dataclasses import MISSING, fields
from inspect import Parameter, signature
from numbers import Integral, Real
from types import FunctionType, ModuleType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from uqmethods.conformal.bands import Bands
from uqmethods.conformal.calibration import Calibration
from uqmethods.conformal.categories import Categories
from uqmethods.conformal.cross import CrossConformal
from uqmethods.conformal.layout import Layout
from uqmethods.conformal.multioutput import MultiOutput, Outputs
from uqmethods.conformal.split import CalibratedSplit, SplitConformal
from uqmethods.conformal.wrapper import Calibrated
from uqmethods.core.arrays import Flags, Floats, Indices
from uqmethods.core.clusters import Clusters
from uqmethods.core.design import Design, Grouping
from uqmethods.core.encoding import InputScaling, Scaling
from uqmethods.core.estimator import Regressor
from uqmethods.core.state import State
from uqmethods.gp.bbmm import BBMMGP, IterativeSolution
from uqmethods.gp.custom import CustomKernel
from uqmethods.gp.exact import CholeskySolution, ExactGP
from uqmethods.gp.posterior import Posterior, Process
from uqmethods.metrics import IntervalScorer
from uqmethods.neural.dropout import DropoutNetwork, MCDropout
from uqmethods.neural.ensemble import DeepEnsemble, MeanEnsemble, MeanNetworks, NormalNetworks
from uqmethods.neural.quantile import QuantileNetwork, QuantileNetworks
from uqmethods.surrogate import calibration, process
from uqmethods.surrogate.columns import Columns, Encoding
from uqmethods.surrogate.domain import Domain
from uqmethods.surrogate.estimator import Surrogate
from uqmethods.surrogate.groups import Groups
from uqmethods.surrogate.kernel import Kernel
from uqmethods.surrogate.stacking import Stack
from uqmethods.surrogate.state import Fitted, Scheme
from uqmethods.surrogate.warps import Target

# The names on the left are in users' files, and never change. The classes may move or be renamed.
CLASSES: dict[str, type] = {
    "BBMMGP": BBMMGP,
    "Bands": Bands,
    "Calibrated": Calibrated,
    "Calibration": Calibration,
    "Categories": Categories,
    "CholeskySolution": CholeskySolution,
    "Clusters": Clusters,
    "Columns": Columns,
    "CrossConformal": CrossConformal,
    "CustomKernel": CustomKernel,
    "DeepEnsemble": DeepEnsemble,
    "Design": Design,
    "DropoutNetwork": DropoutNetwork,
    "Encoding": Encoding,
    "ExactGP": ExactGP,
    "Families": Grouping,
    "InputScaling": InputScaling,
    "IntervalScorer": IntervalScorer,
    "IterativeSolution": IterativeSolution,
    "Layout": Layout,
    "MCDropout": MCDropout,
    "MeanEnsemble": MeanEnsemble,
    "MeanNetworks": MeanNetworks,
    "MultiOutput": MultiOutput,
    "NormalNetworks": NormalNetworks,
    "Outputs": Outputs,
    "Posterior": Posterior,
    "Process": Process,
    "QuantileNetwork": QuantileNetwork,
    "QuantileNetworks": QuantileNetworks,
    "Scaling": Scaling,
    "Split": CalibratedSplit,
    "SplitConformal": SplitConformal,
    "Surrogate": Surrogate,
    "SurrogateCalibration": calibration.Calibration,
    "SurrogateDomain": Domain,
    "SurrogateFit": Fitted,
    "SurrogateGroups": Groups,
    "SurrogateKernel": Kernel,
    "SurrogateProcess": process.Process,
    "SurrogateScheme": Scheme,
    "SurrogateStack": Stack,
    "SurrogateTarget": Target,
}
ARRAYS = {Floats: "f", NDArray[np.float32]: "f", Indices: "i", Flags: "b"}
NUMBERS = {float: Real, int: Integral, bool: bool | np.bool_}


def our_parts(model: Any, seen: set[int] | None = None) -> Iterator[Regressor | State]:
    """Our estimators and states, however deep in other objects: the innermost first."""
    seen = set() if seen is None else seen
    # Through a module or a function, the walk would reach every object in the process.
    if id(model) in seen or isinstance(model, type | ModuleType | FunctionType):
        return
    seen.add(id(model))
    if isinstance(model, np.ndarray):
        children = list(model.flat) if model.dtype == object else []
    elif isinstance(model, list | tuple | set):
        children = list(model)
    else:
        children = list(
            (model if isinstance(model, dict) else getattr(model, "__dict__", {})).values()
        )
    for child in children:
        yield from our_parts(child, seen)
    if isinstance(model, Regressor | State):
        yield model


def complete(part: Regressor | State) -> None:
    """Fill in the defaults that a file lacks. Raise ValueError if it is not as declared."""
    if isinstance(part, State):
        _complete_state(part)
    else:
        _complete_estimator(part)


def _complete_estimator(model: Regressor) -> None:
    held = model.__dict__
    for name, parameter in signature(type(model)).parameters.items():
        if parameter.default is not Parameter.empty:
            held.setdefault(name, parameter.default)
    if any(name.endswith("_") for name in held):
        _check(model, "state_", get_type_hints(type(model))["state_"])


def _complete_state(state: State) -> None:
    held, declared = vars(state), get_type_hints(type(state))
    if unknown := held.keys() - declared.keys():
        raise ValueError(f"{type(state).__name__} has an unknown field {min(unknown)!r}")
    for field in fields(state):
        if field.default_factory is not MISSING:
            held.setdefault(field.name, field.default_factory())
        elif field.default is not MISSING:
            held.setdefault(field.name, field.default)
        _check(state, field.name, declared[field.name])
    try:
        fit_together = state.is_consistent()
    except (ValueError, IndexError):
        fit_together = False
    if not fit_together:
        raise ValueError(f"the arrays of {type(state).__name__} do not fit together")


def _check(part: Any, name: str, kind: Any) -> None:
    if name not in vars(part):
        raise ValueError(f"{type(part).__name__} lacks {name!r}")
    if not _is_a(value := vars(part)[name], kind):
        raise ValueError(f"{name!r} of {type(part).__name__} is a wrong {type(value).__name__}")


def _is_a(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return True
    if origin in (Union, UnionType):
        return any(_is_a(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list) and all(_is_a(item, arguments[0]) for item in value)
    if kind in ARRAYS:
        # A single column's statistic is a NumPy scalar.
        return isinstance(value, np.ndarray | np.generic) and value.dtype.kind == ARRAYS[kind]
    return isinstance(value, NUMBERS.get(kind, kind))
