"""Telling a singular equation from one that is only ill-conditioned.

A large condition number does not decide it: the Stein equation of a slow autoregression can have
one of 1e18 and still be solved to five digits. Nor does the gap between computed eigenvalues, since
a defective eigenvalue moves by a root of the rounding error. The question is whether rounding
errors in the *coefficients* could make an eigenvalue of one side meet one of the other.
"""

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import adjoint
from neurodyn._linalg.schur.forms import Form, without_blocks
from neurodyn.equations._conditioning import probe
from neurodyn.equations._operator import Operator

_DATA_ERROR = 8 * EPSILON
_REDUCTION_MARGIN = 4.0


def is_singular(operator: Operator, left: Form, right: Form) -> bool:
    """Say whether the operator is singular to working precision, given the forms of its sides."""
    A, B, C, D, first, second = operator
    left, right = without_blocks(left), without_blocks(right)
    # Each side is a pencil (M, N) with diagonals (s, t), and weights from the other side.
    s, t = _diagonals(left)
    u, v = _diagonals(right)
    b, d = (v, u) if B is None else (u, v)
    with np.errstate(all="ignore"):
        one, other = np.outer(first * s, b), np.outer(second * t, d)
        if np.any(np.abs(one + other) <= _DATA_ERROR * np.maximum(np.abs(one), np.abs(other))):
            return True
        if _meets(A, C, left, first * b, second * d):
            return True
        if B is None:
            return _meets(operator.right, None, right, second * t, first * s)
        return _meets(B, D, right, first * s, second * t)


def why_singular(operator: Operator) -> str:
    """Return the message for a singular equation, in terms of its kind."""
    if operator.C is not None:
        cause = "the pencils on the two sides of X are singular or have opposite eigenvalues"
    elif not operator.is_sylvester:
        cause = "an eigenvalue of A times the conjugate of one is 1"
    elif operator.preserves_symmetry():
        cause = "an eigenvalue of A plus the conjugate of one is 0"
    else:
        cause = "A and -B share an eigenvalue"
    return f"The equation has no unique solution: to working precision, {cause}."


def _diagonals(form: Form) -> tuple[Array, Array]:
    return np.diag(form.S), np.ones(len(form.S)) if form.T is None else np.diag(form.T)


def _meets(M: Array, N: Array | None, form: Form, alpha: Array, beta: Array) -> bool:
    """Say whether rounding errors in M and N could make some ``alpha[j] M + beta[j] N`` singular.

    Inverse iteration gives the smallest singular value with its vectors u and v. To first order,
    errors bounded entry by entry by E move it by at most ``|u|ᵀ E |v|``.
    """
    S, T, Q, Z, _ = form
    if Q is None or Z is None or (not np.triu(M, 1).any() and N is None):
        return False  # a triangular matrix has its exact eigenvalues on the diagonal
    sizes = np.abs(alpha) * np.abs(S).max() + np.abs(beta) * (1.0 if T is None else np.abs(T).max())
    alpha, beta = alpha / sizes, beta / sizes
    adjoint_form = form.adjoint()
    v = probe(len(S), len(alpha)).astype(np.result_type(S, alpha, beta))
    for _ in range(2):
        u = v[::-1].copy()
        _solve_shifted(adjoint_form.S, adjoint_form.T, alpha.conj(), beta.conj(), u, 0, len(S))
        u = u[::-1] / np.linalg.norm(u, axis=0)
        v = u.copy()
        _solve_shifted(S, T, alpha, beta, v, 0, len(S))
        smallest = 1 / np.linalg.norm(v, axis=0)
        v *= smallest
    u, v = np.abs(Q @ u), np.abs(Z @ v)
    reach = np.zeros(len(alpha))
    for weights, matrix, reduced in (alpha, M, S), (beta, N, T):
        if matrix is None or reduced is None:
            moved = _DATA_ERROR * v
        else:
            made = np.abs(matrix - Q @ reduced @ adjoint(Z))
            moved = (_DATA_ERROR * np.abs(matrix) + _REDUCTION_MARGIN * made) @ v
        reach += np.abs(weights) * np.sum(u * moved, axis=0)
    return not np.all(smallest > reach)


def _solve_shifted(
    S: Array, T: Array | None, alpha: Array, beta: Array, Y: Array, top: int, bottom: int
) -> None:
    """Solve ``(alpha[j] S + beta[j] T) y = Y[:, j]`` in place for all j, in a range of rows."""
    if bottom - top == 1:
        Y[top] /= alpha * S[top, top] + (beta if T is None else beta * T[top, top])
        return
    cut = (top + bottom) // 2
    _solve_shifted(S, T, alpha, beta, Y, cut, bottom)
    Y[top:cut] -= alpha * (S[top:cut, cut:bottom] @ Y[cut:bottom])
    if T is not None:
        Y[top:cut] -= beta * (T[top:cut, cut:bottom] @ Y[cut:bottom])
    _solve_shifted(S, T, alpha, beta, Y, top, cut)
