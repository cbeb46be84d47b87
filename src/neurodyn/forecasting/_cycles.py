"""Finding the seasons and sinusoids of a series, and their shapes.

Each search asks whether a cycle predicts better than a line and the last samples already do, since
a wandering series shows cycles to any method that compares it with white noise.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import driver

SHORTEST = 12  # fewer samples show no cycle
_SHORTEST_FOR_SINUSOIDS = 72
_ALL_PERIODS = 128  # in a series no longer than this, each period is tried, and one is enough
_MOST_CYCLES = 6
_PEAKS_TRIED = 4
_NEAR = 4.0  # in cycles over the whole series
_CALENDAR = 4, 7, 12, 24, 52, 168
# The logarithms of the odds against a period, before the data are seen.
_CALENDAR_ODDS, _OTHER_ODDS = 2.5, 7.0
_FAR = 8.0  # in median absolute changes, which for Gaussian noise is five deviations
_ROUNDING = 1e-12  # as a share of a sum of squares


class Cycle(NamedTuple):
    """A season or a sinusoid, as learnt from `n_samples`.

    `shape` has a row for the values and one for their logarithms. A season's has an entry for each
    time modulo its whole period. A sinusoid's has the factors of the cosine and of the sine.
    """

    period: float
    is_season: bool
    shape: Array
    n_samples: int

    def at(self, times: Array) -> Array:
        """Return the cycle's part of the series at these times."""
        if self.is_season:
            return self.shape[:, times % int(self.period)]
        return self.shape @ _waves(self.period, times)


