"""A table that has been read: its columns by name or position, and its time axis."""

import dataclasses
import re
import warnings
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.calendar import Calendar
from neurodyn._signals.time_grid import Rows, latest, place
from neurodyn.io._tables.cells import ROWS_JUDGED, complaint, is_date
from neurodyn.io._tables.names import Choice, Names, distinct, listed
from neurodyn.io._tables.time_column import StampReader, find_time_columns, is_time_name

_CELLS_CACHED = 2**16
_NEARLY_A_NUMBER = re.compile(r"[-−+<>~≈($€£ ]*[.,]?\d[\d.,]*([eE][-+]?\d+)?([ %°±€)].{0,10})?")
_INDEX = re.compile(r"[Ii]ndex(_\d+)?")
_GROUP = re.compile(r"(.*[ _])?id|series", re.IGNORECASE)
_PANDAS_INDEX = re.compile(r"|Unnamed: [\d.]+")


class Block(NamedTuple):
    """Consecutive rows of a file, as columns.

    Attributes
    ----------
    headers : list of list of str
        The names of the columns, then anything else that heads them, such as their units.
    columns : list of ndarray
        Numbers, dates, or objects where some cell holds text.
    lines : ndarray of int
        The number of each row in its file.
    rate : int or None
        Samples a second, if the file records it.
    """

    headers: list[list[str]]
    columns: list[Array]
    lines: Array
    rate: int | None = None


class Timeline(NamedTuple):
    """The time stamps of a table, and the even grid that they lie on.

    Attributes
    ----------
    name : str
        The name of their column.
    stamps : ndarray of float64 or datetime64
        One for each row: in seconds if the file gives a unit, and in UTC if it gives a zone.
    slots : ndarray of int
        The sample of each row, from 0 at the first. They skip and repeat as the stamps do.
    step : float or None
        In seconds for dates. None if it is unknown, or goes by the calendar as months do.
    """

    name: str
    stamps: Array
    slots: Array
    step: float | None


@dataclasses.dataclass
class _Decisions:
    """What the first rows of a file decided, so that all its chunks agree."""

    headers: list[list[str]]
    index: Names
    readers: dict[object, StampReader] = dataclasses.field(default_factory=dict)
    signals: dict[object, list[str]] = dataclasses.field(default_factory=dict)
    time_columns: list[int] | None = None
    last_stamps: dict[object, Calendar] = dataclasses.field(default_factory=dict)


