"""The continuous zeroing network, ``dE/dt = -gain F(E)``, where E is the residual."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn.tracking.simulation._problem import Problem, Samples
from neurodyn.tracking.simulation._result import Simulation, divergence
from neurodyn.tracking.simulation._system import System
from neurodyn.zeroing import (
    Activation,
    ConstantGain,
    Gain,
    GainLaw,
    Integral,
    Noise,
    as_activation,
    as_gain,
    as_integral,
    as_noise,
    disturbed_residuals,
    matched_gain,
)
from neurodyn.zeroing.activations import COMPARED, ActivationLike, by_label

_DEADLINE_TOLERANCE = 1e-10
_SPACING = 2.0**-17


def continuous(
    problem: Problem,
    ts: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = 0.0,
    activation: ActivationLike = "linear",
    gain: Gain | None = None,
    deadline: float | None = None,
    integral: Integral = 0.0,
    noise: Noise | None = None,
) -> Simulation:
    """Simulate the continuous network exactly, at any times `ts` and any gain.

    The entries of E do not depend on the coefficients, so they are advanced alone, and X is
    recovered with one solve for each time. There is no step to choose, and no chatter.

    Parameters
    ----------
    x0 : array_like or None
        X at the first time. A number fills it, and None starts on the solution. It must be
        stabilising for a Riccati equation, and principal for a square root.
    activation : Activation, str or callable
    gain : float, GainLaw or callable
        A constant (1 by default), or a function of the time since the start.
    deadline : float, optional
        Instead of a gain: the time after the start by which to settle. A law that only decays
        is given the gain that leaves 1e-10 of the starting residual.
    integral : float or (float, float)
        Adds ``-k1 ∫E - k2 ∫∫E`` to the law. The first removes a constant bias, and both a ramp.
    noise : Noise, optional

    Examples
    --------
    >>> problem = Problem("inverse", lambda t: 2 + np.sin(t))
    >>> run = continuous(problem, [0.0, 0.5, 1.0], activation="tunable")
    >>> round(run.settling_time, 4), run.residual.round(4)
    (0.9453, array([1.    , 0.0419, 0.    ]))
    """
    samples, law = problem.sample(ts, x0), as_activation(activation)
    start = samples.start(x0)
    if deadline is not None:
        if gain is not None:
            raise ValueError("Give gain or deadline, not both: the deadline decides the gain.")
        e0 = np.abs(samples.residuals(start[None])).max()
        tolerance = 0.0 if law.finite_time else _DEADLINE_TOLERANCE * e0
        gain = law.gain_for_deadline(deadline, e0, tolerance) or None
    gains = as_gain(1.0 if gain is None else gain)
    return _simulate(samples, start, law, gains, integral, as_noise(noise))


def compare(
    problem: Problem,
    ts: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = 0.0,
    activations: Iterable[ActivationLike] = COMPARED,
    gain: float = 1.0,
    match: str = "gain",
    noise: Noise | None = None,
) -> dict[str, Simulation]:
    """Run the continuous network with each activation, from one start and under the same noise.

    At equal gain the steepest activation wins, since it simply pushes harder. Any other `match`
    ("unit", "peak", "energy" or "noise") gives each the effort of the linear law at `gain`; see
    `neurodyn.zeroing.matched_gain`.

    Examples
    --------
    >>> problem = Problem("inverse", lambda t: 2 + np.sin(t))
    >>> runs = compare(problem, [0.0, 1.0], activations=["sbp", "tunable"], match="peak")
    >>> {name: round(run.settling_time, 2) for name, run in runs.items()}
    {'sign_bi_power': 3.34, 'tunable': 5.67}
    """
    samples, noise = problem.sample(ts, x0), as_noise(noise)
    start = samples.start(x0)
    E0 = samples.residuals(start[None])
    runs = {}
    for label, law in by_label(activations).items():
        matched = matched_gain(law, match, gain=gain, e0=E0, white=noise.white)
        runs[label] = _simulate(samples, start, law, ConstantGain(matched), 0.0, noise)
    return runs


def right_hand_side(
    problem: Problem,
    *,
    activation: ActivationLike = "linear",
    gain: Gain = 1.0,
    integral: Integral = 0.0,
    bias: ArrayLike | Callable[[float], ArrayLike] = 0.0,
) -> Callable[[float, ArrayLike], Array]:
    """Return the network as ``f(t, x) = dx/dt``, for `scipy.integrate.solve_ivp` or the like.

    The state x is X, flattened by rows or not, followed by ``∫E`` and ``∫∫E`` if they have a gain.
    A gain or a bias that varies counts its time from ``t = 0``. Each call costs one static solve.
    Adaptive integrators crawl once a finite-time law has settled; `continuous` does not.

    Examples
    --------
    >>> f = right_hand_side(Problem("linear-system", 2.0, lambda t: t), gain=10.0)
    >>> f(0.0, [1.0]).round(6)
    array([-9.5])
    """
    law, gains, noise = as_activation(activation), as_gain(gain), Noise(bias=bias)
    weights = np.trim_zeros(np.array(as_integral(integral)), "b")
    depth, is_biased = 1 + len(weights), noise.disturbs_law

    systems: dict[Any, System] = {}  # one for real states, and one for complex

    def velocity(t: float, x: ArrayLike) -> Array:
        t, now, x = float(t), np.array([t], np.float64), as_finite(x, "x")
        sample, spacing = problem.at(t), max(_SPACING, 64 * math.ulp(t))
        rates = problem.rates_at(t, spacing, sample)
        if (key := (x.dtype, *((a.shape, a.dtype) for a in (*sample, *rates)))) not in systems:
            systems[key] = problem.sample(now, np.zeros((), np.result_type(x, *rates))).system
        system = systems[key]
        if x.size != (size := depth * math.prod(system.shape)):
            raise ValueError(f"x has {x.size} entries, but the state has {size}.")
        X, *sums = np.array(x, system.dtype, order="C").reshape(depth, *system.shape)
        offsets, sample = spacing * system.stencil[0], system.converted(sample)
        moved = [
            a + np.multiply.outer(offsets, rate) for a, rate in zip(sample, rates, strict=True)
        ]
        around = system.residuals(t + offsets, X[None], moved)
        E, drift = around[0], system.stencil[1].dot(around.reshape(len(around), -1)) / spacing
        demand = -drift.reshape(E.shape) - gains(now) * law(E)
        if is_biased:
            demand = demand + system.symmetric(noise.biases(now, E)[0])
        for weight, each in zip(weights, sums, strict=True):
            demand = demand - weight * each
        rate = system.velocity(t, X, sample, demand, spacing)
        return (np.array([rate, E, *sums][:depth]) if sums else rate).reshape(x.shape)

    return velocity


def _simulate(
    samples: Samples, start: Array, law: Activation, gain: GainLaw, integral: Integral, noise: Noise
) -> Simulation:
    seen = samples.measured(noise)
    E0 = seen.residuals(start[None])[0]
    if noise.disturbs_law or any(as_integral(integral)):
        residuals = disturbed_residuals(law, E0, seen.elapsed, gain, integral, noise)
        if not (finite := np.isfinite(residuals).all(axis=(1, 2))).all():
            raise divergence(seen.times, int(finite.argmin()))
        residuals = seen.system.symmetric(residuals)
    else:
        residuals = law.trajectory(E0)(gain.integral(seen.elapsed))
    X = seen.solve(residuals, start)
    return outcome(samples, X, E0, law, gain, integral, noise)


def outcome(
    samples: Samples,
    X: Array,
    E0: Array,
    law: Activation,
    gain: GainLaw,
    integral: Integral,
    noise: Noise,
) -> Simulation:
    """Return the result for a network's path, with its gain and its settling time."""
    needed = math.inf if any(as_integral(integral)) else law.settling_time(np.abs(E0).max())
    if isinstance(gain, ConstantGain):
        run = Simulation.measure(samples, X, float(gain.gain), needed / gain.gain)
    else:
        settled = gain.integral(samples.elapsed) >= needed
        time = float(samples.elapsed[settled.argmax()]) if settled.any() else math.inf
        run = Simulation.measure(samples, X, None, time)
    return run.with_measured_settling() if noise.disturbs_law or noise.coefficients else run
