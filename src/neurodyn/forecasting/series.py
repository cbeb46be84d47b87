"""Chaotic test series, and turning a series into inputs and targets."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_numbers, as_real
from neurodyn._memory import check_fits

_MACKEY_GLASS_STEPS, _MACKEY_GLASS_TRANSIENT = 10, 500
_LORENZ_STEP = 0.005


def rational_map(n: int) -> Array:
    """Return `n` values of a chaotic map that is a sum of functions of its last three values.

    It is ``x[k+1] = 5 x[k] / (1 + x[k]**2) - (x[k] + x[k-1] - x[k-2]) / 2``, from 0.2, 0.3 and 1.

    Examples
    --------
    >>> rational_map(5).round(4)
    array([0.2   , 0.3   , 1.    , 1.95  , 0.7052])
    """
    series, (older, old, x) = _empty(n, 1)[:, 0], (0.2, 0.3, 1.0)
    for k in range(n):
        series[k] = older
        older, old, x = old, x, 5 * x / (1 + x * x) - 0.5 * (x + old - older)
    return series


def mackey_glass(n: int, *, delay: int = 17) -> Array:
    """Return `n` samples, one a time unit, of ``x' = 0.2 d / (1 + d**10) - 0.1 x``.

    Here d is x at `delay` units earlier. The history is 1.2, and the first 500 units are dropped.

    Examples
    --------
    >>> series = mackey_glass(2000)
    >>> print(series.min().round(1), series.max().round(1))
    0.4 1.3
    """
    past = [1.2] * (_MACKEY_GLASS_STEPS * as_count(delay, "delay", at_most=10**6))
    series, x, h, slot = _empty(n, 1)[:, 0], 1.2, 1.0 / _MACKEY_GLASS_STEPS, 0
    for k in range(-_MACKEY_GLASS_TRANSIENT, n):
        if k >= 0:
            series[k] = x
        for _ in range(_MACKEY_GLASS_STEPS):  # Runge-Kutta steps
            early, following = past[slot], (slot + 1) % len(past)
            middle = _production((early + past[following]) / 2)
            k1 = _production(early) - 0.1 * x
            k2 = middle - 0.1 * (x + h / 2 * k1)
            k3 = middle - 0.1 * (x + h / 2 * k2)
            k4 = _production(past[following]) - 0.1 * (x + h * k3)
            past[slot], slot = x, following
            x += h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return series


def _production(delayed: float) -> float:
    return 0.2 * delayed / (1 + delayed**10)


def lorenz(n: int, *, interval: float = 0.02) -> Array:
    """Return `n` states, `interval` apart, of Lorenz's system (10, 28, 8/3) from (-8, 7, 27).

    Examples
    --------
    >>> lorenz(100).shape
    (100, 3)
    """
    interval = as_real(interval, "interval", above=0, at_most=10)
    states, steps = _empty(n, 3), int(np.ceil(interval / _LORENZ_STEP))
    x, y, z, h = -8.0, 7.0, 27.0, interval / steps
    for k in range(n):
        states[k] = x, y, z
        for _ in range(steps):  # Runge-Kutta steps
            dx = dy = dz = sum_x = sum_y = sum_z = 0.0
            for ahead, share in ((0.0, 1 / 6), (h / 2, 1 / 3), (h / 2, 1 / 3), (h, 1 / 6)):
                u, v, w = x + ahead * dx, y + ahead * dy, z + ahead * dz
                dx, dy, dz = 10 * (v - u), u * (28 - w) - v, u * v - 8 / 3 * w
                sum_x, sum_y, sum_z = sum_x + share * dx, sum_y + share * dy, sum_z + share * dz
            x, y, z = x + h * sum_x, y + h * sum_y, z + h * sum_z
    return states


def lagged(series: ArrayLike, lags: int | Iterable[int], horizon: int = 1) -> tuple[Array, Array]:
    """Return inputs ``series[k - lag]`` and targets ``series[k + horizon]`` for every possible k.

    A number of `lags` means 0, 1, and so on. With several channels, the inputs go lag by lag.

    Examples
    --------
    >>> lagged([0, 1, 2, 3], 2)
    (array([[1., 0.], [2., 1.]]), array([2., 3.]))
    """
    values, horizon = as_numbers(series, "series"), as_count(horizon, "horizon")
    if values.ndim not in (1, 2):
        raise ValueError(f"series has shape {values.shape}, but must be (samples[, channels]).")
    if isinstance(lags, Iterable):
        delays: Sequence[int] = [as_count(lag, "each of lags", at_least=0) for lag in lags]
    else:
        delays = range(as_count(lags, "lags", at_most=len(values)))
    if not delays or (count := len(values) - (span := max(delays) + 1) + 1 - horizon) < 1:
        raise ValueError(f"series has {len(values)} samples: too few for these lags and horizon.")
    check_fits(values.nbytes * len(delays), "The lagged inputs", "Use fewer lags, or an FIR model.")
    backward = values[-horizon - 1 :: -1].copy()
    if isinstance(delays, range) and (step := backward.nbytes // len(backward)):
        # Here each row of inputs is one block of bytes, which is far quicker to copy.
        blocks: Array = np.ndarray(count, f"V{span * step}", backward, (count - 1) * step, (-step,))
        inputs = blocks.copy().view(values.dtype)
    else:
        inputs = np.stack([backward[lag : lag + count][::-1] for lag in delays], axis=1)
    return inputs.reshape(count, -1), values[-count:].copy()


def _empty(n: int, channels: int) -> Array:
    check_fits(8.0 * as_count(n, "n") * channels, f"A series of {n:,} samples", "Ask for fewer.")
    return np.empty((n, channels))
