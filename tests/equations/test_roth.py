import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import neurodyn as nd
from neurodyn.equations import Operator, roth
from tests.equations.oracles import draw, error, kronecker, rotated, stable

A, B = np.array([[1, 1], [0, 2]]), -np.array([[2, 0], [1, 3]])


def test_a_consistent_equation_has_a_smallest_solution_and_a_certificate():
    C = np.array([[0, 0], [-4, -4]])
    found = roth(A, B, C)
    assert found.consistent
    assert_allclose(found.X, [[-1, 2], [1, 4]], rtol=1e-13)
    assert_allclose(np.abs(found.null_space), [[[0.5**0.5, 0], [0.5**0.5, 0]]], atol=1e-14)
    R = found.certificate
    assert_allclose(R @ np.block([[A, C], [0 * C, -B]]), block_diag(A, -B) @ R, atol=1e-13)
    assert_allclose(nd.solve_sylvester(A, B, C, method="roth"), found.X)


def test_an_inconsistent_equation_is_told_apart():
    C = [[0, 0], [-3, -4]]
    found = roth(A, B, C)
    assert not found.consistent
    assert found.certificate is None
    assert_allclose(found.residual, 0.5**0.5)
    with pytest.raises(nd.SingularEquationError, match="no solution"):
        nd.solve_sylvester(A, B, C, method="roth")


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize(("shared", "nullity"), [(np.eye(1), 1), (np.eye(2), 4), (np.tri(3), 3)])
def test_solution_sets_match_the_pseudo_inverse(rng, complex_, shared, nullity):
    A = rotated(rng, block_diag(0.3 * shared, stable(rng, 3, complex_)))
    B = rotated(rng, block_diag(-0.3 * shared, stable(rng, 2, complex_)))
    X = draw(rng, len(A), len(B), complex_=complex_)
    inverse = np.linalg.pinv(kronecker(Operator.sylvester(A, B)), rtol=1e-10)
    for C, consistent in (A @ X + X @ B, True), (A @ X + X @ B + 1e-7, False), (X, False):
        found = roth(A, B, C)
        assert found.consistent == consistent
        assert error(found.X.ravel(), inverse @ C.ravel()) < 1e-11
        assert len(found.null_space) == nullity
        assert np.abs(A @ found.null_space + found.null_space @ B).max() < 1e-13


def test_a_slow_mode_is_not_mistaken_for_a_null_one():
    found = roth(np.diag([0, -1e-9, -1e9]), 0, [[0], [1], [1]])
    assert found.consistent
    assert_allclose(found.X[:, 0], [0, -1e9, -1e-9], rtol=1e-13)


def test_a_regular_equation_has_no_null_space():
    assert roth(A, A, np.eye(2)).null_space.shape == (0, 2, 2)


def test_a_singular_lyapunov_equation_can_be_consistent():
    X = nd.solve_lyapunov([[0, 1], [-1, 0]], np.diag([1, -1]), method="roth")
    assert_allclose(X, [[0, -0.5], [-0.5, 0]], atol=1e-15)


def test_a_size_past_the_limit_is_refused_by_name():
    with pytest.raises(ValueError, match="limited to 2500 unknowns"):
        nd.solve_sylvester(np.eye(51), np.eye(50), np.ones((51, 50)), method="roth")


@pytest.mark.parametrize("complex_", [False, True])
def test_the_commutant_of_a_generic_matrix_has_its_order(rng, complex_):
    A, X = draw(rng, 2, 18, 18, complex_=complex_)
    found = roth(A, -A, A @ X - X @ A)
    N = found.null_space.reshape(18, -1)
    assert found.consistent
    assert error(N @ N.conj().T, np.eye(18)) < 1e-13
    assert error(found.X.ravel(), X.ravel() - N.T @ (N.conj() @ X.ravel())) < 1e-11
