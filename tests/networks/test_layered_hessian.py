from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neurodyn import networks as nn
from tests.networks.test_derivatives import close

SIZES = [3, 5, 2, 4, 3]
NETWORK = nn.mlp(SIZES[0], SIZES[1:-1], SIZES[-1], output_activation="tanh")
OMEGA = np.array([[0.5, 2.0, 1.3]])


def backpropagate(weights, x, y):
    """Return the gradient by the weights and by the inputs, in any number type."""
    matrices, values = [], [x]
    for n_in, n_out in pairwise(SIZES):
        matrix, weights = np.split(weights, [n_out * (n_in + 1)])
        matrices.append(matrix.reshape(n_out, n_in + 1))
        values.append(np.tanh(values[-1] @ matrices[-1][:, :-1].T + matrices[-1][:, -1]))
    adjoint, gradients = OMEGA * (values[-1] - y), []
    for matrix in reversed(matrices):
        delta = adjoint * (1 - values.pop() ** 2)
        gradients.insert(0, (delta.T @ np.column_stack([values[-1], np.ones(len(x))])).ravel())
        adjoint = delta @ matrix[:, :-1]
    return np.concatenate(gradients), adjoint


@pytest.fixture
def problem():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 300, 3))
    return random.normal(scale=0.7, size=NETWORK.n_weights), x, y


def test_all_blocks_match_the_complex_step_on_a_deep_uneven_weighted_network(problem):
    weights, x, y = problem
    loss = nn.Loss(NETWORK, x, y, OMEGA)
    moved = [backpropagate(weights + 1e-30j * e, x, y) for e in np.eye(len(weights))]
    hessian = loss.hessian(weights)
    close(hessian, np.array([of_weights.imag for of_weights, _ in moved]) * 1e30, 1e-13)
    assert_array_equal(hessian, hessian.T)
    assert np.linalg.eigvalsh(hessian)[0] < 0
    inputs, mixed = loss.input_hessian(weights)
    close(mixed, np.stack([of_inputs.imag for _, of_inputs in moved], axis=1) * 1e30, 1e-13)
    columns = [backpropagate(weights, x + 1e-30j * e, y)[1].imag for e in np.eye(3)]
    close(inputs, np.stack(columns, axis=2) * 1e30, 1e-13)


def test_hessian_is_gauss_newton_where_the_errors_vanish(problem):
    weights, x, _ = problem
    outputs, J = nn.Sensitivities(NETWORK, weights).run(x)
    expected = np.einsum("o,kop,koq->pq", OMEGA[0], J, J)
    assert_allclose(nn.Loss(NETWORK, x, outputs, OMEGA).hessian(weights), expected, atol=1e-10)


def test_input_hessian_refuses_a_recurrent_network():
    network = nn.elman(1, 2)
    with pytest.raises(ValueError, match="layered network"):
        nn.Loss(network, [1.0], [1.0]).input_hessian(network.initial_weights())


def test_hessian_of_a_long_record_is_the_sum_of_those_of_its_parts(problem):
    weights, x, y = problem
    whole = nn.Loss(NETWORK, np.tile(x, (11, 1)), np.tile(y, (11, 1))).hessian(weights)
    close(whole, 11 * nn.Loss(NETWORK, x, y).hessian(weights))
