"""The chord iteration: Newton's method with old factors, and a check that they still contract."""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.hermitian import add_adjoint
from neurodyn._linalg.matrices import add, assign, norm, reciprocal
from neurodyn._native.calls import call_at
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, specialize, subroutine
from neurodyn.tracking._loop.corrector import correct
from neurodyn.tracking._loop.equation import Sample, residual
from neurodyn.tracking._loop.piecewise import CHANGED, KEPT, STUCK, UNSURE
from neurodyn.tracking._loop.predictor import is_skipping, may_skip
from neurodyn.tracking._loop.schedule import ADOPTED, IDLE, affordable_corrections, ask_for_renewal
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
# The contractions at which a renewal begins, and at which factors are given up: at once, or while
# that renewal is under way.
_WORN, _WORST_CONTRACTION, _LAST_CONTRACTION = 0.3, 0.5, 0.75
_MARGIN = 2.5  # by how much the inverse's norm may have grown while its factors contract
_DEPTH = 0.2  # the share of a harmless residual to which a solution that is kept is corrected
_NOISY = 1e4  # tolerances by which a prediction misses, if small errors in the history do no harm

SKIPPED = -1.0


@subroutine
def measure(wrapped: Any, sample: Sample, X: Array, hermitian: bool) -> tuple[float, bool]:
    """Return the norm of the residual of X, and whether X is acceptable."""
    loop = contents(wrapped)
    admissible = residual(loop.kernels, sample, X, loop.work[RESIDUAL], hermitian)
    misfit = norm(loop.work[RESIDUAL])
    return misfit, admissible and misfit < np.inf


@subroutine
def _estimate_error(wrapped: Any, misfit: float) -> bool:
    loop = contents(wrapped)
    if loop.exchange[0]["correct"]:
        call_at(loop.exchange[0]["correct"], wrapped)
        return True
    return correct(loop.corrector, loop.work[RESIDUAL], misfit, loop.work[ERROR])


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

    Returns the residuals measured (0 for failure), the norm of the last, and the relative error of
    the prediction. The last correction is left unapplied, so that the residual is that of X.

    A *harmless* residual is so small that the norm of the inverse bounds the error. A prediction
    that has one needs no correction, and its error is given as `SKIPPED`. The solutions that are
    kept must be better than that, for predictions from them to be harmless in their turn.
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
    error_limit *= 0.5 if control["stage"] > IDLE else 1.0  # as worn factors underrate the error
    least_misfit, least_step, miss, count = np.inf, np.inf, 0.0, 0
    exchange["verdict"] = KEPT
    is_probe_due = control["age"] >= control["probe_age"] or drift > control["probe_drift"]
    slope = 0.0 if loop.has_callbacks else loop.corrector.form[0]["least_slope"] / _MARGIN
    while count < _MAX_CORRECTIONS * (1 + control["revisions"]):
        count += 1
        if hermitian:
            add_adjoint(X, 0.5)
        misfit, usable = measure(wrapped, sample, X, hermitian)
        size = _size(X, units)
        harmless = min(residual_limit, loop.tolerance * size * slope)
        if usable and misfit < harmless and not is_probe_due:
            if count == 1 and may_skip(loop.history):
                return count, misfit, SKIPPED
            if miss > _NOISY * loop.tolerance:
                assign(error, error, 0.0)
                return count, misfit, miss
        if not (usable and _estimate_error(wrapped, misfit)):
            break
        step = _size(error, units)
        if not step < np.inf:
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
        if stalled and is_small:
            control["deepest_residual"] = 3.0 * misfit * reciprocal(size)
        deepest = control["deepest_residual"] * size
        if step > _WORN * least_step and misfit > deepest:
            ask_for_renewal(control, exchange)
        if miss <= loop.tolerance and is_skipping(loop.history):
            is_wanting |= misfit > _DEPTH * harmless > deepest and count < 4
        if is_small and step <= max(error_limit * size, error_floor * slack) and not is_wanting:
            if is_probe_due and not _probe(loop.kernels, wrapped, sample, X, hermitian, drift):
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


def _probe(kernels: Any, *arguments: Any) -> bool:
    return _still_contracts(*arguments)


@specialize(_probe)
def _compile_probe(kernels: Any, *arguments: Any) -> Any:
    if hasattr(kernels.instance_class, "revise"):  # never probed, so spare it the compile time
        return lambda kernels, *arguments: True
    return lambda kernels, *arguments: _still_contracts(*arguments)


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
        noise = ((i * i + 13 * i + control["age"] + 1) * 2654435761 >> 16 & 1023) - 511.5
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
        misfit, usable = measure(wrapped, sample, probed, hermitian)
        if not (usable and _estimate_error(wrapped, misfit)):
            return False
        add(direction, error, -1.0)
        add(direction, kept, 1.0)
        contraction = _size(direction, units) / length
    if contraction > _WORN:
        ask_for_renewal(control, loop.exchange[0])
    if not contraction <= (_LAST_CONTRACTION if control["stage"] > IDLE else _WORST_CONTRACTION):
        return False
    assign(loop.work[PROBE], direction, reciprocal(contraction * length))
    assign(error, kept, 1.0)
    if loop.derived.size:  # which is taken from the last residual
        measure(wrapped, sample, X, hermitian)
    if control["age"] == 0 and control["stage"] != ADOPTED:
        control["fresh_contraction"] = contraction
    # The contraction grows in step with the drift, so it is safe until that has grown this much.
    aim = 1.2 * (_WORST_CONTRACTION if contraction > _WORN else _WORN)
    growth = min(aim / max(contraction, 1e-3), 8.0)
    control["probe_age"], control["probe_drift"] = growth * control["age"], growth * drift
    return True
