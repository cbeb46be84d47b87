"""The scaled Newton iteration for the matrix sign function.

When A and B are both stable, ``sign([[A, C], [0, −B]]) = [[−I, −2 X], [0, I]]``, so iterating on
the three blocks solves ``A X + X B = C`` with inverses and products alone (J. D.
Roberts, International Journal of Control 32, 1980, 677-687).
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn.equations._dense import adjoint, norm, product
from neurodyn.equations._factorization import (
    SUSPECT_CONDITION,
    Factorization,
    check_storable,
    refined,
)
from neurodyn.equations._operator import Operator
from neurodyn.equations._schur import balanced, mirroring
from neurodyn.equations._standard import Standard, inverted
from neurodyn.equations._structure import are_mirrored, hermitian_part, is_nearly_hermitian

_MOST_STEPS = 70
# Each further step means half the distance between an eigenvalue and the imaginary axis.
_SUSPECT_STEPS = 25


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
    suspect : bool
        Afterwards, whether the equation may be nearly singular.
    """

    def __init__(self, A: Array, B: Array) -> None:
        self._mirrored = are_mirrored(A, B)
        self._start = [A] if self._mirrored else [A, B]
        self.limit = 1 if np.sum(A.diagonal().real / len(A)) > 0 else -1
        self.suspect = False

    def __iter__(self) -> Iterator[Step]:
        iterates = [M.copy() for M in self._start]
        formed_from = 0.0
        for count in range(_MOST_STEPS):
            inverses = [inverse for M in iterates if (inverse := inverted(M)) is not None]
            size, inverse_size = (math.hypot(*map(norm, each)) for each in (iterates, inverses))
            if len(inverses) < len(iterates) or not 0 < inverse_size < np.inf:
                break
            cancelled = max(formed_from, size) * inverse_size > SUSPECT_CONDITION
            self.suspect |= cancelled or count > _SUSPECT_STEPS
            scale = math.sqrt(inverse_size) / math.sqrt(size)
            yield Step(scale, inverses[0], adjoint(inverses[0]) if self._mirrored else inverses[1])
            change, formed_from = 0.0, scale * size
            for M, inverse in zip(iterates, inverses, strict=True):
                inverse *= 1 / scale
                M *= scale
                inverse -= M
                inverse *= 0.5
                M += inverse
                change += norm(inverse)
            # Convergence is quadratic, so the step after a change of 1e-8 would change nothing.
            if change <= 1e-8 * formed_from:
                # The trace of a limit counts the eigenvalues on each side.
                if any(abs(M.trace() - self.limit * len(M)) > 1 for M in iterates):
                    break
                if change <= 1e-8 * math.sqrt(sum(map(len, iterates))):
                    return
        raise NotSeparatedError(
            "The sign iteration does not apply, because the spectra are not separated: the "
            "coefficients must be all stable or all antistable. Try the default method."
        )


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
        with np.errstate(over="ignore", invalid="ignore"):
            for scale, left, right in iteration:
                root = 1 / math.sqrt(2 * scale)
                C = (0.5 * scale) * C + product(root * left, C, root * right)
            X = C * (0.5 * iteration.limit / continuous.first)
        return X if scaling is None else scaling.of_solution(X)

    try:
        X = invert(rhs)
    except NotSeparatedError as error:
        explain(operator, error)
    doubtful = standard is not None and standard.left.condition * standard.right.condition > 1e10
    factors = Factorization(operator) if iteration.suspect or doubtful else None
    check_storable(X)
    X = refined(operator, rhs, X, invert)
    if factors is not None:
        factors.flag_if_inaccurate(rhs, X)
    return hermitian_part(X) if mirrored and is_nearly_hermitian(rhs) else X


_SINGULAR_DIVISOR = (
    "The sign iteration does not apply, because a coefficient that it must invert is singular. "
    "Try the default method."
)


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
