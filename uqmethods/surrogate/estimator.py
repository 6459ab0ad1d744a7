"""The estimator."""

from numbers import Real
from types import SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from uqmethods.conformal.requests import Request
from uqmethods.core.arrays import Flags, Floats, Table, Values, as_given, to_array, to_tensor
from uqmethods.core.checks import check_count, check_fraction, check_groups, check_target
from uqmethods.core.devices import check_device, device_for, threads_for
from uqmethods.core.estimator import Regressor
from uqmethods.core.functions import CURVES, Functions
from uqmethods.core.predictions import Gives, Interval
from uqmethods.core.progress import progress
from uqmethods.core.seeds import Seed, make_generator
from uqmethods.core.state import from_state
from uqmethods.core.warnings import warn_of_changed_constants
from uqmethods.surrogate.columns import as_frame
from uqmethods.surrogate.distribution import ConformalDistribution
from uqmethods.surrogate.fitting import Bounds, fit
from uqmethods.surrogate.paths import SurrogatePaths
from uqmethods.surrogate.state import Answering, Fitted

LEAST_ROWS = 4
# Roughly, the multiplications in one prediction.
WORK_FOR_EACH_ROW = 1e5


class Surrogate(Regressor):
    """The model to use when in doubt: a Bayesian Gaussian process, calibrated on held-out rows.

    It learns a warp of the target and of each input, and allows for heavy-tailed noise. Beyond 200
    rows it is stacked with a deep ensemble. Its coverage is checked by simulation, and not proven.
    X may hold text, booleans and blanks. A data frame's columns are matched by name.

    Every row is kept, unless its target is a code such as -999 or 1e30 that lies far from all the
    others. Such a code among the inputs is taken as a blank. Both give a ``DataWarning``.

    Parameters
    ----------
    bounds
        ``(lower, upper)``: no answer leaves this range. An end that is ``None`` is open, unless the
        targets pile up on their least or largest value, with five times as many rows as on any
        value between. An infinite end is open, whatever the data.
    random_state
        Seeds the folds, the sampler and the networks.
    device
        ``"cpu"`` or ``"cuda"``. A model fitted on CUDA predicts on the CPU where there is no GPU.
    verbose
        Show progress from the start. Otherwise a terminal or a notebook shows it after 3 seconds.

    Attributes
    ----------
    notes_
        Sentences that say what the fit found and what it did. They name a row by its label in a
        data frame's index, and otherwise by its position from 0.
    """

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True, "censored": True}

    state_: Answering
    notes_: list[str] = from_state("notes")

    def __init__(
        self,
        bounds: tuple[float | None, float | None] | None = None,
        *,
        random_state: Seed = 0,
        device: str = "cpu",
        verbose: bool = False,
    ) -> None:
        self.bounds = bounds
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    @property
    def gives(self) -> Gives:
        return Gives.INTERVALS | Gives.CALIBRATED

    def fit(
        self,
        X: Table | Tensor,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        censored: ArrayLike | None = None,
    ) -> Self:
        """Fit and calibrate.

        Sweeps and replicates are found from the columns of X whose values tie together. ``groups``
        replaces that search: every interval is then for a point in a new group.

        ``censored`` is True for each run-out: a row whose true target is somewhere above its y.
        """
        device, bounds = check_device(self.device), _check_bounds(self.bounds)
        frame, target = as_frame(X), check_target(y)
        check_consistent_length(frame, target)
        if len(target) < LEAST_ROWS:
            raise ValueError(f"Surrogate needs {LEAST_ROWS} rows; got {len(target)} sample(s).")
        is_censored = _check_censored(censored, len(target))
        codes = None if groups is None else check_groups(groups, len(target))
        if isinstance(y, pd.Series) and not isinstance(X, pd.DataFrame):
            frame = frame.set_axis(y.index)
        elif isinstance(y, pd.Series) and _is_reordered(frame.index, y.index):
            raise ValueError(
                "X and y have the same row labels in different orders. Pass y.loc[X.index] to "
                "match them by label, or y.to_numpy() to match them by position."
            )
        with progress(self.verbose, "step") as report_step, threads_for(0):
            name = y.name if isinstance(y, pd.Series) and isinstance(y.name, str) else "y"
            rng = make_generator(self.random_state)
            targets = pd.Series(target, name=name)
            state = fit(frame, targets, codes, is_censored, bounds, device, rng, report_step)
        named = SimpleNamespace(n_features_in_=frame.shape[1])
        if state.columns.has_names:
            named.feature_names_in_ = np.array(state.columns.labels, dtype=object)
        return self._adopt(state, named)

    def predict(self, X: Table | Values) -> Values:
        """The mean on the learned scale, mapped back.

        For a target that needed no transform this is the mean. On a logarithmic scale it is the
        geometric mean, which is near the median. The median itself is in :meth:`predict_dist`.
        """
        values = self._values(X)
        return as_given(self.state_.point(values), X)

    def predict_interval(
        self,
        X: Table | Values,
        *,
        alpha: float | tuple[float, float] = 0.1,
        confidence: float | None = None,
        joint: bool = False,
    ) -> Interval[Values]:
        """Intervals that miss a new observation at the rate ``alpha``, half of it on each side.

        Parameters
        ----------
        alpha
            A pair ``(below, above)`` gives each side its own rate. A zero leaves that side open, as
            far as the target's bounds allow: ``(0.05, 0)`` is a lower bound alone.
        confidence
            Makes it a tolerance bound, which misses at most at that rate with this confidence.
            ``alpha=(0.1, 0), confidence=0.95`` is a B-basis value. It assumes that the held-out
            errors are an independent sample, and that once scaled they are alike at all inputs.
        joint
            The band holds new values at all these rows at once, as along one curve.
        """
        values = self._values(X)
        distribution = self.state_.distribution(values)
        n_scores = round(1 / distribution.resolution.max()) - 1
        sides = Request(alpha, grouped=False, confidence=confidence).sides()
        rates = [side.average_rate(n_scores) for side in sides]
        below, above = rates if len(rates) == 2 else 2 * [rates[0] / 2]
        if joint:
            below, above = self.functions(CURVES, 0).joint_rates(values.detach(), below, above)
        distribution.warn_if_unresolved(min(rate for rate in (below, above) if rate))
        lower, upper = distribution.bounds(below, above)
        return Interval(as_given(lower, X), as_given(upper, X))

    def predict_dist(self, X: Table | Tensor) -> ConformalDistribution:
        """The distribution of a new y at each row. Its quantiles are the intervals' ends."""
        values = self._values(X).detach()
        return self.state_.distribution(values)

    def held_out_predictions(self, *, alpha: float = 0.1) -> pd.DataFrame:
        """Each training row's ``prediction``, ``lower`` and ``upper``, from a fold without it.

        The index is the row's position. A row that was set aside is absent, and so are all but
        10,000 rows of a larger table. Some choices were made from all rows, so the errors may be
        slightly too small, and the intervals cover about as often as asked by construction.
        """
        check_is_fitted(self)
        return self.state_.held_out(check_fraction(alpha))

    def in_domain(self, X: Table | Tensor) -> Flags:
        """False for each row that is unlike the training rows. Its interval is only a guess.

        A row is outside if it is further from the training rows than held-out ones were, is off a
        constraint that they all obey, or has a name, a blank or a third value that its column
        lacked.
        """
        values = self._values(X, warns=False).detach()
        return self.state_.in_domain(values)

    def sample(self, X: Table | Tensor, n_samples: int = 1, *, random_state: Seed = 0) -> Floats:
        """Draws of the whole function, without noise, of shape (rows, n_samples).

        One seed and one ``n_samples`` give the same functions at any X, in time that is linear in
        its rows. Their spread is that of the calibrated 90% intervals, less the noise.
        """
        return self.functions(n_samples, random_state).values(X)

    def functions(self, n_samples: int, random_state: Seed) -> Functions:
        n_samples, rng = check_count(n_samples, "n_samples"), make_generator(random_state)
        state = self._present_state()
        device = device_for(self.device, len(state.processes[0].targets) ** 3)
        paths = SurrogatePaths(state, n_samples, rng, device)
        return Functions(paths, lambda X: self._values(X).detach(), n_samples, device)

    def training_inputs(self) -> pd.DataFrame:
        return self._present_state().training_inputs()

    def _present_state(self) -> Fitted:
        check_is_fitted(self)
        if not isinstance(self.state_, Fitted):
            raise ValueError("A Surrogate of format 2 cannot draw functions. Fit it again.")
        return self.state_

    def _values(self, X: Any, warns: bool = True) -> Tensor:
        check_is_fitted(self)
        state = self.state_
        if isinstance(X, Tensor) and state.columns.is_text.any():
            raise TypeError("A tensor cannot hold the text that the fit had. Pass a data frame.")
        array = state.columns.read(to_array(X.double()) if isinstance(X, Tensor) else X)
        if warns:
            warn_of_changed_constants([*state.changed_constants(array)], state.columns.labels)
        values = X.double() if isinstance(X, Tensor) else to_tensor(array)
        return values.to(device_for(self.device, len(values) * WORK_FOR_EACH_ROW))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _is_reordered(first: pd.Index, second: pd.Index) -> bool:
    return not first.equals(second) and set(first) == set(second)


def _check_censored(censored: ArrayLike | None, n_rows: int) -> Flags:
    flags = np.zeros(n_rows) if censored is None else np.ravel(to_array(censored))
    if len(flags) != n_rows or not pd.Series(flags, dtype=object).isin([0, 1]).all():
        raise ValueError(f"censored must be True or False for each of the {n_rows:,} rows.")
    if (n_exact := int(np.sum(flags == 0))) < LEAST_ROWS:
        raise ValueError(f"Surrogate needs {LEAST_ROWS} rows that are not censored; got {n_exact}.")
    return flags.astype(bool)


def _check_bounds(bounds: Any) -> Bounds:
    if bounds is None:
        return None, None
    is_pair = isinstance(bounds, tuple | list | np.ndarray) and len(bounds) == 2
    if is_pair and all(end is None or isinstance(end, Real) for end in bounds):
        low, high = (None if end is None else float(end) for end in bounds)
        if (-np.inf if low is None else low) < (np.inf if high is None else high):
            return low, high
    raise ValueError(f"bounds must be (lower, upper), in rising order, or None; got {bounds!r}.")
