"""One member of a fitted model: its dynamics, its state at rest, and its observer.

The observer has a constant gain, trained on its one-step error. Beside the plant's own states it
has a few first-order states for each output, which follow disturbances of different speeds.
"""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
import scipy

from neurodyn._checks import Array, as_finite, as_real
from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.optimisers import descend, estimate_starts
from neurodyn.identification._fitting.simulator import Blocks, Fit, Simulator
from neurodyn.networks import Link, Part, Simulation

_DISTURBANCE_POLES = (0.0, 0.6, 0.95)
_GAIN_ITERATIONS = 8
_GAIN_DECAY = 1.0
_START_ERROR = 3.0
_NEWTON_STEPS = 30
_SETTLING_SAMPLES = 4000
# In a state of unit size: further than any training run went.
_FAR = 8.0


class Runner(Protocol):
    """Several systems that run side by side. It keeps nothing between calls."""

    def run(
        self, starts: Sequence[Array], u: Array, y: Array | None = None, horizon: int = 1
    ) -> Array:
        """Return (systems, samples, outputs); entry k has seen `y` up to ``k - horizon``.

        A start that is too short is continued with zeros. A run that blows up ends in NaN.
        """


class Subnetwork(NamedTuple):
    """Layers and links to put in a larger network, and their weights."""

    layers: list[Part]
    links: list[Link]
    blocks: Blocks


class System(Protocol):
    """Dynamics ``z⁺ = F(z, u)``, ``y = G(z, u)`` on standardised signals, in each of their forms.

    This is all that a fitted model knows of its members' equations.
    """

    @property
    def n_states(self) -> int:
        """The length of z."""

    @property
    def n_inputs(self) -> int:
        """The length of u."""

    @property
    def n_outputs(self) -> int:
        """The length of y."""

    @property
    def is_linear(self) -> bool:
        """Whether F and G are affine."""

    def run(self, u: Array, start: Array) -> Simulation:
        """Return a free run, or raise DivergenceError."""

    def tangent(self, z: Array, u: Array) -> tuple[Array, Array]:
        """Return ``[z⁺; y]``, and its derivative with respect to ``[z; u]``."""

    def as_fit(self, starts: Array) -> Fit:
        """Return the form that is trained."""

    def as_subnetwork(self, source: str, suffix: str) -> Subnetwork:
        """Return the form that is exported and adapted, which reads u from the layer `source`.

        The names of its layers end in `suffix`, and the output's begins with "y".
        """

    def with_disturbances(self, poles: Array) -> Self:
        """Return the system with a state for each pole and output, which adds to that output."""

    def observer(self) -> tuple[Simulator, Array]:
        """Return the one-step predictor, and where its gain lies in its parameters.

        It has no other parameters. It takes u and a constant 1, and its state begins with z.
        """

    @classmethod
    def side_by_side(cls, systems: Sequence[Self], gains: Sequence[Array] | None = None) -> Runner:
        """Return the form that simulates; with observers' `gains`, the one that predicts."""


@dataclasses.dataclass(frozen=True, eq=False)
class Member:
    """A system, with all that is needed to start it and to correct it.

    Attributes
    ----------
    system : System
        Its state has about zero mean and unit size on the training data.
    rest_state : array
    observer_gain : array
        From the last prediction error to the states of the system and of the disturbances.
    disturbance_poles : array
    error_variance : float
        The mean square error to expect of a simulation.
    """

    system: System
    rest_state: Array
    observer_gain: Array
    disturbance_poles: Array
    error_variance: float

    def __post_init__(self) -> None:
        n, outputs, count = self.system.n_states, self.system.n_outputs, len(self.disturbance_poles)
        shapes = {
            "rest_state": (n,),
            "observer_gain": (n + count * outputs, outputs),
            "disturbance_poles": (count,),
        }
        for name, shape in shapes.items():
            if as_finite(getattr(self, name), name, real=True).shape != shape:
                raise ValueError(f"{name} must have shape {shape} to fit the system.")
        as_real(self.error_variance, "error_variance", at_least=0)

    @classmethod
    def of(
        cls,
        system: System,
        segments: Sequence[Record],
        starts: Array,
        error_variance: float,
        rest_input: Array,
    ) -> Self:
        """Find the state at rest, and train the observer on `segments`, which have `starts`."""
        # A mode slower than the record may as well be an integrator, which rests where it began.
        slowest = 2 / max(len(each.u) for each in segments)
        rest = equilibrium(system, rest_input, starts[0], slowest=slowest)
        # From perfect starts, an observer would never learn to correct a slow or unstable mode.
        wrong = starts + _START_ERROR * math.sqrt(error_variance)
        poles = np.array(_DISTURBANCE_POLES)
        gain = _observer_gain(system, poles, segments, wrong)
        return cls(system, starts[0] if rest is None else rest, gain, poles, error_variance)

    def start(self, record: Record) -> Array:
        """Return the state that best explains a short record, or else the state at rest."""
        if not np.isfinite(record.y).any():
            return self.rest_state
        mean = self.system.as_fit(np.zeros((1, self.system.n_states)))
        return estimate_starts(mean, [record], self.error_variance).starts[0]

    def state_after(self, record: Record) -> Array:
        """Return the state at the end of a short record."""
        return self.system.run(record.u, self.start(record)).final_state


