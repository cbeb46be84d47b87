"""Checks of an adaptive controller's settings and samples."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import FLOAT64, Array, as_count, as_finite, as_numbers, check_finite

_PROBE_SHARE, _PROBE_WITHOUT_RANGE = 0.05, 0.1
# Products of larger values would overflow in the learner.
_LARGEST_SAMPLE = 1e100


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


def as_poles(value: ArrayLike, least: int, count: int) -> Array:
    """Return `count` stable poles, from at least `least`; the rest are at zero."""
    poles = np.atleast_1d(as_finite(value, "poles")).ravel()
    as_count(len(poles), "the number of poles", at_least=least, at_most=count)
    if np.abs(poles).max() >= 1:
        raise ValueError(
            f"poles must lie inside the unit circle, but they are {poles}. A continuous pole s is "
            "exp(s * h) at the sampling interval h."
        )
    if not np.allclose(np.sort_complex(poles), np.sort_complex(poles.conj()), rtol=1e-12):
        raise ValueError(f"Complex poles must come in conjugate pairs, but they are {poles}.")
    return np.r_[poles, np.zeros(count - len(poles))]


def as_channels(value: ArrayLike | None, count: int) -> Array:
    """Return the indices of the tracked outputs."""
    channels = np.arange(count) if value is None else np.array(value, ndmin=1)
    whole = channels.dtype.kind in "iu" and channels.ndim == 1
    if not whole or not 0 < len(set(channels) & set(range(count))) == len(channels):
        raise ValueError(f"tracked must list outputs from 0 to {count - 1}, not {value!r}.")
    return channels.astype(np.int64)


def as_inputs(
    count: int, u_min: ArrayLike, u_max: ArrayLike, u0: ArrayLike | None, probe: ArrayLike | None
) -> dict[str, Array]:
    """Return the settings of the inputs, by name, with one entry for each input."""

    def each(value: ArrayLike, name: str) -> Array:
        return _as_vector(value, name, count, shared=True).copy()

    low, high = each(u_min, "u_min"), each(u_max, "u_max")
    if not (low < high).all():
        raise ValueError(f"u_min must be below u_max, but they are {low} and {high}.")
    start = np.clip(0.0, low, high) if u0 is None else each(u0, "u0")
    if not (np.isfinite(start) & (low <= start) & (start <= high)).all():
        raise ValueError(f"u0 must be finite and between u_min and u_max, but it is {start}.")
    size = np.where(np.isfinite(high - low), _PROBE_SHARE * (high - low), _PROBE_WITHOUT_RANGE)
    size = size if probe is None else each(probe, "probe")
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f"probe must be finite and above 0, but it is {size}.")
    return {"u_min": low, "u_max": high, "u0": start, "probe": size}


def as_sample(value: ArrayLike, name: str, size: int, *, shared: bool = False) -> Array:
    """Return `size` finite numbers; if `shared`, one number may stand for them all."""
    ready = type(value) is np.ndarray and value.dtype == FLOAT64 and value.shape == (size,)
    array: Any = value if ready else _as_vector(value, name, size, shared=shared)
    if not math.hypot(*array.tolist()) < _LARGEST_SAMPLE:
        check_finite(array, name)
        raise ValueError(f"{name} is {array}, too large to control; has the plant run away?")
    return array


def as_recording(
    ys: ArrayLike, us: ArrayLike, n_outputs: int, n_inputs: int, lags: int
) -> tuple[Array, Array]:
    """Return outputs and inputs with one row for each sample."""
    outputs, inputs = as_finite(ys, "ys", real=True), as_finite(us, "us", real=True)
    outputs, inputs = (a.reshape(-1, 1) if a.ndim < 2 else a for a in (outputs, inputs))
    rows = len(outputs)
    if rows <= lags or (outputs.shape, inputs.shape) != ((rows, n_outputs), (rows, n_inputs)):
        raise ValueError(
            f"ys and us must have shapes (samples, {n_outputs}) and (samples, {n_inputs}) with "
            f"more than {lags} samples, not {np.shape(ys)} and {np.shape(us)}."
        )
    return outputs, inputs


def _as_vector(value: ArrayLike, name: str, size: int, *, shared: bool) -> Array:
    array = as_numbers(value, name, real=True)
    if array.ndim == 0 and (shared or size == 1):
        return array.repeat(size)
    if array.shape != (size,):
        raise ValueError(f"{name} has shape {array.shape}, but it must have {size} entries.")
    return array
