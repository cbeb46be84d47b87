"""Each architecture against its equations, written out with no help from the engine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit

from neurodyn import networks as nn

N = 30
RANDOM = np.random.default_rng(0)
X, X2, S = RANDOM.normal(size=N), RANDOM.normal(size=(N, 2)), RANDOM.normal(size=N)


class Weights:
    def __init__(self, network):
        self.network, self.flat = network, network.initial_weights()

    def __call__(self, source, target, delay=None):
        return np.append(self.flat, 0.0)[self.network.index(source, target, delay)]

    def taps(self, source, target, delays):
        return np.hstack([self(source, target, delay) for delay in delays])

    def bias(self, layer):
        return self.flat[self.network.bias_index(layer)]

    def check(self, u, expected, measured=None):
        outputs = nn.simulate(self.network, self.flat, u, measured=measured).outputs
        assert_allclose(outputs, np.reshape(expected, outputs.shape), rtol=0, atol=1e-14)


def lags(signal, k, delays):
    return np.array([signal[k - delay] if k >= delay else 0.0 for delay in delays])


def one_hidden_layer(w, taps, regressor):
    def matrix(target):
        return np.hstack([w.taps(source, target, delays) for source, delays in taps.items()])

    hidden = np.tanh(matrix("hidden") @ regressor + w.bias("hidden"))
    return (matrix("y") @ regressor + w("hidden", "y") @ hidden + w.bias("y")).item()


def test_mlp():
    w = Weights(nn.mlp(2, [4, 3], 2, bypass=True, activation="logistic"))
    first = expit(X2 @ w("x", "hidden1").T + w.bias("hidden1"))
    second = expit(first @ w("hidden1", "hidden2").T + w.bias("hidden2"))
    w.check(X2, second @ w("hidden2", "y").T + X2 @ w("x", "y").T + w.bias("y"))


@pytest.mark.parametrize("free_run", [True, False])
def test_narx(free_run):
    w = Weights(nn.narx(1, 3, input_delays=[1, 2, 3], output_delays=[1, 2], free_run=free_run))
    taps, y = {"u": [1, 2, 3], "y" if free_run else "measured y": [1, 2]}, np.zeros(N)
    for k in range(N):
        regressor = np.r_[lags(X, k, [1, 2, 3]), lags(y if free_run else S, k, [1, 2])]
        y[k] = one_hidden_layer(w, taps, regressor)
    w.check(X, y, measured=S)


def test_teacher_forcing_turns_free_run_narx_into_the_one_step_form():
    one_step, forced = nn.narx(1, 3, free_run=False), nn.narx(1, 3).teacher_forced()
    expected = nn.simulate(one_step, one_step.initial_weights(), X, measured=S).outputs
    w = Weights(forced)
    w.flat = one_step.initial_weights()
    w.check(X, expected, measured=S)
    w.check(X, nn.simulate(nn.narx(1, 3), w.flat, X).outputs)


def test_narma_predictor():
    w, forecasts = Weights(nn.narma(3, 2, 4)), np.zeros(N)
    for k in range(N):
        regressor = np.r_[lags(S, k, [1, 2, 3]), lags(S - forecasts, k, [1, 2])]
        forecasts[k] = one_hidden_layer(w, {"x": [0, 1, 2], "error": [1, 2]}, regressor)
    w.check(np.r_[0, S[:-1]], forecasts, measured=S)


@pytest.mark.parametrize(
    "network",
    [nn.recurrent_perceptron(3, 2), nn.nonlinear_iir(3, 2), nn.output_feedback_neuron(3, 2)],
)
def test_output_feedback_neurons(network):
    w, y = Weights(network), np.zeros(N)
    for k in range(N):
        regressor = np.r_[lags(X, k, [0, 1, 2]), lags(y, k, [1, 2]), 1]
        y[k] = np.tanh(w.flat @ regressor[: network.n_weights])
    w.check(X, y)


def test_activation_feedback_neuron():
    w = Weights(nn.activation_feedback_neuron(3, 2))
    w.check(X, np.tanh(lfilter(w.flat[:3], np.r_[1, -w.flat[3:]], X)))


def test_parallel_nonlinear_iir():
    w, branch = Weights(nn.nonlinear_iir(3, 2, form="parallel")), np.zeros(N)
    for k in range(N):
        branch[k] = np.tanh(w.flat[5:11] @ np.r_[lags(X, k, [0, 1, 2]), lags(branch, k, [1, 2]), 1])
    w.check(X, lfilter(w.flat[:3], np.r_[1, -w.flat[3:5]], X) + w.flat[11] * branch)


@pytest.mark.parametrize("n_feedback", [0, 2])
def test_lrgf_with_fir_and_iir_synapses(n_feedback):
    w, sums = Weights(nn.lrgf(2, 3, n_taps=2, n_feedback=n_feedback)), np.zeros((N, 3))
    for unit, channel in np.ndindex(3, 2):
        name = f"synapses{channel + 1}"
        b = [w("x", name, delay)[unit, channel] for delay in [0, 1]]
        a = [-w(name, name, delay + 1)[unit, unit] for delay in range(n_feedback)]
        sums[:, unit] += lfilter(b, [1, *a], X2[:, channel])
    w.check(X2, np.tanh(sums + w.bias("hidden")) @ w("hidden", "y").T + w.bias("y"))


@pytest.mark.parametrize(("feedback", "layer"), [("activation", "v"), ("output", "hidden")])
def test_lrgf_with_feedback_in_its_neurons(feedback, layer):
    w, fed_back, y = Weights(nn.lrgf(1, 3, feedback=feedback)), np.zeros(3), []
    for k in range(N):
        v = w.taps("x", layer, [0, 1]) @ lags(X, k, [0, 1]) + w.bias(layer)
        v += np.diag(w(layer, layer)) * fed_back
        fed_back = v if feedback == "activation" else np.tanh(v)
        y.append(w("hidden", "y") @ np.tanh(v) + w.bias("y"))
    w.check(X, y)


def test_elman():
    w, h, y = Weights(nn.elman(2, 4, 3)), np.zeros(4), []
    for x in X2:
        h = np.tanh(w("x", "hidden") @ x + w("hidden", "hidden") @ h + w.bias("hidden"))
        y.append(w("hidden", "y") @ h + w.bias("y"))
    w.check(X2, y)


def test_jordan():
    w, z, y = Weights(nn.jordan(2, 4, 2, decay=0.7)), np.zeros(2), [np.zeros(2)]
    for x in X2:
        z = 0.7 * z + y[-1]
        h = np.tanh(w("x", "hidden") @ x + w("context", "hidden") @ z + w.bias("hidden"))
        y.append(w("hidden", "y") @ h + w.bias("y"))
    w.check(X2, y[1:])


def test_williams_zipser():
    w, units, y = Weights(nn.williams_zipser(1, 3, n_lags=2)), np.zeros(3), []
    for k in range(N):
        units = np.tanh(w.flat.reshape(3, 6) @ np.r_[lags(X, k, [0, 1]), units, 1])
        y.append(units[0])
    w.check(X, y)


def test_state_space():
    w, z, y = Weights(nn.state_space(2, 3, 5, 2)), np.zeros(3), []

    def affine(target, u):
        return w("z", target) @ z + w("u", target) @ u + w.bias(target)

    for u in X2:
        h = np.tanh(affine("hidden", u))
        y.append(affine("y", u) + w("hidden", "y") @ h)
        z = affine("z", u) + w("hidden", "z") @ h
    w.check(X2, y)


def test_state_space_without_feedthrough_ignores_the_present_input():
    network = nn.state_space(1, 2, 4, feedthrough=False, n_readout=3)
    jacobians = nn.CanonicalForm(network, network.initial_weights()).jacobians([0.3, -0.2], [0.5])
    assert jacobians.B.all()
    assert not jacobians.D.any()
