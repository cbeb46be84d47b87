"""Proof that each H is positive semidefinite, for the price of comparing it with an earlier one.

A Cholesky factorisation shows that the eigenvalues of an H, scaled to a unit diagonal, exceed some
margin. By Weyl's inequality, every matrix that lies within the margin of it is then definite too.
The proof only saves time, so it is no part of a tracker's state.
"""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import assign, reciprocal
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import LANES, entry, load, load_some, reals, repeat, short_loop, total
from neurodyn._native.vectors import padded, squared

# Rounding may leave a semidefinite H this far below zero, beside a diagonal entry or the largest.
_LOCAL_SLACK, _GLOBAL_SLACK = 1e-9, 1e-14
_SMALLEST_MARGIN = 1e-6
_MARGIN, _TRIAL = range(2)
_UPPER = ord("U")

_potrf = fortran("potrf")


class Proof(NamedTuple):
    """The last H that was found convex, its scales, and the margin that was shown or is to try."""

    matrix: Array
    units: Array
    margins: Array
    factor: Array
    info: Array


def new_proof(n: int, is_given: bool) -> Proof:
    """Return the proof for H = 0 or, if convexity `is_given`, one that covers any finite H."""
    margins = np.array([np.inf if is_given else 0.0, 0.1])
    matrix, factor = np.zeros((2, n, n))
    return Proof(matrix, np.ones(padded(n)), margins, factor, np.zeros(1, np.int32))


@subroutine
def is_convex(proof: Proof, H: Array) -> bool:
    """Say whether the symmetric part of H is positive semidefinite."""
    n, units, margins = len(H), proof.units, proof.margins
    if margins[_MARGIN] == np.inf:
        return True
    new, known = reals(H), reals(proof.matrix)
    distance = repeat(0.0)
    for i in range(n):
        for j in range(0, n, LANES):
            left = n - j
            if left >= LANES:
                change = load(new, i * n + j) - load(known, i * n + j)
            else:
                change = load_some(new, i * n + j, left) - load_some(known, i * n + j, left)
            change = change * load(units, j) * entry(units, i)
            distance += change * change
    if total(distance) <= squared(margins[_MARGIN]):
        return True
    margins[_TRIAL] *= 1.1
    margin = margins[_TRIAL] if margins[_TRIAL] > _SMALLEST_MARGIN else 0.0
    while not _exceeds(proof, H, margin):
        if margin == 0.0:
            return False
        margin, margins[_TRIAL] = 0.0, 0.4 * margin
    assign(proof.matrix, H, 1.0)
    margins[_MARGIN] = margin
    for j in range(len(H)):
        short_loop()
        units[j] = reciprocal(math.sqrt(abs(H[j, j])))
    return True


@subroutine
def _exceeds(proof: Proof, H: Array, margin: float) -> bool:
    """Say whether H is definite after its diagonal has lost this share; at 0, semidefinite."""
    n, factor, largest = len(H), proof.factor, 1e-290
    for i in range(np.uint64(n)):
        largest = max(largest, H[i, i])
        for j in range(i + np.uint64(1)):
            short_loop()
            factor[i, j] = 0.5 * (H[i, j] + H[j, i])
    for i in range(n):
        short_loop()
        slack = _LOCAL_SLACK * H[i, i] + _GLOBAL_SLACK * largest
        factor[i, i] += -margin * abs(H[i, i]) if margin else slack
    _potrf(_UPPER, n, factor, n, proof.info)
    return proof.info[0] == 0 and math.isfinite(factor[n - 1, n - 1])
