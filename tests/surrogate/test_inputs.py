"""Columns as people have them."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from book.study import tables
from uqmethods import MultiOutput, Surrogate

pytestmark = pytest.mark.usefixtures("quick_surrogate")


@pytest.fixture
def runs(rng):
    X, y, *_ = tables.clean(rng, 40)
    frame = pd.DataFrame(X, columns=list("abc")).assign(flag=X[:, 0] > 0.5, count=np.arange(40) % 2)
    frame.loc[3, "b"] = np.nan
    return frame, y


@pytest.mark.parametrize(
    "recast",
    [
        lambda X: X.astype(object),
        lambda X: X.convert_dtypes(),
        lambda X: X.assign(b=X["b"].map(repr).replace("nan", " N/A")),
        lambda X: X.assign(count=pd.to_timedelta(X["count"], "h")),
        lambda X: X.assign(count=pd.to_datetime(X["count"], unit="D", utc=True)),
        lambda X: X.to_numpy(),
        lambda X: X.to_dict("list"),
        lambda X: X.to_numpy().tolist(),
        lambda X: torch.tensor(X.to_numpy(float)),
    ],
)
def test_every_form_of_a_table_gives_one_result(recast, runs):
    X, y = runs
    found = Surrogate().fit(recast(X), y).predict_interval(recast(X))
    assert_allclose(found, Surrogate().fit(X, y).predict_interval(X), atol=1e-3)


def test_a_category_of_numbers_is_a_set_of_names(runs):
    X, y = runs
    model = Surrogate().fit(X.astype({"count": "category"}), y)
    assert model.in_domain(X.astype({"count": float})).all()
    with pytest.raises(TypeError, match="tensor cannot hold"):
        model.predict(torch.tensor(X.to_numpy(float)))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda X: X.assign(a=[*X["a"][:-1], "#DIV/0!"]), "'a' holds numbers, but row 39"),
        (lambda X: X.assign(c=[np.inf, *X["c"][1:]]), "infinity, in column 'c', row 0"),
        (lambda X: X.rename(columns={"a": "b"}), "two columns named 'b'"),
        (lambda X: X["a"], "table of rows and columns"),
    ],
)
def test_damage_is_named(spoil, cause, runs):
    with pytest.raises(ValueError, match=cause):
        Surrogate().fit(spoil(runs[0]), runs[1])


def test_a_target_in_another_order_is_refused(runs):
    with pytest.raises(ValueError, match="different orders"):
        Surrogate().fit(runs[0], pd.Series(runs[1]).sort_values())


@pytest.mark.parametrize("bounds", [(1, 0), 5, (0,), ("a", 1), (np.nan, 1)])
def test_bad_bounds(bounds, runs):
    with pytest.raises(ValueError, match="bounds must be"):
        Surrogate(bounds).fit(*runs)


@pytest.mark.filterwarnings("ignore:No guarantee")
@pytest.mark.parametrize("seed", range(30))
def test_odd_little_tables_give_finite_ordered_answers(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([4, 8, 17, 40]))
    kinds = [
        rng.normal(size=n),
        np.zeros(n),
        rng.integers(2, size=n),
        rng.integers(3, size=n),
        np.arange(n) == 1,
        np.arange(n) // 4,
        10.0 ** rng.uniform(-30, 20, n),
        np.maximum(rng.normal(size=n), 0),
        np.where(rng.random(n) < 0.5, np.nan, 1),
        np.full(n, np.nan),
        rng.choice(["a", "b", "", None], n),
    ]
    X = pd.DataFrame({f"x{i}": kinds[i] for i in rng.integers(len(kinds), size=rng.integers(1, 4))})
    model = Surrogate().fit(X, kinds[rng.integers(8)] * rng.choice([-1.0, 1]))
    lower, upper = model.predict_interval(X)
    assert np.isfinite([lower, upper, model.predict(X)]).all() and (lower <= upper).all()


def test_several_outputs_from_text(runs):
    X, y = runs
    X = X.assign(metal=["steel", "tin"] * 20)
    both = MultiOutput(Surrogate()).fit(X, np.c_[y, -y])
    lower, upper = both.predict_interval(X, alpha=0.2, joint=True)
    assert_allclose(lower[:, 0], -upper[:, 1], atol=0.05)


def test_numbers_that_are_padded_with_zeros_stay_an_input(rng):
    sizes = rng.permutation(200)[:30]
    model = Surrogate().fit(pd.DataFrame({"size": [f"{size:03d}" for size in sizes]}), 2.0 * sizes)
    assert model.predict(pd.DataFrame({"size": ["050", "150"]})) == pytest.approx([100, 300], abs=1)
