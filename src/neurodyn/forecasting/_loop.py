"""The compiled loops of an ensemble, over samples and along backtests, and the way into them."""

import dataclasses
import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, compiled, subroutine, type_of, types
from neurodyn._state import Memory
from neurodyn.forecasting._columns import in_scaled_units, in_users_units, note_value
from neurodyn.forecasting._learners import (
    COPY_WEIGHTS,
    LINEAR,
    SWAP_WEIGHTS,
    learn_row,
    move_weights,
)
from neurodyn.forecasting._outliers import (
    add_candidate,
    compare_readings,
    is_outlier_candidate,
    judge_candidates,
)
from neurodyn.forecasting._paths import (
    LAST_VALUE,
    LINEAR_MEMBER,
    EnsembleState,
    finish_paths,
    look_ahead,
    predict_members,
    report,
    score_segment,
)
from neurodyn.forecasting._smoothers import N_SMOOTHERS, extrapolate, smooth
from neurodyn.forecasting._weights import LONGEST_SEGMENT, N_BANDS, band_of, combine, reweigh

GOING, OUT_OF_RANGE, DIVERGED = range(3)

_LONGEST_GAP = 3  # after more missing samples, the filled-in past is not fit to learn from
_RUN, _LOOK_AHEAD, _START, _FOLLOW, _REWEIGH = range(5)
_NO_ROWS, _NO_CUBE = np.empty((0, 0)), np.empty((0, 0, 0))
_ARGUMENTS = *[types.int64] * 5, types.float64, array_type(float, 2), *[array_type(float, 3)] * 2


@dataclasses.dataclass
class Backtest:
    """A forecast from `origin`, of which the first `n_scored` samples have been scored.

    The smoothers' paths are laid at once. The learners need the outside inputs on the way, so they
    keep their `weights`, and a user's model its `model_states`, and follow as samples arrive.
    """

    origin: int
    n_scored: int
    paths: Array
    weights: Array
    model_states: list[Memory]


class EnsembleCalls:
    """The routines of the same names, on one state. Arrays must be contiguous.

    They share one driver, since each further one would compile their common routines again.
    """

    def __init__(self, state: EnsembleState) -> None:
        self._held, self._members = handle(state), state.paths.shape[1:]
        self._n_weights = int(state.regressions.learners["end_weight"][-1])
        self._do = compiled(_do_task, type_of(self._held), *_ARGUMENTS)

    def run_rows(
        self, time: int, rows: Array, first: int, end: int, results: Array, level: float
    ) -> tuple[int, int]:
        return self._do(self._held, _RUN, time, first, end, 0, level, rows, _NO_CUBE, results)

    def look_ahead(self, origin: int, inputs: Array, results: Array, level: float) -> None:
        paths = np.zeros((len(inputs), *self._members))
        self._do(self._held, _LOOK_AHEAD, origin, 0, 0, 0, level, inputs, paths, results)

    def start_backtest(self, origin: int, length: int) -> tuple[Array, Array]:
        paths, weights = np.zeros((length, *self._members)), np.empty(self._n_weights)
        self._do(self._held, _START, origin, 0, 0, 0, 0.0, weights[None], paths, _NO_CUBE)
        return paths, weights

    def follow_backtest(self, test: Backtest, end: int, stride: int, least: float) -> None:
        arrays = test.weights[None], test.paths, _NO_CUBE
        self._do(self._held, _FOLLOW, test.origin, test.n_scored, end, stride, least, *arrays)

    def reweigh_all(self) -> None:
        self._do(self._held, _REWEIGH, 0, 0, 0, 0, 0.0, _NO_ROWS, _NO_CUBE, _NO_CUBE)


def _do_task(
    held: Any,
    task: int,
    time: int,
    first: int,
    end: int,
    stride: int,
    fraction: float,
    rows: Array,
    paths: Array,
    results: Array,
) -> tuple[int, int]:
    if task == _RUN:
        return _run_rows(held, time, rows, first, end, results, fraction)
    if task == _LOOK_AHEAD:
        look_ahead(held, time, paths, rows, results, fraction)
    elif task == _START:
        _start_backtest(held, time, paths, rows[0])
    elif task == _FOLLOW:
        _follow_backtest(held, time, paths, rows[0], first, end, stride, fraction)
    else:
        _reweigh_all(held)
    return end, GOING


