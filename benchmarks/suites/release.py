"""The headline speeds, against the last release.

``python -m benchmarks.suites.release NLMS`` prints the rows whose names hold that word.
"""

import contextlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from benchmarks.datasets import data_path
from benchmarks.harness import duration, table
from benchmarks.headline import CASES

RELEASE, COMMIT = "0.1.0", "57c7b8d"
CHECKOUT = Path(__file__).parents[2]
SECONDS_EACH = 4.0
_LEARN = "nd.Learner({}).run(np.sin(np.arange(99.0)), np.ones(99))"
FIRST_RESULTS = {
    "FIR": _LEARN.format("nd.models.FIR(8)"),
    "Elman": _LEARN.format("nd.networks.elman(1, 4)"),
    "tracker": "nd.SylvesterTracker().run(np.arange(9.0), *[np.eye(2)] * 3)",
}


def settings(tree, cache):
    paths = {"PYTHONPATH": f"{tree / 'src'}{os.pathsep}{CHECKOUT}", "NUMBA_CACHE_DIR": str(cache)}
    return {**os.environ, **paths, "PYTHONUTF8": "1"}


def row(case, before, now):
    return case, duration(before), duration(now), f"{now / before:.2f}"


def in_turns(workers, case):
    def ask(worker):
        time.sleep(0.15)  # the other's BLAS threads spin for a while after their work
        print(case, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    rounds = [[ask(worker) for worker in workers]]  # this one compiles
    start = time.perf_counter()
    while len(rounds) < 3 or time.perf_counter() - start < SECONDS_EACH:
        rounds.append([ask(worker) for worker in workers])
    return row(case, *map(min, zip(*rounds, strict=True)))


def first_results(trees, name):
    def start(tree, cache):
        program = f"import numpy as np, neurodyn as nd; {FIRST_RESULTS[name]}"
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", program], env=settings(tree, cache), check=True)
        return time.perf_counter() - began

    cold, warm = [], []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as cache:
            cold.append([start(tree, cache) for tree in trees])
            warm += [[start(tree, cache) for tree in trees] for _ in range(3)]
    yield row(f"First compile, {name}", *map(min, zip(*cold, strict=True)))
    yield row(f"Warm start, {name}", *map(min, zip(*warm, strict=True)))


def rows(word=""):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        archive = subprocess.check_output(["git", "archive", COMMIT, "src"], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        trees, pipes = (folder, CHECKOUT), dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        command = [sys.executable, "-m", "benchmarks.headline"]
        workers = [
            stack.enter_context(
                subprocess.Popen(command, env=settings(tree, folder), encoding="utf-8", **pipes)
            )
            for tree in trees
        ]
        for case in CASES:
            if word in case and ("Silverbox" not in case or data_path("sysid").exists()):
                yield in_turns(workers, case)
        for name in FIRST_RESULTS:
            if word in f"First compile, {name}":
                yield from first_results(trees, name)


def sections():
    yield table(
        f"Against {RELEASE}",
        "Each release runs in a process of its own, and they take turns. A time is the least of "
        "the repeats, and is for one sample where there are samples. First compiles and warm "
        "starts are whole processes. The target for the ratio is at most 1.10.",
        ["Case", RELEASE, "Now", "Ratio of times"],
        rows(),
    )


if __name__ == "__main__":
    for cells in rows(*sys.argv[1:]):
        print(*cells, sep="\t", flush=True)
