"""What the text of one cell means: a number, a date, nothing, or a word."""

import contextlib
import math
import re
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array

MISSING = frozenset({"", "-", "?", "nan", "nat", "na", "n/a", "#n/a", "null", "none"})

_TRUTH = {"true": 1.0, "false": 0.0}
_WORDED_VALUES = {*_TRUTH, "inf", "infinity"}
_PLAIN_SPELLING = str.maketrans({"−": "-", "\u00a0": "'", "\u202f": "'", "’": "'"})
_PLAIN = re.compile(r"-?\d+([.,]\d+)?(e[-+]?\d+)?")
_NUMBER_WITH = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(?:[{other}']\d{{3}})+)(?:[{mark}]\d+)?(?:[eEdD][+-]?\d+)?"
    )
    for mark, other in [(".", ","), (",", ".")]
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d|\d{{4}}[-/]\d\d?$|\d\d?[-/]\d{{4}}$|\d{{4}}[- ]?q[1-4]$"
    rf"|(?:\d+[-. ]+)?{_MONTH}[-. ]+\d|\d+:\d\d|\d{{8}}t\d)",
    re.IGNORECASE,
)


def parse_number(cell: str, mark: str | None) -> float | complex | str:
    """Return the number in `cell`, NaN if it is empty, and otherwise its text.

    `mark` is the file's decimal mark, if known. It matters only to a cell such as ``1,234``.

    >>> parse_number("1.234,5", None), parse_number("1,234", ","), parse_number("1,234", None)
    (1234.5, 1.234, '1,234')
    """
    if cell.casefold() in MISSING:
        return math.nan
    text = cell.translate(_PLAIN_SPELLING)
    marks = _possible_marks(text)
    if len(marks) == 2 and ("." in text or "," in text):
        marks = mark or ""
        if not marks:
            return cell
    if marks:
        text = re.sub(rf"[^-+\deEdD{marks[0]}]", "", text).replace(",", ".").lower()
        text = text.replace("d", "e")  # Fortran's exponent
    if "_" not in text:  # Python would read 1_2 as twelve
        with contextlib.suppress(ValueError):
            return float(text)
        if text[:1] not in "ij" and text.endswith(("i", "j", "j)")):
            with contextlib.suppress(ValueError):
                return complex(text.replace(" ", "").replace("i", "j"))
    return _TRUTH.get(text.casefold(), cell)


def is_value(cell: str) -> bool:
    """Return whether `cell` holds a number or a date."""
    if _PLAIN.fullmatch(cell):
        return True
    if cell.isalpha():
        return cell.casefold() in _WORDED_VALUES
    if cell.casefold() in MISSING:
        return False
    return is_date(cell) or not isinstance(parse_number(cell, "."), str)


def is_date(cell: object) -> bool:
    """Return whether `cell` is text that begins like a date or a time of day."""
    return isinstance(cell, str) and _DATE.match(cell.strip()) is not None


def complaint(cell: object) -> str:
    """Say why `cell` is not a number."""
    if len(_possible_marks(str(cell))) == 2 and "," in str(cell):
        return (
            f"{cell!r} is ambiguous, as its comma may mark decimals or thousands; save the numbers "
            "with decimal points and no thousands marks"
        )
    if len(_possible_marks(str(cell))) == 2 and "." in str(cell):
        return (
            f"{cell!r} is ambiguous, as the file has decimal commas too, and its point may mark "
            "thousands; save the numbers with decimal points and no thousands marks"
        )
    return f"{str(cell)[:40]!r} is not a number"


class NumberReader:
    """Turns columns of text into arrays, learning the file's decimal mark as it goes."""

    def __init__(self, width: int, delimiter: str | None) -> None:
        self._marks: list[set[str]] = [set() for _ in range(width)]
        # Those who separate cells by semicolons do so because their comma is taken.
        self._comma_by_default = delimiter == ";"
        # The mark that each column was guessed to have, and the last numbers read on that guess.
        self._guesses, self._guessed = ["."] * width, [np.empty(0)] * width

    @property
    def mark(self) -> str:
        """A comma if any cell so far has shown a decimal comma, and otherwise a point."""
        return "," if any("," in marks for marks in self._marks) else "."

    def note(self, columns: list[Array]) -> None:
        """Take note of the latest numbers, whichever parser has read them."""
        if not any(self._marks):
            self._guessed = columns

    def convert(self, columns: Sequence[Sequence[str]]) -> list[Array]:
        """Return each column as numbers or, if some cell is not one, as numbers and strings."""
        joined = ["".join(cells) for cells in columns]
        if self.mark == "," or any("," in text for text in joined):
            for marks, cells, text in zip(self._marks, columns, joined, strict=True):
                for mark in {".", ","} - marks:
                    if mark in text and any(_shows_mark(cell, mark) for cell in cells):
                        marks.add(mark)
        everywhere = set().union(*self._marks)
        arrays = []
        for k, (cells, text) in enumerate(zip(columns, joined, strict=True)):
            known, guess = self._marks[k] or everywhere, self._guesses[k]
            if not known and "," not in text:
                known = {"."}
            elif not known and self._comma_by_default:
                known, self._guesses[k] = {","}, ","
            elif known and guess not in known and guess in text and _has_fraction(self._guessed[k]):
                known = set()  # or 1.234 would turn from one into a thousand, halfway down the file
            arrays.append(_as_array(cells, text, min(known) if len(known) == 1 else None))
        return arrays


def _possible_marks(text: str) -> str:
    return "".join(mark for mark, number in _NUMBER_WITH.items() if number.fullmatch(text))


def _shows_mark(cell: str, mark: str) -> bool:
    return mark in cell and _possible_marks(cell.translate(_PLAIN_SPELLING)) == mark


def _has_fraction(column: Array) -> bool:
    return column.dtype.kind == "f" and bool((np.floor(column) < column).any())


def _as_array(cells: Sequence[str], joined: str, mark: str | None) -> Array:
    if mark is not None and "_" not in joined and (mark == "." or "." not in joined):
        with contextlib.suppress(ValueError):
            return np.array([float(cell.replace(mark, ".") or "nan") for cell in cells])
    values = [cell if is_date(cell) else parse_number(cell, mark) for cell in cells]
    return np.array(values, dtype=object if str in set(map(type, values)) else None)
