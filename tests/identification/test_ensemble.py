import numpy as np
import pytest

import neurodyn as nd
from neurodyn.identification.ensemble import mean_response, without_strays
from neurodyn.identification.members import Member
from neurodyn.identification.state_space import StateSpace

U = np.random.default_rng(0).standard_normal((300, 1))


def lag(pole):
    system = StateSpace.linear(np.array([[pole, 0.5, 0.0], [1.0, 0.0, 0.0]]), 1)
    return Member(system, np.zeros(1), np.zeros((4, 1)), 0.01)


def run(member):
    return member.run(U, np.empty(0))


def test_members_that_agree_give_their_plain_mean():
    members = [lag(0.5), lag(0.6), lag(0.8)]
    assert mean_response(members, run) == pytest.approx(sum(map(run, members)) / 3)


@pytest.mark.parametrize("pole", [1.05, 2.0])
def test_one_runaway_member_does_not_spoil_the_mean(pole):
    with pytest.warns(nd.AccuracyWarning, match="run away"):
        outputs = mean_response([lag(0.5), lag(0.5), lag(pole)], run)
    assert outputs[200:] == pytest.approx(run(lag(0.5))[200:])


def test_without_a_sound_majority_the_run_raises():
    with pytest.raises(nd.DivergenceError):
        mean_response([lag(0.5), lag(2.0)], run)


def test_strays_are_found_by_probing():
    sound = [lag(pole) for pole in np.linspace(0.5, 0.6, 7)]
    assert without_strays([lag(0.95), *sound, lag(2.0)], U) == tuple(sound)
