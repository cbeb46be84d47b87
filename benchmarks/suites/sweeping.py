"""Sweeps."""

import functools
import tempfile
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd

import neurodyn as nd
from benchmarks.harness import compare, comparison_table, duration, table
from neurodyn.io import read_problem
from neurodyn.tracking.simulation import Noise, continuous


def noisy_network(gain, seed):
    problem = read_problem("example-4.1", step=1e-4).for_simulation()
    run = continuous(problem, activation="tunable", gain=gain, noise=Noise(white=0.1, seed=seed))
    return run.residual[len(run.times) // 2 :].mean()


def adaptive_filter(forgetting, seed):
    x = np.random.default_rng(seed).standard_normal(400_000)
    learner = nd.Learner(nd.models.FIR(96), nd.rules.RLS(forgetting))
    return np.std(learner.run(x, np.roll(x, 3)) - np.roll(x, 3))


def plain_python(length, seed):
    return sum(k * k % 7 for k in range(seed, length))


def nothing(seed):
    return seed


LONG_JOBS = {
    "Zeroing network under noise, 100,000 samples": (noisy_network, {"gain": [1.0, 10.0]}),
    "RLS with 96 taps, 400,000 samples": (adaptive_filter, {"forgetting": [0.9999, 1.0]}),
    "A Python loop, which holds the GIL": (plain_python, {"length": [8_000_000, 8_000_001]}),
}


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def scaling_rows():
    for name, (job, settings) in LONG_JOBS.items():
        times = {}
        for workers in (1, 2):
            sweep = functools.partial(nd.sweep, job, settings, workers=workers)
            sweep(seeds=1)
            times[workers] = min(seconds(functools.partial(sweep, seeds=4)) for _ in range(2))
        ratio = times[1] / times[2]
        target = "1.7x" if ratio >= 1.7 else "1.7x, missed"
        yield name, duration(times[1]), duration(times[2]), f"{ratio:.2f}x", target


def by_joblib(count):
    return joblib.Parallel(2)(joblib.delayed(nothing)(seed) for seed in range(count))


def joblib_table(count):
    return pd.DataFrame({"seed": range(count), "result": by_joblib(count)})


def overhead(count, peers, *, kept=False):
    def ours():
        with tempfile.TemporaryDirectory() as folder:
            journal = Path(folder, "rows") if kept else None
            nd.sweep(nothing, seeds=count, workers=2, journal=journal)

    peers = {name: functools.partial(work, count) for name, work in peers.items()}
    return compare(f"{count:,} jobs{', with a journal' * kept}", ours, peers, samples=count)


def overhead_rows():
    for count in (1000, 30_000, 300_000):
        yield overhead(count, {"joblib and a DataFrame": joblib_table, "bare joblib": by_joblib})
    for count in (1000, 30_000):
        yield overhead(count, {"bare joblib": by_joblib}, kept=True)


def sections():
    yield table(
        "Two workers against one",
        "Eight long jobs, once the worker processes have started. The best of two runs.",
        ["Job", "One worker", "Two workers", "Speed-up", "Target"],
        scaling_rows(),
    )
    yield comparison_table(
        "The cost of a job that does nothing",
        "Time for each job, on two workers. Unlike its peers, a sweep catches each job's errors "
        "and warnings, copies any arguments that it could change, and survives its worker's death. "
        "That is paid for each job, so this is no way to run jobs of microseconds. A journal adds "
        "a line of JSON for each.",
        overhead_rows(),
    )
