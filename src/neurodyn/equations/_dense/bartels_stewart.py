"""The Bartels-Stewart method: reduce both sides, and solve the triangular equation."""

import contextlib
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._linalg.schur.forms import Form, triangular_form
from neurodyn._threads import both, own_threads_if
from neurodyn.equations._dense.triangular import solve_triangular
from neurodyn.equations._operator import Operator
from neurodyn.equations._transforms import Standard

_THREADED_SIZE = 90
_LARGEST_UNTHREADED_PRODUCT = 640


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
        return sign * self.left.determinant_sign() ** n * self.right.determinant_sign() ** m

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
