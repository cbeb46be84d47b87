"""Large sparse models take the ADI iteration, which must agree with the dense solvers."""

import numpy as np
import pytest
import scipy.io
from numpy.linalg import LinAlgError, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import neurodyn as nd
from neurodyn.equations import _adi, hankel_singular_values, solve_lyapunov_lowrank
from tests.equations.oracles import draw, error, stable

N = 182


def rod(n, flow=0.0):
    return sparse.diags_array([1 + flow, -2.0, 1 - flow], offsets=[-1, 0, 1], shape=(n, n))


def plate(flow=0.0):
    return sparse.kronsum(rod(13, flow), rod(14, flow), format="csr")


def chain_of_masses():
    identity = sparse.eye_array(N // 2)
    spring = rod(N // 2) - 0.1 * identity
    return sparse.block_array([[None, identity], [spring, 0.1 * spring - 0.3 * identity]])


MODELS = {
    "diffusion": plate(),
    "convection": plate(2.0),
    "complex": plate(0.3) * (1 + 0.7j),
    "oscillating": chain_of_masses(),
}
MASS = sparse.eye_array(N) + 0.05 * rod(N, 0.5)


@pytest.fixture(autouse=True)
def small_models_count_as_large(monkeypatch):
    monkeypatch.setattr(_adi, "_SMALLEST_ORDER", N)
    monkeypatch.setattr(_adi, "_STATES_PER_STEP", 1)


@pytest.fixture
def no_dense_work(monkeypatch):
    """Leave no room for dense matrices, as for a model with a million states."""
    monkeypatch.setattr(_adi, "dense_fits", lambda *_: False)


@pytest.mark.usefixtures("no_dense_work")
@pytest.mark.parametrize(
    ("name", "E"), [*((name, None) for name in MODELS), ("convection", MASS), ("complex", MASS)]
)
def test_gramians_match_the_dense_solution(rng, name, E):
    A, F = MODELS[name], draw(rng, N, 3) * [1e3, 0, 1]
    Z = solve_lyapunov_lowrank(A, F, E=E)
    assert Z.dtype == A.dtype
    assert Z.shape[1] < 130
    assert error(Z @ Z.conj().T, nd.solve_lyapunov(A, F @ F.T, E=E)) < 1e-12


@pytest.mark.usefixtures("no_dense_work")
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("complex_", [False, True])
def test_sylvester_factors_match_the_dense_solution(rng, sign, complex_):
    A, B = sign * plate(2.0), sign * stable(rng, 20, complex_)
    F, G = draw(rng, N, 2), draw(rng, 2, 20, complex_=complex_)
    Y, Z = nd.solve_sylvester_lowrank(A, B, F * [1e20, 1], G * [[1e-20], [1]])
    assert error(Y @ Z, nd.solve_sylvester(A, B, F @ G)) < 1e-12


def test_hankel_singular_values_match_the_dense_iteration(rng, monkeypatch):
    A, B, C = plate(0.5), draw(rng, N, 2), draw(rng, 1, N, complex_=True)
    values = hankel_singular_values(A, B, C, E=MASS)
    monkeypatch.setattr(_adi, "_SMALLEST_ORDER", 2 * N)
    expected = hankel_singular_values(A, B, C, E=MASS)
    assert not np.array_equal(values, expected)
    assert_allclose(values, expected, rtol=0, atol=1e-13 * expected[0])


def test_a_model_far_too_large_for_dense_matrices():
    rates = np.linspace(1, 30, 50_000)
    Z = solve_lyapunov_lowrank(sparse.diags_array(-rates), np.ones((len(rates), 1)))
    some = slice(None, None, 999)
    assert_allclose(Z[some] @ Z[some].T, 1 / np.add.outer(rates[some], rates[some]), rtol=1e-12)


@pytest.mark.parametrize("convert", [sparse.coo_matrix, sparse.lil_array, lambda M: M.toarray()])
def test_storage_does_not_matter_and_is_left_alone(convert):
    A, F = convert(plate().astype(np.int8)), sparse.eye_array(N, 1)
    assert_array_equal(solve_lyapunov_lowrank(A, F), solve_lyapunov_lowrank(plate(), F))
    assert A.dtype == np.int8
    assert_array_equal(sparse.csr_array(A).toarray(), plate().toarray())


def test_the_units_of_the_states_do_not_matter(rng):
    A, B, C, units = plate(0.3), draw(rng, N, 1), draw(rng, 1, N), 10 ** rng.uniform(-4, 4, (N, 1))
    scaled = hankel_singular_values(A.toarray() * units / units.T, B * units, C / units.T)
    assert error(scaled, hankel_singular_values(A, B, C)) < 1e-11


@pytest.mark.parametrize("mode", [[[1e-3]], [[0.0]], [[0.01, 1], [-1, 0.01]]])
def test_an_unstable_mode_is_found_even_if_no_input_reaches_it(mode):
    A = sparse.block_diag([plate(), sparse.csr_array(mode)])
    with pytest.raises(LinAlgError, match="not stable"):
        solve_lyapunov_lowrank(A, np.eye(A.shape[0], 1))


def test_a_lightly_damped_model_falls_back_on_the_dense_iteration():
    modes = [[[-0.01, w], [-w, -0.01]] for w in np.linspace(1, 20, N // 2)]
    A, F = sparse.block_diag(modes), np.eye(N, 1)
    Z = solve_lyapunov_lowrank(A, F)
    assert error(Z[:2] @ Z[:2].T, nd.solve_lyapunov(modes[0], np.diag([1, 0]))) < 1e-11


@pytest.mark.usefixtures("no_dense_work")
def test_bad_sparse_input_is_explained():
    A, F = plate().tolil(), np.ones((N, 1))
    with pytest.raises(LinAlgError, match="did not converge"):
        solve_lyapunov_lowrank(0 * A, F)
    with pytest.raises(LinAlgError, match="not separated"):
        nd.solve_sylvester_lowrank(A, 0.5, F, 1)
    with pytest.raises(ValueError, match="E has shape"):
        solve_lyapunov_lowrank(A, F, E=rod(3))
    with pytest.raises(LinAlgError, match="E is singular to"):
        solve_lyapunov_lowrank(A, F, E=sparse.diags_array(np.arange(float(N))))
    A[3, 7] = np.inf
    with pytest.raises(ValueError, match=r"A\[3, 7\] is inf"):
        solve_lyapunov_lowrank(A, F)


@pytest.mark.parametrize("states", [1357, 5177])
def test_steel_rail(data, states):
    model = scipy.io.loadmat(data(f"matrices/rail_{states}.mat"))
    A, E, B = model["A"], model["E"], model["B"].toarray()
    Z = solve_lyapunov_lowrank(A, B, E=E)
    V = draw(np.random.default_rng(0), states, 20)
    given = B @ (B.T @ V)
    residual = A @ (Z @ (Z.T @ (E.T @ V))) + E @ (Z @ (Z.T @ (A.T @ V))) + given
    assert norm(residual) < 1e-11 * norm(given)
    assert Z.shape[1] < 250
