"""Inverses, LU factors and the signs of determinants.

Kernels invert by Gauss-Jordan elimination, after scaling if rows and columns may have unlike units.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from neurodyn._checks import Array
from neurodyn._linalg.matrices import PLAIN, assign, largest_row_sum
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import driver, kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import add_scaled, copy_scaled, magnitude

EASY_CONDITION = 1e5  # up to here, a product with an inverse is as good as any solution

_EXPONENT_BITS = 0x7FF << 52

_gemm, _getrf = fortran("gemm"), fortran("getrf")


class Pivoting(NamedTuple):
    """Room for `invert`."""

    panel: Array
    swaps: Array
    pivots: Array
    rows: Array  # the scales of `even_rows`
    columns: Array


def new_pivoting(order: int, dtype: Any) -> Pivoting:
    """Return room for matrices up to this order."""
    panel = np.zeros((order, 8 if order <= 128 else 32), dtype)
    return Pivoting(panel, np.zeros(order, np.uint64), *np.ones((3, order)))


def kept_pivoting(order: int, dtype: np.dtype[Any]) -> Pivoting:
    """Return room that this thread may use until its next call."""
    return _kept_pivoting(order, dtype, threading.get_ident())


@functools.lru_cache(maxsize=16)
def _kept_pivoting(order: int, dtype: np.dtype[Any], thread: int) -> Pivoting:
    return new_pivoting(order, dtype)


@subroutine
def invert(a: Array, room: Pivoting) -> bool:
    """Invert `a` in place, by Gauss-Jordan elimination with column pivoting; False if singular.

    A few rows are eliminated among themselves, and then from all others by one product. Up to
    an order of several hundred, this is quicker than LAPACK's getrf and getri.
    """
    for top in range(0, len(a), room.panel.shape[1]):
        if not eliminate_panel(a, top, room):
            return False
    undo_swaps(a, room)
    return True


@kernel
def eliminate_panel(a: Array, top: int, room: Pivoting) -> bool:
    """Do the part of `invert` for the few rows from `top` on."""
    n, width = len(a), room.panel.shape[1]
    bottom = min(top + width, n)
    for i in range(top, bottom):
        if not _eliminate(a, i, top, bottom, room):
            return False
    for first, stop in ((0, top), (bottom, n)):
        for row in range(first, stop):
            part, kept = a[row, top:bottom], room.panel[row]
            for j in range(np.uint64(len(part))):
                short_loop()
                kept[j], part[j] = part[j], 0.0
        if stop > first:
            _gemm(
                PLAIN, PLAIN, n, stop - first, bottom - top,
                -1.0, a[top:], n, room.panel[first:], width, 1.0, a[first:], n,
            )  # fmt: skip
    return True


@kernel
def undo_swaps(a: Array, room: Pivoting) -> None:
    """Finish `invert`, after its last panel."""
    for i in range(len(a) - 1, -1, -1):
        here, other = a[i], a[room.swaps[i]]
        for j in range(np.uint64(len(a) if room.swaps[i] != i else 0)):
            here[j], other[j] = other[j], here[j]


@kernel
def _eliminate(a: Array, i: int, top: int, bottom: int, room: Pivoting) -> bool:
    # Unsigned indices need no test for wrapping.
    n, row, here = np.uint64(len(a)), a[i], np.uint64(i)
    best, largest = here, 0.0
    for j in range(here, n):
        if magnitude(row[j]) > largest:
            best, largest = np.uint64(j), magnitude(row[j])
    if not 1e-300 < largest < np.inf:
        return False
    if best != here:
        for k in range(n):
            short_loop()
            a[k, here], a[k, best] = a[k, best], a[k, here]
    room.swaps[i] = best
    room.pivots[i] = largest if (row[here].real > 0) == (best == here) else -largest
    inverse = 1.0 / row[here]
    for k in range(np.uint64(top), np.uint64(bottom)):
        if k != here:
            factor = -a[k, here] * inverse
            add_scaled(a[k], factor, row, len(a))
            a[k, here] = factor
    copy_scaled(row, inverse, row, len(a))
    row[here] = inverse
    return True


@kernel
def determinant_sign(a: Array, room: Pivoting) -> int:
    """Return the sign of the determinant of `a`, which was just inverted; 0 if it is complex."""
    sign = 0 if a.itemsize == 16 else 1
    for i in range(len(a)):
        short_loop()
        sign = -sign if room.pivots[i] < 0 else sign
    return sign


@kernel
def typical_eigenvalue(a: Array, room: Pivoting) -> float:
    """Return roughly the geometric mean of the moduli of the eigenvalues that `a` had."""
    total = 0.0
    for i in range(len(a)):
        total += math.log(abs(room.pivots[i]))
    return math.exp(total / len(a))


@subroutine
def even_columns(a: Array, columns: Array) -> None:
    """Find how large each column would be, if all rows were of like size."""
    columns[:] = 1e-300
    for i in range(len(a)):
        row = a[i]
        unit = 1.0 / _size(row)
        for j in range(np.uint64(len(row))):
            size = magnitude(row[j]) * unit
            columns[j] = size if size > columns[j] else columns[j]


@subroutine
def even_rows(a: Array, room: Pivoting) -> None:
    """Divide the columns by `room.columns`, and multiply the rows by new `room.rows`.

    Units must not decide the pivots, nor what counts as singular. The scales are rounded to powers
    of two, so each row's sum of magnitudes ends between 1 and 2.
    """
    n, units = np.uint64(len(a)), room.pivots
    for j in range(n):
        short_loop()
        room.columns[j] = _power_of_two(room.columns[j])
        units[j] = 1.0 / room.columns[j]
    for i in range(n):
        row = a[i]
        for j in range(n):
            row[j] *= units[j]
        room.rows[i] = unit = 1.0 / _power_of_two(_size(row))
        assign(row, row, unit)


@subroutine
def invert_evenly(a: Array, room: Pivoting) -> float:
    """Invert `a` in place after `even_rows`, and return its rough condition number then."""
    even_rows(a, room)
    return undo_evening(a, room) if invert(a, room) else np.inf


@kernel
def undo_evening(a: Array, room: Pivoting) -> float:
    """Take the scales of `even_rows` out of an inverse, and return the rough condition number."""
    n, total = np.uint64(len(a)), 0.0
    for i in range(n):
        row, unit = a[i], 1.0 / room.columns[i]
        for j in range(n):
            total += magnitude(row[j])
            row[j] *= unit * room.rows[j]
    return total / n


@kernel
def _size(row: Array) -> float:
    total = 1e-300
    for j in range(np.uint64(len(row))):
        total += magnitude(row[j])
    return total


@kernel
def _power_of_two(size: float) -> float:
    return np.int64(np.float64(size).view(np.int64) & _EXPONENT_BITS).view(np.float64)


@subroutine
def factorize_lu(a: Array, pivots: Array) -> tuple[bool, int]:
    """Overwrite `a` by LAPACK's LU factors of its transpose; `pivots` is int32, and one longer.

    Returns whether no pivot is zero, and the sign of the determinant, which is 0 if it is complex.
    """
    n, sign = len(a), 0 if a.itemsize == 16 else 1
    _getrf(n, n, a, n, pivots, pivots[n:])
    for i in range(n):
        sign = -sign if (a[i, i].real < 0) != (pivots[i] != i + 1) else sign
    return pivots[n] == 0, sign


def lu_sign(factors: Array, pivots: Array) -> int:
    """Return the sign of the determinant from SciPy's LU factors, or 0 if it is complex."""
    if factors.dtype.kind == "c":
        return 0
    flips = np.count_nonzero((factors.diagonal() < 0) != (pivots != np.arange(len(factors))))
    return -1 if flips % 2 else 1


