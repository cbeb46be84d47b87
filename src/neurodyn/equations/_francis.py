"""The real Schur form by Francis's double-shift QR iteration, in vector instructions.

LAPACK applies each small reflection to rows and columns one number at a time. Here the reflections
are logged, and applied later to whole panels that stay in the cache.
"""

import functools
import math
import threading
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._fortran import fortran
from neurodyn._jit import array_type, compiled, kernel, strict_routine, subroutine, type_of
from neurodyn._simd import LANES, PANEL, padded_zeros
from neurodyn.equations._dense import EPSILON
from neurodyn.equations._rows import reflect_down, transpose_tile

_gebal, _gebak = fortran("gebal"), fortran("gebak")
_gehrd, _orghr = fortran("gehrd"), fortran("orghr")
_lanv2, _rot = fortran("lanv2"), fortran("rot")
_PERMUTE, _RIGHT = ord("P"), ord("R")

_LOGGED_SWEEPS = 8
_KEPT_SIZE = 48
_MOST_SWEEPS = 60  # for one eigenvalue, and more in proportion to the size


def real_schur(M: Array) -> tuple[Array, Array] | None:
    """Return S and U with ``M = U S Uᵀ``, or None if the iteration does not converge."""
    n = len(M)
    S, U = np.empty((n, n)), np.empty((n, n))
    return (S, U.T) if _entry()(M, S, U, schur_workspace(n)) else None


def schur_workspace(n: int) -> tuple[Array, ...]:
    """Return the arrays that `reduce_to_schur` needs, for this thread's use."""
    return _kept_workspace(n, threading.get_ident()) if n <= _KEPT_SIZE else _workspace(n)


