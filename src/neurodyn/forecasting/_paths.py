"""The state of an ensemble, and the compiled work on its members' paths into the future.

Routines take the state as a handle, and unpack the parts that they need. None is forced inline,
since one large function takes far longer to compile than its parts.
"""

import math
from typing import Any, NamedTuple

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import subroutine
from neurodyn.forecasting._columns import in_scaled_units, in_users_units
from neurodyn.forecasting._engines import EXCHANGE, KEEP
from neurodyn.forecasting._gains import LINE, LOG_LINE, N_SMOOTHERS
from neurodyn.forecasting._margins import Margins, find_bounds, note_errors
from neurodyn.forecasting._members import LINEAR
from neurodyn.forecasting._regressions import Regressions, move_weights, project
from neurodyn.forecasting._scoreboard import (
    EVERYWHERE,
    LONGEST_PIECE,
    N_BANDS,
    Scoreboard,
    band_of,
    combine,
    find_needed,
    reweigh,
    score,
)
from neurodyn.forecasting._smoothers import Smoothers, extrapolate

FORECAST, LOWER, UPPER, LAST_VALUE, LINEAR_MEMBER = range(5)


class State(NamedTuple):
    """All that compiled code works on."""

    columns: Array
    smoothers: Smoothers
    regressions: Regressions
    board: Scoreboard
    margins: Margins
    observed: Array  # a ring like `regressions.past`, of channels alone, with NaN where missing
    paths: Array  # of the next sample
    piece: Array  # the places on a path that are being scored
    errors: Array  # a ring of the one-step errors, with zero where nothing was learnt
    needed: Array  # how far each member is run: a row for all of them, and one for a forecast
    evaluated: Array  # the time of `paths`, if they are known to be up to date
    eager: bool  # the next forecast depends on nothing that is still to come


@subroutine
def finish_paths(
    held: Any, origin: int, paths: Array, ahead: int, needed: Array, moving: bool
) -> None:
    """Finish ``paths[ahead]``: fill the learners' part, and bound what could explode."""
    columns, smoothers, regressions = contents(held)[:3]
    gains, states = smoothers.gains, smoothers.states
    for channel in range(len(states)):
        # Leave room for any trend seen so far.
        column, slope = columns[channel], abs(states[channel, LINE].trend)
        column.bound = 2 * (column.peak + 1) + 4 * slope * (ahead + column.gap + 1)
        most = column.bound + 2 * max(paths[ahead, channel, LOG_LINE], 0.0)
        for k in range(len(gains) if column.positive else 0):
            if gains[k].proportional:
                paths[ahead, channel, k] = min(max(paths[ahead, channel, k], -column.bound), most)
    project(regressions, columns, origin, ahead, paths, needed, moving)


@subroutine
def score_piece(
    held: Any,
    channel: int,
    band: int,
    origin: int,
    paths: Array,
    first: int,
    end: int,
    worth: float,
) -> None:
    """Score ``paths[first:end]``, which lie in one band and have arrived.

    A whole path through the band counts as `worth` independent ones.
    """
    columns, _, _, board, margins, observed, _, piece = contents(held)[:8]
    weights, count = board.weights, 0
    for ahead in range(first, end):
        place = piece[count]
        place.ahead, place.truth = ahead, observed[(origin + ahead) & (len(observed) - 1), channel]
        place.forecast = combine(weights, channel, band, paths, ahead)
        count += place.truth == place.truth
    if count:
        length = 1 << (band - 1) if first else 1
        share = worth * count / length
        score(board, channel, band, paths, piece, count, math.sqrt(length), share)
        note_errors(margins, columns[channel], channel, band, piece, count, share)


