"""Time stamps of any kind, and the calendar that continues them. pandas knows the calendars."""

import contextlib
import dataclasses
import datetime
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array

_SECOND, _HOUR, _DAY = (np.timedelta64(1, unit) for unit in ("s", "h", "D"))
STAMPS_KEPT = 2048
"""How many of the latest stamps show a calendar: weeks of them, even at five minutes."""

_LEAST_FILLED = 0.6  # the share of a calendar's places that stamps must fill to be on it


class Schedule(NamedTuple):
    """Local times of samples: those of a pandas `offset`, or these `times` on each of its days."""

    offset: Any
    times: Array | None = None

    @property
    def size(self) -> int:
        """The samples at each of the offset's places."""
        return 1 if self.times is None else len(self.times)

    @property
    def seconds(self) -> float | None:
        """The step, if it is a whole number of days."""
        is_daily = type(self.offset).__name__ == "Day" and self.size == 1
        return 86400.0 * self.offset.n if is_daily else None

    def span(self, first: Any, last: Any = None, count: int | None = None) -> Array:
        """Return the times from `first` to `last`, or over `count` offsets, and a few around."""
        if self.times is not None:
            first = first.astype("M8[D]")
        week = getattr(self.offset, "calendar", None)  # which pandas leaves out of a comparison
        days = _date_range(first, last, count, self.offset, week).copy()
        return days if self.times is None else (days[:, None] + self.times).ravel()

    def places(self, local: Array) -> Array:
        """Return the number of each stamp in the schedule."""
        if self.times is not None and self.size == 1:  # the hour may waver
            local = local.astype("M8[D]") + self.times
        return np.searchsorted(self.span(local[0], local[-1]), local)


