"""The Bartels-Stewart method: reduce both sides, and solve the triangular equation.

That equation is halved recursively, so that matrix products do most of the work.
"""

import contextlib
import functools
import threading
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, matmul, multiply_blocks
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._linalg.schur import Form, triangular_form
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, types
from neurodyn._native.lanes import LANES, lanes_at, short_loop
from neurodyn._native.vectors import magnitude, padded_zeros
from neurodyn._threads import both, own_threads_if
from neurodyn.equations._operator import Operator, Standard

_THREADED_SIZE = 90
_LARGEST_UNTHREADED_PRODUCT = 640

_LEAF = 48
_MOST_HALVINGS = 64
# The system for one block of unknowns is flat, with rows of this fixed length. The compiler then
# knows each entry's place, and keeps them all in registers.
_ROW = 5


def without_waking_blas(shape: tuple[int, int]) -> contextlib.AbstractContextManager[None]:
    """Return `own_threads` for a solve of medium size."""
    return own_threads_if(
        min(shape) >= _THREADED_SIZE and max(shape) <= _LARGEST_UNTHREADED_PRODUCT
    )


class SchurSolver:
    """The inverse of an operator, through the triangular forms of its two sides."""

    needs_refining = False

    def __init__(self, operator: Operator, left: Form, right: Form) -> None:
        self.operator, self.left, self.right = operator, left, right
        B, D = (None, right.S) if operator.is_sylvester else (right.S, right.T)
        self.triangular = Operator(left.S, B, left.T, D, operator.first, operator.second)
        self._pivots = _pivots(self.triangular) if left.diagonal and right.diagonal else None
        self._bases: tuple[Any, ...] = (
            None if left.Q is None else adjoint(left.Q),
            right.Z,
            left.Z,
            None if right.Q is None else adjoint(right.Q),
        )

    @classmethod
    def of(cls, operator: Operator) -> Self:
        """Reduce both sides at once, or only the left if the right is its adjoint."""
        A, B, C, D, _, _ = operator
        sides = (
            lambda: triangular_form(A, C),
            lambda: triangular_form(operator.right, None if B is None else D),
        )
        if not operator.preserves_symmetry():
            threaded = min(operator.shape) >= _THREADED_SIZE
            return cls(operator, *(both(*sides) if threaded else (sides[0](), sides[1]())))
        left = sides[0]()
        right = left.adjoint()
        if right.T is not None and not are_adjoint(A, B):
            right = right._replace(S=right.T, T=right.S)
        return cls(operator, left, right)

    def adjoint(self) -> "SchurSolver":
        """Return the solver of the adjoint equation."""
        return SchurSolver(self.operator.map(adjoint), self.left.adjoint(), self.right.adjoint())

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""
        return matmul(self._bases[2], self.solve_reduced(self.in_basis(rhs)), self._bases[3])

    def solve_reduced(self, F: Array) -> Array:
        """Overwrite `F` with the solution of the triangular equation, and return it."""
        self._solve_reduced(F)
        return F

    def solve_reduced_adjoint(self, F: Array) -> Array:
        """Solve in the bases of the solver that this is the adjoint of, whose order is reversed."""
        return self.solve_reduced(F[::-1, ::-1].copy())[::-1, ::-1].copy()

    def in_basis(self, rhs: Array) -> Array:
        """Return the right side of the triangular equation, in a new array."""
        F = matmul(self._bases[0], rhs, self._bases[1])
        return F.copy() if F is rhs else F

    def probe(self, noise: Array) -> int:
        """Solve in place for a random right side, which needs no change of basis.

        Returns the sign of the determinant of a real operator.
        """
        (m, n), sign = noise.shape, self._solve_reduced(noise)
        if noise.dtype.kind == "c":
            return 0
        return sign * self.left.determinant_sign() ** n * self.right.determinant_sign() ** m

    def _solve_reduced(self, F: Array) -> int:
        if self._pivots is None:
            return _solve_triangular(self.triangular, F)
        with np.errstate(all="ignore"):
            F /= self._pivots
        return -1 if np.count_nonzero(self._pivots.real < 0) % 2 else 1


