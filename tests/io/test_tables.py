import subprocess
import sys
import zipfile
from pathlib import Path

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
    "spaces": CLEAN.replace(",", "   "),
    "spaces and decimal commas": EUROPEAN.replace(";", " "),
    "a header in a comment": "# made in May\n# " + CLEAN.replace(",", " "),
    "comments, and a run among them": CLEAN.replace("\n24", "\n# it's 3\" wide\n#9,9,9,9\n24"),
    "a repeated header": CLEAN.replace("\n24", "\nsection,angle,Re,cl\n24"),
    "units": CLEAN.replace("cl\n", "cl\n-,[deg],1,-\n"),
    "a rule": CLEAN.replace("cl\n", "cl\n---,---,---,---\n"),
    "a header with spaces": "# section angle Re cl" + CLEAN[19:],
    "Markdown": "\n".join(f"| {line.replace(',', ' | ')} |" for line in CLEAN.split()),
    "a footer": CLEAN + "Exported by the rig\n",
    "a last line cut short": CLEAN + "2412,13",
    "thousands": CLEAN.replace("2000000", '"2,000,000"'),
    "European thousands": EUROPEAN.replace("2000000", "2.000.000"),
    "thousands by spaces": EUROPEAN.replace("2000000", "2\u202f000\u202f000"),
    "as in accounts": CLEAN.replace("-2.5", "(2.5)").replace("-0.275", "0.275-"),
    "percentages": CLEAN.replace("0.44", "44%"),
    "degrees": CLEAN.replace("-2.5", "-2.5°").replace(",4,", ",4°,").replace(".125", ".125°"),
    "failed runs": CLEAN + "a,1,1,\nb,2,2,#DIV/0!\nc,3,3,diverged\nd,4,4,1e999\ne,5,5,4_4",
    "a labelled sum": CLEAN + "Summe,13.625,,1.477\n",
    "the index of pandas": "\n".join(
        f"{i - 1 if i else ''},{line}" for i, line in enumerate(CLEAN.split())
    ),
    "the row names of R": "\n".join(
        (f'"{i}" ' if i else "") + line.replace(",", " ") for i, line in enumerate(CLEAN.split())
    ),
    "dates and remarks": "\n".join(
        f"{line},{more}"
        for line, more in zip(
            CLEAN.split(),
            ["day,remark", "01.02.2024,", "01.02.2024,windy", "02.02.2024,"],
            strict=True,
        )
    ),
    "workbook": {"runs": ROWS},
    "workbook with errors": {"runs": [*ROWS, ["x", 1, 1, "#DIV/0!"], ["x", 1, 1, "=B2*2"]]},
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
        "Numbers have decimal commas.",
        "Columns not used: Re.",
    ]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, {"target": "c1"}, "no column 'c1'. Did you mean 'cl'"),
        (CLEAN, {"target": "c1", "features": ["angel"]}, "'c1'.*no column 'angel'"),
        (CLEAN.replace("0.44", "0,44"), {}, "more cells than the header's 4 in row 3"),
        ("x\tcl\n1,250\t3\n2,500\t4", {"group": None}, "'1,250'.* thousands.*--decimal"),
        ("x;cl\n1,25;3\n2.5;4\n1,250;5", {"group": None}, "both '2.5'.*--decimal"),
        ("x;cl\n950;3\n1,250;5", {"group": None}, "--decimal"),
        ("top x cl\n1.5 2\n3 4\n5 7", {"group": None}, "3 words, but the rows have 2"),
        (CLEAN.replace("Re", "cl"), {}, "Columns 3 and 4 are both named"),
        (CLEAN, {"features": ["angle", "CL"]}, "two roles"),
        (CLEAN.replace("2412", ""), {}, "no label in row 4.*--drop"),
        (CLEAN, {"keep": {"section": 15}}, "never '15'. It has '0012' and '2412'"),
        ("# x y cl\n1 2 3\n2 3 5\n# y x cl\n4 1 2", {"group": None}, "1 and 4 are both headers"),
        ({"a": [ROWS[0], ["x", 1, 1, "=B2*2"], ["y", 2, 3, "=B3*2"]]}, {}, "no stored value"),
        ("", {}, "empty"),
        ("x,1,5,3\ncl,4,7,5\nz,2,1,9", {"group": None}, "Transpose"),
        ('x,cl,note\n1,2,"about\n3,4,\n5,6,', {"features": "x", "group": None}, "Row 2 has a quot"),
        ('x\tcl\tn\n1\t2\t"\n3\t4\t"\n5\t6\t', {"group": None}, "Row 2 has a quot"),
        ("x,cl\n1,2\n3,4\nx,cl,cd\n5,6,7", {"group": None}, "Rows 1 and 4 are both headers"),
        ("section,cl\na,1\nb,2", {}, "no column of inputs"),
        ("section,angle,cl\n", {}, "no rows"),
        ("\n \n", {}, "empty"),
        (bytes(range(256)) * 9, {}, "not text"),
        ({"a": ROWS, "b": ROWS}, {}, "any of 'a', 'b'"),
    ],
)
def test_a_fault_gets_one_line_that_names_it(read, content, options, message):
    with pytest.raises(TableError, match=f"^essais été.*{message}") as caught:
        read(content, **options)
    assert "\n" not in str(caught.value)


