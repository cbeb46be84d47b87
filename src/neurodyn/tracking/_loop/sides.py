"""The derivative of an equation with X between two matrices, in the two forms that get inverted.

A small equation has it as a sum of Kronecker products, which acts on X flattened by rows. A large
one has it as a balanced matrix on either side, whose eigenvectors diagonalise it.
"""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.inverse import Pivoting, determinant_sign, invert
from neurodyn._linalg.matrices import add, assign, norm, product, reciprocal
from neurodyn._linalg.spectra import balance_in_place
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude

_MOST_UNKNOWNS = 64
BALANCED, DIVISOR, _IDENTITY = range(3)


class Sides(NamedTuple):
    """Three matrices on either side of X. There are none on the right if it mirrors the left.

    With M and N the two matrices before balancing, the derivative is H ↦ P (a H + b M H + c H N +
    d M H N) R. A `DIVISOR` is the inverse of P or R; these are the identity in all but the
    generalised equation.
    """

    left: Array
    right: Array
    scales: Array  # that balance the left matrix, and the right one
    terms: Array  # a, b, c and d, and then the sign that P and R give to the determinant, or 0
    sums: Array
    integers: Array


def dense_order(m: int, n: int) -> int:
    """Return the order of the Kronecker matrix if inverting it pays, and otherwise 0."""
    return m * n if m * n <= _MOST_UNKNOWNS else 0


def new_sides(m: int, n: int | None, dtype: Any) -> Sides:
    """Return room for an X of this shape; `n` is None if the sides mirror each other."""
    order = dense_order(m, n or m)
    left, right = (np.zeros((2 + (order > 0), size, size), dtype) for size in (m, n or 0))
    left[_IDENTITY:], right[_IDENTITY:] = np.eye(m), np.eye(n or 0)
    scales, terms = np.ones((2, max(m, n or 0))), np.array([0.0, 1.0, 1.0, 0.0, 0.0])
    return Sides(left, right, scales, terms, np.zeros((2, order)), np.zeros(3, np.int32))


@kernel
def sylvester_matrix(sides: Sides, A: Array, B: Array, matrix: Array, weights: Array) -> float:
    """Write ``H ↦ A H + H B`` and its weights, as `Residual.differentiate` does."""
    assign(sides.left[BALANCED], A, 1.0)
    assign(sides.right[BALANCED], B, 1.0)
    terms = A, sides.right[-1], sides.left[-1], B
    return _assemble(sides, matrix, terms, 1.0, weights)


@kernel
def mirrored_matrix(sides: Sides, A: Array, discrete: bool, matrix: Array, weights: Array) -> float:
    """Likewise for ``A H + H Aᴴ`` or, if `discrete`, for ``A H Aᴴ − H``."""
    assign(sides.left[BALANCED], A, 1.0)
    identity = sides.left[-1]
    if discrete:
        sides.terms[0], sides.terms[1], sides.terms[2], sides.terms[3] = -1.0, 0.0, 0.0, 1.0
    terms = (A, A, identity, identity) if discrete else (A, identity, identity, A)
    return _assemble(sides, matrix, terms, -1.0 if discrete else 1.0, weights)


@kernel
def generalized_matrix(
    sides: Sides, room: Pivoting, sample: Any, matrix: Array, weights: Array
) -> float:
    """Likewise for ``A H B + C H D``, with these four first in `sample`."""
    A, B, C, D = sample[:4]
    p, q, left_sign = _invert_mixture(sides.left[DIVISOR], A, C, room)
    r, s, right_sign = _invert_mixture(sides.right[DIVISOR], B, D, room)
    if not left_sign * right_sign:
        return np.inf
    product(sides.left[BALANCED], sides.left[DIVISOR], A)
    product(sides.right[BALANCED], B, sides.right[DIVISOR])
    # C has become (1 − p M) / q, and D has become (1 − r N) / s.
    terms, unit = sides.terms, 1.0 / (q * s)
    terms[0], terms[1], terms[2], terms[3] = unit, -p * unit, -r * unit, 1.0 + p * r * unit
    terms[4] = (left_sign if len(B) % 2 else 1) * (right_sign if len(A) % 2 else 1)
    return _assemble(sides, matrix, sample[:4], 1.0, weights)


@subroutine
def _invert_mixture(
    out: Array, first: Array, second: Array, room: Pivoting
) -> tuple[float, float, int]:
    """Return the two shares, and the sign of the determinant: 1 if complex, and 0 on failure.

    Either matrix may be singular, but their mixture is not.
    """
    of_first, of_second = 0.6 * reciprocal(norm(first)), 0.83 * reciprocal(norm(second))
    assign(out, first, of_first)
    add(out, second, of_second)
    return of_first, of_second, (determinant_sign(out, room) or 1) if invert(out, room) else 0


@kernel
def _assemble(sides: Sides, matrix: Array, terms: Any, sign: float, weights: Array) -> float:
    """Balance the sides, and write ``H ↦ A H B + sign * C H D`` if there is a `matrix` for it.

    Mirrored sides take B and D as their adjoints. Returns the largest ratio of a row's terms to
    their sum, which scaling the rows would hide.
    """
    left, right, mirrored = sides.scales[0], sides.scales[1], sides.right.size == 0
    if not balance_in_place(sides.left[BALANCED], left, sides.integers):
        return np.inf
    if not (mirrored or balance_in_place(sides.right[BALANCED], right, sides.integers)):
        return np.inf
    m, n = weights.shape
    for i in range(m):
        for j in range(n):
            short_loop()
            weights[i, j] = left[i] * left[j] if mirrored else left[i] / right[j]
    if matrix.size == 0:
        return 1.0
    units, parts, worst = sides.sums[0], sides.sums[1], 1.0
    for i in range(len(matrix)):
        short_loop()
        units[i], parts[i] = 1.0 / weights.flat[i], 0.0
    matrix[:] = 0.0
    for first in (0, 2):
        _add_term(matrix, terms[first], terms[first + 1], sign if first else 1.0, mirrored, sides)
    for i in range(len(matrix)):
        row, whole = matrix[i], 0.0
        for j in range(np.uint64(len(row))):
            whole += magnitude(row[j]) * units[j]
        worst = max(worst, parts[i] / whole if whole > 0 else np.inf)
    return worst


@kernel
def _add_term(matrix: Array, P: Array, Q: Array, sign: float, adjoint: bool, sides: Sides) -> None:
    """Add ``H ↦ sign * P H Q``, and the sizes of its entries to the sums."""
    m, n, units, parts = np.uint64(len(P)), np.uint64(len(Q)), sides.sums[0], sides.sums[1]
    # Whichever factor has zeros, as an identity has, goes outside, where they skip the most.
    is_left_outer = m > 1 and P[0, 1] == 0
    outer, inner = (m, n) if is_left_outer else (n, m)
    for a in range(outer):
        for b in range(outer):
            if (P[a, b] if is_left_outer else Q[a, b]) == 0:
                continue
            for c in range(inner):
                for d in range(inner):
                    short_loop()
                    i, k, l, j = (a, b, c, d) if is_left_outer else (c, d, a, b)
                    value = sign * P[i, k] * (np.conj(Q[l, j]) if adjoint else Q[l, j])
                    l, j = (j, l) if adjoint else (l, j)
                    matrix[i * n + j, k * n + l] += value
                    parts[i * n + j] += magnitude(value) * units[k * n + l]
