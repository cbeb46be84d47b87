from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import neurodyn as nd
from neurodyn._threads import both
from neurodyn.equations import Operator, solve_stack
from tests.equations.oracles import draw, error, kronecker, stable

BUILDERS = {
    "sylvester": lambda A, B, C, D: Operator.sylvester(A, B),
    "lyapunov": lambda A, B, C, D: Operator.lyapunov(B).negated(),
    "stein": lambda A, B, C, D: Operator.stein(B),
    "lyapunov with mass": lambda A, B, C, D: Operator.lyapunov(B, D),
    "stein with mass": lambda A, B, C, D: Operator.stein(B, D).negated(),
    "generalized": Operator.generalized,
}


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (5, 5), (67, 1), (41, 9), (19, 19)])
@pytest.mark.parametrize("complex_", [False, True])
def test_solutions_and_determinant_signs_match_the_kronecker_matrix(rng, kind, shape, complex_):
    operator = BUILDERS[kind](*(draw(rng, 4, n, n, complex_=complex_) for n in shape * 2))
    rhs = draw(rng, 1, *operator.shape, complex_=complex_)
    out, signs = np.empty((4, *operator.shape), rhs.dtype), np.empty(4, np.int8)
    solve_stack(operator, rhs, out, signs)
    for index in range(4):
        K = kronecker(operator.map(lambda stack, index=index: stack[index]))
        assert error(out[index].ravel(), np.linalg.solve(K, rhs.ravel())) < 1e-9
        assert signs[index] == (0 if complex_ else np.linalg.slogdet(K).sign)


@pytest.mark.parametrize(("count", "m", "n"), [(300, 6, 7), (3, 80, 2), (3, 20, 20)])
def test_a_sample_has_the_same_bits_alone_or_in_a_stack(rng, count, m, n):
    A, B, C = draw(rng, count, m, m), draw(rng, n, n), draw(rng, count, m, n)
    A[1] *= np.outer(*[2.0 ** (sign * np.linspace(0, 20, m)) for sign in (1, -1)])
    with threadpool_limits(2):
        alone = [nd.solve_sylvester(a, B, c) for a, c in zip(A, C, strict=True)]
        assert_array_equal(nd.solve_sylvester(A, B, C), alone)


@pytest.mark.parametrize("method", ["auto", "schur", "sign", "roth"])
def test_leading_axes_broadcast(rng, method):
    A, Q = np.array([stable(rng, 3) for _ in range(2)])[:, None], draw(rng, 4, 3, 3)
    X = nd.solve_lyapunov(A, Q, method=method)
    assert X.shape == (2, 4, 3, 3)
    assert np.abs(A @ X + X @ A.mT + Q).max() < 1e-13


def test_the_first_singular_sample_is_named_and_earlier_ones_are_solved():
    A = np.array([2.0, 4.0, 0.0, 1.0, 0.0]).reshape(5, 1, 1)
    out, signs = np.zeros((5, 1, 1)), np.zeros(5, np.int8)
    with pytest.raises(nd.SingularEquationError) as caught:
        solve_stack(Operator.lyapunov(A), np.ones((1, 1, 1)), out, signs)
    assert caught.value.index == 2
    assert out[:2].ravel().tolist() == [0.25, 0.125]
    with pytest.raises(nd.SingularEquationError, match=r"At \[2\] of the stack"):
        nd.solve_lyapunov(A, 1)


def test_threads_get_their_own_answers_and_leave_the_blas_setting(rng):
    shapes = [(6, 6), (20, 20), (95, 95), (90, 2), (40, 10)] * 4 + [(250, 245)]
    problems = [(stable(rng, m), stable(rng, n), draw(rng, m, n)) for m, n in shapes]

    def worst_error(problem):
        A, B, X = problem
        C = A @ X + X @ B
        return max(error(nd.solve_sylvester(A, B, C, method=name), X) for name in ("auto", "schur"))

    with threadpool_limits(2), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        assert max(pool.map(worst_error, problems)) < 1e-13
        assert threadpool_info() == before


@pytest.mark.parametrize("threads", [1, 2])
def test_an_error_in_either_of_two_jobs_reaches_the_caller(threads):
    with threadpool_limits(threads):
        for jobs in (int, lambda: 1 / 0), (lambda: 1 / 0, int):
            with pytest.raises(ZeroDivisionError):
                both(*jobs)
        assert {library["num_threads"] for library in threadpool_info()} == {threads}
