"""The outputs against their reference: the error in tolerances, and a lead on ramps."""

import functools
import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory

# An error counts beyond this many deviations of the noise, and this share of the outputs' moves.
_NOISE_TOLERANCE, SHARE_TOLERANCE = 2.0, 0.01
_ROWS = "aim", "step", "slope", "reference", "bend", "allowance", "power", "mean", "lag"


class Comparison:
    """Follows the error of each tracked output, by the live `noise` and `spread` of all outputs.

    Attributes
    ----------
    aim, lag : array
        The reference, led by the loop's mean delay if it has a steady slope, and that delay.
    step, slope : array
        The size of its last large move, and its change in this sample.
    take : callable
        `_compare`, from its argument `reach` on.
    """

    def __init__(self, tracked: Array, noise: Array, spread: Array) -> None:
        self._levels = np.zeros((len(_ROWS), len(tracked)))
        self.aim, self.step, self.slope, *_, self.lag = self._levels
        matrix, vector, number = array_type(float, 2), array_type(float, 1), types.float64
        kinds = matrix, array_type(np.int64, 1), vector, vector, matrix, vector, vector
        compare = compiled(_compare, *kinds, number, number, types.boolean)
        self.take = functools.partial(compare, self._levels, tracked, noise, spread)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_ROWS, self._levels, strict=True))


def _compare(
    levels: Array,
    tracked: Array,
    noises: Array,
    spreads: Array,
    reach: Array,
    y: Array,
    reference: Array,
    rate: float,
    fading: float,
    is_first: bool,
) -> tuple[float, float, int]:
    """Return the worst squared error in tolerances: of late, and beyond the lag that is due.

    The third result is that output's number from 1, with the sign of its mean error.
    Only what lies in `reach` counts. It is smoothed at `rate`, and the excuse that a move of the
    reference gives fades at `fading`.
    """
    worst, excess, side = 0.0, 0.0, 0
    for i in range(len(reference)):
        _, step, slope, last, bend, allowance, power, mean, lag = levels[:, i]
        error = 0.0
        for k in range(len(reference)):
            error += reach[i, k] * (reference[k] - y[tracked[k]])
        rise = 0.0 if is_first else reference[i] - last
        move, turn = abs(rise), abs(rise - slope)
        # Only a slope that lasts through the lag is led, so neither a step nor noise is.
        steady = min(move, abs(slope)) * (rise * slope > 0)
        trust = steady**2 / (steady**2 + (2 * lag * max(turn, bend)) ** 2 + 1e-300)
        allowance = (1 - fading) * allowance + move
        if is_first or move > step / 2:  # so one wild sample or reference is not remembered
            allowance = abs(error) if is_first else min(allowance, abs(error))
            step, power, mean = 0.0, error**2, error
        step = max(step, min(allowance, abs(error)))
        power, mean = power + rate * (error**2 - power), mean + rate * (error - mean)
        aim = reference[i] + trust * lag * rise
        now = aim, step, rise, reference[i], turn, allowance, power, mean
        for row in range(len(now)):
            levels[row, i] = now[row]
        noise = _NOISE_TOLERANCE * noises[tracked[i]]
        share = SHARE_TOLERANCE * max(step, spreads[tracked[i]]) + 1e-100
        # The mean shows an offset that the noise of single samples would hide.
        tolerance, offset = noise + share, mean / (2 * (noise * math.sqrt(rate / 2) + share))
        own = max(power / tolerance**2, (error / tolerance) ** 2 / 9, offset**2)
        if own > worst:
            worst = own
            side = i + 1 if mean > 0 else -1 - i
        excess = max(excess, (max(math.sqrt(power) - 1.1 * allowance, 0.0) / tolerance) ** 2)
    return worst, excess, side
