"""Which coordinates of the tip are controlled, and how their targets are written."""

import math
from typing import NamedTuple

from neurodyn._checks import Array
from neurodyn._native.jit import kernel, subroutine
from neurodyn.applications._arm.frames import Frame, is_pose, quaternion_of

_POSE, _POSITION, _PLANAR, _PLANAR_POSE = range(4)
_UNTURNED = (1.0, 0.0, 0.0, 0.0)
# Squares of larger coordinates would overflow.
_FARTHEST = 1e100


class Task(NamedTuple):
    """A choice of controlled coordinates."""

    code: int
    rows: list[int]  # of the twist (vx, vy, vz, wx, wy, wz)
    shape: tuple[int, ...]  # of one target
    form: str


TASKS = {
    "pose": Task(_POSE, [0, 1, 2, 3, 4, 5], (4, 4), "a 4x4 pose"),
    "position": Task(_POSITION, [0, 1, 2], (3,), "(x, y, z)"),
    "planar": Task(_PLANAR, [0, 1], (2,), "(x, y)"),
    "planar_pose": Task(_PLANAR_POSE, [0, 1, 5], (3,), "(x, y, heading)"),
}


@subroutine
def frame_of_pose(task: int, T: Array) -> Frame:
    """Return a 4x4 pose with the coordinates that the task ignores set to zero."""
    if task == _POSE:
        return (T[0, 3], T[1, 3], T[2, 3]), quaternion_of(T)
    if task == _POSITION:
        return (T[0, 3], T[1, 3], T[2, 3]), _UNTURNED
    return _in_plane(
        T[0, 3], T[1, 3], math.atan2(T[1, 0], T[0, 0]) if task == _PLANAR_POSE else 0.0
    )


@subroutine
def frame_of_target(task: int, target: Array) -> Frame:
    """Return the frame of a target: a 4x4 pose, or a single row of coordinates."""
    if task == _POSE:
        return frame_of_pose(task, target)
    if task == _POSITION:
        return (target[0, 0], target[0, 1], target[0, 2]), _UNTURNED
    return _in_plane(target[0, 0], target[0, 1], target[0, 2] if task == _PLANAR_POSE else 0.0)


@subroutine
def is_target(task: int, target: Array) -> bool:
    """Return whether `frame_of_target` can make sense of `target`."""
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            if not abs(target[i, j]) < _FARTHEST:
                return False
    return task != _POSE or is_pose(target)


@kernel
def _in_plane(x: float, y: float, heading: float) -> Frame:
    return (x, y, 0.0), (math.cos(heading / 2), 0.0, 0.0, math.sin(heading / 2))
