"""Checks of what controllers are given: weights, limits and samples."""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_finite, check_finite
from neurodyn._signals.shapes import as_row

_LARGEST_SAMPLE = 1e100  # products of larger values would overflow


def as_weight(value: ArrayLike | None, name: str, size: int, *, definite: bool) -> Array:
    """Return a symmetric weight from a number, a diagonal or a matrix."""
    W = as_finite(1.0 if value is None else value, name, real=True)
    if W.shape not in ((), (size,), (size, size)):
        raise ValueError(
            f"{name} has shape {W.shape}; give a number, {size} of them, or a {size}x{size} matrix."
        )
    W = W if W.ndim == 2 else W * np.eye(size)
    rounding, least = 1e-12 * np.abs(W).max(), np.linalg.eigvalsh(W)[0]
    if np.abs(W - W.T).max() > rounding or not (least > 0 if definite else least >= -rounding):
        kind = "definite" if definite else "semidefinite"
        raise ValueError(f"{name} must be symmetric and positive {kind}.")
    return (W + W.T) / 2


def as_sample(value: ArrayLike, name: str, size: int, *, shared: bool = False) -> Array:
    """Like `as_vector`, for numbers that must be finite."""
    array = as_vector(value, name, size, shared=shared)
    if not math.hypot(*array.tolist()) < _LARGEST_SAMPLE:
        check_finite(array, name)
        raise ValueError(f"{name} is {array}, too large to control; has the plant run away?")
    return array


def as_vector(value: ArrayLike, name: str, size: int, *, shared: bool) -> Array:
    """Return a new array of `size` numbers; if `shared`, one number may stand for them all."""
    # The first two cases spare a step the general checks, which would take a tenth of its time.
    if type(value) is np.ndarray and value.dtype is FLOAT64 and value.shape == (size,):
        return value.copy()
    if isinstance(value, float) and (shared or size == 1):
        return np.array([value] * size)
    width = 1 if shared and np.ndim(value) == 0 else size
    return as_row(value, name, width).repeat(size // width)


def as_range(low: ArrayLike, high: ArrayLike, signal: str, size: int) -> tuple[Array, Array]:
    """Return the limits ``<signal>_min`` and ``<signal>_max`` of each channel."""
    names = f"{signal}_min", f"{signal}_max"
    least, most = (
        as_vector(low, names[0], size, shared=True),
        as_vector(high, names[1], size, shared=True),
    )
    if not (least < most).all():
        raise ValueError(f"{names[0]} must be below {names[1]}, but they are {least} and {most}.")
    return least, most
