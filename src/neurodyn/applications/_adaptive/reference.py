"""The outputs against their reference: the error in tolerances, and a lead on ramps."""

import math

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory

# An error counts beyond this many deviations of the noise, and this share of the outputs' moves.
_NOISE_TOLERANCE, SHARE_TOLERANCE = 2.0, 0.01
_GIVEN = "noise", "movement", "lag"
_FOLLOWED = "aim", "step", "slope", "reference", "bend", "allowance", "power", "mean"


class Comparison:
    """Follows the error of each tracked output.

    Attributes
    ----------
    noise, movement, lag : array
        The deviations of the model's errors and of the probed outputs, and the loop's mean delay.
    aim : array
        The reference, led by that delay if it has a steady slope.
    step, slope : array
        The size of its last large move, and its change in this sample.
    """

    def __init__(self, tracked: Array) -> None:
        self._tracked, self._levels = tracked, np.zeros((len(_GIVEN + _FOLLOWED), len(tracked)))
        self.noise, self.movement, self.lag, self.aim, self.step, self.slope = self._levels[:6]
        matrix, vector, number = array_type(float, 2), array_type(float, 1), types.float64
        kinds = (
            matrix,
            array_type(np.int64, 1),
            matrix,
            *[vector] * 4,
            number,
            number,
            types.boolean,
        )
        self._compare = compiled(_compare, *kinds)

    def take(
        self,
        reach: Array,
        y: Array,
        reference: Array,
        usual: Array,
        quantum: Array,
        rate: float,
        fading: float,
        is_first: bool,
    ) -> tuple[float, float]:
        """Return the worst squared error in tolerances: of late, and beyond the lag that is due.

        Only what lies in `reach` counts. It is smoothed at `rate`, and the excuse that a move of
        the reference gives fades at `fading`.
        """
        given = reach, y, reference, usual, quantum, rate, fading, is_first
        return self._compare(self._levels, self._tracked, *given)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_GIVEN + _FOLLOWED, self._levels, strict=True))


def _compare(
    levels: Array,
    tracked: Array,
    reach: Array,
    y: Array,
    reference: Array,
    usual: Array,
    quantum: Array,
    rate: float,
    fading: float,
    is_first: bool,
) -> tuple[float, float]:
    worst = excess = 0.0
    for i in range(len(reference)):
        noise, movement, lag, _, step, slope, last, bend, allowance, power, mean = levels[:, i]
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
        now = (
            reference[i] + trust * lag * rise,
            step,
            rise,
            reference[i],
            turn,
            allowance,
            power,
            mean,
        )
        for row in range(len(now)):
            levels[3 + row, i] = now[row]
        # A fit to a faulty record overstates the noise, so the present errors have to agree.
        noise = min(noise, 2 * math.sqrt(usual[tracked[i]]) + quantum[tracked[i]])
        share = SHARE_TOLERANCE * max(step, movement) + 1e-100
        tolerance = _NOISE_TOLERANCE * noise + share
        # The mean shows an offset that the noise of single samples would hide.
        offset = mean / (2 * (_NOISE_TOLERANCE * noise * math.sqrt(rate / 2) + share))
        worst = max(worst, power / tolerance**2, (error / tolerance) ** 2 / 9, offset**2)
        excess = max(excess, (max(math.sqrt(power) - 1.1 * allowance, 0.0) / tolerance) ** 2)
    return worst, excess
