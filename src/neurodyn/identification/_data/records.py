"""Recordings as users give them, checked and put on their time grid."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, check_finite
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.labels import is_labelled
from neurodyn._signals.resampling import Experiment, Gridded, as_experiments, common_step
from neurodyn._signals.shapes import as_signal
from neurodyn._signals.time_grid import ORIGIN, Rows

_MOST_FINER = 20  # a sample time that is finer still than the rows is surely in another unit


class Record(NamedTuple):
    """Inputs and outputs over the same samples, a column a channel. NaN marks a missing output."""

    u: Array
    y: Array

    def part(self, first: int, last: int) -> "Record":
        """Return a view of the samples from `first` up to `last`."""
        return Record(self.u[first:last], self.y[first:last])


def is_several(signals: Any) -> bool:
    """Tell a list of experiments from a list of numbers."""
    return isinstance(signals, list | tuple) and any(map(np.iterable, signals[:1]))


def experiments(signals: Any, name: str) -> dict[str, Any]:
    """Return each experiment under the name that a message should give it."""
    if is_several(signals):
        return {f"{name}[{index}]": each for index, each in enumerate(signals)}
    return {name: signals}


def as_records(
    u: Any, y: Any, sample_time: float | None = None
) -> tuple[list[Record], float | None]:
    """Return the experiments, which must agree in their channels, and their sample time."""
    inputs, outputs = experiments(u, "u"), experiments(y, "y")
    if len(inputs) != len(outputs):
        raise ValueError(
            f"u holds {len(inputs)} experiments and y holds {len(outputs)}. A list holds separate "
            "experiments; give one experiment as an array."
        )
    records: list[Record] = []
    steps = {}
    for pair in zip(inputs.items(), outputs.items(), strict=True):
        names, given = zip(*pair, strict=True)
        record = Record(*(as_signal(each, name, allow_nan=True) for name, each in pair))
        for name, signal, first in zip(names, record, (records or [record])[0], strict=True):
            if signal.shape[1] != first.shape[1]:
                raise ValueError(
                    f"{name} has {signal.shape[1]} channels, but {name[0]}[0] has {first.shape[1]}."
                )
        gridded = on_grid(record, given, names, sample_time)
        if sample_time and (gridded.own_step or 0) > _MOST_FINER * sample_time:
            raise ValueError(
                f"The sample time is {sample_time:g}, but the times of {names[0]} move by "
                f"{gridded.own_step:g}. If their units differ, leave the times out."
            )
        gridded.warn()
        records += [Record(each.u, each.y) for each in gridded.experiments]
        steps[_origin(given[0], names[0])[0]] = gridded.step
    return records, common_step(steps)


def on_grid(
    record: Record,
    given: Sequence[Any],
    names: Sequence[str],
    sample_time: float | None,
    *,
    is_start: bool = False,
) -> Gridded:
    """Put a record on the grid that the index it was `given` with shows, or on `sample_time`'s.

    The outputs of a start may stop early.
    """
    (u, y), (u_name, y_name) = given, names
    if (lack := len(record.u) - len(record.y)) < 0 and is_start:
        raise ValueError(
            f"{y_name} has {len(record.y)} samples, more than the {len(record.u)} of {u_name}."
        )
    if lack and not is_start:
        raise ValueError(
            f"{u_name} has {len(record.u)} samples and {y_name} has {len(record.y)}; they must be "
            "the same length, with samples along the first axis."
        )
    if is_labelled(u) and is_labelled(y) and not y.index.equals(u.index[: len(y)]):
        raise ValueError(
            f"{u_name} and {y_name} have different indexes; align them from their first sample on, "
            "as with pandas.concat(axis=1)."
        )
    labelled = next((e for e in given if is_labelled(e) and len(e) == len(record.u) > 0), None)
    if labelled is None:
        check_finite(record.u[:, 0] if record.u.shape[1] == 1 else record.u, u_name)
        return Gridded([Experiment(*record, slice(0, len(record.u)))], sample_time, None, None)
    index = labelled.index  # periods have a length in seconds, which their ordinals do not tell
    index = index.to_timestamp() if hasattr(index, "to_timestamp") else index
    calendar = Calendar.of(index) or Calendar(np.arange(len(index)))
    outputs = np.pad(record.y, [(0, lack), (0, 0)], constant_values=np.nan)
    rows = Rows(calendar, np.hstack([record.u, outputs]), *_origin(labelled, u_name))
    return as_experiments(rows, record.u.shape[1], sample_time)


def _origin(signal: Any, name: str) -> tuple[str, Array]:
    """Return what messages call a signal and its rows: a file and its lines, if it is from one."""
    origin = signal.attrs.get(ORIGIN) if is_labelled(signal) else None
    return origin or (name, np.arange(len(signal)))


def channel_names(signals: Any, name: str, count: int) -> tuple[str, ...]:
    """Return pandas' names for the channels, or else `name` with numbers."""
    found = {label: _labels_of(each) for label, each in experiments(signals, name).items()}
    given = {label: names for label, names in found.items() if names}
    if len(set(given.values())) > 1:
        listed = "; ".join(f"{label} has {', '.join(names)}" for label, names in given.items())
        raise ValueError(f"The experiments must have the same columns in one order: {listed}.")
    numbered = (name,) if count == 1 else tuple(f"{name}{k + 1}" for k in range(count))
    return next(iter(given.values()), numbered)


def _labels_of(signal: Any) -> tuple[str, ...]:
    """Return the names of a pandas object's channels, if it has any."""
    if not is_labelled(signal):
        return ()
    names = list(signal.columns) if signal.ndim == 2 else [signal.name]
    return () if names in ([None], list(range(len(names)))) else tuple(map(str, names))


def cut(record: Record, length: int) -> list[Record]:
    """Return consecutive segments of `length` samples, the last one perhaps shorter."""
    return [record.part(first, first + length) for first in range(0, len(record.u), length)]


def count_samples(records: Sequence[Record]) -> int:
    """Return the total length."""
    return sum(len(each.u) for each in records)


def count_measured(records: Sequence[Record]) -> int:
    """Return the number of output values that are not missing."""
    return sum(int(np.isfinite(each.y).sum()) for each in records)
