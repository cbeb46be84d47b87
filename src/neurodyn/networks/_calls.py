"""The way from Python into the compiled sweeps, which trust the arrays that they are given."""

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite
from neurodyn._native.jit import driver
from neurodyn.errors import DivergenceError

# No sound model returns values this many times larger than all that it was given.
_GROWTH_LIMIT = 1e12


def as_vector(value: ArrayLike | None, name: str, length: int) -> Array:
    """Return a finite contiguous vector of this length; None stands for zeros."""
    if value is None:
        return np.zeros(length)
    vector = np.ascontiguousarray(as_numbers(value, name, real=True))
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {vector.shape}, but this network needs ({length},).")
    check_finite(vector, name)
    return vector


def as_signal(
    value: ArrayLike, name: str, width: int, length: int | None = None, *, allow_nan: bool = False
) -> Array:
    """Return a signal as a contiguous (samples, width) array."""
    given = as_numbers(value, name, real=True)
    signal = given[:, None] if given.ndim == 1 and width == 1 else given
    if signal.ndim != 2 or signal.shape[1] != width or length not in (None, len(signal)):
        wanted = f"({'samples' if length is None else length}, {width})"
        raise ValueError(f"{name} has shape {given.shape}, but here it must be {wanted}.")
    signal = np.ascontiguousarray(signal)
    check_finite(signal.reshape(given.shape), name, allow_nan=allow_nan)
    return signal


def as_measured(value: ArrayLike | None, width: int, length: int) -> Array:
    """Return measured outputs, of which those not given are missing."""
    if value is None:
        return np.full((length, width), np.nan)
    return as_signal(value, "measured", width, length, allow_nan=True)


def growth_limit(*data: Array) -> float:
    """Return the size past which a run that was given `data` counts as diverging."""
    return _GROWTH_LIMIT * max(_peak(array.ravel()) for array in data)


@driver
def _peak(values: Array) -> float:
    peak = 1.0
    for value in values:
        peak = abs(value) if abs(value) > peak else peak  # NaN is passed over
    return peak


def divergence(step: int, what: str = "network") -> DivergenceError:
    """Return the error for a run that blew up."""
    return DivergenceError(
        f"The {what} diverged at sample {step}: with these weights and this input, the feedback "
        "is unstable.",
        step,
    )
