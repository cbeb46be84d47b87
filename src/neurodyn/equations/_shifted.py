"""Shifted Hessenberg systems ``(H + shift) x = y``, in O(m²)."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import strict_routine, subroutine
from neurodyn._native.vectors import magnitude, padded
from neurodyn.equations._rows import add_row

# Rows of the workspace: two columns of the matrix, the multipliers, and then a right side and its
# solution for each system.
_FACTORS, SIDES = 2, 3


@subroutine
def solve_shifted(columns: Array, shift: complex, work: Array, swapped: Array) -> int:
    """Solve for the right sides in `work`, and return the sign of a real determinant.

    The columns of H are the rows of `columns`, which like those of the complex `work` are padded to
    whole vectors. Rows ``SIDES``, ``SIDES + 2``, … are used up, and each solution goes to the row
    below. Column operations from the right make the matrix triangular. Each finished column is
    used at once, so that only two need storing.
    """
    m, sign, kept = len(swapped), 1, 0
    for k in range(m, -1, -1):
        new = 1 - kept
        if k:
            for i in range(np.uint64(padded(min(k + 1, m)))):
                work[new, i] = columns[k - 1, i]
            work[new, k - 1] += shift
        if k == m:
            kept = new
            continue
        swapped[k] = k > 0 and magnitude(columns[k - 1, k]) > magnitude(work[kept, k])
        pivot, kept = (new, kept) if swapped[k] else (kept, new)
        if swapped[k] != (work[pivot, k].real < 0):
            sign = -sign
        inverse, above = _reciprocal(work[pivot, k]), work[:, : padded(k)]
        work[_FACTORS, k] = factor = work[kept, k] * inverse
        add_row(above, kept, -factor, work, pivot, 0)
        for side in range(SIDES, len(work), 2):
            work[side + 1, k] = x = work[side, k] * inverse
            add_row(above, side, -x, work, pivot, 0)
    for side in range(SIDES + 1, len(work), 2):
        x = work[side, 0]
        for k in range(1, m):
            other = work[side, k] - work[_FACTORS, k] * x
            work[side, k - 1], x = (other, x) if swapped[k] else (x, other)
        work[side, m - 1] = x
    return sign


@strict_routine
def _reciprocal(z: complex) -> complex:
    """Return ``1 / z``, or NaN where compiled complex division would raise."""
    size = magnitude(z)
    x, y = z.real / size, z.imag / size
    size *= x * x + y * y
    return complex(x / size, -y / size)
