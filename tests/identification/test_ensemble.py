import numpy as np
import pytest

import neurodyn as nd
from neurodyn.identification.consensus import mean_response
from neurodyn.identification.ensemble import without_strays
from tests.identification.lags import lag, model_of_lags

U = np.random.default_rng(0).standard_normal((300, 1))


def run(member, length=None):
    return member.run(U[:length], np.empty(0))


def test_members_that_agree_give_their_plain_mean():
    members = [lag(0.5), lag(0.6), lag(0.8)]
    assert mean_response(members, run, 300) == pytest.approx(sum(map(run, members)) / 3)


@pytest.mark.parametrize("pole", [1.05, 2.0])
def test_one_runaway_member_does_not_spoil_the_mean(pole):
    with pytest.warns(nd.AccuracyWarning, match="run away"):
        outputs = mean_response([lag(0.5), lag(0.5), lag(pole)], run, 300)
    assert outputs[200:] == pytest.approx(run(lag(0.5))[200:])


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


def test_strays_are_found_by_probing():
    sound = [lag(pole) for pole in np.linspace(0.5, 0.6, 7)]
    assert without_strays([lag(0.95), *sound, lag(2.0)], U) == tuple(sound)
