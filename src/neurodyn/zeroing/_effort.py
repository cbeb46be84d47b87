"""What a law costs, and what noise does to it. An activation that is steeper is not better."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_choice, as_finite, as_real
from neurodyn.zeroing._gains import cumulative_integral
from neurodyn.zeroing.activations import Activation

MATCHES = ("gain", "unit", "peak", "energy", "noise")


class NoiseResponse(NamedTuple):
    """The stationary root mean squares of the residual, and of the effort ``gain * F(e)``."""

    residual: float
    effort: float


def matched_gain(
    law: Activation, match: str, *, gain: float = 1.0, e0: ArrayLike = 1.0, white: float = 0.0
) -> float:
    """Return the gain at which `law` spends the same effort as the linear law at `gain`.

    Parameters
    ----------
    match : {"gain", "unit", "peak", "energy", "noise"}
        What is held equal: the gain itself; the rate at ``e = 1``; the highest rate, which is the
        one at the start; the integral of the squared rate, summed over the entries; or the root
        mean square of the rate under white noise.
    e0 : array_like
        The starting residual, for "peak" and "energy".
    white : float
        The strength of the white noise, for "noise".

    Examples
    --------
    >>> from neurodyn.zeroing.activations import Tunable
    >>> matched_gain(Tunable(), "peak", gain=3.0, e0=1.0)
    0.5
    """
    match, gain = as_choice(match, "match", MATCHES), as_real(gain, "gain", above=0)
    if match == "gain":
        return gain
    if match == "unit":
        return gain / float(law(1.0))
    if match == "noise":
        wanted = as_real(white, "white", above=0) * math.sqrt(gain / 2)
        return _positive_root(lambda g: white_noise_response(law, white, g).effort / wanted, gain)
    sizes = np.abs(as_finite(e0, "e0")).ravel()
    if not sizes.any():
        raise ValueError(f"match={match!r} needs a start with a residual, but it is all zero.")
    if match == "peak":
        return gain * float(sizes.max() / law(sizes.max()))
    return gain * float((sizes**2 / 2).sum() / _potential(law, sizes).sum())


def white_noise_response(law: Activation, white: float, gain: float = 1.0) -> NoiseResponse:
    """Return where the real residual of ``de = -gain F(e) dt + white dW`` settles.

    The product of the two figures is at least ``white**2 / 2``, and only the linear law attains it.

    Examples
    --------
    >>> from neurodyn.zeroing.activations import Linear
    >>> round(white_noise_response(Linear(), 0.1).residual, 6)
    0.070711
    """
    e = noise_scale(law, white, gain) * np.exp(np.arange(-30, 6, 0.02))
    with np.errstate(over="ignore"):
        weights = e * np.exp(-2 * gain / white**2 * _potential(law, e))  # density, per unit log(e)
    e, weights = e[weights > 0], weights[weights > 0] / weights.sum()
    return NoiseResponse(math.sqrt(weights @ e**2), gain * math.sqrt(weights @ law.rate(e) ** 2))


def noise_scale(law: Activation, white: float, gain: float) -> float:
    """Return the size of residual at which the law and white noise are in balance."""
    level = as_real(white, "white", above=0) ** 2 / (2 * as_real(gain, "gain", above=0))
    return _positive_root(lambda e: e * law(e) / level, math.sqrt(level))


def bias_response(law: Activation, bias: float, gain: float = 1.0) -> float:
    """Return the residual that a constant disturbance leaves; infinite if it outruns the law.

    Examples
    --------
    >>> from neurodyn.zeroing.activations import Tunable
    >>> round(bias_response(Tunable(), 0.1), 5)
    0.00999
    """
    level = abs(as_real(bias, "bias")) / as_real(gain, "gain", above=0)
    return math.copysign(_positive_root(lambda e: law(e) / level, level), bias) if level else 0.0


def _potential(law: Activation, sizes: Array) -> Array:
    """Integrate F from zero to each size, on panels that shrink towards its corner at zero."""
    cuts = np.union1d(sizes, sizes.max() * 2.0 ** np.arange(-60, 0, 0.25))
    cuts = np.union1d(cuts, [0.0, min(1.0, cuts[-1])])
    return cumulative_integral(law.rate, cuts, order=8)[np.searchsorted(cuts, sizes)]


def _positive_root(ratio: Callable[[float], float], guess: float) -> float:
    """Return where an increasing function reaches 1: zero or infinity if it never crosses."""
    from scipy.optimize import brentq

    low = high = guess
    with np.errstate(over="ignore"):
        while low > 1e-300 and ratio(low) > 1:
            low, high = low / 4, low
        while high < 1e300 and ratio(high) <= 1:
            low, high = high, high * 4
        if low <= 1e-300 or high >= 1e300:
            return math.inf if high >= 1e300 else 0.0
        return brentq(lambda x: min(ratio(x), 1e6) - 1, low, high, xtol=1e-15 * low)
