"""The work of ``neurodyn forecast``: each series learnt, scored and written, a chunk at a time."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from neurodyn import io, plots
from neurodyn._checks import Array
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.time_grid import Rows
from neurodyn.cli._outputs import save_figure
from neurodyn.forecasting import Forecaster, Tail, Trace, rmse

USUAL_HORIZON = 12
_ROWS_AT_ONCE = 8192
_ROWS_PRINTED, _SERIES_PRINTED = 5, 10


def read_series(
    file: str, id_column: str | None, time: str | None
) -> tuple[str | None, dict[str, Any]]:
    """Return the column that names the series, if there is one, and the chunks of each."""
    if id_column and id_column.casefold() != "none":
        table = io.read_table(file)
    else:
        chunks = io.read_chunks(file)
        first = next(chunks)
        # A pipe cannot be read again, and its first rows would be too few to tell.
        if id_column or file == "-" or not (id_column := first.group_name()):
            return None, {"": itertools.chain([first], chunks)}
        table = io.read_table(file)
        if len(table.groups(id_column, time)) == 1:
            return None, {"": io.read_chunks(file)}
    groups = table.groups(id_column, time)
    if lone := [name for name, each in groups.items() if len(each) == 1]:
        warnings.warn(
            f"The series {lone[0]!r} has a single row. Is its name misspelt?", stacklevel=2
        )
    return table.select(id_column)[0], {name: [each] for name, each in groups.items()}


@contextlib.contextmanager
def first_warnings() -> Iterator[None]:
    """Pass on only the first few warnings, since each of thousands of series may give one."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for each in caught[:_ROWS_PRINTED]:
        warnings.warn(each.message, stacklevel=2)
    if len(caught) > _ROWS_PRINTED:
        warnings.warn(f"There are {len(caught) - _ROWS_PRINTED:,} more warnings.", stacklevel=2)


class Writers(NamedTuple):
    """Where the rows of each table go."""

    future: Callable[[Any], None]
    one_step: Callable[[Any], None]
    backtest: Callable[[Any], None]


class _Backtest(NamedTuple):
    """One channel's scores. The `errors` are its own and those of repeating the last season."""

    name: str
    n_origins: int
    errors: Array
    coverage: float

    def cells(self) -> list[str]:
        errors = (f"{each:.4g}" for each in self.errors)
        return [self.name, str(self.n_origins), *errors, f"{self.coverage:.0%}"]


