"""Arms and paths for the tests, and kinematics written the plain way to check against."""

import numpy as np
from scipy.spatial.transform import Rotation

from neurodyn.applications import Arm, make_pose

SEVEN_JOINTS = {
    "a": 0.0,
    "alpha": np.pi / 2 * np.array([-1, 1, 1, -1, -1, 1, 0]),
    "d": [0.3, 0, 0.4, 0, 0.4, 0, 0.1],
    "convention": "standard",
}
BENT = np.array([0.1, 0.6, 0.2, -1.3, 0.1, 0.8, 0.0])


def planar(**limits):
    return Arm.from_dh([1, 1, 1], 0, 0, convention="standard", **limits)


def seven_joints(**limits):
    return Arm.from_dh(**SEVEN_JOINTS, **limits)


def times(seconds):
    return np.arange(round(seconds * 1000) + 1) / 1000


def loop_from(pose, ts, radius=0.08):
    """Return a closed path of period 4 s that starts at `pose`, and turns as well as moves."""
    s, c = np.sin(np.pi / 2 * ts), np.cos(np.pi / 2 * ts) - 1
    turns = Rotation.from_rotvec(0.15 * np.c_[s, c, s * c]).as_matrix()
    return make_pose(pose[:3, 3] + radius * np.c_[s * c / 2, s, c], turns @ pose[:3, :3])


def dh_poses(qs, a, alpha, d, convention, theta=0.0, prismatic=False):
    """Return the tip's pose for each row of `qs`, as a product of textbook matrices."""
    qs = np.atleast_2d(qs)
    poses = np.eye(4)
    for q, *row in zip(qs.T, *np.broadcast_arrays(a, alpha, d, theta, prismatic), strict=True):
        length, twist, offset, angle, slides = row
        z = np.outer(offset + slides * q, [0, 0, 1])
        about_z = Rotation.from_rotvec(np.outer(angle + (not slides) * q, [0, 0, 1]))
        along_z = make_pose(z, about_z)
        along_x = make_pose([length, 0, 0], Rotation.from_rotvec([twist, 0, 0]))
        poses = poses @ (along_z @ along_x if convention == "standard" else along_x @ along_z)
    return poses


def path_of(arm, qs, frame="tip"):
    return np.array([arm.pose(q, frame)[:3, 3] for q in qs])


def pose_errors(poses, targets):
    distances = np.linalg.norm((poses - targets)[..., :3, 3], axis=-1)
    turns = Rotation.from_matrix(poses[..., :3, :3] @ np.swapaxes(targets[..., :3, :3], -1, -2))
    return distances, turns.magnitude()


def assert_within_limits(arm, ts, motion):
    assert (motion.q >= arm.q_min).all()
    assert (motion.q <= arm.q_max).all()
    rates = np.diff(motion.q, axis=0) / np.diff(ts)[:, None]
    assert (np.abs(rates) <= arm.speed_max).all()
    np.testing.assert_allclose(motion.rates[1:], rates, atol=1e-8)
    accelerations = np.diff(motion.rates, axis=0) / np.diff(ts)[:, None]
    assert (np.abs(accelerations) <= arm.acceleration_max).all()
