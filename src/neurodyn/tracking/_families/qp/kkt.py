"""The optimality (KKT) conditions of a quadratic program, as a piecewise equation for the loop.

The n bounds on x and the m rows of A count alike as n + m *constraints*. The loop's unknown z holds
x, a multiplier for each constraint, and the sum of the violations. `sides` is the
working set: 1 for a constraint that is held at its upper bound, −1 at its lower, and otherwise 0.

The free variables and the multipliers of the held rows are the *basis*. They solve a linear system,
whose matrix is a principal part of ``[[H, Aᵀ], [A, 0]]``. The rest of z follows from them.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import norm, reciprocal
from neurodyn._linalg.symmetric import both_products, clear
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import reals, short_loop
from neurodyn._native.vectors import add_scaled, copy, copy_scaled, dot, squared
from neurodyn.tracking._loop.equation import Sample

_WIDEST_WEIGHTS = 1e3
_SMALLEST_SHARE = 1e-16
_GROWTH = 30.0  # of f, and so of the multipliers, after which the weights must be found anew


@subroutine
def gather_bounds(qp: Any, sample: Sample) -> float:
    """Fill `qp.bounds`, and return the scaled residual of z = 0; NaN if two bounds conflict."""
    A, lower, upper, x_min, x_max = sample[2:]
    f, n, m = reals(sample[1]), len(sample[0]), len(A)
    low, high, spare = qp.bounds[0], qp.bounds[1], qp.vectors[0]
    copy(low, reals(x_min), n)
    copy(high, reals(x_max), n)
    copy(low[n:], reals(lower), m)
    copy(high[n:], reals(upper), m)
    conflicts, gaps, scales = 0, spare[n:], qp.scales[n:]
    for j in range(np.uint64(n)):
        spare[j] = f[j] * qp.scales[j]
    for i in range(np.uint64(n + m)):
        least, most = low[i], high[i]
        conflicts += not least <= most
        gaps[i] = ((least if least > 0.0 else 0.0) + (most if most < 0.0 else 0.0)) * scales[i]
    return np.nan if conflicts else norm(spare[: 2 * n + m])


@kernel
def held_bound(qp: Any, i: int) -> float:
    """Return the bound at which constraint `i` is held."""
    return qp.bounds[1, i] if qp.sides[i] > 0 else qp.bounds[0, i]


@subroutine
def multiply(qp: Any, sample: Sample, z: Array, values: Array) -> None:
    """Fill `values` with x and A x, and `qp.gradient` with ``(H + Hᵀ) x / 2 + Aᵀ λ``."""
    H, A, n, x, gradient = sample[0], sample[2], len(sample[0]), qp.x, qp.gradient
    copy_scaled(x, 0.5, z, n)
    clear(gradient, n)
    both_products(reals(H), n, n, x, x, values, gradient)
    add_scaled(gradient, 1.0, values, n)
    copy(x, z, n)
    copy(values, z, n)
    both_products(reals(A), len(A), n, x, z[2 * n :], values[n:], gradient)


@subroutine
def measure(qp: Any, sample: Sample, z: Array, residual: Array) -> bool:
    """Complete z from its basis, and fill `qp.values` and the scaled residual.

    Returns False on NaN, or if the weights are out of date. A constraint whose bound has become
    infinite stays where it is, until it is released.
    """
    n, m = len(sample[0]), len(sample[2])
    sides, values, multipliers, gradient = qp.sides, qp.values, z[n:], qp.gradient
    for j in range(np.uint64(n)):
        short_loop()
        if sides[j] and abs(held_bound(qp, j)) < np.inf:
            z[j] = held_bound(qp, j)
    # These loops have no branches, so that they run in vectors.
    for i in range(np.uint64(n + m)):
        multipliers[i] = multipliers[i] if sides[i] else 0.0
    multiply(qp, sample, z, values)
    f, scales = reals(sample[1]), qp.scales
    for j in range(np.uint64(n)):
        slope, scale, is_held = gradient[j] + f[j], scales[j], sides[j] != 0
        multipliers[j], residual[j] = -slope if is_held else 0.0, 0.0 if is_held else slope * scale
    low, high, gaps, scales = qp.bounds[0], qp.bounds[1], residual[n:], qp.scales[n:]
    violation, total = 0.0, 0.0
    for i in range(np.uint64(n + m)):
        above, below, scale = values[i] - high[i], values[i] - low[i], scales[i]
        violation += (above if above > 0.0 else 0.0) - (below if below < 0.0 else 0.0)
        total += values[i]
        gap = above if sides[i] > 0 else below
        gaps[i] = gap * scale if (sides[i] != 0) & (abs(gap) < np.inf) else 0.0
    z[-1] = violation
    return math.isfinite(total) and norm(sample[1]) <= qp.largest_f[0]


@kernel
def excess_of(qp: Any, i: int) -> float:
    """Return how far the last x that was measured lies beyond the bounds of constraint `i`."""
    above, below = qp.values[i] - qp.bounds[1, i], qp.bounds[0, i] - qp.values[i]
    return above if above > below else below


@subroutine
def reach_of(qp: Any, A: Array, z: Array, i: int) -> float:
    """Return the size against which the value of constraint `i` is rounded.

    That is the norm of its row times that of x, in the user's units or in ours, whichever is less.
    A row of zeros has no unit, but its bounds may still be off by rounding.
    """
    n, scaled_x, scaled_row = A.shape[1], 0.0, squared(qp.scales[min(i, A.shape[1] - 1)])
    for j in range(np.uint64(n)):
        scaled_x += squared(z[j] / qp.scales[j])
    plain_row = 1.0
    if i >= n:
        plain_row, scaled_row = dot(A[i - n], A[i - n], n), 1.0 / squared(row_scale(qp, A[i - n]))
    return math.sqrt(min(plain_row * dot(z, z, n), scaled_row * scaled_x)) if plain_row else 1.0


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
def least_size(qp: Any, n: int, size: float) -> float:
    """Return the scaled size below which x counts as zero, where all of z has this `size`.

    An x at zero is no measure of its own error. But neither are the multipliers, which dwarf x in
    a nearly linear program. So the nearest bound decides.
    """
    nearest = size
    for i in range(len(qp.sides)):
        for side in range(2):
            short_loop()
            distance = abs(qp.bounds[side, i]) * qp.scales[n + i]
            nearest = distance if 0.0 < distance < nearest else nearest
    return max(nearest, _SMALLEST_SHARE * size) / _WIDEST_WEIGHTS


@subroutine
def find_weights(qp: Any, f: Array, z: Array) -> None:
    """Weigh errors so that x is accurate in our units and the user's, beside any multipliers."""
    n, weights, scaled = len(f), reals(qp.weights), qp.vectors[0]
    for i in range(np.uint64(len(z))):
        short_loop()
        scaled[i] = z[i] / qp.scales[i]
    size, whole = norm(scaled[:n]), norm(scaled[: len(z) - 1]) + 1e-290
    stretch, share = size * reciprocal(norm(z[:n])), max(size, least_size(qp, n, whole)) / whole
    for j in range(np.uint64(n)):
        short_loop()
        weights[j] = min(max(stretch * qp.scales[j], 1.0), _WIDEST_WEIGHTS) / qp.scales[j]
    for i in range(np.uint64(2 * n), np.uint64(len(z) - 1)):
        short_loop()
        weights[i] = share / qp.scales[i]
    qp.largest_f[0] = _GROWTH * norm(f)
