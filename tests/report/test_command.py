import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import uqmethods as uq
from uqmethods.report import command

SAVED = Path(__file__).parents[1] / "saved"
pytestmark = pytest.mark.usefixtures("quick_surrogate")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the status, and what was written to the error stream."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")

    def run(line):
        monkeypatch.setattr(sys, "argv", ["uqmethods", *line.split()])
        with pytest.raises(SystemExit) as caught:
            command.main()
        code, errors = caught.value.code, capsys.readouterr().err
        return (1, code) if isinstance(code, str) else (code or 0, errors.strip())

    return run


@pytest.fixture
def table(tmp_path, rng):
    table = pd.DataFrame(
        {"a": rng.random(60), "metal": rng.choice(["0012", "Ti"], 60), "speed": 50.0}
    )
    table["cl"] = np.sin(3 * table["a"]) + (table["metal"] == "Ti") + rng.normal(0, 0.05, 60)
    table["cd"] = table["a"] ** 2 + rng.normal(0, 0.02, 60)
    table.loc[5, "cd"] = np.nan
    table.to_csv(tmp_path / "runs.csv", index=False)
    return table


def test_from_a_file_to_predictions(run, table):
    assert run("report runs.csv --target cl --target CD")[0] == 0
    folder = Path("reports/runs-cl-CD")
    own = pd.read_csv(folder / "predictions.csv", index_col="row")
    assert (
        own["cl predicted"].notna().all() and own["cd predicted"].isna().tolist().index(True) == 5
    )
    page = BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")
    assert len(page.select(".verdict")) == 2 and page.body.find("div")["class"][0] == "verdict"

    Path("new.csv").write_text(
        "id;Metal;A;cl predicted\n007;0012;0,5;x\n=1+1;TI;0,25;y\n-x;Zn;0,5;z\n"
    )
    assert (
        run(f"predict {folder}/model.uq new.csv --out p.csv --alpha 0.2 --exceeds cl=1.2")[0] == 0
    )
    found = pd.read_csv("p.csv", dtype={"id": str, "Metal": str})
    assert found["id"].tolist() == ["007", "'=1+1", "'-x"] and found["A"].tolist() == [
        0.5,
        0.25,
        0.5,
    ]
    assert found["cl predicted (2)"].tolist() == list("xyz")
    assert found["outside domain"].tolist() == [False, False, True]
    model = uq.load(folder / "model.uq")
    X = pd.DataFrame({"a": [0.5, 0.25, 0.5], "metal": ["0012", "Ti", "Zn"], "speed": 50.0})
    upper = model.predict_interval(X, alpha=0.2).upper
    np.testing.assert_allclose(found[["cl upper 80%", "cd upper 80%"]], upper)
    with pytest.warns(UserWarning, match="No guarantee"):
        chances = model.estimators_[0].predict_dist(X).sf(1.2)
    np.testing.assert_allclose(found["cl chance above 1.2"], chances)

    for line, cause in {
        "new.csv --out p.csv": "--overwrite",
        "new.csv --out new.csv --overwrite": "its own input",
        "new.csv --exceeds 1.2": "--exceeds cl=1.2",
    }.items():
        status, message = run(f"predict {folder} {line}")
        assert status and cause in message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("report runs.csv --target c1", "Did you mean 'cl'?"),
        ("report runs.csv", "--target"),
        ("report nothing.csv --target cl", "cannot be opened"),
        ("report runs.csv --target cl --alpha 10%", "miscoverage rate"),
        ("report runs.csv --target cl --alpha 0.9", "miscoverage rate"),
        ("report runs.csv --target cl --keep metal", "COLUMN=VALUE"),
        ("report runs.csv --target speed", "constant"),
        ("report runs.csv --target cl --group metal", "2 group(s)"),
        ("report short.csv --target cl", "9 rows"),
        ("report runs.csv --target cl --new short.csv", "no column 'cd'"),
        ("report runs.csv --target cl --device gpu", "'cuda'"),
        ("report runs.csv --target cl --out runs.csv", "cannot be written"),
        ("predict runs.csv runs.csv", "damaged"),
        ("predict nothing.uq runs.csv", "nothing.uq"),
    ],
)
def test_a_fault_is_one_line_and_writes_nothing(run, table, line, cause):
    table.drop(columns="cd")[:9].to_csv("short.csv", index=False)
    status, message = run(line)
    assert status and cause in message and "\n" not in message
    assert sorted(os.listdir()) == ["runs.csv", "short.csv"]