def inverse_of(matrix: Array) -> tuple[Array, int]:
    """Return the inverse and the sign of the determinant (0 if complex), or raise LinAlgError.

    This goes through LAPACK, so it takes any precision, compiles nothing, and lets NaN through.
    """
    getrf, getri = get_lapack_funcs(("getrf", "getri"), (matrix,))
    factors, pivots, zero_pivot = getrf(matrix)
    if zero_pivot:
        raise np.linalg.LinAlgError("The matrix is singular.")
    sign = lu_sign(factors, pivots)
    return getri(factors, pivots, lwork=64 * len(matrix), overwrite_lu=True)[0], sign


class Inverse(NamedTuple):
    """An inverse, its condition number in the infinity norm, and the sign of its determinant."""

    matrix: Array
    condition: float
    sign: int


def examined_inverse(M: Array) -> Inverse | None:
    """Return the inverse of M with its condition, or None if it is singular or not finite."""
    matrix = M.copy()
    condition, sign = _examine(matrix, kept_pivoting(len(M), M.dtype))
    return None if math.isnan(condition) else Inverse(matrix, condition, sign)


@driver
def _examine(a: Array, room: Pivoting) -> tuple[float, int]:
    size = largest_row_sum(a)
    if not invert(a, room):
        return np.nan, 0
    return size * largest_row_sum(a), determinant_sign(a, room)
