"""Static matrix equations."""

import operator

import numpy as np
import scipy.io
import scipy.linalg
import slycot

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import Comparison, best_times, comparison_table, peak_bytes
from neurodyn.equations import (
    balanced_truncation,
    factor_lyapunov,
    solve_generalized_sylvester,
    solve_lyapunov_lowrank,
)

norm = np.linalg.norm


def compare(case, ours, peers, residual, target=None):
    works, results = [ours, *peers.values()], {}
    keeping = [lambda k=k, work=work: results.update({k: work()}) for k, work in enumerate(works)]
    seconds, *others = best_times(keeping, budget=0.2, repeats=1)
    own, *theirs = map(residual, results.values())
    note = f"residual {own:.1e}, best peer {min(theirs):.1e}"
    times = dict(zip(peers, others, strict=True))
    return Comparison(case, seconds, times, target, note, peak_bytes(ours))


def random(seed, n, shift=1.5):
    return np.random.default_rng([seed, n]).standard_normal((n, n)) / n**0.5 + shift * np.eye(n)


def sylvester(case, A, B, target=None):
    m, n = len(A), len(B)
    C = np.random.default_rng(3).standard_normal((m, n))
    peers = {
        "SciPy": lambda: scipy.linalg.solve_sylvester(A, B, C),
        "Slycot": lambda: slycot.sb04md(m, n, A, B, C.copy()),
    }
    return compare(
        case,
        lambda: nd.solve_sylvester(A, B, C),
        peers,
        lambda X: norm(A @ X + X @ B - C) / norm(C),
        target,
    )


def stack(count, n):
    A, B, C = np.random.default_rng(n).standard_normal((3, count, n, n)) / n**0.5
    A, B = A + 3 * np.eye(n), B + 3 * np.eye(n)
    samples = list(zip(A, B, C, strict=True))
    return compare(
        f"A stack of {count:,}, n = {n}",
        lambda: nd.solve_sylvester(A, B, C),
        {"Slycot": lambda: [slycot.sb04md(n, n, *each) for each in samples]},
        lambda X: norm(A @ X + X @ B - C) / norm(C),
        5,
    )


def sylvester_rows():
    yield sylvester("n = 4", random(1, 4, 3), random(2, 4, 3), 1)
    for n, target in {32: 1.3, 200: 1.3, 1000: 3}.items():
        yield sylvester(f"n = {n}", random(1, n), random(2, n), target)
    yield sylvester("Interlaced, n = 200", random(1, 200, 0), random(2, 200, 0), 1.3)
    yield sylvester("Interlaced, 900 × 7", random(1, 900, 0), random(2, 7, 0), 1)
    yield sylvester("Stiff, n = 200", *(np.logspace(0, 8, 200) * random(k, 200, 3) for k in (1, 2)))
    yield stack(5000, 4)


def lyapunov(n):
    A, Q = random(1, n, -1.5), np.eye(n)
    peers = {
        "SciPy": lambda: scipy.linalg.solve_continuous_lyapunov(A, -Q),
        "Slycot": lambda: slycot.sb03md57(A, C=-Q, trana="T")[2],
    }
    return compare(
        f"Lyapunov, n = {n}",
        lambda: nd.solve_lyapunov(A, Q),
        peers,
        lambda X: norm(A @ X + X @ A.T + Q) / norm(Q),
    )


def stein(n):
    A, Q = 0.6 * random(1, n, 0), np.eye(n)
    peers = {
        "SciPy": lambda: scipy.linalg.solve_discrete_lyapunov(A, Q),
        "Slycot": lambda: slycot.sb03md57(A, C=-Q, dico="D", trana="T")[2],
    }
    return compare(
        f"Stein, n = {n}",
        lambda: nd.solve_stein(A, Q),
        peers,
        lambda X: norm(A @ X @ A.T - X + Q) / norm(Q),
    )


def generalized(m, n):
    A, B, C, D = (random(seed, order, 0) for seed, order in enumerate((m, n, m, n)))
    R = np.random.default_rng(3).standard_normal((m, n))

    def inverted():
        return np.linalg.solve(C, A), D @ np.linalg.inv(B), np.linalg.solve(C, R) @ np.linalg.inv(B)

    return compare(
        f"Generalised, {m} × {n}",
        lambda: solve_generalized_sylvester(A, B, C, D, R),
        {
            "SciPy": lambda: scipy.linalg.solve_sylvester(*inverted()),
            "Slycot": lambda: slycot.sb04md(m, n, *inverted()),
        },
        lambda X: norm(A @ X @ B + C @ X @ D - R) / norm(R),
    )


def reported(n):
    A, Q = random(1, n, -1.5), np.eye(n)
    return compare(
        f"Lyapunov with estimates, n = {n}",
        lambda: factor_lyapunov(A).report(Q).X,
        {"Slycot": lambda: slycot.sb03md57(A, C=-Q, job="B", trana="T")[2]},
        lambda X: norm(A @ X + X @ A.T + Q) / norm(Q),
    )


def truncation(n, order):
    A, B, C = random(1, n, -1.5), random(2, n, 0)[:, :2], random(3, n, 0)[:3]
    gain = C @ np.linalg.solve(A, B)
    return compare(
        f"Balanced truncation, {n} states to {order}",
        lambda: operator.attrgetter("A", "B", "C")(balanced_truncation(A, B, C, order=order)),
        {"Slycot": lambda: slycot.ab09ad("C", "B", "N", n, 2, 3, A, B, C, nr=order)[1:4]},
        lambda small: norm(small[2] @ np.linalg.solve(*small[:2]) - gain) / norm(gain),
    )


def rail(path):
    from pymor.core.logger import set_log_levels
    from pymor.models.iosys import LTIModel

    set_log_levels({"pymor": "ERROR"})
    model = scipy.io.loadmat(path)
    A, B, E = model["A"], model["B"].toarray(), model["E"]
    # The residual is applied to random vectors, since X would be too large to form.
    V = np.random.default_rng(0).standard_normal((len(B), 20))
    given = B @ (B.T @ V)
    return compare(
        f"Sparse Gramian of a steel rail, n = {len(B)}",
        lambda: solve_lyapunov_lowrank(A, B, E=E),
        {"pyMOR": lambda: LTIModel.from_matrices(A, B, B.T, E=E).gramian("c_lr").to_numpy()},
        lambda Z: norm(A @ Z @ (Z.T @ E.T @ V) + E @ Z @ (Z.T @ A.T @ V) + given) / norm(given),
    )


def other_rows():
    yield lyapunov(200)
    yield stein(200)
    yield reported(30)
    yield generalized(200, 200)
    yield truncation(500, 8)
    if (path := data_path("matrices/rail_1357.mat")).exists():
        yield rail(path)


def sections():
    yield comparison_table(
        "Sylvester equations",
        "Entries are N(0, 1/n), shifted by 1.5 I (3 I for n = 4) except for interlaced spectra. "
        "neurodyn runs with all its checks, and refines a stiff equation's solution.",
        sylvester_rows(),
    )
    yield comparison_table(
        "Other equations",
        "For the generalised equation the peers invert B and C. A truncation's residual is the "
        "relative error of its steady gain.",
        other_rows(),
    )
