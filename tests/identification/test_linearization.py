"""Linearisations of models made by hand, whose equilibria and responses are known."""

import dataclasses

import numpy as np
import pytest
import scipy.signal
from scipy.optimize import brentq

import neurodyn as nd
from neurodyn.identification._runtime.member import Member
from neurodyn.identification._structures.state_space import StateSpace
from tests.identification.lags import model_of_lags


def model_of(*systems, rest=0.0):
    """Return a model with the dead time 2, whose output is 2 plus half that of its systems."""
    members = [
        Member(e, np.full(e.n_states, rest), np.zeros((e.n_states, 1)), np.zeros(0), 1e-4)
        for e in systems
    ]
    return dataclasses.replace(model_of_lags([0.5]), members=tuple(members))


def saturating(pole, gain):
    """``z⁺ = pole z + (1 - pole) gain tanh(u)``."""
    M, V = np.array([[pole, 0, 0], [1, 0, 0]]), np.array([[(1 - pole) * gain], [0]])
    return StateSpace(M, np.array([[0.0, 1, 0]]), V, 1)


def latch():
    """``z⁺ = z / 2 + tanh(z) + u / 10``, with an unstable equilibrium between two stable ones."""
    M = np.array([[0.5, 0.1, 0], [1, 0, 0]])
    return StateSpace(M, np.array([[1.0, 0, 0]]), np.array([[1.0], [0]]), 1)


def sampled(numerator, denominator, step=1.0):
    *matrices, _ = scipy.signal.cont2discrete(scipy.signal.tf2ss(numerator, denominator), step)
    M = np.block([matrices[:2], matrices[2:]])
    return StateSpace.linear(np.pad(M, [(0, 0), (0, 1)]), len(denominator) - 1)


def own_small_step(model, level, n):
    held = np.full(3000 + n, level)
    moved = held + 1e-6 * (np.arange(len(held)) >= 3000)
    return (model.simulate(moved) - model.simulate(held))[3000:] / 1e-6


MANY = model_of(*(saturating(pole, 2 * pole) for pole in np.linspace(0.8, 0.95, 20)))


def test_many_members_become_a_few_states_with_the_same_step_response():
    linear, expected = MANY.linearize(0.5), own_small_step(MANY, 0.5, 400)
    assert len(linear.A) <= 2 + 3
    assert not linear.D.any()
    assert linear.gain == pytest.approx(expected[-1], rel=1e-5)
    _, (response,) = scipy.signal.dstep((*linear, 1), n=400)
    assert response[:, 0] == pytest.approx(expected, abs=0.005 * expected[-1])
    assert response[:3, 0].tolist() == [0, 0, 0]
    assert linear.step_response(399).values[:, 0, 0] == pytest.approx(response[:, 0])


@pytest.mark.parametrize(("order", "states"), [(1, 1), (4, 4), (99, 20)])
def test_any_order_keeps_the_gain_and_the_dead_time(order, states):
    linear = MANY.linearize(0.5, continuous=True, order=order)
    A, B, C, D = linear
    assert len(A) == states
    assert D - C @ np.linalg.solve(A, B) == pytest.approx(1.75 / 2 / np.cosh(0.5) ** 2)
    assert linear.dead_times == [2]


def test_the_input_is_found_for_an_output():
    linear = MANY.linearize(y=2.7)
    assert linear.y == pytest.approx(2.7)
    assert linear.u == pytest.approx(np.arctanh(0.7 / (1.75 / 2)), rel=1e-5)


def test_an_output_that_cannot_be_held_is_refused_or_warned_of():
    with pytest.raises(ValueError, match=r"No constant input holds .* y = \[2\.87"):
        MANY.linearize(y=3.5)
    with pytest.warns(nd.AccuracyWarning, match="does not settle at y"):
        MANY.linearize(0.0, 2.7)


@pytest.mark.parametrize(("u", "y", "sign"), [(0.5, None, 1), (-0.5, None, -1), (0.5, 1.1, -1)])
def test_the_equilibrium_is_the_one_that_a_simulation_reaches(u, y, sign):
    linear = model_of(latch()).linearize(u, y)
    state = brentq(lambda z: np.tanh(z) - z / 2 + u / 10, sign, 5 * sign)
    assert linear.y == pytest.approx(2 + state / 2)
    assert np.abs(linear.poles).max() < 1