def _pivots(diagonal: Operator) -> Array:
    A, B, _, D, first, second = diagonal.map(np.diag)
    with np.errstate(all="ignore"):
        return first * A[:, None] * (1 if B is None else B) + second * (1 if D is None else D)


class StandardSolver:
    """The inverse of a generalised operator by way of Schur forms, which cost far less than QZ.

    Its errors grow with the condition of the inverted coefficients.
    """

    needs_refining = True

    def __init__(self, operator: Operator, standard: Standard) -> None:
        self.operator, self._standard = operator, standard
        self._solver = SchurSolver.of(standard.operator)

    @classmethod
    def of(cls, operator: Operator) -> Self | None:
        """Return the solver, or None if the standard form would cost too many digits."""
        with without_waking_blas(operator.shape):
            standard = Standard.of(operator)
        return cls(operator, standard) if standard and standard.is_safe else None

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""
        return self._solver.solve(self._standard.right_side(rhs))

    def probe(self, noise: Array) -> int:
        """Solve in place for a random right side, in its bases; return the determinant's sign."""
        noise[...] = self._solver.in_basis(self._standard.right_side(noise))
        return self._standard.determinant_sign(self._solver.probe(noise))


def _solve_triangular(operator: Operator, F: Array) -> int:
    """Overwrite C-ordered `F` with the solution, and return the sign of a real determinant.

    The coefficients are C-ordered and upper triangular, but for real 2 by 2 diagonal blocks. A
    singular equation leaves entries that are not finite.
    """
    entry, eye, space = _workspace(F.dtype, min(F.shape[1], _LEAF), threading.get_ident())
    A, B, C, D, first, second = operator
    return entry(
        A, eye if B is None else B, eye if C is None else C, eye if D is None else D,
        first, second, F, *space,
    )  # fmt: skip


@functools.lru_cache(maxsize=16)
def _workspace(dtype: np.dtype[Any], width: int, thread: int) -> tuple[Any, ...]:
    matrix = array_type(dtype, 2)
    entry = compiled(
        _solve,
        *[matrix] * 4, types.float64, types.float64, matrix,
        array_type(dtype, 3), array_type(dtype, 1), array_type(np.intp, 2),
        nogil=True,
    )  # fmt: skip
    work, tasks = padded_zeros((5, _LEAF, width), dtype), np.empty((_MOST_HALVINGS, 8), np.intp)
    return entry, np.empty((0, 0), dtype), (work, np.zeros(4 * _ROW, dtype), tasks)


def _solve(
    A: Array, B: Array, C: Array, D: Array, first: float, second: float, F: Array,
    work: Array, system: Array, tasks: Array,
) -> int:  # fmt: skip
    """Work through a stack of blocks of F; an empty matrix is an identity.

    Each task holds the bounds of a block, and of a solved one whose effect it has yet to lose.
    """
    m, n = F.shape
    scratch = np.empty((m if len(B) else 0, n), F.dtype)
    sign, count = 1, _push(tasks, 0, (0, m, 0, n, 0, 0, 0, 0))
    while count:
        count -= 1
        task = tasks[count]
        top, bottom, start, stop = task[0], task[1], task[2], task[3]
        rows, columns = slice(top, bottom), slice(start, stop)
        below, before = slice(task[4], task[5]), slice(task[6], task[7])
        for weight, left, right in (first, A, B), (second, C, D):
            if task[5] and (len(left) or task[4] == top) and (len(right) or task[6] == start):
                block, known = F[rows, columns], F[below, before]
                _add_term(block, -weight, left[rows, below], known, right[before, columns], scratch)
        if max(bottom - top, stop - start) <= _LEAF:
            sign *= _solve_leaf(
                A, B, C, D, first, second, F, top, bottom, start, stop, work, system
            )
        elif bottom - top >= stop - start:
            cut = _cut(A, C, top, bottom)
            count = _push(tasks, count, (top, cut, start, stop, cut, bottom, start, stop))
            count = _push(tasks, count, (cut, bottom, start, stop, 0, 0, 0, 0))
        else:
            cut = _cut(B, D, start, stop)
            count = _push(tasks, count, (top, bottom, cut, stop, top, bottom, start, cut))
            count = _push(tasks, count, (top, bottom, start, cut, 0, 0, 0, 0))
    return sign


