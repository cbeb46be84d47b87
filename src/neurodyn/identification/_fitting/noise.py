"""Noise models, and the Kalman filter that turns a free run's errors into prediction errors.

A free-run fit explains a slow disturbance with whatever slow modes it can make, and under feedback
it learns the controller. Taking out of each error what the earlier ones foretell removes both
rewards. This is generalised least squares, and it is exact across missing samples.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import driver

_DIFFUSE = 100.0  # the first variance of noise that has no steady one
_MOST_VARIANCE = 1e8
_SETTLED = 1e-14
_SCALE, _KEEP, _GAINS = range(3)


class Noise(NamedTuple):
    """The ARMA process ``(1 + ma[0] q⁻¹ + ...) / (1 + ar[0] q⁻¹ + ...) e``, for white e."""

    ar: tuple[float, ...] = ()
    ma: tuple[float, ...] = ()
    is_stationary: bool = True

    def through(self, unstable: Sequence[complex]) -> "Noise":
        """Add the all-pass factor that keeps the predictor of a plant with these poles stable."""
        if not len(unstable):
            return self
        ar = np.convolve([1, *self.ar], np.poly(unstable).real)
        ma = np.convolve([1, *self.ma], np.poly(1 / np.array(unstable)).real)
        return Noise(tuple(ar[1:]), tuple(ma[1:]), is_stationary=False)

    def variance(self) -> Array:
        """Return the covariance of what the past foretells of the next samples, for unit e."""
        n = len(self.ar)
        if not (self.is_stationary and n):
            return _DIFFUSE * np.eye(n)
        A, gain = np.eye(n, k=1), np.subtract(self.ma, self.ar)
        A[:, 0] = np.negative(self.ar)
        steps = np.eye(n * n) - (A[:, None, :, None] * A[:, None]).reshape(n * n, -1)
        variance = np.linalg.solve(steps, np.outer(gain, gain).ravel()).reshape(n, n)
        if not 0 <= variance[0, 0] < _MOST_VARIANCE:
            raise np.linalg.LinAlgError("The noise is too nearly unstable to be filtered.")
        return variance


class NoiseFilter:
    """A linear map of the errors of segments that are joined at the samples `bounds`."""

    def __init__(self, noises: Sequence[Noise], missing: Array, bounds: Array) -> None:
        self.order = order = max(len(each.ar) for each in noises)
        self._ar, ma = np.zeros((2, len(noises), order))
        first = np.zeros((len(noises), order + 1, order + 1))
        for output, each in enumerate(noises):
            n = len(each.ar)
            self._ar[output, :n], ma[output, :n] = each.ar, each.ma
            first[output, :n, :n] = each.variance()
        self._steps = np.empty((*missing.shape, _GAINS + order))
        self.log_variance = _schedule(self._ar, ma - self._ar, first, missing, bounds, self._steps)

    def apply(self, errors: Array) -> Array:
        """Return what the earlier errors do not foretell. A last axis may hold several sets."""
        rows = errors.reshape(*self._steps.shape[:2], -1).copy()
        self.apply_to_rows(rows, 0, self.new_state(rows.shape[2]))
        return rows.reshape(errors.shape)

    def apply_transposed(self, errors: Array) -> Array:
        """Return the adjoint of `apply`."""
        values = errors.copy()
        _filter_backwards(values, self._ar, self._steps, np.zeros((len(self._ar), self.order + 1)))
        return values

    def new_state(self, n_columns: int) -> Array:
        """Return the state with which `apply_to_rows` begins."""
        return np.zeros((len(self._ar), n_columns, self.order + 1))

    def apply_to_rows(self, rows: Array, first: int, state: Array) -> None:
        """Filter a block of a Jacobian in place, from the sample `first`; `state` carries on."""
        _filter(rows, self._ar, self._steps[first:], state)


@driver
def _schedule(
    ar: Array, gain: Array, first: Array, missing: Array, bounds: Array, steps: Array
) -> float:
    """Fill `steps` by the Riccati recursion, and return the summed log variance of the errors."""
    n, total = ar.shape[1], 0.0
    P, cross, column = np.zeros((n + 1, n + 1)), np.zeros(n), np.zeros(n + 1)
    for output in range(len(ar)):
        a, K = ar[output], gain[output]
        for segment in range(len(bounds) - 1):
            for i in range(n):
                for j in range(n):
                    P[i, j] = first[output, i, j]
            for k in range(bounds[segment], bounds[segment + 1]):
                variance = 1 + P[0, 0]
                is_settled = abs(P[0, 0]) < _SETTLED and not missing[k, output]
                scale = 1.0 if is_settled else 0.0 if missing[k, output] else variance**-0.5
                steps[k, output, _SCALE] = scale
                steps[k, output, _KEEP] = k + 1 < bounds[segment + 1]
                for i in range(n):
                    column[i] = P[i, 0]
                    cross[i] = steps[k, output, _GAINS + i] = scale * (
                        P[i + 1, 0] - a[i] * P[0, 0] + K[i]
                    )
                if is_settled:
                    continue
                total += 0.0 if missing[k, output] else math.log(variance)
                for i in range(n):
                    for j in range(n):
                        shifted = P[i + 1, j + 1] - a[i] * column[j + 1] - a[j] * column[i + 1]
                        P[i, j] = shifted + a[i] * a[j] * column[0] + K[i] * K[j]
                        P[i, j] -= cross[i] * cross[j]
    return total


@driver
def _filter(values: Array, ar: Array, steps: Array, state: Array) -> None:
    for k in range(len(values)):
        for output in range(len(ar)):
            scale, keep = steps[k, output, _SCALE], steps[k, output, _KEEP]
            for column in range(state.shape[1]):
                foretold = state[output, column, 0]
                error = values[k, output, column] = scale * (values[k, output, column] - foretold)
                for i in range(ar.shape[1]):
                    change = steps[k, output, _GAINS + i] * error - ar[output, i] * foretold
                    state[output, column, i] = keep * (state[output, column, i + 1] + change)


@driver
def _filter_backwards(values: Array, ar: Array, steps: Array, state: Array) -> None:
    for k in range(len(values) - 1, -1, -1):
        for output in range(len(ar)):
            error, foretold = values[k, output], 0.0
            for i in range(ar.shape[1] - 1, -1, -1):
                later = state[output, i + 1] = steps[k, output, _KEEP] * state[output, i]
                error += steps[k, output, _GAINS + i] * later
                foretold -= ar[output, i] * later
            values[k, output] = steps[k, output, _SCALE] * error
            state[output, 0] = foretold - values[k, output]
