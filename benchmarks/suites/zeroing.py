"""Simulations of zeroing networks."""

import functools
import time

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_sylvester

import neurodyn as nd
from benchmarks.harness import Comparison, best_time, compare, comparison_table
from benchmarks.moving import EXAMPLES, Drift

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


def continuous_network():
    ts = np.linspace(0, 10, 1001)
    truth = np.array([A(t).T for t in ts])

    def error(X):
        return np.linalg.norm(X.reshape(-1, 2, 2) - truth, axis=(1, 2))[ts > 1.2].max()

    def ours():
        return sim.continuous(sim.SylvesterProblem(A, B, C), ts, x0=X0, activation=LAW)

    start = time.perf_counter()
    path = solve_ivp(kronecker_network, (0, 10), X0.ravel(), t_eval=ts, rtol=1e-8, atol=1e-8)
    peers = {"solve_ivp": time.perf_counter() - start}
    note = f"error {error(ours().X):.0e} against {error(path.y.T):.0e}"
    return Comparison("`continuous`, example 4.1 to t = 10", best_time(ours), peers, 100, note)


def scipy_loop(ts, As, Bs, Cs, white):
    """Euler's scheme, as a researcher would write it."""
    rng, step, X = np.random.default_rng(0), ts[1], [np.zeros_like(Cs[0])]
    dA, dB, dC = (np.diff(each, axis=0, prepend=each[:1]) / step for each in (As, Bs, Cs))
    for k in range(len(ts) - 1):
        E = As[k] @ X[k] + X[k] @ Bs[k] - Cs[k]
        demand = dC[k] - dA[k] @ X[k] - X[k] @ dB[k] - tunable(E)
        demand += white / step**0.5 * rng.normal(size=E.shape)
        X.append(X[k] + step * solve_sylvester(As[k], Bs[k], demand))
    return np.array(X)


def rows():
    yield continuous_network()
    for n, count in (2, 1000), (64, 50):
        ts = np.arange(count) * 1e-3
        stacks = EXAMPLES["sylvester"].make(Drift(ts), n, n)
        problem, noise = sim.SylvesterProblem(*stacks, ts=ts), sim.Noise(white=0.1)
        yield compare(
            f"`discrete` under noise, a sample of n = {n}",
            functools.partial(sim.discrete, problem, activation=LAW, noise=noise),
            {"SciPy loop": functools.partial(scipy_loop, ts, *stacks, 0.1)},
            samples=count,
        )


def sections():
    yield comparison_table(
        "The tunable activation",
        "`solve_ivp` is RK45 on the Kronecker form at 1e-8, and errors are the largest after "
        "settling. The loop is Euler's scheme on `scipy.linalg.solve_sylvester`.",
        rows(),
    )
