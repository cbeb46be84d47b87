"""The state of an ensemble, and the compiled work on its members' paths into the future.

Paths are indexed by the samples ahead, the channel and the member, smoothers first. Routines take
the state as a handle. None is forced inline, since one large function takes far longer to compile
than its parts.
"""

import math
from typing import Any, NamedTuple

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import subroutine
from neurodyn.forecasting._columns import in_scaled_units, in_users_units
from neurodyn.forecasting._intervals import ErrorStatistics, find_bounds, note_errors
from neurodyn.forecasting._learners import LINEAR, Regressions, predict_row
from neurodyn.forecasting._smoothers import (
    LINE,
    LOG_LINE,
    N_SMOOTHERS,
    Smoothers,
    extrapolate,
)
from neurodyn.forecasting._weights import (
    ALL_HORIZONS,
    MemberWeights,
    add_losses,
    band_of,
    combine,
    find_needed,
)

# The kinds of result. An array of results has the first one, the first three, or all.
FORECAST, LOWER, UPPER, LAST_VALUE, LINEAR_MEMBER = range(5)


class EnsembleState(NamedTuple):
    """All that compiled code works on. A ring is indexed by the time, modulo its length."""

    columns: Array
    smoothers: Smoothers
    regressions: Regressions
    mixture: MemberWeights
    intervals: ErrorStatistics
    outliers: Array
    observed: Array  # a ring of the channels, scaled, with NaN for missing samples and outliers
    errors: Array  # a ring of the one-step errors, with zero where nothing was learnt
    paths: Array  # of the next sample
    segment: Array  # the places on a path that are being scored
    all_horizons: Array  # how far each member is run to be scored
    needed: Array  # and how far for a forecast


@subroutine
def predict_members(held: Any, time: int) -> None:
    """Find every member's forecast of the sample at `time`."""
    state = contents(held)
    extrapolate(state.smoothers, state.columns, time, state.paths, state.all_horizons)
    finish_paths(held, time, state.paths, 0, state.all_horizons, False)


@subroutine
def finish_paths(
    held: Any, origin: int, paths: Array, ahead: int, needed: Array, advancing: bool
) -> None:
    """Finish ``paths[ahead]``: fill the learners' part, and bound what could explode."""
    state = contents(held)
    gains, smoothed = state.smoothers.gains, state.smoothers.states
    for channel in range(len(smoothed)):
        # Leave room for any trend seen so far.
        column, slope = state.columns[channel], abs(smoothed[channel, LINE].trend)
        column.bound = 2 * (column.peak + 1) + 4 * slope * (ahead + column.gap + 1)
        most = column.bound + 2 * max(paths[ahead, channel, LOG_LINE], 0.0)
        for k in range(len(gains) if column.positive else 0):
            if gains[k].proportional:
                paths[ahead, channel, k] = min(max(paths[ahead, channel, k], -column.bound), most)
    predict_row(state.regressions, state.columns, origin, ahead, paths, needed, advancing)


@subroutine
def score_segment(
    held: Any,
    channel: int,
    band: int,
    origin: int,
    paths: Array,
    first: int,
    end: int,
    independence: float,
) -> None:
    """Score ``paths[first:end]``, which lie in one band and have arrived.

    A whole path through the band counts as `independence` of a path that overlaps no other.
    """
    state = contents(held)
    observed, segment, count = state.observed, state.segment, 0
    for ahead in range(first, end):
        place = segment[count]
        place.ahead, place.truth = ahead, observed[(origin + ahead) & (len(observed) - 1), channel]
        place.forecast = combine(state.mixture.weights, channel, band, paths, ahead)
        count += place.truth == place.truth
    if count:
        length = 1 << (band - 1) if first else 1
        n_paths = independence * count / length
        add_losses(state.mixture, channel, band, paths, segment, count, math.sqrt(length), n_paths)
        note_errors(state.intervals, state.columns[channel], channel, band, segment, count, n_paths)


@subroutine
def report(held: Any, paths: Array, ahead: int, results: Array, row: int, level: float) -> None:
    """Fill a row of `results` with the combined forecasts, and their bounds if there is room."""
    state = contents(held)
    weights, responses = state.mixture.weights, state.smoothers.responses
    for channel in range(paths.shape[1]):
        column = state.columns[channel]
        horizon = column.gap + ahead
        band = band_of(horizon)
        value = combine(weights, channel, band, paths, ahead)
        if ahead and band > 1:  # ease in from the band before, over the first half of this one
            share = min((horizon + 1) / (1 << (band - 1)) - 1, 0.5) * 2
            before = combine(weights, channel, band - 1, paths, ahead)
            value = before + share * (value - before)
        results[FORECAST, row, channel] = in_users_units(column, value)
        if len(results) > LOWER:
            lower, upper = find_bounds(
                state.intervals, weights, responses, column, channel, horizon, level, value
            )
            results[LOWER, row, channel] = in_users_units(column, lower)
            results[UPPER, row, channel] = in_users_units(column, upper)


@subroutine
def look_ahead(
    held: Any, origin: int, paths: Array, inputs: Array, results: Array, level: float
) -> None:
    """Fill `paths` under these future `inputs`, which overwrite the oldest past; report them."""
    state = contents(held)
    columns, past, needed = state.columns, state.regressions.past, state.needed
    n_channels, gap = paths.shape[1], 0
    for channel in range(n_channels):
        gap = max(gap, columns[channel].gap)
    find_needed(state.mixture.weights, band_of(gap + max(len(paths) - 1, 0)) + 1, needed)
    needed[LOG_LINE] = ALL_HORIZONS  # it sets a bound
    if n_channels > 1:  # members look at one another's channels through this one
        needed[N_SMOOTHERS + LINEAR] = ALL_HORIZONS
    extrapolate(state.smoothers, columns, origin, paths, needed)
    for ahead in range(len(paths)):
        now, before = (origin + ahead) & (len(past) - 1), (origin + ahead - 1) & (len(past) - 1)
        for k in range(n_channels, len(columns)):
            value = in_scaled_units(columns[k], inputs[ahead, k - n_channels])
            past[now, k] = value if value == value else past[before, k]
        finish_paths(held, origin, paths, ahead, needed, True)
        report(held, paths, ahead, results, ahead, level)
