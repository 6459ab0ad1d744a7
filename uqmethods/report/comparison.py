"""The outcome of a comparison: its tables and its plot."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from uqmethods.core.adapter import gives
from uqmethods.core.predictions import Gives
from uqmethods.report.evaluation import MEASURES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STATUSES = ["ok", "infinite", "failed"]
AVERAGED = [*MEASURES, "fit_time", "predict_time"]


class Recommendation(NamedTuple):
    method: str
    reason: str


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What :func:`~uqmethods.compare` returns.

    Attributes
    ----------
    results
        One row for each method and split. ``status`` is ``"ok"``, ``"infinite"`` or ``"failed"``,
        and ``message`` says why. ``worst_coverage`` is the least in four equally filled bins of
        the prediction; on few test rows it is low by chance alone. ``nll`` is only for models
        that predict a normal distribution. Times are in seconds.
    predictions
        One row for each method, split and test row, whose position in X is ``row``.
    estimators
        The estimators by name, not fitted.
    alpha
        The nominal miscoverage rate.
    note
        Names the columns by which groups were found and held out whole, if any were.
    """

    results: pd.DataFrame
    predictions: pd.DataFrame
    estimators: dict[str, Any]
    alpha: float
    note: str = ""

    @property
    def summary(self) -> pd.DataFrame:
        """Each method's means, with standard errors as ``_se``, from the best interval score down.

        ``gap`` is the interval score less the leader's. Its error is taken split by split, so it
        says whether two methods really differ. Splits share training rows, which makes all the
        errors somewhat too small. A method that was ever infinite is ranked last, and one that
        ever failed has no rank.
        """
        results = self.results
        severity = results["status"].map(STATUSES.index)
        worst = results.loc[severity.groupby(results["method"], sort=False).idxmax()]
        summary = worst.set_index("method")[["status", "message"]]
        # The mean of the splits that happened to succeed would not compare with the others'.
        whole = results[results["method"].map(summary["status"]) != "failed"]
        scores = whole.pivot(index="split", columns="method", values="interval_score")
        if len(finite := summary.index[summary["status"] == "ok"]):
            leader = scores[scores[finite].mean().idxmin()]
            whole = whole.assign(gap=whole["interval_score"] - whole["split"].map(leader))
        by_method = whole.reindex(columns=["method", *AVERAGED, "gap"]).groupby("method")
        summary = summary.join(by_method.mean()).join(by_method.sem().add_suffix("_se"))
        summary["rank"] = summary["interval_score"].rank(method="min").astype("Int64")
        numbers = [name + end for name in ["gap", *AVERAGED] for end in ("", "_se")]
        return summary.sort_values("rank", kind="stable")[["rank", "status", *numbers, "message"]]

    def recommend(self) -> Recommendation:
        """``(method, reason)``: the best finite conformal method, or else the best of all."""
        summary = self.summary
        finite = summary[summary["status"] == "ok"]
        if finite.empty:
            raise ValueError(f"No method gave finite intervals. {summary['message'].iloc[0]}")
        given = {name: gives(self.estimators[name]) for name in finite.index}
        calibrated = [name for name in given if Gives.CALIBRATED in given[name]]
        name, leader = (calibrated or finite.index)[0], finite.index[0]
        row = finite.loc[name]
        record = (
            f"It covered {row['coverage']:.1%} of the held-out rows, for a nominal "
            f"{100 * (1 - self.alpha):g}%. {self.note}"
        ).strip()
        if calibrated and Gives.GUARANTEE not in given[name]:
            record += " Its coverage is checked by simulation, and not proven."
        conformal = "conformal methods, which calibrate their coverage on held-out rows"
        if not calibrated:
            reason = (
                "It has the best interval score, but no guarantee: no conformal method gave finite "
                f"intervals here. {record}"
            )
        elif name == leader:
            reason = f"It has the best interval score, and is one of the {conformal}. {record}"
        else:
            gain = (row["gap"] - finite["gap"].iloc[0]) / row["interval_score"]
            chance = ", which may be chance" if not row["gap"] > 2 * row["gap_se"] else ""
            reason = (
                f"It has the best interval score of the {conformal}. {record} {leader}, which is "
                f"not calibrated, scored {gain:.0%} better{chance}."
            )
        return Recommendation(name, reason)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """The interval scores in rank order, each with its standard error and its coverage."""
        # Importing pyplot is slow, and most uses of the package draw nothing.
        from uqmethods.plots import plot_ranking

        summary = self.summary
        notes = [
            f"covers {row.coverage:.0%}" if row.status == "ok" else row.status
            for row in summary.itertuples()
        ]
        scores = summary["interval_score"].replace(np.inf, np.nan)
        ax = plot_ranking(summary.index, scores, summary["interval_score_se"], notes, ax=ax)
        ax.set_xlabel(f"Interval score at {100 * (1 - self.alpha):g}% (lower is better)")
        return ax

    def __repr__(self) -> str:
        shown = ["rank", "status", "interval_score", "gap", "gap_se", "coverage", "width", "rmse"]
        summary = self.summary
        notes = [f"{name}: {text}" for name, text in summary["message"].items() if text]
        return "\n".join(
            [summary[shown].to_string(float_format="{:.3g}".format), *notes, self.note]
        ).strip()
