"""The equation with triangular coefficients, solved recursively so that products do the work."""

import functools
import threading
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import array_type, compiled, kernel, subroutine, types
from neurodyn._simd import padded_zeros
from neurodyn.equations._dense import add_product, product
from neurodyn.equations._operator import Operator
from neurodyn.equations._rows import add_row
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
        leaf, identity, work, system = _workspace(
            F.dtype, min(F.shape[1], _LEAF), threading.get_ident()
        )
        B, C, D = (identity if M is None else M for M in (B, C, D))
        return leaf(A, B, C, D, first, second, F, top, bottom, start, stop, work, system)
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
    """Return a place near the middle that leaves large leaves and does not split a 2 by 2 block."""
    leaves = -(-(stop - start) // (_LEAF - 1))
    cut = start + (stop - start) * (leaves // 2) // leaves
    return cut + any(M is not None and M[cut, cut - 1] != 0 for M in (S, T))


@functools.lru_cache(maxsize=16)
def _workspace(dtype: np.dtype[Any], width: int, thread: int) -> tuple[Any, Array, Array, Array]:
    given, weights = array_type(dtype, 2, readonly=True), [types.float64] * 2
    matrix, bounds = array_type(dtype, 2), [types.intp] * 4
    signature = *[given] * 4, *weights, matrix, *bounds, array_type(dtype, 3), matrix
    work, system = padded_zeros((5, _LEAF, width), dtype), np.zeros((4, 5), dtype)
    return compiled(_solve_leaf, *signature, nogil=True), np.empty((0, 0), dtype), work, system


def _solve_leaf(
    A: Array, B: Array, C: Array, D: Array, first: float, second: float, F: Array,
    top: int, bottom: int, start: int, stop: int, work: Array, system: Array,
) -> int:  # fmt: skip
    """Solve one block of rows at a time, from the bottom; an empty matrix is an identity."""
    height, width = bottom - top, stop - start
    # YP and YQ hold the products for the current block of rows, as far as Y is known.
    Y, P, Q, YP, YQ = work[0], work[1], work[2], work[3], work[4]
    _load(Y, F, top, start, height, width)
    _load(P, B, start, start, width, width)
    _load(Q, D, start, start, width, width)
    sign, i = 1, height
    while i > 0:
        p = 2 if i > 1 and _is_joined(A, C, top + i - 2) else 1
        i -= p
        left, other = _block(first, A, top + i, p), _block(second, C, top + i, p)
        for j in range(np.uint64(Y.shape[1])):
            YP[0, j] = YP[1, j] = YQ[0, j] = YQ[1, j] = 0.0
        j = 0
        while j < width:
            q = 2 if j + 1 < width and (P[j + 1, j] != 0 or Q[j + 1, j] != 0) else 1
            # Each call is compiled for its own sizes, with all loops unrolled.
            if F.itemsize == 16 or p * q == 1:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 1, 1)
            elif p * q == 4:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 2, 2)
            else:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, p, q)
            for a in range(p):
                for b in range(j, j + q):
                    if len(B):
                        add_row(YP, a, Y[i + a, b], P, b, j)
                    if len(D):
                        add_row(YQ, a, Y[i + a, b], Q, b, j)
            j += q
        for a in range(p):
            for j in range(width):
                F[top + i + a, start + j] = Y[i + a, j]
            for row in range(i):
                factor = -first * A[top + row, top + i + a]
                add_row(Y, row, factor, YP if len(B) else Y, a if len(B) else i + a, 0)
                if len(C):
                    add_row(Y, row, -second * C[top + row, top + i + a], YQ, a, 0)
    return sign


@subroutine
def _load(target: Array, source: Array, top: int, start: int, height: int, width: int) -> None:
    for i in range(height):
        for j in range(np.uint64(target.shape[1])):
            target[i, j] = 0.0
        if len(source):
            for j in range(np.uint64(width)):
                target[i, j] = source[top + i, np.uint64(start) + j]
        else:
            target[i, i] = 1.0


@kernel
def _is_joined(A: Array, C: Array, i: int) -> bool:
    return A[i + 1, i] != 0 or (len(C) > 0 and C[i + 1, i] != 0)


@kernel
def _block(weight: float, M: Array, i: int, size: int) -> tuple[complex, ...]:
    """Return a weighted diagonal block, read by rows; one of order one is repeated."""
    if len(M) == 0:
        return weight, 0.0, 0.0, weight
    k = i + size - 1
    return weight * M[i, i], weight * M[i, k], weight * M[k, i], weight * M[k, k]


@kernel
def _solve_entries(
    left: tuple[complex, ...], other: tuple[complex, ...], P: Array, Q: Array, Y: Array,
    YP: Array, YQ: Array, system: Array, i: int, j: int, p: int, q: int,
) -> int:  # fmt: skip
    """Find the p by q block of Y at (i, j) by elimination, and return the determinant's sign."""
    size, sign = p * q, 1
    for a in range(p):
        for b in range(q):
            known = Y[i + a, j + b]
            for c in range(p):
                u, v = left[2 * a + c], other[2 * a + c]
                known -= u * YP[c, j + b] + v * YQ[c, j + b]
                for d in range(q):
                    system[a * q + b, c * q + d] = u * P[j + d, j + b] + v * Q[j + d, j + b]
            system[a * q + b, size] = known
    for k in range(size):
        best, largest = k, size_of(system[k, k])
        for row in range(k + 1, size):
            if size_of(system[row, k]) > largest:
                best, largest = row, size_of(system[row, k])
        for column in range(k, size + 1):
            system[k, column], system[best, column] = system[best, column], system[k, column]
        if (best != k) != (system[k, k].real < 0):
            sign = -sign
        if largest == 0:  # compiled complex division would raise
            system[k, k] = np.nan
        for column in range(k + 1, size + 1):
            system[k, column] /= system[k, k]
            for row in range(k + 1, size):
                system[row, column] -= system[row, k] * system[k, column]
    for k in range(size - 1, 0, -1):
        for row in range(k):
            system[row, size] -= system[row, k] * system[k, size]
    for a in range(p):
        for b in range(q):
            Y[i + a, j + b] = system[a * q + b, size]
    return sign
