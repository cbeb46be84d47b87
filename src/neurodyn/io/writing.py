"""The one way out for tables: whole or a chunk at a time, and never half written."""

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.io.arrays import write_arrays, write_wave
from neurodyn.io.atomic import replacing
from neurodyn.io.names import distinct, numbered
from neurodyn.io.paths import STANDARD_STREAM, FilePath, check_suffix, suffix_of

Columns = Mapping[str, ArrayLike]

DELIMITERS = {".csv": ",", ".tsv": "\t", ".dat": " ", ".txt": " ", "": ","}

_CELLS_AT_ONCE = 2**16
_NEEDS_QUOTES = re.compile(r'[,;|"#% ]|^$')


def check_table_path(path: FilePath | None) -> None:
    """Raise ValueError unless `path` is None or names a format in which tables can be written."""
    if path is not None:
        check_suffix(path, [*DELIMITERS, ".npz", ".npy", ".mat", ".wav"], "a table")


def write_table(path: FilePath, columns: Columns, *, rate: int | None = None) -> None:
    """Write a table in the format that the suffix of `path` names, replacing any old file whole.

    Parameters
    ----------
    path : str or path
        Ending in .csv, .tsv, .dat, .txt, .npz, .npy, .mat or .wav; or ``"-"``, for CSV on standard
        output. Text keeps every digit, and its names cannot act as spreadsheet formulas.
    columns : dict of array_like
        Numbers, dates or strings, all of one length. A value ``u`` of shape (rows, k) gives the
        columns ``u1`` to ``uk``.
    rate : int, optional
        Samples a second, for a WAV file.
    """
    with table_writer(path, rate=rate) as write:
        write(columns)


@contextlib.contextmanager
def table_writer(
    path: FilePath | None, *, rate: int | None = None
) -> Iterator[Callable[[Columns], None]]:
    """Yield a function that appends rows to the table that `write_table` would write.

    The file appears only if the block ends without an error. If `path` is None, rows are dropped.
    """
    check_table_path(path)
    if path is None:
        yield lambda columns: None
    elif os.fspath(path) == STANDARD_STREAM:
        yield _TextWriter(sys.stdout, ",").write
    elif (suffix := suffix_of(path)) in DELIMITERS:
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield _TextWriter(file, DELIMITERS[suffix]).write
    else:
        if suffix == ".wav" and not rate:
            raise ValueError(f"Cannot write {path}: only a WAV input gives the sampling rate.")
        # These formats begin with their length, so the rows wait on disk until it is known.
        with tempfile.TemporaryFile(dir=Path(path).parent) as file:
            spool = _Spool(file, path, rate)
            yield spool.write
            spool.finish()


def write_rows(file: IO[str], columns: list[Array], delimiter: str) -> None:
    """Write columns as lines of text, with the shortest digits that read back exactly."""
    size = max(1, _CELLS_AT_ONCE // len(columns))
    line = delimiter.join(["%s"] * len(columns)) + "\n"
    for start in range(0, len(columns[0]), size):
        rows = min(size, len(columns[0]) - start)
        cells: list[Any] = [None] * (rows * len(columns))
        for k, column in enumerate(columns):
            # An empty first cell could make an empty row, and between spaces it would vanish.
            gap = "" if k and delimiter != " " else "nan"
            cells[k :: len(columns)] = _cells(column[start : start + size], gap)
        file.write(line * rows % tuple(cells))


class _TextWriter:
    def __init__(self, file: IO[str], delimiter: str) -> None:
        self._file, self._delimiter = file, delimiter
        self._names: tuple[str, ...] | None = None

    def write(self, columns: Columns) -> None:
        flat = _flatten(_as_arrays(columns))
        if self._names is None:
            self._names = tuple(flat)
            self._file.write(self._delimiter.join(map(_harmless, flat)) + "\n")
        _check_same(self._names, tuple(flat))
        write_rows(self._file, list(flat.values()), self._delimiter)
        self._file.flush()


class _Spool:
    def __init__(self, file: IO[bytes], path: FilePath, rate: int | None) -> None:
        self._file, self._path, self._rate = file, path, rate
        self._suffix = suffix_of(path)
        self._row: np.dtype[Any] | None = None

    def write(self, columns: Columns) -> None:
        arrays = _as_arrays(columns)
        if self._suffix in {".npy", ".wav"}:
            arrays = {"table": self._as_one_array(_flatten(arrays))}
        if self._row is None:
            self._row = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
        _check_same(self._row.names or (), tuple(arrays))
        rows = np.empty(len(next(iter(arrays.values()))), self._row)
        for name, array in arrays.items():
            np.copyto(rows[name], array, casting="safe")
        self._file.write(rows.tobytes())

    def finish(self) -> None:
        if self._row is None:
            raise ValueError(f"There are no rows to write to {self._path}.")
        self._file.flush()
        rows = (
            np.memmap(self._file, self._row, "r") if self._file.tell() else np.empty(0, self._row)
        )
        if self._rate and self._suffix == ".wav":
            write_wave(self._path, self._rate, rows["table"])
        else:
            write_arrays(self._path, {name: rows[name] for name in self._row.names or ()})

    def _as_one_array(self, columns: Mapping[str, Array]) -> Array:
        for name, column in columns.items():
            if column.dtype.kind not in ("biuf" if self._suffix == ".wav" else "biufc"):
                raise ValueError(f"{self._path} cannot hold the column {name}; write a .csv file.")
        table = np.column_stack(list(columns.values()))
        return table.astype(np.float32) if self._suffix == ".wav" else table


def _as_arrays(columns: Columns) -> dict[str, Array]:
    arrays = {str(name): np.asarray(value) for name, value in columns.items()}
    shapes = {name: array.shape for name, array in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or not all(
        len(shape) in {1, 2} for shape in shapes.values()
    ):
        raise ValueError(f"A table needs columns of one length, but their shapes are {shapes}.")
    return {name: a.astype(str) if a.dtype.kind == "O" else a for name, a in arrays.items()}


def _flatten(arrays: Mapping[str, Array]) -> dict[str, Array]:
    names, columns = [], []
    for name, array in arrays.items():
        parts = [array] if array.ndim == 1 else list(array.T)
        names += numbered(name, len(parts))
        columns += parts
    return dict(zip(distinct(names), columns, strict=True))


def _check_same(first: tuple[str, ...], now: tuple[str, ...]) -> None:
    if now != first:
        raise ValueError(f"The columns of a table changed from {first} to {now}.")


def _cells(column: Array, gap: str) -> list[Any]:
    kind = column.dtype.kind
    if kind == "M":
        exact = (
            unit for unit in ["D", "s", "ms"] if (column == column.astype(f"M8[{unit}]")).all()
        )
        return np.datetime_as_string(column, unit=next(exact, None)).tolist()  # type: ignore[arg-type]
    if kind in "US":
        return [_harmless(text) for text in column.astype(str).tolist()]
    if kind == "c":
        return [f"{number.real}{number.imag:+}j" for number in column.tolist()]
    cells = (column.astype(int) if kind == "b" else column).tolist()
    if kind == "f":
        for row in np.flatnonzero(np.isnan(column)).tolist():
            cells[row] = gap
    return cells


def _harmless(text: str) -> str:
    """Return `text` as one cell that a spreadsheet will show, and not evaluate."""
    text = " ".join(text.split())
    # A spreadsheet that expects semicolons would begin a new cell after one, quotes or no quotes.
    text = re.sub(r'(^|;)(?=[\s"]*[-=+@])', r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
