"""Finding what repeats in a series: a season of any shape, and steady tones of any frequency.

Both searches ask whether the pattern predicts better than the last few samples already do, since a
wandering series shows cycles to any method that compares it with white noise.
"""

import numpy as np

from neurodyn._checks import Array

_SHORTEST = 12
_MOST_TONES = 10
_FEWEST_LAGS, _MOST_LAGS = 2, 10
_PEAKS_TRIED = 4
_SEASON_EVIDENCE = 9.0  # in units of twice the log-likelihood
_LEAST_GAIN = 0.03  # as a share of the squared error
_ROUNDING = 1e-16  # as a share of the variance


def find_tones(series: Array) -> list[tuple[float, float]]:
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
    columns = np.array([*lags, np.ones(n), times / n - 0.5])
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


def find_season(series: Array, longest: int, hints: list[float]) -> int:
    """Return the whole number of samples after which `series` repeats, or 0 if there is none.

    `hints` are frequencies worth a look.

    >>> noise = np.random.default_rng(0).normal(size=70)
    >>> find_season(np.tile([0, 0, 0, 0, 0, 5, 8], 10) + noise, 30, [])
    7
    """
    n, longest = len(series), min(longest, (len(series) - 2) // 2)
    if n < _SHORTEST:
        return 0
    level = _residual(np.array([np.ones(n), np.arange(n) / n - 0.5]), series)
    floor = _ROUNDING * series.var()
    if level.var() <= floor:
        return 0
    peaks = [*_correlation_peaks(level, longest), *_correlation_peaks(np.diff(level), longest)]
    periods = {round(peak / parts) for peak in peaks for parts in range(1, 7)}
    periods |= {round(cycles / frequency) for frequency in hints[:3] for cycles in range(1, 4)}
    costs = {p: max(_cost(level, p), floor) for p in sorted(periods) if 2 <= p <= longest}
    if not costs:
        return 0
    best = min(costs, key=costs.__getitem__)
    # A multiple of the season fits as well as the season itself, and must earn its extra entries.
    for period in [p for p in costs if best % p == 0]:
        if n * np.log(costs[period] / costs[best]) < _SEASON_EVIDENCE + 3 * np.sqrt(best - period):
            gain = np.log(max(_cost(level, 1), floor) / costs[period])
            return period if gain > max(_SEASON_EVIDENCE / n, _LEAST_GAIN) else 0
    return 0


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


def _cost(series: Array, period: int) -> float:
    """Return the leave-one-out error of a mean for each phase, plus a trend and two lags."""
    phases = np.arange(len(series) - 2) % period
    counts = np.bincount(phases)
    now, *others = (
        part - (np.bincount(phases, part) / counts)[phases]
        for part in [series[2:], series[1:-1], series[:-2], np.linspace(-1, 1, len(phases))]
    )
    errors = _residual(np.array(others), now)
    return float(np.mean((errors * (counts / (counts - 1))[phases]) ** 2))
