"""How well and how quickly `identify` does on public records and simulated plants.

``python -m benchmarks.identification_cases silverbox:0 fastcan`` runs and prints single cases.
"""

import functools
import multiprocessing
import os
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import neurodyn as nd
from benchmarks import plants
from benchmarks.datasets import battery_log, data_path
from benchmarks.harness import best_time
from neurodyn.identification import compare, train
from neurodyn.networks import Input, Layer, Link, Network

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
    "hair_dryer": ([0], [1]),
    "ball_and_beam": ([0], [1]),
    "robot_arm": ([0], [1]),
    "gas_furnace": ([0], [1]),
    "cstr": ([1], [2, 3]),
    "evaporator": ([0, 1, 2], [3, 4, 5]),
}
BATTERY_TESTS = {"US06": 40, "HWFTa": 20, "LA92": 20}  # and their targets, in mV
SIZES = [10_000, 100_000, 1_000_000]


def read(name):
    return np.loadtxt(data_path(f"sysid/{name}.csv"), delimiter=",", skiprows=1)


@functools.cache
def warm_up():
    """Load the compiled code and the libraries, which a first call would count as its own time."""
    u, y = plants.duffing(200, np.random.default_rng(0))
    nd.identify(u, y, structure="linear", order=2)


def measure(u, y, tests, n_init=N_INIT, **options):
    warm_up()
    wall, cpu = time.perf_counter(), time.process_time()
    model = nd.identify(u, y, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    errors, linear, spreads = [], [], []
    for test in tests:
        with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
            comparison = compare(model, *test, n_init=n_init)
        errors += comparison.rmse().tolist()
        linear += comparison.rmse(comparison.linear).tolist()
        spreads += comparison.measured[n_init:].std(axis=0).tolist()
    chosen = [f"{each.structure} {each.order}/{each.hidden}" for each in model.report.chosen]
    scores = {"rmse": errors, "linear": linear, "spread": spreads}
    scores["expected"] = model.expected_error.tolist()
    return {**scores, "chosen": ", ".join(chosen), "wall": wall, "cpu": cpu}


def official(name, seed, **options):
    tests = [read(f"{name}_{each}").T for each in TEST_RECORDS[name]]
    return measure(*read(f"{name}_train").T, tests, seed=seed, **options)


def fresh_processes(count):
    return ProcessPoolExecutor(count, multiprocessing.get_context("forkserver"))


@functools.cache
def all_seeds(name):
    """Run the first seed on all cores, for its wall time, and the others on a core each."""
    first = official(name, SEEDS[0])
    with fresh_processes(min(len(SEEDS) - 1, os.cpu_count())) as pool:
        return [first, *pool.map(functools.partial(official, name, workers=1), SEEDS[1:])]


def halved(name):
    from benchmarks.identification_peers import n4sid_errors

    first, second = (
        [half[:, each] for each in HALVED_SETS[name]] for half in np.array_split(read(name), 2)
    )
    return measure(*first, [second]) | {"n4sid": n4sid_errors(first, second, N_INIT)}


def simulated(plant, disturb=plants.with_noise):
    rng = np.random.default_rng(2)
    u, y = plant(8000, rng)
    return measure(u, disturb(y, rng), [plant(2000, rng)], n_init=200)


def large():
    rng = np.random.default_rng(0)
    u, y = plants.large(300_000, rng)
    return measure(u, plants.with_noise(y, rng), [plants.large(5000, rng)], n_init=500)


def battery():
    """Train on two drive cycles, and run three others from their first 20 seconds."""
    u, y = map(list, zip(battery_log("Cycle_1"), battery_log("Cycle_2"), strict=True))
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        return measure(u, y, [battery_log(each) for each in BATTERY_TESTS], n_init=200)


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
    return result | {"memory": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def scaling_apart(n):
    """Run `scaling` in a process of its own, so that its peak memory can be told."""
    with fresh_processes(1) as pool:
        return pool.submit(scaling, n).result()


CASES = {
    **{f"{n}:{seed}": functools.partial(official, n, seed) for n in TEST_RECORDS for seed in SEEDS},
    **{name: functools.partial(halved, name) for name in HALVED_SETS},
    **{plant.__name__: functools.partial(simulated, plant) for plant in plants.HARD_PLANTS},
    "drifting": functools.partial(simulated, plants.nearly_linear, plants.with_drift),
    **{f"samples:{n}": functools.partial(scaling_apart, n) for n in SIZES},
    "large": large,
    "battery": battery,
    "fastcan": against_fastcan,
    "iteration": one_iteration,
}


@functools.cache
def result_of(case):
    return CASES[case]()


if __name__ == "__main__":
    if not sys.argv[1:] or set(sys.argv[1:]) - set(CASES):
        sys.exit(f"Name some of these cases: {', '.join(CASES)}.")
    for each in sys.argv[1:]:
        print(each, result_of(each), flush=True)