def test_notes_may_hold_separators_and_line_breaks(read):
    runs = read('x,cl,section,note\n1,2,None,a;b\n3,4,-,"c;d,\ne"\n5,6,a,f;g\n', features="x")
    assert (runs.y.tolist(), runs.groups.tolist()) == ([2, 4, 6], ["None", "-", "a"])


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


INPUTS = Path(__file__).parent / "inputs"


@pytest.mark.parametrize(
    ("name", "target", "n_rows", "inputs", "first"),
    [
        ("dakota_tabular.dat", "response_fn_1", 30, ["x1", "x2"], 13.00902046),
        ("design_point_log.csv", "P3", 30, ["P1", "P2"], 14.15222898),
        ("tunnel_balance.txt", "CL", 20, ["Alpha", "CD", "V", "Re"], -0.21),
        ("polar.txt", "CL", 21, ["alpha", "CD", "CDp", "Cm", "Top Xtr", "Bot Xtr"], -0.6),
    ],
)
def test_files_as_tools_write_them(name, target, n_rows, inputs, first):
    X, y, _, _ = read_runs(INPUTS / name, target)
    assert (len(y), list(X)[:6], y.iloc[0]) == (n_rows, inputs, first)


def test_a_row_of_units_labels_the_columns():
    X = read_runs(INPUTS / "tunnel_balance.txt", "CL").X
    assert X.attrs["units"] == {"Alpha": "degrees", "V": "m/s"}


@pytest.mark.parametrize("features", [None, ["Reflux_Ratio"]])
def test_a_flag_of_failed_runs_needs_a_decision(features):
    def rows(**choice):
        X = read_runs(INPUTS / "failed_runs.csv", "Q_R_kW", features=features, **choice).X
        assert not {"Run_ID", "Converged"} & set(X)
        return len(X)

    with pytest.raises(TableError, match=r'--drop "Converged=False".*--keep "Converged=True"'):
        rows()
    assert rows(drop={"converged": False}) == rows(keep={"Converged": "TRUE"}) == 45
    assert rows(keep={"Converged": [True, False]}) == 80


def test_a_flag_is_known_by_its_numbers_too(read, rng):
    table = pd.DataFrame({"x": rng.random(30), "fertig": np.arange(30) % 4 > 0})
    with pytest.raises(TableError, match="'fertig' may mark failed runs"):
        read(table.assign(cl=table.prod(axis=1)).to_csv(index=False), group=None)


@pytest.mark.parametrize(
    "options", [{}, {"header": "a b cl"}, {"delimiter": ",", "header": "a,b,cl"}]
)
def test_whatever_numpy_writes(options, tmp_path, rng):
    np.savetxt(tmp_path / "out.txt", table := rng.normal(size=(30, 3)), **options)
    X, y, _, _ = read_runs(tmp_path / "out.txt", "cl" if options else "3")
    assert_array_equal(np.column_stack([X, y]), table)


def test_text_blanks_and_truth_values_reach_the_model(read):
    lines = [
        f"{i / 4},{['Steel', 'brass', 'steel '][i % 3]},{i % 2 == 0},{i**2 + 0.5}"
        for i in range(20)
    ]
    lines[4] = "1..0,brass,TRUE,3"
    X, _, _, notes = read("\n".join(["x,metal,coated,cl", *lines]), group=None)
    assert X["x"].isna().tolist() == [i == 4 for i in range(20)] and "'1..0' in row 6" in notes[-2]
    assert set(X["metal"]) == {"Steel", "brass"} and X["coated"].sum() == 10


STATISTICS = {"Summe": "sum", "Mittel": "mean", "Std dev": "std", "kleinste": "min", "x": "median"}


@pytest.mark.parametrize("digits", ["%.17g", "%.4f"])
@pytest.mark.parametrize("has_labels", [True, False])
def test_statistics_are_known_by_their_numbers(read, has_labels, digits, rng):
    def rows_read(*parts):
        text = pd.concat(parts).rename_axis("name").to_csv(index=has_labels, float_format=digits)
        return len(read(text, group=None).y)

    for _ in range(5):
        table = pd.DataFrame(rng.lognormal(size=(30, 3)), columns=["a", "b", "cl"]).round(4)
        table = table.rename("case {}".format)
        summaries = table.agg([*STATISTICS.values()]).set_axis([*STATISTICS])
        assert (
            rows_read(table) == rows_read(table, summaries) == rows_read(summaries[:1], table) == 30
        )
        assert all(rows_read(table, summaries[i : i + 1]) == 30 for i in range(3))
        blocks = [table[i : i + 10] for i in (0, 10, 20)]
        assert rows_read(*(p for b in blocks for p in (b, b.agg(["sum"]))), summaries[:1]) == 30


