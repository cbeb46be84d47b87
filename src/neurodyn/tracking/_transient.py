"""The residual that the zeroing law makes due, on the way from a given start to the solution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn.zeroing import Activation

_NUMBERS = "start", "gain", "duration"


@dataclass(frozen=True)
class Transient:
    """The exact flow of ``Ė = −gain·F(E)`` from `residual` at `start`, for `duration`."""

    activation: Activation
    residual: Array
    start: float
    gain: float
    duration: float

    @classmethod
    def restored(
        cls, activation: Activation, shape: tuple[int, ...], residual: Array, **numbers: float
    ) -> Self:
        """Return the transient that gave this `state`, if its residual has the right shape."""
        if (residual := as_finite(residual, "residual")).shape != shape:
            raise ValueError(f"The saved residual has shape {residual.shape}, but must be {shape}.")
        return cls(activation, residual, **{name: float(numbers[name]) for name in _NUMBERS})

    def state(self) -> dict[str, Any]:
        """Return what `restored` needs."""
        return {name: getattr(self, name) for name in ("residual", *_NUMBERS)}

    @cached_property
    def _trajectory(self) -> Any:
        return self.activation.trajectory(self.residual)

    def is_over(self, time: float) -> bool:
        """Say whether X is the solution itself from this time on."""
        return time - self.start >= self.duration

    def due_at(self, time: float) -> Array | None:
        """Return the residual due at one time, or None if that lies outside the transient."""
        elapsed = time - self.start
        return self._trajectory.at(self.gain * elapsed) if 0 <= elapsed < self.duration else None

    def due(self, times: Array) -> Array | None:
        """Return the residual due at each time, or None if it is zero at all of them."""
        elapsed = times - self.start
        if not (elapsed < self.duration).any():
            return None
        due = self._trajectory(self.gain * elapsed)
        due[elapsed >= self.duration] = 0.0
        return due


def plan_transient(
    activation: Activation,
    residual: Array,
    start: float,
    gain: float | None,
    deadline: float | None,
    tolerance: float,
) -> Transient:
    """Return the flow from `residual`; a law that never reaches zero ends at norm `tolerance`."""
    largest = float(abs(residual).max())
    enough = 0.0 if activation.finite_time else tolerance / np.sqrt(residual.size)
    if deadline is not None:
        gain = activation.gain_for_deadline(deadline, largest, tolerance=enough)
        return Transient(activation, residual, start, gain, deadline if gain else 0.0)
    gain = gain or 1.0
    duration = activation.settling_time(largest, gain=gain, tolerance=enough)
    return Transient(activation, residual, start, gain, float(duration))
