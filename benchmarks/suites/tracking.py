"""Trackers against solving every sample."""

import gc
import itertools
import tracemalloc
import warnings

import numpy as np
import scipy.optimize
import slycot

import neurodyn as nd
from benchmarks.harness import (
    Comparison,
    best_time,
    best_times,
    comparison_table,
    latency,
    peak_bytes,
    table,
)
from benchmarks.moving import EXAMPLES, Drift, Jumps, spring_chain
from neurodyn.tracking import tracker_named


def slycot_lyapunov(kind):
    return lambda A, Q: slycot.sb03md57(A.copy(), C=-Q, dico=kind, trana="T")


def slycot_riccati(kind):
    def solve(A, B, Q, R):
        G = B @ np.linalg.solve(R, B.T)
        return slycot.sb02md(len(A), A.copy(), G, Q.copy(), kind, hinv="I")

    return solve


def slycot_generalized(A, B, C, D, R):
    inverse_B, inverse_C = np.linalg.inv(B), np.linalg.inv(C)
    return slycot.sb04md(*R.shape, inverse_C @ A, D @ inverse_B, inverse_C @ R @ inverse_B)


REAL_PEERS = {
    "sylvester": {"Slycot": lambda A, B, C: slycot.sb04md(*C.shape, A, B, C)},
    "generalized-sylvester": {"Slycot": slycot_generalized},
    "lyapunov": {"Slycot": slycot_lyapunov("C")},
    "stein": {"Slycot": slycot_lyapunov("D")},
    "riccati": {"Slycot": slycot_riccati("C")},
    "discrete-riccati": {"Slycot": slycot_riccati("D")},
    "linear-system": {"NumPy": np.linalg.solve},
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


def solving_each(solve, stacks, every):
    """Return a call that solves some of the samples, or `every` one, and their number."""
    size = max(stacks[0].shape[1:])
    stride = 1 if every else len(stacks[0]) // (50 if size <= 32 else 3 if size <= 128 else 1)
    samples = list(zip(*(stack[::stride] for stack in stacks), strict=True))
    return lambda: [solve(*each) for each in samples], len(samples)


def step_through(tracker, samples):
    step = tracker.step
    if len(samples[0]) == 4:  # spelt out, as the peers' calls are
        for t, A, B, C in samples:
            step(t, A, B, C)
    else:
        for sample in samples:
            step(*sample)


def compare(case, name, ts, stacks, run_target=None, step_target=None, peers=None, steps=False):
    """Time a new tracker over all samples, its start and its refreshes included."""
    kind, count = tracker_named(name), len(ts)
    every = peers is not None
    if peers is None:
        peers = {"SciPy": EXAMPLES[name].solve}
        peers |= {} if np.iscomplexobj(stacks[0]) else REAL_PEERS.get(name, {})
    tracker = kind()
    kind().run(ts[:3], *(stack[:3] for stack in stacks))
    memory = peak_bytes(lambda: tracker.run(ts, *stacks))
    note = (
        f"{tracker.corrections / count:.2f} corrections, {tracker.refactorizations} refreshes, "
        f"{tracker.direct_solves} direct, residual {tracker.report.residual.max():.0e}"
    )
    samples = list(zip(ts.tolist(), *stacks, strict=True))
    jobs = {peer: solving_each(solve, stacks, every) for peer, solve in peers.items()}
    jobs["run"] = lambda: kind().run(ts, *stacks), count
    if step_target or steps:
        jobs["step"] = lambda: step_through(kind(), samples), count
    works, counts = zip(*jobs.values(), strict=True)
    times = dict(
        zip(jobs, np.divide(best_times(works, budget=0.2, repeats=2), counts), strict=True)
    )
    ours, stepping = times.pop("run"), times.pop("step", None)
    small = stacks[-1][0].size <= 64
    if name == "sylvester" and small:
        seconds = best_time(lambda: batched_kronecker(*(s[:500] for s in stacks)), budget=0.05)
        note += f"; {seconds / 500 / ours:.1f}x NumPy's batched Kronecker solve"
    elif "NumPy" in peers and small:
        seconds = best_time(lambda: peers["NumPy"](*stacks), budget=0.05)
        note += f"; {seconds / count / ours:.1f}x NumPy on the whole stack"
    yield Comparison(f"{case}, `run`", ours, times, run_target, note, memory)
    if stepping:
        note, memory = (
            latency(kind().step, samples),
            peak_bytes(lambda: step_through(kind(), samples[:50])),
        )
        yield Comparison(f"{case}, `step`", stepping, times, step_target, note, memory)


def drifting(name, m, n, step=1e-3, **options):
    ts = np.arange(sample_count(max(m, n))) * step
    return name, ts, EXAMPLES[name].make(Drift(ts, **options), m, n)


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
        rounded = [stack.astype(np.float32) for stack in stacks]
        yield from compare(f"float32, n = {n}", name, ts, rounded, steps=True)
        units = np.geomspace(1e-4, 1e4, n)
        scaled = [stack * units / units[:, None] for stack in stacks]
        yield from compare(f"badly scaled, n = {n}", name, ts, scaled)
        basis = np.linalg.qr(stacks[1][0])[0]
        stiff = [(basis * np.geomspace(1, 1e-6, n)) @ basis.T * (2 + np.sin(ts))[:, None, None]] * 2
        yield from compare(f"condition 1e6, n = {n}", name, ts, [*stiff, stacks[2]])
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
    for name, n in itertools.product(
        ["stein", "discrete-riccati", "generalized-sylvester"], [4, 64]
    ):
        yield from compare(f"{name}, n = {n}", *drifting(name, n, n // 2), steps=True)
    for m, n, target in (6, 7, 5), (100, 200, 3):
        yield from compare(
            f"pseudo-inverse, {m} × {n}", *drifting("pseudo-inverse", m, n), target, target
        )
    for name, n in itertools.product(["inverse", "square-root"], [2, 8, 32, 128, 400]):
        yield from compare(f"{name}, n = {n}", *drifting(name, n, n), 1, 1 if n <= 32 else None)
    for n in 8, 200:
        yield from compare(f"linear system, n = {n}", *drifting("linear-system", n, 1), steps=True)
    name, ts, (J,) = drifting("pseudo-inverse", 6, 7)
    yield from compare(
        "pseudo-inverse, 6 × 7 of rank 5", name, ts, [J[:, [0, 1, 2, 3, 4, 4]]], steps=True
    )


def rough_samples():
    for name, n in itertools.product(EXAMPLES, [4, 40]):
        columns = {"linear-system": 1, "pseudo-inverse": 3 * n // 2}.get(
            name, n // 2 if "riccati" in name else n
        )
        ts = np.arange(2000 if n == 4 else 200) * 0.05
        for label, kind in ("h = 0.05", Drift), ("unrelated", Jumps):
            stacks = EXAMPLES[name].make(kind(ts), n, columns)
            if name == "square-root":
                stacks = [stacks[0] + np.eye(n)]
            yield from compare(f"{name}, n = {n}, {label}", name, ts, stacks, steps=n == 4)


def euler_glide(As, Bs, Cs):
    E = -Cs[0]
    for A, B, C in zip(As, Bs, Cs, strict=True):
        E = E - 0.5e-3 * (np.sign(E) * np.sqrt(abs(E)) + 10 * E + E * abs(E))
        slycot.sb04md(*C.shape, A, B, C + E)


def glide_and_prediction():
    law = nd.activations.Tunable()
    for n in 4, 40:
        _, ts, stacks = drifting("sylvester", n, n)
        ts, stacks = ts[:1000], [stack[:1000] for stack in stacks]
        samples = list(zip(ts.tolist(), *stacks, strict=True))

        def glider(n=n):
            return nd.SylvesterTracker(x0=np.zeros((n, n)), activation=law, deadline=1.0)

        works = [
            lambda: euler_glide(*stacks),  # noqa: B023
            lambda: glider().run(ts, *stacks),  # noqa: B023
            lambda: step_through(glider(), samples),  # noqa: B023
        ]
        peer, running, stepping = np.divide(best_times(works), len(ts))
        peers, note = {"Euler and Slycot": peer}, latency(glider().step, samples)
        yield Comparison(f"Gliding, n = {n}, `run`", running, peers)
        yield Comparison(f"Gliding, n = {n}, `step`", stepping, peers, note=note)
        tracker = nd.SylvesterTracker()
        X = tracker.run(ts, *stacks)
        peer, ours = best_times(
            [lambda X=X: 3 * (X[-1] - X[-2]) + X[-3], lambda tracker=tracker: tracker.predict(1.0)]
        )
        yield Comparison(f"`predict`, n = {n}", ours, {"NumPy, through three points": peer})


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
    samples = [(t,) for t in ts.tolist()]
    ours = best_time(lambda: step_through(nd.EquationTracker(kepler, guess=np.ones(10)), samples))
    note = latency(nd.EquationTracker(kepler, guess=np.ones(10)).step, samples)
    yield Comparison("Kepler's equation, 10 unknowns, `step`", ours / len(ts), peer, note=note)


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
    warnings.simplefilter("ignore", nd.AccuracyWarning)
    method = (
        "Time for each sample at the default residual of 1e-10, from a new tracker, with its start "
        "and its refreshes included: 5000 samples up to n = 8, 2000 up to 32, 600 up to 128, then "
        "200. Peers solve each sample afresh. A(t) = A₀ + sI + 0.3(A₁ sin t + A₂ cos 1.7t), B and "
        "C alike, with entries N(0, 1/n) and s = 1.5 (3 for n ≤ 8)."
    )
    yield comparison_table("Sylvester, random matrices", method, random_family())
    method = (
        "Two damped chains of masses in second-order form, whose springs vary by 30%. Light "
        "damping wears factors out sooner, so a sample needs more corrections, and at large n "
        "those are four fifths BLAS products."
    )
    yield comparison_table("Sylvester, spring chains", method, spring_family())
    method = "The random family in other shapes, types and layouts, at h = 1e-3 unless stated."
    yield comparison_table("Sylvester, other inputs", method, other_inputs())
    method = "New random matrices each time, against `solve_sylvester`; 0.77x is 1.3x its cost."
    yield comparison_table("Unrelated samples", method, unrelated())
    method = "Drifting random matrices at h = 1e-3. Riccati equations have n/4 inputs, at least 2."
    yield comparison_table(
        "Other equations", method, itertools.chain(other_families(), own_equation())
    )
    method = "The same families at long steps, and with new random matrices at every sample."
    yield comparison_table("Coarse and unrelated samples", method, rough_samples())
    method = "The random Sylvester family over one second, all of it spent on the glide from zero."
    method += " The peer takes an Euler step of the tunable law, and solves for that residual."
    yield comparison_table("Glides and predictions", method, glide_and_prediction())
    yield table("Memory", "Measured by `tracemalloc`.", ["Case", "Memory"], memory())
