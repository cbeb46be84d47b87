"""The arm on a rig: targets that are noisy, held or jump, and measurements that come late."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

from neurodyn.applications import ArmController
from tests.applications.arms import (
    BENT,
    SEVEN_JOINTS,
    assert_within_limits,
    dh_poses,
    loop_from,
    seven_joints,
    times,
)

pytestmark = pytest.mark.filterwarnings("error::neurodyn.errors.AccuracyWarning")

ARM, TS = seven_joints(speed_max=2, q_min=-2.9, q_max=2.9), times(5)
HOME = dh_poses(BENT, **SEVEN_JOINTS)[0]
STILL, LOOP = np.tile(HOME[:3, 3], (len(TS), 1)), loop_from(HOME, TS)[:, :3, 3]
LATE = TS >= 3


def follow(targets, truth, velocities=None, **options):
    """Return the motion, and its largest late distance from the truth."""
    controller = ArmController(ARM, BENT, task="position", **options)
    motion = controller.run(TS, targets, velocities=velocities)
    assert_within_limits(ARM, TS, motion)
    tips = dh_poses(motion.q[LATE], **SEVEN_JOINTS)[:, :3, 3]
    return motion, np.linalg.norm(tips - truth[LATE], axis=1).max()


def held(path, rate, lost=()):
    frames = np.floor(TS * rate + 1e-9)
    return path[np.searchsorted(frames, frames - np.isin(frames, lost))]


def noise(kind):
    rng = np.random.default_rng(0)
    white = 5e-4 * rng.normal(size=STILL.shape)
    return {
        "white": white,
        "one axis": white * [0, 1, 0],
        "filtered": signal.lfilter([0.43], [1, -0.9], white, axis=0),
        "outliers": 5e-4 * rng.standard_t(2, size=STILL.shape),
        "held": held(white, 30),
    }[kind]


@pytest.mark.parametrize("gain", [1, 100])
@pytest.mark.parametrize("kind", ["white", "one axis", "filtered", "outliers", "held"])
def test_a_noisy_still_target_leaves_the_arm_nearly_still(kind, gain):
    motion, error = follow(STILL + noise(kind), STILL, gain=gain)
    assert np.abs(motion.rates[LATE]).max() < 0.03
    assert error < 1.2e-3


def test_a_noisy_moving_target_is_followed_and_its_velocity_helps():
    velocities = np.gradient(LOOP, TS, axis=0)
    assert follow(LOOP + noise("white"), LOOP)[1] < 2e-3
    assert follow(LOOP + noise("white"), LOOP, velocities)[1] < 2e-4


@pytest.mark.parametrize(("rate", "lost"), [(30, ()), (30, (100, 120)), (25, ()), (250, ())])
def test_a_held_target_moves_the_arm_as_smoothly_as_the_path_itself(rate, lost):
    clean, (motion, error) = follow(LOOP, LOOP)[0], follow(held(LOOP, rate, lost), LOOP)
    assert error < 5e-4
    roughness = [np.abs(np.diff(each.rates[LATE], axis=0)).max() for each in (motion, clean)]
    assert roughness[0] < 1.2 * roughness[1]


@pytest.mark.parametrize("rate", [4, 5, 10])
def test_a_slow_camera_does_not_make_the_arm_stop_and_go(rate):
    path = STILL + 0.1 * np.c_[np.cos(TS) - 1, np.sin(TS), 0 * TS]
    motion, error = follow(held(path, rate), path)
    tips = dh_poses(motion.q[LATE], **SEVEN_JOINTS)[:, :3, 3]
    assert error < 4e-3  # a frame's motion is 10 to 25 mm
    assert_allclose(np.linalg.norm(np.diff(tips, axis=0), axis=1), 1e-4, rtol=0.15)


def test_two_jumps_as_close_as_slow_frames_are_not_continued():
    targets = STILL + np.outer(1.0 * (TS > 1) + (TS > 1.25), [0, 0.03, 0])
    tips = dh_poses(follow(targets, targets)[0].q, **SEVEN_JOINTS)[:, :3, 3]
    assert (tips - STILL)[:, 1].max() < 0.06 + 1e-6


@pytest.mark.parametrize(("tick", "frame"), [(1, 1), (1, 100), (8, 4), (8, 12)])
def test_noise_that_is_not_yet_known_does_not_send_the_arm_away(tick, frame):
    ts = TS[:1500:tick]
    for seed in range(20):
        errors = np.random.default_rng(seed).normal(0, 2e-3, (len(ts), 3)).repeat(frame, axis=0)
        motion = ArmController(ARM, BENT, task="position").run(ts, HOME[:3, 3] + errors[: len(ts)])
        assert motion.position_error.max() < 0.04


def test_a_held_target_that_stops_is_met_exactly():
    targets = held(LOOP, 30)
    targets[2000:] = targets[2000]
    assert follow(targets, targets)[1] < 1e-9


@pytest.mark.parametrize("frequency", [0.3, 1, 2.78, 4])
def test_a_clean_vibration_is_not_taken_for_noise(frequency):
    path = STILL + np.outer(np.sin(2 * np.pi * frequency * TS), [0, 0.02 / frequency**2, 0])
    assert follow(path, path)[1] < 1e-8


@pytest.mark.parametrize("decimals", [6, 5])
def test_a_path_from_a_text_file_is_followed_nearly_to_its_last_digit(decimals):
    assert follow(LOOP.round(decimals), LOOP)[1] < 3 * 10.0**-decimals


def test_following_is_exact_again_after_noise_and_after_a_glitch():
    targets = LOOP + noise("white") * (TS < 0.5)[:, None]
    targets[2500] += 0.3
    motion, error = follow(targets, LOOP)
    assert error < 1e-8
    assert motion.position_error[2501:].max() < 1e-4


@pytest.mark.parametrize("gain", [1, 1000])
def test_a_jump_is_met_softly_in_a_straight_line_without_overshoot(gain):
    step = np.array([-0.2, 0.25, -0.14])
    targets = STILL + np.outer(TS > 0.5, step)
    motion, error = follow(targets, targets, gain=gain)
    shares = (dh_poses(motion.q, **SEVEN_JOINTS)[:, :3, 3] - STILL) / step
    assert error < 1e-9
    assert np.ptp(shares, axis=1).max() < 0.02
    assert shares.max() < 1 + 1e-6


@pytest.mark.parametrize("latency", [10, 60])
def test_latency_in_the_measurements_lets_the_arm_rest(latency):
    controller, qs = ArmController(ARM, BENT, gain=10), [BENT] * (latency + 1)
    target = ARM.pose(BENT + 0.2)
    for t in times(3):
        rates = controller.step(t, target, measured=qs[-1 - latency]).rates
        qs.append(qs[-1] + 1e-3 * rates)
    assert np.abs(rates).max() < 1e-4
    assert_allclose(ARM.pose(qs[-1]), target, atol=1e-6)


def test_a_robot_with_latency_brakes_before_the_end_of_its_range():
    arm = seven_joints(q_min=BENT - 0.3, q_max=BENT + 0.3, speed_max=2)
    controller, qs = ArmController(arm, BENT, gain=10), [BENT] * 41

    def tick(t):
        motion = controller.step(t, HOME - 0.9 * np.eye(4, k=3), measured=qs[-41])
        qs.append(qs[-1] + 1e-3 * motion.rates)

    with pytest.warns(UserWarning, match="a joint is at its limit"):
        list(map(tick, times(3)))
    assert np.abs(qs - BENT).max() == pytest.approx(0.3, abs=1e-5)


def test_the_joints_repeat_their_path_when_the_target_does():
    ts = np.arange(4001) / 100
    laps = ArmController(ARM, BENT).run(ts, loop_from(HOME, ts)).q[1:].reshape(10, 400, 7)
    assert np.abs(laps[1:] - laps[-1]).max() < 1e-5
