"""The QP tracker against DAQP."""

import copy
import itertools
import time
import tracemalloc

import daqp
import numpy as np

import neurodyn as nd
from benchmarks.harness import Comparison, comparison_table, size, table
from benchmarks.moving import Drift, Jumps, allocation_program, drifting_program

PROGRAMS = {"rows": drifting_program, "allocation": allocation_program}
COUNTS = {8: 10_000, 32: 1000, 200: 100}


def daqp_samples(samples, is_fixed):
    """Return the arguments of `Model.update`, which takes bounds on x before those of the rows."""
    for _, H, f, A, lower, upper, *box in samples:
        if box:
            lower, upper = np.r_[box[0], lower], np.r_[box[1], upper]
        yield (None, f, None, upper, lower) if is_fixed else (H, f, A, upper, lower)


def by_daqp(model, samples):
    for H, f, A, upper, lower in samples:
        model.update(H, f, A, upper, lower)
        model.solve()


def by_step(tracker, samples):
    step = tracker.step
    for sample in samples:
        step(*sample)


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def compare(name, n, h, run_target, step_target, is_fixed=False):
    """Time both solvers after their first two samples. With no `h`, samples are unrelated."""
    ts = np.arange(COUNTS[n] // (1 if h else 2) + 2) * (h or 1.0)
    stacks = [np.ascontiguousarray(a) for a in PROGRAMS[name]((Drift if h else Jumps)(ts), n)]
    for i in (0, 2) if is_fixed else ():
        stacks[i] = np.broadcast_to(stacks[i][0], stacks[i].shape)
    rows = [[a[0].copy()] * len(a) if a.strides[0] == 0 else a for a in stacks]
    samples = list(zip(ts.tolist(), *rows, strict=True))
    started, model = nd.QPTracker(), daqp.Model()
    by_step(started, samples[:2])
    model.setup(*next(daqp_samples(samples, False)))
    theirs = list(daqp_samples(samples[2 : 22 if n > 32 and not is_fixed else None], is_fixed))
    least, count = np.full(3, np.inf), len(ts) - 2
    for _ in range(3):
        by_daqp(model, theirs[:1])
        runner, stepper = copy.copy(started), copy.copy(started)
        times = (
            seconds(by_daqp, model, theirs) / len(theirs),
            seconds(runner.run, ts[2:], *(a[2:] for a in stacks)) / count,
            seconds(by_step, stepper, samples[2:]) / count,
        )
        least = np.minimum(least, times)
    report, x = runner.report, runner.predict(ts[-1])
    exact = daqp.solve(*next(daqp_samples(samples[-1:], False)), primal_tol=1e-12)[0]
    assert abs(x - exact).max() < 1e-8
    changes = abs(np.diff(np.c_[report.active_bounds, report.active], axis=0)).sum() / count
    note = f"{changes:.2f} changes and {report.corrections.mean():.1f} corrections a sample"
    case = f"{name}, n = {n}, " + (f"h = {h:g}" if h else "unrelated")
    yield Comparison(f"{case}, `run`", least[1], {"DAQP": least[0]}, run_target, note)
    if step_target:
        yield Comparison(f"{case}, `step`", least[2], {"DAQP": least[0]}, step_target)


def moving():
    for name, n in itertools.product(PROGRAMS, COUNTS):
        yield from compare(name, n, 1e-3, 10, 2 if n == 8 else 6)
        yield from compare(name, n, 1e-2, 3, None)


def little_to_win():
    for n in COUNTS:
        yield from compare("rows", n, None, 0.77, None)
    for n in COUNTS:
        for row in compare("rows", n, 1e-2, 0.77, 0.77, is_fixed=True):
            yield row._replace(case=f"constant H and A: {row.case}")


def memory():
    for n, count in (8, 1_000_000), (200, 200):
        ts = np.arange(min(count // 2, 5000)) * 1e-3
        samples = list(zip(*drifting_program(Drift(ts), n), strict=True))
        tracemalloc.start()
        tracker, held = nd.QPTracker(), []
        there_and_back = itertools.cycle(samples + samples[::-1])
        for k, sample in enumerate(itertools.islice(there_and_back, count), 1):
            tracker.step(float(k), *sample)
            if k in (100, count):
                held.append(size(tracemalloc.get_traced_memory()[0]))
        tracemalloc.stop()
        yield n, 2 * n, f"{count:,}", *held


def sections():
    yield comparison_table(
        "Everything moves",
        "CPU time a sample, after the start, against DAQP's warm-started `Model`. `rows` has 2n "
        "two-sided rows, of which 0.6 n are active. `allocation` has n / 4 equalities and bounds "
        "on x. Entries move by about a third of their size in a unit of time, and h is the step.",
        moving(),
    )
    yield comparison_table(
        "Where there is little to win", "The target is at most 1.3 times DAQP's time.",
        little_to_win(),
    )  # fmt: skip
    yield table(
        "Memory", "What a tracker holds, as `tracemalloc` sees it.",
        ["Variables", "Rows", "Steps", "After 100 steps", "At the end"], memory(),
    )  # fmt: skip
