"""Simulated plants that are hard to identify, each for a reason of its own.

Most functions take a length and a random generator, and return inputs and noise-free outputs.
"""

import numpy as np
from scipy.signal import cont2discrete, lfilter


def smooth_noise(shape, rng, pole=0.7):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.standard_normal(shape), axis=0)


def integrator_with_friction(n, rng):
    """The position of a mass under viscous and Coulomb friction."""
    u, y, speed, position = smooth_noise(n, rng), np.empty(n), 0.0, 0.0
    for k in range(n):
        y[k] = position
        position += 0.1 * speed
        speed += 0.1 * (u[k] - 0.5 * speed - 0.4 * np.tanh(5 * speed))
    return u, y


def long_delay(n, rng):
    """A saturating valve, 120 samples of transport, and a second-order lag."""
    u = smooth_noise(n, rng)
    return u, lfilter([0] * 121 + [0.05, 0.04], [1, -1.5, 0.59], np.tanh(u))


def twenty_modes(n, rng):
    """A structure with 0.5% damping, driven through a softening actuator."""
    u, y = rng.standard_normal(n), np.zeros(n)
    for number, angle in enumerate(np.linspace(0.15, 2.8, 20)):
        radius = np.exp(-0.005 * angle)
        gain = (-1) ** number * np.sin(angle) * np.sqrt(1 - radius**2)
        y += lfilter([0, gain], [1, -2 * radius * np.cos(angle), radius**2], 2 * np.tanh(u / 2))
    return u, y


def five_inputs_four_outputs(n, rng):
    """Six coupled states with saturating feedback."""
    fixed = np.random.default_rng(54)
    A = 0.8 * np.linalg.qr(fixed.standard_normal((6, 6)))[0]
    B, C, V, W = (fixed.standard_normal(shape) for shape in [(6, 5), (4, 6), (6, 3), (3, 6)])
    u, y, state = smooth_noise((n, 5), rng), np.empty((n, 4)), np.zeros(6)
    for k in range(n):
        y[k] = C @ state
        state = A @ state + 0.3 * B @ u[k] + 0.15 * V @ np.tanh(0.7 * W @ state)
    return u, y


def sign_blind(n, rng):
    """A power meter behind a resonance: the best linear model is zero."""
    u = rng.standard_normal(n)
    return u, lfilter([0, 0.3, 0.2], [1, -1.2, 0.6], u) ** 2


def duffing(n, rng):
    """A mass on a stiffening spring."""
    u, y = rng.standard_normal(n), np.zeros(n + 2)
    for k in range(n - 1):
        y[k + 3] = 1.4 * y[k + 2] - 0.8 * y[k + 1] - 0.1 * y[k + 2] ** 3 + 0.15 * u[k]
    return u, y[2:]


def unstable_under_feedback(n, rng):
    """A pole at 1.1, held by a proportional controller that follows a random reference."""
    u, y = smooth_noise(n, rng), np.zeros(n + 1)
    for k in range(n):
        u[k] -= 1.5 * y[k]
        y[k + 1] = 1.1 * y[k] + 0.3 * np.tanh(u[k] / 2) * 2
    return u, y[:n]


def nearly_linear(n, rng):
    """Three lags between two switched inputs, whose levels wander, and two outputs."""
    u = np.sign(smooth_noise((n, 2), rng)) + 0.1 * smooth_noise((n, 2), rng, 0.998)
    drives = u @ [[1.0, -0.4, 0.7], [0.5, 1.0, -0.8]]
    lags = [lfilter([0, 1 - p], [1, -p], drives[:, k]) for k, p in enumerate([0.93, 0.6, 0.4])]
    y = np.column_stack(lags) @ [[1.5, -0.8], [0.5, 0.7], [-0.3, 0.6]]
    return u, y + 0.03 * y * y[:, ::-1]


def heater(u, rng):
    """Gain 0.7, lags of 140 and 20 and a dead time of 12, above 21 degrees, on a coarse sensor."""
    (numerator,), denominator, _ = cont2discrete(([0.7], np.convolve([140, 1], [20, 1])), 1.0)
    y = 21 + lfilter(np.r_[np.zeros(12), numerator], denominator, u)
    return y if rng is None else 0.32 * np.round((y + 0.1 * rng.standard_normal(len(u))) / 0.32)


def loop(rng, pole=0.9, set_point=1.0, integral=0.2):
    """A lag under PI control, with a slow disturbance. Its gain is ``0.2 / (1 - pole)``."""
    disturbance = lfilter([1], [1, -0.95], 0.03 * rng.standard_normal(3200))
    wanted = set_point * np.repeat(rng.choice([-1, 1], 32), 100)
    (u, y), state, total = np.zeros((2, 3200)), 0.0, 0.0
    for k in range(3200):
        y[k] = state + disturbance[k]
        total += wanted[k] - y[k]
        u[k] = 1.5 * (wanted[k] - y[k]) + integral * total
        state = pole * state + 0.2 * u[k]
    return u, y


def large(n, rng):
    """Fourteen lightly damped modes between three softening actuators and three sensors."""
    fixed, u, y = np.random.default_rng(28), rng.standard_normal((n, 3)), np.zeros((n, 3))
    for angle in np.linspace(0.1, 2.4, 14):
        radius, (into, out) = np.exp(-0.02 * angle), fixed.standard_normal((2, 3))
        gain = np.sin(angle) * np.sqrt(1 - radius**2)
        drive = 3 * np.tanh(u / 3) @ into
        y += np.outer(lfilter([0, gain], [1, -2 * radius * np.cos(angle), radius**2], drive), out)
    return u, y


def with_drift(y, rng):
    """Add a slow disturbance, a quicker one and white noise: in all, a third of the output."""
    parts = [(0.25, 0.998), (0.15, 0.9), (0.12, 0.0)]
    return y + y.std(axis=0) * sum(size * smooth_noise(y.shape, rng, pole) for size, pole in parts)


def with_noise(y, rng, level=0.01):
    return y + level * y.std(axis=0) * rng.standard_normal(y.shape)


HARD_PLANTS = [
    integrator_with_friction,
    long_delay,
    twenty_modes,
    five_inputs_four_outputs,
    sign_blind,
]
