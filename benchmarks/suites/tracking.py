"""Trackers against solving every sample."""

import gc
import itertools
import tracemalloc

import numpy as np
import scipy.optimize
import slycot

import neurodyn as nd
from benchmarks.harness import Comparison, best_time, comparison_table, latency, peak_bytes, table
from benchmarks.moving import FAMILIES, Drift, spring_chain


def slycot_lyapunov(kind):
    return lambda A, Q: slycot.sb03md57(A.copy(), C=-Q, dico=kind, trana="T")


def slycot_riccati(kind):
    def solve(A, B, Q, R):
        return slycot.sb02md(len(A), A.copy(), B @ np.linalg.solve(R, B.T), Q.copy(), kind)

    return solve


def slycot_generalized(A, B, C, D, R):
    inverse_B, inverse_C = np.linalg.inv(B), np.linalg.inv(C)
    return slycot.sb04md(*R.shape, inverse_C @ A, D @ inverse_B, inverse_C @ R @ inverse_B)


REAL_PEERS = {
    "sylvester": {"Slycot": lambda A, B, C: slycot.sb04md(*C.shape, A, B, C)},
    "generalized": {"Slycot": slycot_generalized},
    "lyapunov": {"Slycot": slycot_lyapunov("C")},
    "stein": {"Slycot": slycot_lyapunov("D")},
    "riccati": {"Slycot": slycot_riccati("C")},
    "discrete-riccati": {"Slycot": slycot_riccati("D")},
    "linear": {"NumPy": np.linalg.solve},
    "inverse": {"NumPy": np.linalg.inv},
    "pseudo-inverse": {"NumPy": np.linalg.pinv},
}


def batched_kronecker(A, B, C):
    m, n = C.shape[1:]
    left = A[:, :, None, :, None] * np.eye(n)[:, None]
    matrices = left + np.eye(m)[:, None, :, None] * B.mT[:, None, :, None]
    return np.linalg.solve(matrices.reshape(-1, m * n, m * n), C.reshape(-1, m * n, 1))


def sample_count(size):
    return 5000 if size <= 8 else 2000 if size <= 32 else 600 if size <= 128 else 200


def per_sample(solve, stacks, every):
    size = max(stacks[0].shape[1:])
    stride = 1 if every else len(stacks[0]) // (50 if size <= 32 else 3 if size <= 128 else 1)
    samples = list(zip(*(stack[::stride] for stack in stacks), strict=True))
    seconds = best_time(lambda: [solve(*each) for each in samples], budget=0.05, repeats=1)
    return seconds / len(samples)


def step_through(tracker, samples):
    step = tracker.step
    if len(samples[0]) == 4:  # spelt out, as the peers' calls are
        for t, A, B, C in samples:
            step(t, A, B, C)
    else:
        for sample in samples:
            step(*sample)


def compare(case, name, ts, stacks, run_target=None, step_target=None, peers=None):
    """Time a new tracker over all samples, its start and its refreshes included."""
    kind, count = FAMILIES[name].tracker, len(ts)
    every = peers is not None
    if peers is None:
        peers = {"SciPy": FAMILIES[name].solve}
        peers |= {} if np.iscomplexobj(stacks[0]) else REAL_PEERS.get(name, {})
    times = {peer: per_sample(solve, stacks, every) for peer, solve in peers.items()}
    tracker = kind()
    tracker.run(ts, *stacks)
    note = (
        f"{tracker.corrections / count:.2f} corrections, {tracker.refactorizations} refreshes, "
        f"{tracker.direct_solves} direct, residual {tracker.report.residual.max():.0e}"
    )
    ours = best_time(lambda: kind().run(ts, *stacks), budget=0.1, repeats=1) / count
    small = stacks[-1][0].size <= 64
    if name == "sylvester" and small:
        seconds = best_time(lambda: batched_kronecker(*(s[:500] for s in stacks)), budget=0.05)
        note += f"; {seconds / 500 / ours:.1f}x NumPy's batched Kronecker solve"
    elif "NumPy" in peers and small:
        seconds = best_time(lambda: peers["NumPy"](*stacks), budget=0.05)
        note += f"; {seconds / count / ours:.1f}x NumPy on the whole stack"
    yield Comparison(f"{case}, `run`", ours, times, run_target, note)
    if step_target:
        samples = list(zip(ts.tolist(), *stacks, strict=True))
        ours = best_time(lambda: step_through(kind(), samples), budget=0.1, repeats=1) / count
        yield Comparison(f"{case}, `step`", ours, times, step_target, latency(kind().step, samples))


def drifting(name, m, n, step=1e-3, **options):
    ts = np.arange(sample_count(max(m, n))) * step
    return name, ts, FAMILIES[name].make(Drift(ts, **options), m, n)


def sylvester_targets(n, step):
    if n <= 8:
        return 10, 3
    return (10 if n <= 64 else 20 if step == 1e-3 else 8), None


def random_family():
    cases = [(n, 1e-3) for n in (2, 4, 8, 16, 32, 64)]
    for n, step in cases + list(itertools.product((128, 256, 512), (1e-3, 1e-2))):
        problem = drifting("sylvester", n, n, step)
        yield from compare(f"n = {n}, h = {step:g}", *problem, *sylvester_targets(n, step))


