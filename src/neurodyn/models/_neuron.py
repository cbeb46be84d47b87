"""The nonlinear neuron: a weighted sum through a saturating function."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_choice, as_count, as_flag, as_real, check_field
from neurodyn._native.vectors import dot
from neurodyn.models._linear import zero_weights
from neurodyn.online import Model, Scaling

# Each activation is middle + radius * tanh(rate * v).
_ACTIVATIONS = {"tanh": (0.0, 1.0, 1.0), "logistic": (0.5, 0.5, 0.5)}
_USED_RANGE = 0.8
_OVERSHOOT = 1.1  # noise may carry targets a little past the activation's range


@dataclasses.dataclass(frozen=True)
class Neuron(Model):
    """One neuron for each output, ``y = activation(gain * (w @ x + b))``.

    The weights are those of the inputs and then the bias. A learner leaves inputs of about unit
    size, and targets within the range of the activation, as they are; others it scales.

    Parameters
    ----------
    activation : {"tanh", "logistic"}

    Examples
    --------
    >>> import neurodyn as nd
    >>> nd.Learner(Neuron(1, activation="logistic"), weights=[1.0, -2.0]).predict(2.0)
    0.5
    """

    n_inputs: int
    _: dataclasses.KW_ONLY
    activation: str = "tanh"
    gain: float = 1.0
    bias: bool = True
    n_outputs: int = 1
    separable: ClassVar[bool] = True
    scaled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_field(self, "n_inputs", as_count)
        check_field(self, "activation", as_choice, _ACTIVATIONS)
        check_field(self, "gain", as_real, above=0)
        check_field(self, "bias", as_flag)
        check_field(self, "n_outputs", as_count)

    @property
    def slope(self) -> float:
        """The largest slope of the output against ``w @ x``, as `step_size_bound` wants it."""
        _, radius, rate = _ACTIVATIONS[self.activation]
        return self.gain * radius * rate

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * (self.n_inputs + self.bias))

    def target_limit(self) -> float:
        """Return a little more than the largest output."""
        return _OVERSHOOT

    def choose_scaling(self, xs: Array, ys: Array) -> Scaling:
        """Scale only the channels that need it, so that the weights usually keep their meaning."""
        middle, radius, _ = _ACTIVATIONS[self.activation]
        standard = Scaling.standardizing(xs, ys)
        size = np.hypot(standard.x_offset, standard.x_scale)
        keep = (standard.x_scale > 0.1) & (size < 3)
        x_offset = np.where(keep | (not self.bias), 0.0, standard.x_offset)
        x_scale = np.where(keep, 1.0, standard.x_scale if self.bias else size)
        low, high = np.nan_to_num([np.fmin.reduce(ys), np.fmax.reduce(ys)])
        reach = np.maximum(high - middle, middle - low)
        keep = (reach < _OVERSHOOT * radius) & (high - low > 0.1 * radius)
        y_scale = (high - low) / (2 * _USED_RANGE * radius)
        y_offset = (low + high) / 2 - middle * y_scale
        return Scaling(x_offset, x_scale, np.where(keep, 0, y_offset), np.where(keep, 1, y_scale))

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        middle, radius, rate = _ACTIVATIONS[self.activation]
        return _Neurons(middle, radius, rate * self.gain, self.bias)


class _Neurons(NamedTuple):
    middle: float
    radius: float
    rate: float
    bias: bool

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        n_inputs = len(x)
        for output in range(len(outputs)):
            own, gradient = weights[output * jacobian.shape[1] :], jacobian[output]
            total = dot(own, x, n_inputs) + (own[n_inputs] if self.bias else 0.0)
            level = math.tanh(self.rate * total)
            slope = self.radius * self.rate * (1 - level * level)
            outputs[output] = self.middle + self.radius * level
            for i in range(n_inputs):
                gradient[i] = slope * x[i]
            if self.bias:
                gradient[n_inputs] = slope
