"""The even grid on which time-stamped rows lie, found alike for whole records and for streams.

Rows are counted, and their stamps overrule the count only where they disagree with it by most of a
step. So jitter moves no row, a late stamp shows skipped samples, and an early one a repeat.
"""

import collections
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._signals.calendar import STAMPS_KEPT, Calendar

LONG_GAP = 50
"""The most samples in a row that a plant's inputs are bridged over."""
ORIGIN = "neurodyn.origin"
"""The key under which a pandas object's ``attrs`` hold the file and the lines that it came from."""
MOST_SKIPPED = 10**6

# In steps: what passes without a word, what is always jitter, and what is never jitter.
_TIDY, _JITTER, _SLIP = 0.1, 0.3, 0.65
# A stamp is compared with the mean of what the last eight foretell. These weigh the steps since.
_WEIGHTS = np.arange(1, 9) / 8
_COARSE = 1.3  # the steps between distinct stamps that leave room for the rows that share one
# Among this many rows, a quarter may miss the grid, and the rate may be off by an eighth.
_WINDOW = 64
# A stream's step is judged on this many even rows, or on more if they start untidily.
_EVEN_ROWS, _UNTIDY_ROWS, _MOST_EVEN_ROWS, _MOST_ROWS = 16, 48, 1024, 2**14
# In seconds: a step that may be a day, a break that may be a night, and the time that tells.
_DAILY, _CLOSED, _WEEKS = 20 * 3600, 4 * 3600, 22 * 86400

Tally = collections.Counter[str]

_DONE = {
    "skipped": "{:,} skipped sample{}",
    "merged": "{:,} repeated stamp{} merged",
    "spread": "{:,} row{} with coarse stamps spread out",
    "jittered": "{:,} uneven step{}",
    "blank": "{:,} blank input{} filled",
    "gaps": "{:,} long gap{} not bridged",
}


class IrregularError(ValueError):
    """The stamps lie on no even grid."""


class Rows(NamedTuple):
    """Samples as they were logged, with the `source` and `lines` by which messages name them."""

    calendar: Calendar
    values: Array
    source: str
    lines: Array

    def take(self, rows: slice | Array) -> "Rows":
        """Return some of the rows."""
        return Rows(self.calendar[rows], self.values[rows], self.source, self.lines[rows])

    def then(self, later: "Rows") -> "Rows":
        """Return these rows and the `later` ones."""
        values, lines = np.vstack([self.values, later.values]), np.r_[self.lines, later.lines]
        return Rows(self.calendar + later.calendar, values, later.source, lines)

    def after(self, earlier: Calendar) -> "Rows":
        """Return these rows behind stand-ins for the separate samples that had `earlier` stamps."""
        numbers = np.arange(len(earlier))
        values = np.tile(numbers[:, None], self.values.shape[1])
        return Rows(earlier, values, self.source, 0 * numbers).then(self)

    def move(self, step: int) -> str:
        """Return the start of a message on the step from one row to the next."""
        earlier, later = self.calendar.show(step), self.calendar.show(step + 1)
        return f"{self.source}, row {self.lines[step + 1]}: time goes from {earlier} to {later}"

    def steps(self) -> Array:
        """Return the time from each row to the next, after checking that it does not go back."""
        steps = self.calendar.steps()
        if not (forward := (steps >= 0) & (steps < np.inf)).all():
            raise ValueError(
                f"{self.move(int(forward.argmin()))}, but it must increase. Sort the rows, or give "
                "separate runs separately."
            )
        return steps

    def differing(self, steps: Array) -> Array:
        """Tell which `steps` of zero lead to other values, not to a copy or to other columns."""
        ties, differs = np.flatnonzero(steps == 0), np.zeros(len(steps), bool)
        differs[ties] = (abs(self.values[ties + 1] - self.values[ties]) > 0).any(axis=1)
        return differs


