"""Compiled look-ups in a `Clock`: the exact flow, the value of F, and an implicit step."""

import math
from typing import Any

import numpy as np

from neurodyn._checks import EPSILON, Array
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, kernel, subroutine, type_of
from neurodyn.zeroing._clock import (
    INVERSE,
    INVERSE_NODES,
    LOG_SLOWNESS,
    N_NODES,
    SHARE,
    Clock,
    look_up,
)

# A time that was rounded down from the settling time must still give zero.
_JUST_BEFORE = 1 - 4 * EPSILON
_LOG_ZERO = -746.0


class Trajectory:
    """The flow from one array of residuals: call it with a 1-D array of ``gain * t``.

    The result stacks the residuals on axis 0. All work that depends on the start alone is done
    once, here, and a call then costs one polynomial and one exponential for each entry.
    """

    def __init__(self, clock: Clock, start: Array) -> None:
        self._shape = start.shape
        self._phases = np.sign(start).ravel()
        sizes = np.abs(start).ravel()
        readings = clock.read(sizes)
        origins = np.abs(readings).argmin(axis=0)
        starts = np.stack([sizes, np.choose(origins, readings), readings[0]], axis=1)
        self._start = handle((clock, origins, np.ascontiguousarray(starts), self._phases))
        kind, dtype = type_of(self._start), self._phases.dtype
        elapsed, out = array_type(np.float64, 2, "A", readonly=True), array_type(dtype, 2)
        self._advance = compiled(_advance_all, kind, elapsed, out)

    def __call__(self, elapsed: Array) -> Array:
        """Return the residuals after each of the times `elapsed`, at unit gain."""
        elapsed = np.asarray(elapsed, np.float64)
        if elapsed.ndim != 1:
            raise ValueError(f"elapsed must be a 1-D array, but its shape is {elapsed.shape}.")
        return self._residuals(elapsed[:, None])

    def at(self, elapsed: float) -> Array:
        """Return the residuals after one time."""
        residuals = np.empty((1, len(self._phases)), self._phases.dtype)
        self._advance(self._start, np.array(elapsed, float, ndmin=2), residuals)
        return residuals.reshape(self._shape)

    def entrywise(self, elapsed: Array) -> Array:
        """Return the residuals when each entry has run for its own time."""
        elapsed = np.broadcast_to(np.asarray(elapsed, np.float64), self._shape)
        return self._residuals(elapsed.reshape(1, -1))[0]

    def _residuals(self, elapsed: Array) -> Array:
        residuals = np.empty((len(elapsed), len(self._phases)), self._phases.dtype)
        self._advance(self._start, elapsed, residuals)
        return residuals.reshape(len(elapsed), *self._shape)


@subroutine
def flow_size(clock: Clock, size: float, elapsed: float) -> float:
    """Return what a residual of modulus `size` has become after ``gain * t = elapsed``."""
    if not size > 0:
        return size
    panel, u = _locate(clock, math.log(size))
    offset = clock.durations[panel] * look_up(clock, SHARE, panel, u)[0]
    origin = 0
    for other in range(1, 3):
        if abs(clock.readings[other, panel] + offset) < abs(clock.readings[origin, panel] + offset):
            origin = other
    reading, remaining = clock.readings[origin, panel] + offset, clock.readings[0, panel] + offset
    return _advance(clock, origin, size, reading, remaining, elapsed)


@subroutine
def secant_slope(clock: Clock, size: float) -> float:
    """Return ``F(size) / size``, or 0 at 0, so that F of a residual is this times the residual."""
    if not size > 0:
        return 0.0
    panel, u = _locate(clock, math.log(size))
    return np.exp(-look_up(clock, LOG_SLOWNESS, panel, u)[0])


@subroutine
def implicit_share(clock: Clock, size: float, elapsed: float) -> float:
    """Return ``e / size`` for the e that solves ``e + elapsed * F(e) = size``."""
    if not size > 0:
        return 0.0
    # Newton's method on log(e), where the equation is nearly linear, inside a shrinking bracket.
    target = math.log(size)
    low, high, u = _LOG_ZERO, target, target
    for _ in range(100):
        panel, inside = _locate(clock, u)
        log_slowness, slope = look_up(clock, LOG_SLOWNESS, panel, inside)
        pull = min(elapsed * np.exp(-log_slowness), 1e300)
        excess = u + math.log1p(pull) - target
        if excess > 0:
            high = u
        else:
            low = u
        step = excess / max(1 - slope * pull / (1 + pull), 1e-12)
        if abs(step) < 1e-7:  # the error after this step is about its square
            return math.exp(u - step - target)
        u = u - step if low < u - step < high else (low + high) / 2
    return math.exp(u - target)


@kernel
def _locate(clock: Clock, u: float) -> tuple[int, float]:
    low, high = 0, len(clock.durations)
    u = min(max(u, clock.edges[0]), clock.edges[high])
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if clock.edges[middle] <= u else (low, middle)
    return low, u


@kernel
def _advance(
    clock: Clock, origin: int, size: float, reading: float, remaining: float, elapsed: float
) -> float:
    if not elapsed > 0:
        return size
    if clock.reaches_zero and elapsed >= remaining * _JUST_BEFORE:
        return 0.0
    reading -= elapsed
    panel, high = 0, len(clock.durations)
    while high - panel > 1:
        middle = (panel + high) >> 1
        if clock.readings[origin, middle] <= reading:
            panel = middle
        else:
            high = middle
    share = max((reading - clock.readings[origin, panel]) / clock.durations[panel], 0.0)
    place = clock.polynomials[panel, INVERSE, N_NODES - 1]
    for i in range(N_NODES - 2, -1, -1):
        place *= share - clock.polynomials[panel, INVERSE_NODES, i]
        place += clock.polynomials[panel, INVERSE, i]
    later = np.exp(clock.edges[panel] + (clock.edges[panel + 1] - clock.edges[panel]) * place)
    return later if later < size else size


def _advance_all(start: Any, elapsed: Array, residuals: Array) -> None:
    _fill_residuals(start, elapsed, residuals)


@kernel
def _fill_residuals(start: Any, elapsed: Array, residuals: Array) -> None:
    clock, origins, starts, phases = contents(start)
    stride = 1 if elapsed.shape[1] > 1 else 0
    for k in range(residuals.shape[0]):
        for j in range(residuals.shape[1]):
            residuals[k, j] = phases[j] * _advance(
                clock, origins[j], starts[j, 0], starts[j, 1], starts[j, 2], elapsed[k, j * stride]
            )
