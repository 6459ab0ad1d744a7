"""Checks of users' input, with errors that name the cause."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from uqmethods.core.arrays import Floats, Indices, to_array


def check_fraction(value: Any, name: str = "alpha") -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must be a number strictly between 0 and 1; got {value!r}.")
    return float(value)


def check_count(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_positive(value: Any, name: str, *, allow_zero: bool = False) -> float:
    finite = isinstance(value, Real) and np.isfinite(float(value))
    if not finite or value < 0 or (value == 0 and not allow_zero):
        kind = "non-negative" if allow_zero else "positive"
        raise ValueError(f"{name} must be a finite, {kind} number; got {value!r}.")
    return float(value)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def _is_clean(values: Any, ndim: int) -> bool:
    is_plain = type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == ndim
    return is_plain and values.size > 0 and bool(np.isfinite(values).all())


def check_vector(values: Any, name: str, *, allow_infinite: bool = False) -> Floats:
    """Return float64 values of shape (n,), from that shape or (n, 1)."""
    if _is_clean(values, 1):
        return values
    try:
        vector = check_array(
            to_array(values),
            dtype=np.float64,
            ensure_2d=False,
            ensure_all_finite=False,
            input_name=name,
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold one number for each row: {error}") from error
    if vector.shape[1:] not in ((), (1,)):
        raise ValueError(f"{name} must have shape (n,) or (n, 1); got {vector.shape}.")
    if np.isnan(vector).any():
        raise ValueError(
            f"{name} contains NaN, first in row {np.isnan(vector).argmax()} of "
            f"{len(vector)}, counting from 0. Leave such rows out."
        )
    if not allow_infinite and np.isinf(vector).any():
        raise ValueError(f"{name} contains infinity.")
    return vector.ravel()


def check_vectors(**named: ArrayLike) -> list[Floats]:
    """Equally long vectors, so that nothing broadcasts to a matrix. Bounds may be infinite."""
    vectors = {
        name: check_vector(values, name, allow_infinite=name in ("lower", "upper"))
        for name, values in named.items()
    }
    lengths = {name: len(vector) for name, vector in vectors.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The arrays must have equal lengths; got {lengths}.")
    if "lower" in vectors and (crossed := vectors["lower"] > vectors["upper"]).any():
        raise ValueError(f"lower exceeds upper, first in row {crossed.argmax()}.")
    if "std" in vectors and (vectors["std"] <= 0).any():
        raise ValueError("std must be positive.")
    return list(vectors.values())


def check_target(y: Any) -> Floats:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if tuple(getattr(y, "shape", ()))[1:] not in ((), (1,)):
        raise ValueError(
            f"y should be a 1d array; got shape {tuple(y.shape)}. For several targets, wrap the "
            "model in MultiOutput."
        )
    return check_vector(column_or_1d(to_array(y), warn=True), "y")


def check_training_data(estimator: BaseEstimator, X: Any, y: Any) -> tuple[Floats, Floats]:
    X, y = validate_data(
        estimator, to_array(X), to_array(y), dtype=np.float64, ensure_min_samples=2
    )
    return X, check_target(y)


def check_inputs(estimator: BaseEstimator, X: Any) -> Floats | Tensor:
    check_is_fitted(estimator)
    if isinstance(X, Tensor):
        # A tensor cannot have names, so its columns are taken to be in the fitted order.
        n_columns = check_array(to_array(X.double()), input_name="X").shape[1]
        if n_columns != estimator.n_features_in_:
            raise ValueError(
                f"X has {n_columns} features, but the fit had {estimator.n_features_in_}."
            )
        return X.double()
    # A surrogate is called in loops, where the general check costs more than the prediction.
    has_names = hasattr(estimator, "feature_names_in_")
    if _is_clean(X, 2) and X.shape[1] == estimator.n_features_in_ and not has_names:
        return X
    return validate_data(estimator, X, dtype=np.float64, reset=False)


def check_groups(groups: ArrayLike, n_rows: int, name: str = "groups") -> Indices:
    """Number the groups from zero, in order of first appearance."""
    labels = np.asarray(to_array(groups), dtype=object)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one label for each of the {n_rows} rows; got shape {labels.shape}."
        )
    codes, _ = pd.factorize(labels.ravel())
    if (codes < 0).any():
        raise ValueError(f"{name} has a missing label, first in row {np.argmin(codes)}.")
    return codes
