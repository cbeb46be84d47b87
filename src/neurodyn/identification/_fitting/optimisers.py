"""Minimising an objective: Levenberg-Marquardt, when to stop, and multiple shooting."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from neurodyn.errors import DivergenceError
from neurodyn.identification._data.records import Record, count_measured, count_samples, cut
from neurodyn.identification._fitting.objective import GaussNewton, Objective, Point
from neurodyn.identification._fitting.simulator import Fit

# An optimiser hands each better point to `Accept`, and ends when that says no or when it is stuck.
Accept = Callable[[Point], bool]
Optimiser = Callable[[Objective, Point, Accept], None]

_MOST_RETRIES = 30
_FIRST_DAMPING = 1e-7
_LEAST_DAMPING = 1e-15
_ROUNDING = 1e-15
# Of a step: where its curvature is measured, and the most that acceleration may add.
_PROBE = 0.1
_MOST_BEND = 0.75
_HORIZON_GROWTH = 4
_STATE_ITERATIONS = 25


def levenberg_marquardt(objective: Objective, point: Point, accept: Accept) -> None:
    """Take damped Gauss-Newton steps, bent by geodesic acceleration to follow curved valleys."""
    damping = math.nan
    while True:
        try:
            system = objective.gauss_newton(point)
        except DivergenceError:
            return
        diagonals = [system.parameters.diagonal(), system.starts.diagonal(0, 1, 2)]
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
        ratio = (point.value - trial.value) / promised if promised > 0 else 1.0
        point, damping = trial, damping * max(1 / 4, 1 - (2 * min(ratio, 1.0) - 1) ** 3)
        if not accept(point):
            return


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


def descend(
    objective: Objective,
    iterations: int,
    tolerance: float,
    *,
    optimiser: Optimiser = levenberg_marquardt,
    deadline: float = math.inf,
    patience: int = 5,
) -> tuple[Point, list[float]]:
    """Return the last point, and the mean square error at the start and after each iteration.

    It stops early once the objective falls by less than the fraction `tolerance` an iteration
    over `patience` iterations, or when `time.time` passes `deadline`.
    """
    point = objective.evaluate(objective.initial)
    history = [point.mean_square]
    gains: list[float] = []
    if not math.isfinite(point.value) or point.value == 0 or iterations == 0:
        return point, history

    def accept(better: Point) -> bool:
        nonlocal point
        gains.append(objective.improvement(point, better))
        history.append(better.mean_square)
        point = better
        stalled = len(gains) >= patience and sum(gains[-patience:]) < patience * tolerance
        return not (stalled or len(gains) == iterations or time.time() > deadline)

    # A wild trial step may overflow, and is then rejected for its value.
    with np.errstate(all="ignore"):
        optimiser(objective, point, accept)
    return point, history


def iteration_work(fit: Fit, segments: Sequence[Record]) -> float:
    """Return the cost of a Levenberg-Marquardt iteration, in nominal seconds of one core."""
    simulator = fit.simulator
    width = simulator.n_parameters + simulator.n_states
    # Nanoseconds, fitted once to timings of the normal equations.
    a_sample = simulator.cost + 0.02 * segments[0].y.shape[1] * width**2
    a_segment = 3e5 + 3 * width**2
    a_solve = 3e5 + 0.03 * simulator.n_parameters**3
    return 1e-9 * (count_samples(segments) * a_sample + len(segments) * a_segment + a_solve)


def estimate_starts(
    fit: Fit, segments: Sequence[Record], noise: float, iterations: int = _STATE_ITERATIONS
) -> Fit:
    """Return `fit` with the most probable start of each segment, for a state of about unit size.

    `noise` is the mean square error to expect. It weighs the data against a standard normal prior,
    without which a few samples can call for a state far from any that the model has seen.
    """
    if (count := count_measured(segments)) == 0:
        return fit
    objective = Objective(fit, segments, decay=None, start_decay=noise / count)
    return objective.fit_at(descend(objective, iterations, 1e-3, patience=2)[0].unknowns)


def growing_horizons(shortest: int, longest: int) -> list[int]:
    """Return lengths from `shortest` up, each a multiple of the last, that stay below `longest`."""
    return [
        shortest * _HORIZON_GROWTH**k for k in range(32) if shortest * _HORIZON_GROWTH**k < longest
    ]


def through_horizons(
    fit: Fit,
    records: Sequence[Record],
    horizons: Sequence[int],
    improve: Callable[[Fit, list[Record]], Fit],
) -> Fit:
    """Improve `fit` on segments of each length in turn, and return it with a start a record.

    `fit` comes with a start for each segment of the first length. Errors cannot build up within a
    short segment, so the objective is nearly convex there, and each answer starts the next search.
    """
    for length, longer in zip(horizons, [*horizons[1:], None], strict=True):
        parts = [cut(record, length) for record in records]
        fit = improve(fit, [segment for each in parts for segment in each])
        starts = np.split(fit.starts, np.cumsum([len(each) for each in parts])[:-1])
        kept = [each[:: longer // length if longer else len(each)] for each in starts]
        fit = fit._replace(starts=np.concatenate(kept))
    return fit
