import dataclasses

import numpy as np
import pytest
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn.networks import robust_mean
from tests.identification.lags import lag, model_of_lags

U = np.random.default_rng(0).standard_normal((300, 1))


def alone(pole):
    return 2 + 0.5 * lfilter([0, 0, 0, 0.5], [1, -pole], U[:, 0])


@pytest.mark.parametrize("count", [1, 3, 11])
def test_members_that_agree_give_their_plain_mean(count):
    poles = np.linspace(0.5, 0.8, count)
    assert model_of_lags(poles).simulate(U) == pytest.approx(sum(map(alone, poles)) / count)


@pytest.mark.parametrize("pole", [1.05, 20.0])
def test_one_runaway_member_does_not_spoil_the_mean(pole):
    with pytest.warns(nd.AccuracyWarning, match="run away"):
        outputs = model_of_lags([0.5, 0.5, pole]).simulate(U)
    assert outputs[200:] == pytest.approx(alone(0.5)[200:])


def test_a_saved_observer_keeps_the_disturbance_poles_of_its_gain(tmp_path):
    gain, poles = np.array([[0.0], [0.8]]), np.array([0.8])
    member = dataclasses.replace(lag(0.5), observer_gain=gain, disturbance_poles=poles)
    nd.save(dataclasses.replace(model_of_lags([0.5]), members=(member,)), tmp_path / "plant.npz")
    y = alone(0.5) + 0.8 ** np.arange(len(U))
    assert nd.load(tmp_path / "plant.npz").predict(U, y)[1:] == pytest.approx(y[1:])


def test_without_a_sound_majority_the_run_raises():
    with pytest.raises(nd.DivergenceError):
        model_of_lags([0.5, 2.0]).simulate(U)


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_a_later_runaway_does_not_change_earlier_outputs():
    model = model_of_lags([0.5, 0.6, 0.7, 2.0])
    assert np.array_equal(model.simulate(U)[:10], model.simulate(U[:10]))
    assert np.array_equal(model.predict(U, U, 2)[:10], model.predict(U[:10], U[:10], 2))


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
def test_python_control_overrules_runaways_as_simulate_does():
    control = pytest.importorskip("control")
    model = model_of_lags([0.5, 0.6, 0.7, 1.05, -30.0])
    system, start = model.to_control(), model.rest_state
    response = control.input_output_response(system, np.arange(300), U[:, 0], start)
    assert response.outputs == pytest.approx(model.simulate(U), abs=1e-10)


@pytest.mark.parametrize("pole", [1.02, 1.2])
def test_a_learner_reins_in_a_runaway_member(pole):
    u = np.random.default_rng(0).standard_normal(2000)
    y = model_of_lags([0.6]).simulate(u)
    errors = np.abs(model_of_lags([0.5, 0.6, 0.7, pole]).learner().run(u, y) - y)
    assert errors.max() < 1
    assert errors[-200:].max() < 0.05


@pytest.mark.filterwarnings("ignore::neurodyn.AccuracyWarning")
@pytest.mark.kernels
@np.errstate(all="ignore")
def test_a_paused_learner_overrules_runaways_as_simulate_does():
    model = model_of_lags([0.5, 0.6, 0.7, 1.05, -30.0], outputs=("a", "b"))
    learner, expected = model.learner(), model.simulate(np.r_[U, U])
    learner.adapting = False
    assert learner.run(U, np.zeros((len(U), 2))) == pytest.approx(expected[: len(U)], abs=1e-10)
    learner.adapting = True  # and the sound members still learn
    errors = learner.run(U, expected[len(U) :] + 0.2) - expected[len(U) :] - 0.2
    assert np.abs(errors[-50:]).max() < 0.5 * np.abs(errors[0]).max()


@pytest.mark.kernels
def test_the_robust_mean_follows_its_rule():
    values = [[0, 0, 0, 0], [1, 1, 1, np.nan], [2, 2, np.inf, 1e6], [3, 10, 11, 1]]
    mean, overruled = robust_mean(np.array(values, dtype=float))
    assert mean == pytest.approx([1.5, (3 + 1.5) / 4, (1 + 1) / 3, np.nan], nan_ok=True)
    assert overruled
