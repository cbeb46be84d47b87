import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.models import FIR, Neuron
from neurodyn.online import Scaling, reuse_gain, step_size_bound
from neurodyn.online.rules import RLS, Gradient, Normalized

rng = np.random.default_rng(0)
U = rng.standard_normal(4000)
D = np.convolve(U, rng.standard_normal(8))[:4000] + 0.1 * rng.standard_normal(4000)
ROWS = np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(7), U], 8)[:, ::-1]


@pytest.mark.parametrize("reuse", [1, 2, 7])
@pytest.mark.parametrize("step_size", [1e-6, 0.04])
def test_the_closed_form_equals_repeated_updates(reuse, step_size):
    w, expected = np.zeros(8), []
    for x, y in zip(ROWS[:100], D, strict=False):
        forecast = w @ x
        for _ in range(reuse):
            w += step_size * (y - w @ x) * x
        expected.append([forecast, w @ x])
    learner = nd.Learner(FIR(8), Gradient(step_size), reuse=reuse)
    trace = learner.trace(U[:100], D[:100])
    assert_allclose(np.c_[trace.predictions, trace.posterior_outputs], expected, rtol=1e-10)
    assert_allclose(learner.weights, w, rtol=1e-10)
    shares = [reuse_gain(step_size * x @ x, reuse) for x in ROWS[:100]]
    assert_allclose(trace.errors - trace.posterior_errors, shares * trace.errors, rtol=1e-6)


def test_endless_reuse_is_the_normalized_rule_with_a_unit_step():
    reused = nd.Learner(FIR(8), Gradient(0.01), reuse=10**9).run(U, D)
    assert_allclose(reused, nd.Learner(FIR(8), Normalized(1.0)).run(U, D), atol=1e-9)


def test_reuse_lowers_the_a_posteriori_error_and_raises_the_forecast_error():
    few, many = (nd.Learner(FIR(8), Gradient(0.01), reuse=n).trace(U, D) for n in (1, 20))
    assert np.std(many.posterior_errors[1000:]) < 0.5 * np.std(few.posterior_errors[1000:])
    assert np.std(many.errors[1000:]) > 1.1 * np.std(few.errors[1000:])


def test_rls_reuses_its_gain_and_counts_the_sample_once():
    learner = nd.Learner(FIR(1), RLS(1.0, initial_covariance=1.0), reuse=3)
    assert_allclose(learner.trace([1, 1], [1, 1]).posterior_errors, [1 / 8, 1 / 8 * (2 / 3) ** 3])


def test_the_guard_stops_a_reuse_that_would_not_contract():
    def left(step_size, **options):
        learner = nd.Learner(FIR(1), Gradient(step_size), reuse=5, **options)
        return learner.trace([1.0], [1.0]).posterior_errors[0]

    assert left(2.5) == -1.5
    assert left(0.25, contraction=0.5) == 0.75
    assert left(0.5, contraction=0.5) == 0.5**5


@pytest.mark.parametrize("step_size", [0.05, 1.5])
def test_a_neuron_is_reused_until_the_error_stops_falling(step_size):
    xs, ys = ROWS[:200, :3], np.tanh(D[:200] / 3)
    learner = nd.Learner(Neuron(3, bias=False), Gradient(step_size), reuse=4, scaling=Scaling())
    for x, y in zip(xs, ys, strict=True):
        learner.weights = w = 0.2 * x[::-1]
        for i in range(4):
            output = np.tanh(w @ x)
            trial = w + step_size * (y - output) * (1 - output**2) * x
            if i > 0 and abs(y - np.tanh(trial @ x)) > abs(y - output):
                break
            w = trial
        learner.trace([x], [y])
        assert_allclose(learner.weights, w, atol=1e-9)


@pytest.mark.parametrize("monotone", [False, True])
def test_no_error_grows_below_the_step_size_bound(monotone):
    model, xs, ys = Neuron(8, gain=3.0, bias=False), ROWS[:500], np.tanh(D[:500])
    rule = Gradient(0.99 * step_size_bound(xs, slope=model.slope, monotone=monotone))
    trace = nd.Learner(model, rule, scaling=Scaling()).trace(xs, ys)
    ratios = trace.posterior_errors / trace.errors
    assert ratios.max() <= 1
    assert ratios.min() >= (0 if monotone else -1)


def test_a_trace_is_in_the_users_units_and_leaves_the_run_as_it_would_be():
    xs, ys = 100 * ROWS[:300, :3], 1e6 + D[:300]
    traced, plain = (nd.Learner(Neuron(3), Gradient(0.05)) for _ in range(2))
    trace = traced.trace(xs, ys, weights_every=100)
    assert_allclose(trace.predictions, plain.run(xs, ys), rtol=1e-13)
    assert_allclose(trace.posterior_outputs[-1], traced.predict(xs[-1]), rtol=1e-13)
    assert trace.weights.shape == (3, 4)
    assert_array_equal(trace.weights[-1], traced.weights)


class EchoKernel(NamedTuple):
    state: np.ndarray

    def evaluate(self, weights, x, outputs, jacobian):
        jacobian[0, 0] = x[0]
        outputs[0] = self.state[1] = weights[0] * x[0] + 0.5 * self.state[0]

    def advance(self, x, targets, outputs):
        self.state[0] = self.state[1]

    def memory(self):
        return {"last": self.state[:1]}


@dataclasses.dataclass(frozen=True)
class Echo(nd.online.Model):
    n_inputs = n_outputs = 1

    def initial_weights(self):
        return np.zeros(1)

    def start(self, dtype):
        return EchoKernel(np.zeros(2))


@pytest.mark.parametrize(("feedback", "fed_back"), [("prior", 0.0), ("posterior", 0.75)])
def test_a_recurrent_model_feeds_back_the_output_that_was_asked_for(feedback, fed_back):
    learner = nd.Learner(Echo(), Gradient(0.5), reuse=2, feedback=feedback)
    assert_array_equal(learner.run([1, 0], [1, 0]), [0, 0.5 * fed_back])