class Grid:
    """Numbers the samples of rows, one chunk after another.

    Parameters
    ----------
    rows : Rows
        The first ones, from which the step is judged.
    skip_nights : bool
        Whether hours that are closed every day hold no samples, as in a shop and not in a plant.

    Attributes
    ----------
    done : Counter
        How often each kind of untidiness has been met, and the "first row" out of step.
    """

    def __init__(self, rows: Rows, *, skip_nights: bool = False) -> None:
        steps = rows.steps()
        is_daily = steps[steps > 0].min(initial=np.inf) > _DAILY
        may_close = skip_nights and steps.max(initial=0) >= _CLOSED
        self.schedule = rows.calendar[:_MOST_ROWS].schedule() if is_daily or may_close else None
        self.done = Tally()
        self._step, self._is_coarse = 1.0, False
        counts_rows = rows.calendar.stamps.dtype.kind == "i" and (steps == 1).any()
        if len(steps) and not (self.schedule or counts_rows):
            if not steps.any():
                raise ValueError(f"{rows.move(0)}, and stands still; is this the time?")
            self._is_coarse = rows.differing(steps).sum() >= max(3, len(steps) / 4)
            self._step = _coarse_step(steps) if self._is_coarse else _usual_step(steps)
        self._n_stamps, self._time, self._count = 0, 0.0, 0.0
        self._tick = 1.0 if self.schedule else np.inf  # the step to the last stamp
        self._late, self._missed = np.zeros(_WINDOW), np.zeros(_WINDOW, bool)

    @property
    def step(self) -> float | None:
        """The mean step so far; None if it goes by the calendar."""
        if self.schedule:
            return self.schedule.seconds
        mean = self._time / self._count if self._count else self._step
        # An estimate that is this close to a round number is that number, as the logger was set.
        return nominal if abs((nominal := float(f"{mean:.2g}")) / mean - 1) < 1.5e-3 else mean

    def advance(self, rows: Rows, *, final: bool = True) -> Array:
        """Return the sample of each row, counted from the first.

        Unless they are `final`, rows that repeat the last stamp are left out. The next chunk starts
        with the last row that was numbered.
        """
        steps = rows.steps() if self.schedule is None else rows.calendar.steps(self.schedule)
        differs, counts = rows.differing(steps), np.zeros(len(steps) + 1, np.int64)
        ends, first = np.flatnonzero(steps) + 1, 0
        while len(ends):
            # The step is refined at fixed rows, so that the chunks do not matter.
            size = max(_WINDOW, 1 << self._n_stamps.bit_length()) - self._n_stamps
            part = slice(first, ends[:size][-1])
            counts[1:][part], missed = self._count_steps(steps[part], differs[part])
            if missed is not None:
                raise self._irregular(rows, first + missed)
            if not self.done["first row"] and (odd := counts[1:][part] != 1).any():
                self.done["first row"] = int(rows.lines[first + 1 + odd.argmax()])
            if len(ends) >= size and self._count and not self.schedule:
                self._step = self._time / self._count
            first, ends = part.stop, ends[size:]
        if not final:
            return np.cumsum(counts[: first + 1])
        if n_left := int(len(steps) - first):
            has_room = differs[first:].any() and max(_COARSE, n_left / 2) <= self._tick / self._step
            counts[first + 1 :] = has_room
            self.done["spread" if has_room else "merged"] += n_left
        if self._n_stamps < _WINDOW and self._missed.sum() >= max(3, self._n_stamps / 4):
            moves = np.flatnonzero(steps)[::-1]
            missed = min(_WINDOW - 1 - int(self._missed.argmax()), len(moves) - 1)
            raise self._irregular(rows, moves[missed])
        return np.cumsum(counts)

    def _lateness(self, room: Array, sizes: Array, differ: Array) -> tuple[Array, Array]:
        """Tell which stamps are shared by separate samples, and how late each next stamp is.

        Each stamp has `sizes` rows, which may `differ`, and then `room` for that many steps.
        """
        before = np.r_[self._tick / self._step, room[:-1]]
        spread = (sizes > 1) & (differ | self._is_coarse)
        spread &= np.maximum(room, before) >= np.maximum(_COARSE, sizes / 2)
        late = room - np.where(spread, sizes, 1)
        if self._is_coarse or spread.any() or self.done["spread"]:
            # Rounding explains a row more or less, and half a tick where a digit is lost.
            rounded = spread & ((late < _slack(sizes)) | (abs(sizes - (room + before) / 2) < 1.5))
            # A tick of under two steps often has one row, and a log may start within a tick.
            is_tick = (room >= _COARSE) & np.isclose(room, before, rtol=1e-3)
            if self._is_coarse:
                rounded |= (is_tick & (room < 2.1)) | np.isinf(before)
            else:
                rounded |= is_tick & (room < 1.99) & (self.done["spread"] + np.cumsum(spread) > 1)
            late[rounded] = 0
        return spread, late

    def _count_steps(self, steps: Array, differs: Array) -> tuple[Array, int | None]:
        """Return the samples that each step moves on, and the first step that proves irregular."""
        moves = np.flatnonzero(steps)
        room, sizes = steps[moves] / self._step, np.diff(moves, prepend=-1)
        differ = np.logical_or.reduceat(differs, moves - sizes + 1)
        spread, late = self._lateness(room, sizes, differ)
        taken, is_uneven = np.where(spread, sizes, 1), abs(late) > _TIDY

        late, jumps = np.r_[self._late, late], np.zeros(len(moves), np.int64)
        for k in np.flatnonzero(abs(late[_WINDOW:]) > _JITTER).tolist():
            end = _WINDOW + k + 1
            if abs(slip := _WEIGHTS @ late[end - len(_WEIGHTS) : end]) > _SLIP:
                jumps[k] = jump = max(round(slip if abs(slip) < 3 else late[end - 1]), -1)
                late[end - 1] = late[end - 1] - jump if jump < 3 else 0  # a pause moves the phase

        is_off = (jumps < 0) | ((jumps > 0) & (abs(room - np.rint(room)) > 0.25)) | differ
        missed = np.r_[self._missed, np.where(spread, abs(room - sizes) > _slack(sizes), is_off)]
        misses, drift = (np.cumsum(each) for each in (missed, late))
        too_many = misses[_WINDOW:] - misses[:-_WINDOW] > _WINDOW / 4
        drifts = abs(drift[_WINDOW:] - drift[:-_WINDOW]) > _WINDOW / 8
        counts = np.repeat(spread, sizes).astype(np.int64)
        counts[moves] = 1 + jumps
        if (failed := too_many | drifts).any():
            k = int(failed.argmax())
            odd = missed if too_many[k] else abs(late) > _TIDY
            odd = odd[max(k + 1, _WINDOW) : k + 1 + _WINDOW]
            k += 1 - len(odd) + int(odd.argmax())
            return counts, int(moves[k] - (sizes[k] > 1))

        timed = jumps < 3
        timed[0] &= bool(self._n_stamps) or not (spread[0] or self._is_coarse)
        self._time += float(steps[moves][timed].sum())
        self._count += float((taken + jumps)[timed].sum())
        self._n_stamps, self._tick = self._n_stamps + len(moves), steps[-1]
        self._late, self._missed = late[-_WINDOW:], missed[-_WINDOW:]
        self.done.update(
            skipped=int(jumps[jumps > 0].sum()),
            merged=int((counts == 0).sum()),
            spread=int((taken - 1).sum()),
            jittered=int((is_uneven & (jumps == 0)).sum()),
        )
        return counts, None

    def _irregular(self, rows: Rows, step: int) -> IrregularError:
        usual = "" if self.schedule else f" of {self._step:.6g}"
        return IrregularError(
            f"{rows.move(step)}, and too many rows from there are off the usual step{usual}. "
            "Resample them by giving a sample time, or leave the stamps out: with --time none, "
            "or as arrays in Python."
        )


