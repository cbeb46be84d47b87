"""The way into an ensemble's compiled code.

All the tasks share one driver, since each further one would compile their common routines again.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._handles import handle
from neurodyn._jit import array_type, compiled, type_of, types
from neurodyn.forecasting._loop import GOING, run_rows
from neurodyn.forecasting._paths import State, follow_trial, lay_paths, look_ahead

_RUN, _LAY, _LOOK, _FOLLOW = range(4)
_NO_ROWS, _NO_CUBE = np.empty((0, 0)), np.empty((0, 0, 0))
_WHOLE, _CUBE = types.int64, array_type(float, 3)
_ARGUMENTS = *[_WHOLE] * 5, types.float64, array_type(float, 2), _CUBE, _CUBE


class Calls:
    """The routines of the same names, on one state. All arrays must be contiguous float64."""

    def __init__(self, state: State) -> None:
        self._held = handle(state)
        self._do = compiled(_do_task, type_of(self._held), *_ARGUMENTS)

    def run_rows(
        self,
        time: int,
        rows: Array,
        first: int,
        end: int,
        results: Array,
        level: float,
        n_taught: int,
    ) -> tuple[int, int]:
        return self._do(
            self._held, _RUN, time, first, end, n_taught, level, rows, _NO_CUBE, results
        )

    def lay_paths(self, origin: int, paths: Array) -> None:
        self._do(self._held, _LAY, origin, 0, 0, 0, 0.0, _NO_ROWS, paths, _NO_CUBE)

    def look_ahead(
        self, origin: int, paths: Array, inputs: Array, results: Array, level: float
    ) -> None:
        self._do(self._held, _LOOK, origin, 0, 0, 0, level, inputs, paths, results)

    def follow_trial(
        self, origin: int, paths: Array, first: int, end: int, stride: int, least_worth: float
    ) -> None:
        self._do(
            self._held, _FOLLOW, origin, first, end, stride, least_worth, _NO_ROWS, paths, _NO_CUBE
        )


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
        return run_rows(held, time, rows, first, end, results, share, count)
    if task == _LAY:
        lay_paths(held, time, paths)
    elif task == _LOOK:
        look_ahead(held, time, paths, rows, results, share)
    else:
        follow_trial(held, time, paths, first, end, count, share)
    return end, GOING
