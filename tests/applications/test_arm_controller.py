import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

import neurodyn as nd
from neurodyn.applications import Arm, ArmController, Limit, Wall, make_pose
from tests.applications.arms import (
    BENT,
    SEVEN_JOINTS,
    assert_within_limits,
    dh_poses,
    loop_from,
    planar,
    pose_errors,
    seven_joints,
    times,
)
from tests.saving.kinds import EARLY, KINDS
from tests.saving.make_fixtures import RELEASES

pytestmark = pytest.mark.filterwarnings("error::neurodyn.errors.AccuracyWarning")

AWAY = seven_joints().pose(BENT + 0.15)
DOWNWARDS = np.diag([1.0, -1.0, -1.0])


@pytest.mark.parametrize(
    ("name", "q0"),
    [
        ("franka_panda", [0, -0.785, 0, -2.356, 0, 1.571, 0.785]),
        ("kuka_iiwa14", [0, 0.5, 0, -1.2, 0, 1.0, 3.0]),
        ("kuka_iiwa14", [0] * 7),
    ],
)
@pytest.mark.parametrize("posture", [None, "centre"])
def test_real_arms_follow_a_closed_path_to_a_micrometre(data, name, q0, posture):
    path, ts = data(f"robots/{name}.csv"), times(12)
    arm = Arm.from_table(path, convention="modified")
    rotation = DOWNWARDS if "panda" in name else np.diag([-1.0, 1.0, -1.0])
    targets = loop_from(make_pose([0.5, 0.1, 0.5], rotation), ts, radius=0.12)
    motion = ArmController(arm, q0, posture=posture).run(ts, targets)
    _, a, alpha, d, *_ = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    distances, angles = pose_errors(dh_poses(motion.q, a, alpha, d, "modified"), targets)
    assert max(distances[4000:].max(), angles[4000:].max()) < 1e-9
    assert_allclose(
        [motion.position_error, motion.orientation_error], [distances, angles], atol=1e-12
    )
    assert_within_limits(arm, ts, motion)


@pytest.mark.parametrize("h", [1e-3, 0.05])
def test_errors_decay_as_the_law_says_while_the_target_moves(h):
    ts = np.arange(0, 2, h)
    targets = loop_from(AWAY, ts)
    arm = seven_joints(acceleration_max=np.inf)
    motion = ArmController(arm, BENT, activation="linear", gain=3).run(ts, targets)
    for errors in pose_errors(dh_poses(motion.q, **SEVEN_JOINTS), targets):
        assert_allclose(errors[2:], errors[2] * np.exp(-3 * ts[:-2]), rtol=0.01)
    assert not motion.limit.any()
    assert not motion.unmet.any()


@pytest.mark.parametrize("activation", ["tunable", "sbp", "linear"])
def test_the_arm_settles_at_its_deadline_and_not_long_before(activation):
    ts = times(2) + 100
    controller = ArmController(seven_joints(), BENT, activation=activation, deadline=1.5)
    motion = controller.run(ts, loop_from(AWAY, ts - 100))
    errors = np.maximum(motion.position_error, motion.orientation_error)
    assert errors[1520:].max() < 3e-9 < errors[1400]


def test_a_gain_far_too_high_for_the_sampling_rate_does_no_harm():
    motion = ArmController(seven_joints(), BENT, gain=1e6).run(times(3), AWAY)
    assert np.diff(motion.position_error).max() < 1e-9
    assert motion.position_error[400:].max() < 1e-10
    assert np.abs(motion.rates[-1]).max() < 1e-5


@pytest.mark.parametrize(
    ("task", "target"),
    [("planar", [1.5, 1]), ("position", [1.5, 1, 0]), ("planar_pose", [1.5, 1, 2 - 2 * np.pi])],
)
def test_partial_tasks_control_their_own_coordinates(task, target):
    angles = (
        ArmController(planar(), [0.3, 0.5, 0.5], task=task).run(times(2), target).q[-1].cumsum()
    )
    assert_allclose([np.cos(angles).sum(), np.sin(angles).sum()], [1.5, 1], atol=1e-10)
    assert (task == "planar_pose") == np.isclose(angles[-1], 2)


