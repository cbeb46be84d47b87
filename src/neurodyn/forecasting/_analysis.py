"""What the recent rows show: units, seasons, sinusoids, leading channels and nonlinearity.

The searches for a season and for sinusoids ask whether the pattern predicts better than the last
few samples already do, since a wandering series shows cycles to any method that compares it with
white noise. They allow for what any outside inputs explain.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import driver, subroutine
from neurodyn._native.vectors import add_scaled, copy, copy_scaled, dot, energy
from neurodyn._signals.scaling import mean_and_deviation
from neurodyn.forecasting._columns import ColumnPlan, Plan, scaled
from neurodyn.forecasting._learners import FEW_CHANNELS
from neurodyn.forecasting._outliers import recurs, without_spikes, without_steps

_MOST_LEADERS = 3
_LEAD_LAGS = 4
_FEWEST_RECURRING = 5
_SAMPLES_PER_INPUT = 20

# The searches for seasons and sinusoids.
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

# The test for nonlinearity.
_PAIRED, _TRIPLED = 6, 3  # so many leading variables are multiplied by the others
_SIZE_MEMORY, _WORST_ERROR = 8, 2.5  # the latter in recent mean absolute errors
_CHANCE_SCORE = 4.0  # the squared score that one term in twenty reaches by chance
_LEAST_NONLINEAR_GAIN = 0.01  # as a share of the squared error

_DEPENDENT = 1e-14  # a row adds nothing if less than this share of its energy, or of 1, is new


def make_plan(rows: Array, n_channels: int, season: int | None, longest_season: int) -> Plan:
    """Plan for the channels and then the inputs in `rows`. A `season` of None is searched for."""
    columns = np.ascontiguousarray(rows.T)
    plan, usual = map(list, zip(*map(_measure, columns), strict=True))
    clean = np.array([scaled(column, each) for column, each in zip(usual, plan, strict=True)])
    inputs = _as_regressors(clean[n_channels:])
    for k, own in enumerate(plan[:n_channels]):
        if own.scale and season != 0:
            plan[k] = _with_cycles(own, clean[k], columns[k], inputs, season, longest_season)
    for k, leaders in enumerate(_find_leaders(clean[:n_channels], plan)):
        plan[k] = plan[k]._replace(leaders=leaders)
    return tuple(plan)


def _measure(column: Array) -> tuple[ColumnPlan, Array]:
    """Return the units of `column`, and the column without its spikes unless it is sparse."""
    known = column[column == column]
    if not known.size or (least := known.min()) == known.max():
        return ColumnPlan(offset=float(known[0]) if known.size else 0.0), column
    sparse = 2 * np.count_nonzero(known[1:] == known[:-1]) > len(known) - 1
    column = column if sparse else without_spikes(column)
    usual = column[column == column]
    usual = usual if np.count_nonzero(usual != usual[0]) else known
    offset, scale = map(float, mean_and_deviation(usual))
    changes = (usual[1:] / 2 - usual[:-1] / 2) / (scale or 1.0) * 2  # halves cannot overflow
    roughness = max(math.sqrt(changes @ changes / len(changes)), 1e-6)
    return ColumnPlan(offset, scale, roughness, bool(sparse), positive=bool(least > 0)), column


def _as_regressors(inputs: Array) -> list[Array]:
    """Return the inputs as they are and a sample late, if there are samples enough to fit them."""
    if not len(inputs) or inputs.shape[1] < _SAMPLES_PER_INPUT * len(inputs):
        return []
    return [*inputs, *np.hstack([inputs[:, :1], inputs[:, :-1]])]


def _with_cycles(
    plan: ColumnPlan,
    clean: Array,
    column: Array,
    inputs: list[Array],
    season: int | None,
    longest: int,
) -> ColumnPlan:
    clean = clean if plan.sparse else without_steps(clean)
    found = find_sinusoids(clean, inputs)
    if season is None:
        hints = [frequency for frequency, _ in found]
        season = _season_despite_spikes(scaled(column, plan), clean, longest, hints, inputs)
    elif len(column) < season + 2:
        season = 0
    frequencies = []
    for frequency, uncertainty in found:
        harmonic = round(frequency * season) / season if season else 0.0
        frequencies.append(harmonic if abs(frequency - harmonic) < uncertainty else frequency)
    return plan._replace(season=season, sinusoids=tuple(dict.fromkeys(frequencies)))


def _season_despite_spikes(
    spiky: Array, clean: Array, longest: int, hints: list[float], inputs: list[Array]
) -> int:
    """Return the season of `clean`, unless what looked like outliers comes round regularly."""
    season = find_season(clean, longest, hints, inputs)
    if np.array_equal(spiky, clean) or not (other := find_season(spiky, longest, hints, inputs)):
        return season
    recurring = recurs(spiky, clean, other)[spiky != clean]
    # A few spikes may line up by chance, so it takes more of them to overturn a season.
    enough = _FEWEST_RECURRING if season and other % season else 0
    return other if recurring.mean() > 0.5 and recurring.sum() >= enough else season


def _find_leaders(channels: Array, plan: list[ColumnPlan]) -> list[tuple[int, ...]]:
    """Return, for each channel, the others whose innovations come before its own."""
    count, n = channels.shape
    if count <= FEW_CHANNELS:
        return [tuple(k for k in range(count) if k != channel) for channel in range(count)]
    if n <= 4 * _LEAD_LAGS:
        return [()] * count
    innovations = np.empty((count, n - _LEAD_LAGS))
    for k, channel in enumerate(channels):
        rest = channel.copy()
        # Channels that only share a season would seem to lead one another.
        if 0 < 2 * plan[k].season <= n:
            _call_centre_phases(rest, plan[k].season)
        past = np.array([rest[lag : n - _LEAD_LAGS + lag] for lag in range(_LEAD_LAGS)])
        innovations[k] = GrowingFit(rest[_LEAD_LAGS:], past).residual
    innovations /= np.maximum(np.linalg.norm(innovations, axis=1, keepdims=True), 1e-12)
    strength = np.zeros((count, count))  # the largest squared correlation at any lag
    for lag in range(1, _LEAD_LAGS + 1):
        np.maximum(strength, (innovations[:, lag:] @ innovations[:, :-lag].T) ** 2, out=strength)
    np.fill_diagonal(strength, 0.0)
    by_chance = (4 * np.log(count) + 10) / n
    return [
        tuple(sorted(int(k) for k in np.argsort(-row)[:_MOST_LEADERS] if row[k] > by_chance))
        for row in strength
    ]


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
    found: list[tuple[float, float]] = []
    floor = _ROUNDING * n * target.var()
    while len(found) < _MOST_SINUSOIDS and 2 * full.size + 4 < n and full.squares > floor:
        candidates = []
        for spectrum in np.fft.rfft([plain.residual, full.residual], size):
            waves = np.empty((2, n))
            candidates.append((_strongest_sinusoid(spectrum, waves), waves, full.attempt(waves)))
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
    floor = _ROUNDING * n * series.var()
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
    _fit_periods(rows, np.array(tried, int), np.empty_like(rows), squares)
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


@driver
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


@driver
def _fit_periods(rows: Array, periods: Array, work: Array, squares: Array) -> None:
    """Find the squared error of the last row, given the others and a mean for each phase."""
    for k in range(len(periods)):
        for row in range(len(rows)):
            copy(work[row], rows[row], rows.shape[1])
            _centre_phases(work[row], periods[k])
        squares[k] = _take_out(work[:0], work[:-1], work[-1])


def nonlinearity_evidence(
    past: Array, errors: Array, channel: int, season: int, places: Array, first: int, end: int
) -> float:
    """Return the evidence that products of some variables explain errors from `first` to `end`.

    Networks cost about twice as much as all the other members, so they run only where this score
    test finds some. Chance gives more than 1 once in a hundred times. `past` and `errors` are
    rings, and `places` holds each variable's column and lag, the likeliest first.
    """
    n, terms = end - first, _terms(len(places))
    if n < 4 * len(places):
        return 0.0
    # What is left of a season is a function of the past too, but not one for networks to learn.
    period = season if 0 < 2 * season <= n else 1
    work = np.empty((len(places) + 3, n))  # a constant, the variables, the errors and one term
    _gather(past, errors, channel, first, places, work)
    _call_centre_phases(work[-2], period)
    total = _add_scores(terms, work, n - len(places) - period)
    critical_value = 0.8 * len(terms) ** 0.7  # fitted to simulations of linear series
    return (total - _LEAST_NONLINEAR_GAIN * n) / critical_value


@functools.cache
def _terms(count: int) -> Array:
    """Return the three factors of each term. Factor 0 is the constant."""
    variables = range(1, count + 1)
    pairs = [(0, i, j) for i in variables for j in variables if i == j or i < min(j, _PAIRED + 1)]
    triples = itertools.combinations_with_replacement(variables[:_TRIPLED], 3)
    return np.array([*pairs, *triples, *((i, i, i) for i in variables[_TRIPLED:])])


@driver
def _gather(
    past: Array, errors: Array, channel: int, first: int, places: Array, work: Array
) -> None:
    """Fill `work` with a constant, the variables, and the errors over their size at the time."""
    n, mask, size = work.shape[1], len(past) - 1, 0.0
    for k in range(len(places)):
        column, start = places[k, 0], first - places[k, 1]
        for t in range(n):
            work[k + 1, t] = past[(start + t) & mask, column]
    for t in range(n):
        error = errors[(first + t) & mask, channel]
        size += (abs(error) - size) / min(t + 1, _SIZE_MEMORY)
        work[0, t] = 1.0
        work[-2, t] = min(max(error / (size + 1e-100), -_WORST_ERROR), _WORST_ERROR)


@driver
def _add_scores(terms: Array, work: Array, freedom: int) -> float:
    """Add up how far each term's squared score is beyond chance: one strong term, or many weak."""
    basis, residual, term, n, total = work[:-2], work[-2], work[-1], work.shape[1], 0.0
    # Neighbouring samples are alike. Made orthogonal, they are a level, a slope, a curvature...
    variance = _take_out(basis[:0], basis, residual) / max(freedom, 1)
    for k in range(len(terms)):
        a, b, c = basis[terms[k, 0]], basis[terms[k, 1]], basis[terms[k, 2]]
        for t in range(n):
            term[t] = a[t] * b[t] * c[t]
        _project_out(basis, term)
        product = dot(term, residual, n)
        total += max(product * product / (variance * energy(term, n) + 1e-20) - _CHANCE_SCORE, 0.0)
    return total


