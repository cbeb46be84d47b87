"""When to trust the model: the record, the probe, and the watch on the loop's error."""

import dataclasses
import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory
from neurodyn.applications._adaptive.structure import MOST_DELAY

_LONGEST_RECORD, _RECORD_ENTRIES = 2**14, 2**16
# From one look at the record to the next, its length and a probe that shows nothing grow so much.
_REVIEW_GROWTH, _PROBE_GROWTH = 1.25, 1.2
_LARGEST_PROBE = 100.0  # for an input without limits, in first probes
_LONGEST_HOLD = 0.25  # of the time that has been spent probing
# An error counts beyond this many deviations of the noise, and this share of the outputs' moves.
_NOISE_TOLERANCE, _SHARE_TOLERANCE = 2.0, 0.01
# It lasts unless its power falls to this share from one window to the next.
_PROGRESS, _PROGRESS_IN_DOUBT = 0.95, 0.5
_FIRST_RETEST = 12  # windows at a limit, after which even a trusted model is tested
_MOST_CAUTION = 8.0

_WATCHED = "reference", "allowance", "power", "step", "noise", "movement", "mean"
_AIMED = "slope", "bend", "lag", "aim"


@dataclasses.dataclass(slots=True)
class Progress:
    """Where the supervisor stands. Times are numbers of samples."""

    status: str = "probing"
    start: int = 0  # of the part of the record that shows the plant as it now is
    next_review: int = 0
    probing_since: int = 0
    least_probing: int = 0
    probe_growth: float = 1.0
    caution: float = 1.0  # slows a loop that has failed
    time_scale: float = 20.0  # of the model's errors
    loop_time: float = 20.0  # of the closed loop
    known_for: float = 100.0  # the length of the model's record
    n_designs: int = 0
    last_surprise: int = -(2**40)
    unknown_noise_until: int = 0
    is_doubted: bool = False  # there has been a surprise since the model was fitted
    is_proven: bool = False  # the loop has held the reference since it was last probed
    tested: str = ""  # the trouble that led to probing, unless that found another model
    warned: str = ""  # the troubles that have been reported since it last did
    retest: int = _FIRST_RETEST
    lasting_windows: int = 0
    calm: int = 0
    window_length: int = 0
    window_error: float = 0.0
    window_excess: float = 0.0
    last_window: float = 0.0  # the mean of the one before, if there was one
    limited: int = 0  # samples in a row
    error_at_limit: float = 0.0
    learns_each_sample: bool = True

    @property
    def window(self) -> float:
        """The time in which a working loop makes clear progress."""
        return 2 * (self.time_scale + self.loop_time)