@subroutine
def _push(tasks: Array, count: int, task: tuple[int, ...]) -> int:
    for k in range(len(task)):
        tasks[count, k] = task[k]
    return count + 1


@subroutine
def _add_term(
    out: Array, weight: float, left: Array, middle: Array, right: Array, scratch: Array
) -> None:
    """Add ``weight * left middle right`` to `out`, where one factor may be empty."""
    if len(left) and len(right):
        partial = scratch[0 : len(middle), 0 : out.shape[1]]
        multiply_blocks(partial, 1.0, middle, right, 0.0)
        multiply_blocks(out, weight, left, partial, 1.0)
    elif len(left):
        multiply_blocks(out, weight, left, middle, 1.0)
    else:
        multiply_blocks(out, weight, middle, right, 1.0)


@kernel
def _cut(S: Array, T: Array, start: int, stop: int) -> int:
    """Return a place near the middle that leaves large leaves and does not split a 2 by 2 block."""
    leaves = -(-(stop - start) // (_LEAF - 1))
    cut = start + (stop - start) * (leaves // 2) // leaves
    return cut + _is_joined(S, T, cut - 1)


@subroutine
def _solve_leaf(
    A: Array, B: Array, C: Array, D: Array, first: float, second: float, F: Array,
    top: int, bottom: int, start: int, stop: int, work: Array, system: Array,
) -> int:  # fmt: skip
    """Solve a small block by substitution, from the bottom; an empty matrix is an identity."""
    height, width = bottom - top, stop - start
    # YP and YQ hold the products for the current block of rows, as far as Y is known.
    Y, P, Q, YP, YQ = work[0], work[1], work[2], work[3], work[4]
    _load(Y, F, top, start, height, width)
    _load(P, B, start, start, width, width)
    _load(Q, D, start, start, width, width)
    sign, i = 1, height
    while i > 0:
        p = 2 if i > 1 and _is_joined(A, C, top + i - 2) else 1
        i -= p
        left, other = _block(first, A, top + i, p), _block(second, C, top + i, p)
        for j in range(np.uint64(Y.shape[1])):
            YP[0, j] = YP[1, j] = YQ[0, j] = YQ[1, j] = 0.0
        j = 0
        while j < width:
            q = 2 if j + 1 < width and _is_joined(P, Q, j) else 1
            # Each call is compiled for its own sizes, with all loops unrolled.
            if F.itemsize == 16 or p * q == 1:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 1, 1)
            elif p * q == 4:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 2, 2)
            elif p == 2:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 2, 1)
            else:
                sign *= _solve_entries(left, other, P, Q, Y, YP, YQ, system, i, j, 1, 2)
            for a in range(p):
                known = Y[i + a, j], Y[i + a, j + q - 1]
                if len(B):
                    _add_rows(YP, a, 1.0, known, P, j, q, j)
                if len(D):
                    _add_rows(YQ, a, 1.0, known, Q, j, q, j)
            j += q
        for a in range(p):
            for j in range(np.uint64(width)):
                F[top + i + a, np.uint64(start) + j] = Y[i + a, j]
        source, place = (YP, 0) if len(B) else (Y, i)
        for row in range(i):
            known = A[top + row, top + i], A[top + row, top + i + p - 1]
            _add_rows(Y, row, -first, known, source, place, p, 0)
            if len(C):
                known = C[top + row, top + i], C[top + row, top + i + p - 1]
                _add_rows(Y, row, -second, known, YQ, 0, p, 0)
    return sign


