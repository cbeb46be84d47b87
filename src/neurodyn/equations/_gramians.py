"""Thin factors of Gramians, and of other solutions: the choice of a method, and the dense ones.

Each step of the sign iteration doubles the width of the factors, and a rank-revealing QR
factorisation narrows them. Small models take Hammarling's method, and large sparse ones ADI.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.linalg import LinAlgError

from neurodyn._checks import EPSILON, Array, check_storable
from neurodyn._linalg.balance import balancing, in_units, sparse_balancing
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._linalg.inverse import examined_inverse
from neurodyn._linalg.schur import Form, triangular_form, without_blocks
from neurodyn._native.jit import driver
from neurodyn._native.vectors import dot, energy
from neurodyn._threads import both
from neurodyn.equations._adi import SINGULAR_MASS, adi_factor, is_sparse_enough
from neurodyn.equations._arguments import Matrix, as_matrices
from neurodyn.equations._dense.sign import NotSeparatedError, SignIteration, explain
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import Operator
from neurodyn.errors import SingularEquationError

_LARGEST_HAMMARLING = 140
_SPARSE_HANKEL_CUTOFF = 1e-14

# The Schur form blurs a slower decay than this, beside the norm of A; the sign iteration does not.
_LEAST_DAMPING = 1e-6


def reachability_factor(A: Matrix, B: Array, E: Matrix | None, cutoff: float) -> Array:
    """Return a factor of the Gramian, without directions below `cutoff` times the largest."""
    with _needing_stability():
        if (Z := adi_factor(A, E, B, cutoff)) is not None:
            return _narrowed(Z, cutoff)
        Z, _, scales = _dense_factors(A, B, B.T[:0], E, cutoff)
    real = Z if Z.dtype == B.dtype else np.hstack([Z.real, Z.imag])
    return _narrowed(real, cutoff) * scales[:, None]


def cross_factor(A: Matrix, B: Array, C: Array, E: Matrix | None) -> Array:
    """Return a matrix whose singular values are the Hankel singular values."""
    with _needing_stability():
        if is_sparse_enough(A, E):
            if E is None:
                A, B, C = _in_sparse_units(scipy.sparse.csc_array(A), B, C)
            E_adjoint = None if E is None else E.conj().T
            P, Q = both(
                lambda: adi_factor(A, E, B, _SPARSE_HANKEL_CUTOFF),
                lambda: adi_factor(A.conj().T, E_adjoint, adjoint(C), _SPARSE_HANKEL_CUTOFF),
            )
            if P is not None and Q is not None:
                return matmul(adjoint(Q), times(E, P))
        P, Q, _ = _dense_factors(A, B, C, E, EPSILON)
    return matmul(adjoint(Q), P)


def _in_sparse_units(A: Matrix, B: Array, C: Array) -> tuple[Matrix, Array, Array]:
    """Balance a model, since the iteration would stop when its largest states had converged."""
    scales = sparse_balancing(A)
    return (A * scales * (1 / scales[:, None])).tocsc(), B / scales[:, None], C * scales


def _dense_factors(
    A: Matrix, B: Array, C: Array, E: Matrix | None, cutoff: float
) -> tuple[Array, Array, Array]:
    """Return factors of both Gramians in balanced units, and those units."""
    A, B = as_matrices("AB", A, B) if E is None else _without_mass(*as_matrices("ABE", A, B, E))
    scales = balancing(A)
    model = in_units(A, scales), B / scales[:, None], C * scales
    found = _factors_by_hammarling(*model) if len(A) <= _LARGEST_HAMMARLING else None
    P, Q = found or _factors_by_sign(*model, cutoff)
    return P, Q, scales


def _without_mass(A: Array, B: Array, E: Array) -> tuple[Array, Array]:
    rows = np.abs(E).max(axis=1, keepdims=True)
    inverse = examined_inverse(E / rows) if rows.all() else None
    if inverse is None or not inverse.condition * EPSILON < 1:
        raise LinAlgError(SINGULAR_MASS)
    return matmul(inverse.matrix, A / rows), matmul(inverse.matrix, B / rows)


@contextlib.contextmanager
def _needing_stability() -> Iterator[None]:
    try:
        yield
    except (NotSeparatedError, SingularEquationError):
        raise LinAlgError("The system is not stable, so it has no Gramian to factorise.") from None


def sylvester_factors(
    A: Matrix, B: Matrix, F: Array, G: Array, cutoff: float
) -> tuple[Array, Array]:
    """Return Y and Z with ``A Y Z + Y Z B ≈ F G``, by the sign iteration."""
    A, B = as_matrices("AB", A, B)
    rows = balancing(A)
    columns = 1 / rows if are_adjoint(A, B) else balancing(B)
    iteration = SignIteration(in_units(A, rows), in_units(B, columns))
    Y, Z = F / rows[:, None], G * columns
    with _diagnosed(iteration, Operator.sylvester(A, B)):
        for scale, left, right in iteration:
            Y, Z = _widened(Y, left, scale), _widened(Z.T, right.T, scale).T
            Y, Z = narrowed_pair(Y, Z, min(cutoff, 1e-10))
    return Y * (rows[:, None] * (iteration.limit / 2)), Z / columns


def _factors_by_sign(A: Array, B: Array, C: Array, cutoff: float) -> tuple[Array, Array]:
    """Return factors of both Gramians of ``ẋ = A x + B u``, ``y = C x``, from one iteration."""
    iteration = SignIteration(A, adjoint(A))
    P, Q = B, adjoint(C)
    with _diagnosed(iteration, Operator.lyapunov(A)):
        if iteration.limit > 0:
            raise NotSeparatedError
        for scale, left, right in iteration:
            P = _narrowed(_widened(P, left, scale), min(cutoff, 1e-5))
            Q = _narrowed(_widened(Q, right, scale), min(cutoff, 1e-5))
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


def _factors_by_hammarling(A: Array, B: Array, C: Array) -> tuple[Array, Array] | None:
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
    T = form.S.astype(np.complex128, "C")
    basis = None if form.Q is None else form.Q.astype(np.complex128, "C")
    F = matmul(None if basis is None else adjoint(basis), (B / size).astype(np.complex128, "C"))
    columns = np.zeros((len(B), len(B)), np.complex128)
    _substitute(T, F, columns)
    return matmul(basis, columns.T) * size


@driver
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


def _narrowed(factor: Array, cutoff: float) -> Array:
    """Return a factor with fewer columns and the same ``factor @ factorᴴ``."""
    return matmul(factor, _dominant_directions(factor, cutoff)) if factor.size else factor


def narrowed_pair(Y: Array, Z: Array, cutoff: float) -> tuple[Array, Array]:
    """Return narrower factors of ``Y @ Z``, the first with orthonormal columns.

    Only the product is truncated: a small row of Z may belong to a large column of Y.
    """
    if not Y.size:
        return Y, Z
    basis, R = scipy.linalg.qr(Y, mode="economic", check_finite=False)
    Z = matmul(R, Z)
    W = _dominant_directions(adjoint(Z), cutoff)
    return matmul(basis, W), matmul(adjoint(W), Z)


def times(M: Matrix | None, factor: Array) -> Array:
    """Return ``M @ factor``, where M is dense, sparse, or None for an identity."""
    return matmul(M, factor) if M is None or isinstance(M, np.ndarray) else M @ factor


def _dominant_directions(factor: Array, cutoff: float) -> Array:
    """Return orthonormal W such that ``factor @ W @ Wᴴ`` is `factor` to within the cutoff."""
    check_storable(factor)
    # Pivoting is slow, so it is done on the small triangle of a plain factorisation.
    W, T, _ = scipy.linalg.qr(adjoint(triangle(factor)), mode="economic", pivoting=True)
    pivots = np.abs(T.diagonal())
    return W[:, : np.count_nonzero(pivots > cutoff * pivots.max(initial=0))]


def triangle(factor: Array) -> Array:
    """Return R of the QR factorisation."""
    return scipy.linalg.qr(factor, mode="raw", check_finite=False)[1]
