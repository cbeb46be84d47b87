"""Adaptive filtering of files, in constant memory."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurodyn import io
from neurodyn._checks import Array, as_choice, as_count
from neurodyn._signals.resampling import common_step, hold
from neurodyn._signals.time_grid import Rows
from neurodyn.errors import DivergenceError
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
_NOTABLE_DRIFT = 1e-6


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
        sample_time: float | None = None,
    ) -> None:
        if file == desired_file == "-":
            raise ValueError("Only one of the two files can be standard input.")
        self._source = self._target = io.SeriesReader(io.read_chunks(file), time, sample_time)
        if desired_file is not None:
            self._target = io.SeriesReader(io.read_chunks(desired_file), time, sample_time)
        source, target = self._source.first, self._target.first
        if source.rate and target.rate and source.rate != target.rate:
            raise ValueError(
                f"{file} has {source.rate} samples a second, but {desired_file} has {target.rate}."
            )
        self._lead = 0  # the samples by which the input begins earlier
        if desired_file is not None:
            self._lead = _lead((file, desired_file), source, target, time, sample_time)
        self.rate = target.rate or source.rate
        self.inputs = source.select(inputs) if inputs else source.signals(time)
        if desired:
            self.desired = target.select(desired)
        elif desired_file is not None:
            self.desired = target.signals(time)
        else:
            taken = set(self.inputs if inputs else ())
            free = [name for name in target.signals(time) if name not in taken]
            called_u, called_y = io.named_roles(free)
            self.desired = called_y if called_y and (called_u or inputs) else free[-1:]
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
        if inputs and not (desired or desired_file):
            used = {*self.inputs, *self.desired}
            if unused := [name for name in target.signals(time) if name not in used]:
                message = f"{target.source}: {', '.join(unused)} left out. Choose with --desired."
                warnings.warn(message, stacklevel=2)
        self._n_missing = self._n_padded = self._n_held = self._n_unused = 0

    def _samples(self) -> Iterator[tuple[Rows, Array]]:
        """Yield rows of the desired signals, and the inputs of the same samples."""
        if self._source is self._target:
            width = len(self.desired)
            for rows in self._source.read(self.desired, self.inputs, skip_gaps=True, real=False):
                yield rows._replace(values=rows.values[:, :width]), rows.values[:, width:]
            return
        sources = (rows.values for rows in self._source.read(self.inputs, real=False))
        waiting, n_early = np.zeros((max(-self._lead, 0), len(self.inputs))), max(self._lead, 0)
        for rows in self._target.read(self.desired, real=False):
            parts, count = [waiting], n_early + len(rows.lines)
            while (lack := count - sum(map(len, parts))) > 0:
                if (more := next(sources, None)) is None:
                    more, self._n_padded = np.zeros((lack, len(self.inputs))), self._n_padded + lack
                parts.append(more)
            inputs, waiting = np.split(np.concatenate(parts), [count])
            yield rows, inputs[n_early:]
            n_early = 0
        self._n_unused = len(waiting) + sum(map(len, sources))

    def filtered(self, adaptive: Filter, curve: LearningCurve) -> Iterator[dict[str, Array]]:
        """Run the filter, and yield the columns of its results, a chunk at a time."""
        inputs = np.zeros((1, len(self.inputs)))
        for rows, given in self._samples():
            self._n_held += int(np.isnan(given).sum())
            inputs, targets = hold(given, inputs[-1]), rows.values
            try:
                predictions = adaptive.run(inputs, targets)
            except DivergenceError as error:
                place = f"{rows.source}, row {rows.lines[error.step or 0]}"
                remedy = str(error).partition(". ")[2]
                raise DivergenceError(f"Learning diverged at {place}. {remedy}") from error
            residuals = targets - predictions
            curve.add(targets, residuals)
            self._n_missing += int(np.isnan(targets).any(axis=1).sum())
            results = {"desired": targets, "prediction": predictions, "residual": residuals}
            columns = {name: a if a.shape[1] > 1 else a[:, 0] for name, a in results.items()}
            name = self._target.time_name
            yield columns if name is None else {name: rows.calendar.column()} | columns

    def responses(self, adaptive: Filter) -> dict[str, Array]:
        """Return the impulse response from each input to each desired signal."""
        names = [f"{x} to {y}" for y in self.desired for x in self.inputs]
        return dict(zip(names, adaptive.weights.reshape(len(names), -1), strict=True))

    def notes(self) -> list[str]:
        """Return what was unusual about the files, once they have been filtered."""
        notes = []
        if self._lead:
            side = "earlier" if self._lead > 0 else "later"
            notes.append(f"The input begins {abs(self._lead):,} samples {side}, by its stamps.")
        if self._n_missing:
            notes.append(f"Missing desired samples, predicted but not learnt: {self._n_missing:,}.")
        if self._n_held:
            notes.append(f"Missing inputs, held at their last value: {self._n_held:,}.")
        if self._n_padded:
            notes.append(f"The input ended {self._n_padded:,} samples early; silence was assumed.")
        if self._n_unused:
            notes.append(f"The input goes on {self._n_unused:,} samples past the desired signal.")
        return notes


def _lead(
    files: tuple[str, str], source: io.Table, target: io.Table, time: str | None, step: float | None
) -> int:
    """Return how many samples before the second file the first begins, if they share a clock."""
    own, other = source.calendar(time), target.calendar(time)
    # Columns of different names may count in different units.
    names = {str(each.time_name(time)).casefold() for each in (source, target)}
    if not (own and other and len(names) == 1):
        return 0
    if step is None:
        lines = {each.source: each.timeline(time) for each in (source, target)}
        step = common_step({name: line.step for name, line in lines.items() if line})
    if not (step and own.kind == other.kind):
        return 0
    if not (lead := round(other[:1].since(own.stamps[0])[0] / step)):
        return 0
    file, first, later = (files[0], source, other) if lead > 0 else (files[1], target, own)
    for chunk in io.read_chunks(file) if os.path.isfile(io.split_part(file)[0]) else [first]:
        if (stamps := chunk.calendar(time)) and stamps[-1:].since(later.stamps[0])[0] >= 0:
            return lead
    warnings.warn(
        f"{source.source} starts at {own.show(0)} and {target.source} at {other.show(0)}, but "
        "their first rows are taken to be simultaneous.",
        stacklevel=3,
    )
    return 0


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
    """Return a filter's length and rule, and what it has found, in a few words."""
    if isinstance(adaptive, EchoCanceller):
        words = f"{adaptive.n_taps:,} taps, frequency-domain Kalman"
        if adaptive.delay:
            words += f", after a delay of {adaptive.delay:,} samples"
        if abs(drift := max(np.ravel(adaptive.clock_drift), key=abs)) >= _NOTABLE_DRIFT:
            words += f", following clocks that are {1e6 * abs(drift):.0f} ppm apart"
        return words
    return f"{adaptive.model.n_taps:,} taps, {type(adaptive.rule).__name__}"