class Stream:
    """Yields the rows of `chunks` on their grid, with NaN for skipped samples, in flat memory.

    Rows go out as they come while their steps are even. If the first ones are not, they wait until
    there are enough to judge by.

    Parameters
    ----------
    chunks : iterable of Rows
    before : Calendar, optional
        The stamps of earlier samples, which the rows continue.
    skip_gaps : bool
        Whether a long gap ends an experiment, and so is not filled.

    Attributes
    ----------
    grid : Grid
        There once the rows have been judged, which is by the end at the latest.
    """

    def __init__(
        self, chunks: Iterable[Rows], before: Calendar | None = None, *, skip_gaps: bool = False
    ) -> None:
        self._chunks, self._before, self._skip_gaps = chunks, before, skip_gaps

    def __iter__(self) -> Iterator[Rows]:
        held, n_sent = None, len(self._before or ())  # that many held rows have gone out
        for chunk in itertools.chain(self._chunks, [None]):
            if chunk is not None:
                held = self._opening(chunk) if held is None else held.then(chunk)
            if held is None:
                return
            if not hasattr(self, "grid"):
                is_even, n_judged = _enough_to_judge(held)
                if n_judged is None and chunk is not None:
                    if is_even and (len(held.lines) > 1 or not np.isnan(held.values).any()):
                        yield held.take(slice(n_sent, None))
                        n_sent = len(held.lines)
                    continue
                self.grid = Grid(held.take(slice(n_judged)), skip_nights=not self._skip_gaps)
            slots = self.grid.advance(held, final=chunk is None)
            placed = self._on_grid(held, slots, self.grid)
            held = held.take(slice(len(slots) - 1, None))
            held = held._replace(values=np.vstack([placed.values[-1:], held.values[1:]]))
            if len(held.lines) > MOST_SKIPPED:
                raise ValueError(f"{held.move(0)}, and stands still; is this the time?")
            # A logger that writes a row for each channel may have more for the last sample.
            may_grow = chunk is not None and (self.grid.done["merged"] or len(held.lines) > 1)
            waits = bool(may_grow and np.isnan(placed.values[-1]).any())
            first, last = slots[n_sent - 1] + 1 if n_sent else 0, len(placed.lines) - waits
            if first < last:
                yield placed.take(slice(first, last))
            n_sent = int(not waits or first > last)

    def _opening(self, chunk: Rows) -> Rows:
        if self._before is None:
            return chunk
        if not chunk.calendar.follows(self._before):
            raise ValueError(
                f"{chunk.source} starts at {chunk.calendar.show(0)}, but the saved state ends at "
                f"{self._before.show(-1)}. Give only the new rows, or ignore their times with "
                "--time none."
            )
        return chunk.after(self._before)

    def _on_grid(self, rows: Rows, slots: Array, grid: Grid) -> Rows:
        """Return a row for each sample. The `slots` lose any gaps that are skipped."""
        rows, counts = rows.take(slice(len(slots))), np.diff(slots)
        if self._skip_gaps and (is_long := counts > LONG_GAP + 1).any():
            grid.done.update(gaps=int(is_long.sum()), skipped=-int((counts[is_long] - 1).sum()))
            slots[1:] = np.cumsum(np.where(is_long, 1, counts))
        if (counts == 1).all():
            return rows
        check_leaps(rows, slots)
        lines = rows.lines[np.searchsorted(slots, np.arange(slots[-1] + 1))]
        calendar = rows.calendar.filled(slots, grid.schedule)
        return Rows(calendar, scatter(rows.values, slots), rows.source, lines)


