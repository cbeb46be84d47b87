"""Estimates of how far a solution can be trusted."""

import functools
from collections.abc import Callable

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import adjoint, frobenius, matmul
from neurodyn.equations._operator import Operator

Inverse = Callable[[Array], Array]

# Singular equations show 1e14 or more, so even a very unlucky probe does not hide one.
SUSPECT_CONDITION = 1e9
# Past this a step of refinement is worth its cost: it restores what the structure allows.
REFINED_CONDITION = 1e4
# The Schur method leaves a residual of up to this, relative to the sizes of the equation's terms.
LARGEST_RESIDUAL = 12 * EPSILON

_KEPT_PROBE_SIZE = 2**16


def probe(m: int, n: int) -> Array:
    """Return fixed random numbers of unit variance, to be read only.

    Solving for them gives a result about as large as the Frobenius norm of the inverse operator.
    """
    return _kept_probe(m, n) if m * n <= _KEPT_PROBE_SIZE else _new_probe(m, n)


def _new_probe(m: int, n: int) -> Array:
    return np.random.default_rng(1972).uniform(-(3**0.5), 3**0.5, (m, n))


_kept_probe = functools.lru_cache(maxsize=16)(_new_probe)


def estimate_separation(
    operator: Operator, invert: Inverse, invert_adjoint: Inverse, *, rounds: int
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
    operator: Operator, rhs: Array, X: Array, invert: Inverse, invert_adjoint: Inverse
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
    largest, turned = np.abs(X).max(), adjoint(row)
    with np.errstate(all="ignore"):
        X, total = X / largest, np.sum(np.abs(row) * np.abs(rhs / largest))
        for left, right in operator[:2], operator[2:4]:
            if left is not None:
                total += np.sum(np.abs(left.T * matmul(None, matmul(None, X, right), turned)))
            if right is not None:
                total += np.sum(np.abs(right.T * matmul(turned, matmul(left, X))))
    return float(EPSILON * total)
