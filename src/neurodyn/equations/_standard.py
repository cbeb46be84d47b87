"""Generalised equations brought to standard form by inverting one coefficient on each side."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn.equations._dense import adjoint, product
from neurodyn.equations._operator import Operator
from neurodyn.equations._schur import SchurSolver
from neurodyn.equations._structure import are_mirrored


class Inverse(NamedTuple):
    """The inverse of a matrix, its condition number in a row-sum norm, and its orientation."""

    matrix: Array
    condition: float
    sign: int


def inverted(M: Array) -> Array | None:
    """Return the inverse of M, or None if a pivot is zero."""
    return _invert(M)[0]


def examined_inverse(M: Array) -> Inverse | None:
    """Return the inverse of M with its condition, or None if a pivot is zero."""
    inverse, sign = _invert(M)
    if inverse is None:
        return None
    with np.errstate(all="ignore"):
        condition = np.abs(M).sum(axis=1).max() * np.abs(inverse).sum(axis=1).max()
    return Inverse(inverse, float(condition), sign)


def _invert(M: Array) -> tuple[Array | None, int]:
    getrf, getri = lapack.get_lapack_funcs(("getrf", "getri"), (M,))
    lu, pivots, info = getrf(M.T)
    if info:
        return None, 0
    sign = determinant_sign(lu, pivots)
    return getri(lu, pivots, lwork=64 * len(M), overwrite_lu=True)[0].T, sign


def determinant_sign(lu: Array, pivots: Array) -> int:
    """Return the sign of a real determinant from SciPy's LU factors."""
    flips = np.count_nonzero((lu.diagonal().real < 0) != (pivots != np.arange(len(lu))))
    return -1 if flips % 2 else 1


class Standard(NamedTuple):
    """An equation ``operator(X) = left @ rhs @ right`` with the solution of a generalised one."""

    operator: Operator
    left: Inverse
    right: Inverse

    @classmethod
    def of(cls, operator: Operator) -> "Standard | None":
        """Divide by C, and by B or, for a Stein equation, by D; None if one is singular."""
        A, B, C, D, first, second = operator
        assert B is not None
        assert C is not None
        assert D is not None
        stein = first != second
        divisor, other = (D, B) if stein else (B, D)
        if (left := examined_inverse(C)) is None:
            return None
        mirrored = are_mirrored(C, divisor)
        right = (
            left._replace(matrix=adjoint(left.matrix)) if mirrored else examined_inverse(divisor)
        )
        if right is None:
            return None
        M = product(left.matrix, A)
        N = adjoint(M) if mirrored and are_mirrored(A, other) else product(other, right.matrix)
        B, D = (N, None) if stein else (None, N)
        return cls(Operator(M, B, None, D, first, second), left, right)

    def right_side(self, rhs: Array) -> Array:
        """Return the right side of the standard equation."""
        return product(self.left.matrix, rhs, self.right.matrix)


class StandardSolver:
    """The inverse of a generalised operator by way of Schur forms, which cost far less than QZ.

    Its errors grow with the condition of the inverted coefficients.
    """

    needs_refining = True

    def __init__(self, operator: Operator, standard: Standard, *, mirrored: bool) -> None:
        self.operator, self._standard = operator, standard
        self._solver = SchurSolver.of(standard.operator, mirrored=mirrored)

    def solve(self, rhs: Array) -> Array:
        """Return the solution, in a new array."""
        return self._solver.solve(self._standard.right_side(rhs))

    def probe(self, noise: Array) -> int:
        """Overwrite a random right side by the solution, and return the orientation."""
        m, n = noise.shape
        sign = self._solver.probe(noise.copy())
        noise[...] = self.solve(noise)
        return sign * self._standard.left.sign**n * self._standard.right.sign**m
