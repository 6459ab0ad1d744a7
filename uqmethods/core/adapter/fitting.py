"""Seeding and fitting a model, and bringing groups and other per-row data to it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from uqmethods.core.adapter.abilities import (
    final_model,
    inside,
    is_our_model,
    layers,
    name_of,
    takes,
)
from uqmethods.core.arrays import Indices, to_array
from uqmethods.core.estimator import Rows
from uqmethods.core.progress import progress
from uqmethods.core.seeds import draw_seed

# Unlike a search, these meta-estimators fit the model inside them exactly once.
PLAIN_METAS = (Pipeline, TransformedTargetRegressor)


def configured(model: Any, rng: np.random.Generator, device: str) -> Any:
    """A clone whose unset seeds come from ``rng``, and which runs on a GPU if one is asked for."""
    model = clone(model)
    for path, value in sorted(model.get_params().items()):
        name = path.rpartition("__")[2]
        if name == "random_state" and value is None:
            model.set_params(**{path: draw_seed(rng)})
        elif name == "device" and device != "cpu":
            model.set_params(**{path: device})
    return model


def check_row_data(model: Any, data: Mapping[str, Any], n_rows: int) -> dict[str, Any]:
    """Arrays with one value for each row, which the final model's ``fit`` is known to take."""
    arrays = {name: np.asarray(to_array(v)) for name, v in data.items() if v is not None}
    for name, values in arrays.items():
        if not takes(final_model(model), "fit", name):
            raise TypeError(f"{name} was given, but the fit of {name_of(model)} does not take it.")
        if values.shape[:1] != (n_rows,):
            raise ValueError(
                f"{name} must hold one value for each of the {n_rows} rows; got {values.shape}."
            )
    has_other_units = any(isinstance(part, TransformedTargetRegressor) for part in layers(model))
    if has_other_units and "row_noise_variance" in arrays:
        raise TypeError(
            "row_noise_variance is in units of y squared, which TransformedTargetRegressor "
            "changes. Transform y and the variances yourself, and wrap the model directly."
        )
    return arrays


def fit_model(model: Any, rows: Rows) -> Any:
    """A fitted clone of the model."""
    return fit_copies(model, rows, [None], verbose=False)[0]


def fit_copies(
    model: Any, rows: Rows, subsets: Sequence[Indices | None], verbose: bool
) -> list[Any]:
    """One clone fitted to each subset of the rows. Our networks train as one batch."""
    core = _core(model)
    fitted_metas: list[Any] = []

    def tables_for_the_core() -> Iterator[Rows]:
        for subset in subsets:
            taken = rows if subset is None else _take(rows, subset)
            if core is not model:
                metas, taken = _fit_metas(model, taken)
                fitted_metas.append(metas)
            yield taken

    if is_our_model(core) and core.fits_in_batches:
        core_to_fit = clone(core).set_params(verbose=True) if verbose else core
        cores = core_to_fit.fit_copies(tables_for_the_core())
    else:
        cores = []
        with progress(verbose, "fit", len(subsets)) as report_fit:
            for table in tables_for_the_core():
                cores.append(_fit(clone(core), table))
                report_fit()
    if core is model:
        return cores
    return [_with_core(*pair, core) for pair in zip(fitted_metas, cores, strict=True)]


def _take(rows: Rows, subset: Indices) -> Rows:
    groups = None if rows.groups is None else rows.groups[subset]
    data = {name: values[subset] for name, values in rows.data.items()}
    return Rows(_safe_indexing(rows.X, subset), rows.y[subset], groups, data)


def _core(model: Any) -> Any:
    """What lies inside the plain meta-estimators."""
    while isinstance(model, PLAIN_METAS) and inside(model) is not None:
        model = inside(model)
    return model


def _with_core(model: Any, core: Any, unfitted: Any) -> Any:
    """The meta-estimators around another core. A target transform keeps an unfitted one too."""
    if _core(model) is model:
        return core
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        model.steps = [*model.steps[:-1], (name, _with_core(last, core, unfitted))]
        return model
    model.regressor = _with_core(model.regressor, clone(unfitted), unfitted)
    if hasattr(model, "regressor_"):
        model.regressor_ = _with_core(model.regressor_, core, unfitted)
        # The stand-in had no names to pass up.
        if hasattr(model.regressor_, "feature_names_in_"):
            model.feature_names_in_ = model.regressor_.feature_names_in_
    return model


class _StandIn(RegressorMixin, BaseEstimator):
    """Takes the core's place while the meta-estimators are fitted, and keeps what they hand it."""

    def fit(self, X: Any, y: Any) -> Self:
        self.seen_ = X, y
        return self

    def predict(self, X: Any) -> None:
        """A target transform insists on this method, and never calls it."""


def _fit_metas(model: Any, rows: Rows) -> tuple[Any, Rows]:
    """The fitted meta-estimators, and the rows as the core must see them."""
    metas = _fit(_with_core(clone(model), _StandIn(), _StandIn()), rows._replace(data={}))
    X, y = _core(metas).seen_
    return metas, rows._replace(X=X, y=y)


def _fit(model: Any, rows: Rows) -> Any:
    """Hand the groups to whatever asks for them: early stopping, or a search's splitter."""
    X, y, groups, data = rows
    if groups is not None and has_fit_parameter(model, "groups"):
        # Routing would also change how everything inside this model passes its options.
        model.fit(X, y, groups=groups, **data)
    elif groups is not None and _can_route_groups(model):
        with config_context(enable_metadata_routing=True):
            model.fit(X, y, groups=groups, **data)
    else:
        model.fit(X, y, **data)
    return model


def _can_route_groups(model: Any) -> bool:
    # A stack hands whatever it is given to its final estimator, asked for or not.
    if any(isinstance(part, StackingRegressor) for part in [model, *model.get_params().values()]):
        return False
    # A few of scikit-learn's own models cannot route metadata, and say so by raising.
    with config_context(enable_metadata_routing=True), suppress(NotImplementedError):
        return bool(get_routing_for_object(model).consumes("fit", ["groups"]))
    return False
