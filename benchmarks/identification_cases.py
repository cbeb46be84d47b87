"""The measurements of the identification suite, which are long enough to be kept one by one.

``python -m benchmarks.identification_cases silverbox:0 fastcan`` runs those cases and records them.
Add ``--busy`` on a machine that has other work, to record accuracy but no wall time.
"""

import functools
import json
import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import neurodyn as nd
from benchmarks import plants
from benchmarks.datasets import data_path
from benchmarks.harness import best_time
from neurodyn.identification import compare, train
from neurodyn.networks import Input, Layer, Link, Network

RECORDS = Path(__file__).parent / "results" / "identification.json"
N_INIT = 50
SEEDS = range(5)
TEST_RECORDS = {
    "silverbox": ["test_multisine", "test_arrow"],
    "wiener_hammerstein": ["test"],
    "cascaded_tanks": ["test"],
    "bouc_wen": ["test_multisine"],
}
# The columns of the inputs and of the outputs.
HALVED_SETS = {
    "hair_dryer": (0, 1),
    "ball_and_beam": (0, 1),
    "robot_arm": (0, 1),
    "gas_furnace": (0, 1),
    "cstr": (1, [2, 3]),
    "evaporator": ([0, 1, 2], [3, 4, 5]),
}
SIZES = [10_000, 100_000, 1_000_000]


def read(name):
    return np.loadtxt(data_path(f"sysid/{name}.csv"), delimiter=",", skiprows=1)


@functools.cache
def warm_up():
    """Load the compiled code and the libraries, which a first call would count as its own time."""
    nd.identify(*plants.duffing(200, np.random.default_rng(0)), structure="linear")


def measure(u, y, tests, n_init=N_INIT, **options):
    warm_up()
    wall, cpu = time.perf_counter(), time.process_time()
    model = nd.identify(u, y, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    errors, linear, spreads = [], [], []
    for test in tests:
        comparison = compare(model, *test, n_init=n_init)
        errors += comparison.rmse().tolist()
        linear += comparison.rmse(comparison.linear).tolist()
        spreads += comparison.measured[n_init:].std(axis=0).tolist()
    chosen = [f"{each.structure} {each.order}/{each.hidden}" for each in model.report.chosen]
    scores = {"rmse": errors, "linear": linear, "spread": spreads}
    return {**scores, "chosen": ", ".join(chosen), "wall": wall, "cpu": cpu}


def official(name, seed, **options):
    tests = [read(f"{name}_{each}").T for each in TEST_RECORDS[name]]
    return measure(*read(f"{name}_train").T, tests, seed=seed, **options)


def halved(name):
    first, second = (
        [half[:, each] for each in HALVED_SETS[name]] for half in np.array_split(read(name), 2)
    )
    return measure(*first, [second])


def simulated(plant):
    rng = np.random.default_rng(2)
    u, y = plant(8000, rng)
    return measure(u, plants.with_noise(y, rng), [plant(2000, rng)], n_init=200)


def against_fastcan():
    from fastcan.narx import make_narx

    u, y = read("silverbox_train").T
    seconds, errors = np.inf, []
    for _ in range(2):
        start = time.perf_counter()
        peer = make_narx(u[:, None], y, 30, 5, 3, verbose=0, refine_verbose=0).fit(u[:, None], y)
        seconds = min(seconds, time.perf_counter() - start)
    for name in TEST_RECORDS["silverbox"]:
        u, y = read(f"silverbox_{name}").T
        errors.append(np.sqrt(np.mean((peer.predict(u[:, None], y_init=y[:5]) - y)[N_INIT:] ** 2)))
    ours = official("silverbox", 0, time_budget=seconds / 2)
    return {**ours, "peer_rmse": errors, "peer_wall": seconds}


def one_iteration():
    """Two tanh layers of two units, with internal and output feedback."""
    layers = [Input("u", 1), Layer("a", 2), Layer("b", 2), Layer("y", 1, "linear")]
    forward = [Link("u", "a"), Link("a", "b"), Link("b", "y")]
    feedback = [Link("a", "a", [1]), Link("b", "b", [1]), Link("b", "a", [1]), Link("y", "y", [1])]
    network = Network(layers, [*forward, *feedback, Link("y", "a", [1, 2]), Link("y", "b", [1])])
    data = read("cascaded_tanks_train")
    run = functools.partial(train, network, *((data - data.mean(0)) / data.std(0)).T, tolerance=0)
    return {"weights": network.n_weights, "wall": best_time(run) / (len(run().history) - 1)}


def scaling(n):
    rng = np.random.default_rng(0)
    u, y = plants.duffing(n, rng)
    result = measure(u, plants.with_noise(y, rng), [plants.duffing(2000, rng)])
    return {**result, "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


CASES = {
    **{f"{n}:{seed}": functools.partial(official, n, seed) for n in TEST_RECORDS for seed in SEEDS},
    **{name: functools.partial(halved, name) for name in HALVED_SETS},
    **{plant.__name__: functools.partial(simulated, plant) for plant in plants.HARD_PLANTS},
    **{f"samples:{n}": functools.partial(scaling, n) for n in SIZES},
    "fastcan": against_fastcan,
    "iteration": one_iteration,
}


def recorded():
    return json.loads(RECORDS.read_text()) if RECORDS.exists() else {}


def result_of(case):
    """Return the record of a case, made now in a process of its own if there is none."""
    if case not in recorded():
        subprocess.run([sys.executable, "-m", __name__, case], check=True)
    return recorded()[case]


def record(case, busy):
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        result = CASES[case]() | ({"wall": None} if busy else {})
    print(case, result, flush=True)
    entries = [
        f"{json.dumps(k)}: {json.dumps(v)}"
        for k, v in sorted((recorded() | {case: result}).items())
    ]
    RECORDS.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    wanted = [each for each in sys.argv[1:] if each != "--busy"]
    if not wanted or set(wanted) - set(CASES):
        sys.exit(f"Name some of these cases: {', '.join(CASES)}.")
    for each in wanted:
        record(each, busy="--busy" in sys.argv)
