"""One sample of the zeroing law for an arm.

The distance and the angle between tip and target each follow ``ė = -gain F(e)``. Their exact flow
says where the tip is due at the new sample, and the joints are corrected until it is there. So the
target's velocity is never needed, and no gain is too high for the sampling rate.
"""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.vectors import energy
from neurodyn.applications._arm.allocation import WEAK, Allocation, allocate, clip
from neurodyn.applications._arm.kinematics import (
    Frame,
    Tip,
    difference,
    displaced,
    dot,
    frame_of_pose,
    frame_of_target,
    is_target,
    length,
    locate,
)
from neurodyn.zeroing import FlowTable, flow_size


class Limit(enum.IntEnum):
    """What kept an arm from making the motion that was due."""

    NONE = 0
    SPEED = 1
    JOINT = 2  # a joint is at the end of its range
    SINGULARITY = 3  # which includes the edge of the workspace


# A sample's outcome is a Limit, plus STUCK on the one sample that deserves a warning, or a refusal.
_NONE, _SPEED, _JOINT, _SINGULARITY = map(int, Limit)
STUCK = 4
BAD_TIME, BAD_TARGET, FUNCTION_FAILED = -1, -2, -3
# A sample's report holds q, the rates, the unmet twist, and then these.
POSITION_ERROR, ORIENTATION_ERROR, OUTCOME, TIME = range(-4, 0)

PROGRESS = np.dtype([("time", float), ("gain", float), ("stuck_for", float), ("samples", int)])
_STUCK_AFTER = 0.5  # seconds before a warning; passing through a singular pose takes less
_ESCAPE_SPEED = 0.03
# So that rates worked out again from rounded positions and times also respect the limit.
_SPEED_MARGIN = 1 - 1e-9
_ROUNDING = 2 * float(np.finfo(float).eps)

# Residuals are in radians and in lengths of the arm.
MET = 1e-9
_CONVERGED = 1e-11
_NO_PROGRESS = 1e-13
_MOST_CORRECTIONS = 30


class JointSearch(NamedTuple):
    """The best joint positions so far. ``problem`` holds their scaled Jacobian and residual."""

    task: int
    tip: Tip
    problem: Allocation
    weights: Array  # (6,) make the twist dimensionless, and are 0 outside the task
    units: Array  # (n,) make the joints dimensionless
    low: Array  # (n,) bounds on q for this sample
    high: Array
    q: Array  # (n,)


class ZeroingLaw(NamedTuple):
    """The settings and the state of a controller."""

    search: JointSearch
    flow_table: FlowTable
    rows: Array  # of the twist that the task controls
    limits: Array  # (3, n) least position, greatest position, greatest speed
    posture: Array  # (n,) NaN for a joint with no preferred position
    posture_gain: float
    q: Array  # (n,)
    target: Array  # as at the last sample
    progress: Array  # (1,) of PROGRESS
    # The caller may fill these before a sample.
    start: Array  # (n,) where the joints are
    secondary: Array  # (n,) rates to add where the task leaves room


def run(held: Any, targets: Array, reports: Array) -> int:
    """Take samples, at the times given in `reports`, until one is refused; return how many."""
    law = held.value
    search, progress = law.search, law.progress[0]
    for k in range(len(reports)):
        t, first = reports[k, TIME], progress["samples"] == 0
        if not math.isfinite(t) or not (first or t > progress["time"]):
            reports[k, OUTCOME] = BAD_TIME
            return k
        if not is_target(search.task, targets[k]):
            reports[k, OUTCOME] = BAD_TARGET
            return k
        h = 0.0 if first else t - progress["time"]
        target = frame_of_target(search.task, targets[k])
        _set_bounds(law, h)
        frame = _start_from(search, law.start)
        goal = frame if first else _goal(law, frame, target, h)
        residual = _accept(search, frame, goal)
        has_preference = _set_preferred(law, h)
        residual = _correct(search, goal, residual)
        if residual > MET and has_preference:  # the task comes first, so try without
            residual = _accept(search, _start_from(search, law.start), goal)
            residual = _correct(search, goal, residual)
        if residual > MET:
            size = _ESCAPE_SPEED * h
            residual = _escape_saddle(search, goal, residual, size, progress["samples"])
        if search.tip.callback[0].failed:
            reports[k, OUTCOME] = FUNCTION_FAILED
            return k
        _write_report(law, reports[k], goal, target, h, residual > MET)
        _commit(law, reports[k], targets[k], h)
    return len(reports)


