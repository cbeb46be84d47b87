"""Equations with a right side of low rank, solved for the factors of X by the sign iteration.

Each step doubles the width of the factors, and a rank-revealing QR factorisation narrows them.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_real
from neurodyn.equations._arguments import as_single_matrices, check_shape, square_size
from neurodyn.equations._balance import balancing
from neurodyn.equations._dense import EPSILON, adjoint, norm, product
from neurodyn.equations._factorization import Factorization, check_storable, warn_inaccurate
from neurodyn.equations._operator import Operator
from neurodyn.equations._sign import NotSeparatedError, SignIteration, explain
from neurodyn.equations._standard import examined_inverse
from neurodyn.equations._structure import are_mirrored

_FLAGGED_RESIDUAL = 1e-6


def solve_sylvester_lowrank(
    A: ArrayLike, B: ArrayLike, F: ArrayLike, G: ArrayLike, *, tol: float = 1e-15
) -> tuple[Array, Array]:
    """Solve ``A X + X B = F G`` for thin factors with ``X ≈ Y Z``, without forming X.

    `A` and `B` must be both stable or both antistable. The cost is about seven inverses of each.

    Parameters
    ----------
    A, B, F, G : array_like
        Of shapes (m, m), (n, n), (m, p) and (p, n).
    tol : float
        Parts of X that are smaller than this, relative to the largest, are dropped.

    Returns
    -------
    Y, Z : ndarray
        Of shapes (m, r) and (r, n).

    Raises
    ------
    numpy.linalg.LinAlgError
        If the spectra are not separated, or `SingularEquationError` if they even meet.

    Examples
    --------
    >>> Y, Z = solve_sylvester_lowrank(np.diag([1.0, 3.0]), np.eye(3), [[2], [4]], [[1, 2, 3]])
    >>> Y.shape, Z.shape
    ((2, 1), (1, 3))
    >>> Y @ Z
    array([[1., 2., 3.],
           [1., 2., 3.]])
    """
    tol = as_real(tol, "tol", at_least=0, below=1)
    a, b, f, g = as_single_matrices("ABFG", A, B, F, G)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(f, "F", m, f.shape[1], "A")
    check_shape(g, "G", f.shape[1], n, "F and B")
    if not (m and n):
        return f[:, :0].copy(), g[:0].copy()
    rows = balancing(a)
    columns = 1 / rows if are_mirrored(a, b) else balancing(b)
    iteration = SignIteration(_similar(a, rows), _similar(b, columns))
    Y, Z = f / rows[:, None], g * columns
    with _diagnosed(iteration, Operator.sylvester(a, b)):
        for scale, left, right in iteration:
            Y, Z = _widened(Y, left, scale), _widened(Z.T, right.T, scale).T
            Y, Z = _narrowed_pair(Y, Z, min(tol, 1e-10))
    Y, Z = _narrowed_pair(Y * (rows[:, None] * (iteration.limit / 2)), Z / columns, tol)
    _flag_residual([product(a, Y), Y, -f], [Z, product(Z, b), g], tol)
    return Y, Z


def solve_lyapunov_lowrank(
    A: ArrayLike, F: ArrayLike, *, E: ArrayLike | None = None, tol: float = 1e-16
) -> Array:
    """Solve ``A X Eᴴ + E X Aᴴ + F Fᴴ = 0`` for a thin factor with ``X ≈ Z Zᴴ``.

    X is the controllability Gramian of the stable system ``E ẋ = A x + F u``.

    Parameters
    ----------
    A, F : array_like
        Of shapes (n, n) and (n, p).
    E : array_like, optional
        An invertible mass matrix; the identity by default.
    tol : float
        Parts of X that are smaller than this, relative to the largest, are dropped.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the system is not stable, so that X has no such factor.

    Examples
    --------
    >>> Z = solve_lyapunov_lowrank(-np.eye(2), [[2.0], [0.0]])
    >>> Z @ Z.T
    array([[2., 0.],
           [0., 0.]])
    """
    tol = as_real(tol, "tol", at_least=0, below=1)
    a, f, *mass = as_single_matrices("AFE", A, F, *([] if E is None else [E]))
    check_shape(f, "F", square_size(a, "A"), f.shape[1], "A")
    if not len(a):
        return f[:, :0].copy()
    Z, _ = _gramian_factors(*_without_mass(a, f, mass), f.T[:0], math.sqrt(tol))
    AZ, EZ = product(a, Z), product(mass[0] if mass else None, Z)
    _flag_residual([AZ, EZ, f], [adjoint(EZ), adjoint(AZ), adjoint(f)], tol)
    return Z


def hankel_singular_values(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, E: ArrayLike | None = None
) -> Array:
    """Return the Hankel singular values of the stable system ``E ẋ = A x + B u``, ``y = C x``.

    There is one for each state, in falling order. They come from factors of the two Gramians, which
    resolves values down to about 1e-14 of the largest; smaller ones may be returned as zero.

    Raises
    ------
    numpy.linalg.LinAlgError
        If the system is not stable.

    Examples
    --------
    >>> hankel_singular_values([[-2.0]], [[1.0]], [[3.0]])
    array([0.75])
    """
    a, b, c, *mass = as_single_matrices("ABCE", A, B, C, *([] if E is None else [E]))
    n = square_size(a, "A")
    check_shape(b, "B", n, b.shape[1], "A")
    check_shape(c, "C", len(c), n, "A")
    values = np.zeros(n)
    if n:
        reachable, observable = _gramian_factors(*_without_mass(a, b, mass), c, EPSILON)
        cross = product(adjoint(observable), reachable)
        check_storable(cross)
        values[: min(cross.shape)] = scipy.linalg.svdvals(cross)
    return values


def _without_mass(A: Array, B: Array, mass: list[Array]) -> tuple[Array, Array]:
    if not mass:
        return A, B
    check_shape(mass[0], "E", len(A), len(A), "A")
    rows = np.abs(mass[0]).max(axis=1, keepdims=True)
    inverse = examined_inverse(mass[0] / rows) if rows.all() else None
    if inverse is None or not inverse.condition * EPSILON < 1:
        raise LinAlgError("E is singular to working precision, but it must be invertible.")
    return product(inverse.matrix, A / rows), product(inverse.matrix, B / rows)


def _gramian_factors(A: Array, B: Array, C: Array, cutoff: float) -> tuple[Array, Array]:
    """Return factors of both Gramians, which share one iteration."""
    scales = balancing(A)
    A = _similar(A, scales)
    iteration = SignIteration(A, adjoint(A))
    P, Q = B / scales[:, None], adjoint(C * scales)
    try:
        with _diagnosed(iteration, Operator.lyapunov(A)):
            if iteration.limit > 0:
                raise NotSeparatedError
            for scale, left, right in iteration:
                P = _narrowed(_widened(P, left, scale), min(cutoff, 1e-5))
                Q = _narrowed(_widened(Q, right, scale), min(cutoff, 1e-5))
    except LinAlgError:
        raise LinAlgError("The system is not stable, so it has no Gramian to factorise.") from None
    P = _narrowed(P, cutoff) if cutoff > 1e-5 else P
    return P * (scales[:, None] / math.sqrt(2)), Q / (scales[:, None] * math.sqrt(2))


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


def _similar(M: Array, scales: Array) -> Array:
    return M if (scales == 1).all() else M * (scales / scales[:, None])


def _widened(factor: Array, inverse: Array, scale: float) -> Array:
    root = math.sqrt(scale / 2)
    return np.hstack([root * factor, product(inverse, factor * (0.5 / root))])


def _dominant_directions(factor: Array, cutoff: float) -> Array:
    """Return orthonormal W such that ``factor @ W @ Wᴴ`` is `factor` to within the cutoff."""
    check_storable(factor)
    # Pivoting is slow, so it is done on the small triangle of a plain factorisation.
    W, T, _ = scipy.linalg.qr(adjoint(_triangle(factor)), mode="economic", pivoting=True)
    pivots = np.abs(T.diagonal())
    return W[:, : np.count_nonzero(pivots > cutoff * pivots.max(initial=0))]


def _triangle(factor: Array) -> Array:
    return scipy.linalg.qr(factor, mode="raw", check_finite=False)[1]


def _narrowed(factor: Array, cutoff: float) -> Array:
    """Return a factor with fewer columns and the same ``factor @ factorᴴ``."""
    return product(factor, _dominant_directions(factor, cutoff)) if factor.size else factor


def _narrowed_pair(Y: Array, Z: Array, cutoff: float) -> tuple[Array, Array]:
    """Return narrower factors of ``Y @ Z``, the first with orthonormal columns.

    Only the product is truncated: a small row of Z may belong to a large column of Y.
    """
    if not Y.size:
        return Y, Z
    basis, R = scipy.linalg.qr(Y, mode="economic", check_finite=False)
    Z = product(R, Z)
    W = _dominant_directions(adjoint(Z), cutoff)
    return product(basis, W), product(adjoint(W), Z)


def _flag_residual(lefts: list[Array], rights: list[Array], tol: float) -> None:
    """Warn unless the sum of the products is small beside the last, which is the right side."""
    residual, given = _product_norm(lefts, rights), _product_norm(lefts[-1:], rights[-1:])
    # A loose tolerance asks for a rough answer, whose residual is larger still.
    if residual > max(_FLAGGED_RESIDUAL, math.sqrt(tol)) * given > 0:
        warn_inaccurate(f"its relative residual is {residual / given:.1e}")


def _product_norm(lefts: list[Array], rights: list[Array]) -> float:
    left = np.hstack(lefts)
    return norm(product(_triangle(left), np.vstack(rights))) if left.size else 0.0
