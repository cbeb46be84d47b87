"""Scores of forecasts.

Each takes targets and forecasts of shape (samples,) or (samples, channels), passes over samples
whose target is NaN, and returns a float or one value for each channel. A score that is undefined,
as on a constant series, is NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite


def rmse(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return the root mean squared error.

    Examples
    --------
    >>> rmse([1.0, np.nan, 3.0], [3.0, 0.0, 1.0])
    2.0
    """
    targets, forecasts = _as_pair(y, y_hat)
    return _plain(np.sqrt(_mean(abs(targets - forecasts) ** 2, ~np.isnan(targets))))


def nmse(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return the mean squared error over the variance of `y`: 1 for forecasting the mean.

    Examples
    --------
    >>> nmse([1.0, 3.0], [2.0, 2.0])
    1.0
    """
    targets, forecasts = _as_pair(y, y_hat)
    known = ~np.isnan(targets)
    # Measuring from one of the targets gives a constant series a variance of exactly zero.
    shifted = targets - np.fmax.reduce(targets)
    variance = _mean(abs(shifted - _mean(shifted, known)) ** 2, known)
    return _plain(_ratio(_mean(abs(targets - forecasts) ** 2, known), variance))


def fit_percent(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return ``100 * (1 - sqrt(nmse))``, the fit of MATLAB's ``compare``.

    Examples
    --------
    >>> fit_percent([0.0, 4.0], [1.0, 3.0])
    50.0
    """
    return _plain(100 * (1 - np.sqrt(nmse(y, y_hat))))


def wegstrecke(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None = None) -> Any:
    """Return the share of the path of `y` whose direction was forecast, from -1 to 1.

    `last` is the latest value known when each forecast was made; by default, the target before.

    Examples
    --------
    >>> wegstrecke([0.0, 3.0, 2.0], [0.0, 1.0, 4.0])
    0.5
    """
    moves, forecast_moves, known = _moves(y, y_hat, last)
    return _plain(_ratio(_mean(np.sign(forecast_moves) * moves, known), _mean(abs(moves), known)))


def trefferquote(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None = None) -> Any:
    """Return the percentage of directions forecast rightly; forecasting no move scores half.

    `last` is as in `wegstrecke`.

    Examples
    --------
    >>> trefferquote([0.0, 3.0, 2.0], [0.0, 1.0, 4.0])
    50.0
    """
    moves, forecast_moves, known = _moves(y, y_hat, last)
    return _plain(100 - 50 * _mean(abs(np.sign(forecast_moves) - np.sign(moves)), known))


def _as_pair(
    y: ArrayLike, other: ArrayLike, name: str = "y_hat", *, real: bool = False
) -> tuple[Array, Array]:
    targets, others = as_numbers(y, "y", real=real), as_numbers(other, name, real=real)
    if targets.ndim not in (1, 2) or len(targets) == 0:
        raise ValueError(f"y has shape {targets.shape}, but must be (samples[, channels]).")
    if len(targets) == targets.size == others.size and others.shape[:1] == targets.shape[:1]:
        others = others.reshape(targets.shape)  # a column against a vector
    if others.shape != targets.shape:
        raise ValueError(f"{name} has shape {others.shape}, but y has shape {targets.shape}.")
    check_finite(targets, "y", allow_nan=True)
    return targets, others


def _moves(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None) -> tuple[Array, Array, Array]:
    targets, forecasts = _as_pair(y, y_hat, real=True)
    if last is None:
        before = np.concatenate([np.full_like(targets[:1], np.nan), targets[:-1]])
    else:
        before = _as_pair(targets, last, "last", real=True)[1]
    return targets - before, forecasts - before, ~np.isnan(targets - before)


def _mean(values: Array, known: Array) -> Array:
    return _ratio(np.where(known, values, 0).sum(axis=0), known.sum(axis=0))


def _ratio(numerator: Array, denominator: Array) -> Array:
    return np.where(denominator > 0, numerator / np.where(denominator > 0, denominator, 1), np.nan)


def _plain(score: Array) -> Any:
    return score if np.ndim(score) else float(score)
