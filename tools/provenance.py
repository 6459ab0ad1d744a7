"""What a stored result was made with."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable
from datetime import date
from importlib.metadata import version
from pathlib import Path


def hardware(device: str) -> str:
    name, cpuinfo = platform.processor(), Path("/proc/cpuinfo")
    if cpuinfo.exists() and (model := re.search(r"model name\s*: (.*)", cpuinfo.read_text())):
        name = model[1]
    if device != "cpu":
        import torch  # It takes seconds, and a CPU's name does not need it.

        if torch.cuda.is_available():
            name = f"{torch.cuda.get_device_name(device)} with {name}"
    return f"{name}, {os.cpu_count()} cores"


def commit() -> str:
    """The commit, ending in "-dirty" if a tracked file has changed; "unknown" outside a clone."""
    return _git("describe", "--always", "--dirty", "--exclude=*") or "unknown"


def commit_date() -> str:
    """The day of the commit, so that a later rebuild is cited alike; outside a clone, today."""
    return _git("show", "--no-patch", "--format=%cs") or date.today().isoformat()


def _git(*arguments: str) -> str:
    if not shutil.which("git") or not Path(".git").exists():
        return ""
    return subprocess.run(["git", *arguments], capture_output=True, text=True).stdout.strip()


def describe_run(device: str, libraries: Iterable[str]) -> dict[str, str]:
    return {
        "hardware": hardware(device),
        "versions": ", ".join(f"{name} {version(name)}" for name in libraries),
        "commit": commit(),
    }
