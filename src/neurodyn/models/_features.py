"""What the models that weigh a set of features have in common."""

from typing import ClassVar

import numpy as np

from neurodyn._checks import Array
from neurodyn._jit import kernel
from neurodyn._memory import check_fits
from neurodyn._simd import copy, dot
from neurodyn.online.contracts import Model
from neurodyn.online.scaling import Scaling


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


def zero_weights(count: int) -> Array:
    """Return start weights of zero, or refuse a model too large to learn."""
    check_fits(64.0 * count, f"A model of {count:,} weights", "Use a smaller one.")
    return np.zeros(count)
