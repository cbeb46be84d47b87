"""The compiled work of an ensemble: one sample after another, and forecasts further ahead.

A sample that surprises every member is *suspect*: an outlier, or the start of something new.
Nothing learns from it until the next sample tells which. Meanwhile it is believed as far as such
samples have proved true before.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel, subroutine
from neurodyn.forecasting._members import LINEAR
from neurodyn.forecasting._plan import RANGE
from neurodyn.forecasting._regressions import Regressions, project, teach
from neurodyn.forecasting._scoreboard import (
    N_BANDS,
    SURPRISE,
    Scoreboard,
    band_of,
    combine,
    half_width,
    reweigh,
    score,
)
from neurodyn.forecasting._smoothers import (
    N_SMOOTHERS,
    STRAIGHT_LINE,
    Smoothers,
    extrapolate,
    shift_levels,
    smooth,
)

GOING, OUT_OF_RANGE, DIVERGED = range(3)
FORECAST, LOWER, UPPER, LAST_VALUE, LINEAR_MEMBER = range(5)

_LARGEST = 1e6  # in scaled units
_LONGEST_BRIDGE = 3  # after more missing samples, the filled-in past is not fit to learn from
_FEWEST_ERRORS, _WILD = 6, 8.0

COLUMN = np.dtype(
    [
        *[(name, float) for name in ["offset", "scale", "latest", "peak"]],
        *[(name, float) for name in ["jump", "belief", "if_false", "if_true", "trust"]],
        *[(name, int) for name in ["gap", "strays", "zeros", "verdicts", "scored_from", "wary"]],
    ]
)


class State(NamedTuple):
    """All that the loop works on.

    In `columns`, ``jump`` is the error of a suspect last sample, or zero; ``belief`` is the share
    of it that members now see; and ``zeros`` counts exact zeros, or is -1 after a negative value.
    """

    columns: Array
    ages: Array  # samples seen, by channel
    smoothers: Smoothers
    regressions: Regressions
    board: Scoreboard
    observed: Array  # a ring like `regressions.past`, of channels alone, with NaN where missing
    paths: Array  # of the next sample
    bounds: Array
    wanted: Array
    status: Array


def run_rows(held: Any, time: int, rows: Array, results: Array, level: float, n_taught: int) -> int:
    """Forecast and learn `rows` from `time`, while the status is GOING; return how many.

    `results` is indexed by kind, row and channel. Only `n_taught` learners learn.
    """
    state = held.value
    state.status[0] = GOING
    for k in range(len(rows)):
        _take_inputs(state, time + k, rows[k])
        _predict(state, time + k)
        _report(state, results, k, level)
        _learn(state, time + k, rows[k], n_taught)
        if state.status[0] != GOING:
            return k + 1
    return len(rows)


def extrapolate_paths(held: Any, origin: int, paths: Array) -> None:
    """Fill the smoothers' part of `paths`."""
    extrapolate(held.value.smoothers, origin, paths)


def project_paths(held: Any, origin: int, paths: Array, inputs: Array) -> None:
    """Fill the learners' part of `paths`. Rows of `inputs`, if any, replace those of the past."""
    state = held.value
    past, n_channels = state.regressions.past, len(state.ages)
    for ahead in range(len(paths)):
        for k in range(inputs.shape[1] if len(inputs) else 0):
            value, mask = _scaled(state.columns[n_channels + k], inputs[ahead, k]), len(past) - 1
            last = past[(origin + ahead - 1) & mask, n_channels + k]
            past[(origin + ahead) & mask, n_channels + k] = value if value == value else last
        _set_bounds(state, ahead)
        project(state.regressions, origin, ahead, paths, state.bounds, True)


def score_paths(held: Any, origin: int, paths: Array, stride: int, truths: Array) -> None:
    """Score a forecast whose samples have all arrived. Like ones start every `stride` samples."""
    state = held.value
    for channel in range(len(state.ages)):
        if origin < state.columns[channel].scored_from:
            continue
        for ahead in range(len(paths)):
            truths[ahead] = state.observed[(origin + ahead) & (len(state.observed) - 1), channel]
        for band in range(1, band_of(len(paths) - 1) + 1):
            first, end = 1 << (band - 1), min(1 << band, len(paths))
            # The errors of one path go together, and so do those of paths that overlap.
            worth = math.sqrt(end - first) * min(1.0, max(stride / end, 0.5 if end > 32 else 0.0))
            score(state.board, channel, band, paths[first:end], truths[first:end], worth)
        reweigh(state.board, channel, N_BANDS)


