import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime
from scipy.signal import lfilter

import neurodyn as nd
from benchmarks.plants import unstable_under_feedback
from neurodyn.identification import train
from neurodyn.identification._data.records import Record
from neurodyn.identification._fitting.noise import Noise
from neurodyn.identification._fitting.objective import Objective
from neurodyn.identification._fitting.simulator import Fit, NetworkSimulator
from neurodyn.identification._fitting.train import METHODS, segment_hessian
from neurodyn.networks import elman, mlp, narx, simulate, state_space

FIRST_ORDER = narx(1, 0, input_delays=[1], output_delays=[1])


NOISES = [Noise((-0.99,), (-0.9,)), Noise((-1.2, 0.5), (0.3, 0.0))]
VARIANTS = {"plain": {}, "log": {"logarithmic": True}, "noise": {"noises": NOISES}}


@pytest.fixture(params=VARIANTS)
def objective(request):
    rng, network = np.random.default_rng(0), state_space(2, 3, 2, 2)
    segments = [Record(*rng.standard_normal((2, n, 2))) for n in (30, 17)]
    segments[0].y[3:9, 1] = np.nan
    fit = Fit(NetworkSimulator(network), network.initial_weights(), rng.standard_normal((2, 3)))
    settings = {"decay": 0.01, "start_decay": 0.02, "free": np.array([0, 2])}
    return Objective(fit, segments, **VARIANTS[request.param], **settings)


@pytest.mark.kernels
@pytest.mark.parametrize("objective", ["noise"], indirect=True)
def test_the_kernels_sum_the_products_of_the_jacobian(objective):
    point = objective.evaluate(objective.initial)
    direction = np.zeros(len(point.unknowns))
    system = objective.gauss_newton(point)
    n = len(system.parameters)
    direction[:n] = np.cos(np.arange(n))
    change = (objective.evaluate(point.unknowns + 1e-7 * direction).errors - point.errors) / 1e-7
    expected = np.sum(change**2) / np.sum(~objective.missing) + 0.01 * direction @ direction
    assert direction[:n] @ system.parameters @ direction[:n] == pytest.approx(expected, rel=1e-4)


def test_both_gradients_match_finite_differences(objective):
    point = objective.evaluate(objective.initial)
    expected = approx_fprime(objective.initial, lambda x: objective.evaluate(x).value, 1e-7)
    assert objective.gradient(point) == pytest.approx(expected, abs=1e-5)
    assert objective.gauss_newton(point).gradient == pytest.approx(expected, abs=1e-5)


def test_eliminating_the_starts_solves_the_whole_system(objective):
    system = objective.gauss_newton(objective.evaluate(objective.initial))
    step = system.solver(0.3)(system.gradient)
    coupling = np.concatenate(system.coupling)
    whole = np.block([[system.parameters, coupling.T], [coupling, block_diag(*system.starts)]])
    assert whole @ step + 0.3 * step == pytest.approx(system.gradient, abs=1e-12)


@pytest.mark.parametrize("hidden", [2, 30], ids=["narrow", "wide"])
@pytest.mark.parametrize("most_kept", [0, 10**6])
def test_the_gauss_newton_matrix_is_that_of_differenced_errors(hidden, most_kept, monkeypatch):
    monkeypatch.setattr("neurodyn.identification._fitting.objective._MOST_KEPT_ENTRIES", most_kept)
    rng, network = np.random.default_rng(0), state_space(2, 3, hidden, 2)
    segments = [Record(*rng.standard_normal((2, n, 2))) for n in (150, 17)]
    segments[0].y[3:9, 1] = np.nan
    fit = Fit(NetworkSimulator(network), network.initial_weights(), rng.standard_normal((2, 3)))
    objective = Objective(fit, segments, noises=NOISES)
    point, other = (objective.evaluate(k * objective.initial) for k in (1.0, 0.9))
    J = approx_fprime(point.unknowns, lambda x: objective.evaluate(x).errors.ravel(), 1e-7)
    system, count = objective.gauss_newton(point), np.sum(~objective.missing)
    coupling = np.concatenate(system.coupling)
    whole = np.block([[system.parameters, coupling.T], [coupling, block_diag(*system.starts)]])
    assert_allclose(count * whole, J.T @ J, atol=1e-3)
    assert_allclose(count * objective.gradient(point, other), other.errors.ravel() @ J, atol=1e-3)


