"""The compiled loop over samples, which forecasts, judges and learns each one.

All that a forecast depends on stands once for each *track*. The first follows the samples. The
others branch off it and then feed on their own forecasts: backtests, which start again at fixed
times and are scored as samples arrive, and a last one for the user's forecasts.
"""

import math
import sys
from typing import Any, NamedTuple

from neurodyn._checks import Array
from neurodyn._native.calls import call_bound
from neurodyn._native.handles import contents
from neurodyn._native.jit import strict_routine, subroutine
from neurodyn._native.lanes import reals
from neurodyn._native.vectors import padded
from neurodyn.forecasting._learners import (
    ADVANCE,
    FIRST_NETWORK,
    LEARN,
    LINEAR,
    PREDICT,
    SMOOTHERS,
    gather,
)
from neurodyn.forecasting._mixture import (
    GAUSSIAN_SIZE,
    combine,
    fade,
    note_size,
    quantile,
    reweigh,
    score,
)
from neurodyn.forecasting._outliers import (
    NEW_LEVEL,
    NEW_PHASE,
    OUTLYING,
    STRAY,
    STUCK,
    USUAL,
    judge,
    recurring_row,
)
from neurodyn.forecasting._plan import LARGEST
from neurodyn.forecasting._smoothers import predict_bank, reweigh_bank, update_bank
from neurodyn.online import DIVERGED as ENGINE_DIVERGED
from neurodyn.online import absorb

GOING, OUT_OF_RANGE, DIVERGED = range(3)
# The kinds of result. An array of results has the first one, the first three, or all.
FORECAST, LOWER, UPPER, LAST_VALUE, LINEAR_MEMBER, ANOMALY = range(6)

_FEWEST_ERRORS = 5.0  # before there is a usual size of error
_RECENT_MEMORY, _RECENCY = 12.0, 4.0
_TRIAL = 300.0  # over the number of errors, the log-odds against learners that have seen so few
_DOUBT = 24.0  # with so few errors to go by, a surprise must be twice as large
_CALM = 0.1  # with errors so much smaller than expected, the filters hurry to forget
_REWEIGHINGS, _LONGEST_STRIDE = 16, 8  # the weights are renewed less often as errors add up
_MOST_CYCLES = 100.0  # that a steady shape averages
_FARTHEST_SEEN = 6.0  # in deviations: networks see a surprise that is no farther out
PATIENCE = 32  # samples out of range before new units are due
_MAX = sys.float_info.max

# A column's units for networks and inputs, and what becomes of values beyond its `bound`.
COLUMN = {"offset": float, "scale": float, "bound": float, "watched": bool, "n_beyond": int}
# What is known of a channel, before its first sample.
FIRST_STATE = {
    "unit": 0.0,
    **{"latest": math.nan, "least": math.inf, "most": -math.inf},  # in that unit
    "last_value": math.nan,  # in the user's units
    "positive": True,
    "age": 0,  # the samples learnt
    "n_zeros": 0,  # or -1 after a negative value
    **{"n_errors": 0.0, "log_values": 0.0, "n_unweighed": 0},  # for the filters' likelihoods
    **{"recent_size": GAUSSIAN_SIZE, "recent_smooth_size": GAUSSIAN_SIZE, "anomaly": math.nan},
    # The rest are for `judge`.
    **{"jump": 0.0, "last_shift": 0.0, "shift_rate": 0.5, "usual_run": 0.0},
    **{"n_repeats": 0, "n_surprises": 0, "is_stuck": False},
}
CHANNEL: dict[str, type] = {
    **dict.fromkeys(["first_term", "n_terms", "n_members"], int),
    "first_limit": float,  # on errors, until they have a usual size
    **{name: type(value) for name, value in FIRST_STATE.items()},
}
TRACK_STATE = {
    "horizon": int,  # the samples since the last that it learnt
    "centre": float,  # the first value, and all level shifts since
    "jump": float,  # a surprise that is taken for a shift until the next sample tells
    "is_sized": bool,  # it has seen errors enough to know their size
}
# What a track expects of a channel's next sample.
OUTLOOK = {
    **TRACK_STATE,
    **dict.fromkeys(["effect", "log_effect"], float),  # of the outside inputs
    **dict.fromkeys(["smooth", "seasonal", "deviation", "log_share"], float),  # from the filters
    **dict.fromkeys(["forecast", "band", "usual", "width"], float),  # from the mixture
    **dict.fromkeys(["target", "noise"], float),  # for the learners; NaN if they are to learn none
}
# A season has one term, and a sinusoid two. Each is `value` times a `row` of the filters' shapes.
TERM = {
    **dict.fromkeys(["first_row", "season", "learnt_from", "learnt_until", "row"], int),
    **dict.fromkeys(["period", "phase", "agility", "value", "step", "gain"], float),
}
LEARNER: dict[str, type] = {
    **dict.fromkeys(["member", "first_tap", "first_target", "end"], int),
    "forgetting": float,
}


