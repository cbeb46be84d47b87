"""A table as a series on an even grid of time, a chunk at a time."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._paths import FilePath
from neurodyn.io._tables.reading import read_chunks
from neurodyn.io._tables.table import Table
from neurodyn.io._tables.timeline import Timeline

_LONGEST_GAP = 10**6


class SeriesReader:
    """Yields data frames of the chosen `columns` and then `inputs`, with NaN for skipped samples.

    Rows at the end that have inputs and nothing else describe the future, and are kept apart.

    Attributes
    ----------
    names, input_names : list of str
        Known once the first frame has been read.
    future_inputs : ndarray
        Known at the end.
    """

    def __init__(
        self,
        path: FilePath,
        columns: Sequence[str],
        inputs: Sequence[str],
        time: str | None,
        first_number: int = 1,
    ) -> None:
        self._path, self._columns, self._inputs, self._time = path, columns, inputs, time
        self._next_number = first_number
        self._line: Timeline | None = None
        self._next_slot = 0
        self._warned = False
        self._future_times = np.empty(0)
        self.names: list[str] = []
        self.input_names: list[str] = []
        self.future_inputs = np.empty((0, 0))
        self.time_name = "sample"
        self.has_times = False

    def __iter__(self) -> Iterator[Any]:
        import pandas as pd

        for table in read_chunks(self._path):
            if not self.names:
                self._choose(table)
            times, rows = self._on_grid(
                table, table.values(self.names + self.input_names, missing=True)
            )
            if self.input_names:
                times, rows = self._without_future(times, rows)
            if len(rows):
                index = pd.Index(times, name=self.time_name)
                yield pd.DataFrame(rows, index, self.names + self.input_names)

    def following(self, count: int) -> Array:
        """Return the times of the `count` samples after the last frame."""
        held = self._future_times
        more = max(count - len(held), 0)
        later = self._line.following(more) if self._line else self._next_number + np.arange(more)
        return np.concatenate([held, later])[:count] if len(held) else later

    def _choose(self, table: Table) -> None:
        self.input_names = table.select(self._inputs)
        chosen = table.select(self._columns) or table.signals(self._time)
        self.names = [name for name in dict.fromkeys(chosen) if name not in self.input_names]
        if not self.names:
            raise ValueError(f"{table.source} has no column left to forecast, beside the inputs.")

    def _on_grid(self, table: Table, values: Array) -> tuple[Array, Array]:
        line, earlier = table.timeline(self._time, gaps=True), self._line
        if line is None:
            self._next_number += len(table)
            return np.arange(self._next_number - len(table), self._next_number), values
        self._line, self.time_name, self.has_times = line, line.name, True
        skipped = np.diff(line.slots, prepend=self._next_slot - 1) - 1
        if skipped.max() > _LONGEST_GAP:
            row = int(skipped.argmax())
            raise ValueError(f"{table.where(row)}: {line.name} leaps {skipped[row]:,} steps.")
        if skipped.any() and not self._warned:
            self._warned = True
            place = table.where(int(np.argmax(skipped > 0)))
            message = f"{place}: {line.name} skips a step. Skipped samples count as missing."
            warnings.warn(message, stacklevel=2)
        slots = np.arange(self._next_slot, line.slots[-1] + 1)
        rows = np.full((len(slots), values.shape[1]), np.nan)
        rows[line.slots - self._next_slot] = values
        self._next_slot = line.slots[-1] + 1
        times = line.at(slots)
        if earlier and earlier.stride and skipped[0]:
            times[: skipped[0]] = earlier.following(skipped[0])
        return times, rows

    def _without_future(self, times: Array, rows: Array) -> tuple[Array, Array]:
        width = len(self.names)
        if len(self._future_times):
            held = np.pad(self.future_inputs, [(0, 0), (width, 0)], constant_values=np.nan)
            times, rows = np.concatenate([self._future_times, times]), np.vstack([held, rows])
        measured = np.flatnonzero(~np.isnan(rows[:, :width]).all(axis=1))
        end = measured[-1] + 1 if measured.size else 0
        self._future_times, self.future_inputs = times[end:], rows[end:, width:]
        return times[:end], rows[:end]
