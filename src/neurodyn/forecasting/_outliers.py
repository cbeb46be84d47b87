"""Outliers: finding them in the recent rows, and judging each sample as it arrives.

A sample that every member misses by far is an *outlier candidate*. It is a stray value or the start
of a level shift, and nothing learns from it until the next sample tells which. Meanwhile members
see as much of its jump as the share of shifts among earlier candidates warrants.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import records
from neurodyn.forecasting._columns import RANGE, ColumnPlan, Plan, in_scaled_units, scaled
from neurodyn.forecasting._learners import learn_row
from neurodyn.forecasting._paths import predict_members
from neurodyn.forecasting._smoothers import shift_levels
from neurodyn.forecasting._weights import OUTLYING, band_of, combine

_SPIKE = 8.0  # in median absolute changes
_MOST_STEPS = 8
_FEWEST_ERRORS = 6
_BEYOND_PEAK = 8.0  # in scaled units
_RATE_MEMORY = 10.0

_CANDIDATE = {
    "jump": float,  # the error of the last sample if it is a candidate, or else zero
    "applied": float,  # the share of the jump that members now see
    "if_stray": float,  # the next forecast without the jump
    "if_shift": float,  # and with it
    "shift_rate": float,  # the share of recent candidates that proved to be shifts
    "n_judged": int,
}


def without_spikes(column: Array) -> Array:
    """Return `column` with NaN for each sample that stands far from the median around it."""
    known = (column == column).nonzero()[0]
    if len(known) < 8:
        return column
    values = column[known] / 4  # so that differences cannot overflow
    # With the ends mirrored, two last samples that agree stay: they may begin a new level.
    padded = np.concatenate([values[2:0:-1], values, values[-2:-4:-1]])
    neighbours = [padded[first : first + len(values)] for first in range(5)]
    deviations = abs(values - np.sort(neighbours, axis=0)[2])
    result = column.copy()
    result[known[deviations / _SPIKE > _median(abs(values[1:] - values[:-1]))]] = np.nan
    return result


def without_steps(series: Array) -> Array:
    """Return `series` without its few largest jumps, if they dwarf the other changes."""
    changes = np.zeros(len(series))
    changes[1:] = series[1:] - series[:-1]
    steps = abs(changes) > _SPIKE * _median(abs(changes))
    if not 0 < np.count_nonzero(steps) <= min(_MOST_STEPS, len(series) // 12):
        return series
    return np.cumsum(np.where(steps, 0.0, changes))


def recurs(spiky: Array, clean: Array, season: int) -> Array:
    """Tell where a sample one season away is more like the spike than like what replaced it."""
    found, early, late = np.zeros(len(spiky), bool), slice(-season), slice(season, None)
    for here, there in [(early, late), (late, early)]:
        found[here] |= abs(spiky[there] - spiky[here]) < abs(spiky[there] - clean[here])
    return found


def scaled_without_lone_spikes(column: Array, plan: ColumnPlan) -> Array:
    """Return a seasonal `column` in scaled units, with only the spikes that come round again."""
    spiky = scaled(column, plan)
    clean = spiky if plan.sparse else scaled(without_spikes(column), plan)
    return np.where(recurs(spiky, clean, plan.season), spiky, clean)


def within_range(rows: Array, plan: Plan) -> Array:
    """Return `rows` with NaN for the spikes that a plan made from them leaves out of range."""
    beyond = np.array(
        [abs(scaled(column, each)) > RANGE for column, each in zip(rows.T, plan, strict=True)]
    )
    for flags, each in zip(beyond, plan, strict=True):
        if each.season:  # those that come round again belong to the season
            flags &= ~(np.roll(flags, each.season) | np.roll(flags, -each.season))
        flags[-1] = False  # the next sample will judge it
    return np.where(beyond.T, np.nan, rows)


def _median(values: Array) -> float:
    return np.partition(values, len(values) // 2)[len(values) // 2]


def start_outliers(n_channels: int) -> Array:
    """Return a record for each channel, which has had no candidate."""
    outliers = records(n_channels, **_CANDIDATE)
    outliers["shift_rate"] = 0.5
    return outliers


@subroutine
def is_outlier_candidate(held: Any, channel: int, value: float) -> bool:
    """Tell whether a scaled `value` is far from every member's forecast."""
    state = contents(held)
    column, usual = state.columns[channel], state.mixture.bands[channel, 0]
    if not (column.screened and column.scale):
        return False
    if column.gap or usual.n_effective < _FEWEST_ERRORS:  # there is no usual error to go by
        return abs(value) > 2 * column.peak + _BEYOND_PEAK
    limit = OUTLYING * max(max(usual.error, state.intervals.one_step[channel, 0].recent), 1e-9)
    for member in range(state.paths.shape[2]):
        near = abs(value - state.paths[0, channel, member]) <= limit
        if near and state.mixture.log_priors[channel, member] > -math.inf:
            return False
    return True


