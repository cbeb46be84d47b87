"""Made-up samples that steady a linear model in the directions that the loop does not stir.

Least squares explains a drifting plant by huge changes along such directions, sees unstable modes
there, and asks for gains that make the loop burst. So each real sample is followed by one that
differs in a single entry, with nearly the model's own answer. That resists changes of the weights,
and lets modes that never move fade. Both effects vanish with the errors of an exact model.
"""

import math
from typing import Any

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import array_type, compiled, types

_MEAN, _VARIANCE = range(2)
# In samples for each weight. Fading starts first, so that no wild early weight is held on to.
_FADING_FROM, _HOLDING_FROM = 8, 30
# As shares of an entry's variance, and as multiples of the squared error below that.
_MOST_HOLDING, _HOLDING_PER_ERROR = 0.1, 1e8
_MOST_FADING, _FADING_PER_ERROR = 1e-3, 100.0


class Inertia:
    """The recent spread of each entry of the point, and room for a made-up sample."""

    def __init__(self, width: int, n_outputs: int, memory: int) -> None:
        self.spread, self._rate = np.zeros((2, width)), 1.0 / memory
        self.point, self.change = np.zeros(width), np.zeros(n_outputs)
        given, vector = array_type(float, 1, "A", readonly=True), array_type(float, 1)
        self._invent: Any = compiled(
            _invent, array_type(float, 2), vector, vector, given, given, given, types.int64,
            types.float64,
        )  # fmt: skip

    def invent(self, point: Array, error: Array, weights: Array, count: int) -> bool:
        """Take in a sample, after `count` in all, and say if `point` and `change` are one more."""
        made = self.point, self.change
        return self._invent(self.spread, *made, point, error, weights, count, self._rate)


def _invent(
    spread: Array, made: Array, change: Array, point: Array, error: Array, weights: Array,
    count: int, rate: float,
) -> bool:  # fmt: skip
    width, n_outputs, rate = len(point), len(change), max(rate, 1.0 / count)
    for j in range(width):
        spread[_MEAN, j] += rate * (point[j] - spread[_MEAN, j])
        spread[_VARIANCE, j] += rate * ((point[j] - spread[_MEAN, j]) ** 2 - spread[_VARIANCE, j])
        made[j] = point[j]
    if count <= _FADING_FROM * (width + 1):
        return False
    turn = count // 2
    j, misfit = turn % width, 0.0
    for i in range(n_outputs):
        misfit = max(misfit, error[i] ** 2 / (spread[_VARIANCE, i] + 1e-300))
    holding = fading = 0.0
    if j < n_outputs:
        fading = min(_FADING_PER_ERROR * error[j] ** 2, _MOST_FADING * spread[_VARIANCE, j])
    if count > _HOLDING_FROM * (width + 1):
        holding = min(_HOLDING_PER_ERROR * misfit, _MOST_HOLDING) * spread[_VARIANCE, j]
    # Alternating signs keep the move from telling anything about the point itself.
    move = math.sqrt(width * (holding + fading)) * (1 - turn // width % 2 * 2)
    made[j] += move
    lost = move * fading / (holding + fading + 1e-300)
    for i in range(n_outputs):
        row = weights[i * (width + 1) : (i + 1) * (width + 1)]
        change[i] = row[width] - lost * (row[j] + (i == j))
        for k in range(width):
            change[i] += row[k] * made[k]
    return True
