"""Sylvester equations by the Hessenberg-Schur method, which needs one Schur form and not two.

With the smaller coefficient in Schur form, each column of X solves a shifted system in the larger.
In its Hessenberg form that costs O(m²), and a pair of conjugate eigenvalues needs one complex
system between them. A very few columns take an LU factorisation each instead.

Matrices with m rows are stored by columns, as LAPACK wants them, and padded to whole vectors.
"""

import functools
import math
import threading
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.balance import find_scales
from neurodyn._linalg.blas import matmul
from neurodyn._linalg.hermitian import (
    add_adjoint,
    equals_adjoint,
    is_upper_triangular,
    nearly_hermitian,
    upper_triangular,
)
from neurodyn._linalg.hessenberg import (
    hessenberg_form,
    reduce_to_hessenberg,
    reflect_columns,
    work_length,
)
from neurodyn._linalg.inverse import lu_sign
from neurodyn._linalg.matrices import ADJOINT, PLAIN, add_row
from neurodyn._linalg.schur import (
    francis_workspace,
    reduce_to_schur,
    triangular_form,
    without_blocks,
)
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import (
    array_type,
    compiled,
    driver,
    specialize,
    strict_routine,
    subroutine,
    type_of,
    types,
)
from neurodyn._native.lanes import LANES
from neurodyn._native.vectors import copy, magnitude, padded, padded_zeros
from neurodyn.equations._conditioning import DECLINED, REFINED_CONDITION, SUSPECT_CONDITION, probe
from neurodyn.equations._operator import Operator

_gemm = fortran("gemm")

_LARGEST_RESIDUAL = 10 * EPSILON
# From these sizes the Bartels-Stewart method, which can use such structure, is the quicker.
_CHEAP_TRIANGLE_SIZE, _CHEAP_SYMMETRY_SIZE = 32, 64
_LARGEST_KEPT = 128
# Rows of the complex workspace: two columns of a shifted matrix, the multipliers, and then a right
# side and its solution for each system.
_FACTORS, _SIDES = 2, 3


class _ThinSolver(ABC):
    """The inverse of ``A X + X B``, or of its negative, where one coefficient is much smaller."""

    needs_refining = True  # partial pivoting can fail on a periodic system

    def __init__(self, operator: Operator) -> None:
        self.operator, self._wide = operator, operator.shape[0] < operator.shape[1]
        tall = operator.transposed() if self._wide else operator
        self._reduce(tall.A, tall.right)

    @classmethod
    def of(cls, operator: Operator) -> Self | None:
        """Return the solver, or None if the larger coefficient is triangular already."""
        large = max(operator.A, operator.right, key=len)
        return None if is_upper_triangular(large) or is_upper_triangular(large.T) else cls(operator)

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""
        columns, _ = self._solve_columns(rhs if self._wide else rhs.T)
        return np.multiply(columns if self._wide else columns.T, self.operator.first, order="C")

    def probe(self, noise: Array) -> int:
        """Overwrite a random right side by its solution, and return the determinant's sign."""
        columns, sign = self._solve_columns(noise if self._wide else noise.T)
        noise[...] = columns if self._wide else columns.T
        return 0 if noise.dtype.kind == "c" else sign * int(self.operator.first) ** noise.size

    @abstractmethod
    def _reduce(self, A: Array, B: Array) -> None:
        """Factorise the larger coefficient A and the smaller B."""

    @abstractmethod
    def _solve_columns(self, columns: Array) -> tuple[Array, int]:
        """Return the columns of X, and the sign of a real determinant."""


class HessenbergSchurSolver(_ThinSolver):
    """Keeps the Hessenberg form of the larger coefficient."""

    def _reduce(self, A: Array, B: Array) -> None:
        form = triangular_form(B)
        V = np.eye(len(B), dtype=B.dtype) if form.Q is None else form.Q.T.copy()
        self._forms = *hessenberg_form(A), form.S, V

    def _solve_columns(self, columns: Array) -> tuple[Array, int]:
        n, m = columns.shape
        space = padded_zeros((2 * n + 2, m), columns.dtype)
        F, work = space[:n], padded_zeros((_SIDES + 2, m), complex)
        F[:, :m] = columns
        sign = _substitution(self._forms, F, F, 0.0, space[n:], work, np.empty(m, np.bool_))
        return F[:, :m], sign


