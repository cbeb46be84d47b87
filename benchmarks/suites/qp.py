"""The QP tracker against DAQP."""

import copy
import time

import daqp
import numpy as np

import neurodyn as nd
from benchmarks.harness import Comparison, comparison_table
from benchmarks.moving import Drift, Jumps, allocation_program, drifting_program

PROGRAMS = {"rows": drifting_program, "allocation": allocation_program}
COUNTS = {8: 10_000, 32: 1000, 200: 200}
STARTING = 8  # samples in which the predictor fills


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


def program(name, n, h, is_fixed=False):
    """Return the times, the stacks and the samples. With no `h`, samples are unrelated."""
    ts = np.arange(COUNTS[n] + 2) * (h or 1.0)
    stacks = [np.ascontiguousarray(a) for a in PROGRAMS[name]((Drift if h else Jumps)(ts), n)]
    for i in (0, 2) if is_fixed else ():
        stacks[i] = np.broadcast_to(stacks[i][0], stacks[i].shape)
    rows = [[a[0].copy()] * len(a) if a.strides[0] == 0 else a for a in stacks]
    return ts, stacks, list(zip(ts.tolist(), *rows, strict=True))


def step_times(tracker, samples):
    clock, step, times = time.perf_counter, tracker.step, []
    for sample in samples:
        start = clock()
        step(*sample)
        times.append(clock() - start)
    return times


def compare(name, n, h, targets, is_fixed=False):
    """Yield a row for each way in `targets`, timed after the first two samples."""
    ts, stacks, samples = program(name, n, h, is_fixed)
    started, model = nd.QPTracker(), daqp.Model()
    by_step(started, samples[:2])
    model.setup(*next(daqp_samples(samples, False)))
    theirs = list(daqp_samples(samples[2 : 22 if n > 32 and not is_fixed else None], is_fixed))
    least, each, count = np.full(3, np.inf), np.inf, len(ts) - 2
    for _ in range(5):
        by_daqp(model, theirs[:1])
        runner, stepper = copy.copy(started), copy.copy(started)
        times = (
            seconds(by_daqp, model, theirs) / len(theirs),
            seconds(runner.run, ts[2:], *(a[2:] for a in stacks)) / count,
            seconds(by_step, stepper, samples[2:]) / count,
        )
        least = np.minimum(least, times)
        each = np.minimum(each, step_times(copy.copy(started), samples[2:]))
    exact = daqp.solve(*next(daqp_samples(samples[-1:], False)), primal_tol=1e-12)[0]
    assert abs(runner.predict(ts[-1]) - exact).max() < 1e-8
    active = np.c_[runner.report.active_bounds, runner.report.active]
    changes = f"{abs(np.diff(active, axis=0)).sum() / count:.2f} changes of the active set a sample"
    ways = {"`run`": least[1], "`step`": least[2], "slowest `step`": each[STARTING:].max()}
    case = f"{name}, n = {n}, " + (f"h = {h:g}" if h else "unrelated")
    case += ", constant H and A" * is_fixed
    for way, target in targets.items():
        note = changes if way == "`run`" else ""
        yield Comparison(f"{case}, {way}", ways[way], {"DAQP": least[0]}, target, note)


def moving():
    for n in COUNTS:
        targets = {"`run`": 10, "`step`": 2 if n == 8 else 6, "slowest `step`": 2}
        yield from compare("rows", n, 1e-3, targets)
    yield from compare("allocation", 32, 1e-2, {"`run`": 3})


def little_to_win():
    yield from compare("rows", 32, None, {"`run`": 0.77})
    yield from compare("rows", 200, 1e-2, {"`run`": 0.77}, is_fixed=True)


def sections():
    yield comparison_table(
        "Everything moves",
        "Time a sample after the start, against the mean of DAQP's warm-started `Model`. `rows` "
        "has 2n two-sided rows, of which 0.6 n are active. `allocation` has n / 4 equalities and "
        "bounds on x. Entries move by about a third of their size in a unit of time, and h is the "
        "step. The slowest `step` is judged by each sample's least time in five identical runs.",
        moving(),
    )
    yield comparison_table(
        "Where there is little to win",
        "The target is at most 1.3 times DAQP's time.",
        little_to_win(),
    )