@subroutine
def _run_rows(
    held: Any, time: int, rows: Array, first: int, end: int, results: Array, level: float
) -> tuple[int, int]:
    """Forecast and learn ``rows[first:end]`` from `time`; return the next row and the status.

    `results` is indexed by kind, row and channel.
    """
    state = contents(held)
    columns, past, paths = state.columns, state.regressions.past, state.paths
    n_channels = paths.shape[1]
    for row in range(first, end):
        now, out_of_range = time + row - first, False
        for k in range(n_channels, len(columns)):  # a missing input keeps its last value
            out_of_range |= note_value(columns[k], past, k, rows[row, k])
            value = in_scaled_units(columns[k], columns[k].latest)
            past[now & (len(past) - 1), k] = value if value == value else 0.0
        any_candidate = compare_readings(held, now)
        predict_members(held, now)
        report(held, paths, 0, results, row, level)
        for channel in range(n_channels if len(results) > LAST_VALUE else 0):
            column, linear = columns[channel], paths[0, channel, N_SMOOTHERS + LINEAR]
            results[LAST_VALUE, row, channel] = column.latest
            results[LINEAR_MEMBER, row, channel] = in_users_units(column, linear)
        if any_candidate:
            judge_candidates(held, now, rows[row])
        for channel in range(n_channels):
            out_of_range |= _take_sample(held, channel, now, rows[row, channel])
        if learn_row(state.regressions, columns, now):
            return row + 1, DIVERGED
        if out_of_range:
            return row + 1, OUT_OF_RANGE
    return end, GOING


@subroutine
def _take_sample(held: Any, channel: int, time: int, sample: float) -> bool:
    """Score and smooth a sample, and put it in the past; tell whether it has left its range."""
    state = contents(held)
    column, past, errors = state.columns[channel], state.regressions.past, state.errors
    value, band = in_scaled_units(column, sample), band_of(column.gap)
    expected, known = combine(state.mixture.weights, channel, band, state.paths, 0), value == value
    is_candidate = known and is_outlier_candidate(held, channel, value)
    out_of_range = note_value(column, past, channel, sample)
    state.observed[time & (len(state.observed) - 1), channel] = value
    if known and column.n_known and time >= column.scored_from:
        score_segment(held, channel, band, time, state.paths, 0, 1, 1.0)
        reweigh(state.mixture, channel, N_BANDS if band else 1)
    taken = known and not is_candidate
    column.n_known += known
    smooth(state.smoothers, state.columns, channel, time, value if taken else math.nan)
    past[time & (len(past) - 1), channel] = value if taken else expected
    column.learnable = taken and column.gap <= _LONGEST_GAP
    errors[time & (len(errors) - 1), channel] = value - expected if column.learnable else 0.0
    column.peak = max(column.peak, abs(value if taken else expected))
    column.gap = 0 if known else column.gap + 1
    if is_candidate:
        add_candidate(held, channel, time, value - expected)
    return out_of_range


@subroutine
def _start_backtest(held: Any, origin: int, paths: Array, weights: Array) -> None:
    """Fill the smoothers' part of `paths`, and copy the learners' `weights`."""
    state = contents(held)
    extrapolate(state.smoothers, state.columns, origin, paths, state.all_horizons)
    move_weights(state.regressions, weights, COPY_WEIGHTS)


@subroutine
def _follow_backtest(
    held: Any,
    origin: int,
    paths: Array,
    weights: Array,
    first: int,
    end: int,
    stride: int,
    least_independence: float,
) -> None:
    """Finish and score ``paths[first:end]``, whose samples have arrived, under the old `weights`.

    Backtests start every `stride` samples, and count for less where they overlap.
    """
    state = contents(held)
    move_weights(state.regressions, weights, SWAP_WEIGHTS)
    for ahead in range(first, end):
        finish_paths(held, origin, paths, ahead, state.all_horizons, True)
    move_weights(state.regressions, weights, SWAP_WEIGHTS)
    for channel in range(paths.shape[1]):
        start = max(first, 1) if origin >= state.columns[channel].scored_from else end
        while start < end:
            band = band_of(start)
            stop = min(min(1 << band, start + LONGEST_SEGMENT), end)
            independence = min(max(stride / (1 << band), least_independence), 1.0)
            score_segment(held, channel, band, origin, paths, start, stop, independence)
            start = stop


@subroutine
def _reweigh_all(held: Any) -> None:
    """Bring the weights of every band up to date."""
    mixture = contents(held).mixture
    for channel in range(len(mixture.weights)):
        reweigh(mixture, channel, N_BANDS)
