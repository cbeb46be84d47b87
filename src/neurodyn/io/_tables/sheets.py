"""Spreadsheets: xlsx, xls and OpenDocument."""

import warnings
from datetime import date, datetime
from typing import Any

import numpy as np

from neurodyn.io._tables.layout import Row, find_layout
from neurodyn.io._tables.names import find_name, listed
from neurodyn.io._tables.rows import Block, RowReader

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

_HEAD_ROWS = 200
_ROWS_SHARED = 10  # by the head and the tail, so that the head alone shows the layout


def read_sheet(path: str, wanted: str | None) -> Block:
    """Return the sheet called `wanted`, or else the first one that holds a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(path, "rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names
        if wanted is not None:
            if (position := find_name(wanted, names, path)) is None:
                raise ValueError(f"{path} has no sheet {wanted!r}; it has {listed(names)}.")
            names = [names[position]]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise ValueError(f"{path} cannot be read as a spreadsheet: {error}") from error
    filled = {name: sheet for name, sheet in sheets.items() if sheet.start is not None}
    for name, sheet in filled.items():
        if block := _read_cells(sheet.to_python(), sheet.start[0] if sheet.start else 0, path):
            if len(filled) > 1:
                message = f"{path} has several sheets. Reading {name}; choose one as {path}:SHEET."
                warnings.warn(message, stacklevel=2)
            return block
    raise ValueError(f"{path} has no rows of numbers.")


def _read_cells(cells: list[list[Any]], top: int, path: str) -> Block | None:
    """Read the cells as text, so that a sheet and its CSV file agree; a plain tail needs none."""
    tail = [_as_column(column) for column in zip(*cells[_HEAD_ROWS - _ROWS_SHARED :], strict=True)]
    is_plain = len(cells) > _HEAD_ROWS and all(column is not None for column in tail)
    rows = [
        (top + k + 1, list(map(_text, row)))
        for k, row in enumerate(cells[:_HEAD_ROWS] if is_plain else cells)
    ]
    block = _as_block(rows, path)
    if not (block and is_plain):
        return block
    pairs = zip(block.columns, tail, strict=True)
    return block._replace(
        columns=[np.concatenate([head, rest[_ROWS_SHARED:]]) for head, rest in pairs],
        lines=np.concatenate([block.lines, np.arange(_HEAD_ROWS, len(cells)) + top + 1]),
    )


def _as_column(cells: tuple[Any, ...]) -> Any:
    kinds = set(map(type, cells))
    if kinds <= {date, datetime}:
        return np.array(list(map(str, cells)), object)
    return np.array(cells) if kinds == {float} else None


def _text(value: object) -> str:
    # An exponent keeps a true 1.234 from being read as 1234 beside text such as "1,5".
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else f"{value:.17e}"
    return str(value).strip()


def _as_block(rows: list[Row], path: str) -> Block | None:
    # A title may begin to the left of the table.
    body = [cells for _, cells in rows if sum(map(bool, cells)) > 1] or [cells for _, cells in rows]
    margin = min(
        (next(k for k, c in enumerate(cells) if c) for cells in body if any(cells)), default=0
    )
    rows = [(line, cells[margin:] if any(cells) else []) for line, cells in rows]
    if (layout := find_layout(rows, path)) is None:
        return None
    return RowReader(layout, None, path).read([row for row in rows if row[0] >= layout.first_line])
