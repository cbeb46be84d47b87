"""What the forecast's errors show: a bias, the noise, and whether there is anything to learn."""

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types
from neurodyn._state import Memory
from neurodyn.applications._adaptive.structure import RESOLUTION

# What can be said of a sample, as bits: it errs by far more than the noise, or by half its change.
SURPRISING, MISSED = 1, 2
_SURPRISING = 50.0  # as a ratio to the power of the noise
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH, _ERROR_RATE = 0.01, 0.1
_LEVELS = "bias", "smoothed", "error_power", "noise_power", "least_noise"


class Monitor:
    """A dead zone on the error of the forecast.

    A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
    noise, and the loop would then burst. So samples count only while the model errs by far more
    than the noise; a slow `bias` removes any steady error that is left.
    """

    def __init__(self, n_outputs: int) -> None:
        self._levels = np.zeros((len(_LEVELS), n_outputs))
        self.bias, _, self.error_power = self._levels[:3]
        arrays = array_type(float, 2), *[array_type(float, 1)] * 3
        self._judge = compiled(_judge, *arrays, types.float64, types.float64)

    def judge(self, change: Array, error: Array, largest: Array, share: float, rate: float) -> int:
        """Take in the outputs' change, its error and their largest size, and return a verdict.

        `share` is the newest error's weight in the smoothed one, and `rate` that in the bias.
        """
        return self._judge(self._levels, change, error, largest, share, rate)

    def assume(self, variance: Array, share: float) -> None:
        """Start again, with errors of this variance."""
        bias, smoothed, error_power, noise_power, least_noise = self._levels
        bias[:] = smoothed[:] = 0.0
        error_power[:] = noise_power[:] = variance * share / (2 - share)
        least_noise[:] = error_power * (share < 1)

    def memory(self) -> Memory:
        """Return views of the state."""
        return dict(zip(_LEVELS, self._levels, strict=True))


def _judge(
    levels: Array, change: Array, error: Array, largest: Array, share: float, rate: float
) -> int:
    bias, smoothed, error_power, noise_power, least_noise = levels
    verdict, unforeseen = 0, 0.0
    for i in range(len(error)):
        miss, noise = error[i] - bias[i], noise_power[i] + (RESOLUTION * largest[i]) ** 2
        bias[i] += rate * miss
        smoothed[i] += share * (miss - smoothed[i])
        verdict |= SURPRISING * (smoothed[i] ** 2 > _SURPRISING * noise)
        unforeseen += miss**2 - 9 * noise * (2 - share) / share - change[i] ** 2 / 4
        error_power[i] += _ERROR_RATE * share * (smoothed[i] ** 2 - error_power[i])
        noise = min((1 + _NOISE_GROWTH * share) * noise, error_power[i])
        noise_power[i] = max(noise, least_noise[i])
    return verdict | MISSED * (unforeseen > 0)