def test_a_member_that_runs_away_leaves_no_unstable_pole():
    linear = model_of_lags([0.5, 0.5, 1.05]).linearize(0.1)
    assert linear.time_constants == pytest.approx([-1 / np.log(0.5)])


@pytest.mark.parametrize("poles", [[1.0, 1.0, 1.0], [1.099, 1.1, 1.101]])
def test_members_that_all_integrate_or_grow_share_one_such_mode(poles):
    linear = model_of_lags(poles).linearize(y=2.5, continuous=True)
    assert linear.y == pytest.approx(2.5)
    assert linear.u == pytest.approx(2 * (1 - poles[1]), abs=1e-4)
    assert linear.poles == pytest.approx(np.log(poles[1]), abs=1e-3 * (poles[1] > 1) + 1e-9)


def test_an_integrator_is_reported_by_its_slope():
    linear = model_of(sampled([3.0], [10, 1, 0])).linearize()
    assert linear.gain == np.inf
    assert "1.5 per unit of time from u\nTime constants: an integrator, 10\n" in linear.summary()


def test_a_double_integrator_is_reported_by_its_acceleration():
    linear = model_of(sampled([3.0], [1, 0, 0])).linearize(continuous=True)
    assert "1.5 per unit of time^2 from u" in linear.summary()
    assert str(linear.transfer_function()).endswith("1.5) / (s^2), dead time 2")


def test_what_an_engineer_reads_is_in_the_plants_units():
    numerator, denominator = [4.0, 1.0], np.convolve([20.0, 1.0], [4.0, 0.4, 1.0])
    model = dataclasses.replace(model_of(sampled(numerator, denominator, 0.5)), sample_time=0.5)
    linear = model.linearize(continuous=True)
    assert linear.time_constants == pytest.approx([20])
    assert linear.modes == pytest.approx(np.array([[0.5, 0.1]]))
    expected = (
        "0.5 from u\nTime constants: 20\nModes: period 12.57 with damping 0.1\nDead time: u 1"
    )
    assert expected in model.summary()

    found = linear.transfer_function("y", "u")
    assert found.denominator == pytest.approx(denominator / 80)
    assert found.numerator[-2:] == pytest.approx(np.array(numerator) / 160)
    assert str(found).endswith("(s^3 + 0.15 s^2 + 0.255 s + 0.0125), dead time 1")
    w, magnitude, phase, *_ = linear.frequency_response()
    values = np.polyval(numerator, 1j * w) / np.polyval(denominator, 1j * w) / 2
    assert magnitude[:, 0, 0] == pytest.approx(np.abs(values))
    assert phase[:, 0, 0] == pytest.approx(np.unwrap(np.angle(values)) - w)
    assert linear.step_response().values[-1] == pytest.approx(0.5, rel=0.02)


def test_the_discrete_transfer_function_filters_as_the_model_does(linear_model):
    found, u = linear_model.linearize().transfer_function(), np.sin(np.arange(50))
    lead = len(found.denominator) - len(found.numerator) + round(found.dead_time / 0.1)
    filtered = scipy.signal.lfilter(np.r_[np.zeros(lead), found.numerator], found.denominator, u)
    assert filtered == pytest.approx(linear_model.simulate(u), abs=1e-5)


def test_bands_are_the_spread_of_the_members():
    linear = model_of_lags([0.4, 0.5, 0.6]).linearize()
    gains = 0.25 / (1 - np.array([0.4, 0.5, 0.6]))
    assert linear.step_response(100).std[-1] == pytest.approx(gains.std(ddof=1))
    response = linear.frequency_response([0.0])
    assert response.magnitude_std[0] == pytest.approx(gains.std(ddof=1) / gains.mean())
    assert response.phase_std[0] == 0


def test_every_pair_of_channels_gets_its_panels():
    linear = model_of_lags([0.4, 0.5], outputs=("a", "b")).linearize()
    assert (len(linear.plot_step().axes), len(linear.plot_bode().axes)) == (2, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MANY.linearize(order=0), "order must be at least 1"),
        (lambda: MANY.linearize(y=[1, 2]), "y must give one value"),
        (lambda: MANY.linearize().transfer_function("level"), "output"),
        (lambda: MANY.linearize().transfer_function(0, 1), "input must be at most 0"),
        (lambda: MANY.linearize().step_response(-1), "duration must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
