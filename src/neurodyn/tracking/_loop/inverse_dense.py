"""The derivative of a small equation as one matrix, which the compiled loop inverts itself.

For an equation with X between two matrices, that is a sum of Kronecker products, which acts on X
flattened by rows.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.inverse import Pivoting, determinant_sign, invert, invert_evenly
from neurodyn._linalg.matrices import add, assign, norm, product, reciprocal
from neurodyn._linalg.spectra import balance_in_place
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude
from neurodyn.errors import FLAGGED_ERROR
from neurodyn.tracking._loop.corrector import DENSE, DENSE_SINGLE, NEGLIGIBLE, UNUSABLE, Corrector
from neurodyn.tracking._loop.equation import Sample, differentiate

_WORST_CONDITION = FLAGGED_ERROR / EPSILON  # past this, the careful solver must judge the sample
_WORST_SINGLE_CONDITION = 3e4
_EVEN_SCALING = 64.0

_MOST_UNKNOWNS = 64
_IDENTITY, _BALANCED, _SPARE = range(3)


def refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    """Invert the derivative at X, or leave the corrector `UNUSABLE`."""
    _refresh(wrapped, sample, X)


@kernel
def _refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    form, corrector, room = loop.corrector.form[0], loop.corrector, loop.pivoting
    matrix, weights = corrector.inverse, loop.weights
    form["kind"] = UNUSABLE
    if not norm(X) < np.inf:
        return
    cancellation = differentiate(loop.kernels, sample, X, matrix, weights)
    if not cancellation < _WORST_CONDITION:
        return
    for i in range(len(matrix)):
        short_loop()
        room.columns[i] = weights.flat[i * (weights.size // len(matrix))]
    condition = invert_evenly(matrix, room)
    if not condition * cancellation < _WORST_CONDITION:
        return
    form["kind"], form["is_scaled"] = DENSE, normalize_weights(weights)
    form["determinant_sign"] = loop.fixed_sign or determinant_sign(matrix, room)
    if corrector.left.size:
        spread = _spread(room.rows)[1] * _spread(room.columns)[1]
        if condition * np.sqrt(spread) < _WORST_SINGLE_CONDITION:
            _copy_to_single(corrector)


@subroutine
def normalize_weights(weights: Array) -> bool:
    """Scale the largest to 1 and return True, or make them all 1 if they differ little."""
    largest, spread = _spread(weights)
    uneven = spread > _EVEN_SCALING
    for i in range(weights.size):
        short_loop()
        weights.flat[i] = weights.flat[i] / largest if uneven else 1.0
    return uneven


@kernel
def _spread(sizes: Array) -> tuple[float, float]:
    """Return the largest entry, and its ratio to the least."""
    least, largest = np.inf, 0.0
    for i in range(sizes.size):
        short_loop()
        least, largest = min(least, sizes.flat[i]), max(largest, sizes.flat[i])
    return largest, largest / least


@kernel
def _copy_to_single(corrector: Corrector) -> None:
    form, wide, narrow = corrector.form[0], corrector.inverse.flat, corrector.left[0].flat
    form["kind"], form["gain"] = DENSE_SINGLE, norm(corrector.inverse)
    unit = 1.0 / form["gain"]
    for i in range(corrector.inverse.size):
        value = wide[i] * unit
        narrow[i] = value if magnitude(value) > NEGLIGIBLE else 0.0


class Sides(NamedTuple):
    """Three matrices on either side of X, and their scales. It is empty for a large equation."""

    left: Array
    right: Array
    scales: Array
    integers: Array


def dense_order(m: int, n: int) -> int:
    """Return the order of the Kronecker matrix if inverting it pays, and otherwise 0."""
    return m * n if m * n <= _MOST_UNKNOWNS else 0


def new_sides(m: int, n: int, dtype: Any) -> Sides:
    """Return room for an X of this shape."""
    m, n = (m, n) if dense_order(m, n) else (0, 0)
    left, right = np.zeros((3, m, m), dtype), np.zeros((3, n, n), dtype)
    left[_IDENTITY], right[_IDENTITY] = np.eye(m), np.eye(n)
    return Sides(left, right, np.ones((2, m + n)), np.zeros(3, np.int32))


@kernel
def sylvester_matrix(sides: Sides, A: Array, B: Array, matrix: Array, weights: Array) -> float:
    """Write ``H ↦ A H + H B`` and its weights, as `Residual.differentiate` does."""
    assign(sides.left[_BALANCED], A, 1.0)
    assign(sides.right[_BALANCED], B, 1.0)
    if not _weigh(sides, False, weights):
        return np.inf
    terms = A, sides.right[_IDENTITY], sides.left[_IDENTITY], B
    return _assemble(matrix, terms, 1.0, False, weights)


@kernel
def mirrored_matrix(sides: Sides, A: Array, discrete: bool, matrix: Array, weights: Array) -> float:
    """Likewise for ``A H + H Aᴴ`` or, if `discrete`, for ``A H Aᴴ − H``."""
    assign(sides.left[_BALANCED], A, 1.0)
    if not _weigh(sides, True, weights):
        return np.inf
    identity = sides.left[_IDENTITY]
    terms = (A, A, identity, identity) if discrete else (A, identity, identity, A)
    return _assemble(matrix, terms, -1.0 if discrete else 1.0, True, weights)


@kernel
def generalized_matrix(
    sides: Sides, room: Pivoting, terms: Any, matrix: Array, weights: Array
) -> float:
    """Likewise for ``A H B + C H D``, with these four first in `terms`."""
    A, B, C, D = terms[:4]
    left, right = sides.left[_SPARE], sides.right[_SPARE]
    if not (_invert_mixture(left, A, C, room) and _invert_mixture(right, B, D, room)):
        return np.inf
    product(sides.left[_BALANCED], left, A)
    product(sides.right[_BALANCED], B, right)
    if not _weigh(sides, False, weights):
        return np.inf
    return _assemble(matrix, terms[:4], 1.0, False, weights)


@kernel
def _invert_mixture(out: Array, first: Array, second: Array, room: Pivoting) -> bool:
    of_first, of_second = mixing(norm(first), norm(second))
    assign(out, first, of_first)
    add(out, second, of_second)
    return invert(out, room)


@subroutine
def _assemble(matrix: Array, terms: Any, sign: float, adjoint: bool, weights: Array) -> float:
    """Write ``H ↦ A H B + sign * C H D``, with B and D taken as their adjoints if so asked.

    Returns the largest ratio of a row's terms to their sum. Scaling the rows would hide that.
    """
    A, B, C, D = terms
    m, n, worst = np.uint64(len(A)), np.uint64(len(B)), 1.0
    for i in range(m):
        for j in range(n):
            row, parts, whole = matrix[i * n + j], 0.0, 0.0
            for l in range(n):
                b = np.conj(B[j, l]) if adjoint else B[l, j]
                d = sign * (np.conj(D[j, l]) if adjoint else D[l, j])
                for k in range(m):
                    short_loop()
                    first, second = A[i, k] * b, C[i, k] * d
                    row[k * n + l] = first + second
                    if first != 0 or second != 0:
                        unit = 1.0 / weights[k, l]
                        parts += (magnitude(first) + magnitude(second)) * unit
                        whole += magnitude(row[k * n + l]) * unit
            worst = max(worst, parts / whole if whole > 0 else np.inf)
    return worst


@subroutine
def _weigh(sides: Sides, mirrored: bool, weights: Array) -> bool:
    """Fill `weights` by balancing the copies in `sides`, or the left one alone if `mirrored`."""
    left, right = sides.scales[0], sides.scales[1]
    if not balance_in_place(sides.left[_BALANCED], left, sides.integers):
        return False
    if not (mirrored or balance_in_place(sides.right[_BALANCED], right, sides.integers)):
        return False
    for i in range(weights.shape[0]):
        for j in range(weights.shape[1]):
            short_loop()
            weights[i, j] = left[i] * left[j] if mirrored else left[i] / right[j]
    return True


@kernel
def mixing(first_size: float, second_size: float) -> tuple[float, float]:
    """Return factors for a pair of matrices. Either may be singular, but their mixture is not."""
    return 0.6 * reciprocal(first_size), 0.83 * reciprocal(second_size)
