"""The poses of an arm's joints and the Jacobian of its tip, from links or a user's functions."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurodyn._checks import Array, as_finite
from neurodyn._native.calls import Callback, call_back
from neurodyn._native.jit import subroutine
from neurodyn._native.tables import records
from neurodyn.applications._arm.geometry import as_pose, column, cross, is_pose, plus

Function = Callable[[Array], ArrayLike]
_DIFFERENCE_STEP = 1e-4


class Place(NamedTuple):
    """Where a frame is fixed: at `offset` from ``Tip.frames[slot]``."""

    slot: int
    offset: Array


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
    frames: Array  # (n + 2, 4, 4) the base, each joint after its motion, and `pose`


def new_tip(chain: Chain) -> Tip:
    """Return fresh working arrays for `locate`."""
    n = len(chain.prismatic)
    callback = records(1, address=int, failed=bool)
    frames = np.tile(np.eye(4), (n + 2, 1, 1))
    return Tip(chain, callback, np.full(n, np.nan), frames[-1], np.zeros((6, n)), frames)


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
    """Multiply out the chain into the frames and the Jacobian."""
    links, prismatic, q = tip.chain.links, tip.chain.prismatic, tip.q
    F, J, n = tip.frames, tip.jacobian, len(tip.q)
    for k in range(n + 1):
        cosine, sine, slide, L = 1.0, 0.0, 0.0, links[k]
        if k < n and prismatic[k]:
            slide = q[k]
        elif k < n:
            cosine, sine = math.cos(q[k]), math.sin(q[k])
        for i in range(3):
            a, b, c = F[k, i, 0], F[k, i, 1], F[k, i, 2]
            x, y = a * L[0, 0] + b * L[1, 0] + c * L[2, 0], a * L[0, 1] + b * L[1, 1] + c * L[2, 1]
            z, p = a * L[0, 2] + b * L[1, 2] + c * L[2, 2], a * L[0, 3] + b * L[1, 3] + c * L[2, 3]
            F[k + 1, i, 0], F[k + 1, i, 1] = cosine * x + sine * y, cosine * y - sine * x
            F[k + 1, i, 2], F[k + 1, i, 3] = z, F[k, i, 3] + p + slide * z
    end = column(F[n + 1], 3)
    for k in range(n):
        axis, lever = column(F[k + 1], 2), plus(end, -1.0, column(F[k + 1], 3))
        J[0, k], J[1, k], J[2, k] = axis if prismatic[k] else cross(axis, lever)
        J[3, k], J[4, k], J[5, k] = (0.0, 0.0, 0.0) if prismatic[k] else axis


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
