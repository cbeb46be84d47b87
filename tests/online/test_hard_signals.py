"""Honest signals on which common adaptive filters blow up, stall or cheat."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.models import FIR, Linear
from neurodyn.online.rules import RLS, Gradient, Kalman, Normalized

RESPONSE = np.array([1, -0.5, 0.25, 0.125])


def white(seed, n):
    return np.random.default_rng(seed).standard_normal(n)


def through(u, noise=0.0, response=RESPONSE):
    return np.convolve(u, response)[: len(u)] + noise * white(2, len(u))


def learn(rule, u, d, taps=4):
    learner = nd.Learner(FIR(taps), rule)
    errors = d - learner.run(u, d)
    return learner.weights, errors


@pytest.mark.parametrize("gap", [1000, 8000])
def test_rls_comes_through_silence(gap):
    u = np.r_[white(0, 200), np.zeros(gap), white(1, 200)]
    weights, errors = learn(RLS(0.9), u, through(u))
    assert_allclose(weights, RESPONSE, atol=1e-6)
    assert abs(errors[100:]).max() < 1e-6


@pytest.mark.parametrize("rule", [RLS(0.98), RLS(0.98, initial_covariance=1e3), Kalman()])
def test_a_long_tone_does_not_wind_the_covariance_up(rule):
    u = np.r_[white(0, 200), np.sin(0.3 * np.arange(6000))]
    weights, errors = learn(rule, u, through(u, 0.01))
    assert abs(errors[10:]).max() < 0.06
    assert_allclose(weights, RESPONSE, atol=0.05)


def test_the_guards_leave_a_long_ordinary_run_exact():
    u = white(0, 20000)
    learner = nd.Learner(FIR(4), RLS(0.98))
    history = learner.trace(u, through(u, 0.01), weights_every=1).weights
    assert_allclose(history[-1], [1.0006515726, -0.5000142544, 0.2487654473, 0.1241703679], 1e-8)
    assert abs(history[1000:] - RESPONSE).max() < 0.02


def test_rls_is_least_squares_at_a_large_amplitude():
    u = 1e8 * white(0, 500)
    weights, _ = learn(RLS(1.0), u, through(u, 1e6))
    assert_allclose(weights, [0.9997815064, -0.4998990107, 0.2500312671, 0.1256628196], 1e-8)


@pytest.mark.parametrize("rule", [Normalized(), RLS(0.99)])
def test_sixteen_bit_audio_gives_the_float_result(rule):
    u = np.round(3000 * white(0, 500)).astype(np.int16)
    weights, _ = learn(rule, u, through(u))
    assert_array_equal(weights, learn(rule, u.astype(float), through(u))[0])
    assert_allclose(weights, RESPONSE, atol=1e-6)


def test_a_sixteen_bit_sample_is_not_squared_in_sixteen_bits():
    learner = nd.Learner(FIR(1), Normalized(1.0))
    learner.step(np.int16(200), np.int16(200))
    assert_allclose(learner.weights, 1.0)


@pytest.mark.parametrize("rule", [Normalized(), RLS(0.99), Kalman()])
def test_a_missing_target_is_predicted_and_counted_but_not_learnt(rule):
    u = white(0, 500)
    d = through(u)
    truth, d[100] = d[100], np.nan
    learner = nd.Learner(FIR(4), rule)
    assert learner.run(u, d)[100] == pytest.approx(truth, abs=1e-2)
    assert learner.n_missing == 1
    assert_allclose(learner.weights, RESPONSE, atol=1e-4)


def test_divergence_is_reported_while_the_numbers_are_still_small():
    u = 10 * white(0, 200)
    d, learner = through(u), nd.Learner(FIR(4), Gradient(0.01))
    with pytest.raises(nd.DivergenceError, match=r"sample \d+.*step_size") as caught:
        learner.run(u, d)
    assert learner.n_samples == 0
    assert not learner.weights.any()
    k = caught.value.step
    learner.run(u[:k], d[:k])
    weights = learner.weights
    with pytest.raises(nd.DivergenceError, match=f"sample {k}"):
        learner.step(u[k], d[k])
    assert_array_equal(learner.weights, weights)
    assert abs(weights).max() < 1e7


@pytest.mark.parametrize("rule", [Normalized(), Gradient(), RLS(0.99), Kalman()])
@pytest.mark.parametrize("length", [500, 50_000])
def test_a_quiet_passage_does_not_fit_the_noise(rule, length):
    u = np.r_[white(0, 500), 1e-6 * white(1, length)]
    assert_allclose(learn(rule, u, through(u, 0.01))[0], RESPONSE, atol=0.05)


def test_a_faint_signal_is_learnt_as_well_as_a_loud_one():
    u = 1e-4 * white(0, 2000)
    assert_allclose(learn(Normalized(), u, through(u))[0], RESPONSE, atol=1e-3)


@pytest.mark.parametrize("rule", [Normalized(), Gradient(), RLS(0.99)])
def test_a_signal_that_turns_faint_for_good_is_still_tracked(rule):
    u = np.r_[white(0, 500), 1e-4 * white(1, 30_000)]
    d = np.r_[through(u)[:5000], through(u, response=-RESPONSE)[5000:]]
    assert_allclose(learn(rule, u, d)[0], -RESPONSE, atol=1e-3)


@pytest.mark.parametrize("rule", [Normalized(), RLS(0.99)])
def test_noise_fitted_before_the_signal_starts_is_soon_dropped(rule):
    u = np.r_[1e-6 * white(0, 500), white(1, 500)]
    assert abs(learn(rule, u, through(u, 0.01))[1][540:]).max() < 0.1


@pytest.mark.parametrize("rule", [Normalized(), RLS(0.99)])
def test_one_glitch_does_not_stop_learning_for_ever(rule):
    u = white(0, 20_000)
    d = through(u, 0.01)
    u[1000] = 1e6
    assert_allclose(learn(rule, u, d)[0], RESPONSE, atol=0.05)


def test_a_first_input_that_is_only_a_rounding_error_does_no_lasting_harm():
    u = np.r_[np.cos(np.pi / 2), white(0, 500)]
    assert_allclose(learn(RLS(1.0), u, through(u, 0.01))[0], RESPONSE, atol=2e-3)


def test_pure_noise_cannot_be_predicted():
    d = white(1, 200)
    predictions = nd.Learner(Linear(20), RLS(0.8, initial_covariance=1e6)).run(
        white(0, (200, 20)), d
    )
    assert predictions[0] == 0
    assert np.mean((d - predictions) ** 2) == pytest.approx(3.03, abs=0.005)
    assert np.std(learn(RLS(0.95), white(0, 2000), white(1, 2000), taps=32)[1]) > 1


def test_taps_come_in_convolution_order_with_an_output_for_each_input():
    u = white(0, 500)
    weights, errors = learn(Normalized(), u, through(u))
    assert_allclose(weights, RESPONSE, atol=1e-10)
    assert errors.shape == u.shape
    assert errors[0] == u[0]


@pytest.mark.parametrize("rule", [Gradient(), Normalized(), RLS(), Kalman()])
def test_default_settings_reach_the_noise(rule):
    u = white(0, 2000)
    assert np.std(learn(rule, u, through(u, 0.01), taps=16)[1][1000:]) < 0.014


@pytest.mark.parametrize("rule", [Gradient(0.1), Normalized(), RLS(), Kalman()])
def test_complex_weights_are_the_response_itself(rule):
    u, response = white(0, 300) + 1j * white(1, 300), [1 + 1j, -0.5j]
    assert_allclose(learn(rule, u, through(u, 0, response), taps=2)[0], response, atol=1e-5)


def test_a_real_model_refuses_complex_signals():
    with pytest.raises(TypeError, match="xs must be real"):
        nd.Learner(nd.models.Neuron(1)).run([1j], [1.0])


STRETCHES = {
    "white": white(3, 20_000),
    "stuck": np.ones(10_000),
    "tone": np.sin(0.3 * np.arange(10_000)),
    "silent": np.zeros(80_000),
}


@pytest.mark.parametrize("rule", [RLS(0.99), Kalman()])
@pytest.mark.parametrize("stretch", STRETCHES)
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_there_is_no_burst_after_a_stretch_without_excitation(rule, stretch, unit):
    u, response = np.r_[white(0, 2000), STRETCHES[stretch], white(1, 3000)], white(4, 8) / 3
    weights, errors = learn(rule, unit * u, unit * through(u, 0.01, response), taps=8)
    assert abs(errors[100:]).max() < 0.25 * unit
    assert_allclose(weights, response, atol=0.005)


@pytest.mark.parametrize("rule", [RLS(), Kalman()])
def test_the_first_fits_through_barely_enough_samples_stay_tame(rule):
    u = white(0, 1000)
    d = through(u, 0.3, white(4, 64) / 8)
    assert abs(learn(rule, u, d, taps=64)[1]).max() < 2 * abs(d).max()
