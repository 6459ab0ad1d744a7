"""Prediction intervals for regression. Every model is a scikit-learn estimator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqmethods.conformal.categories import Categories
    from uqmethods.conformal.cross import CrossConformal
    from uqmethods.conformal.multioutput import MultiOutput
    from uqmethods.conformal.ranks import conformal_rank, conformal_threshold, min_calibration_size
    from uqmethods.conformal.split import SplitConformal
    from uqmethods.core.predictions import Interval, Variance
    from uqmethods.core.warnings import DataWarning
    from uqmethods.decisions.acquisition import suggest
    from uqmethods.decisions.reliability import Probability, probability
    from uqmethods.decisions.sensitivity import sobol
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
    from uqmethods.report.making import make_report
    from uqmethods.report.predictions import Predictions, predict_file
    from uqmethods.report.reports import Findings, Report
    from uqmethods.surrogate.distribution import ConformalDistribution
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
    "Findings",
    "Interval",
    "MCDropout",
    "MeanEnsemble",
    "MultiOutput",
    "Predictions",
    "Probability",
    "QuantileNetwork",
    "Report",
    "Runs",
    "SplitConformal",
    "Surrogate",
    "TableError",
    "Variance",
    "compare",
    "conformal_rank",
    "conformal_threshold",
    "load",
    "make_report",
    "min_calibration_size",
    "predict_file",
    "probability",
    "read_runs",
    "save",
    "sobol",
    "suggest",
]

# Each name is imported when it is first used, since PyTorch alone takes a second to load.
_HOMES = {
    "BBMMGP": "gp.bbmm",
    "Categories": "conformal.categories",
    "Comparison": "report.comparison",
    "ConformalDistribution": "surrogate.distribution",
    "ConvergenceError": "gp.conjugate",
    "CrossConformal": "conformal.cross",
    "DataWarning": "core.warnings",
    "DeepEnsemble": "neural.ensemble",
    "ExactGP": "gp.exact",
    "Findings": "report.reports",
    "Interval": "core.predictions",
    "MCDropout": "neural.dropout",
    "MeanEnsemble": "neural.ensemble",
    "MultiOutput": "conformal.multioutput",
    "Predictions": "report.predictions",
    "Probability": "decisions.reliability",
    "QuantileNetwork": "neural.quantile",
    "Report": "report.reports",
    "Runs": "io.runs",
    "SplitConformal": "conformal.split",
    "Surrogate": "surrogate.estimator",
    "TableError": "io.cells",
    "Variance": "core.predictions",
    "compare": "report.compare",
    "conformal_rank": "conformal.ranks",
    "conformal_threshold": "conformal.ranks",
    "load": "io.saving",
    "make_report": "report.making",
    "min_calibration_size": "conformal.ranks",
    "predict_file": "report.predictions",
    "probability": "decisions.reliability",
    "read_runs": "io.runs",
    "save": "io.saving",
    "sobol": "decisions.sensitivity",
    "suggest": "decisions.acquisition",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("datasets", "metrics", "plots"):
            return import_module(f"uqmethods.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'uqmethods' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"uqmethods.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
