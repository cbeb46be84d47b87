"""Inverses and eigenvectors through SciPy's LAPACK, whose threads the compiled loop shares."""

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.linalg.lapack import dgebal, zgebal

from neurodyn._checks import Array
from neurodyn._fortran import fortran

_geev = fortran("geev")
_NO, _VECTORS = ord("N"), ord("V")


def invert(matrix: Array) -> tuple[Array, int]:
    """Return the inverse and the sign of the determinant (0 if complex), or raise LinAlgError."""
    getrf, getri = get_lapack_funcs(("getrf", "getri"), (matrix,))
    factors, pivots, zero_pivot = getrf(matrix)
    if zero_pivot:
        raise np.linalg.LinAlgError("The matrix is singular.")
    flips = np.count_nonzero((factors.diagonal().real < 0) != (pivots != np.arange(len(pivots))))
    sign = 0 if factors.dtype.kind == "c" else -1 if flips % 2 else 1
    return getri(factors, pivots, lwork=64 * len(matrix), overwrite_lu=True)[0], sign


def balance(matrix: Array) -> Array:
    """Return the diagonal d for which ``matrix * d / d[:, None]`` has even rows and columns."""
    return (zgebal if matrix.dtype.kind == "c" else dgebal)(matrix, scale=True)[3]


def eigenvectors(matrix: Array) -> tuple[Array, Array]:
    """Return the eigenvalues and right eigenvectors, in the precision of `matrix`, without the GIL.

    A real matrix gets real vectors: a complex pair stands as its real and its imaginary part.
    """
    n, real = len(matrix), matrix.real.dtype
    work, info = np.empty(260 * n + 5000, matrix.dtype), np.zeros(1, np.int32)
    vectors, values = np.empty((n, n), matrix.dtype, "F"), np.zeros((2, n), matrix.dtype)
    given = (_NO, _VECTORS, n, np.array(matrix, order="F"), n, values[0])
    found = (work, 1, vectors, n, work, len(work))
    if matrix.dtype.kind == "c":
        _geev(*given, *found, np.empty(2 * n, real), info)
    else:
        _geev(*given, values[1], *found, info)
    if info[0]:
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    return values[0] + np.complex128(1j) * values[1], vectors
