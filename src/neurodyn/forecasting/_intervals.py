"""The combined forecast's past errors, and the intervals that they give.

An interval's half-width is the product of three things: the size of recent one-step errors, their
growth with the horizon, and a quantile of errors over their expected size. Errors are measured
between values, their square roots or their logarithms, whichever makes them most nearly constant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import records
from neurodyn.forecasting._weights import LEAST_SIZE, LONGEST_BACKTEST, N_BANDS, OUTLYING, mean_gain

TRANSFORMS = "values", "roots", "logs"
_VALUES, _ROOTS, _LOGS = range(3)
_KNEE = 0.01  # as a share of the mean, added before a root or logarithm
_WIDEST_LOG = 4.0
_FARTHEST_ZERO = 1e3  # in scaled units; from further away, every transform is a straight line
_TRANSFORM_COST = 0.5  # the log-likelihood that one must gain over the values themselves
_TRANSFORM_MEMORY, _SIZE_MEMORY, _HISTOGRAM_MEMORY, _VOLATILITY_MEMORY = 300.0, 100.0, 500.0, 12.0
_RECENCY, _FEWEST_ERRORS = 3.0, 4
_OUTLYING_PATH = 3.0  # a path further out than this many sizes has met a change in the series
_ASSUMED_PATHS = 6.0  # the growth that the members' gains imply counts as so many backtests
_INFLATION, _TREND_INFLATION = 1.3, 3.0  # of that growth, which takes each member to be right
_CELLS_PER_OCTAVE, _OCTAVES_BELOW, _N_CELLS = 8, 8, 128
_ASSUMED_ERRORS = 8.0

_ONE_STEP = {
    "error": float,  # the mean absolute error, after the transform
    "recent": float,  # likewise, with a short memory
    "last": float,
    "relative": float,  # the mean of the plain error over the size that the transform implies
    "log_unit": float,  # the mean logarithm of that size
}


class ErrorStatistics(NamedTuple):
    """What is known of the combined forecast's errors.

    In `bands`, ``growth`` is the error over that of one step, from ``n_paths`` independent paths.
    """

    one_step: Array  # (channels, transforms)
    bands: Array  # (channels, bands)
    histograms: Array  # (channels, 2, cells): the logarithm of error over size, at one step or more


def start_intervals(n_channels: int) -> ErrorStatistics:
    """Return the statistics of no error."""
    edges = 2.0 ** (np.arange(1, _N_CELLS + 1) / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
    # Until errors arrive, they are taken to follow Student's t with four degrees of freedom.
    assumed = np.diff(edges * (6 + edges**2) / (4 + edges**2) ** 1.5, prepend=0.0)
    return ErrorStatistics(
        one_step=records((n_channels, len(TRANSFORMS)), **_ONE_STEP),
        bands=records((n_channels, N_BANDS), growth=float, n_paths=float),
        histograms=np.tile(_ASSUMED_ERRORS * assumed, (n_channels, 2, 1)),
    )


@subroutine
def note_errors(
    statistics: ErrorStatistics,
    column: Any,
    channel: int,
    band: int,
    segment: Array,
    count: int,
    n_paths: float,
) -> None:
    """Record the first `count` errors in `segment`, which count as `n_paths` independent paths."""
    one_step, bands, histograms = statistics.one_step, statistics.bands, statistics.histograms
    own, n_errors = bands[channel, band], bands[channel, 0].n_paths
    chosen = _best_transform(one_step, n_errors, column, channel)
    unit = one_step[channel, chosen].error
    if band and (n_errors < _FEWEST_ERRORS or unit <= LEAST_SIZE):
        return
    expected = own.growth * unit if band else _one_step_size(one_step[channel, chosen])
    most = math.inf
    if band:
        most = _OUTLYING_PATH * unit * max(max(own.growth, bands[channel, band - 1].growth), 1.0)
    mean = 0.0
    for k in range(count):
        segment[k].error = _distance(segment[k].truth, segment[k].forecast, chosen, column.zero)
        mean += segment[k].error / count
    if mean <= most and own.n_paths > (1 if band else 0):
        # Many places on one path tell more of the distribution than one does.
        far, n_new = min(band, 1), n_paths * math.sqrt(count)
        for cell in range(_N_CELLS):
            kept = histograms[channel, far, cell] * (1 - n_new / _HISTOGRAM_MEMORY)
            histograms[channel, far, cell] = kept if kept > 1e-100 else 0.0  # subnormals are slow
        for k in range(count):
            cell = _cell_of(segment[k].error / max(expected, LEAST_SIZE))
            histograms[channel, far, cell] += n_new / count
    if band:
        growth = min(mean, most) / unit
        own.growth += mean_gain(n_paths, own.n_paths, 2.0, _SIZE_MEMORY) * (growth - own.growth)
    else:
        for transform in range(_n_transforms(column)):
            sizes = one_step[channel, transform]
            _note_one_step(sizes, transform, column.zero, segment[0], n_errors)
    own.n_paths += n_paths


@subroutine
def find_bounds(
    statistics: ErrorStatistics,
    weights: Array,
    responses: Array,
    column: Any,
    channel: int,
    ahead: int,
    level: float,
    value: float,
) -> tuple[float, float]:
    """Return the bounds of a forecast `value` this far `ahead`, which hold with chance `level`."""
    bands, histograms = statistics.bands, statistics.histograms
    if not bands[channel, 0].n_paths:
        return -math.inf, math.inf
    transform = _best_transform(statistics.one_step, bands[channel, 0].n_paths, column, channel)
    sizes = statistics.one_step[channel, transform]
    width = _one_step_size(sizes) * _quantile(histograms, channel, 0, level)
    unit = sizes.error * _quantile(histograms, channel, 1, level) if ahead else 0.0
    # Walk from the middle of one band to the next, on straight lines between logarithmic axes.
    middle, growth, band = 1.0, 1.0, 0
    while middle < ahead + 1:
        next_middle = 2 * middle - 0.5 if band else 2.0
        band = min(band + 1, N_BANDS - 1)
        # Each sample on the way adds its error's response to the variance.
        response = _response(weights, responses, channel, band, (middle + next_middle) / 2)
        added = _INFLATION * (next_middle - middle) * response * response
        growth = math.sqrt(growth * growth + added)
        measured = bands[channel, band]
        if measured.n_paths and next_middle < LONGEST_BACKTEST:  # take a weighted geometric mean
            share = measured.n_paths / (measured.n_paths + _ASSUMED_PATHS)
            growth *= (measured.growth / growth) ** share
        growth = max(growth, LEAST_SIZE)
        if unit * growth > width > 0:  # a width never shrinks with the horizon
            progress = min(math.log((ahead + 1) / middle) / math.log(next_middle / middle), 1.0)
            width *= (unit * growth / width) ** progress
        middle = next_middle
    if transform == _LOGS:
        width = min(width, -column.zero * _WIDEST_LOG)
    centre = _transformed(value, transform, column.zero)
    lower = _restored(centre - width, transform, column.zero)
    upper = _restored(centre + width, transform, column.zero)
    return min(lower, value), max(upper, value)


@subroutine
def _response(weights: Array, responses: Array, channel: int, band: int, lag: float) -> float:
    """Return the share of an error that stays in the forecast `lag` samples later."""
    total = 0.0
    for member in range(weights.shape[2]):
        own = responses[channel, member]
        total += weights[channel, band, member] * (
            own.level + _TREND_INFLATION * own.trend * lag / (1 + own.damping * lag)
        )
    return total


@subroutine
def _note_one_step(own: Any, transform: int, zero: float, place: Any, count: float) -> None:
    size = _distance(place.truth, place.forecast, transform, zero)
    if count > _FEWEST_ERRORS and own.error > LEAST_SIZE:
        size = min(size, OUTLYING * max(_one_step_size(own), own.last))
    own.last = size
    own.error += mean_gain(1.0, count, _RECENCY, _SIZE_MEMORY) * (size - own.error)
    own.recent += mean_gain(1.0, count, _RECENCY, _VOLATILITY_MEMORY) * (size - own.recent)
    # Errors are taken to grow as the forecast to the power 0, 1/2 or 1.
    log_unit = transform / 2 * math.log(_ratio(place.forecast, zero)) if transform else 0.0
    relative = abs(place.truth - place.forecast) * math.exp(-log_unit)
    gain = mean_gain(1.0, count, _RECENCY, _TRANSFORM_MEMORY)
    own.relative += gain * (relative - own.relative)
    own.log_unit += gain * (log_unit - own.log_unit)


@subroutine
def _n_transforms(column: Any) -> int:
    """Roots need a series that has never been negative, and logarithms a positive one."""
    if column.n_zeros < 0 or not -_FARTHEST_ZERO < column.zero < 0:
        return _VALUES + 1
    return _ROOTS + 1 if column.n_zeros else _LOGS + 1


@subroutine
def _best_transform(one_step: Array, count: float, column: Any, channel: int) -> int:
    """Return the transform under which the one-step errors are likeliest, by Laplace's law."""
    best, least = _VALUES, math.inf
    for transform in range(_n_transforms(column)):
        own = one_step[channel, transform]
        cost = min(count, _TRANSFORM_MEMORY) * (math.log(own.relative + LEAST_SIZE) + own.log_unit)
        cost += _TRANSFORM_COST if transform else 0.0
        if cost < least:
            best, least = transform, cost
    return best


