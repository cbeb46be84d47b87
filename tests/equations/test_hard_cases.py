"""Equations on which well-known solvers are silently wrong, alone and inside larger ones."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, companion

import neurodyn as nd
from neurodyn.equations import factor_stein, factor_sylvester, solve_generalized_sylvester
from tests.equations.oracles import draw, error, rotated, stable

METHODS = ["auto", "schur", "sign", "roth"]
COPIES = [1, 15]


def repeated(M, copies):
    return np.kron(np.eye(copies), M)


def test_real_coefficient_beside_a_complex_one():
    X = nd.solve_sylvester([[1, 2], [-2, 1]], [[1j]], [[1], [0]])
    assert_allclose(X, [[0.3 + 0.1j], [0.4 - 0.2j]], rtol=1e-14)


@pytest.mark.parametrize("copies", [4, 5, 15])
def test_complex_dtype_with_real_values(copies):
    A, Q = repeated([[0.5, 0.5], [-0.5, 0.5]], copies), np.eye(2 * copies, dtype=complex)
    assert_allclose(nd.solve_stein(A, Q), 2 * Q, atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_signs_and_transposes(method):
    X = nd.solve_lyapunov([[-1, 2], [0, -3]], 6 * np.eye(2), method=method)
    assert_allclose(X, [[4, 0.5], [0.5, 1]], rtol=1e-14)
    X = nd.solve_stein([[0.5, 1], [0, 0]], np.eye(2), method=method)
    assert_allclose(X, np.diag([8 / 3, 1]), atol=1e-14)
    assert_allclose(nd.solve_stein([[0.5j]], [[3]], method=method), 4, rtol=1e-14)
    X = nd.solve_sylvester(
        [[-2, 1], [0, -3]], [[-1, -2], [2, -1]], [[4, -4], [-4, -22]], method=method
    )
    assert_allclose(X, [[1, 2], [3, 4]], rtol=1e-14)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(
    ("A", "B"),
    [
        ([[1, 2], [3, 4]], [[-1, -3], [-2, -4]]),
        ([[0, 1, 0], [0, 0, 1], [1, -3, 3]], [[-1]]),
        ([[-1]], [[0, 1, 0], [0, 0, 1], [1, -3, 3]]),
        ([[0, 1], [-1, 0]], [[0, -1], [1, 0]]),
        ([[0]], [[0]]),
        ([[1j]], [[-1j]]),
        ([[0.1 + 0.2]], [[-0.3]]),
    ],
)
@pytest.mark.parametrize("entries", [0.0, 1.0])
def test_singular_equations_raise_and_point_to_roth(method, A, B, entries):
    with pytest.raises(nd.SingularEquationError, match="roth"):
        nd.solve_sylvester(A, B, np.full((len(A), len(B)), entries), method=method)


@pytest.mark.parametrize("shape", [(5, 4), (14, 14), (150, 4), (10, 45), (40, 50)])
@pytest.mark.parametrize("orders", [(1, 1), (3, 1), (1, 2), (2, 2), (4, 3)])
@pytest.mark.parametrize("eigenvalue", [0.0, 0.7, 0.3 + 0.4j])
def test_a_hidden_shared_eigenvalue_is_found_however_defective(rng, shape, orders, eigenvalue):
    A, B = (
        rotated(rng, block_diag(sign * eigenvalue * np.eye(k) + np.eye(k, k=1), rest[k:, k:]))
        for sign, k, rest in zip((1, -1), orders, [stable(rng, n) for n in shape], strict=True)
    )
    X = draw(rng, *shape)
    with pytest.raises(nd.SingularEquationError):
        nd.solve_sylvester(A, B, A @ X + X @ B)


@pytest.mark.parametrize("n", [2, 7, 60])
@pytest.mark.parametrize("method", METHODS[:3])
def test_undamped_and_conserving_systems_are_singular(rng, n, method):
    M = draw(rng, n, n)
    weights, mass = np.abs(M + M.T), np.eye(n) + 0.03 * M
    laplacian, rotation = weights - np.diag(weights.sum(axis=1)), np.linalg.qr(M)[0]
    for solve, A in [
        (nd.solve_lyapunov, M - M.T),
        (nd.solve_lyapunov, laplacian),
        (nd.solve_stein, rotation),
        (nd.solve_stein, weights / weights.sum(axis=0)),
    ]:
        with pytest.raises(nd.SingularEquationError):
            solve(A, np.eye(n), method=method)
        with pytest.raises(nd.SingularEquationError):
            solve(mass @ A, np.eye(n), E=mass, method=method)


@pytest.mark.parametrize("n", [3, 20])
def test_singular_pencils_are_singular(rng, n):
    A, B, C, D = draw(rng, 4, n, n)
    vector = np.linalg.qr(draw(rng, n, 1))[0]
    flatten = np.eye(n) - vector @ vector.T
    for coefficients in (A @ flatten, B, C @ flatten, D), (A @ flatten, B, C, flatten @ D):
        with pytest.raises(nd.SingularEquationError):
            solve_generalized_sylvester(*coefficients, np.eye(n))


def test_a_nearly_shared_eigenvalue_is_solved_and_flagged():
    A, B, C = [[1, 2], [3, 2]], [[1 + 2**-40]], [[1], [0]]
    exact = np.array([[659706976665.68], [-659706976665.48]])
    with pytest.warns(nd.AccuracyWarning, match="nearly singular") as caught:
        X = nd.solve_sylvester(A, B, C)
    assert caught[0].filename == __file__
    assert error(X, exact) < 1e-3
    assert error(X, exact) <= factor_sylvester(A, B).report(C).error < 0.1


@pytest.mark.parametrize("shape", [(6, 5), (100, 3), (40, 30)])
def test_near_singularity_is_flagged_at_every_shape(rng, shape):
    A, B = (
        rotated(rng, block_diag(value, stable(rng, n - 1)))
        for value, n in zip((0.2, 1e-12 - 0.2), shape, strict=True)
    )
    exact = draw(rng, *shape)
    with pytest.warns(nd.AccuracyWarning):
        assert error(nd.solve_sylvester(A, B, A @ exact + exact @ B), exact) < 1e-2


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("copies", COPIES)
def test_a_huge_solution_is_right_and_an_unstorable_one_raises(method, copies):
    identity = np.eye(2 * copies)
    X = nd.solve_lyapunov(-0.25 * identity, 1e300 * identity, method=method)
    assert_allclose(X, 2e300 * identity, rtol=1e-14)
    with pytest.raises(OverflowError):
        nd.solve_sylvester(1e-200 * identity, 1e-200 * identity, 1e200 * identity, method=method)


def test_overflow_on_the_way_is_not_an_error(rng):
    A = 10 * stable(rng, 30)
    X = nd.solve_sylvester(A, A, np.full((30, 30), 1e308))
    assert error(X, 1e308 * nd.solve_sylvester(A, A, np.ones((30, 30)))) < 1e-13


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("copies", COPIES)
def test_resonator_in_si_units(method, copies):
    A, Q = repeated([[0, 1], [-1e12, -1e5]], copies), repeated(np.diag([0, 1]), copies)
    X = nd.solve_lyapunov(A, Q, method=method)
    assert_allclose(X.diagonal(), [5e-18, 5e-6] * copies, rtol=1e-10)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("copies", COPIES)
def test_slow_and_fast_modes(method, copies):
    A = repeated(np.diag([-1e-9, -1e9]), copies)
    X = nd.solve_sylvester(A, [[-1e-9]], np.ones((2 * copies, 1)), method=method)
    assert_allclose(X[:, 0], [-5e8, -1e-9] * copies, rtol=1e-12)


def test_slow_and_fast_oscillators_that_do_not_interact():
    mode = np.array([[-1.0, 2.0], [-2.0, -1.0]])
    order = [0, 2, 1, 3]
    A = block_diag(1e-9 * mode, 1e9 * mode)[order][:, order]
    assert_allclose(nd.solve_lyapunov(A, np.eye(4)).diagonal(), [5e8, 5e-10] * 2, rtol=1e-12)


@pytest.mark.parametrize(
    ("order", "pole"), [(6, 31 / 32), (4, 63 / 64), (8, 7 / 8), (3, 127 / 128)]
)
def test_variance_of_a_slow_autoregression(order, pole):
    A, Q = companion(np.poly([pole] * order)), np.diag([1.0] + [0.0] * (order - 1))
    # The impulse response is a binomial coefficient times a power of the pole.
    exact = float(mpmath.hyp2f1(order, order, 1, pole**2))
    report = factor_stein(A).report(Q)
    assert abs(report.X[0, 0] / exact - 1) <= min(1e-4, report.error)


def test_a_slow_autoregression_is_solved_exactly_and_its_sensitivity_is_reported():
    A, Q = companion(np.poly([31 / 32] * 6)), np.diag([1, 0, 0, 0, 0, 0])
    X = nd.solve_stein(A, Q)
    assert_allclose(X[0, 0], 4.504230148977837e15, rtol=1e-12)
    estimate = factor_stein(A).report(Q).error
    A[0, 2] = np.nextafter(A[0, 2], np.inf)
    moved = error(factor_stein(A).report(Q).X, X)
    assert moved < estimate < 30 * moved


def test_a_slower_autoregression_is_flagged_for_its_sensitivity():
    with pytest.warns(nd.AccuracyWarning):
        X = nd.solve_stein(companion(np.poly([63 / 64] * 6)), np.diag([1, 0, 0, 0, 0, 0]))
    assert_allclose(X[0, 0], float(mpmath.hyp2f1(6, 6, 1, (63 / 64) ** 2)), rtol=1e-3)


def test_an_unstable_system_still_has_a_solution():
    X = nd.solve_lyapunov([[1, 1], [0, -2]], np.eye(2))
    assert_allclose(X, [[-0.75, 0.25], [0.25, 0.25]], rtol=1e-14)


def test_symmetry_is_exact_and_a_cauchy_solution_is_accurate():
    X = nd.solve_lyapunov([[-3, 1, 2], [0, -2, 1], [1, -1, -4]], np.eye(3))
    assert_array_equal(X, X.T)
    rates = np.arange(1.0, 21.0)
    X = nd.solve_lyapunov(-np.diag(rates), np.ones((20, 20)))
    assert_allclose(X, 1 / np.add.outer(rates, rates), rtol=1e-15)


@pytest.mark.parametrize("shape", [(12, 9), (27, 3), (16, 16), (100, 1)])
@pytest.mark.parametrize("offset", [0.0, 1.5])
def test_periodic_systems_on_which_partial_pivoting_fails(rng, shape, offset):
    m, n = shape
    A = np.roll(np.eye(m), 1, axis=0) - offset * np.eye(m)
    B = 1.3 * np.eye(n, k=1) + 0.7 * np.eye(n, k=-1) - 2.01 * np.eye(n)
    if n == 1:  # Wilkinson's matrix, whose last column doubles at each step of elimination
        A = np.eye(m) - np.tri(m, k=-1) + np.outer(np.ones(m), np.eye(m)[-1])
        A, B = A.T if offset else A, [[0.01]]
    exact = draw(rng, m, n)
    assert error(nd.solve_sylvester(A, B, A @ exact + exact @ B), exact) < 1e-11


@pytest.mark.parametrize("steps", range(24, 37))
def test_corrections_that_stall_at_rounding_raise_no_false_alarm(steps):
    A, Q = companion(np.poly([1 - 1 / steps] * 6)), np.diag([1, 0, 0, 0, 0, 0])
    with mpmath.workdps(60):  # the series Q + A Q Aᵀ + ..., to 2**14 terms
        power, exact = (np.vectorize(mpmath.mpf)(M.astype(float)) for M in (A, Q))
        for _ in range(14):
            power, exact = power @ power, exact + power @ exact @ power.T
    assert error(nd.solve_stein(A, Q), exact.astype(float)) < 1e-10