@subroutine
def _write_report(
    law: ZeroingLaw, report: Array, goal: Frame, target: Frame, h: float, unmet: bool
) -> None:
    search, n = law.search, len(law.q)
    residual, weights = search.problem.demand, search.weights
    for k in range(n):
        report[k] = search.q[k]
        report[n + k] = (search.q[k] - law.start[k]) / h if h > 0 else 0.0
    for i in range(len(law.rows)):
        report[2 * n + i] = residual[law.rows[i]] / weights[law.rows[i]] / h if unmet else 0.0
    shift = -residual[0], -residual[1], -residual[2]
    turn = -residual[3], -residual[4], -residual[5]
    reached = displaced(goal, shift, length(shift) / weights[0], turn, length(turn))
    shift, turn = difference(reached, target)
    report[POSITION_ERROR], report[ORIENTATION_ERROR] = length(shift), length(turn)
    report[OUTCOME] = _limit_met(law) if unmet else _NONE


@subroutine
def _commit(law: ZeroingLaw, report: Array, target: Array, h: float) -> None:
    progress = law.progress[0]
    if report[OUTCOME] == _NONE:
        progress["stuck_for"] = 0.0
    elif report[OUTCOME] != _SPEED:
        if progress["stuck_for"] < _STUCK_AFTER <= progress["stuck_for"] + h:
            report[OUTCOME] += STUCK
        progress["stuck_for"] += h
    progress["time"] = report[TIME]
    progress["samples"] += 1
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            law.target[i, j] = target[i, j]
    for k in range(len(law.q)):
        law.q[k] = law.start[k] = report[k]


@subroutine
def _set_bounds(law: ZeroingLaw, h: float) -> None:
    for k in range(len(law.q)):
        q, travel = law.start[k], 0.0
        if h > 0:
            travel = max(0.0, law.limits[2, k] * h * _SPEED_MARGIN - _ROUNDING * abs(q))
        # A joint that was measured outside its range returns no faster than it may move.
        law.search.low[k] = clip(law.limits[0, k], q - travel, q + travel)
        law.search.high[k] = clip(law.limits[1, k], q - travel, q + travel)


@subroutine
def _goal(law: ZeroingLaw, frame: Frame, target: Frame, h: float) -> Frame:
    """Return `target`, displaced by what the flow leaves of the last sample's error."""
    shift, turn = difference(frame, frame_of_target(law.search.task, law.target))
    elapsed = law.progress[0]["gain"] * h
    distance = flow_size(law.flow_table, length(shift), elapsed)
    angle = flow_size(law.flow_table, length(turn), elapsed)
    return displaced(target, shift, distance, turn, angle)


@subroutine
def _set_preferred(law: ZeroingLaw, h: float) -> bool:
    """Set the motion that the posture and secondary rates ask for; tell if there is any."""
    search, problem = law.search, law.search.problem
    pull, has_preference = -math.expm1(-law.posture_gain * h), False
    for k in range(len(law.q)):
        preferred = h * law.secondary[k]
        if not math.isnan(law.posture[k]):
            preferred += pull * (law.posture[k] - search.q[k])
        problem.preferred[k] = clip(preferred / search.units[k], problem.lower[k], problem.upper[k])
        has_preference |= problem.preferred[k] != 0
    return has_preference


@subroutine
def _limit_met(law: ZeroingLaw) -> int:
    limit, search = _SINGULARITY, law.search
    for k in range(len(law.q)):
        q = search.q[k]
        if law.limits[0, k] == law.limits[1, k]:  # locked on purpose
            continue
        if q == law.limits[0, k] or q == law.limits[1, k]:
            limit = _JOINT
        elif q == search.low[k] or q == search.high[k]:
            return _SPEED
    return limit


@subroutine
def _start_from(search: JointSearch, q: Array) -> Frame:
    """Begin at `q`, or at the nearest point within the bounds, and return the tip's frame."""
    for k in range(len(q)):
        search.tip.q[k] = clip(q[k], search.low[k], search.high[k])
    locate(search.tip)
    return frame_of_pose(search.task, search.tip.pose)


@subroutine
def _accept(search: JointSearch, frame: Frame, goal: Frame) -> float:
    """Make the point last evaluated the best so far, and return its residual."""
    problem, weights = search.problem, search.weights
    shift, turn = difference(goal, frame)
    for i in range(3):
        problem.demand[i], problem.demand[3 + i] = weights[i] * shift[i], weights[3 + i] * turn[i]
    for k in range(len(search.q)):
        q, unit = search.tip.q[k], search.units[k]
        search.q[k] = q
        problem.lower[k], problem.upper[k] = (search.low[k] - q) / unit, (search.high[k] - q) / unit
        for i in range(6):
            problem.J[i, k] = weights[i] * search.tip.jacobian[i, k] * unit
    return _norm(problem.demand)


