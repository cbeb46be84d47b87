"""The sign iteration on thin factors of the right side, for dense coefficients.

Each step doubles the width of the factors, and a rank-revealing QR factorisation narrows them.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.balance import balancing, in_units
from neurodyn._linalg.blas import adjoint, matmul
from neurodyn._linalg.hermitian import are_adjoint
from neurodyn.equations._factored import narrowed, narrowed_pair
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import Operator
from neurodyn.equations._sign import NotSeparatedError, SignIteration, explain


def sylvester_factors(A: Array, B: Array, F: Array, G: Array, cutoff: float) -> tuple[Array, Array]:
    """Return Y and Z with ``A Y Z + Y Z B ≈ F G``."""
    rows = balancing(A)
    columns = 1 / rows if are_adjoint(A, B) else balancing(B)
    iteration = SignIteration(in_units(A, rows), in_units(B, columns))
    Y, Z = F / rows[:, None], G * columns
    with _diagnosed(iteration, Operator.sylvester(A, B)):
        for scale, left, right in iteration:
            Y, Z = _widened(Y, left, scale), _widened(Z.T, right.T, scale).T
            Y, Z = narrowed_pair(Y, Z, min(cutoff, 1e-10))
    return Y * (rows[:, None] * (iteration.limit / 2)), Z / columns


def factors_by_sign(A: Array, B: Array, C: Array, cutoff: float) -> tuple[Array, Array]:
    """Return factors of both Gramians of ``ẋ = A x + B u``, ``y = C x``, from one iteration."""
    iteration = SignIteration(A, adjoint(A))
    P, Q = B, adjoint(C)
    with _diagnosed(iteration, Operator.lyapunov(A)):
        if iteration.limit > 0:
            raise NotSeparatedError
        for scale, left, right in iteration:
            P = narrowed(_widened(P, left, scale), min(cutoff, 1e-5))
            Q = narrowed(_widened(Q, right, scale), min(cutoff, 1e-5))
    return P / math.sqrt(2), Q / math.sqrt(2)


@contextlib.contextmanager
def _diagnosed(iteration: SignIteration, operator: Operator) -> Iterator[None]:
    """Raise SingularEquationError if that is why the iteration failed or struggled."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except (NotSeparatedError, OverflowError) as error:
        explain(operator, error)
    if iteration.suspect:
        Factorization(operator)


def _widened(factor: Array, inverse: Array, scale: float) -> Array:
    root = math.sqrt(scale / 2)
    return np.hstack([root * factor, matmul(inverse, factor * (0.5 / root))])
