"""Slow disturbances on the outputs, which a fit should look past and not learn by heart.

A free-run fit explains drift with whatever slow modes and latches it can make, and these wander on
new data. A Kalman filter that takes out of each error what the earlier ones foretell removes the
reward. This is generalised least squares, for a first-order disturbance beside white noise.

An output's *drift* is the variance of the disturbance's steps, over that of the noise.
"""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import driver

_POLE = 0.995
# The strongest follows errors within ten samples. A quicker one would train for prediction, and
# no longer for simulation.
_DRIFTS = (0.0, 1e-4, 1e-3, 1e-2)
_SCALE, _READ, _KEEP, _WRITE = range(4)


class DriftFilter:
    """A linear map of the errors of segments that are joined at the samples `bounds`."""

    def __init__(self, drift: Array, missing: Array, bounds: Array) -> None:
        self._steps = np.ones((*missing.shape, 4))
        _schedule(drift, missing, bounds, self._steps)

    def apply(self, errors: Array) -> Array:
        """Return what the earlier errors do not foretell, scaled to the size of the noise."""
        return _filtered(errors, self._steps)

    def apply_transposed(self, errors: Array) -> Array:
        """Return the adjoint of `apply`."""
        return _filtered(errors[::-1], self._steps[::-1, :, [_SCALE, _WRITE, _KEEP, _READ]])[::-1]

    def apply_to_rows(self, rows: Array, first: int, levels: Array) -> None:
        """Filter a block of a Jacobian in place, from the sample `first`; `levels` carry on."""
        _filter(rows, self._steps[first:], levels)

    def spreads(self, errors: Array) -> Array:
        """Return each output's root mean square, as it counts in the likelihood."""
        scales = self._steps[:, :, _SCALE]
        counts = np.count_nonzero(scales, axis=0).clip(1)
        volumes = np.log(np.where(scales > 0, scales, 1.0)).sum(axis=0)
        return np.sqrt((self.apply(errors) ** 2).sum(axis=0) / counts) * np.exp(-volumes / counts)


def estimate_drift(errors: Array, missing: Array, bounds: Array) -> tuple[Array, Array]:
    """Return each output's likeliest drift, and the share of its error that then remains."""
    filters = (DriftFilter(np.full(errors.shape[1], e), missing, bounds) for e in _DRIFTS)
    spreads = np.array([each.spreads(errors) for each in filters]) + 1e-300
    return np.take(_DRIFTS, spreads.argmin(axis=0)), spreads.min(axis=0) / spreads[0]


def _filtered(errors: Array, steps: Array) -> Array:
    values = errors[:, :, None].copy()
    _filter(values, np.ascontiguousarray(steps), np.zeros(values.shape[1:]))
    return values[:, :, 0]


@driver
def _schedule(drift: Array, missing: Array, bounds: Array, steps: Array) -> None:
    for output in range(len(drift)):
        for segment in range(len(bounds) - 1):
            variance = drift[output] / (1 - _POLE**2)
            for k in range(bounds[segment], bounds[segment + 1]):
                scale = 0.0 if missing[k, output] else 1 / math.sqrt(1 + variance)
                pole = _POLE if k + 1 < bounds[segment + 1] else 0.0
                steps[k, output, _SCALE], steps[k, output, _KEEP] = scale, pole
                steps[k, output, _WRITE] = pole * variance * scale
                variance = _POLE**2 * (variance - (variance * scale) ** 2) + drift[output]


@driver
def _filter(values: Array, steps: Array, levels: Array) -> None:
    for k in range(len(values)):
        for output in range(len(levels)):
            scale, read = steps[k, output, _SCALE], steps[k, output, _READ]
            keep, write = steps[k, output, _KEEP], steps[k, output, _WRITE]
            for column in range(levels.shape[1]):
                innovation = scale * (values[k, output, column] - read * levels[output, column])
                values[k, output, column] = innovation
                levels[output, column] = keep * levels[output, column] + write * innovation