class ShiftedLUSolver(_ThinSolver):
    """Keeps an LU factorisation of the larger coefficient for each eigenvalue of the smaller."""

    def _reduce(self, A: Array, B: Array) -> None:
        form = without_blocks(triangular_form(B))
        self._T = form.S.astype(np.complex128)
        self._V = (np.eye(len(B)) if form.Q is None else form.Q).astype(np.complex128)
        self._factors: dict[complex, tuple[Array, Array]] = {}
        self._sign, real = 1, A.dtype.kind != "c"
        for shift in self._T.diagonal().tolist():
            if shift not in self._factors and not (real and shift.conjugate() in self._factors):
                self._factors[shift] = _factorize(A, shift.real if shift.imag == 0 else shift)
            if shift.imag == 0:
                self._sign *= lu_sign(*self._factors[shift])

    def _solve_columns(self, columns: Array) -> tuple[Array, int]:
        Y = matmul(self._V.T, columns.astype(np.complex128))
        for j, shift in enumerate(self._T.diagonal().tolist()):
            known = Y[j] - matmul(self._T[None, :j, j], Y[:j])[0] if j else Y[j]
            if shift in self._factors:
                Y[j] = _solve_by_factors(*self._factors[shift], known)
            else:
                Y[j] = _solve_by_factors(*self._factors[shift.conjugate()], known.conj()).conj()
        X = matmul(self._V.conj(), Y)
        return X if columns.dtype.kind == "c" else X.real, self._sign


def _factorize(A: Array, shift: complex) -> tuple[Array, Array]:
    # Read in Fortran's order this is the transpose, which spares a slow copy.
    shifted = A.astype(np.result_type(A, shift), order="C")
    shifted.flat[:: len(A) + 1] += shift
    getrf = lapack.zgetrf if shifted.dtype.kind == "c" else lapack.dgetrf
    return getrf(shifted.T, overwrite_a=True)[:2]


def _solve_by_factors(lu: Array, pivots: Array, known: Array) -> Array:
    pivots = pivots.copy()  # SciPy's wrapper changes them while it runs, and threads share them
    if lu.dtype.kind == "c":
        return lapack.zgetrs(lu, pivots, known, trans=1)[0]
    parts = lapack.dgetrs(lu, pivots, known.view(np.float64).reshape(-1, 2), trans=1)[0]
    return np.ascontiguousarray(parts).view(np.complex128)[:, 0]


def solve_by_hessenberg_schur(
    operator: Operator, rhs: Array, out: Array, kept: list[Any] | None = None
) -> int:
    """Balance, reduce, solve and check a real equation in one compiled call, as a quick method.

    An empty list `kept` receives the reductions. After an answer, it spares the very next call the
    work of making them again for another right side.
    """
    A, _, _, B, weight, _ = operator
    m, n = out.shape
    if m < n:
        A, B, rhs, out, m, n = operator.right.T, A.T, rhs.T, out.T, n, m
    if kept:
        entry, *space = kept
        return entry(A, B, rhs, out, weight, *space, True)
    own = _kept_workspace(m, n, threading.get_ident()) if m <= _LARGEST_KEPT else _workspace(m, n)
    francis = francis_workspace(n)
    entry = _entry(francis is None)
    if kept is not None:
        kept += entry, own, francis
    return entry(A, B, rhs, out, weight, own, francis, False)


def _workspace(m: int, n: int) -> tuple[Array, ...]:
    columns, work = padded_zeros((2 * m + 4 * n + 5, m)), padded_zeros((_SIDES + 4, m), complex)
    return columns, work, np.empty((3, n, n)), np.empty(m, np.bool_), probe(n, m)


@functools.lru_cache(maxsize=8)
def _kept_workspace(m: int, n: int, thread: int) -> tuple[Array, ...]:
    return _workspace(m, n)


@functools.cache
def _entry(by_lapack: bool) -> Any:
    given, out = array_type(np.float64, 2, "A", readonly=True), array_type(np.float64, 2, "A")
    spaces = type_of(_workspace(2, 2)), type_of(None if by_lapack else francis_workspace(2))
    return compiled(_solve, *[given] * 3, out, types.float64, *spaces, types.boolean, nogil=True)


