import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicSpline
from scipy.signal import fftconvolve, firwin, lfilter

from neurodyn.online import EchoCanceller, LearningCurve
from tests.online.conformance import FAULTS, with_fault

rng = np.random.default_rng(0)
FAR = lfilter([1], [1, -1.6, 0.8], rng.standard_normal(60_000))
ROOM = np.r_[np.zeros(100), rng.standard_normal(900) * np.exp(-np.arange(900) / 200)]
ECHO = fftconvolve(FAR, ROOM)[:60_000]
NOISE = ECHO.std() * rng.standard_normal(60_000)


def attenuation(echo, predicted, last=10_000):
    return 20 * np.log10(np.std(echo[-last:]) / np.std((echo - predicted)[-last:]))


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-8, 1e6), (1e6, 1e-8)])
def test_a_coloured_echo_is_cancelled_in_any_units(x_unit, y_unit):
    predicted = EchoCanceller(1000).run(x_unit * FAR, y_unit * (ECHO + 1e-3 * NOISE))
    assert attenuation(ECHO, predicted / y_unit) > 50


def test_five_filter_lengths_of_input_are_enough_for_a_deep_cancellation():
    predicted = EchoCanceller(1000).run(FAR[:6000], ECHO[:6000])
    assert attenuation(ECHO[:6000], predicted, last=1000) > 30


def test_an_echo_that_comes_late_in_the_filter_is_found():
    echo = 0.5 * np.r_[np.zeros(1900), FAR[:18_100]]
    assert attenuation(echo, EchoCanceller(2000).run(FAR[:20_000], echo), last=2000) > 25


def test_an_echo_far_below_the_wanted_signal_is_still_halved():
    assert attenuation(ECHO, EchoCanceller(1000).run(FAR, ECHO + 3 * NOISE)) > 3


def test_a_second_voice_does_not_undo_what_was_learnt():
    voice = 3 * NOISE * (np.arange(60_000) > 45_000)
    assert attenuation(ECHO, EchoCanceller(1000).run(FAR, ECHO + voice)) > 20


@pytest.mark.parametrize(("kept", "added"), [(0, -1), (0, 3), (0.7, 0.5), (3, 0)])
def test_a_changed_room_is_learnt_again(kept, added):
    echo = np.r_[ECHO[:15_000], (kept * ECHO + added * np.roll(ECHO, 57))[15_000:30_000]]
    assert attenuation(echo, EchoCanceller(1100).run(FAR[:30_000], echo), last=2000) > 25


@pytest.mark.parametrize("level", [0.0, 1e-6])
def test_there_is_no_burst_when_the_input_starts_late(level):
    far = FAR * np.where(np.arange(60_000) < 10_000, level, 1.0)
    echo = fftconvolve(far, ROOM)[:60_000]
    predicted = EchoCanceller(1000).run(far, echo + 0.01 * NOISE)
    assert abs(predicted).max() < 2 * abs(echo).max()
    assert attenuation(echo, predicted) > 35


BURSTS = FAR * np.clip(np.sin(np.arange(60_000) / 980) + 0.4, 0, None)


def late_echo(delay, far=BURSTS):
    return fftconvolve(far, np.r_[np.zeros(delay), ROOM[100:400]])[:60_000]


@pytest.mark.parametrize("delay", [600, 900, 1500, 12_000])
def test_speech_in_bursts_is_cancelled_however_late_its_echo(delay):
    canceller, echo = EchoCanceller(1000), late_echo(delay)
    assert attenuation(echo, canceller.run(BURSTS, echo + 1e-4 * NOISE)) > 40
    assert (canceller.delay == 0) == (delay == 600)
    assert_allclose(canceller.weights[delay : delay + 300], ROOM[100:400], atol=0.05)


def test_pauses_do_not_stall_a_filter_that_is_slow_to_help():
    echo = late_echo(900)[:40_000]
    predicted = EchoCanceller(1000).run(BURSTS[:40_000], echo + 1e-3 * NOISE[:40_000])
    assert attenuation(echo, predicted, last=8000) > 35


def test_a_delay_that_changes_is_found_again():
    echo = np.r_[late_echo(3000)[:25_000], late_echo(50)[25_000:]]
    assert attenuation(echo, EchoCanceller(1000).run(BURSTS, echo + 1e-4 * NOISE)) > 40


def test_no_delay_is_found_where_there_is_no_echo():
    canceller = EchoCanceller(1000)
    canceller.run(BURSTS, NOISE * np.clip(np.sin(np.arange(60_000) / 700), 0, None))
    assert canceller.delay == 0


@pytest.mark.parametrize(("x_offset", "y_offset"), [(0, 1000), (3, 0), (-3, 10)])
def test_offsets_are_ignored(x_offset, y_offset):
    predicted = EchoCanceller(1000).run(FAR + x_offset, ECHO + 1e-3 * NOISE + y_offset)
    assert attenuation(ECHO, predicted) > 50


@pytest.mark.parametrize("drift", [0.0, 5e-5, -1e-4])
def test_drift_between_the_clocks_is_followed_and_named(drift):
    far, ticks = lfilter(firwin(31, 0.3), [1], BURSTS), np.arange(60_000)
    echo = CubicSpline(ticks, late_echo(100, far))(np.minimum(ticks * (1 - drift), 59_999))
    canceller = EchoCanceller(1000)
    assert attenuation(echo[:-10], canceller.run(far, echo + 1e-4 * NOISE)[:-10]) > 40
    assert canceller.clock_drift == pytest.approx(drift, abs=1e-6)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_former_attenuation_returns_after_a_fault(fault):
    far, heard = with_fault(fault, FAR[:24_000], (ECHO + 1e-3 * NOISE)[:24_000], end=20_000)
    predicted = EchoCanceller(1000).run(far, heard)
    former = attenuation(ECHO[:19_000], predicted[:19_000], last=2000)
    assert attenuation(ECHO[:24_000], predicted, last=2000) > former - 3


