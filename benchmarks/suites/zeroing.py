"""Activations, simulations and `neurodyn track`."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.integrate import quad, solve_ivp
from scipy.linalg import solve_sylvester

import neurodyn as nd
from benchmarks.harness import (
    Comparison,
    best_time,
    command_time,
    compare,
    comparison_table,
    duration,
    peak_bytes,
    table,
    verdict,
)
from neurodyn.io import read_problem

sim = nd.simulation
LAW = nd.activations.Tunable()
X0 = np.array([[2, -1.5], [0.5, -3]])


def tunable(e):
    return (np.sign(e) * np.sqrt(np.abs(e)) + 10 * e + e * np.abs(e)) / 2


def A(t):
    return np.array([[np.sin(t), np.cos(t)], [-np.cos(t), np.sin(t)]])


def B(t):
    return np.array([[-0.1 * np.sin(t), 0], [0, -0.2 * np.cos(t)]])


def C(t):
    s, c = np.sin(t), np.cos(t)
    return np.array([[1 - 0.1 * s * s, 0.2 * c * c], [-0.1 * s * c, 1 - 0.2 * s * c]])


def dA(t):
    s, c = np.sin(t), np.cos(t)
    return np.array([[c, -s], [s, c]])


def dB(t):
    return np.array([[-0.1 * np.cos(t), 0], [0, 0.2 * np.sin(t)]])


def dC(t):
    s, c = np.sin(t), np.cos(t)
    return np.array([[-0.2 * s * c, -0.4 * s * c], [0.1 * (s * s - c * c), 0.2 * (s * s - c * c)]])


def kronecker_network(t, x):
    At, Bt, X = A(t), B(t), x.reshape(2, 2)
    demand = dC(t) - dA(t) @ X - X @ dB(t) - tunable(At @ X + X @ Bt - C(t))
    return np.linalg.solve(np.kron(At, np.eye(2)) + np.kron(np.eye(2), Bt.T), demand.ravel())


def timed_once(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def continuous_network():
    ts = np.linspace(0, 10, 1001)
    truth = np.array([A(t).T for t in ts])

    def error(X):
        return np.linalg.norm(X.reshape(-1, 2, 2) - truth, axis=(1, 2))[ts > 1.2].max()

    seconds, path = timed_once(
        lambda: solve_ivp(kronecker_network, (0, 10), X0.ravel(), t_eval=ts, rtol=1e-8, atol=1e-8)
    )
    routes = {
        "`continuous`, from Python functions": lambda: sim.continuous(
            sim.SylvesterProblem(A, B, C), ts, x0=X0, activation=LAW
        ),
        "From the problem file, reading included": lambda: read_problem(
            "example-4.1", step=0.01
        ).track(),
    }
    for case, work in routes.items():
        note = f"error {error(work().X):.0e} against {error(path.y.T):.0e}"
        yield Comparison(case, best_time(work), {"solve_ivp": seconds}, 100, note)


def random_problem(n, count, dtype):
    rng, ts = np.random.default_rng(n), np.arange(count) * 1e-3
    parts = rng.normal(size=(3, 2, n, n, 2)) @ [1, 1j if dtype is complex else 0] / n**0.5
    stacks = [base + 0.3 * swing * np.sin(ts)[:, None, None] for base, swing in parts]
    return ts, stacks[0] + 3 * np.eye(n), stacks[1] + 3 * np.eye(n), stacks[2]


def scipy_loop(ts, As, Bs, Cs, white):
    """Euler's scheme, as a researcher would write it."""
    rng, step, X = np.random.default_rng(0), ts[1], [np.zeros_like(Cs[0])]
    dA, dB, dC = (np.diff(each, axis=0, prepend=each[:1]) / step for each in (As, Bs, Cs))
    for k in range(len(ts) - 1):
        E = As[k] @ X[k] + X[k] @ Bs[k] - Cs[k]
        demand = dC[k] - dA[k] @ X[k] - X[k] @ dB[k] - tunable(E)
        if white:
            demand += white / step**0.5 * rng.normal(size=E.shape)
        X.append(X[k] + step * solve_sylvester(As[k], Bs[k], demand))
    return np.array(X)


def stepped_networks():
    for n, count, dtype in [
        (2, 2000, float),
        (8, 1000, float),
        (8, 500, complex),
        (64, 100, float),
    ]:
        ts, *stacks = random_problem(n, count, dtype)
        problem = sim.SylvesterProblem(*stacks, ts=ts)
        for simulate, white in [(sim.discrete, 0), (sim.discrete, 0.1), (sim.continuous, 0.1)]:
            ours = functools.partial(
                simulate, problem, activation=LAW, noise=sim.Noise(white=white)
            )
            peer = best_time(functools.partial(scipy_loop, ts, *stacks, white), budget=0, repeats=2)
            case = (
                f"`{simulate.__name__}`, n = {n}, {dtype.__name__}{', white noise' * bool(white)}"
            )
            seconds = best_time(ours, budget=0.1)
            peers = {"SciPy loop": peer / count}
            yield Comparison(case, seconds / count, peers, memory=peak_bytes(ours))


