"""Adaptive filtering of files, in constant memory."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodyn import io
from neurodyn._checks import Array, as_choice, as_count
from neurodyn.errors import DivergenceError
from neurodyn.io import common_sample_time
from neurodyn.models import FIR
from neurodyn.online import EchoCanceller, Learner, LearningCurve, rules

Filter = Learner | EchoCanceller

_RULES: dict[str, tuple[Any, tuple[str, ...]]] = {  # with the settings that each takes
    "rls": (rules.RLS, ("forgetting", "reuse")),
    "kalman": (rules.Kalman, ("reuse",)),
    "normalized": (rules.Normalized, ("step_size", "reuse")),
    "nlms": (rules.Normalized, ("step_size", "reuse")),
    "gradient": (rules.Gradient, ("step_size", "reuse")),
    "lms": (rules.Gradient, ("step_size", "reuse")),
    "spectral": (None, ()),
}
_TABLE_TAPS, _ECHO_SECONDS, _MOST_RLS_TAPS = 32, 0.5, 256


class Recording:
    """Input and desired signals, from one file or two, read once in chunks.

    The desired signal sets the length. An input that ends sooner is taken to fall silent.
    """

    def __init__(
        self,
        file: str,
        desired_file: str | None = None,
        *,
        inputs: list[str] | None = None,
        desired: list[str] | None = None,
        time: str | None = None,
    ) -> None:
        if file == desired_file == "-":
            raise ValueError("Only one of the two files can be standard input.")
        source, sources = _peek(file)
        target, self._tables = (source, sources) if desired_file is None else _peek(desired_file)
        self._sources = None if desired_file is None else sources
        if source.rate and target.rate and source.rate != target.rate:
            raise ValueError(
                f"{file} has {source.rate} samples a second, but {desired_file} has {target.rate}."
            )
        first, second = source.timeline(time), target.timeline(time)
        # Columns of different names may count in different units.
        if first and second and first.name.casefold() == second.name.casefold():
            common_sample_time({source.source: first.step, target.source: second.step})
        self.rate, self._time = target.rate or source.rate, time
        self.inputs = source.select(inputs) if inputs else source.signals(time)
        if desired:
            self.desired = target.select(desired)
        elif desired_file is not None:
            self.desired = target.signals(time)
        else:
            unused = [
                name for name in target.signals(time) if not inputs or name not in self.inputs
            ]
            self.desired = unused[-1:]
        if desired_file is None:
            shared = [name for name in self.inputs if name in self.desired]
            if inputs and shared:
                raise ValueError(f"The column {shared[0]} is both an input and a desired signal.")
            self.inputs = [name for name in self.inputs if name not in shared]
        if not (self.inputs and self.desired):
            raise ValueError(
                f"{source.source} must hold both an input and a desired signal, but has only "
                f"{', '.join(source.signals(time))}. Give the desired signal as a second file."
            )
        self._waiting = np.empty((0, len(self.inputs)))
        self._n_missing = self._n_padded = 0

    def _next_inputs(self, sources: Iterator[io.Table], count: int) -> Array:
        parts, held = [self._waiting], len(self._waiting)
        while held < count and (table := next(sources, None)) is not None:
            table.timeline(self._time)  # refuses uneven sampling
            parts.append(_values(table, self.inputs))
            held += len(table)
        if held < count:
            parts.append(np.zeros((count - held, len(self.inputs))))
            self._n_padded += count - held
        rows, self._waiting = np.split(np.concatenate(parts), [count])
        return rows

    def filtered(self, adaptive: Filter, curve: LearningCurve) -> Iterator[dict[str, Array]]:
        """Run the filter, and yield the columns of its results, a chunk at a time."""
        for table in self._tables:
            line, targets = table.timeline(self._time), _values(table, self.desired, missing=True)
            if self._sources is None:
                inputs = _values(table, self.inputs)
            else:
                inputs = self._next_inputs(self._sources, len(table))
            try:
                predictions = adaptive.run(inputs, targets)
            except DivergenceError as error:
                place, remedy = table.where(error.step or 0), str(error).partition(". ")[2]
                raise DivergenceError(f"Learning diverged at {place}. {remedy}") from error
            residuals = targets - predictions
            curve.add(targets, residuals)
            self._n_missing += int(np.isnan(targets).any(axis=1).sum())
            results = {"desired": targets, "prediction": predictions, "residual": residuals}
            columns = {name: a if a.shape[1] > 1 else a[:, 0] for name, a in results.items()}
            yield columns if line is None else {line.name: line.stamps} | columns

    def responses(self, adaptive: Filter) -> dict[str, Array]:
        """Return the impulse response from each input to each desired signal."""
        names = [f"{x} to {y}" for y in self.desired for x in self.inputs]
        return dict(zip(names, adaptive.weights.reshape(len(names), -1), strict=True))

    def notes(self) -> list[str]:
        """Return what was unusual about the files, once they have been filtered."""
        notes = []
        if self._n_missing:
            notes.append(f"Missing desired samples, predicted but not learnt: {self._n_missing:,}.")
        if self._n_padded:
            notes.append(f"The input ended {self._n_padded:,} samples early; silence was assumed.")
        if unused := len(self._waiting) + sum(map(len, self._sources or ())):
            notes.append(f"The input goes on {unused:,} samples past the desired signal.")
        return notes


def _peek(file: str) -> tuple[io.Table, Iterator[io.Table]]:
    tables = iter(io.read_chunks(file))
    first = next(tables)
    return first, itertools.chain([first], tables)


def _values(table: io.Table, names: list[str], *, missing: bool = False) -> Array:
    return table.values(names, missing=missing, real=False)


def make_filter(
    recording: Recording, taps: int | None, rule: str | None, **settings: float | None
) -> Filter:
    """Return a filter for `recording`. What is None is chosen to suit it and the other settings."""
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if rule is None and given:
        rule = "rls" if "forgetting" in given else "normalized"
    rule = None if rule is None else as_choice(rule.lower(), "rule", _RULES)
    if taps is None:
        taps = round(_ECHO_SECONDS * recording.rate) if recording.rate else _TABLE_TAPS
        taps = min(taps, _MOST_RLS_TAPS) if rule in ("rls", "kalman") else taps
    sizes = {"n_inputs": len(recording.inputs), "n_outputs": len(recording.desired)}
    taps = as_count(taps, "taps")
    rule = rule or ("rls" if taps <= _MOST_RLS_TAPS else "spectral")
    kind, allowed = _RULES[rule]
    if refused := [name for name in given if name not in allowed]:
        raise ValueError(f"The {rule} rule has no {refused[0].replace('_', ' ')} to set.")
    if kind is None:
        return EchoCanceller(taps, **sizes)
    reuse = given.pop("reuse", 1)
    return Learner(FIR(taps, **sizes), kind(**given), reuse=reuse)


def load_filter(path: str | os.PathLike[str], recording: Recording) -> Filter:
    """Return a saved filter, after checking that it suits `recording`."""
    adaptive = io.load(path, expected=(Learner, EchoCanceller))
    shape = adaptive.model if isinstance(adaptive, Learner) else adaptive
    if not isinstance(shape, FIR | EchoCanceller):
        raise ValueError(f"{path} holds a learner of {type(shape).__name__}, not of an FIR filter.")
    if (shape.n_inputs, shape.n_outputs) != (len(recording.inputs), len(recording.desired)):
        raise ValueError(
            f"{path} holds a filter of {shape.n_inputs} input and {shape.n_outputs} desired "
            f"signals, but {len(recording.inputs)} and {len(recording.desired)} were given."
        )
    return adaptive


def describe(adaptive: Any) -> str:
    """Return a filter's length and rule in a few words."""
    if isinstance(adaptive, EchoCanceller):
        return f"{adaptive.n_taps:,} taps, frequency-domain Kalman"
    return f"{adaptive.model.n_taps:,} taps, {type(adaptive.rule).__name__}"