def _solve(
    A: Array, B: Array, R: Array, out: Array, weight: float, space: tuple[Array, ...], francis: Any,
    reduced: bool,
) -> int:  # fmt: skip
    """Solve ``weight (A X + X B) = R``. A random right side measures the condition on the way."""
    m, n = out.shape
    given_gain = _typical_gain(A) + _typical_gain(B)
    if not 1e-140 < given_gain < 1e140:
        return DECLINED
    if m >= _CHEAP_TRIANGLE_SIZE and (upper_triangular(A) or upper_triangular(A.T)):
        return DECLINED
    symmetric = equals_adjoint(A, B)
    if n >= _CHEAP_SYMMETRY_SIZE and (symmetric or (equals_adjoint(A, A) and equals_adjoint(B, B))):
        return DECLINED
    columns, work, small, swapped, noise = space
    step, tall = columns.shape[1], columns[2 * m :]
    M, H, Nt, T, V = columns[:m], columns[m : 2 * m], small[0], small[1], small[2]
    X, F, sides = tall[:n], tall[n : 2 * n], tall[2 * n : 4 * n + 2]
    left, right, tau = tall[4 * n + 2], tall[4 * n + 3], tall[4 * n + 4]
    if not reduced:
        find_scales(A, left)
        find_scales(B, right)
        _load_columns(M, A, left, left, 1.0)
        for j in range(m):
            copy(H[j], M[j], step)
        _load_columns(Nt, B, right, right, 1.0)
        spare, status = np.empty(work_length(m)), np.empty(2, np.int32)
        if not reduce_to_schur(Nt.T, T, V, francis, spare, status):
            return DECLINED
        reduce_to_hessenberg(H, m, tau, tall, spare, status, francis is not None)
    gain = _typical_gain(M) + _typical_gain(Nt)

    _load_columns(F, R, left, right, weight)
    for j in range(n):
        for i in range(step):
            sides[j, i], sides[n + j, i] = 0.0, noise[j, i] if i < m else 0.0
    for attempt in range(2):
        room = work[: len(work) - 2 * attempt]  # a correction needs no random right side
        sign = _substitute((H, tau, T, V), F, X, float(attempt), sides, room, swapped)
        condition = gain * _typical_gain(sides[n : 2 * n]) * math.sqrt(n)
        if not condition < SUSPECT_CONDITION:
            return DECLINED
        _load_columns(F, R, left, right, weight)
        _gemm(PLAIN, PLAIN, m, n, m, -1.0, M, step, X, step, 1.0, F, step)
        _gemm(PLAIN, PLAIN, m, n, n, -1.0, X, step, Nt, n, 1.0, F, step)
        # The residual is judged in the user's units, since undoing the balance can magnify it.
        missed = 0.0
        for j in range(n):
            for i in range(m):
                unit = left[i] / right[j]
                out[i, j], missed = X[j, i] * unit, missed + (F[j, i] * unit) ** 2
        tolerance = _LARGEST_RESIDUAL * given_gain * _typical_gain(out) * math.sqrt(m)
        fits = 1e-140 < tolerance < 1e140 and math.sqrt(missed) <= tolerance
        if fits and (attempt or condition < REFINED_CONDITION * (m * n) ** 0.75):
            if symmetric and nearly_hermitian(R):
                add_adjoint(out, 0.5)
            return -sign if weight < 0 and m * n % 2 else sign
    return DECLINED


@subroutine
def _typical_gain(M: Array) -> float:
    """Return the root mean square of the rows' norms."""
    total = 0.0
    for i in range(np.uint64(M.shape[0])):
        for j in range(np.uint64(M.shape[1])):
            total += M[i, j] * M[i, j]
    return math.sqrt(total / len(M))


@subroutine
def _load_columns(target: Array, source: Array, left: Array, right: Array, weight: float) -> None:
    m, n = source.shape
    for top in range(0, target.shape[1], 4 * LANES):
        for j in range(n):
            for i in range(top, min(top + 4 * LANES, target.shape[1])):
                target[j, i] = source[i, j] * (weight * right[j] / left[i]) if i < m else 0.0


