import datetime
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from uqmethods import TableError, read_runs
from uqmethods.io import cells

CLEAN = (
    "section,angle,Re,cl\n0012,-2.5,1e6,-0.275\n0012,4,2000000,0.44\n2412,12.125,1.5E+06,1.312\n"
)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
NUMBERS = [[-2.5, 1e6, -0.275], [4, 2e6, 0.44], [12.125, 1.5e6, 1.312]]
ROWS = [
    ["section", "angle", "Re", "cl"],
    *([s, *n] for s, n in zip(["0012", "0012", 2412], NUMBERS, strict=True)),
]


@pytest.fixture
def read(tmp_path):
    def read(content, target="cl", **options):
        if isinstance(content, dict):
            path, book = tmp_path / "essais été.xlsx", openpyxl.Workbook()
            for name, rows in content.items():
                sheet = book.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        else:
            path = tmp_path / "essais été.csv"
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_runs(path, target, **{"group": "section"} | options)

    return read


SAME = {
    "clean": CLEAN,
    "semicolons": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and commas": EUROPEAN.replace(";", "\t"),
    "quoted commas": "\n".join('"' + line.replace(";", '","') + '"' for line in EUROPEAN.split()),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows title": ("Essais à 20 °C;;;\n;;;\n" + EUROPEAN).encode("cp1252"),
    "title naming the target": "Target,cl\nruns of May; final\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "spaces and case": CLEAN.replace("cl", " CL\xa0")
    .replace("section", "Section")
    .replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "Fortran and dashes": CLEAN.replace("E+", "D+").replace("-", "−"),
    "workbook": {"runs": ROWS},
    "untidy workbook": {
        "notes": [["From May"]],
        "runs": [["Title"], [], *([None, *row] for row in ROWS)],
    },
    "workbook of text": {"runs": [line.split(";") for line in EUROPEAN.split()]},
}


@pytest.mark.parametrize("form", SAME)
def test_each_way_of_saving_gives_the_clean_result(read, form):
    X, y, groups, _ = read(SAME[form])
    assert list(X) == ["angle", "Re"]
    assert_array_equal(np.column_stack([X, y]), NUMBERS)
    assert groups.tolist() == ["0012", "0012", "2412"]


