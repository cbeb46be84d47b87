"""Operations on short matrix rows that are padded to whole vectors, and so leave no remainders."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import LANES, lanes_at, panel_at, transposed


@kernel
def add_row(target: Array, i: int, factor: complex, source: Array, k: int, start: int) -> None:
    """Add ``factor * source[k]`` to ``target[i]``, from the vector that holds column `start`."""
    for j in range(start & -LANES, target.shape[1], LANES):
        target[lanes_at(i, j)] += factor * source[lanes_at(k, j)]


@kernel
def swap_rows(M: Array, i: int, k: int, start: int) -> None:
    """Exchange rows `i` and `k`, from the vector that holds column `start`."""
    for j in range(start & -LANES, M.shape[1], LANES):
        first, second = lanes_at(i, j), lanes_at(k, j)
        M[first], M[second] = M[second], M[first]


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
def transpose_tile(target: Array, i: int, j: int, source: Array, k: int, l: int) -> None:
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