@pytest.mark.parametrize("fault", [each for each in FAULTS if "spike" in each or "codes" in each])
def test_a_fault_before_anything_is_learnt_does_no_lasting_harm(fault):
    far, heard = with_fault(fault, FAR[:20_000], ECHO[:20_000], end=max(FAULTS[fault][1], 100))
    assert attenuation(ECHO[:20_000], EchoCanceller(1000).run(far, heard), last=2000) > 40


@pytest.mark.parametrize("n_taps", [64, 1000])
def test_a_spike_is_over_a_block_after_it_has_left_the_taps(n_taps):
    echo = fftconvolve(FAR[:12_000], ROOM[100 : 100 + n_taps])[:12_000]
    far, heard = with_fault(
        "a spike in the inputs", FAR[:12_000], echo + 1e-4 * NOISE[:12_000], 9000
    )
    end = 9000 + n_taps + 256 + 200
    assert attenuation(echo[:end], EchoCanceller(n_taps).run(far, heard)[:end], last=200) > 50


def test_an_early_spike_is_not_taken_for_the_offset_of_a_short_filter():
    white = NOISE[:3000] / NOISE.std()
    echo = fftconvolve(white, ROOM[100:164])[:3000]
    predicted = EchoCanceller(64).run(*with_fault("a spike in the inputs", white, echo, end=300))
    assert attenuation(echo, predicted, last=500) > 30


def test_steps_and_pickling_go_on_alike_after_a_delay_is_found():
    echo, canceller = late_echo(1500), EchoCanceller(1000)
    expected = EchoCanceller(1000).run(BURSTS[:20_000], echo[:20_000])
    canceller.run(BURSTS[:17_000], echo[:17_000])
    canceller = pickle.loads(pickle.dumps(canceller))
    stepped = list(map(canceller.step, BURSTS[17_000:20_000], echo[17_000:]))
    assert canceller.delay > 0
    assert_allclose(stepped, expected[17_000:], atol=1e-8)


def test_chunks_steps_and_pickling_give_the_same_outputs():
    x, y = FAR[:4000], ECHO[:4000]
    expected, canceller = EchoCanceller(1000).run(x, y), EchoCanceller(1000)
    parts = [canceller.run(x[:3001], y[:3001]), canceller.run([], [])]
    canceller = pickle.loads(pickle.dumps(canceller))
    parts += [list(map(canceller.step, x[3001:3200], y[3001:])), canceller.run(x[3200:], y[3200:])]
    assert_allclose(np.concatenate(parts), expected, atol=1e-10)


def test_outputs_are_the_weights_convolved_and_never_see_their_targets():
    canceller = EchoCanceller(1000)
    canceller.run(FAR[:6400], ECHO[:6400])
    expected = np.convolve(FAR[:6464], canceller.weights)[6400:6464]
    assert_allclose(canceller.run(FAR[6400:6464], NOISE[:64]), expected, atol=1e-10)


@pytest.mark.kernels
def test_steps_and_predictions_match_a_run_on_several_channels():
    xs, ys = np.c_[FAR, NOISE][:1500], np.c_[ECHO, np.roll(NOISE, 3)][:1500]
    ys[700, 0] = np.nan
    whole, stepped = (EchoCanceller(200, n_inputs=2, n_outputs=2) for _ in range(2))
    outputs = [(stepped.predict(x), stepped.step(x, y)) for x, y in zip(xs, ys, strict=True)]
    assert_allclose(outputs, np.stack([whole.run(xs, ys)] * 2, axis=1), atol=1e-9)
    assert_allclose(stepped.weights, whole.weights, atol=1e-9)
    assert whole.weights.reshape(2, -1).any(axis=1).all()


def test_several_channels_and_missing_targets():
    xs = np.c_[FAR, 1e-4 * NOISE]
    echoes = np.c_[ECHO + np.roll(NOISE, 5), 1e3 * np.roll(FAR, 9)]
    ys = echoes.copy()
    ys[::10, 0] = ys[5000:9000, 1] = np.nan
    predicted = EchoCanceller(1000, n_inputs=2, n_outputs=2).run(xs, ys)
    assert min(map(attenuation, echoes.T, predicted.T)) > 30


def test_bad_input_is_named_and_changes_nothing():
    canceller = EchoCanceller(100)
    with pytest.raises(ValueError, match=r"xs\[999\]"):
        canceller.run(np.r_[FAR[:999], np.nan], ECHO[:1000])
    canceller.step(1.0, 1.0)
    for x, y, words in [(np.inf, 1.0, "x is inf"), (1.0, 1e200, "y is 1e"), ([1, 2], 1, "x has")]:
        with pytest.raises(ValueError, match=words):
            canceller.step(x, y)
    with pytest.raises(ValueError, match="x is nan"):
        canceller.predict(np.nan)
    assert canceller.n_samples == 1


def test_the_learning_curve_is_bounded_and_does_not_depend_on_chunks():
    whole, chunked = LearningCurve(), LearningCurve()
    whole.add(ECHO, NOISE / 10)
    for rows in np.split(np.arange(60_000), [1, 700, 50_000]):
        chunked.add(ECHO[rows], NOISE[rows] / 10)
    assert_allclose(chunked.powers(), whole.powers())
    assert_array_equal(len(whole.powers()[0]), 469)
    assert whole.attenuation() == pytest.approx(
        10 * np.log10(100 * (ECHO @ ECHO) / (NOISE @ NOISE))
    )
