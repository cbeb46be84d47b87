"""The way from a user's channels to the standardised, delayed ones that a model sees."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn._signals.labels import is_labelled, match_columns
from neurodyn._signals.scaling import mean_and_deviation
from neurodyn._signals.shapes import as_signal
from neurodyn.errors import warn_caller
from neurodyn.identification._data.records import Record

# A fresh draw of the training signal passes its extremes by a little, and is no extrapolation.
_RANGE_MARGIN = 0.1
_ROUNDING = 1e-14
_DUPLICATE_DISTANCE = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Channels:
    """The names of some signals, and their statistics in the training data."""

    names: tuple[str, ...]
    mean: Array
    scale: Array
    low: Array
    high: Array

    def __post_init__(self) -> None:
        statistics = np.array([self.mean, self.scale, self.low, self.high], dtype=float)
        if statistics.shape != (4, len(self.names)) or not (self.scale > 0).all():
            raise ValueError("Each channel needs a name, a mean, a positive scale and a range.")

    @classmethod
    def of(cls, signals: Sequence[Array], names: tuple[str, ...]) -> Self:
        """Return the statistics of these experiments' signals, skipping NaN."""
        values = np.concatenate(signals)
        mean, deviation = mean_and_deviation(values)
        scale = np.where(deviation > 0, deviation, 1.0)
        return cls(names, mean, scale, np.nanmin(values, axis=0), np.nanmax(values, axis=0))

    @property
    def constant(self) -> Array:
        """Which channels never change by more than rounding."""
        return self.high - self.low <= _ROUNDING * np.abs(self.mean)

    @functools.cached_property
    def _allowed_range(self) -> tuple[Array, Array]:
        margin = _RANGE_MARGIN * (self.high - self.low) + _ROUNDING * np.abs(self.mean)
        return self.low - margin, self.high + margin

    def match(self, values: Any, name: str, *, missing: bool = False) -> Array:
        """Return a user's signal as these channels, picked by name if it has their names."""
        selected = match_columns(values, self.names, name, otherwise="select")
        signal = as_signal(selected, name, allow_nan=missing)
        if signal.shape[1] != len(self.names):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, but the model needs "
                f"(samples, {len(self.names)}) for {', '.join(self.names)}."
            )
        return signal

    def level(self, value: Any, name: str, *, is_shared: bool = False) -> Array:
        """Return a user's constant value for each channel, picked by name as in `match`.

        If it `is_shared`, one number may stand for all.
        """
        if is_shared and np.ndim(value) == 0:
            value = [value] * len(self.names)
        if is_labelled(value):
            value = self.match(value.to_frame().T if value.ndim == 1 else value, name)
        level = as_finite(value, name, real=True).flatten()
        if len(level) != len(self.names):
            raise ValueError(f"{name} must give one value for each of {', '.join(self.names)}.")
        return level

    def standardise(self, values: Array) -> Array:
        """Return the values with the training mean removed, in standard deviations."""
        return (values - self.mean) / self.scale

    def restore(self, values: Array) -> Array:
        """Undo `standardise`."""
        return values * self.scale + self.mean

    def warn_outside(self, values: Array, role: str) -> None:
        """Warn of the first channel that goes well beyond its range in the training data."""
        outside = (values < self._allowed_range[0]) | (values > self._allowed_range[1])
        if outside.any():
            sample, channel = np.unravel_index(outside.argmax(), outside.shape)
            warn_caller(
                f"The {role} {self.names[channel]} leaves the range of the training data "
                f"({self.low[channel]:.4g} to {self.high[channel]:.4g}), first at sample {sample} "
                f"with {values[sample, channel]:.4g}; the model is extrapolating."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class Preprocessing:
    """The scaling of all channels, which inputs reach the members, and after what dead times.

    Attributes
    ----------
    originals : array of int
        For each input: its own index if it is used, that of the input it repeats, or -1 if it is
        constant.
    delays : array of int
        The dead time of each input, in samples.
    rest_input : array, optional
        The input of a plant at rest. By default zero where training came near it, else the mean.
    """

    inputs: Channels
    outputs: Channels
    originals: Array
    delays: Array
    rest_input: Array = dataclasses.field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        count = len(self.inputs.names)
        if not self.rest_input.size:
            object.__setattr__(self, "rest_input", np.where(self.reaches_zero, 0, self.inputs.mean))
        if as_finite(self.rest_input, "rest_input", real=True).shape != (count,):
            raise ValueError("Each input needs a value at rest.")
        arrays = self.originals, self.delays
        if (
            not all(each.shape == (count,) and each.dtype.kind == "i" for each in arrays)
            or self.delays.min() < 0
            or not -1 <= min(self.originals) <= max(self.originals) < count
        ):
            raise ValueError(
                "Each input needs an original among the inputs, and a delay from 0 up."
            )

    @classmethod
    def of(cls, records: Sequence[Record], inputs: Channels, outputs: Channels) -> Self:
        """Leave out the inputs that add nothing. There are no delays yet."""
        values = inputs.standardise(np.concatenate([each.u for each in records]))
        correlations = np.abs(values.T @ values) / len(values)
        same = correlations > 1 - _DUPLICATE_DISTANCE**2
        same = (same | np.eye(len(same), dtype=bool)) & ~inputs.constant
        originals = np.where(inputs.constant, -1, same.argmax(axis=1))
        return cls(inputs, outputs, originals, np.zeros_like(originals))

    @functools.cached_property
    def used(self) -> Array:
        """The indices of the inputs that the members see."""
        return np.flatnonzero(self.originals == np.arange(len(self.originals)))

    @property
    def reaches_zero(self) -> Array:
        """Which inputs came near zero in training."""
        low, high = self.inputs.low, self.inputs.high
        margin = _RANGE_MARGIN * (high - low)
        return (low - margin <= 0) & (high + margin >= 0)

    def notes(self) -> list[str]:
        """Return a sentence on each input that is left out."""
        names = self.inputs.names
        return [
            f"The input {name} is constant, so the model ignores it."
            if original < 0
            else f"The input {name} repeats {names[original]}, which takes all the credit."
            for index, (name, original) in enumerate(zip(names, self.originals, strict=True))
            if original != index
        ]

    def held(self, level: Array) -> Array:
        """Return what the members are fed once the inputs have stood at `level` for long."""
        return self.inputs.standardise(level)[self.used]

    def drive(self, u: Array) -> Array:
        """Return what the members are fed, if the plant was at rest until now."""
        fed = np.empty((len(u), len(self.used)))
        for column, index in enumerate(self.used):
            signal, delay = fed[:, column], self.delays[index]
            signal[:delay] = self.rest_input[index]
            signal[delay:] = u[: max(len(u) - delay, 0), index]
            signal -= self.inputs.mean[index]
            signal /= self.inputs.scale[index]
        return fed

    def unexplained(self, n_measured: int) -> int:
        """Return how many first outputs answer to unrecorded inputs, or 0 if all of them do."""
        return int(self.delays.max()) if n_measured > self.delays.max() else 0

    def prepare(self, record: Record) -> Record:
        """Return a record for training, less the first samples, whose causes were not recorded."""
        whole = Record(self.drive(record.u), self.outputs.standardise(record.y))
        return whole.part(self.delays.max(), len(record.u))

    def warn_of_new_inputs(self, u: Array) -> None:
        """Warn of inputs unlike any in the training data."""
        self.inputs.warn_outside(u, "input")
        names = self.inputs.names
        for index, original in enumerate(self.originals.tolist()):
            if original in (-1, index):
                continue
            own, other = np.abs(self.inputs.standardise(u)[:, [index, original]]).T
            if not np.abs(own - other).max(initial=0) < 1e-3:
                warn_caller(
                    f"The input {names[index]} repeated {names[original]} in training, "
                    "but not here."
                )
