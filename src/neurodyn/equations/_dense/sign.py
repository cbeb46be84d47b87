"""The scaled Newton iteration for the matrix sign function.

When A and B are both stable, ``sign([[A, C], [0, −B]]) = [[−I, −2 X], [0, I]]``, so iterating on
the three blocks solves ``A X + X B = C`` with inverses and products alone.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import EPSILON, Array, check_storable
from neurodyn._linalg.blas import add_matmul, adjoint
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn._linalg.inverse import Pivoting, invert, kept_pivoting
from neurodyn._linalg.matrices import add_identity, assign, largest_row_sum, spectral_radius
from neurodyn._native.jit import array_type, compiled, subroutine, type_of, types
from neurodyn._native.vectors import magnitude
from neurodyn.equations._conditioning import (
    LARGEST_RESIDUAL,
    REFINED_CONDITION,
    SUSPECT_CONDITION,
    polished,
    probe,
    refined,
)
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import InRange, Operator, Standard, balanced, unshifted

_MOVING, _ARRIVED, _FAILED = range(3)

_MOST_STEPS, _POWER_STEPS = 70, 8
# Each further step means half the distance between an eigenvalue and the imaginary axis.
_SUSPECT_STEPS = 25
# Past this the slow modes can lose their digits while the residual looks like rounding.
_STIFF_CONDITION = 1e6
# This close to ±I the inverse is linear, and one more step reaches the limit.
_LINEAR_DISTANCE = 1e-8
_UNSCALED_DISTANCE = 0.1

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
        self._A, self._B, self._symmetric = A, B, are_adjoint(A, B)
        self.limit = 1 if (A.diagonal().real / len(A)).sum() > 0 else -1
        self.condition, self.suspect = 1.0, False

    def __iter__(self) -> Iterator[Step]:
        A = self._A.copy()
        B = np.empty((0, 0), A.dtype) if self._symmetric else self._B.copy()
        formed_from, order, step = 0.0, max(len(A), len(B)), _entry(A.dtype)
        for count in range(_MOST_STEPS):
            left, right = np.empty_like(A), np.empty_like(B)
            space = kept_pivoting(order, A.dtype), probe(1, order)
            state, scale, size, inverse_size = step((A, B), (left, right), self.limit, *space)
            if state == _FAILED:
                break
            if state != _ARRIVED:
                # An iterate is as uncertain as the terms that cancelled to form it.
                self.condition = max(self.condition, max(formed_from, size) * inverse_size)
                self.suspect |= self.condition > SUSPECT_CONDITION or count > _SUSPECT_STEPS
            yield Step(scale, left, adjoint(left) if self._symmetric else right)
            if state == _ARRIVED:
                return
            formed_from = scale * size
        raise NotSeparatedError(NOT_SEPARATED)


def solve_by_sign(operator: Operator, rhs: Array) -> Array:
    """Solve one checked equation by the sign iteration."""
    if not rhs.size:
        return rhs.copy()
    in_range = InRange.of(operator)
    side, shift = in_range.right_side(rhs)
    return unshifted(_solve(in_range.operator, side), shift)


def _solve(operator: Operator, rhs: Array) -> Array:
    inner, scaling = balanced(operator)
    continuous, standard = _continuous(inner), None
    if not continuous.is_sylvester:
        if (standard := Standard.of(continuous)) is None:
            explain(operator, NotSeparatedError(_SINGULAR_DIVISOR))
        continuous = standard.operator
    iteration = SignIteration(continuous.A, continuous.right)

    def inverse(C: Array) -> Array:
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
        X = inverse(rhs)
    except NotSeparatedError as error:
        explain(operator, error)
    doubtful = standard is not None and standard.left.condition * standard.right.condition > 1e10
    factors = Factorization(operator) if iteration.suspect or doubtful else None
    check_storable(X)
    # A second run repeats all the inverses, and gains digits only on a stiff or scaled equation.
    plain = scaling is None and standard is None and iteration.condition < REFINED_CONDITION
    X = refined(operator, rhs, X, inverse, LARGEST_RESIDUAL if plain else 2 * EPSILON)
    if iteration.condition > _STIFF_CONDITION:
        X, _ = polished(X, lambda Y: inverse(operator.residual(Y, rhs)), 1e-3)
    if factors is not None:
        factors.flag_if_inaccurate(rhs, X)
    return operator.with_symmetry(rhs, X)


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


@functools.cache
def _entry(dtype: np.dtype[Any]) -> Any:
    pair, noise = types.UniTuple(array_type(dtype, 2), 2), array_type(np.float64, 2, readonly=True)
    room = type_of(kept_pivoting(1, dtype))
    return compiled(_newton_step, pair, pair, types.float64, room, noise, nogil=True)


def _newton_step(
    iterates: tuple[Array, ...], inverses: tuple[Array, ...], limit: float, room: Pivoting,
    noise: Array,
) -> tuple[int, float, float, float]:  # fmt: skip
    """Write the inverses of two iterates, of which the second may be empty, and advance them.

    Returns the state, the scale, and the larger norm of the iterates and of the inverses.
    """
    count, work = 2 if len(iterates[1]) else 1, np.empty((2, noise.shape[1]), iterates[0].dtype)
    size = inverse_size = distance = radius = inverse_radius = 0.0
    for k in range(count):
        assign(inverses[k], iterates[k], 1.0)
        add_identity(inverses[k], -limit)
        offset = largest_row_sum(inverses[k])
        if not offset < np.inf:
            return _FAILED, 1.0, 1.0, 1.0
        size, distance = max(size, largest_row_sum(iterates[k])), max(distance, offset)
    if distance < _LINEAR_DISTANCE:
        for k in range(count):
            assign(inverses[k], iterates[k], -1.0)
            add_identity(inverses[k], 2 * limit)
        return _ARRIVED, 1.0, 1.0, 1.0

    for k in range(count):
        assign(inverses[k], iterates[k], 1.0)
        gain = largest_row_sum(inverses[k]) if invert(inverses[k], room) else np.inf
        if not 0 < gain < np.inf:
            return _FAILED, 1.0, 1.0, 1.0
        inverse_size = max(inverse_size, gain)
        if distance > _UNSCALED_DISTANCE:
            radius = max(radius, spectral_radius(iterates[k], work, noise, _POWER_STEPS))
            estimate = spectral_radius(inverses[k], work, noise, _POWER_STEPS)
            inverse_radius = max(inverse_radius, estimate)
    # This makes the largest and smallest eigenvalues reciprocal, so that they merge.
    scale = math.sqrt(inverse_radius) / math.sqrt(radius) if radius else 1.0
    change, wrong = 0.0, False
    for k in range(count):
        moved, excess = _advance(iterates[k], inverses[k], scale, limit)
        # The trace of a limit counts the eigenvalues on each side of the axis.
        change, wrong = max(change, moved), wrong or excess > 1
    state = _FAILED if wrong and change <= 1e-8 * scale * size else _MOVING
    return state, scale, size, inverse_size


@subroutine
def _advance(M: Array, inverse: Array, scale: float, limit: float) -> tuple[float, float]:
    """Return how far the step moves the scaled M, and its trace's distance from the limit's."""
    own, other, change, excess = 0.5 * scale, 0.5 / scale, 0.0, 0 * M[0, 0]
    for i in range(np.uint64(len(M))):
        moved = 0.0
        for j in range(np.uint64(len(M))):
            x, y = own * M[i, j], other * inverse[i, j]
            M[i, j], moved = x + y, moved + magnitude(x - y)
        change, excess = max(change, moved), excess + (M[i, i] - limit)
    return change, magnitude(excess)
