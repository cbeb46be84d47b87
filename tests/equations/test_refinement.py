"""Graded equations must keep their digits by every method, though their residuals hide the loss."""

import mpmath
import numpy as np
import pytest

import neurodyn as nd
from neurodyn.equations import Operator
from neurodyn.equations._conditioning import precise_residual
from tests.equations.oracles import draw, error, kronecker, stable


def graded(rng, n, kind, decades):
    scales = rng.permutation(np.logspace(0, decades, n))
    M = stable(rng, n)
    return (M + M.T) * np.sqrt(np.outer(scales, scales)) if kind == "symmetric" else M * scales


@pytest.mark.parametrize("shape", [(6, 6), (14, 12), (50, 4), (3, 50)])
@pytest.mark.parametrize("kind", ["columns", "symmetric"])
@pytest.mark.parametrize("decades", [7, 10, 13])
@pytest.mark.parametrize("method", ["auto", "schur"])
def test_graded_equations_keep_their_digits(rng, shape, kind, decades, method):
    (A, B), C = (graded(rng, n, kind, decades) for n in shape), draw(rng, *shape)
    X = nd.solve_sylvester(A, B, C, method=method)
    a, b, c, x = (mpmath.matrix(M.tolist()) for M in (A, B, C, X))
    with mpmath.workdps(40):
        residual = np.array((c - a * x - x * b).tolist(), float)
    K = kronecker(Operator.sylvester(A, B))
    rows = np.abs(K).max(axis=1)
    missing = np.linalg.solve(K / rows[:, None], residual.ravel() / rows).reshape(shape)
    assert error(X, X + missing) < 1e-10


@pytest.mark.parametrize("complex_", [False, True])
def test_the_precise_residual_survives_cancellation(rng, complex_):
    A, B, C, D, X = draw(rng, 5, 7, 7, complex_=complex_)
    operator = Operator.generalized(A, B, C, D)
    rhs = operator.apply(X)
    a, b, c, d, x, r = (mpmath.matrix(M.tolist()) for M in (A, B, C, D, X, rhs))
    with mpmath.workdps(60):
        exact = np.array((r - a * x * b - c * x * d).tolist(), complex)
    assert error(precise_residual(operator, X, rhs), exact) < 1e-10
