"""The build, on a book of two tiny chapters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
CHAPTER = """# ---
# jupyter:
#   kernelspec: {{display_name: Python 3, language: python, name: python3}}
#   uqmethods: {{reads: [{reads}]}}
# ---

# %% tags=["parameters"]
device = "cpu"
seed = 0  # any integer

# %%
with open("runs.log", "a") as log:
    print("{name}", device, seed, file=log)
"""


@pytest.fixture
def project(tmp_path):
    for folder in ("book", "uqmethods", "tools"):
        (tmp_path / folder).mkdir()
    for file in ("Makefile", "tools/run_chapters.py", "tools/provenance.py"):
        shutil.copy(ROOT / file, tmp_path / file)
    (tmp_path / "uqmethods/core.py").write_text("")
    (tmp_path / "tools/publishing.py").write_text("def load_ipython_extension(shell): pass")
    (tmp_path / "stored.csv").write_text("1")
    (tmp_path / "book/first.py").write_text(CHAPTER.format(name="first", reads=""))
    (tmp_path / "book/second.py").write_text(CHAPTER.format(name="second", reads="stored.csv"))
    return tmp_path


def make(project, *arguments):
    """Run make, and return its result and the chapters that ran."""
    (project / "runs.log").write_text("")
    result = subprocess.run(
        ["make", *arguments, f"PYTHON={sys.executable}"],
        cwd=project,
        env=os.environ | {"MAKEFLAGS": ""},
        capture_output=True,
        text=True,
    )
    return result, sorted((project / "runs.log").read_text().splitlines())


def test_a_chapter_runs_once_and_again_only_after_a_change(project):
    both = ["first cpu 0", "second cpu 0"]
    assert make(project, "chapters")[1] == both
    (project / "book/first.py").touch()
    assert make(project, "chapters")[1] == []
    for file, expected in [
        ("book/first.py", both[:1]),
        ("stored.csv", both[1:]),
        ("uqmethods/core.py", both),
    ]:
        with (project / file).open("a") as changed:
            changed.write("# changed\n")
        assert make(project, "chapters")[1] == expected
    assert not (project / ".venv").exists()

    assert make(project, "chapter", "CHAPTER=first", "DEVICE=cuda", "SEED=7")[1] == ["first cuda 7"]
    notebook = nbformat.read(project / "book/first.ipynb", as_version=4)
    assert len(notebook.cells) == 2
    assert notebook.cells[0].source == 'device = "cpu"\nseed = 7  # any integer'
    assert "cuda" not in nbformat.writes(notebook)


def test_a_failing_cell_names_its_chapter_and_leaves_no_page(project):
    with (project / "book/second.py").open("a") as chapter:
        chapter.write("assert seed < 0, 'the claim is false'\n")
    result, _ = make(project, "chapters")
    assert result.returncode != 0
    assert "Failed: book/second.py" in result.stderr
    assert "the claim is false" in result.stdout
    assert [path.name for path in project.glob("book/*.ipynb")] == ["first.ipynb"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chapters", "PARAMS=sede=1"], "book/first.py: unknown parameter sede"),
        (["chapters", "SEDE=1"], "Unknown setting SEDE"),
        (["chapter", "CHAPTER=third"], "The chapters are first, second"),
    ],
)
def test_a_misspelling_stops_the_build_before_any_run(project, arguments, message):
    result, runs = make(project, *arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert runs == []
