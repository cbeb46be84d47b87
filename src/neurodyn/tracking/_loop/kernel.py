"""The compiled loop: predict X and correct it, renewing the factors or solving directly at need.

It stops with a status when it needs Python: for eigenvector factors, or for the careful direct
solver. Until it has accepted a sample, it changes only its factors and ``Loop.control[0]``.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import add_adjoint
from neurodyn._linalg.matrices import assign, cosine, norm, reciprocal, squared_distance
from neurodyn._native.borrow import borrow
from neurodyn._native.calls import call_at
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel
from neurodyn._native.tables import slices
from neurodyn.tracking._loop import renewal
from neurodyn.tracking._loop.corrector import BROKEN
from neurodyn.tracking._loop.equation import DECLINED, FINAL, Sample, prepare, solve
from neurodyn.tracking._loop.history import History, extrapolate, push, slot
from neurodyn.tracking._loop.settling import examine, settle
from neurodyn.tracking._loop.state import ANCHOR, ERROR, FACTORED

DONE, CROSSED, NEEDS_FACTORS, NEEDS_DIRECT, BAD_TIME, NOT_FINITE, WRONG_ARRAYS = range(7)
RECORD = -1


def advance(wrapped: Any, time: float, stacks: Any, out: Any, batch: Any, start: int) -> int:
    """Work through the samples from `start` on, fill `out`, and return a status.

    `batch` is the log, with the time of each sample filled in. If it is None, there is one sample,
    at `time`, and it is logged in `Loop.step_log`. Each stack holds its samples one under another,
    and may come straight from the user. A `start` of `RECORD` takes in direct solutions from
    `out`, with their regimes from the log.
    """
    return _advance(wrapped, time, stacks, out, batch, start)


def predict(wrapped: Any, time: float, out: Array) -> None:
    """Fill `out` with the extrapolated solution."""
    _predict(wrapped, time, out)


def solve_quickly(wrapped: Any, sample: Sample, X: Array) -> None:
    """Try the family's compiled direct solver, and leave its answer in `Loop.links`."""
    _solve_quickly(wrapped, sample, X)


