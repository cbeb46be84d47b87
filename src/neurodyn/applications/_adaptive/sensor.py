"""Samples that are not to be believed: glitches, error codes, and a sensor that has frozen."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory
from neurodyn.applications._adaptive.structure import RESOLUTION

# What can be said of a sample, as bits.
HELD, LASTING, STUCK, FROZEN = 1, 2, 4, 8
_WILD = 50.0  # as a ratio to the errors' usual power
_LASTING_SHARE = 0.25  # of a wild error: if the next sample has as much, it was no glitch
_RATE = 0.05
_OVERDUE_TURNS = 7.0  # a reading has frozen once its noise would have turned it about this often
# A wild reading is an error code if it repeats in spite of noise, or lies this many spreads away.
_CODE_SIZE, _LONGEST_CODE = 100.0, 20
_LEVELS = (
    "outlier",
    "last_outlier",
    "usual",
    "largest",
    "reading",
    "rise",
    "turns",
    "overdue",
    "age",
)
_GIVEN = "quantum", "spread"


class Sensor:
    """Holds back a wild sample. The next one tells whether it was a glitch.

    Attributes
    ----------
    outlier, last_outlier : array
        How far this sample, and the one before, lie from the forecast that stands in for them.
    usual : array
        The recent power of the forecast's errors.
    quantum, spread : array
        The step of a coarse sensor, or zero, and the outputs' deviation under probing.
    """

    def __init__(self, n_outputs: int) -> None:
        self._levels = np.zeros((len(_LEVELS + _GIVEN), n_outputs))
        self.outlier, self.last_outlier, self.usual, self.largest = self._levels[:4]
        self.quantum, self.spread = self._levels[-2:]
        kinds = array_type(float, 2), *[array_type(float, 1)] * 3, types.boolean
        self._screen = compiled(_screen, *kinds)

    def screen(self, y: Array, error: Array, bias: Array, is_wary: bool) -> int:
        """Take in the outputs and their forecast's error, and return the verdict on them.

        It is `LASTING` if the last sample was held back wrongly, and `STUCK` on an error code.
        """
        return self._screen(self._levels, y, error, bias, is_wary)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_LEVELS + _GIVEN, self._levels, strict=True))


def _screen(levels: Array, y: Array, error: Array, bias: Array, is_wary: bool) -> int:
    verdict = 0
    for i in range(len(y)):
        held, _, usual, largest, reading, rise, turns, overdue, age, quantum, spread = levels[:, i]
        step, miss, resolution = y[i] - reading, error[i] - bias[i], (RESOLUTION * largest) ** 2
        overdue = 0.0 if step else overdue + turns
        turns += _RATE * ((step * rise < -resolution) - turns)
        is_frozen = overdue > _OVERDUE_TURNS
        lasts = miss * held > _LASTING_SHARE * held**2
        is_odd = age < _LONGEST_CODE and (overdue > _RATE or abs(held) > _CODE_SIZE * spread)
        is_code = lasts and is_wary and (is_frozen or is_odd)
        is_wild = is_wary and miss**2 > _WILD * (usual + quantum**2 / 4 + resolution)
        outlier = miss if is_code or (is_wild and not lasts) else 0.0
        verdict |= HELD * (outlier != 0) + FROZEN * is_frozen
        verdict |= STUCK if is_code else LASTING * lasts
        if not (outlier or is_frozen):
            usual, largest = usual + _RATE * (miss**2 - usual), max(largest, abs(y[i]))
        age = age + 1 if outlier else 0.0
        now = outlier, held, usual, largest, y[i], step, turns, overdue, age
        for row in range(len(now)):
            levels[row, i] = now[row]
    return verdict
