"""Static matrix equations."""

import functools
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.io
import scipy.linalg
import slycot

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import (
    Comparison,
    best_time,
    command_time,
    comparison_table,
    duration,
    peak_bytes,
    table,
)
from neurodyn.equations import factor_sylvester, solve_lyapunov_lowrank

norm = np.linalg.norm
LONG_SECONDS = 0.5
THREADED_SECONDS = 1e-3


def timed(work):
    """Return the result and the least time; long work is timed only once."""
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    if seconds < LONG_SECONDS:
        seconds = min(seconds, best_time(work, budget=0.06, repeats=1))
    if seconds > THREADED_SECONDS:
        # Each library has its own BLAS, whose threads spin for a while after their last job.
        time.sleep(0.1)
    return result, seconds


def compare(case, ours, peers, residual, target=None):
    X, seconds = timed(ours)
    results = {name: timed(work) for name, work in peers.items()}
    best = min(residual(result) for result, _ in results.values())
    note = f"residual {residual(X):.1e}, best peer {best:.1e}"
    return Comparison(
        case, seconds, {name: each[1] for name, each in results.items()}, target, note
    )


def random(seed, n, shift=1.5, kind=float):
    rng = np.random.default_rng([seed, n])
    M = rng.standard_normal((n, n))
    if kind is complex:
        M = (M + 1j * rng.standard_normal((n, n))) / 2**0.5
    return M / n**0.5 + shift * np.eye(n)


def sylvester(case, A, B, target=None, only=None):
    m, n = len(A), len(B)
    C = np.random.default_rng(3).standard_normal((m, n))
    peers = {"SciPy": lambda: scipy.linalg.solve_sylvester(A, B, C)}
    if not np.iscomplexobj(A):
        peers["Slycot"] = lambda: slycot.sb04md(m, n, A, B, C.copy())
    return compare(
        case,
        lambda: nd.solve_sylvester(A, B, C),
        {only: peers[only]} if only else peers,
        lambda X: norm(A @ X + X @ B - C) / norm(C),
        target,
    )


def general_cases():
    targets = {2: 1, 4: 1, 8: 1, 12: 1, 16: 1, 20: 1, 24: 1, 32: 1.3, 64: 1.3, 128: 1.3, 200: 1.3}
    for n, target in (targets | {500: 2, 1000: 3, 2000: 3}).items():
        shift = 3 if n <= 8 else 1.5
        only = "Slycot" if n == 2000 else None
        yield sylvester(f"n = {n}", random(1, n, shift), random(2, n, shift), target, only)


def interlaced_cases():
    for n, target in {8: 1, 12: 1, 16: 1, 32: 1.3, 64: 1.3, 200: 1.3, 500: 2, 1000: 3}.items():
        yield sylvester(f"n = {n}", random(1, n, 0), random(2, n, 0), target)
    for m, n in (40, 3), (70, 10), (300, 30), (900, 7), (2000, 5):
        yield sylvester(f"{m} × {n}", random(1, m, 0), random(2, n, 0), 1, "Slycot")


def other_cases():
    for m, n in (40, 3), (50, 10), (100, 40), (300, 30), (900, 7), (2000, 5), (5, 2000):
        faster = "Slycot" if m > 500 else "SciPy" if n > 500 else None
        yield sylvester(f"{m} × {n}", random(1, m), random(2, n), 1, faster)
    for n in 200, 500:
        A, B = (M + M.T for M in (random(1, n), random(2, n)))
        yield sylvester(f"Symmetric, n = {n}", A, B, 4)
    for n in 4, 32, 200:
        yield sylvester(f"Complex, n = {n}", random(1, n, 2, complex), random(2, n, 2, complex))
    for n in 8, 200:
        units = np.logspace(0, 6, n)
        A = random(1, n, 3) * np.outer(units, 1 / units)
        yield sylvester(f"Badly scaled, n = {n}", A, random(2, n, 3))
        stiff = np.logspace(0, 8, n)
        A, B = (stiff * random(seed, n, 3) for seed in (1, 2))
        yield sylvester(f"Stiff, n = {n}", A, B)
    A, B = (random(seed, 400).astype(np.float32)[::2, ::2] for seed in (1, 2))
    yield sylvester("Strided float32, n = 200", A, B)


def stack_cases(count=5000):
    for n in 2, 4, 6, 8:
        A, B, C = np.random.default_rng(n).standard_normal((3, count, n, n)) / n**0.5
        A, B = A + 3 * np.eye(n), B + 3 * np.eye(n)
        samples = list(zip(A, B, C, strict=True))
        yield compare(
            f"{count} of n = {n}",
            functools.partial(nd.solve_sylvester, A, B, C),
            {"Slycot": lambda n=n, all_=samples: [slycot.sb04md(n, n, *each) for each in all_]},
            lambda X, A=A, B=B, C=C: norm(A @ X + X @ B - C) / norm(C),
            5,
        )


def lyapunov(n, target=None):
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
        target,
    )


def stein(n, target=None):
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
        target,
    )