def test_every_row_in_gives_a_row_out(table, tmp_path, rng):
    X = pd.DataFrame(rng.random((30, 2)), columns=["a", "b"])
    model = uq.Surrogate().fit(X, X.sum(axis=1))
    cases = pd.concat([X[:8].rename("case {}".format), X[:8].agg(["mean", "max"])])
    cases.loc["to come"] = np.nan
    cases.rename({"mean": "nominal", "max": "worst case"}).to_csv(tmp_path / "new.csv")
    found = uq.predict_file(model, tmp_path / "new.csv").table
    assert found["y predicted"].notna().tolist() == [True] * 10 + [False]


def test_a_model_that_lacks_any_one_member_is_one_line(run, table):
    with zipfile.ZipFile(SAVED / "format-3/surrogate.uq") as whole:
        names = whole.namelist()
        for lacking in {*names[:2], *names[-3:]}:
            with zipfile.ZipFile("model.uq", "w") as damaged:
                for name in set(names) - {lacking}:
                    damaged.writestr(name, whole.read(name))
            status, message = run("predict model.uq runs.csv")
            assert status and "model.uq is damaged" in message and "\n" not in message


def test_another_unit_is_refused(run, table):
    table[["a", "cl"]].set_axis(
        pd.MultiIndex.from_tuples([("a", "mm"), ("cl", "-")]), axis=1
    ).to_csv("mm.csv", index=False)
    runs = uq.read_runs("mm.csv", "cl")
    uq.save(uq.Surrogate().fit(runs.X, runs.y), "model.uq")
    Path("new.csv").write_text("a [in]\n0.5\n")
    assert "in mm, and this file in in" in run("predict model.uq new.csv")[1]


def test_a_model_of_an_earlier_report_predicts(run, table):
    model = uq.load(SAVED / "format-1/CrossConformal.uq")
    X = pd.DataFrame(np.eye(model.n_features_in_), columns=model.feature_names_in_)
    X.iloc[:, ::-1].assign(note="kept").to_csv("new.csv", index=False)
    uq.save(model, "model.uq")
    assert run("predict model.uq new.csv")[0] == 0
    found = pd.read_csv("new-predictions.csv")
    np.testing.assert_allclose(found["y lower 90%"], model.predict_interval(X).lower)
    assert "no chances" in run("predict model.uq new.csv --exceeds 1 --overwrite")[1]


def test_help_and_mistakes_load_no_model(table, tmp_path):
    script = """
import atexit, os, runpy, sys
atexit.register(lambda: "torch" in sys.modules and os._exit(9))
runpy.run_module("uqmethods", run_name="__main__")
"""
    for line, status in {"--help": 0, "report -h": 0, "report runs.csv --target no": 1}.items():
        ran = subprocess.run(
            [sys.executable, "-c", script, *line.split()], cwd=tmp_path, capture_output=True
        )
        assert ran.returncode == status


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a POSIX signal.")
def test_an_interruption_is_quiet_and_writes_nothing(table, tmp_path):
    line = [sys.executable, "-m", "uqmethods", "report", "runs.csv", "--target", "cl"]
    # A process that was started in the background would ignore the signal.
    options = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **options) as own:
        while "Fitting" not in own.stderr.readline():
            assert own.poll() is None
        own.send_signal(signal.SIGINT)
        assert own.stderr.read().split() == ["Stopped."]
    assert own.returncode == 130 and os.listdir(tmp_path) == ["runs.csv"]
