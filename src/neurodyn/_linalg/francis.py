"""The real Schur form by Francis's double-shift QR iteration, in vector instructions.

Each sweep chases a bulge down the diagonal of a Hessenberg matrix. LAPACK applies each small
reflection to rows and columns one number at a time. Here the reflections are logged, and applied
later to whole panels that stay in the cache. Several bulges can follow one another through a
stretch of the diagonal, so that each panel is fetched once for all of them.

Large matrices use aggressive early deflation, which halves the sweeps. LAPACK reduces a window at
the foot of the Hessenberg matrix to Schur form. Those of its eigenvalues that are barely coupled to
the rest have converged, and the others make good shifts.
"""

import functools
import math
import threading
from typing import NamedTuple

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.hessenberg import reduce_to_hessenberg, work_length
from neurodyn._linalg.matrices import PLAIN, TRANSPOSED
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import driver, kernel, strict_routine, subroutine
from neurodyn._native.lanes import LANES, PANEL, lanes_at, panel_at, transposed
from neurodyn._native.vectors import copy, padded_zeros

_gebal, _gebak, _orghr = map(fortran, ["gebal", "gebak", "orghr"])
_lanv2, _laqr2, _rot, _gemm = map(fortran, ["lanv2", "laqr2", "rot", "gemm"])
_PERMUTE, _RIGHT = ord("P"), ord("R")

_LOGGED_SWEEPS = 8
_LARGEST_KEPT = 48
_MOST_ROUNDS = 60  # for one eigenvalue, and more in proportion to the size
_SMALLEST_WINDOWED = 320
_SMALLEST_WINDOW, _LARGEST_WINDOW, _ROWS_PER_WINDOW_ROW = 24, 80, 20
_WORTH_ANOTHER_WINDOW = 0.3

Window = tuple[Array, Array, Array]

_STRETCH = 2 * PANEL
_SPACING = 3  # a bulge fills three rows


class Workspace(NamedTuple):
    """The arrays that `reduce_by_francis` needs."""

    H: Array
    transpose: Array  # of a band of rows of H
    panels: Array  # the Schur vectors, cut into panels of columns
    log: Array  # the reflections that the vectors have yet to undergo
    spans: Array  # the first row and the length of each logged sweep
    shifts: Array
    vectors: Array
    work: Array
    status: Array


def schur_by_francis(M: Array, space: Workspace) -> tuple[Array, Array] | None:
    """Return S and U with ``M = U S Uᵀ``, or None if the iteration does not converge."""
    n = len(M)
    S, U = np.empty((n, n)), np.empty((n, n))
    return (S, U.T) if _reduction(np.ascontiguousarray(M), S, U, space, _new_window(n)) else None


def workspace(n: int) -> Workspace:
    """Return arrays for a matrix of order n, which this thread may use until its next call."""
    return _kept_workspace(n, threading.get_ident()) if n <= _LARGEST_KEPT else _new_workspace(n)


@functools.lru_cache(maxsize=8)
def _kept_workspace(n: int, thread: int) -> Workspace:
    return _new_workspace(n)


