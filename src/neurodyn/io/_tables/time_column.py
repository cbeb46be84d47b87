"""Which columns of a table tell the time, and the stamps that they hold."""

import contextlib
import logging
import re
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.calendar import Calendar
from neurodyn.io._tables.cells import ROWS_JUDGED, SECONDS, complaint, is_date
from neurodyn.io._tables.names import bare, unit_of

Place = Callable[[int], str]  # names a row of the file, for a message

_TIME_NAME = re.compile(r"time|time ?stamp|datetime|date|X_Value(_\d+)?", re.IGNORECASE)
_CALENDAR_NAMES = ["year", "month", "day", "hour", "minute", "second"]
# These may as well be a temperature or a stiffness, so they count only if they tick steadily.
_COUNTER_NAMES = {"t", "k", "n", "index", "sample", "step", "week", *_CALENDAR_NAMES}
_TIME_WORDS = {"time", "timestamp", "elapsed", "tout", "zeit"}
_TIME_WORDS |= {"micros", "millis", "ms", "sec", "seconds", "minutes", "hours"}
_WORD = re.compile(r"[A-Z]?[a-zµμ]+|[A-Z]+(?![a-z])")
_UNIX_SIZES = {unit: (1e9 / unit, 2.2e9 / unit) for unit in (1e-3, 1e-6, 1e-9)}  # 2001 to 2039
_SERIAL_SIZES = {86400.0: (25_000.0, 60_000.0)}  # 1968 to 2064
# The seconds in which a clock goes round, and the longest step that is believed to cross its zero.
_DAILY, _HOURLY = (86400, 6 * 3600), (3600, 60)

_CLOCK = r"(\d+):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([AaPp])[Mm])?"
_TIME_OF_DAY = re.compile(rf"(?:(\d+) days?,? )?{_CLOCK}")
_MINUTES = re.compile(r"(\d+):([0-5]\d([.,]\d+)?)")
_OFFSET = re.compile(r"(?:([-+])(\d\d):?(\d\d)?|Z|UTC)$")
_DATE_AND_TIME = re.compile(rf"(?P<day>.+?)(?:(?P<joint>,? +|T){_CLOCK}(?P<zone> ?[-+Z].*| UTC)?)?")
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ][\d:.]+ ?(Z|[-+][\d:]+)?)?)?")
_QUARTER = re.compile(r"(\d{4})[- ]?[Qq]([1-4])")
_LONG_MONTH = re.compile(r"([A-Za-z]{3})[A-Za-z]+\.?")
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_DAY_FORMATS = [
    *(f"%Y{s}%m{s}%d" for s in ["-", "/", ".", ""]),
    *(f"%d{s}%m{s}{year}" for s in "/.-" for year in ["%Y", "%y"]),
    *(f"%m{s}%d{s}{year}" for s in "/-" for year in ["%Y", "%y"]),
    *(f"%d{s}%b{s}{year}" for s in " -" for year in ["%Y", "%y"]),
    *["%Y-%b-%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b-%y"],
    *["%b %d %Y", "%b %d, %Y"],
]


def is_time_name(name: str) -> bool:
    """Return whether a column of this name describes the time, and so is not a signal."""
    return _is_called_time(name) or bare(name) in _CALENDAR_NAMES


def find_time_columns(
    headers: Sequence[Sequence[str]], columns: Sequence[Array], source: str
) -> list[int]:
    """Return the positions of the columns that together tell the time, if any do."""
    names, columns = headers[0], [column[:ROWS_JUDGED] for column in columns]
    dated = [k for k, column in enumerate(columns) if _holds_dates(column)]
    clocks = [k for k in dated if _is_clock(columns[k][0])]
    dated = [k for k in dated if k not in clocks][:1] + clocks[:1]
    # LabVIEW heads its time column even when it is told to leave it empty.
    named = [k for k, name in enumerate(names) if _is_called_time(name) and _has_values(columns[k])]
    if dated:  # but stamps that are printed too coarsely yield to a count of seconds beside them
        repeats = np.all([columns[k][1:] == columns[k][:-1] for k in dated], axis=0)
        finer = [k for k in named if 3 * repeats.sum() > len(repeats) and _rises(columns[k])]
        return finer[:1] or dated
    bare_names = [bare(name) for name in names]
    count = next((n for n, part in enumerate(_CALENDAR_NAMES) if part not in bare_names), None)
    if len(parts := _CALENDAR_NAMES[:count]) > 1:
        return [bare_names.index(part) for part in parts]
    if named and "Y_Value" not in names:
        return named[:1]
    notice = "{}: column {} is taken as the time. If it is a signal, give --time none."
    for k, name in enumerate(names):
        units = [unit_of(name), *(header[k].strip("()[]") for header in headers[1:])]
        in_seconds = any(SECONDS.get(unit.casefold(), 2) <= 1 for unit in units)
        if (in_seconds or _TIME_WORDS.intersection(_words(name))) and _rises(columns[k]):
            logging.getLogger("neurodyn").warning(notice.format(source, name))
            return [k]
    for k, name in enumerate(bare_names):
        if name in _COUNTER_NAMES and (_ticks(columns[k]) if len(columns[k]) > 2 else k == 0):
            warnings.warn(notice.format(source, names[k]), stacklevel=2)
            return [k]
    return []


