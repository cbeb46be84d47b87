"""Adaptive control."""

import itertools
import time
import warnings

import numpy as np
import scipy.linalg
import scipy.signal
import slycot

from benchmarks.harness import Comparison, comparison_table, duration, table
from neurodyn.applications import AdaptiveController


def drifting_plant(n, m, count):
    rng = np.random.default_rng(n)
    A, change = rng.normal(size=(2, n, n)) / np.sqrt(n)
    B, noise = (
        0.3 * np.eye(n, m) + 0.05 * rng.normal(size=(n, m)),
        1e-4 * rng.normal(size=(count, n)),
    )
    As = 0.8 * np.eye(n) + 0.08 * A + 0.02 * np.sin(np.arange(count) / 500)[:, None, None] * change
    return As, B, noise


def by_hand(n, m, design):
    """Return the usual adaptive controller: RLS in NumPy, and a new design at each sample."""
    P, weights, point = 1e3 * np.eye(n + m + 1), np.zeros((n, n + m + 1)), np.zeros(n + m + 1)
    identity, rng = np.eye(n), np.random.default_rng(0)
    forgetting, samples = 1 - 1 / (10 * len(point)), itertools.count()

    def step(x, reference):
        Pp = P @ point
        gain = Pp / (forgetting + point @ Pp)
        weights[:] += np.outer(x - weights @ point, gain)
        shrunk = P - np.outer(gain, Pp)
        P[:] = (shrunk + shrunk.T) / (2 * forgetting)
        u = 0.1 * rng.uniform(-1, 1, m)
        if next(samples) > 4 * len(point):
            A, B = weights[:, :n], weights[:, n:-1]
            K = design(A, B)
            steady = np.linalg.solve(identity - A + B @ K, weights[:, n:])[:m]
            u += np.linalg.solve(steady[:, :m], reference - steady[:, m]) - K @ x
        point[:] = np.concatenate([x, u, [1.0]])
        return u

    return step


def regulating(n, m, solve_riccati):
    Q, R = np.eye(n), 0.1 * np.eye(m)

    def design(A, B):
        BX = B.T @ solve_riccati(A, B, Q, R)
        return np.linalg.solve(R + BX @ B, BX @ A)

    return design


def placing(poles):
    return lambda A, B: scipy.signal.place_poles(A, B, poles, maxiter=1).gain_matrix


def slycot_riccati(A, B, Q, R):
    return slycot.sb02md(len(A), A.copy(), B @ np.linalg.solve(R, B.T), Q.copy(), "D", sort="U")[0]


def closed_loop(step, n, m, count):
    """Return the times of `step` over the second half of a run, and whether it held on."""
    x, times, (As, B, noise) = np.zeros(n), [], drifting_plant(n, m, count)
    for k in range(count):
        reference = np.full(m, np.sin(k / 30))
        start = time.perf_counter()
        u = step(x, reference)
        times.append(time.perf_counter() - start)
        x = As[k] @ x + B @ u + noise[k]
    return times[count // 2 :], np.abs(x[:m] - reference).max() < 0.2


def adaptive_steps():
    for n, m, count in [(2, 1, 3000), (20, 10, 2000)]:
        controller = AdaptiveController(n, m, R=0.1, tracked=range(m))
        runs = {"neurodyn": closed_loop(controller.step, n, m, count)}
        solvers = {"SciPy": scipy.linalg.solve_discrete_are, "Slycot": slycot_riccati}
        for name, solver in solvers.items():
            runs[name] = closed_loop(by_hand(n, m, regulating(n, m, solver)), n, m, 800)
        lost = " and ".join(name for name, (_, held) in runs.items() if not held)
        peers = {name: np.mean(times) for name, (times, _) in runs.items()}
        case, note = f"LQR, {n} states, {m} input{'s' * (m > 1)}", lost and f"{lost} lost the sine"
        yield Comparison(case, peers.pop("neurodyn"), peers, 2, note)
    poles = np.linspace(0.5, 0.8, 4)
    ours, _ = closed_loop(AdaptiveController(4, 2, poles=poles, tracked=[0, 1]).step, 4, 2, 3000)
    theirs, _ = closed_loop(by_hand(4, 2, placing(poles)), 4, 2, 300)
    yield Comparison("Poles, 4 states, 2 inputs", np.mean(ours), {"SciPy": np.mean(theirs)}, 2)


def heater_times(lag, delay):
    """Return the time of each step on an unknown heater, whose power fails for a while."""
    controller, rng = AdaptiveController(1, 1, u_min=0, u_max=100), np.random.default_rng(0)
    temperature, powers, times = 20.0, [0.0] * delay, []
    for k in range(20 * lag):
        y, start = temperature + 0.2 * rng.normal(), time.perf_counter()
        u = controller.step(y, 60.0)
        times.append(time.perf_counter() - start)
        powers.append(u[0] * (not 8 * lag < k < 11 * lag))
        temperature += (20 + 0.8 * powers[k] - temperature) / lag
    return times


def worst_steps():
    for lag, delay in (60, 10), (1500, 100):
        times = np.min([heater_times(lag, delay) for _ in range(3)], axis=0)
        yield f"Lag {lag}, dead time {delay}", *map(duration, np.percentile(times, [50, 99, 100]))


def sections():
    warnings.simplefilter("ignore")
    yield comparison_table(
        "One step of adaptive control",
        "Mean time while following a sine on a noisy, drifting plant. Ours finds a new gain when "
        "its forecast fails. The peers are RLS in NumPy with a direct Riccati solve or "
        "`place_poles` at every sample, and have no checks, limits or safeguards.",
        adaptive_steps(),
    )
    yield table(
        "The worst step",
        "From the first probe through a power cut, with every refit. Each sample's time is the "
        "least of three runs, which leaves out the operating system's pauses.",
        ["Heater, in samples", "Median", "99%", "Worst"],
        worst_steps(),
    )
