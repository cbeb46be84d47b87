"""Setting out from a singular pose, where the branch is still open."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn.applications import Arm, ArmController, Limit, Wall, make_pose
from tests.applications.arms import (
    BENT,
    SEVEN_JOINTS,
    assert_within_limits,
    dh_poses,
    path_of,
    planar,
    pose_errors,
    seven_joints,
    times,
)

DOWNWARDS = np.diag([-1.0, 1.0, -1.0])
SIX_JOINTS = {
    "a": [0, 0.45, 0, 0, 0, 0],
    "alpha": np.radians([-90, 0, 90, -90, 90, 0]),
    "d": [0.3, 0, 0, 0.42, 0, 0.1],
    "theta": np.radians([0, -90, 90, 0, 0, 0]),
    "convention": "standard",
}


def limited(table, *degrees):
    return Arm.from_dh(**table, q_min=-np.radians(degrees), q_max=np.radians(degrees), speed_max=2)


NARROW = limited(SEVEN_JOINTS, 12, 120, 170, 120, 170, 120, 175)


def figure_of_eight(ts, mirror=(1, 1)):
    x, y = 0.5 + 0.08 * np.sin(np.pi * ts), 0.25 * np.sin(np.pi / 2 * ts)
    return make_pose(np.c_[mirror[0] * x, mirror[1] * y, np.full_like(ts, 0.3)], DOWNWARDS)


@pytest.mark.parametrize("mirror", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize(
    ("table", "ranges", "q0"),
    [
        (SEVEN_JOINTS, (12, 120, 170, 120, 170, 120, 175), [0] * 7),
        (SEVEN_JOINTS, (12, 120, 170, 120, 170, 120, 175), [0.01, -0.02, 0, 0.02, 0, -0.01, 0]),
        (SEVEN_JOINTS, (12, 120, 170, 120, 170, 120, 175), [0, 0.7, 0.5, 0, 1, 0.4, 0]),
        (SEVEN_JOINTS, (170, 120, 12, 120, 170, 120, 175), [0] * 7),
        (SIX_JOINTS, (170, 110, 150, 180, 120, 180), [0] * 6),
    ],
    ids=["upright", "nearly upright", "leaning", "narrow third joint", "six joints"],
)
@pytest.mark.parametrize("posture", [None, "centre"])
def test_a_straight_arm_unfolds_into_the_branch_that_reaches(table, ranges, q0, mirror, posture):
    arm, ts = limited(table, *ranges), np.arange(1400) / 200
    targets = figure_of_eight(ts, mirror)
    motion = ArmController(arm, q0, posture=posture).run(ts, targets)
    assert np.max(pose_errors(dh_poses(motion.q[800:], **table), targets[800:])) < 1e-6
    assert_within_limits(arm, ts, motion)


@pytest.mark.filterwarnings("ignore:The target is out of reach")
@pytest.mark.parametrize("mirror", [(1, 1), (-1, 1)])
@pytest.mark.parametrize(("q0", "height"), [(np.zeros(7), 1.2), (BENT, 1.6)])
def test_so_does_one_that_has_waited_or_has_stretched_for_a_target_out_of_reach(q0, height, mirror):
    ts = times(9)
    targets = figure_of_eight(ts, mirror)
    targets[:4000] = make_pose([0, 0, height])
    motion = ArmController(NARROW, q0).run(ts, targets)
    assert motion.position_error[8000:].max() < 1e-8
    assert_within_limits(NARROW, ts, motion)


def test_a_bend_that_the_target_has_begun_is_kept():
    ts = times(5)
    share = 0.5 - 0.5 * np.cos(np.pi * np.minimum(ts / 3, 1))
    for side in 1, -1:
        way = np.outer(side * share, [0, 0.5, 0, -1.7, 0, 0.9, 0])
        motion = ArmController(NARROW, np.zeros(7)).run(ts, dh_poses(way, **SEVEN_JOINTS))
        assert_allclose(motion.q[-1], way[-1], atol=1e-3)


def test_unfolding_keeps_a_deadline_and_a_wall():
    ts, wall = times(3), Wall([0, 0, 0.5], [0, 0, 1], "joint4")
    arm = seven_joints(speed_max=2)
    controller = ArmController(arm, np.zeros(7), deadline=2.5, obstacles=wall)
    motion = controller.run(ts, figure_of_eight(ts))
    assert motion.position_error[2520:].max() < 1e-8 < motion.position_error[2000]
    assert path_of(arm, motion.q[::10], "joint4")[:, 2].min() > 0.5 - 1e-4


def test_a_glitch_does_not_unfold_the_arm():
    targets = np.tile(NARROW.pose(np.zeros(7)), (1001, 1, 1))
    targets[200] = make_pose([0.5, 0, 0.3], DOWNWARDS)
    assert np.abs(ArmController(NARROW, np.zeros(7)).run(times(1), targets).q).max() < 1e-3


def test_the_tip_still_goes_straight_from_a_singular_pose_where_it_can():
    arm, q0 = seven_joints(), [0, 0, 0, -1.5, 0, 0, 0]
    start, end = (arm.pose(q) for q in (q0, [0, 0.3, 0, -1.5, 0, 0.4, 0]))
    motion = ArmController(arm, q0).run(times(2), end)
    shares = (path_of(arm, motion.q) - start[:3, 3])[:, ::2] / (end - start)[:3:2, 3]
    assert np.ptp(shares, axis=1).max() < 0.02
    assert Limit.SINGULARITY not in motion.limit


@pytest.mark.filterwarnings("ignore:The target is out of reach")
def test_a_direction_that_an_arm_never_has_is_no_reason_to_change_its_branch():
    arm, q0 = planar(q_min=[-0.5, -2, -2], q_max=[0.5, 2, 2]), [0, 1.0, 1.0]
    target = arm.pose([0, -1, -1])[:3, 3]
    flat = ArmController(arm, q0, task="planar").run(times(1), target[:2])
    motion = ArmController(arm, q0, task="position").run(times(1), target)
    assert_allclose(motion.q, flat.q, atol=1e-6)


def test_steps_and_resumed_copies_unfold_alike():
    ts = times(0.8)
    targets, controller = figure_of_eight(ts), ArmController(NARROW, np.zeros(7))
    whole = controller.run(ts, targets).q
    controller.reset()
    for k, (t, target) in enumerate(zip(ts, targets, strict=True)):
        if k in (1, 2, 300):
            controller = pickle.loads(pickle.dumps(controller))
        assert_array_equal(controller.step(t, target).q, whole[k])


def test_a_users_functions_need_not_hold_on_other_branches():
    def pose(q):
        return NARROW.pose(q) if q[3] < 0.5 else np.full((4, 4), np.nan)

    arm = Arm(7, pose, NARROW.jacobian, q_min=NARROW.q_min, q_max=NARROW.q_max)
    motion = ArmController(arm, np.zeros(7)).run(times(3)[::20], figure_of_eight(np.zeros(1))[0])
    assert motion.position_error[-1] < 1e-8
