"""Equations with well separated spectra, by Smith's series.

A Stein equation ``X = P X Q + F`` is solved by the series ``F + P F Q + P² F Q² + …``, and a
Sylvester equation takes that form by a Cayley transform. Quick convergence proves that the equation
is far from singular. Where it is slow, or the residual is not as small as the Schur method would
leave it, these methods decline.
"""

import functools
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.blas import frobenius, matmul
from neurodyn._linalg.hermitian import (
    add_adjoint,
    assign_adjoint,
    equals_adjoint,
    is_upper_triangular,
    nearly_hermitian,
    upper_triangular,
)
from neurodyn._linalg.inverse import (
    Pivoting,
    determinant_sign,
    examined_inverse,
    invert,
    kept_pivoting,
    lu_sign,
)
from neurodyn._linalg.matrices import (
    PLAIN,
    add,
    add_identity,
    assign_strided,
    multiply,
    norm,
    spectral_radius,
)
from neurodyn._native.jit import array_type, compiled, subroutine, type_of, types
from neurodyn._native.vectors import magnitude
from neurodyn.equations._conditioning import DECLINED, LARGEST_RESIDUAL, SUSPECT_CONDITION, probe
from neurodyn.equations._operator import Operator

_MOST_TERMS, _FORECAST_TERM = 60, 8
_MOST_SQUARINGS = 13
# After three squarings, a short power iteration tells whether the rest would be worthwhile.
_FORECAST_SQUARING, _FORECAST_PRODUCTS = 3, 16
_SLOWEST_DECAY = 0.985**8
_CHEAP_FORM_SIZE = 150


def solve_by_series(operator: Operator, rhs: Array, out: Array) -> int:
    """Solve a very thin Sylvester equation by summing the series term by term.

    Squaring the large coefficient would cost more than all the terms together, which need only one
    LU factorisation. A random right side is carried along, and its terms must die out too.
    """
    m, n = out.shape
    if m < n:
        return solve_by_series(operator.transposed(), rhs.T, out.T)
    if not operator.is_sylvester or is_upper_triangular(operator.A):
        return DECLINED
    A, B = operator.A, operator.right
    (alpha, left_radius), (beta, right_radius) = spectral_disc(A), spectral_disc(B)
    distance = alpha + beta
    if not 1e-140 < left_radius + right_radius < abs(distance) < 1e140:
        return DECLINED
    getrf, getrs = lapack.get_lapack_funcs(("getrf", "getrs"), (A,))
    shifted = A.copy()
    shifted.flat[:: m + 1] += beta
    lu, pivots, info = getrf(shifted.T, overwrite_a=True)
    small = examined_inverse((B + alpha * np.eye(n)) / distance)
    if info or small is None:
        return DECLINED

    inverse = block_diag(small.matrix, small.matrix)
    Q = inverse - np.eye(2 * n)
    with np.errstate(all="ignore"):
        term = matmul(getrs(lu, pivots, np.hstack([rhs, probe(m, n)]), trans=1)[0], inverse)
        total, start = term.copy(), frobenius(term[:, n:])
        for count in range(1, _MOST_TERMS + 1):
            term = matmul(distance * getrs(lu, pivots, term, trans=1)[0] - term, Q)
            total += term
            decay = frobenius(term[:, n:]) / start
            if decay < 1e-12 and frobenius(term[:, :n]) <= EPSILON * frobenius(total[:, :n]):
                break
            if count >= _FORECAST_TERM and not decay < EPSILON ** (count / _MOST_TERMS):
                return DECLINED
        out[...] = operator.first * total[:, :n]
    gain = abs(alpha) + abs(beta) + left_radius + right_radius
    regular = decay < 1e-12 and gain * frobenius(total[:, n:]) < SUSPECT_CONDITION
    missed = frobenius(operator.residual(out, rhs))
    if not (regular and missed <= LARGEST_RESIDUAL * gain * frobenius(out) < np.inf):
        return DECLINED
    return int(operator.first) ** (m * n) * lu_sign(lu, pivots) ** n * small.sign**m


def solve_by_doubling(operator: Operator, rhs: Array, out: Array) -> int:
    """Solve a Sylvester or Stein equation by squaring P and Q, which doubles the terms summed."""
    A, B, _, D, _, second = operator
    stein, order = B is not None, max(out.shape)
    room, noise = kept_pivoting(order, out.dtype), probe(1, order)
    return _entry(out.dtype)(A, B if stein else D, rhs, out, stein, second, room, noise)


def spectral_disc(M: Array) -> tuple[complex, float]:
    """Return the mean eigenvalue, and a rough radius of the spectrum around it."""
    return compiled(_disc, array_type(M.dtype, 2, "A", readonly=True))(M)


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    given, out = array_type(dtype, 2, "A", readonly=True), array_type(dtype, 2, "A")
    space = type_of(kept_pivoting(1, dtype)), array_type(np.float64, 2, readonly=True)
    return compiled(_double, *[given] * 3, out, types.boolean, types.float64, *space, nogil=True)