class State(NamedTuple):
    """All that compiled code works on. A ring is indexed by the time, modulo its length."""

    backtests: Array  # their lengths
    columns: Array
    channels: Array
    terms: Array
    shapes: Array  # (all cycles' rows, filters)
    effects: Array  # (channels, values and logarithms, the first of the `taps`)
    taps: Array
    learners: Array  # the regressions come first
    engines: Array  # (learners, tracks): addresses, or 0
    covariances: Array  # of each regression, in the factors that `absorb` takes
    diagonals: Array
    priors: Array  # (channels, members)
    bands: Array  # (channels, bands)
    losses: Array  # (channels, bands, members)
    weights: Array  # likewise
    histograms: Array  # (channels, the next sample and later ones, bins)
    errors: Array  # a ring for each channel
    banks: Array  # (tracks, channels, rows, filters)
    past: Array  # a ring of rows for each track
    coefficients: Array  # (tracks, regressions, taps)
    outlooks: Array  # (tracks, channels)
    forecasts: Array  # (tracks, channels, members)
    work: Array  # each learner's inputs; then rows for a backtest's, targets, outputs and gains
    status: Array


def run_rows(
    held: Any,
    time: int,
    rows: Array,
    first: int,
    end: int,
    results: Array,
    level: float,
    is_future: bool,
    train_engines: bool,
) -> tuple[int, int]:
    """Take ``rows[first:end]`` from `time`; return the next row and the status.

    `results` is indexed by kind, row and channel. The rows of the future change only the last
    track, and only their inputs are read.
    """
    for row in range(first, end):
        now = time + row - first
        status = _take_row(held, now, rows, row, results, level, is_future, train_engines)
        if status != GOING:
            return row + 1, status
    return end, GOING


@subroutine
def _take_row(
    held: Any,
    time: int,
    rows: Array,
    row: int,
    results: Array,
    level: float,
    is_future: bool,
    train_engines: bool,
) -> int:
    state, status = contents(held), GOING
    columns, past, n_channels = state.columns, state.past, len(state.channels)
    first = len(past) - 1 if is_future else 0
    mask = past.shape[1] - 1
    for k in range(len(state.terms)):
        _turn(state.terms[k], time)
    for track in range(len(past) - 1 - (not is_future), first - 1, -1):
        if row == 0 if is_future else track and time % state.backtests[track - 1] == 0:
            _branch(held, track)
        is_needed = track == first
        for k in range(n_channels):
            is_needed |= state.outlooks[track, k].is_sized
        if not is_needed:
            continue
        for k in range(n_channels, len(columns)):  # an unfit input keeps its last value
            value = _standardized(columns[k], rows[row, k])
            is_fit = abs(value) <= columns[k].bound
            past[track, time & mask, k] = value if is_fit else past[track, (time - 1) & mask, k]
        _predict(held, track, time)
    for k in range(n_channels):
        _report(held, first, k, results, row, level)
        if not is_future:
            _take_sample(held, k, time, rows[row, k])
        if len(results) > ANOMALY:
            results[ANOMALY, row, k] = state.channels[k].anomaly
    if is_future:
        return status
    for k in range(len(columns)):
        column = columns[k]
        is_stuck = k < n_channels and state.channels[k].is_stuck
        if column.watched and rows[row, k] == rows[row, k] and not is_stuck:
            is_beyond = abs(_standardized(column, rows[row, k])) > column.bound
            if is_beyond:
                column.n_beyond = max(column.n_beyond, 0) + 1
            else:  # after a spell out of range, it counts up to zero as the taps fill again
                column.n_beyond = (
                    -past.shape[1] if column.n_beyond > 1 else min(column.n_beyond + 1, 0)
                )
            if column.n_beyond == (PATIENCE if column.scale else 1):
                status = OUT_OF_RANGE
    return DIVERGED if _learn(held, time, train_engines) else status