@kernel
def _solve_quickly(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    loop.links[0]["answer"], loop.links[0]["regime"] = solve(loop.equation, sample, X)


@kernel
def _predict(wrapped: Any, time: float, out: Array) -> None:
    extrapolate(contents(wrapped).history, time, out)


@kernel
def _advance(wrapped: Any, time: float, given: Any, any_out: Any, batch: Any, start: int) -> int:
    loop = contents(wrapped)
    stacks, out = borrow(given, loop.probe), borrow((any_out,), loop.probe)[0]
    log, recording = borrow((batch,), loop.step_log)[0], start == RECORD
    alone = len(log) == 0
    if alone:
        log = loop.step_log
    control, links, history, status = loop.control[0], loop.links[0], loop.history, DONE
    rows = len(loop.probe)
    for i in range(len(stacks)):
        height, width = loop.anchor[i].shape
        fits = len(stacks[i]) == height or len(stacks[i]) == height * len(log)
        if not (fits and stacks[i].shape[1] == width):
            return WRONG_ARRAYS
    if links["stale"] and control["age"] >= 0:
        call_at(links["refresh"], wrapped, loop.anchor, loop.work[ANCHOR])
        control["age"] = control["age"] if links["answer"] else -1
    links["stale"] = False
    for k in range(max(start, 0), len(log)):
        now = time if alone else log[k]["time"]
        control["position"] = k
        started = history.cursor[0]["count"] > 0
        if not (history.times[slot(history, 0)] if started else -np.inf) < now < np.inf:
            return BAD_TIME
        sample, X = slices(stacks, loop.anchor, k), out[k * rows : (k + 1) * rows]
        scale, hermitian = prepare(loop.equation, sample)
        count, misfit, miss, regime, answer = 0, 0.0, 1.0, int(log[k]["regime"]), FINAL
        if not recording:
            drift = _drift(sample, loop.anchor, loop.anchor_units)
            if not scale + drift < np.inf:
                return NOT_FINITE
            count, misfit, miss = _follow(wrapped, now, sample, X, scale, hermitian, drift)
            if count < 0:
                return NEEDS_FACTORS
            regime = control["factor_regime"]
            if count == 0:
                if not links["solve"]:
                    return NEEDS_DIRECT
                call_at(links["solve"], wrapped, sample, X)
                answer, regime = links["answer"], links["regime"]
                if answer == DECLINED:
                    return NEEDS_DIRECT
                if hermitian:
                    add_adjoint(X, 0.5)
        if count == 0:
            misfit, _ = examine(wrapped, sample, X, hermitian, False)
            if not (answer == FINAL or misfit <= 0.5 * control["tolerance"] * scale):
                return NEEDS_DIRECT
            renewal.count_direct_solve(control)
            loop.work[ERROR][:] = 0.0

        # Old factors that still work prove that no singularity has been passed.
        crossed = (started and control["age"] <= 0) and (
            (regime != control["regime"] and regime * control["regime"] != 0)
            or _passed_a_pole(history, now, X, sample[-1], loop.last_right_side)
        )
        status = CROSSED if crossed else status
        entry = log[k]
        entry["time"], entry["residual"] = now, misfit * reciprocal(scale)
        entry["corrections"], entry["regime"], entry["crossed"] = count, regime, crossed
        entry["refactorized"], entry["direct"] = control["age"] == 0, count == 0
        push(history, now, X, loop.work[ERROR], miss > 100.0 * max(control["last_miss"], 1e-11))
        assign(loop.last_right_side, sample[-1], 1.0)
        control["regime"], control["last_miss"] = regime, miss
        if control["age"] <= 0:
            assign(loop.work[ANCHOR], loop.work[FACTORED], 1.0)
            for i in range(len(loop.anchor_units)):
                assign(loop.anchor[i], sample[i], 1.0)
                loop.anchor_units[i] = reciprocal(norm(sample[i]))
        if count:
            renewal.count_corrections(control, count)
        loop.control[1] = control
    control["position"] = len(log)
    return status


@kernel
def _follow(
    wrapped: Any, now: float, sample: Sample, X: Array, scale: float, hermitian: bool, drift: float
) -> tuple[int, float, float]:
    """Return what `settle` does. No corrections ask for a direct solve, and -1 for factors."""
    loop = contents(wrapped)
    control, links = loop.control[0], loop.links[0]
    expired = renewal.is_worn_out(control)
    while control["direct_left"] == 0:
        extrapolate(loop.history, now, X)
        if expired:
            # Where new eigenvectors have failed, Python has other methods to try.
            retry = control["age"] == 0 and not links["refresh"]
            if not (retry or renewal.refresh_promises(control, loop.costs, drift)):
                renewal.turn_direct(control, loop.costs)
                break
            assign(loop.work[FACTORED], X, 1.0)
            if not links["refresh"]:
                return -1, 0.0, 1.0
            call_at(links["refresh"], wrapped, sample, X)
            if not links["answer"]:
                renewal.turn_direct(control, loop.costs)
                break
            renewal.begin_factors(control, loop.costs, 0)
            # The inverse of a linear map has just proved it regular, and needs no probe.
            control["probe_age"] = loop.last_right_side.size > 0
        moved = drift if control["age"] else 0.0
        count, misfit, miss = settle(wrapped, sample, X, scale, hermitian, moved)
        if count:
            return count, misfit, miss
        if loop.corrector.form[0]["kind"] == BROKEN:
            control["age"] = -1
            return -1, 0.0, 1.0
        expired = True
    return 0, 0.0, 1.0


@kernel
def _drift(sample: Sample, anchor: Sample, units: Array) -> float:
    """Return the relative distance of the coefficients from the anchor, finite only if they are."""
    total = 0.0
    for i in range(len(units)):
        total += squared_distance(sample[i], anchor[i], units[i])
    return math.sqrt(total)


@kernel
def _passed_a_pole(history: History, now: float, X: Array, side: Array, last_side: Array) -> bool:
    """Say whether X has reversed although its right side has not, as 1/‖X‖ headed for zero.

    That reveals complex and double crossings, which keep the determinant's sign.
    """
    if last_side.size == 0 or history.cursor[0]["count"] < 2:
        return False
    last, before = slot(history, 0), slot(history, 1)
    # Below a pseudo-inverse lie further rows, which grow faster and keep their sign.
    rows = side.size // X.shape[1]
    previous = history.values[last][:rows]
    if not cosine(X[:rows], previous) < -0.7:
        return False
    growth = norm(previous) * reciprocal(norm(history.values[before][:rows])) - 1.0
    reach = (now - history.times[last]) / (history.times[last] - history.times[before])
    return growth * reach > 0.4 and cosine(side, last_side) > 0.7
