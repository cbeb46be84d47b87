"""Equations with well separated spectra, by Smith's doubling iteration, which is all products.

A Stein equation ``X = P X Q + F`` is solved by the series ``F + P F Q + P² F Q² + …``, and squaring
P and Q doubles the terms that are summed.
A Sylvester equation takes that form by a Cayley transform. Quick convergence proves that
the equation is far from singular. Where it is slow, or the residual is not as small as the Schur
method would leave it, the kernel declines.
"""

import functools
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.hermitian import (
    add_adjoint,
    equals_adjoint,
    nearly_hermitian,
    upper_triangular,
)
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, types
from neurodyn._native.vectors import add_scaled, magnitude
from neurodyn.equations._conditioning import LARGEST_RESIDUAL, SUSPECT_CONDITION, probe
from neurodyn.equations._inversion import invert_in_place
from neurodyn.equations._operator import Operator

_gemm, _gemv = fortran("gemm"), fortran("gemv")
_PLAIN = ord("N")

_MOST_STEPS = 13
# After three squarings, a short power iteration tells whether the rest would be worthwhile.
_FORECAST_STEP = 3
_FORECAST_PRODUCTS = 8
_SLOWEST_DECAY = 0.985**64
_CHEAP_FORM_SIZE = 150
_STRIP = 128
_DECLINED = 2


def solve_by_doubling(operator: Operator, rhs: Array, out: Array) -> int | None:
    """Solve a standard equation, finite or not, into `out`; return its orientation, or None."""
    A, B, _, D, _, second = operator
    stein, noise = B is not None, probe(1, max(out.shape))
    sign = _entry(out.dtype)(A, B if stein else D, rhs, out, stein, second, noise)
    return None if sign == _DECLINED else sign


def spectral_disc(M: Array) -> tuple[complex, float]:
    """Return the mean eigenvalue, and a rough radius of the spectrum around it."""
    return compiled(_disc, array_type(M.dtype, 2, "A", readonly=True))(M)


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    given, out = array_type(dtype, 2, "A", readonly=True), array_type(dtype, 2, "A")
    noise = array_type(np.float64, 2, readonly=True)
    return compiled(_solve, *[given] * 3, out, types.boolean, types.float64, noise, nogil=True)


def _solve(A: Array, B: Array, R: Array, out: Array, stein: bool, sign: float, noise: Array) -> int:
    """Solve ``sign (A X + X B) = R``, or ``sign (X − A X B) = R`` if `stein`."""
    m, n = out.shape
    if _reduces_cheaply(A) and _reduces_cheaply(B):
        return _DECLINED
    (left_centre, left_radius), (right_centre, right_radius) = _disc(A), _disc(B)
    distance, gain = left_centre + right_centre, abs(left_centre) + left_radius
    if stein:
        reach = gain * (abs(right_centre) + right_radius)
        distance, gain = 1.0, 1.0 + reach
    else:
        reach = (left_radius + right_radius) / abs(distance)
        gain += abs(right_centre) + right_radius
    if not reach < (4.0 if stein else 1.0):
        return _DECLINED

    P, P_next = np.empty((m, m), A.dtype), np.empty((m, m), A.dtype)
    Q, Q_next = np.empty((n, n), A.dtype), np.empty((n, n), A.dtype)
    X, W = np.empty((m, n), A.dtype), np.empty((m, n), A.dtype)
    vectors, pivots = np.empty((2, max(m, n)), A.dtype), np.empty(max(m, n) + 1, np.int32)
    mirrored, flips = equals_adjoint(A, B), m * n * (sign * distance.real < 0)
    hermitian = mirrored and nearly_hermitian(R)
    _copy(X, R, sign / distance)
    _copy(P, A, 1 / distance)
    _copy(Q, B, 1 / distance)
    amplification = gain / abs(distance)
    if not stein:
        # (A + β) X (B + α) − (A − α) X (B − β) = (α + β) (A X + X B), for the centres α and β.
        left_flips = _invert_shifted(P, right_centre / distance, P_next, pivots)
        if mirrored:
            _copy_adjoint(Q, P)
        else:
            flips += n * left_flips + m * _invert_shifted(Q, left_centre / distance, Q_next, pivots)
        _add_sandwich(X, P, Q, W, 0.0, hermitian)
        amplification *= _trimmed_norm(P) * _trimmed_norm(Q) / (m * n) ** 0.5
        _shift(P, -1.0)
        _shift(Q, -1.0)

    series, size = 1.0, _trimmed_norm(P) * _trimmed_norm(Q)
    for step in range(_MOST_STEPS):
        series += 2**step * size
        if not series * amplification < SUSPECT_CONDITION:
            return _DECLINED
        if step == _FORECAST_STEP and size > 0.1:
            decay = _decay(P, vectors, noise) * _decay(Q, vectors, noise)
            if not decay < _SLOWEST_DECAY:
                return _DECLINED
        _add_sandwich(X, P, Q, W, 1.0, hermitian)
        if size * size < EPSILON:
            break
        _multiply(P_next, P, P, 0.0)
        if mirrored:
            _copy_adjoint(Q_next, P_next)
        else:
            _multiply(Q_next, Q, Q, 0.0)
        P, P_next, Q, Q_next = P_next, P, Q_next, Q
        size = _trimmed_norm(P) * _trimmed_norm(Q)
    else:
        return _DECLINED

    if hermitian:
        add_adjoint(X, 0.5)
    _copy(out, X, 1.0)
    tolerance = LARGEST_RESIDUAL * gain * _squares(X) ** 0.5
    _copy(P, A, -1.0 if stein else 1.0)
    _copy(Q, B, 1.0)
    if stein:
        _add_sandwich(X, P, Q, W, 1.0, False)
    elif hermitian:
        _multiply(W, P, X, 0.0)
        _copy_adjoint(X, W)
        for i in range(m):
            add_scaled(X[i], 1.0, W[i], n)
    else:
        _multiply(W, P, X, 0.0)
        _multiply(W, X, Q, 1.0)
        X = W
    missed = 0.0
    for i in range(m):
        for j in range(n):
            missed += magnitude(X[i, j] - sign * R[i, j]) ** 2
    if not (1e-140 < tolerance < 1e140 and missed**0.5 <= tolerance):
        return _DECLINED
    return 0 if A.itemsize == 16 else 1 - 2 * (flips % 2)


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
def _copy(target: Array, source: Array, factor: complex) -> None:
    for i in range(np.uint64(target.shape[0])):
        for j in range(np.uint64(target.shape[1])):
            target[i, j] = factor * source[i, j]


