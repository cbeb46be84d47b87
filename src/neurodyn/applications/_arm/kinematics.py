"""Poses and frames, and the tip's pose and Jacobian from a chain of links or a user's functions.

A frame is a position and a unit quaternion (w, x, y, z). A task says which coordinates of the tip's
frame are controlled.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn._native.calls import Callback, call_back
from neurodyn._native.jit import kernel, subroutine
from neurodyn._native.tables import records

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
Frame = tuple[Vector, Quaternion]

# Loose enough for a rotation that was typed in with four decimals.
_ROTATION_TOLERANCE = 1e-3
POSE_FORM = "[[R, p], [0, 0, 0, 1]] with R a rotation matrix"

_POSE, _POSITION, _PLANAR, _PLANAR_POSE = range(4)
_UNTURNED = (1.0, 0.0, 0.0, 0.0)
# Squares of larger coordinates would overflow.
_FARTHEST = 1e100

Function = Callable[[Array], ArrayLike]
_DIFFERENCE_STEP = 1e-4


class Task(NamedTuple):
    """A choice of controlled coordinates."""

    code: int
    rows: list[int]  # of the twist (vx, vy, vz, wx, wy, wz)
    shape: tuple[int, ...]  # of one target
    form: str  # of one target, in words


TASKS = {
    "pose": Task(_POSE, [0, 1, 2, 3, 4, 5], (4, 4), "a 4x4 pose"),
    "position": Task(_POSITION, [0, 1, 2], (3,), "(x, y, z)"),
    "planar": Task(_PLANAR, [0, 1], (2,), "(x, y)"),
    "planar_pose": Task(_PLANAR_POSE, [0, 1, 5], (3,), "(x, y, heading)"),
}


def make_pose(position: ArrayLike, rotation: ArrayLike | None = None) -> Array:
    """Return the 4x4 pose ``[[R, p], [0, 0, 0, 1]]``, or a stack of them.

    Parameters
    ----------
    position : (..., 3) array
    rotation : (..., 3, 3) array or scipy.spatial.transform.Rotation, optional
        Broadcast against `position`. The default is no rotation.

    Examples
    --------
    >>> make_pose([[0.4, 0.0, 0.5], [0.4, 0.1, 0.5]], np.diag([1, -1, -1])).shape
    (2, 4, 4)
    """
    if rotation is not None and hasattr(rotation, "as_matrix"):
        rotation = rotation.as_matrix()
    p = as_finite(position, "position", real=True)
    R = np.eye(3) if rotation is None else as_finite(rotation, "rotation", real=True)
    if p.shape[-1:] != (3,) or R.shape[-2:] != (3, 3):
        raise ValueError(
            f"position must have shape (..., 3) and rotation (..., 3, 3), not {p.shape} and "
            f"{R.shape}."
        )
    pose = np.zeros((*np.broadcast_shapes(p.shape[:-1], R.shape[:-2]), 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = R, p, 1.0
    return pose


def as_pose(value: ArrayLike, name: str) -> Array:
    """Return one 4x4 pose, or raise an error that names it."""
    pose = as_finite(value, name, real=True)
    if pose.shape != (4, 4) or not is_pose(pose):
        raise ValueError(f"{name} must be a 4x4 pose, {POSE_FORM}.")
    return pose


@subroutine
def is_pose(T: Array) -> bool:
    """Return whether a 4x4 matrix is a finite rigid motion."""
    x, y = (T[0, 0], T[1, 0], T[2, 0]), (T[0, 1], T[1, 1], T[2, 1])
    z = cross(x, y)
    deviation = abs(dot(x, x) - 1) + abs(dot(y, y) - 1) + abs(dot(x, y)) + abs(T[3, 3] - 1)
    for i in range(3):
        deviation += abs(T[i, 2] - z[i]) + abs(T[3, i])
    return deviation <= _ROTATION_TOLERANCE and math.isfinite(T[0, 3] + T[1, 3] + T[2, 3])


@kernel
def dot(a: Vector, b: Vector) -> float:
    """Return the scalar product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def length(a: Vector) -> float:
    """Return the Euclidean norm."""
    return math.sqrt(dot(a, a))