class StampReader:
    """Reads the stamps of one file, a chunk at a time, with no guess where they are ambiguous.

    `labels` are the first time column's name and whatever else heads it, such as its unit.
    """

    def __init__(self, labels: Sequence[str], date_format: str | None) -> None:
        self._name, self._format = labels[0], date_format
        self._unit = next(filter(None, map(_seconds_in, labels)), None)
        self._shown: float | None = None  # what a clock last showed
        self._turns = 0

    def read(self, columns: Sequence[Any], where: Place) -> Calendar:
        """Return the stamps that `columns` make up together."""
        first = columns[0]

        def place(row: int) -> str:
            return f"{where(row)}, column {self._name}"

        if first.dtype.kind == "m":
            calendar = Calendar(first / np.timedelta64(1, "s"))
        elif _is_clock(first[0]):
            calendar = Calendar(self._read_clock(first, place))
        elif _holds_dates(first) or self._format or self._is_compact_date(first[0]):
            clock = _parse_clock(columns[1], where) if len(columns) > 1 else np.zeros(1)
            calendar = self._read_dates(first, np.rint(1e6 * clock).astype("m8[us]"), place)
        elif len(columns) > 1:
            calendar = Calendar(_join_calendar(columns, where))
        else:
            calendar = self._read_numbers(first, place)
        if not (known := np.isfinite(calendar.stamps)).all():
            raise ValueError(f"{place(int(np.argmin(known)))}: the time is missing.")
        return calendar

    def _is_compact_date(self, cell: object) -> bool:
        """Recognise a date that is written as one number, such as 20240131 or 202401312359."""
        if isinstance(cell, float | np.integer) and not self._unit:
            digits = f"{cell:.0f}"
            # The short forms could as well be counts, unless their column says otherwise.
            is_likely = len(digits) > 8 or bare(self._name) in {"date", "month"}
            if is_likely and (form := _COMPACT_FORMATS.get(len(digits))) and "15" < digits < "22":
                self._format = None if np.isnat(_parse([digits], form)[0]) else form
        return self._format is not None

    def _read_numbers(self, column: Array, place: Place) -> Calendar:
        for row, cell in enumerate(column if column.dtype.kind in "Oc" else []):
            if not isinstance(cell, float | int):
                raise ValueError(f"{place(row)}: {complaint(cell)} or a date.")
        if self._unit is None:  # Unix time, and a spreadsheet's count of days, show in their size
            sizes = _UNIX_SIZES | (_SERIAL_SIZES if bare(self._name)[:4] == "date" else {})
            units = (unit for unit, (low, high) in sizes.items() if low < column[0] < high)
            self._unit = next(units, 1.0)
        return Calendar(column.astype(float, copy=False), unit=self._unit)

    def _read_clock(self, cells: Array, place: Place) -> Array:
        if self._format is None:  # two fields are hours and minutes, unless there is a sign to say
            matches = (_MINUTES.fullmatch(str(cell).strip()) for cell in cells[:ROWS_JUDGED])
            has_fraction = any(match and match[3] for match in matches)
            self._format = "%M:%S" if has_fraction or unit_of(self._name) == "mm:ss" else "%H:%M"
        minutes = self._format.startswith("%M")
        shown = _parse_clock(cells, place, minutes=minutes)
        period, longest = _HOURLY if minutes else _DAILY
        onward = np.diff(shown, prepend=shown[0] if self._shown is None else self._shown) + period
        turns = self._turns + np.cumsum((onward > 0) & (onward <= longest))
        self._shown, self._turns = shown[-1], turns[-1]
        return shown + period * turns

    def _read_dates(self, cells: Any, clock: Array, place: Place) -> Calendar:
        if getattr(cells, "tz", None):
            return Calendar.of_dates(cells.as_unit("us") + np.broadcast_to(clock, len(cells)))
        if cells.dtype.kind == "M":
            # Text that can pass for ISO dates has been read as such, before any format was known.
            if (self._format or "").startswith("%Y-%d"):
                texts = np.datetime_as_string(cells, "us").tolist()
                return Calendar(_parse_dates(texts, clock, "%Y-%d-%mT%H:%M:%S.%f", place)[0])
            return Calendar(cells.astype("M8[us]", copy=False) + clock)
        texts = [f"{c:.0f}" if isinstance(c, float) else str(c).strip() for c in cells.tolist()]
        values, self._format = _parse_dates(texts, clock, self._format, place)
        has_offsets = ":" in texts[0] and _OFFSET.search(texts[0])
        return Calendar(values, _utc_offsets(texts) if has_offsets else None)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _seconds_in(label: str) -> float | None:
    """Return the seconds in the unit that ends `label`, as in ``Time (10 ms)`` or ``timeMs``."""
    unit = unit_of(label)
    word = (_words(unit or label) or [""])[-1]
    if word not in SECONDS or (not unit and word in _CALENDAR_NAMES):  # as in "time of day"
        return None
    factor = re.match(r"[x×]?(\d+\.?\d*(e-?\d+)?)", unit)
    return SECONDS[word] * (float(factor[1]) if factor else 1)


