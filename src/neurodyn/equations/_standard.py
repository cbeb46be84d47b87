"""Generalised equations brought to standard form by inverting one coefficient on each side."""

from typing import NamedTuple

from neurodyn._checks import Array
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn.equations._inversion import Inverse, examined_inverse
from neurodyn.equations._operator import Operator
from neurodyn.equations._schur import SchurSolver

# Past this condition number of a divisor, refinement would not recover the digits it costs.
_SAFE_TO_INVERT = 1e5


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
        mirrored = are_adjoint(C, divisor)
        right = (
            left._replace(matrix=adjoint(left.matrix)) if mirrored else examined_inverse(divisor)
        )
        if right is None:
            return None
        M = matmul(left.matrix, A)
        N = adjoint(M) if mirrored and are_adjoint(A, other) else matmul(other, right.matrix)
        B, D = (N, None) if stein else (None, N)
        return cls(Operator(M, B, None, D, first, second), left, right)

    @property
    def is_safe(self) -> bool:
        """Whether the two inverted coefficients are well enough conditioned."""
        return max(self.left.condition, self.right.condition) < _SAFE_TO_INVERT

    def orientation(self, standard: int) -> int:
        """Return the generalised operator's orientation, given that of the standard one."""
        m, n = self.operator.shape
        return standard * self.left.sign**n * self.right.sign**m

    def right_side(self, rhs: Array) -> Array:
        """Return the right side of the standard equation."""
        return matmul(self.left.matrix, rhs, self.right.matrix)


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
        """Overwrite a random right side by the solution in its bases; return the orientation."""
        noise[...] = self._solver.in_basis(self._standard.right_side(noise))
        return self._standard.orientation(self._solver.probe(noise))
