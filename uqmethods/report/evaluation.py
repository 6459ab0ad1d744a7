"""What one fitted model predicts for its test rows, and how good that is."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from uqmethods.core import adapter
from uqmethods.core.checks import check_vector
from uqmethods.core.predictions import normal_interval
from uqmethods.metrics import (
    coverage,
    gaussian_nll,
    interval_score,
    mean_width,
    rmse,
    worst_coverage,
)

MEASURES = ["coverage", "width", "interval_score", "worst_coverage", "rmse", "nll"]
N_BINS = 4


def forecast(model: Any, X: Any, alpha: Any) -> pd.DataFrame:
    """The prediction and its bounds for each row, and the sd if the model is normal."""
    if (normal := adapter.predict_normal(model, X)) is not None:
        prediction, std = normal
        lower, upper = normal_interval(prediction, std, alpha)
    else:
        with warnings.catch_warnings():
            # The results say so instead.
            warnings.filterwarnings("ignore", "The interval is infinite|No guarantee")
            lower, upper = map(np.ravel, adapter.predict_interval(model, X, alpha))
        prediction = check_vector(model.predict(X), "The prediction")
        std = np.full_like(prediction, np.nan)
    return pd.DataFrame({"prediction": prediction, "lower": lower, "upper": upper, "std": std})


def measure(
    y: ArrayLike, predicted: pd.DataFrame, alpha: float, groups: ArrayLike | None = None
) -> dict[str, Any]:
    """The status, ``"ok"`` or ``"infinite"``, and the ``MEASURES`` of a forecast."""
    prediction, std = predicted["prediction"], predicted["std"]
    bounds = predicted["lower"], predicted["upper"]
    return {
        "status": "ok" if np.isfinite(bounds).all() else "infinite",
        "coverage": coverage(y, *bounds, groups=groups),
        "width": mean_width(*bounds),
        "interval_score": interval_score(y, *bounds, alpha=alpha),
        "worst_coverage": worst_coverage(y, *bounds, prediction, bins=N_BINS),
        "rmse": rmse(y, prediction),
        "nll": gaussian_nll(y, prediction, std) if (std > 0).all() else np.nan,
    }
