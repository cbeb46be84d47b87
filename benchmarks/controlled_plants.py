"""Nonlinear plants to estimate and control: as formulas, and apart from that as Python."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import neurodyn as nd


class Plant(NamedTuple):
    """Equations, their true rates, the start, the measured states, and the sample time."""

    ode: nd.ODE
    rates: Callable
    start: list
    measured: list
    sample_time: float

    def following(self, x, u):
        """Return the state after a sample, by two steps of Runge and Kutta."""
        h = self.sample_time / 2
        for _ in range(2):
            a = self.rates(x, u)
            b = self.rates(x + h / 2 * a, u)
            c = self.rates(x + h / 2 * b, u)
            x = x + h / 6 * (a + 2 * b + 2 * c + self.rates(x + h * c, u))
        return x

    def states(self, u):
        """Return the state at each sample."""
        states = [np.array(self.start, float)]
        for row in u[:-1]:
            states.append(self.following(states[-1], row))
        return np.array(states)


def _masses(x, u):
    spring = (x[2] - x[0]) + 2 * (x[2] - x[0]) ** 3
    pushes = u[0] - x[0] - 0.3 * x[1] + spring, -spring - 0.3 * x[3] - np.sin(x[2])
    return np.array([x[1], pushes[0], x[3], pushes[1]])


def _tanks(x, u):
    flows = 0.1 * np.sqrt(x)
    return (
        0.11 * np.r_[0.7 * u[0], 0.6 * u[1], 0.4 * u[1], 0.3 * u[0]]
        + np.r_[flows[2:], 0, 0]
        - flows
    )


class Case(NamedTuple):
    """A plant, the options of its fit, its limits and weights, and the reference's levels."""

    plant: Plant
    fit: dict
    settings: dict
    levels: list

    def model(self):
        """Return a fit to a noisy record of the plant."""
        random, plant = np.random.default_rng(0), self.plant
        low, high = self.settings["u_min"], self.settings["u_max"]
        u = random.uniform(low, high, (50, len(plant.ode.input_names))).repeat(20, axis=0)
        y = plant.states(u)[:, plant.measured]
        y += 0.002 * y.std() * random.standard_normal(y.shape)
        options = {"structure": plant.ode, **self.fit}
        return nd.identify(u, y, sample_time=plant.sample_time, workers=1, **options)


_MASSES_ODE = nd.ODE(
    states={
        "x1": "v1",
        "v1": "u - k * x1 - c * v1 + spring",
        "x2": "v2",
        "v2": "-spring - c * v2 - sin(x2)",
    },
    helpers={"spring": "(x2 - x1) + h * (x2 - x1)**3"},
    outputs={"y": "x2"},
    inputs=["u"],
    parameters={"k": 1.0, "c": 0.3, "h": 2.0},
    starts=dict.fromkeys(["x1", "v1", "x2", "v2"], 0.0),
)
_TANKS_ODE = nd.ODE(
    states={
        "h1": "a * (sqrt(h3) - sqrt(h1)) + 0.7 * b * u1",
        "h2": "a * (sqrt(h4) - sqrt(h2)) + 0.6 * b * u2",
        "h3": "-a * sqrt(h3) + 0.4 * b * u2",
        "h4": "-a * sqrt(h4) + 0.3 * b * u1",
    },
    outputs={"y1": "h1", "y2": "h2"},
    inputs=["u1", "u2"],
    parameters={"a": 0.1, "b": 0.11},
    starts={"h1": 12.0, "h2": 9.0, "h3": 2.0, "h4": 1.0},
)
MASSES = Plant(_MASSES_ODE, _masses, [0, 0, 0, 0], [2], 0.2)
TANKS = Plant(_TANKS_ODE, _tanks, [12, 9, 2, 1], [0, 1], 5.0)
_MASSES = {"u_min": -2.0, "u_max": 2.0, "du_max": 0.3, "Q": 1.0, "R": 0.1}, [[0.5], [-0.6], [0.2]]
_TANKS = (
    {"u_min": 1.0, "u_max": 5.0, "du_max": 1.0, "Q": 1.0, "R": 1.0},
    [[14, 10], [9, 8], [11, 12]],
)
_NETWORK = {"structure": "state-space", "order": 4, "hidden": 8, "members": 1}
CASES = {
    "Two masses, nonlinear springs: 1 input": Case(MASSES, {}, *_MASSES),
    "Four tanks: 2 inputs": Case(TANKS, {}, *_TANKS),
    "Two masses as a network of 8 units": Case(MASSES, _NETWORK, *_MASSES),
}
