"""Eigenvalues, singular values and balancing, by SciPy's LAPACK as the compiled loop uses it."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgebal, zgebal

from neurodyn._checks import Array
from neurodyn._linalg.matrices import assign, norm
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import subroutine

_gebal, _geev, _gesdd = map(fortran, ["gebal", "geev", "gesdd"])
_NO, _SCALE, _THIN = map(ord, "NSS")


class Spectrum(NamedTuple):
    """Room to examine a square matrix."""

    copy: Array
    values: Array
    scales: Array
    work: Array
    integers: Array


def new_spectrum(n: int, dtype: Any) -> Spectrum:
    """Return room for a matrix of order `n`."""
    values, work = np.zeros((2, n), dtype), np.zeros(80 * n, dtype)
    return Spectrum(np.zeros((n, n), dtype), values, np.ones(2 * n), work, np.zeros(3, np.int32))


@subroutine
def balance_in_place(a: Array, scales: Array, integers: Array) -> bool:
    """Turn `a` into the balanced ``a * scales[:, None] / scales``; False if it is not finite."""
    if not norm(a) < np.inf:  # LAPACK would print a complaint
        return False
    _gebal(_SCALE, len(a), a, len(a), integers, integers[1:], scales, integers[2:])
    return True


@subroutine
def extremes(room: Spectrum, matrix: Array, sign: float) -> tuple[float, float]:
    """Return the largest real part and modulus of the eigenvalues of ``sign * matrix``."""
    n, values, work, info = len(matrix), room.values, room.work, room.integers
    assign(room.copy, matrix, sign)
    if not norm(room.copy) < np.inf:
        return np.inf, np.inf
    if matrix.itemsize == 16:
        _geev(
            _NO, _NO, n, room.copy, n, values, work, 1, work, 1, work, len(work), room.scales, info
        )
    else:
        _geev(_NO, _NO, n, room.copy, n, values, values[1], work, 1, work, 1, work, len(work), info)
    real, modulus = -np.inf, 0.0
    for i in range(n):
        real = max(real, values[0, i].real)
        modulus = max(modulus, np.hypot(abs(values[0, i]), values[1, i].real))
    return (np.inf, np.inf) if info[0] else (real, modulus)


class SingularValues(NamedTuple):
    """The factors ``left @ diag(values) @ right`` of a wide matrix, and room to find them."""

    left: Array
    values: Array
    right: Array
    copy: Array
    work: Array
    reals: Array
    integers: Array


def new_singular_values(m: int, n: int, dtype: Any) -> SingularValues:
    """Return room for an m×n matrix, where m <= n."""
    reals = m * max(5 * m + 7, 2 * (m + n) + 1) if np.dtype(dtype).kind == "c" else 0
    return SingularValues(
        np.empty((m, m), dtype), np.empty(m), np.empty((m, n), dtype), np.empty((m, n), dtype),
        np.empty(m * (4 * m + 7) + 64 * (m + n), dtype), np.empty(reals),
        np.empty(8 * m + 1, np.int32),
    )  # fmt: skip


@subroutine
def decompose(room: SingularValues, matrix: Array) -> None:
    """Fill `room` with the factors of a finite matrix; they hold NaN if LAPACK fails."""
    (m, n), work, info = matrix.shape, room.work, room.integers
    assign(room.copy, matrix, 1.0)
    # Fortran sees the transpose, so the two factors change places.
    a, values, left, right, size = room.copy, room.values, room.left, room.right, len(work)
    if matrix.itemsize == 16:
        _gesdd(_THIN, n, m, a, n, values, right, n, left, m, work, size, room.reals, info[1:], info)
    else:
        _gesdd(_THIN, n, m, a, n, values, right, n, left, m, work, size, info[1:], info)
    if info[0]:
        room.left[:] = np.nan


def balance(matrix: Array) -> Array:
    """Return the diagonal d for which ``matrix * d / d[:, None]`` has even rows and columns."""
    return (zgebal if matrix.dtype.kind == "c" else dgebal)(matrix, scale=True)[3]
