"""Arrays of records, which kernels take as one argument where many arrays would slow compiling."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from neurodyn._checks import Array


def records(shape: int | tuple[int, ...], **fields: type) -> Array:
    """Return zeroed records, whose fields are attributes both in kernels and in plain Python."""
    return np.zeros(shape, _dtype(*fields.items()))


def table(rows: Iterable[tuple[Any, ...]], **fields: type) -> Array:
    """Return a record for each of `rows`."""
    return np.array(list(rows), _dtype(*fields.items()))


def fields_of(array: Array, prefix: str, *names: str) -> dict[str, Array]:
    """Return views of the fields with these names, by default all."""
    return {f"{prefix}.{name}": array[name] for name in names or array.dtype.names or ()}


@functools.cache
def _dtype(*fields: tuple[str, type]) -> np.dtype[Any]:
    return np.dtype((np.record, np.dtype(list(fields), align=True)))
