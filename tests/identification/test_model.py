import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.identification._diagnostics import correlate_residuals
from neurodyn.networks import CanonicalForm, simulate
from tests.identification.conftest import DENOMINATOR, NUMERATOR, linear_plant, relative_error


def test_measured_outputs_set_the_starting_state(linear_model):
    u, y = (signal[100:] for signal in linear_plant(200, seed=1))
    assert linear_model.simulate(u, y[:10]) == pytest.approx(y, abs=1e-5)
    assert abs(linear_model.simulate(u)[0] - y[0]) > 0.1


def test_a_plant_at_rest_stays_there(duffing_model):
    assert np.ptp(duffing_model.simulate(np.zeros(50))) < 1e-8


def test_shapes_follow_the_training_data_and_inputs_are_not_changed(duffing_model, duffing_test):
    u, y = (signal.copy() for signal in duffing_test)
    assert relative_error(duffing_model.simulate(u[:, None], y[:50]), y) < 0.03
    assert duffing_model.simulate(u[:0]).shape == (0,)
    assert duffing_model.predict(u[:2], y[:2], horizon=9).shape == (2,)
    assert np.array_equal([u, y], duffing_test)


def test_leaving_the_training_range_warns(linear_model):
    with pytest.warns(nd.AccuracyWarning, match="leaves the range") as caught:
        linear_model.simulate([0, 0, 30, 0, 0])
    assert "input u" in str(caught[0].message)
    assert "sample 2" in str(caught[0].message)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("horizon", [1, 5])
def test_a_prediction_sees_outputs_up_to_its_horizon_and_no_further(
    duffing_model, duffing_test, horizon
):
    u, y = duffing_test
    nudged = y + 0.1 * (np.arange(len(y)) >= 100)
    changed = duffing_model.predict(u, y, horizon) != duffing_model.predict(u, nudged, horizon)
    assert changed.argmax() == 100 + horizon


def test_prediction_without_measurements_is_simulation(duffing_model, duffing_test):
    u = duffing_test[0]
    assert duffing_model.predict(u, np.nan * u, 4) == pytest.approx(duffing_model.simulate(u))


def test_predictions_of_a_coloured_disturbance_come_near_the_optimum():
    u, y = linear_plant(4000)
    y += lfilter([0.1], [1, -0.9], np.random.default_rng(5).standard_normal(4000))
    model = nd.identify(u, y, structure="linear")
    for horizon in (1, 5):
        least = 0.1 * np.sqrt(np.sum(0.81 ** np.arange(horizon)))
        assert np.std(model.predict(u, y, horizon) - y) == pytest.approx(least, rel=0.06)
    residuals = model.residuals(u, y)
    assert np.mean(np.abs(residuals.autocorrelation[1:]) > residuals.whiteness_band) < 0.15


def test_residual_tests_find_a_missed_lag_and_rarely_cry_wolf():
    u, noise = lfilter(
        [1], [1, -0.8], np.random.default_rng(0).standard_normal((2, 5000, 1)), axis=1
    )
    innocent = correlate_residuals(u, noise, 200)
    assert np.mean(np.abs(innocent.input_correlation) > innocent.input_band) < 0.04
    guilty = correlate_residuals(u, noise + np.roll(u, 7), 20)
    assert guilty.input_correlation.argmax() == 20 + 7


def test_the_linearisation_is_the_plant_in_both_kinds_of_time(linear_model):
    A, B, C, D = linear_model.linearize()
    z = np.exp(0.7j)
    expected = np.polyval(NUMERATOR, z) / np.polyval(DENOMINATOR, z)
    assert C @ np.linalg.solve(z * np.eye(2) - A, B) + D == pytest.approx(expected, abs=1e-6)
    rates = linear_model.linearize(continuous=True)
    held = expm(0.1 * np.block([[rates.A, rates.B], [np.zeros((1, 3))]]))
    assert held[:2] == pytest.approx(np.hstack([A, B]))


def test_a_negative_pole_keeps_its_gain_in_continuous_time():
    u = linear_plant(300)[0]
    A, B, C, D = nd.identify(u, lfilter([0, 3], [1, 0.5], u)).linearize(continuous=True)
    assert D - C @ np.linalg.solve(A, B) == pytest.approx(2, abs=1e-5)


@pytest.mark.parametrize("continuous", [False, True])
def test_the_linearisation_has_the_local_gain_of_the_simulation(duffing_model, continuous):
    pytest.importorskip("control")
    low, high = (duffing_model.simulate(np.full(400, level))[-1] for level in (0.999, 1.001))
    linear = duffing_model.linearize(1.0, continuous=continuous)
    assert linear.y == pytest.approx((low + high) / 2, abs=1e-6)
    assert linear.dead_times == [3 * continuous]
    assert linear.to_control().dcgain() == pytest.approx((high - low) / 0.002, rel=1e-4)