def find_cycles(
    series: Array, times: Array, seasons: list[int], longest: int, learnt: Sequence[Cycle] = ()
) -> list[Cycle]:
    """Return the given `seasons`, any others up to `longest`, and sinusoids.

    The rows of `series` are the values and, if they are positive, their logarithms. Seasons that
    were `learnt` before are kept as they are, if they still fit.

    >>> series = np.tile([0, 0, 0, 0, 0, 5, 8], 10) + np.random.default_rng(0).normal(size=70)
    >>> [cycle.period for cycle in find_cycles(series[None], np.arange(70), [], 30)]
    [7]
    """
    n, cycles = len(times), []
    if learnt and _fits(series[0], part := sum(each.at(times) for each in learnt)):
        cycles, series = list(learnt), series - part
    period: float
    given = sorted(set(seasons) - {each.period for each in cycles})
    while len(cycles) < _MOST_CYCLES + len(seasons):
        if given:
            period, is_season = given.pop(0), True
        else:
            found = [int(each.period) for each in cycles if each.is_season]
            period, is_season = _strongest(series[-1], min(longest, n // 2), found)
        if not period:
            break
        if is_season:
            shape = _season_shape(series, times, int(period))
        else:
            shape = _sinusoid_shape(series, times, period)
        cycles.append(Cycle(period, is_season, shape, n))
        if is_season and n <= _ALL_PERIODS and not given:
            break
        series = series - cycles[-1].at(times)
    return cycles


def _fits(series: Array, part: Any) -> bool:
    """Tell whether taking `part` away leaves the series steadier, in its values or its changes."""
    both = np.array([bridged(series), bridged(series - part[0])])
    sizes = [
        abs(each - np.median(each, axis=1)[:, None]).mean(axis=1) for each in (both, np.diff(both))
    ]
    return any(after < 0.999 * before for before, after in sizes)


def bridged(series: Array) -> Array:
    """Return `series` with straight lines across its gaps."""
    if not math.isnan(series @ series):
        return series
    known = series == series
    places = np.flatnonzero(known)
    return (
        np.interp(np.arange(len(series)), places, series[places])
        if len(places)
        else np.zeros(len(known))
    )


def usual_change(changes: Array) -> float:
    """Return the median size of those `changes` that are neither zero nor NaN, or else 0."""
    sizes = abs(changes)
    sizes = sizes[sizes > 0]
    sizes.sort()
    return sizes.item(len(sizes) // 2) if len(sizes) else 0.0


def clipped(changes: Array) -> Array:
    """Return `changes` with spikes and steps cut down to a few times the usual size."""
    limit = _FAR * usual_change(changes)
    return np.minimum(np.maximum(changes, -limit), limit)


def _strongest(series: Array, longest: int, found: list[int]) -> tuple[float, bool]:
    """Return the period with the most evidence, or 0, and whether it is a season's."""
    n, n_lags = len(series), 1 if len(series) < 30 else 2 + min(len(series) // 500, 2)
    if n < SHORTEST:
        return 0, False
    series, rows = bridged(series), np.empty((n_lags + 2, n - n_lags))
    if not _fill_rows(series, 0.75 * _FAR * usual_change(series[1:] - series[:-1]), rows):
        return 0, False
    periods = np.arange(1, max(longest, 1) + 1) if n <= _ALL_PERIODS else _candidates(rows, longest)
    season, evidence, squares = _fit_periods(rows, np.union1d(periods, found) if found else periods)
    if season and 0 in [each % season for each in found]:
        season = 0  # it is only what the last fit left, and nothing that is fainter counts
    if n >= _SHORTEST_FOR_SINUSOIDS and (n > _ALL_PERIODS or season not in _CALENDAR):
        period, left = _likeliest_sinusoid(rows)
        gain = (n - 2 * n_lags - 2) / 2 * math.log(squares / left)
        # Beside a harmonic of a season, it only shows that the season changes in size.
        for each in found:
            if (harmonic := round(each / period)) and n * abs(1 / period - harmonic / each) < _NEAR:
                return season, True
        # The best of n frequencies gains log n by chance, and a few slow swings gain more.
        if gain - math.log(n) - 6 - 8 * period / n > evidence and not (
            season and n * abs(1 / period - 1 / season) < min(1.2 / math.sqrt(gain), 0.25)
        ):
            return period, False
    return season, True


@driver
def _fill_rows(series: Array, limit: float, rows: Array) -> bool:
    """Fill `rows` with a line, and then lags of the series, oldest first, with its changes clipped.

    Tell whether it is more than a straight line.
    """
    (size, n), value, squares = rows.shape, 0.0, 0.0
    slope = 0.0
    for t in range(1, len(series)):
        slope += min(max(series[t] - series[t - 1], -limit), limit) / (len(series) - 1)
    for t in range(len(series)):
        value += min(max(series[t] - series[t - 1], -limit), limit) - slope if t else 0.0
        squares += value * value
        for k in range(size - 1):
            if 0 <= t - k < n:
                rows[k + 1, t - k], rows[0, t - k] = value, t - k - n / 2
    return squares > _ROUNDING * n * limit * limit


def _candidates(rows: Array, longest: int) -> Array:
    """Return 1, a calendar's periods, and those that peaks of the autocorrelation suggest."""
    both = np.array([rows[-1] - rows[-1].mean(), rows[-1] - rows[-2]])
    spectra = np.fft.rfft(both, 1 << (rows.shape[1] + longest).bit_length())
    periods = [np.array([1, *_CALENDAR])]
    for correlation in np.fft.irfft(spectra * spectra.conj())[:, : longest + 2]:
        middle = correlation[1:-1]
        lags = 1 + np.flatnonzero((middle > correlation[:-2]) & (middle >= correlation[2:]))
        peaks = lags[correlation[lags].argsort()[-_PEAKS_TRIED:]]
        periods.append(np.rint(peaks[:, None] / np.arange(1, 7)).ravel())
    tried = np.unique(np.concatenate(periods)).astype(np.int64)
    return tried[(tried >= 1) & (tried <= max(longest, 1))]


def _likeliest_sinusoid(rows: Array) -> tuple[float, float]:
    """Return the period of the sinusoid that best explains the last row, and what it leaves."""
    n, fits = rows.shape[1], []
    size = 4 << (n - 1).bit_length()
    first = 2 * size // n  # anything slower has not been seen to repeat
    detrended = rows[-1] - rows[-1].sum() / n - rows[0] @ rows[-1] / (rows[0] @ rows[0]) * rows[0]
    # A wandering level hides a fast sinusoid from the values, and noise hides a slow one from
    # their changes.
    for spectrum in abs(np.fft.rfft([detrended, rows[-1] - rows[-2]], size)):
        peak = first + 1 + int(spectrum[first + 1 : -1].argmax())
        before, top, after = spectrum[peak - 1 : peak + 2].tolist()
        if top > max(before, after):  # take the top of the parabola through three points
            period = size / (peak + 0.5 * (after - before) / (2 * top - before - after))
            both = np.concatenate([_waves(period, np.arange(n)), rows])
            fits.append((period, _fit_periods(both, np.ones(1, np.int64))[2]))
    return min(fits, key=lambda fit: fit[1], default=(n, rows[-1] @ rows[-1] + 1.0))


def _waves(period: float, times: Array) -> Array:
    angles = 2 * math.pi / period * times
    return np.array([np.cos(angles), np.sin(angles)])


def _fit_periods(rows: Array, periods: Array) -> tuple[int, float, float]:
    """Regress the last row on the others and a mean for each phase, for `periods` from 1 on.

    Return the period with the best odds against 1, or 0; their logarithm; and the squared error
    under 1. The odds come from the Bayes factor under the likeliest variance of the means.
    """
    return _call_fit_periods(rows, rows @ rows.T, periods, np.empty((len(rows) + 1, len(rows))))


@driver
def _call_fit_periods(
    rows: Array, products: Array, periods: Array, work: Array
) -> tuple[int, float, float]:
    (size, n), best, most, plain = rows.shape, 0, 0.0, 0.0
    for period in periods:
        for i in range(size):
            for j in range(i + 1):
                work[i, j] = products[i, j]
        for phase in range(period):
            share = 1.0 / max((n - phase + period - 1) // period, 1)
            for i in range(size):
                total, t = 0.0, phase
                while t < n:
                    total += rows[i, t]
                    t += period
                work[size, i] = total
                for j in range(i + 1):
                    work[i, j] -= share * total * work[size, j]
        for pivot in range(size - 1):  # Gaussian elimination, past any row that adds nothing
            if work[pivot, pivot] > _ROUNDING * products[pivot, pivot]:
                work[pivot, pivot] *= 1 + 1e-8  # lags that fit exactly must not hide a season
                for i in range(pivot + 1, size):
                    for j in range(pivot + 1, i + 1):
                        work[i, j] -= work[i, pivot] * work[j, pivot] / work[pivot, pivot]
        squares = max(work[size - 1, size - 1], _ROUNDING * products[size - 1, size - 1])
        plain, added, freedom = plain or squares, period - 1, n - size
        noise = squares / max(freedom - added, 1)
        # Among many phases, a few spikes that coincide would pass for a season. They would not
        # lower the error of samples that are left out.
        spare = (freedom - added) / freedom if period not in _CALENDAR else 1.0
        if 0 < added < freedom and plain - squares > added * noise and squares < plain * spare**2:
            evidence = freedom / 2 * math.log(plain / freedom / noise)
            evidence -= added / 2 * math.log((plain - squares) / (added * noise))
            evidence -= _CALENDAR_ODDS if period in _CALENDAR else _OTHER_ODDS
            # A real season's evidence grows faster than this.
            evidence -= 1.5 * max(math.log(n / max(_ALL_PERIODS, 8 * period)), 0.0)
            if evidence > most:
                best, most = period, evidence
    return best, most, plain


def _sinusoid_shape(series: Array, times: Array, period: float) -> Array:
    tamed = np.array([clipped(np.diff(bridged(row))).cumsum() for row in series])
    terms = np.vstack([_waves(period, times[1:]), np.vander(times[1:] - times[1], 2).T])
    return np.linalg.lstsq(terms.T, tamed.T, rcond=1e-9)[0][:2].T


def _season_shape(series: Array, times: Array, period: int) -> Array:
    """Return the mean of each phase, with each harmonic shrunk as far as noise could explain it.

    It comes from the changes, so that neither a trend nor a wandering level leaks into it.
    """
    changes, first = series[:, 1:] - series[:, :-1], times[1]
    n_rows, n = changes.shape
    n_cycles = -(-n // period)
    padded = np.full((n_rows, n_cycles * period), np.nan)
    padded[:, :n] = changes
    grid = padded.reshape(n_rows, n_cycles, period)
    known = grid[0] == grid[0]
    counts, ordered, phases = known.sum(axis=0), np.sort(grid, axis=1), np.arange(period)
    medians = (ordered[:, (counts - 1) // 2, phases] + ordered[:, counts // 2, phases]) / 2
    medians[:, counts == 0] = 0.0
    rest = np.where(known, grid - medians[:, None], 0.0)
    for row in rest.reshape(n_rows, -1):
        row[:] = clipped(row)
    means = rest.sum(axis=1) / np.maximum(counts, 1)
    harmonics = np.fft.rfft(medians + means)[:, 1:]
    # What is left lies between the harmonics, and shows how much noise there is near each.
    power = abs(np.fft.fft(((rest - means[:, None]) * known).reshape(n_rows, -1))) ** 2
    between = power.reshape(n_rows, period, n_cycles).sum(axis=2)[:, : period // 2 + 1]
    noise = (between[:, :-1] + between[:, 1:]) / max(2 * (n_cycles - 1) * (n / period) ** 2, 1)
    harmonics *= 1 - noise / np.maximum(np.maximum(abs(harmonics) ** 2, noise), 1e-300)
    angles = -2j * np.pi / period * np.arange(1, period // 2 + 1)
    spectrum = np.zeros((n_rows, period // 2 + 1), complex)
    spectrum[:, 1:] = harmonics * np.exp(angles * (first % period)) / (1 - np.exp(angles))
    return np.fft.irfft(spectrum, period)
