"""The Bartels-Stewart method: balance, reduce both sides, and solve the triangular equation."""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.balance import balance_pencil, balancing
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._threads import both, own_threads_if
from neurodyn.equations._forms import Form, triangular_form
from neurodyn.equations._operator import Operator
from neurodyn.equations._triangular import solve_triangular

_THREADED_SIZE = 90
_LARGEST_UNTHREADED_PRODUCT = 640


class Scaling(NamedTuple):
    """Powers of two such that ``L(X) = outer * balanced(X / inner)``, as row and column factors."""

    outer: tuple[Array, Array]
    inner: tuple[Array, Array]

    def of_right_side(self, rhs: Array) -> Array:
        """Return the right side of the balanced equation."""
        with np.errstate(over="ignore"):
            return rhs / np.outer(*self.outer)

    def of_solution(self, Y: Array) -> Array:
        """Turn the solution of the balanced equation into that of the original, in place."""
        with np.errstate(over="ignore", invalid="ignore"):
            Y *= np.outer(*self.inner)
        return Y


def mirroring(operator: Operator) -> bool:
    """Say whether the coefficients on the right are the adjoints of those on the left."""
    A, B, C, D, first, second = operator
    crossed = first == second and are_adjoint(A, D) and are_adjoint(C, B)
    return crossed or (are_adjoint(A, B) and are_adjoint(C, D))


def balanced(operator: Operator, *, mirrored: bool) -> tuple[Operator, Scaling | None]:
    """Return the operator in better units, and the scaling, which is None if none is needed."""
    A, B, C, D, first, second = operator
    rows, columns = _scales(A, C)
    if mirrored:
        right_rows, right_columns = 1 / columns, 1 / rows
    else:
        right_rows, right_columns = _scales(operator.right, None if B is None else D)
    if {*rows.tolist(), *columns.tolist(), *right_rows.tolist(), *right_columns.tolist()} == {1.0}:
        return operator, None
    B, D = (None if M is None else M * (right_columns / right_rows[:, None]) for M in (B, D))
    left = columns / rows[:, None]
    result = Operator(A * left, B, None if C is None else C * left, D, first, second)
    return result, Scaling((rows, 1 / right_columns), (columns, 1 / right_rows))


def _scales(M: Array, N: Array | None) -> tuple[Array, Array]:
    return (scales := balancing(M), scales) if N is None else balance_pencil(M, N)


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
        # Large products are left to `product`, which can share them between two cores.
        dense = self._pivots is None and left.Q is not None and right.Q is not None
        self._in_one_call = dense and min(len(left.S), len(right.S)) < _THREADED_SIZE

    @classmethod
    def of(cls, operator: Operator, *, mirrored: bool) -> "SchurSolver":
        """Reduce both sides at once, or only the left if the right is its adjoint."""
        A, B, C, D, _, _ = operator
        sides = (
            lambda: triangular_form(A, C),
            lambda: triangular_form(operator.right, None if B is None else D),
        )
        if not mirrored:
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
        if self._in_one_call:
            solve_triangular(self.triangular, F := rhs.copy(), self._bases)
            return F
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
        return sign * self.left.orientation() ** n * self.right.orientation() ** m

    def _solve_reduced(self, F: Array) -> int:
        if self._pivots is None:
            return solve_triangular(self.triangular, F)
        with np.errstate(all="ignore"):
            F /= self._pivots
        return -1 if np.count_nonzero(self._pivots.real < 0) % 2 else 1


def _pivots(diagonal: Operator) -> Array:
    A, B, _, D, first, second = diagonal.map(np.diag)
    with np.errstate(all="ignore"):
        return first * A[:, None] * (1 if B is None else B) + second * (1 if D is None else D)
