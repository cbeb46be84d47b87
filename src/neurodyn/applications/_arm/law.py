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
from neurodyn.applications._arm.allocation import clip
from neurodyn.applications._arm.frames import Frame, difference, displaced, length
from neurodyn.applications._arm.reaching import (
    MET,
    Search,
    accept,
    escape,
    reach,
    start_from,
)
from neurodyn.applications._arm.tasks import frame_of_target, is_target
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
_PATIENCE = 0.5  # seconds; passing through a singular pose takes less
_ESCAPE_SPEED = 0.03
# So that rates worked out again from rounded positions and times also respect the limit.
_SPEED_MARGIN = 1 - 1e-9
_ROUNDING = 2 * float(np.finfo(float).eps)


class Law(NamedTuple):
    """The settings and the state of a controller."""

    search: Search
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


def run(handle: Any, targets: Array, reports: Array) -> int:
    """Take samples, at the times given in `reports`, until one is refused; return how many."""
    law = handle.value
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
        aim = frame_of_target(search.task, targets[k])
        _set_bounds(law, h)
        frame = start_from(search, law.start)
        goal = frame if first else _due(law, frame, aim, h)
        miss = accept(search, frame, goal)
        wishing = _set_wish(law, h)
        miss = reach(search, goal, miss)
        if miss > MET and wishing:  # the first task must be no worse off for the second
            miss = reach(search, goal, accept(search, start_from(search, law.start), goal))
        if miss > MET:
            miss = escape(search, goal, miss, _ESCAPE_SPEED * h, progress["samples"])
        if search.tip.callback[1]:
            reports[k, OUTCOME] = FUNCTION_FAILED
            return k
        _write_report(law, reports[k], goal, aim, h, miss > MET)
        _remember(law, reports[k], targets[k], h)
    return len(reports)


@subroutine
def _write_report(law: Law, report: Array, goal: Frame, aim: Frame, h: float, unmet: bool) -> None:
    search, n = law.search, len(law.q)
    miss, weights = search.problem.demand, search.weights
    for k in range(n):
        report[k], report[n + k] = search.q[k], (search.q[k] - law.start[k]) / h if h > 0 else 0.0
    for i in range(len(law.rows)):
        report[2 * n + i] = miss[law.rows[i]] / weights[law.rows[i]] / h if unmet else 0.0
    shift, turn = (-miss[0], -miss[1], -miss[2]), (-miss[3], -miss[4], -miss[5])
    reached = displaced(goal, shift, length(shift) / weights[0], turn, length(turn))
    shift, turn = difference(reached, aim)
    report[POSITION_ERROR], report[ORIENTATION_ERROR] = length(shift), length(turn)
    report[OUTCOME] = _limit_met(law) if unmet else _NONE


@subroutine
def _remember(law: Law, report: Array, target: Array, h: float) -> None:
    progress = law.progress[0]
    if report[OUTCOME] == _NONE:
        progress["stuck_for"] = 0.0
    elif report[OUTCOME] != _SPEED:
        if progress["stuck_for"] < _PATIENCE <= progress["stuck_for"] + h:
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
def _set_bounds(law: Law, h: float) -> None:
    for k in range(len(law.q)):
        q, travel = law.start[k], 0.0
        if h > 0:
            travel = max(0.0, law.limits[2, k] * h * _SPEED_MARGIN - _ROUNDING * abs(q))
        # A joint that was measured outside its range returns no faster than it may move.
        law.search.low[k] = clip(law.limits[0, k], q - travel, q + travel)
        law.search.high[k] = clip(law.limits[1, k], q - travel, q + travel)


@subroutine
def _due(law: Law, frame: Frame, aim: Frame, h: float) -> Frame:
    shift, turn = difference(frame, frame_of_target(law.search.task, law.target))
    elapsed = law.progress[0]["gain"] * h
    distance = flow_size(law.flow_table, length(shift), elapsed)
    return displaced(aim, shift, distance, turn, flow_size(law.flow_table, length(turn), elapsed))


@subroutine
def _set_wish(law: Law, h: float) -> bool:
    search, problem = law.search, law.search.problem
    pull, wishing = -math.expm1(-law.posture_gain * h), False
    for k in range(len(law.q)):
        wish = h * law.secondary[k]
        if not math.isnan(law.posture[k]):
            wish += pull * (law.posture[k] - search.q[k])
        problem.wish[k] = clip(wish / search.units[k], problem.lower[k], problem.upper[k])
        wishing |= problem.wish[k] != 0
    return wishing


@subroutine
def _limit_met(law: Law) -> int:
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
