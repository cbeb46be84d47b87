import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import neurodyn as nd
from neurodyn import networks as nn
from neurodyn.forecasting.series import mackey_glass
from neurodyn.networks._online_model import LARGEST_RADIUS, find_filters, stabilize
from neurodyn.online.rules import RLS, Gradient, Kalman

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=4000)
PLANT = lfilter([1.0], [1.0, -0.6], np.tanh(X) + 0.3 * np.r_[0, X[:-1]])


def williams_zipser(W, x, y, step_size, *, reuse=1, posterior=False, forced=False):
    """Learn by the textbook's RTRL, holding the past sensitivities within a sample."""
    n, predictions = len(W), []
    units, past = np.zeros(n), np.zeros((n, W.size))
    for sample, target in zip(x, y, strict=True):
        u = np.r_[sample, units, 1]

        def evaluate(W, u=u, past=past):
            new = np.tanh(W @ u)
            return new, (1 - new**2)[:, None] * (W[:, 1:-1] @ past + np.kron(np.eye(n), u))

        units, past = evaluate(W)
        predictions.append(units[0])
        for attempt in range(reuse):
            new, rows = evaluate(W)
            moved = W + step_size * (target - new[0]) * rows[0].reshape(W.shape)
            if attempt and abs(target - evaluate(moved)[0][0]) > abs(target - new[0]):
                break
            W = moved
        if posterior:
            units, past = evaluate(W)
        if forced:
            units[0], past[0] = target, 0.0
    return predictions, W.ravel()


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize(
    ("reuse", "feedback"), [(1, "prior"), (1, "posterior"), (4, "prior"), (4, "posterior")]
)
def test_online_rtrl_follows_the_textbook(reuse, feedback, forced):
    network, x, y = nn.williams_zipser(1, 3), X[:200], 0.3 * PLANT[:200]
    start, options = network.initial_weights(), {"reuse": reuse, "feedback": feedback}
    model = network.teacher_forced() if forced else network
    learner = nd.Learner(model, Gradient(0.1), weights=start, **options)
    predictions, weights = williams_zipser(
        start.reshape(3, 5),
        x,
        y,
        0.1,
        reuse=reuse,
        posterior=feedback == "posterior",
        forced=forced,
    )
    assert_allclose(learner.run(x, y), predictions, atol=1e-12)
    assert_allclose(learner.weights, weights, atol=1e-12)


def test_with_its_weights_held_a_learner_simulates_and_carries_exact_sensitivities(case):
    learner = nd.Learner(case.network, Gradient(1e-3), weights=case.weights)
    learner.adapting = False
    predictions = learner.run(case.u[:-1], case.y[:-1])
    outputs, jacobian = nn.Sensitivities(case.network, case.weights).run(case.u, case.y)
    assert_allclose(predictions, outputs[:-1], atol=1e-14)
    learner.adapting = True
    learner.run(case.u[-1:], case.y[-1:])
    step = (case.y[-1] - outputs[-1]) @ jacobian[-1]
    assert_allclose(learner.weights - case.weights, 1e-3 * step, atol=1e-14)


@pytest.mark.parametrize(
    "network",
    [
        nn.elman(1, 4),
        nn.jordan(1, 4, decay=0.0),
        nn.narx(1, 4, input_delays=[0, 1]),
        nn.narx(1, 4, input_delays=[0, 1], free_run=False),
        nn.williams_zipser(1, 4),
        nn.lrgf(1, 4),
        nn.lrgf(1, 4, feedback="output"),
        nn.nonlinear_iir(2, 1, activation="logistic"),
        nn.state_space(1, 2, 4),
    ],
)
def test_the_default_learner_needs_no_tuning_in_any_units(network):
    x, y = 300 + 40 * X, 1e-3 * PLANT - 5
    errors = (y - nd.Learner(network).run(x, y))[-1000:]
    assert np.std(errors) < 0.3 * np.std(y)


