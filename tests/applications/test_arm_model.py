import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.spatial.transform import Rotation

from neurodyn.applications import Arm, make_pose
from tests.applications.arms import BENT, dh_poses, planar, seven_joints

INWARDS = [-0.1, 0.0]


@pytest.mark.parametrize("convention", ["standard", "modified"])
def test_kinematics_match_the_textbook_product_and_its_slope(convention):
    rng = np.random.default_rng(0)
    table = dict(zip(["a", "alpha", "d", "theta"], rng.normal(size=(4, 5)), strict=True))
    table |= {"prismatic": np.array([0, 1, 0, 0, 1], bool), "convention": convention}
    base, tool = make_pose(rng.normal(size=(2, 3)), Rotation.random(2, rng=rng))
    arm, q = Arm.from_dh(**table, base=base, tool=tool), rng.normal(size=5)
    pose = base @ dh_poses(q, **table)[0] @ tool
    assert_allclose(arm.pose(q), pose, atol=1e-14)
    nudges = 1e-6 * np.eye(5)
    slopes = base @ (dh_poses(q + nudges, **table) - dh_poses(q - nudges, **table)) @ tool / 2e-6
    spins = slopes[:, :3, :3] @ pose[:3, :3].T
    expected = np.c_[slopes[:, :3, 3], spins[:, [2, 0, 1], [1, 2, 0]]].T
    assert_allclose(arm.jacobian(q), expected, atol=1e-8)


def test_the_skeleton_passes_through_the_joints():
    points = planar().skeleton([0, np.pi / 2, np.pi / 2])
    assert_allclose(points[:, :2], [[0, 0], [0, 0], [1, 0], [1, 1], [0, 1]], atol=1e-15)


@pytest.mark.parametrize(
    ("name", "flange"), [("franka_panda", [0.088, 0, 0.926]), ("kuka_iiwa14", [0, 0, 1.306])]
)
def test_published_tables_put_the_flange_where_the_makers_do(data, name, flange):
    arm = Arm.from_table(data(f"robots/{name}.csv"), convention="modified")
    assert_allclose(arm.pose(np.zeros(7))[:3, 3], flange, atol=1e-8)


def test_a_table_may_name_its_units(tmp_path):
    path = tmp_path / "arm.csv"
    path.write_text("Joint,a_mm,alpha_deg,d,Speed_max_deg_s\nhip,500,90,0.1,180\nknee,250,0,0,90\n")
    arm = Arm.from_table(path, convention="standard", q_max=2)
    assert_allclose(arm.pose([0, np.pi / 2])[:3, 3], [0.5, 0, 0.35], atol=1e-15)
    assert_allclose([arm.speed_max, arm.q_max], [[np.pi, np.pi / 2], [2, 2]])


@pytest.mark.parametrize(("unit", "words"), [("deg", "joint 2 slides"), ("mm", "joint 1 turns")])
def test_a_limit_is_not_converted_from_a_unit_that_its_joint_lacks(tmp_path, unit, words):
    path = tmp_path / "scara.csv"
    path.write_text(f"a,alpha,d,prismatic,q_max_{unit}\n0.3,0,0,0,130\n0,0,0,1,200\n")
    with pytest.raises(ValueError, match=words):
        Arm.from_table(path, convention="standard")
    assert_allclose(Arm.from_table(path, convention="standard", q_max=[2, 0.2]).q_max, [2, 0.2])


@pytest.mark.parametrize(
    ("header", "words"),
    [("a,alpha,d,qmax", "column 'qmax'"), ("a,alpha,theta,joint", "no column for d")],
)
def test_a_table_with_an_unknown_or_missing_column_is_refused(tmp_path, header, words):
    (tmp_path / "arm.csv").write_text(f"{header}\n1,0,0,1\n1,0,0,2\n")
    with pytest.raises(ValueError, match=words):
        Arm.from_table(tmp_path / "arm.csv", convention="standard")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alpha": [0, 90, 0]}, "radians"),
        ({"d": [0, 0]}, r"d has shape \(2,\)"),
        ({"a": [1, np.nan, 1]}, r"a\[1\] is nan"),
        ({"convention": "craig"}, "convention must be"),
        ({"q_min": [0, 2, 0], "q_max": 1}, r"q_min\[1\] is 2"),
        ({"q_max": np.nan}, "not a range"),
        ({"speed_max": 0}, "speed_max must be above 0"),
        ({"tool": 2 * np.eye(4)}, "tool must be a 4x4 pose"),
    ],
)
def test_a_bad_description_is_refused_by_name(change, words):
    with pytest.raises(ValueError, match=words):
        Arm.from_dh(**{"a": [1, 1, 1], "alpha": 0, "d": 0, "convention": "standard", **change})


def test_rates_are_the_pseudo_inverse_away_from_limits_and_singular_poses():
    arm, velocity = seven_joints(), np.random.default_rng(1).normal(size=6) / 10
    result = arm.rates(BENT, velocity)
    assert_allclose(result.rates, np.linalg.pinv(arm.jacobian(BENT)) @ velocity, atol=1e-9)
    assert (result.achieved, result.rank) == (True, 6)


def test_a_stretched_arm_gives_undamped_rates_and_reports_rank_one():
    result = planar().rates([0.7, 0, 0], INWARDS, task="planar")
    assert_allclose(result.rates, [0.0138046647, 0.0092031098, 0.0046015549], atol=1e-10)
    assert (result.achieved, result.rank) == (False, 1)


def test_a_velocity_along_a_straight_arm_is_reported_as_unmet():
    result = planar().rates([0, 0, 0], INWARDS, task="planar")
    assert_allclose([*result.rates, *result.unmet], [0, 0, 0, *INWARDS], atol=1e-15)
    assert not result.achieved


def test_a_given_damping_is_the_textbook_one():
    result = planar().rates([0, 1e-6, 0], INWARDS, task="planar", damping=0.1)
    assert_allclose(result.rates, [-3.5546038543e-6, 4.2969307636e-6, 2.1484653818e-6], rtol=1e-8)
    assert_allclose(result.unmet, INWARDS, atol=1e-6)


@pytest.mark.parametrize("bend", 2 * 10.0 ** np.arange(-13, 0))
def test_default_rates_stay_bounded_near_a_singular_pose(bend):
    result = planar(speed_max=np.inf).rates([0, bend, 0], INWARDS, task="planar")
    assert np.linalg.norm(result.rates) <= 0.1 / (0.02 * 2.99)
    assert result.achieved == (bend >= 0.1)


def test_limited_rates_are_the_optimum_that_a_general_solver_finds():
    rng = np.random.default_rng(2)
    for _ in range(200):
        arm = seven_joints(speed_max=rng.uniform(0.2, 2, 7))
        q, velocity = rng.normal(size=7), rng.normal(size=6) * rng.uniform(0.05, 1)
        stacked = np.r_[arm.jacobian(q), 0.01 * np.eye(7)]
        bounds = (-arm.speed_max, arm.speed_max)
        best = lsq_linear(stacked, np.r_[velocity, np.zeros(7)], bounds, "bvls", 1e-14, max_iter=99)
        assert_allclose(arm.rates(q, velocity, damping=0.01).rates, best.x, atol=1e-8)
