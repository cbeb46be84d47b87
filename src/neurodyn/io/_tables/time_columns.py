"""Which columns of a table tell the time, and the stamps that they hold."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._tables.cells import complaint, is_date
from neurodyn.io._tables.dates import (
    clock_format,
    is_clock,
    is_time_of_day,
    parse_clock,
    parse_dates,
)
from neurodyn.io._tables.names import bare

_TIME_NAMES = {"time", "timestamp", "datetime", "date", "time_s", "time_sec", "time_ms", "t_s"}
_CALENDAR_NAMES = ["year", "month", "day", "hour", "minute", "second"]
# These may as well be a temperature or a stiffness, so they count only if they tick steadily.
_COUNTER_NAMES = {"t", "k", "n", "index", "sample", "step", "seconds", "week", *_CALENDAR_NAMES}
# So may a column that only mentions the time, though a logger's clock is allowed some jitter.
_MENTIONS_TIME = re.compile(
    r"(?<![a-z])(time(stamp)?|tout|millis|micros|zeit)(?![a-z])|[(\[]([muμ]?s|sec)[)\]]$"
    r"|^t_([mu]s|sec)$|^unnamed: 0$"
)
_TIME_UNIT = re.compile(r"[mnuμ]?s|sec|(milli|micro)?seconds?")
_LABVIEW_TIME = re.compile(r"X_Value_\d+")  # it can repeat the time beside each channel
# As MATLAB writes a timetable, and pandas a Timedelta.
_DURATION = re.compile(r"-?[\d.]+ ?(ms|s|sec|min|hr|days?)|\d+ days [\d:.]+")


def is_time_name(name: str) -> bool:
    """Return whether a column of this name describes the time, and so is not a signal."""
    is_repeat = _LABVIEW_TIME.fullmatch(name) is not None
    return is_repeat or bare(name) in {*_TIME_NAMES, *_CALENDAR_NAMES, "index"}


def find_time_columns(headers: Sequence[Sequence[str]], columns: Sequence[Array]) -> list[int]:
    """Return the positions of the columns that together tell the time, if any do."""
    names = headers[0]
    first_cells = {k: column[0] for k, column in enumerate(columns) if _holds_dates(column)}
    times = [k for k, cell in first_cells.items() if is_time_of_day(cell)]
    if dates := [k for k in first_cells if k not in times]:
        return dates[:1] + times[:1]
    if times:
        return times[:1]
    bare_names = [bare(name) for name in names]
    parts = []
    for part in _CALENDAR_NAMES:
        if part not in bare_names:
            break
        parts.append(bare_names.index(part))
    if len(parts) > 1:
        return parts
    for k, name in enumerate(bare_names):
        if name in _TIME_NAMES or (name == "t" and names[k].startswith("t")):
            return [k]
    # LabVIEW heads the column even when it is told to leave it empty.
    if names[0] == "X_Value" and "Y_Value" not in names and columns[0][0] == columns[0][0]:
        return [0]
    for k, name in enumerate(bare_names):
        if name in _COUNTER_NAMES and (_ticks(columns[k]) if len(columns[k]) > 2 else k == 0):
            return [k]
    for header in headers:
        for k, name in enumerate(map(str.casefold, header)):
            is_unit = header is not names and _TIME_UNIT.fullmatch(name)
            if (is_unit or _MENTIONS_TIME.search(name)) and _rises_evenly(columns[k]):
                return [k]
    return []


def read_stamps(
    columns: Mapping[str, Array], date_format: str | None, where: Callable[[int], str]
) -> tuple[Array, str | None]:
    """Return float64 or datetime64 stamps, and the format in which dates or clock times came."""
    (name, first), *others = columns.items()

    def place(row: int) -> str:
        return f"{where(row)}, column {name}"

    def times_of_day() -> Array | int:
        if not others:
            return 0
        return np.rint(1e6 * parse_clock(others[0][1], where)).astype("timedelta64[us]")

    if first.dtype.kind == "M" and (date_format or "").startswith("%Y-%d"):
        # Long text that can pass for ISO dates is read as such, before any format is known.
        texts = np.datetime_as_string(first, "us").astype(object)
        stamps, _ = parse_dates(texts, times_of_day(), "%Y-%d-%mT%H:%M:%S.%f", place)
    elif first.dtype.kind == "M":
        stamps = first.astype("datetime64[us]", copy=False) + times_of_day()
    elif first.dtype.kind == "m":
        stamps = first / np.timedelta64(1, "s")
    elif first.dtype.kind == "O" and is_clock(first[0]):
        date_format = date_format or clock_format(first)
        stamps = parse_clock(first, place, minutes=date_format.startswith("%M"))
    elif _holds_dates(first) or date_format:
        stamps, date_format = parse_dates(first, times_of_day(), date_format, place)
    elif all(isinstance(cell, str) and _DURATION.fullmatch(cell) for cell in first):
        stamps = _as_seconds(first)
    elif others:
        stamps = _join_calendar(list(columns.values()), where)
    else:
        stamps = _as_floats(first, place)
        if bare(name) in {"date", "month"} and (compact := _compact_format(stamps[0])):
            stamps, date_format = parse_dates(stamps, 0, compact, place)
    if not (known := np.isfinite(stamps)).all():
        raise ValueError(f"{place(int(np.argmin(known)))}: the time is missing.")
    return stamps, date_format


def _holds_dates(column: Array) -> bool:
    if column.dtype.kind != "O":
        return column.dtype.kind in "Mm"
    return 2 * sum(map(is_date, column[:10])) >= len(column[:10])


def _ticks(column: Array, jitter: float = 1e-3) -> bool:
    if column.dtype.kind not in "fiu":
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff(column.astype(float))
        usual = np.median(steps)
        return bool(usual and np.mean(abs(steps - usual) <= jitter * abs(usual)) > 0.6)


def _rises_evenly(column: Array) -> bool:
    return len(column) > 2 and _ticks(column, 0.1) and bool((column[1:] > column[:-1]).all())


def _compact_format(number: float) -> str | None:
    """Return the format of a date that is written as one number, such as 20240131."""
    if 1500_01_01 <= number <= 2200_12_31:
        return "%Y%m%d"
    return "%Y%m" if 1500_01 <= number <= 2200_12 else None


def _as_floats(column: Array, place: Callable[[int], str]) -> Array:
    for row, cell in enumerate(column if column.dtype.kind in "Oc" else []):
        if not isinstance(cell, float):
            raise ValueError(f"{place(row)}: {complaint(cell)} or a date.")
    return column.astype(float)


def _as_seconds(durations: Array) -> Array:
    import pandas as pd

    return pd.to_timedelta(durations, errors="coerce").to_numpy() / np.timedelta64(1, "s")


def _join_calendar(columns: Sequence[Array], where: Callable[[int], str]) -> Array:
    import pandas as pd

    parts = {"day": 1, **dict(zip(_CALENDAR_NAMES, columns, strict=False))}
    frame = pd.DataFrame(parts)
    if isinstance(frame["month"].iloc[0], str):
        frame["month"] = pd.to_datetime(
            frame["month"].str[:3], format="%b", errors="coerce"
        ).dt.month
    stamps = pd.to_datetime(frame.apply(pd.to_numeric, errors="coerce"), errors="coerce")
    if stamps.isna().any():
        raise ValueError(
            f"{where(int(stamps.isna().argmax()))}: its year, month and day are no date."
        )
    return stamps.to_numpy("datetime64[us]")