def relative_error(network, x, y):
    errors = (y - nd.Learner(network).run(x, y))[len(y) // 2 :]
    return np.sqrt(np.mean(errors**2)) / np.std(y[len(y) // 2 :])


@pytest.mark.parametrize("seed", range(5))
def test_the_default_learner_follows_a_pure_integrator(seed):
    x = np.random.default_rng(seed).normal(size=6000)
    assert relative_error(nn.elman(1, 4, seed=seed), x, np.cumsum(x)) < 0.3


@pytest.mark.parametrize(
    "network", [nn.elman(1, 4), nn.narx(1, 5), nn.state_space(1, 2, 5)], ids=["elman", "narx", "ss"]
)
def test_the_default_learner_fits_a_sharp_saturated_resonance_in_a_free_run(network):
    y = 1000 + 200 * np.tanh(lfilter([0, 0.1], [1, -1.87, 0.958], X))
    assert relative_error(network, 50 * X + 3, y) < 0.3


def smooth_record(seed):
    """On smooth data, small changes of the weights could steer an unstable network."""
    series = mackey_glass(5006)
    return series[:-6] + 0.002 * np.random.default_rng(seed).normal(size=5000), series[6:]


def test_the_default_learner_leaves_an_unstable_spell():
    errors = [relative_error(nn.state_space(1, 3, 4, seed=s), *smooth_record(s)) for s in range(8)]
    assert max(errors) < 1
    assert np.median(errors) < 0.2


def test_a_network_that_learnt_a_slow_plant_stays_near_it_when_held():
    def held_error(seed):
        x = np.random.default_rng(seed).normal(size=6000)
        y, learner = lfilter([1], [1, -0.99], x), nd.Learner(nn.williams_zipser(1, 4, seed=seed))
        learner.run(x[:5000], y[:5000])
        learner.adapting = False
        return np.sqrt(np.mean((y[5000:] - learner.run(x[5000:], y[5000:])) ** 2)) / y.std()

    assert np.median([held_error(seed) for seed in range(20)]) < 0.7


def test_the_corrected_state_is_that_of_the_new_weights_to_first_order(case):
    def gap(feedback):
        learner = nd.Learner(case.network, Gradient(1e-5), weights=case.weights, feedback=feedback)
        learner.run(case.u, case.y)
        rerun = nn.simulate(case.network, learner.weights, case.u, measured=case.y)
        return np.abs(learner.memory()["state"] - rerun.final_state).max(initial=0.0)

    assert gap("corrected") <= 0.01 * gap("prior")


def test_chaos_does_not_overflow_the_sensitivities():
    layers = [nn.Input("x", 1), nn.Layer("y", 1, "square")]
    network = nn.Network(layers, [nn.Link("x", "y"), nn.Link("y", "y", 1)])
    rule = Kalman(noise=1e100, process_noise=0.0)  # too sure of its weights to leave the chaos
    learner = nd.Learner(network, rule, weights=[0.0, 1.95, -1.0], scaling=None)
    assert learner.run(np.zeros(2000), np.zeros(2000)).max() <= 1 + 1e-9


def test_a_bounded_output_unit_follows_targets_that_outgrow_their_first_range():
    y = np.sin(0.2 * np.arange(4001)) + np.where(np.arange(4001) < 2000, 0, 3)
    errors = y[1:] - nd.Learner(nn.recurrent_perceptron(3, 1)).run(y[:-1], y[1:])
    assert np.abs(errors[-500:]).max() < 0.3


def test_fed_back_errors_identify_a_moving_average():
    series = lfilter([1.0, 0.7], [1.0, -0.5], X)
    learner = nd.Learner(nn.narma(1, 1, 0), Kalman(process_noise=0.0), scaling=None)
    learner.run(series[:-1], series[1:])
    assert_allclose(learner.weights, [0.5, 0.7, 0.0], atol=0.05)


def largest_pole_while_learning(learner, x, y, sign):
    radii = []
    for k in range(len(x)):
        learner.run(x[k : k + 1], y[k : k + 1])
        radii.append(np.abs(np.roots([1, *(sign * learner.weights[1:4])])).max())
    return max(radii)


@pytest.mark.parametrize("rule", [Gradient(0.5), RLS(), Kalman()])
def test_learning_never_leaves_an_iir_synapse_unstable(rule):
    learner = nd.Learner(nn.activation_feedback_neuron(1, 3), rule, scaling=None)
    integrated = np.tanh(0.1 * np.cumsum(X[:1000] + 0.05))
    radius = largest_pole_while_learning(learner, X[:1000], integrated, -1)
    assert 0.99 < radius <= LARGEST_RADIUS + 1e-9


def test_fed_back_errors_stay_invertible_on_an_overdifferenced_series():
    learner, series = nd.Learner(nn.narma(1, 3, 0), scaling=None), np.diff(X[:1500], 2)
    radius = largest_pole_while_learning(learner, series[:-1], series[1:], 1)
    assert 0.99 < radius <= LARGEST_RADIUS + 1e-9


@pytest.mark.parametrize(
    "network",
    [
        nn.state_space(1, 4, 2),
        nn.narx(1, 2, 2, output_delays=[1, 3]),
        nn.narma(1, 2, 2, n_channels=3),
    ],
)
def test_dense_linear_loops_are_changed_only_if_unstable(network):
    filters, random, outcomes = (
        find_filters(network.layout, network.links),
        np.random.default_rng(0),
        set(),
    )
    for scale in np.linspace(0.1, 1, 40):
        weights = random.normal(scale=scale, size=network.n_weights)
        before = nn.CanonicalForm(network, weights).stability().pole_radius
        stabilize(filters, weights)
        after = nn.CanonicalForm(network, weights).stability().pole_radius
        assert after == before if before < 0.999 else 0.4 / before < after < LARGEST_RADIUS
        outcomes.add(before < 1)
    assert outcomes == {True, False}


def test_only_unstable_filters_are_changed_and_their_angles_are_kept():
    network = nn.lrgf(1, 40, n_feedback=4)
    before = np.random.default_rng(1).normal(scale=0.5, size=network.n_weights)
    after = before.copy()
    stabilize(find_filters(network.layout, network.links), after)
    where = np.array([np.diag(network.index("synapses1", "synapses1", d)) for d in [1, 2, 3, 4]])
    assert_array_equal(np.delete(after, where), np.delete(before, where))
    n_stable = 0
    for unit in where.T:
        old, new = (np.sort_complex(np.roots([1, *-w[unit]])) for w in (before, after))
        assert_allclose(np.angle(new), np.angle(old), atol=1e-6)
        assert np.abs(new).max() < LARGEST_RADIUS
        if np.abs(old).max() < LARGEST_RADIUS:
            assert_array_equal(after[unit], before[unit])
            n_stable += 1
    assert 5 < n_stable < 35


@pytest.mark.parametrize(
    ("network", "weights"),
    [
        (nn.narx(1, 0, output_delays=[1]), [1, 1, 2, 0]),
        (nn.activation_feedback_neuron(1, 1), [1, 2]),
    ],
)
def test_a_run_that_blows_up_raises_and_changes_nothing(network, weights):
    learner = nd.Learner(network, Gradient(0.01), weights=weights)
    with pytest.raises(nd.DivergenceError) as caught:
        learner.run(np.ones(2000), np.full(2000, np.nan))
    assert 0 < caught.value.step < 400
    assert not learner.memory()["state"].any()


def test_a_saved_learner_resumes_exactly(tmp_path):
    learner = nd.Learner(nn.lrgf(1, 5, n_feedback=2))
    learner.run(X[:300], PLANT[:300])
    nd.save(learner, tmp_path / "learner.npz")
    resumed = nd.load(tmp_path / "learner.npz")
    assert_array_equal(resumed.run(X[300:], PLANT[300:]), learner.run(X[300:], PLANT[300:]))


def test_the_saved_sensitivities_are_the_entries_of_their_matrix_with_no_padding(case):
    learner = nd.Learner(case.network, Gradient(1e-3), weights=case.weights)
    learner.adapting = False
    learner.run(case.u, case.y)
    run = nn.Sensitivities(case.network, case.weights)
    run.run(case.u, case.y)
    kept, matrix = np.asarray(learner.memory()["sensitivities"]), run.state_jacobian
    assert_allclose(kept[kept != 0], matrix[matrix != 0], atol=1e-14)
    assert kept.size <= matrix.size
    assert_allclose(learner.memory()["state"], run.state, atol=1e-14)


def test_a_locally_recurrent_unit_keeps_sensitivities_to_its_own_weights_only():
    network = nn.lrgf(1, 50, n_taps=3, n_feedback=2, feedback="output")
    assert nd.Learner(network).memory()["sensitivities"].shape == (50 * 2 * (3 + 2 + 1),)
