"""The package's imports point one way, and its comments cite equations that exist."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = sorted((ROOT / "uqmethods").rglob("*.py"))
# A folder may import from those on earlier lines.
LAYERS = [
    {"core"},
    {"gp", "neural", "metrics", "datasets"},
    {"conformal"},
    {"surrogate", "plots"},
    {"decisions"},
    {"io"},
    {"report"},
    {"book"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_imports_point_one_way_and_never_into_a_private_file():
    for path in SOURCES:
        own = path.relative_to(ROOT / "uqmethods").with_suffix("").parts[0]
        for module in imports_of(path):
            package, *parts = module.split(".")
            assert package not in ("tools", "book") and module != "uqmethods", path
            if package == "uqmethods" and parts[0] != own:
                assert HEIGHT[parts[0]] < HEIGHT[own], (path, module)
                assert not parts[-1].startswith("_"), (path, module)


def test_every_cited_equation_is_in_the_book():
    def labels(paths, pattern):
        return {m for path in paths for m in re.findall(pattern, path.read_text(encoding="utf-8"))}

    cited = labels(SOURCES, r"\beq(?:-[a-z]+)+")
    assert cited and cited <= labels(ROOT.glob("book/*.py"), r"\$\$ \((eq-.+)\)")


def test_importing_and_first_use_print_nothing():
    script = (
        "import uqmethods, uqmethods.datasets as d; uqmethods.BBMMGP('rbf').fit(*d.make_demo(30))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_nothing_is_imported_before_it_is_used():
    script = f"""
import sys, uqmethods
assert not {{"numpy", "torch", "sklearn"}} & sys.modules.keys()
uqmethods.load({str(ROOT / "tests/saved/format-1/ExactGP.uq")!r}).predict([[0, 0, 1]])
unused = "bs4 gpytorch linear_operator matplotlib.pyplot pooch python_calamine uqmethods.report"
unused += " uqmethods.io.format2"
assert not (found := set(unused.split()) & sys.modules.keys()), found
assert all(getattr(uqmethods, name).__name__ == name for name in uqmethods.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_methods_chapter_loads_nothing_above_the_methods():
    names = (
        "gaussian_processes bbmm mc_dropout deep_ensembles split_conformal cv_plus cqr normalized"
    )
    trees = [ast.parse((ROOT / f"book/{n}.py").read_text(encoding="utf-8")) for n in names.split()]
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    lines = {ast.unparse(node) for node in nodes if node.module.startswith("uqmethods")}
    above = ["uqmethods.surrogate", "uqmethods.io", "uqmethods.report"]
    check = f"import sys; assert not sys.modules.keys() & {above}"
    subprocess.run([sys.executable, "-c", "\n".join([*lines, check])], check=True)


def test_a_type_checker_knows_arrays_from_tensors(tmp_path):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "user.py").write_text("""
from typing import assert_type
import numpy as np, torch, uqmethods as uq
from numpy.typing import NDArray
Floats = NDArray[np.float64]
assert_type(uq.ExactGP().predict([[0.5]]), Floats)
assert_type(uq.DeepEnsemble().predict(np.ones((1, 1)), return_std=True), tuple[Floats, Floats])
assert_type(uq.CrossConformal().predict_interval(np.ones((1, 1))).lower, Floats)
assert_type(uq.SplitConformal().predict_interval(torch.ones(1, 1)).upper, torch.Tensor)
""")
    report, _, status = api.run([str(tmp_path / "user.py")])
    assert status == 0, report
