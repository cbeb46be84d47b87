"""The optimality (KKT) conditions of a quadratic program, as a piecewise equation for the loop.

The n bounds on x and the m rows of A count alike as n + m *constraints*. The loop's unknown z holds
x, a multiplier for each constraint, and the largest violation that was measured. `sides` is the
working set: 1 for a constraint that is held at its upper bound, −1 at its lower, and otherwise 0.

The free variables and the multipliers of the held rows are the *basis*. They solve a linear system,
whose matrix is a principal part of ``[[H, Aᵀ], [A, 0]]``. The rest of z follows from them.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import invert
from neurodyn._linalg.matrices import PLAIN, TRANSPOSED, norm, reciprocal
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import reals, short_loop
from neurodyn._native.vectors import add_scaled, copy, dot, squared
from neurodyn.tracking._loop.equation import Sample

_WIDEST_WEIGHTS = 1e3

_gemv = fortran("gemv")


@subroutine
def gather_bounds(qp: Any, sample: Sample) -> float:
    """Fill `qp.bounds`, and return the scaled residual of z = 0; NaN if two bounds conflict."""
    _, f, A, lower, upper, x_min, x_max = sample
    n, m, low, high, spare = len(f), len(A), qp.bounds[0], qp.bounds[1], qp.vectors[0]
    copy(low, reals(x_min), n)
    copy(high, reals(x_max), n)
    copy(low[n:], reals(lower), m)
    copy(high[n:], reals(upper), m)
    conflicts, gaps, scales = 0, spare[n:], qp.scales[n:]
    for j in range(np.uint64(n)):
        spare[j] = f[j, 0] * qp.scales[j]
    for i in range(np.uint64(n + m)):
        conflicts += not low[i] <= high[i]
        gaps[i] = (low[i] if low[i] > 0.0 else high[i] if high[i] < 0.0 else 0.0) * scales[i]
    return np.nan if conflicts else norm(spare[: 2 * n + m])


@kernel
def held_bound(qp: Any, i: int) -> float:
    """Return the bound at which constraint `i` is held."""
    return qp.bounds[1, i] if qp.sides[i] > 0 else qp.bounds[0, i]


@subroutine
def add_gradient(sample: Sample, z: Array, out: Array) -> None:
    """Add ``H x + Aᵀ λ`` to `out`, with the symmetric part of H."""
    H, A, n = sample[0], sample[2], len(sample[0])
    _gemv(PLAIN, n, n, 0.5, H, n, z, 1, 1.0, out, 1)
    _gemv(TRANSPOSED, n, n, 0.5, H, n, z, 1, 1.0, out, 1)
    multipliers = z[2 * n :]
    for i in range(np.uint64(len(A))):
        if multipliers[i] != 0.0:
            add_scaled(out, multipliers[i], A[i], n)


@subroutine
def measure(qp: Any, sample: Sample, z: Array, residual: Array) -> bool:
    """Complete z from its basis, and fill `qp.values` and the scaled residual; False on NaN.

    A constraint whose bound has become infinite stays where it is, until it is released.
    """
    A, n, m = sample[2], len(sample[0]), len(sample[2])
    sides, values, multipliers, gradient = qp.sides, qp.values, z[n:], qp.vectors[0]
    for j in range(np.uint64(n)):
        short_loop()
        if sides[j] and abs(held_bound(qp, j)) < np.inf:
            z[j] = held_bound(qp, j)
    for i in range(np.uint64(n), np.uint64(n + m)):
        multipliers[i] = multipliers[i] if sides[i] else 0.0
    copy(gradient, reals(sample[1]), n)
    add_gradient(sample, z, gradient)
    copy(values, z, n)
    if m:
        _gemv(TRANSPOSED, n, m, 1.0, A, n, z, 1, 0.0, values[n:], 1)
    for j in range(np.uint64(n)):
        multipliers[j] = -gradient[j] if sides[j] else 0.0
        residual[j] = 0.0 if sides[j] else gradient[j] * qp.scales[j]
    gaps, scales = residual[n:], qp.scales[n:]
    for i in range(np.uint64(n), np.uint64(n + m)):
        gap = values[i] - held_bound(qp, i)
        gaps[i] = gap * scales[i] if sides[i] != 0 and abs(gap) < np.inf else 0.0
    violation, total = 0.0, 0.0
    for i in range(np.uint64(n + m)):
        short_loop()
        violation, total = max(violation, excess_of(qp, i)), total + values[i]
    z[-1] = violation
    return math.isfinite(total)


@kernel
def excess_of(qp: Any, i: int) -> float:
    """Return how far the last x that was measured lies beyond the bounds of constraint `i`."""
    return max(qp.values[i] - qp.bounds[1, i], qp.bounds[0, i] - qp.values[i])


@subroutine
def reach_of(qp: Any, A: Array, z: Array, i: int) -> float:
    """Return the size against which the value of constraint `i` is rounded.

    That is the norm of its row times that of x, in the user's units or in ours, whichever is less.
    """
    n, scaled_x, scaled_row = A.shape[1], 0.0, squared(qp.scales[min(i, A.shape[1] - 1)])
    for j in range(np.uint64(n)):
        scaled_x += squared(z[j] / qp.scales[j])
    plain_row = 1.0
    if i >= n:
        plain_row, scaled_row = dot(A[i - n], A[i - n], n), 1.0 / squared(row_scale(qp, A[i - n]))
    return math.sqrt(min(plain_row * dot(z, z, n), scaled_row * scaled_x))


@kernel
def row_scale(qp: Any, row: Array) -> float:
    """Return the factor that gives a row of A the norm 1, in the scaled variables."""
    total = 0.0
    for j in range(np.uint64(len(row))):
        total += squared(row[j] * qp.scales[j])
    return reciprocal(math.sqrt(total))


@subroutine
def find_scales(qp: Any, sample: Sample, is_uniform: bool) -> None:
    """Choose units for z in which H has a unit diagonal, and each constraint a unit row.

    If `is_uniform`, all variables share the unit of the one with the largest curvature.
    """
    H, A, n, largest = sample[0], sample[2], len(sample[0]), 0.0
    for j in range(n):
        short_loop()
        largest = max(largest, H[j, j])
    for j in range(n):
        short_loop()
        curvature = H[j, j] if H[j, j] > 0.0 and not is_uniform else largest
        qp.scales[j] = reciprocal(math.sqrt(curvature))
        qp.scales[n + j] = 1.0 / qp.scales[j]
    for i in range(len(A)):
        qp.scales[2 * n + i] = row_scale(qp, A[i])


@subroutine
def _find_weights(qp: Any, n: int, z: Array) -> None:
    """Weigh errors so that x is accurate in our units and the user's, beside any multipliers."""
    weights, scaled = reals(qp.weights), qp.vectors[0]
    for i in range(np.uint64(len(z))):
        scaled[i] = z[i] / qp.scales[i]
    size = norm(scaled[:n])
    stretch, share = size * reciprocal(norm(z[:n])), size * reciprocal(norm(scaled[: len(z) - 1]))
    for j in range(np.uint64(n)):
        weights[j] = min(max(stretch * qp.scales[j], 1.0), _WIDEST_WEIGHTS) / qp.scales[j]
    for i in range(np.uint64(2 * n), np.uint64(len(z) - 1)):
        weights[i] = max(share, 1 / _WIDEST_WEIGHTS) / qp.scales[i]


