"""Static Riccati equations."""

import functools
import warnings

import numpy as np
import scipy.linalg
import slycot
from numpy.linalg import norm

import neurodyn as nd
from benchmarks.harness import compare, comparison_table, table
from benchmarks.moving import EXAMPLES, Jumps

KINDS = {
    "riccati": (nd.solve_riccati, scipy.linalg.solve_continuous_are, "C"),
    "discrete-riccati": (nd.solve_discrete_riccati, scipy.linalg.solve_discrete_are, "D"),
}


def by_slycot(time, A, B, Q, R):
    G = B @ np.linalg.solve(R, B.T)
    return slycot.sb02md(len(A), A.copy(), G, Q.copy(), time, hinv="I")[0]


def residual(name, X, A, B, Q, R):
    """Return the residual's norm over that of X, computed in extended precision if there is any."""
    is_discrete = name != "riccati"
    K = np.linalg.solve(*((R + B.T @ X @ B, B.T @ X @ A) if is_discrete else (R, B.T @ X)))
    X, A, B, Q, R, K = (M.astype(np.longdouble) for M in (X, A, B, Q, R, K))
    F = A - B @ K
    E = (F.T @ X @ F - X if is_discrete else F.T @ X + X @ F) + Q + K.T @ R @ K
    return norm(E.astype(float)) / norm(X.astype(float))


def each(solve, samples):
    return lambda: [solve(*sample) for sample in samples]


def speeds():
    for name, (ours, by_scipy, time) in KINDS.items():
        peers = {"SciPy": by_scipy, "Slycot": functools.partial(by_slycot, time)}
        for n in 4, 32, 256:
            stacks = EXAMPLES[name].make(Jumps(np.arange(20 if n < 64 else 1)), n, max(2, n // 4))
            samples = list(zip(*stacks, strict=True))
            gap = norm(ours(*samples[0]) - peers["Slycot"](*samples[0])) / norm(ours(*samples[0]))
            yield compare(
                f"{name}, n = {n}",
                each(ours, samples),
                {peer: each(solve, samples) for peer, solve in peers.items()},
                samples=len(samples),
                target=3,
            )._replace(note=f"differs from Slycot by {gap:.0e}")


def accuracies():
    from scipy.linalg.tests.test_solvers import TestSolveContinuousAre, TestSolveDiscreteAre

    collections = {"CAREX": TestSolveContinuousAre.cases, "DAREX": TestSolveDiscreteAre.cases[3:]}
    for (title, cases), (name, kind) in zip(collections.items(), KINDS.items(), strict=True):
        samples = [[np.atleast_2d(M).astype(float) for M in case[:4]] for case in cases]
        cells = []
        for solve in kind[0], kind[1], functools.partial(by_slycot, kind[2]):
            found = []
            for sample in samples:
                try:
                    with warnings.catch_warnings(action="ignore"):
                        found.append(residual(name, solve(*sample), *sample))
                except (ValueError, ArithmeticError):
                    continue
            cells.append(f"{len(found)}; {np.median(found):.0e}; {max(found):.0e}")
        yield f"{title}, {len(samples)} equations", *cells


def sections():
    yield comparison_table(
        "Speed", "Random equations with n/4 inputs, at least 2. The time is for one call.", speeds()
    )
    yield table(
        "Accuracy",
        "The CAREX and DAREX examples, as SciPy's tests hold them: the number solved, and the "
        "median and the largest residual, relative to X.",
        ["Examples", "neurodyn", "SciPy", "Slycot"],
        accuracies(),
    )
