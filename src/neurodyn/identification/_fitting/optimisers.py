"""Three descent methods. Each yields every point that it accepts, and ends when it is stuck."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator

import numpy as np

from neurodyn._checks import Array
from neurodyn.errors import DivergenceError
from neurodyn.identification._fitting.normal_equations import GaussNewton
from neurodyn.identification._fitting.objective import Objective, Point

Optimiser = Callable[[Objective, Point], Iterator[Point]]

_MOST_RETRIES = 30
_FIRST_DAMPING = 1e-7
_LEAST_DAMPING = 1e-15
_ROUNDING = 1e-15
_PROBE = 0.1
_MOST_BEND = 0.75
_REMEMBERED_STEPS = 30


def levenberg_marquardt(objective: Objective, point: Point) -> Iterator[Point]:
    """Take damped Gauss-Newton steps, bent by geodesic acceleration to follow curved valleys."""
    damping = math.nan
    while True:
        try:
            system = objective.gauss_newton(point)
        except DivergenceError:
            return
        diagonals = [system.weights.diagonal(), system.starts.diagonal(0, 1, 2)]
        size = max(each.max(initial=0.0) for each in diagonals)
        if not 0 < size < math.inf:
            return
        damping = _FIRST_DAMPING * size if math.isnan(damping) else damping
        damping = max(damping, _LEAST_DAMPING * size)
        for retry in range(_MOST_RETRIES):
            trial, promised = _damped_step(objective, point, system, damping)
            if trial.value < point.value:
                break
            damping *= 2 + retry
            if damping > 1e6 * size or 0 < promised < _ROUNDING * abs(point.value):
                return
        else:
            return
        kept = (point.value - trial.value) / promised if promised > 0 else 1.0
        point, damping = trial, damping * max(1 / 4, 1 - (2 * min(kept, 1.0) - 1) ** 3)
        yield point


def _damped_step(
    objective: Objective, point: Point, system: GaussNewton, damping: float
) -> tuple[Point, float]:
    """Return a trial and the fall that it promises, or `point` if this damping is too light."""
    with contextlib.suppress(np.linalg.LinAlgError, DivergenceError):
        solve = system.solver(damping)
        step = -solve(system.gradient)
        promised = float(step @ (damping * step - system.gradient)) / 2
        if promised < _ROUNDING * abs(point.value):
            return point, promised
        probe = objective.evaluate(point.unknowns + _PROBE * step)
        if math.isfinite(probe.value):
            # What the residuals do along the step, beyond the linear part, gives the curvature.
            change = (objective.gradient(point, probe) - system.gradient) / _PROBE
            linear_part = -system.gradient - damping * step  # the matrix times the step
            bend = -solve(change - linear_part) / _PROBE
            if bend @ bend <= _MOST_BEND**2 * (step @ step):
                return objective.evaluate(point.unknowns + step + bend), promised
    return point, 0.0


def trust_region_newton(objective: Objective, point: Point) -> Iterator[Point]:
    """Minimise the exact quadratic model within a ball, which also leads off saddle points."""
    radius = 1.0
    while True:
        curvatures, axes = np.linalg.eigh(objective.hessian(point))
        slopes = objective.gradient(point) @ axes
        for _ in range(_MOST_RETRIES):
            step = _best_in_ball(curvatures, slopes, radius)
            trial = objective.evaluate(point.unknowns + axes @ step)
            promised, gained = -(slopes + curvatures * step / 2) @ step, point.value - trial.value
            if gained < promised / 4:
                radius = math.hypot(*step) / 4
            elif gained > 3 * promised / 4:
                radius = max(radius, 2 * math.hypot(*step))
            if gained > 0:
                break
            if promised <= 1e-16 * abs(point.value):
                return
        else:
            return
        point = trial
        yield point


def _best_in_ball(curvatures: Array, slopes: Array, radius: float) -> Array:
    """Solve the trust-region problem on the Hessian's axes, by Newton's method on ``1/‖step‖``."""
    shift = max(0.0, -curvatures[0]) + 1e-14 * np.abs(curvatures).max() + 1e-300
    step = -slopes / (curvatures + shift)
    if curvatures[0] < 0 and step @ step < radius**2:  # at a saddle, only curvature shows the way
        step[0] = math.copysign(math.sqrt(radius**2 - step[1:] @ step[1:]), step[0])
    while (length := math.hypot(*step)) > 1.01 * radius:
        shift += (length / radius - 1) / ((step / length) ** 2 / (curvatures + shift)).sum()
        step = -slopes / (curvatures + shift)
    return step


def limited_memory_bfgs(objective: Objective, point: Point) -> Iterator[Point]:
    """Take quasi-Newton steps from BPTT gradients alone.

    The line search only backtracks, so a simulation that blows up merely shortens the step.
    """
    history: collections.deque[tuple[Array, Array]] = collections.deque(maxlen=_REMEMBERED_STEPS)
    gradient = objective.gradient(point)
    while gradient.any():
        step = -_apply_inverse(history, gradient)
        for _ in range(_MOST_RETRIES):
            trial = objective.evaluate(point.unknowns + step)
            if trial.value < point.value + 1e-4 * (gradient @ step):
                break
            step /= 3
        else:
            return
        previous, gradient = gradient, objective.gradient(trial)
        if step @ (gradient - previous) > 0:
            history.append((step, gradient - previous))
        else:  # the remembered curvature is wrong here, and would keep the steps tiny
            history.clear()
        point = trial
        yield point


def _apply_inverse(history: collections.deque[tuple[Array, Array]], gradient: Array) -> Array:
    if not history:
        return 0.1 * gradient / math.hypot(*gradient)
    result, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append(step @ result / (step @ change))
        result -= shares[-1] * change
    step, change = history[-1]
    result *= step @ change / (change @ change)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - change @ result / (step @ change)) * step
    return result


OPTIMISERS: dict[str, Optimiser] = {
    "levenberg-marquardt": levenberg_marquardt,
    "newton": trust_region_newton,
    "l-bfgs": limited_memory_bfgs,
}
