"""The exponential of a whole vector, and functions made from it."""

from neurodyn._native.jit import kernel
from neurodyn._native.lanes import Lanes, if_above, power_of_two, rounded

# ln 2 in two parts, of which the first has few enough bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_LARGEST_EXPONENT = 700.0


@kernel
def exponential_parts(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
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


@kernel
def tanh(x: Lanes) -> Lanes:
    """Return the hyperbolic tangent."""
    scale, even, odd = exponential_parts(x + x)
    above, below = scale + 1.0, scale - 1.0
    return (below * even + above * odd) / (above * even + below * odd)


@kernel
def decayed(x: Lanes, far: float) -> Lanes:
    """Return ``exp(-x)``, but zero from `far` on, so that no product with it is subnormal."""
    scale, even, odd = exponential_parts(0.0 - x)
    return if_above(far, x, scale * (even + odd) / (even - odd), 0.0)
