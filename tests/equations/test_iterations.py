"""The quick iterations must answer when the spectra are well apart, and decline otherwise."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from neurodyn.equations import Factorization, Operator
from neurodyn.equations._conditioning import DECLINED
from neurodyn.equations._dense.smith import solve_by_doubling, solve_by_series
from tests.equations.oracles import draw, error, rotated, stable

CASES = [
    (solve_by_doubling, (21, 13)),
    (solve_by_doubling, (12, 15)),
    (solve_by_series, (41, 3)),
    (solve_by_series, (4, 41)),
]


def assert_solves(iterate, operator, exact):
    out = np.empty_like(exact)
    assert iterate(operator, operator.apply(exact), out) == Factorization(operator).orientation
    assert error(out, exact) < 1e-13


@pytest.mark.parametrize(("iterate", "shape"), CASES)
@pytest.mark.parametrize("factor", [1.0, -1e30, 0.6 + 0.8j])
@pytest.mark.parametrize("offset", [0.0, 50.0])
def test_separated_spectra_are_solved_wherever_they_lie(rng, iterate, shape, factor, offset):
    A, B = (
        factor * (stable(rng, n) + s * offset * np.eye(n))
        for n, s in zip(shape, (1, -1), strict=True)
    )
    exact = draw(rng, *shape).astype(A.dtype)
    assert_solves(iterate, Operator.sylvester(A, B), exact)
    assert_solves(iterate, Operator.sylvester(A, B).negated(), exact)


@pytest.mark.parametrize("n", [12, 15])
@pytest.mark.parametrize("complex_", [False, True])
def test_stable_lyapunov_and_stein_equations_are_solved(rng, n, complex_):
    A, exact = stable(rng, n, complex_), draw(rng, n, n, complex_=complex_)
    for operator in (
        Operator.lyapunov(A),
        Operator.stein(0.95 * A / np.abs(np.linalg.eigvals(A)).max()),
    ):
        assert_solves(solve_by_doubling, operator, exact)
        assert_solves(solve_by_doubling, operator.negated(), exact)


@pytest.mark.parametrize(("iterate", "shape"), CASES)
@pytest.mark.parametrize("gap", [0.0, 1e-10, 0.3])
def test_one_stray_eigenvalue_makes_them_decline(rng, iterate, shape, gap):
    A, B = (
        rotated(rng, block_diag(value, stable(rng, n - 1)))
        for value, n in zip((1 + gap, -1), shape, strict=True)
    )
    operator, X = Operator.sylvester(A, B), draw(rng, *shape)
    for rhs in operator.apply(X), 0 * X:
        assert iterate(operator, rhs, np.empty(shape)) == DECLINED