def _is_called_time(name: str) -> bool:
    stem = " ".join(_words(name)[:-1]) if _seconds_in(name) else bare(name)
    is_t = stem == "t" and name[0] == "t" and bool(_seconds_in(name) or not unit_of(name))
    return is_t or _TIME_NAME.fullmatch(stem) is not None


def _has_values(column: Array) -> bool:
    return bool((column == column).any())


def _holds_dates(column: Array) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind in "Mm"
    return 2 * sum(map(is_date, column[:10])) >= len(column[:10])


def _is_clock(cell: object) -> bool:
    return any(each.fullmatch(str(cell).strip()) for each in (_TIME_OF_DAY, _MINUTES))


def _ticks(column: Array) -> bool:
    """Return whether most steps are exactly the same."""
    if column.dtype.kind not in "fiu" or not np.isfinite(column).all():
        return False
    usual = np.median(steps := np.diff(column.astype(float)))
    return bool(usual and np.mean(abs(steps - usual) <= 1e-3 * abs(usual)) > 0.6)


def _rises(column: Array) -> bool:
    """Return whether `column` rises like a clock, which may jitter or be printed coarsely."""
    times = column[np.isfinite(column)].astype(float) if column.dtype.kind in "fiu" else np.empty(0)
    if len(times) < 3 or not (steps := np.diff(times)).any():
        return False
    is_staircase = steps.min() >= 0 and np.corrcoef(times, np.arange(len(times)))[0, 1] > 0.9
    return bool(is_staircase or np.mean(steps > 0) > 0.95)


def _parse_clock(cells: Array, place: Place, *, minutes: bool = False) -> Array:
    """Return the seconds that a clock shows. With `minutes`, ``05:07`` is 307 of them."""
    seconds = np.empty(len(cells))
    for row, cell in enumerate(cells):
        text = str(cell).strip()
        if minutes and (match := _MINUTES.fullmatch(text)):
            seconds[row] = 60 * int(match[1]) + float(match[2].replace(",", "."))
        elif match := _TIME_OF_DAY.fullmatch(text):
            days, hour, minute, second, half = match.groups("")
            hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
            whole = 86400 * int(days or 0) + 3600 * hours + 60 * int(minute)
            seconds[row] = whole + float(second.replace(",", ".") or 0)
        else:
            hint = " For minutes and seconds, give --time COLUMN:%M:%S." * _is_clock(text)
            raise ValueError(f"{place(row)}: {cell!r} is not a time of day.{hint}")
    return seconds