def baselines():
    ts, problem = np.linspace(0, 10, 1001), sim.SylvesterProblem(A, B, C)

    def gradient(t, x):
        At, Bt, X = A(t), B(t), x.reshape(2, 2)
        E = At @ X + X @ Bt - C(t)
        return -100 * (At.T @ E + E @ Bt.T).ravel()

    def extrapolated():
        X = np.array([solve_sylvester(A(t), B(t), C(t)) for t in ts])
        return 3 * (X[2:-1] - X[1:-2]) + X[:-3]

    options = {"method": "LSODA", "t_eval": ts, "rtol": 1e-10, "atol": 1e-12}
    yield compare(
        "`gradient_network`",
        lambda: sim.gradient_network(problem, ts, x0=X0, gain=100),
        {"solve_ivp": lambda: solve_ivp(gradient, (0, 10), X0.ravel(), **options)},
    )
    yield compare(
        "`solve_then_extrapolate`",
        lambda: sim.solve_then_extrapolate(problem, ts),
        {"SciPy loop": extrapolated},
    )
    known = sim.SylvesterProblem(A, B, C, derivatives=[dA, dB, dC])
    f, x = sim.right_hand_side(known, activation=LAW), X0.ravel()
    yield compare(
        "A call of `right_hand_side`",
        lambda: f(0.5, x),
        {"the Kronecker form": lambda: kronecker_network(0.5, x)},
    )


def activations():
    for size in (1, 100, 1000):
        e = np.random.default_rng(0).normal(size=size)
        peer = functools.partial(
            solve_ivp, lambda t, e: -tunable(e), (0, 0.3), e, "DOP853", rtol=1e-10, atol=1e-12
        )
        ours = best_time(functools.partial(LAW.flow, e, 0.3))
        yield Comparison(
            f"`flow`, array of {size:,}", ours, {"solve_ivp": best_time(peer, budget=0)}
        )
    integral = best_time(lambda: quad(lambda e: 1 / tunable(e), 0, 3, epsrel=1e-12, epsabs=0))
    yield Comparison(
        "`settling_time`", best_time(lambda: LAW.settling_time(3.0)), {"quad": integral}
    )


def start_up():
    script = "import neurodyn as nd; nd.SylvesterTracker().step(0, [[2, 1], [0, 3]], 1, [[1], [1]])"
    with tempfile.TemporaryDirectory() as folder:
        out, plot = Path(folder) / "x.csv", Path(folder) / "x.png"
        track = ["-m", "neurodyn", "track", "example-4.1", "--out", out]
        cases = {
            "Python, to the first `step`": (["-c", script], True),
            "`neurodyn track example-4.1 --out`": (track, True),
            "The same with `--plot`": ([*track, "--plot", plot], False),
        }
        for index, (case, (arguments, has_target)) in enumerate(cases.items()):
            environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(folder) / f"cache{index}")}
            run = functools.partial(
                subprocess.run,
                [sys.executable, *arguments],
                env=environment,
                check=True,
                capture_output=True,
            )
            cold, warm = timed_once(run)[0], best_time(run, budget=0)
            judged = verdict("15 s, 1.5 s", cold <= 15 and warm <= 1.5) if has_target else ""
            yield case, duration(cold), duration(warm), judged


def long_commands():
    with tempfile.TemporaryDirectory() as folder:
        for step, suffix in [(1e-4, "csv"), (1e-5, "csv"), (1e-5, "npz")]:
            arguments = [
                "track",
                "example-4.1",
                "--step",
                step,
                "--out",
                Path(folder) / f"x.{suffix}",
            ]
            yield f"{round(10 / step):,}", suffix, duration(command_time(*arguments, repeats=1))


def sections():
    yield comparison_table(
        "Example 4.1, tunable activation, t to 10",
        "1,001 outputs. The peer is RK45 on the Kronecker form at tolerance 1e-8. The error is the "
        "largest after the settling time.",
        continuous_network(),
    )
    yield comparison_table(
        "Stepped and noisy networks",
        "Time a sample, at step 1e-3. Ours includes the exact solution and the residual; the "
        "peer is Euler's scheme alone, on `scipy.linalg.solve_sylvester`.",
        stepped_networks(),
    )
    yield comparison_table(
        "Baselines",
        "Example 4.1 from Python functions, as above. `gradient_network` calls them from the same "
        "integrator as its peer, and checks each value, so it is about level.",
        baselines(),
    )
    yield comparison_table(
        "Activations", "The tunable law; flows are over a time of 0.3.", activations()
    )
    yield table(
        "Start to first result",
        "Wall time of a new process, with an empty and with a warm compile cache.",
        ["Case", "Very first run", "Later runs", "Targets"],
        start_up(),
    )
    yield table(
        "Long problem files",
        "Wall time of `neurodyn track example-4.1` at a shorter step, with start-up and writing.",
        ["Samples", "Output", "Time"],
        long_commands(),
    )
