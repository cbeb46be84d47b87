"""Finding what repeats in a series: a season of any shape, and sinusoids of any frequency.

Both searches ask whether the pattern predicts better than the last few samples already do, since a
wandering series shows cycles to any method that compares it with white noise. They allow for what
any outside `inputs` explain.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled
from neurodyn._native.vectors import copy
from neurodyn.forecasting._analysis.least_squares import (
    MATRIX,
    VECTOR,
    GrowingFit,
    centre_phases,
    take_out,
)

_SPECTRUM, _PERIODS = array_type(complex, 1), array_type(int, 1)
_SHORTEST = 12
_MOST_SINUSOIDS = 10
_FEWEST_LAGS, _MOST_LAGS = 2, 10
_PEAKS_TRIED = 4
_ENOUGH_FOR_TWO_LAGS = 30
# The chance of a false season, times the number of samples. A calendar's periods are likelier.
_CHANCE, _CALENDAR_CHANCE = 0.004, 0.15
_CALENDAR = (4, 7, 12, 24, 52, 168)
_FEW_PHASES, _LEFT_OUT_EVIDENCE = 12, 9.0  # the latter in units of twice the log-likelihood
_LEAST_GAIN = 0.03  # as a share of the squared error
_ROUNDING = 1e-16  # as a share of the variance


def find_sinusoids(series: Array, inputs: Sequence[Array] = ()) -> list[tuple[float, float]]:
    """Return steady frequencies in cycles a sample, strongest first, each with its uncertainty.

    >>> series = np.sin(np.arange(400) / 5) + np.random.default_rng(0).normal(size=400)
    >>> [round(1 / frequency) for frequency, _ in find_sinusoids(series)]
    [31]
    """
    n_lags = min(_FEWEST_LAGS + len(series) // 100, _MOST_LAGS)
    n = len(series) - n_lags
    if n < _SHORTEST:
        return []
    target, size = series[n_lags:], 4 << (n - 1).bit_length()
    fixed = np.array([np.ones(n), np.arange(n) / n - 0.5, *(each[n_lags:] for each in inputs)])
    lags = np.array([series[lag : lag + n] for lag in range(n_lags)])
    # The lags hide a slow sinusoid, and without them a wandering level hides a fast one.
    plain = GrowingFit(target, fixed, 2 * _MOST_SINUSOIDS)
    full = GrowingFit(target, np.concatenate([fixed, lags]), 2 * _MOST_SINUSOIDS)
    strongest = compiled(_strongest_sinusoid, _SPECTRUM, MATRIX)
    found: list[tuple[float, float]] = []
    floor = _ROUNDING * _scatter(target)
    while len(found) < _MOST_SINUSOIDS and 2 * full.size + 4 < n and full.squares > floor:
        candidates = []
        for spectrum in np.fft.rfft([plain.residual, full.residual], size):
            waves = np.empty((2, n))
            candidates.append((strongest(spectrum, waves), waves, full.attempt(waves)))
        frequency, waves, extension = min(candidates, key=lambda each: each[2].squares)
        # This is twice the logarithm of the likelihood ratio.
        evidence = (n - full.size - 2) * math.log(full.squares / max(extension.squares, floor))
        # The best of n frequencies gains 2 log n by chance, and a few slow swings gain more.
        if evidence < 2 * math.log(n) + 9 + 16 / (frequency * n):
            break
        full.accept(extension)
        plain.accept(plain.attempt(waves))
        found.append((frequency, min(0.25, 1.7 / math.sqrt(evidence)) / n))
    return found


def find_season(
    series: Array, longest: int, hints: list[float], inputs: Sequence[Array] = ()
) -> int:
    """Return the whole number of samples after which `series` repeats, or 0 if there is none.

    `hints` are frequencies worth a look.

    >>> noise = np.random.default_rng(0).normal(size=70)
    >>> find_season(np.tile([0, 0, 0, 0, 0, 5, 8], 10) + noise, 30, [])
    7
    """
    n, longest = len(series), min(longest, len(series) // 2)
    if n < _SHORTEST:
        return 0
    line = np.arange(n) / n - 0.5
    detrended = GrowingFit(series, np.array([np.ones(n), line])).residual
    floor = _ROUNDING * _scatter(series)
    if detrended @ detrended <= floor:
        return 0
    peaks = _correlation_peaks(detrended, longest)
    periods = {round(peak / parts) for peak in peaks for parts in range(1, 7)}
    periods |= {round(cycles / frequency) for frequency in hints[:3] for cycles in range(1, 4)}
    n_lags = 1 if n < _ENOUGH_FOR_TWO_LAGS else 2
    shifted = [detrended[first : n - n_lags + first] for first in range(n_lags + 1)]
    rows = np.array([line[n_lags:], *(each[n_lags:] for each in inputs), *shifted])
    spare = n - n_lags - (len(rows) - 1)
    tried = sorted(
        each for each in {1, *periods, *_CALENDAR} if 1 <= each <= min(longest, spare - 1)
    )
    squares = np.empty(len(tried))
    fit_periods = compiled(_fit_periods, MATRIX, _PERIODS, MATRIX, VECTOR, VECTOR)
    fit_periods(rows, np.array(tried, int), np.empty_like(rows), np.empty(n), squares)
    fits = {
        period: _Period(period, max(left, floor), spare - period)
        for period, left in zip(tried, squares.tolist(), strict=True)
    }
    plain = fits.pop(1)
    found = [fit for fit in fits.values() if fit.improves_on(plain)]
    if not found:
        return 0
    best = min(found, key=lambda fit: fit.squares / fit.freedom**2)  # leave-one-out errors
    # A multiple of the season fits as well as the season itself, and must earn its extra entries.
    divisors = (fit for fit in found if best.period % fit.period == 0)
    return next(fit.period for fit in divisors if fit is best or not best.improves_on(fit))


class _Period(NamedTuple):
    """The sum of squared errors under one period, and its degrees of freedom."""

    period: int
    squares: float
    freedom: int

    def improves_on(self, simpler: "_Period") -> bool:
        """Tell whether the gain is worth having and, by an F test, beyond chance."""
        ratio = self.squares / simpler.squares
        if ratio * simpler.freedom / self.freedom > 1 - _LEAST_GAIN:
            return False
        # Among many phases, a few spikes that coincide would pass the F test alone, so the
        # leave-one-out error must fall too.
        left_out = ratio * (simpler.freedom / self.freedom) ** 2
        if self.period > _FEW_PHASES and math.log(left_out) > -_LEFT_OUT_EVIDENCE / simpler.freedom:
            return False
        a, b = self.freedom / 2, (simpler.freedom - self.freedom) / 2
        # A close bound on the tail of the beta distribution, whose series it sums as geometric.
        log_p_value = a * math.log(ratio) + b * math.log1p(-ratio)
        log_p_value += math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
        log_p_value -= math.log1p(-ratio * max((a + b) / (a + 1), 1))
        chance = _CALENDAR_CHANCE if self.period in _CALENDAR else _CHANCE
        return log_p_value < math.log(chance / simpler.freedom)


def _scatter(series: Array) -> float:
    centred = series - series.sum() / len(series)
    return float(centred @ centred)


def _strongest_sinusoid(spectrum: Array, waves: Array) -> float:
    """Return the frequency of the highest peak, and fill `waves` with its cosine and sine."""
    size, n = 2 * (len(spectrum) - 1), waves.shape[1]
    first = 2 * size // n  # anything slower has not been seen to repeat
    peak, most = first, 0.0
    for k in range(first, len(spectrum)):
        power = spectrum[k].real * spectrum[k].real + spectrum[k].imag * spectrum[k].imag
        if power > most:
            peak, most = k, power
    frequency = peak / size
    if first < peak < len(spectrum) - 1:  # take the top of the parabola through three points
        before, top, after = abs(spectrum[peak - 1]), abs(spectrum[peak]), abs(spectrum[peak + 1])
        frequency += 0.5 * (after - before) / (2 * top - before - after) / size
    cos, sin = math.cos(2 * math.pi * frequency), math.sin(2 * math.pi * frequency)
    x, y = 1.0, 0.0
    for t in range(n):
        waves[0, t], waves[1, t] = x, y
        x, y = cos * x - sin * y, sin * x + cos * y
    return frequency


def _correlation_peaks(series: Array, longest: int) -> list[int]:
    """Return the lags of the highest peaks in the autocorrelations of `series` and its changes."""
    both = np.zeros((2, 1 << (len(series) + longest).bit_length()))
    both[0, : len(series)], both[1, 1 : len(series)] = series, series[1:] - series[:-1]
    spectra, peaks = np.fft.rfft(both), []
    for correlation in np.fft.irfft(spectra * spectra.conj())[:, : longest + 2]:
        middle = correlation[1:-1]
        lags = 1 + ((middle > correlation[:-2]) & (middle >= correlation[2:])).nonzero()[0]
        peaks += lags[correlation[lags].argsort()[-_PEAKS_TRIED:]].tolist()
    return peaks


def _fit_periods(rows: Array, periods: Array, work: Array, sums: Array, squares: Array) -> None:
    """Find the squared error of the last row, given the others and a mean for each phase."""
    for k in range(len(periods)):
        for row in range(len(rows)):
            copy(work[row], rows[row], rows.shape[1])
            centre_phases(work[row], periods[k], sums)
        squares[k] = take_out(work[:0], work[:-1], work[-1])
