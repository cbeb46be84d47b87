"""From a model and its gain to the input: the set point, caution, excitation and limits."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from neurodyn._checks import Array
from neurodyn.applications.adaptive.plant import Linearization

# The model is trusted only for inputs near those that it has seen. An estimate that is nearly
# uncontrollable asks for huge ones, and this gives it the time to be corrected.
_GROWTH, _FADING = 1.5, 0.99
_MOST_DITHER = 0.3  # of the largest recent input

_identity = functools.lru_cache(np.eye)


class Inputs(NamedTuple):
    """What is known of each of the plant's inputs."""

    u_min: Array
    u_max: Array
    probe: Array  # the size of the test signal while there is no model
    peak: Array  # the largest recent size, and at least `probe`


def set_point_map(model: Linearization, K: Array, tracked: Array) -> Array:
    """Return M such that ``u = M [reference; -offset] - K x`` settles nearest to the reference."""
    A, B, _ = model
    (n, m), count = B.shape, len(tracked)
    to_outputs = lapack.dgesv((_identity(n, n) - A + B @ K).T, _identity(n, n)[:, tracked])[2].T
    inverse = lapack.dgelss(to_outputs @ B, _identity(max(count, m), count), 1e-10)[1][:m]
    return np.concatenate([inverse, inverse @ to_outputs], axis=1)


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
