"""The scaled Newton iteration for the matrix sign function.

When A and B are both stable, ``sign([[A, C], [0, −B]]) = [[−I, −2 X], [0, I]]``, so iterating on
the three blocks solves ``A X + X B = C`` with inverses and products alone.
"""

from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import EPSILON, Array, check_storable
from neurodyn._linalg.blas import add_matmul, adjoint
from neurodyn._linalg.hermitian import are_adjoint, hermitian_part, is_nearly_hermitian
from neurodyn.equations._conditioning import (
    LARGEST_RESIDUAL,
    REFINED_CONDITION,
    SUSPECT_CONDITION,
    probe,
)
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._newton import ARRIVED, FAILED, newton_step
from neurodyn.equations._operator import Operator
from neurodyn.equations._refinement import polished, refined
from neurodyn.equations._schur import balanced, mirroring
from neurodyn.equations._standard import Standard

_MOST_STEPS = 70
# Each further step means half the distance between an eigenvalue and the imaginary axis.
_SUSPECT_STEPS = 25
# Past this the slow modes can lose their digits while the residual looks like rounding.
_STIFF_CONDITION = 1e6

NOT_SEPARATED = (
    "This iteration does not apply, because the spectra are not separated: the coefficients must "
    "be all stable or all antistable. The dense solvers' default method has no such limit."
)
_SINGULAR_DIVISOR = (
    "The sign iteration does not apply, because a coefficient that it must invert is singular. "
    "Try the default method."
)


class NotSeparatedError(LinAlgError):
    """The imaginary axis does not separate the spectra, so the sign iteration does not apply."""


class Step(NamedTuple):
    """One step, which maps C to ``(scale * C + left @ C @ right / scale) / 2``."""

    scale: float
    left: Array
    right: Array


class SignIteration:
    """The steps that take A and B to the same ±I, one at a time.

    Attributes
    ----------
    limit : int
        −1 if A can only be stable, and 1 if only antistable. X is ``limit * C / 2``.
    condition : float
        Afterwards, the largest condition number of an iterate.
    suspect : bool
        Afterwards, whether the equation may be nearly singular.
    """

    def __init__(self, A: Array, B: Array) -> None:
        self._A, self._B, self._mirrored = A, B, are_adjoint(A, B)
        self.limit = 1 if (A.diagonal().real / len(A)).sum() > 0 else -1
        self.condition, self.suspect = 1.0, False

    def __iter__(self) -> Iterator[Step]:
        A = self._A.copy()
        B = np.empty((0, 0), A.dtype) if self._mirrored else self._B.copy()
        formed_from, noise = 0.0, probe(1, max(len(A), len(B)))
        for count in range(_MOST_STEPS):
            left, right = np.empty_like(A), np.empty_like(B)
            state, scale, size, inverse_size = newton_step(A, B, left, right, self.limit, noise)
            if state == FAILED:
                break
            if state != ARRIVED:
                # An iterate is as uncertain as the terms that cancelled to form it.
                self.condition = max(self.condition, max(formed_from, size) * inverse_size)
                self.suspect |= self.condition > SUSPECT_CONDITION or count > _SUSPECT_STEPS
            yield Step(scale, left, adjoint(left) if self._mirrored else right)
            if state == ARRIVED:
                return
            formed_from = scale * size
        raise NotSeparatedError(NOT_SEPARATED)


def solve_by_sign(operator: Operator, rhs: Array) -> Array:
    """Solve one checked equation by the sign iteration."""
    if not rhs.size:
        return rhs.copy()
    mirrored = mirroring(operator)
    inner, scaling = balanced(operator, mirrored=mirrored)
    continuous, standard = _continuous(inner), None
    if not continuous.is_sylvester:
        if (standard := Standard.of(continuous)) is None:
            explain(operator, NotSeparatedError(_SINGULAR_DIVISOR))
        continuous = standard.operator
    iteration = SignIteration(continuous.A, continuous.right)

    def invert(C: Array) -> Array:
        C = C if scaling is None else scaling.of_right_side(C)
        C = C if standard is None else standard.right_side(C)
        C, half = C.copy(), np.empty(C.shape, C.dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for scale, left, right in iteration:
                add_matmul(half, 0.5 / scale, left, C, 0.0)
                add_matmul(C, 1.0, half, right, 0.5 * scale)
            X = C * (0.5 * iteration.limit / continuous.first)
        return X if scaling is None else scaling.of_solution(X)

    try:
        X = invert(rhs)
    except NotSeparatedError as error:
        explain(operator, error)
    doubtful = standard is not None and standard.left.condition * standard.right.condition > 1e10
    factors = Factorization(operator) if iteration.suspect or doubtful else None
    check_storable(X)
    # A second run repeats all the inverses, and gains digits only on a stiff or scaled equation.
    plain = scaling is None and standard is None and iteration.condition < REFINED_CONDITION
    X = refined(operator, rhs, X, invert, LARGEST_RESIDUAL if plain else 2 * EPSILON)
    if iteration.condition > _STIFF_CONDITION:
        X, _ = polished(X, lambda Y: invert(operator.residual(Y, rhs)), 1e-3)
    if factors is not None:
        factors.flag_if_inaccurate(rhs, X)
    return hermitian_part(X) if mirrored and is_nearly_hermitian(rhs) else X


def explain(operator: Operator, error: Exception) -> NoReturn:
    """Raise SingularEquationError if that is why the iteration failed, and otherwise `error`."""
    Factorization(operator)
    raise error


def _continuous(operator: Operator) -> Operator:
    """Apply the Cayley transform to a Stein operator, which maps the unit circle to the axis."""
    A, B, C, D, first, second = operator
    if first == second or B is None:
        return operator
    C = np.eye(len(A)) if C is None else C
    D = np.eye(len(B)) if D is None else D
    return Operator(A - C, B + D, A + C, B - D, first / 2, first / 2)
