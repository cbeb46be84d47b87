"""The real Schur form by Francis's double-shift QR iteration, in vector instructions."""

import functools
import math
import threading
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, kernel, strict_routine, subroutine, type_of
from neurodyn._native.lanes import LANES, PANEL
from neurodyn._native.vectors import copy, padded_zeros
from neurodyn.equations._chasing import sweep
from neurodyn.equations._early_deflation import Window, deflate_early, window_size, window_workspace
from neurodyn.equations._reduction import reduce_columns
from neurodyn.equations._rows import reflect_down

_gebal, _gebak = fortran("gebal"), fortran("gebak")
_orghr = fortran("orghr")
_lanv2, _rot = fortran("lanv2"), fortran("rot")
_PERMUTE, _RIGHT = ord("P"), ord("R")

_LOGGED_SWEEPS = 8
_KEPT_SIZE = 48
_MOST_ROUNDS = 60  # for one eigenvalue, and more in proportion to the size
_WORTH_ANOTHER_WINDOW = 0.3
_NO_WINDOW = window_workspace(_KEPT_SIZE)  # empty, since so small a matrix has none


def real_schur(M: Array) -> tuple[Array, Array] | None:
    """Return S and U with ``M = U S Uᵀ``, or None if the iteration does not converge."""
    n = len(M)
    S, U = np.empty((n, n)), np.empty((n, n))
    window = _NO_WINDOW if n <= _KEPT_SIZE else window_workspace(n)
    return (S, U.T) if _entry()(M, S, U, schur_workspace(n), window) else None


def schur_workspace(n: int) -> tuple[Array, ...]:
    """Return the arrays that `reduce_to_schur` needs, for this thread's use."""
    return _kept_workspace(n, threading.get_ident()) if n <= _KEPT_SIZE else _workspace(n)


