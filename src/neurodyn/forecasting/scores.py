"""Scores of forecasts.

Each takes targets and forecasts of shape (samples,) or (samples, channels), passes over samples
whose target is NaN, and returns a float or one value for each channel. A score that is undefined,
as on a constant series, is NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_numbers, check_finite

Places = tuple[Array, ...]


def rmse(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return the root mean squared error.

    Examples
    --------
    >>> rmse([1.0, np.nan, 3.0], [3.0, 0.0, 1.0])
    2.0
    """
    targets, forecasts = _as_pair(y, y_hat)
    return _plain(np.sqrt(_mean_square(targets - forecasts, _missing(targets))))


def nmse(y: ArrayLike, y_hat: ArrayLike) -> Any:
    """Return the mean squared error over the variance of `y`: 1 for forecasting the mean.

    Examples
    --------
    >>> nmse([1.0, 3.0], [2.0, 2.0])
    1.0
    """
    targets, forecasts = _as_pair(y, y_hat)
    missing = _missing(targets)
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
    earned = _dot(directions, moves)
    return _plain(_ratio(earned, np.abs(moves, out=moves).sum(axis=0)))


def trefferquote(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None = None) -> Any:
    """Return the percentage of directions forecast rightly; forecasting no move scores half.

    `last` is as in `wegstrecke`.

    Examples
    --------
    >>> trefferquote([0.0, 3.0, 2.0], [0.0, 1.0, 4.0])
    50.0
    """
    moves, directions, missing = _moves(y, y_hat, last)
    directions -= np.sign(moves)
    return _plain(100 - 50 * _mean(np.abs(directions, out=directions), missing))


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


def _moves(y: ArrayLike, y_hat: ArrayLike, last: ArrayLike | None) -> tuple[Array, Array, Places]:
    """Return the moves, the signs of those forecast, and where the former are missing."""
    targets, forecasts = _as_pair(y, y_hat, real=True)
    if last is None:
        targets, forecasts, before = targets[1:], forecasts[1:], targets[:-1]
    else:
        before = _as_pair(targets, last, "last", real=True)[1]
    moves = targets - before
    return moves, np.sign(forecasts - before), _missing(moves)


def _missing(values: Array) -> Places:
    """Return indices, which are far quicker to write through than a mask when they are few."""
    return np.isnan(values).nonzero()


def _mean(values: Array, missing: Places) -> Any:
    """Return the mean of the values that are not missing, and overwrite the rest with zero."""
    values[missing] = 0
    return _ratio(values.sum(axis=0), _count_known(values, missing))


def _mean_square(values: Array, missing: Places) -> Any:
    """Like `_mean`, of the squared magnitudes."""
    values[missing] = 0
    return _ratio(_dot(values.conj(), values).real, _count_known(values, missing))


def _dot(a: Array, b: Array) -> Any:
    return np.einsum("i...,i...->...", a, b)  # BLAS would wake its threads


def _count_known(values: Array, missing: Places) -> Any:
    if values.ndim == 1:
        return len(values) - len(missing[0])
    return len(values) - np.bincount(missing[1], minlength=values.shape[1])


def _ratio(numerator: Any, denominator: Any) -> Any:
    if isinstance(denominator, np.ndarray):
        return numerator / np.where(denominator > 0, denominator, np.nan)
    return numerator / denominator if denominator > 0 else np.nan


def _plain(score: Any) -> Any:
    return score if isinstance(score, np.ndarray) else float(score)