@kernel
def cross(a: Vector, b: Vector) -> Vector:
    """Return the vector product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@subroutine
def _quaternion_of(R: Array) -> Quaternion:
    """Return the rotation in the top left of `R`, dividing only by its largest component."""
    trace = R[0, 0] + R[1, 1] + R[2, 2]
    largest = max(trace, R[0, 0], R[1, 1], R[2, 2])
    pivot = 1 + 2 * largest - trace
    wx, wy, wz = R[2, 1] - R[1, 2], R[0, 2] - R[2, 0], R[1, 0] - R[0, 1]
    xy, xz, yz = R[0, 1] + R[1, 0], R[0, 2] + R[2, 0], R[1, 2] + R[2, 1]
    if largest == trace:
        w, x, y, z = pivot, wx, wy, wz
    elif largest == R[0, 0]:
        w, x, y, z = wx, pivot, xy, xz
    elif largest == R[1, 1]:
        w, x, y, z = wy, xy, pivot, yz
    else:
        w, x, y, z = wz, xz, yz, pivot
    scale = 1 / math.sqrt(w * w + x * x + y * y + z * z)
    return w * scale, x * scale, y * scale, z * scale


@subroutine
def _product(a: Quaternion, b: Quaternion) -> Quaternion:
    u, v = (a[1], a[2], a[3]), (b[1], b[2], b[3])
    normal = cross(u, v)
    return (
        a[0] * b[0] - dot(u, v),
        a[0] * v[0] + b[0] * u[0] + normal[0],
        a[0] * v[1] + b[0] * u[1] + normal[1],
        a[0] * v[2] + b[0] * u[2] + normal[2],
    )


@subroutine
def difference(a: Frame, b: Frame) -> tuple[Vector, Vector]:
    """Return the shift and the shortest rotation vector, in base axes, that take `b` to `a`."""
    w, x, y, z = _product(a[1], (b[1][0], -b[1][1], -b[1][2], -b[1][3]))
    sine = length((x, y, z))
    scale = math.copysign(2 * math.atan2(sine, abs(w)) / sine, w) if sine > 0 else 0.0
    shift = a[0][0] - b[0][0], a[0][1] - b[0][1], a[0][2] - b[0][2]
    return shift, (x * scale, y * scale, z * scale)


@subroutine
def displaced(frame: Frame, shift: Vector, distance: float, turn: Vector, angle: float) -> Frame:
    """Return `frame` moved by `distance` along `shift` and turned by `angle` about `turn`."""
    p, rotation = frame
    if distance > 0:
        share = distance / length(shift)
        p = p[0] + share * shift[0], p[1] + share * shift[1], p[2] + share * shift[2]
    if angle > 0:
        share = math.sin(angle / 2) / length(turn)
        half = math.cos(angle / 2), share * turn[0], share * turn[1], share * turn[2]
        rotation = _product(half, rotation)
    return p, rotation


@subroutine
def frame_of_pose(task: int, T: Array) -> Frame:
    """Return a 4x4 pose with the coordinates that the task ignores set to zero."""
    if task == _POSE:
        return (T[0, 3], T[1, 3], T[2, 3]), _quaternion_of(T)
    if task == _POSITION:
        return (T[0, 3], T[1, 3], T[2, 3]), _UNTURNED
    heading = math.atan2(T[1, 0], T[0, 0]) if task == _PLANAR_POSE else 0.0
    return _in_plane(T[0, 3], T[1, 3], heading)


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


class Chain(NamedTuple):
    """The pose ``links[0] Z(q[0]) links[1] ... Z(q[n-1]) links[n]``; Z turns or slides along z."""

    links: Array  # (n + 1, 4, 4)
    prismatic: Array  # (n,) bool


class Tip(NamedTuple):
    """The joint positions to evaluate, and room for the result."""

    chain: Chain
    callback: Array  # one record: the `address` of a function to use instead, and if it `failed`
    q: Array  # (n,)
    pose: Array  # (4, 4)
    jacobian: Array  # (6, n) linear then angular velocity, in base axes
    origins: Array  # (n, 3) of the joints


def new_tip(chain: Chain) -> Tip:
    """Return fresh working arrays for `locate`."""
    n = len(chain.prismatic)
    callback = records(1, address=int, failed=bool)
    return Tip(chain, callback, np.zeros(n), np.eye(4), np.zeros((6, n)), np.zeros((n, 3)))


@subroutine
def locate(tip: Tip) -> None:
    """Fill in the pose and the Jacobian at ``tip.q``."""
    callback = tip.callback[0]
    if not callback.address:
        forward_kinematics(tip)
    elif not callback.failed:
        failed, total = call_back(callback.address), 0.0
        for i in range(6):
            for k in range(len(tip.q)):
                total += tip.jacobian[i, k]
        if failed or not (math.isfinite(total) and is_pose(tip.pose)):
            callback.failed = True


@subroutine
def forward_kinematics(tip: Tip) -> None:
    """Multiply out the chain into the pose, the Jacobian and the joints' origins."""
    links, prismatic, q = tip.chain.links, tip.chain.prismatic, tip.q
    T, J, origins = tip.pose, tip.jacobian, tip.origins
    for i in range(3):
        for j in range(4):
            T[i, j] = links[0, i, j]
    for k in range(len(q)):
        angle, slide = (0.0, q[k]) if prismatic[k] else (q[k], 0.0)
        cosine, sine = math.cos(angle), math.sin(angle)
        for i in range(3):
            x, y = cosine * T[i, 0] + sine * T[i, 1], cosine * T[i, 1] - sine * T[i, 0]
            z, p = T[i, 2], T[i, 3] + slide * T[i, 2]
            J[3 + i, k], origins[k, i] = z, p
            for j in range(4):
                T[i, j] = x * links[k + 1, 0, j] + y * links[k + 1, 1, j] + z * links[k + 1, 2, j]
            T[i, 3] += p
    for k in range(len(q)):
        axis = J[3, k], J[4, k], J[5, k]
        lever = T[0, 3] - origins[k, 0], T[1, 3] - origins[k, 1], T[2, 3] - origins[k, 2]
        J[0, k], J[1, k], J[2, k] = axis if prismatic[k] else cross(axis, lever)
        if prismatic[k]:
            J[3, k] = J[4, k] = J[5, k] = 0.0


