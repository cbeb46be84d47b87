"""The equation with triangular coefficients, solved recursively so that products do the work.

See I. Jonsson and B. Kågström, ACM Transactions on Mathematical Software 28 (2002), 392-435.
"""

import functools
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import array_type, compiled, kernel, subroutine, types
from neurodyn.equations._dense import add_product, product
from neurodyn.equations._operator import Operator
from neurodyn.equations._structure import size_of

_LEAF = 48


def solve_triangular(operator: Operator, F: Array) -> int:
    """Overwrite C-ordered `F` with the solution, and return the sign of a real determinant.

    The coefficients are C-ordered and upper triangular, but for real 2 by 2 diagonal blocks. A
    singular equation leaves entries that are not finite.
    """
    return _solve_block(operator, F, 0, len(F), 0, F.shape[1])


def _solve_block(operator: Operator, F: Array, top: int, bottom: int, start: int, stop: int) -> int:
    A, B, C, D, first, second = operator
    if max(bottom - top, stop - start) <= _LEAF:
        leaf, identity = _leaf_solver(F.dtype)
        B, C, D = (identity if M is None else M for M in (B, C, D))
        return leaf(A, B, C, D, first, second, F, top, bottom, start, stop)
    terms = (first, A, B), (second, C, D)
    rows, columns = slice(top, bottom), slice(start, stop)
    if bottom - top >= stop - start:
        cut = _cut(A, C, top, bottom)
        sign = _solve_block(operator, F, cut, bottom, start, stop)
        for weight, left, right in terms:
            if left is not None:
                known = product(None, F[cut:bottom, columns], _part(right, columns))
                add_product(F[top:cut, columns], -weight, left[top:cut, cut:bottom], known)
        return sign * _solve_block(operator, F, top, cut, start, stop)
    cut = _cut(B, D, start, stop)
    sign = _solve_block(operator, F, top, bottom, start, cut)
    for weight, left, right in terms:
        if right is not None:
            known = product(_part(left, rows), F[rows, start:cut])
            add_product(F[rows, cut:stop], -weight, known, right[start:cut, cut:stop])
    return sign * _solve_block(operator, F, top, bottom, cut, stop)


def _part(matrix: Array | None, span: slice) -> Array | None:
    return None if matrix is None else matrix[span, span]


def _cut(S: Array | None, T: Array | None, start: int, stop: int) -> int:
    """Return a place near the middle that does not split a 2 by 2 block."""
    cut = (start + stop) // 2
    return cut + any(M is not None and M[cut, cut - 1] != 0 for M in (S, T))


@functools.cache
def _leaf_solver(dtype: np.dtype[Any]) -> tuple[Any, Array]:
    given, weights = array_type(dtype, 2, readonly=True), [types.float64] * 2
    signature = *[given] * 4, *weights, array_type(dtype, 2), *[types.intp] * 4
    return compiled(_solve_leaf, *signature, nogil=True), np.empty((0, 0), dtype)


def _solve_leaf(
    A: Array, B: Array, C: Array, D: Array, first: float, second: float, F: Array,
    top: int, bottom: int, start: int, stop: int,
) -> int:  # fmt: skip
    """Solve one block of rows at a time, from the bottom; an empty matrix is an identity."""
    width = stop - start
    # The rows of Y B and Y D for the current block of rows, as far as Y is known.
    YB, YD = np.empty((2, width), F.dtype), np.empty((2, width), F.dtype)
    system = np.empty((4, 5), F.dtype)
    sign = 1
    while bottom > top:
        p = 2 if bottom - 1 > top and _is_joined(A, C, bottom - 2) else 1
        bottom -= p
        for a in range(p):
            for b in range(width):
                YB[a, b] = YD[a, b] = 0.0
        j = start
        while j < stop:
            q = 2 if j + 1 < stop and _is_joined(B, D, j) else 1
            for a in range(p):
                for b in range(q):
                    known = F[bottom + a, j + b]
                    for c in range(p):
                        left = first * A[bottom + a, bottom + c]
                        other = second * _entry(C, bottom + a, bottom + c)
                        known -= left * YB[c, j + b - start] + other * YD[c, j + b - start]
                        for d in range(q):
                            term = left * _entry(B, j + d, j + b) + other * _entry(D, j + d, j + b)
                            system[a * q + b, c * q + d] = term
                    system[a * q + b, 4] = known
            sign *= _solve_system(system, p * q)
            for a in range(p):
                for b in range(q):
                    y = system[a * q + b, 4]
                    F[bottom + a, j + b] = y
                    _add_row_of(YB, a, y, B, j + b, j, start, stop)
                    _add_row_of(YD, a, y, D, j + b, j, start, stop)
            j += q
        for i in range(top, bottom):
            for a in range(p):
                _add_span(F, i, start, -first * A[i, bottom + a], YB, a, 0, width)
                if len(C):
                    _add_span(F, i, start, -second * C[i, bottom + a], YD, a, 0, width)
    return sign


@kernel
def _entry(M: Array, i: int, j: int) -> complex:
    return M[i, j] if len(M) else 1.0 if i == j else 0.0


@kernel
def _is_joined(S: Array, T: Array, i: int) -> bool:
    return _entry(S, i + 1, i) != 0 or _entry(T, i + 1, i) != 0


@kernel
def _add_row_of(
    total: Array, i: int, factor: complex, M: Array, k: int, begin: int, start: int, stop: int
) -> None:
    if len(M):
        _add_span(total, i, begin - start, factor, M, k, begin, stop - begin)
    else:
        total[i, k - start] += factor


@kernel
def _add_span(
    target: Array, i: int, to: int, factor: complex, source: Array, k: int, at: int, count: int
) -> None:
    # Unsigned indices need no test for wrapping, which would keep the loop from vectorising.
    for j in range(np.uint64(count)):
        target[i, np.uint64(to) + j] += factor * source[k, np.uint64(at) + j]


@subroutine
def _solve_system(system: Array, size: int) -> int:
    """Solve up to four equations, with the right side in the last column; return the sign."""
    sign = 1
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            if size_of(system[i, k]) > size_of(system[best, k]):
                best = i
        for j in range(5):
            system[k, j], system[best, j] = system[best, j], system[k, j]
        if (best != k) != (system[k, k].real < 0):
            sign = -sign
        if system[k, k] == 0:
            system[k, k] = np.nan
        for i in range(k + 1, size):
            factor = system[i, k] / system[k, k]
            for j in range(5):
                system[i, j] -= factor * system[k, j]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            system[k, 4] -= system[k, j] * system[j, 4]
        system[k, 4] /= system[k, k]
    return sign
