"""What the text of a cell means: a number, a date, nothing, or a word."""

import contextlib
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from neurodyn._checks import Array

ROWS_JUDGED = 1000  # enough to show what a column holds
MISSING = frozenset({"", "-", "?", "nan", "nat", "na", "n/a", "#n/a", "null", "none"})
SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (1e-12, "ps"),
        (1e-9, "ns nsec nanos nanosecond nanoseconds"),
        (1e-6, "us μs usec μsec micros microsecond microseconds"),
        (1e-3, "ms msec millis millisecond milliseconds"),
        (1.0, "s sec secs second seconds"),
        (60.0, "min mins minute minutes"),
        (3600.0, "h hr hrs hour hours"),
        (86400.0, "d day days"),
    ]
    for spelling in spellings.split()
}

_TRUTH = {"true": 1.0, "false": 0.0}
_WORDED = {*_TRUTH, "inf", "infinity"}
_PLAIN_SPELLING = str.maketrans("−－．，\u00a0\u202f’", "--.,  '")
_PLAIN = re.compile(r"-?\d+([.,]\d+)?(e[-+]?\d+)?")
_NUMBER_WITH = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}]\d+)?(?:[eEdD][+-]?\d+)?"
    )
    for mark, other in [(".", ","), (",", ".")]
}
_QUANTITY = re.compile(
    r"([-+−]?)([$€£]?) ?([-+]?[.,]?\d(?:[\d.,]|\s\d)*(?:[eE][-+]?\d+)?)"
    r"(\s?[%€°]|\s°?[^\W\d]\S*|(?![eEij]$)°?[^\W\d][^\s\d]*|)"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d|\d{{4}}[-/]\d\d?$|\d\d?[-/]\d{{4}}$|\d{{4}}[- ]?q[1-4]$"
    rf"|(?:\d+[-. ]+)?{_MONTH}[-. ]+\d|(?:\d+ days?,? )?\d+:\d\d|\d{{8}}t\d",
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
    text, marks = cell.translate(_PLAIN_SPELLING), _possible_marks(cell)
    if len(marks) == 2 and ("." in text or "," in text) and not (marks := mark or ""):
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


def split_unit(cell: str) -> tuple[str, str]:
    """Return a quantity's number and its unit, or else `cell` and nothing.

    >>> split_unit("0,137 V"), split_unit("-$5"), split_unit("north")
    (('0,137', 'V'), ('-5', '$'), ('north', ''))
    """
    match = _QUANTITY.fullmatch(cell)
    return (match[1] + match[3], match[2] + match[4].strip()) if match else (cell, "")


def is_value(cell: str) -> bool:
    """Return whether `cell` holds a number or a date."""
    if _PLAIN.fullmatch(cell):
        return True
    if cell.casefold() in MISSING or (cell.isidentifier() and cell.casefold() not in _WORDED):
        return False
    return is_date(cell) or not isinstance(parse_number(cell, "."), str)


def is_date(cell: object) -> bool:
    """Return whether `cell` begins like a date or a time of day."""
    return _DATE.match(str(cell).strip()) is not None


def complaint(cell: object) -> str:
    """Say why `cell` is not a number."""
    number, unit = split_unit(str(cell))
    if len(_possible_marks(number)) == 2 and ("," in number or "." in number):
        why = "as its comma may mark decimals or thousands"
        if "." in number:
            why = "as the file has decimal commas too, and its point may mark thousands"
        remedy = "save the numbers with decimal points and no thousands marks"
        return f"{cell!r} is ambiguous, {why}; {remedy}"
    return f"{str(cell)[:40]!r} is not a number" + " in the unit of the rows above" * bool(unit)


class CellReader:
    """Reads the cells that pandas leaves as text, and learns each column's decimal mark and unit.

    `sample` has the text of the first rows, which shows marks that the numbers no longer would.
    """

    def __init__(self, width: int, delimiter: str | None, sample: Sequence[Sequence[str]]) -> None:
        # Those who separate cells by semicolons do so because their comma is taken.
        self._comma_by_default = delimiter == ";"
        self._shown: list[set[str]] = [set() for _ in range(width)]
        self._assumed = [""] * width  # the mark by which a column was read without such proof
        self.marks: set[str] = set()  # shown anywhere in the file
        self.units: list[str | None] = [None] * width
        for k, cells in zip(range(width), zip(*sample, strict=False), strict=False):
            self._learn_marks(k, cells)
            self._assumed[k] = next((mark for mark in ".," if mark in "".join(cells)), "")
        if self.marks:
            self._assumed = [""] * width

    def convert(self, columns: Sequence[Array], mark: str) -> list[Array]:
        """Return numbers, or numbers and strings. Those already there were read by `mark`."""
        texts = {}
        for k, column in enumerate(columns):
            if column.dtype.kind == "O" and not _is_all_words(column[:ROWS_JUDGED]):
                cells = dict.fromkeys(column.tolist())
                texts[k] = [cell for cell in cells if isinstance(cell, str)]
                self._learn_marks(k, texts[k])
            elif column.dtype.kind in "fiu":
                self.units[k] = ""
                if not self._shown[k] and _has_fraction(column):
                    self._assumed[k] = mark
        return [self._parse(k, c, texts[k]) if k in texts else c for k, c in enumerate(columns)]

    def _learn_marks(self, k: int, cells: Sequence[str]) -> None:
        for mark in {".", ","} - self._shown[k]:
            numbers = (split_unit(cell.strip())[0] for cell in cells if mark in cell)
            if any(_possible_marks(number) == mark for number in numbers):
                self._shown[k].add(mark)
                self.marks.add(mark)

    def _parse(self, k: int, column: Array, texts: list[str]) -> Array:
        known, assumed = self._shown[k] or self.marks, self._assumed[k]
        if not known and not any("," in text for text in texts):
            known = {"."}
        elif not known and self._comma_by_default:
            known, self._assumed[k] = {","}, ","
        elif assumed and assumed not in known:
            known = set()  # or 1.234 would turn from one into a thousand, halfway down the file
        mark = min(known) if len(known) == 1 else None
        if self.units[k] is None:  # a column has the unit of its first value
            cells = (str(cell).strip() for cell in column)
            first = next((cell for cell in cells if cell.casefold() not in MISSING), None)
            self.units[k] = first and split_unit(first)[1]
        parsed = {text: _parse_quantity(text.strip(), mark, self.units[k]) for text in texts}
        values = [parsed.get(cell, cell) for cell in column.tolist()]
        has_text = not {float, int, bool, complex}.issuperset(map(type, values))
        return np.array(values, object if has_text else None)


def _parse_quantity(cell: str, mark: str | None, unit: str | None) -> float | complex | str:
    if not unit or cell.casefold() in MISSING:
        return parse_number(cell, mark)
    number, own = split_unit(cell)
    value, spellings = parse_number(number, mark), (own.casefold(), unit.casefold())
    if isinstance(value, float) and own != unit and all(each in SECONDS for each in spellings):
        return value * SECONDS[spellings[0]] / SECONDS[spellings[1]]
    return value if own == unit and isinstance(value, float) else cell


def _possible_marks(cell: str) -> str:
    text = cell.translate(_PLAIN_SPELLING)
    return "".join(mark for mark, number in _NUMBER_WITH.items() if number.fullmatch(text))


def _has_fraction(column: Array) -> bool:
    return column.dtype.kind == "f" and bool((np.floor(column) < column).any())


def _is_all_words(cells: Iterable[object]) -> bool:
    """Return whether there are labels or dates and nothing else, which need no reading."""
    texts = {str(cell).strip() for cell in cells}
    numbers = (split_unit(text)[0] for text in texts if text.casefold() not in MISSING)
    is_word = [isinstance(parse_number(number, "."), str) for number in numbers]
    return bool(is_word) and all(is_word)
