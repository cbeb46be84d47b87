"""Identification.

Everything is measured afresh, in ten to twenty minutes of CPU time.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import neurodyn as nd
from benchmarks import identification_cases as cases
from benchmarks import identification_speed as speed
from benchmarks import plants
from benchmarks.harness import comparison_table, duration, size, table, verdict

# Title, data set, which test record, the unit's size, target, published record.
OFFICIAL = [
    ("Silverbox, multisine (mV)", "silverbox", 0, 1e-3, 0.22, 0.289),
    ("Silverbox, arrow (mV)", "silverbox", 1, 1e-3, 0.26, 0.26),
    ("Wiener-Hammerstein (mV)", "wiener_hammerstein", 0, 1e-3, 0.24, 0.241),
    ("Cascaded Tanks (V)", "cascaded_tanks", 0, 1.0, 0.30, 0.306),
    ("Bouc-Wen (µm)", "bouc_wen", 0, 1e-6, 4.0, 18.7),
]
SEEDS = range(3)
# Title, plant, samples.
SIMULATED = [
    ("An integrator with friction", plants.integrator_with_friction, 8000),
    ("A dead time of 120 samples", plants.long_delay, 8000),
    ("Twenty lightly damped modes", plants.twenty_modes, 8000),
    ("5 inputs, 4 outputs", plants.five_inputs_four_outputs, 8000),
    ("3 inputs, 3 outputs, 28 states", plants.large, 300_000),
    ("A Duffing oscillator", plants.duffing, 1_000_000),
]


def listed(numbers, unit=1.0):
    return ", ".join(f"{number / unit:.3g}" for number in numbers)


def official_rows(seeded):
    for title, name, record, unit, target, published in OFFICIAL:
        runs = [each.result() for each in seeded[name]]
        errors = [run["rmse"][record] / unit for run in runs]
        median, seconds = np.median(errors), np.median([run["cpu"] for run in runs])
        scores = f"{median:.3g}", listed(errors), verdict(target, median <= target), published
        yield [title, *scores, listed([runs[0]["linear"][record]], unit), duration(seconds)]


def halved_row(name, run):
    ratio = np.max(np.divide(run["rmse"], run["n4sid"]))
    errors = (listed(run[key]) for key in ("rmse", "expected", "n4sid"))
    return [name, *errors, verdict(f"{ratio:.3g}", ratio <= 1.05), duration(run["cpu"])]


def simulated_row(title, n, run):
    errors = (f"{np.max(np.divide(run[key], run['spread'])):.2%}" for key in ("rmse", "linear"))
    return [title, f"{n:,}", *errors, duration(run["cpu"]), size(run["memory"])]


def accuracy_sections(pool):
    made = [pool.submit(cases.simulated, *each[1:]) for each in reversed(SIMULATED)][::-1]
    seeded = {e: [pool.submit(cases.official, e, k) for k in SEEDS] for e in cases.TEST_RECORDS}
    halved = {name: pool.submit(cases.halved, name) for name in cases.HALVED_SETS}
    yield table(
        "Public benchmarks",
        "`nd.identify(u, y, seed=seed, workers=1)`, then a free run on the test record from its "
        "first 50 samples. The tanks' test scores were known when the rules for short records were "
        "set. Another processor gives other draws from the same spread.",
        ["Data", "Median RMSE", "Seeds 0 to 2", "Target", "Published record", "Linear", "CPU time"],
        official_rows(seeded),
    )
    yield table(
        "Other public records",
        "Trained on the first half and scored on the second. N4SID is nfoursid's, with the order "
        "chosen on held-back data; the target is a ratio of at most 1.05. The test scores of the "
        "evaporator and of the ball and beam were known when the handling of drift and of runaways "
        "was designed.",
        ["Data", "RMSE", "Expected", "N4SID", "Worst ratio", "CPU time"],
        (halved_row(name.replace("_", " "), run.result()) for name, run in halved.items()),
    )
    yield table(
        "Simulated plants",
        "Trained with 1% of noise, and scored on 5,000 new samples without it: the worst output's "
        "RMSE over its deviation. Memory is the peak of the whole process.",
        ["Plant", "Samples", "RMSE", "Linear", "CPU time", "Peak memory"],
        (simulated_row(e[0], e[2], run.result()) for e, run in zip(SIMULATED, made, strict=True)),
    )


def speed_sections():
    race = cases.against_fastcan()
    yield table(
        "Silverbox against the clock",
        "fastcan's best setting, then `identify` with half of that wall time as its `time_budget`.",
        ["Method", "CPU time", "RMSE, multisine and arrow (mV)"],
        [
            ["fastcan", duration(race["peer_cpu"]), listed(race["peer_rmse"], 1e-3)],
            ["neurodyn", duration(race["cpu"]), listed(race["rmse"], 1e-3)],
        ],
    )
    with tempfile.TemporaryDirectory() as folder:
        yield comparison_table(
            "Using and training a model",
            "The time for a sample, of a mean of three networks with 2 states and 8 tanh units. "
            "The peers run the same matrices with no checks, and JAX has compiled beforehand.",
            speed.comparisons(Path(folder)),
        )


def sections():
    warnings.simplefilter("ignore", nd.AccuracyWarning)  # long records pass the training range
    timed = list(speed_sections())
    with cases.fresh_processes(2, reused=False) as pool:
        return [*accuracy_sections(pool), *timed]
