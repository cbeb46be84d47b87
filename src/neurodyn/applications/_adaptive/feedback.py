"""From a model and its gain to the input: the set point, caution, excitation and limits."""

import math
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._linalg.matrices import (
    add_identity,
    add_product,
    assign,
    divide_right,
    norm,
    product,
)
from neurodyn._native.fortran import fortran
from neurodyn._native.vectors import add_scaled, dot

# The model is trusted only for inputs near those that it has seen. An estimate that is nearly
# uncontrollable asks for huge ones, and this gives it the time to be corrected.
_GROWTH, _FADING = 1.5, 0.99
_MOST_DITHER = 0.3  # of the largest recent input

_gelss = fortran("gelss")


class Inputs(NamedTuple):
    """What is known of each of the plant's inputs."""

    u_min: Array
    u_max: Array
    probe: Array  # the size of the test signal while there is no model
    peak: Array  # the largest recent size, and at least `probe`


def fill_set_point_map(A: Array, B: Array, K: Array, tracked: Array, M: Array) -> None:
    """Find M such that ``u = M [reference; -offset] - K x`` settles nearest to the reference."""
    (n, m), count = B.shape, len(tracked)
    steady, to_outputs = np.empty((n, n)), np.empty((count, n))
    assign(steady, A, -1.0)
    add_identity(steady, 1.0)
    add_product(steady, B, K, 1.0)
    to_outputs[:] = 0.0
    for i in range(count):
        to_outputs[i, tracked[i]] = 1.0
    integers = np.empty(n + 2, np.int32)
    divide_right(to_outputs, steady, integers)
    gains, side = np.empty((count, m)), max(count, m)
    product(gains, to_outputs, B)
    # Fortran sees the transposes, so each row of `inverse` ends as one of the pseudo-inverse.
    inverse, values, work = np.empty((m, side)), np.empty(side), np.empty(70 * side)
    inverse[:] = 0.0
    add_identity(inverse, 1.0)
    if norm(gains) < np.inf:
        _gelss(
            m, count, m, gains, m, inverse, side, values, 1e-10, integers, work, len(work),
            integers[1:],
        )  # fmt: skip
    M[:] = 0.0
    for i in range(m):
        for k in range(count):
            M[i, k] = inverse[i, k]
            add_scaled(M[i, count:], inverse[i, k], to_outputs[k], n)


def fill_set_point(M: Array, reference: Array, offset: Array, drift: Array, out: Array) -> None:
    """Apply the map, with the outputs' `drift` added to the model's offset."""
    count = len(reference)
    for i in range(len(out)):
        out[i] = dot(M[i], reference, count) - dot(M[i, count:], offset, len(offset))
        out[i] -= dot(M[i, count:], drift, len(drift))


def restrain(
    u: Array, inputs: Inputs, B: Array, error_power: Array, excitation: float, sample: int
) -> None:
    """Limit `u` in place, and add dither that moves the outputs by `excitation` times the errors.

    Under feedback alone, the effects of state and input cannot be told apart. With an infinite
    `excitation` there is no model to ask, and the dither is the probe.
    """
    for j in range(len(u)):
        low, high, peak = inputs.u_min[j], inputs.u_max[j], inputs.peak[j]
        size = inputs.probe[j]
        if excitation < math.inf:
            size = max(size, _MOST_DITHER * peak) if excitation > 0 else 0.0
            for i in range(len(error_power)):
                effect = excitation * math.sqrt(2 * error_power[i] / len(u))
                if abs(B[i, j]) * size > effect:
                    size = effect / abs(B[i, j])
        value = min(max(min(max(u[j], -_GROWTH * peak), _GROWTH * peak), low), high)
        # A chirp this fast is as white as noise, and needs no state.
        value += size * math.sin((sample % 1_000_003 + 1) ** 2 * math.sqrt(2.5 + j))
        u[j] = min(max(value, low), high)
        fading = _FADING if excitation > 0 else 1.0
        inputs.peak[j] = max(fading * peak, abs(u[j]), inputs.probe[j])
