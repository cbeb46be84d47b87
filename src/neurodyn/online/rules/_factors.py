"""A covariance matrix kept as ``P = U D Uᴴ``, with U unit upper triangular and D diagonal.

In this form P stays positive whatever the rounding, keeps its accuracy where the plain matrix
would need twice the digits, and takes half the memory traffic. Row j of `columns` holds column j
of U, its unit diagonal included, padded with zeros to whole vectors. The updates are Bierman's and
Agee and Turner's.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import subroutine
from neurodyn._simd import add_scaled, dot, exchange, padded, squared


@subroutine
def absorb(columns: Array, diagonal: Array, gradient: Array, noise: float, gain: Array) -> float:
    """Update P for a measurement of ``gradient @ w`` with this noise variance.

    Returns the variance of its error; the weights should move by ``gain * error`` over that.
    A negative variance takes back an earlier measurement.
    """
    gain[:] = 0.0
    variance, reciprocal = noise, 1.0 / noise
    for j in range(len(diagonal)):
        if diagonal[j] == 0:
            continue
        column, length, before = columns[j], padded(j + 1), variance
        projection = dot(column, gradient, length)
        weighted = diagonal[j] * projection.conjugate()
        exchange(column, -projection * reciprocal, gain, weighted, length)
        variance = before + (weighted * projection).real
        reciprocal = 1.0 / variance
        diagonal[j] *= before * reciprocal
    return variance


@subroutine
def widen(columns: Array, diagonal: Array, index: int, variance: float, work: Array) -> None:
    """Add `variance` to one diagonal entry of P."""
    work[:] = 0.0
    work[index] = 1.0
    for j in range(index, -1, -1):
        entry = work[j]
        if entry == 0 or diagonal[j] == 0:
            continue
        column, length = columns[j], padded(j + 1)
        widened = diagonal[j] + variance * squared(entry)
        share = variance / widened
        variance, diagonal[j] = share * diagonal[j], widened
        add_scaled(work, -entry, column, length)
        add_scaled(column, share * entry.conjugate(), work, length)


@subroutine
def add_product(columns: Array, diagonal: Array, gradient: Array, factor: Any, to: Array) -> None:
    """Do ``to += factor * P @ conj(gradient)``."""
    for j in range(len(diagonal)):
        projection = dot(columns[j], gradient, j + 1)
        add_scaled(to, factor * diagonal[j] * projection.conjugate(), columns[j], j + 1)


@subroutine
def variance_of(columns: Array, diagonal: Array, index: int) -> float:
    """Return one diagonal entry of P."""
    total = 0.0
    for j in range(index, len(diagonal)):
        total += diagonal[j] * squared(columns[j, index])
    return total


def assign(columns: Array, diagonal: Array, indices: Array, root: Array) -> None:
    """Make P zero but at `indices`, where it is ``root @ root.T`` with `root` upper triangular."""
    columns[:] = np.eye(*columns.shape)
    diagonal[:] = 0.0
    columns[np.ix_(indices, indices)] = (root / root.diagonal()).T
    diagonal[indices] = root.diagonal() ** 2
