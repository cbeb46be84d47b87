import numpy as np
import pytest

from neurodyn import networks as nn
from neurodyn.networks import Input, Layer, Link, Network
from tests.networks.examples import NETWORKS, Case


def stability(network, weights, **options):
    return nn.CanonicalForm(network, weights).stability(**options)


@pytest.mark.parametrize(("activation", "slope"), [("tanh", 1.0), ("logistic", 0.25)])
def test_output_feedback_gain_is_slope_times_the_sum_of_sizes(activation, slope):
    found = stability(nn.output_feedback_neuron(1, 3, activation=activation), [9, 1, -0.5, 0.5])
    assert found.loop_gain == pytest.approx(2 * slope)
    assert found.verdict == ("stable" if slope < 0.5 else "unproven")


def test_a_rotation_is_judged_by_its_spectral_norm():
    network = nn.elman(1, 2)
    weights = network.initial_weights()
    weights[network.index("hidden", "hidden")] = [[0.6, -0.6], [0.6, 0.6]]
    assert stability(network, weights) == ("stable", 0.0, pytest.approx(0.6 * np.sqrt(2)))


@pytest.mark.parametrize(("radius", "verdict"), [(0.99, "stable"), (1.01, "unstable")])
def test_activation_feedback_is_judged_by_its_poles(radius, verdict):
    found = stability(nn.activation_feedback_neuron(1, 2), [1.0, 1.8 * radius, -(radius**2)])
    assert (found.verdict, found.pole_radius) == (verdict, pytest.approx(radius))


def test_fed_back_errors_must_be_invertible_unless_the_run_is_free():
    weights = [0.5, 1.5, 0.0]
    assert stability(nn.narma(1, 1, 0), weights)[:2] == ("unstable", 1.5)
    assert stability(nn.narma(1, 1, 0), weights, free_run=True).verdict == "stable"


@pytest.mark.parametrize(("source", "verdict"), [("x", "stable"), ("y", "unproven")])
def test_an_unbounded_slope_matters_only_inside_a_loop(source, verdict):
    layers = [Input("x", 1), Layer("s", 1, "square", bias=False), Layer("y", 1, bias=False)]
    network = Network(layers, [Link(source, "s", 1), Link("s", "y"), Link("y", "y", 1)])
    assert stability(network, [0.1, 0.1, 0.1]).verdict == verdict


@pytest.mark.parametrize("name", [name for name in NETWORKS if name != "tangled"])
def test_a_stable_verdict_means_that_runs_converge(name):
    case = Case(NETWORKS[name])
    u = np.random.default_rng(0).normal(size=(20_000, case.network.n_inputs))
    weights = 3 * case.weights
    while stability(case.network, weights, free_run=True).verdict != "stable":
        weights = 0.8 * weights
    ends = [nn.simulate(case.network, weights, u, z).final_state for z in [None, 9 * case.start]]
    np.testing.assert_allclose(*ends, atol=1e-6)
