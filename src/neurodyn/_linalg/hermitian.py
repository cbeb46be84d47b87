"""Adjoints, symmetry and zero patterns of matrices with any strides, in kernels and in Python."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.matrices import reciprocal
from neurodyn._native.jit import array_type, compiled, strict_routine, subroutine, types
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude, squared

ROUNDING = 1e-15  # a relative asymmetry that products such as T @ Q @ T.T leave behind

_ENTRY_ROUNDING = 16 * EPSILON
_TILE = 16  # tiles keep transposed reads in the cache


@subroutine
def assign_adjoint(out: Array, source: Array) -> None:
    """Set ``out = sourceᴴ``."""
    for top in range(0, len(source), _TILE):
        for j in range(np.uint64(len(out))):
            for i in range(np.uint64(top), np.uint64(min(top + _TILE, len(source)))):
                out[j, i] = np.conj(source[i, j])


@strict_routine
def add_adjoint(a: Array, scale: float) -> None:
    """Replace `a` by ``scale * (a + aᴴ)``, which is exactly Hermitian."""
    n = len(a)
    for top in range(0, n, _TILE):
        for left in range(top, n, _TILE):
            for i in range(top, min(top + _TILE, n)):
                for j in range(max(left, i), min(left + _TILE, n)):
                    short_loop()
                    value = scale * a[i, j] + scale * np.conj(a[j, i])  # a sum could overflow
                    a[j, i] = np.conj(value)
                    a[i, j] = value


@subroutine
def is_hermitian(a: Array, size: float, tolerance: float) -> bool:
    """Say whether ``‖a − aᴴ‖ <= tolerance * size``, roughly."""
    n, unit, total = len(a), reciprocal(size), 0.0
    for top in range(0, n, _TILE):
        for left in range(top, n, _TILE):
            for i in range(top, min(top + _TILE, n)):
                for j in range(left, min(left + _TILE, n)):
                    short_loop()
                    total += squared((a[i, j] - np.conj(a[j, i])) * unit)
    return total <= tolerance * tolerance


@subroutine
def nearly_hermitian(a: Array) -> bool:
    """Say whether each entry is Hermitian but for the rounding of a product such as ``M S Mᴴ``.

    Unlike `is_hermitian`, this notices asymmetry among the small entries of a graded matrix.
    """
    for i in range(len(a)):
        for j in range(i + 1):
            gap = magnitude(a[i, j] - a[j, i].conjugate())
            if gap > _ENTRY_ROUNDING * magnitude(a[i, j]):
                diagonal = math.sqrt(magnitude(a[i, i])) * math.sqrt(magnitude(a[j, j]))
                if gap > _ENTRY_ROUNDING * diagonal:
                    return False
    return True


@subroutine
def equals_adjoint(left: Array, right: Array) -> bool:
    """Say whether `right` is exactly the conjugate transpose of the square matrix `left`."""
    if len(left) != len(right):
        return False
    for i in range(len(left)):
        for j in range(len(left)):
            if left[i, j] != right[j, i].conjugate():
                return False
    return True


@subroutine
def upper_triangular(a: Array) -> bool:
    """Say whether all entries below the diagonal are zero."""
    for i in range(len(a)):
        for j in range(i):
            if a[i, j] != 0:
                return False
    return True


def are_adjoint(left: Array | None, right: Array | None) -> bool:
    """Call `equals_adjoint` from Python; None is an identity."""
    if left is None or right is None:
        return left is right
    return _test(equals_adjoint, left.dtype, 2)(left, right)


def is_nearly_hermitian(matrix: Array) -> bool:
    """Call `nearly_hermitian` from Python."""
    return _test(nearly_hermitian, matrix.dtype, 1)(matrix)


def is_upper_triangular(matrix: Array) -> bool:
    """Call `upper_triangular` from Python."""
    return _test(upper_triangular, matrix.dtype, 1)(matrix)


def hermitian_part(matrix: Array) -> Array:
    """Overwrite `matrix` with its Hermitian part, and return it."""
    _projection(matrix.dtype)(matrix, 0.5)
    return matrix


@functools.cache
def _test(routine: Callable[..., bool], dtype: np.dtype[Any], count: int) -> Callable[..., bool]:
    return compiled(routine, *[array_type(dtype, 2, "A", readonly=True)] * count)


@functools.cache
def _projection(dtype: np.dtype[Any]) -> Callable[[Array, float], None]:
    return compiled(add_adjoint, array_type(dtype, 2, "A"), types.float64)
