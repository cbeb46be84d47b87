"""Random plants under the adaptive controller, with the troubles of a real rig."""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal

from neurodyn.applications import AdaptiveController

EVENTS = "none", "outage", "gain", "sign", "load"
# Harsh rigs have these as well: lone wild samples, a run of them or of error codes, and a frozen
# sensor.
SENSOR_FAULTS = "glitches", "burst", "codes", "frozen"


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
    has_limits: bool = True


class Outcome(NamedTuple):
    """How a run ended."""

    settled: bool
    flagged: bool
    within_limits: bool
    status: str
    error: float
    false_health: float  # the share of the run that is far off, not nearing, and `in_control`


def draw(seed, harsh=False):
    """Return a plant of order 1 to 4: lags, a resonance, an inverse response or an integrator.

    A harsh one may also be unstable or a double integrator, lack limits, or have a faulty sensor.
    """
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    order, slowest = rng.integers(1, 5), spread(3, 100)
    kind = rng.choice(["lags", "resonant", "inverse", "integrating"], p=[0.5, 0.2, 0.15, 0.15])
    if harsh and rng.random() < 0.4:
        kind, order = rng.choice(["unstable", "double"]), rng.integers(1, 3)
        order, slowest = order + (kind == "double"), spread(20, 100)
    kind = "lags" if order == 1 and kind in ("resonant", "inverse") else str(kind)
    poles = -1 / np.array([1.0, *(spread(0.05, 1) for _ in range(order - 1))], complex)
    if kind == "resonant":
        damping = rng.uniform(0.15, 0.7)
        poles[:2] = (-1 + np.array([1j, -1j]) * np.sqrt(1 - damping**2) / damping).tolist()
    numerator = np.prod(-poles).real * np.r_[[-rng.uniform(0.1, 0.6)] * (kind == "inverse"), 1]
    time = (-1 / poles.real).sum() * slowest
    if kind in ("integrating", "unstable", "double"):
        poles[: 1 + (kind == "double")] = float(kind == "unstable")
    A, B, C, _ = scipy.signal.tf2ss(numerator, np.poly(poles).real)
    M = scipy.linalg.expm(np.block([[A, B], [np.zeros((1, order + 1))]]) / slowest)
    delay = int(rng.uniform(0, 0.6) * slowest + 1) * int(rng.random() < 0.6)
    noise, quantum = (spread(1e-3, 2e-2) * (rng.random() < share) for share in (0.8, 0.4))
    event, u_scale = str(rng.choice(EVENTS)), spread(0.1, 100)
    if harsh:
        event = str(rng.choice([*SENSOR_FAULTS, event]))
    if kind in ("unstable", "double"):  # which no controller could hold through more
        delay, event = delay // 4, "none" if event in ("outage", "frozen", "sign") else event
    return Rig(
        *(M[:-1, :-1], M[:-1, -1], C[0], kind, int(time) + delay, delay, noise, quantum, event),
        size=rng.choice([0.5, 2.0, 3.0]) if event == "gain" else rng.uniform(0.5, 1),
        references=tuple(rng.uniform(0.2, 0.4, 2) * rng.permutation([-1, 1])),
        u_scale=u_scale,
        u_middle=u_scale * rng.integers(2),  # as for a heater, which starts at its lower limit
        y_scale=spread(0.01, 100) * rng.choice([-1, 1]),
        y_middle=rng.normal() * 20 * rng.integers(2),
        has_limits=not harsh or rng.random() < 0.7,
    )


def simulate(rig, seed):
    """Follow one reference, suffer the event, and follow another.

    Return the true errors, the inputs and the statuses.
    """
    rng, count = np.random.default_rng([seed, 1]), 600 + 50 * rig.time
    rest = -1.0 if rig.u_middle and rig.kind in ("lags", "resonant", "inverse") else 0.0
    limits = {"u_min": rig.u_middle - rig.u_scale, "u_max": rig.u_middle + rig.u_scale}
    options = limits if rig.has_limits else {"probe": rig.u_scale / 10}
    controller = AdaptiveController(1, 1, u0=rig.u_middle + rig.u_scale * rest, **options)
    x = np.linalg.solve(np.eye(len(rig.A)) - rig.A, rig.b * rest) if rest else np.zeros(len(rig.A))
    gains, loads, onset = np.ones(count), np.zeros(count), int(0.35 * count)
    stretch = range(onset, onset + int(0.1 * rig.size * count))
    gains[stretch] = rig.event != "outage"
    gains[onset:] *= {"gain": rig.size, "sign": -1.0}.get(rig.event, 1.0)
    loads[onset:] = 0.4 * rig.size * (rig.event == "load")
    wanted = np.where(np.arange(count) < 0.7 * count, *rig.references)
    noise, ys, us = rig.noise * rng.standard_normal(count), np.zeros(count), np.zeros(count)
    noise += (rig.event == "glitches") * (rng.random(count) < 0.005) * rng.uniform(-20, 20, count)
    burst = range(onset, onset + int(8 * rig.size))
    noise[burst] -= 1000 * (rig.event == "burst")
    statuses, seen = [], 0.0
    with warnings.catch_warnings(action="ignore"):
        for k in range(count):
            ys[k] = y = float(rig.c.dot(x))
            if rig.event == "codes" and k in burst:
                seen = -99.0
            elif not (rig.event == "frozen" and k in stretch):
                seen = y + noise[k]
                seen = round(seen / rig.quantum) * rig.quantum if rig.quantum else seen
            reference = rig.y_middle + rig.y_scale * wanted[k]
            us[k] = controller.step(float(rig.y_middle + rig.y_scale * seen), float(reference))[0]
            u = (us[k - rig.delay] - rig.u_middle) / rig.u_scale if k >= rig.delay else rest
            x = rig.A.dot(x) + rig.b * (gains[k] * u + loads[k])
            statuses.append(controller.status)
    return ys - wanted, us, np.array(statuses)


def judge(rig, errors, us, statuses):
    """Settled is within 5% of the last step and half a step of the sensor, for the last tenth."""
    errors, step, count = np.abs(errors), np.ptp(rig.references), len(errors)
    worst = np.where(np.arange(count) >= 0.9 * count, errors, 0).argmax()
    error, status = errors[worst], statuses[worst]
    low, high = rig.u_middle - rig.u_scale, rig.u_middle + rig.u_scale
    is_within = low <= us.min() <= us.max() <= high or not rig.has_limits
    # Health is false if it has been claimed for a while, in which a large error has not shrunk.
    span = 20 + 2 * rig.time
    claims, before = (
        np.lib.stride_tricks.sliding_window_view(each, span)
        for each in (np.isin(statuses, ["settled", "approaching"]), errors)
    )
    is_far = errors[span - 1 :] > np.maximum(step / 4, before[:, : span // 2].max(axis=1))
    is_far[int(0.7 * count) - span :][: span + 1] = False  # the reference has just moved
    false_health = (is_far & claims.all(axis=1)).mean()
    settled = error <= 0.05 * step + rig.quantum / 2
    is_flagged = status not in ("settled", "approaching")
    return Outcome(settled, is_flagged, is_within, status, error, false_health)


def run(seed, harsh=False):
    """Return the outcome of one draw."""
    rig = draw(seed, harsh)
    return judge(rig, *simulate(rig, seed))