def _parse_dates(
    texts: list[str], clock: Array, date_format: str | None, place: Place
) -> tuple[Array, str]:
    """Return `texts` as datetime64, plus the times on the `clock`, and the format that they are in.

    Where day and month could be either way round, the order that gives steadier steps wins, and a
    tie is an error.
    """
    if not (formats := [date_format] if date_format else _formats_of(texts[0])):
        raise ValueError(
            f"{place(0)}: {texts[0]!r} is not a date in a known spelling. Write it as 2024-01-31, "
            "or give its format, as in --time COLUMN:%d/%m/%Y."
        )
    if len(formats) > 1:  # a few hundred rows usually rule out one order of day and month
        spread = texts[:: 1 + len(texts) // 300]
        formats = [each for each in formats if not np.isnat(_parse(spread, each)).any()] or formats
    readings = {each: _parse(texts, each) + clock for each in formats}
    whole = {each: stamps for each, stamps in readings.items() if not np.isnat(stamps).any()}
    if not whole:
        row = max(int(np.argmax(np.isnat(stamps))) for stamps in readings.values())
        if texts[row] in {"", "nan"}:
            raise ValueError(f"{place(row)}: the time is missing.")
        raise ValueError(f"{place(row)}: {texts[row]!r} is not a date, or not spelled as the rest.")
    best, *rivals = sorted(whole, key=lambda each: len(whole) > 1 and _unsteadiness(whole[each]))
    for rival in rivals:
        if _unsteadiness(whole[rival]) == _unsteadiness(whole[best]):
            row = int(np.argmax(whole[rival] != whole[best]))
            raise ValueError(
                f"{place(row)}: {texts[row]!r} is ambiguous, as the day or the month may come "
                f"first. Say which, with --time 'COLUMN:{best}' or --time 'COLUMN:{rival}'."
            )
    return whole[best], best


def _formats_of(text: str) -> list[str]:
    if _ISO.fullmatch(text):
        return ["ISO8601"]
    if _QUARTER.fullmatch(text):
        return ["quarters"]
    if (match := _DATE_AND_TIME.fullmatch(text)) is None:
        return []
    clock = ""
    if match["joint"]:
        second, half = match[5] or "", match[6]
        fraction = re.sub(r"\d+$", "%f", second[2:])
        clock = f"{match['joint']}{'%I' if half else '%H'}:%M{':%S' * bool(second)}{fraction}"
        if half:
            clock += " %p" if f" {half}" in text[match.end("joint") :] else "%p"
        if zone := match["zone"]:
            clock += " UTC" if zone == " UTC" else " %z" if zone[0] == " " else "%z"
    formats = []
    for day_format in _DAY_FORMATS:
        with contextlib.suppress(ValueError):
            datetime.strptime(_LONG_MONTH.sub(r"\1", match["day"]), day_format)
            formats.append(day_format + clock)
    return formats


def _parse(texts: list[str], date_format: str) -> Array:
    import pandas as pd

    if date_format == "quarters":
        matches = [_QUARTER.fullmatch(text) for text in texts]
        texts = [f"{each[1]}-{3 * int(each[2]) - 2:02}" if each else "" for each in matches]
        date_format = "ISO8601"
    elif "%b" in date_format or "%B" in date_format:
        texts = [_LONG_MONTH.sub(r"\1", text) for text in texts]
        date_format = date_format.replace("%B", "%b")
    cells = np.array(texts, dtype=object)
    stamps = pd.to_datetime(cells, format=date_format, errors="coerce", utc=True, cache=False)
    values = stamps.tz_localize(None).to_numpy("datetime64[us]", copy=True)
    # Many programs leave out a fraction of zero, or the whole clock at midnight.
    if (failed := np.flatnonzero(np.isnat(values))).size:
        for other in set(_formats_of(texts[failed[0]])) - {date_format}:
            shorter, longer = sorted([date_format, other], key=len)
            if "%d" in shorter and longer.startswith(shorter) and "%z" not in longer:
                values[failed] = _parse(cells[failed].tolist(), other)
    return values


def _unsteadiness(stamps: Array) -> int:
    """Count the steps that go back, or differ from the usual one by more than months do."""
    steps = np.diff(stamps).astype(float)
    usual = np.median(steps) if steps.size else 0
    return int(np.sum(steps <= 0) + np.sum(abs(steps - usual) > 0.15 * abs(usual)))


def _utc_offsets(texts: list[str]) -> Array:
    ends, seconds = [text[-6:] for text in texts], {}
    for end in set(ends):
        sign, hours, minutes = match.groups("0") if (match := _OFFSET.search(end)) else "000"
        seconds[end] = (3600 * int(hours) + 60 * int(minutes)) * (-1 if sign == "-" else 1)
    return np.array([seconds[end] for end in ends], "m8[s]")


def _join_calendar(columns: Sequence[Array], where: Place) -> Array:
    import pandas as pd

    parts = pd.DataFrame({"day": 1, **dict(zip(_CALENDAR_NAMES, columns, strict=False))})
    if isinstance(columns[1][0], str):
        months = pd.to_datetime(parts["month"].str[:3], format="%b", errors="coerce")
        parts["month"] = months.dt.month
    stamps = pd.to_datetime(parts.apply(pd.to_numeric, errors="coerce"), errors="coerce")
    if (faulty := stamps.isna()).any():
        raise ValueError(f"{where(int(faulty.argmax()))}: its year, month and day are no date.")
    return stamps.to_numpy("datetime64[us]")
