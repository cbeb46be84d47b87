"""Bringing the channels of a signal to zero mean and unit variance."""

import numpy as np

from neurodyn._checks import Array


def mean_and_deviation(signal: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation along the first axis, skipping NaN.

    Units may be as large or small as float64 holds. A constant channel has a deviation of exactly
    zero, and one that is all NaN has a mean of zero too.

    >>> mean_and_deviation(np.array([[1.0, 0.1], [5.0, 0.1], [np.nan, 0.1]]))
    (array([3. , 0.1]), array([2., 0.]))
    """
    signal = np.asfortranarray(signal)  # NumPy is slow to reduce short rows
    known = signal == signal
    count = np.maximum(known.sum(axis=0), 1)
    # Squares of the raw values could overflow or vanish, and a power of two divides exactly.
    _, exponent = np.frexp(np.fmax.reduce(abs(signal), axis=0, initial=0.0))
    unit = np.ldexp(1.0, exponent - 1)
    signal = signal / unit
    # Measuring from a member of the channel leaves nothing to round if it is constant.
    origin = np.fmax.reduce(signal, axis=0, initial=-np.inf)
    origin = np.where(origin > -np.inf, origin, 0.0)
    shifted = np.where(known, signal - origin, 0.0)
    mean = shifted.sum(axis=0) / count
    variance = (known * (shifted - mean) ** 2).sum(axis=0) / count
    return (origin + mean) * unit, np.sqrt(variance) * unit


def standardized(signal: Array, mean: Array, deviation: Array) -> Array:
    """Return ``(signal - mean) / deviation``, only centring the channels of zero deviation."""
    return (signal - mean) / np.where(deviation > 0, deviation, 1.0)
