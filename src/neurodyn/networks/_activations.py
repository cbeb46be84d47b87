"""The activation functions of units, with their first and second derivatives."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._simd import LANES, padded
from neurodyn._simd.lanes import Lanes, if_above, load, power_of_two, rounded, store
from neurodyn.networks._calls import driver

ACTIVATIONS = ("linear", "tanh", "logistic", "relu", "square")
LINEAR, TANH, LOGISTIC, RELU, SQUARE = range(len(ACTIVATIONS))

LARGEST_SLOPES = np.array([1.0, 1.0, 0.25, 1.0, np.inf])

# ln 2 in two parts, of which the first has few enough bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LARGEST_EXPONENT = 700.0


@kernel
def activate(kind: int, sums: Lanes) -> tuple[Lanes, Lanes]:
    """Return the values and slopes of nonlinear units."""
    if kind == TANH:
        scale, even, odd = _exponential(sums + sums)
        above, below = scale + 1.0, scale - 1.0
        values = (below * even + above * odd) / (above * even + below * odd)
        return values, 1.0 - values * values
    if kind == LOGISTIC:
        scale, even, odd = _exponential(sums)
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


@kernel
def _exponential(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return parts such that ``exp(x) = scale * (even + odd) / (even - odd)``.

    The ratio is the [6/6] Padé approximant, exact to rounding on ``|r| <= ln(2) / 2``. Leaving it
    undivided lets tanh do with one division, and without cancellation near zero.
    """
    x = if_above(x, _LARGEST_EXPONENT, _LARGEST_EXPONENT, x)
    x = if_above(-_LARGEST_EXPONENT, x, -_LARGEST_EXPONENT, x)
    doublings = rounded(x * 1.4426950408889634)
    r = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    r2 = r * r
    even = 1.0 + r2 * (5 / 44 + r2 * (1 / 792 + r2 * (1 / 665280)))
    odd = r * (0.5 + r2 * (1 / 66 + r2 * (1 / 15840)))
    return power_of_two(doublings), even, odd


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
