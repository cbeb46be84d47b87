"""The one way out for tables and arrays: whole or a chunk at a time, and never half written."""

import contextlib
import itertools
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import ArrayLike

from neurodyn._checks import Array
from neurodyn.io._paths import STANDARD_STREAM, FilePath, check_suffix, replacing, suffix_of
from neurodyn.io._tables.names import distinct, numbered

Columns = Mapping[str, ArrayLike]

DELIMITERS = {".csv": ",", ".tsv": "\t", ".dat": " ", ".txt": " ", "": ","}

_CELLS_AT_ONCE = 2**16
_MATLAB_NAME = 56  # of the 63 letters that MATLAB keeps, leaving room to mark a repeat
_PLAIN = {"f": np.float64, "b": np.int64, "i": np.int64, "u": np.uint64}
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
        columns ``u1`` to ``uk``. Masked values are missing, and durations are written in seconds.
    rate : int, optional
        Samples a second, for a WAV file.
    """
    if suffix_of(path) in DELIMITERS:
        with table_writer(path) as write:
            write(columns)
    else:
        check_table_path(path)
        write_arrays(path, _as_stored(path, columns), rate)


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
    elif suffix_of(path) in DELIMITERS:
        with text_output(path) as file:
            yield _TextWriter(file, DELIMITERS[suffix_of(path)]).write
    else:
        _check_rate(path, rate)
        # These formats begin with their length, so the rows wait on disk until it is known.
        with tempfile.TemporaryFile(dir=Path(path).parent) as file:
            spool = _Spool(file, path, rate)
            yield spool.write
            spool.finish()


def write_arrays(path: FilePath, arrays: Mapping[str, Array], rate: int | None = None) -> None:
    """Write a binary file. Only .npz and .mat take more than the first of the `arrays`."""
    _check_rate(path, rate)
    suffix, first = suffix_of(path), next(iter(arrays.values()))
    # Given a name, these writers would add their own suffix to one in capitals.
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npz":
            _write_archive(file, arrays)
        elif suffix == ".npy":
            np.save(file, first, allow_pickle=False)
        else:
            import scipy.io

            if suffix == ".mat":
                scipy.io.savemat(file, _for_matlab(arrays), oned_as="column")
            elif suffix == ".wav":
                scipy.io.wavfile.write(file, rate, first)
            else:
                scipy.io.mmwrite(file, first, symmetry="general")


@contextlib.contextmanager
def text_output(path: FilePath) -> Iterator[IO[str]]:
    """Yield standard output, or a text file that appears only if the block ends well."""
    if os.fspath(path) == STANDARD_STREAM:
        yield sys.stdout
    else:
        with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file


def as_array(value: Any) -> Array:
    """Return `value` as numbers, dates or strings, with a missing value for each masked one."""
    is_list = isinstance(value, list | tuple)
    if is_list and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
        value = np.ma.stack(value)
    array = np.asarray(value)
    gaps = np.ma.getmaskarray(value) if np.ma.isMaskedArray(value) else None
    if array.dtype.kind == "O":
        from pandas import isna

        gaps = isna(array) | (False if gaps is None else gaps)
        numbers = np.array(np.where(gaps, np.nan, array).tolist())
        array = numbers if numbers.dtype.kind in "iufc" else array.astype(str)
    if gaps is not None:
        missing = np.array("NaT", array.dtype) if array.dtype.kind in "Mm" else np.nan
        array = np.where(gaps, "" if array.dtype.kind in "SU" else missing, array)
    return array / np.timedelta64(1, "s") if array.dtype.kind == "m" else array


def write_rows(file: IO[str], columns: list[Array], delimiter: str) -> None:
    """Write columns as lines of text, with the shortest digits that read back exactly."""
    # An empty first cell could make an empty row, and between spaces it would vanish.
    gaps = ["nan", *["nan" * (delimiter == " ")] * (len(columns) - 1)]
    kinds = itertools.groupby(range(len(columns)), lambda k: _PLAIN.get(columns[k].dtype.kind))
    runs = [(dtype, list(positions)) for dtype, positions in kinds]
    size = max(1, _CELLS_AT_ONCE // len(columns))
    for start in range(0, len(columns[0]), size):
        texts = []
        for dtype, positions in runs:
            parts = [columns[k][start : start + size] for k in positions]
            if dtype:
                rows = np.ascontiguousarray(np.array(parts, dtype).T)
                texts.append(_format(rows, delimiter, [gaps[k] for k in positions]))
            else:
                texts += ["\n".join(_cells(part)) + "\n" for part in parts]
        if len(texts) > 1:
            lines = zip(*(text[:-1].split("\n") for text in texts), strict=True)
            texts = ["\n".join(map(delimiter.join, lines)) + "\n"]
        file.write(texts[0])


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
        self._row: np.dtype[Any] | None = None

    def write(self, columns: Columns) -> None:
        arrays = _as_stored(self._path, columns)
        if self._row is None:
            self._row = np.dtype([(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
        _check_same(self._row.names or (), tuple(arrays))
        rows = np.empty(len(next(iter(arrays.values()))), self._row)
        for name, array in arrays.items():
            np.copyto(rows[name], array, casting="safe")
        self._file.write(rows.view(np.uint8).data)

    def finish(self) -> None:
        if self._row is None:
            raise ValueError(f"There are no rows to write to {self._path}.")
        self._file.flush()
        rows = (
            np.memmap(self._file, self._row, "r") if self._file.tell() else np.empty(0, self._row)
        )
        write_arrays(self._path, {name: rows[name] for name in self._row.names or ()}, self._rate)


def _check_rate(path: FilePath, rate: int | None) -> None:
    if suffix_of(path) == ".wav" and not rate:
        raise ValueError(f"Cannot write {path}: only a WAV input gives the sampling rate.")


def _as_stored(path: FilePath, columns: Columns) -> dict[str, Array]:
    """Return the variables of a binary file; .npy and WAV hold all columns in one."""
    arrays, suffix = _as_arrays(columns), suffix_of(path)
    if suffix not in {".npy", ".wav"}:
        return arrays
    flat = _flatten(arrays)
    for name, column in flat.items():
        if column.dtype.kind not in ("biuf" if suffix == ".wav" else "biufc"):
            raise ValueError(f"{path} cannot hold the column {name}; write a .csv file.")
    dtype = np.float32 if suffix == ".wav" else None
    return {"table": np.stack(list(flat.values()), axis=1, dtype=dtype)}


def _write_archive(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, so it cannot store a column called "file".
    names = distinct([re.sub(r"[/\\\0]|\.(?=npy$)", "_", name) for name in arrays])
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in zip(names, arrays.values(), strict=True):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _for_matlab(arrays: Mapping[str, Array]) -> dict[str, Array]:
    names = [re.sub(r"^(?![A-Za-z])", "x", re.sub(r"\W", "_", n, flags=re.ASCII)) for n in arrays]
    # SciPy writes text only from a contiguous array, which the copy is.
    values = [each.astype(str) if each.dtype.kind in "MU" else each for each in arrays.values()]
    return dict(zip(distinct([name[:_MATLAB_NAME] for name in names]), values, strict=True))


def _as_arrays(columns: Columns) -> dict[str, Array]:
    names = distinct([str(name) for name in columns])
    arrays = {
        name: as_array(value) for name, (_, value) in zip(names, columns.items(), strict=True)
    }
    shapes = {name: array.shape for name, array in arrays.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or not all(
        len(shape) in {1, 2} for shape in shapes.values()
    ):
        raise ValueError(f"A table needs columns of one length, but their shapes are {shapes}.")
    return arrays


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


def _format(rows: Array, delimiter: str, gaps: list[str]) -> str:
    r"""Return a line for each row of C-ordered numbers, with NaN spelled as `gaps` says by column.

    Such lines are a JSON list but for their separators, and orjson writes the shortest exact
    digits ten times quicker than Python or NumPy does.

    >>> _format(np.array([[0.1, np.nan], [-np.inf, 1e-7]]), ";", ["nan", ""])
    '0.1;\n-inf;1e-7\n'
    """
    cells, width = rows.ravel(), rows.shape[1]
    listed = orjson.dumps(cells, option=orjson.OPT_SERIALIZE_NUMPY)
    letters = np.frombuffer(listed, np.uint8)[1:].copy()
    letters[-1] = ord(",")
    ends = np.flatnonzero(letters == ord(","))
    letters[ends] = ord(delimiter)
    letters[ends[width - 1 :: width]] = ord("\n")
    text = str(letters.data, "ascii")
    if (odd := np.flatnonzero(~np.isfinite(cells))).size:  # JSON has only null for these
        places = zip((odd % width).tolist(), cells[odd].tolist(), strict=True)
        spelled = tuple(gaps[k] if value != value else value for k, value in places)
        return text.replace("null", "%s") % spelled
    return text


def _cells(column: Array) -> list[str]:
    kind = column.dtype.kind
    if kind == "M":
        exact = (
            unit for unit in ["D", "s", "ms"] if (column == column.astype(f"M8[{unit}]")).all()
        )
        return np.datetime_as_string(column, unit=next(exact, None)).tolist()  # type: ignore[arg-type]
    if kind == "c":
        parts = np.stack([column.real, column.imag], axis=1, dtype=float)
        return _format(parts, "+", ["nan", "nan"]).replace("+-", "-").replace("\n", "j ").split()
    return [_harmless(text) for text in column.astype(str).tolist()]


def _harmless(text: str) -> str:
    """Return `text` as one cell that a spreadsheet will show, and not evaluate."""
    text = " ".join(text.split())
    # A spreadsheet that expects semicolons would begin a new cell after one, quotes or no quotes.
    text = re.sub(r'(^|;)(?=[\s"]*[-=+@])', r"\1'", text)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
