"""Activations that are linear near zero, so that the residual only decays exponentially."""

import dataclasses
import math

import numpy as np

from neurodyn._checks import Array
from neurodyn.zeroing.activations._base import Activation


def _sigmoid(magnitude: Array, xi: float) -> Array:
    # The usual ratio of exponentials is the same function, but it overflows.
    return np.tanh(xi / 2 * magnitude) / math.tanh(xi / 2)


@dataclasses.dataclass(frozen=True)
class Linear(Activation):
    """``F(e) = e``: the least noise for a given effort, and no finite settling time.

    Examples
    --------
    >>> print(Linear().flow(1.0, 0.5, gain=2.0).round(6))
    0.367879
    """

    name = "linear"
    orders = (1.0, 1.0)

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return magnitude


@dataclasses.dataclass(frozen=True)
class BipolarSigmoid(Activation):
    """``F(e) = tanh(xi e / 2) / tanh(xi / 2)``: the rate is bounded, however large the residual.

    Examples
    --------
    >>> BipolarSigmoid(xi=2.0)([1.0, -1e6]).round(4)
    array([ 1.   , -1.313])
    """

    xi: float = 2.0

    name = "bipolar_sigmoid"
    orders = (1.0, 0.0)

    def __post_init__(self) -> None:
        self._check("xi", above=0)

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return _sigmoid(magnitude, self.xi)


@dataclasses.dataclass(frozen=True)
class _PowerAndSigmoid(Activation):
    p: float = 3
    xi: float = 3.0

    def __post_init__(self) -> None:
        self._check("p", at_least=3)
        self._check("xi", above=0)
        if self.p % 2 != 1:
            raise ValueError(f"p must be an odd whole number, but it is {self.p:g}.")

    @property
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""
        return 1.0, self.p


@dataclasses.dataclass(frozen=True)
class PowerSigmoid(_PowerAndSigmoid):
    """The mean of ``e**p`` and the bipolar sigmoid, for an odd `p` of at least 3.

    Most papers give this name to `PiecewisePowerSigmoid`.

    Examples
    --------
    >>> PowerSigmoid(p=3, xi=3.0)([1.0, 2.0]).round(4)
    array([1.    , 4.5497])
    """

    name = "power_sigmoid"

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return (magnitude**self.p + _sigmoid(magnitude, self.xi)) / 2


@dataclasses.dataclass(frozen=True)
class PiecewisePowerSigmoid(_PowerAndSigmoid):
    """``e**p`` where ``|e| >= 1``, and the bipolar sigmoid inside.

    Examples
    --------
    >>> PiecewisePowerSigmoid(p=3, xi=3.0)([0.5, 2.0]).round(4)
    array([0.7017, 8.    ])
    """

    name = "piecewise_power_sigmoid"

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        return np.where(magnitude >= 1, magnitude**self.p, _sigmoid(magnitude, self.xi))
