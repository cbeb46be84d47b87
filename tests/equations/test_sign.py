import numpy as np
import pytest
import scipy.io
import scipy.linalg
from numpy.linalg import LinAlgError, norm
from numpy.testing import assert_allclose

import neurodyn as nd
from neurodyn.equations import (
    _gramians,
    hankel_singular_values,
    solve_generalized_sylvester,
    solve_lyapunov_lowrank,
)
from neurodyn.equations._dense.sign import SignIteration
from tests.equations.oracles import EPS, draw, error, stable

UNSTABLE = np.array([[1.0, 1.0], [0.0, -2.0]])


def laplacian(n):
    return (n + 1) ** 2 * (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n))


def test_spectra_that_are_not_separated_are_refused():
    with pytest.raises(LinAlgError, match="not separated"):
        nd.solve_lyapunov(UNSTABLE, np.eye(2), method="sign")
    with pytest.raises(LinAlgError, match="not separated"):
        nd.solve_sylvester(-1, 3, 1, method="sign")
    with pytest.raises(LinAlgError, match="not separated"):
        nd.solve_stein(np.diag([0.5, 3]), np.eye(2), method="sign")
    with pytest.raises(LinAlgError, match="not separated"):
        nd.solve_sylvester_lowrank(UNSTABLE, -3, [[0], [1]], 1)


@pytest.mark.parametrize("rates", [[1e-9, 1e9], [1e-20, 1e-20], [100.0] * 200])
def test_scaling_keeps_the_iteration_short(rates):
    A = -np.diag(rates)
    assert len(list(SignIteration(A, A))) <= 10
    X = nd.solve_lyapunov(A, np.eye(len(A)), method="sign")
    assert_allclose(X, np.diag(0.5 / np.array(rates)), rtol=1e-12)


def test_a_lightly_damped_system_is_flagged():
    with pytest.warns(nd.AccuracyWarning):
        X = nd.solve_lyapunov([[-1e-12, 1], [-1, -1e-12]], np.eye(2), method="sign")
    assert error(X, 5e11 * np.eye(2)) < 1e-3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("complex_", [False, True])
def test_low_rank_factors_match_the_dense_solution(rng, sign, complex_):
    A, B = sign * laplacian(200), sign * (laplacian(150) + 50 * np.eye(150, k=1) - 50 * np.eye(150))
    F, G = draw(rng, 200, 2, complex_=complex_), draw(rng, 2, 150)
    exact = nd.solve_sylvester(A, B, F @ G)
    Y, Z = nd.solve_sylvester_lowrank(A, B, F, G)
    assert error(Y @ Z, exact) < 1e-11
    rough_y, rough_z = nd.solve_sylvester_lowrank(A, B, F, G, tol=1e-5)
    assert error(rough_y @ rough_z, exact) < 1e-3
    assert len(rough_z) < len(Z) < 70


def test_unevenly_scaled_factors_lose_nothing(rng):
    A, B, F, G = stable(rng, 30), stable(rng, 20), draw(rng, 30, 2), draw(rng, 2, 20)
    Y, Z = nd.solve_sylvester_lowrank(A, B, F * [1e20, 1], G * [[1e-20], [1]])
    assert error(Y @ Z, nd.solve_sylvester(A, B, F @ G)) < 1e-13


@pytest.mark.parametrize("width", [0, 2])
def test_a_zero_right_side_has_factors_of_width_zero(width):
    Y, Z = nd.solve_sylvester_lowrank(
        np.eye(3), np.eye(2), np.zeros((3, width)), np.ones((width, 2))
    )
    assert (Y.shape, Z.shape) == ((3, 0), (0, 2))
    assert solve_lyapunov_lowrank(-np.eye(3), np.zeros((3, width))).shape == (3, 0)


def test_bad_low_rank_input_is_explained():
    with pytest.raises(ValueError, match="G has shape"):
        nd.solve_sylvester_lowrank(np.eye(3), np.eye(2), np.ones((3, 1)), np.ones((2, 1)))
    with pytest.raises(ValueError, match="F must be finite"):
        solve_lyapunov_lowrank(-1, np.nan)
    with pytest.raises(LinAlgError, match="E is singular"):
        solve_lyapunov_lowrank(-np.eye(2), np.eye(2), E=np.ones((2, 2)))
    with pytest.raises(nd.SingularEquationError):
        nd.solve_sylvester_lowrank(1, -1, 1, 1)
    with pytest.raises(OverflowError):
        nd.solve_sylvester_lowrank(1e-200, 1e-200, 1e100, 1e100)


@pytest.mark.parametrize("A", [UNSTABLE, np.eye(2), [[0, 1], [-1, 0]], [[0.3, 1.7], [-2.1, -0.3]]])
def test_no_gramian_is_promised_for_an_unstable_system(A):
    with pytest.raises(LinAlgError, match="not stable"):
        solve_lyapunov_lowrank(A, [[0], [1]])
    with pytest.raises(LinAlgError, match="not stable"):
        hankel_singular_values(A, [[0], [1]], [[0, 1]])