class Extension(NamedTuple):
    """Further orthonormal rows for a fit, the residual that they leave, and its sum of squares."""

    squares: float
    rows: Array
    residual: Array


class GrowingFit:
    """The `residual` of a target after least squares on `size` rows, with room for `spare` more.

    The searches try hundreds of small fits, each of which would cost several calls to NumPy.
    """

    def __init__(self, target: Array, rows: Array, spare: int = 0) -> None:
        self._basis = np.empty((len(rows) + spare, len(target)))
        self.size, self.residual = 0, target
        self.accept(self.attempt(rows))

    def attempt(self, rows: Array) -> Extension:
        """Return what these rows would do for the fit."""
        rows, residual = rows.copy(), self.residual.copy()
        return Extension(_call_take_out(self._basis[: self.size], rows, residual), rows, residual)

    def accept(self, extension: Extension) -> None:
        """Make an attempt part of the fit."""
        self.squares, rows, self.residual = extension
        self._basis[self.size : self.size + len(rows)] = rows
        self.size += len(rows)


@subroutine
def _take_out(basis: Array, rows: Array, target: Array) -> float:
    """Make `rows` orthonormal, to `basis` too, and take them out of `target`; return its energy."""
    n = len(target)
    for k in range(len(rows)):
        row = rows[k]
        before = max(energy(row, n), 1.0)
        _project_out(basis, row)
        _project_out(rows[:k], row)
        after = energy(row, n)
        copy_scaled(row, 1 / math.sqrt(after) if after > _DEPENDENT * before else 0.0, row, n)
    _project_out(rows, target)
    return energy(target, n)


@subroutine
def _project_out(basis: Array, row: Array) -> None:
    """Remove from `row` its part along each of the orthonormal rows of `basis`."""
    for k in range(len(basis)):
        add_scaled(row, -dot(basis[k], row, len(row)), basis[k], len(row))


@subroutine
def _centre_phases(row: Array, period: int) -> None:
    """Remove from `row` the mean of each phase of `period`."""
    for phase in range(period):
        times, total = range(phase, len(row), period), 0.0
        for t in times:
            total += row[t]
        mean = total / len(times)
        for t in times:
            row[t] -= mean


_call_take_out, _call_centre_phases = driver(_take_out), driver(_centre_phases)
