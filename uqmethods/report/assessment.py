"""One target's model, and how it did on rows that it had not seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from uqmethods.core.arrays import Flags, Floats, Indices, to_array, to_tensor
from uqmethods.core.design import without_blanks
from uqmethods.core.folds import groups_or_settings
from uqmethods.core.suspects import is_failure_code
from uqmethods.core.warnings import inner
from uqmethods.io.runs import Runs
from uqmethods.metrics import coverage_interval
from uqmethods.report.trial import forecast
from uqmethods.surrogate.estimator import Surrogate
from uqmethods.surrogate.state import Fitted

# The second fit is denied this share of the rows, and is tested on at most this many.
TEST_SHARE, MOST_TEST_ROWS = 0.25, 5000
# A target that spans more than this factor is drawn, and judged, in logarithms.
DECADES = 100
LINE_ROWS = 20_000


class Check(NamedTuple):
    """A second fit's answers for rows that no step of it saw. ``units`` were held out whole."""

    answers: pd.DataFrame
    units: Indices
    # The columns by which those rows were new, if they were held out by group.
    new_in: list[str]

    @property
    def n_covered(self) -> int:
        y, lower, upper = (self.answers[name] for name in ("y", "lower", "upper"))
        return int(((lower <= y) & (y <= upper)).sum())

    @property
    def coverage_range(self) -> tuple[float, float]:
        y, lower, upper = (self.answers[name] for name in ("y", "lower", "upper"))
        are_related = len(np.unique(self.units)) < len(y)
        return coverage_interval(y, lower, upper, groups=self.units if are_related else None)


@dataclass(frozen=True, eq=False)
class Assessment:
    """A ``Surrogate`` fitted to all of ``runs``, with the evidence on it."""

    runs: Runs
    y: pd.Series
    model: Surrogate
    alpha: float
    seed: int

    @classmethod
    def of(cls, runs: Runs, model: Surrogate, alpha: float, seed: int) -> Self:
        assert runs.y is not None
        return cls(runs, runs.y, model.fit(runs.X, runs.y, runs.groups), alpha, seed)

    @property
    def X(self) -> pd.DataFrame:
        return self.runs.X

    @property
    def state(self) -> Fitted:
        assert isinstance(self.model.state_, Fitted)
        return self.model.state_

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    def label(self, name: object) -> str:
        unit = self.X.attrs.get("units", {}).get(name)
        return f"{name} ({unit})" if unit else str(name)

    @cached_property
    def is_sound(self) -> Flags:
        return ~np.isin(np.arange(len(self.y)), self.state.set_aside)

    @cached_property
    def is_logarithmic(self) -> bool:
        return spans_decades(self.y[self.is_sound])

    @cached_property
    def values(self) -> Floats:
        """X as numbers."""
        return self.state.columns.read(self.X)

    @cached_property
    def is_wild(self) -> Flags:
        """The cells of X that the fit took as blanks, for being codes such as -999."""
        is_coded = np.column_stack([is_failure_code(column) for column in self.values.T])
        return is_coded & ~self.state.columns.is_text

    @cached_property
    def encoded(self) -> Floats:
        return to_array(
            self.state.encoding.apply(to_tensor(np.where(self.is_wild, np.nan, self.values)))
        )

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """For each row but those set aside, by its position: y, and the answers of its fold."""
        answers = self.model.held_out_predictions(alpha=self.alpha)
        answers = answers[self.is_sound[answers.index]]
        return answers.assign(y=self.y.to_numpy()[answers.index], row=answers.index)

    def scaled(self, values: Floats | pd.Series) -> Floats:
        """On the scale on which errors are judged."""
        if not self.is_logarithmic:
            return np.asarray(values)
        return np.log(np.maximum(np.asarray(values), self.y[self.is_sound].min() / DECADES))

    @cached_property
    def errors(self) -> pd.DataFrame:
        """Of the model and of two simple rivals, on the same held-out rows and the same scale."""
        answers = self.held_out
        folds = np.full(len(self.y), -1)
        folds[answers.index] = answers["fold"]
        rows = np.flatnonzero(self.is_sound)
        rows = rows[np.argsort(folds[rows] < 0, kind="stable")][: len(answers) + LINE_ROWS]
        z, U, folds = self.scaled(self.y.iloc[rows]), self.encoded[rows], folds[rows]
        constant, line = np.empty((2, len(answers)))
        for fold in np.unique(answers["fold"]):
            seen, new = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            # A faint ridge keeps the line sane where inputs are many or collinear.
            ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-6, 3, 10)))
            constant[new], line[new] = z[seen].mean(), ridge.fit(U[seen], z[seen]).predict(U[new])
        predictions = {"model": self.scaled(answers["prediction"]), "line": line}
        found = pd.DataFrame(predictions | {"constant": constant}, answers.index)
        return found.sub(z[: len(answers)], axis=0)

    @cached_property
    def rmse(self) -> pd.Series:
        return np.sqrt((self.errors**2).mean())

    @cached_property
    def group_columns(self) -> list[str]:
        """Those by which the model found the rows to fall into groups, if it did."""
        groups = self.state.groups
        return (
            []
            if groups is None
            else list(self.X.columns[self.state.encoding.numeric[groups.inputs]])
        )

    @cached_property
    def check(self) -> Check:
        groups, new_in = self.runs.groups, self.group_columns
        units = groups_or_settings(without_blanks(self.values), groups)
        if groups is not None:
            new_in = [str(groups.name)]
        elif self.state.groups is not None:
            units = pd.factorize(self.state.groups.labels(self.encoded))[0]
        share = min(TEST_SHARE, MOST_TEST_ROWS / len(units))
        places = np.random.default_rng(self.seed).permutation(units.max() + 1)[units]
        is_new = places < max(1, round(share * (units.max() + 1)))
        known = None if groups is None else groups[~is_new]
        with inner():
            model = clone(self.model).fit(self.X[~is_new], self.y[~is_new], known)
            is_new &= self.is_sound | ~self.is_sound[is_new].any()
            answers = forecast(model, self.X[is_new], self.alpha)
        return Check(answers.assign(y=self.y[is_new].to_numpy()), units[is_new], new_in)


def spans_decades(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.quantile(0.98) > DECADES * values.quantile(0.02))
