import tracemalloc

import numpy as np
import pytest
from mapie.regression import CrossConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as selection
from sklearn.linear_model import BayesianRidge, QuantileRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from uqmethods import CrossConformal, MeanEnsemble, QuantileNetwork, metrics
from uqmethods.core import arrays
from uqmethods.neural import estimator

MODELS = {
    "absolute": DecisionTreeRegressor(max_depth=3),
    "normalized": BayesianRidge(),
    "quantile": tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.05, 0.95)),
}


def edges_and_scale(model, score, X):
    if score == "quantile":
        return *np.sort([part.predict(X) for part in model], axis=0), np.ones(len(X))
    mean, sd = model.predict(X, return_std=True) if score == "normalized" else (model.predict(X), 1)
    return mean, mean, sd * np.ones(len(X))


@pytest.mark.parametrize("score", MODELS)
@pytest.mark.parametrize(
    ("n", "cv", "alpha", "j", "k"), [(12, 3, 0.2, 2, 11), (100, 7, 0.1, 10, 91)]
)
def test_all_three_methods_by_definition(score, n, cv, alpha, j, k, data):
    X, y = data
    model = CrossConformal(MODELS[score], score, cv, random_state=0).fit(X[:n], y[:n])
    low, high, scale = np.stack([edges_and_scale(m, score, X) for m in model.estimators_], axis=1)
    folds, own = model.folds_, (model.folds_, np.arange(n))
    scores = np.maximum(low[own] - y[:n], y[:n] - high[own]) / scale[own]
    lowers = np.sort(low[folds] - scores[:, None] * scale[folds], axis=0)
    uppers = np.sort(high[folds] + scores[:, None] * scale[folds], axis=0)
    pooled = np.sort(scores)[k - 1] * scale
    expected = {
        "plus": [lowers[j - 1], uppers[k - 1]],
        "minmax": [(low - pooled).min(axis=0), (high + pooled).max(axis=0)],
        "mean": [(low - pooled).mean(axis=0), (high + pooled).mean(axis=0)],
    }
    tolerance = 1e-4 if score == "normalized" else 1e-12  # The definition here has no floor.
    found = {m: model.set_params(method=m).predict_interval(X, alpha=alpha) for m in expected}
    for method, bounds in expected.items():
        assert_allclose(found[method], bounds, rtol=tolerance, atol=tolerance)
    assert (found["minmax"].lower <= found["plus"].lower).all()
    assert (found["minmax"].upper >= found["plus"].upper).all()


@pytest.mark.parametrize("method", ["plus", "minmax"])
@pytest.mark.parametrize("alpha", [0.1, 0.25])
def test_equals_mapie_on_the_same_folds(method, alpha, data):
    X, y = data
    folds = selection.KFold(5, shuffle=True, random_state=0)
    peer = CrossConformalRegressor(Ridge(), confidence_level=1 - alpha, method=method, cv=folds)
    expected = peer.fit_conformalize(X[:100], y[:100]).predict_interval(X[100:])[1][:, :, 0].T
    model = CrossConformal(Ridge(), cv=folds, method=method).fit(X[:100], y[:100])
    assert_allclose(model.predict_interval(X[100:], alpha=alpha), expected, atol=1e-12)


@pytest.mark.parametrize("method", ["plus", "minmax", "mean"])
def test_too_few_rows_give_the_whole_line(method, data):
    X, y = data
    model = CrossConformal(Ridge(), cv=4, method=method).fit(X[:8], y[:8])
    with pytest.warns(UserWarning, match="at least 9"):
        assert_array_equal(model.predict_interval(X[:1]), [[-np.inf], [np.inf]])


@pytest.mark.parametrize(
    "inner",
    [
        MeanEnsemble(2, epochs=30),
        QuantileNetwork(epochs=10),
        make_pipeline(StandardScaler(), Ridge()),
    ],
    ids=repr,
)
def test_a_fold_never_reaches_its_own_model(inner, data):
    X, y = data
    first = CrossConformal(inner, cv=4, random_state=0).fit(X, y)
    held_out = first.folds_ == 2
    X_changed, y_changed = np.where(held_out[:, None], X**2, X), np.where(held_out, 50 - y, y)
    second = CrossConformal(inner, cv=4, random_state=0).fit(X_changed, y_changed)
    assert_array_equal(first.estimators_[2].predict(X), second.estimators_[2].predict(X))
    assert not np.allclose(first.estimators_[1].predict(X), second.estimators_[1].predict(X))