@subroutine
def _copy_adjoint(target: Array, source: Array) -> None:
    for top in range(0, len(target), 16):
        for j in range(len(target)):
            for i in range(top, min(top + 16, len(target))):
                target[j, i] = source[i, j].conjugate()


@kernel
def _shift(M: Array, amount: complex) -> None:
    for i in range(len(M)):
        M[i, i] += amount


@kernel
def _invert_shifted(M: Array, shift: complex, work: Array, pivots: Array) -> int:
    """Overwrite M by the inverse of ``M + shift``, and count the negative pivots and swaps."""
    _shift(M, shift)
    return invert_in_place(M, work, pivots)


@subroutine
def _multiply(out: Array, left: Array, right: Array, keep: float) -> None:
    m, n, k = out.shape[0], out.shape[1], len(right)
    _gemm(_PLAIN, _PLAIN, n, m, k, 1.0, right, n, left, k, keep, out, n)


@subroutine
def _add_sandwich(X: Array, P: Array, Q: Array, W: Array, keep: float, hermitian: bool) -> None:
    """Set ``X = keep X + P X Q``. Of a Hermitian result, little more than half is computed."""
    n = len(Q)
    _multiply(W, P, X, 0.0)
    if not hermitian or n < 2 * _STRIP:
        _multiply(X, W, Q, keep)
        return
    for top in range(0, n, _STRIP):
        end = min(top + _STRIP, n)
        _gemm(_PLAIN, _PLAIN, end, end - top, n, 1.0, Q, n, W[top], n, keep, X[top], n)
        for j in range(end):
            for i in range(max(top, j + 1), end):
                X[j, i] = X[i, j].conjugate()


@subroutine
def _squares(M: Array) -> float:
    total = 0.0
    for i in range(np.uint64(M.shape[0])):
        for j in range(np.uint64(M.shape[1])):
            total += M[i, j].real * M[i, j].real + M[i, j].imag * M[i, j].imag
    return total


@subroutine
def _trimmed_norm(M: Array) -> float:
    """Return the norm, and zero the entries whose products would be slow subnormal numbers."""
    for i in range(np.uint64(len(M))):
        for j in range(np.uint64(len(M))):
            M[i, j] = 0.0 if magnitude(M[i, j]) < 1e-100 else M[i, j]
    return _squares(M) ** 0.5


@subroutine
def _decay(M: Array, vectors: Array, noise: Array) -> float:
    """Estimate a power of the spectral radius, from the second half of a power iteration."""
    n, halfway = len(M), 0.0
    for i in range(vectors.shape[1]):
        vectors[0, i], vectors[1, i] = noise[0, i] if i < n else 0.0, 0.0
    for count in range(2 * _FORECAST_PRODUCTS):
        _gemv(_PLAIN, n, n, 1.0, M, n, vectors[count % 2], 1, 0.0, vectors[1 - count % 2], 1)
        if count == _FORECAST_PRODUCTS - 1:
            halfway = _squares(vectors)
    return (_squares(vectors) / (halfway + 1e-300)) ** 0.5
