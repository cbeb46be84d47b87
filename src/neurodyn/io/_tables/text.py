"""Delimited text, from a file or a live pipe. pandas parses every block, whatever its size."""

import codecs
import contextlib
import io
import itertools
import mmap
import re
import select
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._tables.cells import MISSING, CellReader
from neurodyn.io._tables.layout import (
    MOST_LINES_IN_A_CELL,
    TableLayout,
    find_delimiter,
    find_layout,
    is_reading,
    is_remark,
    split_rows,
)
from neurodyn.io._tables.table import Block

# Given more to choose from, a detector takes a lone degree sign for Chinese or Thai.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_FIRST_BYTES = 2**16  # enough to show the layout, the spacing, and the order of day and month
_BLOCK_BYTES = 2**21
_BLOCK_ROWS = 100  # at least, since pandas spends time on each column of each block
_LONGEST_LINE = 2**26
_SAMPLE_LINES, _MOST_TITLE_LINES = 400, 10_000
_PATIENCE_LINES = 20
_NEWLINE, _COMMENT_MARKS = ord("\n"), b"#%/"
_BUSY_BYTES, _GATHERING_SECONDS = 2**12, 0.01
_MISSING_SPELLINGS = sorted(MISSING | {each.upper() for each in MISSING} | {"NaN", "NaT", "None"})
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
_TOTAL = re.compile(r"\s*(grand |sub)?(totals?|sum|average):?\s*", re.IGNORECASE)


def read_text(
    stream: BinaryIO, source: str, *, whole: bool, delimiter: str | None = None
) -> Iterator[Block]:
    """Yield the rows of `stream` as soon as they arrive; if it is wanted `whole`, maybe at once."""
    import chardet

    first = _arrived(stream, _FIRST_BYTES)
    if not (encoding := chardet.detect(first, include_encodings=_ENCODINGS)["encoding"]):
        raise ValueError(f"{source} is not text; save it as CSV.")
    texts = _whole_lines(stream, first, encoding, source)
    head, parser = _read_head(texts, delimiter, source, not (whole or stream.seekable()))
    is_file = getattr(stream, "name", None) == source and stream.seekable()
    if whole and is_file and (block := parser.parse_file(Path(source).absolute(), first, encoding)):
        yield block
        return
    yield from filter(None, map(parser.parse, itertools.chain(["".join(head)], texts)))
    parser.finish()


def _arrived(stream: Any, size: int) -> bytes:
    """Return up to `size` bytes, waiting for the first but hardly for the rest."""
    pieces = [stream.read1(size)]
    # A pipe holds only 64 kB, so a quick sender would arrive in blocks too small to parse well.
    deadline = time.monotonic() + _GATHERING_SECONDS
    with contextlib.suppress(OSError):  # Windows can wait only on sockets
        while len(pieces[-1]) >= _BUSY_BYTES and (size := size - len(pieces[-1])):
            if not select.select([stream], [], [], max(deadline - time.monotonic(), 0))[0]:
                break
            pieces.append(stream.read1(size))
    return b"".join(pieces)


