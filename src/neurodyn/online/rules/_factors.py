"""A covariance matrix kept as ``P = U D Uᴴ``, with U unit upper triangular and D diagonal.

In this form P stays positive whatever the rounding, keeps its accuracy where the plain matrix
would need twice the digits, and takes half the memory traffic. Row j of `columns` holds column j
of U, its unit diagonal included, padded with zeros to whole vectors. The updates are Bierman's and
Agee and Turner's. Columns are taken in fours, so their number is padded too, with zeros in D.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel, subroutine
from neurodyn._simd import LANES, add_scaled, aligned_zeros, dot, four_dots, padded, squared
from neurodyn._simd.lanes import lanes_at, short_loop


def zero_covariances(count: int, width: int, dtype: Any) -> tuple[Array, Array]:
    """Return the columns and the diagonals of `count` matrices of zeros."""
    n_columns = width + -width % 4
    # An odd number of cache lines to a row spreads the triangle over all the sets of the cache.
    columns = aligned_zeros((count, n_columns, padded(width) | LANES), dtype)
    columns[:, range(width), range(width)] = 1.0
    return columns, aligned_zeros((count, n_columns))


@subroutine
def absorb(columns: Array, diagonal: Array, gradient: Array, noise: float, gain: Array) -> float:
    """Update P for a measurement of ``gradient @ w`` with this noise variance.

    Returns the variance of its error; the weights should move by ``gain * error`` over that.
    A negative variance takes back an earlier measurement.
    """
    for at in range(0, len(gain), LANES):
        short_loop()
        gain[lanes_at(at)] = 0.0 * gradient[lanes_at(at)]
    variance, reciprocal = noise, 1.0 / noise
    j, length = _next_in_use(diagonal, 0)
    projections = four_dots(columns, j, gradient, length)
    while j < len(diagonal):
        a, variance, reciprocal = _shrink(diagonal, j, projections[0], variance, reciprocal)
        b, variance, reciprocal = _shrink(diagonal, j + 1, projections[1], variance, reciprocal)
        c, variance, reciprocal = _shrink(diagonal, j + 2, projections[2], variance, reciprocal)
        d, variance, reciprocal = _shrink(diagonal, j + 3, projections[3], variance, reciprocal)
        # The next projections give the processor work while it waits for these divisions.
        following, next_length = _next_in_use(diagonal, j + 4)
        projections, at = four_dots(columns, following, gradient, next_length), 0
        while at < length:
            short_loop()
            part = _exchange(columns, lanes_at(j, at), a, gain[lanes_at(at)])
            part = _exchange(columns, lanes_at(j + 1, at), b, part)
            part = _exchange(columns, lanes_at(j + 2, at), c, part)
            gain[lanes_at(at)] = _exchange(columns, lanes_at(j + 3, at), d, part)
            at += LANES
        j, length = following, next_length
    return variance


@kernel
def _next_in_use(diagonal: Array, j: int) -> tuple[int, int]:
    """Return the next four columns from `j` with any variance, and their length; zero if none."""
    while j < len(diagonal):
        if diagonal[j] + diagonal[j + 1] + diagonal[j + 2] + diagonal[j + 3] != 0:
            return j, padded(j + 1)
        j += 4
    return j, 0


@kernel
def _shrink(diagonal: Array, j: int, projection: Any, variance: float, reciprocal: float) -> Any:
    """Update one entry of D. Return the factors for `_exchange`, and the variance so far."""
    weighted = diagonal[np.uint64(j)] * projection.conjugate()
    grown = variance + (weighted * projection).real
    new_reciprocal = 1.0 / grown
    diagonal[np.uint64(j)] *= variance * new_reciprocal
    return (-projection * reciprocal, weighted), grown, new_reciprocal


@kernel
def _exchange(columns: Array, place: Any, factors: tuple[Any, Any], gain: Any) -> Any:
    """Update a vector of one column from the gain so far, and return its share added to that."""
    old = columns[place]
    columns[place] = old + factors[0] * gain
    return gain + factors[1] * old


@subroutine
def widen(columns: Array, diagonal: Array, index: int, variance: float, work: Array) -> None:
    """Add `variance` to one diagonal entry of P."""
    work[:] = 0.0
    work[index] = 1.0
    for j in range(index, -1, -1):
        entry = work[j]
        if entry == 0 or diagonal[j] == 0:
            continue
        column, length = columns[j], padded(j + 1)
        widened = diagonal[j] + variance * squared(entry)
        share = variance / widened
        variance, diagonal[j] = share * diagonal[j], widened
        add_scaled(work, -entry, column, length)
        add_scaled(column, share * entry.conjugate(), work, length)


@subroutine
def add_product(columns: Array, diagonal: Array, gradient: Array, factor: Any, to: Array) -> None:
    """Do ``to += factor * P @ conj(gradient)``."""
    for j in range(len(to)):
        projection = dot(columns[j], gradient, j + 1)
        add_scaled(to, factor * diagonal[j] * projection.conjugate(), columns[j], j + 1)


@subroutine
def variance_of(columns: Array, diagonal: Array, index: int) -> float:
    """Return one diagonal entry of P."""
    total = 0.0
    for j in range(index, len(diagonal)):
        total += diagonal[j] * squared(columns[j, index])
    return total


def assign(columns: Array, diagonal: Array, indices: Array, root: Array) -> None:
    """Make P zero but at `indices`, where it is ``root @ root.T`` with `root` upper triangular."""
    columns[:] = np.eye(*columns.shape)
    diagonal[:] = 0.0
    columns[np.ix_(indices, indices)] = (root / root.diagonal()).T
    diagonal[indices] = root.diagonal() ** 2
