"""How far a solution can be trusted, its refinement, and whether an equation is singular."""

import functools
from collections.abc import Callable

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn._linalg.schur import Form, without_blocks
from neurodyn.equations._operator import Operator

LinearMap = Callable[[Array], Array]

# A quick method returns this, in place of the sign of the determinant, unless all is plainly well.
DECLINED = 2

# Singular equations show 1e14 or more, so even a very unlucky probe does not hide one.
SUSPECT_CONDITION = 1e9
# Past this a step of refinement is worth its cost: it restores what the structure allows.
REFINED_CONDITION = 1e4
# The Schur method leaves a residual of up to this, relative to the sizes of the equation's terms.
LARGEST_RESIDUAL = 12 * EPSILON

_KEPT_PROBE_SIZE = 2**16
_MOST_STEPS = 8
_NEGLIGIBLE_STEP = 1e-13
# The rounding of X alone can keep the corrections of a very ill-conditioned equation this large.
_SETTLED_STEP = 1e-11

_DATA_ERROR = 8 * EPSILON
_REDUCTION_MARGIN = 4.0


def probe(m: int, n: int) -> Array:
    """Return fixed random numbers of unit variance, to be read only.

    Solving for them gives a result about as large as the Frobenius norm of the inverse operator.
    """
    return _kept_probe(m, n) if m * n <= _KEPT_PROBE_SIZE else _new_probe(m, n)


def _new_probe(m: int, n: int) -> Array:
    return np.random.default_rng(1972).uniform(-(3**0.5), 3**0.5, (m, n))


_kept_probe = functools.lru_cache(maxsize=16)(_new_probe)


def estimate_separation(
    operator: Operator, invert: LinearMap, invert_adjoint: LinearMap, *, rounds: int
) -> float:
    """Return the smallest singular value of the operator, from above, by inverse iteration."""
    X = probe(*operator.shape).astype(operator.A.dtype)
    growth = frobenius(X)
    for step in (invert, invert_adjoint) * rounds:
        X = step(X / growth)
        growth = frobenius(X)
        if not 0 < growth < np.inf:
            return 0.0
    return 1 / growth


def estimate_error(
    operator: Operator, rhs: Array, X: Array, invert: LinearMap, invert_adjoint: LinearMap
) -> tuple[float, Array]:
    """Return an estimated bound on ``max|X − exact| / max|X|``, and the row of L⁻¹ that sets it.

    The bound is the largest entry of ``|L⁻¹| W``, where W covers the residual and the rounding in
    it. Hager's method finds that entry in a few solves.
    """
    largest = np.abs(X).max()
    if largest == 0:
        return 1.0 if rhs.any() else 0.0, X
    with np.errstate(all="ignore"):
        X, rhs = X / largest, rhs / largest
        magnitudes = Operator(*operator.map(np.abs)[:4])
        rounding = magnitudes.apply(np.abs(X)) + np.abs(rhs)
        weights = np.abs(operator.residual(X, rhs)) + 2 * EPSILON * rounding
        signs, bounds = probe(*X.shape).astype(X.dtype), {}
        for _ in range(2):
            if (place := np.abs(invert(weights * signs)).argmax()) in bounds:
                break
            chosen = np.zeros(X.shape, X.dtype)
            chosen.flat[place] = 1.0
            row = invert_adjoint(chosen)
            bounds[place], signs = float((weights * np.abs(row)).sum()), np.sign(row)
    return max(bounds.values()) if sum(bounds.values()) < np.inf else np.inf, row


def estimate_sensitivity(operator: Operator, rhs: Array, X: Array, row: Array) -> float:
    """Return how far rounding the data can move the entry of X that this row of L⁻¹ gives.

    An error in a coefficient changes the residual in a correlated way, so that this can be many
    orders below `estimate_error`. It is relative to ``max|X|``.
    """
    largest, row_adjoint = np.abs(X).max(), adjoint(row)
    with np.errstate(all="ignore"):
        X, total = X / largest, np.sum(np.abs(row) * np.abs(rhs / largest))
        for left, right in operator[:2], operator[2:4]:
            if left is not None:
                total += np.sum(np.abs(left.T * matmul(None, matmul(None, X, right), row_adjoint)))
            if right is not None:
                total += np.sum(np.abs(right.T * matmul(row_adjoint, matmul(left, X))))
    return float(EPSILON * total)


