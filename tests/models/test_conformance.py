import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import neurodyn as nd
from neurodyn._native.jit import DISABLED
from tests.online.conformance import RULES, Conformance, check_steps_and_chunks, signals

MODELS = {
    "linear": nd.models.Linear(3, bias=True, n_outputs=2),
    "fir": nd.models.FIR(5, n_inputs=2),
    "neuron": nd.models.Neuron(3, activation="logistic", gain=2.0, n_outputs=2),
    "wavelet": nd.models.WaveletNeuron(2, 13, layout="multiscale", n_outputs=2),
    "double-wavelet": nd.models.DoubleWaveletNeuron(2, 8, n_outputs=2),
    "rbf": nd.models.RBF(2, 12, n_outputs=2),
    "growing": nd.models.GrowingNetwork(2, order=4, product_order=2, n_outputs=2),
}


class TestModels(Conformance):
    @pytest.fixture(params=MODELS)
    def model(self, request):
        return MODELS[request.param]

    def test_most_of_an_easy_target_is_learnt_in_large_units(self, model, rule):
        xs, ys = signals(model, 3000)
        unit = 1e4 if model.scaled or rule.is_bounded() else 1.0
        errors = ys - nd.Learner(model, rule).run(unit * xs, unit * ys) / unit
        assert np.std(errors[-500:]) < 0.3 * np.nanstd(ys)


# Plain Python can afford every pair. Compiled, each model and each rule is met once.
PAIRS = itertools.product(MODELS, RULES) if DISABLED else zip(MODELS, itertools.cycle(RULES))


@pytest.mark.kernels
@pytest.mark.parametrize(("model", "rule"), list(PAIRS))
def test_a_short_run_of_each_model_with_each_rule(model, rule):
    model, rule = MODELS[model], RULES[rule]
    xs, ys = (each[7:43] for each in signals(model))  # with both kinds of missing target
    learner = check_steps_and_chunks(model, rule, xs, ys, scaling=None)
    assert_allclose(learner.predict(xs[0]), learner.step(xs[0], ys[0]), rtol=1e-12)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("model", "rule", "unit"),
    [
        (nd.models.Linear(2, bias=True), nd.rules.RLS(), 1 + 2j),
        (nd.models.DoubleWaveletNeuron(1, 4), nd.rules.PerSynapse(), 1.0),
    ],
    ids=["complex", "scaled"],
)
def test_reuse_leaves_less_than_the_forecast_error(model, rule, unit):
    xs, ys = (each[:20] for each in signals(model))
    trace = nd.Learner(model, rule, reuse=3).trace(unit * xs, ys, weights_every=7)
    assert (abs(trace.posterior_errors[3:]) < abs(trace.errors[3:])).all()
    assert len(trace.weights) == 2