def test_a_half_turn_of_the_tool_is_made():
    arm = seven_joints()
    target = arm.pose(BENT) @ make_pose([0, 0, 0], np.diag([-1.0, -1.0, 1.0]))
    motion = ArmController(arm, BENT).run(times(2), target)
    assert motion.orientation_error[0] == pytest.approx(np.pi)
    assert_allclose(arm.pose(motion.q[-1]), target, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"deadline": 0.8}])
@pytest.mark.parametrize("prismatic", [[0, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1]])
def test_the_unit_of_length_does_not_change_the_motion(prismatic, options):
    ts, noise = times(1), 1e-4 * np.random.default_rng(0).normal(size=(1001, 3))

    def motion(unit):
        arm = Arm.from_dh(0.3 * unit, [1, -1, 2, 0], 0, convention="standard", prismatic=prismatic)
        units = np.where(prismatic, unit, 1.0)
        start, goal = (arm.pose(units * q)[:3, 3] for q in (0.2, 0.4))
        wall = Wall(0.7 * goal + 0.3 * start, start - goal, margin=0.01 * unit)
        controller = ArmController(arm, 0.2 * units, task="position", obstacles=wall, **options)
        return controller.run(ts[:500], goal + unit * noise[:500]).q / units

    assert_allclose(motion(1000.0), motion(1.0), atol=1e-7)


def test_a_sliding_joint_takes_part():
    arm = Arm.from_dh([0.4, 0.3, 0], [0, np.pi, 0], 0, prismatic=[0, 0, 1], convention="standard")
    motion = ArmController(arm, [0, 1, 0], task="position").run(times(2), [0.3, 0.4, -0.2])
    assert_allclose(motion.q[-1, 1:], [np.pi / 2, 0.2], atol=1e-9)


@pytest.mark.parametrize("kind", ["speed", "range", "lock"])
def test_free_joints_take_over_from_a_limited_one(kind):
    ts, first = times(5), np.arange(7) == 0
    targets = loop_from(seven_joints().pose(BENT), ts)
    free = ArmController(seven_joints(), BENT).run(ts, targets)
    room = np.where(first, np.ptp(free.q[:, 0]) / 5 * (kind == "range"), np.inf)
    slower = np.where(first, np.abs(free.rates[:, 0]).max() / 3, 10)
    limits = (
        {"speed_max": slower} if kind == "speed" else {"q_min": BENT - room, "q_max": BENT + room}
    )
    arm = seven_joints(**limits)
    motion = ArmController(arm, BENT).run(ts, targets)
    assert_within_limits(arm, ts, motion)
    assert np.abs(motion.q - free.q).max() > 0.02
    assert np.max(pose_errors(dh_poses(motion.q[500:], **SEVEN_JOINTS), targets[500:])) < 1e-8


def test_no_target_or_timing_breaks_a_limit():
    rng = np.random.default_rng(0)
    for _ in range(20):
        room = rng.uniform(0, 2, (2, 7))
        arm = seven_joints(q_min=-room[0], q_max=room[1], speed_max=rng.uniform(0.1, 5, 7))
        ts = np.cumsum(10.0 ** rng.uniform(-6, 0, 300))
        jumps = make_pose(rng.normal(size=(10, 3)), Rotation.random(10, rng=rng))
        controller = ArmController(arm, np.zeros(7), gain=100, posture=rng.normal(size=7) * 3)
        with pytest.warns(nd.AccuracyWarning):
            motion = controller.run(ts, np.repeat(jumps, 30, axis=0))
        assert_within_limits(arm, ts, motion)


def test_unmet_motion_is_what_the_law_asked_less_what_the_tip_did():
    arm, ts, target = (
        planar(speed_max=0.2, acceleration_max=np.inf),
        times(0.1),
        np.array([1.0, 2.0]),
    )
    controller = ArmController(arm, [0.3, 0.5, 0.5], task="planar", activation="linear", gain=10)
    motion = controller.run(ts, target)
    tips = dh_poses(motion.q, [1, 1, 1], 0, 0, "standard")[:, :2, 3]
    due = target + (tips[:-1] - target) * np.exp(-0.01)
    assert_allclose(motion.unmet[1:], (due - tips[1:]) / 1e-3, atol=1e-4)
    assert (motion.limit[1:] == Limit.SPEED).all()