def evaluate_functions(pose: Function, jacobian: Function, tip: Tip) -> int:
    """Fill in `tip` from a user's functions, and return how many rows their Jacobian has."""
    value = as_finite(pose(tip.q.copy()), "pose(q)", real=True)
    if value.shape in ((2,), (3,)):
        rows = len(value)
        tip.pose[:rows, 3] = value
    else:
        rows = 6
        tip.pose[:] = as_pose(value, "pose(q), unless it is a position,")
    J = as_finite(jacobian(tip.q.copy()), "jacobian(q)", real=True)
    if J.shape != (rows, len(tip.q)):
        raise ValueError(
            f"jacobian(q) has shape {J.shape}, but pose(q) has shape {value.shape} and there are "
            f"{len(tip.q)} joints; it must be {rows}x{len(tip.q)}."
        )
    tip.jacobian[:rows] = J
    return rows


def check_jacobian(
    pose: Function, jacobian: Function, tip: Tip, q: Array, weights: Array, units: Array
) -> None:
    """Raise unless the Jacobian at `q` is the slope of the pose, once both are dimensionless."""

    def pose_at(point: Array) -> Array:
        tip.q[:] = point
        evaluate_functions(pose, jacobian, tip)
        return tip.pose.copy()

    slopes = []
    for step in np.diag(_DIFFERENCE_STEP * units):
        ahead, behind = pose_at(q + step), pose_at(q - step)
        turn = ahead[:3, :3] @ behind[:3, :3].T
        slopes.append([*(ahead - behind)[:3, 3], turn[2, 1], turn[0, 2], turn[1, 0]])
    pose_at(q)
    slope = np.transpose(slopes) / (2 * _DIFFERENCE_STEP * units)
    deviations = np.abs(weights[:, None] * (slope - tip.jacobian) * units)
    if deviations.max() > 0.01:
        i, k = np.unravel_index(deviations.argmax(), deviations.shape)
        raise ValueError(
            f"jacobian(q0)[{i}, {k}] is {tip.jacobian[i, k]:.4g}, but pose(q) changes at "
            f"{slope[i, k]:.4g}. The Jacobian must be of the tip, in base axes, linear rows first."
        )


class UserKinematics:
    """Makes `locate` call a user's functions."""

    def __init__(self, pose: Function, jacobian: Function, tip: Tip) -> None:
        rows = evaluate_functions(pose, jacobian, tip)
        places = tip.pose if rows == 6 else tip.pose[:rows, 3], tip.jacobian[:rows]
        jobs = list(zip((pose, jacobian), places, strict=True))

        # Only shapes are checked here; `locate` checks the values far more cheaply.
        def evaluate() -> None:
            for function, place in jobs:
                value = np.asarray(function(tip.q.copy()))
                if value.shape != place.shape or value.dtype.kind == "c":
                    raise _unusable(tip)
                place[...] = value

        self._tip, self._callback = tip, Callback(evaluate)
        tip.callback["address"] = self._callback.address

    def take_error(self) -> BaseException:
        """Return the exception that stopped the last evaluation, and allow further ones."""
        self._tip.callback["failed"] = False
        return self._callback.take_error() or _unusable(self._tip)


def _unusable(tip: Tip) -> ValueError:
    return ValueError(
        f"Near q = {tip.q.round(4).tolist()}, pose(q) or jacobian(q) is not finite, has "
        "changed its shape, or is not a rigid motion."
    )
