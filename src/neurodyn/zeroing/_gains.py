"""Gains that vary with time. The flow only needs their integral, which replaces ``gain * t``."""

import abc
import dataclasses
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.legendre import leggauss

from neurodyn._checks import Array, as_real
from neurodyn.errors import warn_caller

_MOST_CUTS = 2**19
_SHORTEST = 1e-9  # of the span, which is how closely a jump is located


class GainLaw(abc.ABC):
    """A gain as a function of the time since the start."""

    @abc.abstractmethod
    def __call__(self, t: Array) -> Array:
        """Return the gain at the times `t`."""

    @abc.abstractmethod
    def integral(self, t: Array) -> Array:
        """Return the integral of the gain from 0 to each of the increasing times `t`."""


@dataclasses.dataclass(frozen=True)
class ConstantGain(GainLaw):
    """A gain that does not vary; a plain number stands for it."""

    gain: float

    def __post_init__(self) -> None:
        as_real(self.gain, "gain", above=0)

    def __call__(self, t: Array) -> Array:
        """Return the gain at the times `t`."""
        return np.full(np.shape(t), float(self.gain))

    def integral(self, t: Array) -> Array:
        """Return the integral of the gain from 0 to each of the increasing times `t`."""
        return self.gain * t


@dataclasses.dataclass(frozen=True)
class PowerGain(GainLaw):
    """The varying gain ``t**p + p``, held at `cap` once it gets there.

    An explicit scheme needs the cap, or its step becomes unstable sooner or later.

    Examples
    --------
    >>> PowerGain(p=2, cap=6).integral(np.array([1.5, 3.0])).round(4)
    array([ 4.125 , 12.6667])
    """

    p: float = 2.0
    cap: float | None = None

    def __post_init__(self) -> None:
        as_real(self.p, "p", above=0)
        if self.cap is not None:
            as_real(self.cap, "cap", above=self.p)

    def __call__(self, t: Array) -> Array:
        """Return the gain at the times `t`."""
        return np.minimum(np.maximum(t, 0.0) ** self.p + self.p, self.cap or math.inf)

    def integral(self, t: Array) -> Array:
        """Return the integral of the gain from 0 to each of the increasing times `t`."""
        rising = np.minimum(t, np.power(self.cap - self.p, 1 / self.p)) if self.cap else t
        held = (self.cap or 0.0) * (t - rising)
        return rising ** (self.p + 1) / (self.p + 1) + self.p * rising + held


@dataclasses.dataclass(frozen=True)
class TerminalGain(GainLaw):
    """The gain ``k / (deadline - t)``, held at `cap` once it gets there.

    Under the linear activation ``e = e0 (1 - t / deadline)**k``, whatever the start. Without a cap
    the gain is infinite from the deadline on.

    Examples
    --------
    >>> np.exp(-TerminalGain(deadline=2.0, k=3).integral(np.array([1.0, 2.0])))
    array([0.125, 0.   ])
    """

    deadline: float
    k: float = 2.0
    cap: float | None = None

    def __post_init__(self) -> None:
        as_real(self.deadline, "deadline", above=0)
        as_real(self.k, "k", above=0)
        if self.cap is not None:
            as_real(self.cap, "cap", above=self.k / self.deadline)

    def __call__(self, t: Array) -> Array:
        """Return the gain at the times `t`."""
        with np.errstate(divide="ignore"):
            return self.k / self._time_left(t)

    def integral(self, t: Array) -> Array:
        """Return the integral of the gain from 0 to each of the increasing times `t`."""
        left = self._time_left(t)
        held = (self.cap or 0.0) * (t - self.deadline + left)
        with np.errstate(divide="ignore"):
            return self.k * np.log(self.deadline / left) + held

    def _time_left(self, t: Array) -> Array:
        return np.maximum(self.deadline - t, self.k / self.cap if self.cap else 0.0)


@dataclasses.dataclass(frozen=True)
class _FunctionGain(GainLaw):
    function: Callable[[float], float]

    def __call__(self, t: Array) -> Array:
        gains = np.vectorize(self.function, otypes=[np.float64])(t)
        if not (good := np.isfinite(gains) & (gains >= 0)).all():
            where = np.argmin(good)
            raise ValueError(
                f"gain is {gains.flat[where]} at {np.ravel(t)[where]:g} after the start; it must "
                "be finite and not negative."
            )
        return gains

    def integral(self, t: Array) -> Array:
        def is_rough(left: Array, right: Array) -> Array:
            coarse, fine = (_gauss(self, left, right, order) for order in (3, 4))
            return abs(coarse - fine) > 1e-8 * (fine + (right - left) / t[-1])

        cuts = refined(np.union1d(t, 0.0), is_rough, "gain")
        return cumulative_integral(self, cuts, order=4)[np.searchsorted(cuts, t)]


Gain = float | GainLaw | Callable[[float], float]


def as_gain(gain: Gain) -> GainLaw:
    """Return a gain law, given one, a number, or a function of the time since the start."""
    if isinstance(gain, GainLaw):
        return gain
    return _FunctionGain(gain) if callable(gain) else ConstantGain(gain)


def cumulative_integral(function: Callable[[Array], Array], cuts: Array, order: int) -> Array:
    """Integrate from the first of `cuts` to each, by Gauss's rule between neighbours."""
    return np.concatenate([[0.0], np.cumsum(_gauss(function, cuts[:-1], cuts[1:], order))])


def _gauss(function: Callable[[Array], Array], left: Array, right: Array, order: int) -> Array:
    nodes, weights = leggauss(order)
    halves = (right - left) / 2
    return function(left[:, None] + halves[:, None] * (nodes + 1)) @ weights * halves


def refined(times: Array, is_rough: Callable[[Array, Array], Array], name: str) -> Array:
    """Return `times` with cuts between them, until no piece from left to right `is_rough`.

    The outputs that a user asks for must not decide how well the function `name` is resolved.
    """
    span, left, right, found = times[-1] - times[0], times[:-1], times[1:], [times]
    while len(left):
        rough = right - left > span / 200  # so that a short pulse is noticed
        if not rough.all():
            rough[~rough] = is_rough(left[~rough], right[~rough])
        rough &= right - left > _SHORTEST * span
        left, right = left[rough], right[rough]
        if sum(map(len, found[1:])) + len(left) > max(_MOST_CUTS, 4 * len(times)):
            warn_caller(f"{name} varies too quickly to resolve. Simulate a shorter stretch.")
            break
        found.append(middle := (left + right) / 2)
        left, right = np.append(left, middle), np.append(middle, right)
    return np.unique(np.concatenate(found))
