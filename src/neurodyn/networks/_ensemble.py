"""The mean of several networks' outputs, in which a majority overrules members that run away.

A value that has blown up is left out, and an outlier gives way to the median of the rest. The mean
is NaN where half or more have blown up. The rule looks at one sample only, so that a simulation, a
learner, exported C and python-control can all follow it exactly.
"""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_count
from neurodyn._native.jit import driver, kernel
from neurodyn._native.vectors import add_scaled
from neurodyn.networks._network import Network
from neurodyn.online import Model, advance, evaluate, shift

# In standard deviations of the output: from the members' median, and from the training mean.
OUTLIER = 3.0
BLOWN_UP = 1e6
# A member that has run away is held here, so that the others can go on.
LARGEST_STATE = 1e50


def robust_mean(outputs: Array) -> tuple[Array, bool]:
    """Return the mean over the first axis, and whether any member was overruled."""
    if len(outputs) == 1:
        return outputs[0], False
    mean, values = np.empty(outputs.shape[1:]), np.ascontiguousarray(outputs)
    flat = values.reshape(len(values), mean.size)
    return mean, bool(_means(flat, mean.reshape(-1), np.empty(len(values))))


@driver
def _means(values: Array, means: Array, shares: Array) -> bool:
    overruled = False
    for column in range(len(means)):
        means[column], is_plain = robust_mean_of(values, column, shares)
        overruled |= not is_plain
    return overruled


@kernel
def robust_mean_of(values: Array, column: int, shares: Array) -> tuple[float, bool]:
    """Return a column's mean, and whether it is the plain one; fill in each member's share."""
    count, total, low, high = 0, 0.0, math.inf, -math.inf
    for member in range(len(values)):
        value, shares[member] = values[member, column], 1 / len(values)
        if abs(value) < BLOWN_UP:
            count, total, low, high = count + 1, total + value, min(low, value), max(high, value)
    if count == len(values) and high - low <= OUTLIER:
        return total / count, True
    if 2 * count <= len(values):
        return math.nan, False
    lower, upper = _ranked(values, column, (count - 1) // 2), _ranked(values, column, count // 2)
    median, total, n_near = (values[lower, column] + values[upper, column]) / 2, 0.0, 0
    for member in range(len(values)):
        value, shares[member] = values[member, column], 0.0
        if abs(value) < BLOWN_UP and abs(value - median) <= OUTLIER:
            shares[member], total, n_near = 1 / count, total + value, n_near + 1
    shares[lower] += (count - n_near) / (2 * count)
    shares[upper] += (count - n_near) / (2 * count)
    return (total + (count - n_near) * median) / count, n_near == len(values)


@kernel
def _ranked(values: Array, column: int, rank: int) -> int:
    """Return the member that has this rank among those that have not blown up."""
    for member in range(len(values)):
        own, below = values[member, column], 0
        for other in range(len(values)):
            value = values[other, column]
            below += abs(value) < BLOWN_UP and (value < own or (value == own and other < member))
        if below == rank and abs(own) < BLOWN_UP:
            return member
    return 0


@dataclasses.dataclass(frozen=True)
class Ensemble(Model):
    """A `network` that gives its members' outputs in turn, as a model of their robust mean."""

    network: Network
    n_members: int
    scaled: ClassVar[bool] = True
    recurrent: ClassVar[bool] = True
    clip: ClassVar[float] = 1e3  # or one error code in an input would blow up every member

    def __post_init__(self) -> None:
        if (
            self.network.n_outputs % as_count(self.n_members, "n_members")
            or not self.network.recurrent
        ):
            raise ValueError("network must be recurrent, with as many outputs for each member.")

    def __repr__(self) -> str:
        return f"<mean of {self.n_members} networks with {self.network.n_weights} weights>"

    @property
    def n_inputs(self) -> int:  # type: ignore[override]
        """The number of input channels."""
        return self.network.n_inputs

    @property
    def n_outputs(self) -> int:  # type: ignore[override]
        """The number of output channels."""
        return self.network.n_outputs // self.n_members

    def initial_weights(self) -> Array:
        """Return those of the network."""
        return self.network.initial_weights()

    def start(self, dtype: Any) -> "_EnsembleKernel":
        """Return the kernel that a `Learner` runs, at rest."""
        inner, outputs = self.network.start(dtype), np.zeros(self.network.n_outputs)
        return _EnsembleKernel(
            inner,
            inner.memory()["state"],
            inner.tables.value.rows.entries,
            outputs,
            outputs.reshape(self.n_members, -1),
            np.zeros((len(outputs), self.network.n_weights)),
            np.zeros(self.n_members),
            np.zeros(1, dtype=bool),
        )


class _EnsembleKernel(NamedTuple):
    network: Any
    state: Array
    sensitivities: Array
    outputs: Array
    by_member: Array  # the outputs again, a member to a row
    jacobian: Array
    shares: Array
    overruled: Array

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        evaluate(self.network, weights, x, self.outputs, self.jacobian)
        self.overruled[0] = False
        for output in range(len(outputs)):
            outputs[output], is_plain = robust_mean_of(self.by_member, output, self.shares)
            self.overruled[0] |= not is_plain
            jacobian[output, :] = 0.0
            for member in range(len(self.shares)):
                if self.shares[member]:
                    row = self.jacobian[member * len(outputs) + output]
                    add_scaled(jacobian[output], self.shares[member], row, len(weights))

    def advance(self, x: Array, targets: Array, outputs: Array) -> None:
        advance(self.network, x, self.outputs, self.outputs)  # no member reads the targets
        if self.overruled[0]:
            _hold(self.state)
            _hold(self.sensitivities)

    def shift(self, change: Array) -> None:
        shift(self.network, change)

    def memory(self) -> dict[str, Any]:
        return dict(self.network.memory())


@kernel
def _hold(values: Array) -> None:
    for at in range(len(values)):
        values[at] = min(max(values[at], -LARGEST_STATE), LARGEST_STATE)
