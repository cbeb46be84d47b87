"""Recordings as an `ODE` takes them: by its names, and at their own times if those are uneven."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.labels import is_labelled, match_columns
from neurodyn._signals.resampling import hold
from neurodyn._signals.shapes import as_signal
from neurodyn._signals.time_grid import LONG_GAP
from neurodyn.identification._data.records import Record, as_records, experiments
from neurodyn.identification._fitting.simulator import Segments
from neurodyn.identification._physics.ode import ODE

_LONGER = 1.5  # a step that is this much longer than another is no mere jitter of it


class Log(NamedTuple):
    """An experiment, and the time from each of its rows to the next.

    `places` tells which rows are the user's. The others only divide a long interval.
    """

    u: Array
    y: Array
    steps: Array
    places: Array

    @classmethod
    def at(cls, record: Record, steps: Array, sample_time: float) -> "Log":
        """Return the log whose rows are `steps` apart, in intervals of about the sample time."""
        counts = np.ceil(steps / sample_time / _LONGER).clip(1)
        size = 64.0 * counts.sum() * (record.u.shape[1] + record.y.shape[1])
        check_fits(size, "Integrating across these times", "Give a longer sample time.")
        counts = np.append(counts, 1).astype(int)
        places, y = np.cumsum(counts) - counts, np.full((counts.sum(), record.y.shape[1]), np.nan)
        y[places[: len(record.y)]] = record.y
        steps = np.append(steps, sample_time) / counts
        return cls(np.repeat(record.u, counts, axis=0), y, np.repeat(steps, counts), places)

    @classmethod
    def even(cls, record: Record, sample_time: float) -> "Log":
        """Return the log of an evenly sampled record."""
        return cls(*record, np.full(len(record.u), sample_time), np.arange(len(record.u)))

    def clocked(self, dead_times: Array, before: Array) -> Record:
        """Return it as a system runs it, after a row that sets the known starts.

        The inputs come late by their `dead_times`, and stood at `before` until the first row.
        """
        rows, times = np.zeros((len(self.u) + 1, self.u.shape[1] + 2)), self.steps.cumsum()
        rows[1:, :-2], rows[1:, -2] = self.u, self.steps
        for column in np.flatnonzero(dead_times):
            middles = times - self.steps / 2 - dead_times[column]
            held = self.u[np.searchsorted(times, middles), column]
            rows[1:, column] = np.where(middles < 0, before[column], held)
        rows[0] = [*rows[1, :-2], 0.0, 1.0]
        return Record(rows, np.vstack([np.full(self.y.shape[1], np.nan), self.y]))


class Experiments(NamedTuple):
    """Standardised logs, and the inputs at `rest` before them if the plant has known starts."""

    logs: Sequence[Log]
    sample_time: float
    rest: Array | None

    def delayed(self, delays: Array) -> Segments:
        """Return them `clocked`, with the start put off until the inputs are known."""
        times, rest = self.sample_time * delays, self.rest
        records = [each.clocked(times, each.u[0] if rest is None else rest) for each in self.logs]
        for each in records if rest is None else ():
            each.y[: 1 + delays.max()], each.u[: 1 + delays.max(), -2] = np.nan, 0.0
        return Segments(records)


def time_steps(signal: Any) -> Array | None:
    """Return the time from each row to the next, if the signal has an index of times."""
    calendar = Calendar.of(signal.index) if is_labelled(signal) else None
    return None if calendar is None or calendar.stamps.dtype.kind == "i" else calendar.steps()


def _uneven_steps(signal: Any, sample_time: float | None) -> Array | None:
    """Return those steps, unless an even grid does them justice."""
    if (steps := time_steps(signal)) is None or len(steps) < 2:
        return None
    usual = np.median(steps)
    if not (usual > 0 and steps.min() >= 0) or _LONGER * usual < (sample_time or 0):
        return None
    # Stamps that were rounded have two sizes of step, one digit apart.
    sizes = np.unique((steps[steps < _LONGER * usual] / usual).round(4))
    is_rounded = len(sizes) == 2 and sizes[1] < _LONGER * sizes[0]
    return None if is_rounded or np.ptp(steps) < 1e-4 * usual else steps


def known_inputs(u: Array, name: str) -> Array:
    """Return inputs whose gaps hold the value before them, or at the start, the one after."""
    if np.isnan(u).all(axis=0).any():
        raise ValueError(
            f"{name} has no value at all for input {np.isnan(u).all(axis=0).argmax() + 1}."
        )
    return hold(u, u[np.isnan(u).argmin(axis=0), np.arange(u.shape[1])])


def read_logs(
    ode: ODE, u: Any, y: Any, sample_time: float | None
) -> tuple[list[Log], float | None]:
    """Return the experiments, and the model's sample time if anything tells it."""
    inputs, outputs = by_name(ode, u, y)
    pairs = list(zip(inputs, outputs, strict=False))
    steps = [_uneven_steps(a if is_labelled(a) else b, sample_time) for a, b in pairs]
    if len(inputs) != len(outputs) or all(each is None for each in steps):
        several = len(inputs) > 1 or len(outputs) > 1
        u, y = (inputs, outputs) if several else pairs[0]
        records, sample_time = as_records(u, y, sample_time)
        return [Log.even(each, sample_time or 1.0) for each in records if len(each.u)], sample_time
    known = np.concatenate([each for each in steps if each is not None])
    sample_time, logs = sample_time or float(np.median(known)), []
    for (own_u, own_y), own in zip(pairs, steps, strict=True):
        if own is None:
            logs += [Log.even(e, sample_time) for e in as_records(own_u, own_y, sample_time)[0]]
        else:
            logs += _split_at_gaps(own_u, own_y, own, sample_time)
    return logs, sample_time


def _split_at_gaps(u: Any, y: Any, steps: Array, sample_time: float) -> list[Log]:
    """Return the parts between long gaps in which an input changed, since it is not known when."""
    if len(u) != len(y) or (is_labelled(u) and is_labelled(y) and not u.index.equals(y.index)):
        raise ValueError(
            "u and y have different indexes; align them, as with pandas.concat(axis=1)."
        )
    inputs = known_inputs(as_signal(u, "u", allow_nan=True), "u")
    whole = Record(inputs, as_signal(y, "y", allow_nan=True))
    is_gap = (steps > LONG_GAP * np.quantile(steps, 0.9)) & np.diff(inputs, axis=0).any(axis=1)
    firsts = [0, *np.flatnonzero(is_gap) + 1]
    return [
        Log.at(whole.part(first, last), steps[first : last - 1], sample_time)
        for first, last in zip(firsts, [*firsts[1:], len(inputs)], strict=True)
    ]


def by_name(ode: ODE, u: Any, y: Any) -> tuple[list[Any], list[Any]]:
    """Return each experiment's inputs and outputs, with the columns that the equations name."""
    outputs = _selected(y, "y", list(ode.outputs))
    if not ode.input_names:
        return [_zeros_like(each) for each in outputs], outputs
    return _selected(u, "u", ode.input_names), outputs


def _selected(signals: Any, name: str, names: Sequence[str]) -> list[Any]:
    found = []
    for label, each in experiments(signals, name).items():
        found.append(match_columns(each, names, label, otherwise="select"))
        if each is None or math.prod(np.shape(found[-1])[1:]) != len(names):
            raise ValueError(
                f"{label} has shape {np.shape(each)}, but the equations need "
                f"(samples, {len(names)}) for {', '.join(names)}."
            )
    return found


def _zeros_like(y: Any) -> Any:
    return y.index.to_series().isna().astype(float) if is_labelled(y) else np.zeros(len(y))
