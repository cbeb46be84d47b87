"""A table's columns as signals in time: a plant's whole record, or series a chunk at a time."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array, as_real
from neurodyn._signals.calendar import STAMPS_KEPT, Calendar
from neurodyn._signals.resampling import resampled
from neurodyn._signals.time_grid import ORIGIN, Rows, Stream, Tally, describe, following
from neurodyn.io._tables.names import bare, listed
from neurodyn.io._tables.table import Table


class SeriesReader:
    """Reads the chunks of one table in flat memory, and warns at the end of what was untidy.

    Attributes
    ----------
    first : Table
        The first chunk, from which to choose columns.
    time_name : str or None
        The name of the time column, if there is one.
    """

    def __init__(
        self, tables: Iterable[Table], time: str | None, sample_time: float | None = None
    ) -> None:
        self._tables, self.time = iter(tables), time
        self.first = next(self._tables)
        self.time_name = self.first.time_name(time)
        self._sample_time = sample_time
        if sample_time is not None:
            as_real(sample_time, "--sample-time", above=0)
            if self.time_name is None:
                raise ValueError(f"--sample-time needs a time column in {self.first.source}.")

    def read(
        self,
        outputs: Sequence[str],
        inputs: Sequence[str] = (),
        *,
        before: Calendar | None = None,
        skip_gaps: bool = False,
        real: bool = True,
    ) -> Iterator[Rows]:
        """Yield `outputs` and then `inputs`, with NaN where samples are missing.

        `before` and `skip_gaps` are as for `Stream`.
        """
        tables = itertools.chain([self.first], self._tables)
        chunks: Iterable[Rows] = (e.rows([*outputs, *inputs], self.time, real=real) for e in tables)
        if self.time_name is None:
            yield from chunks
            return
        if self._sample_time:
            chunks = resampled(chunks, self._sample_time)
        yield from (stream := Stream(chunks, before, skip_gaps=skip_gaps))
        done = stream.grid.done + Tally(resampled=bool(self._sample_time))
        if note := describe(self.first.source, self._sample_time or stream.grid.step, done):
            warnings.warn(note, stacklevel=2)


class ForecastReader:
    """Yields the rows to learn a forecast from: the chosen `columns`, and then the `inputs`.

    Rows at the end that have inputs and nothing else describe the future, and are kept apart.

    Parameters
    ----------
    before, n_before
        The last stamps of the samples that were learnt earlier, if they had any, and their number.

    Attributes
    ----------
    calendar : Calendar
        The last stamps that have been yielded; numbers from 1 if the table has no times.
    """

    calendar: Calendar

    def __init__(
        self,
        reader: SeriesReader,
        columns: Sequence[str],
        inputs: Sequence[str],
        before: Calendar | None,
        n_before: int,
    ) -> None:
        table, self._reader, self._count = reader.first, reader, n_before
        self.has_times, self.time_name = bool(reader.time_name), reader.time_name or "sample"
        self._before = before if self.has_times else None
        self.input_names = table.select(inputs)
        chosen, taken = table.select(columns) or table.signals(reader.time), set(self.input_names)
        self.names = [name for name in dict.fromkeys(chosen) if name not in taken]
        if not self.names:
            raise ValueError(f"{table.source} has no column left to forecast, beside the inputs.")
        self._future: Rows | None = None

    def __iter__(self) -> Iterator[Rows]:
        past = self._before
        for rows in self._reader.read(self.names, self.input_names, before=past):
            if not self.has_times:
                rows = rows._replace(
                    calendar=Calendar(self._count + 1 + np.arange(len(rows.lines)))
                )
                self._count += len(rows.lines)
            if self.input_names:
                rows = self._future.then(rows) if self._future else rows
                is_measured = ~np.isnan(rows.values[:, : len(self.names)]).all(axis=1)
                end = np.flatnonzero(is_measured).max(initial=-1) + 1
                rows, self._future = rows.take(slice(end)), rows.take(slice(end, None))
            if len(rows.lines):
                latest = rows.calendar[-STAMPS_KEPT:]
                self.calendar = past = (past + latest if past else latest)[-STAMPS_KEPT:]
                yield rows

    @property
    def future_inputs(self) -> Array:
        """The inputs in the rows that describe the future, once all have been read."""
        return self._future.values[:, len(self.names) :] if self._future else np.empty((0, 0))

    def following(self, count: int) -> Calendar:
        """Return the stamps of the `count` samples after the last one yielded."""
        known = self.calendar + self._future.calendar if self._future else self.calendar
        return (known + following(known, count))[len(self.calendar) :][:count]


def read_recording(
    table: Table, inputs: Sequence[str], outputs: Sequence[str], time: str | None
) -> tuple[Any, Any]:
    """Return these columns as pandas objects, indexed by time; the outputs are None if unnamed.

    Where each choice is one column, it is also that column's name, however the table spells it.
    """
    import pandas as pd

    u_names, y_names = table.select(inputs), table.select(outputs)
    if shared := sorted(set(u_names) & set(y_names)):
        raise ValueError(f"{table.source}: the column {shared[0]} cannot be both input and output.")
    rows = table.rows([*u_names, *y_names], time)
    calendar = rows.calendar
    rows.steps()  # time that runs backwards must show before any long work
    if calendar.stamps.dtype.kind == "M":
        index = calendar.index() if calendar.zone else pd.Index(calendar.stamps)
    elif table.time_name(time):
        index = pd.Index(calendar.stamps * calendar.unit)
    else:
        index = pd.Index(np.arange(len(table)) / table.rate) if table.rate else None
    u = pd.DataFrame(rows.values[:, : len(u_names)], index, _names(inputs, u_names))
    u.attrs[ORIGIN] = rows.source, rows.lines
    y = pd.DataFrame(rows.values[:, len(u_names) :], index, _names(outputs, y_names))
    return u, y.squeeze("columns") if y_names else None


def choose_columns(
    table: Table, inputs: list[str] | None, outputs: list[str] | None, time: str | None
) -> tuple[list[str], list[str]]:
    """Fill in what was not named: columns called u and y, or else all that is left."""
    if inputs and outputs:
        return table.select(inputs), table.select(outputs)
    signals = table.signals(time)
    u_names, y_names = table.select(inputs or []), table.select(outputs or [])
    called_u, called_y = named_roles(_without(signals, u_names + y_names))
    u_names, y_names = u_names or called_u, y_names or called_y
    others = _without(signals, u_names + y_names)
    if u_names and y_names:
        remark = others and f"{listed(others)} left out"
    elif len(others) == 2 and not (u_names or y_names):
        u_names, y_names = others[:1], others[1:]
        remark = None  # the model's summary begins with which is which
    elif others and (u_names or y_names):
        remark = f"{listed(others)} taken as {'outputs' if u_names else 'inputs'}"
        u_names, y_names = u_names or others, y_names or others
    else:
        raise ValueError(
            f"{table.source}: say which columns are inputs and outputs with --input and --output. "
            f"Its signals are {listed(signals)}."
        )
    if remark:
        warnings.warn(f"{table.source}: {remark}. Choose with --input and --output.", stacklevel=2)
    return u_names, y_names


def named_roles(names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return those `names` that call a column an input, and those that call it an output."""
    inputs = [name for name in names if re.fullmatch(r"(u|in|input)_?\d*", bare(name))]
    return inputs, [name for name in names if re.fullmatch(r"(y|out|output)_?\d*", bare(name))]


def _names(chosen: Sequence[str], found: list[str]) -> list[str]:
    return list(chosen) if len(chosen) == len(found) else found


def _without(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    unwanted = set(taken)
    return [name for name in names if name not in unwanted]
