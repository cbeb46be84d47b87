"""A solution that float64 can hold is found, however near the ends of its range the data lie."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn import equations
from tests.equations.oracles import draw, error, stable

each_method = pytest.mark.parametrize("method", ["auto", "schur", "sign", "roth"])


def scaled(M, exponent):
    half = exponent // 2
    return M * 2.0**half * 2.0 ** (exponent - half)


def grid(rng, *shape, complex_=False):
    """Return entries up to 1 with so few bits that they stay exact among the subnormal numbers."""
    M = draw(rng, *shape, complex_=complex_)
    return np.round(64 * M / np.abs(M).max()) / 64


def stable_grid(rng, n, complex_=False):
    return np.round(1024 * stable(rng, n, complex_) / 3.5) / 1024


@each_method
@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (14, 12), (160, 4)])
@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize(
    ("size", "side"),
    [(1023, 1023), (1023, 100), (600, 1023), (8, 1023), (0, -1000), (-1060, -1060), (-1000, 0)],
)
def test_sylvester(rng, method, shape, complex_, size, side):
    (A, B), C = (stable_grid(rng, n, complex_) for n in shape), grid(rng, *shape)
    X = nd.solve_sylvester(scaled(A, size), scaled(B, size), scaled(C, side), method=method)
    assert error(scaled(X, size - side), nd.solve_sylvester(A, B, C)) < 1e-13


def test_the_largest_number_of_all():
    top = np.finfo(float).max
    assert_allclose(nd.solve_sylvester(top, top, top), 0.5, rtol=1e-15)
    assert_allclose(nd.solve_lyapunov([[[-top]], [[-top / 2]]], top).ravel(), [0.5, 1], rtol=1e-15)


def test_small_entries_survive_beside_the_largest():
    X = nd.solve_sylvester(np.diag([1.5e308, 1e-10]), 0, [[1.5e308], [1.0]])
    assert_allclose(X, [[1], [1e10]], rtol=1e-15)


@each_method
@pytest.mark.parametrize("n", [3, 14])
@pytest.mark.parametrize(("size", "side"), [(1000, 1020), (600, 1000), (-600, -1000), (300, 0)])
@pytest.mark.parametrize("lean", [0, 21])
def test_equations_with_a_mass_matrix(rng, method, n, size, side, lean):
    A, E, Q = stable_grid(rng, n), -stable_grid(rng, n), np.eye(n)
    for solve, M, tilt in (nd.solve_lyapunov, A, lean), (nd.solve_stein, A / 4, 0):
        X = solve(scaled(M, size + tilt), scaled(Q, side), E=scaled(E, size - tilt), method=method)
        assert_array_equal(X, X.T)
        assert error(scaled(X, 2 * size - side), solve(M, Q, E=E)) < 1e-12


@each_method
@pytest.mark.parametrize("n", [3, 14])
@pytest.mark.parametrize("side", [-900, 0, 900])
def test_factors_that_are_huge_and_tiny_in_turn(rng, method, n, side):
    A, B, C, D = (stable_grid(rng, n) for _ in range(4))
    coefficients, R = map(scaled, (A, B, C, D), (900, -900, -700, 700)), grid(rng, n, n)
    X = equations.solve_generalized_sylvester(*coefficients, scaled(R, side), method=method)
    assert error(scaled(X, -side), equations.solve_generalized_sylvester(A, B, C, D, R)) < 1e-12


@each_method
@pytest.mark.parametrize("n", [3, 14])
@pytest.mark.parametrize("size", [350, 520, 1000])
def test_a_stein_equation_whose_products_overflow(rng, method, n, size):
    A = stable_grid(rng, n)
    X = nd.solve_stein(scaled(A, size), scaled(A @ A.T, 1018), method=method)
    assert error(scaled(X, 2 * size - 1018), -np.eye(n)) < 1e-12


def test_reports_and_roth_speak_in_the_given_units(rng):
    A, B, C = stable_grid(rng, 4), stable_grid(rng, 3), grid(rng, 4, 3)
    plain = equations.factor_sylvester(A, B).report(C)
    factors = equations.factor_sylvester(scaled(A, 1023), scaled(B, 1023))
    for report in factors.report(scaled(C, 1023)), factors.report(scaled(C, 1023), plain.X):
        assert error(report.X, plain.X) < 1e-14
        assert max(report.residual, report.error) < 1e-13
        assert_allclose(scaled(report.separation, -1023), plain.separation, rtol=1e-3)
    found = equations.roth(np.diag([1e308, -1e308]), 1e308, [[1e308], [3e307]])
    assert not found.consistent
    assert_allclose([*found.X.ravel(), found.residual], [0.5, 0, 3e307], rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csc_array])
@pytest.mark.parametrize(("size", "side"), [(1022, 600), (1022, 1000), (-1000, -600), (0, 400)])
def test_low_rank_solvers(rng, storage, size, side):
    A, F = stable_grid(rng, 12), grid(rng, 12, 2)
    big_a, big_f, shift = storage(scaled(A, size)), scaled(F, side), size - 2 * side
    exact = nd.solve_lyapunov(A, F @ F.T)
    Y, Z = nd.solve_sylvester_lowrank(big_a, big_a.T, -big_f, big_f.T)
    assert error(Y @ scaled(Z, shift), exact) < 1e-12
    Z = scaled(
        equations.solve_lyapunov_lowrank(big_a, big_f, E=scaled(np.eye(12), 802)), shift // 2
    )
    assert error(scaled(Z, 401) @ scaled(Z, 401).T, exact) < 1e-12
    values = scaled(equations.hankel_singular_values(big_a, big_f, big_f.T), shift)
    assert error(values, equations.hankel_singular_values(A, F, F.T)) < 1e-12
