"""Vectors, poses and frames, for Python and for kernels.

A frame is a position and a unit quaternion (w, x, y, z).
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn._native.jit import kernel, subroutine

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]
Frame = tuple[Vector, Quaternion]

ZERO = (0.0, 0.0, 0.0)
# Loose enough for a rotation that was typed in with four decimals.
_ROTATION_TOLERANCE = 1e-3
POSE_FORM = "[[R, p], [0, 0, 0, 1]] with R a rotation matrix"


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


def as_direction(value: ArrayLike, name: str) -> Array:
    """Return (x, y, z) at unit length."""
    vector = as_point(value, name)
    if not vector.any():
        raise ValueError(f"{name} is zero, so it has no direction.")
    return vector / math.hypot(*vector)


def as_point(value: ArrayLike, name: str) -> Array:
    """Return a copy of (x, y, z)."""
    point = as_finite(value, name, real=True)
    if point.shape != (3,):
        raise ValueError(f"{name} must be (x, y, z), but its shape is {point.shape}.")
    return point.copy()


def z_onto(axis: Array) -> Array:
    """Return a pose that turns the z axis onto this unit vector."""
    x = np.cross(np.eye(3)[np.abs(axis).argmin()], axis)
    x /= np.linalg.norm(x)
    return make_pose(ZERO, np.c_[x, np.cross(axis, x), axis])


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


@kernel
def scaled(factor: float, a: Vector) -> Vector:
    """Return ``factor * a``."""
    return factor * a[0], factor * a[1], factor * a[2]


@kernel
def plus(a: Vector, factor: float, b: Vector) -> Vector:
    """Return ``a + factor * b``."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@kernel
def row(M: Array, i: int) -> Vector:
    """Return the start of a row."""
    return M[i, 0], M[i, 1], M[i, 2]


@kernel
def column(M: Array, j: int) -> Vector:
    """Return the top of a column."""
    return M[0, j], M[1, j], M[2, j]


@kernel
def put(M: Array, i: int, a: Vector) -> None:
    """Write `a` into a row."""
    M[i, 0], M[i, 1], M[i, 2] = a


@kernel
def clip(value: float, low: float, high: float) -> float:
    """Return the nearest number to `value` from `low` to `high`."""
    return low if value < low else high if value > high else value


@subroutine
def quaternion_of(R: Array) -> Quaternion:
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
def turn_between(a: Quaternion, b: Quaternion) -> Vector:
    """Return the shortest rotation vector, in base axes, that takes `b` to `a`."""
    u, v = (a[1], a[2], a[3]), (b[1], b[2], b[3])
    w, axis = a[0] * b[0] + dot(u, v), plus(plus(cross(v, u), b[0], u), -a[0], v)
    sine = length(axis)
    if sine == 0 or a == b:  # fused products need not cancel
        return ZERO
    return scaled(math.copysign(2 * math.atan2(sine, abs(w)) / sine, w), axis)


@subroutine
def swing_between(a: Vector, b: Vector) -> Vector:
    """Return the shortest rotation vector that takes the direction `b` to `a`."""
    axis = cross(b, plus(a, -1.0, b))
    angle = math.atan2(length(axis), dot(a, b))
    if angle > math.pi - 1e-9:  # any axis across them will do
        axis = cross(b, (1.0, 0.0, 0.0) if abs(b[0]) < 0.7 else (0.0, 1.0, 0.0))
    return scaled(angle / length(axis), axis) if angle > 0 else ZERO
