"""The way from a user's channels to the standardised, delayed ones that the networks see."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import warn_caller
from neurodyn.identification._records import (
    Record,
    as_signal,
    check_indexes,
    check_lengths,
    labels_of,
)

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
        low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        # Working relative to the peak keeps squares of huge or tiny units from overflowing.
        peak = np.maximum(-low, high)
        peak[peak == 0] = 1.0
        values /= peak
        scale = np.nanstd(values, axis=0)
        scale[scale == 0] = 1.0
        return cls(names, np.nanmean(values, axis=0) * peak, scale * peak, low, high)

    @property
    def constant(self) -> Array:
        """Which channels never change by more than rounding."""
        return self.high - self.low <= _ROUNDING * np.abs(self.mean)

    @functools.cached_property
    def _familiar(self) -> tuple[Array, Array]:
        margin = _RANGE_MARGIN * (self.high - self.low) + _ROUNDING * np.abs(self.mean)
        return self.low - margin, self.high + margin

    def match(self, values: Any, name: str, *, missing: bool = False) -> Array:
        """Return a user's signal as these channels, picked by name if it has their names."""
        labels, wanted = labels_of(values), ", ".join(self.names)
        if set(labels) & set(self.names) and values.ndim == 2 and labels != self.names:
            if absent := [each for each in self.names if each not in labels]:
                raise ValueError(f"{name} has no column {absent[0]!r}; the model needs {wanted}.")
            values = values.iloc[:, [labels.index(each) for each in self.names]]
        signal = as_signal(values, name, missing=missing)
        if signal.shape[1] != len(self.names):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, but the model needs "
                f"(samples, {len(self.names)}) for {wanted}."
            )
        return signal

    def level(self, value: Any, name: str) -> Array:
        """Return a user's constant value for each channel, picked by name as in `match`."""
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
        outside = (values < self._familiar[0]) | (values > self._familiar[1])
        if outside.any():
            sample, channel = np.unravel_index(outside.argmax(), outside.shape)
            warn_caller(
                f"The {role} {self.names[channel]} leaves the range of the training data "
                f"({self.low[channel]:.4g} to {self.high[channel]:.4g}), first at sample {sample} "
                f"with {values[sample, channel]:.4g}; the model is extrapolating."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class Wiring:
    """Which inputs reach the networks, and after what dead times.

    Attributes
    ----------
    twins : array of int
        For each input: its own index if it is used, that of the input it repeats, or -1 if it is
        constant.
    delays : array of int
        The dead time of each input, in samples.
    """

    inputs: Channels
    outputs: Channels
    twins: Array
    delays: Array

    def __post_init__(self) -> None:
        count = len(self.inputs.names)
        whole = all(e.shape == (count,) and e.dtype.kind == "i" for e in (self.twins, self.delays))
        if (
            not whole
            or self.delays.min() < 0
            or not -1 <= min(self.twins) <= max(self.twins) < count
        ):
            raise ValueError("Each input needs a twin among the inputs, and a delay from 0 up.")

    @classmethod
    def of(cls, records: Sequence[Record], inputs: Channels, outputs: Channels) -> Self:
        """Return the wiring, with no delays yet, that leaves out inputs which add nothing."""
        values = inputs.standardise(np.concatenate([each.u for each in records]))
        correlations = np.abs(values.T @ values) / len(values)
        same = correlations > 1 - _DUPLICATE_DISTANCE**2
        same = (same | np.eye(len(same), dtype=bool)) & ~inputs.constant
        twins = np.where(inputs.constant, -1, same.argmax(axis=1))
        return cls(inputs, outputs, twins, np.zeros_like(twins))

    @functools.cached_property
    def used(self) -> Array:
        """The indices of the inputs that the networks see."""
        return np.flatnonzero(self.twins == np.arange(len(self.twins)))

    @functools.cached_property
    def rest_input(self) -> Array:
        """The input of a plant at rest: zero where training came near it, and else the mean."""
        low, high = self.inputs.low, self.inputs.high
        margin = _RANGE_MARGIN * (high - low)
        return np.where((low - margin <= 0) & (high + margin >= 0), 0.0, self.inputs.mean)

    def notes(self) -> list[str]:
        """Return a sentence on each input that is left out."""
        names = self.inputs.names
        return [
            f"The input {name} is constant, so the model ignores it."
            if twin < 0
            else f"The input {name} repeats {names[twin]}, which takes all the credit."
            for index, (name, twin) in enumerate(zip(names, self.twins, strict=True))
            if twin != index
        ]

    def match(self, u: Any, y: Any) -> Record:
        """Return a user's record as the model's channels."""
        record = Record(self.inputs.match(u, "u"), self.outputs.match(y, "y", missing=True))
        check_lengths(record, "u", "y")
        check_indexes(u, y, "u", "y")
        return record

    def drive(self, u: Array) -> Array:
        """Return what the networks are fed, if the plant was at rest until now."""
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
        for index, twin in enumerate(self.twins.tolist()):
            if twin in (-1, index):
                continue
            own, original = np.abs(self.inputs.standardise(u)[:, [index, twin]]).T
            if not np.abs(own - original).max(initial=0) < 1e-3:
                warn_caller(
                    f"The input {names[index]} repeated {names[twin]} in training, but not here."
                )
