import numpy as np
import pytest

import neurodyn as nd
from tests.online.conformance import Conformance, signals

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
