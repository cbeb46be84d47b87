"""A fitted `ODE` as a `Learner`'s model, whose weights are its parameters in their own units."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from neurodyn._checks import Array, as_finite
from neurodyn._native.calls import address_of, call_at
from neurodyn._native.handles import contents, handle
from neurodyn._native.jit import array_type, kernel, type_of
from neurodyn._native.vectors import copy, dot
from neurodyn.identification._physics import table as tables
from neurodyn.identification._physics.problem import weight_bounds
from neurodyn.identification._physics.system import ODESystem
from neurodyn.online import Model

_LARGER = [2.0**k for k in range(7)]
_SMALLER = [*(1 / each for each in _LARGER), -1.0]


@dataclasses.dataclass(frozen=True, eq=False)
class DriftingODE(Model):
    """A system that runs freely from `first_state`, with the sensitivities of its state.

    Attributes
    ----------
    spread : ndarray
        The change of each weight that moves the outputs by one unit; zero holds the weight fixed.
    in_transit : tuple of ndarray
        For each input, the values within its dead time, the oldest first.
    """

    system: ODESystem
    first_state: Array
    spread: Array
    in_transit: tuple[Array, ...] = ()
    recurrent: ClassVar[bool] = True

    def __post_init__(self) -> None:
        shapes = (
            as_finite(self.first_state, "first_state").shape,
            as_finite(self.spread, "spread").shape,
        )
        if shapes != ((self.system.n_states,), self.system.weights.shape):
            raise ValueError("The state and the spread must fit the system.")
        if len(self.in_transit) not in (0, self.system.n_inputs):
            raise ValueError("Each input needs its values in transit.")
        object.__setattr__(self, "n_inputs", self.system.n_inputs)
        object.__setattr__(self, "n_outputs", self.system.n_outputs)

    def initial_weights(self) -> Array:
        """Return those of the fit."""
        return self.system.weights.copy()

    def weight_spread(self) -> Array:
        """Return it so that the weights which are held do not slow the others."""
        return np.where(self.spread > 0, self.spread / np.mean(self.spread > 0), 1.0)

    def input_limit(self) -> float:
        """Return no limit: equations hold beyond the data."""
        return math.inf

    target_limit = input_limit

    def structure(self, with_engine: Callable[..., Any]) -> dict[str, float]:
        """Return the present value of each parameter."""
        weights = with_engine(lambda engine: engine.weights.tolist())
        return dict(zip(self.system.ode.parameters, weights, strict=False))

    def start(self, dtype: Any) -> "_Kernel":
        """Return the kernel."""
        system, table = self.system, self.system.table("weights")
        rows = table.new_rows(len(self.spread), system.weight_slots, self.spread > 0)
        state, slopes = self.first_state.copy(), np.zeros_like(rows[: system.n_states])
        held = handle(_Running(table, system.n_substeps, system.values(table), rows.ravel()))
        vector, matrix = array_type(float, 1), array_type(float, 2)
        address = address_of(
            _evaluate, type_of(held), vector, matrix, vector, vector, vector, matrix
        )
        following = held.value.values[: len(state)], rows[: len(state)]
        queues = self.in_transit or (np.zeros(0),) * system.n_inputs
        waiting = np.cumsum([0, *map(len, queues)]), np.concatenate(queues), np.zeros(len(queues))
        return _Kernel(held, address, state, slopes, *following, _stable_bounds(system), *waiting)


def _stable_bounds(system: ODESystem) -> Array:
    """Return the weights' bounds, narrowed to where each parameter alone keeps a run stable.

    A time constant that passed through zero, or fell far below the step, would blow the run up.
    """
    bounds, middle = weight_bounds(system).copy(), np.zeros(system.n_states + system.n_inputs)

    def radius(index: int, factor: float) -> float:
        weights = system.weights * np.where(np.arange(len(system.weights)) == index, factor, 1.0)
        moved, n = dataclasses.replace(system, weights=weights), system.n_states
        A = moved.tangent(middle[:n], middle[n:])[1][:n, :n]
        return abs(np.linalg.eigvals(A)).max() if np.isfinite(A).all() else math.inf

    most = max(radius(0, 1.0), 1.0) + 1e-9
    for index, value in enumerate(system.weights[: len(system.ode.parameters)]):
        for side, factors in (int(value < 0), _SMALLER), (int(value >= 0), _LARGER):
            for last, factor in itertools.pairwise(factors):
                if radius(index, factor) > most:
                    bounds[side, index] = np.clip(last * value, *bounds[:, index])
                    break
    return bounds


class _Running(NamedTuple):
    table: tables.Table
    substeps: int
    values: Array
    rows: Array


class _Kernel(NamedTuple):
    held: Any
    address: int  # the interpreter is compiled once, for all rules
    state: Array
    slopes: Array
    next_state: Array
    next_slopes: Array
    bounds: Array
    ends: Array  # of each input's queue
    queues: Array
    fed: Array

    def evaluate(self, weights: Array, x: Array, outputs: Array, jacobian: Array) -> None:
        fed = self.fed
        for j in range(len(x)):
            fed[j] = self.queues[self.ends[j]] if self.ends[j] < self.ends[j + 1] else x[j]
        call_at(self.address, self.held, self.state, self.slopes, weights, fed, outputs, jacobian)

    def advance(self, x: Array, targets: Array, outputs: Array) -> None:
        for i in range(len(self.state)):
            self.state[i] = self.next_state[i]
            copy(self.slopes[i], self.next_slopes[i], self.slopes.shape[1])
        for j in range(len(x)):
            for k in range(self.ends[j], self.ends[j + 1]):
                self.queues[k] = self.queues[k + 1] if k + 1 < self.ends[j + 1] else x[j]

    def shift(self, change: Array) -> None:
        for i in range(len(self.state)):
            self.state[i] += dot(self.slopes[i], change, len(change))

    def constrain(self, weights: Array) -> None:
        for j in range(len(weights)):
            weights[j] = min(max(weights[j], self.bounds[0, j]), self.bounds[1, j])

    def memory(self) -> dict[str, Array]:
        own = {"state": self.state, "sensitivities": self.slopes[:, : self.bounds.shape[1]]}
        return own | ({"in_transit": self.queues} if len(self.queues) else {})


def _evaluate(
    held: Any,
    state: Array,
    slopes: Array,
    weights: Array,
    x: Array,
    outputs: Array,
    jacobian: Array,
) -> None:
    _step(held, state, slopes, weights, x, outputs, jacobian)


@kernel
def _step(
    held: Any,
    state: Array,
    slopes: Array,
    weights: Array,
    x: Array,
    outputs: Array,
    jacobian: Array,
) -> None:
    table, substeps, values, rows = contents(held)
    n, width = slopes.shape
    for i in range(n):
        values[i] = state[i]
        for j in range(width):
            rows[i * width + j] = slopes[i, j]
    for j in range(len(x)):
        values[n + j] = x[j]
    for j in range(len(weights)):
        values[n + len(x) + 2 + j] = weights[j]
    tables.prepare(table, values, rows, width)
    tables.advance(table, substeps, values, rows, width)
    tables.read_outputs(table, values, outputs)
    tables.read_slopes(table, rows, width, jacobian, n)
