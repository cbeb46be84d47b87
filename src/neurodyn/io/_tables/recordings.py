"""A plant's inputs and outputs, picked from the columns of a table."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodyn._signals.time_grid import ORIGIN
from neurodyn.io._tables.names import listed
from neurodyn.io._tables.table import Table


def read_recording(
    table: Table, inputs: Sequence[str], outputs: Sequence[str], time: str | None
) -> tuple[Any, Any]:
    """Return these columns as pandas objects, indexed by time; the outputs are None if unnamed.

    Where each choice is one column, it is also that column's name, however the table spells it.
    """
    import pandas as pd

    u_names, y_names = table.select(inputs), table.select(outputs)
    if shared := sorted(set(u_names) & set(y_names)):
        raise ValueError(f"{table.source}: the column {shared[0]} cannot be both input and output.")
    rows = table.rows([*u_names, *y_names], time)
    calendar = rows.calendar
    rows.steps()  # time that runs backwards must show before any long work
    if calendar.stamps.dtype.kind == "M":
        index = calendar.index() if calendar.zone else pd.Index(calendar.stamps)
    elif table.stamps(time):
        index = pd.Index(calendar.stamps * calendar.unit)
    else:
        index = pd.Index(np.arange(len(table)) / table.rate) if table.rate else None
    u = pd.DataFrame(rows.values[:, : len(u_names)], index, _names(inputs, u_names))
    u.attrs[ORIGIN] = rows.source, rows.lines
    y = pd.DataFrame(rows.values[:, len(u_names) :], index, _names(outputs, y_names))
    return u, y.squeeze("columns") if y_names else None


def choose_columns(
    table: Table, inputs: list[str] | None, outputs: list[str] | None, time: str | None
) -> tuple[list[str], list[str]]:
    """Fill in what was not named: columns called u and y, or else all that is left."""
    if inputs and outputs:
        return table.select(inputs), table.select(outputs)
    signals = table.signals(time)
    u_names, y_names = table.select(inputs or []), table.select(outputs or [])
    free = _without(signals, u_names + y_names)
    u_names, y_names = (
        u_names or _called(free, "u|in|input"),
        y_names or _called(free, "y|out|output"),
    )
    others = _without(signals, u_names + y_names)
    if u_names and y_names:
        remark = others and f"{listed(others)} left out"
    elif len(others) == 2 and not (u_names or y_names):
        u_names, y_names = others[:1], others[1:]
        remark = None  # the model's summary begins with which is which
    elif others and (u_names or y_names):
        remark = f"{listed(others)} taken as {'outputs' if u_names else 'inputs'}"
        u_names, y_names = u_names or others, y_names or others
    else:
        raise ValueError(
            f"{table.source}: say which columns are inputs and outputs with --input and --output. "
            f"Its signals are {listed(signals)}."
        )
    if remark:
        warnings.warn(f"{table.source}: {remark}. Choose with --input and --output.", stacklevel=2)
    return u_names, y_names


def _names(chosen: Sequence[str], found: list[str]) -> list[str]:
    return list(chosen) if len(chosen) == len(found) else found


def _called(names: Sequence[str], stems: str) -> list[str]:
    return [name for name in names if re.fullmatch(rf"({stems})_?\d*", name, re.IGNORECASE)]


def _without(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    unwanted = set(taken)
    return [name for name in names if name not in unwanted]
