"""Time stamps on an even grid: checking them, chunk after chunk, and continuing them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

import numpy as np

from neurodyn._checks import Array

Unit = Literal["plain", "seconds", "weekdays", "months", "month ends"]

# Loggers jitter, and stamps are rounded when they are printed.
_JITTER = 0.1
_STEPS_AT_ONCE = 2**14
# The seconds in which a clock goes round, and the longest step that is believed to cross its zero.
_DAILY, _HOURLY = (86400, 6 * 3600), (3600, 60)
_DAY = np.timedelta64(1, "D")
_SECOND = np.timedelta64(1, "s")


@dataclasses.dataclass(frozen=True)
class Timeline:
    """The time stamps of a table.

    Attributes
    ----------
    name : str
        The name of their column.
    stamps : ndarray of float64 or datetime64
        One for each row, increasing.
    unit : str
        What a step is counted in: "plain" numbers, "seconds", "weekdays", "months" or "month ends".
    stride : float or None
        The units in a step; None until two rows have been seen.
    """

    name: str
    stamps: Array
    _slots: Array | range
    unit: Unit
    stride: float | None

    @functools.cached_property
    def slots(self) -> Array:
        """The number of each row's sample: from 0 at the file's first row, and counting gaps."""
        return np.asarray(self._slots)

    @property
    def step(self) -> float | None:
        """The step, in seconds for dates; None if it is unknown or goes by the calendar."""
        return self.stride if self.unit in {"plain", "seconds"} else None

    def following(self, count: int) -> Array:
        """Return the `count` stamps that come after the last one."""
        return self.at(self.slots[-1] + np.arange(1, count + 1))

    def at(self, slots: Array) -> Array:
        """Return the stamps of any samples: the file's own if it has them, else the grid's."""
        nearest = np.maximum(np.searchsorted(self.slots, slots, side="right") - 1, 0)
        origins, steps = self.stamps[nearest], slots - self.slots[nearest]
        if not steps.any():
            return origins
        if self.stride is None:
            raise ValueError(f"{self.name} has one time stamp, so its step is unknown.")
        return _shift(origins, steps * self.stride, self.unit)


class Clock:
    """Follows the time stamps of one file through its chunks."""

    def __init__(self) -> None:
        self._unit: Unit = "plain"
        self._stride: float | None = None
        self._latest: Timeline | None = None
        self._latest_line = 0
        self._span = 0.0
        self._turns = 0

    def advance(
        self,
        name: str,
        stamps: Array,
        lines: Array | range,
        where: Callable[[int], str],
        *,
        even: bool,
        gaps: bool,
        written_as: str | None = None,
    ) -> Timeline:
        """Check the stamps of the rows at `lines`, and return their timeline.

        Seconds that were `written_as` clock times count on past midnight, or past the hour.
        """
        latest = self._latest if lines[0] > self._latest_line else None
        if written_as and stamps.dtype.kind == "f":
            stamps = self._unwound(stamps, latest, *_HOURLY if written_as[:2] == "%M" else _DAILY)
        joined = np.concatenate([latest.stamps[-1:], stamps]) if latest else stamps
        first_slot, span = (latest._slots[-1], self._span) if latest else (0, 0.0)

        def fault(step: int, problem: str) -> ValueError:
            later, earlier = _show(joined[step + 1]), _show(joined[step])
            row = step + 1 - (latest is not None)
            return ValueError(f"{where(row)}: {name} goes from {earlier} to {later}, {problem}")

        if (backward := joined[1:] <= joined[:-1]).any():
            raise fault(
                int(backward.argmax()), "but it must increase; sort the rows, or drop repeats."
            )
        if len(joined) > 1 and self._stride is None:
            self._unit = _unit_of(joined)
        ticks = _ticks(joined, self._unit)
        slots: Array | range = range(first_slot, first_slot + len(joined))
        if len(joined) > 1:
            stride = self._stride or _usual(np.diff(ticks[:_STEPS_AT_ONCE]))
            if even and _strays(ticks, stride):
                ratios = np.diff(ticks) / stride
                counts = np.maximum(np.rint(ratios), 1) if gaps else np.ones(len(ratios))
                # The stride is an estimate, whose error adds up over a long gap.
                off = abs(ratios - counts) > _JITTER + 1e-3 * (counts - 1)
                if off.any():
                    unit = "" if self._unit == "plain" else f" {self._unit}"
                    raise fault(
                        int(off.argmax()),
                        f"but its usual step is {stride:.6g}{unit}. Samples must be evenly spaced; "
                        "resample them, or ignore the stamps with --time none.",
                    )
                slots = np.cumsum(np.concatenate([[first_slot], counts]), dtype=np.int64)
            self._span = span + float(ticks[-1] - ticks[0])
            self._stride = self._span / float(slots[-1])
        self._latest = Timeline(name, stamps, slots[-len(stamps) :], self._unit, self._stride)
        self._latest_line = lines[-1]
        return self._latest

    def _unwound(self, shown: Array, latest: Timeline | None, period: int, longest: int) -> Array:
        turns = self._turns if latest else 0
        before = latest.stamps[-1] - turns * period if latest else shown[0]
        onward = np.diff(shown, prepend=before) + period
        counts = turns + np.cumsum((onward > 0) & (onward <= longest))
        self._turns = int(counts[-1])
        return shown + period * counts


def _strays(ticks: Array, stride: float) -> bool:
    """Say whether any step is off the stride; in stretches, which stay in the processor's cache."""
    starts = range(0, len(ticks) - 1, _STEPS_AT_ONCE)
    stretches = (np.diff(ticks[start : start + _STEPS_AT_ONCE + 1]) for start in starts)
    return any(max(s.max() - stride, stride - s.min()) > _JITTER * stride for s in stretches)


