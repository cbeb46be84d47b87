"""What records show before any model is trusted: glitches, feedback and poor excitation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.lib.stride_tricks import sliding_window_view

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record
from neurodyn.identification._data.splits import without_gaps

_WILD = 3.0  # widths of the bulk of a signal, beyond that bulk
_GLITCH = 6.0  # standard deviations
_LEAST_GLITCH = 0.03  # of the output's standard deviation
_MEDIAN_WINDOW = 21
_HELD_SHARE = 0.8
_LAGS = 12
_MOST_ROWS = 8192
_MOST_COLUMNS = 150
_TRIMMINGS = 3
_FEEDBACK_EFFECT = 0.05  # the least share of an input's surprises that past outputs must explain
_FLOOR = 1e-5  # surprises below this share of an input's variance are of no account
_OWN_SHARE = 0.02  # of an input's variance: less than this is too little to tell anything by


def wild_values(signal: Array) -> Array:
    """Mark the values that lie so far out that they would spoil even a first fit."""
    low, high = np.nanpercentile(signal, [5, 95], axis=0)
    reach = np.where(high > low, _WILD * (high - low), np.inf)
    return (signal < low - reach) | (signal > high + reach)


def dropouts(u: Array, y: Array) -> Array:
    """Mark where `y` jumps to one value, sticks there, and jumps back, with no cause in `u`.

    Only what is too long for `glitches` counts.
    """
    known, marks = np.flatnonzero(np.isfinite(y)), np.zeros(len(y), bool)
    steps = np.diff(y[known])
    if len(moves := np.flatnonzero(steps)) < _MEDIAN_WINDOW:
        return marks
    sizes, pulses = np.abs(steps[moves]), np.abs(np.diff(u, axis=0))
    is_jump = np.minimum(sizes[:-1], sizes[1:]) > 2 * _GLITCH * np.median(sizes)
    is_back = np.abs(steps[moves[:-1]] + steps[moves[1:]]) < sizes[1:] / 2
    pulses = (pulses > _GLITCH * np.median(pulses, axis=0)).any(axis=1)
    for index in np.flatnonzero(is_jump & is_back & (np.diff(moves) > _MEDIAN_WINDOW // 2)):
        first, last = known[moves[index : index + 2] + 1]
        # After any dead time, a pulse of the same length in an input could be the cause.
        if not (pulses[:first] & pulses[last - first : last]).any():
            marks[first:last] = True
    return marks


def glitches(errors: Array, y: Array) -> Array:
    """Mark where a model's errors leave their running median by far more than usual (Hampel).

    `y` is the standardised output, and `errors` is NaN where it is missing.
    """
    known, marks = np.flatnonzero(np.isfinite(errors)), np.zeros(len(errors), bool)
    if len(known) < _MEDIAN_WINDOW:
        return marks
    values = errors[known]
    sizes = np.abs(values - _running_median(values))
    # A quantised signal that mostly stands still has no usual error, and its steps are no glitches.
    steps = np.abs(np.diff(y[known]))
    quantum = np.median(steps[steps > 0]) if 0.5 < np.mean(steps == 0) < 1 else 0.0
    usual = np.fmax(np.percentile(sizes, 90) / 1.645, _running_median(sizes))
    limits = np.fmax(_GLITCH * usual, max(2.5 * quantum, _LEAST_GLITCH))
    # What the model has missed of the plant builds up and dies away, but a glitch comes at once.
    edges = np.flatnonzero(np.diff(sizes > limits, prepend=False, append=False)).reshape(-1, 2)
    jumps = np.abs(np.diff(values, prepend=np.inf, append=np.inf))
    for first, last in edges:
        marks[known[first:last]] = max(jumps[first], jumps[last]) > sizes[first:last].max() / 2
    return marks


def ignored_inputs(u: Array, y: Array) -> Array:
    """Mark the wild values of the inputs, if the outputs plainly did not answer to them."""
    marks = wild_values(u)
    if not marks.any() or wild_values(y).any():
        return marks & False
    rates, y = np.geomspace(1 / len(u), 1, 8), without_gaps(Record(u, y)).y

    def error(inputs: Array) -> float:
        moves = (inputs - inputs[0]) / inputs.std(axis=0).clip(1e-300)
        lags = [scipy.signal.lfilter([e], [1, e - 1], moves, axis=0) for e in rates]
        columns = np.hstack([np.ones((len(u), 1)), *lags])
        return float(np.mean(np.std(y - columns @ np.linalg.lstsq(columns, y)[0], 0) / y.std(0)))

    return marks & (2 * error(without_gaps(Record(y, np.where(marks, np.nan, u))).y) < error(u))


def lone_spikes(u: Array, y: Array) -> Array:
    """Mark what look like glitches with no model at all, unless an input has just moved."""
    moves = np.diff(u, axis=0, prepend=u[:1]).any(axis=1)
    has_moved = np.convolve(moves, np.ones(_MEDIAN_WINDOW // 2))[: len(u)] > 0
    return np.column_stack([glitches(each, each) & ~has_moved for each in y.T])


def _running_median(values: Array) -> Array:
    windows = sliding_window_view(np.pad(values, _MEDIAN_WINDOW // 2, "reflect"), _MEDIAN_WINDOW)
    parts = np.array_split(windows, len(values) // 2**16 + 1)
    return np.concatenate([np.sort(each, axis=1)[:, _MEDIAN_WINDOW // 2].copy() for each in parts])


class Excitation(NamedTuple):
    """How each input moved.

    Attributes
    ----------
    n_moves : ndarray of int
        How often it changed, a change at the start of a later record included.
    is_stepped, has_two_levels, is_sinusoid : ndarray of bool
    partners : ndarray of int
        The other input that it follows most, if the others leave it little of its own; else -1.
    feedback : ndarray of bool
        Whether it answers to the outputs.
    is_dictated : ndarray of bool
        Whether the outputs leave nothing of it to tell, as under a constant set point.
    """

    n_moves: Array
    is_stepped: Array
    has_two_levels: Array
    is_sinusoid: Array
    partners: Array
    feedback: Array
    is_dictated: Array

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Excitation":
        """Inspect standardised records."""
        u = np.vstack([each.u for each in records])
        n_moves = (np.abs(np.diff(u, axis=0)) > 1e-9).sum(axis=0)
        is_stepped = n_moves < (1 - _HELD_SHARE) * len(u)
        low, high = u.min(axis=0), u.max(axis=0)
        has_two_levels = (np.minimum(u - low, high - u) < 0.05 * (high - low)).all(axis=0)
        longest = max(records, key=lambda each: len(each.u))
        is_sinusoid = np.array([_is_sinusoid(each) for each in longest.u.T]) & (len(records) == 1)
        feedback, is_dictated = _feedback(records) & ~is_stepped
        return cls(
            n_moves, is_stepped, has_two_levels, is_sinusoid, _partners(u), feedback, is_dictated
        )


def _is_sinusoid(u: Array) -> bool:
    """Tell whether one line of the spectrum, with several periods, has nearly all the power."""
    window = np.hanning(len(u) + 2)[1:-1]
    power = np.abs(np.fft.rfft((u - np.average(u, weights=window)) * window)) ** 2
    peak = int(power.argmax())
    return peak > 1 and bool(
        power[max(peak - 2, 0) : peak + 3].sum() > (1 - _OWN_SHARE / 4) * power.sum()
    )


def _partners(u: Array) -> Array:
    correlations = u.T @ u / len(u)
    own_shares = 1 / np.linalg.inv(correlations + 1e-12 * np.eye(u.shape[1])).diagonal()
    nearest = np.abs(correlations - np.eye(u.shape[1])).argmax(axis=1)
    return np.where(own_shares < _OWN_SHARE, nearest, -1)


def _feedback(records: Sequence[Record]) -> Array:
    """Return `feedback` and `is_dictated`, from windows of all the channels."""
    m, p = records[0].u.shape[1], records[0].y.shape[1]
    total = sum(len(each.u) for each in records)
    lags = min(_LAGS, min(total // 10, _MOST_COLUMNS) // (m + p))
    stride, tables = total // _MOST_ROWS + 1, [np.zeros((0, m + p, lags + 1))]
    for each in (each for each in records if len(each.u) > lags):
        windows = sliding_window_view(np.hstack(without_gaps(each)), lags + 1, axis=0)
        tables.append(windows[::stride][_rows(each, lags)[::stride]])
    table = np.concatenate(tables)
    if not lags or (n := len(table)) < 4 * lags * (m + p):
        return np.zeros((2, m), bool)
    groups = [np.ones(n), table[:, :m, :-1], table[:, m:, :-1], table[:, m:, -1]]
    columns = np.hstack([each.reshape(n, -1) for each in groups])
    ends = 1 + lags * m, 1 + lags * (m + p), columns.shape[1]
    chance = (lags * p + 7 * np.sqrt(2 * lags * p)) / (n - ends[1])
    return np.transpose([_answers(columns, u, ends, chance) for u in table[:, :m, -1].T])


def _answers(columns: Array, u: Array, ends: Sequence[int], chance: float) -> tuple[bool, bool]:
    """Regress an input on the past inputs, then on the past outputs too, then on the present ones.

    Past outputs that help show feedback (Granger). But a controller that acts at once can be
    inverted, so that they hardly do. It shows as a law that holds at all but a few samples, where
    the set point moves. A plant's feedthrough would hold there too.
    """
    table, ridge = np.column_stack([columns, u]), 1e-12 * np.eye(columns.shape[1] + 1)

    def regress(rows: Array) -> tuple[list[float], Array]:
        factor = np.linalg.cholesky(rows.T @ rows / len(rows) + ridge * (1 + np.square(rows).max()))
        weights = np.linalg.solve(factor[:-1, :-1].T, factor[-1, :-1])
        return [np.square(factor[-1, end:]).sum() for end in ends], np.abs(u - columns @ weights)

    (alone, with_past, with_present), misses = regress(table)
    for _ in range(_TRIMMINGS):
        (quiet_alone, _, quiet), misses = regress(table[misses <= np.percentile(misses, 90)])
    is_foretold = np.log((alone + _FLOOR) / (with_past + _FLOOR)) > chance + _FEEDBACK_EFFECT
    # Where the outputs reveal many of the large moves too, only a very exact law counts.
    exactness = 5 if with_present > 2 / 3 * alone else 50
    follows_law = exactness * (quiet + _FLOOR**2) < min(quiet_alone, with_present)
    return is_foretold or follows_law, alone > _FLOOR and with_present < _OWN_SHARE * alone


def _rows(record: Record, lags: int) -> Array:
    """Mark the windows whose last outputs were measured: filling a gap looks into the future."""
    measured = np.asarray(np.isfinite(record.y).all(axis=1))
    return measured[lags:] & measured[max(lags - 1, 0) :][: len(measured) - lags]
