"""Diagonal scaling by powers of two, which undoes a poor choice of units without rounding."""

import functools
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, subroutine
from neurodyn._native.vectors import magnitude

# Milder scaling gains nothing, and would only move the rounding errors about.
_WORTHWHILE_SPREAD = 16.0
_LARGEST_SCALE = 2.0**250
_MOST_SWEEPS = 100


def balancing(A: Array) -> Array:
    """Return powers of two `d` such that ``A * d[None, :] / d[:, None]`` is balanced.

    In a balanced matrix each row is about as large as the matching column. `A` is a finite, square
    float64 or complex128 array. If it is nearly balanced already, `d` is all ones.

    Examples
    --------
    >>> A = np.array([[0.0, 1.0], [-(2.0**40), 0.0]])
    >>> d = balancing(A)
    >>> np.log2(np.abs(A * d[None, :] / d[:, None]).sum(axis=1))
    array([19., 21.])
    """
    scales = np.empty(len(A))
    _entry(A.dtype)(A, scales)
    return scales


def in_units(A: Array, scales: Array) -> Array:
    """Return `A` balanced by the result of `balancing`; a copy only if that changes it."""
    return A if (scales == 1).all() else A * (scales / scales[:, None])


def sparse_balancing(A: Any) -> Array:
    """Do roughly as `balancing` does for a sparse matrix, by moving all scales at once."""
    weights, scales = abs(A), np.ones(A.shape[0])
    for _ in range(_MOST_SWEEPS):
        rows, columns = weights @ scales / scales, weights.T @ (1 / scales) * scales
        # Half the step that would balance one row alone keeps neighbours from overshooting.
        gaps = np.where((rows > 0) & (columns > 0), np.frexp(rows)[1] - np.frexp(columns)[1], 0)
        if not (steps := np.trunc(gaps / 4)).any():
            break
        scales = np.clip(scales * np.exp2(steps), 1 / _LARGEST_SCALE, _LARGEST_SCALE)
    return scales


def balance_pencil(A: Array, E: Array) -> tuple[Array, Array]:
    """Return powers of two `r`, `c` that even out ``A * c / r[:, None]`` and the same of `E`."""
    weights = np.abs(A) / (np.abs(A).max() or 1.0) + np.abs(E) / (np.abs(E).max() or 1.0)
    rows, columns = np.ones(len(A)), np.ones(len(A))
    for _ in range(_MOST_SWEEPS):
        scaled = weights * columns / rows[:, None]
        row_steps, column_steps = (_root_scale(scaled.max(axis=axis)) for axis in (1, 0))
        if (row_steps == 1).all() and (column_steps == 1).all():
            break
        rows *= row_steps
        columns /= column_steps
    if max(rows.max() / rows.min(), columns.max() / columns.min()) <= _WORTHWHILE_SPREAD:
        return np.ones(len(A)), np.ones(len(A))
    return rows, columns


def _root_scale(sizes: Array) -> Array:
    return np.exp2(np.trunc(np.frexp(sizes)[1] / 2))


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    matrix = array_type(dtype, 2, "A", readonly=True)
    return compiled(find_scales, matrix, array_type(np.float64, 1))


@subroutine
def find_scales(A: Array, scales: Array) -> None:
    """Fill `scales` as `balancing` does."""
    n, balanced = len(A), _is_balanced(A, scales)
    for i in range(n):
        scales[i] = 1.0
    for _ in range(0 if balanced else _MOST_SWEEPS):
        changed = False
        for i in range(n):
            # Counting the diagonal stops a nearly triangular matrix from being scaled without end.
            row = column = 0.0
            for k in range(n):
                row += magnitude(A[i, k]) * scales[k]
                column += magnitude(A[k, i]) / scales[k]
            row /= scales[i]
            column *= scales[i]
            while 0.0 < 4.0 * column < row and scales[i] < _LARGEST_SCALE:
                row, column, scales[i], changed = 0.5 * row, 2.0 * column, 2.0 * scales[i], True
            while 0.0 < 4.0 * row < column and scales[i] > 1.0 / _LARGEST_SCALE:
                row, column, scales[i], changed = 2.0 * row, 0.5 * column, 0.5 * scales[i], True
        if not changed:
            break
    least, most = np.inf, 0.0
    for i in range(n):
        least, most = min(least, scales[i]), max(most, scales[i])
    if most <= _WORTHWHILE_SPREAD * least:
        for i in range(n):
            scales[i] = 1.0


@subroutine
def _is_balanced(A: Array, columns: Array) -> bool:
    """Say whether a sweep would change nothing, without reading A down its columns."""
    n = np.uint64(len(A))
    for k in range(n):
        columns[k] = 0.0
    for i in range(n):
        for k in range(n):
            columns[k] += magnitude(A[i, k])
    for i in range(n):
        row = 0.0
        for k in range(n):
            row += magnitude(A[i, k])
        if not (row <= 4.0 * columns[i] and columns[i] <= 4.0 * row):
            return False
    return True
