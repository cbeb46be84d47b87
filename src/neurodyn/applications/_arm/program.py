"""The quadratic program of one sample, in dimensionless joint rates x and slacks s and r.

::

    minimise |x - preferred|² + |s|² + |r|²   subject to   lower ≤ x ≤ upper,
    J x + √damping s = demand,   and for each point   slope · x + √(damping / 10⁶) r ≥ -allowed.

It always has a solution. The joints' limits come first, then the obstacles, and then the tasks.
Since H is the identity, the tracker's old inverse serves for many samples.
"""

import enum
import math
from typing import Any

import numpy as np

from neurodyn._native.jit import subroutine
from neurodyn.applications._arm.frames import clearance, difference, fill_slopes, move_to
from neurodyn.applications._arm.geometry import ZERO, clip, column, dot, plus, put, row, scaled
from neurodyn.applications._arm.reference import UNMET, stopping_speed


class Limit(enum.IntEnum):
    """What kept an arm from making the motion that was due."""

    NONE = 0
    SPEED = 1
    JOINT = 2  # a joint is at the end of its range, or brakes for it
    SINGULARITY = 3  # which includes the edge of the workspace
    ACCELERATION = 4
    OBSTACLE = 5
    TASKS = 6  # they compete
    CONFLICT = 7  # a point is inside an obstacle, or the joints' limits cannot keep it out


NONE, SPEED, JOINT, SINGULARITY, ACCELERATION, OBSTACLE, TASKS, CONFLICT = map(int, Limit)

LEAST_DAMPING, _TASKS_OFF = 1e-9, 1e4
BRAKING_SHARE = 0.25  # of the joints' acceleration, on which a frame's braking may count
_MET = 1e-6
_DAMPING_TIME = 0.07  # seconds in which, roughly, an arm settles against a target out of reach
# Braking allows for a reaction time, in seconds. The longer one lets spare joints turn a point
# aside with the tasks met, and a robot with a third as much latency stop without overshoot.
_QUICK, _SLOW = 0.05, 0.15
_RETREAT = 3.0  # per second; the rate of the gradient flow out of an obstacle
_LONGEST_STEP = 0.5  # from the point of linearisation
_SETTLED = 1e-7  # about the error that the last linearisation may leave
_MOST_PASSES = 10
# So that rates worked out again from rounded positions and times also respect the limits.
_MARGIN = 1 - 1e-6
_ROUNDING = 2 * float(np.finfo(float).eps)


@subroutine
def set_bounds(law: Any) -> None:
    """Bound the rates of this sample, and start from the nearest to those of the last."""
    h, limits = law.work[0].h, law.limits
    reaction = h + (_SLOW if law.progress[0].is_measured else _QUICK)
    for k in range(len(law.q)):
        q, change = law.q[k], limits[3, k] * h * _MARGIN
        speed = max(limits[2, k] * _MARGIN - _ROUNDING * abs(q) / h, 0.0)
        for side in range(2):
            sign = 2.0 * side - 1.0
            room, rate = sign * (limits[side, k] - q), sign * law.rates[k]
            # Braking is gentle, so that the other joints can take over meanwhile.
            bound, cause = stopping_speed(room, limits[3, k] / 2, reaction), JOINT
            if bound > rate + change:
                bound, cause = rate + change, ACCELERATION
            # Only a measurement can leave too little room to brake. The range then comes first.
            bound = min(max(bound, rate - change), max(room, 0.0) / h)
            if abs(bound) > speed:
                bound, cause = math.copysign(speed, bound), SPEED
            law.bounds[side, k], law.causes[side, k] = sign * bound, cause
        low, high = law.bounds[0, k], law.bounds[1, k]
        if low > high:
            law.bounds[0, k] = law.bounds[1, k] = low if abs(low) < abs(high) else high
        most = _LONGEST_STEP * law.frames.units[k] / h
        law.rates[k] = clip(clip(law.rates[k], -most, most), law.bounds[0, k], law.bounds[1, k])


@subroutine
def try_rates(law: Any) -> None:
    """Move the frames to where the present rates lead."""
    for k in range(len(law.q)):
        q = law.q[k]
        low, high = min(law.limits[0, k], q), max(law.limits[1, k], q)
        law.trial[k] = clip(q + law.work[0].h * law.rates[k], low, high)
    move_to(law.frames, law.trial)


