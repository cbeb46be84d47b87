"""Where the table is in a file as people save it: its delimiter, its names and its first row."""

import csv
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from neurodyn.io._tables.cells import MISSING, is_date, is_value, parse_number
from neurodyn.io._tables.numerals import are_alike

Row = tuple[int, list[str]]  # the number of its line in the file, and its cells

_DELIMITERS = "\t;|,"
_ROWS_SAMPLED, _ENOUGH = 10, 20
_LABVIEW = "***End_of_Header***", "X_Value"  # where its settings end and its table begins
_WORD = re.compile(r'"([^"]*)"|([^ \t\n]+)')
_COMMENT = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A)|%|//)[#%\s]*")  # but not #DIV/0! or #N/A
_RULE = re.compile(r"[\s|+:,;]*([-=_*~]{3}[-=_*~\s|+:,;]*|```\w*\s*)")
_DECIMAL_COMMA = re.compile(r"\s*[+-]?\d+(,\d+)?([eE][+-]?\d+)?\s*")
_SECONDS_WITH_COMMA = re.compile(r"[^,]*:\d\d,\d+(Z|[-+][\d:]+)?")
_UNIT = re.compile(
    r"[\[(].*[\])]|.*[/%°].*|-?|[mµukM]?(s|V|A|m|N|Nm|Pa|Hz|W|g|bar)|rad|deg.*|rpm|min.*|sec.*"
    r"|(?i:(milli|micro)?(second|volt|amp|ampere|watt)s?)"
)


class Layout(NamedTuple):
    """The shape of a table.

    Attributes
    ----------
    headers : list of list of str
        The names of the columns, then any other row that describes them, such as their units.
    first_line : int
        The line of the first row of data.
    width : int
        The number of columns, without the empty ones that a trailing delimiter makes.
    has_comments : bool
        Whether a row may end in one more cell, which is ignored.
    timebase : tuple or None
        The time of sample 0 and the step, if the first column counts samples.
    """

    headers: list[list[str]]
    first_line: int
    width: int
    has_comments: bool = False
    timebase: tuple[float, float] | None = None


def is_remark(line: str) -> bool:
    """Return whether `line` is a comment or a ruled line."""
    return not line[:1].isalnum() and bool(_COMMENT.match(line) or _RULE.fullmatch(line))


def split_lines(lines: Iterable[str], delimiter: str | None, first_line: int = 1) -> list[Row]:
    """Split lines into stripped cells, at `delimiter` or, if that is None, at runs of spaces."""
    if delimiter is None:
        return [
            (number, [quoted or word for quoted, word in _WORD.findall(line)])
            for number, line in enumerate(lines, first_line)
        ]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, number = [], first_line
    for cells in reader:
        rows.append((number, list(map(str.strip, cells))))
        number = first_line + reader.line_num
    return rows


def find_delimiter(lines: Sequence[str]) -> str | None:
    """Return the character between cells, or None for runs of spaces."""
    # Titles come first, so the last lines are the likeliest to be data.
    sample = list(itertools.islice(filter(_is_content, reversed(lines)), _ROWS_SAMPLED))

    def rows_at(delimiter: str | None) -> list[list[str]]:
        rows = (cells for line in sample for _, cells in split_lines([line], delimiter))
        return [cells for cells in rows if any(map(is_value, cells))]

    present = [each for each in _DELIMITERS if any(each in line for line in sample)]
    split = {each: rows_at(each) for each in present}
    counts = {each: sum(len(cells) > 1 for cells in rows) for each, rows in split.items()}
    if not any(counts.values()):
        return None
    best = max(counts, key=counts.__getitem__)
    if best == "," and _is_one_column_of_decimal_commas(filter(_is_content, lines)):
        return ";"
    if (is_tidy := _is_tidy(split[best])) and 2 * counts[best] >= len(sample):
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


def find_text_layout(lines: Sequence[str], delimiter: str | None, source: str) -> Layout | None:
    """Return the layout of a text file that begins with `lines`, or None if they hold no data."""
    # A long run of full rows that are all alike shows no more than its beginning.
    if (
        len(lines) > _ENOUGH
        and lines[_ENOUGH - 1][-2:-1].isdigit()
        and are_alike(lines[_ENOUGH - _ROWS_SAMPLED :])
    ):
        lines = lines[:_ENOUGH]
    rows = split_lines(["" if is_remark(line) else line for line in lines], delimiter)
    for (_, names), (number, cells) in itertools.pairwise(rows):
        # R's write.table numbers its rows in quotes, and leaves no cell for them in the header.
        if names and len(cells) == len(names) + 1 and lines[number - 1].startswith('"1"'):
            names.insert(0, "")
            break
    layout = find_layout(rows, source, strict=delimiter is not None)
    if layout is None or any(layout.headers[0]):
        return layout
    # NumPy and MATLAB put the names in a comment.
    above = lines[layout.first_line - 2] if layout.first_line > 1 else ""
    if mark := _COMMENT.match(above):
        for spacer in [delimiter, None]:
            for _, cells in split_lines([above[mark.end() :]], spacer):
                if _filled(cells) == layout.width and not any(map(is_value, cells)):
                    return layout._replace(headers=[cells[: layout.width]])
    return layout


