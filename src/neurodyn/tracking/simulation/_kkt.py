"""A quadratic program as the square, smooth system on which the published networks run.

The unknown is x, then the multipliers of the rows of A, then those of any bounds on x. With v for
the constrained values and λ for their multipliers, the KKT conditions are ``H x + f + Aᵀ λ = 0``
and ``v = clip(v + λ, lower, upper)``. The corners of that clip are rounded into hyperbolas.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_numbers, as_real
from neurodyn.tracking import QPTracker
from neurodyn.tracking._loop.equation import Sample
from neurodyn.tracking._samples import Coefficient

_FAR = 1e100  # stands for an infinite bound, which has no derivative


def finite_bound(bound: Any, name: str) -> Coefficient:
    """Return a bound with large numbers for its infinite entries."""
    if callable(bound):
        return lambda t: np.asarray(finite_bound(bound(t), name))
    return np.clip(as_numbers(bound, name, real=True), -_FAR, _FAR)


class SmoothedKKT:
    """The residual for the coefficients that are `given`, by their names in `QPTracker.step`.

    Each inequality's slack times its multiplier is about `smoothing`, in place of zero.
    """

    def __init__(self, given: Sequence[str], smoothing: float = 1e-8) -> None:
        self._given, self._smoothing = given, as_real(smoothing, "smoothing", above=0)
        self._has_bounds = "x_min" in given or "x_max" in given

    def options(self, times: Array, stacks: Sample) -> dict[str, Any]:
        """Return the options of an `EquationTracker` for these samples, if all can be solved."""
        given = dict(zip(self._given, stacks, strict=True))
        for name in given.keys() - {"H", "f", "A"}:
            given[name] = given[name] * np.where(abs(given[name]) < _FAR, 1.0, np.inf)
        tracker = QPTracker()
        x, report = tracker.run(times, **given)[0], tracker.report
        parts = x, report.multipliers[0], report.bound_multipliers[0]
        guess = np.concatenate(parts[: 2 + self._has_bounds])
        return {"jacobian": self.jacobian, "guess": guess}

    def residual(self, t: float, z: Array, *sample: Array) -> Array:
        """Return the gradient of the Lagrangian, above ``v − clip(v + λ)``."""
        H, f, rows, below, above = self._terms(z, sample)
        x, multipliers = np.split(z, [len(H)])
        excess = self._ramp(above) - self._ramp(below)
        return np.concatenate([H @ x + f + multipliers @ rows, excess - multipliers])

    def jacobian(self, t: float, z: Array, *sample: Array) -> Array:
        """Return the derivative of `residual` in z."""
        H, _, rows, *gaps = self._terms(z, sample)
        both = np.array(gaps)
        held = (self._ramp(both) / np.hypot(both, 2 * self._smoothing**0.5)).sum(axis=0)
        return np.block([[H, rows.T], [held[:, None] * rows, np.diag(held - 1)]])

    def _terms(self, z: Array, sample: Sample) -> tuple[Array, ...]:
        """Return H, f, the constraints' rows, and how far v + λ is below and above its bounds."""
        given = dict(zip(self._given, sample, strict=True))
        H, n = 0.5 * (given["H"] + given["H"].T), len(given["H"])
        A = given.get("A", np.zeros((0, n)))
        rows = np.vstack([A, np.eye(n)]) if self._has_bounds else A
        bounds = np.empty((2, len(rows)))
        bounds[0, : len(A)], bounds[1, : len(A)] = (
            given.get("lower", -_FAR),
            given.get("upper", _FAR),
        )
        if self._has_bounds:
            bounds[0, len(A) :], bounds[1, len(A) :] = (
                given.get("x_min", -_FAR),
                given.get("x_max", _FAR),
            )
        moved = rows @ z[:n] + z[n:]
        return H, given["f"], rows, bounds[0] - moved, moved - bounds[1]

    def _ramp(self, gap: Array) -> Array:
        """Return a smooth ``max(gap, 0)``, in a form that does not cancel."""
        width = np.hypot(gap, 2 * self._smoothing**0.5)
        return np.maximum(gap, 0) + 2 * self._smoothing / (width + abs(gap))
