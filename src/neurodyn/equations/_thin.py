"""Sylvester equations with one side much smaller, where the large side needs no Schur form.

With the small side triangular, each column of X solves one shifted system in A. A few columns take
an LU factorisation each. More take the Hessenberg form of A, whose shifted systems cost O(m²).
"""

import functools
from typing import Any

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, matmul, reflected
from neurodyn._linalg.hermitian import is_upper_triangular
from neurodyn._native.jit import array_type, compiled
from neurodyn._native.vectors import padded_zeros
from neurodyn.equations._forms import triangular_form, without_blocks
from neurodyn.equations._inversion import determinant_sign
from neurodyn.equations._operator import Operator
from neurodyn.equations._shifted import SIDES, solve_shifted

_LEAST_RATIO = 3
_SHORTEST_LONG_SIDE = 24
MOST_LU_COLUMNS = 5
_LONG_SIDE_PER_LU_COLUMN = 40


def is_thin(operator: Operator) -> bool:
    """Say whether `ThinSolver` is the quickest for this operator."""
    m, n = operator.shape
    if not operator.is_sylvester or max(m, n) < max(_LEAST_RATIO * min(m, n), _SHORTEST_LONG_SIDE):
        return False
    large = operator.A if m > n else operator.right
    return not (is_upper_triangular(large) or is_upper_triangular(large.T))


class ThinSolver:
    """The inverse of ``A X + X B``, or of its negative, where one coefficient is much smaller."""

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self._transposed = operator.shape[0] < operator.shape[1]
        tall = operator.transposed() if self._transposed else operator
        m, n = tall.shape
        form = without_blocks(triangular_form(tall.right))
        self._T = form.S.astype(np.complex128, copy=False)
        self._V = None if form.Q is None else form.Q.astype(np.complex128, copy=False)
        few = n <= min(MOST_LU_COLUMNS, 1 + m // _LONG_SIDE_PER_LU_COLUMN)
        self.needs_refining = few  # partial pivoting can fail on a periodic system
        self._large = _ShiftedLU(tall.A, self._T) if few else _Hessenberg(tall.A, self._T)

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""
        V, large = self._V, self._large
        F = large.rotate(rhs.T if self._transposed else rhs, back=False)
        # The columns of the solution are kept in rows.
        Y = matmul(None if V is None else V.T, np.array(F.T, np.complex128, order="C"))
        large.sweep(Y)
        X = matmul(None, Y.T, None if V is None else adjoint(V))
        X = large.rotate(X if rhs.dtype.kind == "c" else X.real, back=True)
        return np.multiply(X.T if self._transposed else X, self.operator.first, order="C")

    def probe(self, noise: Array) -> int:
        """Overwrite a random right side by the sizes of a solution; return the orientation."""
        Y = np.array(noise if self._transposed else noise.T, np.complex128, order="C")
        sign = self._large.sweep(Y)
        noise[...] = np.abs(Y if self._transposed else Y.T)
        return 0 if noise.dtype.kind == "c" else sign * int(self.operator.first) ** noise.size


class _ShiftedLU:
    def __init__(self, A: Array, T: Array) -> None:
        self._T, self._sign = T, 1
        self._factors: dict[complex, tuple[Array, Array]] = {}
        real = A.dtype.kind != "c"
        for shift in T.diagonal().tolist():
            if shift not in self._factors and not (real and shift.conjugate() in self._factors):
                self._factors[shift] = _factorize(A, shift.real if shift.imag == 0 else shift)
            if real and shift.imag == 0:
                self._sign *= determinant_sign(*self._factors[shift])

    def rotate(self, F: Array, *, back: bool) -> Array:
        return F

    def sweep(self, Y: Array) -> int:
        for j, shift in enumerate(self._T.diagonal().tolist()):
            known = Y[j] - matmul(None, self._T[None, :j, j], Y[:j])[0] if j else Y[j]
            if shift in self._factors:
                Y[j] = _substitute(*self._factors[shift], known)
            else:
                Y[j] = _substitute(*self._factors[shift.conjugate()], known.conj()).conj()
        return self._sign


def _factorize(A: Array, shift: complex) -> tuple[Array, Array]:
    # Read in Fortran's order this is the transpose, which spares a slow copy.
    shifted = A.astype(np.result_type(A, shift), order="C")
    shifted.flat[:: len(A) + 1] += shift
    getrf = lapack.zgetrf if shifted.dtype.kind == "c" else lapack.dgetrf
    return getrf(shifted.T, overwrite_a=True)[:2]


def _substitute(lu: Array, pivots: Array, known: Array) -> Array:
    pivots = pivots.copy()  # SciPy's wrapper changes them while it runs, and threads share them
    if lu.dtype.kind == "c":
        return lapack.zgetrs(lu, pivots, known, trans=1)[0]
    parts = lapack.dgetrs(lu, pivots, known.view(np.float64).reshape(-1, 2), trans=1)[0]
    return np.ascontiguousarray(parts).view(np.complex128)[:, 0]


class _Hessenberg:
    def __init__(self, A: Array, T: Array) -> None:
        self._T = T
        gehrd = lapack.zgehrd if A.dtype.kind == "c" else lapack.dgehrd
        packed, self._tau, _ = gehrd(A, lwork=64 * len(A) + 4160)
        self._columns = padded_zeros(A.shape, A.dtype)
        self._columns[:, : len(A)] = packed.T

    def rotate(self, F: Array, *, back: bool) -> Array:
        # LAPACK writes to the reflectors while it applies them, so they are copied.
        reflectors = self._columns[:-1, 1 : len(F)].T.copy("F")
        return np.concatenate([F[:1], reflected(reflectors, self._tau, F[1:], by_adjoint=not back)])

    def sweep(self, Y: Array) -> int:
        work = padded_zeros((SIDES + 2, Y.shape[1]), Y.dtype)
        swapped = np.empty(Y.shape[1], np.bool_)
        return _entry(self._columns.dtype)(self._columns, self._T, Y, work, swapped)


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    signature = array_type(dtype, 2), *[array_type(np.complex128, 2)] * 3, array_type(np.bool_, 1)
    return compiled(_sweep, *signature, nogil=True)


def _sweep(columns: Array, T: Array, Y: Array, work: Array, swapped: Array) -> int:
    m, sign = np.uint64(Y.shape[1]), 1
    for j in range(len(Y)):
        for k in range(j):
            factor = T[k, j]
            for i in range(m):
                Y[j, i] -= factor * Y[k, i]
        for i in range(m):
            work[SIDES, i] = Y[j, i]
        flip = solve_shifted(columns, T[j, j], work, swapped)
        sign *= flip if T[j, j].imag == 0 else 1
        for i in range(m):
            Y[j, i] = work[SIDES + 1, i]
    return sign
