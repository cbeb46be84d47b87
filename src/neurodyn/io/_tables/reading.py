"""The one way in for tables, whatever their format."""

import csv
import io
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.io._paths import STANDARD_STREAM, FilePath, split_part, suffix_of
from neurodyn.io._tables.binary import ARRAY_SUFFIXES, read_arrays, read_wave
from neurodyn.io._tables.cells import ROWS_JUDGED, CellReader
from neurodyn.io._tables.layout import is_reading
from neurodyn.io._tables.names import Names, distinct, listed, numbered
from neurodyn.io._tables.table import Block, Table
from neurodyn.io._tables.text import read_text

_SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CELLS_PER_BLOCK = 2**18
_OUTER_NAMES = re.compile(r"^(\w+\.)+")


def read_table(path: FilePath) -> Table:
    """Read a whole table.

    Parameters
    ----------
    path : str or path
        A file of delimited text, or one that ends in .xlsx, .mat, .parquet, .npy, .npz or .wav; or
        ``"-"`` for standard input. ``book.xlsx:Sheet2`` picks a sheet, and ``run.mat:u,y``
        variables.

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous. The message names the row and the cause.
    """
    blocks = list(_read_blocks(path, whole=True))
    # These two are mapped and not read, so they are copied before the file can change.
    if len(blocks) > 1 or suffix_of(split_part(path)[0]) in {".npy", ".wav"}:
        columns = zip(*(block.columns for block in blocks), strict=True)
        lines = np.concatenate([block.lines for block in blocks])
        blocks = [blocks[0]._replace(columns=list(map(_joined, columns)), lines=lines)]
    return Table(_source_name(path), blocks[0])


def read_chunks(path: FilePath) -> Iterator[Table]:
    """Read the table of `read_table` in pieces of bounded size, none of them empty.

    Text, .npy and WAV files need constant memory. From a pipe, rows come as soon as they are sent.
    """
    table = None
    for block in _read_blocks(path, whole=False):
        table = Table(_source_name(path), block, after=table)
        yield table


def _source_name(path: FilePath) -> str:
    return "standard input" if str(path) == STANDARD_STREAM else str(path)


def _read_blocks(path: FilePath, *, whole: bool) -> Iterator[Block]:
    file, part = split_part(path)
    suffix = suffix_of(file)
    if suffix in _SHEET_SUFFIXES:
        yield from _read_sheet(file, part)
    elif suffix in {*ARRAY_SUFFIXES, ".parquet"}:
        yield from _in_pieces(_array_columns(read_arrays(file), file, part), file, whole)
    elif part is not None:
        raise ValueError(f"{file} has no parts, so {part!r} cannot be picked from it.")
    elif suffix == ".wav":
        rate, samples = read_wave(file)
        channels = {f"channel{k + 1}": channel for k, channel in enumerate(samples.T)}
        for block in _in_pieces(channels, file, whole):
            yield block._replace(columns=list(map(_full_scale, block.columns)), rate=rate)
    elif file == STANDARD_STREAM:
        yield from read_text(sys.stdin.buffer, _source_name(path), whole=whole)
    else:
        with open(file, "rb") as stream:
            yield from read_text(stream, file, whole=whole)


def _joined(parts: Sequence[Array]) -> Array:
    if len({part.dtype.kind == "M" for part in parts}) > 1:  # a block has a faulty date
        parts = [(p.astype(str) if p.dtype.kind == "M" else p).astype(object) for p in parts]
    return np.concatenate(parts)


