"""One small network through every family of kernels, for runs without the JIT or wide vectors."""

import numpy as np
import pytest

import neurodyn as nd
from neurodyn import networks as nn
from tests.networks import test_derivatives as derivatives
from tests.networks.examples import NETWORKS, Case

pytestmark = pytest.mark.kernels


@pytest.fixture
def case():
    return Case(NETWORKS["tangled"], n_samples=11)


def test_first_derivatives(case):
    derivatives.test_rtrl_is_exact(case, "both")
    derivatives.test_pull_back_covers_the_inputs_and_the_final_state(case)
    derivatives.test_canonical_form_repeats_the_run_and_has_exact_jacobians(case)


def test_second_derivatives(case):
    loss = nn.Loss(case.network, case.u, case.y, case.importance)
    hessian = loss.hessian(case.weights, case.start, wrt="both")
    product = loss.hessian_product(case.weights, case.point, case.start)
    derivatives.close(product, hessian @ case.point)


@pytest.mark.parametrize("name", ["iir synapses", "linear state space"])
def test_learning_with_unstable_loops(name):
    case = Case(NETWORKS[name], n_samples=11)
    learner = nd.Learner(case.network, weights=20 * case.weights, scaling=None)
    assert nn.CanonicalForm(case.network, learner.weights).stability().pole_radius > 1
    assert np.isfinite(learner.run(case.u[:3], case.y[:3])).all()
    assert nn.CanonicalForm(case.network, learner.weights).stability().pole_radius < 1
