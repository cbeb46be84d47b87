"""Francis sweeps: each chases a bulge down the diagonal of a Hessenberg matrix.

LAPACK applies each small reflection to rows and columns one number at a time. Here the reflections
are logged, and applied later to whole panels that stay in the cache. Several bulges can follow one
another through a stretch of the diagonal, so that each panel is fetched once for all of them.
"""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, strict_routine, subroutine
from neurodyn._native.lanes import LANES, PANEL, lanes_at, panel_at, transposed

_STRETCH = 2 * PANEL
_SPACING = 3  # a bulge fills three rows


@subroutine
def sweep(
    H: Array,
    n: int,
    first: int,
    last: int,
    shifts: Array,
    transpose: Array,
    log: Array,
    logged: int,
) -> None:
    """Sweep rows `first` to `last` once for each row (centre, spread) of `shifts`.

    The reflections of each sweep go to the next n rows of `log`, after those of `logged` others.
    """
    count = len(shifts)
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
                    reflect_down(transpose, k, 0, log, step + k - start, stop - k)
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
        reflect_down(M, start, j, log, (logged + bulge) * n + start - first, stop - start)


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
            reflect_down(H, start, reached, log, logged, k - start)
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
    for j in range(reached, right, PANEL):
        reflect_down(H, start, j, log, logged, stop - start)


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
def reflect_down(M: Array, k: int, j: int, log: Array, start: int, count: int) -> None:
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