@subroutine
def _one_step_size(own: Any) -> float:
    return 0.4 * own.error + 0.6 * own.recent


@subroutine
def _ratio(value: float, zero: float) -> float:
    """Return a value over the mean, in the user's units, kept away from zero."""
    return max(1 - value / zero, 0.0) + _KNEE


@subroutine
def _transformed(value: float, transform: int, zero: float) -> float:
    """Apply a transform, scaled to have a slope of one at the mean."""
    if transform == _VALUES:
        return value
    ratio = _ratio(value, zero)
    return -zero * (math.log(ratio) if transform == _LOGS else 2 * math.sqrt(ratio))


@subroutine
def _restored(value: float, transform: int, zero: float) -> float:
    if transform == _VALUES:
        return value
    root = max(value / -zero / 2, 0.0)
    ratio = math.exp(value / -zero) if transform == _LOGS else root * root
    return zero - zero * max(ratio - _KNEE, 0.0)


@subroutine
def _distance(truth: float, forecast: float, transform: int, zero: float) -> float:
    return abs(_transformed(truth, transform, zero) - _transformed(forecast, transform, zero))


@subroutine
def _cell_of(ratio: float) -> int:
    cell = _CELLS_PER_OCTAVE * (math.log2(max(ratio, 1e-100)) + _OCTAVES_BELOW)
    return int(min(cell, _N_CELLS - 1.0)) if cell > 0 else 0


@subroutine
def _quantile(histograms: Array, channel: int, far: int, level: float) -> float:
    beyond = 0.0
    for cell in range(_N_CELLS):
        beyond += (1 - level) * histograms[channel, far, cell]
    cell = _N_CELLS - 1
    while cell and histograms[channel, far, cell] < beyond:
        beyond -= histograms[channel, far, cell]
        cell -= 1
    last = histograms[channel, far, cell]
    place = cell + 1 - (beyond / last if last > beyond else 1.0)
    return 2.0 ** (place / _CELLS_PER_OCTAVE - _OCTAVES_BELOW)
