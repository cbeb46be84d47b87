"""Dates and times of day in their usual spellings, with no guess where they are ambiguous."""

import contextlib
import re
from collections.abc import Callable
from datetime import datetime

import numpy as np

from neurodyn._checks import Array

_CELLS_JUDGED = 1000
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?(?: ?([AaPp])[Mm])?"
_TIME_OF_DAY = re.compile(_CLOCK)
_MINUTES = re.compile(r"(\d+):([0-5]\d([.,]\d+)?)")
_DATE_AND_TIME = re.compile(rf"(?P<day>.+?)(?:(?P<joint>,? +|T){_CLOCK}(?P<zone> ?[-+Z].*| UTC)?)?")
_ISO = re.compile(r"\d{4}-\d\d(-\d\d([T ].+)?)?")
_QUARTER = re.compile(r"(\d{4})[- ]?[Qq]([1-4])")
_LONG_MONTH = re.compile(r"([A-Za-z]{3})[A-Za-z]+\.?")
_DAY_FORMATS = [
    *(f"%Y{s}%m{s}%d" for s in ["-", "/", ".", ""]),
    *(f"%d{s}%m{s}{year}" for s in "/.-" for year in ["%Y", "%y"]),
    *(f"%m{s}%d{s}{year}" for s in "/-" for year in ["%Y", "%y"]),
    *(f"%d{s}%b{s}{year}" for s in " -" for year in ["%Y", "%y"]),
    *["%Y-%b-%d", "%Y-%m", "%Y/%m", "%m/%Y", "%m-%Y", "%b %Y", "%b-%Y", "%b-%y"],
    *["%b %d %Y", "%b %d, %Y"],
]


def is_time_of_day(cell: object) -> bool:
    """Return whether `cell` is text such as ``13:05:00``, with no date."""
    return isinstance(cell, str) and _TIME_OF_DAY.fullmatch(cell.strip()) is not None


def is_clock(cell: object) -> bool:
    """Return whether `cell` is a time of day, or minutes and seconds such as ``05:07.5``."""
    return is_time_of_day(cell) or _MINUTES.fullmatch(str(cell).strip()) is not None


def clock_format(cells: Array) -> str:
    """Return the format of clock times. Only a fraction makes two fields minutes and seconds."""
    matches = (_MINUTES.fullmatch(str(cell).strip()) for cell in cells[:_CELLS_JUDGED])
    return "%M:%S" if any(match and match[3] for match in matches) else "%H:%M:%S"


def parse_clock(cells: Array, place: Callable[[int], str], *, minutes: bool = False) -> Array:
    """Return the seconds that a clock shows. With `minutes`, ``05:07`` is 307 of them."""
    seconds = np.empty(len(cells))
    for row, cell in enumerate(cells):
        text = str(cell).strip()
        if minutes and (match := _MINUTES.fullmatch(text)):
            seconds[row] = 60 * int(match[1]) + float(match[2].replace(",", "."))
        elif match := _TIME_OF_DAY.fullmatch(text):
            hour, minute, second, half = match.groups("")
            hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
            seconds[row] = 3600 * hours + 60 * int(minute) + float(second.replace(",", ".") or 0)
        else:
            hint = " For minutes and seconds, give --time COLUMN:%M:%S." * is_clock(text)
            raise ValueError(f"{place(row)}: {cell!r} is not a time of day.{hint}")
    return seconds


def parse_dates(
    cells: Array, offsets: Array | int, date_format: str | None, place: Callable[[int], str]
) -> tuple[Array, str]:
    """Return `cells` as datetime64, plus `offsets`, and the format that they are in.

    Stamps with a time zone become UTC. Where day and month could be either way round, the order
    that gives steadier steps wins, and a tie is an error.
    """
    texts = [cell.strip() if isinstance(cell, str) else f"{cell:.0f}" for cell in cells.tolist()]
    formats = [date_format] if date_format else _formats_of(texts[0])
    if not formats:
        raise ValueError(
            f"{place(0)}: {texts[0]!r} is not a date in a known spelling. Write it as 2024-01-31, "
            "or give its format, as in --time COLUMN:%d/%m/%Y."
        )
    if len(formats) > 1:  # a few hundred rows usually rule out one order of day and month
        spread = texts[:: 1 + len(texts) // 300]
        formats = [each for each in formats if not np.isnat(_parse(spread, each)).any()] or formats
    readings = {each: _parse(texts, each) + offsets for each in formats}
    whole = {each: stamps for each, stamps in readings.items() if not np.isnat(stamps).any()}
    if not whole:
        row = max(int(np.argmax(np.isnat(stamps))) for stamps in readings.values())
        if texts[row] in {"", "nan"}:
            raise ValueError(f"{place(row)}: the time is missing.")
        raise ValueError(f"{place(row)}: {texts[row]!r} is not a date, or not spelled as the rest.")
    if len(whole) == 1:
        ((best, stamps),) = whole.items()
        return stamps, best
    best, *rivals = sorted(whole, key=lambda each: _unsteadiness(whole[each]))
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
    return stamps.tz_localize(None).to_numpy("datetime64[us]")


def _unsteadiness(stamps: Array) -> int:
    """Count the steps that go back, or differ from the usual one by more than months do."""
    steps = np.diff(stamps).astype(float)
    if not steps.size:
        return 0
    usual = np.median(steps)
    return int(np.sum(steps <= 0) + np.sum(abs(steps - usual) > 0.15 * abs(usual)))
