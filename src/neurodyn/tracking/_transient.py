"""The residual that the zeroing law makes due, on the way from a given start to the solution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn.zeroing import Activation

_NUMBERS = "start", "gain", "duration"
_CHECKED_SHARES = np.append([0.95, 0.85], 2.0 ** -np.arange(0.5, 16, 0.5))  # of the first residual


@dataclass(frozen=True)
class Transient:
    """The exact flow of ``Ė = −gain·F(E)`` from `residual` at `start`, for `duration`.

    If it `is_straight`, only the largest entry follows the law, and the others keep in proportion.
    """

    activation: Activation
    residual: Array
    start: float
    gain: float
    duration: float
    is_straight: bool = False

    @classmethod
    def restored(
        cls, activation: Activation, shape: tuple[int, ...], residual: Array, **numbers: float
    ) -> Self:
        """Return the transient that gave this `state`, if its residual has the right shape."""
        if (residual := as_finite(residual, "residual")).shape != shape:
            raise ValueError(f"The saved residual has shape {residual.shape}, but must be {shape}.")
        start, gain, duration = (float(numbers[name]) for name in _NUMBERS)
        return cls(activation, residual, start, gain, duration, bool(numbers.get("is_straight")))

    def state(self) -> dict[str, Any]:
        """Return what `restored` needs."""
        return {name: getattr(self, name) for name in ("residual", *_NUMBERS, "is_straight")}

    @cached_property
    def _trajectory(self) -> Any:
        return self.activation.trajectory(self._largest if self.is_straight else self.residual)

    @cached_property
    def _largest(self) -> Array:
        return abs(self.residual).max(keepdims=True)

    def _spread(self, flow: Array) -> Array:
        return flow / self._largest * self.residual if self.is_straight else flow

    def kept_solvable(self, is_solvable: Callable[[Array], bool]) -> Self:
        """Return this transient, or the straight one if its residuals come near to having no root.

        Entries that shrink at their own rates can make a definite weight indefinite. The residuals
        for which a Riccati equation has its root form a convex set, so a straight line stays in it.
        """
        if not self.duration:
            return self
        largest, law = self._largest.item(), self.activation
        sizes = largest * _CHECKED_SHARES
        left = law.settling_time(np.append(largest, sizes), tolerance=sizes[-1])
        curved = self._trajectory(left[0] - left[1:])
        bend = curved - np.multiply.outer(_CHECKED_SHARES, self.residual)
        # Twice the bend leaves a margin for the times between these, and for moving coefficients.
        is_safe = abs(bend).max() < 1e-9 * largest or is_solvable(curved + bend)
        return self if is_safe else replace(self, is_straight=True)

    def is_over(self, time: float) -> bool:
        """Say whether X is the solution itself from this time on."""
        return time - self.start >= self.duration

    def due_at(self, time: float) -> Array | None:
        """Return the residual due at one time, or None if that lies outside the transient."""
        elapsed = time - self.start
        if not 0 <= elapsed < self.duration:
            return None
        return self._spread(self._trajectory.at(self.gain * elapsed))

    def due(self, times: Array) -> Array | None:
        """Return the residual due at each time, or None if it is zero at all of them."""
        elapsed = times - self.start
        if not (elapsed < self.duration).any():
            return None
        due = self._spread(self._trajectory(self.gain * elapsed))
        due[elapsed >= self.duration] = 0.0
        return due


class GivenResiduals:
    """Stands for a `Transient` in one run, whose residual a simulation gives at each time."""

    duration = 0.0

    def __init__(self, times: Array, residuals: Array) -> None:
        self._times, self._residuals = times, residuals

    def is_over(self, time: float) -> bool:
        """Return False, as there is a residual to the end."""
        return False

    def due(self, times: Array) -> Array:
        """Return the residual at each of these times."""
        return self._residuals[np.searchsorted(self._times, times)]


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
