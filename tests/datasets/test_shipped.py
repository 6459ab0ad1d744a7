from importlib.resources import files

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from uqmethods.datasets import (
    AIRFOIL_INPUTS,
    demo_distribution,
    load_airfoil,
    make_demo,
    split_sections,
)


@pytest.fixture(scope="module")
def table():
    return load_airfoil()


def test_the_demo_follows_its_formula():
    X, y = make_demo(20_000, random_state=0)
    x = X[:, 0]
    noise = (y / 0.1 - np.sin(2 * np.pi * x)) / (0.4 * (0.1 + x))
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert stats.kstest(x, "uniform").pvalue > 0.001
    assert_array_equal(y, make_demo(20_000, random_state=0)[1])


def test_the_true_quantiles_have_their_known_width():
    lower, upper = demo_distribution(np.linspace(0, 1, 101)).interval(0.9)
    assert np.mean(upper - lower) == pytest.approx(0.07895, abs=1e-5)


def test_the_table_is_as_documented(table):
    assert (len(table), table["section"].nunique(), table["polar"].nunique()) == (26_678, 300, 900)
    assert len(files("uqmethods.datasets").joinpath("airfoil.csv.gz").read_bytes()) < 1e6
    assert np.isfinite(table[[*AIRFOIL_INPUTS, "cl", "cd", "cm"]]).all(axis=None)
    assert not table.duplicated(AIRFOIL_INPUTS).any()
    assert (table.groupby("polar")[["section", "reynolds"]].nunique() == 1).all(axis=None)
    assert (table["cd"] > 0).all()


def test_attached_flow_agrees_with_thin_airfoil_theory(table):
    attached = table[table["angle"].between(-2, 4) & (table["reynolds"] == 6e6)]
    slopes = [
        np.polyfit(np.radians(p["angle"]), p["cl"], 1)[0]
        for _, p in attached.groupby("polar")
        if len(p) > 3
    ]
    assert np.median(slopes) == pytest.approx(2 * np.pi, rel=0.1)
    level = table[(table["camber"] == 0) & (table["angle"] == 0)]
    assert_allclose(level[["cl", "cm"]], 0, atol=2e-3)
    assert (attached.loc[attached["camber"] >= 0.03, "cm"] < 0).all()


def test_most_polars_go_through_stall(table):
    lift = table.groupby("polar")["cl"]
    assert (lift.last() < lift.max()).mean() > 0.9


def test_a_split_shares_no_section(table):
    known, new = split_sections(table, 40, random_state=0)
    assert (known["section"].nunique(), new["section"].nunique()) == (40, 260)
    assert len(known) + len(new) == len(table)
    thinned, same = split_sections(table, 40, n_rows=500, random_state=0)
    assert len(thinned) == 500
    assert thinned.index.isin(known.index).all()
    assert same.equals(new)
