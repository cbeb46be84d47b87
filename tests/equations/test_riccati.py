"""The static Riccati solvers, against SciPy and closed forms."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import neurodyn as nd
from neurodyn.equations import discrete_riccati_gain, riccati_gain
from tests.equations.oracles import draw

SOLVERS = [
    (nd.solve_riccati, scipy.linalg.solve_continuous_are),
    (nd.solve_discrete_riccati, scipy.linalg.solve_discrete_are),
]
both = pytest.mark.parametrize(("solve", "oracle"), SOLVERS)


def regulator(rng, n, p, unit=0):
    """Return A, B, Q, R and S for a cost that is the square of an output."""
    A, B, C, D = (
        draw(rng, *shape) + unit * draw(rng, *shape)
        for shape in [(n, n), (n, p), (n + p + 1, n), (n + p + 1, p)]
    )
    return A / np.sqrt(n), B, C.conj().T @ C, D.conj().T @ D, C.conj().T @ D


@both
@pytest.mark.parametrize(
    ("n", "p", "unit"),
    [
        pytest.param(3, 2, 0, marks=pytest.mark.kernels),
        (1, 1, 0),
        (2, 5, 0),
        (70, 30, 0),
        (5, 2, 1j),
    ],
)
def test_agrees_with_scipy_with_and_without_a_cross_term(rng, solve, oracle, n, p, unit):
    A, B, Q, R, S = regulator(rng, n, p, unit)
    for cross in S, None:
        X, exact = solve(np.asfortranarray(A), B, Q, R, cross), oracle(A, B, Q, R, s=cross)
        assert_allclose(X, exact, atol=1e-10 * abs(exact).max())
        assert_array_equal(X, X.conj().T)


def test_the_gains_attain_the_cost(rng):
    A, B, Q, R, S = regulator(rng, 4, 2, 1j)

    def weight(K):
        both = np.vstack([np.eye(4), -K])
        return both.conj().T @ np.block([[Q, S], [S.conj().T, R]]) @ both

    K = riccati_gain(X := nd.solve_riccati(A, B, Q, R, S), B, R, S)
    assert_allclose(scipy.linalg.solve_continuous_lyapunov((A - B @ K).conj().T, -weight(K)), X)
    K = discrete_riccati_gain(X := nd.solve_discrete_riccati(A, B, Q, R, S), A, B, R, S)
    assert_allclose(scipy.linalg.solve_discrete_lyapunov((A - B @ K).conj().T, weight(K)), X)


def test_what_doubling_declines_is_solved_all_the_same():
    # The cross term leaves no weight on the unstable mode.
    assert_allclose(nd.solve_riccati(3, 1, 1, 1, 1), [[4]])
    A, B = [[2, -1], [1, 0]], [[1], [0]]
    assert_allclose(nd.solve_discrete_riccati(A, B, np.diag([0, 1]), 0), np.eye(2), atol=1e-14)


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_badly_scaled_examples_of_carex_match_their_closed_forms(size):
    root = np.sqrt(1 + 2 * size)
    X = nd.solve_riccati([[0, size], [0, 0]], [[0], [1]], np.eye(2), 1)
    assert_allclose(X, [[root / size, 1], [1, root]], rtol=1e-13)
    X = nd.solve_discrete_riccati([[0, size], [0, 0]], [[0], [1]], np.eye(2), 1)
    assert_allclose(X, np.diag([1, 1 + size**2]), rtol=1e-13, atol=1e-13)


@both
@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_the_unit_of_the_cost_only_scales_x(rng, solve, oracle, unit):
    A, B, *weights = regulator(rng, 3, 2)
    assert_allclose(solve(A, B, *(unit * W for W in weights)) / unit, solve(A, B, *weights))


def test_stacks_broadcast_and_name_the_equation_that_fails():
    r = np.array([1.0, 4.0, 9.0])[:, None, None]
    X = nd.solve_riccati(np.zeros((2, 1, 1, 1)), 1, 1, r)
    assert_allclose(X[..., 0, 0], [[1, 2, 3]] * 2)
    assert_allclose(riccati_gain(X, 1, r)[1].ravel(), [1, 1 / 2, 1 / 3])
    with pytest.raises(nd.SingularEquationError, match=r"At \[1\] of the stack") as caught:
        nd.solve_riccati(1, r - 4, 1, 1)
    assert caught.value.index == 1


def test_threads_do_not_disturb_each_other(rng):
    problems = [regulator(rng, 6, 2) for _ in range(200)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda each: nd.solve_riccati(*each), problems))
    assert_array_equal(found, [nd.solve_riccati(*each) for each in problems])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": np.ones((2, 3))}, "A has shape"),
        ({"B": np.ones((1, 2))}, "B has shape .* transposed"),
        ({"B": np.ones(2)}, "makes it a column"),
        ({"B": np.ones((2, 0))}, "empty"),
        ({"R": np.eye(2)}, "R has shape"),
        ({"S": np.ones((1, 2))}, "S has shape .* transposed"),
        ({"S": [[np.nan], [0]]}, r"S\[0, 0\] is nan"),
        ({"Q": [[1, 1], [0, 1]]}, "Q must be symmetric"),
        ({"R": 0}, "R is singular"),
        ({"B": [[0], [0]]}, "no stabilising solution"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"A": [[0, 1], [1, 0]], "B": [[0], [1]], "Q": np.eye(2), "R": 1}
    with pytest.raises(ValueError, match=message):
        nd.solve_riccati(**good | change)
