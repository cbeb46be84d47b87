"""The compiled loop: predict X, measure its residual, and correct it until it is right.

The loop never factorises. It stops with a status when it needs new factors or a direct solve, and
it changes nothing that lasts until it has accepted a sample.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._borrowing import borrow
from neurodyn._checks import Array
from neurodyn._handles import contents
from neurodyn._jit import kernel, subroutine
from neurodyn._slices import slices
from neurodyn.tracking.loop.corrector import Corrector, correct
from neurodyn.tracking.loop.equation import Sample, prepare, residual
from neurodyn.tracking.loop.history import History, extrapolate, push, slot
from neurodyn.tracking.loop.matrices import (
    add,
    add_adjoint,
    assign,
    cosine,
    norm,
    reciprocal,
    squared_distance,
)

DONE, CROSSED, NEEDS_FACTORS, NEEDS_DIRECT, BAD_TIME, NOT_FINITE, WRONG_ARRAYS = range(7)
RECORD = -1
# The rows of `Loop.work`.
RESIDUAL, ERROR, _KEPT_ERROR, _PROBED, _DIRECTION, _WEIGHTED = range(6)
WORK_ROWS = 6

_MAX_CORRECTIONS = 40
_STALLED = 0.7
_WORST_FLOOR = 1e-7  # past this relative error, the direct solver should judge the equation
_PROBE_SIZE = 1e-6
_WORST_CONTRACTION = 0.4

CONTROL = np.dtype(
    [
        ("position", np.int64),  # the sample of this call at which the loop stopped
        ("age", np.int64),  # samples accepted with the present factors; -1 without factors
        ("direct_left", np.int64),  # samples to solve directly before trying factors again
        ("setbacks", np.int64),  # refreshes in a row that did not pay
        ("method", np.int64),  # of the last factorisation
        ("scaled", np.int64),  # whether errors are measured with `Loop.weights`
        ("regime", np.int64),  # of the last sample
        ("factor_regime", np.int64),
        ("corrections", np.int64),
        ("refactorizations", np.int64),
        ("direct_solves", np.int64),
        ("tolerance", np.float64),
        ("residual_floor", np.float64),  # rounding levels, relative to the size of X
        ("error_floor", np.float64),
        ("last_miss", np.float64),  # relative error of the last prediction
        ("spent", np.float64),  # costs, in corrections: since and including the last refresh,
        ("recent", np.float64),  # of a sample lately,
        ("direct_cost", np.float64),  # and of a direct solve
        ("probe_age", np.float64),  # the next probe is due at this age or drift
        ("probe_drift", np.float64),
        ("fresh_contraction", np.float64),  # of the present factors, when they were new
    ]
)
LOG = np.dtype(
    [
        ("time", np.float64),
        ("residual", np.float64),
        ("corrections", np.int32),
        ("regime", np.int32),
        ("refactorized", np.bool_),
        ("direct", np.bool_),
        ("crossed", np.bool_),
    ],
    align=True,
)


class Loop(NamedTuple):
    """Everything that the loop reads and writes."""

    equation: Any
    corrector: Corrector
    history: History
    control: Array
    rows: tuple[int, ...]  # of each coefficient
    anchor: Sample  # the coefficients of the linearisation, when it was last factorised
    anchor_units: Array  # their reciprocal norms; the coefficients after them are right sides
    last_right_side: Array
    weights: Array  # bring the entries of a badly scaled X to like sizes
    probe: Array
    work: Array
    step_log: Array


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
    control, history, status = loop.control[0], loop.history, DONE
    error, rows = loop.work[ERROR], len(loop.probe)
    for i in range(len(stacks)):
        height, width = loop.anchor[i].shape
        fits = len(stacks[i]) == height or len(stacks[i]) == height * len(log)
        if not (fits and stacks[i].shape[1] == width):
            return WRONG_ARRAYS
    for k in range(max(start, 0), len(log)):
        now = time if alone else log[k]["time"]
        control["position"] = k
        started = history.cursor[0]["count"] > 0
        if not (history.times[slot(history, 0)] if started else -np.inf) < now < np.inf:
            return BAD_TIME
        sample, X = slices(stacks, loop.rows, k), out[k * rows : (k + 1) * rows]
        scale, hermitian = prepare(loop.equation, sample)
        drift = 0.0
        for i in range(len(loop.anchor_units)):
            drift += squared_distance(sample[i], loop.anchor[i], loop.anchor_units[i])

        if recording:
            misfit, _ = _examine(loop, sample, X, hermitian, False)
            count, miss, regime = 0, 1.0, log[k]["regime"]
            control["direct_left"] = max(control["direct_left"] - 1, 0)
            control["direct_solves"] += 1
            control["age"] = -1
            error[:] = 0.0
        elif not scale + drift < np.inf:
            return NOT_FINITE
        elif control["direct_left"] > 0:
            return NEEDS_DIRECT
        elif _is_worn_out(control):
            return NEEDS_FACTORS
        else:
            extrapolate(history, now, X)
            count, misfit, miss = _settle(loop, sample, X, scale, hermitian, math.sqrt(drift))
            if count == 0:
                return NEEDS_FACTORS
            regime = control["factor_regime"]

        # Old factors that still work prove that no singularity has been passed.
        crossed = started and control["age"] <= 0 and _has_crossed(loop, now, sample, X, regime)
        status = CROSSED if crossed else status
        entry = log[k]
        entry["time"], entry["residual"] = now, misfit * reciprocal(scale)
        entry["corrections"], entry["regime"], entry["crossed"] = count, regime, crossed
        entry["refactorized"], entry["direct"] = control["age"] == 0, recording
        push(history, now, X, error, miss > 100.0 * max(control["last_miss"], 1e-11))
        assign(loop.last_right_side, sample[-1], 1.0)
        control["regime"], control["last_miss"] = regime, miss
        if not recording:
            control["age"] += 1
            control["corrections"] += count
            control["spent"] += count
            control["recent"] += (count - control["recent"]) / min(control["age"], 6)
    control["position"] = len(log)
    return status


@kernel
def _is_worn_out(control: Any) -> bool:
    """Say whether samples now cost more than their average with the refresh counted in.

    That is the moment of renewal which makes the long-run cost least.
    """
    if control["age"] <= 0:
        return control["age"] < 0
    return control["recent"] > min(control["spent"] / control["age"] + 0.2, control["direct_cost"])


@kernel
def _examine(
    loop: Loop, sample: Sample, X: Array, hermitian: bool, with_error: bool
) -> tuple[float, bool]:
    """Return the norm of the residual of X, and whether X is acceptable and its error known."""
    E = loop.work[RESIDUAL]
    admissible = residual(loop.equation, sample, X, E, hermitian)
    misfit = norm(E)
    if not (with_error and admissible and misfit < np.inf):
        return misfit, False
    return misfit, correct(loop.corrector, E, misfit, loop.work[ERROR])


@kernel
def _size(loop: Loop, X: Array) -> float:
    if loop.control[0]["scaled"]:
        return _weighted_norm(X, loop.weights, loop.work[_WEIGHTED])
    return norm(X)


@subroutine
def _weighted_norm(X: Array, weights: Array, scratch: Array) -> float:
    for i in range(X.size):
        scratch.flat[i] = X.flat[i] * weights.flat[i]
    return norm(scratch)


@kernel
def _settle(
    loop: Loop, sample: Sample, X: Array, scale: float, hermitian: bool, drift: float
) -> tuple[int, float, float]:
    """Correct the predicted X until its residual and its estimated error are both small.

    Returns the corrections computed (0 for failure), the residual's norm, and the relative error
    of the prediction. The last correction is left unapplied, so that the residual is that of X.
    """
    control, error = loop.control[0], loop.work[ERROR]
    fresh = control["age"] == 0
    # New factors find the rounding floors anew, so that loose ones never outlive their cause.
    residual_floor = 0.0 if fresh else control["residual_floor"]
    error_floor = 0.0 if fresh else control["error_floor"]
    residual_limit = 0.5 * control["tolerance"] * scale
    error_limit = control["tolerance"] * (0.1 if control["scaled"] else 1.0)
    least_misfit, least_step, miss = np.inf, np.inf, 0.0
    for count in range(1, _MAX_CORRECTIONS + 1):
        if hermitian:
            add_adjoint(X, 0.5)
        misfit, usable = _examine(loop, sample, X, hermitian, True)
        size, step = _size(loop, X), _size(loop, error)
        if not (usable and step < np.inf):
            break
        if count == 1:
            miss = step * reciprocal(size)
        stalled = misfit >= _STALLED * least_misfit and step >= _STALLED * least_step
        if stalled and fresh and step <= _WORST_FLOOR * size:
            residual_floor = 3.0 * max(misfit, least_misfit) / size
            error_floor = 3.0 * max(step, least_step) / size
        slack = 8.0 * size if stalled else size
        if misfit <= max(residual_limit, residual_floor * slack) and step <= max(
            error_limit * size, error_floor * slack
        ):
            due = control["age"] >= control["probe_age"] or drift > control["probe_drift"]
            if due and not _still_contracts(loop, sample, X, hermitian, drift):
                break
            control["residual_floor"], control["error_floor"] = residual_floor, error_floor
            return count, misfit, miss
        if stalled:
            break
        least_misfit, least_step = min(misfit, least_misfit), min(step, least_step)
        add(X, error, -1.0)
    return 0, 0.0, 0.0


@subroutine
def _still_contracts(loop: Loop, sample: Sample, X: Array, hermitian: bool, drift: float) -> bool:
    """Check by power iteration that a correction shrinks an error in every direction.

    The data show only the directions that they excite. Without this, the equation could turn
    singular, or X could leave its branch, in a direction that no residual reveals.
    """
    control, error = loop.control[0], loop.work[ERROR]
    kept, probed, direction = loop.work[_KEPT_ERROR], loop.work[_PROBED], loop.work[_DIRECTION]
    assign(kept, error, 1.0)
    for i in range(X.size):
        noise = (i * i * 7919 + i * 104729 + 3571 * control["age"] + 1009) % 2003 / 1001.5 - 1.0
        direction.flat[i] = noise / loop.weights.flat[i]
    assign(direction, direction, 0.3 * reciprocal(_size(loop, direction)))
    add(direction, loop.probe, 1.0)
    length, contraction = _PROBE_SIZE / reciprocal(_size(loop, X)), 0.0
    for _ in range(3 if drift > 4.0 * control["probe_drift"] else 2):
        if hermitian:
            add_adjoint(direction, 0.5)
        assign(direction, direction, length * reciprocal(_size(loop, direction)))
        assign(probed, X, 1.0)
        add(probed, direction, 1.0)
        if not _examine(loop, sample, probed, hermitian, True)[1]:
            return False
        add(direction, error, -1.0)
        add(direction, kept, 1.0)
        contraction = _size(loop, direction) / length
    if not contraction <= _WORST_CONTRACTION:
        return False
    assign(loop.probe, direction, reciprocal(contraction * length))
    assign(error, kept, 1.0)
    if control["age"] == 0:
        control["fresh_contraction"] = contraction
    # The contraction grows in step with the drift, so it is safe until that has grown this much.
    growth = min(1.25 * _WORST_CONTRACTION / max(contraction, 1e-3), 8.0)
    control["probe_age"], control["probe_drift"] = growth * control["age"], growth * drift
    return True


@kernel
def _has_crossed(loop: Loop, now: float, sample: Sample, X: Array, regime: int) -> bool:
    """Say whether the equation was singular at some time since the last sample."""
    previous = loop.control[0]["regime"]
    if regime != 0 and previous != 0 and regime != previous:
        return True
    # Complex and double crossings keep the determinant's sign, but X passes through a pole: it
    # reverses although the right side does not, and 1/‖X‖ was heading for zero at about this time.
    history = loop.history
    if loop.last_right_side.size == 0 or history.cursor[0]["count"] < 2:
        return False
    last, before = slot(history, 0), slot(history, 1)
    if not cosine(X, history.values[last]) < -0.7:
        return False
    growth = norm(history.values[last]) * reciprocal(norm(history.values[before])) - 1.0
    reach = (now - history.times[last]) / (history.times[last] - history.times[before])
    return growth * reach > 0.4 and cosine(sample[-1], loop.last_right_side) > 0.7
