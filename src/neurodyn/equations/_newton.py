"""One scaled Newton step of two matrices towards the same ±I."""

import functools
import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, subroutine, types
from neurodyn._native.vectors import magnitude
from neurodyn.equations._inversion import BLOCK, invert_in_place, largest_row_sum

MOVING, ARRIVED, FAILED = range(3)

_gemv, _PLAIN = fortran("gemv"), ord("N")
_TINY = float(np.finfo(np.float64).tiny)
# This close to ±I the inverse is linear, and one more step reaches the limit.
_LINEAR_DISTANCE = 1e-8
_UNSCALED_DISTANCE = 0.1


def newton_step(
    A: Array, B: Array, left: Array, right: Array, limit: int, noise: Array
) -> tuple[int, float, float, float]:
    """Write the inverses of A and B to `left` and `right`, and advance A and B in place.

    All are C-ordered, and B may be empty. Returns the state, the scale, and the larger norm of the
    iterates and of the inverses.
    """
    return _entry(A.dtype)((A, B), (left, right), limit, noise)


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    pair, noise = types.UniTuple(array_type(dtype, 2), 2), array_type(np.float64, 2, readonly=True)
    return compiled(_step, pair, pair, types.float64, noise, nogil=True)


def _step(
    iterates: tuple[Array, ...], inverses: tuple[Array, ...], limit: float, noise: Array
) -> tuple[int, float, float, float]:
    count, order = 2 if len(iterates[1]) else 1, noise.shape[1]
    work, pivots = np.empty((BLOCK, order), iterates[0].dtype), np.empty(order + 1, np.int32)
    size = inverse_size = distance = radius = inverse_radius = 0.0
    for k in range(count):
        _set_affine(inverses[k], iterates[k], 1.0, -limit)
        offset = largest_row_sum(inverses[k])
        if not offset < np.inf:
            return FAILED, 1.0, 1.0, 1.0
        size, distance = max(size, largest_row_sum(iterates[k])), max(distance, offset)
    if distance < _LINEAR_DISTANCE:
        for k in range(count):
            _set_affine(inverses[k], iterates[k], -1.0, 2 * limit)
        return ARRIVED, 1.0, 1.0, 1.0

    for k in range(count):
        _set_affine(inverses[k], iterates[k], 1.0, 0.0)
        invert_in_place(inverses[k], work, pivots)
        gain = largest_row_sum(inverses[k])
        if not 0 < gain < np.inf:
            return FAILED, 1.0, 1.0, 1.0
        inverse_size = max(inverse_size, gain)
        if distance > _UNSCALED_DISTANCE:
            radius = max(radius, _radius(iterates[k], work, noise))
            inverse_radius = max(inverse_radius, _radius(inverses[k], work, noise))
    # This makes the largest and smallest eigenvalues reciprocal, so that they merge.
    scale = math.sqrt(inverse_radius) / math.sqrt(radius) if radius else 1.0
    change, wrong = 0.0, False
    for k in range(count):
        moved, excess = _advance(iterates[k], inverses[k], scale, limit)
        # The trace of a limit counts the eigenvalues on each side of the axis.
        change, wrong = max(change, moved), wrong or excess > 1
    return FAILED if wrong and change <= 1e-8 * scale * size else MOVING, scale, size, inverse_size


@subroutine
def _set_affine(target: Array, M: Array, factor: float, shift: float) -> None:
    for i in range(np.uint64(len(M))):
        for j in range(np.uint64(len(M))):
            target[i, j] = factor * M[i, j]
        target[i, i] += shift


@subroutine
def _advance(M: Array, inverse: Array, scale: float, limit: float) -> tuple[float, float]:
    """Return how far the step moves the scaled M, and its trace's distance from the limit's."""
    own, other, change, excess = 0.5 * scale, 0.5 / scale, 0.0, 0 * M[0, 0]
    for i in range(np.uint64(len(M))):
        moved = 0.0
        for j in range(np.uint64(len(M))):
            x, y = own * M[i, j], other * inverse[i, j]
            M[i, j], moved = x + y, moved + magnitude(x - y)
        change, excess = max(change, moved), excess + (M[i, i] - limit)
    return change, magnitude(excess)


@subroutine
def _radius(M: Array, vectors: Array, noise: Array) -> float:
    """Estimate the spectral radius of an invertible matrix by a short power iteration."""
    n, radius = len(M), 1.0
    for i in range(n):
        vectors[0, i], vectors[1, i] = noise[0, i], 0.0
    for count in range(8):
        old, new, growth = vectors[count % 2], vectors[1 - count % 2], _TINY
        _gemv(_PLAIN, n, n, 1.0, M, n, old, 1, 0.0, new, 1)
        for i in range(n):
            growth = max(growth, magnitude(new[i]))
        for i in range(n):
            new[i] *= 1 / growth
        radius *= math.sqrt(math.sqrt(growth)) if count >= 4 else 1.0
    return radius
