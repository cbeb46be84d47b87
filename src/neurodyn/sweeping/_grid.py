"""Every combination of some settings, numbered in the order of the table's rows."""

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import as_count
from neurodyn._signals.labels import is_labelled

MOST_JOBS = 10**6
SEED, FAILURE, WARNING = "seed", "failure", "warning"
_LONGEST_LABEL = 80
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)


class Axis(NamedTuple):
    """The values that one setting takes, and what the table shows for each."""

    labels: list[Any]
    values: list[Any]


class SweepGrid:
    """The jobs of a sweep. The last setting varies fastest, and the seed comes last."""

    def __init__(self, settings: Mapping[str, Any], seeds: int | Iterable[int] | None) -> None:
        if not isinstance(settings, Mapping):
            raise TypeError("settings must be a dict of lists, such as {'gain': [1, 10]}.")
        self.axes = {name: _axis(name, values) for name, values in settings.items()}
        if seeds is not None:
            if SEED in self.axes:
                raise ValueError("Give either seeds, or a setting called seed, but not both.")
            self.axes[SEED] = _axis(
                SEED,
                (as_count(seed, "each of seeds", at_least=0) for seed in seeds)
                if isinstance(seeds, Iterable)
                else range(as_count(seeds, "seeds")),
            )
        if not self.axes:
            raise ValueError("There is nothing to sweep: give settings, or seeds.")
        self.size, self._strides = 1, dict[str, int]()
        for name, axis in reversed(self.axes.items()):
            self._strides[name] = self.size
            self.size *= len(axis.values)
        if self.size > MOST_JOBS:
            raise ValueError(f"The sweep has {self.size:,} jobs, and the limit is {MOST_JOBS:,}.")

    def arguments(self, row: int) -> dict[str, Any]:
        """Return the value of each setting in one row."""
        return {name: self._at(name, axis.values, row) for name, axis in self.axes.items()}

    def columns(self) -> dict[str, list[Any]]:
        """Return the label of each setting in every row."""
        rows = range(self.size)
        return {name: [self._at(name, a.labels, k) for k in rows] for name, a in self.axes.items()}

    def _at(self, name: str, entries: list[Any], row: int) -> Any:
        return entries[row // self._strides[name] % len(entries)]


def _axis(name: str, given: Any) -> Axis:
    if not isinstance(name, str) or name in (FAILURE, WARNING):
        raise ValueError(f"A setting cannot be called {name!r}.")
    if isinstance(given, Mapping) or (is_labelled(given) and given.ndim == 2):
        named = list(given.items())
        keys, values = [_plain(key) for key, _ in named], [value for _, value in named]
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        # A set's order changes from one process to the next.
        ordered = sorted(given, key=repr) if isinstance(given, Set) else given
        keys = values = list(map(_plain, itertools.islice(ordered, MOST_JOBS + 1)))
    else:
        raise TypeError(f"The values of {name} must be a list, such as [{given!r}].")
    if not values:
        raise ValueError(f"{name} has no values.")
    labels: dict[Any, None] = {}
    for position, key in enumerate(keys):
        label = key if _is_simple(key) else _describe(key, position)
        if label in labels and _is_simple(key):
            raise ValueError(f"{name} has the value {key!r} twice.")
        labels[f"{label} #{position}" if label in labels else label] = None
    return Axis(list(labels), values)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, _NUMPY_SCALARS) else value


def _is_simple(value: object) -> bool:
    return isinstance(value, numbers.Number | str | None)


def _describe(value: Any, position: int) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    text = getattr(value, "__name__", None) or repr(value)
    readable = len(text) <= _LONGEST_LABEL and "\n" not in text and " at 0x" not in text
    return text if readable else f"{type(value).__name__} #{position}"
