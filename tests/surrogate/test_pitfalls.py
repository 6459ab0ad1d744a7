"""Surrogate on tables as engineers have them. Coverage is a mean over seeds."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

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


def chances_of_its_own(model, X, y):
    """For each row, that of a value as extreme as its own."""
    law = model.predict_dist(X)
    return np.minimum(law.cdf(y), law.sf(y))


def says(model, *words):
    return any(all(word in note for word in words) for note in model.notes_)


@pytest.mark.parametrize("scatter", [0, 3e-4])
def test_new_settings_among_replicates(scatter):
    found = list(trials(partial(tables.replicates, scatter=scatter), 3))
    assert np.mean([covered(*trial) for trial in found]) > 0.85
    assert scatter or all(says(model, "15 groups") for model, _, _ in found)


def test_the_same_few_settings_again(rng):
    X, y, *_ = tables.replicates(rng, 4, 200, noise=0.1)
    model = Surrogate().fit(X[::2], y[::2])
    assert covered(model, X[1::2], y[1::2]) > 0.85
    assert width(model, X[1::2]) < 1.2 * 2 * 1.645 * 0.1


@pytest.mark.parametrize(
    ("n_sections", "n_angles", "n_shape"), [(15, 10, 2), (15, 10, 1), (15, 30, 4), (6, 10, 2)]
)
def test_new_sections_are_covered_and_known_ones_stay_tight(n_sections, n_angles, n_shape):
    # With six sections, one table's coverage has a standard deviation of about 0.15.
    n_seeds = 3 if n_sections > 6 else 16
    found = list(trials(lambda rng: tables.sweeps(rng, n_sections, n_angles, n_shape), n_seeds))
    assert np.mean([covered(model, X, y) for model, X, y, _, _ in found]) > 0.85
    assert np.mean([covered(model, X, y) for model, _, _, X, y in found]) > 0.85
    for model, X_new, y_new, X_known, _ in found:
        # The offsets have a standard deviation of 0.2, and the noise one of 0.01.
        assert metrics.rmse(y_new, model.predict(X_new)) < 0.4
        assert width(model, X_known) < 0.08
        assert n_shape == 1 or says(model, f"{n_sections} groups", "model's own assumptions")


def test_groups_override_the_search(rng):
    X, y, X_new, y_new, X_known, _ = tables.sweeps(rng, 25, 6)
    model = Surrogate().fit(X, y, groups=X[:, 0])
    assert says(model, "25 groups") and not says(model, "fall into")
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
    assert all(np.isfinite(width(m, X)) and says(m, "own assumptions") for m, X, _ in found)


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
    assert says(model, "exactly 100", "never above")
    with pytest.warns(DataWarning, match="beyond 100 is taken as zero"):
        assert not model.predict_dist(far).sf(100).any()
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
    for wrong, is_code in [(-999, True), (1e30, True), (10 * y[7], False), (y[7] / 10, False)]:
        with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
            model = Surrogate().fit(X, np.where(np.arange(100) == 7, wrong, y))
        assert bool(caught) == is_code == (7 not in model.held_out_predictions().index)
        assert is_code or chances_of_its_own(model, X[7:8], wrong) >= 0.01
        ours, theirs = (
            metrics.interval_score(y_new, *m.predict_interval(X_new)) for m in (model, clean)
        )
        assert ours < 1.3 * theirs and says(model, "Check row 9:")


def test_many_failed_runs_and_a_bad_input(rng):
    X, y, X_new, y_new = tables.clean(rng)
    y[:12], X[20, 1] = -999, 9999
    with pytest.warns(DataWarning, match="looks like a code"):
        model = Surrogate().fit(X, y)
    assert says(model, "Check rows 0, 1,") and says(model, "row 20, column 1")
    assert metrics.rmse(y_new, model.predict(X_new)) < 0.15 and width(model, X_new) < 0.6


@pytest.mark.parametrize("make", [tables.stall, tables.heavy_tail])
def test_real_extremes_still_calibrate(make):
    assert np.mean([covered(*trial) for trial in trials(make, 3)]) > 0.85


REAL_EXTREMES = {
    "a stall": lambda a, b: np.where(a < 0.92, 2 * a, 0.5),
    "a drag rise": lambda a, b: 0.008 + 0.01 * b**2 + 2000 * np.maximum(a + 0.1 * b - 0.9, 0) ** 4,
    "a resonance": lambda a, b: 1 / np.hypot(1 - (0.3 + a) ** 2, 0.02 + 0.02 * b),
    "a jump in one corner": lambda a, b: np.sin(5 * a) + 6 * (np.minimum(a, b) > 0.85),
}


@pytest.mark.parametrize("name", REAL_EXTREMES)
@pytest.mark.parametrize(("n", "noise"), [(60, 0), (100, 0.01), (400, 0.01)])
def test_real_extremes_stay_and_keep_their_chance(name, n, noise, rng):
    X = rng.uniform(size=(n, 2))
    y = REAL_EXTREMES[name](*X.T) + noise * rng.normal(size=n)
    model = Surrogate().fit(X, y)
    assert len(model.held_out_predictions()) == n
    # Mere noise is that rare in one row of fifty. These rows are not mere noise.
    is_extreme = np.abs(y - np.median(y)) > np.quantile(np.abs(y - np.median(y)), 0.95)
    is_extreme[model.state_.outliers] = True
    assert chances_of_its_own(model, X[is_extreme], y[is_extreme]).min() >= 0.01


def margin_of_safety(X):
    across, down, strength, width, depth = X.T
    return strength / (600 * down / (width * depth**2) + 600 * across / (width**2 * depth)) - 1


@pytest.mark.parametrize("shift", [0, 1, -50])
def test_a_margin_that_is_positive_in_all_runs_has_its_chance_of_failure(shift, rng):
    unit = stats.norm([500, 1000, 40_000, 2.45, 3.75], [100, 100, 2000, 0.02, 0.02])
    X, units = unit.ppf(rng.uniform(size=(60, 5))), unit.ppf(rng.uniform(size=(10_000, 5)))
    X = X[margin_of_safety(X) > 0][:40]
    model = Surrogate().fit(X, margin_of_safety(X) + shift)
    truth = np.mean(margin_of_safety(units) < 0)
    assert truth > 0.003 and model.predict_dist(units).cdf(shift).mean() == pytest.approx(
        truth, rel=0.15
    )


def test_whole_degrees_that_reach_100_twice_have_no_ceiling(rng):
    x = np.r_[rng.uniform(0, 0.9, 58), 1, 1][:, None]
    y = np.r_[(60 + 40 * x[:58, 0] + rng.normal(size=58)).round(), 100, 100]
    assert y.max() == 100
    assert 0.25 < Surrogate().fit(x, y).predict_dist([[1.0]]).sf(100) < 0.75


def test_three_real_tests_at_a_high_frequency_are_kept(rng):
    X = np.c_[np.r_[rng.uniform(1, 100, 57), 3 * [20_000]], rng.uniform(size=60)]
    model = Surrogate().fit(X, np.log(X[:, 0]) + X[:, 1] + 0.05 * rng.normal(size=60))
    assert model.predict([[20_000, 0.5]]) == pytest.approx(np.log(20_000) + 0.5, abs=0.2)
    assert model.in_domain([[20_000, 0.5]]) and not says(model, "blank")


@pytest.mark.parametrize("seed", range(3))
def test_a_power_law_is_covered_far_above_its_largest_run(seed):
    X = np.random.default_rng(seed).uniform([1, 0.02, 0.02], [2, 0.07, 0.12], (20, 3))
    X = np.r_[X, [[X[:, 0].max(), *X[:, 1:].min(axis=0)]]]
    y = 1e-6 * X[:, 0] ** 3 / (X[:, 1] * X[:, 2] ** 3)
    (lower,), (upper,) = Surrogate().fit(X[:20], y[:20]).predict_interval(X[20:])
    assert lower < y[20] < upper < 1.5 * lower and y[20] > y[:20].max()


def test_a_skewed_target_that_ends_gets_no_bound_far_beyond_its_end(rng):
    """As in the protein table: most values are small, and the others spread up to 21."""
    X = rng.uniform(size=(1500, 3))
    y = np.where(
        rng.random(1500) < X[:, 0], rng.uniform(5, 21, 1500), rng.lognormal(0.5, 0.4, 1500)
    )
    model = Surrogate().fit(X[:1000], y[:1000])
    upper = model.predict_interval(X[1000:]).upper
    assert (
        np.mean(upper) < 21
        and np.quantile(upper, 0.99) < 30
        and covered(model, X[1000:], y[1000:]) > 0.85
    )


def test_a_scarce_category_is_covered_too():
    def make(rng):
        angle, mach = rng.uniform(size=(2, 1152))
        is_measured = np.r_[np.arange(152) >= 140, np.arange(1000) % 2 > 0]
        lift = 0.11 * (10 * angle + 2) / np.sqrt(1 - (0.1 + 0.5 * mach) ** 2)
        measured = lift * (0.95 - 0.15 * angle**2) + 0.02 * rng.normal(size=1152)
        X = pd.DataFrame(
            {"angle": angle, "mach": mach, "source": np.where(is_measured, "tunnel", "cfd")}
        )
        y = np.where(is_measured, measured, lift)
        return X[:152], y[:152], X[152:], y[152:]

    shares = [[covered(m, X[i::2], y[i::2]) for i in (0, 1)] for m, X, y in trials(make, 6)]
    assert np.mean(shares, axis=0).min() > 0.85


def test_intervals_are_continuous_beside_a_level_of_a_grid(rng):
    X, y, *_ = tables.grid(rng, "waves")
    model = Surrogate().fit(X, y)
    on, beside, between = (width(model, X * (1 - step)) for step in (0, 1e-5, 0.15))
    assert beside - on < 0.01 * between and width(model, X + 1e-9) < 1.01 * on


@pytest.mark.parametrize("n_levels", [3, 4])
def test_few_levels_of_a_smooth_function_score_within_twice_a_plain_process(n_levels, rng, request):
    ratios, shares = [], []
    for name in tables.SMOOTH:
        X, y, X_new, y_new = tables.grid(rng, name, n_levels)
        ours, plain = (m.fit(X, y).predict_interval(X_new) for m in (Surrogate(), ExactGP()))
        ratios.append(metrics.interval_score(y_new, *ours) / metrics.interval_score(y_new, *plain))
        shares.append(metrics.coverage(y_new, *ours))
    assert np.mean(shares) > 0.85
    if n_levels == 4:
        request.applymarker(pytest.mark.xfail(reason="It scores about 4 times, and the aim is 2."))
    assert stats.gmean(ratios) < 2


@pytest.mark.xfail(reason="It covers about 80% of these, and the aim is 85%.")
def test_an_optimisers_path_is_covered_within_the_domain(rng):
    shares = []
    for function in tables.SMOOTH.values():
        runs = list(rng.uniform(size=(8, 3)))
        optimize.minimize(
            lambda x: runs.append(x.copy()) or function(*x),  # noqa: B023
            min(runs, key=lambda x: function(*x)),
            method="Nelder-Mead",
            bounds=3 * [(0, 1)],
            options={"maxfev": 45},
        )
        X = np.array(runs)
        model, new = Surrogate().fit(X, function(*X.T)), rng.uniform(X.min(0), X.max(0), (500, 3))
        new = new[model.in_domain(new)]
        shares.append(covered(model, new, function(*new.T)))
    assert np.mean(shares) > 0.85


def test_the_domain_leaves_out_a_hole_and_what_is_off_a_constraint(rng, quick_surrogate):
    X = rng.uniform(-1, 1, (190, 2))
    X = X[np.hypot(*X.T) > 0.6]
    assert Surrogate().fit(X, X[:, 0]).in_domain([[0, 0], [0.8, 0]]).tolist() == [False, True]
    shares = rng.dirichlet(np.full(5, 3), 300)
    model = Surrogate().fit(shares[:100], shares[:100, 0] * shares[:100, 1])
    assert (
        model.in_domain(shares[100:]).mean()
        > 0.9
        > 0.1
        > model.in_domain(1.15 * shares[100:]).mean()
    )


def test_each_of_80_names_is_its_own(rng):
    effects, which = rng.normal(size=80), np.arange(240) % 80
    X = pd.DataFrame({"batch": [f"batch {i}" for i in which], "load": rng.uniform(size=240)})
    model = Surrogate().fit(X, effects[which] + X["load"] + 0.05 * rng.normal(size=240))
    assert_allclose(model.predict(X[:80].assign(load=0.5)), effects + 0.5, atol=0.15)
    many = pd.DataFrame({"batch": (np.arange(2400) // 2).astype(str)}).radd("batch ")
    with pytest.raises(ValueError, match="'batch' has 1,200 different names"):
        Surrogate().fit(many, rng.normal(size=2400))


def test_a_wide_table_with_inputs_that_hardly_vary_fits(rng, quick_surrogate, monkeypatch):
    monkeypatch.setattr("uqmethods.surrogate.members.MOST_HELD_OUT", 1000)
    X = rng.uniform(size=(11_200, 40))
    X[:, 30:] *= rng.random((11_200, 1)) < 0.001
    y = tables.response(X) + 0.1 * rng.normal(size=11_200)
    model = Surrogate().fit(X[:11_000], y[:11_000])
    assert metrics.rmse(y[11_000:], model.predict(X[11_000:])) < 0.13


def test_exact_copies_of_a_row_count_once(rng):
    X, y, X_new, _ = tables.clean(rng, 40)
    once, twice = (Surrogate().fit(np.tile(X, (n, 1)), np.tile(y, n)) for n in (1, 2))
    assert_allclose(twice.predict_interval(X_new), once.predict_interval(X_new))
    assert_array_equal(twice.held_out_predictions()[40:], once.held_out_predictions())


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
