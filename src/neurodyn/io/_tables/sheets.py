"""Spreadsheets, which are read as their CSV files would be."""

import csv
import io
import warnings

from neurodyn.io._tables.cells import ROWS_JUDGED
from neurodyn.io._tables.layout import is_reading
from neurodyn.io._tables.names import Names, listed
from neurodyn.io._tables.table import Block
from neurodyn.io._tables.text import read_text

SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheet(path: str, wanted: str | None) -> list[Block]:
    """Return the sheet called `wanted`, or else the first visible one that holds a table."""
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
