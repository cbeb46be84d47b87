"""Model predictive control, against SciPy's optimisers and on plants that differ from the model."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import LinearConstraint, minimize
from scipy.signal import cont2discrete, lfilter, tf2ss

import neurodyn as nd
from benchmarks.controlled_plants import CASES, MASSES
from neurodyn.applications import MPC
from tests.identification.lags import model_of_lags, random_networks

pytestmark = pytest.mark.filterwarnings("error::neurodyn.AccuracyWarning")
LAG = [0.9], [0.5], [1.0], 0


def sampled(numerator, denominator):
    return cont2discrete(tf2ss(numerator, denominator), 1.0)[:4]


def loop(mpc, plant, references, load=0.0, noise=0.0, delay=0):
    """Return the inputs and the true outputs. The load comes half way."""
    A, B, C = (np.atleast_2d(each) for each in plant[:3])
    x, random, us, ys = np.zeros(len(A)), np.random.default_rng(0), [], []
    for k, reference in enumerate(references):
        ys.append(C @ x)
        us.append(mpc.step(ys[-1] + noise * random.standard_normal(len(C)), reference))
        late = us[k - delay] if k >= delay else 0 * us[0]
        x = A @ x + B @ (late + load * (2 * k > len(references)))
    return np.array(us), np.array(ys)


@pytest.mark.kernels
def test_the_plan_is_the_optimum_of_the_stated_cost_within_the_limits():
    model, Q, R = random_networks(), np.array([[2.0, 0.5], [0.5, 1.0]]), np.diag([0.02, 0.01])
    reference = np.linspace([0.5, -0.5], [0.9, 0.3], 9)
    u0, limits = np.zeros(2), {"u_min": -0.5, "u_max": [0.4, 2.0], "du_max": 0.3}
    mpc = MPC(model, 5, Q=Q, R=R, **limits)

    def outputs(plan):
        return model.simulate(np.pad(plan.reshape(5, 2), [(0, 4), (0, 0)], "edge"))

    def cost(plan):
        errors, moves = outputs(plan) - reference, np.diff(np.r_[u0, plan].reshape(6, 2), axis=0)
        return np.sum(errors @ Q * errors) + np.sum(moves @ R * moves)

    rates = LinearConstraint(np.eye(10) - np.eye(10, k=-2), -0.3, 0.3)
    bounds = [(-0.5, 0.4), (-0.5, 2.0)] * 5
    best = minimize(cost, np.zeros(10), bounds=bounds, constraints=rates, tol=1e-12)
    assert_allclose(mpc.step(None, reference), best.x[:2], atol=2e-3)
    assert cost(mpc.plan.u[:5].ravel()) == pytest.approx(best.fun, rel=1e-4)
    assert_allclose(mpc.plan.y, outputs(mpc.plan.u[:5]), atol=1e-3)


PLANTS = {
    "lags": lambda k, t: ([k], np.convolve([t, 1], [t / 5, 1])),
    "resonant": lambda k, t: ([k], [t * t / 16, t / 40, 1]),
    "integrating": lambda k, t: ([k / 20], [t / 3, 1, 0]),
    "unstable": lambda k, t: ([k], [t, -1]),
    "inverse response": lambda k, t: ([-4 * k * t, k], np.convolve([4 * t, 1], [2 * t, 1])),
    "nearly static": lambda k, t: ([k], [t / 50, 1]),
}


@pytest.mark.parametrize("gain", [1e-3, -200.0])
@pytest.mark.parametrize("name", PLANTS)
def test_a_wrong_model_and_a_load_leave_no_steady_error(name, gain):
    model, plant = sampled(*PLANTS[name](gain, 20)), sampled(*PLANTS[name](1.3 * gain, 18))
    mpc = MPC(model, u_min=-3, u_max=3, du_max=0.5, delay=3)
    u, y = loop(
        mpc, plant, np.full(3000 if name == "inverse response" else 800, gain), 0.4, delay=3
    )
    assert y[-20:] == pytest.approx(gain, rel=1e-4)
    assert np.abs(u).max() <= 3
    assert np.abs(np.diff(u[:, 0], prepend=0)).max() <= 0.5 + 1e-15


def test_a_heater_that_is_stronger_and_later_than_its_model_does_not_ring():
    model = sampled([0.7], np.convolve([140, 1], [20, 1]))
    mpc = MPC(model, u_min=0, u_max=100, du_max=5, y_max=40, delay=12)
    with warnings.catch_warnings(action="ignore"):  # it overshoots the limit at first
        plant = sampled([0.85], np.convolve([120, 1], [24, 1]))
        u, y = loop(mpc, plant, np.full(700, 40.0), noise=0.1, delay=15)
    assert np.abs(y[-200:] - 40).max() < 0.2
    assert u[-200:].std() < 5  # ringing would swing it from limit to limit


@pytest.mark.parametrize(
    ("time", "gain", "delay", "true_delay", "du_max"),
    [(60, 1.3, 15, 17, 0.1), (17, 1.3, 1, 1, 0.1), (44, 1.4, 17, 20, 0.3)],
)
def test_a_mass_that_is_lighter_than_its_model_does_not_hunt(time, gain, delay, true_delay, du_max):
    model, plant = (sampled([each / time**2], [1, 0, 0]) for each in (1.0, gain))
    mpc = MPC(model, u_min=-1, u_max=1, du_max=du_max, delay=delay)
    y = loop(mpc, plant, np.full(25 * time, 0.5), noise=1e-3, delay=true_delay)[1]
    assert_allclose(y[-4 * time :], 0.5, atol=0.01)


@pytest.mark.parametrize(("delay", "du_max"), [(0, np.inf), (1, 0.05), (12, np.inf), (5, 0.02)])
@pytest.mark.parametrize("denominator", [[900, 0, 0], [300, 30, 0], [300, 60, 1]])
def test_the_defaults_bear_twice_the_gain(denominator, delay, du_max):
    mpc = MPC(sampled([1], denominator), u_min=-1, u_max=1, du_max=du_max, delay=delay)
    u, y = loop(mpc, sampled([2], denominator), np.full(2000, 0.4), 0.1, 1e-3, delay)
    assert_allclose(y[-200:], 0.4, atol=0.01)
    assert u[-200:].std() < 0.05


def test_noise_that_is_not_yet_known_does_not_jolt_the_input():
    for plant in sampled([0.7], np.convolve([140, 1], [20, 1])), sampled([1e-3], [1, 0, 0]):
        mpc = MPC(plant, u_min=-1, u_max=1, delay=12)
        assert np.abs(loop(mpc, plant, np.zeros(100), noise=2e-3, delay=12)[0]).max() < 0.25


def test_a_resonance_may_be_a_tenth_higher_than_its_model():
    model, plant = (sampled([w**2], np.convolve([1, 0.004, w**2], [60, 1])) for w in (0.091, 0.1))
    y = loop(MPC(model, u_min=-5, u_max=5), plant, np.repeat([1.0, -1.0], 700), noise=2e-3)[1]
    assert_allclose(y[-100:], -1, atol=0.01)


def test_quick_sampling_does_not_pass_the_noise_to_the_input():
    plant = sampled([0.7], np.convolve([1400, 1], [200, 1]))
    u, y = loop(MPC(plant, u_min=0, u_max=100), plant, np.full(4000, 30.0), noise=0.1)
    assert_allclose(y[-1000:], 30, atol=0.1)
    assert u[-1000:].std() < 10  # it would swing from limit to limit


@pytest.mark.parametrize("code", [None, 0.0, -127.0])
def test_a_stuck_sensor_is_reported_and_the_model_stands_in(code):
    mpc, random, ys = MPC(LAG, u_min=0, u_max=1), np.random.default_rng(0), [0.0]

    def run(count, reference, reading=None):
        for _ in range(count):
            measured = ys[-1] + 0.01 * random.normal() if reading is None else reading
            ys.append(0.9 * ys[-1] + 0.5 * mpc.step(measured, reference)[0])
        return measured

    last = run(200, 2.0)
    with pytest.warns(nd.AccuracyWarning, match="sensor is stuck") as caught:
        run(30, 2.0, stuck := last if code is None else code), run(100, 3.0, stuck)
    assert len(caught) == 1
    assert mpc.ignored.all()
    run(50, 3.0)
    assert not mpc.ignored.any()
    assert_allclose(ys[-130:], 3, atol=0.15)


def test_a_large_model_is_controlled_as_its_few_states_that_show():
    random, (A, B, C, _) = np.random.default_rng(0), sampled([1], [100, 25, 1])
    hidden = np.diag(random.uniform(-0.9, 0.9, 98))
    turn = np.linalg.qr(random.normal(size=(100, 100)))[0]
    big = (
        turn @ block_diag(A, hidden) @ turn.T,
        turn @ np.r_[B, np.ones((98, 1))],
        np.c_[C, np.zeros((1, 98))] @ turn.T,
    )
    runs = [loop(MPC((*each, 0), u_max=2), big, np.ones(80))[0] for each in (big, (A, B, C))]
    assert_allclose(*runs, atol=1e-5)


def test_a_mass_brakes_in_time_by_default():
    plant = sampled([1e-3], [1, 0, 0])
    y = loop(MPC(plant, u_min=-1, u_max=1), plant, np.full(400, 5.0))[1]
    assert y.max() < 5.4  # with 30 samples in view it would pass 7
    assert y[-1] == pytest.approx(5, abs=1e-3)


@pytest.mark.parametrize(("poles", "u"), [([140, 1], 50.0), ([140, 0], 0.0)])
def test_a_plant_that_rests_at_its_reference_is_left_there(poles, u):
    mpc = MPC(sampled([0.7], np.convolve(poles, [20, 1])), u_min=-100, u_max=100, delay=12)
    assert_allclose([mpc.step(35.0, 35.0) for _ in range(30)], u, atol=1e-3)


def test_a_very_unstable_plant_gets_a_shorter_horizon():
    plant = [2.5], [1.0], [1.0], 0
    mpc = MPC(plant, u_min=-1, u_max=1)
    assert loop(mpc, plant, np.full(60, 0.2))[1][-1] == pytest.approx(0.2)
    assert mpc.horizon < 15


def test_a_long_horizon_has_few_knots_and_brakes_in_time():
    plant = sampled([1e-5], [1, 0, 0])
    mpc = MPC(plant, 1000, u_min=-1, u_max=1)
    y = loop(mpc, plant, np.ones(3000))[1]
    assert len(np.unique(mpc.plan.u)) <= 40
    assert y.max() < 1.1
    assert y[-1] == pytest.approx(1, abs=0.01)


def test_a_soft_limit_comes_before_the_reference():
    plant = sampled([1], [100, 4, 1])
    free = loop(MPC(plant), plant, np.ones(150))[1]
    mpc = MPC(plant, y_max=1.0)
    y = loop(mpc, plant, np.r_[np.ones(150), np.full(100, 2.0)])[1]
    assert free.max() > 1.02
    assert y.max() < 1.001
    assert y[-1] == pytest.approx(1, abs=1e-3)
    assert not mpc.violation.any()


def test_an_output_with_no_weight_is_still_limited():
    cart = [[1, 0.1], [0, 1]], [0.005, 0.1], np.eye(2), 0
    mpc = MPC(cart, Q=[1, 0], y_max=[np.inf, 0.5], u_min=-1, u_max=1)
    plant = cart[0], [[0.005], [0.1]], cart[2]
    y = loop(mpc, plant, np.tile([5.0, 0.0], (250, 1)))[1]
    assert 0.49 < y[:, 1].max() < 0.502
    assert y[-1, 0] == pytest.approx(5, abs=1e-3)


def test_it_says_once_when_a_soft_limit_must_go_and_keeps_the_hard_ones():
    mpc = MPC(LAG, u_min=0.3, u_max=1, y_max=1.0)
    with pytest.warns(nd.AccuracyWarning, match="cannot keep y1") as caught:
        u, y = loop(mpc, LAG, np.zeros(100))
    assert len(caught) == 1
    assert (u == 0.3).all()
    assert mpc.violation == pytest.approx(y[-1] - 1, abs=1e-3)


def test_a_plant_that_runs_away_still_gets_inputs_within_the_limits():
    plant, mpc = ([1.5], [1.0], [1.0], 0), MPC(([1.5], [1.0], [1.0], 0), u_min=-1, u_max=1)
    with pytest.warns(nd.AccuracyWarning, match="found no plan"):
        u = loop(mpc, plant, np.zeros(200), load=5.0)[0]
    assert np.abs(u).max() == 1
    assert not mpc.has_plan


def test_a_preview_moves_early():
    reference, mpc = np.repeat([0.0, 1.0], 40), MPC(LAG, du_max=0.02, delay=5)
    blind, seeing = (mpc.simulate(reference, preview=each) for each in (False, True))
    assert not blind.u[:40].any()
    assert np.sum((seeing.y[:, 0] - reference) ** 2) < 0.2 * np.sum(
        (blind.y[:, 0] - reference) ** 2
    )


def test_a_measured_input_is_met_before_it_shows():
    model = [0.9], [[0.5, 1.0]], [1.0], 0
    worst = []
    for is_told in False, True:
        mpc, y, ys = MPC(model, R=1e-3, measured_inputs=["u2"]), 0.0, []
        for load in np.repeat([0.0, 1.0], 60):
            (u,) = mpc.step(y, 0.0, measured_inputs=load if is_told else None)
            ys.append(y := 0.9 * y + 0.5 * u + load)
        worst.append(np.abs(ys).max())
        assert y == pytest.approx(0, abs=1e-3)
    assert worst[1] < 0.1 * worst[0]


@pytest.mark.parametrize("preview", [False, True])
def test_a_simulation_gives_measured_inputs_to_the_controller_and_the_plant(preview):
    mpc = MPC(([0.9], [[0.5, 1.0]], [1.0], 0), measured_inputs=["u2"])
    loads, y = np.repeat([0.5, 1.0], 20), 0.0
    run = mpc.simulate(np.zeros(40), measured_inputs=loads[:25], preview=preview)
    for k, load in enumerate(loads):
        (u,) = mpc.step(y, 0.0, measured_inputs=loads[k:] if preview else load)
        assert (run.y[k, 0], run.u[k, 0]) == pytest.approx((y, u), abs=1e-9)
        y = 0.9 * y + 0.5 * u + load


def test_it_takes_over_from_an_operator_without_a_bump():
    mpc, y = MPC(LAG, du_max=0.1), 0.0
    for _ in range(150):
        u = mpc.step(y, 2.0, applied=0.4)
        y = 0.9 * y + 0.5 * 0.4
    assert u == pytest.approx(0.4, abs=1e-4)
    assert MPC(LAG, u0=0.4, delay=4).step(2.0, 2.0) == pytest.approx(0.4)


def test_gaps_and_a_glitch_hardly_move_the_input():
    mpc, y, random, us = MPC(LAG), 0.0, np.random.default_rng(0), []
    for k in range(400):
        measured = -9999 if k == 300 else np.nan if k % 7 < 2 else y + 0.01 * random.normal()
        us.append(mpc.step(measured, 2.0)[0])
        y = 0.9 * y + 0.5 * us[-1]
    assert np.abs(np.array(us[200:]) - 0.4).max() < 0.02


def test_every_form_of_a_model_gives_the_same_control():
    control, model = pytest.importorskip("control"), model_of_lags([0.8])
    reference, options = np.full(60, 2.5), {"Q": 1.0, "R": 0.5, "u_max": 0.6}
    expected = MPC(model, **options).simulate(reference).u
    for other in model.linearize(), model.linearize(continuous=True):
        assert_allclose(MPC(other, **options).simulate(reference).u, expected, atol=1e-7)
    rate = -np.log(0.8) / 0.1
    for other in [
        tuple(model.linearize()),
        control.tf([0.25], [1, -0.8], 0.1),
        control.tf([1.25 * rate], [1, rate]),
    ]:
        late = {} if isinstance(other, tuple) else {"delay": 2}
        found = MPC(other, sample_time=0.1, **late, **options).simulate(reference - 2)
        assert_allclose(found.u, expected, atol=1e-5)


@pytest.fixture(scope="module")
def masses():
    return next(iter(CASES.values())).model()


def test_a_physical_model_steers_its_plant_through_its_nonlinearity(masses):
    x, random = np.array([0.5, 0.0, 0.3, 0.0]), np.random.default_rng(0)

    def plant(u):
        x[:] = MASSES.following(x, u + 0.2)
        return x[2] + 1e-3 * random.standard_normal()

    run = MPC(masses, u_min=-3, u_max=3).simulate(np.repeat([0.8, -0.8], 120), plant)
    assert_allclose(run.y[[119, 239], 0], [0.8, -0.8], atol=0.01)
    assert len(run.plot().axes) == 2


def test_the_estimator_of_a_physical_model_finds_hidden_states_within_its_covariance(masses):
    random, watch, scores = np.random.default_rng(1), masses.estimator(), []
    u = random.uniform(-2, 2, (30, 1)).repeat(20, axis=0)
    for k, (row, x) in enumerate(zip(u[110:], MASSES.states(u)[110:], strict=True)):
        watch.step(row, x[2] + masses.expected_error[0] * random.normal() if k % 4 else None)
        scores.append((watch.state - x) / np.sqrt(watch.covariance.diagonal()))
    assert watch.state_names == ("x1", "v1", "x2", "v2")
    assert np.abs(watch.state - x).max() < 0.005
    assert 0.2 < np.sqrt(np.mean(np.square(scores[50:]))) < 1.5


def test_adapting_learns_a_gain_that_has_changed():
    random = np.random.default_rng(0)
    u = np.repeat(random.uniform(-1, 1, 100), 10)
    y = lfilter([0, 0.2], [1, -0.9], u) + 0.01 * random.standard_normal(1000)
    model, plant = nd.identify(u, y, structure="linear", order=1), ([0.9], [0.08], [1.0])
    reference, errors = np.tile(np.repeat([0.5, -0.5], 60), 12), []
    ideal = MPC((*plant, 0), Q=1, R=1).simulate(reference).y
    for adapt in False, True:
        found = loop(MPC(model, Q=1, R=1, adapt=adapt), plant, reference, noise=0.01)[1]
        errors.append(np.std((found - ideal)[-240:]))
    assert errors[1] < 0.3 * errors[0]


def test_an_adapting_controller_resets_to_its_fitted_model(masses):
    mpc, readings = MPC(masses, 10, u_min=-2, u_max=2, adapt=True), np.arange(60) / 200
    first, fitted = [mpc.step(y, 0.5) for y in readings], masses.learner().weights
    assert not np.array_equal(mpc.learner.weights, fitted)
    mpc.reset()
    assert np.array_equal([mpc.step(y, 0.5) for y in readings], first)


def test_pandas_is_matched_by_name():
    row, model = pd.Series({"b": 0.2, "a": 0.1}), random_networks()
    assert np.array_equal(MPC(model).step(row, 2 * row), MPC(model).step([0.1, 0.2], [0.2, 0.4]))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("plant.npz", {}, "model must be"),
        ((np.eye(2), [1, 0, 0], [1, 0], 0), {}, "B has shape"),
        (([np.nan], [1], [1], 0), {}, "A "),
        (([0.5], [0], [1], 0), {}, "No manipulated input moves"),
        (LAG, {"horizon": 0}, "horizon"),
        (LAG, {"u_min": 1, "u_max": 0}, "u_min must be below u_max"),
        (LAG, {"y_max": np.nan}, "y_min must be below y_max"),
        (LAG, {"du_max": 0}, "du_max"),
        (LAG, {"Q": -1}, "Q must be"),
        (LAG, {"delay": 1.5}, "delay"),
        (LAG, {"measured_inputs": ["sun"]}, "'sun'"),
        (LAG, {"measured_inputs": [0]}, "leave an input"),
        (LAG, {"adapt": True}, "fitted model"),
        (random_networks(), {"sample_time": 1.0}, "the model's own is 0.5"),
    ],
)
def test_a_bad_setting_is_named(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MPC(model, **options)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"y": np.inf}, "y"),
        ({"y": [1.0, 2.0]}, "y has shape"),
        ({"reference": [1.0, np.nan]}, "reference"),
        ({"reference": []}, "reference is empty"),
        ({"applied": np.nan}, "applied"),
        ({"measured_inputs": 1.0}, "measured_inputs"),
        ({"y": 50.0}, "cannot keep"),  # a warning that has been made an error
    ],
)
def test_a_bad_sample_is_named_and_changes_nothing(sample, message):
    mpc, twin = (MPC(LAG, y_max=3.0, u_min=0) for _ in range(2))
    with pytest.raises((ValueError, nd.AccuracyWarning), match=message):
        mpc.step(**{"y": 0.0, "reference": 0.0} | sample)
    with warnings.catch_warnings(action="ignore"):
        assert np.array_equal(*(loop(each, LAG, np.ones(9))[0] for each in (mpc, twin)))
