import pickle
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn import DivergenceError
from neurodyn import networks as nn
from neurodyn.networks import Input, Layer, Link, Network
from tests.networks.test_derivatives import central_differences

SINE = np.sin(np.arange(20))


def test_integer_input_is_not_truncated():
    network = nn.narx(1, 0, input_delays=[1], output_delays=[1])
    outputs = nn.simulate(network, [1, 0.5, 0], np.ones(6, int)).outputs
    assert_array_equal(outputs.ravel(), [0, 1, 1.5, 1.75, 1.875, 1.9375])


@pytest.mark.parametrize("n_samples", [12, 20])
def test_a_free_run_that_blows_up_raises_with_the_step(n_samples):
    network = Network(
        [Input("u", 1), Layer("square", 1, "square", bias=False), Layer("y", 1, "linear", False)],
        [Link("y", "square", 1, fixed=1.0), Link("square", "y"), Link("u", "y", 1)],
    )
    start = nn.simulate(network, [0.5, 1.0], np.ones(5)).outputs
    assert_array_equal(start.ravel(), [0, 1, 1.5, 2.125, 3.2578125])
    u = np.ones(n_samples)
    for run in [
        lambda: nn.simulate(network, [0.5, 1.0], u),
        lambda: nn.Sensitivities(network, [0.5, 1.0]).run(u),
        lambda: nn.Loss(network, u, u).gradient([0.5, 1.0]),
    ]:
        with pytest.raises(DivergenceError, match="sample 10") as caught:
            run()
        assert caught.value.step == 10


def test_divergence_behind_a_bounded_activation_is_noticed():
    with pytest.raises(DivergenceError):
        nn.simulate(nn.activation_feedback_neuron(1, 1), [1.0, 2.0], np.ones(100))


def test_exploding_derivatives_of_a_bounded_run_are_noticed():
    network, weights, rest = nn.output_feedback_neuron(1, 1, bias=True), [1, 3, 0], np.zeros(1000)
    with pytest.raises(DivergenceError, match=r"Jacobian diverged at sample 64[0-9]"):
        nn.Sensitivities(network, weights).run(rest)
    with pytest.raises(DivergenceError, match="gradient diverged"):
        nn.Loss(network, rest, rest + 1).gradient(weights)


def test_a_block_that_diverges_leaves_the_sensitivities_as_they_were():
    run = nn.Sensitivities(nn.activation_feedback_neuron(1, 2), [1.0, 2.0, 0.1], wrt="both")
    run.run(SINE[:5])
    state, jacobian = run.state, run.state_jacobian
    with pytest.raises(DivergenceError):
        run.run(np.ones(100))
    assert_array_equal(run.state, state)
    assert_array_equal(run.state_jacobian, jacobian)


def test_a_run_in_chunks_of_any_length_equals_the_whole():
    network = nn.elman(1, 2)
    weights, state, pieces = np.full(network.n_weights, 0.5), None, []
    for chunk in np.split(SINE, [10, 10, 11]):
        outputs, state, *_ = nn.simulate(network, weights, chunk, state)
        pieces.append(outputs)
    assert_array_equal(np.vstack(pieces), nn.simulate(network, weights, SINE).outputs)
    assert pieces[2].item() == pytest.approx(0.5 + np.tanh(0.5 * SINE[10] + pieces[0][-1, 0]))


def test_outputs_do_not_depend_on_later_inputs():
    network, weights = nn.mlp(1, 2), np.full(7, 0.5)
    longer = nn.simulate(network, weights, [1.0, 2.0, 100.0]).outputs
    assert_array_equal(longer[:2], nn.simulate(network, weights, [1.0, 2.0]).outputs)


