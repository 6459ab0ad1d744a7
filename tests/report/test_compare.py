import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from distributed import Client
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from book.study import tables
from uqmethods import CrossConformal, DataWarning, DeepEnsemble, SplitConformal, compare, metrics
from uqmethods.report.candidates import default_estimators

TIMES = ["fit_time", "predict_time"]
MODELS = {
    "stump": SplitConformal(DecisionTreeRegressor(max_depth=1)),
    "ridge": CrossConformal(Ridge()),
    "bayes": make_pipeline(StandardScaler(), BayesianRidge()),
    "deep": DeepEnsemble(2, hidden_layer_sizes=(8,), epochs=5),
}


class FailsWithoutTheFirstRow(BayesianRidge):
    def fit(self, X, y):
        if 1000 not in X:
            raise RuntimeError("no luck")
        return super().fit(X, y)


def test_measures_equal_scikit_learns_own_loop(data):
    folds = KFold(4, shuffle=True, random_state=0)
    model = CrossConformal(Ridge(), random_state=1)
    results = compare(*data, {"m": model}, cv=folds, alpha=0.2, verbose=False).results
    for name, scoring in [
        ("interval_score", metrics.interval_scorer(alpha=0.2)),
        ("rmse", "neg_root_mean_squared_error"),
    ]:
        assert_allclose(results[name], -cross_val_score(model, *data, cv=folds, scoring=scoring))
    assert results["nll"].isna().all()
    assert not hasattr(model, "estimators_")


def test_a_model_with_an_sd_gets_its_normal_interval_and_likelihood(data):
    X, y = data
    split = np.arange(80), np.arange(80, 120)
    row = compare(X, y, {"m": BayesianRidge()}, cv=[split], verbose=False).results.iloc[0]
    law = stats.norm(*BayesianRidge().fit(X[:80], y[:80]).predict(X[80:], return_std=True))
    lower, upper = law.interval(0.9)
    covered = (lower <= y[80:]) & (y[80:] <= upper)
    assert row["nll"] == pytest.approx(-law.logpdf(y[80:]).mean())
    assert row["width"] == pytest.approx(np.mean(upper - lower))
    assert row["coverage"] == covered.mean()
    assert row["worst_coverage"] == covered[law.mean().argsort()].reshape(4, 10).mean(1).min()


def test_the_summary_ranks_by_score_with_paired_errors(data):
    comparison = compare(*data, MODELS, verbose=False)
    scores = comparison.results.pivot(index="split", columns="method", values="interval_score")
    summary = comparison.summary
    assert list(summary.index) == list(scores.mean().sort_values().index)
    assert list(summary["rank"]) == [1, 2, 3, 4]
    gaps = scores["stump"] - scores[summary.index[0]]
    assert_allclose(list(summary.loc["stump", ["gap", "gap_se"]]), [gaps.mean(), stats.sem(gaps)])
    assert summary.loc["ridge", "interval_score_se"] == pytest.approx(stats.sem(scores["ridge"]))
    for _, rows in comparison.predictions.groupby("method"):
        assert sorted(rows["row"]) == list(range(120))
        assert_allclose(rows["y"], data[1][rows["row"]])


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning")
def test_fifteen_groups_are_too_few_for_a_split_and_a_failure_stops_nothing(data):
    X, y = data
    X[0, 2] = 1000
    models = {
        "plain": Ridge(),
        "$plit $": SplitConformal(Ridge()),
        "once": FailsWithoutTheFirstRow(),
        "cross": CrossConformal(Ridge()),
    }
    groups = [f"section {i % 15}" for i in range(120)]
    comparison = compare(X, y, models, groups=groups, verbose=False)
    summary = comparison.summary
    assert list(summary["status"].items()) == [
        ("cross", "ok"),
        ("$plit $", "infinite"),
        ("plain", "failed"),
        ("once", "failed"),
    ]
    assert summary["rank"].fillna(0).tolist() == [1, 2, 0, 0]
    assert "calibration groups" in summary.loc["$plit $", "message"]
    assert "Wrap it" in summary.loc["plain", "message"]
    assert "once: RuntimeError: no luck" in repr(comparison)
    assert np.isnan(summary.loc["once", "coverage"])
    tested = comparison.predictions.query("method == 'cross'")
    assert (tested.groupby(tested["row"] % 15)["split"].nunique() == 1).all()
    assert [t.get_text() for t in comparison.plot().get_yticklabels()][1] == r"\$plit \$"


