"""Robot arms."""

import time
import warnings
from importlib import metadata

import numpy as np
import pink
import pinocchio as pin
from pink.barriers import PositionBarrier
from pink.tasks import FrameTask
from scipy.spatial.transform import Rotation

from benchmarks.harness import (
    Comparison,
    best_time,
    comparison_table,
    duration,
    latency,
    table,
)
from neurodyn.applications import Arm, ArmController, Wall, make_pose

H = 1e-3
TS = np.arange(12_000) * H
SETTLED = 4000
WALL = Wall([0, 0.005, 0], [0, -1, 0], "panda_link4")


def path(centre, rotation, ts=TS):
    s, c = np.sin(np.pi / 2 * ts), np.cos(np.pi / 2 * ts)
    turns = Rotation.from_rotvec(0.15 * np.c_[s, c, s * c]).as_matrix()
    return make_pose(centre + 0.12 * np.c_[s * c / 2, s, c], turns @ rotation)


def published(name, tip):
    file = next(each for each in metadata.files("example-robot-data") if each.name == name)
    return Arm.from_urdf(file.locate(), tip)


def snake(n):
    alpha = np.resize([np.pi / 2, -np.pi / 2], n)
    arm = Arm.from_dh(1.5 / n, alpha, 0, convention="standard", q_min=-2, q_max=2, speed_max=2)
    q0 = np.random.default_rng(0).normal(size=n) * 2 / np.sqrt(n)
    pose = arm.pose(q0)
    return arm, q0, path(0.8 * pose[:3, 3], pose[:3, :3])


def panda():
    ready = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
    down = path(np.array([0.5, 0, 0.45]), np.diag([1, -1, -1]))
    return published("panda.urdf", "panda_hand"), ready, down


def pinocchio_model(arm):
    """Return the arm's own chain, so that pink has no fingers to move."""
    model, joint = pin.Model(), 0
    for k, link in enumerate(arm.chain.links[:-1]):
        joint = model.addJoint(joint, pin.JointModelRZ(), pin.SE3(link), f"joint{k}")
    model.addFrame(pin.Frame("tip", joint, 0, pin.SE3(arm.chain.links[-1]), pin.OP_FRAME))
    model.addFrame(pin.Frame("elbow", 4, 0, pin.SE3.Identity(), pin.OP_FRAME))
    model.lowerPositionLimit, model.upperPositionLimit = arm.q_min.copy(), arm.q_max.copy()
    model.velocityLimit = arm.speed_max.copy()
    return model


def pinocchio_arm(arm):
    model = pinocchio_model(arm)
    data, tip = model.createData(), model.getFrameId("tip")

    def pose(q):
        pin.framesForwardKinematics(model, data, q)
        return data.oMf[tip].homogeneous

    def jacobian(q):
        return pin.computeFrameJacobian(model, data, q, tip, pin.LOCAL_WORLD_ALIGNED)

    limits = {"q_min": arm.q_min, "q_max": arm.q_max, "speed_max": arm.speed_max}
    return Arm(arm.n_joints, pose, jacobian, **limits)


def pink_step(arm, q0, wall):
    model = pinocchio_model(arm)
    configuration = pink.Configuration(model, model.createData(), q0)
    task = FrameTask("tip", position_cost=1.0, orientation_cost=1.0)
    barriers = [PositionBarrier("elbow", [1], p_max=wall.point[1:2], gain=100.0)] if wall else []

    def step(_, target):
        task.set_target(pin.SE3(target))
        rates = pink.solve_ik(
            configuration, [task], H, solver="quadprog", damping=1e-9, barriers=barriers
        )
        configuration.integrate_inplace(rates, H)
        return configuration.q

    return step


def in_turns(steps, targets):
    """Return each step's median time once settled, and its joints. They take turns in blocks."""
    times, results = [[] for _ in steps], [[] for _ in steps]
    for block in np.arange(2 * SETTLED).reshape(-1, 250).tolist():
        for step, spent, qs in zip(steps, times, results, strict=True):
            for k in block:
                t, target, start = k * H, targets[k], time.perf_counter()
                result = step(t, target)
                spent.append(time.perf_counter() - start)
                qs.append(getattr(result, "q", result))
    return np.median(times[0][SETTLED:]), np.median(times[1][SETTLED:]), results


