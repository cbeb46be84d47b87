"""Matrices that are kept as products of thin factors: their compression, and their residuals."""

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError
from scipy.linalg import lapack

from neurodyn._checks import Array, check_storable
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn.equations._arguments import Matrix

_SMALL_ORDER = 24
_NEGLIGIBLE_ENTRY = 1e-20


def narrowed(factor: Array, cutoff: float) -> Array:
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


def singular_values(M: Array) -> Array:
    """Return the singular values, but for those that negligible rows and columns stand for."""
    check_storable(M)
    if min(M.shape) > _SMALL_ORDER:
        kept = (sizes := np.abs(M)) > _NEGLIGIBLE_ENTRY * sizes.max()
        M = M[kept.any(axis=1)][:, kept.any(axis=0)]
    if not M.size:
        return np.empty(0)
    gesdd = lapack.zgesdd if M.dtype.kind == "c" else lapack.dgesdd
    _, values, _, failed = gesdd(M, compute_uv=False, lwork=70 * sum(M.shape))
    if failed:
        raise LinAlgError("The singular values did not converge.")
    return values


def sylvester_residual(A: Matrix, B: Matrix, F: Array, G: Array, Y: Array, Z: Array) -> float:
    """Return ``‖A Y Z + Y Z B − F G‖ / ‖F G‖``."""
    return _relative_sum([times(A, Y), Y, -F], [Z, times(B.T, Z.T).T, G])


def lyapunov_residual(A: Matrix, F: Array, E: Matrix | None, Z: Array) -> float:
    """Return ``‖A Z Zᴴ Eᴴ + E Z Zᴴ Aᴴ + F Fᴴ‖ / ‖F Fᴴ‖``."""
    width = Z.shape[1]
    R = _triangle(np.hstack([times(A, Z), times(E, Z), F]))
    AZ, EZ, F = R[:, :width], R[:, width : 2 * width], R[:, 2 * width :]
    half, given = matmul(AZ, adjoint(EZ)), matmul(F, adjoint(F))
    return frobenius(half + adjoint(half) + given) / (frobenius(given) or 1.0)


def times(M: Matrix | None, factor: Array) -> Array:
    """Return ``M @ factor``, where M is dense, sparse, or None for an identity."""
    return matmul(M, factor) if M is None or isinstance(M, np.ndarray) else M @ factor


def _relative_sum(lefts: list[Array], rights: list[Array]) -> float:
    """Return the norm of a sum of products, over that of the last."""
    R = _triangle(np.hstack(lefts))
    given = matmul(_triangle(lefts[-1]), rights[-1])
    return frobenius(matmul(R, np.vstack(rights))) / (frobenius(given) or 1.0)


def _dominant_directions(factor: Array, cutoff: float) -> Array:
    """Return orthonormal W such that ``factor @ W @ Wᴴ`` is `factor` to within the cutoff."""
    check_storable(factor)
    # Pivoting is slow, so it is done on the small triangle of a plain factorisation.
    W, T, _ = scipy.linalg.qr(adjoint(_triangle(factor)), mode="economic", pivoting=True)
    pivots = np.abs(T.diagonal())
    return W[:, : np.count_nonzero(pivots > cutoff * pivots.max(initial=0))]


def _triangle(factor: Array) -> Array:
    return scipy.linalg.qr(factor, mode="raw", check_finite=False)[1]
