"""The linear map on the left side of every equation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.blas import add_matmul, adjoint, frobenius, matmul
from neurodyn._linalg.hermitian import are_adjoint, hermitian_part, is_nearly_hermitian

_new = tuple.__new__  # a named tuple's own constructor would slow a small solve by a tenth


class Operator(NamedTuple):
    """The map ``L(X) = first * A X B + second * C X D``, where None stands for an identity.

    It holds checked matrices, or stacks of them, of one dtype, and neither checks nor copies.

    Examples
    --------
    >>> Operator.sylvester(np.array([[3.0]]), np.array([[1.0]])).apply(np.array([[2.0]]))
    array([[8.]])
    """

    A: Array
    B: Array | None
    C: Array | None
    D: Array | None
    first: float = 1.0
    second: float = 1.0

    @classmethod
    def sylvester(cls, A: Array, B: Array) -> "Operator":
        """Return ``A X + X B``."""
        return _new(cls, (A, None, None, B, 1.0, 1.0))

    @classmethod
    def lyapunov(cls, A: Array, E: Array | None = None) -> "Operator":
        """Return ``A X Eᴴ + E X Aᴴ``."""
        return _new(cls, (A, None if E is None else adjoint(E), E, adjoint(A), 1.0, 1.0))

    @classmethod
    def stein(cls, A: Array, E: Array | None = None) -> "Operator":
        """Return ``A X Aᴴ − E X Eᴴ``."""
        return _new(cls, (A, adjoint(A), E, None if E is None else adjoint(E), 1.0, -1.0))

    @classmethod
    def generalized(cls, A: Array, B: Array, C: Array, D: Array) -> "Operator":
        """Return ``A X B + C X D``."""
        return cls(A, B, C, D)

    def negated(self) -> "Operator":
        """Return ``−L``."""
        A, B, C, D, first, second = self
        return _new(Operator, (A, B, C, D, -first, -second))

    def map(self, change: Callable[[Array], Array]) -> "Operator":
        """Return the operator with `change` applied to each coefficient."""
        A, B, C, D, first, second = self
        B, C = None if B is None else change(B), None if C is None else change(C)
        return Operator(change(A), B, C, None if D is None else change(D), first, second)

    def transposed(self) -> "Operator":
        """Return the operator that maps ``Xᵀ`` to ``L(X)ᵀ``."""
        A, B, C, D, first, second = self.map(np.matrix_transpose)
        if B is not None:
            return Operator(B, A, D, C, first, second)
        assert D is not None
        return Operator(D, C, B, A, second, first)

    @property
    def right(self) -> Array:
        """The coefficient on the right of X, or the first of the two."""
        matrix = self.D if self.B is None else self.B
        assert matrix is not None
        return matrix

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of X."""
        return self.A.shape[-1], self.right.shape[-1]

    @property
    def is_sylvester(self) -> bool:
        """Whether the form is ``A X + X D``."""
        return self.B is None

    def preserves_symmetry(self) -> bool:
        """Say whether the coefficients on the right are the adjoints of those on the left."""
        A, B, C, D, first, second = self
        crossed = first == second and are_adjoint(A, D) and are_adjoint(C, B)
        return crossed or (are_adjoint(A, B) and are_adjoint(C, D))

    def with_symmetry(self, rhs: Array, X: Array) -> Array:
        """Return X, made exactly Hermitian in place if the solution for this right side is."""
        return hermitian_part(X) if self.preserves_symmetry() and is_nearly_hermitian(rhs) else X

    def typical_gain(self) -> float:
        """Return the size that the two terms have for a random X of unit norm."""
        a, b, c, d = (1.0 if M is None else frobenius(M) / len(M) ** 0.5 for M in self[:4])
        return abs(self.first) * a * b + abs(self.second) * c * d

    def apply(self, X: Array) -> Array:
        """Return ``L(X)``."""
        return self._add_to(np.zeros(X.shape, X.dtype), 1.0, X)

    def residual(self, X: Array, rhs: Array) -> Array:
        """Return ``rhs − L(X)``."""
        return self._add_to(rhs.copy(), -1.0, X)

    def _add_to(self, out: Array, sign: float, X: Array) -> Array:
        for weight, left, right in (self.first, self.A, self.B), (self.second, self.C, self.D):
            if left is not None:
                add_matmul(out, sign * weight, left, matmul(None, X, right))
            elif right is not None:
                add_matmul(out, sign * weight, X, right)
            else:
                out += sign * weight * X
        return out