def against_pink():
    for name, (arm, q0, targets), wall, target in [
        ("Panda, with a wall for the elbow", panda(), WALL, 10),
        ("Panda, by Pinocchio's functions", panda(), None, None),
        ("70-joint snake", snake(70), None, None),
    ]:
        model = pinocchio_arm(arm) if "functions" in name else arm
        steps = ArmController(model, q0, obstacles=wall or ()).step, pink_step(arm, q0, wall)
        ours, theirs, paths = in_turns(steps, targets)
        late = np.arange(SETTLED, 2 * SETTLED, 10)
        errors = [
            max(np.linalg.norm((arm.pose(qs[k]) - targets[k])[:3, 3]) for k in late) for qs in paths
        ]
        note = "error {:.0e} m; pink {:.0e} m".format(*errors)
        if wall:
            assert max(arm.pose(q, "panda_link4")[1, 3] for q in paths[0]) < wall.point[1] + 1e-4
        yield Comparison(name, ours, {"pink": theirs}, target, note)


def streams():
    arm, q0, clean = panda()
    still, frames = np.broadcast_to(clean[0], clean.shape), np.floor(30 * TS)
    noise = np.zeros(clean.shape)
    noise[:, :3, 3] = 5e-4 * np.random.default_rng(0).normal(size=(len(TS), 3))
    for name, targets, truth in [
        ("Clean", clean, clean),
        ("Held at 30 Hz", clean[np.searchsorted(frames, frames)], clean),
        ("With 0.5 mm of noise", clean + noise, clean),
        ("Still, with 0.5 mm of noise", still + noise, still),
    ]:
        controller = ArmController(arm, q0, obstacles=WALL)

        def run(controller=controller, targets=targets):
            controller.reset()
            return controller.run(TS, targets)

        motion, per_sample = run(), duration(best_time(run) / len(TS))
        tips = np.array([arm.pose(q)[:3, 3] for q in motion.q[SETTLED::10]])
        error = np.linalg.norm(tips - truth[SETTLED::10, :3, 3], axis=1).max()
        speed = np.abs(motion.rates[SETTLED:]).max()
        controller.reset()
        steps = latency(controller.step, zip(TS.tolist(), targets, strict=True))
        yield name, steps, per_sample, f"{error:.0e} m", f"{speed:.2g} rad/s"


def unfolding():
    arm, rng = published("ur5_robot.urdf", "tool0"), np.random.default_rng(0)
    controller, reached, pauses = ArmController(arm, np.zeros(6)), 0, []
    for target in map(arm.pose, rng.uniform(-2.5, 2.5, (100, 6))):
        controller.reset()
        controller.step(0.0, target)
        start = time.process_time()
        controller.step(H, target)
        pauses.append(time.process_time() - start)
        reached += controller.run(TS[2::4], target).position_error[-1] < 1e-6
    yield "UR5", f"{reached} of {len(pauses)}", duration(np.median(pauses))


def sections():
    warnings.simplefilter("ignore")
    yield comparison_table(
        "Beside pink",
        "Median of one step along a closed path of poses at 1 kHz, with kinematics. pink has one "
        "frame task, position and speed limits, a barrier for the wall, and quadprog; neurodyn "
        "also has acceleration limits and a posture.",
        against_pink(),
    )
    yield table(
        "Kinds of target",
        "The Panda with its wall and the default settings. The target for a `step` is a median of "
        "8 µs. Errors, from the true path, and speeds are the largest after 4 s.",
        ["Target", "`step`", "`run`, a sample", "Error", "Joint speed"],
        streams(),
    )
    yield table(
        "From a singular pose",
        "From all joints at zero to random poses in reach. One step, at rest, picks the branch.",
        ["Arm", "Reached", "That step"],
        unfolding(),
    )
