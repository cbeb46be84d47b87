"""Commands as whole processes, and sweeps."""

import tempfile
from pathlib import Path

import joblib
import numpy as np

import neurodyn as nd
from benchmarks.harness import (
    Comparison,
    command_cost,
    compare,
    comparison_table,
    python_cost,
    size,
)

TRACK = """
import sys, numpy as np, scipy.linalg
t, A, B, C = map(np.load(sys.argv[1]).get, "tABC")
X = np.array(list(map(scipy.linalg.solve_sylvester, A, B, C)))
residual = np.linalg.matrix_norm(A @ X + X @ B - C) / np.linalg.matrix_norm(C)
np.savetxt(sys.argv[2], np.c_[t, X.reshape(len(t), -1), residual], "%.17g", ",")
"""
FILTER = """
import sys, numpy, padasip, pandas
data = pandas.read_csv(sys.argv[1])
rows = padasip.input_from_history(numpy.r_[numpy.zeros(31), data.x], 32)
y, e, _ = padasip.filters.FilterRLS(32, mu=0.9997, w="zeros").run(data.y.to_numpy(), rows)
pandas.DataFrame({"desired": data.y, "prediction": y, "residual": e}).to_csv(sys.argv[2])
"""


def whole_process(case, command, script, source):
    out = source.with_name("out.csv")
    ours = command_cost(command, source, "--out", out, repeats=1)
    theirs = python_cost("-c", script, source, out, repeats=1)
    note = f"the script's peak is {size(theirs.memory)}"
    return Comparison(case, ours.seconds, {"script": theirs.seconds}, None, note, ours.memory)


def command_rows(folder):
    rng, source = np.random.default_rng(0), folder / "samples.npz"
    for count in 1000, 100_000:
        t, (still, moving) = np.arange(count) * 1e-3, rng.standard_normal((2, 3, 1, 2, 2)) / 2
        A, B, C = still + 0.3 * moving * np.sin(t)[:, None, None]
        np.savez(source, t=t, A=A + 3 * np.eye(2), B=B + 3 * np.eye(2), C=C)
        yield whole_process(f"`track`, {count:,} samples of n = 2", "track", TRACK, source)
    x, noise = rng.standard_normal((2, 100_000))
    y = np.convolve(x, rng.standard_normal(32))[: len(x)] + 0.05 * noise
    nd.io.write_table(source := folder / "signals.csv", {"x": x, "y": y})
    yield whole_process("`filter`, 100,000 rows", "filter", FILTER, source)


def long_job(seed):
    return sum(k * k % 7 for k in range(seed, 3_000_000))


def empty_job(seed):
    return seed


def sweep_rows():
    yield compare(
        "Eight long jobs that hold the GIL",
        lambda: nd.sweep(long_job, seeds=8, workers=2),
        {"one worker": lambda: nd.sweep(long_job, seeds=8, workers=1)},
        target=1.7,
    )
    jobs = [joblib.delayed(empty_job)(seed) for seed in range(3000)]
    yield compare(
        "A job that does nothing",
        lambda: nd.sweep(empty_job, seeds=len(jobs), workers=2),
        {"joblib": lambda: joblib.Parallel(2)(jobs)},
        samples=len(jobs),
        note="a sweep also records each job's errors and warnings",
    )


def sections():
    with tempfile.TemporaryDirectory() as folder:
        yield comparison_table(
            "Commands",
            "From file to file with a warm cache, against a script on SciPy or padasip. A small "
            "job is all start-up, which for neurodyn includes importing Numba.",
            command_rows(Path(folder)),
        )
    yield comparison_table("Sweeps", "Two workers, once they have started.", sweep_rows())