def _double(
    A: Array, B: Array, R: Array, out: Array, stein: bool, weight: float, room: Pivoting,
    noise: Array,
) -> int:  # fmt: skip
    """Solve ``weight (A X + X B) = R``, or ``weight (X − A X B) = R`` if `stein`."""
    m, n = out.shape
    if _reduces_cheaply(A) and _reduces_cheaply(B):
        return DECLINED
    (left_centre, left_radius), (right_centre, right_radius) = _disc(A), _disc(B)
    distance, gain = left_centre + right_centre, abs(left_centre) + left_radius
    if stein:
        reach = gain * (abs(right_centre) + right_radius)
        distance, gain = 1.0, 1.0 + reach
    else:
        reach = (left_radius + right_radius) / abs(distance)
        gain += abs(right_centre) + right_radius
    if not (reach < (4.0 if stein else 1.0) and gain > 1e-140):
        return DECLINED

    P, P_next = np.empty((m, m), A.dtype), np.empty((m, m), A.dtype)
    Q, Q_next = np.empty((n, n), A.dtype), np.empty((n, n), A.dtype)
    X, W = np.empty((m, n), A.dtype), np.empty((m, n), A.dtype)
    vectors, symmetric = np.empty((2, max(m, n)), A.dtype), equals_adjoint(A, B)
    sign = -1 if weight * distance.real < 0 and m * n % 2 else 1
    assign_strided(X, R, weight / distance)
    assign_strided(P, A, 1 / distance)
    assign_strided(Q, B, 1 / distance)
    amplification = gain / abs(distance)
    if not stein:
        # (A + β) X (B + α) − (A − α) X (B − β) = (α + β) (A X + X B), for the centres α and β.
        add_identity(P, right_centre / distance)
        add_identity(Q, left_centre / distance)
        if not invert(P, room):
            return DECLINED
        if symmetric:
            assign_adjoint(Q, P)
        else:
            sign *= determinant_sign(P, room) if n % 2 else 1
            if not invert(Q, room):
                return DECLINED
            sign *= determinant_sign(Q, room) if m % 2 else 1
        _add_sandwich(X, P, Q, W, 0.0)
        amplification *= _trimmed_norm(P) * _trimmed_norm(Q) / (m * n) ** 0.5
        add_identity(P, -1.0)
        add_identity(Q, -1.0)

    series, size = 1.0, _trimmed_norm(P) * _trimmed_norm(Q)
    for step in range(_MOST_SQUARINGS):
        series += 2**step * size
        if not series * amplification < SUSPECT_CONDITION:
            return DECLINED
        if step == _FORECAST_SQUARING and size > 0.1:
            decay = spectral_radius(P, vectors, noise, _FORECAST_PRODUCTS)
            decay *= spectral_radius(Q, vectors, noise, _FORECAST_PRODUCTS)
            if not decay < _SLOWEST_DECAY:
                return DECLINED
        _add_sandwich(X, P, Q, W, 1.0)
        if size * size < EPSILON:
            break
        multiply(P_next, P, P, 1.0, 0.0, PLAIN, PLAIN)
        if symmetric:
            assign_adjoint(Q_next, P_next)
        else:
            multiply(Q_next, Q, Q, 1.0, 0.0, PLAIN, PLAIN)
        P, P_next, Q, Q_next = P_next, P, Q_next, Q
        size = _trimmed_norm(P) * _trimmed_norm(Q)
    else:
        return DECLINED

    if symmetric and nearly_hermitian(R):
        add_adjoint(X, 0.5)
    assign_strided(out, X, 1.0)
    tolerance = LARGEST_RESIDUAL * gain * norm(X)
    assign_strided(P, A, -1.0 if stein else 1.0)
    assign_strided(Q, B, 1.0)
    if stein:
        _add_sandwich(X, P, Q, W, 1.0)
    else:
        multiply(W, P, X, 1.0, 0.0, PLAIN, PLAIN)
        multiply(W, X, Q, 1.0, 1.0, PLAIN, PLAIN)
        X, W = W, X
    assign_strided(W, R, weight)
    add(W, X, -1.0)
    if not (1e-140 < tolerance < 1e140 and norm(W) <= tolerance):
        return DECLINED
    return 0 if A.itemsize == 16 else sign


@subroutine
def _reduces_cheaply(M: Array) -> bool:
    """Say whether the Schur method would find the form of M for less than the products cost."""
    return len(M) >= _CHEAP_FORM_SIZE and (upper_triangular(M) or equals_adjoint(M, M))


@subroutine
def _disc(M: Array) -> tuple[complex, float]:
    n, centre, squares = len(M), 0 * M[0, 0], 0.0
    for i in range(n):
        centre += M[i, i] / n
    for i in range(np.uint64(n)):
        for j in range(np.uint64(n)):
            entry = M[i, j] - centre if i == j else M[i, j]
            squares += entry.real * entry.real + entry.imag * entry.imag
    return centre, (squares / n) ** 0.5


@subroutine
def _add_sandwich(X: Array, P: Array, Q: Array, W: Array, keep: float) -> None:
    """Set ``X = keep X + P X Q``."""
    multiply(W, P, X, 1.0, 0.0, PLAIN, PLAIN)
    multiply(X, W, Q, 1.0, keep, PLAIN, PLAIN)


@subroutine
def _trimmed_norm(M: Array) -> float:
    """Return the norm, and zero the entries whose products would be slow subnormal numbers."""
    for i in range(np.uint64(len(M))):
        for j in range(np.uint64(len(M))):
            M[i, j] = 0.0 if magnitude(M[i, j]) < 1e-100 else M[i, j]
    return norm(M)
