"""How a model does on a record: its errors, and whether they hold anything more to learn."""

from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.forecasting.scores import fit_percent, rmse

_NORMAL_99 = 2.576


class Comparison(NamedTuple):
    """Signals of shape (samples, outputs). The first `n_init` samples are not scored.

    `linear` is None if the model is its own baseline, or if the baseline blew up.
    """

    names: tuple[str, ...]
    sample_time: float | None
    n_init: int
    measured: Array
    simulated: Array
    linear: Array | None

    def rmse(self, simulated: Array | None = None) -> Array:
        """Return each output's root mean square error: the model's, or that of `simulated`."""
        simulated = self.simulated if simulated is None else simulated
        return rmse(self.measured[self.n_init :], simulated[self.n_init :])

    def summary(self) -> str:
        """Return a line of scores for each output."""

        def scores(simulated: Array) -> list[str]:
            fits = fit_percent(self.measured[self.n_init :], simulated[self.n_init :])
            pairs = zip(self.rmse(simulated), fits, strict=True)
            return [f"RMSE {error:.4g}, fit {fit:.2f}%" for error, fit in pairs]

        lines = [f"  {n}: {s}" for n, s in zip(self.names, scores(self.simulated), strict=True)]
        if self.linear is not None:
            pairs = zip(lines, scores(self.linear), strict=True)
            lines = [f"{line} (linear baseline: {rival})" for line, rival in pairs]
        return "\n".join(lines)


class Residuals(NamedTuple):
    """Correlations of the residuals, and the bands that hold 99% of those that are chance.

    Attributes
    ----------
    autocorrelation : ndarray, shape (lags + 1, outputs)
    whiteness_band : ndarray, shape (outputs,)
    input_correlation : ndarray, shape (2 lags + 1, inputs, outputs)
        Of the residual at k with the input at ``k - lag``, for lags from ``-lags`` to ``lags``.
        Positive lags point to dynamics that the model missed, and negative ones to feedback.
    input_band : ndarray, shape (inputs, outputs)
        By Bartlett's formula, which allows for colour in both signals.
    """

    autocorrelation: Array
    whiteness_band: Array
    input_correlation: Array
    input_band: Array


def correlate_residuals(u: Array, errors: Array, lags: int) -> Residuals:
    """Return the correlations of `errors`, in which NaN marks a missing sample."""
    counts = np.isfinite(errors).sum(axis=0)
    inputs, errors = _unit_length(u), _unit_length(errors)

    def own(signal: Array) -> Array:
        return np.array(
            [(signal[lag:] * signal[: len(u) - lag]).sum(axis=0) for lag in range(lags + 1)]
        )

    earlier = [inputs[: len(u) - lag].T @ errors[lag:] for lag in range(lags + 1)]
    later = [inputs[lag:].T @ errors[: len(u) - lag] for lag in range(lags, 0, -1)]
    spread = (1 + 2 * own(inputs)[1:].T @ own(errors)[1:]).clip(0) / len(u)
    bands = _NORMAL_99 / np.sqrt(counts), _NORMAL_99 * np.sqrt(spread)
    return Residuals(own(errors), bands[0], np.array(later + earlier), bands[1])


def _unit_length(signal: Array) -> Array:
    centred = np.nan_to_num(signal - np.nanmean(signal, axis=0))
    lengths = np.linalg.norm(centred, axis=0)
    return centred / np.where(lengths > 0, lengths, 1.0)
