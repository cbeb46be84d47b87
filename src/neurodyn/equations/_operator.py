"""The linear map on the left side of every equation, and the changes that keep its solution.

Those are a shift of range, balancing, and the reduction of a generalised equation to standard form.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array, check_storable
from neurodyn._linalg.balance import balance_pencil, balancing
from neurodyn._linalg.blas import (
    add_matmul,
    adjoint,
    binary_exponent,
    frobenius,
    is_finite,
    matmul,
    times_power_of_two,
)
from neurodyn._linalg.hermitian import are_adjoint, hermitian_part, is_nearly_hermitian
from neurodyn._linalg.inverse import Inverse, examined_inverse

_new = tuple.__new__  # a named tuple's own constructor would slow a small solve by a tenth

# These are powers of two. Within the first, a product of five matrices neither overflows nor
# underflows. Shifting further than is needed would flush the small entries of a graded matrix.
MODERATE_EXPONENT = 200
_LARGEST_TERM, _SMALLEST_TERM, _LARGEST_SIDE = 800, -400, 400
# Past this condition number of a divisor, refinement would not recover the digits it costs.
_SAFE_TO_INVERT = 1e5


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


class InRange(NamedTuple):
    """An operator times ``2**-exponent``, such that solving with it has room to spare in float64.

    `size` is the binary exponent of its larger term.
    """

    operator: Operator
    exponent: int
    size: int

    @classmethod
    def of(cls, operator: Operator) -> "InRange":
        """Shift the coefficients, which are kept as they are unless some are extreme."""
        a, b, c, d = sizes = [0 if M is None else binary_exponent(M) for M in operator[:4]]
        size = int(max(a + b, c + d, -(2**12)))
        if max(map(abs, sizes)) <= MODERATE_EXPONENT:
            return cls(operator, 0, size)
        size += size % 2
        exponent = size if size < _SMALLEST_TERM else max(size - _LARGEST_TERM, 0)
        A, B, C, D, first, second = operator
        if exponent and C is None and D is None:
            C, D = (np.eye(order, dtype=A.dtype) for order in operator.shape)
        terms = *_shifted_term(A, B, exponent), *_shifted_term(C, D, exponent)
        return cls(Operator._make((*terms, first, second)), exponent, size - exponent)

    def right_side(self, rhs: Array) -> tuple[Array, int]:
        """Return the side to solve for, and the exponent that `unshifted` needs afterwards."""
        # The sizes of the right side and of the solution lie on either side of this.
        middle = binary_exponent(rhs) - self.exponent - self.size // 2
        shift = excess(middle, _LARGEST_SIDE)
        return times_power_of_two(rhs, -self.exponent - shift), shift


def excess(exponent: float, limit: int) -> int:
    """Return the even shift that takes a binary exponent to within about ±`limit`."""
    if abs(exponent) <= limit or exponent == -math.inf:
        return 0
    return int(exponent - math.copysign(limit, exponent)) & -2


def unshifted(X: Array, shift: int) -> Array:
    """Return ``X * 2**shift``, or raise OverflowError if that is not finite."""
    if not is_finite(X := times_power_of_two(X, shift)):
        check_storable(X)
    return X


def _shifted_term(left: Array | None, right: Array | None, exponent: int) -> list[Array | None]:
    """Divide a product by ``2**exponent``, and leave its two factors of like size."""
    if left is None or right is None:
        return [None if M is None else times_power_of_two(M, -exponent) for M in (left, right)]
    # Even numbers halve exactly, so coefficients that are adjoints stay so.
    a, b = (excess(binary_exponent(M), 0) for M in (left, right))
    each = (a + b - exponent) // 2 if left.any() and right.any() else 0
    return [times_power_of_two(left, each - a), times_power_of_two(right, each - b)]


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

    def adjoint(self) -> "Scaling":
        """Return the scaling of the adjoint equation."""
        (a, b), (c, d) = self
        return Scaling((1 / c, 1 / d), (1 / a, 1 / b))


def balanced(operator: Operator) -> tuple[Operator, Scaling | None]:
    """Return the operator in better units, and the scaling, which is None if none is needed."""
    A, B, C, D, first, second = operator
    rows, columns = _scales(A, C)
    if operator.preserves_symmetry():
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


class Standard(NamedTuple):
    """An equation ``operator(X) = left @ rhs @ right`` with the solution of a generalised one."""

    operator: Operator
    left: Inverse
    right: Inverse

    @classmethod
    def of(cls, operator: Operator) -> "Standard | None":
        """Divide by C, and by B or, for a Stein equation, by D; None if that fails."""
        A, B, C, D, first, second = operator
        assert B is not None and C is not None and D is not None  # noqa: PT018
        stein = first != second
        divisor, other = (D, B) if stein else (B, D)
        if (left := examined_inverse(C)) is None:
            return None
        shared = are_adjoint(C, divisor)
        right = left._replace(matrix=adjoint(left.matrix)) if shared else examined_inverse(divisor)
        if right is None:
            return None
        M = matmul(left.matrix, A)
        N = adjoint(M) if shared and are_adjoint(A, other) else matmul(other, right.matrix)
        if not (is_finite(M) and is_finite(N)):
            return None
        B, D = (N, None) if stein else (None, N)
        return cls(Operator(M, B, None, D, first, second), left, right)

    @property
    def is_safe(self) -> bool:
        """Whether the two inverted coefficients are well enough conditioned."""
        return max(self.left.condition, self.right.condition) < _SAFE_TO_INVERT

    def determinant_sign(self, standard: int) -> int:
        """Return the sign of the generalised operator's determinant, given the standard one's."""
        m, n = self.operator.shape
        return standard * self.left.sign**n * self.right.sign**m

    def right_side(self, rhs: Array) -> Array:
        """Return the right side of the standard equation."""
        return matmul(self.left.matrix, rhs, self.right.matrix)
