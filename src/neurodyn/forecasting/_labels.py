"""The pandas labels of a forecaster's samples, by which its forecasts continue them."""

from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._signals.calendar import STAMPS_KEPT, Calendar
from neurodyn._signals.time_grid import Rows, check_leaps, describe, following, latest, place
from neurodyn.errors import warn_caller


class Labels(NamedTuple):
    """The names of a series, and its last stamps as they stood after `n_samples`."""

    names: list[Any]
    index_name: Any
    calendar: Calendar | None
    n_samples: int

    @classmethod
    def of(cls, data: Any, calendar: Calendar | None, n_samples: int) -> "Labels":
        """Return the labels of a pandas object that has just been learnt."""
        names = [data.name] if data.ndim == 1 else data.columns
        return cls(list(map(plain_name, names)), plain_name(data.index.name), calendar, n_samples)

    def calendar_until(self, n_samples: int) -> Calendar | None:
        """Return the last stamps. Samples that came without labels have moved them on."""
        if self.calendar is None or n_samples == self.n_samples:
            return self.calendar
        return (self.calendar + following(self.calendar, n_samples - self.n_samples))[-STAMPS_KEPT:]

    def label(self, values: Array, first: int) -> Any:
        """Return `values`, for the samples from number `first` on, as a pandas object."""
        import pandas as pd

        if calendar := self.calendar_until(first):
            index = following(calendar, len(values)).index(self.index_name)
        else:
            index = pd.RangeIndex(first, first + len(values), name=self.index_name)
        if values.ndim == 1:
            return pd.Series(values, index, name=self.names[0])
        return pd.DataFrame(values, index, pd.Index(self.names))

    def state(self) -> dict[str, Any]:
        """Return the plain data that `from_state` takes."""
        return self._asdict() | {"calendar": self.calendar and self.calendar.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Labels":
        """Return the labels that gave this `state`."""
        calendar = state["calendar"] and Calendar.from_state(state["calendar"])
        n_samples = as_count(state["n_samples"], "n_samples")
        return cls(list(state["names"]), state["index_name"], calendar, n_samples)


def place_rows(index: Any, values: Array, before: Calendar | None) -> tuple[Array, Calendar | None]:
    """Return the sample of each row, from 0 for the next one, and the last stamps after them."""
    lines = np.arange(len(index))
    if (calendar := Calendar.of(index)) is None:
        return lines, None
    rows, n_before = Rows(calendar, values.reshape(len(index), -1), "series", lines), 0
    if before and calendar.follows(before):
        rows, n_before = rows.after(before), len(before)
    slots, step, done = place(rows, skip_nights=True)
    check_leaps(rows, slots)
    # A skipped label is the usual way to mark a missing sample, and needs no word.
    if not (np.diff(slots).all() and calendar.steps().all()):
        warn_caller(str(describe(rows.source, step, done)))
    first = slots[n_before - 1] + 1 if n_before else 0
    return np.maximum(slots[n_before:] - first, 0), latest(rows.calendar, slots)


def plain_name(name: Any) -> Any:
    """Return a column's name as data that can be saved."""
    name = name.item() if isinstance(name, np.generic) else name
    if isinstance(name, tuple):
        return tuple(map(plain_name, name))
    return name if name is None or isinstance(name, str | int | float) else str(name)
