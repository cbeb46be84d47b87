"""Whether an output is a curve of its inputs' running sum, as a cell's voltage is of its charge.

No linear model is near such a plant, so none can be asked. The question is put to regressions
instead: a free curve of one *level*, beside quick lags of the inputs. The running sum must be a
clearly better level than any slow lag, and a better one than the time, which would be a drift.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.identification._data.records import Record, count_samples
from neurodyn.identification._data.splits import without_gaps
from neurodyn.identification._fitting.prediction_error import least_squares
from neurodyn.identification._structures.process import Transfer
from neurodyn.identification._structures.state_space import RunningSums

_BLOCKS, _MOST_BLOCKS = 600, 2400  # in the longest record, and in all; their means are the rows
_MOST_RECORDS = 32
_QUICK_LAGS = (1.0, 3.0, 10.0)  # in blocks
_SLOW_RATES = np.geomspace(3, 30, 5)  # time constants in a record
_KNOTS = 20
_ITERATIONS = 6
_CLEAR = 1.5  # a ratio of errors
_SLIGHT = 0.1  # an input's share in the level


class _Level(NamedTuple):
    """The sums with these `weights`, plus a `ramp` for each block, plus each record's `start`."""

    error: float
    weights: Array
    ramp: float
    starts: Array


def running_sums(
    records: Sequence[Record], zero: Array, outputs: Iterable[int]
) -> tuple[RunningSums, list[Array]]:
    """Return the sums on which these outputs depend, and their standardised values in each record.

    `zero` is the level of each input that is likeliest to add nothing.
    """
    balance, starts = zero.copy(), np.zeros((len(records), len(zero)))
    is_summed = np.zeros(len(zero), bool)
    table = _Table(records, zero)
    for output in outputs:
        if level := table.level(output):
            effects = np.abs(level.weights) * table.wiggles
            if not is_summed[main := effects.argmax()]:
                balance[main] -= level.ramp / level.weights[main]
                starts[: len(level.starts), main] = level.starts * table.size / level.weights[main]
            is_summed |= effects > _SLIGHT * effects[main]
    sums = [
        (start + np.cumsum(each.u - balance, axis=0) - (each.u - balance))[:, is_summed]
        for each, start in zip(records, starts, strict=True)
    ]
    centre, scale = np.vstack(sums).mean(axis=0), np.vstack(sums).std(axis=0).clip(1e-9)
    found = RunningSums(np.flatnonzero(is_summed), balance[is_summed], scale)
    return found, [(each - centre) / scale for each in sums]


class _Table:
    """The records as means of blocks of `size` samples, joined end to end."""

    def __init__(self, records: Sequence[Record], zero: Array) -> None:
        records, longest = records[:_MOST_RECORDS], max(len(each.u) for each in records)
        self.size = size = max(1, longest // _BLOCKS, count_samples(records) // _MOST_BLOCKS)
        blocks = [np.hstack(without_gaps(each))[: len(each.u) // size * size] for each in records]
        blocks = [each.reshape(-1, size, each.shape[1]).mean(axis=1) for each in blocks]
        self._u, self._y = np.hsplit(np.vstack(blocks), [len(zero)])
        lengths = [len(each) for each in blocks]
        self._bounds, self._zero = np.unique(np.cumsum([0, *lengths])), zero
        self._age = np.concatenate([np.arange(float(each)) for each in lengths])
        self._is_own = np.repeat(np.eye(len(records)), lengths, axis=0)
        self._quick = np.hstack(
            [self._u, *(self._leaky(1 / e, rests=True) / e for e in _QUICK_LAGS)]
        )
        self._sums = self._leaky(0.0)
        self.wiggles = np.cumsum(self._u - self._u.mean(axis=0), axis=0).std(axis=0)

    def level(self, output: int) -> _Level | None:
        """Return the level whose curve this output is, if there is one."""
        y, m, n_records = self._y[:, output], len(self._zero), len(self._is_own.T)
        if len(y) < 3 * (_KNOTS + 5 * len(self._quick.T) + n_records):
            return None
        levels = []
        for ramps, shifts in itertools.product((0, 1), range(min(n_records, 2))):
            used = np.r_[np.ones(m), ramps, 0, np.full(n_records - 1, shifts)] > 0
            parts = np.column_stack([self._sums, self._age, self._is_own])
            error, own = self._best_mixture(parts[:, used], y)
            (weights := np.zeros(len(used)))[used] = own
            levels.append(_Level(error, weights[:m], weights[m], weights[m + 1 :]))
        least = min(each.error for each in levels)
        best = next(each for each in levels if each.error <= _CLEAR * least)
        level = self._sums @ best.weights + best.ramp * self._age + self._is_own @ best.starts
        if min(self._curve(self._age, y)[0], self._curve(level, y, 2)[0] / _CLEAR) < best.error:
            return None
        for rate in _SLOW_RATES / (self._age.max() + 1):
            lag = np.column_stack([self._leaky(rate), np.exp(-rate * self._age)])
            if self._best_mixture(lag, y)[0] < _CLEAR * best.error:
                return None
        return best

    def _leaky(self, rate: float, *, rests: bool = False) -> Array:
        """Return running sums that forget at this rate. They begin at zero, or else at rest."""
        lag, columns = Transfer((-rate + 0j,) if rate else (), not rate, 1), []
        for u in np.ascontiguousarray((self._u - self._zero).T):
            forced, free = lag.responses(u, self._bounds)
            first = np.repeat(forced[self._bounds[:-1]], np.diff(self._bounds), axis=0)
            columns.append(forced if rests else forced - first * free)
        return np.hstack(columns)

    def _best_mixture(self, parts: Array, y: Array) -> tuple[float, Array]:
        """Return the least error of a curve of ``parts @ weights``, by Gauss-Newton, and those."""
        columns = np.column_stack([parts, self._quick, np.ones(len(y))])
        weights = least_squares(columns, y)[: len(parts.T)]
        best = np.inf, weights
        for _ in range(_ITERATIONS):
            error, columns, slopes = self._curve(parts @ weights, y)
            is_slow = not error < 0.98 * best[0]
            best = min(best, (error, weights), key=lambda each: each[0])
            if is_slow or len(weights) == 1:
                break
            is_free = np.arange(len(weights)) != np.argmax(np.abs(weights) * parts.std(axis=0))
            step = least_squares(np.hstack([slopes[:, None] * parts * is_free, columns]), y)
            weights = weights + step[: len(weights)]
        return best

    def _curve(self, level: Array, y: Array, n_knots: int = _KNOTS) -> tuple[float, Array, Array]:
        """Return a regression's error, its columns, and the slope of its curve at each row."""
        span, quick = np.ptp(level) + 1e-300, self._quick
        place = (level - level.min())[:, None] / span
        hats = np.fmax(1 - np.abs(place * (n_knots - 1) - np.arange(n_knots)), 0.0)
        # The quick response may bend too, and its gain may follow the level.
        columns = np.hstack([hats, quick, quick**2, quick**3, quick * place, quick * place**2])
        coefficients = least_squares(columns, y)
        slopes = np.diff(coefficients[:n_knots]) * (n_knots - 1) / span
        piece = np.minimum(place[:, 0] * (n_knots - 1), n_knots - 2).astype(int)
        return float(np.std(y - columns @ coefficients)), columns, slopes[piece]