def _new_workspace(n: int) -> Workspace:
    # An odd number of vectors keeps the entries of a column in different cache sets.
    count = -(-n // PANEL)
    side, sweeps = count * PANEL + LANES, max(_LOGGED_SWEEPS, _window_size(n) * 5 // 12)
    return Workspace(
        H=padded_zeros((side, side)),
        transpose=padded_zeros((side, PANEL)),
        panels=padded_zeros((count, n + 1, PANEL)),
        log=np.empty((sweeps * n, 5)),
        spans=np.empty((sweeps, 2), np.intp),
        shifts=np.empty((sweeps, 2)),
        vectors=padded_zeros((6, n)),
        work=np.empty(work_length(n)),
        status=np.empty((3, 1), np.int32),
    )


def _window_size(n: int) -> int:
    size = min(max(n // _ROWS_PER_WINDOW_ROW, _SMALLEST_WINDOW), _LARGEST_WINDOW)
    return size if n >= _SMALLEST_WINDOWED else 0


def _new_window(n: int) -> Window:
    size = _window_size(n)
    return np.empty((7, size + 1, size + 1)), np.empty(size * n), np.empty((2, 1), np.int32)


@subroutine
def reduce_by_francis(
    M: Array, S: Array, U: Array, space: Workspace, window: Window | None
) -> bool:
    """Write the Schur form to S and its vectors to the rows of U; say whether that converged.

    Without a `window` there is no early deflation, and none is compiled.
    """
    H, panels, work, status = space.H, space.panels, space.work, space.status
    n = len(M)
    largest = 0.0
    for i in range(n):
        for j in range(n):
            largest = max(largest, abs(M[i, j]))
    scale = math.ldexp(1.0, min(max(math.frexp(largest)[1], -1000), 1000))
    for i in range(n):
        for j in range(n):
            H[j, i] = M[i, j] / scale
    order, tau = space.vectors[4], space.vectors[5]
    _gebal(_PERMUTE, n, H, H.shape[1], status[0], status[1], order, status[2])
    reduce_to_hessenberg(H, n, tau, space.vectors, work, status[2], True)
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


_reduction = driver(reduce_by_francis)


@subroutine
def _iterate(n: int, space: Workspace, window: Window | None) -> bool:
    H, panels, log, spans, shifts = space.H, space.panels, space.log, space.spans, space.shifts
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
            converged, count = _deflate_early(H, n, last, panels, shifts, window)
            last, rounds = last - converged, 0 if converged else rounds
            if converged > _WORTH_ANOTHER_WINDOW * reach:
                continue
        if count == 0:
            (shifts[0, 0], shifts[0, 1]), count = _corner_shifts(H, last, stalled), 1
        _sweep(H, n, first, last, shifts[:count], space, logged)
        for _ in range(count):
            spans[logged, 0], spans[logged, 1] = first, last - first
            logged += 1
    _update_vectors(panels, n, log, spans[:logged])
    return last <= 0


@subroutine
def _update_vectors(panels: Array, n: int, log: Array, spans: Array) -> None:
    for panel in range(len(panels)):
        for k in range(len(spans)):
            _reflect_down(panels[panel], spans[k, 0], 0, log, k * n, spans[k, 1])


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


@subroutine
def _deflate_early(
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
        TRANSPOSED, PLAIN, size, top, size, 1.0, V, size + 1, H[0, top:], step, 0.0, scratch, size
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
        PLAIN, PLAIN, width, size, size,
        1.0, block, step, V, size + 1, 0.0, scratch, max(width, 1),
    )  # fmt: skip
    for i in range(size):
        copy(M[top + i, start:], scratch[i * width :], width)


@subroutine
def _sweep(
    H: Array, n: int, first: int, last: int, shifts: Array, space: Workspace, logged: int
) -> None:
    """Sweep rows `first` to `last` once for each row (centre, spread) of `shifts`.

    The reflections of each sweep go to the next n rows of `log`, after those of `logged` others.
    """
    count, transpose, log = len(shifts), space.transpose, space.log
    stretch = _STRETCH if count > 1 else n + PANEL
    for front in range((first & -PANEL) + stretch - 3, last + _SPACING * count + stretch, stretch):
        low, high = _span(first, last, front, stretch, count - 1)[0], min(front, last)
        if low == last:
            break
        top, right = low & -PANEL, (min(front + 2, last) & -PANEL) + PANEL
        for bulge in range(count):
            start, stop = _span(first, last, front, stretch, bulge)
            if start < stop:
                step = (logged + bulge) * n + start - first
                _chase(H, right, first, last, start, stop, shifts[bulge], log, step)
                for band in range(top, stop - PANEL, PANEL):
                    k = max(start, band + PANEL)
                    _transpose_band(H, band, k, stop, transpose)
                    _reflect_down(transpose, k, 0, log, step + k - start, stop - k)
                    _transpose_back(H, band, k, stop, transpose)
        for j in range(right, n, PANEL):
            _replay(H, j, n, first, last, front, stretch, count, log, logged)
        for band in range(0, top, PANEL):
            _transpose_band(H, band, low, high, transpose)
            _replay(transpose, 0, n, first, last, front, stretch, count, log, logged)
            _transpose_back(H, band, low, high, transpose)


@kernel
def _span(first: int, last: int, front: int, stretch: int, bulge: int) -> tuple[int, int]:
    """Return the rows that a bulge passes while the leading one advances to `front`."""
    stop = front - _SPACING * bulge
    return min(max(stop - stretch, first), last), min(max(stop, first), last)


@subroutine
def _replay(
    M: Array, j: int, n: int, first: int, last: int, front: int, stretch: int, count: int,
    log: Array, logged: int,
) -> None:  # fmt: skip
    """Apply the reflections of all bulges in one stretch to the panel at column `j`."""
    for bulge in range(count):
        start, stop = _span(first, last, front, stretch, bulge)
        _reflect_down(M, start, j, log, (logged + bulge) * n + start - first, stop - start)


@subroutine
def _transpose_band(H: Array, band: int, start: int, stop: int, transpose: Array) -> None:
    """Transpose the columns of a band of rows that reflections `start` to `stop` will change."""
    for j in range(start & -LANES, stop + 2, LANES):
        for i in range(0, PANEL, LANES):
            _transpose_tile(transpose, j, i, H, band + i, j)


@subroutine
def _transpose_back(H: Array, band: int, start: int, stop: int, transpose: Array) -> None:
    for j in range(start & -LANES, stop + 2, LANES):
        for i in range(0, PANEL, LANES):
            _transpose_tile(H, band + i, j, transpose, j, i)


@subroutine
def _chase(
    H: Array, right: int, first: int, last: int, start: int, stop: int, shift: Array, log: Array,
    logged: int,
) -> None:  # fmt: skip
    """Move one bulge, but leave the columns from `right` and higher bands of rows for later."""
    reached = start & -PANEL  # the panels from this column on have not seen the bulge yet
    if start == first:
        x, y, z = _first_column(H, first, shift[0], shift[1])
    else:
        x, y, z = H[start, start - 1], H[start + 1, start - 1], H[start + 2, start - 1]
    for k in range(start, stop):
        v1, v2, tau, top = _reflection(x, y, z)
        step = logged + k - start
        log[step, 0], log[step, 1] = v1, v2
        log[step, 2], log[step, 3], log[step, 4] = tau, tau * v1, tau * v2
        while reached <= min(k + 2, last):
            _reflect_down(H, start, reached, log, logged, k - start)
            reached += PANEL
        for j in range(k & -PANEL, reached, PANEL):
            _reflect_down(H, k, j, log, step, 1)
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
    for j in range(reached, right, PANEL):
        _reflect_down(H, start, j, log, logged, stop - start)


@strict_routine
def _first_column(H: Array, first: int, centre: float, spread: float) -> tuple[float, float, float]:
    """Return the direction of the first column of ``(H − centre)² + spread²``."""
    # Dividing by sizes keeps the products from underflowing.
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


@kernel
def _reflect_down(M: Array, k: int, j: int, log: Array, start: int, count: int) -> None:
    """Apply `count` reflections to the panel of real `M` at column `j`, each one row lower.

    The first acts on rows `k` to ``k + 2``. It is ``I + w (1, v1, v2)ᵀ``, where ``log[start]``
    holds v1, v2 and the three entries of w.
    """
    # Two of a reflection's three rows stay in registers for the next.
    top, middle = M[panel_at(k, j)], M[panel_at(k + 1, j)]
    for done in range(count):
        step, bottom = np.uint64(start + done), M[panel_at(k + done + 2, j)]
        overlap = top + log[step, 1] * bottom + log[step, 0] * middle
        w0, w1, w2 = log[step, 2], log[step, 3], log[step, 4]
        M[panel_at(k + done, j)] = top + w0 * overlap
        top, middle = middle + w1 * overlap, bottom + w2 * overlap
    M[panel_at(k + count, j)], M[panel_at(k + count + 1, j)] = top, middle


@kernel
def _transpose_tile(target: Array, i: int, j: int, source: Array, k: int, l: int) -> None:
    """Write the transpose of the real square tile at ``source[k, l]`` to ``target[i, j]``."""
    rows = (
        source[lanes_at(k, l)],
        source[lanes_at(k + 1, l)],
        source[lanes_at(k + 2, l)],
        source[lanes_at(k + 3, l)],
        source[lanes_at(k + 4, l)],
        source[lanes_at(k + 5, l)],
        source[lanes_at(k + 6, l)],
        source[lanes_at(k + 7, l)],
    )
    columns = transposed(rows)
    for down in range(LANES):
        target[lanes_at(i + down, j)] = columns[down]
