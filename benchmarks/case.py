"""What a benchmark is, and how one is measured."""

import logging
import resource
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import psutil
import torch


@dataclass(frozen=True)
class Work:
    """``run`` is timed. ``judge`` turns its result into a figure of quality, lower being better.

    ``scale`` multiplies the time, where ``run`` does only a sample of the work.
    """

    run: Callable[[], Any]
    judge: Callable[[Any], float] = lambda result: float("nan")
    repeats: int = 1
    scale: float = 1


@dataclass(frozen=True)
class Case:
    """``prepare(device)`` does the untimed set-up. ``slack`` is how far we may trail the peer."""

    section: str
    name: str
    prepare: Callable[[str], Work]
    peer: Callable[[str], Work] | None = None
    peer_name: str = ""
    measure: str = ""
    slack: float = 0
    target: float = float("nan")
    cuda_only: bool = False


def versus(name: str, work: partial, peer: str, measure: str, slack: float, target: float) -> Case:
    return Case(
        "peers", name, partial(work, True), partial(work, False), peer, measure, slack, target
    )


def measure(prepare: Callable[[str], Work], device: str) -> dict[str, float]:
    """Run in a process of its own, since a process's peak memory never falls."""
    logging.disable(logging.INFO)  # A peer logs as it trains.
    work = prepare(device)
    before = psutil.Process().memory_info().rss
    seconds = []
    for _ in range(work.repeats):
        started = time.perf_counter()
        result = work.run()
        if device != "cpu":
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {
        "seconds": statistics.median(seconds) * work.scale,
        "repeats": work.repeats,
        "peak_mb": peak / 1e6,
        "added_mb": (peak - before) / 1e6,
        "quality": work.judge(result),
    }