def test_rounded_means_and_a_block_of_further_statistics(read, rng):
    table = pd.DataFrame(rng.random((60, 3)).round(3), columns=["a", "b", "cl"])
    assert len(read(pd.concat([table, table.describe()]).to_csv(), group=None).y) == 60
    footer = pd.DataFrame({"Mean": table.mean().round(2), "CoV": 100 * table.std() / table.mean()})
    assert len(read(pd.concat([table, footer.T]).reset_index()).y) == 60
    blocks = [table[20 * i :][:20].assign(alloy=name) for i, name in enumerate(["Al", "Ti", "Fe"])]
    means = [block.iloc[:, :3].agg(["mean"]).round(3).assign(alloy="Avg") for block in blocks]
    assert (
        len(read(pd.concat([p for pair in zip(blocks, means, strict=True) for p in pair])).y) == 60
    )


def test_no_real_run_is_taken_for_a_summary(read, rng):
    factorial = [*np.ndindex(2, 2, 2), (0.5, 0.5, 0.5)]
    tables = [np.c_[factorial, np.sum(factorial, axis=1) * 1.2345]]
    tables += [np.outer(np.arange(-3, 30), [1, 0.11]), np.outer(np.arange(30), [1, 0.11])]
    tables += [rng.integers(1, 6, (n, d)) for n in (20, 2000) for d in (2, 3, 6)]
    tables += [rng.normal(size=(n, 2)).round(k) for n in (15, 5000) for k in (1, 2, 6)]
    for table in tables:
        text = pd.DataFrame(table).add_prefix("v").to_csv(index=False)
        assert len(read(text, "v1", group=None, features="v0").y) == len(table)


def test_merged_labels_and_hidden_sheets(tmp_path):
    book = openpyxl.Workbook()
    hidden, shown = book.active, book.create_sheet("shown")
    hidden.title, hidden.sheet_state = "old", "hidden"
    for row in ROWS:
        shown.append(row)
    for row in [*ROWS, ["x", 1, 2, 3]]:
        hidden.append(row)
    shown.merge_cells("A2:A3")
    book.save(tmp_path / "runs.xlsx")
    runs = read_runs(tmp_path / "runs.xlsx", "cl", group="section")
    assert runs.groups.tolist() == ["0012", "0012", "2412"] and "'old'" in runs.notes[1]
    assert len(read_runs(tmp_path / "runs.xlsx", "cl", sheet="old").y) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="It reads Linux's record of memory.")
def test_a_stray_cell_costs_no_memory(tmp_path):
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    book.active["ALL20000"] = "x"
    book.save(tmp_path / "runs.xlsx")
    script = f"""
import re, uqmethods
runs = uqmethods.read_runs({str(tmp_path / "runs.xlsx")!r}, "cl")
assert len(runs.y) == 3 and "ALL20000" in runs.notes[1]
assert int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) < 300_000
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_three_decimals_and_the_option_that_settles_a_mark(read):
    assert read("x\tcl\n1.250\t3.125\n2.500\t4.000", group=None).y.tolist() == [3.125, 4]
    for mark, expected in {",": [1.25, 2.5], ".": [1250, 2500]}.items():
        assert read("cl\tx\n1,250\t3\n2,500\t4", group=None, decimal=mark).y.tolist() == expected


BODY = "1.5 10.5-200.25\n2.5 20.5 -7.75 # checked\n3.5 31.5 12.5\n4.5 47.5 3.25\n"


@pytest.mark.parametrize(
    "header",
    [
        'TITLE = "t"\nVARIABLES = "a", "b c", "cl"\nZONE I=4, F=POINT\n',
        'VARIABLES = "a"\n"b c"\n"cl"\nZONE T="one"\n',
        '"lift-rfile"\n("a" "b c" "cl")\n',
        "% Table: Table 1\n% a     b c     cl\n",
        "     b_c  cl\na\n",
    ],
)
def test_headers_as_solvers_write_them(read, header):
    X, y, _, _ = read(header + BODY, group=None)
    assert [name.replace("_", " ") for name in X] == ["a", "b c"]
    assert y.tolist() == [-200.25, -7.75, 12.5, 3.25]


def test_headings_become_a_column_and_rows_with_no_inputs_go(read, rng):
    rows = [["x", "z", "cl"]]
    for name in ("Steel", "Ti"):
        rows += [[name], *rng.random((8, 3)).tolist()]
    X = read({"a": [*rows, [None, None, 99.0]]}, group=None).X
    assert X["block"].tolist() == ["Steel"] * 8 + ["Ti"] * 8


def test_uneven_remarks_are_not_filled_down_and_codes_are_names(read, rng):
    table = pd.DataFrame({"foil": ["0012", "2412"] * 10, "x": rng.random(20), "cl": rng.random(20)})
    table.loc[[0, 6, 15], "remark"] = ["warm-up", "new probe", "noisy"]
    X = read(table.to_csv(index=False), group=None).X
    assert list(X) == ["foil", "x"] and X["foil"].iloc[0] == "0012"


def test_percentages_keep_one_scale(read):
    assert read("x,cl\n1.5,51.3%\n2.5,47.8\n4.5,40%", group=None).y.tolist() == [51.3, 47.8, 40]