def refined(
    operator: Operator, rhs: Array, X: Array, invert: LinearMap, level: float = 2 * EPSILON
) -> Array:
    """Correct X for as long as its residual is above this `level` of rounding, and shrinks."""
    residual = operator.residual(X, rhs)
    rounding = level * operator.typical_gain()
    for _ in range(_MOST_STEPS):
        if not rounding * frobenius(X) < frobenius(residual) < np.inf:
            break
        better = X + invert(residual)
        smaller = operator.residual(better, rhs)
        if not frobenius(smaller) < 0.5 * frobenius(residual):
            break
        X, residual = better, smaller
    return X


def polished(X: Array, correction: LinearMap, rate: float) -> tuple[Array, bool]:
    """Correct X while each correction is below `rate` times the last, and say if they died out.

    The residual of a graded equation can look like rounding while X has lost half its digits. But a
    correction can also be mere magnified rounding, so each is kept only if the next is smaller.
    """
    negligible, settled = _NEGLIGIBLE_STEP * frobenius(X), _SETTLED_STEP * frobenius(X)
    with np.errstate(all="ignore"):
        step = correction(X)
        for _ in range(_MOST_STEPS):
            if not frobenius(step) > negligible:
                break
            better = X + step
            following = correction(better)
            wanted = (0.5 if frobenius(step) <= settled else rate) * frobenius(step)
            if not frobenius(following) < max(wanted, negligible):
                break
            X, step = better, following
    return X, frobenius(step) <= settled


def precise_residual(operator: Operator, X: Array, rhs: Array) -> Array:
    """Return ``rhs − L(X)`` without the error of cancellation. The weights of L must be ±1."""
    A, B, C, D, first, second = operator
    total, lost = rhs, np.zeros_like(rhs)
    for weight, left, right in (first, A, B), (second, C, D):
        parts = [-weight * X]
        if left is not None:
            parts = _product_parts(left, parts[0])
        if right is not None:
            parts = [piece for part in parts for piece in _product_parts(part, right)]
        for part in parts:
            # Knuth's two-sum recovers what each addition rounds away.
            rounded = total + part
            taken = rounded - total
            lost += (total - (rounded - taken)) + (part - taken)
            total = rounded
    return total + lost


def _product_parts(left: Array, right: Array) -> list[Array]:
    """Return products that sum to ``left @ right``: three exact ones, and a tiny remainder."""
    bits = (51 - len(right).bit_length()) // 2
    left_high, left_rest = _split(left, 1, bits)
    right_high, right_rest = _split(right, 0, bits)
    left_middle, left_low = _split(left_rest, 1, bits)
    right_middle, right_low = _split(right_rest, 0, bits)
    pairs = (left_high, right_high), (left_high, right_middle), (left_middle, right_high)
    rest = matmul(left_high, right_low) + matmul(left_low, right_high)
    return [*(matmul(*pair) for pair in pairs), rest + matmul(left_rest, right_rest)]


def _split(M: Array, axis: int, bits: int) -> tuple[Array, Array]:
    """Return the leading bits of each row or column, on a common grid, and the rest."""
    offset = np.ldexp(1.5, np.frexp(np.abs(M).max(axis, keepdims=True))[1] + (52 - bits))
    offset = offset * (1 + 1j if M.dtype.kind == "c" else 1)
    high = (M + offset) - offset
    return high, M - high


def is_singular(operator: Operator, left: Form, right: Form) -> bool:
    """Say whether the operator is singular to working precision, given the forms of its sides.

    A large condition number does not decide it: the Stein equation of a slow autoregression can
    have one of 1e18 and still be solved to five digits. Nor does the gap between computed
    eigenvalues, since a defective one moves by a root of the rounding error. The question is
    whether rounding errors in the *coefficients* could make an eigenvalue of one side meet one of
    the other.
    """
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