def _usual(steps: Array) -> float:
    """Return the typical step, which gaps must not lengthen."""
    if steps.max() <= (1 + _JITTER) * steps.min():
        return float(steps.mean())
    low = np.partition(steps, rank := int(0.3 * (len(steps) - 1)))[rank]
    return float(steps[abs(steps - low) <= 2 * _JITTER * low].mean())


def _unit_of(stamps: Array) -> Unit:
    if stamps.dtype.kind != "M":
        return "plain"
    if (stamps[1] - stamps[0]) % _DAY or (np.diff(stamps) % _DAY).any():
        return "seconds"
    days = stamps.astype("datetime64[D]")
    if _is_month_end(days).all():
        return "month ends"
    if np.ptp(days - days.astype("datetime64[M]")) == 0 * _DAY:
        return "months"
    steps = np.diff(days) // _DAY
    skips_weekends = np.is_busday(days).all() and np.median(steps) == 1 and steps.max() > 2
    return "weekdays" if skips_weekends else "seconds"


def _is_month_end(days: Array) -> Array:
    return (days + _DAY).astype("datetime64[M]") != days.astype("datetime64[M]")


def _ticks(stamps: Array, unit: Unit) -> Array:
    """Return `stamps` as floats that count `unit`; a stamp off the calendar gets a fraction."""
    if unit == "plain":
        return stamps
    if unit == "seconds":
        return (stamps - stamps[0]) / _SECOND
    days = stamps.astype("datetime64[D]")
    if unit == "weekdays":
        return np.busday_count(days[0], days) - 0.5 * ~np.is_busday(days)
    days = days + _DAY if unit == "month ends" else days
    months = days.astype("datetime64[M]")
    return months.astype(float) + (days - months) / _DAY / 31


def _shift(stamps: Array, amounts: Array, unit: Unit) -> Array:
    if unit == "plain":
        # Fifteen digits hide the rounding of the stride, so that 0.3 is followed by 0.4.
        moved = stamps + amounts
        digits = 14 - int(np.log10(max(abs(moved).max(), 1e-280)))
        return np.where(amounts == 0, stamps, np.round(moved, digits))
    if unit == "seconds":
        return stamps + np.rint(1e6 * amounts).astype("timedelta64[us]")
    days, whole = stamps.astype("datetime64[D]"), np.rint(amounts).astype(int)
    if unit == "weekdays":
        return np.busday_offset(days, whole, roll="backward") + (stamps - days)
    months = days.astype("datetime64[M]")
    last_days = (months + whole + 1).astype("datetime64[D]") - _DAY
    same_days = np.minimum(months + whole + (days - months), last_days)
    return (last_days if unit == "month ends" else same_days) + (stamps - days)


def _show(stamp: Array) -> str:
    if stamp.dtype.kind == "M":
        return str(np.datetime_as_string(stamp, unit="auto")).replace("T", " ")
    return f"{stamp:.15g}"
