"""Delimited text, from a file or a live pipe, a block of lines at a time."""

import codecs
import collections
import contextlib
import csv
import functools
import io
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from neurodyn._checks import Array
from neurodyn.io._tables.cells import is_value
from neurodyn.io._tables.clean_text import parse_clean
from neurodyn.io._tables.layout import find_delimiter, find_text_layout, is_remark, split_lines
from neurodyn.io._tables.numerals import parse_plain
from neurodyn.io._tables.rows import Block, RowReader

_SAMPLE_BYTES = 2**13  # enough to show the layout
_FIRST_BYTES = 2**16  # enough, in a chunk, to show the spacing and the order of day and month
_BLOCK_BYTES = 2**20  # also the largest pipe that Linux grants by default
_THREADS = 2
_LONGEST_LINE = 2**26
_MOST_TITLE_LINES = 10_000
_PATIENCE_LINES = 20
# Characters that Python reads in the time that each takes; plain numbers go many times quicker.
_WORTH_CALLING_PANDAS, _WORTH_IMPORTING_PANDAS, _PLAIN_SPEEDUP = 2**14, 2**21, 32

# The decimal mark that a parse assumes, and a function that gives its columns.
_Parse = tuple[str, Callable[[], list[Array] | None]]


def read_text(
    stream: io.BufferedIOBase, source: str, *, joined: bool, file: Path | None = None
) -> Iterator[Block]:
    """Yield the rows of `stream` as soon as they arrive.

    Blocks that will be `joined` agree in their types, and given its `file` may come as one.
    """
    whole = file if joined and stream.seekable() else None
    # A pipe holds only 64 kB unless told otherwise, so a quick sender would arrive in crumbs.
    with contextlib.suppress(ImportError, AttributeError, OSError):
        import fcntl

        fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _BLOCK_BYTES)
    texts = _whole_lines(stream, source, _SAMPLE_BYTES if whole else _FIRST_BYTES)
    try:
        # To read ahead on a pipe would hold back rows that have arrived.
        yield from _read_blocks(texts, source, whole, joined, _THREADS if stream.seekable() else 0)
    except csv.Error as error:
        raise ValueError(f"{source} cannot be split into cells: {error}.") from error


def _read_blocks(
    texts: Iterator[str], source: str, whole: Path | None, joined: bool, ahead: int
) -> Iterator[Block]:
    head, delimiter, reader = _read_head(texts, source)
    line, consumed, is_plain = reader.layout.first_line, 0, False
    latest: Block | None = None
    threads = ThreadPoolExecutor(_THREADS)  # they start on demand, and end with this generator

    def start(text: str) -> _Parse | None:
        nonlocal consumed
        consumed += len(text)
        if not (latest and _pandas_pays(len(text), consumed, is_plain)):
            return None
        like, mark = latest.columns, reader.numbers.mark
        parse = functools.partial(parse_clean, text.encode(), 0, delimiter, like, mark, not joined)
        # pandas releases the GIL for numbers. For dates it swaps the warning filters, which no
        # thread may do; nor should one import it.
        if ahead and "pandas" in sys.modules and all(each.dtype.kind == "f" for each in like):
            return mark, threads.submit(parse).result
        return mark, parse

    for text, parse in _started(itertools.chain(["".join(head[line - 1 :])], texts), start, ahead):
        columns, mark = None, reader.numbers.mark
        if parse and parse[0] == mark:
            columns = parse[1]()
        elif mark != delimiter:
            columns = parse_plain(text, reader.layout.width, delimiter or " ", mark)
            is_plain = columns is not None
        if columns:
            count = len(columns[0])
            block: Block | None = reader.block(columns, range(line, line + count))
        else:
            count = text.count("\n")
            block = _parse_any(text, delimiter, line, reader, source)
        # Given a file's name, pandas reads it on all cores. The first rows say what to expect.
        size = whole.stat().st_size if whole and not latest else 0
        if block and whole and _pandas_pays(size, size, is_plain):
            mark = reader.numbers.mark
            columns = parse_clean(whole, line - 1, delimiter, block.columns, mark, dates=True)
            if columns and len(block.lines) == count <= len(columns[0]):
                yield reader.block(columns, range(line, line + len(columns[0])))
                return
        line += count
        if block:
            latest = block
            yield block


def _started(
    texts: Iterable[str], start: Callable[[str], _Parse | None], ahead: int
) -> Iterator[tuple[str, _Parse | None]]:
    """Yield each text with the parse that `start` began, keeping `ahead` more of them going."""
    waiting = collections.deque[tuple[str, _Parse | None]]()
    for text in texts:
        waiting.append((text, parse := start(text)))
        while len(waiting) > (ahead if parse else 0):
            yield waiting.popleft()
    yield from waiting


def _pandas_pays(size: int, total: int, is_plain: bool) -> bool:
    """Say whether a call to pandas, and importing it if need be, would be the quickest way."""
    pace = _PLAIN_SPEEDUP if is_plain else 1
    is_at_hand = "pandas" in sys.modules or total > pace * _WORTH_IMPORTING_PANDAS
    return is_at_hand and size > pace * _WORTH_CALLING_PANDAS


def _whole_lines(stream: io.BufferedIOBase, source: str, size: int) -> Iterator[str]:
    """Yield text that ends in a newline, never waiting for more than has been sent."""
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True
    )
    rest = ""
    while data := stream.read1(size):
        if b"\0" in data or len(rest) > _LONGEST_LINE:
            raise ValueError(f"{source} is not a table in UTF-8 text; save it as CSV (UTF-8).")
        size = min(max(4 * len(data), _FIRST_BYTES), _BLOCK_BYTES)
        text = rest + decoder.decode(data)
        end = text.rfind("\n") + 1
        rest = text[end:]
        if end:
            yield text[:end]
    if rest := rest + decoder.decode(b"", final=True):
        yield rest.removesuffix("\n") + "\n"


def _read_head(texts: Iterator[str], source: str) -> tuple[list[str], str | None, RowReader]:
    head: list[str] = []
    for text in itertools.chain(texts, [""]):
        head += io.StringIO(text).readlines()
        sample = head[:_MOST_TITLE_LINES]
        delimiter = find_delimiter(sample)
        # On a pipe, a title such as "Run 5" may arrive alone, and must not be taken for data.
        if text and len(head) < _PATIENCE_LINES:
            cells = split_lines(head[-1:], delimiter)[0][1]
            if not all(map(is_value, filter(None, cells))):
                continue
        if layout := find_text_layout(sample, delimiter, source):
            return head, delimiter, RowReader(layout, delimiter, source)
        if len(head) > _MOST_TITLE_LINES:
            break
    raise ValueError(f"{source} has no rows of numbers." if head else f"{source} is empty.")


def _parse_any(
    text: str, delimiter: str | None, first_line: int, reader: RowReader, source: str
) -> Block | None:
    lines = text.split("\n")[:-1]
    kept = [line if line[:1].isdigit() or _has_content(line) else "" for line in lines]
    # A quote that is never closed would swallow the rows below it, the extra last line included.
    try:
        rows = split_lines([*kept, ""], delimiter, first_line)
    except csv.Error:  # they are too many for one cell
        rows = []
    if len(rows) <= len(lines):
        counts = (len(split_lines([line, ""], delimiter)) for line in kept)
        opened = first_line + operator.indexOf(counts, 1)
        raise ValueError(f"{source}, row {opened} opens a quote that it does not close.")
    remarks = {first_line + k for k, line in enumerate(kept) if not line and lines[k].strip()}
    return reader.read([row for row in rows[:-1] if row[0] not in remarks])


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not is_remark(line)
