import itertools
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.equations import solve_generalized_sylvester
from tests.equations.oracles import draw, error, lapack_ratio, stable

METHODS = ["auto", "schur", "sign", "roth"]
# Between them they reach every solver, the recursion, and two threads.
SHAPES = [(1, 1), (2, 2), (3, 8), (17, 17), (40, 3), (90, 2), (1, 70), (12, 50), (25, 30), (90, 99)]
SHAPES += [(160, 4), (3, 150)]
STRUCTURES = {
    "general": lambda M: M,
    "hermitian": lambda M: (M + M.conj().T) / 2,
    "upper": np.triu,
    "lower": np.tril,
    "diagonal": lambda M: np.diag(M.diagonal()),
}
seeds = st.integers(0, 2**32)


@given(
    seeds,
    st.sampled_from(SHAPES),
    st.tuples(*[st.booleans()] * 3),
    st.tuples(*[st.sampled_from(sorted(STRUCTURES))] * 2),
    st.sampled_from([1e-150, 1e-20, 1.0, 1e20, 1e150]),
    st.sampled_from([1e-140, 1.0, 1e140]),
    st.sampled_from(METHODS[:3]),
)
def test_forward_error_and_residual_are_small(seed, shape, kinds, structures, size, scale, method):
    rng = np.random.default_rng(seed)
    A, B = (
        size * STRUCTURES[name](stable(rng, n, kind))
        for n, kind, name in zip(shape, kinds, structures, strict=False)
    )
    exact = scale * draw(rng, *shape, complex_=kinds[2])
    C = A @ exact + exact @ B
    X = nd.solve_sylvester(A, B, C, method=method)
    assert error(X, exact) < 1e-13
    assert lapack_ratio(A, B, C, X) < max(20, 1.5 * max(shape))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("complex_", [False, True])
def test_mixed_spectra_are_solved_at_every_shape(rng, shape, complex_):
    A, B = (draw(rng, n, n, complex_=complex_) for n in shape)
    exact = draw(rng, *shape, complex_=complex_)
    C = A @ exact + exact @ B
    X = nd.solve_sylvester(A, B, C)
    assert X.flags.c_contiguous
    assert error(X, exact) < 1e-10
    peer = scipy.linalg.solve_sylvester(A, B, C)
    assert lapack_ratio(A, B, C, X) < max(20, 2 * lapack_ratio(A, B, C, peer))


@given(seeds, st.sampled_from(SHAPES), st.booleans(), st.sampled_from(METHODS[:3]))
def test_the_units_of_the_states_do_not_matter(seed, shape, complex_, method):
    rng = np.random.default_rng(seed)
    A, B = (stable(rng, n, complex_) for n in shape)
    exact = draw(rng, *shape)
    left, right = (10.0 ** rng.uniform(-8, 8, n) for n in shape)
    units = np.outer(left, 1 / right)
    C = (A @ exact + exact @ B) * units
    A, B = A * np.outer(left, 1 / left), B * np.outer(right, 1 / right)
    assert error(nd.solve_sylvester(A, B, C, method=method) / units, exact) < 1e-11


@given(seeds, st.sampled_from([2, 5, 25]))
def test_balancing_does_not_spoil_the_residual(seed, n):
    rng = np.random.default_rng(seed)
    A = np.triu(draw(rng, n, n)) + 1e-12 * np.eye(n, k=-1) + 4 * np.eye(n)
    B = stable(rng, n) * np.outer(*[10.0 ** (sign * np.linspace(0, 3, n)) for sign in (1, -1)])
    C = draw(rng, n, n) * 10.0 ** rng.uniform(-8, 0, (n, 1))
    with warnings.catch_warnings(action="ignore", category=nd.AccuracyWarning):
        assert lapack_ratio(A, -B, C, nd.solve_sylvester(A, -B, C)) < 20


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [1, 4, 22])
@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("with_mass", [False, True])
def test_hermitian_problems_have_exactly_hermitian_solutions(rng, method, n, complex_, with_mass):
    A, M = stable(rng, n, complex_), draw(rng, n, n, complex_=complex_)
    E = np.eye(n) + 0.1 * M / np.linalg.norm(M, 2) if with_mass else None
    mass, exact = np.eye(n) if E is None else E, M @ M.conj().T
    Q = A @ exact @ mass.conj().T
    X = nd.solve_lyapunov(A, -Q - Q.conj().T, E=E, method=method)
    assert error(X, exact) < 1e-13
    assert_array_equal(X, X.conj().T)
    Q = mass @ exact @ mass.conj().T - A @ exact @ A.conj().T / 25
    X = nd.solve_stein(A / 5, Q, E=E, method=method)
    assert error(X, exact) < 1e-13
    assert_array_equal(X, X.conj().T)


@pytest.mark.parametrize("n", [3, 30])
def test_a_sylvester_equation_that_is_a_lyapunov_equation_is_recognised(rng, n):
    A = stable(rng, n, complex_=True)
    X = nd.solve_sylvester(A, A.conj().T, np.eye(n))
    assert_array_equal(X, X.conj().T)


@pytest.mark.parametrize("n", [3, 60])
def test_an_unsymmetric_right_side_is_not_symmetrised(rng, n):
    A, exact = stable(rng, n), draw(rng, n, n)
    assert error(nd.solve_lyapunov(A, -A @ exact - exact @ A.T), exact) < 1e-13
    assert error(nd.solve_stein(A / 5, exact - A @ exact @ A.T / 25), exact) < 1e-13


