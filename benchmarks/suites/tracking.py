"""Trackers against solving every sample."""

import functools
import time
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
    duration,
    peak_bytes,
)
from benchmarks.moving import EXAMPLES, Drift, Jumps, spring_chain
from neurodyn._linalg.matrices import norm
from neurodyn._native.jit import driver
from neurodyn.tracking import family_named, tracker_named
from neurodyn.tracking._loop.equation import residual


def slycot_lyapunov(kind):
    return lambda A, Q: slycot.sb03md57(A.copy(), C=-Q, dico=kind, trana="T")


def slycot_riccati(kind):
    def solve(A, B, Q, R):
        G = B @ np.linalg.solve(R, B.T)
        return slycot.sb02md(len(A), A.copy(), G, Q.copy(), kind, hinv="I")

    return solve


REAL_PEERS = {
    "sylvester": {"Slycot": lambda A, B, C: slycot.sb04md(*C.shape, A, B, C)},
    "lyapunov": {"Slycot": slycot_lyapunov("C")},
    "riccati": {"Slycot": slycot_riccati("C")},
    "discrete-riccati": {"Slycot": slycot_riccati("D")},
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


def drifting(name, m, n, step=1e-3, **options):
    ts = np.arange(sample_count(max(m, n))) * step
    return name, ts, EXAMPLES[name].make(Drift(ts, **options), m, n)


def peer_jobs(name, stacks):
    """Return, for each peer, a call that solves some of the samples, and their number."""
    size = max(stacks[0].shape[1:])
    stride = len(stacks[0]) // (50 if size <= 32 else 3 if size <= 128 else 1)
    samples = list(zip(*(stack[::stride] for stack in stacks), strict=True))
    peers = {"SciPy": EXAMPLES[name].solve}
    if size > 128:  # SciPy takes half as long again as Slycot there
        del peers["SciPy"]
    peers |= {} if np.iscomplexobj(stacks[0]) else REAL_PEERS.get(name, {})
    return {
        peer: (lambda solve=solve: [solve(*each) for each in samples], len(samples))
        for peer, solve in peers.items()
    }


def timed(jobs):
    works, counts = zip(*jobs.values(), strict=True)
    return dict(zip(jobs, np.divide(best_times(works, budget=0.1, repeats=2), counts), strict=True))


def step_through(tracker, samples):
    step = tracker.step
    if len(samples[0]) == 4:  # spelt out, as the peers' calls are
        for t, A, B, C in samples:
            step(t, A, B, C)
    else:
        for sample in samples:
            step(*sample)


@driver
def measure_residuals(kernels, sample, X, E, count):
    total = 0.0
    for _ in range(count):
        residual(kernels, sample, X, E, False)
        total += norm(E)
    return total


def residual_job(stacks):
    """Return a call that measures the residual of one real Sylvester equation, and how often."""
    sample, count = tuple(stack[0] for stack in stacks), len(stacks[0]) // 20
    kernels = family_named("sylvester").sized([a.shape for a in sample]).equation(float).kernels
    arguments = kernels, sample, sample[2].copy(), sample[2].copy()
    count *= 100 if len(sample[0]) <= 16 else 1
    return functools.partial(measure_residuals, *arguments, count), count


def compare(case, name, ts, stacks, target=None, by="run"):
    """Time a new tracker over all samples, its start and its renewals included."""
    kind, samples = tracker_named(name), list(zip(ts.tolist(), *stacks, strict=True))
    work = (
        (lambda: kind().run(ts, *stacks)) if by == "run" else lambda: step_through(kind(), samples)
    )
    jobs = peer_jobs(name, stacks) | {"ours": (work, len(ts))}
    if name == "sylvester" and not np.iscomplexobj(stacks[0]):
        jobs["residual"] = residual_job(stacks)
    times, tracker = timed(jobs), kind()
    ours, floor = times.pop("ours"), times.pop("residual", None)
    memory = peak_bytes(lambda: tracker.run(ts, *stacks))
    note = f"residual {tracker.report.residual.max():.0e}"
    note += f"; the time of {ours / floor:.1f} residuals" if floor else ""
    return Comparison(f"{case}, `{by}`", ours, times, target, note, memory if by == "run" else None)


def headline():
    for n in 2, 4, 8, 16, 32, 64, 128, 256, 512:
        problem = drifting("sylvester", n, n)
        yield compare(f"n = {n}", *problem, None if n < 4 else 30 if n <= 64 else 40)
        if n <= 4:
            yield compare(f"n = {n}", *problem, 6, "step")


def slowest_steps():
    cases = [("sylvester", n, n) for n in (8, 16, 64, 256)] + [
        ("riccati", 8, 2),
        ("riccati", 64, 16),
    ]
    for name, n, columns in cases:
        # The longer steps make sure that the largest equation renews its factors too.
        _, ts, stacks = drifting(name, n, columns, 1e-3 if n < 256 else 4e-3)
        samples, times = (
            list(zip(ts.tolist(), *stacks, strict=True)),
            np.empty((5 if n < 256 else 3, len(ts))),
        )
        for row in times:
            tracker = tracker_named(name)()
            for k, sample in enumerate(samples):
                start = time.perf_counter()
                tracker.step(*sample)
                row[k] = time.perf_counter() - start
        least = times.min(axis=0)[2:]
        note = f"median {duration(np.median(least))}; {tracker.refactorizations} factorisations"
        yield Comparison(f"{name}, n = {n}", least.max(), timed(peer_jobs(name, stacks)), 2, note)


def fleets():
    ts, members = np.arange(200) * 1e-3, 1000
    cases = [
        ("sylvester", 2, 2, "NumPy's batched Kronecker solve", batched_kronecker, 5),
        ("linear-system", 2, 1, "NumPy's batched solve", np.linalg.solve, 5),
        ("riccati", 4, 2, "Slycot", lambda *stacks: list(map(slycot_riccati("C"), *stacks)), None),
    ]
    for name, m, n, peer, solve, target in cases:
        each = [EXAMPLES[name].make(Drift(ts, seed), m, n) for seed in range(members)]
        stacks = [np.stack(parts, axis=1) for parts in zip(*each, strict=True)]
        samples, fleet = (
            list(zip(ts.tolist(), *stacks, strict=True)),
            nd.Fleet(tracker_named(name)()),
        )

        def ours(fleet=fleet, samples=samples):
            fleet.reset()
            step_through(fleet, samples)

        some = samples[:: 50 if peer == "Slycot" else 4]

        def theirs(solve=solve, some=some):
            for _, *coefficients in some:
                solve(*coefficients)

        times = timed({"ours": (ours, len(ts)), peer: (theirs, len(some))})
        seconds, note = times.pop("ours"), f"residual {fleet.residual.max():.0e}"
        yield Comparison(f"{name}, n = {m}, `step`", seconds, times, target, note, peak_bytes(ours))


def harder_inputs():
    for n in 4, 48:
        name, ts, stacks = drifting("sylvester", n, n)
        noise = 1e-3 * np.random.default_rng(0).standard_normal((3, len(ts), n, n)) / np.sqrt(n)
        yield compare(f"noise of 0.1%, n = {n}", name, ts, list(stacks + noise), 10)
    jordan = np.eye(n) * (2 + 0.3 * np.sin(ts))[:, None, None] + np.eye(n, k=1)
    turn = np.linalg.qr(stacks[0][0])[0]
    yield compare(f"defective, n = {n}", name, ts, [turn @ jordan @ turn.T, *stacks[1:]])
    yield compare(f"complex, n = {n}", *drifting(name, n, n, is_complex=True))
    yield compare(f"h = 0.01, n = {n}", *drifting(name, n, n, 0.01))
    yield compare(f"spring chains, n = {n}", name, ts, spring_chain(ts, n // 2))
    yield compare(f"unrelated samples, n = {n}", name, ts, EXAMPLES[name].make(Jumps(ts), n, n))


def other_equations():
    for name, m, n, by in [
        ("lyapunov", 16, 16, "step"),
        ("riccati", 4, 2, "step"),
        ("riccati", 64, 16, "run"),
        ("discrete-riccati", 16, 4, "step"),
        ("pseudo-inverse", 6, 7, "step"),
        ("inverse", 32, 32, "run"),
        ("square-root", 32, 32, "run"),
    ]:
        size = f"{m} × {n}" if name == "pseudo-inverse" else f"n = {m}"
        yield compare(f"{name}, {size}", *drifting(name, m, n), by=by)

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


def sections():
    warnings.simplefilter("ignore", nd.AccuracyWarning)
    method = (
        "Time for each sample at the default residual of 1e-10, from a new tracker, with its start "
        "and its renewals included: 5000 samples up to n = 8, 2000 up to 32, 600 up to 128, then "
        "200, at steps of h = 0.001. Peers solve each sample afresh. A(t) = A₀ + sI + 0.3(A₁ sin t "
        "+ A₂ cos 1.7t), B and C alike, with entries N(0, 1/n) and s = 1.5 (3 for n ≤ 8). "
        "One residual, of data in the cache, is the least that a checked sample can cost."
    )
    yield comparison_table("Sylvester equations", method, headline())
    method = (
        "The slowest `step` after the first two, taking each sample's least time over 3 to 5 runs, "
        "against a peer's mean solve. For n = 256, h = 0.004."
    )
    yield comparison_table("The slowest step", method, slowest_steps())
    method = "Time for one sample of all 1,000 members, over the first 200 samples."
    yield comparison_table("Fleets", method, fleets())
    method = "Sylvester equations as above, but for what each row says."
    yield comparison_table("Harder samples", method, harder_inputs())
    method = "Drifting random matrices at h = 0.001. Riccati equations have n/4 inputs, at least 2."
    yield comparison_table("Other equations", method, other_equations())