@pytest.mark.parametrize("gain", [1, 100])
def test_an_unreachable_target_is_pointed_at_calmly_and_announced_once(gain):
    arm, ts = planar(), times(5)
    controller = ArmController(arm, [0.3, 0.5, 0.5], task="planar", gain=gain)
    with pytest.warns(nd.AccuracyWarning, match="out of reach.*2 away") as caught:
        steps = [controller.step(t, [3.0, 4.0]) for t in ts]
    assert len(caught) == 1
    assert_allclose(steps[-1].q, [np.arctan2(4, 3), 0, 0], atol=1e-3)
    assert max(np.abs(step.rates).max() for step in steps[4000:]) < 1e-3
    assert steps[-1].limit is Limit.SINGULARITY
    assert np.diff([step.position_error for step in steps]).max() < 1e-12
    back = controller.run(ts + 5.001, [1.5, 2.0])
    assert back.position_error[-1] < 1e-9


def test_the_joints_do_not_shake_while_following_a_target_out_of_reach():
    ts = times(4)
    targets = loop_from(make_pose([1.3, 0, 0.4], DOWNWARDS), ts)
    with pytest.warns(nd.AccuracyWarning):
        rates = ArmController(seven_joints(speed_max=2), BENT).run(ts, targets).rates
    assert np.abs(np.diff(rates[2000:], 2, axis=0)).max() < 1e-3


def test_an_arm_straightens_steadily_as_its_target_leaves_the_workspace():
    ts, q0 = times(6), [0.3, 0.5, 0.5]
    targets = np.outer(1 + ts / 30, planar().pose(q0)[:2, 3])
    with pytest.warns(nd.AccuracyWarning):
        bends = ArmController(planar(), q0, task="planar").run(ts, targets).q[:, 1:]
    assert np.abs(np.diff(bends, axis=0)).sum() < 1.1


def test_a_target_behind_a_joint_limit_names_that_cause():
    controller = ArmController(planar(q_min=0, q_max=0.5), [0.2, 0.2, 0.2], task="planar")
    with pytest.warns(nd.AccuracyWarning, match="a joint is at its limit"):
        motion = controller.run(times(2), [0.0, 2.0])
    assert_allclose(motion.q[-1], 0.5, atol=1e-12)
    assert motion.limit[-1] == Limit.JOINT


@pytest.mark.parametrize("position", [[0, 0, 1.0], [0, 0.2, 1.0]])
@pytest.mark.parametrize("spin", [0, 0.5])
def test_a_straight_arm_bends_although_no_joint_moves_it_the_right_way(position, spin):
    arm, ts = seven_joints(speed_max=2), times(4)
    targets = make_pose(position, Rotation.from_rotvec(np.outer(spin * ts, [0, 0, 1])))
    motion = ArmController(arm, np.zeros(7)).run(ts, targets)
    assert_allclose(arm.pose(motion.q[-1]), targets[-1], atol=1e-9)


def test_a_posture_is_approached_as_far_as_it_leaves_the_tip_alone():
    arm, q0, posture = planar(), np.array([0.3, 0.5, 1.5]), np.array([0.0, 2.0, 0.0])
    tip = arm.pose(q0)[:2, 3]
    controller = ArmController(arm, q0, task="planar", posture=posture, posture_gain=5)
    motion = controller.run(times(6), tip)
    on_target = {"type": "eq", "fun": lambda q: arm.pose(q)[:2, 3] - tip}
    best = minimize(lambda q: np.sum((q - posture) ** 2), q0, constraints=on_target, tol=1e-14)
    assert_allclose(motion.q[-1], best.x, atol=1e-5)
    assert np.abs(dh_poses(motion.q, [1, 1, 1], 0, 0, "standard")[:, :2, 3] - tip).max() < 1e-9


