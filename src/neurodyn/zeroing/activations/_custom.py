"""A user's own activation."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.zeroing._clock import Clock
from neurodyn.zeroing.activations._base import Activation

# Logarithms of the residuals at which a function is examined; offset to miss a corner at 1.
_PROBES = np.arange(-400, 400) / 2 + 0.123
_CORE = np.abs(_PROBES) < 4
_NOISE = 1e-9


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
            except (TypeError, ValueError):  # written for one number at a time
                pass
            return np.vectorize(self._one_value, otypes=[np.float64])(magnitude)

    def _one_value(self, e: float) -> float:
        try:
            return self.function(e)
        except OverflowError:
            return math.inf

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
    def clock(self) -> Clock:
        """A table for this instance alone: the function may read variables that change later."""
        return self._build_clock()
