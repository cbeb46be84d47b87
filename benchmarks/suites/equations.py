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
from scipy import sparse

import neurodyn as nd
from benchmarks.datasets import data_path
from benchmarks.harness import (
    Comparison,
    best_time,
    best_times,
    command_cost,
    comparison_table,
    peak_bytes,
    python_cost,
    size,
    table,
)
from neurodyn._linalg.inverse import invert, new_pivoting
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import driver
from neurodyn.equations import (
    factor_lyapunov,
    factor_sylvester,
    hankel_singular_values,
    roth,
    solve_generalized_sylvester,
    solve_lyapunov_lowrank,
)

norm = np.linalg.norm
LONG_SECONDS = 0.8
getrf, getri = fortran("getrf"), fortran("getri")


def timed(*works):
    """Return each result and its least time; long work is timed only once."""
    results, seconds = [], []
    for work in works:
        best_time(int, budget=0)  # lets the BLAS threads of earlier work go to sleep
        start = time.perf_counter()
        results.append(work())
        seconds.append(time.perf_counter() - start)
    short = [k for k, each in enumerate(seconds) if each < LONG_SECONDS]
    again = best_times([works[k] for k in short], budget=0.1, repeats=2)
    for k, each in zip(short, again, strict=True):
        seconds[k] = min(seconds[k], each)
    return list(zip(results, seconds, strict=True))


def compare(case, ours, peers, residual, target=None):
    (X, seconds), *theirs = timed(ours, *peers.values())
    best = min(residual(result) for result, _ in theirs)
    note = f"residual {residual(X):.1e}, best peer {best:.1e}"
    times = {name: each[1] for name, each in zip(peers, theirs, strict=True)}
    return Comparison(case, seconds, times, target, note, peak_bytes(ours))


def random(seed, n, shift=1.5, kind=float):
    rng = np.random.default_rng([seed, n])
    M = rng.standard_normal((n, n))
    if kind is complex:
        M = (M + 1j * rng.standard_normal((n, n))) / 2**0.5
    return M / n**0.5 + shift * np.eye(n)