@pytest.mark.parametrize("objective", ["plain"], indirect=True)
def test_the_hessian_matches_differences_of_the_gradient(objective):
    expected = approx_fprime(
        objective.initial, lambda x: objective.gradient(objective.evaluate(x)), 1e-7
    )
    of_segment = functools.partial(segment_hessian, state_space(2, 3, 2, 2))
    hessian = objective.hessian(objective.evaluate(objective.initial), of_segment)
    assert hessian == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_weight_decay_on_a_linear_network_is_ridge_regression(method):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((50, 3)), rng.standard_normal(50)
    design = np.column_stack([x, np.ones(50)])
    expected = np.linalg.solve(design.T @ design / 50 + 0.1 * np.eye(4), design.T @ y / 50)
    result = train(mlp(3, hidden=()), x, y, method=method, weight_decay=0.1, tolerance=0)
    assert result.weights == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_recurrent_network_and_its_starting_states_are_recovered(method):
    rng, network = np.random.default_rng(0), elman(1, 2)
    true = network.initial_weights(1)
    us = [rng.standard_normal(n) for n in (120, 70)]
    ys = [simulate(network, true, u, rng.uniform(-1, 1, 2)).outputs for u in us]
    nearby = true + 0.05 * rng.standard_normal(len(true))
    result = train(network, us, ys, weights=nearby, method=method, iterations=400)
    assert result.history[-1] < 1e-2 * result.history[0]
    assert simulate(network, result.weights, us[1], result.starts[1]).outputs == pytest.approx(
        ys[1], abs=1e-3
    )


@pytest.mark.parametrize("method", METHODS)
def test_trial_steps_that_blow_up_do_not_end_the_training(method):
    u = np.random.default_rng(0).standard_normal(2000)
    y = lfilter([0, 0.1], [1, -0.99], u)
    result = train(FIRST_ORDER, u, y, weights=[0.05, 0.9, 0.0], method=method, iterations=300)
    assert result.weights == pytest.approx([0.1, 0.99, 0.0], abs=1e-4)
    assert (np.diff(result.history) <= 0).all()


@pytest.mark.parametrize("method", METHODS)
def test_weights_that_the_data_leave_open_do_not_stall_the_training(method):
    x, y = np.random.default_rng(0).standard_normal((2, 50))
    inputs = np.column_stack([x, x, 0 * x])
    first = train(mlp(3, hidden=()), inputs, y, method=method, tolerance=0)
    again = train(first.network, inputs, y, weights=first.weights, method=method, tolerance=0)
    assert again.weights[:2].sum() == pytest.approx(np.polyfit(x, y, 1)[0], abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_history_has_an_entry_for_each_iteration(method):
    u = np.random.default_rng(0).standard_normal(100)
    assert len(train(elman(1, 2), u, np.tanh(u), method=method, iterations=3).history) == 4


def test_output_noise_biases_one_step_training_but_less_so_at_longer_horizons():
    rng = np.random.default_rng(0)
    u = rng.standard_normal(6000)
    y = lfilter([0, 0.5], [1, -0.9], u) + 0.5 * rng.standard_normal(6000)
    one, twenty, free = (train(FIRST_ORDER, u, y, horizon=k).weights[1] for k in (1, 20, None))
    assert one == pytest.approx(0.9 * 1.316 / (1.316 + 0.25), abs=0.02)
    assert free == pytest.approx(0.9, abs=0.005)
    assert one + 0.05 < twenty < free


def test_growing_horizons_find_a_lightly_damped_mode_sooner_than_a_whole_run():
    network, u = narx(1, 0, input_delays=[1], output_delays=[1, 2]), np.zeros(600)
    y = np.cos(0.9 * np.arange(600)) * 0.999 ** np.arange(600)
    wrong = [0.0, 2 * np.cos(0.4), -1.0, 0.0]
    assert train(network, u, y, weights=wrong, iterations=20).history[-1] > 0.01
    grown = train(network, u, y, weights=wrong, iterations=20, grow_horizon=True)
    assert grown.weights[1:3] == pytest.approx([2 * 0.999 * np.cos(0.9), -(0.999**2)])


def test_an_unstable_plant_trains_by_multiple_shooting_and_a_free_run_says_why_not():
    u, y = unstable_under_feedback(600, np.random.default_rng(0))
    network = state_space(1, 1, 0)
    result = train(network, u, y, horizon=12, grow_horizon=True)
    assert result.weights[network.index("z", "z")] == pytest.approx(1.1, abs=0.02)
    with pytest.raises(nd.DivergenceError, match="shorter horizon"):
        train(network, u, y, weights=result.weights)


def test_the_start_can_be_held_at_zero():
    u = np.random.default_rng(0).standard_normal(50)
    assert not train(FIRST_ORDER, u, u + 3, estimate_start=False).starts.any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"u": np.ones((20, 2))}, "2 and 1 channels"),
        ({"weights": [1.0]}, r"weights has shape \(1,\)"),
        ({"method": "adam"}, "method must be one of"),
        ({"horizon": 0}, "horizon must be at least 1"),
        ({"y": np.full(20, np.nan)}, "no measured samples"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        train(FIRST_ORDER, **{"u": np.ones(20), "y": np.ones(20), **changes})