def _whole_lines(stream: BinaryIO, data: bytes, encoding: str, source: str) -> Iterator[str]:
    """Yield text that ends in a newline, beginning with `data`."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), True)
    rest, size = "", _BLOCK_BYTES
    while data:
        text = rest + decoder.decode(data).replace("\0", "\ufffd")  # older pandas stops at a NUL
        if len(rest) > _LONGEST_LINE:
            raise ValueError(f"{source} is not a table: a line of it has no end.")
        end = text.rfind("\n") + 1
        rest = text[end:]
        if end:
            size = max(size, min(_BLOCK_ROWS * text.index("\n"), _LONGEST_LINE))
            yield text[:end]
        data = _arrived(stream, size)
    if rest := rest + decoder.decode(b"", final=True):
        yield rest.removesuffix("\n") + "\n"


def _read_head(
    texts: Iterator[str], known: str | None, source: str, is_live: bool
) -> tuple[list[str], "_Parser"]:
    """Read until the layout shows, and return the lines of data so far and their parser."""
    head: list[str] = []
    for text in itertools.chain(texts, [""]):
        head += io.StringIO(text).readlines()
        is_short = bool(text) and len(head) < _PATIENCE_LINES
        if is_short and not is_live:
            continue
        for sample in (head[:_SAMPLE_LINES], head[:_MOST_TITLE_LINES]):
            delimiter = known or find_delimiter(sample)
            # On a pipe, a title such as "Run 5" may arrive alone, and must not be taken for data.
            last_cells = (cell for _, cells in split_rows(head[-1:], delimiter) for cell in cells)
            if is_short and not all(map(is_reading, filter(None, last_cells))):
                break
            if layout := find_layout(sample, delimiter, source):
                del head[: layout.first_line - 1]
                return head, _Parser(layout, delimiter, source, head)
        if len(head) > _MOST_TITLE_LINES:
            break
    raise ValueError(f"{source} has no rows of numbers." if head else f"{source} is empty.")


class _Parser:
    """Turns the lines of one file into columns, with no row lost or padded unannounced."""

    def __init__(
        self, layout: TableLayout, delimiter: str | None, source: str, head: list[str]
    ) -> None:
        self._line = layout.first_line
        self._layout, self._delimiter, self._source = layout, delimiter, source
        rows = (cells for _, cells in split_rows(head[:_BLOCK_ROWS], delimiter))
        sample = [cells[: layout.width] for cells in rows if len(cells) >= layout.width]
        self._cells = CellReader(layout.width, delimiter, sample)
        first = sample[0] if sample else []
        self._dated = [k for k, cell in enumerate(first) if _ISO_DATE.fullmatch(cell)]
        self._has_spaces = False  # so far; to skip them makes pandas a quarter slower
        self._unfinished = ""  # a row whose quoted cell runs on into the next block
        self._empty_line: int | None = None
        self._has_warned = False

    def parse(self, text: str) -> Block | None:
        """Return the rows in `text`, if it has any."""
        text, self._unfinished = self._unfinished + text, ""
        self._has_spaces |= " " in text
        data, skipped, count = _clear_comments(text.encode())
        rows = np.delete(np.arange(self._line, self._line + count), list(skipped))
        if self._layout.width == 1 and (blanks := [k for k in skipped if skipped[k] == b"\n"]):
            self._empty_line = self._empty_line or self._line + blanks[0]
        if block := self._parse_full_rows(data, np.frombuffer(data, np.uint8), rows):
            self._line += count
            return block
        kept, lines = self._sift(io.StringIO(text).readlines())
        if not kept:
            return None
        sifted, width = "".join(kept).encode(), self._layout.width
        try:
            columns = self._columns(sifted, usecols=range(width), skip_blank_lines=False)
        except ValueError as error:
            raise ValueError(f"{self._source} cannot be split into cells: {error}") from error
        return self._block(columns, np.array(lines))

    def parse_file(self, path: Path, first: bytes, encoding: str) -> Block | None:
        """Return all rows if each is one full line. Given a name, pandas can use every core."""
        above = io.BytesIO(first).readlines()[: self._line]
        # pandas must count the lines above the data as they were counted here.
        is_plain = all(each.count(b'"') % 2 == 0 and b"\r" not in each[:-2] for each in above)
        if not (is_plain and len(above) == self._line) or "16" in encoding:
            return None
        with path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        start = sum(map(len, above[:-1]))
        if any(mapped.find(mark, start) >= 0 for mark in (b"#", b"%")):
            return None  # comments are cleared a block at a time
        self._has_spaces = mapped.find(b" ", start) >= 0
        tail = mapped[-1000:]
        end = len(mapped) - len(tail) + len(tail.rstrip(b"\r\n"))
        data = np.frombuffer(mapped, np.uint8)[start:end]
        rows = np.arange(self._line, self._line + _count(data, "\n") + 1)
        return self._parse_full_rows(path, data, rows, encoding=encoding, skiprows=self._line - 1)

    def finish(self) -> None:
        """Raise ValueError if the text ended within a quoted cell."""
        if self._unfinished:
            raise self._open_quote()

    def _parse_full_rows(
        self, text: bytes | Path, data: Array, lines: Array, **options: Any
    ) -> Block | None:
        """Return the rows of `text`, whose bytes are `data`; or None if they need sifting."""
        try:
            columns = self._columns(text, lambda c: self._are_full(c, data, len(lines)), **options)
        except ValueError:  # also what pandas raises for a row that is too long
            return None
        return self._block(columns, lines)

    def _columns(
        self, text: bytes | Path, check: Callable[[list[Array]], bool] = bool, **options: Any
    ) -> list[Array]:
        """Return the columns of `text`, or raise ValueError if its cells fail the `check`."""
        marks = set(self._cells.marks)
        mark = "," if marks == {","} and self._delimiter != "," else "."
        # pandas takes only one decimal mark, and would not miss a unit.
        dtype = object if marks - {mark} or any(self._cells.units) else None
        if not check(cells := self._read_csv(text, decimal=mark, dtype=dtype, **options)):
            raise ValueError
        columns = self._cells.convert(cells[: self._layout.width], mark)
        if "," in self._cells.marks and self._cells.marks != marks:  # a late cell has shown it
            return self._columns(text, check, **options)
        return columns

    def _read_csv(self, text: bytes | Path, **options: Any) -> list[Array]:
        import pandas as pd

        if tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1):  # since then it is the default
            options["float_precision"] = "round_trip"
        if self._dated and not options["dtype"]:
            options |= {"parse_dates": self._dated, "date_format": "ISO8601"}
        with warnings.catch_warnings(action="ignore"):  # of mixed types, which are dealt with here
            frame = pd.read_csv(
                io.BytesIO(text) if isinstance(text, bytes) else text,
                sep=self._delimiter or r"\s+",
                header=None,
                skipinitialspace=self._has_spaces,
                na_values=_MISSING_SPELLINGS,
                keep_default_na=False,
                compression=None,
                low_memory=isinstance(text, Path),  # without which it uses one core
                **options,
            )
        return [np.asarray(column.array) for _, column in frame.items()]

    def _are_full(self, columns: list[Array], data: Array, count: int) -> bool:
        """Return whether each of `count` lines gave one full row; pandas pads the short ones."""
        from pandas import isna

        width = self._layout.width
        first_cells = (cell for c in columns[:2] if c.dtype.kind == "O" for cell in set(c))
        if (
            len(columns[0]) != count
            or len(columns) < width
            or not all(isna(column).all() for column in columns[width:])
            or any(isinstance(cell, str) and is_remark(cell) for cell in first_cells)
        ):
            return False
        if not (empty := np.flatnonzero(isna(columns[width - 1]))).size:
            return True
        for column in columns:
            empty = empty[isna(column[empty])]
        return not empty.size and _count_cells(data, self._delimiter, count) == count * len(columns)

    def _sift(self, lines: list[str]) -> tuple[list[str], list[int]]:
        """Return the text and number of each row of data, and raise for one of the wrong length."""
        width, first = self._layout.width, self._line
        most, kept, numbers = width + self._layout.has_comments, [], []
        rows = itertools.chain(split_rows(lines, self._delimiter), [(len(lines) + 1, [])])
        for (start, cells), (stop, _) in itertools.pairwise(rows):
            text, line = lines[start - 1 : stop - 1], self._line
            is_open = text[-1].count('"') % 2 and len(text) == 1 and '"' in [c[:1] for c in cells]
            if is_open and len(lines) - start < MOST_LINES_IN_A_CELL:
                self._unfinished = "".join(lines[start - 1 :])
                break
            if is_open or (len(text) > 1 and self._hides_a_row(text, cells)):
                raise self._open_quote()
            self._line = first + stop - 1
            if not any(cells) and not (width == 1 and cells):  # a lone "" is a missing value
                if cells or (width == 1 and not is_remark(text[0])):
                    self._empty_line = self._empty_line or line
            elif len(cells) < width or any(cells[most:]):
                raise ValueError(
                    f"{self._source}, row {line} has {len(cells)} cell{'s' * (len(cells) != 1)}, "
                    f"but the table has {width} column{'s' * (width != 1)}."
                )
            else:
                kept += text
                numbers.append(line)
        return kept, numbers

    def _hides_a_row(self, lines: list[str], cells: list[str]) -> bool:
        """Tell two stray quotes, such as ditto marks, from a note that has several lines."""
        readings = sum(map(is_reading, cells))
        inner = (line.split(self._delimiter) for line in lines[1:])
        return any(
            len(row) >= len(cells) and sum(is_reading(cell.strip()) for cell in row) >= readings
            for row in inner
        )

    def _block(self, columns: list[Array], lines: Array) -> Block:
        for last in (column[-1] for column in columns):
            if isinstance(last, str) and _TOTAL.fullmatch(last):
                where = f"{self._source}, row {lines[-1]}"
                raise ValueError(f"{where} is a summary ({last!r}), not a sample; remove it.")
        if self._empty_line and self._empty_line < lines[-1] and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"{self._source}, row {self._empty_line} is empty. Empty rows are skipped; write "
                "NaN for a missing sample.",
                stacklevel=2,
            )
        layout, units = self._layout, [unit or "" for unit in self._cells.units]
        if layout.kept:
            columns, units = [columns[k] for k in layout.kept], []
        if layout.timebase and columns[0].dtype.kind != "O":
            columns[0] = layout.timebase[0] + layout.timebase[1] * columns[0]
        return Block([*layout.headers, units] if any(units) else layout.headers, columns, lines)

    def _open_quote(self) -> ValueError:
        return ValueError(f"{self._source}, row {self._line} opens a quote that it does not close.")


def _clear_comments(text: bytes) -> tuple[bytes, dict[int, bytes], int]:
    """Return `text` with its comments made blank, all lines to skip, and the number of lines."""
    data = np.frombuffer(text, np.uint8)
    is_end = data == _NEWLINE
    has_blanks = is_end[:1].any() or (is_end[1:] & is_end[:-1]).any()
    if not (has_blanks or any(mark in text for mark in _COMMENT_MARKS)):
        return text, {}, int(np.count_nonzero(is_end))
    starts, cleared, skipped = np.append(0, np.flatnonzero(is_end) + 1), bytearray(text), {}
    for k in np.flatnonzero(np.isin(data[starts[:-1]], [_NEWLINE, *_COMMENT_MARKS])).tolist():
        line = text[starts[k] : starts[k + 1]]
        if line == b"\n" or is_remark(line.decode()):
            cleared[starts[k] : starts[k + 1]], skipped[k] = b"\n" * len(line), line
    return bytes(cleared), skipped, len(starts) - 1


def _count(data: Array, letter: str) -> int:
    """Count in pieces that stay in the processor's cache."""
    pieces = np.array_split(data, 1 + len(data) // 2**18)
    return sum(int(np.count_nonzero(piece == ord(letter))) for piece in pieces)


def _count_cells(data: Array, delimiter: str | None, n_rows: int) -> int:
    if _count(data, '"'):
        data = np.where(np.logical_xor.accumulate(data == ord('"')), np.uint8(ord('"')), data)
    if delimiter:
        return _count(data, delimiter) + n_rows
    is_filled = np.append(data > ord(" "), False)
    return int(np.count_nonzero(is_filled[:-1] & ~is_filled[1:]))