def test_the_folds_of_a_network_train_as_one_batch(data, monkeypatch):
    batch_sizes, train = [], estimator.train

    def counting_train(table, members, *others):
        batch_sizes.append(len(members))
        return train(table, members, *others)

    monkeypatch.setattr(estimator, "train", counting_train)
    CrossConformal(MeanEnsemble(3, epochs=1), cv=4).fit(*data)
    assert batch_sizes == [12]


def test_folds_are_shuffled_equal_and_keep_groups_whole(data):
    folds = CrossConformal(Ridge(), cv=7, random_state=0).fit(*data).folds_
    assert np.ptp(np.bincount(folds)) == 1
    assert (np.diff(folds) != 0).mean() > 0.5
    for cv in (5, selection.GroupKFold(5), selection.LeaveOneGroupOut()):
        folds = CrossConformal(Ridge(), cv=cv).fit(*data, groups=np.arange(120) // 6).folds_
        assert (np.ptp(folds.reshape(20, 6), axis=1) == 0).all()


@pytest.mark.filterwarnings("ignore::uqmethods.DataWarning")
def test_a_new_group_is_covered_only_if_groups_are_given(rng):
    def draw(n_groups):
        groups = np.repeat(np.arange(n_groups), rng.integers(2, 12, n_groups))
        X, offsets = rng.normal(size=(n_groups, 2))[groups], rng.normal(size=n_groups)[groups]
        X += 0.05 * rng.normal(size=X.shape)  # Near twins, which are no replicates.
        return X, offsets + 0.2 * rng.normal(size=len(groups)), groups

    coverages = []
    for _ in range(60):
        (X, y, groups), (X_new, y_new, new_groups) = draw(30), draw(60)
        model = CrossConformal(DecisionTreeRegressor(), cv=5, random_state=rng)
        bounds = [model.fit(X, y, given).predict_interval(X_new) for given in (groups, None)]
        coverages.append([metrics.coverage(y_new, *b, groups=new_groups) for b in bounds])
    grouped, ungrouped = np.mean(coverages, axis=0)
    assert grouped > 0.88
    assert ungrouped < 0.6


def test_repeating_a_groups_rows_changes_no_weight(data):
    X, y = data
    rows = np.r_[np.arange(120), np.zeros(500, dtype=int)]
    tree = DecisionTreeRegressor(max_depth=1, min_impurity_decrease=1e9)
    bounds = []
    for chosen in (np.arange(120), rows):
        model = CrossConformal(tree, cv=4, random_state=0)
        # Every group's targets sum to zero, so copies of row 0 move no fold's mean.
        target = np.r_[0, 0, y[1:60], -y[1:60]]
        groups = np.r_[0, 60, 1:60, 1:60]
        bounds.append(model.fit(X[chosen], target[chosen], groups[chosen]).predict_interval(X))
    assert_allclose(*bounds, atol=1e-12)


@pytest.mark.parametrize(
    "cv",
    [
        selection.ShuffleSplit(5, random_state=0),
        selection.TimeSeriesSplit(),
        selection.RepeatedKFold(random_state=0),
        [(np.arange(120), np.arange(60)), (np.arange(120), np.arange(60, 120))],
    ],
)
def test_a_splitter_must_partition_the_rows(cv, data):
    with pytest.raises(ValueError, match="partition"):
        CrossConformal(Ridge(), cv=cv).fit(*data)


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_must_keep_groups_whole(data):
    with pytest.raises(ValueError, match="splits one of the groups"):
        CrossConformal(Ridge(), cv=selection.KFold()).fit(*data, groups=np.arange(120) % 10)


@pytest.mark.parametrize("setting", [{"cv": 1}, {"cv": 121}, {"cv": 2.5}, {"method": "jackknife"}])
def test_bad_settings_are_named(setting, data):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CrossConformal(Ridge(), **setting).fit(*data)


def test_blocks_of_rows_change_nothing(data, monkeypatch):
    model = CrossConformal(Ridge(), random_state=0).fit(*data)
    whole = model.predict_interval(data[0])
    monkeypatch.setattr(arrays, "BLOCK_SIZE", 70)
    assert_allclose(model.predict_interval(data[0]), whole, atol=1e-12)


def test_memory_is_far_below_train_times_test(rng):
    X = rng.normal(size=(50_000, 2))
    model = CrossConformal(Ridge(), random_state=0).fit(X, X[:, 0] + rng.normal(size=50_000))
    tracemalloc.start()
    model.predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # One train x test array would take 20 GB.
