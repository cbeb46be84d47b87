"""Each row of the table of methods meets each hard case, and is right or steps aside."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import neurodyn as nd
from neurodyn.equations import (
    Factorization,
    Operator,
    _factorization,
    factor_sylvester,
    solve_lyapunov_lowrank,
)
from neurodyn.equations._conditioning import DECLINED
from neurodyn.equations._methods import METHODS, Outline
from tests.equations.oracles import draw, error, kronecker, rotated, stable

SHAPES = [(3, 5), (13, 9), (31, 5), (8, 24), (150, 3)]


def separated(rng, n, side, complex_):
    return stable(rng, n, complex_)


def with_eigenvalue(gap):
    def build(rng, n, side, complex_):
        return rotated(rng, block_diag(0.7 + gap if side else -0.7, stable(rng, n - 1, complex_)))

    return build


def defective(rng, n, side, complex_):
    return rotated(rng, (np.eye(n, k=1) - 2 * np.eye(n)).astype(complex if complex_ else float))


def periodic(rng, n, side, complex_):
    """Return coefficients on whose Kronecker matrix partial pivoting fails."""
    band = 1.3 * np.eye(n, k=1) + 0.7 * np.eye(n, k=-1) - 2.01 * np.eye(n)
    return (band if side else np.roll(np.eye(n), 1, axis=0)).astype(complex if complex_ else float)


# Each builds the coefficient on one side of a Sylvester equation, and has the error allowed.
REGULAR = {
    "separated": (separated, 1e-13),
    "interlaced": (lambda rng, n, side, complex_: draw(rng, n, n, complex_=complex_), 1e-9),
    "defective": (defective, 1e-13),
    "periodic": (periodic, 1e-10),
    "stiff": (lambda rng, n, *rest: separated(rng, n, *rest) * np.logspace(0, 5, n), 1e-9),
    "huge": (lambda *arguments: 1e306 * separated(*arguments), 1e-13),
    "tiny": (lambda *arguments: 1e-300 * separated(*arguments), 1e-13),
}
each_row = pytest.mark.parametrize("row", METHODS, ids=lambda row: row.name)


def operators(row, rng, build):
    """Yield equations that the row applies to: real and complex, standard and generalised."""
    for complex_ in False, True:
        for generalized in False, True:
            for shape in SHAPES:
                if row.applies(Outline(*sorted(shape), not generalized, generalized, not complex_)):
                    A, B = (build(rng, n, side, complex_) for side, n in enumerate(shape))
                    E, F = (np.eye(n) + stable(rng, n, complex_) / 20 for n in shape)
                    pencil = Operator.generalized(E @ A, F, E, B @ F)
                    yield pencil if generalized else Operator.sylvester(A, B)
                    break


@pytest.fixture
def solve(monkeypatch):
    def solve_by(row, operator, rhs):
        """Return X and the sign of the determinant, or None if a quick method declines."""
        if row.solve:
            sign = row.solve(operator, rhs, X := np.empty_like(rhs))
            return None if sign == DECLINED else (X, sign)
        last = METHODS[-1].factor
        monkeypatch.setattr(_factorization, "quickest_solver", lambda L: row.factor(L) or last(L))
        factors = Factorization(operator)
        return factors.solve(rhs), factors.orientation

    return solve_by


def determinant_sign(K):
    Q, R = np.linalg.qr(K)  # an LU factorisation would fail on the periodic case
    return np.linalg.slogdet(Q).sign * np.sign(R.diagonal()).prod()


def unknown(rng, operator):
    return draw(rng, *operator.shape, complex_=np.iscomplexobj(operator.A))


@each_row
def test_an_easy_equation_is_accepted(rng, row):
    easy = list(operators(row, rng, separated))
    assert easy
    for operator in easy:
        rhs = unknown(rng, operator)
        if row.solve:
            assert row.solve(operator, rhs, np.empty_like(rhs)) != DECLINED
        else:
            assert row.factor(operator) is not None


@each_row
@pytest.mark.parametrize("case", REGULAR)
def test_a_hard_equation_is_solved_rightly_or_declined(rng, solve, row, case):
    build, tolerance = REGULAR[case]
    for operator in operators(row, rng, build):
        exact, K = unknown(rng, operator), kronecker(operator)
        found = solve(row, operator, (K @ exact.ravel()).reshape(exact.shape))
        assert found or row.solve
        if found:
            assert error(found[0], exact) < tolerance
            assert found[1] == (0 if np.iscomplexobj(K) else determinant_sign(K))


@each_row
def test_the_units_of_the_states_cost_no_digits(rng, solve, row):
    for operator in operators(row, rng, separated):
        exact = unknown(rng, operator)
        scales = {n: 10.0 ** rng.uniform(-7, 7, n) for n in operator.shape}
        scaled = operator.map(lambda M, d=scales: M * np.outer(d[len(M)], 1 / d[len(M)]))
        left, right = scales.values()
        units = np.outer(left, 1 / right)
        if found := solve(row, scaled, operator.apply(exact) * units):
            assert error(found[0] / units, exact) < 1e-11


@each_row
def test_a_singular_equation_is_never_answered(rng, solve, row):
    for operator in operators(row, rng, with_eigenvalue(0.0)):
        rhs = operator.apply(unknown(rng, operator))
        if row.solve:
            assert solve(row, operator, rhs) is None
        else:
            with pytest.raises(nd.SingularEquationError):
                solve(row, operator, rhs)


@each_row
def test_a_nearly_singular_equation_is_never_answered_silently(rng, solve, row):
    for operator in operators(row, rng, with_eigenvalue(3e-12)):
        rhs = operator.apply(unknown(rng, operator))
        if row.solve:
            assert solve(row, operator, rhs) is None
        else:
            with pytest.warns(nd.AccuracyWarning):
                solve(row, operator, rhs)


@pytest.mark.parametrize("row", [row for row in METHODS if row.solve], ids=lambda row: row.name)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_quick_methods_decline_what_is_not_finite(rng, solve, row, value):
    for operator in operators(row, rng, separated):
        rhs = unknown(rng, operator)
        for M in (M for M in (*operator[:4], rhs) if M is not None):
            kept, M[1, 2] = M[1, 2], value
            assert solve(row, operator, rhs) is None
            M[1, 2] = kept


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "shift", "method"),
    [
        ((4, 3), 0, "auto"),  # banded
        ((11, 9), 9, "auto"),  # doubling
        ((11, 9), 0, "auto"),  # Hessenberg-Schur
        ((50, 17), 0, "schur"),  # more than one leaf of the triangular equation
        ((9, 5), 9, "sign"),
    ],
)
def test_each_family_of_kernels_solves_a_small_equation(rng, shape, shift, method):
    A, B = (draw(rng, n, n) + shift * np.eye(n) for n in shape)
    exact = draw(rng, *shape)
    assert error(nd.solve_sylvester(A, B, A @ exact + exact @ B, method=method), exact) < 1e-10


@pytest.mark.kernels
def test_kept_hessenberg_and_schur_forms_solve_a_thin_equation(rng):
    A, B, exact = draw(rng, 25, 25), draw(rng, 3, 3), draw(rng, 25, 3)
    assert error(factor_sylvester(A, B).solve(A @ exact + exact @ B), exact) < 1e-10


@pytest.mark.kernels
def test_the_kernels_for_stiff_equations_and_gramians(rng):
    A, F = stable(rng, 4) * np.logspace(0, 5, 4), draw(rng, 4, 1)
    Z = solve_lyapunov_lowrank(A, F)
    assert error(nd.solve_lyapunov(A, F @ F.T), Z @ Z.T) < 1e-9
