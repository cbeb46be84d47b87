"""The way into an ensemble's compiled code.

All the tasks share one driver, since each further one would compile their common routines again.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import handle
from neurodyn._native.jit import array_type, compiled, type_of, types
from neurodyn.forecasting._loop import GOING, run_rows
from neurodyn.forecasting._paths import (
    State,
    follow_trial,
    look_ahead,
    report_next,
    reweigh_all,
    start_trial,
)

_RUN, _NEXT, _LOOK, _START, _FOLLOW, _REWEIGH = range(6)
_NO_ROWS, _NO_CUBE = np.empty((0, 0)), np.empty((0, 0, 0))
_WHOLE, _CUBE = types.int64, array_type(float, 3)
_ARGUMENTS = *[_WHOLE] * 5, types.float64, array_type(float, 2), _CUBE, _CUBE


class Calls:
    """The routines of the same names, on one state. Arrays are contiguous, and weights one row."""

    def __init__(self, state: State) -> None:
        self._held, self._members = handle(state), state.paths.shape[1:]
        self._n_weights = int(state.regressions.learners["end_weight"][-1])
        self._do = compiled(_do_task, type_of(self._held), *_ARGUMENTS)

    def run_rows(
        self, time: int, rows: Array, first: int, end: int, results: Array, level: float
    ) -> tuple[int, int]:
        return self._do(self._held, _RUN, time, first, end, 0, level, rows, _NO_CUBE, results)

    def report_next(self, time: int, results: Array) -> None:
        self._do(self._held, _NEXT, time, 0, 0, 0, 0.0, _NO_ROWS, _NO_CUBE, results)

    def look_ahead(self, origin: int, inputs: Array, results: Array, level: float) -> None:
        paths = np.zeros((len(inputs), *self._members))
        self._do(self._held, _LOOK, origin, 0, 0, 0, level, inputs, paths, results)

    def start_trial(self, origin: int, length: int) -> tuple[Array, Array]:
        paths, weights = np.zeros((length, *self._members)), np.empty((1, self._n_weights))
        self._do(self._held, _START, origin, 0, 0, 0, 0.0, weights, paths, _NO_CUBE)
        return paths, weights

    def follow_trial(
        self,
        origin: int,
        paths: Array,
        weights: Array,
        first: int,
        end: int,
        stride: int,
        least_worth: float,
    ) -> None:
        self._do(
            self._held, _FOLLOW, origin, first, end, stride, least_worth, weights, paths, _NO_CUBE
        )

    def reweigh_all(self) -> None:
        self._do(self._held, _REWEIGH, 0, 0, 0, 0, 0.0, _NO_ROWS, _NO_CUBE, _NO_CUBE)


def _do_task(
    held: Any,
    task: int,
    time: int,
    first: int,
    end: int,
    count: int,
    share: float,
    rows: Array,
    paths: Array,
    results: Array,
) -> tuple[int, int]:
    if task == _RUN:
        return run_rows(held, time, rows, first, end, results, share)
    if task == _NEXT:
        report_next(held, time, results, 0, share)
    elif task == _LOOK:
        look_ahead(held, time, paths, rows, results, share)
    elif task == _START:
        start_trial(held, time, paths, rows[0])
    elif task == _FOLLOW:
        follow_trial(held, time, paths, rows[0], first, end, count, share)
    else:
        reweigh_all(held)
    return end, GOING
