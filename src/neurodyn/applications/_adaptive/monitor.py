"""What the forecast's errors show: faults of the sensor, a bias, the noise, and surprises."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory
from neurodyn.applications._adaptive.structure import RESOLUTION

# The verdicts, as bits. A wild sample is HELD back, and the next may show that it was LASTING, or
# an error code on which the sensor is STUCK. An error is SURPRISING if it is far beyond the noise,
# and has MISSED if it is half of the change.
HELD, LASTING, STUCK, FROZEN, SURPRISING, MISSED = 1, 2, 4, 8, 16, 32
_FAR = 50.0  # as a ratio of powers
_LASTING_SHARE = 0.25  # of a wild error: if the next sample has as much, it was no glitch
_OVERDUE_TURNS = 7.0  # a reading has frozen once its noise would have turned it about this often
# A wild reading is an error code if it repeats in spite of noise, or lies this many spreads away.
_CODE_SIZE, _LONGEST_CODE = 100.0, 20
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH, _ERROR_RATE, _RATE = 0.01, 0.1, 0.05
_GIVEN = "quantum", "spread", "deviation"
_SCREENED = "outlier", "last_outlier", "noise", "usual", "largest", "rise", "turns", "overdue"
_JUDGED = "bias", "smoothed", "error_power", "noise_power", "least_noise"
_ROWS = *_GIVEN, *_SCREENED, "reading", "age", *_JUDGED


class Monitor:
    """Screens each sample, and is a dead zone on the errors of those that pass.

    A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
    noise, and the loop would then burst. So samples count only while they are surprising; a slow
    `bias` removes any steady error that is left.

    Attributes
    ----------
    quantum, spread : array
        The step of a coarse sensor, or zero, and the outputs' deviation under probing.
    outlier, last_outlier : array
        How far this sample, and the one before, lie from the forecast that stands in for them.
    noise, usual : array
        The deviation of the noise, and the recent power of the errors.
    """

    def __init__(self, n_outputs: int) -> None:
        self._levels = levels = np.zeros((len(_ROWS), n_outputs))
        self.quantum, self.spread, _, self.outlier, self.last_outlier = levels[:5]
        self.noise, self.usual, self.bias, self.error_power = (levels[k] for k in (5, 6, -5, -3))
        arrays = array_type(float, 2), array_type(float, 1), array_type(float, 1)
        self._screen = compiled(_screen, *arrays, types.boolean)
        self._judge = compiled(_judge, *arrays, types.float64, types.float64)

    def screen(self, y: Array, error: Array, is_wary: bool) -> int:
        """Return the verdict on these outputs, which are held back only by a wary monitor."""
        return self._screen(self._levels, y, error, is_wary)

    def judge(self, change: Array, error: Array, share: float, rate: float) -> int:
        """Return that on an error, which weighs `share` in the smoothed one, `rate` in `bias`."""
        return self._judge(self._levels, change, error, share, rate)

    def assume(self, variance: Array, share: float) -> None:
        """Start again, with errors of this variance."""
        bias, smoothed, error_power, noise_power, least_noise = self._levels[-5:]
        self._levels[2] = np.sqrt(variance)
        bias[:] = smoothed[:] = self.outlier[:] = 0.0
        error_power[:] = noise_power[:] = variance * share / (2 - share)
        least_noise[:] = error_power * (share < 1)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_ROWS, self._levels, strict=True))


def _screen(levels: Array, y: Array, error: Array, is_wary: bool) -> int:
    verdict = 0
    for i in range(len(y)):
        quantum, spread, deviation, held, _, _, usual, largest = levels[:8, i]
        rise, turns, overdue, reading, age, bias = levels[8:14, i]
        step, miss, resolution = y[i] - reading, error[i] - bias, (RESOLUTION * largest) ** 2
        overdue = 0.0 if step else overdue + turns
        turns += _RATE * ((step * rise < -resolution) - turns)
        is_frozen, lasts = overdue > _OVERDUE_TURNS, miss * held > _LASTING_SHARE * held**2
        is_odd = age < _LONGEST_CODE and (overdue > _RATE or abs(held) > _CODE_SIZE * spread)
        is_wild = miss**2 > _FAR * (usual + quantum**2 / 4 + resolution)
        outlier = miss if is_wary and ((is_frozen or is_odd) if lasts else is_wild) else 0.0
        verdict |= FROZEN * is_frozen + (HELD + STUCK * lasts if outlier else LASTING * lasts)
        if not (outlier or is_frozen):
            usual, largest = usual + _RATE * (miss**2 - usual), max(largest, abs(y[i]))
        # A fit to a faulty record overstates the noise, so the present errors have to agree.
        noise, age = min(deviation, 2 * math.sqrt(usual) + quantum), age + 1 if outlier else 0.0
        now = outlier, held, noise, usual, largest, step, turns, overdue, y[i], age
        for row in range(len(now)):
            levels[3 + row, i] = now[row]
    return verdict


def _judge(levels: Array, change: Array, error: Array, share: float, rate: float) -> int:
    (bias, smoothed, error_power, noise_power, least_noise), largest = levels[-5:], levels[7]
    verdict, unforeseen = 0, 0.0
    for i in range(len(error)):
        miss, noise = error[i] - bias[i], noise_power[i] + (RESOLUTION * largest[i]) ** 2
        bias[i] += rate * miss
        smoothed[i] += share * (miss - smoothed[i])
        verdict |= SURPRISING * (smoothed[i] ** 2 > _FAR * noise)
        unforeseen += miss**2 - 9 * noise * (2 - share) / share - change[i] ** 2 / 4
        error_power[i] += _ERROR_RATE * share * (smoothed[i] ** 2 - error_power[i])
        noise = min((1 + _NOISE_GROWTH * share) * noise, error_power[i])
        noise_power[i] = max(noise, least_noise[i])
    return verdict | MISSED * (unforeseen > 0)
