"""The compiled work of an ensemble on one sample after another.

A sample that surprises every member is *suspect*: an outlier, or the start of something new.
Nothing learns from it until the next sample tells which. Meanwhile it is believed as far as such
samples have proved true before.
"""

import math
from typing import Any

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import subroutine
from neurodyn.forecasting._columns import in_scaled_units, in_users_units, note_value
from neurodyn.forecasting._gains import N_SMOOTHERS
from neurodyn.forecasting._members import LINEAR
from neurodyn.forecasting._paths import (
    LAST_VALUE,
    LINEAR_MEMBER,
    evaluate,
    report_next,
    score_piece,
)
from neurodyn.forecasting._regressions import teach
from neurodyn.forecasting._scoreboard import N_BANDS, SURPRISE, band_of, combine, reweigh
from neurodyn.forecasting._smoothers import shift_levels, smooth

GOING, OUT_OF_RANGE, DIVERGED = range(3)

_LONGEST_BRIDGE = 3  # after more missing samples, the filled-in past is not fit to learn from
_FEWEST_ERRORS, _WILD = 6, 8.0


@subroutine
def run_rows(
    held: Any,
    time: int,
    rows: Array,
    first: int,
    end: int,
    results: Array,
    level: float,
) -> tuple[int, int]:
    """Forecast and learn ``rows[first:end]`` from `time`; return the next row and the status.

    `results` is indexed by kind, row and channel.
    """
    columns, _, regressions, _, _, _, paths = contents(held)[:7]
    past, n_channels = regressions.past, paths.shape[1]
    for row in range(first, end):
        now, strayed, suspects = time + row - first, False, False
        for k in range(n_channels, len(columns)):
            strayed |= note_value(columns[k], past, k, rows[row, k])
            value = in_scaled_units(columns[k], columns[k].latest)
            past[now & (len(past) - 1), k] = value if value == value else 0.0
        for channel in range(n_channels):
            suspects |= columns[channel].jump != 0
        if suspects:
            _weigh_suspects(held, now)
            evaluate(held, now)
        report_next(held, now, results, row, level)
        for channel in range(n_channels if len(results) > LAST_VALUE else 0):
            column, linear = columns[channel], paths[0, channel, N_SMOOTHERS + LINEAR]
            results[LAST_VALUE, row, channel] = column.latest
            results[LINEAR_MEMBER, row, channel] = in_users_units(column, linear)
        if suspects:
            for channel in range(n_channels):
                _judge(held, channel, now - 1, rows[row, channel])
            evaluate(held, now - 1)
            teach(regressions, columns, now - 1)
            evaluate(held, now)
        for channel in range(n_channels):
            strayed |= _take_sample(held, channel, now, rows[row, channel])
        if teach(regressions, columns, now):
            return row + 1, DIVERGED
        if strayed:
            return row + 1, OUT_OF_RANGE
    if contents(held).eager:  # the next call would begin with this, and `predict` need not wait
        evaluate(held, time + end - first)
    return end, GOING


@subroutine
def _believe(held: Any, channel: int, time: int, belief: float) -> None:
    """Let members see the share `belief` of the jump at `time`."""
    columns, smoothers, regressions = contents(held)[:3]
    column, past = columns[channel], regressions.past
    before = past[time & (len(past) - 1), channel]
    after = before + (belief - column.belief) * column.jump
    past[time & (len(past) - 1), channel], column.belief = after, belief
    shift_levels(smoothers, channel, time, before, after)


@subroutine
def _belief(column: Any) -> float:
    """Take sides once the record is clear, since a small share of a wild value is still wild."""
    return min(max(2 * column.trust - 0.5, 0.0), 1.0)


@subroutine
def _weigh_suspects(held: Any, time: int) -> None:
    """Note what each reading of a suspect last sample would forecast, and take the likelier."""
    columns, _, _, board, _, _, paths = contents(held)[:7]
    for reading in range(3):
        for channel in range(paths.shape[1]):
            column = columns[channel]
            if column.jump:
                belief = float(reading) if reading < 2 else _belief(column)
                _believe(held, channel, time - 1, belief)
        if reading < 2:
            evaluate(held, time)
            for channel in range(paths.shape[1]):
                column = columns[channel]
                forecast = combine(board.weights, channel, band_of(column.gap), paths, 0)
                column.if_false, column.if_true = column.if_true, forecast


@subroutine
def _judge(held: Any, channel: int, time: int, following: float) -> None:
    """Decide from the `following` sample whether a suspect at `time` was true, and so is wanted."""
    columns, smoothers, _, board, _, observed = contents(held)[:6]
    column = columns[channel]
    value, column.wanted = in_scaled_units(column, following), False
    if column.jump and value == value:
        miss, slack = abs(value - column.if_false), board.bands[channel, 0].error
        true = miss > abs(column.jump) / 2 or miss > abs(value - column.if_true) + slack
        verdict = 1.0 if true else 0.0
        column.verdicts += 1
        column.trust += (verdict - column.trust) / min(column.verdicts + 0.5, 10.0)
        _believe(held, channel, time, verdict)
        column.wanted = true
        if true:
            smoothers.channels[channel].level_age = 1
        else:
            observed[time & (len(observed) - 1), channel] = math.nan
    column.jump = 0.0


@subroutine
def _is_suspect(held: Any, channel: int, value: float) -> bool:
    columns, _, _, board, margins, _, paths = contents(held)[:7]
    column, errors, log_priors = columns[channel], board.bands[channel, 0], board.log_priors
    if not (column.wary and column.scale):
        return False
    if column.gap or errors.worth < _FEWEST_ERRORS:  # there is no usual error to go by
        return abs(value) > 2 * column.peak + _WILD
    limit = SURPRISE * max(max(errors.error, margins.forms[channel, 0].recent), 1e-9)
    for member in range(paths.shape[2]):
        near = abs(value - paths[0, channel, member]) <= limit
        if near and log_priors[channel, member] > -math.inf:
            return False
    return True


@subroutine
def _take_sample(held: Any, channel: int, time: int, sample: float) -> bool:
    """Score and smooth a sample, and put it in the past; tell whether it has left its range."""
    columns, smoothers, regressions, board, _, observed, paths, _, errors = contents(held)[:9]
    column, past = columns[channel], regressions.past
    value, band = in_scaled_units(column, sample), band_of(column.gap)
    expected, known = combine(board.weights, channel, band, paths, 0), value == value
    suspect = known and _is_suspect(held, channel, value)
    strayed = note_value(column, past, channel, sample)
    observed[time & (len(observed) - 1), channel] = value
    if known and column.age and time >= column.scored_from:
        score_piece(held, channel, band, time, paths, 0, 1, 1.0)
        reweigh(board, channel, N_BANDS if band else 1)
    taken = known and not suspect
    column.age += known
    smooth(smoothers, channel, time, value if taken else math.nan, column.age, column.gap)
    past[time & (len(past) - 1), channel] = value if taken else expected
    column.wanted = taken and column.gap <= _LONGEST_BRIDGE
    errors[time & (len(errors) - 1), channel] = value - expected if column.wanted else 0.0
    column.peak = max(column.peak, abs(value if taken else expected))
    column.gap = 0 if known else column.gap + 1
    if suspect:
        column.jump, column.belief = value - expected, 0.0
        _believe(held, channel, time, _belief(column))
    return strayed