def test_the_linearisation_is_that_of_the_single_network_with_its_dead_times():
    u = np.random.default_rng(0).standard_normal((300, 3)) * [1, 0, 5] + [0, 2, 1]
    y = lfilter([0.5], [1, -0.5], np.c_[np.roll(u[:, 0], 3), 7 * np.roll(u[:, 2], 1)], axis=0)
    with pytest.warns(nd.AccuracyWarning, match="constant"):
        model = nd.identify(u, y + u[:, :1] ** 2, structure="linear", order=2, delay=[3, 0, 1])
    linear, form = model.linearize(), CanonicalForm(model.network, model.weights)
    z, full = np.exp(0.7j), form.jacobians(model.rest_state, linear.u)
    found, expected = (
        C @ np.linalg.solve(z * np.eye(len(A)) - A, B) + D for A, B, C, D in (linear, full)
    )
    assert found == pytest.approx(expected, abs=1e-12)
    assert len(linear.A) == 2 + 3 + 1
    assert linear.y == pytest.approx(form.output(model.rest_state, linear.u))


def test_threads_can_share_a_model(duffing_model, duffing_test):
    def use(model, scale):
        u, y = (scale * each for each in duffing_test)
        rates = model.linearize(scale, continuous=True)
        compared = nd.identification.compare(model, u, y)
        copied = pickle.loads(pickle.dumps(model))
        runs = [copied.simulate(u), model.predict(u, y, 3), compared.simulated, compared.linear]
        return np.concatenate([each.ravel() for each in [*runs, rates.A, model.weights]])

    scales, filters = np.linspace(0.3, 0.9, 24), list(warnings.filters)
    unused = pickle.loads(pickle.dumps(duffing_model))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(use, [unused] * len(scales), scales))
    assert warnings.filters == filters
    assert np.array(found) == pytest.approx(np.array([use(duffing_model, k) for k in scales]))


def test_the_single_network_and_python_control_simulate_alike(duffing_model, duffing_test):
    control = pytest.importorskip("control")
    model, u = duffing_model, duffing_test[0][:60]
    outputs = simulate(model.network, model.weights, u, model.rest_state).outputs[:, 0]
    assert outputs == pytest.approx(model.simulate(u), abs=1e-12)
    response = control.input_output_response(model.to_control(), np.arange(60), u, model.rest_state)
    assert response.outputs == pytest.approx(outputs, abs=1e-10)


def test_a_paused_learner_carries_the_simulation_on(duffing_model, duffing_test):
    u, y = duffing_test
    learner = duffing_model.learner(u_init=u[:50], y_init=y[:50])
    learner.adapting = False
    assert learner.run(u[50:], y[50:]) == pytest.approx(
        duffing_model.simulate(u, y[:50])[50:], abs=1e-9
    )


def test_a_learner_follows_a_change_of_gain(linear_model):
    u, y = linear_plant(1500, seed=2)
    assert relative_error(linear_model.learner().run(u, 1.3 * y), 1.3 * y, skip=1000) < 0.02


def test_saved_and_pickled_models_behave_the_same(duffing_model, duffing_test, tmp_path):
    nd.save(duffing_model, tmp_path / "plant.npz")
    for twin in (nd.load(tmp_path / "plant.npz"), pickle.loads(pickle.dumps(duffing_model))):
        assert twin.summary() == duffing_model.summary()
        assert np.array_equal(twin.predict(*duffing_test), duffing_model.predict(*duffing_test))
        assert np.array_equal(twin.rest_state, duffing_model.rest_state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.simulate(np.zeros((5, 2))), r"needs \(samples, 1\)"),
        (lambda m: m.simulate([0, np.nan]), r"u\[1\] is nan"),
        (lambda m: m.simulate([0, 0], [0, 0, 0]), "y_init has 3 samples"),
        (lambda m: m.simulate([np.zeros(3)], np.zeros(3)), "y_init must be one too"),
        (lambda m: m.predict([0, 0], [0]), "same length"),
        (lambda m: m.predict([0], [0], horizon=0), "horizon must be at least 1"),
        (lambda m: m.linearize([1, 2]), "one value for each"),
    ],
)
def test_bad_input_is_refused_with_its_cause(linear_model, call, message):
    with pytest.raises(ValueError, match=message):
        call(linear_model)


def test_an_operating_point_and_a_learners_inputs_are_matched_by_name():
    u = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 2)), columns=["a", "b"])
    y = lfilter([0, 0.5], [1, -0.5], u["a"] - 2 * u["b"])
    model = nd.identify(u, y, structure="linear", order=1, workers=1)
    point = pd.Series({"b": 0.25, "other": 7.0, "a": 1.0})
    for given in point, point.to_frame().T, pd.Series([1.0, 0.25]):
        assert model.linearize(given).y == pytest.approx([0.5], abs=1e-5)
    assert model.learner().run(u[["b", "a"]], y).to_numpy() == pytest.approx(y, abs=1e-4)


def test_outputs_from_other_times_than_the_inputs_are_refused(linear_model):
    u, y = map(pd.Series, linear_plant(100))
    with pytest.raises(ValueError, match="u and y_init have different indexes"):
        linear_model.simulate(u[20:], y[:20])
    with pytest.raises(ValueError, match="u and y have different indexes"):
        linear_model.predict(u[:-1], y[1:])
    assert linear_model.simulate(u[20:], y[20:40]).to_numpy() == pytest.approx(y[20:], abs=1e-5)