def combine_paths(held: Any, paths: Array, results: Array, level: float) -> None:
    """Fill the forecasts and their bounds in `results` from the members' `paths`."""
    state = held.value
    for channel in range(len(state.ages)):
        column = state.columns[channel]
        gap = column.gap
        for ahead in range(len(paths)):
            band = band_of(gap + ahead)
            value = combine(state.board, channel, band, paths[ahead, channel])
            if ahead and band > 1:  # ease from one band's weights to the next's
                share = min((gap + ahead + 1) / (1 << (band - 1)) - 1, 0.5) * 2
                before = combine(state.board, channel, band - 1, paths[ahead, channel])
                value = before + share * (value - before)
            _put(state.board, column, channel, value, gap + ahead, level, results, ahead)


@kernel
def _scaled(column: Any, value: float) -> float:
    if value != value:
        return value
    return min(max((value - column.offset) / (column.scale or 1.0), -_LARGEST), _LARGEST)


@kernel
def _set_bounds(state: State, ahead: int) -> None:
    """Leave room for any trend seen so far, but not for an unstable member."""
    for channel in range(len(state.ages)):
        column, slope = state.columns[channel], state.smoothers.trends[channel, STRAIGHT_LINE]
        state.bounds[channel] = 2 * (column.peak + 1) + 4 * abs(slope) * (ahead + column.gap + 1)


@kernel
def _take_inputs(state: State, time: int, row: Array) -> None:
    past = state.regressions.past
    for k in range(len(state.ages), len(row)):
        column = state.columns[k]
        _note(column, past[:, k], row[k], state.status)
        value = _scaled(column, column.latest)
        past[time & (len(past) - 1), k] = value if value == value else 0.0


@subroutine
def _note(column: Any, past: Array, value: float, status: Array) -> None:
    """Keep track of a column's last value, its sign and its range."""
    if value != value:
        return
    if column.latest != column.latest:
        for k in range(len(past)):
            past[k] = _scaled(column, value)
    column.latest = value
    column.zeros = -1 if value < 0 or column.zeros < 0 else column.zeros + (value == 0)
    column.strays = column.strays + 1 if abs(_scaled(column, value)) > RANGE else 0
    if column.strays == (2 if column.wary else 1) or (not column.scale and value != column.offset):
        status[0] = OUT_OF_RANGE


@kernel
def _evaluate(state: State, time: int) -> None:
    _set_bounds(state, 0)
    extrapolate(state.smoothers, time, state.paths)
    project(state.regressions, time, 0, state.paths, state.bounds, False)


@kernel
def _combined(state: State, channel: int) -> float:
    band = band_of(state.columns[channel].gap)
    return combine(state.board, channel, band, state.paths[0, channel])


@kernel
def _believe(state: State, channel: int, time: int, belief: float) -> None:
    """Let members see the share `belief` of the jump at `time`."""
    column, past = state.columns[channel], state.regressions.past
    change = (belief - column.belief) * column.jump
    column.belief = belief
    past[time & (len(past) - 1), channel] += change
    shift_levels(state.smoothers, channel, time, change)


@kernel
def _belief(column: Any) -> float:
    """Take sides once the record is clear, since a small share of a wild value is still wild."""
    return min(max(2 * column.trust - 0.5, 0.0), 1.0)


@kernel
def _any_suspect(state: State) -> bool:
    found = False
    for channel in range(len(state.ages)):
        found |= state.columns[channel].jump != 0
    return found


@kernel
def _predict(state: State, time: int) -> None:
    """Fill `paths`, having noted what each reading of a suspect sample would forecast."""
    for reading in range(0 if _any_suspect(state) else 2, 3):
        for channel in range(len(state.ages)):
            if state.columns[channel].jump:
                belief = reading if reading < 2 else _belief(state.columns[channel])
                _believe(state, channel, time - 1, float(belief))
        _evaluate(state, time)
        for channel in range(len(state.ages) if reading < 2 else 0):
            column = state.columns[channel]
            column.if_false, column.if_true = column.if_true, _combined(state, channel)


