"""Factors of the Gramians of a small dense model, by Hammarling's method.

With A triangular, the last row of B gives the last column of a triangular factor, and leaves an
equation of the same kind that is one state smaller.
"""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn._native.jit import array_type, compiled
from neurodyn._native.vectors import dot, energy
from neurodyn.equations._forms import Form, triangular_form, without_blocks

# The Schur form blurs a slower decay than this, beside the norm of A; the sign iteration does not.
_LEAST_DAMPING = 1e-6
_MATRIX = array_type(np.complex128, 2)


def factors_by_hammarling(A: Array, B: Array, C: Array) -> tuple[Array, Array] | None:
    """Return complex factors of both Gramians, or None unless A is plainly stable."""
    form = without_blocks(triangular_form(A))
    if not 1e-140 < _LEAST_DAMPING * frobenius(A) < -form.S.diagonal().real.max() < 1e140:
        return None
    return _factor(form, B), _factor(form.adjoint(), adjoint(C))


def _factor(form: Form, B: Array) -> Array:
    if not (size := frobenius(B)):
        return B[:, :0].astype(np.complex128)
    T, basis = (None if M is None else M.astype(np.complex128, "C") for M in (form.S, form.Q))
    F = matmul(None if basis is None else adjoint(basis), (B / size).astype(np.complex128, "C"))
    columns = np.zeros((len(B), len(B)), np.complex128)
    compiled(_peel, _MATRIX, _MATRIX, _MATRIX, nogil=True)(T, F, columns)
    return matmul(basis, columns.T) * size


def _peel(T: Array, F: Array, columns: Array) -> None:
    """Find the columns of U, where ``T U Uᴴ + U Uᴴ Tᴴ + F Fᴴ = 0``, using up F of unit norm."""
    width = F.shape[1]
    for k in range(len(T) - 1, -1, -1):
        u, row, squares = columns[k], F[k], energy(F[k], width)
        if squares < 1e-200:
            continue
        u[k] = corner = math.sqrt(squares) / math.sqrt(-2 * T[k, k].real)
        for j in range(width):
            row[j] = row[j].conjugate() / corner
        for i in range(k - 1, -1, -1):
            known = dot(F[i], row, width) + dot(T[i, i + 1 :], u[i + 1 :], k - i)
            u[i] = -known / (T[i, i] + T[k, k].conjugate())
            for j in range(width):
                F[i, j] -= u[i] * row[j].conjugate()
