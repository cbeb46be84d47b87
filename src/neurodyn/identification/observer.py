"""Prediction from past outputs: a constant-gain observer, trained on its one-step error.

Beside the plant's own states it has a few first-order states for each output, which follow
disturbances of different speeds.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_discrete_are

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification.descent import descend
from neurodyn.identification.objective import Fit, Objective
from neurodyn.identification.records import Record
from neurodyn.identification.state_space import StateSpace, link, weights_from
from neurodyn.networks import CanonicalForm, Input, Layer, Link, Network, Residual, simulate
from neurodyn.networks._calls import divergence
from neurodyn.networks.simulation import run_forward

DISTURBANCE_POLES = (0.0, 0.6, 0.95)
_ITERATIONS = 8
_GAIN_DECAY = 1.0
_ROWS_AT_ONCE = 2**13


def fit_gain(system: StateSpace, stretches: Sequence[Record], starts: Array) -> Array:
    """Return the gain from the last prediction error to the plant and disturbance states."""
    network = _observer(_disturbed(system))
    data = [Record(_with_one(u), y) for u, y in stretches]
    starts = np.pad(starts, [(0, 0), (0, network.n_states - system.n_states)])
    decay, fixed = _GAIN_DECAY / sum(each.y.size for each in data), np.zeros(0, dtype=int)
    objectives = [
        Objective(Fit(network, weights, starts), data, decay=decay, free=fixed, logarithmic=True)
        for weights in (_weights(network, gain) for gain in _first_gains(system))
    ]
    best = min(objectives, key=lambda each: each.evaluate(each.initial).value)
    return descend(best, _ITERATIONS, 1e-3)[0].unknowns[network.index("error", "corrected")]


class Observer:
    """A system and its gain, ready to predict."""

    def __init__(self, system: StateSpace, gain: Array) -> None:
        whole = _disturbed(system)
        self._system, self._network = system, _observer(whole)
        self._weights, self._form = _weights(self._network, gain), CanonicalForm(*whole.lowered)

    def predict(self, record: Record, start: Array, horizon: int) -> Array:
        """Return outputs of which entry k has seen the measured ones up to ``k - horizon``."""
        u, outputs = record.u, np.empty_like(record.y)
        state, end = np.zeros(self._network.n_states), len(u) - horizon + 1
        state[: len(start)] = start
        outputs[: horizon - 1] = simulate(*self._system.lowered, u[: horizon - 1], start).outputs
        for first in range(0, end, _ROWS_AT_ONCE):
            last = min(first + _ROWS_AT_ONCE, end)
            states, state = self._corrected(record.part(first, last), state, first)
            for ahead in range(horizon - 1):
                states = self._form.next_state(states, u[first + ahead : last + ahead])
            rows = slice(first + horizon - 1, last + horizon - 1)
            outputs[rows] = self._form.output(states, u[rows])
        return outputs

    def _corrected(self, block: Record, state: Array, first: int) -> tuple[Array, Array]:
        """Return the estimate at each sample, and the observer's state after the last."""
        layout = self._network.layout
        data = _with_one(block.u), state, block.y
        try:
            return run_forward(layout, self._weights, *data, layout.slots_of("corrected"))
        except DivergenceError as error:
            raise divergence(first + (error.step or 0)) from None


def _disturbed(system: StateSpace) -> StateSpace:
    whole = system.with_states(np.repeat(DISTURBANCE_POLES, system.n_outputs))
    added = np.tile(np.eye(system.n_outputs), len(DISTURBANCE_POLES))
    whole.M[whole.n_states :, system.n_states : whole.n_states] = added
    return whole


def _observer(system: StateSpace) -> Network:
    """Return a network whose only trained weights are the gain. Its last input is always 1."""
    n = system.n_states
    hidden = [Layer("hidden", system.n_hidden, bias=False)] if system.n_hidden else []
    sizes = {"corrected": n, "z": n, "y": system.n_outputs}
    layers = [Layer(name, size, "linear", bias=False) for name, size in sizes.items()]
    links = [link("z", "corrected", fixed=np.eye(n)), Link("error", "corrected", delays=[1])]
    for target, rows in {"hidden": system.W, "z": system.M[:n], "y": system.M[n:]}.items():
        if len(rows):
            links += [
                link("corrected", target, fixed=rows[:, :n]),
                link("u", target, fixed=rows[:, n:]),
            ]
    if hidden:
        links += [link("hidden", "z", fixed=system.V[:n]), link("hidden", "y", fixed=system.V[n:])]
    return Network([Input("u", system.n_inputs + 1), *hidden, *layers, Residual("error")], links)


def _first_gains(system: StateSpace) -> list[Array]:
    """Return no gain, and Kalman gains at the mean state, which an unstable plant needs."""
    n, outputs = system.n_states, system.n_outputs
    A, _, C, _ = CanonicalForm(*system.lowered).jacobians(np.zeros(n), np.zeros(system.n_inputs))
    gains = [np.zeros((n, outputs))]
    for ratio in (1e-3, 1.0):
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):  # a mode that cannot be seen
            P = solve_discrete_are(A.T, C.T, ratio * np.eye(n), np.eye(outputs))
            gains.append(A @ P @ C.T @ np.linalg.inv(C @ P @ C.T + np.eye(outputs)))
    return [np.pad(each, [(0, len(DISTURBANCE_POLES) * outputs), (0, 0)]) for each in gains]


def _weights(network: Network, gain: Array) -> Array:
    return weights_from(network, {("error", "corrected"): gain})


def _with_one(u: Array) -> Array:
    return np.column_stack([u, np.ones(len(u))])