@subroutine
def _turn(term: Any, time: int) -> None:
    """Set a term for `time`. A shape gains nothing from the samples that it was fitted to."""
    term.gain = term.period / min(time - term.learnt_from + term.period, _MOST_CYCLES * term.period)
    term.gain *= time >= term.learnt_until
    if term.season:
        term.row, term.value, term.step = term.first_row + time % term.season, 1.0, 1.0
    else:
        term.row, term.value = term.first_row, math.cos(math.tau / term.period * time - term.phase)
        term.step = 2 * term.value / term.period


@subroutine
def _branch(held: Any, track: int) -> None:
    """Make a track a copy of the first."""
    state = contents(held)
    _copy(reals(state.banks[track]), reals(state.banks[0]))
    _copy(reals(state.past[track]), reals(state.past[0]))
    _copy(reals(state.coefficients[track]), reals(state.coefficients[0]))
    for k in range(len(state.channels)):
        state.outlooks[track, k] = state.outlooks[0, k]


@subroutine
def _copy(to: Array, source: Array) -> None:
    for k in range(len(to)):
        to[k] = source[k]


@subroutine
def _predict(held: Any, track: int, time: int) -> None:
    """Find a track's outlook for `time`, and take it for the sample until one is learnt."""
    state = contents(held)
    past, outlooks, forecasts = state.past[track], state.outlooks[track], state.forecasts[track]
    channels, columns, effects, work = state.channels, state.columns, state.effects, state.work
    spare, mask = len(state.learners), len(past) - 1
    gather(state.taps[: effects.shape[2]], past, time, work[spare])
    for k in range(len(channels)):
        channel, outlook = channels[k], outlooks[k]
        outlook.effect = _dot(effects[k, 0], work[spare])
        outlook.log_effect = _dot(effects[k, 1], work[spare])
        terms = state.terms[channel.first_term :]
        predict_bank(state.banks[track, k], state.shapes, terms, channel, outlook, track == 0)
        for member in range(forecasts.shape[1]):
            forecasts[k, member] = outlook.smooth + outlook.jump
    for k in range(len(state.learners)):
        learner = state.learners[k]
        n_taps = learner.first_target - learner.first_tap
        n_outputs = learner.end - learner.first_target
        x, outputs = work[spare if track else k][:n_taps], work[spare + 2][:n_outputs]
        gather(state.taps[learner.first_tap : learner.first_target], past, time, x)
        if learner.member >= FIRST_NETWORK:
            targets = work[spare + 1][:n_outputs]
            for output in range(n_outputs):
                targets[output] = math.nan
            task = PREDICT if state.engines[k, track] == state.engines[k, 0] else ADVANCE
            call_bound(state.engines[k, track], task, x, targets, outputs, state.status)
        for output in range(n_outputs):
            tap = state.taps[learner.first_target + output]
            channel, outlook = channels[tap.column], outlooks[tap.column]
            column = columns[tap.column]
            if learner.member < FIRST_NETWORK:
                value = _dot(x, state.coefficients[track, k]) + outlook.seasonal + outlook.centre
                value += past[(time - 1) & mask, len(columns) + tap.column] + outlook.jump
            elif channel.unit and column.n_beyond <= 0:
                value = outputs[output] / tap.gain + tap.shift
                value = column.offset / channel.unit + column.scale / channel.unit * value
            else:
                continue
            usual, room = forecasts[tap.column, SMOOTHERS], (channel.most - channel.least) / 2
            least, most = min(usual, channel.least) - room, max(usual, channel.most) + room
            if value == value and room >= 0:
                forecasts[tap.column, learner.member] = min(max(value, least), most)
    for k in range(len(channels)):
        channel, outlook = channels[k], outlooks[k]
        combine(state.bands[k], state.weights[k], outlook, forecasts[k][: channel.n_members])
        if outlook.horizon == 0:  # the next sample is likely to be as rough as the last few
            outlook.width = (outlook.usual + channel.recent_size * outlook.deviation) / 2
        expected = outlook.forecast - outlook.jump
        past[time & mask, len(columns) + k] = expected - outlook.seasonal - outlook.centre
        value = _standardized(columns[k], outlook.forecast * channel.unit)
        past[time & mask, k] = min(max(value, -columns[k].bound), columns[k].bound)
        outlook.horizon += 1


