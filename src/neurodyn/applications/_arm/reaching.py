"""Moving the joints, within one sample's bounds, as near as they may go to a goal for the tip."""

import math
from typing import NamedTuple

from neurodyn._checks import Array
from neurodyn._native.jit import subroutine
from neurodyn._native.vectors import energy
from neurodyn.applications._arm.allocation import WEAK, Allocation, allocate, clip
from neurodyn.applications._arm.frames import Frame, difference, dot
from neurodyn.applications._arm.kinematics import Tip, locate
from neurodyn.applications._arm.tasks import frame_of_pose

# Misses are in radians and in lengths of the arm.
MET = 1e-9
_CONVERGED = 1e-11
_NO_PROGRESS = 1e-13
_MOST_CORRECTIONS = 30


class Search(NamedTuple):
    """The best joint positions so far. ``problem`` holds their scaled Jacobian and miss."""

    task: int
    tip: Tip
    problem: Allocation
    weights: Array  # (6,) make the twist dimensionless, and are 0 outside the task
    units: Array  # (n,) make the joints dimensionless
    low: Array  # (n,) bounds on q for this sample
    high: Array
    q: Array  # (n,)


@subroutine
def start_from(search: Search, q: Array) -> Frame:
    """Begin at `q`, or at the nearest point within the bounds, and return the tip's frame."""
    for k in range(len(q)):
        search.tip.q[k] = clip(q[k], search.low[k], search.high[k])
    locate(search.tip)
    return frame_of_pose(search.task, search.tip.pose)


@subroutine
def accept(search: Search, frame: Frame, goal: Frame) -> float:
    """Make the point last evaluated the best so far, and return its miss."""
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
def reach(search: Search, goal: Frame, miss: float) -> float:
    """Correct towards `goal`, granting the problem's wish on the way, and return the miss.

    The corrections share one budget of effort. It never binds while the free joints have no weak
    direction, and it keeps their whole motion below about ``miss / WEAK`` when they have.
    """
    problem = search.problem
    wish = _norm(problem.wish)
    room = 0.0
    for k in range(len(search.q)):
        room += max(problem.upper[k], -problem.lower[k]) ** 2
    budget = (min(miss / WEAK, math.sqrt(room)) + wish) / WEAK
    # The tip's path curves by up to about n / 2, and a correction whose effort is past the
    # reciprocal of that overshoots: the joints would shake from one sample to the next.
    trust = max(2 / (len(search.q) + 1), budget / (_MOST_CORRECTIONS / 2))
    for _ in range(_MOST_CORRECTIONS):
        if wish == 0 and (miss <= _CONVERGED or budget <= 0):
            break
        used = allocate(problem, min(budget, trust), 0.0)
        promised = miss - _linear_miss(problem)
        if wish == 0 and not promised > _NO_PROGRESS:
            break
        frame, new_miss = _try_step(search, goal)
        if wish > 0 or miss - new_miss >= promised / 2:
            miss, budget, wish = accept(search, frame, goal), budget - used, 0.0
            _forget_wish(problem)
        else:  # the path curves too much for so bold a step
            trust = used / 4
    return miss


@subroutine
def escape(search: Search, goal: Frame, miss: float, size: float, seed: float) -> float:
    """Try one small self-motion if no joint brings the tip nearer, and return the miss.

    A straight arm that must shorten sits on a saddle, which first derivatives never leave. The
    motion is kept only if it helps, so an arm that is as near as it can be stays still.
    """
    problem, slope = search.problem, 0.0
    for k in range(len(search.q)):
        pull = 0.0
        for i in range(6):
            pull += problem.J[i, k] * problem.demand[i]
        slope += pull * pull
    if math.sqrt(slope) > WEAK / 10 * miss:
        return miss
    demand = problem.demand
    kept = demand[0], demand[1], demand[2], demand[3], demand[4], demand[5]
    for i in range(6):
        demand[i] = 0.0
    for k in range(len(search.q)):
        problem.wish[k] = size * math.sin((seed + 1) * (k + 1) ** 2)
    allocate(problem, math.inf, WEAK / 10)
    _forget_wish(problem)
    for i in range(6):
        demand[i] = kept[i]
    frame, new_miss = _try_step(search, goal)
    # A gain that the slope explains is left to the next sample, which will make it smoothly.
    promised = miss - _linear_miss(problem)
    least = _NO_PROGRESS + _norm(problem.x) ** 2 / 1000 + 2 * abs(promised)
    return accept(search, frame, goal) if miss - new_miss > least else miss


@subroutine
def _forget_wish(problem: Allocation) -> None:
    for k in range(len(problem.wish)):
        problem.wish[k] = 0.0


@subroutine
def _try_step(search: Search, goal: Frame) -> tuple[Frame, float]:
    tip, problem = search.tip, search.problem
    for k in range(len(tip.q)):
        moved = search.q[k] + problem.x[k] * search.units[k]
        if problem.held[k] != 0:  # rounding must not leave it just short of its bound
            moved = problem.held[k] * math.inf
        tip.q[k] = clip(moved, search.low[k], search.high[k])
    locate(tip)
    frame = frame_of_pose(search.task, tip.pose)
    shift, turn = difference(goal, frame)
    return frame, math.sqrt(search.weights[0] ** 2 * dot(shift, shift) + dot(turn, turn))


@subroutine
def _linear_miss(problem: Allocation) -> float:
    total = 0.0
    for i in range(6):
        left = problem.demand[i]
        for k in range(len(problem.x)):
            left -= problem.J[i, k] * problem.x[k]
        total += left * left
    return math.sqrt(total)


@subroutine
def _norm(vector: Array) -> float:
    return math.sqrt(energy(vector, len(vector)))
