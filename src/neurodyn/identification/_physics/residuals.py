"""How far a fit's errors depend on one another, which decides how much they can tell."""

import math

import numpy as np
import scipy

from neurodyn._checks import Array

_TESTED_LAGS = 16
_CHANCE = 4.0  # standard deviations
_TAPER = 3  # times the lag at which the correlation first vanishes


def autocorrelation(errors: Array) -> Array:
    """Return that of one output's measured errors, tapered to where it says more than chance does.

    It is a single 1 if they are white, by the test of Box and Pierce.
    """
    values = errors[np.isfinite(errors)]
    n, lags = len(values), min(_TESTED_LAGS, len(values) // 4)
    values = values / abs(values).max(initial=1e-300)
    first = np.array([values[lag:] @ values[: n - lag] for lag in range(lags + 1)])
    if n * np.square(first[1:]).sum() <= (lags + _CHANCE * math.sqrt(2 * lags)) * first[0] ** 2:
        return np.ones(1)
    size = scipy.fft.next_fast_len(2 * n, real=True)
    whole = scipy.fft.irfft(abs(scipy.fft.rfft(values, size)) ** 2, size)[:n] / first[0]
    reach = min(n, _TAPER * int(np.append(whole, 0).clip(0).argmin()))
    return whole[:reach] * (1 - np.arange(reach) / reach)  # Bartlett's taper keeps it positive


def correlated_products(columns: Array, correlation: Array) -> Array:
    """Return ``Xᵀ R X`` for the Toeplitz matrix R of this autocorrelation."""
    near = correlation[: len(columns)]
    if len(near) <= 1:
        return columns.T @ columns
    size = scipy.fft.next_fast_len(len(columns) + len(near), real=True)
    power = 2 * scipy.fft.rfft(near, size).real - 1
    mixed = scipy.fft.irfft(scipy.fft.rfft(columns.T, size) * power, size)[:, : len(columns)]
    return mixed @ columns
