"""Identification.

Everything is measured afresh, in about ten minutes.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np

import neurodyn as nd
from benchmarks import identification_speed as speed
from benchmarks.harness import comparison_table, duration, size, table, verdict
from benchmarks.identification_cases import HALVED_SETS, SIZES, all_seeds, result_of
from benchmarks.plants import HARD_PLANTS

# Title, data set, which test record, unit, its size, target, published record, seconds allowed.
OFFICIAL = [
    ("Silverbox, multisine", "silverbox", 0, "mV", 1e-3, 0.22, 0.301, 60),
    ("Silverbox, arrow", "silverbox", 1, "mV", 1e-3, 0.26, 0.26, 60),
    ("Wiener-Hammerstein", "wiener_hammerstein", 0, "mV", 1e-3, 0.24, 0.241, 300),
    ("Cascaded Tanks", "cascaded_tanks", 0, "V", 1.0, 0.30, 0.306, 30),
    ("Bouc-Wen", "bouc_wen", 0, "µm", 1e-6, 4.0, 18.7, 60),
]


def listed(numbers, unit=1.0):
    return ", ".join(f"{number / unit:.3g}" for number in numbers)


def official_rows():
    for title, name, record, unit, scale, target, published, seconds in OFFICIAL:
        runs = all_seeds(name)
        errors = [run["rmse"][record] / scale for run in runs]
        median = np.median(errors)
        yield [
            f"{title} ({unit})",
            f"{median:.3g}",
            verdict(target, median <= target),
            published,
            listed(errors),
            verdict(f"{max(errors) / median:.2f}", max(errors) <= 1.5 * median),
            listed([runs[0]["linear"][record]], scale),
            duration(runs[0]["wall"]),
            verdict(f"{seconds} s", runs[0]["wall"] <= seconds),
            duration(max(run["cpu"] for run in runs)),
        ]


def baseline_table(title, method, cases, rivals):
    def row(case):
        run = result_of(case)
        loss = max(np.max(np.divide(run["rmse"], run[key])) for key in rivals)
        errors = (listed(run[key]) for key in ("rmse", *rivals, "spread"))
        facts = verdict(f"{loss:.3g}", loss <= 1.05), run["chosen"], duration(run["wall"])
        return [case.replace("_", " "), *errors, *facts]

    header = ["Data", "RMSE", *rivals.values(), "Output's deviation", "Worst ratio to linear"]
    method += " The ratio should be at most 1.05. Chosen networks are given as states/units."
    return table(title, method, [*header, "Chosen", "Wall time"], map(row, cases))


def accuracy_sections():
    scores = ["Median RMSE", "Target", "Published record", "Seeds 0 to 4", "Worst over median"]
    yield table(
        "Public benchmarks",
        "`nd.identify(u, y, seed=seed)` on the training record, then a free run on the test "
        "record, whose first 50 samples set the state and are not scored. Defaults were chosen on "
        "held-back training data and simulated plants, but the tanks' row is not blind: its test "
        "scores were known when the rules for short records were set. A search magnifies rounding, "
        "so on another processor each seed gives another draw from the same spread.",
        ["Data", *scores, "Linear", "Wall time, seed 0", "Allowed", "Most CPU time"],
        official_rows(),
    )
    yield baseline_table(
        "Other public records",
        "Trained on the first half and scored on the second as above, with seed 0. N4SID is "
        "nfoursid's, with the order chosen on the last fifth of the training half. The evaporator "
        "and the ball and beam are not blind: their test scores were known when the handling of "
        "drift was designed, on their training halves and on simulated plants. The ball and beam "
        "is a double integrator, so any error in the input grows without bound in a free run.",
        list(HALVED_SETS),
        {"linear": "Own linear model", "n4sid": "N4SID"},
    )
    yield baseline_table(
        "Hard simulated plants",
        "Trained on 8,000 samples with 1% output noise (drifting: a third, mostly slow), and "
        "scored on 2,000 fresh noise-free ones, of which 200 set the state.",
        [*(plant.__name__ for plant in HARD_PLANTS), "drifting"],
        {"linear": "Own linear model"},
    )
    race = result_of("fastcan")
    yield table(
        "Silverbox against the clock",
        "fastcan's best setting (30 terms, delay 5, degree 3; the quicker of two fits), then "
        "`identify` with half of that time as its `time_budget`.",
        ["Method", "Wall time", "RMSE, multisine and arrow (mV)"],
        [
            ["fastcan", duration(race["peer_wall"]), listed(race["peer_rmse"], 1e-3)],
            ["neurodyn", duration(race["wall"]), listed(race["rmse"], 1e-3)],
        ],
    )
    yield table(
        "Long records",
        "The default on a simulated Duffing oscillator with 1% noise. Memory is the peak of the "
        "whole process, the data and the interpreter included.",
        ["Samples", "Wall time", "CPU time", "Peak memory", "RMSE over the output's deviation"],
        (
            [
                f"{n:,}",
                duration(run["wall"]),
                duration(run["cpu"]),
                size(run["memory"]),
                listed(run["rmse"], run["spread"][0]),
            ]
            for n, run in ((n, result_of(f"samples:{n}")) for n in SIZES)
        ),
    )


def large_table(run):
    return table(
        "A large plant",
        "The default on 3 inputs, 3 outputs, 28 states and 300,000 samples with 1% noise.",
        ["Wall time", "CPU time", "RMSE over each output's deviation", "Chosen"],
        [
            [
                duration(run["wall"]),
                duration(run["cpu"]),
                listed(np.divide(run["rmse"], run["spread"])),
                run["chosen"],
            ]
        ],
    )


def speed_sections(folder):
    iteration = result_of("iteration")
    seconds = iteration["wall"]
    yield table(
        "One Levenberg-Marquardt iteration",
        "The mean over a call of `train` on 1,024 samples, with rejected steps included.",
        ["Recurrent network", "Time", "Target"],
        [
            [
                f"{iteration['weights']} weights",
                duration(seconds),
                verdict("about 1 ms", seconds < 1.5e-3),
            ]
        ],
    )
    yield comparison_table(
        "Training",
        "Time an iteration of `train`, on the free run of a state-space network with 8 tanh units. "
        "The peers are `least_squares`, trust-exact and L-BFGS-B from the same start, on "
        "derivatives that JAX has compiled beforehand.",
        speed.trainings(),
    )
    yield comparison_table(
        "Simulation",
        "Time a sample of `simulate`. Each member has 8 tanh units and 2 states (6 with 5 inputs). "
        "The peers run the same matrices with no checks, and JAX has compiled beforehand. "
        "JAX compiles anew for each shape, which wins on the smallest linear model; on short "
        "records, our checks of range and finiteness take most of the time.",
        speed.simulations(),
    )
    yield comparison_table(
        "Prediction",
        "Time a sample of `predict`. Three members fill three of a vector's eight lanes, while JAX "
        "runs the steps ahead for all samples at once, so it gains at long horizons.",
        speed.predictions(),
    )
    yield comparison_table(
        "Linearisation",
        "`linearize` at a constant input, beside `find_operating_point` and `linearize` on the "
        "same equations in NumPy. Ours solves for each member's equilibrium in turn, in Python.",
        speed.linearizations(),
    )
    yield comparison_table(
        "Adaptation",
        "Time a sample of `model.learner().run`, beside an extended Kalman filter on RTRL. "
        "Both update a covariance whose size is the square of the weights.",
        speed.adaptations(),
    )
    yield comparison_table(
        "Exported C",
        "Time a step, in double with `cc -O2`. The baseline has fixed loops over the same "
        "matrices, but no scaling and no guard against runaways. Memory is that of the state. "
        "It calls the C library's `tanh` for each unit, where ours takes one exponential.",
        speed.c_steps(folder),
    )
    yield comparison_table(
        "Commands",
        "Whole processes. The scripts fit a second-order filter with SciPy, loop in NumPy, and "
        "print the matrices as C arrays; they read tables with pandas, and check nothing. "
        "Our times hardly change with size: most is the start-up of Numba and SciPy.",
        speed.commands(folder),
    )


def sections():
    warnings.simplefilter("ignore", nd.AccuracyWarning)  # long records pass the training range
    yield from accuracy_sections()
    yield large_table(result_of("large"))
    with tempfile.TemporaryDirectory() as folder:
        yield from speed_sections(Path(folder))