class Supervisor:
    """Keeps the record, probes the plant, and notices an error that lasts."""

    def __init__(
        self,
        p: int,
        n_tracked: int,
        limits: tuple[Array, Array],
        u0: Array,
        probe: Array,
        least: int,
    ) -> None:
        m, self._p, self._limits, self._probe, self._least = len(u0), p, limits, probe, least
        self.longest = max(min(_LONGEST_RECORD, _RECORD_ENTRIES // (p + m)), 4 * least)
        self.record = np.tile(np.r_[np.zeros(p), u0], (self.longest + MOST_DELAY + 2, 1))
        self.outputs, self.inputs = self.record[:, :p], self.record[:, p:]
        self.rest_input, self.reach = u0.copy(), np.eye(n_tracked)
        # For each input: the probe's middle, its present level, when that ends, and its area then.
        self._signal, self._watched = (
            np.zeros((4, m)),
            np.zeros((len(_WATCHED + _AIMED), n_tracked)),
        )
        self._signal[0] = u0
        self.steps, self._errors = self._watched[3], np.zeros(2)
        self.lags, self.aim = self._watched[-2:]
        self.progress = Progress(next_review=least, least_probing=least)
        matrix, given = array_type(float, 2), array_type(float, 1, "A", readonly=True)
        arguments = matrix, matrix, array_type(np.int64, 1), given, given, array_type(float, 1)
        self._compare = compiled(_compare, *arguments, types.float64, types.float64, types.boolean)

    def recent(self, now: int, length: int) -> tuple[Array, Array]:
        """Return the last outputs up to this sample's, and the inputs from long before them."""
        length = min(length, now + 1, self.longest)
        rows = np.arange(now + 1 - length - min(length, MOST_DELAY), now + 1) % len(self.record)
        return self.outputs[rows[-length:]], self.inputs[rows]

    @property
    def probe_size(self) -> Array:
        """How far the probe now moves each input."""
        low, high = self._limits
        return np.minimum(self._probe * self.progress.probe_growth, (high - low) / 2)

    def probe(self, now: int) -> None:
        """Record the probe's input: up and down at random, for longer as time goes on."""
        progress, (middle, level, ends, area) = self.progress, self._signal
        if now >= min(ends.tolist()):
            (low, high), size = self._limits, self.probe_size
            most = 2 * progress.window if progress.is_proven else self.longest // 2
            longest = 2 + _LONGEST_HOLD * min(now - progress.probing_since, most)
            heights, holds = np.random.default_rng(now).random((2, len(level)))
            # Each step undoes the area of those before, so that an integrator does not wander off.
            step, is_due = np.where(area > 0, -size, size) * (1 - 0.3 * heights), now >= ends
            hold = 1 + np.floor(np.abs(area / step) + holds * longest / 2 + holds)
            wanted = (middle.clip(low + size, high - size) + step).clip(low, high)
            self._signal[1:, is_due] = np.array([wanted, now + hold, area + hold * step])[:, is_due]
        self.inputs[now % len(self.record)] = level

    def probe_harder(self) -> bool:
        """Enlarge the probe, and tell whether it had already been as large as it may be."""
        progress, before = self.progress, self.probe_size
        is_bounded = np.isfinite(self._limits[1] - self._limits[0]).all()
        most = 1e9 if is_bounded else _LARGEST_PROBE
        progress.probe_growth = min(progress.probe_growth * _PROBE_GROWTH, most)
        return bool((self.probe_size == before).all())

    def start_probing(self, now: int) -> None:
        """Give up the model. If it never worked, the test is longer and the next loop slower."""
        progress = self.progress
        if progress.is_proven or progress.status == "limited":
            progress.least_probing, progress.probe_growth = self._least, 1.0
        else:
            progress.least_probing = min(2 * progress.least_probing, self.longest // 2)
            progress.caution = min(1.5 * progress.caution, _MOST_CAUTION)
        progress.tested, is_test = progress.status, progress.status == "limited"
        self._signal[0] = self.inputs[(now - 1) % len(self.record)] if is_test else self.rest_input
        self._signal[2:] = 0.0
        progress.start = progress.probing_since = now
        progress.status, progress.next_review = "probing", now + progress.least_probing

    def plan_review(self, now: int) -> None:
        """Set the time of the next look at the record."""
        length = min(now - self.progress.start, self.longest)
        self.progress.next_review = now + math.ceil((_REVIEW_GROWTH - 1) * length)

    def expect(self, noise: Array, tracked: Array) -> None:
        """Take the deviation of the outputs' noise."""
        self._watched[4] = noise[tracked]

    def trust(self, now: int, movement: Array) -> None:
        """Begin to watch a new model, from a record in which the outputs moved this much."""
        progress = self.progress
        if progress.status == "probing":
            progress.least_probing = max(now - progress.probing_since, self._least)
            progress.lasting_windows = progress.limited = 0
            progress.is_proven = False
            self._close_windows()
        self._watched[5] = movement
        progress.status, progress.is_doubted, progress.calm = "approaching", False, 0

    def surprise(self, now: int) -> None:
        """Note a forecast that failed. If the model had worked, the plant has just changed."""
        progress = self.progress
        if progress.is_proven and now - progress.last_surprise > 2 * progress.time_scale:
            progress.start = now
            progress.next_review = now + max(self._least, int(progress.time_scale / 2))
        progress.last_surprise, progress.is_doubted = now, True

    def compare(self, now: int, y: Array, reference: Array, tracked: Array) -> None:
        """Take in the outputs' error, and set the `aim`: the reference, led by the loop's lag."""
        progress = self.progress
        rates = 4 / progress.time_scale, 1 / (progress.time_scale + progress.loop_time)
        given = self._watched, self.reach, tracked, y, reference, self._errors
        self._compare(*given, *rates, not (now and progress.n_designs))

    @property
    def has_strayed(self) -> bool:
        """Whether the outputs are far beyond any move that was asked for or seen."""
        return self._errors.item(0) > (0.7 / _SHARE_TOLERANCE) ** 2

    def watch(self, now: int, is_limited: bool) -> bool:
        """Set the status after a sample under feedback, and tell whether to probe again."""
        progress, (error, excess) = self.progress, self._errors.tolist()
        window = progress.window
        progress.limited = progress.limited + 1 if is_limited else 0
        if not excess:
            progress.lasting_windows = 0
        if progress.limited > window:  # no move of the reference excuses this
            excess = error
        progress.calm = progress.calm + 1 if excess <= 1 else 0
        if progress.calm > window / 2:
            progress.is_proven, progress.warned, progress.lasting_windows = True, "", 0
            progress.retest, progress.tested = _FIRST_RETEST, ""
            self._close_windows()
        is_surprised = now - progress.last_surprise < progress.time_scale
        if error <= 1 or not progress.lasting_windows:
            moving = "recovering" if is_surprised else "approaching"
            progress.status = "settled" if error <= 1 else moving
            if error <= 1 and progress.calm > window / 2 and not now % 16:
                self.rest_input[:] = self.inputs[now % len(self.record)]
        else:
            progress.status = "limited" if is_limited else "lost"
        if progress.limited == 1:
            progress.error_at_limit = error
        # All the effort there is, and it gets worse in a way that the model did not foresee.
        is_worse = progress.is_doubted and error > max(2 * progress.error_at_limit, 1)
        if progress.limited > progress.time_scale and is_worse and excess > 1:
            return True
        if progress.window_length or excess > 1:
            progress.window_length += 1
            progress.window_error += error
            progress.window_excess += excess
        return progress.window_length > window and self._ends_badly(now)

    def _ends_badly(self, now: int) -> bool:
        progress = self.progress
        power, before = progress.window_error / progress.window_length, progress.last_window
        is_excused = progress.window_excess <= progress.window_length
        is_surprised = now - progress.last_surprise < progress.window_length
        is_stuck = progress.limited > progress.window_length / 2
        self._close_windows()
        if is_excused:
            progress.lasting_windows = 0
            return False
        progress.last_window = power
        if not before or power < before * (_PROGRESS_IN_DOUBT if is_surprised else _PROGRESS):
            progress.lasting_windows *= power > before / 4
            return False
        progress.lasting_windows += 1
        progress.status = "limited" if is_stuck else "lost"
        if progress.lasting_windows >= progress.retest:
            progress.retest *= 2
            return True
        return progress.tested != progress.status or (is_stuck and is_surprised)

    def _close_windows(self) -> None:
        progress = self.progress
        progress.window_length = 0
        progress.window_error = progress.window_excess = progress.last_window = 0.0

    def memory(self) -> Memory:
        """Return views of the state, other than `progress`."""
        own = {"record": self.record, "rest_input": self.rest_input, "probe": self._signal}
        return (
            own | {"reach": self.reach} | dict(zip(_WATCHED + _AIMED, self._watched, strict=True))
        )


def _compare(
    watched: Array,
    reach: Array,
    tracked: Array,
    y: Array,
    reference: Array,
    errors: Array,
    rate: float,
    fading: float,
    is_first: bool,
) -> None:
    """Find the worst squared error, in tolerances: of late, and beyond the lag that is due."""
    last, allowance, power, step, noise, movement, mean, slope, bend, lag, aim = watched
    errors[0] = errors[1] = 0.0
    for i in range(len(reference)):
        error = 0.0
        for k in range(len(reference)):
            error += reach[i, k] * (reference[k] - y[tracked[k]])
        rise = 0.0 if is_first else reference[i] - last[i]
        move, turn = abs(rise), abs(rise - slope[i])
        # Only a slope that lasts through the lag is led, so neither a step nor noise is.
        steady = min(move, abs(slope[i])) * (rise * slope[i] > 0)
        trust = steady**2 / (steady**2 + (2 * lag[i] * max(turn, bend[i])) ** 2 + 1e-300)
        aim[i], slope[i], bend[i] = reference[i] + trust * lag[i] * rise, rise, turn
        last[i], allowance[i] = reference[i], (1 - fading) * allowance[i] + move
        if is_first or move > step[i] / 2:  # so one wild sample or reference is not remembered
            step[i], allowance[i], power[i], mean[i] = 0.0, abs(error), error**2, error
        step[i] = max(step[i], min(allowance[i], abs(error)))
        power[i] += rate * (error**2 - power[i])
        mean[i] += rate * (error - mean[i])
        share = _SHARE_TOLERANCE * max(step[i], movement[i]) + 1e-100
        tolerance = _NOISE_TOLERANCE * noise[i] + share
        errors[0] = max(errors[0], power[i] / tolerance**2, (error / tolerance) ** 2 / 9)
        # The mean shows an offset that the noise of single samples would hide.
        offset = mean[i] / (2 * (_NOISE_TOLERANCE * noise[i] * math.sqrt(rate / 2) + share))
        errors[0] = max(errors[0], offset**2)
        errors[1] = max(
            errors[1], (max(math.sqrt(power[i]) - 1.1 * allowance[i], 0) / tolerance) ** 2
        )
