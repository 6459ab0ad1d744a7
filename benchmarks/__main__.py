"""Measure the cases, and store each in benchmarks/results/DEVICE.csv as it finishes."""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from pathlib import Path

import pandas as pd

from benchmarks.case import Case, measure
from tools.provenance import describe_run
from uqmethods.core.devices import check_device

SUITES = ("peers", "gpu", "surrogate", "decisions", "scale")
LIBRARIES = ("torch", "gpytorch", "scikit-learn")
PEERS = ("mapie", "uqregressors", "smt", "catboost", "botorch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for 'section name'; others are kept")
    parser.add_argument("--suite", choices=SUITES, help="import no other, nor its peers")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "results")
    arguments = parser.parse_args()
    device, suites = arguments.device, [arguments.suite] if arguments.suite else SUITES
    path = arguments.folder / f"{check_device(device).type}.csv"
    known = [case for suite in suites for case in import_module(f"benchmarks.{suite}").CASES]
    every_case = [c for c in known if device != "cpu" or not c.cuda_only]
    cases = [c for c in every_case if re.search(arguments.only, f"{c.section} {c.name}")]
    if not cases:
        sys.exit(f"No case matches {arguments.only!r}.")
    run = describe_run(device, LIBRARIES + PEERS * (arguments.suite != "gpu"))
    run["hardware"] += f", {arguments.jobs} measurement(s) at a time"
    stored = pd.read_csv(path).to_dict("records") if path.exists() else []
    rows = {(row["section"], row["name"], row["side"]): row for row in stored}
    order = [(c.section, c.name, side) for c in every_case for side in ("ours", "peer")]
    order += [key for key in rows if key not in order and arguments.suite]

    # One thread on both sides. Each fresh process reads this as it loads its libraries.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.jobs, context, max_tasks_per_child=1) as pool:
        running = {
            pool.submit(measure, prepare, device): (case, side)
            for case in cases
            for side, prepare in [("ours", case.prepare), ("peer", case.peer)]
            if prepare
        }
        for finished in as_completed(running):
            (case, side), result = running[finished], finished.result()
            labels = {"section": case.section, "name": case.name, "side": side}
            terms = {"peer": case.peer_name, "measure": case.measure, "target": case.target}
            rows[case.section, case.name, side] = labels | result | terms | run
            table = pd.DataFrame(rows[key] for key in order if key in rows)
            table.to_csv(path, index=False, float_format="%.6g")
            print(
                *labels.values(),
                *(f"{k}={v:.4g}" for k, v in result.items()),
                sep=" | ",
                flush=True,
            )

    def quality(case: Case, side: str) -> float:
        return rows[case.section, case.name, side]["quality"]

    worse = [
        c.name for c in cases if c.peer and not quality(c, "ours") <= quality(c, "peer") + c.slack
    ]
    if worse:
        sys.exit(
            f"The peer's result is better, so these timings do not compare: {', '.join(worse)}"
        )


if __name__ == "__main__":
    main()
