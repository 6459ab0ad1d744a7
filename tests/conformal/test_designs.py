"""The wrappers and the book's other estimators, on replicates, sweeps and large tables."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import uqmethods as uq
from book.study import tables
from uqmethods import metrics
from uqmethods.core import progress
from uqmethods.core.clusters import find_clusters
from uqmethods.core.design import Design
from uqmethods.core.outliers import gross_rows

TREE = DecisionTreeRegressor(random_state=0)


@pytest.mark.parametrize(
    ("model", "n_settings"),
    [
        (uq.CrossConformal(TREE, random_state=0), 15),
        (uq.CrossConformal(TREE, cv=KFold(10, shuffle=True, random_state=0)), 15),
        (uq.SplitConformal(TREE, random_state=0), 50),
    ],
)
def test_new_settings_among_replicates_are_covered(model, n_settings, rng):
    found = (tables.replicates(rng, n_settings) for _ in range(20))
    shares = [metrics.coverage(t, *model.fit(X, y).predict_interval(T)) for X, y, T, t in found]
    assert np.mean(shares) > 0.85


@pytest.mark.parametrize("scheme", [uq.SplitConformal, uq.CrossConformal])
def test_few_settings_are_split_by_row_and_a_new_one_warns(scheme, rng):
    X, y, X_new, _ = tables.replicates(rng, 4, 200, noise=0.1)
    model = scheme(TREE, random_state=0).fit(X[::2], y[::2])
    bounds = model.predict_interval(X[1::2])
    assert metrics.coverage(y[1::2], *bounds) > 0.82 and metrics.mean_width(*bounds) < 0.45
    with pytest.warns(uq.DataWarning, match="4 groups.*far too narrow"):
        model.predict_interval(X_new[:1])


@pytest.mark.parametrize("n_levels", [6, 100])
def test_on_discrete_inputs_there_is_one_fit_as_the_chapter_derives(n_levels, rng):
    X = rng.permutation(np.arange(600) % n_levels)[:, None] * 1.0
    y = np.sin(X[:, 0]) + rng.normal(0, 0.1, 600)
    model = uq.SplitConformal(TREE, random_state=0).fit(X, y)
    rows, bounds = model.calibration_rows_, model.predict_interval(X)
    assert_array_equal(model.predict(X), model.estimator_.predict(X))
    assert_allclose(model.scores_, np.abs(y - model.predict(X))[rows])
    assert_allclose(model.predict_interval(X, shift=(np.ones(len(rows)), np.ones(600))), bounds)
    assert np.isin(X[rows], np.delete(X, rows)).any() == (n_levels == 6)


def test_a_few_copies_stay_together_and_count_once(data):
    X, y = (np.r_[part, part[:20]] for part in data)
    folds = uq.CrossConformal(Ridge()).fit(X, y).folds_
    assert_array_equal(folds[:20], folds[120:])
    model = uq.SplitConformal(Ridge(), calibration_size=30, random_state=0).fit(X, y)
    rows, first = np.unique(model.calibration_rows_ % 120, return_index=True)
    assert len(rows) == 30 < len(model.calibration_rows_)
    for options in ({}, {"confidence": 0.9}):
        radius = np.sort(model.scores_[first])[uq.conformal_rank(30, **options) - 1]
        upper = model.predict_interval(X, **options).upper
        assert upper - model.predict(X) == pytest.approx(radius)


def test_early_stopping_holds_out_whole_settings(data):
    X, y = (np.repeat(part[:30], 4, axis=0) for part in data)
    network = uq.DeepEnsemble(2, epochs=5, random_state=0)
    found = network.fit(X, y).predict(X)
    assert_array_equal(found, network.fit(X, y, groups=np.arange(120) // 4).predict(X))


@pytest.mark.parametrize("scheme", [uq.SplitConformal, uq.CrossConformal])
def test_a_new_section_asks_for_groups(scheme, rng):
    X, y, X_new, *_ = tables.sweeps(rng, 50, 6)
    X, X_new = (pd.DataFrame(part, columns=["camber", "nose", "angle"]) for part in (X, X_new))
    model = scheme(KNeighborsRegressor()).fit(X, y)
    model.predict_interval(X)
    with pytest.warns(
        uq.DataWarning, match="50 groups by column 'camber' and 'nose'.*groups"
    ) as seen:
        model.predict_interval(X_new[:1])
    assert seen[0].filename == __file__
    model.fit(X, y, groups=X["camber"]).predict_interval(X_new)


def test_a_rare_level_that_the_fit_missed_by_chance_is_no_new_group(rng):
    for _ in range(100):
        X = np.c_[rng.geometric(0.4, 3000), rng.normal(size=3000)]
        uq.SplitConformal(Ridge()).fit(X[:100], X[:100, 1]).predict_interval(X[100:])


def test_rounded_and_skewed_columns_are_no_groups_and_no_errors(rng):
    for _ in range(20):
        X = np.c_[rng.normal(size=300).round(2), rng.lognormal(0, 3, 300), rng.standard_t(4, 300)]
        assert not Design.of(X).planned_groupings
        assert not any(len(gross_rows(column)) for column in X.T)


def test_random_rows_seldom_pass_for_clusters(rng):
    drawn = (rng.uniform(size=(n, 3)) for n in (20, 60) for _ in range(50))
    assert sum(find_clusters(X, [0, 1, 2]) is not None for X in drawn) <= 3


def test_a_long_fit_is_not_refused(rng, monkeypatch):
    def stop(*_):
        raise InterruptedError

    monkeypatch.setattr("uqmethods.gp.search.Search.explore", stop)
    monkeypatch.setattr("uqmethods.gp.exact.free_bytes", lambda _: 1e10)
    with pytest.raises(InterruptedError):
        uq.CrossConformal(uq.ExactGP()).fit(rng.normal(size=(9000, 2)), rng.normal(size=9000))


@pytest.mark.parametrize("model", [uq.ExactGP(), uq.DeepEnsemble(epochs=1), uq.Surrogate()])
def test_a_small_fit_takes_one_thread_and_gives_the_others_back(model, data, monkeypatch):
    before, seen = torch.get_num_threads(), set()
    monkeypatch.setattr(progress.tqdm, "update", lambda *_: seen.add(torch.get_num_threads()))
    torch.set_num_threads(2)
    try:
        model.fit(data[0][:20], data[1][:20])
        assert (seen, torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(before)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    "model",
    [uq.ExactGP(), uq.DeepEnsemble(), uq.CrossConformal(uq.ExactGP(), cv=3), uq.Surrogate()],
)
def test_a_long_fit_shows_progress_to_a_person_only(model, data, monkeypatch):
    for stream, patience, shows in [(Terminal, 0, 1), (Terminal, 1e6, 0), (io.StringIO, 0, 0)]:
        monkeypatch.setattr(progress, "PATIENCE", patience)
        monkeypatch.setattr(sys, "stderr", stream())
        model.fit(data[0][:20], data[1][:20])
        assert sys.stderr.getvalue().count("Fitting") >= shows
        assert bool(sys.stderr.getvalue()) == shows


def test_a_group_for_each_row_makes_repeated_rows_independent_under_a_shift(rng):
    X = rng.integers(40, size=(200, 1)).astype(float)
    y, weights = X[:, 0] + rng.normal(size=200), rng.uniform(0.5, 2, 200)
    model = uq.SplitConformal(Ridge().fit(X, X[:, 0])).calibrate(X, y, groups=np.arange(200))
    order = np.argsort(model.scores_)
    is_enough = np.cumsum(weights[order]) >= 0.9 * (weights.sum() + 1)
    lower, upper = model.predict_interval(X[:1], shift=(weights, [1]))
    assert (upper - lower) / 2 == pytest.approx(model.scores_[order][is_enough.argmax()])
