import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn import networks as nn


def close(actual, desired, tolerance=1e-12):
    assert_allclose(actual, desired, rtol=0, atol=tolerance * np.abs(desired).max(initial=1.0))


def central_differences(function, point, step):
    moves = step * np.eye(len(point))
    slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
    return np.stack(slopes, axis=-1)


def test_simulation_follows_the_description(case):
    run = nn.simulate(case.network, case.weights, case.u, case.start, case.y)
    outputs, state = case.interpret(case.point[None])
    close(run.outputs, outputs[0])
    close(run.final_state, state[0])


@pytest.mark.parametrize("wrt", ["weights", "start", "both"])
def test_rtrl_is_exact(case, wrt):
    n = case.network.n_weights
    columns = {"weights": slice(n), "start": slice(n, None), "both": slice(None)}[wrt]
    run = nn.Sensitivities(case.network, case.weights, case.start, wrt=wrt)
    _, jacobian = run.run(case.u, case.y)
    of_outputs, of_state = case.complex_step()
    close(jacobian, of_outputs[..., columns])
    close(run.state_jacobian, of_state[:, columns])


def test_rtrl_in_blocks_and_after_a_restart_is_the_same(case):
    run = nn.Sensitivities(case.network, 0.5 * case.weights, wrt="both")
    run.run(case.u[:5], case.y[:5])
    run.restart(case.weights, case.start)
    blocks = [run.run(case.u[a:b], case.y[a:b]) for a, b in [(0, 1), (1, 1), (1, 8), (8, None)]]
    whole = nn.Sensitivities(case.network, case.weights, case.start, wrt="both")
    for pieces, expected in zip(zip(*blocks, strict=True), whole.run(case.u, case.y), strict=True):
        assert_array_equal(np.concatenate(pieces), expected)
    assert_array_equal(run.state, whole.state)


def test_bptt_rtrl_and_finite_differences_agree(case):
    loss, n = nn.Loss(case.network, case.u, case.y, case.importance), case.network.n_weights
    gradient = loss.gradient(case.weights, case.start)
    by_bptt = np.concatenate([gradient.weights, gradient.start])
    run = nn.Sensitivities(case.network, case.weights, case.start, wrt="both")
    outputs, jacobian = run.run(case.u, case.y)
    errors = np.nan_to_num(case.y - outputs)
    assert gradient.value == pytest.approx(0.5 * np.sum(case.importance * errors**2))
    close(by_bptt, -np.einsum("ko,kop->p", case.importance * errors, jacobian))
    close(by_bptt, central_differences(lambda p: loss.value(p[:n], p[n:]), case.point, 1e-6), 1e-7)


def test_pull_back_covers_the_inputs_and_the_final_state(case):
    final = np.linspace(-1, 1, case.network.n_states)
    found = nn.pull_back(
        case.network, case.weights, case.u, case.importance, final, case.start, case.y
    )
    of_outputs, of_state = case.complex_step()
    expected = np.einsum("ko,kop->p", case.importance, of_outputs) + final @ of_state
    close(np.concatenate([found.weights, found.start]), expected)
    moved = case.u + 1e-30j * np.eye(case.u.size).reshape(-1, *case.u.shape)
    outputs, state = case.interpret(np.tile(case.point + 0j, (len(moved), 1)), moved)
    of_inputs = np.einsum("ko,pko->p", case.importance, outputs.imag) + state.imag @ final
    close(found.inputs.ravel(), of_inputs * 1e30)


def test_hessian_and_its_products_agree_with_differences_of_the_gradient(case):
    loss, n = nn.Loss(case.network, case.u, case.y, case.importance), case.network.n_weights
    hessian = loss.hessian(case.weights, case.start, wrt="both")
    products = [loss.hessian_product(case.weights, v, case.start) for v in np.eye(len(hessian))]
    close(hessian, np.array(products))

    def gradient(point):
        return np.concatenate(loss.gradient(point[:n], point[n:])[1:3])

    close(hessian, central_differences(gradient, case.point, 1e-6), 1e-7)
    close(loss.hessian(case.weights, case.start), hessian[:n, :n])
    close(loss.hessian(case.weights, case.start, wrt="start"), hessian[n:, n:])
    close(
        loss.hessian_product(case.weights, case.weights, case.start), hessian[:n, :n] @ case.weights
    )


def test_canonical_form_repeats_the_run_and_has_exact_jacobians(case):
    run = nn.simulate(case.network, case.weights, case.u, case.start, case.y, record=True)
    form, n = nn.CanonicalForm(case.network, case.weights), case.network.n_states
    close(form.output(run.states, case.u), run.outputs)
    close(form.next_state(run.states, case.u, case.y), np.vstack([run.states[1:], run.final_state]))
    for measured in [None, case.y[0]]:

        def step(point, measured=measured):
            z, u = point[:n], point[n:]
            return np.concatenate([form.next_state(z, u, measured), form.output(z, u)])

        A, B, C, D = form.jacobians(case.start, case.u[0], measured)
        expected = central_differences(step, np.concatenate([case.start, case.u[0]]), 1e-6)
        close(np.block([[A, B], [C, D]]), expected, 1e-8)


def test_jacobians_at_many_points_are_those_at_each(case):
    network, random = case.network, np.random.default_rng(0)
    z, u, y = (
        random.normal(size=(43, size))
        for size in (network.n_states, network.n_inputs, network.n_outputs)
    )
    y[::3] = np.nan
    form = nn.CanonicalForm(network, case.weights)
    singly = zip(*map(form.jacobians, z, u, y), strict=True)
    for found, expected in zip(form.jacobians(z, u, y), singly, strict=True):
        close(found, np.array(expected))
    close(form.next_state(z, u, y), np.array(list(map(form.next_state, z, u, y))))


def test_a_copy_of_a_run_goes_on_alike_and_alone(case):
    run = nn.Sensitivities(case.network, case.weights, case.start)
    run.run(case.u[:5], case.y[:5])
    twin = pickle.loads(pickle.dumps(run))
    assert_array_equal(twin.run(case.u[5:], case.y[5:])[1], run.run(case.u[5:], case.y[5:])[1])
