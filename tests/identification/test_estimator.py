"""The streaming estimator, against a textbook filter and against the truth."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.signal import lfilter, lsim

import neurodyn as nd
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._structures.state_space import StateSpace
from tests.identification.lags import model_of_lags, random_networks

RANDOM = np.random.default_rng(0)
U = np.repeat(RANDOM.uniform(-1, 1, 100), 20)
TRUTH = 5 + lfilter([0, 0, 0, 0.2], [1, -0.9], U)
Y = TRUTH + 0.05 * RANDOM.standard_normal(len(U))


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.fixture(scope="module")
def model():
    return nd.identify(U, Y, structure="process", workers=1)


def textbook(member, drive, y, horizon):
    """Return the predictions of an extended Kalman filter whose two noises are correlated."""
    system, K, R = member.system, member.observer_gain, np.diag(member.innovation_variance)
    n, p, poles = system.n_states, system.n_outputs, member.disturbance_poles.repeat(2)
    adds = np.tile(np.eye(p), len(member.disturbance_poles))
    x, P, predictions = np.r_[member.rest_state, 0 * poles], np.zeros((len(K), len(K))), []
    for k in range(len(y) - horizon + 1):
        ahead = system.run(drive[k : k + horizon], x[:n]).outputs[-1]
        predictions.append(ahead + adds @ (poles ** (horizon - 1) * x[n:]))
        (values, slopes), seen = system.tangent(x[:n], drive[k]), np.isfinite(y[k])
        H, joint = np.hstack([slopes[n:, :n], adds, np.eye(p)])[seen], block_diag(P, R)
        gain = joint @ H.T @ np.linalg.inv(H @ joint @ H.T)
        x, e = np.split(np.r_[x, 0, 0] + gain @ (y[k] - values[n:] - adds @ x[n:])[seen], [-p])
        values, slopes = system.tangent(x[:n], drive[k])
        T = np.hstack([block_diag(slopes[:n, :n], np.diag(poles)), K])
        x, P = np.r_[values[:n], poles * x[n:]] + K @ e, T @ (joint - gain @ H @ joint) @ T.T
    return np.array(predictions)


@pytest.mark.kernels
@pytest.mark.parametrize("horizon", [1, 4])
def test_members_of_unequal_sizes_filter_as_the_textbook_says(horizon):
    model = random_networks()
    u, y = np.random.default_rng(1).standard_normal((2, 25, 2))
    y[5:9, 0] = y[7:12, 1] = np.nan
    drive, outputs = model.preprocessing.drive(u), model.preprocessing.outputs
    expected = [textbook(each, drive, outputs.standardise(y), horizon) for each in model.members]
    found = model.predict(u, y, horizon)[horizon - 1 :]
    assert_allclose(found, outputs.restore(np.mean(expected, axis=0)), atol=1e-10)


def test_it_predicts_as_predict_does_and_steps_as_it_runs(model):
    y = np.where(np.arange(300) % 7 < 2, np.nan, Y[500:800])
    watch, u, predictions, estimates = model.estimator(), U[500:800], [], []
    for row in zip(u, y, strict=True):
        predictions.append(watch.predict(row[0]))
        estimates.append(watch.step(*row))
    assert_allclose(predictions, model.predict(u, y), atol=1e-12)
    watch.reset()
    assert np.array_equal(watch.run(u, y), estimates)


def test_it_takes_the_noise_out_from_the_first_sample_on(model):
    errors = model.estimator().run(U[510:], Y[510:]) - TRUTH[510:]
    assert np.abs(errors[:5]).max() < 0.15
    assert rms(errors[50:]) < 0.015


def test_without_measurements_it_simulates(model):
    watch = model.estimator()
    assert_allclose([watch.step(u, None) for u in U[:50]], model.simulate(U[:50]), atol=1e-12)


def test_the_covariance_grows_in_a_gap_and_shrinks_after_it():
    wander = lfilter([0.03], [1, -0.9], RANDOM.standard_normal(len(U)))
    watch, sizes = nd.identify(U, Y + wander, structure="linear", workers=1).estimator(), []
    for first, last, lost in [(0, 600, 0.0), (600, 900, np.nan), (900, 1900, 0.0)]:
        watch.run(U[first:last], (Y + wander + lost)[first:last])
        sizes.append(np.trace(watch.covariance))
        assert np.linalg.eigvalsh(watch.covariance).min() > 0
    assert sizes[1] > 1.2 * max(sizes[0], sizes[2])


def spring(random, n_samples, stiffness=4.0):
    """Return a force, a noisy position, and the true speed and position."""
    u = random.uniform(-1, 1, n_samples // 15).repeat(15)
    plant = [[-0.3, -stiffness], [1, 0]], [[2], [0]], np.eye(2), np.zeros((2, 1))
    states = lsim(plant, u, np.arange(n_samples) / 10, interp=False)[1]
    return u, states[:, 1] + 0.05 * random.standard_normal(n_samples), states


@pytest.mark.parametrize(("n_samples", "later_stiffness"), [(120, 4.0), (450, 4.4)])
def test_the_covariance_allows_for_a_model_that_is_wrong(n_samples, later_stiffness):
    rates, guesses = {"v": "b * u - k * x - c * v", "x": "v"}, {"k": 3, "c": 0.5, "b": 1}
    ode, scores = nd.ODE(rates, {"y": "x"}, ["u"], parameters=guesses), []
    for random in map(np.random.default_rng, range(8)):
        u, y, _ = spring(random, n_samples)
        watch = nd.identify(u, y, structure=ode, sample_time=0.1).estimator()
        u, y, states = spring(random, 600, later_stiffness)
        for end in range(20, 601, 20):
            watch.run(u[end - 20 : end], y[end - 20 : end])
            scores += [(watch.state - states[end - 1]) / np.sqrt(watch.covariance.diagonal())]
    assert (np.mean(np.abs(scores) < 1.96, axis=0) > 0.8).all()
    assert 0.5 < rms(np.array(scores)) < 2
    assert np.array_equal(copy.deepcopy(watch).covariance, watch.covariance)


@pytest.mark.parametrize("at", [20, 1000])
def test_a_glitch_does_little_harm(model, at):
    y = np.where(np.arange(len(Y)) == at, -9999, Y)
    assert np.abs(model.estimator().run(U, y) - TRUTH)[10:].max() < 0.08


def test_it_recovers_from_a_sensor_that_was_stuck_at_nonsense(model):
    y = np.where(np.abs(np.arange(len(Y)) - 1000) < 10, -9999, Y)
    assert rms((model.estimator().run(U, y) - TRUTH)[1300:]) < 0.05


def test_it_finds_an_offset_and_on_request_a_load(model):
    watch = model.estimator()
    watch.run(U, Y + 0.15 * (np.arange(len(Y)) > 500))
    assert watch.output_disturbance == pytest.approx([0.15], abs=0.03)
    loaded = Y + lfilter([0.2], [1, -0.9], 0.07 * (np.arange(len(Y)) > 1950))
    quick = model.estimator(settling_samples=5)
    quick.run(U, loaded)
    total = 2 * quick.input_disturbance + quick.output_disturbance
    assert total == pytest.approx([0.14], abs=0.06)


@pytest.mark.parametrize("gain", [1.1, 1.5])
def test_it_keeps_up_with_a_plant_that_has_changed(gain):
    u = np.repeat([0.0, 1, -1, 0.5, -0.5], 300)
    response = lfilter([0, 0.01], [1, -0.99], u)
    noise = 0.01 * np.random.default_rng(0).standard_normal((2, len(u)))
    model = nd.identify(u, response + noise[0], structure="process", workers=1)
    estimates = model.estimator().run(u, gain * response + noise[1])
    assert rms(estimates - gain * response) < 0.015


@pytest.mark.filterwarnings("ignore:u was put")
def test_rows_that_an_index_of_times_skips_are_missing_samples():
    log = pd.DataFrame({"u": U, "y": Y}, 0.5 * np.arange(len(U)))
    model = nd.identify(log["u"], log["y"], structure="process", workers=1)
    is_kept = ~np.isin(np.arange(len(U)) % 20, [5, 6, 7, 8])
    expected = model.estimator().run(U, np.where(is_kept, Y, np.nan))[is_kept]
    assert_allclose(model.estimator().run(log["u"][is_kept], log["y"][is_kept]), expected)


def test_pandas_is_matched_by_name():
    model, (u, y) = random_networks(), np.random.default_rng(1).standard_normal((2, 9, 2))
    frame = pd.DataFrame(np.hstack([y, u]), columns=[*model.output_names, *model.input_names])
    frame, watch = frame.iloc[:, ::-1], model.estimator()
    expected = model.estimator().run(u, y)
    assert np.array_equal([watch.step(row, row) for _, row in frame.iterrows()], expected)
    assert np.array_equal(model.estimator().run(frame, frame)[list(model.output_names)], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda watch: watch.step(np.nan, 1.0), "u"),
        (lambda watch: watch.step(1.0, np.inf), "y"),
        (lambda watch: watch.step([1.0, 2.0], 1.0), "u has shape"),
        (lambda watch: watch.step(1.0, np.ones(2)), "y has shape"),
        (lambda watch: watch.run([1.0, 2.0], [1.0]), "y has shape"),
        (lambda watch: watch.predict(np.inf), "u"),
        (lambda watch: watch.model.estimator(start=[1, 2, 3]), "start has shape"),
        (lambda watch: watch.model.estimator(start={"heat": 1}), "A name in start"),
        (lambda watch: watch.model.estimator(settling_samples=0), "settling_samples"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(model, call, message):
    watch = model.estimator()
    watch.run(U[:20], Y[:20])
    before = watch.filter.memory.copy()
    with pytest.raises(ValueError, match=message):
        call(watch)
    assert np.array_equal(watch.filter.memory, before)


def test_an_unstable_model_blows_up_unobserved_and_starts_again_from_a_measurement():
    system = StateSpace.linear(np.array([[1.5, 0.5, 0.0], [1.0, 0.0, 0.0]]), 1)
    member = Member(system, np.zeros(1), np.array([[0.9]]), np.zeros(0), 0.01, np.array([1e-4]))
    watch = dataclasses.replace(model_of_lags([0.5]), members=(member,)).estimator()
    with pytest.raises(nd.DivergenceError, match="needs measurements"):
        list(map(watch.step, np.ones(100)))
    assert watch.step(0.0, 2.3) == pytest.approx(2.3, abs=0.01)


def test_a_physical_model_needs_no_input_and_never_doubts_its_clock():
    ode = nd.ODE({"x": "b * sin(0.2 * t) - a * x"}, ["x"], parameters={"a": 1.0, "b": 1.0})
    t = np.arange(300.0)
    truth = (0.1 * np.sin(0.2 * t) - 0.2 * np.cos(0.2 * t) + 0.2 * np.exp(-0.1 * t)) / 0.05
    y = truth + 0.05 * np.random.default_rng(0).standard_normal(300)
    watch = nd.identify(None, y, structure=ode, sample_time=1.0).estimator()
    watch.run(None, y[:-1] + (t[:-1] < 5))
    assert watch.step(None, y[-1]) == pytest.approx(truth[-1], abs=0.05)
    assert watch.state[watch.state_names.index("t")] == pytest.approx(299, abs=1e-9)
    assert watch.model.estimator(start={"x": 3.0}).step(None) == pytest.approx(3.0)
