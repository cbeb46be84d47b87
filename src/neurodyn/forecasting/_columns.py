"""What the compiled loop knows of each channel and input, and how it keeps that up to date."""

import math
import sys
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import strict_routine, subroutine
from neurodyn._native.tables import records
from neurodyn.forecasting._plan import LARGEST, RANGE, Plan

_HALF = sys.float_info.max / 2
_FIELDS = {
    **dict.fromkeys(["offset", "scale", "zero", "latest", "peak", "bound"], float),
    **dict.fromkeys(["jump", "belief", "if_false", "if_true", "trust"], float),
    **dict.fromkeys(["age", "gap", "strays", "zeros", "verdicts", "scored_from"], int),
    **dict.fromkeys(["wary", "positive", "wanted", "bends"], bool),
}


def start_columns(plan: Plan, n_channels: int, start: int, *, default: bool) -> Array:
    """Return a record for each column of a plan, for `default` members or a user's model.

    ``zero`` is the user's zero in scaled units, and ``bound`` limits the learners' forecasts.
    ``jump`` is the error of a suspect last sample, or zero, and ``belief`` is the share of it that
    members now see. ``zeros`` counts exact zeros, or is -1 after a negative value. ``wanted`` says
    that the last sample is fit to learn, and ``positive`` that some members count on its sign.
    ``bends`` says that the channel has networks, or a user's model.
    """
    columns = records(len(plan), **_FIELDS)
    columns["offset"] = [each.offset for each in plan]
    columns["scale"] = [each.scale for each in plan]
    columns["zero"] = [each.zero for each in plan]
    columns["wary"] = [default and not each.sparse for each in plan]
    columns["bends"] = [each.bends or not default for each in plan]
    columns["positive"][:n_channels] = [default and each.positive for each in plan[:n_channels]]
    # Seasonal members are given their first cycle, so it cannot count for them.
    columns["scored_from"] = [start + each.season for each in plan]
    columns["latest"], columns["trust"] = np.nan, 0.5
    return columns


@subroutine
def in_scaled_units(column: Any, value: float) -> float:
    """Return `value` as members see it. NaN stays NaN."""
    if value != value:
        return value
    return min(max(_half_distance(column, value) * 2, -LARGEST), LARGEST)


@strict_routine
def _half_distance(column: Any, value: float) -> float:
    """Work in halves, which cannot overflow."""
    return (value / 2 - column.offset / 2) / (column.scale or 1.0)


@strict_routine
def in_users_units(column: Any, value: float) -> float:
    """Undo `in_scaled_units`, and keep a count from falling below zero."""
    if abs(value) < math.inf:
        value = 2 * min(max(column.offset / 2 + column.scale * (value / 2), -_HALF), _HALF)
    # What keeps touching zero and never passes it is taken to stay above it.
    return max(value, 0.0) if column.zeros > 1 else value


@subroutine
def note_value(column: Any, past: Array, index: int, value: float) -> bool:
    """Keep track of a column's last value and its sign, and tell whether it has left its range."""
    if value != value:
        return False
    scaled = in_scaled_units(column, value)
    if column.latest != column.latest:
        for k in range(len(past)):
            past[k, index] = scaled
    column.latest = value
    column.zeros = -1 if value < 0 or column.zeros < 0 else column.zeros + (value == 0)
    column.strays = column.strays + 1 if abs(scaled) > RANGE else 0
    if column.positive and value <= 0:
        return True
    return column.strays == 1 + int(column.wary) or (not column.scale and value != column.offset)
