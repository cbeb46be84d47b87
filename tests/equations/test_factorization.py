import pickle

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from neurodyn.equations import (
    factor_generalized_sylvester,
    factor_lyapunov,
    factor_stein,
    factor_sylvester,
)
from tests.equations.oracles import EPS, draw, error, kronecker, stable

FACTORS = {
    "sylvester": lambda A, B, C, D: factor_sylvester(A, B),
    "lyapunov": lambda A, B, C, D: factor_lyapunov(B),
    "stein with mass": lambda A, B, C, D: factor_stein(B, E=D),
    "generalized": factor_generalized_sylvester,
}


@pytest.mark.parametrize("shape", [(4, 3), (90, 3), (10, 40), (30, 30)])
def test_one_factorisation_serves_real_and_complex_stacks(rng, shape):
    A, B = (stable(rng, n) for n in shape)
    exact = draw(rng, 2, *shape, complex_=True)
    C = A @ exact + exact @ B
    factors = factor_sylvester(A, B)
    A[...] = B[...] = 0
    assert error(factors.solve(C), exact) < 1e-13
    assert error(pickle.loads(pickle.dumps(factors)).solve(C[0].real), exact[0].real) < 1e-13
    assert factors.report(C[0]).residual < 1e-14


def test_factorisations_keep_the_signs_of_the_solvers():
    assert_allclose(factor_lyapunov([[-1, 2], [0, -3]]).solve(6 * np.eye(2)), [[4, 0.5], [0.5, 1]])
    assert_allclose(factor_stein(0.5j).solve([[3]]), 4)


def test_a_wrong_right_side_is_explained():
    factors = factor_sylvester(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match="must be 2x3"):
        factors.solve(np.ones((3, 2)))
    with pytest.raises(ValueError, match="must be finite"):
        factors.solve(np.full((2, 3), np.nan))
    with pytest.raises(ValueError, match="one matrix"):
        factor_lyapunov(np.ones((2, 1, 1)))


@pytest.mark.parametrize("kind", FACTORS)
@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("spread", [0, 2])
def test_estimates_agree_with_exact_values(rng, kind, complex_, spread):
    coefficients = []
    for n in (3, 4) * 2:
        units = np.logspace(0, spread, n)
        coefficients.append(draw(rng, n, n, complex_=complex_) * np.outer(units, 1 / units))
    factors = FACTORS[kind](*coefficients)
    rhs, K = draw(rng, *factors.operator.shape), kronecker(factors.operator)
    report = factors.report(rhs)
    with mpmath.workdps(40):
        exact = mpmath.lu_solve(mpmath.matrix(K.tolist()), rhs.ravel().tolist())
    exact = np.array(exact.tolist(), complex).reshape(rhs.shape)
    assert error(report.X, exact) <= report.error < 100 * EPS * np.linalg.cond(K)
    assert 0.999 < report.separation / np.linalg.svd(K, compute_uv=False)[-1] < 2
    rough = report.X * (1 + 1e-5 * draw(rng, *rhs.shape))
    report = factors.report(rhs, rough)
    assert error(rough, exact) <= 1.001 * report.error
    assert_allclose(
        report.residual, np.linalg.norm(K @ rough.ravel() - rhs.ravel()) / np.linalg.norm(rhs)
    )


@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("shape", [(101, 53), (49, 100)])
def test_pencils_larger_than_one_block_are_solved(rng, shape, complex_):
    A, B, C, D = (draw(rng, n, n, complex_=complex_) for n in shape * 2)
    C[0], exact = 0, draw(rng, *shape)
    X = factor_generalized_sylvester(A, B, C, D).solve(A @ exact @ B + C @ exact @ D)
    assert error(X, exact) < 1e-9
