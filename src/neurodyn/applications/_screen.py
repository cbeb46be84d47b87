"""Faults of a sensor: glitches, error codes and readings that freeze."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory

# The verdicts, as bits. A wild sample is HELD back, and the next may show that it was LASTING, or
# an error code on which the sensor is STUCK.
HELD, LASTING, STUCK, FROZEN = 1, 2, 4, 8
FAR = 50.0  # as a ratio of powers
RESOLUTION = 1e-7  # of an output's size; below it, even exact data count as noise
_LASTING_SHARE = 0.25  # of a wild error: if the next sample has as much, it was no glitch
_OVERDUE_TURNS = 7.0  # a reading has frozen once its noise would have turned it about this often
# A wild reading is an error code if it repeats in spite of noise, or lies this many spreads away.
_CODE_SIZE, _LONGEST_CODE = 100.0, 20
_RATE = 0.05
_GIVEN = "quantum", "spread", "deviation"
_FOUND = "outlier", "last_outlier", "noise", "usual", "largest", "rise", "turns", "overdue"


class Screen:
    """Judges each reading by its forecast's error, less a `bias`, and by the readings before.

    Attributes
    ----------
    quantum, spread : array
        The step of a coarse sensor, or zero, and the outputs' usual size.
    outlier, last_outlier : array
        How far this sample, and the one before, lie from the forecast that stands in for them.
    noise, usual : array
        The deviation of the noise, and the recent power of the errors.
    """

    _ROWS: tuple[str, ...] = *_GIVEN, *_FOUND, "reading", "age", "bias"

    def __init__(self, n_outputs: int) -> None:
        self._levels = levels = np.zeros((len(self._ROWS), n_outputs))
        self.quantum, self.spread, _, self.outlier, self.last_outlier = levels[:5]
        self.noise, self.usual, self._overdue, self.bias = (levels[k] for k in (5, 6, 10, 13))
        vector = array_type(float, 1)
        self._screen = compiled(_screen, array_type(float, 2), vector, vector, types.boolean)

    def screen(self, y: Array, error: Array, is_wary: bool) -> int:
        """Return the verdict on these outputs, which are held back only by a wary screen."""
        return self._screen(self._levels, y, error, is_wary)

    @property
    def is_faulty(self) -> Array:
        """Whether each output's last reading was held back or frozen."""
        return (self.outlier != 0) | (self._overdue > _OVERDUE_TURNS)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(self._ROWS, self._levels, strict=True))


def _screen(levels: Array, y: Array, error: Array, is_wary: bool) -> int:
    verdict = 0
    for i in range(len(y)):
        if math.isnan(error[i]):
            continue
        quantum, spread, deviation, held, _, _, usual, largest = levels[:8, i]
        rise, turns, overdue, reading, age, bias = levels[8:14, i]
        step, miss, resolution = y[i] - reading, error[i] - bias, (RESOLUTION * largest) ** 2
        overdue = 0.0 if step else overdue + turns
        turns += _RATE * ((step * rise < -resolution) - turns)
        is_frozen, lasts = overdue > _OVERDUE_TURNS, miss * held > _LASTING_SHARE * held**2
        is_odd = age < _LONGEST_CODE and (overdue > _RATE or abs(held) > _CODE_SIZE * spread)
        is_wild = miss**2 > FAR * (usual + quantum**2 / 4 + resolution)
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
