"""A covariance matrix kept as ``P = U D Uᴴ``, with U unit upper triangular and D diagonal.

In this form P stays positive whatever the rounding, keeps its accuracy where the plain matrix
would need twice the digits, and takes half the memory traffic. Row j of `columns` holds column j
of U, its unit diagonal included, padded with zeros to whole vectors. The updates are Bierman's and
Agee and Turner's. Columns are taken in fours, so one to four spares follow, with zeros in D.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, short_loop, total
from neurodyn._native.vectors import add_scaled, aligned_zeros, dot, padded, squared

_SHORT = 6 * LANES


def zero_covariances(count: int, width: int, dtype: Any) -> tuple[Array, Array]:
    """Return the columns and the diagonals of `count` matrices of zeros."""
    n_columns = (width | 3) + 1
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
    four, length = _next_in_use(diagonal, 0, len(gain))
    sums = _project(columns, four, gradient, 0, length)
    while length:
        a, variance, reciprocal = _shrink(diagonal, four[0], total(sums[0]), variance, reciprocal)
        b, variance, reciprocal = _shrink(diagonal, four[1], total(sums[1]), variance, reciprocal)
        c, variance, reciprocal = _shrink(diagonal, four[2], total(sums[2]), variance, reciprocal)
        d, variance, reciprocal = _shrink(diagonal, four[3], total(sums[3]), variance, reciprocal)
        following, next_length = _next_in_use(diagonal, four[3] + 1, len(gain))
        # The next projections give the processor work while it waits for these divisions. Along
        # long columns, they let it fetch the next four while it stores these.
        together, at = length if min(length, next_length) > _SHORT else 0, 0
        sums = _project(columns, following, gradient, together, next_length)
        while at < together:
            short_loop()
            sums = _add_products(sums, columns, following, gradient, at)
            _exchange_four(columns, four, at, (a, b, c, d), gain)
            at += LANES
        while at < length:
            short_loop()
            _exchange_four(columns, four, at, (a, b, c, d), gain)
            at += LANES
        four, length = following, next_length
    return variance


@kernel
def _next_in_use(diagonal: Array, j: int, longest: int) -> tuple[Any, int]:
    """Return the next four columns with any variance, or spare ones, and their length if any."""
    if j + 4 < len(diagonal):
        own = diagonal[j:]
        if (own[0] != 0) & (own[1] != 0) & (own[2] != 0) & (own[3] != 0):
            return (j, j + 1, j + 2, j + 3), padded(j + 4)
    a = _in_use_from(diagonal, j)
    b = _in_use_from(diagonal, a + 1)
    c = _in_use_from(diagonal, b + 1)
    d = _in_use_from(diagonal, c + 1)
    return (a, b, c, d), min(padded(d + 1), longest) if a < len(diagonal) - 1 else 0


@kernel
def _in_use_from(diagonal: Array, j: int) -> int:
    while j < len(diagonal):
        if diagonal[np.uint64(j)] != 0:
            return j
        j += 1
    return len(diagonal) - 1


@kernel
def _project(columns: Array, four: Any, gradient: Array, at: int, stop: int) -> Any:
    """Return vectors whose totals are the gradient's products with parts of four columns."""
    zero = 0.0 * gradient[lanes_at(0)]
    sums = zero, zero, zero, zero
    while at < stop:
        short_loop()
        sums = _add_products(sums, columns, four, gradient, at)
        at += LANES
    return sums


@kernel
def _add_products(sums: Any, columns: Array, four: Any, gradient: Array, at: int) -> Any:
    shared = gradient[lanes_at(at)]
    return (
        sums[0] + columns[lanes_at(four[0], at)] * shared,
        sums[1] + columns[lanes_at(four[1], at)] * shared,
        sums[2] + columns[lanes_at(four[2], at)] * shared,
        sums[3] + columns[lanes_at(four[3], at)] * shared,
    )


@kernel
def _shrink(diagonal: Array, j: int, projection: Any, variance: float, reciprocal: float) -> Any:
    """Update one entry of D. Return the factors for `_exchange`, and the variance so far."""
    weighted = diagonal[np.uint64(j)] * projection.conjugate()
    grown = variance + (weighted * projection).real
    new_reciprocal = 1.0 / grown
    diagonal[np.uint64(j)] *= variance * new_reciprocal
    return (-projection * reciprocal, weighted), grown, new_reciprocal