def test_secondary_rates_are_projected_onto_the_self_motion():
    arm, wish = seven_joints(acceleration_max=np.inf), np.linspace(-1, 1, 7)
    controller, J = ArmController(arm, BENT), arm.jacobian(BENT)
    controller.step(0, arm.pose(BENT))
    motion = controller.step(1e-4, arm.pose(BENT), secondary=wish)
    assert_allclose(motion.rates, wish - np.linalg.pinv(J) @ J @ wish, atol=1e-4)
    assert np.abs(controller.step(2e-4, arm.pose(BENT)).rates).max() < 1e-3


def test_measured_positions_close_the_loop_around_a_sluggish_robot():
    arm, q = seven_joints(), BENT
    controller = ArmController(arm, BENT, gain=3)
    for t in times(6):
        q = q + 0.7e-3 * controller.step(t, AWAY, measured=q).rates
    assert_allclose(arm.pose(q), AWAY, atol=1e-8)


def test_a_joint_measured_outside_its_range_returns_softly():
    arm, q = planar(q_max=1, speed_max=2), np.array([1.1, 0.5, 0.5])
    controller, target, rates = (
        ArmController(arm, q - 0.1, task="planar"),
        arm.pose(q - 0.1)[:2, 3],
        [],
    )
    for t in times(0.9):
        rates.append(controller.step(t, target, measured=q).rates)
        q = q + 1e-3 * rates[-1]
    assert q[0] < 1.001
    assert np.abs(np.diff(rates, axis=0)).max() <= 1e-3 * arm.acceleration_max[0]


def test_steps_chunks_and_a_resumed_copy_give_the_same_motion():
    ts = times(0.6)
    targets = loop_from(AWAY, ts).astype(np.float32)
    controller = ArmController(seven_joints(speed_max=1), np.zeros(7), deadline=1, posture=BENT)
    whole = controller.run(ts, targets)
    controller.reset()
    steps = [controller.step(t, target) for t, target in zip(ts[:200], targets, strict=False)]
    controller.run([], np.zeros((0, 4, 4)))
    rest = pickle.loads(pickle.dumps(controller)).run(ts[200:], np.asfortranarray(targets[200:]))
    for expected, early, late in zip(whole, zip(*steps, strict=True), rest, strict=True):
        assert_array_equal(expected, np.concatenate([early, late]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda c: c.step(1.0, AWAY), "times must increase"),
        (lambda c: c.step(np.nan, AWAY), "t is nan"),
        (lambda c: c.step(2.0, AWAY.T), "target must be .* rotation matrix"),
        (lambda c: c.step(2.0, AWAY * [1, 1, -1, 1]), "rotation matrix"),
        (lambda c: c.step(2.0, AWAY + [0, 0, 0, np.inf]), r"target\[0, 3\] is inf"),  # noqa: RUF005
        (lambda c: c.step(2.0, [0.3, 0, 0.5]), "task='pose' takes a 4x4 pose"),
        (lambda c: c.step(2.0, AWAY, measured=BENT[:6]), "measured has shape"),
        (lambda c: c.step(2.0, AWAY.T, measured=BENT * 2, secondary=BENT), "rotation matrix"),
        (lambda c: c.step(2.0, AWAY, measured=BENT * np.nan), r"measured\[0\] is nan"),
        (lambda c: c.step(2.0, AWAY, velocity=[0, 0, 0]), "velocity has shape .* 6 rates"),
        (lambda c: c.step(2.0, AWAY, velocity=[np.nan] * 6), r"velocity\[0\] is nan"),
        (lambda c: c.run([2, 3, 3], AWAY), r"ts\[2\] is 3"),
        (lambda c: c.run([2, 3], [AWAY, 2 * AWAY]), r"targets\[1\] must be"),
        (lambda c: c.run([2, 3, 4], [AWAY, AWAY]), "for each of 3 times"),
    ],
)
def test_a_bad_sample_is_refused_and_changes_nothing(call, words):
    controller, twin = (ArmController(seven_joints(), BENT) for _ in range(2))
    controller.step(1.0, AWAY)
    with pytest.raises(ValueError, match=words):
        call(controller)
    assert_array_equal(controller.step(1.01, AWAY).q, twin.run([1.0, 1.01], AWAY).q[1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"q0": [2, 0, 0]}, r"q0\[0\] is 2.0, outside"),
        ({"gain": 1, "deadline": 1}, "not both"),
        ({"gain": -1}, "gain must be above 0"),
        ({"task": "xy"}, "task must be one of"),
        ({"posture": [0, 0]}, "posture has shape"),
    ],
)
def test_bad_settings_are_refused_by_name(options, words):
    with pytest.raises(ValueError, match=words):
        ArmController(planar(q_max=1), **{"q0": [0, 0, 0], **options})