def spring_family():
    for n, step in [(n, 1e-3) for n in (2, 4, 8, 16, 64, 128)] + [(128, 1e-2)]:
        ts = np.arange(sample_count(n)) * step
        stacks, targets = spring_chain(ts, n // 2), sylvester_targets(n, step)
        yield from compare(f"n = {n}, h = {step:g}", "sylvester", ts, stacks, *targets)


def other_inputs():
    for m, n in (3, 7), (100, 4), (20, 60):
        yield from compare(f"{m} × {n}", *drifting("sylvester", m, n))
    for n in 4, 48:
        yield from compare(f"complex, n = {n}", *drifting("sylvester", n, n, is_complex=True))
        name, ts, stacks = drifting("sylvester", n, n)
        yield from compare(f"transposed views, n = {n}", name, ts, [s.mT for s in stacks], None, 1)
        rounded = [stack.astype(np.float32).astype(float) for stack in stacks]
        yield from compare(f"rounded to float32, n = {n}", name, ts, rounded)
        noise = 1e-3 * np.random.default_rng(0).standard_normal((3, len(ts), n, n)) / np.sqrt(n)
        yield from compare(f"noise of 0.1%, n = {n}", name, ts, list(stacks + noise))
        jordan = np.eye(n) * (2 + 0.3 * np.sin(ts))[:, None, None] + np.eye(n, k=1)
        turn = np.linalg.qr(stacks[0][0])[0]
        yield from compare(f"defective, n = {n}", name, ts, [turn @ jordan @ turn.T, *stacks[1:]])
        yield from compare(f"h = 0.05, n = {n}", *drifting("sylvester", n, n, 0.05))


def unrelated():
    for n in 2, 8, 32, 128:
        count = 60 if n > 32 else 300 if n > 8 else 5000
        A, B, C = np.random.default_rng(0).standard_normal((3, count, n, n)) / np.sqrt(n)
        stacks, peers = (A + 3 * np.eye(n), B + 3 * np.eye(n), C), {"ours": nd.solve_sylvester}
        yield from compare(
            f"n = {n}", "sylvester", np.arange(count) * 1.0, stacks, 0.77, 0.77, peers
        )


def other_families():
    for name, n in itertools.product(["lyapunov", "riccati"], [4, 16, 64, 128]):
        yield from compare(f"{name}, n = {n}", *drifting(name, n, max(n // 4, 2)), 10, 5)
    for name, n in itertools.product(["stein", "discrete-riccati", "generalized"], [4, 64]):
        yield from compare(f"{name}, n = {n}", *drifting(name, n, n // 2))
    for m, n, target in (6, 7, 5), (100, 200, 3):
        yield from compare(
            f"pseudo-inverse, {m} × {n}", *drifting("pseudo-inverse", m, n), target, target
        )
    for name, n in itertools.product(["inverse", "square-root"], [2, 8, 32, 128, 400]):
        yield from compare(f"{name}, n = {n}", *drifting(name, n, n), 1, 1 if n <= 32 else None)
    for n in 8, 200:
        yield from compare(f"linear system, n = {n}", *drifting("linear", n, 1))


def own_equation():
    ts, eccentricities = np.arange(1000) * 1e-3, np.linspace(0.1, 0.7, 10)

    def kepler(t, anomaly):
        return anomaly - eccentricities * np.sin(anomaly) - t

    def warm_started():
        x = np.ones(10)
        for t in ts:
            x = scipy.optimize.root(lambda x, t=t: kepler(t, x), x, tol=1e-10).x

    ours = best_time(lambda: nd.EquationTracker(kepler, guess=np.ones(10)).run(ts))
    peer = {"`scipy.optimize.root` from the last root": best_time(warm_started) / len(ts)}
    yield Comparison("Kepler's equation, 10 unknowns, `run`", ours / len(ts), peer)


def memory():
    for n in 64, 256:
        _, ts, stacks = drifting("sylvester", n, n)
        samples = list(zip(ts[:50], *stacks, strict=False))
        peak = peak_bytes(lambda samples=samples: step_through(nd.SylvesterTracker(), samples))
        yield f"Peak over `step` calls, n = {n}", f"{peak / (16 * n * n):.0f} (m² + n²) numbers"
    tracker, (A, B, C) = nd.SylvesterTracker(), drifting("sylvester", 4, 4)[2]
    tracemalloc.start()
    for k in range(10**6):
        there_and_back = abs(k % 9998 - 4999)
        tracker.step(k * 1e-3, A[there_and_back], B[there_and_back], C[there_and_back])
        if k + 1 in (10**5, 10**6):
            gc.collect()
            yield (
                f"Held after {k + 1:,} calls, n = 4",
                f"{tracemalloc.get_traced_memory()[0]:,} bytes",
            )
    tracemalloc.stop()


def sections():
    method = (
        "Time for each sample at the default residual of 1e-10, from a new tracker, with its start "
        "and its refreshes included: 5000 samples up to n = 8, 2000 up to 32, 600 up to 128, then "
        "200. Peers solve each sample afresh. A(t) = A₀ + sI + 0.3(A₁ sin t + A₂ cos 1.7t), B and "
        "C alike, with entries N(0, 1/n) and s = 1.5 (3 for n ≤ 8)."
    )
    yield comparison_table("Sylvester, random matrices", method, random_family())
    method = "Two damped chains of masses in second-order form, whose springs vary by 30%."
    yield comparison_table("Sylvester, spring chains", method, spring_family())
    method = "The random family in other shapes, types and layouts, at h = 1e-3 unless stated."
    yield comparison_table("Sylvester, other inputs", method, other_inputs())
    method = "New random matrices each time, against `solve_sylvester`; 0.77x is 1.3x its cost."
    yield comparison_table("Unrelated samples", method, unrelated())
    method = "Drifting random matrices at h = 1e-3. Riccati equations have n/4 inputs, at least 2."
    yield comparison_table(
        "Other equations", method, itertools.chain(other_families(), own_equation())
    )
    yield table("Memory", "Measured by `tracemalloc`.", ["Case", "Memory"], memory())