@subroutine
def report(held: Any, paths: Array, ahead: int, results: Array, row: int, level: float) -> None:
    """Fill a row of `results` with the combined forecasts, and their bounds if there is room."""
    columns, smoothers, _, board, margins = contents(held)[:5]
    weights, responses = board.weights, smoothers.responses
    for channel in range(paths.shape[1]):
        column = columns[channel]
        horizon = column.gap + ahead
        band = band_of(horizon)
        value = combine(weights, channel, band, paths, ahead)
        if ahead and band > 1:  # ease from one band's weights to the next's
            share = min((horizon + 1) / (1 << (band - 1)) - 1, 0.5) * 2
            before = combine(weights, channel, band - 1, paths, ahead)
            value = before + share * (value - before)
        results[FORECAST, row, channel] = in_users_units(column, value)
        if len(results) > LOWER:
            lower, upper = find_bounds(
                margins, weights, responses, column, channel, horizon, level, value
            )
            results[LOWER, row, channel] = in_users_units(column, lower)
            results[UPPER, row, channel] = in_users_units(column, upper)


@subroutine
def evaluate(held: Any, time: int) -> None:
    """Find every member's forecast of the sample at `time`."""
    state = contents(held)
    extrapolate(state.smoothers, time, state.paths, state.needed[0])
    finish_paths(held, time, state.paths, 0, state.needed[0], False)
    state.evaluated[0] = time if state.eager else -1


@subroutine
def report_next(held: Any, time: int, results: Array, row: int, level: float) -> None:
    """Do `report` for the sample at `time`, whose outside inputs, if any, are in the past."""
    state = contents(held)
    if state.evaluated[0] != time:
        evaluate(held, time)
    report(held, state.paths, 0, results, row, level)


@subroutine
def start_trial(held: Any, origin: int, paths: Array, weights: Array) -> None:
    """Fill the smoothers' part of `paths`, and keep the learners' `weights`."""
    state = contents(held)
    extrapolate(state.smoothers, origin, paths, state.needed[0])
    move_weights(state.regressions, weights, KEEP)


@subroutine
def look_ahead(
    held: Any, origin: int, paths: Array, inputs: Array, results: Array, level: float
) -> None:
    """Fill `paths` under these future `inputs`, which overwrite the oldest past; report them."""
    columns, smoothers, regressions, board = contents(held)[:4]
    past, n_channels, needed, gap = regressions.past, paths.shape[1], contents(held).needed[1], 0
    for channel in range(n_channels):
        gap = max(gap, columns[channel].gap)
    find_needed(board.weights, band_of(gap + max(len(paths) - 1, 0)) + 1, needed)
    needed[LOG_LINE] = EVERYWHERE  # it sets a bound
    if n_channels > 1:  # members look at one another's channels through this one
        needed[N_SMOOTHERS + LINEAR] = EVERYWHERE
    extrapolate(smoothers, origin, paths, needed)
    for ahead in range(len(paths)):
        now, before = (origin + ahead) & (len(past) - 1), (origin + ahead - 1) & (len(past) - 1)
        for k in range(n_channels, len(columns)):
            value = in_scaled_units(columns[k], inputs[ahead, k - n_channels])
            past[now, k] = value if value == value else past[before, k]
        finish_paths(held, origin, paths, ahead, needed, True)
        report(held, paths, ahead, results, ahead, level)


@subroutine
def follow_trial(
    held: Any,
    origin: int,
    paths: Array,
    weights: Array,
    first: int,
    end: int,
    stride: int,
    least_worth: float,
) -> None:
    """Finish and score ``paths[first:end]``, whose samples have arrived, under the kept `weights`.

    Trials start every `stride` samples, and count for less where they overlap.
    """
    columns, _, regressions = contents(held)[:3]
    move_weights(regressions, weights, EXCHANGE)
    for ahead in range(first, end):
        finish_paths(held, origin, paths, ahead, contents(held).needed[0], True)
    move_weights(regressions, weights, EXCHANGE)
    for channel in range(paths.shape[1]):
        start = max(first, 1) if origin >= columns[channel].scored_from else end
        while start < end:
            band = band_of(start)
            stop = min(min(1 << band, start + LONGEST_PIECE), end)
            worth = min(max(stride / (1 << band), least_worth), 1.0)
            score_piece(held, channel, band, origin, paths, start, stop, worth)
            start = stop


@subroutine
def reweigh_all(held: Any) -> None:
    """Bring the weights of every band up to date."""
    board = contents(held).board
    for channel in range(len(board.weights)):
        reweigh(board, channel, N_BANDS)
