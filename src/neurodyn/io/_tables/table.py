"""A table that has been read: its columns by name or position, and its time axis."""

import dataclasses
import warnings
from collections.abc import Sequence

import numpy as np

from neurodyn._checks import Array
from neurodyn.io._tables.arrays import full_scale
from neurodyn.io._tables.cells import complaint, parse_number
from neurodyn.io._tables.names import Choice, distinct, find_columns
from neurodyn.io._tables.rows import Block
from neurodyn.io._tables.time_columns import find_time_columns, is_time_name, read_stamps
from neurodyn.io._tables.timeline import Clock, Timeline

_ROWS_JUDGED = 1000
_CELLS_CACHED = 2**16


@dataclasses.dataclass
class _Decisions:
    """What the first rows of a file decided, so that all its chunks agree."""

    headers: list[Sequence[str]]
    positions: dict[object, list[int]]
    signals: dict[object, list[str]] = dataclasses.field(default_factory=dict)
    time_columns: list[int] | None = None
    clocks: dict[int, tuple[Clock, str | None]] = dataclasses.field(default_factory=dict)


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
        self._columns, self._lines, self._sound = block.columns, block.lines, block.sound
        self._timelines: dict[object, Timeline] = {}
        self._decided: _Decisions = after._decided if after else _first_decisions(block)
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
        return [self.names[position] for position in self._positions(choice)]

    def signals(self, time: str | None = None) -> list[str]:
        """Return the names of the columns of numbers, without those that tell the time."""
        if time not in self._decided.signals:
            timing = self._time_columns(time)[0]
            names = [
                name
                for k, name in enumerate(self.names)
                if k not in timing and not (timing and is_time_name(name)) and self._is_signal(k)
            ]
            if not names:
                raise ValueError(f"{self.source} has no column of numbers other than the time.")
            self._decided.signals[time] = names
        return list(self._decided.signals[time])

    def without_margin(self) -> list[str]:
        """Return the names of all columns but a first one that only labels or counts the rows."""
        labelled = self._columns[0].dtype.kind == "O" and not self._is_signal(0)
        has_margin = len(self.names) > 1 and (labelled or self.names[0] == "index")
        return list(self.names[has_margin:])

    def values(self, choice: Choice, *, missing: bool = False, real: bool = True) -> Array:
        """Return the chosen columns as a new array of shape (rows, columns).

        Parameters
        ----------
        choice : str, int or a list of them
            The columns.
        missing : bool
            Whether an empty cell gives NaN instead of an error.
        real : bool
            Whether a complex number is an error.
        """
        positions = self._positions(choice)
        if self._sound is not None:  # integers have no faults
            is_whole = positions == list(range(len(self.names)))
            return full_scale(self._sound if is_whole else self._sound.take(positions, axis=1))
        columns = [self._numbers(k, missing, real) for k in positions]
        values = np.empty((len(self), len(columns)), np.result_type(float, *columns))
        # A few rows at a time stay in the processor's cache while each column is dealt out.
        for start in range(0, len(self), rows := max(256, _CELLS_CACHED // max(len(columns), 1))):
            for k, column in enumerate(columns):
                values[start : start + rows, k] = column[start : start + rows]
        return values

    def timeline(
        self, choice: str | None = None, *, even: bool = True, gaps: bool = False
    ) -> Timeline | None:
        """Return the time stamps, checked against those of earlier chunks; None if there are none.

        Parameters
        ----------
        choice : str, optional
            The column, with a format if its dates need one, as in ``"date:%d/%m/%Y"``; or
            ``"none"``. By default it is found by its name or by its dates.
        even : bool
            Whether the stamps must be evenly spaced. They must always increase.
        gaps : bool
            Whether whole samples may be absent from an even grid.
        """
        positions, date_format = self._time_columns(choice)
        if not positions:
            return None
        if (key := (choice, even, gaps)) not in self._timelines:
            clock, known_format = self._decided.clocks.get(positions[0]) or (Clock(), None)
            columns = {self.names[k]: self._columns[k] for k in positions}
            stamps, date_format = read_stamps(columns, date_format or known_format, self.where)
            self._decided.clocks[positions[0]] = clock, date_format
            name = self.names[positions[0]] if len(positions) == 1 else "date"
            self._timelines[key] = clock.advance(
                name, stamps, self._lines, self.where, even=even, gaps=gaps, written_as=date_format
            )
        return self._timelines[key]

    def _positions(self, choice: Choice) -> list[int]:
        known = self._decided.positions
        if not isinstance(choice, str | int):
            return [position for part in choice for position in self._positions(part)]
        if choice not in known:
            known[choice] = find_columns(choice, self._decided.headers, self.source)
        return known[choice]

    def _time_columns(self, choice: str | None) -> tuple[list[int], str | None]:
        if choice is None:
            if self._decided.time_columns is None:
                first_rows = [column[:_ROWS_JUDGED] for column in self._columns]
                self._decided.time_columns = find_time_columns(self._decided.headers, first_rows)
            return self._decided.time_columns, None
        if choice.casefold() == "none":
            return [], None
        name, has_format, rest = choice.partition(":%")
        return self._positions(name), f"%{rest}" if has_format else None

    def _is_signal(self, position: int) -> bool:
        column = self._columns[position]
        if column.dtype.kind == "O":
            cells = [_as_number(cell) for cell in column[:_ROWS_JUDGED]]
            numbers = sum(not isinstance(cell, str) and cell == cell for cell in cells)
            # A column with a few bad cells is still a signal, whose faults must be reported.
            texts = [cell for cell in cells if isinstance(cell, str)]
            return 2 * numbers >= len(texts) or any(map(_is_nearly_a_number, texts[:10]))
        if column.dtype.kind in "Mm":
            return False
        if len(column) < 3 or not (np.isnan(column[-1]) and np.isnan(column[1:]).all()):
            return True
        if np.isnan(column[0]) and self.names[position] != f"column{position + 1}":
            message = f"{self.source}: column {self.names[position]} is empty, and is left out."
            warnings.warn(message, stacklevel=2)
        return False  # a lone value in the first row is a setting, such as the sampling time

    def _numbers(self, position: int, missing: bool, real: bool) -> Array:
        column, name = self._columns[position], self.names[position]
        if column.dtype.kind == "O":
            cells = [_as_number(cell) for cell in column]
            for row, cell in enumerate(cells):
                if isinstance(cell, str):
                    raise ValueError(f"{self.where(row)}, column {name}: {complaint(cell)}.")
            column = np.array(cells)
        if column.dtype.kind in "Mm":
            raise ValueError(f"{self.source}: column {name} holds times, not numbers.")
        if column.dtype.kind == "c" and real:
            if (rows := np.flatnonzero(column.imag)).size:
                raise ValueError(f"{self.where(rows[0])}, column {name}: the value is complex.")
            column = column.real
        column = column.astype(complex if column.dtype.kind == "c" else float, copy=False)
        good = ~np.isinf(column) if missing else np.isfinite(column)
        if not good.all():
            row = int(np.argmin(good))
            fault = "infinite" if np.isinf(column[row]) else "missing"
            raise ValueError(f"{self.where(row)}, column {name}: the value is {fault}.")
        return column


def _first_decisions(block: Block) -> _Decisions:
    names, *others = block.headers
    first = block.columns[0]
    # pandas writes its row numbers under an empty name.
    if any(names) and not names[0] and first.dtype.kind == "f" and (np.diff(first) == 1).all():
        names = ["index", *names[1:]]
    unique = distinct(names)
    return _Decisions([unique, *others], {name: [k] for k, name in enumerate(unique)})


def _as_number(cell: object) -> object:
    return parse_number(cell.strip(), None) if isinstance(cell, str) else cell


def _is_nearly_a_number(text: str) -> bool:
    return not isinstance(parse_number(text.strip("$€£%() -"), "."), str) and text[-1:] != ":"
