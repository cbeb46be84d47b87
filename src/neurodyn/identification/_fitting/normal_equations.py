"""The Gauss-Newton system of many stretches: summing it from Jacobians, and solving it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn._native.jit import driver
from neurodyn._native.lanes import LANES, entry, load, short_loop, store
from neurodyn._native.vectors import padded, padded_zeros

# Below this width, BLAS spends most of its time in rearranging the Jacobian.
_WIDE = 256
_ROWS_IN_CACHE = 64


class GaussNewton(NamedTuple):
    """The gradient and the Gauss-Newton matrix, in blocks.

    Starting states meet the weights but not each other, so eliminating them keeps the cost of a
    step linear in the number of stretches.
    """

    gradient: Array
    weights: Array
    coupling: Array
    starts: Array

    def solver(self, damping: float) -> Callable[[Array], Array]:
        """Factorise the matrix plus ``damping * I``, or raise LinAlgError."""
        count, size, n_weights = self.coupling.shape
        inverses = np.linalg.inv(self.starts + damping * np.eye(size))
        coupling = self.coupling.reshape(count * size, n_weights)
        reach = (inverses @ self.coupling).reshape(coupling.shape)
        reduced = self.weights - coupling.T @ reach
        reduced.ravel()[:: n_weights + 1] += damping
        lapack = scipy.linalg.lapack  # loaded only now, so a plain simulation never waits for it
        factor, failed = lapack.dpotrf(reduced.T, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError("The damping is below the rounding error.")

        def solve(vector: Array) -> Array:
            head, tail = vector[:n_weights], vector[n_weights:]
            top = lapack.dpotrs(factor, head - tail @ reach)[0] if n_weights else head
            bottom = (inverses @ tail.reshape(count, size, 1)).ravel() - reach @ top
            return np.concatenate([top, bottom])

        return solve


class Products:
    """Sums ``JᵀJ`` for Jacobians whose columns are the weights, then one stretch's start."""

    def __init__(self, n_weights: int, n_states: int, n_stretches: int) -> None:
        self._n_weights, self._width = n_weights, n_weights + n_states
        self._sums = padded_zeros((padded(self._width), self._width))
        self._of_starts = np.empty((n_stretches, n_states, self._width))

    def add(self, entries: Array, n_rows: int) -> None:
        """Add the first rows in a flat array, which must go on for a vector's length after them."""
        width = self._width
        if width < _WIDE:
            _add_lower_products(entries, n_rows, width, self._sums.ravel())
        else:
            rows = entries[: n_rows * width].reshape(n_rows, width)
            self._sums[:width, :width] += rows.T @ rows

    def end_stretch(self, index: int) -> None:
        """Set aside what belongs to this stretch's start."""
        rows = self._sums[self._n_weights : self._width, : self._width]
        self._of_starts[index], rows[:] = rows, 0.0

    def blocks(self, free: Array) -> tuple[Array, Array, Array]:
        """Return the matrices of `GaussNewton`, for these entries of each start."""
        head = slice(self._n_weights)
        starts = _mirrored(self._of_starts[:, :, self._n_weights :])[:, free[:, None], free]
        return _mirrored(self._sums[head, head]), self._of_starts[:, free, head], starts


def _mirrored(lower: Array) -> Array:
    return np.where(np.tri(lower.shape[-1], dtype=bool), lower, lower.swapaxes(-1, -2))


@driver
def _add_lower_products(jacobian: Array, n_rows: int, width: int, sums: Array) -> None:
    """Add to the square tiles on and below the diagonal, each of which stays in registers."""
    step = padded(width)
    for first in range(0, n_rows, _ROWS_IN_CACHE):
        for i in range(0, width, LANES):
            for j in range(0, i + 1, LANES):
                at = i * step + j
                a, b = load(sums, at), load(sums, at + step)
                c, d = load(sums, at + 2 * step), load(sums, at + 3 * step)
                e, f = load(sums, at + 4 * step), load(sums, at + 5 * step)
                g, h = load(sums, at + 6 * step), load(sums, at + 7 * step)
                for row in range(first, min(first + _ROWS_IN_CACHE, n_rows)):
                    short_loop()
                    x, k = load(jacobian, row * width + j), row * width + i
                    a, b = a + x * entry(jacobian, k), b + x * entry(jacobian, k + 1)
                    c, d = c + x * entry(jacobian, k + 2), d + x * entry(jacobian, k + 3)
                    e, f = e + x * entry(jacobian, k + 4), f + x * entry(jacobian, k + 5)
                    g, h = g + x * entry(jacobian, k + 6), h + x * entry(jacobian, k + 7)
                for offset, tile_row in enumerate((a, b, c, d, e, f, g, h)):
                    store(sums, at + offset * step, tile_row)
