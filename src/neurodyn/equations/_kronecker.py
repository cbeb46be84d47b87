"""Gaussian elimination on a banded Kronecker matrix, for two right sides at once.

For an order of `size`, the right sides are columns `size` and ``size + 1`` of K, and the solutions
go to the rows of the same numbers. Row k of `steps` records the multipliers that cleared column k,
and on its diagonal the row of the pivot.
"""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, short_loop
from neurodyn._native.vectors import magnitude, padded
from neurodyn.equations._rows import add_row, swap_rows


@subroutine
def assemble(
    K: Array, m: int, n: int, first: float, A: Array, B: Array, second: float, C: Array, D: Array,
    plain: bool, band: int,
) -> None:  # fmt: skip
    """Write the Kronecker matrix for X read by rows, from `band` places below its diagonal.

    `plain` says that B is an identity.
    """
    for row in range(m * n + 2):
        for column in range(max(row - band, 0) & -LANES, K.shape[1], LANES):
            short_loop()
            for lane in range(np.uint64(LANES)):
                K[np.uint64(row), np.uint64(column) + lane] = 0.0
    _add_kronecker(K, m, n, first, A, B, plain)
    _add_kronecker(K, m, n, second, C, D, False)


@kernel
def _add_kronecker(
    K: Array, m: int, n: int, weight: float, left: Array, right: Array, right_is_identity: bool
) -> None:
    # Unsigned indices need no test for wrapping.
    count = np.uint64(n)
    for i in range(np.uint64(m)):
        for k in range(np.uint64(m)):
            factor = weight * left[i, k]
            if factor == 0:
                continue
            for j in range(count):
                if right_is_identity:
                    K[i * count + j, k * count + j] += factor
                else:
                    for l in range(count):
                        K[i * count + j, k * count + l] += factor * right[l, j]


@subroutine
def eliminate(K: Array, steps: Array, size: int, band: int) -> int:
    """Make K upper triangular with inverted pivots, and return the sign of a real determinant."""
    sign = 1
    for k in range(size):
        stop = min(k + band + 1, size)
        best, largest = k, magnitude(K[k, k])
        for i in range(k + 1, stop):
            if magnitude(K[i, k]) > largest:
                best, largest = i, magnitude(K[i, k])
        if best != k:
            sign = -sign
            swap_rows(K, k, best, k)
        if K[k, k].real < 0:
            sign = -sign
        # Compiled complex division raises on zero, where a real one gives infinity.
        inverse = 1.0 / K[k, k] if largest > 0 else np.nan
        for i in range(k + 1, stop):
            steps[np.uint64(k), np.uint64(i)] = factor = -K[i, k] * inverse
            add_row(K, i, factor, K, k, k + 1)
        K[k, k], steps[k, k] = inverse, best
    return 0 if K.itemsize == 16 else sign


@subroutine
def eliminate_again(K: Array, steps: Array, size: int, band: int) -> None:
    """Do to new right sides what `eliminate` did to the first."""
    one, other = np.uint64(size), np.uint64(size + 1)
    for k in range(np.uint64(size)):
        best = np.uint64(steps[k, k].real)
        wanted, probed = K[best, one], K[best, other]
        K[best, one], K[best, other] = K[k, one], K[k, other]
        K[k, one], K[k, other] = wanted, probed
        for i in range(np.uint64(k + 1), np.uint64(min(k + band + 1, size))):
            K[i, one] += steps[k, i] * wanted
            K[i, other] += steps[k, i] * probed


@subroutine
def substitute(K: Array, size: int) -> float:
    """Find both solutions from the triangular K, and return the 1-norm of the second."""
    growth, one, other = 0.0, np.uint64(size), np.uint64(size + 1)
    for row in range(size - 1, -1, -1):
        i, whole = np.uint64(row), np.uint64(padded(row + 1))
        wanted, probed = K[i, one], K[i, other]
        for j in range(whole, np.uint64(K.shape[1])):
            wanted -= K[i, j] * K[one, j]
            probed -= K[i, j] * K[other, j]
        # A vector load would have to wait for the entries that were only just stored.
        for back in range(min(padded(row + 1), size) - 1, row, -1):
            short_loop()
            k = np.uint64(back)
            wanted -= K[i, k] * K[one, k]
            probed -= K[i, k] * K[other, k]
        K[one, i], K[other, i] = wanted * K[i, i], probed * K[i, i]
        growth += magnitude(K[other, i])
    return growth
