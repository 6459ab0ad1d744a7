"""Prediction intervals for regression. Every class is a scikit-learn estimator."""

from uqmethods._base import Interval
from uqmethods.conformal.cross import CrossConformal
from uqmethods.conformal.ranks import conformal_rank, conformal_threshold, min_calibration_size
from uqmethods.conformal.split import SplitConformal
from uqmethods.neural.ensemble import MeanEnsemble
from uqmethods.neural.quantile import QuantileNetwork

__all__ = [
    "CrossConformal",
    "Interval",
    "MeanEnsemble",
    "QuantileNetwork",
    "SplitConformal",
    "conformal_rank",
    "conformal_threshold",
    "min_calibration_size",
]
