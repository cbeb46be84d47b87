"""The activation functions of units, with their first and second derivatives."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._simd import LANES, padded
from neurodyn._simd.exponential import exponential_parts, tanh
from neurodyn._simd.lanes import Lanes, if_above, load, store
from neurodyn.networks._calls import driver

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


def derivatives(kind: int, sums: Array) -> tuple[Array, Array, Array]:
    """Return the values, slopes and curvatures of units, for an array of sums."""
    if kind == LINEAR:
        return sums, np.ones_like(sums), np.zeros_like(sums)
    results = np.zeros((3, padded(sums.size)))
    results[0, : sums.size] = sums.ravel()
    _differentiate(kind, *results)
    values, slopes, curvatures = results[:, : sums.size].reshape(3, *sums.shape)
    return values, slopes, curvatures


@driver
def _differentiate(kind: int, values: Array, slopes: Array, curvatures: Array) -> None:
    for at in range(0, len(values), LANES):
        value, slope = activate(kind, load(values, at))
        store(values, at, value)
        store(slopes, at, slope)
        store(curvatures, at, curvature(kind, value, slope))