@subroutine
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@subroutine
def _report(held: Any, track: int, k: int, results: Array, row: int, level: float) -> None:
    state = contents(held)
    channel, outlook = state.channels[k], state.outlooks[track, k]
    is_still = channel.is_stuck or channel.least == channel.most
    middle = channel.latest if is_still else outlook.forecast
    results[FORECAST, row, k] = channel.last_value if is_still else _in_users_units(channel, middle)
    if len(results) > LOWER:
        half = outlook.width * quantile(state.histograms[k, int(outlook.horizon > 1)], level)
        below = above = half = half * (1 + 2.0 / max(channel.n_errors, 1.0)) * (not is_still)
        if outlook.log_share and middle > 0:  # errors in proportion reach further up than down
            ratio = math.exp(min(half / middle, 3.0))
            below += outlook.log_share * (middle - middle / ratio - half)
            above += outlook.log_share * max(middle * ratio - middle - half, 0.0)
        forecast = results[FORECAST, row, k]
        results[LOWER, row, k] = _in_users_units(channel, middle - below) if half else forecast
        results[UPPER, row, k] = _in_users_units(channel, middle + above) if half else forecast
    if len(results) > LAST_VALUE:
        results[LAST_VALUE, row, k] = channel.last_value
        results[LINEAR_MEMBER, row, k] = _in_users_units(channel, state.forecasts[track, k, LINEAR])


@subroutine
def _take_sample(held: Any, k: int, time: int, sample: float) -> None:
    """Judge a channel's sample, put it in the past, and let the filters learn it."""
    state = contents(held)
    channel, outlook, column = state.channels[k], state.outlooks[0, k], state.columns[k]
    errors, latest = state.errors[k], state.past[0, time & (state.past.shape[1] - 1)]
    terms = state.terms[channel.first_term : channel.first_term + channel.n_terms]
    outlook.target = outlook.noise = channel.anomaly = math.nan
    errors[time & (len(errors) - 1)] = 0.0
    if sample != sample:
        return
    channel.unit, channel.last_value = channel.unit or abs(sample), sample
    value = min(max(sample / (channel.unit or 1.0), -LARGEST), LARGEST)
    # The filters judge. Where the learners do far better, large errors teach them the most.
    miss, error = value - outlook.smooth, value - outlook.forecast + outlook.jump
    limit, row, is_first = channel.first_limit, -1, channel.most < channel.least
    if outlook.is_sized:
        recent = max(channel.recent_size, channel.recent_smooth_size) * outlook.deviation
        limit = OUTLYING * max(outlook.usual, recent) * (1 + _DOUBT / channel.n_errors)
        if abs(miss) > limit / 2:
            row = recurring_row(terms, errors, time, miss, outlook.horizon - 1)
    verdict = judge(channel, value, 0.0 if is_first else miss, limit, row >= 0)
    errors[time & (len(errors) - 1)] = 0.0 if is_first else error if verdict == USUAL else miss
    channel.anomaly = abs(error) / outlook.width * GAUSSIAN_SIZE if outlook.is_sized else 0.0
    if outlook.is_sized and verdict != STUCK and verdict != NEW_PHASE:
        _score_tracks(held, k, value, error, verdict == USUAL)

    seen = _standardized(column, sample)
    if verdict != STUCK and abs(seen) <= (column.bound if verdict == USUAL else _FARTHEST_SEEN):
        latest[k], outlook.target = seen, seen if 0 <= column.n_beyond <= 1 else math.nan
    outlook.jump = channel.jump if channel.shift_rate > 0.5 else 0.0
    steady = value if verdict == USUAL and not is_first else outlook.smooth
    latest[len(state.columns) + k] = steady - outlook.seasonal - outlook.centre
    if verdict >= STRAY:
        return
    was_positive, channel.positive = channel.positive, channel.positive and value > 0
    channel.n_zeros = -1 if value < 0 or channel.n_zeros < 0 else channel.n_zeros + (value == 0)
    channel.least, channel.most = min(channel.least, value), max(channel.most, value)
    bank, new_level = state.banks[0, k], is_first or verdict == NEW_LEVEL
    update_bank(bank, state.shapes, terms, channel, outlook, value, new_level, row)
    if new_level:
        outlook.centre += miss
    elif verdict == USUAL and outlook.is_sized and outlook.horizon == 1:
        outlook.noise = max(outlook.usual / GAUSSIAN_SIZE, abs(error) / 3) ** 2
    outlook.horizon, outlook.is_sized = 0, channel.n_errors >= _FEWEST_ERRORS
    _renew_weights(held, k, is_first or was_positive != channel.positive)