def test_the_recommendation_has_a_guarantee_if_any_method_does(data):
    def advice(names, **options):
        return compare(*data, {n: MODELS[n] for n in names}, verbose=False, **options).recommend()

    assert advice(["stump", "ridge"]).method == "ridge"
    method, reason = advice(["stump", "bayes"])
    assert method == "stump" and "bayes, which is not calibrated, scored" in reason
    method, reason = advice(["stump", "bayes"], alpha=0.01)
    assert method == "bayes" and "no guarantee" in reason
    with pytest.raises(ValueError, match="Too few calibration rows"):
        advice(["stump"], alpha=0.01)


def test_it_reports_even_if_everything_fails(data):
    comparison = compare(*data, {"plain": Ridge(), "text": "ridge"}, verbose=False)
    assert list(comparison.summary["status"]) == ["failed"] * 2
    assert comparison.predictions.empty
    assert "Interval score" in comparison.plot().get_xlabel()


def test_another_method_changes_nothing_for_the_rest(data):
    alone = compare(*data, {"deep": MODELS["deep"]}, verbose=False).results
    among = compare(*data, MODELS, verbose=False).results.query("method == 'deep'")
    assert_allclose(alone["interval_score"], among["interval_score"], rtol=0)


def test_a_dask_cluster_gives_the_same_results(data):
    alone = compare(*data, MODELS, verbose=False)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with (
        Client(**cluster, dashboard_address="127.0.0.1:0") as client,
        joblib.parallel_config("dask"),
    ):
        spread = compare(*data, MODELS, n_jobs=-1, verbose=False)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert_frame_equal(alone.results.drop(columns=TIMES), spread.results.drop(columns=TIMES))


def test_progress_is_shown_by_default(data, capsys):
    compare(pd.DataFrame(data[0]), pd.Series(data[1], index=range(5, 125)), {"m": BayesianRidge()})
    assert "5/5" in capsys.readouterr().err


def test_the_default_methods_follow_the_size():
    assert "Normalized CV+, GP" in default_estimators(50)
    assert not [name for name in default_estimators(50_000) if "GP" in name or "CV" in name]
    assert default_estimators(500, 8)["Normalized CV+"].cv == 8


def test_replicates_stay_in_one_fold(data):
    X, y = (np.repeat(part, 3, axis=0) for part in data)
    tested = compare(X, y, {"ridge": MODELS["ridge"]}, verbose=False).predictions
    assert (tested.groupby(tested["row"] // 3)["split"].nunique() == 1).all()


def test_the_coverage_of_sweeps_is_that_of_new_sections(rng):
    X, y, X_new, y_new, *_ = tables.sweeps(rng, 20, 30)
    models = {"forest": CrossConformal(ExtraTreesRegressor(10), cv=5), "ridge": MODELS["ridge"]}
    comparison = compare(X, y, models, verbose=False)
    usual = compare(X, y, models, cv=KFold(shuffle=True, random_state=0), verbose=False)
    with pytest.warns(DataWarning, match="groups"):
        bounds = (
            clone(models["forest"]).set_params(random_state=0).fit(X, y).predict_interval(X_new)
        )
    real = metrics.coverage(y_new, *bounds)
    assert usual.summary.loc["forest", "coverage"] > real + 0.2 and not usual.note
    assert comparison.summary.loc["forest", "coverage"] < real + 0.15
    assert comparison.note == "Each test row is new in columns 0 and 1."
    assert not compare(X, y, models, groups=X[:, 0], verbose=False).note


def test_a_table_with_text_is_left_to_surrogate(data, quick_surrogate):
    X = pd.DataFrame(data[0]).assign(metal=["steel", "tin"] * 60)
    assert compare(X, data[1], cv=2, verbose=False).summary["status"].to_dict() == {
        "Surrogate": "ok"
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"alpha": 10}, "alpha"),
        ({"cv": 1}, "cv"),
        ({"cv": []}, "at least one split"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "a row in both"),
        ({"cv": [([0, 1, 2], [3, 4])], "groups": np.arange(120) // 2}, "a group in both"),
        ({"groups": np.arange(120) % 3}, "3 group"),
        ({"estimators": [Ridge()]}, "dict"),
        ({"y": np.zeros(7)}, "inconsistent"),
    ],
)
def test_bad_input_is_an_error_and_no_failed_method(data, changes, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        compare(**{"X": data[0], "y": data[1], "estimators": MODELS} | changes)


def test_groups_reach_a_model_without_switching_on_routing_inside_it(data):
    class Grouped(BayesianRidge):
        def fit(self, X, y, groups):
            assert len(groups) == len(y) and not sklearn.get_config()["enable_metadata_routing"]
            return super().fit(X, y)

    comparison = compare(*data, {"m": Grouped()}, groups=np.arange(120) // 4, verbose=False)
    assert (comparison.results["status"] == "ok").all()
