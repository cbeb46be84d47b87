"""Adaptive control."""

import itertools
import time
import warnings

import numpy as np
import scipy.linalg
import scipy.signal
import slycot

from benchmarks.harness import (
    Comparison,
    comparison_table,
    duration,
    peak_bytes,
)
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
    for n, m, count in [(2, 1, 3000), (4, 2, 3000), (20, 10, 2000)]:
        controller = AdaptiveController(n, m, R=0.1, tracked=range(m))
        runs = {"neurodyn": closed_loop(controller.step, n, m, count)}
        solvers = {"SciPy": scipy.linalg.solve_discrete_are, "Slycot": slycot_riccati}
        for name, solver in solvers.items():
            runs[name] = closed_loop(by_hand(n, m, regulating(n, m, solver)), n, m, 800)
        median, tail = map(duration, np.percentile(runs["neurodyn"][0], [50, 99.9]))
        lost = "".join(f"; {name} lost the sine" for name, (_, held) in runs.items() if not held)
        note = f"median {median}, 99.9% {tail}{lost}"
        peers = {name: np.mean(times) for name, (times, _) in runs.items()}
        ours = peers.pop("neurodyn")
        memory = peak_bytes(lambda step=controller.step, n=n: step(np.zeros(n)))
        case = f"{n} states, {m} input{'s' * (m > 1)}"
        yield Comparison(f"LQR, {case}", ours, peers, note=note, memory=memory)
        if n < 20:
            poles = np.linspace(0.5, 0.8, n)
            controller = AdaptiveController(n, m, poles=poles, tracked=range(m))
            times, _ = closed_loop(controller.step, n, m, count)
            theirs, _ = closed_loop(by_hand(n, m, placing(poles)), n, m, 300)
            median, tail = map(duration, np.percentile(times, [50, 99.9]))
            peers, note = {"SciPy": np.mean(theirs)}, f"median {median}, 99.9% {tail}"
            yield Comparison(f"Pole placement, {case}", np.mean(times), peers, note=note)


def sections():
    warnings.simplefilter("ignore")
    yield comparison_table(
        "One step of adaptive control",
        "Mean time while following a sine on a noisy, drifting plant, so that every sample is "
        "learnt and needs a new gain. The peers are RLS in NumPy with a direct Riccati solve "
        "or `place_poles`, and have no checks, limits or safeguards.",
        adaptive_steps(),
    )
