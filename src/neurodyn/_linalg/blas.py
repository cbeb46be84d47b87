"""Products and norms for Python, on SciPy's BLAS.

NumPy bundles a second BLAS, and its idle threads spin while LAPACK's work. So the solvers keep to
SciPy's, which can also accumulate into a block of a matrix without a temporary.
"""

import functools
import math
from typing import Any

import numpy as np
from scipy.linalg import blas

from neurodyn._checks import Array
from neurodyn._linalg.matrices import PLAIN, TRANSPOSED
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, subroutine, types
from neurodyn._threads import both, has_spare_core

_gemm = fortran("gemm")
_NORMS = {"f": blas.dnrm2, "c": blas.dznrm2}
_SUMS = {"f": blas.dasum, "c": blas.dzasum}
_SMALL_SIZE = 4096
_LARGEST = float(np.finfo(float).max)
_SHARED_WORK = 240**3


def adjoint(matrix: Array) -> Array:
    """Return the conjugate transpose of a matrix or a stack; a view, if it is real."""
    return matrix.mT.conj() if matrix.dtype.kind == "c" else matrix.mT


def frobenius(matrix: Array) -> float:
    """Return the Frobenius norm, without overflow or underflow on the way."""
    return _NORMS[matrix.dtype.kind](matrix.ravel("K")) if matrix.size else 0.0


def is_finite(array: Array) -> bool:
    """Say whether all entries are finite; for a small array, in a third of NumPy's time."""
    if 0 < array.size <= _SMALL_SIZE and _SUMS[array.dtype.kind](array.ravel("K")) < np.inf:
        return True
    return bool(np.isfinite(array).all())


def binary_exponent(matrix: Array) -> float:
    """Return a whole number e such that all entries are below ``2**e``; −inf if they are zero.

    It is that of the Frobenius norm, or the largest of all where that norm overflows.
    """
    size = frobenius(matrix)
    return math.frexp(min(size, _LARGEST))[1] if size else -math.inf


def times_power_of_two(matrix: Array, exponent: int) -> Array:
    """Return ``matrix * 2**exponent``, also where that power could not be stored."""
    if not exponent:
        return matrix
    with np.errstate(over="ignore"):
        if matrix.dtype.kind != "c":
            return np.ldexp(matrix, exponent)
        scaled = np.ldexp(matrix.real, exponent).astype(matrix.dtype)
        scaled.imag = np.ldexp(matrix.imag, exponent)
        return scaled


def matmul(left: Array | None, middle: Array, right: Array | None = None) -> Array:
    """Return the product of matrices of one dtype. None is an identity, and causes no copy."""
    if left is not None:
        middle = _new_matmul(left, middle)
    return middle if right is None else _new_matmul(middle, right)


def add_matmul(out: Array, weight: float, left: Array, right: Array, keep: float = 1.0) -> None:
    """Set ``out = keep * out + weight * left @ right``. The rows of `out` must be contiguous."""
    if out.size * len(right) < _SHARED_WORK or not has_spare_core():
        _fill(out, weight, left, right, keep)
    else:
        half = len(out) // 2
        both(
            functools.partial(_fill, out[:half], weight, left[:half], right, keep),
            functools.partial(_fill, out[half:], weight, left[half:], right, keep),
        )


def _fill(out: Array, weight: float, left: Array, right: Array, keep: float) -> None:
    if not _multiplier(out.dtype)(out, weight, left, right, keep):
        _multiplier(out.dtype)(out, weight, left.copy(), right.copy(), keep)


def _new_matmul(left: Array, right: Array) -> Array:
    out = np.empty((left.shape[0], right.shape[1]), left.dtype)
    add_matmul(out, 1.0, left, right, 0.0)
    return out


@functools.cache
def _multiplier(dtype: np.dtype[Any]) -> Any:
    out, factor = array_type(dtype, 2, "A"), array_type(dtype, 2, "A", readonly=True)
    return compiled(multiply_blocks, out, types.float64, factor, factor, types.float64, nogil=True)


@subroutine
def multiply_blocks(out: Array, weight: float, left: Array, right: Array, keep: float) -> bool:
    """Do as `add_matmul` in a kernel, or return False if gemm cannot follow a factor's strides."""
    size = out.itemsize
    m, n = out.shape
    k = left.shape[1]
    left_plain, right_plain = left.strides[1] == size, right.strides[1] == size
    left_step = left.strides[0] if left_plain else left.strides[1]
    right_step = right.strides[0] if right_plain else right.strides[1]
    if not (left_plain or left.strides[0] == size) or not (right_plain or right.strides[0] == size):
        return False
    if left_step % size or left_step < size * (k if left_plain else m):
        return False
    if right_step % size or right_step < size * (n if right_plain else k):
        return False
    if m and n:
        # Fortran sees each matrix transposed, so the factors change places.
        _gemm(
            PLAIN if right_plain else TRANSPOSED,
            PLAIN if left_plain else TRANSPOSED,
            n, m, k,
            weight, right, max(right_step // size, 1), left, max(left_step // size, 1),
            keep, out, max(out.strides[0] // size, n),
        )  # fmt: skip
    return True