@kernel
def _report(state: State, results: Array, row: int, level: float) -> None:
    for channel in range(len(state.ages)):
        column = state.columns[channel]
        _put(
            state.board, column, channel, _combined(state, channel), column.gap, level, results, row
        )
        if len(results) > LAST_VALUE:
            linear = state.paths[0, channel, N_SMOOTHERS + LINEAR]
            results[LAST_VALUE, row, channel] = column.latest
            results[LINEAR_MEMBER, row, channel] = column.offset + column.scale * linear


@subroutine
def _put(
    board: Scoreboard,
    column: Any,
    channel: int,
    value: float,
    ahead: int,
    level: float,
    results: Array,
    row: int,
) -> None:
    # What keeps touching zero and never passes it, such as a count, is taken to stay above it.
    floor = 0.0 if column.zeros > 1 else -math.inf
    middle = column.offset + column.scale * value
    results[FORECAST, row, channel] = max(middle, floor)
    if len(results) > LOWER:
        width = half_width(board, channel, ahead, level)
        width = width * column.scale if width < math.inf else width
        results[LOWER, row, channel] = max(middle - width, floor)
        results[UPPER, row, channel] = max(middle + width, floor)


@kernel
def _judge_suspects(state: State, time: int, row: Array, n_taught: int) -> None:
    """Decide from `row` whether the suspect samples before it were true, and learn them if so."""
    for channel in range(len(state.ages)):
        column = state.columns[channel]
        state.wanted[channel] = False
        if not column.jump:
            continue
        value = _scaled(column, row[channel])
        if value == value:
            miss, slack = abs(value - column.if_false), state.board.sizes[channel, 0]
            true = miss > abs(column.jump) / 2 or miss > abs(value - column.if_true) + slack
            column.verdicts += 1
            column.trust += (true - column.trust) / min(column.verdicts + 0.5, 10.0)
            _believe(state, channel, time - 1, 1.0 if true else 0.0)
            state.wanted[channel] = true
            if true:
                state.smoothers.level_ages[channel] = 1
            else:
                state.observed[(time - 1) & (len(state.observed) - 1), channel] = math.nan
        column.jump = 0.0
    teach(state.regressions, time - 1, state.wanted, state.ages, state.paths, n_taught)
    _evaluate(state, time)


@kernel
def _is_suspect(state: State, channel: int, value: float) -> bool:
    board, column = state.board, state.columns[channel]
    if not (column.wary and column.scale):
        return False
    if column.gap or board.counts[channel, 0] < _FEWEST_ERRORS:  # there is no usual error to go by
        return abs(value) > 2 * column.peak + _WILD
    limit = SURPRISE * max(board.sizes[channel, 0], board.volatility[channel], 1e-9)
    for member in range(state.paths.shape[2]):
        near = abs(value - state.paths[0, channel, member]) <= limit
        if near and board.log_priors[channel, member] > -math.inf:
            return False
    return True


@kernel
def _learn(state: State, time: int, row: Array, n_taught: int) -> None:
    if _any_suspect(state):
        _judge_suspects(state, time, row, n_taught)
    past, place = state.regressions.past, time & (len(state.observed) - 1)
    for channel in range(len(state.ages)):
        column = state.columns[channel]
        value, expected = _scaled(column, row[channel]), _combined(state, channel)
        known = value == value
        suspect = known and _is_suspect(state, channel, value)
        _note(column, past[:, channel], row[channel], state.status)
        state.observed[place, channel] = value
        if known and state.ages[channel] and time >= column.scored_from:
            band, truth = band_of(column.gap), state.observed[place][channel : channel + 1]
            score(state.board, channel, band, state.paths, truth, 1.0)
            reweigh(state.board, channel, N_BANDS if band else 1)
        state.ages[channel] += known
        taken = value if known and not suspect else math.nan
        smooth(state.smoothers, channel, time, taken, state.ages[channel], column.gap)
        past[place, channel] = taken if taken == taken else expected
        state.wanted[channel] = taken == taken and column.gap <= _LONGEST_BRIDGE
        column.peak = max(column.peak, abs(past[place, channel]))
        column.gap = 0 if known else column.gap + 1
        if suspect:
            column.jump, column.belief = value - expected, 0.0
            _believe(state, channel, time, _belief(column))
    if teach(state.regressions, time, state.wanted, state.ages, state.paths, n_taught):
        state.status[0] = DIVERGED
