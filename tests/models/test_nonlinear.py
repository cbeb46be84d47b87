import numpy as np
import pytest
from numpy.testing import assert_allclose

import neurodyn as nd
from neurodyn.forecasting.scores import rmse
from neurodyn.forecasting.series import lagged, mackey_glass, rational_map
from neurodyn.models import RBF, DoubleWaveletNeuron, Neuron, WaveletNeuron
from neurodyn.online import Scaling

XS = np.random.default_rng(0).uniform(-1, 1, (10_500, 5))


def hat(t):
    return (1 - t**2) * np.exp(-(t**2) / 2)


def wavelets(xs, sizes, widths):
    grids = [(xs[..., None] - np.linspace(-1, 1, n)) * (n - 1) / (2 * widths) for n in sizes]
    return hat(np.concatenate(grids, axis=-1)).reshape(len(xs), -1)


def held_out_error(model, xs, ys, rule=None):
    learner = nd.Learner(model, rule)
    learner.run(xs[:10_000], ys[:10_000])
    return rmse(ys[10_000:], learner.predict(xs[10_000:]))


@pytest.mark.parametrize(
    ("layout", "sizes", "widths"),
    [("grid", [2], 2), ("grid", [300], 2), ("multiscale", [2, 3, 5, 10], 1)],
)
def test_wavelets_are_mexican_hats_on_their_grids(layout, sizes, widths):
    weights = np.random.default_rng(1).standard_normal(5 * sum(sizes))
    model = WaveletNeuron(5, sum(sizes), layout=layout)
    learner, xs = nd.Learner(model, weights=weights, scaling=Scaling()), 1.2 * XS[:50]
    assert_allclose(
        learner.predict(xs), wavelets(xs.clip(-1, 1), sizes, widths) @ weights, 0, 1e-11
    )


def test_with_no_outer_weights_the_double_neuron_is_a_wavelet_neuron():
    weights = np.random.default_rng(1).standard_normal(100)
    double = nd.Learner(DoubleWaveletNeuron(5), weights=np.r_[weights, [0] * 5], scaling=Scaling())
    assert_allclose(double.predict(XS[:50]), wavelets(XS[:50], [20], 2) @ weights, atol=1e-12)


def test_the_published_rule_has_a_normaliser_for_each_synapse():
    model, ys = DoubleWaveletNeuron(5, bypass=False), np.sin(XS[:200].sum(axis=1))
    w, v = np.zeros((5, 20)), model.initial_weights()[100:]
    inner_power, outer_power = np.ones((5, 1)), 1.0
    for features, y in zip(wavelets(XS[:200], [20], 2).reshape(-1, 5, 20), ys, strict=True):
        t = np.sum(w * features) - np.linspace(-1, 1, 5)
        error, slope = y - v @ hat(t), v @ (t * (t**2 - 3) * np.exp(-(t**2) / 2))
        inner_power = 0.95 * inner_power + np.sum(features**2, axis=1, keepdims=True)
        outer_power = 0.95 * outer_power + hat(t) @ hat(t)
        w, v = w + error * slope * features / inner_power, v + error * hat(t) / outer_power
    learner = nd.Learner(model, nd.rules.PerSynapse(0.95), scaling=Scaling())
    learner.run(XS[:200], ys)
    assert_allclose(learner.weights, np.r_[w.ravel(), v], atol=1e-7)
    with pytest.raises(TypeError, match="DoubleWaveletNeuron"):
        nd.Learner(Neuron(2), nd.rules.PerSynapse())


def test_105_weights_beat_the_published_error_on_the_map():
    model = DoubleWaveletNeuron(5)
    assert len(model.initial_weights()) == 105
    assert held_out_error(model, *lagged(rational_map(10_505), 5)) < 0.0078


def test_the_outer_stage_pays_on_a_function_of_a_sum():
    ys = np.tanh(2 * (np.sin(2 * XS[:, 0]) + XS[:, 1] ** 2 - 0.5 * XS[:, 2] - 0.3))
    single, double = (
        held_out_error(kind(5), XS, ys) for kind in (WaveletNeuron, DoubleWaveletNeuron)
    )
    assert double < 0.07 < 0.2 < single


@pytest.mark.parametrize("curve", [np.square, np.cos, lambda u: -((u - 1) ** 2)])
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_the_outer_stage_learns_a_curve_that_bends_back(curve, noise):
    rng = np.random.default_rng(2)
    xs = rng.uniform(-2, 2, (3500, 2))
    ys, learner = curve(xs[:, 0] + np.sin(xs[:, 1])), nd.Learner(DoubleWaveletNeuron(2))
    learner.run(xs[:3000], ys[:3000] + noise * rng.standard_normal(3000))
    assert rmse(ys[3000:], learner.predict(xs[3000:])) < 0.02 + noise / 4


def test_an_rbf_network_places_its_centres_on_the_data():
    xs, ys = lagged(mackey_glass(10_524), [0, 6, 12, 18], horizon=6)
    assert held_out_error(RBF(4, 100), 1e3 + xs, ys) < 0.01


def test_given_centres_are_in_the_units_of_the_inputs():
    x, centres = 500 + 100 * XS[:2000, 0], np.array([450.0, 520.0])
    y = np.exp(-((x[:, None] - centres) ** 2) / (2 * 30**2)) @ [2e6, -1e6] + 5e6
    learner = nd.Learner(RBF(1, centres=centres, width=30))
    assert_allclose(learner.run(x, y)[-100:], y[-100:], rtol=1e-6)


@pytest.mark.parametrize("activation", ["tanh", "logistic"])
def test_a_neuron_recovers_the_weights_of_its_like(activation):
    total = XS[:3000, :2] @ [1.0, -2.0] + 0.5
    ys = np.tanh(total) if activation == "tanh" else 1 / (1 + np.exp(-total))
    learner = nd.Learner(Neuron(2, activation=activation))
    learner.run(XS[:3000, :2], ys)
    assert_allclose(learner.weights, [1.0, -2.0, 0.5], atol=1e-3)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nd.models.FIR(0), "n_taps"),
        (lambda: nd.models.FIR(2.5), "n_taps"),
        (lambda: nd.models.Linear(2, bias="no"), "bias"),
        (lambda: Neuron(2, activation="relu"), "activation"),
        (lambda: WaveletNeuron(2, 8, layout="multiscale"), "n_wavelets"),
        (lambda: RBF(2, centres=np.ones((4, 3))), "centres"),
        (lambda: nd.Learner(nd.models.FIR(10**12)), "memory"),
    ],
)
def test_impossible_models_are_refused_by_name(make, name):
    with pytest.raises((ValueError, TypeError), match=name):
        make()
