"""Format 1 held each estimator's private attributes. This turns them into its declared state."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from uqmethods.conformal.bands import Bands
from uqmethods.conformal.calibration import Calibration
from uqmethods.conformal.cross import CrossConformal
from uqmethods.conformal.multioutput import MultiOutput, Outputs
from uqmethods.conformal.split import CalibratedSplit, SplitConformal
from uqmethods.conformal.wrapper import Calibrated
from uqmethods.core.encoding import InputScaling, Scaling
from uqmethods.core.state import State
from uqmethods.gp.bbmm import BBMMGP, IterativeSolution
from uqmethods.gp.exact import CholeskySolution, ExactGP
from uqmethods.gp.posterior import Posterior, Process
from uqmethods.neural.dropout import DropoutNetwork, MCDropout
from uqmethods.neural.ensemble import DeepEnsemble, MeanEnsemble, MeanNetworks, NormalNetworks
from uqmethods.neural.quantile import QuantileNetwork, QuantileNetworks

# Removes an old attribute, and returns its value.
Take: TypeAlias = Callable[..., Any]


def migrate(part: Any) -> None:
    """Bring one of our objects to format 2, in place."""
    old = vars(part)
    if isinstance(part, InputScaling):
        old.update(vars(_input_scaling(old.pop)))
    for kind, sign_of_a_fit, state_from in MIGRATIONS:
        if isinstance(part, kind) and sign_of_a_fit in old:
            old["state_"] = state_from(old.pop)


def _input_scaling(take: Take) -> InputScaling:
    """Only the skewed columns had entries. Now every column has one."""
    first, skewed, second = take("first"), take("skewed"), take("second")
    is_skewed = np.isin(np.arange(len(first.centre)), skewed)
    origin, knee, centre, spread = (np.full(len(is_skewed), fill) for fill in (0.0, 1.0, 0.0, 1.0))
    origin[skewed], knee[skewed] = take("origin"), take("knee")
    if second is not None:
        centre[skewed], spread[skewed] = second.centre, second.spread
    return InputScaling(first, is_skewed, origin, knee, Scaling(centre, spread))


def _networks(take: Take) -> tuple[Any, Any, Any]:
    return take("_x_scaling"), take("_y_scaling"), take("weights_")


def _dropout(take: Take) -> State:
    take("noise_variance_")
    rate, noise_sd = take("dropout_rate_"), float(take("_noise_sd"))
    return DropoutNetwork(*_networks(take), take("masks_"), rate, noise_sd)


def _quantiles(take: Take) -> State:
    levels, asked = take("levels_"), np.array(take("_asked"))
    return QuantileNetworks(*_networks(take), levels, asked, take("stretch_"))


def _process(take: Take) -> State:
    x_scaling, y_scaling, weights = take("_x_scaling"), take("_y_scaling"), take("_weights")
    likelihood = take("log_marginal_likelihood_") + len(weights) * np.log(y_scaling.unit)
    solution: CholeskySolution | IterativeSolution
    if (factor := take("_factor", None)) is not None:
        solution = CholeskySolution(weights, likelihood, factor)
    else:
        pivots, neighbours = take("_pattern")
        n_iter, residual = take("n_iter_"), take("residual_")
        solution = IterativeSolution(weights, likelihood, pivots, neighbours, n_iter, residual)
    lengths, signal, noise = take("_hyperparameters")
    inputs, row_noise = take("_inputs"), take("_row_noise")
    posterior = Posterior(take("kernel_"), inputs, row_noise, lengths, signal, noise, solution)
    now_derived = "length_scale_ signal_variance_ noise_variance_ n_rows_ preconditioner_rank_"
    for name in [*now_derived.split(), "_new_noise", "_rank"]:
        take(name, None)
    return Process(x_scaling, y_scaling, [posterior], take("variance_scale_"))


def _split(take: Take) -> State:
    bands = Bands([take("estimator_")], take("_score"), np.array([take("_floor")]))
    calibration = Calibration(
        take("scores_"),
        take("_units"),
        take("_grouped"),
        side_scores=list(take("_side_scores")),
        categories=take("_codes"),
        labels=take("_labels"),
    )
    rows, categories = take("calibration_rows_"), take("_categories")
    return CalibratedSplit(bands, calibration, rows, categories, take("_fitted_here", False))


def _cross(take: Take) -> State:
    bands = Bands(take("estimators_"), take("_score"), np.array(take("_floors")))
    scores, units, grouped = take("scores_"), take("_units"), take("_grouped")
    return Calibrated(bands, Calibration(scores, units, grouped, take("folds_")))


MIGRATIONS: list[tuple[Any, str, Callable[[Take], State]]] = [
    (MeanEnsemble, "weights_", lambda take: MeanNetworks(*_networks(take))),
    (DeepEnsemble, "weights_", lambda take: NormalNetworks(*_networks(take), take("noise_scale_"))),
    (MCDropout, "weights_", _dropout),
    (QuantileNetwork, "weights_", _quantiles),
    (ExactGP | BBMMGP, "kernel_", _process),
    (SplitConformal, "scores_", _split),
    (CrossConformal, "scores_", _cross),
    (MultiOutput, "estimators_", lambda take: Outputs(take("estimators_"), take("output_names_"))),
]
