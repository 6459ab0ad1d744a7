"""The only code that looks inside a model: ours or another library's, alone or wrapped.

A meta-estimator is a pipeline, a search or a target transform. What it wraps is the final model.
"""

from uqmethods.core.adapter.abilities import (
    can_predict,
    check_gives_intervals,
    final_model,
    gives,
    name_of,
)
from uqmethods.core.adapter.fitting import check_row_data, configured, fit_copies, fit_model
from uqmethods.core.adapter.predicting import (
    Copies,
    predict_interval,
    predict_normal,
    predict_with_sd,
)
from uqmethods.core.adapter.target import TargetMap

__all__ = [
    "Copies",
    "TargetMap",
    "can_predict",
    "check_gives_intervals",
    "check_row_data",
    "configured",
    "final_model",
    "fit_copies",
    "fit_model",
    "gives",
    "name_of",
    "predict_interval",
    "predict_normal",
    "predict_with_sd",
]