@pytest.fixture(params=["hammarling", "sign"])
def either_dense_method(request, monkeypatch):
    if request.param == "sign":
        monkeypatch.setattr(_gramians, "_LARGEST_HAMMARLING", 0)


@pytest.mark.usefixtures("either_dense_method")
@pytest.mark.parametrize("size", [1e-100, 1.0, 1e100])
def test_gramians_of_defective_and_partly_unreachable_models(size):
    A, F = size * (np.eye(6, k=1) - np.eye(6)), size * np.eye(6, 1, k=-3)
    for M in A, A.T:
        Z = solve_lyapunov_lowrank(M, F)
        assert Z.dtype == float
        assert error(Z @ Z.T, nd.solve_lyapunov(M, F @ F.T)) < 1e-14
    assert not hankel_singular_values(A, F, np.eye(1, 6, k=5)).any()


@pytest.mark.usefixtures("either_dense_method")
def test_a_numerically_singular_gramian_has_a_factor():
    rates = np.arange(1.0, 21.0)
    Z = solve_lyapunov_lowrank(-np.diag(rates), np.ones((20, 1)))
    assert Z.shape[1] < 20
    assert_allclose(Z @ Z.T, 1 / np.add.outer(rates, rates), rtol=1e-12)


@pytest.mark.usefixtures("either_dense_method")
def test_complex_systems_with_a_mass_matrix(rng):
    A, E = stable(rng, 6, complex_=True), np.eye(6) + 0.05 * draw(rng, 6, 6, complex_=True)
    B, C = draw(rng, 6, 2, complex_=True), draw(rng, 3, 6, complex_=True)
    P = nd.solve_lyapunov(A, B @ B.conj().T, E=E)
    Q = nd.solve_lyapunov(A.conj().T, C.conj().T @ C, E=E.conj().T)
    Z = solve_lyapunov_lowrank(A, B, E=E)
    assert error(Z @ Z.conj().T, P) < 1e-13
    squares = np.sort(np.linalg.eigvals(P @ E.conj().T @ Q @ E).real)[::-1]
    assert error(hankel_singular_values(A, B, C, E=E) ** 2, squares) < 1e-12


def test_a_filter_in_companion_form_is_not_flagged_for_its_units():
    A = scipy.linalg.companion(np.poly(-100 * np.exp(1j * np.linspace(-1.4, 1.4, 12))).real)
    Z = solve_lyapunov_lowrank(A, np.ones((12, 1)))
    assert error(Z @ Z.T, nd.solve_lyapunov(A, np.ones((12, 12)))) < 1e-11


@pytest.mark.parametrize("tol", [1e-16, 1e-11])
def test_the_gramian_of_a_barely_damped_model_is_flagged(tol):
    with pytest.warns(nd.AccuracyWarning):
        solve_lyapunov_lowrank([[0.3 - 1e-13, 1.7], [-2.1, -0.3]], [[0], [1]], tol=tol)


def dense(matrix):
    return (matrix.toarray() if hasattr(matrix, "toarray") else matrix).astype(float)


@pytest.mark.usefixtures("either_dense_method")
@pytest.mark.parametrize("name", ["building", "pde", "CDplayer", "heat-cont"])
def test_published_gramians_and_hankel_singular_values(data, name):
    model = scipy.io.loadmat(data(f"matrices/{name}.mat"))
    B, C = dense(model["B"]), dense(model["C"])
    for A, F, factor in (model["A"], B, dense(model["S"])), (model["A"].T, C.T, dense(model["R"])):
        Z = solve_lyapunov_lowrank(A, F)
        solutions = [nd.solve_lyapunov(A, F @ F.T, method=method) for method in ("auto", "sign")]
        for X in Z @ Z.T, *solutions:
            assert norm(X - factor.T @ factor) < 1e-10 * norm(X)
    values = hankel_singular_values(model["A"], model["B"], model["C"])
    published = model["hsv"].ravel()
    significant = published > 1e-6 * published[0]
    assert_allclose(values[significant], published[significant], rtol=1e-8)


def test_slow_modes_keep_their_digits_beside_fast_ones(rng):
    groups = np.arange(6) % 3
    for _ in range(40):
        A, B = (stable(rng, 6) * (groups == groups[:, None]) * 1e4**groups for _ in range(2))
        (E, F), exact = np.eye(6) + 0.05 * draw(rng, 2, 6, 6), draw(rng, 6, 6)
        R = A @ exact @ F + E @ exact @ B
        X = solve_generalized_sylvester(A, F, E, B, R, method="sign")
        K = np.kron(A, F.T) + np.kron(E, B.T)
        # Skeel's bound, which a solver attains only if it is accurate entry by entry.
        bound = EPS * np.max(np.abs(np.linalg.inv(K)) @ np.abs(K) @ np.abs(exact.ravel()))
        assert np.abs(X - exact).max() < 10 * bound
