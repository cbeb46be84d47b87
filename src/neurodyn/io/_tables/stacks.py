"""Matrices that change with time, in and out.

Arrays are stacked on axis 0, or in MATLAB's files on the last axis. A table has a time column and
one column for each entry.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers
from neurodyn.io._paths import FilePath, split_part, suffix_of
from neurodyn.io._tables.arrays import ARRAY_SUFFIXES, write_arrays
from neurodyn.io._tables.matrices import pick, read_matrices
from neurodyn.io._tables.names import listed
from neurodyn.io._tables.reading import read_chunks
from neurodyn.io._tables.table import Table
from neurodyn.io._tables.writing import write_table

Stacks = dict[str, Array]

_ENTRY_SPELLINGS = [
    re.compile(r"([^\W\d]+?)[_ ]?(\d+)[_ ](\d+)"),
    re.compile(r"([^\W\d]+?) ?[\[(](\d+)[,; ]+(\d+)[\])]"),
    re.compile(r"([^\W\d]+?)_?(\d)(\d)"),
]


def read_stacks(path: FilePath) -> tuple[Array, Stacks]:
    """Return increasing times, and matrices by name: (T, n, m) if they move, (n, m) if not.

    In a table, the entries of ``A`` are columns named ``A_1_2``, ``A12``, ``A[1,2]`` or ``A(1,2)``.
    """
    times, chunks = zip(*read_stack_chunks(path), strict=True)
    if len(chunks) == 1:
        return times[0], chunks[0]
    stacks = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return np.concatenate(times), stacks


def read_stack_chunks(path: FilePath) -> Iterator[tuple[Array, Stacks]]:
    """Read what `read_stacks` does; from a table or a pipe, a piece at a time."""
    if suffix_of(split_part(path)[0]) in ARRAY_SUFFIXES:
        yield _read_array_stacks(path)
        return
    entries = origin = None
    for table in read_chunks(path):
        line = table.timeline("T" if "T" in table.names[:1] else None, even=False)
        if line is None:
            raise ValueError(f"{table.source} has no time column; name one t.")
        entries = entries or _find_entries(table, line.name)
        times = line.stamps
        if times.dtype.kind == "M":
            origin = times[0] if origin is None else origin
            times = (times - origin) / np.timedelta64(1, "s")
        stacks = {
            name: table.values(columns, real=False).reshape(len(table), *shape)
            for name, (shape, columns) in entries.items()
        }
        yield times, stacks


def stack_columns(t: ArrayLike, stacks: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return the columns ``t, X_1_1, X_1_2, ...`` of a table that holds these stacks."""
    columns = {"t": np.asarray(t)}
    for name, value in stacks.items():
        stack = np.asarray(value)
        for index in np.ndindex(stack.shape[1:]):
            columns[name + "".join(f"_{k + 1}" for k in index)] = stack[:, *index]
    return columns


def write_stacks(path: FilePath, t: ArrayLike, stacks: Mapping[str, ArrayLike]) -> None:
    """Write times and stacks to .npz, .mat or a table; a .npy file takes the first stack alone."""
    suffix, arrays = suffix_of(path), {name: np.asarray(each) for name, each in stacks.items()}
    if suffix == ".mat":
        arrays = {name: np.moveaxis(a, 0, -1) if a.ndim == 3 else a for name, a in arrays.items()}
    if suffix in {".npz", ".npy", ".mat"}:
        write_arrays(path, arrays | {"t": np.asarray(t)})
    else:
        write_table(path, stack_columns(t, arrays))


def _read_array_stacks(path: FilePath) -> tuple[Array, Stacks]:
    arrays = read_matrices(path)
    found = (pick(arrays, name, path, required=False) for name in ["t", "time", "ts", "times"])
    stored = next((array for array in found if array is not None), None)
    if stored is None or stored.size != max(stored.shape, default=1):
        raise ValueError(f"{path} needs a vector of times called t; it has {listed(list(arrays))}.")
    times = as_finite(stored, f"{path}: t", real=True).ravel()
    if (backward := np.flatnonzero(np.diff(times) <= 0)).size:
        k = backward[0]
        raise ValueError(
            f"{path}: t must increase, but t[{k + 1}] is {times[k + 1]} after {times[k]}."
        )
    return times, {
        name: _time_first(array, name, len(times), path)
        for name, array in arrays.items()
        if array is not stored
    }


def _time_first(stored: Any, name: str, length: int, path: FilePath) -> Array:
    array = as_numbers(stored, name)
    if array.shape == (length,):  # a scalar that moves
        return array.reshape(length, 1, 1)
    if array.ndim < 3:
        return np.atleast_2d(array)
    for axis in [-1, 0] if suffix_of(split_part(path)[0]) == ".mat" else [0, -1]:
        if array.ndim == 3 and array.shape[axis] == length:
            return np.ascontiguousarray(np.moveaxis(array, axis, 0))
    raise ValueError(f"{path}: {name} has shape {array.shape}, but there are {length} times.")


def _find_entries(table: Table, time: str) -> dict[str, tuple[tuple[int, int], list[str]]]:
    """Return the shape of each matrix in `table`, and its columns row by row."""
    cells: dict[str, dict[tuple[int, int], str]] = {}
    for column in table.names:
        if match := next(filter(None, (each.fullmatch(column) for each in _ENTRY_SPELLINGS)), None):
            cells.setdefault(match[1], {})[int(match[2]), int(match[3])] = column
    if not cells:  # a scalar equation
        return {name: ((1, 1), [name]) for name in table.signals(time)}
    # Python's users count from 0, and MATLAB's from 1.
    first = min(1, *(min(index) for matrix in cells.values() for index in matrix))
    entries = {}
    for name, matrix in cells.items():
        rows, columns = (range(first, max(each) + 1) for each in zip(*matrix, strict=True))
        for row, column_number in ((i, j) for i in rows for j in columns):
            if (row, column_number) not in matrix:
                raise ValueError(f"{table.source} has no column for {name}[{row},{column_number}].")
        order = itertools.product(rows, columns)
        entries[name] = (len(rows), len(columns)), [matrix[index] for index in order]
    return entries
