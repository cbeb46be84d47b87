"""The chord iteration: Newton's method with old factors, and a check that they still contract."""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import add_adjoint
from neurodyn._linalg.matrices import add, assign, norm, reciprocal
from neurodyn._native.calls import call_at
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn.tracking._loop.corrector import correct
from neurodyn.tracking._loop.equation import Sample, residual
from neurodyn.tracking._loop.piecewise import CHANGED, KEPT, STUCK, UNSURE
from neurodyn.tracking._loop.schedule import affordable_corrections
from neurodyn.tracking._loop.state import (
    DIRECTION,
    ERROR,
    KEPT_ERROR,
    PROBE,
    PROBED,
    RESIDUAL,
    WEIGHTED,
)

_MAX_CORRECTIONS = 40
_STALLED, _AS_NEW = 0.7, 1e-5  # contractions
_ROUGHLY_RIGHT = 0.1  # the relative error from which X can tell if its structure is wrong
_WORST_FLOOR = 1e-7  # past this relative error, the direct solver should judge the equation
_ROUNDING = 1e-15
_PROBE_SIZE = 1e-6
_WORST_CONTRACTION = 0.4


@subroutine
def examine(
    wrapped: Any, sample: Sample, X: Array, hermitian: bool, with_error: bool
) -> tuple[float, bool]:
    """Return the norm of the residual of X, and whether X is acceptable and its error known."""
    loop = contents(wrapped)
    E = loop.work[RESIDUAL]
    admissible = residual(loop.kernels, sample, X, E, hermitian)
    misfit = norm(E)
    if not (with_error and admissible and misfit < np.inf):
        return misfit, False
    if loop.exchange[0]["correct"]:
        call_at(loop.exchange[0]["correct"], wrapped)
        return misfit, True
    return misfit, correct(loop.corrector, E, misfit, loop.work[ERROR])


@subroutine
def _size(X: Array, units: tuple[bool, Array, Array]) -> float:
    scaled, weights, spare = units
    weighted, values, factors = spare.flat, X.flat, weights.flat
    for i in range(np.uint64(X.size if scaled else 0)):
        weighted[i] = values[i] * factors[i]
    return norm(spare if scaled else X)


@kernel
def chord_iterate(
    wrapped: Any, sample: Sample, X: Array, scale: float, hermitian: bool, drift: float
) -> tuple[int, float, float]:
    """Correct the predicted X until its residual and its estimated error are both small.

    Returns the corrections computed (0 for failure), the residual's norm, and the relative error
    of the prediction. The last correction is left unapplied, so that the residual is that of X.
    """
    loop = contents(wrapped)
    control, exchange, error = loop.control[0], loop.exchange[0], loop.work[ERROR]
    units = loop.corrector.form[0]["is_scaled"], loop.weights, loop.work[WEIGHTED]
    fresh = control["age"] == 0
    # New factors find the rounding floors anew, so that loose ones never outlive their cause.
    residual_floor = 0.0 if fresh else control["residual_floor"]
    error_floor = 0.0 if fresh else control["error_floor"]
    residual_limit = 0.5 * loop.tolerance * scale
    error_limit = loop.tolerance * (0.1 if units[0] and not exchange["revise"] else 1.0)
    least_misfit, least_step, miss, count = np.inf, np.inf, 0.0, 0
    exchange["verdict"] = KEPT
    while count < _MAX_CORRECTIONS * (1 + control["revisions"]):
        count += 1
        if hermitian:
            add_adjoint(X, 0.5)
        misfit, usable = examine(wrapped, sample, X, hermitian, True)
        size, step = _size(X, units), _size(error, units)
        if not (usable and step < np.inf):
            break
        if count == 1:
            miss = step * reciprocal(size)
        if exchange["revise"] and step <= _ROUGHLY_RIGHT * size:
            call_at(exchange["revise"], wrapped, sample, X)
            if exchange["verdict"] >= STUCK:
                break
            if exchange["verdict"] == CHANGED:
                least_misfit, least_step = np.inf, np.inf
                continue
        stalled = misfit >= _STALLED * least_misfit and step >= _STALLED * least_step
        if stalled and fresh and step <= _WORST_FLOOR * size:
            residual_floor = 3.0 * max(misfit, least_misfit) / size
            error_floor = 3.0 * max(step, least_step) / size
        slack = 8.0 * size if stalled else size
        is_small = misfit <= max(residual_limit, residual_floor * slack)
        is_wanting = exchange["verdict"] == UNSURE and not stalled and step > _ROUNDING * size
        if is_small and step <= max(error_limit * size, error_floor * slack) and not is_wanting:
            due = control["age"] >= control["probe_age"] or drift > control["probe_drift"]
            if due and not _still_contracts(wrapped, sample, X, hermitian, drift):
                break
            if exchange["revise"] and step < _AS_NEW * least_step < np.inf:
                control["recent"] = 0.0  # kinks have caused the corrections, and not wear
            control["residual_floor"], control["error_floor"] = residual_floor, error_floor
            return count, misfit, miss
        if stalled:
            break
        if count > 1 and not fresh:
            reach = step * (step / least_step) ** affordable_corrections(loop.costs)
            if reach > max(error_limit, error_floor) * size:
                break
        least_misfit, least_step = min(misfit, least_misfit), min(step, least_step)
        add(X, error, -1.0)
    return 0, 0.0, 0.0


@subroutine
def _still_contracts(wrapped: Any, sample: Sample, X: Array, hermitian: bool, drift: float) -> bool:
    """Check by power iteration that a correction shrinks an error in every direction.

    The data show only the directions that they excite. Without this, the equation could turn
    singular, or X could leave its branch, in a direction that no residual reveals.
    """
    loop = contents(wrapped)
    control, error = loop.control[0], loop.work[ERROR]
    units = loop.corrector.form[0]["is_scaled"], loop.weights, loop.work[WEIGHTED]
    kept, probed, direction = loop.work[KEPT_ERROR], loop.work[PROBED], loop.work[DIRECTION]
    assign(kept, error, 1.0)
    for i in range(X.size):
        short_loop()
        noise = (i * i * 7919 + i * 104729 + 3571 * control["age"] + 1009) % 2003 / 1001.5 - 1.0
        direction.flat[i] = noise / loop.weights.flat[i]
    assign(direction, direction, 0.3 * reciprocal(_size(direction, units)))
    add(direction, loop.work[PROBE], 1.0)
    length, contraction = _PROBE_SIZE / reciprocal(_size(X, units)), 0.0
    for _ in range(3 if drift > 4.0 * control["probe_drift"] else 2):
        if hermitian:
            add_adjoint(direction, 0.5)
        assign(direction, direction, length * reciprocal(_size(direction, units)))
        assign(probed, X, 1.0)
        add(probed, direction, 1.0)
        if not examine(wrapped, sample, probed, hermitian, True)[1]:
            return False
        add(direction, error, -1.0)
        add(direction, kept, 1.0)
        contraction = _size(direction, units) / length
    if not contraction <= _WORST_CONTRACTION:
        return False
    assign(loop.work[PROBE], direction, reciprocal(contraction * length))
    assign(error, kept, 1.0)
    if loop.derived.size:  # which is taken from the last residual
        examine(wrapped, sample, X, hermitian, False)
    if control["age"] == 0:
        control["fresh_contraction"] = contraction
    # The contraction grows in step with the drift, so it is safe until that has grown this much.
    growth = min(1.25 * _WORST_CONTRACTION / max(contraction, 1e-3), 8.0)
    control["probe_age"], control["probe_drift"] = growth * control["age"], growth * drift
    return True
