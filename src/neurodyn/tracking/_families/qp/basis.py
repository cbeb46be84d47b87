"""The inverse of the matrix of the basis, which grows and shrinks by updates of rank one."""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.symmetric import (
    add_square,
    clear,
    entry_at,
    row_start,
    set_entry,
    symmetric_product,
)
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import dot, squared
from neurodyn.tracking._families.qp.kkt import find_scales, find_weights
from neurodyn.tracking._loop.equation import Sample

SMALLEST_PIVOT = 1e-12  # in scaled units; below it, a basis counts as singular
_WEAK_PIVOT = 1e-3


@subroutine
def invert_basis(qp: Any, sample: Sample, z: Array) -> bool:
    """Build the basis of the working set from nothing; False if it is singular.

    That is half the work of an elimination that ignores the symmetry. In place of pivoting, a
    variable with little curvature of its own is lent some, until the held rows are in.
    """
    n, free, loans = len(sample[0]), 0, qp.vectors[3]
    find_scales(qp, sample, False)
    find_weights(qp, sample[1], z)
    qp.order[0] = 0
    for i in range(len(qp.sides)):
        if (qp.sides[i] == 0) == (i < n):
            place = i if i < n else n + i
            pivot, unit = _find_pivot(qp, sample, place), 1.0 / squared(qp.scales[place])
            if i < n:
                loans[free] = unit if pivot < _WEAK_PIVOT * unit else 0.0
                pivot, free = pivot + loans[free], free + 1
            elif qp.order[0] == 2 * free or not -pivot > SMALLEST_PIVOT * unit:
                return False
            _append(qp, place, pivot)
    for a in range(free):
        if loans[a]:
            rest = 1.0 - loans[a] * _copy_column(qp, a)
            if not rest > SMALLEST_PIVOT:
                return False
            add_square(qp.inverse, qp.order[0], loans[a] / rest, qp.vectors[1])
    return True


@subroutine
def solve_basis(qp: Any, residual: Array, out: Array) -> None:
    """Fill `out` with the error of z that causes this scaled residual."""
    packed, solved = qp.vectors[0], qp.vectors[1]
    clear(packed, qp.order[0])
    for a in range(np.uint64(qp.order[0])):
        short_loop()
        place = np.uint64(qp.basis[a])
        packed[a] = residual[place] / qp.scales[place]
    symmetric_product(qp.inverse, qp.order[0], packed, solved, qp.vectors[2])
    out[:] = 0.0
    for a in range(np.uint64(qp.order[0])):
        short_loop()
        out[np.uint64(qp.basis[a])] = solved[a]


@subroutine
def border(qp: Any, sample: Sample, z: Array, place: int, force: float) -> bool:
    """Add ``z[place]`` to the basis, and let it yield to the `force` that held it."""
    pivot, sign = _find_pivot(qp, sample, place), 1.0 if place < len(sample[0]) else -1.0
    if not sign * pivot * squared(qp.scales[place]) > SMALLEST_PIVOT:
        return False
    _append(qp, place, pivot)
    _move(qp, z, force / pivot)
    return True


@subroutine
def shrink(qp: Any, z: Array, place: int, amount: float) -> bool:
    """Take ``z[place]`` out of the basis, and lower it by `amount` while the others follow."""
    inverse, basis, here, last = qp.inverse, qp.basis, _position(qp, place), qp.order[0] - 1
    pivot = _copy_column(qp, here)
    if not abs(pivot) > SMALLEST_PIVOT * squared(qp.scales[place]):
        return False
    _move(qp, z, amount / pivot)
    add_square(inverse, last + 1, -1.0 / pivot, qp.vectors[1])
    for a in range(last):
        short_loop()
        set_entry(inverse, a, here, entry_at(inverse, last if a == here else a, last))
    basis[here], qp.order[0] = basis[last], last
    return True


@subroutine
def is_flat_without(qp: Any, sample: Sample, i: int) -> bool:
    """Tell whether the cost has no curvature on the way that held constraint `i` bars."""
    n = len(sample[0])
    if i < n:
        return _find_pivot(qp, sample, i) * squared(qp.scales[i]) < SMALLEST_PIVOT
    here = _position(qp, n + i)
    return abs(entry_at(qp.inverse, here, here)) < SMALLEST_PIVOT * squared(qp.scales[n + i])


@subroutine
def _position(qp: Any, place: int) -> int:
    here = 0
    while qp.basis[here] != place:
        here += 1
    return here


# These share a column, which lies in ``qp.vectors[1]``.


@subroutine
def _find_pivot(qp: Any, sample: Sample, place: int) -> float:
    """Solve for the matrix's column of ``z[place]``, and return its Schur complement."""
    H, A, n, order, entries = sample[0], sample[2], len(sample[0]), qp.order[0], qp.vectors[0]
    clear(entries, order)
    for a in range(np.uint64(order)):
        short_loop()
        first, last = np.uint64(min(qp.basis[a], place)), max(qp.basis[a], place)
        if last < n:
            entries[a] = 0.5 * (H[first, np.uint64(last)] + H[np.uint64(last), first])
        elif min(qp.basis[a], place) < n:
            entries[a] = A[np.uint64(last - 2 * n), first]
    symmetric_product(qp.inverse, order, entries, qp.vectors[1], qp.vectors[2])
    return (H[place, place] if place < n else 0.0) - dot(entries, qp.vectors[1], order)


@subroutine
def _append(qp: Any, place: int, pivot: float) -> None:
    order, column = qp.order[0], qp.vectors[1]
    column[order], qp.basis[order], qp.order[0] = -1.0, place, order + 1
    clear(qp.inverse[row_start(order) :], order + 1)
    add_square(qp.inverse, order + 1, 1.0 / pivot, column)


@subroutine
def _copy_column(qp: Any, here: int) -> float:
    """Take a column of the inverse, and return its diagonal entry."""
    for a in range(qp.order[0]):
        short_loop()
        qp.vectors[1, a] = entry_at(qp.inverse, a, here)
    return qp.vectors[1, here]


@subroutine
def _move(qp: Any, z: Array, factor: float) -> None:
    for a in range(qp.order[0]):
        short_loop()
        z[qp.basis[a]] -= qp.vectors[1, a] * factor
