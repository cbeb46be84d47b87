from importlib import metadata

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import neurodyn as nd
from neurodyn.applications import Arm, make_pose

URDF = """<?xml version="1.0"?>
<robot name="lift">
  <link name="floor"/> <link name="mast"/> <link name="boom"/> <link name="hand"/>
  <link name="tool"/> <link name="finger"/>
  <joint name="grip" type="prismatic"><parent link="hand"/><child link="finger"/></joint>
  <joint name="turn" type="continuous">
    <parent link="floor"/><child link="mast"/><origin xyz="0 0 0.5"/><axis xyz="0 0 -2"/>
  </joint>
  <joint name="lift" type="prismatic">
    <parent link="mast"/><child link="boom"/><origin rpy="0.1 0.2 0.3"/><axis xyz="0 0.6 0.8"/>
    <limit lower="-0.1" upper="0.4" velocity="0.5" effort="9"/>
  </joint>
  <joint name="roll" type="revolute">
    <parent link="boom"/><child link="hand"/><origin xyz="0.3 0 0"/>
    <limit lower="-1" upper="2" velocity="0" effort="0"/>
  </joint>
  <joint name="mount" type="fixed">
    <parent link="hand"/><child link="tool"/><origin xyz="0 0.1 0"/>
  </joint>
  <transmission><joint name="turn"/></transmission>
  <gazebo><sensor:camera/></gazebo>
</robot>"""


def turn(*vector):
    return make_pose([0, 0, 0], Rotation.from_rotvec(vector))


def test_each_kind_of_joint_moves_as_the_format_says():
    arm = Arm.from_urdf(URDF, "tool")
    mast = make_pose([0, 0, 0.5]) @ turn(0, 0, -0.7)
    boom = mast @ turn(0, 0, 0.3) @ turn(0, 0.2, 0) @ turn(0.1, 0, 0) @ make_pose([0, 0.12, 0.16])
    tool = boom @ make_pose([0.3, 0, 0]) @ turn(1.1, 0, 0) @ make_pose([0, 0.1, 0])
    for frame, pose in [("mast", mast), ("boom", boom), ("tool", tool), ("tip", tool)]:
        assert_allclose(arm.pose([0.7, 0.2, 1.1], frame), pose, atol=1e-15)
    assert arm.joint_names == ("turn", "lift", "roll")
    limits = [[-np.inf, -0.1, -1], [np.inf, 0.4, 2], [10, 0.5, 10]]
    assert_array_equal([arm.q_min, arm.q_max, arm.speed_max], limits)
    part = Arm.from_urdf(URDF, "tool", base="mast", tool=turn(1, 0, 0), speed_max=3)
    assert_allclose(mast @ part.pose([0.2, 1.1]), tool @ turn(1, 0, 0), atol=1e-15)
    assert_array_equal(part.speed_max, 3)


def random_robot(rng, count=9):
    """Return the XML of a chain with a side branch, in random order, and the chain's joints."""
    kinds = rng.permutation(np.resize(["revolute", "fixed", "prismatic", "continuous"], count))
    joints, parts = [], ['<link name="link0"/>', '<link name="camera"/>']
    for k, kind in enumerate(kinds):
        xyz, rpy, axis = rng.uniform(-1, 1, (3, 3)) * [[0.4], [np.pi], [2]]
        if rng.random() < 0.5:  # as in most real files, with right angles and gimbal lock
            rpy, axis = np.pi / 2 * rng.integers(-2, 3, 3), np.roll([rng.choice([-1, 1]), 0, 0], k)
        joints.append((kind, xyz, rpy, axis / np.linalg.norm(axis)))
        xyz, rpy, axis = (" ".join(map(str, each)) for each in (xyz, rpy, axis))
        parts.append(
            f"""<link name="link{k + 1}"/><joint name="joint{k}" type="{kind}">
            <parent link="link{k}"/><child link="link{k + 1}"/><origin xyz="{xyz}" rpy="{rpy}"/>
            <axis xyz="{axis}"/><limit lower="-3" upper="3" velocity="1" effort="1"/></joint>"""
        )
    ends = '<parent link="link3"/><child link="camera"/>'
    parts.append(f'<joint name="pan" type="continuous">{ends}</joint>')
    return f'<robot name="random">{"".join(rng.permutation(parts))}</robot>', joints


def link_poses(joints, q):
    """Return each link's pose, by the definitions of the format. `q` may be complex."""

    def motion(turn=(0, 0, 0), shift=(0, 0, 0)):
        return expm(np.r_[np.c_[np.cross(np.eye(3), turn), shift], np.zeros((1, 4))])

    poses, q = [np.eye(4)], iter(q)
    for kind, xyz, rpy, axis in joints:
        roll, pitch, yaw = map(motion, np.diag(rpy))
        pose = poses[-1] @ motion(shift=xyz) @ yaw @ pitch @ roll
        if kind != "fixed":
            pose = pose @ motion(**{"shift" if kind == "prismatic" else "turn": next(q) * axis})
        poses.append(pose)
    return np.array(poses)


