"""Aggressive early deflation, which halves the sweeps that a large Schur form takes.

LAPACK reduces a window at the foot of the Hessenberg matrix to Schur form. Those of its eigenvalues
that are barely coupled to the rest have converged, and the others make good shifts.
"""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import PANEL
from neurodyn._native.vectors import copy

Window = tuple[Array, Array, Array]

_laqr2, _gemm = fortran("laqr2"), fortran("gemm")
_PLAIN, _TRANSPOSED = ord("N"), ord("T")

_SMALLEST_ORDER = 320
_SMALLEST_WINDOW, _LARGEST_WINDOW, _ROWS_PER_WINDOW_ROW = 24, 80, 20


def window_size(n: int) -> int:
    """Return the order of the window for a matrix of order n, or 0 if it would not pay."""
    size = min(max(n // _ROWS_PER_WINDOW_ROW, _SMALLEST_WINDOW), _LARGEST_WINDOW)
    return size if n >= _SMALLEST_ORDER else 0


def window_workspace(n: int) -> Window:
    """Return the arrays that `deflate_early` needs."""
    size = window_size(n)
    return np.empty((7, size + 1, size + 1)), np.empty(size * n), np.empty((2, 1), np.int32)


@subroutine
def deflate_early(
    H: Array, n: int, last: int, panels: Array, shifts: Array, space: Window
) -> tuple[int, int]:
    """Deflate above row `last`; return how many eigenvalues converged, and how many shifts follow.

    The unreduced block must be taller than the window, and `panels` up to date.
    """
    squares, scratch, counts = space
    T, Z, values, side = squares[0], squares[1], squares[2], squares.shape[1]
    size, corner = side - 1, last + 1 - side
    # The extra row and column hold the one entry that ties the window to the rest.
    for i in range(side):
        for j in range(side):
            T[j, i], Z[j, i] = H[corner + i, corner + j], 1.0 if i == j else 0.0
    _laqr2(
        True, True, side, 1, side, size, T, side, 2, side, Z, side, counts[0], counts[1],
        values[0], values[1], squares[3], side, side, squares[4], side, side, squares[5], side,
        squares[6], side * side,
    )  # fmt: skip
    converged = counts[1, 0]
    if converged:
        for i in range(1, side):
            for j in range(side):
                H[corner + i, corner + j] = T[j, i]
        _change_basis(H, n, corner + 1, size, Z[1, 1:], panels, scratch)

    k, count = size - converged, 0
    while k > size - converged - counts[0, 0] and count < len(shifts):
        shifts[count, 0], shifts[count, 1] = values[0, k], abs(values[1, k])
        k, count = k - (2 if values[1, k] else 1), count + 1
    return converged, count


@subroutine
def _change_basis(
    H: Array, n: int, top: int, size: int, V: Array, panels: Array, scratch: Array
) -> None:
    """Apply the window's orthogonal matrix, whose columns are ``size + 1`` apart, outside it."""
    step, end = H.shape[1], top + size
    _gemm(
        _TRANSPOSED, _PLAIN, size, top, size, 1.0, V, size + 1, H[0, top:], step, 0.0, scratch, size
    )
    for i in range(top):
        copy(H[i, top:], scratch[i * size :], size)
    _mix_rows(H, top, end, n - end, size, V, scratch)
    for panel in range(len(panels)):
        _mix_rows(panels[panel], top, 0, PANEL, size, V, scratch)


@subroutine
def _mix_rows(
    M: Array, top: int, start: int, width: int, size: int, V: Array, scratch: Array
) -> None:
    block, step = M[top, start:], M.shape[1]
    _gemm(
        _PLAIN, _PLAIN, width, size, size,
        1.0, block, step, V, size + 1, 0.0, scratch, max(width, 1),
    )  # fmt: skip
    for i in range(size):
        copy(M[top + i, start:], scratch[i * width :], width)
