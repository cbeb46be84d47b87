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
    """Set ``product = M x`` and add ``Mᵀ y`` to `sums`, for a flat M, two rows at a time.

    `x` and `sums` must be padded to whole vectors, and `x` with finite numbers.
    """
    whole = width & -LANES
    for top in range(0, rows, 2):
        a, b = np.uint64(top), np.uint64(min(top + 1, rows - 1))
        at_a, at_b = top * width, min(top + 1, rows - 1) * width
        y_a, y_b = y[a], y[b] if b > a else 0.0
        dot_a, dot_b = repeat(0.0), repeat(0.0)
        for j in range(0, whole, LANES):
            row_a, row_b, part = load(M, at_a + j), load(M, at_b + j), load(x, j)
            dot_a, dot_b = dot_a + row_a * part, dot_b + row_b * part
            store(sums, j, y_a * row_a + (y_b * row_b + load(sums, j)))
        if width > whole:
            row_a, part = load_some(M, at_a + whole, width - whole), load(x, whole)
            row_b = load_some(M, at_b + whole, width - whole)
            dot_a, dot_b = dot_a + row_a * part, dot_b + row_b * part
            store(sums, whole, y_a * row_a + (y_b * row_b + load(sums, whole)))
        product[a], product[b] = total(dot_a), total(dot_b)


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
