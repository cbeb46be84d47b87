"""Going back after a fault, beyond what the conformance suite asks of every model and rule."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.models import FIR, WaveletNeuron
from neurodyn.online.rules import RLS, Normalized
from tests.identification.lags import model_of_lags
from tests.online.conformance import check_recovery, check_steps_and_chunks, same_state, with_fault

rng = np.random.default_rng(0)
XS, NOISE = rng.uniform(-1, 1, (12_000, 1)), 0.03 * rng.standard_normal((12_000, 1))
CURVE, FILTERED = np.sin(3 * XS) + NOISE, XS - 0.5 * np.roll(XS, 1) + NOISE


def size(learner, xs, ys, part):
    """Return the errors in a part of the stream, over the noise."""
    return np.sqrt(np.mean((ys - learner.run(xs, ys))[part] ** 2)) / 0.03


@pytest.mark.kernels
def test_going_back_does_not_depend_on_how_samples_arrive():
    xs, ys = with_fault("error codes as targets", XS[:260], FILTERED[:260], end=120)
    learner = check_steps_and_chunks(FIR(2), RLS(), xs, ys)
    assert_allclose(learner.weights, [1, -0.5], atol=0.02)


@pytest.mark.parametrize("cut", [2010, 2400, 3010, 3100])
def test_a_learner_saved_or_refused_during_a_fault_goes_on_alike(cut, tmp_path):
    xs, ys = with_fault("shifted targets", XS[:4000], CURVE[:4000], end=3000)
    expected, learner = nd.Learner(WaveletNeuron(1)).run(xs, ys), nd.Learner(WaveletNeuron(1))
    learner.run(xs[:cut], ys[:cut])
    nd.save(learner, tmp_path / "state.npz")
    with pytest.raises(ValueError, match="ys"):
        learner.run(xs[cut:], np.r_[CURVE[cut:3999], [[np.inf]]])
    loaded = nd.load(tmp_path / "state.npz")
    assert same_state(learner, loaded)
    for each in learner, loaded:
        assert_array_equal(each.run(xs[cut:], ys[cut:]), expected[cut:])


@pytest.mark.parametrize("fault", ["error codes as targets", "error codes as inputs"])
@pytest.mark.parametrize(("model", "ys"), [(FIR(32), FILTERED), (WaveletNeuron(1), CURVE)])
def test_a_stream_may_begin_with_a_fault(model, ys, fault):
    xs, ys = with_fault(fault, XS, ys, end=20 if "targets" in fault else 500)
    assert size(nd.Learner(model), xs, ys, np.s_[3000:4000]) < 1.2


def test_a_first_order_rule_gets_over_an_opening_shift():
    xs, ys = with_fault("shifted inputs", XS, CURVE, end=1000)
    clean = size(nd.Learner(WaveletNeuron(1), Normalized()), XS, CURVE, np.s_[4000:5000])
    assert size(nd.Learner(WaveletNeuron(1), Normalized()), xs, ys, np.s_[4000:5000]) < 1.3 * clean


def test_a_lasting_change_is_kept_and_a_fault_after_it_is_undone():
    ys = np.r_[CURVE[:3000], 5 - CURVE[3000:]]
    xs, ys = with_fault("stuck inputs", XS, ys, end=7000)
    for part in np.s_[4500:6500], np.s_[7700:]:
        assert size(nd.Learner(WaveletNeuron(1)), xs, ys, part) < 1.2


def test_what_keeps_coming_back_is_learnt_a_few_visits_later():
    is_rare = (np.arange(12_000) % 600 < 30) & (np.arange(12_000) > 3000)
    xs = np.where(is_rare[:, None], 1.5 + XS / 2, XS)
    ys = np.sin(3 * xs) + NOISE
    late = is_rare & (np.arange(12_000) > 9000)
    for rule in None, Normalized():
        guarded, plain = (nd.Learner(WaveletNeuron(1), rule, recover=on) for on in (True, False))
        assert size(guarded, xs, ys, late) < 1.2 * size(plain, xs, ys, np.roll(late, -3000))


def test_error_codes_may_come_again_and_again():
    ys = CURVE.copy()
    ys[2000::200] = -9999
    between = (np.arange(12_000) > 4000) & (np.arange(12_000) % 200 > 70)
    assert size(nd.Learner(WaveletNeuron(1)), XS, ys, between) < 1.2


def test_a_published_rule_goes_back_only_on_request():
    xs, ys = with_fault("error codes as targets", XS, FILTERED, end=3000)
    rows = np.c_[xs, np.r_[0, xs[:-1, 0]]]
    plain, guarded = (nd.Learner(FIR(2), RLS(1.0), recover=each) for each in (None, True))
    plain.run(xs, ys)
    guarded.run(xs, ys)
    assert_allclose(plain.weights, np.linalg.lstsq(rows, ys[:, 0])[0], rtol=1e-8)
    assert_allclose(guarded.weights, [1, -0.5], atol=0.005)


@pytest.mark.parametrize("n_taps", [2, 32])
@pytest.mark.parametrize(
    ("fault", "end"),
    [("error codes as inputs", 3000), ("error codes as inputs", 500), ("a spike in the inputs", 1)],
)
def test_a_fault_does_not_set_the_floor_of_a_published_step(fault, end, n_taps):
    xs, ys = with_fault(fault, XS, FILTERED, end)
    learner = nd.Learner(FIR(n_taps), Normalized(0.5))
    clean = size(nd.Learner(FIR(n_taps), Normalized(0.5)), XS, FILTERED, np.s_[end + 1000 :])
    assert size(learner, xs, ys, np.s_[end + 1000 :]) < 1.1 * clean


@pytest.mark.parametrize(("start", "end"), [(0, 1), (0, 20), (3, 200), (0, 5000), (6000, 6500)])
@pytest.mark.parametrize("codes", [(-9999, -9999), (32767, -999)])
def test_error_codes_in_both_signals_do_not_set_the_floor(start, end, codes):
    xs, ys, later = XS.copy(), FILTERED.copy(), np.s_[end + 500 : end + 1500]
    xs[start:end], ys[start:end] = codes
    clean = size(nd.Learner(FIR(32), Normalized(0.5)), XS, FILTERED, later)
    assert size(nd.Learner(FIR(32), Normalized(0.5)), xs, ys, later) < 1.1 * clean


def test_a_step_test_does_set_the_floor():
    xs = np.r_[np.ones((300, 1)), 1e-4 * XS[300:3000]]
    learner = nd.Learner(FIR(8), Normalized(0.5))
    learner.run(xs, xs + NOISE[:3000])
    assert learner.weights.sum() == pytest.approx(1, abs=0.1)


def test_a_short_opening_that_was_learnt_does_set_the_floor():
    xs = np.r_[XS[:300], 1e-4 * XS[300:3000]]
    learner = nd.Learner(FIR(8), Normalized(0.5))
    learner.run(xs, xs + NOISE[:3000])
    assert_allclose(learner.weights, np.eye(8)[0], atol=0.1)


def test_an_automatic_scaling_narrows_again_under_a_published_rule():
    xs, ys = with_fault("error codes as inputs", XS, CURVE, end=3000)
    assert size(nd.Learner(WaveletNeuron(1), RLS(0.999)), xs, ys, np.s_[5000:6000]) < 1.2


def test_a_paused_learner_keeps_even_spoilt_weights():
    xs, ys = with_fault("error codes as targets", XS, FILTERED, end=3000)
    learner = nd.Learner(FIR(2))
    learner.run(xs[:3000], ys[:3000])
    weights, learner.adapting = learner.weights, False
    learner.run(xs[3000:], ys[3000:])
    assert_array_equal(learner.weights, weights)


@pytest.mark.parametrize("poles", [[0.9], [0.5, 0.6, 0.7]])
def test_the_learner_of_a_fitted_model_recovers(poles):
    model, us = model_of_lags(poles), XS[:4200]
    ys = 1.1 * model.simulate(us[:, 0])[:, None] + NOISE[:4200]
    check_recovery(model.learner, us, ys, end=3100)
