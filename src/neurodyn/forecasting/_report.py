"""The end of a long run, kept in flat memory for scores and plots."""

import collections
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.forecasting._forecaster import Trace
from neurodyn.forecasting.scores import rmse

_ROWS_KEPT = 10_000
_LONGEST_WARM_UP = 1000


class Scores(NamedTuple):
    """One-step scores over `n_samples`, by channel: three RMSEs and the intervals' coverage."""

    n_samples: int
    forecast: Array
    last_value: Array
    linear: Array
    coverage: Array


class Tail:
    """The last rows of a run: their times, their samples and what was forecast of them."""

    def __init__(self) -> None:
        self.n_rows = 0
        self._chunks: collections.deque[list[Array]] = collections.deque()
        self._n_kept = 0

    def add(self, times: Array, samples: Array, trace: Trace) -> None:
        """Append rows; `samples` and the parts of `trace` are (rows, channels)."""
        self._chunks.append([np.array(each)[-_ROWS_KEPT:] for each in [times, samples, *trace]])
        self.n_rows += len(times)
        self._n_kept += len(self._chunks[-1][0])
        while self._n_kept - len(self._chunks[0][0]) >= _ROWS_KEPT:
            self._n_kept -= len(self._chunks.popleft()[0])

    def last(self, count: int) -> tuple[Array, Array, Trace]:
        """Return the times, samples and trace of up to `count` rows."""
        parts = zip(*self._chunks, strict=True)
        times, samples, *trace = (np.concatenate(each)[-min(count, _ROWS_KEPT) :] for each in parts)
        return times, samples, Trace(*trace)

    def scores(self, n_learnt: int) -> Scores:
        """Score the rows kept, but not the first fifth of all `n_learnt` samples."""
        _, samples, trace = self.last(n_learnt - min(n_learnt // 5, _LONGEST_WARM_UP))
        samples = np.where(np.isnan(trace.last_value), np.nan, samples)
        inside = (trace.lower <= samples) & (samples <= trace.upper)
        coverage = inside.sum(axis=0) / np.maximum(np.sum(~np.isnan(samples), axis=0), 1)
        rivals = [trace.forecast, np.nan_to_num(trace.last_value), trace.linear]
        size = np.fmax(np.fmax.reduce(abs(samples)), 1e-300)  # squares could overflow
        forecast, last_value, linear = (size * rmse(samples / size, each / size) for each in rivals)
        return Scores(len(samples), forecast, last_value, linear, coverage)
