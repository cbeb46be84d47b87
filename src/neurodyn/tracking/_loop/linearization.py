"""The derivative of a large equation's residual, as a map with two sides."""

from functools import cached_property
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import inverse_of
from neurodyn._linalg.spectra import balance
from neurodyn.equations import Operator
from neurodyn.tracking._loop.kronecker import mixing


class Side:
    """The pair of matrices that multiplies H on one side, in two terms; None is the identity.

    Both are functions of one `matrix`, after division by a `divisor`, so its eigenvectors
    diagonalise them together.
    """

    def __init__(self, first: Array | None, second: Array | None) -> None:
        self.first = first
        self.divisor_inverse: Array | None = None
        self.divisor_sign = 1
        self._mix = (0.0, 1.0)
        if first is None or second is None:
            self.matrix: Any = second if first is None else first
        else:
            self._mix = mixing(abs(first).max(), abs(second).max())
            mixture = self._mix[0] * first + self._mix[1] * second
            self.divisor_inverse, self.divisor_sign = inverse_of(mixture)
            self.matrix = self.divisor_inverse @ first

    @cached_property
    def balance(self) -> Array:
        """The diagonal similarity that balances `matrix`."""
        if not np.isfinite(self.matrix).all():  # LAPACK would print a complaint
            raise np.linalg.LinAlgError("The linearisation has overflowed.")
        return balance(self.matrix)

    def terms(self, eigenvalues: Array) -> tuple[Array, Array]:
        """Return the eigenvalues of the two matrices, given those of `matrix`."""
        if self.first is None:
            return np.ones_like(eigenvalues), eigenvalues
        return eigenvalues, (1.0 - self._mix[0] * eigenvalues) / self._mix[1]


class TwoSidedMap:
    """An `Operator` with a first weight of 1, split into its two sides.

    `mirrored` says that the sides have conjugate matrices, so one eigendecomposition serves both.
    """

    def __init__(self, operator: Operator, *, mirrored: bool = False) -> None:
        self.operator, self.mirrored = operator, mirrored
        self.left = Side(operator.A, operator.C)
        self.right = Side(*(None if M is None else M.T for M in (operator.B, operator.D)))

    @property
    def weights(self) -> Array:
        """Factors that bring the entries of H to like sizes."""
        right = self.left if self.mirrored else self.right
        return 1.0 / np.multiply.outer(self.left.balance, right.balance)
