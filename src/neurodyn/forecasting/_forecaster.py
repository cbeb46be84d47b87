"""The forecaster that needs no settings."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_numbers, as_real, check_finite
from neurodyn._memory import check_fits
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.labels import is_labelled, labelled_like, reordered
from neurodyn._signals.time_grid import scatter
from neurodyn.forecasting._ensemble import Design
from neurodyn.forecasting._labels import Labels, place_rows, plain_name
from neurodyn.forecasting._session import Session
from neurodyn.online import Model, Rule

_WINDOW = 8192
_BYTES_PER_CHANNEL, _BYTES_PER_FORECAST = 4e6, 400


class Trace(NamedTuple):
    """One-step forecasts, their intervals, and two baselines. Each is shaped like the series."""

    forecast: Any
    lower: Any
    upper: Any
    last_value: Any
    linear: Any


class Interval(NamedTuple):
    """The bounds of future samples. Each is shaped like their forecast."""

    lower: Any
    upper: Any


class Forecaster:
    """Forecasts a series that it learns sample by sample, in flat memory.

    By default it finds the scale, the trend and the seasons, runs exponential smoothers and linear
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
    season : int, optional
        The samples in a season, if you know it; 0 rules out seasons and other cycles.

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
        self, model: Model | None = None, rule: Rule | None = None, *, season: int | None = None
    ) -> None:
        if not isinstance(model, Model | None):
            raise TypeError(f"model must come from nd.models or nd.networks, not be {model!r}.")
        if not isinstance(rule, Rule | None):
            raise TypeError(f"rule must be made by one of nd.rules, not be {rule!r}.")
        if season is not None:
            season = as_count(season, "season", at_least=0, at_most=2**17)
            if season > 1 and model is not None:
                raise ValueError("season is for the default members; a model has its own lags.")
        self._model, self._rule = model, rule
        self._season = 0 if season == 1 else season
        self.reset()

    def reset(self) -> None:
        """Forget every sample."""
        self._session: Session | None = None
        self._flat = True
        self._row, self._result = np.empty((1, 1)), np.empty((1, 1, 1))  # of a single number
        self._labels: Labels | None = None
        self._input_names: list[Any] | None = None

    @property
    def n_samples(self) -> int:
        """The number of samples so far, missing ones included."""
        return self._session.ensemble.time if self._session else 0

    @property
    def seasons(self) -> list[int]:
        """The samples in each channel's season, or 0 where none has been found."""
        session = self._started()
        return [each.season for each in session.ensemble.plan[: session.design.n_channels]]

    @property
    def shares(self) -> dict[str, Array]:
        """The weight of each kind of member in the next forecast, by channel."""
        return self._started().ensemble.shares()

    @property
    def next_label(self) -> Any:
        """The pandas label that the next sample should have, or None if no samples had labels."""
        return self._labelled(np.zeros(1)).index[0] if self._labels else None

    @property
    def calendar(self) -> Calendar | None:
        """The stamps of the latest samples. A reader that makes its own grid sets them."""
        return self._labels.calendar_until(self.n_samples) if self._labels else None

    @calendar.setter
    def calendar(self, stamps: Calendar) -> None:
        if self._labels:
            self._labels = self._labels._replace(calendar=stamps, n_samples=self.n_samples)

    def step(self, sample: ArrayLike, inputs: ArrayLike | None = None) -> Any:
        """Learn one sample, a number or a vector, and return what was forecast before it was seen.

        `inputs` are the outside inputs at the same time, and are used in that forecast.
        """
        session = self._session
        if (
            session
            and inputs is None
            and isinstance(sample, float)
            and session.takes_numbers
            and not math.isinf(sample)
        ):
            self._row[0, 0], self._flat = sample, True
            session.run(self._row, self._result, 0.0)
            return self._result.item()
        sample = _in_order(sample, self._names, "sample")
        values = _as_samples(sample, "sample", most_axes=1)
        forecast = self._learn(values[None], self._as_input_row(inputs), 1, 0.0)[0, 0]
        return labelled_like(forecast, sample) if values.ndim else float(forecast)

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

    def trace(
        self, series: ArrayLike, inputs: ArrayLike | None = None, *, level: float = 0.9
    ) -> Trace:
        """Do what `run` does, and return intervals of coverage `level` and baselines as well."""
        level = as_real(level, "level", above=0, below=1)
        return Trace(*self._run(series, inputs, len(Trace._fields), level))

    def predict(self, inputs: ArrayLike | None = None) -> Any:
        """Return the forecast of the next sample, as a number or a vector, and learn nothing."""
        session = self._session
        if session and inputs is None and not session.design.n_inputs:
            results = self._result if self._flat else np.empty((1, 1, session.design.n_channels))
            session.ensemble.predict(results)
            return results.item() if self._flat else results[0, 0]
        forecast = self._look_ahead(1, self._as_input_row(inputs), 1, 0.0)[0, 0]
        return float(forecast) if self._flat else forecast

    def forecast(self, horizon: int, inputs: ArrayLike | None = None) -> Any:
        """Return the next `horizon` samples, and learn nothing.

        A forecaster that was given outside inputs needs their next `horizon` rows. After a pandas
        series, the result is one too, with the index continued.
        """
        return self._labelled(self._look_ahead(horizon, inputs, 1, 0.0)[0])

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

    def __getstate__(self) -> dict[str, Any]:
        state = {"model": self._model, "rule": self._rule, "season": self._season}
        if self._session is None:
            return state
        design = self._session.design
        return state | {
            "n_channels": design.n_channels,
            "n_inputs": design.n_inputs,
            "flat": self._flat,
            "labels": self._labels and self._labels.state(),
            "input_names": self._input_names,
            "session": self._session.state(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Forecaster.__init__(self, state["model"], state["rule"], season=state["season"])
        if "session" in state:
            n_inputs = as_count(state["n_inputs"], "n_inputs", at_least=0)
            self._session = self._new_session(as_count(state["n_channels"], "n_channels"), n_inputs)
            self._session.restore(state["session"])
            self._flat = bool(state["flat"]) and state["n_channels"] == 1
            self._labels = state["labels"] and Labels.from_state(state["labels"])
            self._input_names = state["input_names"]

    @property
    def _names(self) -> list[Any] | None:
        return self._labels.names if self._labels and not self._flat else None

    def _started(self) -> Session:
        if self._session is None:
            raise ValueError("The forecaster has seen no sample; call run or step first.")
        return self._session

    def _new_session(self, n_channels: int, n_inputs: int) -> Session:
        lags = self._model.n_inputs if self._model else self._season or 0
        window = max(_WINDOW, 4 << lags.bit_length())
        size = n_channels * (_BYTES_PER_CHANNEL + 2e4 * n_inputs**2) + 200.0 * window * n_channels
        check_fits(size, f"Forecasting {n_channels:,} channels", "Samples must run down axis 0.")
        return Session(Design(self._model, self._rule, self._season, n_channels, n_inputs, window))

    def _run(self, series: Any, inputs: Any, n_kinds: int, level: float) -> list[Any]:
        given, series = series, _in_order(series, self._names, "series", axes=2)
        if is_labelled(series) and is_labelled(inputs) and not series.index.equals(inputs.index):
            raise ValueError("series and inputs must have the same index.")
        values = _as_samples(series, "series", most_axes=2)
        if values.ndim == 0:
            raise ValueError("series must be a sequence of samples; for a single one, call step.")
        outside = self._as_inputs(inputs, len(values))
        if is_labelled(series) and len(values):
            # Samples that the index skips are missing ones.
            slots, calendar = place_rows(series.index, values, self.calendar)
            spread = scatter(values.reshape(len(values), -1), slots).reshape(-1, *values.shape[1:])
            results = self._learn(spread, scatter(outside, slots), n_kinds, level)[:, slots]
            self._labels = Labels.of(series, calendar, self.n_samples)
        else:
            results = self._learn(values, outside, n_kinds, level)
        if hasattr(inputs, "columns") and self._input_names is None:
            self._input_names = list(map(plain_name, inputs.columns))
        labelled = [labelled_like(each, series) for each in results]
        return labelled if given is series else [each[given.columns] for each in labelled]

    def _learn(self, values: Array, outside: Array, n_kinds: int, level: float) -> Array:
        if not len(values):
            return np.empty((n_kinds, *values.shape))
        channels = values.reshape(len(values), -1)
        session = self._session or self._new_session(
            as_count(channels.shape[1], "channels"), outside.shape[1]
        )
        if channels.shape[1] != session.design.n_channels:
            raise ValueError(
                f"These samples have {channels.shape[1]} channels, but those before had "
                f"{session.design.n_channels}."
            )
        rows = np.empty((len(values), channels.shape[1] + outside.shape[1]))
        np.concatenate([channels, outside], axis=1, out=rows)
        results = np.empty((n_kinds, *channels.shape))
        session.run(rows, results, level)
        self._session, self._flat = session, values.ndim == 1
        return results.reshape(n_kinds, *values.shape)

    def _as_input_row(self, inputs: Any) -> Array:
        if inputs is not None:
            inputs = _in_order(inputs, self._input_names, "inputs")
            inputs = _as_samples(inputs, "inputs", most_axes=1).reshape(1, -1)
        return self._as_inputs(inputs, 1)

    def _as_inputs(self, inputs: Any, length: int) -> Array:
        outside = np.empty((length, 0))
        if inputs is not None:
            inputs = _in_order(inputs, self._input_names, "inputs", axes=2)
            outside = _as_samples(inputs, "inputs", most_axes=2)
            outside = outside if outside.ndim == 2 else outside.reshape(-1, 1)
        width = self._session.design.n_inputs if self._session else outside.shape[1]
        if outside.shape != (length, width):
            found = "none were given" if inputs is None else f"it is {outside.shape}"
            raise ValueError(f"inputs must have shape {length, width}, but {found}.")
        return outside

    def _look_ahead(self, horizon: int, inputs: Any, n_kinds: int, level: float) -> Array:
        session, horizon = self._started(), as_count(horizon, "horizon", at_least=0)
        n_channels = session.design.n_channels
        size = horizon * n_channels * _BYTES_PER_FORECAST
        check_fits(size, f"A forecast of {horizon:,} samples", "Choose a shorter horizon.")
        results = np.empty((n_kinds, horizon, n_channels))
        session.ensemble.forecast(
            np.array(self._as_inputs(inputs, horizon), order="C"), results, level
        )
        return results[..., 0] if self._flat else results

    def _labelled(self, values: Array) -> Any:
        return self._labels.label(values, self.n_samples) if self._labels else values


def _as_samples(value: Any, name: str, *, most_axes: int) -> Array:
    if is_labelled(value) and _is_nullable(value):  # such columns mark gaps in their own way
        try:
            value = value.astype("Float64").to_numpy(float, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{name} must hold numbers alone; put times in its index.") from error
    samples = as_numbers(value, name, real=True)
    if samples.ndim > most_axes:
        raise ValueError(f"{name} must have at most {most_axes} axes, not shape {samples.shape}.")
    check_finite(samples, name, allow_nan=True)
    return samples


def _is_nullable(value: Any) -> bool:
    dtypes = [value.dtype] if value.ndim == 1 else value.dtypes
    return any(not isinstance(dtype, np.dtype) for dtype in dtypes)


def _in_order(data: Any, names: list[Any] | None, what: str, axes: int = 1) -> Any:
    """Return a pandas row or table with its columns in the order of `names`."""
    if names is None or not is_labelled(data) or data.ndim != axes:
        return data
    given = list(map(plain_name, data.axes[-1]))
    if (ordered := reordered(data, given, names)) is None:
        raise ValueError(f"{what} has the columns {given}, but those before were {names}.")
    return ordered
