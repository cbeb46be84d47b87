"""The low-rank solvers that users call. They return thin factors of X, and never form it."""

import math

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_real, check_storable
from neurodyn._linalg.blas import adjoint, binary_exponent, frobenius, matmul, times_power_of_two
from neurodyn._threads import own_threads_if
from neurodyn.equations._adi import adi_pair
from neurodyn.equations._api import factor_lyapunov, factor_sylvester
from neurodyn.equations._arguments import (
    Matrix,
    as_sparse_or_dense,
    check_shape,
    square_size,
)
from neurodyn.equations._factorization import warn_inaccurate
from neurodyn.equations._gramians import (
    cross_factor,
    narrowed_pair,
    reachability_factor,
    sylvester_factors,
    times,
    triangle,
)
from neurodyn.equations._operator import MODERATE_EXPONENT, excess, unshifted

_SYLVESTER_TOL, _LYAPUNOV_TOL = 1e-15, 1e-16
_FLAGGED_RESIDUAL = 1e-6
_LARGEST_MEASURED = 1000
# At these orders BLAS would wake its threads for work that is too small to repay them.
_UNTHREADED_ORDERS = range(32, 200)


def solve_sylvester_lowrank(
    A: ArrayLike, B: ArrayLike, F: ArrayLike, G: ArrayLike, *, tol: float = _SYLVESTER_TOL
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
    return sylvester_with_residual(A, B, F, G, tol=tol)[:2]


def sylvester_with_residual(
    A: ArrayLike, B: ArrayLike, F: ArrayLike, G: ArrayLike, *, tol: float = _SYLVESTER_TOL
) -> tuple[Array, Array, float]:
    """Do as `solve_sylvester_lowrank`, and also return the relative residual."""
    tol = as_real(tol, "tol", at_least=0, below=1)
    a, b, f, g = as_sparse_or_dense("ABFG", "AB", A, B, F, G)
    m, n = square_size(a, "A"), square_size(b, "B")
    check_shape(f, "F", m, f.shape[1], "A")
    check_shape(g, "G", f.shape[1], n, "F and B")
    if not (m and n):
        return f[:, :0].copy(), g[:0].copy(), 0.0
    ab_shift, f_shift, g_shift = _shift(a, b), _shift(f), _shift(g)
    a, b, f, g = map(_shifted, (a, b, f, g), (ab_shift, ab_shift, f_shift, g_shift))
    found = adi_pair(a, b, f, g, math.sqrt(tol)) or sylvester_factors(a, b, f, g, tol)
    Y, Z = narrowed_pair(*found, tol)
    residual = _relative_sum([times(a, Y), Y, -f], [Z, times(b.T, Z.T).T, g])
    if _in_doubt(residual, tol, max(m, n)):
        factor_sylvester(a, b).flag_if_inaccurate(matmul(f, g), matmul(Y, Z))
    return Y, unshifted(Z, f_shift + g_shift - ab_shift), residual


def solve_lyapunov_lowrank(
    A: ArrayLike, F: ArrayLike, *, E: ArrayLike | None = None, tol: float = _LYAPUNOV_TOL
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
    return lyapunov_with_residual(A, F, E=E, tol=tol)[0]


def lyapunov_with_residual(
    A: ArrayLike, F: ArrayLike, *, E: ArrayLike | None = None, tol: float = _LYAPUNOV_TOL
) -> tuple[Array, float]:
    """Do as `solve_lyapunov_lowrank`, and also return the relative residual."""
    tol = as_real(tol, "tol", at_least=0, below=1)
    a, f, *mass = as_sparse_or_dense("AFE", "AE", A, F, *([] if E is None else [E]))
    e = _checked_mass(a, mass)
    check_shape(f, "F", a.shape[0], f.shape[1], "A")
    if not len(f):
        return f[:, :0].copy(), 0.0
    a_shift, f_shift, e_shift = shifts = _shift(a), _shift(f), _shift(*mass)
    a, f, e = map(_shifted, (a, f, e), shifts)
    Z = reachability_factor(a, f, e, math.sqrt(tol))
    AZ, EZ = times(a, Z), times(e, Z)
    residual = _relative_sum([AZ, EZ, f], [adjoint(EZ), adjoint(AZ), adjoint(f)])
    if _in_doubt(residual, tol, len(f)):
        factor_lyapunov(a, E=e).flag_if_inaccurate(matmul(f, adjoint(f)), matmul(Z, adjoint(Z)))
    return unshifted(Z, f_shift - (a_shift + e_shift) // 2), residual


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
    # E sets only the unit of time, on which the values do not depend.
    a_shift, b_shift, c_shift, _ = shifts = _shift(a), _shift(b), _shift(c), _shift(*mass)
    a, b, c, e = map(_shifted, (a, b, c, e), shifts)
    values = np.zeros(n)
    if n:
        with own_threads_if(n in _UNTHREADED_ORDERS):
            check_storable(cross := cross_factor(a, b, c, e))
            found = scipy.linalg.svdvals(cross, check_finite=False)[:n]
        values[: len(found)] = found
    return unshifted(values, b_shift + c_shift - a_shift)


def _shift(*matrices: Matrix) -> int:
    """Return the even power of two to divide extreme matrices by, lest their products overflow."""
    sizes = [binary_exponent(M if isinstance(M, np.ndarray) else M.data) for M in matrices]
    return excess(max(sizes, default=0), MODERATE_EXPONENT // 2)


def _shifted(M: Matrix | None, shift: int) -> Matrix:
    if M is None or not shift:
        return M
    if isinstance(M, np.ndarray):
        return times_power_of_two(M, -shift)
    M = M.copy()
    M.data = times_power_of_two(M.data, -shift)
    return M


def _checked_mass(A: Matrix, mass: list[Matrix]) -> Matrix | None:
    n = square_size(A, "A")
    for E in mass:
        check_shape(E, "E", n, n, "A")
    return mass[0] if mass else None


def _relative_sum(lefts: list[Array], rights: list[Array]) -> float:
    """Return the norm of a sum of products of thin factors, over that of the last."""
    total = matmul(triangle(np.hstack(lefts)), np.vstack(rights))
    return frobenius(total) / (frobenius(matmul(triangle(lefts[-1]), rights[-1])) or 1.0)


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
