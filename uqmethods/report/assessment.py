"""One target's model, how it did on rows that it had not seen, and how it uses its inputs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from sklearn.base import clone

from uqmethods.core.arrays import Floats, Indices, to_array, to_tensor
from uqmethods.core.design import without_blanks
from uqmethods.core.folds import groups_or_settings
from uqmethods.core.outliers import is_failure_code
from uqmethods.core.warnings import inner
from uqmethods.decisions.acquisition import suggest
from uqmethods.decisions.sensitivity import sobol
from uqmethods.decisions.space import Space
from uqmethods.io.runs import Runs
from uqmethods.report.evaluation import forecast
from uqmethods.surrogate.estimator import Surrogate
from uqmethods.surrogate.state import Fitted

# Each further fit is denied a quarter of the rows, until so many rows and groups have been tested.
N_FOLDS, ENOUGH_ROWS, ENOUGH_GROUPS, MOST_TEST_ROWS = 4, 100, 30, 5000
# Errors are ratios, and axes logarithmic, if the middle four fifths span more than this factor.
WIDE_RANGE = 10
N_POINTS, MOST_NAMES, N_BINS, N_NEXT_RUNS = 60, 12, 5, 5
ORDER = "order of the rows"


@dataclass(frozen=True, eq=False)
class Assessment:
    """A ``Surrogate`` that is fitted to all of ``runs``, with the evidence on it."""

    runs: Runs
    y: pd.Series
    model: Surrogate
    alpha: float
    seed: int

    @property
    def state(self) -> Fitted:
        assert isinstance(self.model.state_, Fitted)
        return self.model.state_

    @property
    def level(self) -> str:
        return f"{100 * (1 - self.alpha):g}%"

    def label(self, name: object) -> str:
        unit = self.runs.X.attrs.get("units", {}).get(name)
        return f"{name} ({unit})" if unit else str(name)

    @cached_property
    def X(self) -> pd.DataFrame:
        """With a blank for each code such as -999, as the fit saw it."""
        return self.runs.X.apply(
            lambda cells: (
                cells if cells.dtype.kind != "f" else cells.mask(is_failure_code(cells.to_numpy()))
            )
        )

    @cached_property
    def encoded(self) -> Floats:
        return to_array(self.state.encoding.apply(to_tensor(self.state.columns.read(self.X))))

    @cached_property
    def group_columns(self) -> list[str]:
        """Those by which the model found the rows to fall into groups, if it did."""
        if (found := self.state.groups) is None:
            return []
        return [*self.X.columns[self.state.encoding.numeric[found.inputs]]]

    @cached_property
    def groups(self) -> Indices:
        """As given, or as found. Failing that, rows with the same inputs."""
        if self.state.groups is not None:
            return pd.factorize(self.state.groups.labels(self.encoded))[0]
        return groups_or_settings(without_blanks(self.state.columns.read(self.X)), self.runs.groups)

    def _with_truth(self, answers: pd.DataFrame) -> pd.DataFrame:
        """A run-out has none, and is left out."""
        if self.runs.censored is not None:
            answers = answers[~self.runs.censored.to_numpy()[answers.index]]
        rows = answers.index
        return answers.assign(y=self.y.to_numpy()[rows], row=rows, group=self.groups[rows])

    @cached_property
    def held_out(self) -> pd.DataFrame:
        """By each row's position: y, and the answers of the fold that lacked it."""
        return self._with_truth(self.model.held_out_predictions(alpha=self.alpha))

    @cached_property
    def new_groups(self) -> pd.DataFrame | None:
        """Likewise from folds that lacked the row's whole group, if groups were found."""
        return (
            self._with_truth(self.state.held_out_in(-1, self.alpha)) if self.group_columns else None
        )

    @cached_property
    def tested(self) -> pd.DataFrame:
        """Likewise from further fits, of which no step saw the row or its group."""
        places = np.random.default_rng(self.seed).permutation(self.groups.max() + 1)[self.groups]
        share = min(1 / N_FOLDS, MOST_TEST_ROWS / len(places))
        folds, parts = places // np.ceil(share * (places.max() + 1)), []
        for is_new in folds == np.unique(folds)[:N_FOLDS, None]:
            columns = self.X, self.y, self.runs.groups, self.runs.censored
            model = clone(self.model).fit(*(None if c is None else c[~is_new] for c in columns))
            if len(rows := np.setdiff1d(np.flatnonzero(is_new), self.state.set_aside)):
                parts.append(forecast(model, self.X.iloc[rows], self.alpha).set_axis(rows))
                found = self._with_truth(pd.concat(parts))
                if len(found) >= ENOUGH_ROWS and found["group"].nunique() >= ENOUGH_GROUPS:
                    break
        return found

    @cached_property
    def has_ratios(self) -> bool:
        return is_wide(self.held_out["y"])

    def errors(self, answers: pd.DataFrame, of_constant: bool = False) -> pd.Series:
        """The prediction less the truth, in logarithms where errors are ratios."""
        both = answers[["prediction", "y"]]
        both = np.log(both.clip(lower=both["y"].min() / 100)) if self.has_ratios else both
        return (both["y"].mean() if of_constant else both["prediction"]) - both["y"]

    def unexplained(self, answers: pd.DataFrame) -> float:
        """The share of the target's variance, if we leave out the few outliers."""
        answers = answers.drop(self.state.outliers, errors="ignore")
        ours, of_constant = ((self.errors(answers, flag) ** 2).sum() for flag in (False, True))
        return float(ours / of_constant) if of_constant else 1.0

    @cached_property
    def indices(self) -> pd.DataFrame:
        """Sobol's, from the largest, with each input drawn from its own values in the file."""
        varied = self.X.columns[np.unique(self.state.encoding.sources)]
        if varied.empty:
            return pd.DataFrame({"total": []})
        with inner():
            found = sobol(self.model, self.X[varied], random_state=self.seed)
        return found.sort_values("total", ascending=False)

    @cached_property
    def has_tied_inputs(self) -> bool:
        return Space(self.model).is_tied

    @cached_property
    def next_runs(self) -> pd.DataFrame:
        """Tied inputs may be results, which nobody can set."""
        if self.has_tied_inputs or self.indices.empty:
            return self.X.iloc[:0]
        with inner():
            return suggest(self.model, N_NEXT_RUNS, random_state=self.seed)[
                self.X.columns.intersection(self.indices.index)
            ]

    @cached_property
    def central_row(self) -> pd.DataFrame:
        """The real run that is nearest to the middle of all."""
        ranks = pd.DataFrame(self.encoded).rank()
        return self.X.iloc[[(ranks - ranks.median()).abs().sum(axis=1).argmin()]]

    def response(self, name: str) -> pd.DataFrame:
        """Along one input, with the others as in the central row."""
        column = self.X[name].dropna()
        if is_discrete(column):
            at = np.sort(column.value_counts().index[:MOST_NAMES].to_numpy())
        else:
            space = np.geomspace if is_wide(column) else np.linspace
            at = space(column.min(), column.max(), N_POINTS)
        X = self.central_row.iloc[[0] * len(at)].copy()
        X[name] = at
        return forecast(self.model, X, self.alpha).assign(at=at, inside=self.model.in_domain(X))


def is_wide(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.quantile(0.9) > WIDE_RANGE * values.quantile(0.1))


def is_discrete(values: pd.Series) -> bool:
    return values.dtype.kind not in "fi" or values.nunique() <= 2


def is_covered(answers: pd.DataFrame) -> pd.Series:
    return answers["y"].between(answers["lower"], answers["upper"])


def coverage_along(X: pd.DataFrame, held_out: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """In each category or bin of each input, and along the rows' order, from the worst covered."""
    found, answers = {}, held_out.assign(covered=is_covered(held_out))
    for name, values in [*X.items(), (ORDER, X.index.to_series())]:
        answers["at"] = values = values.iloc[held_out["row"]].set_axis(held_out.index)
        if values.nunique() > 1:
            is_level = is_discrete(values) or values.nunique() <= N_BINS
            bins = values if is_level else np.ceil(N_BINS * values.rank(pct=True))
            found[name] = answers.groupby(bins.to_numpy()).agg(
                coverage=("covered", "mean"),
                n=("covered", "size"),
                at=("at", "first" if is_level else "mean"),
                low=("at", "min"),
                high=("at", "max"),
            )
    return dict(sorted(found.items(), key=lambda item: item[1]["coverage"].min()))