class Job:
    """The work on one series, whose rows are written after the columns in `key`."""

    def __init__(
        self,
        forecaster: Forecaster,
        reader: io.ForecastReader,
        level: float,
        key: dict[str, str],
        write: Writers,
    ) -> None:
        self._forecaster, self._reader, self._level = forecaster, reader, level
        self._key, self._write, self._tail = key, write, Tail()
        self._tests: list[list[Array]] = []
        self._had_samples = bool(forecaster.n_samples)
        self.names = [" ".join([*key.values(), name]) for name in reader.names]

    @property
    def is_measured(self) -> bool:
        """Whether there is anything to forecast from."""
        return self._had_samples and bool(self._tail.n_rows)

    def learn(self, n_origins: int, horizon: int, writes: bool) -> Iterator[int]:
        """Learn all rows, yielding their numbers, and forecast the last horizons before each."""
        held: Rows | None = None
        size = max(1, _ROWS_AT_ONCE // len(self.names))
        for rows in self._reader:
            rows = held.then(rows) if held else rows
            end = max(len(rows.lines) - n_origins * horizon, 0)
            for start in range(0, end, size):
                yield self._learn(rows.take(slice(start, min(start + size, end))), writes)
            held = rows.take(slice(end, None)) if n_origins else None
        for end in range(len(held.lines) % horizon, len(held.lines) + 1, horizon) if held else []:
            if held and end:
                rows = held.take(slice(max(end - horizon, 0), end))
                if self.is_measured and end >= horizon:
                    self._backtest(rows)
                yield self._learn(rows, writes)
        if len(self._tests) < n_origins and self.is_measured:
            count = len(self._tests)
            warnings.warn(f"{self.names[0]} has samples for only {count} backtests.", stacklevel=2)

    def save(self, path: str) -> None:
        """Save the forecaster with its last stamps, which would only slow any other use of it."""
        if self._reader.has_times:
            self._forecaster.calendar = self._reader.calendar
        io.save(self._forecaster, path)

    def forecast(self, horizon: int, plot: str | None) -> list[str]:
        """Write the forecast, draw it if there is to be a `plot`, and return lines that show it."""
        reader, known = self._reader, self._reader.future_inputs[:horizon]
        if reader.input_names and len(known) < horizon:
            warnings.warn(
                f"The inputs are known {len(known)} samples ahead, and are held still from there. "
                "To give more, end the table with rows that have only the inputs.",
                stacklevel=2,
            )
        inputs = np.pad(known, [(0, horizon - len(known)), (0, 0)], constant_values=np.nan)
        future, lower, upper = self._look_ahead(inputs)
        times = reader.following(horizon)
        self._write.future(self._columns(times, {"": future, "_lower": lower, "_upper": upper}))
        if plot:
            past, samples, trace = self._tail.last(min(max(6 * horizon, 120), self._tail.n_rows))
            one_step = trace.forecast + 0 * trace.last_value  # nothing before the first sample
            labels: dict[str, Any] = {"names": reader.names, "time_name": reader.time_name}
            parts = past, samples, one_step, times.local, future, [lower, upper]
            save_figure(plots.plot_forecast(*parts, level=self._level, **labels), plot)
        shown, stamps = range(min(len(self.names), 3)), times.index().astype(str)
        rows = [[reader.time_name, *(self.names[k] for k in shown)]]
        for row in sorted({*range(min(horizon, _ROWS_PRINTED - 1)), horizon - 1}):
            cells = (
                f"{future[row, k]:.6g} ({lower[row, k]:.6g} to {upper[row, k]:.6g})" for k in shown
            )
            if row >= _ROWS_PRINTED:
                rows.append(["...", *("" for _ in shown)])
            rows.append([stamps[row], *cells])
        return [f"Forecast of the next {horizon:,}:", *_aligned(rows)]

    def scores(self) -> tuple[int, list[list[str]]]:
        """Return the number of samples scored one step ahead, and a row for each channel."""
        count, *errors, coverage = self._tail.scores(self._forecaster.n_samples)
        seasons = [str(each or "none") for each in self._forecaster.seasons]
        return count, [
            [name, *(f"{each[k]:.4g}" for each in errors), f"{coverage[k]:.0%}", seasons[k]]
            for k, name in enumerate(self.names)
        ]

    def backtest_scores(self) -> list[_Backtest]:
        """Return the scores of each channel that has had a backtest."""
        results = []
        for k, name in enumerate(self.names if self._tests else []):
            parts: Array = np.concatenate(self._tests, axis=1)[..., k]
            samples, future, lower, upper, naive = parts[:, ~np.isnan(parts).any(axis=0)]
            if len(samples):
                errors = np.array([rmse(samples, future), rmse(samples, naive)])
                coverage = np.mean((lower <= samples) & (samples <= upper))
                results.append(_Backtest(name, len(self._tests), errors, coverage))
        return results

    def _learn(self, rows: Rows, writes: bool) -> int:
        reader, width = self._reader, len(self.names)
        # The rows are on their grid already, so the index must tell no time.
        index = pd.Index(np.empty(len(rows.lines), object), name=reader.time_name)
        samples = pd.DataFrame(values := rows.values[:, :width], index, reader.names)
        inputs = pd.DataFrame(rows.values[:, width:], index, reader.input_names)
        labelled = self._forecaster.trace(
            samples, None if inputs.empty else inputs, level=self._level
        )
        trace = Trace(*(each.to_numpy() for each in labelled))
        self._had_samples |= not np.isnan(values).all()
        self._tail.add(rows.calendar.local, values, trace)
        if writes:
            parts = {
                "": values,
                "_forecast": trace.forecast,
                "_lower": trace.lower,
                "_upper": trace.upper,
            }
            self._write.one_step(
                self._columns(rows.calendar, parts | {"_anomaly": labelled.anomaly.to_numpy()})
            )
        return len(values)

    def _backtest(self, rows: Rows) -> None:
        samples, seasons = rows.values[:, : len(self.names)], self._forecaster.seasons
        future, lower, upper = self._look_ahead(rows.values[:, len(self.names) :])
        _, past, trace = self._tail.last(max(1, *seasons))
        past = np.where(np.isnan(past), trace.last_value, past)
        naive = [np.resize(past[-(each or 1) :, k], len(samples)) for k, each in enumerate(seasons)]
        self._tests.append([samples, future, lower, upper, np.transpose(naive)])
        parts = {"": samples, "_forecast": future, "_lower": lower, "_upper": upper}
        self._write.backtest(self._columns(rows.calendar, parts, ahead=1 + np.arange(len(samples))))

    def _look_ahead(self, inputs: Array) -> list[Array]:
        arguments = len(inputs), inputs if self._reader.input_names else None
        bounds = self._forecaster.interval(*arguments, level=self._level)
        return [each.to_numpy() for each in [self._forecaster.forecast(*arguments), *bounds]]

    def _columns(self, times: Calendar, parts: dict[str, Array], **others: Array) -> dict[str, Any]:
        reader = self._reader
        columns = [(name, np.full(len(times), key)) for name, key in self._key.items()]
        columns += [(reader.time_name, times.column()), *others.items()]
        columns += [
            (name + suffix, part[:, k])
            for k, name in enumerate(reader.names)
            for suffix, part in parts.items()
        ]
        names, values = zip(*columns, strict=True)
        return dict(zip(io.distinct(list(names)), values, strict=True))


class Summary:
    """The scores of all series, and the start of the first one's forecast."""

    def __init__(self) -> None:
        self.scores: list[list[str]] = []
        self._backtests: list[_Backtest] = []
        self._preview: list[str] = []

    def add(self, job: Job, preview: list[str]) -> None:
        """Take in a finished series."""
        self.n_scored, rows = job.scores()
        self.scores += rows
        self._backtests += job.backtest_scores()
        self._preview = self._preview or preview

    def lines(self, horizon: int, level: float) -> list[str]:
        """Return the tables to print."""
        inside = f"in {100 * level:g}% interval"
        heading = ["", "RMSE", "last value", "linear", inside, "season"]
        lines = _aligned([heading, *_first(self.scores)])
        if self._backtests:
            heading = ["", "origins", "RMSE", "last season", inside]
            lines += ["", f"Backtests of {horizon:,} samples:"]
            lines += _aligned([heading, *_backtest_rows(self._backtests)])
        return [*lines, "", *self._preview]


def _backtest_rows(tests: list[_Backtest]) -> list[list[str]]:
    rows = _first([each.cells() for each in tests])
    ratios = [each.errors[0] / each.errors[1] for each in tests if each.errors[1]]
    if len(ratios) > 1:
        coverage = np.mean([each.coverage for each in tests])
        rows.append(
            ["all, by the median ratio", "", f"{np.median(ratios):.3g}", "1", f"{coverage:.0%}"]
        )
    return rows


def _first(rows: list[list[str]]) -> list[list[str]]:
    if len(rows) <= 2 * _SERIES_PRINTED:
        return rows
    return [
        *rows[:_SERIES_PRINTED],
        [f"and {len(rows) - _SERIES_PRINTED:,} more", *[""] * (len(rows[0]) - 1)],
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
