"""Thin factors of X for dense coefficients, by the sign iteration or by Hammarling's method.

Each step of the sign iteration doubles the width of the factors, and a rank-revealing QR
factorisation narrows them.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.balance import balancing, in_units
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._linalg.schur.forms import Form, triangular_form, without_blocks
from neurodyn._native.jit import array_type, compiled
from neurodyn._native.vectors import dot, energy
from neurodyn.equations._dense.sign import NotSeparatedError, SignIteration, explain
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._lowrank.factors import narrowed, narrowed_pair
from neurodyn.equations._operator import Operator

# The Schur form blurs a slower decay than this, beside the norm of A; the sign iteration does not.
_LEAST_DAMPING = 1e-6
_MATRIX = array_type(np.complex128, 2)


def sylvester_factors(A: Array, B: Array, F: Array, G: Array, cutoff: float) -> tuple[Array, Array]:
    """Return Y and Z with ``A Y Z + Y Z B ≈ F G``."""
    rows = balancing(A)
    columns = 1 / rows if are_adjoint(A, B) else balancing(B)
    iteration = SignIteration(in_units(A, rows), in_units(B, columns))
    Y, Z = F / rows[:, None], G * columns
    with _diagnosed(iteration, Operator.sylvester(A, B)):
        for scale, left, right in iteration:
            Y, Z = _widened(Y, left, scale), _widened(Z.T, right.T, scale).T
            Y, Z = narrowed_pair(Y, Z, min(cutoff, 1e-10))
    return Y * (rows[:, None] * (iteration.limit / 2)), Z / columns


def factors_by_sign(A: Array, B: Array, C: Array, cutoff: float) -> tuple[Array, Array]:
    """Return factors of both Gramians of ``ẋ = A x + B u``, ``y = C x``, from one iteration."""
    iteration = SignIteration(A, adjoint(A))
    P, Q = B, adjoint(C)
    with _diagnosed(iteration, Operator.lyapunov(A)):
        if iteration.limit > 0:
            raise NotSeparatedError
        for scale, left, right in iteration:
            P = narrowed(_widened(P, left, scale), min(cutoff, 1e-5))
            Q = narrowed(_widened(Q, right, scale), min(cutoff, 1e-5))
    return P / math.sqrt(2), Q / math.sqrt(2)


@contextlib.contextmanager
def _diagnosed(iteration: SignIteration, operator: Operator) -> Iterator[None]:
    """Raise SingularEquationError if that is why the iteration failed or struggled."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except (NotSeparatedError, OverflowError) as error:
        explain(operator, error)
    if iteration.suspect:
        Factorization(operator)


def _widened(factor: Array, inverse: Array, scale: float) -> Array:
    root = math.sqrt(scale / 2)
    return np.hstack([root * factor, matmul(inverse, factor * (0.5 / root))])


def factors_by_hammarling(A: Array, B: Array, C: Array) -> tuple[Array, Array] | None:
    """Return complex factors of both Gramians, or None unless A is plainly stable.

    With A triangular, the last row of B gives the last column of a triangular factor, and leaves an
    equation of the same kind that is one state smaller.
    """
    form = without_blocks(triangular_form(A))
    if not 1e-140 < _LEAST_DAMPING * frobenius(A) < -form.S.diagonal().real.max() < 1e140:
        return None
    return _triangular_factor(form, B), _triangular_factor(form.adjoint(), adjoint(C))


def _triangular_factor(form: Form, B: Array) -> Array:
    if not (size := frobenius(B)):
        return B[:, :0].astype(np.complex128)
    T, basis = (None if M is None else M.astype(np.complex128, "C") for M in (form.S, form.Q))
    F = matmul(None if basis is None else adjoint(basis), (B / size).astype(np.complex128, "C"))
    columns = np.zeros((len(B), len(B)), np.complex128)
    compiled(_substitute, _MATRIX, _MATRIX, _MATRIX, nogil=True)(T, F, columns)
    return matmul(basis, columns.T) * size


def _substitute(T: Array, F: Array, columns: Array) -> None:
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
