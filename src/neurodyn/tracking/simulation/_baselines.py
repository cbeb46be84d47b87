"""What a zeroing network should be measured against."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_real
from neurodyn.errors import DivergenceError
from neurodyn.tracking.simulation._problem import Problem
from neurodyn.tracking.simulation._result import Simulation
from neurodyn.zeroing import Noise, as_noise

_LARGEST_STIFF = 1024  # unknowns up to which the integrator may form a dense Jacobian
_MOST_STEPS = 10**7  # between two outputs


def gradient_network(
    problem: Problem,
    ts: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = 0.0,
    gain: float = 1.0,
) -> Simulation:
    """Simulate the gradient network ``dX/dt = -gain ∇‖E‖²/2``.

    It needs no solve and no derivatives, but it lags a moving solution by about ``1 / gain``.

    Examples
    --------
    >>> problem = Problem("linear-system", 1.0, lambda t: t)
    >>> run = gradient_network(problem, [0.0, 5.0], gain=10.0)
    >>> print(run.error[-1].round(6))
    0.1
    """
    samples, gain = problem.sample(ts, x0), as_real(gain, "gain", above=0)
    start, system = samples.start(x0), samples.system
    if len(samples.times) == 1:
        return Simulation.measure(samples, start[None], gain)

    def velocity(t: float, x: Array) -> Array:
        X = np.array(x).view(start.dtype).reshape(start.shape)
        descent = -gain * system.gradient(t, X, system.converted(problem.at(t)))
        return descent.ravel().view(np.float64)

    scale = max(np.abs(samples.exact).max(), np.abs(start).max()) or 1.0
    rtol = 1e-10 if system.has_exact_gradient else 1e-8
    path = _integrate(
        velocity, samples.times, start.view(np.float64).ravel(), rtol, rtol * scale / 100
    )
    X = np.ascontiguousarray(path).view(start.dtype).reshape(-1, *start.shape)
    return Simulation.measure(samples, X, gain)


def _integrate(velocity: Any, times: Array, start: Array, rtol: float, atol: float) -> Array:
    """Return the real state at each time, by LSODA if its dense Jacobian is affordable."""
    from scipy.integrate import ODEintWarning, odeint, solve_ivp

    if start.size > _LARGEST_STIFF:
        span = times[[0, -1]]
        solved = solve_ivp(velocity, span, start, "DOP853", times, rtol=rtol, atol=atol)
        if not solved.success:
            raise DivergenceError(f"The gradient network could not be integrated: {solved.message}")
        return solved.y.T
    # Unlike solve_ivp, odeint takes LSODA's steps without returning to Python.
    options = {"rtol": rtol, "atol": atol, "tcrit": times[-1:], "mxstep": _MOST_STEPS}
    with warnings.catch_warnings(action="ignore", category=ODEintWarning):
        path, report = odeint(velocity, start, times, tfirst=True, full_output=True, **options)
    if report["message"] != "Integration successful.":
        raise DivergenceError(f"The gradient network could not be integrated: {report['message']}")
    if not np.isfinite(path).all():
        raise DivergenceError("The gradient network could not be integrated: its state overflowed.")
    return path


def solve_then_extrapolate(
    problem: Problem,
    ts: ArrayLike | None = None,
    *,
    points: int = 3,
    noise: Noise | None = None,
) -> Simulation:
    """Solve each sample, and predict the next X by the polynomial through the last `points`.

    This is as causal as a discrete network and costs the same, one solve for each step. Its error
    goes as the step to the power `points`. The first X is the solution itself, and of `noise` only
    the part in the coefficients applies.

    Examples
    --------
    >>> problem = Problem("linear-system", 1.0, lambda t: t**2)
    >>> solve_then_extrapolate(problem, [0.0, 1.0, 2.0, 4.0]).X.ravel().round(12)
    array([ 0.,  0.,  2., 16.])
    """
    samples, points = problem.sample(ts), as_count(points, "points", at_most=16)
    times, differences = samples.times, samples.measured(as_noise(noise)).exact
    X = np.zeros_like(differences)
    X[0] = differences[0]
    weights = np.ones(len(times) - 1)
    for level in range(1, min(points, len(times) - 1) + 1):  # Newton's form, newest point first
        X[level:] += weights[:, None, None] * differences[:-1]
        spans = times[level:] - times[:-level]
        differences = np.diff(differences, axis=0) / spans[:, None, None]
        weights = (weights * spans)[1:]
    return Simulation.measure(samples, X)
