"""Real Sylvester equations by the Hessenberg-Schur method, in one compiled call.

Only the smaller coefficient is reduced to Schur form. Each column of X then solves a shifted system
in the Hessenberg form of the other, and a pair of conjugate eigenvalues needs one complex system
between them. A random right side measures the condition on the way, and the kernel declines unless
that and the residual show that all is well.
"""

import functools
import math
import threading
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.balance import find_scales
from neurodyn._linalg.hermitian import (
    add_adjoint,
    equals_adjoint,
    nearly_hermitian,
    upper_triangular,
)
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import array_type, compiled, subroutine, type_of, types
from neurodyn._native.lanes import LANES
from neurodyn._native.vectors import copy, padded_zeros
from neurodyn.equations._conditioning import REFINED_CONDITION, SUSPECT_CONDITION, probe
from neurodyn.equations._francis import reduce_to_schur, schur_workspace
from neurodyn.equations._operator import Operator
from neurodyn.equations._reduction import reduce_columns, reflect_columns
from neurodyn.equations._rows import add_row
from neurodyn.equations._shifted import SIDES, solve_shifted

_gemm = fortran("gemm")
_PLAIN, _TRANSPOSED = ord("N"), ord("T")

_LARGEST_RESIDUAL = 10 * EPSILON
# From these sizes the Schur method, which can use such structure, is the quicker.
_CHEAP_TRIANGLE_SIZE, _CHEAP_SYMMETRY_SIZE = 32, 64
_KEPT_SIZE = 128


def solve_by_hessenberg(
    operator: Operator, rhs: Array, out: Array, kept: list[Any] | None = None
) -> int | None:
    """Solve one equation, finite or not, into `out`; return its orientation, or None to decline.

    An empty list `kept` receives the reductions. After an answer, it spares the very next call the
    work of making them again for another right side.
    """
    A, _, _, B, sign, _ = operator
    m, n = out.shape
    if m < n:
        A, B, rhs, out, m, n = operator.right.T, A.T, rhs.T, out.T, n, m
    if kept:
        return _entry()(A, B, rhs, out, sign, kept[0], True) or None
    space = _kept_workspace(m, n, threading.get_ident()) if m <= _KEPT_SIZE else _workspace(m, n)
    if kept is not None:
        kept.append(space)
    return _entry()(A, B, rhs, out, sign, space, False) or None


def _workspace(m: int, n: int) -> tuple[Any, ...]:
    # Matrices with m rows are stored by columns, as LAPACK wants them, and padded to whole vectors.
    columns, work = padded_zeros((2 * m + 4 * n + 3, m)), padded_zeros((SIDES + 4, m), complex)
    small, swapped = np.empty((3, n, n)), np.empty(m, np.bool_)
    return columns, work, small, swapped, probe(n, m), schur_workspace(n)


@functools.lru_cache(maxsize=8)
def _kept_workspace(m: int, n: int, thread: int) -> tuple[Any, ...]:
    return _workspace(m, n)


@functools.cache
def _entry() -> Any:
    given, out = array_type(np.float64, 2, "A", readonly=True), array_type(np.float64, 2, "A")
    space = type_of(_workspace(2, 2))
    return compiled(_solve, *[given] * 3, out, types.float64, space, types.boolean, nogil=True)


