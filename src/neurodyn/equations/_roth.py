"""Roth's removal rule, for equations that may be singular.

``A X + X B = C`` has a solution exactly when ``[[A, C], [0, −B]]`` is similar to the same matrix
with C removed. The linear system for that similarity splits, and its one part that matters is the
Kronecker matrix.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import adjoint, frobenius, matmul, times_power_of_two
from neurodyn._threads import own_threads_if
from neurodyn.equations._arguments import as_single_matrices, check_shape, square_size
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import InRange, Operator, unshifted
from neurodyn.errors import SingularEquationError

_MOST_UNKNOWNS = 2500
# For so few unknowns BLAS would wake its threads for work that is too small to repay them.
_UNTHREADED = range(64, 300)


class SolutionSet(NamedTuple):
    """All solutions of an equation: X plus any combination of the matrices in `null_space`.

    Attributes
    ----------
    consistent : bool
        Whether there is any solution.
    X : ndarray
        The solution of least Frobenius norm, or else the least-squares solution of least norm.
    null_space : ndarray
        A stack of orthonormal matrices N with ``A N + N B = 0``; empty if X is unique.
    residual : float
        The Frobenius norm of ``A X + X B − C``.
    """

    consistent: bool
    X: Array
    null_space: Array
    residual: float

    @property
    def certificate(self) -> Array | None:
        """R with ``R [[A, C], [0, −B]] R⁻¹ = [[A, 0], [0, −B]]``, or None if there is none."""
        if not self.consistent:
            return None
        m, n = self.X.shape
        return np.block([[np.eye(m), self.X], [np.zeros((n, m)), np.eye(n)]])


def roth(A: ArrayLike, B: ArrayLike, C: ArrayLike) -> SolutionSet:
    """Decide whether ``A X + X B = C`` has solutions, singular or not, and describe them all.

    A singular equation costs O((m n)³), so X may have at most 2,500 entries.

    Examples
    --------
    >>> found = roth([[1, 1], [0, 2]], [[-2, 0], [-1, -3]], [[0, 0], [-4, -4]])
    >>> found.consistent, len(found.null_space)
    (True, 1)
    >>> found.X
    array([[-1.,  2.],
           [ 1.,  4.]])
    """
    a, b, c = as_single_matrices("ABC", A, B, C)
    check_shape(c, "C", square_size(a, "A"), square_size(b, "B"), "A and B")
    return _solution_set(Operator.sylvester(a, b), c)


def solve_by_roth(operator: Operator, rhs: Array) -> Array:
    """Return the solution of least norm of one checked equation."""
    found = _solution_set(operator, rhs)
    if not found.consistent:
        raise SingularEquationError(
            "The equation is singular and inconsistent: it has no solution, and the least "
            f"possible residual is {found.residual:.3g}."
        )
    return found.X


def _solution_set(operator: Operator, rhs: Array) -> SolutionSet:
    """Describe all solutions of one checked equation."""
    m, n = rhs.shape
    if m * n > _MOST_UNKNOWNS:
        raise ValueError(
            f"Roth's method is limited to {_MOST_UNKNOWNS} unknowns, and X would be {m}x{n}. "
            "The default method has no such limit, but needs a unique solution."
        )
    in_range = InRange.of(operator)
    operator, (side, shift) = in_range.operator, in_range.right_side(rhs)
    try:
        # Singular values alone would take a regular but badly scaled equation for a singular one.
        X = Factorization(operator).solve_checked(side)
        consistent, null_space = True, np.empty((0, m, n), rhs.dtype)
    except SingularEquationError:
        with np.errstate(over="ignore", invalid="ignore"), own_threads_if(m * n in _UNTHREADED):
            consistent, x, null_vectors = _least_squares(operator, side.reshape(-1, 1))
        X, null_space = (
            operator.with_symmetry(side, x.reshape(m, n)),
            null_vectors.reshape(-1, m, n),
        )
    residual = times_power_of_two(operator.residual(X, side), in_range.exponent + shift)
    return SolutionSet(consistent, unshifted(X, shift), null_space, frobenius(residual))


def _least_squares(operator: Operator, wanted: Array) -> tuple[bool, Array, Array]:
    m, n = operator.shape
    A = operator.A
    B, D = (np.eye(n) if M is None else M for M in (operator.B, operator.D))
    C = np.eye(m) if operator.C is None else operator.C
    # Each equation is measured against its own terms, before they cancel.
    sizes = np.abs(A).sum(axis=1)[:, None] * np.abs(B).sum(axis=0)
    sizes += np.abs(C).sum(axis=1)[:, None] * np.abs(D).sum(axis=0)
    weights = 1 / np.where(sizes, sizes, sizes.max() or 1.0).reshape(-1, 1)
    K = weights * (np.kron(operator.first * A, B.T) + np.kron(operator.second * C, D.T))
    U, values, Vh = scipy.linalg.svd(K, overwrite_a=True, check_finite=False)
    # The equation is known to be singular, so its weakest direction goes whatever its size.
    noise = 16 * EPSILON * (m + n)
    rank = min(int(np.count_nonzero(values > noise)), m * n - 1)

    def solve(side: Array) -> Array:
        return matmul(
            adjoint(Vh[:rank]), matmul(adjoint(U[:, :rank]), weights * side) / values[:rank, None]
        )

    x, given = solve(wanted), frobenius(weights * wanted)
    missed = frobenius(matmul(adjoint(U[:, rank:]), weights * wanted))
    consistent = missed <= min(16 * noise * (frobenius(x) + given), 1e-6 * given)
    if not consistent:
        # The least residual is wanted without the weights.
        outside = scipy.linalg.qr(weights * U[:, rank:], mode="economic")[0]
        x = solve(wanted - matmul(outside, matmul(adjoint(outside), wanted)))
    return consistent, x, np.conj(Vh[rank:])
