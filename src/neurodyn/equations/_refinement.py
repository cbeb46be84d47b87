"""Iterative refinement, with residuals in working precision or in about twice as many digits."""

from collections.abc import Callable

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import frobenius, matmul
from neurodyn.equations._conditioning import Inverse
from neurodyn.equations._operator import Operator

_MOST_STEPS = 8
_NEGLIGIBLE_STEP = 1e-13
# The rounding of X alone can keep the corrections of a very ill-conditioned equation this large.
_SETTLED_STEP = 1e-11


def refined(
    operator: Operator, rhs: Array, X: Array, invert: Inverse, level: float = 2 * EPSILON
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


def polished(X: Array, correction: Callable[[Array], Array], rate: float) -> tuple[Array, bool]:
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