def _solve(
    A: Array, B: Array, R: Array, out: Array, sign: float, space: tuple[Any, ...], reduced: bool
) -> int:
    """Solve ``sign (A X + X B) = R``; return the sign of the determinant, or 0 to decline."""
    m, n = out.shape
    given_gain = _typical_gain(A) + _typical_gain(B)
    if not 1e-140 < given_gain < 1e140:
        return 0
    if m >= _CHEAP_TRIANGLE_SIZE and (upper_triangular(A) or upper_triangular(A.T)):
        return 0
    if n >= _CHEAP_SYMMETRY_SIZE and (
        equals_adjoint(A, B) or (equals_adjoint(A, A) and equals_adjoint(B, B))
    ):
        return 0
    columns, work, small, swapped, noise, schur_space = space
    step, tall = columns.shape[1], columns[2 * m :]
    M, H, Nt, T, V = columns[:m], columns[m : 2 * m], small[0], small[1], small[2]
    X, F, sides = tall[:n], tall[n : 2 * n], tall[2 * n : 4 * n]
    left, right, tau = tall[4 * n], tall[4 * n + 1], tall[4 * n + 2]
    if not reduced:
        find_scales(A, left)
        find_scales(B, right)
        _load_columns(M, A, left, left, 1.0)
        for j in range(m):
            copy(H[j], M[j], step)
        _load_columns(Nt, B, right, right, 1.0)
        if not reduce_to_schur(Nt.T, T, V, schur_space, None):
            return 0
        reduce_columns(H, m, tau, tall, np.empty(64 * m + 4160), np.empty(1, np.int32))
    gain = _typical_gain(M) + _typical_gain(Nt)

    _load_columns(F, R, left, right, sign)
    for j in range(n):
        for i in range(step):
            sides[j, i], sides[n + j, i] = 0.0, noise[j, i] if i < m else 0.0
    for attempt in range(2):
        _gemm(_PLAIN, _PLAIN, m, n, n, 1.0, F, step, V, n, 0.0, sides, step)
        reflect_columns(sides[:n], H, tau, F, False)
        orientation = _sweep(H, T, sides, work[: len(work) - 2 * attempt], swapped)
        condition = gain * _typical_gain(sides[n:]) * math.sqrt(n)
        if not condition < SUSPECT_CONDITION:
            return 0
        reflect_columns(sides[:n], H, tau, F, True)
        _gemm(_PLAIN, _TRANSPOSED, m, n, n, 1.0, sides, step, V, n, float(attempt), X, step)
        _load_columns(F, R, left, right, sign)
        _gemm(_PLAIN, _PLAIN, m, n, m, -1.0, M, step, X, step, 1.0, F, step)
        _gemm(_PLAIN, _PLAIN, m, n, n, -1.0, X, step, Nt, n, 1.0, F, step)
        # The residual is judged in the user's units, since undoing the balance can magnify it.
        missed = 0.0
        for j in range(n):
            for i in range(m):
                unit = left[i] / right[j]
                out[i, j], missed = X[j, i] * unit, missed + (F[j, i] * unit) ** 2
        tolerance = _LARGEST_RESIDUAL * given_gain * _typical_gain(out) * math.sqrt(m)
        fits = 1e-140 < tolerance < 1e140 and math.sqrt(missed) <= tolerance
        if fits and (attempt or condition < REFINED_CONDITION * (m * n) ** 0.75):
            if equals_adjoint(A, B) and nearly_hermitian(R):
                add_adjoint(out, 0.5)
            return -orientation if sign < 0 and m * n % 2 else orientation
    return 0


@subroutine
def _typical_gain(M: Array) -> float:
    """Return the root mean square of the rows' norms."""
    total = 0.0
    for i in range(np.uint64(M.shape[0])):
        for j in range(np.uint64(M.shape[1])):
            total += M[i, j] * M[i, j]
    return math.sqrt(total / len(M))


@subroutine
def _load_columns(target: Array, source: Array, left: Array, right: Array, sign: float) -> None:
    m, n = source.shape
    for top in range(0, target.shape[1], 4 * LANES):
        for j in range(n):
            for i in range(top, min(top + 4 * LANES, target.shape[1])):
                target[j, i] = source[i, j] * (sign * right[j] / left[i]) if i < m else 0.0


@subroutine
def _sweep(columns: Array, T: Array, sides: Array, work: Array, swapped: Array) -> int:
    """Solve ``H Y + Y T = F`` in place, for as many of the right sides as `work` has room for."""
    n, m, count = len(T), len(swapped), (len(work) - SIDES) // 2
    j, sign = 0, 1
    while j < n:
        last, ratio, shift = j, 0.0, complex(T[j, j])
        if j + 1 < n and T[j + 1, j] != 0:
            # The unknown is column j plus i times this multiple of the next.
            last, ratio = j + 1, math.sqrt(abs(T[j + 1, j] / T[j, j + 1]))
            shift = complex(T[j, j], ratio * T[j, j + 1])
        for side in range(count):
            first, second = side * n + j, side * n + last
            for k in range(j):
                for column in range(j, last + 1):
                    add_row(sides, side * n + column, -T[k, column], sides, side * n + k, 0)
            for i in range(np.uint64(work.shape[1])):
                work[SIDES + 2 * side, i] = complex(sides[first, i], ratio * sides[second, i])
        flip = solve_shifted(columns, shift, work, swapped)
        sign *= flip if last == j else 1
        for side in range(count):
            for i in range(np.uint64(m)):
                solution = work[SIDES + 2 * side + 1, i]
                sides[side * n + last, i] = solution.imag / (ratio or 1.0)
                sides[side * n + j, i] = solution.real
        j = last + 1
    return sign