@subroutine
def linearize(law: Any) -> None:
    """Fill in the program about the present rates. They change little, so it is nearly exact."""
    frames, p, h, n = law.frames, law.program, law.work[0].h, len(law.q)
    units, progress = frames.units, law.progress[0]
    root = math.sqrt(_TASKS_OFF if progress.unfolding_left > 0 else progress.damping)
    for k in range(n):
        rate, most = law.rates[k] / units[k], _LONGEST_STEP / h
        p.x_min[k] = max(law.bounds[0, k] / units[k], rate - most)
        p.x_max[k] = min(law.bounds[1, k] / units[k], rate + most)
    moved, g = (ZERO, ZERO), -1
    for i in range(len(law.rows)):
        entry = law.rows[i]
        if entry.channel // 2 != g:
            g = entry.channel // 2
            moved = difference(frames.table[g].kind, frames.located[g], law.starts[g], frames.size)
        direction = column(frames.poses[g] if entry.is_local else frames.tip.frames[0], entry.axis)
        put(law.directions, i, direction)
        direction, is_turn = scaled(entry.root_weight, direction), entry.channel % 2
        fill_slopes(frames, g, direction, is_turn == 1, p.A[i])
        demand = dot(direction, plus(row(law.demands, entry.channel), -1 / h, moved[is_turn]))
        for k in range(n):
            demand += p.A[i, k] * law.rates[k] / units[k]
        p.A[i, n + i], p.lower[i], p.upper[i] = root, demand, demand
    for j in range(len(law.retreats)):
        _keep_out(law, j)


@subroutine
def _keep_out(law: Any, j: int) -> None:
    """Let point `j` near its obstacle only as fast as it can stop, or lead it out."""
    frames, p, h, n = law.frames, law.program, law.work[0].h, len(law.q)
    f, i = len(law.demands) // 2 + j, len(law.rows) + j
    gap, way_out = clearance(frames.table[f], row(frames.located, f))
    room = clearance(frames.table[f], row(law.starts, f))[0] / frames.size
    fill_slopes(frames, f, way_out, False, p.A[i])
    speed, braking, steepness = 0.0, 1e-12, 0.0
    for k in range(n):
        slope = p.A[i, k] / frames.units[k]
        speed += slope * law.rates[k]
        if slope != 0 and law.limits[0, k] < law.limits[1, k]:
            braking += BRAKING_SHARE * abs(slope) * law.limits[3, k]
            steepness += p.A[i, k] ** 2
    # No more than the tasks count on, since a frame's joints may have other points to brake too.
    braking = min(braking, law.braking)
    is_slow = law.progress[0].is_measured or (n > len(law.rows) and frames.table[f].slot < n)
    reaction = h + (_SLOW if is_slow else _QUICK if room < 0 else 0.0)
    allowed = stopping_speed(room, braking, reaction)
    if room < 0:
        ramp = max(speed, 0.0) + braking * h
        allowed = -law.retreats[j] * min(-allowed, _RETREAT * steepness, ramp)
    p.lower[i] = speed - (gap / frames.size - room) / h - allowed
    p.A[i, n + i] = math.sqrt(max(law.progress[0].damping * 1e-6, 1e-12))


@subroutine
def take_solution(law: Any, is_solved: bool) -> bool:
    """Adopt the program's rates, or brake if it has none, and tell if the sample is finished."""
    p, work, units, n = law.program, law.work[0], law.frames.units, len(law.q)
    change, speed = 0.0, 0.0
    for k in range(n):
        rate = clip(p.x[k] * units[k] if is_solved else 0.0, law.bounds[0, k], law.bounds[1, k])
        change += ((rate - law.rates[k]) / units[k]) ** 2
        speed += (rate / units[k]) ** 2
        law.rates[k] = rate
    for c in range(len(law.demands)):
        put(law.vectors[c], UNMET, ZERO)
    unmet, asked = 0.0, 0.0
    for i in range(len(law.rows)):
        entry, short = law.rows[i], p.lower[i]
        for k in range(n):
            short -= p.A[i, k] * law.rates[k] / units[k]
        V = law.vectors[entry.channel]
        put(V, UNMET, plus(row(V, UNMET), short / entry.root_weight, row(law.directions, i)))
        unmet += (entry.root_weight * short) ** 2
        asked += (entry.root_weight * p.lower[i]) ** 2
    # What is unmet times the curvature of the kinematics is the part of the Hessian that the
    # linearisation lacks. Without damping in its place, the joints would shake.
    work.unmet, share = math.sqrt(unmet), math.sqrt(unmet / asked) if unmet < asked else 1.0
    damping = work.unmet * share * (_DAMPING_TIME + work.h * n / 2) if work.unmet > _MET else 0.0
    law.progress[0].damping = max(damping, LEAST_DAMPING)
    work.passes += 1
    is_settled = work.h**2 * (change + math.sqrt(change * speed)) < _SETTLED
    if not is_solved:
        work.limit = CONFLICT if len(law.retreats) else SINGULARITY
    else:
        work.limit = _cause(law) if work.unmet > _MET else NONE
    return is_settled or not is_solved or work.passes == _MOST_PASSES


@subroutine
def _cause(law: Any) -> int:
    p, limit = law.program, SINGULARITY if len(law.demands) == 2 else TASKS
    for i in range(len(law.rows), len(p.lower)):
        if p.multipliers[i] != 0:
            limit = OBSTACLE
    for k in range(len(law.q)):
        # A joint whose limits are equal is locked on purpose.
        if p.bound_multipliers[k] != 0 and law.limits[0, k] < law.limits[1, k]:
            cause = law.causes[1 if p.bound_multipliers[k] > 0 else 0, k]
            if limit != SPEED and (limit != ACCELERATION or cause == SPEED):
                limit = cause
    return limit
