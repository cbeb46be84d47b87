"""The low-rank solvers that users call. They return thin factors of X, and never form it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_real
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._threads import own_threads_if
from neurodyn.equations._adi import adi_pair
from neurodyn.equations._arguments import (
    Matrix,
    as_matrices,
    as_sparse_or_dense,
    check_shape,
    square_size,
)
from neurodyn.equations._factor import factor_lyapunov, factor_sylvester
from neurodyn.equations._factored import (
    lyapunov_residual,
    narrowed_pair,
    singular_values,
    sylvester_residual,
)
from neurodyn.equations._factored_sign import sylvester_factors
from neurodyn.equations._factorization import warn_inaccurate
from neurodyn.equations._gramians import cross_factor, reachability_factor

_FLAGGED_RESIDUAL = 1e-6
_LARGEST_MEASURED = 1000
# At these orders BLAS would wake its threads for work that is too small to repay them.
_UNTHREADED_ORDERS = range(32, 200)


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
    if _in_doubt(sylvester_residual(a, b, f, g, Y, Z), tol, max(m, n)):
        factor_sylvester(a, b).flag_if_inaccurate(matmul(f, g), matmul(Y, Z))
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
    Z = reachability_factor(a, f, e, math.sqrt(tol))
    if _in_doubt(lyapunov_residual(a, f, e, Z), tol, len(f)):
        factor_lyapunov(a, E=e).flag_if_inaccurate(matmul(f, adjoint(f)), matmul(Z, adjoint(Z)))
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
        with own_threads_if(n in _UNTHREADED_ORDERS):
            found = singular_values(cross_factor(a, b, c, e))[:n]
        values[: len(found)] = found
    return values


def _checked_mass(A: Matrix, mass: list[Matrix]) -> Matrix | None:
    n = square_size(A, "A")
    for E in mass:
        check_shape(E, "E", n, n, "A")
    return mass[0] if mass else None


def _in_doubt(residual: float, tol: float, order: int) -> bool:
    """Say whether the error of X should be measured; warn instead where that cannot be done.

    The residual of a right answer is large too if the states have very different units.
    """
    # A loose tolerance asks for a rough answer, whose residual is larger still.
    if residual <= max(_FLAGGED_RESIDUAL, math.sqrt(tol)):
        return False
    if order <= _LARGEST_MEASURED and math.sqrt(tol) <= _FLAGGED_RESIDUAL:
        return True
    warn_inaccurate(f"its relative residual is {residual:.1e}")
    return False
