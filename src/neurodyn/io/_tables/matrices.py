"""Named matrices, still or changing with time, in and out.

Those that change are stacked on axis 0, or in MATLAB's files on the last axis. In a table they have
a time column and one column for each entry.
"""

import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite, as_numbers
from neurodyn.io._paths import FilePath, check_suffix, split_part, suffix_of
from neurodyn.io._tables import write
from neurodyn.io._tables.binary import ARRAY_SUFFIXES, read_arrays
from neurodyn.io._tables.names import Names, distinct, listed
from neurodyn.io._tables.reading import read_chunks, read_table
from neurodyn.io._tables.table import Table

Stacks = dict[str, Array]

_ENTRY_SPELLINGS = [
    re.compile(r"([^\W\d]+?)[_ ]?(\d+)[_ ](\d+)"),
    re.compile(r"([^\W\d]+?) ?[\[(](\d+)[,; ]+(\d+)[\])]"),
    re.compile(r"([^\W\d]+?)_?(\d)(\d)"),
]
_VECTOR_ENTRY = re.compile(r"([^\W\d]+?)[_ ]?[\[(]?(\d+)[\])]?")
_BOUNDS = "lower", "upper", "x_min", "x_max"  # these may be infinite, or one column for all entries


def read_matrices(path: FilePath) -> dict[str, Any]:
    """Return every array of numbers in a file, by name, as float64 or complex128.

    Sparse matrices stay sparse. A .npy, .mtx, text or spreadsheet file holds one matrix, which
    takes the file's stem as its name. ``model.mat:A`` reads that variable alone.
    """
    file, part = split_part(path)
    if suffix_of(file) not in ARRAY_SUFFIXES:
        table = read_table(path)
        return {Path(file).stem: table.values(table.without_margin(), real=False)}
    arrays = read_arrays(file)
    if part is not None:
        arrays = {part: pick(arrays, part, file)}
    kept = {name: a for name, a in arrays.items() if a is not None and a.dtype.kind in "biufcm"}
    if not kept:
        raise ValueError(f"{file} has no array of numbers; it holds {listed(list(arrays))}.")
    if skipped := [name for name in arrays if name not in kept]:
        warnings.warn(f"{file}: left out {listed(skipped)}, not being numbers.", stacklevel=2)
    return {name: _widen(array) for name, array in kept.items()}


def read_matrix(path: FilePath) -> Any:
    """Return the only matrix in a file, or the one picked as in ``model.mat:A``."""
    matrices = read_matrices(path)
    if len(matrices) != 1:
        raise ValueError(f"{path} holds {listed(list(matrices))}; pick one as {path}:NAME.")
    return next(iter(matrices.values()))


def pick(matrices: Mapping[str, Any], name: str, source: FilePath, *, required: bool = True) -> Any:
    """Return the matrix called `name`, in any letter case; or None, unless it is `required`."""
    names = list(matrices)
    fields = [each.rpartition(".")[2] for each in names]  # of structures
    if (position := Names([names, fields], str(source)).find(name)) is not None:
        return matrices[names[position]]
    if required:
        raise ValueError(f"{source} has no variable {name}; it has {listed(names)}.")
    return None


def check_matrix_path(path: FilePath | None) -> None:
    """Raise ValueError unless `path` is None or names a format in which a matrix can be written."""
    if path is not None:
        check_suffix(path, [*ARRAY_SUFFIXES, *write.DELIMITERS], "a matrix")


def write_matrices(path: FilePath, matrices: Mapping[str, ArrayLike]) -> None:
    """Write dense matrices to a .npz or .mat file, or one to .npy, .mtx, text or ``"-"``."""
    check_matrix_path(path)
    arrays = {name: write.as_array(each) for name, each in matrices.items()}
    if len(arrays) > 1 and suffix_of(path) not in {".npz", ".mat"}:
        raise ValueError(f"{path} cannot hold {listed(list(arrays))} together; use .npz or .mat.")
    if suffix_of(path) in ARRAY_SUFFIXES:
        write.write_arrays(path, arrays)
        return
    (matrix,) = arrays.values()
    with write.text_output(path) as file:
        columns = list(matrix.reshape(len(matrix), -1).T)
        write.write_rows(file, columns, write.DELIMITERS[suffix_of(path)])


def read_stacks(path: FilePath) -> tuple[Array, Stacks]:
    """Return increasing times, and matrices by name: (T, n, m) if they move, (n, m) if not.

    In a table, the entries of ``A`` are columns named ``A_1_2``, ``A12``, ``A[1,2]`` or ``A(1,2)``,
    and those of a vector ``f_1``, ``f1``, ``f[1]`` or ``f(1)``.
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
    entries, origin, latest = None, 0, -np.inf
    for table in read_chunks(path):
        choice = "T" if table.names[0] == "T" else None
        if (calendar := table.calendar(choice)) is None:
            raise ValueError(f"{table.source} has no time column; name one t.")
        if entries is None:
            entries = _find_entries(table, choice)
            origin = calendar.stamps[0] if calendar.kind == "dates" else 0
        times = calendar.since(origin)
        _check_order(times, latest, table.where)
        latest = times[-1]
        stacks = {
            name: table.values(columns, real=False, infinite=name.lower() in _BOUNDS).reshape(
                -1, *shape
            )
            for name, (shape, columns) in entries.items()
        }
        yield times, stacks


def stack_columns(t: ArrayLike, stacks: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return the columns ``t, X_1_1, X_1_2, ...`` of a table that holds these stacks."""
    names, columns = ["t"], [write.as_array(t)]
    for name, value in stacks.items():
        stack = write.as_array(value)
        for index in np.ndindex(stack.shape[1:]):
            names.append(name + "".join(f"_{k + 1}" for k in index))
            columns.append(stack[:, *index])
    return dict(zip(distinct(names), columns, strict=True))


