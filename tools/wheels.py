"""Fill a folder with the wheels that tools.gpu_check needs on Linux, except PyTorch's own.

Usage: python -m tools.wheels FOLDER [PYTHON_VERSION]. The versions are those installed here.
"""

import platform
import subprocess
import sys
from importlib.metadata import requires, version

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

NEEDED = ("uqmethods", "papermill", "jupytext", "ipykernel", "myst-nb", "pytest")
PLATFORMS = [f"manylinux_2_{n}_x86_64" for n in range(5, 35)] + ["manylinux2014_x86_64"]


def with_dependencies(names: tuple[str, ...]) -> set[str]:
    found, waiting = {"torch"}, [*names]
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, requires(name) or ())
            waiting += [n.name for n in needs if not n.marker or n.marker.evaluate({"extra": ""})]
    return found - {"torch", "uqmethods"}


def main(folder: str, python: str = platform.python_version()) -> None:
    pip = [sys.executable, "-m", "pip", "-q"]
    target = ["--python-version", python, *(f"--platform={name}" for name in PLATFORMS)]
    pins = [f"{name}=={version(name)}" for name in sorted(with_dependencies(NEEDED))]
    options = ["--no-deps", "--only-binary=:all:", "-d", folder]
    subprocess.run([*pip, "download", *options, *target, *pins], check=True)
    subprocess.run([*pip, "wheel", "--no-deps", "-w", folder, "."], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
