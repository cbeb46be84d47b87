"""The frames that a controller's tasks and obstacles name: their errors, clearances and slopes."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.tables import record_table
from neurodyn.applications._arm.geometry import (
    ZERO,
    Frame,
    Vector,
    as_direction,
    column,
    cross,
    dot,
    is_pose,
    length,
    plus,
    quaternion_of,
    row,
    scaled,
    swing_between,
    turn_between,
    z_onto,
)
from neurodyn.applications._arm.kinematics import Tip, locate, new_tip
from neurodyn.applications._arm.model import Arm
from neurodyn.applications._arm.tasks import (
    KINDS,
    PLANAR_POSE,
    POINTING,
    POSE,
    POSITION,
    Sphere,
    Task,
    Wall,
)

_UNTURNED = (1.0, 0.0, 0.0, 0.0)
# Squares of larger coordinates would overflow.
_FARTHEST = 1e100


class Frames(NamedTuple):
    """A frame for each task, and then for each point that an obstacle keeps out."""

    tip: Tip
    # Records: `slot` in the tip's frames; `kind` of task; its `start` in a row of targets; whether
    # an obstacle `is_sphere`; a free axis, a centre or a normal; a radius or a wall's level.
    table: Array
    offsets: Array  # (frames, 4, 4)
    poses: Array  # (frames, 4, 4)
    located: Array  # (frames, 7) each as a `Frame`, less what its task ignores
    units: Array  # (n,) make the joints dimensionless
    size: float  # makes lengths so


def new_frames(arm: Arm, q0: Array, tasks: list[Task], obstacles: list[Wall | Sphere]) -> Frames:
    """Return the tables for these tasks and obstacles."""
    rows: list[tuple[Any, ...]] = []
    offsets, start = [], 0
    for task in tasks:
        size, units = arm.scales(q0, task.kind)
        (slot, offset), kind, axis = arm.place(task.frame), KINDS[task.kind].code, np.zeros(3)
        if task.free_axis is not None:
            kind, axis = POINTING, as_direction(task.free_axis, "free_axis")
            offset = offset @ z_onto(axis)
        rows.append((slot, kind, start, False, *axis, 0.0))
        offsets.append(offset)
        start += math.prod(KINDS[task.kind].shape)
    for each in obstacles:
        if isinstance(each, Sphere):
            shape = POSITION, 0, True, *each.centre, each.radius + each.margin
        else:
            normal = as_direction(each.normal, "normal")
            shape = POSITION, 0, False, *normal, normal @ each.point + each.margin
        for slot, offset in map(arm.place, each.frames):
            rows.append((slot, *shape))
            offsets.append(offset)
    table = record_table(
        rows, slot=int, kind=int, start=int, is_sphere=bool, x=float, y=float, z=float, level=float
    )
    poses, located = np.array(offsets), np.zeros((len(rows), 7))
    return Frames(new_tip(arm.chain), table, poses.copy(), poses, located, units, size)


@subroutine
def move_to(frames: Frames, q: Array) -> None:
    """Fill in the poses at `q`."""
    tip, is_new = frames.tip, False
    for k in range(len(q)):
        is_new |= tip.q[k] != q[k]
        tip.q[k] = q[k]
    if is_new or tip.callback[0].address:
        locate(tip)
        for f in range(len(frames.table)):
            T, offset = tip.frames[frames.table[f].slot], frames.offsets[f]
            for i in range(3):
                for j in range(4):
                    frames.poses[f, i, j] = dot(row(T, i), column(offset, j))
                frames.poses[f, i, 3] += T[i, 3]
            _store(frames.located[f], _frame_of_pose(frames.table[f].kind, frames.poses[f]))


@subroutine
def locate_target(task: Any, targets: Array, out: Array) -> None:
    """Fill `out` with a task's frame, from a row that holds the targets of all tasks."""
    _store(out, _frame_of_target(task, targets))