def equilibrium(
    system: System, u: Array, near: Array, *, y: Array | None = None, slowest: float = 1e-4
) -> Array | None:
    """Return a state that the constant input `u` holds still, or None if none is in reach.

    Modes that move by less than `slowest` a sample count as still. `y` picks among several.
    """
    n = system.n_states
    # Rows for the state's change and, much more lightly, for the miss of the output.
    shares = np.repeat([1.0, 0.0 if y is None else 10 * slowest], [n, system.n_outputs])
    identity, wanted = np.eye(len(shares), n), np.zeros(system.n_outputs) if y is None else y

    def newton(state: Array) -> Array | None:
        for _ in range(_NEWTON_STEPS):
            values, slopes = system.tangent(state, u)
            miss = shares * (values - np.concatenate([state, wanted]))
            slope = shares[:, None] * (slopes[:, :n] - identity)
            left, sizes, right = np.linalg.svd(slope, full_matrices=False)
            step = (miss @ left / np.where(sizes > slowest, sizes, np.inf)) @ right
            length = math.sqrt(step @ step)
            state = state - step / max(1.0, length)
            if length < 1e-10:
                return state
        return None

    found = newton(near)
    if found is None or np.abs(found).max() > _FAR:
        with contextlib.suppress(DivergenceError):
            held = np.tile(u, (_SETTLING_SAMPLES, 1))
            found = newton(system.run(held, near).final_state)
    return found


def _observer_gain(
    system: System, poles: Array, segments: Sequence[Record], starts: Array
) -> Array:
    observer, places = system.with_disturbances(poles).observer()
    data = [Record(np.column_stack([u, np.ones(len(u))]), y) for u, y in segments]
    starts = np.pad(starts, [(0, 0), (0, observer.n_states - system.n_states)])
    decay, fixed = _GAIN_DECAY / sum(each.y.size for each in data), np.zeros(0, dtype=int)

    def objective(gain: Array) -> Objective:
        fit = Fit(observer, np.zeros(observer.n_parameters), starts)
        fit.parameters[places[: len(gain)]] = gain
        return Objective(fit, data, decay=decay, free=fixed, logarithmic=True)

    best = min(map(objective, _first_gains(system)), key=lambda e: e.evaluate(e.initial).value)
    return descend(best, _GAIN_ITERATIONS, 1e-3)[0].unknowns[places]


def _first_gains(system: System) -> list[Array]:
    """Return no gain, and Kalman gains at the mean state, which an unstable plant needs."""
    n, outputs = system.n_states, system.n_outputs
    A, C = np.split(system.tangent(np.zeros(n), np.zeros(system.n_inputs))[1][:, :n], [n])
    gains = [np.zeros((n, outputs))]
    for ratio in (1e-3, 1.0):
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):  # a mode that cannot be seen
            P = scipy.linalg.solve_discrete_are(A.T, C.T, ratio * np.eye(n), np.eye(outputs))
            gains.append(A @ P @ C.T @ np.linalg.inv(C @ P @ C.T + np.eye(outputs)))
    return gains
