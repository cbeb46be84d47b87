"""Recordings as users give them, checked and turned into arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_numbers, check_finite
from neurodyn._signals.labels import is_labelled
from neurodyn.errors import warn_caller

# Stamps printed to a few digits are uneven by far less than a lost sample would make them.
_STAMP_TOLERANCE = 0.25
_SAME_STEP = 1.01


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


def as_signal(values: Any, name: str, *, missing: bool = False) -> Array:
    """Return one experiment's signal as (samples, channels); `missing` allows NaN."""
    if is_labelled(values) and all(each.kind in "biuf" for each in np.atleast_1d(values.dtypes)):
        values = values.to_numpy(dtype=float, na_value=np.nan)
    array = as_numbers(values, name, real=True)
    if array.ndim not in (1, 2) or array.shape[1:] == (0,):
        raise ValueError(
            f"{name} has shape {array.shape}, but must be (samples,) or (samples, channels). "
            "Give separate experiments as a list."
        )
    check_finite(array, name, allow_nan=missing)
    return np.ascontiguousarray(array[:, None] if array.ndim == 1 else array)


def as_records(u: Any, y: Any) -> list[Record]:
    """Return the experiments, which must agree in their channels."""
    inputs, outputs = experiments(u, "u"), experiments(y, "y")
    if len(inputs) != len(outputs):
        raise ValueError(
            f"u holds {len(inputs)} experiments and y holds {len(outputs)}. A list holds separate "
            "experiments; give one experiment as an array."
        )
    records: list[Record] = []
    for (u_name, each_u), (y_name, each_y) in zip(inputs.items(), outputs.items(), strict=True):
        record = Record(as_signal(each_u, u_name), as_signal(each_y, y_name, missing=True))
        check_lengths(record, u_name, y_name)
        check_indexes(each_u, each_y, u_name, y_name)
        records.append(record)
        for name, signal, first in zip((u_name, y_name), record, records[0], strict=True):
            if signal.shape[1] != first.shape[1]:
                raise ValueError(
                    f"{name} has {signal.shape[1]} channels, but {name[0]}[0] has {first.shape[1]}."
                )
    return records


def check_lengths(record: Record, u_name: str, y_name: str) -> Record:
    """Return the record, if its two signals are equally long."""
    if len(record.u) != len(record.y):
        raise ValueError(
            f"{u_name} has {len(record.u)} samples and {y_name} has {len(record.y)}; they must be "
            "the same length, with samples along the first axis."
        )
    return record


def check_indexes(u: Any, y: Any, u_name: str, y_name: str) -> None:
    """Refuse pandas objects unless `y` stands on the first rows of `u`, or on all of them."""
    if is_labelled(u) and is_labelled(y) and not y.index.equals(u.index[: len(y)]):
        raise ValueError(
            f"{u_name} and {y_name} have different indexes; align them from their first sample on."
        )


def channel_names(signals: Any, name: str, count: int) -> tuple[str, ...]:
    """Return pandas' names for the channels, or else `name` with numbers."""
    found = {label: labels_of(each) for label, each in experiments(signals, name).items()}
    given = {label: names for label, names in found.items() if names}
    if len(set(given.values())) > 1:
        listed = "; ".join(f"{label} has {', '.join(names)}" for label, names in given.items())
        raise ValueError(f"The experiments must have the same columns in one order: {listed}.")
    numbered = (name,) if count == 1 else tuple(f"{name}{k + 1}" for k in range(count))
    return next(iter(given.values()), numbered)


def labels_of(signal: Any) -> tuple[str, ...]:
    """Return the names of a pandas object's channels, if it has any."""
    if not is_labelled(signal):
        return ()
    names = list(signal.columns) if signal.ndim == 2 else [signal.name]
    return () if names in ([None], list(range(len(names)))) else tuple(map(str, names))


def sample_time_of(signals: dict[str, Any]) -> float | None:
    """Return the spacing of pandas indexes of times: in seconds, or the unit of a float index."""
    steps = {name: step for name, each in signals.items() if (step := _index_step(each, name))}
    if not steps:
        return None
    if max(steps.values()) > _SAME_STEP * min(steps.values()):
        listed = ", ".join(f"{name} every {step:g}" for name, step in steps.items())
        raise ValueError(f"The experiments must share one sample time, but have {listed}.")
    return next(iter(steps.values()))


def warn_of_spacing(u: Any, sample_time: float) -> None:
    """Warn if `u` has a pandas index of times that a model with this sample time does not keep."""
    try:
        step = _index_step(u, "u")
    except ValueError as error:
        return warn_caller(str(error))
    if step and max(step, sample_time) > _SAME_STEP * min(step, sample_time):
        warn_caller(
            f"The index of u moves by {step:g}, but the model takes each row as {sample_time:g} "
            "later. Resample u, or give an array if only the units differ."
        )


def _index_step(signal: Any, name: str) -> float | None:
    if not is_labelled(signal) or len(signal) < 2 or signal.index.dtype.kind not in "fmM":
        return None
    elapsed = signal.index - signal.index[0]
    times = np.asarray(elapsed if elapsed.dtype.kind == "f" else elapsed.total_seconds())
    steps = np.diff(times)
    usual = np.nanmedian(steps)
    even = np.abs(steps - usual) < _STAMP_TOLERANCE * usual
    if not even.all():
        row = int(np.argmin(even)) + 1
        raise ValueError(
            f"The index of {name} must rise evenly, but at row {row} it moves by "
            f"{steps[row - 1]:g} instead of {usual:g}. Resample it, with NaN for missing outputs, "
            "or split it into a list of experiments."
        )
    return float(times[-1] / len(steps))


def cut(record: Record, length: int) -> list[Record]:
    """Return consecutive stretches of `length` samples, the last one perhaps shorter."""
    return [record.part(first, first + length) for first in range(0, len(record.u), length)]


def count_samples(records: Sequence[Record]) -> int:
    """Return the total length."""
    return sum(len(each.u) for each in records)


def count_measured(records: Sequence[Record]) -> int:
    """Return the number of output values that are not missing."""
    return sum(int(np.isfinite(each.y).sum()) for each in records)
