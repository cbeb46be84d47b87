"""Inverses of dense matrices, with the sign of the determinant and the condition number."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import largest_row_sum
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, subroutine

_getrf, _getri = fortran("getrf"), fortran("getri")
BLOCK = 64


class Inverse(NamedTuple):
    """The inverse of a matrix, its condition number in a row-sum norm, and its orientation."""

    matrix: Array
    condition: float
    sign: int


def examined_inverse(M: Array) -> Inverse | None:
    """Return the inverse of M with its condition, or None if a pivot is zero or not finite."""
    matrix = M.copy()
    condition, flips = _entry(M.dtype)(matrix)
    return None if math.isnan(condition) else Inverse(matrix, condition, 1 - 2 * (flips % 2))


def determinant_sign(lu: Array, pivots: Array) -> int:
    """Return the sign of a real determinant from SciPy's LU factors."""
    flips = np.count_nonzero((lu.diagonal().real < 0) != (pivots != np.arange(len(lu))))
    return -1 if flips % 2 else 1


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    return compiled(_examine, array_type(dtype, 2), nogil=True)


def _examine(M: Array) -> tuple[float, int]:
    n, size = len(M), largest_row_sum(M)
    flips = invert_in_place(M, np.empty((BLOCK, n), M.dtype), np.empty(n + 1, np.int32))
    return size * largest_row_sum(M), flips


@subroutine
def invert_in_place(M: Array, work: Array, pivots: Array) -> int:
    """Invert M, or put NaN in it, and count the negative pivots and swaps.

    `work` has room for 64 rows of M, or for all; `pivots` for one entry more than a row.
    """
    n, flips, info = len(M), 0, pivots[-1:]
    _getrf(n, n, M, n, pivots, info)
    for i in range(n):
        flips += (pivots[i] != i + 1) != (M[i, i].real < 0)
    _getri(n, M, n, pivots, work, min(n, BLOCK) * n, info)
    if info[0]:
        M[0, 0] = np.nan
    return flips