@subroutine
def invert_basis(qp: Any, sample: Sample, z: Array) -> bool:
    """List the basis of the working set and invert its matrix; False if that is singular."""
    H, A, n, basis = sample[0], sample[2], len(sample[0]), qp.basis
    free, order = 0, 0
    for i in range(len(qp.sides)):
        if (qp.sides[i] == 0) == (i < n):
            if i >= n and order == 2 * free:
                return False
            basis[order] = i if i < n else n + i
            free, order = free + (i < n), order + 1
    qp.order[0] = order
    find_scales(qp, sample, False)
    _find_weights(qp, n, z)
    matrix, units = qp.square[: order * order].reshape(order, order), qp.vectors[0]
    reals(matrix)[:] = 0.0
    for a in range(np.uint64(order)):
        units[a] = qp.scales[basis[a]]
        i = np.uint64(basis[a])
        for b in range(np.uint64(min(a + 1, free))):
            short_loop()
            j = np.uint64(basis[b])
            entry = 0.5 * (H[i, j] + H[j, i]) if a < free else A[basis[a] - 2 * n, j]
            matrix[a, b] = matrix[b, a] = entry * units[a] * units[b]
    if not invert(matrix, qp.pivoting):
        return False
    for a in range(np.uint64(order)):
        row, source = qp.inverse[a], matrix[a]
        for b in range(np.uint64(order)):
            row[b] = source[b] * units[a] * units[b]
    return True


@kernel
def times_inverse(qp: Any, packed: Array, out: Array, form: int) -> None:
    """Multiply a vector in the order of the basis by the inverse, `PLAIN` or `TRANSPOSED`."""
    order, width = qp.order[0], qp.inverse.shape[1]
    _gemv(PLAIN + TRANSPOSED - form, order, order, 1.0, qp.inverse, width, packed, 1, 0.0, out, 1)


@subroutine
def solve_basis(qp: Any, residual: Array, out: Array) -> None:
    """Fill `out` with the error of z that causes this scaled residual."""
    packed, solved = qp.vectors[0], qp.vectors[1]
    for a in range(np.uint64(qp.order[0])):
        short_loop()
        place = np.uint64(qp.basis[a])
        packed[a] = residual[place] / qp.scales[place]
    times_inverse(qp, packed, solved, PLAIN)
    out[:] = 0.0
    for a in range(np.uint64(qp.order[0])):
        short_loop()
        out[np.uint64(qp.basis[a])] = solved[a]
