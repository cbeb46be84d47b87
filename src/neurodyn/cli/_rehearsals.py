"""A small use of each feature, which compiles what its ordinary uses need."""

import functools
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import neurodyn as nd
from neurodyn._checks import Array

_SIZES = 2, 12, 80  # trackers and solvers choose their methods by size


def rehearse(job: tuple[str, int]) -> str:
    """Run one of a feature's rehearsals quietly, and return the feature's name."""
    feature, index = job
    logger = logging.getLogger("neurodyn")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):  # they would be about our made-up data
            REHEARSALS[feature][index]()
    finally:
        logger.disabled = was_disabled
    return feature


def _matrices(n: int, count: int = 40) -> tuple[Array, Array]:
    """Return times, and a moving matrix whose eigenvalues lie in (0, 1) or close to it."""
    ts, rng = np.arange(count) * 1e-2, np.random.default_rng(0)
    still, moving = rng.standard_normal((2, n, n)) / (10 * n**0.5)
    return ts, 0.5 * np.eye(n) + still + ts[:, None, None] * moving


def _record(count: int = 800) -> tuple[Array, Array]:
    """Return the input and output of a noisy resonance behind a saturation."""
    from scipy.signal import lfilter

    rng = np.random.default_rng(0)
    u = np.repeat(rng.standard_normal(count // 5), 5)
    return u, lfilter([0, 0.2], [1, -1.5, 0.7], np.tanh(u)) + 0.01 * rng.standard_normal(count)


def _stream(tracker: Any, ts: Array, *stacks: Array) -> None:
    tracker.run(ts[:-2], *(each[:-2] for each in stacks))
    for k in -2, -1:
        tracker.step(ts[k], *(each[k] for each in stacks))
    tracker.predict(2 * ts[-1])


def _track(name: str, letters: str) -> None:
    """Track an equation whose coefficients are general (A), or the identity (I)."""
    for n in _SIZES:
        ts, A = _matrices(n)
        stacks = {"A": A, "I": np.tile(np.eye(n), (len(ts), 1, 1))}
        _stream(getattr(nd, f"{name}Tracker")(), ts, *(stacks[each] for each in letters))


def _own_equation() -> None:
    tracker = nd.EquationTracker(lambda t, x: x**3 + x - t, guess=np.zeros(2))
    _stream(tracker, np.arange(40) * 1e-2)


def _fleet() -> None:
    for n in _SIZES[:2]:
        ts, A = _matrices(n)
        A = np.stack([A, A], axis=1)
        nd.Fleet(nd.SylvesterTracker()).run(ts, A, A, A)
        nd.Fleet(nd.LyapunovTracker()).run(ts, A, np.eye(n))
        nd.Fleet(nd.LinearSystemTracker()).run(ts, A, A)


def _qp() -> None:
    for n in _SIZES:
        ts, A = _matrices(n)
        f = np.cos(10 * ts[:, None] + np.arange(n))
        _stream(nd.QPTracker(), ts, A @ A.swapaxes(1, 2), f, A, f - 1, f + 1)


def _solve() -> None:
    for n in *_SIZES, 300:
        _, stack = _matrices(n, 3)
        A, Q = stack[0], np.eye(n)
        for each in A, A + A.T, A - 0.5 * Q, stack:
            nd.solve_sylvester(each, each + 0.01 * Q, each)
        nd.solve_lyapunov(A, Q), nd.solve_stein(A, Q)
        nd.solve_riccati(A, Q, Q, Q), nd.solve_discrete_riccati(A, Q, Q, Q)


def _learn(make: Callable[[], Any]) -> None:
    learner, (u, y) = make(), _record()
    learner.run(u, y), learner.step(u[0], y[0]), learner.predict(u[0])


def _forecast() -> None:
    u, y = _record()
    forecaster = nd.Forecaster()
    forecaster.run(y + np.sin(np.arange(len(y)) * np.pi / 6))
    forecaster.step(y[0]), forecaster.forecast(3), forecaster.interval(3)
    nd.Forecaster().run(y, u)


def _use(model: Any, u: Array, y: Array) -> None:
    model.interval(u, y_init=y[:50]), model.predict(u, y), model.linearize()
    model.estimator().step(u[0], y[0])
    nd.applications.MPC(model, u_min=-1, u_max=1).simulate(np.full(10, 0.5))


def _identify(structure: str | None = None) -> None:
    u, y = _record()
    _use(nd.identify(u, y, structure=structure, workers=1), u, y)


def _physics() -> None:
    u, y = _record(300)
    lag = nd.ODE({"x": "b * u - a * x"}, ["x"], inputs=["u"], parameters={"a": 0.5, "b": 0.5})
    _use(nd.identify(u, y, structure=lag, sample_time=1.0, workers=1), u, y)


def _adapt() -> None:
    nd.applications.AdaptiveController(1, 1, u_min=-1, u_max=1)


def _mpc() -> None:
    plant = [[0.9]], [[0.1]], [[1.0]], [[0.0]]
    nd.applications.MPC(plant, u_min=-1, u_max=1).simulate(np.full(10, 0.5))


def _arm() -> None:
    arm = nd.applications.Arm.from_dh([1, 1, 1], [1, 0, 0], [0, 0, 0], convention="standard")
    nd.applications.ArmController(arm, np.ones(3), task="position")


_TRACKERS = {
    "Sylvester": "AAA",
    "Lyapunov": "AI",
    "Stein": "AI",
    "GeneralizedSylvester": "AAIIA",
    "LinearSystem": "AA",
    "Inverse": "A",
    "PseudoInverse": "A",
    "SquareRoot": "A",
    "Riccati": "AIII",
    "DiscreteRiccati": "AIII",
}
_LEARNERS = [
    lambda: nd.Learner(nd.models.FIR(8)),
    lambda: nd.Learner(nd.models.FIR(8), nd.rules.RLS(0.999)),
    lambda: nd.Learner(nd.models.FIR(8), nd.rules.Normalized()),
    lambda: nd.Learner(nd.models.FIR(8), nd.rules.Normalized(0.5)),
    lambda: nd.Learner(nd.models.FIR(8), nd.rules.Gradient(0.01)),
    lambda: nd.Learner(nd.models.Linear(1)),
    lambda: nd.Learner(nd.networks.elman(1, 4)),
    lambda: nd.online.EchoCanceller(256),
]
# The slowest come first, so that the cores finish together.
REHEARSALS: dict[str, list[Callable[[], None]]] = {
    "identification": [_identify, functools.partial(_identify, "process"), _physics],
    "arm": [_arm],
    "control": [_adapt, _mpc],
    "solving": [_solve],
    "forecasting": [_forecast],
    "qp": [_qp],
    "tracking": [
        *(functools.partial(_track, *each) for each in _TRACKERS.items()),
        _own_equation,
        _fleet,
    ],
    "learning": [functools.partial(_learn, each) for each in _LEARNERS],
}
