"""Changes of the working set, each of which adds a row and a column to the basis or removes them.

The old inverse follows by an update of rank one. A constraint enters as in the dual method of
Goldfarb and Idnani, which makes room for one that depends on those already held. Nothing here need
be exact: the loop measures the outcome, and turns to the careful solver if it is stuck.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import add
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import reals, short_loop
from neurodyn._native.vectors import dot, squared
from neurodyn.tracking._families.qp.basis import (
    SMALLEST_PIVOT,
    border,
    is_flat_without,
    shrink,
    solve_basis,
)
from neurodyn.tracking._families.qp.kkt import excess_of, held_bound, multiply, reach_of, row_scale
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._loop.piecewise import CHANGED, KEPT, STUCK, TOO_FAR, UNSURE

_ROUNDING = 1e-14


@subroutine
def revise_working_set(qp: Any, sample: Sample, z: Array, error: Array, budget: float) -> int:
    """Release a constraint that pulls the wrong way, or else hold the one that is most violated."""
    n, total, size = len(sample[0]), 0.0, 0.0
    for i in range(np.uint64(len(z))):
        unit = 1.0 / qp.scales[i]
        total, size = total + squared(error[i] * unit), size + squared(z[i] * unit)
    doubt, suspects, faults, slight = 4.0 * math.sqrt(total), 0, 0, 0
    nothing = _ROUNDING * math.sqrt(size)
    sides, multipliers, scales = qp.sides, z[n:], qp.scales[n:]
    low, high = qp.bounds[0], qp.bounds[1]
    for i in range(np.uint64(len(sides))):  # without branches, so that it runs in vectors
        side, least, most, scale = sides[i], low[i], high[i], scales[i]
        excess = excess_of(qp, i)
        pull = -multipliers[i] if side > 0 else multipliers[i]
        is_held, excess = (side != 0) & (least < most), excess if side == 0 else 0.0
        is_lost = ((side > 0) & (most == np.inf)) | ((side < 0) & (least == -np.inf))
        suspects += (is_held & (pull > 0.0)) | (excess > 0.0) | is_lost
        faults += (is_held & (pull > doubt * scale)) | (excess * scale > doubt)
        slight += is_held & (abs(pull) < max(doubt, nothing) * scale)
    leaving = _worst_multiplier(qp, sample, z, error) if suspects else -1
    entering = _worst_violation(qp, sample[2], z, error) if suspects and leaving < 0 else -1
    if leaving < 0 and entering < 0:
        # Where H is nearly singular, the sign of a slight multiplier can move x a long way.
        if slight and doubt < 100.0 * nothing and _has_tie(qp, sample, z, 100.0 * nothing):
            return STUCK
        return UNSURE if slight else KEPT
    if max(faults, 1) > budget:
        return TOO_FAR
    add(z, error, -1.0)
    is_done = _release(qp, sample, z, leaving) if leaving >= 0 else _hold(qp, sample, z, entering)
    return CHANGED if is_done else STUCK


@subroutine
def _has_tie(qp: Any, sample: Sample, z: Array, nothing: float) -> bool:
    """Tell whether x could leave a constraint at no cost.

    The careful solver must then choose among the minima, or x would jump when that next does.
    """
    n = len(sample[0])
    for i in range(len(qp.sides)):
        is_idle = qp.sides[i] != 0 and abs(z[n + i]) < nothing * qp.scales[n + i]
        if is_idle and qp.bounds[0, i] < qp.bounds[1, i] and is_flat_without(qp, sample, i):
            return True
    return False


@subroutine
def _worst_multiplier(qp: Any, sample: Sample, z: Array, error: Array) -> int:
    """Return the constraint whose multiplier has the wrong sign beyond doubt, or −1."""
    H, A, n = sample[0], sample[2], len(sample[0])
    worst, largest = -1, 0.0
    for i in range(len(qp.sides)):
        if qp.sides[i] == 0 or qp.bounds[0, i] == qp.bounds[1, i]:
            continue
        if abs(held_bound(qp, i)) == np.inf:
            return i
        pull = -qp.sides[i] * z[n + i]
        if pull > largest * qp.scales[n + i]:
            doubt = abs(error[n + i])
            if i < n:
                doubt += _absolute_dot(H[i], error)
                for row in range(len(A)):
                    short_loop()
                    doubt += abs(A[row, i] * error[2 * n + row])
            if pull > 2.0 * doubt:
                worst, largest = i, pull / qp.scales[n + i]
            else:  # so that no multiplier is reported with the wrong sign
                error[n + i] -= z[n + i] if i >= n else 0.0
                z[n + i] = 0.0
    return worst


@subroutine
def _worst_violation(qp: Any, A: Array, z: Array, error: Array) -> int:
    """Return the constraint that is most violated beyond doubt, or −1."""
    n, worst, largest = A.shape[1], -1, 0.0
    for i in range(len(qp.sides)):
        excess = excess_of(qp, i)
        if qp.sides[i] == 0 and excess * qp.scales[n + i] > largest:
            doubt = 2.0 * (abs(error[i]) if i < n else _absolute_dot(A[i - n], error))
            if excess > doubt and excess > doubt + _ROUNDING * reach_of(qp, A, z, i):
                worst, largest = i, excess * qp.scales[n + i]
    return worst


@kernel
def _absolute_dot(row: Array, vector: Array) -> float:
    total = 0.0
    for j in range(np.uint64(len(row))):
        total += abs(row[j] * vector[j])
    return total


@subroutine
def _release(qp: Any, sample: Sample, z: Array, i: int) -> bool:
    """Drop constraint `i`, and move z to the minimum without it; False if there is none."""
    n = len(sample[0])
    is_done = border(qp, sample, z, i, z[n + i]) if i < n else shrink(qp, z, n + i, z[n + i])
    if is_done:
        qp.sides[i], z[n + i] = 0, 0.0
    return is_done


@subroutine
def _hold(qp: Any, sample: Sample, z: Array, i: int) -> bool:
    """Raise the multiplier of constraint `i` until x meets it; False if nothing gives way.

    Any other constraint whose multiplier falls to zero on the way is released.
    """
    A, n, sides, scales = sample[2], len(sample[0]), qp.sides, qp.scales
    normal, scaled, change = qp.vectors[3], qp.vectors[4], qp.vectors[5][: len(z)]
    side = 1 if qp.values[i] > qp.bounds[1, i] else -1
    if i >= n:  # the row may have grown or shrunk since the scales were found
        scale = row_scale(qp, A[i - n])
        reals(qp.weights)[n + i] *= scales[n + i] / scale
        scales[n + i] = scale
    scaled[:] = 0.0
    for j in range(n):
        short_loop()
        normal[j] = side * (A[i - n, j] if i >= n else 1.0 * (j == i))
        scaled[j] = -normal[j] * scales[j]
    target, force = side * qp.bounds[1 if side > 0 else 0, i], 0.0
    while True:
        solve_basis(qp, scaled, change)
        held, fixed = 0, 0
        for k in range(len(sides)):
            short_loop()
            held, fixed = held + (sides[k] != 0), fixed + (sides[k] != 0 and k < n)
        if fixed:
            multiply(qp, sample, change, qp.vectors[0])
            for j in range(n):
                short_loop()
                change[n + j] = -qp.gradient[j] - normal[j] if sides[j] else 0.0
        length, blocking, rate = np.inf, -1, -dot(normal, change, n)
        if held < n and rate * squared(scales[n + i]) > SMALLEST_PIVOT:
            length = (dot(normal, z, n) - target) / rate
        for k in range(len(sides)):
            fall = -sides[k] * change[n + k]
            falls = fall * scales[n + i] > SMALLEST_PIVOT * scales[n + k]
            if falls and qp.bounds[0, k] < qp.bounds[1, k] and abs(z[n + k]) < length * fall:
                length, blocking = abs(z[n + k]) / fall, k
        if not length < np.inf:
            return False
        add(z, change, length)
        force += length
        if blocking < 0:
            break
        if not _release(qp, sample, z, blocking):
            return False
    is_done = shrink(qp, z, i, 0.0) if i < n else border(qp, sample, z, n + i, 0.0)
    if is_done:
        sides[i], z[n + i] = side, side * force
    return is_done
