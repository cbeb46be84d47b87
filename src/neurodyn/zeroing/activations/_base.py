"""What every activation offers: its value, flow, settling time and the gain for a deadline."""

import abc
import dataclasses
import functools
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers, as_real
from neurodyn.zeroing._clock import Clock, build_clock
from neurodyn.zeroing._flow import Trajectory


@dataclasses.dataclass(frozen=True)
class Activation(abc.ABC):
    """An odd, increasing function F, and the law ``de/dt = -gain * F(e)`` that it defines.

    Everything acts entry by entry. A complex residual keeps its phase: F acts on its modulus.
    A new activation gives `rate` and `orders`; its flow and settling time follow from them.
    """

    name: ClassVar[str]

    @abc.abstractmethod
    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""

    @property
    @abc.abstractmethod
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""

    @property
    def finite_time(self) -> bool:
        """Whether the residual reaches exactly zero."""
        return self.orders[0] < 1

    def __call__(self, e: ArrayLike) -> Any:
        """Return F(e)."""
        e = as_numbers(e, "e")
        return np.sign(e) * self.rate(np.abs(e))

    def flow(self, e: ArrayLike, t: ArrayLike, gain: float = 1.0) -> Any:
        """Return what the residual `e` has become after a time `t`; the two broadcast.

        The result is right to about 1e-13 for a step of any length, and exactly zero once
        the law has settled.

        Examples
        --------
        >>> from neurodyn.zeroing.activations import SignPower
        >>> SignPower(r=0.5).flow(-4.0, [0.0, 2.0, 5.0]).round(12)
        array([-4., -1., -0.])
        """
        e, t = as_finite(e, "e"), as_numbers(t, "t", real=True)
        if not np.all(t >= 0):
            raise ValueError(f"t must be at least 0, but it holds {np.min(t)}.")
        elapsed = as_real(gain, "gain", above=0) * t
        shape = np.broadcast_shapes(e.shape, t.shape)
        if t.size * e.size == math.prod(shape) and shape[len(shape) - e.ndim :] == e.shape:
            return self.trajectory(e)(elapsed.ravel()).reshape(shape)[()]
        return self.trajectory(np.broadcast_to(e, shape)).entrywise(elapsed)

    def trajectory(self, start: ArrayLike) -> Trajectory:
        """Return a function from a 1-D array of ``gain * t`` to the stacked residuals.

        This is `flow` for a start that is used again and again.
        """
        return Trajectory(self.clock, as_finite(start, "start"))

    def settling_time(self, e0: ArrayLike, gain: float = 1.0, tolerance: float = 0.0) -> Any:
        """Return the exact time that each residual in `e0` takes to shrink to `tolerance`.

        It is infinite if the law never gets there. ``e0=inf`` gives the worst case of all starts.

        Examples
        --------
        >>> from neurodyn.zeroing.activations import Linear, Tunable
        >>> round(Tunable(r=0.5, k1=1, k2=10, k3=1).settling_time(1.0), 7)
        0.9452969
        >>> Linear().settling_time(1.0), round(Linear().settling_time(1.0, tolerance=1e-6), 4)
        (inf, 13.8155)
        """
        sizes = as_sizes(e0)
        gain = as_real(gain, "gain", above=0)
        tolerance = as_real(tolerance, "tolerance", at_least=0)
        readings = self.clock.read(np.append(sizes, tolerance))
        starts, end = readings[:, :-1], readings[:, -1:]
        origins = np.maximum(np.abs(starts), np.abs(end)).argmin(axis=0)
        times = np.choose(origins if tolerance else 0 * origins, starts - end).reshape(sizes.shape)
        endless = (tolerance == 0 and not self.finite_time) | (
            np.isinf(sizes) & (self.orders[1] <= 1)
        )
        times = np.where(sizes <= tolerance, 0.0, np.where(endless, np.inf, times / gain))
        return times if times.ndim else float(times)

    def gain_for_deadline(
        self, deadline: float, e0: ArrayLike = math.inf, tolerance: float = 0.0
    ) -> float:
        """Return the least gain that brings all of `e0` within `tolerance` by `deadline`.

        Without `e0`, the gain serves every start. It is zero if there is nothing left to do.

        Examples
        --------
        >>> from neurodyn.zeroing.activations import Tunable
        >>> round(Tunable().gain_for_deadline(0.5, e0=3.0), 7)
        2.2400845
        """
        deadline = as_real(deadline, "deadline", above=0)
        time = self.settling_time(as_sizes(e0).max(initial=0.0), tolerance=tolerance)
        if math.isinf(time):
            remedy = "the start e0" if tolerance or self.finite_time else "a tolerance above 0"
            raise ValueError(f"No gain makes {self} settle by a deadline; give {remedy}.")
        return time / deadline

    def _slowness(self, u: Array) -> Array:
        """Return ``e / F(e)`` at ``e = exp(u)``, also where e itself would overflow."""
        inner = np.clip(u, *self._reach)
        e = np.exp(inner)
        order = np.where(u < inner, *self.orders)
        return e / self.rate(e) * np.exp((1 - order) * (u - inner))

    @property
    def _reach(self) -> tuple[float, float]:
        """The range of u outside which F is taken to be a pure power."""
        return -200.0, 200.0

    @property
    def clock(self) -> Clock:
        """The table through which compiled code uses this law; one type serves every law."""
        return _shared_clock(self)

    def _build_clock(self) -> Clock:
        return build_clock(
            self._slowness, reaches_zero=self.finite_time, leaves_infinity=self.orders[1] > 1
        )

    def _check(self, name: str, **bounds: float) -> None:
        """Check a parameter, and store it as a plain float."""
        object.__setattr__(self, name, as_real(getattr(self, name), name, **bounds))


@functools.lru_cache(maxsize=32)
def _shared_clock(activation: Activation) -> Clock:
    return activation._build_clock()


def as_sizes(e0: ArrayLike) -> Array:
    """Return the moduli of starting residuals, which may be infinite but not NaN."""
    sizes = np.abs(as_numbers(e0, "e0"))
    if np.isnan(sizes).any():
        raise ValueError("e0 holds NaN; it must be a residual, or inf for the worst start.")
    return sizes