def _array_columns(arrays: Mapping[str, Any], file: str, part: str | None) -> dict[str, Array]:
    """Set the variables of a file side by side, with their longest axis running down."""
    names = list(arrays)
    stems = [_OUTER_NAMES.sub("", name) for name in names] if suffix_of(file) == ".mat" else names
    if part is not None:
        chosen = Names([names, stems], file).choose(part)
        names, stems = [names[k] for k in chosen], [stems[k] for k in chosen]
    shapes = {name: arrays[name].shape for name in names if arrays[name] is not None}
    flat = {name: shape for name, shape in shapes.items() if sum(n > 1 for n in shape) <= 2}
    lengths = [
        max(s, default=1) for name, s in flat.items() if arrays[name].dtype.kind not in "OUT"
    ]
    if not (length := max(lengths, default=0)):
        raise ValueError(f"{file} has no vector or matrix of numbers; it holds {listed(names)}.")
    columns: dict[str, Array] = {}
    left_out = []
    for name, stem in zip(names, stems, strict=True):
        array = arrays[name]
        if length not in flat.get(name, ()) or 0 in array.shape:
            left_out += [name] * (array is None or array.size > 1)  # a lone value is a setting
            continue
        if hasattr(array, "toarray"):
            check_fits(8.0 * length * min(array.shape), f"{name} in {file}", "Pick another.")
            array = array.toarray()
        parts = list(array.swapaxes(0, array.shape.index(length)).reshape(length, -1).T)
        labels = numbered(stem, len(parts))  # a field goes by its own name if it can
        if any(label in columns for label in labels):
            labels = list(distinct([*columns, *numbered(name, len(parts))]))[len(columns) :]
        columns.update(zip(labels, map(_from_text, parts), strict=True))
    if left_out:
        warnings.warn(
            f"{file}: left out {listed(left_out)}, not being arrays of {length} numbers. "
            f"Pick variables as {file}:NAME,NAME.",
            stacklevel=2,
        )
    return columns


def _from_text(column: Array) -> Array:
    if column.dtype.kind not in "OUT":
        return column
    return CellReader(1, None, []).convert([column.astype(object)], ".")[0]


def _full_scale(samples: Array) -> Array:
    """Return a WAV file's integers as floats between -1 and 1."""
    if samples.dtype.kind == "f":
        return samples
    half = 2.0 ** (8 * samples.itemsize - 1)
    return samples * (1 / half) if samples.dtype.kind == "i" else samples / half - 1


def _in_pieces(columns: Mapping[str, Array], file: str, whole: bool) -> Iterator[Block]:
    length = max(map(len, columns.values()), default=0)
    if not length:
        raise ValueError(f"{file} holds no samples.")
    size = length if whole else max(100, _CELLS_PER_BLOCK // len(columns))
    for start in range(0, length, size):
        pieces = [column[start : start + size] for column in columns.values()]
        yield Block([list(columns)], pieces, np.arange(start + 1, start + 1 + len(pieces[0])))


def _read_sheet(path: str, wanted: str | None) -> list[Block]:
    """Read the `wanted` sheet, or else the first visible table, as its CSV file would be."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            if (position := Names([book.sheet_names], path).find(wanted)) is None:
                raise ValueError(
                    f"{path} has no sheet {wanted!r}; it has {listed(book.sheet_names)}."
                )
            names = [book.sheet_names[position]]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if sheet.start is not None}
    for name, sheet in filled.items():
        cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        rows = [list(map(_text, row)) for row in cells]
        if any(is_reading(cell) for row in rows[:ROWS_JUDGED] for cell in row):
            if len(filled) > 1:
                message = f"{path} has several sheets. Reading {name}; choose one as {path}:SHEET."
                warnings.warn(message, stacklevel=2)
            return list(read_text(_as_csv(rows), path, whole=True, delimiter="\t"))
    raise ValueError(f"{path} has no rows of numbers on a visible sheet.")


def _as_csv(rows: list[list[str]]) -> io.BytesIO:
    # A title may begin to the left of the table.
    body = [row for row in rows if len(row) - row.count("") > 1] or filter(any, rows)
    margin = min((next(k for k, cell in enumerate(row) if cell) for row in body), default=0)
    file = io.StringIO()
    csv.writer(file, delimiter="\t").writerows(row[margin:] for row in rows)
    return io.BytesIO(file.getvalue().encode("utf-8-sig"))


def _text(value: object) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        # A fourth decimal keeps a true 1.234 from being read as 1234 beside text such as "1,5".
        return text + "0" * (text[-4:-3] == "." and "e" not in text)
    return " ".join(str(getattr(value, "value", value)).split())  # an error has a value: #DIV/0!