def place(rows: Rows, *, skip_nights: bool = False) -> tuple[Array, float | None, Tally]:
    """Return the sample of each of a whole record's rows, their step, and what was untidy."""
    steps, calendar = rows.steps(), rows.calendar
    if not len(steps):
        return np.zeros(1, np.int64), None, Tally()
    mean = float(calendar[-1:].since(calendar.stamps[0])[0] / len(steps))
    is_tidy = max(steps.max() - mean, mean - steps.min()) < _TIDY * mean
    # Even months have no step in seconds, which matters only to a plant.
    if is_tidy and (calendar.kind != "dates" or mean < _DAILY or skip_nights):
        return np.arange(len(rows.lines)), mean, Tally()
    grid = Grid(rows, skip_nights=skip_nights)
    return grid.advance(rows), grid.step, grid.done


def latest(calendar: Calendar, slots: Array) -> Calendar:
    """Return a stamp for each of the last samples that had a row, to place later rows by."""
    calendar, slots = calendar[-STAMPS_KEPT:], slots[-STAMPS_KEPT:]
    return calendar[np.diff(slots, prepend=-1) > 0]


def following(calendar: Calendar, count: int) -> Calendar:
    """Return the `count` stamps that continue those of separate samples."""
    numbers = np.arange(len(calendar))
    rows = Rows(calendar, numbers[:, None], "The index", numbers)
    return calendar.following(count, lambda: place(rows)[1] or 1.0)


def check_leaps(rows: Rows, positions: Array) -> None:
    """Refuse to fill in far more samples than there are rows."""
    if positions[-1] - positions[0] > MOST_SKIPPED + 100 * len(positions):
        leap = int(np.diff(positions).argmax())
        raise ValueError(
            f"{rows.move(leap)}, which skips {positions[leap + 1] - positions[leap]:,.0f} samples; "
            "is a stamp wrong?"
        )


