"""When to trust the model, when to review it, and what to tell the user."""

import dataclasses
import math

LEAST_TIME_SCALE = 20.0
_REVIEW_GROWTH = 0.25  # of the record's length, from one review to the next
# An error lasts unless its power falls to this share from one window to the next.
_PROGRESS = 0.95
_STALE = 1.5  # the most of a record that is feedback alone, over the rest
_NEAR = 10.0  # tolerances; a loop that never comes nearer has not worked
_SWINGING = 3  # changes of the error's sign in a window
_FIRST_RETEST = 12  # windows at a limit, after which even a trusted model is tested


@dataclasses.dataclass(slots=True)
class Supervisor:
    """Notices an error that lasts. Times are numbers of samples."""

    least: int  # the shortest record, and the longest
    longest: int
    next_review: int
    least_probing: int
    status: str = "probing"
    start: int = 0  # of the part of the record that shows the plant as it now is
    probing_since: int = 0
    time_scale: float = LEAST_TIME_SCALE  # of the model's errors
    loop_time: float = LEAST_TIME_SCALE  # of the closed loop
    last_stirred: int = 0  # by the probe, by dither or by a move of the reference
    last_surprise: int = -(2**40)
    is_doubted: bool = False  # there has been a surprise since the model was fitted
    is_proven: bool = False  # the loop has held the reference since it was last probed
    tested: str = ""  # the trouble that led to probing, unless that found another model
    warned: str = ""  # the troubles that have been reported since it last did
    retest: int = _FIRST_RETEST
    lasting_windows: int = 0
    calm: int = 0  # samples in a row
    limited: int = 0
    error_at_limit: float = 0.0
    side: int = 0  # of the last error that counted
    is_drifting: bool = False  # the lasting error is too slow to be the loop's own
    window_turns: int = 0
    window_length: int = 0
    window_error: float = 0.0
    window_excess: float = 0.0
    last_window: float = 0.0  # the mean of the one before, if there was one

    @property
    def window(self) -> float:
        """The time in which a working loop makes clear progress."""
        return 2 * (self.time_scale + self.loop_time)

    def start_probing(self, now: int) -> bool:
        """Give up the model, and tell whether it had worked. If not, the test is longer."""
        if had_worked := self.is_proven or self.status == "limited":
            self.least_probing = self.least
        else:
            self.least_probing = min(2 * self.least_probing, self.longest // 2)
        self.tested, self.status = self.status, "probing"
        self.start = self.probing_since = now
        self.next_review = now + self.least_probing
        return had_worked

    def probing_time(self, now: int) -> float:
        """Return how long the test has lasted, up to the time scale that the plant can have."""
        most = 2 * self.window if self.is_proven else self.longest / 2
        return min(now - self.probing_since, most)

    def review_length(self, now: int, learns_each_sample: bool) -> int:
        """Plan the next review, and return how many samples to review now, if any."""
        length = min(now + 1 - self.start, self.longest)
        self.next_review = now + math.ceil(_REVIEW_GROWTH * length)
        # A loop that learns at each sample needs no review while its error is in order.
        is_needless = learns_each_sample and not self.window_length
        is_needless |= self.is_proven and not self.is_doubted
        # In a record that is mostly feedback, a drifting load would pass for a slow mode.
        fresh_for = max(_STALE * (self.last_stirred - self.start), 4 * self.time_scale)
        is_needless |= now - self.last_stirred > fresh_for
        is_needless |= length < self.shortest_record(now)
        return 0 if is_needless and self.status != "probing" else length

    def shortest_record(self, now: int) -> int:
        """Return how far back a record must go, since feedback alone shows only the controller."""
        return now - self.last_stirred + self.least

    def trust(self, now: int) -> None:
        """Begin to watch a new model."""
        if self.status == "probing":
            self.least_probing = max(now - self.probing_since, self.least)
            self.lasting_windows, self.limited, self.is_proven = 0, 0, False
            self._close_windows()
        self.status, self.is_doubted, self.calm = "approaching", False, 0

    def surprise(self, now: int) -> bool:
        """Note a forecast that failed, and tell whether the plant has just changed."""
        if has_changed := self.is_proven and now - self.last_surprise > 2 * self.time_scale:
            self.start = max(now - int(self.time_scale), 0)  # the move that showed it came before
            self.next_review = now + max(self.least, int(self.time_scale / 2))
        self.last_surprise, self.is_doubted = now, True
        return has_changed

    def watch(self, now: int, error: float, excess: float, side: int, is_limited: bool) -> bool:
        """Set the status after a sample under feedback, and tell whether to probe again.

        `error`, `excess` and `side` are those of `Comparison.take`.
        """
        window = self.window
        self.limited = self.limited + 1 if is_limited else 0
        if not excess:
            self.lasting_windows = 0
            if self.is_proven and self.limited <= window:  # the old error was another reference's
                self._close_windows()
        if self.limited > window:  # no move of the reference excuses this
            excess = error
        self.calm = self.calm + 1 if excess <= 1 else 0
        if self.calm > window / 2:
            self.is_proven, self.warned, self.lasting_windows = True, "", 0
            self.retest, self.tested = _FIRST_RETEST, ""
            self._close_windows()
        if error <= 1:
            self.status = "settled"
        elif self.lasting_windows:
            self.status = self._lasting_status(is_limited)
        else:
            is_surprised = now - self.last_surprise < self.time_scale
            before = _PROGRESS * self.last_window or self.window_error / (self.window_length or 1)
            is_stalled = excess > 1 and error > before > 0
            self.status = "recovering" if is_surprised or is_stalled else "approaching"
        if self.limited == 1:
            self.error_at_limit = error
        # All the effort there is, and it gets worse in a way that the model did not foresee.
        is_worse = self.is_doubted and error > max(2 * self.error_at_limit, 1)
        if self.limited > self.time_scale and is_worse and excess > 1:
            return True
        if self.window_length or excess > 1:
            self.window_length += 1
            self.window_error += error
            self.window_excess += excess
        if error > 1:
            self.window_turns, self.side = self.window_turns + (side != self.side), side
        return self.window_length > window and self._ends_badly(now)

    def _ends_badly(self, now: int) -> bool:
        power, before = self.window_error / self.window_length, self.last_window
        is_excused = self.window_excess <= self.window_length
        is_stuck = self.limited > self.window_length / 2
        # A loop that has gone wrong swings, or ends at a limit. A drifting load or a sticky valve
        # does neither, and an open loop would only give way to it.
        has_worked = self.is_proven or power < _NEAR**2
        self.is_drifting = has_worked and not self.limited and self.window_turns < _SWINGING
        self._close_windows()
        if is_excused:
            self.lasting_windows = 0
            return False
        self.last_window = power
        if not before or power < before * _PROGRESS:
            self.lasting_windows *= power > before / 4
            return False
        self.lasting_windows += 1
        self.status = self._lasting_status(is_stuck)
        if self.lasting_windows >= self.retest:
            self.retest *= 2
            return True
        return self.tested != self.status and not self.is_drifting

    def _lasting_status(self, is_limited: bool) -> str:
        if is_limited:
            return "limited"
        return "recovering" if self.is_drifting else "lost"

    def _close_windows(self) -> None:
        self.window_length = self.window_turns = 0
        self.window_error = self.window_excess = self.last_window = 0.0