@pytest.mark.parametrize("method", ["auto", "schur"])
@pytest.mark.parametrize("shape", [(2, 3), (7, 4), (20, 55)])
@pytest.mark.parametrize("complex_", [False, True])
@pytest.mark.parametrize("singular", [None, 0, 1, 2, 3])
def test_generalized_equations_allow_a_singular_coefficient(rng, method, shape, complex_, singular):
    A, B, C, D = coefficients = [draw(rng, n, n, complex_=complex_) for n in shape * 2]
    if singular is not None:
        coefficients[singular][0] = 0
    exact = draw(rng, *shape)
    X = solve_generalized_sylvester(A, B, C, D, A @ exact @ B + C @ exact @ D, method=method)
    assert error(X, exact) < 1e-9


@pytest.mark.parametrize("span", [0, 4, 8])
def test_a_stiff_model_with_a_mass_matrix_keeps_its_slow_modes(rng, span):
    # Powers of two and small integers make the right side exact.
    rates = 2.0 ** np.round(np.linspace(0, 3.3 * span, 20))
    A = rates[:, None] * (rng.integers(-1, 2, (20, 20)) - 8 * np.eye(20))
    E, exact = rng.integers(-1, 2, (20, 20)) + 16 * np.eye(20), np.diag(1 / rates)
    X = nd.solve_lyapunov(A, -A @ exact @ E.T - E @ exact @ A.T, E=E)
    assert error(X, exact) < 1e-13
    assert_array_equal(X, X.T)


@pytest.mark.parametrize("n", [3, 20])
def test_the_units_of_a_mass_matrix_do_not_matter(rng, n):
    A, E, exact = stable(rng, n), np.eye(n) + 0.05 * draw(rng, n, n), np.eye(n)
    rows = 10.0 ** rng.uniform(-9, 9, (n, 1))
    A, E = A * rows, E * rows
    assert error(nd.solve_lyapunov(A, -A @ E.T - E @ A.T, E=E), exact) < 1e-12


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kinds", list(itertools.product([float, complex], repeat=3)))
def test_every_mix_of_real_and_complex(method, kinds):
    parts = [[1, 2], [-2, 1]], [[2]], [[1], [0]]
    A, B, C = (
        np.array(M) * (1 + 0.25j if kind is complex else 1.0)
        for M, kind in zip(parts, kinds, strict=True)
    )
    X = nd.solve_sylvester(A, B, C, method=method)
    assert X.dtype == np.result_type(*kinds)
    assert_allclose(X, np.linalg.solve(A + B * np.eye(2), C), rtol=1e-14)


def test_narrow_types_are_widened_before_any_arithmetic():
    assert nd.solve_lyapunov([[-1.0]], np.uint8([[2]])) == 1
    assert nd.solve_stein(np.int8([[12]]), [[143]]) == -1
    X = nd.solve_sylvester(np.float32([[1, 2], [3, 4]]), [[1.0]], [[1.0], [1.0]])
    assert X.dtype == np.float64
    assert_allclose(X, [[0.75], [-0.25]], rtol=1e-14)


def test_sparse_matrices_and_scalars_are_accepted():
    assert_allclose(nd.solve_lyapunov(-scipy.sparse.eye_array(3), np.eye(3)), np.eye(3) / 2)
    assert nd.solve_sylvester(3, 1, 8).tolist() == [[2]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [2, 21])
@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda M: np.kron(M, np.ones((2, 2)))[::2, ::2]]
)
def test_inputs_stay_untouched_in_any_layout(rng, method, n, layout):
    originals = stable(rng, n), np.eye(n), np.eye(n) + 0.02 * draw(rng, n, n)
    A, Q, E = given_arrays = [layout(M) for M in originals]
    for writeable in True, False:
        for M in given_arrays:
            M.flags.writeable = writeable
        X = nd.solve_lyapunov(A, Q, E=E, method=method)
        assert_allclose(A @ X @ E.T + E @ X @ A.T, -Q, atol=1e-13)
        X = nd.solve_sylvester(A, -E, Q, method=method)
        assert_allclose(A @ X - X @ E, Q, atol=1e-13)
        assert_array_equal(given_arrays, originals)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n", [2, 20])
@pytest.mark.parametrize("name", "ABC")
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_entry_that_is_not_finite_is_named(rng, method, n, name, value):
    matrices = {"A": stable(rng, n), "B": stable(rng, n), "C": np.zeros((n, n))}
    matrices[name][0, 1] = value
    with pytest.raises(ValueError, match=rf"{name}\[0, 1\] is"):
        nd.solve_sylvester(**matrices, method=method)


@pytest.mark.parametrize(
    ("A", "B", "C", "message"),
    [
        (np.empty((0, 0)), np.eye(2), np.ones((2, 2)), "must be 0x2"),
        (np.eye(3), np.eye(2), np.ones((2, 3)), "Is it transposed"),
        (np.ones((2, 3)), np.eye(2), np.eye(2), "A has shape .* square"),
        (np.eye(2), 1, np.ones(2), r"C\[:, None\]"),
        (np.ones((3, 1, 1)), 1, np.ones((2, 1, 1)), "stacks differ"),
        (scipy.sparse.eye_array(10**6), 1, 1, "memory"),
    ],
)
def test_wrong_shapes_are_explained(A, B, C, message):
    with pytest.raises(ValueError, match=message):
        nd.solve_sylvester(A, B, C)


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="method must be one of"):
        nd.solve_stein(0.5, 1, method="bilinear")


@pytest.mark.parametrize("method", METHODS)
def test_empty_equations_have_empty_solutions(method):
    empty = np.empty((0, 0))
    assert nd.solve_lyapunov(empty, empty, method=method).shape == (0, 0)
    assert nd.solve_sylvester(empty, np.eye(2), np.empty((0, 2)), method=method).shape == (0, 2)
    assert nd.solve_stein(np.empty((0, 2, 2)), np.eye(2), method=method).shape == (0, 2, 2)
