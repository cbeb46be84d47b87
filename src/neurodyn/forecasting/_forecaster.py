"""The forecaster that needs no settings, and the end of a long run for scores and plots."""

import collections
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_numbers, as_real
from neurodyn._memory import check_fits
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.labels import is_labelled, labelled_like, match_columns
from neurodyn._signals.shapes import as_sample, as_signal
from neurodyn._signals.time_grid import scatter
from neurodyn._state import Stateful, atomic, exclusive
from neurodyn.forecasting._ensemble import Ensemble
from neurodyn.forecasting._labels import Labels, place_rows, plain_name
from neurodyn.forecasting._plan import Design
from neurodyn.forecasting._supervisor import RedoLog
from neurodyn.forecasting.scores import rmse
from neurodyn.online import Model, Rule

_WINDOW = 8192
_BYTES_PER_CHANNEL, _BYTES_PER_FORECAST = 1e6, 100

_ROWS_KEPT = 10_000  # in a `Tail`
_LONGEST_WARM_UP = 1000  # the first samples, which a `Tail` does not score


class _Forecasts(NamedTuple):
    forecast: Any
    lower: Any
    upper: Any
    last_value: Any
    linear: Any


class Trace(_Forecasts):
    """One-step forecasts, their intervals, and two baselines. Each is shaped like the series.

    Attributes
    ----------
    forecast, lower, upper, last_value, linear
        The five items of the tuple.
    anomaly
        How far each sample lay from what was expected, in standard deviations.
    """

    anomaly: Any = None


class Interval(NamedTuple):
    """The bounds of future samples. Each is shaped like their forecast."""

    lower: Any
    upper: Any