def test_all_that_is_left_out_is_listed(read):
    runs = read("Tunnel B\n" + EUROPEAN.replace("\n2412", "\n\n2412"), features=["ANGLE"])
    assert runs.X.index.tolist() == [3, 4, 6]
    assert runs.notes == [
        "Cells are separated by semicolons.",
        "Skipped row 1, above the header: 'Tunnel B'.",
        "Skipped 1 empty row(s).",
        "Columns not used: Re.",
        "Numbers have decimal commas.",
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": "c1"}, "no column 'c1'. Did you mean 'cl'"),
        (CLEAN.replace("2412", "b").replace("0012", "a"), {"group": None}, "'section' holds text"),
        (CLEAN.replace(",4,", ",,"), {}, "'angle' has no value in row 3"),
        (CLEAN.replace("0.44", "NaN"), {}, "'cl' has no value in row 3"),
        (CLEAN.replace("0.44", "inf"), {}, r"'inf' \(column 'cl', row 3\)"),
        (CLEAN.replace("0.44", "1e999"), {}, "not a finite number"),
        (CLEAN.replace("0.44", "4_4"), {}, "not a finite number"),
        (
            CLEAN.replace("cl\n", "cl\n-,deg,1,-\n"),
            {"group": None, "features": "angle"},
            "Row 2 holds no numbers",
        ),
        (CLEAN.replace("0.44", "0,44"), {}, "Row 3 has 5 cells"),
        (CLEAN.replace(",0.44", ""), {}, "Row 3 has 3 cells"),
        (CLEAN.replace("2000000", '"2,000,000"'), {}, "row 3.*thousands"),
        (CLEAN.replace("2000000", '"2,000"'), {}, "both .* and '2,000'"),
        (EUROPEAN.replace("2000000", "2.000"), {}, "both '2.000'"),
        ("x;cl\n1,250;3\n2,500;4", {"group": None}, "'1,250'.* decimals or thousands"),
        (CLEAN.replace("Re", "angle"), {}, "Columns 2 and 3 are both named"),
        (CLEAN.replace("angle", ""), {}, "Column 2 has values but no name"),
        (CLEAN, {"features": ["angle", "CL"]}, "two roles"),
        (CLEAN.replace("2412", ""), {}, "no label in row 4"),
        (CLEAN.replace("2412", "A").replace("0012", "a"), {}, "'a' in row 2 and 'A' in row 4"),
        (CLEAN + "Grand Total,13,4,1\n", {}, "Row 5 looks like a summary"),
        (CLEAN + "Mean,13,4,1\nSD,1,1,1", {}, "Row 5 looks like a summary"),
        ('x,cl,note\n1,2,"about\n3,4,\n5,6,', {"features": "x", "group": None}, "Row 2 has a quot"),
        ('x\tcl\tn\n1\t2\t"\n3\t4\t"\n5\t6\t', {"group": None}, "Row 2 has a quot"),
        ("x,cl\n1,2\n3,4\nx,cl,cd\n5,6,7", {"group": None}, "Rows 1 and 4 are both headers"),
        ("section,cl\na,1\nb,2", {}, "no column of inputs"),
        ("section,angle,cl\n", {}, "no rows"),
        ("\n \n", {}, "empty"),
        (bytes(range(256)) * 9, {}, "not text"),
        ({"a": ROWS, "b": ROWS}, {}, "any of 'a', 'b'"),
        ({"a": [*ROWS, ["x", datetime.date(2020, 1, 2), 1, 1]]}, {}, "2020-01-02.*row 5"),
        ({"a": [*ROWS, ["x", True, 1, 1]]}, {}, "True.*row 5"),
        ({"a": [*ROWS, ["x", "#DIV/0!", 1, 1]]}, {}, "no value in row 5"),
    ],
)
def test_a_fault_gets_one_line_that_names_it(read, content, options, message):
    with pytest.raises(TableError, match=f"^essais été.*{message}") as caught:
        read(content, **options)
    assert "\n" not in str(caught.value)


def test_notes_may_hold_separators_and_line_breaks(read):
    runs = read('x,cl,section,note\n1,2,None,a;b\n3,4,-,"c;d,\ne"\n5,6,a,f;g\n', features="x")
    assert (runs.y.tolist(), runs.groups.tolist()) == ([2, 4, 6], ["None", "-", "a"])


def test_rows_of_errors_are_counted(read):
    assert "1 empty row(s), or rows of errors" in read({"a": [*ROWS, ["#N/A"] * 4]}).notes[-1]


def test_a_sheet_can_be_named_and_names_may_differ_only_by_case(read):
    rows = [["Cl", "CL"], [1, 2], [3, 4]]
    runs = read({"a": ROWS, "b": rows}, "CL", group=None, sheet="B")
    assert (runs.X["Cl"].tolist(), runs.y.tolist()) == ([1, 3], [2, 4])


def test_a_large_or_broken_file_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1_000_000)
    (tmp_path / "text.xlsx").write_text(CLEAN)
    for name, cause in [("big.csv", "limit is 100 MB"), ("text.xlsx", "damaged"), ("no", "opened")]:
        with pytest.raises(TableError, match=cause):
            read_runs(tmp_path / name, "cl")
    monkeypatch.setattr(cells, "MAX_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet", " " * 20_000)
    with pytest.raises(TableError, match="limit"):
        read_runs(tmp_path / "packed.xlsx", "cl")


@pytest.mark.parametrize(("sep", "decimal"), [(",", "."), (";", ","), ("\t", ","), ("\t", ".")])
def test_whatever_pandas_writes_comes_back_exactly(read, sep, decimal, rng):
    table = pd.DataFrame(rng.normal(size=(300, 3)) * 10.0 ** rng.integers(-20, 20, (300, 3)))
    X, y, _, _ = read(
        table.add_prefix("v").to_csv(sep=sep, decimal=decimal, index=False), "v2", group=None
    )
    assert_array_equal(np.column_stack([X, y]), table)
