"""Run the GPU tests, every chapter and the GPU's benchmarks, a few minutes at a time.

Each call goes on from where the last ended, and a part is done again if the code has changed. This
file needs only the standard library, since the rest may have to come from a folder of wheels.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

FOLDER = Path("_build", "gpu-check")
SITE, RECORD = FOLDER / "site", FOLDER / "done.json"
# A part starts only in the first few minutes, and the call ends by the last.
LATEST_START, LIMIT = 120, 470
BENCHMARKS = ("refits", "BBMMGP")


def parts_for(device: str) -> dict[str, list[str]]:
    """Arguments for Python. The rehearsal on a CPU emulates the tests, and stores no timings."""
    tests = "--require-gpu" if device != "cpu" else "--emulate-gpu"
    results = "benchmarks/results" if device != "cpu" else str(FOLDER)
    parameters = ["-p", f"device={device}", "-p", "seed=0", "--jobs", "1"]
    parts = {"tests": ["pytest", "-q", "-m", "gpu", tests, *gpu_test_files()]}
    for name in BENCHMARKS:
        options = ["--device", device, "--only", name, "--suite", "gpu", "--folder", results]
        parts[f"benchmark-{name}"] = ["benchmarks", *options]
    for chapter in sorted(Path("book").glob("*.py")):
        parts[f"chapter-{chapter.stem}"] = ["tools.run_chapters", chapter.stem, *parameters]
    return parts | {"headlines": ["tools.verify"]}


def gpu_test_files() -> list[str]:
    """The others import peer libraries, which a GPU's machine need not have."""
    files = sorted(Path("tests").rglob("test_*.py"))
    return [str(file) for file in files if "mark.gpu" in file.read_text(encoding="utf-8")]


def fingerprint(device: str) -> str:
    folders = map(Path, ("uqmethods", "book", "tests", "benchmarks"))
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return hashlib.sha256(b"".join([device.encode(), *map(Path.read_bytes, files)])).hexdigest()


def is_installed(name: str) -> bool:
    try:
        return bool(version(name))
    except PackageNotFoundError:
        return False


def install(wheels: Path) -> None:
    """Those that this Python lacks, into a folder of ours. It keeps its own PyTorch."""
    if not (found := sorted(wheels.glob("*.whl"))):
        sys.exit(f'There are no wheels in {wheels}. "make wheels" fills such a folder.')
    missing = [str(wheel) for wheel in found if not is_installed(wheel.name.split("-")[0])]
    stamp = SITE / "wheels.txt"
    if missing and not (stamp.exists() and stamp.read_text().splitlines() == missing):
        shutil.rmtree(SITE, ignore_errors=True)
        options = ["-q", "--no-index", "--no-deps", "--no-compile", "--target", str(SITE)]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *missing], check=True)
        stamp.write_text("\n".join(missing))


def passes(name: str, arguments: list[str], seconds: float) -> bool:
    paths = [Path.cwd(), SITE.resolve(), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    log = FOLDER / f"{name}.log"
    with log.open("w") as output:
        try:
            command = [sys.executable, "-m", *arguments]
            options = {"stdout": output, "stderr": output, "env": environment, "timeout": seconds}
            if not subprocess.run(command, **options).returncode:
                return True
        except subprocess.TimeoutExpired:
            output.write(f"\nStopped after {seconds:.0f} s.\n")
    print(*log.read_text().splitlines()[-30:], sep="\n")
    return False


def main() -> None:
    started, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--wheels", type=Path)
    parser.add_argument("--only", default="", help="run just the parts whose names contain this")
    arguments = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    if shutil.which("nvidia-smi"):
        subprocess.run(["nvidia-smi"])
    if arguments.wheels:
        install(arguments.wheels)
    code, record = fingerprint(arguments.device), {}
    if RECORD.exists():
        record = {k: v for k, v in json.loads(RECORD.read_text()).items() if v["code"] == code}
    parts = {k: v for k, v in parts_for(arguments.device).items() if arguments.only in k}
    # A part that failed is tried again only after all the others have had their turn.
    left = [name for name in parts if name not in record]
    for name in left or [name for name in parts if not record[name]["passed"]]:
        if (begun := time.monotonic() - started) > LATEST_START:
            break
        passed = passes(name, parts[name], LIMIT - begun)
        seconds = round(time.monotonic() - started - begun)
        record[name] = {"code": code, "passed": passed, "seconds": seconds}
        RECORD.write_text(json.dumps(record, indent=1))
        print(f"{name}: {'passed' if passed else 'FAILED'} in {seconds} s", flush=True)
    n_left = sum(name not in record for name in parts)
    failed = [name for name in parts if name in record and not record[name]["passed"]]
    print(f"{n_left} of {len(parts)} parts remain." + " Run this again." * bool(n_left))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The logs are in {FOLDER}.")


if __name__ == "__main__":
    main()
