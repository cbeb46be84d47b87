"""The one way in for tables, whatever their format."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn.io._paths import STANDARD_STREAM, FilePath, split_part, suffix_of
from neurodyn.io._tables.arrays import ARRAY_SUFFIXES, read_arrays, read_wave
from neurodyn.io._tables.names import find_columns, listed, numbered
from neurodyn.io._tables.rows import Block, as_array
from neurodyn.io._tables.sheets import SHEET_SUFFIXES, read_sheet
from neurodyn.io._tables.table import Table
from neurodyn.io._tables.text import read_text

_CELLS_PER_BLOCK = 2**18


def read_table(path: FilePath) -> Table:
    """Read a whole table.

    Parameters
    ----------
    path : str or path
        A file of delimited text, or one that ends in .xlsx, .mat, .npy, .npz or .wav; or ``"-"``
        for standard input. ``book.xlsx:Sheet2`` picks a sheet, and ``run.mat:u,y`` variables.

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous. The message names the row and the cause.
    """
    blocks = list(_read_blocks(path, whole=True))
    if len(blocks) == 1 and suffix_of(split_part(path)[0]) != ".npy":  # which is mapped, not read
        return Table(source_name(path), blocks[0])
    parts = zip(*(block.columns for block in blocks), strict=True)
    columns = [np.concatenate(each) for each in parts]
    lines = np.concatenate([as_array(block.lines) for block in blocks])
    return Table(source_name(path), blocks[0]._replace(columns=columns, lines=lines))


def read_chunks(path: FilePath) -> Iterator[Table]:
    """Read the table of `read_table` in pieces of bounded size, none of them empty.

    Text, .npy and WAV files need constant memory. From a pipe, rows come as soon as they are sent.
    """
    table = None
    for block in _read_blocks(path):
        table = Table(source_name(path), block, after=table)
        yield table


def source_name(path: FilePath) -> str:
    """Return what messages call `path`."""
    return "standard input" if str(path) == STANDARD_STREAM else str(path)


def _read_blocks(path: FilePath, *, whole: bool = False) -> Iterator[Block]:
    file, part = split_part(path)
    suffix = suffix_of(file)
    if suffix in SHEET_SUFFIXES:
        yield read_sheet(file, part)
    elif suffix in ARRAY_SUFFIXES:
        yield from _in_pieces(_array_columns(read_arrays(file), file, part), file, whole)
    elif part is not None:
        raise ValueError(f"{file} has no parts, so {part!r} cannot be picked from it.")
    elif suffix == ".wav":
        rate, samples = read_wave(file, mapped=not whole)
        channels = {f"channel{k + 1}": channel for k, channel in enumerate(samples.T)}
        for block in _in_pieces(channels, file, whole):
            rows = samples[block.lines[0] - 1 : block.lines[-1]]
            yield block._replace(rate=rate, sound=None if rows.dtype.kind == "f" else rows)
    elif file == STANDARD_STREAM:
        yield from read_text(sys.stdin.buffer, source_name(path), joined=whole)  # type: ignore[arg-type]
    else:
        with open(file, "rb") as stream:
            yield from read_text(stream, file, joined=whole, file=Path(file))


def _array_columns(arrays: Mapping[str, Any], file: str, part: str | None) -> dict[str, Array]:
    """Set the variables of a file side by side, with their longest axis running down."""
    names = list(arrays)
    if part is not None:
        names = [names[k] for k in find_columns(part, [names], file)]
    flat = [name for name in names if sum(size > 1 for size in arrays[name].shape) <= 2]
    if not flat:
        raise ValueError(f"{file} is not a table: {names[0]} has shape {arrays[names[0]].shape}.")
    length = max(max(arrays[name].shape, default=1) for name in flat)
    columns: dict[str, Array] = {}
    left_out = []
    for name in names:
        array = arrays[name]
        if name in flat and length in array.shape and array.size:
            if hasattr(array, "toarray"):
                check_fits(8.0 * length * min(array.shape), f"{name} in {file}", "Pick another.")
                array = array.toarray()
            array = array.swapaxes(0, array.shape.index(length)).reshape(length, -1)
            stem = name.rpartition(".")[2]  # a structure's field goes by its own name if it can
            labels = numbered(stem, array.shape[1])
            if columns.keys() & set(labels):
                labels = numbered(f"{name}_" if name == stem else name, array.shape[1])
            columns.update(zip(labels, array.T, strict=True))
        elif array.size > 1:
            left_out.append(name)
    if left_out:
        warnings.warn(
            f"{file}: left out {listed(left_out)}, not being {length} samples long. "
            f"Pick variables as {file}:NAME,NAME.",
            stacklevel=2,
        )
    return columns


def _in_pieces(columns: Mapping[str, Array], file: str, whole: bool) -> Iterator[Block]:
    length = max(map(len, columns.values()), default=0)
    if not length:
        raise ValueError(f"{file} holds no samples.")
    size = length if whole else max(1, _CELLS_PER_BLOCK // len(columns))
    for start in range(0, length, size):
        pieces = [column[start : start + size] for column in columns.values()]
        yield Block([list(columns)], pieces, range(start + 1, start + 1 + len(pieces[0])))