@kernel
def _store(out: Array, frame: Frame) -> None:
    out[0], out[1], out[2] = frame[0]
    out[3], out[4], out[5], out[6] = frame[1]


@subroutine
def _frame_of_pose(kind: int, T: Array) -> Frame:
    if kind == POSE:
        return column(T, 3), quaternion_of(T)
    if kind == POINTING:  # the free axis stands for the rotation
        return column(T, 3), (0.0, T[0, 2], T[1, 2], T[2, 2])
    if kind == POSITION:
        return column(T, 3), _UNTURNED
    return _in_plane(T[0, 3], T[1, 3], math.atan2(T[1, 0], T[0, 0]) if kind == PLANAR_POSE else 0.0)


@subroutine
def _frame_of_target(task: Any, targets: Array) -> Frame:
    at = task.start
    if task.kind == POSITION:
        return (targets[at], targets[at + 1], targets[at + 2]), _UNTURNED
    if task.kind != POSE and task.kind != POINTING:
        heading = targets[at + 2] if task.kind == PLANAR_POSE else 0.0
        return _in_plane(targets[at], targets[at + 1], heading)
    T, axis = targets[at : at + 16].reshape(4, 4), (task.x, task.y, task.z)
    if task.kind == POSE:
        return column(T, 3), quaternion_of(T)
    return column(T, 3), (0.0, dot(row(T, 0), axis), dot(row(T, 1), axis), dot(row(T, 2), axis))


@subroutine
def are_targets(tasks: Array, targets: Array) -> bool:
    """Return whether `locate_target` can make sense of this row."""
    is_sound = True
    for i in range(len(targets)):
        is_sound &= abs(targets[i]) < _FARTHEST
    for g in range(len(tasks)):
        if tasks[g].kind == POSE or tasks[g].kind == POINTING:
            is_sound &= is_pose(targets[tasks[g].start : tasks[g].start + 16].reshape(4, 4))
    return is_sound


@kernel
def _in_plane(x: float, y: float, heading: float) -> Frame:
    return (x, y, 0.0), (math.cos(heading / 2), 0.0, 0.0, math.sin(heading / 2))


@subroutine
def difference(kind: int, a: Array, b: Array, size: float) -> tuple[Vector, Vector]:
    """Return the shift, in units of `size`, and the rotation vector that take `b` to `a`."""
    shift = scaled(1 / size, (a[0] - b[0], a[1] - b[1], a[2] - b[2]))
    if kind == POINTING:
        return shift, swing_between((a[4], a[5], a[6]), (b[4], b[5], b[6]))
    return shift, turn_between((a[3], a[4], a[5], a[6]), (b[3], b[4], b[5], b[6]))


@kernel
def clearance(obstacle: Any, point: Vector) -> tuple[float, Vector]:
    """Return how far a point lies outside an obstacle, and the way out."""
    vector = obstacle.x, obstacle.y, obstacle.z
    if not obstacle.is_sphere:
        return dot(vector, point) - obstacle.level, vector
    radial = plus(point, -1.0, vector)
    distance = length(radial)
    way_out = scaled(1 / distance, radial) if distance > 0 else (0.0, 0.0, 1.0)
    return distance - obstacle.level, way_out


@subroutine
def fill_slopes(frames: Frames, f: int, direction: Vector, is_turn: bool, out: Array) -> None:
    """Fill `out` with the dimensionless rate of frame `f` along or about `direction`, by joint."""
    J, n = frames.tip.jacobian, len(frames.units)
    linear, angular = ZERO, direction
    if not is_turn:
        linear = scaled(1 / frames.size, direction)
        angular = cross(plus(column(frames.poses[f], 3), -1.0, column(frames.tip.pose, 3)), linear)
    for k in range(min(frames.table[f].slot, n)):
        slope = dot(linear, column(J, k)) + dot(angular, (J[3, k], J[4, k], J[5, k]))
        out[k] = slope * frames.units[k]
