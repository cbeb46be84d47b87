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
    return _plain(np.sqrt(_mean_square(targets - forecasts, np.isnan(targets))))


def nmse(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return the mean squared error over the variance of `y`: 1 for forecasting the mean.

    Examples
    --------
    >>> nmse([1.0, 3.0], [2.0, 2.0])
    1.0
    """
    targets, forecasts = _as_pair(y, y_hat)
    missing = np.isnan(targets)
    # Measuring from one of the targets gives a constant series a variance of exactly zero.
    shifted = targets - np.fmax.reduce(targets)
    shifted -= _mean(shifted, missing)
    return _plain(
        _ratio(_mean_square(targets - forecasts, missing), _mean_square(shifted, missing))
    )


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
    moves, directions, missing = _moves(y, y_hat, last)
    moves[missing] = directions[missing] = 0
    return _plain(_ratio(_sum(directions * moves), _sum(abs(moves))))


def trefferquote(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None = None) -> Any:
    """Return the percentage of directions forecast rightly; forecasting no move scores half.

    `last` is as in `wegstrecke`.

    Examples
    --------
    >>> trefferquote([0.0, 3.0, 2.0], [0.0, 1.0, 4.0])
    50.0
    """
    moves, directions, missing = _moves(y, y_hat, last)
    return _plain(100 - 50 * _mean(abs(directions - np.sign(moves)), missing))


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
    """Return the moves, the signs of those forecast, and where the former are missing."""
    targets, forecasts = _as_pair(y, y_hat, real=True)
    if last is None:
        targets, forecasts, before = targets[1:], forecasts[1:], targets[:-1]
    else:
        before = _as_pair(targets, last, "last", real=True)[1]
    moves = targets - before
    return moves, np.sign(forecasts - before), np.isnan(moves)


def _mean(values: Array, missing: Array) -> Any:
    """Return the mean of the values that are not `missing`, and overwrite the rest with zero."""
    values[missing] = 0
    return _ratio(_sum(values), len(values) - _sum(missing.astype(int)))


def _mean_square(values: Array, missing: Array) -> Any:
    return _mean((values.conj() * values).real, missing)


def _sum(values: Array) -> Any:
    return np.einsum("i...->...", values)  # `sum` is slow across short rows


def _ratio(numerator: Any, denominator: Any) -> Any:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _plain(score: Any) -> Any:
    return score if isinstance(score, np.ndarray) else float(score)
