"""Rows of text cells into columns, with no row lost unannounced."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._tables.cells import NumberReader
from neurodyn.io._tables.layout import Layout, Row

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average):?", re.IGNORECASE)


class Block(NamedTuple):
    """Consecutive rows of a file, as columns.

    Attributes
    ----------
    headers : list of list of str
        The names of the columns, then any other names that they answer to.
    columns : list of ndarray
        Numbers, dates, or objects where some cell holds text.
    lines : range or ndarray of int
        The number of each row in its file.
    rate : int or None
        Samples a second, if the file records it.
    sound : ndarray or None
        A WAV file's integers, of which `columns` are views, and which are still to be scaled.
    """

    headers: list[list[str]]
    columns: list[Array]
    lines: Array | range
    rate: int | None = None
    sound: Array | None = None


def as_array(numbers: Array | range) -> Array:
    """Return the numbers of rows as an array; a range spares the memory of most of them."""
    return np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers


class RowReader:
    """Converts the rows of one file, a batch at a time."""

    def __init__(self, layout: Layout, delimiter: str | None, source: str) -> None:
        self.layout = layout
        self.numbers = NumberReader(layout.width, delimiter)
        self._source = source
        self._empty_line: int | None = None
        self._warned = False

    def read(self, rows: Sequence[Row]) -> Block | None:
        """Return the data in `rows`, or None if there is none."""
        width, kept, lines = self.layout.width, [], []
        most = width + self.layout.has_comments
        for line, cells in rows:
            # A lone "" is how a one-column CSV file spells a missing value.
            if not any(cells) and not (width == 1 and cells == [""]):
                if cells or width == 1:
                    self._empty_line = self._empty_line or line
                continue
            if len(cells) != width and (len(cells) < width or any(cells[most:])):
                raise ValueError(
                    f"{self._source}, row {line} has {len(cells)} cell{'s' * (len(cells) != 1)}, "
                    f"but the table has {width} column{'s' * (width != 1)}."
                )
            if self._empty_line and not self._warned:
                self._warn_of_empty_rows()
            kept.append(cells)
            lines.append(line)
        if not kept:
            return None
        columns = list(zip(*kept, strict=False))[:width]
        return self.block(self.numbers.convert(columns), np.array(lines))

    def block(self, columns: list[Array], lines: Array | range) -> Block:
        """Return converted columns as a block, unless they end in a spreadsheet's totals."""
        for last in (column[-1] for column in columns):
            if isinstance(last, str) and _TOTAL.fullmatch(last):
                raise ValueError(
                    f"{self._source}, row {lines[-1]} is a summary ({last!r}), not a sample; "
                    "remove it."
                )
        self.numbers.note(columns)
        if self.layout.timebase and columns[0].dtype.kind == "f":
            start, step = self.layout.timebase
            columns = [start + step * columns[0], *columns[1:]]
        return Block(self.layout.headers, columns, lines)

    def _warn_of_empty_rows(self) -> None:
        self._warned = True
        warnings.warn(
            f"{self._source}, row {self._empty_line} is empty. Empty rows are skipped; write NaN "
            "for a missing sample.",
            stacklevel=2,
        )
