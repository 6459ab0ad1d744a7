"""The next runs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import uqmethods as uq
from book.study.simulators import branin

GOALS = ["explore", "minimise", "maximise", 40]


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "alloy": rng.choice(["7075", "2024", "Ti"], 40),
            "plies": rng.integers(2, 12, 40),
            "reynolds": 10 ** rng.uniform(4, 8, 40),
            "coated": rng.random(40) < 0.5,
            "gap": rng.choice([0.1, 0.3], 40),
            "gravity": 9.81,
        }
    )
    y = X["plies"] * np.log10(X["reynolds"]) + 5 * X["coated"] + 9 * (X["alloy"] == "Ti")
    return X, uq.Surrogate().fit(X, y + X["gap"])


def test_a_model_remembers_its_inputs(mixed):
    X, model = mixed
    found = model.training_inputs().sort_values("reynolds", ignore_index=True)
    expected = X.sort_values("reynolds", ignore_index=True)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-8)


@pytest.mark.parametrize("goal", GOALS)
def test_runs_are_new_and_keep_to_ranges_kinds_and_whole_numbers(mixed, goal):
    X, model = mixed
    runs = uq.suggest(model, 6, goal)
    assert runs.dtypes.equals(X.dtypes) and len(runs) == 6
    assert not pd.concat([X, runs]).round(2).duplicated().any()
    for name in ("alloy", "coated", "gap", "gravity"):
        assert runs[name].isin(X[name]).all()
    for name in ("plies", "reynolds"):
        assert runs[name].between(X[name].min() - 1e-4, X[name].max() + 1e-4).all()
    pd.testing.assert_frame_equal(runs, uq.suggest(model, 6, goal))


@pytest.mark.parametrize("goal", GOALS)
def test_candidates_come_back_whole_and_never_twice(mixed, goal):
    X, model = mixed
    fresh = X.head(3).assign(plies=[12, 13, 14], name="new")
    candidates = pd.concat([X, fresh, fresh]).set_axis(range(100, 146)).iloc[:, ::-1]
    with pytest.warns(uq.DataWarning, match="Only 3"):
        runs = uq.suggest(model, 5, goal, candidates=candidates)
    assert sorted(runs["plies"]) == [12, 13, 14] and runs.equals(candidates.loc[runs.index])


def test_the_first_run_has_the_greatest_expected_improvement(rng):
    X, grid = np.array([[0], [0.2], [0.45], [0.8], [1]]), np.linspace(0, 1, 401)[:, None]
    given = {"length_scale": 0.2, "signal_variance": 1, "noise_variance": 0}
    model = uq.ExactGP("rbf", **given).fit(X, y := np.sin(7 * X[:, 0]))

    def closed_form(X):
        mean, sd = model.predict(X, return_std=True)
        return (y.min() - mean) * stats.norm.cdf(z := (y.min() - mean) / sd) + sd * stats.norm.pdf(
            z
        )

    assert closed_form(uq.suggest(model, 1, "minimise")) > 0.95 * closed_form(grid).max()


@pytest.mark.parametrize("model", [uq.Surrogate(), uq.ExactGP()], ids=str)
def test_it_finds_branins_minimum(model, rng):
    X = np.r_[rng.uniform([-5, 0], [10, 15], (10, 2)), [[-5, 0], [10, 15]]]
    for step in range(5):
        X = np.r_[X, uq.suggest(model.fit(X, branin(*X.T)), 4, "minimise", random_state=step)]
    assert branin(*X.T).min() < 0.397887 + 0.2


def test_exploring_fills_a_hole_and_a_limit_draws_runs_to_it(rng):
    X = rng.uniform(-1, 1, (90, 2))
    X = X[np.hypot(*X.T) > 0.6]
    model = uq.ExactGP("matern32").fit(X, np.sin(4 * X[:, 0]) * np.cos(3 * X[:, 1]))
    runs = uq.suggest(model, 4)
    assert np.hypot(*runs[0]) < 0.5 and pdist(runs).min() > 0.1 and cdist(runs, X).min() > 0.05
    model = uq.Surrogate().fit(X, np.hypot(*X.T))
    assert_allclose(np.hypot(*uq.suggest(model, 4, 0.9).T), 0.9, atol=0.12)


@pytest.mark.parametrize("goal", ["explore", "maximise"])
def test_tied_inputs_stay_tied(goal, rng):
    shares = rng.dirichlet([2, 2, 2], 30)
    runs = uq.suggest(uq.Surrogate().fit(shares, shares[:, 0] * shares[:, 1]), 4, goal)
    assert_allclose(runs.sum(axis=1), 1)
    X = pd.DataFrame({"kind": ["a", "b"] * 15, "p": rng.random(30), "q": rng.random(30)})
    X["p"], X["q"] = X["p"].where(X["kind"] == "a"), X["q"].where(X["kind"] == "b")
    runs = uq.suggest(uq.Surrogate().fit(X, X["p"].fillna(X["q"] ** 2)), 4, goal)
    assert runs["p"].isna().equals(runs["kind"] == "b") and runs["q"].isna().equals(runs["p"] > 0)


@pytest.mark.parametrize(
    ("make", "is_valid"),
    [
        (lambda rng: np.eye(3)[rng.integers(3, size=60)], lambda X: X.sum(axis=1) == 1),
        (lambda rng: rng.multinomial(100, [0.3, 0.3, 0.4], 60), lambda X: X.sum(axis=1) == 100),
    ],
    ids=["flags", "percentages"],
)
def test_other_constraints_are_kept(make, is_valid, rng):
    X = np.c_[rng.random(60), make(rng)]
    assert is_valid(uq.suggest(uq.Surrogate().fit(X, X[:, 0] * X[:, 1]), 5)[:, 1:]).all()


def test_dates_codes_huge_numbers_and_decades(rng):
    X = pd.DataFrame({"density": rng.uniform(1e19, 9e21, 60), "re": 10 ** rng.uniform(3, 8, 60)})
    X["section"] = rng.choice(["0012", "2412"], 60)
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=60), "D")
    y = np.sin(np.log10(X["re"])) + X["density"] / 1e22 + rng.normal(0, 0.02, 60)
    runs = uq.suggest(uq.Surrogate().fit(X, y), 12)
    assert runs["density"].between(1e19, 9e21).all() and runs["re"].median() < 1e7
    assert runs["section"].isin(X["section"]).all() and runs["day"].isin(X["day"]).all()


def test_a_batch_spreads_around_an_optimum_in_a_corner(rng):
    X = rng.random((60, 2))
    runs = uq.suggest(uq.Surrogate().fit(X, X @ [1, 2] + rng.normal(0, 0.05, 60)), 6, "maximize")
    assert np.median(runs @ [1, 2]) > 2.5 and np.median(pdist(runs)) > 0.04


def test_only_a_table_with_replicates_is_given_repeats(rng):
    X = np.arange(8.0)[:, None]
    with pytest.warns(uq.DataWarning, match="Only 0"):
        assert uq.suggest(uq.ExactGP().fit(X, np.sin(X[:, 0])), 2).shape == (0, 1)
    noisy = uq.ExactGP().fit(X.repeat(3, axis=0), rng.normal(X.repeat(3)))
    assert len(np.intersect1d(uq.suggest(noisy, 3), X)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"goal": "best"}, "minimise"), ({"goal": np.nan}, "goal"), ({"n_runs": 101}, "at most 100")],
)
def test_a_bad_request_names_its_cause(mixed, options, message):
    with pytest.raises(ValueError, match=message):
        uq.suggest(mixed[1], **options)
