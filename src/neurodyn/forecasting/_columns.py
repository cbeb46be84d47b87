"""The columns, channels first and then outside inputs: the plan for each, its units and history."""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import strict_routine, subroutine
from neurodyn._native.tables import records

RANGE = 100.0  # in scaled units: past this, a new plan is due
_LARGEST = 1e6  # likewise: larger values are clipped
_HALF_MAX = sys.float_info.max / 2


class ColumnPlan(NamedTuple):
    """How one channel or input is treated.

    Members see ``(value - offset) / scale``. A scale of zero marks a column that has been constant.
    """

    offset: float = 0.0
    scale: float = 0.0
    roughness: float = 1.0  # the usual change in one sample, in scaled units
    sparse: bool = False  # it mostly stands still, so its jumps are the signal, and not outliers
    positive: bool = False
    season: int = 0
    sinusoids: tuple[float, ...] = ()  # their frequencies, in cycles a sample
    leaders: tuple[int, ...] = ()  # the other channels whose past helps to forecast it
    nonlinear: bool = False  # it has networks

    @property
    def zero(self) -> float:
        """Where the user's zero lies in scaled units."""
        return -self.offset / self.scale if self.scale else 0.0


Plan = tuple[ColumnPlan, ...]

_COLUMN = {
    "offset": float,
    "scale": float,
    "zero": float,
    "positive": bool,  # some members count on its sign
    "nonlinear": bool,  # it has networks, or the user's model
    "screened": bool,  # its outliers are looked for
    "scored_from": int,  # the time before which errors do not count
    "latest": float,  # the last value that was not missing, in the user's units
    "peak": float,  # the largest magnitude, outliers aside
    "n_known": int,  # the samples that were not missing
    "gap": int,  # the missing samples since the last known one
    "n_out_of_range": int,  # in a row
    "n_zeros": int,  # or -1 after a negative value
    "bound": float,  # on the learners' forecasts of the sample in hand
    "learnable": bool,  # the sample in hand is fit to learn
}


def start_columns(plan: Plan, n_channels: int, start: int, *, default: bool) -> Array:
    """Return a record for each column of a plan, for `default` members or a user's model."""
    columns = records(len(plan), **_COLUMN)
    columns["offset"] = [each.offset for each in plan]
    columns["scale"] = [each.scale for each in plan]
    columns["zero"] = [each.zero for each in plan]
    columns["positive"][:n_channels] = [default and each.positive for each in plan[:n_channels]]
    columns["nonlinear"] = [each.nonlinear or not default for each in plan]
    columns["screened"] = [default and not each.sparse for each in plan]
    # Seasonal members are given their first cycle, so it cannot count for them.
    columns["scored_from"] = [start + each.season for each in plan]
    columns["latest"] = np.nan
    return columns


def scaled(column: Array, plan: ColumnPlan) -> Array:
    """Return `column` in scaled units, with straight lines across its gaps."""
    known = (column == column).nonzero()[0]
    if not (plan.scale and known.size):
        return np.zeros(len(column))
    with np.errstate(over="ignore"):
        values = (column[known] / 2 - plan.offset / 2) / plan.scale * 2
    values = np.minimum(np.maximum(values, -_LARGEST), _LARGEST)
    return values if len(known) == len(column) else np.interp(np.arange(len(column)), known, values)


@subroutine
def in_scaled_units(column: Any, value: float) -> float:
    """Return `value` as members see it. NaN stays NaN."""
    if value != value:
        return value
    return min(max(_half_distance(column, value) * 2, -_LARGEST), _LARGEST)


@strict_routine
def _half_distance(column: Any, value: float) -> float:
    """Work in halves, which cannot overflow."""
    return (value / 2 - column.offset / 2) / (column.scale or 1.0)


@strict_routine
def in_users_units(column: Any, value: float) -> float:
    """Undo `in_scaled_units`, and keep a count from falling below zero."""
    if abs(value) < math.inf:
        half = column.offset / 2 + column.scale * (value / 2)
        value = 2 * min(max(half, -_HALF_MAX), _HALF_MAX)
    # What keeps touching zero and never passes it is taken to stay above it.
    return max(value, 0.0) if column.n_zeros > 1 else value


@subroutine
def note_value(column: Any, past: Array, index: int, value: float) -> bool:
    """Keep track of a column's last value and its sign, and tell whether it has left its plan."""
    if value != value:
        return False
    scaled_value = in_scaled_units(column, value)
    if column.latest != column.latest:  # the first value stands for all before it
        for k in range(len(past)):
            past[k, index] = scaled_value
    column.latest = value
    column.n_zeros = -1 if value < 0 or column.n_zeros < 0 else column.n_zeros + (value == 0)
    column.n_out_of_range = column.n_out_of_range + 1 if abs(scaled_value) > RANGE else 0
    if column.positive and value <= 0:
        return True
    if not column.scale and value != column.offset:
        return True
    return column.n_out_of_range == (2 if column.screened else 1)  # one alone may be an outlier