class Table:
    """Rows of a file, with columns that are checked when they are asked for.

    A *choice* of columns is a name in any letter case, a position counted from 1, a range such as
    ``"2-4"``, a stem such as ``"u"`` for ``u1, u2, ...``, or several of those in a list or between
    commas.

    Attributes
    ----------
    source : str
        The file's name, for messages.
    names : tuple of str
        The names of the columns: ``column1``, ``column2`` and so on where the file gives none.
    rate : int or None
        The samples a second of a WAV file.
    """

    def __init__(self, source: str, block: Block, after: "Table | None" = None) -> None:
        self.source = source
        self.rate = block.rate
        self._columns, self._lines = block.columns, block.lines
        self._calendars: dict[object, Calendar] = {}
        self._timelines: dict[object, Timeline] = {}
        self._decided: _Decisions = after._decided if after else _first_decisions(block, source)
        self.names = tuple(self._decided.headers[0])

    def __len__(self) -> int:
        return len(self._lines)

    def __repr__(self) -> str:
        return f"<Table of {self.source}: {len(self)} rows of {', '.join(self.names)}>"

    def where(self, row: int) -> str:
        """Return the place in the file of the row with this index, for a message."""
        return f"{self.source}, row {self._lines[row]}"

    def select(self, choice: Choice) -> list[str]:
        """Return the names of the chosen columns."""
        return [self.names[position] for position in self._decided.index.choose(choice)]

    def signals(self, time: str | None = None) -> list[str]:
        """Return the names of the columns of numbers but the time, and warn of any others."""
        if time not in self._decided.signals:
            timing = self._time_columns(time)[0]
            others = [k for k in range(len(self.names)) if k not in timing]
            excuses = {self.names[k]: self._why_no_signal(k, bool(timing)) for k in others}
            names = [name for name, excuse in excuses.items() if not excuse]
            reasons = listed([f"{name} ({excuse})" for name, excuse in excuses.items() if excuse])
            if not names:
                message = f"{self.source} has no column of numbers other than the time"
                raise ValueError(f"{message}; it has {reasons}." if reasons else f"{message}.")
            if reasons:
                warnings.warn(f"{self.source}: left out {reasons}.", stacklevel=2)
            self._decided.signals[time] = names
        return list(self._decided.signals[time])

    def without_margin(self) -> list[str]:
        """Return the names of all columns but a first one that only labels or counts the rows."""
        is_labelled = self._columns[0].dtype.kind == "O" and self._why_no_signal(0, False)
        if has_margin := len(self.names) > 1 and bool(is_labelled or self.names[0] == "index"):
            warnings.warn(f"{self.source}: left out {self.names[0]} (row labels).", stacklevel=2)
        return list(self.names[has_margin:])

    def values(
        self, choice: Choice, *, missing: bool = False, real: bool = True, infinite: bool = False
    ) -> Array:
        """Return the chosen columns as a new array of shape (rows, columns).

        Parameters
        ----------
        choice : str, int or a list of them
            The columns.
        missing : bool
            Whether an empty cell gives NaN instead of an error.
        real : bool
            Whether a complex number is an error.
        infinite : bool
            Whether infinity is allowed.
        """
        chosen = self._decided.index.choose(choice)
        columns = [self._numbers(k, missing, real, infinite) for k in chosen]
        is_complex = any(column.dtype.kind == "c" for column in columns)
        values = np.empty((len(self), len(columns)), complex if is_complex else float)
        # A few rows at a time stay in the processor's cache while each column is dealt out.
        for start in range(0, len(self), rows := max(256, _CELLS_CACHED // max(len(columns), 1))):
            for k, column in enumerate(columns):
                values[start : start + rows, k] = column[start : start + rows]
        return values

    def time_name(self, time: str | None = None) -> str | None:
        """Return the name of the time column, "date" if several make it up, or None."""
        names = [self.names[k] for k in self._time_columns(time)[0]]
        return "date" if len(names) > 1 else next(iter(names), None)

    def calendar(self, time: str | None = None) -> Calendar | None:
        """Return the time of each row as the file has it, in any order and spacing; or None."""
        positions, date_format = self._time_columns(time)
        if positions and time not in self._calendars:
            labels = [header[positions[0]] for header in self._decided.headers]
            reader = self._decided.readers.setdefault(time, StampReader(labels, date_format))
            self._calendars[time] = reader.read([self._columns[k] for k in positions], self.where)
        return self._calendars.get(time)

    def timeline(self, choice: str | None = None) -> Timeline | None:
        """Return the time stamps and their grid, or None if there are none.

        Parameters
        ----------
        choice : str, optional
            The column, with a format if its dates need one, as in ``"date:%d/%m/%Y"``; or
            ``"none"``. By default it is found by its name or by its dates.

        Raises
        ------
        ValueError
            If time runs backwards, here or since the last chunk, or lies on no even grid.
        """
        if (name := self.time_name(choice)) and choice not in self._timelines:
            rows = self.rows([], choice)
            stamps, unit = rows.calendar.stamps, rows.calendar.unit
            # Where stamps repeat, the values tell copies of a row from coarsely stamped samples.
            if (stamps[1:] == stamps[:-1]).any():
                numbers = [each for each in self._columns if each.dtype.kind in "fiu"]
                rows = rows._replace(values=np.column_stack([rows.values, *numbers]))
            if earlier := self._decided.last_stamps.get(choice):
                rows = rows.after(earlier)
            slots, step, _ = place(rows)
            self._decided.last_stamps[choice] = latest(rows.calendar, slots)
            seconds, slots = stamps if unit == 1 else stamps * unit, slots[-len(self) :]
            self._timelines[choice] = Timeline(name, seconds, slots - slots[0], step)
        return self._timelines.get(choice)

    def rows(self, choice: Choice, time: str | None = None, *, real: bool = True) -> Rows:
        """Return the chosen columns, with NaN for empty cells, and their stamps or row numbers."""
        calendar = self.calendar(time) or Calendar(self._lines)
        values = self.values(choice, missing=True, real=real)
        return Rows(calendar, values, self.source, self._lines)

    def groups(self, choice: str, time: str | None = None) -> dict[str, "Table"]:
        """Split a long table by the chosen column, into tables without it, each sorted by time."""
        if len(chosen := self._decided.index.choose(choice)) != 1:
            raise ValueError(f"{choice!r} must name one column of {self.source}.")
        members: dict[str, list[int]] = {}
        for row, cell in enumerate(self._columns[chosen[0]].tolist()):
            if cell != cell:
                raise ValueError(f"{self.where(row)}, column {self.names[chosen[0]]}: it is empty.")
            is_whole = isinstance(cell, float) and cell.is_integer()
            members.setdefault(str(int(cell) if is_whole else cell).strip(), []).append(row)
        kept = [k for k in range(len(self.names)) if k != chosen[0]]
        if not kept:
            raise ValueError(f"{self.source} has no column beside {self.names[chosen[0]]}.")
        headers = [[header[k] for k in kept] for header in self._decided.headers]
        whole = Table(self.source, Block(headers, [self._columns[k] for k in kept], self._lines))
        calendar, groups = whole.calendar(time), {}
        for name, each in members.items():
            rows = np.array(each)
            if calendar:
                rows = rows[np.argsort(calendar.stamps[rows], kind="stable")]
            block = Block(headers, [column[rows] for column in whole._columns], self._lines[rows])
            groups[name] = Table(f"{self.source} ({name})", block, after=whole)
            if calendar:
                groups[name]._calendars[time] = calendar[rows]
        return groups

    def group_name(self) -> str | None:
        """Return the name of a column that tells several series apart, as ``id`` does; or None."""
        for name, column in zip(self.names, self._columns, strict=True):
            # Where each row has its own, it only numbers them.
            if _GROUP.fullmatch(name) and 2 * len(set(column.tolist())) <= len(column):
                return name
        return None

    def _time_columns(self, choice: str | None) -> tuple[list[int], str | None]:
        decided = self._decided
        if choice is None:
            if decided.time_columns is None:
                decided.time_columns = find_time_columns(
                    decided.headers, self._columns, self.source
                )
            return decided.time_columns, None
        if choice.casefold() == "none":
            return [], None
        name, has_format, rest = choice.partition(":%")
        return decided.index.choose(name), f"%{rest}" if has_format else None

    def _why_no_signal(self, position: int, is_timed: bool) -> str | None:
        column, name = self._columns[position], self.names[position]
        if column.dtype.kind in "Mm" or is_date(column[0]) or (is_timed and is_time_name(name)):
            return "times"
        if _INDEX.fullmatch(name) and _increases(column):
            return "row numbers"
        if column.dtype.kind == "O":
            cells = [cell for cell in column[:ROWS_JUDGED] if cell == cell]
            texts = [c for c in cells if isinstance(c, str) and not _NEARLY_A_NUMBER.fullmatch(c)]
            # A column with a few bad cells is still a signal, whose faults must be reported.
            return "text" if 3 * len(texts) > 2 * len(cells) else None
        if len(column) < 3 or not (np.isnan(column[-1]) and np.isnan(column[1:]).all()):
            return None
        return "empty" if np.isnan(column[0]) else "a single value"

    def _numbers(self, position: int, missing: bool, real: bool, infinite: bool = False) -> Array:
        column, name = self._columns[position], self.names[position]
        if column.dtype.kind == "O":
            for row, cell in enumerate(column):
                if not isinstance(cell, int | float | complex):
                    raise ValueError(f"{self.where(row)}, column {name}: {complaint(cell)}.")
            column = np.array(column.tolist())
        if column.dtype.kind in "Mm":
            raise ValueError(f"{self.source}: column {name} holds times, not numbers.")
        if column.dtype.kind == "c" and real:
            if (rows := np.flatnonzero(column.imag)).size:
                raise ValueError(f"{self.where(rows[0])}, column {name}: the value is complex.")
            column = column.real
        column = column.astype(complex if column.dtype.kind == "c" else float, copy=False)
        good = ~np.isinf(column) if missing else np.isfinite(column)
        if infinite:
            good |= np.isinf(column)
        if not good.all():
            row = int(np.argmin(good))
            fault = "infinite" if np.isinf(column[row]) else "missing"
            raise ValueError(f"{self.where(row)}, column {name}: the value is {fault}.")
        return column


def _first_decisions(block: Block, source: str) -> _Decisions:
    names, *others = map(list, block.headers)
    # pandas writes its row numbers under an empty name, which it reads back as "Unnamed: 0".
    for k, column in enumerate(block.columns if any(names) else []):
        if not (_PANDAS_INDEX.fullmatch(names[k]) and _increases(column)):
            break
        names[k] = "index"
    headers = [list(distinct(names)), *others]
    return _Decisions(headers, Names(headers, source))


def _increases(column: Array) -> bool:
    first = column[:ROWS_JUDGED]
    return first.dtype.kind in "fi" and bool((first[1:] > first[:-1]).all())
