"""Renews a dense inverse of the linearisation, without leaving compiled code."""

from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._linalg.inverse import determinant_sign, invert_evenly
from neurodyn._linalg.matrices import norm
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import short_loop
from neurodyn._native.vectors import magnitude
from neurodyn.errors import FLAGGED_ERROR
from neurodyn.tracking._loop.corrector import DENSE, DENSE_SINGLE, NEGLIGIBLE, Corrector
from neurodyn.tracking._loop.equation import Sample, differentiate

_WORST_CONDITION = FLAGGED_ERROR / EPSILON  # past this, the careful solver must judge the sample
_WORST_SINGLE_CONDITION = 3e4
_EVEN_SCALING = 64.0


def refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    """Invert the derivative at X, and say in `Loop.links` whether that could be done."""
    _refresh(wrapped, sample, X)


@kernel
def _refresh(wrapped: Any, sample: Sample, X: Array) -> None:
    loop = contents(wrapped)
    control, corrector, room = loop.control[0], loop.corrector, loop.pivoting
    matrix, weights = corrector.inverse, loop.weights
    loop.links[0]["answer"] = False
    if not norm(X) < np.inf:
        return
    cancellation = differentiate(loop.equation, sample, X, matrix, weights)
    if not cancellation < _WORST_CONDITION:
        return
    for i in range(len(matrix)):
        short_loop()
        room.columns[i] = weights.flat[i * (weights.size // len(matrix))]
    condition = invert_evenly(matrix, room)
    if not condition * cancellation < _WORST_CONDITION:
        return
    control["scaled"] = normalize_weights(weights)
    control["factor_regime"] = loop.fixed_regime or determinant_sign(matrix, room)
    corrector.form[0]["kind"] = DENSE
    if corrector.left.size:
        spread = _spread(room.rows)[1] * _spread(room.columns)[1]
        if condition * np.sqrt(spread) < _WORST_SINGLE_CONDITION:
            _copy_to_single(corrector)
    loop.links[0]["answer"] = True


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
