"""The adaptive controller's settings, and their checks."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_finite, as_real
from neurodyn.applications._adaptive.structure import MOST_ORDER
from neurodyn.applications._settings import as_range, as_vector, as_weight
from neurodyn.online import Model, Rule

_PROBE_SHARE, _PROBE_WITHOUT_RANGE = 0.05, 0.1
_MOST_REGRESSORS = 1000


class Settings(NamedTuple):
    """The arguments of `AdaptiveController`."""

    n_outputs: int
    n_inputs: int
    lags: int | None
    Q: Any
    R: Any
    poles: Any
    tracked: Any
    u_min: Any
    u_max: Any
    u0: Any
    probe: Any
    excitation: float
    model: Model | None
    rule: Rule | None

    @property
    def has_learner(self) -> bool:
        """Whether the user has chosen how to learn, which fixes the model's structure."""
        return self.model is not None or self.rule is not None

    @property
    def orders(self) -> range:
        """The numbers of lags that the model may have."""
        p, m, least = self.n_outputs, self.n_inputs, self.lags or 1
        most = least if self.has_learner else max(least, math.ceil(MOST_ORDER / p))
        if self.poles is not None:
            least = max(least, math.ceil((len(self.poles) + m) / (p + m)))
        return range(least, most + 1)

    @property
    def least_samples(self) -> int:
        """The length of the shortest record that is worth fitting."""
        return 4 * (self.orders[0] * (self.n_outputs + self.n_inputs) + 1)


def checked(given: Settings) -> Settings:
    """Return the settings as arrays, with the defaults filled in."""
    p, m = as_count(given.n_outputs, "n_outputs"), as_count(given.n_inputs, "n_inputs")
    lags = None if given.lags is None else as_count(given.lags, "lags")
    as_count((lags or 1) * (p + m), "the size of the state and input", at_most=_MOST_REGRESSORS)
    settings = given._replace(
        n_outputs=p,
        n_inputs=m,
        lags=lags,
        poles=None,
        tracked=_as_channels(given.tracked, p),
        excitation=as_real(given.excitation, "excitation", at_least=0),
        **_as_inputs(m, given.u_min, given.u_max, given.u0, given.probe),
    )
    has_weights = given.Q is not None or given.R is not None
    if given.poles is not None and has_weights:
        raise ValueError("Give poles, or Q and R, not both: each decides the gain.")
    if has_weights:
        Q = as_weight(given.Q, "Q", p, definite=False)
        return settings._replace(Q=Q, R=as_weight(given.R, "R", m, definite=True))
    most = (lags or settings.orders[-1]) * (p + m) - m
    return settings._replace(poles=None if given.poles is None else _as_poles(given.poles, p, most))


def _as_poles(value: ArrayLike, least: int, count: int) -> Array:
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


def _as_channels(value: ArrayLike | None, count: int) -> Array:
    """Return the indices of the tracked outputs."""
    channels = np.arange(count) if value is None else np.array(value, ndmin=1)
    whole = channels.dtype.kind in "iu" and channels.ndim == 1
    if not whole or not 0 < len(set(channels) & set(range(count))) == len(channels):
        raise ValueError(f"tracked must list outputs from 0 to {count - 1}, not {value!r}.")
    return channels.astype(np.int64)


def _as_inputs(
    count: int, u_min: ArrayLike, u_max: ArrayLike, u0: ArrayLike | None, probe: ArrayLike | None
) -> dict[str, Any]:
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
