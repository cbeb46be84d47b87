"""Commands as whole processes, and problem files."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import (
    Comparison,
    command_cost,
    compare,
    comparison_table,
    duration,
    python_cost,
    size,
    table,
)
from neurodyn import io
from neurodyn.reproduction import all_studies

SCRIPTS = Path(__file__).parents[1] / "scripts"
SAMPLES = (1000, 10_000, 100_000)


def whole_process(case, command, script, *, repeats=2):
    ours = command_cost(*command, repeats=repeats)
    theirs = python_cost(SCRIPTS / script[0], *script[1:], repeats=repeats)
    note = f"The script's peak is {size(theirs.memory)}"
    return Comparison(case, ours.seconds, {"script": theirs.seconds}, None, note, ours.memory)


def tracking_rows(folder):
    out = folder / "x.csv"
    for count in SAMPLES:
        step = 10 / count
        command = ["track", "example-4.1", "--x0", "none", "--step", step, "--out", out]
        yield whole_process(
            f"Formulas, 2 x 2, {count:,} samples", command, ["track.py", count, out], repeats=1
        )
    rng = np.random.default_rng(0)
    for count, n, suffix in [(1000, 8, "npz"), (10_000, 8, "npz"), (10_000, 3, "csv")]:
        t, source = np.arange(count) * 1e-3, folder / f"samples.{suffix}"
        still, moving = rng.standard_normal((2, 3, 1, n, n)) / n**0.5
        A, B, C = still + 0.3 * moving * np.sin(t)[:, None, None]
        io.write_stacks(source, t, {"A": A + 3 * np.eye(n), "B": B + 3 * np.eye(n), "C": C})
        yield whole_process(
            f"Samples in .{suffix}, {n} x {n}, {count:,} of them",
            ["track", source, "--out", out],
            ["track.py", source, out],
            repeats=1,
        )


def problem_rows(folder):
    from benchmarks.scripts.track import example

    for count in (1000, 100_000, 1_000_000):
        yield compare(
            f"{count:,} samples",
            lambda count=count: io.read_problem("example-4.1", samples=count + 1).stacks(),
            {"NumPy": lambda count=count: example(count)},
        )


def sweeping_rows(folder):
    rng, data, out = np.random.default_rng(0), folder / "plant.csv", folder / "rows.csv"
    for count, jobs in [(2000, 4), (20_000, 8)]:
        u = rng.standard_normal(count)
        y = np.convolve(u, [1, 0.5, 0.2])[:count] + 0.01 * rng.standard_normal(count)
        io.write_table(data, {"u": u, "y": y})
        command = ["sweep", "filter", data, "--set", f"taps=2:2:{2 * jobs}", "--out", out]
        script = ["sweep.py", data, jobs, out]
        yield whole_process(f"{jobs} filters on {count:,} rows", command, script, repeats=1)


def reproducing_rows(folder):
    command = ["reproduce", "data-reuse", "--out", folder]
    yield whole_process("data-reuse", command, ["data_reuse.py", folder / "reuse.png"], repeats=1)


def alone_rows(folder):
    cases = {
        "`--help`, whose target is 0.3 s": ["--help"],
        "`track example-4.1`": ["track", "example-4.1"],
        "`track` of a million samples": ["track", "example-4.1", "--step", 1e-5],
        "The same with `--out x.csv`": [
            *["track", "example-4.1", "--step", 1e-5],
            *["--out", folder / "x.csv"],
        ],
        f"`reproduce`, all {len(all_studies())} studies": ["reproduce", "--out", folder],
    }
    for case, command in cases.items():
        cost = command_cost(*command, repeats=1)
        yield case, duration(cost.seconds), size(cost.memory)
    for libraries in ["numpy", "scipy.linalg", "scipy.linalg, numba"]:
        cost = python_cost("-c", f"import {libraries}", repeats=2)
        yield f"Only `import {libraries}`", duration(cost.seconds), size(cost.memory)


def sections():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield table(
            "Start-up, and commands with no peer",
            "Each is a whole process, with a warm compile cache.",
            ["Command", "Time", "Peak memory"],
            alone_rows(folder),
        )
        yield comparison_table(
            "neurodyn track",
            "Against `benchmarks/scripts/track.py`, which calls SciPy's `solve_sylvester` at each "
            "sample and writes the same CSV file. Small jobs are all start-up: beyond SciPy, the "
            "command imports Numba and Typer, and loads its machine code.",
            tracking_rows(folder),
        )
        yield comparison_table(
            "Problem files",
            "Reading example 4.1 and evaluating its formulas, against the same matrices written "
            "in NumPy. Parsing the file and its formulas is a fixed half millisecond. The "
            "formulas then run as the same NumPy calls, so level is the ceiling, and every entry "
            "is checked for being finite.",
            problem_rows(folder),
        )
        yield comparison_table(
            "neurodyn sweep",
            "RLS filters of several lengths, against `benchmarks/scripts/sweep.py`, which runs "
            "padasip's through joblib.",
            sweeping_rows(folder),
        )
        yield comparison_table(
            "neurodyn reproduce",
            "Against `benchmarks/scripts/data_reuse.py`, which steps all runs at once in NumPy, "
            "sums the reuses in closed form, and draws the same curves. The difference is "
            "start-up: the experiment is a fifth of the command's time, and importing Numba and "
            "SciPy, which the script does without, takes longer.",
            reproducing_rows(folder),
        )
