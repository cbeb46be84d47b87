"""Delimited text, from a file or a live pipe, a block of lines at a time."""

import codecs
import csv
import io
import itertools
import sys
from collections.abc import Iterator

import numpy as np

from neurodyn._checks import Array
from neurodyn.io.cells import MISSING, is_value
from neurodyn.io.layout import find_delimiter, find_text_layout, is_remark, split_lines
from neurodyn.io.rows import Block, RowReader

_FIRST_BYTES = 2**16
_BLOCK_BYTES = 2**21
_LONGEST_LINE = 2**26
_MOST_TITLE_LINES = 10_000
_PATIENCE_LINES = 20
_WORTH_IMPORTING_PANDAS = 2**21  # characters that take as long to read without it
_MISSING_SPELLINGS = sorted(MISSING | {each.upper() for each in MISSING} | {"NaN", "None"})


def read_text(stream: io.BufferedIOBase, source: str) -> Iterator[Block]:
    """Yield the rows of `stream` as soon as they arrive."""
    try:
        yield from _read_blocks(_whole_lines(stream, source), source)
    except csv.Error as error:
        raise ValueError(f"{source} cannot be split into cells: {error}.") from error


def _read_blocks(texts: Iterator[str], source: str) -> Iterator[Block]:
    head, delimiter, reader = _read_head(texts, source)
    line, consumed, latest = reader.layout.first_line, 0, None
    for text in itertools.chain(["".join(head[line - 1 :])], texts):
        consumed += len(text)
        pandas_pays = consumed > _WORTH_IMPORTING_PANDAS or "pandas" in sys.modules
        columns = None
        if latest and pandas_pays and len(text) > _FIRST_BYTES // 8:
            columns = _parse_clean(text, delimiter, latest.columns, reader.numbers.decimal_commas)
        if columns:
            count = len(columns[0])
            block: Block | None = reader.block(columns, np.arange(line, line + count))
        else:
            count = text.count("\n")
            block = _parse_any(text, delimiter, line, reader, source)
        line += count
        if block:
            latest = block
            yield block


def _whole_lines(stream: io.BufferedIOBase, source: str) -> Iterator[str]:
    """Yield text that ends in a newline, never waiting for more than has been sent."""
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8-sig")("replace"), translate=True
    )
    size, rest = _FIRST_BYTES, ""
    while data := stream.read1(size):
        if b"\0" in data or len(rest) > _LONGEST_LINE:
            raise ValueError(f"{source} is not a table in UTF-8 text; save it as CSV (UTF-8).")
        size, text = _BLOCK_BYTES, rest + decoder.decode(data)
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
    rows = split_lines([*kept, ""], delimiter, first_line)
    if len(rows) <= len(lines):
        opened = [number for k, (number, _) in enumerate(rows) if number == first_line + k][-1]
        raise ValueError(f"{source}, row {opened} opens a quote that it does not close.")
    remarks = {first_line + k for k, line in enumerate(kept) if not line and lines[k].strip()}
    return reader.read([row for row in rows[:-1] if row[0] not in remarks])


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not is_remark(line)


def _parse_clean(
    text: str, delimiter: str | None, like: list[Array], decimal_commas: bool
) -> list[Array] | None:
    """Parse with pandas, or return None unless each line is a full row with the types of `like`."""
    import pandas as pd

    if any(mark in text for mark in "#%") or (decimal_commas and delimiter == ","):
        return None
    data = text.encode()
    numeric = [k for k, column in enumerate(like) if column.dtype.kind != "O"]
    try:
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=delimiter or r"\s+",
            header=None,
            dtype=dict.fromkeys(range(len(like)), object) | dict.fromkeys(numeric, float),
            decimal="," if decimal_commas else ".",
            skipinitialspace=True,
            keep_default_na=False,
            na_values=dict.fromkeys(numeric, _MISSING_SPELLINGS),
        )
    except ValueError:
        return None
    columns = [column.to_numpy() for _, column in frame.items()]
    columns, extra = columns[: len(like)], columns[len(like) :]
    characters = np.frombuffer(data, np.uint8)
    if not numeric or len(columns) < len(like) or any((each != "").any() for each in extra):
        return None
    if np.count_nonzero(characters == ord("\n")) != len(frame):
        return None
    gaps = [np.isnan(columns[k]) for k in numeric]
    if delimiter is None:
        return None if any(each.any() for each in gaps) else columns
    # pandas pads a short row, and reads a row of bare delimiters as a missing sample.
    full = np.count_nonzero(characters == ord(delimiter)) == len(frame) * (frame.shape[1] - 1)
    bare = gaps[0].any() and f"\n{delimiter * (frame.shape[1] - 1)}\n" in f"\n{text}"
    return columns if full and not bare else None