@dataclasses.dataclass(frozen=True, eq=False)
class Calendar:
    """The time stamps of some rows.

    Attributes
    ----------
    stamps : ndarray
        Numbers, durations, dates (in UTC if there are `offsets`), or the ordinals of periods.
    offsets : ndarray of timedelta64, optional
        Local time less UTC, for each stamp.
    zone : str, optional
        pandas' name for the time zone. Without one, the last offset is taken to hold.
    frequency : pandas offset, optional
        As a user's index gave it. Integers that have one are periods.
    unit : float
        The seconds in one of a numeric stamp.
    """

    stamps: Array
    offsets: Array | None = None
    zone: str | None = None
    frequency: Any = None
    unit: float = 1.0

    @classmethod
    def of(cls, index: Any) -> "Calendar | None":
        """Return the stamps of a pandas index, or None if it only labels the rows."""
        import pandas as pd

        if isinstance(index, pd.PeriodIndex):
            return cls(index.asi8, frequency=index.freq)
        if (kind := index.dtype.kind) == "f":
            return cls(index.to_numpy(float, na_value=np.nan))
        if kind in "iu":  # row numbers that start again, as after concat, tell no time
            rises = index.is_monotonic_increasing and (len(index) < 2 or index[0] < index[-1])
            return cls(index.to_numpy(np.int64)) if rises else None
        if kind == "m" or index.inferred_type == "timedelta":
            index = pd.TimedeltaIndex(index)
            return cls(index.to_numpy(), frequency=index.freq)
        if kind != "M" and index.inferred_type not in ("date", "datetime"):
            return None
        try:
            return cls.of_dates(index)
        except ValueError:  # each stamp has its own offset
            offsets = pd.to_timedelta([each.utcoffset() for each in index]).to_numpy()
            return cls(pd.to_datetime(index, utc=True).tz_convert(None).to_numpy(), offsets)

    @classmethod
    def of_dates(cls, dates: Any) -> "Calendar":
        """Return the stamps of anything that pandas takes for dates in one time zone, or none."""
        import pandas as pd

        if (index := pd.DatetimeIndex(dates)).tz is None:
            return cls(index.to_numpy(), frequency=index.freq)
        stamps, local = index.tz_convert(None).to_numpy(), index.tz_localize(None).to_numpy()
        return cls(stamps, local - stamps, _zone_name(index.tz), index.freq)

    def __len__(self) -> int:
        return len(self.stamps)

    def __getitem__(self, rows: slice | Array) -> "Calendar":
        offsets = None if self.offsets is None else self.offsets[rows]
        return dataclasses.replace(self, stamps=self.stamps[rows], offsets=offsets)

    def __add__(self, later: "Calendar") -> "Calendar":
        stamps, offsets, zone = np.concatenate([self.stamps, later.stamps]), None, None
        if later.offsets is not None:
            known = later.offsets[:1].repeat(len(self)) if self.offsets is None else self.offsets
            offsets, zone = np.concatenate([known, later.offsets]), later.zone or self.zone
        return Calendar(stamps, offsets, zone, later.frequency or self.frequency, later.unit)

    @property
    def kind(self) -> str:
        """What the stamps are."""
        if self.stamps.dtype.kind in "mM":
            return "dates" if self.stamps.dtype.kind == "M" else "durations"
        return f"periods {self.frequency!r}" if self.frequency else "numbers"

    @property
    def local(self) -> Array:
        """The stamps as the wall clock showed them."""
        return self.stamps if self.offsets is None else self.stamps + self.offsets

    def follows(self, earlier: "Calendar") -> bool:
        """Tell whether these stamps come after `earlier` ones of the same kind."""
        return self.kind == earlier.kind and bool(self.stamps[0] > earlier.stamps[-1])

    def show(self, row: int) -> str:
        """Return one stamp, with all its digits, for a message."""
        if self.kind == "numbers":
            return f"{self.stamps[row]:.16g}"
        return str(self[np.array([row])].index()[0]).removesuffix(" 00:00:00")

    def since(self, origin: Any) -> Array:
        """Return the time from `origin`, one stamp or one a row, in seconds if it has a unit."""
        elapsed = self.stamps - origin
        return elapsed / _SECOND if elapsed.dtype.kind == "m" else elapsed * self.unit

    def steps(self, schedule: Schedule | None = None) -> Array:
        """Return the time from each row to the next, or the distance in a `schedule`."""
        steps = self[1:].since(self.stamps[:-1])
        if schedule is None:
            return steps
        return np.maximum(np.diff(schedule.places(self.local)), steps > 0).astype(float)

    def shifted(self, times: Array) -> "Calendar":
        """Return each stamp moved on by its entry of `times`, which are as `since` gives them."""
        if (dtype := self.stamps.dtype).kind in "mM":
            unit, scale = ("ns", 1e9) if 0 < times[times > 0].min(initial=1) < 1e-3 else ("us", 1e6)
            moved = self.stamps + np.rint(times * scale).astype(f"m8[{unit}]")
            moved = moved.astype(dtype) if (moved.astype(dtype) == moved).all() else moved
        elif dtype.kind == "i":
            moved = self.stamps + np.rint(times).astype(dtype)
        else:  # fifteen digits hide the rounding of the step, so that 0.3 is followed by 0.4
            moved = self.stamps + times / self.unit
            size = np.maximum(abs(self.stamps), np.maximum(abs(moved), 1e-280))
            scale = 10 ** (14 - np.floor(np.log10(size)))
            moved = np.where((times == 0) | (scale < 1), moved, np.rint(moved * scale) / scale)
        return dataclasses.replace(self, stamps=moved)

    def filled(self, slots: Array, schedule: Schedule | None) -> "Calendar":
        """Return a stamp for every sample, given the number of each row's, which start at 0."""
        samples = np.arange(slots[-1] + 1)
        after = np.searchsorted(slots, samples)
        is_own = slots[after] == samples
        before = after - ~is_own
        known = self[before]
        if is_own.all():
            return known
        if schedule:
            places = schedule.places(self.local)[before] + samples - slots[before]
            local = schedule.span(self.local[0], self.local[-1]).take(places, mode="clip")
            return known.shifted(np.where(is_own, 0, (local - known.local) / _SECOND))
        share = (samples - slots[before]) / np.maximum(slots[after] - slots[before], 1)
        return known.shifted(share * self[after].since(known.stamps))

    def following(self, count: int, step: Callable[[], float]) -> "Calendar":
        """Return the next `count` stamps: by their schedule if they have one, or else by `step`."""
        last = self[np.full(count, -1)]
        if (schedule := self.schedule()) is None:
            times = (self._fixed_step() or step()) * np.arange(1, count + 1)
            for unit, seconds in [("M8[D]", 86400), ("M8[s]", 1)] * (self.kind == "dates"):
                if (times >= seconds).all() and (self.local.astype(unit) == self.local).all():
                    times = seconds * np.rint(times / seconds)  # no finer than the stamps are
            return last.shifted(times)
        local = schedule.span(self.local[-1], count=count // schedule.size + 2)
        start = schedule.places(self.local[-1:])[0]
        start += schedule.size == 1 or local[start] <= self.local[-1]
        local = local[start : start + count].astype(np.result_type(self.stamps, "M8[s]"))
        if self.zone:
            import pandas as pd

            zoned = pd.DatetimeIndex(local).tz_localize(
                self.zone, ambiguous=np.ones(count, bool), nonexistent="shift_forward"
            )
            stamps = zoned.tz_convert(None).to_numpy()
            return dataclasses.replace(last, stamps=stamps, offsets=local - stamps)
        return dataclasses.replace(last, stamps=local - (last.local - last.stamps))

    def schedule(self) -> Schedule | None:
        """Return the calendar that these dates keep, or None if time alone spaces them."""
        if self.kind != "dates" or self._fixed_step():
            return None
        if self.frequency:
            given, recent = Schedule(self.frequency), self.local[-8:]
            if np.isin(recent, given.span(recent[0], recent[-1])).all():
                return given
        local = np.unique(self.local)
        found = _find_schedule(local.tobytes(), local.dtype) if len(local) > 1 else None
        return found if found and len(local) > _LEAST_FILLED * np.ptp(found.places(local)) else None

    def index(self, name: Any = None) -> Any:
        """Return the stamps as a pandas index."""
        import pandas as pd

        if self.kind.startswith("periods"):
            return pd.PeriodIndex.from_ordinals(self.stamps, freq=self.frequency, name=name)
        index = pd.Index(self.stamps, name=name)
        if self.offsets is not None:
            last = datetime.timedelta(seconds=self.offsets[-1:].sum() / _SECOND)
            index = index.tz_localize("UTC").tz_convert(self.zone or datetime.timezone(last))
        if self.kind != "numbers":
            with contextlib.suppress(ValueError):
                index = type(index)(index, freq=self.frequency or "infer")
        return index

    def column(self) -> Array:
        """Return the stamps as a column to write: as ISO text in local time if they have a zone."""
        if self.offsets is None:
            return self.stamps
        whole = self.local.astype("M8[s]")
        texts = np.datetime_as_string(whole if (whole == self.local).all() else self.local)
        minutes, which = np.unique(self.offsets // (60 * _SECOND), return_inverse=True)
        zones = [f"{'-' if m < 0 else '+'}{abs(m) // 60:02}:{abs(m) % 60:02}" for m in minutes]
        return np.char.add(texts, np.array(zones, str)[which])

    def state(self) -> dict[str, Any]:
        """Return the plain data that `from_state` takes."""
        is_time = self.stamps.dtype.kind in "mM"
        return {
            "stamps": self.stamps.view(np.int64) if is_time else self.stamps,
            "dtype": self.stamps.dtype.name,
            "offsets": None if self.offsets is None or self.zone else self.offsets / _SECOND,
            "zone": self.zone,
            "frequency": self.frequency and _describe(self.frequency),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Calendar":
        """Return the calendar that gave this `state`."""
        stamps, offsets = np.array(state["stamps"]).astype(state["dtype"]), state["offsets"]
        if stamps.ndim != 1 or not stamps.size or stamps.dtype.kind not in "ifmM":
            raise ValueError("The saved time stamps are not a row of times.")
        if state["zone"]:
            import pandas as pd

            zoned = pd.DatetimeIndex(stamps, tz="UTC").tz_convert(state["zone"])
            offsets = cls.of_dates(zoned).offsets
        elif offsets is not None:
            offsets = np.rint(offsets).astype("m8[s]").reshape(stamps.shape)
        frequency = state["frequency"] and _offset_from(
            state["frequency"], stamps.dtype.kind == "i"
        )
        return cls(stamps, offsets, state["zone"], frequency)

    def _fixed_step(self) -> float | None:
        """Return the length of the frequency, if it has one. A day of dates does not."""
        if self.frequency is None:
            return None
        import pandas as pd

        if self.kind.startswith("periods"):
            return self.frequency.n
        is_day = isinstance(self.frequency, pd.offsets.Day)
        is_fixed = self.kind != "dates" if is_day else isinstance(self.frequency, pd.offsets.Tick)
        return self.frequency.nanos / 1e9 if is_fixed else None


def _zone_name(zone: datetime.tzinfo | None) -> str | None:
    """Return the name by which pandas finds a time zone on any machine, if it has one."""
    if str(zone) in ("tzlocal()", "tzfile('/etc/localtime')"):
        return "tzlocal()"
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    named = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?([^/].*)'\)", str(zone))
    return f"dateutil/{key or named[1]}" if named else key


# The series of one table share their dates, and pandas walks through months in plain Python.
@functools.lru_cache(4)
def _date_range(first: Any, last: Any, count: int | None, offset: Any, _: object) -> Array:
    import pandas as pd

    return pd.date_range(first, last, count, freq=offset, unit="us").to_numpy()


@functools.lru_cache(2)
def _find_schedule(stamps: bytes, dtype: Any) -> Schedule | None:
    import pandas as pd

    local = np.frombuffer(stamps, dtype)
    dates, all_days = pd.DatetimeIndex(local), local.astype("M8[D]")
    days, times = np.unique(all_days), local - all_days
    if len(days) == len(local):
        times, wavers = np.sort(times[-3:])[[len(times[-3:]) // 2]], np.ptp(times) > _HOUR
        if offset := _monthly_offset(dates.normalize()):
            return Schedule(offset, times)
        if wavers:
            return None
        if (stride := np.gcd.reduce(np.diff(days) // _DAY)) > 1:
            return Schedule(pd.offsets.Day(int(stride)), times)
    else:
        times, counts = np.unique(times, return_counts=True)
        if len(days) < 3 or counts.min() < 2:
            return None
    # A day of the week is closed if it is absent twice, or if it is the weekend.
    is_open = np.bincount(dates.day_of_week, minlength=7) > 0
    if np.ptp(days) < 14 * _DAY:
        skips_weekend = not is_open[5:].any() and np.busday_count(days[0], days[-1], "Sat")
        is_open[:] = [True] * 5 + [not skips_weekend] * 2
    if not is_open.all():
        return Schedule(pd.offsets.CDay(weekmask="".join(map(str, 1 * is_open))), times)
    # Hours that go round the clock run on through its changes.
    is_round = np.diff(times, append=times[0] + _DAY).max() <= _HOUR
    return None if is_round else Schedule(pd.offsets.Day(), times)


def _monthly_offset(days: Any) -> Any:
    import pandas as pd

    def first_fitting(*candidates: Any) -> Any:
        return next((e for e in candidates if all(map(e.is_on_offset, days[-64:]))), None)

    offsets, steps = pd.offsets, np.diff(days.to_numpy()) // _DAY
    if steps.min() < 13:
        return None
    if not (months := np.diff(12 * days.year + days.month)).all():
        return first_fitting(offsets.SemiMonthBegin(), offsets.SemiMonthEnd())
    n, day, weekday = int(np.gcd.reduce(months)), int(days.day.max()), days[0].day_of_week
    if offset := first_fitting(offsets.MonthEnd(n), offsets.MonthBegin(n)):
        return offset
    if (days.day == np.minimum(day, days.days_in_month)).all():
        return pd.DateOffset(months=n, day=day)
    return np.ptp(steps) and first_fitting(
        offsets.BMonthEnd(n),
        offsets.BMonthBegin(n),
        offsets.LastWeekOfMonth(n, weekday=weekday),
        offsets.WeekOfMonth(n, week=min((day - 1) // 7, 3), weekday=weekday),
    )


def _describe(offset: Any) -> dict[str, Any] | None:
    """Return an offset's class and arguments, since ``freqstr`` omits holidays and hours."""
    import pandas as pd

    if getattr(pd.offsets, name := type(offset).__name__, None) is not type(offset):
        return None
    arguments = {"n": offset.n, "normalize": offset.normalize} | offset.kwds
    if (week := arguments.pop("calendar", None)) is not None:
        arguments["weekmask"] = "".join(map(str, 1 * week.weekmask))
        arguments["holidays"] = week.holidays.astype(str).tolist()
    for key in arguments.keys() & {"start", "end"}:
        arguments[key] = [f"{each:%H:%M}" for each in arguments[key]]
    if "offset" in arguments:
        arguments["offset"] = arguments["offset"].total_seconds()
    if hasattr(weekday := arguments.get("weekday"), "n"):  # dateutil's MO(2)
        arguments["weekday"] = [weekday.weekday, weekday.n]
    return {"name": name, "arguments": arguments}


def _offset_from(description: dict[str, Any] | str, is_period: bool) -> Any:
    import pandas as pd
    from dateutil.relativedelta import weekdays  # type: ignore[import-untyped]

    if isinstance(description, str):
        to_offset = pd.tseries.frequencies.to_offset
        return pd.PeriodDtype(description).freq if is_period else to_offset(description)
    kind, arguments = getattr(pd.offsets, description["name"]), dict(description["arguments"])
    if not (isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)):
        raise ValueError(f"{description['name']} is not one of pandas' calendars.")
    if "offset" in arguments:
        arguments["offset"] = datetime.timedelta(seconds=arguments["offset"])
    if isinstance(weekday := arguments.get("weekday"), list):
        arguments["weekday"] = weekdays[weekday[0]](weekday[1])
    return kind(**arguments)
