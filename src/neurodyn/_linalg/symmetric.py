"""A symmetric matrix that grows and shrinks, and products that read a matrix only once.

The matrix is ``L + Lᵀ``, for a lower triangle L that holds half of the diagonal. The rows of L lie
one after another in a flat array, each filled up with zeros to whole vectors.
"""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import LANES, load, load_some, repeat, short_loop, store, total
from neurodyn._native.vectors import add_scaled, padded


@subroutine
def both_products(
    M: Array, rows: int, width: int, x: Array, y: Array, product: Array, sums: Array
) -> None:
    """Set ``product = M x`` and add ``Mᵀ y`` to `sums`, for a flat M, four rows at a time.

    `x` and `sums` must be padded to whole vectors, and `x` with finite numbers.
    """
    for top in range(0, rows, 4):
        a, b = np.uint64(top), np.uint64(min(top + 1, rows - 1))
        c, d = np.uint64(min(top + 2, rows - 1)), np.uint64(min(top + 3, rows - 1))
        y_a, y_b, y_c, y_d = y[a], y[b] * (b > a), y[c] * (c > b), y[d] * (d > c)
        at_a, at_b = top * width, np.int64(b) * width
        at_c, at_d = np.int64(c) * width, np.int64(d) * width
        dot_a = dot_b = dot_c = dot_d = repeat(0.0)
        for j in range(0, width, LANES):
            left = width - j
            if left >= LANES:
                row_a, row_b = load(M, at_a + j), load(M, at_b + j)
                row_c, row_d = load(M, at_c + j), load(M, at_d + j)
            else:
                row_a, row_b = load_some(M, at_a + j, left), load_some(M, at_b + j, left)
                row_c, row_d = load_some(M, at_c + j, left), load_some(M, at_d + j, left)
            part = load(x, j)
            dot_a, dot_b = dot_a + row_a * part, dot_b + row_b * part
            dot_c, dot_d = dot_c + row_c * part, dot_d + row_d * part
            store(sums, j, load(sums, j) + (y_a * row_a + y_b * row_b + y_c * row_c + y_d * row_d))
        product[a], product[b] = total(dot_a), total(dot_b)
        product[c], product[d] = total(dot_c), total(dot_d)


@kernel
def clear(vector: Array, n: int) -> None:
    """Zero the whole vectors that hold the first `n` entries."""
    for j in range(0, n, LANES):
        store(vector, j, repeat(0.0))


@kernel
def row_start(i: int) -> int:
    """Return where row `i` of L starts, which is also the room that the rows above it take."""
    block = i // LANES
    return (LANES * block // 2 + i % LANES) * LANES * (block + 1)


@kernel
def entry_at(L: Array, i: int, j: int) -> float:
    """Return an entry of the symmetric matrix."""
    return L[np.uint64(row_start(max(i, j)) + min(i, j))] * (2.0 if i == j else 1.0)


@kernel
def set_entry(L: Array, i: int, j: int, value: float) -> None:
    """Set an entry of the symmetric matrix, and its mirror image."""
    L[np.uint64(row_start(max(i, j)) + min(i, j))] = value * (0.5 if i == j else 1.0)


@subroutine
def symmetric_product(L: Array, order: int, x: Array, out: Array, spare: Array) -> None:
    """Multiply x by the leading part of the matrix. Vectors are as for `both_products`."""
    clear(out, order)
    for top in range(0, order, LANES):
        rows = min(LANES, order - top)
        both_products(L[row_start(top) :], rows, top + LANES, x, x[top:], spare[top:], out)
    add_scaled(out, 1.0, spare, padded(order))


@subroutine
def add_square(L: Array, order: int, factor: float, x: Array) -> None:
    """Add ``factor * x xᵀ`` to the leading part of the matrix."""
    for i in range(order):
        short_loop()
        row = L[row_start(i) :]
        add_scaled(row, factor * x[i], x, i)
        row[i] += 0.5 * factor * x[i] * x[i]
