"""Random plants under the adaptive controller, with the troubles of a real rig."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal

from neurodyn.applications import AdaptiveController

EVENTS = "none", "outage", "gain", "sign", "load"


class Rig(NamedTuple):
    """A plant of unit gain and input range, the units that it is seen in, and what befalls it."""

    A: np.ndarray
    b: np.ndarray
    c: np.ndarray
    kind: str
    time: int  # its time constants and dead time together, in samples
    delay: int
    noise: float
    quantum: float
    event: str
    size: float
    references: tuple[float, float]
    u_scale: float
    u_middle: float
    y_scale: float
    y_middle: float


class Outcome(NamedTuple):
    """How a run ended."""

    settled: bool
    flagged: bool
    within_limits: bool
    status: str
    error: float


def draw(seed):
    """Return a plant of order 1 to 4: lags, a resonance, an inverse response or an integrator."""
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    order, slowest = rng.integers(1, 5), spread(3, 100)
    kind = rng.choice(["lags", "resonant", "inverse", "integrating"], p=[0.5, 0.2, 0.15, 0.15])
    kind = "lags" if order == 1 and kind != "integrating" else str(kind)
    poles = -1 / np.array([1.0, *(spread(0.05, 1) for _ in range(order - 1))], complex)
    if kind == "resonant":
        damping = rng.uniform(0.15, 0.7)
        poles[:2] = (-1 + np.array([1j, -1j]) * np.sqrt(1 - damping**2) / damping).tolist()
    numerator = np.prod(-poles).real * np.r_[[-rng.uniform(0.1, 0.6)] * (kind == "inverse"), 1]
    time = (-1 / poles.real).sum() * slowest
    if kind == "integrating":
        poles[0] = 0
    A, B, C, _ = scipy.signal.tf2ss(numerator, np.poly(poles).real)
    M = scipy.linalg.expm(np.block([[A, B], [np.zeros((1, order + 1))]]) / slowest)
    delay = int(rng.uniform(0, 0.6) * slowest + 1) * int(rng.random() < 0.6)
    noise, quantum = (spread(1e-3, 2e-2) * (rng.random() < share) for share in (0.8, 0.4))
    event, u_scale = str(rng.choice(EVENTS)), spread(0.1, 100)
    return Rig(
        *(M[:-1, :-1], M[:-1, -1], C[0], kind, int(time) + delay, delay, noise, quantum, event),
        size=rng.choice([0.5, 2.0, 3.0]) if event == "gain" else rng.uniform(0.5, 1),
        references=tuple(rng.uniform(0.2, 0.4, 2) * rng.permutation([-1, 1])),
        u_scale=u_scale,
        u_middle=u_scale * rng.integers(2),  # as for a heater, which starts at its lower limit
        y_scale=spread(0.01, 100) * rng.choice([-1, 1]),
        y_middle=rng.normal() * 20 * rng.integers(2),
    )


def run(seed):
    """Follow one reference, suffer the event, and follow another. The last tenth is judged."""
    rig, rng = draw(seed), np.random.default_rng([seed, 1])
    count = 600 + 50 * rig.time
    low, high = rig.u_middle - rig.u_scale, rig.u_middle + rig.u_scale
    rest = 0.0 if rig.kind == "integrating" or not rig.u_middle else -1.0
    controller = AdaptiveController(
        1, 1, u_min=low, u_max=high, u0=rig.u_middle + rig.u_scale * rest
    )
    x = np.linalg.solve(np.eye(len(rig.A)) - rig.A, rig.b * rest) if rest else np.zeros(len(rig.A))
    gains, loads, onset = np.ones(count), np.zeros(count), int(0.35 * count)
    if rig.event == "outage":
        gains[onset : onset + int(0.1 * rig.size * count)] = 0.0
    gains[onset:] *= {"gain": rig.size, "sign": -1.0}.get(rig.event, 1.0)
    loads[onset:] = 0.4 * rig.size * (rig.event == "load")
    wanted = np.where(np.arange(count) < 0.7 * count, *rig.references)
    noise, ys, us = rig.noise * rng.standard_normal(count), np.zeros(count), np.zeros(count)
    statuses = []
    with warnings.catch_warnings(action="ignore"):
        for k in range(count):
            ys[k] = y = rig.c.dot(x)
            y = round((y + noise[k]) / rig.quantum) * rig.quantum if rig.quantum else y + noise[k]
            reference = rig.y_middle + rig.y_scale * wanted[k]
            us[k] = controller.step(float(rig.y_middle + rig.y_scale * y), float(reference))[0]
            u = (us[k - rig.delay] - rig.u_middle) / rig.u_scale if k >= rig.delay else rest
            x = rig.A.dot(x) + rig.b * (gains[k] * u + loads[k])
            statuses.append(controller.status)
    # Settled is within 5% of the last step of the reference, and half a step of the sensor.
    worst = np.where(np.arange(count) >= 0.9 * count, np.abs(ys - wanted), 0).argmax()
    error, status = abs(ys[worst] - wanted[worst]), statuses[worst]
    settled = error <= 0.05 * np.ptp(rig.references) + rig.quantum / 2
    return Outcome(settled, status != "settled", low <= us.min() <= us.max() <= high, status, error)