@pytest.mark.parametrize("seed", range(5))
def test_random_robots_match_a_product_of_exponentials(seed):
    rng = np.random.default_rng(seed)
    text, joints = random_robot(rng)
    arm = Arm.from_urdf(text, f"link{len(joints)}")
    q = rng.uniform(-3, 3, arm.n_joints)
    poses = link_poses(joints, q)
    # A complex step differentiates to rounding.
    slopes = np.array([link_poses(joints, q + 1e-20j * e).imag / 1e-20 for e in np.eye(len(q))])
    for k, pose in enumerate(poses):
        spins = slopes[:, k, :3, :3] @ pose[:3, :3].T
        J = np.c_[slopes[:, k, :3, 3], spins[:, [2, 0, 1], [1, 2, 0]]].T
        assert_allclose(arm.pose(q, f"link{k}"), pose, rtol=0, atol=1e-12)
        assert_allclose(arm.jacobian(q, f"link{k}"), J, rtol=0, atol=1e-12)


def test_a_saved_arm_keeps_its_frames_and_limits(tmp_path):
    (tmp_path / "lift.urdf").write_text(URDF, encoding="utf-16")
    arm = Arm.from_urdf(tmp_path / "lift.urdf", "tool", acceleration_max=[1, 2, 3])
    nd.save(arm, tmp_path / "arm.npz")
    twin, q = nd.load(tmp_path / "arm.npz"), [0.7, 0.2, 1.1]
    assert (twin.frames, twin.joint_names) == (arm.frames, arm.joint_names)
    assert_array_equal(twin.jacobian(q, "boom"), arm.jacobian(q, "boom"))
    assert_array_equal(twin.acceleration_max, [1, 2, 3])


@pytest.mark.parametrize(
    ("name", "tip"),
    [
        ("panda.urdf", "panda_hand_tcp"),
        ("ur5_robot.urdf", "tool0"),
        ("kinova.urdf", "j2s6s200_end_effector"),
    ],
)
def test_real_robots_match_pinocchio(name, tip):
    pin = pytest.importorskip("pinocchio")
    if not (found := list(metadata.distributions(name="example-robot-data"))):
        pytest.skip("example-robot-data is not installed")
    path = next(file.locate() for file in found[0].files if file.name == name)
    arm, model = Arm.from_urdf(path, tip), pin.buildModelFromUrdf(str(path))
    data, joints = model.createData(), [model.joints[model.getJointId(j)] for j in arm.joint_names]
    columns = [joint.idx_v for joint in joints]
    assert_array_equal(arm.speed_max, model.velocityLimit[columns])
    for q in np.random.default_rng(0).uniform(-3, 3, (10, arm.n_joints)):
        theirs = pin.neutral(model)
        for joint, angle in zip(joints, q, strict=True):
            coordinates = [angle] if joint.nq == 1 else [np.cos(angle), np.sin(angle)]
            theirs[joint.idx_q : joint.idx_q + joint.nq] = coordinates
        pin.framesForwardKinematics(model, data, theirs)
        for link in {"tip", *arm.frames} - set(arm.joint_names):
            frame = model.getFrameId(tip if link == "tip" else link, pin.BODY)
            assert_allclose(arm.pose(q, link), data.oMf[frame].homogeneous, rtol=0, atol=1e-12)
            J = pin.computeFrameJacobian(model, data, theirs, frame, pin.LOCAL_WORLD_ALIGNED)
            assert_allclose(arm.jacobian(q, link), J[:, columns], rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("</robot>", "", "no element found: line"),
        ("robot", "sdf", "its root is <sdf>"),
        ("<gazebo>", "<xacro:arm/><gazebo>", "xacro"),
        ("<robot ", '<!DOCTYPE robot [<!ENTITY a "b">]><robot ', "XML entity 'a'"),
        ("<robot ", '<!DOCTYPE robot [<!ENTITY a SYSTEM "parts.xml">]><robot ', "XML entity 'a'"),
        ('<parent link="mast"/>', '<parent link="mats"/>', "joint 'lift' is 'mats'"),
        ('<parent link="floor"/>', '<parent link="hand"/>', "a loop"),
        ('<child link="finger"/>', '<child link="boom"/>', "'boom' has two parents"),
        ('name="grip"', 'name="roll"', "a name of its own"),
        ("continuous", "floating", "the type of joint 'turn'"),
        ("0 0 -2", "0 0 0", "the axis of 'turn' is zero"),
        ("0.3 0 0", "0,3 0 0", "joint 'roll' has <origin xyz=\"0,3 0 0\">"),
        ('lower="-1" upper="2"', "", "joint 'roll' has no <limit>"),
        ('lower="-1"', 'lower="3"', "joint 'roll' allows no motion"),
        ('<origin xyz="0.3', '<mimic joint="turn"/><origin xyz="0.3', "'roll' mimics"),
    ],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, old, new, words):
    (tmp_path / "bad.urdf").write_text(URDF.replace(old, new))
    with pytest.raises(ValueError, match=f"bad.urdf: .*{words}"):
        Arm.from_urdf(tmp_path / "bad.urdf", "tool")


@pytest.mark.parametrize(
    ("ends", "words"),
    [
        ({}, "give tip=, since the robot ends in finger, tool"),
        ({"tip": "tool0"}, "'tool', 'finger', not 'tool0'"),
        ({"tip": "mast", "base": "hand"}, "'mast' does not hang from link 'hand'"),
        ({"tip": "tool", "base": "hand"}, "no joint moves"),
    ],
)
def test_an_unknown_or_unusable_link_is_named(ends, words):
    with pytest.raises(ValueError, match=words):
        Arm.from_urdf(URDF, **ends)
