"""The low-rank solvers that users call. They return thin factors of X, and never form it."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_real
from neurodyn.equations._adi import adi_factor, adi_pair, is_sparse_enough
from neurodyn.equations._arguments import (
    Matrix,
    as_matrices,
    as_sparse_or_dense,
    check_shape,
    square_size,
)
from neurodyn.equations._dense import EPSILON, adjoint, product
from neurodyn.equations._factored import (
    lyapunov_residual,
    narrowed,
    narrowed_pair,
    sylvester_residual,
    times,
)
from neurodyn.equations._factored_sign import gramian_factors, sylvester_factors, without_mass
from neurodyn.equations._factorization import check_storable, warn_inaccurate
from neurodyn.equations._parallel import both
from neurodyn.equations._sign import NotSeparatedError
from neurodyn.errors import SingularEquationError

_FLAGGED_RESIDUAL = 1e-6
_HANKEL_CUTOFF = 1e-14


def solve_sylvester_lowrank(
    A: ArrayLike, B: ArrayLike, F: ArrayLike, G: ArrayLike, *, tol: float = 1e-15
) -> tuple[Array, Array]:
    """Solve ``A X + X B = F G`` for thin factors with ``X ≈ Y Z``, without forming X.

    `A` and `B` must be both stable or both antistable. Large sparse ones cost a few dozen sparse
    factorisations, and dense ones about seven inverses each.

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
    a, b, f, g = as_sparse_or_dense("ABFG", "AB", A, B, F, G)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(f, "F", m, f.shape[1], "A")
    check_shape(g, "G", f.shape[1], n, "F and B")
    if not (m and n):
        return f[:, :0].copy(), g[:0].copy()
    found = adi_pair(a, b, f, g, math.sqrt(tol))
    if found is None:
        left, right = as_matrices("AB", a, b)
        found = sylvester_factors(left, right, f, g, tol)
    Y, Z = narrowed_pair(*found, tol)
    _flag(sylvester_residual(a, b, f, g, Y, Z), tol)
    return Y, Z


def solve_lyapunov_lowrank(
    A: ArrayLike, F: ArrayLike, *, E: ArrayLike | None = None, tol: float = 1e-16
) -> Array:
    """Solve ``A X Eᴴ + E X Aᴴ + F Fᴴ = 0`` for a thin factor with ``X ≈ Z Zᴴ``.

    X is the controllability Gramian of the stable system ``E ẋ = A x + F u``. Large sparse
    matrices stay sparse, so the model may have far more states than a dense solver could hold.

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
    a, f, *mass = as_sparse_or_dense("AFE", "AE", A, F, *([] if E is None else [E]))
    e = _checked_mass(a, mass)
    check_shape(f, "F", a.shape[0], f.shape[1], "A")
    if not len(f):
        return f[:, :0].copy()
    with _needing_stability():
        if (Z := adi_factor(a, e, f, math.sqrt(tol))) is not None:
            Z = narrowed(Z, math.sqrt(tol))
        else:
            standard = without_mass(*as_matrices("AFE", a, f, *mass))
            Z, _ = gramian_factors(*standard, f.T[:0], math.sqrt(tol))
    _flag(lyapunov_residual(a, f, e, Z), tol)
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
    a, b, c, *mass = as_sparse_or_dense("ABCE", "AE", A, B, C, *([] if E is None else [E]))
    e, n = _checked_mass(a, mass), a.shape[0]
    check_shape(b, "B", n, b.shape[1], "A")
    check_shape(c, "C", len(c), n, "A")
    values = np.zeros(n)
    if n:
        with _needing_stability():
            reachable, observable = _sparse_gramians(a, b, c, e) or gramian_factors(
                *without_mass(*as_matrices("ABE", a, b, *mass)), c, EPSILON
            )
        cross = product(adjoint(observable), reachable)
        check_storable(cross)
        values[: min(cross.shape)] = scipy.linalg.svdvals(cross)[:n]
    return values


def _sparse_gramians(A: Matrix, B: Array, C: Array, E: Matrix | None) -> tuple[Array, Array] | None:
    """Return the same as `gramian_factors` does without the mass matrix, or None to decline."""
    if not is_sparse_enough(A, E):
        return None
    turned = None if E is None else E.conj().T
    P, Q = both(
        lambda: adi_factor(A, E, B, _HANKEL_CUTOFF),
        lambda: adi_factor(A.conj().T, turned, adjoint(C), _HANKEL_CUTOFF),
    )
    return None if P is None or Q is None else (P, times(turned, Q))


def _checked_mass(A: Matrix, mass: list[Matrix]) -> Matrix | None:
    n = square_size(A, "A")
    for E in mass:
        check_shape(E, "E", n, n, "A")
    return mass[0] if mass else None


@contextlib.contextmanager
def _needing_stability() -> Iterator[None]:
    try:
        yield
    except (NotSeparatedError, SingularEquationError):
        raise LinAlgError("The system is not stable, so it has no Gramian to factorise.") from None


def _flag(residual: float, tol: float) -> None:
    # A loose tolerance asks for a rough answer, whose residual is larger still.
    if residual > max(_FLAGGED_RESIDUAL, math.sqrt(tol)):
        warn_inaccurate(f"its relative residual is {residual:.1e}")
