"""The Hessenberg-Schur kernel must answer wherever the spectra lie, unless they nearly meet."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from neurodyn._linalg import schur
from neurodyn.equations import Operator
from neurodyn.equations._conditioning import DECLINED
from neurodyn.equations._dense.hessenberg_schur import solve_by_hessenberg_schur
from tests.equations.oracles import draw, error, kronecker, rotated, stable


@pytest.fixture(autouse=True, params=["francis", "lapack"])
def either_schur_form(request, monkeypatch):
    monkeypatch.setattr(schur, "has_wide_vectors", lambda: request.param == "francis")


def assert_solves(operator, exact):
    out = np.empty_like(exact)
    orientation = solve_by_hessenberg_schur(operator, operator.apply(exact), out)
    assert orientation == np.linalg.slogdet(kronecker(operator)).sign
    assert error(out, exact) < 1e-11


@pytest.mark.parametrize(
    "shape", [(16, 16), (13, 11), (5, 33), (24, 1), (27, 26), (370, 2), (610, 1)]
)
def test_interlaced_spectra_are_solved(rng, shape):
    operator = Operator.sylvester(*(draw(rng, n, n) for n in shape))
    assert_solves(operator, draw(rng, *shape))
    assert_solves(operator.negated(), draw(rng, *shape))


@pytest.mark.parametrize("coupling", [1e-30, 1e-12, 1.0])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_nearly_defective_complex_pair_loses_nothing(rng, coupling, transposed):
    B = np.array([[-1.0, 1.0], [-coupling, -1.0]])
    assert_solves(Operator.sylvester(stable(rng, 15), B.T if transposed else B), draw(rng, 15, 2))


@pytest.mark.parametrize("gap", [0.0, 1e-11])
def test_a_shared_eigenvalue_makes_it_decline(rng, gap):
    A, B = (rotated(rng, block_diag(value, stable(rng, 11))) for value in (1 + gap, -1))
    operator, X = Operator.sylvester(A, B), draw(rng, 12, 12)
    for rhs in operator.apply(X), 0 * X:
        assert solve_by_hessenberg_schur(operator, rhs, np.empty_like(X)) == DECLINED


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_entries_that_are_not_finite_make_it_decline(rng, place, value):
    A, B, C = matrices = draw(rng, 3, 12, 12)
    matrices[place, 5, 2] = value
    assert solve_by_hessenberg_schur(Operator.sylvester(A, B), C, np.empty_like(C)) == DECLINED
