"""What the models that weigh a set of features have in common."""

from typing import ClassVar

import numpy as np

from neurodyn._checks import Array
from neurodyn._memory import check_fits
from neurodyn._native.jit import kernel
from neurodyn._native.lanes import Lanes, lanes_at, panel_at, short_loop
from neurodyn._native.tiles import fill_row
from neurodyn._native.vectors import copy, dot
from neurodyn.online import Model, Scaling


class OnUnitBox(Model):
    """A model of inputs in [-1, 1], with its own weights for each output."""

    linear: ClassVar[bool] = True
    separable: ClassVar[bool] = True
    scaled: ClassVar[bool] = True

    def input_limit(self) -> float:
        """Return 1."""
        return 1.0

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Return the scaling that puts these inputs inside the box."""
        return Scaling.spanning(xs, ys)


@kernel
def weigh_features(weights: Array, outputs: Array, jacobian: Array) -> None:
    """Finish the evaluation of a separable linear model whose features fill the first row."""
    features, width = jacobian[0], jacobian.shape[1]
    outputs[0] = dot(features, weights, width)
    for output in range(1, len(outputs)):
        copy(jacobian[output], features, width)
        outputs[output] = dot(features, weights[output * width :], width)


@kernel
def weigh_tile(weights: Array, bias: bool, xs: Array, outputs: Array) -> None:
    """Give each output its own weighted sum of a tile of inputs, and perhaps a bias."""
    for output in range(0, len(outputs), 2):  # two share each load
        other = min(output + 1, len(outputs) - 1)
        row, other_row = weights[output * (len(xs) + bias) :], weights[other * (len(xs) + bias) :]
        fill_row(outputs, output, row[len(xs)] if bias else 0.0)
        fill_row(outputs, other, other_row[len(xs)] if bias else 0.0)
        a, b = outputs[panel_at(output, 0)], outputs[panel_at(other, 0)]
        for i in range(len(xs)):
            short_loop()
            a += row[i] * xs[panel_at(i, 0)]
            b += other_row[i] * xs[panel_at(i, 0)]
        outputs[panel_at(output, 0)], outputs[panel_at(other, 0)] = a, b


@kernel
def add_feature(outputs: Array, lane: int, feature: Lanes, weights: Array, width: int) -> None:
    """Add a feature to some samples of a tile; each output's weight lies `width` after the last."""
    for output in range(len(outputs)):
        short_loop()
        outputs[lanes_at(output, lane)] += weights[np.uint64(output * width)] * feature


def zero_weights(count: int) -> Array:
    """Return start weights of zero, or refuse a model too large to learn."""
    check_fits(64.0 * count, f"A model of {count:,} weights", "Use a smaller one.")
    return np.zeros(count)
