"""Arms and adaptive control."""

import itertools
import time
import warnings

import numpy as np
import pink
import pinocchio as pin
import scipy.linalg
import scipy.signal
import slycot
from pink.tasks import FrameTask
from scipy.spatial.transform import Rotation

from benchmarks.datasets import data_path
from benchmarks.harness import (
    Comparison,
    best_time,
    comparison_table,
    duration,
    latency,
    peak_bytes,
    table,
)
from neurodyn.applications import AdaptiveController, Arm, ArmController, make_pose

H = 1e-3
TS = np.arange(20_000) * H
SETTLED = 4000


def path(centre, rotation, ts=TS):
    s, c = np.sin(np.pi / 2 * ts), np.cos(np.pi / 2 * ts)
    turns = Rotation.from_rotvec(0.15 * np.c_[s, c, s * c]).as_matrix()
    return make_pose(centre + 0.12 * np.c_[s * c / 2, s, c], turns @ rotation)


def published(name):
    return Arm.from_table(data_path(f"robots/{name}.csv"), convention="modified")


def snake(n):
    alpha = np.resize([np.pi / 2, -np.pi / 2], n)
    arm = Arm.from_dh(1.5 / n, alpha, 0, convention="standard", q_min=-2, q_max=2, speed_max=2)
    q0 = np.random.default_rng(0).normal(size=n) * 2 / np.sqrt(n)
    pose = arm.pose(q0)
    return arm, q0, path(0.8 * pose[:3, 3], pose[:3, :3])


def arm_cases():
    ready = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
    down = path(np.array([0.5, 0, 0.45]), np.diag([1, -1, -1]))
    yield "Panda", published("franka_panda"), ready, down
    down = path(np.array([0.55, 0, 0.5]), np.diag([-1, 1, -1]))
    yield "iiwa", published("kuka_iiwa14"), np.array([0, 0.5, 0, -1.2, 0, 1, 0]), down
    yield "70-joint snake", *snake(70)


def pinocchio_model(arm):
    model, joint = pin.Model(), 0
    for k, link in enumerate(arm.chain.links[:-1]):
        joint = model.addJoint(joint, pin.JointModelRZ(), pin.SE3(link), f"joint{k}")
    tool = pin.SE3(arm.chain.links[-1])
    model.addFrame(pin.Frame("tip", joint, 0, tool, pin.FrameType.OP_FRAME))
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


def pink_step(arm, q0):
    model = pinocchio_model(arm)
    configuration = pink.Configuration(model, model.createData(), q0)
    task = FrameTask("tip", position_cost=1.0, orientation_cost=1.0)

    def step(_, target):
        task.set_target(pin.SE3(target))
        rates = pink.solve_ik(configuration, [task], H, solver="quadprog", damping=1e-9)
        configuration.integrate_inplace(rates, H)
        return configuration.q

    return step


def median_step(step, targets, count):
    """Return the median time of a step once settled, and the tip's joints at the last one."""
    times = []
    for t, target in zip(TS[: SETTLED + count].tolist(), targets, strict=False):
        start = time.perf_counter()
        result = step(t, target)
        times.append(time.perf_counter() - start)
    return np.median(times[SETTLED:]), result


def against_pink():
    for name, arm, q0, targets in arm_cases():
        theirs, q = median_step(pink_step(arm, q0), targets, 2000)
        their_error = np.linalg.norm((arm.pose(q) - targets[SETTLED + 1999])[:3, 3])
        for label, ours in [("DH table", arm), ("Pinocchio's functions", pinocchio_arm(arm))]:
            seconds, motion = median_step(ArmController(ours, q0).step, targets, 2000)
            note = f"error {motion.position_error:.0e} m; pink {their_error:.0e} m"
            yield Comparison(f"{name}, {label}", seconds, {"pink": theirs}, note=note)


def arm_latencies():
    cases = list(arm_cases())
    (_, panda, ready, down), (_, iiwa, _, circle), _ = cases
    far = down.copy()
    far[:, 0, 3] += 1.5
    for name, arm, q0, targets, options in [
        *[(*case, {}) for case in cases],
        ("Panda, with a posture", panda, ready, down, {"posture": "centre"}),
        ("Panda, position only", panda, ready, down[:, :3, 3], {"task": "position"}),
        ("Panda, float32 targets", panda, ready, down.astype(np.float32), {}),
        ("Panda, target out of reach", panda, ready, far, {}),
        ("iiwa, from its singular pose", iiwa, np.zeros(7), circle, {}),
    ]:
        controller = ArmController(arm, q0, **options)

        def run(controller=controller, targets=targets):
            controller.reset()
            return controller.run(TS, targets)

        error = run().position_error[SETTLED:].max()
        per_sample = [duration(best_time(run) / len(TS)), f"{peak_bytes(run) / len(TS):.0f} B"]
        controller.reset()
        controller.step(-H, targets[0])
        steps = latency(controller.step, zip(TS.tolist(), targets, strict=True))
        yield name, steps, *per_sample, f"{error:.0e} m"


