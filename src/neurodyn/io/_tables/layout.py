"""Where the table is in a file as people save it: its delimiter, its names and its first row."""

import contextlib
import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from neurodyn.io._tables.cells import MISSING, SECONDS, is_date, is_value, parse_number, split_unit

Row = tuple[int, list[str]]  # the number of its first line in the file, and its cells

MOST_LINES_IN_A_CELL = 50

_DELIMITERS = "\t;|,"
_ROWS_SAMPLED = 10
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)[#%\s]*")  # but not #DIV/0! or #N/A
_RULE = re.compile(r"[\s|+:,;]*([-=_*~]{3}[-=_*~\s|+:,;]*|```\w*\s*)")
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+(,\d+)?([eE][+-]?\d+)?\s*")
_SPACED = re.compile(r"\d+ \d+")
_SECONDS_WITH_COMMA = re.compile(r"[^,]*:\d\d,\d+(Z|[-+][\d:]+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°].*|-?|[mµukM]?(s|V|A|m|N|Nm|Pa|Hz|W|g|bar)|rad|deg.*|rpm|dB\w*|min.*"
    r"|(?i:(milli|micro)?(volt|amp|ampere|watt)s?|hertz|sec.*)"
)


class TableLayout(NamedTuple):
    """The shape of a table.

    Attributes
    ----------
    headers : list of list of str
        The names of the columns, then any other row that describes them, such as their units.
    first_line : int
        The line of the first row of data.
    width : int
        The number of cells in a row, without the empty ones that a trailing delimiter makes.
    has_comments : bool
        Whether a row may end in one more cell, which is ignored.
    kept : list of int or None
        The cells that are columns of the table, if not all are.
    timebase : tuple or None
        The time of sample 0 and the step, if the first column counts samples.
    """

    headers: list[list[str]]
    first_line: int
    width: int
    has_comments: bool = False
    kept: list[int] | None = None
    timebase: tuple[float, float] | None = None


def is_remark(line: str) -> bool:
    """Return whether `line` is a comment or a ruled line."""
    return not line[:1].isalnum() and bool(_COMMENT.match(line) or _RULE.fullmatch(line))


def split_rows(lines: Sequence[str], delimiter: str | None) -> Iterator[Row]:
    """Split lines at `delimiter` or, if that is None, at runs of spaces. Remarks have no cells.

    A quoted cell may run on into the next lines. A quote that is never closed stays in its cell.
    """
    if delimiter is None:
        lines = [line.replace("\t", " ").strip(" \n") for line in lines]
    k = 0
    while k < len(lines):
        line, span = lines[k], 1
        cells = line.split(delimiter) if delimiter else list(filter(None, line.split(" ")))
        if is_remark(line) or not line.strip(" \n"):
            cells = []
        elif '"' in line:
            onward = [*lines[k : k + MOST_LINES_IN_A_CELL], ""]  # an open quote swallows the last
            reader = csv.reader(onward, delimiter=delimiter or " ", skipinitialspace=True)
            with contextlib.suppress(csv.Error):
                if (quoted := next(reader)) and reader.line_num < len(onward):
                    cells, span = quoted, reader.line_num
        yield k + 1, list(map(str.strip, cells))
        k += span


def is_reading(cell: str) -> bool:
    """Return whether `cell` holds a date, or a number with or without a unit."""
    return is_value(cell) or is_value(split_unit(cell)[0])


def find_delimiter(lines: Sequence[str]) -> str | None:
    """Return the character between cells, or None for runs of spaces."""
    # Titles come first, so the last lines are the likeliest to be data.
    sample = list(itertools.islice(filter(_is_content, reversed(lines)), _ROWS_SAMPLED))

    def rows_at(delimiter: str | None) -> list[list[str]]:
        rows = (cells for line in sample for _, cells in split_rows([line], delimiter))
        return [cells for cells in rows if any(map(is_reading, cells))]

    split = {each: rows_at(each) for each in _DELIMITERS if any(each in line for line in sample)}
    counts = {each: sum(len(cells) > 1 for cells in rows) for each, rows in split.items()}
    if not any(counts.values()):  # one column, or several between spaces
        has_units = all(split_unit(line.strip())[1] for line in sample[: len(sample) // 2 + 1])
        return "\t" if has_units else None
    best = max(counts, key=counts.__getitem__)
    if best == "," and _is_one_column_of_decimal_commas(filter(_is_content, lines)):
        return ";"
    # Between commas, "5 230" is the end of one number and the start of the next.
    is_cut = best == "," and any(_SPACED.fullmatch(cell) for row in split[best] for cell in row)
    if (is_tidy := _is_tidy(split[best]) and not is_cut) and 2 * counts[best] >= len(sample):
        return best
    spaced = rows_at(None)
    if counts[best] < sum(all(map(is_value, cells)) for cells in spaced) / 2:
        return None
    # The space within a stamp leaves the rest of its row in a cell that only begins like a time.
    stamps = (cell for cells in spaced for cell in cells if best in cell and is_date(cell))
    if not all(map(_SECONDS_WITH_COMMA.fullmatch, stamps)):
        return best
    # Tabs may only be padding, and commas only decimal marks.
    return None if _is_tidy(spaced) and not is_tidy else best


def find_layout(lines: Sequence[str], delimiter: str | None, source: str) -> TableLayout | None:
    """Return the layout of a file that begins with `lines`, or None if they hold no data."""
    rows = [row for row in split_rows(lines, delimiter) if any(row[1])]
    if len(rows) > 1 and lines[rows[1][0] - 1].startswith('"1"'):
        # R's write.table numbers its rows in quotes, and leaves no cell for them in the header.
        rows[0][1][:0] = [""] * (len(rows[1][1]) == len(rows[0][1]) + 1)
    for recognise in _INSTRUMENTS:
        if layout := recognise(rows):
            return layout
    layout = _plain_layout(rows, source, strict=delimiter is not None)
    if layout is None or any(layout.headers[0]):
        return layout
    # NumPy, MATLAB and ROS put the names in a comment.
    above = lines[layout.first_line - 2] if layout.first_line > 1 else ""
    for spacer in [delimiter, None] if (mark := _COMMENT.match(above)) else []:
        for _, cells in split_rows([above[mark.end() :]], spacer):  # type: ignore[union-attr]
            if _filled(cells) == layout.width and not any(map(is_value, cells)):
                return layout._replace(headers=[cells[: layout.width]])
    data = filter(_is_content, lines[layout.first_line - 1 :])
    if delimiter == "," and all(map(_DECIMAL_COMMA.fullmatch, data)):
        warnings.warn(
            f"{source} is read as two columns of whole numbers. If it is one column with decimal "
            "commas, put a name above it.",
            stacklevel=2,
        )
    return layout


def _labview(rows: Sequence[Row]) -> TableLayout | None:
    """Settings end in a marker, and the last name, Comment, has a cell only in some rows."""
    for (_, above), (_, names), (line, _) in zip(rows, rows[1:], rows[2:], strict=False):
        if above[0] == "***End_of_Header***" and names[0] == "X_Value":
            width = _filled(names) - (has_comments := "Comment" in names)
            return TableLayout([names[:width]], line, width, has_comments)
    return None


def _rigol(rows: Sequence[Row]) -> TableLayout | None:
    """The first column counts samples, whose start and increment end the row of units."""
    for (_, names), (_, units), (line, _) in zip(rows, rows[1:], rows[2:], strict=False):
        width = _filled(names) - 2
        if names[width : width + 2] == ["Start", "Increment"] and _is_header(units[:width]):
            start, step = (parse_number(cell, ".") for cell in [*units, "", ""][width : width + 2])
            if isinstance(start, float) and isinstance(step, float):
                headers = [["time", *names[1:width]], [names[0], *units[1:width]]]
                return TableLayout(headers, line, width, timebase=(start, step))
    return None


def _tektronix(rows: Sequence[Row]) -> TableLayout | None:
    """Each channel has three cells of settings, and beside them its time and its value."""
    line, first = rows[0] if rows else (0, [])
    starts = [k for k, cell in enumerate(first[:-4]) if cell == "Record Length"]
    if not (starts and all(is_value(first[k + 3]) and is_value(first[k + 4]) for k in starts)):
        return None
    names = ["time"]
    for k in starts:
        sources = (cells[k + 1] for _, cells in rows if cells[k : k + 1] == ["Source"])
        names.append(next(sources, f"channel{len(names)}"))
    kept = [starts[0] + 3, *(k + 4 for k in starts)]
    return TableLayout([names], line, starts[-1] + 5, kept=kept)


def _pandas(rows: Sequence[Row]) -> TableLayout | None:
    """Columns with no names are numbered from 0, to the right of the row numbers."""
    names = rows[0][1] if len(rows) > 1 else []
    if names == ["", *map(str, range(len(names) - 1))]:
        return TableLayout([names], rows[1][0], len(names))
    return None


# Each returns the layout of its maker's files, and None for any other.
_INSTRUMENTS = [_labview, _rigol, _tektronix, _pandas]


def _plain_layout(rows: Sequence[Row], source: str, *, strict: bool) -> TableLayout | None:
    """Take the shape of the data from the last rows, and look upward for its names.

    If `strict`, several words just above the data must be its names. That is not so where spaces
    separate the cells, since then any title looks like a row.
    """
    sample = [cells for _, cells in rows[-_ROWS_SAMPLED:] if any(map(is_reading, cells))]
    if not sample:
        return None
    length = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    sample = [cells for cells in sample if len(cells) == length]
    width = max(map(_filled, sample))
    # A name such as 5V is a value only above a column of cells with units.
    tests = {}
    for k, cells in enumerate(zip(*sample, strict=True)):
        for test in (is_value, is_reading):
            if 2 * sum(map(test, cells)) > len(cells):
                tests[k] = test
                break

    def is_data(cells: list[str]) -> bool:
        if len(cells) < width or not any(map(is_reading, cells)):
            return False
        return all(cells[k].casefold() in MISSING or test(cells[k]) for k, test in tests.items())

    start = next((k for k, (_, cells) in enumerate(rows) if is_data(cells)), len(rows) - 1)
    worded = [k for k in range(start) if _is_header(rows[k][1])]
    if worded and width <= len(header := rows[worded[-1]][1]) and (strict or len(header) == width):
        return _named_layout(rows, worded[-1], width, source)
    if strict and worded and worded[-1] == start - 1 and _filled(rows[start - 1][1]) > 1:
        raise ValueError(
            f"{source}, row {rows[start][0]} has {width} cells, but row {rows[start - 1][0]} "
            f"names {len(rows[start - 1][1])} columns."
        )
    while start and all(map(_is_value_or_empty, rows[start - 1][1])):
        start -= 1  # a damaged first row is still a row, and must be reported
    while start and len(rows[start - 1][1]) == length and not _may_be_names(rows[start - 1][1]):
        start -= 1
    if start and len(rows[start - 1][1]) == length:
        message = f"{source}, row {rows[start - 1][0]} was read as names, though some are numbers."
        warnings.warn(message, stacklevel=2)
        return _named_layout(rows, start - 1, width, source)
    width = max(_filled(cells) for _, cells in rows[start:] if len(cells) == length)
    return TableLayout([[""] * width], rows[start][0], width)


def _named_layout(rows: Sequence[Row], position: int, width: int, source: str) -> TableLayout:
    """Return the layout whose last row of headers is at `position`: its names, or their units."""
    line, lower = rows[position]
    headers = [lower]
    if position and rows[position - 1][0] == line - 1:
        upper = rows[position - 1][1]
        is_units = all(cell.casefold() in SECONDS or _UNIT.fullmatch(cell) for cell in lower)
        is_units |= "time" in upper[0].casefold() and lower[0].casefold() in SECONDS
        names_all = len(set(upper) - {""}) >= width
        if len(upper) == len(lower) and (_is_header(upper) or (is_units and _may_be_names(upper))):
            headers = [lower, upper]
            if names_all and not is_units and len(set(lower) - {""}) < width:
                warnings.warn(f"{source}, row {line} was read as units.", stacklevel=2)
                is_units = True
            if names_all and is_units:
                headers.reverse()
    width = max(width, _filled(headers[0]))
    names = [[" ".join(cell.split()) for cell in header[:width]] for header in headers]
    # In a single column, an empty line below the name may be a missing sample.
    return TableLayout(names, line + 1 if width == 1 else rows[position + 1][0], width)


def _is_content(line: str) -> bool:
    return bool(line.strip(" \t,;\n")) and not is_remark(line)


def _filled(cells: Sequence[str]) -> int:
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1]), 0)


def _is_value_or_empty(cell: str) -> bool:
    return cell.casefold() in MISSING or is_value(cell)


def _is_header(cells: Sequence[str]) -> bool:
    gap = all(cell.casefold() in MISSING for cell in cells) and "-" not in cells
    error = all(cell.startswith("#") for cell in cells)
    return not (gap or error or any(map(is_value, cells)))


def _may_be_names(cells: Sequence[str]) -> bool:
    """Tell a header such as ``time,1,2`` from a first row with a bad cell."""
    return all(re.fullmatch(r"[\d_]*|[^\W\d].*", cell) for cell in cells)


def _is_tidy(rows: Sequence[Sequence[str]]) -> bool:
    even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return even and all(_is_value_or_empty(cell) for cells in rows for cell in cells)


def _is_one_column_of_decimal_commas(lines: Iterator[str]) -> bool:
    name = next(lines)
    is_word = "," not in name and not _DECIMAL_COMMA.fullmatch(name)
    return is_word and all(map(_DECIMAL_COMMA.fullmatch, lines))
