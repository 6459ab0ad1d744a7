"""Compute the airfoil table that the package ships.

Needs XFOIL and a display. On Debian, install xfoil, xvfb and xfonts-base, then run
``make airfoil-table``. Finished polars are kept in ``_build/xfoil``, so an interrupted
run resumes.
"""

import itertools
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
POLARS = ROOT / "_build" / "xfoil"
TABLE = ROOT / "uqmethods" / "datasets" / "airfoil.csv.gz"

N_SECTIONS = 300
REYNOLDS_NUMBERS = (500_000, 2_000_000, 6_000_000)
# Each angle starts from its neighbour's boundary layer, so both sweeps start near zero.
SWEEPS = (range(0, 25), range(-1, -7, -1))
HEADER_LINES = 12
# XFOIL can loop for ever once its boundary layer holds a NaN.
SECONDS_PER_SWEEP = 20


def draw_sections() -> list[str]:
    """Draw sections at random, so that they are exchangeable."""
    shapes = ["00", *(f"{camber}{place}" for camber in range(1, 7) for place in range(2, 7))]
    family = [f"{shape}{thickness:02d}" for shape in shapes for thickness in range(8, 25)]
    return sorted(np.random.default_rng(0).choice(family, N_SECTIONS, replace=False).tolist())


def run_sweep(section: str, reynolds: int, angles: range) -> list[str]:
    """Return the lines of XFOIL's polar file: one for each angle that converged."""
    commands = [f"NACA {section}", "PANE", "OPER", f"VISC {reynolds}", "ITER 100"]
    commands += ["PACC", "polar.txt", "", *(f"ALFA {angle}" for angle in angles), "", "QUIT", ""]
    with tempfile.TemporaryDirectory() as folder:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                ["xfoil"],
                input="\n".join(commands).encode(),
                cwd=folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=SECONDS_PER_SWEEP,
                check=False,
            )
        return Path(folder, "polar.txt").read_text().splitlines()[HEADER_LINES:]


def compute_polar(polar: int, section: str, reynolds: int) -> pd.DataFrame:
    stored = POLARS / f"{section}-{reynolds}.txt"
    if not stored.exists():
        lines = [line for angles in SWEEPS for line in run_sweep(section, reynolds, angles)]
        stored.with_suffix(".part").write_text("\n".join(lines))
        stored.with_suffix(".part").replace(stored)
    values = np.array([line.split()[:5] for line in stored.read_text().splitlines()], dtype=float)
    angle, cl, cd, _, cm = values.reshape(-1, 5).T
    return pd.DataFrame(
        {
            "section": f"NACA {section}",
            "polar": polar,
            "camber": int(section[0]) / 100,
            "camber_position": int(section[1]) / 10,
            "thickness": int(section[2:]) / 100,
            "reynolds": reynolds,
            "angle": angle,
            "cl": cl,
            "cd": cd,
            "cm": cm,
        }
    ).sort_values("angle")


def main() -> None:
    POLARS.mkdir(parents=True, exist_ok=True)
    cases = list(itertools.product(draw_sections(), REYNOLDS_NUMBERS))
    with ThreadPoolExecutor(2) as pool:
        table = pd.concat(pool.map(lambda i: compute_polar(i, *cases[i]), range(len(cases))))
    table.to_csv(TABLE, index=False, compression={"method": "gzip", "mtime": 0})
    print(f"{len(table)} of {len(cases) * sum(map(len, SWEEPS))} points converged")


if __name__ == "__main__":
    main()