def drifting_plant(n, m, count):
    rng = np.random.default_rng(n)
    A, change = rng.normal(size=(2, n, n)) / np.sqrt(n)
    B, noise = (
        0.3 * np.eye(n, m) + 0.05 * rng.normal(size=(n, m)),
        1e-4 * rng.normal(size=(count, n)),
    )
    As = 0.8 * np.eye(n) + 0.08 * A + 0.02 * np.sin(np.arange(count) / 500)[:, None, None] * change
    return As, B, noise


def by_hand(n, m, design):
    """Return the usual adaptive controller: RLS in NumPy, and a new design at each sample."""
    P, weights, point = 1e3 * np.eye(n + m + 1), np.zeros((n, n + m + 1)), np.zeros(n + m + 1)
    identity, rng = np.eye(n), np.random.default_rng(0)
    forgetting, samples = 1 - 1 / (10 * len(point)), itertools.count()

    def step(x, reference):
        Pp = P @ point
        gain = Pp / (forgetting + point @ Pp)
        weights[:] += np.outer(x - weights @ point, gain)
        shrunk = P - np.outer(gain, Pp)
        P[:] = (shrunk + shrunk.T) / (2 * forgetting)
        u = 0.1 * rng.uniform(-1, 1, m)
        if next(samples) > 4 * len(point):
            A, B = weights[:, :n], weights[:, n:-1]
            K = design(A, B)
            steady = np.linalg.solve(identity - A + B @ K, weights[:, n:])[:m]
            u += np.linalg.solve(steady[:, :m], reference - steady[:, m]) - K @ x
        point[:] = np.concatenate([x, u, [1.0]])
        return u

    return step


def regulating(n, m, solve_riccati):
    Q, R = np.eye(n), 0.1 * np.eye(m)

    def design(A, B):
        BX = B.T @ solve_riccati(A, B, Q, R)
        return np.linalg.solve(R + BX @ B, BX @ A)

    return design


def placing(poles):
    return lambda A, B: scipy.signal.place_poles(A, B, poles, maxiter=1).gain_matrix


def slycot_riccati(A, B, Q, R):
    return slycot.sb02md(len(A), A.copy(), B @ np.linalg.solve(R, B.T), Q.copy(), "D", sort="U")[0]


def closed_loop(step, n, m, count):
    """Return the times of `step` over the second half of a run, and whether it held on."""
    x, times, (As, B, noise) = np.zeros(n), [], drifting_plant(n, m, count)
    for k in range(count):
        reference = np.full(m, np.sin(k / 30))
        start = time.perf_counter()
        u = step(x, reference)
        times.append(time.perf_counter() - start)
        x = As[k] @ x + B @ u + noise[k]
    return times[count // 2 :], np.abs(x[:m] - reference).max() < 0.2


def adaptive_steps():
    for n, m, count in [(2, 1, 3000), (4, 2, 3000), (20, 10, 2000)]:
        controller = AdaptiveController(n, m, R=0.1, tracked=range(m))
        runs = {"neurodyn": closed_loop(controller.step, n, m, count)}
        solvers = {"SciPy": scipy.linalg.solve_discrete_are, "Slycot": slycot_riccati}
        for name, solver in solvers.items():
            runs[name] = closed_loop(by_hand(n, m, regulating(n, m, solver)), n, m, 800)
        median, tail = map(duration, np.percentile(runs["neurodyn"][0], [50, 99.9]))
        lost = "".join(f"; {name} lost the sine" for name, (_, held) in runs.items() if not held)
        note = f"median {median}, 99.9% {tail}{lost}"
        peers = {name: np.mean(times) for name, (times, _) in runs.items()}
        ours = peers.pop("neurodyn")
        memory = peak_bytes(lambda step=controller.step, n=n: step(np.zeros(n)))
        case = f"{n} states, {m} input{'s' * (m > 1)}"
        yield Comparison(f"LQR, {case}", ours, peers, note=note, memory=memory)
        if n < 20:
            poles = np.linspace(0.5, 0.8, n)
            controller = AdaptiveController(n, m, poles=poles, tracked=range(m))
            times, _ = closed_loop(controller.step, n, m, count)
            theirs, _ = closed_loop(by_hand(n, m, placing(poles)), n, m, 300)
            median, tail = map(duration, np.percentile(times, [50, 99.9]))
            peers, note = {"SciPy": np.mean(theirs)}, f"median {median}, 99.9% {tail}"
            yield Comparison(f"Pole placement, {case}", np.mean(times), peers, note=note)


def sections():
    warnings.simplefilter("ignore")
    yield table(
        "One arm step",
        "20 s of a closed path of positions and orientations at 1 kHz, with kinematics and limits, "
        "from the first sample. The target for a seven-joint arm is a median `step` of 10 µs.",
        ["Case", "`step`", "`run`, a sample", "Peak memory, a sample", "Largest error after 4 s"],
        arm_latencies(),
    )
    yield comparison_table(
        "Beside pink",
        "Median of one step on the same path, once settled. pink has one frame task, its default "
        "position and speed limits, and quadprog; its time includes its kinematics.",
        against_pink(),
    )
    yield comparison_table(
        "One step of adaptive control",
        "Mean time while following a sine on a noisy, drifting plant, so that every sample is "
        "learnt and needs a new gain. The peers are RLS in NumPy with a direct Riccati solve "
        "or `place_poles`, and have no checks, limits or safeguards.",
        adaptive_steps(),
    )
