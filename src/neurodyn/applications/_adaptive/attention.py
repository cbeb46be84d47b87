"""Deciding which samples are worth learning.

A loop at rest shows only noise. Learning from it would replace a good model with a fit to that
noise, and the loop would then burst. So samples count only while the outputs move, or the model
errs, by far more than the noise; a slow offset removes any steady error that is left.
"""

from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, type_of

_OFFSET, _ERROR_POWER, _NOISE_POWER, _MEAN, _LARGEST = range(5)
# Thresholds, as ratios to the power of the noise.
_MOVING, _SURPRISING = 100.0, 50.0
# The noise level follows the errors down at once, but up slowly, so a bad model is not excused.
_NOISE_GROWTH = 1.01
_ERROR_RATE, _MEAN_RATE, _OFFSET_RATE = 0.1, 0.05, 0.03
_RESOLUTION = 1e-7  # of the largest output; below it, even exact data count as being at rest


class Attention:
    """Running levels of each output and of the model's errors."""

    def __init__(self, n_outputs: int) -> None:
        self.levels = np.zeros((5, n_outputs))
        self.offset, self.error_power = self.levels[_OFFSET], self.levels[_ERROR_POWER]
        vector, flag = array_type(float, 1, "A", readonly=True), type_of(True)
        self._watch: Any = compiled(_watch, array_type(float, 2), vector, vector, flag, flag)

    def watch(self, y: Array, error: Array, *, young: bool, adapting: bool) -> bool:
        """Take in an output and the error of its forecast, and say whether to learn from them."""
        return self._watch(self.levels, y, error, young, adapting)

    def assume(self, errors: Array) -> None:
        """Take the noise level from the errors on a recording."""
        self.levels[_ERROR_POWER] = self.levels[_NOISE_POWER] = np.mean(errors**2, axis=0)


def _watch(levels: Array, y: Array, error: Array, young: bool, adapting: bool) -> bool:
    informative = young
    for i in range(len(y)):
        power = (error[i] - levels[_OFFSET, i]) ** 2
        levels[_MEAN, i] += _MEAN_RATE * (y[i] - levels[_MEAN, i])
        levels[_LARGEST, i] = max(levels[_LARGEST, i], abs(y[i]))
        noise = levels[_NOISE_POWER, i] + (_RESOLUTION * levels[_LARGEST, i]) ** 2
        if (y[i] - levels[_MEAN, i]) ** 2 > _MOVING * noise or power > _SURPRISING * noise:
            informative = True
        levels[_ERROR_POWER, i] += _ERROR_RATE * (power - levels[_ERROR_POWER, i])
        levels[_NOISE_POWER, i] = min(
            np.inf if young else _NOISE_GROWTH * noise, levels[_ERROR_POWER, i]
        )
    learning = informative and adapting
    for i in range(len(y)):
        if young:  # these errors say nothing of the model that is to come
            levels[_OFFSET, i] = 0.0
        else:  # a model that is learning changes, and its earlier errors soon cease to apply
            rate = _ERROR_RATE if learning else _OFFSET_RATE
            levels[_OFFSET, i] += rate * (error[i] - levels[_OFFSET, i])
    return learning
