"""The choice of a branch for an arm that sets out from a singular pose.

Such a pose lies between the branches: elbow up or down, wrist flipped or not. First derivatives
cannot tell which of them reaches a far target within the limits. So the approach is rehearsed from
several bent poses, and the joints then set out straight for the best end.
"""

import contextlib
import copy
from collections.abc import Callable

import numpy as np

from neurodyn._checks import Array
from neurodyn.applications._arm.model import Arm
from neurodyn.applications._arm.tasks import KINDS, Task

# Takes the joints' start, and returns their end, the error there, and whether no limit was met.
Rehearsal = Callable[[Array], tuple[Array, float, bool]]

_NEARLY_SINGULAR = 0.05  # a singular value of the dimensionless Jacobian
_ARRIVED, _ENOUGH_ARRIVALS = 0.01, 6
_UNFOLDED = 0.7  # the share of the way after which the tasks take over
_BENDS = np.linspace(0.8, 2.0, 10)  # the widest turn of a joint, in each pair of starts


def is_singular(arm: Arm, q: Array, task: Task, size: float, units: Array) -> bool:
    """Tell whether a task's frame can hardly move in some direction in which it usually can."""

    def strengths(q: Array) -> Array:
        J = arm.jacobian(q, task.frame) * units
        J[:3] /= size
        return np.linalg.svd(J[KINDS[task.kind].rows], compute_uv=False)

    if not (is_weak := strengths(q) < _NEARLY_SINGULAR).any():
        return False
    for bent in _bent_poses(arm, q, units)[:2]:
        with contextlib.suppress(Exception):  # a user's functions need not hold everywhere
            is_weak &= strengths(bent) > 1e-9
            break
    return bool(is_weak.any())


def _bent_poses(arm: Arm, q: Array, units: Array) -> Array:
    phases = np.outer(np.arange(1, len(_BENDS) + 1), np.arange(1, len(q) + 1) ** 2)
    bends = (_BENDS[:, None] * np.sin(phases) * units)[:, None] * [[1], [-1]]
    # A range may end at the singular pose, so stay clear of its ends.
    margin = np.minimum(arm.q_max - arm.q_min, units) / 10
    return np.clip(q + bends.reshape(-1, len(q)), arm.q_min + margin, arm.q_max - margin)


def choose_branch(rehearse: Rehearsal, arm: Arm, q: Array, posture: Array, units: Array) -> Array:
    """Return the joint positions to set out for, which are `q` if the usual approach will do."""
    end, error, is_clear = rehearse(q)
    if is_clear:
        return q
    posture = np.where(np.isnan(posture), q, posture)
    starts = [np.clip(posture, arm.q_min, arm.q_max), *_bent_poses(arm, q, units)]
    outcomes = [(end, error)]
    while starts and sum(error < _ARRIVED for _, error in outcomes) < _ENOUGH_ARRIVALS:
        outcomes.append(rehearse(starts.pop(0))[:2])
    good_enough = min(error for _, error in outcomes) + _ARRIVED
    if _ARRIVED < error <= good_enough:  # out of reach on every branch
        return q
    ends = [end for end, error in outcomes if error <= good_enough]
    return min(ends, key=lambda end: np.linalg.norm((end - [q, posture]) / units, axis=1).sum())


def nimble_twin(arm: Arm) -> Arm:
    """Return the arm without its limits on speed and acceleration."""
    twin = copy.copy(arm)
    twin.speed_max = twin.acceleration_max = np.full(arm.n_joints, np.inf)
    return twin


def unfolding_rates(arm: Arm, way: Array, gain: float) -> tuple[Array, float]:
    """Return rates along `way`, no quicker than the law and with room to brake, and their time."""
    quickest = np.maximum(abs(way) / arm.speed_max, np.sqrt(2 * abs(way) / arm.acceleration_max))
    duration = max(quickest.max(), _UNFOLDED / gain)
    return way / duration, _UNFOLDED * duration * way.any()
