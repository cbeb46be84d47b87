"""A small block of the equation with triangular coefficients, by substitution."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, lanes_at, short_loop
from neurodyn._native.vectors import magnitude

# The system for one block of unknowns is flat, with rows of this fixed length. The compiler then
# knows each entry's place, and keeps them all in registers.
_ROW = 5
SYSTEM_SIZE = 4 * _ROW


@subroutine
def solve_leaf(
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
        p = 2 if i > 1 and is_joined(A, C, top + i - 2) else 1
        i -= p
        left, other = _block(first, A, top + i, p), _block(second, C, top + i, p)
        for j in range(np.uint64(Y.shape[1])):
            YP[0, j] = YP[1, j] = YQ[0, j] = YQ[1, j] = 0.0
        j = 0
        while j < width:
            q = 2 if j + 1 < width and is_joined(P, Q, j) else 1
            # Each call is compiled for its own sizes, with all loops unrolled.
            if F.itemsize == 16 or p * q == 1:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 1, 1)
            elif p * q == 4:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 2, 2)
            elif p == 2:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 2, 1)
            else:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 1, 2)
            for a in range(p):
                known = Y[i + a, j], Y[i + a, j + q - 1]
                if len(B):
                    _add_rows(YP, a, 1.0, known, P, j, q, j)
                if len(D):
                    _add_rows(YQ, a, 1.0, known, Q, j, q, j)
            j += q
        for a in range(p):
            for j in range(np.uint64(width)):
                F[top + i + a, np.uint64(start) + j] = Y[i + a, j]
        source, place = (YP, 0) if len(B) else (Y, i)
        for row in range(i):
            known = A[top + row, top + i], A[top + row, top + i + p - 1]
            _add_rows(Y, row, -first, known, source, place, p, 0)
            if len(C):
                known = C[top + row, top + i], C[top + row, top + i + p - 1]
                _add_rows(Y, row, -second, known, YQ, 0, p, 0)
    return sign


@kernel
def _add_rows(
    target: Array, i: int, weight: float, factors: tuple[complex, complex], source: Array, k: int,
    count: int, start: int,
) -> None:  # fmt: skip
    """Add multiples of one or two rows from `k` to row `i`, from the vector that holds `start`."""
    x, y, last = weight * factors[0], weight * (count - 1) * factors[1], k + count - 1
    for j in range(start & -LANES, target.shape[1], LANES):
        short_loop()
        target[lanes_at(i, j)] += x * source[lanes_at(k, j)] + y * source[lanes_at(last, j)]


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
def is_joined(A: Array, C: Array, i: int) -> bool:
    """Say whether rows `i` and ``i + 1`` of a pencil form a 2 by 2 block."""
    return (len(A) > 0 and A[i + 1, i] != 0) or (len(C) > 0 and C[i + 1, i] != 0)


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
            row, column = _ROW * (a * q + b), np.uint64(j + b)
            known = Y[np.uint64(i + a), column]
            for c in range(p):
                u, v = left[2 * a + c], other[2 * a + c]
                known -= u * YP[c, column] + v * YQ[c, column]
                for d in range(q):
                    place = np.uint64(j + d), column
                    system[row + c * q + d] = u * P[place] + v * Q[place]
            system[row + 4] = known
    # Each step is written out, since the compiler does not unroll loops of varying length.
    if size == 4:
        sign *= _eliminate(system, 0, 4) * _eliminate(system, 1, 4) * _eliminate(system, 2, 4)
    elif size == 2:
        sign *= _eliminate(system, 0, 2)
    sign *= _eliminate(system, size - 1, size)
    for back in range(size):
        k = size - 1 - back
        for row in range(size):
            if row < k:
                system[_ROW * row + 4] -= system[_ROW * row + k] * system[_ROW * k + 4]
    for a in range(p):
        for b in range(q):
            Y[np.uint64(i + a), np.uint64(j + b)] = system[_ROW * (a * q + b) + 4]
    return sign


@kernel
def _eliminate(system: Array, k: int, size: int) -> int:
    """Clear column `k` below a unit pivot, and return the sign that this gives the determinant."""
    top, flipped = _ROW * k, False
    for row in range(top + _ROW, _ROW * size, _ROW):
        swap = magnitude(system[row + k]) > magnitude(system[top + k])
        for column in range(k, _ROW):
            x, y = system[top + column], system[row + column]
            system[top + column], system[row + column] = (y if swap else x), (x if swap else y)
        flipped ^= swap
    pivot = system[top + k]
    if pivot == 0:  # compiled complex division would raise
        pivot = np.nan
    for column in range(k + 1, _ROW):
        if column < size or column == 4:
            system[top + column] /= pivot
            for row in range(top + _ROW, _ROW * size, _ROW):
                system[row + column] -= system[row + k] * system[top + column]
    return -1 if flipped != (pivot.real < 0) else 1