def _workspace(n: int) -> tuple[Array, ...]:
    # An odd number of vectors keeps the entries of a column in different cache sets.
    count = -(-n // PANEL)
    side = count * PANEL + LANES
    shapes = (side, side), (side, PANEL), (count, n + 1, PANEL)
    padded = [padded_zeros(shape) for shape in shapes]
    sweeps = max(_LOGGED_SWEEPS, window_size(n) * 5 // 12)
    logs = np.empty((sweeps * n, 5)), np.empty((sweeps, 2), np.intp), np.empty((sweeps, 2))
    work, status = np.empty(64 * n + 4160), np.empty((3, 1), np.int32)
    return *padded, *logs, padded_zeros((6, n)), work, status


@functools.lru_cache(maxsize=8)
def _kept_workspace(n: int, thread: int) -> tuple[Array, ...]:
    return _workspace(n)


@functools.cache
def _entry() -> Any:
    given, matrix = array_type(np.float64, 2, "A", readonly=True), array_type(np.float64, 2)
    spaces = type_of(_workspace(1)), type_of(window_workspace(1))
    return compiled(reduce_to_schur, given, matrix, matrix, *spaces, nogil=True)


@subroutine
def reduce_to_schur(
    M: Array, S: Array, U: Array, space: tuple[Array, ...], window: Window | None
) -> bool:
    """Write the Schur form to S and its vectors to the rows of U; say whether that converged.

    Without a `window` there is no early deflation, and none is compiled.
    """
    H, panels, (numbers, work, status) = space[0], space[2], space[6:]
    n = len(M)
    largest = 0.0
    for i in range(n):
        for j in range(n):
            largest = max(largest, abs(M[i, j]))
    scale = math.ldexp(1.0, min(max(math.frexp(largest)[1], -1000), 1000))
    for i in range(n):
        for j in range(n):
            H[j, i] = M[i, j] / scale
    order, tau = numbers[4], numbers[5]
    _gebal(_PERMUTE, n, H, H.shape[1], status[0], status[1], order, status[2])
    reduce_columns(H, n, tau, numbers, work, status[2])
    for i in range(n):
        copy(U[i], H[i], n)
    for i in range(n):
        for j in range(n):
            H[i, j] = U[j, i] if j >= i - 1 else 0.0
    _orghr(n, status[0], status[1], U, n, tau, work, work.size, status[2])
    _gebak(_PERMUTE, _RIGHT, n, status[0], status[1], order, n, U, n, status[2])
    for i in range(n):
        for j in range(n):
            panels[j // PANEL, i, j % PANEL] = U[i, j]

    converged = _iterate(n, space, window)
    for i in range(n):
        for j in range(n):
            S[i, j], U[i, j] = H[i, j] * scale, panels[j // PANEL, i, j % PANEL]
    for k in range(n - 1):
        if S[k + 1, k] != 0:
            # LAPACK splits a block with real eigenvalues, and gives any other equal diagonals.
            cosine, sine, above, below = work[:1], work[1:], S[k, k:], S[k + 1, k:]
            _lanv2(above, above[1:], below, below[1:], 0.0, 0.0, 0.0, 0.0, cosine, sine)
            _rot(n - k - 2, above[2:], 1, below[2:], 1, cosine, sine)
            _rot(k, S[0, k:], n, S[0, k + 1 :], n, cosine, sine)
            _rot(n, U[k], 1, U[k + 1], 1, cosine, sine)
    return converged


@subroutine
def _iterate(n: int, space: tuple[Array, ...], window: Window | None) -> bool:
    H, turned, panels, log, spans, shifts = space[:6]
    reach = 0
    if window is not None:
        reach = window[0].shape[1] - 1
    last, rounds, logged = n - 1, 0, 0
    while last > 0 and rounds < _MOST_ROUNDS + 5 * n:
        first = _deflate(H, last)
        if first >= last - 1:
            last, rounds = first - 1, 0
            continue
        rounds += 1
        stalled, count = rounds % 10 == 0, 0
        early = 0 < reach <= last - first and not stalled
        if early or logged == len(spans):
            _update_vectors(panels, n, log, spans[:logged])
            logged = 0
        if window is not None and early:
            converged, count = deflate_early(H, n, last, panels, shifts, window)
            last, rounds = last - converged, 0 if converged else rounds
            if converged > _WORTH_ANOTHER_WINDOW * reach:
                continue
        if count == 0:
            (shifts[0, 0], shifts[0, 1]), count = _corner_shifts(H, last, stalled), 1
        sweep(H, n, first, last, shifts[:count], turned, log, logged)
        for _ in range(count):
            spans[logged, 0], spans[logged, 1] = first, last - first
            logged += 1
    _update_vectors(panels, n, log, spans[:logged])
    return last <= 0


@subroutine
def _update_vectors(panels: Array, n: int, log: Array, spans: Array) -> None:
    for panel in range(len(panels)):
        for k in range(len(spans)):
            reflect_down(panels[panel], spans[k, 0], 0, log, k * n, spans[k, 1])


@kernel
def _deflate(H: Array, last: int) -> int:
    """Zero the lowest negligible subdiagonal entry, and return its row.

    The second test, of Ahues and Tisseur, preserves the small eigenvalues of a graded matrix.
    """
    for k in range(last, 0, -1):
        below, corner = abs(H[k, k - 1]), abs(H[k, k])
        nearby = abs(H[k - 1, k - 1]) + corner
        if nearby == 0:
            nearby = abs(H[k + 1, k]) + abs(H[k - 1, max(k - 2, 0)])
        if below <= EPSILON * nearby + 1e-290:
            gap = abs(H[k - 1, k - 1] - H[k, k]) + EPSILON * nearby
            if below * abs(H[k - 1, k]) <= EPSILON * corner * gap + 1e-290:
                H[k, k - 1] = 0.0
                return k
    return 0


@strict_routine
def _corner_shifts(H: Array, last: int, stalled: bool) -> tuple[float, float]:
    """Return the centre and spread of the shifts ``centre ± i spread``, from the last two rows."""
    # Dividing by sizes keeps the products from underflowing.
    half_gap, corner = 0.5 * (H[last - 1, last - 1] - H[last, last]), H[last, last]
    above, below = H[last - 1, last], H[last, last - 1]
    size = abs(half_gap) + abs(above) + abs(below)
    square = (half_gap / size) ** 2 + (above / size) * (below / size)
    centre, spread = corner + half_gap, size * math.sqrt(abs(square))
    if stalled:
        size = abs(below) + abs(H[last - 1, last - 2])
        centre, spread = corner + 0.75 * size, 0.66 * size
    elif square > 0:
        centre, spread = centre - math.copysign(spread, half_gap), 0.0
    return centre, spread