@kernel
def _exchange_four(columns: Array, four: Any, at: int, factors: Any, gain: Array) -> None:
    part = _exchange(columns, lanes_at(four[0], at), factors[0], gain[lanes_at(at)])
    part = _exchange(columns, lanes_at(four[1], at), factors[1], part)
    part = _exchange(columns, lanes_at(four[2], at), factors[2], part)
    gain[lanes_at(at)] = _exchange(columns, lanes_at(four[3], at), factors[3], part)


@kernel
def _exchange(columns: Array, place: Any, factors: tuple[Any, Any], gain: Any) -> Any:
    """Update a vector of one column from the gain so far, and return its share added to that."""
    old = columns[place]
    columns[place] = old + factors[0] * gain
    return gain + factors[1] * old


@subroutine
def widen(columns: Array, diagonal: Array, index: int, variance: float, work: Array) -> None:
    """Add `variance` to one diagonal entry of P."""
    for at in range(0, index + 1, LANES):
        short_loop()
        work[lanes_at(at)] = 0.0 * columns[lanes_at(index, at)]
    work[index] = dilution = 1.0
    for j in range(index & -4, -1, -4):
        # Each column needs an entry of what the later ones leave, and cannot wait for their loop.
        d, dilution = _grow(diagonal, j + 3, work[j + 3], variance, dilution)
        entry = work[j + 2] + d[0] * columns[j + 3, j + 2]
        c, dilution = _grow(diagonal, j + 2, entry, variance, dilution)
        entry = work[j + 1] + d[0] * columns[j + 3, j + 1] + c[0] * columns[j + 2, j + 1]
        b, dilution = _grow(diagonal, j + 1, entry, variance, dilution)
        entry = work[j] + d[0] * columns[j + 3, j] + c[0] * columns[j + 2, j]
        a, dilution = _grow(diagonal, j, entry + b[0] * columns[j + 1, j], variance, dilution)
        at = j & -LANES
        while at >= 0:
            short_loop()
            part = _eliminate(columns, lanes_at(j + 3, at), d, work[lanes_at(at)])
            part = _eliminate(columns, lanes_at(j + 2, at), c, part)
            part = _eliminate(columns, lanes_at(j + 1, at), b, part)
            work[lanes_at(at)] = _eliminate(columns, lanes_at(j, at), a, part)
            at -= LANES


@kernel
def _grow(diagonal: Array, j: int, entry: Any, variance: float, dilution: float) -> Any:
    """Add to D what is left, ``variance / dilution``. Return the factors for `_eliminate` too."""
    old = diagonal[np.uint64(j)]
    if old == 0:
        return (0.0 * entry, 0.0 * entry), dilution
    diagonal[np.uint64(j)] = old + variance / dilution * squared(entry)
    ratio = variance / old
    dilution += ratio * squared(entry)
    return (-entry, ratio / dilution * entry.conjugate()), dilution


@kernel
def _eliminate(columns: Array, place: Any, factors: tuple[Any, Any], rest: Any) -> Any:
    """Take a vector of one column out of `rest`, update it from what is left, and return that."""
    old = columns[place]
    rest = rest + factors[0] * old
    columns[place] = old + factors[1] * rest
    return rest


@subroutine
def add_product(columns: Array, diagonal: Array, gradient: Array, factor: Any, to: Array) -> None:
    """Do ``to += factor * P @ conj(gradient)``."""
    for j in range(len(to)):
        projection = dot(columns[j], gradient, j + 1)
        add_scaled(to, factor * diagonal[j] * projection.conjugate(), columns[j], j + 1)


@subroutine
def variance_of(columns: Array, diagonal: Array, index: int) -> float:
    """Return one diagonal entry of P."""
    variance = 0.0
    for j in range(index, len(diagonal)):
        variance += diagonal[j] * squared(columns[j, index])
    return variance


def assign(columns: Array, diagonal: Array, indices: Array, root: Array) -> None:
    """Make P zero but at `indices`, where it is ``root @ root.T`` with `root` upper triangular."""
    columns[:] = np.eye(*columns.shape)
    diagonal[:] = 0.0
    columns[np.ix_(indices, indices)] = (root / root.diagonal()).T
    diagonal[indices] = root.diagonal() ** 2