def write_stacks(path: FilePath, t: ArrayLike, stacks: Mapping[str, ArrayLike]) -> None:
    """Write times and stacks to .npz, .mat or a table; a .npy file takes the first stack alone."""
    if (suffix := suffix_of(path)) not in {".npz", ".npy", ".mat"}:
        write.write_table(path, stack_columns(t, stacks))
        return
    arrays = [write.as_array(each) for each in stacks.values()]
    if suffix == ".mat":
        arrays = [np.moveaxis(a, 0, -1) if a.ndim == 3 else a for a in arrays]
    named = dict(zip(distinct(["t", *stacks])[1:], arrays, strict=True))
    write.write_arrays(path, named | {"t": write.as_array(t)})


def _check_order(times: Array, latest: float, where: Callable[[int], str]) -> None:
    before = np.concatenate([[latest], times[:-1]])
    if (backward := np.flatnonzero(times <= before)).size:
        k = backward[0]
        raise ValueError(f"{where(k)}: t goes from {before[k]} to {times[k]}, but must increase.")


def _read_array_stacks(path: FilePath) -> tuple[Array, Stacks]:
    arrays = read_matrices(path)
    found = (pick(arrays, name, path, required=False) for name in ["t", "time", "ts", "times"])
    stored = next((array for array in found if array is not None), None)
    if stored is None or stored.size != max(stored.shape, default=1):
        raise ValueError(f"{path} needs a vector of times called t; it has {listed(list(arrays))}.")
    times = as_finite(stored, f"{path}: t", real=True).ravel()
    _check_order(times, -np.inf, lambda k: f"{path}, t[{k}]")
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


def _find_entries(table: Table, time: str | None) -> dict[str, tuple[tuple[int, int], list[str]]]:
    """Return the shape of each matrix in `table`, and its columns row by row."""
    cells: dict[str, dict[tuple[int, int], str]] = {}
    others, columns = [], table.signals(time)
    vectors = _find_vectors(columns)
    taken = {column for each in vectors.values() for column in each}
    for column in (each for each in columns if each not in taken):
        if match := next(filter(None, (each.fullmatch(column) for each in _ENTRY_SPELLINGS)), None):
            cells.setdefault(match[1], {})[int(match[2]), int(match[3])] = column
        else:
            others.append(column)
    if not cells:  # a scalar equation
        return {name: ((1, 1), [name]) for name in columns}
    if others:
        message = f"{table.source}: left out {listed(others)}, not being named like A_1_2."
        warnings.warn(message, stacklevel=2)
    # Python's users count from 0, and MATLAB's from 1.
    first = min(1, *(min(index) for matrix in cells.values() for index in matrix))
    entries = {name: ((len(each), 1), each) for name, each in vectors.items()}
    for name, matrix in cells.items():
        rows, places = (range(first, max(each) + 1) for each in zip(*matrix, strict=True))
        for i, j in ((i, j) for i in rows for j in places):
            if (i, j) not in matrix:
                raise ValueError(f"{table.source} has no column for {name}[{i},{j}].")
        order = itertools.product(rows, places)
        entries[name] = (len(rows), len(places)), [matrix[index] for index in order]
    return entries


def _find_vectors(columns: list[str]) -> dict[str, list[str]]:
    """Return the columns of each name that is numbered from 0 or 1 on, and of lone bounds."""
    numbered: dict[str, dict[int, str]] = {}
    for match in filter(None, map(_VECTOR_ENTRY.fullmatch, columns)):
        numbered.setdefault(match[1], {})[int(match[2])] = match[0]
    vectors = {name: [name] for name in columns if name.lower() in _BOUNDS}
    for name, found in numbered.items():
        if sorted(found) in ([*range(len(found))], [*range(1, len(found) + 1)]):
            # A00 and A01 are a row of a matrix, but f01 and f02 a vector.
            if not found.get(0, "").endswith("00"):
                vectors[name] = [found[i] for i in sorted(found)]
        elif name.lower() in _BOUNDS:
            raise ValueError(f"The columns of {name} must be numbered 1, 2, 3 and so on.")
    return vectors


def _widen(array: Any) -> Any:
    if array.dtype.kind == "m":
        return array / np.timedelta64(1, "s")
    dtype = complex if array.dtype.kind == "c" else float
    return array.tocsr().astype(dtype) if hasattr(array, "tocsr") else np.array(array, dtype)
