from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from uqmethods import TableError, read_runs

INPUTS = Path(__file__).parent / "inputs"
UPPER, LOWER = "0.1 2.5\n0.2 3.5\n0.3 1.5\n", "0.1 -2.5\n0.2 -0.5\n0.3 -1.5\n"


def test_no_name_goes_to_a_column_that_it_may_not_belong_to():
    with pytest.raises(TableError, match=r"no column 'XCp'.*'Cpmin', 'column 9'"):
        read_runs(INPUTS / "polar.txt", "XCp")
    values = np.loadtxt(INPUTS / "polar.txt", skiprows=11)
    for place in (2, 8, 12):
        assert_array_equal(
            read_runs(INPUTS / "polar.txt", place, features=[1]).y, values[:, place - 1]
        )


def test_too_few_names_above_commas(read):
    text = "a,b,cl\n1.5,2,3,4,5\n2.5,3,5,7,9\n3.5,1,2,4,8\n"
    with pytest.raises(TableError, match="3 words, but the rows have 5"):
        read(text, group=None)
    assert read(text, 5, group=None, features=[1]).y.tolist() == [5, 9, 8]


@pytest.mark.parametrize(
    "text",
    [
        f'VARIABLES = "x pos", "cl"\nZONE T="Re 3 6", I=3\n{UPPER}ZONE T="Re 9 6", I=3\n{LOWER}',
        f'# by a rig\nvariables="x pos","cl"\nzone t="Re 3 6"\n{UPPER}zone t="Re 9 6"\n{LOWER}',
        '(title "cl")\n(labels "x pos" "cl")\n\n((xy/key/label "Re 3 6")\n'
        f'{UPPER})\n\n((xy/key/label "Re 9 6")\n{LOWER})\n',
    ],
)
def test_zones_and_curves_become_a_column(read, text):
    X, y, _, _ = read(text, group=None)
    assert list(X) == ["x pos", "block"] and X["block"].tolist() == ["Re 3 6"] * 3 + ["Re 9 6"] * 3
    assert [float(text.split("\n")[row - 1].split()[1]) for row in y.index] == y.tolist()


def test_polars_with_different_titles_are_not_pooled(read):
    polars = [
        f"Polar\nRe = {re} e 6\n x   cl\n --- ----\n{rows}" for re, rows in [(1, UPPER), (3, LOWER)]
    ]
    X, y, _, _ = read("".join(polars), group=None)
    assert len(y) == 6 and X["block"].factorize()[0].tolist() == [0, 0, 0, 1, 1, 1]


def test_names_with_spaces_under_comments(read):
    titles = "% Model: wing.mph\n% Table: cl against angle\n% Length unit m\n"
    rows = "".join(f"{i + 0.5:<20}{i * i:<20}{i / 8}\n" for i in range(6))
    X, y, _, _ = read(f"{titles}% {'angle of attack':<18}{'Mach number':<20}cl\n{rows}", group=None)
    assert list(X) == ["angle of attack", "Mach number"] and len(y) == 6
    run_together = f"{titles}% angle of attack Mach number cl\n{rows}"
    with pytest.raises(TableError, match="by their numbers"):
        read(run_together, group=None)
    X, y, _, _ = read(run_together, 3, group=None)
    assert list(X) == ["column 1", "column 2"] and len(y) == 6


def test_openfoam_forces():
    X, y, _, _ = read_runs(INPUTS / "forces.dat", "forces viscous x", features=["Time", 13])
    assert list(X) == ["Time", "moments viscous z"] and y.iloc[:2].tolist() == [2, 1.5]


@pytest.mark.parametrize("target", ["cp", 2])
def test_a_matrix_is_named(target):
    with pytest.raises(TableError, match=r"matrix.*three columns"):
        read_runs(INPUTS / "matrix.csv", target)


def test_a_tecplot_form_that_is_not_read_is_named(read):
    with pytest.raises(TableError, match="POINT"):
        read(f'VARIABLES = "x", "cl"\nZONE I=3, DATAPACKING=BLOCK\n{UPPER}', group=None)


def test_labview_with_a_name_for_comments_that_are_absent(read, rng):
    table = rng.random((30, 4)).round(4)
    head = "LabVIEW Measurement\t\nSeparator\tTab\nSamples\t30\t30\t30\n***End_of_Header***\n"
    rows = "".join("\t".join(map(str, row)) + "\n" for row in table)
    X, y, _, _ = read(f"{head}X_Value\ta\tm\tcl\tComment\n{rows}", group=None)
    assert_array_equal(np.c_[X, y], table)
