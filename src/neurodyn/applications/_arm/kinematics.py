"""The pose and Jacobian of the tip, from a chain of links or from a user's functions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn._native.calls import Callback, call_back
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import records
from neurodyn.applications._arm.frames import as_pose, cross, is_pose

Function = Callable[[Array], ArrayLike]
_DIFFERENCE_STEP = 1e-4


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
