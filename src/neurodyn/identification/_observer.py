"""Prediction from past outputs: a constant-gain observer, trained on its one-step error.

Beside the plant's own states it has a few first-order states for each output, which follow
disturbances of different speeds.
"""

import contextlib
from collections.abc import Sequence

import numpy as np
import scipy

from neurodyn._checks import Array
from neurodyn.identification._descent import descend
from neurodyn.identification._fitting.objective import Fit, Objective
from neurodyn.identification._records import Record
from neurodyn.identification._structures.state_space import StateSpace, link, weights_from
from neurodyn.networks import Input, Layer, Link, Network, Residual

DISTURBANCE_POLES = (0.0, 0.6, 0.95)
_ITERATIONS = 8
_GAIN_DECAY = 1.0


def fit_gain(system: StateSpace, stretches: Sequence[Record], starts: Array) -> Array:
    """Return the gain from the last prediction error to the plant and disturbance states."""
    network = _observer(with_disturbances(system))
    data = [Record(_with_one(u), y) for u, y in stretches]
    starts = np.pad(starts, [(0, 0), (0, network.n_states - system.n_states)])
    decay, fixed = _GAIN_DECAY / sum(each.y.size for each in data), np.zeros(0, dtype=int)
    objectives = [
        Objective(Fit(network, weights, starts), data, decay=decay, free=fixed, logarithmic=True)
        for weights in (_weights(network, gain) for gain in _first_gains(system))
    ]
    best = min(objectives, key=lambda each: each.evaluate(each.initial).value)
    return descend(best, _ITERATIONS, 1e-3)[0].unknowns[network.index("error", "corrected")]


def with_disturbances(system: StateSpace) -> StateSpace:
    """Return the system whose states the gain corrects."""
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
    A, C = np.split(system.tangent(np.zeros(n), np.zeros(system.n_inputs))[1], [n])
    gains = [np.zeros((n, outputs))]
    for ratio in (1e-3, 1.0):
        with contextlib.suppress(np.linalg.LinAlgError, ValueError):  # a mode that cannot be seen
            P = scipy.linalg.solve_discrete_are(A.T, C.T, ratio * np.eye(n), np.eye(outputs))
            gains.append(A @ P @ C.T @ np.linalg.inv(C @ P @ C.T + np.eye(outputs)))
    return [np.pad(each, [(0, len(DISTURBANCE_POLES) * outputs), (0, 0)]) for each in gains]


def _weights(network: Network, gain: Array) -> Array:
    return weights_from(network, {("error", "corrected"): gain})


def _with_one(u: Array) -> Array:
    return np.column_stack([u, np.ones(len(u))])
