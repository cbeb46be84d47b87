"""Several tasks, free axes, walls and spheres."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import neurodyn as nd
from neurodyn._native import jit
from neurodyn.applications import ArmController, Limit, Sphere, Task, Wall, make_pose
from neurodyn.tracking import EmbeddedQP
from tests.applications.arms import (
    BENT,
    assert_within_limits,
    loop_from,
    path_of,
    planar,
    seven_joints,
    times,
)
from tests.interrupts import interrupted

ARM = seven_joints(speed_max=2, q_min=-2.9, q_max=2.9)
HOME = ARM.pose(BENT)


@pytest.mark.parametrize("h", [1e-3, 0.02])
def test_the_elbow_stays_behind_a_wall_while_the_tip_keeps_its_path(h):
    ts = np.arange(0, 4, h)
    targets, level = loop_from(HOME, ts), ARM.pose(BENT, "joint4")[1, 3] + 0.005
    wall = Wall([0, level + 0.05, 0], [0, -2, 0], "joint4", margin=0.05)
    free, motion = (ArmController(ARM, BENT, obstacles=o).run(ts, targets) for o in ([], [wall]))
    assert path_of(ARM, free.q, "joint4")[:, 1].max() > level + 0.01
    assert level - 1e-4 < path_of(ARM, motion.q, "joint4")[:, 1].max() < level + 1e-6
    assert motion.position_error[ts > 1].max() < 1e-6
    assert_within_limits(ARM, ts, motion)


def test_a_target_behind_a_wall_draws_the_tip_to_the_nearest_point():
    ts, start = times(5), HOME[:3, 3]
    wall = Wall(start + np.array([0, 0.2, 0]), [0, -1, 0])
    controller = ArmController(ARM, BENT, task="position", obstacles=wall, gain=100)
    with pytest.warns(nd.AccuracyWarning, match="an obstacle is in the way"):
        motion = controller.run(ts, start + np.array([-0.2, 0.5, 0]))
    tips = path_of(ARM, motion.q) - start
    assert tips[:, 1].max() < 0.2 + 1e-6
    assert_allclose(tips[-1], [-0.2, 0.2, 0], atol=1e-5)
    assert motion.limit[-1] == Limit.OBSTACLE
    assert_within_limits(ARM, ts, motion)


@pytest.mark.filterwarnings("ignore:The target is out of reach")
def test_no_target_takes_a_point_into_an_obstacle():
    rng, ts, points = np.random.default_rng(1), times(4), ["tip", "joint6", ("joint3", (0, 0, 0.3))]
    for _ in range(5):
        centre = HOME[:3, 3] + [-0.1, 0.3, 0] + 0.03 * rng.normal(size=3)
        obstacles = [Sphere(centre, 0.15, points), Wall([0, 0, 0.3], [0, 0, 1], points)]
        goals = make_pose(centre + 0.3 * rng.normal(size=(6, 3)), HOME[:3, :3])
        controller = ArmController(ARM, BENT, obstacles=obstacles, gain=30)
        motion = controller.run(ts, goals[(1.4 * ts).astype(int)])
        paths = np.array([path_of(ARM, motion.q[::10], point) for point in points])
        assert np.linalg.norm(paths - centre, axis=2).min() > 0.15 - 1e-4
        assert paths[..., 2].min() > 0.3 - 1e-4
        assert_within_limits(ARM, ts, motion)


def test_a_point_that_starts_inside_is_led_out_and_announced():
    level = ARM.pose(BENT, "joint4")[1, 3] + 0.04
    controller = ArmController(ARM, BENT, obstacles=Wall([0, level, 0], [0, 1, 0], "joint4"))
    with pytest.warns(nd.AccuracyWarning, match="cannot all hold") as caught:
        steps = [controller.step(t, HOME) for t in times(2)]
    assert (len(caught), steps[0].limit, steps[-1].limit) == (1, Limit.CONFLICT, Limit.NONE)
    assert ARM.pose(steps[-1].q, "joint4")[1, 3] == pytest.approx(level, abs=1e-5)


@pytest.mark.parametrize(
    "obstacles",
    [
        [Wall([0, 0.5, 0], [0, 1, 0]), Wall([0, -0.5, 0], [0, -1, 0])],
        [Wall([0, 0, 3], [0, 0, 1])],
        [Sphere([0, 0, 0.3], 0.1, "joint1")],
    ],
    ids=["opposed", "beyond reach", "fixed point"],
)
def test_constraints_that_cannot_hold_give_a_bounded_motion_and_say_so(obstacles):
    ts = times(6)
    with pytest.warns(nd.AccuracyWarning, match="cannot all hold"):
        motion = ArmController(ARM, BENT, obstacles=obstacles).run(ts, HOME)
    assert (motion.limit == Limit.CONFLICT).all()
    assert np.abs(motion.rates[5000:]).max() < 0.05
    assert_within_limits(ARM, ts, motion)


@pytest.mark.parametrize(
    ("axis", "vector"), [("z", [0, 0, 1]), ([1, 0, 1], [0.5**0.5, 0, 0.5**0.5])]
)
def test_a_free_axis_points_the_tool_and_ignores_its_spin(axis, vector):
    ts = times(2)
    targets = loop_from(ARM.pose(BENT + 0.1), ts)
    spun = targets @ make_pose([0, 0, 0], Rotation.from_rotvec(np.outer(9 * ts, vector)))
    plain, motion = (
        ArmController(ARM, BENT, task=Task(free_axis=axis)).run(ts, each)
        for each in (targets, spun)
    )
    assert_allclose(motion.q, plain.q, atol=1e-6)
    pose = ARM.pose(motion.q[-1])
    assert_allclose(pose[:3] @ [*vector, 0], targets[-1, :3] @ [*vector, 0], atol=1e-9)
    assert_allclose(pose[:3, 3], targets[-1, :3, 3], atol=1e-9)


def test_tasks_on_two_frames_are_both_met_when_they_can_be():
    goal, tasks = BENT + 0.2, ["position", Task("position", "joint4")]
    targets = [ARM.pose(goal)[:3, 3], ARM.pose(goal, "joint4")[:3, 3]]
    controller = ArmController(ARM, BENT, task=tasks)
    assert controller.run(times(3), targets).position_error.shape == (3001, 2)
    motion = controller.step(3.001, targets)
    assert_allclose([path_of(ARM, [motion.q], f)[0] for f in ("tip", "joint4")], targets, atol=1e-7)
    assert motion.position_error.max() < 1e-7


def test_competing_tasks_settle_at_their_weighted_mean():
    tasks = [Task("planar", weight=3), Task("planar")]
    controller = ArmController(planar(), [0.3, 0.5, 0.5], task=tasks, activation="linear", gain=5)
    motion = controller.run(times(4), [[2.0, 1.0], [2.0, 1.4]])
    assert_allclose(planar().pose(motion.q[-1])[:2, 3], [2, 1.1], atol=1e-5)
    assert motion.limit[-1] == Limit.TASKS


def careful(**options):
    """Return a controller whose tracker leaves every program to its careful solver."""
    controller = ArmController(ARM, BENT, obstacles=Wall([0, 0, 0.2], [0, 0, 1]), **options)
    controller._qp._host.close()
    return controller


def test_the_careful_solver_gives_the_same_motion():
    ts, target = times(0.2), ARM.pose(BENT + 0.2)
    slow, quick = careful(deadline=1), ArmController(ARM, BENT, deadline=1)
    early = [slow.step(t, target, measured=slow.q).q for t in ts[:100]]
    qs = np.r_[early, slow.run(ts[100:], target, velocities=np.zeros(6)).q]
    assert_allclose(qs, quick.run(ts, target).q, atol=1e-7)


def test_the_constructor_asks_for_all_the_compiled_code(monkeypatch):
    asked, compile_result, target = [], jit.compile_result, ARM.pose(BENT)
    monkeypatch.setattr(
        jit, "compile_result", lambda *key: asked.append(key) or compile_result(*key)
    )
    controllers = careful(deadline=1), ArmController(ARM, np.zeros(7))
    early = set(asked)
    for controller in controllers:
        controller.step(0.0, target, measured=controller.q, secondary=BENT)
        controller.step(0.01, target)
        controller.run([0.02, 0.03], target, velocities=np.zeros(6))
    assert set(asked) == early


def test_ctrl_c_in_the_careful_solver_leaves_a_whole_sample():
    def start():
        controller = careful()
        controller.run([0, 0.01], ARM.pose(BENT + 0.2))
        return controller

    done, undone = start(), start()
    count = interrupted(lambda: done.step(0.02, HOME), -1)
    futures = [each.step(0.03, HOME).q.tolist() for each in (done, undone)]
    for moment in range(0, count, count // 25):
        controller = start()
        interrupted(lambda: controller.step(0.02, HOME), moment)  # noqa: B023
        assert controller.step(0.03, HOME).q.tolist() in futures


def test_the_arm_brakes_if_its_program_cannot_be_solved(monkeypatch):
    def fail(_):
        raise nd.UnsolvableError("no")

    controller, target = careful(), ARM.pose(BENT + 0.3)
    before = controller.run(times(0.1), target).rates[-1]
    monkeypatch.setattr(EmbeddedQP, "finish", fail)
    with pytest.warns(nd.AccuracyWarning, match="cannot all hold"):
        rates = controller.run(0.101 + times(0.2), target).rates
    assert np.abs(np.diff([before, *rates], axis=0)).max() == pytest.approx(0.01, rel=1e-5)
    assert_array_equal(rates[-1], 0)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: {"task": Task("position", "elbow")}, "'joint7', 'tip', not 'elbow'"),
        (lambda: {"task": Task("position", free_axis="z")}, "free_axis needs"),
        (lambda: {"task": Task(weight=0)}, "weight must be above 0"),
        (lambda: {"task": []}, "at least one"),
        (lambda: {"obstacles": Wall([0, 0, 0], [0, 0, 0])}, "normal is zero"),
        (lambda: {"obstacles": Sphere([0, 0], 1)}, r"centre must be \(x, y, z\)"),
        (lambda: {"obstacles": Sphere([0, 0, 0], 1, ["tip", "wrist"])}, "not 'wrist'"),
        (lambda: {"obstacles": Sphere([0, 0, 0], 1, ["tip", 4])}, "frames must be a frame's name"),
        (lambda: {"obstacles": [(0, 0, 1)]}, "must be Walls and Spheres"),
    ],
)
def test_a_bad_task_or_obstacle_is_refused_by_name(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        ArmController(ARM, BENT, **make())
