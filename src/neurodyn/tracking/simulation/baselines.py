"""What a zeroing network should be measured against."""

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_count, as_real
from neurodyn.errors import DivergenceError
from neurodyn.tracking.simulation.problem import SylvesterProblem
from neurodyn.tracking.simulation.result import Simulation
from neurodyn.zeroing.noise import Noise, as_noise

_LARGEST_STIFF = 1024  # unknowns up to which the integrator may form a dense Jacobian


def gradient_network(
    problem: SylvesterProblem,
    ts: ArrayLike | None = None,
    *,
    x0: ArrayLike | None = 0.0,
    gain: float = 1.0,
) -> Simulation:
    """Simulate the gradient network ``dX/dt = -gain (Aᴴ E + E Bᴴ)``.

    It needs no solve and no derivatives, but it lags a moving solution by about ``1 / gain``.

    Examples
    --------
    >>> run = gradient_network(SylvesterProblem(1.0, 0.0, lambda t: t), [0.0, 5.0], gain=10.0)
    >>> print(run.error[-1].round(6))
    0.1
    """
    from scipy.integrate import solve_ivp

    samples, gain = problem.sample(ts), as_real(gain, "gain", above=0)
    start = samples.start(x0)
    if len(samples.times) == 1:
        return Simulation.measure(samples, start[None], gain)

    def velocity(t: float, x: Array) -> Array:
        A, B, C = (stack[0] for stack in problem.values(np.array([t])))
        X = np.ascontiguousarray(x).view(start.dtype).reshape(start.shape)
        E = A @ X + X @ B - C
        return (-gain * (A.conj().T @ E + E @ B.conj().T)).view(np.float64).ravel()

    scale = max(np.abs(samples.exact).max(), np.abs(start).max()) or 1.0
    solved = solve_ivp(
        velocity,
        samples.times[[0, -1]],
        start.view(np.float64).ravel(),  # LSODA takes no complex numbers
        method="LSODA" if start.size <= _LARGEST_STIFF else "DOP853",
        t_eval=samples.times,
        rtol=1e-10,
        atol=1e-12 * scale,
    )
    if not solved.success:
        raise DivergenceError(f"The gradient network could not be integrated: {solved.message}")
    X = np.ascontiguousarray(solved.y.T).view(start.dtype).reshape(-1, *start.shape)
    return Simulation.measure(samples, X, gain)


def solve_then_extrapolate(
    problem: SylvesterProblem,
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
    >>> problem = SylvesterProblem(1.0, 0.0, lambda t: t**2)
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
