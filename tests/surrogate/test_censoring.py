"""Run-outs, from the arithmetic to the command."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import uqmethods as uq
from uqmethods.surrogate.censoring import above_limits

STOP = 2e6


def median_life(stress):
    return 8.1e6 * (stress / 200) ** -7.0


def fatigue(rng, n):
    stress = np.resize([200.0, 225, 250, 300, 350, 420], n)
    life = (median_life(stress) * rng.lognormal(0, 0.5, n)).round(-2)
    return pd.DataFrame({"stress": stress, "life": life.clip(max=STOP), "stopped": life > STOP})


@pytest.mark.parametrize("limit", [-8, -1, 0.5, 6])
def test_one_limit_gives_the_truncated_normal(limit):
    mean, covariance = above_limits(np.array([[0.25]]), np.array([0.25]), np.array([limit]))
    law = stats.truncnorm((limit - 1) / 2, np.inf, 1, 2)
    assert_allclose([mean[0], covariance[0, 0]], law.stats(), rtol=1e-6)


def test_correlated_limits_agree_with_rejection_sampling(rng):
    covariance, limits = 0.6 + 0.4 * np.eye(4), np.array([0.5, 0, -1, 0.2])
    draws = rng.multivariate_normal(np.zeros(4), covariance, 200_000)
    draws = draws[(draws > limits).all(axis=1)]
    mean, found = above_limits(np.linalg.inv(covariance), np.zeros(4), limits)
    assert_allclose(mean, draws.mean(axis=0), atol=0.02)
    assert_allclose(found, np.cov(draws.T), atol=0.04)


@pytest.mark.parametrize(("n", "n_tables"), [(60, 6), (260, 1)])
def test_run_outs_do_not_count_as_failures(n, n_tables, rng):
    at, ratios, covered = np.array([200.0, 240, 350]), [], []
    for _ in range(n_tables):
        runs = fatigue(rng, n)
        model = uq.Surrogate().fit(runs[["stress"]], runs["life"], censored=runs["stopped"])
        ratios.append(model.predict(at[:, None]) / median_life(at))
        law = stats.lognorm(0.5, scale=median_life(at))
        covered.append(np.diff(law.cdf(model.predict_interval(at[:, None])), axis=0))
    assert_allclose(np.log(stats.gmean(ratios)) / [0.55, 0.25, 0.2], 0, atol=1)
    assert np.mean(covered) > 0.8 and "censored in rows" in " ".join(model.notes_)
    assert not model.state_.target.is_inferred.any() and np.ptp(model.sample([[200]], 20)) > 1e6


def test_lives_keep_their_logarithm_when_most_tests_ran_out(rng):
    for _ in range(3):
        stress = rng.uniform(200, 500, 80)
        life = median_life(stress) * rng.lognormal(0, 0.5, 80)
        model = uq.Surrogate().fit(stress[:, None], life.clip(max=1.5e5), censored=life > 1.5e5)
        lower, upper = model.predict_interval([[220], [480]])
        assert lower[1] > 0 and upper[0] > 1e6


def test_a_simulator_that_was_stopped_early(rng):
    X, X_new = rng.uniform(size=(2, 50, 2))
    y, truth = (np.sin(3 * a[:, 0]) + a[:, 1] for a in (X, X_new))
    model = uq.Surrogate().fit(X, y.clip(max=1.5), censored=y > 1.5)
    assert np.abs(model.predict(X_new) - truth).max() < 0.1


def test_no_run_outs_change_nothing_and_bad_flags_are_refused(rng, quick_surrogate):
    X, y = rng.uniform(size=(20, 1)), rng.normal(size=20)
    plain, flagged = uq.Surrogate().fit(X, y), uq.Surrogate().fit(X, y, censored=[False] * 20)
    assert_array_equal(plain.predict(X), flagged.predict(X))
    for flags in ([True] * 3, ["no"] * 20, [np.nan] * 20, np.arange(20)):
        with pytest.raises(ValueError, match="True or False for each"):
            uq.Surrogate().fit(X, y, censored=flags)
    with pytest.raises(ValueError, match="not censored"):
        uq.Surrogate().fit(X, y, censored=np.arange(20) > 1)


def test_every_way_of_writing_a_run_out_reads_alike(rng, tmp_path):
    runs, path = fatigue(rng, 30), tmp_path / "runs.csv"
    plain, status = runs[["stress", "life"]], runs["stopped"].map({True: "Runout", False: "broke"})
    forms = [(runs, "stopped"), (plain.assign(status=status), {"status": "runout"})]
    forms += [(plain, {"life": STOP})]
    for text in (">2000000", "> 2,000,000", "2e6+", "≥2.0E+06"):
        forms += [
            (plain.assign(life=plain["life"].astype(object).mask(runs["stopped"], text)), "life")
        ]
    for table, censored in forms:
        table.to_csv(path, index=False)
        found = uq.read_runs(path, "life", censored=censored)
        assert_array_equal(np.c_[found.X, found.y, found.censored], runs.astype(float))
    with pytest.raises(uq.TableError, match='add --censored "life"'):
        uq.read_runs(path, "life")


def test_a_report_fits_the_run_outs_and_scores_the_rest(rng, tmp_path, quick_surrogate):
    runs, path = fatigue(rng, 48), tmp_path / "runs.csv"
    runs.to_csv(path, index=False)
    report = uq.make_report(path, "life", censored="stopped", verbose=False)
    assert report.model.predict([[200]]) > 1.3 * STOP and "run-outs" in report.html()
    assert len(report.findings["life"].held_out) == (~runs["stopped"]).sum()
    assert report.predictions.table["life predicted"].notna().all()
    for options in ({"compare": True}, {"target": ["life", "stress"]}):
        with pytest.raises(ValueError, match="run-out"):
            uq.make_report(path, **{"target": "life"} | options, censored="stopped")