@subroutine
def add_candidate(held: Any, channel: int, time: int, jump: float) -> None:
    """Note a candidate at `time`, where the past holds its forecast and members have skipped it."""
    candidate = contents(held).outliers[channel]
    candidate.jump, candidate.applied = jump, 0.0
    _apply_jump(held, channel, time, _likely_share(candidate))


@subroutine
def compare_readings(held: Any, time: int) -> bool:
    """Forecast the sample at `time` with and without any jumps before it; tell if there are any."""
    state = contents(held)
    outliers, any_candidate = state.outliers, False
    for channel in range(len(outliers)):
        any_candidate |= outliers[channel].jump != 0
    if not any_candidate:
        return False
    for is_shift in range(2):
        for channel in range(len(outliers)):
            if outliers[channel].jump:
                _apply_jump(held, channel, time - 1, float(is_shift))
        predict_members(held, time)
        for channel in range(len(outliers)):
            band = band_of(state.columns[channel].gap)
            forecast = combine(state.mixture.weights, channel, band, state.paths, 0)
            if is_shift:
                outliers[channel].if_shift = forecast
            else:
                outliers[channel].if_stray = forecast
    for channel in range(len(outliers)):
        if outliers[channel].jump:
            _apply_jump(held, channel, time - 1, _likely_share(outliers[channel]))
    return True


@subroutine
def judge_candidates(held: Any, time: int, row: Array) -> None:
    """Decide from the `row` at `time` which candidates before it were shifts, and learn those."""
    state = contents(held)
    for channel in range(len(state.outliers)):
        column, candidate = state.columns[channel], state.outliers[channel]
        value, column.learnable = in_scaled_units(column, row[channel]), False
        if candidate.jump and value == value:
            error, slack = abs(value - candidate.if_stray), state.mixture.bands[channel, 0].error
            stays_away = error > abs(candidate.jump) / 2
            is_shift = stays_away or error > abs(value - candidate.if_shift) + slack
            share = 1.0 if is_shift else 0.0
            candidate.n_judged += 1
            memory = min(candidate.n_judged + 0.5, _RATE_MEMORY)
            candidate.shift_rate += (share - candidate.shift_rate) / memory
            _apply_jump(held, channel, time - 1, share)
            column.learnable = is_shift
            if is_shift:
                state.smoothers.channels[channel].level_age = 1
            else:
                state.observed[(time - 1) & (len(state.observed) - 1), channel] = math.nan
        candidate.jump = 0.0
    predict_members(held, time - 1)
    learn_row(state.regressions, state.columns, time - 1)
    predict_members(held, time)


@subroutine
def _apply_jump(held: Any, channel: int, time: int, share: float) -> None:
    """Let members see this `share` of the jump at `time`."""
    state = contents(held)
    candidate, past = state.outliers[channel], state.regressions.past
    before = past[time & (len(past) - 1), channel]
    after = before + (share - candidate.applied) * candidate.jump
    past[time & (len(past) - 1), channel], candidate.applied = after, share
    shift_levels(state.smoothers, state.columns[channel].zero, channel, time, before, after)


@subroutine
def _likely_share(candidate: Any) -> float:
    """Take all or none once the rate is clear, since a small share of a huge jump is still huge."""
    return min(max(2 * candidate.shift_rate - 0.5, 0.0), 1.0)
