"""A column that may be no input is left out only if the target does not depend on it."""

import itertools
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from uqmethods import TableError, read_runs

INPUTS = Path(__file__).parent / "inputs"
N = 60


@pytest.fixture
def table(rng):
    table = pd.DataFrame(rng.random((N, 2)), columns=["a", "b"])
    return table.assign(cl=np.sin(3 * table["a"]) + table["b"] + rng.normal(0, 0.05, N))


def offered(read, table, **options):
    """The lists of features that the question prints, as a shell would pass them."""
    with pytest.raises(TableError, match="depends on it") as caught:
        read(table, **options)
    assert "\n" not in str(caught.value) and "features=[" in caught.value.__notes__[0]
    flags = re.findall(r'--features "[^"]*"', str(caught.value))
    return [shlex.split(flag)[1].split(",") for flag in flags]


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("exit_angle", [10, 20, 30]),
        ("Exit Mach", [0.5, 0.8]),
        ("failure_strain", [0.01, 0.02, 0.05]),
        ("status", ["rough", "smooth"]),
        ("design", [1, 2, 3]),
        ("coating", ["none"] * 7 + ["zinc", "nickel"]),
        ("layup", ["0/45/90", "0/90/0", "45/0/45"]),
        ("factor", ["+", "-"]),
    ],
)
@pytest.mark.parametrize("is_listed", [False, True])
def test_names_and_odd_levels_are_no_evidence(read, table, rng, name, levels, is_listed):
    table.insert(0, name, rng.choice(levels, N))
    X = read(table, features=[name, "a", "b"] if is_listed else None).X
    assert list(X) == [name, "a", "b"] and X[name].tolist() == table[name].tolist()


def test_inputs_that_apply_to_one_kind_each(read, rng):
    X = read_runs(INPUTS / "conditional_inputs.csv", "heat").X
    expected = pd.read_csv(INPUTS / "conditional_inputs.csv").drop(columns="heat")
    pd.testing.assert_frame_equal(X.reset_index(drop=True), expected, check_dtype=False)
    in_turn = pd.DataFrame(np.where(np.tile(np.eye(3), (10, 1)), rng.random((30, 3)), np.nan))
    assert read(in_turn.add_prefix("x").assign(cl=rng.random(30))).X.count().tolist() == [10] * 3


@pytest.mark.parametrize(
    "values",
    [
        range(1, N + 1),
        range(N),
        range(1001, 1001 + 2 * N, 2),
        [f"DP {i}" for i in range(N)],
        pd.date_range("2024-01-01", periods=N).strftime("%d.%m.%Y"),
    ],
)
def test_what_the_target_ignores_is_left_out_and_listed(read, table, values):
    runs = read(table.assign(thickness=values))
    assert list(runs.X) == ["a", "b"] and "'thickness'" in runs.notes[-1]


@pytest.mark.parametrize(
    "effect",
    [lambda n: n / 10, lambda n: np.cos(n / 10), lambda n: 0.4 * n / N],
    ids=["plies", "angle", "drift"],
)
def test_a_count_on_which_the_target_depends_is_the_question(read, table, effect):
    table.insert(0, "run", np.arange(1, N + 1))
    table["cl"] += effect(table["run"])
    for features in offered(read, table):
        assert list(read(table, features=features).X) == features
    assert offered(read, table) == [["run", "a", "b"], ["a", "b"]]


def test_an_angle_beside_other_results_is_the_question_and_alone_is_the_input(read):
    angle = np.arange(20)
    table = pd.DataFrame({"angle": angle, "cd": angle**2 / 1e4, "cl": angle / 10})
    assert offered(read, table)[0] == ["angle", "cd"]
    assert list(read(table.drop(columns="cd")).X) == ["angle"]
    assert list(read(table.assign(angle=angle - 4)).X) == ["angle", "cd"]


@pytest.mark.parametrize("within_alloys", [False, True])
def test_a_serial_number_that_follows_the_target_is_the_question(read, rng, within_alloys):
    alloy, stress = np.repeat(rng.random(10), 15), rng.random(150)
    life = np.exp(3 * alloy - 2 * stress + rng.normal(size=150))
    order = np.lexsort([life, alloy * within_alloys])
    table = pd.DataFrame({"alloy": alloy, "S/N": 5000 + np.argsort(order), "s": stress, "cl": life})
    assert offered(read, table.sort_values("s"))[1] == ["alloy", "s"]


def test_dates_on_a_drifting_rig_are_the_question_and_can_be_used(read, table):
    table["day"] = pd.date_range("2024-01-01", periods=N).strftime("%d.%m.%Y")
    table["cl"] += np.arange(N) / N
    assert (read(table, features=offered(read, table)[0]).X["day"].diff()[1:] == 1).all()
    with pytest.raises(TableError, match="day or its month"):
        read(table[:9], features=["day"])


def test_an_awkward_name_is_offered_by_its_number(read, table):
    table = table.rename(columns={"a": 'x, in "$"'}).assign(run=np.argsort(table["cl"].argsort()))
    assert list(read(table, features=offered(read, table)[1]).X) == ['x, in "$"', "b"]


def test_run_numbers_rarely_raise_the_question(read, rng):
    grid = np.array([*itertools.product([1, 2, 5], np.linspace(0, 1, 4), np.linspace(0, 1, 8))])
    designs = [grid, *(grid[rng.random(len(grid)) > 0.1] for _ in range(20))]
    designs += [*rng.random((29, 40, 3))]
    n_asked = 0
    for X in designs:
        y = X[:, 0] + np.sin(3 * X[:, 1]) * X[:, 2] + rng.normal(0, 0.02, len(X))
        try:
            read(pd.DataFrame(X).add_prefix("x").assign(cl=y).reset_index())
        except TableError:
            assert X is not grid
            n_asked += 1
    assert n_asked <= 4  # The tests err 2% of the time, and 5 of 50 would be rare.


def test_a_flag_that_is_listed_is_an_input(read, table):
    table["code"] = np.arange(N) % 3
    table.loc[table["code"] == 2, "cl"] = -1
    with pytest.raises(TableError, match=r'--drop "code=2".*--features "a,b,code"'):
        read(table)
    assert read(table, features=["a", "b", "code"]).X.shape == (N, 3)


def test_run_outs_are_the_question(read, table):
    table["cl"] = [*table["cl"][:-2], ">2000000", ">2000000"]
    with pytest.raises(TableError, match=r'only a bound.*rows 60 and 61.*--drop "cl=>2000000"'):
        read(table)
    assert len(read(table, drop={"cl": ">2000000"}).y) == N - 2


def test_units_that_differ_are_named(read, table):
    for name in ("a", "cl"):
        cells = [f"{value:.4f} {('mm', 'cm')[i % 2]}" for i, value in enumerate(table[name])]
        with pytest.raises(TableError, match=f"units in column '{name}' differ"):
            read(table.assign(**{name: cells}))


def test_a_centre_point_and_an_odd_last_label_are_kept(read, rng):
    corners = np.array([*itertools.product([1.0, 3.0], repeat=4)])
    X = np.r_[corners, [[2.0] * 4]]
    table = pd.DataFrame(X).add_prefix("x").assign(cl=1.2345 * X.prod(axis=1))
    assert len(read(table.assign(name=[*(f"r{i}" for i in range(16)), "centre"])).y) == 17
    table = pd.DataFrame(rng.random((19, 2)), columns=["a", "cl"]).round(2)
    table.loc[19] = table.mean().round(2)
    assert len(read(table.assign(run=[*range(1, 20), "19b"])).y) == 20
