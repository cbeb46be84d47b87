"""The choice of method for the factors of a model's Gramians."""

import contextlib
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from numpy.linalg import LinAlgError

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.balance import balancing, in_units, sparse_balancing
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._linalg.inverse import examined_inverse
from neurodyn._threads import both
from neurodyn.equations._arguments import Matrix, as_matrices
from neurodyn.equations._dense.sign import NotSeparatedError
from neurodyn.equations._lowrank.adi import SINGULAR_MASS, adi_factor, is_sparse_enough
from neurodyn.equations._lowrank.dense import factors_by_hammarling, factors_by_sign
from neurodyn.equations._lowrank.factors import narrowed, times
from neurodyn.errors import SingularEquationError

_LARGEST_HAMMARLING = 140
_SPARSE_HANKEL_CUTOFF = 1e-14


def reachability_factor(A: Matrix, B: Array, E: Matrix | None, cutoff: float) -> Array:
    """Return a factor of the Gramian, without directions below `cutoff` times the largest."""
    with _needing_stability():
        if (Z := adi_factor(A, E, B, cutoff)) is not None:
            return narrowed(Z, cutoff)
        Z, _, scales = _dense_factors(A, B, B.T[:0], E, cutoff)
    real = Z if Z.dtype == B.dtype else np.hstack([Z.real, Z.imag])
    return narrowed(real, cutoff) * scales[:, None]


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
    found = factors_by_hammarling(*model) if len(A) <= _LARGEST_HAMMARLING else None
    P, Q = found or factors_by_sign(*model, cutoff)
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
