"""Plants whose equations are known: simulated ones with their truth, and measured rigs."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.integrate import odeint

import neurodyn as nd


class Plant(NamedTuple):
    """Equations for `nd.ODE`, and the same written apart for SciPy's LSODA."""

    equations: dict
    truth: dict
    rates: Callable
    measured: list
    start: list
    sample_time: float
    levels: tuple
    noise: list
    control: Callable = lambda level, y, before: level

    def ode(self, factors=1.0):
        guesses = np.multiply(list(self.truth.values()), factors)
        return nd.ODE(**self.equations, parameters=dict(zip(self.truth, guesses, strict=True)))

    def record(self, n, seed=0):
        """Return the inputs, and the outputs with their noise."""
        rng = np.random.default_rng(seed)
        levels = np.repeat(rng.uniform(*self.levels, n // 20 + 1), 20)[:n]
        u, y = np.empty(n), rng.standard_normal((n, len(self.noise))) * self.noise
        x, truth = np.array(self.start, float), tuple(self.truth.values())
        for k in range(n):
            y[k] += x[self.measured]
            u[k] = self.control(levels[k], y[k], y[max(k - 1, 0)])
            x = odeint(self.rates, x, [0, self.sample_time], (u[k], *truth), rtol=1e-9)[-1]
        return u, y


PLANTS = {
    "two tanks": Plant(
        {
            "states": {"h1": "b * u - k1 * sqrt(h1)", "h2": "k1 * sqrt(h1) - k2 * sqrt(h2)"},
            "outputs": ["h2"],
            "inputs": ["u"],
        },
        {"b": 0.04, "k1": 0.06, "k2": 0.05},
        lambda x, t, u, b, k1, k2: [
            b * u - k1 * math.sqrt(x[0]),
            k1 * math.sqrt(x[0]) - k2 * math.sqrt(x[1]),
        ],
        [1],
        [3.0, 5.0],
        4.0,
        (0.5, 5.0),
        [0.02],
    ),
    "Duffing oscillator": Plant(
        {
            "states": {"x": "v", "v": "b * u - c * v - k * x - k3 * x^3"},
            "outputs": ["x"],
            "inputs": ["u"],
        },
        {"b": 3.0, "c": 0.2, "k": 4.0, "k3": 2.0},
        lambda x, t, u, b, c, k, k3: [x[1], b * u - c * x[1] - k * x[0] - k3 * x[0] ** 3],
        [0],
        [0.5, 0.0],
        0.1,
        (-1.0, 1.0),
        [0.02],
    ),
    "motor and fan (stiff)": Plant(
        {
            "states": {"i": "(u - R * i - K * w) / L", "w": "(K * i - d * w * abs(w)) / J"},
            "outputs": ["i", "w"],
            "inputs": ["u"],
            "constants": {"L": 1e-5},
        },
        {"R": 2.0, "K": 0.05, "J": 2e-4, "d": 2e-6},
        lambda x, t, u, R, K, J, d: [
            (u - R * x[0] - K * x[1]) / 1e-5,
            (K * x[0] - d * x[1] * abs(x[1])) / J,
        ],
        [0, 1],
        [0.0, 0.0],
        0.01,
        (-12.0, 12.0),
        [0.1, 0.2],
    ),
    "upright pendulum (unstable)": Plant(
        {
            "states": {"angle": "w", "w": "g * sin(angle) - c * w + b * u"},
            "outputs": ["angle"],
            "inputs": ["u"],
        },
        {"g": 10.0, "c": 0.8, "b": 2.0},
        lambda x, t, u, g, c, b: [x[1], g * math.sin(x[0]) - c * x[1] + b * u],
        [0],
        [0.1, 0.0],
        0.05,
        (-0.5, 0.5),
        [0.005],
        lambda level, y, before: 15 * (level - y[0]) - 60 * (y[0] - before[0]),
    ),
}


def trial(plant, seed, n=500):
    """Fit from guesses that are each ten times off, and return the errors in standard errors."""
    u, y = plant.record(n, seed)
    factors = 10.0 ** np.random.default_rng([seed, 1]).choice([-1, 1], len(plant.truth))
    with warnings.catch_warnings(action="ignore"):
        model = nd.identify(u, y, structure=plant.ode(factors), sample_time=plant.sample_time)
    values, std = np.transpose(list(model.parameters.values()))
    truth = np.array(list(plant.truth.values()))
    return values / truth - 1, (values - truth) / std
