"""Run the chapters that have changed through papermill: book/NAME.py becomes book/NAME.ipynb.

A chapter's jupytext header may hold, under ``uqmethods``, ``reads``: patterns for the stored
results that it depends on, and ``slow: true`` to start it first.
"""

import argparse
import ast
import hashlib
import json
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
import yaml
from ipykernel.kernelspec import write_kernel_spec
from nbformat import NotebookNode

from tools.provenance import commit, commit_date, hardware

BOOK = Path("book")
PACKAGE = Path("uqmethods")
PUBLISHER = Path("tools", "publishing")
OUTPUTS = Path("_build", "chapters")
KERNEL = "uqmethods-build"
LIBRARIES = ("torch", "gpytorch", "numpy", "scipy", "scikit-learn", "pandas", "matplotlib")
# With this set, "cuda" is the CPU behind tests/emulation.py.
EMULATES = bool(os.environ.get("UQMETHODS_EMULATE"))
REQUIRED_PARAMETERS = {"device", "seed"}


class ChapterError(Exception):
    pass


def options_of(notebook: NotebookNode) -> dict[str, Any]:
    return notebook.metadata.get("uqmethods", {})


def parameters_cell(notebook: NotebookNode) -> NotebookNode:
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    if len(cells) != 1:
        raise ChapterError("it needs exactly one cell tagged 'parameters'")
    return cells[0]


def check_parameters(notebook: NotebookNode, parameters: dict[str, Any]) -> None:
    """Papermill itself only warns about a parameter that the chapter does not have."""
    nodes = ast.walk(ast.parse(parameters_cell(notebook).source))
    declared = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    if unknown := (REQUIRED_PARAMETERS | parameters.keys()) - declared:
        raise ChapterError(
            f"unknown parameter {', '.join(sorted(unknown))}; it has {', '.join(sorted(declared))}"
        )


def stored_results(notebook: NotebookNode) -> list[Path]:
    files = []
    for pattern in options_of(notebook).get("reads", []):
        if not (matches := sorted(Path().glob(pattern))):
            raise ChapterError(f"it reads {pattern}, which does not exist")
        files += matches
    return files


def describe(source: Path, parameters: dict[str, Any]) -> dict[str, Any]:
    """What goes into the record of each of the chapter's figures and tables."""
    data = [*PACKAGE.glob("datasets/*.csv.gz"), *stored_results(jupytext.read(source))]
    return {
        "chapter": source.stem,
        "version": version("uqmethods"),
        "commit": commit(),
        "date": commit_date(),
        **parameters,
        "hardware": hardware(parameters["device"]) + ", with an emulated device" * EMULATES,
        "libraries": {"python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        "data_sha256": {
            file.as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in data
            if file.suffix != ".py"
        },
    }


def fingerprint(source: Path, notebook: NotebookNode, parameters: dict[str, Any]) -> str:
    """A hash of everything that the chapter's output depends on."""
    files = [source, *(f for f in PACKAGE.rglob("*") if "__pycache__" not in f.parts)]
    files += [*PUBLISHER.glob("*.py"), *stored_results(notebook)]
    digest = hashlib.sha256(json.dumps([parameters, EMULATES], sort_keys=True).encode())
    for file in sorted(filter(Path.is_file, files)):
        digest.update(file.as_posix().encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def prepare_for_readers(notebook: NotebookNode, parameters: dict[str, Any]) -> None:
    """Move the parameters into the chapter's own cell, where the reader's edits take effect.

    The device stays as written: a download from a GPU build must run on a laptop.
    """
    cell = parameters_cell(notebook)
    for name in parameters.keys() - {"device"}:
        line = f"{name} = {parameters[name]!r}".replace("\\", r"\\")
        cell.source = re.sub(rf"^{name} = .*?(?=  #|$)", line, cell.source, flags=re.MULTILINE)
    notebook.cells = [c for c in notebook.cells if "injected-parameters" not in c.metadata.tags]
    # A page opens with its question. Only a chapter with settings of its own shows them.
    set_up = [c for c in notebook.cells if re.search(r"^start\(device", c.source, re.MULTILINE)]
    for own in [*set_up, *([cell] if len(cell.source.splitlines()) <= 2 else [])]:
        own.metadata.tags = [
            *(tag for tag in own.metadata.tags if tag != "hide-input"),
            "remove-cell",
        ]
    for cell in notebook.cells:
        cell.metadata.pop("papermill", None)
        cell.metadata.pop("execution", None)
    notebook.metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": notebook.metadata.language_info,
    }


