"""Proof that each H is positive semidefinite, for the price of comparing it with an earlier one.

A Cholesky factorisation shows that the eigenvalues of an H, scaled to a unit diagonal, exceed some
margin. By Weyl's inequality, every matrix that lies within the margin of it is then definite too.
The proof only saves time, so it is no part of a tracker's state.

Rounding to single precision leaves a singular H with tiny eigenvalues of either sign. Such an H
fails the proof, and the careful solver takes it `without_rounding`.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from neurodyn._checks import Array
from neurodyn._linalg.blas import frobenius
from neurodyn._linalg.matrices import assign, reciprocal
from neurodyn._native.fortran import fortran
from neurodyn._native.jit import subroutine
from neurodyn._native.lanes import LANES, entry, load, load_some, reals, repeat, short_loop, total
from neurodyn._native.vectors import padded, squared
from neurodyn.errors import NonConvexError

# Rounding may leave a semidefinite H this far below zero, beside a diagonal entry or the largest.
_LOCAL_SLACK, _GLOBAL_SLACK = 1e-9, 1e-14
_SINGLE_ROUNDING = 2 * float(np.finfo(np.float32).eps)  # of an eigenvalue, over √n
_SMALLEST_MARGIN = 1e-4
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
    holds: Array  # for the last H that was checked


def new_proof(n: int, is_given: bool) -> Proof:
    """Return the proof for H = 0 or, if convexity `is_given`, one that covers any finite H."""
    margins = np.array([np.inf if is_given else 0.0, 0.1])
    matrix, factor = np.zeros((2, n, n))
    info, holds = np.zeros(1, np.int32), np.ones(1, bool)
    return Proof(matrix, np.ones(padded(n)), margins, factor, info, holds)


@subroutine
def check_convexity(proof: Proof, H: Array) -> None:
    """Find whether the proof `holds` for the symmetric part of H."""
    n, units, margins = len(H), proof.units, proof.margins
    proof.holds[0] = True
    if margins[_MARGIN] == np.inf:
        return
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
        return
    margins[_TRIAL] *= 1.1
    margin = margins[_TRIAL] if margins[_TRIAL] > _SMALLEST_MARGIN else 0.0
    while not _exceeds(proof, H, margin):
        if margin == 0.0:
            proof.holds[0] = False
            return
        margin, margins[_TRIAL] = 0.0, 0.4 * margin
    assign(proof.matrix, H, 1.0)
    margins[_MARGIN] = max(margin - _SINGLE_ROUNDING * math.sqrt(n), 0.0)
    for j in range(len(H)):
        short_loop()
        units[j] = reciprocal(math.sqrt(abs(H[j, j])))


@subroutine
def _exceeds(proof: Proof, H: Array, margin: float) -> bool:
    """Say whether H is definite after its diagonal has lost this share; at 0, semidefinite."""
    n, factor, largest, bits = len(H), proof.factor, 1e-290, np.int64(0)
    for i in range(np.uint64(n)):
        largest = max(largest, H[i, i])
        for j in range(i + np.uint64(1)):
            short_loop()
            factor[i, j] = 0.5 * (H[i, j] + H[j, i])
            bits |= np.float64(H[i, j]).view(np.int64)
    # Single precision fills 23 of the 52 bits, and short exact numbers fill fewer.
    is_single = bits % 2**29 == 0 and bits % 2**31 != 0
    margin = max(margin, is_single * _SINGLE_ROUNDING * math.sqrt(n))
    for i in range(n):
        short_loop()
        slack = _LOCAL_SLACK * H[i, i] + _GLOBAL_SLACK * largest
        is_strict = margin > _SMALLEST_MARGIN or (is_single and H[i, i] != 0.0)
        factor[i, i] += -margin * abs(H[i, i]) if is_strict else slack
    _potrf(_UPPER, n, factor, n, proof.info)
    return proof.info[0] == 0 and math.isfinite(factor[n - 1, n - 1])


def without_rounding(H: Array, f: Array) -> tuple[Array, Array]:
    """Return the convex cost that single precision may have rounded to this one.

    Raises
    ------
    NonConvexError
        If there is none.
    """
    H, sizes = 0.5 * H + 0.5 * H.T, abs(H.diagonal())[:, None]
    units = np.sqrt(sizes + _GLOBAL_SLACK * sizes.max()) if sizes.any() else sizes + 1.0
    values, vectors = scipy.linalg.eigh(H / units / units.T, check_finite=False)
    noise = 2 * _SINGLE_ROUNDING * math.sqrt(len(H))
    if values[0] < -5 * noise:
        raise NonConvexError(
            f"The problem is not convex: H has the eigenvalue {scipy.linalg.eigvalsh(H)[0]:.3g}, "
            "but must have none below zero."
        )
    # Along a flat direction, a slope that rounding explains would draw x to a random corner.
    slopes, is_flat = (f / units)[:, 0] @ vectors, values < noise
    reach = frobenius(slopes) + frobenius(slopes[~is_flat] / values[~is_flat])
    is_level = is_flat & (abs(slopes) < 5 * noise * reach)
    vectors *= units
    roots = vectors * np.sqrt(np.where(is_level, 0.0, values.clip(0.0)))
    return roots @ roots.T, f - vectors @ (slopes * is_level)[:, None]
