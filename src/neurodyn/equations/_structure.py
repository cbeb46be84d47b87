"""Symmetry and zero patterns of matrices, for kernels and for Python."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._native.jit import array_type, compiled, subroutine
from neurodyn._native.vectors import magnitude

_ROUNDING = 16 * EPSILON


@subroutine
def mirrors(left: Array, right: Array) -> bool:
    """Say whether `right` is exactly the conjugate transpose of the square matrix `left`."""
    if len(left) != len(right):
        return False
    for i in range(len(left)):
        for j in range(len(left)):
            if left[i, j] != right[j, i].conjugate():
                return False
    return True


@subroutine
def nearly_hermitian(matrix: Array) -> bool:
    """Say whether `matrix` is Hermitian but for the rounding of a product such as ``M S Mᴴ``."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            gap = magnitude(matrix[i, j] - matrix[j, i].conjugate())
            if gap > _ROUNDING * magnitude(matrix[i, j]):
                diagonal = math.sqrt(magnitude(matrix[i, i])) * math.sqrt(magnitude(matrix[j, j]))
                if gap > _ROUNDING * diagonal:
                    return False
    return True


@subroutine
def make_hermitian(matrix: Array) -> None:
    """Replace `matrix` by its Hermitian part."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            mean = matrix[i, j] + 0.5 * (matrix[j, i].conjugate() - matrix[i, j])
            matrix[j, i] = mean.conjugate()
            matrix[i, j] = mean


@subroutine
def upper_triangular(matrix: Array) -> bool:
    """Say whether all entries below the diagonal are zero."""
    for i in range(len(matrix)):
        for j in range(i):
            if matrix[i, j] != 0:
                return False
    return True


def are_mirrored(left: Array | None, right: Array | None) -> bool:
    """Say whether `right` is the conjugate transpose of `left`; None is an identity."""
    if left is None or right is None:
        return left is right
    return _entry(mirrors, left.dtype, 2)(left, right)


def is_nearly_hermitian(matrix: Array) -> bool:
    """Call `nearly_hermitian` from Python."""
    return _entry(nearly_hermitian, matrix.dtype, 1)(matrix)


def is_upper_triangular(matrix: Array) -> bool:
    """Call `upper_triangular` from Python."""
    return _entry(upper_triangular, matrix.dtype, 1)(matrix)


def hermitian_part(matrix: Array) -> Array:
    """Overwrite `matrix` with its Hermitian part, and return it."""
    _entry(make_hermitian, matrix.dtype, 1, readonly=False)(matrix)
    return matrix


@functools.cache
def _entry(
    routine: Callable[..., Any], dtype: np.dtype[Any], count: int, *, readonly: bool = True
) -> Any:
    return compiled(routine, *[array_type(dtype, 2, "A", readonly=readonly)] * count)
