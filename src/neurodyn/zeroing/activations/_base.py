"""What every activation offers: its value, flow, settling time and the gain for a deadline."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers, as_real
from neurodyn.zeroing._flow_table import FlowTable, Trajectory, build_flow_table

# Logarithms of the residuals at which a function is examined; offset to miss a corner at 1.
_PROBES = np.arange(-400, 400) / 2 + 0.123
_CORE = np.abs(_PROBES) < 4
_NOISE = 1e-9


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
        return Trajectory(self.flow_table, as_finite(start, "start"))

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
        tabulated = self.flow_table.times_at(np.append(sizes, tolerance))
        starts, end = tabulated[:, :-1], tabulated[:, -1:]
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

    def _time_constant(self, u: Array) -> Array:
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
    def flow_table(self) -> FlowTable:
        """The table through which compiled code uses this law; one type serves every law."""
        return _shared_flow_table(self)

    def _build_flow_table(self) -> FlowTable:
        return build_flow_table(
            self._time_constant, reaches_zero=self.finite_time, leaves_infinity=self.orders[1] > 1
        )


@functools.lru_cache(maxsize=32)
def _shared_flow_table(activation: Activation) -> FlowTable:
    return activation._build_flow_table()


def as_sizes(e0: ArrayLike) -> Array:
    """Return the moduli of starting residuals, which may be infinite but not NaN."""
    sizes = np.abs(as_numbers(e0, "e0"))
    if np.isnan(sizes).any():
        raise ValueError("e0 holds NaN; it must be a residual, or inf for the worst start.")
    return sizes


@dataclasses.dataclass(frozen=True)
class Custom(Activation):
    """Any odd, increasing function, with the same exact flow and settling time as the others.

    Corners and saturation are fine. Where the formula stops being accurate, as ``1 - exp(-e)``
    does near zero, it is continued as a power of e.

    Parameters
    ----------
    function : callable
        Takes a real array, or one real number at a time.

    Examples
    --------
    >>> round(Custom(np.cbrt).settling_time(8.0), 10)
    6.0
    """

    function: Callable[[Any], Any]

    name = "custom"

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must be callable, not {self.function!r}.")
        e = np.exp(_PROBES[_CORE])
        values = self.rate(e)
        alone = np.concatenate([self.rate(each) for each in e[:, None]])
        if not np.allclose(alone, values, rtol=1e-6, atol=0, equal_nan=True):
            raise ValueError(
                "activation must act on each entry alone, but its value at one depends on the "
                "others, as with a norm. Such a law has no entrywise flow."
            )
        if not np.all(values > 0):
            where = e[np.argmin(values > 0)]
            raise ValueError(f"activation must be positive above 0, but is not at {where:.3g}.")
        if not (
            np.allclose(self.rate(-e), -values, rtol=1e-6, atol=0) and self.rate(0 * e)[0] == 0
        ):
            raise ValueError("activation must be odd: F(-e) = -F(e), and F(0) = 0.")
        probes, logs = self._survey
        if (falls := np.diff(logs) < -1e-6).any():
            where = math.exp(probes[falls.argmax()])
            raise ValueError(f"activation must be increasing, but it falls after {where:.3g}.")

    def __getstate__(self) -> dict[str, object]:
        return {"function": self.function}

    def rate(self, magnitude: Array) -> Array:
        """Return F at residuals that are real and not negative."""
        with np.errstate(all="ignore"):
            try:
                values = np.asarray(self.function(magnitude.copy()), np.float64)
                if values.shape == magnitude.shape:
                    return values
            except (TypeError, ValueError, IndexError):  # written for one number at a time
                pass
            return np.vectorize(self._one_value, otypes=[np.float64])(magnitude)

    def _one_value(self, e: float) -> float:
        try:
            return float(self.function(e))
        except OverflowError:
            return math.inf
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise ValueError(
                f"activation must act on each entry alone, but it fails on a number: {error}"
            ) from error

    @functools.cached_property
    def _survey(self) -> tuple[Array, Array]:
        """The stretch of probes around e = 1 on which the formula is accurate, and log F there."""
        with np.errstate(all="ignore"):
            logs = np.log(self.rate(np.exp(_PROBES[:, None] + 1e-6 * np.arange(6))))
            smooth = np.abs(np.diff(logs, 2)).max(axis=1) < _NOISE
        smooth |= _CORE & np.isfinite(logs[:, 0])
        middle = len(_PROBES) // 2
        first = middle - np.logical_and.accumulate(smooth[middle - 1 :: -1]).sum()
        last = middle + np.logical_and.accumulate(smooth[middle:]).sum()
        if last - first < 2:
            raise ValueError("activation must be finite near 1.")
        return _PROBES[first:last], logs[first:last, 0]

    @property
    def orders(self) -> tuple[float, float]:
        """The powers of e that F resembles near zero and towards infinity."""
        probes, logs = self._survey
        slopes = np.diff(logs) / np.diff(probes)
        slopes[np.abs(slopes - 1) < 1e-5] = 1.0
        return float(slopes[0]), float(slopes[-1])

    @property
    def _reach(self) -> tuple[float, float]:
        probes, _ = self._survey
        return probes[0], probes[-1]

    @functools.cached_property
    def flow_table(self) -> FlowTable:
        """A table for this instance alone: the function may read variables that change later."""
        return self._build_flow_table()
