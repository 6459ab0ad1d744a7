"""Prediction intervals for regression. Every model is a scikit-learn estimator."""

from uqmethods.conformal.categories import Categories
from uqmethods.conformal.cross import CrossConformal
from uqmethods.conformal.distribution import ConformalDistribution
from uqmethods.conformal.multioutput import MultiOutput
from uqmethods.conformal.ranks import conformal_rank, conformal_threshold, min_calibration_size
from uqmethods.conformal.split import SplitConformal
from uqmethods.core.predictions import Interval, Variance
from uqmethods.core.warnings import DataWarning
from uqmethods.gp.bbmm import BBMMGP
from uqmethods.gp.conjugate import ConvergenceError
from uqmethods.gp.exact import ExactGP
from uqmethods.io.cells import TableError
from uqmethods.io.runs import Runs, read_runs
from uqmethods.io.saving import load, save
from uqmethods.neural.dropout import MCDropout
from uqmethods.neural.ensemble import DeepEnsemble, MeanEnsemble
from uqmethods.neural.quantile import QuantileNetwork
from uqmethods.report.compare import compare
from uqmethods.report.comparison import Comparison
from uqmethods.surrogate.estimator import Surrogate

__all__ = [
    "BBMMGP",
    "Categories",
    "Comparison",
    "ConformalDistribution",
    "ConvergenceError",
    "CrossConformal",
    "DataWarning",
    "DeepEnsemble",
    "ExactGP",
    "Interval",
    "MCDropout",
    "MeanEnsemble",
    "MultiOutput",
    "QuantileNetwork",
    "Runs",
    "SplitConformal",
    "Surrogate",
    "TableError",
    "Variance",
    "compare",
    "conformal_rank",
    "conformal_threshold",
    "load",
    "min_calibration_size",
    "read_runs",
    "save",
]
