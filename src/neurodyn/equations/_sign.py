"""The scaled Newton iteration for the matrix sign function.

When A and B are both stable, ``sign([[A, C], [0, −B]]) = [[−I, −2 X], [0, I]]``, so iterating on
the three blocks solves ``A X + X B = C`` with inverses and products alone.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array, check_storable
from neurodyn._fortran import fortran
from neurodyn._jit import array_type, compiled
from neurodyn.equations._conditioning import SUSPECT_CONDITION, probe
from neurodyn.equations._dense import adjoint, norm, product
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._inversion import examined_inverse
from neurodyn.equations._operator import Operator
from neurodyn.equations._refinement import refined
from neurodyn.equations._schur import balanced, mirroring
from neurodyn.equations._standard import Standard
from neurodyn.equations._structure import are_mirrored, hermitian_part, is_nearly_hermitian, size_of

_gemv, _PLAIN = fortran("gemv"), ord("N")
_TINY = float(np.finfo(np.float64).tiny)
_MOST_STEPS = 70
# Each further step means half the distance between an eigenvalue and the imaginary axis.
_SUSPECT_STEPS = 25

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
            distance = max(norm(M.diagonal() - self.limit) for M in iterates)
            if distance < 1e-8 and max(norm(self._offset(M)) for M in iterates) < 1e-8:
                # This close to ±I the inverse is linear, and one more step reaches the limit.
                yield self._step(1.0, [M - 2 * self._offset(M) for M in iterates])
                return
            inverses = [found.matrix for M in iterates if (found := examined_inverse(M))]
            size, inverse_size = (math.hypot(*map(norm, each)) for each in (iterates, inverses))
            if len(inverses) < len(iterates) or not 0 < inverse_size < np.inf:
                break
            cancelled = max(formed_from, size) * inverse_size > SUSPECT_CONDITION
            self.suspect |= cancelled or count > _SUSPECT_STEPS
            # This makes the largest and smallest eigenvalues reciprocal, so that they merge.
            scale = math.sqrt(max(map(_radius, inverses))) / math.sqrt(max(map(_radius, iterates)))
            yield self._step(scale, inverses)
            change, formed_from = 0.0, scale * size
            for M, inverse in zip(iterates, inverses, strict=True):
                inverse *= 0.5 / scale
                M *= 0.5 * scale
                change += norm(inverse - M)
                M += inverse
            # The trace of a limit counts the eigenvalues on each side of the axis.
            wrong = any(abs(M.trace() - self.limit * len(M)) > 1 for M in iterates)
            if wrong and change <= 1e-8 * formed_from:
                break
        raise NotSeparatedError(NOT_SEPARATED)

    def _offset(self, M: Array) -> Array:
        return M - self.limit * np.eye(len(M))

    def _step(self, scale: float, inverses: list[Array]) -> Step:
        return Step(scale, inverses[0], adjoint(inverses[0]) if self._mirrored else inverses[1])


def _radius(M: Array) -> float:
    """Estimate the spectral radius of an invertible matrix by a short power iteration."""
    vectors = probe(2, len(M)).astype(M.dtype)
    return compiled(_power_iteration, *[array_type(M.dtype, 2)] * 2)(
        np.ascontiguousarray(M), vectors
    )


def _power_iteration(M: Array, vectors: Array) -> float:
    n, radius = len(M), 1.0
    for count in range(8):
        old, new, growth = vectors[count % 2], vectors[1 - count % 2], _TINY
        _gemv(_PLAIN, n, n, 1.0, M, n, old, 1, 0.0, new, 1)
        for i in range(n):
            growth = max(growth, size_of(new[i]))
        for i in range(n):
            new[i] *= 1 / growth
        radius *= growth**0.25 if count >= 4 else 1.0
    return radius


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
