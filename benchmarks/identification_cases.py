"""How well and how quickly `identify` does on public records and simulated plants."""

import functools
import multiprocessing
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import neurodyn as nd
from benchmarks import plants
from benchmarks.datasets import battery_log, data_path
from neurodyn.identification import compare

N_INIT = 50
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


def read(name):
    return np.loadtxt(data_path(f"sysid/{name}.csv"), delimiter=",", skiprows=1)


@functools.cache
def warm_up():
    """Load the compiled code and the libraries, which a first call would count as its own time."""
    u, y = plants.duffing(200, np.random.default_rng(0))
    nd.identify(u, y, order=2, hidden=2, time_budget=1.0, workers=1)


def measure(u, y, tests, n_init=N_INIT, **options):
    warm_up()
    started = time.process_time()
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        model = nd.identify(u, y, workers=1, **options)
    cpu = time.process_time() - started
    errors, linear, spreads = [], [], []
    for test in tests:
        with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
            comparison = compare(model, *test, n_init=n_init)
        errors += comparison.rmse().tolist()
        linear += comparison.rmse(comparison.linear).tolist()
        spreads += comparison.measured[n_init:].std(axis=0).tolist()
    memory = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    scores = {"rmse": errors, "linear": linear, "spread": spreads}
    return {**scores, "expected": model.expected_error.tolist(), "cpu": cpu, "memory": memory}


def official(name, seed, **options):
    tests = [read(f"{name}_{each}").T for each in TEST_RECORDS[name]]
    return measure(*read(f"{name}_train").T, tests, seed=seed, **options)


def fresh_processes(count, *, reused=True):
    """Return a pool. Unless they are `reused`, a process's peak memory is that of one case."""
    context = multiprocessing.get_context("forkserver")
    return ProcessPoolExecutor(count, context, max_tasks_per_child=None if reused else 1)


def halved(name):
    from benchmarks.identification_peers import n4sid_errors

    first, second = (
        [half[:, each] for each in HALVED_SETS[name]] for half in np.array_split(read(name), 2)
    )
    return measure(*first, [second]) | {"n4sid": n4sid_errors(first, second, N_INIT)}


def simulated(plant, n):
    rng = np.random.default_rng(0)
    u, y = plant(n, rng)
    return measure(u, plants.with_noise(y, rng), [plant(5000, rng)], n_init=500)


def battery():
    """Train on two drive cycles, and run three others from their first 20 seconds."""
    u, y = map(list, zip(battery_log("Cycle_1"), battery_log("Cycle_2"), strict=True))
    return measure(u, y, [battery_log(each) for each in BATTERY_TESTS], n_init=200)


def against_fastcan():
    from fastcan.narx import make_narx

    u, y = read("silverbox_train").T
    errors = []
    for _ in range(2):  # the first fit loads its libraries
        wall, cpu = time.perf_counter(), time.process_time()
        peer = make_narx(u[:, None], y, 30, 5, 3, verbose=0, refine_verbose=0).fit(u[:, None], y)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    for name in TEST_RECORDS["silverbox"]:
        u, y = read(f"silverbox_{name}").T
        errors.append(np.sqrt(np.mean((peer.predict(u[:, None], y_init=y[:5]) - y)[N_INIT:] ** 2)))
    return official("silverbox", 0, time_budget=wall / 2) | {"peer_rmse": errors, "peer_cpu": cpu}
