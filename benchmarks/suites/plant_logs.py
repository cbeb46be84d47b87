"""Identification from ordinary plant logs.

Everything is measured afresh, in about four minutes of CPU time.
"""

import functools
import os

import numpy as np

from benchmarks import identification_logs as logs
from benchmarks.harness import duration, table, verdict
from benchmarks.identification_cases import BATTERY_TESTS, battery, fresh_processes

DRAW = 8431  # the search was developed on other draws
TARGETS = [(95, 100), (0, 10), (90, 100), (85, 95)]


def log_rows(scores):
    def row(title, some):
        seconds = np.median([each.seconds for each in some])
        return [title, len(some), *(f"{e:.0f}%" for e in logs.shares(some)), duration(seconds)]

    yield row("all", scores)
    pairs = zip(TARGETS, logs.shares(scores), strict=True)
    yield ["target", "", *(verdict(f"{a} to {b}%", a <= e <= b) for (a, b), e in pairs), ""]
    for kind in [*logs.PLANTS, *logs.EXPERIMENTS, *logs.TROUBLES[1:]]:
        some = [e for e in scores if kind in (e.log.plant, e.log.experiment, e.log.trouble)]
        yield row(kind, some)


def log_table(scores):
    return table(
        "Random logs",
        "`nd.identify(u, y, workers=1)` on logs of 500 to 1,200 samples that cross a plant, an "
        "experiment and a trouble. A log is right if every gain is within 10% or there is a "
        "warning. All are well posed but one step under drift, and one step into an integrator. "
        "The error and the 90% interval are judged on a second record of the same experiment.",
        [
            "Logs",
            "Count",
            "Right, or warned",
            "Well posed, and warned",
            "Error within 2x of expected",
            "Held by the interval",
            "Median CPU time",
        ],
        log_rows(scores),
    )


def battery_table(run):
    rows = zip(BATTERY_TESTS.items(), run["rmse"], run["linear"], strict=True)
    return table(
        "Battery",
        "The default on Cycle_1 and Cycle_2 of P. Kollmeyer's Panasonic 18650PF cell, as logged at "
        "about 0.1 s. The first 20 s of each test set the state. The test scores were seen while "
        "the handling of slow states was designed. The model expects "
        f"{1e3 * run['expected'][0]:.0f} mV, and took {duration(run['cpu'])} of CPU time.",
        ["Test", "RMSE (mV)", "Target", "Linear"],
        (
            [name, f"{1e3 * ours:.1f}", verdict(most, 1e3 * ours <= most), f"{1e3 * linear:.1f}"]
            for (name, most), ours, linear in rows
        ),
    )


def sections():
    with fresh_processes(os.cpu_count()) as pool:
        cell = pool.submit(battery)
        yield log_table(list(pool.map(functools.partial(logs.score, DRAW), range(logs.N_LOGS))))
        yield battery_table(cell.result())