@subroutine
def _correct(search: JointSearch, goal: Frame, residual: float) -> float:
    """Correct towards `goal`, with the preferred motion on the way, and return the residual.

    The corrections share one budget of multipliers. It never binds while the free joints have no
    weak direction, and keeps their whole motion below about ``residual / WEAK`` when they have.
    """
    problem = search.problem
    preferred = _norm(problem.preferred)
    room = 0.0
    for k in range(len(search.q)):
        room += max(problem.upper[k], -problem.lower[k]) ** 2
    budget = (min(residual / WEAK, math.sqrt(room)) + preferred) / WEAK
    # The tip's path curves by up to about n / 2, and a correction whose multiplier is past the
    # reciprocal of that overshoots: the joints would shake from one sample to the next.
    trust_radius = max(2 / (len(search.q) + 1), budget / (_MOST_CORRECTIONS / 2))
    for _ in range(_MOST_CORRECTIONS):
        if preferred == 0 and (residual <= _CONVERGED or budget <= 0):
            break
        multiplier = allocate(problem, min(budget, trust_radius), 0.0)
        predicted = residual - _linear_residual(problem)
        if preferred == 0 and not predicted > _NO_PROGRESS:
            break
        frame, new_residual = _try_step(search, goal)
        if preferred > 0 or residual - new_residual >= predicted / 2:
            residual = _accept(search, frame, goal)
            budget, preferred = budget - multiplier, 0.0
            _clear_preferred(problem)
        else:  # the path curves too much for so bold a step
            trust_radius = multiplier / 4
    return residual


@subroutine
def _escape_saddle(
    search: JointSearch, goal: Frame, residual: float, size: float, seed: float
) -> float:
    """Try one small self-motion if no joint brings the tip nearer, and return the residual.

    A straight arm that must shorten sits on a saddle, which first derivatives never leave. The
    motion is kept only if it helps, so an arm that is as near as it can be stays still.
    """
    problem, slope = search.problem, 0.0
    for k in range(len(search.q)):
        gradient = 0.0
        for i in range(6):
            gradient += problem.J[i, k] * problem.demand[i]
        slope += gradient * gradient
    if math.sqrt(slope) > WEAK / 10 * residual:
        return residual
    demand = problem.demand
    kept = demand[0], demand[1], demand[2], demand[3], demand[4], demand[5]
    for i in range(6):
        demand[i] = 0.0
    for k in range(len(search.q)):
        problem.preferred[k] = size * math.sin((seed + 1) * (k + 1) ** 2)
    allocate(problem, math.inf, WEAK / 10)
    _clear_preferred(problem)
    for i in range(6):
        demand[i] = kept[i]
    frame, new_residual = _try_step(search, goal)
    # A gain that the slope explains is left to the next sample, which will make it smoothly.
    predicted = residual - _linear_residual(problem)
    least = _NO_PROGRESS + _norm(problem.x) ** 2 / 1000 + 2 * abs(predicted)
    return _accept(search, frame, goal) if residual - new_residual > least else residual


@subroutine
def _clear_preferred(problem: Allocation) -> None:
    for k in range(len(problem.preferred)):
        problem.preferred[k] = 0.0


@subroutine
def _try_step(search: JointSearch, goal: Frame) -> tuple[Frame, float]:
    tip, problem = search.tip, search.problem
    for k in range(len(tip.q)):
        moved = search.q[k] + problem.x[k] * search.units[k]
        if problem.active[k] != 0:  # rounding must not leave it just short of its bound
            moved = problem.active[k] * math.inf
        tip.q[k] = clip(moved, search.low[k], search.high[k])
    locate(tip)
    frame = frame_of_pose(search.task, tip.pose)
    shift, turn = difference(goal, frame)
    return frame, math.sqrt(search.weights[0] ** 2 * dot(shift, shift) + dot(turn, turn))


@subroutine
def _linear_residual(problem: Allocation) -> float:
    total = 0.0
    for i in range(6):
        unmet = problem.demand[i]
        for k in range(len(problem.x)):
            unmet -= problem.J[i, k] * problem.x[k]
        total += unmet * unmet
    return math.sqrt(total)


@subroutine
def _norm(vector: Array) -> float:
    return math.sqrt(energy(vector, len(vector)))
