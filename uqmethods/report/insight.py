"""What a fitted model says about its inputs: which matter, how, and where to run next."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import qmc

from uqmethods.core.arrays import Floats, to_array, to_tensor
from uqmethods.report.assessment import Assessment, spans_decades
from uqmethods.report.trial import forecast

# The model is asked about this many rows for each input, and about no more in all.
SHUFFLED_ROWS, MOST_SHUFFLED = 400, 8000
N_POINTS, MOST_NAMES = 60, 12
N_CANDIDATES, N_NEXT = 512, 5


@dataclass(frozen=True, eq=False)
class Insight:
    assessment: Assessment

    @cached_property
    def X(self) -> pd.DataFrame:
        """The sound rows, with a blank for each value that the fit set aside."""
        own = self.assessment
        return own.X.mask(own.is_wild)[own.is_sound]

    @cached_property
    def varied(self) -> list[str]:
        sources = np.unique(self.assessment.state.encoding.sources)
        return [name for name in self.X.columns[sources] if self.X[name].nunique() > 1]

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.assessment.seed)

    def answers(self, X: pd.DataFrame) -> pd.DataFrame:
        model = self.assessment.model
        answers = forecast(model, X, self.assessment.alpha).drop(columns="std")
        return answers.assign(inside=model.in_domain(X))

    @cached_property
    def importance(self) -> pd.Series:
        """Half the mean square change of the prediction when one input is redrawn, as a share of
        the prediction's variance. For independent inputs this is Sobol's total index."""
        rng, n = self._rng(), min(SHUFFLED_ROWS, MOST_SHUFFLED // max(1, len(self.varied)))
        base, other = (self.X.iloc[rng.integers(len(self.X), size=n)] for _ in range(2))
        frames = [base] + [base.copy() for _ in self.varied]
        for frame, name in zip(frames[1:], self.varied, strict=True):
            frame[name] = other[name].to_numpy()
        predicted = self.assessment.model.predict(pd.concat(frames))
        z = self.assessment.scaled(predicted).reshape(len(frames), n)
        shares = ((z[1:] - z[0]) ** 2).mean(axis=1) / (2 * z.var() or 1)
        return pd.Series(shares, self.varied).sort_values(ascending=False)

    def _places(self, X: pd.DataFrame) -> Floats:
        """The rows as the domain sees them, with a range of 1 in every input."""
        state = self.assessment.state
        return to_array(state.inputs(to_tensor(state.columns.read(X)))[0])

    @cached_property
    def central_row(self) -> pd.DataFrame:
        """The real run that is nearest to the middle of all."""
        places = self._places(self.X)
        return self.X.iloc[[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()]]

    def is_discrete(self, name: str) -> bool:
        column = self.X[name].dropna()
        return column.dtype.kind != "f" or column.nunique() <= 2

    def response(self, name: str) -> pd.DataFrame:
        """Along one input, with the others as in the central row."""
        column = self.X[name].dropna()
        if self.is_discrete(name):
            at = np.sort(column.value_counts().index[:MOST_NAMES].to_numpy())
        else:
            space = np.geomspace if spans_decades(column) else np.linspace
            at = space(column.min(), column.max(), N_POINTS)
        X = self.central_row.iloc[[0] * len(at)].copy()
        X[name] = at
        return self.answers(X).assign(at=at)

    @cached_property
    def next_runs(self) -> pd.DataFrame:
        """Within the domain, where the intervals are wide and no run, old or new, is near."""
        X = self._candidates()
        answers, target = self.answers(X), self.assessment.state.target
        lower, upper = (
            to_array(target.forward(to_tensor(answers[end].to_numpy(copy=True))))
            for end in ("lower", "upper")
        )
        worth = np.where(answers["inside"], upper - lower, 0)
        # Inputs that do not matter count for little in a distance.
        weights = self.importance.reindex(X.columns).fillna(0).to_numpy() ** 0.5 + 0.1
        sources = self.assessment.state.encoding.sources
        known = self.X.sample(min(len(self.X), 5000), random_state=self._rng())
        places, old = (
            self._places(own) * (weights[sources] if len(sources) else 1) for own in (X, known)
        )
        to_old, to_new = KDTree(old).query(places)[0], np.ones(len(X))
        chosen: list[int] = []
        while len(chosen) < N_NEXT and (gain := worth * to_old * to_new).max() > 0:
            chosen.append(gain.argmax())
            distances = np.linalg.norm(places - places[chosen[-1]], axis=1)
            to_new = distances if len(chosen) == 1 else np.minimum(to_new, distances)
        return pd.concat([X[self.varied], answers.drop(columns="inside")], axis=1).iloc[chosen]

    def _candidates(self) -> pd.DataFrame:
        """Half fill the box. The others lie between two runs, for inputs that move together."""
        rng = self._rng()
        first, second = (
            self.X.iloc[rng.integers(len(self.X), size=N_CANDIDATES)] for _ in range(2)
        )
        spread = qmc.LatinHypercube(self.X.shape[1], seed=rng).random(N_CANDIDATES)
        share, columns = rng.uniform(size=N_CANDIDATES), {}
        for (name, column), levels in zip(self.X.items(), spread.T, strict=True):
            values: Any = column.dropna()
            if self.is_discrete(name):
                options = values[values != ""].unique() if len(values) else [np.nan]
                columns[name] = rng.choice(options, 2 * N_CANDIDATES)
                continue
            between = share * first[name].to_numpy() + (1 - share) * second[name].to_numpy()
            drawn = np.r_[np.quantile(values.unique(), levels), between]
            drawn = np.where(np.isnan(drawn), values.median(), drawn)
            columns[name] = drawn.round(_decimals(np.unique(values)))
        return pd.DataFrame(columns)


def _decimals(levels: Floats) -> int:
    """Enough for a thousandth of the lower half's range, and none for a count."""
    needed = 3 - int(np.ceil(np.log10(levels[len(levels) // 2] - levels[0])))
    return needed if (levels % 1).any() else min(needed, 0)
