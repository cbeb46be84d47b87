"""The activation functions of units, with their first and second derivatives."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.exponential import exponential_parts, tanh
from neurodyn._native.jit import driver, kernel
from neurodyn._native.lanes import LANES, Lanes, if_above, load, store
from neurodyn._native.vectors import padded

ACTIVATIONS = ("linear", "tanh", "logistic", "relu", "square")
LINEAR, TANH, LOGISTIC, RELU, SQUARE = range(len(ACTIVATIONS))

LARGEST_SLOPES = np.array([1.0, 1.0, 0.25, 1.0, np.inf])


@kernel
def activate(kind: int, sums: Lanes) -> tuple[Lanes, Lanes]:
    """Return the values and slopes of nonlinear units."""
    if kind == TANH:
        values = tanh(sums)
        return values, 1.0 - values * values
    if kind == LOGISTIC:
        scale, even, odd = exponential_parts(sums)
        grown = scale * (even + odd)
        values = grown / (grown + (even - odd))
        return values, values - values * values
    if kind == RELU:
        return if_above(0.0, sums, 0.0, sums), if_above(sums, 0.0, 1.0, 0.0)
    return sums * sums, sums + sums


@kernel
def curvature(kind: int, values: Lanes, slopes: Lanes) -> Lanes:
    """Return the second derivatives of units that have these values and slopes."""
    if kind == TANH:
        return -2.0 * values * slopes
    if kind == LOGISTIC:
        return (1.0 - 2.0 * values) * slopes
    return 0.0 * slopes + (2.0 if kind == SQUARE else 0.0)


def with_derivatives(kind: int, sums: Array) -> Array:
    """Return the values, slopes and curvatures of units with these sums, stacked on axis 0."""
    table = np.zeros((3, padded(sums.size)))
    table[0, : sums.size], table[1] = sums.ravel(), 1.0
    if kind != LINEAR:
        _differentiate(kind, *table)
    return table[:, : sums.size].reshape(3, *sums.shape)


@driver
def _differentiate(kind: int, sums: Array, slopes: Array, curvatures: Array) -> None:
    for at in range(0, len(sums), LANES):
        value, slope = activate(kind, load(sums, at))
        store(sums, at, value)
        store(slopes, at, slope)
        store(curvatures, at, curvature(kind, value, slope))