@contextmanager
def this_python(jobs: int) -> Iterator[None]:
    """Let kernels start in the running Python, whatever Jupyter knows, sharing the cores."""
    with tempfile.TemporaryDirectory() as jupyter:
        write_kernel_spec(Path(jupyter, "kernels", KERNEL))
        os.environ["JUPYTER_PATH"] = jupyter
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // jobs)))
        os.environ["TQDM_DISABLE"] = "1"  # A progress bar does not belong on a page.
        yield


def execute(source: Path, working: Path, parameters: dict[str, Any]) -> NotebookNode:
    jupytext.write(jupytext.read(source), working)
    return papermill.execute_notebook(
        working,
        working,
        parameters,
        kernel_name=KERNEL,
        language="python",
        progress_bar=False,
        request_save_on_cell_execute=False,
        extra_arguments=[
            "--log-level=CRITICAL",  # Its shutdown is logged as an error.
            "--IPKernelApp.extra_extensions=tools.publishing",
            *["--IPKernelApp.extra_extensions=tests.emulation"] * EMULATES,
            "--IPKernelApp.reraise_ipython_extension_failures=True",
        ],
    )


def run(source: Path, parameters: dict[str, Any], digest: str) -> float:
    """Run one chapter, and return its seconds. The stamp is written last."""
    started = time.perf_counter()
    folder, target = OUTPUTS / source.stem, source.with_suffix(".ipynb")
    shutil.rmtree(folder, ignore_errors=True)
    target.unlink(missing_ok=True)
    folder.mkdir(parents=True)
    os.environ["UQMETHODS_FIGURES"] = str(folder)
    working, about = folder / "run.ipynb", describe(source, parameters)
    (folder / "run.json").write_text(json.dumps(about))
    try:
        notebook = execute(source, working, parameters)
    except papermill.PapermillExecutionError as error:
        raise ChapterError(f"a cell failed; its output is in {working}\n{error}") from None
    prepare_for_readers(notebook, parameters)
    nbformat.write(notebook, target)
    working.unlink()
    seconds = time.perf_counter() - started
    (folder / "run.json").write_text(json.dumps(about | {"seconds": seconds}))
    (folder / "stamp").write_text(digest)
    return seconds


def stale_chapters(sources: list[Path], parameters: dict[str, Any]) -> dict[Path, str]:
    """The chapters to run, slow ones first, each with its fingerprint."""
    notebooks = {source: jupytext.read(source) for source in sources}
    stale = {}
    for source in sorted(sources, key=lambda s: not options_of(notebooks[s]).get("slow")):
        try:
            check_parameters(notebooks[source], parameters)
            digest = fingerprint(source, notebooks[source], parameters)
        except ChapterError as error:
            sys.exit(f"{source}: {error}")
        stamp = OUTPUTS / source.stem / "stamp"
        if source.with_suffix(".ipynb").exists() and stamp.exists() and stamp.read_text() == digest:
            print(f"{source}: up to date")
        else:
            stale[source] = digest
    return stale


def run_all(stale: dict[Path, str], parameters: dict[str, Any], jobs: int) -> list[Path]:
    """Run the chapters side by side in this Python, and return those that failed."""
    failed = []
    with this_python(jobs), ProcessPoolExecutor(jobs) as pool:
        runs = {pool.submit(run, path, parameters, digest): path for path, digest in stale.items()}
        for finished in as_completed(runs):
            if error := finished.exception():
                failed.append(runs[finished])
            outcome = f"FAILED: {error}" if error else f"ran in {finished.result():.0f} s"
            print(f"{runs[finished]}: {outcome}", flush=True)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chapters", nargs="*", help="names, such as cqr; by default, all")
    parser.add_argument("-p", dest="parameters", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    pairs = (text.partition("=") for text in arguments.parameters)
    parameters = {name: yaml.safe_load(value) for name, _, value in pairs}

    known = {source.stem: source for source in sorted(BOOK.glob("*.py"))}
    if unknown := set(arguments.chapters) - known.keys():
        sys.exit(f"No chapter {', '.join(unknown)}. The chapters are {', '.join(known)}.")
    sources = [known[name] for name in arguments.chapters or known]
    if failed := run_all(stale_chapters(sources, parameters), parameters, arguments.jobs):
        sys.exit(f"Failed: {', '.join(map(str, failed))}")


if __name__ == "__main__":
    main()
