"""The sign iteration on thin factors of the right side, for dense coefficients.

Each step doubles the width of the factors, and a rank-revealing QR factorisation narrows them.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from numpy.linalg import LinAlgError

from neurodyn._checks import Array
from neurodyn.equations._balance import balancing
from neurodyn.equations._dense import EPSILON, adjoint, product
from neurodyn.equations._factored import narrowed, narrowed_pair
from neurodyn.equations._factorization import Factorization
from neurodyn.equations._operator import Operator
from neurodyn.equations._sign import NotSeparatedError, SignIteration, explain
from neurodyn.equations._standard import examined_inverse
from neurodyn.equations._structure import are_mirrored


def sylvester_factors(A: Array, B: Array, F: Array, G: Array, cutoff: float) -> tuple[Array, Array]:
    """Return Y and Z with ``A Y Z + Y Z B ≈ F G``."""
    rows = balancing(A)
    columns = 1 / rows if are_mirrored(A, B) else balancing(B)
    iteration = SignIteration(_similar(A, rows), _similar(B, columns))
    Y, Z = F / rows[:, None], G * columns
    with _diagnosed(iteration, Operator.sylvester(A, B)):
        for scale, left, right in iteration:
            Y, Z = _widened(Y, left, scale), _widened(Z.T, right.T, scale).T
            Y, Z = narrowed_pair(Y, Z, min(cutoff, 1e-10))
    return Y * (rows[:, None] * (iteration.limit / 2)), Z / columns


def gramian_factors(A: Array, B: Array, C: Array, cutoff: float) -> tuple[Array, Array]:
    """Return factors of both Gramians of ``ẋ = A x + B u``, ``y = C x``, from one iteration."""
    scales = balancing(A)
    A = _similar(A, scales)
    iteration = SignIteration(A, adjoint(A))
    P, Q = B / scales[:, None], adjoint(C * scales)
    with _diagnosed(iteration, Operator.lyapunov(A)):
        if iteration.limit > 0:
            raise NotSeparatedError
        for scale, left, right in iteration:
            P = narrowed(_widened(P, left, scale), min(cutoff, 1e-5))
            Q = narrowed(_widened(Q, right, scale), min(cutoff, 1e-5))
    P = narrowed(P, cutoff) if cutoff > 1e-5 else P
    return P * (scales[:, None] / math.sqrt(2)), Q / (scales[:, None] * math.sqrt(2))


def without_mass(A: Array, B: Array, E: Array | None = None) -> tuple[Array, Array]:
    """Return ``E⁻¹ A`` and ``E⁻¹ B``."""
    if E is None:
        return A, B
    rows = np.abs(E).max(axis=1, keepdims=True)
    inverse = examined_inverse(E / rows) if rows.all() else None
    if inverse is None or not inverse.condition * EPSILON < 1:
        raise LinAlgError("E is singular to working precision, but it must be invertible.")
    return product(inverse.matrix, A / rows), product(inverse.matrix, B / rows)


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


def _similar(M: Array, scales: Array) -> Array:
    return M if (scales == 1).all() else M * (scales / scales[:, None])


def _widened(factor: Array, inverse: Array, scale: float) -> Array:
    root = math.sqrt(scale / 2)
    return np.hstack([root * factor, product(inverse, factor * (0.5 / root))])