def scatter(values: Array, slots: Array) -> Array:
    """Return a row for each sample up to the last of `slots`: its first values, or else NaN."""
    if slots[-1] + 1 == len(slots) and np.diff(slots).all():
        return values
    samples = np.full((slots[-1] + 1, values.shape[1]), np.nan, values.dtype)
    for sample, column in zip(samples.T, values.T, strict=True):
        known = np.flatnonzero(~np.isnan(column))
        known = known[np.diff(slots[known], prepend=-1) > 0]
        sample[slots[known]] = column[known]
    return samples


def describe(source: str, step: float | None, done: Tally) -> str | None:
    """Return one line on what it took to put `source` on its grid, or None if it took nothing."""
    parts = [text.format(n, "s" * (n > 1)) for key, text in _DONE.items() if (n := done[key])]
    if not (parts or done["resampled"]):
        return None
    verb = "resampled to" if done["resampled"] else "put on"
    grid = f"a grid of step {step:.6g}" if step else "an even grid"
    where = f" The first row out of step is {done['first row']}." * bool(done["first row"])
    return f"{source} was {verb} {grid}{': ' * bool(parts)}{', '.join(parts)}.{where}"


def _enough_to_judge(rows: Rows) -> tuple[bool, int | None]:
    """Tell whether a stream's first rows are even, and how many decide its step if they are in."""
    steps = rows.steps()[:_MOST_ROWS]
    even = (steps > 0) & (abs(steps - steps[:1]) <= 2 * _TIDY * steps[:1])
    if even[:_MOST_EVEN_ROWS].all():
        return True, _MOST_EVEN_ROWS if len(steps) >= _MOST_EVEN_ROWS else None
    first = int(even.argmin())
    enough = np.cumsum(steps > 0) >= (first if first >= _EVEN_ROWS else _UNTIDY_ROWS)
    if rows.calendar.kind == "dates":
        enough &= (np.cumsum(steps) > _WEEKS) | (np.maximum.accumulate(steps) < _CLOSED)
    enough[:first], enough[_MOST_ROWS - 1 :] = False, True
    return False, int(enough.argmax()) + 2 if enough.any() else None


def _slack(sizes: Array) -> Array:
    """Return by how many steps the rows that share a stamp may miss the room that it has."""
    return 0.9 + sizes / 4


def _coarse_step(steps: Array) -> float:
    """Return the step of rows that mostly share their stamps."""
    moves = np.flatnonzero(steps)
    if len(moves) < 2:
        return float(steps.sum() / len(steps))
    ticks, sizes = steps[moves[1:]], np.diff(moves)
    usual = (ticks < 1.5 * np.median(ticks)) | (ticks / sizes < 1.5 * np.median(ticks / sizes))
    return float(ticks[usual].sum() / sizes[usual].sum())


def _usual_step(steps: Array) -> float:
    """Return the step that neither jitter, skipped samples nor rounded stamps have changed."""
    steps = steps[steps > 0][: 8 * _MOST_ROWS]
    if steps.max() <= (1 + 2 * _TIDY) * steps.min():
        return float(steps.mean())
    middle, low = np.median(steps), np.quantile(steps, 0.1, method="lower")
    short = np.median(steps[abs(steps / low - 1.1) < 1.2 * _JITTER])
    multiples = steps / short
    are_whole = middle < 5 * short and np.mean(abs(multiples - np.rint(multiples)) < 0.25) >= 0.85
    # Jitter and rounding cancel over many steps, whereas skipped samples come at random.
    spans = np.convolve(steps, np.ones(_EVEN_ROWS), "valid")
    if len(spans) > _EVEN_ROWS and np.ptp(np.quantile(spans, [0.1, 0.9])) <= 1.01 * middle:
        usual = np.quantile(spans, 0.5, method="lower")
        mean = spans[abs(spans - usual) < 0.9 * usual / _EVEN_ROWS].mean() / _EVEN_ROWS
        skips = are_whole and np.quantile(multiples, 0.97) > 1.75
        is_last_digit = abs(np.log10(short) - np.rint(np.log10(short))) < 1e-3
        if not skips or (is_last_digit and mean > 1.27 * short):
            return float(mean)
    return float(steps[abs(multiples - 1) < 0.5].mean() if are_whole else middle)