def find_layout(rows: Sequence[Row], source: str, *, strict: bool = True) -> Layout | None:
    """Return the layout of a table that begins with `rows`, or None if they hold no data.

    If `strict`, several words just above the data must be its names. That is not so where spaces
    separate the cells, since then any title looks like a row.
    """
    rows = [row for row in rows if any(row[1])]
    openings = (k for k in range(1, len(rows)) if (rows[k - 1][1][0], rows[k][1][0]) == _LABVIEW)
    rows = rows[next(openings, 0) :]
    sample = [cells for _, cells in rows[-_ROWS_SAMPLED:] if any(map(is_value, cells))]
    if not sample:
        return None
    length = Counter(map(len, reversed(sample))).most_common(1)[0][0]
    sample = [cells for cells in sample if len(cells) == length]
    width = max(map(_filled, sample))
    value_columns = [
        k for k in range(width) if 2 * sum(is_value(cells[k]) for cells in sample) > len(sample)
    ]

    def is_data(cells: list[str]) -> bool:
        clean = len(cells) >= width and all(_is_value_or_empty(cells[k]) for k in value_columns)
        return clean and any(map(is_value, cells)) and not _is_default_header(cells)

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
        if _is_default_header(rows[start - 1][1]):
            return _named_layout(rows, start - 1, width, source)
        start -= 1  # a damaged first row is still a row, and must be reported
    while start and len(rows[start - 1][1]) == length and not _may_be_names(rows[start - 1][1]):
        start -= 1
    if start and len(rows[start - 1][1]) == length:
        message = f"{source}, row {rows[start - 1][0]} was read as names, though some are numbers."
        warnings.warn(message, stacklevel=2)
        return _named_layout(rows, start - 1, width, source)
    width = max(_filled(cells) for _, cells in rows[start:] if len(cells) == length)
    return Layout([[""] * width], rows[start][0], width)


def _named_layout(rows: Sequence[Row], position: int, width: int, source: str) -> Layout:
    line, lower = rows[position]
    headers, beyond = [lower], lower[width : _filled(lower)]
    if beyond == ["Start", "Increment"] and position + 2 < len(rows):
        # Rigol's oscilloscopes put these two settings at the end of the row of units.
        units = rows[position + 1][1]
        if _is_header(units[:width]) and _filled(units) == width + 2:
            start, step = (parse_number(cell, ".") for cell in units[width : width + 2])
            if isinstance(start, float) and isinstance(step, float):
                headers = [["time", *lower[1:width]], [lower[0], *units[1:width]]]
                return Layout(headers, rows[position + 2][0], width, timebase=(start, step))
    if position and rows[position - 1][0] == line - 1:
        upper = rows[position - 1][1]
        if len(upper) == len(lower) and _is_header(upper):
            headers = [lower, upper]
            if len(set(upper) - {""}) >= width and all(map(_UNIT.fullmatch, lower)):
                headers.reverse()
            elif len(set(upper) - {""}) >= width > len(set(lower) - {""}):
                warnings.warn(f"{source}, row {line} was read as units.", stacklevel=2)
                headers.reverse()
    # LabVIEW names a last column of comments, and gives it a cell only in rows that have one.
    has_comments = beyond == ["Comment"] and any(len(c) == width for _, c in rows[position + 1 :])
    width = width if has_comments else max(width, _filled(headers[0]))
    names = [[" ".join(cell.split()) for cell in header[:width]] for header in headers]
    return Layout(names, rows[position + 1][0], width, has_comments)


def _is_content(line: str) -> bool:
    return bool(line.strip(" \t,;")) and not is_remark(line)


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
    return all(cell.isdecimal() or re.fullmatch(r"[^\W\d][^.]*|", cell) for cell in cells)


def _is_default_header(cells: Sequence[str]) -> bool:
    """Recognise ``,0,1,2``, which pandas writes above a table that has no names."""
    return len(cells) > 1 and list(cells) == ["", *map(str, range(len(cells) - 1))]


def _is_tidy(rows: Sequence[Sequence[str]]) -> bool:
    even = len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return even and all(_is_value_or_empty(cell) for cells in rows for cell in cells)


def _is_one_column_of_decimal_commas(lines: Iterator[str]) -> bool:
    name = next(lines)
    is_word = "," not in name and not _DECIMAL_COMMA.fullmatch(name)
    return is_word and all(map(_DECIMAL_COMMA.fullmatch, lines))
