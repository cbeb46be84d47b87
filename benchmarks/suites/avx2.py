"""The headline speeds without AVX-512.

The libraries read their settings when they load, so the rows are measured in a new process.
"""

import os
import platform
import subprocess
import sys

import numpy as np
import slycot

import neurodyn as nd
from benchmarks.harness import Comparison, best_times, comparison_table
from benchmarks.moving import EXAMPLES, Drift
from benchmarks.suites.equations import random, sylvester
from benchmarks.suites.online import filter_row

HASWELL = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "PYTHONUTF8": "1",
}


def tracking(n, count):
    ts = np.arange(count) * 1e-3
    stacks = EXAMPLES["sylvester"].make(Drift(ts), n, n)
    A, B, C = (each[-1] for each in stacks)
    ours, *others = best_times(
        [
            lambda: nd.SylvesterTracker().run(ts, *stacks),
            lambda: EXAMPLES["sylvester"].solve(A, B, C),
            lambda: slycot.sb04md(n, n, A, B, C),
        ]
    )
    peers = dict(zip(["SciPy", "Slycot"], others, strict=True))
    return Comparison(f"Tracker `run`, a sample of n = {n}", ours / count, peers)


def rows():
    yield tracking(8, 5000)
    yield tracking(128, 600)
    yield sylvester("`solve_sylvester`, n = 200", random(1, 200), random(2, 200))
    yield sylvester("The same, interlaced", random(1, 200, 0), random(2, 200, 0))
    yield filter_row("NLMS", 32, "run", None)
    yield filter_row("RLS", 32, "run", None)


def sections():
    if platform.machine().lower() in ("x86_64", "amd64"):
        command = [sys.executable, "-m", __name__]
        echo = subprocess.check_output(command, env=os.environ | HASWELL, encoding="utf-8")
        section = echo[echo.index("## ") :].strip()
        print(section)
        yield section


if __name__ == "__main__":
    method = "Numba and OpenBLAS are held to Haswell's instructions, for the peers too."
    print(comparison_table("A generic AVX2 processor", method, rows()))
