"""One sample of an arm's controller: from targets to demands, through the program, to a report."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.handles import contents
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.lanes import reals, short_loop
from neurodyn._native.tables import record_table, records
from neurodyn._native.vectors import copy
from neurodyn.applications._arm import program, reference
from neurodyn.applications._arm.frames import (
    Frames,
    are_targets,
    clearance,
    difference,
    locate_target,
    move_to,
)
from neurodyn.applications._arm.geometry import (
    clip,
    column,
    cross,
    dot,
    length,
    plus,
    put,
    row,
    scaled,
)
from neurodyn.applications._arm.model import Arm
from neurodyn.applications._arm.noise import METER_ROWS
from neurodyn.applications._arm.program import linearize, set_bounds, take_solution, try_rates
from neurodyn.applications._arm.reference import (
    CLOSING,
    DEVIATION,
    OFFSET,
    UNMET,
    VELOCITY,
    approach,
    estimate,
)
from neurodyn.applications._arm.tasks import KINDS, Task
from neurodyn.tracking import EmbeddedQP, Program, solve_program
from neurodyn.zeroing import FlowTable, flow_size

# A sample's outcome is a Limit, plus WARN on the one sample that deserves it, or a reason to stop.
WARN = 8
BAD_TIME, BAD_TARGET, FUNCTION_FAILED, NEEDS_PYTHON, NEEDS_BRANCH = -1, -2, -3, -4, -5
# A sample's report holds q, the rates, the unmet twists, each task's two errors, and then these.
OUTCOME, TIME = -2, -1
MEASURED, SECONDARY = range(2)

SETTLED = 1e-9  # in radians and in lengths of the arm
_STUCK_AFTER = 0.5  # seconds before a warning; passing through a singular pose takes less
_INSIDE, _INSIDE_MEASURED = 1e-4, 1e-3  # the depth in an obstacle that counts as a conflict
_MOST_DEVIATION = 0.1  # the law takes over the rest, as when the robot was held back
_FEEDBACK = 5.0  # per second; stable with a latency of up to 0.3 s, and well damped up to 0.07 s
_FASTEST_POSTURE = 2.0
_NUDGE_SPEED, _NUDGE_TIME = 1.0, 0.25
_FAR, _RESTING = 0.1, 0.1  # a jump that may need another branch; a speed of the joints


class Law(NamedTuple):
    """The settings, the state and the working arrays of a controller."""

    frames: Frames
    program: Program
    n_solved: Array  # (1,) the tracker's count
    flow_table: FlowTable
    rows: Array  # records, one for each controlled coordinate
    twist: Array  # where the entries of `velocity` and `unmet` lie among six for each task
    limits: Array  # (4, n) least and greatest position, greatest speed and acceleration
    posture: Array  # (n,) NaN for a joint with no preferred position
    posture_gain: float
    is_own_posture: bool  # or else the default, which gives way to secondary rates
    braking: float  # the deceleration that a frame can count on
    # The state.
    progress: Array  # one record
    q: Array
    rates: Array
    target: Array  # those of all tasks at the last sample, in a row
    filters: Array  # (channels,) as in `reference`, as are the next two
    vectors: Array
    meters: Array
    retreats: Array  # (points,) the share of the way out of an obstacle that is asked for
    unfolding: Array  # (n,) rates that lead from a singular start into the chosen branch
    # For one sample.
    work: Array  # one record
    given: Array  # (2, n) the caller's measured positions and secondary rates, or NaN
    sample: Array  # the targets, and any velocities
    velocities: Array  # (channels, 3)
    demands: Array  # (channels, 3) velocities
    starts: Array  # the frames as they were located
    goals: Array  # (tasks, 2, 7) likewise the targets, of this sample and of the last
    directions: Array  # (rows, 3)
    bounds: Array  # (2, n) on the rates
    causes: Array  # (2, n) the Limit behind each
    trial: Array  # (n,) positions


def new_law(
    arm: Arm,
    frames: Frames,
    tasks: list[Task],
    table: FlowTable,
    posture: tuple[Array, float, bool],
) -> tuple[Law, EmbeddedQP]:
    """Return a law with a zeroed state, and its tracker. `posture` is its three fields for that."""
    rows, twist, heaviest = [], [], max(task.weight for task in tasks)
    for g, task in enumerate(tasks):
        is_free, root = task.free_axis is not None, math.sqrt(task.weight / heaviest)
        twist += [6 * g + i for i in KINDS[task.kind].rows]
        used = KINDS[task.kind].rows[: 5 if is_free else 6]
        rows += [(2 * g + i // 3, i % 3, is_free and i > 2, root) for i in used]
    n, channels, points = arm.n_joints, 2 * len(tasks), len(frames.table) - len(tasks)
    width = sum(math.prod(KINDS[task.kind].shape) for task in tasks)
    qp = EmbeddedQP(n + len(rows) + points, len(rows) + points, is_convex=True)
    law = Law(
        frames,
        qp.program,
        qp.n_solved,
        table,
        record_table(rows, channel=int, axis=int, is_local=bool, root_weight=float),
        np.array(twist),
        np.array([arm.q_min, arm.q_max, arm.speed_max, arm.acceleration_max]),
        *posture,
        braking=program.BRAKING_SHARE * float((arm.acceleration_max / frames.units).min()),
        progress=records(
            1,
            samples=int,
            time=float,
            gain=float,
            time_left=float,  # to the deadline
            is_measured=bool,
            damping=float,
            yielded=float,  # the share of the preferred motion that has given way to the tasks
            error=float,  # the dimensionless errors, added up
            stuck_for=float,
            far_for=float,  # how long much has been unmet
            nudge_left=float,
            sets_out=bool,  # from rest, for a new target
            unfolding_left=float,
            quiet_left=float,  # until another conflict deserves a warning
        ),
        q=np.zeros(n),
        rates=np.zeros(n),
        target=np.zeros(width),
        filters=reference.new_filters(channels),
        vectors=np.zeros((channels, len(reference.VECTORS), 3)),
        meters=np.zeros((channels, 2, METER_ROWS, 3)),
        retreats=np.zeros(points),
        unfolding=np.zeros(n),
        work=records(1, h=float, passes=int, unmet=float, error=float, limit=int, awaited=float),
        given=np.full((2, n), np.nan),
        sample=np.zeros(width + len(twist)),
        velocities=np.zeros((channels, 3)),
        demands=np.zeros((channels, 3)),
        starts=frames.located.copy(),
        goals=np.zeros((len(tasks), 2, 7)),
        directions=np.zeros((len(rows), 3)),
        bounds=np.zeros((2, n)),
        causes=np.zeros((2, n), int),
        trial=np.zeros(n),
    )
    return law, qp


def run(held: Any, samples: Array, reports: Array) -> int:
    """Take samples, at the times given in `reports`, until one stops; return how many.

    After `NEEDS_PYTHON`, the first sample is taken up where it stopped.
    """
    return _run(held, samples, reports)


@kernel
def _run(held: Any, samples: Array, reports: Array) -> int:
    law = contents(held)
    work, progress, callback = law.work[0], law.progress[0], law.frames.tip.callback[0]
    for k in range(len(reports)):
        t, is_first, width = reports[k, TIME], progress.samples == 0, samples.shape[1]
        if not work.awaited:
            if not math.isfinite(t) or not (is_first or t > progress.time):
                reports[k, OUTCOME] = BAD_TIME
                return k
            for i in range(width):
                law.sample[i] = samples[k, i]
            if not are_targets(law.frames.table[: len(law.demands) // 2], law.sample[:width]):
                reports[k, OUTCOME] = BAD_TARGET
                return k
            if progress.sets_out and progress.error > _FAR:
                reports[k, OUTCOME] = NEEDS_BRANCH
                return k
            work.h = 0.0 if is_first else t - progress.time
            work.passes, work.unmet, work.limit = 0, 0.0, program.NONE
            _take_start(law)
            _set_demands(law, width > len(law.target))
            if not is_first:
                _set_preferred(law)
                set_bounds(law)
        is_done = is_first
        while True:
            if work.awaited:
                is_done = take_solution(law, law.n_solved[0] == work.awaited)
                work.awaited = 0.0
            try_rates(law)
            if is_done or callback.failed:
                break
            linearize(law)
            work.awaited = law.n_solved[0] + 1
            if not solve_program(law.program):
                reports[k, OUTCOME] = NEEDS_PYTHON
                return k
        if callback.failed:
            reports[k, OUTCOME] = FUNCTION_FAILED
            return k
        _write_report(law, reports[k])
        reports[k, OUTCOME] = _review(law)
        progress.time, progress.samples = t, progress.samples + 1
    return len(reports)


@subroutine
def _take_start(law: Any) -> None:
    """Find the frames at the start of the sample, and how a measurement has moved them."""
    frames, progress = law.frames, law.progress[0]
    for is_measurement in range(1 if math.isnan(law.given[MEASURED, 0]) else 2):
        short_loop()
        if is_measurement:
            copy(law.q, law.given[MEASURED], len(law.q))
            progress.is_measured = True
        move_to(frames, law.q)
        for g in range(len(law.demands) // 2 if is_measurement and progress.samples else 0):
            moves = difference(frames.table[g].kind, frames.located[g], law.starts[g], frames.size)
            for part in range(2):
                V = law.vectors[2 * g + part]
                total = plus(row(V, DEVIATION), 1.0, moves[part])
                put(V, DEVIATION, scaled(1 / max(length(total) / _MOST_DEVIATION, 1.0), total))
        copy(reals(law.starts), reals(frames.located), law.starts.size)


@subroutine
def _set_demands(law: Any, has_velocity: bool) -> None:
    """Find the velocity that each channel should have over this sample.

    The law acts on the error of an ideal arm. A real one's deviation from that is fed back
    linearly, since a finite-time law oscillates under any latency.
    """
    frames, progress, h = law.frames, law.progress[0], law.work[0].h
    for i in range(len(law.twist)):
        c, value = law.twist[i] // 3, law.sample[len(law.target) + i]
        law.velocities[c, law.twist[i] % 3] = value if c % 2 else value / frames.size
    agility, is_late = min(law.braking / program.BRAKING_SHARE, 50.0), False
    pull = -math.expm1(-_FEEDBACK * h) if progress.is_measured else 0.0
    is_resting, progress.sets_out = True, h == 0
    for k in range(len(law.q)):
        is_resting &= abs(law.rates[k]) < _RESTING * frames.units[k]
    for g in range(len(law.demands) // 2):
        task, goals = frames.table[g], law.goals[g]
        for age in range(2):
            short_loop()
            locate_target(task, law.target if age else law.sample, goals[age])
        changes = difference(task.kind, goals[0], goals[1], frames.size)
        errors = difference(task.kind, law.starts[g], goals[0], frames.size)
        for c in range(2 * g, 2 * g + 2):
            V, state = law.vectors[c], law.filters[c]
            given = row(law.velocities, c) if has_velocity else (math.nan, 0.0, 0.0)
            if h == 0:
                if has_velocity:
                    put(V, VELOCITY, given)
                    put(V, CLOSING, scaled(-1.0, given))
                continue
            if length(changes[c % 2]) > _FAR + 2 * h:
                progress.sets_out, progress.unfolding_left = is_resting, 0.0
            motion = estimate(V, state, law.meters[c], changes[c % 2], given, h, agility)
            deviation = row(V, DEVIATION)
            error = plus(plus(errors[c % 2], 1.0, motion), -1.0, row(V, OFFSET))
            error = plus(error, -1.0, deviation)
            closing = approach(V, state, error, law.flow_table, progress.gain, h, law.braking)
            put(law.demands, c, plus(plus(closing, 1 / h, motion), -pull / h, deviation))
            put(V, DEVIATION, scaled(1 - pull, deviation))
            if progress.time_left > h:
                left = progress.gain * progress.time_left
                is_late |= flow_size(law.flow_table, length(error), left) > SETTLED
    if is_late:  # make up for the soft start
        progress.gain *= 1 + min(2 * h / progress.time_left, 0.1) * (progress.time_left > 20 * h)
    progress.time_left = max(progress.time_left - h, 0.0)


@subroutine
def _set_preferred(law: Any) -> None:
    """Set the rates that the posture and the caller ask for, where the tasks leave room."""
    progress, h, f, units = law.progress[0], law.work[0].h, law.program.f, law.frames.units
    has_secondary, distance = not math.isnan(law.given[SECONDARY, 0]), 0.0
    for k in range(len(law.q)):
        f[k] = 0.0 if math.isnan(law.posture[k]) else (law.q[k] - law.posture[k]) / units[k]
        distance += f[k] ** 2
    # The self-motion curves, so a long step must not go all the way.
    pull = min(law.posture_gain, 0.3 / h)
    if law.is_own_posture and pull * math.sqrt(distance) > _FASTEST_POSTURE:
        pull = _FASTEST_POSTURE / math.sqrt(distance)
    for k in range(len(law.q)):
        f[k] *= pull if law.is_own_posture or not has_secondary else 0.0
        if has_secondary:
            f[k] -= law.given[SECONDARY, k] / units[k]
        if progress.unfolding_left > 0:
            f[k] = -law.unfolding[k] / units[k]
        elif progress.nudge_left == 0:
            f[k] *= 1 - progress.yielded
        elif distance > 1:  # a posture that is not straight too chooses which way to bend
            f[k] += _NUDGE_SPEED / 3 * math.sin((k + 1) ** 2)
        else:  # momentum builds up any bend that has begun
            rate = clip(law.rates[k] / units[k], -_NUDGE_SPEED, _NUDGE_SPEED)
            f[k] = h * math.sin((k + 1) ** 2) - rate


@subroutine
def _write_report(law: Any, report: Array) -> None:
    frames, n, m = law.frames, len(law.q), len(law.twist)
    for k in range(n):
        report[k] = law.q[k] = law.trial[k]
        report[n + k] = law.rates[k]
    for i in range(m):
        c, is_met = law.twist[i] // 3, law.work[0].limit == program.NONE
        unmet = law.vectors[c, UNMET, law.twist[i] % 3] * (1.0 if c % 2 else frames.size)
        report[2 * n + i] = 0.0 if is_met else unmet
    copy(law.target, law.sample, len(law.target))
    law.work[0].error = 0.0
    for g in range(len(law.demands) // 2):
        shift, turn = difference(frames.table[g].kind, frames.located[g], law.goals[g, 0], 1.0)
        report[2 * n + m + 2 * g], report[2 * n + m + 2 * g + 1] = length(shift), length(turn)
        law.work[0].error += length(shift) / frames.size + length(turn)


@subroutine
def _is_stretched(law: Any) -> bool:
    """Tell whether turning any joint, either way, curves the tip away from its target."""
    J, unmet, least, most = law.frames.tip.jacobian, row(law.vectors[0], UNMET), 0.0, 0.0
    for k in range(len(law.q)):
        curvature = dot(unmet, cross((J[3, k], J[4, k], J[5, k]), column(J, k)))
        least, most = min(least, curvature), max(most, curvature)
    return most < 0.1 * law.work[0].unmet * law.frames.size < -least


@subroutine
def _review(law: Any) -> int:
    """Keep account of what went unmet, and return the sample's outcome."""
    frames, p, work, progress = law.frames, law.program, law.work[0], law.progress[0]
    h, n, limit, warns = work.h, len(law.q), work.limit, False
    progress.yielded = 1.0 if limit else max(progress.yielded - 4 * h, 0.0)
    # A straight arm that must shorten sits on a saddle, which first derivatives never leave. Much
    # is then unmet from the outset, although no joint is drawn anywhere.
    progress.far_for = progress.far_for + h if work.unmet > 0.02 + 5 * min(h, 0.02) else 0.0
    progress.nudge_left = max(progress.nudge_left - h, 0.0)
    if progress.unfolding_left > 0:
        progress.unfolding_left, progress.far_for = max(progress.unfolding_left - h, 0.0), 0.0
        progress.stuck_for = 0.0
    if limit == program.SINGULARITY and 0 < progress.far_for < 0.1 + 2 * h:
        drawn = 0.0
        for k in range(n):
            drawn += (p.x[k] + p.f[k]) ** 2
        if math.sqrt(drawn) * progress.damping < 0.05 * work.unmet and not _is_stretched(law):
            progress.nudge_left = _NUDGE_TIME
    for j in range(len(law.retreats)):
        f, i = len(law.demands) // 2 + j, len(law.rows) + j
        slack = p.A[i, n + i] * p.x[n + i] if h > 0 and limit != program.CONFLICT else 0.0
        law.retreats[j] = law.retreats[j] / 2 if slack > 1e-4 else min(law.retreats[j] + h, 1.0)
        depth = -clearance(frames.table[f], row(frames.located, f))[0] / frames.size
        if depth > (_INSIDE_MEASURED if progress.is_measured else _INSIDE):
            limit = program.CONFLICT
    is_nearing, progress.error = work.error < (1 - h / 4) * progress.error, work.error
    progress.quiet_left = max(progress.quiet_left - h, 0.0)
    if limit == program.CONFLICT:
        warns, progress.quiet_left = progress.quiet_left == 0, 1.0
    elif limit == program.NONE:
        progress.stuck_for = 0.0
    elif limit == program.JOINT or limit == program.SINGULARITY or limit == program.OBSTACLE:
        stuck_for = progress.stuck_for + (0.0 if is_nearing else h)
        warns, progress.stuck_for = progress.stuck_for < _STUCK_AFTER <= stuck_for, stuck_for
    return limit + WARN * warns