class Forecaster(Stateful):
    """Forecasts a series that it learns sample by sample, in flat memory.

    By default it finds the scale, the trend and the seasons, runs a bank of Kalman filters and two
    autoregressions side by side, adds small networks if the series proves nonlinear, and weighs all
    by their recent errors at each horizon. Samples are evenly spaced; NaN marks a missing one, and
    so does a label that a pandas index skips.

    Parameters
    ----------
    model : Model, optional
        Forecast with this model alone. Its inputs are the last samples, newest first, then the
        outside inputs, all standardised. With one output, each channel gets its own copy.
    rule : Rule, optional
        Trains `model`, or else the default networks, which then always run.
    season : int or a list of them, optional
        The samples in each season, if you know them; 0 rules out seasons and other cycles.

    Examples
    --------
    >>> forecaster = Forecaster()
    >>> one_step = forecaster.run([10 + day + 5 * (day % 7 == 6) for day in range(70)])
    >>> forecaster.forecast(7).round()
    array([80., 81., 82., 83., 84., 85., 91.])
    >>> forecaster.seasons
    [7]
    """

    def __init__(
        self,
        model: Model | None = None,
        rule: Rule | None = None,
        *,
        season: int | Iterable[int] | None = None,
    ) -> None:
        if not isinstance(model, Model | None):
            raise TypeError(f"model must come from nd.models or nd.networks, not be {model!r}.")
        if not isinstance(rule, Rule | None):
            raise TypeError(f"rule must be made by one of nd.rules, not be {rule!r}.")
        self._model, self._rule, self._seasons = model, rule, None
        if season is not None:
            given: Any = (
                season
                if isinstance(season, Iterable) and getattr(season, "ndim", True)
                else [season]
            )
            periods = {as_count(each, "season", at_least=0, at_most=2**17) for each in given}
            self._seasons = tuple(sorted(periods - {0, 1}))
        if self._seasons and model is not None:
            raise ValueError("season is for the default members; a model has its own lags.")
        self._row, self._result = np.empty((1, 1)), np.empty((1, 1, 1))  # of a single number
        self.reset()

    @exclusive
    def reset(self) -> None:
        """Forget every sample."""
        self._log: RedoLog | None = None
        self._flat = True  # samples are numbers, and not vectors
        self._labels: Labels | None = None
        self._input_names: list[Any] | None = None

    @property
    @exclusive
    def n_samples(self) -> int:
        """The number of samples so far, missing ones included."""
        return self._log.time if self._log else 0

    @property
    @exclusive
    def seasons(self) -> list[int]:
        """The samples in each channel's longest season, or 0 where none has been found."""
        return [
            max((int(cycle.period) for cycle in each.cycles if cycle.is_season), default=0)
            for each in self._ensemble().plan.channels
        ]

    @property
    @exclusive
    def anomaly(self) -> Any:
        """How far the last sample lay from what was expected, in standard deviations."""
        scores = self._ensemble().state.channels["anomaly"].copy()
        return scores.item() if self._flat else scores

    @property
    @exclusive
    def shares(self) -> dict[str, Array]:
        """The weight of each kind of member in the next forecast, by channel."""
        return self._ensemble().shares()

    @property
    @exclusive
    def next_label(self) -> Any:
        """The pandas label that the next sample should have, or None if no samples had labels."""
        return self._labelled(np.zeros(1)).index[0] if self._labels else None

    @property
    @exclusive
    def calendar(self) -> Calendar | None:
        """The stamps of the latest samples. A reader that makes its own grid sets them."""
        return self._labels.calendar_until(self.n_samples) if self._labels else None

    @calendar.setter
    @exclusive
    def calendar(self, stamps: Calendar) -> None:
        if self._labels:
            self._labels = self._labels._replace(calendar=stamps, n_samples=self.n_samples)

    def step(self, sample: ArrayLike, inputs: ArrayLike | None = None) -> Any:
        """Learn one sample, a number or a vector, and return what was forecast before it was seen.

        `inputs` are the outside inputs at the same time, and are used in that forecast.
        """
        # A plain number takes less time to learn than to check and shape as an array.
        if inputs is None and isinstance(sample, float) and not math.isinf(sample):
            with self._lock:
                if (log := self._log) and self._flat and not log.design.n_inputs:
                    self._row[0, 0] = sample
                    log.run(self._row, self._result, 0.0)
                    return self._result.item()
        return self._step(sample, inputs)

    @atomic
    def run(self, series: ArrayLike, inputs: ArrayLike | None = None) -> Any:
        """Learn a series, and return its one-step forecasts: entry k uses ``series[:k]`` only.

        Parameters
        ----------
        series : array_like or pandas object, (samples,) or (samples, channels)
            It goes on from the samples before. With none before, the first forecast is 0.
        inputs : array_like, (samples,) or (samples, inputs), optional
            Outside inputs. Entry k uses ``inputs[:k + 1]``; a missing one keeps its last value.
        """
        return self._run(series, inputs, 1, 0.0)[0]

    @atomic
    def trace(
        self, series: ArrayLike, inputs: ArrayLike | None = None, *, level: float = 0.9
    ) -> Trace:
        """Do what `run` does, and add intervals at `level`, baselines and anomaly scores."""
        level = as_real(level, "level", above=0, below=1)
        *items, anomaly = self._run(series, inputs, len(Trace._fields) + 1, level)
        trace = Trace(*items)
        trace.anomaly = anomaly
        return trace

    @exclusive
    def predict(self, inputs: ArrayLike | None = None) -> Any:
        """Return the forecast of the next sample, as a number or a vector, and learn nothing."""
        forecast = self._look_ahead(1, self._as_input_row(inputs), 1, 0.0)[0, 0]
        return float(forecast) if self._flat else forecast

    @exclusive
    def forecast(self, horizon: int, inputs: ArrayLike | None = None) -> Any:
        """Return the next `horizon` samples, and learn nothing.

        A forecaster that was given outside inputs needs their next `horizon` rows. After a pandas
        series, the result is one too, with the index continued.
        """
        return self._labelled(self._look_ahead(horizon, inputs, 1, 0.0)[0])

    @exclusive
    def interval(
        self, horizon: int, inputs: ArrayLike | None = None, *, level: float = 0.9
    ) -> Interval:
        """Return the bounds of each sample of `forecast`, which hold with probability `level`.

        They come from the forecaster's own past errors at like horizons.
        """
        level = as_real(level, "level", above=0, below=1)
        return Interval(*map(self._labelled, self._look_ahead(horizon, inputs, 3, level)[1:]))

    def __repr__(self) -> str:
        return f"<Forecaster of {self._model or 'default members'} after {self.n_samples} samples>"

    @exclusive
    def __getstate__(self) -> dict[str, Any]:
        settings = {"model": self._model, "rule": self._rule, "season": self._seasons}
        if self._log is None:
            return settings | {"series": None}
        series = {
            "n_channels": self._log.design.n_channels,
            "n_inputs": self._log.design.n_inputs,
            "flat": self._flat,
            "labels": self._labels and self._labels.state(),
            "input_names": self._input_names,
        }
        return settings | {"series": series | self._log.current().save()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Forecaster.__init__(self, state["model"], state["rule"], season=state["season"])
        if (series := state["series"]) is not None:
            n_inputs = as_count(series["n_inputs"], "n_inputs", at_least=0)
            design = self._design(as_count(series["n_channels"], "n_channels"), n_inputs)
            self._log = RedoLog(design, series)
            self._flat = bool(series["flat"]) and design.n_channels == 1
            self._labels = series["labels"] and Labels.from_state(series["labels"])
            self._input_names = series["input_names"]

    def _checkpoint(self) -> Any:
        log = self._log
        return log, log.time if log else 0, self._flat, self._labels, self._input_names

    def _roll_back(self, checkpoint: Any) -> None:
        self._log, time, self._flat, self._labels, self._input_names = checkpoint
        if self._log:
            self._log.rewind(time)

    @property
    def _names(self) -> list[Any] | None:
        return self._labels.names if self._labels and not self._flat else None

    def _started(self) -> RedoLog:
        if self._log is None:
            raise ValueError("The forecaster has seen no sample; call run or step first.")
        return self._log

    def _ensemble(self) -> Ensemble:
        return self._started().current().ensemble

    def _design(self, n_channels: int, n_inputs: int) -> Design:
        as_count(n_channels, "the number of channels")
        lags = self._model.n_inputs if self._model else max(self._seasons or [0])
        window = max(_WINDOW, 4 << lags.bit_length())
        size = n_channels * (_BYTES_PER_CHANNEL + 200.0 * n_inputs**2 + 700.0 * window)
        check_fits(size, f"Forecasting {n_channels:,} channels", "Samples must run down axis 0.")
        seasons = () if self._model else self._seasons
        return Design(self._model, self._rule, seasons, n_channels, n_inputs, window)

    @atomic
    def _step(self, sample: Any, inputs: Any) -> Any:
        sample = match_columns(sample, self._names, "sample", one_sample=True, otherwise="refuse")
        values = as_numbers(sample, "sample", real=True)
        row = as_sample(values, "sample", allow_nan=True)
        forecast = self._learn(row[None], self._as_input_row(inputs), 1, 0.0)[0, 0]
        self._flat = values.ndim == 0
        return forecast.item() if self._flat else labelled_like(forecast, sample)

    def _run(self, given: Any, inputs: Any, n_kinds: int, level: float) -> list[Any]:
        series = match_columns(given, self._names, "series", otherwise="refuse")
        if is_labelled(series) and is_labelled(inputs) and not series.index.equals(inputs.index):
            raise ValueError("series and inputs must have the same index.")
        values = as_numbers(series, "series", real=True)
        if values.ndim == 0:
            raise ValueError("series must be a sequence of samples; for a single one, call step.")
        channels = as_signal(values, "series", allow_nan=True)
        outside = self._as_inputs(inputs, len(channels))
        if not len(channels):
            results = np.empty((n_kinds, *channels.shape))
        elif is_labelled(series):  # samples that the index skips are missing ones
            slots, calendar = place_rows(series.index, values, self.calendar)
            results = self._learn(scatter(channels, slots), scatter(outside, slots), n_kinds, level)
            results, self._labels = results[:, slots], Labels.of(series, calendar, self.n_samples)
        else:
            results = self._learn(channels, outside, n_kinds, level)
        self._flat = values.ndim == 1 if len(channels) else self._flat
        if hasattr(inputs, "columns") and self._input_names is None:
            self._input_names = list(map(plain_name, inputs.columns))
        labelled = [labelled_like(each, series) for each in results.reshape(n_kinds, *values.shape)]
        return labelled if given is series else [each[given.columns] for each in labelled]

    def _learn(self, channels: Array, outside: Array, n_kinds: int, level: float) -> Array:
        """Return the results by kind, sample and channel. Both arrays must be contiguous."""
        rows, (length, n_channels), n_inputs = channels, channels.shape, outside.shape[1]
        if self._log is None:
            self._log = RedoLog(self._design(n_channels, n_inputs))
        if n_channels != self._log.design.n_channels:
            raise ValueError(
                f"These samples have {n_channels} channels, but those before had "
                f"{self._log.design.n_channels}."
            )
        if n_inputs:
            rows = np.empty((length, n_channels + n_inputs))
            np.concatenate([channels, outside], axis=1, out=rows)
        results = np.empty((n_kinds, length, n_channels))
        self._log.run(rows, results, level)
        return results

    def _as_input_row(self, inputs: Any) -> Array:
        if inputs is None:
            return self._as_inputs(None, 1)
        names, width = self._input_names, self._log.design.n_inputs if self._log else None
        inputs = match_columns(inputs, names, "inputs", one_sample=True, otherwise="refuse")
        return as_sample(inputs, "inputs", width, allow_nan=True)[None]

    def _as_inputs(self, inputs: Any, length: int) -> Array:
        width = self._log.design.n_inputs if self._log else None
        if inputs is None or getattr(inputs, "shape", None) == (length, 0):
            if width:
                raise ValueError(f"inputs must have shape {length, width}, but none were given.")
            return np.empty((length, 0))
        if width == 0:
            raise ValueError("inputs were given, but the samples before had none.")
        inputs = match_columns(inputs, self._input_names, "inputs", otherwise="refuse")
        values = np.atleast_1d(as_numbers(inputs, "inputs", real=True))
        return as_signal(values, "inputs", width, length, allow_nan=True)

    def _look_ahead(self, horizon: int, inputs: Any, n_kinds: int, level: float) -> Array:
        log, horizon = self._started(), as_count(horizon, "horizon", at_least=0)
        n_channels = log.design.n_channels
        size = horizon * n_channels * _BYTES_PER_FORECAST
        check_fits(size, f"A forecast of {horizon:,} samples", "Choose a shorter horizon.")
        results = np.empty((n_kinds, horizon, n_channels))
        log.current().ensemble.forecast(self._as_inputs(inputs, horizon), results, level)
        return results[..., 0] if self._flat else results

    def _labelled(self, values: Array) -> Any:
        return self._labels.label(values, self.n_samples) if self._labels else values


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
