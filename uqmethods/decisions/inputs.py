"""Uncertain inputs, as a map from the unit cube to the rows that a model takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from uqmethods.core.arrays import Floats
from uqmethods.core.words import listed
from uqmethods.gp.estimator import GaussianProcess
from uqmethods.surrogate.columns import names_of
from uqmethods.surrogate.estimator import Surrogate

Drawable: TypeAlias = Surrogate | GaussianProcess
Given: TypeAlias = Mapping[Any, Any] | Sequence[Any] | pd.DataFrame


def runs_of(model: Drawable) -> pd.DataFrame:
    if not isinstance(model, Drawable):
        raise TypeError(
            "This needs a model that draws whole functions: Surrogate, ExactGP or BBMMGP; got "
            f"{type(model).__name__}. A MultiOutput has one for each target, in estimators_."
        )
    return model.training_inputs()


class Inputs:
    """Each input is a distribution, a constant, or a list of values that are equally likely."""

    def __init__(self, runs: pd.DataFrame, given: Given) -> None:
        labels = [*runs.columns]
        if not isinstance(given, Mapping | pd.DataFrame | pd.Series):
            given = [*given] if hasattr(given, "__iter__") else [given]
            if len(given) != len(labels):
                raise ValueError(
                    f"inputs must have {len(labels)} entries; got {len(given)}. A table of draws "
                    "must be a data frame."
                )
            given = dict(zip(labels, given, strict=True))
        if not isinstance(given, pd.DataFrame) and (
            unknown := [repr(name) for name in given.keys() if name not in labels]  # noqa: SIM118
        ):
            raise ValueError(f"The model has no input {listed(unknown, 'or')}. It has {labels}.")
        # What never varied needs no mention.
        entries = {name: runs[name].iloc[0] for name in labels if runs[name].nunique() <= 1}
        entries |= {name: given[name] for name in labels if name in given}
        if missing := [repr(name) for name in labels if name not in entries]:
            raise ValueError(f"inputs lacks {listed(missing)}. Give a distribution or a constant.")
        self.entries = {name: _checked(name, entries[name], runs[name]) for name in labels}
        found = {name: _quantile_function(name, entry) for name, entry in self.entries.items()}
        self.varied = {name: function for name, function in found.items() if function}

    def table(self, u: Floats) -> pd.DataFrame:
        """``u`` has a column for each input that varies."""
        u = u.clip(1e-15, 1 - 1e-15)
        columns = {name: f(u[:, i]) for i, (name, f) in enumerate(self.varied.items())}
        return pd.DataFrame(self.entries | columns, range(len(u)))


def _checked(name: Any, entry: Any, known: pd.Series) -> Any:
    """A list of one value is a constant."""
    is_list = isinstance(entry, list | np.ndarray | pd.Series) and np.ndim(entry) == 1
    values = pd.Series(entry if is_list else [entry], dtype=object).drop_duplicates()
    if known.dtype.kind == "O" and known.nunique() > 1:
        names = names_of(values.map(lambda value: value if is_scalar(value) else "a distribution"))
        if unknown := sorted({*names} - {*known, ""}):
            raise ValueError(
                f"Input {name!r} was never {unknown[0]!r}. It has {[*known.unique()]}."
            )
    return values.iloc[0] if is_list and len(values) == 1 else entry


def _quantile_function(name: Any, entry: Any) -> Callable[[Floats], Any] | None:
    if function := getattr(entry, "ppf", None) or getattr(entry, "icdf", None):
        if np.shape(middle := function(0.5)) or not np.isfinite(middle):
            raise ValueError(f"The distribution of {name!r} must be of one number, and be valid.")
        return function
    if is_scalar(entry):
        return None
    if isinstance(entry, tuple) or np.ndim(entry) != 1 or not len(entry):
        raise ValueError(
            f"Input {name!r} must be a SciPy distribution of one number, a constant, or a list of "
            "equally likely values. A range is stats.uniform(low, high - low). For inputs that "
            "are correlated, pass a data frame of draws."
        )
    values = pd.Series(entry).sort_values().to_numpy()
    return lambda u: values[(u * len(values)).astype(int)]