def _workspace(n: int) -> tuple[Array, ...]:
    # An odd number of vectors keeps the entries of a column in different cache sets.
    count = -(-n // PANEL)
    side = count * PANEL + LANES
    shapes = (side, side), (side, PANEL), (count, n + 1, PANEL)
    padded = [padded_zeros(shape) for shape in shapes]
    log, spans = np.empty((_LOGGED_SWEEPS * n, 5)), np.empty((_LOGGED_SWEEPS, 2), np.intp)
    numbers, work, status = np.empty((2, n)), np.empty(64 * n + 4160), np.empty((3, 1), np.int32)
    return *padded, log, spans, numbers, work, status


@functools.lru_cache(maxsize=8)
def _kept_workspace(n: int, thread: int) -> tuple[Array, ...]:
    return _workspace(n)


@functools.cache
def _entry() -> Any:
    given, matrix = array_type(np.float64, 2, "A", readonly=True), array_type(np.float64, 2)
    return compiled(reduce_to_schur, given, matrix, matrix, type_of(_workspace(1)), nogil=True)


@subroutine
def reduce_to_schur(M: Array, S: Array, U: Array, space: tuple[Array, ...]) -> bool:
    """Write the Schur form to S and its vectors to the rows of U; say whether that converged."""
    H, turned, panels, log, spans, numbers, work, status = space
    n = len(M)
    largest = 0.0
    for i in range(n):
        for j in range(n):
            largest = max(largest, abs(M[i, j]))
    scale = math.ldexp(1.0, min(max(math.frexp(largest)[1], -1000), 1000))
    for i in range(n):
        for j in range(n):
            U[j, i] = M[i, j] / scale
    order, tau = numbers[0], numbers[1]
    _gebal(_PERMUTE, n, U, n, status[0], status[1], order, status[2])
    _gehrd(n, status[0], status[1], U, n, tau, work, work.size, status[2])
    for i in range(n):
        for j in range(n):
            H[i, j] = U[j, i] if j >= i - 1 else 0.0
    _orghr(n, status[0], status[1], U, n, tau, work, work.size, status[2])
    _gebak(_PERMUTE, _RIGHT, n, status[0], status[1], order, n, U, n, status[2])
    for i in range(n):
        for j in range(n):
            panels[j // PANEL, i, j % PANEL] = U[i, j]

    converged = _iterate(H, n, panels, turned, log, spans)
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
def _iterate(H: Array, n: int, panels: Array, turned: Array, log: Array, spans: Array) -> bool:
    last, sweeps, logged = n - 1, 0, 0
    while last > 0 and sweeps < _MOST_SWEEPS + 5 * n:
        first = _deflate(H, last)
        if first >= last - 1:
            last, sweeps = first - 1, 0
        else:
            sweeps += 1
            _chase(H, n, first, last, sweeps % 10 == 0, log, logged * n)
            _update_above(H, first, last, turned, log, logged * n)
            spans[logged, 0], spans[logged, 1] = first, last - first
            logged += 1
        if last <= 0 or logged == len(spans):
            for panel in range(len(panels)):
                for sweep in range(logged):
                    reflect_down(panels[panel], spans[sweep, 0], 0, log, sweep * n, spans[sweep, 1])
            logged = 0
    return last <= 0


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
def _first_column(H: Array, first: int, last: int, stalled: bool) -> tuple[float, float, float]:
    """Return the direction of the first column of the product of the two shifted matrices."""
    # The shifts are centre ± i spread. Dividing by sizes keeps the products from underflowing.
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
    offset = H[first, first] - centre
    size = abs(offset) + spread + abs(H[first + 1, first])
    below = H[first + 1, first] / size
    return (
        offset * (offset / size) + spread * (spread / size) + H[first, first + 1] * below,
        below * (offset + (H[first + 1, first + 1] - centre)),
        below * H[first + 2, first + 1],
    )


@kernel
def _reflection(x: float, y: float, z: float) -> tuple[float, float, float, float]:
    """Return v1, v2, tau and t such that ``I + tau v vᵀ`` maps (x, y, z) to (t, 0, 0)."""
    if y == 0 and z == 0:
        return 0.0, 0.0, 0.0, x
    energy = x * x + y * y + z * z
    length = math.sqrt(energy) if energy > 1e-280 else math.hypot(math.hypot(x, y), z)
    length = math.copysign(length, x)
    head = x + length
    return y / head, z / head, -head / length, -length


@subroutine
def _chase(H: Array, n: int, first: int, last: int, stalled: bool, log: Array, logged: int) -> None:
    """Make one sweep, and leave the column operations on higher bands of rows for later."""
    reached = first & -PANEL  # the panels from this column on have not seen the sweep yet
    x, y, z = _first_column(H, first, last, stalled)
    for k in range(first, last):
        v1, v2, tau, top = _reflection(x, y, z)
        step = logged + k - first
        log[step, 0], log[step, 1] = v1, v2
        log[step, 2], log[step, 3], log[step, 4] = tau, tau * v1, tau * v2
        while reached <= min(k + 2, last):
            reflect_down(H, first, reached, log, logged, k - first)
            reached += PANEL
        for j in range(k & -PANEL, reached, PANEL):
            reflect_down(H, k, j, log, step, 1)
        if k > first:
            H[k, k - 1], H[k + 1, k - 1], H[k + 2, k - 1] = top, 0.0, 0.0
        # Unsigned indices need no test for wrapping.
        a, b, c = np.uint64(k), np.uint64(k + 1), np.uint64(k + 2)
        for row in range(min(k + 3, last), (k & -PANEL) - 1, -1):
            i = np.uint64(row)
            overlap = tau * (H[i, a] + v1 * H[i, b] + v2 * H[i, c])
            H[i, a] += overlap
            H[i, b] += overlap * v1
            H[i, c] += overlap * v2
        x, y, z = H[k + 1, k], H[k + 2, k], H[k + 3, k] if k + 3 <= last else 0.0
    for j in range(reached, n, PANEL):
        reflect_down(H, first, j, log, logged, last - first)


@subroutine
def _update_above(H: Array, first: int, last: int, turned: Array, log: Array, logged: int) -> None:
    """Apply the last sweep to the columns of each band, by way of its transpose."""
    for top in range(0, last - PANEL, PANEL):
        start = max(first, top + PANEL)
        for j in range(start & -LANES, last + 1, LANES):
            for i in range(0, PANEL, LANES):
                transpose_tile(turned, j, i, H, top + i, j)
        reflect_down(turned, start, 0, log, logged + start - first, last - start)
        for j in range(start & -LANES, last + 1, LANES):
            for i in range(0, PANEL, LANES):
                transpose_tile(H, top + i, j, turned, j, i)
