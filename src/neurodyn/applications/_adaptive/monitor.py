"""What the forecast's errors show: a bias, the noise, and surprises."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn.applications._screen import FAR, RESOLUTION, Screen

# Verdicts beside the screen's. An error is SURPRISING if it is far beyond the noise, and has MISSED
# if it is half of the change.
SURPRISING, MISSED = 16, 32
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH, _ERROR_RATE = 0.01, 0.1


class Monitor(Screen):
    """Screens each sample, and is a dead zone on the errors of those that pass.

    A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
    noise, and the loop would then burst. So samples count only while they are surprising; a slow
    `bias` removes any steady error that is left.
    """

    _ROWS = *Screen._ROWS, "smoothed", "error_power", "noise_power", "least_noise"

    def __init__(self, n_outputs: int) -> None:
        super().__init__(n_outputs)
        self.error_power = self._levels[-3]
        arrays = array_type(float, 2), array_type(float, 1), array_type(float, 1)
        self._judge = compiled(_judge, *arrays, types.float64, types.float64)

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


def _judge(levels: Array, change: Array, error: Array, share: float, rate: float) -> int:
    (bias, smoothed, error_power, noise_power, least_noise), largest = levels[-5:], levels[7]
    verdict, unforeseen = 0, 0.0
    for i in range(len(error)):
        miss, noise = error[i] - bias[i], noise_power[i] + (RESOLUTION * largest[i]) ** 2
        bias[i] += rate * miss
        smoothed[i] += share * (miss - smoothed[i])
        verdict |= SURPRISING * (smoothed[i] ** 2 > FAR * noise)
        unforeseen += miss**2 - 9 * noise * (2 - share) / share - change[i] ** 2 / 4
        error_power[i] += _ERROR_RATE * share * (smoothed[i] ** 2 - error_power[i])
        noise = min((1 + _NOISE_GROWTH * share) * noise, error_power[i])
        noise_power[i] = max(noise, least_noise[i])
    return verdict | MISSED * (unforeseen > 0)
