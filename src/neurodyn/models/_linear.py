"""Linear regression, the FIR filter, and what all models that weigh features have in common."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count, as_flag, check_field
from neurodyn._memory import check_fits
from neurodyn._native.jit import kernel
from neurodyn._native.vectors import copy, copy_after, dot
from neurodyn._state import Memory
from neurodyn.online import Model, Scaling

_LEAST_SLACK = 256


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


class _InUsersUnits(Model):
    linear: ClassVar[bool] = True
    separable: ClassVar[bool] = True
    shares_features: ClassVar[bool] = True
    allows_complex: ClassVar[bool] = True

    def weight_spread(self) -> None:
        """Return None: the size of the weights depends on the units of the data."""


@dataclasses.dataclass(frozen=True)
class Linear(_InUsersUnits):
    """Linear regression, ``y = w @ x + b``, with no conjugation if complex.

    The weights are those of the inputs and then the bias, for one output after another.

    Examples
    --------
    >>> import neurodyn as nd
    >>> nd.Learner(Linear(2, bias=True), weights=[1, 2, 3]).predict([10, 100])
    213.0
    """

    n_inputs: int
    _: dataclasses.KW_ONLY
    bias: bool = False
    n_outputs: int = 1
    regression: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_field(self, "bias", as_flag)
        check_field(self, "n_inputs", as_count, at_least=0 if self.bias else 1)
        check_field(self, "n_outputs", as_count)

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * (self.n_inputs + self.bias))

    def start(self, dtype: Any) -> Any:
        """Return the kernel."""
        return _Regression(self.bias)


class _Regression(NamedTuple):
    bias: bool

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        copy(jacobian[0], x, len(x))
        if self.bias:
            jacobian[0, len(x)] = 1.0
        weigh_features(weights, outputs, jacobian)

    def respond(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> bool:
        for output in range(len(outputs)):
            own = weights[output * jacobian.shape[1] :]
            outputs[output] = dot(own, x, len(x)) + (own[len(x)] if self.bias else 0.0)
        return True


@dataclasses.dataclass(frozen=True)
class FIR(_InUsersUnits):
    """A filter with its own delay line, ``y[k] = sum(w[i] * x[k - i])``, starting from silence.

    The weights are the impulse response in the order of `numpy.convolve`, with no conjugation if
    complex. With several channels, reshape them to ``(n_outputs, n_inputs, n_taps)``.

    Examples
    --------
    >>> import neurodyn as nd
    >>> learner = nd.Learner(FIR(2), weights=[1.0, 0.5])
    >>> learner.run([2, 0, 0], [np.nan] * 3)
    array([2., 1., 0.])
    """

    n_taps: int
    _: dataclasses.KW_ONLY
    n_inputs: int = 1
    n_outputs: int = 1

    def __post_init__(self) -> None:
        for name in ("n_taps", "n_inputs", "n_outputs"):
            check_field(self, name, as_count)

    def initial_weights(self) -> Array:
        """Return zeros."""
        return zero_weights(self.n_outputs * self.n_inputs * self.n_taps)

    def start(self, dtype: Any) -> Any:
        """Return a kernel with a silent delay line."""
        slack = max(self.n_taps, _LEAST_SLACK)
        lines = np.zeros((self.n_inputs, slack + self.n_taps), dtype)
        return _DelayLine(self.n_taps, lines, np.array([slack]))


class _DelayLine(NamedTuple):
    """A window that slides down a longer line, so that samples are seldom moved."""

    n_taps: int
    lines: Array
    position: Array  # of the slot for the next input; the past lies above it

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        position, features = self.position[0], jacobian[0]
        for channel in range(len(x)):
            line = self.lines[channel]
            copy_after(features[channel * self.n_taps :], x[channel], line[position:], self.n_taps)
            line[position] = x[channel]
        weigh_features(weights, outputs, jacobian)

    def advance(self, x: Array, targets: Array, outputs: Array) -> None:
        if self.position[0] == 0:
            self.position[0] = top = self.lines.shape[1] - self.n_taps
            for channel in range(len(x)):
                copy(self.lines[channel, top:], self.lines[channel], self.n_taps)
        self.position[0] -= 1

    def memory(self) -> Memory:
        return {"past_inputs": self.lines[:, self.position[0] + 1 :][:, : self.n_taps - 1]}