def test_jacobian_of_a_deep_recurrent_network_matches_central_differences():
    network = Network(
        [Input("u", 1), Layer("a", 2), Layer("b", 2), Layer("y", 1, "linear")],
        [
            *(Link("u", "a", [0, 1]), Link("a", "a", 1), Link("y", "a", 1)),
            *(Link("a", "b"), Link("b", "b", 1), Link("b", "y")),
        ],
    )
    weights = network.initial_weights()
    expected = central_differences(lambda w: nn.simulate(network, w, SINE).outputs, weights, 1e-6)
    assert_allclose(nn.Sensitivities(network, weights).run(SINE)[1], expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("activation", "exact"),
    [("tanh", mpmath.tanh), ("logistic", lambda x: 1 / (1 + mpmath.exp(-x)))],
)
def test_activations_are_accurate_to_rounding(activation, exact):
    sizes = np.r_[0, np.geomspace(1e-300, 1, 100), np.linspace(0.001, 40, 1000), 699]
    x = np.r_[sizes, -sizes, 1e5, 1e100]
    network = nn.mlp(1, [], output_activation=activation)
    with mpmath.workdps(40):
        expected = [float(exact(mpmath.mpf(each))) for each in x]
    assert_allclose(nn.simulate(network, [1, 0], x).outputs.ravel(), expected, rtol=1e-15)


def test_recorded_layers_and_states_are_those_of_the_run():
    network = nn.elman(1, 3)
    run = nn.simulate(network, network.initial_weights(), SINE, record=True)
    assert_array_equal(run.states[1:], run.layers["hidden"][:-1])
    assert_array_equal(run.outputs, nn.simulate(network, network.initial_weights(), SINE).outputs)


def test_strided_narrow_and_read_only_arrays_give_the_same_result():
    network = nn.elman(2, 3)
    weights, u = network.initial_weights(), np.arange(40, dtype=np.float32).reshape(2, 20) / 8
    weights.flags.writeable = False
    expected = nn.simulate(network, weights, u.T.tolist()).outputs
    assert_array_equal(nn.simulate(network, np.repeat(weights, 2)[::2], u.T).outputs, expected)


def test_threads_and_copies_can_share_a_network():
    network = nn.state_space(1, 4, 6)
    u = np.random.default_rng(0).normal(size=3000)

    def jacobian(network):
        return nn.Sensitivities(network, network.initial_weights()).run(u)[1]

    with ThreadPoolExecutor(4) as pool:
        first, *rest = pool.map(jacobian, [network] * 3 + [pickle.loads(pickle.dumps(network))])
    for other in rest:
        assert_array_equal(other, first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": [1.0]}, r"weights has shape \(1,\).*vector of 29"),
        ({"weights": np.full(29, np.nan)}, r"weights\[0\] is nan"),
        ({"u": np.ones((5, 2))}, r"u has shape \(5, 2\)"),
        ({"u": [0, 1, np.inf]}, r"u\[2\] is inf"),
        ({"start": [0.0]}, "start has shape"),
        ({"measured": [0.0]}, r"measured has shape \(1,\).*\(20,\)"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.simulate(nn.elman(1, 4), **{"weights": np.zeros(29), "u": SINE, **arguments})


def test_a_buffer_for_the_jacobian_is_checked_and_filled():
    run, buffer = nn.Sensitivities(nn.elman(1, 4), np.ones(29)), np.zeros((32, 1, 29))
    for bad in [buffer[:5], buffer[:, :, :9], buffer.astype(np.float32), np.asfortranarray(buffer)]:
        with pytest.raises(ValueError, match="out must be"):
            run.run(SINE, out=bad)
    assert_array_equal(run.run(SINE, out=buffer)[1], buffer[:20])
    assert buffer[:20].any()


def test_each_segment_of_a_record_runs_from_its_own_start(case):
    network, starts = case.network, np.outer([1, 0, -1], case.start)
    found = nn.SegmentedRun(network, case.u, case.y, [0, 5, 5, 14]).outputs(case.weights, starts)
    for span, start in [(slice(5), starts[0]), (slice(5, 14), starts[2])]:
        alone = nn.simulate(network, case.weights, case.u[span], start, case.y[span])
        np.testing.assert_array_equal(found[span], alone.outputs)


def test_a_segmented_run_reports_divergence_and_refuses_what_does_not_fit():
    network, ones = nn.narx(1, 0, input_delays=[0], output_delays=[1]), np.ones((100, 1))
    run = nn.SegmentedRun(network, ones, ones, [0, 2, 100])
    assert run.outputs(np.array([1.0, 2.0, 0.0]), np.zeros((2, 1))) is None
    with pytest.raises(ValueError, match="must have the shapes"):
        run.outputs(np.zeros(3), np.zeros((3, 1)))
    with pytest.raises(ValueError, match="bounds must rise from 0 to 100"):
        nn.SegmentedRun(network, ones, ones, [0, 101])