@subroutine
def _substitute(
    forms: tuple[Array, ...], F: Array, X: Array, keep: float, sides: Array, work: Array,
    swapped: Array,
) -> int:  # fmt: skip
    """Add the solution for F to ``keep * X``, and return the sign of a real determinant.

    `forms` holds the Hessenberg form with its `tau`, and the Schur form with its vectors in rows.
    `sides` has n rows for each right side that `work` has room for, and two more. Any second right
    side is there already, and is solved in the bases of the forms.
    """
    H, tau, T, V = forms
    (m, step), n, scratch = H.shape, len(T), sides[len(sides) - 2 :]
    _gemm(PLAIN, PLAIN, m, n, n, 1.0, F, step, V, n, 0.0, sides, step)
    reflect_columns(sides[:n], H, tau, scratch, False)
    sign = _sweep(H, T, sides, work, swapped)
    reflect_columns(sides[:n], H, tau, scratch, True)
    _gemm(PLAIN, ADJOINT, m, n, n, 1.0, sides, step, V, n, keep, X, step)
    return sign


_substitution = driver(_substitute)


@subroutine
def _sweep(columns: Array, T: Array, sides: Array, work: Array, swapped: Array) -> int:
    """Solve ``H Y + Y T = F`` in place, for as many of the right sides as `work` has room for."""
    n, m, count = len(T), len(swapped), (len(work) - _SIDES) // 2
    j, sign = 0, 1
    while j < n:
        last, ratio, shift = j, 0.0, T[j, j] + 0j
        if j + 1 < n and T[j + 1, j] != 0:
            # The unknown is column j plus i times this multiple of the next.
            last, ratio = j + 1, math.sqrt(abs(T[j + 1, j] / T[j, j + 1]))
            shift = T[j, j] + 1j * (ratio * T[j, j + 1])
        for side in range(count):
            first, second = side * n + j, side * n + last
            for k in range(j):
                for column in range(j, last + 1):
                    add_row(sides, side * n + column, -T[k, column], sides, side * n + k, 0)
            for i in range(np.uint64(work.shape[1])):
                work[_SIDES + 2 * side, i] = sides[first, i] + 1j * (ratio * sides[second, i])
        flip = _solve_shifted(columns, shift, work, swapped)
        sign *= flip if last == j else 1
        for side in range(count):
            for i in range(np.uint64(m)):
                solution = work[_SIDES + 2 * side + 1, i]
                sides[side * n + last, i] = solution.imag / (ratio or 1.0)
                sides[side * n + j, i] = _narrowed(solution, sides)
        j = last + 1
    return sign


def _narrowed(value: complex, like: Array) -> complex:
    """Return `value`, without its imaginary part if `like` is real."""
    return value if like.dtype.kind == "c" else value.real


@specialize(_narrowed)
def _choose_narrowing(value: Any, like: Any) -> Any:
    if like.dtype == types.complex128:
        return lambda value, like: value
    return lambda value, like: value.real


@subroutine
def _solve_shifted(columns: Array, shift: complex, work: Array, swapped: Array) -> int:
    """Solve for the right sides in `work`, and return the sign of a real determinant.

    The system is ``(H + shift) x = y``, and `columns` holds H. The right sides are used up, and
    each solution goes to the row below. Column operations from the right make the matrix
    triangular. Each finished column is used at once, so that only two need storing.
    """
    m, sign, kept = len(swapped), 1, 0
    for k in range(m, -1, -1):
        new = 1 - kept
        if k:
            for i in range(np.uint64(padded(min(k + 1, m)))):
                work[new, i] = columns[k - 1, i]
            work[new, k - 1] += shift
        if k == m:
            kept = new
            continue
        swapped[k] = k > 0 and magnitude(columns[k - 1, k]) > magnitude(work[kept, k])
        pivot, kept = (new, kept) if swapped[k] else (kept, new)
        if swapped[k] != (work[pivot, k].real < 0):
            sign = -sign
        inverse, above = _reciprocal(work[pivot, k]), work[:, : padded(k)]
        work[_FACTORS, k] = factor = work[kept, k] * inverse
        add_row(above, kept, -factor, work, pivot, 0)
        for side in range(_SIDES, len(work), 2):
            work[side + 1, k] = x = work[side, k] * inverse
            add_row(above, side, -x, work, pivot, 0)
    for side in range(_SIDES + 1, len(work), 2):
        x = work[side, 0]
        for k in range(1, m):
            other = work[side, k] - work[_FACTORS, k] * x
            work[side, k - 1], x = (other, x) if swapped[k] else (x, other)
        work[side, m - 1] = x
    return sign


@strict_routine
def _reciprocal(z: complex) -> complex:
    """Return ``1 / z``, or NaN where compiled complex division would raise."""
    size = magnitude(z)
    x, y = z.real / size, z.imag / size
    size *= x * x + y * y
    return complex(x / size, -y / size)