@subroutine
def _score_tracks(held: Any, k: int, value: float, error: float, is_usual: bool) -> None:
    """Score the forecasts of a sample. Backtests are spared surprises and level shifts."""
    state = contents(held)
    channel, outlook = state.channels[k], state.outlooks[0, k]
    # In a series that mostly stands still, only the moves show how large errors can be.
    if channel.n_repeats and abs(error) < outlook.usual:
        note_size(state.histograms[k, 0], abs(error) / outlook.width, 1.0)
        return
    for track in range(len(state.past) - 1 if is_usual else 1):
        own, forecasts = state.outlooks[track, k], state.forecasts[track, k][: channel.n_members]
        if own.is_sized and (own.horizon > 1 or not track):
            shifted = value - outlook.centre + own.centre
            score(state.bands[k], state.losses[k], state.histograms[k], own, forecasts, shifted)
    size = min(abs(error), OUTLYING * outlook.usual) / outlook.deviation
    channel.recent_size += (size - channel.recent_size) / _RECENT_MEMORY
    size = min(abs(value - outlook.smooth) / outlook.deviation, 3.0)
    channel.recent_smooth_size += (size - channel.recent_smooth_size) / _RECENT_MEMORY


@subroutine
def _renew_weights(held: Any, k: int, is_due: bool) -> None:
    state = contents(held)
    channel = state.channels[k]
    is_due |= channel.n_unweighed >= min(channel.n_errors / _REWEIGHINGS, _LONGEST_STRIDE)
    if is_due:
        # The first errors were made by members that knew little, so they fade as the past grows.
        channel.age += channel.n_unweighed
        fade(state.bands[k], 1 - _RECENCY * channel.n_unweighed / (channel.age + 10 * _RECENCY))
        reweigh_bank(state.banks[0, k], channel, 0.5 if channel.recent_smooth_size < _CALM else 1.0)
    if is_due or channel.n_members > FIRST_NETWORK:  # networks are too alike to be weighed late
        priors, doubt = state.priors[k][: channel.n_members], _TRIAL / (1 + channel.n_errors)
        reweigh(
            state.bands[k], state.losses[k], state.weights[k], state.histograms[k], priors, doubt
        )


@subroutine
def _learn(held: Any, time: int, train_engines: bool) -> bool:
    """Let the learners learn the row that was just taken; tell whether any diverged."""
    state, diverged = contents(held), False
    work, spare, past = state.work, len(state.learners), state.past[0]
    mask = len(past) - 1
    for k in range(len(state.learners)):
        learner = state.learners[k]
        n_taps = learner.first_target - learner.first_tap
        n_outputs = learner.end - learner.first_target
        x = work[k][:n_taps]
        if learner.member < FIRST_NETWORK:
            channel = state.taps[learner.first_target].column
            noise, column = state.outlooks[0, channel].noise, len(state.columns) + channel
            if noise > 0:
                weights, diagonal = state.coefficients[0, k], state.diagonals[k]
                gain = work[spare + 3][: padded(n_taps)]
                change = past[time & mask, column] - past[(time - 1) & mask, column]
                error = change - _dot(x, weights)
                step = error / absorb(state.covariances[k], diagonal, work[k], noise, gain)
                for j in range(n_taps):
                    weights[j] += step * gain[j]
                    prior = state.taps[learner.first_tap + j].prior
                    diagonal[j] = min(diagonal[j] / learner.forgetting, prior)
        elif train_engines:
            targets, outputs = work[spare + 1][:n_outputs], work[spare + 2][:n_outputs]
            for output in range(n_outputs):
                tap = state.taps[learner.first_target + output]
                targets[output] = tap.gain * (state.outlooks[0, tap.column].target - tap.shift)
            call_bound(state.engines[k, 0], LEARN, x, targets, outputs, state.status)
            diverged |= state.status[0] == ENGINE_DIVERGED
    return diverged


@strict_routine
def _standardized(column: Any, value: float) -> float:
    """Work in halves, which cannot overflow."""
    return (value / 2 - column.offset / 2) / (column.scale or 1.0) * 2


@subroutine
def _in_users_units(channel: Any, value: float) -> float:
    # What keeps touching zero and never passes it is taken to stay above it.
    return min(max(value * channel.unit, 0.0 if channel.n_zeros > 1 else -_MAX), _MAX)