def with_mass(n):
    A, E, Q = random(1, n, -1.5), random(2, n, 4), np.eye(n)

    def peer():
        matrices = A.copy(), E.copy(), 0 * Q, 0 * Q, -Q
        return slycot.sg03ad("C", "X", "N", "T", "U", n, *matrices, ldwork=2 * n * n)[4]

    return compare(
        f"Lyapunov with E, n = {n}",
        lambda: nd.solve_lyapunov(A, Q, E=E),
        {"Slycot": peer},
        lambda X: norm(A @ X @ E.T + E @ X @ A.T + Q) / norm(Q),
    )


def symmetric_cases():
    for n in 4, 8, 24, 200, 1000:
        yield lyapunov(n, 2 if n == 1000 else None)
        yield stein(n, 2 if n == 1000 else None)
    yield with_mass(300)


def rail_cases():
    from pymor.core.logger import set_log_levels
    from pymor.models.iosys import LTIModel

    set_log_levels({"pymor": "ERROR"})
    model = scipy.io.loadmat(data_path("matrices/rail_1357.mat"))
    A, E, B, C = model["A"], model["E"], model["B"].toarray(), model["C"].toarray()
    M, F = np.linalg.solve(E.toarray(), A.toarray()), np.linalg.solve(E.toarray(), B)

    def residual(found):
        X = found if found.shape == A.shape else found @ found.T
        return norm(A @ X @ E.T + E @ X @ A.T + B @ B.T) / norm(B.T @ B)

    def ours():
        return solve_lyapunov_lowrank(A, B, E=E)

    def adi():
        return LTIModel.from_matrices(A, B, C, E=E).gramian("c_lr").to_numpy()

    dense = {
        "SciPy": lambda: scipy.linalg.solve_continuous_lyapunov(M, -F @ F.T),
        "Slycot": lambda: slycot.sb03md57(M, C=-F @ F.T, trana="T")[2],
    }
    against_dense = compare("Gramian, against dense solvers", ours, dense, residual, 3)
    yield against_dense
    yield compare("Gramian, against sparse ADI", ours, {"pyMOR": adi}, residual)
    (Y, Z), seconds = timed(lambda: nd.solve_sylvester_lowrank(M, M.T, -F, F.T))
    note = f"residual {residual(Y @ Z):.1e}, width {len(Z)}"
    yield Comparison("The same by solve_sylvester_lowrank", seconds, against_dense.peers, 3, note)


def other_figures():
    for method in "auto", "schur":
        A, B, C = (random(seed, 2000) for seed in range(3))
        peak = peak_bytes(functools.partial(nd.solve_sylvester, A, B, C, method=method))
        yield f"Peak memory, n = 2000, {method} (target 12 n²)", f"{peak / C.nbytes:.1f} n² numbers"
    A, B, C = (random(seed, 500) for seed in range(3))
    factors = factor_sylvester(A, B)
    yield "A further right side, n = 500", duration(best_time(lambda: factors.solve(C)))
    yield "A report with estimates, n = 500", duration(best_time(lambda: factors.report(C)))
    _, seconds = timed(lambda: nd.solve_sylvester(A, B, C, method="sign"))
    yield "The sign iteration, n = 500", duration(seconds)
    with tempfile.TemporaryDirectory() as folder:
        problem, out = Path(folder, "problem.npz"), Path(folder, "X.npy")
        np.savez(problem, A=A, B=B, C=C)
        yield (
            "`neurodyn solve`, n = 500",
            duration(command_time("solve", problem, "--out", out, repeats=1)),
        )


def warm_up():
    """Compile every kernel, since work that takes seconds is not repeated."""
    shapes = (2, 2), (99, 99), (70, 10), (200, 3), (200, 1)
    for (m, n), shift, kind in itertools.product(shapes, (0, 2), (float, complex)):
        nd.solve_sylvester(random(1, m, shift, kind), random(2, n, shift), np.ones((m, n)))
    nd.solve_lyapunov(random(1, 30, 0), np.eye(30))


def sections():
    warm_up()
    yield comparison_table(
        "General Sylvester equations",
        "Entries are N(0, 1/n), shifted by 1.5 I (3 I up to n = 8). All libraries use both cores, "
        "and neurodyn runs with all its checks. Residuals are relative to ‖C‖. Up to n = 8 there "
        "is a second target, of 5x SciPy. Where one peer is listed, the other was slower when both "
        "were tried, and is left out to save time.",
        general_cases(),
    )
    yield comparison_table(
        "Interlaced spectra",
        "As above with no shift, which rules out the doubling iteration.",
        interlaced_cases(),
    )
    yield comparison_table(
        "Other shapes and structures",
        "Shifted as in the first table.",
        other_cases(),
    )
    yield comparison_table("Stacks", "One call, against a Python loop.", stack_cases())
    yield comparison_table("Lyapunov and Stein equations", "Q is I.", symmetric_cases())
    if data_path("matrices/rail_1357.mat").exists():
        yield comparison_table(
            "Low rank: the steel rail with 1357 states",
            "The dense peers are given E⁻¹A free of charge. pyMOR's ADI uses the sparsity of A and "
            "E, at its default tolerance.",
            rail_cases(),
        )
    yield table("Other figures", "Memory excludes the inputs.", ["Case", "Figure"], other_figures())