def sylvester(case, A, B, target=None, only=None, method="auto"):
    m, n = len(A), len(B)
    C = np.random.default_rng(3).standard_normal((m, n))
    peers = {"SciPy": lambda: scipy.linalg.solve_sylvester(A, B, C)}
    if not np.iscomplexobj(A):
        peers["Slycot"] = lambda: slycot.sb04md(m, n, A, B, C.copy())
    return compare(
        case,
        lambda: nd.solve_sylvester(A, B, C, method=method),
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
    for n in 8, 14, 200:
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


def symmetric_stack_cases(count=5000, n=8):
    M, Q = np.random.default_rng(n).standard_normal((count, n, n)) / n**0.5, np.eye(n)
    for name, solve, A, dico, term in [
        ("Lyapunov", nd.solve_lyapunov, M - 3 * Q, "C", lambda A, X: A @ X + X @ A.mT),
        ("Stein", nd.solve_stein, 0.4 * M, "D", lambda A, X: A @ X @ A.mT - X),
    ]:
        one = functools.partial(slycot.sb03md57, dico=dico, trana="T")
        yield compare(
            f"{count} {name} equations of n = {n}",
            functools.partial(solve, A, Q),
            {"Slycot": lambda A=A, one=one: [one(each, C=-Q)[2] for each in A]},
            lambda X, A=A, term=term: norm(term(A, np.array(X)) + Q) / (count * n) ** 0.5,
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


def generalized(m, n, shift=0):
    A, B, C, D = (random(seed, order, shift) for seed, order in enumerate((m, n, m, n)))
    R = np.random.default_rng(3).standard_normal((m, n))

    def inverted():
        return np.linalg.solve(C, A), D @ np.linalg.inv(B), np.linalg.solve(C, R) @ np.linalg.inv(B)

    return compare(
        f"Generalised, {m} × {n}" + (", shifted" if shift else ""),
        lambda: solve_generalized_sylvester(A, B, C, D, R),
        {
            "SciPy": lambda: scipy.linalg.solve_sylvester(*inverted()),
            "Slycot": lambda: slycot.sb04md(m, n, *inverted()),
        },
        lambda X: norm(A @ X @ B + C @ X @ D - R) / norm(R),
    )


def singular(n):
    A, X = random(1, n), random(2, n)
    C = A @ X - X @ A

    def kronecker():
        K = np.kron(A, np.eye(n)) - np.kron(np.eye(n), A.T)
        U, values, Vh = np.linalg.svd(K)
        rank = np.count_nonzero(values > 1e-12 * values[0])
        return (Vh[:rank].T @ (U[:, :rank].T @ C.ravel() / values[:rank])).reshape(n, n)

    return compare(
        f"Roth, singular, n = {n}",
        lambda: roth(A, -A, C).X,
        {"NumPy": kronecker},
        lambda X: norm(A @ X - X @ A - C) / norm(C),
    )


def further_side(n):
    A, B, C = (random(seed, n) for seed in range(3))
    (S, U), (T, V), factors = scipy.linalg.schur(A), scipy.linalg.schur(B), factor_sylvester(A, B)
    return compare(
        f"A further right side, n = {n}",
        lambda: factors.solve(C),
        {"SciPy": lambda: U @ scipy.linalg.lapack.dtrsyl(S, T, U.T @ C @ V)[0] @ V.T},
        lambda X: norm(A @ X + X @ B - C) / norm(C),
    )


def reported(n):
    A, Q = random(1, n, -1.5), np.eye(n)
    return compare(
        f"Lyapunov with estimates, n = {n}",
        lambda: factor_lyapunov(A).report(Q).X,
        {"Slycot": lambda: slycot.sb03md57(A, C=-Q, job="B", trana="T")[2]},
        lambda X: norm(A @ X + X @ A.T + Q) / norm(Q),
    )


def by_sign(n):
    A, B, C = (random(seed, n) for seed in range(3))

    def newton(A=A, B=B, C=C):
        while max(norm(A - np.eye(n)), norm(B - np.eye(n))) > 1e-13:
            left, right = np.linalg.inv(A), np.linalg.inv(B)
            c = (np.hypot(norm(left), norm(right)) / np.hypot(norm(A), norm(B))) ** 0.5
            C = (c * C + left @ C @ right / c) / 2
            A, B = (c * A + left / c) / 2, (c * B + right / c) / 2
        return C / 2

    return compare(
        f'method="sign", n = {n}',
        lambda: nd.solve_sylvester(A, B, C, method="sign"),
        {"NumPy": newton, "SciPy": lambda: scipy.linalg.solve_sylvester(A, B, C)},
        lambda X: norm(A @ X + X @ B - C) / norm(C),
    )


def feature_cases():
    for m, n in (4, 4), (30, 30), (300, 300), (200, 20):
        yield generalized(m, n)
    for n in 16, 64:
        yield generalized(n, n, 3)
    for n in 3, 10, 30:
        yield singular(n)
    for n in 5, 50, 500:
        yield further_side(n)
    for n in 5, 30, 300:
        yield reported(n)
    for n in 5, 50, 500:
        yield sylvester(f'method="schur", n = {n}', random(1, n), random(2, n), method="schur")
    for n in 5, 50, 500:
        yield by_sign(n)


def pymor_model(A, B, C, E=None):
    from pymor.core.logger import set_log_levels
    from pymor.models.iosys import LTIModel

    set_log_levels({"pymor": "ERROR"})
    return LTIModel.from_matrices(A, B, C, E=E)


def gramian(case, A, B, E, peers=None, target=None):
    # The residual is applied to random vectors, since X would be too large to form.
    V = np.random.default_rng(0).standard_normal((len(B), 20))
    mass = sparse.eye_array(len(B)) if E is None else E

    def residual(found):
        def times(M):
            return found @ M if found.shape == A.shape else found @ (found.T @ M)

        given = B @ (B.T @ V)
        return norm(A @ times(mass.T @ V) + mass @ times(A.T @ V) + given) / norm(given)

    peers = peers or {"pyMOR": lambda: pymor_model(A, B, B.T, E).gramian("c_lr").to_numpy()}
    return compare(case, lambda: solve_lyapunov_lowrank(A, B, E=E), peers, residual, target)


def hankel(case, A, B, C, E=None):
    def by_slycot():
        return slycot.ab09ad("C", "B", "N", len(A), B.shape[1], len(C), A, B, C, nr=1)[-1]

    def by_pymor():
        return pymor_model(A, B, C, E).hsv()

    def ours():
        return hankel_singular_values(A, B, C, E=E)

    name, peer = ("pyMOR", by_pymor) if sparse.issparse(A) else ("Slycot", by_slycot)
    (values, seconds), (theirs, peer_seconds) = timed(ours, peer)
    note = f"the largest five differ by {np.abs(values[:5] - theirs[:5]).max() / values[0]:.0e}"
    return Comparison(case, seconds, {name: peer_seconds}, None, note, peak_bytes(ours))


def low_rank_cases():
    for n in 10, 100, 1000:
        A, B = random(1, n, -1.5), random(2, n, 0)
        yield hankel(f"Hankel singular values, dense, n = {n}", A, B[:, :2], B[:3])
    for side in 25, 80:
        line = sparse.diags_array([1.6, -2, 0.4], offsets=[-1, 0, 1], shape=(side, side))
        A, B = sparse.kronsum(line, line, format="csc"), np.ones((side**2, 1))
        yield gramian(f"Gramian of a convecting plate, n = {side**2}", A, B, None)


def rail(states):
    model = scipy.io.loadmat(data_path(f"matrices/rail_{states}.mat"))
    return model["A"], model["B"].toarray(), model["C"].toarray(), model["E"]


def rail_cases():
    A, B, C, E = rail(1357)
    M, F = np.linalg.solve(E.toarray(), A.toarray()), np.linalg.solve(E.toarray(), B)
    dense = {
        "SciPy": lambda: scipy.linalg.solve_continuous_lyapunov(M, -F @ F.T),
        "Slycot": lambda: slycot.sb03md57(M, C=-F @ F.T, trana="T")[2],
    }
    against_dense = gramian("Gramian, against dense solvers", A, B, E, dense, 3)
    yield against_dense
    yield gramian("Gramian, against sparse ADI", A, B, E)
    work = functools.partial(nd.solve_sylvester_lowrank, M, M.T, -F, F.T)
    [((Y, Z), seconds)] = timed(work)
    note = (
        f"residual {norm(M @ Y @ Z + Y @ (Z @ M.T) + F @ F.T) / norm(F.T @ F):.1e}, width {len(Z)}"
    )
    case = "The same by solve_sylvester_lowrank, from the dense E⁻¹A"
    yield Comparison(case, seconds, against_dense.peers, 3, note, peak_bytes(work))
    yield hankel("Hankel singular values", A, B, C, E)
    A, B, C, E = rail(5177)
    yield gramian("Gramian with 5177 states", A, B, E)


@driver
def invert_each(stack, room):
    for k in range(len(stack)):
        invert(stack[k], room)
    return stack


@driver
def invert_each_by_lapack(stack, work, pivots):
    n = stack.shape[1]
    for k in range(len(stack)):
        getrf(n, n, stack[k], n, pivots, pivots[n:])
        getri(n, stack[k], n, pivots, work, len(work), pivots[n:])
    return stack


def inverses(n):
    count = max(1, 40_000 // n**2)
    stack = np.random.default_rng(n).standard_normal((count, n, n))
    room, work, pivots = new_pivoting(n, float), np.empty(64 * n), np.empty(n + 1, np.int32)
    # Compile both first, since work that takes seconds is not repeated.
    invert_each(stack[:0], room)
    invert_each_by_lapack(stack[:0], work, pivots)
    return compare(
        f"{count} of n = {n}",
        lambda: invert_each(stack.copy(), room),
        {"LAPACK": lambda: invert_each_by_lapack(stack.copy(), work, pivots)},
        lambda X: np.abs(stack @ X - np.eye(n)).max(),
    )


SCRIPT = """
import sys, numpy as np, scipy.linalg
A, B, C = map(np.load(sys.argv[1]).get, "ABC")
X = scipy.linalg.solve_sylvester(A, B, C)
print(np.linalg.norm(A @ X + X @ B - C) / np.linalg.norm(C))
np.save(sys.argv[2], X)
"""


def command_cases():
    with tempfile.TemporaryDirectory() as folder:
        problem, out = Path(folder, "problem.npz"), Path(folder, "X.npy")
        for n in 10, 500, 1000:
            np.savez(problem, **{name: random(seed, n) for seed, name in enumerate("ABC")})
            ours = command_cost("solve", problem, "--out", out, repeats=1)
            script = python_cost("-c", SCRIPT, problem, out, repeats=1)
            peers, note = (
                {"SciPy script": script.seconds},
                f"the script takes {size(script.memory)}",
            )
            yield Comparison(
                f"`neurodyn solve`, n = {n}", ours.seconds, peers, None, note, ours.memory
            )


def memory_figures():
    A, B, C = (random(seed, 2000) for seed in range(3))
    for method in "auto", "schur":
        peak = peak_bytes(functools.partial(nd.solve_sylvester, A, B, C, method=method))
        yield f"n = 2000, {method}", f"{peak / C.nbytes:.1f} n² numbers"


def warm_up():
    """Compile every kernel, since work that takes seconds is not repeated."""
    shapes = (2, 2), (99, 99), (70, 10), (200, 3), (200, 1)
    for (m, n), shift, kind in itertools.product(shapes, (0, 2), (float, complex)):
        nd.solve_sylvester(random(1, m, shift, kind), random(2, n, shift), np.ones((m, n)))
    nd.solve_lyapunov(random(1, 30, 0), np.eye(30))
    for method in "auto", "sign":
        nd.solve_lyapunov(random(1, 2, -3), np.ones((2, 2, 2)), method=method)
    for n in 10, 150:
        hankel_singular_values(random(1, n, -2), np.eye(n, 1), np.eye(1, n))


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
        "As above with no shift, which rules out the doubling iteration. At 900 × 7, about 85% of "
        "the time goes to the Hessenberg reduction, which is the same LAPACK routine in Slycot. "
        "At 2000 × 5, about as much goes to three LU factorisations, two of them complex.",
        interlaced_cases(),
    )
    yield comparison_table(
        "Other shapes and structures",
        "Shifted as in the first table. Symmetric coefficients are bound by LAPACK's eigensolver "
        "and four products. A stiff equation is solved two or three times over, to refine it; "
        "the peers solve it once, and their QR iteration converges quickly on a graded matrix.",
        other_cases(),
    )
    yield comparison_table(
        "Stacks",
        "One call, against a Python loop.",
        itertools.chain(stack_cases(), symmetric_stack_cases()),
    )
    yield comparison_table("Lyapunov and Stein equations", "Q is I.", symmetric_cases())
    yield comparison_table(
        "Other equations and methods",
        "For a generalised equation the peers invert B and C, and do not refine. Roth's baseline "
        "is the SVD of the Kronecker matrix. For a further right side, SciPy keeps both Schur "
        "forms and calls trsyl. Slycot's estimates are of the separation and the error. "
        "NumPy's sign iteration is the textbook one, scaled by norms, with no checks. "
        "neurodyn solves an unshifted generalised equation twice, for its smaller residual. Roth's "
        "method first tries the Schur method, and a report takes eleven or twelve solves. At n = 3 "
        "and 5, the Python calls that check, balance and choose take most of the time.",
        feature_cases(),
    )
    yield comparison_table(
        "Low rank",
        "pyMOR's ADI runs at its default tolerance. Slycot's time is for a balanced truncation to "
        "one state. With ten states, Python calls take most of neurodyn's time.",
        low_rank_cases(),
    )
    if data_path("matrices/rail_1357.mat").exists():
        yield comparison_table(
            "Low rank: the steel rail with 1357 states",
            "The dense peers are given E⁻¹A free of charge. pyMOR's ADI uses the sparsity of A and "
            "E, at its default tolerance."
            " From the dense E⁻¹A, two thirds of the time goes to seven inverses.",
            rail_cases(),
        )
    yield comparison_table(
        "The inverse in compiled code",
        "The Gauss-Jordan elimination that the trackers and the iterations use, against getrf and "
        "getri. Both are called from a compiled loop.",
        map(inverses, (2, 4, 8, 16, 32, 64, 128, 256, 1000)),
    )
    yield comparison_table(
        "The command",
        "Whole processes, from a .npz file to a .npy file, with compiled code in the cache. "
        "On small problems the difference is the time to import Numba and load that code.",
        command_cases(),
    )
    yield table(
        "Peak memory",
        "The inputs are excluded. The target is 12 n².",
        ["Case", "Figure"],
        memory_figures(),
    )
