import re

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from scipy import stats

import uqmethods as uq
from book.study import tables
from uqmethods import metrics
from uqmethods.report.verdict import judge


@pytest.fixture
def findings(tmp_path):
    def findings(X, y, **options):
        pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(tmp_path / "runs.csv", index=False)
        report = uq.make_report(tmp_path / "runs.csv", "y", verbose=False, **options)
        return report.findings["y"]

    return findings


def concerns(findings):
    return " ".join(findings.verdict.concerns)


def quoted(sentence):
    return [
        float(number.replace(",", "")) for number in re.findall(r"\d[\d,]*(?:\.\d+)?", sentence)
    ]


def test_a_sound_table_against_closed_forms(findings, rng):
    X = rng.uniform(size=(150, 3))
    found = findings(X, 2 * X[:, 0] + X[:, 1] + rng.normal(0, 0.05, 150))
    assert found.verdict.headline.startswith("Trust it,") and not found.verdict.concerns
    expected = stats.halfnorm(scale=0.05).ppf([0.5, 0.9])
    np.testing.assert_allclose(quoted(found.verdict.accuracy), expected, rtol=0.25)
    np.testing.assert_allclose(found.importance[["x0", "x1", "x2"]], [0.8, 0.2, 0], atol=0.1)
    assert found.question.startswith("It leans on x0 and x1. Is each known before a run?")


def test_the_next_runs_are_new_and_none_are_proposed_for_tied_inputs(findings, rng):
    X = np.c_[rng.uniform(size=40), rng.integers(1, 9, 40)]
    runs = findings(X, np.sin(4 * X[:, 0]) * X[:, 1]).next_runs
    assert runs.shape == (5, 2) and runs["x0"].between(0, 1).all() and runs["x1"].dtype == int
    angle = np.arange(-8.0, 13)
    assert findings(np.c_[angle, 0.006 + 8e-5 * angle**2], np.sin(angle / 9)).next_runs.empty


def test_importance_is_of_the_target_itself(findings, rng):
    X, rates = rng.uniform(size=(150, 2)), np.array([4.0, 2.0])
    # For a product of independent factors, the total index follows from their moments.
    means, squares = np.expm1(rates) / rates, np.expm1(2 * rates) / (2 * rates)
    expected = (1 - means**2 / squares) / (1 - np.prod(means**2 / squares))
    np.testing.assert_allclose(findings(X, np.exp(X @ rates)).importance, expected, atol=0.1)


def test_held_out_answers_are_as_wrong_as_those_for_fresh_rows(rng):
    X, y, X_new, y_new = tables.clean(rng, 180)
    model = uq.Surrogate().fit(X, y)
    held_out = model.held_out_predictions(alpha=0.2)
    fresh = metrics.rmse(y_new, model.predict(X_new))
    assert metrics.rmse(y, held_out["prediction"]) == pytest.approx(fresh, rel=0.25)
    assert metrics.coverage(y, held_out["lower"], held_out["upper"]) == pytest.approx(0.8, abs=0.05)


def test_another_output_of_the_run_is_asked_about(findings, rng):
    X, y, *_ = tables.clean(rng, 80, noise=0.3)
    assert findings(np.c_[X, np.exp(y)], y).question.startswith("It leans on x3. Is that known")


@pytest.mark.parametrize("slope", [0, 2.6])
def test_a_model_that_barely_beats_a_constant_is_not_trusted(findings, rng, slope):
    X = rng.uniform(size=(80, 2))
    found = findings(X, slope * X[:, 0] + rng.normal(size=80))
    assert found.verdict.headline == "Do not trust it yet." and "constant" in concerns(found)


def test_too_few_runs_are_not_trusted_and_all_are_tested(findings, rng):
    found = findings(*tables.clean(rng, 20, noise=0.01)[:2])
    assert (
        found.verdict.headline == "Do not trust it yet." and "of 20 runs" in found.verdict.coverage
    )
    assert found.action == "Add at least 9 more runs."


def test_a_category_that_is_poorly_covered_or_too_scarce_is_excepted(findings, rng):
    X, y, *_ = tables.clean(rng, 152)
    source = np.where(rng.permutation(152) < 12, "tunnel", "cfd")
    found = findings(pd.DataFrame(X).assign(s=source), y)
    assert "tunnel" not in concerns(found)
    answers = found.held_out
    missed = answers.index[source == "tunnel"][:6]
    answers.loc[missed, "upper"] = answers.loc[missed, "y"] - 0.01
    assert "Where xs is tunnel, its intervals held for only" in " ".join(
        judge(found.assessment, 152)[1].concerns
    )
    found = findings(pd.DataFrame(X).assign(s=np.where(np.arange(152) % 40, "cfd", "flight")), y)
    assert found.verdict.headline == "Trust it only where xs is not flight."
    assert found.action == "Add runs where xs is flight."


def test_a_drifting_rig_is_not_trusted_and_a_sorted_file_is(findings, rng):
    X, y, *_ = tables.clean(rng, 100)
    found = findings(X, y + 0.4 * np.arange(100) / 100)
    assert found.verdict.headline == "Do not trust it yet." and "drift" in concerns(found)
    assert findings(X[y.argsort()], np.sort(y)).verdict.headline.startswith("Trust it,")


def test_a_code_goes_by_its_row_in_the_file_and_ratios_judge_decades(findings, rng):
    X, y, *_ = tables.decades(rng)
    y[10] = -999
    found = findings(X, y)
    expected = 100 * np.expm1(stats.halfnorm(scale=0.2).ppf([0.5, 0.9]))
    assert "row 12" in concerns(found) and found.verdict.accuracy.endswith("%.")
    np.testing.assert_allclose(quoted(found.verdict.accuracy), expected, rtol=0.3)


def test_sweeps_are_tested_on_new_sections(findings, rng):
    found = findings(*tables.sweeps(rng)[:2])
    assert "in a group that the model had not seen" in found.verdict.coverage
    assert "For a new combination of x0 and x1" in found.verdict.accuracy
    assert found.verdict.headline.startswith("Trust it only within the groups")


def test_failed_runs_with_no_flag_and_an_optimisers_path(findings, rng):
    X, y, *_ = tables.clean(rng, 60)
    assert '--drop "y=0"' in findings(X, np.where(X[:, 1] < 0.3, 0, y)).action
    path = 0.5 + (X - 0.5) * 0.93 ** np.arange(60)[:, None]
    assert "optimiser" in concerns(findings(path, tables.response(path)))


def test_the_comparison_is_on_the_page(tmp_path, rng, monkeypatch):
    methods = {"Surrogate": uq.Surrogate(), "Exact GP": uq.ExactGP("rbf")}
    monkeypatch.setattr("uqmethods.report.compare.default_estimators", lambda *_: methods)
    np.savetxt(tmp_path / "runs.txt", np.column_stack(tables.clean(rng, 40)[:2]))
    report = uq.make_report(tmp_path / "runs.txt", 4, compare=True, verbose=False)
    assert "<td>Exact GP</td>" in report.html()
    verdict = BeautifulSoup(report.html(), "html.parser").select_one(".verdict")
    assert verdict.find_next_sibling()["alt"].startswith("Predicted against true")
