"""Checks of the adaptive controller's own settings."""

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite
from neurodyn.applications._settings import as_range, as_vector

_PROBE_SHARE, _PROBE_WITHOUT_RANGE = 0.05, 0.1


def as_poles(value: ArrayLike, least: int, count: int) -> Array:
    """Return from `least` to `count` stable poles."""
    poles = np.atleast_1d(as_finite(value, "poles")).ravel()
    as_count(len(poles), "the number of poles", at_least=least, at_most=count)
    if np.abs(poles).max() >= 1:
        raise ValueError(
            f"poles must lie inside the unit circle, but they are {poles}. A continuous pole s is "
            "exp(s * h) at the sampling interval h."
        )
    if not np.allclose(np.sort_complex(poles), np.sort_complex(poles.conj()), rtol=1e-12):
        raise ValueError(f"Complex poles must come in conjugate pairs, but they are {poles}.")
    return poles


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
        return as_vector(value, name, count, shared=True)

    low, high = as_range(u_min, u_max, "u", count)
    start = np.clip(0.0, low, high) if u0 is None else each(u0, "u0")
    if not (np.isfinite(start) & (low <= start) & (start <= high)).all():
        raise ValueError(f"u0 must be finite and between u_min and u_max, but it is {start}.")
    size = np.where(np.isfinite(high - low), _PROBE_SHARE * (high - low), _PROBE_WITHOUT_RANGE)
    size = size if probe is None else each(probe, "probe")
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f"probe must be finite and above 0, but it is {size}.")
    return {"u_min": low, "u_max": high, "u0": start, "probe": size}
