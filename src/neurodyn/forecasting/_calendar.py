"""The pandas labels of the samples so far, kept as plain data so that they can be continued."""

import sys
from typing import Any

import numpy as np

from neurodyn._checks import Array

Labels = dict[str, Any]

_STAMPS_KEPT = 64
_JITTER = 0.1
_MOST_SLOTS = 10**6


def note_labels(labels: Labels | None, data: Any, length: int, seen: int) -> Labels:
    """Return the labels of a pandas object that spans the last `length` of `seen` samples."""
    index = data.index[-_STAMPS_KEPT:]
    kind, stamps = _read(index)
    stamps = np.array([seen - 1]) if kind == "count" else stamps
    if labels and labels["kind"] == kind and labels["seen"] == seen - length:
        stamps = np.concatenate([labels["stamps"], stamps])[-_STAMPS_KEPT:]
    names = [data.name] if data.ndim == 1 else list(data.columns)
    return {
        "names": [plain_name(name) for name in names],
        "index_name": plain_name(index.name),
        "kind": kind,
        "stamps": stamps.copy(),
        "zone": str(index.tz) if getattr(index, "tz", None) else None,
        "frequency": getattr(index, "freqstr", None),
        "seen": seen,
    }


def find_slots(labels: Labels | None, index: Any, seen: int) -> Array:
    """Return the sample number of each label, from 0 for the next, allowing for skipped ones.

    Labels that lie on no grid are taken to be consecutive.
    """
    kind, stamps = _read(index)
    consecutive = np.arange(len(index))
    if kind == "count" or not len(index):
        return consecutive
    if not (rising := stamps[1:] > stamps[:-1]).all():
        if kind == "numbers":
            return consecutive
        row = int(rising.argmin())
        raise ValueError(f"The index must increase, but {index[row + 1]} follows {index[row]}.")
    follows = labels and (labels["kind"], labels["seen"]) == (kind, seen)
    before = (
        labels["stamps"] if labels and follows and labels["stamps"][-1] < stamps[0] else stamps[:0]
    )
    joined = np.concatenate([before, stamps])
    steps = np.diff(joined)
    if len(steps) < 3 or steps.min() <= 0 or steps.max() < 1.5 * steps.min():
        return consecutive
    counts = steps / _usual(steps)
    if kind.startswith("datetime"):
        dates = _dates(joined, kind, index.tz)
        if (
            frequency := index.freq or _find_frequency(dates[:_STAMPS_KEPT])
        ) and counts.sum() < _MOST_SLOTS:
            grid = sys.modules["pandas"].date_range(
                dates[0], dates[-1], freq=frequency, unit=dates.unit
            )
            if ((places := grid.get_indexer(dates)) >= 0).all():
                counts = np.diff(places)
    whole = np.maximum(np.rint(counts), 1)
    if (abs(counts - whole) > _JITTER).any():
        return consecutive
    if whole.sum() > _MOST_SLOTS + len(whole):
        raise ValueError(
            f"The index skips {whole.sum() - len(whole):,.0f} samples; is a label wrong?"
        )
    slots = np.concatenate([[0], np.cumsum(whole.astype(int))])
    return slots[len(before) :] - (slots[len(before) - 1] + 1 if len(before) else 0)


def plain_name(name: Any) -> Any:
    """Return a column's name as data that can be saved."""
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    return name if name is None or isinstance(name, str | int | float) else str(name)


def label_future(values: Array, labels: Labels, seen: int) -> Any:
    """Return `values`, for the samples from number `seen` on, with the index continued."""
    import pandas

    # Samples that came without labels have moved the index on all the same.
    skipped = seen - labels["seen"]
    index = _following(labels, skipped + len(values))[skipped:].rename(labels["index_name"])
    if values.ndim == 1:
        return pandas.Series(values, index, name=labels["names"][0])
    return pandas.DataFrame(values, index, pandas.Index(labels["names"]))


def _following(labels: Labels, count: int) -> Any:
    import pandas

    stamps, kind, frequency = labels["stamps"], labels["kind"], labels["frequency"]
    evenly = stamps[-1] + _usual(np.diff(stamps)) * np.arange(1, count + 1)
    if kind == "periods":
        return pandas.PeriodIndex.from_ordinals(evenly, freq=frequency)
    if kind in {"numbers", "count"}:
        return pandas.Index(evenly)
    if kind.startswith("timedelta"):
        return pandas.Index(evenly.view(kind))
    dates = _dates(stamps, kind, labels["zone"])
    if (frequency := frequency or _find_frequency(dates)) is None:
        return _dates(evenly, kind, labels["zone"])
    following = pandas.date_range(dates[-1], periods=count + 1, freq=frequency, unit=dates.unit)
    return following[following > dates[-1]][:count]


def _read(index: Any) -> tuple[str, Array]:
    """Return the kind of a pandas index, and its labels as numbers if they are times or numbers."""
    pandas = sys.modules["pandas"]
    if isinstance(index, pandas.PeriodIndex):
        return "periods", index.asi8
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
        kind = "datetime" if isinstance(index, pandas.DatetimeIndex) else "timedelta"
        return f"{kind}64[{index.unit}]", index.asi8
    return ("numbers", index.to_numpy()) if index.dtype.kind in "iuf" else ("count", np.empty(0))


def _usual(steps: Array) -> Any:
    return np.sort(steps)[(len(steps) - 1) // 3] if len(steps) else 1


def _dates(stamps: Array, kind: str, zone: Any) -> Any:
    return sys.modules["pandas"].DatetimeIndex(stamps.view(kind), tz="UTC").tz_convert(zone)


def _find_frequency(dates: Any) -> Any:
    """Return the calendar's rule for `dates`, from any stretch that has no gap."""
    pandas = sys.modules["pandas"]
    for size in [len(dates), 7, 3]:
        for end in range(len(dates), max(size, 3) - 1, -1):
            if frequency := pandas.DatetimeIndex(dates[end - size : end], freq="infer").freq:
                return frequency
    months = np.diff(12 * dates.year + dates.month)
    same_day = len(set(dates.day)) == 1 and len(months) and months.min() > 0
    return pandas.DateOffset(months=int(months.min())) if same_day else None
