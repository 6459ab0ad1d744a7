"""Surrogate on tables as engineers have them. Coverage is a mean over seeds."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from book.study import tables
from uqmethods import DataWarning, ExactGP, Surrogate, metrics

pytestmark = pytest.mark.filterwarnings("ignore:No guarantee")


def trials(make, n_seeds, **options):
    """For each seed, the fitted model and its fresh rows."""
    for seed in range(n_seeds):
        X, y, *fresh = make(np.random.default_rng(seed))
        yield Surrogate(**options).fit(X, y), *fresh


def covered(model, X, y):
    return metrics.coverage(y, *model.predict_interval(X))


def width(model, X):
    return metrics.mean_width(*model.predict_interval(X))


def says(model, *words):
    return any(all(word in note for word in words) for note in model.notes_)


@pytest.mark.parametrize("scatter", [0, 3e-4])
def test_new_settings_among_replicates(scatter):
    found = list(trials(partial(tables.replicates, scatter=scatter), 3))
    assert np.mean([covered(*trial) for trial in found]) > 0.85
    assert all(says(model, "repeat 15 settings") for model, _, _ in found)


def test_the_same_few_settings_again(rng):
    X, y, *_ = tables.replicates(rng, 4, 200, noise=0.1)
    model = Surrogate().fit(X[::2], y[::2])
    assert covered(model, X[1::2], y[1::2]) > 0.85
    assert width(model, X[1::2]) < 1.2 * 2 * 1.645 * 0.1


@pytest.mark.parametrize(
    ("n_sections", "n_angles", "n_shape"), [(15, 10, 2), (15, 10, 1), (15, 30, 4), (6, 10, 2)]
)
def test_new_sections_are_covered_and_known_ones_stay_tight(n_sections, n_angles, n_shape):
    found = list(trials(lambda rng: tables.sweeps(rng, n_sections, n_angles, n_shape), 3))
    assert np.mean([covered(model, X, y) for model, X, y, _, _ in found]) > 0.85
    assert np.mean([covered(model, X, y) for model, _, _, X, y in found]) > 0.85
    for model, X_new, y_new, X_known, _ in found:
        # The offsets have a standard deviation of 0.2, and the noise one of 0.01.
        assert metrics.rmse(y_new, model.predict(X_new)) < 0.4
        assert width(model, X_known) < 0.08
        assert says(model, f"{n_sections} families", "no guarantee")


def test_groups_override_the_search(rng):
    X, y, X_new, y_new, X_known, _ = tables.sweeps(rng, 25, 6)
    model = Surrogate().fit(X, y, groups=X[:, 0])
    assert says(model, "25 groups") and not says(model, "families")
    assert covered(model, X_new, y_new) > 0.8 and width(model, X_known) > 0.3


@pytest.mark.parametrize("design", [tables.grid, tables.hypercube])
@pytest.mark.parametrize(("model", "least"), [(Surrogate(), 0.85), (ExactGP(), 0.75)], ids=repr)
def test_smooth_functions_between_the_runs(design, model, least, rng):
    found = (design(rng, name) for name in tables.SMOOTH)
    shares = [covered(model.fit(X, y), X_new, y_new) for X, y, X_new, y_new in found]
    assert np.mean(shares) > least and min(shares) > 0.7


def test_eight_rows(quick_surrogate):
    found = list(trials(partial(tables.clean, n=8), 12))
    assert np.mean([covered(*trial) for trial in found]) > 0.85
    assert all(np.isfinite(width(m, X)) and says(m, "no guarantee") for m, X, _ in found)


def test_a_positive_target_over_decades():
    for model, X, y in trials(tables.decades, 2):
        lower, upper = model.predict_interval(X)
        assert lower.min() > 0 and covered(model, X, y) > 0.82
        assert np.median((upper - lower) / y) == pytest.approx(0.67, rel=0.25)
        assert says(model, "logarithmic")


def test_a_percentage_keeps_its_bounds(rng):
    X = rng.uniform(size=(600, 2))
    y = np.clip(200 * X[:, 0] - 50 + 8 * rng.normal(size=600), 0, 100)
    for given in ((0, 100), None):
        model = Surrogate(given).fit(X[:100], y[:100])
        far = np.r_[X, [[-3, 0], [3, 0]]]
        answers = [model.predict(far), *model.predict_interval(far), model.predict_dist(far).rvs()]
        assert np.min(answers) == 0 and np.max(answers) == 100
        assert covered(model, X[100:], y[100:]) > 0.85
    assert Surrogate((-np.inf, None)).fit(X[:100], y[:100]).predict_interval(far).lower.min() < 0
    with pytest.raises(ValueError, match=r"outside bounds=\(0.0, 1.0\) in rows"):
        Surrogate((0, 1)).fit(X, y)


def test_an_input_over_decades():
    for model, X, truth in trials(tables.reynolds, 2):
        assert metrics.rmse(truth, model.predict(X)) < 2 * 0.02
        assert says(model, "column 0", "logarithm")


@pytest.mark.parametrize("seed", range(2))
def test_one_bad_value_is_named_and_does_no_harm(seed):
    X, y, X_new, y_new = tables.clean(np.random.default_rng(seed))
    X = pd.DataFrame(X, index=range(2, 102))
    clean = Surrogate().fit(X, y)
    assert not says(clean, "Check")
    for wrong in (-999, 9999, 10 * y[7], y[7] / 10):
        model = Surrogate().fit(X, np.where(np.arange(100) == 7, wrong, y))
        ours, theirs = (
            metrics.interval_score(y_new, *m.predict_interval(X_new)) for m in (model, clean)
        )
        assert ours < 1.3 * theirs and says(model, "Check row 9:")


def test_many_failed_runs_and_a_bad_input(rng):
    X, y, X_new, y_new = tables.clean(rng)
    y[:12], X[20, 1] = -999, 9999
    model = Surrogate().fit(X, y)
    assert says(model, "Check rows 0, 1,") and says(model, "row 20, column 1")
    assert metrics.rmse(y_new, model.predict(X_new)) < 0.15 and width(model, X_new) < 0.6


@pytest.mark.parametrize("make", [tables.stall, tables.heavy_tail])
def test_real_extremes_still_calibrate(make):
    assert np.mean([covered(*trial) for trial in trials(make, 3)]) > 0.85


@pytest.mark.parametrize(
    "truth",
    [
        lambda X: 100 * np.maximum(X[:, 0] + X[:, 1] - 1.65, 0),
        lambda X: X[:, 1] + 20 * (X[:, 0] > 0.95),
    ],
)
def test_a_rare_regime_is_not_taken_for_errors(truth):
    for seed in range(3):
        X = np.random.default_rng(seed).uniform(size=(100, 2))
        model, corner = Surrogate().fit(X, truth(X)), np.array([[0.98, 0.98]])
        is_seen = model.predict_interval(corner).upper > truth(corner) / 2
        assert is_seen or not model.in_domain(corner)


def test_sections_whose_shape_was_measured():
    def make(rng):
        X, y, X_new, y_new, *_ = tables.sweeps(rng, 12, 14, 3)
        return X + [0.02, 0.02, 0.02, 0] * rng.normal(size=X.shape), y, X_new, y_new

    found = list(trials(make, 3))
    assert np.mean([covered(*trial) for trial in found]) > 0.85


def test_three_stress_levels_say_something_between_them(rng):
    stress = np.repeat([200.0, 250, 300], 10)[:, None]
    model = Surrogate().fit(stress, np.exp(16 - stress[:, 0] / 50 + 0.2 * rng.normal(size=30)))
    (lower,), (upper,) = model.predict_interval([[225]])
    assert lower < np.exp(11.5) < upper < 10 * lower


def test_many_inputs_of_which_few_matter(rng):
    X, y, X_new, y_new = tables.clean(rng, 150, d=120)
    ours, theirs = (
        metrics.interval_score(y_new, *model.fit(X, y).predict_interval(X_new))
        for model in (Surrogate(), ExactGP("matern52"))
    )
    assert ours < 1.05 * theirs


def test_far_away_and_off_the_envelope(rng):
    speed = rng.uniform(size=900)
    X = np.c_[speed, speed + 0.15 * rng.uniform(size=900), rng.normal(size=(900, 4))]
    model = Surrogate().fit(X[:300], np.sin(3 * speed[:300]) + 0.05 * rng.normal(size=300))
    assert model.in_domain(X[300:]).mean() > 0.95
    usual = np.array([0.5, 0.55, 0, 0, 0, 0])
    for column, value in [(0, 5), (1, 0.55 * 3281), (1, 1.1), (4, -20)]:
        odd = np.where(np.arange(6) == column, value, usual)
        assert model.in_domain([usual, odd]).tolist() == [True, False]
        assert width(model, [odd]) > 2 * width(model, [usual])


@pytest.mark.parametrize("draw", ["uniform", "normal", "lognormal"])
@pytest.mark.parametrize(("n", "d"), [(20, 2), (40, 10), (150, 5)])
def test_fresh_rows_are_in_the_domain(draw, n, d, quick_surrogate):
    def make(rng):
        X = getattr(rng, draw)(size=(n + 500, d))
        return X[:n], np.tanh(X[:n, 0]), X[n:]

    assert np.mean([model.in_domain(X).mean() for model, X in trials(make, 4)]) > 0.95


def test_a_constant_column_that_changes(rng, quick_surrogate):
    X, y, *_ = tables.clean(rng, 40)
    X = pd.DataFrame(X, columns=list("abc")).assign(density=1.225)
    model, high_up = Surrogate().fit(X, y), X.assign(density=0.9)
    assert model.in_domain(X).all() and not model.in_domain(high_up).any()
    with pytest.warns(DataWarning, match="'density'"):
        assert width(model, high_up) > 1.5 * width(model, X)


def test_text_booleans_and_blanks(rng):
    n = 700
    X = pd.DataFrame(
        {
            "run": [f"run {i}" for i in range(n)],
            "metal": rng.choice(["steel", "tin ", "tin", "7075"], n),
            "coated": rng.random(n) < 0.5,
            "load": rng.uniform(size=n),
            "heat": np.where(rng.random(n) < 0.05, np.nan, rng.uniform(size=n)),
        }
    )
    y = X["metal"].str.strip().map({"steel": 2, "tin": 0, "7075": -1}) + X["coated"] + X["load"]
    y += 0.05 * rng.normal(size=n)
    model, new = Surrogate().fit(X[:150], y[:150]), X[150:]
    assert metrics.rmse(y[150:], model.predict(new)) < 0.07 and covered(model, new, y[150:]) > 0.82
    assert says(model, "'run'", "ignored") and says(model, "Blanks in column 'heat'")
    assert model.in_domain(new).mean() > 0.95
    assert_array_equal(model.predict(new[new.columns[::-1]].assign(more=1)), model.predict(new))
    assert_allclose(model.predict(new.to_numpy().tolist()), model.predict(new))
    for odd in (new.assign(metal="wood"), new.assign(load=None)):
        assert not model.in_domain(odd).any() and width(model, odd) > 5 * width(model, new)
    with pytest.raises(ValueError, match=r"lacks the columns \['load'\]"):
        model.predict(new.drop(columns="load"))


def test_each_side_follows_its_own_tail():
    for model, X, y in trials(tables.skewed, 2):
        (lower, upper), centre = model.predict_interval(X), model.predict(X)
        assert np.mean(upper - centre) > 3 * np.mean(centre - lower)
        assert np.mean(y < lower) < 0.1 and np.mean(y > upper) < 0.1
