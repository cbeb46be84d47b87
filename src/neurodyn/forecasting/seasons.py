"""Finding what repeats in a series: a season of any shape, and steady tones of any frequency.

Both searches ask whether the pattern predicts better than the last few samples already do, since a
wandering series shows cycles to any method that compares it with white noise. They allow for what
any outside `inputs` explain.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array

_SHORTEST = 12
_MOST_TONES = 10
_FEWEST_LAGS, _MOST_LAGS = 2, 10
_PEAKS_TRIED = 4
_ENOUGH_FOR_TWO_LAGS = 30
# The chance of a false season, times the number of samples. A calendar's periods are likelier.
_LUCK, _CALENDAR_LUCK = 0.004, 0.15
_CALENDAR = (4, 7, 12, 24, 52, 168)
_FEW_PHASES, _LEFT_OUT_EVIDENCE = 12, 9.0  # the latter in units of twice the log-likelihood
_LEAST_GAIN = 0.03  # as a share of the squared error
_ROUNDING = 1e-16  # as a share of the variance


def find_tones(series: Array, inputs: Sequence[Array] = ()) -> list[tuple[float, float]]:
    """Return steady frequencies in cycles a sample, strongest first, each with its uncertainty.

    >>> tones = find_tones(np.sin(np.arange(400) / 5) + np.random.default_rng(0).normal(size=400))
    >>> [round(1 / frequency) for frequency, _ in tones]
    [31]
    """
    n_lags = min(_FEWEST_LAGS + len(series) // 100, _MOST_LAGS)
    n = len(series) - n_lags
    if n < _SHORTEST:
        return []
    target, times = series[n_lags:], np.arange(n)
    lags = [series[lag : lag + n] for lag in range(n_lags)]
    columns = np.array([*lags, np.ones(n), times / n - 0.5, *(each[n_lags:] for each in inputs)])
    innovations = _residual(columns, target)
    tones: list[tuple[float, float]] = []
    floor = _ROUNDING * n * target.var()
    while (
        len(tones) < _MOST_TONES and 2 * len(columns) + 4 < n and innovations @ innovations > floor
    ):
        # The lags hide a slow tone, and without them a wandering level hides a fast one.
        trials = []
        unexplained = [_residual(columns[n_lags:], target), innovations]
        for frequency in map(_strongest_frequency, unexplained):
            angles = 2 * np.pi * frequency * times
            extended = np.vstack([columns, np.cos(angles), np.sin(angles)])
            left = _residual(extended, target)
            trials.append((max(left @ left, floor), frequency, extended, left))
        power, frequency, extended, left = min(trials, key=lambda trial: trial[0])
        evidence = (n - len(extended)) * np.log(innovations @ innovations / power)
        # The best of n frequencies gains 2 log n by luck, and a few slow swings gain more.
        if evidence < 2 * np.log(n) + 9 + 16 / (frequency * n):
            break
        columns, innovations = extended, left
        tones.append((frequency, min(0.25, 1.7 / np.sqrt(evidence)) / n))
    return tones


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
    level = _residual(np.array([np.ones(n), line]), series)
    floor = _ROUNDING * n * series.var()
    if level @ level <= floor:
        return 0
    peaks = [*_correlation_peaks(level, longest), *_correlation_peaks(np.diff(level), longest)]
    periods = {round(peak / parts) for peak in peaks for parts in range(1, 7)}
    periods |= {round(cycles / frequency) for frequency in hints[:3] for cycles in range(1, 4)}
    n_lags = 1 if n < _ENOUGH_FOR_TWO_LAGS else 2
    shifted = [level[first : n - n_lags + first] for first in range(n_lags + 1)]
    rows = np.array([line[n_lags:], *(each[n_lags:] for each in inputs), *shifted])
    spare = n - n_lags - (len(rows) - 1)
    fits = {
        period: _Fit(period, max(_unexplained(rows, period), floor), spare - period)
        for period in sorted({1, *periods, *_CALENDAR})
        if 1 <= period <= min(longest, spare - 1)
    }
    plain = fits.pop(1)
    found = [fit for fit in fits.values() if fit.improves_on(plain)]
    if not found:
        return 0
    best = min(found, key=lambda fit: fit.squares / fit.freedom**2)  # leave-one-out errors
    # A multiple of the season fits as well as the season itself, and must earn its extra entries.
    divisors = (fit for fit in found if best.period % fit.period == 0)
    return next(fit.period for fit in divisors if fit is best or not best.improves_on(fit))


class _Fit(NamedTuple):
    """The sum of squared errors under one period, and its degrees of freedom."""

    period: int
    squares: float
    freedom: int

    def improves_on(self, simpler: "_Fit") -> bool:
        """Tell whether the gain is worth having and, by an F test, beyond luck."""
        left = self.squares / simpler.squares
        if left * simpler.freedom / self.freedom > 1 - _LEAST_GAIN:
            return False
        # Among many phases, a few spikes that chance to coincide would pass the F test alone.
        left_out = left * (simpler.freedom / self.freedom) ** 2
        if self.period > _FEW_PHASES and math.log(left_out) > -_LEFT_OUT_EVIDENCE / simpler.freedom:
            return False
        a, b = self.freedom / 2, (simpler.freedom - self.freedom) / 2
        # A close bound on the tail of the beta distribution, whose series it sums as geometric.
        log_luck = a * math.log(left) + b * math.log1p(-left)
        log_luck += math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
        log_luck -= math.log1p(-left * max((a + b) / (a + 1), 1))
        odds = _CALENDAR_LUCK if self.period in _CALENDAR else _LUCK
        return log_luck < math.log(odds / simpler.freedom)


def _residual(rows: Array, target: Array) -> Array:
    """Return what least squares on `rows` leaves of `target`."""
    gram = rows @ rows.T
    gram.flat[:: len(gram) + 1] += 1e-14 * gram.trace() + 1e-300  # rows may be alike, or zero
    return target - np.linalg.solve(gram, rows @ target) @ rows


def _strongest_frequency(series: Array) -> float:
    n = len(series)
    size = 4 << (n - 1).bit_length()
    spectrum = abs(np.fft.rfft(series, size))
    first = 2 * size // n  # anything slower has not been seen to repeat
    peak = first + int(spectrum[first:].argmax())
    if not first < peak < len(spectrum) - 1:
        return peak / size
    before, top, after = spectrum[peak - 1 : peak + 2]
    return float(peak + 0.5 * (after - before) / (2 * top - before - after)) / size


def _correlation_peaks(series: Array, longest: int) -> list[int]:
    size = 2 << len(series).bit_length()
    correlation = np.fft.irfft(abs(np.fft.rfft(series, size)) ** 2)[: longest + 2]
    middle = correlation[1:-1]
    lags = 1 + np.flatnonzero((middle > correlation[:-2]) & (middle >= correlation[2:]))
    return lags[np.argsort(-correlation[lags])[:_PEAKS_TRIED]].tolist()


def _unexplained(rows: Array, period: int) -> float:
    """Return the squared error of the last row, given the others and a mean for each phase."""
    count, n = rows.shape
    cycles, spare = divmod(n, period)
    sums = rows[:, : n - spare].reshape(count, cycles, period).sum(axis=1)
    sums[:, :spare] += rows[:, n - spare :]
    means = sums / (cycles + (np.arange(period) < spare))
    centred = rows - means[:, None].repeat(cycles + 1, axis=1).reshape(count, -1)[:, :n]
    errors = _residual(centred[:-1], centred[-1])
    return float(errors @ errors)