def test_a_controller_from_the_first_release_keeps_its_arm_state_and_settings():
    controller, fresh = nd.load(RELEASES / "0.1.0" / "arm.npz"), KINDS["arm"].make()
    with pytest.raises(ValueError, match=f"the last was {EARLY[-1] / 100}"):
        controller.step(0.0, [2, 1])
    for each in controller, fresh:
        each.reset()
    assert_array_equal(*(KINDS["arm"].feed(each, EARLY) for each in (controller, fresh)))


def tip_of(q):
    return np.array([np.cos(q.cumsum()).sum(), np.sin(q.cumsum()).sum()])


def jacobian_of(q):
    return np.array([-np.sin(q.cumsum()), np.cos(q.cumsum())]) @ np.tri(len(q))


def test_a_users_functions_give_the_same_motion_as_the_table():
    table, ts = seven_joints(speed_max=1), times(0.3)
    own = Arm(7, table.pose, table.jacobian, speed_max=1)
    motions = [ArmController(arm, BENT).run(ts, loop_from(AWAY, ts)).q for arm in (table, own)]
    assert_allclose(*motions, atol=1e-9)


def test_functions_may_give_only_a_position():
    arm = Arm(4, tip_of, jacobian_of)
    controller = ArmController(arm, [0.3] * 4, task="planar")
    assert_allclose(tip_of(controller.run(times(2)[::20], [1, 2]).q[-1]), [1, 2], atol=1e-9)
    with pytest.raises(ValueError, match="use task='planar'"):
        ArmController(arm, [0.3] * 4)


def test_a_jacobian_in_the_tools_axes_is_noticed():
    table = seven_joints()

    def local(q):
        return np.kron(np.eye(2), table.pose(q)[:3, :3].T) @ table.jacobian(q)

    with pytest.raises(ValueError, match="in base axes"):
        ArmController(Arm(7, table.pose, local), BENT)


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_a_users_function_comes_through_and_changes_nothing(failure):
    def fragile(q):
        if q[0] < 0.2:
            raise failure
        return tip_of(q)

    controller = ArmController(Arm(3, fragile, jacobian_of), [0.3] * 3, task="planar")
    with pytest.raises(failure):
        controller.run(times(1), [2.5, 0])
    assert_array_equal(controller.q, 0.3)
    assert controller.run([0, 1e-3], [2.5, 0]).position_error[1] < np.hypot(
        *tip_of(np.full(3, 0.3)) - [2.5, 0]
    )


@pytest.mark.parametrize("spoilt", [np.full((2, 3), np.nan), np.ones(3)])
def test_a_function_that_goes_bad_midway_is_refused(spoilt):
    arm = Arm(3, tip_of, lambda q: spoilt if q[0] < 0.2 else jacobian_of(q))
    controller = ArmController(arm, [0.3] * 3, task="planar")
    with pytest.raises(ValueError, match="not finite, has changed its shape"):
        controller.run(times(1), [2.5, 0])
    assert_array_equal(controller.q, 0.3)


@pytest.mark.kernels
def test_a_few_long_steps_bring_a_limited_arm_to_a_pose():
    arm = seven_joints(speed_max=0.5)
    target = arm.pose(BENT + 0.2)
    floor = Wall([0, 0, 0], [0, 0, 1], "joint4")
    controller = ArmController(arm, BENT, gain=5.0, obstacles=floor)
    motion = controller.run(np.arange(15) / 10, target)
    assert Limit.SPEED in motion.limit
    assert_allclose(arm.pose(motion.q[-1]), target, atol=1e-8)