@kernel
def _add_rows(
    target: Array, i: int, weight: float, factors: tuple[complex, complex], source: Array, k: int,
    count: int, start: int,
) -> None:  # fmt: skip
    """Add multiples of one or two rows from `k` to row `i`, from the vector that holds `start`."""
    x, y, last = weight * factors[0], weight * (count - 1) * factors[1], k + count - 1
    for j in range(start & -LANES, target.shape[1], LANES):
        short_loop()
        target[lanes_at(i, j)] += x * source[lanes_at(k, j)] + y * source[lanes_at(last, j)]


@subroutine
def _load(target: Array, source: Array, top: int, start: int, height: int, width: int) -> None:
    for i in range(height):
        for j in range(np.uint64(target.shape[1])):
            target[i, j] = 0.0
        if len(source):
            for j in range(np.uint64(width)):
                target[i, j] = source[top + i, np.uint64(start) + j]
        else:
            target[i, i] = 1.0


@kernel
def _is_joined(A: Array, C: Array, i: int) -> bool:
    """Say whether rows `i` and ``i + 1`` of a pencil form a 2 by 2 block."""
    return (len(A) > 0 and A[i + 1, i] != 0) or (len(C) > 0 and C[i + 1, i] != 0)


@kernel
def _block(weight: float, M: Array, i: int, size: int) -> tuple[complex, ...]:
    """Return a weighted diagonal block, read by rows; one of order one is repeated."""
    if len(M) == 0:
        return weight, 0.0, 0.0, weight
    k = i + size - 1
    return weight * M[i, i], weight * M[i, k], weight * M[k, i], weight * M[k, k]


@kernel
def _solve_entries(
    left: tuple[complex, ...], other: tuple[complex, ...], P: Array, Q: Array, Y: Array,
    YP: Array, YQ: Array, system: Array, i: int, j: int, p: int, q: int,
) -> int:  # fmt: skip
    """Find the p by q block of Y at (i, j) by elimination, and return the determinant's sign."""
    size, sign = p * q, 1
    for a in range(p):
        for b in range(q):
            row, column = _ROW * (a * q + b), np.uint64(j + b)
            known = Y[np.uint64(i + a), column]
            for c in range(p):
                u, v = left[2 * a + c], other[2 * a + c]
                known -= u * YP[c, column] + v * YQ[c, column]
                for d in range(q):
                    place = np.uint64(j + d), column
                    system[row + c * q + d] = u * P[place] + v * Q[place]
            system[row + 4] = known
    # Each step is written out, since the compiler does not unroll loops of varying length.
    if size == 4:
        sign *= _eliminate(system, 0, 4) * _eliminate(system, 1, 4) * _eliminate(system, 2, 4)
    elif size == 2:
        sign *= _eliminate(system, 0, 2)
    sign *= _eliminate(system, size - 1, size)
    for back in range(size):
        k = size - 1 - back
        for row in range(size):
            if row < k:
                system[_ROW * row + 4] -= system[_ROW * row + k] * system[_ROW * k + 4]
    for a in range(p):
        for b in range(q):
            Y[np.uint64(i + a), np.uint64(j + b)] = system[_ROW * (a * q + b) + 4]
    return sign


@kernel
def _eliminate(system: Array, k: int, size: int) -> int:
    """Clear column `k` below a unit pivot, and return the sign that this gives the determinant."""
    top, flipped = _ROW * k, False
    for row in range(top + _ROW, _ROW * size, _ROW):
        swap = magnitude(system[row + k]) > magnitude(system[top + k])
        for column in range(k, _ROW):
            x, y = system[top + column], system[row + column]
            system[top + column], system[row + column] = (y if swap else x), (x if swap else y)
        flipped ^= swap
    pivot = system[top + k]
    if pivot == 0:  # compiled complex division would raise
        pivot = np.nan
    for column in range(k + 1, _ROW):
        if column < size or column == 4:
            system[top + column] /= pivot
            for row in range(top + _ROW, _ROW * size, _ROW):
                system[row + column] -= system[row + k] * system[top + column]
    return -1 if flipped != (pivot.real < 0) else 1
