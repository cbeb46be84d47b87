"""The residual that the zeroing law makes due, on the way from a given start to the solution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.zeroing import Activation


@dataclass(frozen=True)
class Glide:
    """The exact flow of ``Ė = −gain·F(E)`` from `residual` at `start`, for `duration`."""

    activation: Activation
    residual: Array
    start: float
    gain: float
    duration: float

    @cached_property
    def _trajectory(self) -> Any:
        return self.activation.trajectory(self.residual)

    def due_at(self, time: float) -> Array | None:
        """Return the residual due at one time, or None if the glide is over."""
        elapsed = time - self.start
        return self._trajectory.at(self.gain * elapsed) if elapsed < self.duration else None

    def due(self, times: Array) -> Array | None:
        """Return the residual due at each time, or None if it is zero at all of them."""
        elapsed = times - self.start
        if not (elapsed < self.duration).any():
            return None
        due = self._trajectory(self.gain * elapsed)
        due[elapsed >= self.duration] = 0.0
        return due


def plan_glide(
    activation: Activation,
    residual: Array,
    start: float,
    gain: float | None,
    deadline: float | None,
    tolerance: float,
) -> Glide:
    """Return the glide from `residual`; a law that never reaches zero ends at norm `tolerance`."""
    largest = float(abs(residual).max())
    enough = 0.0 if activation.finite_time else tolerance / np.sqrt(residual.size)
    if deadline is not None:
        gain = activation.gain_for_deadline(deadline, largest, tolerance=enough)
        return Glide(activation, residual, start, gain, deadline if gain else 0.0)
    gain = gain or 1.0
    duration = activation.settling_time(largest, gain=gain, tolerance=enough)
    return Glide(activation, residual, start, gain, float(duration))
